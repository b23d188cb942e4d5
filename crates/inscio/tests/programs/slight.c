/* PATCHED makes the least of changes to four functions, and moves all data and line numbers. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define APART __attribute__((noipa))
#ifdef PATCHED
#define EITHER(old, new) new
volatile char more_data[5000] = {1};
#line 900
#else
#define EITHER(old, new) old
#endif

int in_length, out_length;

APART void *allocate(size_t size, const char *file, int line) {
    printf("%s:%d", file, line);
    return malloc(size);
}

APART char *same_size(void) { return strcpy(allocate(16, __FILE__, __LINE__), "a"); }
APART char *other_size(void) { return strcpy(allocate(EITHER(64, 32), __FILE__, __LINE__), "bc"); }
APART char *fill(char *block, int length) { return memset(block, 1, length); }
APART char *other_length(void) { return fill(allocate(16, __FILE__, __LINE__), EITHER(64, 16)) + 1; }
APART int other_magic(const char *text, int length) {
    return memcmp(text, EITHER("\x89PNG\r\n", "\x89MNG\r\n"), length) + 1;
}
APART int other_variable(int length) { return length < EITHER(in_length, out_length); }
APART void set_lengths(int length) { in_length = length, out_length = 2 * length; }

int main(int count, char **words) {
    set_lengths(count);
    count += *same_size() + *other_size() + *other_length();
    return other_magic(words[0], count) + other_variable(in_length + out_length);
}
