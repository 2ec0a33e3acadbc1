/* The graph's interface: errors, memory, threads, size, and the nodes that call one operator. */
#include "support/contexts.h"
#include "support/expect.h"
#include "support/graph_arrays.h"
#include "support/graph_model.h"
#include "support/system.h"
#include <stdlib.h>

static dnn_graph *new_graph(void) {
    const dnn_ctx ctx = plain_ctx();
    dnn_graph *g;
    EXPECT_OK(dnn_graph_create(&ctx, &g));
    return g;
}

static void compile(dnn_graph *g, const dnn_graph_options *options) {
    cr_assert(dnn_graph_compile(NULL, g, options) == DNN_OK, "%s", dnn_graph_error(g));
}

static dnn_status run(const dnn_graph *g, const void *const *inputs, void *y) {
    const size_t size = dnn_graph_arena_size(g);
    const dnn_graph_io io = {inputs, (void *[]){y}, malloc(size), size, NULL, NULL};
    const dnn_status status = dnn_graph_run(NULL, g, &io);
    free(io.arena);
    return status;
}

static dnn_tensor *relu(dnn_graph *g, dnn_tensor *x) {
    return dnn_graph_eltwise(g, dnn_post_relu(), x);
}

/* ---- Errors ---------------------------------------------------------------------------------- */

static void expect_refusal(dnn_graph *g, dnn_status status, const char *text) {
    cr_assert(dnn_graph_compile(NULL, g, NULL) == status && strstr(dnn_graph_error(g), text),
              "\"%s\", expected \"%s\"", dnn_graph_error(g), text);
    EXPECT(dnn_graph_run(NULL, g, &(dnn_graph_io){0}) == DNN_ERR_GRAPH_STATE);
    dnn_graph_destroy(g);
}

Test(graph, the_first_error_names_its_node) {
    dnn_graph *g = new_graph();
    dnn_tensor *x = dnn_graph_input(g, DNN_F32, SHAPE(2, 2, 3));
    x = dnn_graph_name(g, "fc", dnn_graph_matmul(g, NULL, x, x, NULL));
    EXPECT(dnn_graph_softmax(g, NULL, 7, x) == NULL);
    expect_refusal(g, DNN_ERR_GRAPH_SHAPE,
                   "node 1 (matmul \"fc\"): the inner sizes of a and b differ; "
                   "it reads f32[2,3], f32[2,3]");
}

Test(graph, cycles_and_unbound_tensors_are_named) {
    dnn_graph *g = new_graph();
    dnn_tensor *later = dnn_graph_placeholder(g);
    dnn_graph_bind(g, later, dnn_graph_name(g, "loop", relu(g, relu(g, later))));
    expect_refusal(g, DNN_ERR_GRAPH_CYCLE, "node 2 (eltwise \"loop\"): it is in a cycle");

    g = new_graph();
    later = dnn_graph_placeholder(g);
    dnn_graph_bind(g, later, later);
    expect_refusal(g, DNN_ERR_GRAPH_CYCLE, "node 0 (placeholder)");

    g = new_graph();
    dnn_graph_output(g, dnn_graph_name(g, "lost", dnn_graph_placeholder(g)));
    expect_refusal(g, DNN_ERR_GRAPH_UNBOUND, "\"lost\"): it was never bound");

    g = new_graph();
    later = dnn_graph_placeholder(g);
    dnn_graph_softmax(g, NULL, 1, later);
    dnn_graph_bind(g, later, dnn_graph_input(g, DNN_F32, SHAPE(1, 4)));
    expect_refusal(g, DNN_ERR_AXIS, "node 1 (softmax)");
}

static void pool_as(dnn_graph *g, dnn_shape shape, dnn_tensor *x) {
    dnn_graph_pool(g, NULL, dnn_graph_reshape(g, shape, x));
}

