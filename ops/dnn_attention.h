/* dnn_attention.h: scaled dot-product attention, its gradients, and rotary embedding. Needs
 * its parts, dnn__attention_*.h, beside it, and dnn_gemm.h and what that needs in the folder above.
 *
 *     #define DNN_IMPLEMENTATION            // in one file of the program
 *     #include "ops/dnn_attention.h"
 *
 *     dnn_attention_desc layer = {.batch = 1, .heads = 32, .kv_heads = 8, .head_size = 128,
 *                                 .q_length = 512, .kv_length = 512,
 *                                 .causal = DNN_CAUSAL_BOTTOM_RIGHT};
 *     dnn_attention_f32(&ctx, &layer, q, k, v, out);    // softmax(scale * q k^T + mask) v
 *
 *   - The matrix of scores is never stored. Scores, softmax and sums are f32.
 *   - A query that sees no key gets zeros. A hidden key may hold anything, NaN too.
 *   - Slots of k and v past a sequence's length, or outside every window, are never read.
 *   - The bits of a result do not depend on threads, cache sizes or workspace.
 *
 * docs/attention.md says more. MIT licence; see LICENSE. */
#ifndef DNN_ATTENTION_H
#define DNN_ATTENTION_H

#include "../dnn_gemm.h"

#ifdef __cplusplus
extern "C" {
#endif

/* ---- Attention ------------------------------------------------------------------------------- */

/* Row i of head h of sequence b starts at element b * batch + h * head + i * row. If all three are
 * 0, the tensor is a dense [batch][heads][length][size]; otherwise a 0 shares an input. */
typedef struct dnn_head_strides {
    size_t batch, head, row;
} dnn_head_strides;

/* Where query i stands among the keys. It sees those up to there. */
typedef enum dnn_causal {
    DNN_CAUSAL_NONE = 0,
    DNN_CAUSAL_TOP_LEFT = 1,    /* at key i, as with PyTorch's is_causal */
    DNN_CAUSAL_BOTTOM_RIGHT = 2 /* the last query is at the last valid key: for a cache */
} dnn_causal;

/* Query i of head h of sequence b meets key j at data[b * batch_stride + h * head_stride +
 * i * row_stride + j], so a stride of 0 broadcasts. With DNN_U8, 0 hides the key. With DNN_F32,
 * DNN_BF16 or DNN_F16 the value is added to the scaled score, and minus infinity hides it. */
typedef struct dnn_attention_mask {
    const void *data; /* NULL: no mask */
    dnn_type type;    /* has no default */
    size_t batch_stride, head_stride, row_stride;
} dnn_attention_mask;

typedef struct dnn_attention_desc {
    size_t batch, heads;
    size_t kv_heads; /* each serves heads / kv_heads neighbouring heads; 0: heads */
    size_t q_length, kv_length;
    size_t head_size;
    size_t v_size; /* of a row of v and of out; 0: head_size */
    dnn_head_strides q_strides, k_strides, v_strides, out_strides;
    float scale; /* 0: 1 / sqrt(head_size) */
    dnn_causal causal;
    size_t window;            /* a query sees only keys less than this far from it; 0: all */
    const size_t *kv_lengths; /* the valid keys of each sequence; NULL: kv_length */
    dnn_attention_mask mask;
    dnn_type q_type, out_type; /* DNN_F32, or that of k and v, which is the default */
    /* Each scaled score s becomes soft_cap * tanh(s / soft_cap), before the mask. It is from 1e-30
     * to 1e30, and has no gradient; 0: none. */
    float soft_cap;
} dnn_attention_desc;

/* The suffix is the type of k and v. `out` must not overlap an input. */
DNN__API dnn_status dnn_attention_f32(const dnn_ctx *ctx, const dnn_attention_desc *desc,
                                      const float *q, const float *k, const float *v, float *out);
DNN__API dnn_status dnn_attention_bf16(const dnn_ctx *ctx, const dnn_attention_desc *desc,
                                       const void *q, const dnn_bf16 *k, const dnn_bf16 *v,
                                       void *out);
DNN__API dnn_status dnn_attention_f16(const dnn_ctx *ctx, const dnn_attention_desc *desc,
                                      const void *q, const dnn_f16 *k, const dnn_f16 *v, void *out);

/* The ctx.workspace_size with which these run at full speed on ctx, whatever the type, and for any
 * lengths up to desc's. It has a bound that lengths do not affect. The size for a NULL ctx, which
 * is one thread, also serves any other, on fewer threads. */
DNN__API dnn_status dnn_attention_workspace_size(const dnn_ctx *ctx, const dnn_attention_desc *desc,
                                                 size_t *size);

/* Gradients, from the forward call's arguments and result and the gradient of that result. Each is
 * laid out like its tensor. dq, dk and dv are overwritten; any may be NULL, and is left out. Slots
 * past a sequence's length get zeros. Keys and values within it must be finite. */
DNN__API dnn_status dnn_attention_grad_f32(const dnn_ctx *ctx, const dnn_attention_desc *desc,
                                           const float *q, const float *k, const float *v,
                                           const float *out, const float *dout, float *dq,
                                           float *dk, float *dv);

/* As above, and 12 bytes for each query of each head. */
DNN__API dnn_status dnn_attention_grad_workspace_size_f32(const dnn_ctx *ctx,
                                                          const dnn_attention_desc *desc,
                                                          size_t *size);

/* ---- Rotary embedding ------------------------------------------------------------------------ */

/* Which two elements of a row form pair p. */
typedef enum dnn_rotary_pairing {
    DNN_ROTARY_HALVES = 0,  /* p and p + rotary_size / 2: GPT-NeoX, Llama in Transformers */
    DNN_ROTARY_ADJACENT = 1 /* 2p and 2p + 1: GPT-J, Llama in GGUF */
} dnn_rotary_pairing;

typedef struct dnn_rotary_desc {
    size_t batch, heads, length, head_size;
    size_t rotary_size; /* the leading elements that turn, while the rest are copied; 0: all */
    dnn_head_strides x_strides, y_strides;
    const float *table; /* for each position, rotary_size / 2 cosines and then as many sines */
    size_t table_rows;
    size_t first_position;   /* of row 0 */
    const size_t *positions; /* [batch][length], added to first_position; NULL: 0, 1, 2, ... */
    dnn_rotary_pairing pairing;
    bool inverse; /* turn the other way, which is also the gradient */
} dnn_rotary_desc;

/* Fills rows x rotary_size floats, for the angles position * base^(-2p / rotary_size). Far
 * positions need doubles, so it is inline: a program that does not call it links no double
 * arithmetic. */
static inline dnn_status dnn_rotary_table(size_t rows, size_t rotary_size, double base,
                                          float *table) {
    const size_t pairs = rotary_size / 2;
    if (!rotary_size || rotary_size % 2)
        return DNN_ERR_ROTARY_SIZE;
    if (!(base >= 1 && base <= 1e30))
        return DNN_ERR_ROTARY_BASE;
    if (rows > (size_t)PTRDIFF_MAX / sizeof(float) / rotary_size)
        return DNN_ERR_OVERFLOW_TENSOR;
    if (rows && !table)
        return DNN_ERR_NULL_TABLE;
    for (size_t p = 0; rows && p < pairs; p++) {
        const double frequency = DNN__MATH(pow)(base, -(double)p / (double)pairs);
        for (size_t row = 0; row < rows; row++) {
            table[row * rotary_size + p] = (float)DNN__MATH(cos)((double)row * frequency);
            table[row * rotary_size + pairs + p] = (float)DNN__MATH(sin)((double)row * frequency);
        }
    }
    return DNN_OK;
}

/* Turns each pair (a, b) into (a cos - b sin, a sin + b cos). y may be x, with the same strides. */
DNN__API dnn_status dnn_rotary_f32(const dnn_ctx *ctx, const dnn_rotary_desc *desc, const float *x,
                                   float *y);
DNN__API dnn_status dnn_rotary_bf16(const dnn_ctx *ctx, const dnn_rotary_desc *desc,
                                    const dnn_bf16 *x, dnn_bf16 *y);
DNN__API dnn_status dnn_rotary_f16(const dnn_ctx *ctx, const dnn_rotary_desc *desc,
                                   const dnn_f16 *x, dnn_f16 *y);

#ifdef __cplusplus
}
#endif

