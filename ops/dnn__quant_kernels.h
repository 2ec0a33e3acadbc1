/* dnn__quant_kernels.h: a private part of dnn_quant.h, which includes it. The kernel descriptors
 * through which GEMM's outer loops multiply by weights that are quantised in groups. Every kernel
 * computes an element of C as
 *
 *     for each group, in ascending K:
 *         sum = the dot product of A with (code - zero point)        in registers, ascending K
 *         total += sum * scale                                       in level 1
 *
 * That keeps the scale out of the inner loop, as one row must if it is to keep up with memory. Many
 * rows do the same, so that they get the same bits. The terms of a chain are here the groups.
 *
 * Offers: dnn__q_mr, DNN__Q_DECODING, DNN__Q_INTEGER, DNN__Q_EXPANDED, dnn__q_kernel_of,
 * dnn__q_empty_kernel.
 *
 * MIT licence; see LICENSE. */
#include "../dnn_gemm.h"

#if defined(DNN__QUANT_IMPLEMENTED) && !defined(DNN__QUANT_KERNELS_IMPLEMENTED)
#define DNN__QUANT_KERNELS_IMPLEMENTED

/* ---- What the loops are given ---------------------------------------------------------------- */

typedef enum dnn__q_kind {
    DNN__Q_DECODING, /* floats, by codes that become floats in registers */
    DNN__Q_EXPANDED, /* floats, by panels that were decoded once, for many rows to share */
    DNN__Q_INTEGER   /* A rounded to 8 bits, by the codes */
} dnn__q_kind;

/* These are literals where the micro-kernel is inlined. */
typedef struct dnn__q_variant {
    dnn__q_kind kind;
    size_t bits;
    bool zeros;
    size_t rows, vectors;
} dnn__q_variant;

/* totals += A * B, for a tile that is one panel wide, or two. */
typedef struct dnn__q_tile {
    size_t group, groups; /* the weights in one; how many there are */
    size_t rows, panels;
    const char *a;
    size_t a_row_bytes;
    const float *b;
    size_t panel_stride;
    float *totals;   /* dense */
    uintptr_t fetch; /* a run of memory that the tile asks for, evenly over its rounds */
    size_t fetch_bytes;
} dnn__q_tile;

typedef void dnn__q_tile_fn(const dnn__q_tile *tile);

enum { DNN__Q_MOST_ROWS = 6 };

/* The values along K in a round of the K loop, which is a word of 4-bit codes. */
#define DNN__Q_ROUND ((size_t)8)

/* In a row of A that is rounded to 8 bits, each group has these words before its bytes. */
enum {
    DNN__Q_A_SCALE,
    DNN__Q_A_START,     /* s32: the first value of each sum, which makes good a fixed zero point */
    DNN__Q_A_MINUS_SUM, /* of the bytes, for other zero points to multiply */
    DNN__Q_A_HEAD
};

/* A descriptor counts whole bytes for each value along K. So it rounds up those of such a row, and
 * those of an expanded panel, which has a row of scales after each group. */
DNN__INLINE size_t dnn__q_a_bytes(dnn__q_kind kind) {
    return kind == DNN__Q_INTEGER ? 2 : sizeof(float);
}

DNN__INLINE size_t dnn__q_b_bytes(dnn__q_kind kind) {
    return kind == DNN__Q_EXPANDED ? sizeof(float) + 1 : 1;
}

DNN__INLINE size_t dnn__q_mr(dnn__q_kind kind) {
    const size_t mr = dnn__min(DNN__Q_MOST_ROWS, dnn__mr(DNN__PANEL_VECTORS));
    const bool is_full = kind == DNN__Q_EXPANDED || (kind == DNN__Q_INTEGER && DNN__TUNE_Q_ROOMY);
    return is_full ? mr : mr * 2 / 3; /* the others need registers to take codes apart in */
}

/* Whether a single row takes two panels at a time. It does if one has too few sums to hide their
 * latency, or if it is bound by decoding and has the registers: each load of A then serves both. */
DNN__INLINE bool dnn__q_has_wide_tile(dnn__q_kind kind, size_t bits, bool zeros) {
    return kind == DNN__Q_DECODING &&
           (DNN__TUNE_WIDE_ROWS > 1 || (DNN__TUNE_WIDE_ROWS == 1 && bits == 4 && !zeros));
}

/* ---- Strips and panels ----------------------------------------------------------------------- */

