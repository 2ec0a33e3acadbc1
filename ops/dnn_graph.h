/* dnn_graph.h: a network for inference, described once, compiled once and run many times. Needs
 * the headers included below, and its private parts dnn__graph_*.h.
 *
 *     #define DNN_IMPLEMENTATION            // in one file of the program
 *     #include "ops/dnn_graph.h"
 *
 *     dnn_graph *g;
 *     dnn_graph_create(&ctx, &g);
 *     dnn_tensor *x = dnn_graph_input(g, DNN_F32, (dnn_shape){4, {1, 56, 56, 64}});
 *     dnn_tensor *w = dnn_graph_constant(g, DNN_F32, (dnn_shape){4, {64, 64, 1, 1}}, weights);
 *     dnn_tensor *y = dnn_graph_conv(g, NULL, x, w, NULL);
 *     y = dnn_graph_binary(g, DNN_BINARY_ADD, y, x);
 *     dnn_graph_output(g, dnn_graph_eltwise(g, dnn_post_relu(), y));
 *     if (dnn_graph_compile(&ctx, g, NULL) != DNN_OK)
 *         puts(dnn_graph_error(g));
 *
 *     size_t size = dnn_graph_arena_size(g);
 *     dnn_graph_io io = {.inputs = (const void *[]){image}, .outputs = (void *[]){result},
 *                        .arena = malloc(size), .arena_size = size};
 *     dnn_graph_run(&ctx, g, &io);          // one call of the convolution
 *     dnn_graph_destroy(g);
 *
 * docs/graph.md says what is fused. MIT licence; see LICENSE. */
#ifndef DNN_GRAPH_H
#define DNN_GRAPH_H

#include "../dnn_conv.h"
#include "dnn_attention.h"
#include "dnn_binary.h"
#include "dnn_eltwise.h"
#include "dnn_lrn.h"
#include "dnn_norm.h"
#include "dnn_pool.h"
#include "dnn_quant.h"
#include "dnn_reduce.h"
#include "dnn_reorder.h"
#include "dnn_resample.h"
#include "dnn_rnn.h"
#include "dnn_softmax.h"

