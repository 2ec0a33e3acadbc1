/* dnn__attention_decode.h: a private part of dnn_attention.h. A few queries against their keys.
 *
 * Offers: dnn__att_blend, dnn__att_exp, DNN__ATT_SHRINK, dnn__att_decode, dnn__att_decode_shrunk,
 * dnn__att_read_queries, dnn__att_f32_decoder, dnn__att_bf16_decoder, dnn__att_f16_decoder.
 *
 * Decoding is bound by reading the cache, so it reads each row once, where it lies and in its own
 * type, with vectors that run along the row. The block product cannot do that: it would transpose
 * k, and pack a 16-bit v. */
#include "dnn_attention.h" /* which includes the parts in their order */

#if defined(DNN_IMPLEMENTATION) && !defined(DNN__ATTENTION_DECODE_IMPLEMENTED)
#define DNN__ATTENTION_DECODE_IMPLEMENTED

#if defined(__cplusplus) && defined(__GNUC__)
#pragma GCC system_header /* C's designated initialisers are an extension to C++ */
#endif

static inline void dnn__att_score_keys(const dnn__att_queries *queries, size_t block,
                                       dnn__keys keys);
static inline void dnn__att_row_softmax(const dnn__att_queries *queries, size_t block, size_t i,
                                        bool masked, const dnn__att_sums *sums);
static inline void dnn__att_add_values(const dnn__att_queries *queries, size_t block,
                                       dnn__keys keys, float *outputs);

/* ---- The loops ------------------------------------------------------------------------------- */

/* to = keep * to + factor * from */
static inline void dnn__att_blend(float keep, float *to, float factor, const float *from,
                                  size_t count) {
    DNN__EACH_VECTOR(j, n, count, {
        const dnn__vf kept = dnn__vf_scale(dnn__vf_load_first(to + j, n), keep);
        dnn__vf_store_first(to + j, dnn__vf_fma_n(factor, dnn__vf_load_first(from + j, n), kept),
                            n);
    });
}

static inline void dnn__att_scale_run(float *x, float factor, size_t count) {
    DNN__EACH_VECTOR(
        j, n, count,
        dnn__vf_store_first(x + j, dnn__vf_scale(dnn__vf_load_first(x + j, n), factor), n));
}

/* exp(x) for x <= 0, with the bits that a weight has. */
static inline float dnn__att_exp(float x) {
    dnn__vf_store_first(&x, dnn__att_weight(dnn__vf_set(x), dnn__vf_set(0)), 1);
    return x;
}

/* The outputs get `factor` times their weights. */
DNN__NOINLINE void dnn__att_decode_blocks(const dnn__att_queries *queries, dnn__keys keys,
                                          const dnn__att_sums *sums, float factor) {
    float *weights = dnn__att_floats(queries, DNN__ATT_SCORES);
    dnn__att_clear_outputs(sums);
    for (size_t key = dnn__att_first_block(keys); key < keys.end; key += DNN__TUNE_ATTENTION_KEYS) {
        const dnn__keys seen = dnn__att_seen(queries, key, 0, queries->rows);
        const dnn__att_effect effect = dnn__att_read_mask(queries, 0, queries->rows, key, seen);
        if (effect == DNN__ATT_HIDES_ALL)
            continue;
        dnn__att_score_keys(queries, key, seen);
        for (size_t i = 0; i < queries->rows; i++) {
            dnn__att_row_softmax(queries, key, i, effect == DNN__ATT_CHANGES_SOME, sums);
            if (factor != 1)
                dnn__att_scale_run(weights + i * DNN__TUNE_ATTENTION_KEYS + seen.first, factor,
                                   seen.end - seen.first);
        }
        dnn__att_add_values(queries, key, seen, sums->outputs);
    }
}

static inline void dnn__att_decode_keys(const dnn__att_queries *queries, dnn__keys keys,
                                        const dnn__att_sums *sums) {
    dnn__att_decode_blocks(queries, keys, sums, 1);
}

/* With weights so much smaller, not even 2^30 of the largest values overflow. */
#define DNN__ATT_SHRINK (1 / 2147483648.0F)

static inline void dnn__att_decode_shrunk_keys(const dnn__att_queries *queries, dnn__keys keys,
                                               const dnn__att_sums *sums) {
    dnn__att_decode_blocks(queries, keys, sums, DNN__ATT_SHRINK);
}

