/* dnn_quant.h: matrix multiplication by 4- and 8-bit weights that are quantised in groups, as
 * language models keep them, and row lookup in the same weights. Needs ../dnn_gemm.h.
 *
 *     #define DNN_IMPLEMENTATION            // in one file of the program
 *     #include "ops/dnn_quant.h"
 *
 *     // y = x * transpose(w), with w quantised once to 4 bits in groups of 64
 *     dnn_qgemm_desc layer = {.m = rows, .n = outputs, .k = inputs, .group = 64};
 *     size_t size;
 *     dnn_qgemm_pack_size(&layer, NULL, &size);
 *     void *packed = aligned_alloc(64, size);
 *     dnn_qgemm_pack_f32(&ctx, &layer, NULL, w, packed, size);
 *     dnn_qgemm_packed_f32(&ctx, &layer, 1, x, packed, size, 0, y);
 *
 * The weights B are n x k, as PyTorch keeps a linear layer or an embedding. Each row is cut into
 * groups, of which the last may be short, and each group has an f16 scale and a zero point:
 *
 *     weight = scale * (code - zero point)           exactly, in f32
 *
 * The blob knows its format, so a suffix names what a function is given: the weights for _pack, and
 * A and C for the rest. Otherwise the rules at the top of dnn_gemm.h hold here too. docs/quant.md
 * has the formats and error bounds.
 *
 * MIT licence; see LICENSE. */
#ifndef DNN_QUANT_H
#define DNN_QUANT_H

#include "../dnn_gemm.h"

#ifdef __cplusplus
extern "C" {
#endif

typedef struct dnn_qgemm_desc {
    size_t m, n, k;              /* A is m x k, B is n x k, and C is m x n */
    size_t lda, ldb, ldc;        /* from one row to the next; 0: dense. Only _pack_f32 reads ldb */
    const dnn_post_op *post_ops; /* applied in order */
    size_t post_op_count;
    /* The format, for packing; afterwards the blob knows it. */
    dnn_type b_type;  /* of a code, DNN_U4 or DNN_U8; 0: DNN_U4 */
    size_t group;     /* 32, 64 or 128; 0: 32 */
    bool zero_points; /* each group has its own; otherwise all are 8, or 128 for DNN_U8 */
    /* Round A to 8 bits in the groups of B, and multiply integers: quicker, and less exact. */
    bool quantize_a;
} dnn_qgemm_desc;

/* ---- Packing --------------------------------------------------------------------------------- */

/* As dnn_gemm_pack_size_f32 and dnn_gemm_pack_f32, whose notes on layouts and blobs apply; so do
 * dnn_packed_check and dnn_repack. They read n, k and the format of desc, and need no scratch. */
DNN__API dnn_status dnn_qgemm_pack_size(const dnn_qgemm_desc *desc, const dnn_layout *layout,
                                        size_t *size);

/* Quantises b, rounding each weight to its nearest code. */
DNN__API dnn_status dnn_qgemm_pack_f32(const dnn_ctx *ctx, const dnn_qgemm_desc *desc,
                                       const dnn_layout *layout, const float *b, void *packed,
                                       size_t packed_size);

/* Takes weights that are quantised already, from dense arrays of n rows. A row of `codes` is k
 * bytes, or for DNN_U4 (k + 1) / 2, with code 2i in the low four bits of byte i and code 2i + 1 in
 * the high. Rows of `scales` and `zero_points` have one element for each group. zero_points is
 * NULL unless desc->zero_points is set. */
DNN__API dnn_status dnn_qgemm_pack_codes(const dnn_ctx *ctx, const dnn_qgemm_desc *desc,
                                         const dnn_layout *layout, const uint8_t *codes,
                                         const dnn_f16 *scales, const uint8_t *zero_points,
                                         void *packed, size_t packed_size);

/* Takes a GGUF tensor as it lies in the file, exactly: Q4_0 blocks for DNN_U4, and Q8_0 for DNN_U8.
 * Both have groups of 32 and no zero points. Each row starts a new block. */
DNN__API dnn_status dnn_qgemm_pack_gguf(const dnn_ctx *ctx, const dnn_qgemm_desc *desc,
                                        const dnn_layout *layout, const void *blocks, void *packed,
                                        size_t packed_size);

/* ---- Running --------------------------------------------------------------------------------- */

/* C = post_ops(alpha * A * transpose(B) + beta * C), for any m. n and k must be the blob's. */
DNN__API dnn_status dnn_qgemm_packed_f32(const dnn_ctx *ctx, const dnn_qgemm_desc *desc,
                                         float alpha, const float *a, const void *packed,
                                         size_t packed_size, float beta, float *c);

/* The ctx.workspace_size with which that runs this shape at full speed on ctx, in any format.
 * A smaller workspace gives the same bits; 4 KB is enough for every shape (but 16 KB where vectors
 * are wider than 512 bits). */
DNN__API dnn_status dnn_qgemm_workspace_size_f32(const dnn_ctx *ctx, const dnn_qgemm_desc *desc,
                                                 size_t *size);

/* Embedding lookup: row i of `rows`, which is count x k, becomes row indices[i] of B. ld is from
 * one of them to the next; 0: dense. It takes a blob of any layout, from this header or from
 * dnn_gemm_pack_f32, _bf16 or _f16, so that tied weights need be kept only once. No scratch. */
DNN__API dnn_status dnn_packed_lookup(const dnn_ctx *ctx, const void *packed, size_t packed_size,
                                      const int32_t *indices, size_t count, float *rows, size_t ld);

#ifdef __cplusplus
}
#endif

#endif /* DNN_QUANT_H */

/* =================================================================================================
 * Implementation
 *
 * Every path computes an element of C as
 *
 *     for each group, in ascending K:
 *         sum = the dot product of A with (code - zero point)        in registers, ascending K
 *         total += sum * scale                                       in level 1
 *
 * which keeps the scale out of the inner loop, as one row must if it is to keep up with memory.
 * Many rows do the same, rather than use GEMM's single chain, so that they get the same bits.
 * ============================================================================================== */
#if defined(DNN_IMPLEMENTATION) && !defined(DNN__QUANT_IMPLEMENTED)
#define DNN__QUANT_IMPLEMENTED

#include "../dnn_gemm.h" /* again, in case DNN_IMPLEMENTATION was defined after the first time */

#if defined(__cplusplus) && defined(__GNUC__)
#pragma GCC system_header /* C's designated initialisers are an extension to C++ */
#endif

/* ---- The format ---------------------------------------------------------------------------------
 *
 * A row of B is a string of words, and a panel takes one word from each of its rows in turn:
 *
 *     | 2 scales | 2 zero points, if any | codes of group 0 | codes of group 1 | 2 scales | ...
 *
 * The bytes of a word hold four codes along K. At 4 bits, their high halves hold the next four. */
#define DNN__Q_MOST_GROUP ((size_t)128)

typedef struct dnn__q_format {
    size_t bits, group;
    bool zeros;
    size_t groups;     /* in a row */
    size_t code_words; /* in a group */
} dnn__q_format;

static inline dnn__q_format dnn__q_format_of(const dnn__header *header) {
    dnn__q_format format = {header->type == DNN_U4 ? 4U : 8U, header->k_group,
                            header->kind == DNN__PACKED_GROUPS_ZEROS, 0, 0};
    format.groups = dnn__divide_up((size_t)header->k, format.group);
    format.code_words = format.group * format.bits / 32;
    return format;
}

/* The word of a row that has a group's scale. The next has its zero point. */
DNN__INLINE size_t dnn__q_scale_word(const dnn__q_format *format, size_t group) {
    return group / 2 * (2 * format->code_words + 1 + format->zeros);
}

DNN__INLINE size_t dnn__q_code_word(const dnn__q_format *format, size_t group) {
    return dnn__q_scale_word(format, group) + 1 + format->zeros + group % 2 * format->code_words;
}

/* The shifts to a group's half of those two words, and to code i of a word. */
DNN__INLINE int dnn__q_half(size_t group) { return (int)(group % 2 * 16); }
DNN__INLINE int dnn__q_code_shift(size_t i) {
    return dnn__shift_of(i % 4, 4, 8) + (int)(i / 4 * 4);
}

DNN__INLINE int32_t dnn__q_middle_code(size_t bits) { return bits == 4 ? 8 : 128; }
DNN__INLINE int32_t dnn__q_last_code(size_t bits) { return bits == 4 ? 15 : 255; }

/* Where row j starts in a blob, in words. */
static inline size_t dnn__q_row_start(const dnn__header *header, size_t j) {
    size_t panel_start = sizeof *header + j / header->panel * (size_t)header->panel_bytes;
    return panel_start / sizeof(uint32_t) + j % header->panel;
}

