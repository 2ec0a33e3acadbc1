/* dnn__graph_core.h: the nodes and steps of a graph, their memory, and its errors. It is a private
 * part of dnn_graph.h.
 *
 * Offers: DNN__NODE_INPUTS, DNN__TAIL_LENGTH, DNN__NO_AXIS, dnn__graph_step, dnn__node_call,
 * dnn__node_role, DNN__ROLE_OTHER, DNN__ROLE_INPUT, DNN__ROLE_OUTPUT, DNN__ROLE_PLACEHOLDER,
 * DNN__ROLE_CONCAT, DNN__ROLE_RESHAPE, DNN__ROLE_TRANSPOSE, DNN__ROLE_VIEW, DNN__ROLE_PAD,
 * DNN__ROLE_GATHER, DNN__ROLE_CAST, DNN__ROLE_QUANTIZE, DNN__ROLE_DEQUANTIZE, DNN__ROLE_LOOKUP,
 * DNN__ROLE_ELTWISE, DNN__ROLE_BINARY, DNN__ROLE_SELECT, DNN__ROLE_REDUCE, DNN__ROLE_SOFTMAX,
 * DNN__ROLE_NORM, DNN__ROLE_LRN, DNN__ROLE_POOL, DNN__ROLE_RESAMPLE, DNN__ROLE_CONV,
 * DNN__ROLE_MATMUL, DNN__ROLE_ATTENTION, DNN__TAIL_OF_ITS_TYPE, DNN__TAIL_OF_ANY_TYPE,
 * dnn__node_def, dnn__tensor_home, dnn__fingerprint, dnn__step_tail, dnn__step_quant,
 * dnn__step_norm, dnn__graph_heap, dnn__writer, dnn__write_text, dnn__write_number,
 * dnn__write_shape, dnn__graph_explain, dnn__graph_note, dnn__node_fails, dnn__node_misfit,
 * dnn__heap_take, dnn__heap_release, dnn__graph_new, dnn__graph_keep, dnn__element_bytes,
 * dnn__bytes_of, dnn__operator_type, dnn__step_init, dnn__read_count, dnn__read_at,
 * dnn__step_rehearse, dnn__result_address, dnn__tensor_address, dnn__step_run, dnn__same_dims,
 * dnn__fingerprint_add, dnn__is_shared, dnn__node_infer, dnn__graph_is_open, dnn__node_connect,
 * dnn__node_begin, dnn__node_finish, dnn__node_copy, dnn__finish_copy.
 *
 * MIT licence; see LICENSE. */
#include "dnn_tensor.h"

#if defined(DNN__GRAPH_IMPLEMENTED) && !defined(DNN__GRAPH_CORE_IMPLEMENTED)
#define DNN__GRAPH_CORE_IMPLEMENTED

#define DNN__NODE_INPUTS 8 /* the most that any node but a concat has */
#define DNN__TAIL_LENGTH 8 /* the most post-ops in a step: a run copies them to its stack */
#define DNN__NO_AXIS SIZE_MAX

typedef struct dnn__graph_step dnn__graph_step;
typedef struct dnn__node_call dnn__node_call;

/* The kinds that a pass or a pattern must tell apart. */
typedef enum dnn__node_role {
    DNN__ROLE_OTHER,
    DNN__ROLE_INPUT,
    DNN__ROLE_OUTPUT,
    DNN__ROLE_PLACEHOLDER,
    DNN__ROLE_CONCAT,
    DNN__ROLE_RESHAPE,
    DNN__ROLE_TRANSPOSE,
    DNN__ROLE_VIEW, /* a slice or an expansion */
    DNN__ROLE_PAD,
    DNN__ROLE_GATHER,
    DNN__ROLE_CAST,
    DNN__ROLE_QUANTIZE,
    DNN__ROLE_DEQUANTIZE,
    DNN__ROLE_LOOKUP,
    DNN__ROLE_ELTWISE,
    DNN__ROLE_BINARY,
    DNN__ROLE_SELECT,
    DNN__ROLE_REDUCE,
    DNN__ROLE_SOFTMAX,
    DNN__ROLE_NORM,
    DNN__ROLE_LRN,
    DNN__ROLE_POOL,
    DNN__ROLE_RESAMPLE,
    DNN__ROLE_CONV,
    DNN__ROLE_MATMUL,
    DNN__ROLE_ATTENTION
} dnn__node_role;

