/* Q6_K: weight = scale * half_scale * (quant - 32), in blocks of eight groups with a half_scale for each 16 columns. */
#pragma once
#include "quantized.h"

typedef struct { uint8_t nibbles[2][2][GROUP], high_bits[2][GROUP]; int8_t half_scales[16]; uint16_t scale; } BlockQ6_K;
typedef struct {
    uint16_t scale[PANEL];
    int8_t half_scales[16][PANEL];
    Words quads[8][2][2][3]; /* by group, vector and half. The two spare bits of three quads hold the fourth */
} PackedQ6_K;

/* The fourth quad's bits, XORed with bits of the other three. Packing cancels those, which saves masking them here. */
#define FOURTH_QUAD(three) ((three)[0] >> 6 ^ (three)[1] >> 4 ^ (three)[2] >> 2)

static void pack_Q6_K(const void *source, void *block, int row) {
    const BlockQ6_K *from = source;
    PackedQ6_K *to = block;
    to->scale[row] = from->scale;
    for (int half = 0; half < 16; half++) to->half_scales[half][row] = from->half_scales[half];
    UNROLLED for (int g = 0; g < 8; g++) {
        RowGroup group;
        for (int k = 0; k < GROUP; k++)
            group.quants[k] = (from->nibbles[g / 4][g % 2][k] >> g / 2 % 2 * 4 & 15) | (from->high_bits[g / 4][k] >> g % 4 * 2 & 3) << 4;
        for (int half = 0; half < 2; half++) {
            const uint32_t *quads = group.quads + 4 * half, missing = quads[3] ^ FOURTH_QUAD(quads);
            for (int i = 0; i < 3; i++) to->quads[g][row / LANES][half][i][row % LANES] = quads[i] | (missing << (6 - 2 * i) & 0xc0c0c0c0);
        }
    }
}

INLINE Words quad_Q6_K(const void *block, int group, int vector, int quad) {
    const Words *three = ((const PackedQ6_K *)block)->quads[group][vector][quad / 4];
    if (quad % 4 < 3) return three[quad % 4] & 0x3f3f3f3f;
    return FOURTH_QUAD(three) & 0x3f3f3f3f;
}

INLINE Scaling scaling_Q6_K(const void *block, int group, int vector, int half) {
    const PackedQ6_K *from = block;
    int row = vector * LANES;
    return (Scaling){load_fp16(from->scale + row) * load_int8(from->half_scales[2 * group + half] + row)};
}

QUANTIZED_FORMAT(Q6_K, 256, .zero_point = 32, .halves = 2)
