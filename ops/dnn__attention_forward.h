/* dnn__attention_forward.h: a private part of dnn_attention.h. The forward pass: its tasks, its
 * results, and its plan.
 *
 * Offers: dnn__att_bf16_kernel, dnn__att_forward, dnn__att_forward_workspace.
 *
 *     for each cache, and each split of its keys          tasks: any thread, in any order
 *       for some rows at a time                           they and their outputs stay in level 2
 *         for each chain of keys                          dnn__att_sweep
 *           for each block of keys                        prefill or decoding
 *
 * A cache with few rows would be too little to share among threads. So its keys are split, each
 * split leaves partial sums, and a second pass merges those. */
#include "dnn_attention.h" /* which includes the parts in their order */

#if defined(DNN_IMPLEMENTATION) && !defined(DNN__ATTENTION_FORWARD_IMPLEMENTED)
#define DNN__ATTENTION_FORWARD_IMPLEMENTED

#if defined(__cplusplus) && defined(__GNUC__)
#pragma GCC system_header /* C's designated initialisers are an extension to C++ */
#endif

static inline void dnn__att_store_rows(const dnn__att_queries *queries, size_t i, size_t rows,
                                       float *outputs, const float *sums);

/* ---- Splits ---------------------------------------------------------------------------------- */

/* How many splits each cache has, if it has few rows. Threads play no part, so they change no bit.
 */
static inline size_t dnn__att_splits(const dnn__attention *job) {
    const bool long_heads = job->k.size + job->v.size > DNN__TUNE_LONG_HEADS;
    const size_t least_keys = DNN__TUNE_SPLIT_KEYS / (long_heads ? 2 : 1);
    return dnn__max(1, dnn__min(DNN__TUNE_SPLIT_TASKS / job->caches, job->k.length / least_keys));
}

DNN__INLINE size_t dnn__att_split_count(const dnn__attention *job) {
    return job->schedule.axes[DNN__ATT_SPLITS].extent;
}

/* An equal share of the blocks that any row of the cache sees. */
static inline dnn__keys dnn__att_split_keys(const dnn__attention *job, size_t batch, size_t split) {
    const size_t block = DNN__TUNE_ATTENTION_KEYS;
    const size_t first = dnn__att_visible(job, batch, 0).first / block * block;
    const size_t count = dnn__att_visible(job, batch, job->rows - 1).end - first;
    const size_t share = dnn__round_up(dnn__divide_up(count, dnn__att_split_count(job)), block);
    const dnn__keys keys = {first + split * share, first + (split + 1) * share};
    return keys;
}

/* What a split leaves for row i: its outputs, its sum and its maximum. */
static inline float *dnn__att_partial_sums(const dnn__att_queries *queries, size_t i,
                                           size_t split) {
    const dnn__attention *job = queries->job;
    const size_t row = queries->cache * job->rows + queries->row + i;
    return (float *)(void *)dnn__schedule_shared(&job->schedule) +
           (row * dnn__att_split_count(job) + split) * (job->v.size + 2);
}

/* Joins the splits of one row, in order, as if each were one more block. */
static inline void dnn__att_merge_row(const dnn__att_queries *row) {
    const size_t size = row->job->v.size;
    float *total = dnn__att_partial_sums(row, 0, 0);
    float max = total[size + 1];
    for (size_t split = 1; split < dnn__att_split_count(row->job); split++) {
        const float *part = dnn__att_partial_sums(row, 0, split);
        const float top = part[size + 1] > max ? part[size + 1] : max;
        dnn__att_blend(dnn__att_exp(max - top), total, dnn__att_exp(part[size + 1] - top), part,
                       size + 1);
        max = top;
    }
    dnn__att_store_rows(row, 0, 1, total, total + size);
}

/* The second pass has the tasks of the first. Those that had the first split do the merging. */
static inline void dnn__att_merge_task(const void *arg, const dnn__task *task) {
    const dnn__attention *job = (const dnn__attention *)arg;
    if (task->first[DNN__ATT_SPLITS] != 0)
        return;
    for (size_t c = 0; c < task->count[DNN__ATT_CACHES]; c++) {
        for (size_t i = 0; i < task->count[DNN__ATT_ROWS]; i++) {
            const dnn__att_queries row = dnn__att_queries_of(
                job, task, task->first[DNN__ATT_CACHES] + c, task->first[DNN__ATT_ROWS] + i, 1);
            dnn__att_merge_row(&row);
        }
    }
}

/* ---- Tasks ----------------------------------------------------------------------------------- */

