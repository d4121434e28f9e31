/* Vectors as wide as the processor's, and the arithmetic that every part of a pass shares. */
#pragma once
#include <math.h>
#include <stddef.h>
#include <stdint.h>
#include <string.h>

#if defined(__AVX512BW__)
#define LANES 16
#define EVERY_OTHER(i) i, i + 2, i + 4, i + 6, i + 8, i + 10, i + 12, i + 14, \
                       i + 16, i + 18, i + 20, i + 22, i + 24, i + 26, i + 28, i + 30
#elif defined(__AVX2__)
#define LANES 8
#define EVERY_OTHER(i) i, i + 2, i + 4, i + 6, i + 8, i + 10, i + 12, i + 14
#else
#define LANES 4
#define EVERY_OTHER(i) i, i + 2, i + 4, i + 6
#endif

#define INLINE static inline __attribute__((always_inline))
#define UNROLLED _Pragma("GCC unroll 16")

typedef float Floats __attribute__((vector_size(4 * LANES), aligned(4), may_alias));
typedef int32_t Ints __attribute__((vector_size(4 * LANES), aligned(4), may_alias));
typedef uint32_t Words __attribute__((vector_size(4 * LANES), aligned(4), may_alias));

INLINE int least(int a, int b) { return a < b ? a : b; }
INLINE int parts(int size, int part) { return (size + part - 1) / part; }

INLINE float widen(uint16_t bf16) {
    union { uint32_t bits; float value; } wide = {(uint32_t)bf16 << 16};
    return wide.value;
}

/* The sums of neighbouring lanes: a's, then b's. */
INLINE Floats fold(Floats a, Floats b) {
#ifdef __clang__
    return __builtin_shufflevector(a, b, EVERY_OTHER(0)) + __builtin_shufflevector(a, b, EVERY_OTHER(1));
#else
    return __builtin_shuffle(a, b, (Ints){EVERY_OTHER(0)}) + __builtin_shuffle(a, b, (Ints){EVERY_OTHER(1)});
#endif
}

INLINE float total(Floats v) {
    UNROLLED for (int count = LANES; count > 1; count /= 2) v = fold(v, v);
    return v[0];
}

/* Lane i of the result is the total of v[i]. Overwrites v. */
INLINE Floats totals(Floats v[LANES]) {
    UNROLLED for (int i = 0; i < LANES / 2; i++) v[i] = fold(v[2 * i], v[2 * i + 1]);
    UNROLLED for (int i = 0; i < LANES / 4; i++) v[i] = fold(v[2 * i], v[2 * i + 1]);
    UNROLLED for (int i = 0; i < LANES / 8; i++) v[i] = fold(v[2 * i], v[2 * i + 1]);
    return LANES == 16 ? fold(v[0], v[1]) : v[0];
}

/* Lanes whose total is the dot product of a and b. */
INLINE Floats products(const float *a, const float *b, int size) {
    Floats sum = {0};
    int i = 0;
    for (; i + LANES <= size; i += LANES) sum += *(const Floats *)(a + i) * *(const Floats *)(b + i);
    for (; i < size; i++) sum[0] += a[i] * b[i];
    return sum;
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
    float scale = 1 / sqrtf(total(products(x, x, size)) / size + epsilon);
    for (int i = 0; i < size; i++) y[i] = x[i] * scale * weight[i];
}