#ifdef __cplusplus
extern "C" {
#endif

/* ---- Building --------------------------------------------------------------------------------
 *
 * Each call adds a node, and returns the one dense tensor that it produces. None needs checking:
 * the graph keeps its first error, later calls return NULL, and dnn_graph_compile reports it.
 * Constants, and arrays that descriptors point to, must last until that returns, and no longer. */

typedef struct dnn_graph dnn_graph;
typedef struct dnn_tensor dnn_tensor; /* belongs to its graph */

#define DNN_GRAPH_MAX_NODES 262144 /* inputs, constants and outputs included */

/* The graph keeps ctx's allocator, and takes all its memory from it. On failure *graph is NULL. */
DNN__API dnn_status dnn_graph_create(const dnn_ctx *ctx, dnn_graph **graph);
DNN__API void dnn_graph_destroy(dnn_graph *graph);

/* Inputs, and outputs, are numbered from 0 as they are added. Types are any but DNN_U4; 0: f32. */
DNN__API dnn_tensor *dnn_graph_input(dnn_graph *graph, dnn_type type, dnn_shape shape);
DNN__API dnn_tensor *dnn_graph_constant(dnn_graph *graph, dnn_type type, dnn_shape shape,
                                        const void *data);
DNN__API void dnn_graph_output(dnn_graph *graph, dnn_tensor *x);

/* A constant whose data is copied at once. */
DNN__API dnn_tensor *dnn_graph_literal(dnn_graph *graph, dnn_type type, dnn_shape shape,
                                       const void *data);

/* Zeroed memory that lasts as long as the graph, for the arrays of descriptors. NULL after an
 * error.
 */
DNN__API void *dnn_graph_memory(dnn_graph *graph, size_t count, size_t size);

/* Makes this the graph's error, unless it has one. The text is copied. */
DNN__API void dnn_graph_fail(dnn_graph *graph, dnn_status status, const char *text);

/* After an error: names its place in your own words, such as a layer of a file, and not by a node.
 */
DNN__API void dnn_graph_blame(dnn_graph *graph, const char *place);

/* Stands for a tensor that is added later, and is then bound to it, once. */
DNN__API dnn_tensor *dnn_graph_placeholder(dnn_graph *graph);
DNN__API void dnn_graph_bind(dnn_graph *graph, dnn_tensor *placeholder, dnn_tensor *x);

/* Copies a name for errors and listings, and returns x. */
DNN__API dnn_tensor *dnn_graph_name(dnn_graph *graph, const char *name, dnn_tensor *x);

/* Operators take their own descriptors, where NULL is an all-zero one. The graph fills in sizes,
 * strides and the types of inputs. The result has the type of the first input, unless the
 * descriptor gives one. There are no post-ops: add them as nodes. `bias` and `mask` may be NULL. */

/* The weights have the rank of x, and their axes are in desc->weight_order. */
DNN__API dnn_tensor *dnn_graph_conv(dnn_graph *graph, const dnn_conv_desc *desc, dnn_tensor *x,
                                    dnn_tensor *weights, dnn_tensor *bias);

/* The last two axes are the matrices, and any others broadcast. */
DNN__API dnn_tensor *dnn_graph_matmul(dnn_graph *graph, const dnn_gemm_desc *desc, dnn_tensor *a,
                                      dnn_tensor *b, dnn_tensor *bias);

/* Exact sums in s32, from s8 or u8 and s8 weights. The zero points are s32 tensors: one for x or a,
 * which may also have the type of that, and for the weights one, or one for each output channel. */
DNN__API dnn_tensor *dnn_graph_integer_conv(dnn_graph *graph, const dnn_conv_desc *desc,
                                            dnn_tensor *x, dnn_tensor *x_zero_point,
                                            dnn_tensor *weights, dnn_tensor *weight_zero_points);
DNN__API dnn_tensor *dnn_graph_integer_matmul(dnn_graph *graph, const dnn_gemm_desc *desc,
                                              dnn_tensor *a, dnn_tensor *a_zero_point,
                                              dnn_tensor *b, dnn_tensor *b_zero_points);

/* a times weights that are quantised in groups: constants, as dnn_qgemm_pack_codes takes them. The
 * codes are a u8 matrix, and zero_points may be NULL. desc.group may also be any multiple of 128.
 * The scales are f16 or f32; the latter are rounded to 11 bits, relative to the greatest of a row.
 */
DNN__API dnn_tensor *dnn_graph_qmatmul(dnn_graph *graph, const dnn_qgemm_desc *desc, dnn_tensor *a,
                                       dnn_tensor *codes, dnn_tensor *scales,
                                       dnn_tensor *zero_points);

/* The tensors of one recurrent layer. They are f32, and those after the first three may be NULL. */
typedef struct dnn_rnn_tensors {
    dnn_tensor *x; /* [steps][batch][input_size], unless desc->batch_major */
    dnn_tensor *input,
        *recurrent;       /* [directions][gates * hidden_size][input_size or hidden_size] */
    dnn_tensor *bias;     /* [directions][2][gates * hidden_size]: the input's first */
    dnn_tensor *peephole; /* [directions][3][hidden_size] */
    dnn_tensor *h, *c;    /* [directions][batch][hidden_size] */
    dnn_tensor *lengths;  /* [batch], in s32 or s64 */
} dnn_rnn_tensors;

/* Returns y. h_out and c_out, unless NULL, get the last states. */
DNN__API dnn_tensor *dnn_graph_rnn(dnn_graph *graph, const dnn_rnn_desc *desc,
                                   const dnn_rnn_tensors *tensors, dnn_tensor **h_out,
                                   dnn_tensor **c_out);

/* x is [batch][heads][length][size], and the table [positions][rotary_size]. `positions` is
 * [batch][length] in s32 or s64, or NULL. */
DNN__API dnn_tensor *dnn_graph_rotary(dnn_graph *graph, const dnn_rotary_desc *desc, dnn_tensor *x,
                                      dnn_tensor *table, dnn_tensor *positions);

/* Tensors are [batch][heads][length][size], and leading axes of 1 may be left out. k and v may have
 * fewer heads, or a batch of 1. The mask broadcasts to [batch][heads][q_length][kv_length], except
 * along its last axis. */
DNN__API dnn_tensor *dnn_graph_attention(dnn_graph *graph, const dnn_attention_desc *desc,
                                         dnn_tensor *q, dnn_tensor *k, dnn_tensor *v,
                                         dnn_tensor *mask);

/* Any post-op that has no operand, and does not ask where an element lies. */
DNN__API dnn_tensor *dnn_graph_eltwise(dnn_graph *graph, dnn_post_op function, dnn_tensor *x);

/* Of floats, the result is f32 if either input is. Integers have one type, which is the result's;
 * they wrap, and a quotient is rounded towards 0, or is 0 if the divisor is. */
DNN__API dnn_tensor *dnn_graph_binary(dnn_graph *graph, dnn_binary_op op, dnn_tensor *a,
                                      dnn_tensor *b);
DNN__API dnn_tensor *dnn_graph_select(dnn_graph *graph, dnn_tensor *mask, dnn_tensor *a,
                                      dnn_tensor *b);

/* The first three take f32 or integers, and the rest integers and booleans. */
typedef enum dnn_math_op {
    DNN_MATH_POW = 0,
    DNN_MATH_FMOD = 1, /* the remainder has the sign of a, as in C */
    DNN_MATH_MOD = 2,  /* or that of b, as in Python */
    DNN_MATH_AND = 3,
    DNN_MATH_OR = 4,
    DNN_MATH_XOR = 5,
    DNN_MATH_SHIFT_LEFT = 6,
    DNN_MATH_SHIFT_RIGHT = 7
} dnn_math_op;

DNN__API dnn_tensor *dnn_graph_math(dnn_graph *graph, dnn_math_op op, dnn_tensor *a, dnn_tensor *b);

DNN__API dnn_tensor *dnn_graph_softmax(dnn_graph *graph, const dnn_softmax_desc *desc, int axis,
                                       dnn_tensor *x);
DNN__API dnn_tensor *dnn_graph_reduce(dnn_graph *graph, const dnn_reduce_desc *desc, dnn_tensor *x);
DNN__API dnn_tensor *dnn_graph_argmax(dnn_graph *graph, const dnn_argmax_desc *desc, int axis,
                                      dnn_tensor *x);
DNN__API dnn_tensor *dnn_graph_lrn(dnn_graph *graph, const dnn_lrn_desc *desc, dnn_tensor *x);

typedef struct dnn_cumsum_desc {
    bool exclusive; /* each sum stops short of its own element */
    bool reverse;
} dnn_cumsum_desc;

DNN__API dnn_tensor *dnn_graph_cumsum(dnn_graph *graph, const dnn_cumsum_desc *desc, int axis,
                                      dnn_tensor *x);

typedef struct dnn_top_k_desc {
    size_t k;
    bool smallest;
} dnn_top_k_desc;

/* The s64 indices of the k greatest along an axis: the best first, and of equals the earlier. NaN
 * is greater than any number. dnn_graph_gather_elements gives their values. */
DNN__API dnn_tensor *dnn_graph_top_k(dnn_graph *graph, const dnn_top_k_desc *desc, int axis,
                                     dnn_tensor *x);

/* Statistics are never saved. */
DNN__API dnn_tensor *dnn_graph_norm(dnn_graph *graph, const dnn_norm_desc *desc, dnn_tensor *x);

/* x may also be s8 or u8, as in dnn_pool_s8 with a NULL quant. */
DNN__API dnn_tensor *dnn_graph_pool(dnn_graph *graph, const dnn_pool_desc *desc, dnn_tensor *x);

/* To desc->out_size. */
DNN__API dnn_tensor *dnn_graph_resample(dnn_graph *graph, const dnn_resample_desc *desc,
                                        dnn_tensor *x);

#define DNN_GRAPH_INFER SIZE_MAX /* on one axis of a reshape: whatever size the others leave */
DNN__API dnn_tensor *dnn_graph_reshape(dnn_graph *graph, dnn_shape shape, dnn_tensor *x);

/* Axis i of the result is axis order[i] of x. */
DNN__API dnn_tensor *dnn_graph_transpose(dnn_graph *graph, size_t rank, const size_t *order,
                                         dnn_tensor *x);
DNN__API dnn_tensor *dnn_graph_concat(dnn_graph *graph, int axis, size_t count,
                                      dnn_tensor *const *x);
DNN__API dnn_tensor *dnn_graph_shuffle(dnn_graph *graph, const dnn_shuffle_desc *desc, int axis,
                                       dnn_tensor *x);

/* `count` indices along an axis, from `first` on and `step` apart. A step of 0 means 1. */
DNN__API dnn_tensor *dnn_graph_slice(dnn_graph *graph, int axis, size_t first, size_t count,
                                     ptrdiff_t step, dnn_tensor *x);
DNN__API void dnn_graph_split(dnn_graph *graph, int axis, size_t count, const size_t *lengths,
                              dnn_tensor *x, dnn_tensor **parts);

/* The first broadcasts x with a shape. The second repeats each axis of x so many times. */
DNN__API dnn_tensor *dnn_graph_expand(dnn_graph *graph, dnn_shape shape, dnn_tensor *x);
DNN__API dnn_tensor *dnn_graph_tile(dnn_graph *graph, const size_t *repeats, dnn_tensor *x);

typedef enum dnn_pad_mode {
    DNN_PAD_CONSTANT = 0,
    DNN_PAD_REFLECT = 1, /* about the first and last elements, which are not repeated */
    DNN_PAD_EDGE = 2,
    DNN_PAD_WRAP = 3
} dnn_pad_mode;

typedef struct dnn_pad_desc {
    ptrdiff_t begin[DNN_MAX_RANK],
        end[DNN_MAX_RANK]; /* for each axis; a negative one crops first */
    dnn_pad_mode mode;
} dnn_pad_desc;

/* `value` is one element of the type of x; NULL: 0. */
DNN__API dnn_tensor *dnn_graph_pad(dnn_graph *graph, const dnn_pad_desc *desc, dnn_tensor *x,
                                   dnn_tensor *value);

/* Indices are s32 or s64, and count from the end if they are negative. One outside the axis stops a
 * run with DNN_ERR_INDEX. The first takes slices, as NumPy's take does, so the axes of the indices
 * replace that axis of x. The second takes elements, as PyTorch's gather does. */
DNN__API dnn_tensor *dnn_graph_gather(dnn_graph *graph, int axis, dnn_tensor *x,
                                      dnn_tensor *indices);
DNN__API dnn_tensor *dnn_graph_gather_elements(dnn_graph *graph, int axis, dnn_tensor *x,
                                               dnn_tensor *indices);

typedef enum dnn_scatter_op {
    DNN_SCATTER_REPLACE = 0, /* of several updates to one element, the last stays */
    DNN_SCATTER_ADD = 1,
    DNN_SCATTER_MUL = 2,
    DNN_SCATTER_MIN = 3,
    DNN_SCATTER_MAX = 4
} dnn_scatter_op;

/* x, with the elements that dnn_graph_gather_elements would take changed by the updates. */
DNN__API dnn_tensor *dnn_graph_scatter(dnn_graph *graph, dnn_scatter_op op, int axis, dnn_tensor *x,
                                       dnn_tensor *indices, dnn_tensor *updates);

/* Between any two types, as C converts: a float is rounded towards 0, an integer keeps its low
 * bits, and anything but 0 is true. */
DNN__API dnn_tensor *dnn_graph_convert(dnn_graph *graph, dnn_type type, dnn_tensor *x);

/* As dnn_reorder converts, which rounds to nearest and saturates. Dequantising gives f32. */
DNN__API dnn_tensor *dnn_graph_cast(dnn_graph *graph, dnn_type type, dnn_tensor *x);
DNN__API dnn_tensor *dnn_graph_quantize(dnn_graph *graph, dnn_type type, const dnn_scaling *scaling,
                                        dnn_tensor *x);
DNN__API dnn_tensor *dnn_graph_dequantize(dnn_graph *graph, const dnn_scaling *scaling,
                                          dnn_tensor *x);

/* f32 to u8, by the scale and zero point that just span x and 0. Those are tensors too, of one f32
 * and one u8; either pointer may be NULL. */
DNN__API dnn_tensor *dnn_graph_quantize_dynamic(dnn_graph *graph, dnn_tensor *x, dnn_tensor **scale,
                                                dnn_tensor **zero_point);

/* A dense tensor in memory. */
typedef struct dnn_array {
    dnn_type type;
    dnn_shape shape;
    const void *data;
} dnn_array;

#define DNN_GRAPH_MAX_CUSTOM_INPUTS 8

/* A node of your own. `run` must depend on its arguments alone: if all its inputs are constants, it
 * is called only once. It finds its scratch in ctx->workspace, and any error stops the run. */
typedef struct dnn_custom_desc {
    dnn_status (*run)(const dnn_ctx *ctx, const struct dnn_custom_desc *desc, const dnn_array *x,
                      void *y);
    void *user;
    dnn_type type; /* of y */
    dnn_shape shape;
    size_t workspace_size;
} dnn_custom_desc;

DNN__API dnn_tensor *dnn_graph_custom(dnn_graph *graph, const dnn_custom_desc *desc, size_t count,
                                      dnn_tensor *const *x);

/* ---- Compiling and running ------------------------------------------------------------------- */

typedef struct dnn_graph_options {
    bool no_fusion; /* a step for each node; constants are still folded, and weights packed */
    bool winograd;  /* takes DNN_CONV_DIRECT as DNN_CONV_AUTO */
    bool bf16;      /* rounds the constant f32 weights of convolutions and matmuls to bf16 */
} dnn_graph_options;

/* Turns the nodes into steps, each one call of an operator, with workspace for ctx's threads.
 * Afterwards the graph never changes; after a failure it can only be drawn and destroyed. */
DNN__API dnn_status dnn_graph_compile(const dnn_ctx *ctx, dnn_graph *graph,
                                      const dnn_graph_options *options);

/* The graph's first error, with the node at fault and the cause, or "success". Never NULL. */
DNN__API const char *dnn_graph_error(const dnn_graph *graph);
DNN__API dnn_status dnn_graph_status(const dnn_graph *graph);

/* Both are 0 unless the graph is compiled. */
DNN__API size_t dnn_graph_arena_size(const dnn_graph *graph);
DNN__API size_t dnn_graph_step_count(const dnn_graph *graph);

typedef struct dnn_graph_io {
    const void *const *inputs;
    void *const *outputs; /* must not overlap one another, an input or the arena */
    void *arena;          /* needs no alignment, and serves one run at a time */
    size_t arena_size;
    uint64_t *step_times;    /* gets the time of each step; NULL: no timing */
    uint64_t (*clock)(void); /* NULL: nanoseconds, or always 0 under DNN_NO_THREADS */
} dnn_graph_io;

/* Allocates nothing, and does not use ctx's workspace. Any number of threads may run one graph at
 * once, and any ctx gives the same bits. */
DNN__API dnn_status dnn_graph_run(const dnn_ctx *ctx, const dnn_graph *graph,
                                  const dnn_graph_io *io);

/* ---- Models: shapes at run time -----------------------------------------------------------------
 *
 * A model is a function that builds a graph for the shapes of its inputs, and the packed weights
 * that all those graphs share. Any number of threads may plan and run one at once. */

typedef struct dnn_model dnn_model;

/* Adds the inputs, which have the types and shapes of `inputs`, the nodes and the outputs. What it
 * gives dnn_graph_constant must stay where it is, unchanged, as long as the model does. For
 * anything else, such as data that depends on the shapes, it uses dnn_graph_literal. */
typedef void dnn_build_fn(void *user, dnn_graph *graph, const dnn_array *inputs);

typedef struct dnn_model_desc {
    dnn_build_fn *build;
    void *user;
    size_t input_count;
    dnn_graph_options options;
} dnn_model_desc;

/* The model takes the memory for its weights from ctx's allocator, and must outlast its graphs. */
DNN__API dnn_status dnn_model_create(const dnn_ctx *ctx, const dnn_model_desc *desc,
                                     dnn_model **model);
DNN__API void dnn_model_destroy(dnn_model *model);

/* Gives a compiled graph for these shapes, to run any number of times; it reads no data. The first
 * plan packs the weights. After a failure too *plan is a graph, which has the error and must be
 * destroyed, unless there was no memory for one. */
DNN__API dnn_status dnn_model_plan(const dnn_ctx *ctx, dnn_model *model, const dnn_array *inputs,
                                   dnn_graph **plan);

/* Plans and runs once, with memory from ctx's allocator. It alone takes a model in which shapes
 * depend on data. *run is as *plan, but cannot run again: it holds the outputs. */
DNN__API dnn_status dnn_model_run(const dnn_ctx *ctx, dnn_model *model, const dnn_array *inputs,
                                  dnn_graph **run);

/* The bytes that the model has packed or copied so far. */
DNN__API size_t dnn_model_weight_size(dnn_model *model);

/* While building: the elements of x, for a shape to depend on, or NULL after an error. Unless x
 * follows from constants alone, this evaluates it. */
DNN__API const void *dnn_graph_value(dnn_graph *graph, dnn_tensor *x);

/* Under dnn_model_run, compiles and runs what these tensors need, and keeps their values; otherwise
 * fails with DNN_ERR_GRAPH_DATA. Of the tensors that it computes, only those listed can be read
 * afterwards. */
DNN__API void dnn_graph_evaluate(dnn_graph *graph, size_t count, dnn_tensor *const *x);

/* ---- Looking inside -------------------------------------------------------------------------- */

/* The type and shape of an output of a compiled graph, and after dnn_model_run its data. All zero
 * if there is no such output. */
DNN__API dnn_array dnn_graph_result(const dnn_graph *graph, size_t output);

/* Such as "f32"; never NULL. And the bytes of one element. */
DNN__API const char *dnn_type_name(dnn_type type);
DNN__API size_t dnn_type_size(dnn_type type);

#define DNN_GRAPH_NO_STEP SIZE_MAX

typedef struct dnn_tensor_info {
    dnn_shape shape;
    dnn_type type;
    const char *name; /* "" if it has none */
    size_t step;      /* the one that does its node's work; DNN_GRAPH_NO_STEP if none does */
    bool constant;    /* it follows from constants alone */
    bool known;       /* dnn_graph_value need not evaluate it */
} dnn_tensor_info;

/* Also while building, unless x comes from a placeholder. */
DNN__API dnn_status dnn_graph_tensor_info(const dnn_graph *graph, const dnn_tensor *x,
                                          dnn_tensor_info *info);

typedef struct dnn_step_info {
    const char *op;           /* the operator that it calls, such as "conv" or "attention" */
    dnn_type type;            /* in the name of that function; 0 if there is none */
    const char *nodes;        /* what it does, such as "conv+batch_norm+add+eltwise" */
    const char *name;         /* of the last of those that has one, or "" */
    const dnn_tensor *result; /* of the last of them */
    uint64_t time;            /* in nanoseconds, if dnn_model_run ran it */
} dnn_step_info;

DNN__API dnn_status dnn_graph_step_info(const dnn_graph *graph, size_t step, dnn_step_info *info);

/* Gets a text in pieces, which are not terminated. */
typedef void dnn_write_fn(void *user, const char *text, size_t length);

/* The nodes in Graphviz's language, with a box round each step once compiled. */
DNN__API dnn_status dnn_graph_write_dot(const dnn_graph *graph, dnn_write_fn *write, void *user);

#ifdef __cplusplus
}
#endif

