/* A decoder's whole forward pass on the CPU. forward.py is the same computation in torch.
 *
 * Checking n tokens should cost what one does, so every weight is read from memory once per
 * pass. Each sum runs in one fixed order: a token's logits are the same bits whatever else is in
 * the pass and however many threads run it.
 */
#include <stdlib.h>

#include "attention.h"
#include "matrix.h"

typedef struct { Matrix base, lora_in, lora_out; } Linear;

typedef struct {
    const float *attention_norm, *mlp_norm, *query_norm, *key_norm;
    Linear qkv, out, gate_up, down;
    float *keys, *values; /* [kv_heads][slots][head_dim] */
} Layer;

typedef struct {
    const Layer *layers;
    const uint16_t *embedding; /* [vocabulary][width], bf16 */
    const float *mask;         /* the adapter's embedding of a mask slot, or null */
    const float *cos, *sin;    /* [positions][head_dim] */
    const float *norm;
    Matrix head;
    int depth, width, heads, kv_heads, head_dim, positions, slots;
    float epsilon;
    volatile int threads; /* read before each layer, so another thread may lend or take cores */
} Model;

typedef struct {
    int tokens, masks, rows, entries;
    const int64_t *ids, *positions; /* [tokens] */
    const int64_t *reads;           /* [entries] slots, ending with the tokens' own */
    const uint8_t *visible;         /* [tokens][entries] */
    float *logits;                  /* [rows][vocabulary] */
} Step;

/* A step under way. */
typedef struct {
    const Model *model;
    const Step *step;
    float *hidden;         /* [tokens][width] */
    float *narrow, *wide;  /* a linear's input and its output */
    float *lora;           /* [masks][rank] */
    Operand operand;       /* `narrow`, as the next matrix takes it */
    int *slots, *seen;     /* [tokens][slot_stride] and [tokens]: what each token attends to */
    size_t slot_stride;
} Pass;

enum { DONE, OUT_OF_RANGE, OUT_OF_MEMORY };

/* A linear layer on the operand, with the adapter's LoRA on the mask slots, which end the pass. */
static void project(Worker *w, const Pass *p, const Linear *l, float *y, int add) {
    int tokens = p->step->tokens, masks = p->step->masks, first = tokens - masks;
    multiply(w, &l->base, p->operand, 0, tokens, y, add);
    if (!masks || !l->lora_in.panels) return;
    multiply(w, &l->lora_in, p->operand, first, masks, p->lora, 0);
    FOR_EACH(t, masks, w) set_operand(&l->lora_out, p->operand, t, p->lora + (size_t)t * l->lora_out.inputs);
    multiply(w, &l->lora_out, p->operand, 0, masks, y + (size_t)first * l->base.outputs, 1);
}

/* Make the hidden states of the last `count` tokens, normalised, the operand of `next`. */
static void normalise(Worker *w, const Pass *p, const float *weight, const Matrix *next, int count) {
    size_t width = p->model->width;
    FOR_EACH(t, count, w) {
        float *normal = p->narrow + t * width;
        rms_norm(p->hidden + (p->step->tokens - count + t) * width, weight, normal, width, p->model->epsilon);
        set_operand(next, p->operand, t, normal);
    }
}

/* Normalise and rotate the queries and keys in p->wide, and put keys and values in the cache. */
static void rotate_and_store(Worker *w, const Pass *p, const Layer *l) {
    const Model *m = p->model;
    const Step *s = p->step;
    size_t size = m->head_dim, half = size / 2;
    FOR_EACH(t, s->tokens, w)
        for (int h = 0; h < m->heads + m->kv_heads; h++) {
            float *x = p->wide + (size_t)t * l->qkv.base.outputs + h * size;
            const float *norm = h < m->heads ? l->query_norm : l->key_norm;
            const float *cos = m->cos + s->positions[t] * size, *sin = m->sin + s->positions[t] * size;
            if (norm) rms_norm(x, norm, x, size, m->epsilon);
            for (size_t i = 0; i < half; i++) {
                float a = x[i], b = x[half + i];
                x[i] = a * cos[i] + b * sin[i];
                x[half + i] = b * cos[half + i] + a * sin[half + i];
            }
            if (h < m->heads) continue;
            size_t slot = ((size_t)(h - m->heads) * m->slots + s->reads[s->entries - s->tokens + t]) * size;
            memcpy(l->keys + slot, x, size * sizeof(float));
            memcpy(l->values + slot, x + m->kv_heads * size, size * sizeof(float));
        }
}

static void attend(Worker *w, const Pass *p, const Layer *l) {
    const Model *m = p->model;
    size_t size = m->head_dim, tokens = p->step->tokens;
    FOR_EACH(item, m->heads * tokens, w) { /* head by head, so that a thread's keys and values stay in its cache */
        size_t h = item / tokens, t = item % tokens, group = h / (m->heads / m->kv_heads) * m->slots * size;
        attend_head(size, p->wide + t * l->qkv.base.outputs + h * size, l->keys + group, l->values + group,
                    p->slots + t * p->slot_stride, p->seen[t], p->narrow + (t * m->heads + h) * size);
    }
    FOR_EACH(t, tokens, w) set_operand(&l->out.base, p->operand, t, p->narrow + t * m->heads * size);
}

