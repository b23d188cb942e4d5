// endings FILE: the input's first byte chooses a way to fail.
#include <cstdio>
#include <cstring>
#include <stdexcept>
#include <sys/wait.h>
#include <unistd.h>

#define APART __attribute__((noipa))

namespace image {
struct Reader {
    APART void next(const char *data) {
        if (*data == 'T') throw std::runtime_error("no such chunk");
    }
};
}

APART int recurse(int depth) {
    volatile char frame[100] = {1};
    return depth < 0 ? 0 : recurse(depth + 1) + frame[0];
}

APART void copy(const char *data) {
    char small[8];
    puts(strcpy(small, data));
}

volatile int *nothing;
APART void in_child() { *nothing = 1; }
APART void give_up() { __builtin_trap(); }

int main(int count, char **words) {
    static char data[200];
    if (!fread(data, 1, sizeof data - 1, fopen(words[count - 1], "rb"))) return 1;
    image::Reader().next(data);
    if (*data == 'R') return recurse(0) < 0;
    if (*data == 'S') copy(data);
    if (*data == 'I') give_up();
    if (*data == 'P') fopen("/dev/ptmx", "r");
    if ((*data == 'F' || *data == 'P') && !fork()) in_child();
    wait(nullptr);
}
