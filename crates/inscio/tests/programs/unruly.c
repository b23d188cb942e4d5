/* Misbehaves in the way that its input's first word names.
 *
 * Each appetite has a ceiling, which keeps the machine safe if inscio fails to. There the program
 * stops with SIGILL, so a test sees that it was not cut off in time. */
#define _GNU_SOURCE
#include <alloca.h>
#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/shm.h>
#include <sys/stat.h>
#include <unistd.h>

enum { MB = 1 << 20, MAX_MB = 768, MAX_PROCESSES = 1600, MAX_FILES = 60000 };
enum { REFUSED = 3, DISTURBED = 4 };

static char block[MB], reserve[(size_t)MAX_MB * MB];
static char word[32];

static int is(const char *name) { return !strcmp(word, name); }

static _Noreturn void ceiling(void) { __builtin_trap(); }

static void touch(volatile char *memory, size_t size) {
    if (!memory || memory == MAP_FAILED) _exit(REFUSED);
    for (size_t at = 0; at < size; at += 4096) memory[at] = 1;
}

static void *map(size_t size, int protection, int flags) {
    return mmap(NULL, size, PROT_READ | PROT_WRITE | protection, MAP_ANONYMOUS | flags, -1, 0);
}

static void fork_on(void) {
    int *count = map(4096, 0, MAP_SHARED);
    touch((char *)count + 8, 1);
    while (__atomic_add_fetch(count, 1, __ATOMIC_SEQ_CST) < MAX_PROCESSES)
        if (!fork() && is("zombies")) _exit(0);
    ceiling();
}

/* No one process has much. */
static void eat_together(void) {
    for (int eaten = 0; eaten < MAX_MB; eaten += 8) {
        int done[2];
        if (pipe(done)) _exit(REFUSED);
        if (!fork()) {
            touch(malloc(8 * MB), 8 * MB);
            close(done[1]);
            for (;;) pause();
        }
        close(done[1]);
        if (read(done[0], block, 1)) _exit(REFUSED);
        close(done[0]);
    }
    ceiling();
}

static void eat(int file) {
    for (int eaten = 0; eaten < MAX_MB; eaten++) {
        if (file >= 0 && write(file, block, MB) != MB) _exit(REFUSED);
        if (is("heap")) touch(malloc(MB), MB);
        if (is("shared")) touch(map(MB, 0, MAP_SHARED), MB);
        if (is("unreserved")) touch(map(MB, PROT_EXEC, MAP_PRIVATE | MAP_NORESERVE), MB);
        if (is("global")) touch(reserve + (size_t)eaten * MB, MB);
        if (is("stack"))
            for (int page = 0; page < MB / 4096; page++) touch(alloca(4096), 1);
        if (is("segments")) {
            char *segment = shmat(shmget(IPC_PRIVATE, MB, IPC_CREAT | 0600), NULL, 0);
            touch(segment, MB);
            shmdt(segment);
        }
    }
    ceiling();
}

static void make_files(const char *beside) {
    if (mkdir(beside, 0700) || chdir(beside)) _exit(REFUSED);
    for (int made = 0; made < MAX_FILES; made++) {
        char name[16];
        snprintf(name, sizeof name, "%d", made);
        if (is("nest") ? mkdir(name, 0700) || chdir(name) : close(creat(name, 0))) _exit(REFUSED);
    }
    ceiling();
}

static void flood(void) {
    struct stat output;
    for (;;) {
        if (write(1, block, MB) < 0 || write(2, block, MB) < 0 || fstat(1, &output)) _exit(REFUSED);
        if (output.st_blocks / 2048 > MAX_MB / 2) ceiling();
    }
}

static void take_descriptors(void) {
    for (int number = 0; number < 1024; number++) {
        if (write(number, "garbage", 7) > 0 && ftruncate(number, 0)) continue;
        fcntl(number, F_SETFL, O_APPEND | O_NONBLOCK);
        close(number);
    }
    const int zeroes = open("/dev/zero", O_RDWR);
    for (int number = 0; number < 1000; number++) dup2(zeroes, number);
}

/* What an earlier run must not have left. */
static int is_disturbed(const char *beside) {
    struct shm_info segments;
    return !access(beside, F_OK) || write(1, "fine\n", 5) != 5 ||
           (is("inspect") && shmctl(0, SHM_INFO, (void *)&segments) >= 0 && segments.used_ids);
}

int main(int argc, char **argv) {
    FILE *input = argc > 1 ? fopen(argv[1], "r") : NULL;
    unsigned long first = 0, second = 0, third = 0;
    if (!input || fscanf(input, "%31s %lu %lu %lu", word, &first, &second, &third) < 1) return 1;
    char beside[4096];
    snprintf(beside, sizeof beside, "%s.out", argv[1]);

    if (is("forks") || is("zombies")) fork_on();
    if (is("together")) eat_together();
    if (is("stack")) {
        struct rlimit stack;
        getrlimit(RLIMIT_STACK, &stack);
        stack.rlim_cur = stack.rlim_max;
        setrlimit(RLIMIT_STACK, &stack);
    }
    if (is("heap") || is("shared") || is("unreserved") || is("global") || is("stack") || is("segments"))
        eat(-1);
    if (is("nameless")) eat(memfd_create("hog", 0));
    if (is("bytes")) eat(creat(beside, 0600));
    if (is("files") || is("nest")) make_files(beside);
    if (is("flood")) flood();
    if (is("descriptors")) return take_descriptors(), 0;
    if (is("parent") && getppid() > 0) kill(getppid(), first);
    if (is("group")) kill(0, first);
    if (is("overwrite")) memset((void *)first, third, second);
    if (is("crash")) abort();
    if (is("other")) puts("other code");
    return is_disturbed(beside) ? DISTURBED : 0;
}
