/* dnn_rnn.h: recurrent networks (plain, LSTM and GRU), for inference and training. Needs
 * dnn__rnn_*.h and dnn__int8_rows.h beside it, and dnn_gemm.h and its needs in the folder above.
 *
 *     #define DNN_IMPLEMENTATION            // in one file of the program
 *     #include "ops/dnn_rnn.h"
 *
 *     dnn_rnn_desc net = {.cell = DNN_RNN_LSTM, .steps = 50, .batch = 8,
 *                         .input_size = 40, .hidden_size = 256};
 *     dnn_rnn_weights weights = {.input = w_ih, .recurrent = w_hh,        // as PyTorch has them
 *                                .bias = b_ih, .recurrent_bias = b_hh};
 *     dnn_rnn_io io = {.x = x, .y = y, .h_in = h, .h_out = h, .c_in = c, .c_out = c};
 *     dnn_rnn_f32(&ctx, &net, &weights, &io);
 *
 *   - Sums, gates and states are f32, whatever the type of the weights.
 *   - The bits of a result do not depend on threads, cache sizes or workspace. In the forward pass
 *     they do not depend on the rest of the batch either, or on how steps are divided among calls.
 *
 * docs/rnn.md has the equations. MIT licence; see LICENSE. */
#ifndef DNN_RNN_H
#define DNN_RNN_H

#include "../dnn_gemm.h"

