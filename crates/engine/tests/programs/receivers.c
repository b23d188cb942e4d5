// Prints each piece of input that it gets. The argument says how it takes them.
#define _GNU_SOURCE
#include <arpa/inet.h>
#include <poll.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <termios.h>
#include <unistd.h>

static unsigned char bytes[100000];

static ssize_t show(int number, int from, size_t room) {
    int waiting = -1;
    ssize_t length = read(from, bytes, room);
    unsigned sum = 0;
    for (ssize_t at = 0; at < length; at++) sum = sum * 31 + bytes[at];
    ioctl(from, FIONREAD, &waiting);
    dprintf(1, "%d: %zd bytes %x, %d more\n", number, length, sum, waiting);
    return length;
}

static int listener(int backlog) {
    struct sockaddr_in address = {AF_INET, htons(7070), {htonl(INADDR_LOOPBACK)}};
    int server = socket(AF_INET, SOCK_STREAM, 0);
    if (bind(server, (void *)&address, sizeof address) || listen(server, backlog)) exit(2);
    return server;
}

// Serves one client to its end, so the others' messages pile up.
static void in_turn(int server) {
    for (int number = 0;; number++) {
        int client = accept(server, NULL, NULL);
        while (show(number, client, 5) > 0) {}
        close(client);
    }
}

// Serves all clients at once, and answers with a code that depends on the message but not on a branch.
static void together(int server) {
    struct pollfd all[20] = {{server, POLLIN}};
    for (int count = 1; poll(all, count, -1) > 0;) {
        for (int at = 1; at < count; at++) {
            if (!all[at].revents) continue;
            if (recv(all[at].fd, bytes, 1, MSG_PEEK) <= 0) exit(0);
            show(at, all[at].fd, 50);
            char reply[] = {'2', '5', '0' + bytes[0] % 8, ' ', 'o', 'k'};
            write(all[at].fd, reply, sizeof reply);
        }
        if (all[0].revents) all[count++] = (struct pollfd){accept(server, NULL, NULL), POLLIN};
    }
}

// Changes the terminal's modes as the input says.
static void typed(void) {
    struct termios modes;
    struct winsize window;
    if (tcgetattr(0, &modes) || ioctl(0, TIOCGWINSZ, &window)) exit(2);
    dprintf(1, "%d by %d, %s\n", window.ws_row, window.ws_col, ttyname(0));
    for (int round = 0; round < 40; round++) {
        if (show(0, 0, 7) <= 0) continue;
        if (bytes[0] == 'c') modes.c_lflag ^= ICANON;
        if (bytes[0] == 's') modes.c_lflag ^= ISIG;
        if (bytes[0] == 'r') modes.c_iflag ^= ICRNL;
        tcsetattr(0, bytes[0] == 'f' ? TCSAFLUSH : TCSANOW, &modes);
        tcgetattr(0, &modes);
    }
}

int main(int count, char **words) {
    if (!strcmp(words[1], "in-turn")) in_turn(listener(1));
    if (!strcmp(words[1], "together")) together(listener(32));
    if (!strcmp(words[1], "typed")) typed();
    if (!strcmp(words[1], "piped")) {
        struct pollfd input = {0, POLLIN};
        dprintf(1, "%ld\n", lseek(0, 0, SEEK_CUR));
        // The writer leaves a moment after its last bytes have come.
        do poll(&input, 1, -1), dprintf(1, "%x\n", input.revents & POLLIN ? POLLIN : input.revents);
        while (show(0, 0, 50000) > 0);
    }
}
