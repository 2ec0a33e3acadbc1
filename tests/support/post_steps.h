/* Post-ops described apart from the library, with their f64 meaning and their allowed error. */
#ifndef SUPPORT_POST_STEPS_H
#define SUPPORT_POST_STEPS_H

#include "dnn_gemm.h"
#include "support/sweep.h"

typedef enum step_kind {
    STEP_BIAS,
    STEP_ADD,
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
    float first, second; /* scale, slope, or the bounds of a clamp */
    size_t batch_stride, row_stride, col_stride;
} step;

/* An exact value, and how far from it a correct f32 result may lie. */
typedef struct estimate {
    double value, error;
} estimate;

static inline bool step_has_operand(const step *s) { return s->kind <= STEP_MUL; }

/* Random parameters and, for add and mul, a random way of broadcasting over an m x n output. */
step random_step(rng *r, step_kind kind, size_t m, size_t n);

size_t step_operand_index(const step *s, size_t batch, size_t row, size_t col);
dnn_post_op step_post_op(const step *s, const float *operand);
estimate step_apply(const step *s, estimate x, double operand);

#endif
