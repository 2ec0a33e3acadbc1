/* dnn__graph_dynamic.h: quantises a tensor by its own range, alone or within the step of the
 * product that reads it. It is a private part of dnn_graph.h.
 *
 * MIT licence; see LICENSE. */
#include "dnn__graph_idioms.h"
#include "dnn__graph_products.h"

#if defined(DNN__GRAPH_IMPLEMENTED) && !defined(DNN__GRAPH_DYNAMIC_IMPLEMENTED)
#define DNN__GRAPH_DYNAMIC_IMPLEMENTED

/* ---- By itself ------------------------------------------------------------------------------- */

/* The result is a line for the scale and the zero point, and then the bytes. */
enum {
    DNN__DYNAMIC_SCALE,
    DNN__DYNAMIC_ZERO = sizeof(float),
    DNN__DYNAMIC_BYTES = DNN__LINE_BYTES
};

static inline dnn_status dnn__dynamic_quantize_infer(dnn_tensor *node) {
    const dnn_shape bytes = {1, {DNN__DYNAMIC_BYTES + node->inputs[0]->elements}};
    if (node->type != DNN_F32)
        return dnn__node_misfit(node, "x must be f32");
    node->shape = bytes;
    node->type = DNN_U8;
    return DNN_OK;
}

/* Each part of x finds its greatest magnitudes above and below 0. As integers those keep their
 * order, and a NaN is greater still. */
typedef struct dnn__range_job {
    const float *x;
    size_t elements, part_elements;
    int32_t sizes[DNN__TUNE_MOST_PARTS][2];
} dnn__range_job;

static inline void dnn__find_ranges(const void *state, const dnn__task *task) {
    dnn__range_job *job = (dnn__range_job *)state;
    for (size_t part = task->first[0]; part < dnn__task_end(task); part++) {
        const float *x = job->x + part * job->part_elements;
        const size_t count =
            dnn__min(job->part_elements, job->elements - part * job->part_elements);
        int32_t lanes[2][DNN__MOST_LANES];
        dnn__vi above = dnn__vi_set(0);
        dnn__vi below = dnn__vi_set(0);
        DNN__EACH_VECTOR(j, n, count, {
            const dnn__vi bits = dnn__vi_bits(dnn__vf_load_part(x + j, n));
            above = dnn__vi_max(above, bits);
            below = dnn__vi_max(below, dnn__vi_xor(bits, dnn__vi_set(INT32_MIN)));
        });
        dnn__vi_store(lanes[0], above, dnn__lanes());
        dnn__vi_store(lanes[1], below, dnn__lanes());
        for (size_t side = 0; side < 2; side++) {
            int32_t size = 0;
            for (size_t i = 0; i < dnn__lanes(); i++)
                size = lanes[side][i] > size ? lanes[side][i] : size;
            job->sizes[part][side] = size;
        }
    }
}

/* Gives how far x reaches above 0, and how far below. */
static inline void dnn__find_range(const dnn__node_call *call, float reach[2]) {
    int32_t sizes[2] = {0, 0};
    dnn__range_job job;
    job.x = (const float *)call->x[0];
    job.elements = call->step->node->inputs[0]->elements;
    job.part_elements = DNN__TUNE_PART_ELEMENTS *
                        (job.elements / (DNN__TUNE_MOST_PARTS * DNN__TUNE_PART_ELEMENTS) + 1);
    const size_t parts = dnn__divide_up(job.elements, job.part_elements);
    const dnn__tensor_pass pass = {
        dnn__find_ranges, &job, parts, job.part_elements, dnn__pass_work(job.elements), NULL};
    if (parts)
        dnn__run_tensor_pass(call->ctx, pass);
    for (size_t part = 0; part < parts; part++)
        for (size_t side = 0; side < 2; side++)
            sizes[side] = job.sizes[part][side] > sizes[side] ? job.sizes[part][side] : sizes[side];
    memcpy(reach, sizes, sizeof sizes);
}

/* Writes that result for a call's first input. */
static inline dnn_status dnn__quantize_by_range(const dnn__node_call *call, char *y) {
    float reach[2];
    dnn__find_range(call, reach);
    float scale = (reach[0] + reach[1]) / 255;
    scale = dnn__is_zero_float(scale) ? 1 : scale;
    dnn_reorder_desc desc;
    memset(&desc, 0, sizeof desc);
    desc.y_type = DNN_U8;
    const float zero = dnn__is_finite(scale) ? reach[1] / scale : 0;
    memcpy(y + DNN__DYNAMIC_SCALE, &scale, sizeof scale);
    DNN__TRY(dnn_reorder(NULL, &desc, &zero, y + DNN__DYNAMIC_ZERO));
    desc.shape = call->step->node->inputs[0]->shape;
    desc.y_scaling.scale = dnn__is_finite(scale) ? scale : 1;
    desc.y_scaling.zero_point = (uint8_t)y[DNN__DYNAMIC_ZERO];
    return dnn_reorder(call->ctx, &desc, call->x[0], y + DNN__DYNAMIC_BYTES);
}

static inline dnn_status dnn__dynamic_quantize_run(const dnn__node_call *call) {
    return call->io ? dnn__quantize_by_range(call, (char *)call->y) : DNN_OK;
}

/* ---- Within a product of integers ---------------------------------------------------------------
 *
 * Its first input is then the f32 tensor, and its last the scales of the weights alone. Its
 * workspace starts with the quantised tensor, and with the products of the two scales. */

