/* dnn__onnx_call.h: what the function of an operator works with. After an error these give NULL or
 * zeros, which the graph's builders accept, so only code that reads memory checks them. It is a
 * private part of dnn_onnx.h.
 *
 * Offers: dnn__onnx_is_well, dnn__onnx_invalid, dnn__onnx_unsupported, dnn__onnx_unsupported_type,
 * dnn__onnx_info, dnn__onnx_shape, dnn__onnx_type_of, dnn__onnx_count, dnn__onnx_tensor,
 * dnn__onnx_in, dnn__onnx_wants, dnn__onnx_out, dnn__onnx_value_of, dnn__onnx_element,
 * dnn__onnx_scalar_in, dnn__onnx_attribute, dnn__onnx_int, dnn__onnx_float, dnn__onnx_choice,
 * dnn__onnx_list, dnn__onnx_ints, dnn__onnx_list_in, dnn__onnx_size, dnn__onnx_margin,
 * dnn__onnx_axis, dnn__onnx_own_axis, dnn__onnx_axes, dnn__onnx_add_dim, dnn__onnx_shape_of_list,
 * dnn__onnx_op, dnn__onnx_map, dnn__onnx_number, dnn__onnx_op_number, dnn__onnx_reshaped,
 * dnn__onnx_along, dnn__onnx_steps, dnn__onnx_type_named.
 *
 * MIT licence; see LICENSE. */
#include "dnn__onnx_file.h"

#if defined(DNN__ONNX_IMPLEMENTED) && !defined(DNN__ONNX_CALL_IMPLEMENTED)
#define DNN__ONNX_CALL_IMPLEMENTED

typedef struct dnn__onnx_call {
    const dnn_onnx *onnx;
    dnn_graph *graph;
    const dnn__onnx_node *node, *next;
    dnn_tensor **tensors;          /* of each value, once it has one */
    const dnn__onnx_value **alive; /* outputs of nodes that later ones may read */
    size_t alive_count;
} dnn__onnx_call;

/* ---- Errors. Each returns NULL --------------------------------------------------------------- */

static inline bool dnn__onnx_is_well(const dnn__onnx_call *c) {
    return dnn_graph_status(c->graph) == DNN_OK;
}

static inline dnn_tensor *dnn__onnx_invalid(const dnn__onnx_call *c, const char *cause) {
    dnn_graph_fail(c->graph, DNN_ERR_GRAPH_SHAPE, cause);
    return NULL;
}

static inline dnn_tensor *dnn__onnx_unsupported(const dnn__onnx_call *c, const char *cause) {
    dnn_graph_fail(c->graph, DNN_ERR_MODEL_UNSUPPORTED, cause);
    return NULL;
}

static inline dnn_tensor *dnn__onnx_unsupported_type(const dnn__onnx_call *c, int64_t type) {
    dnn__onnx_message message = {0, {0}};
    dnn__write_text(dnn__onnx_writer(&message), "it needs a type that is not supported: ");
    dnn__write_text(dnn__onnx_writer(&message), dnn__onnx_type_name(type));
    return dnn__onnx_unsupported(c, message.text);
}

/* ---- Tensors --------------------------------------------------------------------------------- */

static inline dnn_tensor_info dnn__onnx_info(const dnn__onnx_call *c, const dnn_tensor *x) {
    dnn_tensor_info info;
    if (dnn_graph_tensor_info(c->graph, x, &info) != DNN_OK)
        memset(&info, 0, sizeof info);
    return info;
}

static inline dnn_shape dnn__onnx_shape(const dnn__onnx_call *c, const dnn_tensor *x) {
    return dnn__onnx_info(c, x).shape;
}

static inline dnn_type dnn__onnx_type_of(const dnn__onnx_call *c, const dnn_tensor *x) {
    return dnn__onnx_info(c, x).type;
}

static inline size_t dnn__onnx_count(const dnn__onnx_call *c, const dnn_tensor *x) {
    const dnn_shape shape = dnn__onnx_shape(c, x);
    return x ? dnn__dims_product(shape.dims, 0, shape.rank) : 0;
}

/* A constant joins the graph when it is first read. */
static inline dnn_tensor *dnn__onnx_tensor(const dnn__onnx_call *c, const dnn__onnx_value *value) {
    dnn_tensor **x = &c->tensors[value->index];
    if (!*x && value->is_constant && !value->constant.type)
        return dnn__onnx_unsupported_type(c, value->onnx_type);
    if (!*x && value->is_constant)
        *x = dnn_graph_constant(c->graph, value->constant.type, value->constant.shape,
                                value->constant.data);
    return *x;
}

