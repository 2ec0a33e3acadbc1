/* Models: one copy of the weights for every shape and thread, and shapes that depend on data. */
#include "support/contexts.h"
#include "support/expect.h"
#include "support/graph_arrays.h"
#include "support/sweep.h"
#include "support/system.h"

enum { K = 24, N = 20, MOST_ROWS = 12 };

static float x[MOST_ROWS][K];
static _Alignas(4) unsigned char file[1 + sizeof(float[N][K])]; /* its weights are not aligned */

static float weight(size_t n, size_t k) { return (float)((n * 7 + k * 3) % 11) - 5; }

static void fill(void) {
    for (size_t i = 0; i < (size_t)N * K; i++)
        memcpy(file + 1 + i * sizeof(float), &(float){weight(i / K, i % K)}, sizeof(float));
    for (size_t i = 0; i < (size_t)MOST_ROWS * K; i++)
        x[i / K][i % K] = (float)(i % 13) - 6;
}

/* x times the weights, times its number of rows. */
static dnn_tensor *layer(dnn_graph *g, dnn_tensor *rows) {
    dnn_tensor_info info = {0};
    dnn_graph_tensor_info(g, rows, &info);
    const float count = (float)info.shape.dims[0];
    dnn_tensor *w = dnn_graph_transpose(g, 2, (size_t[]){1, 0},
                                        dnn_graph_constant(g, DNN_F32, SHAPE(2, N, K), file + 1));
    dnn_tensor *y = dnn_graph_matmul(g, NULL, rows, dnn_graph_cast(g, DNN_F32, w), NULL);
    return dnn_graph_binary(g, DNN_BINARY_MUL, y,
                            dnn_graph_literal(g, DNN_F32, SHAPE(0, 0), &count));
}

static void build_layer(void *user, dnn_graph *g, const dnn_array *inputs) {
    (void)user;
    dnn_graph_output(g, layer(g, dnn_graph_input(g, DNN_F32, inputs->shape)));
}

/* The same on as many rows as the second input adds up to. `user` says whether to keep x. */
static void build_counted(void *user, dnn_graph *g, const dnn_array *inputs) {
    dnn_tensor *rows =
        dnn_graph_eltwise(g, dnn_post_clamp(-9, 9), dnn_graph_input(g, DNN_F32, inputs[0].shape));
    dnn_tensor *total = dnn_graph_reduce(g, NULL, dnn_graph_input(g, DNN_S32, inputs[1].shape));
    dnn_tensor *after = dnn_graph_eltwise(g, dnn_post_abs(), rows);
    dnn_graph_evaluate(g, *(const bool *)user ? 3 : 2, (dnn_tensor *[]){total, after, rows});
    const int32_t *count = dnn_graph_value(g, total);
    if (count)
        dnn_graph_output(g, layer(g, dnn_graph_slice(g, 0, 0, (size_t)*count, 1, rows)));
}

static bool is_right(const dnn_array *y, size_t rows) {
    bool right = y->shape.rank == 2 && y->shape.dims[0] == rows && y->shape.dims[1] == N;
    for (size_t i = 0; right && i < rows * N; i++) {
        double sum = 0;
        for (size_t k = 0; k < K; k++)
            sum += (double)x[i / N][k] * weight(i % N, k);
        right = ((const float *)y->data)[i] == sum * (double)rows;
    }
    return right;
}

static dnn_model *new_model(const dnn_ctx *ctx, dnn_build_fn *build, void *user) {
    dnn_model *model;
    fill();
    EXPECT_OK(dnn_model_create(
        ctx, &(dnn_model_desc){.build = build, .user = user, .input_count = user ? 2 : 1}, &model));
    return model;
}

static bool runs_right(dnn_model *model, size_t rows) {
    const dnn_ctx ctx = plain_ctx();
    dnn_graph *run;
    const dnn_status status =
        dnn_model_run(&ctx, model, &(dnn_array){DNN_F32, SHAPE(2, rows, K), x}, &run);
    const dnn_array y = dnn_graph_result(run, 0);
    const bool right = status == DNN_OK && is_right(&y, rows);
    dnn_graph_destroy(run);
    return right;
}

Test(models, every_shape_shares_one_copy_of_the_weights) {
    const dnn_ctx ctx = plain_ctx();
    dnn_model *model = new_model(&ctx, build_layer, NULL);
    size_t packed;
    EXPECT_OK(dnn_gemm_pack_size_f32(&(dnn_gemm_desc){.n = N, .k = K}, NULL, &packed));
    for (size_t rows = 1; rows <= MOST_ROWS; rows++)
        EXPECT(runs_right(model, rows) && dnn_model_weight_size(model) == packed);
    EXPECT(runs_right(model, 0));
    dnn_model_destroy(model);
}

enum { DEPTH = 256, WIDTH = 64 };

static void build_on_quantised_weights(void *user, dnn_graph *g, const dnn_array *inputs) {
    static const int8_t codes[DEPTH * WIDTH];
    dnn_tensor *w = dnn_graph_constant(g, DNN_S8, SHAPE(2, DEPTH, WIDTH), codes);
    (void)user;
    w = dnn_graph_dequantize(g, &(dnn_scaling){.scale = 0.1f}, w);
    dnn_graph_output(
        g, dnn_graph_matmul(g, NULL, dnn_graph_input(g, DNN_F32, inputs->shape), w, NULL));
}

