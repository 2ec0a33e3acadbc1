/* dnn__graph_products.h: the nodes of convolution and matmul. It is a private part of dnn_graph.h.
 *
 * Offers: dnn__product_node, dnn__all_weights_pass, dnn__key_add_norm, dnn__product_finish,
 * dnn__integer_product_finish, dnn__conv_node, dnn__conv_node_infer, dnn__conv_node_recognise,
 * dnn__conv_node_rewrite, dnn__conv_node_start, dnn__conv_node_prepare, dnn__conv_step_call,
 * dnn__conv_node_run, dnn__matmul_node, dnn__matmul_untranspose.
 *
 * MIT licence; see LICENSE. */
#include "dnn__graph_integers.h"

#if defined(DNN__GRAPH_IMPLEMENTED) && !defined(DNN__GRAPH_PRODUCTS_IMPLEMENTED)
#define DNN__GRAPH_PRODUCTS_IMPLEMENTED

/* ---- What convolution and matmul share: inputs x, weights and bias --------------------------- */

/* Starts the descriptor of either. */
typedef struct dnn__product_node {
    size_t channel_axis; /* of the weights: its index selects a column of y */
    /* 1, except in a grouped deconvolution of PyTorch's. There the weights are so many equal
     * blocks, and the channel axis selects among the columns of a block. */
    size_t blocks;
    const dnn_scaling *x_scaling, *w_scaling; /* if it runs in int8 */
    /* It was given integers. Its inputs 2 and 3 are then their zero points, and input 4, if a
     * pattern adds one, scales the sums. */
    bool of_integers;
    /* Unless NULL, it quantises x itself, and then runs as this. */
    const dnn__node_def *on_bytes;
} dnn__product_node;

/* The type in which its operator reads x. */
static inline dnn_type dnn__product_x_type(const dnn_tensor *node) {
    return ((const dnn__product_node *)node->desc)->on_bytes ? DNN_U8 : node->inputs[0]->type;
}

/* Looks at `count` weights from element `first` on, which all serve one column of y. */
typedef bool dnn__weights_test(void *state, size_t column, size_t first, size_t count);

/* Takes all the weights through `test` in the order of memory, until some fail. */
DNN__INLINE bool dnn__all_weights_pass(const dnn__product_node *product, const dnn_shape *weights,
                                       dnn__weights_test *test, void *state) {
    const size_t axis = product->channel_axis;
    const size_t channels = weights->dims[axis];
    const size_t outer = dnn__dims_product(weights->dims, 0, axis);
    const size_t inner = dnn__dims_product(weights->dims, axis + 1, weights->rank);
    const size_t per_block = outer / product->blocks;
    size_t first = 0;
    for (size_t block = 0; block < product->blocks; block++) {
        for (size_t i = 0; i < per_block; i++) {
            for (size_t j = 0; j < channels; j++) {
                if (!test(state, block * channels + j, first, inner))
                    return false;
                first += inner;
            }
        }
    }
    return true;
}

static inline dnn_status dnn__integer_product_infer(dnn_tensor *node, size_t columns) {
    const dnn_tensor *x_zero = node->inputs[2];
    const dnn_tensor *w_zero = node->inputs[3];
    if (!dnn__type_is_byte(node->type) || node->inputs[1]->type != DNN_S8)
        return dnn__node_misfit(node, "x must be s8 or u8, and the weights s8");
    if ((x_zero->type != DNN_S32 && x_zero->type != node->type) || w_zero->type != DNN_S32 ||
        x_zero->elements != 1 || (w_zero->elements != 1 && w_zero->elements != columns))
        return dnn__node_misfit(node, "zero points must be s32: one, or for weights one a channel");
    node->type = DNN_S32;
    node->kernel_type = DNN_S8;
    return DNN_OK;
}

static inline dnn_status dnn__product_infer(dnn_tensor *node, size_t columns, dnn_type y_type,
                                            size_t post_op_count) {
    if (((const dnn__product_node *)node->desc)->of_integers)
        return post_op_count ? DNN_ERR_NO_POST_OPS : dnn__integer_product_infer(node, columns);
    const dnn_tensor *bias = node->input_count > 2 ? node->inputs[2] : NULL;
    node->kernel_type = node->inputs[1]->type;
    if (!dnn__type_is_float(node->type) || !dnn__type_is_float(node->kernel_type))
        return dnn__node_misfit(node, "its inputs must be floats: dequantize integers first");
    if (bias &&
        (bias->shape.rank != 1 || bias->elements != columns || !dnn__type_is_float(bias->type)))
        return dnn__node_misfit(node, "bias is not one float for each output channel");
    node->type = y_type ? y_type : node->type;
    return post_op_count ? DNN_ERR_NO_POST_OPS : DNN_OK;
}

typedef struct dnn__int8_extremes {
    int64_t least, greatest;
} dnn__int8_extremes;

