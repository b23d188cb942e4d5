/* Executes single instructions for the tests that hold the lifter to the processor.
 *
 * Reads one `struct job` after another from standard input, and answers each with the state after
 * its code ran, or with the signal that it raised. */
#include <setjmp.h>
#include <signal.h>
#include <stdint.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>

#define CODE ((unsigned char *)0x20000000)
#define DATA ((unsigned char *)0x20010000)

struct job {
    uint64_t general[16];
    uint64_t flags;
    unsigned char vector[16][32];
    unsigned char memory[2048];
    unsigned char code[16]; /* filled up with `nop` */
    uint64_t signal;        /* on the way in, the bits of the code's addresses */
} job;

void *own_stack;
struct { uint32_t address; uint16_t segment; } entry = {0x20000000};
void execute(void), finish(void);

__asm__(".intel_syntax noprefix\n"
        ".macro each_general move\n"
        "  .set at, 0\n"
        "  .irp name, rax,rcx,rdx,rbx,rsp,rbp,rsi,rdi,r8,r9,r10,r11,r12,r13,r14,r15\n"
        "    \\move \\name\n"
        "    .set at, at + 8\n"
        "  .endr\n"
        ".endm\n"
        ".macro load name\n  mov \\name, [rip + job + at]\n.endm\n"
        ".macro save name\n  mov [rip + job + at], \\name\n.endm\n"
        ".text\n"
        "execute:\n"
        "  .irp name, rbx,rbp,r12,r13,r14,r15\n  push \\name\n  .endr\n"
        "  mov [rip + own_stack], rsp\n"
        "  .irp n, 0,1,2,3,4,5,6,7,8,9,10,11,12,13,14,15\n"
        "    vmovdqu ymm\\n, [rip + job + 136 + 32 * \\n]\n"
        "  .endr\n"
        "  push [rip + job + 128]\n"
        "  popfq\n"
        "  each_general load\n"
        "  jmp fword ptr [rip + entry]\n"
        "finish:\n"
        "  each_general save\n"
        "  mov rsp, [rip + own_stack]\n"
        "  pushfq\n"
        "  pop [rip + job + 128]\n"
        "  push 0\n"
        "  popfq\n"
        "  fninit\n"
        "  .irp n, 0,1,2,3,4,5,6,7,8,9,10,11,12,13,14,15\n"
        "    vmovdqu [rip + job + 136 + 32 * \\n], ymm\\n\n"
        "  .endr\n"
        "  .irp name, r15,r14,r13,r12,rbp,rbx\n  pop \\name\n  .endr\n"
        "  ret\n"
        ".att_syntax\n");

static sigjmp_buf faulted;

static void on_fault(int signal) {
    siglongjmp(faulted, signal);
}

int main(void) {
    static char signal_stack[1 << 16];
    stack_t stack = {.ss_sp = signal_stack, .ss_size = sizeof signal_stack};
    struct sigaction action = {.sa_handler = on_fault, .sa_flags = SA_ONSTACK | SA_NODEFER};
    int signals[] = {SIGSEGV, SIGBUS, SIGILL, SIGFPE, SIGTRAP};
    sigaltstack(&stack, NULL);
    for (int i = 0; i < 5; i++)
        sigaction(signals[i], &action, NULL);

    int placed = MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED;
    if (mmap(CODE, 4096, PROT_READ | PROT_WRITE | PROT_EXEC, placed, -1, 0) == MAP_FAILED ||
        mmap(DATA, 4096, PROT_READ | PROT_WRITE, placed, -1, 0) == MAP_FAILED)
        return 1;
    /* Back in 64-bit code: `jmp [rip]`, then where to. */
    void (*target)(void) = finish;
    memcpy(CODE + 32, "\xff\x25\0\0\0\0", 6);
    memcpy(CODE + 38, &target, 8);
    /* Only 32-bit code needs these. */
    __asm__ volatile("mov %0, %%ds\n mov %0, %%es" : : "r"(0x2b));

    while (fread(&job, sizeof job, 1, stdin) == 1) {
        /* After the code: a far jump there, or a short one. */
        entry.segment = job.signal == 32 ? 0x23 : 0x33;
        memcpy(CODE + 16, job.signal == 32 ? "\xea\x20\0\0\x20\x33" : "\xeb\x0e\0\0\0\0", 7);
        memcpy(CODE, job.code, sizeof job.code);
        memcpy(DATA, job.memory, sizeof job.memory);
        int signal = sigsetjmp(faulted, 0);
        if (signal == 0)
            execute();
        job.signal = signal;
        memcpy(job.memory, DATA, sizeof job.memory);
        fwrite(&job, sizeof job, 1, stdout);
    }
    return 0;
}
