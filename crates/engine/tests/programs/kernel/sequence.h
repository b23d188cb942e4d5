/* What the families of `sequence.c` share: picking by the input's bytes, and making and printing calls. */
#pragma once
#define _GNU_SOURCE
#define _FILE_OFFSET_BITS 64
#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <libgen.h>
#include <linux/capability.h>
#include <linux/fs.h>
#include <linux/futex.h>
#include <linux/openat2.h>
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
#include <sys/signalfd.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/statfs.h>
#include <sys/syscall.h>
#include <sys/time.h>
#include <sys/timerfd.h>
#include <sys/uio.h>
#include <sys/un.h>
#include <sys/wait.h>
#include <sys/xattr.h>
#include <unistd.h>

/* A 32-bit program has other names for the calls that take today's structures and ids. */
#ifdef __i386__
#define SYS_newfstatat SYS_fstatat64
#define SYS_accept SYS_accept4
#define __NR_fstat __NR_fstat64
#define __NR_fcntl __NR_fcntl64
#define __NR_select __NR__newselect
#define __NR_sendfile __NR_sendfile64
#define __NR_mmap __NR_mmap2
#define __NR_fchown __NR_fchown32
#define __NR_getgroups __NR_getgroups32
#define __NR_setgroups __NR_setgroups32
#define __NR_setfsgid __NR_setfsgid32
#define __NR_setfsuid __NR_setfsuid32
#define __NR_setgid __NR_setgid32
#define __NR_setuid __NR_setuid32
#define __NR_setregid __NR_setregid32
#define __NR_setreuid __NR_setreuid32
#define __NR_setresgid __NR_setresgid32
#define __NR_setresuid __NR_setresuid32
#define IS_NUMBER(word) ((word) > -8192 && (word) < 1L << 24)
#else
#define IS_NUMBER(word) (labs(word) < 1L << 32)
#endif

/* The C library sets this flag of an action only where it has no vDSO, or is a 64-bit one. */
enum { HAS_RESTORER = 0x4000000 };

enum { PAGE = 4096, PAGES = 4, AREAS = 5 };

static unsigned char choices[1024], *next_choice = choices;
static char data[3 * PAGE], *input_path;

static unsigned pick(unsigned count) { return *next_choice++ % count; }
#define ONE_OF(...) ({ long all[] = {__VA_ARGS__}; all[pick(sizeof all / sizeof *all)]; })

/* Makes a call, and prints its name, its small arguments and its result. */
#define CALL(name, ...) call(#name, SYS_##name, (long[6]){__VA_ARGS__})
static long call(const char *name, long number, long given[6]) {
    long result = syscall(number, given[0], given[1], given[2], given[3], given[4], given[5]);
    int error = result == -1 ? errno : 0;
    printf("\n%s(", name);
    for (int i = 0; i < 6; i++) IS_NUMBER(given[i]) ? printf("%lx ", given[i]) : printf("_ ");
    printf(") = %ld %s ", IS_NUMBER(result) ? result : 0, error ? strerror(error) : "");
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

static void show_stat(long result, const struct stat *about) {
    if (result) return;
    printf("mode %o user %d group %d", about->st_mode, about->st_uid, about->st_gid);
    if (S_ISREG(about->st_mode) || S_ISLNK(about->st_mode)) printf(" size %lld", (long long)about->st_size);
    if (about->st_mode & S_IFMT && !S_ISSOCK(about->st_mode)) printf(" links %ld", about->st_nlink);
    if (about->st_mtime < 1000 && about->st_mtime) printf(" time %ld", about->st_mtime);
}

static void must(int failed) {
    if (failed) perror("preparing"), exit(2);
}
