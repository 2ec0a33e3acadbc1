/* dnn__attention_prefill.h: a private part of dnn_attention.h. Many queries against their keys, by
 * block products.
 *
 * Offers: dnn__att_block, dnn__att_panel, dnn__att_prefill, dnn__att_pack_queries,
 * dnn__att_unpack_panel, dnn__att_block_of, dnn__att_panel_of, dnn__att_dot_rows,
 * dnn__att_add_weighted_rows, dnn__att_score.
 *
 * Everything is transposed, so that each lane of a vector belongs to one query:
 *
 *                 a panel: NR queries                      a panel
 *     scores  =  K  *  Q^T                 outputs  +=  V^T  *  exp(scores - max)
 *     [keys][NR]       [head_size][NR]     [v_size][NR]
 *
 * K and V are then the kernel's A, which it reads a word at a time in either direction, so neither
 * is transposed. And softmax runs down the columns, with no step across lanes. */
#include "dnn_attention.h" /* which includes the parts in their order */

#if defined(DNN_IMPLEMENTATION) && !defined(DNN__ATTENTION_PREFILL_IMPLEMENTED)
#define DNN__ATTENTION_PREFILL_IMPLEMENTED

#if defined(__cplusplus) && defined(__GNUC__)
#pragma GCC system_header /* C's designated initialisers are an extension to C++ */
#endif

/* A block of k and v, as the kernel reads them. */
typedef struct dnn__att_block {
    size_t first;   /* its first key, from which all that follows counts */
    dnn__rows k, v; /* a row for each key; but see dnn__att_pack_grouped_values */
} dnn__att_block;

/* Rows i to i + rows of those in hand, against one block. */
typedef struct dnn__att_panel {
    const dnn__att_queries *queries;
    size_t block; /* its first key */
    size_t i, rows;
    size_t cols;    /* the rows, rounded up to whole vectors */
    dnn__keys keys; /* that any of the rows sees */
    /* Whether each vector of rows keeps to the keys that it sees itself, as along a causal
     * diagonal. Otherwise all take the same rectangle. */
    bool stepped;
} dnn__att_panel;

static inline dnn__att_block dnn__att_block_of(const dnn__att_queries *queries, size_t first,
                                               bool with_values);
static inline dnn__prefetch dnn__att_after_block(const dnn__att_queries *queries, size_t block,
                                                 dnn__queue *queue);
static inline dnn__att_panel dnn__att_panel_of(const dnn__att_queries *queries, size_t block,
                                               size_t i, bool may_step);
static inline bool dnn__att_score(const dnn__att_panel *panel, dnn__rows k,
                                  dnn__prefetch *prefetch);
static inline void dnn__att_softmax(const dnn__att_panel *panel, size_t col,
                                    const dnn__att_sums *sums, bool started);
static inline void dnn__att_add_weighted_rows(const dnn__att_panel *panel, dnn__rows x, size_t size,
                                              const float *weights, float *outputs, bool started);

/* ---- The loops ------------------------------------------------------------------------------- */

static inline void dnn__att_prefill_keys(const dnn__att_queries *queries, dnn__keys keys,
                                         const dnn__att_sums *sums) {
    const size_t nr = queries->job->tiling.nr;
    const size_t panels = sums->rows / nr;
    const size_t panel_floats = nr * sums->size;
    const float *weights = dnn__att_floats(queries, DNN__ATT_SCORES);
    bool started[DNN__TUNE_ATTENTION_ROWS]; /* whether each panel's outputs hold anything yet */
    memset(started, 0, panels * sizeof(bool));
    for (size_t key = dnn__att_first_block(keys); key < keys.end; key += DNN__TUNE_ATTENTION_KEYS) {
        const dnn__att_block block = dnn__att_block_of(queries, key, sums->size != 0);
        dnn__queue queue;
        dnn__prefetch prefetch = dnn__att_after_block(queries, key, &queue);
        for (size_t p = 0; p < panels; p++) {
            const dnn__att_panel panel = dnn__att_panel_of(queries, key, p * nr, true);
            if (!dnn__att_score(&panel, block.k, &prefetch))
                continue;
            for (size_t col = 0; col < panel.cols; col += dnn__lanes())
                dnn__att_softmax(&panel, col, sums, started[p]);
            dnn__att_add_weighted_rows(&panel, block.v, sums->size, weights,
                                       sums->outputs + p * panel_floats, started[p]);
            started[p] = true;
        }
    }
    for (size_t p = 0; p < panels; p++)
        if (!started[p])
            memset(sums->outputs + p * panel_floats, 0, panel_floats * sizeof(float));
}

