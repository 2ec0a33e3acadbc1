/* dnn__conv_grad_products.h: the gradient of a convolution's weights by block products. It is a
 * private part of dnn_conv_grad.h.
 *
 * Offers: dnn__grad_by_products.
 *
 * A row of the block's A is one channel under one tap, and a row of its B is the channels of one
 * point. Each line of points is a term. A product covers a region: some taps, and the points at
 * which none of them meets padding.
 *
 * Usually a region has a single tap. But few channels would make low tiles, so then the taps along
 * some axes are joined, and a table lists the rows of all of them. The points along such an axis
 * fall into stretches that have the same taps, as in the forward pass:
 *
 *     points                 0  1  2  3  4  5
 *     tap by tap    tap 0       a  a  a  a  a          joined       b  b  b  b  c
 *                   tap 1    b  b  b  b  b  b                    a  b  b  b  b  c
 *                   tap 2    c  c  c  c  c                       a  b  b  b  b
 *
 * MIT licence; see LICENSE. */
#include "dnn__conv_grad_staging.h"

#if defined(DNN_IMPLEMENTATION) && !defined(DNN__CONV_GRAD_PRODUCTS_IMPLEMENTED)
#define DNN__CONV_GRAD_PRODUCTS_IMPLEMENTED

#if defined(__cplusplus) && defined(__GNUC__)
#pragma GCC system_header /* C's designated initialisers are an extension to C++ */
#endif

/* A and B, ready for the kernel. */
typedef struct dnn__grad_operands {
    dnn__pixel_box a, b;
    size_t panel_bytes;
} dnn__grad_operands;

/* Some weights and points. If it has no rows, it stands for the bias. */
typedef struct dnn__grad_region {
    dnn__box weights;
    dnn__grad_chain chain;
} dnn__grad_region;

/* ---- Preparing the operands ------------------------------------------------------------------ */

static inline bool dnn__has_pairs(const dnn__grad *g) {
    return DNN__HAS_BF16_DOTS && g->fold != DNN__AXES;
}

/* The kernel takes A at any strides, so staging keeps the order that the tensor has. These are the
 * bytes of a staged pixel if its channels are adjacent, and otherwise of a channel. Runs that are
 * shorter than a vector have no gaps, so that many can be converted as one. */
static inline size_t dnn__staged_run_bytes(size_t words) {
    const size_t bytes = dnn__size_mul(words, sizeof(float));
    return words < dnn__lanes() ? bytes : dnn__packed_row_bytes(bytes);
}

static inline size_t dnn__staged_a_bytes(const dnn__grad *g, size_t pixels, size_t channels) {
    if (dnn__has_adjacent_channels(&g->a.tensor))
        return dnn__size_mul(pixels, dnn__staged_run_bytes(channels));
    return dnn__size_mul(channels, dnn__staged_run_bytes(pixels));
}

/* The bytes of a row of a staged B. A single panel is only as many vectors wide as it needs. */
static inline size_t dnn__staged_b_row_bytes(const dnn__grad *g, size_t cols) {
    return dnn__min(dnn__round_up(cols, dnn__lanes()), dnn__kernel_nr(g->kernel)) * sizeof(float);
}

/* The bytes of a panel. A packer may write one more row. */
static inline size_t dnn__staged_panel_bytes(const dnn__grad *g, size_t points, size_t cols) {
    return (points + 1) * dnn__staged_b_row_bytes(g, cols);
}

static inline dnn__pixel_box dnn__prepare_grad_a(const dnn__grad_piece *piece,
                                                 const dnn__grad_region *region) {
    const dnn__grad *g = piece->plan->grad;
    const size_t rows = region->weights.count[DNN__GRAD_ROWS];
    const size_t channel = piece->matrix * g->rows + region->weights.first[DNN__GRAD_ROWS];
    const dnn__pixel_box a =
        dnn__find_pixels(g, &g->a, &region->chain, &region->weights, channel, rows);
    if (!piece->plan->stage_a)
        return a;
    dnn__stage stage = {.convert = dnn__stage_by_pixels,
                        .buffer = piece->buffers[DNN__GRAD_A],
                        .pixel_bytes = dnn__staged_run_bytes(rows),
                        .channel_bytes = sizeof(float),
                        .pairs = dnn__has_pairs(g)};
    if (!dnn__has_adjacent_channels(&a.tensor)) {
        stage.convert = dnn__stage_by_channels;
        stage.pixel_bytes = sizeof(float);
        stage.channel_bytes = dnn__staged_run_bytes(dnn__volume(a.box.count));
    }
    return dnn__stage_pixels(&a, stage);
}

