/* Quantisation parameters for a problem, and its reference in 64-bit integers. */
#include "support/problem_int8.h"
#include <math.h>

int32_t random_byte(rng *r, dnn_type type, bool extreme) {
    uint32_t bits = random_bits(r);
    uint32_t offset = extreme && bits >> 8 & 7 ? bits % 2 * 255 : bits % 256;
    return least_value(type) + (int32_t)offset;
}

static bool has(const problem *p, unsigned option) { return p->spec.quant & option; }

static double draw_b_zero_point(const problem *p, rng *r) {
    return random_byte(r, DNN_S8, has(p, QUANT_EXTREME));
}

/* Extreme ones are of every magnitude. */
static double draw_bias(const problem *p, rng *r) {
    const double ends[] = {INT32_MIN, INT32_MIN + 1, -1, 0, 1, INT32_MAX - 1, INT32_MAX};
    if (!has(p, QUANT_EXTREME))
        return (double)random_below(r, 40001) - 20000;
    int32_t any = (int32_t)random_bits(r);
    return random_below(r, 8) ? any >> random_below(r, 32) : RANDOM_ITEM(r, ends);
}

/* Ordinary ones spread the sums over an 8-bit range. */
static double draw_shift(const problem *p, rng *r) {
    if (has(p, QUANT_EXTREME))
        return (double)random_below(r, 62) - 31;
    return (double)random_below(r, 3) - 8 - ilogb((double)p->spec.k + 1);
}

/* Those with few bits give ties. */
static double draw_multiplier(const problem *p, rng *r) {
    const double special[] = {1 << 30, 1 << 30, 3 << 29, 0, 1, 3, INT32_MAX, INT32_MAX - 1};
    if (has(p, QUANT_EXTREME) && random_below(r, 3))
        return RANDOM_ITEM(r, special);
    return random_bits(r) >> 1 | 1u << 30;
}

static double draw_scale(const problem *p, rng *r) {
    double sign = has(p, QUANT_EXTREME) && random_below(r, 4) == 0 ? -1 : 1;
    double multiplier = draw_multiplier(p, r);
    return sign * ldexp(multiplier, (int)draw_shift(p, r) - 31);
}

static const void *draw_array(problem *p, rng *r, quant_array which, size_t count,
                              double (*draw)(const problem *p, rng *r)) {
    guarded *array = &p->memory.quant[which];
    *array = guarded_new(count * sizeof(int32_t), p->spec.guard);
    for (size_t i = 0; i < count; i++)
        element_set(which == ARRAY_SCALES ? DNN_F32 : DNN_S32, array->data, i, draw(p, r));
    return array->data;
}

static void open_scaling(problem *p, rng *r) {
    dnn_quant *q = &p->quant;
    q->per_column = has(p, QUANT_PER_COLUMN);
    q->rounding = has(p, QUANT_ROUND_ONCE) ? DNN_ROUND_ONCE : DNN_ROUND_TWICE;
    size_t count = q->per_column ? p->spec.n : 1;
    if (has(p, QUANT_MULTIPLIERS) && p->spec.c_type != DNN_F32 && !p->spec.step_count) {
        q->multipliers = draw_array(p, r, ARRAY_MULTIPLIERS, count, draw_multiplier);
        q->shifts = draw_array(p, r, ARRAY_SHIFTS, count, draw_shift);
    } else if (has(p, QUANT_SCALES)) {
        q->scales = draw_array(p, r, ARRAY_SCALES, count, draw_scale);
    }
}

static void open_clamp(problem *p, rng *r) {
    int32_t x = random_byte(r, p->spec.c_type, false), y = random_byte(r, p->spec.c_type, true);
    const int32_t bounds[] = {x < y ? x : y, x < y ? y : x};
    p->memory.quant[ARRAY_CLAMP] = guarded_copy(bounds, sizeof bounds, p->spec.guard);
    p->quant.clamp = p->memory.quant[ARRAY_CLAMP].data;
}