#ifdef __cplusplus
extern "C" {
#endif

/* ---- Describing a network -------------------------------------------------------------------- */

/* Packed weights store the values of this enum and the next, so they never change. */
typedef enum dnn_rnn_cell {
    DNN_RNN_TANH = 1,
    DNN_RNN_RELU = 2,
    DNN_RNN_SIGMOID = 3,
    DNN_RNN_LSTM = 4,
    DNN_RNN_GRU = 5,     /* resets the state before the recurrent product */
    DNN_RNN_LBR_GRU = 6, /* linear before reset: the GRU of PyTorch and Keras */
    DNN_RNN_AUGRU = 7,   /* these two scale the update gate by 1 - attention */
    DNN_RNN_LBR_AUGRU = 8
} dnn_rnn_cell;

typedef enum dnn_rnn_direction {
    DNN_RNN_FORWARD = 0,
    DNN_RNN_REVERSE = 1,
    DNN_RNN_BOTH_CONCAT = 2, /* a row of y is the forward state and then the reverse one */
    DNN_RNN_BOTH_SUM = 3
} dnn_rnn_direction;

/* The shape of a matrix, and the order of the gates in it and in the vectors. */
typedef enum dnn_rnn_order {
    DNN_RNN_ORDER_PYTORCH = 0, /* [gate][out][in]; LSTM i f g o, GRU r u n; peepholes i f o */
    DNN_RNN_ORDER_ONNX = 1,    /* [gate][out][in]; LSTM i o f g, GRU u r n; peepholes i o f */
    DNN_RNN_ORDER_ONEDNN = 2   /* [in][gate][out]; LSTM i f g o, GRU u r n; peepholes i f o.
                                  In an LBR cell, `bias` goes on with n's recurrent bias */
} dnn_rnn_order;

/* A state has projection_size values, or without a projection hidden_size. */
typedef struct dnn_rnn_desc {
    dnn_rnn_cell cell;
    dnn_rnn_direction direction;
    size_t layers; /* 0: one */
    size_t steps, batch;
    size_t input_size, hidden_size;
    size_t projection_size; /* of an LSTM; 0: none */
    size_t ldx, ldy;        /* from one row to the next; 0: dense */
    const size_t *lengths;  /* the valid steps of each sequence; NULL: all */
    bool separate_stacks;   /* directions join only after the last layer, as in oneDNN */
    bool batch_major;       /* x and y are [batch][steps][size], not [steps][batch][size] */
    float relu_slope;       /* below zero */
    dnn_rnn_order weight_order;
    dnn_type data_type; /* of x and y: DNN_F32, or the default, which is that of float weights */
} dnn_rnn_desc;

/* One direction of one layer. Calls take an array [layers][directions] of these. Matrices have the
 * type in the function's name, and any vector may be NULL. */
typedef struct dnn_rnn_weights {
    const void *input, *recurrent;      /* weight_ih and weight_hh */
    const float *bias, *recurrent_bias; /* [gate][hidden_size] */
    const void *projection;             /* weight_hr: as a matrix of one gate */
    const float *peephole;              /* [3][hidden_size], for an LSTM */
    /* For s8, what each gate and output of a matrix is multiplied by; NULL: 1. */
    const float *input_scales, *recurrent_scales, *projection_scales;
} dnn_rnn_weights;

/* States are [layers][directions][batch][size]. One that is NULL is zeros going in, and is left out
 * coming out. A state may go out where it came in; nothing else may overlap. */
typedef struct dnn_rnn_io {
    const void *x;
    void *y; /* zeros past a sequence's length; may be NULL */
    const float *h_in, *c_in;
    float *h_out, *c_out;
    const float *attention; /* for AUGRU: a value for each row of x, dense and in that order */
} dnn_rnn_io;

/* ---- Inference ------------------------------------------------------------------------------- */

/* Packs each layer's weights as it comes to them. That takes as long as some tens of rows do. */
DNN__API dnn_status dnn_rnn_f32(const dnn_ctx *ctx, const dnn_rnn_desc *desc,
                                const dnn_rnn_weights *weights, const dnn_rnn_io *io);

/* Packs the matrices of all layers into one blob (docs/packed-format.md), for any steps, batch and
 * lengths. */
DNN__API dnn_status dnn_rnn_pack_size_f32(const dnn_rnn_desc *desc, const dnn_layout *layout,
                                          size_t *size);
DNN__API dnn_status dnn_rnn_pack_f32(const dnn_ctx *ctx, const dnn_rnn_desc *desc,
                                     const dnn_layout *layout, const dnn_rnn_weights *weights,
                                     void *packed, size_t packed_size);

/* Takes the matrices from the blob, and only the vectors from `weights`, which may be NULL. */
DNN__API dnn_status dnn_rnn_packed_f32(const dnn_ctx *ctx, const dnn_rnn_desc *desc,
                                       const dnn_rnn_weights *weights, const void *packed,
                                       size_t packed_size, const dnn_rnn_io *io);

/* The ctx.workspace_size for dnn_rnn_packed_f32. It also serves fewer steps and a smaller batch. */
DNN__API dnn_status dnn_rnn_workspace_size_f32(const dnn_ctx *ctx, const dnn_rnn_desc *desc,
                                               size_t *size);

/* The same for dnn_rnn_f32 and dnn_rnn_train_f32, which also need room to pack weights. It is at
 * most the size above plus that of the packed weights. */
DNN__API dnn_status dnn_rnn_unpacked_workspace_size_f32(const dnn_ctx *ctx,
                                                        const dnn_rnn_desc *desc, size_t *size);

/* The same six for 16-bit weights, and for s8. With s8, x and y are f32, and each row that enters
 * a product is rounded to 8 bits, in steps of 1/127 of its largest magnitude. */
DNN__API dnn_status dnn_rnn_bf16(const dnn_ctx *ctx, const dnn_rnn_desc *desc,
                                 const dnn_rnn_weights *weights, const dnn_rnn_io *io);
DNN__API dnn_status dnn_rnn_pack_size_bf16(const dnn_rnn_desc *desc, const dnn_layout *layout,
                                           size_t *size);
DNN__API dnn_status dnn_rnn_pack_bf16(const dnn_ctx *ctx, const dnn_rnn_desc *desc,
                                      const dnn_layout *layout, const dnn_rnn_weights *weights,
                                      void *packed, size_t packed_size);
DNN__API dnn_status dnn_rnn_packed_bf16(const dnn_ctx *ctx, const dnn_rnn_desc *desc,
                                        const dnn_rnn_weights *weights, const void *packed,
                                        size_t packed_size, const dnn_rnn_io *io);
DNN__API dnn_status dnn_rnn_workspace_size_bf16(const dnn_ctx *ctx, const dnn_rnn_desc *desc,
                                                size_t *size);
DNN__API dnn_status dnn_rnn_unpacked_workspace_size_bf16(const dnn_ctx *ctx,
                                                         const dnn_rnn_desc *desc, size_t *size);

DNN__API dnn_status dnn_rnn_f16(const dnn_ctx *ctx, const dnn_rnn_desc *desc,
                                const dnn_rnn_weights *weights, const dnn_rnn_io *io);
DNN__API dnn_status dnn_rnn_pack_size_f16(const dnn_rnn_desc *desc, const dnn_layout *layout,
                                          size_t *size);
DNN__API dnn_status dnn_rnn_pack_f16(const dnn_ctx *ctx, const dnn_rnn_desc *desc,
                                     const dnn_layout *layout, const dnn_rnn_weights *weights,
                                     void *packed, size_t packed_size);
DNN__API dnn_status dnn_rnn_packed_f16(const dnn_ctx *ctx, const dnn_rnn_desc *desc,
                                       const dnn_rnn_weights *weights, const void *packed,
                                       size_t packed_size, const dnn_rnn_io *io);
DNN__API dnn_status dnn_rnn_workspace_size_f16(const dnn_ctx *ctx, const dnn_rnn_desc *desc,
                                               size_t *size);
DNN__API dnn_status dnn_rnn_unpacked_workspace_size_f16(const dnn_ctx *ctx,
                                                        const dnn_rnn_desc *desc, size_t *size);

DNN__API dnn_status dnn_rnn_s8(const dnn_ctx *ctx, const dnn_rnn_desc *desc,
                               const dnn_rnn_weights *weights, const dnn_rnn_io *io);
DNN__API dnn_status dnn_rnn_pack_size_s8(const dnn_rnn_desc *desc, const dnn_layout *layout,
                                         size_t *size);
DNN__API dnn_status dnn_rnn_pack_s8(const dnn_ctx *ctx, const dnn_rnn_desc *desc,
                                    const dnn_layout *layout, const dnn_rnn_weights *weights,
                                    void *packed, size_t packed_size);
DNN__API dnn_status dnn_rnn_packed_s8(const dnn_ctx *ctx, const dnn_rnn_desc *desc,
                                      const dnn_rnn_weights *weights, const void *packed,
                                      size_t packed_size, const dnn_rnn_io *io);
DNN__API dnn_status dnn_rnn_workspace_size_s8(const dnn_ctx *ctx, const dnn_rnn_desc *desc,
                                              size_t *size);
DNN__API dnn_status dnn_rnn_unpacked_workspace_size_s8(const dnn_ctx *ctx, const dnn_rnn_desc *desc,
                                                       size_t *size);

/* ---- Training -------------------------------------------------------------------------------- */

/* The bytes of `saved`, which holds all that the gradients need but the weights. */
DNN__API dnn_status dnn_rnn_saved_size_f32(const dnn_rnn_desc *desc, size_t *size);

/* dnn_rnn_f32, which also fills `saved`. */
DNN__API dnn_status dnn_rnn_train_f32(const dnn_ctx *ctx, const dnn_rnn_desc *desc,
                                      const dnn_rnn_weights *weights, const dnn_rnn_io *io,
                                      float *saved, size_t saved_size);

/* The gradient of each member of dnn_rnn_io and dnn_rnn_weights, laid out like it. Any may be NULL:
 * zeros if it is read, left out if it is written. */
typedef struct dnn_rnn_io_grads {
    const float *dy, *dh_out, *dc_out;
    float *dx, *dh_in, *dc_in, *dattention;
} dnn_rnn_io_grads;

typedef struct dnn_rnn_weight_grads {
    float *input, *recurrent, *bias, *recurrent_bias, *projection, *peephole;
} dnn_rnn_weight_grads;

/* Takes the descriptor and weights of the forward call. Each of `dweights`, an array like `weights`
 * or NULL, becomes its gradient + beta * itself, and is not read if beta is 0. */
DNN__API dnn_status dnn_rnn_grad_f32(const dnn_ctx *ctx, const dnn_rnn_desc *desc,
                                     const dnn_rnn_weights *weights, const float *saved,
                                     size_t saved_size, const dnn_rnn_io_grads *io, float beta,
                                     const dnn_rnn_weight_grads *dweights);
DNN__API dnn_status dnn_rnn_grad_workspace_size_f32(const dnn_ctx *ctx, const dnn_rnn_desc *desc,
                                                    size_t *size);

#ifdef __cplusplus
}
#endif

