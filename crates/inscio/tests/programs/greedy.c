/* greedy FILE: hangs on an H, and asks for a gigabyte on an M. It also allocates from the same call
 * before it reads, which is not where it fails. */
#include <stdio.h>
#include <stdlib.h>

#define APART __attribute__((noipa))

static void *volatile kept;

APART void allocate(size_t size) { kept = malloc(size); }

APART int hoard(void) {
    allocate(1 << 30);
    return 1;
}

APART void spin(void) {
    for (;;) kept = NULL;
}

int main(int count, char **words) {
    allocate(1 << 20);
    int first = fgetc(fopen(words[count - 1], "rb"));
    if (first == 'H') spin();
    return first == 'M' && hoard() == 2;
}
