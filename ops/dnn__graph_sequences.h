/* dnn__graph_sequences.h: the nodes of language and speech models: recurrent layers and rotary
 * embedding. It is a private part of dnn_graph.h.
 *
 * MIT licence; see LICENSE. */
#include "dnn__graph_integers.h"

#if defined(DNN__GRAPH_IMPLEMENTED) && !defined(DNN__GRAPH_SEQUENCES_IMPLEMENTED)
#define DNN__GRAPH_SEQUENCES_IMPLEMENTED

static inline const void *dnn__optional_input(const dnn__node_call *call, size_t i) {
    return call->step->node->inputs[i]->elements ? call->x[i] : NULL;
}

/* Operators take lengths and positions as size_t. One that is negative becomes too large. */
static inline const size_t *dnn__as_sizes(const dnn__node_call *call, size_t i, size_t *to) {
    const dnn_tensor *x = call->step->node->inputs[i];
    for (size_t j = 0; j < x->elements; j++) {
        const uint64_t value = (uint64_t)dnn__load_integer(x->type, call->x[i], j);
        to[j] = value > SIZE_MAX / 2 ? SIZE_MAX / 2 : (size_t)value;
    }
    return x->elements ? to : NULL;
}

/* ---- Recurrent layers ------------------------------------------------------------------------ */

/* Its inputs. The two matrices are last, so that a step which packs them can leave them out. */
enum {
    DNN__LAYER_X,
    DNN__LAYER_BIAS,
    DNN__LAYER_PEEPHOLE,
    DNN__LAYER_H,
    DNN__LAYER_C,
    DNN__LAYER_LENGTHS,
    DNN__LAYER_INPUT,
    DNN__LAYER_RECURRENT
};

/* The result is y, h, c and the lengths, each from a cache line. */
typedef struct dnn__rnn_node {
    dnn_rnn_desc desc;
    size_t directions, gates;
    dnn_shape y, state;
    size_t h_offset, c_offset, lengths_offset;
} dnn__rnn_node;

static inline size_t dnn__after_floats(size_t offset, const dnn_shape *shape) {
    const size_t bytes =
        dnn__size_mul(dnn__dims_product(shape->dims, 0, shape->rank), sizeof(float));
    return dnn__size_add(offset, dnn__size_add(bytes, (0 - bytes) % DNN__LINE_BYTES));
}

static inline bool dnn__rnn_inputs_fit(const dnn_tensor *node) {
    const dnn__rnn_node *rnn = (const dnn__rnn_node *)node->desc;
    const size_t hidden = rnn->desc.hidden_size;
    const size_t rows = dnn__size_mul(rnn->directions * rnn->gates, hidden);
    const size_t state = dnn__dims_product(rnn->state.dims, 0, 3);
    const size_t elements[] = {node->inputs[0]->elements,
                               dnn__size_mul(2, rows),
                               3 * rnn->directions * hidden,
                               state,
                               state,
                               rnn->desc.batch,
                               dnn__size_mul(rows, rnn->desc.input_size),
                               dnn__size_mul(rows, hidden)};
    for (size_t i = 0; i <= DNN__LAYER_RECURRENT; i++) {
        const dnn_tensor *x = node->inputs[i];
        if (i == DNN__LAYER_LENGTHS ? !dnn__is_index(x) : x->type != DNN_F32)
            return false;
        if (x->elements != elements[i] && (x->elements || i >= DNN__LAYER_INPUT))
            return false;
    }
    return true;
}