/* Starts or finishes some vectors of row i of a block, from column j on, by way of registers. */
DNN__INLINE void dnn__q_move_vectors(bool finishes, size_t vectors, const dnn__block *block,
                                     size_t i, size_t j, size_t cols, float *totals) {
    DNN__8_VECTORS(dnn__vf, sums);
    const dnn__variant variant = dnn__variant_for(DNN_F32, 1, vectors);
    const dnn__tile registers = dnn__edge_tile_of(1, vectors, cols, sums, NULL);
    const dnn__tile whole = dnn__tile_of(1, vectors, dnn__lanes(), sums);
    const dnn__tile_place place = {i, j, &i};
    if (finishes) {
        dnn__tile_load(whole, totals, 0);
        dnn__finish_tile(variant, registers, block, place);
    } else {
        dnn__start_tile(variant, registers, block, place);
        dnn__tile_store(whole, totals, 0);
    }
}

/* Starts the totals of the tile at (i, j) as the block says, or takes them through its sink. */
DNN__INLINE void dnn__q_move_totals(bool finishes, const dnn__block *block, const dnn__q_tile *tile,
                                    size_t i, size_t j) {
    const size_t nr = dnn__nr();
    const size_t width = tile->panels * nr;
    const size_t cols = dnn__min(width, block->cols - j);
    if (!finishes && cols < width)
        memset(tile->totals, 0, tile->rows * width * sizeof(float));
    for (size_t r = 0; r < tile->rows; r++) {
        float *row = tile->totals + r * width;
        size_t col = 0;
        for (; !DNN__SAVE_FLASH && col + nr <= cols; col += nr)
            dnn__q_move_vectors(finishes, DNN__PANEL_VECTORS, block, i + r, j + col, nr, row + col);
        for (; col < cols; col += dnn__lanes())
            dnn__q_move_vectors(finishes, 1, block, i + r, j + col,
                                dnn__min(dnn__lanes(), cols - col), row + col);
    }
}

/* Gives a tile its share of the run that the prefetch cursor has left. If there is none and the
 * block is a lone strip, which is the only one to read its B, the tile fetches a little ahead of
 * itself. */
static inline void dnn__q_aim_tile(dnn__q_tile *tile, const dnn__kernel *kernel,
                                   const dnn__block *block, dnn__prefetch *prefetch) {
    tile->fetch = (uintptr_t)tile->b;
    tile->fetch_bytes = 0;
    if (prefetch->step) {
        const size_t rounds = block->depth * kernel->a_bytes / DNN__ROUND_BYTES;
        tile->fetch = prefetch->address;
        tile->fetch_bytes = dnn__min(rounds, prefetch->rounds) * prefetch->step;
        dnn__advance_prefetch(prefetch, tile->fetch + tile->fetch_bytes, rounds);
    } else if (block->rows <= kernel->mr && !kernel->expand_b) {
        tile->fetch += DNN__TUNE_Q_LEAD_BYTES;
        tile->fetch_bytes = tile->groups * block->b.k_bytes / 2;
    }
}

/* Asks for the lines that the tile at (i, j) will store, and for those from which the one below it
 * will start. */
static inline void dnn__q_fetch_totals(const dnn__block *block, const dnn__q_tile *tile, size_t i,
                                       size_t j) {
    const size_t bytes = dnn__nr() * sizeof(float);
    for (size_t r = i; r < i + tile->rows; r++) {
        dnn__prefetch_bytes((uintptr_t)block->to.data + r * block->to.row_bytes + j * sizeof(float),
                            bytes);
        if (block->start.data)
            dnn__prefetch_bytes((uintptr_t)block->start.data +
                                    (r + tile->rows) * block->start.row_bytes + j * sizeof(float),
                                bytes);
    }
}

/* The `multiply` of every kernel here. Its blocks have one term and consecutive rows. */
DNN__NOINLINE void dnn__q_multiply(const dnn__kernel *kernel, const dnn__block *block,
                                   dnn__prefetch *prefetch, dnn__q_tile_fn *run_tile,
                                   bool has_wide_tile) {
    const size_t nr = dnn__nr();
    const size_t most_panels = has_wide_tile && block->rows == 1 ? 2 : 1;
    const size_t strips = dnn__divide_up(block->rows, kernel->mr);
    char totals[sizeof(float) * DNN__Q_MOST_ROWS * DNN__PANEL_VECTORS * DNN__MOST_LANES +
                DNN__LINE_BYTES];
    dnn__q_tile tile;
    tile.group = kernel->k_group;
    tile.groups = dnn__divide_up(block->depth, kernel->k_group);
    tile.a_row_bytes = block->a.row_bytes;
    tile.panel_stride = block->b.panel_bytes / sizeof(float);
    tile.totals = (float *)(void *)dnn__align_to_line(totals);
    size_t i = 0;
    for (size_t left = strips; left; left--) {
        tile.rows = dnn__divide_up(block->rows - i, left);
        tile.a = block->a.data + i * block->a.row_bytes;
        for (size_t j = 0; j < block->cols; j += most_panels * nr) {
            tile.panels = block->cols - j > nr ? most_panels : 1;
            tile.b = (const float *)(const void *)(block->b.data + j / nr * block->b.panel_bytes);
            dnn__q_move_totals(false, block, &tile, i, j);
            if (DNN__PREFETCHES && strips > 1)
                dnn__q_fetch_totals(block, &tile, i, j);
            if (tile.groups) {
                dnn__q_aim_tile(&tile, kernel, block, prefetch);
                run_tile(&tile);
            }
            dnn__q_move_totals(true, block, &tile, i, j);
        }
        i += tile.rows;
    }
}