/* Adds one faulty node to an image x, and says what is expected. NULL after the last. */
static const char *add_fault(dnn_graph *g, dnn_tensor *x, int fault) {
    static const float data[6];
    const dnn_post_op op = dnn_post_bias(data);
    dnn_tensor *w = dnn_graph_constant(g, DNN_F32, SHAPE(4, 2, 3, 1, 1), data);
    switch (fault) {
    case 0: relu(g, NULL); return "(eltwise): an input is NULL";
    case 1: dnn_graph_eltwise(g, op, x); return "has an operand";
    case 2: dnn_graph_conv(g, NULL, w, x, NULL); return "differ in their input channels";
    case 3: dnn_graph_conv(g, NULL, x, w, x); return "(conv): bias is not";
    case 4: dnn_graph_binary(g, DNN_BINARY_SUB, x, w); return "(sub): the shapes cannot";
    case 5: dnn_graph_binary(g, (dnn_binary_op)15, x, x); return "(binary): desc.op";
    case 6: dnn_graph_reshape(g, SHAPE(2, 5, DNN_GRAPH_INFER), x); return "number of elements";
    case 7: dnn_graph_transpose(g, 4, (size_t[]){0, 1, 1, 2}, x); return "each axis once";
    case 8: dnn_graph_transpose(g, 4, NULL, x); return "order is NULL";
    case 9: dnn_graph_concat(g, 0, 2, (dnn_tensor *[]){x, w}); return "along another axis";
    case 10: dnn_graph_concat(g, 0, 0, NULL); return "no inputs";
    case 11: dnn_graph_concat(g, 0, SIZE_MAX, &x); return "too many inputs";
    case 12: dnn_graph_lrn(g, NULL, x); return "(lrn): desc.scale, p";
    case 13: dnn_graph_pool(g, &(dnn_pool_desc){.post_op_count = 1}, x); return "no post-ops";
    case 14: dnn_graph_quantize(g, DNN_S8, &(dnn_scaling){.scale = -1}, x); return "a scale";
    case 15: dnn_graph_attention(g, NULL, x, w, w, NULL); return "do not suit one another";
    case 16: dnn_graph_input(g, DNN_U4, SHAPE(1, 2)); return "(input): type";
    case 17: dnn_graph_input(g, DNN_F32, SHAPE(9, 1)); return "rank";
    case 18: dnn_graph_input(g, DNN_F32, SHAPE(3, 0, SIZE_MAX / 2, 4)); return "overflows";
    case 19: dnn_graph_constant(g, DNN_F32, SHAPE(1, 2), NULL); return "its data is NULL";
    case 20: dnn_graph_bind(g, x, w); return "(input): it is not an unbound placeholder";
    case 21: relu(g, dnn_graph_cast(g, DNN_S8, x)); return "(eltwise): desc.x_type";
    case 22: pool_as(g, SHAPE(2, 16, 3), x); return "(pool): x needs a batch";
    case 23: pool_as(g, SHAPE(6, 1, 2, 2, 2, 2, 3), x); return "one to three more axes";
    default: return NULL;
    }
}

Test(graph, each_fault_gives_its_cause) {
    const char *cause = "";
    for (int fault = 0; cause; fault++) {
        dnn_graph *g = new_graph();
        cause = add_fault(g, dnn_graph_input(g, DNN_F32, SHAPE(4, 1, 4, 4, 3)), fault);
        EXPECT((dnn_graph_compile(NULL, g, NULL) != DNN_OK) == (cause != NULL));
        cr_assert(!cause || strstr(dnn_graph_error(g), cause), "%s: %s", cause, dnn_graph_error(g));
        dnn_graph_destroy(g);
    }
}

