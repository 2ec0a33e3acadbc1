/* dnn__graph_bytes.h: keeps a quantised network in 8 bits between its products, and quantises by a
 * tensor's own range. It is a private part of dnn_graph.h.
 *
 * Dequantising sinks through the nodes that only move elements, until it meets a product or a
 * quantising. What lies between it and the latter becomes one step from bytes to bytes.
 *
 * MIT licence; see LICENSE. */
#include "dnn__graph_idioms.h"
#include "dnn__graph_integers.h"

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

typedef struct dnn__byte_binary_job {
    const dnn__node_call *call;
    dnn__nest nest;
    bool converts_to_nearest;
} dnn__byte_binary_job;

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

static inline void dnn__combine_bytes(const dnn__byte_binary_job *job, dnn__byte_run a,
                                      dnn__byte_run b, uint8_t *y, size_t count) {
    const dnn__byte_binary_node desc = *(const dnn__byte_binary_node *)job->call->step->node->desc;
    const bool nearest = job->converts_to_nearest;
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
    const dnn__byte_binary_job *job = (const dnn__byte_binary_job *)state;
    const dnn_tensor *node = job->call->step->node;
    const dnn__byte_binary_node *desc = (const dnn__byte_binary_node *)node->desc;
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
            dnn__combine_bytes(job, x[0], x[1], (uint8_t *)job->call->y + at, patch.cols);
            at += patch.cols;
        }
    }
}

static inline dnn_status dnn__byte_binary_run(const dnn__node_call *call) {
    const size_t elements = call->step->node->elements;
    dnn__byte_binary_job job;
    if (!call->io)
        return DNN_OK;
    job.call = call;
    job.converts_to_nearest = dnn__converts_to_nearest();
    dnn__nest_of_inputs(&job.nest, call->step->node);
    const dnn__tensor_pass pass = {
        dnn__byte_binary_task, &job, elements, 1, dnn__pass_work(dnn__size_mul(elements, 2)), NULL};
    dnn__run_tensor_pass(call->ctx, pass);
    return DNN_OK;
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

/* Whether each element of the result is one of x, chosen without regard to a scale. */
static inline bool dnn__only_picks(const dnn_tensor *node) {
    const dnn_pool_desc *pool = (const dnn_pool_desc *)node->desc;
    if (node->def.role != DNN__ROLE_POOL)
        return true;
    for (size_t i = 0; i < 3; i++) { /* a window that misses x would give minus infinity */
        const ptrdiff_t reach = pool->dilation[i] > 1 ? 1 : (ptrdiff_t)dnn__max(pool->kernel[i], 1);
        if (pool->pad_begin[i] >= reach || pool->pad_end[i] >= reach)
            return false;
    }
    return pool->kind == DNN_POOL_MAX && !pool->y_type;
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
    if (!dnn__one_scaling(node->inputs[0]) || !w->constant || !dnn__byte_scaling(w) ||
        w->inputs[0]->type != DNN_U8)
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
    case DNN__ROLE_VIEW:
    case DNN__ROLE_GATHER:
    case DNN__ROLE_POOL: return dnn__sink_dequantize(node);
    case DNN__ROLE_CONV:
    case DNN__ROLE_MATMUL: return dnn__with_signed_weights(node);
    default: return NULL;
    }
}

DNN__API dnn_tensor *dnn_graph_dequantize(dnn_graph *graph, const dnn_scaling *scaling,
                                          dnn_tensor *x) {
    if (dnn__graph_is_open(graph))
        graph->keep_in_bytes = dnn__keep_in_bytes;
    return dnn__add_dequantize(graph, scaling, x);
}

/* ---- Quantising by a tensor's own range ------------------------------------------------------ */

/* The result is a line for the scale and the zero point, and then the bytes. */
static inline dnn_status dnn__dynamic_quantize_infer(dnn_tensor *node) {
    const dnn_shape bytes = {1, {DNN__LINE_BYTES + node->inputs[0]->elements}};
    if (node->type != DNN_F32)
        return dnn__node_misfit(node, "x must be f32");
    node->shape = bytes;
    node->type = DNN_U8;
    return DNN_OK;
}

/* Of x and 0 together. */
static inline dnn_status dnn__find_range(const dnn__node_call *call, float *least,
                                         float *greatest) {
    dnn_reduce_desc desc;
    memset(&desc, 0, sizeof desc);
    desc.shape = call->step->node->inputs[0]->shape;
    desc.op = DNN_REDUCE_MIN;
    DNN__TRY(dnn_reduce_f32(call->ctx, &desc, (const float *)call->x[0], least));
    desc.op = DNN_REDUCE_MAX;
    DNN__TRY(dnn_reduce_f32(call->ctx, &desc, (const float *)call->x[0], greatest));
    *least = *least > 0 ? 0 : *least;
    *greatest = *greatest < 0 ? 0 : *greatest;
    return DNN_OK;
}

static inline dnn_status dnn__dynamic_quantize_run(const dnn__node_call *call) {
    float least = 0;
    float greatest = 0;
    if (!call->io)
        return DNN_OK;
    DNN__TRY(dnn__find_range(call, &least, &greatest));
    float scale = (greatest - least) / 255;
    scale = dnn__is_zero_float(scale) ? 1 : scale;
    dnn_reorder_desc desc;
    memset(&desc, 0, sizeof desc);
    desc.y_type = DNN_U8;
    const float zero = dnn__is_finite(scale) ? -least / scale : 0;
    char *y = (char *)call->y;
    memcpy(y, &scale, sizeof scale);
    DNN__TRY(dnn_reorder(NULL, &desc, &zero, y + sizeof scale));
    desc.shape = call->step->node->inputs[0]->shape;
    desc.y_scaling.scale = dnn__is_finite(scale) ? scale : 1;
    desc.y_scaling.zero_point = (uint8_t)y[sizeof scale];
    return dnn_reorder(call->ctx, &desc, call->x[0], y + DNN__LINE_BYTES);
}

DNN__API dnn_tensor *dnn_graph_quantize_dynamic(dnn_graph *graph, dnn_tensor *x, dnn_tensor **scale,
                                                dnn_tensor **zero_point) {
    const dnn_shape scalar = {0, {0}};
    const dnn__node_def def =
        dnn__define_node(dnn__dynamic_quantize_infer, dnn__dynamic_quantize_run);
    dnn_tensor *all = dnn__is_ready(graph, x)
                          ? dnn__node_add(graph, &def, "quantize_dynamic", NULL, 0, 0, x)
                          : NULL;
    if (scale)
        *scale = dnn__add_part(graph, DNN_F32, scalar, 0, all);
    if (zero_point)
        *zero_point = dnn__add_part(graph, DNN_U8, scalar, sizeof(float), all);
    return all ? dnn__add_part(graph, DNN_U8, x->shape, DNN__LINE_BYTES, all) : NULL;
}

#endif
