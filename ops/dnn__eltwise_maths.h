/* dnn__eltwise_maths.h: a private part of dnn_eltwise.h, which includes it. The element-wise
 * functions, on vectors, that dnn.h lacks.
 *
 * Offers: dnn__vf_nan, dnn__vf_exp, dnn__vf_log, dnn__vf_round_to_even, dnn__vf_elu,
 * dnn__vf_softplus, dnn__vf_swish, dnn__vf_mish, dnn__vf_linear, dnn__vf_hardsigmoid,
 * dnn__vf_hardswish, dnn__parity, dnn__parity_of, dnn__vf_pow, dnn__vf_floor, dnn__vf_negated,
 * dnn__vf_sign, dnn__vf_erf, DNN__LONGEST_ANGLE, dnn__vf_sine.
 *
 * MIT licence; see LICENSE. */
#include <stddef.h>

#if defined(DNN__ELTWISE_IMPLEMENTED) && !defined(DNN__ELTWISE_MATHS_IMPLEMENTED)
#define DNN__ELTWISE_MATHS_IMPLEMENTED

DNN__INLINE dnn__vf dnn__vf_nan(void) { return dnn__vf_from_bits(dnn__vi_set(0x7FC00000)); }

/* 2^128 is no float, so the last doubling is an addition. From 88.75 up, where the result overflows
 * anyway, what is added grows with x: the exponential of infinity is then exact, and
 * no overflow. */
DNN__INLINE dnn__vf dnn__vf_exp(dnn__vf x) {
    dnn__vi n;
    dnn__vi top = dnn__vi_bits(dnn__vf_set(0xC00000 + 2 * 127));
    dnn__vf r = dnn__vf_exp_split(dnn__vf_within(x, -88, 89), &n);
    dnn__vf y = dnn__vf_mul(dnn__vf_fma(dnn__vf_exp_slope(r), r, dnn__vf_set(1)),
                            dnn__vf_power_of(dnn__vi_min(n, top)));
    dnn__vf once = dnn__vf_at_least(dnn__vf_sub(x, dnn__vf_set(87.75F)), dnn__vf_set(1));
    return dnn__vf_fma(
        y, dnn__vf_if_less(dnn__vf_from_bits(top), dnn__vf_from_bits(n), once, dnn__vf_set(0)), y);
}

/* log(x) for a finite x > 0, as n * ln(2) + log(1 + f) with 1 + f from sqrt(1/2) to sqrt(2). */
DNN__INLINE dnn__vf dnn__vf_log_positive(dnn__vf x) {
    static const float terms[] = {0.0873484462F, -0.143075272F, 0.149179757F, -0.16570507F,
                                  0.199620724F,  -0.250017554F, 0.333339512F, -0.499999911F};
    const int32_t root_half = 0x3F3504F3;
    dnn__vi bits = dnn__vi_bits(x); /* those of a subnormal count its units of 2^-149 */
    bits = dnn__vi_if_less(bits, dnn__vi_set(0x800000),
                           dnn__vi_plus(dnn__vi_bits(dnn__vf_from_int(bits)), -(149 << 23)), bits);
    bits = dnn__vi_plus(bits, -root_half);
    dnn__vf n = dnn__vf_from_int(dnn__vi_right(bits, 23));
    dnn__vf f = dnn__vf_sub(
        dnn__vf_from_bits(dnn__vi_plus(dnn__vi_mask(bits, 0x7FFFFF), root_half)), dnn__vf_set(1));
    return dnn__vf_fma_n(0.693147181F, n,
                         dnn__vf_fma(dnn__vf_mul(f, f), dnn__vf_polynomial(f, terms, 8), f));
}

DNN__INLINE dnn__vf dnn__vf_log(dnn__vf x) {
    dnn__vf zero = dnn__vf_set(0);
    dnn__vf y = dnn__vf_if_less(dnn__vf_set(FLT_MAX), x, x, dnn__vf_log_positive(x));
    return dnn__vf_if_less(zero, x, y,
                           dnn__vf_if_equal(x, zero, dnn__vf_infinity(true), dnn__vf_nan()));
}