/* ---- Reading a panel ------------------------------------------------------------------------- */

DNN__INLINE dnn__q_format dnn__q_format_of_tile(dnn__q_variant variant, const dnn__q_tile *tile) {
    const dnn__q_format format = {variant.bits, tile->group, variant.zeros};
    return format;
}

/* Vector v of one word of each of the tile's columns. */
DNN__INLINE dnn__vi dnn__q_load(const float *words, size_t panel_stride, size_t v) {
    const float *panel = words + v / DNN__PANEL_VECTORS * panel_stride;
    return dnn__vi_load(panel + v % DNN__PANEL_VECTORS * dnn__lanes(), dnn__lanes());
}

DNN__INLINE const float *dnn__q_scale_words(dnn__q_variant variant, const dnn__q_tile *tile,
                                            size_t group) {
    return tile->b + dnn__q_scale_word(dnn__q_format_of_tile(variant, tile), group) * dnn__nr();
}

DNN__INLINE const float *dnn__q_codes(dnn__q_variant variant, const dnn__q_tile *tile,
                                      size_t group) {
    return tile->b + dnn__q_code_word(dnn__q_format_of_tile(variant, tile), group) * dnn__nr();
}

DNN__INLINE dnn__vf dnn__q_scales(dnn__q_variant variant, const dnn__q_tile *tile, size_t group,
                                  size_t v) {
    const dnn__vi pair =
        dnn__q_load(dnn__q_scale_words(variant, tile, group), tile->panel_stride, v);
    return dnn__vf_from_f16(dnn__vi_right_unsigned(pair, dnn__q_half(group)));
}

DNN__INLINE dnn__vf dnn__q_zeros(dnn__q_variant variant, const dnn__q_tile *tile, size_t group,
                                 size_t v) {
    if (!variant.zeros)
        return dnn__vf_set((float)dnn__q_middle_code(variant.bits));
    const float *words = dnn__q_scale_words(variant, tile, group) + dnn__nr();
    const dnn__vi pair = dnn__q_load(words, tile->panel_stride, v);
    return dnn__vf_from_int(dnn__vi_mask(dnn__vi_right_unsigned(pair, dnn__q_half(group)), 255));
}

/* A compiler that could see this constant would set it again for each code. */
DNN__INLINE dnn__vi dnn__q_exponent_bits(void) {
    int32_t bits = DNN__INFINITY_BITS;
#ifdef __GNUC__
    __asm__("" : "+r"(bits));
#endif
    return dnn__vi_set(bits);
}

/* Code i of each word less its zero point, with no conversion from integers. Left where it is,
 * under an exponent that makes its last bit worth 1, a code is a float: a power of two more than
 * its value. Each such place in the word needs constants of its own, so only a few are used, and
 * the other codes shift into them. */
DNN__INLINE dnn__vf dnn__q_decode(dnn__q_variant variant, dnn__vi words, size_t i, dnn__vf zeros) {
    const int shift = dnn__q_code_shift(i);
    const bool has_room = variant.rows == 1 && DNN__TUNE_Q_ROOMY;
    const int place = has_room ? shift % (variant.zeros ? 12 : 16) : shift & 8;
    const int32_t power = (127 + 23 - place) << 23;
    const dnn__vi marked =
        dnn__vi_or(dnn__vi_right_unsigned(words, shift - place), dnn__q_exponent_bits());
    const dnn__vi raised = dnn__vi_mask(marked, power | dnn__q_last_code(variant.bits) << place);
    return dnn__vf_sub(dnn__vf_from_bits(raised),
                       dnn__vf_add(zeros, dnn__vf_set(dnn__float_of_bits(power))));
}

/* Prefetches one round's share of the tile's run, in requests that lie `step` bytes apart. Returns
 * the address of the next. */
DNN__INLINE uintptr_t dnn__q_fetch(dnn__q_variant variant, const dnn__q_tile *tile,
                                   uintptr_t address, size_t step) {
    DNN__UNROLL
    for (size_t i = 0; i < DNN__TUNE_Q_REQUESTS(variant.bits); i++) {
        DNN__PREFETCH(address);
        if (variant.vectors > DNN__PANEL_VECTORS)
            DNN__PREFETCH(address + tile->panel_stride * sizeof(float));
        address += step;
    }
    return address;
}

