/* flaky LOG: counts its runs in LOG, and crashes in every Nth, the first too.
 * N is the first byte of standard input. */
#include <stdio.h>

static char *volatile nowhere;

int main(int count, char **words) {
    int period = getchar();
    FILE *log = fopen(words[1], "a");
    long run = ftell(log);
    fputc('.', log);
    fclose(log);
    return run % period == 0 ? *nowhere : 0;
}
