/* dnn__graph_compile.h: the passes from nodes to steps. It is a private part of dnn_graph.h.
 *
 * Offers: dnn__compiler, dnn__compile_nodes, dnn__compile_with, dnn__run_steps.
 *
 *     sort        inputs before consumers; finds cycles, and infers what building could not
 *     rewrite     three times over, nodes are replaced by new ones: for idioms, for channels last,
 *                 and to stay in 8 bits
 *     simplify    patterns read from further up, and then the products before attention merge
 *     fuse        each node joins the step of an input, or starts one; then steps form chains
 *     schedule    the steps that an output needs, each where its last node stood
 *     place       producers write straight into concats and outputs
 *     prepare     constants are folded, and packed or copied
 *     plan        every other result, and each workspace, gets a part of the arena
 *
 * Each is a walk or two along the nodes, at a bounded cost for each edge. Only a small graph gets
 * a second, quadratic plan.
 *
 * MIT licence; see LICENSE. */
#include "dnn__graph_arena.h"
#include "dnn__graph_layout.h"

#if defined(DNN__GRAPH_IMPLEMENTED) && !defined(DNN__GRAPH_COMPILE_IMPLEMENTED)
#define DNN__GRAPH_COMPILE_IMPLEMENTED

typedef struct dnn__compiler {
    dnn_graph *graph;
    dnn_tensor **order;
    size_t count;
} dnn__compiler;

/* ---- Sort ------------------------------------------------------------------------------------ */

/* Its sources are sorted, so a placeholder among them already points past any other. */
static inline dnn_status dnn__sort_append(dnn__compiler *c, dnn_tensor *node) {
    if (node->def.role == DNN__ROLE_PLACEHOLDER && !node->source_count)
        return dnn__node_fails(node, DNN_ERR_GRAPH_UNBOUND, "it was never bound");
    for (size_t i = 0; i < node->source_count; i++)
        if (node->sources[i]->def.role == DNN__ROLE_PLACEHOLDER)
            node->inputs[i] = node->sources[i] = node->sources[i]->sources[0];
    node->sorted = true;
    node->position = c->count;
    node->on_path = false;
    c->order[c->count++] = node;
    return node->inferred ? DNN_OK : dnn__graph_note(c->graph, node, dnn__node_infer(node));
}

/* Depth first, with the stack linked through the nodes. Nodes added in a valid order keep it. */
static inline dnn_status dnn__sort_from(dnn__compiler *c, dnn_tensor *node) {
    while (node) {
        node->on_path = true;
        if (node->spent)
            return dnn__node_fails(node, DNN_ERR_GRAPH_STATE,
                                   "it is read after a dnn_graph_evaluate that did not keep it");
        const bool is_leaf = node->constant || node->data; /* whatever it came from */
        if (is_leaf || node->visited == node->source_count) {
            DNN__TRY(dnn__sort_append(c, node));
            node = node->visitor;
            continue;
        }
        dnn_tensor *source = node->sources[node->visited++];
        if (source->on_path) {
            const bool stands_in = source->def.role == DNN__ROLE_PLACEHOLDER;
            return dnn__node_fails(stands_in ? source->sources[0] : source, DNN_ERR_GRAPH_CYCLE,
                                   "it is in a cycle, and depends on its own result");
        }
        if (!source->sorted) {
            source->visitor = node;
            node = source;
        }
    }
    return DNN_OK;
}

static inline dnn_status dnn__sort_root(dnn__compiler *c, dnn_tensor *node) {
    node->visitor = NULL;
    return node->sorted ? DNN_OK : dnn__sort_from(c, node);
}

/* Those that a list of outputs needs or, if that is NULL, all that are not yet done. A graph may be
 * compiled in many stages, so each takes time and memory for its own nodes alone. */
static inline dnn_status dnn__sort_nodes(dnn__compiler *c, dnn_tensor *outputs) {
    dnn_graph *graph = c->graph;
    if (graph->order_room <= graph->node_count) {
        graph->order_room = (outputs ? 2 : 1) * graph->node_count + 1;
        graph->order = (dnn_tensor **)dnn__heap_take(graph, &graph->passing,
                                                     graph->order_room * sizeof(void *));
    }
    c->order = graph->order;
    if (!c->order)
        return DNN_ERR_NO_MEMORY;
    for (dnn_tensor *output = outputs; output; output = output->next_port)
        DNN__TRY(dnn__sort_root(c, output));
    for (dnn_tensor *node = graph->first; node && !outputs; node = node->next)
        if (!graph->steps || (node->def.role == DNN__ROLE_OUTPUT && !node->made))
            DNN__TRY(dnn__sort_root(c, node));
    return DNN_OK;
}

