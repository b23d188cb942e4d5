/* Makes the system calls that its input picks, with ordinary and odd arguments, and prints what each
 * gives. The first byte picks a family. Nothing that it prints depends on addresses or on the time. */
#define _GNU_SOURCE
#include <errno.h>
#include <fcntl.h>
#include <libgen.h>
#include <linux/futex.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <setjmp.h>
#include <signal.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/eventfd.h>
#include <sys/file.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/sendfile.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/time.h>
#include <sys/uio.h>
#include <sys/wait.h>
#include <sys/xattr.h>
#include <unistd.h>

enum { PAGE = 4096, PAGES = 4, AREAS = 5 };

static unsigned char choices[256], *next_choice = choices;
static char data[3 * PAGE], *input_path;
static int epoll;

static unsigned pick(unsigned count) { return *next_choice++ % count; }
#define ONE_OF(...) ({ long all[] = {__VA_ARGS__}; all[pick(sizeof all / sizeof *all)]; })

/* Makes a call, and prints its name, its small arguments and its result. */
#define CALL(name, ...) call(#name, SYS_##name, (long[6]){__VA_ARGS__})
static long call(const char *name, long number, long given[6]) {
    long result = syscall(number, given[0], given[1], given[2], given[3], given[4], given[5]);
    int error = result == -1 ? errno : 0;
    printf("\n%s(", name);
    for (int i = 0; i < 6; i++) labs(given[i]) < 1L << 32 ? printf("%lx ", given[i]) : printf("_ ");
    printf(") = %ld %s ", labs(result) < 1L << 32 ? result : 0, error ? strerror(error) : "");
    return result;
}

static void show_bytes(long length) {
    unsigned sum = 0;
    for (long i = 0; i < length && i < (long)sizeof data; i++) sum = sum * 31 + data[i];
    printf("sum %x", sum);
}

static long descriptor(void) { return pick(16) ? 3 + pick(8) : ONE_OF(-1, 0, 40, 11, 12); }
static long length(void) { return ONE_OF(0, 1, 7, 8, 8, 100, 100, PAGE, 2 * PAGE + 5); }
static long buffer(void) { return pick(24) ? (long)data : 8; }

static long path(void) {
    static char texts[2][400];
    static int turn;
    const char *names[] = {"file", "file", "twin", "dir", "new", "new", "new", "newer", "newer", "other", "other", "link",
                           "dirlink", "dangling", "loop", "inner", "..", "", "locked"};
    char *text = texts[turn++ % 2];
    *text = 0;
    for (int parts = ONE_OF(1, 1, 1, 1, 1, 1, 2, 2, 3); parts--;) {
        const char *name = names[pick(sizeof names / sizeof *names)];
        /* It stays within its own folder, where nothing depends on the run. */
        strcat(text, !*text && (!*name || !strcmp(name, "..")) ? "." : strcmp(name, "..") ? name : "../dir");
        if (parts || !pick(20)) strcat(text, "/");
    }
    if (!pick(20)) strcpy(text, (char *)ONE_OF((long)"/dev/null", (long)"/dev/zero", (long)"/proc/self/fd/3", (long)"", (long)"/dev/fd/4"));
    printf("\n\"%s\"", text);
    return (long)text;
}

static void show_stat(long result, const struct stat *about) {
    if (result) return;
    printf("mode %o user %d", about->st_mode, about->st_uid);
    if (S_ISREG(about->st_mode)) printf(" size %ld links %ld", about->st_size, about->st_nlink);
    if (S_ISREG(about->st_mode) && about->st_mtime < 1000) printf(" time %ld", about->st_mtime);
}

