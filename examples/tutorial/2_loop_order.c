/* Step 2: swap the two inner loops, so that the innermost walks along rows of B and C.
 *
 * Whole cache lines are used, and no multiply-add waits for its neighbour. But each still comes
 * with its own loads and a store. */
#include "ladder.h"

void gemm_loop_order(gemm g) {
    clear_c(g);
    for (size_t i = 0; i < g.m; i++)
        for (size_t p = 0; p < g.k; p++)
            for (size_t j = 0; j < g.n; j++)
                g.c[i * g.ldc + j] += g.a[i * g.lda + p] * g.b[p * g.ldb + j];
}
