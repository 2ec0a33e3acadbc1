/* dnn__onnx_arithmetic.h: the operators that work element by element. It is a private part of
 * dnn_onnx.h.
 *
 * Offers: DNN__ONNX_ABS, DNN__ONNX_NEG, DNN__ONNX_RELU, DNN__ONNX_SIGN, DNN__ONNX_CEIL,
 * DNN__ONNX_ELU, DNN__ONNX_ERF, DNN__ONNX_EXP, DNN__ONNX_FLOOR, DNN__ONNX_GELU,
 * DNN__ONNX_HARD_SIGMOID, DNN__ONNX_HARD_SWISH, DNN__ONNX_LEAKY_RELU, DNN__ONNX_LOG,
 * DNN__ONNX_MISH, DNN__ONNX_RECIPROCAL, DNN__ONNX_ROUND, DNN__ONNX_SIGMOID, DNN__ONNX_SOFTPLUS,
 * DNN__ONNX_SQRT, DNN__ONNX_SWISH, DNN__ONNX_TANH, dnn__onnx_function, dnn__onnx_trigonometry,
 * dnn__onnx_selu, dnn__onnx_celu, dnn__onnx_softsign, dnn__onnx_thresholded_relu, dnn__onnx_shrink,
 * dnn__onnx_clip, dnn__onnx_is_nan, dnn__onnx_is_inf, dnn__onnx_not, dnn__onnx_identity,
 * dnn__onnx_dropout, dnn__onnx_cast, dnn__onnx_binary, dnn__onnx_prelu, dnn__onnx_fold_inputs,
 * dnn__onnx_mean, dnn__onnx_pow, dnn__onnx_mod, dnn__onnx_logic, dnn__onnx_bit_shift,
 * dnn__onnx_where, dnn__onnx_random.
 *
 * MIT licence; see LICENSE. */
#include "dnn__onnx_call.h"

#if defined(DNN__ONNX_IMPLEMENTED) && !defined(DNN__ONNX_ARITHMETIC_IMPLEMENTED)
#define DNN__ONNX_ARITHMETIC_IMPLEMENTED

/* ---- Functions of one tensor ----------------------------------------------------------------- */

enum {
    DNN__ONNX_ABS,
    DNN__ONNX_NEG,
    DNN__ONNX_RELU,
    DNN__ONNX_SIGN,
    DNN__ONNX_CEIL,
    DNN__ONNX_ELU,
    DNN__ONNX_ERF,
    DNN__ONNX_EXP,
    DNN__ONNX_FLOOR,
    DNN__ONNX_GELU,
    DNN__ONNX_HARD_SIGMOID,
    DNN__ONNX_HARD_SWISH,
    DNN__ONNX_LEAKY_RELU,
    DNN__ONNX_LOG,
    DNN__ONNX_MISH,
    DNN__ONNX_RECIPROCAL,
    DNN__ONNX_ROUND,
    DNN__ONNX_SIGMOID,
    DNN__ONNX_SOFTPLUS,
    DNN__ONNX_SQRT,
    DNN__ONNX_SWISH,
    DNN__ONNX_TANH
};

static inline dnn_post_op dnn__onnx_function_of(const dnn__onnx_call *c) {
    static const char *const approximations[] = {"none", "tanh", NULL};
    switch (c->node->op->variant) {
    case DNN__ONNX_ABS: return dnn_post_abs();
    case DNN__ONNX_NEG: return dnn_post_scale(-1);
    case DNN__ONNX_RELU: return dnn_post_relu();
    case DNN__ONNX_SIGN: return dnn_post_sign();
    case DNN__ONNX_CEIL: return dnn_post_ceil();
    case DNN__ONNX_ELU: return dnn_post_elu(dnn__onnx_float(c, "alpha", 1));
    case DNN__ONNX_ERF: return dnn_post_erf();
    case DNN__ONNX_EXP: return dnn_post_exp();
    case DNN__ONNX_FLOOR: return dnn_post_floor();
    case DNN__ONNX_GELU:
        return dnn__onnx_choice(c, "approximate", approximations) ? dnn_post_gelu_tanh()
                                                                  : dnn_post_gelu_erf();
    case DNN__ONNX_HARD_SIGMOID:
        return dnn_post_hardsigmoid(dnn__onnx_float(c, "alpha", 0.2F),
                                    dnn__onnx_float(c, "beta", 0.5F));
    case DNN__ONNX_HARD_SWISH: return dnn_post_hardswish(1.0F / 6, 0.5F);
    case DNN__ONNX_LEAKY_RELU: return dnn_post_leaky_relu(dnn__onnx_float(c, "alpha", 0.01F));
    case DNN__ONNX_LOG: return dnn_post_log();
    case DNN__ONNX_MISH: return dnn_post_mish();
    case DNN__ONNX_RECIPROCAL: return dnn_post_pow(1, -1);
    case DNN__ONNX_ROUND: return dnn_post_round();
    case DNN__ONNX_SIGMOID: return dnn_post_sigmoid();
    case DNN__ONNX_SOFTPLUS: return dnn_post_softplus(1);
    case DNN__ONNX_SQRT: return dnn_post_sqrt();
    case DNN__ONNX_SWISH: return dnn_post_swish(dnn__onnx_float(c, "alpha", 1));
    default: return dnn_post_tanh();
    }
}