/* ---- Rewrite and simplify -------------------------------------------------------------------- */

/* A node with no uses is dead, and so uses nothing itself. */
static inline void dnn__count_uses(const dnn__compiler *c) {
    for (size_t n = 0; n < c->count; n++)
        c->order[n]->uses = c->order[n]->def.role == DNN__ROLE_OUTPUT;
    for (size_t n = c->count; n--;) {
        const dnn_tensor *node = c->order[n];
        for (size_t i = 0; node->uses && !node->constant && i < node->input_count; i++)
            node->inputs[i]->uses++;
    }
}

static inline bool dnn__needs_computing(const dnn_tensor *node) {
    return node->uses && node->input_count && !node->constant;
}

static inline void dnn__mark_where_layout_matters(const dnn__compiler *c) {
    for (size_t n = c->count; n--;) {
        const dnn_tensor *node = c->order[n];
        const bool cares = node->def.role == DNN__ROLE_CONV ||
                           node->def.role == DNN__ROLE_TRANSPOSE || node->layout_matters;
        for (size_t i = 0; cares && dnn__needs_computing(node) && i < node->input_count; i++)
            node->inputs[i]->layout_matters = true;
    }
}

static inline dnn_tensor *dnn__current(dnn_tensor *x) {
    while (x->replacement)
        x = x->replacement;
    return x;
}

/* Puts the nodes that a pass added, from `made` on, each before the one that it was added for. */
static inline dnn_status dnn__merge_made_nodes(dnn__compiler *c, dnn_tensor *made) {
    const size_t room = c->count + (made ? c->graph->node_count - made->number : 0);
    dnn_tensor **order =
        (dnn_tensor **)dnn__heap_take(c->graph, &c->graph->passing, room * sizeof(void *));
    size_t count = 0;
    if (!order)
        return DNN_ERR_NO_MEMORY;
    for (size_t n = 0; n < c->count; n++) {
        for (; c->order[n]->made_count; c->order[n]->made_count--) {
            DNN__ASSUME(made);
            made->position = count;
            order[count++] = made;
            made = made->next;
        }
        c->order[n]->position = count;
        order[count++] = c->order[n];
    }
    c->order = order;
    c->count = count;
    dnn__count_uses(c);
    return DNN_OK;
}

/* `rewrite` adds the nodes that replace one, and returns the last of them; or NULL to keep it. */
static inline dnn_status dnn__rewrite_nodes(dnn__compiler *c,
                                            dnn_tensor *(*rewrite)(dnn_tensor *)) {
    dnn_graph *graph = c->graph;
    const dnn_tensor *last = graph->last;
    bool changed = false;
    graph->rewriting = true;
    for (size_t n = 0; n < c->count && graph->status == DNN_OK; n++) {
        dnn_tensor *node = c->order[n];
        const size_t before = graph->node_count;
        if (!dnn__needs_computing(node))
            continue;
        for (size_t i = 0; i < node->input_count; i++)
            node->inputs[i] = dnn__current(node->inputs[i]);
        node->replacement = rewrite(node);
        node->made_count = graph->node_count - before;
        changed = changed || node->replacement || node->made_count;
        if (node->replacement && !node->worker)
            node->worker = node->replacement;
        if (node->replacement && node->replacement->number >= before)
            node->replacement->uses = node->uses;
    }
    graph->rewriting = false;
    DNN__TRY(graph->status);
    return changed ? dnn__merge_made_nodes(c, last->next) : DNN_OK;
}

static inline dnn_tensor *dnn__recognise(dnn_tensor *node) {
    return node->def.recognise ? node->def.recognise(node) : NULL;
}

static inline void dnn__find_pattern(dnn_tensor *node) {
    const dnn_tensor *x = node->inputs[0];
    if (!x->constant && x->def.rewrite_consumer && x->def.rewrite_consumer(node))
        return;
    if (node->def.rewrite)
        node->def.rewrite(node);
}

