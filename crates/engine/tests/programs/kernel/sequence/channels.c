/* Calls on pipes, sockets, counters, timers and epoll. */
#include "../sequence.h"

static int epoll;

static void pass_descriptor(int file) {
    union { struct cmsghdr header; char bytes[CMSG_SPACE(2 * sizeof(int))]; } control = {{CMSG_LEN(sizeof(int)), SOL_SOCKET, SCM_RIGHTS}};
    struct msghdr message = {NULL, 0, &(struct iovec){data, length()}, 1, &control, ONE_OF(0, CMSG_SPACE(sizeof(int)), CMSG_SPACE(sizeof(int)))};
    int *passed = (int *)CMSG_DATA(&control.header);
    *passed = descriptor();
    if (pick(2)) CALL(sendmsg, file, (long)&message, MSG_DONTWAIT);
    else if (CALL(recvmsg, file, (long)&message, MSG_DONTWAIT | ONE_OF(0, 0, MSG_CMSG_CLOEXEC, MSG_TRUNC)) >= 0)
        printf("flags %x control %zu descriptor %d", message.msg_flags, message.msg_controllen, message.msg_controllen ? *passed : -1);
}

/* A timer is set to a time that has passed, or to one that no test lasts until. */
static void on_timer(int file) {
    struct itimerspec setting = {{0}, {ONE_OF(0, 1, 1000000000)}};
    if (pick(3)) CALL(timerfd_settime, file, ONE_OF(TFD_TIMER_ABSTIME, TFD_TIMER_ABSTIME, 8), (long)&setting, (long)&setting), poll(NULL, 0, 2);
    else CALL(timerfd_gettime, file, (long)&setting);
    printf("%d", setting.it_value.tv_sec > 0);
}

static void on_channels(void) {
    static char much[1 << 17];
    int ends[2], value = pick(3);
    socklen_t size = sizeof value;
    struct pollfd waited = {descriptor(), ONE_OF(POLLIN, POLLOUT, POLLIN | POLLOUT | POLLRDHUP, 0x3ff)};
    struct epoll_event events[4] = {{ONE_OF(EPOLLIN, EPOLLOUT, EPOLLIN | EPOLLOUT | EPOLLRDHUP) | ONE_OF(0, 0, EPOLLET, EPOLLET, EPOLLONESHOT), {.u64 = waited.fd}}};
    fd_set sets[3] = {0};
    switch (pick(40)) {
    case 0: CALL(pipe2, (long)ends, O_NONBLOCK); break;
    case 1: CALL(socketpair, AF_UNIX, ONE_OF(SOCK_STREAM, SOCK_STREAM, SOCK_DGRAM, SOCK_SEQPACKET) | SOCK_NONBLOCK, 0, (long)ends); break;
    case 2: CALL(eventfd2, pick(3), EFD_NONBLOCK | ONE_OF(0, EFD_SEMAPHORE, 2)); break;
    case 3: case 4: CALL(poll, (long)&waited, 1, 0), printf("%x", waited.revents); break;
    case 5 ... 8: CALL(epoll_ctl, epoll, ONE_OF(EPOLL_CTL_ADD, EPOLL_CTL_ADD, EPOLL_CTL_MOD, EPOLL_CTL_DEL), waited.fd, (long)events); break;
    case 9 ... 12:
        for (long i = 0, count = CALL(epoll_wait, epoll, (long)events, pick(5), 0); i < count; i++) printf("%x on %lu, ", events[i].events, events[i].data.u64);
        break;
    case 13:
        for (int i = 0; i < 3; i++) FD_SET(3 + pick(8), &sets[i]);
        CALL(select, 12, (long)&sets[0], (long)&sets[1], (long)&sets[2], (long)&(struct timeval){0});
        for (int i = 0; i < 3; i++) printf("%lx ", sets[i].fds_bits[0]);
        break;
    case 14: CALL(shutdown, descriptor(), pick(3)); break;
    case 15: show_bytes(CALL(recvfrom, descriptor(), buffer(), length(), ONE_OF(0, MSG_PEEK, MSG_WAITALL))); break;
    case 16: CALL(sendto, descriptor(), buffer(), length(), ONE_OF(0, MSG_NOSIGNAL)); break;
    case 17: CALL(socket, ONE_OF(AF_UNIX, AF_INET), SOCK_NONBLOCK | ONE_OF(SOCK_STREAM, SOCK_DGRAM), ONE_OF(0, 0, 99)); break;
    case 18: CALL(getsockopt, descriptor(), SOL_SOCKET, ONE_OF(SO_TYPE, SO_ERROR, SO_KEEPALIVE, SO_SNDBUF, SO_ACCEPTCONN), (long)&value, (long)&size), printf("%d", value); break;
    case 19: CALL(setsockopt, descriptor(), pick(2) ? SOL_SOCKET : IPPROTO_TCP, ONE_OF(SO_KEEPALIVE, TCP_NODELAY, TCP_KEEPIDLE), (long)&value, ONE_OF(4, 4, 1)); break;
    case 20: size = 16, pick(2) ? CALL(getsockname, descriptor(), (long)data, (long)&size) : CALL(getpeername, descriptor(), (long)data, (long)&size), printf("%u", size); break;
    case 21: case 22: pass_descriptor(descriptor()); break;
    case 23: CALL(write, descriptor(), (long)much, ONE_OF(PAGE - 1, 15 * PAGE + 1, sizeof much)); break;
    case 24: pick(2) ? CALL(read, descriptor(), (long)much, ONE_OF(PAGE, 5 * PAGE + 1, sizeof much)) : CALL(fcntl, descriptor(), F_SETPIPE_SZ, ONE_OF(1, 2 * PAGE + 1, 1 << 18)); break;
    case 25: pick(2) ? CALL(splice, descriptor(), 0, descriptor(), 0, length(), SPLICE_F_NONBLOCK) : CALL(tee, descriptor(), descriptor(), length(), SPLICE_F_NONBLOCK); break;
    case 26: CALL(close, descriptor()), CALL(timerfd_create, ONE_OF(CLOCK_MONOTONIC, CLOCK_BOOTTIME), TFD_NONBLOCK | ONE_OF(0, 0, 0, 2)); break;
    case 27: on_timer(descriptor()); break;
    case 28: CALL(signalfd4, ONE_OF(-1, -1, descriptor()), (long)&(long){1L << (ONE_OF(SIGUSR2, SIGIO) - 1)}, 8, SFD_NONBLOCK); break;
    case 29: CALL(rt_sigprocmask, SIG_BLOCK, (long)&(uint64_t){1L << (SIGIO - 1)}, 0, 8), raise(SIGIO); break;
    case 30: CALL(close, descriptor()); break;
    default: on_descriptor();
    }
}

static void prepare_channels(void) {
    int ends[2];
    must(pipe2(ends, O_NONBLOCK) || write(ends[1], "queued", 6) < 0);
    must(socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0, ends) || write(ends[1], "sent", 4) < 0);
    must(eventfd(3, EFD_NONBLOCK | EFD_SEMAPHORE) != 9);
    must((epoll = fcntl(epoll_create1(0), F_DUPFD, 30)) < 0 || close(10));
    must(epoll_ctl(epoll, EPOLL_CTL_ADD, 9, &(struct epoll_event){EPOLLIN | EPOLLET, {.u64 = 9}}));
    must(epoll_wait(epoll, &(struct epoll_event){0}, 1, 0) != 1);
    must(epoll_ctl(epoll, EPOLL_CTL_ADD, 5, &(struct epoll_event){EPOLLIN | EPOLLET, {.u64 = 5}}));
}
