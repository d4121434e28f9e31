/* A decoder's whole forward pass on the CPU: bf16 weights, fp32 arithmetic.
 *
 * Checking n tokens should cost what one does, so every weight is read from memory once per
 * pass. Each sum runs in one fixed order: a token's logits are the same bits whatever else is in
 * the pass and however many threads run it. forward.py is the same computation in torch.
 */
#include <math.h>
#include <stdint.h>
#include <string.h>

#if defined(__AVX512F__)
#define LANES 16
#elif defined(__AVX2__)
#define LANES 8
#else
#define LANES 4
#endif
#define PANEL (2 * LANES) /* weight rows that one vector of bf16 spans */
#define BLOCK (2 * PANEL) /* weight rows in one unit of a thread's work */
#define TILE 6            /* tokens whose sums fit in the registers together */
#define AHEAD 64          /* vectors to prefetch ahead of a panel's stream */
#define INLINE static inline __attribute__((always_inline))

typedef float Floats __attribute__((vector_size(4 * LANES), aligned(4), may_alias));
typedef uint32_t Pairs __attribute__((vector_size(4 * LANES), aligned(4), may_alias));

/* panels[p][k][lane] holds column k of row p*PANEL+lane in its low half, and of the row LANES
 * further on in its high half. A shift and a mask widen both to fp32. */
typedef struct { const Pairs *panels; const float *bias; int outputs, inputs; } Matrix;
typedef struct { Matrix base, lora_in, lora_out; } Linear;

typedef struct {
    const float *attention_norm, *mlp_norm, *query_norm, *key_norm;
    Linear qkv, out, gate_up, down;
    float *keys, *values; /* [kv_heads][slots][head_dim] */
} Layer;

typedef struct {
    const Layer *layers;
    const float *norm;
    Matrix head;
    int depth, width, heads, kv_heads, head_dim, slots;
    float epsilon;
    volatile int threads; /* read before each layer, so another thread may lend or take cores */
} Model;

typedef struct {
    int tokens, masks, rows, entries;
    const int64_t *writes, *reads; /* [tokens], [entries] */
    const uint8_t *visible;        /* [tokens][entries] */
    const float *cos, *sin;        /* [tokens][head_dim] */
    float *hidden, *logits;        /* [tokens][width], [rows][vocabulary] */
    float *narrow, *wide, *lora;   /* scratch: a linear's input, its output, LoRA's middle */
} Pass;

int block_rows(void) { return BLOCK; }

void pack(const uint16_t *weight, uint32_t *panels, int outputs, int inputs) {
    int count = (outputs + BLOCK - 1) / BLOCK * 2;
    #pragma omp parallel for
    for (int p = 0; p < count; p++)
        for (int lane = 0; lane < LANES; lane++) {
            size_t low = (size_t)p * PANEL + lane, high = low + LANES;
            for (int k = 0; k < inputs; k++)
                panels[((size_t)p * inputs + k) * LANES + lane] =
                    (low < (size_t)outputs ? weight[low * inputs + k] : 0) |
                    (high < (size_t)outputs ? (uint32_t)weight[high * inputs + k] << 16 : 0);
        }
}

/* sums[t] = x[t] times `panels` panels. Both counts are constants once inlined. */
INLINE void tile(const int tokens, const int panels, const Pairs *w, const float *x, size_t inputs,
                 float *sums) {
    Floats sum[TILE][4] = {0};
    for (size_t k = 0; k < inputs; k++) {
        #pragma GCC unroll 2
        for (int p = 0; p < panels; p++) {
            __builtin_prefetch(w + p * inputs + k + AHEAD);
            Pairs pairs = w[p * inputs + k];
            Floats low = (Floats)(pairs << 16), high = (Floats)(pairs & 0xffff0000u);
            #pragma GCC unroll 6
            for (int t = 0; t < tokens; t++) {
                sum[t][2 * p] += low * x[t * inputs + k];
                sum[t][2 * p + 1] += high * x[t * inputs + k];
            }
        }
    }
    #pragma GCC unroll 6
    for (int t = 0; t < tokens; t++) {
        #pragma GCC unroll 4
        for (int v = 0; v < 2 * panels; v++) *(Floats *)(sums + t * BLOCK + v * LANES) = sum[t][v];
    }
}