static inline void dnn__att_decode_sums(const dnn__att_queries *queries, const dnn__att_sums *to,
                                        const dnn__att_sums *from) {
    const size_t size = to->size;
    for (size_t i = 0; i < queries->rows; i++) {
        const float keep = dnn__att_exp(to->max[i] - from->max[i]);
        dnn__att_blend(keep, to->outputs + i * size, 1, from->outputs + i * size, size);
        dnn__att_blend(keep, to->sum + i, 1, from->sum + i, 1);
    }
}

/* Their outputs are dense rows. Both want the queries read first. */
static const dnn__att_path dnn__att_decode = {false, dnn__att_decode_keys, dnn__att_decode_sums};
static const dnn__att_path dnn__att_decode_shrunk = {false, dnn__att_decode_shrunk_keys,
                                                     dnn__att_decode_sums};

/* Copies the rows in hand of x, which is q or like it, as rows of f32 that are `ld` apart. */
static inline void dnn__att_read_queries(const dnn__att_queries *queries, const dnn__heads *x,
                                         float *to, size_t ld) {
    const size_t group = queries->job->group;
    for (size_t i = 0; i < dnn__min(queries->rows, group); i++) {
        const dnn__view of_head = dnn__att_rows_of_head(queries, x, i, queries->rows);
        dnn__read_view(to + i * ld, group * ld, &of_head);
    }
}

/* ---- One block ------------------------------------------------------------------------------- */

/* Some keys of a block of x. While they stream past, the same of a block of `next` are fetched. */
static inline dnn__att_stream dnn__att_stream_of(const dnn__att_queries *queries,
                                                 const dnn__heads *x, size_t block, dnn__keys keys,
                                                 const dnn__heads *next, size_t next_block) {
    const char *cache = dnn__head_row(x, queries->batch, queries->kv_head, block + keys.first);
    const uintptr_t after =
        dnn__head_address(next, queries->batch, queries->kv_head, next_block + keys.first);
    const dnn__att_stream stream = {.ld = x->size,
                                    .cache = cache,
                                    .row_bytes = x->strides.row * x->codec->bytes,
                                    .count = keys.end - keys.first,
                                    .size = x->size,
                                    .ahead = after - (uintptr_t)cache};
    return stream;
}

/* Leaves the dot products of the queries with some keys in DNN__ATT_SCORES. A very long head is
 * summed in chains, of which there are never more than a group. */
static inline void dnn__att_score_keys(const dnn__att_queries *queries, size_t block,
                                       dnn__keys keys) {
    const dnn__attention *job = queries->job;
    const size_t size = job->k.size;
    const dnn__att_stream whole = dnn__att_stream_of(queries, &job->k, block, keys, &job->v, block);
    float of_chain[DNN__TUNE_STREAMED_ROWS * DNN__TUNE_ATTENTION_KEYS];
    for (size_t i = 0; i < queries->rows; i += DNN__TUNE_STREAMED_ROWS) {
        const size_t rows = dnn__min(DNN__TUNE_STREAMED_ROWS, queries->rows - i);
        float *scores =
            dnn__att_floats(queries, DNN__ATT_SCORES) + i * DNN__TUNE_ATTENTION_KEYS + keys.first;
        for (size_t p = 0; p < size; p += DNN__TUNE_DOT_CHAIN) {
            dnn__att_stream stream = whole;
            stream.rows = dnn__att_floats(queries, DNN__ATT_QUERIES) + i * size + p;
            stream.results = p ? of_chain : scores;
            stream.cache += p * job->k.codec->bytes;
            stream.size = dnn__min(DNN__TUNE_DOT_CHAIN, size - p);
            job->decoder->scores(&stream, rows);
            for (size_t r = 0; p && r < rows; r++)
                dnn__att_blend(1, scores + r * DNN__TUNE_ATTENTION_KEYS, 1,
                               of_chain + r * DNN__TUNE_ATTENTION_KEYS, stream.count);
        }
    }
}