typedef enum dnn__tail_rule {
    DNN__NO_TAIL,
    DNN__TAIL_OF_ITS_TYPE, /* takes post-ops, and gives f32 or the type of its weights */
    DNN__TAIL_OF_ANY_TYPE  /* takes post-ops, and from f32 gives either 16-bit type */
} dnn__tail_rule;

/* The functions are in the order of their use, and any may be NULL. */
typedef struct dnn__node_def {
    dnn__node_role role;
    dnn__tail_rule tail;
    unsigned in_place; /* bit i: the result may take the place of input i */
    dnn_status (*infer)(dnn_tensor *node);
    dnn_tensor *(*recognise)(dnn_tensor *node); /* adds what replaces an idiom that ends here */
    /* Patterns change the node at their end to read from further up. They leave the nodes between
     * as they are, for other consumers. The first is asked of the node's first input. */
    bool (*rewrite_consumer)(dnn_tensor *consumer);
    void (*rewrite)(dnn_tensor *node);
    bool (*join)(dnn_tensor *node); /* the step of an input, in place of starting its own */
    dnn_status (*start)(dnn__graph_step *step);
    /* May take in the step of its input, once both are whole. */
    void (*chain)(dnn__graph_step *step);
    dnn_status (*prepare)(const dnn_ctx *ctx, dnn__graph_step *step); /* packs, sizes workspace */
    dnn_status (*run)(const dnn__node_call *call);
} dnn__node_def;

/* Where the elements of a tensor lie. */
typedef struct dnn__tensor_home {
    dnn_tensor *root; /* owns the buffer: the tensor itself, or a concat or output that holds it */
    size_t offset;    /* in that buffer */
    size_t ld;        /* the length of the axis that it is a slice of; 0 if it is dense */
    dnn_tensor *const *placed_by; /* the input of a concat or output that then needs no copy */
    size_t dense_reads;           /* by steps that could not take a slice */
    size_t last_read;             /* of a root: the step */
    size_t arena_offset;
    struct dnn__arena_buffer *buffer; /* while planning */
} dnn__tensor_home;

/* 128 bits that stand for how a constant follows from a model's own. All 0: it does not. */
typedef struct dnn__fingerprint {
    uint64_t halves[2];
} dnn__fingerprint;

/* A node and its result are one thing. */
struct dnn_tensor {
    dnn__node_def def;
    void *desc;
    size_t desc_size;
    dnn_tensor **inputs; /* what it reads, after patterns */
    size_t input_count;
    size_t input_offsets[3]; /* in bytes, where a pattern has read past a slice */
    size_t ldx;              /* likewise: the length of the axis that was sliced */
    const void *data;        /* of a constant once it is folded, or of a tensor that is known */
    const void *unaligned;   /* a constant as given, if it must be copied before it is read */
    dnn__fingerprint fingerprint;
    dnn_tensor *storage; /* itself, or the tensor that it is only another shape or a part of */
    size_t storage_offset;
    dnn__tensor_home home;
    size_t port; /* the number of an input or output */
    dnn_tensor *next_port;
    dnn_shape shape;
    size_t elements;
    dnn_type type, kernel_type; /* the latter is the suffix of its operator */
    int axis;
    bool inferred, constant, kept, needed, sorted, on_path;
    bool made;           /* by a rewrite, and not by the user */
    bool of_image;       /* a transpose that stands for the choice of channels last */
    bool layout_matters; /* a convolution or a transpose depends on it */
    bool spent;          /* dnn_graph_evaluate has compiled it, and has not kept its result */

    dnn_graph *graph;
    dnn_tensor *next;        /* as added */
    size_t number, position; /* as added, and as sorted */
    const char *kind, *name;
    const char *op;       /* its kind, after patterns */
    dnn_tensor **sources; /* its inputs as given */
    size_t source_count;
    dnn_tensor *visitor; /* while sorting, the consumer to go back to */
    size_t visited;      /* and how many of its sources are done */
    dnn_tensor *folding; /* the same while folding; then the next whose data is only borrowed */
    size_t folded;
    dnn_tensor *replacement; /* what its consumers read instead, after a rewrite */
    dnn_tensor *worker;      /* the node that then does its work */
    size_t made_count;       /* of the nodes that the rewrite added */
    dnn_tensor *transposed;  /* the last transpose of it that a rewrite added */
    dnn_tensor *bytes;       /* the 8-bit tensor that it is a function of, if there is one */
    dnn_tensor *table;       /* and a constant: its value for each of the 256 */
    size_t uses;
    dnn__graph_step *step;
};

