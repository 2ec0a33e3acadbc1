/* dnn__attention_job.h: a private part of dnn_attention.h. A checked problem, the keys that each
 * query sees, and the online softmax that every path shares.
 *
 * Offers: dnn__att_cap, dnn__att_stream, dnn__att_decoder, dnn__att_tiling, dnn__att_tiling_of,
 * dnn__attention, dnn__att_describe, dnn__att_bind, dnn__att_choose_kernel, DNN__ATT_CACHES,
 * DNN__ATT_ROWS, DNN__ATT_ROWS_AT_A_TIME, DNN__ATT_SPLITS, DNN__ATT_QUERIES, DNN__ATT_SUMS,
 * DNN__ATT_SCORES, DNN__ATT_MASK, DNN__ATT_STAGE, DNN__ATT_BLOCKS, DNN__ATT_SPARE,
 * dnn__att_row_bytes, dnn__att_tree_of, dnn__att_measure, dnn__att_plan_rows,
 * dnn__att_workspace_size, dnn__keys, dnn__keys_within, dnn__keys_empty, dnn__att_queries,
 * dnn__att_visible, dnn__att_queries_of, dnn__att_floats, dnn__att_row, dnn__att_rows_of_head,
 * dnn__att_first_block, dnn__att_seen, DNN__ATT_HIDDEN, DNN__ATT_HIDES_ALL, DNN__ATT_CHANGES_SOME,
 * dnn__att_effect, dnn__att_read_mask, dnn__att_masked, dnn__att_weight, dnn__att_reciprocal,
 * dnn__att_sums, dnn__att_path, dnn__att_clear_outputs, dnn__att_sweep.
 *
 * A "cache" is the keys and values of one KV head of one sequence. The heads that share it are
 * interleaved into one list of query rows, so that each block of keys is fetched once for them all:
 * row r is query r / group of the group's head r % group. */
#include "dnn_attention.h" /* which includes the parts in their order */

#if defined(DNN_IMPLEMENTATION) && !defined(DNN__ATTENTION_JOB_IMPLEMENTED)
#define DNN__ATTENTION_JOB_IMPLEMENTED

#if defined(__cplusplus) && defined(__GNUC__)
#pragma GCC system_header /* C's designated initialisers are an extension to C++ */
#endif

/* ---- A checked problem ----------------------------------------------------------------------- */

/* Some f32 rows against `count` rows of k or v. Rows of scores and of weights are a block apart. */
typedef struct dnn__att_stream {
    const float *rows; /* queries for k, weights for v */
    float *results;    /* scores for k, outputs for v */
    size_t ld;         /* the floats from one query or output to the next */
    const char *cache;
    size_t row_bytes, count, size;
    uintptr_t ahead;   /* the bytes from the cache to what is read after it */
    const char *zeros; /* for v: a row that fills a tile past the last key */
} dnn__att_stream;

/* Decoding's kernels for one type of cache. Each takes a few rows of queries. */
typedef struct dnn__att_decoder {
    void (*scores)(const dnn__att_stream *stream, size_t rows);
    void (*values)(const dnn__att_stream *stream, size_t rows);
} dnn__att_decoder;

/* What the size of scratch depends on in a kernel. A size query takes only this, so that it links
 * no kernel. */
typedef struct dnn__att_tiling {
    size_t nr, k_group;
    size_t bytes; /* of a value of A or of B */
} dnn__att_tiling;

DNN__INLINE dnn__att_tiling dnn__att_tiling_of(const dnn__kernel *kernel) {
    const dnn__att_tiling tiling = {dnn__kernel_nr(kernel), kernel->k_group, kernel->a_bytes};
    return tiling;
}

typedef struct dnn__attention {
    const dnn_attention_desc *desc;
    dnn__heads q, k, v, out, mask;
    float scale;
    size_t group, rows; /* the heads and the query rows of each cache */
    size_t caches;

    bool decodes; /* the rows are few; otherwise it is prefill */
    const dnn__att_decoder *decoder;
    const dnn__kernel *kernel; /* for prefill */
    dnn__att_tiling tiling;
    dnn__sink scaling;  /* multiplies that kernel's scores by the scale */
    bool copies_blocks; /* of k and v, even if the kernel could read them in place */
    dnn__schedule schedule;
} dnn__attention;