/* The first four also take integers. */
static inline dnn_tensor *dnn__onnx_function(dnn__onnx_call *c) {
    dnn_tensor *x = dnn__onnx_in(c, 0);
    if (dnn__type_is_float(dnn__onnx_type_of(c, x)))
        return dnn__onnx_map(c, dnn__onnx_function_of(c), x);
    switch (c->node->op->variant) {
    case DNN__ONNX_ABS: return dnn__onnx_op_number(c, DNN_BINARY_PRELU, x, -1);
    case DNN__ONNX_NEG: return dnn__onnx_op_number(c, DNN_BINARY_MUL, x, -1);
    case DNN__ONNX_RELU: return dnn__onnx_op_number(c, DNN_BINARY_MAX, x, 0);
    case DNN__ONNX_SIGN:
        return dnn__onnx_op(c, DNN_BINARY_SUB, dnn__onnx_op_number(c, DNN_BINARY_GREATER, x, 0),
                            dnn__onnx_op_number(c, DNN_BINARY_LESS, x, 0));
    default: return dnn__onnx_unsupported(c, "it takes only floats");
    }
}

static inline dnn_tensor *dnn__onnx_trigonometry(dnn__onnx_call *c) {
    return dnn__onnx_map(c, dnn_post_trigonometry((dnn_trigonometry)c->node->op->variant),
                         dnn__onnx_in(c, 0));
}

static inline dnn_tensor *dnn__onnx_selu(dnn__onnx_call *c) {
    dnn_tensor *y = dnn__onnx_map(c, dnn_post_elu(dnn__onnx_float(c, "alpha", 1.67326319F)),
                                  dnn__onnx_in(c, 0));
    return dnn__onnx_map(c, dnn_post_scale(dnn__onnx_float(c, "gamma", 1.05070102F)), y);
}

static inline dnn_tensor *dnn__onnx_celu(dnn__onnx_call *c) {
    const float alpha = dnn__onnx_float(c, "alpha", 1);
    if (!(alpha > 0))
        return dnn__onnx_unsupported(c, "alpha must be above 0");
    dnn_tensor *y = dnn__onnx_op_number(c, DNN_BINARY_DIV, dnn__onnx_in(c, 0), alpha);
    return dnn__onnx_map(c, dnn_post_scale(alpha), dnn__onnx_map(c, dnn_post_elu(1), y));
}

static inline dnn_tensor *dnn__onnx_softsign(dnn__onnx_call *c) {
    dnn_tensor *x = dnn__onnx_in(c, 0);
    return dnn__onnx_op(
        c, DNN_BINARY_DIV, x,
        dnn__onnx_op_number(c, DNN_BINARY_ADD, dnn__onnx_map(c, dnn_post_abs(), x), 1));
}

static inline dnn_tensor *dnn__onnx_thresholded_relu(dnn__onnx_call *c) {
    dnn_tensor *x = dnn__onnx_in(c, 0);
    dnn_tensor *above =
        dnn__onnx_op_number(c, DNN_BINARY_GREATER, x, dnn__onnx_float(c, "alpha", 1));
    return dnn_graph_select(c->graph, above, x, dnn__onnx_number(c, 0, x));
}

