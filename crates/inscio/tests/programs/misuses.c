// One bug, which -DBUG names. It takes an input that starts with "!", and whose second byte is large.
#define _GNU_SOURCE
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#define TEXT(word) #word
#define NAME(word) TEXT(word)
#define APART __attribute__((noipa, unused)) static

static unsigned char input[16384];
static size_t size;
static volatile char *early;
static char *volatile nowhere = (char *)8;

APART int sum(const volatile char *bytes, int count) {
    int total = 0;
    while (count--) total += *bytes++;
    return total;
}

APART void reads_past_frame(int count) {
    char name[24] = "name";
    printf("%d\n", sum(name, count) & 0);
}

APART void measures_past_frame(int count) {
    static char copy[256];
    char name[24] = "name";
    memcpy(copy, name, count);
    asm("" ::"r"(copy) : "memory");
}

APART void smashes(int count) {
    char name[24];
    memcpy(name, input + 2, count);
    sum(name, 1);
}

APART void decides_by_block(int count) {
    volatile int *fields = malloc(16);
    if (count < 100) fields[2] = 0;
    if (fields[2]) puts("one");
    if (fields[2]) puts("two");
}

APART void decides_by_frame(int count) {
    volatile int fields[4];
    if (count < 100) fields[2] = 0;
    puts(fields[2] ? "set" : "clear");
    fflush(stdout);
}

APART void decides_to_no_effect(int count) {
    volatile int *fields = malloc(16);
    if (count < 100) fields[2] = 0;
    if (fields[2]) sum(early, 1);
}

APART void indexes_by_unset(int count) {
    volatile long *fields = malloc(16);
    if (count < 100) fields[1] = 0;
    early[fields[1]] = 1;
}

APART void writes_unset(int count) {
    char *record = malloc(16);
    memset(record, 1, count < 100 ? 16 : 12);
    write(1, record, 16);
}

APART void leaves_global(int count) {
    static volatile char before[256], title[64], after[256];
    title[count] = 1;
    sum(before + input[2] % 2, 1), sum(after + input[2] % 2, 1);
}

// The arrays of one frame, in this order, since a compiler may lay out variables as it likes.
#define ARRAYS(size) \
    struct { char before[32], name[size], after[2048]; } __attribute__((aligned(16))) all = {"", "", ""}; \
    asm("" ::"r"(all.before), "r"(all.name), "r"(all.after) : "memory")

APART void put(char *to, long index) { to[index] = 1; }

APART char get(const char *from, long index) { return from[index]; }

APART void indexes_one_too_far(int count) {
    ARRAYS(32);
    put(all.name, count < 100 ? count % 32 : 32);
}

APART void walks_one_too_far(int count) {
    ARRAYS(32);
    memset(all.name + (count < 100), ' ', 31 + (count >= 100));
    volatile char *last = all.name + 31;
    asm("" : "+r"(last));
    while (*last == ' ' && last >= all.name) *last-- = 0;
    sum(all.name, 1);
}

APART void appends_too_much(int count) {
    static char words[64];
    ARRAYS(32);
    memset(words, 'w', sizeof words - 1);
    strncat(all.name, words, count < 100 ? 31 : 40);
    sum(all.name, 1);
}

// Each word takes it a little further, and only thousands of them reach the frame's end.
// It only reads, so nothing crashes.
APART void reads_for_each_word(int count) {
    ARRAYS(32);
    size_t length = 0;
    for (size_t at = 0; at + 1 < size; at++)
        if (input[at] == 'a' && input[at + 1] == ',') get(all.name, length++);
}

// Only 256 values of the four bytes give an index at all, and they have nothing in common.
APART void scrambles_index(int count) {
    static volatile char table[16];
    unsigned key;
    memcpy(&key, input + 3, 4);
    key = (key ^ 0x61616161) * 0x9e3779b1;
    if (key < 256) table[(long)key << 20] = 1;
}

