/* dnn__graph_bytes.h: keeps a quantised network in 8 bits between its products. It is a private
 * part of dnn_graph.h.
 *
 * Dequantising sinks through the nodes that only move elements, until it meets a product or a
 * quantising. What lies between it and the latter becomes one step from bytes to bytes.
 *
 * MIT licence; see LICENSE. */
#include "dnn__graph_idioms.h"
#include "dnn__graph_weights.h"

#if defined(DNN__GRAPH_IMPLEMENTED) && !defined(DNN__GRAPH_BYTES_IMPLEMENTED)
#define DNN__GRAPH_BYTES_IMPLEMENTED

/* NULL unless x is dequantised from 8 bits, by one scale. */
static inline const dnn_scaling *dnn__one_scaling(const dnn_tensor *x) {
    const dnn_scaling *scaling = dnn__byte_scaling(x);
    return scaling && dnn__is_per_tensor(scaling) ? scaling : NULL;
}

/* ---- Tables: any function of one 8-bit tensor ------------------------------------------------ */

typedef struct dnn__lookup_node {
    uint8_t table[256];
    dnn_type type;
} dnn__lookup_node;

static inline dnn_status dnn__lookup_node_infer(dnn_tensor *node) {
    node->type = ((const dnn__lookup_node *)node->desc)->type;
    return DNN_OK;
}

static inline bool dnn__lookup_node_join(dnn_tensor *node) {
    const dnn_tensor *x = node->inputs[0];
    dnn__graph_step *step = x->step;
    if (!step || !step->quant || step->quant->quant.table || x->uses != 1 || x->type != node->type)
        return false;
    step->quant->quant.table = ((const dnn__lookup_node *)node->desc)->table;
    return dnn__join_step(step, node);
}

static inline dnn_status dnn__lookup_node_run(const dnn__node_call *call) {
    const dnn_tensor *node = call->step->node;
    return dnn_lookup_s8(call->ctx, ((const dnn__lookup_node *)node->desc)->table, call->x[0],
                         call->y, node->elements);
}

/* `table` is a constant of 256 bytes. One that changes nothing needs no node. */
static inline dnn_tensor *dnn__add_lookup(dnn_tensor *table, dnn_tensor *x) {
    dnn__lookup_node lookup;
    if (!dnn__is_ready(x->graph, table) || !dnn__folded(table))
        return NULL;
    memcpy(lookup.table, table->data, sizeof lookup.table);
    lookup.type = table->type;
    bool same = lookup.type == x->type;
    for (size_t i = 0; same && i < 256; i++)
        same = lookup.table[i] == i;
    if (same)
        return x;
    dnn__node_def def = dnn__define_node(dnn__lookup_node_infer, dnn__lookup_node_run);
    def.role = DNN__ROLE_LOOKUP;
    def.in_place = 1;
    def.join = dnn__lookup_node_join;
    dnn_tensor *node = dnn__node_add(x->graph, &def, "lookup", &lookup, sizeof lookup, 0, x);
    if (node) {
        node->bytes = x;
        node->table = table;
    }
    return node;
}

/* Notes what a dequantising gives for each byte: of its input, or of what that was looked up by. */
static inline void dnn__tabulate_dequantize(dnn_tensor *node) {
    const dnn_shape all = {1, {256}};
    dnn_tensor *x = node->inputs[0];
    uint8_t bytes[256];
    if (!x->table) {
        for (size_t i = 0; i < 256; i++)
            bytes[i] = (uint8_t)i;
        x->bytes = x;
        x->table = dnn_graph_literal(node->graph, x->type, all, bytes);
    }
    node->bytes = x->bytes;
    node->table = dnn__finish_copy(dnn__node_copy(node), node, x->table);
}