typedef struct dnn__step_tail {
    dnn_post_op ops[DNN__TAIL_LENGTH];
    dnn_tensor *operands[DNN__TAIL_LENGTH]; /* those whose address only a run knows */
} dnn__step_tail;

typedef struct dnn__step_quant {
    dnn_quant quant;
    float *scales; /* its own, to change while fusing */
} dnn__step_quant;

/* A batch norm that packing folds into the weights, and into this bias of the tail's. */
typedef struct dnn__step_norm {
    dnn_batch_norm norm;
    float *bias;
} dnn__step_norm;

/* One call of the operator of `node`, with the nodes from there to `result` as its post-ops. */
struct dnn__graph_step {
    dnn_tensor *node, *result;
    const dnn_tensor *layout; /* the node whose shape the operator writes: `node`, or a transpose */
    size_t input_count;       /* of the node's, that a run reads; but not weights that it packs */
    dnn_type type;
    bool has_operands, packs;
    bool closed;         /* it ends with a rounding that the user asked for */
    bool channels_first; /* post-ops' columns lie outside their rows */
    dnn__step_tail *tail;
    size_t tail_length;
    size_t ldx, ldy;
    const void *packed;
    size_t packed_size;
    size_t workspace_offset, workspace_size;
    struct dnn__arena_buffer *workspace; /* while planning */
    dnn__step_quant *quant;
    dnn__step_norm *norm;

    size_t batch, rows, cols; /* as post-ops count them */
    size_t x_axis, y_axis;    /* along which x and y may be slices */
    size_t index;
    char *text;
    size_t text_length;
    const char *name;
    const dnn_tensor *shown; /* the last of the user's nodes that it stands for */
    uint64_t time;           /* if the graph ran it while it was built */
};

struct dnn__node_call {
    const dnn_ctx *ctx;
    const dnn__graph_step *step;
    const dnn_graph_io *io; /* with an aligned arena; NULL in a rehearsal */
    const dnn_post_op *post_ops;
    const void *x[DNN__NODE_INPUTS];
    void *y;
};

/* Hands out pieces of a few large blocks, which are all released together. */
typedef struct dnn__graph_heap {
    void *blocks; /* each starts with the address of the one before */
    char *free;
    size_t left, total;
} dnn__graph_heap;

struct dnn_graph {
    dnn__graph_step **steps;
    size_t step_count, arena_size;
    size_t step_room;
    dnn_tensor **order; /* for sorting, with room for so many */
    size_t order_room;
    const dnn_tensor **results; /* the outputs by their numbers, once compiled */
    size_t steps_done;          /* by dnn_graph_evaluate and dnn_model_run */
    dnn_tensor *ports;          /* inputs and outputs */
    size_t input_count, output_count;
    dnn_tensor *first, *last;
    size_t node_count;
    dnn_graph_options options;
    bool compiled, rewriting;
    /* Idioms whose first node has been added. A program without that node links neither. */
    dnn_tensor *(*find_norm)(dnn_tensor *node);
    dnn_tensor *(*keep_in_bytes)(dnn_tensor *node);
    dnn_tensor *(*merge_products)(dnn_tensor *node);
    void (*quantize_within)(dnn__graph_step *step);

    dnn_model *model;       /* of a plan */
    const dnn_array *given; /* its inputs, while dnn_model_run builds it */
    size_t given_count;

    dnn_ctx ctx;                      /* for folding and packing; it has no workspace */
    dnn__graph_heap lasting, passing; /* the latter until compiling ends */
    dnn__graph_heap *heap;            /* the one in use */
    dnn__graph_heap borrowed;         /* weights that are folded only to be packed */
    dnn_tensor *borrowers;

    dnn_status status;
    const dnn_tensor *fault;
    const char *cause; /* more exact than the text of the status */
    char error[400];
    size_t error_length;
};

/* ---- Texts ----------------------------------------------------------------------------------- */

typedef struct dnn__writer {
    dnn_write_fn *write;
    void *user;
} dnn__writer;

