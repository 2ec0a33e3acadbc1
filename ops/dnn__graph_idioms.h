/* dnn__graph_idioms.h: finds the activations and norms that exporters spell out as arithmetic. It
 * is a private part of dnn_graph.h.
 *
 * Offers: dnn__binary_op_of, dnn__is_binary, dnn__argument_of, dnn__find_norm, dnn__find_idiom.
 *
 * Each finder takes the last node of an idiom, and returns the node that replaces it, or NULL.
 *
 * MIT licence; see LICENSE. */
#include "dnn__graph_moves.h"

#if defined(DNN__GRAPH_IMPLEMENTED) && !defined(DNN__GRAPH_IDIOMS_IMPLEMENTED)
#define DNN__GRAPH_IDIOMS_IMPLEMENTED

/* ---- The pieces of an idiom. Each takes NULL, and gives NULL unless x is that piece ---------- */

static inline dnn_binary_op dnn__binary_op_of(const dnn_tensor *node) {
    return ((const dnn_binary_desc *)node->desc)->op;
}

static inline bool dnn__is_binary(const dnn_tensor *x, dnn_binary_op op) {
    return x && x->def.role == DNN__ROLE_BINARY && dnn__binary_op_of(x) == op;
}

/* Exporters print their constants with about seven digits. */
static inline bool dnn__is_about(float x, float wanted) {
    return dnn__is_finite(x) && fabsf(x - wanted) <= 2e-6F * fabsf(wanted);
}

static inline const float *dnn__parameters_of(const dnn_tensor *eltwise) {
    return ((const dnn_post_op *)eltwise->desc)->params;
}

/* The argument of a function. */
static inline dnn_tensor *dnn__argument_of(const dnn_tensor *x, dnn_post_op function) {
    if (!x || x->def.role != DNN__ROLE_ELTWISE ||
        ((const dnn_post_op *)x->desc)->def != function.def)
        return NULL;
    return x->inputs[0];
}

/* What is combined with one constant, which may be on the left unless it is a divisor. */
static inline dnn_tensor *dnn__with_scalar(const dnn_tensor *x, dnn_binary_op op, float *scalar) {
    if (!x || !dnn__is_binary(x, op))
        return NULL;
    for (size_t side = 0; side <= (op != DNN_BINARY_DIV); side++) {
        dnn_tensor *input = x->inputs[side];
        DNN__ASSUME(input);
        if (input->type == x->type && dnn__same_dims(&input->shape, &x->shape) &&
            dnn__scalar_value(x->inputs[!side], scalar))
            return input;
    }
    return NULL;
}

/* What is multiplied by a constant. That is multiplied into `factor`. */
static inline dnn_tensor *dnn__scaled(const dnn_tensor *x, float *factor) {
    float scalar = 1;
    dnn_tensor *found = dnn__argument_of(x, dnn_post_scale(1));
    if (found)
        scalar = dnn__parameters_of(x)[0];
    else
        found = dnn__with_scalar(x, DNN_BINARY_MUL, &scalar);
    if (found) {
        *factor *= scalar;
        return found;
    }
    found = dnn__with_scalar(x, DNN_BINARY_DIV, &scalar);
    if (!found || !dnn__is_normal_float(scalar))
        return NULL;
    *factor /= scalar;
    return found;
}

static inline dnn_tensor *dnn__scaled_by(const dnn_tensor *x, float wanted) {
    float factor = 1;
    dnn_tensor *found = dnn__scaled(x, &factor);
    return dnn__is_about(factor, wanted) ? found : NULL;
}

static inline dnn_tensor *dnn__shifted_by(const dnn_tensor *x, float wanted) {
    float term = 0;
    dnn_tensor *found = dnn__with_scalar(x, DNN_BINARY_ADD, &term);
    return dnn__is_about(term, wanted) ? found : NULL;
}

