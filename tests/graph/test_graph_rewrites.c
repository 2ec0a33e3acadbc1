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