static inline void dnn__write_text(dnn__writer to, const char *text) {
    to.write(to.user, text, strlen(text));
}

static inline void dnn__write_number(dnn__writer to, const char *prefix, size_t number) {
    char digits[3 * sizeof number];
    size_t first = sizeof digits;
    do
        digits[--first] = (char)('0' + number % 10);
    while (number /= 10);
    dnn__write_text(to, prefix);
    to.write(to.user, digits + first, sizeof digits - first);
}

/* Such as f32[2,3]. */
static inline void dnn__write_shape(dnn__writer to, const dnn_tensor *x) {
    dnn__write_text(to, dnn_type_name(x->type));
    dnn__write_text(to, "[");
    for (size_t i = 0; i < x->shape.rank; i++)
        dnn__write_number(to, i ? "," : "", x->shape.dims[i]);
    dnn__write_text(to, "]");
}

static inline void dnn__append_to_error(void *user, const char *text, size_t length) {
    dnn_graph *graph = (dnn_graph *)user;
    length = dnn__min(length, sizeof graph->error - 1 - graph->error_length);
    memcpy(graph->error + graph->error_length, text, length);
    graph->error[graph->error_length += length] = 0;
}

/* `place`, unless it is NULL, stands for the node at fault. */
static inline void dnn__graph_explain(dnn_graph *graph, const char *place) {
    const dnn__writer to = {dnn__append_to_error, graph};
    const dnn_tensor *node = graph->fault;
    graph->error_length = 0;
    if (place) {
        dnn__append_to_error(graph, place, dnn__min(strlen(place), 160));
        dnn__write_text(to, ": ");
    } else if (node) {
        dnn__write_number(to, "node ", node->number);
        dnn__write_text(to, " (");
        dnn__write_text(to, node->kind);
        if (node->name) { /* cut short, to leave room for the cause */
            dnn__write_text(to, " \"");
            dnn__append_to_error(graph, node->name, dnn__min(strlen(node->name), 128));
        }
        dnn__write_text(to, node->name ? "\"): " : "): ");
    }
    dnn__write_text(to, graph->cause ? graph->cause : dnn_status_text(graph->status));
    for (size_t i = 0; node && i < node->source_count && node->sources[i]->inferred; i++) {
        dnn__write_text(to, i ? ", " : "; it reads ");
        dnn__write_shape(to, node->sources[i]);
    }
}

/* Keeps the first error, and returns the graph's status. `node` may be NULL. */
static inline dnn_status dnn__graph_note(dnn_graph *graph, const dnn_tensor *node,
                                         dnn_status status) {
    if (graph->status == DNN_OK && status != DNN_OK) {
        graph->status = status;
        graph->fault = node;
        dnn__graph_explain(graph, NULL);
    }
    return graph->status;
}

static inline dnn_status dnn__node_fails(const dnn_tensor *node, dnn_status status,
                                         const char *cause) {
    if (node->graph->status == DNN_OK)
        node->graph->cause = cause;
    dnn__graph_note(node->graph, node, status);
    return status;
}

static inline dnn_status dnn__node_misfit(const dnn_tensor *node, const char *cause) {
    return dnn__node_fails(node, DNN_ERR_GRAPH_SHAPE, cause);
}

/* ---- Memory. A failure is noted in the graph ------------------------------------------------- */

static inline char *dnn__heap_grow(dnn_graph *graph, dnn__graph_heap *heap, size_t bytes) {
    bytes = dnn__size_add(bytes, sizeof heap->blocks + DNN__LINE_BYTES);
    char *block =
        dnn__addressable(bytes, 1) ? (char *)dnn__allocate(&graph->ctx.allocator, bytes) : NULL;
    if (!block) {
        dnn__graph_note(graph, NULL, DNN_ERR_NO_MEMORY);
        return NULL;
    }
    memcpy(block, &heap->blocks, sizeof heap->blocks);
    heap->blocks = block;
    return dnn__align_to_line(block + sizeof heap->blocks);
}

