/* dnn__graph_attention.h: the nodes of attention and softmax, and the pattern that turns one into
 * the other. It is a private part of dnn_graph.h.
 *
 * MIT licence; see LICENSE. */
#include "dnn__graph_projections.h"
#include "dnn__graph_tensors.h"

#if defined(DNN__GRAPH_IMPLEMENTED) && !defined(DNN__GRAPH_ATTENTION_IMPLEMENTED)
#define DNN__GRAPH_ATTENTION_IMPLEMENTED

/* ---- Attention ------------------------------------------------------------------------------- */

/* A tensor as [batch][heads][length][size]. */
typedef struct dnn__heads_view {
    dnn_tensor *source;
    size_t offset;
    size_t dims[4], strides[4];
    float factor; /* by which the source has yet to be multiplied */
} dnn__heads_view;

/* What a view reads past. */
typedef enum dnn__view_reach {
    DNN__PAST_NOTHING,
    DNN__PAST_MOVES,
    DNN__PAST_FACTORS
} dnn__view_reach;

/* x is of rank 2 to 4. Optionally swaps the last two axes. */
static inline dnn__heads_view dnn__view_heads(dnn_tensor *x, dnn__view_reach reach, bool swap) {
    float factor = 1;
    const dnn__strided strided =
        reach == DNN__PAST_NOTHING
            ? dnn__dense_source(x)
            : dnn__strided_source(x, reach == DNN__PAST_FACTORS ? &factor : NULL);
    dnn__heads_view view = {strided.source, strided.offset, {1, 1, 1, 1}, {0}, factor};
    const size_t rank = x->shape.rank;
    for (size_t i = 0; i < rank; i++) {
        const size_t axis = swap && i + 2 >= rank ? 2 * rank - 3 - i : i;
        view.dims[4 - rank + i] = x->shape.dims[axis];
        view.strides[4 - rank + i] = strided.strides[axis];
    }
    return view;
}

static inline bool dnn__has_dense_rows(const dnn__heads_view *view) {
    const bool repeats_a_row = view->dims[2] > 1 && !view->strides[2];
    return (view->dims[3] <= 1 || view->strides[3] == 1) && !repeats_a_row;
}

/* From as far up as leaves the rows dense. Only a factor that shrinks q or k by a little may wait
 * for the scores, which might otherwise overflow or vanish. */
static inline dnn__heads_view dnn__best_view(dnn_tensor *x, dnn__view_reach reach, bool swap) {
    dnn__heads_view view = dnn__view_heads(x, reach, swap);
    if (!dnn__has_dense_rows(&view) || !(view.factor >= 1.0F / 32 && view.factor <= 1))
        view = dnn__view_heads(x, DNN__PAST_MOVES, swap);
    return dnn__has_dense_rows(&view) ? view : dnn__view_heads(x, DNN__PAST_NOTHING, swap);
}

/* Never all 0, which would mean dense. */
static inline dnn_head_strides dnn__strides_of_view(const dnn__heads_view *view) {
    const dnn_head_strides strides = {view->strides[0], view->strides[1],
                                      dnn__or_default(view->strides[2], view->dims[3])};
    return strides;
}

static inline bool dnn__fit_mask(dnn_attention_desc *desc, const dnn_tensor *mask) {
    const size_t scores[] = {desc->batch, desc->heads, desc->q_length, desc->kv_length};
    const size_t rank = mask->shape.rank;
    if (!rank || rank > 4 || mask->shape.dims[rank - 1] != desc->kv_length ||
        !(dnn__type_is_float(mask->type) || dnn__operator_type(mask->type) == DNN_U8))
        return false;
    for (size_t i = 0; i < rank; i++)
        if (mask->shape.dims[i] != 1 && mask->shape.dims[i] != scores[4 - rank + i])
            return false;
    size_t strides[4] = {0};
    dnn__stretched_strides(&mask->shape, 4, strides);
    desc->mask.type = dnn__operator_type(mask->type);
    desc->mask.batch_stride = strides[0];
    desc->mask.head_stride = strides[1];
    desc->mask.row_stride = strides[2];
    return true;
}

