/* Defines the vector_layer named LAYER from the back end that this file's flags choose. */
#include "dnn.h"
#include "tier/layer.h"

_Static_assert(DNN__ACCUMULATORS <= 24 && DNN__MAX_ROWS <= 8 && DNN__PANEL_VECTORS <= 4,
               "the tile is larger than the contract allows");

#define F32(operand) dnn__vf_load((const float *)in[operand] + at)
#define STORE_F32(vector) dnn__vf_store((float *)out + at, vector)

#define LANEWISE_DEFINE(name, store, expression)                                                   \
    static void call_##name(void *out, const void *const in[MAX_OPERANDS], size_t at) {            \
        store(expression);                                                                         \
    }
#define LANEWISE_LIST(name, store, expression) .name = call_##name,

LANEWISE_PRIMITIVES(LANEWISE_DEFINE)

static size_t call_lanes(void) { return dnn__lanes(); }

static void call_set(float *out, float x) { dnn__vf_store(out, dnn__vf_set(x)); }

static void call_load_first(float *out, const float *p, size_t count) {
    dnn__vf_store(out, dnn__vf_load_first(p, count));
}

static void call_store_first(float *p, const float *v, size_t count) {
    dnn__vf_store_first(p, dnn__vf_load(v), count);
}

static void call_fma_n(float *out, float a, const float *b, const float *c) {
    dnn__vf_store(out, dnn__vf_fma_n(a, dnn__vf_load(b), dnn__vf_load(c)));
}

static void call_fma_lane(float *out, const float *four, size_t i, const float *b, const float *c) {
    dnn__vf_store(out, dnn__vf_fma_lane(four, i, dnn__vf_load(b), dnn__vf_load(c)));
}

static float call_sum(const float *p, size_t count) {
    dnn__vf sum = dnn__vf_set(0);
    for (; count > dnn__lanes(); p += dnn__lanes(), count -= dnn__lanes())
        sum = dnn__vf_add(sum, dnn__vf_load(p));
    return dnn__vf_sum(dnn__vf_add(sum, dnn__vf_load_first(p, count)));
}

static void call_transpose_square(float *to, size_t ld_to, const float *from, size_t ld) {
    dnn__transpose_square(to, ld_to, from, ld);
}

const vector_layer LAYER = {
#ifdef __FAST_MATH__
    .fast_math = true,
#endif
#if defined(__arm__) && DNN__VECTOR_BYTES > 4
    .flushes_denormals = true,
#endif
    .least_bytes = DNN__VECTOR_BYTES,
    .square = DNN__SQUARE,
    .lanes = call_lanes,
    .set = call_set,
    .load_first = call_load_first,
    .store_first = call_store_first,
    .fma_n = call_fma_n,
    .fma_lane = call_fma_lane,
    .sum = call_sum,
    .transpose_square = call_transpose_square,
    LANEWISE_PRIMITIVES(LANEWISE_LIST)};