static inline void dnn__prepare_grad_operands(dnn__grad_operands *operands,
                                              const dnn__grad_piece *piece,
                                              const dnn__grad_region *region) {
    const dnn__grad *g = piece->plan->grad;
    const size_t nr = dnn__kernel_nr(g->kernel);
    if (region->weights.count[DNN__GRAD_ROWS])
        operands->a = dnn__prepare_grad_a(piece, region);
    operands->b = dnn__find_pixels(g, &g->b, &region->chain, &region->weights,
                                   piece->matrix * g->cols + piece->col, piece->cols);
    operands->panel_bytes = nr * sizeof(float);
    if (!piece->plan->stage_b)
        return;
    operands->panel_bytes =
        dnn__staged_panel_bytes(g, dnn__volume(operands->b.box.count), piece->cols);
    const dnn__stage stage = {.convert =
                                  piece->cols < nr ? dnn__stage_by_pixels : dnn__stage_in_panels,
                              .buffer = piece->buffers[DNN__GRAD_B],
                              .pixel_bytes = dnn__staged_b_row_bytes(g, piece->cols),
                              .channel_bytes = sizeof(float),
                              .kernel = g->kernel,
                              .pairs = dnn__has_pairs(g),
                              .panel_bytes = operands->panel_bytes};
    operands->b = dnn__stage_pixels(&operands->b, stage);
}

/* ---- One region ------------------------------------------------------------------------------ */

/* The bias is the gradient of a weight whose input is always 1. This is that A, of either kind. */
static inline dnn__rows dnn__row_of_ones(const dnn__grad *g) {
    static const float one = 1;
    static const union {
        dnn_bf16 pair[2];
        float word;
    } ones = {{0x3F80, 0x3F80}};
    const dnn__rows rows = {(const char *)(dnn__has_pairs(g) ? &ones.word : &one), 0, 0};
    return rows;
}

/* Gives a product its A and B for a region's first tap, and a term for each line of points. */
static inline void dnn__list_lines(dnn__block *product, dnn__term *terms,
                                   const dnn__grad_piece *piece, const dnn__grad_region *region,
                                   const dnn__grad_operands *operands) {
    const dnn__grad *g = piece->plan->grad;
    const dnn__box *points = &region->chain.points;
    const bool is_bias = !region->weights.count[DNN__GRAD_ROWS];
    const size_t in_a_word = dnn__has_pairs(g) ? 2 : 1;
    dnn__walk walk; /* from is in A, and to in B */
    product->a = dnn__row_of_ones(g);
    product->b.data = operands->b.tensor.data;
    if (!is_bias) {
        product->a.data = operands->a.tensor.data;
        product->a.row_bytes = operands->a.tensor.channel_bytes;
    }
    for (size_t a = 0; a < DNN__AXES; a++) {
        walk.count[a] = points->count[a];
        walk.from[a] = is_bias ? 0 : dnn__point_bytes(&operands->a, a);
        walk.to[a] = dnn__point_bytes(&operands->b, a);
        product->b.data += dnn__place_of_pixel(&operands->b, a, points->first[a], 0) *
                           operands->b.tensor.stride[a];
        if (!is_bias)
            product->a.data += dnn__place_of_pixel(&operands->a, a, points->first[a],
                                                   a ? region->weights.first[a] : 0) *
                               operands->a.tensor.stride[a];
    }
    for (size_t a = DNN__W; a-- && walk.count[DNN__W] == 1;) /* a column serves as a line */
        dnn__make_innermost(&walk, a);
    dnn__join_axes(&walk);
    product->depth = walk.count[DNN__W] * in_a_word;
    product->a.k_bytes = walk.from[DNN__W] / in_a_word;
    product->b.k_bytes = walk.to[DNN__W] / in_a_word;
    product->b.panel_bytes = operands->panel_bytes;
    product->b.careful_depth = piece->plan->stage_b ? 0 : SIZE_MAX;
    size_t at[DNN__AXES] = {0};
    product->terms = terms;
    product->term_count = 0;
    do {
        terms[product->term_count].a = (ptrdiff_t)dnn__offset(at, walk.from);
        terms[product->term_count].b = (ptrdiff_t)dnn__offset(at, walk.to);
        product->term_count++;
    } while (dnn__advance(at, walk.count, DNN__W));
}

