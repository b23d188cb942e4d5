/* Calls that bind and connect new sockets, on loopback. No port that the kernel chooses is printed. */
#include "../sequence.h"

static void on_addresses(void) {
    static int file = -1, family, type, next_port = 2000;
    int port = pick(3) ? next_port++ : 0, value = 1, host = ONE_OF(INADDR_LOOPBACK, INADDR_LOOPBACK, INADDR_ANY, INADDR_LOOPBACK + 52);
    union { struct sockaddr_in four; struct sockaddr_in6 six; struct sockaddr_un local; } address = {0};
    socklen_t size = sizeof address;
    struct pollfd waited = {file, POLLIN | POLLOUT};
    if (family == AF_INET) address.four = (struct sockaddr_in){family, htons(port), {htonl(host)}};
    if (family == AF_INET6) address.six = (struct sockaddr_in6){family, htons(port), 0, host ? in6addr_loopback : in6addr_any};
    if (family == AF_UNIX) address.local.sun_family = family, strcpy(address.local.sun_path, (char *)ONE_OF((long)"socket", (long)"dir/socket", (long)"no/socket", (long)"file"));
    if (file < 0 || !pick(4)) {
        close(file), family = ONE_OF(AF_INET, AF_INET, AF_INET6, AF_UNIX), type = ONE_OF(SOCK_STREAM, SOCK_DGRAM);
        file = CALL(socket, family, type, 0);
        if (pick(2)) setsockopt(file, IPPROTO_IP, IP_RECVERR, &value, sizeof value);
        return;
    }
    if (!getsockname(file, (void *)data, &size) && size > 2 && (family == AF_UNIX || ((struct sockaddr_in *)data)->sin_port)) {
        if (family != AF_UNIX) ((struct sockaddr_in *)data)->sin_port = 0;
        printf("\nhas "), show_bytes(size), memset(data, 0, size);
    } else if (family == AF_UNIX || pick(2)) {
        if (CALL(bind, file, (long)&address, sizeof address.local) || type != SOCK_STREAM) return;
        CALL(listen, file, 5), CALL(poll, (long)&waited, 1, 0), CALL(fcntl, file, F_SETFL, O_NONBLOCK), CALL(accept, file);
    } else if (!CALL(connect, file, (long)&address, sizeof address.six) && port) {
        for (int steps = pick(6); steps--;) switch (pick(4)) {
            case 0: CALL(sendto, file, (long)data, 9); break;
            case 1: CALL(recvfrom, file, (long)data, 9, MSG_DONTWAIT); break;
            case 2: CALL(poll, (long)&waited, 1, 0), printf("%x", waited.revents); break;
            case 3: CALL(getsockopt, file, SOL_SOCKET, SO_ERROR, (long)&value, (long)&(socklen_t){sizeof value}), printf("%d", value);
        }
    } else {
        close(file), file = -1;
    }
}