static inline dnn_status dnn__q_read_header(const void *packed, size_t size, dnn__header *header) {
    DNN__TRY(dnn__read_header(packed, size, header));
    return header->kind == DNN__PACKED_GROUPS || header->kind == DNN__PACKED_GROUPS_ZEROS
               ? DNN_OK
               : DNN_ERR_PACKED_TYPE;
}

/* ---- Runs of floats -------------------------------------------------------------------------- */

#define DNN__Q_INFINITY 0x7F800000

DNN__INLINE float dnn__q_float(int32_t bits) {
    float value;
    memcpy(&value, &bits, sizeof value);
    return value;
}

static inline float dnn__q_from_f16(dnn_f16 half) {
    float value;
    dnn__vf_store_first(&value, dnn__vf_from_f16(dnn__vi_set(half)), 1);
    return value;
}

/* The lanes that work along a group: a number that divides every group. */
DNN__INLINE size_t dnn__q_lanes(void) {
    size_t lanes = dnn__lanes();
    return lanes >= 16 ? 16 : dnn__min(lanes, lanes >= 8 ? 8 : 4);
}

/* The greatest of 0 and (bits & keep) ^ flip over some floats. Positive floats order as their bits
 * do, with NaN last, whatever the compiler has been told to assume. */
DNN__INLINE int32_t dnn__q_greatest(const float *x, size_t count, int32_t keep, int32_t flip) {
    const size_t step = dnn__q_lanes();
    int32_t lanes[16], greatest = 0;
    dnn__vi most = dnn__vi_set(0);
    DNN__ROLLED
    for (size_t p = 0; p < count; p += step) {
        dnn__vi bits = dnn__vi_load(x + p, dnn__min(step, count - p));
        most = dnn__vi_max(most, dnn__vi_xor(dnn__vi_mask(bits, keep), dnn__vi_set(flip)));
    }
    dnn__vi_store(lanes, most, step);
    for (size_t i = 0; i < step; i++)
        greatest = lanes[i] > greatest ? lanes[i] : greatest;
    return greatest;
}

/* A whole group: x itself, or a copy that is padded with zeros. */
static inline const float *dnn__q_whole_group(float *copy, const float *x, size_t count,
                                              size_t group) {
    if (count >= group)
        return x;
    memset(copy, 0, group * sizeof *copy);
    memcpy(copy, x, count * sizeof *copy);
    return copy;
}

/* ---- Packing --------------------------------------------------------------------------------- */

/* One group on its way into a blob. */
typedef struct dnn__q_group {
    size_t row, index, count;
    dnn_f16 scale;
    uint8_t zero, codes[DNN__Q_MOST_GROUP];
} dnn__q_group;

typedef struct dnn__q_packing dnn__q_packing;
struct dnn__q_packing {
    dnn__header header;
    dnn__q_format format;
    void (*read)(const dnn__q_packing *job, dnn__q_group *group);
    const void *source;
    size_t row_bytes; /* of the source */
    const dnn_f16 *scales;
    const uint8_t *zero_points;
    uint32_t *packed;
};

static inline const uint8_t *dnn__q_source_row(const dnn__q_packing *job, size_t row) {
    return (const uint8_t *)job->source + row * job->row_bytes;
}

/* The least f16 that is at least `size`, so that no weight falls outside the codes. */
static inline dnn_f16 dnn__q_round_scale_up(float size) {
    dnn_f16 half;
    dnn__vf_store_f16(&half, dnn__vf_set(size), 1);
    return (dnn_f16)dnn__min(half + (size_t)(dnn__q_from_f16(half) < size), 0x7BFF);
}

/* There is one more code below the middle than above it. A negative scale turns them round, for a
 * group that reaches further up than down. */
static inline void dnn__q_choose_scale(const dnn__q_format *format, const float *x,
                                       dnn__q_group *group) {
    float up = dnn__q_float(dnn__q_greatest(x, format->group, -1, 0));
    float down = dnn__q_float(dnn__q_greatest(x, format->group, -1, INT32_MIN));
    if (format->zeros) {
        group->scale = dnn__q_round_scale_up((up + down) / (float)dnn__q_last_code(format->bits));
        group->zero = (uint8_t)(group->scale ? down / dnn__q_from_f16(group->scale) + 0.5F : 0);
        return;
    }
    float middle = (float)dnn__q_middle_code(format->bits);
    float longer = (up > down ? up : down) / middle,
          shorter = (up > down ? down : up) / (middle - 1);
    group->scale = dnn__q_round_scale_up(longer > shorter ? longer : shorter);
    group->scale = (dnn_f16)(group->scale | (up > down ? 0x8000 : 0));
}

static inline void dnn__q_read_floats(const dnn__q_packing *job, dnn__q_group *group) {
    const dnn__q_format *format = &job->format;
    const float *row = dnn__words((const char *)dnn__q_source_row(job, group->row));
    float copy[DNN__Q_MOST_GROUP];
    const float *x =
        dnn__q_whole_group(copy, row + group->index * format->group, group->count, format->group);
    dnn__q_choose_scale(format, x, group);
    float scale = group->scale & 0x7FFF ? dnn__q_from_f16(group->scale) : 1;
    float low = -(float)group->zero, high = low + (float)dnn__q_last_code(format->bits);
    for (size_t p = 0; p < format->group; p += dnn__q_lanes()) {
        dnn__vf steps = dnn__vf_div(dnn__vf_load_first(x + p, dnn__q_lanes()), dnn__vf_set(scale));
        dnn__vi rounded = dnn__vi_from_float(dnn__vf_within(steps, low, high));
        dnn__vi_store_8(group->codes + p, dnn__vi_plus(rounded, group->zero), dnn__q_lanes());
    }
}

static inline void dnn__q_read_codes(const dnn__q_packing *job, dnn__q_group *group) {
    const size_t at = group->row * job->format.groups + group->index;
    const uint8_t *codes =
        dnn__q_source_row(job, group->row) + group->index * job->format.code_words * 4;
    group->scale = job->scales[at];
    if (job->format.zeros)
        group->zero = job->zero_points[at];
    if (job->format.bits == 8) {
        memcpy(group->codes, codes, group->count);
        return;
    }
    for (size_t i = 0, bytes = (group->count + 1) / 2; i < bytes; i += dnn__lanes()) {
        size_t count = dnn__min(dnn__lanes(), bytes - i);
        dnn__vi pair = dnn__vi_load_u8(codes + i, count);
        dnn__vi first = dnn__vi_left(dnn__vi_mask(pair, 15), dnn__shift_of(0, 2, 8));
        dnn__vi second = dnn__vi_left(dnn__vi_right(pair, 4), dnn__shift_of(1, 2, 8));
        dnn__vi_store_16(group->codes + 2 * i, dnn__vi_or(first, second), count);
    }
}

/* A GGUF block is a little-endian f16 scale and 32 codes. */
static inline const uint8_t *dnn__q_gguf_block(const dnn__q_packing *job, size_t row,
                                               size_t index) {
    return dnn__q_source_row(job, row) + index * (2 + 4 * job->format.code_words);
}

static inline dnn_f16 dnn__q_gguf_scale(const uint8_t *block) {
    return (dnn_f16)(block[0] | block[1] << 8);
}

/* Q4_0 has codes i and i + 16 in byte i. Q8_0 has signed bytes. */
static inline void dnn__q_read_gguf(const dnn__q_packing *job, dnn__q_group *group) {
    const uint8_t *block = dnn__q_gguf_block(job, group->row, group->index);
    const size_t step = dnn__q_lanes();
    group->scale = dnn__q_gguf_scale(block);
    for (size_t i = 0; i < 4 * job->format.code_words; i += step) {
        dnn__vi bytes = dnn__vi_load_u8(block + 2 + i, step);
        if (job->format.bits == 8) {
            dnn__vi_store_8(group->codes + i, dnn__vi_plus(bytes, 128), step);
        } else {
            dnn__vi_store_8(group->codes + i, dnn__vi_mask(bytes, 15), step);
            dnn__vi_store_8(group->codes + i + 16, dnn__vi_right(bytes, 4), step);
        }
    }
}

static inline void dnn__q_write_group(const dnn__q_packing *job, uint32_t *row,
                                      const dnn__q_group *group) {
    const dnn__q_format format = job->format;
    const size_t panel = job->header.panel;
    uint32_t *scales = row + dnn__q_scale_word(&format, group->index) * panel;
    uint32_t *codes = row + dnn__q_code_word(&format, group->index) * panel;
    *scales |= (uint32_t)group->scale << dnn__q_half(group->index);
    if (format.zeros)
        scales[panel] |= (uint32_t)group->zero << dnn__q_half(group->index);
    for (size_t w = 0; w < format.code_words; w++) {
        const uint8_t *from = group->codes + w * (format.bits == 4 ? 8 : 4);
        uint32_t high = format.bits == 4 ? (uint32_t)dnn__word(from + 4) << 4 : 0;
        codes[w * panel] = (uint32_t)dnn__word(from) | high;
    }
}

