/* One query of one head over the cache slots that its token sees.
 *
 * The sums run over those slots alone, in order, so other branches of a tree change no bit.
 */
#pragma once
#include "vectors.h"

/* `slots` is padded to whole vectors by repeating its last. `size` is a constant for the usual heads. */
INLINE void attend_sized(const int size, const float *query, const float *keys, const float *values,
                         const int *slots, int seen, float *restrict out) {
    int padded = parts(seen, LANES) * LANES;
    float scores[padded], scale = 1 / sqrtf(size), tops[LANES], top = -INFINITY;
    for (int lane = 0; lane < LANES; lane++) tops[lane] = top;
    for (int e = 0; e < padded; e += LANES) {
        Floats lanes[LANES];
        UNROLLED for (int i = 0; i < LANES; i++) lanes[i] = products(query, keys + (size_t)slots[e + i] * size, size);
        *(Floats *)(scores + e) = totals(lanes) * scale;
        _Pragma("omp simd") for (int i = 0; i < LANES; i++) tops[i] = scores[e + i] > tops[i] ? scores[e + i] : tops[i];
    }
    for (int lane = 0; lane < LANES; lane++) top = tops[lane] > top ? tops[lane] : top;
    for (int e = 0; e < padded; e++) scores[e] = exponential(scores[e] - top);
    for (int e = seen; e < padded; e++) scores[e] = 0;
    Floats mass = {0};
    for (int e = 0; e < padded; e += LANES) mass += *(Floats *)(scores + e);
    float share = 1 / total(mass);

    int i = 0;
    for (; i + 4 * LANES <= size; i += 4 * LANES) {
        Floats sum[2][4] = {0}; /* even and odd entries apart, or each sum would wait for the one before */
        for (int e = 0; e < seen; e += 2)
            UNROLLED for (int odd = 0; odd < 2; odd++) {
                const Floats *value = (const Floats *)(values + (size_t)slots[e + odd] * size + i);
                UNROLLED for (int v = 0; v < 4; v++) sum[odd][v] += scores[e + odd] * value[v];
            }
        UNROLLED for (int v = 0; v < 4; v++) ((Floats *)(out + i))[v] = (sum[0][v] + sum[1][v]) * share;
    }
    if (i == size) return;
    for (int j = i; j < size; j++) out[j] = 0;
    for (int e = 0; e < seen; e++)
        for (int j = i; j < size; j++) out[j] += scores[e] * share * values[(size_t)slots[e] * size + j];
}

static void attend_head(int size, const float *query, const float *keys, const float *values, const int *slots,
                        int seen, float *out) {
    if (size == 64) attend_sized(64, query, keys, values, slots, seen, out);
    else if (size == 128) attend_sized(128, query, keys, values, slots, seen, out);
    else attend_sized(size, query, keys, values, slots, seen, out);
}
