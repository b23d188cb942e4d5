// Prints two indexes that the input decides, within bounds that take a solver to meet.
#include <stdio.h>

static volatile char table[4096];

int main(int count, char **words) {
    unsigned fields[2] = {0};
    if (fread(fields, 1, sizeof fields, fopen(words[1], "rb")) < sizeof fields) return 1;
    unsigned scrambled = fields[0] * 0x9e3779b1;
    int signed_index = (int)fields[1] - 1000;
    if (scrambled > 700 || signed_index < -33 || signed_index > 1234) return 1;
    table[scrambled] = 1;
    int found = table[100 + signed_index];
    printf("%u %d\n", scrambled, signed_index);
    return found;
}
