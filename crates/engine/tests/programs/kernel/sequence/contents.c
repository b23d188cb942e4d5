/* Calls on the bytes of files: sizes, holes, copies, seals and locks. */
#include "../sequence.h"

static long offset(void) { return ONE_OF(0, 0, 3, 50, PAGE, PAGE + 900, 2 * PAGE, 3 * PAGE + 1, 9 * PAGE); }

static void on_locks(void) {
    int file = ONE_OF(3, 5, 7, 7, 7, 4, 9, 9, descriptor());
    struct flock lock = {pick(16) ? pick(3) : 3, pick(6) ? SEEK_SET : pick(4), pick(16) ? pick(12) : ONE_OF(-4, INT64_MAX), pick(16) ? pick(7) : ONE_OF(-3, INT64_MAX), !pick(30)};
    long command = ONE_OF(F_SETLK, F_SETLK, F_GETLK, F_OFD_SETLK, F_OFD_SETLK, F_OFD_GETLK, F_OFD_GETLK);
    /* Kernels differ on that. */
    if (command == F_OFD_GETLK) lock.l_type %= 2;
    if (!pick(5)) return (void)CALL(flock, file, LOCK_NB | ONE_OF(LOCK_SH, LOCK_EX, LOCK_UN));
    printf("\nlock %d from %d %ld for %ld", lock.l_type, lock.l_whence, lock.l_start, lock.l_len);
    CALL(fcntl, file, command, (long)&lock);
    printf("%d from %d %ld for %ld by %d", lock.l_type, lock.l_whence, lock.l_start, lock.l_len, lock.l_pid == getpid() ? 2 : lock.l_pid);
}

static void on_contents(void) {
    struct stat about;
    struct iovec parts[] = {{data, 3}, {data + 3, length()}};
    long file = pick(3) ? ONE_OF(4, 7, 9, 10) : descriptor(), from = offset(), to = offset(), made;
    switch (pick(26)) {
    case 0: CALL(ftruncate, file, pick(12) ? from : -1); break;
    case 1: case 2: CALL(pwrite64, file, (long)data, length(), from); break;
    case 3 ... 5:
        if (fstat(file, &about) || !S_ISREG(about.st_mode)) break;
        CALL(lseek, file, pick(12) ? from : -2, ONE_OF(SEEK_END, SEEK_DATA, SEEK_DATA, SEEK_HOLE, SEEK_HOLE));
        break;
    case 6: CALL(fallocate, file, ONE_OF(0, FALLOC_FL_KEEP_SIZE, FALLOC_FL_PUNCH_HOLE, 3, 3, 3), from, length()); break;
    case 7: CALL(sendfile, file, ONE_OF(3, 3, 5, 11, descriptor()), pick(2) ? (long)&from : 0, length()), printf("%ld", from); break;
    case 8: case 9:
        CALL(copy_file_range, descriptor(), pick(2) ? (long)&from : 0, file, pick(2) ? (long)&to : 0, length(), !pick(20)), printf("%ld %ld", from, to);
        break;
    case 10: show_bytes(CALL(preadv2, file, (long)parts, pick(3), ONE_OF(-1, -1, -2, from))); break;
    case 11: CALL(pwritev2, ONE_OF(4, 7), (long)parts, pick(3), ONE_OF(-1, from), ONE_OF(0, RWF_DSYNC, RWF_APPEND)); break;
    case 12:
        made = pick(4) ? CALL(memfd_create, (long)"name", ONE_OF(0, 1, 2, 2, 2, 3)) : CALL(open, ONE_OF((long)"/dev/full", (long)"/dev/null", (long)"/dev/zero"), O_RDWR);
        if (made > 10) dup2(made, 10), close(made);
        break;
    case 13: CALL(fcntl, pick(4) ? 10 : file, ONE_OF(F_GET_SEALS, F_ADD_SEALS, F_ADD_SEALS), ONE_OF(F_SEAL_SEAL, F_SEAL_SHRINK, F_SEAL_GROW, F_SEAL_WRITE, F_SEAL_FUTURE_WRITE)); break;
    case 14:
        switch (pick(3)) {
        case 0: CALL(ioctl, ONE_OF(4, 7, 3, 6), FICLONE, ONE_OF(3, 4, 6, 40)); break;
        case 1: CALL(sync_file_range, file, from, ONE_OF(0, 5, -1), pick(9)); break;
        case 2: CALL(syncfs, descriptor());
        }
        break;
    case 15: show_bytes(CALL(pread64, file, (long)data, sizeof data, from)), memset(data, 'a' + pick(9), sizeof data); break;
    case 16 ... 21: on_locks(); break;
    default: on_descriptor();
    }
}

/* Locks that are there at the snapshot. */
static void prepare_contents(void) {
    must(flock(3, LOCK_SH) || fcntl(3, F_OFD_SETLK, &(struct flock){F_RDLCK, SEEK_SET, 8, 2}));
    must(fcntl(4, F_SETLK, &(struct flock){F_WRLCK, SEEK_SET, 2, 3}) || fcntl(4, F_SETLK, &(struct flock){F_RDLCK, SEEK_SET, 9, 0}));
}
