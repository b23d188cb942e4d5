/* Does what its input's first line names, and prints what it has seen. Only some of it is a crash. */
#include <assert.h>
#include <setjmp.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <windows.h>

static char text[256];
static int *volatile nowhere;
static volatile int zero;

static int is(const char *word) { return strncmp(text, word, strlen(word)) == 0; }

__attribute__((noinline)) static void poke(void) { *nowhere = 1; }

__attribute__((noinline)) static void poke_below(int depth) {
    volatile char *room = __builtin_alloca(depth + 40);
    room[0] = 1;
    poke();
    room[1] = 2;
}

__attribute__((noinline)) static int recurse(int depth) {
    volatile char room[200] = {0};
    return zero ? 0 : recurse(depth + 1) + room[depth % 200];
}

__attribute__((noinline)) static void smash(void) {
    volatile char room[16];
    for (int at = 0; at < 200 + zero; at++) room[at] = 'A';
}

static LONG CALLBACK repair(EXCEPTION_POINTERS *exception) {
    static int somewhere;
    /* The store is made again, through whichever register held the null. */
#ifdef _WIN64
    DWORD_PTR *registers = &exception->ContextRecord->Rax;
#else
    DWORD_PTR *registers = &exception->ContextRecord->Edx;
#endif
    for (int index = 0; index < 3; index++)
        if (!registers[index]) registers[index] = (DWORD_PTR)&somewhere;
    return EXCEPTION_CONTINUE_EXECUTION;
}

static LONG CALLBACK report(EXCEPTION_POINTERS *exception) {
    printf("failed with %lx\n", exception->ExceptionRecord->ExceptionCode);
    ExitProcess(1);
}

static jmp_buf rescue;

/* What `__try` compiles to: a handler in the function's unwind data, or in the thread's chain of frames. */
EXCEPTION_DISPOSITION catch_all(void) { longjmp(rescue, 1); }

__attribute__((noinline)) static void guarded(void) {
#ifdef _WIN64
    asm(".seh_handler catch_all, @except");
#else
    void *volatile frame[2] = {(void *)__readfsdword(0), catch_all};
    __writefsdword(0, (DWORD)frame);
#endif
    poke();
    zero = 0;
}

static void write_and_read_back(void) {
    char again[16] = "";
    FILE *file = fopen("written.txt", "w");
    fputs("kept", file);
    fclose(file);
    file = fopen("written.txt", "r");
    printf("%s\n", fgets(again, sizeof again, file));
}

static void take_input(const char *way, const char *path) {
    if (!path) {
        fread(text, 1, sizeof text - 1, stdin);
    } else if (!strcmp(way, "stdio")) {
        FILE *file = fopen(path, "rb");
        fseek(file, 0, SEEK_END);
        printf("%ld bytes\n", ftell(file));
        fclose(file);
        fread(text, 1, sizeof text - 1, fopen(path, "rb"));
    } else if (!strcmp(way, "argument")) {
        strncpy(text, path, sizeof text - 1);
    } else {
        HANDLE file = CreateFileA(path, GENERIC_READ, 0, NULL, OPEN_EXISTING, 0, NULL);
        DWORD size = 0;
        if (!strcmp(way, "large")) {
            /* The last buffer is too short for its length, which Wine refuses. */
            char *room = VirtualAlloc(NULL, 4 << 20, MEM_COMMIT, PAGE_READWRITE);
            ReadFile(file, text, 1, &size, NULL);
            ReadFile(file, room, 4 << 20, &size, NULL);
            memcpy(text + 1, room, min(size, sizeof text - 2));
            VirtualFree(room + (3 << 20), 1 << 20, MEM_DECOMMIT);
            printf("%d\n", ReadFile(file, room, 4 << 20, &(DWORD){0}, NULL));
        } else if (!strcmp(way, "read")) {
            ReadFile(file, text, sizeof text - 1, &size, NULL);
        } else {
            HANDLE section = CreateFileMappingA(file, NULL, PAGE_READONLY, 0, 0, NULL);
            const char *view = section ? MapViewOfFile(section, FILE_MAP_READ, 0, 0, 0) : NULL;
            size = GetFileSize(file, NULL);
            if (view) memcpy(text, view, min(size, sizeof text - 1));
            UnmapViewOfFile(view);
            CloseHandle(section);
        }
        printf("%lu bytes\n", size);
        CloseHandle(file);
    }
}

int main(int count, char **words) {
    take_input(count > 2 ? words[1] : NULL, count > 2 ? words[2] : NULL);
    if (is("poke")) poke_below(zero);
    if (is("divide")) printf("%d\n", count / zero);
    if (is("illegal")) __builtin_trap();
    if (is("break")) __debugbreak();
    if (is("abort")) abort();
    if (is("assert")) assert(zero);
    if (is("recurse")) recurse(0);
    if (is("smash")) smash();
    if (is("fastfail")) asm volatile("int $0x29" : : "c"(2));
    if (is("raise")) RaiseException(0xE0001234, 0, 0, NULL);
    if (is("report")) SetUnhandledExceptionFilter(report), RaiseException(0xE0001234, 0, 0, NULL);
    if (is("vectored")) AddVectoredExceptionHandler(1, repair), poke();
    if (is("filter")) SetUnhandledExceptionFilter(repair), poke();
    if (is("seh") && !setjmp(rescue)) guarded();
    if (is("status")) ExitProcess(0xC0000005);
    if (is("three")) exit(3);
    if (is("write")) write_and_read_back();
    if (is("grow")) printf("%d\n", memset(malloc(8 << 20), 1, 8 << 20) != NULL);
    if (is("sleep")) Sleep(20);
    if (is("event")) printf("%lu\n", WaitForSingleObject(CreateEventA(NULL, TRUE, TRUE, NULL), 0));
    if (is("load")) printf("%d\n", LoadLibraryA("version.dll") != NULL);
    printf("%s\n", text);
    return is("filter") || is("vectored") ? 1 : 0;
}