/* The ranges of the sums of an int8 product, over every x that its type can hold. */
typedef struct dnn__int8_bounds {
    const int8_t *weights;
    const dnn_scaling *w_scaling;
    int32_t x_least, x_greatest; /* less the zero point, so 0 lies between them */
    dnn__int8_extremes *columns;
} dnn__int8_bounds;

/* A sum is greatest where x is greatest at each positive weight and least at each negative one. */
static inline bool dnn__sum_stays_in_s32(void *state, size_t column, size_t first, size_t count) {
    const dnn__int8_bounds *bounds = (const dnn__int8_bounds *)state;
    const dnn_scaling *w = bounds->w_scaling;
    const int32_t zero_point = w->zero_points ? w->zero_points[column] : w->zero_point;
    dnn__int8_extremes *range = &bounds->columns[column];
    for (size_t i = first; i < first + count; i++) {
        const int32_t weight = bounds->weights[i] - zero_point;
        const int32_t at_least_x = weight * bounds->x_least;
        const int32_t at_greatest_x = weight * bounds->x_greatest;
        range->least += weight < 0 ? at_greatest_x : at_least_x;
        range->greatest += weight < 0 ? at_least_x : at_greatest_x;
    }
    return range->least >= INT32_MIN && range->greatest <= INT32_MAX;
}

/* Whether the s8 kernel is exact for every x. It sums modulo 2^32, so only each whole sum has to
 * fit. The bias is no part of that sum, for the graph adds it in f32. */
static inline bool dnn__sums_fit_s32(const dnn_tensor *node, size_t columns) {
    const dnn_tensor *x = node->inputs[0];
    const dnn_tensor *w = node->inputs[1];
    dnn_tensor *weights = w->inputs[0];
    DNN__ASSUME(columns); /* an empty result is a constant */
    if (weights->elements / columns <= INT32_MAX / (255 * 255))
        return true; /* whatever the weights and the zero points are */
    dnn__int8_bounds bounds;
    bounds.weights = (const int8_t *)dnn__folded(weights);
    bounds.w_scaling = dnn__byte_scaling(w);
    bounds.x_least = dnn__least_of(x->inputs[0]->type) - dnn__byte_scaling(x)->zero_point;
    bounds.x_greatest = bounds.x_least + 255;
    bounds.columns =
        (dnn__int8_extremes *)dnn__graph_new(node->graph, NULL, columns, sizeof *bounds.columns);
    return bounds.weights && bounds.columns &&
           dnn__all_weights_pass((const dnn__product_node *)node->desc, &weights->shape,
                                 dnn__sum_stays_in_s32, &bounds);
}

/* What the integer sums of a column are multiplied by. */
static inline float dnn__int8_scale(const dnn_scaling *x, const dnn_scaling *w, size_t column) {
    return dnn__scale_at(x, 0) * dnn__scale_at(w, column);
}

/* Reads past the dequantising of x and of constant weights, if integers give the same answer. */
static inline void dnn__product_rewrite(dnn_tensor *node, size_t columns) {
    dnn__product_node *product = (dnn__product_node *)node->desc;
    const dnn_scaling *x = dnn__byte_scaling(node->inputs[0]);
    const dnn_scaling *w = dnn__byte_scaling(node->inputs[1]);
    if (!x || !w || !dnn__is_per_tensor(x) || product->of_integers)
        return;
    dnn_tensor *weights = node->inputs[1]->inputs[0];
    if (weights->type != DNN_S8 || !weights->constant || !weights->elements)
        return;
    const bool by_column =
        product->blocks == 1 && dnn__axis_within(&weights->shape, w->axis) == product->channel_axis;
    if (!dnn__is_per_tensor(w) && !by_column)
        return;
    for (size_t j = 0; j < columns; j++)
        if (!dnn__is_normal_float(dnn__int8_scale(x, w, j)))
            return;
    if (!dnn__sums_fit_s32(node, columns))
        return;
    product->x_scaling = x;
    product->w_scaling = w;
    node->inputs[0] = node->inputs[0]->inputs[0];
    node->inputs[1] = weights;
    node->kernel_type = DNN_S8;
}

static inline dnn_status dnn__product_start_int8(dnn__graph_step *step) {
    const dnn__product_node *product = (const dnn__product_node *)step->node->desc;
    const dnn_scaling *x = product->x_scaling;
    const dnn_scaling *w = product->w_scaling;
    dnn_graph *graph = step->node->graph;
    float *scales = (float *)dnn__graph_new(graph, NULL, step->cols, sizeof *scales);
    step->quant = (dnn__step_quant *)dnn__graph_new(graph, NULL, 1, sizeof *step->quant);
    if (!scales || !step->quant)
        return DNN_ERR_NO_MEMORY;
    for (size_t j = 0; j < step->cols; j++)
        scales[j] = dnn__int8_scale(x, w, j);
    dnn_quant *quant = &step->quant->quant;
    quant->per_column = true;
    quant->scales = step->quant->scales = scales;
    quant->a_zero_point = x->zero_point;
    quant->b_zero_point = w->zero_points ? 0 : w->zero_point;
    quant->b_zero_points = (const int32_t *)dnn__graph_keep(graph, w->zero_points, step->cols, 4);
    return DNN_OK;
}

