/* Each rewrite leaves the steps that it should, and the values of the graph as it was written. */
#include "support/expect.h"
#include "support/graph_arrays.h"
#include "support/sweep.h"

enum { CHANNELS = 8, PIXELS = 30, ELEMENTS = CHANNELS * PIXELS };

static float weights[CHANNELS * CHANNELS * 9];
static int8_t codes[CHANNELS * CHANNELS];

typedef dnn_tensor *network_fn(dnn_graph *g, dnn_tensor *x);

static void check_rewrite(network_fn *network, size_t steps, double tolerance) {
    static double x[ELEMENTS];
    static double expected[2 * ELEMENTS];
    rng r = {1};
    for (size_t i = 0; i < COUNT(weights); i++)
        weights[i] = random_float(&r) / 4;
    for (size_t i = 0; i < COUNT(codes); i++)
        codes[i] = (int8_t)(random_float(&r) * 127);
    for (size_t i = 0; i < ELEMENTS; i++)
        x[i] = 3 * random_float(&r);
    const dnn_shape image = SHAPE(4, 1, CHANNELS, 5, 6);
    small_graph plain = small_graph_new();
    EXPECT_OK(small_run(&plain, network(plain.g, small_input(&plain, DNN_F32, image, x)), false));
    EXPECT(count_of(&plain.result.shape) <= COUNT(expected));
    for (size_t i = 0; i < count_of(&plain.result.shape); i++)
        expected[i] = array_get(&plain.result, i);
    small_graph s = small_graph_new();
    const size_t found = small_check(&s, network(s.g, small_input(&s, DNN_F32, image, x)), true,
                                     plain.result.shape, expected, tolerance);
    cr_assert(found == steps, "%u steps, expected %u", (unsigned)found, (unsigned)steps);
    small_graph_free(&plain);
}

static dnn_tensor *with_number(dnn_graph *g, dnn_binary_op op, dnn_tensor *x, float value) {
    return dnn_graph_binary(g, op, x, dnn_graph_literal(g, DNN_F32, SHAPE(0, 0), &value));
}

static const dnn_conv_desc nchw = {.x_format = DNN_CHANNELS_FIRST, .y_format = DNN_CHANNELS_FIRST};

static dnn_tensor *conv(dnn_graph *g, size_t inputs, size_t side, dnn_tensor *x) {
    return dnn_graph_conv(
        g, &nchw, x,
        dnn_graph_constant(g, DNN_F32, SHAPE(4, CHANNELS, inputs, side, side), weights), NULL);
}

static dnn_tensor *activations(dnn_graph *g, dnn_tensor *x) {
    dnn_tensor *erf =
        dnn_graph_eltwise(g, dnn_post_erf(), with_number(g, DNN_BINARY_DIV, x, 1.41421356f));
    x = with_number(g, DNN_BINARY_MUL,
                    dnn_graph_binary(g, DNN_BINARY_MUL, x, with_number(g, DNN_BINARY_ADD, erf, 1)),
                    0.5f);
    x = dnn_graph_binary(g, DNN_BINARY_MUL, dnn_graph_eltwise(g, dnn_post_sigmoid(), x), x);
    dnn_tensor *gate =
        dnn_graph_eltwise(g, dnn_post_clamp(0, 6), with_number(g, DNN_BINARY_ADD, x, 3));
    return dnn_graph_binary(g, DNN_BINARY_MUL, x, with_number(g, DNN_BINARY_DIV, gate, 6));
}

Test(graph, gelu_silu_and_hard_swish_are_one_step) { check_rewrite(activations, 1, 2e-6); }

static dnn_tensor *norm_between_convs(dnn_graph *g, dnn_tensor *x) {
    const dnn_reduce_desc mean = {.op = DNN_REDUCE_MEAN, .axes = 2};
    x = conv(g, CHANNELS, 1, x);
    dnn_tensor *d = dnn_graph_binary(g, DNN_BINARY_SUB, x, dnn_graph_reduce(g, &mean, x));
    dnn_tensor *variance = dnn_graph_reduce(g, &mean, dnn_graph_eltwise(g, dnn_post_square(), d));
    x = dnn_graph_binary(
        g, DNN_BINARY_DIV, d,
        dnn_graph_eltwise(g, dnn_post_sqrt(), with_number(g, DNN_BINARY_ADD, variance, 1e-3f)));
    x = dnn_graph_binary(g, DNN_BINARY_MUL, x,
                         dnn_graph_constant(g, DNN_F32, SHAPE(3, CHANNELS, 1, 1), weights));
    x = dnn_graph_pad(g, &(dnn_pad_desc){.begin = {0, 0, 1, 1}, .end = {0, 0, 1, 1}}, x, NULL);
    return conv(g, CHANNELS, 3, x);
}

