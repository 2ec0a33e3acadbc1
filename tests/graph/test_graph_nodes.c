/* The nodes that move, index and count, against plain loops and known values. */
#include "support/expect.h"
#include "support/graph_arrays.h"
#include "support/sweep.h"

#define VALUES(...) ((const double[]){__VA_ARGS__})

enum { MOST = 512 };

/* A tensor of three axes, as the reference has it. */
typedef struct cube {
    dnn_shape shape;
    double at[MOST];
} cube;

static size_t place(const dnn_shape *shape, const size_t *index) {
    return (index[0] * shape->dims[1] + index[1]) * shape->dims[2] + index[2];
}

static void index_of(const dnn_shape *shape, size_t i, size_t index[3]) {
    index[0] = i / shape->dims[2] / shape->dims[1];
    index[1] = i / shape->dims[2] % shape->dims[1];
    index[2] = i % shape->dims[2];
}

/* Index i along the axis becomes what was at from[i], or 0 where that is negative. */
static void take(cube *x, size_t axis, const int *from, size_t count) {
    static cube old;
    old = *x;
    x->shape.dims[axis] = count;
    for (size_t i = 0; i < count_of(&x->shape); i++) {
        size_t index[3];
        index_of(&x->shape, i, index);
        const int source = from[index[axis]];
        index[axis] = (size_t)source;
        x->at[i] = source < 0 ? 0 : old.at[place(&old.shape, index)];
    }
}

static dnn_tensor *swap_axes(dnn_graph *g, cube *x, size_t axis, dnn_tensor *t) {
    static cube old;
    size_t order[] = {0, 1, 2};
    old = *x;
    order[axis] = (axis + 1) % 3;
    order[(axis + 1) % 3] = axis;
    for (size_t i = 0; i < 3; i++)
        x->shape.dims[i] = old.shape.dims[order[i]];
    for (size_t i = 0; i < count_of(&x->shape); i++) {
        size_t index[3];
        index_of(&x->shape, i, index);
        x->at[i] = old.at[place(&old.shape,
                                (size_t[]){index[order[0]], index[order[1]], index[order[2]]})];
    }
    return dnn_graph_transpose(g, 3, order, t);
}

/* Where index i of an axis of n comes from, for i from -1 to n. */
static int padded_index(dnn_pad_mode mode, int i, int n) {
    const int before[] = {-1, n > 1, 0, n - 1};
    const int after[] = {-1, n > 1 ? n - 2 : 0, n - 1, 0};
    return i < 0 ? before[mode] : (i < n ? i : after[mode]);
}

static dnn_tensor *random_move(rng *r, dnn_graph *g, cube *x, dnn_tensor *t) {
    const size_t axis = random_below(r, 3);
    const int n = (int)x->shape.dims[axis];
    const size_t kind = random_below(r, n > 4 ? 4 : 7);
    int from[8];
    size_t count = 0;
    if (kind == 0)
        return swap_axes(g, x, axis, t);
    if (kind == 1) {
        x->shape = SHAPE(3, x->shape.dims[1], x->shape.dims[2], x->shape.dims[0]);
        return dnn_graph_reshape(g, x->shape, t);
    }
    if (kind < 4) {
        const int steps[] = {1, 1, 1, 2, -1};
        const int step = RANDOM_ITEM(r, steps);
        const size_t first = random_below(r, step > 0 ? (size_t)(n + 1) / 2 : (size_t)n);
        for (int i = (int)first; i >= 0 && i < n; i += step)
            from[count++] = i;
        t = dnn_graph_slice(g, (int)axis - 3, first, count, step, t);
    } else if (kind == 4) {
        dnn_pad_desc desc = {.mode = (dnn_pad_mode)random_below(r, 4)};
        desc.begin[axis] = desc.end[axis] = 1;
        for (int i = -1; i <= n; i++)
            from[count++] = padded_index(desc.mode, i, n);
        t = dnn_graph_pad(g, &desc, t, NULL);
    } else {
        size_t repeats[] = {1, 1, 1};
        repeats[axis] = 2;
        for (int i = 0; i < 2 * n; i++)
            from[count++] = i % n;
        t = kind == 5 ? dnn_graph_tile(g, repeats, t)
                      : dnn_graph_concat(g, (int)axis, 2, (dnn_tensor *[]){t, t});
    }
    take(x, axis, from, count);
    return t;
}

