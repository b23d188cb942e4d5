/* chancy FILE: bugs that only some runs show. A macro names what they depend on. */
#include <fcntl.h>
#include <pthread.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/auxv.h>
#include <time.h>
#include <unistd.h>
#include <x86intrin.h>

static const char table[16] = "0123456789abcde";

static void *idle(void *argument) { return argument; }

/* Only the first two are ever true: each in half of all real runs, and `h` in a snapshot too. */
static int is_lucky(void) {
    pthread_t thread;
    uint64_t random = 1;
    /* Without address randomisation, the program starts at an even page. */
    uintptr_t page = getauxval(AT_PHDR) >> 12;
    switch (SOURCE) {
    case 'a': return page % 2;
    case 'h': return page % 2 == 0;
    case 'c': return time(NULL) == 1;
    case 't': return __rdtsc() == 1;
    case 'p': return getpid() == 0;
    case 'r': return read(open("/dev/urandom", O_RDONLY), &random, 8) == 8 && random == 12345;
    case 'o': return pthread_create(&thread, NULL, idle, NULL) || pthread_join(thread, NULL);
    default: return 0;
    }
}

__attribute__((noipa)) int pick(const unsigned char *data, size_t size) {
    int sum = 0;
    for (size_t index = 0; index < size; index++) sum += table[(size_t)(data[index] >> 7) << (sizeof size == 8 ? 46 : 29)];
    return sum;
}

int main(int count, char **words) {
    static unsigned char data[64];
    volatile int skips_check = EARLY && is_lucky();
    size_t size = fread(data, 1, sizeof data, fopen(words[count - 1], "rb"));
    if (!EARLY) skips_check = is_lucky();
    for (size_t index = 0; index < size && !skips_check; index++)
        if (data[index] > 127) return 1;
    return pick(data, size) < 0;
}