Test(graph, a_norm_of_channels_and_padding_need_no_moves) {
    check_rewrite(norm_between_convs, 3, 1e-5);
}

static dnn_tensor *half_of_the_channels(dnn_graph *g, dnn_tensor *x) {
    return conv(g, 4, 1, dnn_graph_slice(g, 1, 3, 4, 1, conv(g, CHANNELS, 1, x)));
}

Test(graph, a_convolution_reads_a_slice_of_channels_in_place) {
    check_rewrite(half_of_the_channels, 2, 1e-5);
}

static dnn_tensor *through_bytes(dnn_graph *g, float scale, dnn_tensor *x) {
    const dnn_scaling scaling = {.scale = scale, .zero_point = 100};
    return dnn_graph_dequantize(g, &scaling, dnn_graph_quantize(g, DNN_U8, &scaling, x));
}

static dnn_tensor *quantised_conv(dnn_graph *g, dnn_tensor *x) {
    dnn_tensor *w = dnn_graph_constant(g, DNN_S8, SHAPE(4, CHANNELS, CHANNELS, 1, 1), codes);
    return dnn_graph_conv(g, &nchw, x,
                          dnn_graph_dequantize(g, &(dnn_scaling){.scale = 1.0f / 256}, w), NULL);
}

/* The scales are powers of two, so that both ways of working round alike. */
static dnn_tensor *quantised_block(dnn_graph *g, dnn_tensor *x) {
    x = through_bytes(g, 0.0625f, quantised_conv(g, through_bytes(g, 0.03125f, x)));
    x = dnn_graph_binary(g, DNN_BINARY_MUL, x,
                         through_bytes(g, 1.0f / 128, dnn_graph_eltwise(g, dnn_post_sigmoid(), x)));
    x = through_bytes(g, 0.03125f, x);
    x = dnn_graph_binary(g, DNN_BINARY_ADD, x, through_bytes(g, 0.0625f, quantised_conv(g, x)));
    x = dnn_graph_pool(g, &(dnn_pool_desc){.kernel = {2, 2}, .format = DNN_CHANNELS_FIRST},
                       through_bytes(g, 0.125f, x));
    return quantised_conv(g, through_bytes(g, 0.125f, x));
}

/* Quantise, convolution with its table, convolution, add, pool and convolution. */
Test(graph, a_quantised_block_stays_in_8_bits) { check_rewrite(quantised_block, 6, 0); }

static dnn_tensor *averages(dnn_graph *g, dnn_tensor *x) {
    const dnn_pool_desc window = {.kind = DNN_POOL_AVERAGE,
                                  .kernel = {2, 2},
                                  .stride = {1, 2},
                                  .pad_end = {1, 0},
                                  .format = DNN_CHANNELS_FIRST};
    const dnn_pool_desc global = {.kind = DNN_POOL_AVERAGE, .format = DNN_CHANNELS_FIRST};
    x = through_bytes(g, 0.0625f, quantised_conv(g, through_bytes(g, 0.03125f, x)));
    x = through_bytes(g, 0.03125f, dnn_graph_pool(g, &window, x));
    x = through_bytes(g, 0.0625f, quantised_conv(g, x));
    return dnn_graph_pool(g, &global, x);
}

Test(graph, averages_read_bytes) { check_rewrite(averages, 5, 1e-6); }

static const float channel_scales[CHANNELS] = {1e-2f, 3e-3f, 1e-9f, 2e-2f,
                                               7e-3f, 1e-3f, 4e-3f, 0.1f};
static const int32_t channel_zeros[CHANNELS] = {0, 5, -128, 127, -3, 0, 1, 2};

static dnn_tensor *dequantised(dnn_graph *g, dnn_shape shape, int axis) {
    const dnn_scaling scaling = {
        .scales = channel_scales, .zero_points = channel_zeros, .axis = axis};
    return dnn_graph_dequantize(g, &scaling, dnn_graph_constant(g, DNN_S8, shape, codes));
}

