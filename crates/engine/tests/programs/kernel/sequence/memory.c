/* Calls that map and protect memory, and accesses to it. */
#include "../sequence.h"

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
    case 9: pick(2) ? CALL(msync, start, size, MS_SYNC | ONE_OF(0, MS_INVALIDATE)) : CALL(pwrite64, 4, (long)"changed", 7, pick(2) * PAGE); break;
    case 10: pick(2) ? CALL(pread64, 3, start, 9) : CALL(write, 6, start, 9); break;
    case 11: mapped = (long)heap + ONE_OF(-2, 0, 1, 3) * PAGE, printf(" break %d", syscall(SYS_brk, mapped) == mapped); break;
    case 12: touch(heap + ONE_OF(-1, 1, 2, 5) * PAGE, pick(2)); break;
    default: touch((char *)start + 1, !pick(3));
    }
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
}