/* Passes on the sums of some rows, whose outputs are dense: to out, or to the merge. */
static inline void dnn__att_emit(const dnn__att_queries *queries, size_t split, size_t i,
                                 size_t rows, float *outputs, const dnn__att_sums *sums) {
    const size_t size = sums->size;
    if (dnn__att_split_count(queries->job) == 1) {
        dnn__att_store_rows(queries, i, rows, outputs, sums->sum + i);
        return;
    }
    for (size_t r = 0; r < rows; r++) {
        float *part = dnn__att_partial_sums(queries, i + r, split);
        memcpy(part, outputs + r * size, size * sizeof(float));
        part[size] = sums->sum[i + r];
        part[size + 1] = sums->max[i + r];
    }
}

/* Leaves the rows in hand of q in DNN__ATT_QUERIES, as their path reads them. */
static inline void dnn__att_load_queries(const dnn__att_queries *queries) {
    const dnn__heads *q = &queries->job->q;
    if (queries->job->decodes)
        dnn__att_read_queries(queries, q, dnn__att_floats(queries, DNN__ATT_QUERIES), q->size);
    else
        dnn__att_pack_queries(queries, q, queries->buffers[DNN__ATT_QUERIES]);
}

/* The rows in hand against one split of their keys. */
static inline void dnn__att_attend(dnn__att_queries queries, size_t split) {
    const dnn__attention *job = queries.job;
    const size_t size = job->v.size;
    if (dnn__att_split_count(job) > 1)
        queries.keys =
            dnn__keys_within(queries.keys, dnn__att_split_keys(job, queries.batch, split));
    if (job->decodes) {
        const dnn__att_sums sums = dnn__att_sweep(&queries, &dnn__att_decode, size);
        dnn__att_emit(&queries, split, 0, queries.rows, sums.outputs, &sums);
        return;
    }
    const dnn__att_sums sums = dnn__att_sweep(&queries, &dnn__att_prefill, size);
    for (size_t i = 0; i < queries.rows; i += job->tiling.nr)
        dnn__att_emit(&queries, split, i, dnn__min(job->tiling.nr, queries.rows - i),
                      dnn__att_unpack_panel(&queries, sums.outputs, size, i), &sums);
}

/* Tasks count their rows from the last, which take longest under a causal mask. */
static inline void dnn__att_forward_task(const void *arg, const dnn__task *task) {
    const dnn__attention *job = (const dnn__attention *)arg;
    const dnn__axis *all_rows = &job->schedule.axes[DNN__ATT_ROWS];
    const size_t most = job->schedule.axes[DNN__ATT_ROWS_AT_A_TIME].block;
    const size_t last_first = (job->rows - 1) / all_rows->block * all_rows->block;
    const size_t first = last_first - task->first[DNN__ATT_ROWS];
    const size_t end = dnn__min(first + all_rows->block, job->rows);
    const size_t caches_end = task->first[DNN__ATT_CACHES] + task->count[DNN__ATT_CACHES];
    for (size_t cache = task->first[DNN__ATT_CACHES]; cache < caches_end; cache++) {
        for (size_t row = first; row < end; row += most) {
            dnn__att_queries queries =
                dnn__att_queries_of(job, task, cache, row, dnn__min(most, end - row));
            const bool ends_cache = row + most >= end;
            queries.next_cache = ends_cache ? cache + 1 : cache;
            queries.next_row = ends_cache ? first : row + most;
            if (queries.next_cache < caches_end && dnn__att_split_count(job) == 1)
                queries.next_rows = dnn__min(most, end - queries.next_row);
            dnn__att_load_queries(&queries);
            for (size_t s = 0; s < task->count[DNN__ATT_SPLITS]; s++)
                dnn__att_attend(queries, task->first[DNN__ATT_SPLITS] + s);
        }
    }
}

/* ---- Results ------------------------------------------------------------------------------------
 *
 * Outputs are summed before they are divided by the sum of the weights, so values near FLT_MAX can
 * overflow although their mean does not. Smaller weights all round would cost tiny values their
 * precision. So a row that comes out infinite or NaN is summed a second time, with smaller weights.
 */

/* to = from * factor in a literal type. Returns the greater of `top` and the bits of each size. */
DNN__INLINE dnn__vi dnn__att_store_as(dnn_type type, char *to, const float *from, float factor,
                                      size_t count, dnn__vi top) {
    DNN__EACH_VECTOR(j, n, count, {
        const dnn__vf x = dnn__vf_load_first(from + j, n);
        top = dnn__vi_max(top, dnn__vi_and(dnn__vi_bits(x), dnn__vi_set(INT32_MAX)));
        dnn__vf_store_as(type, to + j * dnn__type_bytes(type), dnn__vf_scale(x, factor), n);
    });
    return top;
}

