/* Calls that take a path: opening, making, moving, deleting and listing names, and their attributes. */
#include "../sequence.h"

/* Whether the root lies within the folder that the sequence has for itself. */
static int has_own_root;

/* A path within that folder, where nothing depends on the run. Most have only one name. */
static long path(void) {
    static char texts[2][1400];
    static int turn;
    const char *names[] = {"file", "file", "twin", "dir", "dir", "new", "new", "new", "newer", "newer", "other", "link", "dirlink",
                           "dangling", "loop", "inner", "locked", "shared", "sticky", "empty", "..", ".", ""};
    const char *folders[] = {"dir", "dir", "dir", "new", "new", "newer", "shared", "sticky", "dirlink", "empty"};
    char *text = texts[turn++ % 2];
    *text = 0;
    for (int parts = ONE_OF(1, 1, 1, 1, 1, 2, 2, 2, 3); parts--;) {
        const char *name = parts && pick(4) ? folders[pick(sizeof folders / sizeof *folders)] : names[pick(sizeof names / sizeof *names)];
        strcat(text, !*text && !*name ? "." : strcmp(name, "..") ? name : "../work");
        if (parts || !pick(20)) strcat(text, "/");
    }
    if (!pick(50)) strcpy(text, (char *)ONE_OF((long)"", (long)"/file", (long)"/new", (long)"dir/..", (long)"empty/."));
    if (*text == '/' && !has_own_root) memmove(text, text + 1, strlen(text));
    printf("\n\"%s\"", text);
    if (!pick(100)) strcat(text, "/"), memset(text + strlen(text) + 1, 0, 300), memset(text + strlen(text), 'n', ONE_OF(255, 256)), printf(" and a long name");
    return (long)text;
}

/* Lists a folder in pieces. The order and the positions differ between file systems, so only a sum
 * of the names and types is printed. It may delete each name as it comes. */
static void list(int folder) {
    char records[600];
    long is_old = !pick(4), room = ONE_OF(8, 290, 290, 600), deletes = !pick(6), count = 0, sum = 0, size;
    if (CALL(lseek, folder, 0, SEEK_SET)) return;
    while ((size = syscall(is_old ? SYS_getdents : SYS_getdents64, folder, records, room)) > 0) {
        struct dirent64 *record = (void *)records;
        for (long at = 0; at < size; at += record->d_reclen) {
            record = (void *)(records + at);
            char *name = record->d_name - is_old;
            unsigned hash = is_old ? records[at + record->d_reclen - 1] : record->d_type;
            for (char *next = name; *next; next++) hash = hash * 31 + *next;
            count++, sum += hash;
            if (deletes) unlinkat(folder, name, 0);
            /* Going back to where a record says that the next one is must change nothing. */
            if (!deletes && count == 3 && lseek(folder, record->d_off, SEEK_SET) >= 0) break;
        }
    }
    printf("%ld names, sum %lx, %s", count, sum, size ? strerror(errno) : "");
    lseek(folder, 0, SEEK_SET);
}

/* Prints a link's target without the parts that differ between runs. */
static void show_target(long length) {
    if (length < 0) return;
    data[length] = 0;
    char *own = strstr(data, "/own");
    for (char *next = own ?: data; *next; next++) if (*next < '0' || *next > '9') putchar(*next);
}