/* NULL if it is left out. */
static inline dnn_tensor *dnn__onnx_in(const dnn__onnx_call *c, size_t i) {
    return i < c->node->input_count && c->node->inputs[i] ? dnn__onnx_tensor(c, c->node->inputs[i])
                                                          : NULL;
}

static inline bool dnn__onnx_wants(const dnn__onnx_call *c, size_t i) {
    return i < c->node->output_count && c->node->outputs[i] && c->node->outputs[i]->last_use;
}

/* Gives a node its output. The tensor takes the node's name, unless it has one. */
static inline void dnn__onnx_out(dnn__onnx_call *c, size_t i, dnn_tensor *x) {
    const dnn_tensor_info info = dnn__onnx_info(c, x);
    if (!info.name || !dnn__onnx_wants(c, i) || c->tensors[c->node->outputs[i]->index])
        return;
    if (dnn__dims_product(info.shape.dims, 0, info.shape.rank) > DNN_ONNX_MAX_ELEMENTS)
        dnn_graph_fail(c->graph, DNN_ERR_GRAPH_LIMIT,
                       "its result has more than DNN_ONNX_MAX_ELEMENTS");
    c->tensors[c->node->outputs[i]->index] = x;
    if (info.constant)
        return;
    c->alive[c->alive_count++] = c->node->outputs[i];
    char name[101] = {0};
    for (size_t j = 0; j < c->node->name.size && j + 1 < sizeof name; j++)
        name[j] = (char)(c->node->name.data[j] < ' ' ? '?' : c->node->name.data[j]);
    if (!*info.name)
        dnn_graph_name(c->graph, name, x);
}

/* ---- Elements that decide a shape ------------------------------------------------------------ */

/* The elements of an input. If they depend on data, all that later nodes read is evaluated with
 * them, so an operator asks for these before it adds any node. */
static inline const void *dnn__onnx_value_of(dnn__onnx_call *c, dnn_tensor *x) {
    if (x && !dnn__onnx_info(c, x).known) {
        size_t count = 0;
        for (size_t i = 0; i < c->alive_count; i++)
            if (c->alive[i]->last_use >= c->node->position)
                c->alive[count++] = c->alive[i];
        dnn_tensor **kept = (dnn_tensor **)dnn_graph_memory(c->graph, count, sizeof(void *));
        for (size_t i = 0; kept && i < count; i++)
            kept[i] = c->tensors[c->alive[i]->index];
        dnn_graph_evaluate(c->graph, count, kept);
        c->alive_count = 0; /* they are all known now */
    }
    return x ? dnn_graph_value(c->graph, x) : NULL;
}

/* Element i of data, of any type. */
static inline double dnn__onnx_element(dnn_type type, const void *data, size_t i) {
    float wide = 0;
    if (type == DNN_F32)
        return (double)((const float *)data)[i];
    if (!dnn__type_is_float(type))
        return (double)dnn__load_integer(type, data, i);
    (type == DNN_F16 ? dnn_f32_from_f16 : dnn_f32_from_bf16)(&wide, (const uint16_t *)data + i, 1);
    return (double)wide;
}

/* The value of an input of one element. */
static inline double dnn__onnx_scalar_in(dnn__onnx_call *c, size_t i, double fallback) {
    dnn_tensor *x = dnn__onnx_in(c, i);
    if (x && dnn__onnx_count(c, x) != 1)
        dnn__onnx_invalid(c, "an input that must be one value is not");
    const void *data = dnn__onnx_value_of(c, x);
    return data ? dnn__onnx_element(dnn__onnx_type_of(c, x), data, 0) : fallback;
}

/* ---- Attributes ------------------------------------------------------------------------------ */

static inline dnn__onnx_bytes dnn__onnx_attribute(const dnn__onnx_call *c, const char *name) {
    return dnn__onnx_attribute_of(c->node->bytes, name);
}

static inline int64_t dnn__onnx_int(const dnn__onnx_call *c, const char *name, int64_t fallback) {
    const dnn__onnx_bytes attribute = dnn__onnx_attribute(c, name);
    return attribute.data ? dnn__wire_field(attribute, 3).integer : fallback;
}