static inline void dnn__q_pack_panel(const void *arg, size_t thread, size_t panel) {
    const dnn__q_packing *job = (const dnn__q_packing *)arg;
    const dnn__header *header = &job->header;
    const size_t first = panel * header->panel, size = job->format.group;
    dnn__q_group group = {.zero = (uint8_t)dnn__q_middle_code(job->format.bits)};
    (void)thread;
    memset(job->packed + dnn__q_row_start(header, first), 0, (size_t)header->panel_bytes);
    for (group.row = first; group.row < dnn__min((size_t)header->n, first + header->panel);
         group.row++) {
        uint32_t *row = job->packed + dnn__q_row_start(header, group.row);
        for (group.index = 0; group.index < job->format.groups; group.index++) {
            group.count = dnn__min(size, (size_t)header->k - group.index * size);
            job->read(job, &group);
            if (group.count < size)
                memset(group.codes + group.count, group.zero, size - group.count);
            dnn__q_write_group(job, row, &group);
        }
    }
}

static inline dnn_status dnn__q_describe_blob(const dnn_qgemm_desc *desc, const dnn_layout *layout,
                                              dnn__header *header) {
    memset(header, 0, sizeof *header);
    if (!desc)
        return DNN_ERR_NULL_DESC;
    if (desc->b_type != DNN_TYPE_DEFAULT && desc->b_type != DNN_U4 && desc->b_type != DNN_U8)
        return DNN_ERR_TYPE;
    if (desc->group > DNN__Q_MOST_GROUP)
        return DNN_ERR_GROUP_SIZE;
    header->kind = desc->zero_points ? DNN__PACKED_GROUPS_ZEROS : DNN__PACKED_GROUPS;
    header->type = desc->b_type == DNN_U8 ? DNN_U8 : DNN_U4;
    header->k_group = (uint32_t)dnn__or_default(desc->group, 32);
    header->n = desc->n, header->k = desc->k;
    return dnn__lay_out(header, layout);
}

/* The checks that every source needs. If B is empty, format.groups is 0 and nothing is read. */
static inline dnn_status dnn__q_start_packing(dnn__q_packing *job, const dnn_ctx **ctx,
                                              const dnn_qgemm_desc *desc, const dnn_layout *layout,
                                              void *packed, size_t packed_size) {
    DNN__TRY(dnn__use_ctx(ctx));
    DNN__TRY(dnn__q_describe_blob(desc, layout, &job->header));
    DNN__TRY(dnn__check_blob_buffer(packed, packed_size, job->header.size));
    job->format = dnn__q_format_of(&job->header), job->packed = (uint32_t *)packed;
    job->format.groups = desc->n ? job->format.groups : 0;
    if (job->format.groups && !job->source)
        return DNN_ERR_NULL_B;
    return job->source == packed ? DNN_ERR_IN_PLACE : DNN_OK;
}

static inline dnn_status dnn__q_pack(const dnn_ctx *ctx, dnn__q_packing *job) {
    size_t size = (size_t)job->header.size;
    size_t panels =
        job->format.groups ? dnn__divide_up((size_t)job->header.n, job->header.panel) : 0;
    memset((char *)job->packed + size - DNN__LINE_BYTES, 0, DNN__LINE_BYTES); /* the padding */
    dnn__parallel(ctx, dnn__threads_for(ctx, size), panels, dnn__q_pack_panel, job);
    dnn__seal(job->packed, &job->header);
    return DNN_OK;
}

DNN__API dnn_status dnn_qgemm_pack_size(const dnn_qgemm_desc *desc, const dnn_layout *layout,
                                        size_t *size) {
    dnn__header header;
    DNN__TRY(dnn__q_describe_blob(desc, layout, &header));
    if (!size)
        return DNN_ERR_NULL_RESULT;
    *size = (size_t)header.size;
    return DNN_OK;
}

DNN__API dnn_status dnn_qgemm_pack_f32(const dnn_ctx *ctx, const dnn_qgemm_desc *desc,
                                       const dnn_layout *layout, const float *b, void *packed,
                                       size_t packed_size) {
    dnn__q_packing job = {.read = dnn__q_read_floats, .source = b};
    DNN__TRY(dnn__q_start_packing(&job, &ctx, desc, layout, packed, packed_size));
    size_t ldb = dnn__or_default(desc->ldb, desc->k);
    if (ldb < desc->k)
        return DNN_ERR_LDB;
    if (!dnn__addressable(dnn__span(desc->n, desc->k, ldb), sizeof *b))
        return DNN_ERR_OVERFLOW_B;
    const float limit = 65504 * (float)(dnn__q_middle_code(job.format.bits) - 1);
    for (size_t j = 0; job.format.groups && j < desc->n; j++)
        if (dnn__q_greatest(b + j * ldb, desc->k, INT32_MAX, 0) > dnn__word(&limit))
            return DNN_ERR_WEIGHT_RANGE;
    job.row_bytes = ldb * sizeof *b;
    return dnn__q_pack(ctx, &job);
}

static inline bool dnn__q_is_finite(dnn_f16 scale) { return (scale & 0x7C00) != 0x7C00; }

DNN__API dnn_status dnn_qgemm_pack_codes(const dnn_ctx *ctx, const dnn_qgemm_desc *desc,
                                         const dnn_layout *layout, const uint8_t *codes,
                                         const dnn_f16 *scales, const uint8_t *zero_points,
                                         void *packed, size_t packed_size) {
    dnn__q_packing job = {
        .read = dnn__q_read_codes, .source = codes, .scales = scales, .zero_points = zero_points};
    DNN__TRY(dnn__q_start_packing(&job, &ctx, desc, layout, packed, packed_size));
    size_t groups = desc->n * job.format.groups;
    if (groups && !scales)
        return DNN_ERR_NULL_SCALES;
    if (groups && desc->zero_points != (zero_points != NULL))
        return zero_points ? DNN_ERR_ZERO_POINT : DNN_ERR_NULL_DATA;
    if ((const void *)scales == packed || zero_points == packed)
        return DNN_ERR_IN_PLACE;
    for (size_t i = 0; i < groups; i++) {
        if (!dnn__q_is_finite(scales[i]))
            return DNN_ERR_SCALE;
        if (zero_points && zero_points[i] > dnn__q_last_code(job.format.bits))
            return DNN_ERR_ZERO_POINT;
    }
    job.row_bytes = dnn__divide_up(desc->k, 8 / job.format.bits);
    return dnn__q_pack(ctx, &job);
}

DNN__API dnn_status dnn_qgemm_pack_gguf(const dnn_ctx *ctx, const dnn_qgemm_desc *desc,
                                        const dnn_layout *layout, const void *blocks, void *packed,
                                        size_t packed_size) {
    dnn__q_packing job = {.read = dnn__q_read_gguf, .source = blocks};
    DNN__TRY(dnn__q_start_packing(&job, &ctx, desc, layout, packed, packed_size));
    if (job.format.group != 32)
        return DNN_ERR_GROUP_SIZE;
    if (job.format.zeros)
        return DNN_ERR_ZERO_POINT;
    job.row_bytes = job.format.groups * (2 + 4 * job.format.code_words);
    for (size_t i = 0; i < desc->n * job.format.groups; i++)
        if (!dnn__q_is_finite(dnn__q_gguf_scale(dnn__q_gguf_block(&job, 0, i))))
            return DNN_ERR_SCALE;
    return dnn__q_pack(ctx, &job);
}

/* ---- Lookup ---------------------------------------------------------------------------------- */

typedef struct dnn__q_lookup {
    dnn__header header;
    const uint32_t *packed;
    const int32_t *indices;
    float *rows;
    size_t ld;
} dnn__q_lookup;

/* The reverse of dnn__q_write_group. */
static inline void dnn__q_read_group(const dnn__q_format *format, const uint32_t *row, size_t panel,
                                     dnn__q_group *group) {
    const uint32_t *scales = row + dnn__q_scale_word(format, group->index) * panel;
    const uint32_t *codes = row + dnn__q_code_word(format, group->index) * panel;
    group->scale = (dnn_f16)(*scales >> dnn__q_half(group->index));
    if (format->zeros)
        group->zero = (uint8_t)(scales[panel] >> dnn__q_half(group->index));
    for (size_t w = 0; w < format->code_words; w++) {
        const uint32_t word = codes[w * panel];
        const uint32_t halves[2] = {word & 0x0F0F0F0F, word >> 4 & 0x0F0F0F0F};
        if (format->bits == 4)
            memcpy(group->codes + 8 * w, halves, sizeof halves);
        else
            memcpy(group->codes + 4 * w, &word, sizeof word);
    }
}