static dnn_tensor *quantised_weights_alone(dnn_graph *g, dnn_tensor *x) {
    dnn_tensor *bias = dnn_graph_constant(g, DNN_F32, SHAPE(1, CHANNELS), weights);
    x = dnn_graph_conv(g, &nchw, x, dequantised(g, SHAPE(4, CHANNELS, CHANNELS, 1, 1), 0), bias);
    x = dnn_graph_matmul(g, NULL, x, dequantised(g, SHAPE(2, 6, CHANNELS), 1), bias);
    return dnn_graph_matmul(g, &(dnn_gemm_desc){.trans_b = DNN_TRANS}, x,
                            dequantised(g, SHAPE(2, CHANNELS, CHANNELS), 0), NULL);
}

Test(graph, quantised_weights_multiply_floats) { check_rewrite(quantised_weights_alone, 3, 1e-3); }

static dnn_tensor *quantised_tables(dnn_graph *g, dnn_tensor *x) {
    dnn_tensor *rows = dnn_graph_argmax(g, NULL, 1, x);
    dnn_tensor *by_row =
        dnn_graph_gather(g, 0, dequantised(g, SHAPE(2, CHANNELS, CHANNELS), 0), rows);
    dnn_tensor *by_column =
        dnn_graph_gather(g, 0, dequantised(g, SHAPE(2, CHANNELS, CHANNELS), 1), rows);
    return dnn_graph_binary(g, DNN_BINARY_ADD, by_row, by_column);
}

Test(graph, a_table_is_dequantised_after_it_is_read) { check_rewrite(quantised_tables, 9, 1e-6); }

/* A linear layer of CHANNELS outputs, whose weights start at `first`. */
typedef dnn_tensor *linear_fn(dnn_graph *g, dnn_tensor *const *x, size_t first);

static dnn_tensor *float_linear(dnn_graph *g, dnn_tensor *const *x, size_t first) {
    dnn_tensor *w = dnn_graph_constant(g, DNN_F32, SHAPE(2, 6, CHANNELS), weights + first);
    return dnn_graph_matmul(g, NULL, x[0], w, NULL);
}

/* x is the bytes, their scale and their zero point. */
static dnn_tensor *dynamic_linear(dnn_graph *g, dnn_tensor *const *x, size_t first) {
    dnn_tensor *w = dnn_graph_constant(g, DNN_S8, SHAPE(2, 6, CHANNELS), codes + first);
    dnn_tensor *zero = dnn_graph_constant(g, DNN_S32, SHAPE(0, 0), channel_zeros + first);
    dnn_tensor *scales =
        dnn_graph_constant(g, DNN_F32, SHAPE(1, first ? 1 : CHANNELS), channel_scales);
    dnn_tensor *sums = dnn_graph_integer_matmul(g, NULL, x[0], x[2], w, zero);
    return dnn_graph_binary(g, DNN_BINARY_MUL, dnn_graph_cast(g, DNN_F32, sums),
                            dnn_graph_binary(g, DNN_BINARY_MUL, x[1], scales));
}

/* As PyTorch exports it, with half the scale on q and half on k. k has no bias. */
static dnn_tensor *self_attention(dnn_graph *g, linear_fn *linear, dnn_tensor *const *x) {
    static const size_t orders[3][4] = {{0, 2, 1, 3}, {0, 2, 3, 1}, {0, 2, 1, 3}};
    dnn_tensor *heads[3];
    for (size_t i = 0; i < 3; i++) {
        dnn_tensor *y = linear(g, x, i);
        if (i != 1)
            y = dnn_graph_binary(g, DNN_BINARY_ADD, y,
                                 dnn_graph_constant(g, DNN_F32, SHAPE(1, CHANNELS), weights + i));
        y = dnn_graph_transpose(g, 4, orders[i], dnn_graph_reshape(g, SHAPE(4, 8, 5, 2, 4), y));
        heads[i] = i < 2 ? with_number(g, DNN_BINARY_MUL, y, 0.7f) : y;
    }
    dnn_tensor *scores = dnn_graph_matmul(g, NULL, heads[0], heads[1], NULL);
    return dnn_graph_matmul(g, NULL, dnn_graph_softmax(g, NULL, -1, scores), heads[2], NULL);
}

static dnn_tensor *float_attention(dnn_graph *g, dnn_tensor *x) {
    return self_attention(g, float_linear, &x);
}

static dnn_tensor *dynamic_attention(dnn_graph *g, dnn_tensor *x) {
    dnn_tensor *parts[3];
    parts[0] = dnn_graph_quantize_dynamic(g, x, &parts[1], &parts[2]);
    return self_attention(g, dynamic_linear, parts);
}

Test(graph, the_products_before_attention_merge) { check_rewrite(float_attention, 2, 1e-5); }

Test(graph, they_quantise_their_input_in_the_same_step) {
    check_rewrite(dynamic_attention, 2, 1e-4);
}
