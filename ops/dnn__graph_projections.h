/* dnn__graph_projections.h: merges the products that make attention's q, k and v from one input. It
 * is a private part of dnn_graph.h.
 *
 * Offers: dnn__merge_projections.
 *
 * The merged product reads, quantises and shares out that input once, and attention takes its
 * columns by strides. Other products that share an input stay apart, since each then keeps its own
 * tail, and writes where its reader wants it.
 *
 * MIT licence; see LICENSE. */
#include "dnn__graph_idioms.h"
#include "dnn__graph_products.h"

#if defined(DNN__GRAPH_IMPLEMENTED) && !defined(DNN__GRAPH_PROJECTIONS_IMPLEMENTED)
#define DNN__GRAPH_PROJECTIONS_IMPLEMENTED

/* One input of attention: product * (scale * factors) + bias, where only a product of integers has
 * the middle term. */
typedef struct dnn__projection {
    dnn_tensor *product;
    dnn_tensor *scale, *factors, *bias; /* each may be NULL */
    size_t columns;
} dnn__projection;

/* If *x is `op` of a tensor and an f32 constant with only a last axis, moves *x up to that tensor
 * and returns the constant. */
static inline dnn_tensor *dnn__peel_constant(dnn_tensor **x, dnn_binary_op op) {
    if (!dnn__is_binary(*x, op) || (*x)->uses != 1)
        return NULL;
    const size_t side = (*x)->inputs[0]->constant;
    dnn_tensor *constant = (*x)->inputs[!side];
    if (!constant->constant || constant->type != DNN_F32 ||
        constant->elements != dnn__dim_from_end(&constant->shape, 0))
        return NULL;
    *x = (*x)->inputs[side];
    return constant;
}

/* Moves *x up past the scaling of integer sums, if it is that. */
static inline void dnn__peel_scales(dnn__projection *projection, dnn_tensor **x) {
    if (!dnn__is_binary(*x, DNN_BINARY_MUL) || (*x)->uses != 1)
        return;
    const size_t side = (*x)->inputs[1]->def.role == DNN__ROLE_CAST;
    const dnn_tensor *sums = (*x)->inputs[side];
    dnn_tensor *scale = (*x)->inputs[!side];
    if (sums->def.role != DNN__ROLE_CAST || sums->type != DNN_F32 || sums->uses != 1)
        return;
    projection->factors = dnn__peel_constant(&scale, DNN_BINARY_MUL);
    if (projection->factors && scale->elements == 1 && scale->shape.rank <= 1) {
        projection->scale = scale;
        *x = sums->inputs[0];
    }
}

static inline bool dnn__find_projection(dnn__projection *projection, dnn_tensor *x) {
    const dnn_tensor *source = x;
    memset(projection, 0, sizeof *projection);
    while (x->def.role == DNN__ROLE_RESHAPE && x->uses == 1)
        x = x->inputs[0];
    projection->bias = dnn__peel_constant(&x, DNN_BINARY_ADD);
    dnn__peel_scales(projection, &x);
    if (x->def.role != DNN__ROLE_MATMUL || x->uses != 1 || x->constant ||
        x->elements != source->elements)
        return false;
    const dnn__matmul_node *matmul = (const dnn__matmul_node *)x->desc;
    if (matmul->product.of_integers ? !projection->scale || !x->inputs[3]->constant
                                    : x->type != source->type || projection->scale)
        return false;
    if (!matmul->product.of_integers && x->input_count > 2) {
        if (projection->bias || !x->inputs[2]->constant || x->inputs[2]->type != DNN_F32)
            return false;
        projection->bias = x->inputs[2];
    }
    projection->product = x;
    projection->columns = matmul->desc.n;
    return x->inputs[1]->constant && x->inputs[1]->shape.rank == 2 && !matmul->product.x_scaling;
}

static inline bool dnn__can_merge(const dnn__projection *a, const dnn__projection *b) {
    const dnn_tensor *p = a->product;
    const dnn_tensor *q = b->product;
    const dnn_gemm_desc *of_p = &((const dnn__matmul_node *)p->desc)->desc;
    const dnn_gemm_desc *of_q = &((const dnn__matmul_node *)q->desc)->desc;
    return p->inputs[0] == q->inputs[0] && p->inputs[1]->type == q->inputs[1]->type &&
           p->type == q->type && of_p->trans_a == of_q->trans_a && of_p->trans_b == of_q->trans_b &&
           a->scale == b->scale && (!a->scale || p->inputs[2] == q->inputs[2]);
}

/* The strides of input i of attention, and the lengths of their axes. */
static inline void dnn__axes_of_input(dnn_attention_desc *desc, size_t i, size_t *strides[3],
                                      size_t lengths[3]) {
    dnn_head_strides *all[] = {&desc->q_strides, &desc->k_strides, &desc->v_strides};
    strides[0] = &all[i]->batch;
    strides[1] = &all[i]->head;
    strides[2] = &all[i]->row;
    lengths[0] = desc->batch;
    lengths[1] = i ? desc->kv_heads : desc->heads;
    lengths[2] = i ? desc->kv_length : desc->q_length;
}

