/* Gradients of convolution and inner product are the numbers that they should be. */
#include "support/contexts.h"
#include "support/expect.h"
#include "support/grad_problem.h"

static size_t lanes(void) { return dnn_hardware_probe().vector_bytes / sizeof(float); }

/* Every other case is f32. */
static size_t mix_of(size_t number) { return number % 2 ? 1 + number / 2 % (GRAD_MIXES - 1) : 0; }

static void check_random_convolutions(dnn_conv_path path, size_t cases, bool mixed) {
    const dnn_ctx contexts[] = {plain_ctx(), plain_ctx(), tiny_cache_ctx()};
    const size_t work = full_or_short(400000, 40000);
    rng r = {(uint32_t)path + 1};
    for (size_t i = 0; i < cases; i++) {
        grad_spec spec = conv_grad_spec(random_geometry(&r, path, work), mixed ? mix_of(i) : 0);
        spec = with_random_call(spec, &r);
        check_grad(&spec, &contexts[i % COUNT(contexts)]);
    }
}

Test(grad, random_convolutions) {
    check_random_convolutions(DNN_CONV_DIRECT, full_or_short(600, 48), true);
}

/* One channel has vectors along its pixels, and groups that fill a vector are spread by permuting.
 */
Test(grad, one_channel_and_narrow_groups) {
    const dnn_ctx ctx = plain_ctx();
    rng r = {23};
    for (size_t i = 0; i < full_or_short(200, 16); i++) {
        const bool is_one = i % 4 < 2;
        const size_t outputs = is_one ? 1 : (size_t)2 << random_below(&r, 3);
        dnn_conv_desc d = {.batch = 1 + random_below(&r, 2)};
        d.groups = is_one ? 1 : 16 * (1 + random_below(&r, 3)) / outputs;
        d.out_channels = d.groups * outputs;
        d.in_channels = d.groups * (random_below(&r, 3) ? outputs : 1 + random_below(&r, outputs));
        for (size_t axis = 0; axis < 2; axis++) {
            d.kernel[axis] = 1 + random_below(&r, !is_one ? 3 : axis ? 20 : 6);
            d.stride[axis] = 1 + random_below(&r, 3);
            d.in_size[axis] = 1 + random_below(&r, axis ? 40 : 8);
        }
        EXPECT_OK(dnn_conv_pad_same(&d));
        grad_spec spec = with_random_call(conv_grad_spec(d, mix_of(i)), &r);
        spec.infinite_dy = i % 5 == 0;
        check_grad(&spec, &ctx);
    }
}

/* The adjoint of a convolution with few inputs has few outputs, so it must choose for itself. */
Test(grad, any_forward_path) {
    for (dnn_conv_path path = DNN_CONV_AUTO; path <= DNN_CONV_WINOGRAD_4; path++)
        check_random_convolutions(path, full_or_short(12, 2), !is_winograd(path));
}

/* A weight that meets the infinity is infinite, and no other changes. A zero that stood for
 * padding, or for the other half of a dot product, would make NaN of it. */
Test(grad, padding_is_not_multiplied) {
    const dnn_ctx ctx = plain_ctx();
    rng r = {6};
    for (size_t i = 0; i < full_or_short(600, 40); i++) {
        const dnn_conv_desc layer =
            random_geometry(&r, DNN_CONV_DIRECT, full_or_short(200000, 20000));
        grad_spec spec = with_random_call(conv_grad_spec(layer, i % 2), &r);
        spec.infinite_x = i % 4 >= 2;
        spec.infinite_dy = !spec.infinite_x;
        check_grad(&spec, &ctx);
    }
}

static size_t random_ld(rng *r, size_t length) {
    return random_below(r, 2) ? 0 : length + random_below(r, 6);
}

Test(grad, random_inner_products) {
    const dnn_ctx ctx = plain_ctx();
    const size_t sizes[] = {1, 2, 7, 19, lanes() + 1, full_or_short(4 * lanes() + 3, 12)};
    rng r = {3};
    for (size_t i = 0; i < full_or_short(400, 36); i++) {
        dnn_gemm_desc d = {.trans_a = (dnn_trans)(i / GRAD_MIXES % 2),
                           .trans_b = (dnn_trans)(i / GRAD_MIXES / 2 % 2)};
        d.m = i % 40 == 20 ? 1100 : RANDOM_ITEM(&r, sizes);
        d.n = RANDOM_ITEM(&r, sizes);
        d.k = RANDOM_ITEM(&r, sizes);
        d.lda = random_ld(&r, d.trans_a ? d.m : d.k);
        d.ldb = random_ld(&r, d.trans_b ? d.k : d.n);
        d.ldc = random_ld(&r, d.n);
        const grad_spec spec = with_random_call(gemm_grad_spec(d, i % GRAD_MIXES), &r);
        check_grad(&spec, &ctx);
    }
}

