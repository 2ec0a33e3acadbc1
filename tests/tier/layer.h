/* A build's vector layer behind plain pointers, so that one test can call two builds of it. */
#ifndef TIER_LAYER_H
#define TIER_LAYER_H

#include <stdbool.h>
#include <stddef.h>

/* Primitives in which each lane of the result depends on the same lane of the operands: a name, how
 * the result is stored, and the expression. F32(i) loads operand i; layer_instance.h defines it. */
#define LANEWISE_PRIMITIVES(X)                                                                     \
    X(copy, STORE_F32, F32(0))                                                                     \
    X(add, STORE_F32, dnn__vf_add(F32(0), F32(1)))                                                 \
    X(sub, STORE_F32, dnn__vf_sub(F32(0), F32(1)))                                                 \
    X(mul, STORE_F32, dnn__vf_mul(F32(0), F32(1)))                                                 \
    X(div, STORE_F32, dnn__vf_div(F32(0), F32(1)))                                                 \
    X(abs, STORE_F32, dnn__vf_abs(F32(0)))                                                         \
    X(fma, STORE_F32, dnn__vf_fma(F32(0), F32(1), F32(2)))                                         \
    X(accumulate, STORE_F32, dnn__vf_accumulate(F32(0), F32(1), F32(2)))                           \
    X(at_least, STORE_F32, dnn__vf_at_least(F32(0), F32(1)))                                       \
    X(at_most, STORE_F32, dnn__vf_at_most(F32(0), F32(1)))                                         \
    X(if_less, STORE_F32, dnn__vf_if_less(F32(0), F32(1), F32(2), F32(3)))                         \
    X(round, STORE_F32, dnn__vf_round(F32(0)))                                                     \
    X(pow2, STORE_F32, dnn__vf_pow2(F32(0)))

enum { MAX_OPERANDS = 4 };

/* Computes the one vector that starts at element `at` of each array. */
typedef void lanewise_fn(void *out, const void *const in[MAX_OPERANDS], size_t at);

#define LANEWISE_MEMBER(name, store, expression) lanewise_fn *(name);

typedef struct vector_layer {
    bool fast_math, flushes_denormals;
    size_t least_bytes, square;
    size_t (*lanes)(void);
    LANEWISE_PRIMITIVES(LANEWISE_MEMBER)
    void (*set)(float *out, float x);
    void (*load_first)(float *out, const float *p, size_t count);
    void (*store_first)(float *p, const float *v, size_t count);
    void (*fma_n)(float *out, float a, const float *b, const float *c);
    void (*fma_lane)(float *out, const float *four, size_t i, const float *b, const float *c);
    float (*sum)(const float *p, size_t count); /* whole vectors, then a partial one */
    void (*transpose_square)(float *to, size_t ld_to, const float *from, size_t ld);
} vector_layer;

extern const vector_layer tier_layer, portable_layer;

#endif
