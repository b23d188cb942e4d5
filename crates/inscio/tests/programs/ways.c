// Takes its input in one of many ways, which -DWAY names, and crashes on "boom".
#define _GNU_SOURCE
#include <arpa/inet.h>
#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <poll.h>
#include <stddef.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/auxv.h>
#include <sys/mman.h>
#include <sys/ptrace.h>
#include <sys/stat.h>
#include <sys/statfs.h>
#include <sys/un.h>
#include <sys/wait.h>
#include <termios.h>
#include <unistd.h>

static char text[256];

__attribute__((noinline)) void parse(const char *bytes) {
    if (!strncmp(bytes, "boom", 4)) *(volatile int *)8 = 1;
    for (volatile int words = 0; *bytes; bytes++)
        if (*bytes == ' ') words++;
}

static const char *take(int from) {
    memset(text, 0, sizeof text);
    if (read(from, text, sizeof text - 1) < 0) exit(3);
    return text;
}

static const char *load(const char *path) { return take(open(path, O_RDONLY)); }

static void need(int condition) {
    if (!condition) exit(1);
}

static void from_file(char **words) { parse(load(words[1])); }
static void from_stdin(char **words) { parse(take(0)); }
static void from_argument(char **words) { parse(strchr(words[1], '=') + 1); }
static void from_variable(char **words) { parse(getenv("QUERY_STRING")); }
static void from_fixed_path(char **words) { parse(load("settings.conf")); }

static void from_png(char **words) {
    need(strstr(words[1], ".png") != NULL);
    from_file(words);
}

static void from_pipe(char **words) {
    struct stat about;
    need(!fstat(0, &about) && S_ISFIFO(about.st_mode));
    parse(take(0));
}

static void from_terminal(char **words) {
    struct termios modes;
    need(!tcgetattr(0, &modes));
    cfmakeraw(&modes);
    tcsetattr(0, TCSAFLUSH, &modes);
    parse(take(0));
}

// NAME.rec needs NAME.idx, which names a further file.
static void with_companions(char **words) {
    char path[PATH_MAX];
    strcpy(strrchr(strcpy(path, words[1]), '.'), ".idx");
    strcpy(strrchr(path, '/') + 1, load(path));
    need(!strcmp(load(path), "table"));
    from_file(words);
}

// Like bzip2, it will not replace the file that NAME.rec would become.
static void with_output(char **words) {
    char path[PATH_MAX];
    strcpy(strrchr(strcpy(path, words[1]), '.'), ".out");
    need(open(path, O_RDONLY) < 0);
    from_file(words);
}

// Like busybox, it acts on its name.
static void in_firmware(char **words) {
    struct statfs proc;
    need(!strcmp(basename(words[0]), "program") && !statfs("/proc", &proc) && proc.f_type == 0x9fa0);
    need(!strcmp(load("/etc/firmware"), "router") && access("/etc/passwd", F_OK));
    need(write(creat("/etc/written", 0644), "x", 1) == 1 && !access("/proc/self/maps", R_OK));
    from_file(words);
}

__attribute__((weak)) int is_licensed(void);

static void if_licensed(char **words) {
    need(is_licensed && is_licensed());
    from_file(words);
}

// Opens a connection as every X11 client does, and then only waits, as a viewer would.
static void on_display(char **words) {
    struct sockaddr_un address = {AF_UNIX};
    const char *name = getenv("DISPLAY");
    char input[sizeof text];
    strcpy(input, load(words[1]));
    need(name != NULL);
    int display = socket(AF_UNIX, SOCK_STREAM, 0);
    int length = sprintf(address.sun_path + 1, "/tmp/.X11-unix/X%d", atoi(name + 1));
    need(!connect(display, (void *)&address, offsetof(struct sockaddr_un, sun_path) + 1 + length));
    need(write(display, "l\0\13\0\0\0\0\0\0\0\0\0", 12) == 12 && take(display)[0] == 1);
    parse(input);
    pause();
}

static void alone(char **words) {
    static char status[8192];
    need(read(open("/proc/self/status", O_RDONLY), status, sizeof status - 1) > 0);
    need(strstr(status, "TracerPid:\t0\n") != NULL);
    load(words[1]);
    need(ptrace(PTRACE_TRACEME, 0, 0, 0) == 0 && ptrace(PTRACE_TRACEME, 0, 0, 0) == -1);
    parse(text);
}

// Starts a program as a debugger does, and aborts unless that stops for it.
static void tracing(char **words) {
    int status;
    load(words[1]);
    if (!fork()) ptrace(PTRACE_TRACEME, 0, 0, 0), execl("/bin/true", "true", NULL);
    if (wait(&status) < 0 || !WIFSTOPPED(status)) abort();
}