Test(models, quantised_weights_stay_bytes) {
    const dnn_ctx ctx = plain_ctx();
    dnn_model *model = new_model(&ctx, build_on_quantised_weights, NULL);
    for (size_t rows = 1; rows <= 3; rows++) {
        dnn_graph *plan;
        EXPECT_OK(
            dnn_model_plan(&ctx, model, &(dnn_array){DNN_F32, SHAPE(2, rows, DEPTH), NULL}, &plan));
        dnn_graph_destroy(plan);
    }
    size_t packed;
    const dnn_qgemm_desc format = {
        .n = WIDTH, .k = DEPTH, .b_type = DNN_U8, .group = 128, .zero_points = true};
    EXPECT_OK(dnn_qgemm_pack_size(&format, NULL, &packed));
    EXPECT(dnn_model_weight_size(model) == packed + WIDTH * sizeof(float));
    dnn_model_destroy(model);
}

Test(models, running_a_plan_allocates_nothing) {
    dnn_ctx ctx = plain_ctx();
    dnn_model *model = new_model(&ctx, build_layer, NULL);
    dnn_graph *plan;
    EXPECT_OK(dnn_model_plan(&ctx, model, &(dnn_array){DNN_F32, SHAPE(2, 5, K), NULL}, &plan));
    counting_allocator allocator = {0};
    use_counting_allocator(&ctx, &allocator);
    float y[5][N];
    guarded arena = guarded_new(dnn_graph_arena_size(plan), GUARD_END);
    const dnn_graph_io io = {.inputs = (const void *[]){x},
                             .outputs = (void *[]){y},
                             .arena = arena.data,
                             .arena_size = arena.bytes};
    EXPECT_OK(dnn_graph_run(&ctx, plan, &io));
    dnn_array result = dnn_graph_result(plan, 0);
    result.data = y;
    EXPECT(is_right(&result, 5) && !allocator.requests);
    guarded_free(&arena);
    dnn_graph_destroy(plan);
    dnn_model_destroy(model);
}

typedef struct shared_model {
    dnn_model *model;
    bool right[4];
} shared_model;

static void run_every_shape(void *arg, size_t index) {
    shared_model *shared = arg;
    shared->right[index] = true;
    for (size_t rows = 1; rows <= MOST_ROWS; rows++)
        shared->right[index] &= runs_right(shared->model, rows);
}

Test(models, threads_plan_and_run_one_at_once) {
    require_threads();
    const dnn_ctx ctx = plain_ctx();
    shared_model shared = {.model = new_model(&ctx, build_layer, NULL)};
    run_on_threads(4, SMALL_STACK, run_every_shape, &shared);
    EXPECT(shared.right[0] && shared.right[1] && shared.right[2] && shared.right[3]);
    EXPECT(dnn_model_weight_size(shared.model) < 2 * sizeof(float[64][K]));
    dnn_model_destroy(shared.model);
}

static const int32_t counts[] = {3, 4};
static const dnn_array counted_inputs[] = {{DNN_F32, {2, {MOST_ROWS, K}}, x},
                                           {DNN_S32, {1, {2}}, counts}};

Test(models, shapes_may_depend_on_data) {
    const dnn_ctx ctx = plain_ctx();
    bool keeps = true;
    dnn_model *model = new_model(&ctx, build_counted, &keeps);
    dnn_graph *graph;
    EXPECT_STATUS(dnn_model_plan(&ctx, model, counted_inputs, &graph), DNN_ERR_GRAPH_DATA,
                  "dnn_model_run");
    dnn_graph_destroy(graph);
    EXPECT_OK(dnn_model_run(&ctx, model, counted_inputs, &graph));
    const dnn_array y = dnn_graph_result(graph, 0);
    EXPECT(is_right(&y, 7));
    EXPECT(dnn_graph_run(&ctx, graph, &(dnn_graph_io){0}) == DNN_ERR_GRAPH_STATE);
    dnn_graph_destroy(graph);
    keeps = false;
    EXPECT(dnn_model_run(&ctx, model, counted_inputs, &graph) == DNN_ERR_GRAPH_STATE);
    EXPECT(strstr(dnn_graph_error(graph), "did not keep it"));
    dnn_graph_destroy(graph);
    dnn_model_destroy(model);
}

Test(models, any_allocation_may_fail_and_the_next_run_is_right) {
    bool keeps = true;
    for (size_t fail_at = 1;; fail_at++) {
        heap_tally heap = {0};
        const dnn_ctx ctx = {.allocator = {tally_allocate, tally_release, &heap}};
        dnn_model *model = new_model(&ctx, build_counted, &keeps);
        dnn_graph *run;
        heap.fail_at = heap.requests + fail_at;
        const dnn_status status = dnn_model_run(&ctx, model, counted_inputs, &run);
        const bool failed = heap.requests >= heap.fail_at;
        EXPECT(status == (failed ? DNN_ERR_NO_MEMORY : DNN_OK));
        dnn_graph_destroy(run);
        heap.fail_at = 0;
        EXPECT_OK(dnn_model_run(&ctx, model, counted_inputs, &run));
        const dnn_array y = dnn_graph_result(run, 0);
        EXPECT(is_right(&y, 7));
        dnn_graph_destroy(run);
        dnn_model_destroy(model);
        EXPECT(!heap.live);
        if (!failed)
            return;
    }
}