static inline void dnn__att_prefill_sums(const dnn__att_queries *queries, const dnn__att_sums *to,
                                         const dnn__att_sums *from) {
    const size_t nr = queries->job->tiling.nr;
    for (size_t i = 0; i < queries->rows; i += dnn__lanes()) {
        const dnn__vf keep =
            dnn__att_weight(dnn__vf_load(to->max + i), dnn__vf_load(from->max + i));
        const size_t column = (i - i % nr) * to->size + i % nr;
        dnn__vf_store(to->sum + i,
                      dnn__vf_fma(dnn__vf_load(to->sum + i), keep, dnn__vf_load(from->sum + i)));
        for (size_t j = 0; j < to->size; j++) {
            float *own = to->outputs + column + j * nr;
            const dnn__vf added = dnn__vf_load(from->outputs + column + j * nr);
            dnn__vf_store(own, dnn__vf_fma(dnn__vf_load(own), keep, added));
        }
    }
}

/* It wants the queries packed first. */
static const dnn__att_path dnn__att_prefill = {true, dnn__att_prefill_keys, dnn__att_prefill_sums};

/* ---- Packing --------------------------------------------------------------------------------- */

/* Brings the rows of one panel together in the stage. The last is repeated to fill its vector, so
 * that unused lanes raise no exception of their own. */
static inline dnn__view dnn__att_stage_rows(const dnn__att_queries *queries, const dnn__heads *x,
                                            size_t i, size_t rows) {
    const dnn__attention *job = queries->job;
    const size_t row_bytes = dnn__att_row_bytes(job, x->size);
    const dnn__view staged = {job->kernel->a_type == DNN_F32 ? &dnn__f32_codec : x->codec,
                              queries->buffers[DNN__ATT_STAGE],
                              dnn__round_up(rows, dnn__lanes()),
                              row_bytes / job->tiling.bytes,
                              row_bytes,
                              job->tiling.bytes};
    for (size_t r = 0; r < dnn__min(rows, job->group); r++) {
        const dnn__view of_head = dnn__att_rows_of_head(queries, x, i + r, i + rows);
        job->kernel->pack_a(staged.data + r * row_bytes, job->group * row_bytes, &of_head);
    }
    for (size_t r = rows; r < staged.rows; r++)
        memcpy(staged.data + r * row_bytes, staged.data + (rows - 1) * row_bytes, row_bytes);
    return staged;
}

/* Packs the rows in hand of x, which is q or like it, as the panels of the kernel's B. */
static inline void dnn__att_pack_queries(const dnn__att_queries *queries, const dnn__heads *x,
                                         char *to) {
    const dnn__attention *job = queries->job;
    const size_t nr = job->tiling.nr;
    const size_t row_bytes = dnn__att_row_bytes(job, x->size);
    const bool needs_no_stage = job->group == 1 && row_bytes == x->size * x->codec->bytes;
    for (size_t i = 0; i < queries->rows; i += nr) {
        const size_t rows = dnn__min(nr, queries->rows - i);
        const dnn__view panel = needs_no_stage && rows % dnn__lanes() == 0
                                    ? dnn__att_rows_of_head(queries, x, i, i + rows)
                                    : dnn__att_stage_rows(queries, x, i, rows);
        const dnn__view transposed = dnn__view_transposed(&panel);
        job->kernel->pack_b(to + i * row_bytes, nr * row_bytes, &transposed);
    }
}

