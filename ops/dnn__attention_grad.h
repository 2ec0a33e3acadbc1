/* dnn__attention_grad.h: a private part of dnn_attention.h. The gradients.
 *
 * Offers: dnn__att_backward, dnn__att_backward_workspace.
 *
 * With P for softmax's result and dO for the gradient of the output O,
 *
 *     dS = scale * P * (dO V^T - sum(dO * O))     dQ = dS K     dK = dS^T Q     dV = P^T dO
 *
 * A first sweep finds each row's maximum and sum again, so that P can be rebuilt a block at a time.
 * dQ sums over the keys and the others over the rows, each by the tree of a long sum.
 *
 * One pass over a cache can find all three. If whole caches would leave threads idle, there are two
 * passes, with the same bits: tasks take rows for dQ, and then keys for dK and dV. */
#include "dnn_attention.h" /* which includes the parts in their order */

#if defined(DNN_IMPLEMENTATION) && !defined(DNN__ATTENTION_GRAD_IMPLEMENTED)
#define DNN__ATTENTION_GRAD_IMPLEMENTED

#if defined(__cplusplus) && defined(__GNUC__)
#pragma GCC system_header /* C's designated initialisers are an extension to C++ */
#endif

typedef struct dnn__att_grad {
    dnn__attention job;
    dnn__heads dout, dq, dk, dv; /* a gradient that is not wanted has no data */
    bool one_pass;
} dnn__att_grad;

/* What all tasks share for each row. */
enum { DNN__ATT_MAXIMUM, DNN__ATT_RECIPROCAL, DNN__ATT_DOT, DNN__ATT_STATISTICS };

static inline float *dnn__att_statistic(const dnn__att_queries *queries, size_t which) {
    const dnn__attention *job = queries->job;
    return (float *)(void *)dnn__schedule_shared(&job->schedule) +
           (queries->cache * DNN__ATT_STATISTICS + which) * job->rows + queries->row;
}

/* ---- Scratch ------------------------------------------------------------------------------------
 *
 * The forward pass's buffers serve, and these take more:
 *
 *     DNN__ATT_QUERIES   panels of q, panels of dO, then both again as padded rows
 *     DNN__ATT_SUMS      panels of dQ over one chain of keys, then rows of it over one group
 *     DNN__ATT_SCORES    P, then dS
 *     DNN__ATT_SPARE     dK over a chain of rows and over a group, for a chain of keys; then dV */

DNN__INLINE size_t dnn__att_rows_at_a_time(const dnn__attention *job) {
    return job->schedule.axes[DNN__ATT_ROWS_AT_A_TIME].block;
}

/* The bytes of one of the buffers in DNN__ATT_SPARE, for k or for v. */
static inline size_t dnn__att_key_sum_bytes(const dnn__heads *x) {
    return dnn__min(x->length, DNN__TUNE_CHAIN) * x->size * sizeof(float);
}

/* How many of those each has. The last level of its tree is the gradient itself. */
static inline size_t dnn__att_key_sum_count(const dnn__attention *job) {
    const dnn__sum_tree tree = dnn__att_tree_of(job->rows);
    return dnn__sum_buffer_count(tree.chains, tree.group, false);
}

static inline void dnn__att_measure_grad(const void *arg, size_t bytes[DNN__BUFFERS]) {
    const dnn__attention *job = &((const dnn__att_grad *)arg)->job;
    const size_t row_bytes = dnn__att_rows_at_a_time(job) * sizeof(float);
    const size_t padded =
        dnn__round_up(job->q.size, dnn__lanes()) + dnn__round_up(job->v.size, dnn__lanes());
    const dnn__sum_tree tree = dnn__att_tree_of(job->k.length);
    dnn__att_measure(job, bytes);
    bytes[DNN__ATT_QUERIES] = row_bytes * (job->q.size + job->v.size + padded);
    /* The first sweep has a maximum and a sum at up to three levels. */
    bytes[DNN__ATT_SUMS] =
        row_bytes * dnn__max(job->q.size * (tree.chains > tree.group ? 2 : 1), 6);
    bytes[DNN__ATT_SCORES] *= 2;
    bytes[DNN__ATT_SPARE] = dnn__att_key_sum_count(job) *
                            (dnn__att_key_sum_bytes(&job->k) + dnn__att_key_sum_bytes(&job->v));
}