static inline dnn_status dnn__att_check_shape(const dnn_attention_desc *d) {
    if (!d)
        return DNN_ERR_NULL_DESC;
    if (!d->heads || d->heads % dnn__or_default(d->kv_heads, d->heads))
        return DNN_ERR_HEADS;
    if (!d->head_size || dnn__max(d->head_size, d->v_size) > 65536)
        return DNN_ERR_HEAD_SIZE;
    if (dnn__max(d->q_length, d->kv_length) > (size_t)1 << 30)
        return DNN_ERR_LENGTH_LIMIT;
    if ((unsigned)d->causal > DNN_CAUSAL_BOTTOM_RIGHT)
        return DNN_ERR_CAUSAL;
    if (dnn__magnitude_bits(d->soft_cap) &&
        !(dnn__is_finite(d->soft_cap) && d->soft_cap >= 1e-30F && d->soft_cap <= 1e30F))
        return DNN_ERR_SOFT_CAP;
    return dnn__is_finite(d->scale) ? DNN_OK : DNN_ERR_SCALE;
}

/* Caps `rows` runs of scores, `ld` apart, which it first multiplies by `scale`. */
DNN__NOINLINE void dnn__att_cap(float *scores, size_t ld, size_t rows, size_t count, float scale,
                                float cap) {
    const float inverse = 1 / cap;
    for (size_t i = 0; i < rows; i++) {
        float *run = scores + i * ld;
        DNN__EACH_VECTOR(j, n, count, {
            const dnn__vf score = dnn__vf_scale(dnn__vf_load_part(run + j, n), scale);
            dnn__vf_store_first(run + j,
                                dnn__vf_scale(dnn__vf_tanh(dnn__vf_scale(score, inverse)), cap), n);
        });
    }
}

static inline dnn_status dnn__att_check_types(const dnn_attention_desc *d, dnn_type type) {
    const dnn_type mask = d->mask.type;
    if (d->q_type && d->q_type != DNN_F32 && d->q_type != type)
        return DNN_ERR_Q_TYPE;
    if (d->out_type && d->out_type != DNN_F32 && d->out_type != type)
        return DNN_ERR_OUT_TYPE;
    if (d->mask.data && mask != DNN_U8 && mask != DNN_F32 && mask != DNN_BF16 && mask != DNN_F16)
        return DNN_ERR_MASK_TYPE;
    return DNN_OK;
}

static inline dnn_status dnn__att_check_tensors(const dnn__attention *job) {
    if (!dnn__heads_addressable(&job->q) || !dnn__heads_addressable(&job->k) ||
        !dnn__heads_addressable(&job->v) || !dnn__heads_addressable(&job->out) ||
        (job->mask.data && !dnn__heads_addressable(&job->mask)))
        return DNN_ERR_OVERFLOW_TENSOR;
    return dnn__heads_writable(&job->out) ? DNN_OK : DNN_ERR_STRIDES;
}

/* Fills in everything that the descriptor alone decides. `codec` is that of k and v. */
static inline dnn_status dnn__att_describe(dnn__attention *job, const dnn_attention_desc *d,
                                           const dnn__codec *codec) {
    DNN__TRY(dnn__att_check_shape(d));
    DNN__TRY(dnn__att_check_types(d, codec->type));
    const size_t kv_heads = dnn__or_default(d->kv_heads, d->heads);
    const size_t v_size = dnn__or_default(d->v_size, d->head_size);
    const dnn__heads mask = {(char *)(uintptr_t)d->mask.data,
                             d->mask.type,
                             NULL,
                             d->batch,
                             d->heads,
                             d->q_length,
                             d->kv_length,
                             {d->mask.batch_stride, d->mask.head_stride, d->mask.row_stride}};
    job->desc = d;
    job->q = dnn__heads_of(NULL, d->q_type == DNN_F32 ? &dnn__f32_codec : codec, d->batch, d->heads,
                           d->q_length, d->head_size, d->q_strides);
    job->k =
        dnn__heads_of(NULL, codec, d->batch, kv_heads, d->kv_length, d->head_size, d->k_strides);
    job->v = dnn__heads_of(NULL, codec, d->batch, kv_heads, d->kv_length, v_size, d->v_strides);
    job->out = dnn__heads_of(NULL, d->out_type == DNN_F32 ? &dnn__f32_codec : codec, d->batch,
                             d->heads, d->q_length, v_size, d->out_strides);
    job->mask = mask;
    job->scale = d->scale != 0 ? d->scale : 1 / sqrtf((float)d->head_size);
    job->group = d->heads / kv_heads;
    job->rows = d->q_length * job->group;
    job->caches = d->batch * kv_heads;
    return dnn__att_check_tensors(job);
}