#endif /* DNN_ATTENTION_H */

/* =================================================================================================
 * Implementation
 *
 * Offers nothing. Only the entry points are here, and each part has one job:
 *
 *     heads     tensors of heads
 *     job       a checked problem, the keys that a query sees, and online softmax
 *     prefill   many queries, by block products
 *     decode    a few queries, at the speed of memory
 *     forward   the tasks, results and plan of the forward pass; start reading here
 *     grad      the gradients
 *     rotary    rotary embedding
 * ============================================================================================== */
#if defined(DNN_IMPLEMENTATION) && !defined(DNN__ATTENTION_IMPLEMENTED)
#define DNN__ATTENTION_IMPLEMENTED

#include "../dnn_gemm.h" /* again, in case DNN_IMPLEMENTATION was defined after the first time */

#include <math.h>

/* clang-format off */
#include "dnn__attention_heads.h"
#include "dnn__attention_job.h"
#include "dnn__attention_prefill.h"
#include "dnn__attention_decode.h"
#include "dnn__attention_forward.h"
#include "dnn__attention_grad.h"
#include "dnn__attention_rotary.h"
/* clang-format on */

DNN__API dnn_status dnn_attention_f32(const dnn_ctx *ctx, const dnn_attention_desc *desc,
                                      const float *q, const float *k, const float *v, float *out) {
    return dnn__att_forward(ctx, desc, &dnn__f32_codec, &dnn__att_f32_decoder, NULL, q, k, v, out);
}

