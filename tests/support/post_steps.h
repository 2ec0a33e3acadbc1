/* Post-ops described apart from the library, with their f64 meaning and their allowed error. */
#ifndef SUPPORT_POST_STEPS_H
#define SUPPORT_POST_STEPS_H

#include "dnn_gemm.h"
#include "support/elements.h"
#include "support/guarded.h"

typedef enum step_kind {
    STEP_BIAS,
    STEP_ADD,
    STEP_RESIDUAL,
    STEP_MUL, /* the last with an operand */
    STEP_SCALE,
    STEP_RELU,
    STEP_LEAKY_RELU,
    STEP_CLAMP,
    STEP_SIGMOID,
    STEP_TANH,
    STEP_SILU,
    STEP_GELU_ERF,
    STEP_GELU_TANH,
    STEP_KINDS
} step_kind;

typedef struct step {
    step_kind kind;
    float first, second; /* a scale and a zero point, a slope, or the bounds of a clamp */
    size_t batch_stride, row_stride, col_stride;
    dnn_type residual_type;
} step;

/* An exact value, and how far from it a correct f32 result may lie. */
typedef struct estimate {
    double value, error;
} estimate;

/* Random parameters and, for an operand, a random way of broadcasting over an m x n output. */
step random_step(rng *r, step_kind kind, size_t m, size_t n);

/* A random read-only operand for `count` outputs, for the caller to free; all zero if it has none.
 */
guarded step_draw_operand(const step *s, rng *r, size_t count, size_t m, size_t n, guard_side side);

dnn_post_op step_post_op(const step *s, const void *operand);
estimate step_apply(const step *s, estimate x, double operand);

/* Each of the steps in turn, on output element (batch, row, col). */
estimate steps_apply(const step *steps, const guarded *operands, size_t count, size_t batch,
                     size_t row, size_t col, estimate x);

/* A scaled integer sum. It is exact, unless a leading bias joins its multiplication unrounded. */
estimate int8_before_steps(double scaled, const step *steps, size_t count);

#endif