Test(graph, calls_out_of_turn_are_refused) {
    dnn_graph *g = new_graph();
    dnn_graph *other = new_graph();
    dnn_tensor *x = dnn_graph_input(g, DNN_F32, SHAPE(1, 1));
    relu(other, x);
    expect_refusal(other, DNN_ERR_GRAPH_TENSOR, "another graph");
    EXPECT(relu(NULL, x) == NULL && dnn_graph_compile(NULL, NULL, NULL) == DNN_ERR_NULL_GRAPH);
    dnn_graph_output(g, relu(g, x));
    compile(g, NULL);
    EXPECT(relu(g, x) == NULL && dnn_graph_compile(NULL, g, NULL) == DNN_ERR_GRAPH_STATE);
    float in = 2;
    float out = 7;
    EXPECT(run(g, (const void *[]){NULL}, &out) == DNN_ERR_GRAPH_UNBOUND);
    EXPECT(run(g, (const void *[]){&in}, NULL) == DNN_ERR_NULL_RESULT);
    EXPECT(dnn_graph_run(NULL, g, NULL) == DNN_ERR_NULL_IO);
    const dnn_graph_io cramped = {(const void *[]){&in}, (void *[]){&out}, &out, 1, NULL, NULL};
    EXPECT(dnn_graph_run(NULL, g, &cramped) == DNN_ERR_ARENA && out == 7);
    EXPECT(run(g, (const void *[]){&in}, &out) == DNN_OK && out == 2);
    dnn_graph_destroy(g);
}

Test(graph, an_arena_beyond_the_address_space_is_refused) {
    dnn_graph *g = new_graph();
    dnn_tensor *x = dnn_graph_input(g, DNN_F32, SHAPE(2, 2, PTRDIFF_MAX / 10));
    dnn_tensor *y = dnn_graph_transpose(g, 2, (size_t[]){1, 0}, x);
    y = dnn_graph_shuffle(g, NULL, 1, y);
    dnn_graph_output(g, dnn_graph_reduce(g, NULL, y));
    expect_refusal(g, DNN_ERR_OVERFLOW_TENSOR, "(shuffle): the arena overflows");
}

/* ---- Nodes against their operators ----------------------------------------------------------- */

static float *drawn_floats(void) {
    static float floats[200];
    rng r = {5};
    for (size_t i = 0; i < COUNT(floats); i++)
        floats[i] = random_float(&r);
    return floats;
}

/* The graph's one input is `x`. */
static void expect_result(dnn_graph *g, dnn_tensor *y, const void *x, const void *expected,
                          size_t bytes) {
    guarded actual = guarded_new(bytes, GUARD_END);
    dnn_graph_output(g, y);
    compile(g, NULL);
    EXPECT_OK(run(g, (const void *[]){x}, actual.data));
    cr_assert(same_bytes(actual.data, expected, bytes), "%s differs", steps_of(g));
    guarded_free(&actual);
    dnn_graph_destroy(g);
}

Test(graph, each_weight_order_gives_the_filter) {
    const dnn_ctx ctx = plain_ctx();
    const float *data = drawn_floats();
    const dnn_shape shapes[] = {{3, {6, 2, 3}}, {3, {6, 3, 2}}, {3, {3, 2, 6}}, {3, {4, 3, 3}}};
    for (size_t i = 0; i < COUNT(shapes); i++) {
        dnn_conv_desc desc = {.groups = 2, .stride = {2}, .transposed = i == 3};
        desc.weight_order = (dnn_weight_order)(i % 3);
        desc.y_format = DNN_CHANNELS_FIRST;
        dnn_graph *g = new_graph();
        dnn_tensor *x = dnn_graph_input(g, DNN_F32, SHAPE(3, 1, 5, 4));
        x = dnn_graph_conv(g, &desc, x, dnn_graph_constant(g, DNN_F32, shapes[i], data + 50), NULL);
        desc.batch = 1;
        desc.in_channels = 4;
        desc.out_channels = 6;
        desc.in_size[0] = 5;
        desc.kernel[0] = 3;
        float y[6 * 11];
        EXPECT_OK(dnn_conv_f32(&ctx, &desc, data, data + 50, y));
        expect_result(g, x, data, y, sizeof *y * 6 * (desc.transposed ? 11 : 2));
    }
}