/* The rows in hand, in the forms that the products read. */
typedef struct dnn__att_operands {
    const char *packed_douts;
    dnn__matrix q_rows, dout_rows;
} dnn__att_operands;

/* Copies rows of x, padded with zeros to whole vectors. */
static inline dnn__matrix dnn__att_padded_rows(const dnn__att_queries *queries, const dnn__heads *x,
                                               float *to) {
    const size_t ld = dnn__round_up(x->size, dnn__lanes());
    if (ld > x->size)
        memset(to, 0, queries->rows * ld * sizeof(float));
    dnn__att_read_queries(queries, x, to, ld);
    return dnn__matrix_of(to, ld * sizeof(float));
}

/* All but the panels of q, which the statistics need sooner. */
static inline dnn__att_operands
dnn__att_pack_operands(const dnn__att_grad *grad, const dnn__att_queries *queries, bool with_rows) {
    const dnn__attention *job = &grad->job;
    const size_t most = dnn__att_rows_at_a_time(job);
    float *packed_douts = dnn__att_floats(queries, DNN__ATT_QUERIES) + most * job->q.size;
    float *q_rows = packed_douts + most * job->v.size;
    float *dout_rows = q_rows + most * dnn__round_up(job->q.size, dnn__lanes());
    dnn__att_operands operands = {(const char *)packed_douts, {NULL, 0}, {NULL, 0}};
    dnn__att_pack_queries(queries, &grad->dout, (char *)packed_douts);
    if (with_rows) {
        operands.q_rows = dnn__att_padded_rows(queries, &job->q, q_rows);
        operands.dout_rows = dnn__att_padded_rows(queries, &grad->dout, dout_rows);
    }
    return operands;
}

/* ---- Some rows against one chain of keys ----------------------------------------------------- */

/* For one vector of rows, turns the scores into P, and `slopes` from dO V^T into dS. */
static inline void dnn__att_softmax_grad(const dnn__att_panel *panel, size_t col, float *scores,
                                         float *slopes) {
    const dnn__att_queries *queries = panel->queries;
    const size_t nr = queries->job->tiling.nr;
    const float scale = queries->job->scale;
    const dnn__keys keys = panel->keys;
    const size_t i = panel->i + col;
    const size_t count = dnn__min(dnn__lanes(), panel->rows - col);
    const float *maxima = dnn__att_statistic(queries, DNN__ATT_MAXIMUM) + i;
    /* Unused lanes hold the last row's scores, so they take its maximum. */
    const dnn__vf max =
        dnn__vf_first(dnn__vf_load_first(maxima, count), count, dnn__vf_set(maxima[count - 1]));
    const dnn__vf reciprocal =
        dnn__vf_load_first(dnn__att_statistic(queries, DNN__ATT_RECIPROCAL) + i, count);
    const dnn__vf dot = dnn__vf_load_first(dnn__att_statistic(queries, DNN__ATT_DOT) + i, count);
    for (size_t j = keys.first; j < keys.end; j++) {
        const size_t at = j * nr + col;
        const dnn__vf weight =
            dnn__vf_mul(dnn__att_weight(dnn__vf_load(scores + at), max), reciprocal);
        const dnn__vf slope = dnn__vf_scale(dnn__vf_sub(dnn__vf_load(slopes + at), dot), scale);
        dnn__vf_store(scores + at, weight);
        dnn__vf_store(slopes + at, dnn__vf_mul(weight, slope));
    }
}

/* sums += weights * the panel's rows of `rows`. The sums have a row of `size` values for each key
 * from `first_key` on, and may be absent. */
