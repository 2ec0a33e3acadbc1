/* dnn_gemm.h: matrix multiplication. Blocked, packed, batched and tiny GEMM round one
 * micro-kernel, with a fused epilogue. Needs dnn.h and one dnn_isa_*.h beside it.
 *
 *     #define DNN_IMPLEMENTATION            // in one file of the program
 *     #include "dnn_gemm.h"
 *
 *     // C = A * B on the calling thread
 *     dnn_sgemm(NULL, DNN_NO_TRANS, DNN_NO_TRANS, m, n, k, 1, a, k, b, n, 0, c, n);
 *
 *     // y = relu(x * transpose(w) + bias), with w packed once
 *     dnn_post_op post[] = {dnn_post_bias(bias), dnn_post_relu()};
 *     dnn_gemm_desc layer = {.trans_b = DNN_TRANS, .m = rows, .n = outputs, .k = inputs,
 *                            .post_ops = post, .post_op_count = 2};
 *     size_t size;
 *     dnn_gemm_pack_size_f32(&layer, NULL, &size);
 *     void *packed = aligned_alloc(64, size);
 *     dnn_gemm_pack_f32(&ctx, &layer, NULL, w, packed, size);
 *     dnn_gemm_packed_f32(&ctx, &layer, 1, x, packed, size, 0, y);
 *
 * Every form computes C = post_ops(alpha * op(A) * op(B) + beta * C) on row-major matrices, where
 * op(A) is m x k, op(B) is k x n, and C is m x n. Sizes and strides count elements.
 *
 *   - Any size may be 0. A pointer that is not followed may be NULL.
 *   - beta == 0 never reads C; alpha == 0 never reads A or B.
 *   - C must not overlap an input.
 *   - The bits of a result do not depend on threads, cache sizes or workspace. With packed
 *     weights, the bits of a row do not depend on the other rows either.
 *
 * MIT licence; see LICENSE. */
#ifndef DNN_GEMM_H
#define DNN_GEMM_H

#include "dnn.h"

