/* Q5_0: weight = scale * (quant - 16), in blocks of 32. */
#pragma once
#include "five_bits.h"

typedef struct { uint16_t scale; uint8_t fifth_bits[4], nibbles[16]; } BlockQ5_0;
typedef struct { FiveBits quants; uint16_t scales[PANEL]; } PackedQ5_0;

static void pack_Q5_0(const void *source, void *block, int row) {
    const BlockQ5_0 *from = source;
    PackedQ5_0 *to = block;
    uint32_t fifth_bits, nibbles[4];
    memcpy(&fifth_bits, from->fifth_bits, sizeof fifth_bits);
    memcpy(nibbles, from->nibbles, sizeof nibbles);
    RowGroup group;
    for (int q = 0; q < QUADS; q++) /* the product moves a bit to each byte */
        group.quads[q] = (nibbles[q % 4] >> q / 4 * 4 & 0x0f0f0f0f) | ((fifth_bits >> 4 * q & 15) * 0x02040810 & 0x10101010);
    pack_five_bits(&to->quants, row, group);
    to->scales[row] = from->scale;
}

INLINE Words quad_Q5_0(const void *block, int group, int vector, int quad) {
    return five_bits_of(&((const PackedQ5_0 *)block)->quants, vector, quad);
}

INLINE Scaling scaling_Q5_0(const void *block, int group, int vector, int half) {
    return (Scaling){load_fp16(((const PackedQ5_0 *)block)->scales + vector * LANES)};
}

QUANTIZED_FORMAT(Q5_0, 32, .zero_point = 16, .halves = 1)

INLINE void quantize_Q5_0(const float *values, float extreme, BlockQ5_0 *restrict to) {
    float scale = extreme / -16, factor = scale ? 1 / scale : 0;
    RowGroup group;
    uint32_t fifth_bits = 0;
    VECTORIZED for (int k = 0; k < GROUP; k++) group.quants[k] = round_around(16, values[k], factor);
    for (int k = 0; k < 16; k++) to->nibbles[k] = (group.quants[k] & 15) | group.quants[16 + k] << 4;
    for (int q = 0; q < QUADS; q++) fifth_bits |= (group.quads[q] & 0x10101010) * 0x01020408 >> 28 << 4 * q; /* a bit from each byte */
    memcpy(to->fifth_bits, &fifth_bits, sizeof fifth_bits);
    to->scale = to_fp16(scale);
}