/* ---- The micro-kernels ----------------------------------------------------------------------- */

/* The rows of A in a tile. */
typedef struct dnn__q_strip {
    const char *a[DNN__Q_MOST_ROWS];
} dnn__q_strip;

/* The words of row i, from `offset` bytes on. */
DNN__INLINE const float *dnn__q_words(const dnn__q_strip *strip, size_t i, size_t offset) {
    return (const float *)(const void *)(strip->a[i] + offset);
}

DNN__INLINE void dnn__q_add_to_total(float *total, dnn__vf sum, dnn__vf scale) {
    dnn__vf_store(total, dnn__vf_fma(sum, scale, dnn__vf_load(total)));
}

DNN__INLINE void dnn__q_decoding_round(dnn__q_variant variant, dnn__vf *const *sums,
                                       const dnn__q_strip *strip, size_t offset, const float *b,
                                       size_t panel_stride, dnn__vf *const *zeros) {
    DNN__8_VECTORS(dnn__vi, words);
    const size_t per_word = 32 / variant.bits;
    DNN__UNROLL
    for (size_t p = 0; p < DNN__Q_ROUND; p++) {
        DNN__UNROLL
        for (size_t v = 0; v < variant.vectors; v++) {
            if (p % per_word == 0)
                *words[v] = dnn__q_load(b + p / per_word * dnn__nr(), panel_stride, v);
            const dnn__vf steps = dnn__q_decode(variant, *words[v], p % per_word, *zeros[v]);
            DNN__UNROLL
            for (size_t i = 0; i < variant.rows; i++) {
                const float *four = dnn__q_words(strip, i, offset) + p / 4 * 4;
                dnn__vf *sum = sums[i * variant.vectors + v];
                *sum = dnn__vf_fma_lane(four, p % 4, steps, *sum);
            }
        }
    }
}

DNN__INLINE void dnn__q_expanded_round(dnn__q_variant variant, dnn__vf *const *sums,
                                       const dnn__q_strip *strip, size_t offset, const float *b,
                                       size_t panel_stride) {
    DNN__8_VECTORS(dnn__vf, row);
    DNN__UNROLL
    for (size_t p = 0; p < DNN__Q_ROUND; p++) {
        DNN__UNROLL
        for (size_t v = 0; v < variant.vectors; v++)
            *row[v] = dnn__vf_load(b + v * dnn__lanes());
        DNN__UNROLL
        for (size_t at = 0; at < variant.rows * variant.vectors; at++) {
            const float *four = dnn__q_words(strip, at / variant.vectors, offset) + p / 4 * 4;
            *sums[at] = dnn__vf_fma_lane(four, p % 4, *row[at % variant.vectors], *sums[at]);
        }
        /* If clang saw where the next row is, it would mix the steps, and spill. */
        b = (const float *)(const void *)dnn__own_register((const char *)(b + dnn__nr()),
                                                           panel_stride);
    }
}

/* totals += one group of floats. Returns the next address to fetch. */
DNN__INLINE uintptr_t dnn__q_float_group(dnn__q_variant variant, const dnn__q_tile *tile,
                                         const dnn__q_strip *strip, size_t group, uintptr_t ahead,
                                         size_t step) {
    DNN__24_VECTORS(dnn__vf, sums);
    DNN__8_VECTORS(dnn__vf, zeros);
    DNN__8_VECTORS(dnn__vf, scales);
    const bool expanded = variant.kind == DNN__Q_EXPANDED;
    const size_t nr = dnn__nr();
    const size_t end = (group + 1) * tile->group * sizeof(float);
    size_t offset = group * tile->group * sizeof(float);
    const float *b =
        expanded ? tile->b + group * (tile->group + 1) * nr : dnn__q_codes(variant, tile, group);
    DNN__UNROLL
    for (size_t at = 0; at < variant.rows * variant.vectors; at++)
        *sums[at] = dnn__vf_set(0);
    DNN__UNROLL
    for (size_t v = 0; v < variant.vectors; v++)
        *zeros[v] = dnn__q_zeros(variant, tile, group, v);
    DNN__ROLLED
    do {
        if (expanded)
            dnn__q_expanded_round(variant, sums, strip, offset, b, tile->panel_stride);
        else
            dnn__q_decoding_round(variant, sums, strip, offset, b, tile->panel_stride, zeros);
        ahead = dnn__q_fetch(variant, tile, ahead, step);
        b += (expanded ? DNN__Q_ROUND : variant.bits / 4) * nr;
        offset += DNN__Q_ROUND * sizeof(float);
    } while (offset < end);
    float *totals = (float *)dnn__opaque(tile->totals); /* or gcc would hold them in registers */
    DNN__UNROLL
    for (size_t at = 0; at < variant.rows * variant.vectors; at++) {
        if (at < variant.vectors)
            *scales[at] = expanded ? dnn__vf_load(b + at * dnn__lanes())
                                   : dnn__q_scales(variant, tile, group, at);
        dnn__q_add_to_total(totals + at * dnn__lanes(), *sums[at], *scales[at % variant.vectors]);
    }
    return ahead;
}

