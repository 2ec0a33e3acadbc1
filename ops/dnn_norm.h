/* dnn_norm.h: layer, RMS, group, instance and batch normalisation, and their gradients. Needs
 * dnn_tensor.h, whose rules it keeps.
 *
 *     #define DNN_IMPLEMENTATION            // in one file of the program
 *     #include "ops/dnn_norm.h"
 *
 *     dnn_norm_desc layer = {.kind = DNN_NORM_RMS, .shape = {2, {tokens, width}}, .gamma = gamma};
 *     dnn_norm_f32(&ctx, &layer, x, y);
 *
 * Every kind computes y = post_ops((x - mean) / sqrt(variance + epsilon) * gamma + beta), with the
 * biased variance. They differ in which elements share their statistics.
 *
 * MIT licence; see LICENSE. */
#ifndef DNN_NORM_H
#define DNN_NORM_H

#include "dnn_tensor.h"

#ifdef __cplusplus
extern "C" {
#endif

/* The first two take the last axis as the channels, whatever the format. The rest take images:
 * axis 0 is the batch, the format places the channels, and any other axes are pixels. */
typedef enum dnn_norm_kind {
    DNN_NORM_LAYER = 0,    /* statistics for each row */
    DNN_NORM_RMS = 1,      /* likewise, with a mean of 0, which is neither read nor saved */
    DNN_NORM_GROUP = 2,    /* [batch][groups] */
    DNN_NORM_INSTANCE = 3, /* [batch][channels] */
    DNN_NORM_BATCH = 4     /* [channels] */
} dnn_norm_kind;

typedef struct dnn_norm_desc {
    dnn_shape shape;
    dnn_norm_kind kind;
    dnn_format format;
    size_t groups;             /* of DNN_NORM_GROUP, each a run of channels; 0: 1 */
    const float *gamma, *beta; /* one for each channel; NULL: 1 and 0 */
    /* Statistics to use, such as a batch norm's running ones. NULL: those of x. */
    const float *mean, *variance;
    /* Where the statistics of x are saved, and where the gradient finds them. NULL: nowhere. Not
     * used if statistics are given, or if x is empty. */
    float *saved_mean, *saved_variance;
    const dnn_post_op *post_ops;
    size_t post_op_count;
    dnn_type x_type, y_type;
    float epsilon; /* finite and above 0; 0: 1e-5 */
} dnn_norm_desc;

/* y may be x. */
DNN__API dnn_status dnn_norm_f32(const dnn_ctx *ctx, const dnn_norm_desc *desc, const float *x,
                                 float *y);
DNN__API dnn_status dnn_norm_bf16(const dnn_ctx *ctx, const dnn_norm_desc *desc, const void *x,
                                  void *y);
DNN__API dnn_status dnn_norm_f16(const dnn_ctx *ctx, const dnn_norm_desc *desc, const void *x,
                                 void *y);

/* Needs given statistics, which are constants, or saved ones, which depend on x. Results are
 * overwritten; any may be NULL, and is left out. dx may be x or dy. */
DNN__API dnn_status dnn_norm_grad_f32(const dnn_ctx *ctx, const dnn_norm_desc *desc, const float *x,
                                      const float *dy, float *dx, float *dgamma, float *dbeta);

/* The ctx.workspace_size with which any type runs on all of ctx's threads. The size for a NULL ctx
 * also serves any other. Layer and RMS norm need none, except for their gradients. */
DNN__API dnn_status dnn_norm_workspace_size(const dnn_ctx *ctx, const dnn_norm_desc *desc,
                                            size_t *size);
DNN__API dnn_status dnn_norm_grad_workspace_size_f32(const dnn_ctx *ctx, const dnn_norm_desc *desc,
                                                     size_t *size);

#ifdef __cplusplus
}
#endif

#endif /* DNN_NORM_H */