static void on_open(long folder) {
    long flags = O_NONBLOCK | pick(3) | ONE_OF(0, 0, 0, O_CREAT, O_CREAT, O_CREAT, O_CREAT | O_EXCL, O_CREAT | O_NOFOLLOW, O_TRUNC, O_APPEND, O_NOFOLLOW, O_NOATIME, O_TMPFILE, O_TMPFILE | O_EXCL);
    if (!pick(3)) flags = ONE_OF(O_DIRECTORY, O_DIRECTORY, O_PATH, O_PATH | O_NOFOLLOW, O_PATH | O_DIRECTORY);
    long mode = ONE_OF(0666, 0666, 0600, 0400, 0777), file;
    if (pick(6)) file = CALL(openat, folder, path(), flags, mode);
    else {
        struct open_how how = {flags, flags & (O_CREAT | __O_TMPFILE & ~O_DIRECTORY) || !pick(9) ? mode : 0,
                               ONE_OF(0, RESOLVE_BENEATH, RESOLVE_BENEATH, RESOLVE_IN_ROOT, RESOLVE_IN_ROOT, RESOLVE_NO_SYMLINKS, RESOLVE_NO_XDEV | RESOLVE_NO_MAGICLINKS)};
        file = CALL(openat2, folder, path(), (long)&how, pick(12) ? sizeof how : 8), printf("%llx %llx", how.flags, how.resolve);
    }
    /* It goes where later calls will find it. */
    if (file > 10) CALL(dup2, file, 3 + pick(8)), close(file);
}

static void on_attributes(long folder) {
    static const unsigned list[] = {2, 1 | 7 << 16, -1, 4 | 5 << 16, -1, 0x20 | 1 << 16, -1};
    struct timespec times[] = {{5, ONE_OF(0, 0, UTIME_OMIT, UTIME_NOW)}, {(int)pick(200) - 20, ONE_OF(0, 0, 0, UTIME_OMIT, UTIME_NOW, -1)}};
    long mode = ONE_OF(0600, 0444, 0755, 0755, 0777, 0, 01777, 02775, 06755, 0711), flags = ONE_OF(0, 0, AT_SYMLINK_NOFOLLOW, AT_EMPTY_PATH);
    long user = ONE_OF(-1, -1, getuid(), 7, 8), group = ONE_OF(-1, -1, getgid(), 7, 9), name = (long)ONE_OF((long)"user.a", (long)"user.a", (long)"user.b");
    switch (pick(16)) {
    case 0: case 1: CALL(fchmodat, folder, path(), mode); break;
    /* Linux 6.6 has brought fchmodat2. */
    case 2: pick(2) ? CALL(fchmod, descriptor(), mode) : call("fchmodat2", 452, (long[6]){folder, path(), mode, flags}); break;
    case 3: case 4: CALL(fchownat, folder, path(), user, group, flags); break;
    case 5: CALL(fchown, descriptor(), user, group); break;
    case 6: case 7: CALL(utimensat, folder, path(), pick(5) ? (long)times : 0, flags); break;
    case 8: pick(2) ? CALL(utimensat, descriptor(), 0, (long)times) : CALL(futimesat, folder, path(), (long)times); break;
    case 9: case 10: CALL(setxattr, path(), name, (long)"value", pick(6), ONE_OF(0, 0, XATTR_CREATE, XATTR_REPLACE)); break;
    case 11: show_bytes(CALL(lgetxattr, path(), pick(4) ? name : ONE_OF((long)"system.posix_acl_access", (long)"unknown.a"), (long)data, ONE_OF(0, 2, 9))); break;
    case 12: pick(2) ? CALL(listxattr, path(), (long)data, ONE_OF(0, 2, 99)) : CALL(fgetxattr, descriptor(), name, (long)data, 9), memset(data, 'x', 99); break;
    case 13: CALL(removexattr, path(), pick(3) ? name : ONE_OF((long)"system.posix_acl_access", (long)"system.posix_acl_default")); break;
    case 14: CALL(setxattr, path(), (long)"system.posix_acl_access", (long)list, sizeof list); break;
    case 15: CALL(umask, ONE_OF(0, 022, 077));
    }
}