#endif /* DNN_GRAPH_H */

/* =================================================================================================
 * Implementation
 *
 * Offers: DNN__GRAPH_IMPLEMENTED.
 *
 *     dnn__graph_core.h         nodes, steps, their memory, and errors
 *     dnn__graph_constants.h    folding, and the weights that a model's plans share
 *     dnn__graph_tails.h        what the kinds of node share, and fusion as post-ops
 *     dnn__graph_moves.h, _views.h, _index.h, _integers.h, _tensors.h, _products.h, _attention.h,
 *     _norms.h, _sequences.h, _custom.h
 *                               each kind of node: its shape, its patterns and its operator
 *     dnn__graph_idioms.h, _layout.h, _bytes.h
 *                               the rewrites: activations and norms, channels last, and 8 bits
 *     dnn__graph_compile.h      the passes from nodes to steps
 *     dnn__graph_arena.h        the plan of the arena
 *     dnn__graph_model.h        a graph for each set of shapes, and shapes that depend on data
 *     this file                 the graph itself, and looking inside it
 *
 * A kind of node is a set of functions that only its own builder mentions, so a program links only
 * the operators that it adds.
 * ============================================================================================== */
#if defined(DNN_IMPLEMENTATION) && !defined(DNN__GRAPH_IMPLEMENTED)
#define DNN__GRAPH_IMPLEMENTED