/* Runs a product for each row of each of a region's taps. `first` is that of the first tap. */
static inline void dnn__multiply_joined_taps(const dnn__grad *g, const dnn__block *first,
                                             const dnn__box *weights, const dnn__pixel_box *a,
                                             const dnn__grad_sums *sums) {
    dnn__row_place table[DNN__TUNE_TABLE_ROWS];
    dnn__walk walk; /* from is in A, and to in the sums */
    for (size_t axis = 0; axis < DNN__AXES; axis++) {
        walk.count[axis] = weights->count[axis];
        walk.from[axis] = axis ? dnn__tap_bytes(a, axis) : a->tensor.channel_bytes;
        walk.to[axis] = sums->stride[axis];
    }
    if (walk.count[DNN__GRAD_ROWS] > walk.count[DNN__W])
        dnn__make_innermost(&walk, DNN__GRAD_ROWS);
    size_t at[DNN__AXES] = {0};
    dnn__block listed = *first;
    listed.row_table = table;
    listed.start.row_bytes = 1; /* so that the table's rows count bytes */
    listed.to.row_bytes = 1;
    for (size_t left = dnn__volume(weights->count); left; left -= listed.rows) {
        listed.rows = dnn__next_height(left, DNN__TUNE_TABLE_ROWS);
        dnn__list_rows(table, listed.rows, &walk, at);
        dnn__block_product(g->kernel, &listed, NULL);
    }
}

/* If the region has no points, its sums are zeros. */
static inline void dnn__multiply_grad_region(const dnn__grad_piece *piece,
                                             const dnn__grad_region *region,
                                             const dnn__grad_operands *operands,
                                             const dnn__grad_sums *sums, dnn__sums_start start) {
    const dnn__grad *g = piece->plan->grad;
    const size_t rows = region->weights.count[DNN__GRAD_ROWS];
    dnn__matrix to = dnn__matrix_of(sums->bias, 0);
    if (rows)
        to = dnn__matrix_of(sums->data + (dnn__offset(region->weights.first, sums->stride) -
                                          dnn__offset(piece->weights.first, sums->stride)),
                            sums->stride[DNN__GRAD_ROWS]);
    dnn__term terms[DNN__TUNE_CONV_TERMS];
    const dnn__rows no_a = {to.data, 0, 0};
    const dnn__panels no_b = {to.data, 0, 0, 0};
    dnn__block product = dnn__block_of(dnn__max(rows, 1), piece->cols, 0, no_a, no_b, to);
    if (start == DNN__CONTINUES_SUMS)
        product.start = to;
    if (start == DNN__ADDS_TO_SUMS)
        product.earlier[product.earlier_count++] = to;
    if (dnn__volume(region->chain.points.count))
        dnn__list_lines(&product, terms, piece, region, operands);
    if (dnn__volume(region->weights.count) > rows)
        dnn__multiply_joined_taps(g, &product, &region->weights, &operands->a, sums);
    else
        dnn__block_product(g->kernel, &product, NULL);
}

/* Where the workspace cannot hold a whole chain's operands, they are staged for each part of each
 * region. */
static inline void dnn__multiply_in_parts(const dnn__grad_piece *piece,
                                          const dnn__grad_region *region,
                                          const dnn__grad_sums *sums) {
    const size_t *side = piece->plan->blocks.part;
    dnn__grad_region part = *region;
    if (!dnn__volume(region->chain.points.count))
        return;
    part.chain.points = dnn__first_part(&region->chain.points, side);
    do {
        dnn__grad_operands operands;
        dnn__prepare_grad_operands(&operands, piece, &part);
        dnn__multiply_grad_region(piece, &part, &operands, sums, DNN__CONTINUES_SUMS);
    } while (dnn__next_part(&part.chain.points, &region->chain.points, side));
}