/* The same for a node whose inputs are functions of one tensor, or single constants. */
static inline void dnn__tabulate(dnn_tensor *node) {
    const dnn_shape scalar = {0, {0}};
    dnn_tensor *bytes = NULL;
    for (size_t i = 0; i < node->input_count; i++) {
        const dnn_tensor *x = node->inputs[i];
        if (x->constant ? x->elements != 1 : !x->table || (bytes && x->bytes != bytes))
            return;
        bytes = x->constant ? bytes : x->bytes;
    }
    if (!bytes || !dnn__same_dims(&bytes->shape, &node->shape))
        return;
    dnn_tensor *inputs[2] = {NULL, NULL};
    for (size_t i = 0; i < node->input_count && i < 2; i++) {
        dnn_tensor *x = node->inputs[i];
        inputs[i] = x->constant ? dnn_graph_reshape(node->graph, scalar, x) : x->table;
    }
    node->bytes = bytes;
    node->table = dnn__node_finish(dnn__node_copy(node), inputs, node->input_count);
}

/* ---- Sums, differences and products of two 8-bit tensors ------------------------------------- */

typedef struct dnn__byte_binary_node {
    dnn_binary_op op;
    dnn_scaling a, b, y;
    float low, high; /* of the result, before its zero point is added */
    dnn_type type;
} dnn__byte_binary_node;

static inline dnn_status dnn__byte_binary_infer(dnn_tensor *node) {
    node->type = ((const dnn__byte_binary_node *)node->desc)->type;
    return dnn_broadcast(&node->inputs[0]->shape, &node->inputs[1]->shape, &node->shape);
}

/* An input of a run: one byte after another, or with a step of 0 the same again. */
typedef struct dnn__byte_run {
    const uint8_t *data;
    size_t step;
    int32_t flip, zero_point; /* s8 is read as u8 with its top bit flipped */
    float scale;
} dnn__byte_run;

DNN__INLINE dnn__vf dnn__load_dequantized(const dnn__byte_run *x, size_t at, size_t count) {
    dnn__vi bytes = x->step ? dnn__vi_load_u8(x->data + at, count) : dnn__vi_set(*x->data);
    bytes = dnn__vi_sub(dnn__vi_xor(bytes, dnn__vi_set(x->flip)), dnn__vi_set(x->zero_point));
    return dnn__vf_scale(dnn__vf_from_int(bytes), x->scale);
}

static inline void dnn__combine_bytes(const dnn__nest_job *job, bool nearest, dnn__byte_run a,
                                      dnn__byte_run b, uint8_t *y, size_t count) {
    const dnn__byte_binary_node desc = *(const dnn__byte_binary_node *)job->call->step->node->desc;
    const float inverse = 1 / desc.y.scale;
    DNN__EACH_VECTOR(j, n, count, {
        dnn__vf left = dnn__load_dequantized(&a, j, n);
        dnn__vf right = dnn__load_dequantized(&b, j, n);
        dnn__vf result =
            desc.op == DNN_BINARY_MUL ? dnn__vf_mul(left, right) : dnn__vf_add(left, right);
        result = dnn__vf_within(dnn__vf_scale(result, inverse), desc.low, desc.high);
        dnn__vi_store_8(y + j, dnn__vi_plus(dnn__vi_nearest(result, nearest), desc.y.zero_point),
                        n);
    });
}

static inline void dnn__byte_binary_task(const void *state, const dnn__task *task) {
    const dnn__nest_job *job = (const dnn__nest_job *)state;
    const dnn_tensor *node = job->call->step->node;
    const dnn__byte_binary_node *desc = (const dnn__byte_binary_node *)node->desc;
    const bool nearest = dnn__converts_to_nearest();
    dnn__byte_run x[2];
    for (size_t t = 0; t < 2; t++) {
        const dnn_scaling *scaling = t ? &desc->b : &desc->a;
        x[t].step = job->nest.levels[0].steps[t];
        x[t].flip = node->inputs[t]->type == DNN_S8 ? 0x80 : 0;
        x[t].zero_point = scaling->zero_point + x[t].flip;
        x[t].scale = t && desc->op == DNN_BINARY_SUB ? -scaling->scale : scaling->scale;
    }
    for (size_t at = task->first[0]; at < dnn__task_end(task);) {
        const dnn__nest_patch patch = dnn__patch_at(&job->nest, at, dnn__task_end(task) - at);
        for (size_t row = 0; row < patch.rows; row++) {
            for (size_t t = 0; t < 2; t++)
                x[t].data = (const uint8_t *)job->call->x[t] + patch.offsets[t] +
                            row * job->nest.levels[1].steps[t];
            dnn__combine_bytes(job, nearest, x[0], x[1], (uint8_t *)job->call->y + at, patch.cols);
            at += patch.cols;
        }
    }
}