static inline dnn_status dnn__att_bind(dnn__attention *job, const void *q, const void *k,
                                       const void *v, const void *out) {
    const dnn_attention_desc *d = job->desc;
    for (size_t b = 0; d->kv_lengths && b < d->batch; b++)
        if (d->kv_lengths[b] > d->kv_length)
            return DNN_ERR_LENGTHS;
    job->q.data = (char *)(uintptr_t)q;
    job->k.data = (char *)(uintptr_t)k;
    job->v.data = (char *)(uintptr_t)v;
    job->out.data = (char *)(uintptr_t)out;
    if (dnn__heads_empty(&job->q))
        return DNN_OK;
    if (!q || (d->kv_length && (!k || !v)))
        return DNN_ERR_NULL_QKV;
    return out ? DNN_OK : DNN_ERR_NULL_OUT;
}

/* With few rows or keys, too few tiles are wide enough to prefetch a cache that lies in memory. A
 * copy reads it in order, which is far quicker than the kernel's way across v. */
static inline void dnn__att_choose_kernel(dnn__attention *job, const dnn__kernel *kernel) {
    const bool few_full_tiles =
        job->rows < dnn__kernel_nr(kernel) || job->k.length <= DNN__TUNE_ATTENTION_KEYS;
    const size_t cached_floats =
        dnn__size_mul(dnn__size_mul(job->caches, job->k.length), job->k.size + job->v.size);
    const dnn__result scores = {.output = {&dnn__f32_codec, NULL, 0, 0, 0, sizeof(float)},
                                .alpha = job->scale};
    job->copies_blocks = few_full_tiles && cached_floats > DNN__TUNE_NEAR_KEY_BYTES / sizeof(float);
    job->kernel = kernel;
    job->tiling = dnn__att_tiling_of(kernel);
    dnn__float_sink(&job->scaling, &scores);
}

/* ---- Scratch --------------------------------------------------------------------------------- */

/* The axes that the scheduler cuts. The first is serial. */
enum { DNN__ATT_ROWS_AT_A_TIME, DNN__ATT_CACHES, DNN__ATT_SPLITS, DNN__ATT_ROWS, DNN__ATT_AXES };

/* The buffers that it gives each task. */
enum {
    DNN__ATT_QUERIES, /* the rows that are in hand, as their path reads them */
    DNN__ATT_BOUNDS,  /* of the keys that each of them sees */
    DNN__ATT_SUMS,    /* a dnn__att_sums for each level of the tree */
    DNN__ATT_SCORES,  /* of one panel of rows against one block of keys */
    DNN__ATT_MASK,    /* for those scores; and then one vector of rows of it, transposed */
    DNN__ATT_STAGE,   /* one panel of rows on its way into or out of the transposed form */
    DNN__ATT_BLOCKS,  /* a block of k and then one of v, packed; for decoding, a row of zeros */
    DNN__ATT_SPARE    /* the forward pass and the gradients each have a use of their own for it */
};

/* The bytes of a packed row of so many values. */
static inline size_t dnn__att_row_bytes(const dnn__attention *job, size_t values) {
    const size_t group = job->tiling.k_group;
    return (group == 1 ? values : dnn__round_up(values, group)) * job->tiling.bytes;
}

/* The tree of a sum over so many keys or rows. Its chains start at multiples of DNN__TUNE_CHAIN, so
 * that none cuts through a block. */
static inline dnn__sum_tree dnn__att_tree_of(size_t length) {
    return dnn__sum_tree_of(dnn__round_up(length, DNN__TUNE_CHAIN), DNN__TUNE_CHAIN,
                            DNN__TUNE_CHAIN);
}