/* Again, in case DNN_IMPLEMENTATION was defined after the first time. */
#include "../dnn_conv.h"
#include "dnn_attention.h"
#include "dnn_binary.h"
#include "dnn_eltwise.h"
#include "dnn_lrn.h"
#include "dnn_norm.h"
#include "dnn_pool.h"
#include "dnn_quant.h"
#include "dnn_reduce.h"
#include "dnn_reorder.h"
#include "dnn_resample.h"
#include "dnn_rnn.h"
#include "dnn_softmax.h"

#include "dnn__graph_attention.h"
#include "dnn__graph_bytes.h"
#include "dnn__graph_conv.h"
#include "dnn__graph_custom.h"
#include "dnn__graph_dynamic.h"
#include "dnn__graph_index.h"
#include "dnn__graph_model.h"
#include "dnn__graph_norms.h"
#include "dnn__graph_sequences.h"

/* ---- The graph ------------------------------------------------------------------------------- */

DNN__API dnn_status dnn_graph_create(const dnn_ctx *ctx, dnn_graph **graph) {
    if (!graph)
        return DNN_ERR_NULL_RESULT;
    *graph = NULL;
    DNN__TRY(dnn__use_ctx(&ctx));
    if (dnn__has_heap(&ctx->allocator))
        *graph = (dnn_graph *)dnn__allocate(&ctx->allocator, sizeof **graph);
    if (!*graph)
        return DNN_ERR_NO_MEMORY;
    memset(*graph, 0, sizeof **graph);
    (*graph)->ctx.allocator = ctx->allocator;
    (*graph)->heap = &(*graph)->lasting;
    return DNN_OK;
}