// It seems to leave `name`, but goes on as far as the input likes, and stays in its variable.
APART void fills_all_members(int count) {
    ARRAYS(32);
    for (int at = 0; at < count; at++) put(all.before, at);
}

APART void skips_terminator(int count) {
    char *line = malloc(64);
    strcpy(line, count < 100 ? "key value" : "key");
    volatile char *at = line;
    while (*at && *at != ' ') at++;
    for (at++; *at; at++) {}
}

APART void has_two_bugs(int count) {
    volatile char *block = malloc(20);
    if (memmem(input, size, "first", 5)) block[20] = 1;
    if (memmem(input, size, "second", 6)) *nowhere = 1;
}

APART void leaves_block(int count) {
    volatile char *block = malloc(20);
    block[count < 100 ? 19 : 20] = 1;
}

APART void leaves_early_block(int count) {
    for (int at = 0; at < (count < 100 ? 20 : 26); at++) early[at] = at;
}

APART void hides_behind_another(int count) {
    volatile char *block = malloc(20), *other = malloc(30);
    if (count >= 100) sum(block, 21);
    if (count >= 200) other[30] = 1;
}

// It does no harm, since such a block is mapped afresh.
APART void reads_large_block(int count) {
    volatile char *block = malloc(1 << 20);
    if (block[count]) abort();
}

// It has no bug. The program that it starts gets zeroes where this one's start-up has left other bytes.
APART void starts_itself(int count) {
    if (!fork()) execl("/proc/self/exe", "child", NULL), _exit(1);
    wait(NULL);
}

// Each of these crashes in many ways, or in one place for several reasons.

APART void greet(void) { puts("hello"); }

APART void calls_wildly(int count) {
    static struct { char name[8]; void (*volatile show)(void); } item;
    // Zeroes from behind the input's end would not tell the overrun from the program's own stores.
    if (size < 18) return;
    item.show = greet;
    memcpy(&item, input + 2, count % 17);
    item.show();
}

APART void overwrites_pointer(int count) {
    static struct { char name[8]; volatile char *volatile text; } item;
    item.text = early;
    memcpy(&item, input + 2, count < 100 ? 8 : count % 2 + 15);
    if (size < 18 || labs((long)item.text) < 1 << 16) return;
    if (input[2] == 'a') item.text[0] = 1;
    if (input[2] == 'b') sum(item.text, 1);
    if (input[2] == 'c') printf("%zu", strlen((char *)item.text));
}

APART int fetch(const volatile int *table, long index) { return table[index]; }

APART void passes_bad_index(int count) {
    static int table[4];
    volatile long index = count < 100 ? 0 : (long)count << 36;
    if (input[2] == 'a') printf("%d", fetch(table, index));
    if (input[2] == 'b') putchar(fetch(table, index));
    if (input[2] == 'c') greet(), printf("%x", fetch(table, index));
}

APART void misuses_mapping(int count) {
    volatile char *view = mmap(NULL, 4096, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (count >= 100 && input[2] == 'a') view[1] = 0;
    munmap((void *)view, 4096);
    if (count >= 100 && input[2] == 'b') (void)view[2];
}

APART void show_name(void) { printf("name %s!\n", nowhere); }
APART void show_title(void) { printf("title %s!\n", nowhere); }

APART void fails_in_library(int count) {
    if (count >= 100 && input[2] == 'a') show_name();
    if (count >= 100 && input[2] == 'b') show_title();
    puts("done");
}

int main(int count, char **words) {
    if (count == 1) {
        free(*(void *volatile *)calloc(1, 20));
        return 0;
    }
    early = malloc(20);
    if (strstr(NAME(BUG), "itself")) *(volatile long *)early = (long)early + 1;
    for (volatile int spin = 0; strstr(NAME(BUG), "early") && spin < 5000000;) spin++;
    size = fread(input, 1, sizeof input, fopen(words[1], "rb"));
    // The detectors start only once a campaign has done some work.
    for (volatile int spin = 0; spin < 20000;) spin++;
    if (input[0] == '!') BUG(input[1]);
    return 0;
}
