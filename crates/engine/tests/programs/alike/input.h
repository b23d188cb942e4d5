/* Every program here takes its input first, so that what it then does runs from the snapshot. */
#undef _GNU_SOURCE
#define _GNU_SOURCE
#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <signal.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

static unsigned char input[256];

static inline int take_input(char **argv) {
    int file = open(argv[1], O_RDONLY), size = read(file, input, sizeof input - 1);
    close(file);
    return size;
}

/* Prints an expression's value, and `errno` if it is negative. */
#define SHOW(expression) ({ \
    long value = (long)(expression); \
    printf("%s = %ld (%d)\n", #expression, value, value < 0 ? errno : 0); \
})