static void on_descriptor(void) {
    struct stat about;
    struct iovec parts[] = {{data, 3}, {data + 3, length()}};
    int file = descriptor(), count = 0;
    switch (pick(16)) {
    case 0: case 1: show_bytes(CALL(read, file, buffer(), length())); break;
    case 2: case 3: case 4: CALL(write, file, buffer(), length()); break;
    case 5: show_bytes(CALL(readv, file, (long)parts, pick(3))); break;
    case 6: CALL(writev, file, (long)parts, pick(3)); break;
    case 7: CALL(close, file); break;
    case 8: pick(2) ? CALL(dup, file) : CALL(dup3, file, descriptor() | 2, ONE_OF(0, O_CLOEXEC, 1)); break;
    case 9: show_stat(CALL(fstat, file, (long)&about), &about); break;
    case 10: CALL(fcntl, file, ONE_OF(F_GETFL, F_GETFD, F_DUPFD, F_GETPIPE_SZ), ONE_OF(0, 9, -1)); break;
    case 11: CALL(fcntl, file, F_SETFL, O_NONBLOCK | ONE_OF(0, O_APPEND)); break;
    case 12: CALL(ioctl, file, ONE_OF(FIONREAD, FIONREAD, TCGETS, TIOCGWINSZ), (long)&count), printf("%d", count); break;
    case 13: pick(2) ? CALL(fsync, file) : CALL(fadvise64, file, 0, 0, pick(6)); break;
    case 14: CALL(lseek, file, ONE_OF(0, 5, -3, 5000), ONE_OF(SEEK_SET, SEEK_CUR, SEEK_SET, SEEK_CUR, 9)); break;
    case 15: pick(2) ? show_bytes(CALL(pread64, file, buffer(), length(), length())) : (void)CALL(pwrite64, file, buffer(), length(), length());
    }
}

static void on_files(void) {
    struct stat about;
    struct statx extended;
    struct flock lock = {.l_type = pick(3)};
    struct timespec times[] = {{5, 0}, {pick(200), ONE_OF(0, 0, UTIME_OMIT, UTIME_NOW)}};
    long folder = pick(8) ? AT_FDCWD : descriptor(), offset = 2;
    switch (pick(30)) {
    case 0 ... 5:
        CALL(openat, folder, path(), pick(3) | ONE_OF(0, 0, O_CREAT, O_CREAT, O_CREAT | O_EXCL, O_TRUNC | O_WRONLY, O_APPEND, O_DIRECTORY, O_NOFOLLOW, O_PATH, O_TMPFILE), ONE_OF(0666, 0600, 0400));
        break;
    case 6: case 7: show_stat(CALL(newfstatat, folder, path(), (long)&about, ONE_OF(0, AT_SYMLINK_NOFOLLOW)), &about); break;
    case 8:
        if (!CALL(statx, folder, path(), 0, STATX_ALL, (long)&extended)) printf("%o %lld", extended.stx_mode, S_ISREG(extended.stx_mode) ? extended.stx_size : 0);
        break;
    case 9: case 10: CALL(mkdirat, folder, path(), ONE_OF(0777, 0777, 0500)); break;
    case 11: case 12: CALL(unlinkat, folder, path(), ONE_OF(0, 0, AT_REMOVEDIR)); break;
    case 13: case 14: CALL(renameat2, folder, path(), AT_FDCWD, path(), ONE_OF(0, 0, RENAME_NOREPLACE)); break;
    case 15: CALL(faccessat, folder, path(), pick(8)); break;
    case 16: show_bytes(CALL(readlinkat, folder, path(), buffer(), ONE_OF(0, 2, 4))); break;
    case 17: pick(2) ? CALL(fchmodat, folder, path(), ONE_OF(0600, 0444, 0755, 0)) : CALL(fchmod, descriptor(), 0640); break;
    case 18: pick(2) ? CALL(truncate, path(), length()) : CALL(ftruncate, descriptor(), ONE_OF(0, 3, 9000, -1)); break;
    case 19: pick(2) ? CALL(utimensat, folder, path(), (long)times) : CALL(utimensat, descriptor(), 0, (long)times); break;
    case 20: CALL(flock, descriptor(), LOCK_NB | ONE_OF(LOCK_SH, LOCK_EX, LOCK_UN)); break;
    case 21: CALL(fcntl, descriptor(), ONE_OF(F_SETLK, F_GETLK, F_OFD_SETLK, F_OFD_GETLK), (long)&lock), printf("%d", lock.l_type); break;
    case 22: CALL(sendfile, descriptor(), descriptor(), pick(2) ? (long)&offset : 0, length()), printf("%ld", offset); break;
    case 23:
        offset = descriptor();
        if (!fstat(offset, &about) && S_ISREG(about.st_mode)) CALL(lseek, offset, ONE_OF(0, -2, 4, 9000), ONE_OF(SEEK_END, SEEK_DATA, SEEK_HOLE));
        break;
    case 24: pick(2) ? CALL(fallocate, descriptor(), 0, length(), length()) : CALL(getxattr, path(), (long)"user.a", (long)data, 9); break;
    case 25: pick(2) ? CALL(umask, ONE_OF(0, 077)) : CALL(fchown, descriptor(), ONE_OF(-1, 0, 7), -1); break;
    case 26: pick(2) ? CALL(memfd_create, (long)"name", pick(4)) : CALL(getdents64, descriptor(), (long)data, PAGE), memset(data, 'x', PAGE); break;
    default: on_descriptor();
    }
}