static inline void dnn__q_look_up_row(const void *arg, size_t thread, size_t i) {
    const dnn__q_lookup *job = (const dnn__q_lookup *)arg;
    const dnn__q_format format = dnn__q_format_of(&job->header);
    const uint32_t *row = job->packed + dnn__q_row_start(&job->header, (size_t)job->indices[i]);
    dnn__q_group group = {.zero = (uint8_t)dnn__q_middle_code(format.bits)};
    (void)thread;
    for (; group.index < format.groups; group.index++) {
        float *to = job->rows + i * job->ld + group.index * format.group;
        group.count = dnn__min(format.group, (size_t)job->header.k - group.index * format.group);
        dnn__q_read_group(&format, row, job->header.panel, &group);
        dnn__vf scale = dnn__vf_from_f16(dnn__vi_set(group.scale));
        for (size_t p = 0; p < group.count; p += dnn__lanes()) {
            size_t count = dnn__min(dnn__lanes(), group.count - p);
            dnn__vi steps = dnn__vi_plus(dnn__vi_load_u8(group.codes + p, count), -group.zero);
            dnn__vf_store_first(to + p, dnn__vf_mul(dnn__vf_from_int(steps), scale), count);
        }
    }
}

/* A row of ungrouped weights lies across a panel, so it is gathered and then widened. */
static inline void dnn__look_up_float_row(const void *arg, size_t thread, size_t i) {
    const dnn__q_lookup *job = (const dnn__q_lookup *)arg;
    const dnn__column column = dnn__column_of(&job->header);
    const size_t gap = (job->header.panel - 1) * column.group * column.bytes;
    const char *from = (const char *)job->packed +
                       dnn__packed_offset(&job->header, column, 0, (size_t)job->indices[i]);
    float run[DNN__Q_MOST_GROUP];
    (void)thread;
    for (size_t p = 0, place = 0, count; p < column.length; p += count) {
        count = dnn__min(DNN__Q_MOST_GROUP, column.length - p);
        for (size_t at = 0; at < count; at++, place++, from += column.bytes) {
            if (place == column.group)
                place = 0, from += gap;
            column.bytes == 4 ? memcpy(run + at, from, 4) : memcpy((char *)run + 2 * at, from, 2);
        }
        dnn__float_widener((dnn_type)job->header.type)(job->rows + i * job->ld + p, 0,
                                                       (const char *)run, 0, 1, count);
    }
}

DNN__API dnn_status dnn_packed_lookup(const dnn_ctx *ctx, const void *packed, size_t packed_size,
                                      const int32_t *indices, size_t count, float *rows,
                                      size_t ld) {
    dnn__q_lookup job = {.packed = (const uint32_t *)packed, .indices = indices};
    DNN__TRY(dnn__use_ctx(&ctx));
    DNN__TRY(dnn__read_header(packed, packed_size, &job.header));
    if (job.header.type == DNN_S8)
        return DNN_ERR_PACKED_TYPE;
    const size_t k = (size_t)job.header.k;
    job.rows = rows, job.ld = dnn__or_default(ld, k);
    if (job.ld < k)
        return DNN_ERR_LDC;
    if (!dnn__addressable(dnn__max(count, dnn__span(count, k, job.ld)), sizeof *rows))
        return DNN_ERR_OVERFLOW_COUNT;
    if (count && (!indices || (k && !rows)))
        return DNN_ERR_NULL_DATA;
    if (count && (rows == packed || (const void *)rows == indices))
        return DNN_ERR_IN_PLACE;
    for (size_t i = 0; i < count; i++)
        if (indices[i] < 0 || (uint64_t)indices[i] >= job.header.n)
            return DNN_ERR_INDEX;
    dnn__parallel(ctx, dnn__threads_for(ctx, count * k), count,
                  dnn__is_grouped(&job.header) ? dnn__q_look_up_row : dnn__look_up_float_row, &job);
    return DNN_OK;
}

/* ---- The kernel ------------------------------------------------------------------------------ */

typedef enum dnn__q_kind {
    DNN__Q_DECODING, /* floats, by codes that become floats in registers */
    DNN__Q_EXPANDED, /* floats, by a panel that dnn__q_expand has decoded for many rows to share */
    DNN__Q_INTEGER
} dnn__q_kind;

/* Literals where the kernel is inlined. */
typedef struct dnn__q_tile {
    dnn__q_kind kind;
    size_t bits;
    bool zeros;
    size_t rows, vectors;
} dnn__q_tile;

/* totals += A * B over some groups. */
typedef struct dnn__q_call {
    dnn__q_format format;
    size_t first, end; /* of the groups */
    size_t rows, panels;
    const float *a; /* a strip */
    const float *b; /* the start of a panel */
    size_t panel_stride;
    float *totals;   /* dense */
    uintptr_t fetch; /* moves on by fetch_step with each request */
    size_t fetch_step;
} dnn__q_call;

/* A round of the K loop takes eight steps, and a strip of A is laid out for it: eight values of
 * each row in turn. If they are quantised, each group starts with these words, for each row in
 * turn. */
#define DNN__Q_ROUND ((size_t)8)
enum {
    DNN__Q_A_SCALE,
    DNN__Q_A_START,     /* s32: the first value of each sum, which makes good a fixed zero point */
    DNN__Q_A_MINUS_SUM, /* of the bytes, for other zero points to multiply */
    DNN__Q_A_HEAD
};

/* Vector j of a word of the tile's rows of B. */
DNN__INLINE dnn__vi dnn__q_load(const float *word, size_t panel_stride, size_t j) {
    return dnn__vi_load(word + j / DNN__PANEL_VECTORS * panel_stride +
                            j % DNN__PANEL_VECTORS * dnn__lanes(),
                        dnn__lanes());
}

DNN__INLINE dnn__vf dnn__q_scales(const dnn__q_call *call, size_t group, size_t j) {
    const float *word = call->b + dnn__q_scale_word(&call->format, group) * dnn__nr();
    return dnn__vf_from_f16(
        dnn__vi_right_unsigned(dnn__q_load(word, call->panel_stride, j), dnn__q_half(group)));
}

DNN__INLINE dnn__vf dnn__q_zeros(dnn__q_tile tile, const dnn__q_call *call, size_t group,
                                 size_t j) {
    if (!tile.zeros)
        return dnn__vf_set((float)dnn__q_middle_code(tile.bits));
    const float *word = call->b + (dnn__q_scale_word(&call->format, group) + 1) * dnn__nr();
    dnn__vi pair = dnn__q_load(word, call->panel_stride, j);
    return dnn__vf_from_int(dnn__vi_mask(dnn__vi_right_unsigned(pair, dnn__q_half(group)), 255));
}

/* A compiler that could see this constant would set it again for each code. */
DNN__INLINE dnn__vi dnn__q_exponent_bits(void) {
    int32_t bits = DNN__Q_INFINITY;
#ifdef __GNUC__
    __asm__("" : "+r"(bits));
#endif
    return dnn__vi_set(bits);
}

/* Code i of each word less its zero point, in two operations. Left where it is, under an exponent
 * that makes its last bit worth 1, a code is a float: a power of two more than its value. Each such
 * place costs registers, so only the low bits are used, and the others shift into them. */
DNN__INLINE dnn__vf dnn__q_decode(dnn__q_tile tile, dnn__vi word, size_t i, dnn__vf zeros) {
    const int shift = dnn__q_code_shift(i);
    const int place = tile.rows == 1 && DNN__ACCUMULATORS > 16 ? shift % 16 : shift & 8;
    const int32_t power = (127 + 23 - place) << 23;
    dnn__vi marked =
        dnn__vi_or(dnn__vi_right_unsigned(word, shift - place), dnn__q_exponent_bits());
    dnn__vi raised = dnn__vi_mask(marked, power | dnn__q_last_code(tile.bits) << place);
    return dnn__vf_sub(dnn__vf_from_bits(raised),
                       dnn__vf_add(zeros, dnn__vf_set(dnn__q_float(power))));
}

/* A round asks for enough lines to cover its codes, and its share of scales and zero points. */
DNN__INLINE size_t dnn__q_requests(size_t bits) {
    return dnn__divide_up((bits + 1) * DNN__PANEL_VECTORS * DNN__VECTOR_BYTES / 4, DNN__LINE_BYTES);
}

/* Where a cache line of codes is one vector, and feeds only a few dot products, a core runs far
 * enough ahead by itself. */
DNN__INLINE bool dnn__q_streams(dnn__q_tile tile) {
    return DNN__VECTOR_BYTES >= DNN__LINE_BYTES && tile.kind == DNN__Q_INTEGER &&
           tile.rows * 8 / tile.bits <= 4;
}

DNN__INLINE void dnn__q_fetch(dnn__q_tile tile, dnn__q_call *call) {
    if (dnn__q_streams(tile) || DNN__VECTOR_BYTES == 4)
        return;
    DNN__UNROLL
    for (size_t i = 0; i < dnn__q_requests(tile.bits); i++, call->fetch += call->fetch_step) {
        DNN__PREFETCH(call->fetch);
        if (tile.vectors > DNN__PANEL_VECTORS)
            DNN__PREFETCH(call->fetch + call->panel_stride * sizeof(float));
    }
}

