/* dnn__onnx_shapes.h: the operators that ask for shapes, change them, or make tensors from them;
 * and If. It is a private part of dnn_onnx.h.
 *
 * Offers: dnn__onnx_shape_op, dnn__onnx_size_op, dnn__onnx_constant_of_shape, dnn__onnx_range,
 * dnn__onnx_eye_like, dnn__onnx_trilu, dnn__onnx_reshape, dnn__onnx_flatten, dnn__onnx_squeeze,
 * dnn__onnx_unsqueeze, dnn__onnx_transpose, dnn__onnx_depth_to_space, dnn__onnx_concat,
 * dnn__onnx_split, dnn__onnx_slice, dnn__onnx_expand, dnn__onnx_tile, dnn__onnx_pad, dnn__onnx_if,
 * dnn__onnx_end_branch.
 *
 * MIT licence; see LICENSE. */
#include "dnn__onnx_call.h"

#if defined(DNN__ONNX_IMPLEMENTED) && !defined(DNN__ONNX_SHAPES_IMPLEMENTED)
#define DNN__ONNX_SHAPES_IMPLEMENTED

/* ---- Shapes as tensors ----------------------------------------------------------------------- */

/* From the end if it is negative, and then held from `least` to `greatest`. */
static inline int64_t dnn__onnx_held(int64_t index, size_t length, int64_t least,
                                     int64_t greatest) {
    index += index < 0 ? (int64_t)length : 0;
    index = index < least ? least : index;
    return index > greatest ? greatest : index;
}

static inline dnn_tensor *dnn__onnx_shape_op(dnn__onnx_call *c) {
    const dnn_shape x = dnn__onnx_shape(c, dnn__onnx_in(c, 0));
    const int64_t rank = (int64_t)x.rank;
    const int64_t end = dnn__onnx_held(dnn__onnx_int(c, "end", rank), x.rank, 0, rank);
    int64_t dims[DNN_MAX_RANK] = {0};
    dnn_shape shape = {1, {0}};
    for (int64_t i = dnn__onnx_held(dnn__onnx_int(c, "start", 0), x.rank, 0, rank); i < end; i++)
        dims[shape.dims[0]++] = (int64_t)x.dims[i];
    return dnn_graph_literal(c->graph, DNN_S64, shape, dims);
}

static inline dnn_tensor *dnn__onnx_size_op(dnn__onnx_call *c) {
    const dnn_shape scalar = {0, {0}};
    const int64_t count = (int64_t)dnn__onnx_count(c, dnn__onnx_in(c, 0));
    return dnn_graph_literal(c->graph, DNN_S64, scalar, &count);
}

/* Its value is a tensor of one element, in an attribute. */
static inline dnn_tensor *dnn__onnx_constant_of_shape(dnn__onnx_call *c) {
    const dnn_shape scalar = {0, {0}};
    const dnn__onnx_list dims = dnn__onnx_list_in(c, 0, NULL);
    const dnn__onnx_bytes tensor = dnn__wire_field(dnn__onnx_attribute(c, "value"), 5).bytes;
    const int64_t onnx_type = tensor.data ? dnn__wire_field(tensor, 2).integer : 1;
    const dnn_type type = dnn__onnx_type(onnx_type);
    if (!type)
        return dnn__onnx_unsupported_type(c, onnx_type);
    dnn__onnx_bytes raw = dnn__wire_field(tensor, 9).bytes;
    dnn__wire_list list = dnn__wire_list_of(tensor, type == DNN_S64 ? 7 : 5);
    int64_t bits = 0; /* whose first bytes are the value, since the CPU is little-endian */
    raw = raw.size ? raw : dnn__wire_field(tensor, 4).bytes;
    if (raw.size)
        memcpy(&bits, raw.data, dnn__min(raw.size, sizeof bits));
    else
        dnn__wire_next_integer(&list, &bits);
    return dnn_graph_expand(c->graph, dnn__onnx_shape_of_list(c, &dims),
                            dnn_graph_literal(c->graph, type, scalar, &bits));
}