static inline float dnn__onnx_float(const dnn__onnx_call *c, const char *name, float fallback) {
    const dnn__onnx_bytes attribute = dnn__onnx_attribute(c, name);
    dnn__wire_list list = dnn__wire_list_of(attribute, 2);
    float value = attribute.data ? 0 : fallback;
    dnn__wire_next_float(&list, &value);
    return value;
}

/* Which of the words, which end with NULL, a string is. The first is the default. */
static inline size_t dnn__onnx_choice(const dnn__onnx_call *c, const char *name,
                                      const char *const *words) {
    const dnn__onnx_bytes word = dnn__wire_field(dnn__onnx_attribute(c, name), 4).bytes;
    for (size_t i = 0; words[i]; i++)
        if (!word.size || dnn__onnx_spells(word, words[i]))
            return i;
    dnn__onnx_message message = {0, {0}};
    const dnn__writer to = dnn__onnx_writer(&message);
    dnn__write_text(to, name);
    dnn__write_text(to, " ");
    dnn__onnx_write_name(to, word);
    dnn__write_text(to, " is not supported");
    dnn__onnx_unsupported(c, message.text);
    return 0;
}

/* Up to two integers for each axis. Those past `count` are 0. */
typedef struct dnn__onnx_list {
    bool given;
    size_t count;
    int64_t at[2 * DNN_MAX_RANK];
} dnn__onnx_list;

static inline bool dnn__onnx_list_add(const dnn__onnx_call *c, dnn__onnx_list *list,
                                      int64_t value) {
    if (list->count == sizeof list->at / sizeof *list->at)
        return dnn__onnx_invalid(c, "a list is longer than DNN_MAX_RANK axes allow") != NULL;
    list->at[list->count++] = value;
    return true;
}

static inline dnn__onnx_list dnn__onnx_ints(const dnn__onnx_call *c, const char *name) {
    const dnn__onnx_bytes attribute = dnn__onnx_attribute(c, name);
    dnn__onnx_list list = {attribute.data != NULL, 0, {0}};
    dnn__wire_list wire = dnn__wire_list_of(attribute, 8);
    int64_t value;
    while (dnn__wire_next_integer(&wire, &value) && dnn__onnx_list_add(c, &list, value))
        continue;
    return list;
}

/* Many lists were an attribute in early opsets, and became an input. `name` may be NULL. */
static inline dnn__onnx_list dnn__onnx_list_in(dnn__onnx_call *c, size_t i, const char *name) {
    dnn_tensor *x = dnn__onnx_in(c, i);
    dnn__onnx_list list = {x != NULL, 0, {0}};
    if (!x)
        return name ? dnn__onnx_ints(c, name) : list;
    const dnn_type type = dnn__onnx_type_of(c, x);
    const size_t count = dnn__onnx_count(c, x);
    if (type != DNN_S64 && type != DNN_S32)
        dnn__onnx_invalid(c, "an input that must be int64 is not");
    const void *data = dnn__onnx_value_of(c, x);
    for (size_t j = 0;
         data && j < count && dnn__onnx_list_add(c, &list, dnn__load_integer(type, data, j)); j++)
        continue;
    return list;
}

/* ---- Numbers from the file, checked ---------------------------------------------------------- */

static inline size_t dnn__onnx_size(const dnn__onnx_call *c, int64_t size) {
    if (size >= 0 && size <= (int64_t)DNN_ONNX_MAX_ELEMENTS)
        return (size_t)size;
    dnn__onnx_invalid(c, "a size is negative, or above DNN_ONNX_MAX_ELEMENTS");
    return 0;
}

/* A margin, which may be negative. */
static inline ptrdiff_t dnn__onnx_margin(const dnn__onnx_call *c, int64_t margin) {
    if (margin >= -(INT32_MAX / 4) && margin <= INT32_MAX / 4)
        return (ptrdiff_t)margin;
    dnn__onnx_invalid(c, "a padding is too wide");
    return 0;
}

/* From the end if it is negative. 0 after an error. */
static inline size_t dnn__onnx_axis(const dnn__onnx_call *c, int64_t axis, size_t rank) {
    if (axis >= -(int64_t)rank && axis < (int64_t)rank)
        return (size_t)(axis < 0 ? axis + (int64_t)rank : axis);
    dnn__onnx_invalid(c, "an axis is not one that the tensor has");
    return 0;
}

