/* dnn__graph_constants.h: computes a graph's constants when they are first needed, and keeps for a
 * model those that all its plans share. It is a private part of dnn_graph.h.
 *
 * Offers: dnn__step_start, dnn__folded, dnn__borrow, dnn__fingerprint_constant, dnn__key_add,
 * dnn__key_for, DNN__STORE_LISTS, dnn__stored, dnn__lock_store, dnn__derive, dnn__keep_constant.
 *
 * MIT licence; see LICENSE. */
#include "dnn__graph_core.h"

#if defined(DNN__GRAPH_IMPLEMENTED) && !defined(DNN__GRAPH_CONSTANTS_IMPLEMENTED)
#define DNN__GRAPH_CONSTANTS_IMPLEMENTED

/* ---- Folding --------------------------------------------------------------------------------- */

static inline dnn_status dnn__step_start(dnn__graph_step *step, dnn_tensor *node) {
    dnn__step_init(step, node);
    return node->def.start ? node->def.start(step) : DNN_OK;
}

/* These give one result for one descriptor however often they run, and no larger than their
 * inputs' sizes decide. */
static inline bool dnn__only_converts(const dnn_tensor *x) {
    switch (x->def.role) {
    case DNN__ROLE_RESHAPE:
    case DNN__ROLE_TRANSPOSE:
    case DNN__ROLE_CONCAT:
    case DNN__ROLE_CAST:
    case DNN__ROLE_QUANTIZE:
    case DNN__ROLE_DEQUANTIZE:
    case DNN__ROLE_BINARY: return true;
    default: return x->unaligned != NULL;
    }
}

/* Runs a node whose inputs all have data. */
static inline dnn_status dnn__fold_node(dnn_tensor *node, dnn__graph_heap *heap) {
    const dnn_graph_io no_io = {NULL, NULL, NULL, 0, NULL, NULL};
    dnn_graph *graph = node->graph;
    if (node->def.role == DNN__ROLE_RESHAPE) {
        node->data = node->inputs[0]->data;
        node->kept = node->inputs[0]->kept;
        return DNN_OK;
    }
    void *result = dnn__heap_take(graph, heap, dnn__bytes_of(node));
    if (!result)
        return DNN_ERR_NO_MEMORY;
    if (node->unaligned) {
        node->data = memcpy(result, node->unaligned, dnn__bytes_of(node));
        return DNN_OK;
    }
    dnn__graph_step step;
    DNN__TRY(dnn__step_start(&step, node));
    if (node->def.prepare)
        DNN__TRY(node->def.prepare(&graph->ctx, &step));
    DNN__TRY(graph->status);
    dnn_ctx ctx = graph->ctx;
    ctx.workspace_size = step.workspace_size;
    ctx.workspace = ctx.workspace_size ? dnn__allocate(&ctx.allocator, ctx.workspace_size) : NULL;
    if (ctx.workspace_size && !ctx.workspace)
        return DNN_ERR_NO_MEMORY;
    const dnn_status status = dnn__step_run(&ctx, &step, &no_io, result);
    dnn__release(&ctx.allocator, ctx.workspace);
    DNN__TRY(status);
    node->data = result;
    return DNN_OK;
}

/* Depth first, with the stack linked through the nodes. */
static inline const void *dnn__fold_tree(dnn_tensor *x, bool borrows) {
    dnn_graph *graph = x->graph;
    dnn__graph_heap *const heap = graph->heap;
    if (x->data)
        return x->data;
    graph->heap = &graph->passing;
    x->folding = NULL;
    x->folded = 0;
    for (dnn_tensor *node = x; node && graph->status == DNN_OK;) {
        if (node->folded < node->input_count) {
            dnn_tensor *input = node->inputs[node->folded++];
            if (!input->data) {
                input->folding = node;
                input->folded = 0;
                node = input;
            }
            continue;
        }
        dnn_tensor *consumer = node->folding;
        const bool briefly = borrows && dnn__only_converts(node);
        dnn__graph_note(graph, node,
                        dnn__fold_node(node, briefly ? &graph->borrowed : graph->heap));
        if (briefly && !node->kept) {
            node->folding = graph->borrowers;
            graph->borrowers = node;
        }
        node = consumer;
    }
    graph->heap = heap;
    return graph->status == DNN_OK ? x->data : NULL;
}

/* The data of a constant, until compiling ends. NULL after an error, which the graph has noted. */
static inline const void *dnn__folded(dnn_tensor *x) { return dnn__fold_tree(x, false); }

