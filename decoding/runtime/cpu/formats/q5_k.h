/* Q5_K: Q4_K with a fifth bit for each quant. */
#pragma once
#include "five_bits.h"
#include "q4_k.h"

typedef struct { BlockScales scales; uint8_t fifth_bits[GROUP], nibbles[4][GROUP]; } BlockQ5_K;
typedef struct { PackedScales scales; FiveBits groups[8]; } PackedQ5_K;

static void pack_Q5_K(const void *source, void *block, int row) {
    const BlockQ5_K *from = source;
    PackedQ5_K *to = block;
    pack_scales(&to->scales, row, &from->scales);
    UNROLLED for (int g = 0; g < 8; g++) {
        RowGroup group;
        for (int k = 0; k < GROUP; k++)
            group.quants[k] = (from->nibbles[g / 2][k] >> g % 2 * 4 & 15) | (from->fifth_bits[k] >> g & 1) << 4;
        pack_five_bits(to->groups + g, row, group);
    }
}

INLINE Words quad_Q5_K(const void *block, int group, int vector, int quad) {
    return five_bits_of(((const PackedQ5_K *)block)->groups + group, vector, quad);
}

/* A zero point of 16 keeps a group's sum within 16 bits. The offset makes up for it. */
INLINE Scaling scaling_Q5_K(const void *block, int group, int vector, int half) {
    Scaling s = scaling_Q4_K(block, group, vector, half);
    return (Scaling){s.scale, s.offset + 16 * s.scale};
}

QUANTIZED_FORMAT(Q5_K, 256, .zero_point = 16, .halves = 1, .has_offset = 1)
