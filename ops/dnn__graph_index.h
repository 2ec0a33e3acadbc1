/* dnn__graph_index.h: the nodes that work along one axis by position: gather, scatter, top-k and
 * cumulative sums. It is a private part of dnn_graph.h.
 *
 * MIT licence; see LICENSE. */
#include "dnn__graph_integers.h"

#if defined(DNN__GRAPH_IMPLEMENTED) && !defined(DNN__GRAPH_INDEX_IMPLEMENTED)
#define DNN__GRAPH_INDEX_IMPLEMENTED

/* ---- What they share ------------------------------------------------------------------------- */

/* Starts the descriptor of each. */
typedef struct dnn__axis_node {
    dnn__fibres x;
    dnn_scatter_op scatter;
    dnn_top_k_desc top_k;
    dnn_cumsum_desc cumsum;
} dnn__axis_node;

static inline dnn_status dnn__infer_axis(dnn_tensor *node) {
    DNN__TRY(dnn__fibres_along(&node->shape, node->axis, &((dnn__axis_node *)node->desc)->x));
    node->axis = (int)dnn__axis_within(&node->shape, node->axis);
    if (node->input_count > 1 && !dnn__is_index(node->inputs[1]))
        return dnn__node_misfit(node, "indices must be s32 or s64");
    return DNN_OK;
}

static inline const dnn__axis_node *dnn__axis_node_of(const dnn__node_call *call) {
    return (const dnn__axis_node *)call->step->node->desc;
}

/* Index i of a call, from the end if it is negative. One outside the axis comes out too large. */
DNN__INLINE uint64_t dnn__index_at(const dnn__node_call *call, size_t i) {
    const int64_t index = dnn__load_integer(call->step->node->inputs[1]->type, call->x[1], i);
    return (uint64_t)index + (index < 0 ? dnn__axis_node_of(call)->x.length : 0);
}

static inline dnn_status dnn__check_indices(const dnn__node_call *call) {
    for (size_t i = 0; i < call->step->node->inputs[1]->elements; i++)
        if (dnn__index_at(call, i) >= dnn__axis_node_of(call)->x.length)
            return DNN_ERR_INDEX;
    return DNN_OK;
}

/* The sizes of elements are literals, so that those copies are single moves. */
DNN__INLINE void dnn__move_bytes(char *to, const char *from, size_t bytes) {
    switch (bytes) {
    case 1: memcpy(to, from, 1); break;
    case 2: memcpy(to, from, 2); break;
    case 4: memcpy(to, from, 4); break;
    case 8: memcpy(to, from, 8); break;
    default: memcpy(to, from, bytes); break;
    }
}

/* Shares out items that each take about as long as moving so many vectors. */
static inline dnn_status dnn__run_items(const dnn__node_call *call, dnn__run_fn *run, size_t items,
                                        size_t vectors) {
    const size_t elements = dnn__size_mul(vectors, dnn__lanes());
    const dnn__tensor_pass pass = {
        run, call, items, elements, dnn__pass_work(dnn__size_mul(items, elements)), NULL};
    dnn__run_tensor_pass(call->ctx, pass);
    return DNN_OK;
}

static inline dnn_tensor *dnn__axis_node_begin(dnn_graph *graph, const dnn__node_def *def,
                                               const char *kind, int axis) {
    dnn_tensor *node = dnn__node_begin(graph, def, kind, sizeof(dnn__axis_node));
    if (node)
        node->axis = axis;
    return node;
}

/* ---- Gathering slices ------------------------------------------------------------------------ */

static inline dnn_status dnn__gather_node_infer(dnn_tensor *node) {
    const dnn_shape *x = &node->inputs[0]->shape;
    const dnn_shape *indices = &node->inputs[1]->shape;
    DNN__TRY(dnn__infer_axis(node));
    const size_t axis = (size_t)node->axis;
    node->shape.rank = x->rank - 1 + indices->rank;
    if (node->shape.rank > DNN_MAX_RANK)
        return DNN_ERR_RANK;
    memcpy(node->shape.dims + axis, indices->dims, indices->rank * sizeof(size_t));
    memcpy(node->shape.dims + axis + indices->rank, x->dims + axis + 1,
           (x->rank - axis - 1) * sizeof(size_t));
    return DNN_OK;
}