/* The same for a dnn__make_fn, and only until it returns. */
static inline const void *dnn__borrow(dnn_tensor *x) { return dnn__fold_tree(x, true); }

static inline void dnn__end_borrowing(dnn_graph *graph) {
    for (; graph->borrowers; graph->borrowers = graph->borrowers->folding)
        graph->borrowers->data = NULL;
    dnn__heap_release(graph, &graph->borrowed);
}

/* ---- Keys ---------------------------------------------------------------------------------------
 *
 * Each plan builds its nodes anew, so what plans share is found by how it was made: from which of
 * the model's constants, and through which conversions. Anything else, such as a slice, may depend
 * on the shapes of the inputs, and stays with its plan. */

static inline void dnn__fingerprint_node(dnn_tensor *x) {
    const size_t facts[] = {x->def.role, x->type, (size_t)x->axis, x->shape.rank};
    dnn__fingerprint_add(&x->fingerprint, facts, sizeof facts);
    dnn__fingerprint_add(&x->fingerprint, x->shape.dims, x->shape.rank * sizeof *x->shape.dims);
}

/* A model's constant never changes, so its address stands for its data. */
static inline void dnn__fingerprint_constant(dnn_tensor *x, const void *data) {
    dnn__fingerprint_node(x);
    dnn__fingerprint_add(&x->fingerprint, (const void *)&data, sizeof data);
}

static inline void dnn__fingerprint_scaling(dnn_tensor *x, const dnn_scaling *scaling) {
    const int32_t facts[] = {dnn__word(&scaling->scale), scaling->zero_point, scaling->axis,
                             scaling->scales != NULL};
    size_t axis;
    dnn__fingerprint_add(&x->fingerprint, facts, sizeof facts);
    if (dnn__resolve_axis(x->shape.rank, scaling->axis, &axis) != DNN_OK)
        return;
    if (scaling->scales)
        dnn__fingerprint_add(&x->fingerprint, scaling->scales, 4 * x->shape.dims[axis]);
    if (scaling->zero_points)
        dnn__fingerprint_add(&x->fingerprint, scaling->zero_points, 4 * x->shape.dims[axis]);
}

/* Its inputs all have theirs. */
static inline void dnn__fingerprint_conversion(dnn_tensor *x) {
    const dnn_reorder_desc *reorder = (const dnn_reorder_desc *)x->desc;
    dnn__fingerprint_node(x);
    for (size_t i = 0; i < x->input_count; i++)
        dnn__fingerprint_add(&x->fingerprint, &x->inputs[i]->fingerprint, sizeof x->fingerprint);
    if (x->def.role == DNN__ROLE_TRANSPOSE)
        dnn__fingerprint_add(&x->fingerprint, reorder->order, sizeof reorder->order);
    if (x->def.role == DNN__ROLE_QUANTIZE)
        dnn__fingerprint_scaling(x, &reorder->y_scaling);
    if (x->def.role == DNN__ROLE_DEQUANTIZE)
        dnn__fingerprint_scaling(x, &reorder->x_scaling);
    if (x->def.role == DNN__ROLE_BINARY)
        dnn__fingerprint_add(&x->fingerprint, &((const dnn_binary_desc *)x->desc)->op,
                             sizeof(dnn_binary_op));
}

#define DNN__MOST_CONVERSIONS 16 /* that are followed from one constant */

/* Gives x a fingerprint, if it can have one. */
static inline bool dnn__find_fingerprint(dnn_tensor *x) {
    dnn_tensor *path[DNN__MOST_CONVERSIONS] = {x};
    for (size_t depth = 1; depth;) {
        dnn_tensor *node = path[depth - 1];
        if (dnn__is_shared(node->fingerprint)) {
            depth--;
            continue;
        }
        if (!node->input_count || node->input_count > DNN__NODE_INPUTS ||
            !dnn__only_converts(node) || depth == DNN__MOST_CONVERSIONS)
            return false;
        size_t i = 0;
        while (i < node->input_count && dnn__is_shared(node->inputs[i]->fingerprint))
            i++;
        if (i < node->input_count)
            path[depth++] = node->inputs[i];
        else
            dnn__fingerprint_conversion(node);
    }
    return true;
}

/* A key of all 0 stays so: what it names is not shared. */
static inline void dnn__key_add(dnn__fingerprint *key, const void *facts, size_t bytes) {
    if (dnn__is_shared(*key))
        dnn__fingerprint_add(key, facts, bytes);
}

/* The key of something that follows from the constant x and from these facts. What is made only
 * to fold another constant is not shared. */
