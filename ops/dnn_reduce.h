/* dnn_reduce.h: sums, extremes, products and norms over any axes, and argmax. Needs dnn_tensor.h,
 * whose rules it keeps.
 *
 *     #define DNN_IMPLEMENTATION            // in one file of the program
 *     #include "ops/dnn_reduce.h"
 *
 *     dnn_reduce_desc mean = {.op = DNN_REDUCE_MEAN, .shape = {4, {batch, h, w, channels}},
 *                             .axes = 1 << 1 | 1 << 2};
 *     dnn_reduce_f32(&ctx, &mean, x, y);    // y is batch x 1 x 1 x channels
 *
 * MIT licence; see LICENSE. */
#ifndef DNN_REDUCE_H
#define DNN_REDUCE_H

#include "dnn_tensor.h"

#ifdef __cplusplus
extern "C" {
#endif

/* Each passes NaN on. Over no elements, each gives the value in brackets. */
typedef enum dnn_reduce_op {
    DNN_REDUCE_SUM = 0,       /* [0] */
    DNN_REDUCE_MEAN = 1,      /* [NaN] */
    DNN_REDUCE_MIN = 2,       /* [infinity] */
    DNN_REDUCE_MAX = 3,       /* [-infinity] */
    DNN_REDUCE_PRODUCT = 4,   /* [1] */
    DNN_REDUCE_POWER_SUM = 5, /* max(sum(|x|^p) + epsilon, least) */
    DNN_REDUCE_NORM = 6       /* the p-th root of that */
} dnn_reduce_op;

/* y has the shape of x, with 1 for each axis that is reduced. */
typedef struct dnn_reduce_desc {
    dnn_shape shape;
    uint32_t axes; /* bit i reduces axis i; 0: all */
    dnn_reduce_op op;
    float p; /* finite and from 1 up; 0: 2 */
    float epsilon, least;
    const dnn_post_op *post_ops;
    size_t post_op_count;
    dnn_type x_type, y_type;
} dnn_reduce_desc;

DNN__API dnn_status dnn_reduce_f32(const dnn_ctx *ctx, const dnn_reduce_desc *desc, const float *x,
                                   float *y);
DNN__API dnn_status dnn_reduce_bf16(const dnn_ctx *ctx, const dnn_reduce_desc *desc, const void *x,
                                    void *y);
DNN__API dnn_status dnn_reduce_f16(const dnn_ctx *ctx, const dnn_reduce_desc *desc, const void *x,
                                   void *y);

typedef struct dnn_argmax_desc {
    dnn_shape shape;
    bool smallest; /* argmin */
    bool last;     /* of equals, take the last and not the first */
    dnn_type x_type;
} dnn_argmax_desc;

/* Where the greatest value lies along an axis of 1 to 2^31 - 1 elements. NaN beats every number,
 * for argmin too. indices has the shape of x without that axis. */
DNN__API dnn_status dnn_argmax_f32(const dnn_ctx *ctx, const dnn_argmax_desc *desc, int axis,
                                   const float *x, int32_t *indices);
DNN__API dnn_status dnn_argmax_bf16(const dnn_ctx *ctx, const dnn_argmax_desc *desc, int axis,
                                    const void *x, int32_t *indices);
DNN__API dnn_status dnn_argmax_f16(const dnn_ctx *ctx, const dnn_argmax_desc *desc, int axis,
                                   const void *x, int32_t *indices);

#ifdef __cplusplus
}
#endif

#endif /* DNN_REDUCE_H */