static inline dnn_status dnn__byte_binary_run(const dnn__node_call *call) {
    return dnn__run_on_nest(call, dnn__byte_binary_task, 2);
}

static inline dnn_scaling dnn__with_its_scale(const dnn_scaling *scaling) {
    dnn_scaling explicit_scale = *scaling;
    explicit_scale.scale = dnn__scale_at(scaling, 0);
    return explicit_scale;
}

/* For the quantising of a op b, with a ReLU between them or without. */
static inline dnn_tensor *dnn__add_byte_binary(const dnn_tensor *quantize, const dnn_scaling *y) {
    const dnn_tensor *rectified = dnn__argument_of(quantize->inputs[0], dnn_post_relu());
    const dnn_tensor *x = rectified ? rectified : quantize->inputs[0];
    if (x->def.role != DNN__ROLE_BINARY || dnn__binary_op_of(x) > DNN_BINARY_MUL || x->uses > 1 ||
        !dnn__one_scaling(x->inputs[0]) || !dnn__one_scaling(x->inputs[1]))
        return NULL;
    const float least = (float)(dnn__least_of(quantize->type) - y->zero_point);
    const dnn__byte_binary_node desc = {dnn__binary_op_of(x),
                                        dnn__with_its_scale(dnn__one_scaling(x->inputs[0])),
                                        dnn__with_its_scale(dnn__one_scaling(x->inputs[1])),
                                        dnn__with_its_scale(y),
                                        rectified ? 0 : least,
                                        least + 255,
                                        quantize->type};
    /* With finite inputs there is no NaN to convert. */
    if (!dnn__is_normal_float(1 / desc.y.scale) || !dnn__is_finite(512 * desc.a.scale) ||
        !dnn__is_finite(512 * desc.b.scale))
        return NULL;
    dnn__node_def def = dnn__define_node(dnn__byte_binary_infer, dnn__byte_binary_run);
    def.in_place = 1 | 2;
    dnn_tensor *const inputs[] = {x->inputs[0]->inputs[0], x->inputs[1]->inputs[0]};
    dnn_tensor *node = dnn__node_begin(x->graph, &def, x->kind, sizeof desc);
    if (node) {
        *(dnn__byte_binary_node *)node->desc = desc;
        node->kernel_type = DNN_S8;
    }
    return dnn__node_finish(node, inputs, 2);
}

/* ---- Averages of an 8-bit tensor --------------------------------------------------------------
 */

/* x is [outer][count][inner], and the result, in f32, has the mean over the middle axis. */
typedef struct dnn__byte_mean_node {
    dnn_shape shape;
    size_t count, inner;
    float scale;
    int32_t zero_point;
} dnn__byte_mean_node;

static inline dnn_status dnn__byte_mean_infer(dnn_tensor *node) {
    node->shape = ((const dnn__byte_mean_node *)node->desc)->shape;
    node->type = DNN_F32;
    return DNN_OK;
}

/* sums += the rows from `first` on, of which there are a literal number. */
DNN__INLINE void dnn__add_byte_rows(int32_t *sums, const uint8_t *first, size_t rows, size_t ld,
                                    size_t cols, int32_t flip) {
    DNN__EACH_VECTOR(j, n, cols, {
        dnn__vi sum = dnn__vi_load(sums + j, dnn__lanes());
        DNN__UNROLL
        for (size_t i = 0; i < rows; i++)
            sum = dnn__vi_add(
                sum, dnn__vi_xor(dnn__vi_load_u8(first + i * ld + j, n), dnn__vi_set(flip)));
        dnn__vi_store(sums + j, sum, dnn__lanes());
    });
}