static inline void dnn__att_add_to_keys(const dnn__att_panel *panel, const float *weights,
                                        dnn__matrix rows, size_t size, dnn__matrix sums,
                                        size_t first_key) {
    const dnn__attention *job = panel->queries->job;
    const size_t panel_bytes = job->tiling.nr * sizeof(float);
    const dnn__keys keys = panel->keys;
    if (!sums.data)
        return;
    const dnn__rows a = {(const char *)weights + keys.first * panel_bytes, panel_bytes,
                         sizeof(float)};
    const dnn__panels b = {rows.data + panel->i * rows.row_bytes, rows.row_bytes, panel_bytes, 0};
    dnn__block block =
        dnn__block_of(keys.end - keys.first, size, panel->rows, a, b,
                      dnn__matrix_at(sums, panel->block + keys.first - first_key, 0));
    block.start = block.to;
    dnn__block_product(job->kernel, &block, NULL);
}

/* Where a sweep adds its products. Any may be absent. */
typedef struct dnn__att_targets {
    float *dq;          /* panels for the rows in hand, which the sweep clears first */
    dnn__matrix dk, dv; /* from the first key of the sweep on */
} dnn__att_targets;

/* `keys` lie within one chain, and start a block. */
static inline void dnn__att_grad_sweep(const dnn__att_queries *queries,
                                       const dnn__att_operands *operands, dnn__keys keys,
                                       const dnn__att_targets *to) {
    const dnn__attention *job = queries->job;
    const size_t nr = job->tiling.nr;
    const size_t size = job->q.size;
    const dnn__keys seen = dnn__keys_within(queries->keys, keys);
    float *scores = dnn__att_floats(queries, DNN__ATT_SCORES);
    float *slopes = scores + DNN__TUNE_ATTENTION_KEYS * nr;
    if (to->dq)
        memset(to->dq, 0, dnn__round_up(queries->rows, nr) * size * sizeof(float));
    for (size_t key = dnn__att_first_block(seen); key < seen.end; key += DNN__TUNE_ATTENTION_KEYS) {
        const dnn__att_block block = dnn__att_block_of(queries, key, true);
        for (size_t i = 0; i < queries->rows; i += nr) {
            const dnn__att_panel panel = dnn__att_panel_of(queries, key, i, false);
            if (!dnn__att_score(&panel, block.k, NULL))
                continue;
            dnn__att_dot_rows(&panel, block.v, job->v.size, operands->packed_douts, NULL, slopes,
                              NULL);
            for (size_t col = 0; col < panel.cols; col += dnn__lanes())
                dnn__att_softmax_grad(&panel, col, scores, slopes);
            if (to->dq)
                dnn__att_add_weighted_rows(&panel, block.k, size, slopes, to->dq + i * size, true);
            dnn__att_add_to_keys(&panel, slopes, operands->q_rows, size, to->dk, keys.first);
            dnn__att_add_to_keys(&panel, scores, operands->dout_rows, job->v.size, to->dv,
                                 keys.first);
        }
    }
}

/* ---- By rows: the statistics, and dQ --------------------------------------------------------- */

static inline float *dnn__att_float_row(const dnn__att_queries *queries, const dnn__heads *x,
                                        size_t i) {
    return (float *)(void *)dnn__att_row(queries, x, i);
}

/* A very long one is summed in chains, of which there are never more than a group. */
static inline float dnn__att_dot(const float *a, const float *b, size_t count) {
    float total = 0;
    for (size_t p = 0; p < count; p += DNN__TUNE_DOT_CHAIN) {
        dnn__vf sum = dnn__vf_set(0);
        DNN__EACH_VECTOR(j, n, dnn__min(DNN__TUNE_DOT_CHAIN, count - p), {
            sum = dnn__vf_fma(dnn__vf_load_first(a + p + j, n), dnn__vf_load_first(b + p + j, n),
                              sum);
        });
        total += dnn__vf_sum(sum);
    }
    return total;
}