/* It moves bytes, so it reads a model's table where that lies, even if it is not aligned. */
static inline dnn_status dnn__gather_node_start(dnn__graph_step *step) {
    dnn_tensor *node = step->node;
    const dnn_tensor *x = node->inputs[0];
    const dnn_shape bytes = {1, {dnn__bytes_of(x)}};
    if (!x->unaligned || x->data)
        return DNN_OK;
    dnn_tensor *table = dnn_graph_constant(node->graph, DNN_U8, bytes, x->unaligned);
    if (table) {
        table->made = true;
        node->inputs[0] = table;
    }
    return node->graph->status;
}

static inline void dnn__gather_slices(const void *state, const dnn__task *task) {
    const dnn__node_call *call = (const dnn__node_call *)state;
    const dnn__fibres *x = &dnn__axis_node_of(call)->x;
    const size_t count = call->step->node->inputs[1]->elements;
    const size_t bytes = x->inner * dnn__element_bytes(call->step->node->type);
    const char *from = (const char *)call->x[0] + task->first[0] / count * x->length * bytes;
    size_t i = task->first[0] % count;
    for (size_t at = task->first[0]; at < dnn__task_end(task); at++) {
        dnn__move_bytes((char *)call->y + at * bytes, from + (size_t)dnn__index_at(call, i) * bytes,
                        bytes);
        if (++i == count) {
            i = 0;
            from += x->length * bytes;
        }
    }
}

static inline dnn_status dnn__gather_node_run(const dnn__node_call *call) {
    const dnn__fibres *x = &dnn__axis_node_of(call)->x;
    if (!call->io)
        return DNN_OK;
    DNN__TRY(dnn__check_indices(call));
    return dnn__run_items(call, dnn__gather_slices,
                          x->outer * call->step->node->inputs[1]->elements,
                          dnn__divide_up(x->inner, dnn__lanes()));
}

DNN__API dnn_tensor *dnn_graph_gather(dnn_graph *graph, int axis, dnn_tensor *x,
                                      dnn_tensor *indices) {
    dnn__node_def def = dnn__define_node(dnn__gather_node_infer, dnn__gather_node_run);
    def.role = DNN__ROLE_GATHER;
    def.start = dnn__gather_node_start;
    dnn_tensor *const inputs[] = {x, indices};
    return dnn__node_finish(dnn__axis_node_begin(graph, &def, "gather", axis), inputs, 2);
}

/* ---- Gathering and scattering elements ------------------------------------------------------- */

static inline dnn_status dnn__elements_node_infer(dnn_tensor *node) {
    const dnn_shape *indices = &node->inputs[1]->shape;
    DNN__TRY(dnn__infer_axis(node));
    bool fits = indices->rank == node->shape.rank;
    for (size_t i = 0; fits && i < indices->rank; i++)
        fits = i == (size_t)node->axis || indices->dims[i] <= node->shape.dims[i];
    if (!fits)
        return dnn__node_misfit(
            node, "the indices differ from x in rank, or are longer along another axis");
    if (node->input_count == 2) {
        node->shape = *indices;
        return DNN_OK;
    }
    const dnn_scatter_op op = ((const dnn__axis_node *)node->desc)->scatter;
    if (node->inputs[2]->type != node->type || !dnn__same_dims(&node->inputs[2]->shape, indices))
        return dnn__node_misfit(node,
                                "the updates lack the type of x, or the shape of the indices");
    if (op != DNN_SCATTER_REPLACE && dnn__type_is_float(node->type) && node->type != DNN_F32)
        return dnn__node_misfit(node, "only f32 and integers can be combined with their updates");
    return (unsigned)op > DNN_SCATTER_MAX ? DNN_ERR_KIND : DNN_OK;
}