/* The panel of outputs that starts at row i, as dense rows in the stage. */
static inline float *dnn__att_unpack_panel(const dnn__att_queries *queries, const float *outputs,
                                           size_t size, size_t i) {
    const size_t nr = queries->job->tiling.nr;
    const size_t cols = dnn__round_up(dnn__min(nr, queries->rows - i), dnn__lanes());
    float *stage = dnn__att_floats(queries, DNN__ATT_STAGE);
    dnn__transpose(stage, size, outputs + i * size, nr, size, cols);
    return stage;
}

/* A kernel takes keys in groups of k_group, which is a power of two. */
DNN__INLINE dnn__keys dnn__att_whole_groups(const dnn__attention *job, dnn__keys keys) {
    const size_t spare = job->tiling.k_group - 1;
    if (!dnn__keys_empty(keys)) {
        keys.first &= ~spare;
        keys.end = (keys.end + spare) & ~spare;
    }
    return keys;
}

/* Some keys of a block of k or v. */
static inline dnn__view dnn__att_cached_rows(const dnn__att_queries *queries, const dnn__heads *x,
                                             size_t block, dnn__keys keys) {
    return dnn__head_rows(x, queries->batch, queries->kv_head, block + keys.first,
                          keys.end - keys.first);
}

/* Rows that lie a large power of two apart would fall in only one or two sets of the cache. */
static inline bool dnn__att_reads_in_place(const dnn__attention *job, const dnn__heads *x) {
    const bool aliases = x->strides.row != x->size &&
                         x->strides.row * sizeof(float) % (DNN__TUNE_ALIASING_BYTES / 2) == 0;
    return x->type == DNN_F32 && !aliases && !job->copies_blocks;
}

/* A block of k or v, with a row for each key: where it lies, or packed. Keys that only fill a group
 * must not be read, and become zeros. */
static inline dnn__rows dnn__att_pack_rows(const dnn__att_queries *queries, const dnn__heads *x,
                                           size_t block, dnn__keys keys, char *to) {
    const dnn__attention *job = queries->job;
    if (dnn__att_reads_in_place(job, x)) {
        const dnn__rows in_place = {dnn__head_row(x, queries->batch, queries->kv_head, block),
                                    x->strides.row * sizeof(float), sizeof(float)};
        return in_place;
    }
    const size_t row_bytes = dnn__att_row_bytes(job, x->size);
    const dnn__rows rows = {to, row_bytes, job->tiling.bytes};
    const dnn__keys padded = dnn__att_whole_groups(job, keys);
    const dnn__view from = dnn__att_cached_rows(queries, x, block, keys);
    job->kernel->pack_a(to + keys.first * row_bytes, row_bytes, &from);
    if (padded.first < keys.first)
        memset(to + padded.first * row_bytes, 0, (keys.first - padded.first) * row_bytes);
    if (keys.end < padded.end)
        memset(to + keys.end * row_bytes, 0, (padded.end - keys.end) * row_bytes);
    return rows;
}

/* The bytes of one panel of the values below. */
DNN__INLINE size_t dnn__att_value_panel_bytes(const dnn__attention *job) {
    return DNN__TUNE_ATTENTION_KEYS * job->tiling.nr * job->tiling.bytes;
}

/* A kernel of dot products wants the values of neighbouring keys side by side in a word. That is
 * how it packs its B, so v becomes panels of NR values each, and the result describes the first. */
