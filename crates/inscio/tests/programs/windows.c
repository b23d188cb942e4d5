/* A Windows program that gets its input to one parser in the way that its first argument names. With
 * LIBRARY it is a DLL with that parser. */
#include <winsock2.h>

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define EXPORTED __declspec(dllexport) __attribute__((noipa))

static int *volatile nowhere;

EXPORTED int parse(const char *data, size_t size) {
#ifndef HEAP
    if (size >= 4 && !memcmp(data, "POKE", 4)) *nowhere = 1;
#else
    if (size >= 4 && !memcmp(data, "OVER", 4)) {
        volatile char *block = malloc(size);
        block[size] = 0;
        free((void *)block);
    }
#endif
    return 0;
}

#ifdef LIBRARY
struct reader {
    int (*take)(const char *, size_t);
    int mode;
};

EXPORTED struct reader *WINAPI open_reader(int mode, const char *name) {
    struct reader *reader = malloc(sizeof *reader);
    *reader = (struct reader){parse, mode + strlen(name)};
    return reader;
}

EXPORTED int WINAPI feed(struct reader *reader, const char *data, size_t *size) { return reader->take(data, reader->mode == 9 ? *size : 0); }

EXPORTED void fill(char *output) { memset(output, 1, 100); }
#else
static char data[64];
static size_t size;

static void read_input(const char *path) { size = fread(data, 1, sizeof data, fopen(path, "rb")); }

static SOCKET bound(int kind) {
    WSADATA about;
    WSAStartup(MAKEWORD(2, 2), &about);
    SOCKET own = socket(AF_INET, kind, 0);
    struct sockaddr_in address = {.sin_family = AF_INET, .sin_port = htons(4710), .sin_addr.s_addr = htonl(INADDR_LOOPBACK)};
    if (bind(own, (void *)&address, sizeof address)) exit(1);
    return own;
}

/* Only a client's second message is parsed. */
static DWORD WINAPI talk(void *argument) {
    SOCKET client = (SOCKET)argument;
    for (int length, count = 0; (length = recv(client, data, sizeof data, 0)) > 0; count++) {
        if (count == 1) parse(data, length);
        send(client, "ok\n", 3, 0);
    }
    return closesocket(client);
}

static void serve(int has_threads) {
    /* Another socket comes first, and is never read. */
    bound(SOCK_DGRAM), Sleep(1);
    SOCKET listener = bound(SOCK_STREAM);
    for (listen(listener, 4);;) {
        fd_set ready = {1, {listener}};
        if (has_threads) select(0, &ready, NULL, NULL, NULL);
        void *client = (void *)accept(listener, NULL, NULL);
        has_threads ? CloseHandle(CreateThread(NULL, 0, talk, client, 0, NULL)) : talk(client);
    }
}

static void serve_datagrams(void) {
    for (SOCKET own = bound(SOCK_DGRAM);;) {
        struct sockaddr from;
        int from_size = sizeof from, length = recvfrom(own, data, sizeof data, 0, &from, &from_size);
        if (length > 0) parse(data, length), sendto(own, "ok", 2, 0, &from, from_size);
    }
}

/* It survives a fault, and tells its parent so. */
static void linger(void) {
    if (IsBadReadPtr(data + (1 << 30), 1)) SetEvent(OpenEventA(EVENT_ALL_ACCESS, FALSE, "ready"));
    Sleep(INFINITE);
}

static void start_child(char **words, const char *way) {
    char line[1024];
    STARTUPINFOA start = {sizeof start};
    PROCESS_INFORMATION child;
    snprintf(line, sizeof line, "\"%s\" %s \"%s\"", words[0], way, words[2]);
    HANDLE ready = CreateEventA(NULL, FALSE, FALSE, "ready");
    if (!CreateProcessA(NULL, line, NULL, NULL, FALSE, 0, NULL, NULL, &start, &child)) exit(1);
    if (WaitForMultipleObjects(2, (HANDLE[]){child.hProcess, ready}, FALSE, INFINITE)) TerminateProcess(child.hProcess, 1);
    WaitForSingleObject(child.hProcess, INFINITE);
}

static LRESULT CALLBACK on_message(HWND window, UINT message, WPARAM first, LPARAM second) {
    if (message == WM_APP && MessageBoxA(window, "Go on?", "Viewer", MB_YESNO | MB_ICONQUESTION) == IDYES) parse(data, size);
    return DefWindowProcA(window, message, first, second);
}

/* It reads `path` before it has a window if `is_early`, and else after. */
static void show(const char *path, int is_early) {
    if (is_early) read_input(path);
    MessageBoxA(NULL, "Welcome", "Viewer", MB_OK);
    RegisterClassA(&(WNDCLASSA){.lpfnWndProc = on_message, .lpszClassName = "viewer"});
    HWND window = CreateWindowA("viewer", "Viewer", WS_OVERLAPPEDWINDOW | WS_VISIBLE, 0, 0, 200, 100, NULL, NULL, NULL, NULL);
    if (!window) exit(1);
    if (!is_early) read_input(path);
    PostMessageA(window, WM_APP, 0, 0);
    for (MSG message; GetMessageA(&message, NULL, 0, 0) > 0;) DispatchMessageA(&message);
}

int main(int count, char **words) {
    if (!strcmp(words[1], "file")) read_input(words[2]), parse(data, size);
    if (!strcmp(words[1], "tcp")) serve(0);
    if (!strcmp(words[1], "threads")) serve(1);
    if (!strcmp(words[1], "udp")) serve_datagrams();
    if (!strcmp(words[1], "child")) start_child(words, "file");
    if (!strcmp(words[1], "later-child")) read_input(words[2]), start_child(words, "file");
    if (!strcmp(words[1], "killer")) read_input(words[2]), start_child(words, "linger"), start_child(words, "linger"), size = IsBadReadPtr(data + (1 << 30), 1);
    if (!strcmp(words[1], "linger")) linger();
    if (!strcmp(words[1], "window")) show(words[2], 0);
    if (!strcmp(words[1], "later-window")) show(words[2], 1);
    return 0;
}
#endif
