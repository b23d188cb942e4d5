/* long_run FILE: reads a header, sets up for long, parses the rest, and tears down for longer.
 *
 * It has one bug, for the macro given: IN_PARSING, IN_HEADER, IN_TEARING_DOWN or AFTER_PARSING. With
 * the last, tearing down is nearly all of a run, and crashes on what the parser has seen. */
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#ifdef AFTER_PARSING
#define TEAR_DOWN_ROUNDS 3000000
#else
#define TEAR_DOWN_ROUNDS 120000
#endif

static volatile int has_seen_mark;
static volatile unsigned table[256];
static unsigned char header[4], body[512];

__attribute__((noinline)) void set_up(void) {
    for (unsigned round = 0; round < 60000; round++) table[round % 256] += round;
#ifdef IN_HEADER
    if (memcmp(header, "\0\0\0\0", 4) == 0) abort();
#endif
}

#define COUNT(kind)                                                                                \
    case kind: table[kind] += body[at + 1] < 0x40 ? table[1] : table[2] * table[3]; break

__attribute__((noinline)) void parse(ssize_t length) {
    for (ssize_t at = 0; at + 1 < length && at < 64; at += 2) {
        switch (body[at] % 16) {
            COUNT(1); COUNT(2); COUNT(3); COUNT(4); COUNT(5); COUNT(6); COUNT(7); COUNT(8); COUNT(9); COUNT(10);
        }
    }
#ifdef AFTER_PARSING
    if (length > 16 && memcmp(body + 8, "too late", 8) == 0) has_seen_mark = 1;
#endif
#ifdef IN_PARSING
    if (length > 16 && memcmp(body + 8, "too late", 8) == 0) abort();
#endif
}

__attribute__((noinline)) void tear_down(void) {
    for (unsigned round = 0; round < TEAR_DOWN_ROUNDS; round++) table[round % 256] ^= round;
    if (has_seen_mark) abort();
#ifdef IN_TEARING_DOWN
    /* The parser does not get this far, and inputs grow this long only after a while. */
    if (body[400] != 0) abort();
#endif
}

int main(int count, char **words) {
    int file = open(words[count - 1], O_RDONLY);
    if (read(file, header, sizeof header) != sizeof header) return 1;
    set_up();
    parse(read(file, body, sizeof body));
    tear_down();
    return 0;
}