static inline dnn__rows dnn__att_pack_grouped_values(const dnn__att_queries *queries, size_t block,
                                                     dnn__keys keys, char *to) {
    const dnn__attention *job = queries->job;
    const size_t panel_bytes = dnn__att_value_panel_bytes(job);
    const dnn__rows rows = {to, job->tiling.nr * job->tiling.bytes, sizeof(float)};
    const size_t padded_first = dnn__att_whole_groups(job, keys).first;
    if (padded_first < keys.first) { /* the first group is put together in the stage */
        const dnn__keys group = {padded_first, padded_first + job->tiling.k_group};
        const dnn__keys present = dnn__keys_within(keys, group);
        const dnn__view from = dnn__att_cached_rows(queries, &job->v, block, present);
        const size_t missing = keys.first - padded_first;
        dnn__view staged = from;
        staged.data = queries->buffers[DNN__ATT_STAGE];
        staged.rows += missing;
        staged.row_bytes = from.cols * from.col_bytes;
        memset(staged.data, 0, missing * staged.row_bytes);
        for (size_t r = 0; r < from.rows; r++)
            memcpy(dnn__view_at(&staged, missing + r, 0), dnn__view_at(&from, r, 0),
                   staged.row_bytes);
        job->kernel->pack_b(to + padded_first * rows.row_bytes, panel_bytes, &staged);
        keys.first = present.end;
    }
    if (!dnn__keys_empty(keys)) {
        const dnn__view from = dnn__att_cached_rows(queries, &job->v, block, keys);
        job->kernel->pack_b(to + keys.first * rows.row_bytes, panel_bytes, &from);
    }
    return rows;
}

/* Readies what the rows in hand see of the block that starts at key `first`. */
static inline dnn__att_block dnn__att_block_of(const dnn__att_queries *queries, size_t first,
                                               bool with_values) {
    const dnn__attention *job = queries->job;
    const dnn__keys keys = dnn__att_seen(queries, first, 0, queries->rows);
    char *for_k = queries->buffers[DNN__ATT_BLOCKS];
    char *for_v = for_k + DNN__TUNE_ATTENTION_KEYS * dnn__att_row_bytes(job, job->k.size);
    dnn__att_block block = {
        first, dnn__att_pack_rows(queries, &job->k, first, keys, for_k), {NULL, 0, 0}};
    if (with_values)
        block.v = job->tiling.k_group == 1
                      ? dnn__att_pack_rows(queries, &job->v, first, keys, for_v)
                      : dnn__att_pack_grouped_values(queries, first, keys, for_v);
    return block;
}

/* ---- Prefetching --------------------------------------------------------------------------------
 *
 * With short sequences, waiting for the tensors would take as long as multiplying them. So each
 * block queues what is needed after it, and the products of its scores fetch that as they go. */

/* Dense rows are one run. Others are fetched a row in each round, in as many passes as that takes.
 */
static inline void dnn__att_enqueue(dnn__queue *queue, const dnn__heads *x, size_t batch,
                                    size_t head, size_t row, size_t rows) {
    const size_t round = DNN__STREAMS * DNN__LINE_BYTES;
    const size_t row_bytes = x->size * x->codec->bytes;
    const bool dense = x->strides.row == x->size;
    const size_t passes = dense ? 1 : dnn__divide_up(row_bytes, round);
    for (size_t pass = 0; pass < passes && queue->count < DNN__TUNE_QUEUE; pass++)
        dnn__enqueue(queue, dnn__head_address(x, batch, head, row) + pass * round, DNN__LINE_BYTES,
                     dense ? round : dnn__max(1, x->strides.row * x->codec->bytes),
                     dense ? dnn__divide_up(rows * row_bytes, round) : rows);
}

/* Rows of q or of out. */
static inline void dnn__att_enqueue_rows(dnn__queue *queue, const dnn__attention *job,
                                         const dnn__heads *x, size_t cache, size_t row,
                                         size_t rows) {
    for (size_t head = 0; head < dnn__min(job->group, DNN__TUNE_QUEUE / 3); head++)
        dnn__att_enqueue(queue, x, cache / job->k.heads, cache % job->k.heads * job->group + head,
                         row / job->group, dnn__divide_up(rows, job->group));
}

