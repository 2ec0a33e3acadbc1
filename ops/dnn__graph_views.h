/* dnn__graph_views.h: the nodes that slice, repeat and pad a tensor, and how a consumer reads past
 * them by strides. It is a private part of dnn_graph.h.
 *
 * Offers: dnn__is_ready, dnn__or_empty, dnn__strided, dnn__view_node, dnn__dense_source,
 * dnn__reshape_strides, dnn__unscaled, dnn__strided_source, dnn__read_past_channel_slice,
 * dnn__add_part, dnn__add_padding.
 *
 * MIT licence; see LICENSE. */
#include "dnn__graph_moves.h"

#if defined(DNN__GRAPH_IMPLEMENTED) && !defined(DNN__GRAPH_VIEWS_IMPLEMENTED)
#define DNN__GRAPH_VIEWS_IMPLEMENTED

/* For a builder that adds several nodes, and so must know the shape of x at once. */
static inline bool dnn__is_ready(dnn_graph *graph, const dnn_tensor *x) {
    if (!dnn__graph_is_open(graph))
        return false;
    if (!x || x->graph != graph || !x->inferred)
        dnn__graph_note(graph, NULL, DNN_ERR_GRAPH_TENSOR);
    return x && graph->status == DNN_OK;
}

/* An optional input that is left out is an empty tensor. */
static inline dnn_tensor *dnn__or_empty(dnn_graph *graph, dnn_type type, dnn_tensor *x) {
    const dnn_shape empty = {1, {0}};
    return x ? x : dnn_graph_constant(graph, type, empty, NULL);
}

/* Adds a node of such a builder's, only to bear the error. */
static inline dnn_tensor *dnn__builder_fails(dnn_graph *graph, const char *kind, dnn_tensor *x,
                                             const char *cause) {
    const dnn__node_def def = dnn__define_node(NULL, NULL);
    dnn_tensor *node = dnn__node_add(graph, &def, kind, NULL, 0, 0, x);
    if (node)
        dnn__node_misfit(node, cause);
    return node;
}

/* ---- Tensors as strides over another --------------------------------------------------------- */

/* Counts elements of a dense source. An axis of 1 has a stride of 0. */
typedef struct dnn__strided {
    dnn_tensor *source;
    size_t offset, strides[DNN_MAX_RANK];
} dnn__strided;

/* A slice or an expansion. */
typedef struct dnn__view_node {
    bool expands;
    dnn_shape shape;           /* that it expands to */
    size_t first, count, step; /* of a slice, along the node's axis */
    dnn__strided strided;      /* over its input */
} dnn__view_node;

static inline dnn__strided dnn__dense_source(dnn_tensor *x) {
    dnn__strided dense = {x, 0, {0}};
    dnn__stretched_strides(&x->shape, x->shape.rank, dense.strides);
    return dense;
}

/* Changes the strides of a tensor with elements to those of another shape, if there are any. An
 * axis may always be split, but two merge only if the outer continues the inner. */
static inline bool dnn__reshape_strides(const dnn_shape *from, const dnn_shape *to,
                                        size_t *strides) {
    size_t found[DNN_MAX_RANK] = {0};
    size_t axis = from->rank;
    size_t left = 1; /* of the run of axes in hand */
    size_t stride = 0;
    for (size_t i = to->rank; i--;) {
        const size_t length = to->dims[i];
        while (left % length && axis) {
            axis--;
            if (left == 1)
                stride = strides[axis];
            else if (from->dims[axis] > 1 && strides[axis] != stride * left)
                return false;
            left *= from->dims[axis];
        }
        found[i] = length > 1 ? stride : 0;
        stride *= length;
        left /= length;
    }
    memcpy(strides, found, sizeof found);
    return true;
}

/* If x is a tensor of its shape times a constant, returns that and multiplies *factor by the
 * constant. Otherwise NULL. */
