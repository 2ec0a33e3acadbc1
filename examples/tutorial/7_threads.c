/* Step 7: cut C into one part for each thread, and run step 6 on each.
 *
 * No two parts share an element of C, and each packs its own blocks into its own core's cache, so
 * nothing is locked and no thread waits for another. Cutting k would need both. */
#include "ladder.h"

#include "../../dnn.h"

enum { NR = ACROSS * LANES };

typedef struct grid {
    gemm whole;
    size_t height, width; /* of a part, in whole tiles but at the edges */
} grid;

static void multiply_part(void *arg, size_t index) {
    const grid *parts = arg;
    size_t down = divide_up(parts->whole.m, parts->height);
    gemm rows = slice_m(parts->whole, index % down * parts->height, parts->height);
    gemm_packing(slice_n(rows, index / down * parts->width, parts->width));
}

/* A part packs its rows of A a float at a time, and its columns of B more cheaply, by vectors. */
static size_t packing_cost(grid parts) { return 2 * parts.height + parts.width; }

static grid cut(gemm g, size_t down, size_t across) {
    return (grid){g, round_up(divide_up(g.m, down), MR), round_up(divide_up(g.n, across), NR)};
}

static grid cheapest_cut(gemm g, size_t threads) {
    grid best = cut(g, 1, threads);
    for (size_t down = 2; down <= threads; down++) {
        grid other = cut(g, down, threads / down);
        if (threads % down == 0 && packing_cost(other) < packing_cost(best))
            best = other;
    }
    return best;
}

void gemm_threads(gemm g) {
    if (g.m == 0 || g.n == 0)
        return;
    grid parts = cheapest_cut(g, g.tuning->ctx->threads);
    size_t count = divide_up(g.m, parts.height) * divide_up(g.n, parts.width);
    /* for (index = 0; index < count; index++) multiply_part(&parts, index), on a pool of threads */
    dnn_parallel_for(g.tuning->ctx, count, multiply_part, &parts);
}
