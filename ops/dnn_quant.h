/* dnn_quant.h: matrix multiplication by 4- and 8-bit weights that are quantised in groups, as
 * language models keep them, and row lookup in the same weights. Needs dnn__quant_*.h and
 * dnn__int8_rows.h beside it, and ../dnn_gemm.h.
 *
 *     #define DNN_IMPLEMENTATION            // in one file of the program
 *     #include "ops/dnn_quant.h"
 *
 *     // y = x * transpose(w), with w quantised once to 4 bits in groups of 64
 *     dnn_qgemm_desc layer = {.m = rows, .n = outputs, .k = inputs, .group = 64};
 *     size_t size;
 *     dnn_qgemm_pack_size(&layer, NULL, &size);
 *     void *packed = aligned_alloc(64, size);
 *     dnn_qgemm_pack_f32(&ctx, &layer, NULL, w, packed, size);
 *     dnn_qgemm_packed_f32(&ctx, &layer, 1, x, packed, size, 0, y);
 *
 * The weights B are n x k, as PyTorch keeps a linear layer or an embedding. Each row is cut into
 * groups, of which the last may be short, and each group has an f16 scale and a zero point:
 *
 *     weight = scale * (code - zero point)           exactly, in f32
 *
 * The blob knows its format, so a suffix names what a function is given: the weights for _pack, and
 * A and C for the rest. Otherwise the rules at the top of dnn_gemm.h hold here too. docs/quant.md
 * has the formats and error bounds.
 *
 * MIT licence; see LICENSE. */
#ifndef DNN_QUANT_H
#define DNN_QUANT_H

#include "../dnn_gemm.h"

#ifdef __cplusplus
extern "C" {
#endif

typedef struct dnn_qgemm_desc {
    size_t m, n, k;              /* A is m x k, B is n x k, and C is m x n */
    size_t lda, ldb, ldc;        /* from one row to the next; 0: dense. Only _pack_f32 reads ldb */
    const dnn_post_op *post_ops; /* applied in order */
    size_t post_op_count;
    /* The format, for packing; afterwards the blob knows it. */
    dnn_type b_type;  /* of a code, DNN_U4 or DNN_U8; 0: DNN_U4 */
    size_t group;     /* 32, 64 or 128; 0: 32 */
    bool zero_points; /* each group has its own; otherwise all are 8, or 128 for DNN_U8 */
    /* Round A to 8 bits in the groups of B, and multiply integers: quicker, and less exact. */
    bool quantize_a;
} dnn_qgemm_desc;

/* ---- Packing --------------------------------------------------------------------------------- */

/* As dnn_gemm_pack_size_f32 and dnn_gemm_pack_f32, whose notes on layouts and blobs apply; so do
 * dnn_packed_check and dnn_repack. They read n, k and the format of desc, and need no scratch. */
DNN__API dnn_status dnn_qgemm_pack_size(const dnn_qgemm_desc *desc, const dnn_layout *layout,
                                        size_t *size);

/* Quantises b, rounding each weight to its nearest code. */
DNN__API dnn_status dnn_qgemm_pack_f32(const dnn_ctx *ctx, const dnn_qgemm_desc *desc,
                                       const dnn_layout *layout, const float *b, void *packed,
                                       size_t packed_size);

/* Takes weights that are quantised already, from dense arrays of n rows. A row of `codes` is k
 * bytes, or for DNN_U4 (k + 1) / 2, with code 2i in the low four bits of byte i and code 2i + 1 in
 * the high. Rows of `scales` and `zero_points` have one element for each group. zero_points is
 * NULL unless desc->zero_points is set. */
DNN__API dnn_status dnn_qgemm_pack_codes(const dnn_ctx *ctx, const dnn_qgemm_desc *desc,
                                         const dnn_layout *layout, const uint8_t *codes,
                                         const dnn_f16 *scales, const uint8_t *zero_points,
                                         void *packed, size_t packed_size);

/* Takes a GGUF tensor as it lies in the file, exactly: Q4_0 blocks for DNN_U4, and Q8_0 for DNN_U8.
 * Both have groups of 32 and no zero points. Each row starts a new block. */
DNN__API dnn_status dnn_qgemm_pack_gguf(const dnn_ctx *ctx, const dnn_qgemm_desc *desc,
                                        const dnn_layout *layout, const void *blocks, void *packed,
                                        size_t packed_size);

/* ---- Running --------------------------------------------------------------------------------- */

/* C = post_ops(alpha * A * transpose(B) + beta * C), for any m. n and k must be the blob's. */
DNN__API dnn_status dnn_qgemm_packed_f32(const dnn_ctx *ctx, const dnn_qgemm_desc *desc,
                                         float alpha, const float *a, const void *packed,
                                         size_t packed_size, float beta, float *c);

/* The ctx.workspace_size with which that runs this shape at full speed on ctx, in any format.
 * A smaller workspace gives the same bits; 4 KB is enough for every shape (but 16 KB where vectors
 * are wider than 512 bits). */
DNN__API dnn_status dnn_qgemm_workspace_size_f32(const dnn_ctx *ctx, const dnn_qgemm_desc *desc,
                                                 size_t *size);

/* Embedding lookup: row i of `rows`, which is count x k, becomes row indices[i] of B. ld is from
 * one of them to the next; 0: dense. It takes a blob of any layout, from this header or from
 * dnn_gemm_pack_f32, _bf16 or _f16, so that tied weights need be kept only once. No scratch. */
DNN__API dnn_status dnn_packed_lookup(const dnn_ctx *ctx, const void *packed, size_t packed_size,
                                      const int32_t *indices, size_t count, float *rows, size_t ld);

#ifdef __cplusplus
}
#endif

