/* dnn_quant.h: matrix multiplication by 4- and 8-bit weights that are quantised in groups, as
 * language models keep them, and row lookup in the same weights. Needs ../dnn_gemm.h.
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
 *     dnn_qgemm(&ctx, &layer, 1, x, packed, size, 0, y);
 *
 * The weights B are n x k, as PyTorch keeps a linear layer or an embedding. Each row is cut into
 * groups, of which the last may be short, and each group has an f16 scale and a zero point:
 *
 *     weight = scale * (code - zero point)           exactly, in f32
 *
 * The rules at the top of dnn_gemm.h hold here too. docs/quant.md has the formats and error bounds.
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
DNN__API dnn_status dnn_qgemm(const dnn_ctx *ctx, const dnn_qgemm_desc *desc, float alpha,
                              const float *a, const void *packed, size_t packed_size, float beta,
                              float *c);

/* The ctx.workspace_size with which dnn_qgemm runs this shape at full speed on ctx, in any format.
 * A smaller workspace gives the same bits; 4 KB is enough for every shape (but 16 KB where vectors
 * are wider than 512 bits). */
DNN__API dnn_status dnn_qgemm_workspace_size(const dnn_ctx *ctx, const dnn_qgemm_desc *desc,
                                             size_t *size);

/* Embedding lookup: row i of `rows`, which is count x k, becomes row indices[i] of B. ld is from
 * one of them to the next; 0: dense. It takes a blob of any layout, and needs no scratch. */
DNN__API dnn_status dnn_qgemm_lookup(const dnn_ctx *ctx, const void *packed, size_t packed_size,
                                     const int32_t *indices, size_t count, float *rows, size_t ld);

#ifdef __cplusplus
}
#endif

#endif /* DNN_QUANT_H */
