/* The bits of a gradient do not depend on threads, the pool, cache sizes or the workspace. */
#include "support/contexts.h"
#include "support/expect.h"
#include "support/grad_problem.h"
#include "support/system.h"

typedef struct solved {
    grad_problem p;
    guarded bits[GRAD_TENSORS];
} solved;

typedef void variations_fn(solved *s);

static bool has_its_bits(const solved *s, grad_tensor result) {
    return same_bytes(s->p.memory[result].data, s->bits[result].data, s->bits[result].bytes);
}

static bool weights_reproduce(solved *s, const dnn_ctx *ctx) {
    return grad_call_weights(&s->p, ctx) == DNN_OK && has_its_bits(s, GRAD_DWEIGHTS) &&
           has_its_bits(s, GRAD_DBIAS);
}

static bool all_reproduce(solved *s, const dnn_ctx *ctx) {
    return grad_call_data(&s->p, ctx) == DNN_OK && has_its_bits(s, GRAD_DX) &&
           weights_reproduce(s, ctx);
}

static void expect_same(bool same, const solved *s, const dnn_ctx *ctx) {
    cr_assert(same, "%s: differs at %u threads, workspace %u, L2 %u", grad_text(&s->p),
              (unsigned)ctx->threads, (unsigned)ctx->workspace_size,
              (unsigned)ctx->hardware.l2_bytes);
}

static void check_spec(grad_spec spec, rng *r, bool verify, variations_fn *vary) {
    const dnn_ctx ctx = plain_ctx();
    solved s;
    spec = with_random_call(spec, r);
    grad_open(&s.p, &spec);
    EXPECT_OK(grad_call_data(&s.p, &ctx));
    EXPECT_OK(grad_call_weights(&s.p, &ctx));
    if (verify)
        grad_verify(&s.p);
    for (size_t i = GRAD_DX; i < GRAD_TENSORS; i++)
        s.bits[i] = guarded_copy(s.p.memory[i].data, s.p.memory[i].bytes, GUARD_END);
    vary(&s);
    for (size_t i = GRAD_DX; i < GRAD_TENSORS; i++)
        guarded_free(&s.bits[i]);
    grad_close(&s.p);
}

static dnn_conv_desc square_layer(size_t inputs, size_t outputs, size_t groups, size_t kernel,
                                  size_t side) {
    const ptrdiff_t pad = (ptrdiff_t)kernel / 2;
    return (dnn_conv_desc){.batch = 3,
                           .in_channels = inputs,
                           .out_channels = outputs,
                           .groups = groups,
                           .in_size = {side, side},
                           .kernel = {kernel, kernel},
                           .pad_begin = {pad, pad},
                           .pad_end = {pad, pad}};
}

/* Each way to multiply, with a sum long enough to be cut into slices, and lines of odd length;
 * then many weights with a short sum. */
static void for_each_layer(bool verify, variations_fn *vary) {
    const size_t panel = dnn_layout_native(DNN_F32).panel;
    const size_t side = full_or_short(27, 19);
    const size_t wide = full_or_short(panel + 3, 11);
    const size_t many = full_or_short(2 * panel + 5, 20);
    const dnn_conv_desc layers[] = {
        square_layer(full_or_short(13, 8), wide, 1, full_or_short(3, 2), side),
        square_layer(2, wide, 1, 3, side),
        square_layer(wide, wide, wide, 3, side),
        square_layer(15, 10, 5, 3, side),
        square_layer(wide, 9, 1, 1, side),
        square_layer(many, many, 1, 3, 3)};
    const dnn_gemm_desc product = {.trans_b = DNN_TRANS, .m = 1100, .n = wide, .k = 9};
    rng r = {1};
    for (size_t round = 0; round < full_or_short(3, 1); round++) {
        for (size_t i = 0; i < COUNT(layers); i++) {
            const size_t mixes[] = {0, 1, random_below(&r, GRAD_MIXES)};
            grad_spec spec = conv_grad_spec(layers[i], mixes[(i + round + 1) % 3]);
            spec.conv.weight_order = (dnn_weight_order)random_below(&r, 3);
            spec.conv.x_format = spec.conv.y_format = (dnn_format)(random_below(&r, 4) == 0);
            check_spec(spec, &r, verify, vary);
        }
        check_spec(gemm_grad_spec(product, round), &r, verify, vary);
    }
}

static void for_each_random_geometry(variations_fn *vary) {
    rng r = {2};
    for (size_t i = 0; i < full_or_short(150, 9); i++) {
        const dnn_conv_desc desc =
            random_geometry(&r, DNN_CONV_DIRECT, full_or_short(400000, 20000));
        check_spec(conv_grad_spec(desc, i % 2 ? 0 : i % GRAD_MIXES), &r, false, vary);
    }
}

static void vary_threads(solved *s) {
    const size_t counts[] = {3, 2, 7, 64};
    for (size_t i = 0; i < full_or_short(COUNT(counts), 1); i++) {
        dnn_ctx ctx = i == 2 ? tiny_cache_ctx() : plain_ctx();
        backwards_pool pool;
        use_backwards_pool(&ctx, &pool, counts[i]);
        expect_same(all_reproduce(s, &ctx), s, &ctx);
    }
}

Test(grad_same_bits, any_thread_count) { for_each_layer(true, vary_threads); }

static void use_the_pool(solved *s) {
    dnn_ctx ctx = plain_ctx();
    start_pool(&ctx, 3);
    expect_same(all_reproduce(s, &ctx), s, &ctx);
    dnn_ctx_destroy(&ctx);
}