#endif /* DNN_QUANT_H */

/* =================================================================================================
 * Implementation
 *
 * A product is a GEMM on packed weights like any other, with GEMM's checks, loops, planner and
 * sink. Only its kernel is this header's own.
 *
 * Offers: DNN__QUANT_IMPLEMENTED.
 * ============================================================================================== */
#if defined(DNN_IMPLEMENTATION) && !defined(DNN__QUANT_IMPLEMENTED)
#define DNN__QUANT_IMPLEMENTED

#include "../dnn_gemm.h" /* again, in case DNN_IMPLEMENTATION was defined after the first time */

#if defined(__cplusplus) && defined(__GNUC__)
#pragma GCC system_header /* C's designated initialisers are an extension to C++ */
#endif

/* Each part uses those before it. */
/* clang-format off */
#include "dnn__int8_rows.h"
#include "dnn__quant_weights.h"
#include "dnn__quant_kernels.h"
/* clang-format on */

/* ---- Products -------------------------------------------------------------------------------- */

/* GEMM chooses a kernel before the blob is known, and again if the product turns out to be empty.
 */
static inline const dnn__kernel *dnn__q_choose_empty_kernel(const dnn__gemm *g) {
    (void)g;
    return &dnn__q_empty_kernel;
}

static const dnn__gemm_type dnn__q_gemm_type = {.codecs = {&dnn__f32_codec},
                                                .a_types = DNN__BIT(DNN_F32),
                                                .c_types = DNN__BIT(DNN_F32),
                                                .choose_kernel = dnn__q_choose_empty_kernel,
                                                .make_sink = dnn__float_sink};

/* Checks the shape, the strides and the post-ops as for any GEMM. B is still to be filled in. */
static inline dnn_status dnn__q_describe(dnn__gemm *g, const dnn_qgemm_desc *desc,
                                         dnn__gemm_call call) {
    static const char any_panels = 0;
    if (!desc)
        return DNN_ERR_NULL_DESC;
    const dnn_gemm_desc shape = {.m = desc->m,
                                 .n = desc->n,
                                 .k = desc->k,
                                 .lda = desc->lda,
                                 .ldc = desc->ldc,
                                 .post_ops = desc->post_ops,
                                 .post_op_count = desc->post_op_count};
    call.packed_b.data = &any_panels;
    return dnn__describe_gemm(g, &dnn__q_gemm_type, &shape, &call);
}

/* A few strips would rather decode B again than write it out. */
static inline bool dnn__q_wants_expanding(const dnn_qgemm_desc *desc) {
    return !DNN__SAVE_FLASH && !desc->quantize_a &&
           desc->m > DNN__TUNE_Q_DECODING_STRIPS * dnn__q_mr(DNN__Q_DECODING);
}

/* The scratch without which a call decodes in registers after all. Each thread needs room to expand
 * a pair of groups of one panel, and as much again for the rest. */
static inline size_t dnn__q_least_to_expand(const dnn_ctx *ctx, dnn__q_format format) {
    const size_t pair_bytes = 2 * format.group * dnn__nr() * sizeof(float);
    return dnn__size_mul(dnn__max(ctx->threads, 1), 2 * pair_bytes);
}

/* Both kinds of floats give the same bits, so the choice may look at the rows and the scratch. */
static inline dnn__kernel dnn__q_choose_kernel(const dnn_ctx *ctx, const dnn_qgemm_desc *desc,
                                               dnn__q_format format, size_t limit) {
    if (desc->quantize_a)
        return dnn__q_kernel_of(format, DNN__Q_INTEGER);
    const bool expands =
        dnn__q_wants_expanding(desc) && dnn__q_least_to_expand(ctx, format) <= limit;
    return dnn__q_kernel_of(format, expands ? DNN__Q_EXPANDED : DNN__Q_DECODING);
}

