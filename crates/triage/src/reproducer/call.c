// Gives one input to a library: call LIBRARY FILE
#define _GNU_SOURCE
#include <dlfcn.h>
#include <err.h>
#include <link.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>

// On x86-64, integers and pointers of any type are passed and returned as words.
typedef uintptr_t word;
typedef word function(word, ...);

static void *library;
word path, data, size;

// A function that is not exported is found by its address in the file.
function *find(const char *name, word address) {
    void *exported = dlsym(library, name);
    struct link_map *map;
    if (exported) return (function *)exported;
    if (!address || dlinfo(library, RTLD_DI_LINKMAP, &map)) errx(2, "the library lacks a function");
    return (function *)(map->l_addr + address);
}

word buffer(word length) {
    void *bytes = calloc(length, 1);
    if (!bytes) err(2, "cannot make a buffer");
    return (word)bytes;
}

// A terminator follows the input, for a function that takes only a string.
void read_input(void) {
    struct stat status;
    FILE *file = fopen((char *)path, "rb");
    if (!file || fstat(fileno(file), &status)) err(2, "cannot read the input");
    data = buffer(status.st_size + 1);
    size = fread((void *)data, 1, status.st_size, file);
}

int main(int count, char **words) {
    if (count != 3) errx(2, "usage: call LIBRARY FILE");
    library = dlopen(words[1], RTLD_LAZY);
    if (!library) errx(2, "%s", dlerror());
    path = (word)words[2];

    char *own_words[] = {words[1], NULL}, **own = own_words;
    function *initialize = (function *)dlsym(library, "LLVMFuzzerInitialize");
    if (initialize) initialize((word)&(int){1}, (word)&own);

    // The calls.
    return 0;
}
