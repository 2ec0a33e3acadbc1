/* dnn__graph_norms.h: the nodes that normalise, and the folding of a batch norm into what comes
 * before it. It is a private part of dnn_graph.h.
 *
 * MIT licence; see LICENSE. */
#include "dnn__graph_products.h"

#if defined(DNN__GRAPH_IMPLEMENTED) && !defined(DNN__GRAPH_NORMS_IMPLEMENTED)
#define DNN__GRAPH_NORMS_IMPLEMENTED

/* ---- Normalisation --------------------------------------------------------------------------- */

static inline dnn_status dnn__norm_node_infer(dnn_tensor *node) {
    dnn_norm_desc *desc = (dnn_norm_desc *)node->desc;
    desc->shape = node->shape;
    desc->saved_mean = desc->saved_variance = NULL;
    return dnn__infer_types(node, &desc->x_type, desc->y_type, desc->post_op_count);
}

static inline float dnn__norm_beta(const dnn_batch_norm *norm, size_t channel) {
    return norm->beta ? norm->beta[channel] : 0;
}

/* x * scale - mean * scale cancels about one bit for each doubling of the mean, counted in
 * deviations. These are the most that a rewrite accepts. Folding takes more, because a product has
 * rounding errors of that size itself, and trained networks have some nearly constant channels. */
#define DNN__DEVIATIONS_IN_A_TAIL 16.0F
#define DNN__DEVIATIONS_IN_A_FOLD 1024.0F

static inline float dnn__norm_deviation(const dnn_batch_norm *norm, size_t channel) {
    return sqrtf(dnn__padded_variance(norm, channel));
}

/* Weights, and the factor by which a batch norm would multiply those of each column. */
typedef struct dnn__scaled_weights {
    const float *weights, *scales;
} dnn__scaled_weights;

static inline bool dnn__scaling_keeps_range(void *state, size_t column, size_t first,
                                            size_t count) {
    const dnn__scaled_weights *scaled = (const dnn__scaled_weights *)state;
    const float scale = scaled->scales[column];
    if (dnn__is_zero_float(scale))
        return true;
    for (size_t i = first; i < first + count; i++) {
        const float weight = scaled->weights[i];
        if (!dnn__is_normal_float(weight * scale) && !dnn__is_zero_float(weight))
            return false;
    }
    return true;
}

typedef struct dnn__fold_trial {
    const dnn__graph_step *step;
    const dnn_batch_norm *norm;
    const float *bias;
} dnn__fold_trial;

/* Finds whether folding would neither overflow, underflow nor cancel. */
static inline dnn_status dnn__try_fold(void *state, void *to) {
    const dnn__fold_trial *trial = (const dnn__fold_trial *)state;
    const dnn_batch_norm *norm = trial->norm;
    const dnn_tensor *node = trial->step->node;
    const size_t channels = trial->step->cols;
    float *scales =
        (float *)dnn__heap_take(node->graph, &node->graph->borrowed, channels * sizeof *scales);
    dnn__scaled_weights scaled = {(const float *)dnn__borrow(node->inputs[1]), scales};
    if (!scales || !scaled.weights)
        return node->graph->status;
    bool *can_fold = (bool *)to;
    *can_fold = false;
    for (size_t j = 0; j < channels; j++) {
        scales[j] = dnn__batch_norm_scale(norm, j);
        const float centred = (trial->bias ? trial->bias[j] : 0) - norm->mean[j];
        const float folded_bias = centred * scales[j] + dnn__norm_beta(norm, j);
        if (!dnn__is_finite(scales[j]) || !dnn__is_finite(folded_bias))
            return DNN_OK;
        if (fabsf(centred) > DNN__DEVIATIONS_IN_A_FOLD * dnn__norm_deviation(norm, j))
            return DNN_OK;
    }
    *can_fold = dnn__all_weights_pass((const dnn__product_node *)node->desc,
                                      &node->inputs[1]->shape, dnn__scaling_keeps_range, &scaled);
    return DNN_OK;
}

/* The answer takes a look at every weight, so a model keeps it. */
static inline bool dnn__norm_can_fold(const dnn__graph_step *step, const dnn_batch_norm *norm,
                                      const float *bias) {
    const dnn__product_node *product = (const dnn__product_node *)step->node->desc;
    const size_t facts[] = {DNN__ROLE_NORM, product->channel_axis, product->blocks};
    dnn__fingerprint key = dnn__key_for(step->node->inputs[1], facts, sizeof facts);
    dnn__key_add_norm(&key, norm, bias, step->cols);
    dnn__fold_trial trial = {step, norm, bias};
    const bool *can_fold =
        (const bool *)dnn__derive(step->node->graph, key, sizeof(bool), dnn__try_fold, &trial);
    return can_fold && *can_fold;
}