static inline void dnn__att_enqueue_block(dnn__queue *queue, const dnn__attention *job,
                                          size_t cache, size_t block) {
    const size_t keys = dnn__min(DNN__TUNE_ATTENTION_KEYS, job->k.length - block);
    dnn__att_enqueue(queue, &job->k, cache / job->k.heads, cache % job->k.heads, block, keys);
    dnn__att_enqueue(queue, &job->v, cache / job->k.heads, cache % job->k.heads, block, keys);
}

/* The cursor for the next block or, after the last, for the results and what the task takes up
 * next. It goes on through `queue`. */
static inline dnn__prefetch dnn__att_after_block(const dnn__att_queries *queries, size_t block,
                                                 dnn__queue *queue) {
    const dnn__attention *job = queries->job;
    const dnn__prefetch none = {0, 0, 0, 0, NULL};
    if (DNN__SAVE_FLASH || queries->rows < job->tiling.nr) /* narrow tiles do not prefetch */
        return none;
    queue->count = 0;
    if (block + DNN__TUNE_ATTENTION_KEYS < queries->keys.end) {
        dnn__att_enqueue_block(queue, job, queries->cache, block + DNN__TUNE_ATTENTION_KEYS);
        return queue->runs[0];
    }
    dnn__att_enqueue_rows(queue, job, &job->out, queries->cache, queries->row, queries->rows);
    if (queries->next_rows) {
        dnn__att_enqueue_rows(queue, job, &job->q, queries->next_cache, queries->next_row,
                              queries->next_rows);
        if (queries->next_cache != queries->cache)
            dnn__att_enqueue_block(queue, job, queries->next_cache, 0);
    }
    return queue->runs[0];
}

/* ---- The two products ------------------------------------------------------------------------ */

static inline dnn__att_panel dnn__att_panel_of(const dnn__att_queries *queries, size_t block,
                                               size_t i, bool may_step) {
    const size_t rows = dnn__min(queries->job->tiling.nr, queries->rows - i);
    const dnn__keys any = dnn__att_seen(queries, block, i, rows);
    const bool all_alike = dnn__att_seen(queries, block, i, 1).end == any.end &&
                           dnn__att_seen(queries, block, i + rows - 1, 1).first == any.first;
    const dnn__att_panel panel = {
        queries, block, i, rows, dnn__round_up(rows, dnn__lanes()), any, may_step && !all_alike};
    return panel;
}

/* The keys that get a score in the vector that starts at column `col`. */
DNN__INLINE dnn__keys dnn__att_scored(const dnn__att_panel *panel, size_t col) {
    const dnn__att_queries *queries = panel->queries;
    return dnn__att_whole_groups(
        queries->job, panel->stepped
                          ? dnn__att_seen(queries, panel->block, panel->i + col, dnn__lanes())
                          : panel->keys);
}

/* A run of keys that get scores in the same vectors, which are always neighbours. */
typedef struct dnn__att_step {
    dnn__keys keys;
    size_t col, cols; /* with no columns, there are no more steps */
} dnn__att_step;

/* The first step from `key` on. Later vectors start no sooner, and end no sooner. */
static inline dnn__att_step dnn__att_step_from(const dnn__att_panel *panel, size_t key) {
    dnn__att_step step = {{0, 0}, 0, 0};
    if (!panel->stepped) {
        step.keys = dnn__att_scored(panel, 0);
        step.cols = key < step.keys.end ? panel->cols : 0;
        return step;
    }
    for (size_t col = 0; col < panel->cols; col += dnn__lanes()) {
        const dnn__keys own = dnn__att_scored(panel, col);
        if (dnn__keys_empty(own) || own.end <= key)
            continue;
        if (!step.cols) {
            step.keys.first = dnn__max(key, own.first);
            step.keys.end = own.end;
            step.col = col;
        } else if (own.first > step.keys.first) {
            step.keys.end = dnn__min(step.keys.end, own.first);
            break;
        }
        step.cols += dnn__lanes();
    }
    return step;
}