DNN__INLINE void dnn__q_decoding_round(dnn__q_tile tile, dnn__vf *const *sums, const float *a,
                                       const float *b, size_t panel_stride, dnn__vf *const *zeros) {
    DNN__8_VECTORS(dnn__vi, words);
    const size_t per_word = 32 / tile.bits;
    DNN__UNROLL
    for (size_t p = 0; p < DNN__Q_ROUND; p++) {
        DNN__UNROLL
        for (size_t j = 0; j < tile.vectors; j++) {
            if (p % per_word == 0)
                *words[j] = dnn__q_load(b + p / per_word * dnn__nr(), panel_stride, j);
            dnn__vf steps = dnn__q_decode(tile, *words[j], p % per_word, *zeros[j]);
            DNN__UNROLL
            for (size_t i = 0; i < tile.rows; i++) {
                dnn__vf *sum = sums[i * tile.vectors + j];
                *sum = dnn__vf_fma_lane(a + i * DNN__Q_ROUND + p / 4 * 4, p % 4, steps, *sum);
            }
        }
    }
}

DNN__INLINE void dnn__q_expanded_round(dnn__q_tile tile, dnn__vf *const *sums, const float *a,
                                       const float *b, size_t panel_stride) {
    DNN__8_VECTORS(dnn__vf, row);
    DNN__UNROLL
    for (size_t p = 0; p < DNN__Q_ROUND; p++) {
        DNN__UNROLL
        for (size_t j = 0; j < tile.vectors; j++)
            *row[j] = dnn__vf_load(b + j * dnn__lanes());
        DNN__UNROLL
        for (size_t at = 0; at < tile.rows * tile.vectors; at++)
            *sums[at] = dnn__vf_fma_lane(a + at / tile.vectors * DNN__Q_ROUND + p / 4 * 4, p % 4,
                                         *row[at % tile.vectors], *sums[at]);
        b = dnn__own_register(b + dnn__nr(), panel_stride); /* or clang mixes steps, and spills */
    }
}

DNN__INLINE void dnn__q_add_to_total(float *total, dnn__vf sum, dnn__vf scale) {
    dnn__vf_store(total, dnn__vf_fma(sum, scale, dnn__vf_load(total)));
}

DNN__INLINE void dnn__q_float_group(dnn__q_tile tile, dnn__q_call *call, size_t group) {
    DNN__24_VECTORS(dnn__vf, sums);
    DNN__8_VECTORS(dnn__vf, zeros);
    DNN__8_VECTORS(dnn__vf, scales);
    const bool expanded = tile.kind == DNN__Q_EXPANDED;
    const size_t size = call->format.group, done = group - call->first, nr = dnn__nr();
    const float *a = call->a + done * size * tile.rows, *end = a + size * tile.rows;
    const float *b =
        call->b + (expanded ? done * (size + 1) : dnn__q_code_word(&call->format, group)) * nr;
    DNN__UNROLL
    for (size_t at = 0; at < tile.rows * tile.vectors; at++)
        *sums[at] = dnn__vf_set(0);
    DNN__UNROLL
    for (size_t j = 0; j < tile.vectors; j++)
        *zeros[j] = dnn__q_zeros(tile, call, group, j);
    DNN__ROLLED
    do {
        if (expanded)
            dnn__q_expanded_round(tile, sums, a, b, call->panel_stride);
        else
            dnn__q_decoding_round(tile, sums, a, b, call->panel_stride, zeros);
        dnn__q_fetch(tile, call);
        b += (expanded ? DNN__Q_ROUND : tile.bits / 4) * nr;
    } while ((a += DNN__Q_ROUND * tile.rows) < end);
    DNN__UNROLL
    for (size_t at = 0; at < tile.rows * tile.vectors; at++) {
        if (at < tile.vectors)
            *scales[at] =
                expanded ? dnn__vf_load(b + at * dnn__lanes()) : dnn__q_scales(call, group, at);
        dnn__q_add_to_total(call->totals + at * dnn__lanes(), *sums[at],
                            *scales[at % tile.vectors]);
    }
}

DNN__INLINE void dnn__q_integer_round(dnn__q_tile tile, dnn__vi *const *sums, const float *a,
                                      const float *b, size_t panel_stride) {
    DNN__8_VECTORS(dnn__vi, row);
    const bool nibbles = tile.bits == 4;
    DNN__UNROLL
    for (size_t half = 0; half < 2; half++) {
        if (tile.rows > 4) /* no registers are left to keep the words in: load them again */
            b = dnn__own_register(b, panel_stride);
        DNN__UNROLL
        for (size_t j = 0; j < tile.vectors; j++) {
            *row[j] = dnn__q_load(b + (nibbles ? 0 : half * dnn__nr()), panel_stride, j);
            if (nibbles)
                *row[j] = dnn__vi_mask(dnn__vi_right_unsigned(*row[j], 4 * (int)half), 0x0F0F0F0F);
        }
        DNN__UNROLL
        for (size_t at = 0; at < tile.rows * tile.vectors; at++)
            *sums[at] = dnn__vi_dot_codes(a + at / tile.vectors * 2 + half, nibbles,
                                          *row[at % tile.vectors], *sums[at]);
    }
}

/* Sums stay below 2^24, so they are exact as floats too. */
DNN__INLINE void dnn__q_rescale(dnn__q_tile tile, dnn__vi *const *sums, const dnn__q_call *call,
                                size_t group, const float *head) {
    DNN__UNROLL
    for (size_t j = 0; j < tile.vectors; j++) {
        dnn__vf scales = dnn__q_scales(call, group, j), zeros = dnn__q_zeros(tile, call, group, j);
        DNN__UNROLL
        for (size_t i = 0; i < tile.rows; i++) {
            const size_t at = i * tile.vectors + j;
            dnn__vf sum = dnn__vf_from_int(*sums[at]);
            if (tile.zeros)
                sum = dnn__vf_fma_n(head[i * DNN__Q_A_HEAD + DNN__Q_A_MINUS_SUM], zeros, sum);
            dnn__q_add_to_total(call->totals + at * dnn__lanes(), sum,
                                dnn__vf_scale(scales, head[i * DNN__Q_A_HEAD + DNN__Q_A_SCALE]));
        }
    }
}

/* A processor fetches ahead only of lines that are read in order, so this asks for the scales and
 * zero points before the codes that follow them, although they are needed last. */
DNN__INLINE void dnn__q_touch_scales(dnn__q_tile tile, const dnn__q_call *call, size_t group) {
    const float *word = call->b + dnn__q_scale_word(&call->format, group) * dnn__nr();
    for (size_t at = 0; at < (tile.zeros ? 2 : 1) * dnn__nr(); at += DNN__LINE_BYTES / sizeof *word)
        DNN__PREFETCH(word + at);
}

DNN__INLINE void dnn__q_integer_group(dnn__q_tile tile, dnn__q_call *call, size_t group) {
    DNN__24_VECTORS(dnn__vi, sums);
    const size_t words = (DNN__Q_A_HEAD + call->format.group / 4) * tile.rows;
    const float *head = call->a + (group - call->first) * words;
    const float *a = head + DNN__Q_A_HEAD * tile.rows;
    const float *b = call->b + dnn__q_code_word(&call->format, group) * dnn__nr();
    if (dnn__q_streams(tile) && group % 2 == 0)
        dnn__q_touch_scales(tile, call, group);
    DNN__UNROLL
    for (size_t at = 0; at < tile.rows * tile.vectors; at++)
        *sums[at] =
            dnn__vi_set(dnn__word(head + at / tile.vectors * DNN__Q_A_HEAD + DNN__Q_A_START));
    DNN__ROLLED
    do {
        dnn__q_integer_round(tile, sums, a, b, call->panel_stride);
        dnn__q_fetch(tile, call);
        b += tile.bits / 4 * dnn__nr();
    } while ((a += 2 * tile.rows) < head + words);
    dnn__q_rescale(tile, sums, call, group, head);
}

/* Unless it loses track of them, gcc moves the totals into registers that the tile needs. */
DNN__INLINE float *dnn__q_left_in_memory(float *totals) {
#ifdef __GNUC__
    __asm__ volatile("" : "+r"(totals) : : "memory");
#endif
    return totals;
}

DNN__INLINE void dnn__q_kernel(dnn__q_tile tile, size_t rows, size_t panels, dnn__q_call *shared) {
    dnn__q_call call = *shared;
    tile.rows = rows, tile.vectors = panels * DNN__PANEL_VECTORS;
    DNN__ROLLED
    for (size_t group = call.first; group < call.end; group++) {
        call.totals = dnn__q_left_in_memory(call.totals);
        if (tile.kind == DNN__Q_INTEGER)
            dnn__q_integer_group(tile, &call, group);
        else
            dnn__q_float_group(tile, &call, group);
    }
    shared->fetch = call.fetch;
}

