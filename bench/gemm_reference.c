/* Checks a product against f64, which holds sums of integers exactly. It takes a panel of columns
 * at a time, so that the sums vectorise. */
#include "gemm.h"

#include <float.h>
#include <math.h>
#include <stdlib.h>

enum { PANEL = 16, SAMPLES = 8 };

/* The error allowed for each unit of the sum of |a * b|. On data of mean 0 the partial sums grow as
 * the root of K, and so do their rounding errors, which keeps this independent of K. The worst-case
 * bound, K times wider, would hide a lost term. */
static const double tolerance_per_magnitude = 8 * FLT_EPSILON;

typedef struct panel {
    size_t starts[ARG_COUNT]; /* of this product, in each tensor */
    size_t col, width;
    double *a_rows;                  /* m x k at most */
    double *b_columns;               /* k x PANEL */
    double column_tolerances[PANEL]; /* for activations that are quantised on the fly */
} panel;

/* Steps through 0..count-1: every index, or a few spread out, with the first and the last. */
static size_t next_index(const comparison *c, size_t index, size_t count) {
    size_t step = c->sampled ? count / SAMPLES | 1 : 1;
    return index + 1 == count ? count : min_size(index + step, count - 1);
}

static size_t offset_of(const comparison *c, const panel *at, size_t arg, size_t row, size_t col) {
    const matrix *x = &c->problem->gemm.matrices[arg];
    return at->starts[arg] + row * x->row_stride + col * x->col_stride;
}

static double input(const comparison *c, const panel *at, size_t arg, size_t row, size_t col) {
    const tensor *t = &c->problem->tensors[arg];
    return t->rank ? load_element(t->type, c->inputs[arg], offset_of(c, at, arg, row, col)) : 0;
}

/* The scale or zero point of the weights at a place along K, or that of src. */
static double covering(const comparison *c, const panel *at, size_t arg, size_t outer, size_t i) {
    const coverage *cover = &c->problem->coverages[arg];
    if (cover->policy == POLICY_COMMON)
        return cover->value;
    size_t group = cover->policy == POLICY_PER_GROUP ? i / cover->group : 0;
    return c->problem->gemm.a == ARG_WEI ? input(c, at, arg, outer, group)
                                         : input(c, at, arg, group, outer);
}

/* What value i of a row of A, or of a column of B, stands for. */
static double factor(const comparison *c, const panel *at, size_t arg, size_t outer, size_t i) {
    double stored =
        arg == c->problem->gemm.a ? input(c, at, arg, outer, i) : input(c, at, arg, i, outer);
    return (stored - covering(c, at, ARG_ZERO_POINTS + arg, outer, i)) *
           covering(c, at, ARG_SCALES + arg, outer, i);
}

static expectation expect_product(const problem *p, double sum, double magnitude) {
    if (!is_integer(p->tensors[ARG_SRC].type))
        return (expectation){sum, tolerance_per_magnitude * magnitude};
    if (!has_epilogue(p) && !has_scales(p))
        return (expectation){sum, 0};
    /* The kernel's sum is exact until it becomes an f32. Ours has rounded its scaled terms. */
    return (expectation){sum, 4 * FLT_EPSILON * fabs(sum) + 1e-12 * magnitude};
}

static expectation expect_quantised_dst(const problem *p, expectation x) {
    double scale = p->coverages[ARG_SCALES + ARG_DST].value;
    double zero_point = p->coverages[ARG_ZERO_POINTS + ARG_DST].value;
    x = (expectation){x.value / scale, x.tolerance / fabs(scale)};
    if (x.tolerance > 0 && (scale != 1 || zero_point != 0))
        x.tolerance += 2 * FLT_EPSILON * (fabs(x.value) + fabs(zero_point));
    x.value += zero_point;
    return x;
}