static inline dnn_tensor *dnn__unscaled(const dnn_tensor *x, float *factor) {
    const dnn_post_op *function = (const dnn_post_op *)x->desc;
    if (x->def.role == DNN__ROLE_ELTWISE && function->def == dnn_post_scale(1).def) {
        *factor *= function->params[0];
        return x->inputs[0];
    }
    if (x->def.role != DNN__ROLE_BINARY)
        return NULL;
    const dnn_binary_op op = ((const dnn_binary_desc *)x->desc)->op;
    const size_t side = op == DNN_BINARY_MUL && x->inputs[0]->constant;
    float value = 1;
    if ((op != DNN_BINARY_MUL && op != DNN_BINARY_DIV) ||
        !dnn__same_dims(&x->inputs[side]->shape, &x->shape) ||
        !dnn__scalar_value(x->inputs[!side], &value))
        return NULL;
    *factor *= op == DNN_BINARY_DIV ? 1 / value : value;
    return x->inputs[side];
}

#define DNN__MOST_VIEWS 8 /* that are read past together */

/* x, from as far up through transposes, reshapes and a view as strides can reach. Unless `factor`
 * is NULL, it also reads past the constants that f32 is multiplied by, and gives their product. */
static inline dnn__strided dnn__strided_source(dnn_tensor *x, float *factor) {
    dnn_tensor *chain[DNN__MOST_VIEWS];
    size_t length = 0;
    float product = 1;
    while (length < DNN__MOST_VIEWS && x->elements && !x->constant) {
        const bool moves = x->def.role == DNN__ROLE_TRANSPOSE || x->def.role == DNN__ROLE_RESHAPE;
        dnn_tensor *from = moves ? x->inputs[0] : (factor ? dnn__unscaled(x, &product) : NULL);
        if (!from || (!moves && from->type != DNN_F32))
            break;
        chain[length++] = x;
        x = from;
    }
    const bool is_view = x->def.role == DNN__ROLE_VIEW && !x->constant;
    dnn__strided found =
        is_view ? ((const dnn__view_node *)x->desc)->strided : dnn__dense_source(x);
    product = 1;
    while (length--) {
        dnn_tensor *node = chain[length];
        const dnn__strided before = found;
        if (node->def.role == DNN__ROLE_TRANSPOSE) {
            for (size_t i = 0; i < node->shape.rank; i++)
                found.strides[i] = before.strides[dnn__order_of(node)[i]];
        } else if (node->def.role != DNN__ROLE_RESHAPE) {
            dnn__unscaled(node, &product);
        } else if (found.source == node->inputs[0] ||
                   !dnn__reshape_strides(&node->inputs[0]->shape, &node->shape, found.strides)) {
            found = dnn__dense_source(node);
            product = 1;
        }
    }
    if (factor)
        *factor = product;
    return found;
}

/* ---- Slices and expansions ------------------------------------------------------------------- */

/* Works out the node's strides from those of a tensor with the shape of its own input. */
static inline void dnn__view_over(dnn_tensor *node, size_t rank, const dnn__strided *x) {
    dnn__view_node *view = (dnn__view_node *)node->desc;
    const size_t added = node->shape.rank - rank;
    view->strided = *x;
    for (size_t i = 0; i < node->shape.rank; i++)
        view->strided.strides[i] = i < added ? 0 : x->strides[i - added];
    if (view->expands)
        return;
    size_t *stride = &view->strided.strides[node->axis];
    view->strided.offset += view->first * *stride;
    *stride = view->count > 1 ? *stride * view->step : 0;
}