/* Fills desc in from q, k and v, if they suit one another. */
static inline bool dnn__fit_heads(dnn_attention_desc *desc, const dnn__heads_view views[3]) {
    const size_t *q = views[0].dims;
    const size_t *k = views[1].dims;
    const size_t *v = views[2].dims;
    desc->batch = q[0];
    desc->heads = q[1];
    desc->q_length = q[2];
    desc->head_size = q[3];
    desc->kv_heads = k[1];
    desc->kv_length = k[2];
    desc->v_size = v[3];
    desc->q_strides = dnn__strides_of_view(&views[0]);
    desc->k_strides = dnn__strides_of_view(&views[1]);
    desc->v_strides = dnn__strides_of_view(&views[2]);
    memset(&desc->out_strides, 0, sizeof desc->out_strides);
    desc->q_type = views[0].source->type;
    return (k[0] == q[0] || k[0] == 1) && (v[0] == q[0] || v[0] == 1) && k[1] && k[1] == v[1] &&
           k[2] == v[2] && k[3] == q[3] && v[3] && views[1].source->type == views[2].source->type &&
           dnn__type_is_float(views[1].source->type);
}

static inline dnn_status dnn__attention_node_infer(dnn_tensor *node) {
    dnn_attention_desc *desc = (dnn_attention_desc *)node->desc;
    dnn__heads_view views[3];
    for (size_t i = 0; i < 3; i++) {
        if (node->inputs[i]->shape.rank < 2 || node->inputs[i]->shape.rank > 4)
            return dnn__node_misfit(node, "q, k and v need two to four axes");
        views[i] = dnn__view_heads(node->inputs[i], DNN__PAST_NOTHING, false);
    }
    if (!dnn__fit_heads(desc, views))
        return dnn__node_misfit(node, "q, k and v do not suit one another");
    if (node->input_count > 3 && !dnn__fit_mask(desc, node->inputs[3]))
        return dnn__node_misfit(node, "the mask does not suit the scores");
    if (desc->mask.data)
        return dnn__node_fails(node, DNN_ERR_GRAPH_TENSOR, "desc.mask is set: pass a tensor");
    node->shape.dims[node->shape.rank - 1] = desc->v_size;
    node->type = desc->out_type = desc->out_type ? desc->out_type : node->type;
    node->kernel_type = node->inputs[1]->type;
    return DNN_OK;
}

static inline void dnn__read_views(dnn_tensor *node, const dnn__heads_view views[3]) {
    for (size_t i = 0; i < 3; i++) {
        node->inputs[i] = views[i].source;
        node->input_offsets[i] = views[i].offset * dnn__element_bytes(views[i].source->type);
    }
}

static inline void dnn__attention_node_rewrite(dnn_tensor *node) {
    dnn__heads_view views[3];
    for (size_t i = 0; i < 3; i++)
        views[i] = dnn__best_view(node->inputs[i], DNN__PAST_MOVES, false);
    dnn__read_views(node, views);
    dnn__fit_heads((dnn_attention_desc *)node->desc, views);
}

/* A transpose of the heads that follows becomes the attention itself, with strides for `out`. */
static inline bool dnn__attention_writes_transposed(dnn_tensor *consumer) {
    const dnn_tensor *attention = consumer->inputs[0];
    dnn_attention_desc *desc = (dnn_attention_desc *)attention->desc;
    const size_t rank = attention->shape.rank;
    if (consumer->def.role != DNN__ROLE_TRANSPOSE || attention->uses != 1 || attention->constant ||
        desc->out_strides.row || dnn__order_of(consumer)[rank - 1] != rank - 1)
        return false;
    dnn__heads_view out = {consumer, 0, {1, 1, 1, desc->v_size}, {0}, 1};
    for (size_t i = 0; i < rank; i++)
        out.strides[4 - rank + dnn__order_of(consumer)[i]] =
            dnn__dims_product(consumer->shape.dims, i + 1, rank);
    desc->out_strides = dnn__strides_of_view(&out);
    consumer->def = attention->def;
    consumer->op = attention->op;
    consumer->desc = desc;
    consumer->kernel_type = attention->kernel_type;
    consumer->input_count = attention->input_count;
    memcpy(consumer->input_offsets, attention->input_offsets, sizeof attention->input_offsets);
    for (size_t i = 0; i < attention->input_count; i++)
        consumer->inputs[i] = attention->inputs[i];
    return true;
}

static inline dnn_status dnn__attention_node_prepare(const dnn_ctx *ctx, dnn__graph_step *step) {
    dnn_attention_desc *desc = (dnn_attention_desc *)step->node->desc;
    desc->kv_lengths = (const size_t *)dnn__graph_keep(step->node->graph, desc->kv_lengths,
                                                       desc->batch, sizeof(size_t));
    dnn_attention_desc masked = *desc;
    masked.mask.data = step->input_count > 3 ? step : NULL; /* any address */
    return dnn_attention_workspace_size(ctx, &masked, &step->workspace_size);
}

