/* Block-quantised weights times int8 activations: weight = scale * (quant - zero point) + offset.
 *
 * A format unpacks a group of 32 columns once for all tokens. Each token then costs the same
 * instructions, so a pass of any width is one sweep over the weights.
 */
#pragma once
#include "format.h"

#define QUADS (GROUP / 4)

#if LANES == 16 ? defined(__AVX512VNNI__) : LANES == 8 && defined(__AVXVNNI__)
#define VNNI 1
#else
#define VNNI 0
#endif

/* Without VNNI, x86 sums byte products in 16-bit pairs. A group's sum fits there, except with 8-bit quants. */
#define INT16_SUMS (LANES >= 8 && !VNNI)
#define QUANTIZED_TOKENS (LANES == 16 ? 8 : 5) /* the most tokens whose sums fit in registers */

typedef struct { Floats scale, offset; } Scaling;

/* How to read a format's packed blocks. `vector` is the panel's first or second LANES rows. */
typedef struct {
    int groups, bytes; /* of a block */
    int zero_point;    /* 0, 8, 16, 32 or 128 */
    int halves;        /* 2 if each half of a group has its own scale, else 1 */
    int has_offset;
    Words (*quad)(const void *block, int group, int vector, int quad); /* four columns to a lane, as unsigned bytes */
    Scaling (*scaling)(const void *block, int group, int vector, int half);
} Layout;

/* A group of 4-bit quants. Quads q and q + 4 share a vector, as low and high nibbles. */
typedef struct { Words bits[2][QUADS / 2]; } Nibbles;

/* One row's group, while it is packed. */
typedef union { uint8_t quants[GROUP]; uint32_t quads[QUADS]; } RowGroup;

INLINE void pack_nibbles(Nibbles *to, int row, const RowGroup *from) {
    for (int q = 0; q < QUADS / 2; q++)
        to->bits[row / LANES][q][row % LANES] = (from->quads[q] & 0x0f0f0f0f) | (from->quads[q + 4] & 0x0f0f0f0f) << 4;
}

/* From 16 bytes that already pair column k with column k + 16. */
INLINE void copy_nibbles(Nibbles *to, int row, const uint8_t *from) {
    for (int q = 0; q < QUADS / 2; q++) memcpy((uint32_t *)&to->bits[row / LANES][q] + row % LANES, from + 4 * q, 4);
}

INLINE Words nibbles_of(const Nibbles *from, int vector, int quad) {
    return from->bits[vector][quad % 4] >> quad / 4 * 4 & 0x0f0f0f0f;
}

/* Whether 8-bit quants stay signed. NEON multiplies signed bytes, and 16-bit sums need each product widened at once. */
#define SIGNED_BYTES (INT16_SUMS || NEON)
#define IS_SIGNED(layout) (SIGNED_BYTES && (layout).zero_point == 128)

/* sum + each row's dot product with quad `q` of the activations. 16-bit sums may wrap: the zero point's start undoes that. */
INLINE Ints add_products(const Layout layout, Ints sum, Words quants, const Int8Group *inputs, const int q) {
    int32_t quad = inputs->quads[q];
#if VNNI
    sum = (Ints)X86(dpbusd_epi32)((Bits)sum, (Bits)quants, X86(set1_epi32)(quad));
    KEEP_ORDER(sum);
#elif INT16_SUMS
    Bits w = (Bits)quants, x = X86(set1_epi32)(quad);
    if (IS_SIGNED(layout)) { /* the instruction needs unsigned weights, so their signs move to the activations */
#if LANES == 16
        x = _mm512_mask_sub_epi8(x, _mm512_movepi8_mask(w), (Bits){0}, x);
#else
        x = _mm256_sign_epi8(x, w);
#endif
        sum += (Ints)X86(madd_epi16)(X86(maddubs_epi16)(X86(abs_epi8)(w), x), X86(set1_epi16)(1));
    } else sum = (Ints)X86(add_epi16)((Bits)sum, X86(maddubs_epi16)(w, x));
    KEEP_ORDER(sum);
#elif NEON && defined(__ARM_FEATURE_DOTPROD)
    int8x16_t x = vld1q_s8(inputs->values + q / 4 * 16); /* one register serves four quads */
#define DOT(lane) (Ints)vdotq_laneq_s32((int32x4_t)sum, (int8x16_t)quants, x, lane)
    sum = q % 4 == 0 ? DOT(0) : q % 4 == 1 ? DOT(1) : q % 4 == 2 ? DOT(2) : DOT(3);
#undef DOT
#elif NEON
    int8x16_t w = (int8x16_t)quants, x = vreinterpretq_s8_s32(vdupq_n_s32(quad));
    sum += (Ints)vpaddq_s32(vpaddlq_s16(vmull_s8(vget_low_s8(w), vget_low_s8(x))), vpaddlq_s16(vmull_high_s8(w, x)));
#else
    UNROLLED for (int i = 0; i < 4; i++) sum += (Ints)(quants >> 8 * i & 0xff) * (int8_t)(quad >> 8 * i);
#endif
    return sum;
}

