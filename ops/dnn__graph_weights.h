/* dnn__graph_weights.h: products of floats by quantised weights, which are never expanded to f32.
 * It is a private part of dnn_graph.h.
 *
 * Offers: dnn__product_by_codes, dnn__gather_codes.
 *
 * MIT licence; see LICENSE. */
#include "dnn__graph_products.h"

#if defined(DNN__GRAPH_IMPLEMENTED) && !defined(DNN__GRAPH_WEIGHTS_IMPLEMENTED)
#define DNN__GRAPH_WEIGHTS_IMPLEMENTED

/* ---- Weights in groups: inputs a, codes, scales and zero points ---------------------------------
 *
 * The blob has groups of 32, 64 or 128, with f16 scales. A longer group becomes several of those.
 * f32 scales are divided by the greatest of their row, which then multiplies the result. So none is
 * out of range for f16, and a row with one scale loses no bit of it. */

typedef struct dnn__grouped_node {
    dnn_qgemm_desc desc;
    size_t repeats; /* the groups of the blob in each of the user's */
    float *factors; /* for the rows, if the scales are f32 */
} dnn__grouped_node;

static inline size_t dnn__given_groups(const dnn__grouped_node *grouped) {
    return dnn__divide_up(grouped->desc.k, grouped->repeats * grouped->desc.group);
}

static inline dnn_status dnn__grouped_node_infer(dnn_tensor *node) {
    dnn__grouped_node *grouped = (dnn__grouped_node *)node->desc;
    dnn_qgemm_desc *desc = &grouped->desc;
    dnn_tensor *const *x = node->inputs;
    if (!node->shape.rank || node->type != DNN_F32 || x[1]->shape.rank != 2)
        return dnn__node_misfit(node, "a must be f32 with an axis, and the codes a matrix");
    desc->k = node->shape.dims[node->shape.rank - 1];
    desc->n = x[1]->shape.dims[0];
    desc->m = dnn__dims_product(node->shape.dims, 0, node->shape.rank - 1);
    desc->lda = 0;
    desc->ldb = 0;
    desc->ldc = 0;
    desc->zero_points = x[3]->elements != 0;
    size_t size;
    DNN__TRY(dnn_qgemm_pack_size(desc, NULL, &size));
    const size_t groups = desc->n * dnn__given_groups(grouped);
    const size_t row_bytes = desc->b_type == DNN_U8 ? desc->k : dnn__divide_up(desc->k, 2);
    if (x[1]->type != DNN_U8 || x[1]->shape.dims[1] != row_bytes ||
        (x[2]->type != DNN_F16 && x[2]->type != DNN_F32) || x[2]->elements != groups ||
        x[3]->type != DNN_U8 || (desc->zero_points && x[3]->elements != groups))
        return dnn__node_misfit(node,
                                "the codes, scales or zero points have the wrong size or type");
    if (!x[1]->constant || !x[2]->constant || !x[3]->constant)
        return dnn__node_misfit(node, "the weights must be constants");
    node->shape.dims[node->shape.rank - 1] = desc->n;
    node->kernel_type = DNN_F32;
    return desc->post_op_count ? DNN_ERR_NO_POST_OPS : DNN_OK;
}

static inline dnn_status dnn__grouped_node_start(dnn__graph_step *step) {
    const dnn_tensor *node = step->node;
    dnn__grouped_node *grouped = (dnn__grouped_node *)node->desc;
    step->input_count = 1;
    step->rows *= step->batch;
    step->batch = 1;
    if (node->inputs[2]->type == DNN_F32) {
        grouped->factors = (float *)dnn__graph_new(node->graph, NULL, step->cols, sizeof(float));
        dnn__tail_append(step, dnn_post_mul(grouped->factors, 0, 0, 1), NULL);
    }
    return node->graph->status;
}

/* The greatest magnitude among some scales, or 1 if that is no normal number. */
static inline float dnn__greatest_scale(const float *scales, size_t count) {
    float greatest = 0;
    for (size_t i = 0; i < count; i++)
        greatest = fabsf(scales[i]) > greatest ? fabsf(scales[i]) : greatest;
    return dnn__is_normal_float(greatest) ? greatest : 1;
}