static inline dnn_status dnn__rnn_node_infer(dnn_tensor *node) {
    dnn__rnn_node *rnn = (dnn__rnn_node *)node->desc;
    dnn_rnn_desc *desc = &rnn->desc;
    const dnn_shape x = node->shape;
    if (desc->layers > 1 || desc->projection_size || desc->lengths ||
        desc->cell > DNN_RNN_LBR_GRU || desc->weight_order == DNN_RNN_ORDER_ONEDNN)
        return dnn__node_misfit(node, "it is one layer, without projection, attention or oneDNN's "
                                      "order, and its lengths are a tensor");
    if (x.rank != 3 || node->inputs[DNN__LAYER_RECURRENT]->shape.rank != 3)
        return dnn__node_misfit(node, "x and the weights need three axes");
    desc->steps = x.dims[desc->batch_major];
    desc->batch = x.dims[!desc->batch_major];
    desc->input_size = x.dims[2];
    desc->hidden_size = node->inputs[DNN__LAYER_RECURRENT]->shape.dims[2];
    desc->ldx = desc->ldy = 0;
    rnn->directions = desc->direction >= DNN_RNN_BOTH_CONCAT ? 2 : 1;
    rnn->gates = desc->cell == DNN_RNN_LSTM ? 4 : (desc->cell > DNN_RNN_LSTM ? 3 : 1);
    const dnn_shape state = {3, {rnn->directions, desc->batch, desc->hidden_size}};
    rnn->state = state;
    rnn->y = x;
    rnn->y.dims[2] = desc->hidden_size * (desc->direction == DNN_RNN_BOTH_CONCAT ? 2 : 1);
    if (!dnn__rnn_inputs_fit(node))
        return dnn__node_misfit(node,
                                "a weight, a state or the lengths have the wrong size or type");
    rnn->h_offset = dnn__after_floats(0, &rnn->y);
    rnn->c_offset = dnn__after_floats(rnn->h_offset, &state);
    rnn->lengths_offset = dnn__after_floats(rnn->c_offset, &state);
    const dnn_shape bytes = {
        1, {dnn__size_add(rnn->lengths_offset, dnn__size_mul(desc->batch, sizeof(size_t)))}};
    node->shape = bytes;
    node->type = DNN_U8;
    node->kernel_type = DNN_F32;
    size_t size;
    return dnn_rnn_pack_size_f32(desc, NULL, &size);
}

/* `x` has the addresses of the node's inputs, of which any may be NULL. */
static inline void dnn__rnn_node_weights(const dnn__rnn_node *rnn, const float *const *x,
                                         dnn_rnn_weights weights[2]) {
    const size_t hidden = rnn->desc.hidden_size;
    const size_t rows = rnn->gates * hidden;
    memset(weights, 0, 2 * sizeof *weights);
    for (size_t d = 0; d < rnn->directions; d++) {
        if (x[DNN__LAYER_INPUT] && x[DNN__LAYER_RECURRENT]) {
            weights[d].input = x[DNN__LAYER_INPUT] + d * rows * rnn->desc.input_size;
            weights[d].recurrent = x[DNN__LAYER_RECURRENT] + d * rows * hidden;
        }
        if (x[DNN__LAYER_BIAS]) {
            weights[d].bias = x[DNN__LAYER_BIAS] + 2 * d * rows;
            weights[d].recurrent_bias = weights[d].bias + rows;
        }
        if (x[DNN__LAYER_PEEPHOLE])
            weights[d].peephole = x[DNN__LAYER_PEEPHOLE] + 3 * d * hidden;
    }
}

static inline dnn_status dnn__rnn_node_start(dnn__graph_step *step) {
    dnn_tensor *const *inputs = step->node->inputs;
    if (inputs[DNN__LAYER_INPUT]->constant && inputs[DNN__LAYER_RECURRENT]->constant)
        step->input_count = DNN__LAYER_INPUT;
    return DNN_OK;
}

static inline dnn_status dnn__make_packed_rnn(void *state, void *to) {
    const dnn__graph_step *step = (const dnn__graph_step *)state;
    const dnn_tensor *node = step->node;
    const float *x[DNN__NODE_INPUTS] = {NULL};
    dnn_rnn_weights weights[2];
    x[DNN__LAYER_INPUT] = (const float *)dnn__borrow(node->inputs[DNN__LAYER_INPUT]);
    x[DNN__LAYER_RECURRENT] = (const float *)dnn__borrow(node->inputs[DNN__LAYER_RECURRENT]);
    DNN__TRY(node->graph->status);
    const dnn__rnn_node *rnn = (const dnn__rnn_node *)node->desc;
    dnn__rnn_node_weights(rnn, x, weights);
    return dnn_rnn_pack_f32(&node->graph->ctx, &rnn->desc, NULL, weights, to, step->packed_size);
}