static inline dnn_status dnn__simplify_nodes(dnn__compiler *c) {
    dnn_graph *graph = c->graph;
    dnn__count_uses(c);
    if (graph->options.no_fusion)
        return DNN_OK;
    DNN__TRY(dnn__rewrite_nodes(c, dnn__recognise));
    dnn__mark_where_layout_matters(c);
    DNN__TRY(dnn__rewrite_nodes(c, dnn__choose_layout));
    if (graph->keep_in_bytes)
        DNN__TRY(dnn__rewrite_nodes(c, graph->keep_in_bytes));
    graph->heap = &graph->passing;
    for (size_t n = 0; n < c->count && graph->status == DNN_OK; n++)
        if (dnn__needs_computing(c->order[n]))
            dnn__find_pattern(c->order[n]);
    graph->heap = &graph->lasting;
    dnn__count_uses(c);
    return graph->merge_products ? dnn__rewrite_nodes(c, graph->merge_products) : graph->status;
}

/* ---- Fuse ------------------------------------------------------------------------------------ */

static inline dnn_status dnn__fuse_node(dnn_tensor *node) {
    dnn_graph *graph = node->graph;
    if (!graph->options.no_fusion && node->def.join && node->def.join(node))
        return DNN_OK;
    node->step = (dnn__graph_step *)dnn__heap_take(graph, graph->heap, sizeof *node->step);
    return node->step ? dnn__step_start(node->step, node) : DNN_ERR_NO_MEMORY;
}

static inline dnn_status dnn__fuse_nodes(const dnn__compiler *c) {
    for (size_t n = 0; n < c->count; n++)
        if (dnn__needs_computing(c->order[n]))
            DNN__TRY(dnn__graph_note(c->graph, c->order[n], dnn__fuse_node(c->order[n])));
    for (size_t n = 0; n < c->count && !c->graph->options.no_fusion; n++) {
        const dnn_tensor *node = c->order[n];
        if (dnn__needs_computing(node) && node->def.chain)
            node->def.chain(node->step);
    }
    return c->graph->status;
}

/* ---- Schedule and place ---------------------------------------------------------------------- */

static inline dnn__graph_step *dnn__step_ending_at(const dnn_tensor *node) {
    return node->needed && node->step && node->step->result == node ? node->step : NULL;
}

static inline void dnn__mark_reads(const dnn__graph_step *step) {
    for (size_t i = 0; i < dnn__read_count(step); i++) {
        dnn_tensor *x = dnn__read_at(step, i);
        if (!x)
            continue;
        x->needed = x->storage->needed = true;
        const bool takes_slice = i == 0 && x->step && x->step->y_axis == step->x_axis;
        x->storage->home.dense_reads += !takes_slice || step->x_axis == DNN__NO_AXIS;
    }
}

/* Whether the producer of x can write it as a slice, and all but one concat can read it so. */
static inline bool dnn__can_be_slice(const dnn_tensor *x, size_t axis) {
    return x->step && x->step->y_axis == axis && x->home.dense_reads == 1 &&
           dnn__same_dims(&x->shape, &x->step->layout->shape);
}

/* Moves the inputs of a concat, or that of an output, into its result, which is already placed
 * itself. Returns whether any is left to copy. */
static inline bool dnn__place_inputs(const dnn__graph_step *step) {
    const dnn_tensor *node = step->node;
    const dnn__tensor_home *whole = &step->result->home;
    const size_t axis = (size_t)node->axis;
    const size_t outer = dnn__dims_product(node->shape.dims, 0, axis);
    size_t offset = whole->offset;
    bool copies = false;
    DNN__ASSUME(outer); /* an empty result has no step */
    for (size_t i = 0; i < node->input_count; i++) {
        dnn_tensor *x = node->inputs[i]->storage;
        const size_t bytes = dnn__bytes_of(node->inputs[i]);
        if (x->step && !x->home.placed_by && dnn__bytes_of(x) == bytes &&
            (outer == 1 || dnn__can_be_slice(node->inputs[i], axis))) {
            x->home.root = whole->root;
            x->home.offset = offset;
            x->home.placed_by = &node->inputs[i];
            if (outer > 1)
                x->home.ld = dnn__or_default(whole->ld, node->shape.dims[axis]);
        } else if (bytes) {
            copies = true;
        }
        DNN__ASSUME(outer > 0);
        offset += bytes / outer;
    }
    return copies;
}

static inline dnn_status dnn__make_room_for_steps(dnn_graph *graph, size_t more) {
    if (graph->steps && graph->steps_done + more <= graph->step_room)
        return DNN_OK;
    graph->step_room = 2 * graph->steps_done + more;
    dnn__graph_step **steps =
        (dnn__graph_step **)dnn__graph_new(graph, NULL, graph->step_room, sizeof(void *));
    if (!steps)
        return DNN_ERR_NO_MEMORY;
    for (size_t i = 0; graph->steps && i < graph->steps_done; i++)
        steps[i] = graph->steps[i];
    graph->steps = steps;
    return DNN_OK;
}