static inline void dnn__byte_mean_task(const void *state, const dnn__task *task) {
    const dnn__node_call *call = (const dnn__node_call *)state;
    const dnn_tensor *node = call->step->node;
    const dnn__byte_mean_node mean = *(const dnn__byte_mean_node *)node->desc;
    const int32_t flip = node->inputs[0]->type == DNN_S8 ? 0x80 : 0;
    const int32_t zeros = (mean.zero_point + flip) * (int32_t)mean.count;
    for (size_t at = task->first[0]; at < dnn__task_end(task);) {
        const size_t col = at % mean.inner;
        const size_t cols =
            dnn__min(DNN__RUN, dnn__min(dnn__task_end(task) - at, mean.inner - col));
        const uint8_t *x = (const uint8_t *)call->x[0] + (at - col) * mean.count + col;
        int32_t sums[DNN__RUN + DNN__MOST_LANES];
        size_t i = 0;
        memset(sums, 0, dnn__round_up(cols, dnn__lanes()) * sizeof *sums);
        for (; i + 8 <= mean.count; i += 8)
            dnn__add_byte_rows(sums, x + i * mean.inner, 8, mean.inner, cols, flip);
        for (; i < mean.count; i++)
            dnn__add_byte_rows(sums, x + i * mean.inner, 1, mean.inner, cols, flip);
        DNN__EACH_VECTOR(j, n, cols, {
            const dnn__vf sum = dnn__vf_from_int(dnn__vi_plus(dnn__vi_load(sums + j, n), -zeros));
            const dnn__vf code = dnn__vf_div(sum, dnn__vf_set((float)mean.count));
            dnn__vf_store_first((float *)call->y + at + j, dnn__vf_scale(code, mean.scale), n);
        });
        at += cols;
    }
}

static inline dnn_status dnn__byte_mean_run(const dnn__node_call *call) {
    const dnn_tensor *node = call->step->node;
    const dnn__tensor_pass pass = {dnn__byte_mean_task,
                                   call,
                                   node->elements,
                                   1,
                                   dnn__pass_work(node->inputs[0]->elements / 4),
                                   NULL};
    if (call->io)
        dnn__run_tensor_pass(call->ctx, pass);
    return DNN_OK;
}

/* For a node that takes the mean over each axis that it shortens to 1. Those must be neighbours,
 * with some elements after them for the vectors to run along. */
static inline dnn_tensor *dnn__add_byte_mean(const dnn_tensor *node) {
    const dnn_tensor *x = node->inputs[0];
    const dnn_scaling *scaling = dnn__one_scaling(x);
    dnn__byte_mean_node mean = {node->shape, 1, 1, dnn__scale_at(scaling, 0), scaling->zero_point};
    size_t axis = x->shape.rank;
    while (axis && node->shape.dims[axis - 1] == x->shape.dims[axis - 1])
        mean.inner *= x->shape.dims[--axis];
    while (axis && node->shape.dims[axis - 1] == 1)
        mean.count *= x->shape.dims[--axis];
    if (mean.inner == 1 || !x->elements || node->elements * mean.count != x->elements ||
        mean.count > INT32_MAX / 255)
        return NULL;
    const dnn__node_def def = dnn__define_node(dnn__byte_mean_infer, dnn__byte_mean_run);
    dnn_tensor *own =
        dnn__node_add(x->graph, &def, node->kind, &mean, sizeof mean, 0, x->inputs[0]);
    if (own)
        own->kernel_type = DNN_S8;
    return own;
}

/* An average over small windows is a depthwise convolution with weights of 1, which the s8 kernel
 * takes from bytes to bytes. */
static inline dnn_tensor *dnn__average_by_conv(const dnn_tensor *node, size_t taps) {
    const dnn_pool_desc *pool = (const dnn_pool_desc *)node->desc;
    const dnn_scaling each = {1 / (float)taps, 0, NULL, NULL, 0};
    dnn_graph *graph = node->graph;
    dnn_shape shape = {node->shape.rank, {pool->channels, 1}};
    dnn_conv_desc desc;
    memset(&desc, 0, sizeof desc);
    desc.groups = pool->channels;
    desc.x_format = pool->format;
    desc.y_format = pool->format;
    for (size_t i = 0; i + 2 < shape.rank; i++) {
        shape.dims[i + 2] = pool->kernel[i];
        desc.stride[i] = dnn__or_default(pool->stride[i], pool->kernel[i]);
        desc.dilation[i] = pool->dilation[i];
        desc.pad_begin[i] = pool->pad_begin[i];
        desc.pad_end[i] = pool->pad_end[i];
    }
    void *ones = dnn__heap_take(graph, &graph->passing, pool->channels * taps);
    if (!ones)
        return NULL;
    memset(ones, 1, pool->channels * taps);
    dnn_tensor *codes = dnn_graph_literal(graph, DNN_S8, shape, ones);
    return dnn_graph_conv(graph, &desc, node->inputs[0], dnn__add_dequantize(graph, &each, codes),
                          NULL);
}