DNN__INLINE void dnn__q_integer_round(dnn__q_variant variant, dnn__vi *const *sums,
                                      const dnn__q_strip *strip, size_t offset, const float *b,
                                      size_t panel_stride) {
    DNN__8_VECTORS(dnn__vi, row);
    const bool nibbles = variant.bits == 4;
    DNN__UNROLL
    for (size_t half = 0; half < 2; half++) {
        if (variant.rows > 4) /* no registers are left to keep the words in, so load them again */
            b = (const float *)(const void *)dnn__own_register((const char *)b, panel_stride);
        DNN__UNROLL
        for (size_t v = 0; v < variant.vectors; v++) {
            *row[v] = dnn__q_load(b + (nibbles ? 0 : half * dnn__nr()), panel_stride, v);
            if (nibbles)
                *row[v] = dnn__vi_mask(dnn__vi_right_unsigned(*row[v], 4 * (int)half), 0x0F0F0F0F);
        }
        DNN__UNROLL
        for (size_t at = 0; at < variant.rows * variant.vectors; at++) {
            const float *word = dnn__q_words(strip, at / variant.vectors, offset) + half;
            *sums[at] = dnn__vi_dot_codes(word, nibbles, *row[at % variant.vectors], *sums[at]);
        }
    }
}

/* totals += a group's integer sums * the scales of A and B. The sums stay below 2^24, so they are
 * exact as floats too. `head` is the offset of the group in a row of A. */
DNN__INLINE void dnn__q_rescale(dnn__q_variant variant, dnn__vi *const *sums,
                                const dnn__q_tile *tile, const dnn__q_strip *strip, size_t group,
                                size_t head) {
    float *totals = (float *)dnn__opaque(tile->totals); /* or gcc would hold them in registers */
    DNN__UNROLL
    for (size_t v = 0; v < variant.vectors; v++) {
        const dnn__vf scales = dnn__q_scales(variant, tile, group, v);
        const dnn__vf zeros = dnn__q_zeros(variant, tile, group, v);
        DNN__UNROLL
        for (size_t i = 0; i < variant.rows; i++) {
            const size_t at = i * variant.vectors + v;
            const float *of_a = dnn__q_words(strip, i, head);
            dnn__vf sum = dnn__vf_from_int(*sums[at]);
            if (variant.zeros)
                sum = dnn__vf_fma_n(of_a[DNN__Q_A_MINUS_SUM], zeros, sum);
            dnn__q_add_to_total(totals + at * dnn__lanes(), sum,
                                dnn__vf_scale(scales, of_a[DNN__Q_A_SCALE]));
        }
    }
}

/* totals += one group of integers. Returns the next address to fetch. */
DNN__INLINE uintptr_t dnn__q_integer_group(dnn__q_variant variant, const dnn__q_tile *tile,
                                           const dnn__q_strip *strip, size_t group, uintptr_t ahead,
                                           size_t step) {
    DNN__24_VECTORS(dnn__vi, sums);
    const size_t group_bytes = DNN__Q_A_HEAD * sizeof(float) + tile->group;
    const size_t head = group * group_bytes;
    size_t offset = head + DNN__Q_A_HEAD * sizeof(float);
    const float *b = dnn__q_codes(variant, tile, group);
    DNN__UNROLL
    for (size_t at = 0; at < variant.rows * variant.vectors; at++) {
        const float *of_a = dnn__q_words(strip, at / variant.vectors, head);
        *sums[at] = dnn__vi_set(dnn__word(of_a + DNN__Q_A_START));
    }
    DNN__ROLLED
    do {
        dnn__q_integer_round(variant, sums, strip, offset, b, tile->panel_stride);
        ahead = dnn__q_fetch(variant, tile, ahead, step);
        b += variant.bits / 4 * dnn__nr();
        offset += DNN__Q_ROUND;
    } while (offset < head + group_bytes);
    dnn__q_rescale(variant, sums, tile, strip, group, head);
    return ahead;
}

/* Some tiles keep a few vectors on the stack. clang aligns those only if the function has an
 * aligned variable, and one that straddles two cache lines can nearly double a tile's time. */
