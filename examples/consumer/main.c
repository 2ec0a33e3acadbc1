/* A program to start from: a product on every core, checked against plain loops.
 *
 *     cc -O2 -march=native main.c $(pkg-config --cflags --libs dnn) && ./a.out
 *
 * CMakeLists.txt builds it too. With the headers copied beside it, -pthread -lm are enough. */
#define DNN_IMPLEMENTATION
#include "dnn_gemm.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>

enum { M = 100, N = 150, K = 200 };

static float a[M * K], b[K * N], c[M * N];

static void check(dnn_status status) {
    if (status != DNN_OK) {
        fprintf(stderr, "dnn: %s\n", dnn_status_text(status));
        exit(EXIT_FAILURE);
    }
}

static void fill(float *values, int count) {
    for (int i = 0; i < count; i++)
        values[i] = (float)sin((double)i * i + count);
}

static int count_wrong_outputs(void) {
    int wrong = 0;
    for (int i = 0; i < M; i++)
        for (int j = 0; j < N; j++) {
            double sum = 0;
            for (int p = 0; p < K; p++)
                sum += (double)a[i * K + p] * b[p * N + j];
            wrong += !(fabs(c[i * N + j] - sum) < 1e-3);
        }
    return wrong;
}

int main(void) {
    fill(a, M * K);
    fill(b, K * N);

    dnn_ctx ctx = {0};
    check(dnn_ctx_init(&ctx));
    check(dnn_sgemm(&ctx, DNN_NO_TRANS, DNN_NO_TRANS, M, N, K, 1, a, K, b, N, 0, c, N));
    dnn_ctx_destroy(&ctx);

    int wrong = count_wrong_outputs();
    printf("dnn %s on %s: %d outputs wrong\n", DNN_VERSION_STRING, dnn_isa_name(), wrong);
    return wrong ? EXIT_FAILURE : EXIT_SUCCESS;
}
