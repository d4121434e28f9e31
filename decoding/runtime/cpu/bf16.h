/* The exact product: the checkpoint's bf16 weights times fp32 inputs, in fp32.
 *
 * A panel is PANEL rows of a matrix, column after column. Each column is one vector, whose lanes
 * hold row `lane` in their low half and row `LANES + lane` in their high half. A shift and a mask
 * widen both to fp32. Every output is one running sum over the columns in order, whatever the tile.
 */
#pragma once
#include "vectors.h"

#define PANEL (2 * LANES)
#define GROUP 32 /* columns. Rows are padded to whole pairs of panels, and columns to whole groups */

/* The most tokens whose sums fit in the registers, for one panel and for a pair. */
#if LANES == 16 || defined(__aarch64__)
#define TILE 14
#define PAIR_TILE 6
#else
#define TILE 6
#define PAIR_TILE 2
#endif

/* A product's inputs are laid out [group][token], so that a tile reads them at fixed offsets. */
typedef struct { float values[GROUP]; } Group;

/* What a tile fetches into the cache while it computes: `step` bytes for each vector that it reads. */
typedef struct { const char *from; size_t step; } Prefetch;

/* sums[token][row] for `panels` neighbouring panels. Both counts are constants once inlined. */
INLINE void bf16_tile(const int tokens, const int panels, const Words *w, int groups, const Group *x,
                      size_t stride, Prefetch ahead, Floats *sums) {
    size_t panel = (size_t)groups * GROUP;
    const char *second = (const char *)(w + panel);
    Floats sum[TILE][4] = {0};
    for (int g = 0; g < groups; g++, x += stride) {
        /* Each stream of a pair runs on into the same panel of the next pair. */
        const char *from = ahead.from + (panels == 2 && ahead.from >= second ? panel * sizeof *w : 0);
        _Pragma("GCC unroll 2") for (int k = 0; k < GROUP; k++, w++, from += ahead.step)
            UNROLLED for (int p = 0; p < panels; p++) {
                __builtin_prefetch(from + p * panel * sizeof *w);
                Words pairs = w[p * panel];
                Floats low = (Floats)(pairs << 16), high = (Floats)(pairs & 0xffff0000u);
                UNROLLED for (int t = 0; t < tokens; t++) {
                    sum[t][2 * p] += low * x[t].values[k];
                    sum[t][2 * p + 1] += high * x[t].values[k];
                }
            }
        ahead.from += GROUP * ahead.step;
    }
    UNROLLED for (int t = 0; t < tokens; t++)
        UNROLLED for (int v = 0; v < 2 * panels; v++) sums[t * 2 * panels + v] = sum[t][v];
}

static void bf16_tiles(int tokens, int panels, const Words *w, int groups, const Group *x, size_t stride,
                       Prefetch ahead, Floats *sums) {
#define CASE(count, width, most) \
    if (count <= most && tokens == count && panels == width) bf16_tile(count, width, w, groups, x, stride, ahead, sums);
#define EITHER(count) CASE(count, 1, TILE) CASE(count, 2, PAIR_TILE)
    EITHER(1) EITHER(2) EITHER(3) EITHER(4) EITHER(5) EITHER(6) EITHER(7)
    EITHER(8) EITHER(9) EITHER(10) EITHER(11) EITHER(12) EITHER(13) EITHER(14)
#undef EITHER
#undef CASE
}

/* Reorder a row-major matrix into `panels`, which starts as zeros. */
void pack(const uint16_t *weight, uint16_t *panels, int outputs, int inputs) {
    size_t columns = parts(inputs, GROUP) * GROUP;
    #pragma omp parallel for
    for (int first = 0; first < outputs; first += PANEL)
        for (int start = 0; start < inputs; start += GROUP)
            for (int row = 0; row < least(PANEL, outputs - first); row++) {
                const uint16_t *from = weight + (size_t)(first + row) * inputs;
                uint16_t *to = panels + first * columns + row % LANES * 2 + row / LANES;
                for (size_t k = start; k < (size_t)least(start + GROUP, inputs); k++) to[k * PANEL] = from[k];
            }
}