static inline dnn_tensor *dnn__onnx_range(dnn__onnx_call *c) {
    const double first = dnn__onnx_scalar_in(c, 0, 0);
    const double limit = dnn__onnx_scalar_in(c, 1, 0);
    const double step = dnn__onnx_scalar_in(c, 2, 1);
    const dnn_shape scalar = {0, {0}};
    if (!dnn__is_finite((float)first) || !dnn__is_finite((float)limit) ||
        !dnn__is_normal_float((float)step) || (limit - first) / step > DNN_ONNX_MAX_ELEMENTS)
        return dnn__onnx_invalid(c, "the range has no end, or more than DNN_ONNX_MAX_ELEMENTS");
    const double count = ceil((limit - first) / step);
    dnn_tensor *start = dnn__onnx_reshaped(c, scalar, dnn__onnx_in(c, 0));
    dnn_tensor *y = dnn_graph_convert(c->graph, dnn__onnx_type_of(c, start),
                                      dnn__onnx_steps(c, count > 0 ? (size_t)count : 0, 0, 1));
    y = dnn__onnx_op(c, DNN_BINARY_MUL, y, dnn__onnx_reshaped(c, scalar, dnn__onnx_in(c, 2)));
    return dnn__onnx_op(c, DNN_BINARY_ADD, y, start);
}

/* Whether the column of each element of a matrix compares so with its row plus k. */
static inline dnn_tensor *dnn__onnx_diagonals(const dnn__onnx_call *c, dnn_binary_op op,
                                              int64_t k) {
    const dnn_shape x = dnn__onnx_shape(c, dnn__onnx_in(c, 0));
    if (x.rank < 2)
        return dnn__onnx_invalid(c, "its input is no matrix");
    k = k > INT32_MAX ? INT32_MAX : k;
    dnn_tensor *rows = dnn__onnx_along(c, dnn__onnx_steps(c, x.dims[x.rank - 2], k, 1), 0, 2);
    return dnn_graph_convert(
        c->graph, DNN_BOOL,
        dnn__onnx_op(c, op, dnn__onnx_steps(c, x.dims[x.rank - 1], 0, 1), rows));
}

static inline dnn_tensor *dnn__onnx_eye_like(dnn__onnx_call *c) {
    const dnn_type type =
        dnn__onnx_type_named(c, "dtype", dnn__onnx_type_of(c, dnn__onnx_in(c, 0)));
    return dnn_graph_convert(c->graph, type,
                             dnn__onnx_diagonals(c, DNN_BINARY_EQUAL, dnn__onnx_int(c, "k", 0)));
}

static inline dnn_tensor *dnn__onnx_trilu(dnn__onnx_call *c) {
    const int64_t k = dnn__onnx_list_in(c, 1, NULL).at[0];
    const dnn_binary_op op =
        dnn__onnx_int(c, "upper", 1) ? DNN_BINARY_GREATER_EQUAL : DNN_BINARY_LESS_EQUAL;
    dnn_tensor *x = dnn__onnx_in(c, 0);
    return dnn_graph_select(c->graph, dnn__onnx_diagonals(c, op, k), x, dnn__onnx_number(c, 0, x));
}

/* ---- The same elements in another shape ------------------------------------------------------ */

static inline dnn_tensor *dnn__onnx_reshape(dnn__onnx_call *c) {
    const dnn__onnx_list dims = dnn__onnx_list_in(c, 1, NULL);
    const dnn_shape x = dnn__onnx_shape(c, dnn__onnx_in(c, 0));
    const bool copies_zeros = !dnn__onnx_int(c, "allowzero", 0);
    dnn_shape shape = {0, {0}};
    for (size_t i = 0; i < dims.count; i++) {
        if (!dims.at[i] && copies_zeros)
            dnn__onnx_add_dim(c, &shape, x.dims[dnn__onnx_axis(c, (int64_t)i, x.rank)]);
        else
            dnn__onnx_add_dim(c, &shape,
                              dims.at[i] == -1 ? DNN_GRAPH_INFER : dnn__onnx_size(c, dims.at[i]));
    }
    return dnn__onnx_reshaped(c, shape, dnn__onnx_in(c, 0));
}