static inline dnn_status dnn__view_node_infer(dnn_tensor *node) {
    const dnn__view_node *view = (const dnn__view_node *)node->desc;
    dnn_tensor *x = node->inputs[0];
    if (view->expands) {
        DNN__TRY(dnn_broadcast(&x->shape, &view->shape, &node->shape));
    } else {
        const size_t axis = dnn__axis_within(&x->shape, node->axis);
        if (axis == DNN__NO_AXIS)
            return DNN_ERR_AXIS;
        const size_t last = dnn__size_add(view->first, dnn__size_mul(view->count - 1, view->step));
        if (view->count && last >= x->shape.dims[axis])
            return dnn__node_misfit(node, "the slice reaches past the end of the axis");
        node->axis = (int)axis;
        node->shape.dims[axis] = view->count;
    }
    const dnn__strided dense = dnn__dense_source(x);
    dnn__view_over(node, x->shape.rank, &dense);
    return DNN_OK;
}

static inline void dnn__view_node_rewrite(dnn_tensor *node) {
    const dnn__strided x = dnn__strided_source(node->inputs[0], NULL);
    dnn__view_over(node, node->inputs[0]->shape.rank, &x);
    node->inputs[0] = x.source;
}

static inline bool dnn__share_storage(dnn_tensor *node, size_t offset) {
    node->storage = node->inputs[0]->storage;
    node->storage_offset = node->inputs[0]->storage_offset + offset;
    return true;
}

/* One run of its input needs no copy. */
static inline bool dnn__view_node_join(dnn_tensor *node) {
    const dnn__strided *strided = &((const dnn__view_node *)node->desc)->strided;
    const dnn__strided dense = dnn__dense_source(node);
    return !memcmp(strided->strides, dense.strides, node->shape.rank * sizeof(size_t)) &&
           dnn__share_storage(node, strided->offset * dnn__element_bytes(node->type));
}

static inline dnn_status dnn__view_node_start(dnn__graph_step *step) {
    step->y_axis = step->node->shape.rank ? step->node->shape.rank - 1 : DNN__NO_AXIS;
    return DNN_OK;
}

static inline dnn_status dnn__view_node_run(const dnn__node_call *call) {
    const dnn_tensor *node = call->step->node;
    const dnn__strided *strided = &((const dnn__view_node *)node->desc)->strided;
    size_t y_strides[DNN_MAX_RANK];
    if (!call->io)
        return DNN_OK;
    dnn_shape whole = node->shape;
    if (call->step->ldy)
        whole.dims[whole.rank - 1] = call->step->ldy;
    dnn__stretched_strides(&whole, whole.rank, y_strides);
    const char *x = (const char *)call->x[0] + strided->offset * dnn__element_bytes(node->type);
    return dnn__copy_elements(call->ctx, node->type, &node->shape, x, strided->strides, call->y,
                              y_strides);
}

static inline dnn_tensor *dnn__add_view(dnn_graph *graph, const dnn__view_node *view, int axis,
                                        dnn_tensor *x) {
    dnn__node_def def = dnn__define_node(dnn__view_node_infer, dnn__view_node_run);
    def.role = DNN__ROLE_VIEW;
    def.rewrite = dnn__view_node_rewrite;
    def.join = dnn__view_node_join;
    def.start = dnn__view_node_start;
    return dnn__node_add(graph, &def, view->expands ? "expand" : "slice", view, sizeof *view, axis,
                         x);
}

/* For an operator with ldx, on images with their channels last. */
static inline void dnn__read_past_channel_slice(dnn_tensor *node) {
    const dnn_tensor *x = node->inputs[0];
    if (x->def.role != DNN__ROLE_VIEW || x->constant)
        return;
    const dnn__strided *strided = &((const dnn__view_node *)x->desc)->strided;
    const dnn_shape *whole = &strided->source->shape;
    const dnn__strided dense = dnn__dense_source(strided->source);
    const size_t channels = x->shape.rank - 1;
    if (whole->rank != x->shape.rank ||
        memcmp(whole->dims, x->shape.dims, channels * sizeof(size_t)) != 0 ||
        memcmp(dense.strides, strided->strides, whole->rank * sizeof(size_t)) != 0 ||
        strided->offset + x->shape.dims[channels] > whole->dims[channels])
        return;
    node->inputs[0] = strided->source;
    node->input_offsets[0] = strided->offset * dnn__element_bytes(x->type);
    node->ldx = whole->dims[channels];
}

