/* dnn__graph_model.h: models, which build a graph for each set of shapes, and the running of a
 * graph while it is built. It is a private part of dnn_graph.h.
 *
 * MIT licence; see LICENSE. */
#include "dnn__graph_compile.h"

#if defined(DNN__GRAPH_IMPLEMENTED) && !defined(DNN__GRAPH_MODEL_IMPLEMENTED)
#define DNN__GRAPH_MODEL_IMPLEMENTED

/* ---- Running while building ------------------------------------------------------------------ */

/* Runs the steps that are not yet done, on an arena of its own. Each of the listed outputs gets
 * memory that lasts as long as the graph. */
static inline dnn_status dnn__run_in_place(dnn_graph *graph, dnn_tensor *ports, size_t count) {
    void **outputs = (void **)dnn__graph_new(graph, NULL, count, sizeof(void *));
    for (dnn_tensor *x = ports; outputs && x; x = x->next_port)
        if (x->def.role == DNN__ROLE_OUTPUT)
            outputs[x->port] = dnn__heap_take(graph, &graph->lasting, dnn__bytes_of(x));
    const size_t first = graph->steps_done;
    uint64_t *times =
        (uint64_t *)dnn__graph_new(graph, NULL, graph->step_count - first, sizeof *times);
    if (!outputs || !times || graph->status != DNN_OK)
        return graph->status;
    const void *const no_inputs[] = {NULL}; /* each has its data */
    dnn_graph_io io = {
        no_inputs,         outputs, dnn__allocate(&graph->ctx.allocator, graph->arena_size),
        graph->arena_size, times,   NULL};
    if (!io.arena)
        return dnn__graph_note(graph, NULL, DNN_ERR_NO_MEMORY);
    size_t next = graph->steps_done;
    const dnn_status status = dnn__run_steps(&graph->ctx, graph, &io, &next);
    dnn__release(&graph->ctx.allocator, io.arena);
    if (status != DNN_OK)
        return dnn__graph_note(graph, graph->steps[next]->node, status);
    for (; graph->steps_done < graph->step_count; graph->steps_done++)
        graph->steps[graph->steps_done]->time = times[graph->steps_done - first];
    for (dnn_tensor *x = ports; x; x = x->next_port)
        if (x->def.role == DNN__ROLE_OUTPUT)
            x->data = outputs[x->port];
    return DNN_OK;
}

/* From now on x is like an input, whose data is known. */
static inline void dnn__become_known(dnn_tensor *x, const void *data) {
    x->def = dnn__define_node(NULL, NULL);
    x->data = data;
    x->input_count = 0;
    x->storage = x;
    x->storage_offset = 0;
    x->replacement = x->worker = NULL;
    x->step = NULL;
    memset(&x->home, 0, sizeof x->home);
    x->home.root = x;
}

/* What is known can be read again. The rest of what was compiled cannot. */
static inline void dnn__end_stage(const dnn__compiler *c) {
    for (size_t n = 0; n < c->count; n++) {
        dnn_tensor *node = c->order[n];
        node->spent = !node->constant && !node->data;
        node->sorted = false;
        node->visited = 0;
        node->made_count = 0;
        node->transposed = node->bytes = node->table = NULL;
    }
}

DNN__API void dnn_graph_evaluate(dnn_graph *graph, size_t count, dnn_tensor *const *x) {
    dnn_tensor *outputs = NULL;
    size_t ports = 0;
    for (size_t i = 0; i < count && dnn__is_ready(graph, x ? x[i] : NULL) && x; i++) {
        if (x[i]->constant || x[i]->data)
            continue;
        if (!graph->given) {
            dnn__graph_note(graph, x[i], DNN_ERR_GRAPH_DATA);
            return;
        }
        dnn_tensor *output = dnn__add_output(graph, x[i]);
        if (!output)
            return;
        output->made = true;
        output->port = ports++;
        output->next_port = outputs;
        outputs = output;
    }
    if (!outputs || !dnn__graph_is_open(graph))
        return;
    dnn__compiler c = {graph, NULL, 0};
    if (dnn__graph_note(graph, NULL, dnn__compile_nodes(&c, outputs)) != DNN_OK ||
        dnn__run_in_place(graph, outputs, ports) != DNN_OK)
        return;
    for (dnn_tensor *output = outputs; output; output = output->next_port)
        dnn__become_known(output->sources[0], output->data);
    dnn__end_stage(&c);
}