/* Into f32 weights that will be packed, and a bias that is all of the tail so far. */
static inline bool dnn__fold_norm(dnn__graph_step *step, const dnn_batch_norm *norm) {
    dnn_graph *graph = step->node->graph;
    const float *bias = dnn__leading_bias(step);
    if (!step->packs || step->type != DNN_F32 || step->norm || step->tail_length != (bias != NULL))
        return false;
    if (!dnn__norm_can_fold(step, norm, bias))
        return false;
    step->norm = (dnn__step_norm *)dnn__heap_take(graph, &graph->passing, sizeof *step->norm);
    if (!step->norm)
        return false;
    step->norm->norm = *norm;
    step->norm->bias = (float *)dnn__graph_new(graph, bias, step->cols, sizeof *bias);
    step->tail_length = 0;
    dnn__tail_append(step, dnn_post_bias(step->norm->bias), NULL);
    return true;
}

static inline float dnn__norm_shift(const dnn_batch_norm *norm, size_t channel) {
    const float scale = dnn__batch_norm_scale(norm, channel);
    return dnn__norm_beta(norm, channel) - norm->mean[channel] * scale;
}

/* Whether x * scale + shift can stand for (x - mean) * scale + beta in every channel. */
static inline bool dnn__shift_absorbs_mean(const dnn_batch_norm *norm, size_t channels) {
    for (size_t j = 0; j < channels; j++) {
        if (!dnn__is_finite(dnn__norm_shift(norm, j)))
            return false;
        if (fabsf(norm->mean[j]) > DNN__DEVIATIONS_IN_A_TAIL * dnn__norm_deviation(norm, j))
            return false;
    }
    return true;
}

/* As a product and a sum, with the strides of `fitted`. Where need be, a third post-op subtracts
 * the mean first. Fails if the tail has no room. */
static inline bool dnn__append_norm(dnn__graph_step *step, const dnn_batch_norm *norm,
                                    size_t channels, dnn_post_op fitted) {
    const bool centres = !dnn__shift_absorbs_mean(norm, channels);
    const size_t post_ops = centres ? 3 : 2;
    if (step->tail_length + post_ops > DNN__TAIL_LENGTH)
        return false;
    float *scales =
        (float *)dnn__graph_new(step->node->graph, NULL, channels, post_ops * sizeof *scales);
    if (!scales)
        return false;
    float *shifts = scales + channels;
    float *minus_means = shifts + channels;
    for (size_t j = 0; j < channels; j++) {
        scales[j] = dnn__batch_norm_scale(norm, j);
        shifts[j] = centres ? dnn__norm_beta(norm, j) : dnn__norm_shift(norm, j);
        if (centres)
            minus_means[j] = -norm->mean[j];
    }
    const size_t batch = fitted.batch_stride;
    const size_t row = fitted.row_stride;
    const size_t col = fitted.col_stride;
    if (centres)
        dnn__tail_append(step, dnn_post_add(minus_means, batch, row, col), NULL);
    dnn__tail_append(step, dnn_post_mul(scales, batch, row, col), NULL);
    dnn__tail_append(step, dnn_post_add(shifts, batch, row, col), NULL);
    return true;
}

/* A batch norm with given statistics is a constant scale and shift for each channel. */
static inline bool dnn__norm_node_join(dnn_tensor *node) {
    const dnn_norm_desc *desc = (const dnn_norm_desc *)node->desc;
    dnn__graph_step *step = dnn__open_step(node->inputs[0], node, 0);
    if (!step || desc->kind != DNN_NORM_BATCH || !desc->mean)
        return false;
    const size_t axis = dnn__channel_axis(&node->shape, desc->format);
    const size_t channels = node->shape.dims[axis];
    dnn_shape per_channel = node->shape;
    for (size_t i = 0; i < per_channel.rank; i++)
        per_channel.dims[i] = i == axis ? channels : 1;
    dnn_post_op op = dnn_post_add(NULL, 0, 0, 0);
    if (!dnn__fit_operand(step, &node->shape, &per_channel, &op))
        return false;
    const dnn_batch_norm norm = {desc->mean, desc->variance, desc->gamma, desc->beta,
                                 desc->epsilon};
    const bool by_column = channels == step->cols && !op.batch_stride && !op.row_stride;
    if (by_column && dnn__fold_norm(step, &norm))
        return dnn__join_step(step, node);
    return dnn__append_norm(step, &norm, channels, op) && dnn__join_step(step, node);
}

static inline dnn_status dnn__norm_node_start(dnn__graph_step *step) {
    const dnn_norm_desc *desc = (const dnn_norm_desc *)step->node->desc;
    if (!dnn__is_by_rows(desc))
        dnn__count_as_image(step, desc->format);
    return DNN_OK;
}

