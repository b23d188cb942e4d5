/* wide FILE: one access whose operand is wider than what it uses, or lies elsewhere.
 * The input is a letter that picks the instruction, an offset into a block of 20 bytes, and a number:
 * the mask, or the bit. */
#include <immintrin.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>

enum { SIZE = 20 };

#define RUN(code, ...) __asm__ volatile(code : : "D"(at), __VA_ARGS__ : "xmm0", "xmm1", "cc", "memory")
#define WITH_SIGNS(lane, code) spread(number, lane); RUN("vmovdqu %1, %%ymm1;" code, "m"(signs))
#define WITH_OPMASK(code) RUN("kmovq %1, %%k1;" code, "r"(number))

static struct { char bytes[32]; } signs;

static void spread(long mask, int lane) {
    for (int byte = 0; byte < 32; byte++) signs.bytes[byte] = mask >> byte / lane & 1 ? 0x80 : 0x7f;
}

int main(int count, char **words) {
    char letter, *block;
    long offset, number;
    if (fscanf(fopen(words[1], "r"), "%c %ld %li", &letter, &offset, &number) != 3) return 2;
    /* The block starts in the middle of an aligned vector. Blocks of one size might never do that. */
    for (int spacer = 1; (uintptr_t)(block = calloc(SIZE, 1)) % 32 != 16; spacer += 16) {
        void *volatile other = malloc(spacer);
        (void)other;
    }
    char *at = block + offset;
    switch (letter) {
    case 'l': WITH_SIGNS(4, "vpmaskmovd (%0), %%ymm1, %%ymm0"); break;
    case 's': WITH_SIGNS(4, "vmaskmovps %%xmm0, %%xmm1, (%0)"); break;
    case 'q': WITH_SIGNS(8, "vpmaskmovq %%ymm0, %%ymm1, (%0)"); break;
    case 'm': WITH_SIGNS(1, "maskmovdqu %%xmm1, %%xmm0"); break;
    case 'L': WITH_OPMASK("vmovdqu8 (%0), %%zmm0%{%%k1%}%{z%}"); break;
    case 'S': WITH_OPMASK("vmovdqu32 %%zmm0, (%0)%{%%k1%}"); break;
    case 'C': WITH_OPMASK("vpcompressd %%zmm0, (%0)%{%%k1%}"); break;
    case 'b': RUN("btsl %1, (%0)", "a"((int)number)); break;
    case 'B': RUN("btq %1, (%0)", "c"(number)); break;
    case 'v': RUN("vmovdqu (%0), %%ymm0", "i"(0)); break;
    case 'w': RUN("vmovdqu %%ymm0, (%0)", "i"(0)); break;
    case 'r': RUN("vbroadcastss (%0), %%ymm0", "i"(0)); break;
    case 'h': RUN("prefetcht0 (%0); nopl (%0); clflush (%0)", "i"(0)); break;
    }
    return 0;
}
