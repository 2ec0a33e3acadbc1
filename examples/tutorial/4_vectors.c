/* Step 4: fill the registers. Each float of the tile becomes a vector of neighbouring columns.
 *
 * A float times a vector multiplies every lane. The arithmetic is now so quick that it waits for B,
 * all of which passes by for each strip of MR rows. */
#include "ladder.h"

enum { NR = ACROSS * LANES };

/* C += A * B on one whole tile. */
static void multiply_tile(gemm t) {
    vector sums[MR][ACROSS] = {0};
#pragma GCC unroll 4
    for (size_t p = 0; p < t.k; p++) {
        UNROLL
        for (size_t i = 0; i < MR; i++) {
            UNROLL
            for (size_t j = 0; j < ACROSS; j++)
                sums[i][j] += t.a[i * t.lda + p] * load(t.b + p * t.ldb + j * LANES);
        }
    }
    UNROLL
    for (size_t i = 0; i < MR; i++) {
        UNROLL
        for (size_t j = 0; j < ACROSS; j++) {
            float *c = t.c + i * t.ldc + j * LANES;
            store(c, load(c) + sums[i][j]);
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

void gemm_vectors(gemm g) {
    clear_c(g);
    multiply_block(g);
}