/* An s64 constant of `count` indices, to be filled in. */
static inline int64_t *dnn__new_indices(dnn_graph *graph, size_t count) {
    return (int64_t *)dnn__heap_take(graph, &graph->passing, dnn__size_mul(count, sizeof(int64_t)));
}

static inline dnn_tensor *dnn__take_along(dnn_graph *graph, int axis, const int64_t *indices,
                                          size_t count, dnn_tensor *x) {
    const dnn_shape shape = {1, {count}};
    return dnn_graph_gather(graph, axis, x, dnn_graph_literal(graph, DNN_S64, shape, indices));
}

DNN__API dnn_tensor *dnn_graph_slice(dnn_graph *graph, int axis, size_t first, size_t count,
                                     ptrdiff_t step, dnn_tensor *x) {
    dnn__view_node view;
    memset(&view, 0, sizeof view);
    view.first = first;
    view.count = count;
    view.step = step > 0 ? (size_t)step : 1;
    if (step >= 0 || count < 2)
        return dnn__add_view(graph, &view, axis, x);
    if (!dnn__is_ready(graph, x))
        return NULL;
    const size_t at = dnn__axis_within(&x->shape, axis);
    const size_t back = 0 - (size_t)step;
    if (at == DNN__NO_AXIS || first >= x->shape.dims[at] || dnn__size_mul(count - 1, back) > first)
        return dnn__builder_fails(graph, "slice", x, "the slice does not lie within an axis");
    int64_t *indices = dnn__new_indices(graph, count);
    for (size_t i = 0; indices && i < count; i++)
        indices[i] = (int64_t)(first - i * back);
    return dnn__take_along(graph, axis, indices, count, x);
}

DNN__API void dnn_graph_split(dnn_graph *graph, int axis, size_t count, const size_t *lengths,
                              dnn_tensor *x, dnn_tensor **parts) {
    if (count && (!lengths || !parts)) {
        dnn__builder_fails(graph, "split", x, "lengths or parts is NULL");
        return;
    }
    size_t first = 0;
    for (size_t i = 0; i < count; i++) {
        parts[i] = dnn_graph_slice(graph, axis, first, lengths[i], 1, x);
        first = dnn__size_add(first, lengths[i]);
    }
}

DNN__API dnn_tensor *dnn_graph_expand(dnn_graph *graph, dnn_shape shape, dnn_tensor *x) {
    dnn__view_node view;
    memset(&view, 0, sizeof view);
    view.expands = true;
    view.shape = shape;
    return dnn__add_view(graph, &view, 0, x);
}

/* Each axis in turn is the inner part of [before][repeats][rest]. */
DNN__API dnn_tensor *dnn_graph_tile(dnn_graph *graph, const size_t *repeats, dnn_tensor *x) {
    if (!dnn__is_ready(graph, x))
        return NULL;
    if (!repeats && x->shape.rank)
        return dnn__builder_fails(graph, "tile", x, "repeats is NULL");
    dnn_shape shape = x->shape;
    for (size_t i = shape.rank; i--;) {
        if (repeats[i] == 1)
            continue;
        dnn_shape split = {
            3,
            {dnn__dims_product(shape.dims, 0, i), 1, dnn__dims_product(shape.dims, i, shape.rank)}};
        x = dnn_graph_reshape(graph, split, x);
        split.dims[1] = repeats[i];
        x = dnn_graph_expand(graph, split, x);
        shape.dims[i] = dnn__size_mul(shape.dims[i], repeats[i]);
    }
    return dnn_graph_reshape(graph, shape, x);
}

/* ---- Parts: the results of a node that has several, which it writes as one run of bytes ------ */

typedef struct dnn__part_node {
    dnn_shape shape;
    dnn_type type;
    size_t offset;
} dnn__part_node;

