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
 *   - Functions are named for the type of B: f32, bf16, f16 or s8 (docs/precision.md).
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
    dnn_type a_type, c_type; /* 0: the type of B */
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

/* The ctx.workspace_size with which any form of GEMM runs this shape at full speed on ctx (a sum of
 * products, up to 8 of them). A smaller workspace gives the same bits from smaller blocks. 4 KB is
 * enough for every shape, but types other than f32 need 16 KB with vectors beyond 512 bits. */
DNN__API dnn_status dnn_gemm_workspace_size_f32(const dnn_ctx *ctx, const dnn_gemm_desc *desc,
                                                size_t *size);

/* ---- Packed weights -------------------------------------------------------------------------- */

/* How a build wants its weights arranged (docs/packed-format.md). Wherever a function takes a
 * layout, NULL means this build's best for the shape; pass another build's to pack on a desktop
 * for a different machine. */
typedef struct dnn_layout {
    uint32_t panel;   /* columns of B that lie side by side, 1 to 4096 */
    uint32_t k_group; /* values along K that lie together within a column, 1 to 64 */
} dnn_layout;

/* The layout that this build runs, and the one that the portable back end runs on any machine. Both
 * are all zero for a type that is never packed. */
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
    size_t n, k;  /* of a convolution: its output channels, and the weights of each */
    size_t size;  /* of the blob, in bytes */
    size_t group; /* weights that share a scale (ops/dnn_quant.h), or 0 */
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

/* Private: a rectangle of C that one kernel covers with equal tiles, and the strides in bytes. */
typedef struct dnn__tiny_grid {
    size_t row, rows, col, cols;
    size_t depth, careful_depth;
    size_t a_row_bytes, a_k_bytes, b_row_bytes, c_row_bytes;
    float alpha, beta;
    bool plain; /* alpha is 1 and beta 0 */
} dnn__tiny_grid;
typedef void dnn__tiny_fn(const dnn__tiny_grid *grid, const float *a, const float *b, float *c);

/* A resolved shape: a plain value that may be copied and needs no clean-up. */
typedef struct dnn_gemm_tiny {
    dnn__tiny_grid grids_[4];
    dnn__tiny_fn *run_, *multiply_, *kernels_[4];
    void (*reduce_)(const struct dnn_gemm_tiny *tiny, size_t count, const void *a, const void *b,
                    void *c);
    size_t grid_count_;
    dnn_gemm_desc desc_;
    float alpha_, beta_;
} dnn_gemm_tiny;

/* Checks a shape and picks its kernels, once. Any size works, but nothing is blocked for the
 * caches, so this is for sizes up to about 64. desc->post_ops must outlive the result. */
DNN__API dnn_status dnn_gemm_tiny_init_f32(dnn_gemm_tiny *tiny, const dnn_gemm_desc *desc,
                                           float alpha, float beta);

/* Runs it on the calling thread, with no checks, allocation or locks. Threads may share `tiny`. */
static inline void dnn_gemm_tiny_f32(const dnn_gemm_tiny *tiny, const float *a, const float *b,
                                     float *c) {
    tiny->run_(tiny->grids_, a, b, c);
}

/* The same for a sum of `count` products, as in dnn_gemm_reduce_f32. */
DNN__API void dnn_gemm_tiny_reduce_f32(const dnn_gemm_tiny *tiny, size_t count,
                                       const float *const *a, const float *const *b, float *c);

/* dnn_sgemm compiled into the caller with the caller's ISA flags, which specialises it on sizes
 * that are constants there; others work, more slowly. It checks nothing and needs no
 * DNN_IMPLEMENTATION. */
DNN__INLINE void dnn_sgemm_inline(dnn_trans trans_a, dnn_trans trans_b, size_t m, size_t n,
                                  size_t k, float alpha, const float *a, size_t lda, const float *b,
                                  size_t ldb, float beta, float *c, size_t ldc);

/* ---- bf16 and f16 ---------------------------------------------------------------------------- */

/* As their f32 namesakes. A and C are each f32 or the type of B, as desc says. Sums, alpha, beta
 * and post-ops are f32, and a 16-bit C is rounded once. A tiny GEMM runs in the types that its
 * _init resolved. */
DNN__API dnn_status dnn_gemm_bf16(const dnn_ctx *ctx, const dnn_gemm_desc *desc, float alpha,
                                  const void *a, const dnn_bf16 *b, float beta, void *c);
DNN__API dnn_status dnn_gemm_batch_bf16(const dnn_ctx *ctx, const dnn_gemm_desc *desc,
                                        const dnn_batch *batch, float alpha, const void *a,
                                        const dnn_bf16 *b, float beta, void *c);
DNN__API dnn_status dnn_gemm_reduce_bf16(const dnn_ctx *ctx, const dnn_gemm_desc *desc,
                                         size_t count, float alpha, const void *const *a,
                                         const dnn_bf16 *const *b, float beta, void *c);
DNN__API dnn_status dnn_gemm_workspace_size_bf16(const dnn_ctx *ctx, const dnn_gemm_desc *desc,
                                                 size_t *size);
DNN__API dnn_status dnn_gemm_pack_size_bf16(const dnn_gemm_desc *desc, const dnn_layout *layout,
                                            size_t *size);
DNN__API dnn_status dnn_gemm_pack_bf16(const dnn_ctx *ctx, const dnn_gemm_desc *desc,
                                       const dnn_layout *layout, const dnn_bf16 *b, void *packed,
                                       size_t packed_size);
DNN__API dnn_status dnn_gemm_packed_bf16(const dnn_ctx *ctx, const dnn_gemm_desc *desc, float alpha,
                                         const void *a, const void *packed, size_t packed_size,
                                         float beta, void *c);
DNN__API dnn_status dnn_gemm_tiny_init_bf16(dnn_gemm_tiny *tiny, const dnn_gemm_desc *desc,
                                            float alpha, float beta);
DNN__API void dnn_gemm_tiny_bf16(const dnn_gemm_tiny *tiny, const void *a, const dnn_bf16 *b,
                                 void *c);

DNN__API dnn_status dnn_gemm_f16(const dnn_ctx *ctx, const dnn_gemm_desc *desc, float alpha,
                                 const void *a, const dnn_f16 *b, float beta, void *c);
DNN__API dnn_status dnn_gemm_batch_f16(const dnn_ctx *ctx, const dnn_gemm_desc *desc,
                                       const dnn_batch *batch, float alpha, const void *a,
                                       const dnn_f16 *b, float beta, void *c);
DNN__API dnn_status dnn_gemm_reduce_f16(const dnn_ctx *ctx, const dnn_gemm_desc *desc, size_t count,
                                        float alpha, const void *const *a, const dnn_f16 *const *b,
                                        float beta, void *c);
DNN__API dnn_status dnn_gemm_workspace_size_f16(const dnn_ctx *ctx, const dnn_gemm_desc *desc,
                                                size_t *size);
DNN__API dnn_status dnn_gemm_pack_size_f16(const dnn_gemm_desc *desc, const dnn_layout *layout,
                                           size_t *size);
DNN__API dnn_status dnn_gemm_pack_f16(const dnn_ctx *ctx, const dnn_gemm_desc *desc,
                                      const dnn_layout *layout, const dnn_f16 *b, void *packed,
                                      size_t packed_size);
DNN__API dnn_status dnn_gemm_packed_f16(const dnn_ctx *ctx, const dnn_gemm_desc *desc, float alpha,
                                        const void *a, const void *packed, size_t packed_size,
                                        float beta, void *c);
DNN__API dnn_status dnn_gemm_tiny_init_f16(dnn_gemm_tiny *tiny, const dnn_gemm_desc *desc,
                                           float alpha, float beta);
DNN__API void dnn_gemm_tiny_f16(const dnn_gemm_tiny *tiny, const void *a, const dnn_f16 *b,
                                void *c);

/* ---- int8 ------------------------------------------------------------------------------------ */

/* TFLite's two ways to apply a multiplier and a shift; it rounds twice unless built otherwise. */
typedef enum dnn_rounding { DNN_ROUND_TWICE = 0, DNN_ROUND_ONCE = 1 } dnn_rounding;

/* How integers become an output. A NULL dnn_quant is an all-zero one. First, exactly and modulo
 * 2^32,
 *
 *     sum = (A - a_zero_point) * (B - b_zero_point) + bias
 *
 * which cannot overflow while k <= 33025, or k <= 65793 without zero points, bias aside. Then
 * either
 *
 *     x = sum * multiplier * 2^(shift - 31)        in integers, if multipliers are given
 *     x = post_ops(sum * scale)                    in f32; an s32 C with neither is `sum` itself
 *
 * An integer C is x rounded (from f32: to nearest even, and NaN to 0), plus c_zero_point,
 * saturated. */
typedef struct dnn_quant {
    int32_t a_zero_point, b_zero_point;
    int32_t c_zero_point;         /* for an 8-bit C only */
    const int32_t *b_zero_points; /* one for each column, in place of b_zero_point */
    const int32_t *bias;          /* one for each column */
    bool per_column;              /* the next three have one value for each column, not just one */
    const float *scales;          /* finite, usually a_scale * b_scale / c_scale; NULL: 1 */
    const int32_t *multipliers;   /* from 0 up */
    const int32_t *shifts;        /* from -31 to 30; a positive one shifts left, and saturates */
    dnn_rounding rounding;
    const int32_t *clamp; /* the least and the greatest value of an 8-bit C; NULL: its type's */
    /* Unless NULL, each byte of an 8-bit C is last replaced by table[that byte, as unsigned]. That
     * is any activation of the quantised value; dnn_eltwise_table_s8 makes such tables. */
    const uint8_t *table;
} dnn_quant;

/* The multipliers and shifts that TFLite derives, to the bit, from a_scale * b_scales[i] / c_scale.
 * Scales are finite and above 0, though one of b_scales may be 0. A factor below 2^-32 becomes 0,
 * and one from 2^30 up is refused. It uses no double arithmetic. */
DNN__API dnn_status dnn_multipliers_from_scales(int32_t *multipliers, int32_t *shifts,
                                                float a_scale, const float *b_scales, float c_scale,
                                                size_t count);

/* As their f32 namesakes, without alpha and beta. A is s8 or u8, and C is s8, u8, s32 or f32. */
DNN__API dnn_status dnn_gemm_s8(const dnn_ctx *ctx, const dnn_gemm_desc *desc,
                                const dnn_quant *quant, const void *a, const int8_t *b, void *c);
DNN__API dnn_status dnn_gemm_batch_s8(const dnn_ctx *ctx, const dnn_gemm_desc *desc,
                                      const dnn_batch *batch, const dnn_quant *quant, const void *a,
                                      const int8_t *b, void *c);
DNN__API dnn_status dnn_gemm_workspace_size_s8(const dnn_ctx *ctx, const dnn_gemm_desc *desc,
                                               size_t *size);
DNN__API dnn_status dnn_gemm_pack_size_s8(const dnn_gemm_desc *desc, const dnn_layout *layout,
                                          size_t *size);
DNN__API dnn_status dnn_gemm_pack_s8(const dnn_ctx *ctx, const dnn_gemm_desc *desc,
                                     const dnn_layout *layout, const int8_t *b, void *packed,
                                     size_t packed_size);
DNN__API dnn_status dnn_gemm_packed_s8(const dnn_ctx *ctx, const dnn_gemm_desc *desc,
                                       const dnn_quant *quant, const void *a, const void *packed,
                                       size_t packed_size, void *c);

#ifdef __cplusplus
}
#endif

/* =================================================================================================
 * Everything below is private. docs/internals.md walks through it with figures.
 *
 *      1. Contracts         what the loops pass down: a block, a sink and a kernel descriptor
 *      2. The outer loops   tasks, blocks of K and blocks of B; the block product
 *      3. The inner loops   strips of A, panels of B, and the micro-kernel
 *      4. Finishing a tile  the part of the sink that works in registers
 *      5. Inline GEMM       chapters 3 and 4 compiled into the caller
 *      6. The sink          parsing an epilogue, and the part of it that works in memory
 *      7. Packing           rearranging A into rows and B into panels
 *      8. Kernels           the descriptors for each type
 *      9. Planning          block sizes, threads and scratch
 *     10. Checking          from a caller's arguments to a problem
 *     11. Packed weights    this build's layouts, and GEMM on a blob
 *     12. Tiny GEMM
 *     13. Entry points
 *
 * Chapters 1 to 4 are the lesson. Chapters 1, 3, 4 and 5 are seen by every file that includes this
 * one, so that dnn_sgemm_inline needs no DNN_IMPLEMENTATION. Each chapter lists the names that it
 * "offers", which are those that other files may use. The chapters of this file use one another
 * freely.
 *
 * C is cut again and again, so that each part of A and B is used many times from a near cache.
 * "Level 1" and "level 2" are the caches. The numbers are typical of f32 with AVX-512.
 *
 *                          B  +---------- nt ----------+
 *                             |<--- nc --->|           |
 *                          kc |NR|NR|NR|NR |           |    a block of B, in panels
 *                             +------------+-----------+
 *         A   kc           C
 *          +------+---+       +--+---------+-----------+
 *       MR |strip |   |       |##|         |           |    ## is a tile
 *          +------+   |    mt +--+         |           |
 *          |      |   |       |            |           |
 *          +------+---+       +------------+-----------+
 *
 *     task    mt x nt of C, which one thread does
 *     block   a product that the caches hold: mt rows, nc (256) columns, and kc (512) values of K
 *     panel   NR (64) columns of B. "Packing" copies it so that its rows are adjacent in memory
 *     strip   MR (6) rows of A
 *     tile    MR x NR sums, which are in vector registers while a strip meets a panel
 *     lanes   the floats in a vector (16); NR is a few vectors
 *     sink    what happens to a complete sum. In plain GEMM that is C = alpha * sum + beta * C
 *     chain   multiply-adds that go one after another into the same sum
 *
 * An f32 sum drifts as it grows, so no chain is longer than 1024. A longer K is cut into several,
 * each starting from 0, whose sums are then added. That cut depends on K alone. Blocks depend on
 * the caches, but one never crosses the end of a chain, and the next takes up its sums exactly as
 * they were. So the bits of a result do not depend on the blocks. With K = 2000 and kc = 512:
 *
 *     chains   0 ............... 1024 ............... 2000
 *     blocks   0 ...... 512 .... 1024 ...... 1536 ... 2000
 *
 * DNN__SAVE_FLASH is 1 only in a build without vectors that is optimised for size: read it as 0. A
 * "literal" is an argument that is a constant wherever its function is inlined.
 * ============================================================================================== */

/* =================================================================================================
 * 1. Contracts
 *
 * Offers: dnn__rows, dnn__panels, dnn__term, dnn__row_place, dnn__sink, dnn__block, dnn__block_of,
 * dnn__span, dnn__prefetch, dnn__pack_fn, dnn__kernel, dnn__zero_points.
 *
 * Strides count bytes, so that the loops need not know the types that they pass down.
 * ============================================================================================== */

/* A as a kernel reads it. A(i, p) is at data + i * row_bytes + p * k_bytes. */
typedef struct dnn__rows {
    const char *data;
    size_t row_bytes, k_bytes;
} dnn__rows;

/* B as a kernel reads it: in panels of NR columns. Row p of the panel that holds column j is at
 * data + j / NR * panel_bytes + p * k_bytes. A row-major B is such a thing too, with its panels
 * side by side. */
typedef struct dnn__panels {
    const char *data;
    size_t k_bytes, panel_bytes;
    /* The last panel may be narrower than a vector, and then loading a whole vector reads past the
     * end of a row. This many rows, counted from the end of K, must be read only as far as they go.
     * It is 0 for packed panels, which are padded, and SIZE_MAX for all rows. */
    size_t careful_depth;
} dnn__panels;

/* That count for a row-major B of f32. If each row follows the last at once, a vector only runs
 * into later rows, which is harmless until there are too few left. It needs one more row if that
 * has at least half a vector, and never more rows than it has lanes. */
DNN__INLINE size_t dnn__careful_depth(size_t cols, size_t row_bytes) {
    if (row_bytes != cols * sizeof(float))
        return SIZE_MAX;
    return 2 * cols >= dnn__lanes() ? 1 : dnn__lanes();
}

/* A block may be a sum of several matrix products, which are its terms. A plain GEMM has one, and a
 * convolution one for each point of its filter. A term's A and B lie so many bytes from the
 * block's. */
typedef struct dnn__term {
    ptrdiff_t a, b;
} dnn__term;

/* Where one row of a block lies, if the rows are not evenly spaced. */
typedef struct dnn__row_place {
    size_t a;   /* in bytes from the block's A */
    size_t row; /* of the block's other matrices */
} dnn__row_place;

/* A matrix that the sink adds: factor * (element - zero_point). */
typedef struct dnn__addend {
    const char *data;
    size_t row_bytes, batch_bytes;
    dnn_type type;
    float factor, zero_point;
} dnn__addend;

/* How integer sums start on their way to the output. */
typedef enum dnn__int_scaling {
    DNN__UNSCALED,        /* they stay as they are */
    DNN__BY_SCALES,       /* they become f32, and go on as float sums do */
    DNN__BY_SCALES_ALONE, /* the same, where nothing is added and the results are surely within s32
                           */
    DNN__BY_MULTIPLIERS   /* TFLite's fixed-point arithmetic, where every shift is to the right */
} dnn__int_scaling;

typedef struct dnn__sink dnn__sink;
typedef void dnn__store_fn(const dnn__sink *sink, const dnn_block *values);

/* The sink is all that happens to a complete sum: alpha, beta and the post-ops, parsed once
 * (chapter 6). A first reading can skip its fields. Its rows and columns are those of the whole
 * output. */
struct dnn__sink {
    /* What happens in registers (chapter 4), in this order. */
    dnn__int_scaling scaling;
    float alpha, beta;         /* beta * C is also the first addend, unless beta is 0 */
    const void *exact_factors; /* alpha and beta for a kernel whose sums are wider than f32 */
    const float *bias;         /* one for each column, or NULL */
    bool bias_is_by_rows;      /* or one for each row. Only kernels for 16-bit floats take that */
    size_t addend_count;
    dnn__addend addends[3]; /* beta * C, residuals */
    unsigned bounds;        /* 0: none; 1: at least `low`; 2: from `low` to `high` */
    float low, high;
    dnn_type type;           /* in which the registers are stored */
    bool keeps_sums;         /* none of that changes them */
    bool starts_from_output; /* in place of adding it; see dnn__empty_gemm */

    /* What integer sums need beside that. */
    const dnn_quant *quant;
    const float *scales; /* never NULL */
    bool has_column_scales;
    dnn__ties ties;
    bool to_bytes; /* the result is rounded into `range`, even if `type` is wider */
    dnn__byte_range range;
    /* It may be NaN, or beyond s32. Otherwise the range alone bounds it, which is quicker. */
    bool may_be_huge;
    float nan_value;

    /* What happens afterwards, in memory. */
    const dnn_post_op *post_ops; /* those that did not fit in registers */
    size_t post_op_count;
    /* NULL if the registers go straight to the output. Otherwise they go to a stage, a buffer of
     * values as wide as the sums, and this takes them on from there. Its `ld` counts floats. */
    dnn__store_fn *store;
    dnn__store_fn *after_store; /* unless NULL, it then works on that part of the output itself */
    const void *store_data;     /* for a `store` that an operator supplies */
    dnn__view output;           /* of the first batch */
    size_t batch, batch_bytes, bias_batch_stride;
    size_t batch_rows; /* unless 0, rows go on from one batch into the next, with so many in each */
};

/* A block is a product that the caches hold:
 *
 *     to = sink(start + the sum over the terms of A * B + earlier sums)
 *
 * It takes one chain of each element on, term by term and in ascending K, whatever tile the element
 * falls in. Every matrix here starts at the block's corner, and only `rows` x `cols` of it is
 * touched. (The public dnn_block is something else: a part of C, as a post-op sees it.) */
typedef struct dnn__block {
    size_t rows, cols;
    size_t depth; /* the values along K in each term; it may be 0 */
    dnn__rows a;
    dnn__panels b;
    const dnn__term *terms;
    size_t term_count; /* at least 1 */

    /* Row i of the block is row i * row_step of the matrices below, unless there is a table. */
    size_t row_step;
    const dnn__row_place *row_table;

    dnn__matrix start; /* the same chain, as far as the block before took it; without it, 0 */
    /* The sums of the chains before this one, which are added at its end. The tree of chapter 2
     * keeps them in two places at most. */
    size_t earlier_count;
    dnn__matrix earlier[2];
    dnn__matrix to;

    const dnn__sink *sink; /* NULL: the sums are stored as they are */
    size_t row, col;       /* the block's corner in the sink's output */
    /* Unless 0, `to` is a stage of so many rows, which is used again and again. */
    size_t stage_rows;

    const int32_t *b_zero_points; /* one for each column, or NULL */
    /* Unless its data is NULL, `b` is scratch that has yet to be packed from here. The first strip
     * does that while it multiplies. */
    dnn__panels unpacked_b;
    bool prefetch_a, prefetch_to; /* they lie beyond level 2 */
} dnn__block;

static const dnn__term dnn__only_term = {0, 0};

/* to = A * B, for the caller to add to. */
DNN__INLINE dnn__block dnn__block_of(size_t rows, size_t cols, size_t depth, dnn__rows a,
                                     dnn__panels b, dnn__matrix to) {
    dnn__block block; /* zeroing all of it would take as long as a small product */
    block.rows = rows;
    block.cols = cols;
    block.depth = depth;
    block.a = a;
    block.b = b;
    block.terms = &dnn__only_term;
    block.term_count = 1;
    block.row_step = 1;
    block.row_table = NULL;
    block.start = dnn__matrix_of(NULL, 0);
    block.earlier_count = 0;
    block.to = to;
    block.sink = NULL;
    block.row = 0;
    block.col = 0;
    block.stage_rows = 0;
    block.b_zero_points = NULL;
    block.unpacked_b.data = NULL;
    block.prefetch_a = false;
    block.prefetch_to = false;
    return block;
}

/* A rectangle within a block. */
typedef struct dnn__span {
    size_t row, rows, col, cols;
} dnn__span;

/* The prefetch cursor pulls memory towards the core while the micro-kernel computes. In each round
 * of the K loop, which is four steps, it asks for one line in each of DNN__STREAMS streams, which
 * lie `gap` bytes apart, and then moves them on by `step` bytes. It is the only thing that a block
 * product changes in its caller's state. */
typedef struct dnn__prefetch {
    uintptr_t address;
    size_t gap, step;                 /* a step of 0: there is nothing to fetch */
    size_t rounds;                    /* that are left */
    const struct dnn__prefetch *next; /* what to fetch after those; may be NULL */
} dnn__prefetch;

/* Rearranges a view for a kernel: A into rows, or B into panels, that lie `stride` bytes apart. */
typedef void dnn__pack_fn(char *to, size_t stride, const dnn__view *from);

typedef struct dnn__kernel dnn__kernel;
typedef struct dnn__tile_table dnn__tile_table;
typedef struct dnn__zero_points dnn__zero_points;

/* The kernel descriptor is all that the loops know about one way to multiply. GEMM's own are
 * constants (chapter 8), and a program links only those that it names. */
struct dnn__kernel {
    size_t mr, nr;  /* the full tile; an nr of 0 stands for dnn__nr(), which may be no constant */
    size_t k_group; /* a power of two; A's rows and B's columns are padded with zeros to it */
    /* Unless 0, a blob's panels can be entered only at multiples of so many values along K, and
     * their k_bytes go from one such place to the next. Weights that share scales are like that. */
    size_t k_span;
    dnn_type a_type; /* as `multiply` reads it */
    size_t a_bytes, b_bytes, sum_bytes;
    /* The most values along K that one chain may sum; 0 if they need no limit. With a limit,
     * k_group must be within DNN__TUNE_CHAIN_GRAIN, or else there must be a k_span. */
    size_t chain;
    size_t (*chain_for)(const dnn__view *a); /* unless NULL, lowers that for an A of this shape */
    /* Set if a chain cannot go on from a block's `start` with the same bits, as when each lane has
     * a share of it. No block is then a part of a chain. */
    bool whole_chains;

    /* Computes a block of any size, and takes it through the sink's part for registers. The depth
     * may be 0. */
    void (*multiply)(const dnn__kernel *kernel, const dnn__block *block, dnn__prefetch *prefetch);
    const dnn__tile_table *tiles; /* the instances of chapter 3, if `multiply` uses them */

    /* Both NULL if `multiply` reads its operands in place, whatever their strides. Its blocks are
     * then whole chains. */
    dnn__pack_fn *pack_a, *pack_b;
    /* Unless this is set, the planner may skip a packer where the operand has a_type already. A is
     * then whole groups along K; with a k_group of 1, A may be transposed and B row-major. */
    bool always_packs;

    /* The rest may be NULL. If `multiply` does not read packed weights as they are stored, expand_b
     * makes its own from them. */
    void (*expand_b)(char *to, size_t panel_bytes, dnn__panels from, size_t depth, size_t cols);
    /* If `multiply` sums into a buffer: the kernel that takes sums on from memory. */
    const dnn__kernel *finisher;
    /* For integers: changes a block so that it allows for zero points and adds the bias. */
    void (*add_offsets)(dnn__block *block, const dnn__zero_points *zero_points);
    /* For a matrix unit, which must be set up and released. Each task calls these first and last,
     * and round a user's post-op. */
    void (*begin)(void), (*end)(void);
};

#endif /* DNN_GEMM_H */

/* =================================================================================================
 * 2. The outer loops
 *
 * Offers: dnn__gemm, dnn__kernel_nr, dnn__finisher_of, dnn__prefetch_run, dnn__queue, dnn__enqueue,
 * dnn__block_product, dnn__route_sums, dnn__panels_at, dnn__whole_product, dnn__works_in_memory.
 *
 *     1  for each task: mt x nt of C            any thread, in any order
 *     2    for p in K, kc at a time             A(mt x kc) stays in level 2 or 3
 *     3      for j in nt, nc at a time          B(kc x nc) is packed into level 2
 *     4        for i in mt, MR at a time        A(MR x kc) stays in level 1
 *     5          for j in nc, NR at a time      C(MR x NR) stays in registers
 *
 * Loop 1 is the scheduler's (dnn.h), which calls dnn__gemm_task. That takes the task's products one
 * at a time, if it has several of a batch, and each is a "piece". From there the calls go
 *
 *     dnn__multiply_piece          loops 2 and 3
 *       dnn__block_product         where convolution, attention and the other operators come in
 *         kernel->multiply         usually dnn__multiply_in_tiles (chapter 8), which sizes tiles
 *           dnn__run_tiles         loops 4 and 5 (chapter 3), compiled for each size
 *             dnn__micro_kernel    the loop along K
 *
 * If C is too small to share out, threads share K instead. A piece is then a "branch": some whole
 * chains, whose sums are added to those of the others afterwards.
 * ============================================================================================== */
#if defined(DNN_IMPLEMENTATION) && !defined(DNN__GEMM_LOOPS_IMPLEMENTED)
#define DNN__GEMM_LOOPS_IMPLEMENTED

#include "dnn.h" /* again, in case DNN_IMPLEMENTATION was defined after the first time */

#if defined(__cplusplus) && defined(__GNUC__)
#pragma GCC system_header /* C's designated initialisers are an extension to C++ */
#endif

/* ---- What the loops are given ---------------------------------------------------------------- */

/* A or B as the caller has it. */
typedef struct dnn__operand {
    dnn__view view;       /* without its data */
    const void *pointers; /* an array with the address of each term */
    size_t batch_bytes;
    bool transposed;
} dnn__operand;

/* A checked problem (chapter 10). The terms of a batch-reduce follow one another along K. */
typedef struct dnn__gemm {
    const struct dnn__gemm_type *type;
    size_t batch, terms, m, n, k;
    bool multiplies; /* false if K or alpha is 0 */
    dnn__operand a, b;
    dnn__panels packed_b;    /* in place of b, unless its data is NULL */
    const void *column_sums; /* of a packed B of integers */
    const dnn__kernel *kernel;
    dnn__sink sink;
} dnn__gemm;

/* The axes that the scheduler cuts, and the buffers that it gives each task. */
enum {
    DNN__GEMM_ROWS, /* mt */
    DNN__GEMM_COLS, /* nt */
    DNN__GEMM_BATCH,
    DNN__GEMM_BRANCHES, /* of the tree of sums, if threads share K */
    DNN__GEMM_KC,
    DNN__GEMM_NC,
    DNN__GEMM_AXES
};
enum { DNN__GEMM_A, DNN__GEMM_B, DNN__GEMM_SUMS, DNN__GEMM_STAGE, DNN__GEMM_OFFSETS };

/* How a problem is to be run (chapter 9). */
typedef struct dnn__gemm_plan {
    const dnn__gemm *gemm;
    size_t term_depth, depth; /* K of one term, padded to the kernel's groups; and of all terms */
    dnn__sum_tree tree;
    size_t branch_depth; /* the K of one branch if threads share K; otherwise 0 */
    bool pack_a, pack_b;
    bool pack_in_kernel; /* the first strip of A packs B while it multiplies */
    bool prefetch_a, prefetch_b, prefetch_c;
    dnn__schedule schedule;
} dnn__gemm_plan;

/* One task's share of one product. */
typedef struct dnn__piece {
    const dnn__gemm_plan *plan;
    size_t batch, row, rows, col, cols;
    size_t first, end;     /* along K */
    const dnn__sink *sink; /* NULL if it is a branch, whose sums go to `result` as they are */
    dnn__matrix result;
    char *const *buffers;
} dnn__piece;

/* One block along K. */
typedef struct dnn__k_block {
    size_t first, depth;
    dnn__sum_place place;
} dnn__k_block;

static inline size_t dnn__gemm_nc(const dnn__gemm_plan *plan);
static inline dnn__partial_sums dnn__sums_of_piece(const dnn__piece *piece);
static inline dnn__k_block dnn__k_block_at(const dnn__piece *piece, size_t p);
static inline dnn__rows dnn__prepare_a(const dnn__piece *piece, const dnn__k_block *k);
static inline dnn__panels dnn__prepare_b(const dnn__piece *piece, const dnn__k_block *k, size_t j,
                                         size_t cols);
static inline void dnn__fill_in_block(dnn__block *block, const dnn__piece *piece,
                                      const dnn__k_block *k, size_t j, dnn__term *terms);
static inline dnn__prefetch dnn__next_block_of_b(const dnn__piece *piece, const dnn__k_block *k,
                                                 size_t j);
static inline void dnn__route_sums(dnn__block *block, const dnn__sum_place *place,
                                   const dnn__partial_sums *sums, size_t row, size_t col_bytes);
static inline void dnn__add_gemm_offsets(dnn__block *block, const dnn__piece *piece,
                                         const dnn__k_block *k);
static inline void dnn__block_product(const dnn__kernel *kernel, const dnn__block *block,
                                      dnn__prefetch *prefetch);

/* ---- Loops 2 and 3 --------------------------------------------------------------------------- */

static inline void dnn__multiply_piece(const dnn__piece *piece) {
    const dnn__kernel *kernel = piece->plan->gemm->kernel;
    const size_t nc = dnn__gemm_nc(piece->plan);
    const dnn__partial_sums sums = dnn__sums_of_piece(piece);
    dnn__term terms[DNN__TUNE_GEMM_TERMS];
    size_t p = piece->first;
    do { /* at least once, since an empty product still has an epilogue */
        const dnn__k_block k = dnn__k_block_at(piece, p);
        const dnn__rows a = dnn__prepare_a(piece, &k);
        for (size_t j = 0; j < piece->cols; j += nc) {
            const size_t cols = dnn__min(nc, piece->cols - j);
            const dnn__panels b = dnn__prepare_b(piece, &k, j, cols);
            dnn__block block = dnn__block_of(piece->rows, cols, k.depth, a, b, piece->result);
            dnn__prefetch prefetch = dnn__next_block_of_b(piece, &k, j);
            dnn__fill_in_block(&block, piece, &k, j, terms);
            dnn__route_sums(&block, &k.place, &sums, 0, j * kernel->sum_bytes);
            if (kernel->add_offsets)
                dnn__add_gemm_offsets(&block, piece, &k);
            dnn__block_product(kernel, &block, &prefetch);
        }
        p += k.depth;
    } while (p < piece->end);
}

/* ---- The block product --------------------------------------------------------------------------
 *
 * At heart this is one call of kernel->multiply. Round that it cuts a tall block into "bands" of
 * rows, and aims the prefetch cursor. Both are only for speed, so a first reading can go on to
 * "Sums between blocks". */

DNN__INLINE size_t dnn__kernel_nr(const dnn__kernel *kernel) {
    return kernel->nr ? kernel->nr : dnn__nr();
}

/* The kernel that takes this one's sums on from memory. */
DNN__INLINE const dnn__kernel *dnn__finisher_of(const dnn__kernel *kernel) {
    return kernel->finisher ? kernel->finisher : kernel;
}

/* The height of the tallest tile for so many columns. Narrow tiles are taller than the full one. */
static inline size_t dnn__kernel_mr(const dnn__kernel *kernel, size_t cols);
static inline void dnn__sink_finish(const dnn__kernel *kernel, const dnn__sink *sink,
                                    dnn__matrix values, dnn__span span);

DNN__INLINE bool dnn__works_in_memory(const dnn__sink *sink) {
    return sink && (sink->post_op_count || sink->store || sink->after_store);
}

/* The bytes of each element that a block leaves in `to`. */
DNN__INLINE size_t dnn__result_bytes(const dnn__kernel *kernel, const dnn__sink *sink) {
    return sink && !sink->store ? sink->output.col_bytes : kernel->sum_bytes;
}

/* The cursor that fetches a run of memory in order, spread evenly over the tiles of a rows x cols x
 * depth product. */
static inline dnn__prefetch dnn__prefetch_run(const dnn__kernel *kernel, uintptr_t address,
                                              size_t bytes, size_t rows, size_t cols,
                                              size_t depth) {
    const size_t tiles = dnn__divide_up(rows, kernel->mr) * (cols / dnn__kernel_nr(kernel));
    const size_t rounds = dnn__max(1, tiles * (depth * kernel->a_bytes / DNN__ROUND_BYTES));
    const size_t gap = dnn__min(dnn__divide_up(bytes / DNN__STREAMS, rounds), DNN__LINE_BYTES);
    const size_t step = DNN__STREAMS * gap;
    const dnn__prefetch prefetch = {address, gap, step, step ? dnn__divide_up(bytes, step) : 0,
                                    NULL};
    return prefetch;
}

/* Whether the cursor is free to fetch the rows that follow those at work. Narrow tiles have none.
 */
static inline bool dnn__fetches_rows(const dnn__kernel *kernel, const dnn__block *block,
                                     const dnn__prefetch *prefetch) {
    return !DNN__SAVE_FLASH && (block->prefetch_a || block->prefetch_to) && !block->row_table &&
           block->cols >= dnn__kernel_nr(kernel) && !(prefetch && prefetch->step);
}

/* A block is taken in bands of rows, wherever something comes back to them while they should still
 * be in level 1. The edge tiles come back to A, the sink's part for memory comes back to the
 * results, and each band comes to what the one before has fetched. */
static inline size_t dnn__band_rows(const dnn__kernel *kernel, const dnn__block *block,
                                    bool fetches_rows) {
    const size_t nr = dnn__kernel_nr(kernel);
    size_t row_bytes = 0;
    if (fetches_rows || (!DNN__SAVE_FLASH && block->cols > nr && block->cols % nr))
        row_bytes = block->depth * block->term_count * kernel->a_bytes;
    if (fetches_rows || dnn__works_in_memory(block->sink))
        row_bytes = dnn__max(row_bytes, block->cols * kernel->sum_bytes);
    size_t rows = block->rows;
    if (rows > kernel->mr && rows * row_bytes > DNN__TUNE_BAND_BYTES) {
        const size_t mr = dnn__kernel_mr(kernel, block->cols);
        DNN__ASSUME(mr > 0);
        rows = dnn__max(1, DNN__TUNE_BAND_BYTES / (mr * row_bytes)) * mr;
    }
    return block->stage_rows ? dnn__min(rows, block->stage_rows) : rows;
}

/* Some rows of a block, as a block of their own. */
static inline dnn__block dnn__band_of(const dnn__block *block, size_t i, size_t rows) {
    dnn__block band = *block;
    band.rows = rows;
    band.unpacked_b.data = i == 0 ? block->unpacked_b.data : NULL;
    if (block->row_table) {
        band.row_table += i;
        return band;
    }
    const size_t row = i * block->row_step;
    band.a.data += i * block->a.row_bytes;
    band.start = dnn__matrix_at(block->start, row, 0);
    for (size_t e = 0; e < block->earlier_count; e++)
        band.earlier[e] = dnn__matrix_at(block->earlier[e], row, 0);
    band.to = block->stage_rows ? block->to : dnn__matrix_at(block->to, row, 0);
    band.row += row;
    return band;
}

/* A prefetch queue as it is being filled. Its first run is the cursor. */
typedef struct dnn__queue {
    dnn__prefetch runs[DNN__TUNE_QUEUE];
    size_t count;
} dnn__queue;

/* The queue must have room. */
static inline void dnn__enqueue(dnn__queue *queue, uintptr_t address, size_t gap, size_t step,
                                size_t rounds) {
    const dnn__prefetch run = {address, gap, step, rounds, NULL};
    if (queue->count)
        queue->runs[queue->count - 1].next = &queue->runs[queue->count];
    queue->runs[queue->count++] = run;
}

/* Adds the rows that follow `rows` of a matrix, as one run. It refuses if over a third of that
 * would be the gaps between their `bytes`. */
static inline bool dnn__enqueue_next_rows(dnn__queue *queue, uintptr_t first, size_t rows,
                                          size_t stride, size_t bytes) {
    const size_t gap = rows * stride / DNN__STREAMS;
    if (2 * stride > 3 * bytes)
        return false;
    dnn__enqueue(queue, first + rows * stride, gap, DNN__LINE_BYTES,
                 dnn__divide_up(gap, DNN__LINE_BYTES));
    return true;
}

/* Queues what the next band will need. A convolution's terms read the same A at rising offsets, so
 * only the last comes to new lines. Returns whether that covers the results too. */
static inline bool dnn__enqueue_next_band(dnn__queue *queue, const dnn__kernel *kernel,
                                          const dnn__block *band) {
    const size_t stride = band->a.row_bytes;
    const size_t term_bytes = band->depth * kernel->a_bytes;
    const uintptr_t a = (uintptr_t)band->a.data + (uintptr_t)band->terms[band->term_count - 1].a;
    if (band->prefetch_a &&
        !dnn__enqueue_next_rows(queue, a, band->rows, stride, term_bytes * band->term_count)) {
        const size_t count = dnn__min(dnn__divide_up(band->rows, DNN__STREAMS), 8);
        for (size_t i = 0; i < count; i++) /* a stream for each row */
            dnn__enqueue(queue, a + (band->rows + i * DNN__STREAMS) * stride, stride,
                         DNN__ROUND_BYTES, term_bytes / DNN__ROUND_BYTES);
    }
    if (!band->prefetch_to || band->stage_rows)
        return false;
    const dnn__sink *sink = band->sink;
    const size_t bytes = sink ? dnn__type_bytes(sink->type) : kernel->sum_bytes;
    if (!dnn__enqueue_next_rows(queue, (uintptr_t)band->to.data, band->rows,
                                band->row_step * band->to.row_bytes, band->cols * bytes))
        return false;
    if (sink && sink->addend_count > (sink->beta != 0)) {
        const dnn__addend *residual = &sink->addends[sink->addend_count - 1];
        const size_t size = dnn__type_bytes(residual->type);
        dnn__enqueue_next_rows(
            queue, (uintptr_t)residual->data + band->row * residual->row_bytes + band->col * size,
            band->rows, band->row_step * residual->row_bytes, band->cols * size);
    }
    return true;
}

static inline void dnn__multiply_band(const dnn__kernel *kernel, const dnn__block *band,
                                      dnn__prefetch *prefetch) {
    /* The K loop always prefetches, so an idle cursor stays on a line that is in the cache. */
    dnn__prefetch idle = {(uintptr_t)band, 0, 0, 0, NULL};
    kernel->multiply(kernel, band, prefetch && prefetch->step ? prefetch : &idle);
    if (dnn__works_in_memory(band->sink)) {
        const dnn__span place = {band->row, band->rows, band->col, band->cols};
        dnn__sink_finish(kernel, band->sink, band->to, place);
    }
}

/* Computes a block, which has at least one row and column, and takes it through the whole of its
 * sink. If the sink works in memory, the block's rows must be consecutive. `prefetch` may be NULL.
 */
static inline void dnn__block_product(const dnn__kernel *kernel, const dnn__block *block,
                                      dnn__prefetch *prefetch) {
    const bool fetches_rows = dnn__fetches_rows(kernel, block, prefetch);
    const size_t most = dnn__band_rows(kernel, block, fetches_rows);
    if (most >= block->rows && !fetches_rows) {
        dnn__multiply_band(kernel, block, prefetch);
        return;
    }
    for (size_t i = 0, rows; i < block->rows; i += rows) {
        const size_t left = block->rows - i;
        rows = left >= most + kernel->mr - 1 ? most : dnn__next_height(left, most);
        if (i == 0 && block->unpacked_b.data) /* only a full strip can pack B */
            rows = dnn__max(rows, kernel->mr);
        dnn__block band = dnn__band_of(block, i, rows);
        dnn__queue queue;
        queue.count = 0;
        if (fetches_rows && dnn__enqueue_next_band(&queue, kernel, &band))
            band.prefetch_to = false; /* the tiles need not ask for their own */
        dnn__multiply_band(kernel, &band, queue.count ? queue.runs : prefetch);
    }
}

/* ---- Sums between blocks ------------------------------------------------------------------------
 *
 * A long sum is a tree: chains are added into groups of 64, and groups into the total. A block
 * never crosses the end of a chain, though it may be only a part of one. dnn.h's chapter 4 has the
 * two types here: a block's place in the tree, and the buffers in which sums wait. */

/* Tells a block where its sums come from and go to, at (row, col_bytes) of those buffers. Unless it
 * opens its chain, it starts from `chain`. Then:
 *
 *     if it is the last block of       it adds, where there is any yet    and stores in
 *     nothing                                                             chain
 *     a chain                          group                              group
 *     a group                          group and total                    total
 *     the whole sum                    group and total                    `to`, through the sink
 */
static inline void dnn__route_sums(dnn__block *block, const dnn__sum_place *place,
                                   const dnn__partial_sums *sums, size_t row, size_t col_bytes) {
    if (!place->opens)
        block->start = dnn__matrix_at(sums->chain, row, col_bytes);
    const bool ends_sum = place->closes && place->chain + 1 == place->chains;
    dnn__matrix waits_in = sums->chain;
    if (place->closes && place->chains > 1) {
        const size_t within_group = place->chain % place->group;
        const bool ends_group = ends_sum || within_group + 1 == place->group;
        if (within_group > 0)
            block->earlier[block->earlier_count++] = dnn__matrix_at(sums->group, row, col_bytes);
        if (ends_group && place->chain >= place->group)
            block->earlier[block->earlier_count++] = dnn__matrix_at(sums->total, row, col_bytes);
        waits_in = ends_group ? sums->total : sums->group;
    }
    if (!ends_sum) {
        block->to = dnn__matrix_at(waits_in, row, col_bytes);
        block->sink = NULL;
        block->stage_rows = 0;
    }
}

/* The bytes of a panel that so many values along K take. */
DNN__INLINE size_t dnn__bytes_along_k(const dnn__kernel *kernel, dnn__panels b, size_t depth) {
    return (kernel->k_span ? dnn__divide_up(depth, kernel->k_span) : depth) * b.k_bytes;
}

/* B from row p and column j on, where j starts a panel. */
DNN__INLINE dnn__panels dnn__panels_at(const dnn__kernel *kernel, dnn__panels b, size_t p,
                                       size_t j) {
    b.data += (ptrdiff_t)dnn__bytes_along_k(kernel, b, p) +
              (ptrdiff_t)(j ? j / dnn__kernel_nr(kernel) * b.panel_bytes : 0);
    return b;
}

/* Room on the stack for a few tiles, aligned for any element. */
typedef union dnn__stack_buffer {
    float floats[DNN__TUNE_STACK_SUMS];
    double doubles[DNN__TUNE_STACK_SUMS / 2];
} dnn__stack_buffer;

/* The chains of a block that is no larger than the stack can hold the sums of. */
static inline void dnn__multiply_chains(const dnn__kernel *kernel, const dnn__block *block,
                                        dnn__sum_tree tree, dnn__prefetch *prefetch) {
    dnn__stack_buffer buffers[2];
    const dnn__partial_sums sums = dnn__partial_sums_of(
        tree.chains, tree.group, false, dnn__matrix_of(NULL, 0),
        dnn__matrix_of(buffers, block->cols * kernel->sum_bytes), sizeof buffers[0]);
    for (size_t chain = 0; chain < tree.chains; chain++) {
        const size_t p = chain * tree.chain;
        const dnn__sum_place place = {chain, tree.chains, tree.group, true, true};
        dnn__block part = *block;
        part.depth = dnn__min(tree.chain, block->depth - p);
        part.a.data += p * block->a.k_bytes;
        part.b = dnn__panels_at(kernel, block->b, p, 0);
        part.start.data = chain == 0 ? block->start.data : NULL;
        dnn__route_sums(&part, &place, &sums, 0, 0);
        dnn__block_product(kernel, &part, prefetch);
    }
}

/* The block product for an operator that has no loop over K of its own, so that a block may be
 * deeper than a chain. It has one term, consecutive rows and no earlier sums. */
static inline void dnn__whole_product(const dnn__kernel *kernel, const dnn__block *block,
                                      dnn__prefetch *prefetch) {
    if (!kernel->chain || block->depth <= kernel->chain) {
        dnn__block_product(kernel, block, prefetch);
        return;
    }
    const dnn__sum_tree tree = dnn__sum_tree_of(block->depth, 1, kernel->chain);
    const size_t nr = dnn__kernel_nr(kernel);
    const size_t room = DNN__TUNE_STACK_SUMS * sizeof(float) / kernel->sum_bytes / nr;
    const size_t most = room < kernel->mr ? room : room - room % kernel->mr;
    const size_t to_bytes = dnn__result_bytes(kernel, block->sink);
    for (size_t j = 0; j < block->cols; j += nr) {
        for (size_t i = 0, rows; i < block->rows; i += rows) {
            rows = dnn__next_height(block->rows - i, most);
            dnn__block part = dnn__band_of(block, i, rows);
            part.cols = dnn__min(nr, block->cols - j);
            part.b = dnn__panels_at(kernel, block->b, 0, j);
            part.start = dnn__matrix_at(part.start, 0, j * kernel->sum_bytes);
            part.to = dnn__matrix_at(part.to, 0, j * to_bytes);
            part.col += j;
            dnn__multiply_chains(kernel, &part, tree, prefetch);
        }
    }
}

/* ---- What loops 2 and 3 do on the way -------------------------------------------------------- */

/* The width of a block of B, evened out over a task. */
static inline size_t dnn__gemm_nc(const dnn__gemm_plan *plan) {
    const dnn__axis *nt = &plan->schedule.axes[DNN__GEMM_COLS];
    const size_t nc = plan->schedule.axes[DNN__GEMM_NC].block;
    return nt->block <= nc ? nt->block : dnn__even_block(nt->block, nc, nt->grain);
}

/* The chains of a piece: all of them, or those of one branch. */
static inline size_t dnn__chains_of_piece(const dnn__piece *piece) {
    const dnn__sum_tree *tree = &piece->plan->tree;
    return piece->sink ? tree->chains : dnn__divide_up(piece->end - piece->first, tree->chain);
}

/* Sums may wait in C unless it has another type, or its old values are needed at the end. */
static inline bool dnn__sums_fit_output(const dnn__kernel *kernel, const dnn__sink *sink) {
    return !sink->store && sink->output.col_bytes == kernel->sum_bytes && sink->beta == 0;
}

static inline dnn__partial_sums dnn__sums_of_piece(const dnn__piece *piece) {
    const dnn__gemm_plan *plan = piece->plan;
    const dnn__kernel *kernel = plan->gemm->kernel;
    const bool splits_chains = plan->schedule.axes[DNN__GEMM_KC].block < plan->tree.chain;
    const bool fit = !piece->sink || dnn__sums_fit_output(kernel, piece->sink);
    const size_t row_bytes = piece->cols * kernel->sum_bytes;
    return dnn__partial_sums_of(dnn__chains_of_piece(piece), plan->tree.group, splits_chains,
                                fit ? piece->result : dnn__matrix_of(NULL, 0),
                                dnn__matrix_of(piece->buffers[DNN__GEMM_SUMS], row_bytes),
                                piece->rows * row_bytes);
}

/* The block that starts at p is kc deep, unless its chain ends sooner. */
static inline dnn__k_block dnn__k_block_at(const dnn__piece *piece, size_t p) {
    const dnn__gemm_plan *plan = piece->plan;
    const size_t chain =
        p - piece->first < plan->tree.chain ? 0 : (p - piece->first) / plan->tree.chain;
    const size_t chain_first = piece->first + chain * plan->tree.chain;
    const size_t chain_end = dnn__min(piece->end, chain_first + plan->tree.chain);
    const size_t depth = dnn__min(plan->schedule.axes[DNN__GEMM_KC].block, chain_end - p);
    const dnn__k_block k = {p,
                            depth,
                            {chain, dnn__chains_of_piece(piece), plan->tree.group, p == chain_first,
                             p + depth == chain_end}};
    return k;
}

static inline char *dnn__pointer_of_term(const dnn__operand *x, size_t term) {
    char *pointer;
    memcpy(&pointer, (const char *)x->pointers + term * sizeof pointer, sizeof pointer);
    return pointer;
}

/* The whole of one term of an operand. */
static inline dnn__view dnn__view_of_term(const dnn__operand *x, size_t term, size_t batch) {
    dnn__view view = x->view;
    view.data = dnn__pointer_of_term(x, term) + batch * x->batch_bytes;
    return view;
}

/* The part of a block of K that lies in one term, after `done` values of the block. */
typedef struct dnn__k_run {
    size_t term, first;
    size_t depth, padded_depth;
} dnn__k_run;

static inline dnn__k_run dnn__k_run_at(const dnn__gemm_plan *plan, const dnn__k_block *k,
                                       size_t done) {
    const size_t p = k->first + done;
    const size_t term = p < plan->term_depth || plan->gemm->terms == 1 ? 0 : p / plan->term_depth;
    const size_t first = p - term * plan->term_depth;
    const size_t padded_depth = dnn__min(plan->term_depth - first, k->depth - done);
    const dnn__k_run run = {term, first, dnn__min(plan->gemm->k - first, padded_depth),
                            padded_depth};
    return run;
}

/* The piece's rows of A over a block of K: where they lie, or packed. */
static inline dnn__rows dnn__prepare_a(const dnn__piece *piece, const dnn__k_block *k) {
    const dnn__gemm *g = piece->plan->gemm;
    if (!piece->plan->pack_a) {
        const dnn__k_run run = dnn__k_run_at(piece->plan, k, 0);
        const dnn__view a = dnn__view_of_term(&g->a, run.term, piece->batch);
        const dnn__rows in_place = {dnn__view_at(&a, piece->row, run.first), a.row_bytes,
                                    a.col_bytes};
        return in_place;
    }
    const size_t bytes = g->kernel->a_bytes;
    char *to = piece->buffers[DNN__GEMM_A];
    const dnn__rows packed = {to, dnn__packed_row_bytes(k->depth * bytes), bytes};
    for (size_t done = 0; done < k->depth;) {
        const dnn__k_run run = dnn__k_run_at(piece->plan, k, done);
        const dnn__view a = dnn__view_of_term(&g->a, run.term, piece->batch);
        const dnn__view part = dnn__view_part(&a, piece->row, run.first, piece->rows, run.depth);
        DNN__NOTE_COPY(part.rows * part.cols);
        g->kernel->pack_a(to + done * bytes, packed.row_bytes, &part);
        done += run.padded_depth;
    }
    return packed;
}

/* One term of B, as the caller or the blob has it. */
DNN__INLINE dnn__panels dnn__whole_of_b(const dnn__gemm *g, size_t term, size_t batch) {
    if (g->packed_b.data)
        return g->packed_b;
    const dnn__view b = dnn__view_of_term(&g->b, term, batch);
    const dnn__panels panels = {b.data, b.row_bytes, dnn__kernel_nr(g->kernel) * b.col_bytes,
                                dnn__careful_depth(g->n, b.row_bytes)};
    return panels;
}

/* That from the start of a block of K and from column `col` on. */
static inline dnn__panels dnn__b_in_place(const dnn__piece *piece, const dnn__k_block *k,
                                          size_t col) {
    const dnn__gemm *g = piece->plan->gemm;
    const dnn__k_run run = dnn__k_run_at(piece->plan, k, 0);
    return dnn__panels_at(g->kernel, dnn__whole_of_b(g, run.term, piece->batch), run.first, col);
}

/* Whether the first strip will pack a block's whole panels. It must be a full one. */
static inline bool dnn__packs_in_kernel(const dnn__piece *piece) {
    return !DNN__SAVE_FLASH && piece->plan->pack_in_kernel &&
           piece->rows >= piece->plan->gemm->kernel->mr;
}

/* The block of B that starts at the piece's column j: where it lies, or packed. */
static inline dnn__panels dnn__prepare_b(const dnn__piece *piece, const dnn__k_block *k, size_t j,
                                         size_t cols) {
    const dnn__gemm *g = piece->plan->gemm;
    if (!piece->plan->pack_b)
        return dnn__b_in_place(piece, k, piece->col + j);
    const size_t nr = dnn__kernel_nr(g->kernel);
    const size_t k_bytes = nr * g->kernel->b_bytes;
    const dnn__panels packed = {piece->buffers[DNN__GEMM_B], k_bytes, k->depth * k_bytes, 0};
    const size_t skipped = dnn__packs_in_kernel(piece) ? cols - cols % nr : 0;
    const size_t col = piece->col + j + skipped;
    char *to = piece->buffers[DNN__GEMM_B] + skipped / nr * packed.panel_bytes;
    DNN__NOTE_COPY(k->depth * cols);
    if (skipped == cols)
        return packed;
    if (g->packed_b.data) {
        g->kernel->expand_b(to, packed.panel_bytes, dnn__b_in_place(piece, k, col), k->depth,
                            cols - skipped);
        return packed;
    }
    for (size_t done = 0; done < k->depth;) {
        const dnn__k_run run = dnn__k_run_at(piece->plan, k, done);
        const dnn__view b = dnn__view_of_term(&g->b, run.term, piece->batch);
        const dnn__view part = dnn__view_part(&b, run.first, col, run.depth, cols - skipped);
        g->kernel->pack_b(to + done * k_bytes, packed.panel_bytes, &part);
        done += run.padded_depth;
    }
    return packed;
}

/* The terms of a batch-reduce that is read in place. Its blocks are whole terms. */
static inline void dnn__list_gemm_terms(dnn__block *block, const dnn__gemm *g,
                                        const dnn__k_block *k, dnn__term *terms) {
    const size_t first = k->first / g->k;
    const uintptr_t a = (uintptr_t)dnn__view_of_term(&g->a, first, 0).data;
    const uintptr_t b = (uintptr_t)dnn__view_of_term(&g->b, first, 0).data;
    block->terms = terms;
    block->term_count = k->depth / g->k;
    block->depth = g->k;
    for (size_t t = 0; t < block->term_count; t++) {
        terms[t].a = (ptrdiff_t)((uintptr_t)dnn__view_of_term(&g->a, first + t, 0).data - a);
        terms[t].b = (ptrdiff_t)((uintptr_t)dnn__view_of_term(&g->b, first + t, 0).data - b);
    }
}

/* The rows of a stage for a block of this size. */
static inline size_t dnn__stage_rows(const dnn__kernel *kernel, size_t rows, size_t cols) {
    const size_t strips = DNN__TUNE_BAND_BYTES / (kernel->mr * cols * kernel->sum_bytes);
    return dnn__min(rows, dnn__max(1, strips) * kernel->mr);
}

/* Gives the block at the piece's column j its destination, and the plan's options. */
static inline void dnn__fill_in_block(dnn__block *block, const dnn__piece *piece,
                                      const dnn__k_block *k, size_t j, dnn__term *terms) {
    const dnn__gemm_plan *plan = piece->plan;
    const dnn__gemm *g = plan->gemm;
    block->sink = piece->sink;
    block->row = piece->row;
    block->col = piece->col + j;
    const size_t bytes = dnn__result_bytes(g->kernel, piece->sink);
    if (piece->sink && piece->sink->store) {
        const size_t nc = dnn__gemm_nc(plan);
        block->to = dnn__matrix_of(piece->buffers[DNN__GEMM_STAGE], block->cols * bytes);
        block->stage_rows = dnn__stage_rows(g->kernel, piece->rows, nc);
    } else {
        block->to = dnn__matrix_at(piece->result, 0, j * bytes);
    }
    if (piece->sink && piece->sink->starts_from_output)
        block->start = block->to;
    if (g->terms > 1 && !plan->pack_a)
        dnn__list_gemm_terms(block, g, k, terms);
    if (dnn__packs_in_kernel(piece))
        block->unpacked_b = dnn__b_in_place(piece, k, block->col);
    block->prefetch_a = plan->prefetch_a;
    block->prefetch_to = plan->prefetch_c;
}

/* What a kernel's add_offsets needs to know. With za and zb for the zero points,
 *
 *     sum((a - za) * (b - zb)) = sum(a * b) - za * sum(b) - zb * sum(a) + k * za * zb
 *
 * so the kernels multiply the bytes as they are. Each block takes off its own zb * sum(a). The rest
 * is one offset for each column. */
struct dnn__zero_points {
    const dnn_quant *quant;
    dnn_type a_type; /* before packing */
    bool first;      /* this block adds what is needed only once: the bias, and k * za * zb */
    size_t k;
    const void
        *column_sums; /* of all of K, from the block's column on; NULL: sum the block's own */
    char *buffer;     /* two s32 for each of the block's columns */
};

static inline void dnn__add_gemm_offsets(dnn__block *block, const dnn__piece *piece,
                                         const dnn__k_block *k) {
    const dnn__gemm *g = piece->plan->gemm;
    const dnn__zero_points zero_points = {
        g->sink.quant,
        g->a.view.codec->type,
        k->first == 0,
        g->k,
        g->column_sums ? (const char *)g->column_sums + block->col * sizeof(int32_t) : NULL,
        piece->buffers[DNN__GEMM_OFFSETS]};
    g->kernel->add_offsets(block, &zero_points);
}

/* The tiles of one block share the fetching of the next block of B, which is further along the
 * piece or, at its end, further down K. */
static inline dnn__prefetch dnn__next_block_of_b(const dnn__piece *piece, const dnn__k_block *k,
                                                 size_t j) {
    const dnn__gemm *g = piece->plan->gemm;
    const dnn__prefetch none = {0, 0, 0, 0, NULL};
    if (DNN__SAVE_FLASH || !piece->plan->prefetch_b)
        return none;
    const size_t nc = dnn__gemm_nc(piece->plan);
    const dnn__panels b = dnn__b_in_place(piece, k, piece->col + j);
    const size_t nr = dnn__kernel_nr(g->kernel);
    const size_t bytes = dnn__bytes_along_k(g->kernel, b, k->depth);
    const uintptr_t next = j + nc < piece->cols
                               ? (uintptr_t)b.data + nc / nr * b.panel_bytes
                               : (uintptr_t)b.data - j / nr * b.panel_bytes + bytes;
    if (g->packed_b.data)
        return dnn__prefetch_run(g->kernel, next, bytes, piece->rows, nr, k->depth);
    /* A row in each round. A line that two blocks share has come with the first. */
    const dnn__prefetch rows = {next + DNN__LINE_BYTES - 1, DNN__LINE_BYTES, b.k_bytes, k->depth,
                                NULL};
    return rows;
}

#endif /* the outer loops */

/* =================================================================================================
 * 3. The inner loops
 *
 * Offers: dnn__variant, dnn__variant_for, dnn__tile_place, dnn__advance_prefetch.
 *
 * A tile of C lives in registers: `rows` by `vectors` accumulators. One step along K loads a row of
 * B and, for each row of the tile, multiplies it by one value of A:
 *
 *                              B, one panel: NR columns, a row after a row
 *                                    +--------+--------+
 *                               p -> | vector | vector |
 *            A, in place             +--------+--------+
 *         +------ p ------+          +--------+--------+
 *         |       x       |          | += x*b | += x*b |    6 + 2 loads feed
 *    rows |       x       |          |  ...   |  ...   |    6 x 2 multiply-adds
 *         +---------------+          +--------+--------+
 *
 *     for each p:  for each row i:  for each vector v:  sums[i][v] += A(i, p) * B(p, vector v)
 *
 * Other types change only how a vector of B is loaded and how it is multiplied. A is always read in
 * "words" of 32 bits, which hold one f32, two bf16 or four int8. A "step" is as many words as one
 * vector of B serves. For f32, a value, a word and a step are the same thing.
 *
 * A "variant" is one size of tile for one type. The code here is written once, and compiled for
 * each variant with that as a literal. The loops over rows and vectors then unroll, each
 * accumulator becomes a register, and the branches that the variant rules out vanish. A kernel
 * (chapter 8) is a table of variants, and the micro-kernel is the loop along K within each.
 *
 * Nothing is padded to fill a tile. There is a variant for every height, and 13 rows become tiles
 * of 5, 4 and 4. One or two rows take two panels at once, to have enough sums in flight.
 *
 * An edge tile is one with fewer columns than a panel. If it has several vectors, the last steps
 * back to end at the edge, and computes a few columns a second time. Both copies are equal, and a
 * row is read before it is written, so that does no harm. Only a tile of one vector can have unused
 * lanes.
 *
 * The accumulators are plain variables, which DNN__24_VECTORS declares beside an array of pointers
 * to them; some ISAs allow no array of vectors. A dnn__tile (dnn.h) has those pointers row by row,
 * its `rows` and `vectors`, and the column at which its last vector starts and the lanes that it
 * uses.
 * ============================================================================================== */
#ifndef DNN__GEMM_INNER_LOOPS
#define DNN__GEMM_INNER_LOOPS

/* What is multiplied by what. */
typedef enum dnn__product_kind {
    DNN__F32_BY_F32,
    DNN__F32_BY_F16,  /* B is widened as it is loaded */
    DNN__F32_BY_BF16, /* likewise; a vector of B holds two values along K for each column */
    DNN__BF16_DOTS,
    DNN__INT_DOTS,
    DNN__S16_DOTS /* B has 16 bits too. Its sums are only ever stored, so they pass for floats */
} dnn__product_kind;

/* Promises about a block that make a variant quicker. */
enum {
    DNN__WHOLE_PANELS = 1, /* the span is a whole number of packed panels */
    DNN__PACKS_B = 2,      /* it reads the block's unpacked_b, and writes that to b as f32 panels */
    DNN__A_ACROSS = 4,     /* the rows of A lie side by side, as in a transposed matrix */
    DNN__BARE = 8,       /* one term, no table, no earlier sums, and only alpha and beta to apply */
    DNN__TWO_HALVES = 16 /* no table, so the lower rows of A can share the addresses of the upper */
};

/* Sets of types. */
#define DNN__ONLY_F32 DNN__BIT(DNN_F32)
#define DNN__OR_F32(type) (DNN__BIT(type) | DNN__ONLY_F32)
#define DNN__16_BITS (DNN__BIT(DNN_BF16) | DNN__BIT(DNN_F16))
#define DNN__8_BITS (DNN__BIT(DNN_S8) | DNN__BIT(DNN_U8))
#define DNN__INT_TYPES (DNN__8_BITS | DNN__ONLY_F32)

typedef struct dnn__variant {
    dnn__product_kind kind;
    size_t rows, vectors;
    /* The DNN__BIT of each type that it can add or store as it finishes a tile. Most variants have
     * none, and share a dnn__finish_fn instead; the end of chapter 4 says why. */
    unsigned types;
    unsigned promises;
} dnn__variant;

/* The variant for an operator that sums a tile by itself, and has chapter 4 start and finish it.
 * `type` is that of its output; any integer type stands for them all. */
DNN__INLINE dnn__variant dnn__variant_for(dnn_type type, size_t rows, size_t vectors) {
    const bool ints = !dnn__type_is_float(type);
    const dnn__variant variant = {ints ? DNN__INT_DOTS : DNN__F32_BY_F32, rows, vectors,
                                  ints ? DNN__INT_TYPES : DNN__OR_F32(type), 0};
    return variant;
}

/* Where a tile lies in its block. */
typedef struct dnn__tile_place {
    size_t i, j;
    const size_t *row_index; /* which row of the block's matrices each of its rows is */
} dnn__tile_place;

/* Finishes a tile of so many rows and columns, whose accumulators lie one after another in `sums`.
 */
typedef void dnn__finish_fn(const dnn__block *block, const dnn__tile_place *place, size_t rows,
                            size_t cols, const float *sums);

/* The rows of A that a strip reads. */
typedef struct dnn__strip {
    const char *a[DNN__TALLEST_TILE];
    size_t half_bytes;                   /* from the upper half to the lower, for DNN__TWO_HALVES */
    size_t row_index[DNN__TALLEST_TILE]; /* as in dnn__tile_place */
} dnn__strip;

DNN__INLINE void dnn__find_strip(dnn__strip *strip, dnn__variant variant, const dnn__block *block,
                                 size_t i);
DNN__INLINE void dnn__start_tile(dnn__variant variant, dnn__tile tile, const dnn__block *block,
                                 dnn__tile_place place);
DNN__INLINE const dnn__block *dnn__multiply_tile(dnn__variant variant, dnn__tile tile,
                                                 const dnn__block *block, const dnn__strip *strip,
                                                 const char *b, char *copy,
                                                 dnn__prefetch *prefetch);
DNN__INLINE void dnn__finish_tile(dnn__variant variant, dnn__tile tile, const dnn__block *block,
                                  dnn__tile_place place);
DNN__INLINE void dnn__hand_over_tile(dnn__variant variant, dnn__tile tile, const dnn__block *block,
                                     dnn__tile_place place, dnn__finish_fn *finish);

/* The values along K in a word of A. */
DNN__INLINE size_t dnn__values_in_word(dnn__product_kind kind) {
    if (kind == DNN__INT_DOTS)
        return 4 / dnn__type_bytes(DNN__INT_A);
    return kind == DNN__BF16_DOTS || kind == DNN__S16_DOTS ? 2 : 1;
}

/* The words of A in one step, which is as many as one vector of B serves. */
DNN__INLINE size_t dnn__words_in_step(dnn__product_kind kind) {
    if (kind == DNN__INT_DOTS)
        return DNN__INT_GROUP / dnn__values_in_word(kind);
    return kind == DNN__F32_BY_BF16 ? 2 : 1;
}

/* The bytes from one column of B to the next, within a step. */
DNN__INLINE size_t dnn__column_bytes(dnn__product_kind kind) {
    if (kind == DNN__INT_DOTS)
        return DNN__INT_GROUP;
    return kind == DNN__F32_BY_F16 ? 2 : 4;
}

static void dnn__sum_rows_of_a(int32_t *sums, const dnn__block *block, size_t i, size_t rows);
DNN__INLINE void dnn__remove_b_zero_points(dnn__tile tile, const int32_t *zero_points,
                                           const int32_t *row_sums);

/* ---- Loops 4 and 5 --------------------------------------------------------------------------- */

/* Covers a span with tiles of one variant. Its rows are a multiple of the variant's, and so are its
 * columns, unless they make a single edge tile. */
DNN__INLINE void dnn__run_tiles(dnn__variant variant, const dnn__block *block, dnn__span span,
                                dnn__prefetch *prefetch, dnn__finish_fn *finish) {
    DNN__24_VECTORS(dnn__vf, sums);
    DNN__24_VECTORS(dnn__vi, ints);
    const size_t nr = dnn__nr();
    const size_t width = variant.vectors * dnn__lanes();
    const bool copies = variant.promises & DNN__PACKS_B;
    const bool has_no_edge =
        variant.promises & (DNN__WHOLE_PANELS | DNN__PACKS_B | DNN__A_ACROSS) ||
        variant.vectors > DNN__PANEL_VECTORS;
    const dnn__tile tile =
        dnn__edge_tile_of(variant.rows, variant.vectors,
                          has_no_edge ? width : dnn__min(width, span.cols), sums, ints);
    const dnn__panels *from = copies ? &block->unpacked_b : &block->b;
    const char *first_b = from->data + span.col / nr * from->panel_bytes +
                          span.col % nr * dnn__column_bytes(variant.kind);
    const size_t next_b = variant.vectors < DNN__PANEL_VECTORS
                              ? width * dnn__column_bytes(variant.kind)
                              : variant.vectors / DNN__PANEL_VECTORS * from->panel_bytes;
    size_t i = span.row;
    DNN__ROLLED
    do { /* loop 4: this strip of A stays in level 1 */
        dnn__strip strip;
        int32_t row_sums[DNN__TALLEST_TILE];
        if (variant.kind == DNN__INT_DOTS && block->b_zero_points)
            dnn__sum_rows_of_a(row_sums, block, i, variant.rows);
        dnn__find_strip(&strip, variant, block, i);
        const char *b = first_b;
        size_t j = span.col;
        DNN__ROLLED
        do { /* loop 5: the panels of B pass by it */
            const dnn__tile_place place = {i, j, strip.row_index};
            char *copy = copies ? (char *)block->b.data + j / nr * block->b.panel_bytes : NULL;
            dnn__start_tile(variant, tile, block, place);
            if (variant.kind == DNN__INT_DOTS && block->b_zero_points)
                dnn__remove_b_zero_points(tile, block->b_zero_points + j, row_sums);
            /* It returns the same block; see dnn__read_again. */
            block = dnn__multiply_tile(variant, tile, block, &strip, b, copy, prefetch);
            if (variant.types)
                dnn__finish_tile(variant, tile, block, place);
            else
                dnn__hand_over_tile(variant, tile, block, place, finish);
            b += next_b;
            j += width;
        } while (j < span.col + span.cols);
        i += variant.rows;
    } while (i < span.row + span.rows);
}

/* dnn__own_register returns its address unchanged. It only makes the compiler keep that in a
 * register. */
DNN__INLINE void dnn__find_strip(dnn__strip *strip, dnn__variant variant, const dnn__block *block,
                                 size_t i) {
    const bool across = variant.promises & DNN__A_ACROSS;
    if (!(variant.promises & (DNN__BARE | DNN__TWO_HALVES)) && !across && block->row_table) {
        DNN__UNROLL
        for (size_t r = 0; r < variant.rows; r++) {
            strip->a[r] = block->a.data + block->row_table[i + r].a;
            strip->row_index[r] = block->row_table[i + r].row;
        }
        return;
    }
    const size_t row_bytes = across ? sizeof(float) : block->a.row_bytes;
    const char *a = block->a.data + i * row_bytes;
    strip->half_bytes = variant.rows / 2 * row_bytes;
    DNN__UNROLL
    for (size_t r = 0; r < variant.rows; r++) {
        strip->a[r] = dnn__own_register(a + r * row_bytes, row_bytes);
        strip->row_index[r] = (i + r) * block->row_step;
    }
}

/* ---- The micro-kernel ------------------------------------------------------------------------ */

/* One word of A in each row, and the row of B that it meets. */
typedef struct dnn__step {
    const char *const *a; /* the word is number `word` from a[i] + offset */
    size_t offset, word;
    bool has_four; /* four words can be read there, so one vector load may serve four steps */
    const char *b;
    size_t panel_bytes;
    bool careful;              /* nothing past the tile's last column may be read */
    size_t half, lower_offset; /* unless `half` is 0, the rows from there on reuse a[0] and so on */
} dnn__step;

DNN__INLINE const float *dnn__words_of_row(dnn__step step, size_t i) {
    if (step.half && i >= step.half)
        return (const float *)(const void *)(step.a[i - step.half] + (ptrdiff_t)step.lower_offset);
    return (const float *)(const void *)(step.a[i] + (ptrdiff_t)step.offset);
}

DNN__INLINE const char *dnn__vector_of_b(dnn__product_kind kind, dnn__tile tile, dnn__step step,
                                         size_t v) {
    const size_t bytes = dnn__column_bytes(kind);
    if (v >= DNN__PANEL_VECTORS) /* counted in columns, since some loads scale an index for free */
        return step.b +
               (step.panel_bytes / bytes + (v - DNN__PANEL_VECTORS) * dnn__lanes()) * bytes;
    return step.b + dnn__tile_col(tile, v) * bytes;
}

/* A vector of B as f32. Unused lanes become all ones, which is a quiet NaN. Multiplying that sets
 * no floating-point flag, as a zero would with an infinite A. */
DNN__INLINE dnn__vf dnn__load_b(dnn__product_kind kind, dnn__tile tile, dnn__step step, size_t v) {
    const char *from = dnn__vector_of_b(kind, tile, step, v);
    const size_t lanes = tile.vectors == 1 ? tile.last_lanes : dnn__lanes();
    dnn__vf b;
    if (kind == DNN__F32_BY_F16)
        b = dnn__vf_load_f16(from, dnn__lanes());
    else if (kind == DNN__F32_BY_BF16)
        b = dnn__vf_from_bf16_pair(dnn__vi_load(from, dnn__lanes()), step.word % 2);
    else if (step.careful && tile.vectors == 1)
        return dnn__vf_load_first_or_nan((const float *)(const void *)from, lanes);
    else
        b = dnn__vf_load((const float *)(const void *)from);
    if (tile.vectors > 1)
        return b;
    return dnn__vf_from_bits(dnn__vi_or(dnn__vi_bits(b), dnn__vi_lanes_from(lanes)));
}

/* The multiply-adds of the figure. One loop goes over both rows and vectors. Its three cases all
 * compute *sum += a[step.word] * *own, and differ only in the instructions that they lead to. */
DNN__INLINE void dnn__step_floats(dnn__variant variant, dnn__tile tile, dnn__step step,
                                  char *copy) {
    DNN__8_VECTORS(dnn__vf, b);
    DNN__UNROLL
    for (size_t v = 0; v < tile.vectors; v++) {
        *b[v] = dnn__load_b(variant.kind, tile, step, v);
        if (variant.promises & DNN__PACKS_B)
            dnn__vf_store((float *)(void *)copy + v * dnn__lanes(), *b[v]);
    }
    DNN__UNROLL
    for (size_t at = 0; at < tile.rows * tile.vectors; at++) {
        const float *a = variant.promises & DNN__A_ACROSS
                             ? dnn__words_of_row(step, 0) + at / tile.vectors
                             : dnn__words_of_row(step, at / tile.vectors);
        const dnn__vf *own = b[at % tile.vectors];
        dnn__vf *sum = tile.sums[at];
        if (step.has_four)
            *sum = dnn__vf_fma_lane(a, step.word, *own, *sum);
        else if (tile.vectors > 1)
            *sum = dnn__vf_accumulate_n(a[step.word], *own, *sum);
        else
            *sum = dnn__vf_fma_n(a[step.word], *own, *sum);
    }
}

/* The same with dot products, of a word of A and a pair from each column of B. */
DNN__INLINE void dnn__step_pairs(dnn__product_kind kind, dnn__tile tile, dnn__step step) {
    DNN__8_VECTORS(dnn__vi, b);
    DNN__UNROLL
    for (size_t v = 0; v < tile.vectors; v++)
        *b[v] = dnn__vi_load(dnn__vector_of_b(kind, tile, step, v), dnn__lanes());
    DNN__UNROLL
    for (size_t at = 0; at < tile.rows * tile.vectors; at++) {
        const float *a = dnn__words_of_row(step, at / tile.vectors);
        const dnn__vi *own = b[at % tile.vectors];
        dnn__vf *sum = tile.sums[at];
        if (kind == DNN__BF16_DOTS)
            *sum = dnn__vf_dot_bf16(a, step.word, step.has_four, *own, *sum);
        else
            *sum = dnn__vf_from_bits(
                dnn__vi_dot(a, step.word, step.has_four, *own, dnn__vi_bits(*sum)));
    }
}

/* Where the ISA can, the unrolled steps of bf16 take two words of two rows at once. */
DNN__INLINE bool dnn__pairs_rows(dnn__variant variant) {
    return DNN__HAS_BF16_ROWS && variant.kind == DNN__BF16_DOTS &&
           variant.rows >= DNN__TUNE_PAIRED_ROWS;
}

DNN__INLINE void dnn__step_on_rows(dnn__tile tile, dnn__step step, size_t step_bytes) {
    const float *a[DNN__TALLEST_TILE];
    const char *b[2 * DNN__PANEL_VECTORS];
    DNN__UNROLL
    for (size_t i = 0; i < tile.rows; i++)
        a[i] = dnn__words_of_row(step, i) + step.word;
    DNN__UNROLL
    for (size_t v = 0; v < tile.vectors; v++)
        b[v] = dnn__vector_of_b(DNN__BF16_DOTS, tile, step, v);
    dnn__vf_step_on_rows(tile.sums, tile.rows, tile.vectors, a, b, step_bytes);
}

/* Takes the sums to the order that such steps have them in, or back. */
DNN__INLINE void dnn__reorder_pairs(dnn__tile tile, bool back) {
    DNN__UNROLL
    for (size_t at = 0; at < tile.rows * tile.vectors; at++) {
        if (at / tile.vectors % 2)
            continue;
        if (back) {
            dnn__vf_untangle(tile.sums[at], tile.sums[at + tile.vectors]);
            continue;
        }
        if (at / tile.vectors + 1 == tile.rows)
            *tile.sums[at + tile.vectors] = *tile.sums[at];
        dnn__vf_tangle(tile.sums[at], tile.sums[at + tile.vectors]);
    }
}

/* Integer instructions differ in shape, so the ISA takes the whole step. */
DNN__INLINE void dnn__step_ints(dnn__tile tile, dnn__step step) {
    const float *a[DNN__TALLEST_TILE];
    const char *b[2 * DNN__PANEL_VECTORS];
    DNN__UNROLL
    for (size_t i = 0; i < tile.rows; i++)
        a[i] = dnn__words_of_row(step, i);
    DNN__UNROLL
    for (size_t v = 0; v < tile.vectors; v++)
        b[v] = dnn__vector_of_b(DNN__INT_DOTS, tile, step, v);
    dnn__vi_tile_step(tile.ints, tile.rows, tile.vectors, a, step.word, step.has_four, b);
}

DNN__INLINE void dnn__tile_step(dnn__variant variant, dnn__tile tile, dnn__step step, char *copy) {
    if (variant.kind == DNN__BF16_DOTS || variant.kind == DNN__S16_DOTS)
        dnn__step_pairs(variant.kind, tile, step);
    else if (variant.kind != DNN__INT_DOTS)
        dnn__step_floats(variant, tile, step, copy);
    else if (step.word % dnn__words_in_step(DNN__INT_DOTS) == 0)
        dnn__step_ints(tile, step);
}

/* The K loop goes in rounds of four words, which are unrolled, and then in single steps. Those are
 * always careful not to read past an edge, so the last careful_depth rows of B are left to them. */
#define DNN__ROUND_WORDS (DNN__ROUND_BYTES / sizeof(float))

/* What the K loop of one term needs. Its positions count bytes along the rows of A. */
typedef struct dnn__k_loop {
    size_t rounds_end;
    size_t single_steps;
    size_t word_bytes;              /* from one word of A to the next */
    size_t step_bytes, panel_bytes; /* of B */
} dnn__k_loop;

DNN__INLINE dnn__k_loop dnn__k_loop_of(dnn__variant variant, dnn__tile tile,
                                       const dnn__block *block) {
    const size_t per_word = dnn__values_in_word(variant.kind);
    const size_t per_step = per_word * dnn__words_in_step(variant.kind);
    const dnn__panels *b = variant.promises & DNN__PACKS_B ? &block->unpacked_b : &block->b;
    const size_t words = dnn__round_up(block->depth, per_step) / per_word;
    const size_t word_bytes = block->a.k_bytes * per_word;
    size_t unrolled = words;
    const bool worth_unrolling = tile.vectors >= DNN__TUNE_UNROLLED_VECTORS &&
                                 (!DNN__SAVE_FLASH || variant.kind == DNN__INT_DOTS);
    const bool words_are_adjacent =
        word_bytes == sizeof(float) && !(variant.promises & DNN__A_ACROSS);
    if (!worth_unrolling || !words_are_adjacent ||
        (dnn__pairs_rows(variant) && words < DNN__TUNE_PAIRED_WORDS))
        unrolled = 0;
    else if (variant.kind == DNN__F32_BY_F32 && tile.last_lanes < dnn__lanes())
        unrolled -= dnn__min(words, b->careful_depth);
    unrolled -= unrolled % DNN__ROUND_WORDS;
    const dnn__k_loop loop = {
        unrolled * word_bytes, (words - unrolled) / dnn__words_in_step(variant.kind), word_bytes,
        variant.promises & DNN__WHOLE_PANELS ? dnn__nr() * dnn__column_bytes(variant.kind)
                                             : b->k_bytes * per_step,
        b->panel_bytes};
    return loop;
}

/* Only tiles as wide as a panel have registers to spare for the cursor, and only those of several
 * rows have loads to spare. */
DNN__INLINE bool dnn__variant_prefetches(dnn__variant variant) {
    return DNN__PREFETCHES && !(variant.promises & (DNN__BARE | DNN__A_ACROSS)) &&
           variant.vectors >= DNN__PANEL_VECTORS && variant.rows > 2;
}

/* The row of B for the word after this one. Hiding its address makes the compiler load it afresh,
 * where it might hold a row for two words, or read ahead past the end. */
DNN__INLINE const char *dnn__next_row_of_b(dnn__variant variant, dnn__k_loop loop, const char *b,
                                           size_t word) {
    const bool ends_step = (word + 1) % dnn__words_in_step(variant.kind) == 0;
    return dnn__own_register(ends_step ? b + loop.step_bytes : b, loop.step_bytes);
}

/* Takes a step, and returns the row of B for the next. Where a vector of B has only two or three
 * uses, gcc loads it again for each, unless the pointer to B has moved on by then. */
DNN__INLINE const char *dnn__step_and_move_on(dnn__variant variant, dnn__tile tile,
                                              dnn__k_loop loop, dnn__step step, char *copy) {
    if (variant.rows == 2 || variant.rows == 3) {
        const char *next = dnn__next_row_of_b(variant, loop, step.b, step.word);
        dnn__tile_step(variant, tile, step, copy);
        return next;
    }
    if (!dnn__pairs_rows(variant))
        dnn__tile_step(variant, tile, step, copy);
    else if (step.word % 2 == 0)
        dnn__step_on_rows(tile, step, loop.step_bytes);
    return dnn__next_row_of_b(variant, loop, step.b, step.word);
}

/* Asks for the line at `ahead`. Returns the address in the next stream or, after the last, the one
 * in the first that is a step on. */
DNN__INLINE uintptr_t dnn__prefetch_stream(const dnn__prefetch *prefetch, uintptr_t ahead,
                                           size_t stream) {
    DNN__PREFETCH(ahead);
    ahead += stream + 1 < DNN__STREAMS ? prefetch->gap : prefetch->step - stream * prefetch->gap;
    return (uintptr_t)dnn__own_register((const char *)ahead, prefetch->gap);
}

/* Low tiles are those of a few rows, whose B often comes from memory. Where each step takes several
 * lines of it, the cursor is too slow, but these tiles have loads to spare to ask for them all. */
DNN__INLINE void dnn__prefetch_own_panel(dnn__variant variant, const char *b) {
    if (!dnn__variant_prefetches(variant) || variant.kind != DNN__BF16_DOTS ||
        variant.rows >= DNN__MR(DNN__BF16_ACCUMULATORS, DNN__PANEL_VECTORS) ||
        variant.vectors * DNN__VECTOR_BYTES <= DNN__LINE_BYTES)
        return;
    DNN__UNROLL
    for (size_t at = 0; at < variant.vectors * DNN__VECTOR_BYTES; at += DNN__LINE_BYTES)
        DNN__PREFETCH((uintptr_t)b + DNN__TUNE_PANEL_AHEAD + at);
}

DNN__INLINE dnn__step dnn__step_at(dnn__variant variant, dnn__k_loop loop, const dnn__strip *strip,
                                   size_t offset, size_t word, const char *b, bool in_round) {
    dnn__step step = {strip->a, offset, word, in_round, b, loop.panel_bytes, !in_round, 0, 0};
    if (variant.promises & DNN__TWO_HALVES) {
        step.half = variant.rows / 2;
        step.lower_offset =
            (size_t)dnn__own_register((const char *)(offset + strip->half_bytes), offset);
    }
    return step;
}

/* tile += A * B for one term, which starts `offset` bytes along the strip's rows. Returns the
 * cursor's next address. */
DNN__INLINE uintptr_t dnn__micro_kernel(dnn__variant variant, dnn__tile tile, dnn__k_loop loop,
                                        const dnn__strip *strip, size_t offset, const char *b,
                                        char *copy, const dnn__prefetch *prefetch,
                                        uintptr_t ahead) {
    const bool copies = variant.promises & DNN__PACKS_B;
    const size_t step_words = dnn__words_in_step(variant.kind);
    const size_t copy_bytes = dnn__nr() * sizeof(float);
    const bool reorders = dnn__pairs_rows(variant) && loop.rounds_end;
    if (reorders)
        dnn__reorder_pairs(tile, false);
    DNN__ROLLED
    for (size_t done = 0; done < loop.rounds_end; done += DNN__ROUND_BYTES) {
        DNN__UNROLL
        for (size_t word = 0; word < DNN__ROUND_WORDS; word++) {
            const dnn__step step = dnn__step_at(variant, loop, strip, offset, word, b, true);
            b = dnn__step_and_move_on(variant, tile, loop, step,
                                      copies ? copy + word * copy_bytes : NULL);
            dnn__prefetch_own_panel(variant, b);
            if (dnn__variant_prefetches(variant) && word < DNN__STREAMS)
                ahead = dnn__prefetch_stream(prefetch, ahead, word);
        }
        offset += DNN__ROUND_BYTES;
        copy = copies ? copy + DNN__ROUND_WORDS * copy_bytes : NULL;
    }
    if (reorders)
        dnn__reorder_pairs(tile, true);
    DNN__ROLLED
    for (size_t left = loop.single_steps; left; left--) {
        DNN__UNROLL
        for (size_t word = 0; word < step_words; word++) {
            const dnn__step step = dnn__step_at(variant, loop, strip, offset, word, b, false);
            dnn__tile_step(variant, tile, step, copies ? copy + word * copy_bytes : NULL);
            b = dnn__next_row_of_b(variant, loop, b, word);
        }
        if (variant.promises & DNN__A_ACROSS) /* the next strip lies beside this one */
            DNN__PREFETCH((uintptr_t)strip->a[0] + offset + DNN__LINE_BYTES);
        offset += step_words * loop.word_bytes;
        copy = copies ? copy + step_words * copy_bytes : NULL;
    }
    return ahead;
}

/* Makes the compiler read the block's fields again when it needs them. It would rather keep them in
 * registers, and the K loop has none to spare. */
DNN__INLINE const dnn__block *dnn__read_again(const dnn__block *block) {
    return (const dnn__block *)dnn__opaque(block);
}

/* Records that a tile has taken the cursor so many rounds on, to `address`. */
DNN__INLINE void dnn__advance_prefetch(dnn__prefetch *prefetch, uintptr_t address, size_t rounds) {
    if (prefetch->rounds > rounds) {
        prefetch->address = address;
        prefetch->rounds -= rounds;
    } else if (prefetch->next) {
        *prefetch = *prefetch->next;
    } else {
        prefetch->step = 0;
    }
}

/* tile += the sum over the terms of A * B. Returns the block, to be read afresh. */
DNN__INLINE const dnn__block *dnn__multiply_tile(dnn__variant variant, dnn__tile tile,
                                                 const dnn__block *block, const dnn__strip *strip,
                                                 const char *b, char *copy,
                                                 dnn__prefetch *prefetch) {
    const dnn__k_loop loop = dnn__k_loop_of(variant, tile, block);
    if (variant.promises & (DNN__BARE | DNN__PACKS_B)) {
        const bool fetches = dnn__variant_prefetches(variant);
        const uintptr_t ahead = dnn__micro_kernel(variant, tile, loop, strip, 0, b, copy, prefetch,
                                                  fetches ? prefetch->address : 0);
        if (fetches && prefetch->step)
            dnn__advance_prefetch(prefetch, ahead, loop.rounds_end / DNN__ROUND_BYTES);
        return block;
    }
    uintptr_t ahead = dnn__variant_prefetches(variant) ? prefetch->address : 0;
    const dnn__term *term = block->terms;
    const dnn__term *const end = term + block->term_count;
    if (variant.kind == DNN__INT_DOTS)
        dnn__vi_tile_enter(tile.ints, tile.rows, tile.vectors);
    DNN__ROLLED
    do {
        ahead = dnn__micro_kernel(variant, tile, loop, strip, (size_t)term->a,
                                  (const char *)((uintptr_t)b + (uintptr_t)term->b), NULL, prefetch,
                                  ahead);
    } while (++term != end);
    if (variant.kind == DNN__INT_DOTS)
        dnn__vi_tile_leave(tile.ints, tile.rows, tile.vectors);
    block = dnn__read_again(block);
    if (dnn__variant_prefetches(variant) && prefetch->step) {
        const size_t words = block->depth / dnn__values_in_word(variant.kind);
        dnn__advance_prefetch(prefetch, ahead, words / DNN__ROUND_WORDS * block->term_count);
    }
    return block;
}

/* ---- Zero points of B, which loops 4 and 5 allow for on the way --------------------------------
 */

/* Vector v of an array that has four bytes for each column of the tile. */
DNN__INLINE dnn__vi dnn__load_columns(dnn__tile tile, const void *first, size_t v) {
    return dnn__vi_load((const char *)first + 4 * dnn__tile_col(tile, v), dnn__tile_lanes(tile, v));
}

/* The sum of one row of A over all the terms of a block. */
static inline int32_t dnn__sum_row_of_a(const dnn__block *block, size_t i) {
    const size_t per_word = dnn__values_in_word(DNN__INT_DOTS);
    const size_t words = dnn__divide_up(block->depth, per_word);
    const int bits = (int)(32 / per_word);
    const char *row =
        block->a.data + (block->row_table ? block->row_table[i].a : i * block->a.row_bytes);
    dnn__vi sum = dnn__vi_set(0);
    for (size_t t = 0; t < block->term_count; t++) {
        for (size_t p = 0; p < words; p += dnn__lanes()) {
            const dnn__vi v =
                dnn__vi_load(row + block->terms[t].a + 4 * p, dnn__min(dnn__lanes(), words - p));
            DNN__UNROLL
            for (int above = 0; above < 32; above += bits) {
                const dnn__vi top = dnn__vi_left(v, above);
                sum = dnn__vi_add(sum, dnn__int_a_type() == DNN_U8
                                           ? dnn__vi_right_unsigned(top, 32 - bits)
                                           : dnn__vi_right(top, 32 - bits));
            }
        }
    }
    return dnn__vi_sum(sum);
}

DNN__NOINLINE void dnn__sum_rows_of_a(int32_t *sums, const dnn__block *block, size_t i,
                                      size_t rows) {
    for (size_t r = 0; r < rows; r++)
        sums[r] = dnn__sum_row_of_a(block, i + r);
}

/* tile -= B's zero points * the sums of A's rows */
DNN__INLINE void dnn__remove_b_zero_points(dnn__tile tile, const int32_t *zero_points,
                                           const int32_t *row_sums) {
    DNN__UNROLL
    for (size_t v = 0; v < tile.vectors; v++) {
        const dnn__vi own = dnn__load_columns(tile, zero_points, v);
        DNN__UNROLL
        for (size_t i = 0; i < tile.rows; i++) {
            dnn__vi *sum = tile.ints[i * tile.vectors + v];
            *sum = dnn__vi_sub(*sum, dnn__vi_mul(own, dnn__vi_set(row_sums[i])));
        }
    }
}

/* =================================================================================================
 * 4. Finishing a tile
 *
 * Offers: dnn__start_tile, dnn__finish_tile.
 *
 * How the accumulators start, and how they go through the sink to memory. Every tile of every type
 * ends here. Each part is a branch on a field of the block or the sink, which a core soon predicts.
 * ============================================================================================== */

/* The address of each of a tile's rows in a matrix, whose elements have so many bytes. */
DNN__INLINE void dnn__find_tile_rows(char **rows, dnn__variant variant, dnn__tile_place place,
                                     dnn__matrix matrix, size_t bytes) {
    char *first = matrix.data + place.j * bytes;
    DNN__ASSUME_WRITTEN(rows);
    DNN__UNROLL
    for (size_t i = 0; i < variant.rows; i++) {
        if (!(variant.promises & DNN__BARE))
            rows[i] = (char *)dnn__indexed(first, place.row_index[i] * matrix.row_bytes);
        else if (i == 0)
            rows[i] = first + place.i * matrix.row_bytes;
        else
            rows[i] = (char *)dnn__own_register(rows[i - 1] + matrix.row_bytes, matrix.row_bytes);
    }
}

/* The address of accumulator `at` in such rows. */
DNN__INLINE char *dnn__tile_element(dnn__tile tile, char *const *rows, size_t at, size_t bytes) {
    return rows[at / tile.vectors] + dnn__tile_col(tile, at % tile.vectors) * bytes;
}

/* The lanes of accumulator `at` that are columns. */
DNN__INLINE size_t dnn__lanes_at(dnn__tile tile, size_t at) {
    DNN__ASSUME(tile.vectors > 0);
    return dnn__tile_lanes(tile, at % tile.vectors);
}

/* ---- Starting -------------------------------------------------------------------------------- */

/* Asks for so many bytes of some rows, after those `before`. Where tiles are narrower than a cache
 * line, only the first in each asks. */
DNN__NOINLINE void dnn__prefetch_tile_of(uintptr_t first, size_t stride, size_t rows, size_t before,
                                         size_t bytes) {
    const size_t end = before + bytes;
    DNN__ROLLED
    for (size_t at = dnn__round_up(before, DNN__LINE_BYTES); at < end; at += DNN__LINE_BYTES) {
        uintptr_t line = first + at + DNN__LINE_BYTES - 1;
        DNN__ROLLED
        for (size_t left = rows; left; left--) {
            DNN__PREFETCH(line);
            line += stride;
        }
    }
}

/* Asks for the lines that a tile will read or write when its K loop is over. */
DNN__NOINLINE void dnn__prefetch_results(const dnn__block *block, size_t i, size_t j, size_t rows,
                                         size_t cols) {
    const dnn__sink *sink = block->sink;
    const size_t row = i * block->row_step;
    const size_t bytes = sink ? dnn__type_bytes(sink->type) : sizeof(float);
    if (block->row_table)
        return;
    dnn__prefetch_tile_of((uintptr_t)block->to.data + row * block->to.row_bytes,
                          block->row_step * block->to.row_bytes, rows, j * bytes, cols * bytes);
    if (sink && sink->addend_count) {
        const dnn__addend *residual = &sink->addends[sink->addend_count - 1];
        const size_t size = dnn__type_bytes(residual->type);
        dnn__prefetch_tile_of((uintptr_t)residual->data + (block->row + row) * residual->row_bytes +
                                  block->col * size,
                              block->row_step * residual->row_bytes, rows, j * size, cols * size);
    }
}

/* Starts every row of integers from the same offsets. */
DNN__INLINE void dnn__repeat_row(dnn__tile tile, const char *offsets) {
    DNN__UNROLL
    for (size_t v = 0; v < tile.vectors; v++) {
        const dnn__vi own = dnn__load_columns(tile, offsets, v);
        DNN__UNROLL
        for (size_t i = 0; i < tile.rows; i++)
            *tile.ints[i * tile.vectors + v] = own;
    }
}

DNN__INLINE void dnn__start_tile(dnn__variant variant, dnn__tile tile, const dnn__block *block,
                                 dnn__tile_place place) {
    const bool bare = variant.promises & DNN__BARE;
    const bool ints = variant.kind == DNN__INT_DOTS;
    if (!bare && !DNN__SAVE_FLASH && block->prefetch_to && variant.vectors >= DNN__PANEL_VECTORS)
        dnn__prefetch_results(block, place.i, place.j, tile.rows, tile.vectors * dnn__lanes());
    if (ints && !DNN__SAVE_FLASH && tile.rows > 2 && block->start.data && !block->start.row_bytes) {
        dnn__repeat_row(tile, block->start.data + 4 * place.j);
    } else if (!bare && block->start.data) {
        char *rows[DNN__TALLEST_TILE];
        dnn__find_tile_rows(rows, variant, place, block->start, 4);
        DNN__UNROLL
        for (size_t at = 0; at < tile.rows * tile.vectors; at++) {
            const char *from = dnn__tile_element(tile, rows, at, 4);
            if (ints)
                *tile.ints[at] = dnn__vi_load(from, dnn__lanes_at(tile, at));
            else
                *tile.sums[at] = dnn__vf_load_as(DNN_F32, from, dnn__lanes_at(tile, at));
        }
    } else {
        DNN__UNROLL
        for (size_t at = 0; at < tile.rows * tile.vectors; at++) {
            if (ints)
                *tile.ints[at] = dnn__vi_set(0);
            else
                *tile.sums[at] = dnn__vf_set(0);
        }
    }
}

/* ---- Float sums ------------------------------------------------------------------------------ */

/* tile += factor * (matrix - zero_point), for a literal type. Only 8-bit types have a zero point.
 */
DNN__INLINE void dnn__add_matrix(dnn__variant variant, dnn__tile tile, dnn__tile_place place,
                                 dnn_type type, dnn__matrix matrix, float factor,
                                 float zero_point) {
    char *rows[DNN__TALLEST_TILE];
    dnn__find_tile_rows(rows, variant, place, matrix, dnn__type_bytes(type));
    DNN__UNROLL
    for (size_t at = 0; at < tile.rows * tile.vectors; at++) {
        dnn__vf x =
            dnn__vf_load_number(type, dnn__tile_element(tile, rows, at, dnn__type_bytes(type)),
                                dnn__lanes_at(tile, at));
        if (dnn__type_is_byte(type))
            x = dnn__vf_sub(x, dnn__vf_set(zero_point));
        *tile.sums[at] = dnn__vf_fma_n(factor, x, *tile.sums[at]);
    }
}

/* Adds the addend if it has this type, and the variant takes that. */
DNN__INLINE bool dnn__add_if(dnn_type type, dnn__variant variant, dnn__tile tile,
                             const dnn__block *block, dnn__tile_place place,
                             const dnn__addend *addend) {
    if (!(variant.types & DNN__BIT(type)) ||
        (variant.types != DNN__BIT(type) && addend->type != type))
        return false;
    const char *corner =
        addend->data + block->row * addend->row_bytes + block->col * dnn__type_bytes(type);
    dnn__add_matrix(variant, tile, place, type, dnn__matrix_of((char *)corner, addend->row_bytes),
                    addend->factor, addend->zero_point);
    return true;
}

DNN__INLINE void dnn__add_addends(dnn__variant variant, dnn__tile tile, const dnn__block *block,
                                  dnn__tile_place place) {
    DNN__ROLLED
    for (size_t t = 0; t < block->sink->addend_count; t++) {
        const dnn__addend *addend = &block->sink->addends[t];
        if (dnn__add_if(DNN_F32, variant, tile, block, place, addend))
            continue;
        if (dnn__add_if(DNN_U8, variant, tile, block, place, addend))
            continue;
        if (dnn__add_if(DNN_S8, variant, tile, block, place, addend))
            continue;
        if (dnn__add_if(DNN_BF16, variant, tile, block, place, addend))
            continue;
        dnn__add_if(DNN_F16, variant, tile, block, place, addend);
    }
}

DNN__INLINE void dnn__add_bias(dnn__tile tile, const float *bias) {
    DNN__UNROLL
    for (size_t v = 0; v < tile.vectors; v++) {
        const dnn__vf own = dnn__vf_from_bits(dnn__load_columns(tile, bias, v));
        DNN__UNROLL
        for (size_t i = 0; i < tile.rows; i++)
            *tile.sums[i * tile.vectors + v] = dnn__vf_add(*tile.sums[i * tile.vectors + v], own);
    }
}

DNN__INLINE void dnn__add_bias_of_rows(dnn__tile tile, dnn__tile_place place, const float *bias) {
    DNN__UNROLL
    for (size_t at = 0; at < tile.rows * tile.vectors; at++)
        *tile.sums[at] =
            dnn__vf_add(*tile.sums[at], dnn__vf_set(bias[place.row_index[at / tile.vectors]]));
}

DNN__INLINE void dnn__bound_tile(dnn__tile tile, const dnn__sink *sink) {
    if (sink->bounds == 0)
        return;
    DNN__UNROLL
    for (size_t at = 0; at < tile.rows * tile.vectors; at++)
        *tile.sums[at] = dnn__vf_at_least(*tile.sums[at], dnn__vf_set(sink->low));
    if (sink->bounds == 1)
        return;
    DNN__UNROLL
    for (size_t at = 0; at < tile.rows * tile.vectors; at++)
        *tile.sums[at] = dnn__vf_at_most(*tile.sums[at], dnn__vf_set(sink->high));
}

/* Stores accumulator `at` together with the next, if that lies beside it and the ISA gains by it.
 */
DNN__INLINE bool dnn__store_with_next(dnn_type type, unsigned how, dnn__tile tile, size_t at,
                                      char *to) {
    const size_t next = at % tile.vectors + 1;
    const bool is_beside = next < tile.vectors && dnn__tile_col(tile, next) == next * dnn__lanes();
    return is_beside && next % 2 && DNN__PAIRED_TYPES & DNN__BIT(type) &&
           dnn__vf_try_store_pair(type, how, to, *tile.sums[at], *tile.sums[at + 1]);
}

/* Stores a tile in a literal float type. Where bf16 dot products have flushed subnormals already,
 * the CPU's own conversion may do so too. */
DNN__INLINE void dnn__store_floats(dnn__variant variant, dnn__tile tile, dnn__tile_place place,
                                   dnn_type type, dnn__matrix to) {
    const bool may_flush = type == DNN_BF16 && variant.kind == DNN__BF16_DOTS;
    char *rows[DNN__TALLEST_TILE];
    bool is_stored = false;
    dnn__find_tile_rows(rows, variant, place, to, dnn__type_bytes(type));
    DNN__UNROLL
    for (size_t at = 0; at < tile.rows * tile.vectors; at++) {
        char *own = dnn__tile_element(tile, rows, at, dnn__type_bytes(type));
        if (is_stored)
            is_stored = false;
        else if (dnn__store_with_next(type, may_flush ? DNN__STORE_NORMAL : 0, tile, at, own))
            is_stored = true;
        else if (may_flush)
            dnn__vf_store_normal_bf16(own, *tile.sums[at], dnn__lanes_at(tile, at));
        else
            dnn__vf_store_as(type, own, *tile.sums[at], dnn__lanes_at(tile, at));
    }
}

/* Turns the NaN in unused lanes to zero, since comparing or converting it would be invalid. */
DNN__INLINE void dnn__clear_unused_lanes(dnn__tile tile) {
    if (tile.vectors > 1)
        return;
    DNN__UNROLL
    for (size_t i = 0; i < tile.rows; i++)
        *tile.sums[i] = dnn__vf_first(*tile.sums[i], tile.last_lanes, dnn__vf_set(0));
}

DNN__INLINE void dnn__finish_floats(dnn__variant variant, dnn__tile tile, const dnn__block *block,
                                    dnn__tile_place place) {
    const dnn__sink *sink = block->sink;
    DNN__ROLLED
    for (size_t e = 0; e < block->earlier_count; e++)
        dnn__add_matrix(variant, tile, place, DNN_F32, block->earlier[e], 1, 0);
    if (sink) {
        dnn__clear_unused_lanes(tile);
        if (!DNN__LIKELY(sink->alpha == 1))
            dnn__tile_scale(tile, sink->alpha);
        if (variant.types & DNN__16_BITS && sink->bias_is_by_rows)
            dnn__add_bias_of_rows(tile, place, sink->bias + block->row);
        else if (sink->bias)
            dnn__add_bias(tile, sink->bias + block->col + place.j);
        dnn__add_addends(variant, tile, block, place);
        dnn__bound_tile(tile, sink);
    }
    if (variant.types & DNN__BIT(DNN_BF16) && sink && sink->type == DNN_BF16)
        dnn__store_floats(variant, tile, place, DNN_BF16, block->to);
    else if (variant.types & DNN__BIT(DNN_F16) && sink && sink->type == DNN_F16)
        dnn__store_floats(variant, tile, place, DNN_F16, block->to);
    else
        dnn__store_floats(variant, tile, place, DNN_F32, block->to);
}

/* C = alpha * tile + beta * C */
DNN__INLINE void dnn__finish_bare(dnn__variant variant, dnn__tile tile, const dnn__block *block,
                                  dnn__tile_place place) {
    if (!DNN__LIKELY(block->sink->alpha == 1))
        dnn__tile_scale(tile, block->sink->alpha);
    if (block->sink->beta != 0)
        dnn__add_matrix(variant, tile, place, DNN_F32, block->to, block->sink->beta, 0);
    dnn__store_floats(variant, tile, place, DNN_F32, block->to);
}

/* ---- Integer sums ---------------------------------------------------------------------------- */

/* A vector for each of a tile's columns, from an array in dnn_quant. That has one value for each
 * column, or just one. */
DNN__INLINE void dnn__load_quant(dnn__vi *const *to, dnn__tile tile, bool per_column,
                                 const void *values, size_t col) {
    if (per_column) {
        DNN__UNROLL
        for (size_t v = 0; v < tile.vectors; v++)
            *to[v] = dnn__load_columns(tile, (const char *)values + 4 * col, v);
    } else {
        DNN__UNROLL
        for (size_t v = 0; v < tile.vectors; v++)
            *to[v] = dnn__vi_set(dnn__word(values));
    }
}

/* sums = ints * scales + bias */
DNN__INLINE void dnn__scale_ints(dnn__tile tile, const dnn__sink *sink, size_t col) {
    DNN__8_VECTORS(dnn__vi, scales);
    dnn__load_quant(scales, tile, sink->has_column_scales, sink->scales, col);
    DNN__UNROLL
    for (size_t v = 0; v < tile.vectors; v++) {
        dnn__vf bias = dnn__vf_set(-0.0F);
        if (sink->bias)
            bias = dnn__vf_from_bits(dnn__load_columns(tile, sink->bias + col, v));
        DNN__UNROLL
        for (size_t i = 0; i < tile.rows; i++) {
            const size_t at = i * tile.vectors + v;
            *tile.sums[at] =
                dnn__vf_fma(dnn__vf_from_int(*tile.ints[at]), dnn__vf_from_bits(*scales[v]), bias);
        }
    }
}

/* ints = ints * scales, rounded. Each accumulator stays in its register. */
DNN__INLINE void dnn__rescale_ints(dnn__tile tile, const dnn__sink *sink, size_t col) {
    DNN__8_VECTORS(dnn__vi, scales);
    dnn__load_quant(scales, tile, sink->has_column_scales, sink->scales, col);
    DNN__UNROLL
    for (size_t at = 0; at < tile.rows * tile.vectors; at++)
        *tile.ints[at] = dnn__vi_from_float(dnn__vf_mul(
            dnn__vf_from_int(*tile.ints[at]), dnn__vf_from_bits(*scales[at % tile.vectors])));
}

/* ints = the sums, rounded */
DNN__INLINE void dnn__round_sums(dnn__tile tile, const dnn__sink *sink) {
    if (sink->may_be_huge) {
        DNN__UNROLL
        for (size_t at = 0; at < tile.rows * tile.vectors; at++) {
            const dnn__vf x = dnn__vf_at_most(
                dnn__vf_at_least(*tile.sums[at], dnn__vf_set(sink->low)), dnn__vf_set(sink->high));
            *tile.sums[at] = dnn__vf_if_equal(x, x, x, dnn__vf_set(sink->nan_value));
        }
    }
    DNN__UNROLL
    for (size_t at = 0; at < tile.rows * tile.vectors; at++)
        *tile.ints[at] = dnn__vi_from_float(*tile.sums[at]);
}

/* ints = ints * multipliers * 2^(shifts - 31) */
DNN__INLINE void dnn__multiply_ints_as(dnn__ties ties, dnn__tile tile, dnn__vi *const *multipliers,
                                       dnn__vi *const *shifts) {
    DNN__UNROLL
    for (size_t at = 0; at < tile.rows * tile.vectors; at++) {
        const size_t v = at / tile.rows;
        dnn__vi *x = tile.ints[at % tile.rows * tile.vectors + v];
        *x = dnn__vi_scale_down(*x, *multipliers[v], *shifts[v], ties);
    }
}

/* The same where `ties` is no literal. */
DNN__INLINE void dnn__multiply_ints_by(dnn__ties ties, dnn__tile tile, dnn__vi *const *multipliers,
                                       dnn__vi *const *shifts) {
    if (ties == DNN__TWICE_UPWARDS)
        dnn__multiply_ints_as(DNN__TWICE_UPWARDS, tile, multipliers, shifts);
    else if (ties == DNN__TWICE)
        dnn__multiply_ints_as(DNN__TWICE, tile, multipliers, shifts);
    else
        dnn__multiply_ints_as(DNN__ONCE, tile, multipliers, shifts);
}

DNN__INLINE void dnn__multiply_ints(dnn__tile tile, const dnn__sink *sink, size_t col) {
    DNN__8_VECTORS(dnn__vi, multipliers);
    DNN__8_VECTORS(dnn__vi, shifts);
    dnn__load_quant(multipliers, tile, sink->quant->per_column, sink->quant->multipliers, col);
    dnn__load_quant(shifts, tile, sink->quant->per_column, sink->quant->shifts, col);
    dnn__multiply_ints_by(sink->ties, tile, multipliers, shifts);
}

DNN__INLINE void dnn__store_ints(dnn__variant variant, dnn__tile tile, dnn__tile_place place,
                                 dnn__matrix to) {
    char *rows[DNN__TALLEST_TILE];
    dnn__find_tile_rows(rows, variant, place, to, sizeof(int32_t));
    DNN__UNROLL
    for (size_t at = 0; at < tile.rows * tile.vectors; at++)
        dnn__vi_store(dnn__tile_element(tile, rows, at, sizeof(int32_t)), *tile.ints[at],
                      dnn__lanes_at(tile, at));
}

DNN__INLINE void dnn__add_earlier_ints(dnn__variant variant, dnn__tile tile,
                                       const dnn__block *block, dnn__tile_place place) {
    DNN__ROLLED
    for (size_t e = 0; e < block->earlier_count; e++) {
        char *rows[DNN__TALLEST_TILE];
        dnn__find_tile_rows(rows, variant, place, block->earlier[e], 4);
        DNN__UNROLL
        for (size_t at = 0; at < tile.rows * tile.vectors; at++)
            *tile.ints[at] =
                dnn__vi_add(*tile.ints[at], dnn__vi_load(dnn__tile_element(tile, rows, at, 4),
                                                         dnn__lanes_at(tile, at)));
    }
}

DNN__INLINE void dnn__finish_ints(dnn__variant variant, dnn__tile tile, const dnn__block *block,
                                  dnn__tile_place place) {
    const dnn__sink *sink = block->sink;
    dnn__add_earlier_ints(variant, tile, block, place);
    if (!sink || sink->scaling == DNN__UNSCALED) {
        dnn__store_ints(variant, tile, place, block->to);
        return;
    }
    if (!DNN__SAVE_FLASH && sink->scaling == DNN__BY_SCALES_ALONE) {
        dnn__rescale_ints(tile, sink, block->col + place.j);
    } else if (!DNN__SAVE_FLASH && sink->scaling == DNN__BY_MULTIPLIERS) {
        dnn__multiply_ints(tile, sink, block->col + place.j);
    } else {
        dnn__scale_ints(tile, sink, block->col + place.j);
        dnn__add_addends(variant, tile, block, place);
        if (!sink->to_bytes) {
            dnn__bound_tile(tile, sink);
            dnn__store_floats(variant, tile, place, DNN_F32, block->to);
            return;
        }
        dnn__round_sums(tile, sink);
    }
    if (sink->type == DNN_S32) { /* a stage */
        DNN__UNROLL
        for (size_t at = 0; at < tile.rows * tile.vectors; at++)
            *tile.ints[at] = dnn__vi_into_range(*tile.ints[at], &sink->range);
        dnn__store_ints(variant, tile, place, block->to);
        return;
    }
    char *rows[DNN__TALLEST_TILE];
    dnn__find_tile_rows(rows, variant, place, block->to, 1);
    dnn__tile_store_bytes(tile, rows, &sink->range);
}

/* Takes a tile whose K loop is over to block->to, through the sink if the block has one. */
DNN__INLINE void dnn__finish_tile(dnn__variant variant, dnn__tile tile, const dnn__block *block,
                                  dnn__tile_place place) {
    if (variant.promises & DNN__BARE)
        dnn__finish_bare(variant, tile, block, place);
    else if (variant.kind == DNN__INT_DOTS)
        dnn__finish_ints(variant, tile, block, place);
    else
        dnn__finish_floats(variant, tile, block, place);
}

/* ---- Sharing that code --------------------------------------------------------------------------
 *
 * The code above is several times as long as a micro-kernel. So only the tiles that do most of the
 * work, which are the tallest of each width, have a copy of their own. The others pass their
 * accumulators through level 1 to a copy that takes one row at a time. */

/* The most floats in a tile. */
#define DNN__TILE_FLOATS (24 * DNN__MOST_LANES)

/* Stores a tile for `finish`, and calls that. If it is NULL, the sums need nothing more, and the
 * same instructions store them in block->to. */
DNN__INLINE void dnn__hand_over_tile(dnn__variant variant, dnn__tile tile, const dnn__block *block,
                                     dnn__tile_place place, dnn__finish_fn *finish) {
    float sums[DNN__TILE_FLOATS];
    size_t rows[DNN__TALLEST_TILE];
    const dnn__matrix to = block->to;
    const size_t cols = tile.last_col + tile.last_lanes;
    if (finish) { /* the buffer has whole vectors side by side, without an edge tile's overlap */
        tile.last_col = (tile.vectors - 1) * dnn__lanes();
        tile.last_lanes = dnn__lanes();
    }
    DNN__UNROLL
    for (size_t i = 0; i < tile.rows; i++) {
        char *row = (char *)(sums + i * tile.vectors * dnn__lanes());
        if (finish)
            rows[i] = place.row_index[i]; /* a copy, so that the strip can stay in registers */
        else
            row = to.data + place.row_index[i] * to.row_bytes + place.j * sizeof(float);
        DNN__UNROLL
        for (size_t v = 0; v < tile.vectors; v++) {
            char *own = row + dnn__tile_col(tile, v) * sizeof(float);
            if (variant.kind == DNN__INT_DOTS)
                dnn__vi_store(own, *tile.ints[i * tile.vectors + v], dnn__tile_lanes(tile, v));
            else
                dnn__vf_store_as(DNN_F32, own, *tile.sums[i * tile.vectors + v],
                                 dnn__tile_lanes(tile, v));
        }
    }
    if (finish) {
        const dnn__tile_place copy = {place.i, place.j, rows};
        finish(block, &copy, tile.rows, cols, sums);
    }
}

/* Whether integer sums need nothing but multipliers, or scales and a bias. */
DNN__INLINE bool dnn__only_scales(const dnn__block *block) {
    const dnn__sink *sink = block->sink;
    if (DNN__SAVE_FLASH || !sink || block->earlier_count || sink->type == DNN_S32)
        return false;
    return sink->scaling == DNN__BY_MULTIPLIERS ||
           (!sink->addend_count && (sink->to_bytes ? !sink->may_be_huge : !sink->bounds));
}

/* What becomes of such sums. As a literal, it leaves the loop below no branches to take. */
typedef struct dnn__rescaling {
    dnn__int_scaling scaling;
    dnn__ties ties;
    bool to_floats;
} dnn__rescaling;

/* Each column has a factor, and a shift or a bias. */
DNN__INLINE void dnn__rescale_tile(dnn__rescaling how, dnn__tile tile, dnn__vi *const *factors,
                                   dnn__vi *const *others) {
    if (how.scaling == DNN__BY_MULTIPLIERS) {
        dnn__multiply_ints_as(how.ties, tile, factors, others);
        return;
    }
    DNN__UNROLL
    for (size_t at = 0; at < tile.rows * tile.vectors; at++) {
        const dnn__vf sum = dnn__vf_from_int(*tile.ints[at]);
        const dnn__vf factor = dnn__vf_from_bits(*factors[at % tile.vectors]);
        if (how.scaling == DNN__BY_SCALES_ALONE)
            *tile.sums[at] = dnn__vf_mul(sum, factor);
        else
            *tile.sums[at] =
                dnn__vf_fma(sum, factor, dnn__vf_from_bits(*others[at % tile.vectors]));
        if (!how.to_floats)
            *tile.ints[at] = dnn__vi_from_float(*tile.sums[at]);
    }
}

/* dnn__finish_rows for such a block. Each column's two factors stay in registers. The tile has rows
 * enough to fill a vector of bytes, and at the end those repeat the last. */
DNN__INLINE void dnn__scale_rows_as(dnn__rescaling how, dnn__tile tile, const dnn__block *block,
                                    dnn__tile_place place, size_t rows, const float *from) {
    DNN__8_VECTORS(dnn__vi, factors);
    DNN__8_VECTORS(dnn__vi, others);
    const dnn__sink *sink = block->sink;
    const dnn_quant *quant = sink->quant;
    const size_t col = block->col + place.j;
    const dnn__byte_range range = how.to_floats ? dnn__byte_range_of(DNN_U8, 0, 0, 0) : sink->range;
    const dnn__matrix to =
        dnn__matrix_at(block->to, 0, place.j * (how.to_floats ? sizeof(float) : 1));
    const float no_bias = -0.0F;
    if (how.scaling == DNN__BY_MULTIPLIERS) {
        dnn__load_quant(factors, tile, quant->per_column, quant->multipliers, col);
        dnn__load_quant(others, tile, quant->per_column, quant->shifts, col);
    } else {
        dnn__load_quant(factors, tile, sink->has_column_scales, sink->scales, col);
        dnn__load_quant(others, tile, sink->bias != NULL, sink->bias ? sink->bias : &no_bias, col);
    }
    DNN__ROLLED
    for (size_t first = 0; first < rows; first += tile.rows) {
        char *targets[4];
        DNN__UNROLL
        for (size_t at = 0; at < tile.rows * tile.vectors; at++) {
            const size_t i =
                at < tile.vectors ? first : dnn__min(first + at / tile.vectors, rows - 1);
            targets[at / tile.vectors] = to.data + place.row_index[i] * to.row_bytes;
            *tile.ints[at] = dnn__vi_load(
                from + (i * tile.vectors + at % tile.vectors) * dnn__lanes(), dnn__lanes());
        }
        dnn__rescale_tile(how, tile, factors, others);
        if (!how.to_floats) {
            dnn__tile_store_bytes(tile, targets, &range);
            continue;
        }
        DNN__UNROLL
        for (size_t at = 0; at < tile.rows * tile.vectors; at++)
            dnn__vf_store_as(DNN_F32, dnn__tile_element(tile, targets, at, sizeof(float)),
                             *tile.sums[at], dnn__lanes_at(tile, at));
    }
}

DNN__INLINE void dnn__scale_rows(dnn__tile tile, const dnn__block *block, dnn__tile_place place,
                                 size_t rows, const float *from) {
    const dnn__rescaling to_floats = {DNN__BY_SCALES, DNN__ONCE, true};
    const dnn__rescaling with_bias = {DNN__BY_SCALES, DNN__ONCE, false};
    const dnn__rescaling alone = {DNN__BY_SCALES_ALONE, DNN__ONCE, false};
    const dnn__rescaling once = {DNN__BY_MULTIPLIERS, DNN__ONCE, false};
    const dnn__rescaling twice = {DNN__BY_MULTIPLIERS, DNN__TWICE, false};
    const dnn__rescaling upwards = {DNN__BY_MULTIPLIERS, DNN__TWICE_UPWARDS, false};
    const dnn__sink *sink = block->sink;
    if (sink->type == DNN_F32)
        dnn__scale_rows_as(to_floats, tile, block, place, rows, from);
    else if (sink->scaling == DNN__BY_SCALES)
        dnn__scale_rows_as(with_bias, tile, block, place, rows, from);
    else if (sink->scaling == DNN__BY_SCALES_ALONE)
        dnn__scale_rows_as(alone, tile, block, place, rows, from);
    else if (sink->ties == DNN__ONCE)
        dnn__scale_rows_as(once, tile, block, place, rows, from);
    else if (sink->ties == DNN__TWICE)
        dnn__scale_rows_as(twice, tile, block, place, rows, from);
    else
        dnn__scale_rows_as(upwards, tile, block, place, rows, from);
}

/* A dnn__finish_fn, for a variant of one row. */
DNN__INLINE void dnn__finish_rows(dnn__variant variant, const dnn__block *block,
                                  dnn__tile_place place, size_t rows, size_t cols,
                                  const float *from) {
    DNN__8_VECTORS(dnn__vf, sums);
    DNN__8_VECTORS(dnn__vi, ints);
    const dnn__tile tile = dnn__edge_tile_of(1, variant.vectors, cols, sums, ints);
    if (variant.kind == DNN__INT_DOTS && dnn__only_scales(block)) {
        const size_t height = variant.vectors <= 2 ? 4 / variant.vectors : 1;
        dnn__scale_rows(dnn__edge_tile_of(height, variant.vectors, cols, sums, ints), block, place,
                        rows, from);
        return;
    }
    DNN__ROLLED
    for (size_t i = 0; i < rows; i++) {
        const dnn__tile_place row = {place.i + i, place.j, place.row_index + i};
        DNN__UNROLL
        for (size_t v = 0; v < tile.vectors; v++) {
            if (variant.kind == DNN__INT_DOTS)
                *ints[v] = dnn__vi_load(from + v * dnn__lanes(), dnn__lanes());
            else
                *sums[v] = dnn__vf_load(from + v * dnn__lanes());
        }
        dnn__finish_tile(variant, tile, block, row);
        from += tile.vectors * dnn__lanes();
    }
}

/* =================================================================================================
 * 5. Inline GEMM
 *
 * Offers nothing.
 * ============================================================================================== */

/* Rows in tiles of two heights: `height` up to `split`, and one less after it. 13 rows become
 * 5 + 4 + 4, since 6 + 6 + 1 would leave the multiply-add units idle in the last tile. */
typedef struct dnn__row_cut {
    size_t height, split;
} dnn__row_cut;

DNN__INLINE dnn__row_cut dnn__cut_rows(size_t rows, size_t most) {
    dnn__row_cut cut = {rows, rows};
    if (rows <= most)
        return cut;
    const size_t tiles = dnn__divide_up(rows, most);
    /* A few turns of the loop are quicker than a division, unless the compiler does that. */
    cut.height = DNN__IS_LITERAL(rows) ? dnn__divide_up(rows, tiles) : most;
    while (tiles * (cut.height - 1) >= rows)
        cut.height--;
    cut.split = (rows - tiles * (cut.height - 1)) * cut.height;
    return cut;
}

/* The loops of chapter 3 with nothing that a tiny product can do without. */
DNN__INLINE void dnn__run_bare_tiles(size_t rows, size_t vectors, const dnn__tiny_grid *grid,
                                     const float *a, const float *b, float *c) {
    const dnn__variant variant = {DNN__F32_BY_F32, rows, vectors, DNN__BIT(DNN_F32), DNN__BARE};
    const dnn__rows a_rows = {(const char *)a, grid->a_row_bytes, grid->a_k_bytes};
    const dnn__panels panels = {(const char *)(b + grid->col), grid->b_row_bytes,
                                dnn__nr() * sizeof(float), grid->careful_depth};
    const dnn__span span = {grid->row, grid->rows, 0, grid->cols};
    dnn__sink sink;
    sink.alpha = grid->alpha;
    sink.beta = grid->beta;
    dnn__block block = dnn__block_of(grid->rows, grid->cols, grid->depth, a_rows, panels,
                                     dnn__matrix_of(c + grid->col, grid->c_row_bytes));
    block.sink = &sink;
    dnn__run_tiles(variant, &block, span, NULL, NULL);
}

/* The grid for a whole product, from strides that count elements. */
DNN__INLINE dnn__tiny_grid dnn__tiny_grid_of(size_t m, size_t n, size_t k, float alpha,
                                             size_t a_row, size_t a_step, size_t ldb, float beta,
                                             size_t ldc) {
    const dnn__tiny_grid grid = {0,
                                 m,
                                 0,
                                 n,
                                 k,
                                 dnn__careful_depth(n, ldb * sizeof(float)),
                                 a_row * sizeof(float),
                                 a_step * sizeof(float),
                                 ldb * sizeof(float),
                                 ldc * sizeof(float),
                                 alpha,
                                 beta,
                                 alpha == 1 && beta == 0};
    return grid;
}

/* The grid's columns in tiles of a literal width. Heights must be literals too, even if the rows
 * are not. */
DNN__INLINE void dnn__inline_columns(size_t vectors, dnn__tiny_grid grid, const float *a,
                                     const float *b, float *c) {
    const size_t m = grid.rows;
    dnn__row_cut cut = {3, m - m % 3};
    size_t lower = 1;
    if (DNN__IS_LITERAL(m)) {
        cut = dnn__cut_rows(m, dnn__mr(vectors));
        lower = cut.height - 1;
    }
    grid.rows = cut.split;
    if (cut.split)
        dnn__run_bare_tiles(cut.height, vectors, &grid, a, b, c);
    grid.row = cut.split;
    grid.rows = m - cut.split;
    if (cut.split < m)
        dnn__run_bare_tiles(lower, vectors, &grid, a, b, c);
}

DNN__INLINE void dnn__inline_grid(dnn__tiny_grid grid, const float *a, const float *b, float *c) {
    const size_t edge = grid.cols % dnn__nr();
    grid.cols -= edge;
    if (grid.cols)
        dnn__inline_columns(DNN__PANEL_VECTORS, grid, a, b, c);
    grid.col = grid.cols;
    grid.cols = edge;
    /* The width must be a literal, even where the lanes are not known until run time. */
    const size_t vectors = dnn__divide_up(edge, dnn__lanes());
    if (vectors == 1)
        dnn__inline_columns(1, grid, a, b, c);
    else if (vectors == 2)
        dnn__inline_columns(2, grid, a, b, c);
    else if (vectors == 3 && DNN__PANEL_VECTORS > 2)
        dnn__inline_columns(3, grid, a, b, c);
    else if (vectors == 4 && DNN__PANEL_VECTORS > 2)
        dnn__inline_columns(4, grid, a, b, c);
}

/* A product of no more than one chain. A transposed B goes through the stack in pieces. */
DNN__INLINE void dnn__inline_chain(dnn_trans trans_a, dnn_trans trans_b, size_t m, size_t n,
                                   size_t k, float alpha, const float *a, size_t lda,
                                   const float *b, size_t ldb, float beta, float *c, size_t ldc) {
    const size_t a_row = trans_a ? 1 : lda;
    const size_t a_step = trans_a ? lda : 1;
    if (!trans_b) {
        dnn__inline_grid(dnn__tiny_grid_of(m, n, k, alpha, a_row, a_step, ldb, beta, ldc), a, b, c);
        return;
    }
    float transposed[DNN__TUNE_TINY_FLOATS];
    const size_t width = dnn__min(n, 64);
    const size_t most_depth = dnn__min(k, DNN__TUNE_TINY_FLOATS / width);
    for (size_t j = 0; j < n; j += width) {
        for (size_t p = 0; p < k; p += most_depth) {
            const size_t nc = dnn__min(width, n - j);
            const size_t kc = dnn__min(most_depth, k - p);
            dnn__transpose_inline(transposed, nc, b + j * ldb + p, ldb, nc, kc);
            dnn__inline_grid(
                dnn__tiny_grid_of(m, nc, kc, alpha, a_row, a_step, nc, p ? 1 : beta, ldc),
                a + p * a_step, transposed, c + j);
        }
    }
}

enum { DNN__INLINE_SIDE = 16 };

/* C += alpha * A * B for a small square of C, whose groups of chains are summed on the stack. */
static inline void dnn__inline_square(dnn_trans trans_a, dnn_trans trans_b, size_t m, size_t n,
                                      size_t k, float alpha, const float *a, size_t lda,
                                      const float *b, size_t ldb, float *c, size_t ldc) {
    const dnn__sum_tree tree = dnn__sum_tree_of(k, 1, DNN__TUNE_CHAIN);
    float group[DNN__INLINE_SIDE * DNN__INLINE_SIDE] = {0};
    for (size_t chain = 0; chain < tree.chains; chain++) {
        const size_t p = chain * tree.chain;
        dnn__inline_chain(trans_a, trans_b, m, n, dnn__min(tree.chain, k - p), 1,
                          trans_a ? a + p * lda : a + p, lda, trans_b ? b + p : b + p * ldb, ldb,
                          chain % tree.group ? 1 : 0, group, DNN__INLINE_SIDE);
        if ((chain + 1) % tree.group && chain + 1 < tree.chains)
            continue;
        for (size_t i = 0; i < m; i++)
            for (size_t j = 0; j < n; j++)
                c[i * ldc + j] += alpha * group[i * DNN__INLINE_SIDE + j];
    }
}

/* A product of several chains. */
DNN__NOINLINE void dnn__inline_tree(dnn_trans trans_a, dnn_trans trans_b, size_t m, size_t n,
                                    size_t k, float alpha, const float *a, size_t lda,
                                    const float *b, size_t ldb, float beta, float *c, size_t ldc) {
    dnn__scale_output(m, n, beta, c, ldc);
    for (size_t i = 0; i < m; i += DNN__INLINE_SIDE)
        for (size_t j = 0; j < n; j += DNN__INLINE_SIDE)
            dnn__inline_square(trans_a, trans_b, dnn__min(DNN__INLINE_SIDE, m - i),
                               dnn__min(DNN__INLINE_SIDE, n - j), k, alpha,
                               trans_a ? a + i : a + i * lda, lda, trans_b ? b + j * ldb : b + j,
                               ldb, c + i * ldc + j, ldc);
}

DNN__INLINE void dnn_sgemm_inline(dnn_trans trans_a, dnn_trans trans_b, size_t m, size_t n,
                                  size_t k, float alpha, const float *a, size_t lda, const float *b,
                                  size_t ldb, float beta, float *c, size_t ldc) {
    if (!m || !n || !k || alpha == 0)
        dnn__scale_output(m, n, beta, c, ldc);
    else if (k <= DNN__TUNE_CHAIN)
        dnn__inline_chain(trans_a, trans_b, m, n, k, alpha, a, lda, b, ldb, beta, c, ldc);
    else
        dnn__inline_tree(trans_a, trans_b, m, n, k, alpha, a, lda, b, ldb, beta, c, ldc);
}

#endif /* DNN__GEMM_INNER_LOOPS */

#if defined(DNN_IMPLEMENTATION) && !defined(DNN__GEMM_IMPLEMENTED)
#define DNN__GEMM_IMPLEMENTED

/* =================================================================================================
 * 6. The sink
 *
 * Offers: dnn__result, dnn__float_sink, dnn__assume_stage, dnn__sink_target, dnn__sink_finish,
 * dnn__sink_sums, dnn__sink_for_batch.
 *
 * Parsing takes from the front of the post-ops all that chapter 4 can do in registers. If nothing
 * is left, and the output is row-major, the registers go straight there. If something is left and
 * the output is row-major f32, they still do, and the rest works on the output in place. Anything
 * else goes by way of a stage.
 * ============================================================================================== */

/* What a caller wants made of the sums. */
typedef struct dnn__result {
    dnn__view output; /* of one batch; its data may be NULL for a size query */
    size_t batches, batch_bytes;
    bool joins_batches; /* the sink's rows go on from one batch into the next */
    float alpha, beta;  /* beta is 0 unless the output is row-major */
    dnn__epilogue epilogue;
    const dnn_quant *quant;
    unsigned types; /* that the kernel can add in registers, as DNN__BIT()s */
} dnn__result;

/* Whether the operand of a post-op is one row-major matrix over the sink's rows. */
static inline bool dnn__operand_is_matrix(const dnn_post_op *op, const dnn__result *result) {
    if (op->col_stride != 1 && result->output.cols > 1)
        return false;
    return !result->joins_batches || result->batches < 2 ||
           op->batch_stride == op->row_stride * result->output.rows;
}

/* Has the sink add a post-op's operand in registers, if it can. */
static inline bool dnn__take_addend(dnn__sink *sink, const dnn_post_op *op,
                                    const dnn__result *result) {
    const bool is_residual = op->def->role_ == DNN__ADDS_RESIDUAL;
    const dnn_type type = op->def->operand_type_;
    if ((op->def->role_ != DNN__ADDS && !is_residual) || !(result->types & DNN__BIT(type)))
        return false;
    if (!dnn__operand_is_matrix(op, result) || sink->addend_count == 3)
        return false;
    if (is_residual && op->params[1] != 0 && !dnn__type_is_byte(type))
        return false;
    if (!is_residual && !op->row_stride && !sink->bias && !sink->addend_count) {
        sink->bias = (const float *)op->operand;
        sink->bias_batch_stride = op->batch_stride;
        return true;
    }
    const size_t bytes = dnn__type_bytes(type);
    const dnn__addend addend = {(const char *)op->operand,       op->row_stride * bytes,
                                op->batch_stride * bytes,        type,
                                is_residual ? op->params[0] : 1, is_residual ? op->params[1] : 0};
    sink->addends[sink->addend_count++] = addend;
    return true;
}

/* The same for a ReLU or a clamp. */
static inline bool dnn__take_bounds(dnn__sink *sink, const dnn_post_op *op) {
    if (op->def->role_ == DNN__RECTIFIES) {
        sink->bounds = 1;
    } else if (op->def->role_ == DNN__CLAMPS && op->params[0] <= op->params[1]) {
        sink->bounds = 2;
        sink->low = op->params[0];
        sink->high = op->params[1];
    }
    return sink->bounds != 0;
}

/* All of a sink but where the registers go. */
static inline void dnn__parse_epilogue(dnn__sink *sink, const dnn__result *result) {
    const dnn__view *output = &result->output;
    sink->scaling = DNN__UNSCALED;
    sink->alpha = result->alpha;
    sink->beta = result->beta;
    sink->bias = NULL;
    sink->bias_is_by_rows = false;
    sink->addend_count = 0;
    sink->bounds = 0;
    sink->low = 0;
    sink->quant = result->quant;
    sink->to_bytes = false;
    sink->after_store = NULL;
    sink->starts_from_output = false;
    sink->output = *output;
    sink->batch = 0;
    sink->batch_bytes = result->batch_bytes;
    sink->batch_rows = result->joins_batches && result->batches > 1 ? output->rows : 0;
    if (result->beta != 0) {
        const dnn__addend old = {output->data,        output->row_bytes, result->batch_bytes,
                                 output->codec->type, result->beta,      0};
        sink->addends[sink->addend_count++] = old;
    }
    dnn__epilogue rest = result->epilogue;
    while (rest.count && dnn__take_addend(sink, rest.ops, result)) {
        rest.ops++;
        rest.count--;
    }
    const size_t bounded = rest.count && dnn__take_bounds(sink, rest.ops);
    sink->post_ops = rest.count ? rest.ops + bounded : NULL;
    sink->post_op_count = rest.count - bounded;
    sink->keeps_sums = sink->alpha == 1 && !sink->bias && !sink->addend_count && !bounded;
}

/* The part of the output that a block of values is for. */
static inline dnn__view dnn__output_of(const dnn__sink *sink, const dnn_block *values) {
    dnn__view output = sink->output;
    output.data += values->batch * sink->batch_bytes;
    return dnn__view_part(&output, values->row, values->col, values->rows, values->cols);
}

static inline void dnn__store_by_codec(const dnn__sink *sink, const dnn_block *values) {
    const dnn__view output = dnn__output_of(sink, values);
    dnn__write_view(&output, values->data, values->ld);
}

/* Whether the registers can be stored in the output. */
static inline bool dnn__goes_to_output(const dnn__sink *sink) {
    return sink->output.col_bytes == sink->output.codec->bytes &&
           (!sink->post_op_count || sink->output.codec->type == DNN_F32);
}

/* The sink for f32 sums and a row-major f32 output, which never needs a stage. */
static inline dnn_status dnn__plain_float_sink(dnn__sink *sink, const dnn__result *result) {
    dnn__parse_epilogue(sink, result);
    sink->type = DNN_F32;
    sink->store = NULL;
    return DNN_OK;
}

/* The sink for f32 sums and any float output. */
static inline dnn_status dnn__float_sink(dnn__sink *sink, const dnn__result *result) {
    dnn__plain_float_sink(sink, result);
    if (dnn__goes_to_output(sink))
        sink->type = result->output.codec->type;
    else
        sink->store = dnn__store_by_codec;
    sink->keeps_sums = sink->keeps_sums && sink->type == DNN_F32;
    return DNN_OK;
}

/* ---- Integers -------------------------------------------------------------------------------- */

/* Stores values that are integers already. */
static inline void dnn__store_integers(const dnn__sink *sink, const dnn_block *values) {
    dnn__view output = dnn__output_of(sink, values);
    output.codec = output.codec->bytes == 1 ? &dnn__8_bits_codec : &dnn__f32_codec;
    dnn__write_view(&output, values->data, values->ld);
}

/* The least and the greatest value of an 8-bit output, less its zero point. */
static inline int32_t dnn__output_bound(const dnn__sink *sink, size_t which) {
    const dnn_quant *quant = sink->quant;
    const int32_t of_type = dnn__least_of(sink->output.codec->type) + (which ? 255 : 0);
    return (quant->clamp ? quant->clamp[which] : of_type) - quant->c_zero_point;
}

/* What post-ops have made of some scaled sums. It may now be NaN, which counts as 0. */
DNN__INLINE dnn__vf dnn__load_without_nan(const float *from, size_t count) {
    const dnn__vi bits = dnn__vi_load(from, count);
    return dnn__vf_from_bits(dnn__vi_if_nan(bits, dnn__vi_set(0), bits));
}

/* Rounds a literal number of vectors of those to bytes. The last has so many lanes. */
DNN__INLINE void dnn__round_to_bytes(size_t vectors, char *to, const float *from, size_t lanes,
                                     const dnn__byte_range *range) {
    DNN__8_VECTORS(dnn__vi, ints);
    const dnn__tile tile =
        dnn__edge_tile_of(1, vectors, (vectors - 1) * dnn__lanes() + lanes, NULL, ints);
    DNN__UNROLL
    for (size_t v = 0; v < vectors; v++) {
        const dnn__vf x = dnn__load_without_nan(from + v * dnn__lanes(), dnn__tile_lanes(tile, v));
        *ints[v] = dnn__vi_from_float(dnn__vf_within(x, (float)range->low, (float)range->high));
    }
    dnn__tile_store_bytes(tile, &to, range);
}

/* The same for rows, which go straight to the output. */
static inline void dnn__round_rows_to_bytes(dnn__view to, const float *from, size_t ld,
                                            dnn__byte_range range) {
    to = dnn__join_rows_of(to, ld);
    const size_t fours = to.cols - to.cols % (4 * dnn__lanes());
    for (size_t i = 0; i < to.rows; i++) {
        char *row = to.data + i * to.row_bytes;
        const float *own = from + i * ld;
        for (size_t j = 0; j < fours; j += 4 * dnn__lanes())
            dnn__round_to_bytes(4, row + j, own + j, dnn__lanes(), &range);
        DNN__EACH_VECTOR(j, n, to.cols - fours,
                         dnn__round_to_bytes(1, row + fours + j, own + fours + j, n, &range));
    }
}

/* Rounds what post-ops have made of the scaled sums, and stores it. */
static inline void dnn__round_and_store(const dnn__sink *sink, const dnn_block *values) {
    const bool to_bytes = sink->output.codec->bytes == 1;
    const int32_t low = dnn__output_bound(sink, 0);
    const int32_t high = dnn__output_bound(sink, 1);
    const int32_t zero_point = sink->quant->c_zero_point;
    const dnn_block at = *values;
    if (!DNN__SAVE_FLASH && to_bytes && sink->output.col_bytes == 1) {
        dnn__round_rows_to_bytes(
            dnn__output_of(sink, values), at.data, at.ld,
            dnn__byte_range_of(sink->output.codec->type, low, high, zero_point));
        return;
    }
    for (size_t i = 0; i < at.rows; i++) {
        float *row = at.data + i * at.ld;
        DNN__EACH_VECTOR(j, n, at.cols, {
            const dnn__vf x = dnn__load_without_nan(row + j, n);
            if (to_bytes) {
                const dnn__vf within = dnn__vf_within(x, (float)low, (float)high);
                dnn__vi_store(row + j, dnn__vi_plus(dnn__vi_from_float(within), zero_point), n);
            } else {
                dnn__vi_store(row + j, dnn__vi_saturated(x), n);
            }
        });
    }
    dnn__store_integers(sink, values);
}

/* Applies multipliers of any kind to the exact sums, and stores them. */
static inline void dnn__multiply_and_store(const dnn__sink *sink, const dnn_block *values) {
    const dnn_quant *quant = sink->quant;
    const bool to_bytes = sink->output.codec->bytes == 1;
    const dnn__vi low = dnn__vi_set(to_bytes ? dnn__output_bound(sink, 0) : INT32_MIN);
    const dnn__vi high = dnn__vi_set(to_bytes ? dnn__output_bound(sink, 1) : INT32_MAX);
    const int32_t zero_point = quant->c_zero_point;
    const bool once = quant->rounding == DNN_ROUND_ONCE;
    const dnn_block at = *values;
    for (size_t j = 0; j < values->cols; j += dnn__lanes()) {
        const size_t count = dnn__min(dnn__lanes(), values->cols - j);
        const dnn__tile column = dnn__tile_of(1, 1, count, NULL);
        dnn__vi shift, multiplier;
        dnn__vi *const loaded[] = {&shift, &multiplier};
        dnn__load_quant(loaded, column, quant->per_column, quant->shifts, values->col + j);
        dnn__load_quant(loaded + 1, column, quant->per_column, quant->multipliers, values->col + j);
        const dnn__vi left = dnn__vi_max(shift, dnn__vi_set(0));
        const dnn__vi most = dnn__vi_right_each(dnn__vi_set(INT32_MAX), left);
        const dnn__vi least = dnn__vi_xor(most, dnn__vi_set(-1));
        /* Short of flash, even the shifts that the registers could take come here. */
        const bool scales_down = DNN__SAVE_FLASH && dnn__vi_sum(shift) < 0;
        for (size_t i = 0; i < at.rows; i++) {
            float *own = at.data + i * at.ld + j;
            dnn__vi x = dnn__vi_load(own, count);
            if (scales_down) {
                x = dnn__vi_scale_down(x, multiplier, shift, once ? DNN__ONCE : DNN__TWICE);
            } else {
                x = dnn__vi_if_less(most, x, dnn__vi_set(INT32_MAX),
                                    dnn__vi_left_each(dnn__vi_max(x, least), left));
                x = dnn__vi_requantize(x, multiplier, dnn__vi_sub(left, shift), once);
            }
            dnn__vi_store(own, dnn__vi_plus(dnn__vi_min(dnn__vi_max(x, low), high), zero_point),
                          count);
        }
    }
    dnn__store_integers(sink, values);
}

/* Takes the bytes that have been stored through quant->table. */
static inline void dnn__apply_table(const dnn__sink *sink, const dnn_block *values) {
    const dnn__view output = dnn__output_of(sink, values);
    dnn__view runs = output.col_bytes == 1 ? output : dnn__view_transposed(&output);
    runs = dnn__join_rows_of(runs, runs.cols);
    for (size_t i = 0; i < runs.rows; i++) {
        uint8_t *run = (uint8_t *)dnn__view_at(&runs, i, 0);
        dnn__look_up(run, run, runs.cols, sink->quant->table);
    }
}

static inline dnn_status dnn__check_zero_points(const dnn__result *result, const dnn_quant *quant) {
    const dnn_type type = result->output.codec->type;
    const bool bytes = dnn__type_is_byte(type);
    const size_t columns = quant->b_zero_points ? result->output.cols : 0;
    if (!dnn__all_fit(&quant->b_zero_point, 1, DNN_S8) ||
        !dnn__all_fit(quant->b_zero_points, columns, DNN_S8) ||
        (bytes ? !dnn__all_fit(&quant->c_zero_point, 1, type) : quant->c_zero_point != 0))
        return DNN_ERR_ZERO_POINT;
    if (quant->clamp &&
        !(bytes && dnn__all_fit(quant->clamp, 2, type) && quant->clamp[0] <= quant->clamp[1]))
        return DNN_ERR_CLAMP;
    return quant->table && !bytes ? DNN_ERR_TABLE : DNN_OK;
}

/* Whether no value is NaN, or larger in magnitude than `most`. */
static inline bool dnn__all_bounded(const float *values, size_t count, float most) {
    return dnn__all_within(values, count, INT32_MAX, 0, dnn__word(&most));
}

static inline dnn_status dnn__check_scaling(const dnn__result *result, const dnn_quant *quant) {
    const size_t count = quant->per_column ? result->output.cols : 1;
    if (quant->rounding != DNN_ROUND_TWICE && quant->rounding != DNN_ROUND_ONCE)
        return DNN_ERR_ROUNDING;
    if (!quant->multipliers && !quant->shifts)
        return DNN_OK;
    if (!quant->multipliers || !quant->shifts ||
        !dnn__all_within(quant->multipliers, count, -1, 0, INT32_MAX) ||
        !dnn__all_within(quant->shifts, count, -1, -31, 30))
        return DNN_ERR_MULTIPLIER;
    if (quant->scales || result->epilogue.count || result->output.codec->type == DNN_F32)
        return DNN_ERR_MULTIPLIER_MIX;
    return DNN_OK;
}

static inline float dnn__within(float x, float low, float high) {
    return x < low ? low : x > high ? high : x;
}

/* As a tile rounds it. */
static inline int32_t dnn__rounded(float x) {
    int32_t rounded;
    dnn__vi_store(&rounded, dnn__vi_from_float(dnn__vf_set(x)), 1);
    return rounded;
}

/* Whether what the sink adds to the scaled sums stays below 2^30, whatever its matrices hold. */
static inline bool dnn__adds_little(const dnn__sink *sink, const dnn__result *result) {
    for (size_t t = 0; t < sink->addend_count; t++) {
        const dnn__addend *addend = &sink->addends[t];
        const float terms[] = {addend->factor, addend->zero_point};
        if (!dnn__type_is_byte(addend->type) || !dnn__all_bounded(terms, 2, 8192))
            return false;
    }
    if (!sink->bias)
        return true;
    const bool one_bias = result->batches < 2 || !sink->bias_batch_stride;
    return one_bias && result->batches && result->output.rows &&
           dnn__all_bounded(sink->bias, result->output.cols, 536870912.0F);
}

/* Has the registers rounded to the 8-bit output. Its range joins the bounds that the sink has. */
static inline void dnn__round_in_registers(dnn__sink *sink) {
    const float low = (float)dnn__output_bound(sink, 0);
    const float high = (float)dnn__output_bound(sink, 1);
    sink->to_bytes = true;
    sink->low = sink->bounds >= 1 ? dnn__within(sink->low, low, high) : low;
    sink->high = sink->bounds == 2 ? dnn__within(sink->high, low, high) : high;
    sink->nan_value = dnn__within(0, low, high);
    sink->range = dnn__byte_range_of(sink->output.codec->type, dnn__rounded(sink->low),
                                     dnn__rounded(sink->high), sink->quant->c_zero_point);
}

/* The two ways to scale. Each returns whether the registers come to hold the output's values; if
 * not, it has named the `store` that makes them. */
static inline bool dnn__use_multipliers(dnn__sink *sink, size_t count) {
    const dnn_quant *quant = sink->quant;
    if (DNN__SAVE_FLASH || sink->output.codec->type == DNN_S32 ||
        !dnn__all_within(quant->shifts, count, -1, -31, -1)) {
        sink->store = dnn__multiply_and_store;
        return false;
    }
    sink->scaling = DNN__BY_MULTIPLIERS;
    sink->keeps_sums = false;
    dnn__round_in_registers(sink);
    sink->ties = sink->range.low < 0 ? DNN__TWICE : DNN__TWICE_UPWARDS;
    if (quant->rounding == DNN_ROUND_ONCE)
        sink->ties = DNN__ONCE;
    return true;
}

static inline bool dnn__use_scales(dnn__sink *sink, const dnn__result *result, bool scales_down) {
    static const float one = 1;
    const dnn_quant *quant = sink->quant;
    const dnn_type type = sink->output.codec->type;
    sink->scaling = DNN__BY_SCALES;
    sink->scales = quant->scales ? quant->scales : &one;
    sink->has_column_scales = quant->scales && quant->per_column;
    sink->keeps_sums = false;
    if (type == DNN_F32)
        return true;
    if (type == DNN_S32 || sink->post_op_count) {
        sink->store = dnn__round_and_store;
        return false;
    }
    dnn__round_in_registers(sink);
    sink->may_be_huge = !scales_down || !dnn__adds_little(sink, result);
    if (!sink->may_be_huge && !sink->bias && !sink->addend_count)
        sink->scaling = DNN__BY_SCALES_ALONE;
    return true;
}

/* The sink for s32 sums. */
static inline dnn_status dnn__int_sink(dnn__sink *sink, const dnn__result *result) {
    const dnn_quant *quant = result->quant;
    const dnn_type type = result->output.codec->type;
    const size_t count = quant->per_column ? result->output.cols : 1;
    DNN__TRY(dnn__check_zero_points(result, quant));
    DNN__TRY(dnn__check_scaling(result, quant));
    const bool scales_down = quant->scales && dnn__all_bounded(quant->scales, count, 0.5F);
    if (quant->scales && !scales_down && !dnn__all_bounded(quant->scales, count, FLT_MAX))
        return DNN_ERR_SCALE;
    dnn__parse_epilogue(sink, result);
    sink->type = DNN_S32;
    sink->store = dnn__store_integers;
    sink->after_store = quant->table ? dnn__apply_table : NULL;
    bool in_registers = true;
    if (quant->multipliers)
        in_registers = dnn__use_multipliers(sink, count);
    else if (type != DNN_S32 || quant->scales || result->epilogue.count)
        in_registers = dnn__use_scales(sink, result, scales_down);
    if (in_registers && dnn__goes_to_output(sink)) {
        sink->type = type;
        sink->store = NULL;
    }
    return DNN_OK;
}

/* ---- Using a sink ---------------------------------------------------------------------------- */

/* The sink for one of several batches that each have rows of their own. */
static inline void dnn__sink_for_batch(dnn__sink *sink, const dnn__sink *first, size_t batch) {
    *sink = *first;
    sink->batch = batch;
    if (first->bias)
        sink->bias = first->bias + batch * first->bias_batch_stride;
    for (size_t t = 0; t < first->addend_count; t++)
        sink->addends[t].data = first->addends[t].data + batch * first->addends[t].batch_bytes;
}

/* For a size query, which cannot know that a call's sink will need no stage. */
static inline void dnn__assume_stage(dnn__sink *sink) { sink->store = dnn__store_by_codec; }

/* The output from (row, col) on, as the `to` of a block whose sink has no stage. */
static inline dnn__matrix dnn__sink_target(const dnn__sink *sink, size_t row, size_t col) {
    return dnn__matrix_of(dnn__view_at(&sink->output, row, col) + sink->batch * sink->batch_bytes,
                          sink->output.row_bytes);
}

/* The part of the sink that works in memory. `values` are what its registers left for a span of the
 * output. */
static inline void dnn__sink_finish(const dnn__kernel *kernel, const dnn__sink *sink,
                                    dnn__matrix values, dnn__span span) {
    const dnn__epilogue rest = {sink->post_ops, sink->post_op_count};
    if (kernel->end && rest.count)
        kernel->end();
    for (size_t i = 0; i < span.rows;) {
        dnn_block part = {(float *)(void *)(values.data + i * values.row_bytes),
                          values.row_bytes / sizeof(float),
                          span.rows - i,
                          span.cols,
                          sink->batch,
                          span.row + i,
                          span.col};
        if (sink->batch_rows) { /* a post-op sees one batch at a time */
            part.batch = part.row / sink->batch_rows;
            part.row %= sink->batch_rows;
            part.rows = dnn__min(part.rows, sink->batch_rows - part.row);
        }
        dnn__epilogue_apply(rest, &part);
        if (sink->store)
            sink->store(sink, &part);
        if (sink->after_store)
            sink->after_store(sink, &part);
        i += part.rows;
    }
    if (kernel->begin && rest.count)
        kernel->begin();
}

/* A block that multiplies nothing, so that its results are what it starts from. */
static inline dnn__block dnn__block_of_sums(size_t rows, size_t cols, dnn__matrix sums,
                                            dnn__matrix to) {
    const dnn__rows a = {sums.data, 0, 0};
    const dnn__panels b = {sums.data, 0, 0, 0};
    dnn__block block = dnn__block_of(rows, cols, 0, a, b, to);
    block.start = sums;
    return block;
}

/* Takes complete sums that lie in memory through the whole sink, for a span of the output. It may
 * overwrite them. */
static inline void dnn__sink_sums(const dnn__kernel *kernel, const dnn__sink *sink,
                                  dnn__matrix sums, dnn__span span) {
    dnn__block block =
        dnn__block_of_sums(span.rows, span.cols, sums,
                           sink->store ? sums : dnn__sink_target(sink, span.row, span.col));
    block.sink = sink;
    block.row = span.row;
    block.col = span.col;
    const bool pauses = kernel->finisher && kernel->begin; /* the finisher knows nothing of hooks */
    if (pauses)
        kernel->end();
    dnn__block_product(dnn__finisher_of(kernel), &block, NULL);
    if (pauses)
        kernel->begin();
}

/* =================================================================================================
 * 7. Packing
 *
 * Offers: dnn__transpose_bytes. The other packers are reached through a kernel's descriptor.
 *
 * B is rearranged into panels, so that the micro-kernel reads each as one linear stream:
 *
 *       B                     panels
 *     a b c d e        a b   c d   e 0
 *     f g h i j   ->   f g   h i   j 0       (NR = 2; a panel's rows are adjacent)
 *
 * Dot products want a few values along K side by side, as one group in each column.
 * ============================================================================================== */

/* A row-major B of a literal type goes a few rows at a time: long runs to read, and several lines
 * to write in each panel. It does the whole panels. */
DNN__INLINE void dnn__pack_rows_of_b(dnn_type type, char *to, size_t panel_bytes, dnn__view b) {
    const size_t nr = dnn__nr();
    const size_t bytes = dnn__type_bytes(type);
    for (size_t first = 0; first < b.rows; first += DNN__TUNE_PACKED_ROWS) {
        const size_t end = dnn__min(b.rows, first + DNN__TUNE_PACKED_ROWS);
        float *panel = (float *)(void *)to;
        DNN__ROLLED
        for (size_t j = 0; j + nr <= b.cols; j += nr) {
            DNN__ROLLED
            for (size_t p = first; p < end; p++) {
                DNN__UNROLL
                for (size_t v = 0; v < DNN__PANEL_VECTORS; v++) {
                    const char *from = b.data + p * b.row_bytes + (j + v * dnn__lanes()) * bytes;
                    if (dnn__vector_starts_line(v * bytes / sizeof(float)))
                        DNN__PREFETCH((uintptr_t)from + DNN__TUNE_PACKED_ROWS * b.row_bytes);
                    dnn__vf_store(panel + p * nr + v * dnn__lanes(),
                                  dnn__vf_load_as(type, from, dnn__lanes()));
                }
            }
            panel += panel_bytes / sizeof(float);
        }
    }
}

/* Any view, a panel at a time. */
static inline void dnn__pack_by_panels(char *to, size_t panel_bytes, const dnn__view *b,
                                       size_t first_col) {
    const size_t nr = dnn__nr();
    if (b->cols % nr)
        memset(to + b->cols / nr * panel_bytes, 0, b->rows * nr * sizeof(float));
    for (size_t j = first_col; j < b->cols; j += nr) {
        const dnn__view part = dnn__view_part(b, 0, j, b->rows, dnn__min(nr, b->cols - j));
        dnn__read_view((float *)(void *)(to + j / nr * panel_bytes), nr, &part);
    }
}

/* B of any float type into panels of f32, quickest if it has the literal type. */
DNN__INLINE void dnn__pack_as_floats(dnn_type type, char *to, size_t panel_bytes,
                                     const dnn__view *b) {
    const bool by_rows = b->codec->type == type && b->col_bytes == dnn__type_bytes(type);
    if (by_rows)
        dnn__pack_rows_of_b(type, to, panel_bytes, *b);
    dnn__pack_by_panels(to, panel_bytes, b, by_rows ? b->cols - b->cols % dnn__nr() : 0);
}

/* It also moves other words of 32 bits. */
static inline void dnn__pack_floats(char *to, size_t panel_bytes, const dnn__view *b) {
    dnn__pack_as_floats(DNN_F32, to, panel_bytes, b);
}

static inline void dnn__pack_widened_f16(char *to, size_t panel_bytes, const dnn__view *b) {
    dnn__pack_as_floats(DNN_F16, to, panel_bytes, b);
}

/* These panels are multiplied in pairs along K, so an odd last row is followed by zeros. */
static inline void dnn__pack_widened_bf16(char *to, size_t panel_bytes, const dnn__view *b) {
    const size_t k_bytes = dnn__nr() * sizeof(float);
    dnn__pack_as_floats(DNN_BF16, to, panel_bytes, b);
    for (size_t j = 0; b->rows % 2 && j < b->cols; j += dnn__nr())
        memset(to + j / dnn__nr() * panel_bytes + b->rows * k_bytes, 0, k_bytes);
}

/* A of any float type, into rows of f32. */
static inline void dnn__pack_float_rows(char *to, size_t row_bytes, const dnn__view *a) {
    dnn__read_view((float *)(void *)to, row_bytes / sizeof(float), a);
}

static inline void dnn__pack_float_pair_rows(char *to, size_t row_bytes, const dnn__view *a) {
    dnn__pack_float_rows(to, row_bytes, a);
    for (size_t i = 0; a->cols % 2 && i < a->rows; i++)
        memset(to + i * row_bytes + a->cols * sizeof(float), 0, sizeof(float));
}

/* ---- Groups along K -------------------------------------------------------------------------- */

/* Some rows of B, whose elements are `bytes` apart and have their bits in the low end. */
typedef struct dnn__group_source {
    const char *data;
    size_t bytes, row_bytes, rows, lanes;
} dnn__group_source;

/* `count` of those rows from `first` on, side by side in each lane. Missing ones are zeros. */
DNN__INLINE dnn__vi dnn__join_rows(dnn__group_source from, size_t first, size_t count,
                                   size_t bits) {
    dnn__vi joined = dnn__vi_set(0);
    DNN__UNROLL
    for (size_t i = 0; i < count; i++) {
        if (first + i >= from.rows)
            continue;
        const char *row = from.data + (first + i) * from.row_bytes;
        const dnn__vi own = from.bytes == 1   ? dnn__vi_load_u8(row, from.lanes)
                            : from.bytes == 2 ? dnn__vi_load_u16(row, from.lanes)
                                              : dnn__vi_load(row, from.lanes);
        joined = dnn__vi_or(joined, dnn__vi_left(own, dnn__shift_of(i, count, bits)));
    }
    return joined;
}

/* One group for each lane of a whole vector. */
DNN__INLINE void dnn__store_groups(size_t bytes, size_t group, char *to, dnn__group_source from) {
    if (bytes * group == 8)
        dnn__vi_store_pairs(to, dnn__join_rows(from, 0, 4, 8), dnn__join_rows(from, 4, 4, 8));
    else if (bytes * group == 4)
        dnn__vi_store(to, dnn__join_rows(from, 0, group, 8 * bytes), dnn__lanes());
    else
        dnn__vi_store_16(to, dnn__join_rows(from, 0, group, 8 * bytes), dnn__lanes());
}

/* Rows of B, whose elements take `from_bytes`, into the panels from column `col` on. That is a
 * multiple of the lanes. */
DNN__INLINE void dnn__pack_group_rows(size_t bytes, size_t group, size_t from_bytes, char *to,
                                      size_t panel_bytes, size_t col, dnn__view b) {
    const size_t nr = dnn__nr();
    for (size_t j = 0; j < b.cols; j += dnn__lanes()) {
        char *own = to + (col + j) / nr * panel_bytes + (col + j) % nr * group * bytes;
        dnn__group_source from = {b.data + j * from_bytes, from_bytes, b.row_bytes, group,
                                  dnn__lanes()};
        const size_t whole_rows = j + dnn__lanes() <= b.cols ? b.rows - b.rows % group : 0;
        size_t p = 0;
        DNN__ROLLED
        for (; p < whole_rows; p += group) {
            dnn__store_groups(bytes, group, own + p * nr * bytes, from);
            from.data += p + group < b.rows ? group * b.row_bytes : 0;
        }
        DNN__ROLLED
        for (; p < b.rows; p += group) {
            const dnn__group_source edge = {b.data + p * b.row_bytes + j * from_bytes, from_bytes,
                                            b.row_bytes, b.rows - p,
                                            dnn__min(dnn__lanes(), b.cols - j)};
            dnn__store_groups(bytes, group, own + p * nr * bytes, edge);
        }
    }
}

/* Whether a view's rows are runs of whole, aligned words. */
static inline bool dnn__rows_are_words(const dnn__view *x) {
    return x->col_bytes == x->codec->bytes &&
           ((uintptr_t)x->data | x->row_bytes | x->cols * x->col_bytes) % sizeof(float) == 0;
}

/* The next function in the least code: an element at a time. */
DNN__INLINE void dnn__pack_groups_singly(size_t bytes, size_t group, char *to, size_t panel_bytes,
                                         const dnn__view *b) {
    const size_t nr = dnn__nr();
    for (size_t j = 0; j < b->cols; j++) {
        char *panel = to + j / nr * panel_bytes;
        if (j % nr == 0)
            memset(panel, 0, dnn__round_up(b->rows, group) * nr * bytes);
        for (size_t p = 0; p < b->rows; p++)
            memcpy(panel + ((p / group * nr + j % nr) * group + p % group) * bytes,
                   dnn__view_at(b, p, j), bytes);
    }
}

/* B of narrow elements that keep their bits, with `group` of them together along K. */
DNN__INLINE void dnn__pack_groups(size_t bytes, size_t group, char *to, size_t panel_bytes,
                                  const dnn__view *b) {
    const size_t nr = dnn__nr();
    const size_t k_bytes = nr * bytes;
    const dnn__view transposed = dnn__view_transposed(b);
    if (DNN__SAVE_FLASH) {
        dnn__pack_groups_singly(bytes, group, to, panel_bytes, b);
        return;
    }
    if (bytes * group == sizeof(float) && b->col_bytes != bytes &&
        dnn__rows_are_words(&transposed)) {
        const dnn__view words = {&dnn__f32_codec, b->data,       b->rows / group,
                                 b->cols,         sizeof(float), b->col_bytes};
        dnn__pack_floats(to, panel_bytes, &words);
        return;
    }
    if (dnn__round_up(b->cols, dnn__lanes()) % nr)
        memset(to + b->cols / nr * panel_bytes, 0, dnn__round_up(b->rows, group) * k_bytes);
    if (b->col_bytes == bytes) {
        for (size_t p = 0; p < b->rows; p += DNN__CHUNK_ROWS)
            dnn__pack_group_rows(
                bytes, group, bytes, to + p * k_bytes, panel_bytes, 0,
                dnn__view_part(b, p, 0, dnn__min(DNN__CHUNK_ROWS, b->rows - p), b->cols));
        return;
    }
    float lanes[DNN__CHUNK_ROWS * DNN__CHUNK_COLS];
    const size_t width = dnn__lanes();
    for (size_t j = 0; j < b->cols; j += width) {
        const size_t height = DNN__CHUNK_ROWS * (DNN__CHUNK_COLS / width);
        for (size_t p = 0; p < b->rows; p += height) {
            dnn__view part = dnn__view_part(b, p, j, dnn__min(height, b->rows - p),
                                            dnn__min(width, b->cols - j));
            part.codec = bytes == 1 ? &dnn__8_bits_codec : &dnn__16_bits_codec;
            dnn__read_view(lanes, width, &part);
            const dnn__view wide = {&dnn__f32_codec, (char *)lanes,         part.rows,
                                    part.cols,       width * sizeof(float), sizeof(float)};
            dnn__pack_group_rows(bytes, group, sizeof(float), to + p * k_bytes, panel_bytes, j,
                                 wide);
        }
    }
}

static inline void dnn__pack_f16(char *to, size_t panel_bytes, const dnn__view *b) {
    dnn__pack_groups(2, 1, to, panel_bytes, b);
}

static inline void dnn__pack_bf16(char *to, size_t panel_bytes, const dnn__view *b) {
    dnn__pack_groups(2, 2, to, panel_bytes, b);
}

static inline void dnn__pack_s8(char *to, size_t panel_bytes, const dnn__view *b) {
    dnn__pack_groups(1, DNN__INT_GROUP, to, panel_bytes, b);
}

/* Packed 16-bit panels become f32 ones, by the very loads of the kernels that widen. */
DNN__INLINE void dnn__expand_panels(dnn__product_kind kind, char *to, size_t panel_bytes,
                                    dnn__panels from, size_t depth, size_t cols) {
    const size_t nr = dnn__nr();
    const size_t step_words = dnn__words_in_step(kind);
    const dnn__tile one_vector = dnn__tile_of(1, 1, dnn__lanes(), NULL);
    for (size_t j = 0; j < cols; j += nr) {
        const size_t width = dnn__min(nr, cols - j);
        float *panel = (float *)(void *)(to + j / nr * panel_bytes);
        DNN__ROLLED
        for (size_t p = 0; p < depth; p += step_words) {
            const char *row = from.data + j / nr * from.panel_bytes + p * from.k_bytes;
            DNN__UNROLL
            for (size_t at = 0; at < step_words * DNN__PANEL_VECTORS; at++) {
                const size_t col = at / step_words * dnn__lanes();
                if (col >= width)
                    continue;
                const dnn__step step = {.word = at % step_words,
                                        .b = row + col * dnn__column_bytes(kind)};
                dnn__vf_store(panel + (p + step.word) * nr + col,
                              dnn__load_b(kind, one_vector, step, 0));
            }
        }
    }
}

static inline void dnn__expand_bf16(char *to, size_t panel_bytes, dnn__panels from, size_t depth,
                                    size_t cols) {
    dnn__expand_panels(DNN__F32_BY_BF16, to, panel_bytes, from, depth, cols);
}

static inline void dnn__expand_f16(char *to, size_t panel_bytes, dnn__panels from, size_t depth,
                                   size_t cols) {
    dnn__expand_panels(DNN__F32_BY_F16, to, panel_bytes, from, depth, cols);
}

/* ---- A for dot products ---------------------------------------------------------------------- */

/* To s16, from a literal type. The last vector steps back to end with the run. */
DNN__INLINE void dnn__widen_bytes(dnn_type type, char *to, const char *from, size_t count) {
    if (!DNN__HAS_LANES || count < 2 * dnn__lanes()) {
        DNN__EACH_VECTOR(at, n, count,
                         dnn__vi_store_16(to + 2 * at, dnn__vi_load_bytes(type, from + at, n), n));
        return;
    }
    const size_t last = count - 2 * dnn__lanes();
    for (size_t at = 0; at < last; at += 2 * dnn__lanes())
        dnn__vi_store(to + 2 * at, dnn__vi_load_halves(from + at, type == DNN_S8), dnn__lanes());
    dnn__vi_store(to + 2 * last, dnn__vi_load_halves(from + last, type == DNN_S8), dnn__lanes());
}

/* A run of A in the type that a dot product takes. Where that has the other sign, flipping the top
 * bit adds or takes off 128, which the zero point then makes good. */
DNN__INLINE void dnn__copy_run_as(dnn_type to_type, char *to, dnn_type type, const char *from,
                                  size_t count) {
    if (to_type == DNN__S16) {
        if (type == DNN_S8)
            dnn__widen_bytes(DNN_S8, to, from, count);
        else
            dnn__widen_bytes(DNN_U8, to, from, count);
        return;
    }
    const bool flips = to_type != type;
    const size_t bytes = count * dnn__type_bytes(to_type);
    const dnn__vi flip = dnn__vi_set(flips ? ~0x7F7F7F7F : 0);
    DNN__EACH_VECTOR(
        at, n, bytes / 4,
        dnn__vi_store(to + 4 * at, dnn__vi_xor(dnn__vi_load(from + 4 * at, n), flip), n));
    for (size_t at = bytes - bytes % 4; at < bytes; at++)
        to[at] = (char)(from[at] ^ (flips ? 0x80 : 0));
}

/* Short rows that follow one another, as the pixels of a photograph do, by the ISA's shuffle of 16
 * bytes. Returns how many are done, since the last few have no room for that. */
DNN__INLINE size_t dnn__shuffle_dense_rows(dnn_type to_type, char *to, size_t row_bytes,
                                           dnn__view a) {
    const bool widens = to_type == DNN__S16;
    const bool flips =
        widens ? a.codec->type == DNN_S8 : to_type != DNN_BF16 && to_type != a.codec->type;
    const size_t rows = 16 / row_bytes; /* in one shuffle */
    const size_t spare = dnn__divide_up(16, a.row_bytes);
    const size_t runs = a.rows < spare ? 0 : (a.rows - spare) / rows;
    dnn__byte_shuffle shuffle;
    memset(shuffle.places, 0x80, sizeof shuffle.places);
    memset(shuffle.flips, 0, sizeof shuffle.flips);
    shuffle.takes_flips_off = widens;
    for (size_t i = 0; i < rows; i++) {
        for (size_t j = 0; j < a.row_bytes; j++) {
            const size_t at = i * row_bytes + (widens ? 2 * j : j);
            shuffle.places[at] = (uint8_t)(i * a.row_bytes + j);
            shuffle.flips[at] = flips ? 0x80 : 0;
        }
    }
    dnn__isa_shuffle_runs(to, a.data, rows * a.row_bytes, runs, &shuffle);
    return runs * rows;
}

/* The same without a shuffle. Each row is moved as a run of eight with the rest cleared, which the
 * next row then covers. */
DNN__INLINE size_t dnn__copy_dense_rows(dnn_type to_type, char *to, size_t row_bytes, dnn__view a) {
    static const unsigned char kept[16] = {255, 255, 255, 255, 255, 255, 255, 255};
    if (DNN__HAS_BYTE_SHUFFLE && 16 % row_bytes == 0)
        return dnn__shuffle_dense_rows(to_type, to, row_bytes, a);
    const size_t run = to_type == DNN__S16 ? dnn__lanes() : sizeof(uint64_t);
    if (a.row_bytes > run)
        return 0;
    const size_t rows = a.rows - dnn__min(a.rows, dnn__divide_up(run, a.row_bytes));
    if (to_type == DNN__S16) {
        const dnn__vi mask = dnn__vi_xor(dnn__vi_lanes_from(a.cols), dnn__vi_set(-1));
        const dnn__vi sign = dnn__vi_set(a.codec->type == DNN_S8 ? 128 : 0);
        for (size_t i = 0; i < rows; i++) {
            const dnn__vi bytes = dnn__vi_load_u8(a.data + i * a.cols, run);
            const dnn__vi values = dnn__vi_sub(dnn__vi_xor(bytes, sign), sign);
            dnn__vi_store_16(to + i * row_bytes, dnn__vi_and(values, mask), run);
        }
        return rows;
    }
    const uint64_t flip = to_type == DNN_BF16 || a.codec->type == to_type ? 0 : 0x8080808080808080U;
    uint64_t mask;
    memcpy(&mask, kept + sizeof mask - a.row_bytes, sizeof mask);
    for (size_t i = 0; i < rows; i++) {
        uint64_t bytes;
        memcpy(&bytes, a.data + i * a.row_bytes, sizeof bytes);
        bytes = (bytes ^ flip) & mask;
        memcpy(to + i * row_bytes, &bytes, sizeof bytes);
    }
    return rows;
}

/* Any rows, an element at a time, which is quickest if they have only a few. */
DNN__INLINE void dnn__copy_short_rows(dnn_type to_type, char *to, size_t row_bytes, dnn__view a) {
    const int sign = a.codec->type == DNN_S8 ? 128 : 0;
    const int flip = a.codec->type == to_type ? 0 : 128;
    for (size_t j = 0; j < a.cols; j++) {
        const unsigned char *from = (const unsigned char *)dnn__view_at(&a, 0, j);
        char *column = to + j * dnn__type_bytes(to_type);
        for (size_t i = 0; i < a.rows; i++) {
            const int16_t wide = (int16_t)((from[i * a.row_bytes] ^ sign) - sign);
            if (to_type == DNN_BF16)
                memcpy(column + i * row_bytes, from + i * a.row_bytes, 2);
            else if (to_type == DNN__S16)
                memcpy(column + i * row_bytes, &wide, 2);
            else
                column[i * row_bytes] = (char)(from[i * a.row_bytes] ^ flip);
        }
    }
}

/* A word for each of `count` rows of a transposed A from row i on, which holds their values from
 * column p on. Those past the last column are zeros. */
DNN__INLINE dnn__vi dnn__join_columns(dnn_type to_type, const dnn__view *a, size_t i, size_t p,
                                      size_t count) {
    const size_t bits = 8 * dnn__type_bytes(to_type);
    const size_t bytes = to_type == DNN_BF16 ? 2 : 1;
    const dnn__group_source from = {a->data + i * bytes, bytes, a->col_bytes, a->cols, count};
    const dnn__vi word = dnn__join_rows(from, p, 32 / bits, bits);
    if (to_type == DNN_BF16 || to_type == a->codec->type)
        return word;
    if (to_type == DNN__S16) { /* copies of a sign bit fill the byte above it */
        const dnn__vi signs = dnn__vi_mask(word, a->codec->type == DNN_S8 ? 0x00800080 : 0);
        return dnn__vi_or(word, dnn__vi_sub(dnn__vi_left(signs, 9), dnn__vi_left(signs, 1)));
    }
    uint32_t flips = 0;
    for (size_t q = 0; q < 4 && p + q < a->cols; q++)
        flips |= 0x80U << dnn__shift_of(q, 4, 8);
    return dnn__vi_xor(word, dnn__vi_set((int32_t)flips));
}

/* The rows of a transposed A. Joining its values into words first leaves fewer to transpose, and
 * none if a row is only one word. */
DNN__INLINE void dnn__copy_transposed_rows(dnn_type to_type, char *to, size_t row_bytes,
                                           dnn__view a) {
    const size_t per_word = 4 / dnn__type_bytes(to_type);
    const size_t words = dnn__divide_up(a.cols, per_word);
    const bool is_short = words == 1 && row_bytes == 4;
    const size_t direct_rows = is_short ? a.rows - a.rows % dnn__lanes() : 0;
    for (size_t i = 0; i < direct_rows; i += dnn__lanes())
        dnn__vi_store(to + 4 * i, dnn__join_columns(to_type, &a, i, 0, dnn__lanes()), dnn__lanes());
    float chunk[DNN__CHUNK_ROWS * DNN__CHUNK_COLS];
    for (size_t w = 0; w < words; w += DNN__CHUNK_ROWS) {
        const size_t height = dnn__min(DNN__CHUNK_ROWS, words - w);
        for (size_t i = direct_rows; i < a.rows; i += DNN__CHUNK_COLS) {
            const size_t width = dnn__min(DNN__CHUNK_COLS, a.rows - i);
            for (size_t r = 0; r < height; r++)
                DNN__EACH_VECTOR(
                    j, n, width,
                    dnn__vi_store(chunk + r * DNN__CHUNK_COLS + j,
                                  dnn__join_columns(to_type, &a, i + j, (w + r) * per_word, n), n));
            dnn__transpose((float *)(void *)(to + i * row_bytes) + w, row_bytes / sizeof(float),
                           chunk, DNN__CHUNK_COLS, height, width);
        }
    }
}

/* A for dot products: each row is padded with zeros to a whole group. */
DNN__INLINE void dnn__pack_word_rows(dnn_type to_type, size_t group, char *to, size_t row_bytes,
                                     const dnn__view *a) {
    const size_t bytes = dnn__type_bytes(to_type);
    const dnn_type type = to_type == DNN_BF16 ? DNN_BF16 : a->codec->type;
    dnn__view from = *a;
    if (DNN__HAS_LANES && from.col_bytes == from.codec->bytes &&
        from.row_bytes == from.cols * from.col_bytes && from.cols % group &&
        from.cols < DNN__TUNE_SHORT_ROW && row_bytes == dnn__round_up(from.cols, group) * bytes) {
        const size_t done = dnn__copy_dense_rows(to_type, to, row_bytes, from);
        from = dnn__view_part(a, done, 0, a->rows - done, a->cols);
        to += done * row_bytes;
    }
    for (size_t i = 0; from.cols % group && i < from.rows; i++)
        memset(to + i * row_bytes + (from.cols - from.cols % group) * bytes, 0, group * bytes);
    if (!DNN__SAVE_FLASH && from.col_bytes == from.codec->bytes &&
        from.row_bytes == from.cols * from.col_bytes && row_bytes == from.cols * bytes) {
        dnn__copy_run_as(to_type, to, type, from.data, from.rows * from.cols);
    } else if (!DNN__SAVE_FLASH && from.row_bytes == from.codec->bytes && from.rows > 1) {
        dnn__copy_transposed_rows(to_type, to, row_bytes, from);
    } else if (!DNN__SAVE_FLASH && from.col_bytes == from.codec->bytes &&
               (from.cols >= DNN__TUNE_SHORT_ROW || from.cols * from.col_bytes % 4 == 0)) {
        for (size_t i = 0; i < from.rows; i++)
            dnn__copy_run_as(to_type, to + i * row_bytes, type, from.data + i * from.row_bytes,
                             from.cols);
    } else {
        dnn__copy_short_rows(to_type, to, row_bytes, from);
    }
}

/* A dnn__pack_fn for the bytes of a transposed view, which stay as they are. Rows are padded to
 * whole words. */
static inline void dnn__transpose_bytes(char *to, size_t row_bytes, const dnn__view *from) {
    dnn__view bytes = *from;
    bytes.codec = &dnn__8_bits_codec;
    dnn__copy_transposed_rows(DNN_U8, to, row_bytes, bytes);
}

static inline void dnn__pack_bf16_rows(char *to, size_t row_bytes, const dnn__view *a) {
    dnn__pack_word_rows(DNN_BF16, 2, to, row_bytes, a);
}

static inline void dnn__pack_int_rows(char *to, size_t row_bytes, const dnn__view *a) {
    dnn__pack_word_rows(DNN__INT_A, DNN__INT_GROUP, to, row_bytes, a);
}

/* =================================================================================================
 * 8. Kernels
 *
 * Offers: dnn__kernel_f32, dnn__kernel_s16, dnn__hand_tile_to, dnn__needs_column_sums,
 * dnn__add_to_each_row, dnn__gemv, dnn__run_small_gemv.
 *
 * Most kernels are a table of the variants of chapter 3, one for each size of tile, and
 * dnn__multiply_in_tiles. Those at the end have loops of their own, for shapes that would leave
 * most lanes of a tile unused.
 * ============================================================================================== */

/* dnn__run_tiles for one variant. */
typedef void dnn__tiles_fn(const dnn__block *block, const dnn__span *span, dnn__prefetch *prefetch,
                           dnn__finish_fn *finish);

/* Widths count from 1 vector up to 4, and the fifth is that of two panels. */
struct dnn__tile_table {
    /* By width and height. These hand their tiles over to `finish`. Tiles of one row exist for the
     * widths of a vector and of a panel; any other may be NULL, and so may all that follows. */
    dnn__tiles_fn *const (*any)[8];
    unsigned char most_rows[5];
    dnn__finish_fn *finish[5];
    dnn__tiles_fn *tallest[4]; /* by width; these finish their own tiles */
    /* The full tile, with each of the promises of chapter 3. The first finishes its own too. */
    dnn__tiles_fn *whole_panels, *packs_b, *a_across, *bare;
    dnn__tiles_fn *narrow;    /* see dnn__multiply_in_dot_tiles */
    dnn__tiles_fn *streams_b; /* see dnn__stream_rows_of_b */
};

/* Which tiles a table has. The kernels that widen B serve only a few rows, so their edge tiles are
 * low. A microcontroller has flash for few tiles at all. */
#define DNN__WIDENS_B(kind) ((kind) == DNN__F32_BY_F16 || (kind) == DNN__F32_BY_BF16)
#define DNN__ACCUMULATORS_FOR(kind)                                                                \
    ((kind) == DNN__INT_DOTS || (kind) == DNN__S16_DOTS ? DNN__INT_ACCUMULATORS                    \
     : (kind) == DNN__BF16_DOTS                         ? -(-DNN__BF16_ACCUMULATORS)               \
                                                        : +DNN__ACCUMULATORS)
#define DNN__MOST_ROWS(kind, vectors)                                                              \
    ((vectors) > DNN__PANEL_VECTORS               ? DNN__TUNE_WIDE_ROWS                            \
     : DNN__SAVE_FLASH && (kind) == DNN__INT_DOTS ? 1                                              \
     : DNN__WIDENS_B(kind) && (vectors) > 1 && (vectors) < DNN__PANEL_VECTORS                      \
         ? 3                                                                                       \
         : DNN__MR(DNN__ACCUMULATORS_FOR(kind), vectors))
#define DNN__HAS_WIDTH(vectors)                                                                    \
    ((vectors) == 1 || (vectors) == DNN__PANEL_VECTORS || (vectors) == 2 * DNN__PANEL_VECTORS ||   \
     ((vectors) < DNN__PANEL_VECTORS && !DNN__SAVE_FLASH))
#define DNN__TILE_EXISTS(kind, rows, vectors)                                                      \
    (DNN__HAS_WIDTH(vectors) && (rows) <= DNN__MOST_ROWS(kind, vectors) &&                         \
     (!DNN__SAVE_FLASH || (rows) == 1 || (rows) == DNN__MOST_ROWS(kind, vectors)) &&               \
     ((kind) != DNN__BF16_DOTS || DNN__HAS_BF16_DOTS) &&                                           \
     ((kind) != DNN__S16_DOTS || DNN__HAS_S16_DOTS))

/* X(rows, vectors, ...) for every tile of any ISA. Those that do not exist are never compiled. The
 * last width is that of two panels. */
/* clang-format off */
#define DNN__HEIGHTS(X, ...)                                                                       \
    X(1, __VA_ARGS__) X(2, __VA_ARGS__) X(3, __VA_ARGS__) X(4, __VA_ARGS__)                        \
    X(5, __VA_ARGS__) X(6, __VA_ARGS__) X(7, __VA_ARGS__) X(8, __VA_ARGS__)
#define DNN__DEFINE_TILES(X, ...)                                                                  \
    DNN__HEIGHTS(X, 1, __VA_ARGS__) DNN__HEIGHTS(X, 2, __VA_ARGS__)                                \
    DNN__HEIGHTS(X, 3, __VA_ARGS__) DNN__HEIGHTS(X, 4, __VA_ARGS__)                                \
    X(1, 5, __VA_ARGS__) X(2, 5, __VA_ARGS__)
#define DNN__LIST_TILES(X, ...)                                                                       \
    {{DNN__HEIGHTS(X, 1, __VA_ARGS__)}, {DNN__HEIGHTS(X, 2, __VA_ARGS__)}, \
     {DNN__HEIGHTS(X, 3, __VA_ARGS__)}, {DNN__HEIGHTS(X, 4, __VA_ARGS__)}, \
     {X(1, 5, __VA_ARGS__) X(2, 5, __VA_ARGS__)}}
/* clang-format on */
#define DNN__VECTORS_OF(width) ((width) == 5 ? 2 * DNN__PANEL_VECTORS : (width))
#define DNN__SIZE_EXISTS(kind, rows, width)                                                        \
    (((width) <= DNN__PANEL_VECTORS || (width) == 5) &&                                            \
     DNN__TILE_EXISTS(kind, rows, DNN__VECTORS_OF(width)))
#define DNN__LIST_TILE(rows, width, name, kind)                                                    \
    DNN__SIZE_EXISTS(kind, rows, width) ? name##_##rows##x##width : NULL,

/* Defines one variant as a function. Without the second round of inlining, clang leaves the sums of
 * the smallest tiles in memory. */
#define DNN__DEFINE_VARIANT(name, exists, kind, rows, vectors, types, promises)                    \
    DNN__INLINE void name##_body(const dnn__block *block, const dnn__span *span,                   \
                                 dnn__prefetch *prefetch, dnn__finish_fn *finish) {                \
        const dnn__variant variant = {kind, rows, vectors, types, promises};                       \
        if (exists)                                                                                \
            dnn__run_tiles(variant, block, *span, prefetch, finish);                               \
    }                                                                                              \
    static inline void name(const dnn__block *block, const dnn__span *span,                        \
                            dnn__prefetch *prefetch, dnn__finish_fn *finish) {                     \
        name##_body(block, span, prefetch, finish);                                                \
    }

/* Defines the array `name`, for a table's `any`. */
#define DNN__DEFINE_TILE(rows, width, name, kind)                                                  \
    DNN__DEFINE_VARIANT(name##_##rows##x##width, DNN__SIZE_EXISTS(kind, rows, width), kind, rows,  \
                        DNN__VECTORS_OF(width), 0, 0)
#define DNN__TILES_OF_ANY_SIZE(name, kind)                                                         \
    DNN__DEFINE_TILES(DNN__DEFINE_TILE, name, kind)                                                \
    static dnn__tiles_fn *const name[5][8] = DNN__LIST_TILES(DNN__LIST_TILE, name, kind)

/* Finishes a tile whose vectors have one lane by a function for one column, which saves flash. */
static inline void dnn__finish_by_columns(dnn__finish_fn *finish, const dnn__block *block,
                                          dnn__tile_place place, size_t rows, size_t cols,
                                          const float *sums) {
    for (size_t i = 0; i < rows; i++) {
        for (size_t j = 0; j < cols; j++) {
            const dnn__tile_place element = {place.i + i, place.j + j, place.row_index + i};
            finish(block, &element, 1, 1, sums + i * cols + j);
        }
    }
}

/* Defines name##_1 to name##_5, for a table's `finish`. */
#define DNN__DEFINE_FINISH(width, name, kind, types)                                               \
    static inline void name##_##width(const dnn__block *block, const dnn__tile_place *place,       \
                                      size_t rows, size_t cols, const float *sums) {               \
        const dnn__variant variant = {kind, 1, DNN__VECTORS_OF(width), types, 0};                  \
        if (DNN__SAVE_FLASH && (kind) == DNN__INT_DOTS && (width) > 1)                             \
            dnn__finish_by_columns(name##_1, block, *place, rows, cols, sums);                     \
        else if (DNN__SIZE_EXISTS(kind, 1, width))                                                 \
            dnn__finish_rows(variant, block, *place, rows, cols, sums);                            \
    }
#define DNN__LIST_FINISH(width, name, kind)                                                        \
    DNN__SIZE_EXISTS(kind, 1, width) ? name##_##width : NULL,

/* Defines name##_1 to name##_4, for a table's `tallest`. */
#define DNN__HAS_TALLEST(kind, width) (!DNN__SAVE_FLASH && DNN__SIZE_EXISTS(kind, 1, width))
#define DNN__DEFINE_TALLEST(width, name, kind, types)                                              \
    DNN__DEFINE_VARIANT(name##_##width, DNN__HAS_TALLEST(kind, width), kind,                       \
                        DNN__MOST_ROWS(kind, width), width, types, 0)
#define DNN__LIST_TALLEST(width, name, kind) DNN__HAS_TALLEST(kind, width) ? name##_##width : NULL,

/* An entry of `any` for a table that has all four of those, and so needs only the lower tiles. */
#define DNN__LIST_LOWER_TILE(rows, width, name, kind)                                              \
    DNN__SIZE_EXISTS(kind, rows, width) && ((width) == 5 || !DNN__HAS_TALLEST(kind, width) ||      \
                                            (rows) < DNN__MOST_ROWS(kind, width))                  \
        ? name##_##rows##x##width                                                                  \
        : NULL,

/* X(width, ...) for the first few widths. */
#define DNN__4_WIDTHS(X, ...)                                                                      \
    X(1, __VA_ARGS__) X(2, __VA_ARGS__) X(3, __VA_ARGS__) X(4, __VA_ARGS__)
#define DNN__5_WIDTHS(X, ...) DNN__4_WIDTHS(X, __VA_ARGS__) X(5, __VA_ARGS__)

/* Defines and names the full tile with some promises. */
#define DNN__FULL_ROWS(kind) DNN__MOST_ROWS(kind, DNN__PANEL_VECTORS)
#define DNN__HAS_FULL_VARIANTS(kind) (!DNN__SAVE_FLASH && DNN__TILE_EXISTS(kind, 1, 1))
#define DNN__DEFINE_FULL_TILE(name, kind, types, promises)                                         \
    DNN__DEFINE_VARIANT(name, DNN__HAS_FULL_VARIANTS(kind), kind, DNN__FULL_ROWS(kind),            \
                        DNN__PANEL_VECTORS, types, promises)
#define DNN__FULL_TILE(name, kind) (DNN__HAS_FULL_VARIANTS(kind) ? (name) : NULL)

/* The same for a table's `narrow`. */
#define DNN__HAS_NARROW(kind) (DNN__TUNE_NARROW_DOT_ROWS > 0 && DNN__TILE_EXISTS(kind, 1, 1))
#define DNN__DEFINE_NARROW(name, kind, types)                                                      \
    DNN__DEFINE_VARIANT(name, DNN__HAS_NARROW(kind), kind, DNN__TALLEST_TILE, 1, types,            \
                        DNN__TWO_HALVES)
#define DNN__NARROW_TILE(name, kind) (DNN__HAS_NARROW(kind) ? (name) : NULL)

/* The fields that every table has. */
#define DNN__TABLE_OF(tiles, kind, finish_name, finish_kind)                                       \
    .any = (tiles),                                                                                \
    .most_rows = {DNN__MOST_ROWS(kind, 1), DNN__MOST_ROWS(kind, 2), DNN__MOST_ROWS(kind, 3),       \
                  DNN__MOST_ROWS(kind, 4), DNN__TUNE_WIDE_ROWS},                                   \
    .finish = {DNN__5_WIDTHS(DNN__LIST_FINISH, finish_name, finish_kind)}

/* The table's width for the next tiles, with so many columns left. */
static inline size_t dnn__next_width(const dnn__tile_table *tiles, size_t cols) {
    const size_t vectors =
        cols >= dnn__nr() ? DNN__PANEL_VECTORS : dnn__divide_up(cols, dnn__lanes());
    return tiles->any[vectors - 1][0] ? vectors : 1;
}

static inline size_t dnn__kernel_mr(const dnn__kernel *kernel, size_t cols) {
    return kernel->tiles ? kernel->tiles->most_rows[dnn__next_width(kernel->tiles, cols) - 1]
                         : kernel->mr;
}

/* Whether a block has one term, evenly spaced rows and no earlier sums. */
DNN__INLINE bool dnn__is_simple(const dnn__block *block) {
    return block->terms == &dnn__only_term && !block->row_table && block->row_step == 1 &&
           !block->earlier_count;
}

/* Whether it also keeps the rest of the promise DNN__BARE. */
static inline bool dnn__is_bare(const dnn__block *block) {
    const dnn__sink *sink = block->sink;
    return dnn__is_simple(block) && !block->start.data && sink && !sink->bias && !sink->bounds &&
           sink->addend_count == (sink->beta != 0);
}

/* What finishes the tiles of this width that are handed over; NULL if their sums are the results.
 */
static inline dnn__finish_fn *dnn__find_finish(const dnn__kernel *kernel, const dnn__block *block,
                                               size_t width) {
    const bool keeps_sums = !block->earlier_count && (!block->sink || block->sink->keeps_sums);
    return keeps_sums ? NULL : dnn__finisher_of(kernel)->tiles->finish[width - 1];
}

/* Has a kernel finish a tile that an operator has summed by itself. */
DNN__INLINE void dnn__hand_tile_to(const dnn__kernel *kernel, dnn__variant variant, dnn__tile tile,
                                   const dnn__block *block, dnn__tile_place place) {
    dnn__hand_over_tile(variant, tile, block, place, dnn__find_finish(kernel, block, tile.vectors));
}

/* The quickest variant that can run tiles of this size. The bare one cannot prefetch, which is
 * worth more if the caller has named what to fetch, unless that is a B that the tiles pack. */
static inline dnn__tiles_fn *dnn__find_tiles(const dnn__kernel *kernel, const dnn__block *block,
                                             size_t rows, size_t width, size_t cols,
                                             const dnn__prefetch *prefetch) {
    const dnn__tile_table *tiles = kernel->tiles;
    if (DNN__SAVE_FLASH || rows != tiles->most_rows[width - 1])
        return tiles->any[width - 1][rows - 1];
    if (cols >= dnn__nr()) {
        if (tiles->bare && block->depth <= DNN__TUNE_BARE_DEPTH && dnn__is_bare(block) &&
            (!prefetch->step || block->prefetch_a || block->unpacked_b.data))
            return tiles->bare;
        if (tiles->a_across && block->a.row_bytes == sizeof(float) && !block->row_table &&
            block->a.k_bytes > kernel->a_bytes &&
            (block->depth > DNN__TUNE_ACROSS_DEPTH || !dnn__find_finish(kernel, block, width)))
            return tiles->a_across;
        if (tiles->whole_panels && block->b.k_bytes == dnn__nr() * kernel->b_bytes)
            return tiles->whole_panels;
    }
    return tiles->tallest[width - 1] ? tiles->tallest[width - 1] : tiles->any[width - 1][rows - 1];
}

/* The height of the next tiles, and how many of the rows that are left they cover. With a short K
 * finishing counts most, and the tallest tiles do that best, so only the last two are lower. */
static inline dnn__row_cut dnn__next_rows(const dnn__kernel *kernel, const dnn__block *block,
                                          size_t left, size_t most) {
    if (DNN__SAVE_FLASH) { /* there are only the tallest tiles and the lowest */
        const dnn__row_cut cut = {left < most ? 1 : most, left < most ? left : left - left % most};
        return cut;
    }
    dnn__row_cut cut = dnn__cut_rows(left, most);
    if ((cut.split < left || cut.height < most) && left > 2 * most &&
        block->depth * block->term_count * kernel->a_bytes <= DNN__TUNE_TALL_TILE_BYTES) {
        cut.height = most;
        cut.split = left - left % most - most;
    }
    return cut;
}

/* Covers the rows from `row` on, in some columns, with tiles of one width. */
static inline void dnn__multiply_columns(const dnn__kernel *kernel, const dnn__block *block,
                                         size_t row, size_t col, size_t cols,
                                         dnn__prefetch *prefetch) {
    const size_t width = dnn__next_width(kernel->tiles, cols);
    const size_t most = kernel->tiles->most_rows[width - 1];
    dnn__finish_fn *finish = dnn__find_finish(kernel, block, width);
    while (row < block->rows) {
        const dnn__row_cut cut = dnn__next_rows(kernel, block, block->rows - row, most);
        const dnn__span span = {row, cut.split, col, cols};
        dnn__find_tiles(kernel, block, cut.height, width, cols, prefetch)(block, &span, prefetch,
                                                                          finish);
        row += cut.split;
    }
}

/* Covers the first `cols` columns, which are whole panels. */
static inline void dnn__multiply_panels(const dnn__kernel *kernel, const dnn__block *block,
                                        size_t cols, dnn__prefetch *prefetch) {
    const dnn__tile_table *tiles = kernel->tiles;
    size_t row = 0;
    size_t col = 0;
    if (tiles->streams_b && block->depth == kernel->mr && block->start.data == block->to.data &&
        !block->sink && !block->unpacked_b.data && dnn__is_simple(block)) {
        const dnn__span all = {0, block->rows, 0, cols};
        tiles->streams_b(block, &all, prefetch, NULL);
        return;
    }
    if (!DNN__SAVE_FLASH && block->unpacked_b.data) {
        const dnn__span first_strip = {0, kernel->mr, 0, cols};
        tiles->packs_b(block, &first_strip, prefetch,
                       dnn__find_finish(kernel, block, DNN__PANEL_VECTORS));
        row = kernel->mr;
    }
    if (row == block->rows)
        return;
    if (block->rows - row <= DNN__TUNE_WIDE_ROWS && cols >= 2 * dnn__nr()) {
        const dnn__span wide = {row, block->rows - row, 0, cols - cols % (2 * dnn__nr())};
        tiles->any[4][wide.rows - 1](block, &wide, prefetch, dnn__find_finish(kernel, block, 5));
        col = wide.cols;
    }
    if (col < cols)
        dnn__multiply_columns(kernel, block, row, col, cols - col, prefetch);
}

static inline void dnn__finish_from_buffer(const dnn__kernel *finisher, const dnn__block *block,
                                           dnn__span span, dnn__matrix sums);

/* One or two rows wait on their multiply-adds, so an odd panel and the edge after it would take
 * twice as long as they do together. Packed panels are padded, so a wide tile can take both, into a
 * buffer. A must be finite, since the padding is 0. Returns whether it did that. */
DNN__COMPACT bool dnn__try_wide_edge(const dnn__kernel *kernel, const dnn__block *block, size_t col,
                                     dnn__prefetch *prefetch) {
    float sums[2 * 2 * DNN__PANEL_VECTORS * DNN__MOST_LANES];
    const dnn__span whole = {0, block->rows, 0, 2 * dnn__nr()};
    const dnn__span edge = {0, block->rows, col, block->cols - col};
    if (kernel->a_type != DNN_F32 || kernel->expand_b || block->a.k_bytes != sizeof(float) ||
        block->start.data || block->terms != &dnn__only_term || block->row_table ||
        block->row_step > 1 || block->b.careful_depth ||
        block->b.k_bytes != dnn__nr() * kernel->b_bytes)
        return false;
    for (size_t i = 0; i < block->rows; i++)
        if (!dnn__all_within(block->a.data + i * block->a.row_bytes, block->depth, INT32_MAX, 0,
                             0x7F7FFFFF))
            return false;
    const dnn__block padded = dnn__block_of(whole.rows, whole.cols, block->depth, block->a,
                                            dnn__panels_at(kernel, block->b, 0, col),
                                            dnn__matrix_of(sums, whole.cols * sizeof(float)));
    kernel->tiles->any[4][whole.rows - 1](&padded, &whole, prefetch, NULL);
    dnn__finish_from_buffer(kernel, block, edge, padded.to);
    return true;
}

/* The `multiply` of a kernel that has a table. */
static inline void dnn__multiply_in_tiles(const dnn__kernel *kernel, const dnn__block *block,
                                          dnn__prefetch *prefetch) {
    size_t end = block->cols;
    size_t col = end - end % dnn__nr();
    if (block->rows <= DNN__TUNE_WIDE_ROWS && block->depth >= DNN__TUNE_WIDE_EDGE_DEPTH &&
        end % (2 * dnn__nr()) > dnn__nr() &&
        dnn__try_wide_edge(kernel, block, col - dnn__nr(), prefetch)) {
        col -= dnn__nr();
        end = col;
    }
    if (col)
        dnn__multiply_panels(kernel, block, col, prefetch);
    while (col < end) {
        size_t cols = end - col;
        if (cols > dnn__lanes() && dnn__next_width(kernel->tiles, cols) == 1)
            cols -= cols % dnn__lanes(); /* single vectors stand in for a missing width */
        dnn__multiply_columns(kernel, block, 0, col, cols, prefetch);
        col += cols;
    }
}

/* The same for dot products, which take longer to finish than a multiply-add does. So a block of
 * one vector has taller tiles. They leave no rows, or enough for a tile that is not too low. */
static inline void dnn__multiply_in_dot_tiles(const dnn__kernel *kernel, const dnn__block *block,
                                              dnn__prefetch *prefetch) {
    const size_t rest = block->rows % DNN__TALLEST_TILE;
    const size_t left = rest && rest <= DNN__TALLEST_TILE / 3 ? rest + DNN__TALLEST_TILE : rest;
    if (!kernel->tiles->narrow || block->cols > dnn__lanes() || block->row_table ||
        left >= block->rows) {
        dnn__multiply_in_tiles(kernel, block, prefetch);
        return;
    }
    const dnn__span tall = {0, block->rows - left, 0, block->cols};
    kernel->tiles->narrow(block, &tall, prefetch, NULL);
    dnn__multiply_columns(kernel, block, tall.rows, 0, block->cols, prefetch);
}

/* Where a line of B feeds only a few multiply-adds, a core runs far enough ahead by itself. */
DNN__INLINE bool dnn__needs_prefetch(size_t rows) {
    return rows * DNN__LINE_BYTES > DNN__TUNE_UNAIDED_USES * dnn__lanes() * sizeof(float);
}

/* ---- f32 ------------------------------------------------------------------------------------- */

DNN__TILES_OF_ANY_SIZE(dnn__f32_tiles, DNN__F32_BY_F32);
DNN__5_WIDTHS(DNN__DEFINE_FINISH, dnn__finish_f32, DNN__F32_BY_F32, DNN__ONLY_F32)
DNN__4_WIDTHS(DNN__DEFINE_TALLEST, dnn__f32_tallest, DNN__F32_BY_F32, DNN__ONLY_F32)
DNN__DEFINE_FULL_TILE(dnn__f32_whole, DNN__F32_BY_F32, DNN__ONLY_F32, DNN__WHOLE_PANELS)
DNN__DEFINE_FULL_TILE(dnn__f32_copying, DNN__F32_BY_F32, 0, DNN__PACKS_B)
DNN__DEFINE_FULL_TILE(dnn__f32_across, DNN__F32_BY_F32, 0, DNN__A_ACROSS)

/* It works on copies, which the compiler knows that no store to C can change. */
static inline void dnn__f32_bare(const dnn__block *block, const dnn__span *span,
                                 dnn__prefetch *prefetch, dnn__finish_fn *finish) {
    const dnn__variant variant = {DNN__F32_BY_F32, DNN__FULL_ROWS(DNN__F32_BY_F32),
                                  DNN__PANEL_VECTORS, DNN__ONLY_F32, DNN__BARE};
    const dnn__span whole = {span->row, span->rows, span->col, dnn__max(span->cols, dnn__nr())};
    dnn__block own =
        dnn__block_of(block->rows, block->cols, block->depth, block->a, block->b, block->to);
    dnn__sink sink;
    sink.alpha = block->sink->alpha;
    sink.beta = block->sink->beta;
    own.sink = &sink;
    dnn__run_tiles(variant, &own, whole, prefetch, finish);
}

/* to += A * B for a block that is MR deep. With only a few rows of A, packing B would cost more
 * than using it. So here the roles turn: MR rows of B are read in place, as MR long streams, and
 * each piece of them waits in registers while the rows of sums pass by. The chains are the
 * micro-kernel's, and so are the bits. */
static inline void dnn__stream_rows_of_b(const dnn__block *block, const dnn__span *span,
                                         dnn__prefetch *prefetch, dnn__finish_fn *finish) {
    DNN__24_VECTORS(dnn__vf, held);
    DNN__8_VECTORS(dnn__vf, sums);
    const dnn__tile piece =
        dnn__tile_of(dnn__mr(DNN__PANEL_VECTORS), DNN__PANEL_VECTORS, dnn__lanes(), held);
    const dnn__tile row = dnn__tile_of(1, DNN__PANEL_VECTORS, dnn__lanes(), sums);
    const dnn__rows a = block->a;
    const dnn__panels b = block->b;
    const dnn__matrix to = block->to;
    const size_t rows = span->rows;
    const size_t cols = span->cols;
    (void)prefetch;
    (void)finish;
    for (size_t j = 0; j < cols; j += dnn__nr()) {
        const char *panel = b.data + j / dnn__nr() * b.panel_bytes;
        dnn__tile_load(piece, (const float *)(const void *)panel, b.k_bytes / sizeof(float));
        DNN__UNROLL
        for (size_t at = 0; at < piece.rows * piece.vectors; at++) {
            const size_t v = at % piece.vectors;
            if (dnn__vector_starts_line(v) && dnn__needs_prefetch(rows))
                DNN__PREFETCH((uintptr_t)panel + at / piece.vectors * b.k_bytes +
                              v * DNN__VECTOR_BYTES + DNN__TUNE_STREAM_AHEAD);
        }
        DNN__ROLLED
        for (size_t i = 0; i < rows; i++) {
            float *c = (float *)(void *)(to.data + i * to.row_bytes) + j;
            dnn__tile_load(row, c, 0);
            DNN__UNROLL
            for (size_t at = 0; at < piece.rows * piece.vectors; at++) {
                const char *factor = a.data + i * a.row_bytes + at / piece.vectors * a.k_bytes;
                dnn__vf *sum = sums[at % piece.vectors];
                *sum = dnn__vf_accumulate_n(*(const float *)(const void *)factor, *held[at], *sum);
            }
            dnn__tile_store(row, c, 0);
        }
    }
}

static dnn__tiles_fn *const dnn__f32_lower_tiles[5][8] =
    DNN__LIST_TILES(DNN__LIST_LOWER_TILE, dnn__f32_tiles, DNN__F32_BY_F32);

static const dnn__tile_table dnn__tiles_f32 = {
    DNN__TABLE_OF(dnn__f32_lower_tiles, DNN__F32_BY_F32, dnn__finish_f32, DNN__F32_BY_F32),
    .tallest = {DNN__4_WIDTHS(DNN__LIST_TALLEST, dnn__f32_tallest, DNN__F32_BY_F32)},
    .whole_panels = DNN__FULL_TILE(dnn__f32_whole, DNN__F32_BY_F32),
    .packs_b = DNN__FULL_TILE(dnn__f32_copying, DNN__F32_BY_F32),
    .a_across = DNN__FULL_TILE(dnn__f32_across, DNN__F32_BY_F32),
    .bare = DNN__FULL_TILE(dnn__f32_bare, DNN__F32_BY_F32),
    .streams_b = DNN__FULL_TILE(dnn__stream_rows_of_b, DNN__F32_BY_F32)};

/* The descriptor of a kernel that multiplies f32, from the fields that differ. */
#define DNN__FLOAT_KERNEL(group, bytes_of_b, table, pack_rows, pack_panels, expand)                \
    {                                                                                              \
        .mr = DNN__FULL_ROWS(DNN__F32_BY_F32), .k_group = (group), .a_type = DNN_F32,              \
        .a_bytes = sizeof(float), .b_bytes = (bytes_of_b), .sum_bytes = sizeof(float),             \
        .chain = DNN__TUNE_CHAIN, .multiply = dnn__multiply_in_tiles, .tiles = &(table),           \
        .pack_a = (pack_rows), .pack_b = (pack_panels), .expand_b = (expand)                       \
    }

static const dnn__kernel dnn__kernel_f32 = DNN__FLOAT_KERNEL(
    1, sizeof(float), dnn__tiles_f32, dnn__pack_float_rows, dnn__pack_floats, NULL);

/* ---- f16 and bf16 -------------------------------------------------------------------------------
 *
 * Each has two ways to one chain of f32 multiply-adds, and so to the same bits. A few rows widen B
 * as they load it, at the speed of memory. More rows share panels that were widened once. */

DNN__TILES_OF_ANY_SIZE(dnn__f16_tiles, DNN__F32_BY_F16);
DNN__5_WIDTHS(DNN__DEFINE_FINISH, dnn__finish_f16, DNN__F32_BY_F32, DNN__OR_F32(DNN_F16))
DNN__DEFINE_FULL_TILE(dnn__f16_widened_whole, DNN__F32_BY_F32, DNN__OR_F32(DNN_F16),
                      DNN__WHOLE_PANELS)
DNN__DEFINE_TALLEST(1, dnn__f16_tallest, DNN__F32_BY_F16, DNN__OR_F32(DNN_F16))
DNN__DEFINE_FULL_TILE(dnn__f16_copying, DNN__F32_BY_F16, 0, DNN__PACKS_B)

static const dnn__tile_table dnn__tiles_f16 = {
    DNN__TABLE_OF(dnn__f16_tiles, DNN__F32_BY_F16, dnn__finish_f16, DNN__F32_BY_F32),
    .tallest = {DNN__LIST_TALLEST(1, dnn__f16_tallest, DNN__F32_BY_F16)}};
static const dnn__tile_table dnn__tiles_f16_widened = {
    DNN__TABLE_OF(dnn__f32_tiles, DNN__F32_BY_F32, dnn__finish_f16, DNN__F32_BY_F32),
    .whole_panels = DNN__FULL_TILE(dnn__f16_widened_whole, DNN__F32_BY_F32),
    .packs_b = DNN__FULL_TILE(dnn__f16_copying, DNN__F32_BY_F16)};

static const dnn__kernel dnn__kernel_f16 = DNN__FLOAT_KERNEL(
    1, sizeof(dnn_f16), dnn__tiles_f16, dnn__pack_float_rows, dnn__pack_f16, NULL);
static const dnn__kernel dnn__kernel_f16_widened =
    DNN__FLOAT_KERNEL(1, sizeof(float), dnn__tiles_f16_widened, dnn__pack_float_rows,
                      dnn__pack_widened_f16, dnn__expand_f16);

DNN__TILES_OF_ANY_SIZE(dnn__bf16_tiles, DNN__F32_BY_BF16);
DNN__5_WIDTHS(DNN__DEFINE_FINISH, dnn__finish_bf16, DNN__F32_BY_F32, DNN__OR_F32(DNN_BF16))
DNN__DEFINE_FULL_TILE(dnn__bf16_widened_whole, DNN__F32_BY_F32, DNN__OR_F32(DNN_BF16),
                      DNN__WHOLE_PANELS)
DNN__DEFINE_TALLEST(1, dnn__bf16_tallest, DNN__F32_BY_BF16, DNN__OR_F32(DNN_BF16))
DNN__DEFINE_FULL_TILE(dnn__bf16_copying, DNN__F32_BY_BF16, 0, DNN__PACKS_B)

static const dnn__tile_table dnn__tiles_bf16 = {
    DNN__TABLE_OF(dnn__bf16_tiles, DNN__F32_BY_BF16, dnn__finish_bf16, DNN__F32_BY_F32),
    .tallest = {DNN__LIST_TALLEST(1, dnn__bf16_tallest, DNN__F32_BY_BF16)}};
static const dnn__tile_table dnn__tiles_bf16_widened = {
    DNN__TABLE_OF(dnn__f32_tiles, DNN__F32_BY_F32, dnn__finish_bf16, DNN__F32_BY_F32),
    .whole_panels = DNN__FULL_TILE(dnn__bf16_widened_whole, DNN__F32_BY_F32),
    .packs_b = DNN__FULL_TILE(dnn__bf16_copying, DNN__F32_BY_BF16)};

static const dnn__kernel dnn__kernel_bf16 = DNN__FLOAT_KERNEL(
    2, sizeof(dnn_bf16), dnn__tiles_bf16, dnn__pack_float_pair_rows, dnn__pack_bf16, NULL);
static const dnn__kernel dnn__kernel_bf16_widened =
    DNN__FLOAT_KERNEL(2, sizeof(float), dnn__tiles_bf16_widened, dnn__pack_float_pair_rows,
                      dnn__pack_widened_bf16, dnn__expand_bf16);

/* The third way needs an instruction for it: use this only if DNN__HAS_BF16_DOTS. */
DNN__TILES_OF_ANY_SIZE(dnn__bf16_dots_tiles, DNN__BF16_DOTS);
DNN__5_WIDTHS(DNN__DEFINE_FINISH, dnn__finish_bf16_dots, DNN__BF16_DOTS, DNN__OR_F32(DNN_BF16))
DNN__4_WIDTHS(DNN__DEFINE_TALLEST, dnn__bf16_dots_tallest, DNN__BF16_DOTS, DNN__OR_F32(DNN_BF16))
DNN__DEFINE_FULL_TILE(dnn__bf16_dots_whole, DNN__BF16_DOTS, DNN__OR_F32(DNN_BF16),
                      DNN__WHOLE_PANELS)
DNN__DEFINE_NARROW(dnn__bf16_dots_narrow, DNN__BF16_DOTS, DNN__OR_F32(DNN_BF16))
DNN__DEFINE_FULL_TILE(dnn__bf16_dots_across, DNN__BF16_DOTS, 0, DNN__A_ACROSS)

static const dnn__tile_table dnn__tiles_bf16_dots = {
    DNN__TABLE_OF(dnn__bf16_dots_tiles, DNN__BF16_DOTS, dnn__finish_bf16_dots, DNN__BF16_DOTS),
    .tallest = {DNN__4_WIDTHS(DNN__LIST_TALLEST, dnn__bf16_dots_tallest, DNN__BF16_DOTS)},
    .whole_panels = DNN__FULL_TILE(dnn__bf16_dots_whole, DNN__BF16_DOTS),
    .a_across = DNN__FULL_TILE(dnn__bf16_dots_across, DNN__BF16_DOTS),
    .narrow = DNN__NARROW_TILE(dnn__bf16_dots_narrow, DNN__BF16_DOTS)};

static const dnn__kernel dnn__kernel_bf16_dots = {.mr = DNN__FULL_ROWS(DNN__BF16_DOTS),
                                                  .k_group = 2,
                                                  .a_type = DNN_BF16,
                                                  .a_bytes = sizeof(dnn_bf16),
                                                  .b_bytes = sizeof(dnn_bf16),
                                                  .sum_bytes = sizeof(float),
                                                  .chain = DNN__TUNE_CHAIN,
                                                  .multiply = dnn__multiply_in_dot_tiles,
                                                  .tiles = &dnn__tiles_bf16_dots,
                                                  .pack_a = dnn__pack_bf16_rows,
                                                  .pack_b = dnn__pack_bf16};

/* ---- int8 ------------------------------------------------------------------------------------ */

DNN__TILES_OF_ANY_SIZE(dnn__s8_tiles, DNN__INT_DOTS);
DNN__5_WIDTHS(DNN__DEFINE_FINISH, dnn__finish_s8, DNN__INT_DOTS, DNN__INT_TYPES)
DNN__4_WIDTHS(DNN__DEFINE_TALLEST, dnn__s8_tallest, DNN__INT_DOTS, DNN__INT_TYPES)
DNN__DEFINE_NARROW(dnn__s8_narrow, DNN__INT_DOTS, DNN__INT_TYPES)
DNN__DEFINE_FULL_TILE(dnn__s8_whole, DNN__INT_DOTS, DNN__INT_TYPES, DNN__WHOLE_PANELS)

static const dnn__tile_table dnn__tiles_s8 = {
    DNN__TABLE_OF(dnn__s8_tiles, DNN__INT_DOTS, dnn__finish_s8, DNN__INT_DOTS),
    .tallest = {DNN__4_WIDTHS(DNN__LIST_TALLEST, dnn__s8_tallest, DNN__INT_DOTS)},
    .whole_panels = DNN__FULL_TILE(dnn__s8_whole, DNN__INT_DOTS),
    .narrow = DNN__NARROW_TILE(dnn__s8_narrow, DNN__INT_DOTS)};

static inline void dnn__add_int_offsets(dnn__block *block, const dnn__zero_points *zero_points);

static const dnn__kernel dnn__kernel_s8 = {.mr = DNN__FULL_ROWS(DNN__INT_DOTS),
                                           .k_group = DNN__INT_GROUP,
                                           .a_type = DNN__INT_A,
                                           .a_bytes = DNN__INT_A_BYTES,
                                           .b_bytes = 1,
                                           .sum_bytes = sizeof(int32_t),
                                           .multiply = dnn__multiply_in_dot_tiles,
                                           .tiles = &dnn__tiles_s8,
                                           .pack_a = dnn__pack_int_rows,
                                           .pack_b = dnn__pack_s8,
                                           .add_offsets = dnn__add_int_offsets};

/* For a B of s16, whose vectors are as dnn__vi_load_weights leaves them. Its blocks have whole
 * vectors of columns, and no sink or earlier sums. Use it only if DNN__HAS_S16_DOTS. */
DNN__TILES_OF_ANY_SIZE(dnn__s16_tiles, DNN__S16_DOTS);
DNN__DEFINE_FULL_TILE(dnn__s16_whole, DNN__S16_DOTS, 0, DNN__WHOLE_PANELS)

static const dnn__tile_table dnn__tiles_s16 = {
    DNN__TABLE_OF(dnn__s16_tiles, DNN__S16_DOTS, dnn__finish_s8, DNN__INT_DOTS),
    .whole_panels = DNN__FULL_TILE(dnn__s16_whole, DNN__S16_DOTS)};

static const dnn__kernel dnn__kernel_s16 = {.mr = DNN__FULL_ROWS(DNN__S16_DOTS),
                                            .k_group = 2,
                                            .a_type = DNN__S16,
                                            .a_bytes = sizeof(int16_t),
                                            .b_bytes = sizeof(int16_t),
                                            .sum_bytes = sizeof(int32_t),
                                            .multiply = dnn__multiply_in_tiles,
                                            .tiles = &dnn__tiles_s16};

/* The zero point of A as the kernel sees it; see dnn__copy_run_as. */
static inline int32_t dnn__kernel_zero_point(const dnn_quant *quant, dnn_type a_type) {
    if (!dnn__type_is_byte(dnn__int_a_type()) || dnn__int_a_type() == a_type)
        return quant->a_zero_point;
    return quant->a_zero_point + (a_type == DNN_S8 ? 128 : -128);
}

static inline bool dnn__needs_column_sums(const dnn_quant *quant, dnn_type a_type) {
    return dnn__kernel_zero_point(quant, a_type) != 0;
}

/* The sums of a block's columns are its product with a row of ones. */
static inline void dnn__sum_columns_of_b(char *sums, const dnn__block *block) {
    const int32_t one = dnn__values_in_word(DNN__INT_DOTS) == 2 ? 0x00010001 : 0x01010101;
    const int32_t ones[2] = {one, one};
    const dnn__rows a = {(const char *)ones, 0, 0};
    const dnn__block product =
        dnn__block_of(1, block->cols, block->depth, a, block->b, dnn__matrix_of(sums, 0));
    dnn__block_product(&dnn__kernel_s8, &product, NULL);
}

/* Integer sums do not depend on their order, so the offsets join wherever there is room. */
static inline void dnn__add_to_each_row(dnn__block *block, const void *offsets) {
    const dnn__matrix same_row = dnn__matrix_of((void *)offsets, 0);
    if (block->start.data)
        block->earlier[block->earlier_count++] = same_row;
    else
        block->start = same_row;
}

static inline void dnn__add_int_offsets(dnn__block *block, const dnn__zero_points *zero_points) {
    const dnn_quant *quant = zero_points->quant;
    const int32_t za = dnn__kernel_zero_point(quant, zero_points->a_type);
    const int32_t *bias = zero_points->first && quant->bias ? quant->bias + block->col : NULL;
    const char *sums = (const char *)zero_points->column_sums;
    char *offsets = zero_points->buffer;
    if (quant->b_zero_points) {
        block->b_zero_points = quant->b_zero_points + block->col;
    } else if (quant->b_zero_point) {
        int32_t *repeated = (int32_t *)(void *)offsets + block->cols;
        DNN__EACH_VECTOR(j, n, block->cols,
                         dnn__vi_store(repeated + j, dnn__vi_set(quant->b_zero_point), n));
        block->b_zero_points = repeated;
    }
    if (!za || (sums && !zero_points->first)) {
        if (bias)
            dnn__add_to_each_row(block, bias);
        return;
    }
    if (!sums) {
        dnn__sum_columns_of_b(offsets, block);
        sums = offsets;
    }
    const int32_t *zb = zero_points->first ? block->b_zero_points : NULL;
    const dnn__vi k = dnn__vi_set((int32_t)(uint32_t)zero_points->k);
    DNN__EACH_VECTOR(j, n, block->cols, {
        dnn__vi centred = dnn__vi_load(sums + 4 * j, n);
        if (zb)
            centred = dnn__vi_sub(centred, dnn__vi_mul(k, dnn__vi_load(zb + j, n)));
        const dnn__vi own = bias ? dnn__vi_load(bias + j, n) : dnn__vi_set(0);
        dnn__vi_store(offsets + 4 * j, dnn__vi_sub(own, dnn__vi_mul(dnn__vi_set(za), centred)), n);
    });
    dnn__add_to_each_row(block, offsets);
}

/* ---- Kernels that sum into a buffer -------------------------------------------------------------
 *
 * A kernel whose accumulators are not rows of C leaves their sums in a buffer on the stack, and has
 * a kernel with tiles take them on from there. Its blocks are whole chains, with one term and
 * consecutive rows. */

/* Whether the rows of every matrix that a block meets follow one another without gaps, and its
 * sink treats all columns alike. */
static inline bool dnn__is_dense(const dnn__block *block) {
    const dnn__sink *sink = block->sink;
    const size_t row_bytes = block->cols * sizeof(float);
    const size_t to_bytes = sink ? block->cols * dnn__type_bytes(sink->type) : row_bytes;
    bool dense = block->to.row_bytes == to_bytes && block->start.row_bytes == row_bytes;
    for (size_t e = 0; e < block->earlier_count; e++)
        dense = dense && block->earlier[e].row_bytes == row_bytes;
    for (size_t t = 0; sink && t < sink->addend_count; t++)
        dense =
            dense && sink->addends[t].type == sink->type && sink->addends[t].row_bytes == to_bytes;
    if (!sink || !dense)
        return dense;
    return !sink->bias && (sink->scaling == DNN__UNSCALED ||
                           (sink->scaling != DNN__BY_MULTIPLIERS && !sink->has_column_scales));
}

/* A single column has one bias and one scale. If `own` can be its sink without arrays of those,
 * this makes it so, adds the bias to the sums, and returns true. */
static inline bool dnn__sink_of_column(dnn__sink *own, const dnn__block *column) {
    const dnn__sink *sink = column->sink;
    if (!sink || column->cols > 1 || column->start.row_bytes != sizeof(float) ||
        column->earlier_count ||
        (sink->bias && (sink->alpha != 1 || sink->scaling != DNN__UNSCALED)))
        return false;
    *own = *sink;
    own->bias = NULL;
    if (sink->scaling != DNN__UNSCALED && sink->has_column_scales) {
        own->scales += column->col;
        own->has_column_scales = false;
    }
    if (sink->bias) {
        float *sums = (float *)(void *)column->start.data;
        const dnn__vf bias = dnn__vf_set(sink->bias[column->col]);
        for (size_t i = 0; i < column->rows; i += dnn__lanes()) {
            const size_t n = dnn__min(dnn__lanes(), column->rows - i);
            dnn__vf_store_first(sums + i, dnn__vf_add(dnn__vf_load_first(sums + i, n), bias), n);
        }
    }
    return true;
}

/* Finishes a span of a block, whose chains have been summed into `sums`. */
static inline void dnn__finish_from_buffer(const dnn__kernel *finisher, const dnn__block *block,
                                           dnn__span span, dnn__matrix sums) {
    const size_t to_bytes = dnn__result_bytes(finisher, block->sink);
    dnn__block rest = dnn__block_of_sums(span.rows, span.cols, sums,
                                         dnn__matrix_at(block->to, span.row, span.col * to_bytes));
    rest.earlier_count = block->earlier_count;
    for (size_t e = 0; e < block->earlier_count; e++)
        rest.earlier[e] =
            dnn__matrix_at(block->earlier[e], span.row, span.col * finisher->sum_bytes);
    rest.sink = block->sink;
    rest.row = block->row + span.row;
    rest.col = block->col + span.col;
    dnn__sink own;
    if (dnn__sink_of_column(&own, &rest))
        rest.sink = &own;
    if (dnn__is_dense(&rest)) { /* one long row leaves no lanes unused */
        rest.cols *= rest.rows;
        rest.rows = 1;
    }
    dnn__prefetch none = {(uintptr_t)sums.data, 0, 0, 0, NULL};
    finisher->multiply(finisher, &rest, &none);
}

/* ---- A matrix by a vector -----------------------------------------------------------------------
 *
 * Each element of the matrix is used once, so all that counts is to read it in a few long streams.
 * Its stored lines are cut into bands, and each step takes one line from every band. Where lines
 * follow one another in memory, each band is then one stream. */

typedef struct dnn__gemv {
    size_t rows, depth;
    dnn__rows a; /* one of its strides is that of a float */
    const float *x;
    ptrdiff_t x_step; /* in floats */
} dnn__gemv;

/* The lines in a band. An odd number keeps long bands out of the same sets of the cache. */
DNN__INLINE size_t dnn__lines_in_band(size_t lines) {
    const size_t band = lines / DNN__TUNE_GEMV_BANDS;
    return band > DNN__TUNE_GEMV_BANDS && band % 2 == 0 ? band - 1 : band;
}

/* to[i] = the sum of the lanes of vector i, for a literal count. */
DNN__INLINE void dnn__sum_each_vector(float *to, dnn__vf *const *vectors, size_t count) {
    DNN__UNROLL
    for (size_t i = 0; i < count; i++)
        to[i] = i < count - count % 4 ? 0 : dnn__vf_sum(*vectors[i]);
    DNN__UNROLL
    for (size_t i = 0; i + 4 <= count; i += 4)
        dnn__add_four_sums(to + i, vectors + i);
}

/* Adds the dot products of x with a literal number of rows, which are `band` rows apart. */
DNN__INLINE void dnn__dot_some_rows(dnn_type type, size_t count, float *sums, size_t band,
                                    const char *a, size_t row_bytes, const float *x, size_t depth) {
    DNN__8_VECTORS(dnn__vf, dots);
    dnn__tile_zero(dnn__tile_of(count, 1, dnn__lanes(), dots));
    DNN__EACH_VECTOR(p, n, depth, {
        const dnn__vf v = dnn__vf_load_first(x + p, n);
        DNN__UNROLL
        for (size_t i = 0; i < count; i++) {
            const char *from = a + i * band * row_bytes + p * dnn__type_bytes(type);
            *dots[i] = dnn__vf_fma(dnn__vf_load_as(type, from, n), v, *dots[i]);
        }
    });
    float own[DNN__TUNE_GEMV_BANDS];
    dnn__sum_each_vector(own, dots, count);
    DNN__UNROLL
    for (size_t i = 0; i < count; i++)
        sums[i * band] += own[i];
}

/* sums += A * x, where A has a literal float type, and it and x both run along K. */
DNN__INLINE void dnn__dot_rows_as(dnn_type type, float *sums, size_t rows, const char *a,
                                  size_t row_bytes, const float *x, size_t depth) {
    const size_t band = dnn__lines_in_band(rows);
    for (size_t i = 0; i < band; i++)
        dnn__dot_some_rows(type, DNN__TUNE_GEMV_BANDS, sums + i, band, a + i * row_bytes, row_bytes,
                           x, depth);
    size_t i = band * DNN__TUNE_GEMV_BANDS;
    for (; i + 4 <= rows; i += 4)
        dnn__dot_some_rows(type, 4, sums + i, 1, a + i * row_bytes, row_bytes, x, depth);
    for (; i < rows; i++)
        dnn__dot_some_rows(type, 1, sums + i, 1, a + i * row_bytes, row_bytes, x, depth);
}

DNN__NOINLINE void dnn__dot_rows(float *sums, size_t rows, const char *a, size_t row_bytes,
                                 const float *x, size_t depth) {
    dnn__dot_rows_as(DNN_F32, sums, rows, a, row_bytes, x, depth);
}

/* The same for an x whose elements lie apart, which is gathered a piece at a time. */
DNN__NOINLINE void dnn__dot_rows_gathering(float *sums, const dnn__gemv *v) {
    float gathered[DNN__TUNE_GEMV_GATHERED];
    for (size_t p = 0; p < v->depth; p += DNN__TUNE_GEMV_GATHERED) {
        const size_t depth = dnn__min(DNN__TUNE_GEMV_GATHERED, v->depth - p);
        for (size_t i = 0; i < depth; i++)
            gathered[i] = v->x[(ptrdiff_t)(p + i) * v->x_step];
        dnn__dot_rows(sums, v->rows, v->a.data + p * sizeof(float), v->a.row_bytes, gathered,
                      depth);
    }
}

/* Part of a column. Its unused lanes raise no exception, whatever they are multiplied by. */
DNN__INLINE dnn__vf dnn__load_column(dnn_type type, const char *from, size_t count) {
    if (type == DNN_F32)
        return dnn__vf_load_part((const float *)(const void *)from, count);
    const dnn__vf v = dnn__vf_load_as(type, from, count);
    if (count == dnn__lanes())
        return v;
    return dnn__vf_from_bits(dnn__vi_or(dnn__vi_bits(v), dnn__vi_lanes_from(count))); /* NaN */
}

/* Adds a literal number of columns, each times its element of x. They are added to one another
 * first, so that short ones do not wait on a single chain. */
DNN__INLINE void dnn__add_some_columns(dnn_type type, size_t count, float *sums, size_t rows,
                                       const char *a, size_t k_bytes, const float *x,
                                       ptrdiff_t x_step) {
    DNN__8_VECTORS(dnn__vf, factors);
    DNN__UNROLL
    for (size_t p = 0; p < count; p++)
        *factors[p] = dnn__vf_set(x[(ptrdiff_t)p * x_step]);
    DNN__EACH_VECTOR(i, n, rows, {
        dnn__vf sum = dnn__vf_set(0);
        DNN__UNROLL
        for (size_t p = 0; p < count; p++) {
            const char *from = a + p * k_bytes + i * dnn__type_bytes(type);
            sum = dnn__vf_fma(dnn__load_column(type, from, n), *factors[p], sum);
        }
        dnn__vf_store(sums + i, dnn__vf_add(dnn__vf_load(sums + i), sum));
    });
}

/* sums += A * x, where A has a literal float type and is transposed. */
DNN__INLINE void dnn__add_columns_as(dnn_type type, float *sums, size_t rows, const char *a,
                                     size_t k_bytes, const float *x, ptrdiff_t x_step,
                                     size_t depth) {
    const size_t band = dnn__lines_in_band(depth);
    for (size_t p = 0; p < band; p++)
        dnn__add_some_columns(type, DNN__TUNE_GEMV_BANDS, sums, rows, a + p * k_bytes,
                              band * k_bytes, x + (ptrdiff_t)p * x_step, (ptrdiff_t)band * x_step);
    size_t p = band * DNN__TUNE_GEMV_BANDS;
    for (; p + 4 <= depth; p += 4)
        dnn__add_some_columns(type, 4, sums, rows, a + p * k_bytes, k_bytes,
                              x + (ptrdiff_t)p * x_step, x_step);
    for (; p < depth; p++)
        dnn__add_some_columns(type, 1, sums, rows, a + p * k_bytes, k_bytes,
                              x + (ptrdiff_t)p * x_step, x_step);
}

DNN__NOINLINE void dnn__add_columns(float *sums, size_t rows, const char *a, size_t k_bytes,
                                    const float *x, ptrdiff_t x_step, size_t depth) {
    dnn__add_columns_as(DNN_F32, sums, rows, a, k_bytes, x, x_step, depth);
}

/* Room for the sums of DNN__TUNE_GEMV_ROWS rows, in whole vectors that start on a cache line. */
typedef struct dnn__gemv_sums {
    float room[DNN__TUNE_GEMV_ROWS + DNN__MOST_LANES + DNN__LINE_BYTES / sizeof(float)];
} dnn__gemv_sums;

/* A * x, for no more rows than that and one chain of dnn__kernel_f32_gemv. Returns where in the
 * buffer it lies. */
DNN__INLINE float *dnn__sum_gemv(dnn__gemv_sums *buffer, const dnn__gemv *v) {
    float *sums = (float *)(void *)dnn__align_to_line(buffer->room);
    const bool one_column = v->depth == 1 && v->a.row_bytes == sizeof(float);
    memset(sums, 0, dnn__round_up(v->rows, dnn__lanes()) * sizeof(float));
    if (v->a.k_bytes != sizeof(float) || one_column)
        dnn__add_columns(sums, v->rows, v->a.data, v->a.k_bytes, v->x, v->x_step, v->depth);
    else if (v->x_step == 1)
        dnn__dot_rows(sums, v->rows, v->a.data, v->a.row_bytes, v->x, v->depth);
    else
        dnn__dot_rows_gathering(sums, v);
    return sums;
}

/* y = alpha * A * x + beta * y within the same limits, which needs no plan. */
DNN__NOINLINE void dnn__run_small_gemv(const dnn__gemv *v, float alpha, float beta, float *y) {
    dnn__gemv_sums buffer;
    dnn__update_run(y, dnn__sum_gemv(&buffer, v), v->rows, alpha, beta);
}

static inline void dnn__multiply_by_vector(const dnn__kernel *kernel, const dnn__block *block,
                                           dnn__prefetch *prefetch) {
    dnn__gemv_sums buffer;
    (void)prefetch;
    for (size_t i = 0; i < block->rows; i += DNN__TUNE_GEMV_ROWS) {
        const dnn__span part = {i, dnn__min(DNN__TUNE_GEMV_ROWS, block->rows - i), 0, 1};
        const dnn__gemv v = {
            part.rows,
            block->depth,
            {block->a.data + i * block->a.row_bytes, block->a.row_bytes, block->a.k_bytes},
            (const float *)(const void *)block->b.data,
            (ptrdiff_t)block->b.k_bytes / (ptrdiff_t)sizeof(float)};
        float *sums = dnn__sum_gemv(&buffer, &v);
        if (dnn__is_bare(block) && block->to.row_bytes == sizeof(float))
            dnn__update_run((float *)(void *)block->to.data + i, sums, part.rows,
                            block->sink->alpha, block->sink->beta);
        else
            dnn__finish_from_buffer(kernel->finisher, block, part,
                                    dnn__matrix_of(sums, sizeof(float)));
    }
}

/* Threads that share the rows of a transposed A each get a piece of every line, which is slow if
 * lines are short. So there the chains are short enough for them to share K. */
static inline size_t dnn__gemv_chain_for(const dnn__view *a) {
    if (a->col_bytes == sizeof(float) || a->rows > DNN__TUNE_GEMV_SHORT_LINE)
        return DNN__TUNE_GEMV_CHAIN;
    return dnn__min(DNN__TUNE_GEMV_CHAIN, DNN__TUNE_GEMV_CHAIN_FLOATS / a->rows);
}

/* For a B of one column, whose stride along K may also be negative. */
static const dnn__kernel dnn__kernel_f32_gemv = {.mr = DNN__TUNE_GEMV_ROWS,
                                                 .nr = 1,
                                                 .k_group = 1,
                                                 .a_type = DNN_F32,
                                                 .a_bytes = sizeof(float),
                                                 .b_bytes = sizeof(float),
                                                 .sum_bytes = sizeof(float),
                                                 .chain = DNN__TUNE_GEMV_CHAIN,
                                                 .chain_for = dnn__gemv_chain_for,
                                                 .multiply = dnn__multiply_by_vector,
                                                 .finisher = &dnn__kernel_f32};

/* ---- Dot products along K -----------------------------------------------------------------------
 *
 * When A and B both run along K and one of them has only a few such lines, the micro-kernel would
 * waste its lanes (few columns) or its time transposing B (few rows). Here the vectors run along K
 * instead: the few lines stay in cache while the many stream past once. */

/* Lines along K, which are rows of A or columns of B, and how the sums move with them. */
typedef struct dnn__lines {
    const char *first;
    size_t count, bytes, sum_stride;
} dnn__lines;

/* One tile of dot products: each of a few lines with each of DNN__TUNE_DOT_LINES others. */
typedef struct dnn__dots {
    const float *few[4], *many[DNN__TUNE_DOT_LINES];
    size_t depth;
    size_t ahead, ahead_step; /* the bytes past each of the many to fetch, and how that moves */
    float sums[4 * DNN__TUNE_DOT_LINES];
} dnn__dots;

DNN__INLINE void dnn__dot_step(dnn__tile tile, const dnn__dots *dots, size_t p, size_t lanes) {
    DNN__8_VECTORS(dnn__vf, many);
    DNN__UNROLL
    for (size_t j = 0; j < tile.vectors; j++)
        *many[j] = dnn__vf_load_first(dots->many[j] + p, lanes);
    DNN__UNROLL
    for (size_t at = 0; at < tile.rows * tile.vectors; at++) {
        const dnn__vf few = dnn__vf_load_first(dots->few[at / tile.vectors] + p, lanes);
        *tile.sums[at] = dnn__vf_accumulate(few, *many[at % tile.vectors], *tile.sums[at]);
    }
}

DNN__INLINE void dnn__dot_kernel(size_t few, dnn__dots *dots) {
    DNN__24_VECTORS(dnn__vf, sums);
    const dnn__tile tile = dnn__tile_of(few, DNN__TUNE_DOT_LINES, dnn__lanes(), sums);
    size_t ahead = dots->ahead;
    size_t p = 0;
    dnn__tile_zero(tile);
    DNN__ROLLED
    for (; p + dnn__lanes() <= dots->depth; p += dnn__lanes()) {
        dnn__dot_step(tile, dots, p, dnn__lanes());
        DNN__UNROLL
        for (size_t j = 0; j < DNN__TUNE_DOT_LINES; j++)
            DNN__PREFETCH((uintptr_t)dots->many[j] + ahead);
        ahead += dots->ahead_step;
    }
    if (p < dots->depth)
        dnn__dot_step(tile, dots, p, dots->depth - p);
    dots->ahead = ahead;
    dnn__sum_each_vector(dots->sums, sums, few * DNN__TUNE_DOT_LINES);
}

DNN__NOINLINE void dnn__dot_tile(size_t few, dnn__dots *dots) {
    switch (few) {
    case 1:
    case 2: dnn__dot_kernel(2, dots); break;
    case 3: dnn__dot_kernel(3, dots); break;
    default: dnn__dot_kernel(4, dots); break;
    }
}

/* The many are cut into as many runs as a tile takes lines, and it takes one from each. Where lines
 * follow one another in memory, each run is then one long stream. */
static inline void dnn__dot_lines(float *sums, dnn__lines few, dnn__lines many, size_t depth) {
    if (few.count == 1) { /* the same chains, sooner */
        memset(sums, 0, many.count * sizeof(float));
        dnn__dot_rows(sums, many.count, many.first, many.bytes,
                      (const float *)(const void *)few.first, depth);
        return;
    }
    const size_t passes = dnn__divide_up(few.count, 4);
    const size_t height = dnn__divide_up(few.count, passes);
    const size_t run = dnn__divide_up(many.count, DNN__TUNE_DOT_LINES);
    dnn__dots dots;
    dots.depth = depth;
    dots.ahead_step = dnn__lanes() * sizeof(float) / passes;
    for (size_t j = 0; j < run; j++) {
        size_t width = 0;
        for (size_t line = 0; line < DNN__TUNE_DOT_LINES;
             line++) { /* an edge repeats its last line */
            width += j + line * run < many.count;
            dots.many[line] =
                (const float *)(const void *)(many.first + (j + (width - 1) * run) * many.bytes);
        }
        /* Several passes over these lines share the fetching of the next; one keeps memory busy. */
        dots.ahead = passes > 1 ? many.bytes : 0;
        for (size_t i = 0; i < few.count; i += height) {
            const size_t count = dnn__min(height, few.count - i);
            DNN__ASSUME(count >= 1 && count <= 4);
            DNN__ROLLED
            for (size_t line = 0; line < 4; line++) { /* a tile has two at least */
                const size_t own = i + dnn__min(line, count - 1);
                dots.few[line] = (const float *)(const void *)(few.first + own * few.bytes);
            }
            dnn__dot_tile(count, &dots);
            DNN__ROLLED
            for (size_t line = 0; line < count; line++) {
                float *own = sums + (i + line) * few.sum_stride + j * many.sum_stride;
                for (size_t other = 0; other < width; other++)
                    own[other * run * many.sum_stride] =
                        dots.sums[line * DNN__TUNE_DOT_LINES + other];
            }
        }
    }
}

static inline void dnn__multiply_by_dots(const dnn__kernel *kernel, const dnn__block *block,
                                         dnn__prefetch *prefetch) {
    float sums[DNN__TUNE_STACK_SUMS];
    const bool few_rows = block->rows < block->cols;
    const size_t few = dnn__min(few_rows ? block->rows : block->cols, kernel->mr);
    /* An odd length of each run keeps the runs out of the same sets of the cache. */
    const size_t many =
        ((DNN__TUNE_STACK_SUMS / few / DNN__TUNE_DOT_LINES - 1) | 1) * DNN__TUNE_DOT_LINES;
    const size_t most_rows = few_rows ? few : many;
    const size_t most_cols = few_rows ? many : few;
    (void)prefetch;
    for (size_t i = 0; i < block->rows; i += most_rows) {
        for (size_t j = 0; j < block->cols; j += most_cols) {
            const dnn__span part = {i, dnn__min(most_rows, block->rows - i), j,
                                    dnn__min(most_cols, block->cols - j)};
            const dnn__lines rows = {block->a.data + i * block->a.row_bytes, part.rows,
                                     block->a.row_bytes, part.cols};
            const dnn__lines cols = {block->b.data + j * block->b.panel_bytes, part.cols,
                                     block->b.panel_bytes, 1};
            dnn__dot_lines(sums, few_rows ? rows : cols, few_rows ? cols : rows, block->depth);
            dnn__finish_from_buffer(kernel->finisher, block, part,
                                    dnn__matrix_of(sums, part.cols * sizeof(float)));
        }
    }
}

/* Each column of B is a panel of its own. Every lane has a chain, so a block may be deeper. */
static const dnn__kernel dnn__kernel_f32_dots = {.mr = DNN__TUNE_DOT_ROWS,
                                                 .nr = 1,
                                                 .k_group = 1,
                                                 .a_type = DNN_F32,
                                                 .a_bytes = sizeof(float),
                                                 .b_bytes = sizeof(float),
                                                 .sum_bytes = sizeof(float),
                                                 .chain = DNN__TUNE_DOT_CHAIN,
                                                 .multiply = dnn__multiply_by_dots,
                                                 .finisher = &dnn__kernel_f32};

/* ---- The transposed product ---------------------------------------------------------------------
 *
 * A transposed A runs along M. With few columns the lanes are better spent that way, so this finds
 * the transpose of C, whose A is the transpose of our B and whose B is our A as it is stored. */

static inline void dnn__multiply_transposed(const dnn__kernel *kernel, const dnn__block *block,
                                            dnn__prefetch *prefetch) {
    float transposed[DNN__TUNE_STACK_SUMS], sums[DNN__TUNE_STACK_SUMS];
    const size_t most = dnn__even_block(block->rows, DNN__TUNE_STACK_SUMS / block->cols,
                                        DNN__LINE_BYTES / sizeof(float));
    const bool a_is_near = block->depth * most * sizeof(float) <= 2 * (size_t)DNN__L2_BYTES &&
                           block->a.k_bytes % DNN__TUNE_ALIASING_BYTES;
    const size_t kc = a_is_near ? block->depth : dnn__kernel_f32.mr;
    for (size_t i = 0; i < block->rows; i += most) {
        const dnn__span part = {i, dnn__min(most, block->rows - i), 0, block->cols};
        const dnn__matrix to = dnn__matrix_of(transposed, part.rows * sizeof(float));
        for (size_t p = 0; p < block->depth; p += kc) {
            const dnn__rows a = {block->b.data + p * block->b.k_bytes, block->b.panel_bytes,
                                 block->b.k_bytes};
            const dnn__panels b = {block->a.data + i * sizeof(float) + p * block->a.k_bytes,
                                   block->a.k_bytes, dnn__nr() * sizeof(float), SIZE_MAX};
            dnn__block product =
                dnn__block_of(part.cols, part.rows, dnn__min(kc, block->depth - p), a, b, to);
            product.start.data = p ? to.data : NULL;
            product.start.row_bytes = to.row_bytes;
            dnn__block_product(&dnn__kernel_f32, &product, prefetch);
        }
        dnn__transpose(sums, part.cols, transposed, part.rows, part.cols, part.rows);
        dnn__finish_from_buffer(kernel->finisher, block, part,
                                dnn__matrix_of(sums, part.cols * sizeof(float)));
    }
}

static const dnn__kernel dnn__kernel_f32_transposed = {.mr = DNN__TUNE_TRANSPOSED_ROWS,
                                                       .nr = 1,
                                                       .k_group = 1,
                                                       .a_type = DNN_F32,
                                                       .a_bytes = sizeof(float),
                                                       .b_bytes = sizeof(float),
                                                       .sum_bytes = sizeof(float),
                                                       .chain = DNN__TUNE_CHAIN,
                                                       .multiply = dnn__multiply_transposed,
                                                       .finisher = &dnn__kernel_f32};

/* ---- Narrow types with a few rows or columns ----------------------------------------------------
 *
 * Packing the other operand would cost far more than using it. So each of the few lines is widened
 * to a vector of s32 or f32, and the many are widened as they stream past it. */

/* Some rows of A or columns of B. Among many, one of the strides is that of an element. */
typedef struct dnn__narrow_lines {
    const char *first;
    dnn_type type;
    size_t count, bytes, k_bytes;
} dnn__narrow_lines;

/* Sums a span that is part of one row or else of one column. `sums` has room for whole vectors. */
typedef void dnn__sum_span_fn(void *sums, const dnn__kernel *kernel, const dnn__block *block,
                              dnn__span span);

DNN__INLINE void dnn__multiply_few_lines(const dnn__kernel *kernel, const dnn__block *block,
                                         bool few_rows, dnn__sum_span_fn *sum_span) {
    dnn__stack_buffer sums;
    const size_t many = DNN__TUNE_STACK_SUMS - DNN__TUNE_STACK_SUMS % dnn__lanes();
    const size_t most_rows = few_rows ? 1 : many;
    const size_t most_cols = few_rows ? many : 1;
    for (size_t i = 0; i < block->rows; i += most_rows) {
        for (size_t j = 0; j < block->cols; j += most_cols) {
            const dnn__span part = {i, dnn__min(most_rows, block->rows - i), j,
                                    dnn__min(most_cols, block->cols - j)};
            sum_span(&sums, kernel, block, part);
            dnn__finish_from_buffer(kernel->finisher, block, part,
                                    dnn__matrix_of(&sums, part.cols * kernel->sum_bytes));
        }
    }
}

/* sums += four lines that run along K, by x. Past the last line, that one repeats. */
DNN__INLINE void dnn__dot_byte_lines(dnn_type type, uint32_t *sums, const char *first, size_t bytes,
                                     size_t count, const int32_t *x, size_t depth) {
    DNN__8_VECTORS(dnn__vi, dots);
    DNN__UNROLL
    for (size_t i = 0; i < 4; i++)
        *dots[i] = dnn__vi_set(0);
    DNN__EACH_VECTOR(p, n, depth, {
        const dnn__vi v = dnn__vi_load(x + p, n);
        DNN__UNROLL
        for (size_t i = 0; i < 4; i++) {
            const char *line = first + dnn__min(i, count - 1) * bytes;
            *dots[i] = dnn__vi_add(*dots[i], dnn__vi_mul(dnn__vi_load_bytes(type, line + p, n), v));
        }
    });
    DNN__UNROLL
    for (size_t i = 0; i < 4; i++)
        sums[i] += (uint32_t)dnn__vi_sum(*dots[i]);
}

/* sums += four steps along K of lines that lie side by side. x is 0 past its end. */
DNN__INLINE void dnn__add_byte_steps(dnn_type type, uint32_t *sums, const char *first,
                                     size_t k_bytes, size_t count, const int32_t *x, size_t depth) {
    const int32_t factors[] = {x[0], x[1], x[2], x[3]};
    DNN__EACH_VECTOR(j, n, count, {
        dnn__vi sum = dnn__vi_load(sums + j, n);
        DNN__UNROLL
        for (size_t p = 0; p < 4; p++) {
            const char *step = first + dnn__min(p, depth - 1) * k_bytes;
            sum = dnn__vi_add(
                sum, dnn__vi_mul(dnn__vi_load_bytes(type, step + j, n), dnn__vi_set(factors[p])));
        }
        dnn__vi_store(sums + j, sum, n);
    });
}

/* sums += many * x, for a literal type. */
DNN__INLINE void dnn__add_byte_products(dnn_type type, uint32_t *sums, dnn__narrow_lines many,
                                        const int32_t *x, size_t depth) {
    for (size_t j = 0; many.k_bytes == 1 && j < many.count; j += 4)
        dnn__dot_byte_lines(type, sums + j, many.first + j * many.bytes, many.bytes, many.count - j,
                            x, depth);
    for (size_t p = 0; many.k_bytes != 1 && p < depth; p += 4)
        dnn__add_byte_steps(type, sums, many.first + p * many.k_bytes, many.k_bytes, many.count,
                            x + p, depth - p);
}

/* sums = many * (one line - its zero point). Returns the sum of that second factor. */
DNN__NOINLINE uint32_t dnn__multiply_byte_line(uint32_t *sums, dnn__narrow_lines many,
                                               dnn__narrow_lines one, int32_t zero_point,
                                               size_t k) {
    const int32_t sign = one.type == DNN_S8 ? 128 : 0;
    int32_t x[DNN__TUNE_STACK_SUMS];
    uint32_t total = 0;
    memset(sums, 0, dnn__round_up(many.count, 4) * sizeof *sums);
    for (size_t p = 0; p < k; p += DNN__TUNE_STACK_SUMS) {
        const size_t depth = dnn__min(DNN__TUNE_STACK_SUMS, k - p);
        dnn__narrow_lines part = many;
        part.first += p * many.k_bytes;
        memset(x + (depth - 1) / 4 * 4, 0, 4 * sizeof *x);
        for (size_t i = 0; i < depth; i++) {
            x[i] = ((uint8_t)one.first[(p + i) * one.k_bytes] ^ sign) - sign - zero_point;
            total += (uint32_t)x[i];
        }
        if (many.type == DNN_S8)
            dnn__add_byte_products(DNN_S8, sums, part, x, depth);
        else
            dnn__add_byte_products(DNN_U8, sums, part, x, depth);
    }
    return total;
}

static inline int32_t dnn__b_zero_point(const dnn_quant *quant, size_t col) {
    return quant->b_zero_points ? quant->b_zero_points[col] : quant->b_zero_point;
}

/* A dnn__sum_span_fn, which adds the bias too. */
static inline void dnn__sum_byte_span(void *buffer, const dnn__kernel *kernel,
                                      const dnn__block *block, dnn__span span) {
    uint32_t *sums = (uint32_t *)buffer;
    const dnn_quant *quant = block->sink->quant;
    const size_t col = block->col + span.col;
    const dnn__narrow_lines rows = {block->a.data + span.row * block->a.row_bytes, kernel->a_type,
                                    span.rows, block->a.row_bytes, block->a.k_bytes};
    const dnn__narrow_lines cols = {block->b.data + span.col * block->b.panel_bytes, DNN_S8,
                                    span.cols, block->b.panel_bytes, block->b.k_bytes};
    if (span.rows == 1) {
        const uint32_t total =
            dnn__multiply_byte_line(sums, cols, rows, quant->a_zero_point, block->depth);
        for (size_t j = 0; (quant->b_zero_points || quant->b_zero_point) && j < span.cols; j++)
            sums[j] -= total * (uint32_t)dnn__b_zero_point(quant, col + j);
        for (size_t j = 0; quant->bias && j < span.cols; j++)
            sums[j] += (uint32_t)quant->bias[col + j];
        return;
    }
    const uint32_t total =
        dnn__multiply_byte_line(sums, rows, cols, dnn__b_zero_point(quant, col), block->depth);
    const uint32_t bias = quant->bias ? (uint32_t)quant->bias[col] : 0;
    const uint32_t offset = bias - total * (uint32_t)quant->a_zero_point;
    for (size_t i = 0; offset && i < span.rows; i++)
        sums[i] += offset;
}

/* Integers need no chains, so each block has all of K, and a sink. */
static inline void dnn__multiply_few_bytes(const dnn__kernel *kernel, const dnn__block *block,
                                           dnn__prefetch *prefetch) {
    (void)prefetch;
    dnn__multiply_few_lines(kernel, block, block->rows < block->cols, dnn__sum_byte_span);
}

#define DNN__FEW_BYTES_KERNEL(type)                                                                \
    {                                                                                              \
        .mr = DNN__TUNE_FEW_INT_LINES, .nr = 1, .k_group = 1, .a_type = (type), .a_bytes = 1,      \
        .b_bytes = 1, .sum_bytes = sizeof(int32_t), .multiply = dnn__multiply_few_bytes,           \
        .finisher = &dnn__kernel_s8                                                                \
    }

static const dnn__kernel dnn__kernel_few_s8 = DNN__FEW_BYTES_KERNEL(DNN_S8);
static const dnn__kernel dnn__kernel_few_u8 = DNN__FEW_BYTES_KERNEL(DNN_U8);

/* Widens column j of a B of 16-bit floats, which is in place or in its first packed panel. The
 * scratch has room for it as it is stored. */
static inline void dnn__widen_column_of_b(float *x, char *scratch, const dnn__codec *codec,
                                          const dnn__block *block, size_t j) {
    const dnn__panels *b = &block->b;
    const bool is_packed = b->careful_depth == 0;
    if (is_packed && codec->type == DNN_BF16) { /* it has pairs along K, and is padded to them */
        dnn__close_up(scratch, b->data + 4 * j, 2 * b->k_bytes, dnn__divide_up(block->depth, 2), 4);
        codec->widen(x, scratch, block->depth);
        return;
    }
    const size_t offset = j * (is_packed ? codec->bytes : b->panel_bytes);
    const dnn__view column = {codec, (char *)b->data + offset, 1, block->depth, 0, b->k_bytes};
    dnn__read_view(x, block->depth, &column);
}

/* Which lines are few, and whether the many run along K, decide the order of a sum. So the kernel
 * says it for the whole problem, where a block's shape and strides would vary. */
typedef enum dnn__few_form {
    DNN__FEW_ROWS,
    DNN__FEW_COLUMNS,
    DNN__FEW_COLUMNS_OF_TRANSPOSED_A,
    DNN__FEW_FORMS
} dnn__few_form;

/* A kernel for a few lines of 16-bit floats. A has B's type or f32. */
typedef struct dnn__few_floats {
    dnn__kernel kernel;
    dnn__few_form form;
    const dnn__codec *codec; /* of B */
    /* sums += many * x, where they have B's type */
    void (*multiply_lines)(float *sums, const dnn__narrow_lines *many, bool along_k, const float *x,
                           size_t depth);
} dnn__few_floats;

/* A dnn__sum_span_fn for those. */
DNN__NOINLINE void dnn__sum_float_span(void *buffer, const dnn__kernel *kernel,
                                       const dnn__block *block, dnn__span span) {
    const dnn__few_floats *few = (const dnn__few_floats *)(const void *)kernel;
    const char *a = block->a.data + span.row * block->a.row_bytes;
    dnn__narrow_lines many = {a, kernel->a_type, span.rows, block->a.row_bytes, block->a.k_bytes};
    bool along_k = few->form == DNN__FEW_COLUMNS;
    float *sums = (float *)buffer;
    float x[DNN__TUNE_GEMV_GATHERED];
    if (few->form == DNN__FEW_ROWS) {
        const dnn__codec *codec = kernel->a_type == DNN_F32 ? &dnn__f32_codec : few->codec;
        const dnn__view row = {codec, (char *)a, 1, block->depth, 0, block->a.k_bytes};
        const dnn__narrow_lines cols = {block->b.data + span.col * block->b.panel_bytes,
                                        few->codec->type, span.cols, block->b.panel_bytes,
                                        block->b.k_bytes};
        dnn__read_view(x, block->depth, &row);
        many = cols;
        along_k = block->b.k_bytes == kernel->b_bytes;
    } else {
        dnn__widen_column_of_b(x, (char *)buffer, few->codec, block, span.col);
    }
    memset(sums, 0, dnn__round_up(many.count, dnn__lanes()) * sizeof *sums);
    if (many.type != DNN_F32)
        few->multiply_lines(sums, &many, along_k, x, block->depth);
    else if (along_k)
        dnn__dot_rows(sums, many.count, many.first, many.bytes, x, block->depth);
    else
        dnn__add_columns(sums, many.count, many.first, many.k_bytes, x, 1, block->depth);
}

static inline void dnn__multiply_few_floats(const dnn__kernel *kernel, const dnn__block *block,
                                            dnn__prefetch *prefetch) {
    const dnn__few_floats *few = (const dnn__few_floats *)(const void *)kernel;
    (void)prefetch;
    dnn__multiply_few_lines(kernel, block, few->form == DNN__FEW_ROWS, dnn__sum_float_span);
}

#define DNN__FEW_FLOATS_KERNEL(name, form, type_of_a, bytes_of_a)                                  \
    {                                                                                              \
        {.mr = DNN__TUNE_TRANSPOSED_ROWS,                                                          \
         .nr = 1,                                                                                  \
         .k_group = 1,                                                                             \
         .a_type = (type_of_a),                                                                    \
         .a_bytes = (bytes_of_a),                                                                  \
         .b_bytes = 2,                                                                             \
         .sum_bytes = sizeof(float),                                                               \
         .chain = DNN__TUNE_GEMV_GATHERED,                                                         \
         .multiply = dnn__multiply_few_floats,                                                     \
         .finisher = &dnn__kernel_##name##_widened},                                               \
            form, &dnn__##name##_codec, dnn__multiply_##name##_lines                               \
    }
#define DNN__FEW_FLOATS_FORM(name, form, type)                                                     \
    { DNN__FEW_FLOATS_KERNEL(name, form, type, 2), DNN__FEW_FLOATS_KERNEL(name, form, DNN_F32, 4) }

/* Defines a type's kernels, by form and then by whether A is f32. */
#define DNN__FEW_FLOATS_KERNELS(name, type)                                                        \
    static inline void dnn__multiply_##name##_lines(float *sums, const dnn__narrow_lines *many,    \
                                                    bool along_k, const float *x, size_t depth) {  \
        if (along_k)                                                                               \
            dnn__dot_rows_as(type, sums, many->count, many->first, many->bytes, x, depth);         \
        else                                                                                       \
            dnn__add_columns_as(type, sums, many->count, many->first, many->k_bytes, x, 1, depth); \
    }                                                                                              \
    static const dnn__few_floats dnn__few_##name[DNN__FEW_FORMS][2] = {                            \
        DNN__FEW_FLOATS_FORM(name, DNN__FEW_ROWS, type),                                           \
        DNN__FEW_FLOATS_FORM(name, DNN__FEW_COLUMNS, type),                                        \
        DNN__FEW_FLOATS_FORM(name, DNN__FEW_COLUMNS_OF_TRANSPOSED_A, type)}

DNN__FEW_FLOATS_KERNELS(bf16, DNN_BF16);
DNN__FEW_FLOATS_KERNELS(f16, DNN_F16);

/* =================================================================================================
 * 9. Planning
 *
 * Offers: dnn__gemm_workspace.
 *
 * First the blocks are sized for the caches, in one of four ways. The scheduler then cuts them
 * further for threads, or to fit a workspace. None of this changes a bit of the result.
 * ============================================================================================== */

DNN__INLINE size_t *dnn__block_along(dnn__gemm_plan *plan, size_t axis) {
    return &plan->schedule.axes[axis].block;
}

/* What the depth of every block but the last is a multiple of. */
static inline size_t dnn__k_grain(const dnn__kernel *kernel) {
    return dnn__max(kernel->k_group, kernel->k_span);
}

/* A depth of block within so many words of A. It is a whole chain if that is not much more, since a
 * chain in several blocks needs a second buffer of sums. */
static inline size_t dnn__depth_within(const dnn__gemm_plan *plan, size_t words) {
    const dnn__kernel *kernel = plan->gemm->kernel;
    const size_t values = words * sizeof(float) / kernel->a_bytes;
    if (kernel->whole_chains)
        return plan->tree.chain;
    if (plan->tree.chains > 1 && DNN__TUNE_CHAIN_OVERSHOOT * values >= plan->tree.chain)
        return plan->tree.chain;
    const size_t grain = dnn__max(DNN__ROUND_BYTES / kernel->a_bytes, dnn__k_grain(kernel));
    return dnn__min(dnn__even_block(plan->tree.chain, values, grain), plan->tree.chain);
}

/* Rows a multiple of 4 KB apart all fall in the same sets of level 1. */
static inline bool dnn__aliases(const dnn__view *x) {
    return !DNN__SAVE_FLASH && dnn__max(x->row_bytes, x->col_bytes) % DNN__TUNE_ALIASING_BYTES == 0;
}

/* The special variants of a kernel's tiles; all NULL if it has no table. */
DNN__INLINE const dnn__tile_table *dnn__variants_of(const dnn__kernel *kernel) {
    static const dnn__tile_table none = {.any = NULL};
    return kernel->tiles ? kernel->tiles : &none;
}

/* Whether the kernel can read A where it lies. A transposed one must be near. */
static inline bool dnn__a_is_ready(const dnn__gemm *g, size_t l2_words) {
    const dnn__view *a = &g->a.view;
    const dnn__kernel *kernel = g->kernel;
    if (kernel->always_packs || a->codec->type != kernel->a_type || g->k % kernel->k_group)
        return false;
    if (a->col_bytes != kernel->a_bytes)
        return kernel->k_group == 1 &&
               (dnn__variants_of(kernel)->a_across || g->n <= 2 * dnn__kernel_nr(kernel)) &&
               a->col_bytes / sizeof(float) <= l2_words / 2 / g->k && !dnn__aliases(a);
    if (kernel->a_bytes >= sizeof(float))
        return true;
    const size_t strides = (g->m > 1 ? a->row_bytes : 0) | g->a.batch_bytes;
    return g->a.pointers &&
           ((uintptr_t)dnn__view_of_term(&g->a, 0, 0).data | strides) % sizeof(float) == 0;
}

/* Whether the kernel could read the caller's B where it lies. */
static inline bool dnn__b_is_plain(const dnn__gemm *g) {
    const dnn__kernel *kernel = g->kernel;
    return !g->packed_b.data && !kernel->always_packs && g->b.view.codec->type == kernel->a_type &&
           g->b.view.col_bytes == kernel->b_bytes && kernel->k_group == 1;
}

/* The first way: B fits level 1 as it is, so nothing is packed. Nor is it if a transposed A and B
 * are both tall and narrow, as in transpose(X) * X, since a block of K then fits. */
static inline bool dnn__plan_in_place(dnn__gemm_plan *plan, size_t l1_words) {
    const dnn__gemm *g = plan->gemm;
    const dnn__view *a = &g->a.view;
    const size_t l1_bytes = l1_words * sizeof(float);
    const dnn__kernel *kernel = g->kernel;
    if (kernel->always_packs || kernel->expand_b || kernel->k_group > 1)
        return false;
    if (a->codec->type != kernel->a_type || !(g->packed_b.data || dnn__b_is_plain(g)) ||
        (g->terms > 1 && (kernel->whole_chains || g->k > plan->tree.chain)))
        return false;
    const size_t b_row_bytes =
        dnn__max(g->n * kernel->b_bytes, g->packed_b.data ? 0 : g->b.view.row_bytes);
    const bool transposed = a->col_bytes != kernel->a_bytes;
    const size_t step_bytes = dnn__max(b_row_bytes, transposed ? a->col_bytes : 0);
    if (dnn__size_mul(g->k, step_bytes) > l1_bytes) {
        if (!transposed || g->terms > 1 || step_bytes > DNN__TUNE_NARROW_ROW_BYTES)
            return false;
        *dnn__block_along(plan, DNN__GEMM_KC) = dnn__depth_within(plan, l1_bytes / 2 / step_bytes);
    }
    if (g->terms > 1) {
        *dnn__block_along(plan, DNN__GEMM_KC) =
            dnn__min(plan->tree.chain, DNN__TUNE_GEMM_TERMS * g->k);
        plan->schedule.axes[DNN__GEMM_KC].grain = g->k;
    }
    return true;
}

/* The second: a few rows read a plain B where it lies, in rows as long as possible while the sums
 * stay in level 2. Long rows from far away must be few at a time, as each is a stream of its own.
 */
static inline void dnn__plan_for_rows_of_b(dnn__gemm_plan *plan, size_t l1_words, size_t l2_words,
                                           bool b_is_near) {
    const dnn__gemm *g = plan->gemm;
    plan->pack_a = g->a.view.codec->type != g->kernel->a_type;
    plan->pack_b = false;
    plan->pack_in_kernel = false;
    plan->prefetch_c = false;
    if (DNN__SAVE_FLASH)
        return;
    const size_t nt =
        dnn__even_block(g->n, l2_words / g->kernel->sum_bytes / g->m, dnn__kernel_nr(g->kernel));
    size_t kc = g->kernel->mr; /* for dnn__stream_rows_of_b */
    if (!dnn__variants_of(g->kernel)->streams_b || g->n <= DNN__TUNE_SHORT_ROWS_OF_B ||
        (b_is_near && !dnn__aliases(&g->b.view))) {
        const size_t near_rows =
            DNN__TUNE_NEAR_SPAN * l1_words * sizeof(float) / g->b.view.row_bytes;
        kc = dnn__depth_within(plan, dnn__max(DNN__TUNE_NEAR_ROWS, near_rows));
    }
    *dnn__block_along(plan, DNN__GEMM_COLS) = nt;
    *dnn__block_along(plan, DNN__GEMM_NC) = nt;
    *dnn__block_along(plan, DNN__GEMM_KC) = kc;
}

/* Whether to fetch the next packed panel. Too few tiles can fetch only pieces of a wide panel,
 * whose gaps upset the core's own prefetcher. */
static inline bool dnn__worth_fetching_panels(const dnn__gemm *g) {
    const size_t word_bytes =
        dnn__kernel_nr(g->kernel) * g->kernel->b_bytes * sizeof(float) / g->kernel->a_bytes;
    if (word_bytes <= DNN__LINE_BYTES)
        return dnn__needs_prefetch(g->m);
    return dnn__divide_up(g->m, g->kernel->mr) * DNN__STREAMS * DNN__LINE_BYTES >=
           DNN__ROUND_WORDS * word_bytes;
}

/* The third: a B from far away that few rows use cannot repay the wait for a whole block. Instead
 * all of A stays in level 2, and panels pass by, each arriving while the one before is at work.
 * Weights that share scales are so small that this suits any number of rows, a block at a time. */
static inline void dnn__plan_for_panels(dnn__gemm_plan *plan, size_t l2_words) {
    const dnn__gemm *g = plan->gemm;
    const size_t nr = dnn__kernel_nr(g->kernel);
    const size_t mt = g->m <= DNN__TUNE_ROWS_ON_PASSING_PANELS
                          ? g->m
                          : dnn__even_block(g->m, DNN__TUNE_ROWS_ON_PASSING_PANELS, g->kernel->mr);
    size_t words = l2_words / 2 / (mt + (g->kernel->k_span ? nr : 2 * nr));
    size_t nc = nr;
    *dnn__block_along(plan, DNN__GEMM_ROWS) = mt;
    if (g->kernel->k_span && g->m <= g->kernel->mr) { /* its one strip fetches B for itself */
        *dnn__block_along(plan, DNN__GEMM_KC) = dnn__depth_within(plan, l2_words / 2 / g->m);
        plan->prefetch_c = false;
        return;
    }
    plan->prefetch_b = plan->pack_b || dnn__worth_fetching_panels(g);
    /* Only the unrolled K loop moves the cursor, and that needs an A that runs along K. */
    plan->pack_a = plan->pack_a || (plan->prefetch_b && g->a.view.col_bytes != g->kernel->a_bytes);
    if (!g->packed_b.data) { /* as wide as the cursor fetches; each row is another page */
        nc = dnn__round_up(DNN__STREAMS * DNN__LINE_BYTES / g->kernel->b_bytes, nr);
        words = dnn__min(words, DNN__TUNE_PAGES_OF_B);
    } else if (!plan->prefetch_b) { /* memory is fastest in long runs */
        nc = g->m <= DNN__TUNE_WIDE_ROWS ? 2 * nr : nr;
        words = l2_words / 2 / mt;
        if (g->m <= g->kernel->mr && !plan->pack_b && dnn__depth_within(plan, words) >= plan->depth)
            nc = dnn__round_up(DNN__TUNE_SMALL_SIDE, nc); /* one strip goes through them in order */
    }
    *dnn__block_along(plan, DNN__GEMM_KC) = dnn__depth_within(plan, words);
    *dnn__block_along(plan, DNN__GEMM_NC) = nc;
    /* Without the cursor, panels are best read from end to end, so a task takes only one block of
     * them. */
    const bool unaided = !plan->prefetch_b && plan->tree.chains > 1;
    *dnn__block_along(plan, DNN__GEMM_COLS) =
        unaided ? nc : dnn__even_block(g->n, DNN__TUNE_TASK_SIDE, nc);
}

/* The usual way: a strip of A fits level 1, and a block of B half of level 2. Each block of K is
 * one more pass over C, and each block of columns one more over A. C is read and written, a few
 * lines in each page, so it costs far more, and blocks are deeper than they are wide. */
static inline void dnn__plan_for_reuse(dnn__gemm_plan *plan, size_t l1_words, size_t l2_words) {
    const dnn__gemm *g = plan->gemm;
    const size_t mr = g->kernel->mr;
    const size_t nr = dnn__kernel_nr(g->kernel);
    size_t words = l1_words * 3 / 4 / mr;
    while (!DNN__SAVE_FLASH && words > DNN__ROUND_WORDS &&
           words / DNN__TUNE_DEPTH_OVER_WIDTH > l2_words / 2 / words)
        words -= words / 4;
    const size_t kc = dnn__depth_within(plan, words);
    const size_t nc =
        dnn__even_block(g->n, l2_words / 2 * sizeof(float) / (kc * g->kernel->a_bytes), nr);
    /* A strip that aliases would not stay in level 1, which matters if many panels use it. */
    if (dnn__aliases(&g->a.view) && nc >= 4 * nr && g->n >= DNN__TUNE_BLOCKS_TO_REPAY_A * nc)
        plan->pack_a = true;
    *dnn__block_along(plan, DNN__GEMM_KC) = kc;
    *dnn__block_along(plan, DNN__GEMM_NC) = nc;
    *dnn__block_along(plan, DNN__GEMM_ROWS) =
        dnn__even_block(g->m, plan->pack_a ? DNN__TUNE_PACKED_ROWS_OF_A : DNN__TUNE_TASK_SIDE, mr);
    *dnn__block_along(plan, DNN__GEMM_COLS) =
        dnn__even_block(g->n, plan->pack_a ? DNN__TUNE_TASK_SIDE : nc, nc);
    plan->prefetch_a =
        plan->prefetch_c && (plan->pack_a || g->a.view.col_bytes == g->kernel->a_bytes);
}

static inline void dnn__plan_for_caches(dnn__gemm_plan *plan, size_t l1_words, size_t l2_words) {
    const dnn__gemm *g = plan->gemm;
    const dnn__kernel *kernel = g->kernel;
    const float words = (float)plan->depth * (float)kernel->a_bytes / sizeof(float);
    const float b_words = (float)g->n * words;
    const bool beyond_l2 =
        (float)g->batch * (b_words + (float)g->m * ((float)g->n + words)) > (float)l2_words;
    const bool b_is_near = DNN__SAVE_FLASH || b_words <= 2 * (float)l2_words;
    /* A narrow, dense B is a panel already. */
    const bool plain_b = g->terms == 1 && dnn__b_is_plain(g) && !kernel->expand_b;
    const bool b_is_panel = plain_b && g->n <= dnn__kernel_nr(kernel) &&
                            g->b.view.row_bytes == g->n * kernel->b_bytes &&
                            g->a.view.col_bytes == kernel->a_bytes;
    const bool few_rows = g->m <= (!dnn__aliases(&g->b.view) && b_is_near ? DNN__TUNE_ROWS_ON_NEAR_B
                                   : dnn__aliases(&g->b.view) ? DNN__TUNE_ROWS_ON_ALIASING_B
                                                              : DNN__TUNE_ROWS_ON_FAR_B);
    plan->pack_a = g->terms > 1 || !dnn__a_is_ready(g, l2_words);
    plan->pack_b = g->packed_b.data ? kernel->expand_b != NULL : !b_is_panel;
    plan->pack_in_kernel = !DNN__SAVE_FLASH && plan->pack_b && dnn__variants_of(kernel)->packs_b &&
                           (g->packed_b.data || plain_b);
    const bool short_k = plan->depth * kernel->a_bytes <= DNN__TUNE_SHORT_K_BYTES;
    plan->prefetch_c = !DNN__SAVE_FLASH && beyond_l2 && !short_k;
    if (plain_b && !b_is_panel && few_rows) {
        dnn__plan_for_rows_of_b(plan, l1_words, l2_words, b_is_near);
    } else if (!DNN__SAVE_FLASH && !short_k &&
               (g->packed_b.data
                    ? g->m <= DNN__TUNE_ROWS_ON_PASSING_PANELS || kernel->k_span
                    : plain_b && !b_is_panel && beyond_l2 && g->m <= DNN__TUNE_ROWS_ON_PASSING_B)) {
        dnn__plan_for_panels(plan, l2_words);
    } else {
        /* A B from beyond level 2 is better read in long runs than a panel at a time. */
        plan->pack_in_kernel =
            plan->pack_in_kernel && (g->packed_b.data || b_words <= (float)l2_words);
        dnn__plan_for_reuse(plan, l1_words, l2_words);
    }
}

/* The buffers of sums that a task has in scratch. */
static inline size_t dnn__gemm_sum_buffers(const dnn__gemm_plan *plan) {
    const dnn__gemm *g = plan->gemm;
    const size_t chains =
        plan->branch_depth ? plan->branch_depth / plan->tree.chain : plan->tree.chains;
    const bool splits_chains = plan->schedule.axes[DNN__GEMM_KC].block < plan->tree.chain;
    const size_t count = dnn__sum_buffer_count(chains, plan->tree.group, splits_chains);
    return count - (count && (plan->branch_depth || dnn__sums_fit_output(g->kernel, &g->sink)));
}

/* One task's scratch. */
DNN__COMPACT void dnn__measure_gemm(const void *job, size_t bytes[DNN__BUFFERS]) {
    const dnn__gemm_plan *plan = (const dnn__gemm_plan *)job;
    const dnn__gemm *g = plan->gemm;
    const dnn__kernel *kernel = g->kernel;
    const size_t mt = dnn__min(g->m, plan->schedule.axes[DNN__GEMM_ROWS].block);
    const size_t nt = dnn__min(g->n, plan->schedule.axes[DNN__GEMM_COLS].block);
    const size_t kc = plan->schedule.axes[DNN__GEMM_KC].block;
    const size_t nc = dnn__gemm_nc(plan);
    if (plan->pack_a)
        bytes[DNN__GEMM_A] = mt * dnn__packed_row_bytes(kc * kernel->a_bytes);
    if (plan->pack_b)
        bytes[DNN__GEMM_B] = dnn__round_up(nc, dnn__kernel_nr(kernel)) * kc * kernel->b_bytes;
    bytes[DNN__GEMM_SUMS] = dnn__size_mul(dnn__gemm_sum_buffers(plan) * kernel->sum_bytes, mt * nt);
    if (g->sink.store)
        bytes[DNN__GEMM_STAGE] =
            dnn__stage_rows(kernel, mt, nc) * dnn__min(nc, nt) * kernel->sum_bytes;
    if (kernel->add_offsets)
        bytes[DNN__GEMM_OFFSETS] = 2 * dnn__min(nc, nt) * sizeof(int32_t);
}

/* Sums that cannot wait in C take no more than level 2. */
static inline void dnn__limit_sums(dnn__gemm_plan *plan, size_t l2_words) {
    const dnn__gemm *g = plan->gemm;
    size_t *mt = dnn__block_along(plan, DNN__GEMM_ROWS);
    size_t *nt = dnn__block_along(plan, DNN__GEMM_COLS);
    size_t *nc = dnn__block_along(plan, DNN__GEMM_NC);
    if (!dnn__gemm_sum_buffers(plan))
        return;
    const size_t most = l2_words * sizeof(float) / g->kernel->sum_bytes;
    if (*mt * *nt <= most)
        return;
    if (*nc > most / g->kernel->mr)
        *nc = dnn__even_block(g->n, most / g->kernel->mr, dnn__kernel_nr(g->kernel));
    const size_t columns = dnn__max(DNN__TUNE_COLUMNS_OF_SUMS, most / *mt);
    *nt = dnn__min(*nt, dnn__even_block(g->n, dnn__max(*nc, columns), *nc));
    *mt = dnn__min(*mt, dnn__even_block(g->m, most / *nt, g->kernel->mr));
}

/* Whether the kernel's vectors run along the stored rows of a transposed A. */
DNN__INLINE bool dnn__lanes_run_down(const dnn__gemm *g) {
    return g->kernel->nr == 1 && g->a.view.col_bytes != g->kernel->a_bytes && g->m > g->n;
}

/* What one more cut along each axis costs, as a share of all the work. Beside its own multiply-adds
 * a task must bring in its parts of A and B, which favours few tasks and square ones. */
static inline void dnn__price_gemm_axes(dnn__gemm_plan *plan) {
    const dnn__gemm *g = plan->gemm;
    dnn__axis *axes = plan->schedule.axes;
    const float depth = (float)dnn__max(1, plan->depth * g->kernel->a_bytes / sizeof(float));
    const float lanes = (float)dnn__lanes();
    float columns = plan->pack_a ? DNN__TUNE_COST_OF_PACKING_A : DNN__TUNE_COST_OF_READING_A;
    columns += DNN__TUNE_COST_OF_SHARING_A_ROW * lanes / depth;
    if (!DNN__SAVE_FLASH && !plan->pack_b && !g->packed_b.data && g->kernel->tiles)
        columns += DNN__TUNE_COST_OF_A_NEW_STREAM * lanes / (float)(g->m + DNN__TUNE_COST_OF_FAR_B);
    float rows = plan->pack_b ? DNN__TUNE_COST_OF_PACKING_B : DNN__TUNE_COST_OF_READING_B;
    if (dnn__lanes_run_down(g))
        rows += DNN__TUNE_COST_OF_A_NEW_STREAM * lanes / (float)(g->n + DNN__TUNE_COST_OF_FAR_B);
    axes[DNN__GEMM_ROWS].cost = rows / (float)g->m;
    axes[DNN__GEMM_COLS].cost = columns / (float)g->n;
    axes[DNN__GEMM_NC].cost = DNN__TUNE_COST_OF_READING_A / (float)g->n;
    axes[DNN__GEMM_KC].cost = DNN__TUNE_COST_OF_A_PASS / depth;
}

/* The vector operations of a problem. Loading a vector of B takes as long as a few multiply-adds
 * with it, and longer if B is far. */
static inline size_t dnn__gemm_work(const dnn__gemm_plan *plan, size_t l2_words) {
    const dnn__gemm *g = plan->gemm;
    const size_t words =
        plan->depth * g->kernel->a_bytes / sizeof(float) + DNN__TUNE_COST_OF_FINISHING;
    /* A kernel without panels fills its lanes from the longer side. */
    const bool swaps = g->kernel->nr == 1 && g->m > g->n;
    const size_t m = swaps ? g->n : g->m;
    const size_t n = swaps ? g->m : g->n;
    const size_t vectors = dnn__size_mul(dnn__divide_up(n, dnn__lanes()), words);
    const bool b_is_far = !DNN__SAVE_FLASH && vectors > l2_words / 2 / dnn__lanes();
    const size_t rows = m + (b_is_far ? DNN__TUNE_COST_OF_FAR_B : DNN__TUNE_COST_OF_READING_B);
    return dnn__size_mul(vectors, dnn__size_mul(g->batch, rows));
}

/* Where C is too small to share out, threads take branches of the tree of sums: chains, or whole
 * groups if there are enough of those. Each branch leaves its sums in scratch, for one thread to
 * add up. */
static inline void dnn__plan_branches(dnn__gemm_plan *plan, size_t threads, size_t limit) {
    const dnn__gemm *g = plan->gemm;
    const dnn__sum_tree *tree = &plan->tree;
    if (DNN__SAVE_FLASH || threads < 2 || tree->chains < 2 || g->batch > 1 ||
        g->m * g->n > threads * DNN__TUNE_SMALL_C)
        return;
    const size_t bytes = dnn__round_up(g->m * g->n * g->kernel->sum_bytes, DNN__LINE_BYTES);
    const size_t most = dnn__min(limit / 2, DNN__TUNE_BRANCH_BYTES) / bytes;
    const size_t rounds = dnn__divide_up(dnn__divide_up(tree->chains, tree->group), threads);
    const bool groups_share_evenly = (float)(rounds * threads * tree->group) <=
                                     (1 + DNN__TUNE_LAST_TASK_ALONE) * (float)tree->chains;
    const size_t chains = groups_share_evenly || tree->chains > most ? tree->group : 1;
    const size_t branches = dnn__divide_up(tree->chains, chains);
    if (branches < 2 || branches > dnn__min(limit / 2, 4 * DNN__TUNE_BRANCH_BYTES) / bytes)
        return;
    plan->branch_depth = chains * tree->chain;
    plan->schedule.axes[DNN__GEMM_BRANCHES] = dnn__axis_of(branches, 1);
    plan->schedule.shared_bytes = branches * bytes;
    plan->schedule.one_round = true;
}

/* The plan for at most `limit` bytes of scratch. It points into itself, so it must not be copied.
 */
DNN__COMPACT void dnn__plan_gemm(dnn__gemm_plan *plan, const dnn_ctx *ctx, const dnn__gemm *g,
                                 size_t limit) {
    const dnn__kernel *kernel = g->kernel;
    const size_t l1_words = dnn__l1_bytes(ctx) / sizeof(float);
    const size_t l2_words = dnn__l2_bytes(ctx) / sizeof(float);
    /* A kernel without panels is cut at whole cache lines of C. */
    const size_t nr = dnn__kernel_nr(kernel);
    const size_t column_grain = nr > 1 ? nr : DNN__LINE_BYTES / sizeof(float);
    dnn__schedule *schedule = &plan->schedule;
    plan->gemm = g;
    plan->term_depth = kernel->k_group == 1 ? g->k : dnn__round_up(g->k, kernel->k_group);
    plan->depth = g->terms * plan->term_depth;
    const size_t chain = kernel->chain_for ? kernel->chain_for(&g->a.view) : kernel->chain;
    plan->tree = dnn__sum_tree_of(plan->depth, g->terms > 1 ? plan->term_depth : kernel->k_span,
                                  chain ? chain : SIZE_MAX);
    plan->branch_depth = 0;
    plan->pack_a = false;
    plan->pack_b = false;
    plan->pack_in_kernel = false;
    plan->prefetch_a = false;
    plan->prefetch_b = false;
    plan->prefetch_c = false;
    dnn__schedule_init(schedule, plan, DNN__GEMM_AXES, dnn__measure_gemm);
    schedule->axes[DNN__GEMM_ROWS] = dnn__axis_of(g->m, dnn__lanes_run_down(g) ? column_grain : 1);
    schedule->axes[DNN__GEMM_COLS] = dnn__axis_of(g->n, column_grain);
    schedule->axes[DNN__GEMM_BATCH] = dnn__axis_of(g->batch, 1);
    schedule->axes[DNN__GEMM_BRANCHES] = dnn__axis_of(1, 1);
    schedule->axes[DNN__GEMM_KC] = dnn__serial_axis_of(
        plan->tree.chain,
        kernel->pack_a && !kernel->whole_chains ? dnn__k_grain(kernel) : plan->tree.chain);
    schedule->axes[DNN__GEMM_NC] = dnn__serial_axis_of(g->n, schedule->axes[DNN__GEMM_COLS].grain);
    schedule->begin = kernel->begin;
    schedule->end = kernel->end;
    if (plan->depth && kernel->pack_a && !dnn__plan_in_place(plan, l1_words))
        dnn__plan_for_caches(plan, l1_words, l2_words);
    dnn__limit_sums(plan, l2_words);
    if (ctx->threads > 1) {
        schedule->work = dnn__gemm_work(plan, l2_words);
        dnn__plan_branches(plan, dnn__threads_for(ctx, schedule->work), limit);
    }
    dnn__price_gemm_axes(plan);
    dnn__schedule_plan(schedule, ctx, limit);
    if (DNN__HAS_LANES && dnn__schedule_bytes(schedule) > limit && plan->pack_b &&
        !g->packed_b.data) {
        /* The widest vectors leave the least workspace no room for a panel beside its sums. A
         * packer can start at any column, so tasks may be narrower than that. */
        plan->pack_in_kernel = false;
        plan->prefetch_b = false;
        schedule->axes[DNN__GEMM_COLS].grain = dnn__min(column_grain, dnn__lanes());
        dnn__schedule_plan(schedule, ctx, limit);
    }
}

/* ---- Loop 1: the scheduler gives each thread its tasks --------------------------------------- */

/* Where a branch leaves its sums. */
static inline dnn__matrix dnn__sums_of_branch(const dnn__gemm_plan *plan, char *shared,
                                              size_t branch) {
    const size_t bytes =
        plan->schedule.shared_bytes / plan->schedule.axes[DNN__GEMM_BRANCHES].extent;
    return dnn__matrix_of(shared + branch * bytes, plan->gemm->n * plan->gemm->kernel->sum_bytes);
}

static inline void dnn__gemm_task(const void *job, const dnn__task *task) {
    const dnn__gemm_plan *plan = (const dnn__gemm_plan *)job;
    const dnn__gemm *g = plan->gemm;
    dnn__piece piece = {plan,
                        0,
                        task->first[DNN__GEMM_ROWS],
                        task->count[DNN__GEMM_ROWS],
                        task->first[DNN__GEMM_COLS],
                        task->count[DNN__GEMM_COLS],
                        0,
                        plan->depth,
                        NULL,
                        {NULL, 0},
                        task->buffers};
    for (size_t i = 0;
         !DNN__SAVE_FLASH && plan->branch_depth && i < task->count[DNN__GEMM_BRANCHES]; i++) {
        const size_t branch = task->first[DNN__GEMM_BRANCHES] + i;
        piece.first = branch * plan->branch_depth;
        piece.end = dnn__min(plan->depth, piece.first + plan->branch_depth);
        piece.result = dnn__matrix_at(dnn__sums_of_branch(plan, task->shared, branch), piece.row,
                                      piece.col * g->kernel->sum_bytes);
        dnn__multiply_piece(&piece);
    }
    for (size_t i = 0; !plan->branch_depth && i < task->count[DNN__GEMM_BATCH]; i++) {
        dnn__sink shifted;
        piece.batch = task->first[DNN__GEMM_BATCH] + i;
        piece.sink = &g->sink;
        if (piece.batch) {
            dnn__sink_for_batch(&shifted, &g->sink, piece.batch);
            piece.sink = &shifted;
        }
        piece.result = dnn__sink_target(piece.sink, piece.row, piece.col);
        dnn__multiply_piece(&piece);
    }
}

/* Adds the branches in the order of the tree, and finishes C. */
DNN__COMPACT void dnn__join_branches(const dnn__gemm_plan *plan) {
    const dnn__gemm *g = plan->gemm;
    const dnn__kernel *kernel = dnn__finisher_of(g->kernel);
    const size_t branches = plan->schedule.axes[DNN__GEMM_BRANCHES].extent;
    const size_t group = plan->branch_depth == plan->tree.chain ? plan->tree.group : 1;
    char *shared = dnn__schedule_shared(&plan->schedule);
    const dnn__span all = {0, g->m, 0, g->n};
    const dnn__matrix total = dnn__sums_of_branch(plan, shared, 0);
    if (kernel->begin)
        kernel->begin();
    for (size_t branch = 1; branch < branches; branch++) {
        const size_t leader = branch - branch % group;
        const dnn__matrix own = dnn__sums_of_branch(plan, shared, branch);
        const dnn__matrix of_group = dnn__sums_of_branch(plan, shared, leader);
        const bool ends_group = leader && (branch + 1 == branches || (branch + 1) % group == 0);
        dnn__block sum = dnn__block_of_sums(1, g->m * g->n, own, ends_group ? total : of_group);
        if (branch != leader)
            sum.earlier[sum.earlier_count++] = of_group;
        if (ends_group)
            sum.earlier[sum.earlier_count++] = total;
        dnn__block_product(kernel, &sum, NULL);
    }
    dnn__sink_sums(kernel, &g->sink, total, all);
    if (kernel->end)
        kernel->end();
}

DNN__NOINLINE dnn_status dnn__run_gemm_within(const dnn_ctx *ctx, const dnn__gemm *g,
                                              size_t limit) {
    dnn__gemm_plan plan;
    dnn__plan_gemm(&plan, ctx, g, limit);
    DNN__TRY(dnn__schedule_take(&plan.schedule, ctx));
    dnn__schedule_run(&plan.schedule, ctx, dnn__gemm_task);
    if (!DNN__SAVE_FLASH && plan.branch_depth)
        dnn__join_branches(&plan);
    dnn__schedule_return(&plan.schedule, ctx);
    return DNN_OK;
}

DNN__NOINLINE dnn_status dnn__run_gemm_on_stack(const dnn_ctx *ctx, const dnn__gemm *g) {
    char workspace[DNN__TUNE_STACK_SCRATCH + DNN__LINE_BYTES];
    dnn_ctx own = *ctx;
    own.workspace = workspace;
    own.workspace_size = sizeof workspace;
    return dnn__run_gemm_within(&own, g, dnn__scratch_limit(&own));
}

/* ---- Small products, which need no blocks -------------------------------------------------------
 *
 * Choosing blocks takes as long as a product of 20 x 20 x 20. One that is too small for a second
 * thread is a single block, if the stack can hold what little scratch that needs. */

/* The bytes of each part of that scratch; 0 where an operand is read in place. */
typedef struct dnn__small_plan {
    const dnn__gemm *gemm;
    size_t a_row_bytes, b_panel_bytes;
    size_t a_bytes, b_bytes, stage_bytes;
} dnn__small_plan;

static inline size_t dnn__small_work(const dnn__gemm *g) {
    const size_t words = g->k * g->kernel->a_bytes / sizeof(float) + DNN__TUNE_COST_OF_FINISHING;
    return (g->m + DNN__TUNE_COST_OF_READING_B) * dnn__divide_up(g->n, dnn__lanes()) * words;
}

/* Returns whether the problem is small. */
static inline bool dnn__plan_small(dnn__small_plan *plan, const dnn_ctx *ctx, const dnn__gemm *g) {
    const dnn__kernel *kernel = g->kernel;
    const size_t l1_bytes = dnn__l1_bytes(ctx);
    if (DNN__SAVE_FLASH || (kernel->expand_b && g->packed_b.data) || g->terms > 1 ||
        ((g->m - 1) | (g->n - 1) | (g->k - 1)) >= DNN__TUNE_SMALL_SIDE ||
        dnn__small_work(g) >= 2 * DNN__TUNE_THREAD_WORK || (kernel->chain && g->k > kernel->chain))
        return false;
    if (kernel->pack_a && g->packed_b.data && g->k * g->n * kernel->b_bytes > l1_bytes && g->m > 1)
        return false;
    const size_t grain = dnn__max(DNN__ROUND_BYTES, kernel->k_group); /* a power of two */
    const size_t nr = dnn__kernel_nr(kernel);
    const bool b_is_ready = !kernel->pack_a || g->packed_b.data ||
                            (!kernel->expand_b && dnn__b_is_plain(g) &&
                             dnn__size_mul(g->k, g->b.view.row_bytes) <= l1_bytes);
    const bool a_is_ready = !kernel->pack_a || dnn__a_is_ready(g, 2 * l1_bytes / sizeof(float));
    plan->gemm = g;
    plan->a_row_bytes = ((g->k + grain - 1) & ~(grain - 1)) * kernel->a_bytes;
    plan->b_panel_bytes =
        ((g->k + kernel->k_group - 1) & ~(kernel->k_group - 1)) * nr * kernel->b_bytes;
    plan->a_bytes = a_is_ready ? 0 : g->m * plan->a_row_bytes;
    plan->b_bytes = b_is_ready ? 0 : dnn__divide_up(g->n, nr) * plan->b_panel_bytes;
    plan->stage_bytes = g->sink.store ? g->m * g->n * kernel->sum_bytes : 0;
    return plan->a_bytes + plan->b_bytes + plan->stage_bytes <= DNN__TUNE_SMALL_SCRATCH;
}

/* Computes one product of a batch. */
static inline void dnn__multiply_small(const dnn__small_plan *plan, size_t batch) {
    const dnn__gemm *g = plan->gemm;
    const dnn__kernel *kernel = g->kernel;
    char buffer[DNN__TUNE_SMALL_SCRATCH + DNN__LINE_BYTES];
    char *scratch = buffer + (0 - (uintptr_t)buffer) % DNN__LINE_BYTES;
    int32_t offsets[2 * DNN__TUNE_SMALL_SIDE];
    const dnn__view a = dnn__view_of_term(&g->a, 0, batch);
    const dnn__rows in_place = {a.data, a.row_bytes, a.col_bytes};
    dnn__block block =
        dnn__block_of(g->m, g->n, g->k, in_place, dnn__whole_of_b(g, 0, batch),
                      dnn__matrix_of(g->sink.output.data + batch * g->sink.batch_bytes,
                                     g->sink.output.row_bytes));
    if (plan->b_bytes) {
        const dnn__view b = dnn__view_of_term(&g->b, 0, batch);
        const dnn__panels packed = {scratch, dnn__kernel_nr(kernel) * kernel->b_bytes,
                                    plan->b_panel_bytes, 0};
        kernel->pack_b(scratch, packed.panel_bytes, &b);
        block.b = packed;
    }
    if (plan->a_bytes) {
        const dnn__rows packed = {scratch + plan->b_bytes, plan->a_row_bytes, kernel->a_bytes};
        kernel->pack_a(scratch + plan->b_bytes, packed.row_bytes, &a);
        block.a = packed;
    }
    if (plan->stage_bytes)
        block.to =
            dnn__matrix_of(scratch + plan->b_bytes + plan->a_bytes, g->n * kernel->sum_bytes);
    dnn__sink shifted;
    block.sink = &g->sink;
    if (batch && (g->sink.bias || g->sink.addend_count || dnn__works_in_memory(&g->sink))) {
        dnn__sink_for_batch(&shifted, &g->sink, batch);
        block.sink = &shifted;
    }
    if (kernel->add_offsets) {
        const dnn__zero_points zero_points = {g->sink.quant,  g->a.view.codec->type, true, g->k,
                                              g->column_sums, (char *)offsets};
        kernel->add_offsets(&block, &zero_points);
    }
    dnn__block_product(kernel, &block, NULL);
}

static inline void dnn__small_task(const void *job, const dnn__task *task) {
    for (size_t i = 0; i < task->count[0]; i++)
        dnn__multiply_small((const dnn__small_plan *)job, task->first[0] + i);
}

DNN__NOINLINE void dnn__run_small(const dnn_ctx *ctx, const dnn__small_plan *plan) {
    const dnn__gemm *g = plan->gemm;
    if (g->batch == 1 && !g->kernel->begin) {
        dnn__multiply_small(plan, 0);
        return;
    }
    dnn__schedule schedule;
    dnn__schedule_init(&schedule, plan, 1, NULL);
    schedule.axes[0] = dnn__axis_of(g->batch, 1);
    schedule.work = dnn__size_mul(g->batch, dnn__small_work(g));
    schedule.begin = g->kernel->begin;
    schedule.end = g->kernel->end;
    dnn__schedule_plan(&schedule, ctx, 0);
    dnn__schedule_run(&schedule, ctx, dnn__small_task);
}

/* ---- Either way ---- */

/* Runs a problem whose C is not empty. Where every call pays for fresh pages, it takes only as many
 * as its work can repay. */
static inline dnn_status dnn__plan_and_run(const dnn_ctx *ctx, const dnn__gemm *g) {
    dnn__small_plan small_plan;
    if (dnn__plan_small(&small_plan, ctx, g)) {
        dnn__run_small(ctx, &small_plan);
        return DNN_OK;
    }
    if (!dnn__scratch_is_costly(ctx) || !g->kernel->pack_a)
        return dnn__run_gemm_within(ctx, g, dnn__scratch_limit(ctx));
    const size_t vectors = dnn__size_mul(g->batch * g->m, dnn__divide_up(g->n, dnn__lanes()));
    const size_t words = g->terms * g->k * g->kernel->a_bytes / sizeof(float);
    const size_t bytes = dnn__size_mul(vectors, words) / DNN__TUNE_WORK_FOR_A_FRESH_BYTE;
    if (bytes < 2 * DNN__TUNE_STACK_SCRATCH && dnn__run_gemm_on_stack(ctx, g) == DNN_OK)
        return DNN_OK; /* otherwise even its least blocks were too large for the stack */
    return dnn__run_gemm_within(ctx, g, bytes);
}

/* The workspace with which that runs at full speed, also as one of a batch that keeps every thread
 * busy. */
static inline size_t dnn__gemm_workspace(const dnn_ctx *ctx, const dnn__gemm *g) {
    dnn_ctx alone = *ctx;
    dnn__gemm_plan plan;
    alone.threads = 1;
    dnn__plan_gemm(&plan, &alone, g, SIZE_MAX / 2);
    const size_t in_a_batch =
        dnn__size_mul(dnn__schedule_bytes(&plan.schedule), dnn__max(ctx->threads, 1));
    dnn__plan_gemm(&plan, ctx, g, SIZE_MAX / 2);
    return dnn__max(dnn__size_add(in_a_batch, DNN__LINE_BYTES),
                    dnn__schedule_workspace(&plan.schedule));
}

/* =================================================================================================
 * 10. Checking
 *
 * Offers: dnn__gemm_type, dnn__gemm_f32, dnn__gemm_bf16, dnn__gemm_f16, dnn__gemm_s8,
 * dnn__codec_among, dnn__gemm_call, dnn__gemm_call_of, dnn__describe_gemm, dnn__describe_gemv,
 * dnn__run_gemm.
 * ============================================================================================== */

/* Everything about one type of B. A program links only those that it names. */
typedef struct dnn__gemm_type {
    const dnn__codec *codecs[4]; /* B's, and then the others that A or C may have */
    unsigned a_types, c_types;   /* as DNN__BIT()s */
    /* This choice may change the order of a sum, so it looks at the shape and types alone. */
    const dnn__kernel *(*choose_kernel)(const dnn__gemm *g);
    dnn_status (*make_sink)(dnn__sink *sink, const dnn__result *result);
    /* The kernel for so many rows of an A of this type, on a blob's panels. The rows change no bit.
     */
    const dnn__kernel *(*kernel_for_panels)(dnn_type a_type, size_t rows);
    dnn__pack_fn *pack_natively; /* makes those panels */
} dnn__gemm_type;

/* Whether dot products along K beat tiles whose lanes are mostly unused. */
static inline bool dnn__has_few_columns(size_t n, size_t k) {
    return n < dnn__lanes() && n * (k / dnn__lanes() + DNN__TUNE_COST_OF_SUMMING_LANES) < k - k / 4;
}

static inline const dnn__kernel *dnn__choose_f32(const dnn__gemm *g) {
    if (!DNN__HAS_LANES || g->terms != 1 || !g->k)
        return &dnn__kernel_f32;
    if (g->packed_b.data && g->packed_b.k_bytes != sizeof(float))
        return &dnn__kernel_f32;
    if (g->packed_b.data) /* the blob keeps its few columns apart */
        return g->a.transposed ? &dnn__kernel_f32_transposed : &dnn__kernel_f32_dots;
    const dnn__view *a = &g->a.view;
    const dnn__view *b = &g->b.view;
    const bool few_columns = dnn__has_few_columns(g->n, g->k);
    const bool few_rows = g->m <= DNN__TUNE_DOT_ROWS &&
                          g->k >= DNN__TUNE_DOT_DEPTH_FOR_A_ROW * g->m &&
                          b->col_bytes != sizeof(float);
    if (a->col_bytes == sizeof(float))
        return b->row_bytes == sizeof(float) && (few_rows || few_columns) ? &dnn__kernel_f32_dots
                                                                          : &dnn__kernel_f32;
    if (g->n == 1)
        return &dnn__kernel_f32_gemv;
    const bool transposes =
        few_columns && g->n <= DNN__TUNE_TRANSPOSED_COLUMNS && g->m > dnn__lanes();
    return transposes ? &dnn__kernel_f32_transposed : &dnn__kernel_f32;
}

static inline const dnn__kernel *dnn__f32_for_panels(dnn_type a_type, size_t rows) {
    (void)a_type;
    (void)rows;
    return &dnn__kernel_f32;
}

DNN__INLINE bool dnn__widens_as_it_loads(size_t rows) {
    return rows <= DNN__TUNE_WIDENING_STRIPS * DNN__FULL_ROWS(DNN__F32_BY_F32);
}

static inline const dnn__kernel *dnn__bf16_for_panels(dnn_type a_type, size_t rows) {
    if (DNN__HAS_BF16_DOTS && a_type == DNN_BF16)
        return &dnn__kernel_bf16_dots;
    return dnn__widens_as_it_loads(rows) ? &dnn__kernel_bf16 : &dnn__kernel_bf16_widened;
}

static inline const dnn__kernel *dnn__f16_for_panels(dnn_type a_type, size_t rows) {
    (void)a_type;
    return dnn__widens_as_it_loads(rows) ? &dnn__kernel_f16 : &dnn__kernel_f16_widened;
}

static inline const dnn__kernel *dnn__s8_for_panels(dnn_type a_type, size_t rows) {
    (void)a_type;
    (void)rows;
    return &dnn__kernel_s8;
}

/* One of the kernels for a few lines of 16-bit floats, or NULL if tiles are better. With packed
 * weights the number of rows must not matter. */
static inline const dnn__kernel *dnn__choose_few_floats(const dnn__few_floats kernels[][2],
                                                        const dnn__gemm *g) {
    if (!DNN__HAS_LANES || g->terms != 1 || !g->k)
        return NULL;
    const bool a_is_f32 = g->a.view.codec->type == DNN_F32;
    if (!g->packed_b.data && g->m <= DNN__TUNE_FEW_FLOAT_ROWS && g->m < g->n &&
        g->k >= DNN__TUNE_FEW_FLOAT_ROWS_DEPTH)
        return &kernels[DNN__FEW_ROWS][a_is_f32].kernel;
    if (g->n > DNN__TUNE_FEW_FLOAT_COLUMNS)
        return NULL;
    const bool repays_sums = dnn__has_few_columns(DNN__TUNE_COST_OF_WIDENING * g->n, g->k);
    if (g->a.transposed && (g->n == 1 || repays_sums))
        return &kernels[DNN__FEW_COLUMNS_OF_TRANSPOSED_A][a_is_f32].kernel;
    return repays_sums ? &kernels[DNN__FEW_COLUMNS][a_is_f32].kernel : NULL;
}

/* A B that has yet to be packed may as well be widened on the way, as for many rows. */
static inline const dnn__kernel *dnn__choose_bf16(const dnn__gemm *g) {
    if (g->b.view.codec->type != DNN_BF16)
        return &dnn__kernel_bf16_widened;
    const dnn__kernel *few = dnn__choose_few_floats(dnn__few_bf16, g);
    if (few)
        return few;
    return dnn__bf16_for_panels(g->a.view.codec->type, g->packed_b.data ? g->m : SIZE_MAX);
}

static inline const dnn__kernel *dnn__choose_f16(const dnn__gemm *g) {
    const dnn__kernel *few = dnn__choose_few_floats(dnn__few_f16, g);
    if (few)
        return few;
    return dnn__f16_for_panels(g->a.view.codec->type, g->packed_b.data ? g->m : SIZE_MAX);
}

static inline const dnn__kernel *dnn__choose_s8(const dnn__gemm *g) {
    if (!DNN__HAS_LANES || g->packed_b.data || g->k < DNN__TUNE_FEW_INT_LINES_DEPTH)
        return &dnn__kernel_s8;
    /* Lines that run along K in words need little packing or none, and a row-major B not much. */
    const bool few_rows = g->m < g->n;
    const bool along_k = (few_rows ? g->b.view.row_bytes : g->a.view.col_bytes) == 1;
    size_t most = few_rows && !along_k ? DNN__TUNE_FEW_INT_LINES / 2 : DNN__TUNE_FEW_INT_LINES;
    if (along_k && DNN__INT_GROUP == 4)
        most = 1;
    if (dnn__min(g->m, g->n) > most)
        return &dnn__kernel_s8;
    return g->a.view.codec->type == DNN_S8 ? &dnn__kernel_few_s8 : &dnn__kernel_few_u8;
}

static const dnn__gemm_type dnn__gemm_f32 = {.codecs = {&dnn__f32_codec},
                                             .a_types = DNN__ONLY_F32,
                                             .c_types = DNN__ONLY_F32,
                                             .choose_kernel = dnn__choose_f32,
                                             .make_sink = dnn__plain_float_sink,
                                             .kernel_for_panels = dnn__f32_for_panels,
                                             .pack_natively = dnn__pack_floats};
static const dnn__gemm_type dnn__gemm_bf16 = {.codecs = {&dnn__bf16_codec, &dnn__f32_codec},
                                              .a_types = DNN__OR_F32(DNN_BF16),
                                              .c_types = DNN__OR_F32(DNN_BF16),
                                              .choose_kernel = dnn__choose_bf16,
                                              .make_sink = dnn__float_sink,
                                              .kernel_for_panels = dnn__bf16_for_panels,
                                              .pack_natively = dnn__pack_bf16};
static const dnn__gemm_type dnn__gemm_f16 = {.codecs = {&dnn__f16_codec, &dnn__f32_codec},
                                             .a_types = DNN__OR_F32(DNN_F16),
                                             .c_types = DNN__OR_F32(DNN_F16),
                                             .choose_kernel = dnn__choose_f16,
                                             .make_sink = dnn__float_sink,
                                             .kernel_for_panels = dnn__f16_for_panels,
                                             .pack_natively = dnn__pack_f16};
static const dnn__gemm_type dnn__gemm_s8 = {
    .codecs = {&dnn__s8_bits_codec, &dnn__8_bits_codec, &dnn__s32_bits_codec, &dnn__f32_codec},
    .a_types = DNN__8_BITS,
    .c_types = DNN__8_BITS | DNN__OR_F32(DNN_S32),
    .choose_kernel = dnn__choose_s8,
    .make_sink = dnn__int_sink,
    .kernel_for_panels = dnn__s8_for_panels,
    .pack_natively = dnn__pack_s8};

/* The codec for a type in a descriptor, where 0 means B's; NULL unless it is among `types`. */
static inline const dnn__codec *dnn__codec_among(const dnn__gemm_type *of_b, dnn_type type,
                                                 unsigned types) {
    if (!type)
        return of_b->codecs[0];
    for (size_t i = 0; i < 4 && of_b->codecs[i]; i++)
        if (of_b->codecs[i]->type == type && (types & DNN__BIT(type)))
            return of_b->codecs[i];
    return NULL;
}

/* The arguments of a call, beside its descriptor. */
typedef struct dnn__gemm_call {
    const void *a, *b; /* arrays of `terms` pointers; NULL for a size query */
    void *c;
    size_t terms;
    dnn_batch batch;
    float alpha, beta;
    const dnn_quant *quant;
    dnn__panels packed_b; /* in place of b, unless its data is NULL */
    const void *column_sums;
} dnn__gemm_call;

/* One product, for the entry points to adjust. */
DNN__INLINE dnn__gemm_call dnn__gemm_call_of(float alpha, const void *a, const void *b, float beta,
                                             void *c) {
    const dnn__gemm_call call = {a,   b, c, 1, {1, 0, 0, 0}, alpha, beta, NULL, {NULL, 0, 0, 0},
                                 NULL};
    return call;
}

/* The codes for what can be wrong with one matrix. */
typedef struct dnn__blame {
    dnn_status trans, ld, overflow;
} dnn__blame;

/* Finds the strides of op(X), whose view has its codec and its size. A stride that is never used
 * becomes that of one element, so that a single row or column counts as running either way. */
static inline dnn_status dnn__describe_operand(dnn__operand *x, dnn_trans trans, size_t ld,
                                               size_t batch, size_t batch_stride,
                                               dnn__blame blame) {
    dnn__view *view = &x->view;
    const size_t bytes = view->codec->bytes;
    if (trans != DNN_NO_TRANS && trans != DNN_TRANS)
        return blame.trans;
    const size_t lines = trans ? view->cols : view->rows;
    const size_t length = trans ? view->rows : view->cols;
    ld = dnn__or_default(ld, length);
    if (ld < length)
        return blame.ld;
    if (!dnn__addressable(dnn__size_add(dnn__matrix_extent(lines, length, ld),
                                        dnn__last_offset(batch, batch_stride)),
                          bytes))
        return blame.overflow;
    view->data = NULL;
    view->row_bytes = trans || view->rows == 1 ? bytes : ld * bytes;
    view->col_bytes = !trans || view->cols == 1 ? bytes : ld * bytes;
    x->batch_bytes = batch_stride * bytes;
    x->transposed = trans == DNN_TRANS;
    return DNN_OK;
}

static inline dnn_status dnn__describe_b(dnn__operand *b, const dnn__codec *codec,
                                         const dnn_gemm_desc *desc, const dnn_batch *batch) {
    const dnn__blame blame = {DNN_ERR_TRANS_B, DNN_ERR_LDB, DNN_ERR_OVERFLOW_B};
    b->view.codec = codec;
    b->view.rows = desc->k;
    b->view.cols = desc->n;
    return dnn__describe_operand(b, desc->trans_b, desc->ldb, batch->count, batch->stride_b, blame);
}

static inline dnn_status dnn__describe_c(dnn__view *c, size_t ldc, const dnn_batch *batch) {
    ldc = dnn__or_default(ldc, c->cols);
    if (ldc < c->cols)
        return DNN_ERR_LDC;
    ldc = c->rows > 1 ? ldc : c->cols; /* a single row's may be too long to add to a pointer */
    const size_t extent = dnn__matrix_extent(c->rows, c->cols, ldc);
    const size_t last = dnn__last_offset(batch->count, batch->stride_c);
    if (!dnn__addressable(dnn__size_add(extent, last), c->codec->bytes))
        return DNN_ERR_OVERFLOW_C;
    c->col_bytes = c->codec->bytes;
    c->row_bytes = ldc * c->col_bytes;
    const bool side_by_side = batch->stride_c >= c->cols && last + c->cols <= ldc;
    return batch->count < 2 || batch->stride_c >= extent || side_by_side ? DNN_OK
                                                                         : DNN_ERR_STRIDE_C;
}

/* Fills in g from a descriptor and a call, all of which it checks but the addresses of A, B and C.
 */
DNN__NOINLINE dnn_status dnn__describe_gemm(dnn__gemm *g, const dnn__gemm_type *type,
                                            const dnn_gemm_desc *desc, const dnn__gemm_call *call) {
    static const dnn_quant no_quant = {0};
    const dnn__blame blame = {DNN_ERR_TRANS_A, DNN_ERR_LDA, DNN_ERR_OVERFLOW_A};
    const dnn_batch *batch = &call->batch;
    if (!desc)
        return DNN_ERR_NULL_DESC;
    const dnn__view a = {
        dnn__codec_among(type, desc->a_type, type->a_types), NULL, desc->m, desc->k, 0, 0};
    const dnn__view b = {type->codecs[0], NULL, desc->k, desc->n, 0, 0};
    dnn__view c = {dnn__codec_among(type, desc->c_type, type->c_types),
                   (char *)call->c,
                   desc->m,
                   desc->n,
                   0,
                   0};
    if (!a.codec || !c.codec)
        return a.codec ? DNN_ERR_C_TYPE : DNN_ERR_A_TYPE;
    g->type = type;
    g->multiplies = desc->k && call->terms && call->alpha != 0;
    g->batch = batch->count;
    g->terms = call->terms;
    g->m = desc->m;
    g->n = desc->n;
    g->k = desc->k;
    g->a.view = a;
    g->a.pointers = call->a;
    g->b.view = b;
    g->b.pointers = call->b;
    g->packed_b = call->packed_b;
    g->column_sums = call->column_sums;
    DNN__TRY(dnn__describe_operand(&g->a, desc->trans_a, desc->lda, batch->count, batch->stride_a,
                                   blame));
    if (!g->packed_b.data)
        DNN__TRY(dnn__describe_b(&g->b, b.codec, desc, batch));
    DNN__TRY(dnn__describe_c(&c, desc->ldc, batch));
    if (!dnn__addressable(dnn__size_mul(g->terms, g->k), sizeof(float)))
        return DNN_ERR_OVERFLOW_A;
    const dnn__result result = {c,
                                batch->count,
                                batch->stride_c * c.col_bytes,
                                false,
                                g->multiplies ? call->alpha : 1,
                                call->beta,
                                {desc->post_ops, desc->post_op_count},
                                call->quant ? call->quant : &no_quant,
                                type->c_types & ~DNN__BIT(DNN_S32)};
    DNN__TRY(dnn__epilogue_check(result.epilogue, g->batch, g->m, g->n, call->c));
    if (call->quant && !dnn__all_fit(&call->quant->a_zero_point, 1, a.codec->type))
        return DNN_ERR_ZERO_POINT;
    g->kernel = type->choose_kernel(g);
    return type->make_sink(&g->sink, &result);
}

/* The same for y = alpha * A * x + beta * y. g then points into v. */
static inline dnn_status dnn__describe_gemv(dnn__gemm *g, const dnn__gemv *v, float alpha,
                                            float beta, float *y) {
    const bool along_k = v->a.k_bytes == sizeof(float);
    const dnn_gemm_desc desc = {
        .trans_a = along_k ? DNN_NO_TRANS : DNN_TRANS, .m = v->rows, .n = 1, .k = v->depth};
    const dnn__gemm_call call = dnn__gemm_call_of(alpha, &v->a.data, &v->x, beta, y);
    DNN__TRY(dnn__describe_gemm(g, &dnn__gemm_f32, &desc, &call));
    g->a.view.row_bytes = v->a.row_bytes;
    g->a.view.col_bytes = v->a.k_bytes;
    g->b.view.row_bytes = (size_t)v->x_step * sizeof(float);
    const bool is_long = along_k && v->x_step == 1 && v->depth > DNN__TUNE_GEMV_CHAIN;
    g->kernel = is_long ? &dnn__kernel_f32_dots : &dnn__kernel_f32_gemv;
    return DNN_OK;
}

static inline dnn_status dnn__check_operands(const dnn__gemm *g) {
    const char *c = g->sink.output.data;
    for (size_t t = 0; t < g->terms; t++) {
        const char *a = g->a.pointers ? dnn__pointer_of_term(&g->a, t) : NULL;
        const char *b = g->b.pointers ? dnn__pointer_of_term(&g->b, t) : g->packed_b.data;
        if (!a || !b)
            return a ? DNN_ERR_NULL_B : DNN_ERR_NULL_A;
        if (a == c || b == c)
            return DNN_ERR_IN_PLACE;
    }
    return DNN_OK;
}

/* Leaves a problem with nothing to multiply, and operands that are never read. With a beta of 1,
 * the sums start from C: adding it to zero would lose the sign of a zero, and on ARMv7 a denormal.
 */
DNN__COMPACT void dnn__empty_gemm(dnn__gemm *g) {
    static const char nothing = 0;
    static const char *const address = &nothing;
    const dnn__panels no_panels = {&nothing, 0, 0, 0};
    g->k = 0;
    g->terms = 1;
    g->a.pointers = &address;
    g->a.view.row_bytes = 0;
    g->a.batch_bytes = 0;
    g->packed_b = no_panels;
    g->column_sums = NULL;
    g->kernel = g->type->choose_kernel(g);
    if (g->sink.beta == 1 && g->sink.output.codec->type == DNN_F32) {
        g->sink.starts_from_output = true;
        g->sink.beta = 0;
        g->sink.addend_count--;
        g->sink.addends[0] = g->sink.addends[1];
        g->sink.addends[1] = g->sink.addends[2];
    }
}

/* Checks the addresses of a described problem, and runs it. */
static inline dnn_status dnn__run_gemm(const dnn_ctx *ctx, dnn__gemm *g) {
    if (!g->batch || !g->m || !g->n)
        return DNN_OK;
    if (g->multiplies)
        DNN__TRY(dnn__check_operands(g));
    else
        dnn__empty_gemm(g);
    return g->sink.output.data ? dnn__plan_and_run(ctx, g) : DNN_ERR_NULL_C;
}

DNN__NOINLINE dnn_status dnn__gemm_checked(const dnn_ctx *ctx, const dnn__gemm_type *type,
                                           const dnn_gemm_desc *desc, const dnn__gemm_call *call) {
    dnn__gemm g;
    DNN__TRY(dnn__use_ctx(&ctx));
    DNN__TRY(dnn__describe_gemm(&g, type, desc, call));
    return dnn__run_gemm(ctx, &g);
}

DNN__INLINE dnn_status dnn__gemm_batched(const dnn_ctx *ctx, const dnn__gemm_type *type,
                                         const dnn_gemm_desc *desc, const dnn_batch *batch,
                                         dnn__gemm_call call) {
    if (!batch)
        return DNN_ERR_NULL_BATCH;
    call.batch = *batch;
    return dnn__gemm_checked(ctx, type, desc, &call);
}

DNN__INLINE dnn_status dnn__gemm_reduced(const dnn_ctx *ctx, const dnn__gemm_type *type,
                                         const dnn_gemm_desc *desc, size_t terms,
                                         dnn__gemm_call call) {
    call.terms = terms;
    return dnn__gemm_checked(ctx, type, desc, &call);
}

/* The largest workspace that any form wants: plain, packed and reduced, each with and without beta.
 * For integers a multiplier that shifts left stands in for beta, since it calls for a stage. */
static inline dnn_status dnn__gemm_workspace_size(const dnn_ctx *ctx, const dnn__gemm_type *type,
                                                  const dnn_gemm_desc *desc, size_t *size) {
    static const char any_panels = 0;
    size_t most = DNN__LINE_BYTES;
    DNN__TRY(dnn__use_ctx(&ctx));
    for (unsigned form = 0; form < 8; form++) {
        const size_t terms[] = {1, 1, DNN__TUNE_QUERIED_TERMS, (size_t)DNN__TUNE_CHAIN << 10};
        dnn__gemm_call call = dnn__gemm_call_of(1, NULL, NULL, 0, NULL);
        dnn__gemm g;
        call.packed_b.data = form / 2 == 1 ? &any_panels : NULL;
        DNN__TRY(dnn__describe_gemm(&g, type, desc, &call));
        if (!g.m || !g.n || !dnn__addressable(g.k, terms[form / 2] * sizeof(float)))
            continue;
        g.terms = g.k ? terms[form / 2] : 1;
        g.kernel = type->choose_kernel(&g);
        if (form % 2 && g.kernel->add_offsets)
            dnn__assume_stage(&g.sink);
        g.sink.beta = (float)(form % 2);
        if (form / 2 < 3) {
            most = dnn__max(most, dnn__gemm_workspace(ctx, &g));
        } else { /* a longer sum of products may be slow, but is not refused */
            dnn__gemm_plan least;
            dnn__plan_gemm(&least, ctx, &g, 0);
            most = dnn__max(most, dnn__schedule_bytes(&least.schedule) + DNN__LINE_BYTES);
        }
    }
    if (!size)
        return DNN_ERR_NULL_RESULT;
    *size = most;
    return DNN_OK;
}

/* =================================================================================================
 * 11. Packed weights
 *
 * Offers: dnn__blob_panels, dnn__blob_is_native, dnn__blob_has_narrow_panel, dnn__blob_lay_out,
 * dnn__blob_fill, dnn__gemm_on_blob.
 *
 * dnn.h's chapter 12 has the format of a blob. This one lays blobs out and fills them for the
 * kernels of this build.
 * ============================================================================================== */

/* A segment of a matrix, as the B of a block. */
static inline dnn__panels dnn__blob_panels(const dnn__blob *blob, const void *packed, size_t matrix,
                                           size_t segment) {
    const dnn__panels panels = {
        (const char *)packed + dnn__blob_offset(blob, matrix, segment, 0, 0),
        blob->panel * dnn__type_bytes((dnn_type)blob->type), (size_t)blob->panel_bytes, 0};
    return panels;
}

/* ---- Layouts --------------------------------------------------------------------------------- */

DNN__INLINE dnn_layout dnn__layout(size_t panel, size_t k_group) {
    const dnn_layout layout = {(uint32_t)dnn__or_default(panel, dnn__nr()), (uint32_t)k_group};
    return layout;
}

DNN__INLINE bool dnn__can_be_packed(dnn_type type) {
    return type >= DNN_F32 && type <= DNN_U4 && type != DNN_S32;
}

/* This reads only constants of the descriptors, so it links none of their kernels. */
DNN__API dnn_layout dnn_layout_native(dnn_type type) {
    const dnn_layout none = {0, 0};
    switch (type) {
    case DNN_F32: return dnn__layout(dnn__kernel_f32.nr, dnn__kernel_f32.k_group);
    case DNN_BF16: return dnn__layout(dnn__kernel_bf16.nr, dnn__kernel_bf16.k_group);
    case DNN_F16: return dnn__layout(dnn__kernel_f16.nr, dnn__kernel_f16.k_group);
    case DNN_S8: return dnn__layout(dnn__kernel_s8.nr, dnn__kernel_s8.k_group);
    default: return dnn__can_be_packed(type) ? dnn__layout(dnn__nr(), 1) : none;
    }
}

DNN__API dnn_layout dnn_layout_portable(dnn_type type) {
    const dnn_layout none = {0, 0};
    const size_t k_group = type == DNN_S8 || type == DNN_BF16 ? 2 : 1;
    return dnn__can_be_packed(type) ? dnn__layout(4, k_group) : none;
}

static inline bool dnn__blob_is_native(const dnn__blob *blob) {
    const dnn_layout native = dnn_layout_native((dnn_type)blob->type);
    return blob->panel == native.panel && dnn__blob_column(blob).group == native.k_group;
}

/* This build's panel for a blob with too few columns to fill the native one, or else 0. A matrix of
 * f32 keeps a few columns apart, for dot products along K. A stack's panel is no wider than it
 * needs, unless it is a single matrix, which GEMM itself may be given. */
static inline size_t dnn__blob_narrow_panel(const dnn__blob *blob) {
    const size_t n = (size_t)blob->n;
    const size_t lanes = dnn__lanes();
    if (blob->kind != DNN__BLOB_STACK)
        return blob->type == DNN_F32 && dnn__has_few_columns(n, (size_t)blob->k);
    if (n > dnn__nr() - lanes || 8 * lanes > DNN__BLOB_SLACK ||
        (blob->matrices == 1 && blob->segments == 1))
        return 0;
    const size_t pair = blob->type == DNN_S8 ? 2 : 1; /* so that a row is whole words */
    return dnn__round_up(n, n > lanes / 2 ? dnn__max(lanes, pair) : pair);
}

/* Whether a blob has that panel, in the other layout that this build runs. A matrix may keep more
 * columns apart than this build would choose to. */
static inline bool dnn__blob_has_narrow_panel(const dnn__blob *blob) {
    if (blob->k_group != dnn_layout_native((dnn_type)blob->type).k_group)
        return false;
    if (blob->kind == DNN__BLOB_STACK)
        return blob->panel == dnn__blob_narrow_panel(blob);
    return blob->type == DNN_F32 && blob->panel == 1 && blob->n < dnn__lanes();
}

/* Completes a blob's header for a caller's choice of layout, where NULL is this build's best. */
static inline dnn_status dnn__blob_lay_out(dnn__blob *blob, const dnn_layout *target) {
    dnn_layout layout = target ? *target : dnn_layout_native((dnn_type)blob->type);
    if (!target && dnn__blob_narrow_panel(blob))
        layout.panel = (uint32_t)dnn__blob_narrow_panel(blob);
    if (blob->plain && (layout.panel - 1 >= 4096 || layout.k_group - 1 >= 64))
        return DNN_ERR_LAYOUT;
    blob->panel = blob->plain ? 1 : layout.panel;
    if (!dnn__is_grouped(blob))
        blob->k_group = blob->plain ? 1 : layout.k_group;
    return dnn__complete_blob(blob);
}

/* ---- Checking a whole blob ------------------------------------------------------------------- */

#define DNN__ANY_BLOB (DNN__BIT(DNN__BLOB_STACK + 1) - DNN__BIT(DNN__BLOB_MATRIX))

DNN__API dnn_status dnn_packed_check(const void *packed, size_t packed_size,
                                     dnn_packed_info *info) {
    dnn__blob blob;
    DNN__TRY(dnn__blob_open(&blob, packed, packed_size, DNN__ANY_BLOB));
    if (blob.data_checksum != dnn__data_checksum(&blob, packed))
        return DNN_ERR_PACKED_DATA;
    if (!info)
        return DNN_OK;
    info->type = (dnn_type)blob.type;
    info->layout.panel = blob.panel;
    info->layout.k_group = (uint32_t)dnn__blob_column(&blob).group;
    info->n = (size_t)blob.n;
    info->k = (size_t)blob.k;
    info->size = (size_t)blob.size;
    info->group = dnn__is_grouped(&blob) ? blob.k_group : 0;
    if (blob.kind == DNN__BLOB_STACK && blob.tag < DNN__RNN_TAGS) {
        const uint32_t *kernel = blob.of.conv.kernel;
        info->n = (size_t)blob.of.conv.groups * blob.of.conv.outputs;
        info->k = (size_t)blob.of.conv.inputs * kernel[0] * kernel[1] * kernel[2];
    }
    return DNN_OK;
}

/* ---- Filling --------------------------------------------------------------------------------- */

/* Adds the sum of each column of a view of s8 to the s32 at `to`. */
static inline void dnn__sum_columns(char *to, const dnn__view *b) {
    for (size_t p = 0; b->col_bytes == 1 && p < b->rows; p++) {
        const char *row = dnn__view_at(b, p, 0);
        DNN__EACH_VECTOR(
            j, n, b->cols,
            dnn__vi_store(to + 4 * j,
                          dnn__vi_add(dnn__vi_load_s8(row + j, n), dnn__vi_load(to + 4 * j, n)),
                          n));
    }
    for (size_t j = 0; b->col_bytes != 1 && j < b->cols; j++) {
        const char *column = dnn__view_at(b, 0, j);
        dnn__vi lanes = dnn__vi_set(0);
        uint32_t sum = (uint32_t)dnn__word(to + 4 * j);
        if (b->row_bytes == 1)
            DNN__EACH_VECTOR(p, n, b->rows,
                             lanes = dnn__vi_add(lanes, dnn__vi_load_s8(column + p, n)));
        for (size_t p = 0; b->row_bytes != 1 && p < b->rows; p++)
            sum += (((const uint8_t *)column)[p * b->row_bytes] ^ 128U) - 128U;
        sum += (uint32_t)dnn__vi_sum(lanes);
        memcpy(to + 4 * j, &sum, sizeof sum);
    }
}

/* A view of any strides into any layout, an element at a time. */
DNN__INLINE void dnn__pack_elements(size_t bytes, const dnn__blob_piece *piece, size_t segment,
                                    size_t first, size_t col, dnn__view b) {
    const size_t group = piece->blob->k_group;
    const size_t group_bytes = piece->blob->panel * group * bytes;
    for (size_t j = 0; j < b.cols; j++) {
        const char *from = dnn__view_at(&b, 0, j);
        size_t within = first % group;
        size_t row = 0;
        char *to = piece->packed +
                   dnn__blob_offset(piece->blob, piece->matrix, segment, first - within, col + j);
        for (size_t p = 0; p < b.rows; p++) {
            memcpy(to + row + within * bytes, from + p * b.row_bytes, bytes);
            if (++within == group) {
                within = 0;
                row += group_bytes;
            }
        }
    }
}

/* Writes a view into a segment of a piece, from row `first` and the matrix's column `col` on. The
 * packer is that of a kernel which reads this type as it is stored, and `first` starts one of its
 * groups. */
static inline void dnn__blob_fill(const dnn__blob_piece *piece, size_t segment, size_t first,
                                  size_t col, const dnn__view *b, dnn__pack_fn *pack_natively) {
    const dnn__blob *blob = piece->blob;
    const size_t bytes = b->codec->bytes;
    const bool ends_piece = col + b->cols == piece->col + piece->cols;
    const bool whole_panels = col % blob->panel == 0 && (b->cols % blob->panel == 0 || ends_piece);
    if (dnn__sums_bytes(blob))
        dnn__sum_columns(piece->packed + dnn__blob_sums(blob, piece->matrix, segment) +
                             col * sizeof(int32_t),
                         b);
    if (whole_panels && dnn__blob_is_native(blob) &&
        (b->row_bytes == bytes || b->col_bytes == bytes))
        pack_natively(piece->packed + dnn__blob_offset(blob, piece->matrix, segment, first, col),
                      (size_t)blob->panel_bytes, b);
    else if (DNN__SAVE_FLASH)
        dnn__pack_elements(bytes, piece, segment, first, col, *b);
    else if (bytes == 4)
        dnn__pack_elements(4, piece, segment, first, col, *b);
    else if (bytes == 2)
        dnn__pack_elements(2, piece, segment, first, col, *b);
    else
        dnn__pack_elements(1, piece, segment, first, col, *b);
}

/* ---- From one layout to another -------------------------------------------------------------- */

static inline dnn_status dnn__describe_repack(const void *source, size_t source_size,
                                              const dnn_layout *layout, dnn__blob *from,
                                              dnn__blob *to) {
    DNN__TRY(dnn__blob_open(from, source, source_size, DNN__ANY_BLOB));
    *to = *from;
    return dnn__blob_lay_out(to, layout);
}

DNN__API dnn_status dnn_repack_size(const void *source, size_t source_size,
                                    const dnn_layout *layout, size_t *size) {
    dnn__blob from, to;
    DNN__TRY(dnn__describe_repack(source, source_size, layout, &from, &to));
    if (!size)
        return DNN_ERR_NULL_RESULT;
    *size = (size_t)to.size;
    return DNN_OK;
}

typedef struct dnn__repack_source {
    const dnn__blob *blob;
    const char *packed;
} dnn__repack_source;

static inline void dnn__fill_from_blob(const void *weights, const dnn__blob_piece *piece) {
    const dnn__repack_source *source = (const dnn__repack_source *)weights;
    const dnn__column column = dnn__blob_column(piece->blob);
    for (size_t segment = 0; segment < piece->blob->segments; segment++)
        for (size_t j = piece->col; j < piece->col + piece->cols; j++)
            for (size_t p = 0; p < column.length; p++)
                memcpy(piece->packed + dnn__blob_offset(piece->blob, piece->matrix, segment, p, j),
                       source->packed +
                           dnn__blob_offset(source->blob, piece->matrix, segment, p, j),
                       column.bytes);
}

DNN__API dnn_status dnn_repack(const void *source, size_t source_size, const dnn_layout *layout,
                               void *packed, size_t packed_size) {
    const dnn_ctx *ctx = NULL;
    dnn__blob from, to;
    DNN__TRY(dnn__describe_repack(source, source_size, layout, &from, &to));
    DNN__TRY(dnn__check_blob_buffer(packed, packed_size, to.size));
    if ((uintptr_t)packed - (uintptr_t)source < from.size ||
        (uintptr_t)source - (uintptr_t)packed < to.size)
        return DNN_ERR_IN_PLACE;
    DNN__TRY(dnn_packed_check(source, source_size, NULL));
    DNN__TRY(dnn__use_ctx(&ctx));
    const dnn__repack_source weights = {&from, (const char *)source};
    dnn__blob_pack(ctx, &to, packed, dnn__fill_from_blob, &weights);
    memcpy((char *)packed + dnn__blob_sums(&to, 0, 0), weights.packed + dnn__blob_sums(&from, 0, 0),
           dnn__sums_bytes(&to));
    dnn__blob_seal(&to, packed);
    return DNN_OK;
}

/* ---- GEMM's own blobs ------------------------------------------------------------------------ */

typedef struct dnn__matrix_source {
    dnn__view b;
    dnn__pack_fn *pack_natively;
} dnn__matrix_source;

static inline void dnn__fill_from_matrix(const void *weights, const dnn__blob_piece *piece) {
    const dnn__matrix_source *source = (const dnn__matrix_source *)weights;
    const dnn__view part = dnn__view_part(&source->b, 0, piece->col, source->b.rows, piece->cols);
    dnn__blob_fill(piece, 0, 0, piece->col, &part, source->pack_natively);
}

static inline dnn_status dnn__describe_pack(const dnn__codec *codec, const dnn_gemm_desc *desc,
                                            const dnn_layout *layout, dnn__operand *b,
                                            dnn__blob *blob) {
    const dnn_batch one = {1, 0, 0, 0};
    if (!desc)
        return DNN_ERR_NULL_DESC;
    DNN__TRY(dnn__describe_b(b, codec, desc, &one));
    *blob = dnn__blob_of(DNN__BLOB_MATRIX, codec->type, desc->n, desc->k);
    return dnn__blob_lay_out(blob, layout);
}

static inline dnn_status dnn__gemm_pack_size(const dnn__codec *codec, const dnn_gemm_desc *desc,
                                             const dnn_layout *layout, size_t *size) {
    dnn__operand b;
    dnn__blob blob;
    DNN__TRY(dnn__describe_pack(codec, desc, layout, &b, &blob));
    if (!size)
        return DNN_ERR_NULL_RESULT;
    *size = (size_t)blob.size;
    return DNN_OK;
}

static inline dnn_status dnn__gemm_pack(const dnn_ctx *ctx, const dnn__codec *codec,
                                        dnn__pack_fn *pack_natively, const dnn_gemm_desc *desc,
                                        const dnn_layout *layout, const void *weights, void *packed,
                                        size_t packed_size) {
    dnn__operand b;
    dnn__blob blob;
    DNN__TRY(dnn__use_ctx(&ctx));
    DNN__TRY(dnn__describe_pack(codec, desc, layout, &b, &blob));
    DNN__TRY(dnn__check_blob_buffer(packed, packed_size, blob.size));
    if (desc->n && desc->k && (!weights || weights == packed))
        return weights ? DNN_ERR_IN_PLACE : DNN_ERR_NULL_B;
    b.view.data = (char *)weights;
    const dnn__matrix_source source = {b.view, pack_natively};
    dnn__blob_pack(ctx, &blob, packed, dnn__fill_from_matrix, &source);
    dnn__blob_seal(&blob, packed);
    return DNN_OK;
}

/* The problem of multiplying A by the only matrix of a blob, for an operator that has checked both
 * and has its own sink. `a` lacks its data, which is at *pointer. For a size query that and
 * `packed` are NULL. */
static inline void dnn__gemm_on_blob(dnn__gemm *g, const dnn__gemm_type *type, const dnn__view *a,
                                     const void *pointer, const dnn__blob *blob, const char *packed,
                                     const dnn__sink *sink) {
    static const char any_panels = 0;
    const dnn__operand rows = {*a, pointer, 0, false};
    const dnn__operand none = {
        {type->codecs[0], NULL, a->cols, (size_t)blob->n, 0, 0}, NULL, 0, false};
    const dnn__panels unknown = {&any_panels, 0, 0, 0};
    g->type = type;
    g->multiplies = true;
    g->batch = 1;
    g->terms = 1;
    g->m = a->rows;
    g->n = (size_t)blob->n;
    g->k = a->cols;
    g->a = rows;
    g->b = none;
    g->packed_b = packed ? dnn__blob_panels(blob, packed, 0, 0) : unknown;
    g->column_sums = packed && blob->type == DNN_S8 ? packed + dnn__blob_sums(blob, 0, 0) : NULL;
    g->kernel = type->kernel_for_panels(a->codec->type, a->rows);
    g->sink = *sink;
}

/* Checks a blob against a call, and makes it the call's B. */
static inline dnn_status dnn__use_blob(dnn__gemm_call *call, const dnn__gemm_type *of_b,
                                       const dnn_gemm_desc *desc, const void *packed,
                                       size_t packed_size) {
    const dnn_type type = of_b->codecs[0]->type;
    dnn__blob blob;
    if (!desc)
        return DNN_ERR_NULL_DESC;
    DNN__TRY(dnn__blob_open(&blob, packed, packed_size, DNN__BIT(DNN__BLOB_MATRIX)));
    if (blob.type != (unsigned)type)
        return DNN_ERR_PACKED_TYPE;
    if (blob.n != desc->n || blob.k != desc->k)
        return DNN_ERR_PACKED_SHAPE;
    const dnn__kernel *kernel =
        of_b->kernel_for_panels(desc->a_type ? desc->a_type : type, desc->m);
    const bool in_panels = blob.panel == dnn__kernel_nr(kernel) && blob.k_group == kernel->k_group;
    if (!in_panels && !dnn__blob_has_narrow_panel(&blob))
        return DNN_ERR_PACKED_LAYOUT;
    if (packed == call->c)
        return DNN_ERR_IN_PLACE;
    call->packed_b = dnn__blob_panels(&blob, packed, 0, 0);
    if (type == DNN_S8)
        call->column_sums = (const char *)packed + dnn__blob_sums(&blob, 0, 0);
    return DNN_OK;
}

DNN__INLINE dnn_status dnn__gemm_packed(const dnn_ctx *ctx, const dnn__gemm_type *type,
                                        const dnn_gemm_desc *desc, const void *packed,
                                        size_t packed_size, dnn__gemm_call call) {
    DNN__TRY(dnn__use_blob(&call, type, desc, packed, packed_size));
    return dnn__gemm_checked(ctx, type, desc, &call);
}

/* =================================================================================================
 * 12. Tiny GEMM
 *
 * Offers: dnn__try_tiny.
 *
 * Describing and planning a problem takes longer than the smallest products do. So these go
 * straight to the inner loops. dnn_gemm_tiny_init picks bare variants of them once. dnn_sgemm
 * makes a block for the usual ones, so that a program does not get a second set of tiles with it.
 * ============================================================================================== */

#define DNN__TINY_EXISTS(rows, width)                                                              \
    ((width) == 5 ? (rows) <= DNN__TUNE_WIDE_ROWS                                                  \
                  : (width) <= DNN__PANEL_VECTORS && (rows) <= DNN__MR(DNN__ACCUMULATORS, width))
#define DNN__DEFINE_TINY(rows, width, name)                                                        \
    DNN__INLINE void name##_##rows##x##width##_body(const dnn__tiny_grid *grid, const float *a,    \
                                                    const float *b, float *c) {                    \
        if (DNN__TINY_EXISTS(rows, width))                                                         \
            dnn__run_bare_tiles(rows, DNN__VECTORS_OF(width), grid, a, b, c);                      \
    }                                                                                              \
    static inline void name##_##rows##x##width(const dnn__tiny_grid *grid, const float *a,         \
                                               const float *b, float *c) {                         \
        name##_##rows##x##width##_body(grid, a, b, c);                                             \
    }
#define DNN__LIST_TINY(rows, width, name)                                                          \
    DNN__TINY_EXISTS(rows, width) ? name##_##rows##x##width : NULL,

DNN__DEFINE_TILES(DNN__DEFINE_TINY, dnn__tiny)
static dnn__tiny_fn *const dnn__tiny_tiles[5][8] = DNN__LIST_TILES(DNN__LIST_TINY, dnn__tiny);

/* Copies a column of B into whole vectors, whose unused lanes are NaN. */
DNN__NOINLINE void dnn__pad_column(float *to, const float *b, size_t ldb, size_t k, size_t lanes) {
    DNN__ROLLED
    for (size_t p = 0; p < k; p++)
        dnn__vf_store(to + p * dnn__lanes(), dnn__vf_load_first_or_nan(b + p * ldb, lanes));
}

/* When K is no more than the registers, a column of B, one vector wide, can stay in them while the
 * rows of A pass. Each row is then straight-line code, with none of a tile's addresses to set up,
 * and the core overlaps the chains of several. */
DNN__INLINE void dnn__short_k_kernel(size_t k, const dnn__tiny_grid *grid, const float *a,
                                     const float *b, float *c) {
    DNN__24_VECTORS(dnn__vf, column);
    const size_t lanes = dnn__min(dnn__lanes(), grid->cols);
    const size_t lda = grid->a_row_bytes / sizeof(float);
    size_t ldb = grid->b_row_bytes / sizeof(float);
    const size_t ldc = grid->c_row_bytes / sizeof(float);
    const bool plain = grid->plain;
    float padded[DNN__ACCUMULATORS * DNN__MOST_LANES];
    if (!DNN__MASKS && lanes < dnn__lanes()) { /* each partial load would be a lot of code */
        dnn__pad_column(padded, b, ldb, k, lanes);
        b = padded;
        ldb = dnn__lanes();
    }
    DNN__UNROLL
    for (size_t p = 0; p < k; p++)
        *column[p] =
            DNN__MASKS ? dnn__vf_load_first_or_nan(b + p * ldb, lanes) : dnn__vf_load(b + p * ldb);
    DNN__ROLLED
    for (size_t left = grid->rows; left; left--) {
        dnn__vf sum = dnn__vf_set(0);
        DNN__UNROLL
        for (size_t p = 0; p < k; p++)
            sum = dnn__vf_fma_n(a[p], *column[p], sum);
        if (!DNN__LIKELY(plain)) {
            sum = dnn__vf_scale(sum, grid->alpha);
            if (grid->beta != 0)
                sum = dnn__vf_fma_n(grid->beta, dnn__vf_load_first(c, lanes), sum);
        }
        dnn__vf_store_first(c, sum, lanes);
        a += lda;
        c += ldc;
    }
}

/* clang-format off */
#define DNN__DEPTHS(X)                                                                             \
    X(1) X(2) X(3) X(4) X(5) X(6) X(7) X(8) X(9) X(10) X(11) X(12)                                 \
    X(13) X(14) X(15) X(16) X(17) X(18) X(19) X(20) X(21) X(22) X(23) X(24)
/* clang-format on */

#define DNN__DEFINE_SHORT_K(k)                                                                     \
    static inline void dnn__short_k_##k(const dnn__tiny_grid *grid, const float *a,                \
                                        const float *b, float *c) {                                \
        if ((k) <= DNN__TUNE_HELD_DEPTH)                                                           \
            dnn__short_k_kernel(k, grid, a, b, c);                                                 \
    }
#define DNN__LIST_SHORT_K(k) dnn__short_k_##k,
DNN__DEPTHS(DNN__DEFINE_SHORT_K)
static dnn__tiny_fn *const dnn__short_k_kernels[] = {DNN__DEPTHS(DNN__LIST_SHORT_K)};

/* Those that dnn_sgemm takes with it. */
#define DNN__LIST_SHORTEST_K(k) (k) <= DNN__TUNE_UNRESOLVED_DEPTH ? dnn__short_k_##k : NULL,
static dnn__tiny_fn *const dnn__shortest_k_kernels[] = {DNN__DEPTHS(DNN__LIST_SHORTEST_K)};

/* ---- Covering C with grids ------------------------------------------------------------------- */

static inline void dnn__add_grid(dnn_gemm_tiny *tiny, dnn__tiny_fn *kernel,
                                 const dnn__tiny_grid *grid) {
    tiny->grids_[tiny->grid_count_] = *grid;
    tiny->kernels_[tiny->grid_count_++] = kernel;
}

/* At most four grids: whole panels and the edge in two heights each or, for the lowest, in one. */
static inline void dnn__cover_with_tiles(dnn_gemm_tiny *tiny, dnn__tiny_grid *grid) {
    const size_t m = grid->rows;
    const size_t n = grid->cols;
    for (grid->col = 0; grid->col < n; grid->col += grid->cols) {
        const size_t left = n - grid->col;
        const bool wide = m <= DNN__TUNE_WIDE_ROWS && left >= 2 * dnn__nr();
        const size_t vectors =
            left >= dnn__nr() ? DNN__PANEL_VECTORS : dnn__divide_up(left, dnn__lanes());
        const dnn__row_cut cut = dnn__cut_rows(m, dnn__mr(vectors));
        dnn__tiny_fn *const *kernels = dnn__tiny_tiles[wide ? 4 : vectors - 1];
        grid->cols = wide                ? left - left % (2 * dnn__nr())
                     : left >= dnn__nr() ? left - left % dnn__nr()
                                         : left;
        grid->row = 0;
        grid->rows = cut.split;
        dnn__add_grid(tiny, kernels[cut.height - 1], grid);
        grid->row = cut.split;
        grid->rows = m - cut.split;
        if (grid->rows)
            dnn__add_grid(tiny, kernels[cut.height - 2], grid);
    }
}

DNN__INLINE bool dnn__has_short_k(const dnn__tiny_grid *grid) {
    return DNN__TUNE_HELD_DEPTH && grid->depth <= DNN__TUNE_HELD_DEPTH &&
           grid->a_k_bytes == sizeof(float);
}

/* A short K, one vector of columns after another. */
DNN__INLINE void dnn__run_by_columns(dnn__tiny_fn *kernel, const dnn__tiny_grid *grid,
                                     const float *a, const float *b, float *c) {
    size_t j = 0;
    for (; j + dnn__lanes() <= grid->cols; j += dnn__lanes())
        kernel(grid, a, b + j, c + j);
    if (j < grid->cols) {
        dnn__tiny_grid edge = *grid;
        edge.cols -= j;
        kernel(&edge, a, b + j, c + j);
    }
}

static inline void dnn__tiny_by_columns(const dnn__tiny_grid *grid, const float *a, const float *b,
                                        float *c) {
    dnn__run_by_columns(dnn__short_k_kernels[grid->depth - 1], grid, a, b, c);
}

/* ---- Unresolved: the way of dnn_sgemm -------------------------------------------------------- */

DNN__INLINE void dnn__multiply_tiny(dnn__tiny_grid grid, const float *a, const float *b, float *c) {
    /* Without masks, tiles for an edge cost more than a few more columns do. */
    const bool has_edge = !DNN__MASKS && grid.cols % dnn__lanes() && grid.cols < 2 * dnn__nr();
    if (dnn__has_short_k(&grid) && grid.depth <= DNN__TUNE_UNRESOLVED_DEPTH &&
        (grid.cols < dnn__nr() || has_edge)) {
        dnn__tiny_fn *kernel = dnn__shortest_k_kernels[grid.depth - 1];
        if (grid.cols <= dnn__lanes())
            kernel(&grid, a, b, c);
        else
            dnn__run_by_columns(kernel, &grid, a, b, c);
        return;
    }
    const dnn__rows rows = {(const char *)a, grid.a_row_bytes, sizeof(float)};
    const dnn__panels panels = {(const char *)b, grid.b_row_bytes, dnn__nr() * sizeof(float),
                                grid.careful_depth};
    dnn__block block = dnn__block_of(grid.rows, grid.cols, grid.depth, rows, panels,
                                     dnn__matrix_of(c, grid.c_row_bytes));
    const dnn__addend old = {(const char *)c, grid.c_row_bytes, 0, DNN_F32, grid.beta, 0};
    dnn__sink sink;
    sink.alpha = grid.alpha;
    sink.beta = grid.beta;
    sink.bias = NULL;
    sink.addend_count = grid.beta != 0;
    sink.addends[0] = old;
    sink.bounds = 0;
    sink.keeps_sums = grid.plain;
    block.sink = &sink;
    dnn__prefetch idle = {(uintptr_t)b, 0, 0, 0, NULL};
    dnn__multiply_in_tiles(&dnn__kernel_f32, &block, &idle);
}

DNN__NOINLINE void dnn__multiply_tiny_transposed(dnn__tiny_grid grid, const float *a,
                                                 const float *b, size_t ldb, float *c) {
    float transposed[DNN__TUNE_TINY_FLOATS];
    dnn__transpose(transposed, grid.cols, b, ldb, grid.cols, grid.depth);
    dnn__multiply_tiny(grid, a, transposed, c);
}

/* Runs a product without post-ops if it is plainly valid, within level 1, too small for a second
 * thread, and one that it can sum as the kernel of dnn__choose_f32 would. */
DNN__INLINE bool dnn__try_tiny(const dnn_ctx *ctx, const dnn_gemm_desc *d, float alpha,
                               const float *a, const float *b, float beta, float *c) {
    if (DNN__SAVE_FLASH || ((d->m - 1) | (d->n - 1) | (d->k - 1)) >= DNN__TUNE_TINY_SIDE ||
        (d->lda | d->ldb | d->ldc) >= DNN__TUNE_TINY_FLOATS)
        return false;
    if (!a || !b || !c || a == c || b == c || alpha == 0 || d->ldc < d->n ||
        dnn__use_ctx(&ctx) != DNN_OK ||
        dnn__threads_for(ctx, d->m * d->n * d->k / dnn__lanes()) > 1)
        return false;
    if (d->n == 1) {
        if (!DNN__HAS_LANES || d->trans_a != DNN_TRANS || d->trans_b != DNN_NO_TRANS ||
            d->lda < dnn__max(d->m, 2) || d->k == 1 || !d->ldb || d->ldc != 1)
            return false;
        const dnn__gemv v = {d->m,
                             d->k,
                             {(const char *)a, sizeof(float), d->lda * sizeof(float)},
                             b,
                             (ptrdiff_t)d->ldb};
        dnn__run_small_gemv(&v, alpha, beta, c);
        return true;
    }
    if (d->trans_a != DNN_NO_TRANS || d->lda < d->k)
        return false;
    if (d->trans_b == DNN_NO_TRANS && d->ldb >= d->n && d->k * d->ldb <= DNN__TUNE_TINY_FLOATS) {
        dnn__multiply_tiny(
            dnn__tiny_grid_of(d->m, d->n, d->k, alpha, d->lda, 1, d->ldb, beta, d->ldc), a, b, c);
        return true;
    }
    if (d->trans_b != DNN_TRANS || d->ldb < d->k || d->n * d->k > DNN__TUNE_TINY_FLOATS ||
        d->k >= DNN__TUNE_DOT_DEPTH_FOR_A_ROW * d->m || dnn__has_few_columns(d->n, d->k))
        return false;
    dnn__multiply_tiny_transposed(
        dnn__tiny_grid_of(d->m, d->n, d->k, alpha, d->lda, 1, d->n, beta, d->ldc), a, b, d->ldb, c);
    return true;
}

/* ---- Resolved ---------------------------------------------------------------------------------
 *
 * A tiny GEMM's run_ is one kernel where that is enough, or else one of the functions below. Its
 * grids come first, so they lead back to it. */

static inline const dnn_gemm_tiny *dnn__tiny_of(const dnn__tiny_grid *grids) {
    return (const dnn_gemm_tiny *)(const void *)grids;
}

static inline void dnn__tiny_each_grid(const dnn__tiny_grid *grids, const float *a, const float *b,
                                       float *c) {
    const dnn_gemm_tiny *tiny = dnn__tiny_of(grids);
    for (size_t i = 0; i < tiny->grid_count_; i++)
        tiny->kernels_[i](&grids[i], a, b, c);
}

static inline void dnn__tiny_with_epilogue(const dnn__tiny_grid *grids, const float *a,
                                           const float *b, float *c) {
    const dnn_gemm_desc *desc = &dnn__tiny_of(grids)->desc_;
    const dnn__epilogue epilogue = {desc->post_ops, desc->post_op_count};
    const dnn_block block = {c, desc->ldc, desc->m, desc->n, 0, 0, 0};
    dnn__tiny_of(grids)->multiply_(grids, a, b, c);
    dnn__epilogue_apply(epilogue, &block);
}

static inline void dnn__tiny_transposed(const dnn__tiny_grid *grids, const float *a, const float *b,
                                        float *c) {
    const dnn_gemm_desc *desc = &dnn__tiny_of(grids)->desc_;
    float transposed[DNN__TUNE_TINY_FLOATS];
    dnn__transpose(transposed, desc->n, b, desc->ldb, desc->n, desc->k);
    dnn__tiny_with_epilogue(grids, a, transposed, c);
}

static inline void dnn__tiny_general(const dnn__tiny_grid *grids, const float *a, const float *b,
                                     float *c) {
    dnn_gemm_tiny_reduce_f32(dnn__tiny_of(grids), 1, &a, &b, c);
}

DNN__NOINLINE void dnn__run_in_tiny_workspace(dnn__gemm *g) {
    float workspace[DNN__TUNE_TINY_FLOATS];
    dnn_ctx ctx;
    memset(&ctx, 0, sizeof ctx);
    ctx.workspace = workspace;
    ctx.workspace_size = sizeof workspace;
    dnn__run_gemm(&ctx, g);
}

/* What no resolved kernel covers goes the usual way, with scratch from the stack. a and b are
 * arrays of `count` pointers. */
DNN__INLINE void dnn__tiny_unresolved(const dnn__gemm_type *type, const dnn_gemm_tiny *tiny,
                                      size_t count, const void *a, const void *b, void *c) {
    dnn__gemm_call call = dnn__gemm_call_of(tiny->alpha_, a, b, tiny->beta_, c);
    const dnn_ctx *ctx = NULL;
    dnn__gemm g;
    call.terms = count;
    if (dnn__use_ctx(&ctx) != DNN_OK || dnn__describe_gemm(&g, type, &tiny->desc_, &call) != DNN_OK)
        return;
    /* A small product has buffers of its own, and the stack has no room for both. */
    dnn__small_plan small_plan;
    if (g.multiplies && dnn__plan_small(&small_plan, ctx, &g))
        dnn__run_gemm(ctx, &g);
    else
        dnn__run_in_tiny_workspace(&g);
}

DNN__NOINLINE void dnn__tiny_unresolved_f32(const dnn_gemm_tiny *tiny, size_t count, const void *a,
                                            const void *b, void *c) {
    dnn__tiny_unresolved(&dnn__gemm_f32, tiny, count, a, b, c);
}

/* What a resolved GEMM makes of its sums, for a C of this type. */
static inline dnn__result dnn__tiny_result(const dnn_gemm_tiny *tiny, const dnn__codec *codec,
                                           void *c) {
    const dnn_gemm_desc *d = &tiny->desc_;
    const dnn__result result = {{codec, (char *)c, d->m, d->n, d->ldc * codec->bytes, codec->bytes},
                                1,
                                0,
                                false,
                                tiny->alpha_,
                                tiny->beta_,
                                {d->post_ops, d->post_op_count},
                                NULL,
                                DNN__OR_F32(codec->type)};
    return result;
}

/* A sum of products that makes one chain is a block on the resolved strides. */
static inline void dnn__tiny_reduce(const dnn_gemm_tiny *tiny, size_t count, const void *a,
                                    const void *b, void *c) {
    const float *const *a_terms = (const float *const *)a;
    const float *const *b_terms = (const float *const *)b;
    const dnn__tiny_grid *grid = tiny->grids_;
    if (count - 1 >= DNN__TUNE_GEMM_TERMS || count * grid->depth > DNN__TUNE_CHAIN) {
        dnn__tiny_unresolved_f32(tiny, count, a, b, c);
        return;
    }
    dnn__term terms[DNN__TUNE_GEMM_TERMS];
    for (size_t t = 0; t < count; t++) {
        terms[t].a = (ptrdiff_t)((uintptr_t)a_terms[t] - (uintptr_t)a_terms[0]);
        terms[t].b = (ptrdiff_t)((uintptr_t)b_terms[t] - (uintptr_t)b_terms[0]);
    }
    const dnn__result result = dnn__tiny_result(tiny, &dnn__f32_codec, c);
    const dnn__rows rows = {(const char *)a_terms[0], grid->a_row_bytes, grid->a_k_bytes};
    const dnn__panels panels = {(const char *)b_terms[0], grid->b_row_bytes,
                                dnn__nr() * sizeof(float), grid->careful_depth};
    dnn__sink sink;
    dnn__plain_float_sink(&sink, &result);
    dnn__block block = dnn__block_of(tiny->desc_.m, tiny->desc_.n, grid->depth, rows, panels,
                                     dnn__sink_target(&sink, 0, 0));
    block.terms = terms;
    block.term_count = count;
    block.sink = &sink;
    dnn__block_product(&dnn__kernel_f32, &block, NULL);
}

/* Picks the kernels for a grid that covers all of C. */
static inline dnn__tiny_fn *dnn__resolve_grid(dnn_gemm_tiny *tiny, dnn__tiny_grid grid) {
    if (dnn__has_short_k(&grid)) {
        tiny->grids_[0] = grid;
        return grid.cols <= dnn__lanes() ? dnn__short_k_kernels[grid.depth - 1]
                                         : dnn__tiny_by_columns;
    }
    dnn__cover_with_tiles(tiny, &grid);
    return tiny->grid_count_ > 1 ? dnn__tiny_each_grid : tiny->kernels_[0];
}

/* Checks a shape, and leaves a tiny GEMM that runs it the usual way. Its descriptor has no
 * defaults. */
static inline dnn_status dnn__tiny_start(dnn_gemm_tiny *tiny, dnn__gemm *g,
                                         const dnn__gemm_type *type, const dnn_gemm_desc *desc,
                                         float alpha, float beta) {
    const dnn__gemm_call call = dnn__gemm_call_of(alpha, NULL, NULL, beta, NULL);
    DNN__TRY(dnn__describe_gemm(g, type, desc, &call));
    if (!tiny)
        return DNN_ERR_NULL_RESULT;
    memset(tiny, 0, sizeof *tiny);
    tiny->desc_ = *desc;
    tiny->desc_.a_type = g->a.view.codec->type;
    tiny->desc_.c_type = g->sink.output.codec->type;
    tiny->desc_.lda = dnn__or_default(desc->lda, desc->trans_a ? g->m : g->k);
    tiny->desc_.ldb = dnn__or_default(desc->ldb, desc->trans_b ? g->k : g->n);
    tiny->desc_.ldc = g->sink.output.row_bytes / g->sink.output.col_bytes;
    tiny->alpha_ = alpha;
    tiny->beta_ = beta;
    tiny->run_ = dnn__tiny_general;
    return DNN_OK;
}

DNN__INLINE bool dnn__is_one_chain(const dnn__gemm *g, float alpha) {
    return g->m && g->n && g->k - 1 < DNN__TUNE_CHAIN && alpha != 0;
}

DNN__API dnn_status dnn_gemm_tiny_init_f32(dnn_gemm_tiny *tiny, const dnn_gemm_desc *desc,
                                           float alpha, float beta) {
    dnn__gemm g;
    DNN__TRY(dnn__tiny_start(tiny, &g, &dnn__gemm_f32, desc, alpha, beta));
    const bool transposes = g.b.view.col_bytes != sizeof(float);
    tiny->reduce_ = dnn__tiny_unresolved_f32;
    if (!dnn__is_one_chain(&g, alpha) ||
        (transposes && (g.n * g.k > DNN__TUNE_TINY_FLOATS || g.kernel == &dnn__kernel_f32_dots)))
        return DNN_OK;
    const size_t ldb = transposes ? g.n : g.b.view.row_bytes / sizeof(float);
    tiny->multiply_ = dnn__resolve_grid(
        tiny, dnn__tiny_grid_of(g.m, g.n, g.k, alpha, g.a.view.row_bytes / sizeof(float),
                                g.a.view.col_bytes / sizeof(float), ldb, beta, tiny->desc_.ldc));
    if (transposes) {
        tiny->run_ = dnn__tiny_transposed;
    } else {
        tiny->run_ = desc->post_op_count ? dnn__tiny_with_epilogue : tiny->multiply_;
        tiny->reduce_ = dnn__tiny_reduce;
    }
    return DNN_OK;
}

DNN__API void dnn_gemm_tiny_reduce_f32(const dnn_gemm_tiny *tiny, size_t count,
                                       const float *const *a, const float *const *b, float *c) {
    tiny->reduce_(tiny, count, a, b, c);
}

/* ---- 16-bit types, which are widened onto the stack for the f32 kernels ---------------------- */

/* How one such type runs what was resolved, and what was not. */
typedef struct dnn__tiny_type {
    const dnn__gemm_type *gemm;
    dnn__tiny_fn *resolved;
    void (*unresolved)(const dnn_gemm_tiny *tiny, size_t count, const void *a, const void *b,
                       void *c);
} dnn__tiny_type;

static inline dnn_status dnn__tiny_init_narrow(dnn_gemm_tiny *tiny, dnn__tiny_type type,
                                               const dnn_gemm_desc *desc, float alpha, float beta) {
    dnn__gemm g;
    DNN__TRY(dnn__tiny_start(tiny, &g, type.gemm, desc, alpha, beta));
    const bool staged = tiny->desc_.c_type != DNN_F32;
    tiny->reduce_ = type.unresolved;
    if (!dnn__is_one_chain(&g, alpha) || (g.m | g.n) >= DNN__TUNE_TINY_FLOATS ||
        (g.m + g.n) * g.k + (staged ? g.m * g.n : 0) > 2 * DNN__TUNE_TINY_FLOATS)
        return DNN_OK;
    tiny->multiply_ = dnn__resolve_grid(tiny, dnn__tiny_grid_of(g.m, g.n, g.k, staged ? 1 : alpha,
                                                                g.k, 1, g.n, staged ? 0 : beta,
                                                                staged ? g.n : tiny->desc_.ldc));
    tiny->run_ = type.resolved;
    return DNN_OK;
}

/* rows x cols of op(X), as dense f32. A dense X is one run, and a view of it would take as long to
 * look at as to convert. */
static inline void dnn__tiny_widen(float *to, const dnn__codec *codec, dnn_trans trans,
                                   const void *from, size_t ld, size_t rows, size_t cols) {
    if (!trans && ld == cols && codec->widen) {
        codec->widen(to, from, rows * cols);
        return;
    }
    const size_t bytes = codec->bytes;
    const dnn__view view = {
        codec, (char *)from, rows, cols, trans ? bytes : ld * bytes, trans ? ld * bytes : bytes};
    dnn__read_view(to, cols, &view);
}

DNN__INLINE void dnn__tiny_narrow(const dnn_gemm_tiny *tiny, const dnn__codec *codec,
                                  const dnn__kernel *finisher, const void *a, const void *b,
                                  void *c) {
    float room[2 * DNN__TUNE_TINY_FLOATS + DNN__LINE_BYTES / sizeof(float)];
    const dnn_gemm_desc *d = &tiny->desc_;
    float *wide_b = (float *)(void *)dnn__align_to_line(room);
    float *wide_a = wide_b + d->k * d->n;
    float *sums = wide_a + d->m * d->k;
    dnn__tiny_widen(wide_b, codec, d->trans_b, b, d->ldb, d->k, d->n);
    dnn__tiny_widen(wide_a, d->a_type == DNN_F32 ? &dnn__f32_codec : codec, d->trans_a, a, d->lda,
                    d->m, d->k);
    if (d->c_type == DNN_F32) {
        dnn__tiny_with_epilogue(tiny->grids_, wide_a, wide_b, (float *)c);
        return;
    }
    const dnn__result result = dnn__tiny_result(tiny, codec, c);
    const dnn__span all = {0, d->m, 0, d->n};
    dnn__sink sink;
    tiny->multiply_(tiny->grids_, wide_a, wide_b, sums);
    if (tiny->alpha_ == 1 && tiny->beta_ == 0 && !d->post_op_count) {
        if (d->ldc == d->n)
            codec->narrow(c, sums, d->m * d->n);
        else
            dnn__write_view(&result.output, sums, d->n);
        return;
    }
    dnn__float_sink(&sink, &result);
    dnn__sink_sums(finisher, &sink, dnn__matrix_of(sums, d->n * sizeof(float)), all);
}

/* =================================================================================================
 * 13. Entry points
 *
 * Offers nothing. Each type has its own, so that the linker can drop the others.
 * ============================================================================================== */

DNN__API dnn_status dnn_gemm_f32(const dnn_ctx *ctx, const dnn_gemm_desc *desc, float alpha,
                                 const float *a, const float *b, float beta, float *c) {
    const dnn__gemm_call call = dnn__gemm_call_of(alpha, &a, &b, beta, c);
    if (desc && !desc->post_op_count && (desc->a_type | desc->c_type) <= DNN_F32 &&
        dnn__try_tiny(ctx, desc, alpha, a, b, beta, c))
        return DNN_OK;
    return dnn__gemm_checked(ctx, &dnn__gemm_f32, desc, &call);
}

DNN__API dnn_status dnn_sgemm(const dnn_ctx *ctx, dnn_trans trans_a, dnn_trans trans_b, size_t m,
                              size_t n, size_t k, float alpha, const float *a, size_t lda,
                              const float *b, size_t ldb, float beta, float *c, size_t ldc) {
    const dnn_gemm_desc shape = {trans_a, trans_b, m,    n, k,       lda,
                                 ldb,     ldc,     NULL, 0, DNN_F32, DNN_F32};
    if (dnn__try_tiny(ctx, &shape, alpha, a, b, beta, c))
        return DNN_OK;
    if (!lda && (trans_a ? m : k))
        return DNN_ERR_LDA;
    if (!ldb && (trans_b ? k : n))
        return DNN_ERR_LDB;
    if (!ldc && n)
        return DNN_ERR_LDC;
    /* Copies, so that the originals can stay in registers. */
    const dnn_gemm_desc desc = shape;
    const float *const operands[] = {a, b};
    const dnn__gemm_call call = dnn__gemm_call_of(alpha, &operands[0], &operands[1], beta, c);
    return dnn__gemm_checked(ctx, &dnn__gemm_f32, &desc, &call);
}

DNN__API dnn_status dnn_gemm_batch_f32(const dnn_ctx *ctx, const dnn_gemm_desc *desc,
                                       const dnn_batch *batch, float alpha, const float *a,
                                       const float *b, float beta, float *c) {
    return dnn__gemm_batched(ctx, &dnn__gemm_f32, desc, batch,
                             dnn__gemm_call_of(alpha, &a, &b, beta, c));
}

DNN__API dnn_status dnn_gemm_reduce_f32(const dnn_ctx *ctx, const dnn_gemm_desc *desc, size_t count,
                                        float alpha, const float *const *a, const float *const *b,
                                        float beta, float *c) {
    return dnn__gemm_reduced(ctx, &dnn__gemm_f32, desc, count,
                             dnn__gemm_call_of(alpha, a, b, beta, c));
}

DNN__API dnn_status dnn_gemm_workspace_size_f32(const dnn_ctx *ctx, const dnn_gemm_desc *desc,
                                                size_t *size) {
    return dnn__gemm_workspace_size(ctx, &dnn__gemm_f32, desc, size);
}

DNN__API dnn_status dnn_gemm_pack_size_f32(const dnn_gemm_desc *desc, const dnn_layout *layout,
                                           size_t *size) {
    return dnn__gemm_pack_size(&dnn__f32_codec, desc, layout, size);
}

DNN__API dnn_status dnn_gemm_pack_f32(const dnn_ctx *ctx, const dnn_gemm_desc *desc,
                                      const dnn_layout *layout, const float *b, void *packed,
                                      size_t packed_size) {
    return dnn__gemm_pack(ctx, &dnn__f32_codec, dnn__pack_floats, desc, layout, b, packed,
                          packed_size);
}

DNN__API dnn_status dnn_gemm_packed_f32(const dnn_ctx *ctx, const dnn_gemm_desc *desc, float alpha,
                                        const float *a, const void *packed, size_t packed_size,
                                        float beta, float *c) {
    return dnn__gemm_packed(ctx, &dnn__gemm_f32, desc, packed, packed_size,
                            dnn__gemm_call_of(alpha, &a, NULL, beta, c));
}

/* ---- bf16 ------------------------------------------------------------------------------------ */

DNN__API dnn_status dnn_gemm_bf16(const dnn_ctx *ctx, const dnn_gemm_desc *desc, float alpha,
                                  const void *a, const dnn_bf16 *b, float beta, void *c) {
    const dnn__gemm_call call = dnn__gemm_call_of(alpha, &a, &b, beta, c);
    return dnn__gemm_checked(ctx, &dnn__gemm_bf16, desc, &call);
}

DNN__API dnn_status dnn_gemm_batch_bf16(const dnn_ctx *ctx, const dnn_gemm_desc *desc,
                                        const dnn_batch *batch, float alpha, const void *a,
                                        const dnn_bf16 *b, float beta, void *c) {
    return dnn__gemm_batched(ctx, &dnn__gemm_bf16, desc, batch,
                             dnn__gemm_call_of(alpha, &a, &b, beta, c));
}

DNN__API dnn_status dnn_gemm_reduce_bf16(const dnn_ctx *ctx, const dnn_gemm_desc *desc,
                                         size_t count, float alpha, const void *const *a,
                                         const dnn_bf16 *const *b, float beta, void *c) {
    return dnn__gemm_reduced(ctx, &dnn__gemm_bf16, desc, count,
                             dnn__gemm_call_of(alpha, a, b, beta, c));
}

DNN__API dnn_status dnn_gemm_workspace_size_bf16(const dnn_ctx *ctx, const dnn_gemm_desc *desc,
                                                 size_t *size) {
    return dnn__gemm_workspace_size(ctx, &dnn__gemm_bf16, desc, size);
}

DNN__API dnn_status dnn_gemm_pack_size_bf16(const dnn_gemm_desc *desc, const dnn_layout *layout,
                                            size_t *size) {
    return dnn__gemm_pack_size(&dnn__bf16_codec, desc, layout, size);
}

DNN__API dnn_status dnn_gemm_pack_bf16(const dnn_ctx *ctx, const dnn_gemm_desc *desc,
                                       const dnn_layout *layout, const dnn_bf16 *b, void *packed,
                                       size_t packed_size) {
    return dnn__gemm_pack(ctx, &dnn__bf16_codec, dnn__pack_bf16, desc, layout, b, packed,
                          packed_size);
}

DNN__API dnn_status dnn_gemm_packed_bf16(const dnn_ctx *ctx, const dnn_gemm_desc *desc, float alpha,
                                         const void *a, const void *packed, size_t packed_size,
                                         float beta, void *c) {
    return dnn__gemm_packed(ctx, &dnn__gemm_bf16, desc, packed, packed_size,
                            dnn__gemm_call_of(alpha, &a, NULL, beta, c));
}

static inline void dnn__tiny_bf16(const dnn__tiny_grid *grids, const float *a, const float *b,
                                  float *c) {
    dnn__tiny_narrow(dnn__tiny_of(grids), &dnn__bf16_codec, &dnn__kernel_bf16_widened, a, b, c);
}

static inline void dnn__tiny_unresolved_bf16(const dnn_gemm_tiny *tiny, size_t count, const void *a,
                                             const void *b, void *c) {
    dnn__tiny_unresolved(&dnn__gemm_bf16, tiny, count, a, b, c);
}

DNN__API dnn_status dnn_gemm_tiny_init_bf16(dnn_gemm_tiny *tiny, const dnn_gemm_desc *desc,
                                            float alpha, float beta) {
    const dnn__tiny_type type = {&dnn__gemm_bf16, dnn__tiny_bf16, dnn__tiny_unresolved_bf16};
    return dnn__tiny_init_narrow(tiny, type, desc, alpha, beta);
}

DNN__API void dnn_gemm_tiny_bf16(const dnn_gemm_tiny *tiny, const void *a, const dnn_bf16 *b,
                                 void *c) {
    tiny->run_(tiny->grids_, (const float *)a, (const float *)(const void *)b, (float *)c);
}

/* ---- f16 ------------------------------------------------------------------------------------- */

DNN__API dnn_status dnn_gemm_f16(const dnn_ctx *ctx, const dnn_gemm_desc *desc, float alpha,
                                 const void *a, const dnn_f16 *b, float beta, void *c) {
    const dnn__gemm_call call = dnn__gemm_call_of(alpha, &a, &b, beta, c);
    return dnn__gemm_checked(ctx, &dnn__gemm_f16, desc, &call);
}

DNN__API dnn_status dnn_gemm_batch_f16(const dnn_ctx *ctx, const dnn_gemm_desc *desc,
                                       const dnn_batch *batch, float alpha, const void *a,
                                       const dnn_f16 *b, float beta, void *c) {
    return dnn__gemm_batched(ctx, &dnn__gemm_f16, desc, batch,
                             dnn__gemm_call_of(alpha, &a, &b, beta, c));
}

DNN__API dnn_status dnn_gemm_reduce_f16(const dnn_ctx *ctx, const dnn_gemm_desc *desc, size_t count,
                                        float alpha, const void *const *a, const dnn_f16 *const *b,
                                        float beta, void *c) {
    return dnn__gemm_reduced(ctx, &dnn__gemm_f16, desc, count,
                             dnn__gemm_call_of(alpha, a, b, beta, c));
}

DNN__API dnn_status dnn_gemm_workspace_size_f16(const dnn_ctx *ctx, const dnn_gemm_desc *desc,
                                                size_t *size) {
    return dnn__gemm_workspace_size(ctx, &dnn__gemm_f16, desc, size);
}

DNN__API dnn_status dnn_gemm_pack_size_f16(const dnn_gemm_desc *desc, const dnn_layout *layout,
                                           size_t *size) {
    return dnn__gemm_pack_size(&dnn__f16_codec, desc, layout, size);
}

DNN__API dnn_status dnn_gemm_pack_f16(const dnn_ctx *ctx, const dnn_gemm_desc *desc,
                                      const dnn_layout *layout, const dnn_f16 *b, void *packed,
                                      size_t packed_size) {
    return dnn__gemm_pack(ctx, &dnn__f16_codec, dnn__pack_f16, desc, layout, b, packed,
                          packed_size);
}

DNN__API dnn_status dnn_gemm_packed_f16(const dnn_ctx *ctx, const dnn_gemm_desc *desc, float alpha,
                                        const void *a, const void *packed, size_t packed_size,
                                        float beta, void *c) {
    return dnn__gemm_packed(ctx, &dnn__gemm_f16, desc, packed, packed_size,
                            dnn__gemm_call_of(alpha, &a, NULL, beta, c));
}

static inline void dnn__tiny_f16(const dnn__tiny_grid *grids, const float *a, const float *b,
                                 float *c) {
    dnn__tiny_narrow(dnn__tiny_of(grids), &dnn__f16_codec, &dnn__kernel_f16_widened, a, b, c);
}

static inline void dnn__tiny_unresolved_f16(const dnn_gemm_tiny *tiny, size_t count, const void *a,
                                            const void *b, void *c) {
    dnn__tiny_unresolved(&dnn__gemm_f16, tiny, count, a, b, c);
}

DNN__API dnn_status dnn_gemm_tiny_init_f16(dnn_gemm_tiny *tiny, const dnn_gemm_desc *desc,
                                           float alpha, float beta) {
    const dnn__tiny_type type = {&dnn__gemm_f16, dnn__tiny_f16, dnn__tiny_unresolved_f16};
    return dnn__tiny_init_narrow(tiny, type, desc, alpha, beta);
}

DNN__API void dnn_gemm_tiny_f16(const dnn_gemm_tiny *tiny, const void *a, const dnn_f16 *b,
                                void *c) {
    tiny->run_(tiny->grids_, (const float *)a, (const float *)(const void *)b, (float *)c);
}

/* ---- int8 ------------------------------------------------------------------------------------ */

DNN__INLINE dnn__gemm_call dnn__int_call_of(const dnn_quant *quant, const void *a, const void *b,
                                            void *c) {
    dnn__gemm_call call = dnn__gemm_call_of(1, a, b, 0, c);
    call.quant = quant;
    return call;
}

DNN__API dnn_status dnn_gemm_s8(const dnn_ctx *ctx, const dnn_gemm_desc *desc,
                                const dnn_quant *quant, const void *a, const int8_t *b, void *c) {
    const dnn__gemm_call call = dnn__int_call_of(quant, &a, &b, c);
    return dnn__gemm_checked(ctx, &dnn__gemm_s8, desc, &call);
}

DNN__API dnn_status dnn_gemm_batch_s8(const dnn_ctx *ctx, const dnn_gemm_desc *desc,
                                      const dnn_batch *batch, const dnn_quant *quant, const void *a,
                                      const int8_t *b, void *c) {
    return dnn__gemm_batched(ctx, &dnn__gemm_s8, desc, batch, dnn__int_call_of(quant, &a, &b, c));
}

DNN__API dnn_status dnn_gemm_workspace_size_s8(const dnn_ctx *ctx, const dnn_gemm_desc *desc,
                                               size_t *size) {
    return dnn__gemm_workspace_size(ctx, &dnn__gemm_s8, desc, size);
}

DNN__API dnn_status dnn_gemm_pack_size_s8(const dnn_gemm_desc *desc, const dnn_layout *layout,
                                          size_t *size) {
    return dnn__gemm_pack_size(&dnn__s8_bits_codec, desc, layout, size);
}

DNN__API dnn_status dnn_gemm_pack_s8(const dnn_ctx *ctx, const dnn_gemm_desc *desc,
                                     const dnn_layout *layout, const int8_t *b, void *packed,
                                     size_t packed_size) {
    return dnn__gemm_pack(ctx, &dnn__s8_bits_codec, dnn__pack_s8, desc, layout, b, packed,
                          packed_size);
}

DNN__API dnn_status dnn_gemm_packed_s8(const dnn_ctx *ctx, const dnn_gemm_desc *desc,
                                       const dnn_quant *quant, const void *a, const void *packed,
                                       size_t packed_size, void *c) {
    return dnn__gemm_packed(ctx, &dnn__gemm_s8, desc, packed, packed_size,
                            dnn__int_call_of(quant, &a, NULL, c));
}

/* ---- From scales to multipliers -------------------------------------------------------------- */

DNN__API dnn_status dnn_multipliers_from_scales(int32_t *multipliers, int32_t *shifts,
                                                float a_scale, const float *b_scales, float c_scale,
                                                size_t count) {
    if (count && !(multipliers && shifts && b_scales))
        return b_scales ? DNN_ERR_NULL_RESULT : DNN_ERR_NULL_SCALES;
    if (!dnn__addressable(count, sizeof *b_scales))
        return DNN_ERR_OVERFLOW_COUNT;
    if (!dnn__is_positive(a_scale) || !dnn__is_positive(c_scale))
        return DNN_ERR_SCALING;
    for (size_t i = 0; i < count; i++)
        if (dnn__word(b_scales + i) &&
            (!dnn__is_positive(b_scales[i]) ||
             dnn__fraction_of(a_scale, b_scales[i], c_scale, 0).right < -30))
            return DNN_ERR_SCALING;
    for (size_t i = 0; i < count; i++) {
        dnn__fraction fraction = {0, 0};
        if (dnn__word(b_scales + i))
            fraction = dnn__fraction_of(a_scale, b_scales[i], c_scale, 0);
        multipliers[i] = fraction.multiplier;
        shifts[i] = -fraction.right;
    }
    return DNN_OK;
}

#endif /* DNN_IMPLEMENTATION */
