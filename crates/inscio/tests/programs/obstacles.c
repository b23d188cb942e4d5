/* Four pieces of code, behind an option, a file, a checksum and a comparison. */
#include <getopt.h>
#include <stdint.h>
#include <stdio.h>
#include <string.h>

static volatile int total;

#define STEP(number) if (data[number] == number) total += number; else if (data[number] > 99) total--;
#define PIECE(name) \
    __attribute__((noipa)) void name(const unsigned char *data) { STEP(1) STEP(2) STEP(3) STEP(4) STEP(5) STEP(6) }
PIECE(behind_option)
PIECE(behind_file)
PIECE(behind_checksum)
PIECE(behind_comparison)

int main(int count, char **words) {
    static const struct option options[] = {{"extended", 0, 0, 1000}, {"level", 1, 0, 'l'}, {0}};
    static unsigned char data[64];
    volatile int is_extended = 0;
    for (int option; (option = getopt_long(count, words, "vl:", options, NULL)) != -1;) {
        if (option == 1000) is_extended = 1;
        if (option == 'v') total = remove("precious");
    }
    FILE *file = fopen(words[optind], "rb");
    size_t size = file ? fread(data, 1, sizeof data, file) : 0;
    if (size < 8) return 1;
    if (is_extended) behind_option(data);
    if (fopen("settings.conf", "r") != NULL) behind_file(data);
    uint32_t stored, sum = 0;
    memcpy(&stored, data, sizeof stored);
    for (size_t at = 4; at < size; at++) sum = sum * 31 + data[at];
    if (sum == stored) behind_checksum(data);
    if (memcmp(data + 4, "KIND", 4) == 0) behind_comparison(data);
    return 0;
}