/* The attribute "axis", for the first input. */
static inline size_t dnn__onnx_own_axis(const dnn__onnx_call *c, int64_t fallback) {
    return dnn__onnx_axis(c, dnn__onnx_int(c, "axis", fallback),
                          dnn__onnx_shape(c, dnn__onnx_in(c, 0)).rank);
}

/* Bit i is set for axis i. */
static inline uint32_t dnn__onnx_axes(const dnn__onnx_call *c, const dnn__onnx_list *axes,
                                      size_t rank) {
    uint32_t bits = 0;
    for (size_t i = 0; i < axes->count; i++)
        bits |= 1U << dnn__onnx_axis(c, axes->at[i], rank);
    return bits;
}

static inline void dnn__onnx_add_dim(const dnn__onnx_call *c, dnn_shape *shape, size_t size) {
    if (shape->rank < DNN_MAX_RANK)
        shape->dims[shape->rank++] = size;
    else
        dnn_graph_fail(c->graph, DNN_ERR_RANK, "a tensor would have more than DNN_MAX_RANK axes");
}

static inline dnn_shape dnn__onnx_shape_of_list(const dnn__onnx_call *c,
                                                const dnn__onnx_list *list) {
    dnn_shape shape = {0, {0}};
    for (size_t i = 0; i < list->count; i++)
        dnn__onnx_add_dim(c, &shape, dnn__onnx_size(c, list->at[i]));
    return shape;
}

/* ---- Short ways to add nodes ----------------------------------------------------------------- */

static inline dnn_tensor *dnn__onnx_op(const dnn__onnx_call *c, dnn_binary_op op, dnn_tensor *a,
                                       dnn_tensor *b) {
    return dnn_graph_binary(c->graph, op, a, b);
}

static inline dnn_tensor *dnn__onnx_map(const dnn__onnx_call *c, dnn_post_op function,
                                        dnn_tensor *x) {
    return dnn_graph_eltwise(c->graph, function, x);
}

/* One value, in the type of `like`. */
static inline dnn_tensor *dnn__onnx_number(const dnn__onnx_call *c, float value,
                                           const dnn_tensor *like) {
    const dnn_shape scalar = {0, {0}};
    return dnn_graph_convert(c->graph, dnn__onnx_type_of(c, like),
                             dnn_graph_literal(c->graph, DNN_F32, scalar, &value));
}

static inline dnn_tensor *dnn__onnx_op_number(const dnn__onnx_call *c, dnn_binary_op op,
                                              dnn_tensor *x, float value) {
    return dnn__onnx_op(c, op, x, dnn__onnx_number(c, value, x));
}

static inline dnn_tensor *dnn__onnx_reshaped(const dnn__onnx_call *c, dnn_shape shape,
                                             dnn_tensor *x) {
    const dnn_shape old = dnn__onnx_shape(c, x);
    return dnn__same_dims(&old, &shape) ? x : dnn_graph_reshape(c->graph, shape, x);
}

/* A vector, shaped to broadcast along one axis of so many. */
static inline dnn_tensor *dnn__onnx_along(const dnn__onnx_call *c, dnn_tensor *vector, size_t axis,
                                          size_t rank) {
    dnn_shape shape = {rank > axis ? rank - axis : 1, {1, 1, 1, 1, 1, 1, 1, 1}};
    shape.dims[0] = dnn__onnx_count(c, vector);
    return dnn__onnx_reshaped(c, shape, vector);
}

/* `count` values in s64: first, first + step, and so on. */
static inline dnn_tensor *dnn__onnx_steps(const dnn__onnx_call *c, size_t count, int64_t first,
                                          int64_t step) {
    const dnn_shape shape = {1, {count}};
    int64_t *values = (int64_t *)dnn_graph_memory(c->graph, count, sizeof *values);
    for (size_t i = 0; values && i < count; i++)
        values[i] = (int64_t)((uint64_t)first + i * (uint64_t)step);
    return dnn_graph_literal(c->graph, DNN_S64, shape, values);
}

/* The type that an attribute names. */
static inline dnn_type dnn__onnx_type_named(const dnn__onnx_call *c, const char *name,
                                            dnn_type fallback) {
    const int64_t type = dnn__onnx_int(c, name, 0);
    if ((type || !fallback) && !dnn__onnx_type(type))
        dnn__onnx_unsupported_type(c, type);
    return type ? dnn__onnx_type(type) : fallback;
}

#endif
