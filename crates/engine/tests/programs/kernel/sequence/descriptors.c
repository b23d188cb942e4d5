/* Calls that any descriptor takes. Several families mix them in. */
#include "../sequence.h"

static void on_descriptor(void) {
    struct stat about;
    struct iovec parts[] = {{data, 3}, {data + 3, length()}};
    int file = descriptor(), count = 0;
    switch (pick(16)) {
    case 0: case 1: show_bytes(CALL(read, file, buffer(), length())); break;
    case 2: case 3: case 4: CALL(write, file, buffer(), length()); break;
    case 5: show_bytes(CALL(readv, file, (long)parts, pick(3))); break;
    case 6: CALL(writev, file, (long)parts, pick(3)); break;
    case 7: CALL(close, file); break;
    case 8: pick(2) ? CALL(dup, file) : CALL(dup3, file, descriptor() | 2, ONE_OF(0, O_CLOEXEC, 1)); break;
    case 9: show_stat(CALL(fstat, file, (long)&about), &about); break;
    case 10: CALL(fcntl, file, ONE_OF(F_GETFL, F_GETFD, F_DUPFD, F_GETPIPE_SZ), ONE_OF(0, 9, -1)); break;
    case 11: CALL(fcntl, file, F_SETFL, O_NONBLOCK | ONE_OF(0, O_APPEND)); break;
    case 12: CALL(ioctl, file, ONE_OF(FIONREAD, FIONREAD, TCGETS, TIOCGWINSZ), (long)&count), printf("%d", count); break;
    case 13: pick(2) ? CALL(fsync, file) : CALL(fadvise64, file, 0, 0, pick(6)); break;
    case 14: CALL(lseek, file, ONE_OF(0, 5, -3, 5000), ONE_OF(SEEK_SET, SEEK_CUR, SEEK_SET, SEEK_CUR, 9)); break;
    case 15: pick(2) ? show_bytes(CALL(pread64, file, buffer(), length(), length())) : (void)CALL(pwrite64, file, buffer(), length(), length());
    }
}