Test(graph, random_chains_of_moves_in_every_type) {
    static const dnn_type types[] = {DNN_F32, DNN_BF16, DNN_S8, DNN_S32, DNN_S64};
    static cube x;
    for (uint32_t seed = 0; seed < full_or_short(600, 40); seed++) {
        rng r = {seed / 2};
        small_graph s = small_graph_new();
        for (size_t i = 0; i < 3; i++)
            x.shape.dims[i] = 1 + random_below(&r, 4);
        x.shape.rank = 3;
        for (size_t i = 0; i < count_of(&x.shape); i++)
            x.at[i] = (double)i - 20;
        dnn_tensor *t = small_input(&s, RANDOM_ITEM(&r, types), x.shape, x.at);
        for (size_t moves = 1 + random_below(&r, 6); moves--;)
            t = random_move(&r, s.g, &x, t);
        small_check(&s, t, seed % 2, x.shape, x.at, 0);
    }
}

Test(graph, a_slice_that_is_one_run_takes_no_step) {
    small_graph s = small_graph_new();
    dnn_tensor *parts[2];
    dnn_tensor *x = dnn_graph_eltwise(
        s.g, dnn_post_scale(2), small_input(&s, DNN_F32, SHAPE(2, 3, 2), VALUES(1, 2, 3, 4, 5, 6)));
    dnn_graph_split(s.g, 0, 2, (size_t[]){1, 2}, x, parts);
    dnn_tensor *y = dnn_graph_binary(s.g, DNN_BINARY_SUB, parts[1], parts[0]);
    EXPECT(small_check(&s, y, true, SHAPE(2, 2, 2), VALUES(4, 4, 8, 8), 0) == 2);
}

Test(graph, indices_count_from_the_end_and_are_checked) {
    for (int index = -4; index <= 3; index++) {
        small_graph s = small_graph_new();
        dnn_tensor *x = small_input(&s, DNN_F32, SHAPE(2, 2, 3), VALUES(1, 2, 3, 4, 5, 6));
        dnn_tensor *y =
            dnn_graph_gather(s.g, 1, x, small_input(&s, DNN_S32, SHAPE(0, 0), VALUES(index)));
        if (index >= -3 && index < 3) {
            small_check(&s, y, true, SHAPE(1, 2), VALUES(1 + (index + 3) % 3, 4 + (index + 3) % 3),
                        0);
            continue;
        }
        EXPECT(small_run(&s, y, true) == DNN_ERR_INDEX && guarded_is_unwritten(&s.output));
        small_graph_free(&s);
    }
}

Test(graph, scatter_combines_repeated_indices_in_order) {
    static const double expected[][3] = {{1, 5, 3}, {1, 11, 3}, {1, 40, 3}, {1, 2, 3}, {1, 5, 3}};
    for (int op = 0; op < 10; op++) {
        const dnn_type type = op % 2 ? DNN_S64 : DNN_F32;
        small_graph s = small_graph_new();
        dnn_tensor *x = small_input(&s, type, SHAPE(1, 3), VALUES(1, 2, 3));
        dnn_tensor *indices = small_input(&s, DNN_S64, SHAPE(1, 2), VALUES(1, -2));
        dnn_tensor *y = dnn_graph_scatter(s.g, (dnn_scatter_op)(op / 2), 0, x, indices,
                                          small_input(&s, type, SHAPE(1, 2), VALUES(4, 5)));
        small_check(&s, y, true, SHAPE(1, 3), expected[op / 2], 0);
    }
}

Test(graph, top_k_agrees_with_counting) {
    enum { N = 23, LINES = 2 };
    for (uint32_t seed = 0; seed < 40; seed++) {
        rng r = {seed};
        const dnn_top_k_desc desc = {1 + random_below(&r, N), seed % 2};
        double x[N][LINES];
        double expected[N][LINES];
        for (size_t i = 0; i < (size_t)N * LINES; i++)
            x[i / LINES][i % LINES] = (double)random_below(&r, 12) - 6;
        for (size_t line = 0; line < LINES; line++) {
            for (size_t i = 0; i < N; i++) {
                size_t better = 0;
                for (size_t j = 0; j < N; j++)
                    better += x[j][line] == x[i][line] ? j < i
                                                       : (x[j][line] > x[i][line]) != desc.smallest;
                expected[better][line] = (double)i;
            }
        }
        small_graph s = small_graph_new();
        dnn_tensor *t = small_input(&s, seed % 4 < 2 ? DNN_F32 : DNN_S8, SHAPE(2, N, LINES), *x);
        small_check(&s, dnn_graph_top_k(s.g, &desc, 0, t), true, SHAPE(2, desc.k, LINES), *expected,
                    0);
    }
}

