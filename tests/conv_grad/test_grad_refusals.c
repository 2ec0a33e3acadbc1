/* A gradient call with a bad argument names it, and writes nothing. */
#include "support/contexts.h"
#include "support/expect.h"
#include "support/grad_problem.h"

static const dnn_conv_desc LAYER = {
    .batch = 2, .in_channels = 6, .out_channels = 10, .in_size = {5, 6}, .kernel = {3, 3}};
static const dnn_gemm_desc PRODUCT = {.m = 5, .n = 10, .k = 6};

/* DNN_OK for a call that does not look at the spoiled argument. */
static void expect_statuses(grad_problem *p, const dnn_ctx *ctx, dnn_status data,
                            dnn_status weights, int line) {
    const dnn_status of_data = grad_call_data(p, ctx);
    const dnn_status of_weights = grad_call_weights(p, ctx);
    cr_assert(of_data == data && of_weights == weights, "line %d: \"%s\" and \"%s\"", line,
              dnn_status_text(of_data), dnn_status_text(of_weights));
    EXPECT(data == DNN_OK || grad_is_untouched(p, GRAD_DX));
    EXPECT(weights == DNN_OK ||
           (grad_is_untouched(p, GRAD_DWEIGHTS) && grad_is_untouched(p, GRAD_DBIAS)));
}

/* Makes both calls on q, a copy of `problem`, after `spoil` has changed it or ctx. */
#define EXPECT_REFUSED(problem, spoil, data, weights)                                              \
    do {                                                                                           \
        grad_problem q = problem;                                                                  \
        dnn_ctx ctx = plain_ctx();                                                                 \
        spoil;                                                                                     \
        expect_statuses(&q, &ctx, data, weights, __LINE__);                                        \
    } while (0)
#define EXPECT_BOTH_REFUSED(problem, spoil, status) EXPECT_REFUSED(problem, spoil, status, status)

static void for_f32_and_bf16(bool product, void (*check)(grad_problem p)) {
    for (size_t mix = 0; mix < 2; mix++) {
        const grad_spec spec = product ? gemm_grad_spec(PRODUCT, mix) : conv_grad_spec(LAYER, mix);
        grad_problem p;
        grad_open(&p, &spec);
        check(p);
        grad_close(&p);
    }
}

/* Each names the argument as the forward call would, though x and y change places inside. */
static void spoil_convolution(grad_problem p) {
    EXPECT_BOTH_REFUSED(p, q.spec.conv.in_channels = 0, DNN_ERR_CHANNELS);
    EXPECT_BOTH_REFUSED(p, q.spec.conv.groups = 3, DNN_ERR_GROUPS);
    EXPECT_BOTH_REFUSED(p, q.spec.conv.kernel[0] = 0, DNN_ERR_KERNEL);
    EXPECT_BOTH_REFUSED(p, q.spec.conv.in_size[1] = 0, DNN_ERR_IN_SIZE);
    EXPECT_BOTH_REFUSED(p, q.spec.conv.dilation[0] = 3, DNN_ERR_NO_OUTPUT);
    EXPECT_BOTH_REFUSED(p, q.spec.conv.output_padding[0] = 1, DNN_ERR_OUTPUT_PADDING);
    EXPECT_BOTH_REFUSED(p, q.spec.conv.y_format = (dnn_format)2, DNN_ERR_FORMAT);
    EXPECT_BOTH_REFUSED(p, q.spec.conv.weight_order = (dnn_weight_order)3, DNN_ERR_WEIGHT_ORDER);
    EXPECT_BOTH_REFUSED(p, q.spec.conv.ldx = 5, DNN_ERR_LDX);
    EXPECT_BOTH_REFUSED(p, q.spec.conv.ldy = 9, DNN_ERR_LDY);
    EXPECT_BOTH_REFUSED(p, q.spec.conv.ldx = SIZE_MAX / 8, DNN_ERR_OVERFLOW_X);
    EXPECT_BOTH_REFUSED(p, q.spec.conv.ldy = SIZE_MAX / 8, DNN_ERR_OVERFLOW_Y);
    EXPECT_BOTH_REFUSED(p, q.spec.conv.x_type = DNN_F16, DNN_ERR_X_TYPE);
    EXPECT_BOTH_REFUSED(p, q.spec.conv.y_type = DNN_S8, DNN_ERR_Y_TYPE);
    EXPECT_BOTH_REFUSED(p, q.spec.conv.post_op_count = 1, DNN_OK);
    EXPECT_REFUSED(p, q.data[GRAD_X] = NULL, DNN_OK, DNN_ERR_NULL_X);
    EXPECT_REFUSED(p, q.data[GRAD_DX] = NULL, DNN_ERR_NULL_X, DNN_OK);
    EXPECT_BOTH_REFUSED(p, q.data[GRAD_DY] = NULL, DNN_ERR_NULL_Y);
    EXPECT_REFUSED(p, q.data[GRAD_WEIGHTS] = NULL, DNN_ERR_NULL_WEIGHTS, DNN_OK);
}

