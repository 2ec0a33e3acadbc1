/* Contexts with a user's pool, allocator or workspace, which record what the library asks. */
#ifndef SUPPORT_CONTEXTS_H
#define SUPPORT_CONTEXTS_H

#include "dnn.h"
#include "support/guarded.h"

/* The floats in one of the library's vectors. Unlike a probe, it is quick after the first call. */
size_t vector_lanes(void);

/* All defaults, plus the allocator that a DNN_NO_MALLOC build needs. */
dnn_ctx plain_ctx(void);

/* Caches so small that a problem of a few tiles spans many blocks. */
dnn_ctx tiny_cache_ctx(void);

/* Starts the bundled pool, or skips the test where there is none. */
void start_pool(dnn_ctx *ctx, size_t threads);

/* Runs tasks one at a time, from the last to the first. */
typedef struct backwards_pool {
    size_t most_tasks; /* in one job */
} backwards_pool;

void use_backwards_pool(dnn_ctx *ctx, backwards_pool *pool, size_t threads);

/* Hands out guarded blocks. */
typedef struct counting_allocator {
    size_t fail_at; /* the number of the request to refuse, counted from 1; 0 for none */
    size_t requests, live_blocks, live_bytes, peak_bytes;
    guarded blocks[8];
} counting_allocator;

void use_counting_allocator(dnn_ctx *ctx, counting_allocator *allocator);

/* The caller frees the result. */
guarded use_workspace(dnn_ctx *ctx, size_t bytes, guard_side side);

/* The least workspace that the library promises to run every shape in. */
size_t smallest_workspace(void);
size_t smallest_narrow_workspace(void); /* for other types than f32 */

#endif
