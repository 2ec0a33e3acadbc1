/* The mark to reach. Private to this file, so that only the f32 kernels are compiled. */
#define DNN_STATIC
#include "../../../dnn_gemm.h"

#include "runner.h"

void gemm_library(gemm g) {
    dnn_status status = dnn_sgemm(g.tuning->ctx, DNN_NO_TRANS, DNN_NO_TRANS, g.m, g.n, g.k, 1, g.a,
                                  g.lda, g.b, g.ldb, 0, g.c, g.ldc);
    if (status != DNN_OK)
        quit(EXIT_FAILED, "dnn_sgemm: %s", dnn_status_text(status));
}