DNN__INLINE void dnn__q_align_the_stack(void) {
#ifdef __clang__
    char aligned __attribute__((aligned(64)));
    __asm__ volatile("" : : "r"(&aligned));
#endif
}

/* It works on copies, which the compiler knows that no store to the totals can change. */
DNN__INLINE void dnn__q_run_tile(dnn__q_variant variant, size_t rows, size_t panels,
                                 const dnn__q_tile *callers_tile) {
    const dnn__q_tile tile = *callers_tile;
    variant.rows = rows;
    variant.vectors = panels * DNN__PANEL_VECTORS;
    const size_t requests =
        tile.groups * tile.group / DNN__Q_ROUND * DNN__TUNE_Q_REQUESTS(variant.bits);
    const size_t step = requests ? dnn__divide_up(tile.fetch_bytes, requests) : 0;
    uintptr_t ahead = tile.fetch;
    dnn__q_strip strip;
    DNN__UNROLL
    for (size_t i = 0; i < rows; i++)
        strip.a[i] = dnn__own_register(tile.a + i * tile.a_row_bytes, tile.a_row_bytes);
    DNN__ROLLED
    for (size_t group = 0; group < tile.groups; group++) {
        if (variant.kind == DNN__Q_INTEGER)
            ahead = dnn__q_integer_group(variant, &tile, &strip, group, ahead, step);
        else
            ahead = dnn__q_float_group(variant, &tile, &strip, group, ahead, step);
    }
}

DNN__INLINE void dnn__q_run_any_tile(dnn__q_kind kind, size_t bits, bool zeros,
                                     const dnn__q_tile *tile) {
    const dnn__q_variant variant = {kind, bits, zeros, 0, 0};
    const size_t mr = dnn__q_mr(kind);
    dnn__q_align_the_stack();
    if (dnn__q_has_wide_tile(kind, bits, zeros) && tile->panels == 2)
        dnn__q_run_tile(variant, 1, 2, tile);
    else if (mr >= 6 && tile->rows == 6)
        dnn__q_run_tile(variant, 6, 1, tile);
    else if (mr >= 5 && tile->rows == 5)
        dnn__q_run_tile(variant, 5, 1, tile);
    else if (mr >= 4 && tile->rows == 4)
        dnn__q_run_tile(variant, 4, 1, tile);
    else if (mr >= 3 && tile->rows == 3)
        dnn__q_run_tile(variant, 3, 1, tile);
    else if (tile->rows == 2)
        dnn__q_run_tile(variant, 2, 1, tile);
    else
        dnn__q_run_tile(variant, 1, 1, tile);
}

/* Defines a descriptor's `multiply`. */
#define DNN__Q_MULTIPLY(name, kind, bits, zeros)                                                   \
    DNN__NOINLINE void name##_tile(const dnn__q_tile *tile) {                                      \
        dnn__q_run_any_tile(kind, bits, zeros, tile);                                              \
    }                                                                                              \
    static inline void name(const dnn__kernel *kernel, const dnn__block *block,                    \
                            dnn__prefetch *prefetch) {                                             \
        dnn__q_multiply(kernel, block, prefetch, name##_tile,                                      \
                        dnn__q_has_wide_tile(kind, bits, zeros));                                  \
    }

DNN__Q_MULTIPLY(dnn__q_decoding_4, DNN__Q_DECODING, 4, false)
DNN__Q_MULTIPLY(dnn__q_decoding_4_zeros, DNN__Q_DECODING, 4, true)
DNN__Q_MULTIPLY(dnn__q_decoding_8, DNN__Q_DECODING, 8, false)
DNN__Q_MULTIPLY(dnn__q_decoding_8_zeros, DNN__Q_DECODING, 8, true)
DNN__Q_MULTIPLY(dnn__q_integer_4, DNN__Q_INTEGER, 4, false)
DNN__Q_MULTIPLY(dnn__q_integer_4_zeros, DNN__Q_INTEGER, 4, true)
DNN__Q_MULTIPLY(dnn__q_integer_8, DNN__Q_INTEGER, 8, false)
DNN__Q_MULTIPLY(dnn__q_integer_8_zeros, DNN__Q_INTEGER, 8, true)
DNN__Q_MULTIPLY(dnn__q_expanded, DNN__Q_EXPANDED, 4, false) /* serves every format */

/* ---- Packers --------------------------------------------------------------------------------- */