/* to = sink(x * the panel of `packed`), where x has a row of `size` values for each key. */
static inline void dnn__att_dot_rows(const dnn__att_panel *panel, dnn__rows x, size_t size,
                                     const char *packed, const dnn__sink *sink, float *to,
                                     dnn__prefetch *prefetch) {
    const dnn__attention *job = panel->queries->job;
    const size_t nr = job->tiling.nr;
    const size_t row_bytes = dnn__att_row_bytes(job, size);
    for (dnn__att_step step = dnn__att_step_from(panel, 0); step.cols;
         step = dnn__att_step_from(panel, step.keys.end)) {
        const dnn__rows a = {x.data + step.keys.first * x.row_bytes, x.row_bytes, x.k_bytes};
        const dnn__panels b = {packed + panel->i * row_bytes + step.col * sizeof(float),
                               nr * job->tiling.bytes, 0, 0};
        dnn__block block = dnn__block_of(
            step.keys.end - step.keys.first, step.cols, row_bytes / job->tiling.bytes, a, b,
            dnn__matrix_of(to + step.keys.first * nr + step.col, nr * sizeof(float)));
        block.sink = sink;
        dnn__whole_product(job->kernel, &block, prefetch);
    }
}

/* outputs += x^T * weights, where the outputs are one panel with `size` rows. Unless they are
 * `started`, they count as zeros. */
static inline void dnn__att_add_weighted_rows(const dnn__att_panel *panel, dnn__rows x, size_t size,
                                              const float *weights, float *outputs, bool started) {
    const dnn__attention *job = panel->queries->job;
    const size_t nr = job->tiling.nr;
    const size_t weight_bytes = nr * job->tiling.bytes;
    const size_t most = job->tiling.k_group == 1 ? size : nr; /* grouped values lie in panels */
    for (dnn__att_step step = dnn__att_step_from(panel, 0); step.cols;
         step = dnn__att_step_from(panel, step.keys.end)) {
        if (!started && step.cols < panel->cols) {
            memset(outputs, 0, size * nr * sizeof(float));
            started = true;
        }
        const dnn__panels b = {(const char *)(weights + step.col) + step.keys.first * weight_bytes,
                               weight_bytes, 0, 0};
        for (size_t j = 0; j < size; j += most) {
            const size_t skipped = j * DNN__TUNE_ATTENTION_KEYS * job->tiling.bytes;
            const dnn__rows a = {x.data + skipped + step.keys.first * x.row_bytes, x.k_bytes,
                                 x.row_bytes};
            dnn__block block = dnn__block_of(
                dnn__min(most, size - j), step.cols, step.keys.end - step.keys.first, a, b,
                dnn__matrix_of(outputs + j * nr + step.col, nr * sizeof(float)));
            if (started)
                block.start = block.to;
            dnn__block_product(job->kernel, &block, NULL);
        }
        started = true;
    }
}

/* ---- Hiding scores --------------------------------------------------------------------------- */

/* Among some keys, hides the scores of one vector that lie outside each row's own bounds. */
static inline void dnn__att_trim(const dnn__att_panel *panel, size_t col, dnn__keys keys) {
    const dnn__att_queries *queries = panel->queries;
    const size_t nr = queries->job->tiling.nr;
    const size_t block = panel->block;
    const dnn__vi first = dnn__vi_load(queries->first + panel->i + col, dnn__lanes());
    const dnn__vi end = dnn__vi_load(queries->end + panel->i + col, dnn__lanes());
    const dnn__vi hidden = dnn__vi_set(DNN__ATT_HIDDEN);
    float *column = dnn__att_floats(queries, DNN__ATT_SCORES) + col;
    for (size_t j = keys.first; j < keys.end; j++) {
        const dnn__vi key = dnn__vi_set((int32_t)(block + j));
        const dnn__vi score =
            dnn__vi_if_less(key, end, dnn__vi_load(column + j * nr, dnn__lanes()), hidden);
        dnn__vi_store(column + j * nr, dnn__vi_if_less(key, first, hidden, score), dnn__lanes());
    }
}

