/* This machine's two limits: how fast it reads memory, and how fast it multiplies and adds. */
#include <omp.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

#if defined(__AVX512F__)
#define LANES 16
#elif defined(__AVX2__)
#define LANES 8
#else
#define LANES 4
#endif
typedef float Floats __attribute__((vector_size(4 * LANES)));

static volatile float sink = 0.5f; /* keeps the compiler from dropping or folding the loops */

/* The best of each thread reading 1, 2, 4 or 8 streams at once. */
double bytes_per_second(int threads) {
    size_t size = (size_t)1 << 30, count = size / sizeof(Floats);
    Floats *data = aligned_alloc(1 << 21, size);
    madvise(data, size, MADV_HUGEPAGE);
    memset(data, 0x3c, size);
    double best = 0;
    for (int attempt = 0; attempt < 4; attempt++) {
        size_t streams = 1 << attempt, stride = count / streams - 8 * 67;
        double began = omp_get_wtime();
        #pragma omp parallel num_threads(threads)
        {
            Floats sum[8] = {0};
            #pragma omp for
            for (size_t i = 0; i < stride; i += 8)
                for (size_t stream = 0; stream < streams; stream++)
                    for (int v = 0; v < 8; v++) {
                        const Floats *next = data + stream * stride + i + v;
                        __builtin_prefetch((const char *)next + 12288 / streams);
                        sum[v] += *next;
                    }
            for (int v = 0; v < 8; v++) sink = sum[v][0];
        }
        double rate = size / (omp_get_wtime() - began);
        best = rate > best ? rate : best;
    }
    free(data);
    return best;
}

double operations_per_second(int threads) {
    enum { CHAINS = 12, STEPS = 20000000 };
    double best = 0;
    for (int attempt = 0; attempt < 2; attempt++) {
        double began = omp_get_wtime();
        sink = 0.5f;
        #pragma omp parallel num_threads(threads)
        {
            Floats sum[CHAINS], factor = (Floats){0} + sink;
            for (int c = 0; c < CHAINS; c++) sum[c] = factor * (float)c;
            for (int step = 0; step < STEPS; step++)
                for (int c = 0; c < CHAINS; c++) sum[c] = sum[c] * factor + factor;
            for (int c = 1; c < CHAINS; c++) sum[0] += sum[c];
            for (int lane = 0; lane < LANES; lane++) sink = sum[0][lane];
        }
        double rate = 2.0 * LANES * CHAINS * STEPS * threads / (omp_get_wtime() - began);
        best = rate > best ? rate : best;
    }
    return best;
}