/* Both panels at once where their sums fit in the registers, of which AVX-512 has twice as many. */
INLINE void both_panels(const int tokens, const Pairs *w, const float *x, size_t inputs, float *sums) {
    if (tokens <= 2 || LANES == 16) tile(tokens, 2, w, x, inputs, sums);
    else for (int p = 0; p < 2; p++) tile(tokens, 1, w + p * inputs, x, inputs, sums + p * PANEL);
}

static void block(int tokens, const Pairs *w, const float *x, size_t inputs, float *sums) {
    if (tokens == 1) both_panels(1, w, x, inputs, sums);
    else if (tokens == 2) both_panels(2, w, x, inputs, sums);
    else if (tokens == 3) both_panels(3, w, x, inputs, sums);
    else if (tokens == 4) both_panels(4, w, x, inputs, sums);
    else if (tokens == 5) both_panels(5, w, x, inputs, sums);
    else both_panels(6, w, x, inputs, sums);
}

/* y = x W^T + bias, or y += that. Like all below, the whole thread team calls it. */
static void multiply(const Matrix *m, const float *x, float *y, int tokens, int add) {
    int tiles = (tokens + TILE - 1) / TILE;
    #pragma omp for schedule(guided, 2) /* a core that is held up leaves its work to the others */
    for (int row = 0; row < m->outputs; row += BLOCK) {
        const Pairs *w = m->panels + (size_t)row / PANEL * m->inputs;
        int rows = m->outputs - row < BLOCK ? m->outputs - row : BLOCK;
        for (int i = 0; i < tiles; i++) {
            int first = tokens * i / tiles, count = tokens * (i + 1) / tiles - first;
            float sums[TILE * BLOCK];
            block(count, w, x + (size_t)first * m->inputs, m->inputs, sums);
            for (int t = 0; t < count; t++) {
                float *out = y + (size_t)(first + t) * m->outputs + row;
                for (int r = 0; r < rows; r++)
                    out[r] = sums[t * BLOCK + r] + (m->bias ? m->bias[row + r] : 0) + (add ? out[r] : 0);
            }
        }
    }
}

void linear(const Matrix *m, const float *x, float *y, int tokens, int threads) {
    #pragma omp parallel num_threads(threads)
    multiply(m, x, y, tokens, 0);
}

/* A linear layer, with the adapter's LoRA on the mask slots, which end the pass. */
static void project(const Linear *l, const Pass *p, const float *x, float *y, int add) {
    multiply(&l->base, x, y, p->tokens, add);
    if (p->masks && l->lora_in.panels) {
        size_t first = p->tokens - p->masks;
        multiply(&l->lora_in, x + first * l->base.inputs, p->lora, p->masks, 0);
        multiply(&l->lora_out, p->lora, y + first * l->base.outputs, p->masks, 1);
    }
}

INLINE float dot(const float *a, const float *b, int size) {
    Floats sum = {0};
    float total = 0;
    int i = 0;
    for (; i + LANES <= size; i += LANES) sum += *(const Floats *)(a + i) * *(const Floats *)(b + i);
    for (; i < size; i++) total += a[i] * b[i];
    for (int lane = 0; lane < LANES / 2; lane++) total += sum[lane] + sum[lane + LANES / 2];
    return total;
}

/* e^x = 2^n e^r with |r| <= ln(2)/2, by Taylor's series. Unlike libm's, it vectorises. */
INLINE float exponential(float x) {
    x = x < -87 ? -87 : x > 87 ? 87 : x;
    float n = rintf(x * 1.44269504f), r = x - n * 0.693359375f + n * 2.12194440e-4f;
    float series = 1 + r * (1 + r * (1 / 2.f + r * (1 / 6.f + r * (1 / 24.f + r * (1 / 120.f +
                   r * (1 / 720.f + r * (1 / 5040.f)))))));
    union { int32_t bits; float value; } power = {((int32_t)n + 127) << 23};
    return series * power.value;
}

static void rms_norm(const float *x, const float *weight, float *y, int size, float epsilon) {
    float scale = 1 / sqrtf(dot(x, x, size) / size + epsilon);
    for (int i = 0; i < size; i++) y[i] = x[i] * scale * weight[i];
}

static void normalise(const Model *m, const float *x, const float *weight, float *y, int tokens) {
    #pragma omp for
    for (size_t t = 0; t < (size_t)tokens; t++)
        rms_norm(x + t * m->width, weight, y + t * m->width, m->width, m->epsilon);
}

