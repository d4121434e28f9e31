/* The approximate product, for drafts: int8 weights with a scale for each row, times int8 inputs
 * with a scale for each group. A few large activations then cost only their own groups' precision.
 *
 * A panel holds four columns at a time in two vectors, with one row's four weights in each lane.
 */
#pragma once
#include "bf16.h"

#if LANES >= 8
#include <immintrin.h>

#if LANES == 16 ? defined(__AVX512VNNI__) : defined(__AVXVNNI__)
#define VNNI 1
#else
#define VNNI 0
#endif
#define INT8_TILE (LANES == 16 ? 12 : VNNI ? 6 : 5)
#define OFFSET 128               /* the instructions multiply unsigned by signed bytes, so weights are stored higher */
#define LEVELS (VNNI ? 127 : 64) /* an input's largest size. Without VNNI, two products must sum within 16 bits */

typedef struct {
    union { int8_t values[GROUP]; int32_t fours[GROUP / 4]; };
    float scale;
    int32_t start; /* a sum starts here, which cancels OFFSET */
} Int8Group;

/* sum + each lane's four products. */
INLINE Ints add_products(Ints sum, Ints w, Ints x) {
#if LANES == 16 && VNNI
    return (Ints)_mm512_dpbusd_epi32((__m512i)sum, (__m512i)w, (__m512i)x);
#elif LANES == 16
    return sum + (Ints)_mm512_madd_epi16(_mm512_maddubs_epi16((__m512i)w, (__m512i)x), _mm512_set1_epi16(1));
#elif VNNI
    return (Ints)_mm256_dpbusd_avx_epi32((__m256i)sum, (__m256i)w, (__m256i)x);
#else
    return sum + (Ints)_mm256_madd_epi16(_mm256_maddubs_epi16((__m256i)w, (__m256i)x), _mm256_set1_epi16(1));
#endif
}

INLINE void int8_tile(const int tokens, const Ints *w, int groups, const Int8Group *x, size_t stride,
                      Prefetch ahead, Floats *sums) {
    UNROLLED for (int v = 0; v < 2 * tokens; v++) sums[v] = (Floats){0};
    for (int g = 0; g < groups; g++, x += stride) {
        Ints sum[12][2];
        UNROLLED for (int t = 0; t < tokens; t++) sum[t][0] = sum[t][1] = (Ints){0} + x[t].start;
        _Pragma("GCC unroll 1") for (int k = 0; k < GROUP / 4; k++, w += 2) {
            UNROLLED for (int v = 0; v < 2; v++, ahead.from += ahead.step) __builtin_prefetch(ahead.from);
            UNROLLED for (int t = 0; t < tokens; t++)
                UNROLLED for (int v = 0; v < 2; v++)
                    sum[t][v] = add_products(sum[t][v], w[v], (Ints){0} + x[t].fours[k]);
        }
        UNROLLED for (int t = 0; t < tokens; t++)
            UNROLLED for (int v = 0; v < 2; v++)
                sums[2 * t + v] += __builtin_convertvector(sum[t][v], Floats) * x[t].scale;
    }
}

static void int8_tiles(int tokens, const Ints *w, int groups, const Int8Group *x, size_t stride, Prefetch ahead,
                       Floats *sums) {
#define CASE(count) if (count <= INT8_TILE && tokens == count) int8_tile(count, w, groups, x, stride, ahead, sums);
    CASE(1) CASE(2) CASE(3) CASE(4) CASE(5) CASE(6) CASE(7) CASE(8) CASE(9) CASE(10) CASE(11) CASE(12)
#undef CASE
}

INLINE void quantise_group(const Group *x, Int8Group *restrict to) {
    union { int32_t bits; float value; } top = {0}; /* magnitudes order as their bits do, and that vectorises */
    for (int k = 0; k < GROUP; k++) {
        int32_t bits;
        memcpy(&bits, x->values + k, sizeof bits);
        top.bits = (bits & INT32_MAX) > top.bits ? bits & INT32_MAX : top.bits;
    }
    float factor = top.value > 1e-30f ? LEVELS / top.value : 0;
    int32_t sum = 0;
    for (int k = 0; k < GROUP; k++) {
        int32_t value = (int32_t)rintf(x->values[k] * factor);
        to->values[k] = value;
        sum += value;
    }
    to->scale = top.value / LEVELS;
    to->start = -OFFSET * sum;
}

/* Round `count` bf16 panels of `columns` columns to int8 panels, and give each row's scale. */
void quantise(const uint16_t *bf16, uint8_t *int8, float *scales, int count, int columns) {
    #pragma omp parallel for
    for (size_t panel = 0; panel < (size_t)count; panel++)
        for (int row = 0; row < PANEL; row++) {
            const uint16_t *from = bf16 + panel * PANEL * columns + row % LANES * 2 + row / LANES;
            uint8_t *to = int8 + panel * PANEL * columns + row * 4;
            int top = 0;
            for (int k = 0; k < columns; k++) top = (from[k * PANEL] & 0x7fff) > top ? from[k * PANEL] & 0x7fff : top;
            float factor = widen(top) > 1e-30f ? 127 / widen(top) : 0;
            for (int k = 0; k < columns; k++)
                to[k / 4 * 4 * PANEL + k % 4] = (int)rintf(widen(from[k * PANEL]) * factor) + OFFSET;
            scales[panel * PANEL + row] = widen(top) / 127;
        }
}
#endif
