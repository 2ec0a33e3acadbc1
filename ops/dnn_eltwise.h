/* dnn_eltwise.h: element-wise functions, as post-ops and by themselves, and their gradients. Needs
 * dnn_tensor.h, whose rules it keeps.
 *
 *     #define DNN_IMPLEMENTATION            // in one file of the program
 *     #include "ops/dnn_eltwise.h"
 *
 *     dnn_post_op steps[] = {dnn_post_bias(bias), dnn_post_mish()};
 *     dnn_eltwise_desc layer = {.shape = {2, {rows, cols}}, .post_ops = steps, .post_op_count = 2};
 *     dnn_eltwise_f32(&ctx, &layer, x, y);  // y = mish(x + bias)
 *
 * docs/operators.md bounds the errors. MIT licence; see LICENSE. */
#ifndef DNN_ELTWISE_H
#define DNN_ELTWISE_H

#include "dnn_tensor.h"

#ifdef __cplusplus
extern "C" {
#endif

/* More post-ops, beside those of dnn.h. Each replaces x as shown, and passes NaN on. */
DNN__API dnn_post_op dnn_post_abs(void);    /* |x| */
DNN__API dnn_post_op dnn_post_square(void); /* x * x */
DNN__API dnn_post_op dnn_post_sqrt(void);   /* sqrt(x) */
DNN__API dnn_post_op dnn_post_exp(void);    /* exp(x) */
DNN__API dnn_post_op dnn_post_log(void);    /* log(x) */
DNN__API dnn_post_op dnn_post_round(void);  /* the nearest integer, ties to even, in any mode */
DNN__API dnn_post_op dnn_post_floor(void);
DNN__API dnn_post_op dnn_post_ceil(void);
DNN__API dnn_post_op dnn_post_sign(void); /* -1, 1, or x where that is 0 */
DNN__API dnn_post_op dnn_post_erf(void);
DNN__API dnn_post_op dnn_post_linear(float scale, float shift); /* scale * x + shift */
DNN__API dnn_post_op dnn_post_pow(float scale, float exponent); /* scale * pow(x, exponent) */
DNN__API dnn_post_op dnn_post_elu(float alpha);     /* x > 0 ? x : alpha * (exp(x) - 1) */
DNN__API dnn_post_op dnn_post_softplus(float beta); /* log(1 + exp(beta * x)) / beta */
DNN__API dnn_post_op dnn_post_swish(float beta);    /* x * sigmoid(beta * x) */
DNN__API dnn_post_op dnn_post_mish(void);           /* x * tanh(log(1 + exp(x))) */

/* slope * x + shift, held from 0 to 1; and x times that. PyTorch's take 1 / 6 and 1 / 2. */
DNN__API dnn_post_op dnn_post_hardsigmoid(float slope, float shift);
DNN__API dnn_post_op dnn_post_hardswish(float slope, float shift);

/* Sine and cosine use vectors up to an angle of 8192, and are within 2e-7. The rest call the C
 * library for each element, and are as exact and as slow as it is. */
typedef enum dnn_trigonometry {
    DNN_SIN = 0,
    DNN_COS = 1,
    DNN_TAN = 2,
    DNN_ASIN = 3,
    DNN_ACOS = 4,
    DNN_ATAN = 5,
    DNN_SINH = 6,
    DNN_COSH = 7,
    DNN_ASINH = 8,
    DNN_ACOSH = 9,
    DNN_ATANH = 10
} dnn_trigonometry;

/* An unknown function gives a step with no definition. */
DNN__API dnn_post_op dnn_post_trigonometry(dnn_trigonometry function);

/* dnn_post_clamp, but with a slope of 1 at `high`, where a clamp's is 0. */
DNN__API dnn_post_op dnn_post_clip(float low, float high);

typedef struct dnn_eltwise_desc {
    dnn_shape shape;
    const dnn_post_op *post_ops; /* any, applied in order; none copies or converts */
    size_t post_op_count;
    dnn_type x_type, y_type;
} dnn_eltwise_desc;

/* y = post_ops(x). y may be x. */
DNN__API dnn_status dnn_eltwise_f32(const dnn_ctx *ctx, const dnn_eltwise_desc *desc,
                                    const float *x, float *y);
DNN__API dnn_status dnn_eltwise_bf16(const dnn_ctx *ctx, const dnn_eltwise_desc *desc,
                                     const void *x, void *y);
DNN__API dnn_status dnn_eltwise_f16(const dnn_ctx *ctx, const dnn_eltwise_desc *desc, const void *x,
                                    void *y);

typedef struct dnn_eltwise_quant {
    dnn_scaling x, y;
} dnn_eltwise_quant;

/* The same on s8 or u8, by way of a table of the 256 results. Each is rounded to nearest even and
 * saturated, and NaN becomes the zero point. The post-ops see all 256 values, whatever x holds, and
 * must depend on the value alone, so none may have an operand. A NULL quant is an all-zero one. */
DNN__API dnn_status dnn_eltwise_s8(const dnn_ctx *ctx, const dnn_eltwise_desc *desc,
                                   const dnn_eltwise_quant *quant, const void *x, void *y);

/* Its two halves. The first ignores desc->shape, and its table also suits dnn_quant. The second
 * sets y[i] = table[x[i], as unsigned] for any table, and y may be x. */
DNN__API dnn_status dnn_eltwise_table_s8(const dnn_eltwise_desc *desc,
                                         const dnn_eltwise_quant *quant, uint8_t table[256]);
DNN__API dnn_status dnn_lookup_s8(const dnn_ctx *ctx, const uint8_t table[256], const void *x,
                                  void *y, size_t count);

/* dx = dy * f'(x), where desc has one post-op f, of the library's own and with no operand. Where f
 * has a corner, the slope is that of the flatter side; for leaky_relu and elu, that of the left;
 * and for abs and round, 0. dx may be x or dy. */
DNN__API dnn_status dnn_eltwise_grad_f32(const dnn_ctx *ctx, const dnn_eltwise_desc *desc,
                                         const float *x, const float *dy, float *dx);

/* The same from y = f(x), so that the forward call can run in place. For relu, clamp, sigmoid,
 * tanh, exp and sqrt, and for leaky_relu and elu with a parameter from 0 up. */
DNN__API dnn_status dnn_eltwise_grad_from_y_f32(const dnn_ctx *ctx, const dnn_eltwise_desc *desc,
                                                const float *y, const float *dy, float *dx);

#ifdef __cplusplus
}
#endif

