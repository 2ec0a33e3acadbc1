/* dnn_onnx.h: reads an ONNX file into a model of dnn_graph.h. Needs that header, and its own
 * private parts dnn__onnx_*.h.
 *
 *     #define DNN_IMPLEMENTATION            // in one file of the program
 *     #include "ops/dnn_onnx.h"
 *
 *     dnn_onnx *onnx;
 *     if (dnn_onnx_open(&ctx, file, file_size, NULL, &onnx) != DNN_OK)
 *         puts(dnn_onnx_error(onnx));
 *     dnn_array input = {DNN_F32, {4, {1, 3, 224, 224}}, image};
 *     dnn_graph *run;
 *     if (dnn_model_run(&ctx, dnn_onnx_model(onnx), &input, &run) != DNN_OK)
 *         puts(dnn_graph_error(run));
 *     const float *scores = dnn_graph_result(run, 0).data;
 *     ...
 *     dnn_graph_destroy(run);
 *     dnn_onnx_close(onnx);
 *
 * docs/models.md lists the operators. MIT licence; see LICENSE. */
#ifndef DNN_ONNX_H
#define DNN_ONNX_H

#include "dnn_graph.h"

#ifdef __cplusplus
extern "C" {
#endif

typedef struct dnn_onnx dnn_onnx;

/* A file beyond these is refused. A tensor has at most DNN_MAX_RANK axes. */
#define DNN_ONNX_MAX_FILE_SIZE 2147483647U /* protobuf's own limit; external data has none */
#define DNN_ONNX_MAX_NODES 65536           /* in all branches together */
#define DNN_ONNX_MAX_VALUES 262144         /* named tensors */
#define DNN_ONNX_MAX_ELEMENTS 2147483647U  /* of one tensor */
#define DNN_ONNX_MAX_NESTING 16            /* of If within If */
#define DNN_ONNX_MAX_FRAME 2048            /* samples of a frame of STFT */

typedef struct dnn_onnx_options {
    dnn_graph_options graph;
    /* Gives all of a file of external data and its size, or NULL. It is asked once for each. The
     * path is relative to the model's folder, and has no ".." in it. */
    const void *(*external)(void *user, const char *path, size_t *size);
    void *user;
} dnn_onnx_options;

/* Checks the file. Weights are read from where they lie, so it and any external data must stay in
 * memory, unchanged, until dnn_onnx_close. After a failure too *onnx must be closed: it has the
 * error, unless there was no memory for it and it is NULL. */
DNN__API dnn_status dnn_onnx_open(const dnn_ctx *ctx, const void *file, size_t size,
                                  const dnn_onnx_options *options, dnn_onnx **onnx);
DNN__API void dnn_onnx_close(dnn_onnx *onnx);

/* Why it could not be opened, or "success". Never NULL. */
DNN__API const char *dnn_onnx_error(const dnn_onnx *onnx);

/* For dnn_model_plan and dnn_model_run. It belongs to `onnx`, and is NULL if that has an error. */
DNN__API dnn_model *dnn_onnx_model(const dnn_onnx *onnx);

#define DNN_ONNX_ANY_SIZE SIZE_MAX

/* An input or an output, as the file declares it. */
typedef struct dnn_onnx_port {
    const char *name;
    dnn_type type;
    bool has_shape;
    dnn_shape shape;                   /* DNN_ONNX_ANY_SIZE where it is left open */
    const char *symbols[DNN_MAX_RANK]; /* the names of those sizes, such as "batch", or "" */
} dnn_onnx_port;

/* In the model's order, and NULL past the last. An input that has an initialiser is a weight, and
 * is not listed. */
DNN__API const dnn_onnx_port *dnn_onnx_input(const dnn_onnx *onnx, size_t index);
DNN__API const dnn_onnx_port *dnn_onnx_output(const dnn_onnx *onnx, size_t index);

#ifdef __cplusplus
}
#endif

#endif /* DNN_ONNX_H */

/* =================================================================================================
 * Implementation
 *
 * Offers: DNN__ONNX_IMPLEMENTED.
 *
 *     dnn__onnx_wire.h        protobuf's encoding
 *     dnn__onnx_file.h        from the file to a checked list of nodes and values
 *     dnn__onnx_call.h        what an operator sees: its attributes, inputs and outputs
 *     dnn__onnx_arithmetic.h, _axes.h, _shapes.h, _indexing.h, _images.h, _products.h
 *                             each operator, as calls of the graph's builders
 *     dnn__onnx_operators.h   the table of them
 *     this file               opening, and building a graph for given shapes
 * ============================================================================================== */
#if defined(DNN_IMPLEMENTATION) && !defined(DNN__ONNX_IMPLEMENTED)
#define DNN__ONNX_IMPLEMENTED

#include "dnn_graph.h" /* again, in case DNN_IMPLEMENTATION was defined after the first time */

#include "dnn__onnx_operators.h"

/* ---- Building a graph ------------------------------------------------------------------------ */

static inline bool dnn__onnx_fits_port(const dnn_onnx_port *port, const dnn_array *input) {
    if (dnn__or_default(input->type, DNN_F32) != port->type)
        return false;
    if (port->has_shape && input->shape.rank != port->shape.rank)
        return false;
    for (size_t i = 0; port->has_shape && i < port->shape.rank; i++)
        if (port->shape.dims[i] != DNN_ONNX_ANY_SIZE && port->shape.dims[i] != input->shape.dims[i])
            return false;
    return true;
}

