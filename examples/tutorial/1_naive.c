/* Step 1: the definition. Each element of C is a row of A times a column of B.
 *
 * Walking down a column uses one float of each cache line that it fetches, and every multiply-add
 * waits for the one before. */
#include "ladder.h"

void gemm_naive(gemm g) {
    clear_c(g);
    for (size_t i = 0; i < g.m; i++)
        for (size_t j = 0; j < g.n; j++)
            for (size_t p = 0; p < g.k; p++)
                g.c[i * g.ldc + j] += g.a[i * g.lda + p] * g.b[p * g.ldb + j];
}