/* It wants q packed first. It also clears the rows of dQ. */
static inline void dnn__att_find_statistics(const dnn__att_grad *grad,
                                            const dnn__att_queries *queries) {
    const dnn__attention *job = &grad->job;
    float *maxima = dnn__att_statistic(queries, DNN__ATT_MAXIMUM);
    float *reciprocals = dnn__att_statistic(queries, DNN__ATT_RECIPROCAL);
    float *dots = dnn__att_statistic(queries, DNN__ATT_DOT);
    const dnn__att_sums sums = dnn__att_sweep(queries, &dnn__att_prefill, 0);
    for (size_t i = 0; i < queries->rows; i++) {
        maxima[i] = sums.max[i];
        reciprocals[i] = dnn__att_reciprocal(sums.sum[i]);
        dots[i] = dnn__att_dot(dnn__att_float_row(queries, &job->out, i),
                               dnn__att_float_row(queries, &grad->dout, i), job->v.size);
        if (grad->dq.data)
            memset(dnn__att_row(queries, &grad->dq, i), 0, job->q.size * sizeof(float));
    }
}

/* Adds one chain's panels of dQ to the dense rows of `group` or, if that is NULL, to dQ itself. */
static inline void dnn__att_add_chain_of_dq(const dnn__att_grad *grad,
                                            const dnn__att_queries *queries, const float *panels,
                                            float *group) {
    const size_t nr = grad->job.tiling.nr;
    const size_t size = grad->dq.size;
    for (size_t i = 0; i < queries->rows; i += nr) {
        const float *rows = dnn__att_unpack_panel(queries, panels, size, i);
        for (size_t r = 0; r < dnn__min(nr, queries->rows - i); r++) {
            float *to =
                group ? group + (i + r) * size : dnn__att_float_row(queries, &grad->dq, i + r);
            dnn__att_blend(1, to, 1, rows + r * size, size);
        }
    }
}

/* dQ alone, for the rows in hand. */
static inline void dnn__att_find_dq(const dnn__att_grad *grad, const dnn__att_queries *queries) {
    const size_t size = grad->dq.size;
    const dnn__sum_tree tree = dnn__att_tree_of(grad->job.k.length);
    const dnn__att_operands operands = dnn__att_pack_operands(grad, queries, false);
    const dnn__att_targets to = {dnn__att_floats(queries, DNN__ATT_SUMS), {NULL, 0}, {NULL, 0}};
    const size_t first = queries->keys.first / DNN__TUNE_CHAIN;
    const size_t end = dnn__divide_up(queries->keys.end, DNN__TUNE_CHAIN);
    float *group =
        tree.chains > tree.group ? to.dq + dnn__att_rows_at_a_time(&grad->job) * size : NULL;
    for (size_t c = first; c < end; c++) {
        const dnn__keys keys = {c * DNN__TUNE_CHAIN, (c + 1) * DNN__TUNE_CHAIN};
        const bool ends_group = c + 1 == end || (c + 1) % tree.group == 0;
        if (group && (c == first || c % tree.group == 0))
            memset(group, 0, queries->rows * size * sizeof(float));
        dnn__att_grad_sweep(queries, &operands, keys, &to);
        dnn__att_add_chain_of_dq(grad, queries, to.dq, group);
        for (size_t i = 0; group && ends_group && i < queries->rows; i++)
            dnn__att_blend(1, dnn__att_float_row(queries, &grad->dq, i), 1, group + i * size, size);
    }
}

/* ---- By keys: dK and dV ---------------------------------------------------------------------- */

static inline void dnn__att_clear_rows(dnn__matrix x, size_t rows, size_t size) {
    const bool dense = x.row_bytes == size * sizeof(float);
    for (size_t i = 0; x.data && i < (dense ? 1 : rows); i++)
        memset(x.data + i * x.row_bytes, 0, (dense ? rows : 1) * size * sizeof(float));
}

/* to += from, and from = 0 */
static inline void dnn__att_move_sums(dnn__matrix to, dnn__matrix from, size_t rows, size_t size) {
    for (size_t i = 0; i < rows; i++)
        dnn__att_blend(1, (float *)(void *)(to.data + i * to.row_bytes), 1,
                       (const float *)(const void *)(from.data + i * from.row_bytes), size);
    dnn__att_clear_rows(from, rows, size);
}