static inline dnn_tensor *dnn__onnx_flatten(dnn__onnx_call *c) {
    const dnn_shape x = dnn__onnx_shape(c, dnn__onnx_in(c, 0));
    const size_t axis =
        dnn__onnx_int(c, "axis", 1) == (int64_t)x.rank ? x.rank : dnn__onnx_own_axis(c, 1);
    const dnn_shape shape = {
        2, {dnn__dims_product(x.dims, 0, axis), dnn__dims_product(x.dims, axis, x.rank)}};
    return dnn__onnx_reshaped(c, shape, dnn__onnx_in(c, 0));
}

static inline dnn_tensor *dnn__onnx_squeeze(dnn__onnx_call *c) {
    const dnn__onnx_list list = dnn__onnx_list_in(c, 1, "axes");
    const dnn_shape x = dnn__onnx_shape(c, dnn__onnx_in(c, 0));
    const uint32_t axes = dnn__onnx_axes(c, &list, x.rank);
    dnn_shape shape = {0, {0}};
    for (size_t i = 0; i < x.rank; i++) {
        if (axes >> i & 1 && x.dims[i] != 1)
            return dnn__onnx_invalid(c, "an axis that it would remove is not of size 1");
        if (axes ? !(axes >> i & 1) : x.dims[i] != 1)
            dnn__onnx_add_dim(c, &shape, x.dims[i]);
    }
    return dnn__onnx_reshaped(c, shape, dnn__onnx_in(c, 0));
}

static inline dnn_tensor *dnn__onnx_unsqueeze(dnn__onnx_call *c) {
    const dnn__onnx_list list = dnn__onnx_list_in(c, 1, "axes");
    const dnn_shape x = dnn__onnx_shape(c, dnn__onnx_in(c, 0));
    const uint32_t axes = dnn__onnx_axes(c, &list, x.rank + list.count);
    dnn_shape shape = {0, {0}};
    size_t used = 0;
    for (size_t i = 0; i < x.rank + list.count; i++) {
        if (!(axes >> i & 1) && used == x.rank)
            return dnn__onnx_invalid(c, "it names an axis twice");
        dnn__onnx_add_dim(c, &shape, axes >> i & 1 ? 1 : x.dims[used++]);
    }
    return dnn__onnx_reshaped(c, shape, dnn__onnx_in(c, 0));
}

static inline dnn_tensor *dnn__onnx_transpose(dnn__onnx_call *c) {
    const dnn__onnx_list list = dnn__onnx_ints(c, "perm");
    const size_t rank = dnn__onnx_shape(c, dnn__onnx_in(c, 0)).rank;
    size_t order[DNN_MAX_RANK] = {0};
    for (size_t i = 0; i < rank; i++)
        order[i] = list.given ? dnn__onnx_axis(c, list.at[i], rank) : rank - 1 - i;
    return dnn_graph_transpose(c->graph, list.given ? list.count : rank, order, dnn__onnx_in(c, 0));
}

/* The variant is 1 for SpaceToDepth. */
static inline dnn_tensor *dnn__onnx_depth_to_space(dnn__onnx_call *c) {
    static const char *const modes[] = {"DCR", "CRD", NULL};
    static const size_t orders[][6] = {{0, 3, 4, 1, 5, 2}, {0, 1, 4, 2, 5, 3}, {0, 3, 5, 1, 2, 4}};
    const dnn_shape x = dnn__onnx_shape(c, dnn__onnx_in(c, 0));
    const size_t b = dnn__onnx_size(c, dnn__onnx_int(c, "blocksize", 0));
    const size_t mode = c->node->op->variant ? 2 : dnn__onnx_choice(c, "mode", modes);
    if (x.rank != 4 || !b || b > INT16_MAX)
        return dnn__onnx_invalid(c, "it needs four axes, and a block size from 1 to 32767");
    const size_t n = x.dims[0];
    const size_t h = x.dims[2];
    const size_t w = x.dims[3];
    const size_t fewer = x.dims[1] / b / b;
    const dnn_shape split[] = {{6, {n, b, b, fewer, h, w}},
                               {6, {n, fewer, b, b, h, w}},
                               {6, {n, x.dims[1], h / b, b, w / b, b}}};
    const dnn_shape joined[] = {{4, {n, fewer, h * b, w * b}},
                                {4, {n, x.dims[1] * b * b, h / b, w / b}}};
    dnn_tensor *y = dnn_graph_transpose(
        c->graph, 6, orders[mode], dnn_graph_reshape(c->graph, split[mode], dnn__onnx_in(c, 0)));
    return dnn_graph_reshape(c->graph, joined[mode / 2], y);
}

