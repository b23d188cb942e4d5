// Has an allocator of its own.
#include <fcntl.h>
#include <unistd.h>

static char pool[1 << 20], *top = pool;

void *malloc(size_t size) { return (top += (size + 15) / 16 * 16) - (size + 15) / 16 * 16; }

void free(void *block) {}

int main(int count, char **words) { return read(open(words[1], O_RDONLY), malloc(8), 8) < 0; }