DNN__API const void *dnn_graph_value(dnn_graph *graph, dnn_tensor *x) {
    if (!dnn__is_ready(graph, x))
        return NULL;
    if (x->constant)
        return dnn__folded(x);
    dnn_graph_evaluate(graph, 1, &x);
    return graph->status == DNN_OK ? x->data : NULL;
}

/* ---- Models ---------------------------------------------------------------------------------- */

DNN__API dnn_status dnn_model_create(const dnn_ctx *ctx, const dnn_model_desc *desc,
                                     dnn_model **model) {
    if (!model)
        return DNN_ERR_NULL_RESULT;
    *model = NULL;
    DNN__TRY(dnn__use_ctx(&ctx));
    if (!desc || !desc->build)
        return desc ? DNN_ERR_NULL_TASK : DNN_ERR_NULL_DESC;
    dnn_model *made = dnn__has_heap(&ctx->allocator)
                          ? (dnn_model *)dnn__allocate(&ctx->allocator, sizeof *made)
                          : NULL;
    if (!made)
        return DNN_ERR_NO_MEMORY;
    memset(made, 0, sizeof *made);
    made->desc = *desc;
    made->allocator = ctx->allocator;
#ifndef DNN_NO_THREADS
    if (pthread_mutex_init(&made->lock, NULL) != 0) {
        dnn__release(&ctx->allocator, made);
        return DNN_ERR_NO_MEMORY;
    }
#endif
    *model = made;
    return DNN_OK;
}

DNN__API void dnn_model_destroy(dnn_model *model) {
    if (!model)
        return;
    const dnn_allocator allocator = model->allocator;
    for (size_t i = 0; i < DNN__STORE_LISTS; i++) {
        while (model->lists[i]) {
            dnn__stored *entry = model->lists[i];
            model->lists[i] = entry->next;
            dnn__release(&allocator, entry);
        }
    }
#ifndef DNN_NO_THREADS
    pthread_mutex_destroy(&model->lock);
#endif
    dnn__release(&allocator, model);
}

DNN__API size_t dnn_model_weight_size(dnn_model *model) {
    if (!model)
        return 0;
    dnn__lock_store(model, true);
    const size_t bytes = model->stored_bytes;
    dnn__lock_store(model, false);
    return bytes;
}

/* `given` is NULL unless the graph may run while it is built. */
static inline dnn_status dnn__build_plan(const dnn_ctx *ctx, dnn_model *model,
                                         const dnn_array *inputs, const dnn_array *given,
                                         dnn_graph **plan) {
    DNN__TRY(dnn_graph_create(ctx, plan));
    dnn_graph *graph = *plan;
    if (!model || (!inputs && model->desc.input_count))
        return dnn__graph_note(graph, NULL, model ? DNN_ERR_NULL_IO : DNN_ERR_NULL_MODEL);
    DNN__TRY(dnn__use_ctx(&ctx));
    dnn__compile_with(graph, ctx);
    graph->options = model->desc.options;
    graph->model = model;
    graph->given = given;
    graph->given_count = model->desc.input_count;
    model->desc.build(model->desc.user, graph, inputs);
    return dnn_graph_compile(ctx, graph, &model->desc.options);
}

DNN__API dnn_status dnn_model_plan(const dnn_ctx *ctx, dnn_model *model, const dnn_array *inputs,
                                   dnn_graph **plan) {
    return dnn__build_plan(ctx, model, inputs, NULL, plan);
}

DNN__API dnn_status dnn_model_run(const dnn_ctx *ctx, dnn_model *model, const dnn_array *inputs,
                                  dnn_graph **run) {
    static const dnn_array none = {DNN_TYPE_DEFAULT, {0, {0}}, NULL};
    DNN__TRY(dnn__build_plan(ctx, model, inputs, inputs ? inputs : &none, run));
    return dnn__run_in_place(*run, (*run)->ports, (*run)->output_count);
}

#endif
