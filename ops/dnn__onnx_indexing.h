/* dnn__onnx_indexing.h: the operators that take or place elements by their indices. It is a private
 * part of dnn_onnx.h.
 *
 * Offers: dnn__onnx_gather, dnn__onnx_gather_elements, dnn__onnx_scatter_elements,
 * dnn__onnx_gather_nd, dnn__onnx_scatter_nd, dnn__onnx_one_hot, dnn__onnx_non_zero,
 * dnn__onnx_compress.
 *
 * MIT licence; see LICENSE. */
#include "dnn__onnx_axes.h"

#if defined(DNN__ONNX_IMPLEMENTED) && !defined(DNN__ONNX_INDEXING_IMPLEMENTED)
#define DNN__ONNX_INDEXING_IMPLEMENTED

/* One constant index is a slice, which the graph can read past. */
static inline dnn_tensor *dnn__onnx_gather(dnn__onnx_call *c) {
    dnn_tensor *x = dnn__onnx_in(c, 0);
    dnn_tensor *indices = dnn__onnx_in(c, 1);
    const dnn_tensor_info info = dnn__onnx_info(c, indices);
    const dnn_shape shape = dnn__onnx_shape(c, x);
    const size_t axis = dnn__onnx_own_axis(c, 0);
    if (!info.constant || info.shape.rank || dnn__onnx_info(c, x).constant)
        return dnn_graph_gather(c->graph, (int)axis, x, indices);
    const int64_t index = dnn__onnx_list_in(c, 1, NULL).at[0];
    const size_t first = dnn__onnx_size(c, index < 0 ? index + (int64_t)shape.dims[axis] : index);
    return dnn_graph_reshape(c->graph, dnn__onnx_without_axes(&shape, 1U << axis),
                             dnn_graph_slice(c->graph, (int)axis, first, 1, 1, x));
}

static inline dnn_tensor *dnn__onnx_gather_elements(dnn__onnx_call *c) {
    return dnn_graph_gather_elements(c->graph, (int)dnn__onnx_own_axis(c, 0), dnn__onnx_in(c, 0),
                                     dnn__onnx_in(c, 1));
}

static inline dnn_scatter_op dnn__onnx_scatter_op(const dnn__onnx_call *c) {
    static const char *const reductions[] = {"none", "add", "mul", "min", "max", NULL};
    return (dnn_scatter_op)dnn__onnx_choice(c, "reduction", reductions);
}

static inline dnn_tensor *dnn__onnx_scatter_elements(dnn__onnx_call *c) {
    return dnn_graph_scatter(c->graph, dnn__onnx_scatter_op(c), (int)dnn__onnx_own_axis(c, 0),
                             dnn__onnx_in(c, 0), dnn__onnx_in(c, 1), dnn__onnx_in(c, 2));
}

/* GatherND and ScatterND see x as rows, of which each tuple of indices names one. */
typedef struct dnn__onnx_rows {
    dnn_tensor *x;       /* [rows][the rest] */
    dnn_tensor *numbers; /* [tuples][1] */
    dnn_shape taken;     /* the shape of those rows, to ONNX */
} dnn__onnx_rows;

/* Each index looks its share of the row's number up in a table, which also checks it. */
static inline dnn__onnx_rows dnn__onnx_rows_of(const dnn__onnx_call *c, size_t batch_axes) {
    const dnn_shape x = dnn__onnx_shape(c, dnn__onnx_in(c, 0));
    dnn__onnx_rows rows = {NULL, NULL, dnn__onnx_shape(c, dnn__onnx_in(c, 1))};
    const size_t depth = rows.taken.rank ? rows.taken.dims[rows.taken.rank - 1] : 0;
    const size_t end = batch_axes + depth;
    if (!depth || end > x.rank || batch_axes >= rows.taken.rank) {
        dnn__onnx_invalid(c, "its indices name more axes than there are, or none");
        return rows;
    }
    rows.taken.rank--;
    const size_t batch = dnn__dims_product(x.dims, 0, batch_axes);
    const dnn_shape tuples = {
        3, {batch, dnn__dims_product(rows.taken.dims, batch_axes, rows.taken.rank), depth}};
    const dnn_shape matrix = {
        2, {dnn__dims_product(x.dims, 0, end), dnn__dims_product(x.dims, end, x.rank)}};
    const dnn_shape column = {2, {batch * tuples.dims[1], 1}};
    dnn_tensor *indices = dnn_graph_reshape(c->graph, tuples, dnn__onnx_in(c, 1));
    dnn_tensor *sum = dnn__onnx_along(
        c, dnn__onnx_steps(c, batch, 0, (int64_t)dnn__dims_product(x.dims, batch_axes, end)), 0, 3);
    for (size_t i = batch_axes; i < end; i++) {
        dnn_tensor *table =
            dnn__onnx_steps(c, x.dims[i], 0, (int64_t)dnn__dims_product(x.dims, i + 1, end));
        dnn_tensor *share = dnn_graph_gather(
            c->graph, 0, table, dnn_graph_slice(c->graph, 2, i - batch_axes, 1, 1, indices));
        sum = dnn__onnx_op(c, DNN_BINARY_ADD, share, sum);
    }
    rows.x = dnn_graph_reshape(c->graph, matrix, dnn__onnx_in(c, 0));
    rows.numbers = dnn_graph_reshape(c->graph, column, sum);
    for (size_t i = end; i < x.rank; i++)
        dnn__onnx_add_dim(c, &rows.taken, x.dims[i]);
    return rows;
}