/* Decoding takes registers from the tile, and so do dot products where there are only 16. */
DNN__INLINE size_t dnn__q_mr(dnn__q_kind kind) {
    size_t mr = dnn__min(6, dnn__mr(DNN__PANEL_VECTORS));
    bool roomy = kind == DNN__Q_EXPANDED || (kind == DNN__Q_INTEGER && DNN__ACCUMULATORS > 16);
    return roomy ? mr : mr * 2 / 3;
}

/* One row of floats takes two panels at a time if one has too few chains to hide their latency, or
 * if it is bound by decoding and has the registers: each load of A then serves both. */
DNN__INLINE bool dnn__q_can_widen(dnn__q_kind kind, size_t bits, bool zeros) {
    return DNN__WIDE_ROWS > 0 && kind == DNN__Q_DECODING &&
           (DNN__PANEL_VECTORS < 4 || (bits == 4 && !zeros));
}

DNN__INLINE void dnn__q_any_tile(dnn__q_kind kind, size_t bits, bool zeros, dnn__q_call *call) {
    const dnn__q_tile tile = {kind, bits, zeros, 0, 0};
    const size_t mr = dnn__q_mr(kind);
    if (dnn__q_can_widen(kind, bits, zeros) && call->panels == 2)
        dnn__q_kernel(tile, 1, 2, call);
    else if (mr >= 6 && call->rows == 6)
        dnn__q_kernel(tile, 6, 1, call);
    else if (mr >= 5 && call->rows == 5)
        dnn__q_kernel(tile, 5, 1, call);
    else if (mr >= 4 && call->rows == 4)
        dnn__q_kernel(tile, 4, 1, call);
    else if (mr >= 3 && call->rows == 3)
        dnn__q_kernel(tile, 3, 1, call);
    else if (call->rows == 2)
        dnn__q_kernel(tile, 2, 1, call);
    else
        dnn__q_kernel(tile, 1, 1, call);
}

#define DNN__Q_KERNEL(name, kind, bits, zeros)                                                     \
    DNN__NOINLINE void name(dnn__q_call *call) { dnn__q_any_tile(kind, bits, zeros, call); }
DNN__Q_KERNEL(dnn__q_decoding_4, DNN__Q_DECODING, 4, false)
DNN__Q_KERNEL(dnn__q_decoding_4_zeros, DNN__Q_DECODING, 4, true)
DNN__Q_KERNEL(dnn__q_decoding_8, DNN__Q_DECODING, 8, false)
DNN__Q_KERNEL(dnn__q_decoding_8_zeros, DNN__Q_DECODING, 8, true)
DNN__Q_KERNEL(dnn__q_integer_4, DNN__Q_INTEGER, 4, false)
DNN__Q_KERNEL(dnn__q_integer_4_zeros, DNN__Q_INTEGER, 4, true)
DNN__Q_KERNEL(dnn__q_integer_8, DNN__Q_INTEGER, 8, false)
DNN__Q_KERNEL(dnn__q_integer_8_zeros, DNN__Q_INTEGER, 8, true)
DNN__Q_KERNEL(dnn__q_expanded, DNN__Q_EXPANDED, 4, false) /* serves every format */

static inline void dnn__q_multiply_tile(dnn__q_kind kind, dnn__q_call *call) {
    static void (*const kernels[2][2][2])(dnn__q_call *) = {
        {{dnn__q_decoding_4, dnn__q_decoding_4_zeros},
         {dnn__q_decoding_8, dnn__q_decoding_8_zeros}},
        {{dnn__q_integer_4, dnn__q_integer_4_zeros}, {dnn__q_integer_8, dnn__q_integer_8_zeros}}};
    if (!DNN__SAVE_FLASH && kind == DNN__Q_EXPANDED)
        dnn__q_expanded(call);
    else
        kernels[kind == DNN__Q_INTEGER][call->format.bits == 8][call->format.zeros](call);
}

/* ---- Preparing blocks ------------------------------------------------------------------------ */

/* Each group of a panel becomes rows of (code - zero point), and then a row of scales. */
DNN__INLINE void dnn__q_expand_codes(size_t bits, bool has_zeros, float *to,
                                     const dnn__q_call *call) {
    DNN__8_VECTORS(dnn__vf, zeros);
    DNN__8_VECTORS(dnn__vi, words);
    const dnn__q_tile tile = {DNN__Q_EXPANDED, bits, has_zeros, 0, DNN__PANEL_VECTORS};
    for (size_t group = call->first; group < call->end; group++) {
        const float *b = call->b + dnn__q_code_word(&call->format, group) * dnn__nr();
        DNN__UNROLL
        for (size_t j = 0; j < tile.vectors; j++)
            *zeros[j] = dnn__q_zeros(tile, call, group, j);
        DNN__ROLLED
        for (size_t left = call->format.code_words; left; left--, b += dnn__nr()) {
            DNN__UNROLL
            for (size_t j = 0; j < tile.vectors; j++)
                *words[j] = dnn__q_load(b, 0, j);
            DNN__UNROLL
            for (size_t p = 0; p < 32 / bits; p++) {
                DNN__UNROLL
                for (size_t j = 0; j < tile.vectors; j++, to += dnn__lanes())
                    dnn__vf_store(to, dnn__q_decode(tile, *words[j], p, *zeros[j]));
            }
        }
        for (size_t j = 0; j < tile.vectors; j++, to += dnn__lanes())
            dnn__vf_store(to, dnn__q_scales(call, group, j));
    }
}

DNN__NOINLINE void dnn__q_expand(float *to, dnn__q_call call) {
    if (call.format.bits == 8)
        dnn__q_expand_codes(8, call.format.zeros, to, &call);
    else if (call.format.zeros)
        dnn__q_expand_codes(4, true, to, &call);
    else
        dnn__q_expand_codes(4, false, to, &call);
}

/* Rounds a group of A to whole steps of its greatest size / 127. */
DNN__INLINE void dnn__q_quantize_group(float *head, int8_t *bytes, const float *x, size_t size,
                                       int32_t zero) {
    const int32_t least = (127 - 100) << 23; /* 2^-100, whose reciprocal is still finite */
    const int32_t greatest = dnn__q_greatest(x, size, INT32_MAX, 0);
    if (greatest >= DNN__Q_INFINITY) {
        const int32_t not_a_number[DNN__Q_A_HEAD] = {0x7FC00000, 0, 0};
        memcpy(head, not_a_number, sizeof not_a_number);
        memset(bytes, 0, size);
        return;
    }
    const float range = dnn__q_float(greatest > least ? greatest : least), factor = 127 / range;
    dnn__vi sums = dnn__vi_set(0);
    DNN__ROLLED
    for (size_t p = 0; p < size; p += dnn__q_lanes()) {
        dnn__vf steps = dnn__vf_scale(dnn__vf_load_first(x + p, dnn__q_lanes()), factor);
        dnn__vi rounded = dnn__vi_from_float(dnn__vf_within(steps, -127, 127));
        dnn__vi_store_8(bytes + p, rounded, dnn__q_lanes());
        sums = dnn__vi_add(sums, rounded);
    }
    const float sum = dnn__vf_sum(dnn__vf_from_int(sums));
    const int32_t start = -zero * (int32_t)sum;
    head[DNN__Q_A_SCALE] = range / 127, head[DNN__Q_A_MINUS_SUM] = -sum;
    memcpy(head + DNN__Q_A_START, &start, sizeof start);
}

/* Each makes rows x count of A into a strip, padded with zeros to a whole group. */
DNN__NOINLINE void dnn__q_quantize_strip(float *strip, const float *a, size_t lda, size_t rows,
                                         size_t count, const dnn__q_format *format) {
    const size_t size = format->group;
    const int32_t zero = (format->zeros ? 0 : dnn__q_middle_code(format->bits)) -
                         DNN__CODE_OFFSET * (format->bits == 8);
    float copy[DNN__Q_MOST_GROUP];
    int8_t bytes[DNN__Q_MOST_GROUP];
    for (size_t p = 0; p < count; p += size, strip += (DNN__Q_A_HEAD + size / 4) * rows) {
        int8_t *rounds = (int8_t *)(strip + rows * DNN__Q_A_HEAD);
        for (size_t i = 0; i < rows; i++) {
            const float *x = dnn__q_whole_group(copy, a + i * lda + p, count - p, size);
            dnn__q_quantize_group(strip + i * DNN__Q_A_HEAD, bytes, x, size, zero);
            DNN__ROLLED
            for (size_t at = 0; at < size; at += DNN__Q_ROUND)
                memcpy(rounds + at * rows + i * DNN__Q_ROUND, bytes + at, DNN__Q_ROUND);
        }
    }
}

