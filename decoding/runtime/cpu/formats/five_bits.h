/* A group of 5-bit quants. Five vectors hold quads 0 to 4 in each byte's low bits, and quads 5 to 7 in the spare ones.
 *
 * Unpacking XORs shifted vectors, and masks only the result. Packing cancels the other bits that this mixes in.
 */
#pragma once
#include "quantized.h"

typedef struct { Words bits[2][5]; } FiveBits;

#define QUAD_5(five) ((five)[0] >> 5 ^ (five)[1] >> 2)
#define QUAD_6(five) ((five)[2] >> 5 ^ (five)[3] >> 2)
#define QUAD_7(five) ((five)[4] >> 5 ^ (five)[1] >> 4 ^ (five)[3] >> 3)

INLINE void pack_five_bits(FiveBits *to, int row, RowGroup group) {
    uint32_t *five = group.quads, missing = group.quads[5] ^ QUAD_5(five);
    five[0] |= missing << 5 & 0xe0e0e0e0, five[1] |= missing << 2 & 0x60606060;
    missing = group.quads[6] ^ QUAD_6(five);
    five[2] |= missing << 5 & 0xe0e0e0e0, five[3] |= missing << 2 & 0x60606060;
    missing = group.quads[7] ^ QUAD_7(five);
    five[4] |= missing << 5 & 0xe0e0e0e0, five[1] |= missing << 4 & 0x80808080, five[3] |= missing << 3 & 0x80808080;
    for (int i = 0; i < 5; i++) to->bits[row / LANES][i][row % LANES] = five[i];
}

INLINE Words five_bits_of(const FiveBits *from, int vector, int quad) {
    const Words *five = from->bits[vector];
    switch (quad) {
    case 5: return QUAD_5(five) & 0x1f1f1f1f;
    case 6: return QUAD_6(five) & 0x1f1f1f1f;
    case 7: return QUAD_7(five) & 0x1f1f1f1f;
    default: return five[quad] & 0x1f1f1f1f;
    }
}
