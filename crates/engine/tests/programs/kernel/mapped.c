/* Maps its input, and misuses the mapping as its first byte says. */
#include "../alike/input.h"

__attribute__((noipa)) int parse(volatile char *view) {
    char first = view[0];
    if (first == 'w') view[1] = 0;
    if (first == 'e') return view[4096];
    munmap((void *)view, 8192);
    return first == 'u' ? view[0] : 0;
}

int main(int argc, char **argv) {
    return parse(mmap(NULL, 8192, PROT_READ, MAP_PRIVATE, open(argv[1], O_RDONLY), 0));
}
