/* A graph that is built together with a plain f64 evaluation of it. All tensors have four axes. */
#ifndef SUPPORT_GRAPH_MODEL_H
#define SUPPORT_GRAPH_MODEL_H

#include "ops/dnn_graph.h"
#include "support/guarded.h"
#include "support/sweep.h"

typedef struct dims {
    size_t at[4];
} dims;

typedef struct model_value {
    dnn_tensor *tensor;
    dims dims;
    dnn_type type;
    double *expected;
} model_value;
typedef const model_value *value;

enum { MODEL_VALUES = 160, MODEL_PORTS = 48 };

typedef struct model {
    dnn_graph *graph;
    rng random;
    model_value values[MODEL_VALUES];
    size_t value_count;
    void *lent[2 * MODEL_VALUES]; /* to the graph, until it is compiled */
    size_t lent_bytes[2 * MODEL_VALUES], lent_count;
    const void *inputs[MODEL_PORTS];
    value outputs[MODEL_PORTS];
    size_t input_count, output_count;
    double tolerance; /* as a share of the largest value in an output, or of 1 */
} model;

model *model_new(const dnn_ctx *ctx, uint32_t seed);
void model_free(model *m);
size_t dims_count(dims d);

/* Random values in [-1, 1), or for s8 any. A u8 is a mask that hides every third column. */
value model_input(model *m, dnn_type type, dims d);
value model_constant(model *m, dnn_type type, dims d);
value model_scalar(model *m, float x);
void model_output(model *m, value x);

typedef enum model_function { RELU, TANH, HALVE, SILU } model_function;
value model_eltwise(model *m, model_function function, value x);
value model_binary(model *m, dnn_binary_op op, value a, value b); /* ADD, SUB, MUL, DIV or MAX */
value model_select(model *m, value mask, value a, value b);

/* Stride 1, and the size of x. `bias` adds a constant one. */
value model_conv(model *m, dnn_format format, value x, value weights, bool bias);
value model_max_pool(model *m, dnn_format format, value x);
value model_upsample(model *m, dnn_format format, value x);
value model_matmul(model *m, bool trans_a, bool trans_b, value a, value b, bool bias);

/* Layer or instance norm, or batch norm with given statistics. */
value model_norm(model *m, dnn_norm_kind kind, dnn_format format, value x);
value model_softmax(model *m, int axis, value x);
value model_mean(model *m, int axis, value x);
value model_concat(model *m, int axis, size_t count, const value *x);
value model_reshape(model *m, dims d, value x);
value model_transpose(model *m, dims order, value x);
value model_cast(model *m, dnn_type type, value x);
value model_quantize(model *m, dnn_type type, dnn_scaling scaling, value x);
/* With `by_axis` from 0 up, the scale varies along that axis. */
value model_dequantize(model *m, dnn_scaling scaling, int by_axis, value x);

/* Afterwards overwrites all that the graph was lent. */
dnn_status model_compile(model *m, const dnn_ctx *ctx, bool fused);

/* Runs it between guard pages and checks each output. Returns a hash of their bits. */
uint32_t model_check(const model *m, const dnn_ctx *ctx, const char *label);

/* The nodes of each step, with spaces between steps. It lasts until the next call. */
const char *steps_of(const dnn_graph *graph);

/* Adds about so many random nodes, and some outputs. */
void model_draw(model *m, size_t nodes, bool with_f16);

#endif