/* A run does not read weights that are packed, and the bias starts the tail. */
static inline dnn_status dnn__product_start(dnn__graph_step *step, bool packs) {
    const dnn_tensor *node = step->node;
    step->packs = packs;
    if (((const dnn__product_node *)node->desc)->of_integers)
        return DNN_OK;
    step->input_count = 2;
    if (node->input_count > 2) {
        dnn_tensor *bias = node->inputs[2];
        dnn__tail_append(step,
                         bias->type == DNN_F32 ? dnn_post_bias(NULL)
                                               : dnn_post_residual(bias->type, NULL, 1, 0, 0, 0, 1),
                         bias);
    }
    return step->type == DNN_S8 ? dnn__product_start_int8(step) : DNN_OK;
}

/* The quantisation of an int8 step. That of a product of integers comes with each run. */
static inline dnn_quant dnn__product_quant(const dnn__node_call *call) {
    const dnn__graph_step *step = call->step;
    dnn_tensor *const *inputs = step->node->inputs;
    dnn_quant quant;
    if (step->quant)
        return step->quant->quant;
    memset(&quant, 0, sizeof quant);
    if (!call->io)
        return quant;
    quant.a_zero_point = (int32_t)dnn__load_integer(inputs[2]->type, call->x[2], 0);
    if (inputs[3]->elements > 1)
        quant.b_zero_points = (const int32_t *)call->x[3];
    else
        quant.b_zero_point = *(const int32_t *)call->x[3];
    if (step->input_count > 4) {
        quant.scales = (const float *)call->x[4];
        quant.per_column = inputs[4]->elements > 1;
    }
    return quant;
}

/* With the option, constant f32 weights become bf16. */
static inline dnn_tensor *dnn__product_narrowed(dnn_tensor *node) {
    dnn_tensor *weights = node->inputs[1];
    if (!node->graph->options.bf16 || !weights->constant || weights->type != DNN_F32 ||
        node->inputs[0]->type != DNN_F32 || node->type != DNN_F32 || dnn__byte_scaling(weights))
        return NULL;
    dnn_tensor *inputs[] = {node->inputs[0], dnn_graph_cast(node->graph, DNN_BF16, weights),
                            node->inputs[2]};
    return dnn__node_finish(dnn__node_copy(node), inputs, node->input_count);
}

static inline void dnn__key_add_norm(dnn__fingerprint *key, const dnn_batch_norm *norm,
                                     const float *bias, size_t channels) {
    const float *const arrays[] = {norm->mean, norm->variance, norm->gamma, norm->beta, bias};
    dnn__key_add(key, &norm->epsilon, sizeof norm->epsilon);
    for (size_t i = 0; i < sizeof arrays / sizeof *arrays; i++) {
        dnn__key_add(key, &i, sizeof i);
        dnn__key_add(key, arrays[i], arrays[i] ? channels * sizeof(float) : 0);
    }
}

/* What packs the weights of a step. */
typedef struct dnn__packing {
    const dnn_ctx *ctx;
    const dnn__graph_step *step;
    const dnn_conv_desc *filter; /* describes the weights as a convolution's */
    const void *desc;
    dnn_status (*pack)(const struct dnn__packing *packing, const void *weights, void *to);
} dnn__packing;

/* A batch norm is folded into a copy of the weights. Its new bias follows the blob. */
static inline dnn_status dnn__make_packed(void *state, void *to) {
    const dnn__packing *packing = (const dnn__packing *)state;
    const dnn__graph_step *step = packing->step;
    dnn_graph *graph = step->node->graph;
    const void *weights = dnn__borrow(step->node->inputs[1]);
    if (weights && step->norm) {
        float *bias = (float *)(void *)((char *)to + step->packed_size);
        float *folded =
            (float *)dnn__heap_take(graph, &graph->borrowed, dnn__bytes_of(step->node->inputs[1]));
        if (folded)
            DNN__TRY(dnn_conv_fold_batch_norm_f32(packing->filter, &step->norm->norm,
                                                  (const float *)weights, step->norm->bias, folded,
                                                  bias));
        weights = folded;
    }
    return weights ? packing->pack(packing, weights, to) : graph->status;
}