Test(graph, integers_are_exact_where_floats_are_not) {
    const double big = 4503599627370497; /* 2^52 + 1 */
    static const double quotients[] = {2251799813685248, -3, 0};
    for (int op = 0; op < 3; op++) {
        small_graph s = small_graph_new();
        dnn_tensor *a = small_input(&s, DNN_S64, SHAPE(1, 3), VALUES(big, -7, 5));
        dnn_tensor *b = small_input(&s, DNN_S64, SHAPE(1, 3), VALUES(2, 2, 0));
        if (op == 0)
            small_check(&s, dnn_graph_binary(s.g, DNN_BINARY_DIV, a, b), true, SHAPE(1, 3),
                        quotients, 0);
        else if (op == 1)
            small_check(&s, dnn_graph_math(s.g, DNN_MATH_MOD, a, b), true, SHAPE(1, 3),
                        VALUES(1, 1, 0), 0);
        else
            small_check(&s, dnn_graph_reduce(s.g, NULL, a), true, SHAPE(1, 1), VALUES(big - 2), 0);
    }
    small_graph s = small_graph_new();
    dnn_tensor *x = small_input(&s, DNN_F32, SHAPE(1, 4), VALUES(-1.9, 0.5, 0, 300.7));
    dnn_tensor *both[] = {dnn_graph_convert(s.g, DNN_S8, x),
                          dnn_graph_convert(s.g, DNN_S8, dnn_graph_convert(s.g, DNN_BOOL, x))};
    small_check(&s, dnn_graph_concat(s.g, 0, 2, both), true, SHAPE(1, 8),
                VALUES(-1, 0, 0, 44, 1, 1, 0, 1), 0);
}

Test(graph, a_long_cumulative_sum_does_not_drift) {
    const size_t length = full_or_short(1 << 21, 70000);
    small_graph s = small_graph_new();
    dnn_tensor *x =
        dnn_graph_expand(s.g, SHAPE(1, length), small_input(&s, DNN_F32, SHAPE(1, 1), VALUES(0.1)));
    EXPECT_OK(
        small_run(&s, dnn_graph_cumsum(s.g, &(dnn_cumsum_desc){.exclusive = true}, 0, x), true));
    for (size_t i = 0; i < length; i += 97)
        EXPECT(is_close(array_get(&s.result, i), 0.1 * (double)i, 1e-6 * (double)i));
    small_graph_free(&s);
}

/* One query takes the decoding path, and many that of prefill. */
Test(graph, attention_caps_scores_before_the_mask) {
    enum { KEYS = 9, MOST_QUERIES = 40 };
    double q[MOST_QUERIES];
    double k[KEYS];
    double mask[KEYS];
    double expected[MOST_QUERIES];
    for (size_t j = 0; j < KEYS; j++) {
        k[j] = (double)j - 3;
        mask[j] = -2 * (double)(j % 3);
    }
    for (size_t i = 0; i < MOST_QUERIES; i++) {
        double sum = 0;
        q[i] = 3 - (double)i / 4;
        expected[i] = 0;
        for (size_t j = 0; j < KEYS; j++) {
            const double weight = exp(2.5 * tanh(0.5 * q[i] * k[j] / 2.5) + mask[j]);
            sum += weight;
            expected[i] += weight * k[j];
        }
        expected[i] /= sum;
    }
    for (size_t queries = 1; queries <= MOST_QUERIES; queries += MOST_QUERIES - 1) {
        small_graph s = small_graph_new();
        dnn_tensor *x = small_input(&s, DNN_F32, SHAPE(2, queries, 1), q);
        dnn_tensor *keys = small_input(&s, DNN_F32, SHAPE(2, KEYS, 1), k);
        dnn_tensor *y =
            dnn_graph_attention(s.g, &(dnn_attention_desc){.scale = 0.5f, .soft_cap = 2.5f}, x,
                                keys, keys, small_input(&s, DNN_F32, SHAPE(1, KEYS), mask));
        small_check(&s, y, true, SHAPE(2, queries, 1), expected, 1e-5);
    }
    size_t size;
    EXPECT_STATUS(
        dnn_attention_workspace_size(
            NULL, &(dnn_attention_desc){.heads = 1, .head_size = 1, .soft_cap = -1}, &size),
        DNN_ERR_SOFT_CAP, "soft_cap");
}