/* outputs += the weights in DNN__ATT_SCORES * the values of some keys */
static inline void dnn__att_add_values(const dnn__att_queries *queries, size_t block,
                                       dnn__keys keys, float *outputs) {
    const dnn__attention *job = queries->job;
    dnn__att_stream stream = dnn__att_stream_of(queries, &job->v, block, keys, &job->k,
                                                block + DNN__TUNE_ATTENTION_KEYS);
    stream.zeros = queries->buffers[DNN__ATT_BLOCKS];
    if (stream.count % DNN__TUNE_DOT_LINES)
        memset(queries->buffers[DNN__ATT_BLOCKS], 0, stream.size * job->v.codec->bytes);
    for (size_t i = 0; i < queries->rows; i += DNN__TUNE_STREAMED_ROWS) {
        stream.rows =
            dnn__att_floats(queries, DNN__ATT_SCORES) + i * DNN__TUNE_ATTENTION_KEYS + keys.first;
        stream.results = outputs + i * job->v.size;
        job->decoder->values(&stream, dnn__min(DNN__TUNE_STREAMED_ROWS, queries->rows - i));
    }
}

/* Scales some scores and adds the mask, unless that is NULL. Returns the greatest, or `max`. */
static inline float dnn__att_finish_scores(float *scores, size_t count, float scale,
                                           const float *mask, float max) {
    dnn__vf top = dnn__vf_set(max);
    DNN__EACH_VECTOR(j, n, count, {
        dnn__vf score = dnn__vf_scale(dnn__vf_load_first(scores + j, n), scale);
        if (mask)
            score = dnn__att_masked(score, dnn__vf_load_first(mask + j, n));
        dnn__vf_store_first(scores + j, score, n);
        top = dnn__vf_at_least(dnn__vf_first(score, n, top), top);
    });
    return dnn__vf_greatest(top);
}

/* One step of online softmax for row i. Keys that only other rows see get a weight of 0. */
static inline void dnn__att_row_softmax(const dnn__att_queries *queries, size_t block, size_t i,
                                        bool masked, const dnn__att_sums *sums) {
    const dnn__keys all = dnn__att_seen(queries, block, 0, queries->rows);
    const dnn__keys own = dnn__keys_within(dnn__att_seen(queries, block, i, 1), all);
    const size_t count = own.end - own.first;
    const size_t first = i * DNN__TUNE_ATTENTION_KEYS + own.first;
    const float *mask = masked ? dnn__att_floats(queries, DNN__ATT_MASK) + first : NULL;
    float *scores = dnn__att_floats(queries, DNN__ATT_SCORES) + first;
    const float cap = queries->job->desc->soft_cap;
    if (cap != 0)
        dnn__att_cap(scores, 0, 1, count, queries->job->scale, cap);
    const float max = dnn__att_finish_scores(scores, count, cap != 0 ? 1 : queries->job->scale,
                                             mask, sums->max[i]);
    dnn__vf sum = dnn__vf_set(0);
    DNN__EACH_VECTOR(j, n, count, {
        const dnn__vf weight = dnn__att_weight(dnn__vf_load_part(scores + j, n), dnn__vf_set(max));
        dnn__vf_store_first(scores + j, weight, n);
        sum = dnn__vf_add(sum, dnn__vf_first(weight, n, dnn__vf_set(0)));
    });
    if (count < all.end - all.first) {
        memset(scores - (own.first - all.first), 0, (own.first - all.first) * sizeof(float));
        memset(scores + count, 0, (all.end - own.end) * sizeof(float));
    }
    if (max > sums->max[i]) {
        const float keep = dnn__att_exp(sums->max[i] - max);
        dnn__att_scale_run(sums->outputs + i * sums->size, keep, sums->size);
        sums->sum[i] *= keep;
        sums->max[i] = max;
    }
    sums->sum[i] += dnn__vf_sum(sum);
}

/* ---- The kernels --------------------------------------------------------------------------------
 *
 * A tile has an accumulator for each of a few rows and each of DNN__TUNE_DOT_LINES keys. It takes
 * one key from each of that many equal runs of the block. Memory then sees a few ascending streams;
 * neighbouring keys would jump about within a page, which halves its speed. */

/* Takes `count` elements from p on of each of the tile's keys. For scores the tile sums their
 * products with each row; for values it holds the weights with which they join each result. */
