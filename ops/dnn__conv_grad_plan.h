/* dnn__conv_grad_plan.h: how the gradient of a convolution's weights is to be run. It is a private
 * part of dnn_conv_grad.h.
 *
 * Offers: dnn__factor_on_grid, dnn__choose_grad, dnn__bias_grad_of, dnn__plan_grad,
 * dnn__grad_workspace.
 *
 * The first half chooses the method and the order of the sums. That decides the bits, so it looks
 * at the shape and the types alone. The second half sizes the blocks, which changes no bit.
 *
 * MIT licence; see LICENSE. */
#include "dnn__conv_grad_lanes.h"
#include "dnn__conv_grad_products.h"

#if defined(DNN_IMPLEMENTATION) && !defined(DNN__CONV_GRAD_PLAN_IMPLEMENTED)
#define DNN__CONV_GRAD_PLAN_IMPLEMENTED

#if defined(__cplusplus) && defined(__GNUC__)
#pragma GCC system_header /* C's designated initialisers are an extension to C++ */
#endif

/* ---- Simplifying the shape ------------------------------------------------------------------- */

/* The window of an axis that has a pixel at each of so many points. */
static inline dnn__window dnn__window_on_grid(size_t points) {
    const dnn__window window = {points, points, 1, 1, 1, 1, 0, 1, 1};
    return window;
}

static inline dnn__factor dnn__factor_on_grid(const dnn__tensor *tensor,
                                              const size_t grid[DNN__AXES], size_t channels) {
    dnn__factor f;
    f.tensor = *tensor;
    for (size_t a = 0; a < DNN__AXES; a++)
        f.axes[a] = dnn__window_on_grid(grid[a]);
    f.channels = channels;
    f.weight_bytes = 0;
    return f;
}

static inline size_t dnn__grad_taps(const dnn__grad *g) {
    return g->a.axes[1].taps * g->a.axes[2].taps * g->a.axes[3].taps;
}

static inline size_t dnn__grad_points(const dnn__grad *g) {
    return g->b.axes[0].out * g->b.axes[1].out * g->b.axes[2].out * g->b.axes[3].out;
}

/* Whether each point of an axis reads one pixel, and no padding. */
static inline bool dnn__is_pointwise_axis(const dnn__window *axis) {
    return axis->taps == 1 && !axis->pad && (axis->out - 1) * axis->stride < axis->in;
}

/* Makes lines longer, by joining w with the axes before it, while all of them have a pixel of A for
 * each point. Images stay apart, since only some layouts have no gaps between them. */
static inline void dnn__join_pointwise_axes(dnn__grad *g) {
    dnn__window *w = &g->a.axes[DNN__W];
    for (size_t a = DNN__W; a > 0; a--) {
        const dnn__window *axis = &g->a.axes[a];
        if (!dnn__is_pointwise_axis(axis) || axis->in != axis->out)
            return;
        *w = dnn__window_on_grid(a == DNN__W ? w->out : w->out * axis->out);
        g->b.axes[DNN__W] = *w;
        if (a < DNN__W) {
            g->a.axes[a] = dnn__window_on_grid(1);
            g->b.axes[a] = dnn__window_on_grid(1);
        }
    }
}

/* The vector multiply-adds of a product, for each point. */
static inline size_t dnn__product_steps(size_t rows, size_t cols) {
    return rows * dnn__divide_up(cols, dnn__lanes());
}

/* Their time. A last panel of one vector loads as often as it multiplies. */
static inline float dnn__product_time(size_t rows, size_t cols) {
    const bool ends_narrow = dnn__divide_up(cols, dnn__lanes()) % DNN__PANEL_VECTORS == 1;
    return (float)dnn__product_steps(rows, cols) +
           (ends_narrow ? DNN__TUNE_COST_OF_A_NARROW_PANEL * (float)rows : 0);
}

/* The points in a chain of block products. Those of few channels need more, to repay setting them
 * up. */