/* `how` is anything else that decides the bytes of the blob. */
static inline dnn_status dnn__product_pack(dnn__graph_step *step, dnn__packing *packing,
                                           size_t how) {
    const dnn_conv_desc *filter = packing->filter;
    const size_t facts[] = {step->node->def.role, how, filter->groups, filter->transposed,
                            filter->weight_order};
    const size_t bias_bytes = step->norm ? step->cols * sizeof(float) : 0;
    dnn__fingerprint key = dnn__key_for(step->node->inputs[1], facts, sizeof facts);
    if (step->norm)
        dnn__key_add_norm(&key, &step->norm->norm, step->norm->bias, step->cols);
    step->packed = dnn__derive(step->node->graph, key, step->packed_size + bias_bytes,
                               dnn__make_packed, packing);
    if (step->packed && step->norm)
        memcpy(step->norm->bias, (const char *)step->packed + step->packed_size, bias_bytes);
    return step->node->graph->status;
}

static inline dnn_tensor *dnn__product_finish(dnn_tensor *node, dnn_tensor *x, dnn_tensor *weights,
                                              dnn_tensor *bias) {
    dnn_tensor *const inputs[] = {x, weights, bias};
    return dnn__node_finish(node, inputs, bias ? 3 : 2);
}

static inline dnn_tensor *dnn__integer_product_finish(dnn_tensor *node,
                                                      dnn_tensor *const inputs[4]) {
    if (node)
        ((dnn__product_node *)node->desc)->of_integers = true;
    return dnn__node_finish(node, inputs, 4);
}

/* ---- Convolution ----------------------------------------------------------------------------- */

typedef struct dnn__conv_node {
    dnn__product_node product;
    dnn_conv_desc desc;
} dnn__conv_node;

/* Takes the kernel and the output channels from the shape of the weights. */
static inline dnn_status dnn__conv_node_filter(dnn_tensor *node) {
    dnn__conv_node *conv = (dnn__conv_node *)node->desc;
    dnn_conv_desc *desc = &conv->desc;
    const dnn_shape *w = &node->inputs[1]->shape;
    const size_t rank = node->shape.rank;
    const size_t groups = dnn__or_default(desc->groups, 1);
    if (w->rank != rank)
        return dnn__node_misfit(node, "x and the weights differ in rank");
    size_t out = 0;
    size_t in = 1;
    size_t taps = 2;
    if (desc->weight_order == DNN_WEIGHTS_TFLITE) {
        in = rank - 1;
        taps = 1;
    } else if (desc->weight_order == DNN_WEIGHTS_TFLITE_DEPTHWISE) {
        out = rank - 1;
        in = rank - 2;
        taps = 0;
    }
    const bool swapped = desc->transposed && desc->weight_order == DNN_WEIGHTS_PYTORCH;
    if (desc->in_channels != (swapped ? w->dims[0] : dnn__size_mul(w->dims[in], groups)))
        return dnn__node_misfit(node, "x and the weights differ in their input channels");
    desc->out_channels = swapped ? dnn__size_mul(w->dims[1], groups) : w->dims[out];
    conv->product.channel_axis = swapped ? 1 : out;
    conv->product.blocks = swapped ? groups : 1;
    for (size_t i = 0; i < 3; i++)
        desc->kernel[i] = i + 2 < rank ? w->dims[taps + i] : 0;
    return node->inputs[1]->elements ? DNN_OK : dnn__node_misfit(node, "the weights are empty");
}

static inline dnn_status dnn__conv_node_infer(dnn_tensor *node) {
    dnn_conv_desc *desc = &((dnn__conv_node *)node->desc)->desc;
    size_t size[3];
    DNN__TRY(
        dnn__read_image(node, desc->x_format, &desc->batch, &desc->in_channels, desc->in_size));
    DNN__TRY(dnn__conv_node_filter(node));
    DNN__TRY(dnn_conv_out_size(desc, size));
    dnn__write_image(node, desc->y_format, desc->out_channels, size);
    if (((const dnn__product_node *)node->desc)->of_integers) {
        desc->x_type = node->inputs[0]->type;
        desc->y_type = DNN_S32;
    }
    return dnn__product_infer(node, desc->out_channels, desc->y_type, desc->post_op_count);
}

/* Zeros round the pixels of x are more padding. */
static inline dnn_tensor *dnn__conv_node_recognise(dnn_tensor *node) {
    const dnn__conv_node *conv = (const dnn__conv_node *)node->desc;
    dnn_conv_desc desc = conv->desc;
    if (desc.transposed || conv->product.of_integers || desc.path > DNN_CONV_AUTO ||
        !dnn__add_padding(node->inputs[0], desc.x_format, desc.pad_begin, desc.pad_end))
        return dnn__product_narrowed(node);
    dnn_tensor *copy = dnn__node_copy(node);
    if (copy)
        ((dnn__conv_node *)copy->desc)->desc = desc;
    copy = dnn__finish_copy(copy, node, node->inputs[0]->inputs[0]);
    dnn_tensor *narrowed = dnn__graph_is_open(node->graph) ? dnn__product_narrowed(copy) : NULL;
    return narrowed ? narrowed : copy;
}