INLINE Floats finish_products(const Layout layout, Ints sum) {
#if INT16_SUMS
    if (!IS_SIGNED(layout)) sum = (Ints)X86(madd_epi16)((Bits)sum, X86(set1_epi16)(1));
#endif
    return to_floats(sum);
}

INLINE int32_t start_of(const Layout layout, const Int8Group *x, int half) {
    int zero = layout.zero_point;
    return zero == 0 || IS_SIGNED(layout) ? 0 : x->starts[zero == 8 ? 0 : zero == 16 ? 1 : zero == 32 ? 2 + half : 4];
}

/* One group as the first register tile unpacked it, for the later ones. */
typedef struct { Words quads[QUADS][2]; Scaling scalings[2][2]; } Unpacked;
typedef enum { UNPACK, UNPACK_AND_KEEP, REUSE } Source;

/* sums += one group of a panel times some tokens. All arguments before `block` are constants once inlined. */
INLINE void group_tile(const Layout layout, const Source source, const int tokens, const void *block, int group,
                       Unpacked *restrict kept, const Int8Group *x, Sums *restrict sums) {
    UNROLLED for (int half = 0; half < layout.halves; half++) {
        Ints products[QUANTIZED_TOKENS][2];
        UNROLLED for (int t = 0; t < tokens; t++) products[t][0] = products[t][1] = (Ints){0} + start_of(layout, x + t, half);
        UNROLLED for (int i = 0; i < QUADS / layout.halves; i++) {
            int q = layout.halves == 2 ? 4 * half + i : i / 2 + i % 2 * 4; /* both nibbles of a byte in a row */
            Words w[2];
            UNROLLED for (int v = 0; v < 2; v++) {
                w[v] = source == REUSE ? kept->quads[q][v] : layout.quad(block, group, v, q);
                if (source == UNPACK_AND_KEEP) kept->quads[q][v] = w[v];
            }
            UNROLLED for (int t = 0; t < tokens; t++)
                UNROLLED for (int v = 0; v < 2; v++) products[t][v] = add_products(layout, products[t][v], w[v], x + t, q);
        }
        UNROLLED for (int v = 0; v < 2; v++) {
            Scaling s = source == REUSE ? kept->scalings[half][v] : layout.scaling(block, group, v, half);
            if (source == UNPACK_AND_KEEP) kept->scalings[half][v] = s;
            UNROLLED for (int t = 0; t < tokens; t++) {
                if (layout.has_offset) sums[t][v] += s.offset * x[t].sum;
                sums[t][v] += finish_products(layout, products[t][v]) * (s.scale * x[t].scale);
            }
        }
    }
}

#define FOR_EACH_COUNT(count, statement) \
    switch (count) { \
        COUNT(1, statement) COUNT(2, statement) COUNT(3, statement) COUNT(4, statement) \
        COUNT(5, statement) COUNT(6, statement) COUNT(7, statement) COUNT(8, statement) \
    }
#define COUNT(n, statement) case n: if (n <= QUANTIZED_TOKENS) { const int constant = n; statement; } break;

/* One sweep over a panel: a register tile of `first` tokens, then with UNPACK_AND_KEEP the other tokens. */
INLINE void sweep(const Layout layout, const Source source, const int first, const char *w, int blocks, Activations x,
                  int tokens, Sums *restrict sums) {
    const int group_bytes = layout.bytes / layout.groups;
    const Int8Group *inputs = x.int8;
    _Alignas(CACHE_LINE) Unpacked kept;
    for (int b = 0; b < blocks; b++, w += layout.bytes)
        _Pragma("GCC unroll 1") for (int g = 0; g < layout.groups; g++, inputs += x.stride) {
            UNROLLED for (int line = 0; line < group_bytes; line += CACHE_LINE)
                __builtin_prefetch(w + g * group_bytes + line + PREFETCH_BYTES);
            group_tile(layout, source, first, w, g, &kept, inputs, sums);
            for (int t = first; source == UNPACK_AND_KEEP && t < tokens; t += QUANTIZED_TOKENS) {
                __asm__ volatile("" : : "r"(&kept) : "memory"); /* or it would be copied into registers that spill */
                FOR_EACH_COUNT(min(QUANTIZED_TOKENS, tokens - t), group_tile(layout, REUSE, constant, w, g, &kept, inputs + t, sums + t))
            }
        }
}

INLINE void quantized_tile(const Layout layout, const char *w, int blocks, Activations x, int tokens, Sums *sums) {
    if (tokens > QUANTIZED_TOKENS) sweep(layout, UNPACK_AND_KEEP, QUANTIZED_TOKENS, w, blocks, x, tokens, sums);
    else FOR_EACH_COUNT(tokens, sweep(layout, UNPACK, constant, w, blocks, x, tokens, sums))
}

INLINE void dequantize_row(const Layout layout, const void *block, int row, float *values) {
    int vector = row / LANES, lane = row % LANES;
    for (int g = 0; g < layout.groups; g++)
        for (int q = 0; q < QUADS; q++) {
            Scaling s = layout.scaling(block, g, vector, q * layout.halves / QUADS);
            uint32_t quad = layout.quad(block, g, vector, q)[lane];
            for (int i = 0; i < 4; i++, quad >>= 8)
                *values++ = s.scale[lane] * (IS_SIGNED(layout) ? (int8_t)quad : (uint8_t)quad - layout.zero_point) + s.offset[lane];
        }
}