static inline size_t dnn__points_in_chain(const dnn__grad *g) {
    const size_t channels = g->a.channels + g->b.channels;
    DNN__ASSUME(channels > 0);
    const size_t fit = DNN__TUNE_GRAD_CHAIN_FLOATS / channels;
    return dnn__min(dnn__max(fit, DNN__TUNE_GRAD_CHAIN), DNN__TUNE_CHAIN);
}

/* With one tap and no padding A and B are alike, so the vectors may run along either. A short sum
 * follows dW, since it could not repay transposing that. A long one fills the lanes if it can. */
static inline bool dnn__should_exchange(const dnn__grad *g) {
    for (size_t a = 1; a < DNN__AXES; a++)
        if (!dnn__is_pointwise_axis(&g->a.axes[a]))
            return false;
    const float steps = dnn__product_time(g->a.channels, g->b.channels);
    const float exchanged = dnn__product_time(g->b.channels, g->a.channels);
    const float points = (float)dnn__grad_points(g);
    const bool follows_dw = g->b.weight_bytes <= g->a.weight_bytes;
    const float transposing = DNN__TUNE_COST_OF_TRANSPOSING_DW;
    return exchanged * (points * DNN__TUNE_COST_OF_EXCHANGING + (follows_dw ? transposing : 0)) <
           steps * (points + (follows_dw ? 0 : transposing));
}

/* ---- The method ------------------------------------------------------------------------------ */

/* Whether going lane by lane should beat block products, whose tiles narrow groups cannot fill. */
static inline bool dnn__suits_lanes(const dnn__grad *g) {
    const size_t fewer = dnn__min(g->a.channels, g->b.channels);
    const size_t more = dnn__max(g->a.channels, g->b.channels);
    if (more == 1 || fewer > DNN__MOST_FEW_CHANNELS)
        return more == 1;
    const size_t taps = dnn__grad_taps(g);
    const size_t steps = dnn__product_steps(taps * g->a.channels, g->b.channels);
    float by_products = (float)g->groups * (float)dnn__max(steps, DNN__TUNE_LEAST_GRAD_STEPS);
    if (g->groups > 1 && more <= dnn__lanes() && g->a.channels < DNN__TUNE_GRAD_ROWS / 2)
        by_products *= DNN__TUNE_COST_OF_NARROW_PRODUCTS;
    const float multiplying = (float)(taps * dnn__divide_up(g->groups * more, dnn__lanes()));
    const float spreading = dnn__groups_fill_vectors(fewer, more, dnn__lanes())
                                ? multiplying / (float)taps
                                : (float)dnn__product_steps(g->groups, more);
    return (float)fewer *
               (DNN__TUNE_GRAD_LANE_STEP * multiplying + DNN__TUNE_GRAD_SPREADING * spreading) <
           by_products;
}

/* The time that folding along an axis takes, as a share of the time without dot products. Each odd
 * slice wastes half of its work, and each chain costs a pass over the sums. */
static inline float dnn__time_of_folding(const dnn__grad *g, size_t a) {
    const dnn__window *axis = &g->a.axes[a];
    const size_t slice = dnn__min(dnn__grad_points(g) / axis->out, dnn__points_in_chain(g) / 2);
    size_t slices = 0;
    size_t chains = 0;
    for (size_t done = 0; done < axis->out;) {
        const size_t count = dnn__stretch_from(axis, done, axis->out, 0, axis->taps).count;
        slices += dnn__divide_up(count, 2);
        chains += (count > 1) + count % 2;
        done += count;
    }
    const float passes = (float)(chains - 1) * DNN__TUNE_COST_OF_A_PASS / (float)slice;
    return ((float)slices + passes) / (float)axis->out;
}