/* What a sweep over the keys needs. DNN__ATT_SPARE has room for the sums of one more row. */
static inline void dnn__att_measure(const void *arg, size_t bytes[DNN__BUFFERS]) {
    const dnn__attention *job = (const dnn__attention *)arg;
    const size_t block = DNN__TUNE_ATTENTION_KEYS;
    const size_t panel = dnn__max(job->tiling.nr, DNN__TUNE_DECODED_ROWS);
    const size_t rows = job->schedule.axes[DNN__ATT_ROWS_AT_A_TIME].block;
    const dnn__sum_tree tree = dnn__att_tree_of(job->k.length);
    const size_t levels = 1 + dnn__sum_buffer_count(tree.chains, tree.group, false);
    const size_t q_bytes =
        dnn__max(dnn__att_row_bytes(job, job->q.size), job->q.size * sizeof(float));
    const size_t v_bytes = job->v.size * sizeof(float);
    const size_t packed_values =
        job->tiling.k_group == 1 ? job->v.size : dnn__round_up(job->v.size, job->tiling.nr);
    bytes[DNN__ATT_QUERIES] = rows * q_bytes;
    bytes[DNN__ATT_BOUNDS] = rows * 2 * sizeof(int32_t);
    bytes[DNN__ATT_SPARE] = levels * (v_bytes + 2 * sizeof(float));
    bytes[DNN__ATT_SUMS] = rows * bytes[DNN__ATT_SPARE];
    bytes[DNN__ATT_SCORES] = block * panel * sizeof(float);
    bytes[DNN__ATT_MASK] = job->mask.data ? block * (panel + dnn__lanes()) * sizeof(float) : 0;
    bytes[DNN__ATT_BLOCKS] = v_bytes;
    if (job->decodes)
        return;
    bytes[DNN__ATT_STAGE] = dnn__max(panel, job->tiling.k_group) * dnn__max(q_bytes, v_bytes);
    bytes[DNN__ATT_BLOCKS] =
        block * (dnn__att_row_bytes(job, job->q.size) + packed_values * job->tiling.bytes);
}

/* Starts a schedule whose tasks may take any caches and any panels of rows. They go through their
 * rows so many at a time that `copies` of their queries and outputs take half of level 2. */
static inline void dnn__att_plan_rows(dnn__attention *job, const dnn_ctx *ctx,
                                      const void *whole_job, dnn__measure_fn *measure,
                                      size_t copies) {
    dnn__schedule *schedule = &job->schedule;
    const size_t values = job->q.size + job->v.size;
    const size_t grain = dnn__round_up(DNN__TUNE_DECODED_ROWS, job->tiling.nr);
    const size_t fitting = dnn__l2_bytes(ctx) / 2 / (copies * values * sizeof(float));
    const size_t most = dnn__max(1, dnn__min(DNN__TUNE_ATTENTION_ROWS, fitting) / grain) * grain;
    const size_t rows = dnn__max(1, job->rows);
    dnn__schedule_init(schedule, whole_job, DNN__ATT_AXES, measure);
    schedule->axes[DNN__ATT_ROWS_AT_A_TIME] =
        dnn__serial_axis_of(dnn__min(most, dnn__round_up(rows, grain)), grain);
    schedule->axes[DNN__ATT_CACHES] = dnn__axis_of(job->caches, 1);
    schedule->axes[DNN__ATT_SPLITS] = dnn__axis_of(1, 1);
    schedule->axes[DNN__ATT_ROWS] = dnn__axis_of(rows, grain);
    schedule->axes[DNN__ATT_ROWS].cost =
        (DNN__TUNE_COST_OF_FAR_B + DNN__TUNE_COST_OF_PACKING_B) / (float)rows;
    schedule->work = dnn__size_mul(dnn__size_mul(job->caches * job->rows, values),
                                   job->k.length + DNN__TUNE_COST_OF_A_QUERY) /
                     dnn__lanes();
    if (job->desc->causal && job->q.length > job->k.length / 4) /* later rows see many more keys */
        schedule->last_task_alone = 1;
    schedule->longest_first = job->desc->causal;
}

/* The workspace for a schedule that has been started, or for one with shorter lengths. That may
 * have more tasks, so every thread counts. */
static inline size_t dnn__att_workspace_size(dnn__schedule *schedule, const dnn_ctx *ctx) {
    dnn__schedule_plan(schedule, ctx, SIZE_MAX);
    schedule->threads = dnn__max(1, ctx->threads);
    return dnn__schedule_workspace(schedule);
}

/* ---- Queries, and the keys that they see ----------------------------------------------------- */

typedef struct dnn__keys {
    size_t first, end;
} dnn__keys;

