// Does all that a sound program may do with its stack and its memory. The input chooses how.
#include <alloca.h>
#include <csetjmp>
#include <csignal>
#include <cstdarg>
#include <cstdio>
#include <cstring>
#include <execinfo.h>
#include <map>
#include <stdexcept>
#include <string>
#include <sys/wait.h>
#include <thread>
#include <ucontext.h>
#include <unistd.h>

#define APART __attribute__((noipa))

static jmp_buf back;
static ucontext_t outer, inner;

APART static int use(char *bytes, int length) {
    memset(bytes, 'x', length - 1);
    bytes[length - 1] = 0;
    return strlen(bytes) + strcspn(bytes, "0123456789abcdefghijklmnopqrstuvw") + !strchr(bytes, 'y');
}

APART static int leaf(int seed) {
    volatile char below[100];
    for (int at = 0; at < 100; at++) below[at] = seed;
    return below[seed % 100];
}

APART static int add(int count, ...) {
    va_list numbers;
    va_start(numbers, count);
    int total = 0;
    while (count--) total += va_arg(numbers, int);
    va_end(numbers);
    return total;
}

APART static int descend(int depth, int way) {
    char own[40];
    std::string text(use(own, depth % 40 + 1), 'z');
    if (depth) return descend(depth - 1, way) + text.size();
    void *frames[8];
    if (way == 0) throw std::runtime_error(text);
    if (way == 1) longjmp(back, 1);
    if (way == 2) raise(SIGUSR1);
    if (way == 3) backtrace(frames, 8);
    if (way == 4) swapcontext(&inner, &outer);
    return 0;
}

static void on_signal(int, siginfo_t *, void *context) {
    char copy[sizeof(mcontext_t) - sizeof(mcontext_t::__reserved1)];
    memcpy(copy, &((ucontext_t *)context)->uc_mcontext, sizeof copy);
    use(copy, sizeof copy);
}

static void coroutine(int depth) { descend(depth, 4); }

APART static int step(int way, int depth) {
    char stack[1 << 15];
    std::map<int, std::string> names;
    switch (way) {
    case 4:
        getcontext(&inner);
        inner.uc_stack = {stack, 0, sizeof stack};
        makecontext(&inner, (void (*)())coroutine, 1, depth);
        swapcontext(&outer, &inner);
        return use(stack, sizeof stack);
    case 5:
        std::thread(descend, depth, 3).join();
        return 0;
    case 6:
        if (!fork()) _exit(descend(depth, 3) & 1);
        return wait(nullptr) > 0;
    case 7:
        if (char id[40]; depth == 0 && fgets(id, sizeof id, fopen("/proc/sys/kernel/random/uuid", "r"))) puts(id);
        for (int key = 0; key < depth; key++) names[key % 7] += std::to_string(key * 0.5);
        return names.size();
    default:
        try {
            return setjmp(back) ? 1 : descend(depth, way);
        } catch (const std::exception &error) {
            return strlen(error.what());
        }
    }
}

int main(int, char **words) {
    struct sigaction action = {};
    action.sa_sigaction = on_signal, action.sa_flags = SA_SIGINFO;
    sigaction(SIGUSR1, &action, nullptr);
    unsigned char input[8];
    size_t size = fread(input, 1, sizeof input, fopen(words[1], "rb"));
    for (size_t at = 0; at < size; at++) {
        int number = input[at], length = 9 * number + 1, result = step(number % 8, number / 8);
        result += leaf(number) + use((char *)alloca(length), length);
        printf("%d %d\n", result, add(9, 1, 2, 3, 4, number, length, result, number, length));
    }
}