/* The base of a power, with no factor. */
static inline dnn_tensor *dnn__base_of(const dnn_tensor *x, float exponent) {
    dnn_tensor *base = dnn__argument_of(x, dnn_post_pow(1, 1));
    if (base && dnn__parameters_of(x)[0] == 1 && dnn__parameters_of(x)[1] == exponent)
        return base;
    if (exponent == 0.5F)
        return dnn__argument_of(x, dnn_post_sqrt());
    if (exponent != 2)
        return NULL;
    if (dnn__is_binary(x, DNN_BINARY_MUL) && x->inputs[0] == x->inputs[1])
        return x->inputs[0];
    return dnn__argument_of(x, dnn_post_square());
}

/* The other input of a sum or a product, of which one is `known`. */
static inline dnn_tensor *dnn__other_than(const dnn_tensor *x, dnn_binary_op op,
                                          const dnn_tensor *known) {
    if (!dnn__is_binary(x, op))
        return NULL;
    if (x->inputs[0] == known)
        return x->inputs[1];
    return x->inputs[1] == known ? x->inputs[0] : NULL;
}

/* ---- Activations: a constant, times x, times a gate that depends on x ------------------------ */

/* Whether y is sqrt(2 / pi) * (x + 0.044715 * x^3). */
static inline bool dnn__is_gelu_cubic(const dnn_tensor *y, const dnn_tensor *x) {
    const dnn_tensor *sum = dnn__scaled_by(y, 0.797884561F);
    const dnn_tensor *cube = dnn__scaled_by(dnn__other_than(sum, DNN_BINARY_ADD, x), 0.044715F);
    return dnn__base_of(cube, 3) == x ||
           dnn__base_of(dnn__other_than(cube, DNN_BINARY_MUL, x), 2) == x;
}

/* The function that gives factor * x * gate. It has no definition if there is none. */
static inline dnn_post_op dnn__gated_function(float factor, const dnn_tensor *x,
                                              const dnn_tensor *gate) {
    const dnn_post_op none = {NULL, NULL, 0, 0, 0, {0, 0}};
    if (dnn__is_about(factor, 0.5F)) {
        const dnn_tensor *curve = dnn__shifted_by(gate, 1);
        if (dnn__scaled_by(dnn__argument_of(curve, dnn_post_erf()), 0.707106781F) == x)
            return dnn_post_gelu_erf();
        return dnn__is_gelu_cubic(dnn__argument_of(curve, dnn_post_tanh()), x)
                   ? dnn_post_gelu_tanh()
                   : none;
    }
    if (dnn__is_about(factor, 1.0F / 6) &&
        dnn__shifted_by(dnn__argument_of(gate, dnn_post_clamp(0, 0)), 3) == x &&
        dnn__parameters_of(gate)[0] == 0 && dnn__parameters_of(gate)[1] == 6)
        return dnn_post_hardswish(1.0F / 6, 0.5F);
    if (factor != 1)
        return none;
    if (dnn__argument_of(gate, dnn_post_hardsigmoid(0, 0)) == x)
        return dnn_post_hardswish(dnn__parameters_of(gate)[0], dnn__parameters_of(gate)[1]);
    const dnn_tensor *logit = dnn__argument_of(gate, dnn_post_sigmoid());
    if (logit == x)
        return dnn_post_silu();
    return dnn__scaled(logit, &factor) == x && dnn__is_normal_float(factor) ? dnn_post_swish(factor)
                                                                            : none;
}

/* The constant may scale the product, x or the gate. */
static inline dnn_tensor *dnn__find_activation(dnn_tensor *node) {
    float outer = 1;
    const dnn_tensor *scaled = dnn__scaled(node, &outer);
    const dnn_tensor *product = scaled ? scaled : node;
    for (size_t trial = 0; dnn__is_binary(product, DNN_BINARY_MUL) && trial < 6; trial++) {
        float factor = outer;
        dnn_tensor *x = product->inputs[trial % 2];
        const dnn_tensor *gate = product->inputs[1 - trial % 2];
        if (trial / 2 == 1)
            x = dnn__scaled(x, &factor);
        if (trial / 2 == 2)
            gate = dnn__scaled(gate, &factor);
        if (!x || !gate || x->type != node->type)
            continue;
        const dnn_post_op function = dnn__gated_function(factor, x, gate);
        if (function.def)
            return dnn_graph_eltwise(node->graph, function, x);
    }
    return NULL;
}

/* ---- Layer and RMS norm ---------------------------------------------------------------------- */