/* ---- Joining, cutting and repeating ---------------------------------------------------------- */

/* Exporters join empty tensors of any rank to others. */
static inline dnn_tensor *dnn__onnx_concat(dnn__onnx_call *c) {
    dnn_tensor **x =
        (dnn_tensor **)dnn_graph_memory(c->graph, c->node->input_count, sizeof(void *));
    size_t count = 0;
    for (size_t pass = 0; x && pass < 2 && !count; pass++)
        for (size_t i = 0; i < c->node->input_count; i++)
            if (pass || dnn__onnx_count(c, dnn__onnx_in(c, i)))
                x[count++] = dnn__onnx_in(c, i);
    if (!count)
        return NULL;
    const size_t axis =
        dnn__onnx_axis(c, dnn__onnx_int(c, "axis", 1), dnn__onnx_shape(c, x[0]).rank);
    return count == 1 ? x[0] : dnn_graph_concat(c->graph, (int)axis, count, x);
}

/* Without lengths the parts are equal, but for a shorter last one. */
static inline dnn_tensor *dnn__onnx_split(dnn__onnx_call *c) {
    dnn_tensor *lengths = dnn__onnx_in(c, 1);
    const size_t count = c->node->output_count;
    if (!count || (lengths && (dnn__onnx_type_of(c, lengths) != DNN_S64 ||
                               dnn__onnx_count(c, lengths) != count)))
        return dnn__onnx_invalid(c, "it needs one int64 length for each output");
    const int64_t *given = (const int64_t *)dnn__onnx_value_of(c, lengths);
    dnn__wire_list listed = dnn__wire_list_of(dnn__onnx_attribute(c, "split"), 8);
    const size_t axis = dnn__onnx_own_axis(c, 0);
    const size_t whole = dnn__onnx_shape(c, dnn__onnx_in(c, 0)).dims[axis];
    size_t first = 0;
    for (size_t i = 0; i < count && dnn__onnx_is_well(c); i++) {
        int64_t length = 0;
        if (!dnn__wire_next_integer(&listed, &length))
            length =
                given ? given[i] : (int64_t)dnn__min(dnn__divide_up(whole, count), whole - first);
        dnn__onnx_out(c, i,
                      dnn_graph_slice(c->graph, (int)axis, first, dnn__onnx_size(c, length), 1,
                                      dnn__onnx_in(c, 0)));
        first += (size_t)length;
    }
    return first == whole ? NULL : dnn__onnx_invalid(c, "the lengths do not add up to the axis");
}