#endif /* DNN_RNN_H */

/* =================================================================================================
 * Implementation
 *
 * A "pass" is one direction of one layer. It takes the steps in chunks: one product gives the
 * input's share of the gates for a whole chunk, and then each step adds the state's. The unit of
 * work is a panel of NR hidden units with all their gates, so a tile of gates is activated as soon
 * as it is summed. Start reading at dnn__rnn_forward.h.
 *
 * Offers: DNN__RNN_IMPLEMENTED.
 * ============================================================================================== */
#if defined(DNN_IMPLEMENTATION) && !defined(DNN__RNN_IMPLEMENTED)
#define DNN__RNN_IMPLEMENTED

#include "../dnn_gemm.h" /* again, in case DNN_IMPLEMENTATION was defined after the first time */

#if defined(__cplusplus) && defined(__GNUC__)
#pragma GCC system_header /* C's designated initialisers are an extension to C++ */
#endif

/* Each part uses those before it. */
/* clang-format off */
#include "dnn__int8_rows.h"
#include "dnn__rnn_shape.h"
#include "dnn__rnn_weights.h"
#include "dnn__rnn_products.h"
#include "dnn__rnn_cells.h"
#include "dnn__rnn_forward.h"
#include "dnn__rnn_backward.h"
/* clang-format on */

