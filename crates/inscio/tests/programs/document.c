/* document FILE: draws pages, each of which is a zlib stream, and passes over what follows the last.
 *
 * It prints a sign for each page, and aborts at the end if one had a certain word. With no file, it writes a sample. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <zlib.h>

#define PAGES 8

static unsigned char file[1 << 16], page[1 << 12];
static volatile unsigned canvas[256];

#define PEN(n) case 'a' + n: canvas[n] += canvas[n + 1]; break
__attribute__((noinline)) static int draw(unsigned long length) {
    for (unsigned round = 0; round < 50000; round++) canvas[round % 256] ^= round;
    for (unsigned long at = 0; at < length; at++) {
        switch (page[at]) {
            PEN(0); PEN(1); PEN(2); PEN(3); PEN(4); PEN(5); PEN(6); PEN(7); PEN(8); PEN(9); PEN(10); PEN(11); PEN(12);
            PEN(13); PEN(14); PEN(15); PEN(16); PEN(17); PEN(18); PEN(19); PEN(20); PEN(21); PEN(22); PEN(23);
        }
    }
    return length > 16 && memcmp(page + 4, "smudge!!", 8) == 0;
}

int main(int argc, char **argv) {
    if (argc < 2) {
        static const char text[] = "the quick brown fox jumps over the lazy dog, and over the lazy dog";
        uLongf length = sizeof file;
        compress(file, &length, (const Bytef *)text, sizeof text);
        for (int number = 0; number < PAGES; number++) fwrite(file, 1, length, stdout);
        return puts("\nid='W3N0TqKehiHxreQzMTczkc7d'") < 0;
    }
    FILE *stream = fopen(argv[1], "rb");
    uLong left = stream ? fread(file, 1, sizeof file, stream) : 0;
    int is_smudged = 0;
    for (const Bytef *next = file;;) {
        uLongf length = sizeof page, used = left;
        if (uncompress2(page, &length, next, &used) != Z_OK) break;
        next += used, left -= used;
        fputc(length ? '#' : '_', stderr);
        if (length) is_smudged |= draw(length);
    }
    if (is_smudged) abort();
}