static inline dnn_tensor *dnn__onnx_gather_nd(dnn__onnx_call *c) {
    const dnn__onnx_rows rows =
        dnn__onnx_rows_of(c, dnn__onnx_size(c, dnn__onnx_int(c, "batch_dims", 0)));
    return dnn_graph_reshape(c->graph, rows.taken,
                             dnn_graph_gather(c->graph, 0, rows.x, rows.numbers));
}

static inline dnn_tensor *dnn__onnx_scatter_nd(dnn__onnx_call *c) {
    const dnn__onnx_rows rows = dnn__onnx_rows_of(c, 0);
    const dnn_shape updates = {
        2, {dnn__onnx_count(c, rows.numbers), dnn__onnx_shape(c, rows.x).dims[1]}};
    dnn_tensor *y = dnn_graph_scatter(c->graph, dnn__onnx_scatter_op(c), 0, rows.x,
                                      dnn_graph_expand(c->graph, updates, rows.numbers),
                                      dnn_graph_reshape(c->graph, updates, dnn__onnx_in(c, 2)));
    return dnn_graph_reshape(c->graph, dnn__onnx_shape(c, dnn__onnx_in(c, 0)), y);
}

/* An index outside the depth gives a line that is all off. */
static inline dnn_tensor *dnn__onnx_one_hot(dnn__onnx_call *c) {
    const size_t depth = dnn__onnx_size(c, dnn__truncated((float)dnn__onnx_scalar_in(c, 1, 0)));
    const dnn_shape x = dnn__onnx_shape(c, dnn__onnx_in(c, 0));
    const size_t axis = dnn__onnx_axis(c, dnn__onnx_int(c, "axis", -1), x.rank + 1);
    dnn_shape shape = {0, {0}};
    for (size_t i = 0; i <= x.rank; i++)
        dnn__onnx_add_dim(c, &shape, i == axis ? 1 : x.dims[i - (i > axis)]);
    dnn_tensor *indices = dnn_graph_reshape(
        c->graph, shape, dnn_graph_convert(c->graph, DNN_S64, dnn__onnx_in(c, 0)));
    dnn_tensor *hits[2];
    for (size_t i = 0; i < 2; i++) { /* counted from the start, and from the end */
        dnn_tensor *places = dnn__onnx_steps(c, depth, i ? -(int64_t)depth : 0, 1);
        hits[i] = dnn__onnx_op(c, DNN_BINARY_EQUAL, indices,
                               dnn__onnx_along(c, places, axis, shape.rank));
    }
    return dnn_graph_gather(c->graph, 0, dnn__onnx_in(c, 2),
                            dnn__onnx_op(c, DNN_BINARY_ADD, hits[0], hits[1]));
}

/* The places of the elements of x that are not 0, as [axes][count] for a tensor of this shape. */
static inline dnn_tensor *dnn__onnx_places_of(dnn__onnx_call *c, dnn_tensor *x,
                                              const dnn_shape *shape) {
    const void *data = dnn__onnx_value_of(c, x);
    const dnn_type type = dnn__onnx_type_of(c, x);
    const size_t elements = data ? dnn__onnx_count(c, x) : 0;
    dnn_shape result = {2, {shape->rank, 0}};
    for (size_t i = 0; i < elements; i++)
        result.dims[1] += dnn__onnx_element(type, data, i) != 0;
    int64_t *places =
        (int64_t *)dnn_graph_memory(c->graph, result.dims[1], shape->rank * sizeof *places);
    size_t found = 0;
    for (size_t i = 0; places && i < elements && found < result.dims[1]; i++) {
        if (dnn__onnx_element(type, data, i) == 0)
            continue;
        size_t rest = i;
        for (size_t axis = shape->rank; axis--; rest /= shape->dims[axis])
            places[axis * result.dims[1] + found] = (int64_t)(rest % shape->dims[axis]);
        found++;
    }
    return dnn_graph_literal(c->graph, DNN_S64, result, places);
}

static inline dnn_tensor *dnn__onnx_non_zero(dnn__onnx_call *c) {
    const dnn_shape shape = dnn__onnx_shape(c, dnn__onnx_in(c, 0));
    return dnn__onnx_places_of(c, dnn__onnx_in(c, 0), &shape);
}

static inline dnn_tensor *dnn__onnx_compress(dnn__onnx_call *c) {
    const dnn_shape line = {1, {dnn__onnx_count(c, dnn__onnx_in(c, 1))}};
    dnn_tensor *indices =
        dnn__onnx_joined_from(c, 0, dnn__onnx_places_of(c, dnn__onnx_in(c, 1), &line));
    if (!dnn__onnx_attribute(c, "axis").data)
        return dnn_graph_gather(c->graph, 0, dnn__onnx_joined_from(c, 0, dnn__onnx_in(c, 0)),
                                indices);
    return dnn_graph_gather(c->graph, (int)dnn__onnx_own_axis(c, 0), dnn__onnx_in(c, 0), indices);
}

#endif