static inline dnn_norm_desc dnn__norm_step_desc(const dnn__graph_step *step,
                                                const dnn_post_op *post_ops) {
    dnn_norm_desc desc = *(const dnn_norm_desc *)step->node->desc;
    desc.post_ops = post_ops;
    desc.post_op_count = step->tail_length;
    desc.y_type = step->result->type;
    return desc;
}

static inline dnn_status dnn__norm_node_prepare(const dnn_ctx *ctx, dnn__graph_step *step) {
    dnn_norm_desc *desc = (dnn_norm_desc *)step->node->desc;
    dnn_graph *graph = step->node->graph;
    size_t statistics = step->batch * step->rows;
    if (desc->kind == DNN_NORM_GROUP)
        statistics = step->batch * dnn__or_default(desc->groups, 1);
    else if (!dnn__is_by_rows(desc))
        statistics = desc->kind == DNN_NORM_BATCH ? step->cols : step->batch * step->cols;
    if (desc->kind == DNN_NORM_RMS)
        desc->mean = NULL;
    desc->gamma = (const float *)dnn__graph_keep(graph, desc->gamma, step->cols, 4);
    desc->beta = (const float *)dnn__graph_keep(graph, desc->beta, step->cols, 4);
    desc->mean = (const float *)dnn__graph_keep(graph, desc->mean, statistics, 4);
    desc->variance = (const float *)dnn__graph_keep(graph, desc->variance, statistics, 4);
    const dnn_norm_desc fused = dnn__norm_step_desc(step, step->tail ? step->tail->ops : NULL);
    return dnn_norm_workspace_size(ctx, &fused, &step->workspace_size);
}

static inline dnn_status dnn__norm_node_run(const dnn__node_call *call) {
    const dnn_norm_desc desc = dnn__norm_step_desc(call->step, call->post_ops);
    if (call->step->type == DNN_F32)
        return dnn_norm_f32(call->ctx, &desc, (const float *)call->x[0], (float *)call->y);
    return (call->step->type == DNN_BF16 ? dnn_norm_bf16 : dnn_norm_f16)(call->ctx, &desc,
                                                                         call->x[0], call->y);
}

DNN__API dnn_tensor *dnn_graph_norm(dnn_graph *graph, const dnn_norm_desc *desc, dnn_tensor *x) {
    static const char *const kinds[] = {"layer_norm", "rms_norm", "group_norm", "instance_norm",
                                        "batch_norm"};
    dnn__node_def def = dnn__define_node(dnn__norm_node_infer, dnn__norm_node_run);
    def.role = DNN__ROLE_NORM;
    def.tail = DNN__TAIL_OF_ANY_TYPE;
    def.in_place = 1;
    def.join = dnn__norm_node_join;
    def.start = dnn__norm_node_start;
    def.prepare = dnn__norm_node_prepare;
    const size_t kind = desc ? (size_t)desc->kind : 0;
    return dnn__node_add(graph, &def, kind < sizeof kinds / sizeof *kinds ? kinds[kind] : "norm",
                         desc, sizeof *desc, 0, x);
}

static inline dnn_status dnn__lrn_node_infer(dnn_tensor *node) {
    dnn_lrn_desc *desc = (dnn_lrn_desc *)node->desc;
    desc->shape = node->shape;
    DNN__TRY(dnn__infer_types(node, &desc->x_type, desc->y_type, 0));
    desc->y_type = node->type;
    return DNN_OK;
}

static inline dnn_status dnn__lrn_node_prepare(const dnn_ctx *ctx, dnn__graph_step *step) {
    return dnn_lrn_workspace_size(ctx, (const dnn_lrn_desc *)step->node->desc,
                                  &step->workspace_size);
}

static inline dnn_status dnn__lrn_node_run(const dnn__node_call *call) {
    const dnn_lrn_desc *desc = (const dnn_lrn_desc *)call->step->node->desc;
    if (call->step->type == DNN_F32)
        return dnn_lrn_f32(call->ctx, desc, (const float *)call->x[0], (float *)call->y);
    return (call->step->type == DNN_BF16 ? dnn_lrn_bf16 : dnn_lrn_f16)(call->ctx, desc, call->x[0],
                                                                       call->y);
}

DNN__API dnn_tensor *dnn_graph_lrn(dnn_graph *graph, const dnn_lrn_desc *desc, dnn_tensor *x) {
    dnn__node_def def = dnn__define_node(dnn__lrn_node_infer, dnn__lrn_node_run);
    def.role = DNN__ROLE_LRN;
    def.in_place = 1;
    def.prepare = dnn__lrn_node_prepare;
    return dnn__node_add(graph, &def, "lrn", desc, sizeof *desc, 0, x);
}

#endif