DNN__API void dnn_graph_destroy(dnn_graph *graph) {
    if (!graph)
        return;
    const dnn_allocator allocator = graph->ctx.allocator;
    dnn__heap_release(graph, &graph->borrowed);
    dnn__heap_release(graph, &graph->passing);
    dnn__heap_release(graph, &graph->lasting);
    dnn__release(&allocator, graph);
}

DNN__API dnn_tensor *dnn_graph_name(dnn_graph *graph, const char *name, dnn_tensor *x) {
    if (!x || !name || !graph || graph->compiled)
        return x;
    if (x->graph != graph) {
        dnn__graph_note(graph, NULL, DNN_ERR_GRAPH_TENSOR);
        return x;
    }
    x->name = (const char *)dnn__graph_keep(graph, name, strlen(name) + 1, 1);
    if (x == graph->fault)
        dnn__graph_explain(graph, NULL);
    return x;
}

DNN__API void *dnn_graph_memory(dnn_graph *graph, size_t count, size_t size) {
    return dnn__graph_is_open(graph) ? dnn__graph_new(graph, NULL, count, size) : NULL;
}

DNN__API void dnn_graph_fail(dnn_graph *graph, dnn_status status, const char *text) {
    if (!dnn__graph_is_open(graph))
        return;
    if (text && status != DNN_OK)
        graph->cause = (const char *)dnn__graph_keep(graph, text, strlen(text) + 1, 1);
    dnn__graph_note(graph, NULL, status);
}

