/* Products raise no floating-point exception that their real elements would not. The inputs are
 * ones and a single infinity, so no result is NaN; a zero in an unused lane would make one. */
#include "ops/dnn_attention.h"
#include "ops/dnn_conv_grad.h"
#include "ops/dnn_tile.h"
#include "support/contexts.h"
#include "support/conv_problem.h"
#include "support/expect.h"
#include "support/fp_mode.h"

/* Replaces a buffer by ones, and the element at `share` of its length by an infinity. */
static const void *ones_and_infinity(guarded *buffer, dnn_type type, double share) {
    const size_t count = buffer->bytes / element_bytes(type);
    guarded filled = guarded_new(buffer->bytes, GUARD_END);
    for (size_t i = 0; i < count; i++)
        element_set(type, filled.data, i, i == (size_t)(share * (double)count) ? INFINITY : 1);
    guarded_free(buffer);
    *buffer = filled;
    return filled.data;
}

/* A place in the first operand or in the second. The other's lies beyond its end. */
static void draw_places(rng *r, double places[2]) {
    const size_t which = random_below(r, 4) == 0;
    places[which] = (double)random_below(r, 1000) / 1000;
    places[1 - which] = 1;
}

static void expect_no_exception(const char *what) {
    const char *raised = raised_fp_exception();
    cr_assert(!raised, "%s: raised %s", what, raised);
}

static void check_quiet_gemm(const gemm_spec *spec, const dnn_ctx *ctx, rng *r) {
    problem p;
    double places[2];
    draw_places(r, places);
    problem_open(&p, spec);
    p.a = ones_and_infinity(&p.memory.a, spec->a_type, places[0]);
    p.b = ones_and_infinity(&p.memory.b, spec->b_type, places[1]);
    const void *a_terms[] = {p.a, p.a};
    const void *b_terms[] = {p.b, p.b};
    p.a_terms = a_terms;
    p.b_terms = b_terms;
    guarded blob = problem_pack(&p, ctx, NULL);
    p.packed = blob.data;
    clear_fp_exceptions();
    EXPECT_OK(problem_call(&p, ctx));
    expect_no_exception(problem_text(&p));
    guarded_free(&blob);
    problem_close(&p);
}

Test(nonfinite, an_infinity_raises_nothing_in_gemm) {
    static const dnn_type types[] = {DNN_F32, DNN_F32, DNN_BF16, DNN_F16};
    rng r = {1};
    for (size_t i = 0; i < full_or_short(4000, 160); i++) {
        const form f = (form)(i % FORMS);
        const bool any_type = f != FORM_SGEMM && f != FORM_TINY_REDUCE && f != FORM_INLINE;
        const size_t m = 1 + random_below(&r, 30);
        const size_t n = 1 + random_below(&r, 2 * tile_cols() + 3);
        gemm_spec spec = plain_spec(f, random_bits(&r) % 4, m, n, 1 + random_below(&r, 70));
        spec = with_type(spec, any_type ? RANDOM_ITEM(&r, types) : DNN_F32);
        if (random_below(&r, 2)) {
            add_step(&spec, &r, STEP_BIAS);
            add_step(&spec, &r, STEP_RELU);
        }
        const dnn_ctx ctx = random_below(&r, 2) ? plain_ctx() : tiny_cache_ctx();
        check_quiet_gemm(&spec, &ctx, &r);
    }
}

/* One or two long rows take a packed edge together with the panel before it, padding and all. */
Test(nonfinite, an_infinity_meets_no_padding_of_packed_weights) {
    static const dnn_type types[] = {DNN_F32, DNN_BF16, DNN_F16};
    const dnn_ctx ctx = plain_ctx();
    rng r = {5};
    for (size_t i = 0; i < 24; i++) {
        const size_t n = tile_cols() + 1 + random_below(&r, tile_cols() - 1);
        const gemm_spec spec =
            with_type(plain_spec(FORM_PACKED, 0, 1 + i % 2, n, 150), types[i % 3]);
        check_quiet_gemm(&spec, &ctx, &r);
    }
}

static void check_quiet_weight_gradient(conv_problem *p, const dnn_ctx *ctx) {
    const float *dy = ones_and_infinity(&p->memory.y, DNN_F32, 1);
    float *dw = p->memory.weights.data;
    clear_fp_exceptions();
    EXPECT_OK(dnn_conv_grad_weights_f32(ctx, &p->desc, p->x, dy, 0, dw, NULL));
    expect_no_exception(conv_text(p));
}

