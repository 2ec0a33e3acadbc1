/* dnn_graph_compile.h: a private part of dnn_graph.h, which includes it. From nodes to steps:
 *
 *     sort        inputs before consumers; finds cycles, and infers what building could not
 *     simplify    patterns read from further up, and constants are folded
 *     fuse        each node joins the step of an input, or starts one
 *     schedule    the steps that an output needs, each where its last node stood
 *     place       producers write straight into concats and outputs
 *     prepare     weights are packed, and constants copied
 *     plan        every other result, and each workspace, gets a part of the arena
 *
 * Each is a walk or two along the nodes, at a bounded cost for each edge. Only a small graph gets
 * a second, quadratic plan.
 *
 * MIT licence; see LICENSE. */
#include "dnn_tensor.h"

#if defined(DNN__GRAPH_IMPLEMENTED) && !defined(DNN__GRAPH_COMPILE_IMPLEMENTED)
#define DNN__GRAPH_COMPILE_IMPLEMENTED

typedef struct dnn__compiler {
    dnn_graph *graph;
    dnn_ctx ctx;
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
    node->sorted = true, node->on_path = false;
    c->order[c->count++] = node;
    return node->inferred ? DNN_OK : dnn__graph_note(c->graph, node, dnn__node_infer(node));
}

/* Depth first, with the stack linked through the nodes. Nodes added in a valid order keep it. */
static inline dnn_status dnn__sort_from(dnn__compiler *c, dnn_tensor *node) {
    while (node) {
        node->on_path = true;
        if (node->visited == node->source_count) {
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
        if (!source->sorted)
            source->visitor = node, node = source;
    }
    return DNN_OK;
}

static inline dnn_status dnn__sort_nodes(dnn__compiler *c) {
    dnn_graph *graph = c->graph;
    c->order =
        (dnn_tensor **)dnn__heap_take(graph, &graph->passing, graph->node_count * sizeof(void *));
    if (!c->order)
        return DNN_ERR_NO_MEMORY;
    for (dnn_tensor *node = graph->first; node; node = node->next)
        if (!node->sorted)
            DNN__TRY(dnn__sort_from(c, node));
    return DNN_OK;
}

/* ---- Simplify -------------------------------------------------------------------------------- */

/* A node with no uses is dead, and so uses nothing itself. */
static inline void dnn__count_uses(const dnn__compiler *c) {
    for (size_t n = 0; n < c->count; n++)
        c->order[n]->uses = c->order[n]->def.role == DNN__ROLE_OUTPUT;
    for (size_t n = c->count; n--;) {
        const dnn_tensor *node = c->order[n];
        for (size_t i = 0; node->uses && !node->data && i < node->input_count; i++)
            node->inputs[i]->uses++;
    }
}

static inline dnn_status dnn__step_start(dnn__graph_step *step, dnn_tensor *node) {
    dnn__step_init(step, node);
    return node->def.start ? node->def.start(step) : DNN_OK;
}

static inline dnn_status dnn__step_prepare(const dnn_ctx *ctx, dnn__graph_step *step) {
    dnn_tensor *node = step->node;
    if (node->def.prepare)
        DNN__TRY(node->def.prepare(ctx, step));
    for (size_t i = 0; i < step->input_count; i++)
        dnn__keep_constant(node->inputs[i]);
    DNN__TRY(node->graph->status);
    return dnn__step_rehearse(ctx, step);
}

/* Runs a node whose inputs all have data. */
static inline dnn_status dnn__fold_node(const dnn__compiler *c, dnn_tensor *node) {
    const dnn_graph_io no_io = {NULL, NULL, NULL, 0, NULL, NULL};
    dnn__graph_step step;
    void *result = dnn__heap_take(c->graph, c->graph->heap, dnn__bytes_of(node));
    if (!result)
        return DNN_ERR_NO_MEMORY;
    DNN__TRY(dnn__step_start(&step, node));
    DNN__TRY(dnn__step_prepare(&c->ctx, &step));
    DNN__TRY(dnn__step_run(&c->ctx, &step, &no_io, result));
    node->data = result;
    return DNN_OK;
}

static inline void dnn__find_pattern(dnn_tensor *node) {
    const dnn__node_def *producer = &node->inputs[0]->def;
    if (producer->rewrite_consumer && producer->rewrite_consumer(node))
        return;
    if (node->def.rewrite)
        node->def.rewrite(node);
}

/* A constant is folded only once a consumer turns out to read it, so that a pattern can first reach
 * past it to quantised weights. */
static inline dnn_status dnn__simplify_node(const dnn__compiler *c, dnn_tensor *node) {
    node->constant = node->def.role != DNN__ROLE_OUTPUT;
    for (size_t i = 0; i < node->input_count; i++)
        node->constant = node->constant && (node->inputs[i]->data || node->inputs[i]->constant);
    if (!node->constant && !c->graph->options.no_fusion)
        dnn__find_pattern(node);
    for (size_t i = 0; i < node->input_count; i++) {
        dnn_tensor *input = node->inputs[i];
        if (input->constant && !input->data)
            DNN__TRY(dnn__graph_note(c->graph, input, dnn__fold_node(c, input)));
    }
    return DNN_OK;
}

static inline bool dnn__needs_computing(const dnn_tensor *node) {
    return node->uses && node->input_count && !node->data;
}

static inline dnn_status dnn__simplify_nodes(const dnn__compiler *c) {
    dnn__count_uses(c);
    c->graph->heap = &c->graph->passing;
    for (size_t n = 0; n < c->count && c->graph->status == DNN_OK; n++)
        if (dnn__needs_computing(c->order[n]))
            dnn__simplify_node(c, c->order[n]);
    c->graph->heap = &c->graph->lasting;
    dnn__count_uses(c);
    return c->graph->status;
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
    return DNN_OK;
}

/* ---- Schedule and place ---------------------------------------------------------------------- */

static inline size_t dnn__read_count(const dnn__graph_step *step) {
    return step->input_count + step->tail_length;
}

/* The inputs of a step and then its operands, of which any may be NULL. */
static inline dnn_tensor *dnn__read_at(const dnn__graph_step *step, size_t i) {
    return i < step->input_count ? step->node->inputs[i]
                                 : step->tail->operands[i - step->input_count];
}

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

static inline bool dnn__same_dims(const dnn_shape *a, const dnn_shape *b) {
    return a->rank == b->rank && !memcmp(a->dims, b->dims, a->rank * sizeof *a->dims);
}

/* Whether the producer of x can write it as a slice, and all but one concat can read it so. */
static inline bool dnn__can_be_slice(const dnn_tensor *x, size_t axis) {
    return x->step && x->step->y_axis == axis && x->home.dense_reads == 1 &&
           dnn__same_dims(&x->shape, &x->step->node->shape);
}

/* Moves the inputs of a concat, or that of an output, into its result, which is already placed
 * itself. Returns whether any is left to copy. */
static inline bool dnn__place_inputs(const dnn__graph_step *step) {
    const dnn_tensor *node = step->node;
    const dnn__tensor_home *whole = &step->result->home;
    const size_t axis = (size_t)node->axis, outer = dnn__dims_product(node->shape.dims, 0, axis);
    size_t offset = whole->offset;
    bool copies = false;
    DNN__ASSUME(outer); /* an empty result has no step */
    for (size_t i = 0; i < node->input_count; i++) {
        dnn_tensor *x = node->inputs[i]->storage;
        if (x->step && !x->home.placed_by &&
            (outer == 1 || dnn__can_be_slice(node->inputs[i], axis))) {
            x->home.root = whole->root, x->home.offset = offset;
            x->home.placed_by = &node->inputs[i];
            if (outer > 1)
                x->home.ld = dnn__or_default(whole->ld, node->shape.dims[axis]);
        } else if (x->elements) {
            copies = true;
        }
        offset += dnn__bytes_of(x) / outer;
    }
    return copies;
}

/* Backwards, so that a consumer is settled before what it reads. */
static inline dnn_status dnn__schedule_steps(const dnn__compiler *c) {
    dnn_graph *graph = c->graph;
    size_t most = 0;
    for (size_t n = c->count; n--;) {
        c->order[n]->needed |= c->order[n]->def.role == DNN__ROLE_OUTPUT;
        const dnn__graph_step *step = dnn__step_ending_at(c->order[n]);
        if (step)
            dnn__mark_reads(step), most++;
    }
    graph->steps = (dnn__graph_step **)dnn__graph_new(graph, NULL, most, sizeof(void *));
    if (!graph->steps)
        return DNN_ERR_NO_MEMORY;
    graph->steps += most;
    for (size_t n = c->count; n--;) {
        dnn__graph_step *step = dnn__step_ending_at(c->order[n]);
        const dnn__node_role role = step ? step->node->def.role : DNN__ROLE_OTHER;
        const bool gathers =
            role == DNN__ROLE_OUTPUT || (role == DNN__ROLE_CONCAT && !graph->options.no_fusion);
        if (step && (!gathers || dnn__place_inputs(step)))
            *--graph->steps = step, graph->step_count++;
    }
    return DNN_OK;
}

static inline dnn_status dnn__prepare_steps(const dnn__compiler *c) {
    for (size_t i = 0; i < c->graph->step_count; i++) {
        dnn__graph_step *step = c->graph->steps[i];
        step->index = i;
        step->ldx = step->node->inputs[0]->home.ld, step->ldy = step->result->home.ld;
        DNN__TRY(dnn__graph_note(c->graph, step->node, dnn__step_prepare(&c->ctx, step)));
    }
    return DNN_OK;
}

/* ---- Plan: the buffers and their lifetimes --------------------------------------------------- */

typedef struct dnn__arena_buffer {
    size_t size, first, last; /* it is alive from the one step to the other */
    size_t offset, trial_offset;
    struct dnn__arena_buffer *next; /* in a list of a planner's */
    struct dnn__arena_block *block;
} dnn__arena_buffer;

typedef struct dnn__arena_plan {
    dnn__arena_buffer *buffers; /* in order of their first steps */
    size_t count, size;
} dnn__arena_plan;

static inline dnn__tensor_home *dnn__root_read(const dnn__graph_step *step, size_t i) {
    const dnn_tensor *x = dnn__read_at(step, i);
    return x ? &x->storage->home.root->home : NULL;
}

/* An input that fills a buffer, which this step is the last to read, and reads in no other way. */
static inline dnn_tensor *dnn__input_to_overwrite(const dnn__graph_step *step) {
    const dnn_tensor *y = step->result;
    for (size_t i = 0; y->home.root == y && step->node->def.in_place >> i; i++) {
        dnn_tensor *x = step->node->inputs[i]->storage;
        if (!(step->node->def.in_place >> i & 1) || !x->home.buffer ||
            x->home.last_read != step->index || x->type != y->type || x->elements != y->elements)
            continue;
        size_t reads = 0;
        for (size_t j = 0; j < dnn__read_count(step); j++)
            reads += dnn__root_read(step, j) == &x->home;
        if (reads == 1)
            return x;
    }
    return NULL;
}

static inline dnn__arena_buffer *dnn__add_buffer(dnn__arena_plan *plan, size_t bytes, size_t step) {
    dnn__arena_buffer *buffer = &plan->buffers[plan->count++];
    buffer->size = dnn__size_add(bytes, (0 - bytes) % DNN__LINE_BYTES);
    buffer->first = buffer->last = step;
    return buffer;
}

static inline void dnn__list_buffers(const dnn_graph *graph, dnn__arena_plan *plan) {
    for (size_t n = 0; n < graph->step_count; n++)
        for (size_t i = 0; i < dnn__read_count(graph->steps[n]); i++)
            if (dnn__read_at(graph->steps[n], i))
                dnn__root_read(graph->steps[n], i)->last_read = n;
    for (size_t n = 0; n < graph->step_count; n++) {
        dnn__graph_step *step = graph->steps[n];
        dnn_tensor *root = step->result->home.root;
        if (!root->home.buffer && root->def.role != DNN__ROLE_OUTPUT) {
            const dnn_tensor *overwritten = dnn__input_to_overwrite(step);
            root->home.buffer = overwritten ? overwritten->home.buffer
                                            : dnn__add_buffer(plan, dnn__bytes_of(root), n);
            root->home.buffer->last = root->home.last_read;
        }
        if (step->workspace_size)
            step->workspace = dnn__add_buffer(plan, step->workspace_size, n);
    }
}

/* ---- Plan in order of time -------------------------------------------------------------------
 *
 * The steps are played through against an allocator of offsets. Its gaps merge with their
 * neighbours and are listed by their power of two, so a request costs the same however many
 * tensors are alive. */

typedef struct dnn__arena_block {
    size_t offset, size;
    bool is_gap;
    struct dnn__arena_block *below, *above;
    struct dnn__arena_block *next_gap, **gap_link; /* the latter is what points to it */
} dnn__arena_block;

#define DNN__GAP_LISTS (8 * sizeof(size_t))
#define DNN__GAPS_TRIED 8 /* in one list */

typedef struct dnn__arena {
    dnn__arena_block *gaps[DNN__GAP_LISTS];
    dnn__arena_block *top;   /* never a gap; at the bottom is one of no size */
    dnn__arena_block *fresh; /* one for each request to come */
    size_t peak;
} dnn__arena;

static inline size_t dnn__gap_list(size_t size) {
    size_t list = 0;
    while (size >>= 1)
        list++;
    return list;
}

static inline void dnn__gap_enlist(dnn__arena *arena, dnn__arena_block *gap) {
    gap->is_gap = true, gap->gap_link = &arena->gaps[dnn__gap_list(gap->size)];
    gap->next_gap = *gap->gap_link, *gap->gap_link = gap;
    if (gap->next_gap)
        gap->next_gap->gap_link = &gap->next_gap;
}

static inline void dnn__gap_delist(dnn__arena_block *gap) {
    gap->is_gap = false, *gap->gap_link = gap->next_gap;
    if (gap->next_gap)
        gap->next_gap->gap_link = gap->gap_link;
}

static inline dnn__arena_block *dnn__tightest_gap(const dnn__arena *arena, size_t size) {
    dnn__arena_block *best = NULL;
    for (size_t list = dnn__gap_list(size); !best && list < DNN__GAP_LISTS; list++) {
        dnn__arena_block *gap = arena->gaps[list];
        for (size_t tried = 0; gap && tried < DNN__GAPS_TRIED; tried++, gap = gap->next_gap)
            if (gap->size >= size && (!best || gap->size < best->size))
                best = gap;
    }
    return best;
}

static inline dnn__arena_block *dnn__arena_insert(dnn__arena *arena, dnn__arena_block *below,
                                                  size_t size) {
    dnn__arena_block *block = arena->fresh++;
    block->offset = dnn__size_add(below->offset, below->size), block->size = size;
    block->is_gap = false, block->below = below, block->above = below->above;
    *(below->above ? &below->above->below : &arena->top) = block;
    arena->peak = dnn__max(arena->peak, dnn__size_add(block->offset, size));
    return below->above = block;
}

static inline dnn__arena_block *dnn__arena_take(dnn__arena *arena, size_t size) {
    dnn__arena_block *block = dnn__tightest_gap(arena, size);
    if (!block)
        return dnn__arena_insert(arena, arena->top, size);
    const size_t rest = block->size - size;
    dnn__gap_delist(block);
    block->size = size;
    if (rest)
        dnn__gap_enlist(arena, dnn__arena_insert(arena, block, rest));
    return block;
}

static inline void dnn__arena_remove(dnn__arena *arena, const dnn__arena_block *block) {
    block->below->above = block->above;
    *(block->above ? &block->above->below : &arena->top) = block->below;
}

static inline void dnn__arena_give_back(dnn__arena *arena, dnn__arena_block *block) {
    dnn__arena_block *const neighbours[] = {block->below, block->above};
    for (size_t i = 0; i < 2; i++) {
        if (!neighbours[i] || !neighbours[i]->is_gap)
            continue;
        block->offset = dnn__min(block->offset, neighbours[i]->offset);
        block->size += neighbours[i]->size;
        dnn__gap_delist(neighbours[i]);
        dnn__arena_remove(arena, neighbours[i]);
    }
    if (block->above)
        dnn__gap_enlist(arena, block);
    else
        dnn__arena_remove(arena, block);
}

static inline dnn_status dnn__plan_by_time(dnn_graph *graph, dnn__arena_plan *plan) {
    dnn__arena arena;
    memset(&arena, 0, sizeof arena);
    arena.top = (dnn__arena_block *)dnn__graph_new(graph, NULL, plan->count + 1, sizeof *arena.top);
    dnn__arena_buffer **dying = /* a list for each step */
        (dnn__arena_buffer **)dnn__graph_new(graph, NULL, graph->step_count, sizeof(void *));
    if (!arena.top || !dying)
        return DNN_ERR_NO_MEMORY;
    arena.fresh = arena.top + 1;
    for (size_t i = 0, step = 0; i < plan->count; i++) {
        dnn__arena_buffer *buffer = &plan->buffers[i];
        for (; step < buffer->first; step++)
            for (const dnn__arena_buffer *dead = dying[step]; dead; dead = dead->next)
                dnn__arena_give_back(&arena, dead->block);
        buffer->block = dnn__arena_take(&arena, buffer->size);
        buffer->offset = buffer->block->offset;
        buffer->next = dying[buffer->last], dying[buffer->last] = buffer;
        if (!dnn__addressable(dnn__size_add(arena.peak, DNN__LINE_BYTES), 1))
            return dnn__node_fails(graph->steps[step]->node, DNN_ERR_OVERFLOW_TENSOR,
                                   "the arena overflows the address space");
    }
    plan->size = arena.peak;
    return DNN_OK;
}

/* ---- Plan in order of size -------------------------------------------------------------------
 *
 * Each buffer goes as low as the larger ones that it meets in time allow, so small ones cannot
 * split the space that a large one needs. That is usually tighter, but its cost is quadratic. */

#define DNN__MOST_BUFFERS_BY_SIZE 1024

static inline dnn__arena_buffer *dnn__largest_untried(const dnn__arena_plan *plan) {
    dnn__arena_buffer *largest = NULL;
    for (dnn__arena_buffer *b = plan->buffers; b < plan->buffers + plan->count; b++)
        if (b->trial_offset == SIZE_MAX && (!largest || b->size > largest->size))
            largest = b;
    return largest;
}

/* Replaces the plan, if it can better it. */
static inline void dnn__plan_by_size(dnn__arena_plan *plan) {
    dnn__arena_buffer *placed = NULL; /* by ascending offset */
    size_t peak = 0;
    for (size_t i = 0; i < plan->count; i++)
        plan->buffers[i].trial_offset = SIZE_MAX;
    for (dnn__arena_buffer *buffer; (buffer = dnn__largest_untried(plan));) {
        size_t offset = 0;
        for (const dnn__arena_buffer *b = placed; b && b->trial_offset < offset + buffer->size;
             b = b->next)
            if (b->first <= buffer->last && buffer->first <= b->last)
                offset = dnn__max(offset, b->trial_offset + b->size);
        peak = dnn__max(peak, offset + buffer->size);
        if (peak >= plan->size)
            return;
        dnn__arena_buffer **link = &placed;
        while (*link && (*link)->trial_offset < offset)
            link = &(*link)->next;
        buffer->trial_offset = offset, buffer->next = *link, *link = buffer;
    }
    for (size_t i = 0; i < plan->count; i++)
        plan->buffers[i].offset = plan->buffers[i].trial_offset;
    plan->size = peak;
}

static inline dnn_status dnn__plan_arena(dnn_graph *graph) {
    dnn__arena_plan plan = {NULL, 0, 0};
    graph->heap = &graph->passing;
    plan.buffers = (dnn__arena_buffer *)dnn__graph_new(graph, NULL, 2 * graph->step_count,
                                                       sizeof *plan.buffers);
    if (plan.buffers) {
        dnn__list_buffers(graph, &plan);
        dnn__plan_by_time(graph, &plan);
    }
    graph->heap = &graph->lasting;
    DNN__TRY(graph->status);
    if (plan.count <= DNN__MOST_BUFFERS_BY_SIZE)
        dnn__plan_by_size(&plan);
    for (size_t n = 0; n < graph->step_count; n++) {
        dnn__graph_step *step = graph->steps[n];
        dnn__tensor_home *home = &step->result->home.root->home;
        home->arena_offset = home->buffer ? home->buffer->offset : 0;
        step->workspace_offset = step->workspace ? step->workspace->offset : 0;
    }
    graph->arena_size = plan.size + DNN__LINE_BYTES; /* to align it */
    return DNN_OK;
}

/* ---- What each step stands for --------------------------------------------------------------- */

static inline bool dnn__is_in_a_step(const dnn_tensor *node) {
    return node->step && node->step->index != DNN_GRAPH_NO_STEP;
}

/* A node that was read past counts towards a step that did so. */
static inline void dnn__adopt_sources(const dnn_tensor *node) {
    for (size_t i = 0; i < node->source_count; i++) {
        dnn_tensor *source = node->sources[i];
        if (!source->needed && source->source_count && !source->data && !dnn__is_in_a_step(source))
            source->step = node->step;
    }
}

static inline dnn_status dnn__describe_steps(const dnn__compiler *c) {
    for (size_t n = c->count; n--;) {
        if (!dnn__is_in_a_step(c->order[n]))
            continue;
        dnn__adopt_sources(c->order[n]);
        c->order[n]->step->text_length += strlen(c->order[n]->kind) + 1;
    }
    for (size_t n = 0; n < c->count; n++) {
        const dnn_tensor *node = c->order[n];
        dnn__graph_step *step = node->step;
        if (!dnn__is_in_a_step(node))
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
    }
    return DNN_OK;
}

/* ---- All together ---------------------------------------------------------------------------- */

static inline dnn_status dnn__compile_nodes(dnn__compiler *c) {
    DNN__TRY(dnn__sort_nodes(c));
    DNN__TRY(dnn__simplify_nodes(c));
    DNN__TRY(dnn__fuse_nodes(c));
    DNN__TRY(dnn__schedule_steps(c));
    DNN__TRY(dnn__prepare_steps(c));
    DNN__TRY(dnn__plan_arena(c->graph));
    return dnn__describe_steps(c);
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
    dnn__compiler c = {graph, *ctx, NULL, 0};
    c.ctx.allocator = graph->allocator, c.ctx.workspace = NULL, c.ctx.workspace_size = 0;
    graph->compiled = dnn__graph_note(graph, NULL, dnn__compile_nodes(&c)) == DNN_OK;
    dnn__heap_release(graph, &graph->passing);
    return graph->status;
}

#endif