static inline void dnn__scatter_one(const dnn__node_call *call, size_t to, size_t from) {
    static const dnn_binary_op ops[] = {DNN_BINARY_ADD, DNN_BINARY_ADD, DNN_BINARY_MUL,
                                        DNN_BINARY_MIN, DNN_BINARY_MAX};
    const dnn_scatter_op op = dnn__axis_node_of(call)->scatter;
    const dnn_type type = call->step->node->type;
    const size_t bytes = dnn__element_bytes(type);
    if (op == DNN_SCATTER_REPLACE) {
        dnn__move_bytes((char *)call->y + to * bytes, (const char *)call->x[2] + from * bytes,
                        bytes);
    } else if (type != DNN_F32) {
        const int64_t old = dnn__load_integer(type, call->y, to);
        const int64_t update = dnn__load_integer(type, call->x[2], from);
        dnn__store_integer(type, call->y, to, dnn__integer_result(ops[op], old, update));
    } else {
        float *y = (float *)call->y + to;
        const float update = ((const float *)call->x[2])[from];
        const bool is_nan = dnn__magnitude_bits(update) > 0x7F800000;
        if (op == DNN_SCATTER_ADD || op == DNN_SCATTER_MUL)
            *y = op == DNN_SCATTER_ADD ? *y + update : *y * update;
        else if (is_nan || (op == DNN_SCATTER_MIN ? update < *y : update > *y))
            *y = update;
    }
}

/* An item is a line of the indices along the axis. No two lines meet the same element of x. */
static inline void dnn__move_elements(const void *state, const dnn__task *task) {
    const dnn__node_call *call = (const dnn__node_call *)state;
    const dnn_tensor *node = call->step->node;
    const dnn__strided x = dnn__dense_source(node->inputs[0]);
    const dnn__strided indices = dnn__dense_source(node->inputs[1]);
    const dnn_shape *shape = &indices.source->shape;
    const size_t axis = (size_t)node->axis;
    const size_t bytes = dnn__element_bytes(node->type);
    dnn__nest lines;
    dnn__nest_start(&lines);
    for (size_t i = shape->rank; i--;) {
        const dnn__level level = {i == axis ? 1 : shape->dims[i],
                                  {x.strides[i], indices.strides[i], 0, 0}};
        dnn__nest_wrap(&lines, &level);
    }
    for (size_t line = task->first[0]; line < dnn__task_end(task); line++) {
        const dnn__nest_patch start = dnn__patch_at(&lines, line, 1);
        for (size_t i = 0; i < shape->dims[axis]; i++) {
            const size_t at = start.offsets[1] + i * indices.strides[axis];
            const size_t in_x =
                start.offsets[0] + (size_t)dnn__index_at(call, at) * x.strides[axis];
            if (node->input_count > 2)
                dnn__scatter_one(call, in_x, at);
            else
                dnn__move_bytes((char *)call->y + at * bytes,
                                (const char *)call->x[0] + in_x * bytes, bytes);
        }
    }
}

static inline dnn_status dnn__elements_node_run(const dnn__node_call *call) {
    const dnn_tensor *node = call->step->node;
    const dnn_tensor *indices = node->inputs[1];
    const size_t length = indices->shape.dims[node->axis];
    if (!call->io)
        return DNN_OK;
    DNN__TRY(dnn__check_indices(call));
    if (node->input_count > 2 && call->y != call->x[0])
        memcpy(call->y, call->x[0], dnn__bytes_of(node));
    return length ? dnn__run_items(call, dnn__move_elements, indices->elements / length, length)
                  : DNN_OK;
}

DNN__API dnn_tensor *dnn_graph_gather_elements(dnn_graph *graph, int axis, dnn_tensor *x,
                                               dnn_tensor *indices) {
    const dnn__node_def def = dnn__define_node(dnn__elements_node_infer, dnn__elements_node_run);
    dnn_tensor *const inputs[] = {x, indices};
    return dnn__node_finish(dnn__axis_node_begin(graph, &def, "gather_elements", axis), inputs, 2);
}

DNN__API dnn_tensor *dnn_graph_scatter(dnn_graph *graph, dnn_scatter_op op, int axis, dnn_tensor *x,
                                       dnn_tensor *indices, dnn_tensor *updates) {
    dnn__node_def def = dnn__define_node(dnn__elements_node_infer, dnn__elements_node_run);
    def.in_place = 1;
    dnn_tensor *const inputs[] = {x, indices, updates};
    dnn_tensor *node = dnn__axis_node_begin(graph, &def, "scatter", axis);
    if (node)
        ((dnn__axis_node *)node->desc)->scatter = op;
    return dnn__node_finish(node, inputs, 3);
}