/* Uses dot products if both factors have their type, and some axis folds well enough. */
static inline void dnn__choose_fold(dnn__grad *g) {
    const dnn__kernel *dots =
        g->type->conv->gemm->kernel_for_panels(g->a.tensor.codec->type, SIZE_MAX);
    float best = DNN__TUNE_WORST_FOLD;
    if (dots->a_type == DNN_F32 || g->a.tensor.codec->type != dots->a_type ||
        g->b.tensor.codec->type != dots->a_type || !dnn__grad_points(g))
        return;
    for (size_t a = 0; a < DNN__AXES; a++) {
        const float time = dnn__time_of_folding(g, a);
        if (time < best) {
            best = time;
            g->fold = a;
            g->kernel = dots;
        }
    }
}

/* Whether joining the taps along an axis beats products of so many rows. Joined taps fill the
 * tiles, and share the setting up of a product. But each stretch of points takes a pass over their
 * sums. */
static inline bool dnn__should_join_taps(const dnn__grad *g, size_t a, size_t rows) {
    const dnn__window *axis = &g->a.axes[a];
    const size_t at_each_end = axis->pad > 0 ? dnn__steps_in((size_t)axis->pad, axis->stride) : 0;
    const size_t stretches = dnn__min(axis->out, 2 * dnn__min(at_each_end, axis->taps) + 1);
    const size_t chain = dnn__max(1, dnn__min(dnn__grad_points(g), dnn__points_in_chain(g)));
    const float passes = (float)stretches / (float)dnn__max(chain, axis->out);
    const size_t steps = dnn__product_steps(rows, g->cols);
    const size_t filled = dnn__product_steps(dnn__max(rows, g->kernel->mr), g->cols);
    const float apart = (float)dnn__max(filled, DNN__TUNE_LEAST_GRAD_STEPS) +
                        DNN__TUNE_COST_OF_A_GRAD_PRODUCT / (float)chain;
    return axis->taps > 1 && (float)steps * (1 + DNN__TUNE_COST_OF_JOINED_SUMS * passes) < apart;
}

static inline void dnn__choose_products(dnn__grad *g) {
    g->method = &dnn__grad_by_products;
    g->matrices = g->groups;
    g->rows = g->a.channels;
    g->cols = g->b.channels;
    size_t rows = g->rows;
    for (size_t a = DNN__W; a > 0 && rows < DNN__TUNE_GRAD_ROWS; a--) {
        g->joins_taps[a] = dnn__should_join_taps(g, a, rows);
        rows *= g->joins_taps[a] ? g->a.axes[a].taps : 1;
    }
    dnn__choose_fold(g);
}

/* Where the groups are square it spreads B, which has no halo. */
static inline void dnn__choose_lanes(dnn__grad *g) {
    g->method = &dnn__grad_by_lanes;
    g->cols_of_a = g->a.channels > 1 && g->a.channels >= g->b.channels;
    g->matrices = 1;
    g->rows = dnn__min(g->a.channels, g->b.channels);
    g->cols = g->groups * dnn__max(g->a.channels, g->b.channels);
}

/* ---- The order of the sums ------------------------------------------------------------------- */

/* The sides of the fewest equal boxes, of at most `room` points and a block's terms in lines, that
 * cover a grid. An axis is cut only if those before it have sides of 1, so the boxes and the points
 * in them come in the grid's own order. The exception is the fold, along which a pair counts as
 * one. */
static inline void dnn__cut_grid(size_t side[DNN__AXES], const size_t grid[DNN__AXES], size_t room,
                                 size_t fold) {
    for (size_t a = DNN__AXES; a--;) {
        const size_t unit = a == fold ? 2 : 1;
        const size_t extent = dnn__divide_up(dnn__max(grid[a], 1), unit);
        const size_t units = extent <= room ? extent : dnn__even_block(extent, room, 1);
        side[a] = units * unit;
        room = units < extent ? 1 : dnn__min(room / units, DNN__TUNE_CONV_TERMS);
    }
}

/* Whether the first point along the fold that most taps cover is an odd one. If so, boxes that
 * start one point early have no odd slices within the image. */