#ifdef __cplusplus
extern "C" {
#endif

/* ---- Post-ops -------------------------------------------------------------------------------- */

/* A piece of the output, still in cache, for a post-op to change in place. */
typedef struct dnn_block {
    float *data; /* element (i, j) of the block is data[i * ld + j] */
    size_t ld, rows, cols;
    size_t batch, row, col; /* where data[0] lies in the whole output */
} dnn_block;

typedef struct dnn_post_op dnn_post_op;

/* What a post-op does. To add your own, point a dnn_post_op at a constant one of these. apply sees
 * each output element once, in blocks of any shape, on several threads at a time. */
typedef struct dnn_post_def {
    void (*apply)(const dnn_post_op *op, const dnn_block *block);
    bool has_operand; /* operators then check the operand and its strides */
} dnn_post_def;

/* One step of an epilogue. Output element (batch, i, j) meets
 * operand[batch * batch_stride + i * row_stride + j * col_stride], so a stride of 0 broadcasts. */
struct dnn_post_op {
    const dnn_post_def *def;
    const void *operand;
    size_t batch_stride, row_stride, col_stride;
    float params[2];
};

/* Each gives a step that replaces x as shown, and passes NaN on. docs/gemm.md bounds the errors. */
DNN__API dnn_post_op dnn_post_bias(const float *bias);      /* x + bias[j] */
DNN__API dnn_post_op dnn_post_scale(float scale);           /* x * scale */
DNN__API dnn_post_op dnn_post_relu(void);                   /* max(x, 0) */
DNN__API dnn_post_op dnn_post_leaky_relu(float slope);      /* x < 0 ? x * slope : x */
DNN__API dnn_post_op dnn_post_clamp(float low, float high); /* min(max(x, low), high) */
DNN__API dnn_post_op dnn_post_sigmoid(void);                /* 1 / (1 + exp(-x)) */
DNN__API dnn_post_op dnn_post_tanh(void);                   /* tanh(x) */
DNN__API dnn_post_op dnn_post_silu(void);                   /* x * sigmoid(x) */
DNN__API dnn_post_op dnn_post_gelu_erf(void);               /* x * (1 + erf(x / sqrt(2))) / 2 */
DNN__API dnn_post_op dnn_post_gelu_tanh(void);              /* its usual tanh approximation */

/* x + operand and x * operand, with the strides of dnn_post_op. To add C itself, use beta. */
DNN__API dnn_post_op dnn_post_add(const float *operand, size_t batch_stride, size_t row_stride,
                                  size_t col_stride);
DNN__API dnn_post_op dnn_post_mul(const float *operand, size_t batch_stride, size_t row_stride,
                                  size_t col_stride);

/* ---- Blocked and batched GEMM ---------------------------------------------------------------- */

typedef enum dnn_trans { DNN_NO_TRANS = 0, DNN_TRANS = 1 } dnn_trans;

/* GEMM with the arguments of BLAS. Each leading dimension is at least the length of a stored row;
 * here 0 does not mean dense. */
DNN__API dnn_status dnn_sgemm(const dnn_ctx *ctx, dnn_trans trans_a, dnn_trans trans_b, size_t m,
                              size_t n, size_t k, float alpha, const float *a, size_t lda,
                              const float *b, size_t ldb, float beta, float *c, size_t ldc);

/* The shape and epilogue of a GEMM. alpha and beta are arguments instead, so that neither can be
 * left at 0 by accident. */
typedef struct dnn_gemm_desc {
    dnn_trans trans_a; /* DNN_TRANS: A is stored k x m */
    dnn_trans trans_b; /* DNN_TRANS: B is stored n x k, as PyTorch keeps a linear layer */
    size_t m, n, k;
    size_t lda, ldb, ldc;        /* from one stored row to the next; 0: dense */
    const dnn_post_op *post_ops; /* applied in order */
    size_t post_op_count;
} dnn_gemm_desc;

DNN__API dnn_status dnn_gemm_f32(const dnn_ctx *ctx, const dnn_gemm_desc *desc, float alpha,
                                 const float *a, const float *b, float beta, float *c);

/* Product i of `count` reads a + i * stride_a and b + i * stride_b, and writes c + i * stride_c.
 * A stride of 0 shares an input. Outputs follow one another, or lie side by side within ldc. */
typedef struct dnn_batch {
    size_t count;
    size_t stride_a, stride_b, stride_c;
} dnn_batch;

/* Strided batch: independent products of one shape, threaded across and within them. */
DNN__API dnn_status dnn_gemm_batch_f32(const dnn_ctx *ctx, const dnn_gemm_desc *desc,
                                       const dnn_batch *batch, float alpha, const float *a,
                                       const float *b, float beta, float *c);

/* Batch-reduce: one output, whose product is the sum of op(a[i]) * op(b[i]) over i < count. */
DNN__API dnn_status dnn_gemm_reduce_f32(const dnn_ctx *ctx, const dnn_gemm_desc *desc, size_t count,
                                        float alpha, const float *const *a, const float *const *b,
                                        float beta, float *c);

/* The ctx.workspace_size with which any form of GEMM runs this shape at full speed on ctx. A smaller
 * workspace gives the same bits from smaller blocks; 4 KB is enough for every shape wherever a
 * vector holds up to 64 bytes. */
DNN__API dnn_status dnn_gemm_workspace_size_f32(const dnn_ctx *ctx, const dnn_gemm_desc *desc,
                                                size_t *size);

/* ---- Packed weights -------------------------------------------------------------------------- */

/* How a build wants its weights arranged (docs/packed-format.md). Wherever a function takes a
 * layout, NULL means this build's; pass another's to pack on a desktop for a different machine. */
typedef struct dnn_layout {
    uint32_t panel;   /* columns of B that lie side by side, 1 to 4096 */
    uint32_t k_group; /* values along K that lie together within a column, 1 to 64 */
} dnn_layout;

/* The layout that this build runs, and the one that the portable back end runs on any machine. */
DNN__API dnn_layout dnn_layout_native(dnn_type type);
DNN__API dnn_layout dnn_layout_portable(dnn_type type);

/* Packing reads trans_b, n, k and ldb of desc. The blob holds no pointers: save it, map it
 * read-only or put it in flash. It must be aligned to 4 bytes, and is faster aligned to 64, of
 * which its size is a multiple. */
DNN__API dnn_status dnn_gemm_pack_size_f32(const dnn_gemm_desc *desc, const dnn_layout *layout,
                                           size_t *size);
DNN__API dnn_status dnn_gemm_pack_f32(const dnn_ctx *ctx, const dnn_gemm_desc *desc,
                                      const dnn_layout *layout, const float *b, void *packed,
                                      size_t packed_size);

/* dnn_gemm_f32 on packed weights, for any m. n and k must be the blob's; trans_b and ldb are not
 * read. Each call checks the blob's header. */
DNN__API dnn_status dnn_gemm_packed_f32(const dnn_ctx *ctx, const dnn_gemm_desc *desc, float alpha,
                                        const float *a, const void *packed, size_t packed_size,
                                        float beta, float *c);

typedef struct dnn_packed_info {
    dnn_type type;
    dnn_layout layout;
    size_t n, k;
    size_t size; /* of the blob, in bytes */
} dnn_packed_info;

/* Checks a whole blob of any layout, weights included, and describes it unless info is NULL. Call
 * it once after loading one. */
DNN__API dnn_status dnn_packed_check(const void *packed, size_t packed_size, dnn_packed_info *info);

/* Copies a blob from any build or earlier version into another layout. The two must not overlap. */
DNN__API dnn_status dnn_repack_size(const void *source, size_t source_size,
                                    const dnn_layout *layout, size_t *size);
DNN__API dnn_status dnn_repack(const void *source, size_t source_size, const dnn_layout *layout,
                               void *packed, size_t packed_size);

/* ---- Tiny GEMM ------------------------------------------------------------------------------- */

/* A resolved shape: a plain value that may be copied and needs no clean-up. */
typedef struct dnn_gemm_tiny {
    void (*run_)(const struct dnn_gemm_tiny *, const float *, const float *, float *);
} dnn_gemm_tiny;

/* Checks a shape and picks its kernels, once. Any size works, but nothing is blocked for the
 * caches, so this is for sizes up to about 64. desc->post_ops must outlive the result. */
DNN__API dnn_status dnn_gemm_tiny_init_f32(dnn_gemm_tiny *tiny, const dnn_gemm_desc *desc,
                                           float alpha, float beta);

/* Runs it on the calling thread, with no checks, allocation or locks. Threads may share `tiny`. */
static inline void dnn_gemm_tiny_f32(const dnn_gemm_tiny *tiny, const float *a, const float *b,
                                     float *c) {
    tiny->run_(tiny, a, b, c);
}

/* The same for a sum of `count` products, as in dnn_gemm_reduce_f32. */
DNN__API void dnn_gemm_tiny_reduce_f32(const dnn_gemm_tiny *tiny, size_t count,
                                       const float *const *a, const float *const *b, float *c);

/* dnn_sgemm compiled into the caller with the caller's ISA flags, for sizes that are constants
 * there. It checks nothing and needs no DNN_IMPLEMENTATION. */
static inline void dnn_sgemm_inline(dnn_trans trans_a, dnn_trans trans_b, size_t m, size_t n,
                                    size_t k, float alpha, const float *a, size_t lda,
                                    const float *b, size_t ldb, float beta, float *c, size_t ldc);

#ifdef __cplusplus
}
#endif
#endif
