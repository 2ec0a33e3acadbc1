/* A problem, and a kernel that runs it: all that dnnbench and its peer adapters share. */
#ifndef BENCH_PROBLEM_H
#define BENCH_PROBLEM_H

#include <stdbool.h>
#include <stddef.h>

enum { MAX_RANK = 12, MAX_POST_OPS = 16 };

/* The tensors of a problem. The operand of post-op i is ARG_OPERAND + i. */
enum { ARG_SRC, ARG_WEI, ARG_BIAS, ARG_DST, ARG_OPERAND, ARG_COUNT = ARG_OPERAND + MAX_POST_OPS };

typedef enum data_type { TYPE_F32 } data_type;

typedef struct tensor {
    size_t rank; /* 0: the problem has no such tensor */
    size_t dims[MAX_RANK], strides[MAX_RANK];
    data_type type;
    bool any; /* a kernel may convert it to a layout of its own beforehand */
} tensor;

typedef enum post_kind {
    POST_SUM,
    POST_RELU,
    POST_CLIP,
    POST_LINEAR,
    POST_LOGISTIC,
    POST_TANH,
    POST_SWISH,
    POST_GELU_ERF,
    POST_GELU_TANH,
    POST_ADD,
    POST_MUL
} post_kind;

typedef struct post_op {
    post_kind kind;
    float alpha, beta; /* alpha is the scale of a sum */
} post_op;

/* How a product walks one tensor. A stride of 0 broadcasts. */
typedef struct matrix {
    size_t row_stride, col_stride, batch_strides[MAX_RANK];
} matrix;

/* A problem as a batch of row-major products, in the terms of BLAS. */
typedef struct gemm_view {
    size_t m, n, k;
    size_t a, b; /* ARG_SRC and ARG_WEI, or the reverse when dst is stored transposed */
    bool trans_a, trans_b;
    size_t lda, ldb, ldc;
    float beta;
    size_t batch_rank, batch_dims[MAX_RANK], batch_count;
    matrix matrices[ARG_COUNT];
} gemm_view;

typedef enum operation { OP_NONE, OP_MATMUL, OP_INNER_PRODUCT } operation;

typedef enum call_form { CALL_AUTO, CALL_TINY, CALL_INLINE } call_form;

typedef struct problem {
    operation operation;
    tensor tensors[ARG_COUNT];
    post_op post_ops[MAX_POST_OPS];
    size_t post_op_count;
    double flops;
    call_form call;
    gemm_view gemm;
} problem;

/* Whether a product needs more than BLAS offers. */
static inline bool has_epilogue(const problem *p) {
    size_t sums = p->post_op_count > 0 && p->post_ops[0].kind == POST_SUM;
    return p->tensors[ARG_BIAS].rank > 0 || p->post_op_count > sums;
}

/* One library's way to run one problem, which outlives it. Here and in `peer`, a function that
 * returns a string returns NULL on success, or else the reason. */
typedef struct kernel {
    /* Makes `calls` calls. Each library has its own loop, so that none is timed through a wrapper.
     */
    const char *(*run)(void *state, void *const *args, size_t calls);
    /* Where packed_bytes[arg] is not 0, run takes that argument as pack converts it. */
    const char *(*pack)(void *state, size_t arg, void *plain, void *packed);
    size_t packed_bytes[ARG_COUNT];
    void (*destroy)(void *state); /* may be NULL */
    void *state;
    char impl[64];
} kernel;

/* An adapter exports one of these under the name dnnbench_peer. */
typedef struct peer {
    size_t interface_size; /* PEER_INTERFACE_SIZE, to catch an adapter from other sources */
    const char *(*version)(void);
    const char *(*create)(const problem *p, int threads, kernel *out);
} peer;

#define PEER_INTERFACE_SIZE (sizeof(problem) + sizeof(kernel) + sizeof(peer))

#endif