static inline dnn_status dnn__part_node_infer(dnn_tensor *node) {
    node->shape = ((const dnn__part_node *)node->desc)->shape;
    node->type = ((const dnn__part_node *)node->desc)->type;
    return DNN_OK;
}

static inline bool dnn__part_node_join(dnn_tensor *node) {
    return dnn__share_storage(node, ((const dnn__part_node *)node->desc)->offset);
}

static inline dnn_status dnn__part_node_run(const dnn__node_call *call) {
    const dnn_tensor *node = call->step->node;
    if (call->io)
        memcpy(call->y, (const char *)call->x[0] + ((const dnn__part_node *)node->desc)->offset,
               dnn__bytes_of(node));
    return DNN_OK;
}

static inline dnn_tensor *dnn__add_part(dnn_graph *graph, dnn_type type, dnn_shape shape,
                                        size_t offset, dnn_tensor *whole) {
    const dnn__part_node part = {shape, type, offset};
    dnn__node_def def = dnn__define_node(dnn__part_node_infer, dnn__part_node_run);
    def.join = dnn__part_node_join;
    return dnn__node_add(graph, &def, "part", &part, sizeof part, 0, whole);
}

/* ---- Padding --------------------------------------------------------------------------------- */

/* Its inputs are x and the value, and no margin is negative. */
static inline dnn_status dnn__pad_node_infer(dnn_tensor *node) {
    const dnn_pad_desc *desc = (const dnn_pad_desc *)node->desc;
    if (node->inputs[1]->type != node->type || node->inputs[1]->elements != 1)
        return dnn__node_misfit(node, "the value is not one element of the type of x");
    for (size_t i = 0; i < node->shape.rank; i++)
        node->shape.dims[i] =
            dnn__size_add(node->shape.dims[i], (size_t)desc->begin[i] + (size_t)desc->end[i]);
    return DNN_OK;
}

/* Fills the margins of each axis in turn, within those that are done, and copies x to the rest. */
static inline dnn_status dnn__pad_node_run(const dnn__node_call *call) {
    static const size_t still[DNN_MAX_RANK] = {0};
    dnn_tensor *node = call->step->node;
    const dnn_pad_desc *desc = (const dnn_pad_desc *)node->desc;
    const dnn__strided x = dnn__dense_source(node->inputs[0]);
    const dnn__strided y = dnn__dense_source(node);
    dnn_shape box = node->shape;
    char *corner = (char *)call->y;
    if (!call->io)
        return DNN_OK;
    for (size_t i = 0; i < box.rank; i++) {
        const size_t step = y.strides[i] * dnn__element_bytes(node->type);
        const size_t length = x.source->shape.dims[i];
        box.dims[i] = (size_t)desc->begin[i];
        DNN__TRY(
            dnn__copy_elements(call->ctx, node->type, &box, call->x[1], still, corner, y.strides));
        corner += box.dims[i] * step;
        box.dims[i] = (size_t)desc->end[i];
        DNN__TRY(dnn__copy_elements(call->ctx, node->type, &box, call->x[1], still,
                                    corner + length * step, y.strides));
        box.dims[i] = length;
    }
    return dnn__copy_elements(call->ctx, node->type, &box, call->x[0], x.strides, corner,
                              y.strides);
}

/* If x is an image with zeros padded round its pixels alone, adds those to an operator's own. */
static inline bool dnn__add_padding(const dnn_tensor *x, dnn_format format, ptrdiff_t begin[3],
                                    ptrdiff_t end[3]) {
    const dnn_pad_desc *pad = (const dnn_pad_desc *)x->desc;
    const size_t channels = dnn__channel_axis(&x->shape, format);
    float value = 1;
    if (x->def.role != DNN__ROLE_PAD || !x->inputs[0]->elements ||
        !dnn__scalar_value(x->inputs[1], &value) || !dnn__is_zero_float(value) || pad->begin[0] ||
        pad->end[0] || pad->begin[channels] || pad->end[channels])
        return false;
    for (size_t i = 0; i + 2 < x->shape.rank; i++) {
        begin[i] += pad->begin[i + 1 + (format == DNN_CHANNELS_FIRST)];
        end[i] += pad->end[i + 1 + (format == DNN_CHANNELS_FIRST)];
    }
    return true;
}