/* From 2^23 up a float has no fraction. */
DNN__INLINE dnn__vf dnn__vf_round_to_even(dnn__vf x, bool converts_to_nearest) {
    dnn__vf size = dnn__vf_abs(x);
    dnn__vf limit = dnn__vf_set(8388608);
    dnn__vf whole =
        dnn__vf_from_int(dnn__vi_nearest(dnn__vf_at_most(size, limit), converts_to_nearest));
    dnn__vi sign = dnn__vi_mask(dnn__vi_bits(x), INT32_MIN);
    return dnn__vf_if_less(size, limit, dnn__vf_from_bits(dnn__vi_or(dnn__vi_bits(whole), sign)),
                           x);
}

DNN__INLINE dnn__vf dnn__vf_negated(dnn__vf x) {
    return dnn__vf_from_bits(dnn__vi_xor(dnn__vi_bits(x), dnn__vi_set(INT32_MIN)));
}

/* `size` has no sign of its own. */
DNN__INLINE dnn__vf dnn__vf_with_sign_of(dnn__vf x, dnn__vf size) {
    return dnn__vf_from_bits(
        dnn__vi_or(dnn__vi_bits(size), dnn__vi_mask(dnn__vi_bits(x), INT32_MIN)));
}

/* Converting gives one of the two integers round x, in any rounding mode. */
DNN__INLINE dnn__vf dnn__vf_floor(dnn__vf x) {
    dnn__vf whole = dnn__vf_round_to_even(x, true);
    return dnn__vf_if_less(x, whole, dnn__vf_sub(whole, dnn__vf_set(1)), whole);
}

DNN__INLINE dnn__vf dnn__vf_sign(dnn__vf x) {
    return dnn__vf_if_less(dnn__vf_set(0), dnn__vf_abs(x), dnn__vf_with_sign_of(x, dnn__vf_set(1)),
                           x);
}

/* Its series below 1/2, where 1 less the tails of the normal distribution would cancel. */
DNN__INLINE dnn__vf dnn__vf_erf(dnn__vf x) {
    static const float terms[] = {-0.000854832702F, 0.00522397763F, -0.0268661706F,
                                  0.112837917F,     -0.376126389F,  1.12837917F};
    dnn__vf size = dnn__vf_at_most(dnn__vf_abs(x), dnn__vf_set(10));
    dnn__vf series = dnn__vf_mul(size, dnn__vf_polynomial(dnn__vf_mul(size, size), terms, 6));
    dnn__vf tails =
        dnn__vf_fma_n(-2, dnn__vf_normal_tail(dnn__vf_scale(size, 1.41421356F)), dnn__vf_set(1));
    return dnn__vf_with_sign_of(x, dnn__vf_if_less(dnn__vf_set(0.5F), size, tails, series));
}

DNN__INLINE dnn__vf dnn__vf_elu(dnn__vf x, float alpha) {
    dnn__vf zero = dnn__vf_set(0);
    dnn__vf below = dnn__vf_exp_less_one(dnn__vf_within(x, -88, 0));
    return dnn__vf_if_less(zero, x, x, dnn__vf_scale(below, alpha));
}

/* log(1 + exp(z)) is max(z, 0) + log(1 + exp(-|z|)). */
DNN__INLINE dnn__vf dnn__vf_softplus(dnn__vf x, float beta) {
    static const float terms[] = {0.00536481664F, -0.0300657637F, 0.0792044923F,
                                  -0.137537986F,  0.191536531F,   -0.248571634F,
                                  0.33321324F,    -0.499996483F,  1};
    dnn__vf zero = dnn__vf_set(0);
    dnn__vf z = dnn__vf_scale(x, beta);
    dnn__vf e = dnn__vf_exp_bounded(dnn__vf_scale(dnn__vf_abs(z), -1));
    return dnn__vf_fma(dnn__vf_scale(e, 1 / beta), dnn__vf_polynomial(e, terms, 9),
                       dnn__vf_if_less(z, zero, zero, x));
}

/* x * gate, and 0 where the gate is, even for an infinite x. */
DNN__INLINE dnn__vf dnn__vf_through(dnn__vf x, dnn__vf gate) {
    return dnn__vf_mul(dnn__vf_if_equal(gate, dnn__vf_set(0), gate, x), gate);
}

DNN__INLINE dnn__vf dnn__vf_swish(dnn__vf x, float beta) {
    return dnn__vf_through(x, dnn__vf_sigmoid(dnn__vf_scale(x, beta)));
}