DNN__NOINLINE void dnn__q_copy_strip(float *strip, const float *a, size_t lda, size_t rows,
                                     size_t count, const dnn__q_format *format) {
    const size_t full = count - count % DNN__Q_ROUND;
    for (size_t p = 0; p < full; p += DNN__Q_ROUND) {
        DNN__ROLLED
        for (size_t i = 0; i < rows; i++, strip += DNN__Q_ROUND)
            memcpy(strip, a + i * lda + p, DNN__Q_ROUND * sizeof *a);
    }
    memset(strip, 0, (dnn__round_up(count, format->group) - full) * rows * sizeof *a);
    for (size_t i = 0; i < rows && full < count; i++)
        memcpy(strip + i * DNN__Q_ROUND, a + i * lda + full, (count - full) * sizeof *a);
}

/* ---- The loops ----------------------------------------------------------------------------------
 *
 *     for each task: mt x nt of C                    any thread, in any order
 *       for the groups, `depth` at a time            A, copied or quantised, stays in level 2
 *         for each panel in nt                       so does B, while the next panel arrives
 *           for i in mt, MR at a time                the tile's totals stay in level 1
 */
typedef struct dnn__q_plan {
    const dnn__gemm *gemm;
    dnn__q_format format;
    dnn__q_kind kind;
    size_t mt, nt, depth;
    size_t width; /* of a tile: one panel or two */
    size_t threads;
    char *scratch;
} dnn__q_plan;

static inline size_t dnn__q_a_group_words(const dnn__q_plan *plan) {
    size_t size = plan->format.group;
    return plan->kind == DNN__Q_INTEGER ? DNN__Q_A_HEAD + size / 4 : size;
}

static inline size_t dnn__q_expanded_group_words(const dnn__q_plan *plan) {
    return plan->kind == DNN__Q_EXPANDED ? (plan->format.group + 1) * dnn__nr() : 0;
}

static inline size_t dnn__q_a_row_words(const dnn__q_plan *plan) {
    return plan->depth * dnn__q_a_group_words(plan);
}

/* With one block of K, a tile is finished before the next begins. */
static inline bool dnn__q_keeps_totals(const dnn__q_plan *plan) {
    return plan->depth < plan->format.groups;
}

static inline size_t dnn__q_total_words(const dnn__q_plan *plan) {
    return dnn__q_keeps_totals(plan) ? plan->mt * plan->nt
                                     : dnn__min(plan->mt, dnn__q_mr(plan->kind)) * plan->width;
}

/* One thread's: the totals, the expanded panel and the rows of A. */
static inline size_t dnn__q_scratch_bytes(const dnn__q_plan *plan) {
    size_t words = dnn__q_total_words(plan) + plan->depth * dnn__q_expanded_group_words(plan) +
                   plan->mt * dnn__q_a_row_words(plan);
    return dnn__round_up(words * sizeof(float), DNN__LINE_BYTES);
}

typedef struct dnn__q_task {
    const dnn__q_plan *plan;
    dnn_block c;
    float *totals, *expanded, *a;
    size_t first, end; /* the current block of groups */
} dnn__q_task;

/* The height of the strip that starts at row i of the task. */
static inline size_t dnn__q_strip_rows(const dnn__q_task *task, size_t i) {
    return dnn__next_height(task->c.rows - i, dnn__q_mr(task->plan->kind));
}

static inline void dnn__q_prepare_a(const dnn__q_task *task) {
    const dnn__q_plan *plan = task->plan;
    const dnn__gemm *g = plan->gemm;
    const size_t p = task->first * plan->format.group, lda = g->a.row_stride;
    const size_t count = dnn__min(g->k, task->end * plan->format.group) - p;
    const float *a = dnn__words(dnn__term(&g->a, 0, 0)) + task->c.row * lda + p;
    for (size_t i = 0, rows; i < task->c.rows; i += rows) {
        float *strip = task->a + i * dnn__q_a_row_words(plan);
        rows = dnn__q_strip_rows(task, i);
        if (plan->kind == DNN__Q_INTEGER)
            dnn__q_quantize_strip(strip, a + i * lda, lda, rows, count, &plan->format);
        else
            dnn__q_copy_strip(strip, a + i * lda, lda, rows, count, &plan->format);
    }
}

/* c = post_ops(alpha * totals + beta * c) */
DNN__NOINLINE void dnn__q_finish(const dnn__gemm *g, const float *totals, size_t ld, dnn_block c) {
    const float alpha = g->alpha, beta = g->beta;
    for (size_t i = 0; i < c.rows; i++)
        dnn__update_run(c.data + i * c.ld, totals + i * ld, c.cols, alpha, beta);
    dnn__epilogue_apply(g->epilogue, &c);
}

static inline const float *dnn__q_panel(const dnn__gemm *g, size_t col) {
    return dnn__words(dnn__term(&g->b, 0, 0)) + col / dnn__nr() * g->b.panel_stride;
}

/* How far ahead a lone strip asks for its own B: more than arrives during one wait for memory. */
#define DNN__Q_LEAD_BYTES ((size_t)3072)

/* Several strips share the fetching of the next panel's block instead. The one kernel for expanded
 * panels makes the requests of a 4-bit one. */
static inline void dnn__q_aim_fetch(const dnn__q_task *task, dnn__q_call *call) {
    const dnn__q_format *format = &call->format;
    const size_t strips = dnn__divide_up(task->c.rows, dnn__q_mr(task->plan->kind));
    const size_t word_bytes = dnn__nr() * sizeof(float);
    const size_t requests = format->group / DNN__Q_ROUND *
                            dnn__q_requests(task->plan->kind == DNN__Q_EXPANDED ? 4 : format->bits);
    call->fetch = (uintptr_t)call->b + dnn__q_scale_word(format, call->first) * word_bytes;
    call->fetch += strips > 1 ? call->panel_stride * sizeof(float) : DNN__Q_LEAD_BYTES;
    call->fetch_step =
        dnn__divide_up(dnn__q_scale_word(format, 2) * word_bytes, 2 * requests * strips);
}

/* The current block of A against the tile's width of B, from column j of the task. */
static inline void dnn__q_multiply_panel(const dnn__q_task *task, size_t j) {
    const dnn__q_plan *plan = task->plan;
    const dnn__gemm *g = plan->gemm;
    const size_t cols = dnn__min(plan->width, task->c.cols - j),
                 ld = dnn__round_up(cols, dnn__nr());
    dnn__q_call call = {.format = plan->format,
                        .first = task->first,
                        .end = task->end,
                        .panels = ld / dnn__nr(),
                        .b = dnn__q_panel(g, task->c.col + j),
                        .panel_stride = g->b.panel_stride};
    const bool last = task->end == plan->format.groups;
    dnn__q_aim_fetch(task, &call);
    if (!DNN__SAVE_FLASH && plan->kind == DNN__Q_EXPANDED) {
        dnn__q_expand(task->expanded, call);
        call.b = task->expanded;
    }
    for (size_t i = 0; i < task->c.rows; i += call.rows) {
        call.rows = dnn__q_strip_rows(task, i);
        call.a = task->a + i * dnn__q_a_row_words(plan);
        call.totals = task->totals + (dnn__q_keeps_totals(plan) ? j * task->c.rows + i * ld : 0);
        if (task->first == 0) {
            /* NOLINTNEXTLINE(clang-analyzer-core.NonNullParamChecker): scratch is never empty */
            memset(call.totals, 0, call.rows * ld * sizeof(float));
        }
        if (last)
            dnn__prefetch_tile(task->c.data, sizeof(float), task->c.ld, i, j, call.rows);
        dnn__q_multiply_tile(plan->kind, &call);
        if (last)
            dnn__q_finish(
                g, call.totals, ld,
                dnn__output_block(g, 0, task->c.row + i, task->c.col + j, call.rows, cols));
    }
}

static inline void dnn__q_run_task(const void *job, size_t thread, size_t index) {
    const dnn__q_plan *plan = (const dnn__q_plan *)job;
    const dnn__gemm *g = plan->gemm;
    const size_t down = dnn__divide_up(g->m, plan->mt);
    const size_t row = index % down * plan->mt, col = index / down * plan->nt;
    dnn__q_task task = {.plan = plan};
    task.c = dnn__output_block(g, 0, row, col, dnn__min(plan->mt, g->m - row),
                               dnn__min(plan->nt, g->n - col));
    task.totals = (float *)(void *)(plan->scratch + thread * dnn__q_scratch_bytes(plan));
    task.expanded = task.totals + dnn__q_total_words(plan);
    task.a = task.expanded + plan->depth * dnn__q_expanded_group_words(plan);
    for (; task.first < plan->format.groups; task.first = task.end) {
        task.end = dnn__min(task.first + plan->depth, plan->format.groups);
        dnn__q_prepare_a(&task);
        for (size_t j = 0; j < task.c.cols; j += plan->width)
            dnn__q_multiply_panel(&task, j);
    }
}

/* ---- Choosing the blocks --------------------------------------------------------------------- */

