/* Misuses a block in the way that its input's first letter names. The second names the allocator. */
#include <malloc.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <windows.h>

static char text[8];
static HANDLE own_heap;
static volatile size_t size = 21;

static char *take(void) { return text[1] == 'c' ? malloc(size) : HeapAlloc(own_heap, HEAP_ZERO_MEMORY, size); }

static void give_back(volatile char *block) { text[1] == 'c' ? free((void *)block) : (void)HeapFree(own_heap, 0, (void *)block); }

/* All that a program may do with its heaps. It gives 0 if they have behaved. */
static int behave(const char *path) {
    char *block = take(), *local = LocalAlloc(LPTR, size), *aligned = _aligned_malloc(size, 64);
    HANDLE file = CreateFileA(path, GENERIC_READ, FILE_SHARE_READ | FILE_SHARE_WRITE, NULL, OPEN_EXISTING, 0, NULL);
    DWORD got;
    int wrong = HeapSize(own_heap, 0, block) != size || !HeapValidate(own_heap, 0, block) || (size_t)aligned % 64;
    /* The file is short, so nothing is written beyond the block. */
    wrong |= !ReadFile(file, block, 2 * size, &got, NULL) || strlen(block) != got;
    wrong |= HeapReAlloc(own_heap, HEAP_REALLOC_IN_PLACE_ONLY, block, size - 1) != block || HeapSize(own_heap, 0, block) != size - 1;
    block = HeapReAlloc(own_heap, HEAP_ZERO_MEMORY, block, 100);
    wrong |= block[0] != 'z' || block[99] || !(block = HeapReAlloc(own_heap, 0, block, 0));
    _aligned_free(aligned);
    return wrong || !HeapFree(own_heap, 0, block) || LocalFree(local);
}

int main(int count, char **words) {
    own_heap = HeapCreate(0, 0, 0);
    volatile char *early = malloc(size);
    fread(text, 1, sizeof text - 1, fopen(words[1], "rb"));
    volatile char *block = take();
    memset((char *)block, 'x', size);
    switch (text[0]) {
    case 'a': block[size] = 0; break;
    case 'b': return block[-1] == 1;
    case 'c': give_back(block); block[3] = 0; return 0;
    case 'd': give_back(block); break;
    case 'e': return strlen((char *)block) == 1;
    case 'f': early[size] = 0; break;
    case 'z': return behave(words[1]);
    }
    give_back(block);
    return 0;
}