/* ---- Inference. Each type has its own entry points, so that the linker can drop the others ----
 */

DNN__API dnn_status dnn_rnn_f32(const dnn_ctx *ctx, const dnn_rnn_desc *desc,
                                const dnn_rnn_weights *weights, const dnn_rnn_io *io) {
    return dnn__rnn_unpacked(ctx, dnn__rnn_method_f32(), desc, weights, io, NULL);
}

DNN__API dnn_status dnn_rnn_pack_size_f32(const dnn_rnn_desc *desc, const dnn_layout *layout,
                                          size_t *size) {
    return dnn__rnn_pack_size(DNN_F32, desc, layout, size);
}

DNN__API dnn_status dnn_rnn_pack_f32(const dnn_ctx *ctx, const dnn_rnn_desc *desc,
                                     const dnn_layout *layout, const dnn_rnn_weights *weights,
                                     void *packed, size_t packed_size) {
    return dnn__rnn_pack(ctx, &dnn__f32_codec, dnn__gemm_f32.pack_natively, desc, layout, weights,
                         packed, packed_size);
}

DNN__API dnn_status dnn_rnn_packed_f32(const dnn_ctx *ctx, const dnn_rnn_desc *desc,
                                       const dnn_rnn_weights *weights, const void *packed,
                                       size_t packed_size, const dnn_rnn_io *io) {
    return dnn__rnn_packed(ctx, dnn__rnn_method_f32(), desc, weights, packed, packed_size, io);
}

DNN__API dnn_status dnn_rnn_workspace_size_f32(const dnn_ctx *ctx, const dnn_rnn_desc *desc,
                                               size_t *size) {
    return dnn__rnn_workspace(ctx, dnn__rnn_method_f32(), desc, false, size);
}

DNN__API dnn_status dnn_rnn_unpacked_workspace_size_f32(const dnn_ctx *ctx,
                                                        const dnn_rnn_desc *desc, size_t *size) {
    return dnn__rnn_workspace(ctx, dnn__rnn_method_f32(), desc, true, size);
}