/* Pools one axis as PyTorch's adaptive pooling does. */
static void pool_axis(cube *x, size_t axis, size_t out, bool averages) {
    static cube old;
    old = *x;
    x->shape.dims[axis] = out;
    for (size_t i = 0; i < count_of(&x->shape); i++) {
        size_t index[3];
        index_of(&x->shape, i, index);
        const size_t first = index[axis] * old.shape.dims[axis] / out;
        const size_t end = ((index[axis] + 1) * old.shape.dims[axis] + out - 1) / out;
        x->at[i] = averages ? 0 : -1000;
        for (index[axis] = first; index[axis] < end; index[axis]++) {
            const double value = old.at[place(&old.shape, index)];
            x->at[i] = averages ? x->at[i] + value / (double)(end - first) : fmax(x->at[i], value);
        }
    }
}

Test(graph, adaptive_pooling_to_any_size) {
    static cube x;
    for (uint32_t seed = 0; seed < full_or_short(200, 24); seed++) {
        rng r = {seed};
        const size_t first_axis = seed % 2; /* 1 with channels first */
        dnn_pool_desc desc = {.kind = (dnn_pool_kind)(seed % 3), .format = (dnn_format)first_axis};
        x.shape =
            SHAPE(3, 1 + random_below(&r, 8), 1 + random_below(&r, 8), 1 + random_below(&r, 8));
        for (size_t i = 0; i < count_of(&x.shape); i++)
            x.at[i] = random_float(&r);
        small_graph s = small_graph_new();
        dnn_tensor *t = small_input(
            &s, DNN_F32, SHAPE(4, 1, x.shape.dims[0], x.shape.dims[1], x.shape.dims[2]), x.at);
        for (size_t i = 0; i < 2; i++) {
            desc.out_size[i] = 1 + random_below(&r, 7);
            pool_axis(&x, first_axis + i, desc.out_size[i], desc.kind != DNN_POOL_MAX);
        }
        small_check(&s, dnn_graph_pool(s.g, &desc, t), true,
                    SHAPE(4, 1, x.shape.dims[0], x.shape.dims[1], x.shape.dims[2]), x.at, 1e-6);
    }
    const float dy[2] = {0};
    float dx[3];
    EXPECT_STATUS(dnn_pool_grad_f32(NULL,
                                    &(dnn_pool_desc){.batch = 1,
                                                     .channels = 1,
                                                     .in_size = {3},
                                                     .kind = DNN_POOL_AVERAGE,
                                                     .out_size = {2}},
                                    NULL, dy, dx),
                  DNN_ERR_ADAPTIVE, "out_size");
}

/* With a scale of 4/3 the outputs would stand at 0, 0.75, 1.5 and 2.25; with 1.5, at 2/3 apart. */
Test(graph, resampling_takes_a_scale_and_a_way_of_rounding) {
    static const double nearest[][4] = {
        {0, 0, 1, 2}, {0, 1, 1, 2}, {0, 1, 2, 2}, {0, 0, 1, 2}, {0, 1, 2, 2}};
    for (size_t i = 0; i <= COUNT(nearest); i++) {
        const bool linear = i == COUNT(nearest);
        const dnn_resample_desc desc = {.out_size = {4},
                                        .kind = linear ? DNN_RESAMPLE_LINEAR : DNN_RESAMPLE_NEAREST,
                                        .alignment = DNN_ALIGN_STARTS,
                                        .rounding = (dnn_resample_rounding)(i % COUNT(nearest)),
                                        .scales = {linear ? 1.5f : 0}};
        small_graph s = small_graph_new();
        dnn_tensor *y = dnn_graph_resample(
            s.g, &desc, small_input(&s, DNN_F32, SHAPE(3, 1, 3, 1), VALUES(0, 1, 2)));
        small_check(&s, y, true, SHAPE(3, 1, 4, 1),
                    linear ? VALUES(0, 2.0 / 3, 4.0 / 3, 2) : nearest[i], 1e-6);
    }
}

