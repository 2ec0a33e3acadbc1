/* dnn_binary.h: element-wise operations on two or more tensors, with broadcasting: arithmetic,
 * comparisons, PReLU, select, sum and int8 add. Needs dnn_tensor.h, whose rules it keeps, and
 * dnn_reduce.h.
 *
 *     #define DNN_IMPLEMENTATION            // in one file of the program
 *     #include "ops/dnn_binary.h"
 *
 *     dnn_binary_desc gate = {.op = DNN_BINARY_MUL, .a_shape = {4, {batch, h, w, channels}},
 *                             .b_shape = {4, {batch, 1, 1, channels}}};
 *     dnn_binary_f32(&ctx, &gate, x, weights, x);
 *
 * MIT licence; see LICENSE. */
#ifndef DNN_BINARY_H
#define DNN_BINARY_H

#include "dnn_reduce.h"

#ifdef __cplusplus
extern "C" {
#endif

/* Arithmetic passes NaN on. A comparison gives 1 or 0, and with NaN only NOT_EQUAL gives 1. */
typedef enum dnn_binary_op {
    DNN_BINARY_ADD = 0,
    DNN_BINARY_SUB = 1,
    DNN_BINARY_MUL = 2,
    DNN_BINARY_DIV = 3,
    DNN_BINARY_MIN = 4,
    DNN_BINARY_MAX = 5,
    DNN_BINARY_PRELU = 6, /* a < 0 ? a * b : a */
    DNN_BINARY_EQUAL = 7,
    DNN_BINARY_NOT_EQUAL = 8,
    DNN_BINARY_LESS = 9,
    DNN_BINARY_LESS_EQUAL = 10,
    DNN_BINARY_GREATER = 11,
    DNN_BINARY_GREATER_EQUAL = 12
} dnn_binary_op;

/* A post-op that replaces x by `x op operand`. An unknown op gives a step with no definition. */
DNN__API dnn_post_op dnn_post_binary(dnn_binary_op op, const float *operand, size_t batch_stride,
                                     size_t row_stride, size_t col_stride);

/* y is dense, with the shape that dnn_broadcast gives. */
typedef struct dnn_binary_desc {
    dnn_shape a_shape, b_shape;
    size_t a_strides[DNN_MAX_RANK], b_strides[DNN_MAX_RANK]; /* all 0: dense */
    const dnn_post_op *post_ops;
    size_t post_op_count;
    dnn_binary_op op;
    dnn_type a_type, b_type, y_type;
} dnn_binary_desc;

/* y = post_ops(a op b). y may be a dense a or b. */
DNN__API dnn_status dnn_binary_f32(const dnn_ctx *ctx, const dnn_binary_desc *desc, const float *a,
                                   const float *b, float *y);
DNN__API dnn_status dnn_binary_bf16(const dnn_ctx *ctx, const dnn_binary_desc *desc, const void *a,
                                    const void *b, void *y);
DNN__API dnn_status dnn_binary_f16(const dnn_ctx *ctx, const dnn_binary_desc *desc, const void *a,
                                   const void *b, void *y);

/* The gradients of DNN_BINARY_PRELU, for dense tensors, where y has the shape of a. At a = 0 the
 * slope is b. Either result may be NULL, and is left out; da may be dy. */
DNN__API dnn_status dnn_prelu_grad_f32(const dnn_ctx *ctx, const dnn_binary_desc *desc,
                                       const float *a, const float *b, const float *dy, float *da,
                                       float *db);

typedef struct dnn_add_quant {
    dnn_scaling a, b, y; /* y.scale is above 2^-19 of the greater of the others */
    dnn_rounding rounding;
    const int32_t *clamp; /* the least and the greatest value of y; NULL: its type's */
} dnn_add_quant;

/* DNN_BINARY_ADD in integers, to the bit as in TFLite's reference kernel. Each tensor is s8 or u8,
 * and there are no post-ops. A NULL quant is an all-zero one. */
DNN__API dnn_status dnn_add_s8(const dnn_ctx *ctx, const dnn_binary_desc *desc,
                               const dnn_add_quant *quant, const void *a, const void *b, void *y);

typedef struct dnn_select_desc {
    dnn_shape mask_shape, a_shape, b_shape; /* broadcast together */
    dnn_type mask_type;                     /* any but DNN_U4; 0: u8 */
    dnn_type type;                          /* of a, b and y, likewise; 0: f32 */
} dnn_select_desc;

/* y = mask != 0 ? a : b. y may be a or b. */
DNN__API dnn_status dnn_select(const dnn_ctx *ctx, const dnn_select_desc *desc, const void *mask,
                               const void *a, const void *b, void *y);

typedef struct dnn_sum_desc {
    dnn_shape shape;
    size_t count;        /* of inputs; none gives zeros */
    const float *scales; /* one for each; NULL: 1 */
    dnn_type x_type, y_type;
} dnn_sum_desc;

/* y = scales[0] * x[0] + scales[1] * x[1] + ..., in that order. y may be any x[i]. */
DNN__API dnn_status dnn_sum_f32(const dnn_ctx *ctx, const dnn_sum_desc *desc, const float *const *x,
                                float *y);
DNN__API dnn_status dnn_sum_bf16(const dnn_ctx *ctx, const dnn_sum_desc *desc, const void *const *x,
                                 void *y);
DNN__API dnn_status dnn_sum_f16(const dnn_ctx *ctx, const dnn_sum_desc *desc, const void *const *x,
                                void *y);

#ifdef __cplusplus
}
#endif

#endif /* DNN_BINARY_H */