#endif /* DNN_ELTWISE_H */

/* =================================================================================================
 * Implementation
 *
 * Offers: DNN__ELTWISE_IMPLEMENTED, dnn__raise.
 *
 * dnn__eltwise_maths.h has the functions on vectors, dnn__eltwise_grad.h their gradients, and
 * dnn__eltwise_int8.h their tables.
 * ============================================================================================== */
#if defined(DNN_IMPLEMENTATION) && !defined(DNN__ELTWISE_IMPLEMENTED)
#define DNN__ELTWISE_IMPLEMENTED

#include "dnn_tensor.h" /* again, in case DNN_IMPLEMENTATION was defined after the first time */

#if defined(__cplusplus) && defined(__GNUC__)
#pragma GCC system_header /* C's designated initialisers are an extension to C++ */
#endif

#include "dnn__eltwise_maths.h"

#include <math.h>

/* ---- Post-ops -------------------------------------------------------------------------------- */

DNN__UNARY_POST_DEF(dnn__abs_def, dnn__vf_abs(x));
DNN__UNARY_POST_DEF(dnn__square_def, dnn__vf_mul(x, x));
DNN__UNARY_POST_DEF(dnn__sqrt_def, dnn__vf_sqrt(x));
DNN__UNARY_POST_DEF(dnn__exp_def, dnn__vf_exp(x));
DNN__UNARY_POST_DEF(dnn__log_def, dnn__vf_log(x));
DNN__UNARY_POST_DEF(dnn__linear_def, dnn__vf_linear(x, p0, p1));
DNN__UNARY_POST_DEF(dnn__elu_def, dnn__vf_elu(x, p0));
DNN__UNARY_POST_DEF(dnn__softplus_def, dnn__vf_softplus(x, p0));
DNN__UNARY_POST_DEF(dnn__swish_def, dnn__vf_swish(x, p0));
DNN__UNARY_POST_DEF(dnn__mish_def, dnn__vf_mish(x));
DNN__UNARY_POST_DEF(dnn__hardsigmoid_def, dnn__vf_hardsigmoid(x, p0, p1));
DNN__UNARY_POST_DEF(dnn__hardswish_def, dnn__vf_hardswish(x, p0, p1));

