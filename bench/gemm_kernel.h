/* What the files that run a product with the library share. */
#ifndef BENCH_GEMM_KERNEL_H
#define BENCH_GEMM_KERNEL_H

#include "../ops/dnn_quant.h"
#include "gemm.h"

enum { MAX_STEPS = 3 + 2 * MAX_POST_OPS }; /* two scales and a bias, and linear takes two */

typedef struct gemm_state {
    const problem *problem;
    const gemm_view *view;
    const dnn_ctx *ctx;
    data_type b_type; /* picks the family of functions */
    dnn_gemm_desc desc;
    dnn_qgemm_desc grouped; /* in its place, if it has a group */
    dnn_batch batch;        /* the innermost batch dimension */
    float alpha;            /* the common scales; column scales are multiplied by it beforehand */
    dnn_quant quant;
    bool integer_bias; /* the bias is quant's, not a step */
    dnn_post_op steps[MAX_STEPS];
    size_t step_args[MAX_STEPS]; /* the tensor that each step reads, or 0 */
    size_t packed_size;
    dnn_gemm_tiny tiny;
    inline_gemm_fn *inlined;
} gemm_state;

static inline const char *reason(dnn_status status) {
    return status == DNN_OK ? NULL : dnn_status_text(status);
}

static inline size_t inner_batch_stride(const gemm_view *g, size_t arg) {
    return g->batch_rank ? g->matrices[arg].batch_strides[g->batch_rank - 1] : 0;
}

static inline void *locate(const gemm_state *s, void *const *args, size_t arg, size_t product) {
    size_t bytes = element_bits(s->problem->tensors[arg].type) / 8;
    return (char *)args[arg] + batch_offset(s->view, arg, product) * bytes;
}

/* The library packs one matrix, and only as B. */
static inline bool can_pack(const problem *p) {
    const gemm_view *g = &p->gemm;
    return p->tensors[ARG_WEI].any && g->b == ARG_WEI &&
           tensor_elements(&p->tensors[ARG_WEI]) == g->k * g->n;
}

/* gemm_epilogue.c: turns scales, zero points, bias and post-ops into alpha, quant and steps, and
 * asks for the constants among them that convert_constants must first convert. */
const char *plan_epilogue(gemm_state *s, kernel *out);
void convert_constants(const gemm_state *s, size_t arg, const void *plain, void *converted);

/* Points quant and the steps at their tensors, anew for each run, since a cold cache moves them. */
void bind_operands(gemm_state *s, void *const *args, size_t product);

/* gemm_grouped.c: once the epilogue is planned, fills in `grouped` and packed_size. */
const char *plan_grouped(gemm_state *s);
dnn_status pack_grouped(const gemm_state *s, void *const *plain, void *packed);

#endif