static inline size_t dnn__shift_of_fold(const dnn__window *axis) {
    return axis->pad > 0 ? dnn__steps_in((size_t)axis->pad, axis->stride) % 2 : 0;
}

/* Branches let threads share a small dW. Each is long enough to repay adding it, and together their
 * sums fit a cache. But none has more chains than a chain may have terms. */
static inline void dnn__order_sums(dnn__grad *g) {
    size_t grid[DNN__AXES];
    g->shift = g->fold < DNN__AXES ? dnn__shift_of_fold(&g->a.axes[g->fold]) : 0;
    for (size_t a = 0; a < DNN__AXES; a++)
        grid[a] = g->b.axes[a].out + dnn__shift_along(g, a);
    dnn__cut_grid(g->side, grid,
                  g->method->has_one_pass ? dnn__points_in_chain(g) : DNN__TUNE_CHAIN, g->fold);
    g->boxes = 1;
    for (size_t a = 0; a < DNN__AXES; a++)
        g->boxes *= dnn__boxes_along(g, a);

    const size_t weights = g->matrices * g->rows * g->cols * dnn__grad_taps(g);
    const size_t most = dnn__min(dnn__min(g->boxes, dnn__grad_points(g) / DNN__TUNE_BRANCH_POINTS),
                                 DNN__TUNE_BRANCH_BYTES / sizeof(float) / weights);
    size_t branches = 1;
    while (2 * branches <= dnn__min(most, DNN__TUNE_GROUP))
        branches *= 2;
    g->branch_boxes = dnn__min(dnn__divide_up(dnn__max(g->boxes, 1), branches), DNN__TUNE_CHAIN);
    g->branches = dnn__max(1, dnn__divide_up(g->boxes, g->branch_boxes));
}

/* Completes a problem that has its type, factors, groups and results. Returns whether the columns
 * are still the channels of the B that it had, so that it can find the sum of that on the way. */
DNN__NOINLINE bool dnn__choose_grad(dnn__grad *g) {
    dnn__join_pointwise_axes(g);
    const bool exchanges = dnn__should_exchange(g);
    if (exchanges) {
        const dnn__factor a = g->a;
        g->a = g->b;
        g->b = a;
    }
    g->kernel = g->type->conv->gemm->kernel_for_panels(DNN_F32, SIZE_MAX);
    g->fold = DNN__AXES;
    if (dnn__suits_lanes(g))
        dnn__choose_lanes(g);
    else
        dnn__choose_products(g);
    dnn__order_sums(g);
    return !exchanges && !g->cols_of_a;
}

/* The problem of summing all the channels of dy, with no weights. */
static inline dnn__grad dnn__bias_grad_of(const dnn__grad_type *type, const dnn__factor *dy,
                                          float beta, float *dbias) {
    dnn__grad g = {.type = type, .a = *dy, .b = *dy, .groups = dy->channels, .beta = beta};
    g.a.channels = 1;
    g.b.channels = 1;
    g.dbias = dbias;
    dnn__choose_grad(&g);
    return g;
}

/* ---- Blocks ---------------------------------------------------------------------------------- */

/* The sides of the longest chain. */
static inline void dnn__sides_of_chain(size_t side[DNN__AXES], const dnn__grad *g) {
    for (size_t a = 0; a < DNN__AXES; a++)
        side[a] = a == g->fold ? g->side[a] / 2 : g->side[a];
}

