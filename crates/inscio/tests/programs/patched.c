/* The first byte of its input chooses a handler. PATCHED changes three functions, adds one with a bug in it,
 * removes one, and moves all code, data and line numbers. */
#include <assert.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define APART __attribute__((noipa))

#ifdef PATCHED
volatile char more_data[5000] = {1};
#line 900
#endif
volatile int total;

#ifdef PATCHED
APART void added(const unsigned char *data) {
    if (data[2] == 'n' && (data[3] ^ data[4]) == 0x5a) abort();
}
#endif

#define HANDLER(name, number)                                     \
    APART void name(const unsigned char *data) {                  \
        assert(data != NULL);                                     \
        for (int at = 1; at < number && data[at] != 0; at++)      \
            if (data[at] == 'a' + number) total += number * at;   \
    }
HANDLER(first, 5)
HANDLER(second, 9)

APART void checks_more(const unsigned char *data) {
    static char copy[16];
#ifdef PATCHED
    if (data[1] > sizeof copy) return;
#endif
    memcpy(copy, data, data[1] & 15);
    total += (int)strlen(copy);
}

HANDLER(third, 13)

APART void other_limit(const unsigned char *data) {
#ifdef PATCHED
    if (data[1] == 0x41 && data[2] == 0x43) total++;
#else
    if (data[1] == 0x41 && data[2] == 0x42) total++;
#endif
}

APART void other_callee(const unsigned char *data) {
#ifdef PATCHED
    added(data);
#else
    first(data);
#endif
    total += data[1] * 7;
}

HANDLER(fourth, 17)

#ifndef PATCHED
APART void removed(const unsigned char *data) { printf("%s %f\n", data, total / 3.0); }
#endif

int main(int count, char **words) {
    static unsigned char data[64];
    FILE *file = fopen(words[1], "rb");
    if (file == NULL || fread(data, 1, sizeof data - 1, file) == 0) return 1;
    if (data[0] == '1') first(data);
    if (data[0] == '2') second(data);
    if (data[0] == '3') third(data);
    if (data[0] == '4') fourth(data);
    if (data[0] == 'o') other_limit(data);
    if (data[0] == 'c' && data[1] == 'c') other_callee(data);
    if (count > 2) checks_more(data);
    return 0;
}
