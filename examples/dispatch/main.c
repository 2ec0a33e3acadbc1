/* One binary for every x86-64 CPU: it holds three builds of the library and picks one at start-up.
 * This file must be compiled with no ISA flags. ../examples.mk has the commands. */
#include "build.h"

#include <stdio.h>
#include <stdlib.h>

enum { SIDE = 70 };

static float a[SIDE * SIDE], b[SIDE * SIDE], c[SIDE * SIDE];

static const build *best_build(void) {
    if (build_avx512.cpu_supported())
        return &build_avx512;
    return build_avx2.cpu_supported() ? &build_avx2 : &build_sse2;
}

static int count_wrong_outputs(void) {
    int wrong = 0;
    for (int i = 0; i < SIDE; i++)
        for (int j = 0; j < SIDE; j++) {
            float sum = 0;
            for (int p = 0; p < SIDE; p++)
                sum += a[i * SIDE + p] * b[p * SIDE + j];
            wrong += c[i * SIDE + j] != sum;
        }
    return wrong;
}

int main(void) {
    const build *dnn = best_build();

    for (int i = 0; i < SIDE * SIDE; i++) { /* small integers, so that every sum is exact */
        a[i] = (float)(i % 9);
        b[i] = (float)(i % 11);
    }
    dnn_ctx ctx = {0};
    dnn_gemm_desc desc = {.m = SIDE, .n = SIDE, .k = SIDE};
    dnn_status status = dnn->ctx_init(&ctx);
    if (status == DNN_OK)
        status = dnn->gemm(&ctx, &desc, 1, a, b, 0, c);
    dnn->ctx_destroy(&ctx);

    int wrong = count_wrong_outputs();
    printf("%s: status %d, %d outputs wrong\n", dnn->isa_name(), (int)status, wrong);
    return status != DNN_OK || wrong ? EXIT_FAILURE : EXIT_SUCCESS;
}