Test(grad_same_bits, the_bundled_pool) {
    require_threads();
    for_each_layer(false, use_the_pool);
}

/* The asked workspace serves both calls; the least serves dweights, and all of an inner product. */
static void vary_workspace(solved *s) {
    for (size_t round = 0; round < full_or_short(3, 2); round++) {
        counting_allocator allocator;
        backwards_pool pool;
        dnn_ctx ctx = {0};
        use_counting_allocator(&ctx, &allocator);
        use_backwards_pool(&ctx, &pool, 3);
        size_t bytes = round == 1 ? smallest_narrow_workspace() : 50001;
        if (round == 0)
            EXPECT_OK(grad_ask_workspace(&s->p, &ctx, &bytes));
        guarded workspace = use_workspace(&ctx, bytes, s->p.spec.guard);
        bool all = round == 0 || s->p.spec.gemm.n;
        expect_same(all ? all_reproduce(s, &ctx) : weights_reproduce(s, &ctx), s, &ctx);
        EXPECT(allocator.requests == 0 && guarded_margins_intact(&workspace));
        guarded_free(&workspace);
    }
}

Test(grad_same_bits, any_workspace) {
    for_each_layer(false, vary_workspace);
    for_each_random_geometry(vary_workspace);
}

/* A block of few taps then copies pixels that only the other taps meet. */
Test(grad_same_bits, wide_strides_in_any_workspace) {
    const size_t strides[] = {7, 16, 40, 100};
    const size_t inputs[] = {1, 3, 9};
    rng r = {4};
    for (size_t i = 0; i < full_or_short(12, 2); i++) {
        const size_t stride = strides[(i + 1) % COUNT(strides)];
        const dnn_conv_desc patches = {.batch = 2,
                                       .in_channels = inputs[i % COUNT(inputs)],
                                       .out_channels = full_or_short(70, 20),
                                       .in_size = {9 * stride + 3},
                                       .kernel = {stride + i % 2},
                                       .stride = {stride},
                                       .x_format = DNN_CHANNELS_FIRST};
        check_spec(conv_grad_spec(patches, 0), &r, true, vary_workspace);
    }
}

static void leave_out_a_result(solved *s) {
    const dnn_ctx ctx = plain_ctx();
    s->p.data[GRAD_DBIAS] = NULL;
    EXPECT_OK(grad_call_weights(&s->p, &ctx));
    EXPECT(has_its_bits(s, GRAD_DWEIGHTS));
    s->p.data[GRAD_DBIAS] = s->p.memory[GRAD_DBIAS].data;
    s->p.data[GRAD_DWEIGHTS] = s->p.data[GRAD_X] = NULL;
    EXPECT_OK(grad_call_weights(&s->p, &ctx));
    EXPECT(has_its_bits(s, GRAD_DBIAS));
}

Test(grad_same_bits, dweights_or_dbias_alone) {
    rng r = {3};
    for (size_t mix = 0; mix < 2; mix++) {
        const dnn_gemm_desc product = {.m = 9, .n = 21, .k = 5};
        check_spec(conv_grad_spec(square_layer(9, 21, 1, 3, 4), mix), &r, true, leave_out_a_result);
        check_spec(gemm_grad_spec(product, mix), &r, true, leave_out_a_result);
    }
}

typedef struct stack_job {
    solved *s;
    bool same;
} stack_job;

static void reproduce_here(void *arg, size_t index) {
    stack_job *job = arg;
    const dnn_ctx ctx = plain_ctx();
    (void)index;
    job->same = all_reproduce(job->s, &ctx);
}

static void use_a_small_stack(solved *s) {
    stack_job job = {s, false};
    run_on_threads(1, 65536, reproduce_here, &job);
    cr_assert(job.same, "%s", grad_text(&s->p));
}

Test(grad_same_bits, a_stack_of_64_kib) {
    require_threads();
    for_each_random_geometry(use_a_small_stack);
}

/* One tile holds all of these weights, so only the sum can be shared out. */
Test(grad, few_weights_with_a_long_sum_use_threads) {
    dnn_conv_desc layer = square_layer(1, 4, 1, 3, 28);
    layer.batch = 16;
    const grad_spec spec = conv_grad_spec(layer, 0);
    dnn_ctx ctx = plain_ctx();
    backwards_pool pool;
    grad_problem p;
    use_backwards_pool(&ctx, &pool, 4);
    grad_open(&p, &spec);
    p.data[GRAD_DBIAS] = NULL;
    EXPECT_OK(grad_call_weights(&p, &ctx));
    EXPECT(pool.most_tasks == 4);
    grad_close(&p);
}

Test(grad, workspace_does_not_grow_with_the_image) {
    const size_t channels[] = {3, 64, 256};
    for (size_t i = 0; i < 3 * COUNT(channels); i++) {
        dnn_conv_desc layer = square_layer(channels[i / 3], 64, 1, 3, 500);
        if (i % 3 == 2) { /* patches */
            layer.kernel[0] = 1;
            layer.kernel[1] = layer.stride[1] = 32;
        }
        layer.x_format = layer.y_format = (dnn_format)(i % 3 != 0);
        dnn_ctx ctx = plain_ctx();
        backwards_pool pool;
        size_t bytes;
        use_backwards_pool(&ctx, &pool, 2);
        EXPECT_OK(dnn_conv_grad_workspace_size_f32(&ctx, &layer, &bytes));
        EXPECT(bytes < ctx.threads * (6 << 20));
    }
}
