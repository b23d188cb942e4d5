/* It wants a password, of which it knows only the hash. Then "?" is new code, and "!" a crash. */
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>

__attribute__((noipa)) static uint64_t hash(const char *text) {
    uint64_t value = 0xcbf29ce484222325;
    for (int at = 0; at < 11; at++) value = (value ^ (uint8_t)text[at]) * 0x100000001b3;
    return value;
}

int main(int count, char **words) {
    static char data[13];
    FILE *file = fopen(words[count - 1], "rb");
    if (file == NULL || fread(data, 1, sizeof data, file) == 0 || hash(data) != 0x973571b0f8a8c691) return 1;
    if (data[11] == '?') puts("yes");
    if (data[11] == '!') abort();
    return 0;
}