static void on_channels(void) {
    int ends[2], value = pick(3);
    socklen_t size = sizeof value;
    struct pollfd waited = {descriptor(), ONE_OF(POLLIN, POLLOUT, POLLIN | POLLOUT | POLLRDHUP, 0x3ff)};
    struct epoll_event events[4] = {{ONE_OF(EPOLLIN, EPOLLOUT, EPOLLIN | EPOLLOUT | EPOLLRDHUP) | ONE_OF(0, 0, EPOLLET, EPOLLET, EPOLLONESHOT), {.u64 = waited.fd}}};
    fd_set sets[3] = {0};
    switch (pick(28)) {
    case 0: CALL(pipe2, (long)ends, O_NONBLOCK); break;
    case 1: CALL(socketpair, AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0, (long)ends); break;
    case 2: CALL(eventfd2, pick(3), EFD_NONBLOCK | ONE_OF(0, EFD_SEMAPHORE, 2)); break;
    case 3: case 4: CALL(poll, (long)&waited, 1, 0), printf("%x", waited.revents); break;
    case 5 ... 8: CALL(epoll_ctl, epoll, ONE_OF(EPOLL_CTL_ADD, EPOLL_CTL_ADD, EPOLL_CTL_MOD, EPOLL_CTL_DEL), waited.fd, (long)events); break;
    case 9 ... 12:
        for (long i = 0, count = CALL(epoll_wait, epoll, (long)events, pick(5), 0); i < count; i++) printf("%x on %lu, ", events[i].events, events[i].data.u64);
        break;
    case 13:
        for (int i = 0; i < 3; i++) FD_SET(3 + pick(8), &sets[i]);
        CALL(select, 12, (long)&sets[0], (long)&sets[1], (long)&sets[2], (long)&(struct timeval){0});
        for (int i = 0; i < 3; i++) printf("%lx ", sets[i].fds_bits[0]);
        break;
    case 14: CALL(shutdown, descriptor(), pick(3)); break;
    case 15: show_bytes(CALL(recvfrom, descriptor(), buffer(), length(), ONE_OF(0, MSG_PEEK, MSG_WAITALL))); break;
    case 16: CALL(sendto, descriptor(), buffer(), length(), ONE_OF(0, MSG_NOSIGNAL)); break;
    case 17: CALL(socket, ONE_OF(AF_UNIX, AF_INET), SOCK_NONBLOCK | ONE_OF(SOCK_STREAM, SOCK_DGRAM), ONE_OF(0, 0, 99)); break;
    case 18: CALL(getsockopt, descriptor(), SOL_SOCKET, ONE_OF(SO_TYPE, SO_ERROR, SO_KEEPALIVE, SO_SNDBUF, SO_ACCEPTCONN), (long)&value, (long)&size), printf("%d", value); break;
    case 19: CALL(setsockopt, descriptor(), pick(2) ? SOL_SOCKET : IPPROTO_TCP, ONE_OF(SO_KEEPALIVE, TCP_NODELAY, TCP_KEEPIDLE), (long)&value, ONE_OF(4, 4, 1)); break;
    case 20: size = 16, pick(2) ? CALL(getsockname, descriptor(), (long)data, (long)&size) : CALL(getpeername, descriptor(), (long)data, (long)&size), printf("%u", size); break;
    default: on_descriptor();
    }
}