/* Row i summed again by itself, against all of its keys, whichever path it came by. */
static inline dnn__att_sums dnn__att_shrunk_sums(const dnn__att_queries *queries, size_t i) {
    const dnn__attention *job = queries->job;
    char *buffers[DNN__BUFFERS];
    memcpy(buffers, queries->buffers, sizeof buffers);
    buffers[DNN__ATT_SUMS] = buffers[DNN__ATT_SPARE];
    dnn__att_queries row = *queries;
    row.buffers = buffers;
    row.row += i;
    row.rows = 1;
    row.first += i;
    row.end += i;
    row.keys = dnn__att_visible(job, row.batch, row.row);
    dnn__att_read_queries(&row, &job->q, dnn__att_floats(&row, DNN__ATT_QUERIES), job->q.size);
    return dnn__att_sweep(&row, &dnn__att_decode_shrunk, job->v.size);
}

/* Stores row i again if some of its outputs overflowed. The others keep their bits. A sum that is
 * not finite comes of the scores, and nothing would mend that. */
DNN__COMPACT void dnn__att_mend_row(const dnn__att_queries *queries, size_t i, float *outputs,
                                    float sum) {
    const size_t size = queries->job->v.size;
    const float most = FLT_MAX * DNN__ATT_SHRINK;
    bool all_finite = true;
    for (size_t j = 0; j < size; j++)
        all_finite = all_finite && dnn__is_finite(outputs[j]);
    if (all_finite || !dnn__is_finite(sum))
        return;
    const dnn__att_sums again = dnn__att_shrunk_sums(queries, i);
    for (size_t j = 0; j < size; j++) {
        if (dnn__is_finite(outputs[j])) {
            outputs[j] *= dnn__att_reciprocal(sum);
            continue;
        }
        float mean = again.outputs[j] * dnn__att_reciprocal(again.sum[0]);
        if (dnn__is_finite(mean) && fabsf(mean) > most) /* only by rounding */
            mean = mean < 0 ? -most : most;
        outputs[j] = mean / DNN__ATT_SHRINK;
    }
    const dnn__view to = dnn__att_rows_of_head(queries, &queries->job->out, i, i + 1);
    dnn__write_view(&to, outputs, size);
}

/* out = outputs / sums, for some rows from row i on. It may overwrite the outputs. */
static inline void dnn__att_store_rows(const dnn__att_queries *queries, size_t i, size_t rows,
                                       float *outputs, const float *sums) {
    const dnn__heads *out = &queries->job->out;
    const size_t group = queries->job->group;
    const size_t size = out->size;
    dnn__vi top = dnn__vi_set(0);
    DNN__ASSUME(group > 0);
    for (size_t head = 0; head < dnn__min(rows, group); head++) {
        const dnn__view of_head = dnn__att_rows_of_head(queries, out, i + head, i + rows);
        for (size_t n = 0; n < of_head.rows; n++) {
            const size_t r = head + n * group;
            const float factor = dnn__att_reciprocal(sums[r]);
            char *to = dnn__view_at(&of_head, n, 0);
            if (out->type == DNN_F32)
                top = dnn__att_store_as(DNN_F32, to, outputs + r * size, factor, size, top);
            else if (out->type == DNN_BF16)
                top = dnn__att_store_as(DNN_BF16, to, outputs + r * size, factor, size, top);
            else
                top = dnn__att_store_as(DNN_F16, to, outputs + r * size, factor, size, top);
        }
    }
    const dnn__vi infinity = dnn__vi_set(DNN__ATT_HIDDEN & INT32_MAX);
    if (dnn__vi_sum(dnn__vi_if_less(top, infinity, dnn__vi_set(0), dnn__vi_set(1))) == 0)
        return;
    for (size_t r = 0; r < rows; r++)
        dnn__att_mend_row(queries, i + r, outputs + r * size, sums[r]);
}

/* ---- The plan -------------------------------------------------------------------------------- */

