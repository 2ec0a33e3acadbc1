#include "support/post_steps.h"
#include "support/expect.h"
#include <float.h>

step random_step(rng *r, step_kind kind, size_t m, size_t n) {
    step s = {.kind = kind, .first = 2 * random_float(r)};
    s.second = s.first + 1 + random_float(r);
    const size_t col_strides[] = {0, 1, 1, 2, 3, m};
    s.col_stride = RANDOM_ITEM(r, col_strides);
    const size_t row_strides[] = {0, 1, n, n + 3};
    s.row_stride = RANDOM_ITEM(r, row_strides);
    const size_t batch_strides[] = {0, 1, m * n};
    s.batch_stride = RANDOM_ITEM(r, batch_strides);
    return s;
}

size_t step_operand_index(const step *s, size_t batch, size_t row, size_t col) {
    if (s->kind == STEP_BIAS)
        return col;
    return batch * s->batch_stride + row * s->row_stride + col * s->col_stride;
}

dnn_post_op step_post_op(const step *s, const float *operand) {
    switch (s->kind) {
    case STEP_BIAS: return dnn_post_bias(operand);
    case STEP_ADD: return dnn_post_add(operand, s->batch_stride, s->row_stride, s->col_stride);
    case STEP_MUL: return dnn_post_mul(operand, s->batch_stride, s->row_stride, s->col_stride);
    case STEP_SCALE: return dnn_post_scale(s->first);
    case STEP_RELU: return dnn_post_relu();
    case STEP_LEAKY_RELU: return dnn_post_leaky_relu(s->first);
    case STEP_CLAMP: return dnn_post_clamp(s->first, s->second);
    case STEP_SIGMOID: return dnn_post_sigmoid();
    case STEP_TANH: return dnn_post_tanh();
    case STEP_SILU: return dnn_post_silu();
    case STEP_GELU_ERF: return dnn_post_gelu_erf();
    default: return dnn_post_gelu_tanh();
    }
}

static double sigmoid(double x) { return 1 / (1 + exp(-x)); }

/* (1 + tanh(u)) / 2 is sigmoid(2u), which does not cancel for negative u. */
static double gelu_tanh(double x) {
    const double root_of_2_over_pi = 0.7978845608028654;
    return x * sigmoid(2 * root_of_2_over_pi * (x + 0.044715 * x * x * x));
}

static double exact(const step *s, double x, double operand) {
    switch (s->kind) {
    case STEP_BIAS:
    case STEP_ADD: return x + operand;
    case STEP_MUL: return x * operand;
    case STEP_SCALE: return x * s->first;
    case STEP_RELU: return fmax(x, 0);
    case STEP_LEAKY_RELU: return x < 0 ? x * s->first : x;
    case STEP_CLAMP: return fmin(fmax(x, s->first), s->second);
    case STEP_SIGMOID: return sigmoid(x);
    case STEP_TANH: return tanh(x);
    case STEP_SILU: return x * sigmoid(x);
    case STEP_GELU_ERF: return x * erfc(-x / sqrt(2)) / 2;
    default: return gelu_tanh(x);
    }
}

/* The documented bounds. The absolute term covers results near underflow, which may become 0. */
static double own_error(step_kind kind, double result) {
    const double ulp = FLT_EPSILON * fabs(result), underflow = 1e-35;
    switch (kind) {
    case STEP_RELU:
    case STEP_CLAMP: return 0;
    case STEP_SIGMOID:
    case STEP_TANH:
    case STEP_SILU: return 4 * ulp + underflow;
    case STEP_GELU_ERF:
    case STEP_GELU_TANH: return 5e-7 * fmax(1, fabs(result));
    default: return ulp / 2 + underflow;
    }
}

estimate step_apply(const step *s, estimate x, double operand) {
    const double steepest = 2; /* no slope, parameter or operand is larger */
    double result = exact(s, x.value, operand);
    return (estimate){result, steepest * x.error + own_error(s->kind, result)};
}