DNN__INLINE void dnn__att_stream_step(dnn_type type, bool values, dnn__tile tile,
                                      const dnn__att_stream *s, const char *const *keys, size_t p,
                                      size_t count) {
    DNN__8_VECTORS(dnn__vf, cached);
    dnn__vf row = dnn__vf_set(0);
    DNN__UNROLL
    for (size_t j = 0; j < tile.vectors; j++) {
        const char *from = keys[j] + p * dnn__type_bytes(type);
        *cached[j] = dnn__vf_load_as(type, from, count);
        DNN__PREFETCH_TO_L2((uintptr_t)from + s->ahead);
    }
    DNN__UNROLL
    for (size_t at = 0; at < tile.rows * tile.vectors; at++) {
        const size_t j = at % tile.vectors;
        const size_t offset = at / tile.vectors * s->ld + p;
        if (j == 0)
            row = dnn__vf_load_first((values ? s->results : s->rows) + offset, count);
        if (values)
            row = dnn__vf_fma(*tile.sums[at], *cached[j], row);
        else
            *tile.sums[at] = dnn__vf_accumulate(row, *cached[j], *tile.sums[at]);
        if (values && j + 1 == tile.vectors)
            dnn__vf_store_first(s->results + offset, row, count);
    }
}

/* results[i][j] = rows[i] . cache[j], or for values results[i] += rows[i][j] * cache[j]. Past the
 * last key, scores repeat that one. Values take zeros, since it might be infinite. */
DNN__INLINE void dnn__att_stream_kernel(dnn_type type, bool values, size_t rows,
                                        dnn__att_stream s) {
    DNN__24_VECTORS(dnn__vf, sums);
    const size_t lines = DNN__TUNE_DOT_LINES;
    const size_t run = dnn__divide_up(s.count, lines);
    const dnn__tile tile = dnn__tile_of(rows, lines, dnn__lanes(), sums);
    DNN__ROLLED
    for (size_t key = 0; key < run; key++) {
        const char *keys[DNN__TUNE_DOT_LINES];
        DNN__UNROLL
        for (size_t line = 0; line < lines; line++) {
            const size_t j = key + line * run;
            keys[line] =
                values && j >= s.count ? s.zeros : s.cache + dnn__min(j, s.count - 1) * s.row_bytes;
        }
        DNN__UNROLL
        for (size_t at = 0; at < rows * lines; at++) {
            const size_t j = key + at % lines * run;
            *sums[at] = dnn__vf_set(
                values && j < s.count ? s.rows[at / lines * DNN__TUNE_ATTENTION_KEYS + j] : 0);
        }
        size_t p = 0;
        DNN__ROLLED
        for (; p + dnn__lanes() <= s.size; p += dnn__lanes())
            dnn__att_stream_step(type, values, tile, &s, keys, p, dnn__lanes());
        if (p < s.size)
            dnn__att_stream_step(type, values, tile, &s, keys, p, s.size - p);
        if (values)
            continue;
        DNN__UNROLL
        for (size_t at = 0; at < rows * lines; at++) {
            const size_t j = dnn__min(key + at % lines * run, s.count - 1);
            s.results[at / lines * DNN__TUNE_ATTENTION_KEYS + j] = dnn__vf_sum(*sums[at]);
        }
    }
}

/* Defines `name`, which calls the kernel with its type and its number of rows as literals. */
#define DNN__ATT_DEFINE_STREAM(name, type, values)                                                 \
    static inline void name(const dnn__att_stream *stream, size_t rows) {                          \
        if (rows == 1)                                                                             \
            dnn__att_stream_kernel(type, values, 1, *stream);                                      \
        else if (rows == 2)                                                                        \
            dnn__att_stream_kernel(type, values, 2, *stream);                                      \
        else if (rows == 3)                                                                        \
            dnn__att_stream_kernel(type, values, 3, *stream);                                      \
        else                                                                                       \
            dnn__att_stream_kernel(type, values, DNN__TUNE_STREAMED_ROWS, *stream);                \
    }
#define DNN__ATT_DEFINE_DECODER(name, type)                                                        \
    DNN__ATT_DEFINE_STREAM(name##_scores, type, false)                                             \
    DNN__ATT_DEFINE_STREAM(name##_values, type, true)                                              \
    static const dnn__att_decoder name = {name##_scores, name##_values}

DNN__ATT_DEFINE_DECODER(dnn__att_f32_decoder, DNN_F32);
DNN__ATT_DEFINE_DECODER(dnn__att_bf16_decoder, DNN_BF16);
DNN__ATT_DEFINE_DECODER(dnn__att_f16_decoder, DNN_F16);

#endif /* DNN_IMPLEMENTATION */
