/* The element-wise functions and their slopes in f64, and the errors allowed to the library's. */
#ifndef SUPPORT_TENSOR_FUNCTIONS_H
#define SUPPORT_TENSOR_FUNCTIONS_H

#include "support/post_steps.h"

/* These continue step_kind, whose functions without an operand count here too. */
enum {
    FN_ABS = STEP_KINDS,
    FN_SQUARE,
    FN_SQRT,
    FN_EXP,
    FN_LOG,
    FN_ROUND,
    FN_LINEAR,
    FN_POW,
    FN_ELU,
    FN_SOFTPLUS,
    FN_SWISH,
    FN_MISH,
    FN_HARDSIGMOID,
    FN_HARDSWISH,
    FN_CLIP
};

typedef struct function {
    const char *name;
    int kind;
    float first, second;
    float value_bound, slope_bound; /* in the units of function_value and function_slope */
} function;

extern const function FUNCTIONS[];
extern const size_t FUNCTION_COUNT;

dnn_post_op function_post_op(const function *f);

/* Each gives the exact result, and as `error` one unit of error at x. That is FLT_EPSILON of the
 * result, unless tensor_functions.c says otherwise. */
estimate function_value(const function *f, double x);
estimate function_slope(const function *f, double x);

/* False for NEON on ARMv7, which flushes them. */
bool keeps_subnormals(void);

typedef struct worst_error {
    double units, x;
} worst_error;

/* Of the library's function or its gradient, wherever input and result are finite. */
worst_error measure_error(const function *f, bool of_slope, size_t rows);

#endif