/* A block of A and two of B take half of level 2, and totals that wait no more than all of it. */
static inline void dnn__q_plan_for_caches(dnn__q_plan *plan, size_t l2_words) {
    const dnn__gemm *g = plan->gemm;
    const size_t mr = dnn__q_mr(plan->kind);
    bool wide = g->m == 1 && dnn__q_can_widen(plan->kind, plan->format.bits, plan->format.zeros);
    plan->width = wide ? 2 * dnn__nr() : dnn__nr();
    plan->mt = dnn__min(g->m, dnn__even_block(g->m, 256, mr));
    size_t group_words = plan->mt * dnn__q_a_group_words(plan) + dnn__q_expanded_group_words(plan) +
                         (plan->mt > mr ? dnn__q_scale_word(&plan->format, 2) * dnn__nr() : 0);
    plan->depth = dnn__even_block(plan->format.groups, l2_words / 2 / group_words, 1);
    plan->nt = dnn__even_block(g->n, dnn__q_keeps_totals(plan) ? l2_words / plan->mt : SIZE_MAX,
                               plan->width);
}

/* At least two tasks for each thread, and while there are few, as many for one as for another.
 * Every task prepares its own A, so they are kept wider than tall. */
static inline void dnn__q_plan_for_threads(dnn__q_plan *plan) {
    const size_t m = plan->gemm->m, n = plan->gemm->n, threads = plan->threads;
    size_t down = dnn__divide_up(m, plan->mt), across = dnn__divide_up(n, plan->nt);
    while (down * across < (down * across % threads ? 8 : 2) * threads) {
        bool can_narrow = n / across > plan->width, can_lower = m / down > dnn__q_mr(plan->kind);
        if (can_narrow && (!can_lower || n / across / 8 > m / down))
            across++;
        else if (can_lower)
            down++;
        else
            break;
    }
    plan->mt = dnn__divide_up(m, down);
    plan->nt = dnn__round_up(dnn__divide_up(n, across), plan->width);
}

/* Halves the longest side that costs scratch until the blocks fit, or cannot shrink. */
static inline void dnn__q_plan_fit(dnn__q_plan *plan, size_t bytes) {
    while (dnn__q_scratch_bytes(plan) > bytes) {
        size_t cols = dnn__q_keeps_totals(plan) && plan->nt > plan->width ? plan->nt : 0;
        size_t steps = plan->depth > 1 ? plan->depth * dnn__q_a_group_words(plan) : 0;
        if (cols >= dnn__max(steps, plan->mt))
            plan->nt = dnn__round_up(cols / 2, plan->width);
        else if (steps >= plan->mt)
            plan->depth = dnn__divide_up(plan->depth, 2);
        else if (plan->mt > 1)
            plan->mt = dnn__divide_up(plan->mt, 2);
        else
            return;
    }
}

/* In bytes: room for one expanded group, and as much again for the rest. */
static inline size_t dnn__q_least_to_expand(const dnn__q_plan *plan) {
    return 2 * dnn__q_expanded_group_words(plan) * sizeof(float);
}

static inline dnn__q_plan dnn__q_make_plan(const dnn_ctx *ctx, const dnn__gemm *g,
                                           dnn__q_format format, bool quantize_a, size_t limit) {
    dnn__q_plan plan = {.gemm = g, .format = format, .kind = DNN__Q_EXPANDED};
    plan.threads = dnn__max(1, dnn__min(dnn__gemm_threads(ctx, g), limit / DNN__LEAST_SCRATCH));
    /* A few strips would rather decode B again than write it out. */
    bool expands = !DNN__SAVE_FLASH && g->m > 4 * dnn__q_mr(DNN__Q_DECODING) &&
                   dnn__q_least_to_expand(&plan) <= limit / plan.threads;
    if (quantize_a || !expands)
        plan.kind = quantize_a ? DNN__Q_INTEGER : DNN__Q_DECODING;
    dnn__q_plan_for_caches(&plan, dnn__l2_bytes(ctx) / sizeof(float));
    if (plan.threads > 1)
        dnn__q_plan_for_threads(&plan);
    dnn__q_plan_fit(&plan, limit / plan.threads);
    return plan;
}

/* ---- Entry points ---------------------------------------------------------------------------- */

static inline dnn_status dnn__q_choose(dnn__gemm *g) {
    g->steps = g->k;
    return DNN_OK;
}

/* A, C and the post-ops are checked as for any GEMM. */
static inline dnn_status dnn__q_describe(dnn__gemm *g, const dnn_qgemm_desc *desc) {
    static const dnn__family floats = {.type = DNN_F32,
                                       .a_types = DNN__BIT(DNN_F32),
                                       .c_types = DNN__BIT(DNN_F32),
                                       .choose = dnn__q_choose};
    if (!desc)
        return DNN_ERR_NULL_DESC;
    const dnn_gemm_desc shape = {.m = desc->m,
                                 .n = desc->n,
                                 .k = desc->k,
                                 .lda = desc->lda,
                                 .ldc = desc->ldc,
                                 .post_ops = desc->post_ops,
                                 .post_op_count = desc->post_op_count};
    g->packed = true;
    return dnn__describe(g, &floats, &shape);
}

static inline dnn_status dnn__q_run(const dnn_ctx *ctx, const dnn__gemm *g, dnn__q_format format,
                                    bool quantize_a) {
    if (!g->k || g->alpha == 0) {
        dnn__runs work = {.gemm = g, .compute = dnn__empty_rows, .total = g->m, .length = 8};
        dnn__in_runs(ctx, work, 1);
        return DNN_OK;
    }
    dnn__q_plan plan = dnn__q_make_plan(ctx, g, format, quantize_a, dnn__scratch_limit(ctx));
    dnn__scratch scratch;
    DNN__TRY(dnn__scratch_take(ctx, plan.threads * dnn__q_scratch_bytes(&plan), &scratch));
    plan.scratch = scratch.data;
    DNN__ASSUME(plan.scratch);
    dnn__parallel(ctx, plan.threads, dnn__divide_up(g->m, plan.mt) * dnn__divide_up(g->n, plan.nt),
                  dnn__q_run_task, &plan);
    dnn__scratch_return(ctx, &scratch);
    return DNN_OK;
}

DNN__API dnn_status dnn_qgemm_packed_f32(const dnn_ctx *ctx, const dnn_qgemm_desc *desc,
                                         float alpha, const float *a, const void *packed,
                                         size_t packed_size, float beta, float *c) {
    dnn__header header;
    const char *b = NULL;
    dnn__gemm g = dnn__gemm_of(alpha, &a, &b, beta, c);
    DNN__TRY(dnn__use_ctx(&ctx));
    DNN__TRY(dnn__q_describe(&g, desc));
    DNN__TRY(dnn__q_read_header(packed, packed_size, &header));
    if (header.n != desc->n || header.k != desc->k)
        return DNN_ERR_PACKED_SHAPE;
    if (!dnn__is_native(&header))
        return DNN_ERR_PACKED_LAYOUT;
    if (packed == c)
        return DNN_ERR_IN_PLACE;
    if (!g.m || !g.n)
        return DNN_OK;
    b = (const char *)packed + sizeof header;
    g.b.panel_stride = (size_t)header.panel_bytes / sizeof(float);
    DNN__TRY(dnn__check_pointers(&g));
    return dnn__q_run(ctx, &g, dnn__q_format_of(&header), desc->quantize_a);
}

DNN__API dnn_status dnn_qgemm_workspace_size_f32(const dnn_ctx *ctx, const dnn_qgemm_desc *desc,
                                                 size_t *size) {
    dnn__gemm g = dnn__gemm_of(1, NULL, NULL, 0, NULL);
    size_t most = 0;
    DNN__TRY(dnn__use_ctx(&ctx));
    DNN__TRY(dnn__q_describe(&g, desc));
    if (!size)
        return DNN_ERR_NULL_RESULT;
    /* Three sizes of group, two of code, and with and without zero points. */
    for (unsigned i = 0; i < 12 && g.m && g.n && g.k; i++) {
        const dnn__header header = {.kind = i % 2 ? DNN__PACKED_GROUPS : DNN__PACKED_GROUPS_ZEROS,
                                    .type = i / 2 % 2 ? DNN_U4 : DNN_U8,
                                    .k_group = 32U << i / 4,
                                    .k = g.k};
        dnn__q_plan plan =
            dnn__q_make_plan(ctx, &g, dnn__q_format_of(&header), desc->quantize_a, SIZE_MAX / 2);
        size_t each = dnn__max(dnn__q_scratch_bytes(&plan), dnn__q_least_to_expand(&plan));
        each = dnn__max(each, plan.threads > 1 ? DNN__LEAST_SCRATCH : 0);
        most = dnn__max(most, plan.threads * each);
    }
    *size = most + DNN__LINE_BYTES;
    return DNN_OK;
}

#endif /* DNN_IMPLEMENTATION */
