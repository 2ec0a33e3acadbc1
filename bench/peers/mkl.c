/* MKL: cblas_sgemm, or its packed GEMM when the weights may be packed. */
#include <mkl_cblas.h>
#include <mkl_service.h>

#include "cblas_run.h"

static const char *version(void) {
    static char text[256];
    mkl_get_version_string(text, sizeof text - 1);
    return text;
}

static const char *pack(void *state, size_t arg, void *plain, void *packed) {
    (void)arg;
    const gemm_view *g = state;
    const blas_call s = blas_sizes(g);
    cblas_sgemm_pack(CblasRowMajor, CblasBMatrix, cblas_trans(g->trans_b), s.m, s.n, s.k, 1, plain,
                     s.ldb, packed);
    return NULL;
}

static const char *run_packed(void *state, void *const *args, size_t calls) {
    const gemm_view *g = state;
    const blas_call s = blas_sizes(g);
    while (calls--)
        cblas_sgemm_compute(CblasRowMajor, (MKL_INT)cblas_trans(g->trans_a), CblasPacked, s.m, s.n,
                            s.k, args[ARG_SRC], s.lda, args[ARG_WEI], s.ldb, g->beta, args[ARG_DST],
                            s.ldc);
    return NULL;
}

static const char *create(const problem *p, int threads, kernel *out) {
    const char *refusal = beyond_sgemm(p);
    if (refusal)
        return refusal;
    mkl_set_num_threads(threads);
    void *state = (void *)&p->gemm;
    const blas_call s = blas_sizes(&p->gemm);
    if (p->tensors[ARG_WEI].any && p->gemm.b == ARG_WEI) {
        *out = (kernel){
            .run = run_packed, .pack = pack, .state = state, .impl = "cblas_sgemm_compute"};
        out->packed_bytes[ARG_WEI] = cblas_sgemm_pack_get_size(CblasBMatrix, s.m, s.n, s.k);
    } else {
        *out = (kernel){.run = run_cblas, .state = state, .impl = "cblas_sgemm"};
    }
    return NULL;
}

const peer dnnbench_peer = {PEER_INTERFACE_SIZE, version, create};
