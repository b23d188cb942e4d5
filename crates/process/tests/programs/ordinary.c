/* Does one thing that works on an ordinary machine, and prints what it saw.
 * Arguments: the input, a folder that holds old/file and the two names one and two of another file,
 * the thing to do, and for some a path or a port. */
#define _GNU_SOURCE
#define _FILE_OFFSET_BITS 64
#include <arpa/inet.h>
#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <linux/fs.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/sysmacros.h>
#include <sys/un.h>
#include <sys/vfs.h>
#include <unistd.h>

static struct stat about(const char *path) {
    struct stat found;
    if (stat(path, &found)) exit(3);
    return found;
}

static int is_same(struct stat one, struct stat other) {
    return one.st_dev == other.st_dev && one.st_ino == other.st_ino;
}

static void show(const char *path) {
    struct stat plain = about(path), opened;
    struct statx extended;
    fstat(open(path, O_RDONLY), &opened);
    statx(AT_FDCWD, path, 0, STATX_BASIC_STATS, &extended);
    printf("%llu %llu %u %u %d %d\n", (unsigned long long)plain.st_dev, (unsigned long long)plain.st_ino,
           plain.st_uid, plain.st_gid, is_same(plain, opened),
           makedev(extended.stx_dev_major, extended.stx_dev_minor) == plain.st_dev && extended.stx_ino == plain.st_ino);
}

static int entries_agree(void) {
    int agree = 1;
    DIR *folder = opendir(".");
    for (struct dirent *entry; (entry = readdir(folder));)
        agree &= entry->d_name[0] == '.' || entry->d_ino == about(entry->d_name).st_ino;
    return agree;
}

static int keep_identities(void) {
    struct stat file = about("old/file"), folder = about("old");
    if (write(open("old/file", O_WRONLY), "x", 1) != 1) return -1;
    printf("written %d\n", is_same(file, about("old/file")));
    if (link("old/file", "twin")) return -1;
    printf("linked %d\n", is_same(file, about("twin")) && is_same(file, about("old/file")));
    if (rename("old/file", "moved") || creat("old/file", 0644) < 0 || mkdir("new", 0755)) return -1;
    printf("renamed %d, replaced %d\n", is_same(file, about("moved")), is_same(file, about("old/file")));
    printf("one device %d\n", about("new").st_dev == file.st_dev && about("old/file").st_dev == file.st_dev);
    printf("folder %d, entries %d\n", is_same(folder, about("old")), entries_agree());
    return rename("new", "newer");
}

static int set_flags(const char *path) {
    int file = open(path, O_RDONLY), flags = 0;
    if (ioctl(file, FS_IOC_GETFLAGS, &flags)) return -1;
    flags |= FS_NODUMP_FL;
    return ioctl(file, FS_IOC_SETFLAGS, &flags);
}

/* Writes on at the end of a large file, and removes that when a write fails. */
static int fill(void) {
    static char block[1 << 20];
    int file = creat("large", 0644), count = 1000;
    if (fallocate(file, 0, 0, (off_t)count << 20) || lseek(file, 0, SEEK_END) < 0) return 0;
    while (count++ < 1100 && write(file, block, sizeof block) > 0) {}
    close(file);
    unlink("large");
    return count > 1100 ? 0 : -1;
}

int main(int argc, char **argv) {
    const char *what = argv[3], *detail = argc > 4 ? argv[4] : "";
    int result = 0, flags = 0;
    char path[64];
#define IS(name) !strcmp(what, name)
    if (IS("undumpable")) printf("%d", prctl(PR_SET_DUMPABLE, 0));
    if (open(argv[1], O_RDONLY) < 0 || chdir(argv[2])) return 2;

    if (IS("show")) {
        struct statfs disk;
        const char *paths[] = {".", "old", "old/file", "..", "/", "/usr", "/etc/passwd", "/dev/null"};
        for (int index = 0; index < 8; index++) show(paths[index]);
        statfs(".", &disk);
        if (sizeof(long) == 8) printf("%lx %llu\n", (long)disk.f_type, (unsigned long long)disk.f_blocks);
    }
    if (IS("identities")) result = keep_identities();
    if (IS("rename")) result = rename("old", "new");
    if (IS("move-input")) result = rename(argv[1], "taken");
    if (IS("copy-input")) {
        int from = open(argv[1], O_RDONLY), to = creat("copy", 0644);
        for (int turn = 0; turn < 3; turn++) printf("%zd ", copy_file_range(from, 0, to, 0, 3, 0));
        printf("%lld", (long long)about("copy").st_size);
    }
    if (IS("link-input")) result = link(argv[1], "taken");
    if (IS("write-twin")) result = write(open("one", O_WRONLY), "x", 1) == 1 && about("two").st_size == 1 ? 0 : -1;
    if (IS("reserve")) result = fallocate(creat("large", 0644), FALLOC_FL_KEEP_SIZE, 0, 1100 << 20);
    if (IS("fill")) result = fill();
    if (IS("core")) result = setrlimit(RLIMIT_CORE, &(struct rlimit){4096, 4096});
    if (IS("open")) result = open(detail, O_RDWR | O_CREAT, 0644) < 0 ? -1 : 0;
    if (IS("own-mode")) result = creat("closed", 0) < 0 || open("closed", O_WRONLY) < 0 ? -1 : 0;
    if (IS("as-nobody")) result = setuid(65534) || access("/", W_OK) & nice(-1);
    if (IS("give-away")) result = chown("old/file", 12345, 12345);
    if (IS("unix")) {
        struct sockaddr_un address = {AF_UNIX};
        strcpy(address.sun_path, detail);
        result = connect(socket(AF_UNIX, SOCK_STREAM, 0), (void *)&address, sizeof address);
    }
    if (IS("tcp")) {
        struct sockaddr_in address = {AF_INET, htons(atoi(detail)), {htonl(INADDR_LOOPBACK)}};
        result = connect(socket(AF_INET, SOCK_STREAM, 0), (void *)&address, sizeof address);
    }
    if (IS("flags")) result = set_flags(*detail ? detail : argv[1]);
    if (IS("show-flags")) result = ioctl(open("one", O_RDONLY), FS_IOC_GETFLAGS, &flags), printf("%x", flags);
    if (IS("empty")) result = open(detail, O_RDONLY | O_TRUNC) < 0 ? -1 : 0;
    if (IS("date-link")) result = utimensat(AT_FDCWD, detail, (struct timespec[2]){{1}, {1}}, AT_SYMLINK_NOFOLLOW);
    if (IS("by-descriptor")) sprintf(path, "/proc/self/fd/%d", open(*detail ? detail : argv[1], O_RDONLY)), result = chmod(path, 0600);
    if (IS("output-mode")) result = fchmod(1, 0600);
    if (IS("undumpable")) printf(" %d", prctl(PR_GET_DUMPABLE));
    if (result) printf("%s", strerror(errno));
    return 0;
}