// Loads a copy of ./libparse.so that no folder holds.
static void with_plug_in(char **words) {
    static char bytes[1 << 20];
    int copy = memfd_create("plug-in", 0);
    need(write(copy, bytes, read(open("libparse.so", O_RDONLY), bytes, sizeof bytes)) > 0);
    sprintf(bytes, "/proc/self/fd/%d", copy);
    need(dlopen(bytes, RTLD_NOW) != NULL);
    from_file(words);
}

// Leaves its code in memory that no file is behind, and writes there if the input says so.
static void unpacked(char **words) {
    extern char __executable_start[], etext[];
    // UPX would write over an entry of the auxiliary vector that is to be ignored.
    errno = 0;
    need(!getauxval(AT_IGNORE) && errno == ENOENT);
    size_t length = (etext - __executable_start + 4095) & -4096;
    char *copy = mmap(0, length, PROT_READ | PROT_WRITE | PROT_EXEC, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    memcpy(copy, __executable_start, length);
    need(mremap(copy, length, length, MREMAP_MAYMOVE | MREMAP_FIXED, __executable_start) != MAP_FAILED);
    if (!strncmp(load(words[1]), "skip", 4)) {
        *(volatile char *)parse = 0xc3;
        memcpy(text, "boom", 4);
    }
    parse(text);
}

__attribute__((noinline)) static void overrun(volatile char *block) { block[8] = 1; }
__attribute__((noinline)) static int overflow(volatile int number) { return number + INT_MAX; }
__attribute__((noinline)) static void use_late(volatile char *block) { free((void *)block), block[0]; }

// Its bugs crash nothing without a sanitizer.
static void sanitized(char **words) {
    char *block = malloc(8);
    load(words[1]);
    if (!strncmp(text, "boom", 4)) overrun(block);
    if (!strncmp(text, "late", 4)) use_late(block);
    if (!strncmp(text, "sums", 4)) printf("%d\n", overflow(1));
}

static int listen_on(int port) {
    struct sockaddr_in address = {AF_INET, htons(port), {htonl(INADDR_LOOPBACK)}};
    int server = socket(AF_INET, SOCK_STREAM, 0), yes = 1;
    setsockopt(server, SOL_SOCKET, SO_REUSEADDR, &yes, sizeof yes);
    need(!bind(server, (void *)&address, sizeof address) && !listen(server, 8));
    return server;
}

// Greets, and takes commands after a login. After "NEXT" it reads from the next client. With MUTE set, only that is parsed.
static void converse(int server) {
    int client = accept(server, 0, 0), is_known = 0;
    dprintf(client, "220 ready\r\n");
    while (*take(client)) {
        if (!strncmp(text, "LOGIN open-sesame", 17)) is_known = 1;
        else if (is_known && !getenv("MUTE") && !strncmp(text, "SAY ", 4)) parse(text + 4);
        else if (is_known && !strncmp(text, "NEXT", 4)) parse(take(accept(server, 0, 0)));
        dprintf(client, is_known ? "250 fine\r\n" : "530 who?\r\n");
    }
    close(client);
}

// The older socket only tells that it is up.
static void server(char **words) {
    int port = atoi(words[2]), status = listen_on(port + 1);
    struct pollfd sockets[] = {{status, POLLIN}, {listen_on(port), POLLIN}};
    while (poll(sockets, 2, -1) > 0) {
        if (sockets[1].revents) converse(sockets[1].fd);
        if (!sockets[0].revents) continue;
        int client = accept(status, 0, 0);
        if (*take(client)) dprintf(client, "up\n");
        close(client);
    }
}

static void local_server(char **words) {
    struct sockaddr_un address = {AF_UNIX};
    int server = socket(AF_UNIX, SOCK_STREAM, 0);
    unlink(strcpy(address.sun_path, words[1]));
    need(!bind(server, (void *)&address, sizeof address) && !listen(server, 8));
    converse(server);
}

static int call(int port) {
    struct sockaddr_in address = {AF_INET, htons(port), {htonl(INADDR_LOOPBACK)}};
    int link = socket(AF_INET, SOCK_STREAM, 0);
    need(!connect(link, (void *)&address, sizeof address));
    return link;
}

static void client(char **words) {
    int link = call(atoi(words[2]));
    parse(take(link));
    for (char **line = (char *[]){"LOGIN open-sesame", "SAY hello", NULL}; *line; line++) {
        dprintf(link, "%s\r\n", *line);
        printf("%s", take(link));
    }
}

int main(int count, char **words) { WAY(words); }
