/* Looks at files and writes some, insisting on what an ordinary file system does. Its one bug is on
 * an input that starts with "B". The second argument is a folder that holds old/file. */
#include <assert.h>
#include <fcntl.h>
#include <stdio.h>
#include <sys/stat.h>
#include <unistd.h>

int main(int argc, char **argv) {
    char first = 0;
    struct stat folder, file;
    if (read(open(argv[1], O_RDONLY), &first, 1) != 1 || chdir(argv[2])) return 1;
    if (stat("old", &folder) || stat("old/file", &file)) return 1;
    if (first == 'D') assert(folder.st_dev == file.st_dev);
    if (first == 'R') assert(!rename("old", "new"));
    if (first == 'B' && write(creat("draft", 0644), "x", 1) == 1 && !rename("draft", "old/file"))
        *(volatile int *)0 = 1;
    return 0;
}