static inline void dnn__onnx_refuse_input(dnn_graph *graph, const dnn_onnx_port *port) {
    dnn__onnx_message message = {0, {0}};
    const dnn__writer to = dnn__onnx_writer(&message);
    dnn__write_text(to, "input ");
    dnn__onnx_write_name(to, dnn__onnx_bytes_of_text(port->name));
    dnn__write_text(to, " must be ");
    dnn__write_text(to, dnn_type_name(port->type));
    for (size_t i = 0; port->has_shape && i < port->shape.rank; i++) {
        dnn__write_text(to, i ? "," : "[");
        if (port->shape.dims[i] == DNN_ONNX_ANY_SIZE)
            dnn__write_text(to, "?");
        else
            dnn__write_number(to, "", port->shape.dims[i]);
    }
    dnn__write_text(to, port->has_shape ? (port->shape.rank ? "]" : "[]") : "");
    dnn_graph_fail(graph, DNN_ERR_GRAPH_SHAPE, message.text);
}

/* Whether the graph still has no error. If it has, the error now names this node. */
static inline bool dnn__onnx_add_node(dnn__onnx_call *c) {
    const dnn__onnx_node *node = c->node;
    for (size_t i = 0; i < node->input_count; i++)
        if (node->inputs[i] && !dnn__onnx_in(c, i))
            dnn__onnx_invalid(c, "an input comes from a branch that was not taken");
    for (size_t i = 0; i < node->op->inputs; i++)
        if (i >= node->input_count || !node->inputs[i])
            dnn__onnx_invalid(c, "it lacks an input");
    if (dnn__onnx_is_well(c))
        dnn__onnx_out(c, 0, node->op->add(c));
    for (size_t i = 0; i < node->output_count && dnn__onnx_is_well(c); i++)
        if (node->outputs[i] && node->outputs[i]->last_use && !c->tensors[node->outputs[i]->index])
            dnn__onnx_unsupported(c, "an optional output that it needs is not supported");
    if (dnn__onnx_is_well(c))
        return true;
    dnn__onnx_message place = {0, {0}};
    dnn__onnx_write_node(dnn__onnx_writer(&place), node);
    dnn_graph_blame(c->graph, place.text);
    return false;
}

static inline void dnn__onnx_build(void *user, dnn_graph *graph, const dnn_array *inputs) {
    const dnn_onnx *onnx = (const dnn_onnx *)user;
    dnn__onnx_call c = {onnx, graph, NULL, NULL, NULL, NULL, 0};
    c.tensors = (dnn_tensor **)dnn_graph_memory(graph, onnx->value_count, sizeof(void *));
    c.alive = (const dnn__onnx_value **)dnn_graph_memory(graph, onnx->value_count, sizeof(void *));
    if (!c.tensors || !c.alive)
        return;
    for (size_t i = 0; i < onnx->inputs.count; i++) {
        const dnn_onnx_port *port = &onnx->inputs.ports[i];
        if (!dnn__onnx_fits_port(port, &inputs[i]))
            dnn__onnx_refuse_input(graph, port);
        dnn_tensor *x = dnn_graph_input(graph, port->type, inputs[i].shape);
        c.tensors[onnx->inputs.values[i]->index] = dnn_graph_name(graph, port->name, x);
    }
    for (const dnn__onnx_node *node = onnx->first; node && dnn__onnx_is_well(&c); node = c.next) {
        c.node = node;
        c.next = node->next;
        if (!dnn__onnx_add_node(&c))
            return;
    }
    for (size_t i = 0; i < onnx->outputs.count; i++)
        dnn_graph_output(graph, dnn__onnx_tensor(&c, onnx->outputs.values[i]));
}

/* ---- Opening --------------------------------------------------------------------------------- */

DNN__API dnn_status dnn_onnx_open(const dnn_ctx *ctx, const void *file, size_t size,
                                  const dnn_onnx_options *options, dnn_onnx **onnx) {
    dnn_graph *memory;
    if (!onnx)
        return DNN_ERR_NULL_RESULT;
    *onnx = NULL;
    DNN__TRY(dnn_graph_create(ctx, &memory));
    dnn_onnx *made = (dnn_onnx *)dnn_graph_memory(memory, 1, sizeof *made);
    if (!made) {
        dnn_graph_destroy(memory);
        return DNN_ERR_NO_MEMORY;
    }
    *onnx = made;
    made->memory = memory;
    made->find_operator = dnn__onnx_find_operator;
    if (options)
        made->options = *options;
    dnn__onnx_read_model(made, file, size);
    if (made->status != DNN_OK)
        return made->status;
    const dnn_model_desc desc = {dnn__onnx_build, made, made->inputs.count, made->options.graph};
    return made->status = dnn_model_create(ctx, &desc, &made->model);
}

DNN__API void dnn_onnx_close(dnn_onnx *onnx) {
    if (!onnx)
        return;
    dnn_model_destroy(onnx->model);
    dnn_graph_destroy(onnx->memory);
}

DNN__API const char *dnn_onnx_error(const dnn_onnx *onnx) {
    if (!onnx)
        return dnn_status_text(DNN_ERR_NO_MEMORY);
    return onnx->error.length ? onnx->error.text : dnn_status_text(onnx->status);
}

DNN__API dnn_model *dnn_onnx_model(const dnn_onnx *onnx) { return onnx ? onnx->model : NULL; }

DNN__API const dnn_onnx_port *dnn_onnx_input(const dnn_onnx *onnx, size_t index) {
    return onnx && onnx->model && index < onnx->inputs.count ? &onnx->inputs.ports[index] : NULL;
}

DNN__API const dnn_onnx_port *dnn_onnx_output(const dnn_onnx *onnx, size_t index) {
    return onnx && onnx->model && index < onnx->outputs.count ? &onnx->outputs.ports[index] : NULL;
}

#endif /* DNN_IMPLEMENTATION */
