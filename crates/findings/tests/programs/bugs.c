/* Has one bug for each first byte of standard input. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static char *volatile nowhere;
static volatile int forever = 1;

static __attribute__((noinline)) int ping(int);
static __attribute__((noinline)) int pong(int depth) { return ping(depth + 1) * depth; }
static __attribute__((noinline)) int ping(int depth) { return forever ? pong(depth) * 3 + depth : 0; }

static __attribute__((noinline)) void copy(int depth, size_t size) {
    static char source[4096];
    if (depth > 0) copy(depth - 1, size);
    else memcpy(nowhere, source, size);
    forever = 1;
}

int main(int argc, char **argv) {
    int bug = getchar(), detail = getchar();
    switch (bug) {
    case 'c': copy(detail % 8 + 1, detail * 16); break;
    case 'a': abort();
    case 'r': return ping(0);
    case 'h': while (forever) {} break;
    case 'm': while (forever) nowhere = malloc(1 << 20); break;
    /* Only instrumented runs have this variable. */
    case 'i': if (detail == '!' || getenv("GLIBC_TUNABLES")) *nowhere = 1; break;
    case 'd': return fgetc(fopen(argv[1], "w+")) < 0 ? 0 : 1;
    case 'e': fputs("fatal error: no\n\ngoroutine 1:\nmain.f()\n\t/a.go:1\n", stderr); return 2;
    }
    return 0;
}