static void swiglu(Worker *w, const Pass *p, const Matrix *next) {
    size_t size = next->inputs;
    FOR_EACH(t, p->step->tokens, w) {
        const float *gate = p->wide + 2 * t * size, *up = gate + size;
        float *restrict y = p->narrow + t * size;
        for (size_t i = 0; i < size; i++) y[i] = gate[i] / (1 + exponential(-gate[i])) * up[i];
        set_operand(next, p->operand, t, y);
    }
}

static void run_layer(Worker *w, const Pass *p, const Layer *l) {
    const Model *m = p->model;
    const Step *s = p->step;
    int last = l + 1 == m->layers + m->depth;
    normalise(w, p, l->attention_norm, &l->qkv.base, s->tokens);
    project(w, p, &l->qkv, p->wide, 0);
    rotate_and_store(w, p, l);
    if (last && !s->rows) return; /* a prompt needs only its cache */
    attend(w, p, l);
    project(w, p, &l->out, p->hidden, 1);
    normalise(w, p, l->mlp_norm, &l->gate_up.base, s->tokens);
    project(w, p, &l->gate_up, p->wide, 0);
    swiglu(w, p, &l->down.base);
    project(w, p, &l->down, p->hidden, 1);
    if (!last) return;
    normalise(w, p, m->norm, &m->head, s->rows);
    multiply(w, &m->head, p->operand, 0, s->rows, s->logits, 0);
}

/* One team runs layers until the count of threads wanted changes; then a new one goes on. */
static void run_layers(const Pass *p) {
    const Model *m = p->model;
    for (int next = 0; next < m->depth;) {
        Team team;
        int wanted = m->threads, threads = start_team(&team, wanted), first = next;
        volatile int go_on = 1;
        #pragma omp parallel num_threads(threads)
        {
            Worker worker = join(&team);
            for (int layer = first; go_on; layer++) {
                run_layer(&worker, p, m->layers + layer);
                if (worker.index == 0) next = layer + 1, go_on = next < m->depth && m->threads == wanted;
                wait_for_all(&worker);
            }
        }
    }
}

/* Look up the embeddings, and list the slots that each token sees. */
static void begin(const Pass *p) {
    const Model *m = p->model;
    const Step *s = p->step;
    for (size_t t = 0; t < (size_t)s->tokens; t++) {
        int is_mask = m->mask && t >= (size_t)(s->tokens - s->masks), *slots = p->slots + t * p->slot_stride, seen = 0;
        for (int i = 0; i < m->width; i++)
            p->hidden[t * m->width + i] = is_mask ? m->mask[i] : widen(m->embedding[s->ids[t] * m->width + i]);
        for (int e = 0; e < s->entries; e++) slots[seen] = s->reads[e], seen += s->visible[t * s->entries + e];
        for (int e = seen; e % LANES; e++) slots[e] = slots[seen - 1];
        p->seen[t] = seen;
    }
}

static int in_range(const int64_t *values, int count, int end) {
    for (int i = 0; i < count; i++)
        if (values[i] < 0 || values[i] >= end) return 0;
    return 1;
}

static size_t most(size_t a, size_t b) { return a > b ? a : b; }

int forward(const Model *m, const Step *s) {
    if (!in_range(s->ids, s->tokens, m->head.outputs) || !in_range(s->positions, s->tokens, m->positions) ||
        !in_range(s->reads, s->entries, m->slots) || s->rows > s->tokens)
        return OUT_OF_RANGE;
    const Layer *l = m->layers;
    size_t tokens = s->tokens, slot_stride = s->entries + LANES;
    /* Room for any linear's inputs or outputs, in whole groups and cache lines. */
    size_t widest = most(most(l->qkv.base.outputs, l->gate_up.base.outputs), most(m->width, l->qkv.lora_in.outputs));
    size_t buffer = tokens * parts(widest, GROUP) * GROUP;
    float *memory = aligned_alloc(64, parts(5 * buffer + tokens * (slot_stride + 1), 16) * (size_t)64);
    if (!memory) return OUT_OF_MEMORY;
    int *slots = (int *)(memory + 5 * buffer);
    Pass pass = {
        .model = m, .step = s, .hidden = memory, .narrow = memory + buffer, .wide = memory + 2 * buffer,
        .lora = memory + 3 * buffer, .operand = {memory + 4 * buffer, s->tokens},
        .slots = slots, .seen = slots + tokens * slot_stride, .slot_stride = slot_stride,
    };
    begin(&pass);
    run_layers(&pass);
    free(memory);
    return DONE;
}
