// A function for Java's native interface, which crashes on the letter b.
int Java_Native_parse(void *environment, void *class, int first) {
    if (first == 'b') *(volatile int *)8 = 1;
    return first;
}