/* What replaces an average pool or a mean of a dequantised tensor, or NULL. */
static inline dnn_tensor *dnn__average_bytes(const dnn_tensor *node) {
    const dnn_pool_desc *pool = (const dnn_pool_desc *)node->desc;
    if (!dnn__one_scaling(node->inputs[0]) || node->type != DNN_F32)
        return NULL;
    if (node->def.role == DNN__ROLE_REDUCE) {
        const bool is_mean = ((const dnn_reduce_desc *)node->desc)->op == DNN_REDUCE_MEAN;
        return is_mean ? dnn__add_byte_mean(node) : NULL;
    }
    size_t taps = 1;
    bool is_padded = false;
    bool is_global = true;
    for (size_t i = 0; i + 2 < node->shape.rank; i++) {
        taps = dnn__size_mul(taps, pool->kernel[i]);
        is_padded = is_padded || pool->pad_begin[i] || pool->pad_end[i];
        is_global =
            is_global && pool->out_size[i] <= 1 &&
            (!pool->kernel[i] || (pool->kernel[i] == pool->in_size[i] && pool->dilation[i] <= 1));
    }
    if (is_global && !is_padded)
        return dnn__add_byte_mean(node);
    const bool counts_taps = !pool->ceil_mode && (!is_padded || pool->kind == DNN_POOL_AVERAGE);
    return counts_taps && taps && taps <= DNN__TUNE_POOL_TAPS ? dnn__average_by_conv(node, taps)
                                                              : NULL;
}

/* ---- The rewrite ----------------------------------------------------------------------------- */

/* The quantising of a concat is a concat of quantised tensors, if those are tables. */
static inline dnn_tensor *dnn__quantize_before_concat(const dnn_tensor *quantize) {
    const dnn_tensor *concat = quantize->inputs[0];
    dnn_graph *graph = concat->graph;
    for (size_t i = 0; i < concat->input_count; i++)
        if (!concat->inputs[i]->table)
            return NULL;
    dnn_tensor **inputs =
        (dnn_tensor **)dnn__heap_take(graph, &graph->passing, concat->input_count * sizeof(void *));
    for (size_t i = 0; inputs && i < concat->input_count; i++) {
        const dnn_tensor *x = concat->inputs[i];
        inputs[i] = dnn__add_lookup(dnn__finish_copy(dnn__node_copy(quantize), quantize, x->table),
                                    x->bytes);
    }
    return dnn__node_finish(dnn__node_copy(concat), inputs, concat->input_count);
}

static inline dnn_tensor *dnn__quantize_from_bytes(dnn_tensor *node) {
    const dnn_scaling *scaling = &((const dnn_reorder_desc *)node->desc)->y_scaling;
    const dnn_tensor *x = node->inputs[0];
    if (!dnn__type_is_byte(node->type) || !dnn__is_per_tensor(scaling) || x->type != DNN_F32)
        return NULL;
    if (x->table)
        return dnn__add_lookup(dnn__finish_copy(dnn__node_copy(node), node, x->table), x->bytes);
    if (x->def.role == DNN__ROLE_CONCAT)
        return dnn__quantize_before_concat(node);
    return dnn__add_byte_binary(node, scaling);
}

/* Whether each element of a move or a maximum is one of x, chosen without regard to a scale. */
static inline bool dnn__only_picks(const dnn_tensor *node) {
    const dnn_pool_desc *pool = (const dnn_pool_desc *)node->desc;
    if (node->def.role != DNN__ROLE_POOL)
        return true;
    for (size_t i = 0; i < 3; i++) { /* a window that misses x would give minus infinity */
        const ptrdiff_t reach = pool->dilation[i] > 1 ? 1 : (ptrdiff_t)dnn__max(pool->kernel[i], 1);
        if (pool->pad_begin[i] >= reach || pool->pad_end[i] >= reach)
            return false;
    }
    return !pool->y_type;
}