Test(graph, rotary_takes_positions_from_an_input) {
    static const float table[] = {1, 0, 0, 1}; /* no turn, and a quarter */
    small_graph s = small_graph_new();
    dnn_tensor *x = small_input(&s, DNN_F32, SHAPE(4, 1, 1, 2, 2), VALUES(1, 2, 3, 4));
    dnn_tensor *positions = small_input(&s, DNN_S64, SHAPE(2, 1, 2), VALUES(1, 0));
    dnn_tensor *y = dnn_graph_rotary(
        s.g, NULL, x, dnn_graph_constant(s.g, DNN_F32, SHAPE(2, 2, 2), table), positions);
    small_check(&s, y, true, SHAPE(4, 1, 1, 2, 2), VALUES(-2, 1, 3, 4), 0);
}

static dnn_status count_positive(const dnn_ctx *ctx, const dnn_custom_desc *desc,
                                 const dnn_array *x, void *y) {
    int32_t count = 0;
    for (size_t i = 0; i < count_of(&x->shape); i++)
        count += array_get(x, i) > *(const double *)desc->user;
    memset(ctx->workspace, 0, desc->workspace_size);
    *(int32_t *)y = count;
    return count ? DNN_OK : DNN_ERR_PARAMETER;
}

Test(graph, a_custom_node_runs_and_can_stop_the_run) {
    for (int limit = 2; limit <= 3; limit++) {
        double least = limit;
        const dnn_custom_desc desc = {count_positive, &least, DNN_S32, SHAPE(1, 1), 100};
        small_graph s = small_graph_new();
        dnn_tensor *x = small_input(&s, DNN_F32, SHAPE(1, 3), VALUES(3, 1, 3));
        EXPECT(small_run(&s, dnn_graph_custom(s.g, &desc, 1, &x), true) ==
               (limit == 2 ? DNN_OK : DNN_ERR_PARAMETER));
        EXPECT(array_get(&s.result, 0) == (limit == 2 ? 2 : 0));
        small_graph_free(&s);
    }
}

Test(graph, erf_floor_ceil_and_sign_agree_with_the_c_library) {
    enum { N = 481 };
    static double x[N];
    static double expected[4][N];
    for (size_t i = 0; i < N; i++) {
        x[i] = ((double)i - 240) / 64;
        expected[0][i] = erf(x[i]);
        expected[1][i] = floor(x[i]);
        expected[2][i] = ceil(x[i]);
        expected[3][i] = (x[i] > 0) - (x[i] < 0);
    }
    const dnn_post_op functions[] = {dnn_post_erf(), dnn_post_floor(), dnn_post_ceil(),
                                     dnn_post_sign()};
    for (size_t f = 0; f < COUNT(functions); f++) {
        small_graph s = small_graph_new();
        dnn_tensor *y =
            dnn_graph_eltwise(s.g, functions[f], small_input(&s, DNN_F32, SHAPE(1, N), x));
        small_check(&s, y, true, SHAPE(1, N), expected[f], f ? 0 : 3e-7);
    }
}

/* The last few angles lie beyond those that vectors take. */
Test(graph, sine_and_cosine) {
    enum { N = 600, USUAL = 590 };
    static double x[N];
    static double expected[N];
    rng r = {3};
    for (size_t i = 0; i < N; i++)
        x[i] = random_float(&r) * (i >= USUAL ? 1e7f : i % 2 ? 8192.0f : 7.0f);
    for (size_t form = 0; form < 4; form++) {
        const dnn_shape shape = SHAPE(1, form < 2 ? USUAL : N);
        for (size_t i = 0; i < N; i++)
            expected[i] = form % 2 ? cos(x[i]) : sin(x[i]);
        small_graph s = small_graph_new();
        dnn_tensor *y = dnn_graph_eltwise(s.g, dnn_post_trigonometry(form % 2 ? DNN_COS : DNN_SIN),
                                          small_input(&s, DNN_F32, shape, x));
        small_check(&s, y, true, shape, expected, 2e-7);
    }
}