/* The levels of the tree of dK or dV for some keys, cleared. The last is the gradient itself. */
static inline dnn__partial_sums dnn__att_start_key_sums(const dnn__attention *job,
                                                        const dnn__heads *x, size_t cache,
                                                        dnn__keys keys, char *scratch) {
    const dnn__sum_tree tree = dnn__att_tree_of(job->rows);
    const size_t count = keys.end - keys.first;
    dnn__partial_sums sums = {{NULL, 0}, {NULL, 0}, {NULL, 0}};
    if (!x->data)
        return sums;
    const dnn__view result =
        dnn__head_rows(x, cache / x->heads, cache % x->heads, keys.first, count);
    sums = dnn__partial_sums_of(
        tree.chains, tree.group, true, dnn__matrix_of(result.data, result.row_bytes),
        dnn__matrix_of(scratch, x->size * sizeof(float)), dnn__att_key_sum_bytes(x));
    dnn__att_clear_rows(sums.chain, count, x->size);
    dnn__att_clear_rows(sums.group, count, x->size);
    dnn__att_clear_rows(sums.total, count, x->size);
    return sums;
}

/* Hands a finished chain of rows up the tree. */
static inline void dnn__att_close_chain(const dnn__partial_sums *sums, size_t keys, size_t size,
                                        bool ends_group) {
    if (sums->group.data)
        dnn__att_move_sums(sums->group, sums->chain, keys, size);
    if (sums->total.data && ends_group)
        dnn__att_move_sums(sums->total, sums->group, keys, size);
}

/* dK and dV for some keys within one chain, from all the rows of a cache. If there is only one
 * pass, that chain's part of dQ comes along, and the statistics come with the first. */
static inline void dnn__att_find_dk_dv(const dnn__att_grad *grad, const dnn__task *task,
                                       size_t cache, dnn__keys keys) {
    const dnn__attention *job = &grad->job;
    const size_t most = dnn__att_rows_at_a_time(job);
    const dnn__sum_tree tree = dnn__att_tree_of(job->rows);
    char *for_dk = task->buffers[DNN__ATT_SPARE];
    char *for_dv = for_dk + dnn__att_key_sum_count(job) * dnn__att_key_sum_bytes(&job->k);
    const dnn__partial_sums dk = dnn__att_start_key_sums(job, &grad->dk, cache, keys, for_dk);
    const dnn__partial_sums dv = dnn__att_start_key_sums(job, &grad->dv, cache, keys, for_dv);
    const bool with_statistics = grad->one_pass && keys.first == 0;
    const bool with_dq = grad->one_pass && grad->dq.data;
    const dnn__att_targets to = {with_dq ? (float *)(void *)task->buffers[DNN__ATT_SUMS] : NULL,
                                 dk.chain, dv.chain};
    for (size_t c = 0; c < tree.chains; c++) {
        const size_t end = dnn__min(job->rows, (c + 1) * DNN__TUNE_CHAIN);
        const bool ends_group = c + 1 == tree.chains || (c + 1) % tree.group == 0;
        for (size_t row = c * DNN__TUNE_CHAIN; row < end; row += most) {
            const dnn__att_queries queries =
                dnn__att_queries_of(job, task, cache, row, dnn__min(most, end - row));
            if (!with_statistics && dnn__keys_empty(dnn__keys_within(queries.keys, keys)))
                continue;
            dnn__att_pack_queries(&queries, &job->q, queries.buffers[DNN__ATT_QUERIES]);
            if (with_statistics)
                dnn__att_find_statistics(grad, &queries);
            const dnn__att_operands operands = dnn__att_pack_operands(grad, &queries, true);
            dnn__att_grad_sweep(&queries, &operands, keys, &to);
            if (with_dq)
                dnn__att_add_chain_of_dq(grad, &queries, to.dq, NULL);
        }
        dnn__att_close_chain(&dk, keys.end - keys.first, job->k.size, ends_group);
        dnn__att_close_chain(&dv, keys.end - keys.first, job->v.size, ends_group);
    }
}

/* ---- Tasks --------------------------------------------------------------------------------------
 *
 * Both passes have the same tasks. The axis DNN__ATT_ROWS counts equal parts of a cache, which are
 * rows in the first pass and keys in the second. */