static inline dnn_tensor *dnn__onnx_shrink(dnn__onnx_call *c) {
    const float bias = dnn__onnx_float(c, "bias", 0);
    const float lambda = dnn__onnx_float(c, "lambd", 0.5F);
    dnn_tensor *x = dnn_graph_convert(c->graph, DNN_F32, dnn__onnx_in(c, 0));
    dnn_tensor *y = dnn_graph_select(
        c->graph, dnn__onnx_op_number(c, DNN_BINARY_GREATER, x, lambda),
        dnn__onnx_op_number(c, DNN_BINARY_SUB, x, bias), dnn__onnx_number(c, 0, x));
    y = dnn_graph_select(c->graph, dnn__onnx_op_number(c, DNN_BINARY_LESS, x, -lambda),
                         dnn__onnx_op_number(c, DNN_BINARY_ADD, x, bias), y);
    return dnn_graph_convert(c->graph, dnn__onnx_type_of(c, dnn__onnx_in(c, 0)), y);
}

/* Constant bounds on floats make a clamp, which kernels do in registers. */
static inline dnn_tensor *dnn__onnx_clip(dnn__onnx_call *c) {
    dnn_tensor *x = dnn__onnx_in(c, 0);
    dnn_tensor *low = dnn__onnx_in(c, 1);
    dnn_tensor *high = dnn__onnx_in(c, 2);
    if (dnn__type_is_float(dnn__onnx_type_of(c, x)) && (!low || dnn__onnx_info(c, low).constant) &&
        (!high || dnn__onnx_info(c, high).constant)) {
        const float least =
            (float)dnn__onnx_scalar_in(c, 1, (double)dnn__onnx_float(c, "min", -FLT_MAX));
        const float greatest =
            (float)dnn__onnx_scalar_in(c, 2, (double)dnn__onnx_float(c, "max", FLT_MAX));
        return dnn__onnx_map(c, dnn_post_clamp(least < greatest ? least : greatest, greatest), x);
    }
    x = low ? dnn__onnx_op(c, DNN_BINARY_MAX, x, low) : x;
    return high ? dnn__onnx_op(c, DNN_BINARY_MIN, x, high) : x;
}

static inline dnn_tensor *dnn__onnx_is_nan(dnn__onnx_call *c) {
    dnn_tensor *x = dnn__onnx_in(c, 0);
    return dnn_graph_convert(c->graph, DNN_BOOL, dnn__onnx_op(c, DNN_BINARY_NOT_EQUAL, x, x));
}

static inline dnn_tensor *dnn__onnx_is_inf(dnn__onnx_call *c) {
    const bool negative = dnn__onnx_int(c, "detect_negative", 1);
    const bool positive = dnn__onnx_int(c, "detect_positive", 1);
    const dnn_post_op upwards =
        negative && positive ? dnn_post_abs() : dnn_post_scale((float)(positive - negative));
    dnn_tensor *x =
        dnn__onnx_map(c, upwards, dnn_graph_convert(c->graph, DNN_F32, dnn__onnx_in(c, 0)));
    return dnn_graph_convert(c->graph, DNN_BOOL,
                             dnn__onnx_op_number(c, DNN_BINARY_GREATER, x, FLT_MAX));
}

/* Of booleans, and of the bits of integers: as a boolean, -1 is true. */
static inline dnn_tensor *dnn__onnx_not(dnn__onnx_call *c) {
    dnn_tensor *x = dnn__onnx_in(c, 0);
    return dnn_graph_math(c->graph, DNN_MATH_XOR, x, dnn__onnx_number(c, -1, x));
}

static inline dnn_tensor *dnn__onnx_identity(dnn__onnx_call *c) { return dnn__onnx_in(c, 0); }

static inline dnn_tensor *dnn__onnx_dropout(dnn__onnx_call *c) {
    const dnn_shape scalar = {0, {0}};
    const uint8_t kept = 1;
    dnn_tensor *x = dnn__onnx_in(c, 0);
    if (dnn__onnx_scalar_in(c, 2, 0) != 0 && dnn__onnx_scalar_in(c, 1, 0.5) != 0)
        return dnn__onnx_unsupported(c, "training mode is not supported");
    if (dnn__onnx_wants(c, 1)) {
        dnn_tensor *mask = c->onnx->opset < 10
                               ? dnn__onnx_number(c, 1, x)
                               : dnn_graph_literal(c->graph, DNN_BOOL, scalar, &kept);
        dnn__onnx_out(c, 1, dnn_graph_expand(c->graph, dnn__onnx_shape(c, x), mask));
    }
    return x;
}