DNN__INLINE dnn__keys dnn__keys_within(dnn__keys keys, dnn__keys bounds) {
    keys.end = dnn__max(bounds.first, dnn__min(keys.end, bounds.end));
    keys.first = dnn__min(dnn__max(keys.first, bounds.first), keys.end);
    return keys;
}

DNN__INLINE bool dnn__keys_empty(dnn__keys keys) { return keys.first == keys.end; }

/* The rows of one cache that a task has in hand. */
typedef struct dnn__att_queries {
    const dnn__attention *job;
    char *const *buffers;
    size_t cache, batch, kv_head;
    size_t row, rows;
    const int32_t *first, *end; /* of the keys that each row sees, before the mask */
    dnn__keys keys;             /* that any of them sees */

    /* What to prefetch at the end. A next_rows of 0: nothing. */
    size_t next_cache, next_row, next_rows;
} dnn__att_queries;

/* The keys that a row sees before the mask. Neither end moves back from one row to the next. */
static inline dnn__keys dnn__att_visible(const dnn__attention *job, size_t batch, size_t row) {
    const dnn_attention_desc *d = job->desc;
    const size_t window = dnn__min(d->window, (size_t)1 << 30);
    const dnn__keys valid = {0, d->kv_lengths ? d->kv_lengths[batch] : d->kv_length};
    size_t after = row / job->group + 1; /* the key after the one at which the query stands */
    dnn__keys keys = valid;
    if (d->causal == DNN_CAUSAL_BOTTOM_RIGHT)
        after = dnn__max(after + valid.end, d->q_length) - d->q_length;
    if (window) {
        keys.first = dnn__max(after, window) - window;
        keys.end = after + window - 1;
    }
    if (d->causal)
        keys.end = after;
    return dnn__keys_within(keys, valid);
}

/* Takes up some rows. The lanes that pad their last vector see what the last row sees. */
static inline dnn__att_queries dnn__att_queries_of(const dnn__attention *job, const dnn__task *task,
                                                   size_t cache, size_t row, size_t rows) {
    const size_t batch = cache / job->k.heads;
    const size_t padded = dnn__round_up(rows, dnn__lanes());
    int32_t *first = (int32_t *)(void *)task->buffers[DNN__ATT_BOUNDS];
    int32_t *end = first + padded;
    const dnn__keys any = {dnn__att_visible(job, batch, row).first,
                           dnn__att_visible(job, batch, row + rows - 1).end};
    const bool rows_differ = job->desc->causal || job->desc->window;
    dnn__keys keys = any;
    for (size_t i = 0; i < padded; i++) {
        if (rows_differ && i < rows)
            keys = dnn__att_visible(job, batch, row + i);
        first[i] = (int32_t)keys.first;
        end[i] = (int32_t)keys.end;
    }
    const dnn__att_queries queries = {
        job, task->buffers, cache, batch, cache % job->k.heads, row, rows, first, end, any, 0, 0,
        0};
    return queries;
}

DNN__INLINE float *dnn__att_floats(const dnn__att_queries *queries, size_t buffer) {
    return (float *)(void *)queries->buffers[buffer];
}

/* Row i of those in hand, in a tensor that has a row for each query. */
static inline char *dnn__att_row(const dnn__att_queries *queries, const dnn__heads *x, size_t i) {
    const size_t group = queries->job->group;
    const size_t row = queries->row + i;
    return dnn__head_row(x, queries->batch, queries->kv_head * group + row % group, row / group);
}

/* Row i, and the later ones before `end` that belong to its head. Those are `group` rows apart. */
static inline dnn__view dnn__att_rows_of_head(const dnn__att_queries *queries, const dnn__heads *x,
                                              size_t i, size_t end) {
    const size_t group = queries->job->group;
    const size_t row = queries->row + i;
    return dnn__head_rows(x, queries->batch, queries->kv_head * group + row % group, row / group,
                          dnn__divide_up(end - i, group));
}

/* Blocks start at multiples of their size, so that a row's sums do not depend on its task. */
static inline size_t dnn__att_first_block(dnn__keys keys) {
    return dnn__keys_empty(keys) ? keys.end : keys.first - keys.first % DNN__TUNE_ATTENTION_KEYS;
}

/* The keys of the block that starts at key `block` that any of some rows sees, counted from there.
 */