static sigjmp_buf recovery;
static char *areas[AREAS];

static void on_fault(int signal, siginfo_t *about, void *context) {
    printf("signal %d code %d", signal, about->si_code);
    siglongjmp(recovery, 1);
}

static void touch(volatile char *at, int writes) {
    printf("\n%s: ", writes ? "store" : "load");
    if (!sigsetjmp(recovery, 1)) writes ? (void)(*at = 'w') : (void)printf("%d", *at);
}

/* Nothing new is mapped in an area's place once part of it is gone, so that it stays a hole. */
static void on_memory(void) {
    static char *heap;
    static int has_holes;
    int area = pick(AREAS), first = pick(PAGES), protection = ONE_OF(PROT_NONE, PROT_READ, PROT_READ, PROT_READ | PROT_WRITE, PROT_READ | PROT_WRITE);
    long start = (long)areas[area] + first * PAGE, size = (1 + pick(PAGES - first)) * PAGE, mapped;
    heap = heap ?: (char *)syscall(SYS_brk, 0);
    printf("\narea %d page %d", area, first);
    switch (pick(20)) {
    case 0: case 1:
        if (has_holes) break;
        mapped = CALL(mmap, 0, PAGES * PAGE, protection, ONE_OF(MAP_PRIVATE, MAP_PRIVATE, MAP_SHARED) | ONE_OF(0, 0, MAP_ANONYMOUS), ONE_OF(3, 4, 11, 11), pick(2) * PAGE);
        if (mapped != -1) areas[area] = (char *)mapped;
        break;
    case 2: case 3: has_holes = 1, CALL(munmap, start, size); break;
    case 4: case 5: CALL(mprotect, start + !pick(12), size, protection); break;
    case 6: case 7: CALL(madvise, start, size, ONE_OF(MADV_DONTNEED, MADV_DONTNEED, MADV_DONTNEED, MADV_WILLNEED, MADV_DONTDUMP)); break;
    case 8: CALL(mmap, start, size, protection, MAP_PRIVATE | MAP_ANONYMOUS | ONE_OF(MAP_FIXED, MAP_FIXED_NOREPLACE), -1); break;
    case 9: pick(2) ? CALL(msync, start, size, MS_SYNC) : CALL(pwrite64, 4, (long)"changed", 7, pick(2) * PAGE); break;
    case 10: pick(2) ? CALL(pread64, 3, start, 9) : CALL(write, 6, start, 9); break;
    case 11: mapped = (long)heap + ONE_OF(-2, 0, 1, 3) * PAGE, printf(" break %d", syscall(SYS_brk, mapped) == mapped); break;
    case 12: touch(heap + ONE_OF(-1, 1, 2, 5) * PAGE, pick(2)); break;
    default: touch((char *)start + 1, !pick(3));
    }
}

static void on_signal(int signal, siginfo_t *about, void *context) {
    printf("[signal %d code %d own %d]", signal, about->si_code, about->si_pid == getpid());
}