Test(grad, an_empty_batch_adds_zeros) {
    const dnn_ctx ctx = plain_ctx();
    rng r = {4};
    for (size_t i = 0; i < full_or_short(60, 12); i++) {
        dnn_conv_desc layer = random_geometry(&r, DNN_CONV_DIRECT, 20000);
        const dnn_gemm_desc product = {.n = layer.out_channels, .k = 5};
        layer.batch = 0;
        grad_spec spec =
            i % 3 ? conv_grad_spec(layer, mix_of(i)) : gemm_grad_spec(product, mix_of(i));
        spec = with_random_call(spec, &r);
        grad_problem p;
        grad_open(&p, &spec);
        p.data[GRAD_X] = p.data[GRAD_DY] = p.data[GRAD_DX] = NULL;
        grad_solve(&p, &ctx);
        grad_close(&p);
    }
}

Test(grad, known_values) {
    const dnn_ctx ctx = plain_ctx();
    const dnn_conv_desc layer = {.batch = 1,
                                 .in_channels = 1,
                                 .out_channels = 1,
                                 .in_size = {5},
                                 .kernel = {3},
                                 .stride = {2},
                                 .pad_begin = {1}};
    const float x[] = {1, 2, 3, 4, 5};
    const float weights[] = {1, 2, 3};
    const float dy[] = {10, 1000};
    const float expected_dx[] = {20, 1030, 2000, 3000, 0};
    const float expected_dw[] = {2002, 3014, 4026};
    float dx[5];
    float dw[] = {1, 2, 3};
    float dbias = 4;
    EXPECT_OK(dnn_conv_grad_x_f32(&ctx, &layer, dy, weights, dx));
    EXPECT_OK(dnn_conv_grad_weights_f32(&ctx, &layer, x, dy, 2, dw, &dbias));
    EXPECT(same_bytes(dx, expected_dx, sizeof dx));
    EXPECT(same_bytes(dw, expected_dw, sizeof dw));
    EXPECT(dbias == 1018);
}

/* The sum of y * dy, whose gradient with respect to y is dy. */
static double loss(const grad_problem *p, const float *x, const float *weights) {
    const dnn_ctx ctx = plain_ctx();
    const float *dy = p->data[GRAD_DY];
    guarded memory = guarded_new(p->memory[GRAD_DY].bytes, GUARD_END);
    float *y = memory.data;
    double total = 0;
    EXPECT_OK(dnn_conv_f32(&ctx, &p->spec.conv, x, weights, y));
    for (size_t i = 0; i < memory.bytes / sizeof *y; i++)
        total += (double)y[i] * dy[i];
    guarded_free(&memory);
    return total;
}

/* The loss is linear in each input, so a long step is as good as a short one. */
static void expect_slopes(const grad_problem *p, grad_tensor input, grad_tensor gradient) {
    guarded moved = guarded_copy(p->data[input], p->memory[input].bytes, GUARD_END);
    float *values = moved.data;
    const float *x = input == GRAD_X ? values : p->data[GRAD_X];
    const float *slopes = p->data[gradient];
    const float *weights = input == GRAD_X ? p->data[GRAD_WEIGHTS] : values;
    const double before = loss(p, x, weights);
    for (size_t i = 0; i < moved.bytes / sizeof *values; i += full_or_short(1, 7)) {
        const float value = values[i];
        values[i] += 1;
        EXPECT(is_close(slopes[i], loss(p, x, weights) - before, 1e-4));
        values[i] = value;
    }
    guarded_free(&moved);
}

Test(grad, finite_differences_of_the_forward_call) {
    const dnn_ctx ctx = plain_ctx();
    for (int transposed = 0; transposed < 2; transposed++) {
        const dnn_conv_desc layer = {.batch = 2,
                                     .in_channels = 4,
                                     .out_channels = 6,
                                     .groups = 2,
                                     .in_size = {4, 5},
                                     .kernel = {3, 2},
                                     .stride = {2, 1},
                                     .dilation = {1, 2},
                                     .pad_begin = {1, 0},
                                     .pad_end = {1, 2},
                                     .transposed = transposed};
        const grad_spec spec = conv_grad_spec(layer, 0);
        grad_problem p;
        grad_open(&p, &spec);
        grad_solve(&p, &ctx);
        expect_slopes(&p, GRAD_X, GRAD_DX);
        expect_slopes(&p, GRAD_WEIGHTS, GRAD_DWEIGHTS);
        grad_close(&p);
    }
}

Test(grad, the_adjoint_gives_the_same_dx) {
    const dnn_ctx ctx = plain_ctx();
    rng r = {5};
    for (size_t i = 0; i < full_or_short(60, 6); i++) {
        grad_spec spec = conv_grad_spec(random_geometry(&r, DNN_CONV_DIRECT, 30000), 0);
        spec.conv.weight_order = DNN_WEIGHTS_PYTORCH;
        dnn_conv_desc adjoint = spec.conv;
        grad_problem p;
        grad_open(&p, &spec);
        grad_solve(&p, &ctx);
        guarded dx = guarded_new(p.memory[GRAD_DX].bytes, GUARD_END);
        EXPECT_OK(dnn_conv_adjoint(&adjoint, &adjoint));
        EXPECT_OK(dnn_conv_f32(&ctx, &adjoint, p.data[GRAD_DY], p.data[GRAD_WEIGHTS], dx.data));
        cr_assert(same_bytes(dx.data, p.data[GRAD_DX], dx.bytes), "%s", grad_text(&p));
        guarded_free(&dx);
        grad_close(&p);
    }
}