/* A for the kernels of floats, where it cannot be read in place: padded to whole groups. */
DNN__NOINLINE void dnn__q_pad_rows(dnn__q_format format, char *to, size_t row_bytes,
                                   const dnn__view *a) {
    const size_t padding = dnn__round_up(a->cols, format.group) - a->cols;
    dnn__copy_rows(to, row_bytes, a->data, a->row_bytes, a->rows, a->cols);
    for (size_t i = 0; padding && i < a->rows; i++)
        memset(to + i * row_bytes + a->cols * sizeof(float), 0, padding * sizeof(float));
}

/* Rounds `count` values to whole steps of their greatest magnitude / 127, and writes their head. If
 * one is not finite they become zeros, and the scale NaN. */
DNN__INLINE void dnn__q_quantize_group(float *head, const float *x, size_t count, int32_t zero) {
    const int32_t least = (127 - 100) << 23; /* 2^-100, whose reciprocal is still finite */
    const int32_t greatest = dnn__greatest_magnitude(x, count);
    char *bytes = (char *)(head + DNN__Q_A_HEAD);
    if (greatest >= DNN__INFINITY_BITS) {
        const int32_t not_a_number[DNN__Q_A_HEAD] = {0x7FC00000, 0, 0};
        memcpy(head, not_a_number, sizeof not_a_number);
        memset(bytes, 0, count);
        return;
    }
    const float range = dnn__float_of_bits(greatest > least ? greatest : least);
    const int32_t sum = dnn__round_to_int8(DNN_S8, bytes, x, count, 127 / range);
    const int32_t start = -zero * sum;
    head[DNN__Q_A_SCALE] = range / 127;
    head[DNN__Q_A_MINUS_SUM] = -(float)sum;
    memcpy(head + DNN__Q_A_START, &start, sizeof start);
}

/* A for the kernels of integers. */
DNN__NOINLINE void dnn__q_quantize_rows(dnn__q_format format, char *to, size_t row_bytes,
                                        const dnn__view *a) {
    const size_t head_bytes = DNN__Q_A_HEAD * sizeof(float);
    const size_t cols = a->cols;
    /* What is the same in every group's zero point, less what dnn__vi_dot_codes takes off. */
    const int32_t zero = (format.zeros ? 0 : dnn__q_middle_code(format.bits)) -
                         DNN__CODE_OFFSET * (format.bits == 8);
    for (size_t i = 0; i < a->rows; i++) {
        const float *row = (const float *)(const void *)dnn__view_at(a, i, 0);
        char *group = to + i * row_bytes;
        for (size_t p = 0; p < cols; p += format.group) {
            const size_t count = dnn__min(format.group, cols - p);
            dnn__q_quantize_group((float *)(void *)group, row + p, count, zero);
            if (count < format.group)
                memset(group + head_bytes + count, 0, format.group - count);
            group += head_bytes + format.group;
        }
    }
}

/* Each group of a panel becomes rows of (code - zero point), and then a row of scales. */
DNN__INLINE void dnn__q_expand_panel(size_t bits, bool has_zeros, float *to, dnn__q_tile panel) {
    DNN__8_VECTORS(dnn__vf, zeros);
    DNN__8_VECTORS(dnn__vi, words);
    const dnn__q_variant variant = {DNN__Q_EXPANDED, bits, has_zeros, 0, DNN__PANEL_VECTORS};
    const size_t per_word = 32 / bits;
    for (size_t group = 0; group < panel.groups; group++) {
        const float *b = dnn__q_codes(variant, &panel, group);
        DNN__UNROLL
        for (size_t v = 0; v < variant.vectors; v++)
            *zeros[v] = dnn__q_zeros(variant, &panel, group, v);
        DNN__ROLLED
        for (size_t done = 0; done < panel.group; done += per_word) {
            DNN__UNROLL
            for (size_t v = 0; v < variant.vectors; v++)
                *words[v] = dnn__q_load(b, 0, v);
            DNN__UNROLL
            for (size_t p = 0; p < per_word; p++) {
                DNN__UNROLL
                for (size_t v = 0; v < variant.vectors; v++)
                    dnn__vf_store(to + v * dnn__lanes(),
                                  dnn__q_decode(variant, *words[v], p, *zeros[v]));
                to += dnn__nr();
            }
            b += dnn__nr();
        }
        for (size_t v = 0; v < variant.vectors; v++)
            dnn__vf_store(to + v * dnn__lanes(), dnn__q_scales(variant, &panel, group, v));
        to += dnn__nr();
    }
}

DNN__NOINLINE void dnn__q_expand(dnn__q_format format, char *to, size_t panel_bytes,
                                 dnn__panels from, size_t depth, size_t cols) {
    for (size_t i = 0; i * dnn__nr() < cols; i++) {
        float *own = (float *)(void *)(to + i * panel_bytes);
        const dnn__q_tile panel = {
            .group = format.group,
            .groups = depth / format.group,
            .b = (const float *)(const void *)(from.data + i * from.panel_bytes)};
        if (format.bits == 8)
            dnn__q_expand_panel(8, format.zeros, own, panel);
        else if (format.zeros)
            dnn__q_expand_panel(4, true, own, panel);
        else
            dnn__q_expand_panel(4, false, own, panel);
    }
}