/* ---- The regions of a chain ------------------------------------------------------------------ */

/* Along an axis whose taps are not joined, gives a region one tap and the points that it covers. */
static inline void dnn__enter_tap(dnn__grad_region *region, const dnn__window *axis,
                                  const dnn__box *points, size_t a, size_t tap) {
    const size_t end = points->first[a] + points->count[a];
    dnn__stretch stretch = dnn__stretch_from(axis, points->first[a], end, tap, tap + 1);
    if (!stretch.taps && stretch.out + stretch.count < end)
        stretch = dnn__stretch_from(axis, stretch.out + stretch.count, end, tap, tap + 1);
    region->weights.first[a] = tap;
    region->weights.count[a] = 1;
    region->chain.points.first[a] = stretch.out;
    region->chain.points.count[a] = stretch.taps ? stretch.count : 0;
}

/* Along one whose taps are, gives it the stretch from `point` on, with those of its taps that the
 * piece has, if any. */
static inline void dnn__enter_joined_taps(dnn__grad_region *region, const dnn__window *axis,
                                          const dnn__grad_region *whole, size_t a, size_t point) {
    const size_t end = whole->chain.points.first[a] + whole->chain.points.count[a];
    const dnn__stretch stretch = dnn__stretch_from(axis, point, end, 0, axis->taps);
    const size_t first = dnn__max(stretch.tap, whole->weights.first[a]);
    const size_t tap_end =
        dnn__min(stretch.tap + stretch.taps, whole->weights.first[a] + whole->weights.count[a]);
    region->weights.first[a] = first;
    region->weights.count[a] = tap_end - dnn__min(first, tap_end);
    region->chain.points.first[a] = point;
    region->chain.points.count[a] = stretch.count;
}

/* Moves a region to the first place along an axis, or to the next; false if there is none. */
static inline bool dnn__move_region(dnn__grad_region *region, const dnn__grad *g,
                                    const dnn__grad_region *whole, size_t a, bool to_first) {
    const dnn__box *all = g->joins_taps[a] ? &whole->chain.points : &whole->weights;
    const dnn__box *own = g->joins_taps[a] ? &region->chain.points : &region->weights;
    const size_t next = to_first ? all->first[a] : own->first[a] + own->count[a];
    if (next == all->first[a] + all->count[a])
        return false;
    if (g->joins_taps[a])
        dnn__enter_joined_taps(region, &g->a.axes[a], whole, a, next);
    else
        dnn__enter_tap(region, &g->a.axes[a], &whole->chain.points, a, next);
    return true;
}

static inline bool dnn__next_grad_region(dnn__grad_region *region, const dnn__grad *g,
                                         const dnn__grad_region *whole) {
    for (size_t a = DNN__W; a > 0; a--) {
        if (dnn__move_region(region, g, whole, a, false))
            return true;
        dnn__move_region(region, g, whole, a, true);
    }
    return false;
}

/* Loop 4, after the bias. */
static inline void dnn__multiply_grad_regions(const dnn__grad_piece *piece,
                                              const dnn__grad_chain *chain,
                                              const dnn__grad_sums *sums, dnn__sums_start start) {
    const dnn__grad *g = piece->plan->grad;
    const bool stages_once = piece->plan->blocks.stages_once;
    const dnn__grad_region whole = {piece->weights, *chain};
    dnn__grad_operands operands;
    if (stages_once)
        dnn__prepare_grad_operands(&operands, piece, &whole);

    dnn__grad_region region = whole;
    for (size_t a = 1; a < DNN__AXES; a++)
        dnn__move_region(&region, g, &whole, a, true);
    for (bool more = g->dw != NULL; more; more = dnn__next_grad_region(&region, g, &whole)) {
        if (!dnn__volume(region.weights.count))
            continue;
        if (stages_once)
            dnn__multiply_grad_region(piece, &region, &operands, sums, start);
        else
            dnn__multiply_in_parts(piece, &region, sums);
    }

    region = whole;
    region.weights.count[DNN__GRAD_ROWS] = 0;
    if (piece->has_bias && stages_once)
        dnn__multiply_grad_region(piece, &region, &operands, sums, start);
    else if (piece->has_bias)
        dnn__multiply_in_parts(piece, &region, sums);
}

