/* Crashes in one of three functions unless its input starts with 'a', but only after a sleep. That takes time in
   the unmodified program alone, so a crash is quick to find and slow to confirm. */
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

static volatile int zero, *volatile nowhere;

__attribute__((noinline)) static void gives_up(void) { abort(); }
__attribute__((noinline)) static void writes(void) { *nowhere = 1; }
__attribute__((noinline)) static void divides(int byte) { zero = byte / zero; }

int main(int argc, char **argv) {
    FILE *file = argc > 1 ? fopen(argv[1], "rb") : NULL;
    const int byte = file ? fgetc(file) : EOF;
    if (byte == EOF || byte == 'a') return 0;
    usleep(150000);
    if (byte % 3 == 0) gives_up();
    if (byte % 3 == 1) writes();
    if (byte % 3 == 2) divides(byte);
    return 1;
}