/* ---- Top-k ----------------------------------------------------------------------------------- */

static inline dnn_status dnn__top_k_node_infer(dnn_tensor *node) {
    const dnn__axis_node *desc = (const dnn__axis_node *)node->desc;
    DNN__TRY(dnn__infer_axis(node));
    if (desc->top_k.k > desc->x.length)
        return dnn__node_misfit(node, "k is more than the axis has");
    node->shape.dims[node->axis] = desc->top_k.k;
    node->type = DNN_S64;
    return DNN_OK;
}

/* One line of x, and its best indices so far: a heap with the worst on top. */
typedef struct dnn__ranking {
    const void *x;
    dnn_type type;
    size_t first, stride;
    bool smallest;
    int64_t *heap; /* with the same stride */
} dnn__ranking;

/* An integer that orders elements as their values do. NaN is above every number. */
static inline int64_t dnn__rank_key(const dnn__ranking *r, int64_t index) {
    const size_t at = r->first + (size_t)index * r->stride;
    if (r->type != DNN_F32)
        return dnn__load_integer(r->type, r->x, at);
    const int32_t bits = dnn__word((const float *)r->x + at);
    const int32_t magnitude = bits & INT32_MAX;
    if (magnitude > 0x7F800000)
        return INT32_MAX;
    return bits < 0 ? -magnitude : magnitude;
}

/* Of equals, the later is the worse. */
static inline bool dnn__ranks_below(const dnn__ranking *r, int64_t a, int64_t b) {
    const int64_t of_a = dnn__rank_key(r, a);
    const int64_t of_b = dnn__rank_key(r, b);
    return of_a == of_b ? a > b : (of_a < of_b) != r->smallest;
}

/* Puts an index at a place in the heap, or as far below that as it belongs. */
static inline void dnn__sift_down(const dnn__ranking *r, size_t place, size_t size, int64_t index) {
    for (size_t child = 2 * place + 1; child < size; child = 2 * place + 1) {
        if (child + 1 < size &&
            dnn__ranks_below(r, r->heap[(child + 1) * r->stride], r->heap[child * r->stride]))
            child++;
        if (!dnn__ranks_below(r, r->heap[child * r->stride], index))
            break;
        r->heap[place * r->stride] = r->heap[child * r->stride];
        place = child;
    }
    r->heap[place * r->stride] = index;
}

static inline void dnn__rank_lines(const void *state, const dnn__task *task) {
    const dnn__node_call *call = (const dnn__node_call *)state;
    const dnn__axis_node *desc = dnn__axis_node_of(call);
    const size_t k = desc->top_k.k;
    const size_t inner = desc->x.inner;
    for (size_t line = task->first[0]; line < dnn__task_end(task); line++) {
        const size_t outer = line / inner;
        const dnn__ranking r = {call->x[0],
                                call->step->node->inputs[0]->type,
                                outer * desc->x.length * inner + line % inner,
                                inner,
                                desc->top_k.smallest,
                                (int64_t *)call->y + outer * k * inner + line % inner};
        for (size_t i = k; i--;)
            dnn__sift_down(&r, i, k, (int64_t)i);
        for (size_t i = k; i < desc->x.length; i++)
            if (dnn__ranks_below(&r, r.heap[0], (int64_t)i))
                dnn__sift_down(&r, 0, k, (int64_t)i);
        for (size_t size = k; size-- > 1;) { /* the worst goes to the end, again and again */
            const int64_t last = r.heap[size * inner];
            r.heap[size * inner] = r.heap[0];
            dnn__sift_down(&r, 0, size, last);
        }
    }
}

static inline dnn_status dnn__top_k_node_run(const dnn__node_call *call) {
    const dnn__fibres *x = &dnn__axis_node_of(call)->x;
    return call->io ? dnn__run_items(call, dnn__rank_lines, x->outer * x->inner, x->length)
                    : DNN_OK;
}

DNN__API dnn_tensor *dnn_graph_top_k(dnn_graph *graph, const dnn_top_k_desc *desc, int axis,
                                     dnn_tensor *x) {
    const dnn__node_def def = dnn__define_node(dnn__top_k_node_infer, dnn__top_k_node_run);
    if (dnn__is_ready(graph, x) && dnn__type_is_half(x->type))
        x = dnn_graph_cast(graph, DNN_F32, x);
    dnn_tensor *node = dnn__axis_node_begin(graph, &def, "top_k", axis);
    if (node && desc)
        ((dnn__axis_node *)node->desc)->top_k = *desc;
    return dnn__node_finish(node, &x, 1);
}

