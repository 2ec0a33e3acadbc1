/* Runs the GEMM of gemm.h on sizes that fill no tile, and lists what this build multiplies.
 *
 *     cc -O2 -march=native -I../.. gemm.c -pthread -lm && ./a.out */
#define DNN_STATIC
#include "gemm.h"

#include <stdio.h>

enum { M = 150, N = 131, K = 259 };

static float left[M * K], right[K * N], out[M * N];

static void list_combinations(void) {
    static const char *const names[] = {"", "f32", "bf16", "f16", "s32", "s8", "u8"};
    dnn_tile_combination all[5];
    const size_t count = dnn_tile_combinations(all, 5);
    for (const dnn_tile_combination *it = all; it < all + (count < 5 ? count : 5); it++)
        printf("%-4s x %-4s -> %s  %-7s in multiples of %zu x %zu x %zu\n", names[it->a_type],
               names[it->b_type], names[it->accumulator_type], it->native ? "native" : "widened",
               it->m, it->n, it->k);
}

int main(void) {
    list_combinations();
    for (int i = 0; i < M * K; i++) /* small integers, so that every sum is exact */
        left[i] = (float)(i % 11 - 5);
    for (int i = 0; i < K * N; i++)
        right[i] = (float)(i % 7 - 3);
    const dnn_status status = tile_gemm(M, N, K, left, right, out);

    int wrong = 0;
    for (int at = 0; at < M * N; at++) {
        float sum = 0;
        for (int p = 0; p < K; p++)
            sum += left[at / N * K + p] * right[p * N + at % N];
        wrong += out[at] != sum;
    }
    printf("%s: %s, %d outputs wrong\n", dnn_isa_name(), dnn_status_text(status), wrong);
    return status != DNN_OK || wrong;
}
