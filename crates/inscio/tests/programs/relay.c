/* Hands its input to another process, which has a bug behind a checksum. The first process outlives it.
 * Usage: relay WAY INPUT. The input is a record: eight bytes, and then their sum as two. */
#define _GNU_SOURCE
#include <fcntl.h>
#include <spawn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

enum { SIZE = 8 };
static unsigned char record[SIZE + 2];
static int ends[2];

__attribute__((noinline)) static void parse(const unsigned char *bytes) {
    unsigned sum = 0, magic;
    for (int i = 0; i < SIZE; i++) sum += bytes[i];
    if (sum != (bytes[SIZE] | (unsigned)bytes[SIZE + 1] << 8)) _exit(1);
    memcpy(&magic, bytes + 2, sizeof magic);
#ifdef HEAP
    volatile char *block = malloc(21);
    if (magic == 0x5eed1234) block[21] = 1;
#else
    if (magic == 0x5eed1234) *(volatile char *)0 = 1;
#endif
    _exit(0);
}

static void take(int file) {
    if (read(file, record, sizeof record) != sizeof record) exit(1);
}

static void start_parser(char *program) {
    posix_spawn_file_actions_t actions;
    posix_spawn_file_actions_init(&actions), posix_spawn_file_actions_adddup2(&actions, ends[0], 0);
    if (posix_spawn(&(pid_t){0}, program, &actions, NULL, (char *[]){program, "parse", NULL}, environ)) exit(2);
}

int main(int argc, char **argv) {
    const char *way = argv[1];
    if (!strcmp(way, "parse")) take(0), parse(record);
    if (argc < 3 || pipe2(ends, O_CLOEXEC)) return 2;
    if (!strcmp(way, "helper")) start_parser(argv[0]);
    take(open(argv[2], O_RDONLY));
    if (!strcmp(way, "fork") && !fork()) parse(record);
    if (!strcmp(way, "spawn")) start_parser(argv[0]);
    if (!strcmp(way, "shared")) {
        unsigned char *shared = mmap(NULL, sizeof record, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
        if (!fork()) take(ends[0]), parse(shared);
        memcpy(shared, record, sizeof record), memset(record, 0, sizeof record);
    }
    if (write(ends[1], record, sizeof record) < 0) return 2;
    close(ends[1]), wait(NULL);
    return 0;
}
