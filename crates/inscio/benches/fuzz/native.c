// Preloaded into a program, this measures the least that a run can cost: the program's own time from
// its first use of the file $NATIVE_INPUT to its exit, warm, and without its system calls.
//
// The run is repeated in the process, with memory put back in between. The C library's wrappers of
// system calls are replaced by ones that stop the clock. It prints the median, in nanoseconds.
#define _GNU_SOURCE
#include <dlfcn.h>
#include <fcntl.h>
#include <malloc.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <time.h>
#include <ucontext.h>
#include <unistd.h>
#include <x86intrin.h>

enum { PAGE = 4096, RUNS = 31, MAX_PAGES = 1 << 16, RESULT = 200 };

// In shared memory, which is not put back.
static struct {
    ucontext_t program, keeper;
    char stack[1 << 16];
    const char *input;
    int has_begun;
    unsigned long spent, resumed, opened;
    char *pages[MAX_PAGES], copies[MAX_PAGES][PAGE];
} *state;

static long nanoseconds(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec * 1000000000L + now.tv_nsec;
}

static int by_size(const void *a, const void *b) {
    return (*(const long *)a > *(const long *)b) - (*(const long *)a < *(const long *)b);
}

static int copy_memory(void) {
    static char maps[1 << 16];
    long file = syscall(SYS_open, "/proc/self/maps", O_RDONLY), length = 0, got;
    while ((got = syscall(SYS_read, file, maps + length, sizeof maps - 1 - length)) > 0) length += got;
    syscall(SYS_close, file);
    int count = 0;
    for (char *line = maps; *line; line = strchr(line, '\n') + 1) {
        char *start = (char *)strtoul(line, &line, 16), *end = (char *)strtoul(line + 1, &line, 16);
        for (; start < end && !strncmp(line, " rw-p", 5) && count < MAX_PAGES; start += PAGE)
            state->pages[count++] = start;
    }
    for (int page = 0; page < count; page++) memcpy(state->copies[page], state->pages[page], PAGE);
    return count;
}

// On a stack of its own, since the program's is among what it puts back.
static void keep(void) {
    long times[RUNS], began = nanoseconds(), first_tick = __rdtsc();
    int count = copy_memory();
    for (int run = 0; run < RUNS; run++) {
        state->spent = 0;
        swapcontext(&state->keeper, &state->program);
        times[run] = state->spent;
        for (int page = 0; page < count; page++) {
            // Every run changes the pages that the first did. Looking at the rest would chill the caches.
            if (run == 0 && !memcmp(state->pages[page], state->copies[page], PAGE)) state->pages[page] = NULL;
            if (state->pages[page]) memcpy(state->pages[page], state->copies[page], PAGE);
        }
        for (; state->opened; state->opened &= state->opened - 1) syscall(SYS_close, __builtin_ctzl(state->opened));
    }
    double tick = (double)(nanoseconds() - began) / (__rdtsc() - first_tick);
    qsort(times, RUNS, sizeof *times, by_size);
    dprintf(RESULT, "%.0f\n", times[RUNS / 2] * tick);
    syscall(SYS_exit_group, 0);
}

static long serve(long number, long a, long b, long c, long d, long e, long f) {
    state->spent += __rdtsc() - state->resumed;
    int names_file = number == SYS_open || number == SYS_stat || number == SYS_lstat;
    const char *path = names_file ? (char *)a : number == SYS_newfstatat ? (char *)b : "";
    if (!state->has_begun && !strcmp(path, state->input)) {
        state->has_begun = 1;
        swapcontext(&state->program, &state->keeper);
    }
    if (number == SYS_exit_group && state->has_begun) setcontext(&state->keeper);
    long result = number == SYS_close && a <= 2 ? 0 : syscall(number, a, b, c, d, e, f);
    if (state->has_begun && (number == SYS_open || number == SYS_dup) && result > 2 && result < 64)
        state->opened |= 1UL << result;
    state->resumed = __rdtsc();
    return result;
}

#define WRAPPERS(X) \
    X(read, read) X(__read_nocancel, read) X(write, write) X(__write_nocancel, write) X(writev, writev) \
    X(open64, open) X(__open64_nocancel, open) X(close, close) X(__close_nocancel, close) X(dup, dup) \
    X(lseek64, lseek) X(stat64, stat) X(lstat64, lstat) X(fstat64, fstat) X(fstatat64, newfstatat) \
    X(mmap64, mmap) X(munmap, munmap) X(unlink, unlink) X(ftruncate64, ftruncate) X(_exit, exit_group)

#define DEFINE(name, call) \
    static long timed_##name(long a, long b, long c, long d, long e, long f) { \
        return serve(SYS_##call, a, b, c, d, e, f); \
    }
WRAPPERS(DEFINE)

// The C library calls its own wrappers directly, so only a jump in their place catches every call.
static void replace(const char *name, void *replacement) {
    char *code = dlsym(RTLD_NEXT, name), jump[] = "\x49\xbb........\x41\xff\xe3";
    if (!code) return;
    memcpy(jump + 2, &replacement, 8);
    mprotect((void *)((long)code & -PAGE), 2 * PAGE, PROT_READ | PROT_WRITE | PROT_EXEC);
    memcpy(code, jump, sizeof jump - 1);
}

__attribute__((constructor)) static void begin(void) {
    state = mmap(NULL, sizeof *state, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    state->input = getenv("NATIVE_INPUT");
    getcontext(&state->keeper);
    state->keeper.uc_stack = (stack_t){.ss_sp = state->stack, .ss_size = sizeof state->stack};
    makecontext(&state->keeper, keep, 0);
    dup2(1, RESULT);
    dup2(open("/dev/null", O_WRONLY), 1);
    // A heap that never has to grow takes no page faults after the first run.
    mallopt(M_TOP_PAD, 16 << 20), mallopt(M_MMAP_THRESHOLD, 16 << 20), mallopt(M_TRIM_THRESHOLD, 1 << 30);
    void *volatile block = malloc(1 << 20);
    free(block);
#define REPLACE(name, call) replace(#name, timed_##name);
    WRAPPERS(REPLACE)
}
