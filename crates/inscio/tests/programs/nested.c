/* nested FORMAT FILE: parses a file strictly, and aborts only on a whole and valid one.
 *
 *   lists    lists in brackets, of numbers and lists; aborts on 12 within each other
 *   chunks   chunks of a kind, a length and contents; aborts on a box with 5 chunks in it
 *   spell    aborts on "open the sesame", which it knows by its hash alone
 *
 * No branch tells of getting closer: the counts that decide are made without any. */
#include <ctype.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static unsigned char data[4096], *next = data;

static int value(void) {
    if (isdigit(*next)) {
        while (isdigit(*next)) next++;
        return 0;
    }
    if (*next++ != '[') exit(1);
    int depth = value();
    while (*next == ',') {
        next++;
        int other = value();
        depth ^= (depth ^ other) & -(other > depth);
    }
    if (*next++ != ']') exit(1);
    return depth + 1;
}

static int chunks(const unsigned char *at, const unsigned char *end, int *fullest) {
    int count = 0;
    for (uint32_t length; at < end; at += 8 + length, count++) {
        if (end - at < 8) exit(1);
        memcpy(&length, at + 4, sizeof length);
        if (length > (size_t)(end - at - 8)) exit(1);
        int inner = memcmp(at, "BOX ", 4) == 0 ? chunks(at + 8, at + 8 + length, fullest) : 0;
        *fullest ^= (*fullest ^ inner) & -(inner > *fullest);
    }
    return count;
}

static uint64_t hash(const unsigned char *text) {
    uint64_t sum = 0;
    while (*text) sum = (sum ^ sum >> 29 ^ *text++) * 0x9e3779b97f4a7c15;
    return sum;
}

int main(int count, char **words) {
    FILE *file = count == 3 ? fopen(words[2], "rb") : NULL;
    if (!file) return 2;
    size_t size = fread(data, 1, sizeof data - 1, file);
    int fullest = 0;
    if (strcmp(words[1], "lists") == 0) {
        if (value() >= 12 && next == data + size) abort();
    } else if (strcmp(words[1], "chunks") == 0) {
        chunks(data, data + size, &fullest);
        if (fullest >= 5) abort();
    } else if (hash(data) == 0xf5aa0d15b49ff8f4) {
        abort();
    }
    return 0;
}