DNN__API dnn_status dnn_qgemm_packed_f32(const dnn_ctx *ctx, const dnn_qgemm_desc *desc,
                                         float alpha, const float *a, const void *packed,
                                         size_t packed_size, float beta, float *c) {
    const dnn__gemm_call call = dnn__gemm_call_of(alpha, &a, NULL, beta, c);
    dnn__gemm g;
    dnn__blob blob;
    DNN__TRY(dnn__use_ctx(&ctx));
    DNN__TRY(dnn__q_describe(&g, desc, call));
    DNN__TRY(dnn__blob_open(&blob, packed, packed_size, DNN__Q_BLOBS));
    if (blob.n != desc->n || blob.k != desc->k)
        return DNN_ERR_PACKED_SHAPE;
    if (!dnn__blob_is_native(&blob))
        return DNN_ERR_PACKED_LAYOUT;
    if (packed == c)
        return DNN_ERR_IN_PLACE;
    const dnn__q_format format = dnn__q_format_of(&blob);
    const dnn__kernel kernel = dnn__q_choose_kernel(ctx, desc, format, dnn__scratch_limit(ctx));
    g.kernel = &kernel;
    g.packed_b = dnn__blob_panels(&blob, packed, 0, 0);
    g.packed_b.k_bytes = dnn__q_pair_words(format) * blob.panel * sizeof(uint32_t);
    return dnn__run_gemm(ctx, &g);
}

/* The workspace for one format. */
static inline size_t dnn__q_workspace(const dnn_ctx *ctx, const dnn_qgemm_desc *desc, dnn__gemm g,
                                      dnn__q_format format) {
    const dnn__kernel kernel = dnn__q_choose_kernel(ctx, desc, format, SIZE_MAX);
    const size_t least = kernel.expand_b ? dnn__q_least_to_expand(ctx, format) : 0;
    g.kernel = &kernel;
    return dnn__max(dnn__gemm_workspace(ctx, &g), dnn__size_add(least, DNN__LINE_BYTES));
}

DNN__API dnn_status dnn_qgemm_workspace_size_f32(const dnn_ctx *ctx, const dnn_qgemm_desc *desc,
                                                 size_t *size) {
    size_t most = DNN__LINE_BYTES;
    DNN__TRY(dnn__use_ctx(&ctx));
    for (int beta = 0; beta < 2; beta++) { /* with a beta, sums cannot wait in C */
        dnn__gemm g;
        DNN__TRY(dnn__q_describe(&g, desc, dnn__gemm_call_of(1, NULL, NULL, (float)beta, NULL)));
        /* Of a format, only the size of its groups changes a plan. */
        for (size_t group = 32; g.m && g.n && g.k && group <= DNN__Q_MOST_GROUP; group *= 2) {
            const dnn__q_format format = {4, group, false};
            most = dnn__max(most, dnn__q_workspace(ctx, desc, g, format));
        }
    }
    if (!size)
        return DNN_ERR_NULL_RESULT;
    *size = most;
    return DNN_OK;
}

/* ---- Packing and lookup ---------------------------------------------------------------------- */

DNN__API dnn_status dnn_qgemm_pack_size(const dnn_qgemm_desc *desc, const dnn_layout *layout,
                                        size_t *size) {
    dnn__blob blob;
    DNN__TRY(dnn__q_describe_blob(&blob, desc, layout));
    if (!size)
        return DNN_ERR_NULL_RESULT;
    *size = (size_t)blob.size;
    return DNN_OK;
}

DNN__API dnn_status dnn_qgemm_pack_f32(const dnn_ctx *ctx, const dnn_qgemm_desc *desc,
                                       const dnn_layout *layout, const float *b, void *packed,
                                       size_t packed_size) {
    return dnn__q_pack_floats(ctx, desc, layout, b, packed, packed_size);
}

DNN__API dnn_status dnn_qgemm_pack_codes(const dnn_ctx *ctx, const dnn_qgemm_desc *desc,
                                         const dnn_layout *layout, const uint8_t *codes,
                                         const dnn_f16 *scales, const uint8_t *zero_points,
                                         void *packed, size_t packed_size) {
    return dnn__q_pack_codes(ctx, desc, layout, codes, scales, zero_points, packed, packed_size);
}

DNN__API dnn_status dnn_qgemm_pack_gguf(const dnn_ctx *ctx, const dnn_qgemm_desc *desc,
                                        const dnn_layout *layout, const void *blocks, void *packed,
                                        size_t packed_size) {
    return dnn__q_pack_gguf(ctx, desc, layout, blocks, packed, packed_size);
}

DNN__API dnn_status dnn_packed_lookup(const dnn_ctx *ctx, const void *packed, size_t packed_size,
                                      const int32_t *indices, size_t count, float *rows,
                                      size_t ld) {
    return dnn__q_look_up(ctx, packed, packed_size, indices, count, rows, ld);
}

#endif /* DNN_IMPLEMENTATION */
