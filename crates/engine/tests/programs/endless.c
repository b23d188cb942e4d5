/* Never ends on its own, in a different way for each input. */
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

__attribute__((noinline, noipa)) void take(const char *first, const char *second) {}

int main(int argc, char **argv) {
    static char large[1 << 20];
    switch (fgetc(fopen(argv[1], "r"))) {
    case 'l': for (;;) {}
    case 'o': for (;;) puts("flood");
    case 'c': for (int i = 0; i < 40000; i++) take("one", "two"); take("last", "call"); return 0;
    case 'r': for (;;) __asm__ volatile("mov $0x100000, %%ecx\n mov %0, %%rdi\n rep stosb" : : "r"(large) : "rcx", "rdi");
    case 'm': for (;;) *(volatile char *)malloc(1 << 20) = 1;
    case 's': { time_t start = time(NULL); sleep(3600); if (time(NULL) - start >= 3600) abort(); return 0; }
    case 't': return open("/dev/ptmx", O_RDWR), 0;
    case 'w': memset((void *)0x2a0002000000, 0xff, 1 << 20); return 0;
    case 'd': syscall(SYS_close_range, 0, ~0u, 0); return 3;
    }
}
