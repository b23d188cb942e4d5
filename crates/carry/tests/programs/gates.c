/* A consumer behind any stack of gates, outermost first.
 *
 *   gates base64,crc32 FILE    opens the file and consumes what is in it
 *   gates base64,crc32         seals standard input, which makes such a file
 */
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { ROOM = 4096, MAX_GATES = 4 };

typedef struct {
    uint8_t *bytes;
    size_t size;
} Data;

/* Both directions take data and a free buffer. Opening exits if it turns the data away. */
typedef struct {
    const char *name;
    Data (*seal)(Data, uint8_t *), (*open)(Data, uint8_t *);
} Gate;

static void require(int condition) {
    if (!condition) exit(3);
}

#include "encodings.h"
#include "sums.h"

/* Lets no bad byte reach the consumer's bug. */
static Data seal_filter(Data data, uint8_t *out) { return data; }

static Data open_filter(Data data, uint8_t *out) {
    for (size_t i = 0; i < data.size; i++) require(data.bytes[i] != 0xe7);
    return data;
}

/* A total length and an offset, of which only the offset moves the data. */
static Data seal_framed(Data data, uint8_t *out) {
    memcpy(out, (uint8_t[]){(data.size + 8) >> 8, data.size + 8, data.size, 1, '-'}, 5);
    memcpy(out + 5, data.bytes, data.size);
    memcpy(out + 5 + data.size, "end", 3);
    return (Data){out, data.size + 8};
}

static Data open_framed(Data data, uint8_t *out) {
    require(data.size >= 8 && (size_t)(data.bytes[0] << 8 | data.bytes[1]) == data.size);
    size_t size = data.bytes[2], start = 4 + data.bytes[3];
    require(start + size + 3 <= data.size && !memcmp(data.bytes + start + size, "end", 3));
    return (Data){data.bytes + start, size};
}

#ifdef WITH_ZLIB
#include <zlib.h>

static Data seal_zlib(Data data, uint8_t *out) {
    uLongf size = ROOM;
    require(compress(out, &size, data.bytes, data.size) == Z_OK);
    return (Data){out, size};
}

static Data open_zlib(Data data, uint8_t *out) {
    uLongf size = ROOM;
    require(uncompress(out, &size, data.bytes, data.size) == Z_OK);
    return (Data){out, size};
}

/* Takes no stored block. */
#define seal_packed seal_zlib
static Data open_packed(Data data, uint8_t *out) {
    require(data.size > 2 && data.bytes[2] & 6);
    return open_zlib(data, out);
}
#endif

#define GATE(name) {#name, seal_##name, open_##name}
static const Gate gates[] = {
    GATE(crc32), GATE(crc16), GATE(adler), GATE(fletcher), GATE(sum8), GATE(xor8), GATE(fnv64),
    GATE(masked), GATE(bytewise), GATE(compared), GATE(steady), GATE(hexsum), GATE(decimal),
    GATE(octal), GATE(printed), GATE(internet), GATE(castagnoli), GATE(signed),
    GATE(xor), GATE(delta), GATE(feedback), GATE(sbox), GATE(base64), GATE(ranges64), GATE(hex),
    GATE(filter), GATE(framed),
#ifdef WITH_ZLIB
    GATE(zlib), GATE(packed),
#endif
};

int *volatile nowhere;
volatile unsigned total;

__attribute__((noinline)) void consume(const uint8_t *bytes, size_t size) {
    if (size > 20 && bytes[5] == 0xe7 && bytes[18] == 0xfb) *nowhere = 1;
    if (size > 70 && bytes[70] == '!') nowhere[1] = 2;
    if (size > 8 && size < 12 && bytes[8] == '!') nowhere[2] = 3;
    if (size > 20 && bytes[9] == '?') puts("a question");
    for (size_t i = 0; i < size; i++) total += bytes[i];
}

int main(int argc, char **argv) {
    static uint8_t buffers[MAX_GATES + 1][ROOM];
    const Gate *stack[MAX_GATES];
    int depth = 0;
    for (char *name = strtok(argv[1], ","); name; name = strtok(NULL, ","))
        for (size_t i = 0; i < sizeof gates / sizeof *gates; i++)
            if (!strcmp(name, gates[i].name)) stack[depth++] = &gates[i];
    make_sbox();

    FILE *file = argc > 2 ? fopen(argv[2], "rb") : stdin;
    Data data = {buffers[MAX_GATES], fread(buffers[MAX_GATES], 1, ROOM / 4, file)};
    if (argc == 2) {
        while (depth--) data = stack[depth]->seal(data, buffers[depth]);
        return fwrite(data.bytes, 1, data.size, stdout) != data.size;
    }
    for (int i = 0; i < depth; i++) data = stack[i]->open(data, buffers[i]);
    void (*volatile consumer)(const uint8_t *, size_t) = consume;
    consumer(data.bytes, data.size);
    return 0;
}