Test(grad_refusals, convolution) { for_f32_and_bf16(false, spoil_convolution); }

static void spoil_product(grad_problem p) {
    EXPECT_BOTH_REFUSED(p, q.spec.gemm.trans_a = (dnn_trans)2, DNN_ERR_TRANS_A);
    EXPECT_BOTH_REFUSED(p, q.spec.gemm.trans_b = (dnn_trans)2, DNN_ERR_TRANS_B);
    EXPECT_BOTH_REFUSED(p, q.spec.gemm.lda = 5, DNN_ERR_LDA);
    EXPECT_BOTH_REFUSED(p, q.spec.gemm.ldb = 9, DNN_ERR_LDB);
    EXPECT_BOTH_REFUSED(p, q.spec.gemm.ldc = 9, DNN_ERR_LDC);
    EXPECT_BOTH_REFUSED(p, q.spec.gemm.ldb = SIZE_MAX / 8, DNN_ERR_OVERFLOW_B);
    EXPECT_BOTH_REFUSED(p, q.spec.gemm.a_type = DNN_F16, DNN_ERR_A_TYPE);
    EXPECT_BOTH_REFUSED(p, q.spec.gemm.c_type = DNN_S8, DNN_ERR_C_TYPE);
    EXPECT_BOTH_REFUSED(p, q.spec.gemm.post_op_count = 1, DNN_OK);
    EXPECT_REFUSED(p, q.data[GRAD_X] = NULL, DNN_OK, DNN_ERR_NULL_A);
    EXPECT_REFUSED(p, q.data[GRAD_DX] = NULL, DNN_ERR_NULL_A, DNN_OK);
    EXPECT_REFUSED(p, q.data[GRAD_WEIGHTS] = NULL, DNN_ERR_NULL_B, DNN_OK);
    EXPECT_BOTH_REFUSED(p, q.data[GRAD_DY] = NULL, DNN_ERR_NULL_C);
}

Test(grad_refusals, inner_product) { for_f32_and_bf16(true, spoil_product); }

static void spoil_what_both_share(grad_problem p) {
    EXPECT_BOTH_REFUSED(p, ctx.threads = 2, DNN_ERR_CTX_NOT_STARTED);
    EXPECT_REFUSED(p, q.data[GRAD_DX] = q.data[GRAD_DY], DNN_ERR_IN_PLACE, DNN_OK);
    EXPECT_REFUSED(p, q.data[GRAD_DX] = q.data[GRAD_WEIGHTS], DNN_ERR_IN_PLACE, DNN_OK);
    EXPECT_REFUSED(p, q.data[GRAD_DWEIGHTS] = q.data[GRAD_X], DNN_OK, DNN_ERR_IN_PLACE);
    EXPECT_REFUSED(p, q.data[GRAD_DWEIGHTS] = q.data[GRAD_DY], DNN_OK, DNN_ERR_IN_PLACE);
    EXPECT_REFUSED(p, q.data[GRAD_DBIAS] = q.data[GRAD_X], DNN_OK, DNN_ERR_IN_PLACE);
    EXPECT_REFUSED(p, q.data[GRAD_DBIAS] = q.data[GRAD_DY], DNN_OK, DNN_ERR_IN_PLACE);
    EXPECT_REFUSED(p, q.data[GRAD_DBIAS] = q.data[GRAD_DWEIGHTS], DNN_OK, DNN_ERR_IN_PLACE);
    if (p.spec.weight_type == DNN_BF16)
        EXPECT_REFUSED(p, q.spec.dweights_type = DNN_F16, DNN_OK, DNN_ERR_TYPE);
    EXPECT_STATUS(grad_ask_workspace(&p, NULL, NULL), DNN_ERR_NULL_RESULT, "result");
}