/* Needs Block##NAME (GGUF's layout), Packed##NAME (ours), pack_##NAME, quad_##NAME and scaling_##NAME. */
#define QUANTIZED_FORMAT(NAME, COLUMNS, ...) \
    static const Layout LAYOUT_##NAME = {COLUMNS / GROUP, sizeof(Packed##NAME), __VA_ARGS__, \
                                         .quad = quad_##NAME, .scaling = scaling_##NAME}; \
    static void dequantize_##NAME(const void *block, int row, float *values) { \
        dequantize_row(LAYOUT_##NAME, block, row, values); \
    } \
    static void tile_##NAME(const void *panel, int blocks, Activations x, int tokens, Sums *sums) { \
        quantized_tile(LAYOUT_##NAME, panel, blocks, x, tokens, sums); \
    } \
    static const Format FORMAT_##NAME = {COLUMNS, sizeof(Block##NAME), sizeof(Packed##NAME), 1, \
                                         pack_##NAME, dequantize_##NAME, tile_##NAME};

/* The largest absolute value. Comparing the bits as integers vectorises, and keeps a NaN. */
INLINE float largest_magnitude(const float *values) {
    union { int32_t bits; float value; } largest = {0};
    VECTORIZED for (int k = 0; k < GROUP; k++) {
        int32_t bits;
        memcpy(&bits, values + k, sizeof bits);
        largest.bits = (bits & INT32_MAX) > largest.bits ? bits & INT32_MAX : largest.bits;
    }
    return largest.value;
}

/* -zero_point times a sum of activations, given apart for the first and the second pair of each quad. */
INLINE int32_t start_for(int zero_point, int first_pairs, int second_pairs) {
    if (!INT16_SUMS) return -zero_point * (first_pairs + second_pairs);
    return (uint16_t)(-zero_point * first_pairs) | (uint32_t)(-zero_point * second_pairs) << 16;
}

INLINE void quantize_activations(const float *values, Int8Group *restrict to) {
    typedef VECTOR(int32_t, 16) Quad;
    float largest = largest_magnitude(values), factor = largest > 1e-30f ? 127 / largest : 0;
    union { int32_t values[GROUP]; Quad quads[QUADS]; } quants;
    for (int k = 0; k < GROUP; k++) to->values[k] = quants.values[k] = (int32_t)rintf(values[k] * factor);
    int first[2], second[2];
    for (int half = 0; half < 2; half++) {
        const Quad *quads = quants.quads + 4 * half;
        Quad sum = quads[0] + quads[1] + quads[2] + quads[3];
        first[half] = sum[0] + sum[1], second[half] = sum[2] + sum[3];
        to->starts[2 + half] = start_for(32, first[half], second[half]);
    }
    to->starts[0] = start_for(8, first[0] + first[1], second[0] + second[1]);
    to->starts[1] = start_for(16, first[0] + first[1], second[0] + second[1]);
    to->starts[4] = start_for(128, first[0] + first[1], second[0] + second[1]);
    to->scale = largest / 127;
    to->sum = (first[0] + first[1] + second[0] + second[1]) * to->scale;
}

/* Rounds to nearest even. A NaN becomes infinity. */
INLINE uint16_t to_fp16(float value) {
    union { float value; uint32_t bits; } in = {value}, subnormal = {fabsf(value) + 0.5f};
    uint32_t sign = in.bits >> 16 & 0x8000, bits = in.bits & INT32_MAX;
    if (!(fabsf(value) < 65520)) return sign | 0x7c00;
    if (fabsf(value) < 0x1p-14f) return sign | (subnormal.bits & 0x7ff); /* adding 0.5 rounded it to a step of 2^-24 */
    return sign | (bits - (112u << 23) + 0xfff + (bits >> 13 & 1)) >> 13;
}

/* The first value of the largest magnitude. As integers, the bits order the positive values when signed and the
 * negative ones when unsigned, which vectorises and keeps a NaN. */
INLINE float extreme_of(const float *values) {
    int32_t positive = 0;
    uint32_t negative = 0x80000000;
    VECTORIZED for (int k = 0; k < GROUP; k++) {
        uint32_t bits;
        memcpy(&bits, values + k, sizeof bits);
        positive = (int32_t)bits > positive ? (int32_t)bits : positive;
        negative = bits > negative ? bits : negative;
    }
    union { uint32_t bits; float value; } extreme = {(int32_t)(negative & INT32_MAX) > positive ? negative : (uint32_t)positive};
    if ((int32_t)(negative & INT32_MAX) != positive) return extreme.value;
    while (fabsf(*values) < extreme.value) values++;
    return *values;
}

/* A weight's quant as llama.cpp rounds it. `factor` is 1 / scale, where the group's extreme is -zero_point * scale. */
INLINE int round_around(const int zero_point, float value, float factor) {
    return min(2 * zero_point - 1, (int)(value * factor + (zero_point + 0.5f)));
}