/* ---- The descriptors ------------------------------------------------------------------------- */

/* What the descriptors of one format choose from. */
typedef struct dnn__q_functions {
    void (*decoding)(const dnn__kernel *kernel, const dnn__block *block, dnn__prefetch *prefetch);
    void (*integer)(const dnn__kernel *kernel, const dnn__block *block, dnn__prefetch *prefetch);
    dnn__pack_fn *pad_rows, *quantize_rows;
    void (*expand)(char *to, size_t panel_bytes, dnn__panels from, size_t depth, size_t cols);
} dnn__q_functions;

/* X(name, bits, group, zeros) for each format, in the order in which dnn__q_kernel_of counts them.
 */
/* clang-format off */
#define DNN__Q_FORMATS_OF(X, group)                                                                \
    X(4, 4, group, false) X(4_zeros, 4, group, true) X(8, 8, group, false) X(8_zeros, 8, group, true)
#define DNN__Q_FORMATS(X) DNN__Q_FORMATS_OF(X, 32) DNN__Q_FORMATS_OF(X, 64) DNN__Q_FORMATS_OF(X, 128)
/* clang-format on */

/* GEMM tells a packer nothing about the format, so each format has packers that know their own. */
#define DNN__Q_DEFINE_PACKERS(name, bits, group, zeros)                                            \
    static const dnn__q_format dnn__q_format_##name##_##group = {bits, group, zeros};              \
    static inline void dnn__q_pad_##name##_##group(char *to, size_t stride, const dnn__view *a) {  \
        dnn__q_pad_rows(dnn__q_format_##name##_##group, to, stride, a);                            \
    }                                                                                              \
    static inline void dnn__q_quantize_##name##_##group(char *to, size_t stride,                   \
                                                        const dnn__view *a) {                      \
        dnn__q_quantize_rows(dnn__q_format_##name##_##group, to, stride, a);                       \
    }                                                                                              \
    static inline void dnn__q_expand_##name##_##group(char *to, size_t stride, dnn__panels from,   \
                                                      size_t depth, size_t cols) {                 \
        dnn__q_expand(dnn__q_format_##name##_##group, to, stride, from, depth, cols);              \
    }
#define DNN__Q_LIST_FUNCTIONS(name, bits, group, zeros)                                            \
    {dnn__q_decoding_##name, dnn__q_integer_##name, dnn__q_pad_##name##_##group,                   \
     dnn__q_quantize_##name##_##group, DNN__SAVE_FLASH ? NULL : dnn__q_expand_##name##_##group},

DNN__Q_FORMATS(DNN__Q_DEFINE_PACKERS)

/* There are 36 descriptors, so each call makes the one that it needs. A build that saves flash has
 * none for expanded panels. */
static inline dnn__kernel dnn__q_kernel_of(dnn__q_format format, dnn__q_kind kind) {
    static const dnn__q_functions of_formats[] = {DNN__Q_FORMATS(DNN__Q_LIST_FUNCTIONS)};
    const dnn__q_functions *own =
        &of_formats[format.group / 64 * 4 + format.bits / 8 * 2 + format.zeros];
    dnn__kernel kernel = {.mr = dnn__q_mr(kind),
                          .k_group = format.group,
                          .k_span = 2 * format.group,
                          .a_type = DNN_F32,
                          .a_bytes = dnn__q_a_bytes(kind),
                          .b_bytes = dnn__q_b_bytes(kind),
                          .sum_bytes = sizeof(float),
                          .chain = DNN__TUNE_CHAIN * format.group,
                          .multiply = own->decoding,
                          .pack_a = own->pad_rows};
    if (kind == DNN__Q_INTEGER) {
        kernel.a_type = DNN_S8;
        kernel.multiply = own->integer;
        kernel.pack_a = own->quantize_rows;
    } else if (!DNN__SAVE_FLASH && kind == DNN__Q_EXPANDED) {
        kernel.multiply = dnn__q_expanded;
        kernel.expand_b = own->expand;
    }
    return kernel;
}

/* For a product with nothing to multiply, which still has an epilogue. */
static const dnn__kernel dnn__q_empty_kernel = {.mr = 1,
                                                .k_group = 1,
                                                .a_type = DNN_F32,
                                                .a_bytes = sizeof(float),
                                                .b_bytes = 1,
                                                .sum_bytes = sizeof(float),
                                                .multiply = dnn__q_decoding_4};

#endif
