/* wrapped LAYERS FILE: takes one layer off the file for each letter of LAYERS, and aborts if what is left is a command
 * to do so.
 *
 *   b  base64          h  hex              s  a checksum in front of the rest
 *
 * With -DLIBRARIES also:
 *
 *   z  gzip            a  AES-256 in CBC   c  AES-128 in CTR      d  triple DES in CBC
 */
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static unsigned char data[4096], plain[sizeof data + 32];
static size_t size;

__attribute__((noinline)) static size_t from_digits(const char *digits, int bits) {
    size_t length = 0;
    unsigned held = 0, count = 0;
    for (size_t at = 0; at < size && data[at] != '='; at++) {
        if (data[at] == '\n') continue;
        const char *digit = data[at] ? strchr(digits, data[at]) : NULL;
        if (!digit) exit(1);
        held = held << bits | (unsigned)(digit - digits);
        if ((count += bits) >= 8) plain[length++] = held >> (count -= 8);
    }
    return length;
}

__attribute__((noinline)) static size_t without_checksum(void) {
    uint32_t stored, sum = 7;
    if (size < sizeof stored) exit(1);
    memcpy(&stored, data, sizeof stored);
    for (size_t at = sizeof stored; at < size; at++) sum = sum * 1000003 + data[at];
    if (sum != stored) exit(1);
    memcpy(plain, data + sizeof stored, size - sizeof stored);
    return size - sizeof stored;
}

#ifdef LIBRARIES
#include <openssl/evp.h>
#include <zlib.h>

static size_t inflated(void) {
    z_stream stream = {.next_in = data, .avail_in = size, .next_out = plain, .avail_out = sizeof data};
    if (inflateInit2(&stream, 16 + MAX_WBITS) != Z_OK || inflate(&stream, Z_FINISH) != Z_STREAM_END) exit(1);
    inflateEnd(&stream);
    return stream.total_out;
}

static size_t decrypted(const EVP_CIPHER *cipher) {
    static const unsigned char key[] = "kept in the program, for all to see", vector[] = "a fixed IV, too.";
    EVP_CIPHER_CTX *context = EVP_CIPHER_CTX_new();
    int first, last;
    EVP_DecryptInit_ex(context, cipher, NULL, key, vector);
    if (!EVP_DecryptUpdate(context, plain, &first, data, size)) exit(1);
    if (!EVP_DecryptFinal_ex(context, plain + first, &last)) exit(1);
    EVP_CIPHER_CTX_free(context);
    return first + last;
}
#endif

static size_t without(char layer) {
    switch (layer) {
    case 'b': return from_digits("ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/", 6);
    case 'h': return from_digits("0123456789ABCDEF", 4);
    case 's': return without_checksum();
#ifdef LIBRARIES
    case 'z': return inflated();
    case 'a': return decrypted(EVP_aes_256_cbc());
    case 'c': return decrypted(EVP_aes_128_ctr());
    case 'd': return decrypted(EVP_des_ede3_cbc());
#endif
    default: exit(2);
    }
}

__attribute__((noinline)) static int obey(const unsigned char *command, size_t length) {
    volatile int steps = 0;
    for (size_t at = 0; at < length; at++) {
        for (int left = command[at] % 5; left > 0; left--) steps++;
    }
    if (length > 0 && command[0] == '\t') puts("tab at 0");
    if (length > 1 && command[1] == '\t') puts("tab at 1");
    if (length > 2 && command[2] == '\t') puts("tab at 2");
    if (length > 3 && command[3] == '\t') puts("tab at 3");
    if (length >= 16 && memcmp(command + 8, "abort it", 8) == 0) abort();
    return steps;
}

__attribute__((noinline)) static void tear_down(void) {
#ifdef TEARS_DOWN
    for (volatile int round = 0; round < 30000; round++) {}
#endif
}

int main(int count, char **words) {
    FILE *file = count == 3 ? fopen(words[2], "rb") : NULL;
    if (!file) return 2;
    atexit(tear_down);
    size = fread(data, 1, sizeof data, file);
    for (const char *layer = words[1]; *layer; layer++) {
        size = without(*layer);
        memcpy(data, plain, size);
    }
    printf("%d\n", obey(data, size));
    return 0;
}
