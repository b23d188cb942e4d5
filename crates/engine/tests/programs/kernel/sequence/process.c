/* Calls on signals, limits, time and futexes. */
#include "../sequence.h"

static void on_signal(int signal, siginfo_t *about, void *context) {
    printf("[signal %d code %d own %d]", signal, about->si_code, about->si_pid == getpid());
}

static void on_process(void) {
    long signal = ONE_OF(SIGUSR1, SIGUSR1, SIGUSR2, SIGCHLD, SIGRTMIN);
    unsigned long long set = 1ULL << (signal - 1) | (pick(2) ? 1ULL << (SIGUSR2 - 1) : 0), old = 0;
    struct sigaction action = {.sa_sigaction = pick(4) ? on_signal : (void *)SIG_IGN, .sa_flags = SA_SIGINFO | ONE_OF(0, SA_NODEFER, SA_ONSTACK, 0x100)};
    struct rlimit limit = {ONE_OF(0, 14, 64, 100), ONE_OF(0, 64, 100)};
    struct itimerval timer = {{pick(2) * 500}, {pick(2) * 1000}};
    struct timespec time = {0, ONE_OF(0, 1000, 1000000000, -1)};
    static char stack[1 << 16];
    stack_t alternate = {stack, ONE_OF(0, 0, SS_DISABLE), ONE_OF(sizeof stack, sizeof stack, 100)};
    siginfo_t about = {0};
    uint32_t words[2] = {pick(2), 5};
    switch (pick(23)) {
    case 0: case 1: sigaction(signal, &action, NULL), sigaction(signal, NULL, &action), printf("\naction %x", action.sa_flags & ~HAS_RESTORER); break;
    case 2 ... 4: CALL(rt_sigprocmask, pick(4), (long)&set, (long)&old, pick(12) ? 8 : 4), printf("%llx", old); break;
    case 5 ... 7: printf("\nsend %ld ", signal), printf("%d", pick(2) ? kill(getpid(), signal) : raise(signal)); break;
    case 8: CALL(rt_sigpending, (long)&old, 8), printf("%llx", old); break;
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
    case 20: pick(2) ? CALL(wait4, 1 << 23, 0, ONE_OF(0, WNOHANG, 0x100)) : CALL(getrandom, (long)&old, 8, pick(9)); break;
    case 21: pick(2) ? CALL(getrusage, (int)pick(4) - 1, (long)stack) : CALL(sched_getscheduler, ONE_OF(0, -1)); break;
    case 22: pick(4) ? CALL(membarrier, ONE_OF(0, 8, 16, 32, 64, 3)) : CALL(prctl, PR_GET_DUMPABLE);
    }
}

static void prepare_signals(void) {
    struct sigaction action = {.sa_sigaction = on_signal, .sa_flags = SA_SIGINFO};
    for (int i = 0; i < 4; i++) must(sigaction((int[]){SIGUSR1, SIGUSR2, SIGRTMIN, SIGPIPE}[i], &action, NULL));
}