/* A path that the user has named may be one that int8 lacks. */
static inline void dnn__conv_node_rewrite(dnn_tensor *node) {
    const dnn_conv_desc *desc = &((const dnn__conv_node *)node->desc)->desc;
    dnn_conv_path path;
    if (dnn__byte_scaling(node->inputs[0]) && dnn_conv_choose_path(desc, DNN_S8, &path) == DNN_OK)
        dnn__product_rewrite(node, desc->out_channels);
    if (desc->x_format == DNN_CHANNELS_LAST)
        dnn__read_past_channel_slice(node);
}

static inline dnn_status dnn__conv_node_start(dnn__graph_step *step) {
    dnn_conv_desc *desc = &((dnn__conv_node *)step->node->desc)->desc;
    if (step->node->graph->options.winograd && desc->path == DNN_CONV_DIRECT)
        desc->path = DNN_CONV_AUTO;
    dnn__start_on_images(step, desc->x_format, desc->y_format);
    return dnn__product_start(step, step->node->inputs[1]->constant);
}

static inline dnn_status dnn__conv_step_sizes(const dnn_ctx *ctx, const dnn_conv_desc *desc,
                                              dnn__graph_step *step) {
    switch (step->type) {
    case DNN_F32:
        DNN__TRY(dnn_conv_pack_size_f32(desc, NULL, &step->packed_size));
        return dnn_conv_workspace_size_f32(ctx, desc, &step->workspace_size);
    case DNN_BF16:
        DNN__TRY(dnn_conv_pack_size_bf16(desc, NULL, &step->packed_size));
        return dnn_conv_workspace_size_bf16(ctx, desc, &step->workspace_size);
    case DNN_F16:
        DNN__TRY(dnn_conv_pack_size_f16(desc, NULL, &step->packed_size));
        return dnn_conv_workspace_size_f16(ctx, desc, &step->workspace_size);
    default:
        DNN__TRY(dnn_conv_pack_size_s8(desc, NULL, &step->packed_size));
        return dnn_conv_workspace_size_s8(ctx, desc, &step->workspace_size);
    }
}

/* For weights that only a run knows. */
static inline dnn_status dnn__conv_step_unpacked_size(const dnn_ctx *ctx, const dnn_conv_desc *desc,
                                                      dnn__graph_step *step) {
    switch (step->type) {
    case DNN_BF16: return dnn_conv_unpacked_workspace_size_bf16(ctx, desc, &step->workspace_size);
    case DNN_F16: return dnn_conv_unpacked_workspace_size_f16(ctx, desc, &step->workspace_size);
    case DNN_S8: return dnn_conv_unpacked_workspace_size_s8(ctx, desc, &step->workspace_size);
    default: return dnn_conv_unpacked_workspace_size_f32(ctx, desc, &step->workspace_size);
    }
}

static inline dnn_status dnn__conv_step_pack(const dnn__packing *packing, const void *w, void *to) {
    const dnn_ctx *ctx = packing->ctx;
    const dnn_conv_desc *desc = packing->filter;
    const size_t size = packing->step->packed_size;
    switch (packing->step->type) {
    case DNN_F32: return dnn_conv_pack_f32(ctx, desc, NULL, (const float *)w, to, size);
    case DNN_BF16: return dnn_conv_pack_bf16(ctx, desc, NULL, (const dnn_bf16 *)w, to, size);
    case DNN_F16: return dnn_conv_pack_f16(ctx, desc, NULL, (const dnn_f16 *)w, to, size);
    default: return dnn_conv_pack_s8(ctx, desc, NULL, (const int8_t *)w, to, size);
    }
}

static inline dnn_status dnn__conv_node_prepare(const dnn_ctx *ctx, dnn__graph_step *step) {
    dnn_conv_desc *desc = &((dnn__conv_node *)step->node->desc)->desc;
    desc->ldx = step->ldx;
    desc->ldy = step->ldy;
    desc->y_format = step->channels_first ? DNN_CHANNELS_FIRST : DNN_CHANNELS_LAST;
    desc->post_ops = step->tail ? step->tail->ops : NULL;
    desc->post_op_count = step->tail_length;
    desc->x_type = dnn__product_x_type(step->node);
    desc->y_type = step->result->type;
    if (!step->packs)
        return dnn__conv_step_unpacked_size(ctx, desc, step);
    DNN__TRY(dnn__conv_step_sizes(ctx, desc, step));
    step->workspace_size = dnn__max(step->workspace_size, DNN__LEAST_WORKSPACE);
    dnn_conv_path path;
    DNN__TRY(dnn_conv_choose_path(desc, step->type, &path));
    dnn__packing packing = {ctx, step, desc, desc, dnn__conv_step_pack};
    return dnn__product_pack(step, &packing, path);
}