DNN__API void dnn_graph_blame(dnn_graph *graph, const char *place) {
    if (graph && graph->status != DNN_OK)
        dnn__graph_explain(graph, place);
}

DNN__API dnn_status dnn_graph_status(const dnn_graph *graph) {
    return graph ? graph->status : DNN_ERR_NULL_GRAPH;
}

DNN__API const char *dnn_graph_error(const dnn_graph *graph) {
    if (!graph)
        return dnn_status_text(DNN_ERR_NULL_GRAPH);
    return graph->status == DNN_OK ? dnn_status_text(DNN_OK) : graph->error;
}

DNN__API size_t dnn_graph_arena_size(const dnn_graph *graph) {
    return graph && graph->compiled ? graph->arena_size : 0;
}

DNN__API size_t dnn_graph_step_count(const dnn_graph *graph) {
    return graph && graph->compiled ? graph->step_count : 0;
}

/* ---- Running --------------------------------------------------------------------------------- */

static inline dnn_status dnn__check_compiled(const dnn_graph *graph) {
    if (!graph)
        return DNN_ERR_NULL_GRAPH;
    return graph->compiled ? DNN_OK : DNN_ERR_GRAPH_STATE;
}

static inline dnn_status dnn__check_graph_io(const dnn_graph *graph, const dnn_graph_io *io) {
    if (!io)
        return DNN_ERR_NULL_IO;
    if (!io->arena || io->arena_size < graph->arena_size)
        return DNN_ERR_ARENA;
    for (const dnn_tensor *x = graph->ports; x; x = x->next_port) {
        if (!x->needed || !x->elements)
            continue;
        if (x->def.role == DNN__ROLE_INPUT && !(io->inputs && io->inputs[x->port]))
            return DNN_ERR_GRAPH_UNBOUND;
        if (x->def.role == DNN__ROLE_OUTPUT && !(io->outputs && io->outputs[x->port]))
            return DNN_ERR_NULL_RESULT;
    }
    return DNN_OK;
}