static inline dnn_tensor *dnn__onnx_slice(dnn__onnx_call *c) {
    const dnn__onnx_list starts = dnn__onnx_list_in(c, 1, "starts");
    const dnn__onnx_list ends = dnn__onnx_list_in(c, 2, "ends");
    const dnn__onnx_list axes = dnn__onnx_list_in(c, 3, "axes");
    const dnn__onnx_list steps = dnn__onnx_list_in(c, 4, NULL);
    dnn_tensor *y = dnn__onnx_in(c, 0);
    const dnn_shape x = dnn__onnx_shape(c, y);
    if (ends.count != starts.count || (axes.given && axes.count != starts.count) ||
        (steps.given && steps.count != starts.count))
        return dnn__onnx_invalid(c, "its starts, ends, axes and steps differ in number");
    for (size_t i = 0; i < starts.count; i++) {
        const size_t axis = dnn__onnx_axis(c, axes.given ? axes.at[i] : (int64_t)i, x.rank);
        const int64_t length = (int64_t)x.dims[axis];
        const int64_t step =
            steps.given ? dnn__onnx_held(steps.at[i], 0, -INT32_MAX, INT32_MAX) : 1;
        if (!step)
            return dnn__onnx_invalid(c, "a step is 0");
        const int64_t back = step < 0;
        const int64_t first = dnn__onnx_held(starts.at[i], x.dims[axis], 0, length - back);
        const int64_t end = dnn__onnx_held(ends.at[i], x.dims[axis], -back, length - back);
        const int64_t count = (end - first + step - (back ? -1 : 1)) / step;
        if (count != length || step != 1)
            y = dnn_graph_slice(c->graph, (int)axis, (size_t)first, count > 0 ? (size_t)count : 0,
                                (ptrdiff_t)step, y);
    }
    return y;
}

static inline dnn_tensor *dnn__onnx_expand(dnn__onnx_call *c) {
    const dnn__onnx_list dims = dnn__onnx_list_in(c, 1, NULL);
    return dnn_graph_expand(c->graph, dnn__onnx_shape_of_list(c, &dims), dnn__onnx_in(c, 0));
}

static inline dnn_tensor *dnn__onnx_tile(dnn__onnx_call *c) {
    const dnn__onnx_list list = dnn__onnx_list_in(c, 1, NULL);
    const dnn_shape repeats = dnn__onnx_shape_of_list(c, &list);
    if (repeats.rank != dnn__onnx_shape(c, dnn__onnx_in(c, 0)).rank)
        return dnn__onnx_invalid(c, "it needs one count for each axis");
    return dnn_graph_tile(c->graph, repeats.dims, dnn__onnx_in(c, 0));
}

static inline dnn_tensor *dnn__onnx_pad(dnn__onnx_call *c) {
    static const char *const modes[] = {"constant", "reflect", "edge", "wrap", NULL};
    const dnn__onnx_list pads = dnn__onnx_list_in(c, 1, "pads");
    const dnn__onnx_list axes = dnn__onnx_list_in(c, 3, NULL);
    dnn_tensor *x = dnn__onnx_in(c, 0);
    const size_t rank = dnn__onnx_shape(c, x).rank;
    const size_t count = axes.given ? axes.count : rank;
    dnn_pad_desc desc;
    memset(&desc, 0, sizeof desc);
    desc.mode = (dnn_pad_mode)dnn__onnx_choice(c, "mode", modes);
    if (pads.count != 2 * count)
        return dnn__onnx_invalid(c, "it needs two pads for each axis");
    bool pads_anything = false;
    for (size_t i = 0; i < count; i++) {
        const size_t axis = axes.given ? dnn__onnx_axis(c, axes.at[i], rank) : i;
        desc.begin[axis] = dnn__onnx_margin(c, pads.at[i]);
        desc.end[axis] = dnn__onnx_margin(c, pads.at[count + i]);
        pads_anything = pads_anything || pads.at[i] || pads.at[count + i];
    }
    dnn_tensor *value = dnn__onnx_in(c, 2);
    if (!dnn__onnx_count(c, value))
        value = dnn__onnx_number(c, dnn__onnx_float(c, "value", 0), x);
    return pads_anything ? dnn_graph_pad(c->graph, &desc, x, value) : x;
}

/* ---- If: only the branch that is taken joins the graph --------------------------------------- */

static inline dnn_tensor *dnn__onnx_if(dnn__onnx_call *c) {
    if (dnn__onnx_scalar_in(c, 0, 0) == 0)
        c->next = c->node->skips_past->next;
    return NULL;
}

static inline dnn_tensor *dnn__onnx_end_branch(dnn__onnx_call *c) {
    for (size_t i = 0; i < c->node->output_count; i++)
        dnn__onnx_out(c, i, dnn__onnx_in(c, i));
    if (c->node->skips_past)
        c->next = c->node->skips_past->next;
    return NULL;
}

#endif