/* Backwards, so that a consumer is settled before what it reads. */
static inline dnn_status dnn__schedule_steps(const dnn__compiler *c) {
    dnn_graph *graph = c->graph;
    size_t most = 0;
    for (size_t n = c->count; n--;) {
        c->order[n]->needed |= c->order[n]->def.role == DNN__ROLE_OUTPUT;
        const dnn__graph_step *step = dnn__step_ending_at(c->order[n]);
        if (step) {
            dnn__mark_reads(step);
            most++;
        }
    }
    DNN__TRY(dnn__make_room_for_steps(graph, most));
    dnn__graph_step **const fresh = graph->steps + graph->steps_done;
    dnn__graph_step **steps = fresh + most;
    for (size_t n = c->count; n--;) {
        dnn__graph_step *step = dnn__step_ending_at(c->order[n]);
        const dnn__node_role role = step ? step->node->def.role : DNN__ROLE_OTHER;
        const bool gathers =
            role == DNN__ROLE_OUTPUT || (role == DNN__ROLE_CONCAT && !graph->options.no_fusion);
        if (step && (!gathers || dnn__place_inputs(step))) {
            *--steps = step;
            graph->step_count++;
        }
    }
    memmove((void *)fresh, (const void *)steps,
            (graph->step_count - graph->steps_done) * sizeof(void *));
    return DNN_OK;
}

static inline dnn_status dnn__step_prepare(const dnn_ctx *ctx, dnn__graph_step *step) {
    dnn_tensor *node = step->node;
    if (node->def.prepare)
        DNN__TRY(node->def.prepare(ctx, step));
    for (size_t i = 0; i < step->input_count; i++)
        if (dnn__read_at(step, i))
            dnn__keep_constant(node->inputs[i]);
    DNN__TRY(node->graph->status);
    return dnn__step_rehearse(ctx, step);
}

static inline dnn_status dnn__prepare_steps(const dnn__compiler *c) {
    for (size_t i = c->graph->steps_done; i < c->graph->step_count; i++) {
        dnn__graph_step *step = c->graph->steps[i];
        step->index = i;
        step->ldx = dnn__or_default(step->node->inputs[0]->home.ld, step->node->ldx);
        step->ldy = step->result->home.ld;
        DNN__TRY(dnn__graph_note(c->graph, step->node, dnn__step_prepare(&c->graph->ctx, step)));
    }
    return DNN_OK;
}

/* ---- What each step stands for --------------------------------------------------------------- */

static inline bool dnn__is_in_a_step(const dnn_tensor *node) {
    return node->step && node->step->index != DNN_GRAPH_NO_STEP;
}

static inline bool dnn__reads(const dnn_tensor *node, const dnn_tensor *x) {
    for (size_t i = 0; i < node->input_count && i < DNN__NODE_INPUTS; i++)
        if (node->inputs[i] == x)
            return true;
    return node->input_count > DNN__NODE_INPUTS;
}

/* A node that was read past counts towards a step that did so. */
static inline void dnn__adopt_sources(const dnn_tensor *node) {
    for (size_t i = 0; i < node->source_count; i++) {
        dnn_tensor *source = dnn__current(node->sources[i]);
        const bool is_folded = source->constant && dnn__reads(node, source);
        if (!source->needed && source->input_count && !is_folded && !dnn__is_in_a_step(source))
            source->step = node->step;
    }
}

/* A node that was replaced counts towards the step of the one that does its work. */
static inline void dnn__find_steps_of_nodes(const dnn__compiler *c) {
    for (size_t n = c->count; n--;)
        if (!c->order[n]->worker && dnn__is_in_a_step(c->order[n]))
            dnn__adopt_sources(c->order[n]);
    for (size_t n = c->count; n--;) {
        dnn_tensor *node = c->order[n];
        const dnn_tensor *worker = node;
        while (worker->worker)
            worker = worker->worker;
        node->step = worker->step;
        if (dnn__is_in_a_step(node))
            dnn__adopt_sources(node);
    }
}