DNN__UNARY_POST_DEF(dnn__floor_def, dnn__vf_floor(x));
DNN__UNARY_POST_DEF(dnn__ceil_def, dnn__vf_negated(dnn__vf_floor(dnn__vf_negated(x))));
DNN__UNARY_POST_DEF(dnn__sign_def, dnn__vf_sign(x));
DNN__UNARY_POST_DEF(dnn__erf_def, dnn__vf_erf(x));

DNN__UNARY_MAP(dnn__sine, dnn__vf_sine(x, p0 != 0))

static inline void dnn__trigonometry_def_from(const dnn_post_op *op, const dnn_block *block,
                                              const float *from, size_t ld) {
    static float (*const functions[])(float) = {sinf,  cosf,  tanf,   asinf,  acosf, atanf,
                                                sinhf, coshf, asinhf, acoshf, atanhf};
    float (*const function)(float) = functions[(size_t)op->params[0]];
    const bool has_vectors = (int)op->params[0] <= DNN_COS;
    for (size_t i = 0; i < block->rows; i++) {
        const float *x = from + i * ld;
        const bool is_usual =
            has_vectors && dnn__all_within(x, block->cols, INT32_MAX, 0, DNN__LONGEST_ANGLE);
        dnn_block part = *block;
        part.rows = 1;
        part.cols = is_usual ? block->cols : 1;
        for (size_t j = 0; j < block->cols; j += part.cols) {
            part.data = block->data + i * block->ld + j;
            if (has_vectors && (dnn__word(x + j) & INT32_MAX) <= DNN__LONGEST_ANGLE)
                dnn__sine(op, &part, x + j, ld);
            else
                *part.data = function(x[j]);
        }
    }
}

DNN__POST_DEF(dnn__trigonometry_def, false);

DNN__UNARY_MAP(dnn__round_by_converting, dnn__vf_round_to_even(x, true))
DNN__UNARY_MAP(dnn__round_in_any_mode, dnn__vf_round_to_even(x, false))

static inline void dnn__round_def_from(const dnn_post_op *op, const dnn_block *block,
                                       const float *from, size_t ld) {
    if (dnn__converts_to_nearest())
        dnn__round_by_converting(op, block, from, ld);
    else
        dnn__round_in_any_mode(op, block, from, ld);
}

DNN__POST_DEF(dnn__round_def, false);

/* A definition of its own only so that its gradient can differ. */
static inline void dnn__clip_def_from(const dnn_post_op *op, const dnn_block *block,
                                      const float *from, size_t ld) {
    dnn_post_clamp(0, 0).def->apply_from_(op, block, from, ld);
}

DNN__POST_DEF(dnn__clip_def, false);

/* p0 * x^p1, for exponents that need no logarithm. */
DNN__UNARY_MAP(dnn__power_0, dnn__vf_if_equal(x, x, dnn__vf_set(p0), x))
DNN__UNARY_MAP(dnn__power_2, dnn__vf_scale(dnn__vf_mul(x, x), p0))
DNN__UNARY_MAP(dnn__power_3, dnn__vf_scale(dnn__vf_mul(x, dnn__vf_mul(x, x)), p0))
DNN__UNARY_MAP(dnn__power_half, dnn__vf_scale(dnn__vf_sqrt(x), p0))
DNN__UNARY_MAP(dnn__power_minus_1, dnn__vf_div(dnn__vf_set(p0), x))