/* Cast, and with a second input CastLike. */
static inline dnn_tensor *dnn__onnx_cast(dnn__onnx_call *c) {
    const dnn_tensor *like = dnn__onnx_in(c, 1);
    const dnn_type type =
        like ? dnn__onnx_type_of(c, like) : dnn__onnx_type_named(c, "to", DNN_TYPE_DEFAULT);
    return dnn_graph_convert(c->graph, type, dnn__onnx_in(c, 0));
}

/* ---- Functions of several -------------------------------------------------------------------- */

/* Before opset 7, the axes of the second input may start at a given one of the first's. */
static inline dnn_tensor *dnn__onnx_second_operand(const dnn__onnx_call *c) {
    dnn_tensor *b = dnn__onnx_in(c, 1);
    if (c->onnx->opset >= 7 || !dnn__onnx_attribute(c, "axis").data)
        return b;
    dnn_shape shape = dnn__onnx_shape(c, b);
    const size_t rank = dnn__onnx_shape(c, dnn__onnx_in(c, 0)).rank - dnn__onnx_own_axis(c, 0);
    while (shape.rank < rank)
        shape.dims[shape.rank++] = 1;
    return dnn__onnx_reshaped(c, shape, b);
}

static inline dnn_tensor *dnn__onnx_binary(dnn__onnx_call *c) {
    const dnn_binary_op op = (dnn_binary_op)c->node->op->variant;
    dnn_tensor *y = dnn__onnx_op(c, op, dnn__onnx_in(c, 0), dnn__onnx_second_operand(c));
    return op >= DNN_BINARY_EQUAL ? dnn_graph_convert(c->graph, DNN_BOOL, y) : y;
}

/* Before opset 7, a vector of slopes lies along the channels. */
static inline dnn_tensor *dnn__onnx_prelu(dnn__onnx_call *c) {
    dnn_tensor *x = dnn__onnx_in(c, 0);
    dnn_tensor *slope = dnn__onnx_in(c, 1);
    if (c->onnx->opset < 7 && dnn__onnx_shape(c, slope).rank == 1)
        slope = dnn__onnx_along(c, slope, 1, dnn__onnx_shape(c, x).rank);
    return dnn__onnx_op(c, DNN_BINARY_PRELU, x, slope);
}

/* Sum, Min and Max, of any number. */
static inline dnn_tensor *dnn__onnx_fold_inputs(dnn__onnx_call *c) {
    dnn_tensor *y = dnn__onnx_in(c, 0);
    for (size_t i = 1; i < c->node->input_count; i++)
        y = dnn__onnx_op(c, (dnn_binary_op)c->node->op->variant, y, dnn__onnx_in(c, i));
    return y;
}

static inline dnn_tensor *dnn__onnx_mean(dnn__onnx_call *c) {
    return dnn__onnx_op_number(c, DNN_BINARY_DIV, dnn__onnx_fold_inputs(c),
                               (float)c->node->input_count);
}

/* Unless both are integers it works in f32. The result has the type of the first. */
static inline dnn_tensor *dnn__onnx_math_in_f32(const dnn__onnx_call *c, dnn_math_op op) {
    dnn_tensor *a = dnn__onnx_in(c, 0);
    dnn_tensor *b = dnn__onnx_second_operand(c);
    const dnn_type type = dnn__onnx_type_of(c, a);
    const dnn_type working =
        dnn__type_is_float(type) || dnn__type_is_float(dnn__onnx_type_of(c, b)) ? DNN_F32 : type;
    a = dnn_graph_convert(c->graph, working, a);
    b = dnn_graph_convert(c->graph, working, b);
    return dnn_graph_convert(c->graph, type, dnn_graph_math(c->graph, op, a, b));
}

static inline dnn_tensor *dnn__onnx_pow(dnn__onnx_call *c) {
    const dnn_tensor_info x = dnn__onnx_info(c, dnn__onnx_in(c, 0));
    const dnn_tensor_info exponent = dnn__onnx_info(c, dnn__onnx_in(c, 1));
    if (dnn__type_is_float(x.type) && exponent.constant && exponent.shape.rank <= x.shape.rank &&
        dnn__onnx_count(c, dnn__onnx_in(c, 1)) == 1) {
        const float power = (float)dnn__onnx_scalar_in(c, 1, 1);
        if (dnn__is_normal_float(power))
            return dnn__onnx_map(c, dnn_post_pow(1, power), dnn__onnx_in(c, 0));
    }
    return dnn__onnx_math_in_f32(c, DNN_MATH_POW);
}