Test(graph, lrn_shuffle_and_argmax_match_their_operators) {
    const dnn_ctx ctx = plain_ctx();
    const dnn_shape shape = {3, {2, 5, 6}};
    const dnn_lrn_desc lrn = {.shape = shape, .size = 3, .alpha = 2, .beta = 0.75F};
    const dnn_shuffle_desc shuffle = {.shape = shape, .groups = 2};
    float normed[60], shuffled[60];
    int32_t indices[12];
    EXPECT_OK(dnn_lrn_f32(&ctx, &lrn, drawn_floats(), normed));
    EXPECT_OK(dnn_shuffle(&ctx, &shuffle, -1, normed, shuffled));
    EXPECT_OK(dnn_argmax_f32(&ctx, &(dnn_argmax_desc){.shape = shape}, 1, shuffled, indices));
    dnn_graph *g = new_graph();
    dnn_tensor *y = dnn_graph_lrn(g, &lrn, dnn_graph_input(g, DNN_F32, shape));
    y = dnn_graph_argmax(g, NULL, 1, dnn_graph_shuffle(g, &shuffle, -1, y));
    expect_result(g, y, drawn_floats(), indices, sizeof indices);
}

Test(graph, grouped_causal_attention_matches_its_operator) {
    const dnn_ctx ctx = plain_ctx();
    const float *data = drawn_floats();
    dnn_attention_desc desc = {.causal = DNN_CAUSAL_BOTTOM_RIGHT};
    dnn_graph *g = new_graph();
    dnn_tensor *q = dnn_graph_input(g, DNN_F32, SHAPE(3, 3, 4, 5));
    dnn_tensor *kv = dnn_graph_constant(g, DNN_F32, SHAPE(3, 2, 6, 5), data + 60);
    dnn_tensor *mask = dnn_graph_constant(g, DNN_F32, SHAPE(1, 6), data + 120);
    q = dnn_graph_transpose(g, 3, (size_t[]){1, 0, 2}, q);
    dnn_tensor *y = dnn_graph_attention(g, &desc, q, kv, kv, mask);
    desc.batch = 1;
    desc.heads = 4;
    desc.kv_heads = 2;
    desc.head_size = 5;
    desc.q_length = 3;
    desc.kv_length = 6;
    desc.q_strides = (dnn_head_strides){0, 5, 20};
    desc.mask = (dnn_attention_mask){.data = data + 120, .type = DNN_F32};
    float out[60];
    EXPECT_OK(dnn_attention_f32(&ctx, &desc, data, data + 60, data + 60, out));
    expect_result(g, y, data, out, sizeof out);
}

Test(graph, empty_tensors_and_int8_pooling) {
    dnn_graph *g = new_graph();
    dnn_tensor *none = dnn_graph_input(g, DNN_F32, SHAPE(2, 2, 0));
    dnn_tensor *y = dnn_graph_matmul(g, &(dnn_gemm_desc){.trans_b = DNN_TRANS}, none, none, NULL);
    y = dnn_graph_concat(g, 1, 2, (dnn_tensor *[]){relu(g, none), y});
    expect_result(g, y, NULL, (float[4]){0}, 4 * sizeof(float));

    g = new_graph();
    y = dnn_graph_pool(g, NULL, dnn_graph_input(g, DNN_S8, SHAPE(3, 1, 2, 2)));
    expect_result(g, y, (int8_t[]){-4, 9, -3, 2}, (int8_t[]){-3, 9}, 2);
}

