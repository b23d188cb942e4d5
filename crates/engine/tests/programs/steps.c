/* Changes its memory, mappings and descriptors between calls of `step`, and checks at each turn that
   it finds them as it left them. It exits with the sum of what `step` was given, or with 200. */
#define _GNU_SOURCE
#include <fcntl.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

#define CHECK(condition) if (!(condition)) exit(200)

static int sum, steps;

__attribute__((noinline, noipa)) void step(int value) {
    sum += value;
    steps++;
}

static volatile char *map(int protection) {
    return mmap(NULL, 8192, protection, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
}

int main(int argc, char **argv) {
    int file = open(argv[1], O_RDONLY);
    volatile char *first = map(PROT_READ | PROT_WRITE), *second = map(PROT_READ);
    CHECK(first[0] == 0 && second[0] == 0);
    first[0] = 1;
    step(0);

    CHECK(steps == 1 && first[0]++ == 1 && dup(file) == file + 1);
    CHECK(signal(SIGUSR1, SIG_IGN) == SIG_DFL && second[0] == 0);
    munmap((void *)first, 8192);
    mprotect((void *)second, 8192, PROT_READ | PROT_WRITE);
    second[0] = 2;
    volatile char *third = map(PROT_READ);
    step(0);

    volatile char *again = map(PROT_READ | PROT_WRITE);
    CHECK(steps == 2 && again[0]++ == 0 && second[0]++ == 2 && second[4096]++ == 0);
    CHECK(signal(SIGUSR1, SIG_DFL) == SIG_IGN && close(file + 1) == 0);
    mprotect((void *)third, 8192, PROT_READ | PROT_WRITE);
    CHECK(third[0]++ == 0);
    step(0);

    CHECK(steps == 3 && again[0]++ == 1 && second[0]++ == 3 && third[0]++ == 1);
    CHECK(third[4096]++ == 0 && close(file + 1) == -1);
    step(0);
    return sum;
}