/* Runs a step as this convolution, which may be a part of its own. */
static inline dnn_status dnn__conv_step_call(const dnn__node_call *call,
                                             const dnn_conv_desc *desc) {
    const dnn__graph_step *step = call->step;
    const void *x = call->x[0];
    const void *w = step->packed ? step->packed : call->x[1];
    const size_t size = step->packed_size;
    if (step->type == DNN_S8) {
        const dnn_quant quant = dnn__product_quant(call);
        if (step->packed)
            return dnn_conv_packed_s8(call->ctx, desc, &quant, x, w, size, call->y);
        return dnn_conv_s8(call->ctx, desc, &quant, x, (const int8_t *)w, call->y);
    }
    if (step->type == DNN_F32 && step->packed)
        return dnn_conv_packed_f32(call->ctx, desc, (const float *)x, w, size, (float *)call->y);
    if (step->type == DNN_F32)
        return dnn_conv_f32(call->ctx, desc, (const float *)x, (const float *)w, (float *)call->y);
    if (step->packed)
        return (step->type == DNN_BF16 ? dnn_conv_packed_bf16
                                       : dnn_conv_packed_f16)(call->ctx, desc, x, w, size, call->y);
    return (step->type == DNN_BF16 ? dnn_conv_bf16 : dnn_conv_f16)(call->ctx, desc, x,
                                                                   (const uint16_t *)w, call->y);
}

static inline dnn_status dnn__conv_node_run(const dnn__node_call *call) {
    const dnn_conv_desc *desc = &((const dnn__conv_node *)call->step->node->desc)->desc;
    if (!call->step->has_operands)
        return dnn__conv_step_call(call, desc);
    dnn_conv_desc with_operands = *desc; /* whose addresses belong to this run */
    with_operands.post_ops = call->post_ops;
    return dnn__conv_step_call(call, &with_operands);
}

/* ---- Matmul ---------------------------------------------------------------------------------- */

/* The inner batch axes that one stride covers make a call, and the outer ones a loop of calls. */
typedef struct dnn__matmul_node {
    dnn__product_node product;
    dnn_gemm_desc desc;
    dnn_batch batch;
    size_t calls, outer_axes;
    size_t a_strides[DNN_MAX_RANK], b_strides[DNN_MAX_RANK];
} dnn__matmul_node;

static inline bool dnn__is_one_matrix(const dnn_tensor *x) {
    return dnn__dims_product(x->shape.dims, 0, x->shape.rank - 2) == 1;
}

static inline dnn_status dnn__matmul_node_infer(dnn_tensor *node) {
    dnn__matmul_node *matmul = (dnn__matmul_node *)node->desc;
    dnn_gemm_desc *desc = &matmul->desc;
    dnn_shape a = node->inputs[0]->shape;
    dnn_shape b = node->inputs[1]->shape;
    if (a.rank < 2 || b.rank < 2)
        return dnn__node_misfit(node, "a and b need at least two axes");
    a.rank -= 2;
    b.rank -= 2;
    desc->m = a.dims[a.rank + !!desc->trans_a];
    desc->k = a.dims[a.rank + !desc->trans_a];
    desc->n = b.dims[b.rank + !desc->trans_b];
    if (desc->k != b.dims[b.rank + !!desc->trans_b])
        return dnn__node_misfit(node, "the inner sizes of a and b differ");
    DNN__TRY(dnn_broadcast(&a, &b, &node->shape));
    node->shape.dims[node->shape.rank++] = desc->m;
    node->shape.dims[node->shape.rank++] = desc->n;
    desc->lda = desc->ldb = 0;
    matmul->calls = matmul->batch.count = 1; /* enough for a rehearsal */
    return dnn__product_infer(node, desc->n, desc->c_type, desc->post_op_count);
}

/* Reads past a transpose of the last two axes. */
static inline void dnn__matmul_untranspose(dnn_tensor **x, dnn_trans *trans) {
    const size_t rank = (*x)->shape.rank;
    if ((*x)->def.role != DNN__ROLE_TRANSPOSE)
        return;
    for (size_t i = 0; i < rank; i++)
        if (dnn__order_of(*x)[i] != (i + 2 < rank ? i : 2 * rank - 3 - i))
            return;
    *x = (*x)->inputs[0];
    *trans = *trans ? DNN_NO_TRANS : DNN_TRANS;
}

static inline void dnn__matmul_node_rewrite(dnn_tensor *node) {
    dnn__matmul_node *matmul = (dnn__matmul_node *)node->desc;
    dnn__matmul_untranspose(&node->inputs[0], &matmul->desc.trans_a);
    dnn__matmul_untranspose(&node->inputs[1], &matmul->desc.trans_b);
    matmul->product.channel_axis = node->inputs[1]->shape.rank - (matmul->desc.trans_b ? 2 : 1);
    matmul->product.blocks = 1;
    if (dnn__is_one_matrix(node->inputs[1]))
        dnn__product_rewrite(node, matmul->desc.n);
}