static inline dnn__grad_blocks dnn__grad_blocks_of(const dnn__grad_plan *plan) {
    const dnn__grad *g = plan->grad;
    const dnn__axis *axes = plan->schedule.axes;
    size_t chain[DNN__AXES];
    dnn__grad_blocks blocks;
    dnn__sides_of_chain(chain, g);
    dnn__cut_grid(blocks.part, chain, axes[DNN__GRAD_POINTS].block, DNN__AXES);
    blocks.cols = dnn__min(axes[DNN__GRAD_COLS].block, g->cols);
    blocks.stages_once = axes[DNN__GRAD_POINTS].block >= axes[DNN__GRAD_POINTS].extent;
    blocks.in_one_pass = g->method->has_one_pass && blocks.stages_once;
    for (size_t a = 0; a < DNN__AXES; a++) {
        blocks.weights[a] = dnn__min(axes[a].block, axes[a].extent);
        blocks.in_one_pass = blocks.in_one_pass && !g->joins_taps[a];
    }
    blocks.in_dw = blocks.in_one_pass && !plan->shares_branches && g->dw && g->beta == 0 &&
                   g->dw_codec->type == DNN_F32 && g->b.weight_bytes == sizeof(float);
    return blocks;
}

/* One task's scratch. */
static inline void dnn__measure_grad(const void *job, size_t bytes[DNN__BUFFERS]) {
    const dnn__grad_plan *plan = (const dnn__grad_plan *)job;
    const dnn__grad *g = plan->grad;
    const dnn__grad_blocks blocks = dnn__grad_blocks_of(plan);
    const size_t sums = dnn__sums_bytes_of(blocks.weights, blocks.cols);
    g->method->measure(plan, &blocks, bytes);
    if (!blocks.in_one_pass && (g->branch_boxes > 1 || g->fold < DNN__AXES))
        bytes[DNN__GRAD_CHAIN] = sums;
    if (!plan->shares_branches && g->branches > 1)
        bytes[DNN__GRAD_BRANCH] = sums;
    if (!plan->shares_branches && !blocks.in_dw)
        bytes[DNN__GRAD_TOTAL] = sums;
}

/* Another block of taps costs what one of rows does, and brings in A again as well. Where taps are
 * adjacent in dW, a part of them must also be stored an element at a time. The axes that have a bit
 * in `apart` go a tap at a time. */
static inline void dnn__plan_taps(dnn__axis *axes, const dnn__grad *g, unsigned apart) {
    float cost = axes[DNN__GRAD_COLS].cost;
    if (g->dw && g->tap_bytes == g->dw_codec->bytes)
        cost +=
            DNN__TUNE_COST_OF_SCATTERING * (float)dnn__lanes() / (float)(dnn__grad_points(g) + 1);
    axes[DNN__GRAD_ROWS].cost_axes = (1U << DNN__AXES) - 2;
    for (size_t a = 1; a < DNN__AXES; a++) {
        axes[a].cost = cost;
        if (apart >> a & 1)
            axes[a].block = 1;
    }
}

/* A bit for each axis whose taps lie so far apart that they read different pixels for the points
 * that are staged together. A stage that they shared would hold all the pixels between them too. */
static inline unsigned dnn__taps_apart(const dnn__grad_plan *plan) {
    const dnn__grad *g = plan->grad;
    const bool copies_a =
        plan->stage_a || (!g->method->has_one_pass && !g->cols_of_a && g->b.channels > 1);
    unsigned apart = 0;
    for (size_t a = 1; copies_a && a < DNN__AXES; a++) {
        const dnn__window *axis = &g->a.axes[a];
        const size_t reach = plan->blocks.part[a] * axis->stride;
        if (axis->taps > 1 && axis->dilation > DNN__TUNE_TAPS_APART * reach)
            apart |= 1U << a;
    }
    return apart;
}

/* Has threads share the branches, if there is room for their sums. */
static inline void dnn__plan_grad_branches(dnn__grad_plan *plan, size_t limit) {
    const dnn__grad *g = plan->grad;
    size_t weights[DNN__AXES];
    for (size_t a = 0; a < DNN__AXES; a++)
        weights[a] = plan->schedule.axes[a].extent;
    const size_t bytes = dnn__size_mul(dnn__sums_bytes_of(weights, g->cols),
                                       dnn__size_mul(g->branches, g->matrices));
    if (g->branches < 2 || bytes > 4 * DNN__TUNE_BRANCH_BYTES ||
        bytes + 2 * DNN__TUNE_THREAD_SCRATCH > limit)
        return;
    plan->shares_branches = true;
    plan->schedule.axes[DNN__GRAD_BRANCHES] = dnn__axis_of(g->branches, 1);
    plan->schedule.shared_bytes = bytes;
}