static inline dnn_status dnn__rnn_node_prepare(const dnn_ctx *ctx, dnn__graph_step *step) {
    const dnn_tensor *node = step->node;
    const dnn_rnn_desc *desc = &((const dnn__rnn_node *)node->desc)->desc;
    if (step->input_count > DNN__LAYER_INPUT)
        return dnn_rnn_unpacked_workspace_size_f32(ctx, desc, &step->workspace_size);
    const size_t facts[] = {desc->cell, desc->direction, desc->weight_order};
    const dnn__fingerprint input =
        dnn__key_for(node->inputs[DNN__LAYER_INPUT], facts, sizeof facts);
    dnn__fingerprint key = input;
    if (dnn__is_shared(input))
        key = dnn__key_for(node->inputs[DNN__LAYER_RECURRENT], &input, sizeof input);
    DNN__TRY(dnn_rnn_pack_size_f32(desc, NULL, &step->packed_size));
    step->packed = dnn__derive(node->graph, key, step->packed_size, dnn__make_packed_rnn, step);
    return dnn_rnn_workspace_size_f32(ctx, desc, &step->workspace_size);
}

static inline dnn_status dnn__rnn_node_run(const dnn__node_call *call) {
    const dnn__graph_step *step = call->step;
    const dnn__rnn_node *rnn = (const dnn__rnn_node *)step->node->desc;
    const float *x[DNN__NODE_INPUTS];
    dnn_rnn_weights weights[2];
    char *y = (char *)call->y;
    if (!call->io)
        return DNN_OK;
    for (size_t i = 0; i <= DNN__LAYER_RECURRENT; i++)
        x[i] = (const float *)dnn__optional_input(call, i);
    dnn__rnn_node_weights(rnn, x, weights);
    dnn_rnn_desc desc = rnn->desc;
    desc.lengths =
        dnn__as_sizes(call, DNN__LAYER_LENGTHS, (size_t *)(void *)(y + rnn->lengths_offset));
    float *c_out = desc.cell == DNN_RNN_LSTM ? (float *)(void *)(y + rnn->c_offset) : NULL;
    const dnn_rnn_io io = {x[DNN__LAYER_X],
                           y,
                           x[DNN__LAYER_H],
                           x[DNN__LAYER_C],
                           (float *)(void *)(y + rnn->h_offset),
                           c_out,
                           NULL};
    if (step->packed)
        return dnn_rnn_packed_f32(call->ctx, &desc, weights, step->packed, step->packed_size, &io);
    return dnn_rnn_f32(call->ctx, &desc, weights, &io);
}

DNN__API dnn_tensor *dnn_graph_rnn(dnn_graph *graph, const dnn_rnn_desc *desc,
                                   const dnn_rnn_tensors *tensors, dnn_tensor **h_out,
                                   dnn_tensor **c_out) {
    dnn__node_def def = dnn__define_node(dnn__rnn_node_infer, dnn__rnn_node_run);
    def.start = dnn__rnn_node_start;
    def.prepare = dnn__rnn_node_prepare;
    dnn_tensor *all = NULL;
    if (dnn__is_ready(graph, tensors ? tensors->x : NULL) && tensors) {
        dnn_tensor *const inputs[] = {tensors->x,
                                      dnn__or_empty(graph, DNN_F32, tensors->bias),
                                      dnn__or_empty(graph, DNN_F32, tensors->peephole),
                                      dnn__or_empty(graph, DNN_F32, tensors->h),
                                      dnn__or_empty(graph, DNN_F32, tensors->c),
                                      dnn__or_empty(graph, DNN_S64, tensors->lengths),
                                      tensors->input,
                                      tensors->recurrent};
        all = dnn__node_begin(graph, &def, "rnn", sizeof(dnn__rnn_node));
        if (all && desc)
            ((dnn__rnn_node *)all->desc)->desc = *desc;
        all = dnn__node_finish(all, inputs, DNN__NODE_INPUTS);
    }
    const dnn__rnn_node *rnn =
        dnn__is_ready(graph, all) && all ? (const dnn__rnn_node *)all->desc : NULL;
    if (h_out)
        *h_out = rnn ? dnn__add_part(graph, DNN_F32, rnn->state, rnn->h_offset, all) : NULL;
    if (c_out)
        *c_out = rnn && rnn->desc.cell == DNN_RNN_LSTM
                     ? dnn__add_part(graph, DNN_F32, rnn->state, rnn->c_offset, all)
                     : NULL;
    return rnn ? dnn__add_part(graph, DNN_F32, rnn->y, 0, all) : all;
}