/* The factors follow the blob. */
static inline dnn_status dnn__make_packed_groups(void *state, void *to) {
    const dnn__graph_step *step = (const dnn__graph_step *)state;
    const dnn_tensor *node = step->node;
    dnn_graph *graph = node->graph;
    const dnn__grouped_node *grouped = (const dnn__grouped_node *)node->desc;
    const dnn_qgemm_desc *desc = &grouped->desc;
    const size_t given = dnn__given_groups(grouped);
    const size_t groups = dnn__divide_up(desc->k, desc->group);
    const uint8_t *codes = (const uint8_t *)dnn__borrow(node->inputs[1]);
    const void *scales = dnn__borrow(node->inputs[2]);
    const uint8_t *zeros = (const uint8_t *)dnn__borrow(node->inputs[3]);
    dnn_f16 *own_scales = (dnn_f16 *)dnn__heap_take(graph, &graph->borrowed, 2 * desc->n * groups);
    uint8_t *own_zeros = (uint8_t *)dnn__heap_take(graph, &graph->borrowed, desc->n * groups);
    float *factors = (float *)(void *)((char *)to + step->packed_size);
    if (!codes || !scales || !zeros || !own_scales || !own_zeros)
        return graph->status;
    for (size_t i = 0; i < desc->n; i++) {
        if (grouped->factors)
            factors[i] = dnn__greatest_scale((const float *)scales + i * given, given);
        for (size_t g = 0; g < groups; g++) {
            const size_t from = i * given + g / grouped->repeats;
            const float ratio = grouped->factors ? ((const float *)scales)[from] / factors[i] : 0;
            if (grouped->factors)
                dnn_f16_from_f32(&own_scales[i * groups + g], &ratio, 1);
            else
                own_scales[i * groups + g] = ((const dnn_f16 *)scales)[from];
            own_zeros[i * groups + g] = desc->zero_points ? zeros[from] : 0;
        }
    }
    return dnn_qgemm_pack_codes(&graph->ctx, desc, NULL, codes, own_scales,
                                desc->zero_points ? own_zeros : NULL, to, step->packed_size);
}

/* The scales and zero points that a rewrite has made are known by their values. */
static inline dnn__fingerprint dnn__key_for_groups(const dnn_tensor *node) {
    const dnn__grouped_node *grouped = (const dnn__grouped_node *)node->desc;
    const size_t facts[] = {grouped->desc.b_type, grouped->desc.group, grouped->desc.k,
                            grouped->repeats};
    dnn__fingerprint key = dnn__key_for(node->inputs[1], facts, sizeof facts);
    for (size_t i = 2; i < 4 && node->inputs[i]->elements && dnn__is_shared(key); i++) {
        dnn_tensor *x = node->inputs[i];
        const dnn__fingerprint so_far = key;
        if (x->made && !x->input_count)
            dnn__key_add(&key, x->data, dnn__bytes_of(x));
        else
            key = dnn__key_for(x, &so_far, sizeof so_far);
    }
    return key;
}

static inline dnn_status dnn__grouped_node_prepare(const dnn_ctx *ctx, dnn__graph_step *step) {
    const dnn_tensor *node = step->node;
    const dnn__grouped_node *grouped = (const dnn__grouped_node *)node->desc;
    const size_t factor_bytes = grouped->factors ? step->cols * sizeof(float) : 0;
    DNN__TRY(dnn_qgemm_pack_size(&grouped->desc, NULL, &step->packed_size));
    step->packed = dnn__derive(node->graph, dnn__key_for_groups(node),
                               step->packed_size + factor_bytes, dnn__make_packed_groups, step);
    if (step->packed && grouped->factors)
        memcpy(grouped->factors, (const char *)step->packed + step->packed_size, factor_bytes);
    return dnn_qgemm_workspace_size_f32(ctx, &grouped->desc, &step->workspace_size);
}

static inline dnn_status dnn__grouped_node_run(const dnn__node_call *call) {
    const dnn__graph_step *step = call->step;
    dnn_qgemm_desc desc = ((const dnn__grouped_node *)step->node->desc)->desc;
    if (!call->io)
        return DNN_OK;
    desc.post_ops = call->post_ops;
    desc.post_op_count = step->tail_length;
    return dnn_qgemm_packed_f32(call->ctx, &desc, 1, (const float *)call->x[0], step->packed,
                                step->packed_size, 0, (float *)call->y);
}

