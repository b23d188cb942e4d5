/* It writes to its working folder. Then "M" asks for 1 GB, and "C" crashes. */
#include <stdio.h>
#include <stdlib.h>

int main(int count, char **words) {
    FILE *input = fopen(words[count - 1], "rb"), *old = fopen("old", "r+");
    int first = input != NULL && old != NULL ? fgetc(input) : EOF;
    if (first == EOF) return 1;
    fputs("changed", old);
    fclose(old);
    fclose(fopen("new", "w"));
    if (first == 'M') {
        char *volatile block = malloc(1 << 30);
        if (block == NULL) return 7;
    }
    if (first == 'C') abort();
    return 0;
}