/* ---- Rotary embedding ------------------------------------------------------------------------ */

static inline dnn_status dnn__rotary_node_infer(dnn_tensor *node) {
    dnn_rotary_desc *desc = (dnn_rotary_desc *)node->desc;
    const dnn_tensor *table = node->inputs[1];
    const dnn_tensor *positions = node->inputs[2];
    if (node->shape.rank != 4 || !dnn__type_is_float(node->type) || table->shape.rank != 2 ||
        table->type != DNN_F32)
        return dnn__node_misfit(node,
                                "x must be floats with four axes, and the table f32 with two");
    desc->batch = node->shape.dims[0];
    desc->heads = node->shape.dims[1];
    desc->length = node->shape.dims[2];
    desc->head_size = node->shape.dims[3];
    desc->table_rows = table->shape.dims[0];
    desc->rotary_size = table->shape.dims[1];
    memset(&desc->x_strides, 0, sizeof desc->x_strides);
    desc->y_strides = desc->x_strides;
    node->kernel_type = node->type;
    if (!desc->rotary_size || desc->rotary_size % 2 || desc->rotary_size > desc->head_size)
        return DNN_ERR_ROTARY_SIZE;
    if (!dnn__is_index(positions) ||
        (positions->elements && positions->elements != desc->batch * desc->length))
        return dnn__node_misfit(node, "the positions are not one s32 or s64 for each token");
    return DNN_OK;
}

static inline dnn_status dnn__rotary_node_prepare(const dnn_ctx *ctx, dnn__graph_step *step) {
    (void)ctx;
    step->workspace_size = step->node->inputs[2]->elements * sizeof(size_t);
    return DNN_OK;
}

static inline dnn_status dnn__rotary_node_run(const dnn__node_call *call) {
    dnn_rotary_desc desc = *(const dnn_rotary_desc *)call->step->node->desc;
    if (!call->io)
        return DNN_OK;
    desc.table = (const float *)call->x[1];
    desc.positions = dnn__as_sizes(call, 2, (size_t *)call->ctx->workspace);
    if (call->step->type == DNN_F32)
        return dnn_rotary_f32(call->ctx, &desc, (const float *)call->x[0], (float *)call->y);
    return (call->step->type == DNN_BF16 ? dnn_rotary_bf16 : dnn_rotary_f16)(
        call->ctx, &desc, (const uint16_t *)call->x[0], (uint16_t *)call->y);
}

DNN__API dnn_tensor *dnn_graph_rotary(dnn_graph *graph, const dnn_rotary_desc *desc, dnn_tensor *x,
                                      dnn_tensor *table, dnn_tensor *positions) {
    dnn__node_def def = dnn__define_node(dnn__rotary_node_infer, dnn__rotary_node_run);
    def.in_place = 1;
    def.prepare = dnn__rotary_node_prepare;
    dnn_tensor *const inputs[] = {x, table, dnn__or_empty(graph, DNN_S64, positions)};
    dnn_tensor *node = dnn__node_begin(graph, &def, "rotary", sizeof *desc);
    if (node && desc)
        *(dnn_rotary_desc *)node->desc = *desc;
    return dnn__node_finish(node, inputs, 3);
}

#endif