static inline dnn_status dnn__attention_node_run(const dnn__node_call *call) {
    dnn_attention_desc desc = *(const dnn_attention_desc *)call->step->node->desc;
    desc.mask.data = call->x[3];
    if (call->step->type == DNN_F32)
        return dnn_attention_f32(call->ctx, &desc, (const float *)call->x[0],
                                 (const float *)call->x[1], (const float *)call->x[2],
                                 (float *)call->y);
    return (call->step->type == DNN_BF16 ? dnn_attention_bf16 : dnn_attention_f16)(
        call->ctx, &desc, call->x[0], (const uint16_t *)call->x[1], (const uint16_t *)call->x[2],
        call->y);
}

static inline dnn__node_def dnn__attention_node_def(dnn_graph *graph) {
    if (dnn__graph_is_open(graph))
        graph->merge_products = dnn__merge_projections;
    dnn__node_def def = dnn__define_node(dnn__attention_node_infer, dnn__attention_node_run);
    def.role = DNN__ROLE_ATTENTION;
    def.rewrite_consumer = dnn__attention_writes_transposed;
    def.rewrite = dnn__attention_node_rewrite;
    def.prepare = dnn__attention_node_prepare;
    return def;
}

DNN__API dnn_tensor *dnn_graph_attention(dnn_graph *graph, const dnn_attention_desc *desc,
                                         dnn_tensor *q, dnn_tensor *k, dnn_tensor *v,
                                         dnn_tensor *mask) {
    dnn_tensor *const inputs[] = {q, k, v, mask};
    const dnn__node_def def = dnn__attention_node_def(graph);
    dnn_tensor *node = dnn__node_begin(graph, &def, "attention", sizeof *desc);
    if (node && desc)
        *(dnn_attention_desc *)node->desc = *desc;
    return dnn__node_finish(node, inputs, mask ? 4 : 3);
}

/* ---- Attention that is spelt out: matmul, scale, mask, softmax, matmul ----------------------- */

typedef struct dnn__score_path {
    dnn_tensor *at; /* as far up from the softmax as is understood */
    dnn_tensor *mask;
    float scale;
} dnn__score_path;

/* Moves up to an input, if nothing else reads it and it was not stretched. */
static inline bool dnn__climb(dnn__score_path *path, size_t input) {
    const dnn_tensor *from = path->at;
    path->at = from->inputs[input];
    return path->at->uses == 1 && !path->at->constant &&
           dnn__same_dims(&path->at->shape, &from->shape);
}

/* The scores may be on either side of a sum. */
static inline bool dnn__climb_mask(dnn__score_path *path, size_t side) {
    const dnn_tensor *x = path->at;
    float fill = 0;
    if (dnn__is_binary(x, DNN_BINARY_ADD)) {
        path->mask = x->inputs[!side];
        return path->scale == 1 && dnn__climb(path, side);
    }
    if (x->def.role != DNN__ROLE_SELECT)
        return true;
    path->mask = x->inputs[0];
    return dnn__operator_type(path->mask->type) == DNN_U8 &&
           dnn__scalar_value(x->inputs[2], &fill) &&
           (uint32_t)dnn__word(&fill) == 0xFF800000 /* minus infinity */ && dnn__climb(path, 1);
}

static inline bool dnn__climb_scale(dnn__score_path *path) {
    const dnn_tensor *x = path->at;
    const dnn_tensor *scores = dnn__unscaled(x, &path->scale);
    return !scores ||
           (dnn__is_normal_float(path->scale) && dnn__climb(path, scores != x->inputs[0]));
}

/* With bf16 dot products, attention from bf16 to bf16 rounds the probabilities to bf16 too. That
 * must not happen to a graph that keeps them in f32. */
static inline bool dnn__would_narrow_probabilities(const dnn_attention_desc *desc,
                                                   const dnn_tensor *probabilities) {
    return probabilities->type == DNN_F32 && desc->q_type == DNN_BF16 && desc->out_type == DNN_BF16;
}

/* NULL unless x is a matmul of floats, with no bias and at most four axes. */
static inline const dnn_gemm_desc *dnn__plain_matmul(const dnn_tensor *x) {
    if (x->def.role != DNN__ROLE_MATMUL || x->input_count > 2 || x->kernel_type == DNN_S8 ||
        x->shape.rank > 4)
        return NULL;
    return &((const dnn__matmul_node *)x->desc)->desc;
}