static inline size_t dnn__quantized_bytes(const dnn_tensor *x) {
    return dnn__round_up(DNN__DYNAMIC_BYTES + x->elements, DNN__LINE_BYTES);
}

static inline size_t dnn__dynamic_workspace(const dnn_tensor *node) {
    return dnn__quantized_bytes(node->inputs[0]) +
           dnn__round_up(dnn__bytes_of(node->inputs[4]), DNN__LINE_BYTES);
}

static inline dnn_status dnn__dynamic_product_prepare(const dnn_ctx *ctx, dnn__graph_step *step) {
    DNN__TRY(((const dnn__product_node *)step->node->desc)->on_bytes->prepare(ctx, step));
    step->workspace_size = dnn__size_add(step->workspace_size, dnn__dynamic_workspace(step->node));
    return DNN_OK;
}

static inline dnn_status dnn__dynamic_product_run(const dnn__node_call *call) {
    const dnn_tensor *node = call->step->node;
    const dnn__node_def *on_bytes = ((const dnn__product_node *)node->desc)->on_bytes;
    if (!call->io)
        return on_bytes->run(call);
    char *quantized = (char *)call->ctx->workspace;
    float *scales = (float *)(void *)(quantized + dnn__quantized_bytes(node->inputs[0]));
    float scale;
    DNN__TRY(dnn__quantize_by_range(call, quantized));
    memcpy(&scale, quantized + DNN__DYNAMIC_SCALE, sizeof scale);
    DNN__EACH_VECTOR(j, n, node->inputs[4]->elements, {
        const dnn__vf of_weights = dnn__vf_load_part((const float *)call->x[4] + j, n);
        dnn__vf_store_first(scales + j, dnn__vf_scale(of_weights, scale), n);
    });
    dnn_ctx ctx = *call->ctx;
    ctx.workspace = quantized + dnn__dynamic_workspace(node);
    ctx.workspace_size -= dnn__dynamic_workspace(node);
    dnn__node_call own = *call;
    own.ctx = &ctx;
    own.x[0] = quantized + DNN__DYNAMIC_BYTES;
    own.x[2] = quantized + DNN__DYNAMIC_ZERO;
    own.x[4] = scales;
    return on_bytes->run(&own);
}

/* Whether x is this part of a quantising, and has no other reader. */
static inline bool dnn__is_only_read_of(const dnn_tensor *x, const dnn_tensor *all, size_t offset) {
    return x->storage == all && x->storage_offset == offset && x->uses == 1;
}

/* For a product whose sums have just been given their scales. */
static inline void dnn__quantize_within(dnn__graph_step *step) {
    dnn_tensor *node = step->node;
    dnn_graph *graph = node->graph;
    const dnn_tensor *bytes = node->inputs[0];
    const dnn_tensor *all = bytes->storage;
    const dnn_tensor *scales = node->inputs[4];
    if (all->def.run != dnn__dynamic_quantize_run || bytes->inputs[0] != all ||
        node->input_offsets[0] || !dnn__is_only_read_of(bytes, all, DNN__DYNAMIC_BYTES) ||
        !dnn__is_only_read_of(node->inputs[2], all, DNN__DYNAMIC_ZERO) ||
        !dnn__is_binary(scales, DNN_BINARY_MUL) || node->ldx)
        return;
    const size_t side = scales->inputs[0]->constant;
    dnn_tensor *of_weights = scales->inputs[!side];
    if (!dnn__is_only_read_of(scales->inputs[side], all, DNN__DYNAMIC_SCALE) ||
        !of_weights->constant || of_weights->type != DNN_F32)
        return;
    const uint8_t unread = 0;
    const dnn_shape scalar = {0, {0}};
    dnn_tensor *zero_point = dnn_graph_literal(graph, DNN_U8, scalar, &unread);
    const void *on_bytes = dnn__graph_new(graph, &node->def, 1, sizeof node->def);
    if (!zero_point || !on_bytes)
        return;
    zero_point->made = true;
    ((dnn__product_node *)node->desc)->on_bytes = (const dnn__node_def *)on_bytes;
    node->def.prepare = dnn__dynamic_product_prepare;
    node->def.run = dnn__dynamic_product_run;
    node->inputs[0] = all->inputs[0];
    node->inputs[2] = zero_point;
    node->inputs[4] = of_weights;
    step->x_axis = DNN__NO_AXIS;
}

DNN__API dnn_tensor *dnn_graph_quantize_dynamic(dnn_graph *graph, dnn_tensor *x, dnn_tensor **scale,
                                                dnn_tensor **zero_point) {
    const dnn_shape scalar = {0, {0}};
    const dnn__node_def def =
        dnn__define_node(dnn__dynamic_quantize_infer, dnn__dynamic_quantize_run);
    dnn_tensor *all = dnn__is_ready(graph, x)
                          ? dnn__node_add(graph, &def, "quantize_dynamic", NULL, 0, 0, x)
                          : NULL;
    if (all)
        graph->quantize_within = dnn__quantize_within;
    if (scale)
        *scale = dnn__add_part(graph, DNN_F32, scalar, DNN__DYNAMIC_SCALE, all);
    if (zero_point)
        *zero_point = dnn__add_part(graph, DNN_U8, scalar, DNN__DYNAMIC_ZERO, all);
    return all ? dnn__add_part(graph, DNN_U8, x->shape, DNN__DYNAMIC_BYTES, all) : NULL;
}

#endif