/* The index within an axis that stands for one outside it. */
static inline int64_t dnn__padding_index(dnn_pad_mode mode, int64_t index, int64_t length) {
    if (mode == DNN_PAD_EDGE || length == 1)
        return index < 0 ? 0 : (index < length ? index : length - 1);
    const int64_t period = mode == DNN_PAD_WRAP ? length : 2 * length - 2;
    index = (index % period + period) % period;
    return index < length ? index : period - index;
}

static inline dnn_tensor *dnn__pad_by_gathering(dnn_graph *graph, const dnn_pad_desc *desc,
                                                dnn_tensor *x) {
    for (size_t axis = 0; dnn__is_ready(graph, x) && axis < x->shape.rank; axis++) {
        const size_t length = x->shape.dims[axis];
        const size_t count =
            dnn__size_add(length, (size_t)desc->begin[axis] + (size_t)desc->end[axis]);
        if (count == length)
            continue;
        if (!length)
            return dnn__builder_fails(graph, "pad", x, "an empty axis has nothing to repeat");
        int64_t *indices = dnn__new_indices(graph, count);
        for (size_t i = 0; indices && i < count; i++)
            indices[i] =
                dnn__padding_index(desc->mode, (int64_t)i - desc->begin[axis], (int64_t)length);
        x = dnn__take_along(graph, (int)axis, indices, count, x);
    }
    return x;
}

/* Cuts off the negative margins, and sets them to 0. */
static inline dnn_tensor *dnn__crop(dnn_graph *graph, dnn_pad_desc *desc, dnn_tensor *x) {
    for (size_t i = 0; dnn__is_ready(graph, x) && i < x->shape.rank; i++) {
        const size_t first = desc->begin[i] < 0 ? 0 - (size_t)desc->begin[i] : 0;
        const size_t cut = dnn__size_add(first, desc->end[i] < 0 ? 0 - (size_t)desc->end[i] : 0);
        if (cut > x->shape.dims[i])
            return dnn__builder_fails(graph, "pad", x, "it cuts off more than an axis has");
        if (cut)
            x = dnn_graph_slice(graph, (int)i, first, x->shape.dims[i] - cut, 1, x);
        desc->begin[i] = first ? 0 : desc->begin[i];
        desc->end[i] = cut > first ? 0 : desc->end[i];
    }
    return x;
}

DNN__API dnn_tensor *dnn_graph_pad(dnn_graph *graph, const dnn_pad_desc *desc, dnn_tensor *x,
                                   dnn_tensor *value) {
    static const int64_t zero = 0;
    const dnn_shape scalar = {0, {0}};
    dnn_pad_desc margins;
    memset(&margins, 0, sizeof margins);
    if (desc)
        margins = *desc;
    x = dnn__crop(graph, &margins, x);
    if (!dnn__is_ready(graph, x))
        return x;
    if ((unsigned)margins.mode > DNN_PAD_WRAP)
        return dnn__builder_fails(graph, "pad", x, "desc.mode is not a dnn_pad_mode");
    if (margins.mode != DNN_PAD_CONSTANT)
        return dnn__pad_by_gathering(graph, &margins, x);
    dnn_tensor *const inputs[] = {x,
                                  value ? value : dnn_graph_literal(graph, x->type, scalar, &zero)};
    dnn__node_def def = dnn__define_node(dnn__pad_node_infer, dnn__pad_node_run);
    def.role = DNN__ROLE_PAD;
    dnn_tensor *node = dnn__node_begin(graph, &def, "pad", sizeof margins);
    if (node)
        *(dnn_pad_desc *)node->desc = margins;
    return dnn__node_finish(node, inputs, 2);
}

#endif