static expectation expect_epilogue(const comparison *c, const panel *at, size_t row, size_t col,
                                   expectation x) {
    const problem *p = c->problem;
    double bias = input(c, at, ARG_BIAS, row, col);
    double old = p->gemm.beta != 0 ? input(c, at, ARG_DST, row, col) : 0;
    /* A kernel may start its sum from these, so they count among its terms. */
    x.tolerance += tolerance_per_magnitude * (fabs(bias) + fabs(p->gemm.beta * old));
    x.value += bias;
    for (size_t i = 0; i < p->post_op_count; i++) {
        const post_op *op = &p->post_ops[i];
        double operand = op->kind == POST_SUM ? old : input(c, at, ARG_OPERAND + i, row, col);
        x = expect_post_op(op, x, operand);
    }
    return expect_quantised_dst(p, x);
}

static void compare_row(comparison *c, const panel *at, size_t row, const double *a_row) {
    double sums[PANEL] = {0}, magnitudes[PANEL] = {0};
    for (size_t i = 0; i < c->problem->gemm.k; i++) {
#pragma GCC unroll 16
        for (size_t j = 0; j < PANEL; j++) {
            double term = a_row[i] * at->b_columns[i * PANEL + j];
            sums[j] += term;
            magnitudes[j] += fabs(term);
        }
    }
    for (size_t j = 0; j < at->width; j++) {
        expectation product = expect_product(c->problem, sums[j], magnitudes[j]);
        product.tolerance += at->column_tolerances[j];
        compare_element(c, offset_of(c, at, ARG_DST, row, at->col + j),
                        expect_epilogue(c, at, row, at->col + j, product));
    }
}

/* Converts the rows of A that will be compared, one after another. */
static void load_rows(const comparison *c, panel *at) {
    const gemm_view *g = &c->problem->gemm;
    double *to = at->a_rows;
    for (size_t row = 0; row < g->m; row = next_index(c, row, g->m))
        for (size_t i = 0; i < g->k; i++)
            *to++ = factor(c, at, g->a, row, i);
}

/* Rounding an activation below 1 to s8 moves it by at most 1/254, uniformly and apart from the
 * others. This allows eight standard deviations of their sum, or the worst case if that is less. */
static double tolerance_for_s8(const problem *p, const double *column) {
    double sizes = 0, squares = 0;
    for (size_t i = 0; i < p->gemm.k; i++, column += PANEL) {
        sizes += fabs(*column);
        squares += *column * *column;
    }
    return fabs((double)p->coverages[ARG_SCALES + ARG_SRC].value) / 254 *
           fmin(sizes, 8 * sqrt(squares / 3));
}

static void compare_panel(comparison *c, panel *at) {
    const gemm_view *g = &c->problem->gemm;
    for (size_t i = 0; i < g->k; i++)
        for (size_t j = 0; j < at->width; j++)
            at->b_columns[i * PANEL + j] = factor(c, at, g->b, at->col + j, i);
    for (size_t j = 0; j < at->width && quantises_activations(c->problem); j++)
        at->column_tolerances[j] = tolerance_for_s8(c->problem, at->b_columns + j);
    const double *a_row = at->a_rows;
    for (size_t row = 0; row < g->m; row = next_index(c, row, g->m), a_row += g->k)
        compare_row(c, at, row, a_row);
}

void compare_gemm(comparison *c) {
    const gemm_view *g = &c->problem->gemm;
    if (tensor_elements(&c->problem->tensors[ARG_DST]) == 0)
        return;
    size_t panels = (g->n + PANEL - 1) / PANEL;
    panel at = {.a_rows = allocate_zeroed(g->m * g->k * sizeof(double)),
                .b_columns = allocate_zeroed(g->k * PANEL * sizeof(double))};
    for (size_t index = 0; index < g->batch_count; index = next_index(c, index, g->batch_count)) {
        for (size_t arg = 0; arg < ARG_COUNT; arg++)
            at.starts[arg] = batch_offset(g, arg, index);
        load_rows(c, &at);
        for (size_t i = 0; i < panels; i = next_index(c, i, panels)) {
            at.col = i * PANEL;
            at.width = min_size(PANEL, g->n - at.col);
            compare_panel(c, &at);
        }
    }
    free(at.a_rows);
    free(at.b_columns);
}