static void on_process(void) {
    long signal = ONE_OF(SIGUSR1, SIGUSR1, SIGUSR2, SIGCHLD, SIGRTMIN), set = 1L << (signal - 1) | (pick(2) ? 1L << (SIGUSR2 - 1) : 0), old = 0;
    struct sigaction action = {.sa_sigaction = pick(4) ? on_signal : (void *)SIG_IGN, .sa_flags = SA_SIGINFO | ONE_OF(0, SA_NODEFER, SA_ONSTACK, 0x100)};
    struct rlimit limit = {ONE_OF(0, 14, 64, 100), ONE_OF(0, 64, 100)};
    struct itimerval timer = {{pick(2) * 500}, {pick(2) * 1000}};
    struct timespec time = {0, ONE_OF(0, 1000, 1000000000, -1)};
    static char stack[1 << 16];
    stack_t alternate = {stack, ONE_OF(0, 0, SS_DISABLE), ONE_OF(sizeof stack, sizeof stack, 100)};
    siginfo_t about = {0};
    uint32_t words[2] = {pick(2), 5};
    switch (pick(22)) {
    case 0: case 1: sigaction(signal, &action, NULL), sigaction(signal, NULL, &action), printf("\naction %x", action.sa_flags); break;
    case 2 ... 4: CALL(rt_sigprocmask, pick(4), (long)&set, (long)&old, pick(12) ? 8 : 4), printf("%lx", old); break;
    case 5 ... 7: printf("\nsend %ld ", signal), printf("%d", pick(2) ? kill(getpid(), signal) : raise(signal)); break;
    case 8: CALL(rt_sigpending, (long)&old, 8), printf("%lx", old); break;
    case 9: CALL(rt_sigtimedwait, (long)&set, (long)&about, (long)&time, 8), printf("%d", about.si_code); break;
    case 10: CALL(ppoll, 0, 0, (long)&time, (long)&set, 8); break;
    case 11: CALL(sigaltstack, (long)&alternate, (long)&alternate), printf("%x", alternate.ss_flags); break;
    case 12: CALL(prlimit64, 0, ONE_OF(RLIMIT_NOFILE, RLIMIT_NOFILE, RLIMIT_CORE, 99), pick(2) ? (long)&limit : 0, (long)&limit), printf("%lu", limit.rlim_cur); break;
    case 13: pick(2) ? CALL(dup, 3) : CALL(dup2, 3, ONE_OF(20, 70)); break;
    case 14: pick(2) ? CALL(alarm, pick(2) * 900) : CALL(setitimer, pick(2), (long)&timer, (long)&timer), printf("%ld", timer.it_interval.tv_sec); break;
    case 15: pick(2) ? CALL(clock_gettime, pick(14), (long)&time) : CALL(clock_getres, pick(14), (long)&time), memset(&time, 0, sizeof time); break;
    case 16: pick(2) ? CALL(nanosleep, (long)&time) : CALL(clock_nanosleep, pick(2), pick(2), (long)&time); break;
    case 17: CALL(futex, (long)words + !pick(8), ONE_OF(FUTEX_WAIT, FUTEX_WAIT_PRIVATE, FUTEX_WAKE), 1, (long)&time); break;
    case 18: CALL(futex, (long)words, ONE_OF(FUTEX_WAKE_OP, FUTEX_CMP_REQUEUE), 1, 1, (long)&words[1], pick(2) ? 1 : FUTEX_OP(pick(6), 3, pick(7), 5)), printf("%u", words[1]); break;
    case 19: pick(2) ? CALL(prctl, PR_SET_NAME, (long)"a name that is too long") : CALL(prctl, PR_GET_NAME, (long)data), show_bytes(16); break;
    case 20: pick(2) ? CALL(wait4, -1, 0, ONE_OF(0, WNOHANG, 0x100)) : CALL(getrandom, (long)&old, 8, pick(9)); break;
    case 21: pick(2) ? CALL(getrusage, (int)pick(4) - 1, (long)stack) : CALL(sched_getscheduler, ONE_OF(0, -1));
    }
}