DNN__API dnn_tensor *dnn_graph_qmatmul(dnn_graph *graph, const dnn_qgemm_desc *desc, dnn_tensor *a,
                                       dnn_tensor *codes, dnn_tensor *scales,
                                       dnn_tensor *zero_points) {
    dnn__node_def def = dnn__define_node(dnn__grouped_node_infer, dnn__grouped_node_run);
    def.tail = DNN__TAIL_OF_ITS_TYPE;
    def.start = dnn__grouped_node_start;
    def.prepare = dnn__grouped_node_prepare;
    dnn_tensor *const inputs[] = {a, codes, scales, dnn__or_empty(graph, DNN_U8, zero_points)};
    dnn_tensor *node = dnn__node_begin(graph, &def, "qmatmul", sizeof(dnn__grouped_node));
    if (node) {
        dnn__grouped_node *grouped = (dnn__grouped_node *)node->desc;
        const size_t given = dnn__or_default(desc ? desc->group : 0, 32);
        if (desc)
            grouped->desc = *desc;
        grouped->desc.group = given % 128 ? given : 128;
        grouped->repeats = given / grouped->desc.group;
    }
    return dnn__node_finish(node, inputs, 4);
}

/* ---- Dequantised weights, with one scale or one for each output channel ---------------------- */

/* A literal of a scaling's values for so many channels. */
static inline dnn_tensor *dnn__scales_of(dnn_graph *graph, const dnn_scaling *scaling,
                                         dnn_shape shape) {
    const size_t count = dnn__dims_product(shape.dims, 0, shape.rank);
    float *scales = (float *)dnn__heap_take(graph, &graph->passing, count * sizeof *scales);
    for (size_t i = 0; scales && i < count; i++)
        scales[i] = dnn__scale_at(scaling, i);
    return dnn_graph_literal(graph, DNN_F32, shape, scales);
}

/* A shape that broadcasts along one axis of x. */
static inline dnn_shape dnn__shape_along(const dnn_tensor *x, size_t axis) {
    dnn_shape shape = x->shape;
    for (size_t i = 0; i < shape.rank; i++)
        shape.dims[i] = i == axis ? shape.dims[i] : 1;
    return shape;
}

/* A matrix is rows of one group each. */
static inline dnn_tensor *dnn__matmul_by_codes(const dnn_tensor *node, const dnn_tensor *w,
                                               dnn_trans trans) {
    static const size_t swapped[] = {1, 0};
    const dnn_scaling plus_128 = {1, 128, NULL, NULL, 0};
    const dnn_scaling *scaling = dnn__byte_scaling(w);
    const dnn_gemm_desc *product = &((const dnn__matmul_node *)node->desc)->desc;
    const dnn_shape rows = {1, {product->n}};
    dnn_graph *graph = node->graph;
    dnn_tensor *codes = w->inputs[0];
    uint8_t *zeros = (uint8_t *)dnn__heap_take(graph, &graph->passing, product->n);
    for (size_t i = 0; zeros && i < product->n; i++)
        zeros[i] =
            (uint8_t)((scaling->zero_points ? scaling->zero_points[i] : scaling->zero_point) -
                      dnn__least_of(codes->type));
    if (codes->type == DNN_S8)
        codes = dnn_graph_quantize(graph, DNN_U8, &plus_128, codes);
    if (!trans)
        codes = dnn_graph_transpose(graph, 2, swapped, codes);
    dnn_qgemm_desc desc;
    memset(&desc, 0, sizeof desc);
    desc.b_type = DNN_U8;
    desc.group = dnn__round_up(product->k, 128);
    return dnn_graph_qmatmul(graph, &desc, node->inputs[0], codes,
                             dnn__scales_of(graph, scaling, rows),
                             dnn_graph_literal(graph, DNN_U8, rows, zeros));
}

/* No convolution multiplies floats by bytes. But f16 holds each code less its zero point exactly,
 * and the scales can wait for the sums. */