DNN__API dnn_status dnn_rnn_bf16(const dnn_ctx *ctx, const dnn_rnn_desc *desc,
                                 const dnn_rnn_weights *weights, const dnn_rnn_io *io) {
    return dnn__rnn_unpacked(ctx, dnn__rnn_method_bf16(desc), desc, weights, io, NULL);
}

DNN__API dnn_status dnn_rnn_pack_size_bf16(const dnn_rnn_desc *desc, const dnn_layout *layout,
                                           size_t *size) {
    return dnn__rnn_pack_size(DNN_BF16, desc, layout, size);
}

DNN__API dnn_status dnn_rnn_pack_bf16(const dnn_ctx *ctx, const dnn_rnn_desc *desc,
                                      const dnn_layout *layout, const dnn_rnn_weights *weights,
                                      void *packed, size_t packed_size) {
    return dnn__rnn_pack(ctx, &dnn__bf16_codec, dnn__gemm_bf16.pack_natively, desc, layout, weights,
                         packed, packed_size);
}

DNN__API dnn_status dnn_rnn_packed_bf16(const dnn_ctx *ctx, const dnn_rnn_desc *desc,
                                        const dnn_rnn_weights *weights, const void *packed,
                                        size_t packed_size, const dnn_rnn_io *io) {
    return dnn__rnn_packed(ctx, dnn__rnn_method_bf16(desc), desc, weights, packed, packed_size, io);
}

DNN__API dnn_status dnn_rnn_workspace_size_bf16(const dnn_ctx *ctx, const dnn_rnn_desc *desc,
                                                size_t *size) {
    return dnn__rnn_workspace(ctx, dnn__rnn_method_bf16(desc), desc, false, size);
}

DNN__API dnn_status dnn_rnn_unpacked_workspace_size_bf16(const dnn_ctx *ctx,
                                                         const dnn_rnn_desc *desc, size_t *size) {
    return dnn__rnn_workspace(ctx, dnn__rnn_method_bf16(desc), desc, true, size);
}

DNN__API dnn_status dnn_rnn_f16(const dnn_ctx *ctx, const dnn_rnn_desc *desc,
                                const dnn_rnn_weights *weights, const dnn_rnn_io *io) {
    return dnn__rnn_unpacked(ctx, dnn__rnn_method_f16(), desc, weights, io, NULL);
}

DNN__API dnn_status dnn_rnn_pack_size_f16(const dnn_rnn_desc *desc, const dnn_layout *layout,
                                          size_t *size) {
    return dnn__rnn_pack_size(DNN_F16, desc, layout, size);
}

DNN__API dnn_status dnn_rnn_pack_f16(const dnn_ctx *ctx, const dnn_rnn_desc *desc,
                                     const dnn_layout *layout, const dnn_rnn_weights *weights,
                                     void *packed, size_t packed_size) {
    return dnn__rnn_pack(ctx, &dnn__f16_codec, dnn__gemm_f16.pack_natively, desc, layout, weights,
                         packed, packed_size);
}

DNN__API dnn_status dnn_rnn_packed_f16(const dnn_ctx *ctx, const dnn_rnn_desc *desc,
                                       const dnn_rnn_weights *weights, const void *packed,
                                       size_t packed_size, const dnn_rnn_io *io) {
    return dnn__rnn_packed(ctx, dnn__rnn_method_f16(), desc, weights, packed, packed_size, io);
}

DNN__API dnn_status dnn_rnn_workspace_size_f16(const dnn_ctx *ctx, const dnn_rnn_desc *desc,
                                               size_t *size) {
    return dnn__rnn_workspace(ctx, dnn__rnn_method_f16(), desc, false, size);
}

DNN__API dnn_status dnn_rnn_unpacked_workspace_size_f16(const dnn_ctx *ctx,
                                                        const dnn_rnn_desc *desc, size_t *size) {
    return dnn__rnn_workspace(ctx, dnn__rnn_method_f16(), desc, true, size);
}

DNN__API dnn_status dnn_rnn_s8(const dnn_ctx *ctx, const dnn_rnn_desc *desc,
                               const dnn_rnn_weights *weights, const dnn_rnn_io *io) {
    return dnn__rnn_unpacked(ctx, dnn__rnn_method_s8(), desc, weights, io, NULL);
}