static inline void dnn__plan_grad_blocks(dnn__grad_plan *plan, const dnn_ctx *ctx,
                                         const dnn__grad *g, size_t limit, unsigned apart) {
    const size_t l2_bytes = dnn__min(dnn__l2_bytes(ctx), DNN__TUNE_MOST_GRAD_CACHE);
    dnn__schedule *schedule = &plan->schedule;
    dnn__axis *axes = schedule->axes;
    size_t chain[DNN__AXES];
    dnn__sides_of_chain(chain, g);
    plan->grad = g;
    plan->shares_branches = false;
    dnn__schedule_init(schedule, plan, DNN__GRAD_AXES, dnn__measure_grad);
    size_t rows = 1;
    for (size_t a = 0; a < DNN__AXES; a++) {
        const size_t extent = a == DNN__GRAD_ROWS ? g->rows : g->a.axes[a].taps;
        axes[a] = dnn__axis_of(g->dw ? extent : 1, 1);
        rows *= axes[a].extent;
    }
    axes[DNN__GRAD_COLS] = dnn__axis_of(g->cols, 1);
    axes[DNN__GRAD_MATRICES] = dnn__axis_of(g->matrices, 1);
    axes[DNN__GRAD_BRANCHES] = dnn__axis_of(1, 1);
    axes[DNN__GRAD_POINTS] = dnn__serial_axis_of(dnn__volume(chain), 1);
    axes[DNN__GRAD_POINTS].cost = DNN__TUNE_COST_OF_A_PART / (float)dnn__volume(chain);
    schedule->begin = g->kernel->begin;
    schedule->end = g->kernel->end;
    schedule->most_bytes = dnn__max(l2_bytes, DNN__TUNE_LEAST_GRAD_CACHE);
    schedule->work = dnn__size_mul(
        dnn__product_steps(g->matrices * (rows + DNN__TUNE_COST_OF_READING_B), g->cols),
        dnn__grad_points(g) + DNN__TUNE_COST_OF_FINISHING);
    g->method->plan(plan, l2_bytes);
    dnn__plan_taps(axes, g, apart);
    if (dnn__threads_for(ctx, schedule->work) > 1)
        dnn__plan_grad_branches(plan, limit);
    dnn__schedule_plan(schedule, ctx, limit);
    plan->blocks = dnn__grad_blocks_of(plan);
}

/* The plan for at most `limit` bytes of scratch. It points into itself, so it must not be copied.
 * Which taps lie apart depends on how many points fit, so it may take a few tries. */
DNN__NOINLINE void dnn__plan_grad(dnn__grad_plan *plan, const dnn_ctx *ctx, const dnn__grad *g,
                                  size_t limit) {
    unsigned apart = 0;
    for (;;) {
        dnn__plan_grad_blocks(plan, ctx, g, limit, apart);
        const unsigned more = dnn__taps_apart(plan) & ~apart;
        if (!more)
            return;
        apart |= more;
    }
}

/* The workspace with which a problem runs at full speed, with any beta and either result. */
static inline size_t dnn__grad_workspace(const dnn_ctx *ctx, dnn__grad g) {
    size_t bytes = 0;
    for (int beta = 0; beta < 2; beta++) {
        dnn__grad_plan plan;
        g.beta = (float)beta;
        dnn__plan_grad(&plan, ctx, &g, SIZE_MAX / 2);
        const size_t spare = plan.shares_branches ? 2 * DNN__TUNE_THREAD_SCRATCH : 0;
        bytes = dnn__max(bytes, dnn__schedule_workspace(&plan.schedule) + spare);
    }
    return dnn__max(bytes, DNN__LEAST_WORKSPACE);
}

#endif /* DNN_IMPLEMENTATION */