Test(graph, winograd_runs_only_if_allowed) {
    enum { SIDE = 16, CHANNELS = 32, PIXELS = SIDE * SIDE * CHANNELS };
    dnn_conv_desc desc = {.batch = 1,
                          .in_channels = CHANNELS,
                          .out_channels = CHANNELS,
                          .in_size = {SIDE, SIDE},
                          .kernel = {3, 3},
                          .pad_begin = {1, 1},
                          .pad_end = {1, 1}};
    if (short_sweeps)
        return;
    const dnn_ctx ctx = plain_ctx();
    guarded floats = guarded_new(sizeof(float) * 3 * PIXELS, GUARD_END);
    float *y = floats.data;
    float *data = y + PIXELS;
    rng r = {3};
    for (size_t i = 0; i < (size_t)2 * PIXELS; i++)
        data[i] = random_float(&r);
    for (int allowed = 0; allowed < 2; allowed++) {
        dnn_graph *g = new_graph();
        dnn_tensor *x = dnn_graph_input(g, DNN_F32, SHAPE(4, 1, SIDE, SIDE, CHANNELS));
        dnn_tensor *w = dnn_graph_constant(g, DNN_F32, SHAPE(4, CHANNELS, CHANNELS, 3, 3), data);
        dnn_graph_output(g, dnn_graph_conv(g, &desc, x, w, NULL));
        compile(g, &(dnn_graph_options){.winograd = allowed});
        dnn_conv_desc by_hand = desc;
        by_hand.path = allowed ? DNN_CONV_AUTO : DNN_CONV_DIRECT;
        guarded expected = guarded_new(sizeof(float) * PIXELS, GUARD_END);
        EXPECT_OK(dnn_conv_f32(&ctx, &by_hand, data, data, expected.data));
        EXPECT_OK(run(g, (const void *[]){data}, y));
        EXPECT(same_bytes(y, expected.data, expected.bytes));
        guarded_free(&expected);
        dnn_graph_destroy(g);
    }
    guarded_free(&floats);
}

/* ---- Looking inside -------------------------------------------------------------------------- */

static void append_text(void *user, const char *text, size_t length) {
    EXPECT(strlen(user) + length < 1024);
    strncat(user, text, length);
}

static uint64_t ticking_clock(void) {
    static uint64_t now;
    return now += 5;
}

Test(graph, steps_are_listed_timed_and_drawn) {
    dnn_graph *g = new_graph();
    dnn_tensor *later = dnn_graph_placeholder(g);
    dnn_tensor *y = dnn_graph_softmax(g, NULL, -1, later);
    dnn_tensor *x = dnn_graph_input(g, DNN_F32, SHAPE(2, 1, 2));
    dnn_tensor *sum = dnn_graph_name(g, "a\"b\\\n&", dnn_graph_binary(g, DNN_BINARY_ADD, x, x));
    dnn_tensor_info info;
    EXPECT(dnn_graph_tensor_info(g, y, &info) == DNN_ERR_GRAPH_STATE);
    EXPECT(dnn_graph_tensor_info(g, sum, &info) == DNN_OK && info.shape.dims[1] == 2);
    dnn_graph_bind(g, later, relu(g, sum));
    dnn_graph_output(g, y);
    compile(g, NULL);
    EXPECT(strcmp(steps_of(g), "add+eltwise softmax") == 0);
    EXPECT(dnn_graph_tensor_info(g, y, &info) == DNN_OK && info.step == 1);
    dnn_step_info step;
    EXPECT(dnn_graph_step_info(g, 2, &step) == DNN_ERR_INDEX);
    EXPECT_OK(dnn_graph_step_info(g, 0, &step));
    EXPECT(strcmp(step.op, "add") == 0 && step.type == DNN_F32 && step.name[0] == 'a');

    float in[2] = {-1, -2};
    float out[2];
    float arena[64];
    uint64_t times[2];
    const dnn_graph_io io = {(const void *[]){in}, (void *[]){out}, arena,
                             sizeof arena,         times,           ticking_clock};
    EXPECT_OK(dnn_graph_run(NULL, g, &io));
    EXPECT(is_close(out[0], 0.5, 1e-6) && times[0] == 5 && times[1] == 5);

    char dot[1024] = "";
    EXPECT_OK(dnn_graph_write_dot(g, append_text, dot));
    cr_assert(
        strstr(dot, "label=\"step 0\";  n3 [label=\"add\\na\\\"b\\\\ &amp;\\nf32[1,2]\"]; }") &&
            strstr(dot, "n4 -> n1;") && !strstr(dot, "placeholder"),
        "%s", dot);
    dnn_graph_destroy(g);
}

/* ---- Memory and threads ---------------------------------------------------------------------- */