/* Takes as many batch axes into one call as its strides allow. */
static inline void dnn__matmul_gather_batch(dnn__matmul_node *matmul, const dnn_shape *shape) {
    dnn_batch *batch = &matmul->batch;
    for (; matmul->outer_axes; matmul->outer_axes--) {
        const size_t axis = matmul->outer_axes - 1;
        const size_t a = matmul->a_strides[axis];
        const size_t b = matmul->b_strides[axis];
        if (batch->count == 1) {
            batch->stride_a = a;
            batch->stride_b = b;
        }
        if (shape->dims[axis] > 1 &&
            (a != batch->stride_a * batch->count || b != batch->stride_b * batch->count))
            return;
        batch->count *= shape->dims[axis];
    }
}

static inline dnn_status dnn__matmul_node_start(dnn__graph_step *step) {
    const dnn_tensor *node = step->node;
    const dnn_tensor *b = node->inputs[1];
    dnn__matmul_node *matmul = (dnn__matmul_node *)node->desc;
    const bool packs = b->constant && b->elements && dnn__is_one_matrix(b);
    dnn__stretched_strides(&node->inputs[0]->shape, node->shape.rank, matmul->a_strides);
    dnn__stretched_strides(&b->shape, node->shape.rank, matmul->b_strides);
    matmul->outer_axes = node->shape.rank - 2;
    if (dnn__is_one_matrix(b) && !matmul->desc.trans_a) { /* the batch is just more rows */
        matmul->desc.m *= step->batch;
        matmul->outer_axes = 0;
    } else if (!packs)
        dnn__matmul_gather_batch(matmul, &node->shape);
    matmul->calls = dnn__dims_product(node->shape.dims, 0, matmul->outer_axes);
    step->batch = matmul->batch.count;
    step->rows = matmul->desc.m;
    step->y_axis = node->shape.rank - 1;
    return dnn__product_start(step, packs);
}

static inline dnn_gemm_desc dnn__matmul_step_desc(const dnn__graph_step *step,
                                                  const dnn_post_op *post_ops) {
    dnn_gemm_desc desc = ((const dnn__matmul_node *)step->node->desc)->desc;
    desc.ldc = dnn__or_default(step->ldy, desc.n);
    desc.post_ops = post_ops;
    desc.post_op_count = step->tail_length;
    desc.a_type = dnn__product_x_type(step->node);
    desc.c_type = step->result->type;
    return desc;
}

static inline dnn_status dnn__matmul_step_sizes(const dnn_ctx *ctx, const dnn_gemm_desc *desc,
                                                dnn__graph_step *step) {
    switch (step->type) {
    case DNN_F32:
        DNN__TRY(dnn_gemm_pack_size_f32(desc, NULL, &step->packed_size));
        return dnn_gemm_workspace_size_f32(ctx, desc, &step->workspace_size);
    case DNN_BF16:
        DNN__TRY(dnn_gemm_pack_size_bf16(desc, NULL, &step->packed_size));
        return dnn_gemm_workspace_size_bf16(ctx, desc, &step->workspace_size);
    case DNN_F16:
        DNN__TRY(dnn_gemm_pack_size_f16(desc, NULL, &step->packed_size));
        return dnn_gemm_workspace_size_f16(ctx, desc, &step->workspace_size);
    default:
        DNN__TRY(dnn_gemm_pack_size_s8(desc, NULL, &step->packed_size));
        return dnn_gemm_workspace_size_s8(ctx, desc, &step->workspace_size);
    }
}

static inline dnn_status dnn__matmul_step_pack(const dnn__packing *packing, const void *b,
                                               void *to) {
    const dnn_ctx *ctx = packing->ctx;
    const dnn_gemm_desc *desc = (const dnn_gemm_desc *)packing->desc;
    const size_t size = packing->step->packed_size;
    switch (packing->step->type) {
    case DNN_F32: return dnn_gemm_pack_f32(ctx, desc, NULL, (const float *)b, to, size);
    case DNN_BF16: return dnn_gemm_pack_bf16(ctx, desc, NULL, (const dnn_bf16 *)b, to, size);
    case DNN_F16: return dnn_gemm_pack_f16(ctx, desc, NULL, (const dnn_f16 *)b, to, size);
    default: return dnn_gemm_pack_s8(ctx, desc, NULL, (const int8_t *)b, to, size);
    }
}

static inline dnn_status dnn__matmul_node_prepare(const dnn_ctx *ctx, dnn__graph_step *step) {
    const dnn_gemm_desc desc = dnn__matmul_step_desc(step, step->tail ? step->tail->ops : NULL);
    DNN__TRY(dnn__matmul_step_sizes(ctx, &desc, step));
    step->workspace_size = dnn__max(step->workspace_size, DNN__LEAST_WORKSPACE);
    if (!step->packs)
        return DNN_OK;
    dnn_conv_desc filter; /* b as the weights of a convolution with one tap */
    memset(&filter, 0, sizeof filter);
    filter.in_channels = desc.k;
    filter.out_channels = desc.n;
    filter.kernel[0] = 1;
    filter.weight_order = desc.trans_b ? DNN_WEIGHTS_PYTORCH : DNN_WEIGHTS_TFLITE_DEPTHWISE;
    dnn__packing packing = {ctx, step, &filter, &desc, dnn__matmul_step_pack};
    return dnn__product_pack(step, &packing, 0);
}