/* Aligned to a cache line, and not cleared. */
static inline void *dnn__heap_take(dnn_graph *graph, dnn__graph_heap *heap, size_t bytes) {
    const size_t usual = dnn__min(dnn__max(heap->total, 4096), (size_t)1 << 18);
    if (bytes > usual / 4)
        return dnn__heap_grow(graph, heap, bytes);
    bytes = dnn__round_up(dnn__max(bytes, 1), DNN__LINE_BYTES);
    if (bytes > heap->left) {
        char *fresh = dnn__heap_grow(graph, heap, usual);
        if (!fresh)
            return NULL;
        heap->free = fresh;
        heap->left = usual;
        heap->total += usual;
    }
    heap->free += bytes;
    heap->left -= bytes;
    return heap->free - bytes;
}

static inline void dnn__heap_release(dnn_graph *graph, dnn__graph_heap *heap) {
    while (heap->blocks) {
        void *block = heap->blocks;
        memcpy(&heap->blocks, block, sizeof heap->blocks);
        dnn__release(&graph->ctx.allocator, block);
    }
    memset(heap, 0, sizeof *heap);
}

/* A copy of `from`, or zeros if that is NULL. */
static inline void *dnn__graph_new(dnn_graph *graph, const void *from, size_t count, size_t size) {
    const size_t bytes = dnn__size_mul(count, size);
    void *to = dnn__heap_take(graph, graph->heap, bytes);
    if (!to || !dnn__addressable(bytes, 1)) /* the latter only convinces gcc */
        return NULL;
    return from ? memcpy(to, from, bytes) : memset(to, 0, bytes);
}

/* The graph's own copy of an optional array of the user's. */
static inline const void *dnn__graph_keep(dnn_graph *graph, const void *from, size_t count,
                                          size_t size) {
    return from ? dnn__graph_new(graph, from, count, size) : NULL;
}

static inline size_t dnn__element_bytes(dnn_type type) {
    if (type == DNN_S64)
        return sizeof(int64_t);
    return type == DNN_BOOL ? 1 : dnn__type_bytes(type);
}

static inline size_t dnn__bytes_of(const dnn_tensor *x) {
    return x->elements * dnn__element_bytes(x->type);
}

/* The type by which operators know the same bits. */
static inline dnn_type dnn__operator_type(dnn_type type) {
    return type == DNN_BOOL ? DNN_U8 : type;
}

/* ---- Steps ----------------------------------------------------------------------------------- */

static inline void dnn__step_init(dnn__graph_step *step, dnn_tensor *node) {
    const dnn_shape *shape = &node->shape;
    memset(step, 0, sizeof *step);
    step->layout = step->node = step->result = node;
    step->input_count = node->input_count;
    step->type = node->kernel_type;
    step->cols = dnn__dim_from_end(shape, 0);
    step->rows = dnn__dim_from_end(shape, 1);
    step->batch = shape->rank > 2 ? dnn__dims_product(shape->dims, 0, shape->rank - 2) : 1;
    step->x_axis = step->y_axis = DNN__NO_AXIS;
    step->index = DNN_GRAPH_NO_STEP;
}

static inline size_t dnn__read_count(const dnn__graph_step *step) {
    return step->input_count + step->tail_length;
}

/* The inputs of a step and then its operands, of which any may be NULL. */
static inline dnn_tensor *dnn__read_at(const dnn__graph_step *step, size_t i) {
    if (i == 1 && step->packs && i < step->input_count)
        return NULL;
    return i < step->input_count ? step->node->inputs[i]
                                 : step->tail->operands[i - step->input_count];
}

/* Has the operator check its descriptor, which each does before it looks at a pointer. */
static inline dnn_status dnn__step_rehearse(const dnn_ctx *ctx, const dnn__graph_step *step) {
    const dnn__node_call call = {ctx,    step, NULL, step->tail ? step->tail->ops : NULL,
                                 {NULL}, NULL};
    const dnn_status status = step->node->def.run(&call);
    switch (status) {
    case DNN_ERR_NULL_A:
    case DNN_ERR_NULL_B:
    case DNN_ERR_NULL_C:
    case DNN_ERR_NULL_X:
    case DNN_ERR_NULL_Y:
    case DNN_ERR_NULL_QKV:
    case DNN_ERR_NULL_OUT:
    case DNN_ERR_NULL_MASK:
    case DNN_ERR_NULL_INDICES: return DNN_OK;
    default: return status;
    }
}

/* Of a tensor that a step writes. */
static inline char *dnn__result_address(const dnn_graph_io *io, const dnn_tensor *x) {
    const dnn_tensor *root = x->home.root;
    DNN__ASSUME(io->outputs);
    if (root->def.role == DNN__ROLE_OUTPUT)
        return (char *)io->outputs[root->port] + x->home.offset;
    return (char *)io->arena + root->home.arena_offset + x->home.offset;
}

