/* dnn__graph_arena.h: gives each result and workspace of a compiled graph its part of the arena. It
 * is a private part of dnn_graph.h.
 *
 * Offers: dnn__arena_buffer, dnn__plan_arena.
 *
 * MIT licence; see LICENSE. */
#include "dnn__graph_core.h"

#if defined(DNN__GRAPH_IMPLEMENTED) && !defined(DNN__GRAPH_ARENA_IMPLEMENTED)
#define DNN__GRAPH_ARENA_IMPLEMENTED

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
            x->home.last_read != step->index || x->type != y->type || x->elements != y->elements ||
            step->node->inputs[i]->elements != x->elements)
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
    for (size_t n = graph->steps_done; n < graph->step_count; n++)
        for (size_t i = 0; i < dnn__read_count(graph->steps[n]); i++)
            if (dnn__read_at(graph->steps[n], i))
                dnn__root_read(graph->steps[n], i)->last_read = n;
    for (size_t n = graph->steps_done; n < graph->step_count; n++) {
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
    gap->is_gap = true;
    gap->gap_link = &arena->gaps[dnn__gap_list(gap->size)];
    gap->next_gap = *gap->gap_link;
    *gap->gap_link = gap;
    if (gap->next_gap)
        gap->next_gap->gap_link = &gap->next_gap;
}

static inline void dnn__gap_delist(dnn__arena_block *gap) {
    gap->is_gap = false;
    *gap->gap_link = gap->next_gap;
    if (gap->next_gap)
        gap->next_gap->gap_link = gap->gap_link;
}

static inline dnn__arena_block *dnn__tightest_gap(const dnn__arena *arena, size_t size) {
    dnn__arena_block *best = NULL;
    for (size_t list = dnn__gap_list(size); !best && list < DNN__GAP_LISTS; list++) {
        dnn__arena_block *gap = arena->gaps[list];
        for (size_t tried = 0; gap && tried < DNN__GAPS_TRIED; tried++) {
            if (gap->size >= size && (!best || gap->size < best->size))
                best = gap;
            gap = gap->next_gap;
        }
    }
    return best;
}

static inline dnn__arena_block *dnn__arena_insert(dnn__arena *arena, dnn__arena_block *below,
                                                  size_t size) {
    dnn__arena_block *block = arena->fresh++;
    block->offset = dnn__size_add(below->offset, below->size);
    block->size = size;
    block->is_gap = false;
    block->below = below;
    block->above = below->above;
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
    DNN__ASSUME(block->below); /* the block at the bottom stays */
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
    const size_t done = graph->steps_done;
    dnn__arena arena;
    memset(&arena, 0, sizeof arena);
    arena.top = (dnn__arena_block *)dnn__graph_new(graph, NULL, plan->count + 1, sizeof *arena.top);
    dnn__arena_buffer **dying = /* a list for each step */
        (dnn__arena_buffer **)dnn__graph_new(graph, NULL, graph->step_count - done, sizeof(void *));
    if (!arena.top || !dying)
        return DNN_ERR_NO_MEMORY;
    arena.fresh = arena.top + 1;
    size_t step = done;
    for (size_t i = 0; i < plan->count; i++) {
        dnn__arena_buffer *buffer = &plan->buffers[i];
        for (; step < buffer->first; step++)
            for (const dnn__arena_buffer *dead = dying[step - done]; dead; dead = dead->next)
                dnn__arena_give_back(&arena, dead->block);
        buffer->block = dnn__arena_take(&arena, buffer->size);
        buffer->offset = buffer->block->offset;
        buffer->next = dying[buffer->last - done];
        dying[buffer->last - done] = buffer;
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
        buffer->trial_offset = offset;
        buffer->next = *link;
        *link = buffer;
    }
    for (size_t i = 0; i < plan->count; i++)
        plan->buffers[i].offset = plan->buffers[i].trial_offset;
    plan->size = peak;
}

static inline dnn_status dnn__plan_arena(dnn_graph *graph) {
    dnn__arena_plan plan = {NULL, 0, 0};
    graph->heap = &graph->passing;
    plan.buffers = (dnn__arena_buffer *)dnn__graph_new(
        graph, NULL, 2 * (graph->step_count - graph->steps_done), sizeof *plan.buffers);
    if (plan.buffers) {
        dnn__list_buffers(graph, &plan);
        dnn__plan_by_time(graph, &plan);
    }
    graph->heap = &graph->lasting;
    DNN__TRY(graph->status);
    if (plan.count <= DNN__MOST_BUFFERS_BY_SIZE)
        dnn__plan_by_size(&plan);
    for (size_t n = graph->steps_done; n < graph->step_count; n++) {
        dnn__graph_step *step = graph->steps[n];
        dnn__tensor_home *home = &step->result->home.root->home;
        home->arena_offset = home->buffer ? home->buffer->offset : 0;
        step->workspace_offset = step->workspace ? step->workspace->offset : 0;
    }
    graph->arena_size = plan.size + DNN__LINE_BYTES; /* to align it */
    return DNN_OK;
}

#endif
