/* Chains of convolutions that run in bands give the bits of the same steps, one after another. */
#include "support/contexts.h"
#include "support/expect.h"
#include "support/graph_arrays.h"
#include "support/sweep.h"

enum { NARROW = 4, WIDE = 12, MOST_TAPS = 25, MOST_FLOATS = 2 * 40 * 14 * NARROW };

static float weights[WIDE * MOST_TAPS];
static int8_t codes[WIDE * MOST_TAPS];

typedef struct network {
    dnn_graph *g;
    rng r;
    size_t rank;
    bool quantised;
} network;

static dnn_tensor *through_bytes(const network *net, dnn_tensor *x) {
    const dnn_scaling scaling = {.scale = 0.03f, .zero_point = 100};
    if (!net->quantised)
        return x;
    return dnn_graph_dequantize(net->g, &scaling, dnn_graph_quantize(net->g, DNN_U8, &scaling, x));
}

/* With one input, it is depthwise. Unless it `keeps_size`, it has any stride and padding. */
static dnn_tensor *layer(network *net, size_t inputs, size_t outputs, bool keeps_size,
                         dnn_tensor *x) {
    dnn_conv_desc desc = {.groups = inputs == 1 ? outputs : 1};
    dnn_shape shape = {net->rank, {outputs, inputs}};
    for (size_t i = 0; i + 2 < net->rank; i++) {
        const size_t half = inputs == 1 ? random_below(&net->r, 3) : 0;
        shape.dims[i + 2] = 2 * half + 1;
        desc.stride[i] = keeps_size ? 1 : 1 + random_below(&net->r, 2);
        desc.dilation[i] = 1 + random_below(&net->r, 2);
        desc.pad_begin[i] = (ptrdiff_t)(half * desc.dilation[i]);
        desc.pad_end[i] = desc.pad_begin[i];
        if (!keeps_size && random_below(&net->r, 2)) {
            desc.pad_end[i] *= 2;
            desc.pad_begin[i] = 0;
        }
    }
    dnn_tensor *w = dnn_graph_constant(net->g, DNN_F32, shape, weights);
    if (net->quantised)
        w = dnn_graph_dequantize(net->g, &(dnn_scaling){.scale = 0.004f},
                                 dnn_graph_constant(net->g, DNN_S8, shape, codes));
    x = dnn_graph_conv(net->g, &desc, x, w,
                       dnn_graph_constant(net->g, DNN_F32, SHAPE(1, outputs), weights));
    return dnn_graph_eltwise(net->g, dnn_post_clamp(-2, 3), x);
}

/* An inverted residual block. Returns its steps. */
static size_t run_block(const dnn_ctx *ctx, size_t seed, guarded *y) {
    static float x[MOST_FLOATS];
    network net = {.r = {seed + 1}, .rank = seed % 5 ? 4 : 3, .quantised = seed % 3 == 2};
    const bool is_residual = seed % 2;
    dnn_shape shape =
        SHAPE(4, 1 + random_below(&net.r, 2), 24 + random_below(&net.r, 17), 14, NARROW);
    if (net.rank == 3)
        shape = SHAPE(3, shape.dims[0], 14 * shape.dims[1], NARROW);
    for (size_t i = 0; i < COUNT(weights); i++) {
        weights[i] = random_float(&net.r) / 2;
        codes[i] = (int8_t)(random_float(&net.r) * 127);
    }
    for (size_t i = 0; i < COUNT(x); i++)
        x[i] = random_float(&net.r);
    EXPECT_OK(dnn_graph_create(ctx, &net.g));
    dnn_tensor *input = through_bytes(&net, dnn_graph_input(net.g, DNN_F32, shape));
    dnn_tensor *t = through_bytes(&net, layer(&net, NARROW, WIDE, true, input));
    t = through_bytes(&net, layer(&net, 1, WIDE, is_residual, t));
    t = layer(&net, WIDE, NARROW, is_residual, t);
    t = is_residual ? dnn_graph_binary(net.g, DNN_BINARY_ADD, t, input) : t;
    dnn_graph_output(net.g, seed % 4 ? t : dnn_graph_concat(net.g, -1, 2, (dnn_tensor *[]){t, t}));
    EXPECT_OK(dnn_graph_compile(ctx, net.g, NULL));
    const dnn_array result = dnn_graph_result(net.g, 0);
    const size_t steps = dnn_graph_step_count(net.g);
    guarded arena = guarded_new(dnn_graph_arena_size(net.g), GUARD_END);
    *y = guarded_new(count_of(&result.shape) * sizeof(float), GUARD_END);
    const dnn_graph_io io = {.inputs = (const void *[]){x},
                             .outputs = &y->data,
                             .arena = arena.data,
                             .arena_size = arena.bytes};
    EXPECT_OK(dnn_graph_run(ctx, net.g, &io));
    guarded_free(&arena);
    dnn_graph_destroy(net.g);
    return steps;
}

static dnn_ctx ctx_with_cache(size_t l2_bytes) {
    dnn_ctx ctx = plain_ctx();
    ctx.hardware.l2_bytes = l2_bytes;
    return ctx;
}

Test(graph, bands_change_no_bit) {
    const size_t count = full_or_short(120, 12);
    size_t chained = 0;
    for (size_t seed = 0; seed < count; seed++) {
        dnn_ctx roomy = ctx_with_cache(1 << 24);
        dnn_ctx tight = ctx_with_cache(seed % 3 == 2 ? 3000 : 10000);
        backwards_pool pool = {0};
        guarded whole;
        guarded in_bands;
        use_backwards_pool(&tight, &pool, 1 + seed % 4);
        chained += run_block(&tight, seed, &in_bands) < run_block(&roomy, seed, &whole);
        cr_assert(!memcmp(whole.data, in_bands.data, whole.bytes), "seed %u", (unsigned)seed);
        guarded_free(&whole);
        guarded_free(&in_bands);
    }
    EXPECT(chained == count);
}
