/* With BUGGY it crashes on an input that starts with "B". With PADDING its code lies elsewhere. */
#include <fcntl.h>
#include <unistd.h>

#ifdef PADDING
__asm__(".text\n.fill 20000, 1, 0xf4");
#endif

int main(int argc, char **argv) {
    char first = argv[1][0];
    if (argc == 2 && read(open(argv[1], O_RDONLY), &first, 1) != 1) return 1;
#ifdef BUGGY
    if (first == 'B') *(volatile int *)0 = 1;
#endif
    return first == 'Q';
}