DNN__API dnn_status dnn_graph_run(const dnn_ctx *ctx, const dnn_graph *graph,
                                  const dnn_graph_io *io) {
    DNN__TRY(dnn__use_ctx(&ctx));
    DNN__TRY(dnn__check_compiled(graph));
    if (graph->given)
        return DNN_ERR_GRAPH_STATE;
    DNN__TRY(dnn__check_graph_io(graph, io));
    size_t next = 0;
    return dnn__run_steps(ctx, graph, io, &next);
}

/* ---- Looking inside -------------------------------------------------------------------------- */

DNN__API const char *dnn_type_name(dnn_type type) {
    static const char *const names[] = {"f32", "f32", "bf16", "f16", "s32",
                                        "s8",  "u8",  "u4",   "s64", "bool"};
    return (size_t)type < sizeof names / sizeof *names ? names[type] : "unknown";
}

DNN__API size_t dnn_type_size(dnn_type type) { return dnn__element_bytes(type ? type : DNN_F32); }

DNN__API dnn_array dnn_graph_result(const dnn_graph *graph, size_t output) {
    dnn_array result = {DNN_TYPE_DEFAULT, {0, {0}}, NULL};
    if (!graph || !graph->compiled || graph->status != DNN_OK || output >= graph->output_count)
        return result;
    result.type = graph->results[output]->type;
    result.shape = graph->results[output]->shape;
    result.data = graph->given ? graph->results[output]->data : NULL;
    return result;
}