DNN__NOINLINE void dnn__power_any(const dnn_post_op *op, const dnn_block *block, const float *from,
                                  size_t ld) {
    const float scale = op->params[0];
    const float exponent = op->params[1];
    const dnn__parity parity = dnn__parity_of(exponent);
    const dnn_block at = *block;
    for (size_t i = 0; i < at.rows; i++)
        DNN__EACH_VECTOR(j, n, at.cols, {
            dnn__vf y = dnn__vf_pow(dnn__vf_load_part(from + i * ld + j, n), exponent, parity);
            dnn__vf_store_first(at.data + i * at.ld + j, dnn__vf_scale(y, scale), n);
        });
}

static inline void dnn__pow_def_from(const dnn_post_op *op, const dnn_block *block,
                                     const float *from, size_t ld) {
    const float exponent = op->params[1];
    if (exponent == 0)
        dnn__power_0(op, block, from, ld);
    else if (exponent == 1)
        dnn_post_scale(0).def->apply_from_(op, block, from, ld);
    else if (exponent == 2)
        dnn__power_2(op, block, from, ld);
    else if (exponent == 3)
        dnn__power_3(op, block, from, ld);
    else if (exponent == 0.5F)
        dnn__power_half(op, block, from, ld);
    else if (exponent == -1)
        dnn__power_minus_1(op, block, from, ld);
    else
        dnn__power_any(op, block, from, ld);
}

DNN__POST_DEF(dnn__pow_def, false);

/* to = scale * from^exponent */
static inline void dnn__raise(float *to, const float *from, size_t count, float scale,
                              float exponent) {
    const dnn_post_op op = dnn__unary(&dnn__pow_def, scale, exponent);
    dnn__apply_to_run(&op, to, from, count);
}

DNN__API dnn_post_op dnn_post_abs(void) { return dnn__unary(&dnn__abs_def, 0, 0); }
DNN__API dnn_post_op dnn_post_square(void) { return dnn__unary(&dnn__square_def, 0, 0); }
DNN__API dnn_post_op dnn_post_sqrt(void) { return dnn__unary(&dnn__sqrt_def, 0, 0); }
DNN__API dnn_post_op dnn_post_exp(void) { return dnn__unary(&dnn__exp_def, 0, 0); }
DNN__API dnn_post_op dnn_post_log(void) { return dnn__unary(&dnn__log_def, 0, 0); }
DNN__API dnn_post_op dnn_post_round(void) { return dnn__unary(&dnn__round_def, 0, 0); }
DNN__API dnn_post_op dnn_post_mish(void) { return dnn__unary(&dnn__mish_def, 0, 0); }
DNN__API dnn_post_op dnn_post_elu(float alpha) { return dnn__unary(&dnn__elu_def, alpha, 0); }
DNN__API dnn_post_op dnn_post_softplus(float beta) {
    return dnn__unary(&dnn__softplus_def, beta, 0);
}
DNN__API dnn_post_op dnn_post_swish(float beta) { return dnn__unary(&dnn__swish_def, beta, 0); }

DNN__API dnn_post_op dnn_post_floor(void) { return dnn__unary(&dnn__floor_def, 0, 0); }
DNN__API dnn_post_op dnn_post_ceil(void) { return dnn__unary(&dnn__ceil_def, 0, 0); }
DNN__API dnn_post_op dnn_post_sign(void) { return dnn__unary(&dnn__sign_def, 0, 0); }
DNN__API dnn_post_op dnn_post_erf(void) { return dnn__unary(&dnn__erf_def, 0, 0); }

DNN__API dnn_post_op dnn_post_trigonometry(dnn_trigonometry function) {
    return dnn__unary((unsigned)function <= DNN_ATANH ? &dnn__trigonometry_def : NULL,
                      (float)function, 0);
}

DNN__API dnn_post_op dnn_post_linear(float scale, float shift) {
    return dnn__unary(&dnn__linear_def, scale, shift);
}

DNN__API dnn_post_op dnn_post_pow(float scale, float exponent) {
    return dnn__unary(&dnn__pow_def, scale, exponent);
}

DNN__API dnn_post_op dnn_post_hardsigmoid(float slope, float shift) {
    return dnn__unary(&dnn__hardsigmoid_def, slope, shift);
}

