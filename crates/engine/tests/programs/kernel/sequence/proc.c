/* Calls on the process's own folder in /proc, and on the links in /dev that lead there. */
#include "../sequence.h"

static long proc_path(void) {
    static char text[200];
    char top[40], number[12];
    sprintf(top, (char *)ONE_OF((long)"/proc/self", (long)"/proc/self", (long)"/proc/thread-self", (long)"/proc/%d", (long)"/proc/self/task/%d"), getpid());
    sprintf(number, "%ld", pick(12) ? 3 + pick(9) : 77);
    const char *forms[] = {"%s/fd/%s", "%s/fd/%s", "%s/fd/%s", "/dev/fd/%2$s%1$.0s", "%s/fd/%s/", "%s/fd/%s/inner", "%s/fd/0%s", "%s/fd", "%s/fd/../cwd",
                           "%s/cwd", "%s/cwd/file", "%s/cwd/new", "%s/root/dev/null", "%s/comm", "%s/fdinfo", "%s/task"};
    int form = pick(sizeof forms / sizeof *forms);
    sprintf(text, forms[form], top, number);
    printf("\n\"%s\" with %s", forms[form], number);
    return (long)text;
}

/* Prints the lines of a file whose labels, each with a space behind it, are among `labels`; or all. */
static void show_own_file(const char *name, const char *labels) {
    char line[PAGE], label[64];
    sprintf(line, "/proc/self/%s", name);
    FILE *file = fopen(line, "r");
    while (file && fgets(line, sizeof line, file))
        if (sscanf(line, "%60[^:]", label), !*labels || strstr(labels, strcat(label, " "))) printf("\n%s", line);
    if (file) fclose(file);
}

static void show_own_process(void) {
    long id, parent, group, threads, sets[4], start, end, offset;
    char line[PAGE], modes[8], name[PAGE];
    int kind = pick(4);
    FILE *file = fopen(kind ? "/proc/self/stat" : "/proc/self/maps", "r");
    if (!file) return;
    if (kind == 1) show_own_file("limits", ""), show_own_file("status", "Name State Umask Uid Gid Groups Threads SigPnd ShdPnd SigBlk SigIgn SigCgt CapPrm ");
    if (kind && fscanf(file, "%ld %[^)]) R %ld %ld %*s %*s %*s %*s %*s %*s %*s %*s %*s %*s %*s %*s %*s %*s %ld %*s %*s %*s %*s %*s %*s %*s %*s %*s %*s %ld %ld %ld %ld",
                       &id, name, &parent, &group, &threads, sets, sets + 1, sets + 2, sets + 3) == 9)
        printf("\n%d %s %d %d %ld %lx %lx %lx %lx", id == getpid(), name, parent == getppid(), group == getpgrp(), threads, sets[0], sets[1], sets[2], sets[3]);
    /* Only code has the same size in every run. The kernel joins other mappings by rules of its own. */
    while (!kind && fgets(line, sizeof line, file)) {
        *name = 0, sscanf(line, "%lx-%lx %s %lx %*s %*s %s", &start, &end, modes, &offset, name);
        if (modes[2] == 'x' && (strstr(name, "/libc.") || strstr(name, "/sequence"))) printf("\n%lx %s %lx %s at %ld", end - start, modes, offset, name, strchr(line, '/') - line);
        if (start <= (long)line && (long)line < end) printf("\n%s", name);
    }
    fclose(file);
}

static void on_proc(void) {
    struct stat about;
    long file;
    char name[32];
    switch (pick(18)) {
    case 0 ... 2:
        file = CALL(open, proc_path(), O_NONBLOCK | (pick(8) ? ONE_OF(O_RDONLY, O_RDONLY, O_RDONLY, O_NOFOLLOW, O_DIRECTORY) : O_WRONLY | ONE_OF(0, O_TRUNC, O_CREAT)), 0644);
        if (file < 0) break;
        show_stat(fstat(file, &about), &about);
        if (!S_ISDIR(about.st_mode)) show_bytes(CALL(read, file, (long)data, 100));
        CALL(close, file);
        break;
    case 3: case 4: show_stat(CALL(newfstatat, AT_FDCWD, proc_path(), (long)&about, ONE_OF(0, AT_SYMLINK_NOFOLLOW)), &about); break;
    case 5 ... 7: show_target(readlink((char *)proc_path(), data, PAGE)), memset(data, 'x', PAGE); break;
    case 8:
        file = open((char *)ONE_OF((long)"/proc/self/fd", (long)"/dev/fd/", (long)"/proc/thread-self/fdinfo"), O_RDONLY);
        for (DIR *folder = fdopendir(file); folder; closedir(folder), folder = NULL)
            for (struct dirent *entry; (entry = readdir(folder));) printf(" %s:%d", entry->d_name, entry->d_type);
        break;
    case 9:
        sprintf(name, "/proc/self/fdinfo/%d", ONE_OF(5, 6, 11, 77));
        if ((file = CALL(open, (long)name, O_RDONLY)) < 0) break;
        /* The lines behind these have the ids of the mount and of the file. */
        memset(name, 0, sizeof name), read(file, name, sizeof name - 1), close(file);
        printf("%.*s", (int)(strchrnul(name, 'm') - name), name);
        break;
    case 10: pick(2) ? CALL(memfd_create, (long)"name", 0) : CALL(close, ONE_OF(3, 4, 8, 10, 11)); break;
    case 11: CALL(rename, ONE_OF((long)"file", (long)"other", (long)"dir"), ONE_OF((long)"new", (long)"other", (long)"dir/new")); break;
    case 12: CALL(unlink, ONE_OF((long)"file", (long)"other", (long)"new")); break;
    case 13: CALL(prctl, PR_SET_NAME, (long)"renamed"); break;
    case 14: show_own_process(); break;
    case 15: on_process(); break;
    default: CALL(open, ONE_OF((long)"dir", (long)"new", (long)"twin"), ONE_OF(O_RDONLY, O_PATH, O_RDWR | O_CREAT, O_RDWR | O_TMPFILE), 0644);
    }
}