/* Whichever of dweights and dbias runs short of memory, neither is written. */
static void run_short_of_memory(grad_problem p) {
    if (p.spec.weight_type == DNN_F32) /* may need none */
        return;
    dnn_status status = DNN_ERR_WORKSPACE;
    size_t refusals = 0;
    for (size_t bytes = 1; status == DNN_ERR_WORKSPACE; bytes += 64, refusals++) {
        dnn_ctx ctx = plain_ctx();
        guarded workspace = use_workspace(&ctx, bytes, GUARD_END);
        status = grad_call_weights(&p, &ctx);
        EXPECT(status == DNN_OK ||
               (grad_is_untouched(&p, GRAD_DWEIGHTS) && grad_is_untouched(&p, GRAD_DBIAS)));
        guarded_free(&workspace);
    }
    EXPECT(status == DNN_OK && refusals > 1);
    status = DNN_ERR_NO_MEMORY;
    refusals = 0;
    while (status == DNN_ERR_NO_MEMORY) {
        dnn_ctx ctx = {0};
        counting_allocator allocator;
        use_counting_allocator(&ctx, &allocator);
        allocator.fail_at = ++refusals;
        status = grad_call_weights(&p, &ctx);
        EXPECT(allocator.live_blocks == 0);
        EXPECT(status == DNN_OK ||
               (grad_is_untouched(&p, GRAD_DWEIGHTS) && grad_is_untouched(&p, GRAD_DBIAS)));
    }
    EXPECT(status == DNN_OK && refusals > 1);
}

Test(grad_refusals, context_and_pointers) {
    for_f32_and_bf16(false, spoil_what_both_share);
    for_f32_and_bf16(true, spoil_what_both_share);
}

Test(grad_refusals, too_little_memory) {
    for_f32_and_bf16(false, run_short_of_memory);
    /* A shorter sum would run as a single block on the stack. */
    const dnn_gemm_desc long_product = {.m = 515, .n = 10, .k = 6};
    const grad_spec spec = gemm_grad_spec(long_product, 1);
    grad_problem p;
    grad_open(&p, &spec);
    run_short_of_memory(p);
    grad_close(&p);
}

Test(grad_refusals, no_descriptor) {
    const float in[1] = {0};
    float out[1];
    size_t size;
    EXPECT_STATUS(dnn_conv_grad_x_f32(NULL, NULL, in, in, out), DNN_ERR_NULL_DESC, "desc");
    EXPECT_STATUS(dnn_conv_grad_weights_f32(NULL, NULL, in, in, 0, out, NULL), DNN_ERR_NULL_DESC,
                  "desc");
    EXPECT_STATUS(dnn_conv_grad_workspace_size_f32(NULL, NULL, &size), DNN_ERR_NULL_DESC, "desc");
    EXPECT_STATUS(dnn_gemm_grad_a_f32(NULL, NULL, in, in, out), DNN_ERR_NULL_DESC, "desc");
    EXPECT_STATUS(dnn_gemm_grad_b_f32(NULL, NULL, in, in, 0, out, NULL), DNN_ERR_NULL_DESC, "desc");
    EXPECT_STATUS(dnn_gemm_grad_workspace_size_f32(NULL, NULL, &size), DNN_ERR_NULL_DESC, "desc");
}

Test(grad_refusals, adjoint) {
    dnn_conv_desc tflite = LAYER;
    dnn_conv_desc empty = LAYER;
    dnn_conv_desc adjoint = {.batch = 77};
    tflite.weight_order = DNN_WEIGHTS_TFLITE;
    empty.kernel[0] = 6;
    EXPECT_STATUS(dnn_conv_adjoint(NULL, &adjoint), DNN_ERR_NULL_DESC, "desc");
    EXPECT_STATUS(dnn_conv_adjoint(&LAYER, NULL), DNN_ERR_NULL_RESULT, "result");
    EXPECT_STATUS(dnn_conv_adjoint(&tflite, &adjoint), DNN_ERR_WEIGHT_ORDER, "weight_order");
    EXPECT_STATUS(dnn_conv_adjoint(&empty, &adjoint), DNN_ERR_NO_OUTPUT, "output");
    EXPECT(adjoint.batch == 77 && adjoint.in_channels == 0);
}
