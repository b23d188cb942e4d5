// A server that overruns a block of its start-up by one byte, if a message starts with a large byte.
#include <netinet/in.h>
#include <stdlib.h>
#include <unistd.h>

#define PORT 4711

#ifdef DATAGRAMS
#define KIND SOCK_DGRAM
#else
#define KIND SOCK_STREAM
#endif

static int open_port(int port) {
    struct sockaddr_in address = {.sin_family = AF_INET, .sin_port = htons(port)};
    int own = socket(AF_INET, KIND, 0);
    if (bind(own, (struct sockaddr *)&address, sizeof address)) exit(1);
    if (KIND == SOCK_STREAM && listen(own, 4)) exit(1);
    return own;
}

int main(void) {
    volatile char *table = malloc(20);
    open_port(PORT + 1);
    for (int own = open_port(PORT);;) {
        unsigned char message[8];
        int client = KIND == SOCK_STREAM ? accept(own, NULL, NULL) : dup(own);
        if (read(client, message, sizeof message) > 0) table[message[0] < 100 ? 19 : 20] = 1;
        // The detectors start only once a campaign has done some work.
        for (volatile int spin = 0; spin < 20000;) spin++;
        close(client);
    }
}