static inline dnn_tensor *dnn__sink_dequantize(dnn_tensor *node) {
    const dnn_tensor *x = node->inputs[0];
    if (!dnn__one_scaling(x) || !dnn__only_picks(node))
        return NULL;
    node->worker = dnn__finish_copy(dnn__node_copy(node), node, x->inputs[0]);
    dnn_tensor *result = dnn__finish_copy(dnn__node_copy(x), x, node->worker);
    if (dnn__graph_is_open(node->graph))
        dnn__tabulate_dequantize(result);
    return result;
}

/* u8 weights are s8 ones with another zero point, and the kernels take only those. */
static inline dnn_tensor *dnn__with_signed_weights(dnn_tensor *node) {
    dnn_graph *graph = node->graph;
    const dnn_tensor *w = node->inputs[1];
    const dnn_scaling less_128 = {1, -128, NULL, NULL, 0};
    if (!w->constant || !dnn__byte_scaling(w) || w->inputs[0]->type != DNN_U8)
        return NULL;
    dnn_scaling scaling = *dnn__byte_scaling(w);
    scaling.zero_point -= scaling.zero_points ? 0 : 128;
    if (scaling.zero_points) {
        const size_t count = w->shape.dims[dnn__axis_within(&w->shape, scaling.axis)];
        int32_t *lowered = (int32_t *)dnn__graph_new(graph, NULL, count, sizeof *lowered);
        for (size_t i = 0; lowered && i < count; i++)
            lowered[i] = scaling.zero_points[i] - 128;
        scaling.zero_points = lowered;
    }
    dnn_tensor *codes = dnn_graph_quantize(graph, DNN_S8, &less_128, w->inputs[0]);
    dnn_tensor *const inputs[] = {node->inputs[0], dnn__add_dequantize(graph, &scaling, codes),
                                  node->inputs[2]};
    return dnn__node_finish(dnn__node_copy(node), inputs, node->input_count);
}

/* The node that replaces this one, or NULL. */
static inline dnn_tensor *dnn__keep_in_bytes(dnn_tensor *node) {
    switch (node->def.role) {
    case DNN__ROLE_DEQUANTIZE:
        if (dnn__one_scaling(node))
            dnn__tabulate_dequantize(node);
        return NULL;
    case DNN__ROLE_ELTWISE:
    case DNN__ROLE_BINARY:
        if (node->type == DNN_F32)
            dnn__tabulate(node);
        return NULL;
    case DNN__ROLE_QUANTIZE: return dnn__quantize_from_bytes(node);
    case DNN__ROLE_RESHAPE:
    case DNN__ROLE_TRANSPOSE:
    case DNN__ROLE_VIEW: return dnn__sink_dequantize(node);
    case DNN__ROLE_POOL:
        return ((const dnn_pool_desc *)node->desc)->kind == DNN_POOL_MAX
                   ? dnn__sink_dequantize(node)
                   : dnn__average_bytes(node);
    case DNN__ROLE_REDUCE: return dnn__average_bytes(node);
    case DNN__ROLE_GATHER:
        return dnn__one_scaling(node->inputs[0]) ? dnn__sink_dequantize(node)
                                                 : dnn__gather_codes(node);
    case DNN__ROLE_CONV:
    case DNN__ROLE_MATMUL:
        return dnn__one_scaling(node->inputs[0]) ? dnn__with_signed_weights(node)
                                                 : dnn__product_by_codes(node);
    default: return NULL;
    }
}

DNN__API dnn_tensor *dnn_graph_dequantize(dnn_graph *graph, const dnn_scaling *scaling,
                                          dnn_tensor *x) {
    if (dnn__graph_is_open(graph))
        graph->keep_in_bytes = dnn__keep_in_bytes;
    return dnn__add_dequantize(graph, scaling, x);
}

#endif
