/* A whole GEMM on tiles: out = left * right, for dense row-major matrices of any size. */
#ifndef EXAMPLES_TILE_GEMM_H
#define EXAMPLES_TILE_GEMM_H

#include "ops/dnn_tile.h"

/* Each element that a load copies feeds SIDE multiply-adds, so tiles should be as large as level 2
 * holds with ease. These three take 192 KB of stack; with a SIDE of 64 they would take 48. */
enum { SIDE = 128 };

static inline dnn_status tile_gemm(size_t m, size_t n, size_t k, const float *left,
                                   const float *right, float *out) {
    DNN_TILE(a, f32, SIDE, SIDE) a;
    DNN_TILE(b, f32, SIDE, SIDE) b;
    DNN_TILE(accumulator, f32, SIDE, SIDE) sum;
    dnn_status status = DNN_OK;
    for (size_t i = 0; i < m && !status; i += SIDE) {
        for (size_t j = 0; j < n && !status; j += SIDE) {
            dnn_tile_fill(&sum, 0);
            for (size_t p = 0; p < k; p += SIDE) {
                /* The checked forms load zeros beyond the edges, so there are no edge cases. */
                status = dnn_tile_load_checked(&a, left, k, DNN_TILE_ROW_MAJOR, m, k, i, p);
                if (!status)
                    status = dnn_tile_load_checked(&b, right, n, DNN_TILE_ROW_MAJOR, k, n, p, j);
                if (status)
                    return status;
                dnn_tile_mad(&sum, &a, &b, &sum);
            }
            status = dnn_tile_store_checked(&sum, out, n, DNN_TILE_ROW_MAJOR, m, n, i, j);
        }
    }
    return status;
}

#endif
