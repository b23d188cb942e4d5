/* Runs each of the 32-bit instructions in its input on the same registers and memory, and prints what
 * it has made of them. Each has 16 bytes, which are filled up with `nop`. */
#include "input.h"
#include <asm/ldt.h>
#include <setjmp.h>
#include <sys/syscall.h>

enum { SIZE = 16, PAGE = 4096 };
#define CODE ((unsigned char *)0x20000000)
#define DATA ((uint32_t *)0x20010000)

/* As `popad` and then `popfd` take them, with room below for what translated code may write there. */
uint32_t room[4 + 9], stack, own_stack, vectors[32];
static uint32_t *const registers = room + 4;
void execute(void), finish(void);

__asm__(".intel_syntax noprefix\n .text\n"
        "execute: pushad\n mov own_stack, esp\n"
        "  .irp n, 0,1,2,3,4,5,6,7\n movups xmm\\n, vectors + 16 * \\n\n .endr\n"
        "  lea esp, room + 16\n popad\n popfd\n mov esp, stack\n jmp 0x20000000\n"
        "finish: mov stack, esp\n lea esp, room + 52\n pushfd\n pushad\n"
        "  .irp n, 0,1,2,3,4,5,6,7\n movups vectors + 16 * \\n, xmm\\n\n .endr\n"
        "  mov esp, own_stack\n cld\n fninit\n popad\n ret\n"
        ".att_syntax\n");

static sigjmp_buf faulted;
static void on_fault(int signal) { siglongjmp(faulted, signal); }

static uint32_t hash(const uint32_t *words, int count) {
    uint32_t sum = 0;
    while (count--) sum = sum * 31 + *words++;
    return sum;
}

int main(int argc, char **argv) {
    static char signal_stack[1 << 16];
    FILE *file = fopen(argv[1], "rb");
    sigaltstack(&(stack_t){.ss_sp = signal_stack, .ss_size = sizeof signal_stack}, NULL);
    int signals[] = {SIGSEGV, SIGBUS, SIGILL, SIGFPE};
    struct sigaction action = {.sa_handler = on_fault, .sa_flags = SA_ONSTACK | SA_NODEFER};
    for (int i = 0; i < 4; i++) sigaction(signals[i], &action, NULL);
    int placed = MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED;
    mmap(CODE, PAGE, PROT_READ | PROT_WRITE | PROT_EXEC, placed, -1, 0);
    mmap(DATA, PAGE, PROT_READ | PROT_WRITE, placed, -1, 0);
    struct user_desc area = {-1, .base_addr = 256, .limit = 0xfffff, .seg_32bit = 1, .limit_in_pages = 1};
    syscall(SYS_set_thread_area, &area);
    __asm__ volatile("mov %0, %%fs" : : "r"(area.entry_number * 8 + 3));
    CODE[SIZE] = 0xe9;
    *(uint32_t *)(CODE + SIZE + 1) = (unsigned char *)finish - (CODE + SIZE + 5);

    for (volatile int number = 0; fread(CODE, SIZE, 1, file) == 1; number++) {
        for (int i = 0; i < PAGE / 4; i++) DATA[i] = i * 0x9e3779b9u;
        memcpy(vectors, DATA + 7, sizeof vectors);
        /* All are pointers but ecx, which counts. */
        for (int i = 0; i < 8; i++) registers[i] = i == 6 ? 3 : (uint32_t)(DATA + 512 + 16 * i);
        registers[8] = number & 0x8d5, stack = (uint32_t)(DATA + 256);
        int signal = sigsetjmp(faulted, 0);
        if (signal) {
            printf("%d: signal %d\n", number, signal);
            continue;
        }
        execute();
        /* What lies below the stack pointer is not the program's. */
        if (stack == (uint32_t)(DATA + 255)) DATA[254] = 0;
        printf("%d: %x %x %x %x\n", number, hash(registers, 9), stack, hash(vectors, 32), hash(DATA, PAGE / 4));
    }
}