/* Adds the mask to one vector's scores. It hides those of unused lanes. */
static inline void dnn__att_add_mask(const dnn__att_panel *panel, size_t col) {
    const dnn__att_queries *queries = panel->queries;
    const size_t nr = queries->job->tiling.nr;
    const dnn__keys keys = dnn__keys_within(dnn__att_scored(panel, col), panel->keys);
    const size_t count = keys.end - keys.first;
    const size_t rows = dnn__min(dnn__lanes(), panel->rows - col);
    const dnn__vf hidden = dnn__vf_from_bits(dnn__vi_set(DNN__ATT_HIDDEN));
    float *mask = dnn__att_floats(queries, DNN__ATT_MASK);
    float *transposed = mask + nr * DNN__TUNE_ATTENTION_KEYS;
    float *column = dnn__att_floats(queries, DNN__ATT_SCORES) + keys.first * nr + col;
    dnn__transpose(transposed, dnn__lanes(), mask + col * DNN__TUNE_ATTENTION_KEYS + keys.first,
                   DNN__TUNE_ATTENTION_KEYS, rows, count);
    for (size_t j = 0; j < count; j++) {
        const dnn__vf addend =
            dnn__vf_first(dnn__vf_load_first(transposed + j * dnn__lanes(), rows), rows, hidden);
        dnn__vf_store(column + j * nr, dnn__att_masked(dnn__vf_load(column + j * nr), addend));
    }
}

/* Leaves the panel's scaled and masked scores in DNN__ATT_SCORES. False if all would be hidden. */
static inline bool dnn__att_score(const dnn__att_panel *panel, dnn__rows k,
                                  dnn__prefetch *prefetch) {
    const dnn__att_queries *queries = panel->queries;
    const size_t nr = queries->job->tiling.nr;
    const float cap = queries->job->desc->soft_cap;
    const dnn__att_effect effect =
        dnn__att_read_mask(queries, panel->i, panel->rows, panel->block, panel->keys);
    if (effect == DNN__ATT_HIDES_ALL)
        return false;
    dnn__att_dot_rows(panel, k, queries->job->k.size, queries->buffers[DNN__ATT_QUERIES],
                      &queries->job->scaling, dnn__att_floats(queries, DNN__ATT_SCORES), prefetch);
    for (size_t col = 0; col < panel->cols; col += dnn__lanes()) {
        const size_t i = panel->i + col;
        const dnn__keys scored = dnn__att_scored(panel, col);
        /* Between these two, every row of the vector sees every key. */
        const dnn__keys before = {
            0, dnn__att_seen(queries, panel->block, i + dnn__lanes() - 1, 1).first};
        const dnn__keys after = {dnn__att_seen(queries, panel->block, i, 1).end,
                                 DNN__TUNE_ATTENTION_KEYS};
        if (cap != 0 && !dnn__keys_empty(scored))
            dnn__att_cap(dnn__att_floats(queries, DNN__ATT_SCORES) + scored.first * nr + col, nr,
                         scored.end - scored.first, dnn__lanes(), 1, cap);
        if (effect == DNN__ATT_CHANGES_SOME)
            dnn__att_add_mask(panel, col);
        dnn__att_trim(panel, col, dnn__keys_within(before, scored));
        dnn__att_trim(panel, col, dnn__keys_within(after, scored));
    }
    return true;
}

/* ---- Softmax down a column of vectors -------------------------------------------------------- */

