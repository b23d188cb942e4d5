/* pages FILE: works through a long file page by page, and aborts if the last one starts with the root of an equation. */
#include <fcntl.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

int main(int count, char **words) {
    static unsigned char page[4096];
    static volatile unsigned counts[256];
    int file = open(words[count - 1], O_RDONLY);
    uint32_t first = 0, pages = 0;
    while (read(file, page, sizeof page) == sizeof page) {
        for (size_t at = 0; at < sizeof page; at++) counts[page[at]]++;
        memcpy(&first, page, sizeof first);
        pages++;
    }
    if (pages == PAGES && (first ^ first >> 13) * 0x9e3779b1 == 0x5eed1234) abort();
    return 0;
}