static void must(int failed) {
    if (failed) perror("preparing"), exit(2);
}

static void prepare_files(void) {
    must(mkdir("dir", 0755) || symlink("file", "link") || symlink("dir", "dirlink") || symlink("new", "dangling") || symlink("loop", "loop"));
    must(close(creat("dir/inner", 0644)) || close(creat("locked", 0444)));
    int file = creat("file", 0644);
    must(write(file, data, PAGE + 900) < 0 || close(file) || link("file", "twin"));
    must(open("file", O_RDONLY) != 3 || open("other", O_RDWR | O_CREAT, 0644) != 4 || write(4, data, 50) < 0);
}

static void prepare_channels(void) {
    int ends[2];
    must(pipe2(ends, O_NONBLOCK) || write(ends[1], "queued", 6) < 0);
    must(socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0, ends) || write(ends[1], "sent", 4) < 0);
    must(eventfd(3, EFD_NONBLOCK | EFD_SEMAPHORE) != 9);
    must((epoll = fcntl(epoll_create1(0), F_DUPFD, 30)) < 0 || close(10));
    must(epoll_ctl(epoll, EPOLL_CTL_ADD, 9, &(struct epoll_event){EPOLLIN | EPOLLET, {.u64 = 9}}));
    must(epoll_wait(epoll, &(struct epoll_event){0}, 1, 0) != 1);
    must(epoll_ctl(epoll, EPOLL_CTL_ADD, 5, &(struct epoll_event){EPOLLIN | EPOLLET, {.u64 = 5}}));
}

static void prepare_memory(void) {
    int file = open("mapped", O_RDWR | O_CREAT, 0644);
    must(write(file, data, PAGE + 900) < 0);
    for (int i = 0; i < AREAS; i++) {
        int flags = i == 0 ? MAP_PRIVATE : MAP_PRIVATE | MAP_ANONYMOUS;
        must((areas[i] = mmap(NULL, PAGES * PAGE, i ? PROT_READ | PROT_WRITE : PROT_READ, flags, file, 0)) == MAP_FAILED);
        if (i > 1) memset(areas[i], i, 2 * PAGE);
    }
    must(close(file) || mprotect(areas[2], PAGES * PAGE, PROT_NONE));
    memset(sbrk(4 * PAGE), 9, 4 * PAGE);
    struct sigaction action = {.sa_sigaction = on_fault, .sa_flags = SA_SIGINFO};
    must(sigaction(SIGSEGV, &action, NULL) || sigaction(SIGBUS, &action, NULL));
    action.sa_sigaction = on_signal;
    for (int i = 0; i < 4; i++) must(sigaction((int[]){SIGUSR1, SIGUSR2, SIGRTMIN, SIGPIPE}[i], &action, NULL));
}

int main(int argc, char **argv) {
    static char output[1 << 12];
    setvbuf(stdout, output, _IOLBF, sizeof output);
    for (size_t i = 0; i < sizeof data; i++) data[i] = 'a' + i % 23;
    input_path = strdup(argv[1]);
    must(chdir(dirname(argv[1])) || mkdir("work", 0755) || chdir("work"));
    prepare_files(), prepare_channels(), prepare_memory();

    int input = open(input_path, O_RDONLY);
    long size = read(input, choices, sizeof choices);
    must(dup2(input, 11) < 0 || close(input));
    void (*family)(void) = (void (*[])(void)){on_files, on_channels, on_memory, on_process}[pick(4)];
    if (family == on_files) for (int file = 9; file > 4; file--) must(dup2(open(file % 2 ? "twin" : "dir", file == 7 ? O_RDWR : O_RDONLY), file) < 0 || close(10));
    /* No step takes this many choices. */
    while (next_choice + 24 < choices + size) family();
    puts("");
}