void open_quant(problem *p, rng *r) {
    const gemm_spec *s = &p->spec;
    bool extreme = has(p, QUANT_EXTREME), bytes = element_bytes(s->c_type) == 1;
    dnn_quant *q = &p->quant;
    q->a_zero_point = has(p, QUANT_A_ZERO) ? random_byte(r, s->a_type, extreme) : 0;
    q->b_zero_point = has(p, QUANT_B_ZERO) ? random_byte(r, DNN_S8, extreme) : 0;
    q->c_zero_point = has(p, QUANT_C_ZERO) && bytes ? random_byte(r, s->c_type, extreme) : 0;
    if (has(p, QUANT_B_ZEROS))
        q->b_zero_points = draw_array(p, r, ARRAY_B_ZEROS, s->n, draw_b_zero_point);
    if (has(p, QUANT_BIAS))
        q->bias = draw_array(p, r, ARRAY_BIAS, s->n, draw_bias);
    if (has(p, QUANT_CLAMP) && bytes)
        open_clamp(p, r);
    open_scaling(p, r);
}

static int32_t exact_sum(const problem *p, size_t batch, size_t i, size_t j) {
    const dnn_gemm_desc *d = &p->desc;
    const uint8_t *a = (const uint8_t *)p->memory.a.data + batch * p->batch.stride_a;
    const int8_t *b = (const int8_t *)p->memory.b.data + batch * p->batch.stride_b;
    int64_t b_zero = p->quant.b_zero_points ? p->quant.b_zero_points[j] : p->quant.b_zero_point;
    int64_t sum = p->quant.bias ? p->quant.bias[j] : 0;
    for (size_t l = 0; l < d->k; l++) {
        int64_t x = a[d->trans_a ? l * d->lda + i : i * d->lda + l];
        x -= p->spec.a_type == DNN_S8 ? x / 128 * 256 : 0;
        sum += (x - p->quant.a_zero_point) *
               (b[d->trans_b ? j * d->ldb + l : l * d->ldb + j] - b_zero);
    }
    return (int32_t)(uint32_t)sum; /* the library promises it modulo 2^32 */
}

static int64_t divide_ties_upward(int64_t x, int bits) {
    return (x + ((int64_t)1 << bits) / 2) >> bits;
}

static int64_t divide_ties_away(int64_t x, int bits) {
    return x < 0 ? -divide_ties_upward(-x, bits) : divide_ties_upward(x, bits);
}

/* TFLite's MultiplyByQuantizedMultiplier, with and without TFLITE_SINGLE_ROUNDING, but for a left
 * shift that leaves s32, which the library saturates. */
static int64_t requantized(int32_t sum, int32_t multiplier, int shift, dnn_rounding rounding) {
    int right = shift < 0 ? -shift : 0;
    int64_t x = (int64_t)fmax(INT32_MIN, fmin(ldexp(sum, shift + right), INT32_MAX));
    if (rounding == DNN_ROUND_ONCE)
        return divide_ties_upward(x * multiplier, 31 + right);
    return divide_ties_away(divide_ties_upward(x * multiplier, 31), right);
}

double int8_product(const problem *p, size_t batch, size_t i, size_t j) {
    const dnn_quant *q = &p->quant;
    int32_t sum = exact_sum(p, batch, i, j);
    size_t column = q->per_column ? j : 0;
    if (q->multipliers)
        return (double)requantized(sum, q->multipliers[column], q->shifts[column], q->rounding);
    if (p->spec.c_type == DNN_S32 && !q->scales && !p->spec.step_count)
        return sum;
    float scaled = (float)sum * (q->scales ? q->scales[column] : 1);
    return scaled;
}

double int8_output(const problem *p, double x) {
    const int32_t *clamp = p->quant.clamp;
    double least = clamp ? clamp[0] : least_value(p->spec.c_type);
    double greatest = clamp ? clamp[1] : greatest_value(p->spec.c_type);
    return fmax(least, fmin(rint(x) + p->quant.c_zero_point, greatest));
}