/* With e = exp(x) and u = e * (e + 2), tanh(log(1 + e)) is u / (u + 2), which is 1 by x = 20. */
DNN__INLINE dnn__vf dnn__vf_mish(dnn__vf x) {
    dnn__vf two = dnn__vf_set(2);
    dnn__vf e = dnn__vf_exp_bounded(dnn__vf_at_most(x, dnn__vf_set(20)));
    dnn__vf u = dnn__vf_mul(e, dnn__vf_add(e, two));
    return dnn__vf_gated(x, dnn__vf_div(u, dnn__vf_add(u, two)));
}

DNN__INLINE dnn__vf dnn__vf_linear(dnn__vf x, float scale, float shift) {
    return dnn__vf_fma_n(scale, x, dnn__vf_set(shift));
}

DNN__INLINE dnn__vf dnn__vf_hardsigmoid(dnn__vf x, float slope, float shift) {
    return dnn__vf_within(dnn__vf_linear(x, slope, shift), 0, 1);
}

DNN__INLINE dnn__vf dnn__vf_hardswish(dnn__vf x, float slope, float shift) {
    return dnn__vf_through(x, dnn__vf_hardsigmoid(x, slope, shift));
}

/* An exponent decides what becomes of a negative x. */
typedef enum dnn__parity { DNN__EVEN, DNN__ODD, DNN__FRACTIONAL } dnn__parity;

static inline dnn__parity dnn__parity_of(float exponent) {
    if (dnn__magnitude_bits(exponent) >= dnn__magnitude_bits(16777216.0F))
        return DNN__EVEN; /* as every float is from 2^24 up */
    const int32_t whole = (int32_t)exponent;
    if ((float)whole != exponent)
        return DNN__FRACTIONAL;
    return whole % 2 ? DNN__ODD : DNN__EVEN;
}

/* x^exponent. As in C, -0 and -infinity have every power. */
DNN__INLINE dnn__vf dnn__vf_pow(dnn__vf x, float exponent, dnn__parity parity) {
    dnn__vf y = dnn__vf_exp(dnn__vf_scale(dnn__vf_log(dnn__vf_abs(x)), exponent));
    if (parity == DNN__FRACTIONAL)
        return dnn__vf_if_less(x, dnn__vf_set(0),
                               dnn__vf_if_less(x, dnn__vf_set(-FLT_MAX), y, dnn__vf_nan()), y);
    dnn__vi sign = dnn__vi_mask(dnn__vi_bits(x), parity == DNN__ODD ? INT32_MIN : 0);
    return dnn__vf_from_bits(dnn__vi_xor(dnn__vi_bits(y), sign));
}

/* The bits of 8192. Up to there, the multiples of the first two parts of pi / 2 below are exact. */
#define DNN__LONGEST_ANGLE 0x46000000

/* The sine of such an x, or its cosine. x is n quarter turns and a rest of at most an eighth. */
DNN__INLINE dnn__vf dnn__vf_sine(dnn__vf x, bool cosine) {
    static const float odd[] = {-1.9515295891e-4F, 8.3321608736e-3F, -1.6666654611e-1F};
    static const float even[] = {2.443315711809948e-5F, -1.388731625493765e-3F,
                                 4.166664568298827e-2F, -0.5F, 1};
    const dnn__vf size = dnn__vf_abs(x);
    const dnn__vf n = dnn__vf_floor(dnn__vf_fma_n(0.636619772F, size, dnn__vf_set(0.5F)));
    dnn__vf rest = dnn__vf_fma_n(-1.5703125F, n, size);
    rest = dnn__vf_fma_n(-4.837512969970703125e-4F, n, rest);
    rest = dnn__vf_fma_n(-7.54978995489188216e-8F, n, rest);
    const dnn__vf square = dnn__vf_mul(rest, rest);
    const dnn__vf of_sine =
        dnn__vf_fma(dnn__vf_mul(rest, square), dnn__vf_polynomial(square, odd, 3), rest);
    const dnn__vi turns = dnn__vi_plus(dnn__vi_from_float(n), cosine);
    const dnn__vi y = dnn__vi_if_less(dnn__vi_mask(turns, 1), dnn__vi_set(1), dnn__vi_bits(of_sine),
                                      dnn__vi_bits(dnn__vf_polynomial(square, even, 5)));
    const dnn__vi sign =
        dnn__vi_xor(dnn__vi_left(turns, 30), dnn__vi_mask(dnn__vi_bits(x), cosine ? 0 : -1));
    return dnn__vf_from_bits(dnn__vi_xor(y, dnn__vi_mask(sign, INT32_MIN)));
}

#endif /* DNN_IMPLEMENTATION */