static inline dnn_tensor *dnn__conv_by_codes(const dnn_tensor *node, size_t axis) {
    dnn_graph *graph = node->graph;
    const dnn_tensor *w = node->inputs[1];
    dnn_scaling unscaled = *dnn__byte_scaling(w);
    unscaled.scale = 1;
    unscaled.scales = NULL;
    dnn_tensor *codes = dnn__add_dequantize(graph, &unscaled, w->inputs[0]);
    dnn_tensor *const inputs[] = {node->inputs[0], dnn_graph_cast(graph, DNN_F16, codes)};
    dnn_tensor *sums = dnn__node_finish(dnn__node_copy(node), inputs, 2);
    return dnn_graph_binary(
        graph, DNN_BINARY_MUL, sums,
        dnn__scales_of(graph, dnn__byte_scaling(w), dnn__shape_along(node, axis)));
}

static inline bool dnn__is_dequantized_by(const dnn_tensor *w, size_t channel_axis) {
    const dnn_scaling *scaling = dnn__byte_scaling(w);
    return scaling && w->constant && w->elements &&
           (dnn__is_per_tensor(scaling) ||
            dnn__axis_within(&w->shape, scaling->axis) == channel_axis);
}

/* What replaces a product of f32 by such weights, or NULL. */
static inline dnn_tensor *dnn__product_by_codes(const dnn_tensor *node) {
    dnn_tensor *w = node->inputs[1];
    size_t axis = node->shape.rank - 1;
    dnn_tensor *y = NULL;
    if (node->inputs[0]->type != DNN_F32 || node->type != DNN_F32)
        return NULL;
    if (node->def.role == DNN__ROLE_MATMUL) {
        dnn_gemm_desc desc = ((const dnn__matmul_node *)node->desc)->desc;
        dnn__matmul_untranspose(&w, &desc.trans_b);
        if (w->shape.rank != 2 || desc.trans_a || !dnn__is_dequantized_by(w, !desc.trans_b))
            return NULL;
        y = dnn__matmul_by_codes(node, w, desc.trans_b);
    } else {
        const dnn__conv_node *conv = (const dnn__conv_node *)node->desc;
        dnn_conv_path path;
        if (!dnn__is_dequantized_by(w, conv->product.blocks > 1 ? w->shape.rank
                                                                : conv->product.channel_axis) ||
            dnn_conv_choose_path(&conv->desc, DNN_F16, &path) != DNN_OK)
            return NULL;
        axis = dnn__channel_axis(&node->shape, conv->desc.y_format);
        y = dnn__conv_by_codes(node, axis);
    }
    if (node->input_count < 3)
        return y;
    return dnn_graph_binary(
        node->graph, DNN_BINARY_ADD, y,
        dnn_graph_reshape(node->graph, dnn__shape_along(node, axis), node->inputs[2]));
}

/* What replaces a gather from a table with scales along one axis, or NULL. */
static inline dnn_tensor *dnn__gather_codes(const dnn_tensor *node) {
    dnn_graph *graph = node->graph;
    const dnn_tensor *table = node->inputs[0];
    dnn_tensor *indices = node->inputs[1];
    if (!table->constant || !dnn__byte_scaling(table))
        return NULL;
    dnn_scaling scaling = *dnn__byte_scaling(table);
    const size_t axis = dnn__axis_within(&table->shape, scaling.axis);
    dnn_tensor *codes = dnn_graph_gather(graph, node->axis, table->inputs[0], indices);
    if (axis != (size_t)node->axis) {
        scaling.axis = (int)(axis < (size_t)node->axis ? axis : axis + indices->shape.rank - 1);
        return dnn__add_dequantize(graph, &scaling, codes);
    }
    const dnn_shape along = dnn__shape_along(table, axis);
    const dnn_scaling centring = {1, scaling.zero_points ? 0 : scaling.zero_point, NULL, NULL, 0};
    dnn_tensor *y = dnn__add_dequantize(graph, &centring, codes);
    if (scaling.zero_points) {
        dnn_tensor *zeros = dnn_graph_literal(graph, DNN_S32, along, scaling.zero_points);
        zeros = dnn_graph_cast(graph, DNN_F32, dnn_graph_gather(graph, node->axis, zeros, indices));
        y = dnn_graph_binary(graph, DNN_BINARY_SUB, y, zeros);
    }
    dnn_tensor *scales = dnn__scales_of(graph, &scaling, along);
    return dnn_graph_binary(graph, DNN_BINARY_MUL, y,
                            dnn_graph_gather(graph, node->axis, scales, indices));
}

#endif
