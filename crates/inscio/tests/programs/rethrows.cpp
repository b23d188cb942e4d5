// Two exceptions that nobody handles, and that leave by the same rethrow.
#include <cstdio>
#include <stdexcept>

[[gnu::noipa]] void bad_length() { throw std::length_error("length"); }
[[gnu::noipa]] void bad_state() { throw std::logic_error("state"); }

int main(int, char **words) {
    int kind = fgetc(fopen(words[1], "rb"));
    try {
        if (kind == 'a') bad_length();
        if (kind == 'b') bad_state();
    } catch (...) {
        puts("cleaning up");
        throw;
    }
}