DNN__API dnn_post_op dnn_post_hardswish(float slope, float shift) {
    return dnn__unary(&dnn__hardswish_def, slope, shift);
}

DNN__API dnn_post_op dnn_post_clip(float low, float high) {
    return dnn__unary(&dnn__clip_def, low, high);
}

/* ---- Activations on 16-bit tensors --------------------------------------------------------------
 *
 * A post-op's own loop is f32. These have one for each 16-bit type too. They are found by a search,
 * and not through dnn_post_def, so that a program links only those of the types that it uses. */

typedef void dnn__map_fn(const float *params, bool streams, void *to, const void *from,
                         size_t count);

/* The form of a loop, its name and type, a post-op of its kind, and an expression in x, p0 and p1.
 */
#define DNN__ACTIVATIONS(X, suffix, type)                                                          \
    X(EXACT, dnn__relu_##suffix, type, dnn_post_relu(), dnn__vf_at_least(x, dnn__vf_set(0)))       \
    X(SHORT, dnn__clamp_##suffix, type, dnn_post_clamp(0, 0), dnn__vf_within(x, p0, p1))           \
    X(SHORT, dnn__leaky_relu_##suffix, type, dnn_post_leaky_relu(0), dnn__vf_leaky_relu(x, p0))    \
    X(SHORT, dnn__hardswish_##suffix, type, dnn_post_hardswish(0, 0),                              \
      dnn__vf_hardswish(x, p0, p1))                                                                \
    X(LONG, dnn__sigmoid_##suffix, type, dnn_post_sigmoid(), dnn__vf_sigmoid(x))                   \
    X(LONG, dnn__tanh_##suffix, type, dnn_post_tanh(), dnn__vf_tanh(x))                            \
    X(LONG, dnn__silu_##suffix, type, dnn_post_silu(), dnn__vf_silu(x))                            \
    X(LONG, dnn__gelu_erf_##suffix, type, dnn_post_gelu_erf(), dnn__vf_gelu_erf(x))                \
    X(LONG, dnn__gelu_tanh_##suffix, type, dnn_post_gelu_tanh(), dnn__vf_gelu_tanh(x))             \
    X(LONG, dnn__swish_##suffix, type, dnn_post_swish(0), dnn__vf_swish(x, p0))                    \
    X(LONG, dnn__mish_##suffix, type, dnn_post_mish(), dnn__vf_mish(x))

/* A short function is stored as it is made. An exact one needs no rounding either. */
#define DNN__MAP_SHORT(type, how, to, j, n, count, result)                                         \
    DNN__STORE_EACH(type, how, to, j, n, count, result)
#define DNN__MAP_EXACT(type, how, to, j, n, count, result)                                         \
    DNN__STORE_EACH(type, (how) | DNN__STORE_EXACT, to, j, n, count, result)

/* A long function waits on its own chain of steps, and rounding at the end of that costs more than
 * a short stay in level 1 does. */
/* NOLINTBEGIN(bugprone-macro-parentheses): it declares */
#define DNN__MAP_LONG(type, how, to, j, n, count, result)                                          \
    for (size_t first = 0; first < (count); first += DNN__TUNE_UNROUNDED_RUN) {                    \
        DNN__ALIGNED float results[DNN__TUNE_UNROUNDED_RUN];                                       \
        const size_t length = dnn__min(DNN__TUNE_UNROUNDED_RUN, (count)-first);                    \
        DNN__EACH_VECTOR_AS(DNN__PAIRED, k, n, length, {                                           \
            const size_t j = first + k;                                                            \
            dnn__vf_store_first(results + k, result, n);                                           \
        });                                                                                        \
        ((type) == DNN_BF16 ? dnn__round_to_bf16                                                   \
                            : dnn__round_to_f16)(how, (uint16_t *)(to) + first, results, length);  \
    }
/* NOLINTEND(bugprone-macro-parentheses) */

DNN__NOINLINE void dnn__round_to_bf16(bool streams, void *to, const float *from, size_t count) {
    DNN__STORE_EACH(DNN_BF16, streams, to, j, n, count, dnn__vf_load_first(from + j, n));
}

DNN__NOINLINE void dnn__round_to_f16(bool streams, void *to, const float *from, size_t count) {
    DNN__STORE_EACH(DNN_F16, streams, to, j, n, count, dnn__vf_load_first(from + j, n));
}

#define DNN__DEFINE_MAP(form, name, type, example, expression)                                     \
    DNN__INLINE dnn__vf name##_of(dnn__vf x, float p0, float p1) {                                 \
        (void)p0;                                                                                  \
        (void)p1;                                                                                  \
        return expression;                                                                         \
    }                                                                                              \
    static inline void name(const float *params, bool streams, void *to, const void *from,         \
                            size_t count) {                                                        \
        const float p0 = params[0];                                                                \
        const float p1 = params[1];                                                                \
        DNN__MAP_##form(type, (unsigned)streams, to, j, n, count,                                  \
                        name##_of(dnn__vf_get_part(type, from, j, n), p0, p1));                    \
    }

#define DNN__MATCH_MAP(form, name, type, example, expression)                                      \
    if (def == (example).def)                                                                      \
        return name;

DNN__ACTIVATIONS(DNN__DEFINE_MAP, bf16, DNN_BF16)
DNN__ACTIVATIONS(DNN__DEFINE_MAP, f16, DNN_F16)

/* Gives NULL for a post-op that has no such loop. */
typedef dnn__map_fn *dnn__find_map_fn(const dnn_post_def *def);

static inline dnn__map_fn *dnn__find_bf16_map(const dnn_post_def *def) {
    DNN__ACTIVATIONS(DNN__MATCH_MAP, bf16, DNN_BF16)
    return NULL;
}

static inline dnn__map_fn *dnn__find_f16_map(const dnn_post_def *def) {
    DNN__ACTIVATIONS(DNN__MATCH_MAP, f16, DNN_F16)
    return NULL;
}

/* ---- Post-ops by themselves ------------------------------------------------------------------ */

typedef struct dnn__mapping {
    dnn__input x;
    dnn__output y;            /* with the post-ops after the first */
    const dnn_post_op *first; /* which reads x, unless it is NULL */
    dnn__map_fn *map;         /* unless NULL, its loop in the type of x and y */
} dnn__mapping;

static inline void dnn__map_task(const void *job, const dnn__task *task) {
    const dnn__mapping *m = (const dnn__mapping *)job;
    const size_t end = dnn__task_end(task);
    const bool staged = (m->x.codec->widen && !m->map) || dnn__in_runs_only(&m->y);
    const size_t run = staged ? dnn__run_length(&m->y) : task->count[0];
    DNN__ALIGNED float stage[DNN__RUN];
    for (size_t at = task->first[0]; at < end; at += run) {
        const size_t count = dnn__min(run, end - at);
        void *values = dnn__target_of(&m->y, at, stage);
        if (m->map) {
            m->map(m->first->params, m->y.kernel_streams, values, dnn__input_address(m->x, at),
                   count);
        } else {
            const float *x = dnn__read(m->x, at, count, (float *)values);
            if (m->first)
                dnn__post_run(&m->y, m->first, at, count, (float *)values, x);
            else if (x != values)
                memcpy(values, x, count * sizeof(float));
        }
        dnn__finish(&m->y, at, count, values);
    }
}

static inline dnn_status dnn__eltwise(const dnn_ctx *ctx, const dnn_eltwise_desc *desc,
                                      const dnn__codec *own, dnn__find_map_fn *find_map,
                                      const void *x, void *y) {
    dnn__mapping job;
    size_t count;
    DNN__TRY(dnn__use_ctx(&ctx));
    if (!desc)
        return DNN_ERR_NULL_DESC;
    DNN__TRY(dnn__count_elements(&desc->shape, &count));
    job.x.data = x;
    job.x.codec = dnn__float_codec(own, desc->x_type);
    dnn__output_init(&job.y, y, dnn__float_codec(own, desc->y_type));
    dnn__add_post_ops(&job.y, &desc->shape, desc->post_ops, desc->post_op_count);
    DNN__TRY(dnn__check_map(job.x, &job.y, count));
    job.first = desc->post_op_count && desc->post_ops->def->apply_from_ ? desc->post_ops : NULL;
    job.map = NULL;
    dnn__plan_stores(ctx, &job.y, count, job.x, dnn__no_input, DNN__RUN);
    if (job.first) {
        job.y.epilogue.ops++;
        job.y.epilogue.count--;
        dnn__map_fn *map = find_map ? find_map(job.first->def) : NULL;
        if (map && dnn__use_own_type(&job.y, own, job.x.codec, count)) {
            job.map = map;
            dnn__let_kernel_stream(&job.y, 0);
        }
    }
    dnn__run_on_elements(ctx, dnn__map_task, &job, count);
    return DNN_OK;
}

DNN__API dnn_status dnn_eltwise_f32(const dnn_ctx *ctx, const dnn_eltwise_desc *desc,
                                    const float *x, float *y) {
    return dnn__eltwise(ctx, desc, &dnn__f32_codec, NULL, x, y);
}

DNN__API dnn_status dnn_eltwise_bf16(const dnn_ctx *ctx, const dnn_eltwise_desc *desc,
                                     const void *x, void *y) {
    return dnn__eltwise(ctx, desc, &dnn__bf16_codec, dnn__find_bf16_map, x, y);
}

DNN__API dnn_status dnn_eltwise_f16(const dnn_ctx *ctx, const dnn_eltwise_desc *desc, const void *x,
                                    void *y) {
    return dnn__eltwise(ctx, desc, &dnn__f16_codec, dnn__find_f16_map, x, y);
}

#include "dnn__eltwise_int8.h"

DNN__API dnn_status dnn_eltwise_table_s8(const dnn_eltwise_desc *desc,
                                         const dnn_eltwise_quant *quant, uint8_t table[256]) {
    static const dnn_eltwise_quant no_quant = {.x = {.scale = 1}, .y = {.scale = 1}};
    if (!desc || !table)
        return desc ? DNN_ERR_NULL_TABLE : DNN_ERR_NULL_DESC;
    return dnn__make_table(desc, quant ? *quant : no_quant, table);
}

DNN__API dnn_status dnn_lookup_s8(const dnn_ctx *ctx, const uint8_t table[256], const void *x,
                                  void *y, size_t count) {
    const dnn__lookup job = {table, (const uint8_t *)x, (uint8_t *)y};
    DNN__TRY(dnn__use_ctx(&ctx));
    if (!table)
        return DNN_ERR_NULL_TABLE;
    if (count && (!x || !y))
        return x ? DNN_ERR_NULL_Y : DNN_ERR_NULL_X;
    if (!dnn__addressable(count, 1))
        return DNN_ERR_OVERFLOW_TENSOR;
    dnn__run_on_elements(ctx, dnn__lookup_task, &job, count);
    return DNN_OK;
}

DNN__API dnn_status dnn_eltwise_s8(const dnn_ctx *ctx, const dnn_eltwise_desc *desc,
                                   const dnn_eltwise_quant *quant, const void *x, void *y) {
    uint8_t table[256];
    size_t count;
    DNN__TRY(dnn_eltwise_table_s8(desc, quant, table));
    DNN__TRY(dnn__count_elements(&desc->shape, &count));
    return dnn_lookup_s8(ctx, table, x, y, count);
}

#include "dnn__eltwise_grad.h"

DNN__API dnn_status dnn_eltwise_grad_f32(const dnn_ctx *ctx, const dnn_eltwise_desc *desc,
                                         const float *x, const float *dy, float *dx) {
    return dnn__eltwise_grad(ctx, desc, false, x, dy, dx);
}

DNN__API dnn_status dnn_eltwise_grad_from_y_f32(const dnn_ctx *ctx, const dnn_eltwise_desc *desc,
                                                const float *y, const float *dy, float *dx) {
    return dnn__eltwise_grad(ctx, desc, true, y, dy, dx);
}

#endif /* DNN_IMPLEMENTATION */