DNN__API dnn_status dnn_rnn_pack_size_s8(const dnn_rnn_desc *desc, const dnn_layout *layout,
                                         size_t *size) {
    return dnn__rnn_pack_size(DNN_S8, desc, layout, size);
}

DNN__API dnn_status dnn_rnn_pack_s8(const dnn_ctx *ctx, const dnn_rnn_desc *desc,
                                    const dnn_layout *layout, const dnn_rnn_weights *weights,
                                    void *packed, size_t packed_size) {
    return dnn__rnn_pack(ctx, &dnn__s8_bits_codec, dnn__gemm_s8.pack_natively, desc, layout,
                         weights, packed, packed_size);
}

DNN__API dnn_status dnn_rnn_packed_s8(const dnn_ctx *ctx, const dnn_rnn_desc *desc,
                                      const dnn_rnn_weights *weights, const void *packed,
                                      size_t packed_size, const dnn_rnn_io *io) {
    return dnn__rnn_packed(ctx, dnn__rnn_method_s8(), desc, weights, packed, packed_size, io);
}

DNN__API dnn_status dnn_rnn_workspace_size_s8(const dnn_ctx *ctx, const dnn_rnn_desc *desc,
                                              size_t *size) {
    return dnn__rnn_workspace(ctx, dnn__rnn_method_s8(), desc, false, size);
}

DNN__API dnn_status dnn_rnn_unpacked_workspace_size_s8(const dnn_ctx *ctx, const dnn_rnn_desc *desc,
                                                       size_t *size) {
    return dnn__rnn_workspace(ctx, dnn__rnn_method_s8(), desc, true, size);
}

/* ---- Training -------------------------------------------------------------------------------- */

DNN__API dnn_status dnn_rnn_saved_size_f32(const dnn_rnn_desc *desc, size_t *size) {
    dnn__rnn_shape s;
    DNN__TRY(dnn__rnn_describe(&s, desc, DNN_F32));
    const size_t floats = dnn__rnn_saved_before(&s, s.passes);
    if (!dnn__addressable(floats, sizeof(float)))
        return DNN_ERR_OVERFLOW_TENSOR;
    if (!size)
        return DNN_ERR_NULL_RESULT;
    *size = floats * sizeof(float);
    return DNN_OK;
}

static inline dnn_status dnn__rnn_check_saved(const dnn_rnn_desc *desc, const float *saved,
                                              size_t saved_size) {
    size_t needed;
    DNN__TRY(dnn_rnn_saved_size_f32(desc, &needed));
    return needed && (!saved || saved_size < needed) ? DNN_ERR_SAVED : DNN_OK;
}

DNN__API dnn_status dnn_rnn_train_f32(const dnn_ctx *ctx, const dnn_rnn_desc *desc,
                                      const dnn_rnn_weights *weights, const dnn_rnn_io *io,
                                      float *saved, size_t saved_size) {
    DNN__TRY(dnn__rnn_check_saved(desc, saved, saved_size));
    return dnn__rnn_unpacked(ctx, dnn__rnn_method_f32(), desc, weights, io, saved);
}

DNN__API dnn_status dnn_rnn_grad_f32(const dnn_ctx *ctx, const dnn_rnn_desc *desc,
                                     const dnn_rnn_weights *weights, const float *saved,
                                     size_t saved_size, const dnn_rnn_io_grads *io, float beta,
                                     const dnn_rnn_weight_grads *dweights) {
    DNN__TRY(dnn__use_ctx(&ctx));
    DNN__TRY(dnn__rnn_check_saved(desc, saved, saved_size));
    return dnn__rnn_backward(ctx, desc, weights, saved, io, beta, dweights);
}

DNN__API dnn_status dnn_rnn_grad_workspace_size_f32(const dnn_ctx *ctx, const dnn_rnn_desc *desc,
                                                    size_t *size) {
    return dnn__rnn_backward_workspace(ctx, desc, size);
}

#endif /* DNN_IMPLEMENTATION */
