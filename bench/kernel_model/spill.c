/* A kernel with more accumulators than any ISA has registers, which the spill check must refuse. */
#include "dnn_gemm.h"

enum { ROWS = 12, VECTORS = 4 };

void spill_12x4(size_t k, const float *a, const float *b, float *c) {
    DNN__24_VECTORS(dnn__vf, upper);
    DNN__24_VECTORS(dnn__vf, lower);
    dnn__vf *const *halves[] = {upper, lower};
    DNN__UNROLL
    for (size_t i = 0; i < 24; i++)
        *upper[i] = *lower[i] = dnn__vf_set(0);
    DNN__ROLLED
    for (; k; k--, a += ROWS, b += VECTORS * dnn__lanes()) {
        DNN__UNROLL
        for (size_t i = 0; i < ROWS; i++) {
            DNN__UNROLL
            for (size_t j = 0; j < VECTORS; j++) {
                dnn__vf *sum = halves[i % 2][i / 2 * VECTORS + j];
                *sum = dnn__vf_fma_n(a[i], dnn__vf_load(b + j * dnn__lanes()), *sum);
            }
        }
    }
    DNN__UNROLL
    for (size_t i = 0; i < 24; i++, c += 2 * dnn__lanes()) {
        dnn__vf_store(c, *upper[i]);
        dnn__vf_store(c + dnn__lanes(), *lower[i]);
    }
}