/* Arrays of this many floats get blocks of their own, so each of them can fail. */
static void add_wide_layers(model *m) {
    const dims image = {{1, 1, 1, 2}};
    const dims filter = {{1100, 2, 1, 1}};
    const dnn_scaling scaling = {.scale = 0.01F};
    value x = model_input(m, DNN_F32, image);
    value y = model_conv(m, DNN_CHANNELS_LAST, x, model_constant(m, DNN_F32, filter), true);
    y = model_norm(m, DNN_NORM_BATCH, DNN_CHANNELS_LAST, y);
    model_output(m, model_norm(m, DNN_NORM_BATCH, DNN_CHANNELS_LAST, y));
    x = model_dequantize(m, scaling, -1, model_input(m, DNN_S8, image));
    y = model_dequantize(m, scaling, 0, model_constant(m, DNN_S8, filter));
    y = model_conv(m, DNN_CHANNELS_LAST, x, y, true);
    model_output(m, model_quantize(m, DNN_S8, scaling, y));
}

Test(graph, any_allocation_may_fail_and_a_run_makes_none) {
    for (uint32_t seed = short_sweeps; seed < full_or_short(12, 3); seed++) {
        dnn_status status = DNN_ERR_NO_MEMORY;
        for (size_t fail_at = 1; status != DNN_OK; fail_at++) {
            heap_tally t = {fail_at, 0, 0};
            const dnn_ctx ctx = {.allocator = {tally_allocate, tally_release, &t}};
            model *m = model_new(&ctx, seed);
            seed ? model_draw(m, 20, false) : add_wide_layers(m);
            status = model_compile(m, &ctx, true);
            const size_t requests = t.requests;
            if (requests >= fail_at)
                EXPECT(status == (m->graph ? DNN_ERR_NO_MEMORY : DNN_ERR_NULL_GRAPH));
            else
                model_check(m, &ctx, dnn_graph_error(m->graph));
            model_free(m);
            EXPECT(t.requests == requests && t.live == 0);
        }
    }
}

Test(graph, any_context_gives_the_same_bits) {
    for (uint32_t seed = 1; seed <= full_or_short(20, 2); seed++) {
        dnn_ctx one = plain_ctx();
        dnn_ctx many = tiny_cache_ctx();
        backwards_pool pool;
        use_backwards_pool(&many, &pool, 5);
        uint32_t hashes[4];
        for (size_t i = 0; i < 2; i++) {
            model *m = model_new(&one, seed);
            model_draw(m, 30, seed % 2);
            EXPECT_OK(model_compile(m, i ? &many : &one, true));
            hashes[2 * i] = model_check(m, &one, "one thread");
            hashes[2 * i + 1] = model_check(m, &many, "five threads");
            model_free(m);
        }
        EXPECT(hashes[0] == hashes[1] && hashes[0] == hashes[2] && hashes[0] == hashes[3]);
    }
}

enum { RUNNERS = 3, WIDTH = 64 };

typedef struct shared_run {
    const dnn_ctx *ctx;
    const dnn_graph *graph;
    float x[RUNNERS][WIDTH * WIDTH], y[RUNNERS][WIDTH * WIDTH], alone[RUNNERS][WIDTH * WIDTH];
    bool wrong[RUNNERS];
} shared_run;

static void run_repeatedly(void *arg, size_t i) {
    shared_run *s = arg;
    const size_t size = dnn_graph_arena_size(s->graph);
    const dnn_graph_io io = {
        (const void *[]){s->x[i]}, (void *[]){s->y[i]}, malloc(size), size, NULL, NULL};
    for (size_t round = 0; round < full_or_short(50, 2); round++)
        s->wrong[i] |= dnn_graph_run(s->ctx, s->graph, &io) != DNN_OK ||
                       !same_bytes(s->y[i], s->alone[i], sizeof s->y[i]);
    free(io.arena);
}