static void on_names(void) {
    struct stat about;
    struct statx extended;
    long folder = pick(6) ? AT_FDCWD : descriptor(), other = pick(6) ? AT_FDCWD : descriptor();
    char link[32];
    sprintf(link, "/proc/self/fd/%d", 3 + pick(8));
    switch (pick(40)) {
    case 0 ... 5: on_open(folder); break;
    case 6 ... 8: show_stat(CALL(newfstatat, folder, path(), (long)&about, ONE_OF(0, AT_SYMLINK_NOFOLLOW, AT_EMPTY_PATH)), &about); break;
    case 9:
        if (CALL(statx, folder, path(), ONE_OF(0, AT_SYMLINK_NOFOLLOW), STATX_ALL, (long)&extended)) break;
        printf("%o %u %u %llx", extended.stx_mode, extended.stx_uid, extended.stx_nlink, extended.stx_attributes);
        break;
    case 10 ... 12: CALL(mkdirat, folder, path(), ONE_OF(0777, 0777, 0777, 0500, 07777)); break;
    case 13 ... 15: CALL(unlinkat, folder, path(), pick(30) ? ONE_OF(0, AT_REMOVEDIR) : 1); break;
    case 16 ... 20: CALL(renameat2, folder, path(), other, path(), pick(30) ? ONE_OF(0, 0, 0, RENAME_NOREPLACE, RENAME_EXCHANGE) : ONE_OF(3, 8)); break;
    case 21: case 22: CALL(symlinkat, path(), folder, path()); break;
    case 23: case 24: CALL(linkat, folder, path(), other, path(), ONE_OF(0, 0, AT_SYMLINK_FOLLOW, AT_SYMLINK_FOLLOW, 1)); break;
    case 25: pick(2) || geteuid() ? CALL(linkat, AT_FDCWD, (long)link, other, path(), AT_SYMLINK_FOLLOW) : CALL(linkat, descriptor(), (long)"", other, path(), AT_EMPTY_PATH); break;
    case 26: CALL(mknodat, folder, path(), ONE_OF(0644, S_IFREG | 02755, S_IFSOCK | 0666, S_IFIFO | 0600, S_IFCHR | 0600, S_IFBLK, S_IFDIR, S_IFLNK), 0x103); break;
    case 27: CALL(faccessat2, folder, path(), pick(9), ONE_OF(0, 0, AT_EACCESS, AT_SYMLINK_NOFOLLOW)); break;
    case 28: show_target(CALL(readlinkat, folder, path(), buffer(), ONE_OF(0, 2, 99, 99))); break;
    case 29: printf("\n%s: ", link), show_target(readlink(link, data, PAGE)); break;
    case 30: case 31: list(descriptor()); break;
    case 32:
        if (!pick(2)) pick(2) ? CALL(chdir, path()) : CALL(fchdir, descriptor());
        printf("\nworking folder: "), show_target(syscall(SYS_getcwd, data, ONE_OF(1, PAGE, PAGE)));
        break;
    case 33: show_stat(CALL(fstat, descriptor(), (long)&about), &about); break;
    case 34: pick(2) ? CALL(truncate, path(), ONE_OF(-1, 3, 11, 9001)) : CALL(write, descriptor(), (long)data, 2); break;
    default: on_attributes(folder);
    }
}

static void prepare_files(void) {
    must(mkdir("dir", 0755) || symlink("file", "link") || symlink("dir", "dirlink") || symlink("new", "dangling") || symlink("loop", "loop"));
    must(mkdir("empty", 0777) || mkdir("shared", 0) || chmod("shared", 02777) || mkdir("sticky", 0) || chmod("sticky", 01777));
    must(close(creat("dir/inner", 0644)) || close(creat("sticky/inner", 0666)) || close(creat("locked", 0444)));
    /* Not every user can give a file away, and not every kernel has attributes in a tmpfs. */
    chown("shared", 7, 9), chown("sticky/inner", 8, 8), setxattr("locked", "user.a", "old", 3, 0);
    int file = creat("file", 0644);
    must(write(file, data, PAGE + 900) < 0 || close(file) || link("file", "twin"));
    must(open("file", O_RDONLY) != 3 || open("other", O_RDWR | O_CREAT, 0644) != 4 || write(4, data, 50) < 0);
}

/* Puts files and folders in the place of the descriptors that are for pipes and sockets. */
static void open_more_files(void) {
    const char *names[] = {"twin", ".", "twin", "dir", "other"};
    for (int file = 9; file > 4; file--) must(dup2(open(names[file - 5], file == 7 || file == 9 ? O_RDWR : O_RDONLY), file) < 0 || close(10));
}