static inline dnn_tensor *dnn__onnx_mod(dnn__onnx_call *c) {
    return dnn__onnx_math_in_f32(c, dnn__onnx_int(c, "fmod", 0) ? DNN_MATH_FMOD : DNN_MATH_MOD);
}

static inline dnn_tensor *dnn__onnx_logic(dnn__onnx_call *c) {
    return dnn_graph_math(c->graph, (dnn_math_op)c->node->op->variant, dnn__onnx_in(c, 0),
                          dnn__onnx_second_operand(c));
}

static inline dnn_tensor *dnn__onnx_bit_shift(dnn__onnx_call *c) {
    static const char *const directions[] = {"LEFT", "RIGHT", NULL};
    const dnn_math_op op =
        dnn__onnx_choice(c, "direction", directions) ? DNN_MATH_SHIFT_RIGHT : DNN_MATH_SHIFT_LEFT;
    return dnn_graph_math(c->graph, op, dnn__onnx_in(c, 0), dnn__onnx_in(c, 1));
}

static inline dnn_tensor *dnn__onnx_where(dnn__onnx_call *c) {
    return dnn_graph_select(c->graph, dnn__onnx_in(c, 0), dnn__onnx_in(c, 1), dnn__onnx_in(c, 2));
}

/* ---- Noise ----------------------------------------------------------------------------------- */

typedef struct dnn__onnx_noise {
    uint64_t seed;
    bool normal;
    float offset, scale;
} dnn__onnx_noise;

/* Number i of a sequence, from 0 up to 1. It is the mixing function of SplitMix64. */
static inline float dnn__onnx_uniform(uint64_t seed, uint64_t i) {
    uint64_t bits = seed + (i + 1) * UINT64_C(0x9E3779B97F4A7C15);
    bits = (bits ^ bits >> 30) * UINT64_C(0xBF58476D1CE4E5B9);
    bits = (bits ^ bits >> 27) * UINT64_C(0x94D049BB133111EB);
    return (float)(uint32_t)(bits >> 40) / 16777216;
}

/* Normal values come in pairs, by the Box-Muller transform. */
static inline dnn_status dnn__onnx_draw(const dnn_ctx *ctx, const dnn_custom_desc *desc,
                                        const dnn_array *x, void *result) {
    const dnn__onnx_noise *noise = (const dnn__onnx_noise *)desc->user;
    const size_t count = dnn__dims_product(desc->shape.dims, 0, desc->shape.rank);
    float *y = (float *)result;
    (void)ctx;
    (void)x;
    for (size_t i = 0; i < count; i += 2) {
        float first = dnn__onnx_uniform(noise->seed, i);
        float second = dnn__onnx_uniform(noise->seed, i + 1);
        if (noise->normal) {
            const float radius = sqrtf(-2 * logf(1 - first));
            first = radius * cosf(6.28318531F * second);
            second = radius * sinf(6.28318531F * second);
        }
        y[i] = noise->offset + noise->scale * first;
        if (i + 1 < count)
            y[i + 1] = noise->offset + noise->scale * second;
    }
    return DNN_OK;
}

/* The variant is 1 for a normal distribution. An input gives only its shape and type. */
static inline dnn_tensor *dnn__onnx_random(dnn__onnx_call *c) {
    const dnn_tensor *like = dnn__onnx_in(c, 0);
    const dnn__onnx_list shape = dnn__onnx_ints(c, "shape");
    const float seed = dnn__onnx_float(c, "seed", (float)c->node->position);
    dnn__onnx_noise *noise = (dnn__onnx_noise *)dnn_graph_memory(c->graph, 1, sizeof *noise);
    if (!noise)
        return NULL;
    noise->seed = (uint64_t)(uint32_t)dnn__word(&seed) << 32;
    noise->normal = c->node->op->variant;
    noise->offset = dnn__onnx_float(c, noise->normal ? "mean" : "low", 0);
    noise->scale = noise->normal ? dnn__onnx_float(c, "scale", 1)
                                 : dnn__onnx_float(c, "high", 1) - noise->offset;
    const dnn_custom_desc desc = {
        dnn__onnx_draw, noise, DNN_F32,
        like ? dnn__onnx_shape(c, like) : dnn__onnx_shape_of_list(c, &shape), 0};
    const dnn_type type =
        dnn__onnx_type_named(c, "dtype", like ? dnn__onnx_type_of(c, like) : DNN_F32);
    return dnn_graph_convert(c->graph, type, dnn_graph_custom(c->graph, &desc, 0, NULL));
}

#endif