/* Four keys a step, so that the comparisons need not wait for each other. */
DNN__INLINE dnn__vf dnn__att_column_max(const float *column, size_t nr, dnn__keys keys,
                                        dnn__vf max) {
    size_t j = keys.first;
    for (; j + 4 <= keys.end; j += 4) {
        const float *at = column + j * nr;
        const dnn__vf low = dnn__vf_at_least(dnn__vf_load(at), dnn__vf_load(at + nr));
        const dnn__vf high = dnn__vf_at_least(dnn__vf_load(at + 2 * nr), dnn__vf_load(at + 3 * nr));
        max = dnn__vf_at_least(dnn__vf_at_least(low, high), max);
    }
    for (; j < keys.end; j++)
        max = dnn__vf_at_least(dnn__vf_load(column + j * nr), max);
    return max;
}

/* Turns scores into weights in place, and returns their sum. */
DNN__INLINE dnn__vf dnn__att_weigh(float *column, size_t nr, dnn__keys keys, dnn__vf max) {
    dnn__vf sum = dnn__vf_set(0);
    for (size_t j = keys.first; j < keys.end; j++) {
        const dnn__vf weight = dnn__att_weight(dnn__vf_load(column + j * nr), max);
        sum = dnn__vf_add(sum, weight);
        dnn__vf_store(column + j * nr, weight);
    }
    return sum;
}

/* The same for a kernel of bf16 dot products. The weights of each two keys are rounded into the two
 * halves of a lane, and so fill the first half of the column. */
DNN__INLINE dnn__vf dnn__att_weigh_as_bf16(float *column, size_t nr, dnn__keys keys, dnn__vf max) {
    const dnn__vi half = dnn__vi_set(0x8000);
    dnn__vf sum = dnn__vf_set(0);
    for (size_t pair = keys.first / 2; pair < keys.end / 2; pair++) {
        const dnn__vf even = dnn__att_weight(dnn__vf_load(column + 2 * pair * nr), max);
        const dnn__vf odd = dnn__att_weight(dnn__vf_load(column + (2 * pair + 1) * nr), max);
        const dnn__vi low = dnn__vi_right_unsigned(dnn__vi_add(dnn__vi_bits(even), half), 16);
        const dnn__vi high =
            dnn__vi_and(dnn__vi_add(dnn__vi_bits(odd), half), dnn__vi_set(-0x10000));
        sum = dnn__vf_add(dnn__vf_add(sum, even), odd);
        dnn__vi_store(column + pair * nr, dnn__vi_or(low, high), dnn__lanes());
    }
    return sum;
}

/* One step of online softmax for the vector of rows that starts at column `col`. */
static inline void dnn__att_softmax(const dnn__att_panel *panel, size_t col,
                                    const dnn__att_sums *sums, bool started) {
    const dnn__attention *job = panel->queries->job;
    const size_t nr = job->tiling.nr;
    const size_t size = sums->size;
    const size_t i = panel->i + col;
    const dnn__keys keys = dnn__att_scored(panel, col);
    float *column = dnn__att_floats(panel->queries, DNN__ATT_SCORES) + col;
    float *outputs = sums->outputs + panel->i * size + col;
    if (dnn__keys_empty(keys))
        return;
    const dnn__vf old_max = dnn__vf_load(sums->max + i);
    const dnn__vf max = dnn__att_column_max(column, nr, keys, old_max);
    const dnn__vf keep = dnn__att_weight(old_max, max);
    const dnn__vf sum = DNN__HAS_BF16_DOTS && job->kernel->a_type == DNN_BF16
                            ? dnn__att_weigh_as_bf16(column, nr, keys, max)
                            : dnn__att_weigh(column, nr, keys, max);
    dnn__vf_store(sums->max + i, max);
    dnn__vf_store(sums->sum + i, dnn__vf_fma(dnn__vf_load(sums->sum + i), keep, sum));
    for (size_t j = 0; started && j < size; j++)
        dnn__vf_store(outputs + j * nr, dnn__vf_mul(dnn__vf_load(outputs + j * nr), keep));
}

#endif /* DNN_IMPLEMENTATION */
