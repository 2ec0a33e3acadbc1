/* Step 3: keep a tile of C in registers for the whole of k.
 *
 * MR + NR loads now feed MR * NR multiply-adds, and nothing is stored until the end. */
#include "ladder.h"

enum { NR = ACROSS };

/* C += A * B on one whole tile. */
static void multiply_tile(gemm t) {
    float sums[MR][ACROSS] = {0};
#pragma GCC unroll 4
    for (size_t p = 0; p < t.k; p++) {
        UNROLL
        for (size_t i = 0; i < MR; i++) {
            UNROLL
            for (size_t j = 0; j < ACROSS; j++)
                sums[i][j] += t.a[i * t.lda + p] * t.b[p * t.ldb + j];
        }
    }
    UNROLL
    for (size_t i = 0; i < MR; i++) {
        UNROLL
        for (size_t j = 0; j < ACROSS; j++) {
            float *c = t.c + i * t.ldc + j;
            *c += sums[i][j];
        }
    }
}

static void multiply_block(gemm block) {
    for (size_t i = 0; i < block.m; i += MR) {
        gemm strip = slice_m(block, i, MR);
        for (size_t j = 0; j < strip.n; j += NR) {
            gemm tile = slice_n(strip, j, NR);
            if (tile.m == MR && tile.n == NR)
                multiply_tile(tile);
            else
                multiply_edge(tile);
        }
    }
}

void gemm_register_tile(gemm g) {
    clear_c(g);
    multiply_block(g);
}