/* Turns `node`, the second matmul, into attention, if the operator takes it. */
static inline bool dnn__become_attention(dnn_tensor *node, const dnn__score_path *path) {
    const dnn_gemm_desc *first = dnn__plain_matmul(path->at);
    const dnn_gemm_desc *second = dnn__plain_matmul(node);
    if (!first || !second || second->trans_a)
        return false;
    const dnn__heads_view views[] = {
        dnn__best_view(path->at->inputs[0], DNN__PAST_FACTORS, first->trans_a),
        dnn__best_view(path->at->inputs[1], DNN__PAST_FACTORS, !first->trans_b),
        dnn__best_view(node->inputs[1], DNN__PAST_MOVES, second->trans_b)};
    dnn_attention_desc desc;
    memset(&desc, 0, sizeof desc);
    desc.scale = path->scale * views[0].factor * views[1].factor;
    desc.out_type = node->type;
    if (!dnn__is_normal_float(desc.scale) || !dnn__fit_heads(&desc, views) ||
        (path->mask && !dnn__fit_mask(&desc, path->mask)) || !dnn__has_dense_rows(&views[0]) ||
        !dnn__has_dense_rows(&views[1]) || !dnn__has_dense_rows(&views[2]) ||
        dnn__would_narrow_probabilities(&desc, node->inputs[0]))
        return false;
    dnn_tensor attention = *node;
    attention.def = dnn__attention_node_def(node->graph);
    attention.desc = &desc;
    dnn__graph_step step;
    dnn__step_init(&step, &attention);
    if (dnn__step_rehearse(NULL, &step) != DNN_OK)
        return false;
    void *kept = dnn__heap_take(node->graph, &node->graph->lasting, sizeof desc);
    if (!kept)
        return false;
    node->desc = memcpy(kept, &desc, sizeof desc);
    node->def = attention.def;
    node->op = "attention";
    dnn__read_views(node, views);
    node->inputs[3] = path->mask;
    node->input_count = path->mask ? 4 : 3;
    return true;
}

/* ---- Softmax --------------------------------------------------------------------------------- */

static inline bool dnn__softmax_finds_attention(dnn_tensor *consumer) {
    dnn_tensor *softmax = consumer->inputs[0];
    const dnn_softmax_desc *desc = (const dnn_softmax_desc *)softmax->desc;
    if (desc->log || softmax->uses != 1 || softmax->constant ||
        dnn__axis_within(&softmax->shape, softmax->axis) != softmax->shape.rank - 1)
        return false;
    const float own_scale = dnn__float_or(desc->scale, 1);
    for (size_t side = 0; side < 2; side++) {
        dnn__score_path path = {softmax, NULL, own_scale};
        if (!dnn__climb(&path, 0) || !dnn__climb_mask(&path, side) || !dnn__climb_scale(&path))
            continue;
        /* Softmax subtracts the greatest score before it applies its own scale, and attention
         * afterwards, when the scores may have overflowed. */
        const bool may_overflow = own_scale > 1 && fabsf(path.scale) > 1;
        if (!may_overflow && dnn__become_attention(consumer, &path))
            return true;
    }
    return false;
}

static inline dnn_status dnn__softmax_node_infer(dnn_tensor *node) {
    dnn_softmax_desc *desc = (dnn_softmax_desc *)node->desc;
    desc->shape = node->shape;
    return dnn__infer_types(node, &desc->x_type, desc->y_type, desc->post_op_count);
}

static inline dnn_status dnn__softmax_node_run(const dnn__node_call *call) {
    const dnn__graph_step *step = call->step;
    dnn_softmax_desc desc = *(const dnn_softmax_desc *)step->node->desc;
    desc.post_ops = call->post_ops;
    desc.post_op_count = step->tail_length;
    desc.y_type = step->result->type;
    if (step->type == DNN_F32)
        return dnn_softmax_f32(call->ctx, &desc, step->node->axis, (const float *)call->x[0],
                               (float *)call->y);
    return (step->type == DNN_BF16 ? dnn_softmax_bf16 : dnn_softmax_f16)(
        call->ctx, &desc, step->node->axis, call->x[0], call->y);
}

DNN__API dnn_tensor *dnn_graph_softmax(dnn_graph *graph, const dnn_softmax_desc *desc, int axis,
                                       dnn_tensor *x) {
    dnn__node_def def = dnn__define_node(dnn__softmax_node_infer, dnn__softmax_node_run);
    def.role = DNN__ROLE_SOFTMAX;
    def.tail = DNN__TAIL_OF_ANY_TYPE;
    def.in_place = 1;
    def.rewrite_consumer = dnn__softmax_finds_attention;
    return dnn__node_add(graph, &def, "softmax", desc, sizeof *desc, axis, x);
}

#endif