DNN__INLINE dnn__keys dnn__att_seen(const dnn__att_queries *queries, size_t block, size_t i,
                                    size_t rows) {
    const dnn__keys whole = {block, block + DNN__TUNE_ATTENTION_KEYS};
    dnn__keys keys = {(size_t)queries->first[i], (size_t)queries->end[i + rows - 1]};
    keys = dnn__keys_within(keys, whole);
    keys.first -= block;
    keys.end -= block;
    return keys;
}

/* ---- The mask -------------------------------------------------------------------------------- */

/* The bits of minus infinity, which code under -Ofast may not name. */
#define DNN__ATT_HIDDEN (-0x800000)

typedef enum dnn__att_effect {
    DNN__ATT_HIDES_ALL,
    DNN__ATT_CHANGES_SOME,
    DNN__ATT_CHANGES_NONE
} dnn__att_effect;

/* Elements of any mask, as the bits of f32 addends. */
DNN__INLINE dnn__vi dnn__att_mask_bits(dnn_type type, const char *from, size_t count) {
    if (type != DNN_U8)
        return dnn__vi_bits(dnn__vf_load_as(type, from, count));
    return dnn__vi_if_less(dnn__vi_load_u8(from, count), dnn__vi_set(1),
                           dnn__vi_set(DNN__ATT_HIDDEN), dnn__vi_set(0));
}

/* Whether any bit is set. Halves are summed, since whole lanes could wrap round to 0. */
static inline bool dnn__att_any_bit(dnn__vi v) {
    v = dnn__vi_or(dnn__vi_right_unsigned(v, 16), dnn__vi_and(v, dnn__vi_set(0xFFFF)));
    return dnn__vi_sum(v) != 0;
}

/* Copies the mask of some rows, for some keys of a block, into DNN__ATT_MASK as f32 addends. Lanes
 * that pad a vector can only turn DNN__ATT_HIDES_ALL into DNN__ATT_CHANGES_SOME, which is safe. */
static inline dnn__att_effect dnn__att_read_mask(const dnn__att_queries *queries, size_t i,
                                                 size_t rows, size_t block, dnn__keys keys) {
    const dnn__heads *mask = &queries->job->mask;
    if (dnn__keys_empty(keys))
        return DNN__ATT_HIDES_ALL;
    if (!mask->data)
        return DNN__ATT_CHANGES_NONE;
    const dnn_type type = mask->type;
    const size_t bytes = dnn__type_bytes(type);
    dnn__vi shown = dnn__vi_set(0);
    dnn__vi changed = dnn__vi_set(0);
    for (size_t r = 0; r < rows; r++) {
        const char *from = dnn__att_row(queries, mask, i + r) + (block + keys.first) * bytes;
        float *to = dnn__att_floats(queries, DNN__ATT_MASK) + r * DNN__TUNE_ATTENTION_KEYS;
        DNN__EACH_VECTOR(j, n, keys.end - keys.first, {
            const dnn__vi bits = dnn__att_mask_bits(type, from + j * bytes, n);
            shown = dnn__vi_or(shown, dnn__vi_xor(bits, dnn__vi_set(DNN__ATT_HIDDEN)));
            changed = dnn__vi_or(changed, bits);
            dnn__vi_store(to + keys.first + j, bits, n);
        });
    }
    if (!dnn__att_any_bit(shown))
        return DNN__ATT_HIDES_ALL;
    return dnn__att_any_bit(changed) ? DNN__ATT_CHANGES_SOME : DNN__ATT_CHANGES_NONE;
}

/* A hidden score is dropped before the addition, as it may be NaN or infinite. */
DNN__INLINE dnn__vf dnn__att_masked(dnn__vf score, dnn__vf addend) {
    return dnn__vf_add(dnn__vf_if_less(addend, dnn__vf_set(-FLT_MAX), dnn__vf_set(0), score),
                       addend);
}

/* ---- Online softmax -----------------------------------------------------------------------------
 *
 * Softmax needs a row's greatest score, which is known only after the last key. So each row keeps
 * the greatest so far, and sums weights exp(score - max) and their products with the values. A
 * block that raises the maximum scales down what came before. At the end, outputs / sum is the
 * answer. */

DNN__INLINE dnn__vf dnn__att_weight(dnn__vf score, dnn__vf max) {
    return dnn__vf_softmax_weight(dnn__vf_sub(score, max), dnn__softmax_rate_of(1));
}