/* Whether each axis of input i goes either from row to row of a product, or along one row. */
static inline bool dnn__keeps_to_rows(const dnn_tensor *node, size_t i, size_t columns) {
    dnn_attention_desc *desc = (dnn_attention_desc *)node->desc;
    size_t *strides[3];
    size_t lengths[3];
    size_t reach = i == 2 ? desc->v_size : desc->head_size;
    dnn__axes_of_input(desc, i, strides, lengths);
    for (size_t a = 0; a < 3; a++)
        reach += *strides[a] % columns ? *strides[a] * (lengths[a] - 1) : 0;
    return !node->input_offsets[i] && reach <= columns;
}

/* Has input i read the columns of the merged product from `first` on. */
static inline void dnn__read_merged(dnn_tensor *node, size_t i, dnn_tensor *merged, size_t first,
                                    size_t columns) {
    size_t *strides[3];
    size_t lengths[3];
    dnn__axes_of_input((dnn_attention_desc *)node->desc, i, strides, lengths);
    for (size_t a = 0; a < 3; a++)
        if (*strides[a] % columns == 0)
            *strides[a] = *strides[a] / columns * dnn__dim_from_end(&merged->shape, 0);
    node->inputs[i]->worker = merged;
    node->inputs[i] = merged;
    node->input_offsets[i] = first * dnn__element_bytes(merged->type);
}

/* A value for each column of the merged product, from each part's one or many, or else 0. */
static inline dnn_tensor *dnn__join_columns_of(dnn_graph *graph, const dnn__projection *parts,
                                               dnn_tensor *const *values, size_t count) {
    static const float zero = 0;
    dnn_tensor *rows[3];
    for (size_t i = 0; i < count; i++) {
        const dnn_shape flat = {1, {values[i] ? values[i]->elements : 1}};
        const dnn_shape row = {1, {parts[i].columns}};
        rows[i] = values[i] ? values[i] : dnn_graph_literal(graph, DNN_F32, flat, &zero);
        if (values[i] && values[i]->shape.rank != 1)
            rows[i] = dnn_graph_reshape(graph, flat, rows[i]);
        if (flat.dims[0] != row.dims[0])
            rows[i] = dnn_graph_expand(graph, row, rows[i]);
    }
    return dnn_graph_concat(graph, 0, count, rows);
}

/* One zero point for all the weights costs less than one for each column. */
static inline dnn_tensor *dnn__join_zero_points(dnn_graph *graph, const dnn__projection *parts,
                                                size_t count) {
    dnn_tensor *zeros[3] = {parts->product->inputs[3]};
    bool are_equal = true;
    for (size_t i = 0; i < count; i++) {
        zeros[i] = parts[i].product->inputs[3];
        are_equal = are_equal && zeros[i]->elements == 1 && dnn__folded(zeros[i]) &&
                    dnn__word(zeros[i]->data) == dnn__word(zeros[0]->data);
    }
    return are_equal ? zeros[0] : dnn__join_columns_of(graph, parts, zeros, count);
}

static inline dnn_tensor *dnn__add_merged_product(const dnn__projection *parts, size_t count) {
    const dnn_tensor *first = parts->product;
    dnn_graph *graph = first->graph;
    dnn_tensor *weights[3];
    dnn_tensor *biases[3];
    dnn_tensor *factors[3];
    bool has_bias = false;
    for (size_t i = 0; i < count; i++) {
        weights[i] = parts[i].product->inputs[1];
        biases[i] = parts[i].bias;
        factors[i] = parts[i].factors;
        has_bias = has_bias || biases[i];
    }
    const bool transposed = ((const dnn__matmul_node *)first->desc)->desc.trans_b;
    dnn_tensor *all = dnn_graph_concat(graph, !transposed, count, weights);
    dnn_tensor *bias = has_bias ? dnn__join_columns_of(graph, parts, biases, count) : NULL;
    if (!parts->scale)
        return dnn__product_finish(dnn__node_copy(first), first->inputs[0], all, bias);
    dnn_tensor *const inputs[] = {first->inputs[0], all, first->inputs[2],
                                  dnn__join_zero_points(graph, parts, count)};
    dnn_tensor *scales = dnn_graph_binary(graph, DNN_BINARY_MUL, parts->scale,
                                          dnn__join_columns_of(graph, parts, factors, count));
    dnn_tensor *y = dnn__node_finish(dnn__node_copy(first), inputs, 4);
    y = dnn_graph_binary(graph, DNN_BINARY_MUL, dnn_graph_cast(graph, DNN_F32, y), scales);
    return bias ? dnn_graph_binary(graph, DNN_BINARY_ADD, y, bias) : y;
}

/* Merges v with k, and with q too if it can. The node stays, so this returns NULL. */
static inline dnn_tensor *dnn__merge_projections(dnn_tensor *node) {
    dnn__projection parts[3];
    size_t first = 3;
    if (node->def.role != DNN__ROLE_ATTENTION)
        return NULL;
    while (first && dnn__find_projection(&parts[first - 1], node->inputs[first - 1]) &&
           dnn__can_merge(&parts[first - 1], &parts[2]) &&
           dnn__keeps_to_rows(node, first - 1, parts[first - 1].columns))
        first--;
    dnn_tensor *merged = first < 2 ? dnn__add_merged_product(parts + first, 3 - first) : NULL;
    size_t column = 0;
    for (size_t i = first; merged && dnn__graph_is_open(node->graph) && i < 3; i++) {
        dnn__read_merged(node, i, merged, column, parts[i].columns);
        column += parts[i].columns;
    }
    return NULL;
}

#endif