/* Normalise and rotate the queries and keys in p->wide, and put keys and values in the cache. */
static void rotate_and_store(const Model *m, const Layer *l, const Pass *p) {
    size_t size = m->head_dim, half = size / 2;
    #pragma omp for collapse(2)
    for (int t = 0; t < p->tokens; t++)
        for (int h = 0; h < m->heads + m->kv_heads; h++) {
            float *x = p->wide + (size_t)t * l->qkv.base.outputs + h * size;
            const float *norm = h < m->heads ? l->query_norm : l->key_norm;
            const float *cos = p->cos + t * size, *sin = p->sin + t * size;
            if (norm) rms_norm(x, norm, x, size, m->epsilon);
            for (size_t i = 0; i < half; i++) {
                float a = x[i], b = x[half + i];
                x[i] = a * cos[i] + b * sin[i];
                x[half + i] = b * cos[half + i] + a * sin[half + i];
            }
            if (h < m->heads) continue;
            size_t slot = ((size_t)(h - m->heads) * m->slots + p->writes[t]) * size;
            memcpy(l->keys + slot, x, size * sizeof(float));
            memcpy(l->values + slot, x + m->kv_heads * size, size * sizeof(float));
        }
}

/* One query of one head over the cache entries that it sees. */
INLINE void attend_one(const int size, const float *query, const float *keys, const float *values,
                       const Pass *p, const uint8_t *visible, float *restrict out) {
    float scores[p->entries], sum[size], top = -INFINITY, total = 0, scale = 1 / sqrtf(size);
    int slots[p->entries], seen = 0;
    for (int e = 0; e < p->entries; e++) slots[seen] = p->reads[e], seen += visible[e];
    for (int e = 0; e < seen; e++) {
        scores[e] = dot(query, keys + (size_t)slots[e] * size, size) * scale;
        top = scores[e] > top ? scores[e] : top;
    }
    for (int e = 0; e < seen; e++) scores[e] = exponential(scores[e] - top);
    for (int i = 0; i < size; i++) sum[i] = 0;
    for (int e = 0; e < seen; e++) {
        const float *value = values + (size_t)slots[e] * size;
        total += scores[e];
        for (int i = 0; i < size; i++) sum[i] += scores[e] * value[i];
    }
    for (int i = 0; i < size; i++) out[i] = sum[i] / total;
}

static void attend(const Model *m, const Layer *l, const Pass *p) {
    size_t size = m->head_dim;
    #pragma omp for collapse(2)
    for (int h = 0; h < m->heads; h++)
        for (int t = 0; t < p->tokens; t++) {
            size_t group = (size_t)(h / (m->heads / m->kv_heads)) * m->slots * size;
            const float *query = p->wide + (size_t)t * l->qkv.base.outputs + h * size;
            const uint8_t *visible = p->visible + (size_t)t * p->entries;
            float *out = p->narrow + ((size_t)t * m->heads + h) * size;
            if (size == 64) attend_one(64, query, l->keys + group, l->values + group, p, visible, out);
            else attend_one(size, query, l->keys + group, l->values + group, p, visible, out);
        }
}

static void swiglu(const float *gate_up, float *restrict y, int tokens, size_t size) {
    #pragma omp for
    for (int t = 0; t < tokens; t++) {
        const float *gate = gate_up + 2 * t * size, *up = gate + size;
        for (size_t i = 0; i < size; i++) y[t * size + i] = gate[i] / (1 + exponential(-gate[i])) * up[i];
    }
}

void forward(const Model *m, const Pass *p) {
    for (const Layer *l = m->layers; l < m->layers + m->depth; l++) {
        #pragma omp parallel num_threads(m->threads)
        {
            normalise(m, p->hidden, l->attention_norm, p->narrow, p->tokens);
            project(&l->qkv, p, p->narrow, p->wide, 0);
            rotate_and_store(m, l, p);
            if (p->rows || l + 1 < m->layers + m->depth) { /* a prompt needs only its cache */
                attend(m, l, p);
                project(&l->out, p, p->narrow, p->hidden, 1);
                normalise(m, p->hidden, l->mlp_norm, p->narrow, p->tokens);
                project(&l->gate_up, p, p->narrow, p->wide, 0);
                swiglu(p->wide, p->narrow, p->tokens, l->down.base.inputs);
                project(&l->down, p, p->narrow, p->hidden, 1);
            }
        }
    }
    #pragma omp parallel num_threads(m->threads)
    {
        normalise(m, p->hidden + (size_t)(p->tokens - p->rows) * m->width, m->norm, p->narrow, p->rows);
        multiply(&m->head, p->narrow, p->logits, p->rows, 0);
    }
}