/* The greatest score adds 1 to a sum, so only a row that saw nothing has less. */
static inline float dnn__att_reciprocal(float sum) { return sum < 1 ? 1 : 1 / sum; }

/* Those running sums, for the rows in hand. Each path lays out `outputs` in its own way. */
typedef struct dnn__att_sums {
    size_t rows, size; /* with a size of 0 there are only the maxima and the sums of weights */
    float *outputs, *sum, *max;
} dnn__att_sums;

/* A way to multiply: prefill or decoding. */
typedef struct dnn__att_path {
    bool in_panels; /* its sums are for whole panels of rows */
    /* Takes one chain of keys into sums that hold none. It clears or overwrites their outputs. */
    void (*add_keys)(const dnn__att_queries *queries, dnn__keys keys, const dnn__att_sums *sums);
    /* to = to * exp(to's max - from's max) + from, where from's maximum is never the smaller. */
    void (*add_sums)(const dnn__att_queries *queries, const dnn__att_sums *to,
                     const dnn__att_sums *from);
} dnn__att_path;

static inline void dnn__att_clear_outputs(const dnn__att_sums *sums) {
    memset(sums->outputs, 0, sums->rows * sums->size * sizeof(float));
}

/* The sums at one level of the tree, before any key. Their outputs are not yet set. */
static inline dnn__att_sums dnn__att_start_sums(const dnn__att_queries *queries, size_t rows,
                                                size_t size, size_t level) {
    float *outputs = dnn__att_floats(queries, DNN__ATT_SUMS) + level * rows * (size + 2);
    const dnn__att_sums sums = {rows, size, outputs, outputs + rows * size,
                                outputs + rows * (size + 1)};
    DNN__EACH_VECTOR(i, n, rows, {
        dnn__vf_store_first(sums.sum + i, dnn__vf_set(0), n);
        dnn__vf_store_first(sums.max + i, dnn__vf_set(-FLT_MAX), n);
    });
    return sums;
}

/* Hands sums up to the next level of the tree. Their maxima stay, since those never fall. */
static inline void dnn__att_hand_up(const dnn__att_queries *queries, const dnn__att_path *path,
                                    const dnn__att_sums *to, const dnn__att_sums *from) {
    path->add_sums(queries, to, from);
    memcpy(to->max, from->max, from->rows * sizeof(float));
    memset(from->sum, 0, from->rows * sizeof(float));
}

/* Runs the rows in hand past their keys, and returns their sums, with outputs of `size` values.
 * Chains of keys are added into groups, and groups into the total. A chain of which a row sees
 * nothing changes none of its bits, so those do not depend on the other rows. */
static inline dnn__att_sums dnn__att_sweep(const dnn__att_queries *queries,
                                           const dnn__att_path *path, size_t size) {
    const dnn__keys keys = queries->keys;
    const size_t rows =
        path->in_panels ? dnn__round_up(queries->rows, queries->job->tiling.nr) : queries->rows;
    const dnn__att_sums chain = dnn__att_start_sums(queries, rows, size, 0);
    const size_t first = keys.first / DNN__TUNE_CHAIN;
    const size_t end = dnn__divide_up(keys.end, DNN__TUNE_CHAIN);
    if (end <= first + 1) {
        path->add_keys(queries, keys, &chain);
        return chain;
    }
    const size_t in_group = dnn__att_tree_of(queries->job->k.length).group;
    const bool one_group = first / in_group == (end - 1) / in_group;
    const dnn__att_sums group = dnn__att_start_sums(queries, rows, size, 1);
    const dnn__att_sums total = one_group ? group : dnn__att_start_sums(queries, rows, size, 2);
    dnn__att_clear_outputs(&total);
    for (size_t c = first; c < end; c++) {
        const dnn__keys of_chain = {c * DNN__TUNE_CHAIN, (c + 1) * DNN__TUNE_CHAIN};
        if (!one_group && (c == first || c % in_group == 0))
            dnn__att_clear_outputs(&group);
        path->add_keys(queries, dnn__keys_within(keys, of_chain), &chain);
        dnn__att_hand_up(queries, path, &group, &chain);
        if (!one_group && (c + 1 == end || (c + 1) % in_group == 0))
            dnn__att_hand_up(queries, path, &total, &group);
    }
    return total;
}

#endif /* DNN_IMPLEMENTATION */