Test(graph, threads_share_one_graph) {
    dnn_ctx ctx = plain_ctx();
    start_pool(&ctx, 2);
    dnn_graph *g = new_graph();
    dnn_tensor *x = dnn_graph_input(g, DNN_F32, SHAPE(2, WIDTH, WIDTH));
    dnn_tensor *y = dnn_graph_norm(g, NULL, dnn_graph_matmul(g, NULL, x, x, NULL));
    dnn_graph_output(g, dnn_graph_binary(g, DNN_BINARY_ADD, dnn_graph_softmax(g, NULL, 0, y), y));
    compile(g, NULL);
    guarded memory = guarded_new(sizeof(shared_run), GUARD_START);
    shared_run *s = memory.data;
    s->ctx = &ctx;
    s->graph = g;
    rng r = {9};
    for (size_t i = 0; i < RUNNERS; i++) {
        for (size_t j = 0; j < COUNT(s->x[i]); j++)
            s->x[i][j] = random_float(&r);
        EXPECT_OK(run(g, (const void *[]){s->x[i]}, s->alone[i]));
        s->wrong[i] = false;
    }
    run_on_threads(RUNNERS, SMALL_STACK, run_repeatedly, s);
    EXPECT(!s->wrong[0] && !s->wrong[1] && !s->wrong[2]);
    guarded_free(&memory);
    dnn_graph_destroy(g);
    dnn_ctx_destroy(&ctx);
}

/* ---- Large graphs ---------------------------------------------------------------------------- */

/* Added from the last to the first, so that sorting must go all the way down. */
static void add_one_2000_times(void *arg, size_t unfused) {
    const dnn_ctx ctx = plain_ctx();
    const float one = 1;
    const float zero = 0;
    dnn_graph *g;
    dnn_graph_create(&ctx, &g);
    dnn_tensor *step = dnn_graph_constant(g, DNN_F32, SHAPE(0, 0), &one);
    dnn_tensor *wanted = dnn_graph_placeholder(g);
    dnn_graph_output(g, wanted);
    for (int i = 0; i < 2000; i++) {
        dnn_tensor *before = dnn_graph_placeholder(g);
        dnn_graph_bind(g, wanted, dnn_graph_binary(g, DNN_BINARY_ADD, before, step));
        wanted = before;
    }
    dnn_graph_bind(g, wanted, dnn_graph_input(g, DNN_F32, SHAPE(0, 0)));
    if (dnn_graph_compile(&ctx, g, &(dnn_graph_options){.no_fusion = unfused}) == DNN_OK)
        run(g, (const void *[]){&zero}, (float *)arg + unfused);
    dnn_graph_destroy(g);
}

Test(graph, a_deep_graph_needs_no_deep_stack) {
    float results[2] = {0, 0};
    run_on_threads(2, SMALL_STACK, add_one_2000_times, results);
    EXPECT(all_equal(results, 2, 2000));
}

/* Too many to plan by size. Tensor i is full of i, and each is summed at some later time. */
Test(graph, many_live_tensors_never_share_memory) {
    enum { TENSORS = 500, ALIVE = 50 };
    require_threads(); /* without a system, there is no room for the nodes */
    const dnn_reduce_desc largest = {.op = DNN_REDUCE_MAX};
    const dnn_reduce_desc least = {.op = DNN_REDUCE_MIN};
    dnn_graph *g = new_graph();
    dnn_tensor *count = dnn_graph_input(g, DNN_F32, SHAPE(3, 1, 1, 1));
    dnn_tensor *sum = count;
    dnn_tensor *alive[ALIVE] = {NULL};
    rng r = {2};
    for (size_t i = 0; i < TENSORS + ALIVE; i++) {
        dnn_tensor **slot = &alive[i < TENSORS ? random_below(&r, ALIVE) : i - TENSORS];
        for (size_t end = 0; *slot && end < 2; end++)
            sum = dnn_graph_binary(g, DNN_BINARY_ADD, sum,
                                   dnn_graph_reduce(g, end ? &largest : &least, *slot));
        count = dnn_graph_eltwise(g, dnn_post_linear(1, 1), count);
        *slot = dnn_graph_resample(g, &(dnn_resample_desc){.out_size = {1 + random_below(&r, 200)}},
                                   count);
    }
    expect_result(g, sum, &(float){0}, &(float){TENSORS * (TENSORS + 1)}, sizeof(float));
}