/* Starts the schedule, with the splits that so many rows would have. */
static inline void dnn__att_plan_forward(dnn__attention *job, const dnn_ctx *ctx, size_t rows) {
    const size_t splits = rows <= DNN__TUNE_SPLIT_ROWS ? dnn__att_splits(job) : 1;
    job->decodes = job->rows <= DNN__TUNE_DECODED_ROWS;
    dnn__att_plan_rows(job, ctx, job, dnn__att_measure, 1);
    job->schedule.axes[DNN__ATT_SPLITS] = dnn__axis_of(splits, 1);
    /* Rather than leave threads idle, tasks take less than a panel. */
    dnn__axis *all_rows = &job->schedule.axes[DNN__ATT_ROWS];
    if (job->caches * splits * dnn__divide_up(job->rows, all_rows->grain) < ctx->threads)
        all_rows->grain = dnn__min(all_rows->grain, DNN__TUNE_LEAST_TASK_ROWS);
    if (splits > 1)
        job->schedule.shared_bytes =
            dnn__size_mul(job->caches * splits * rows * sizeof(float), job->v.size + 2);
}

/* `codec` and `decoder` are for the type of k and v. `dots` is a kernel that multiplies that type
 * as it is, or NULL. It rounds the weights to that type, so it serves only if q and out have it
 * too. */
static inline dnn_status dnn__att_forward(const dnn_ctx *ctx, const dnn_attention_desc *desc,
                                          const dnn__codec *codec, const dnn__att_decoder *decoder,
                                          const dnn__kernel *dots, const void *q, const void *k,
                                          const void *v, void *out) {
    dnn__attention job;
    DNN__TRY(dnn__use_ctx(&ctx));
    DNN__TRY(dnn__att_describe(&job, desc, codec));
    DNN__TRY(dnn__att_bind(&job, q, k, v, out));
    if (dnn__heads_empty(&job.q))
        return DNN_OK;
    if (out == q || out == k || out == v || out == desc->mask.data)
        return DNN_ERR_IN_PLACE;
    const bool narrow = dots && job.q.type == codec->type && job.out.type == codec->type;
    job.decoder = decoder;
    dnn__att_choose_kernel(&job, narrow ? dots : &dnn__kernel_f32);
    dnn__att_plan_forward(&job, ctx, job.rows);
    job.schedule.begin = job.kernel->begin;
    job.schedule.end = job.kernel->end;
    dnn__schedule_plan(&job.schedule, ctx, dnn__scratch_limit(ctx));
    DNN__TRY(dnn__schedule_take(&job.schedule, ctx));
    dnn__schedule_run(&job.schedule, ctx, dnn__att_forward_task);
    if (dnn__att_split_count(&job) > 1) {
        dnn_ctx for_merging = *ctx; /* which is too little work for many threads */
        for_merging.threads = dnn__threads_for(ctx, job.schedule.shared_bytes / sizeof(float));
        dnn__schedule_run(&job.schedule, &for_merging, dnn__att_merge_task);
    }
    dnn__schedule_return(&job.schedule, ctx);
    return DNN_OK;
}

/* The kernel for queries and keys of bf16, which are widened unless the CPU can multiply them. */
DNN__INLINE const dnn__kernel *dnn__att_bf16_kernel(void) {
    return DNN__HAS_BF16_DOTS ? dnn__gemm_bf16.kernel_for_panels(DNN_BF16, SIZE_MAX)
                              : &dnn__kernel_f32;
}

/* The most that any type needs, with these lengths or with shorter ones. */
static inline dnn_status dnn__att_forward_workspace(const dnn_ctx *ctx,
                                                    const dnn_attention_desc *desc, size_t *size) {
    const dnn__att_tiling tilings[] = {dnn__att_tiling_of(&dnn__kernel_f32),
                                       dnn__att_tiling_of(dnn__att_bf16_kernel())};
    DNN__TRY(dnn__use_ctx(&ctx));
    if (!desc)
        return DNN_ERR_NULL_DESC;
    dnn_attention_desc any_type = *desc;
    any_type.q_type = DNN_F32;
    any_type.out_type = DNN_F32;
    dnn__attention job;
    DNN__TRY(dnn__att_describe(&job, &any_type, &dnn__f32_codec));
    if (!size)
        return DNN_ERR_NULL_RESULT;
    *size = 0;
    for (size_t t = 0; t < (DNN__HAS_BF16_DOTS ? 2 : 1) && !dnn__heads_empty(&job.q); t++) {
        job.tiling = tilings[t];
        dnn__att_plan_forward(&job, ctx, dnn__min(job.rows, DNN__TUNE_SPLIT_ROWS));
        *size = dnn__max(*size, dnn__att_workspace_size(&job.schedule, ctx));
    }
    return DNN_OK;
}

#endif /* DNN_IMPLEMENTATION */
