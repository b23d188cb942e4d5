/* A custom mutator of AFL++'s for secret.c. Each macro adds some of its functions. */
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

typedef unsigned char byte;

static byte buffer[1 << 21];

void *afl_custom_init(void *afl, unsigned seed) {
    srand(seed);
    return afl ? buffer : NULL;
}

void afl_custom_deinit(void *data) {
    FILE *log = fopen("ended", "w");
    if (data == buffer && log != NULL) fclose(log);
}

#ifndef COUNT
#define COUNT 3
#endif

#ifdef FUZZ
unsigned afl_custom_fuzz_count(void *data, const byte *input, size_t size) { return COUNT; }

/* Only the third mutant of a visit is of use, so the count must be followed. */
size_t afl_custom_fuzz(void *data, byte *input, size_t size, byte **out, byte *other, size_t other_size,
                       size_t max_size) {
    static unsigned calls;
#ifdef SLOW
    usleep(400000);
#endif
#ifdef ENCODE
    if (size >= 11 && memcmp(input, "open sesame", 11) == 0) abort();
#endif
#ifdef CRASH
    if (calls == 50) {
        fputs("last words", stderr);
        *(volatile int *)0 = 1;
    }
#endif
    *out = data;
    return (size_t)sprintf(data, "%s", ++calls % 3 == 0 ? FUZZ : "other");
}
#endif

#ifdef ENCODE
/* Puts the password before each input. */
size_t afl_custom_post_process(void *data, byte *input, size_t size, byte **out) {
    memcpy(buffer, "open sesame", 11);
    memcpy(buffer + 11, input, size);
    *out = buffer;
    return size + 11;
}
#endif

#ifdef TRIM
static size_t length;

int32_t afl_custom_init_trim(void *data, byte *input, size_t size) {
    memcpy(buffer, input, length = size);
    return 1;
}

/* Marks its work, where the program does not look. */
size_t afl_custom_trim(void *data, byte **out) {
    if (length > 20) memcpy(buffer + 13, "TRIMMED", 7);
    *out = buffer;
    return length > 20 ? 20 : length;
}

int32_t afl_custom_post_trim(void *data, byte success) { return 1; }
#endif
