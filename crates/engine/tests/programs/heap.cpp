// Uses the heap well or badly, as the input's first byte says.
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <fcntl.h>
#include <malloc.h>
#include <string>
#include <thread>
#include <unistd.h>
#include <vector>

template <class T> static T hide(T value) {
    asm volatile("" : "+r"(value) : : "memory");
    return value;
}

static char *block(size_t size) { return hide((char *)memset(malloc(hide(size)), 'x', size)); }

// Every string routine, on blocks that are exactly long enough.
static size_t exact_strings() {
    size_t sum = 0;
    for (size_t size = 1; size < 140; size++) {
        char *a = block(size), *b = block(size), *c = block(2 * size - 1);
        sum += strnlen(a, size) + !memchr(a, 0, size) + !memrchr(a, 0, size);
        sum += memcmp(a, b, size) + strncmp(a, b, size) + strncasecmp(a, b, size);
        a[size - 1] = 0;
        strcpy(hide(b), a), strcat(strcpy(hide(c), a), b), strncpy(hide(b), a, size);
        sum += strlen(a) + strcmp(a, b) + strcasecmp(a, b) + !strchr(a, 'y') + !strrchr(a, 'y');
        sum += strspn(a, hide("xz")) + strcspn(a, hide("0123456789abcdefghij")) + !strpbrk(a, "yz");
        sum += !strstr(c, hide("xy")) + !memmem(a, size, "xyz", 3) + snprintf(b, size, "%s", c);
        free(a), free(b), free(hide((char *)realloc(c, 3 * size)));
    }
    void *aligned = nullptr;
    if (posix_memalign(&aligned, 4096, 10) || (size_t)aligned % 4096) abort();
    if (malloc_usable_size(aligned) < 10 || hide(malloc(hide(SIZE_MAX / 2 + (sizeof(size_t) == 4))))) abort();
    if (hide((char *)calloc(1 << 20, 8))[(8 << 20) - 1]) abort();
    std::vector<std::string> words(50, std::string(40, 'w'));
    std::thread([&] { words.insert(words.begin(), words.back() + "!"); }).join();
    return sum + words.size();
}

int main(int, char **arguments) {
    char *early = block(10), choice[2] = {}, local[32];
    int input = open(arguments[1], O_RDONLY);
    if (read(input, choice, 1) != 1) return 2;
    char *p = block(21);
    switch (choice[0]) {
    case 'a': p[hide(21)] = 1; break;
    case 'b': putchar(p[hide(21)]); break;
    case 'c': p[hide(-1)] = 1; break;
    case 'd': free(p), hide(p)[3] = 1; break;
    case 'e': free(p), free(hide(p)); break;
    case 'f': free(hide(p + 1)); break;
    case 'g': free(hide(local)); break;
    case 'h': hide(strlen(p)); break;
    case 'i': memcpy(local, p, hide(22)), hide(local); break;
    case 'j': strcpy(p, hide("twenty-one characters")); break;
    case 'k': hide(new int[5])[hide(5)] = 1; break;
    case 'l': early[hide(10)] = 1; break;
    case 'm': hide(read(input, p + 20, 8)); break;
    case 'n': hide(write(1, p, hide(22))); break;
    case 'o': hide(realloc(p, 22)), hide(p)[0] = 1; break;
    case 'p': block(1 << 20)[hide(1 << 20)] = 1; break;
    case 'q': p[hide(sizeof(long) == 4 ? 1L << 19 : 1LL << 32)] = 1; break;
    case 'r': { size_t count = 22; asm volatile("rep stosb" : "+D"(p), "+c"(count) : "a"(0) : "memory"); break; }
    case 's': { char *large = block(1 << 20); free(large), hide(large)[500000] = 1; break; }
    default: hide(exact_strings());
    }
    hide(p);
    return 0;
}