/* Where a part starts among `length` rows or keys, which come in units of `grain`. */
static inline size_t dnn__att_start_of_part(const dnn__attention *job, size_t part, size_t length,
                                            size_t grain) {
    const size_t parts = job->schedule.axes[DNN__ATT_ROWS].extent;
    const size_t units = dnn__divide_up(length, grain);
    return dnn__min(length, (units / parts * part + units % parts * part / parts) * grain);
}

/* Under a causal mask the first keys take longest, so they go first. */
static inline void dnn__att_grad_keys(const dnn__att_grad *grad, const dnn__task *task,
                                      size_t cache) {
    const dnn__attention *job = &grad->job;
    const size_t part = task->first[DNN__ATT_ROWS];
    const size_t block = DNN__TUNE_ATTENTION_KEYS;
    const dnn__keys own = {
        dnn__att_start_of_part(job, part, job->k.length, block),
        dnn__att_start_of_part(job, part + task->count[DNN__ATT_ROWS], job->k.length, block)};
    for (size_t c = own.first / DNN__TUNE_CHAIN; c * DNN__TUNE_CHAIN < own.end; c++) {
        const dnn__keys of_chain = {c * DNN__TUNE_CHAIN, (c + 1) * DNN__TUNE_CHAIN};
        if (!dnn__keys_empty(own))
            dnn__att_find_dk_dv(grad, task, cache, dnn__keys_within(own, of_chain));
    }
}

/* And so do the last rows. */
static inline void dnn__att_grad_rows(const dnn__att_grad *grad, const dnn__task *task,
                                      size_t cache) {
    const dnn__attention *job = &grad->job;
    const size_t most = dnn__att_rows_at_a_time(job);
    const size_t end_part = job->schedule.axes[DNN__ATT_ROWS].extent - task->first[DNN__ATT_ROWS];
    const size_t first = dnn__att_start_of_part(job, end_part - task->count[DNN__ATT_ROWS],
                                                job->rows, job->tiling.nr);
    const size_t end = dnn__att_start_of_part(job, end_part, job->rows, job->tiling.nr);
    for (size_t row = first; row < end; row += most) {
        const dnn__att_queries queries =
            dnn__att_queries_of(job, task, cache, row, dnn__min(most, end - row));
        dnn__att_pack_queries(&queries, &job->q, queries.buffers[DNN__ATT_QUERIES]);
        dnn__att_find_statistics(grad, &queries);
        if (grad->dq.data)
            dnn__att_find_dq(grad, &queries);
    }
}

static inline void dnn__att_rows_task(const void *arg, const dnn__task *task) {
    for (size_t c = 0; c < task->count[DNN__ATT_CACHES]; c++)
        dnn__att_grad_rows((const dnn__att_grad *)arg, task, task->first[DNN__ATT_CACHES] + c);
}

static inline void dnn__att_keys_task(const void *arg, const dnn__task *task) {
    for (size_t c = 0; c < task->count[DNN__ATT_CACHES]; c++)
        dnn__att_grad_keys((const dnn__att_grad *)arg, task, task->first[DNN__ATT_CACHES] + c);
}

/* ---- The plan -------------------------------------------------------------------------------- */

/* Starts the schedule. Two passes take 8 products where one takes 6, so caches are cut into parts
 * only if idle threads would cost more. */
static inline void dnn__att_plan_backward(dnn__att_grad *grad, const dnn_ctx *ctx) {
    dnn__attention *job = &grad->job;
    dnn__schedule *schedule = &job->schedule;
    job->decodes = false;
    dnn__att_plan_rows(job, ctx, grad, dnn__att_measure_grad, 3);
    const size_t threads = dnn__threads_for(ctx, schedule->work);
    const size_t units = dnn__max(dnn__divide_up(job->rows, job->tiling.nr),
                                  dnn__divide_up(job->k.length, DNN__TUNE_ATTENTION_KEYS));
    const bool worth_cutting = 6 * dnn__round_up(job->caches, threads) > 8 * job->caches;
    const size_t parts = worth_cutting ? dnn__min(units, DNN__TUNE_GRADIENT_PARTS) : 1;
    schedule->axes[DNN__ATT_ROWS] = dnn__axis_of(dnn__max(1, parts), 1);
    schedule->shared_bytes =
        dnn__size_mul(DNN__ATT_STATISTICS * sizeof(float), job->caches * job->rows);
}

