/* dnn_reorder.h: moving tensors: layout, transpose, type, quantise and dequantise; concat; channel
 * shuffle. Needs dnn_tensor.h, whose rules it keeps.
 *
 *     #define DNN_IMPLEMENTATION            // in one file of the program
 *     #include "ops/dnn_reorder.h"
 *
 *     // channels first in f32 to channels last in s8
 *     dnn_reorder_desc input = {.shape = {4, {1, 3, 224, 224}}, .order = {0, 2, 3, 1},
 *                               .y_type = DNN_S8, .y_scaling = {.scale = 0.02F}};
 *     dnn_reorder(&ctx, &input, x, y);
 *
 * Types are any but DNN_U4, and 0 means f32.
 *
 * MIT licence; see LICENSE. */
#ifndef DNN_REORDER_H
#define DNN_REORDER_H

#include "dnn_tensor.h"

#ifdef __cplusplus
extern "C" {
#endif

typedef struct dnn_reorder_desc {
    dnn_shape shape;            /* of x */
    size_t order[DNN_MAX_RANK]; /* axis i of y is axis order[i] of x; all 0: the same axes */
    /* Each by its own tensor's axes. All 0: dense; otherwise a 0 of x's repeats it. */
    size_t x_strides[DNN_MAX_RANK], y_strides[DNN_MAX_RANK];
    dnn_scaling x_scaling, y_scaling; /* likewise */
    dnn_type x_type, y_type;
} dnn_reorder_desc;

/* With one type and no scaling, bits are copied. Otherwise, in f32,
 *
 *     y = (x - x_zero_point) * x_scale / y_scale
 *
 * and an integer y is that rounded to nearest even (NaN to 0), plus its zero point, saturated. y
 * may be x if their elements have the same size and the same places. */
DNN__API dnn_status dnn_reorder(const dnn_ctx *ctx, const dnn_reorder_desc *desc, const void *x,
                                void *y);

typedef struct dnn_concat_desc {
    dnn_shape shape;       /* of y */
    size_t count;          /* of inputs */
    const size_t *lengths; /* of each along the axis; they add up to y's */
    dnn_type type;
} dnn_concat_desc;

/* An x[i] that is NULL leaves its part of y as it is, for a producer that writes there itself. */
DNN__API dnn_status dnn_concat(const dnn_ctx *ctx, const dnn_concat_desc *desc, int axis,
                               const void *const *x, void *y);

typedef struct dnn_shuffle_desc {
    dnn_shape shape;
    size_t groups; /* divides the axis; 0: 1 */
    dnn_type type;
    bool inverse; /* undo it, which is also the gradient */
} dnn_shuffle_desc;

/* Takes the axis as [groups][n] and makes it [n][groups], as PyTorch's channel_shuffle does. */
DNN__API dnn_status dnn_shuffle(const dnn_ctx *ctx, const dnn_shuffle_desc *desc, int axis,
                                const void *x, void *y);

#ifdef __cplusplus
}
#endif

#endif /* DNN_REORDER_H */
