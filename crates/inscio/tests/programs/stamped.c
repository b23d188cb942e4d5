/* stamped FILE: reads the file, and exits with 1 if its time of access is a whole second. */
#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

int main(int count, char **words) {
    char byte;
    struct stat status;
    int file = open(words[count - 1], O_RDONLY);
    if (read(file, &byte, 1) < 0 || fstat(file, &status) != 0) return 2;
    return status.st_atim.tv_nsec == 0;
}