static inline size_t dnn__step_number(const dnn_tensor *node) {
    return node->graph->compiled && node->step ? node->step->index : DNN_GRAPH_NO_STEP;
}

DNN__API dnn_status dnn_graph_tensor_info(const dnn_graph *graph, const dnn_tensor *x,
                                          dnn_tensor_info *info) {
    if (!graph)
        return DNN_ERR_NULL_GRAPH;
    DNN__TRY(graph->status);
    if (!x || x->graph != graph)
        return DNN_ERR_GRAPH_TENSOR;
    if (!x->inferred)
        return DNN_ERR_GRAPH_STATE;
    if (!info)
        return DNN_ERR_NULL_RESULT;
    info->shape = x->shape;
    info->type = x->type;
    info->name = x->name ? x->name : "";
    info->step = dnn__step_number(x);
    info->constant = x->constant;
    info->known = x->constant || x->data;
    return DNN_OK;
}

DNN__API dnn_status dnn_graph_step_info(const dnn_graph *graph, size_t step, dnn_step_info *info) {
    DNN__TRY(dnn__check_compiled(graph));
    if (step >= graph->step_count)
        return DNN_ERR_INDEX;
    if (!info)
        return DNN_ERR_NULL_RESULT;
    const dnn__graph_step *found = graph->steps[step];
    info->op = found->node->op;
    info->type = found->type;
    info->nodes = found->text ? found->text : found->node->kind;
    info->name = found->name ? found->name : "";
    info->result = found->shown ? found->shown : found->result;
    info->time = found->time;
    return DNN_OK;
}

static inline void dnn__write_escaped(dnn__writer to, const char *text) {
    for (; *text; text++) {
        if (*text == '"' || *text == '\\')
            dnn__write_text(to, "\\");
        if (*text == '&')
            dnn__write_text(to, "&amp;");
        else
            to.write(to.user, (unsigned char)*text < ' ' ? " " : text, 1);
    }
}

static inline void dnn__write_dot_node(dnn__writer to, const dnn_tensor *node) {
    const size_t step = dnn__step_number(node);
    if (step != DNN_GRAPH_NO_STEP) { /* Graphviz joins subgraphs of one name */
        dnn__write_number(to, "  subgraph cluster_", step);
        dnn__write_number(to, " { label=\"step ", step);
        dnn__write_text(to, "\";");
    }
    dnn__write_number(to, "  n", node->number);
    dnn__write_text(to, " [label=\"");
    dnn__write_text(to, node->kind);
    if (node->name) {
        dnn__write_text(to, "\\n");
        dnn__write_escaped(to, node->name);
    }
    if (node->inferred) {
        dnn__write_text(to, "\\n");
        dnn__write_shape(to, node);
    }
    dnn__write_text(to, node == node->graph->fault ? "\", color=red];" : "\"];");
    dnn__write_text(to, step != DNN_GRAPH_NO_STEP ? " }\n" : "\n");
    for (size_t i = 0; i < node->source_count; i++) {
        dnn__write_number(to, "  n", node->sources[i]->number);
        dnn__write_number(to, " -> n", node->number);
        dnn__write_text(to, ";\n");
    }
}

DNN__API dnn_status dnn_graph_write_dot(const dnn_graph *graph, dnn_write_fn *write, void *user) {
    if (!graph || !write)
        return graph ? DNN_ERR_NULL_RESULT : DNN_ERR_NULL_GRAPH;
    const dnn__writer to = {write, user};
    dnn__write_text(to, "digraph dnn {\n  node [shape=box];\n");
    for (const dnn_tensor *node = graph->first; node; node = node->next)
        if (!node->made && (!graph->compiled || node->def.role != DNN__ROLE_PLACEHOLDER))
            dnn__write_dot_node(to, node);
    dnn__write_text(to, "}\n");
    return DNN_OK;
}

#endif /* DNN_IMPLEMENTATION */
