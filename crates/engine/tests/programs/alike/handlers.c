/* Survives faults in three ways, and sees its own addresses in each handler. */
#include "input.h"
#include <setjmp.h>
#include <ucontext.h>

#ifdef __i386__
#define REG_RIP REG_EIP
#define REG_RCX REG_ECX
#endif

extern char faulting[], behind[];
static sigjmp_buf escape;
static char *volatile lazy;

static void skip(int number, siginfo_t *info, void *context) {
    greg_t *registers = ((ucontext_t *)context)->uc_mcontext.gregs;
    SHOW(registers[REG_RIP] == (greg_t)faulting && info->si_addr == (void *)8);
    SHOW(registers[REG_RCX]);
    registers[REG_RIP] = (greg_t)behind;
}

static void grow(int number) { mprotect(lazy, 4096, PROT_READ | PROT_WRITE); }
static void compute(int number) { SHOW(number / 3.0L * 1000); }
static void leave(int number) { siglongjmp(escape, number); }

int main(int argc, char **argv) {
    take_input(argv);
    sigaction(SIGSEGV, &(struct sigaction){.sa_sigaction = skip, .sa_flags = SA_SIGINFO}, NULL);
    __asm__ volatile("faulting: jmp *(%0)\n behind:" : : "a"(8L), "c"(42L) : "memory");
    signal(SIGSEGV, grow);
    lazy = mmap(NULL, 4096, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    SHOW(++*(volatile char *)lazy);
    signal(SIGFPE, leave);
    volatile int zero = 0;
    if (sigsetjmp(escape, 1) == 0) SHOW(input[0] / zero);
    signal(SIGUSR1, grow);
    SHOW(raise(SIGUSR1));
    /* A handler has the x87 registers to itself. */
    long double kept;
    signal(SIGTRAP, compute);
    __asm__ volatile("fldpi\n int3" : "=t"(kept));
    SHOW(kept * 1000);
}