static inline dnn__heads dnn__att_laid_out_like(dnn__heads x, const float *data) {
    x.data = (char *)(uintptr_t)data;
    return x;
}

static inline dnn_status dnn__att_check_gradients(const dnn__att_grad *grad) {
    const dnn__attention *job = &grad->job;
    const dnn__heads *const all[] = {&grad->dq, &grad->dk, &grad->dv,   &job->q,   &job->k,
                                     &job->v,   &job->out, &grad->dout, &job->mask};
    if (!grad->dout.data && !dnn__heads_empty(&job->q))
        return DNN_ERR_NULL_OUT;
    for (size_t result = 0; result < 3; result++) {
        if (!all[result]->data || dnn__heads_empty(all[result]))
            continue;
        if (!dnn__heads_writable(all[result]))
            return DNN_ERR_STRIDES;
        for (size_t other = result + 1; other < sizeof all / sizeof all[0]; other++)
            if (all[result]->data == all[other]->data)
                return DNN_ERR_IN_PLACE;
    }
    return DNN_OK;
}

static inline dnn_status dnn__att_backward(const dnn_ctx *ctx, const dnn_attention_desc *desc,
                                           const float *q, const float *k, const float *v,
                                           const float *out, const float *dout, float *dq,
                                           float *dk, float *dv) {
    dnn__att_grad grad;
    dnn__attention *job = &grad.job;
    DNN__TRY(dnn__use_ctx(&ctx));
    DNN__TRY(dnn__att_describe(job, desc, &dnn__f32_codec));
    if (desc->soft_cap != 0)
        return DNN_ERR_SOFT_CAP;
    DNN__TRY(dnn__att_bind(job, q, k, v, out));
    grad.dout = dnn__att_laid_out_like(job->out, dout);
    grad.dq = dnn__att_laid_out_like(job->q, dq);
    grad.dk = dnn__att_laid_out_like(job->k, dk);
    grad.dv = dnn__att_laid_out_like(job->v, dv);
    DNN__TRY(dnn__att_check_gradients(&grad));
    if (!job->caches || (!dq && !dk && !dv))
        return DNN_OK;
    dnn__att_choose_kernel(job, &dnn__kernel_f32);
    dnn__att_plan_backward(&grad, ctx);
    job->schedule.begin = job->kernel->begin;
    job->schedule.end = job->kernel->end;
    dnn__schedule_plan(&job->schedule, ctx, dnn__scratch_limit(ctx));
    DNN__TRY(dnn__schedule_take(&job->schedule, ctx));
    /* One pass keeps nothing of dQ between chains of keys but dQ itself, which serves one group. */
    const dnn__axis *parts = &job->schedule.axes[DNN__ATT_ROWS];
    const dnn__sum_tree tree = dnn__att_tree_of(job->k.length);
    grad.one_pass =
        (dk || dv) && job->k.length && parts->block >= parts->extent && tree.chains <= tree.group;
    if (!grad.one_pass)
        dnn__schedule_run(&job->schedule, ctx, dnn__att_rows_task);
    if (dk || dv)
        dnn__schedule_run(&job->schedule, ctx, dnn__att_keys_task);
    dnn__schedule_return(&job->schedule, ctx);
    return DNN_OK;
}

static inline dnn_status dnn__att_backward_workspace(const dnn_ctx *ctx,
                                                     const dnn_attention_desc *desc, size_t *size) {
    dnn__att_grad grad;
    DNN__TRY(dnn__use_ctx(&ctx));
    DNN__TRY(dnn__att_describe(&grad.job, desc, &dnn__f32_codec));
    if (!size)
        return DNN_ERR_NULL_RESULT;
    *size = 0;
    if (!grad.job.caches)
        return DNN_OK;
    grad.job.tiling = dnn__att_tiling_of(&dnn__kernel_f32);
    dnn__att_plan_backward(&grad, ctx);
    *size = dnn__att_workspace_size(&grad.job.schedule, ctx);
    return DNN_OK;
}

#endif /* DNN_IMPLEMENTATION */