static inline const void *dnn__tensor_address(const dnn_graph_io *io, const dnn_tensor *x) {
    const dnn_tensor *storage = x->storage;
    if (storage->data)
        return (const char *)storage->data + x->storage_offset;
    DNN__ASSUME(io->inputs);
    if (storage->def.role == DNN__ROLE_INPUT)
        return (const char *)io->inputs[storage->port] + x->storage_offset;
    return dnn__result_address(io, storage) + x->storage_offset;
}

static inline dnn_status dnn__step_run(const dnn_ctx *ctx, const dnn__graph_step *step,
                                       const dnn_graph_io *io, void *y) {
    dnn_post_op ops[DNN__TAIL_LENGTH];
    dnn__node_call call = {ctx, step, io, step->tail ? step->tail->ops : NULL, {NULL}, y};
    for (size_t i = 0; i < step->input_count && i < DNN__NODE_INPUTS; i++) {
        const dnn_tensor *x = dnn__read_at(step, i);
        const size_t offset = i < 3 ? step->node->input_offsets[i] : 0;
        call.x[i] = x ? (const char *)dnn__tensor_address(io, x) + offset : NULL;
    }
    if (step->tail && step->has_operands) {
        for (size_t i = 0; i < step->tail_length; i++) {
            ops[i] = step->tail->ops[i];
            if (step->tail->operands[i])
                ops[i].operand = dnn__tensor_address(io, step->tail->operands[i]);
        }
        call.post_ops = ops;
    }
    return step->node->def.run(&call);
}

/* ---- Nodes ----------------------------------------------------------------------------------- */

static inline bool dnn__same_dims(const dnn_shape *a, const dnn_shape *b) {
    return a->rank == b->rank && !memcmp(a->dims, b->dims, a->rank * sizeof *a->dims);
}

/* Sizes of 0 count as 1, so that no product of some of the axes can overflow either. */
static inline dnn_status dnn__node_count_elements(dnn_tensor *node) {
    if (node->shape.rank > DNN_MAX_RANK)
        return DNN_ERR_RANK;
    if (node->type < DNN_F32 || node->type > DNN_BOOL || node->type == DNN_U4)
        return DNN_ERR_TYPE;
    size_t bound = 1;
    for (size_t i = 0; i < node->shape.rank; i++)
        bound = dnn__size_mul(bound, dnn__max(node->shape.dims[i], 1));
    if (!dnn__addressable(bound, dnn__max(dnn__element_bytes(node->type), sizeof(float))))
        return DNN_ERR_OVERFLOW_TENSOR;
    node->elements = dnn__dims_product(node->shape.dims, 0, node->shape.rank);
    return DNN_OK;
}

static inline void dnn__fingerprint_add(dnn__fingerprint *print, const void *data, size_t bytes) {
    for (size_t at = 0; at < bytes; at += sizeof(uint64_t)) {
        uint64_t word = 0;
        if (bytes - at >= sizeof word)
            memcpy(&word, (const char *)data + at, sizeof word);
        else
            memcpy(&word, (const char *)data + at, bytes - at);
        const uint64_t low = (print->halves[0] ^ word) * UINT64_C(0x9E3779B97F4A7C15);
        const uint64_t high = (print->halves[1] + word) * UINT64_C(0xD6E8FEB86659FD93);
        print->halves[0] = (low ^ low >> 32) + high;
        print->halves[1] = (high ^ high >> 29) + 1;
    }
}

static inline bool dnn__is_shared(dnn__fingerprint print) {
    return print.halves[0] || print.halves[1];
}

/* Unless its definition says otherwise, a node has the shape and type of its first input. */
static inline dnn_status dnn__node_infer(dnn_tensor *node) {
    static const int64_t nothing = 0;
    if (node->input_count) {
        node->shape = node->inputs[0]->shape;
        node->type = node->inputs[0]->type;
    }
    if (node->def.infer)
        DNN__TRY(node->def.infer(node));
    DNN__TRY(dnn__node_count_elements(node));
    if (node->def.run) {
        dnn__graph_step step;
        dnn__step_init(&step, node);
        DNN__TRY(dnn__step_rehearse(NULL, &step));
    }
    node->constant = node->def.role != DNN__ROLE_INPUT && node->def.role != DNN__ROLE_OUTPUT;
    for (size_t i = 0; i < node->input_count; i++)
        node->constant = node->constant && node->inputs[i]->constant;
    if (!node->elements) { /* as a constant, it needs neither a step nor memory */
        node->data = &nothing;
        node->constant = true;
        node->kept = true;
    }
    node->inferred = true;
    return DNN_OK;
}