DNN__API dnn_status dnn_attention_bf16(const dnn_ctx *ctx, const dnn_attention_desc *desc,
                                       const void *q, const dnn_bf16 *k, const dnn_bf16 *v,
                                       void *out) {
    return dnn__att_forward(ctx, desc, &dnn__bf16_codec, &dnn__att_bf16_decoder,
                            DNN__HAS_BF16_DOTS ? dnn__att_bf16_kernel() : NULL, q, k, v, out);
}

DNN__API dnn_status dnn_attention_f16(const dnn_ctx *ctx, const dnn_attention_desc *desc,
                                      const void *q, const dnn_f16 *k, const dnn_f16 *v,
                                      void *out) {
    return dnn__att_forward(ctx, desc, &dnn__f16_codec, &dnn__att_f16_decoder, NULL, q, k, v, out);
}

DNN__API dnn_status dnn_attention_workspace_size(const dnn_ctx *ctx, const dnn_attention_desc *desc,
                                                 size_t *size) {
    return dnn__att_forward_workspace(ctx, desc, size);
}

DNN__API dnn_status dnn_attention_grad_f32(const dnn_ctx *ctx, const dnn_attention_desc *desc,
                                           const float *q, const float *k, const float *v,
                                           const float *out, const float *dout, float *dq,
                                           float *dk, float *dv) {
    return dnn__att_backward(ctx, desc, q, k, v, out, dout, dq, dk, dv);
}

DNN__API dnn_status dnn_attention_grad_workspace_size_f32(const dnn_ctx *ctx,
                                                          const dnn_attention_desc *desc,
                                                          size_t *size) {
    return dnn__att_backward_workspace(ctx, desc, size);
}

DNN__API dnn_status dnn_rotary_f32(const dnn_ctx *ctx, const dnn_rotary_desc *desc, const float *x,
                                   float *y) {
    return dnn__rotate(ctx, desc, &dnn__f32_codec, x, y);
}

DNN__API dnn_status dnn_rotary_bf16(const dnn_ctx *ctx, const dnn_rotary_desc *desc,
                                    const dnn_bf16 *x, dnn_bf16 *y) {
    return dnn__rotate(ctx, desc, &dnn__bf16_codec, x, y);
}

DNN__API dnn_status dnn_rotary_f16(const dnn_ctx *ctx, const dnn_rotary_desc *desc,
                                   const dnn_f16 *x, dnn_f16 *y) {
    return dnn__rotate(ctx, desc, &dnn__f16_codec, x, y);
}

#endif /* DNN_IMPLEMENTATION */
