/* Bugs that tell the two ways of mutating in memory apart.
 *
 * -DLATER   the caller trips over a byte after sum() has returned: restoring undoes it too early.
 * -DLONGER  sum() trips over a long buffer: in place, the length cannot change.
 * -DGUARDED sum() trips over a byte that the caller lets no input have.
 * -DFORKS   goes with that: a child reads the file that its parent has opened.
 * -DSEALED  the same, but the caller tests a one-way function of the whole input.
 */
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#ifdef FORKS
#include <sys/wait.h>
#include <unistd.h>
#endif

__attribute__((noipa)) unsigned sum(const unsigned char *data, size_t size) {
    unsigned total = 0;
#ifdef LONGER
    if (size > 40) abort();
#endif
#if defined GUARDED || defined SEALED
    if (size && data[0] >= 0x80) abort();
#endif
    for (size_t i = 0; i < size; i++) total = total * 3 + data[i];
    return total;
}

__attribute__((noipa)) int unreached(int number) { return number + 1; }

#ifdef SEALED
__attribute__((noipa)) static uint64_t seal(const void *bytes, size_t size) {
    uint64_t state = size;
    for (size_t i = 0; i < size; i++) {
        state = (state ^ ((const unsigned char *)bytes)[i]) * 0xd6e8feb86659fd93;
        state = state * (state >> 29 | 1) ^ state >> 31;
    }
    return state;
}
#endif

int main(int argc, char **argv) {
    static unsigned char data[512];
    FILE *file = fopen(argv[1], "rb");
    if (!file) return unreached(argc);
#ifdef FORKS
    if (fork()) return wait(NULL) < 0;
#endif
    size_t size = fread(data, 1, sizeof data, file);
#ifdef GUARDED
    if (data[0] >= 0x80) return 1;
#endif
#ifdef SEALED
    if (seal(data, size) != seal("twelve bytes", 12)) return 1;
#endif
    unsigned total = sum(data, size);
#ifdef LATER
    if (data[5] == 0xa7) abort();
#endif
    return total == 1;
}