static inline dnn__fingerprint dnn__key_for(dnn_tensor *x, const void *facts, size_t bytes) {
    const dnn_graph *graph = x->graph;
    dnn__fingerprint key = {{0, 0}};
    if (graph->model && graph->heap == &graph->lasting && dnn__find_fingerprint(x))
        key = x->fingerprint;
    dnn__key_add(&key, facts, bytes);
    return key;
}

/* ---- The model's store ----------------------------------------------------------------------- */

#define DNN__STORE_LISTS 1024

/* Its bytes follow, from the next cache line on. Once listed, it never changes. */
typedef struct dnn__stored {
    struct dnn__stored *next;
    dnn__fingerprint key;
    size_t size;
} dnn__stored;

struct dnn_model {
    dnn_model_desc desc;
    dnn_allocator allocator;
    dnn__stored *lists[DNN__STORE_LISTS];
    size_t stored_bytes;
#ifndef DNN_NO_THREADS
    pthread_mutex_t lock; /* of those two */
#endif
};

static inline void dnn__lock_store(dnn_model *model, bool locked) {
#ifdef DNN_NO_THREADS
    (void)model;
    (void)locked;
#else
    (locked ? pthread_mutex_lock : pthread_mutex_unlock)(&model->lock);
#endif
}

/* Finds an entry. If there is none, lists `fresh`, which may be NULL, and returns that. */
static inline dnn__stored *dnn__find_stored(dnn_model *model, dnn__fingerprint key, size_t size,
                                            dnn__stored *fresh) {
    dnn__stored **list = &model->lists[key.halves[0] % DNN__STORE_LISTS];
    dnn__lock_store(model, true);
    dnn__stored *found = *list;
    while (found && (found->size != size || memcmp(&found->key, &key, sizeof key) != 0))
        found = found->next;
    if (!found && fresh) {
        fresh->next = *list;
        *list = found = fresh;
        model->stored_bytes += size;
    }
    dnn__lock_store(model, false);
    return found;
}

/* Fills `to`. It may borrow constants. */
typedef dnn_status dnn__make_fn(void *state, void *to);

static inline bool dnn__make(dnn_graph *graph, dnn__make_fn *make, void *state, void *to) {
    const dnn_status status = to ? make(state, to) : DNN_ERR_NO_MEMORY;
    if (graph->heap == &graph->lasting) /* otherwise a fold is under way, which may be borrowing */
        dnn__end_borrowing(graph);
    return dnn__graph_note(graph, NULL, status) == DNN_OK;
}

/* The bytes that `key` names, which are made only if the model lacks them. Two threads may both
 * make them, and then the later one drops its own. NULL after an error. */
static inline const void *dnn__derive(dnn_graph *graph, dnn__fingerprint key, size_t size,
                                      dnn__make_fn *make, void *state) {
    if (!dnn__is_shared(key)) {
        void *own = dnn__heap_take(graph, graph->heap, size);
        return dnn__make(graph, make, state, own) ? own : NULL;
    }
    dnn_model *model = graph->model;
    dnn__stored *found = dnn__find_stored(model, key, size, NULL);
    if (!found) {
        const size_t bytes = dnn__size_add(size, sizeof *found + DNN__LINE_BYTES);
        dnn__stored *fresh = (dnn__stored *)dnn__allocate(&model->allocator, bytes);
        if (dnn__make(graph, make, state, fresh ? dnn__align_to_line(fresh + 1) : NULL) && fresh) {
            fresh->key = key;
            fresh->size = size;
            found = dnn__find_stored(model, key, size, fresh);
        }
        if (found != fresh)
            dnn__release(&model->allocator, fresh);
    }
    return found ? dnn__align_to_line(found + 1) : NULL;
}

static inline dnn_status dnn__make_copy(void *state, void *to) {
    dnn_tensor *x = (dnn_tensor *)state;
    const void *data = x->unaligned ? x->unaligned : dnn__borrow(x);
    if (data)
        memcpy(to, data, dnn__bytes_of(x));
    return x->graph->status;
}

/* Gives a constant that runs will read data that lasts. Folding reads constants where they are. */
static inline void dnn__keep_constant(dnn_tensor *x) {
    dnn_graph *graph = x->graph;
    if (!x->constant || x->kept || graph->heap == &graph->passing)
        return;
    if (x->def.role == DNN__ROLE_RESHAPE && x->inputs[0]->kept) {
        x->data = x->inputs[0]->data;
        x->kept = true;
        return;
    }
    x->data = dnn__derive(graph, dnn__key_for(x, NULL, 0), dnn__bytes_of(x), dnn__make_copy, x);
    x->kept = x->data != NULL;
}

#endif