/* The kinds of the user's nodes in each step. One that a rewrite added goes by its own kind. */
static inline dnn_status dnn__describe_steps(const dnn__compiler *c) {
    dnn__find_steps_of_nodes(c);
    for (size_t n = 0; n < c->count; n++)
        if (dnn__is_in_a_step(c->order[n]) && !c->order[n]->made)
            c->order[n]->step->text_length += strlen(c->order[n]->kind) + 1;
    for (size_t n = 0; n < c->count; n++) {
        const dnn_tensor *node = c->order[n];
        dnn__graph_step *step = node->step;
        if (!dnn__is_in_a_step(node) || node->made)
            continue;
        if (step->text) {
            step->text[step->text_length++] = '+';
        } else {
            step->text = (char *)dnn__graph_new(c->graph, NULL, step->text_length, 1);
            step->text_length = 0;
            if (!step->text)
                return DNN_ERR_NO_MEMORY;
        }
        for (const char *letter = node->kind; *letter; letter++)
            step->text[step->text_length++] = *letter;
        step->name = node->name ? node->name : step->name;
        step->shown = node;
    }
    return DNN_OK;
}

/* ---- All together ---------------------------------------------------------------------------- */

static inline dnn_status dnn__compile_nodes(dnn__compiler *c, dnn_tensor *outputs) {
    DNN__TRY(dnn__sort_nodes(c, outputs));
    DNN__TRY(dnn__simplify_nodes(c));
    DNN__TRY(dnn__fuse_nodes(c));
    DNN__TRY(dnn__schedule_steps(c));
    DNN__TRY(dnn__prepare_steps(c));
    DNN__TRY(dnn__plan_arena(c->graph));
    return dnn__describe_steps(c);
}

/* The graph takes the threads and caches of ctx, and keeps its own allocator. */
static inline void dnn__compile_with(dnn_graph *graph, const dnn_ctx *ctx) {
    const dnn_allocator allocator = graph->ctx.allocator;
    graph->ctx = *ctx;
    graph->ctx.allocator = allocator;
    graph->ctx.workspace = NULL;
    graph->ctx.workspace_size = 0;
}

DNN__API dnn_status dnn_graph_compile(const dnn_ctx *ctx, dnn_graph *graph,
                                      const dnn_graph_options *options) {
    if (!graph)
        return DNN_ERR_NULL_GRAPH;
    if (graph->compiled)
        return DNN_ERR_GRAPH_STATE;
    DNN__TRY(dnn__graph_note(graph, NULL, dnn__use_ctx(&ctx)));
    if (options)
        graph->options = *options;
    dnn__compile_with(graph, ctx);
    dnn__compiler c = {graph, NULL, 0};
    graph->results =
        (const dnn_tensor **)dnn__graph_new(graph, NULL, graph->output_count, sizeof(void *));
    for (const dnn_tensor *x = graph->ports; x && graph->results; x = x->next_port)
        if (x->def.role == DNN__ROLE_OUTPUT)
            graph->results[x->port] = x;
    graph->compiled =
        graph->results && dnn__graph_note(graph, NULL, dnn__compile_nodes(&c, NULL)) == DNN_OK;
    dnn__heap_release(graph, &graph->passing);
    return graph->status;
}

/* ---- Running the steps ----------------------------------------------------------------------- */

static inline uint64_t dnn__graph_now(const dnn_graph_io *io) {
#ifdef DNN_NO_THREADS
    return io->clock ? io->clock() : 0;
#else
    return io->clock ? io->clock() : dnn__nanoseconds();
#endif
}

/* From step *next on, which after a failure is the one that failed. */
static inline dnn_status dnn__run_steps(const dnn_ctx *ctx, const dnn_graph *graph,
                                        const dnn_graph_io *io, size_t *next) {
    dnn_ctx step_ctx = *ctx;
    dnn_graph_io aligned = *io;
    aligned.arena = dnn__align_to_line(io->arena);
    uint64_t then = aligned.step_times ? dnn__graph_now(io) : 0;
    for (; *next < graph->step_count; ++*next) {
        const dnn__graph_step *step = graph->steps[*next];
        step_ctx.workspace = (char *)aligned.arena + step->workspace_offset;
        step_ctx.workspace_size = step->workspace_size;
        void *y = dnn__result_address(&aligned, step->result);
        DNN__TRY(dnn__step_run(&step_ctx, step, &aligned, y));
        if (aligned.step_times) {
            const uint64_t now = dnn__graph_now(io);
            aligned.step_times[*next - graph->steps_done] = now - then;
            then = now;
        }
    }
    return DNN_OK;
}

#endif
