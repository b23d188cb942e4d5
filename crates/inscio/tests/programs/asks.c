// Usage: asks WAY FILE. Asks the kernel something after it has read its input, and acts on the
// answer in the given way. An input that starts with "ok!" then crashes, if the answer was right.
#define _GNU_SOURCE
#include <fcntl.h>
#include <poll.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/random.h>
#include <sys/stat.h>
#include <sys/time.h>
#include <sys/timerfd.h>
#include <time.h>
#include <unistd.h>

#define TEN(code) code code code code code code code code code code

static char input[64];
static int file;
static volatile int sink;

static __attribute__((noinline)) void parse(void) {
    if (input[0] == 'o' && ++sink && input[1] == 'k' && ++sink && input[2] == '!') abort();
}

static int seeks_right(void) { return lseek(file, 2, SEEK_SET) == 2; }

static void *seek_and_parse(void *unused) {
    if (seeks_right()) parse();
    return unused;
}

static __attribute__((noinline)) void toss(unsigned coin) {
    if (coin & 1) puts("heads");
    else sink++;
}

static void *greet(void *name) {
    toss(0), puts(name);
    return NULL;
}

int main(int argc, char **argv) {
    const char *way = argv[1];
    unsigned early[2] = {0};
    struct timeval started;
    gettimeofday(&started, NULL);
    if (getrandom(&early[0], 4, 0) < 0 || read(open("/dev/urandom", O_RDONLY), &early[1], 4) < 0) return 9;

    file = open(argv[2], O_RDONLY);
    if (!strcmp(way, "ignores")) return fputs("asks: no \033[1mlicence\n", stderr), 1;
    if (!strcmp(way, "maps")) memcpy(input, mmap(NULL, 4, PROT_READ, MAP_PRIVATE, file, 0), 4);
    else if (read(file, input, sizeof input) <= 0) return 4;

    if (!strcmp(way, "status")) {
        if (!seeks_right()) return 3;
        parse();
    } else if (!strcmp(way, "output")) {
        printf("at %ld: %s\n", (long)time(NULL), seeks_right() ? "right" : "wrong");
    } else if (!strcmp(way, "blocks")) {
        seek_and_parse(NULL);
    } else if (!strcmp(way, "thread")) {
        pthread_t thread;
        pthread_create(&thread, NULL, seek_and_parse, NULL), pthread_join(thread, NULL);
    } else if (!strcmp(way, "mutants")) {
        if (input[3] == 'Z') seek_and_parse(NULL);
    } else if (!strcmp(way, "large")) {
        TEN(TEN(TEN(if (sink != -1) sink++;)))
        if (input[3] == 'Z') seek_and_parse(NULL);
    } else if (!strcmp(way, "dies")) {
        if (!seeks_right()) abort();
    } else if (!strcmp(way, "data")) {
        char again = 0;
        if (pread(file, &again, 1, 0) == 1 && again == input[0]) parse();
    } else if (!strcmp(way, "effect") || !strcmp(way, "protects")) {
        volatile char *page = mmap(NULL, 4096, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
        page[1000] = 1;
        if (way[0] == 'e') {
            madvise((void *)page, 4096, MADV_DONTNEED);
            if (page[1000] == 0) parse();
        } else if (input[3] == 'Z') {
            mprotect((void *)page, 4096, PROT_READ);
            page[1000] = 2;
        }
    } else if (!strcmp(way, "noise")) {
        unsigned late = 0;
        time_t now = time(NULL);
        struct stat about;
        if (getrandom(&late, 4, 0) < 0 || fstat(file, &about)) return 9;
        printf("%s %ld pid %d at %p, %p on %lu\n", ctime(&now), (long)started.tv_sec, getpid(),
               (void *)&late, malloc(1 << 20), (unsigned long)about.st_dev);
        unsigned coins[] = {late, early[0], early[1], now, started.tv_sec, (unsigned long)&late >> 12};
        toss(coins[(unsigned char)input[0] % 6]);
    } else if (!strcmp(way, "threads")) {
        pthread_t thread;
        pthread_create(&thread, NULL, greet, "second"), greet("first"), pthread_join(thread, NULL);
    } else if (!strcmp(way, "sparse")) {
        if (lseek(1, 100, SEEK_CUR) < 0 || write(1, "end", 3) < 0) return 9;
    } else if (!strcmp(way, "timer")) {
        struct pollfd timer = {timerfd_create(CLOCK_MONOTONIC, 0), POLLIN};
        timerfd_settime(timer.fd, 0, &(struct itimerspec){{0}, {0, 20000000}}, NULL);
        if (poll(&timer, 1, 100000) == 1) parse();
    } else if (!strcmp(way, "rejects")) {
        if (input[0] != 'x' || input[1] != 'y') return fputs("asks: not an xy file\n", stderr), 2;
    } else if (!strcmp(way, "terminal")) {
        close(open("/dev/ptmx", O_RDWR));
    }
    return 0;
}