static inline dnn_status dnn__matmul_call(const dnn__node_call *call, const dnn_gemm_desc *desc,
                                          const void *a, const void *b, void *c) {
    const dnn__graph_step *step = call->step;
    const void *packed = step->packed;
    const size_t size = step->packed_size;
    dnn_batch batch = ((const dnn__matmul_node *)step->node->desc)->batch;
    batch.stride_c = desc->m * desc->ldc;
    if (step->type == DNN_S8) {
        const dnn_quant quant = dnn__product_quant(call);
        if (packed)
            return dnn_gemm_packed_s8(call->ctx, desc, &quant, a, packed, size, c);
        return dnn_gemm_batch_s8(call->ctx, desc, &batch, &quant, a, (const int8_t *)b, c);
    }
    if (packed && step->type == DNN_F32)
        return dnn_gemm_packed_f32(call->ctx, desc, 1, (const float *)a, packed, size, 0,
                                   (float *)c);
    if (packed)
        return (step->type == DNN_BF16 ? dnn_gemm_packed_bf16 : dnn_gemm_packed_f16)(
            call->ctx, desc, 1, a, packed, size, 0, c);
    if (step->type == DNN_F32)
        return dnn_gemm_batch_f32(call->ctx, desc, &batch, 1, (const float *)a, (const float *)b, 0,
                                  (float *)c);
    return (step->type == DNN_BF16 ? dnn_gemm_batch_bf16 : dnn_gemm_batch_f16)(
        call->ctx, desc, &batch, 1, a, (const uint16_t *)b, 0, c);
}

static inline dnn_status dnn__matmul_node_run(const dnn__node_call *call) {
    const dnn_tensor *node = call->step->node;
    const dnn__matmul_node *matmul = (const dnn__matmul_node *)node->desc;
    const dnn_gemm_desc desc = dnn__matmul_step_desc(call->step, call->post_ops);
    DNN__TRY(dnn__matmul_call(call, &desc, call->x[0], call->x[1], call->y));
    for (size_t index = 1; index < matmul->calls; index++) {
        size_t a = 0;
        size_t b = 0;
        size_t c = index * matmul->batch.count * desc.m * desc.ldc;
        size_t rest = index;
        for (size_t axis = matmul->outer_axes; desc.k && axis--;) {
            a += rest % node->shape.dims[axis] * matmul->a_strides[axis];
            b += rest % node->shape.dims[axis] * matmul->b_strides[axis];
            rest /= node->shape.dims[axis];
        }
        a *= dnn__type_bytes(desc.a_type);
        b *= dnn__type_bytes(call->step->type);
        DNN__TRY(dnn__matmul_call(call, &desc, (const char *)call->x[0] + a,
                                  call->x[1] ? (const char *)call->x[1] + b : NULL,
                                  (char *)call->y + c * dnn__type_bytes(desc.c_type)));
    }
    return DNN_OK;
}

static inline dnn_tensor *dnn__matmul_node_begin(dnn_graph *graph, const dnn_gemm_desc *desc) {
    dnn__node_def def = dnn__define_node(dnn__matmul_node_infer, dnn__matmul_node_run);
    def.role = DNN__ROLE_MATMUL;
    def.tail = DNN__TAIL_OF_ITS_TYPE;
    def.recognise = dnn__product_narrowed;
    def.rewrite = dnn__matmul_node_rewrite;
    def.start = dnn__matmul_node_start;
    def.prepare = dnn__matmul_node_prepare;
    dnn_tensor *node = dnn__node_begin(graph, &def, "matmul", sizeof(dnn__matmul_node));
    if (node && desc)
        ((dnn__matmul_node *)node->desc)->desc = *desc;
    return node;
}

DNN__API dnn_tensor *dnn_graph_matmul(dnn_graph *graph, const dnn_gemm_desc *desc, dnn_tensor *a,
                                      dnn_tensor *b, dnn_tensor *bias) {
    return dnn__product_finish(dnn__matmul_node_begin(graph, desc), a, b, bias);
}

DNN__API dnn_tensor *dnn_graph_integer_matmul(dnn_graph *graph, const dnn_gemm_desc *desc,
                                              dnn_tensor *a, dnn_tensor *a_zero_point,
                                              dnn_tensor *b, dnn_tensor *b_zero_points) {
    dnn_tensor *const inputs[] = {a, b, a_zero_point, b_zero_points};
    return dnn__integer_product_finish(dnn__matmul_node_begin(graph, desc), inputs);
}

#endif
