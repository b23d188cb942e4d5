/* Starts processes that misbehave, as the first byte of its input says. */
#include "alike/input.h"
#include <sys/wait.h>

int main(int argc, char **argv) {
    static char page[4096];
    static int runs;
    int ends[2], status = 0;
    take_input(argv);
    if (pipe(ends)) return 2;
    if (*input == 'b')
        for (;;) fork();
    if (!fork()) switch (*input) {
        case 'p': for (;;) write(ends[1], page, sizeof page);
        case 'l': for (;;) continue;
        case 'w': for (;;) pause();
        case 'e': execv(argv[0], argv);
        case 'c': *(volatile char *)0 = 1;
        default: _exit(open("left", O_CREAT | O_EXCL, 0644) < 0 ? 4 : 3);
    }
    while (*input == 'p') read(ends[0], page, sizeof page);
    printf("run %d, ", ++runs);
    if (*input != 'w') wait(&status);
    printf("status %x, others %d\n", status, waitpid(-1, NULL, WNOHANG));
}
