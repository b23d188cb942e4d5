/* "X" crashes it. MOVED mends that bug, and has another one elsewhere that the same input shows. */
#include <stdio.h>

int *volatile nowhere;

static inline void old_bug(int byte) {
#ifndef MOVED
    if (byte == 'X') *nowhere = 1;
#endif
}

static inline int new_bug(int byte) {
#ifdef MOVED
    if (byte == 'X') return *nowhere;
#endif
    return 0;
}

int main(int count, char **words) {
    FILE *file = fopen(words[count - 1], "rb");
    int byte = file == NULL ? EOF : fgetc(file);
    old_bug(byte);
    return new_bug(byte);
}
