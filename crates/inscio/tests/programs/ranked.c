#include <stdio.h>

// Complex, but no input reaches it.
__attribute__((noinline)) int intricate(int *cells, int count) {
    int total = 0;
    for (int i = 0; i < count; i++)
        for (int j = i; j < cells[i]; j++) cells[j] = total += cells[j] > i ? j : putchar(j);
    return total;
}

volatile int result;

// Simple, and reads bytes 4 to 204 of the input.
__attribute__((noinline)) void sum(const volatile unsigned char *data) {
    int total = 0;
    for (int i = 4; i < 204; i++) total += data[i];
    result = total;
}

// One input byte is an index, and another a length.
__attribute__((noinline)) void look_up(const unsigned char *data) {
    result = data[data[0]] + fwrite("", 1, data[1] & 1, stderr);
}

// A name that would clear the screen, end a quoted string and start a command.
__asm__(".type \"\x1b[2J\\\"$(id)\", @function\n\"\x1b[2J\\\"$(id)\": ret");

int main(int count, char **words) {
    unsigned char data[256] = {0};
    int cells[2] = {1, count};
    FILE *file = fopen(words[1], "rb");
    if (!file || fread(data, 1, sizeof data, file) == 0) return 1;
    intricate(cells, 2);
    sum(data);
    look_up(data);
    return 0;
}