static inline bool dnn__graph_is_open(const dnn_graph *graph) {
    return graph && graph->status == DNN_OK && !graph->compiled;
}

static inline dnn_status dnn__node_connect(dnn_tensor *node, dnn_tensor *const *inputs,
                                           size_t count) {
    if (count > DNN_GRAPH_MAX_NODES)
        return dnn__node_fails(node, DNN_ERR_GRAPH_LIMIT, "it has too many inputs");
    for (size_t i = 0; i < count; i++)
        if (!inputs || !inputs[i] || inputs[i]->graph != node->graph)
            return dnn__node_fails(node, DNN_ERR_GRAPH_TENSOR,
                                   "an input is NULL, or belongs to another graph");
    const size_t room = dnn__max(count, 5); /* a pattern may give it that many */
    node->inputs = (dnn_tensor **)dnn__graph_new(node->graph, NULL, room + count, sizeof(void *));
    if (!node->inputs)
        return DNN_ERR_NO_MEMORY;
    node->sources = node->inputs + room;
    for (size_t i = 0; i < count; i++)
        node->inputs[i] = node->sources[i] = inputs[i];
    node->input_count = node->source_count = count;
    return DNN_OK;
}

/* A node with a cleared descriptor of `desc_size` bytes. dnn__node_finish follows. */
static inline dnn_tensor *dnn__node_begin(dnn_graph *graph, const dnn__node_def *def,
                                          const char *kind, size_t desc_size) {
    if (!dnn__graph_is_open(graph))
        return NULL;
    if (graph->node_count >= DNN_GRAPH_MAX_NODES && !graph->rewriting) {
        dnn__graph_note(graph, NULL, DNN_ERR_GRAPH_LIMIT);
        return NULL;
    }
    const size_t node_size = dnn__round_up(sizeof(dnn_tensor), sizeof(uint64_t));
    dnn_tensor *node = (dnn_tensor *)dnn__graph_new(graph, NULL, 1, node_size + desc_size);
    if (!node)
        return NULL;
    node->def = *def;
    node->kind = node->op = kind;
    node->graph = graph;
    node->desc = (char *)node + node_size;
    node->desc_size = desc_size;
    node->made = node->sorted = graph->rewriting;
    node->storage = node->home.root = node;
    node->number = graph->node_count++;
    *(graph->last ? &graph->last->next : &graph->first) = node;
    return graph->last = node;
}

/* Infers at once what can be. A node that fails is still returned, so that it can be named. */
static inline dnn_tensor *dnn__node_finish(dnn_tensor *node, dnn_tensor *const *inputs,
                                           size_t count) {
    if (!node || dnn__node_connect(node, inputs, count) != DNN_OK)
        return node;
    for (size_t i = 0; i < node->input_count; i++)
        if (!node->inputs[i]->inferred)
            return node;
    dnn__graph_note(node->graph, node, dnn__node_infer(node));
    return node;
}

/* For a rewrite: a node like another. Change its descriptor, and then dnn__node_finish it. */
static inline dnn_tensor *dnn__node_copy(const dnn_tensor *node) {
    dnn_tensor *copy = dnn__node_begin(node->graph, &node->def, node->kind, node->desc_size);
    if (!copy)
        return NULL;
    memcpy(copy->desc, node->desc, node->desc_size);
    copy->axis = node->axis;
    copy->name = node->name;
    return copy;
}

/* The same, finished, with x for its first input. The node has at most DNN__NODE_INPUTS. */
static inline dnn_tensor *dnn__finish_copy(dnn_tensor *copy, const dnn_tensor *node,
                                           dnn_tensor *x) {
    dnn_tensor *inputs[DNN__NODE_INPUTS] = {x};
    for (size_t i = 1; i < node->input_count; i++)
        inputs[i] = node->inputs[i];
    return dnn__node_finish(copy, inputs, node->input_count);
}

#endif
