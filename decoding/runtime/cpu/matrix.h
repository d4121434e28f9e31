/* A matrix times a pass's tokens. Each weight is read from memory once, however many tokens there are. */
#pragma once
#include "bf16.h"
#include "int8.h"
#include "team.h"

#define AHEAD 12288 /* bytes that the prefetch runs ahead of the arithmetic */

typedef struct {
    const char *panels;
    const float *scales; /* of the rows of an int8 matrix; null for bf16 */
    const float *bias;
    int outputs, inputs;
} Matrix;

/* Some tokens' inputs to a matrix, in its own precision: Groups or Int8Groups, [group][stride]. */
typedef struct { void *groups; int stride; } Operand;

int panel_rows(void) { return PANEL; }
int group_columns(void) { return GROUP; }

static void set_operand(const Matrix *m, Operand x, int token, const float *values) {
    for (size_t g = 0; g < (size_t)parts(m->inputs, GROUP); g++) {
        Group padded;
        const Group *group = (const Group *)values + g;
        if ((g + 1) * GROUP > (size_t)m->inputs)
            group = memcpy(memset(&padded, 0, sizeof padded), group, m->inputs % GROUP * sizeof(float));
#ifdef INT8_TILE
        if (m->scales) quantise_group(group, (Int8Group *)x.groups + g * x.stride + token);
#endif
        if (!m->scales) ((Group *)x.groups)[g * x.stride + token] = *group;
    }
}

static void store_sums(const Matrix *m, float *restrict sums, int row, int rows, float *restrict y, int add) {
    if (m->scales) for (int r = 0; r < rows; r++) sums[r] *= m->scales[row + r];
    if (m->bias) for (int r = 0; r < rows; r++) sums[r] += m->bias[row + r];
    for (int r = 0; r < rows; r++) y[row + r] = add ? y[row + r] + sums[r] : sums[r];
}

/* y[tokens][outputs] = x W^T + bias, or y += that, for x's tokens from `first` on. */
static void multiply(Worker *worker, const Matrix *m, Operand x, int first, int tokens, float *y, int add) {
    int groups = parts(m->inputs, GROUP), most = TILE, panels = !m->scales && tokens <= PAIR_TILE ? 2 : 1;
#ifdef INT8_TILE
    if (m->scales) most = INT8_TILE;
#endif
    int tiles = parts(tokens, most), rows = panels * PANEL;
    size_t bytes = (size_t)groups * GROUP * rows * (m->scales ? 1 : 2);
    FOR_EACH(item, parts(m->outputs, rows), worker) {
        const char *w = m->panels + item * bytes;
        for (int tile = 0; tile < tiles; tile++) {
            int start = tokens * tile / tiles, count = tokens * (tile + 1) / tiles - start;
            /* Several tiles each fetch a part of the next panel, so that memory streams during all. */
            Prefetch ahead = {tiles == 1 ? w + AHEAD : w + bytes + bytes * tile / tiles, parts(sizeof(Words), tiles)};
            _Alignas(64) Floats sums[2 * TILE];
#ifdef INT8_TILE
            if (m->scales)
                int8_tiles(count, (const Ints *)w, groups, (Int8Group *)x.groups + first + start, x.stride, ahead, sums);
#endif
            if (!m->scales)
                bf16_tiles(count, panels, (const Words *)w, groups, (Group *)x.groups + first + start, x.stride, ahead, sums);
            for (int t = 0; t < count; t++)
                store_sums(m, (float *)sums + t * rows, item * rows, least(rows, m->outputs - item * rows),
                           y + (size_t)(start + t) * m->outputs, add);
        }
    }
}

/* One product alone, for torch to call. `scratch` holds x, padded to whole groups. */
void linear(const Matrix *m, const float *x, void *scratch, float *y, int tokens, int threads) {
    Team team;
    Operand operand = {scratch, tokens};
    threads = start_team(&team, threads);
    #pragma omp parallel num_threads(threads)
    {
        Worker worker = join(&team);
        FOR_EACH(t, tokens, &worker) set_operand(m, operand, t, x + (size_t)t * m->inputs);
        multiply(&worker, m, operand, 0, tokens, y, 0);
    }
}