Test(graph, too_many_nodes_are_refused) {
    if (short_sweeps)
        return;
    dnn_graph *g = new_graph();
    size_t added = 0;
    while (dnn_graph_placeholder(g))
        added++;
    EXPECT(added == DNN_GRAPH_MAX_NODES);
    expect_refusal(g, DNN_ERR_GRAPH_LIMIT, "too many nodes");
}

Test(graph, element_wise_steps_work_in_place) {
    dnn_graph *g = new_graph();
    dnn_tensor *y = dnn_graph_input(g, DNN_F32, SHAPE(2, 16, 64));
    for (int i = 0; i < 4; i++)
        y = dnn_graph_norm(g, NULL, dnn_graph_softmax(g, NULL, 1, relu(g, y)));
    dnn_graph_output(g, y);
    compile(g, &(dnn_graph_options){.no_fusion = true});
    EXPECT(dnn_graph_arena_size(g) < sizeof(float) * 2 * 16 * 64);
    dnn_graph_destroy(g);
}

/* Every layer's weights are the same zeros. */
static dnn_tensor *resnet_conv(dnn_graph *g, const float *zeros, size_t outputs, size_t side,
                               size_t stride, dnn_tensor *x) {
    dnn_tensor_info in;
    EXPECT_OK(dnn_graph_tensor_info(g, x, &in));
    const ptrdiff_t pad = (ptrdiff_t)side / 2;
    const dnn_conv_desc desc = {
        .stride = {stride, stride}, .pad_begin = {pad, pad}, .pad_end = {pad, pad}};
    const dnn_shape filter = {4, {outputs, in.shape.dims[3], side, side}};
    return dnn_graph_conv(g, &desc, x, dnn_graph_constant(g, DNN_F32, filter, zeros), NULL);
}

static dnn_tensor *bottleneck(dnn_graph *g, const float *zeros, size_t width, size_t stride,
                              bool projects, dnn_tensor *x) {
    dnn_tensor *y = relu(g, resnet_conv(g, zeros, width, 1, 1, x));
    y = relu(g, resnet_conv(g, zeros, width, 3, stride, y));
    x = projects ? resnet_conv(g, zeros, 4 * width, 1, stride, x) : x;
    y = resnet_conv(g, zeros, 4 * width, 1, 1, y);
    return relu(g, dnn_graph_binary(g, DNN_BINARY_ADD, y, x));
}

/* The short form stops after the first block of the second stage, by when the peak is past. */
Test(graph, resnet_50_fits_in_10_megabytes) {
    require_threads(); /* without a system, there is no room for the weights */
    const size_t blocks[] = {3, full_or_short(4, 1), 6, 3};
    float *zeros = calloc(full_or_short(512, 128) * 512 * 9, sizeof *zeros);
    const dnn_pool_desc pool = {
        .kernel = {3, 3}, .stride = {2, 2}, .pad_begin = {1, 1}, .pad_end = {1, 1}};
    dnn_graph *g = new_graph();
    dnn_tensor *y = dnn_graph_input(g, DNN_F32, SHAPE(4, 1, 224, 224, 3));
    y = dnn_graph_pool(g, &pool, relu(g, resnet_conv(g, zeros, 64, 7, 2, y)));
    for (size_t stage = 0; stage < full_or_short(4, 2); stage++)
        for (size_t block = 0; block < blocks[stage]; block++)
            y = bottleneck(g, zeros, (size_t)64 << stage, stage && !block ? 2 : 1, !block, y);
    dnn_graph_output(g, dnn_graph_pool(g, &(dnn_pool_desc){.kind = DNN_POOL_AVERAGE}, y));
    compile(g, NULL);
    free(zeros);
    EXPECT(dnn_graph_step_count(g) == full_or_short(55, 17));
    cr_assert(dnn_graph_arena_size(g) <= 10000000, "%u bytes", (unsigned)dnn_graph_arena_size(g));
    dnn_graph_destroy(g);
}
