/* A first program: a linear layer, y = relu(x * transpose(w) + bias), with its weights packed once.
 *
 *     cc -O2 -march=native -I.. linear.c -pthread -lm && ./a.out */
#define DNN_IMPLEMENTATION
#include "dnn_gemm.h"

#include <stdio.h>
#include <stdlib.h>

enum { ROWS = 50, INPUTS = 300, OUTPUTS = 100 };

static float x[ROWS * INPUTS], w[OUTPUTS * INPUTS], bias[OUTPUTS], y[ROWS * OUTPUTS];

static void check(dnn_status status) {
    if (status != DNN_OK) {
        fprintf(stderr, "dnn: %s\n", dnn_status_text(status));
        exit(EXIT_FAILURE);
    }
}

/* Small integers, so that every sum is exact in any order. */
static void fill(float *values, int count, int period) {
    for (int i = 0; i < count; i++)
        values[i] = (float)(i % period * 2 - period + 1);
}

static int count_wrong_outputs(void) {
    int wrong = 0;
    for (int i = 0; i < ROWS; i++)
        for (int j = 0; j < OUTPUTS; j++) {
            float sum = bias[j];
            for (int p = 0; p < INPUTS; p++)
                sum += x[i * INPUTS + p] * w[j * INPUTS + p];
            wrong += y[i * OUTPUTS + j] != (sum > 0 ? sum : 0);
        }
    return wrong;
}

int main(void) {
    fill(x, ROWS * INPUTS, 7);
    fill(w, OUTPUTS * INPUTS, 11);
    fill(bias, OUTPUTS, 5);

    dnn_ctx ctx = {0}; /* every usable core */
    check(dnn_ctx_init(&ctx));

    dnn_post_op post[] = {dnn_post_bias(bias), dnn_post_relu()};
    dnn_gemm_desc layer = {.trans_b = DNN_TRANS, /* w is outputs x inputs, as in PyTorch */
                           .m = ROWS,
                           .n = OUTPUTS,
                           .k = INPUTS,
                           .post_ops = post,
                           .post_op_count = 2};

    /* Once, when the model loads. A NULL layout is this build's own. */
    size_t size = 0;
    check(dnn_gemm_pack_size_f32(&layer, NULL, &size));
    void *packed = aligned_alloc(64, size);
    check(dnn_gemm_pack_f32(&ctx, &layer, NULL, w, packed, size));

    /* For each batch, whatever its layer.m. */
    check(dnn_gemm_packed_f32(&ctx, &layer, 1, x, packed, size, 0, y));

    int wrong = count_wrong_outputs();
    printf("%s, %zu threads: %d outputs wrong\n", dnn_isa_name(), ctx.threads, wrong);
    free(packed);
    dnn_ctx_destroy(&ctx);
    return wrong ? EXIT_FAILURE : EXIT_SUCCESS;
}