Test(nonfinite, an_infinity_raises_nothing_in_convolution_or_its_weight_gradient) {
    static const dnn_type types[] = {DNN_F32, DNN_F32, DNN_BF16, DNN_F16};
    for (conv_walk w = conv_walk_of(false, full_or_short(150, 6)); conv_walk_next(&w);) {
        if (is_winograd(w.path)) /* it subtracts inputs from one another */
            continue;
        conv_spec spec = plain_conv(random_conv(&w.r, w.path, 0, vector_work(3000)).desc);
        spec.desc.path = w.path == DNN_CONV_AUTO ? DNN_CONV_DIRECT : w.path;
        spec = conv_with_type(spec, RANDOM_ITEM(&w.r, types));
        conv_problem p;
        double places[2];
        draw_places(&w.r, places);
        conv_open(&p, &spec);
        p.x = ones_and_infinity(&p.memory.x, spec.x_type, places[0]);
        p.weights = ones_and_infinity(&p.memory.weights, spec.weight_type, places[1]);
        const dnn_ctx ctx = random_below(&w.r, 2) ? plain_ctx() : tiny_cache_ctx();
        clear_fp_exceptions();
        EXPECT_OK(conv_call(&p, &ctx));
        expect_no_exception(conv_text(&p));
        if (spec.weight_type == DNN_F32)
            check_quiet_weight_gradient(&p, &ctx);
        conv_close(&p);
    }
}

enum { MOST_ROWS = 150, HEAD_SIZE = 5 };

/* Scores are far from 0 on both sides, so that a lane which held a zero would overflow exp. */
Test(nonfinite, masked_scores_and_unused_lanes_raise_nothing_in_attention) {
    static float q[MOST_ROWS * HEAD_SIZE], k[MOST_ROWS * HEAD_SIZE], out[MOST_ROWS * HEAD_SIZE];
    static float grads[3][MOST_ROWS * HEAD_SIZE], addends[MOST_ROWS * MOST_ROWS];
    static uint8_t shown[MOST_ROWS * MOST_ROWS];
    const dnn_ctx ctx = plain_ctx();
    rng r = {2};
    for (size_t i = 0; i < full_or_short(600, 24); i++) {
        dnn_attention_desc d = {.batch = 1, .heads = 1, .head_size = HEAD_SIZE};
        d.q_length = 1 + random_below(&r, i % 2 ? 8 : full_or_short(MOST_ROWS, 40));
        d.kv_length = 1 + random_below(&r, full_or_short(MOST_ROWS, 40));
        d.causal = (dnn_causal)random_below(&r, 3);
        d.window = random_below(&r, 2) * random_below(&r, 20);
        fill_floats(q, COUNT(q), random_below(&r, 2) ? 30 : -30);
        for (size_t j = 0; j < COUNT(k); j++)
            k[j] = 10 + random_float(&r);
        for (size_t j = 0; j < d.q_length * d.kv_length; j++) {
            shown[j] = random_below(&r, 3) == 0;
            addends[j] = shown[j] ? -1000 : -INFINITY;
        }
        if (i % 3 == 1)
            d.mask = (dnn_attention_mask){shown, DNN_U8, 0, 0, d.kv_length};
        if (i % 3 == 2)
            d.mask = (dnn_attention_mask){addends, DNN_F32, 0, 0, d.kv_length};
        clear_fp_exceptions();
        EXPECT_OK(dnn_attention_f32(&ctx, &d, q, k, k, out));
        expect_no_exception("attention");
        EXPECT_OK(dnn_attention_grad_f32(&ctx, &d, q, k, k, out, q, grads[0], grads[1], grads[2]));
        expect_no_exception("attention's gradient");
    }
}

Test(nonfinite, an_infinity_raises_nothing_in_a_product_of_tiles) {
    DNN_TILE(a, f32, 3, 2) a;
    DNN_TILE(b, f32, 2, 5) b;
    DNN_TILE(a, f16, 3, 2) half_a;
    DNN_TILE(b, f16, 2, 5) half_b;
    DNN_TILE(accumulator, f32, 3, 5) sum;
    dnn_tile_fill(&a, INFINITY);
    dnn_tile_fill(&b, 1);
    dnn_tile_fill(&half_a, INFINITY);
    dnn_tile_fill(&half_b, 1);
    dnn_tile_fill(&sum, 0);
    clear_fp_exceptions();
    dnn_tile_mad(&sum, &a, &b, &sum);
    dnn_tile_mad(&sum, &half_a, &half_b, &sum);
    expect_no_exception("tiles");
}