/* What a mean is taken of. It is along the axes of `axes` or, if that is 0, sets it. */
static inline dnn_tensor *dnn__averaged(const dnn_tensor *x, uint32_t *axes) {
    const dnn_reduce_desc *desc = x ? (const dnn_reduce_desc *)x->desc : NULL;
    if (!x || x->def.role != DNN__ROLE_REDUCE || desc->op != DNN_REDUCE_MEAN || !desc->axes ||
        (*axes && desc->axes != *axes))
        return NULL;
    *axes = desc->axes;
    return x->inputs[0];
}

/* v, from 1 / sqrt(v) in any of its spellings. */
static inline dnn_tensor *dnn__under_inverse_root(const dnn_tensor *x) {
    float one = 0;
    if (dnn__is_binary(x, DNN_BINARY_DIV) && dnn__scalar_value(x->inputs[0], &one) && one == 1)
        return dnn__base_of(x->inputs[1], 0.5F);
    dnn_tensor *root = dnn__base_of(x, -1);
    return root ? dnn__base_of(root, 0.5F) : dnn__base_of(x, -0.5F);
}

/* A norm along any one axis is one along the last between two transposes, which often cancel. */
static inline dnn_tensor *dnn__norm_along(const dnn_norm_desc *desc, size_t axis, dnn_tensor *x,
                                          dnn_tensor *node) {
    const size_t rank = x->shape.rank;
    size_t there[DNN_MAX_RANK] = {0};
    size_t back[DNN_MAX_RANK] = {0};
    if (axis + 1 == rank)
        return dnn_graph_norm(x->graph, desc, x);
    for (size_t i = 0; i < rank; i++) {
        there[i] = i + 1 == rank ? axis : i + (i >= axis);
        back[there[i]] = i;
    }
    node->worker = dnn_graph_norm(x->graph, desc, dnn_graph_transpose(x->graph, rank, there, x));
    dnn_tensor *result = dnn_graph_transpose(x->graph, rank, back, node->worker);
    if (result)
        result->of_image = true;
    return result;
}

/* d / sqrt(mean(d^2) + epsilon), where d is x less its mean or, for RMS, x. */
static inline dnn_tensor *dnn__find_norm(dnn_tensor *node) {
    const bool divides = dnn__is_binary(node, DNN_BINARY_DIV);
    for (size_t side = 0; side < (divides ? 1U : 2U); side++) {
        dnn_tensor *d = node->inputs[side];
        const dnn_tensor *other = node->inputs[!side];
        const dnn_tensor *padded =
            divides ? dnn__base_of(other, 0.5F) : dnn__under_inverse_root(other);
        dnn_norm_desc desc;
        memset(&desc, 0, sizeof desc);
        uint32_t axes = 0;
        const dnn_tensor *variance = dnn__with_scalar(padded, DNN_BINARY_ADD, &desc.epsilon);
        if (!d || dnn__base_of(dnn__averaged(variance, &axes), 2) != d || (axes & (axes - 1)) ||
            d->type != node->type || !dnn__same_dims(&d->shape, &node->shape) ||
            !dnn__is_normal_float(desc.epsilon) || desc.epsilon < 0)
            continue;
        const bool centred = dnn__is_binary(d, DNN_BINARY_SUB) && d->inputs[0]->type == d->type &&
                             dnn__averaged(d->inputs[1], &axes) == d->inputs[0];
        desc.kind = centred ? DNN_NORM_LAYER : DNN_NORM_RMS;
        size_t axis = 0;
        while (axes >>= 1)
            axis++;
        return dnn__norm_along(&desc, axis, centred ? d->inputs[0] : d, node);
    }
    return NULL;
}

/* ---- All of them ----------------------------------------------------------------------------- */

static inline dnn_tensor *dnn__find_idiom(dnn_tensor *node) {
    if (!dnn__is_binary(node, DNN_BINARY_MUL) && !dnn__is_binary(node, DNN_BINARY_DIV))
        return NULL;
    dnn_tensor *found = dnn__find_activation(node);
    return found || !node->graph->find_norm ? found : node->graph->find_norm(node);
}

#endif
