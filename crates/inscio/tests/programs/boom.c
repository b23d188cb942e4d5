// Crashes if its file starts with "boom". It needs nothing but the C library.
#include <stdio.h>
#include <string.h>

int main(int count, char **words) {
    char text[4] = {0};
    FILE *file = fopen(words[1], "rb");
    if (file && fread(text, 1, 4, file) && !memcmp(text, "boom", 4)) *(volatile int *)8 = 1;
    return 0;
}