/* ---- Planning -------------------------------------------------------------------------------- */

/* The kernel reads f32 where it lies. The exceptions are a B whose channels are not adjacent, a
 * wide one that enough rows use to repay making panels of it, and an A whose points would crowd a
 * few sets of level 1. A group's few channels crowd level 2 as well, in A and in B. B has a quarter
 * of level 2, and so has A. */
static inline void dnn__plan_grad_products(dnn__grad_plan *plan, size_t l2_bytes) {
    const dnn__grad *g = plan->grad;
    dnn__axis *axes = plan->schedule.axes;
    const size_t nr = dnn__kernel_nr(g->kernel);
    const size_t taps = axes[1].extent * axes[2].extent * axes[3].extent;
    const size_t channels = l2_bytes / 4 / sizeof(float) / axes[DNN__GRAD_POINTS].extent;
    const size_t point_bytes = g->a.axes[DNN__W].stride * g->a.tensor.stride[DNN__W];
    const bool crowds = point_bytes % DNN__TUNE_CROWDING_BYTES == 0;
    const bool both_crowd = crowds && g->matrices > 1 && taps > 1;
    const bool a_crowds = crowds && taps * g->cols >= DNN__TUNE_PANELS_TO_REPAY_GRAD_A * nr;
    plan->stage_a = g->a.tensor.codec->type != DNN_F32 || a_crowds || both_crowd;
    plan->stage_b = g->b.tensor.codec->type != DNN_F32 || both_crowd ||
                    !dnn__has_adjacent_channels(&g->b.tensor) ||
                    (g->b.tensor.stride[DNN__W] > nr * sizeof(float) &&
                     taps * axes[DNN__GRAD_ROWS].extent > DNN__TUNE_ROWS_TO_REPAY_GRAD_PANELS);
    axes[DNN__GRAD_COLS].grain = nr;
    axes[DNN__GRAD_COLS].block = dnn__even_block(g->cols, channels, nr);
    if (plan->stage_a || taps > 1)
        axes[DNN__GRAD_ROWS].block = dnn__even_block(axes[DNN__GRAD_ROWS].extent, 2 * channels, 1);

    if (plan->stage_a && axes[DNN__GRAD_ROWS].extent <= DNN__TUNE_UNCUT_GRAD_ROWS)
        axes[DNN__GRAD_ROWS] =
            dnn__axis_of(axes[DNN__GRAD_ROWS].extent, axes[DNN__GRAD_ROWS].extent);

    /* Another block of rows or taps brings in all of B again, and one of columns all of A. */
    const float of_a = plan->stage_a ? DNN__TUNE_COST_OF_PACKING_A : DNN__TUNE_COST_OF_READING_A;
    const float of_b = plan->stage_b ? DNN__TUNE_COST_OF_PACKING_B : DNN__TUNE_COST_OF_FAR_B;
    axes[DNN__GRAD_ROWS].cost = of_b / (float)(taps * g->rows);
    axes[DNN__GRAD_COLS].cost = of_a / (float)(taps * g->cols);
}

static inline void dnn__measure_grad_products(const dnn__grad_plan *plan,
                                              const dnn__grad_blocks *blocks,
                                              size_t bytes[DNN__BUFFERS]) {
    const dnn__grad *g = plan->grad;
    const size_t panels = dnn__divide_up(blocks->cols, dnn__kernel_nr(g->kernel));
    if (plan->stage_a && g->dw)
        bytes[DNN__GRAD_A] =
            dnn__staged_a_bytes(g, dnn__most_pixels(&g->a, blocks->part, blocks->weights),
                                blocks->weights[DNN__GRAD_ROWS]);
    if (plan->stage_b)
        bytes[DNN__GRAD_B] =
            panels * dnn__staged_panel_bytes(
                         g, dnn__most_pixels(&g->b, blocks->part, blocks->weights), blocks->cols);
}

static const dnn__grad_method dnn__grad_by_products = {
    dnn__plan_grad_products, dnn__measure_grad_products, dnn__multiply_grad_regions, true};

#endif /* DNN_IMPLEMENTATION */