/* ---- Cumulative sums ------------------------------------------------------------------------- */

#define DNN__SUMS_TOGETHER 16 /* neighbouring lines, which share their cache lines */

#define DNN__CUMSUM_CHAIN ((size_t)256)

/* A sum of floats as three chains. Each is added to the next, and starts again, when it is full. */
typedef struct dnn__running_sum {
    float low, middle, high;
} dnn__running_sum;

/* Adds term i, and returns the sum before it or after it. */
DNN__INLINE float dnn__run_sum_on(dnn__running_sum *sum, size_t i, float term, bool exclusive) {
    if (i % DNN__CUMSUM_CHAIN == 0) {
        sum->middle += sum->low;
        sum->low = 0;
    }
    if (i % (DNN__CUMSUM_CHAIN * DNN__CUMSUM_CHAIN) == 0) {
        sum->high += sum->middle;
        sum->middle = 0;
    }
    const float before = sum->low;
    sum->low += term;
    return sum->high + (sum->middle + (exclusive ? before : sum->low));
}

static inline void dnn__sum_lines(const void *state, const dnn__task *task) {
    const dnn__node_call *call = (const dnn__node_call *)state;
    const dnn__axis_node *desc = dnn__axis_node_of(call);
    const dnn_type type = call->step->node->type;
    const size_t groups = dnn__divide_up(desc->x.inner, DNN__SUMS_TOGETHER);
    for (size_t item = task->first[0]; item < dnn__task_end(task); item++) {
        const size_t first = item % groups * DNN__SUMS_TOGETHER;
        const size_t count = dnn__min(desc->x.inner - first, DNN__SUMS_TOGETHER);
        dnn__running_sum floats[DNN__SUMS_TOGETHER] = {{0, 0, 0}};
        int64_t integers[DNN__SUMS_TOGETHER] = {0};
        for (size_t i = 0; i < desc->x.length; i++) {
            const size_t along = desc->cumsum.reverse ? desc->x.length - 1 - i : i;
            const size_t at = (item / groups * desc->x.length + along) * desc->x.inner + first;
            for (size_t j = 0; type == DNN_F32 && j < count; j++)
                ((float *)call->y)[at + j] = dnn__run_sum_on(
                    &floats[j], i, ((const float *)call->x[0])[at + j], desc->cumsum.exclusive);
            for (size_t j = 0; type != DNN_F32 && j < count; j++) {
                const int64_t before = integers[j];
                integers[j] = dnn__integer_result(DNN_BINARY_ADD, before,
                                                  dnn__load_integer(type, call->x[0], at + j));
                dnn__store_integer(type, call->y, at + j,
                                   desc->cumsum.exclusive ? before : integers[j]);
            }
        }
    }
}

static inline dnn_status dnn__cumsum_node_run(const dnn__node_call *call) {
    const dnn__fibres *x = &dnn__axis_node_of(call)->x;
    const size_t items = x->outer * dnn__divide_up(x->inner, DNN__SUMS_TOGETHER);
    return call->io ? dnn__run_items(call, dnn__sum_lines, items, x->length) : DNN_OK;
}

DNN__API dnn_tensor *dnn_graph_cumsum(dnn_graph *graph, const dnn_cumsum_desc *desc, int axis,
                                      dnn_tensor *x) {
    dnn__node_def def = dnn__define_node(dnn__infer_axis, dnn__cumsum_node_run);
    def.in_place = 1;
    if (!dnn__is_ready(graph, x))
        return NULL;
    dnn_tensor *wide = dnn__type_is_half(x->type) ? dnn_graph_cast(graph, DNN_F32, x) : x;
    dnn_tensor *node = dnn__axis_node_begin(graph, &def, "cumsum", axis);
    if (node && desc)
        ((dnn__axis_node *)node->desc)->cumsum = *desc;
    node = dnn__node_finish(node, &wide, 1);
    return wide == x ? node : dnn_graph_cast(graph, x->type, node);
}

#endif
