/* dnn_gemm.h: matrix multiplication. Blocked, packed, batched and tiny GEMM round one
 * micro-kernel, with a fused epilogue. Needs dnn.h and one dnn_isa_*.h beside it.
 *
 *     #define DNN_IMPLEMENTATION            // in one file of the program
 *     #include "dnn_gemm.h"
 *
 *     // C = A * B on the calling thread
 *     dnn_sgemm(NULL, DNN_NO_TRANS, DNN_NO_TRANS, m, n, k, 1, a, k, b, n, 0, c, n);
 *
 *     // y = relu(x * transpose(w) + bias), with w packed once
 *     dnn_post_op post[] = {dnn_post_bias(bias), dnn_post_relu()};
 *     dnn_gemm_desc layer = {.trans_b = DNN_TRANS, .m = rows, .n = outputs, .k = inputs,
 *                            .post_ops = post, .post_op_count = 2};
 *     size_t size;
 *     dnn_gemm_pack_size_f32(&layer, NULL, &size);
 *     void *packed = aligned_alloc(64, size);
 *     dnn_gemm_pack_f32(&ctx, &layer, NULL, w, packed, size);
 *     dnn_gemm_packed_f32(&ctx, &layer, 1, x, packed, size, 0, y);
 *
 * Every form computes C = post_ops(alpha * op(A) * op(B) + beta * C) on row-major matrices, where
 * op(A) is m x k, op(B) is k x n, and C is m x n. Sizes and strides count elements.
 *
 *   - Any size may be 0. A pointer that is not followed may be NULL.
 *   - beta == 0 never reads C; alpha == 0 never reads A or B.
 *   - C must not overlap an input.
 *   - The bits of a result do not depend on threads, cache sizes or workspace. With packed
 *     weights, the bits of a row do not depend on the other rows either.
 *
 * MIT licence; see LICENSE. */
#ifndef DNN_GEMM_H
#define DNN_GEMM_H

#include "dnn.h"

#ifdef __cplusplus
extern "C" {
#endif

/* ---- Post-ops -------------------------------------------------------------------------------- */

/* A piece of the output, still in cache, for a post-op to change in place. */
typedef struct dnn_block {
    float *data; /* element (i, j) of the block is data[i * ld + j] */
    size_t ld, rows, cols;
    size_t batch, row, col; /* where data[0] lies in the whole output */
} dnn_block;

typedef struct dnn_post_op dnn_post_op;

/* What a post-op does. To add your own, point a dnn_post_op at a constant one of these. apply sees
 * each output element once, in blocks of any shape, on several threads at a time. */
typedef struct dnn_post_def {
    void (*apply)(const dnn_post_op *op, const dnn_block *block);
    bool has_operand; /* operators then check the operand and its strides */
} dnn_post_def;

/* One step of an epilogue. Output element (batch, i, j) meets
 * operand[batch * batch_stride + i * row_stride + j * col_stride], so a stride of 0 broadcasts. */
struct dnn_post_op {
    const dnn_post_def *def;
    const void *operand;
    size_t batch_stride, row_stride, col_stride;
    float params[2];
};

/* Each gives a step that replaces x as shown, and passes NaN on. docs/gemm.md bounds the errors. */
DNN__API dnn_post_op dnn_post_bias(const float *bias);      /* x + bias[j] */
DNN__API dnn_post_op dnn_post_scale(float scale);           /* x * scale */
DNN__API dnn_post_op dnn_post_relu(void);                   /* max(x, 0) */
DNN__API dnn_post_op dnn_post_leaky_relu(float slope);      /* x < 0 ? x * slope : x */
DNN__API dnn_post_op dnn_post_clamp(float low, float high); /* min(max(x, low), high) */
DNN__API dnn_post_op dnn_post_sigmoid(void);                /* 1 / (1 + exp(-x)) */
DNN__API dnn_post_op dnn_post_tanh(void);                   /* tanh(x) */
DNN__API dnn_post_op dnn_post_silu(void);                   /* x * sigmoid(x) */
DNN__API dnn_post_op dnn_post_gelu_erf(void);               /* x * (1 + erf(x / sqrt(2))) / 2 */
DNN__API dnn_post_op dnn_post_gelu_tanh(void);              /* its usual tanh approximation */

/* x + operand and x * operand, with the strides of dnn_post_op. To add C itself, use beta. */
DNN__API dnn_post_op dnn_post_add(const float *operand, size_t batch_stride, size_t row_stride,
                                  size_t col_stride);
DNN__API dnn_post_op dnn_post_mul(const float *operand, size_t batch_stride, size_t row_stride,
                                  size_t col_stride);

/* ---- Blocked and batched GEMM ---------------------------------------------------------------- */

typedef enum dnn_trans { DNN_NO_TRANS = 0, DNN_TRANS = 1 } dnn_trans;

/* GEMM with the arguments of BLAS. Each leading dimension is at least the length of a stored row;
 * here 0 does not mean dense. */
DNN__API dnn_status dnn_sgemm(const dnn_ctx *ctx, dnn_trans trans_a, dnn_trans trans_b, size_t m,
                              size_t n, size_t k, float alpha, const float *a, size_t lda,
                              const float *b, size_t ldb, float beta, float *c, size_t ldc);

/* The shape and epilogue of a GEMM. alpha and beta are arguments instead, so that neither can be
 * left at 0 by accident. */
typedef struct dnn_gemm_desc {
    dnn_trans trans_a; /* DNN_TRANS: A is stored k x m */
    dnn_trans trans_b; /* DNN_TRANS: B is stored n x k, as PyTorch keeps a linear layer */
    size_t m, n, k;
    size_t lda, ldb, ldc;        /* from one stored row to the next; 0: dense */
    const dnn_post_op *post_ops; /* applied in order */
    size_t post_op_count;
} dnn_gemm_desc;

DNN__API dnn_status dnn_gemm_f32(const dnn_ctx *ctx, const dnn_gemm_desc *desc, float alpha,
                                 const float *a, const float *b, float beta, float *c);

/* Product i of `count` reads a + i * stride_a and b + i * stride_b, and writes c + i * stride_c.
 * A stride of 0 shares an input. Outputs follow one another, or lie side by side within ldc. */
typedef struct dnn_batch {
    size_t count;
    size_t stride_a, stride_b, stride_c;
} dnn_batch;

/* Strided batch: independent products of one shape, threaded across and within them. */
DNN__API dnn_status dnn_gemm_batch_f32(const dnn_ctx *ctx, const dnn_gemm_desc *desc,
                                       const dnn_batch *batch, float alpha, const float *a,
                                       const float *b, float beta, float *c);

/* Batch-reduce: one output, whose product is the sum of op(a[i]) * op(b[i]) over i < count. */
DNN__API dnn_status dnn_gemm_reduce_f32(const dnn_ctx *ctx, const dnn_gemm_desc *desc, size_t count,
                                        float alpha, const float *const *a, const float *const *b,
                                        float beta, float *c);

/* The ctx.workspace_size with which any form of GEMM runs this shape at full speed on ctx. A
 * smaller workspace gives the same bits from smaller blocks; 4 KB is enough for every shape. */
DNN__API dnn_status dnn_gemm_workspace_size_f32(const dnn_ctx *ctx, const dnn_gemm_desc *desc,
                                                size_t *size);

/* ---- Packed weights -------------------------------------------------------------------------- */

/* How a build wants its weights arranged (docs/packed-format.md). Wherever a function takes a
 * layout, NULL means this build's; pass another's to pack on a desktop for a different machine. */
typedef struct dnn_layout {
    uint32_t panel;   /* columns of B that lie side by side, 1 to 4096 */
    uint32_t k_group; /* values along K that lie together within a column, 1 to 64 */
} dnn_layout;

/* The layout that this build runs, and the one that the portable back end runs on any machine. */
DNN__API dnn_layout dnn_layout_native(dnn_type type);
DNN__API dnn_layout dnn_layout_portable(dnn_type type);

/* Packing reads trans_b, n, k and ldb of desc. The blob holds no pointers: save it, map it
 * read-only or put it in flash. It must be aligned to 4 bytes, and is faster aligned to 64, of
 * which its size is a multiple. */
DNN__API dnn_status dnn_gemm_pack_size_f32(const dnn_gemm_desc *desc, const dnn_layout *layout,
                                           size_t *size);
DNN__API dnn_status dnn_gemm_pack_f32(const dnn_ctx *ctx, const dnn_gemm_desc *desc,
                                      const dnn_layout *layout, const float *b, void *packed,
                                      size_t packed_size);

/* dnn_gemm_f32 on packed weights, for any m. n and k must be the blob's; trans_b and ldb are not
 * read. Each call checks the blob's header. */
DNN__API dnn_status dnn_gemm_packed_f32(const dnn_ctx *ctx, const dnn_gemm_desc *desc, float alpha,
                                        const float *a, const void *packed, size_t packed_size,
                                        float beta, float *c);

typedef struct dnn_packed_info {
    dnn_type type;
    dnn_layout layout;
    size_t n, k;
    size_t size; /* of the blob, in bytes */
} dnn_packed_info;

/* Checks a whole blob of any layout, weights included, and describes it unless info is NULL. Call
 * it once after loading one. */
DNN__API dnn_status dnn_packed_check(const void *packed, size_t packed_size, dnn_packed_info *info);

/* Copies a blob from any build or earlier version into another layout. The two must not overlap. */
DNN__API dnn_status dnn_repack_size(const void *source, size_t source_size,
                                    const dnn_layout *layout, size_t *size);
DNN__API dnn_status dnn_repack(const void *source, size_t source_size, const dnn_layout *layout,
                               void *packed, size_t packed_size);

/* ---- Tiny GEMM ------------------------------------------------------------------------------- */

/* Private: a grid of equal tiles, which is what one call of a micro-kernel computes. */
typedef struct dnn__grid dnn__grid;
typedef void dnn__tiny_fn(const dnn__grid *grid, const float *a, const float *b, float *c);
struct dnn__grid {
    size_t row, row_end, col, col_end; /* the part of C that it covers */
    size_t last_lanes;                 /* of a tile's last vector, that lie within C */
    size_t k;
    size_t k_fast;            /* steps that may read whole vectors of B and runs of A */
    size_t lda, a_step;       /* A(i, p) is a[i * lda + p * a_step] */
    size_t ldb, panel_stride; /* B(p, j) is b[j / NR * panel_stride + p * ldb + j % NR] */
    size_t ldc;
    float alpha, beta;
};

/* A resolved shape: a plain value that may be copied and needs no clean-up. */
typedef struct dnn_gemm_tiny {
    dnn__grid grids_[4];
    dnn__tiny_fn *run_, *kernels_[4];
    size_t grid_count_;
    dnn_gemm_desc desc_;
    float alpha_, beta_;
} dnn_gemm_tiny;

/* Checks a shape and picks its kernels, once. Any size works, but nothing is blocked for the
 * caches, so this is for sizes up to about 64. desc->post_ops must outlive the result. */
DNN__API dnn_status dnn_gemm_tiny_init_f32(dnn_gemm_tiny *tiny, const dnn_gemm_desc *desc,
                                           float alpha, float beta);

/* Runs it on the calling thread, with no checks, allocation or locks. Threads may share `tiny`. */
static inline void dnn_gemm_tiny_f32(const dnn_gemm_tiny *tiny, const float *a, const float *b,
                                     float *c) {
    tiny->run_(tiny->grids_, a, b, c);
}

/* The same for a sum of `count` products, as in dnn_gemm_reduce_f32. */
DNN__API void dnn_gemm_tiny_reduce_f32(const dnn_gemm_tiny *tiny, size_t count,
                                       const float *const *a, const float *const *b, float *c);

/* dnn_sgemm compiled into the caller with the caller's ISA flags, for sizes that are constants
 * there. It checks nothing and needs no DNN_IMPLEMENTATION. */
DNN__INLINE void dnn_sgemm_inline(dnn_trans trans_a, dnn_trans trans_b, size_t m, size_t n,
                                  size_t k, float alpha, const float *a, size_t lda, const float *b,
                                  size_t ldb, float beta, float *c, size_t ldc);

#ifdef __cplusplus
}
#endif

/* =================================================================================================
 * The micro-kernel. Private, but seen by every file, so that it can compile into the caller.
 *
 * A tile of C lives in registers: `rows` by `vectors` accumulators. One step along K loads a row of
 * B and, for each row of the tile, multiplies it by one value of A:
 *
 *                              B, one panel: NR columns, a row after a row
 *                                    +--------+--------+
 *                               p -> | vector | vector |
 *            A, in place             +--------+--------+
 *         +------ p ------+          +--------+--------+
 *         |       x       |          | += x*b | += x*b |    6 + 2 loads feed
 *    rows |       x       |          |  ...   |  ...   |    6 x 2 multiply-adds
 *         +---------------+          +--------+--------+
 *
 * Every element of C is one chain of multiply-adds in ascending K, whatever tile it falls in. That
 * is why no division of the work changes a bit.
 *
 * `rows` and `vectors` must be literals where these functions are inlined. The loops over them then
 * unroll, and each accumulator becomes a register.
 * ============================================================================================== */

#define DNN__K_UNROLL ((size_t)4)
#define DNN__PREFETCH_LINES 2
#ifndef TUNE
#define TUNE(name, value) (value)
#endif

/* NR: the columns in a panel of B, and in a full tile. */
DNN__INLINE size_t dnn__nr(void) { return DNN__PANEL_VECTORS * dnn__lanes(); }

/* MR for tiles of this width. Narrow tiles are taller, to keep the multiply-add pipes full. */
DNN__INLINE size_t dnn__mr(size_t vectors) {
    return dnn__min(DNN__MAX_ROWS, DNN__ACCUMULATORS / vectors);
}

/* Sizeless vectors cannot form an array, but pointers to them can, and once every index is a
 * literal the compiler sees through the pointers. */
#define DNN__EIGHT(prefix, name)                                                                   \
    prefix name##0, prefix name##1, prefix name##2, prefix name##3, prefix name##4,                \
        prefix name##5, prefix name##6, prefix name##7
#define DNN__8_VECTORS(name)                                                                       \
    dnn__vf DNN__EIGHT(, name);                                                                    \
    dnn__vf *const name[] = {DNN__EIGHT(&, name)}
#define DNN__24_VECTORS(name)                                                                      \
    dnn__vf DNN__EIGHT(, name##0), DNN__EIGHT(, name##1), DNN__EIGHT(, name##2);                   \
    dnn__vf *const name[] = {DNN__EIGHT(&, name##0), DNN__EIGHT(&, name##1), DNN__EIGHT(&, name##2)}

typedef struct dnn__tile {
    size_t rows, vectors;
    size_t last_lanes;
    dnn__vf *const *sums; /* row by row */
} dnn__tile;

DNN__INLINE dnn__vf *dnn__tile_at(dnn__tile tile, size_t i, size_t j) {
    return tile.sums[i * tile.vectors + j];
}

/* Vector j of a row as wide as the tile. Only the last can be partial. */
DNN__INLINE dnn__vf dnn__tile_read(dnn__tile tile, const float *row, size_t j) {
    const float *p = row + j * dnn__lanes();
    return j + 1 < tile.vectors ? dnn__vf_load(p) : dnn__vf_load_first(p, tile.last_lanes);
}

DNN__INLINE void dnn__tile_zero(dnn__tile tile) {
    DNN__UNROLL
    for (size_t i = 0; i < tile.rows * tile.vectors; i++)
        *tile.sums[i] = dnn__vf_set(0);
}

DNN__INLINE void dnn__tile_scale(dnn__tile tile, float factor) {
    DNN__UNROLL
    for (size_t i = 0; i < tile.rows * tile.vectors; i++)
        *tile.sums[i] = dnn__vf_mul(*tile.sums[i], dnn__vf_set(factor));
}

DNN__INLINE void dnn__tile_load(dnn__tile tile, const float *from, size_t ld) {
    DNN__UNROLL
    for (size_t i = 0; i < tile.rows; i++, from += ld) {
        DNN__UNROLL
        for (size_t j = 0; j < tile.vectors; j++)
            *dnn__tile_at(tile, i, j) = dnn__tile_read(tile, from, j);
    }
}

/* tile += factor * from */
DNN__INLINE void dnn__tile_add(dnn__tile tile, float factor, const float *from, size_t ld) {
    DNN__UNROLL
    for (size_t i = 0; i < tile.rows; i++, from += ld) {
        DNN__UNROLL
        for (size_t j = 0; j < tile.vectors; j++) {
            dnn__vf *sum = dnn__tile_at(tile, i, j);
            *sum = dnn__vf_fma_n(factor, dnn__tile_read(tile, from, j), *sum);
        }
    }
}

DNN__INLINE void dnn__tile_store(dnn__tile tile, float *to, size_t ld) {
    size_t last = tile.vectors - 1;
    DNN__UNROLL
    for (size_t i = 0; i < tile.rows; i++, to += ld) {
        DNN__UNROLL
        for (size_t j = 0; j < last; j++)
            dnn__vf_store(to + j * dnn__lanes(), *dnn__tile_at(tile, i, j));
        dnn__vf_store_first(to + last * dnn__lanes(), *dnn__tile_at(tile, i, last),
                            tile.last_lanes);
    }
}

/* Hides how a row's address came about. A compiler that knows saves registers by working it out
 * again in the K loop, at the price of an addition for every load. */
DNN__INLINE const float *dnn__own_register(const float *row, size_t stride) {
#ifdef __GNUC__
    if (!__builtin_constant_p(stride))
        __asm__("" : "+r"(row));
#endif
    (void)stride;
    return row;
}

/* One step along K, the multiply-adds of the figure. A fast step takes value `lane` of a run of
 * four in each row of A, and reads whole vectors of B; a careful one reads only what it needs. */
DNN__INLINE void dnn__tile_step(dnn__tile tile, bool fast, const float *const *a, size_t p,
                                size_t lane, const float *b, size_t panel_stride) {
    DNN__8_VECTORS(row);
    DNN__UNROLL
    for (size_t j = 0; j < tile.vectors; j++) {
        const float *from =
            b + j / DNN__PANEL_VECTORS * panel_stride + j % DNN__PANEL_VECTORS * dnn__lanes();
        *row[j] = fast || j + 1 < tile.vectors ? dnn__vf_load(from)
                                               : dnn__vf_load_first(from, tile.last_lanes);
    }
    DNN__UNROLL
    for (size_t i = 0; i < tile.rows; i++) {
        DNN__UNROLL
        for (size_t j = 0; j < tile.vectors; j++) {
            dnn__vf *sum = dnn__tile_at(tile, i, j);
            *sum = fast ? dnn__vf_fma_lane(a[i] + p, lane, *row[j], *sum)
                        : dnn__vf_fma_n(a[i][p], *row[j], *sum);
        }
    }
}

/* Memory to pull towards the core while a kernel computes: each round of the K loop asks for a few
 * lines at `address`, which then moves on by `step` bytes. */
typedef struct dnn__prefetch {
    uintptr_t address;
    size_t step;
} dnn__prefetch;

/* tile += A * B, where a[i] points to the tile's row i of A. `ahead` may be a literal NULL. */
DNN__INLINE void dnn__tile_multiply(dnn__tile tile, const dnn__grid *grid, const float *const *a,
                                    const float *b, dnn__prefetch *ahead) {
    size_t p = 0, ldb = grid->ldb, panel_stride = grid->panel_stride;
    /* With masks a careful step is nearly as quick, so edge tiles can save the code. */
    size_t k_fast = DNN__MASKS && tile.vectors < DNN__PANEL_VECTORS ? 0 : grid->k_fast;
    dnn__prefetch fetch = {ahead ? ahead->address : 0, ahead ? ahead->step : 0};
    DNN__ROLLED
    for (; p < k_fast; p += DNN__K_UNROLL) {
        DNN__UNROLL
        for (size_t lane = 0; lane < DNN__K_UNROLL; lane++, b += ldb) {
            dnn__tile_step(tile, true, a, p, lane, b, panel_stride);
            if (ahead && lane < DNN__PREFETCH_LINES)
                DNN__PREFETCH(fetch.address + lane * DNN__LINE_BYTES);
        }
        fetch.address += fetch.step;
    }
    if (ahead)
        ahead->address = fetch.address;
    DNN__ROLLED
    for (size_t left = grid->k - p; left; left--, p += grid->a_step, b += ldb)
        dnn__tile_step(tile, false, a, p, 0, b, panel_stride);
}

/* What blocked GEMM asks of a kernel beyond a plain product. */
typedef struct dnn__extras {
    const float *sums; /* from the K blocks so far; NULL in the first */
    size_t ld_sums;
    const float *bias;
    size_t terms; /* above 1, a_terms[t] * b_terms[t] is added for each t from 1 on */
    const float *const *a_terms, *const *b_terms;
    size_t a_offset, b_offset; /* of this block within each of those */
    dnn__prefetch ahead;
} dnn__extras;

DNN__INLINE void dnn__tile_finish(dnn__tile tile, const dnn__grid *grid, const float *bias,
                                  float *c) {
    if (!DNN__LIKELY(grid->alpha == 1))
        dnn__tile_scale(tile, grid->alpha);
    if (grid->beta != 0)
        dnn__tile_add(tile, grid->beta, c, grid->ldc);
    if (bias)
        dnn__tile_add(tile, 1, bias, 0);
    dnn__tile_store(tile, c, grid->ldc);
}

/* Computes the tile at (row, col). `extras` may be a literal NULL, which leaves the bare kernel of
 * tiny GEMM. */
DNN__INLINE void dnn__tile_compute(dnn__tile tile, size_t row, size_t col, const dnn__grid *grid,
                                   const float *a, const float *b, float *c, dnn__extras *extras) {
    /* Partial vectors take much code without masks; blocked GEMM then leaves them to its caller. */
    dnn__tile whole = {tile.rows, tile.vectors, dnn__lanes(), tile.sums};
    bool is_whole = !DNN__MASKS && (extras || tile.last_lanes == dnn__lanes());
    if (extras && extras->sums)
        dnn__tile_load(is_whole ? whole : tile, extras->sums + row * extras->ld_sums + col,
                       extras->ld_sums);
    else
        dnn__tile_zero(tile);

    size_t a_at = row * grid->lda, b_at = col / dnn__nr() * grid->panel_stride, term = 0;
    DNN__ROLLED
    do {
        const float *a_rows[DNN__MAX_ROWS];
        if (term) {
            a = extras->a_terms[term] + extras->a_offset;
            b = extras->b_terms[term] + extras->b_offset;
        }
        DNN__UNROLL
        for (size_t i = 0; i < tile.rows; i++)
            a_rows[i] = dnn__own_register(a + a_at + i * grid->lda, grid->lda);
        dnn__tile_multiply(tile, grid, a_rows, b + b_at, extras ? &extras->ahead : NULL);
    } while (extras && !DNN__LIKELY(++term >= extras->terms));

    const float *bias = extras && extras->bias ? extras->bias + col : NULL;
    if (is_whole)
        dnn__tile_finish(whole, grid, bias, c + row * grid->ldc + col);
    else
        dnn__tile_finish(tile, grid, bias, c + row * grid->ldc + col);
}

/* The two inner loops of GEMM. A strip of A stays in level 1 while the panels of B stream past it
 * from level 2. */
DNN__INLINE void dnn__kernel(size_t rows, size_t vectors, const dnn__grid *grid, const float *a,
                             const float *b, float *c, dnn__extras *extras) {
    DNN__24_VECTORS(sums);
    dnn__tile tile = {rows, vectors, vectors > DNN__PANEL_VECTORS ? dnn__lanes() : grid->last_lanes,
                      sums};
    size_t row = grid->row;
    DNN__ROLLED
    do {
        size_t col = grid->col;
        DNN__ROLLED
        do
            dnn__tile_compute(tile, row, col, grid, a, b, c, extras);
        while ((col += vectors * dnn__lanes()) < grid->col_end);
    } while ((row += rows) < grid->row_end);
}

/* ---- Cutting a block into tiles -------------------------------------------------------------- */

/* Rows in tiles of two heights, `height` up to `split` and one less after it: 13 is 5 + 4 + 4, as
 * 6 + 6 + 1 would leave the pipes idle in the last. */
typedef struct dnn__row_cut {
    size_t height, split;
} dnn__row_cut;

DNN__INLINE dnn__row_cut dnn__cut_rows(size_t rows, size_t vectors) {
    dnn__row_cut cut = {rows, rows};
    if (rows > dnn__mr(vectors)) {
        size_t tiles = dnn__divide_up(rows, dnn__mr(vectors));
        cut.height = dnn__divide_up(rows, tiles);
        cut.split = (rows - tiles * (cut.height - 1)) * cut.height;
    }
    return cut;
}

/* Sets the grid's columns to a run of tiles `vectors` wide. The last vector of an edge tile hangs
 * over the end of B's row. Reading all of it is harmless in a padded panel, or while the next row
 * follows at once; otherwise the step must be a careful one. */
DNN__INLINE void dnn__grid_set_cols(dnn__grid *grid, size_t col, size_t col_end, bool padded) {
    size_t overhang = dnn__round_up(col_end, dnn__lanes()) - col_end, safe = grid->k;
    if (overhang && !padded) {
        size_t last_rows = col_end >= overhang ? 1 : dnn__divide_up(overhang, col_end);
        safe = grid->ldb == col_end ? safe - dnn__min(safe, last_rows) : 0;
    }
    grid->col = col;
    grid->col_end = col_end;
    grid->last_lanes = dnn__lanes() - overhang;
    grid->k_fast = grid->a_step == 1 ? safe - safe % DNN__K_UNROLL : 0;
}

/* ---- Transposing ----------------------------------------------------------------------------- */

/* to(j, i) = from(i, j). The last square in each direction steps back to end at the edge. */
DNN__INLINE void dnn__transpose_inline(float *to, size_t ld_to, const float *from, size_t ld,
                                       size_t rows, size_t cols) {
    if (rows < DNN__SQUARE || cols < DNN__SQUARE) {
        for (size_t i = 0; i < rows; i++)
            DNN__ROLLED
        for (size_t j = 0; j < cols; j++)
            to[j * ld_to + i] = from[i * ld + j];
        return;
    }
    for (size_t row = 0; row < rows; row += DNN__SQUARE) {
        for (size_t col = 0; col < cols; col += DNN__SQUARE) {
            size_t i = dnn__min(row, rows - DNN__SQUARE), j = dnn__min(col, cols - DNN__SQUARE);
            dnn__transpose_square(to + j * ld_to + i, ld_to, from + i * ld + j, ld);
        }
    }
}

/* ---- Inline GEMM ----------------------------------------------------------------------------- */

/* The stack buffer in which tiny GEMMs turn a transposed B. */
#define DNN__TINY_FLOATS ((size_t)1024 * (DNN__ACCUMULATORS == 16 ? 1 : 4))

DNN__INLINE void dnn__inline_tiles(size_t vectors, dnn__grid *grid, size_t m, const float *a,
                                   const float *b, float *c) {
    dnn__row_cut cut = dnn__cut_rows(m, vectors);
    grid->row = 0, grid->row_end = cut.split;
    dnn__kernel(cut.height, vectors, grid, a, b, c, NULL);
    grid->row = cut.split, grid->row_end = m;
    if (cut.split < m)
        dnn__kernel(cut.height - 1, vectors, grid, a, b, c, NULL);
}

DNN__INLINE void dnn__inline_block(dnn__grid *grid, size_t m, size_t n, const float *a,
                                   const float *b, float *c) {
    size_t full = n - n % dnn__nr();
    if (full) {
        dnn__grid_set_cols(grid, 0, full, false);
        dnn__inline_tiles(DNN__PANEL_VECTORS, grid, m, a, b, c);
    }
    dnn__grid_set_cols(grid, full, n, false);
    DNN__UNROLL /* gives a literal width even where the lanes are not known until run time */
    for (size_t vectors = 1; vectors <= DNN__PANEL_VECTORS; vectors++)
        if (vectors == dnn__divide_up(n - full, dnn__lanes()))
            dnn__inline_tiles(vectors, grid, m, a, b, c);
}

DNN__INLINE void dnn__scale_output(size_t m, size_t n, float beta, float *c, size_t ldc) {
    for (size_t i = 0; i < m && beta != 1; i++) {
        DNN__ROLLED
        for (size_t j = 0; j < n; j += dnn__lanes()) {
            size_t count = dnn__min(dnn__lanes(), n - j);
            float *p = c + i * ldc + j;
            dnn__vf old = beta != 0 ? dnn__vf_load_first(p, count) : dnn__vf_set(0);
            dnn__vf_store_first(p, dnn__vf_mul(old, dnn__vf_set(beta)), count);
        }
    }
}

DNN__INLINE void dnn_sgemm_inline(dnn_trans trans_a, dnn_trans trans_b, size_t m, size_t n,
                                  size_t k, float alpha, const float *a, size_t lda, const float *b,
                                  size_t ldb, float beta, float *c, size_t ldc) {
    size_t a_row = trans_a ? 1 : lda, a_step = trans_a ? lda : 1;
    dnn__grid grid = {0, 0, 0, 0, 0, k, 0, a_row, a_step, ldb, dnn__nr(), ldc, alpha, beta};
    if (!m || !n || !k || alpha == 0) {
        dnn__scale_output(m, n, beta, c, ldc);
    } else if (!trans_b) {
        dnn__inline_block(&grid, m, n, a, b, c);
    } else {
        float turned[DNN__TINY_FLOATS];
        size_t width = dnn__min(n, 64), depth = dnn__min(k, DNN__TINY_FLOATS / width);
        for (size_t j = 0; j < n; j += width) {
            for (size_t p = 0; p < k; p += depth) {
                grid.ldb = dnn__min(width, n - j), grid.k = dnn__min(depth, k - p);
                grid.beta = p ? 1 : beta;
                dnn__transpose_inline(turned, grid.ldb, b + j * ldb + p, ldb, grid.ldb, grid.k);
                dnn__inline_block(&grid, m, grid.ldb, a + p * a_step, turned, c + j);
            }
        }
    }
}

#endif /* DNN_GEMM_H */

/* =================================================================================================
 * Implementation
 * ============================================================================================== */
#if defined(DNN_IMPLEMENTATION) && !defined(DNN__GEMM_IMPLEMENTED)
#define DNN__GEMM_IMPLEMENTED

#include "dnn.h" /* again, in case DNN_IMPLEMENTATION was defined after the first time */
#include <float.h>

#if defined(__cplusplus) && defined(__GNUC__)
#pragma GCC system_header /* C's designated initialisers are an extension to C++ */
#endif

/* ---- Activations ----------------------------------------------------------------------------- */

/* The polynomial with these coefficients, highest power first. Each list is a minimax fit. */
DNN__INLINE dnn__vf dnn__vf_polynomial(dnn__vf x, const float *coefficients, size_t count) {
    dnn__vf y = dnn__vf_set(coefficients[0]);
    DNN__UNROLL
    for (size_t i = 1; i < count; i++)
        y = dnn__vf_fma(y, x, dnn__vf_set(coefficients[i]));
    return y;
}

DNN__INLINE dnn__vf dnn__vf_scale(dnn__vf x, float factor) {
    return dnn__vf_mul(x, dnn__vf_set(factor));
}

/* exp(x) for x <= 0, as 2^n * exp(r) with |r| <= ln(2) / 2; 0 from about -87.7 down. Every
 * activation is built on this half, so none can overflow. */
DNN__INLINE dnn__vf dnn__vf_exp_nonpositive(dnn__vf x) {
    static const float exp_r[] = {
        0.00138146023F, 0.00836871564F, 0.041668389F, 0.166665211F, 0.49999994F, 1, 1};
    x = dnn__vf_at_least(x, dnn__vf_set(-88));
    dnn__vf n = dnn__vf_round(dnn__vf_scale(x, 1.44269504F));
    dnn__vf r = dnn__vf_fma_n(-0.693145752F, n, x); /* ln(2) in two parts; the first is exact */
    r = dnn__vf_fma_n(-1.42860682e-6F, n, r);
    return dnn__vf_mul(dnn__vf_polynomial(r, exp_r, 7), dnn__vf_pow2(n));
}

DNN__INLINE dnn__vf dnn__vf_sigmoid(dnn__vf x) {
    dnn__vf one = dnn__vf_set(1), e = dnn__vf_exp_nonpositive(dnn__vf_scale(dnn__vf_abs(x), -1));
    return dnn__vf_div(dnn__vf_if_less(x, dnn__vf_set(0), e, one), dnn__vf_add(one, e));
}

DNN__INLINE dnn__vf dnn__vf_tanh(dnn__vf x) {
    static const float odd_terms[] = {-0.00628247298F, 0.0210777577F, -0.0538538583F,
                                      0.133326024F,    -0.333333194F, 1};
    dnn__vf one = dnn__vf_set(1), size = dnn__vf_abs(x);
    dnn__vf e = dnn__vf_exp_nonpositive(dnn__vf_scale(size, -2));
    dnn__vf far = dnn__vf_div(dnn__vf_sub(one, e), dnn__vf_add(one, e));
    far = dnn__vf_if_less(x, dnn__vf_set(0), dnn__vf_scale(far, -1), far);
    /* Near 0, 1 - e would cancel. */
    dnn__vf near = dnn__vf_mul(x, dnn__vf_polynomial(dnn__vf_mul(x, x), odd_terms, 6));
    return dnn__vf_if_less(size, dnn__vf_set(0.55F), near, far);
}

/* x * gate, where the gate falls to 0 as x falls to minus infinity, and so must the product. */
DNN__INLINE dnn__vf dnn__vf_gated(dnn__vf x, dnn__vf gate) {
    return dnn__vf_mul(dnn__vf_at_least(x, dnn__vf_set(-FLT_MAX)), gate);
}

DNN__INLINE dnn__vf dnn__vf_silu(dnn__vf x) { return dnn__vf_gated(x, dnn__vf_sigmoid(x)); }

/* Both GELUs' gates are exactly 0 or 1 long before 20; the bound keeps powers of x finite. */
DNN__INLINE dnn__vf dnn__vf_within(dnn__vf x, float low, float high) {
    return dnn__vf_at_most(dnn__vf_at_least(x, dnn__vf_set(low)), dnn__vf_set(high));
}

/* (1 + tanh(u)) / 2 is sigmoid(2u). */
DNN__INLINE dnn__vf dnn__vf_gelu_tanh(dnn__vf x) {
    dnn__vf y = dnn__vf_within(x, -20, 20);
    dnn__vf slope = dnn__vf_fma_n(0.0713548163F, dnn__vf_mul(y, y), dnn__vf_set(1.59576912F));
    return dnn__vf_gated(x, dnn__vf_sigmoid(dnn__vf_mul(y, slope)));
}

/* The normal distribution's tail beyond |x| is exp(-x^2 / 2) times a smooth function of
 * t = 1 / (1 + 0.28 |x|). */
DNN__INLINE dnn__vf dnn__vf_gelu_erf(dnn__vf x) {
    static const float smooth[] = {0.022371253F,  -0.0812903494F, 0.0654182509F,
                                   0.0259254929F, 0.0496774204F,  0.0936394706F,
                                   0.100521013F,  0.112053767F,   0.111683704F};
    dnn__vf one = dnn__vf_set(1), size = dnn__vf_at_most(dnn__vf_abs(x), dnn__vf_set(20));
    dnn__vf t = dnn__vf_div(one, dnn__vf_fma_n(0.28F, size, one));
    dnn__vf bell = dnn__vf_exp_nonpositive(dnn__vf_mul(size, dnn__vf_scale(size, -0.5F)));
    dnn__vf tail = dnn__vf_mul(bell, dnn__vf_mul(t, dnn__vf_polynomial(t, smooth, 9)));
    return dnn__vf_gated(x, dnn__vf_if_less(x, dnn__vf_set(0), tail, dnn__vf_sub(one, tail)));
}

DNN__INLINE dnn__vf dnn__vf_leaky_relu(dnn__vf x, float slope) {
    return dnn__vf_if_less(x, dnn__vf_set(0), dnn__vf_scale(x, slope), x);
}

/* ---- Post-ops -------------------------------------------------------------------------------- */

/* Defines the dnn_post_def `name`, which replaces each vector x by an expression in x and the
 * post-op's params, p0 and p1. */
#define DNN__UNARY_POST_DEF(name, expression)                                                      \
    static inline void name##_apply(const dnn_post_op *op, const dnn_block *block) {               \
        const float p0 = op->params[0], p1 = op->params[1];                                        \
        const dnn_block at = *block;                                                               \
        (void)p0, (void)p1;                                                                        \
        for (size_t i = 0; i < at.rows; i++) {                                                     \
            for (size_t j = 0; j < at.cols; j += dnn__lanes()) {                                   \
                size_t count = dnn__min(dnn__lanes(), at.cols - j);                                \
                dnn__vf x = dnn__vf_load_first(at.data + i * at.ld + j, count);                    \
                dnn__vf_store_first(at.data + i * at.ld + j, expression, count);                   \
            }                                                                                      \
        }                                                                                          \
    }                                                                                              \
    static const dnn_post_def name = {name##_apply, false}

DNN__UNARY_POST_DEF(dnn__scale_def, dnn__vf_scale(x, p0));
DNN__UNARY_POST_DEF(dnn__relu_def, dnn__vf_at_least(x, dnn__vf_set(0)));
DNN__UNARY_POST_DEF(dnn__leaky_relu_def, dnn__vf_leaky_relu(x, p0));
DNN__UNARY_POST_DEF(dnn__clamp_def, dnn__vf_within(x, p0, p1));
DNN__UNARY_POST_DEF(dnn__sigmoid_def, dnn__vf_sigmoid(x));
DNN__UNARY_POST_DEF(dnn__tanh_def, dnn__vf_tanh(x));
DNN__UNARY_POST_DEF(dnn__silu_def, dnn__vf_silu(x));
DNN__UNARY_POST_DEF(dnn__gelu_erf_def, dnn__vf_gelu_erf(x));
DNN__UNARY_POST_DEF(dnn__gelu_tanh_def, dnn__vf_gelu_tanh(x));

#define DNN__GATHER_FLOATS ((size_t)64)

/* x = x + y or x * y along a run of one row. y_step is 1, or 0 to broadcast. */
DNN__INLINE void dnn__combine_run(bool multiply, float *x, const float *y, size_t y_step,
                                  size_t length) {
    DNN__ROLLED
    for (size_t j = 0; j < length; j += dnn__lanes()) {
        size_t count = dnn__min(dnn__lanes(), length - j);
        dnn__vf own = dnn__vf_load_first(x + j, count);
        dnn__vf other = y_step ? dnn__vf_load_first(y + j, count) : dnn__vf_set(*y);
        dnn__vf_store_first(x + j, multiply ? dnn__vf_mul(own, other) : dnn__vf_add(own, other),
                            count);
    }
}

DNN__INLINE void dnn__combine(bool multiply, const dnn_post_op *op, const dnn_block *block) {
    size_t step = op->col_stride;
    for (size_t i = 0; i < block->rows; i++) {
        float *x = block->data + i * block->ld;
        const float *y = (const float *)op->operand + block->batch * op->batch_stride +
                         (block->row + i) * op->row_stride + block->col * step;
        if (step <= 1) {
            dnn__combine_run(multiply, x, y, step, block->cols);
            continue;
        }
        for (size_t j = 0; j < block->cols; j += DNN__GATHER_FLOATS) {
            float gathered[DNN__GATHER_FLOATS];
            size_t length = dnn__min(DNN__GATHER_FLOATS, block->cols - j);
            DNN__ROLLED
            for (size_t g = 0; g < length; g++)
                gathered[g] = y[(j + g) * step];
            dnn__combine_run(multiply, x + j, gathered, 1, length);
        }
    }
}

static inline void dnn__add_apply(const dnn_post_op *op, const dnn_block *block) {
    dnn__combine(false, op, block);
}

static inline void dnn__mul_apply(const dnn_post_op *op, const dnn_block *block) {
    dnn__combine(true, op, block);
}

static const dnn_post_def dnn__add_def = {dnn__add_apply, true};
static const dnn_post_def dnn__mul_def = {dnn__mul_apply, true};

static inline dnn_post_op dnn__unary(const dnn_post_def *def, float p0, float p1) {
    dnn_post_op op = {def, NULL, 0, 0, 0, {p0, p1}};
    return op;
}

DNN__API dnn_post_op dnn_post_scale(float scale) { return dnn__unary(&dnn__scale_def, scale, 0); }
DNN__API dnn_post_op dnn_post_relu(void) { return dnn__unary(&dnn__relu_def, 0, 0); }
DNN__API dnn_post_op dnn_post_sigmoid(void) { return dnn__unary(&dnn__sigmoid_def, 0, 0); }
DNN__API dnn_post_op dnn_post_tanh(void) { return dnn__unary(&dnn__tanh_def, 0, 0); }
DNN__API dnn_post_op dnn_post_silu(void) { return dnn__unary(&dnn__silu_def, 0, 0); }
DNN__API dnn_post_op dnn_post_gelu_erf(void) { return dnn__unary(&dnn__gelu_erf_def, 0, 0); }
DNN__API dnn_post_op dnn_post_gelu_tanh(void) { return dnn__unary(&dnn__gelu_tanh_def, 0, 0); }

DNN__API dnn_post_op dnn_post_leaky_relu(float slope) {
    return dnn__unary(&dnn__leaky_relu_def, slope, 0);
}

DNN__API dnn_post_op dnn_post_clamp(float low, float high) {
    return dnn__unary(&dnn__clamp_def, low, high);
}

DNN__API dnn_post_op dnn_post_add(const float *operand, size_t batch_stride, size_t row_stride,
                                  size_t col_stride) {
    dnn_post_op op = {&dnn__add_def, operand, batch_stride, row_stride, col_stride, {0, 0}};
    return op;
}

DNN__API dnn_post_op dnn_post_mul(const float *operand, size_t batch_stride, size_t row_stride,
                                  size_t col_stride) {
    dnn_post_op op = {&dnn__mul_def, operand, batch_stride, row_stride, col_stride, {0, 0}};
    return op;
}

DNN__API dnn_post_op dnn_post_bias(const float *bias) { return dnn_post_add(bias, 0, 0, 1); }

typedef struct dnn__epilogue {
    const dnn_post_op *ops;
    size_t count;
} dnn__epilogue;

static inline void dnn__epilogue_apply(dnn__epilogue epilogue, const dnn_block *block) {
    for (size_t i = 0; i < epilogue.count; i++)
        epilogue.ops[i].def->apply(&epilogue.ops[i], block);
}

/* A leading bias is added while the tile is still in registers: takes it off the list. */
static inline const float *dnn__epilogue_take_bias(dnn__epilogue *epilogue, size_t batch) {
    const dnn_post_op *op = epilogue->ops;
    if (!epilogue->count || op->def != &dnn__add_def || op->row_stride || op->col_stride != 1)
        return NULL;
    epilogue->ops++, epilogue->count--;
    return (const float *)op->operand + batch * op->batch_stride;
}

/* `output` is NULL until it is known. */
static inline dnn_status dnn__epilogue_check(dnn__epilogue epilogue, size_t batch, size_t rows,
                                             size_t cols, const void *output) {
    for (size_t i = 0; i < epilogue.count; i++) {
        if (!epilogue.ops || !epilogue.ops[i].def || !epilogue.ops[i].def->apply)
            return DNN_ERR_POST_OP;
        const dnn_post_op *op = &epilogue.ops[i];
        if (!op->def->has_operand || !batch || !rows || !cols)
            continue;
        if (!op->operand)
            return DNN_ERR_POST_OP_OPERAND;
        if (op->operand == output)
            return DNN_ERR_IN_PLACE;
        size_t last = dnn__size_add(dnn__last_offset(rows, op->row_stride),
                                    dnn__last_offset(cols, op->col_stride));
        last = dnn__size_add(last, dnn__last_offset(batch, op->batch_stride));
        if (!dnn__addressable(last, sizeof(float)))
            return DNN_ERR_POST_OP_OVERFLOW;
    }
    return DNN_OK;
}

/* ---- The kernel's instances ------------------------------------------------------------------ */

/* A tile of under 8 accumulators waits on the latency of its chains, so the shortest tiles also
 * come two panels wide. */
#define DNN__WIDE_VECTORS (2 * DNN__PANEL_VECTORS)
#define DNN__WIDE_ROWS (DNN__VECTOR_BYTES > 4 ? 4 / DNN__PANEL_VECTORS : 0)
#define DNN__TILE_EXISTS(rows, vectors)                                                            \
    ((vectors) <= DNN__PANEL_VECTORS                                                               \
         ? (rows) <= DNN__MAX_ROWS && (rows) * (vectors) <= DNN__ACCUMULATORS                      \
         : (vectors) == DNN__WIDE_VECTORS && (rows) <= DNN__WIDE_ROWS)

/* X(rows, vectors) for every tile of any ISA; those that do not exist are never compiled. */
#define DNN__HEIGHTS(X, v) X(1, v) X(2, v) X(3, v) X(4, v) X(5, v) X(6, v) X(7, v) X(8, v)
#define DNN__TILES(X)                                                                              \
    DNN__HEIGHTS(X, 1) DNN__HEIGHTS(X, 2) DNN__HEIGHTS(X, 3) DNN__HEIGHTS(X, 4) X(1, 8)

static inline size_t dnn__tile_index(size_t rows, size_t vectors) {
    return (dnn__min(vectors, 5) - 1) * 8 + rows - 1;
}

typedef void dnn__block_fn(const dnn__grid *grid, const float *a, const float *b, float *c,
                           dnn__extras *extras);

#define DNN__DEFINE_KERNELS(rows, vectors)                                                         \
    DNN__NONNULL static inline void dnn__block_##rows##x##vectors(                                 \
        const dnn__grid *grid, const float *a, const float *b, float *c, dnn__extras *extras) {    \
        if (DNN__TILE_EXISTS(rows, vectors))                                                       \
            dnn__kernel(rows, vectors, grid, a, b, c, extras);                                     \
    }                                                                                              \
    static inline void dnn__tiny_##rows##x##vectors(const dnn__grid *grid, const float *a,         \
                                                    const float *b, float *c) {                    \
        if (DNN__TILE_EXISTS(rows, vectors))                                                       \
            dnn__kernel(rows, vectors, grid, a, b, c, NULL);                                       \
    }
DNN__TILES(DNN__DEFINE_KERNELS)

#define DNN__BLOCK_KERNEL(rows, vectors)                                                           \
    DNN__TILE_EXISTS(rows, vectors) ? dnn__block_##rows##x##vectors : NULL,
#define DNN__TINY_KERNEL(rows, vectors)                                                            \
    DNN__TILE_EXISTS(rows, vectors) ? dnn__tiny_##rows##x##vectors : NULL,

static inline dnn__block_fn *dnn__block_kernel(size_t index) {
    static dnn__block_fn *const kernels[] = {DNN__TILES(DNN__BLOCK_KERNEL)};
    return kernels[index];
}

static inline dnn__tiny_fn *dnn__tiny_kernel(size_t index) {
    static dnn__tiny_fn *const kernels[] = {DNN__TILES(DNN__TINY_KERNEL)};
    return kernels[index];
}

/* Steps through the grids that cover a block of C, at most four: full tiles and then the edge, each
 * in two heights. Start with the grid's col_end, and its row_end, at 0. */
typedef struct dnn__cover {
    size_t rows, cols;
    bool padded; /* B's last panel is */
    size_t vectors, height;
} dnn__cover;

DNN__INLINE bool dnn__next_grid(dnn__cover *cover, dnn__grid *grid) {
    if (grid->col_end && grid->row_end < cover->rows) {
        grid->row = grid->row_end, grid->row_end = cover->rows;
        cover->height--;
        return true;
    }
    size_t col = grid->col_end, left = cover->cols - col, nr = dnn__nr();
    if (!left)
        return false;
    dnn__row_cut cut;
    if (cover->rows <= DNN__WIDE_ROWS && left >= 2 * nr) {
        cover->vectors = DNN__WIDE_VECTORS, left -= left % (2 * nr);
        cut.height = cut.split = cover->rows;
    } else if (left >= nr) {
        cover->vectors = DNN__PANEL_VECTORS, left -= left % nr;
        cut = dnn__cut_rows(cover->rows, DNN__PANEL_VECTORS);
    } else {
        cover->vectors = dnn__divide_up(left, dnn__lanes());
        cut = dnn__cut_rows(cover->rows, cover->vectors);
    }
    dnn__grid_set_cols(grid, col, col + left, cover->padded);
    grid->row = 0, grid->row_end = cut.split;
    cover->height = cut.height;
    return true;
}

/* Copies `count` floats, and then zeros up to `padded`, which is a whole number of vectors. */
DNN__NOINLINE void dnn__copy_padded(float *to, const float *from, size_t ld, size_t rows,
                                    size_t count, size_t padded) {
    for (size_t i = 0; i < rows; i++, to += padded, from += ld)
        DNN__ROLLED
    for (size_t j = 0; j < padded; j += dnn__lanes())
        dnn__vf_store(to + j, j < count
                                  ? dnn__vf_load_first(from + j, dnn__min(dnn__lanes(), count - j))
                                  : dnn__vf_set(0));
}

#if !DNN__MASKS
/* Runs a column of edge tiles one at a time, on copies that are a whole number of vectors wide. */
static inline void dnn__bounce_edge(dnn__block_fn *kernel, const dnn__cover *cover,
                                    const dnn__grid *grid, const float *a, const float *b, float *c,
                                    const dnn__extras *extras) {
    enum { most = DNN__ACCUMULATORS * (DNN__VECTOR_BYTES / sizeof(float)) };
    float out[most], sums[most], bias[most / 4];
    size_t rows = cover->height, col = grid->col, cols = grid->col_end - col;
    size_t width = cover->vectors * dnn__lanes(), b_at = col / dnn__nr() * grid->panel_stride;
    dnn__grid one = *grid;
    dnn__extras local = *extras;
    one.row = one.col = 0, one.row_end = rows, one.col_end = cols, one.ldc = width;
    local.b_offset += b_at;
    if (extras->sums)
        local.sums = sums, local.ld_sums = width;
    if (extras->bias)
        local.bias = bias, dnn__copy_padded(bias, extras->bias + col, 0, 1, cols, width);
    for (size_t row = grid->row; row < grid->row_end; row += rows) {
        float *to = c + row * grid->ldc + col;
        if (extras->sums)
            dnn__copy_padded(sums, extras->sums + row * extras->ld_sums + col, extras->ld_sums,
                             rows, cols, width);
        if (grid->beta != 0)
            dnn__copy_padded(out, to, grid->ldc, rows, cols, width);
        local.a_offset = extras->a_offset + row * grid->lda;
        kernel(&one, a + row * grid->lda, b + b_at, out, &local);
        for (size_t j = 0; j < cols; j += dnn__lanes())
            DNN__ROLLED
        for (size_t i = 0; i < rows; i++)
            dnn__vf_store_first(to + i * grid->ldc + j, dnn__vf_load(out + i * width + j),
                                dnn__min(dnn__lanes(), cols - j));
    }
}
#endif

/* C = alpha * (sums + A * B) + beta * C + bias, for one block. */
DNN__NOINLINE void dnn__multiply_block(dnn__grid *grid, size_t rows, size_t cols, bool padded,
                                       const float *a, const float *b, float *c,
                                       dnn__extras *extras) {
    dnn__cover cover = {rows, cols, padded, 0, 0};
    for (grid->col_end = 0; dnn__next_grid(&cover, grid);) {
        dnn__block_fn *kernel = dnn__block_kernel(dnn__tile_index(cover.height, cover.vectors));
#if !DNN__MASKS
        if (grid->last_lanes < dnn__lanes())
            dnn__bounce_edge(kernel, &cover, grid, a, b, c, extras);
        else
#endif
            kernel(grid, a, b, c, extras);
    }
}

/* ---- A checked problem ----------------------------------------------------------------------- */

/* Element (i, j) of op(X) is terms[t][batch * batch_stride + i * row_stride + j * col_stride]. One
 * of the last two strides is 1. */
typedef struct dnn__operand {
    const float *const *terms;
    size_t batch_stride, row_stride, col_stride;
} dnn__operand;

typedef struct dnn__gemm {
    size_t batch, terms, m, n, k;
    dnn__operand a, b;
    bool packed;         /* B came from dnn_gemm_pack_f32 */
    size_t panel_stride; /* not 0 if it is in panels */
    float alpha, beta;
    float *c;
    size_t stride_c, ldc;
    dnn__epilogue epilogue;
} dnn__gemm;

/* The terms of a batch-reduce follow one another along K. */
static inline size_t dnn__depth(const dnn__gemm *g) { return g->terms * g->k; }

static inline dnn_block dnn__output_block(const dnn__gemm *g, size_t batch, size_t row, size_t col,
                                          size_t rows, size_t cols) {
    dnn_block block = {
        g->c + batch * g->stride_c + row * g->ldc + col, g->ldc, rows, cols, batch, row, col};
    return block;
}

/* Loading a vector of B takes as long as a few multiply-adds with it. */
static inline size_t dnn__gemm_threads(const dnn_ctx *ctx, const dnn__gemm *g) {
    if (ctx->threads < 2)
        return 1;
    size_t vectors = dnn__size_mul(dnn__divide_up(g->n, dnn__lanes()), dnn__depth(g) + 4);
    return dnn__threads_for(ctx, dnn__size_mul(vectors, dnn__size_mul(g->batch, g->m + 2)));
}

/* ---- Packing blocks -------------------------------------------------------------------------- */

DNN__NOINLINE void dnn__transpose(float *to, size_t ld_to, const float *from, size_t ld,
                                  size_t rows, size_t cols) {
    dnn__transpose_inline(to, ld_to, from, ld, rows, cols);
}

/* Rearranges depth x cols of B into panels, so that the kernel reads each as one linear stream:
 *
 *       B                     panels
 *     a b c d e        a b   c d   e 0
 *     f g h i j   ->   f g   h i   j 0       (NR = 2; a panel's rows are adjacent)
 */
DNN__NOINLINE void dnn__pack_panels(float *to, size_t panel_stride, const float *b,
                                    const dnn__operand *strides, size_t depth, size_t cols) {
    size_t nr = dnn__nr(), full = cols - cols % nr, ld = strides->row_stride;
    float *edge = to + full / nr * panel_stride;
    if (strides->col_stride != 1) {
        if (full < cols)
            memset(edge, 0, depth * nr * sizeof(float));
        for (size_t j = 0; j < cols; j += nr, to += panel_stride)
            dnn__transpose(to, nr, b + j * strides->col_stride, strides->col_stride,
                           dnn__min(nr, cols - j), depth);
        return;
    }
    /* A few rows of B at a time: long runs to read, and several lines to write in each panel. */
    const size_t band = TUNE("band", 8);
    for (size_t first = 0; first < depth; first += band) {
        size_t end = dnn__min(depth, first + band);
        float *panel = to;
        for (size_t j = 0; j < full; j += nr, panel += panel_stride) {
            DNN__ROLLED
            for (size_t p = first; p < end; p++) {
                DNN__UNROLL
                for (size_t v = 0; v < DNN__PANEL_VECTORS; v++) {
                    const float *from = b + p * ld + j + v * dnn__lanes();
                    if (v * DNN__VECTOR_BYTES % DNN__LINE_BYTES == 0)
                        DNN__PREFETCH((uintptr_t)from + band * ld * sizeof(float));
                    dnn__vf_store(panel + p * nr + v * dnn__lanes(), dnn__vf_load(from));
                }
            }
        }
        if (full < cols)
            dnn__copy_padded(edge + first * nr, b + first * ld + full, ld, end - first, cols - full,
                             nr);
    }
}

/* Copies rows x depth of A into plain rows, ld_to apart. */
DNN__NOINLINE void dnn__pack_rows(float *to, size_t ld_to, const float *a,
                                  const dnn__operand *strides, size_t rows, size_t depth) {
    if (strides->col_stride != 1)
        dnn__transpose(to, ld_to, a, strides->col_stride, depth, rows);
    else
        DNN__ROLLED
    for (size_t i = 0; i < rows; i++)
        memcpy(to + i * ld_to, a + i * strides->row_stride, depth * sizeof(float));
}

/* ---- Blocked GEMM -------------------------------------------------------------------------------
 *
 *     for each task: mt x nt of C                    any thread, in any order
 *       for p in K, kc at a time                     A(mt x kc) stays in level 2 or 3
 *         for j in nt, nc at a time                  B(kc x nc) is packed into level 2
 *           for i in mt, MR at a time                A(MR x kc) stays in level 1      } dnn__kernel
 *             for j in nc, NR at a time              C(MR x NR) stays in registers    }
 *
 * Between blocks of K the sums wait in C, or in scratch when beta still needs what C holds. */
typedef struct dnn__plan {
    const dnn__gemm *gemm;
    size_t mt, nt, kc, nc;
    size_t row_tasks, col_tasks, threads;
    size_t strip; /* rows of C to finish at a time, so that post-ops find them in level 1 */
    bool pack_a, pack_b;
    char *scratch;
} dnn__plan;

/* An odd number of lines, so that the rows of a strip fall in different cache sets. */
static inline size_t dnn__packed_lda(size_t kc) {
    size_t line = DNN__LINE_BYTES / sizeof(float);
    return kc < 4 * line ? kc : (dnn__divide_up(kc, line) | 1) * line;
}

/* One thread's scratch, in floats: B's panels, then the sums, then A's rows. */
static inline size_t dnn__b_floats(const dnn__plan *plan) {
    return plan->pack_b ? plan->kc * plan->nc : 0;
}

static inline size_t dnn__sum_floats(const dnn__plan *plan) {
    bool needed = plan->gemm->beta != 0 && plan->kc < dnn__depth(plan->gemm);
    return needed ? plan->mt * plan->nt : 0;
}

static inline size_t dnn__a_floats(const dnn__plan *plan) {
    return plan->pack_a ? plan->mt * dnn__packed_lda(plan->kc) : 0;
}

static inline size_t dnn__scratch_bytes(const dnn__plan *plan) {
    size_t floats = dnn__b_floats(plan) + dnn__sum_floats(plan) + dnn__a_floats(plan);
    return dnn__round_up(floats * sizeof(float), DNN__LINE_BYTES);
}

/* One task, and where it has got to. */
typedef struct dnn__task {
    const dnn__gemm *gemm;
    dnn_block c;
    float *b_scratch, *sums, *a_scratch;
    size_t ld_sums;
    size_t p; /* the block of K that starts here is grid.k deep */
    dnn__grid grid;
} dnn__task;

/* The current block of A, in place or packed. */
static inline const float *dnn__task_a(dnn__task *task, const dnn__plan *plan) {
    const dnn__gemm *g = task->gemm;
    size_t at = task->c.batch * g->a.batch_stride + task->c.row * g->a.row_stride;
    task->grid.lda = plan->pack_a ? dnn__packed_lda(plan->kc) : g->a.row_stride;
    task->grid.a_step = plan->pack_a ? 1 : g->a.col_stride;
    if (!plan->pack_a)
        return g->a.terms[0] + at + task->p * g->a.col_stride;
    for (size_t done = 0, run; done < task->grid.k; done += run) {
        size_t term = (task->p + done) / g->k, p = (task->p + done) % g->k;
        run = dnn__min(g->k - p, task->grid.k - done);
        dnn__pack_rows(task->a_scratch + done, task->grid.lda,
                       g->a.terms[term] + at + p * g->a.col_stride, &g->a, task->c.rows, run);
    }
    return task->a_scratch;
}

/* The block of B that starts at column `col` of the output: in place, packed now, or beforehand. */
static inline const float *dnn__task_b(dnn__task *task, const dnn__plan *plan, size_t col,
                                       size_t cols) {
    const dnn__gemm *g = task->gemm;
    size_t nr = dnn__nr(), at = task->c.batch * g->b.batch_stride + col * g->b.col_stride;
    if (g->panel_stride) {
        task->grid.ldb = nr, task->grid.panel_stride = g->panel_stride;
        return g->b.terms[0] + col / nr * g->panel_stride + task->p * nr;
    }
    if (!plan->pack_b) {
        task->grid.ldb = g->b.row_stride, task->grid.panel_stride = nr;
        return g->b.terms[0] + at + task->p * g->b.row_stride;
    }
    task->grid.ldb = nr, task->grid.panel_stride = task->grid.k * nr;
    for (size_t done = 0, run; done < task->grid.k; done += run) {
        size_t term = (task->p + done) / g->k, p = (task->p + done) % g->k;
        run = dnn__min(g->k - p, task->grid.k - done);
        dnn__pack_panels(task->b_scratch + done * nr, task->grid.panel_stride,
                         g->b.terms[term] + at + p * g->b.row_stride, &g->b, run, cols);
    }
    return task->b_scratch;
}

/* Packed weights come from far away, a panel at a time: fetch the next during this one's tiles. */
static inline dnn__prefetch dnn__task_ahead(const dnn__task *task, const dnn__plan *plan,
                                            const float *b, size_t j) {
    const dnn__gemm *g = task->gemm;
    dnn__prefetch ahead = {(uintptr_t)b, 0};
    if (g->panel_stride && TUNE("pf", 1)) {
        size_t tiles = dnn__divide_up(task->c.rows, dnn__mr(DNN__PANEL_VECTORS));
        size_t next = j + plan->nc < task->c.cols
                          ? plan->nc / dnn__nr() * g->panel_stride
                          : task->grid.k * dnn__nr() - j / dnn__nr() * g->panel_stride;
        ahead.address += next * sizeof(float);
        ahead.step = dnn__divide_up(DNN__K_UNROLL * dnn__nr() * sizeof(float), tiles);
    }
    return ahead;
}

/* Adds the current blocks' product to columns [j, j + cols) of the task. The last block of K also
 * finishes them. */
static inline void dnn__task_multiply(dnn__task *task, const dnn__plan *plan, const float *a,
                                      const float *b, size_t j, size_t cols) {
    const dnn__gemm *g = task->gemm;
    dnn__grid *grid = &task->grid;
    bool padded = g->panel_stride || plan->pack_b;
    dnn__extras extras = {.sums = task->p ? task->sums + j : NULL, .ld_sums = task->ld_sums};
    extras.ahead = dnn__task_ahead(task, plan, b, j);
    if (task->p + grid->k < dnn__depth(g)) {
        grid->alpha = 1, grid->beta = 0, grid->ldc = task->ld_sums;
        dnn__multiply_block(grid, task->c.rows, cols, padded, a, b, task->sums + j, &extras);
        return;
    }
    dnn__epilogue epilogue = g->epilogue;
    const float *bias = dnn__epilogue_take_bias(&epilogue, task->c.batch);
    extras.bias = bias ? bias + task->c.col + j : NULL;
    grid->alpha = g->alpha, grid->beta = g->beta, grid->ldc = g->ldc;
    size_t strip = epilogue.count ? plan->strip : task->c.rows;
    for (size_t i = 0; i < task->c.rows; i += strip) {
        dnn_block done = dnn__output_block(g, task->c.batch, task->c.row + i, task->c.col + j,
                                           dnn__min(strip, task->c.rows - i), cols);
        extras.sums = task->p ? task->sums + i * task->ld_sums + j : NULL;
        dnn__multiply_block(grid, done.rows, cols, padded, a + i * grid->lda, b, done.data,
                            &extras);
        dnn__epilogue_apply(epilogue, &done);
    }
}

static inline void dnn__blocked_task(const void *job, size_t thread, size_t index) {
    const dnn__plan *plan = (const dnn__plan *)job;
    const dnn__gemm *g = plan->gemm;
    size_t row = index % plan->row_tasks * plan->mt;
    size_t col = index / plan->row_tasks % plan->col_tasks * plan->nt;
    dnn__task task = {.gemm = g};
    task.c = dnn__output_block(g, index / plan->row_tasks / plan->col_tasks, row, col,
                               dnn__min(plan->mt, g->m - row), dnn__min(plan->nt, g->n - col));
    task.sums = task.c.data, task.ld_sums = g->ldc;
    if (plan->scratch) {
        task.b_scratch = (float *)(void *)(plan->scratch + thread * dnn__scratch_bytes(plan));
        task.a_scratch = task.b_scratch + dnn__b_floats(plan) + dnn__sum_floats(plan);
        if (dnn__sum_floats(plan))
            task.sums = task.b_scratch + dnn__b_floats(plan), task.ld_sums = plan->nt;
    }
    for (task.p = 0; task.p < dnn__depth(g); task.p += plan->kc) {
        task.grid.k = dnn__min(plan->kc, dnn__depth(g) - task.p);
        const float *a = dnn__task_a(&task, plan);
        for (size_t j = 0; j < task.c.cols; j += plan->nc) {
            size_t cols = dnn__min(plan->nc, task.c.cols - j);
            const float *b = dnn__task_b(&task, plan, col + j, cols);
            dnn__task_multiply(&task, plan, a, b, j, cols);
        }
    }
}

/* ---- Choosing the blocks --------------------------------------------------------------------- */

/* The size of the fewest equal blocks that cover `total`: a multiple of `step`, and no more than
 * `limit` unless one step is. */
static inline size_t dnn__even_block(size_t total, size_t limit, size_t step) {
    size_t steps = dnn__divide_up(total, step), most = dnn__max(limit / step, 1);
    return step * (steps <= most ? steps : dnn__divide_up(steps, dnn__divide_up(steps, most)));
}

static inline dnn__plan dnn__plan_for_caches(const dnn_ctx *ctx, const dnn__gemm *g) {
    size_t l1 = dnn__l1_bytes(ctx) / sizeof(float), l2 = dnn__l2_bytes(ctx) / sizeof(float);
    size_t nr = dnn__nr(), mr = dnn__mr(DNN__PANEL_VECTORS);
    dnn__plan plan = {.gemm = g};
    plan.pack_a = g->terms > 1 || g->a.col_stride != 1 || TUNE("packa", 0);
    plan.pack_b =
        !g->panel_stride && (g->terms > 1 || g->b.col_stride != 1 || g->m > TUNE("inplace", 8));
    plan.kc = dnn__even_block(dnn__depth(g), TUNE("kc", l1 / 16), DNN__K_UNROLL);
    plan.nc = dnn__even_block(g->n, TUNE("nc", l2 / 2 / plan.kc), nr);
    plan.mt = dnn__even_block(g->m, TUNE("mt", 2048), mr);
    plan.nt = dnn__even_block(g->n, TUNE("nt", plan.pack_a ? 2048 : plan.nc), plan.nc);
    plan.strip = dnn__round_up(dnn__max(1, l1 / 2 / plan.nc), mr);
    return plan;
}
static inline void dnn__plan_for_threads(dnn__plan *plan) {
    const dnn__gemm *g = plan->gemm;
    if (plan->threads > 1 && plan->nt * plan->threads > g->n) {
        plan->nt = dnn__round_up(dnn__divide_up(g->n, plan->threads), dnn__nr());
        plan->nc = dnn__min(plan->nc, plan->nt);
    }
}

/* Halves the longest side that costs scratch until the blocks fit, or cannot shrink. */
static inline void dnn__plan_fit(dnn__plan *plan, size_t bytes) {
    size_t nr = dnn__nr();
    while (dnn__scratch_bytes(plan) > bytes) {
        bool sums = dnn__sum_floats(plan) != 0;
        size_t mt = sums || plan->pack_a ? plan->mt : 1;
        size_t kc = plan->pack_a || plan->pack_b ? plan->kc : 1;
        size_t *cols = sums ? &plan->nt : &plan->nc;
        bool can_narrow = (sums || plan->pack_b) && *cols > nr;
        if (can_narrow && *cols >= dnn__max(mt, kc))
            *cols = dnn__round_up(*cols / 2, nr);
        else if (kc > 1 && kc >= mt)
            plan->kc = kc > 2 * DNN__K_UNROLL ? dnn__round_up(kc / 2, DNN__K_UNROLL) : kc / 2;
        else if (mt > 1)
            plan->mt = mt / 2;
        else
            return;
        plan->nc = dnn__min(plan->nc, plan->nt);
    }
}

#define DNN__LEAST_SCRATCH ((size_t)16384) /* a thread with less is not worth having */

static inline dnn_status dnn__gemm_blocked(const dnn_ctx *ctx, const dnn__gemm *g) {
    size_t limit = dnn__scratch_limit(ctx);
    dnn__plan plan = dnn__plan_for_caches(ctx, g);
    plan.threads = dnn__gemm_threads(ctx, g);
    size_t least = dnn__min(dnn__scratch_bytes(&plan), DNN__LEAST_SCRATCH);
    if (least && plan.threads > 1)
        plan.threads = dnn__max(1, dnn__min(plan.threads, limit / least));
    dnn__plan_for_threads(&plan);
    dnn__plan_fit(&plan, limit / plan.threads);
    plan.row_tasks = dnn__divide_up(g->m, plan.mt), plan.col_tasks = dnn__divide_up(g->n, plan.nt);

    dnn__scratch scratch;
    DNN__TRY(dnn__scratch_take(ctx, plan.threads * dnn__scratch_bytes(&plan), &scratch));
    plan.scratch = scratch.data;
    dnn__parallel(ctx, plan.threads, g->batch * plan.row_tasks * plan.col_tasks, dnn__blocked_task,
                  &plan);
    dnn__scratch_return(ctx, &scratch);
    return DNN_OK;
}

/* ---- Small GEMM: B fits level 1 as it is, so nothing is blocked or packed ---------------------
 */

DNN__INLINE dnn__grid dnn__whole_grid(const dnn__gemm *g) {
    dnn__grid grid = {.k = g->k,
                      .lda = g->a.row_stride,
                      .a_step = g->a.col_stride,
                      .ldb = g->b.row_stride,
                      .panel_stride = g->panel_stride ? g->panel_stride : dnn__nr(),
                      .ldc = g->ldc,
                      .alpha = g->alpha,
                      .beta = g->beta};
    return grid;
}

static inline void dnn__small_rows(const dnn__gemm *g, size_t batch, size_t row, size_t rows) {
    dnn_block c = dnn__output_block(g, batch, row, 0, rows, g->n);
    dnn__epilogue epilogue = g->epilogue;
    dnn__grid grid = dnn__whole_grid(g);
    dnn__extras extras = {.bias = dnn__epilogue_take_bias(&epilogue, batch),
                          .terms = g->terms,
                          .a_terms = g->a.terms,
                          .b_terms = g->b.terms,
                          .a_offset = batch * g->a.batch_stride + row * g->a.row_stride,
                          .b_offset = batch * g->b.batch_stride,
                          .ahead = {(uintptr_t)c.data, 0}};
    dnn__multiply_block(&grid, rows, g->n, g->panel_stride != 0, g->a.terms[0] + extras.a_offset,
                        g->b.terms[0] + extras.b_offset, c.data, &extras);
    dnn__epilogue_apply(epilogue, &c);
}

/* Work that is divided by runs of rows (or columns), each in every product of a few. */
typedef struct dnn__runs {
    const dnn__gemm *gemm;
    void (*compute)(const dnn__gemm *g, size_t batch, size_t first, size_t count);
    size_t total, length;  /* of one product, and of one run */
    size_t runs, products; /* in one product, and in one piece */
} dnn__runs;

static inline void dnn__runs_piece(const void *job, size_t thread, size_t piece) {
    const dnn__runs *work = (const dnn__runs *)job;
    size_t first = piece % work->runs * work->length, batch = piece / work->runs * work->products;
    (void)thread;
    for (size_t end = dnn__min(work->gemm->batch, batch + work->products); batch < end; batch++)
        work->compute(work->gemm, batch, first, dnn__min(work->length, work->total - first));
}

/* Runs are at most work.length long, and multiples of `step`. */
static inline void dnn__in_runs(const dnn_ctx *ctx, dnn__runs work, size_t step) {
    const dnn__gemm *g = work.gemm;
    size_t threads = dnn__gemm_threads(ctx, g), pieces = threads > 1 ? 4 * threads : 1;
    size_t share = dnn__divide_up(work.total, dnn__divide_up(pieces, g->batch));
    work.length = dnn__even_block(work.total, dnn__min(work.length, share + step - 1), step);
    work.runs = dnn__divide_up(work.total, work.length);
    work.products = dnn__max(1, g->batch / (4 * pieces));
    dnn__parallel(ctx, threads, work.runs * dnn__divide_up(g->batch, work.products),
                  dnn__runs_piece, &work);
}

static inline void dnn__gemm_small(const dnn_ctx *ctx, const dnn__gemm *g) {
    size_t mr = dnn__mr(DNN__PANEL_VECTORS);
    if (g->batch == 1 && g->m <= 16 * mr && dnn__gemm_threads(ctx, g) == 1) {
        dnn__small_rows(g, 0, 0, g->m);
        return;
    }
    dnn__runs work = {.gemm = g, .compute = dnn__small_rows, .total = g->m, .length = 8 * mr};
    dnn__in_runs(ctx, work, mr);
}

/* ---- Dot products -------------------------------------------------------------------------------
 *
 * When A and B both run along K and one of them has only a few such lines, the micro-kernel would
 * waste its lanes (few columns) or its time transposing B (few rows). Here the vectors run along K
 * instead: the few lines stay in cache while the many stream past once. */
#define DNN__DOT_FEW ((size_t)4)
#define DNN__DOT_MANY ((size_t)(DNN__ACCUMULATORS >= 16 ? 4 : 3))

typedef struct dnn__dots {
    const float *few[DNN__DOT_FEW], *many[DNN__DOT_MANY];
    size_t k;
    dnn__prefetch ahead; /* as an offset from each of the many */
    float results[DNN__DOT_FEW][DNN__DOT_MANY];
} dnn__dots;

DNN__INLINE void dnn__dot_step(dnn__tile tile, const dnn__dots *dots, size_t p) {
    DNN__8_VECTORS(many);
    DNN__UNROLL
    for (size_t j = 0; j < tile.vectors; j++)
        *many[j] = dnn__vf_load_first(dots->many[j] + p, tile.last_lanes);
    DNN__UNROLL
    for (size_t i = 0; i < tile.rows; i++) {
        dnn__vf few = dnn__vf_load_first(dots->few[i] + p, tile.last_lanes);
        DNN__UNROLL
        for (size_t j = 0; j < tile.vectors; j++)
            *dnn__tile_at(tile, i, j) =
                dnn__vf_accumulate(few, *many[j], *dnn__tile_at(tile, i, j));
    }
}

DNN__INLINE void dnn__dot_kernel(size_t few, dnn__dots *dots) {
    DNN__24_VECTORS(sums);
    dnn__tile tile = {few, DNN__DOT_MANY, dnn__lanes(), sums};
    dnn__prefetch ahead = dots->ahead;
    size_t p = 0;
    dnn__tile_zero(tile);
    DNN__ROLLED
    for (; p + dnn__lanes() <= dots->k; p += dnn__lanes(), ahead.address += ahead.step) {
        dnn__dot_step(tile, dots, p);
        DNN__UNROLL
        for (size_t j = 0; j < DNN__DOT_MANY; j++)
            DNN__PREFETCH((uintptr_t)dots->many[j] + ahead.address);
    }
    tile.last_lanes = dots->k - p;
    if (dnn__lanes() > 1 && tile.last_lanes)
        dnn__dot_step(tile, dots, p);
    dots->ahead = ahead;
    DNN__UNROLL
    for (size_t i = 0; i < few * DNN__DOT_MANY; i++)
        dots->results[i / DNN__DOT_MANY][i % DNN__DOT_MANY] = dnn__vf_sum(*sums[i]);
}

DNN__NOINLINE void dnn__dot_tile(size_t few, dnn__dots *dots) {
    switch (few) {
    case 1: dnn__dot_kernel(1, dots); break;
    case 2: dnn__dot_kernel(2, dots); break;
    case 3: dnn__dot_kernel(3, dots); break;
    default: dnn__dot_kernel(4, dots); break;
    }
}

/* Lines along K: the rows of A or the columns of B, and how C moves with them. */
typedef struct dnn__lines {
    const float *first;
    size_t count, stride, c_stride;
} dnn__lines;

/* One function for every result, so that all are rounded alike. */
DNN__NOINLINE void dnn__dot_finish(const dnn__gemm *g, const float *sums, size_t count, float *c,
                                   size_t stride) {
    DNN__ROLLED
    for (size_t j = 0; j < count; j++) {
        float old = g->beta != 0 ? g->beta * c[j * stride] : 0;
        c[j * stride] = g->alpha * sums[j] + old;
    }
}

static inline void dnn__dot_lines(const dnn__gemm *g, dnn__lines few, dnn__lines many, float *c) {
    size_t passes = dnn__divide_up(few.count, DNN__DOT_FEW);
    size_t height = dnn__divide_up(few.count, passes);
    dnn__dots dots = {.k = g->k, .ahead = {0, dnn__lanes() * sizeof(float) / passes}};
    for (size_t j = 0; j < many.count; j += DNN__DOT_MANY) {
        size_t width = dnn__min(DNN__DOT_MANY, many.count - j);
        for (size_t line = 0; line < DNN__DOT_MANY; line++) /* an edge repeats its last line */
            dots.many[line] = many.first + (j + dnn__min(line, width - 1)) * many.stride;
        /* The passes over these lines share the fetching of the next. */
        dots.ahead.address = DNN__DOT_MANY * many.stride * sizeof(float);
        for (size_t i = 0; i < few.count; i += height) {
            size_t rows = dnn__min(height, few.count - i);
            DNN__ROLLED
            for (size_t line = 0; line < rows; line++)
                dots.few[line] = few.first + (i + line) * few.stride;
            dnn__dot_tile(rows, &dots);
            DNN__ROLLED
            for (size_t line = 0; line < rows; line++)
                dnn__dot_finish(g, dots.results[line], width,
                                c + (i + line) * few.c_stride + j * many.c_stride, many.c_stride);
        }
    }
}

static inline void dnn__dot_run(const dnn__gemm *g, size_t batch, size_t first, size_t count) {
    bool few_rows = g->m < g->n;
    dnn_block c = few_rows ? dnn__output_block(g, batch, 0, first, g->m, count)
                           : dnn__output_block(g, batch, first, 0, count, g->n);
    dnn__lines rows = {g->a.terms[0] + batch * g->a.batch_stride + c.row * g->a.row_stride, c.rows,
                       g->a.row_stride, g->ldc};
    dnn__lines cols = {g->b.terms[0] + batch * g->b.batch_stride + c.col * g->b.col_stride, c.cols,
                       g->b.col_stride, 1};
    dnn__dot_lines(g, few_rows ? rows : cols, few_rows ? cols : rows, c.data);
    dnn__epilogue_apply(g->epilogue, &c);
}

/* Summing the lanes of a dot product costs about 8 multiply-adds. */
static inline bool dnn__few_cols(size_t n, size_t k) {
    return n < dnn__lanes() && n * (k / dnn__lanes() + 8) < k - k / 4;
}

/* This choice changes the order of summation, so it looks at the shape alone. */
static inline bool dnn__suits_dots(const dnn__gemm *g) {
    if (dnn__lanes() == 1 || g->terms > 1 || g->panel_stride)
        return false;
    bool few_rows = g->m <= TUNE("dotm", 12) && g->k >= 16 * g->m && g->b.col_stride != 1;
    return g->a.col_stride == 1 && g->b.row_stride == 1 &&
           (g->packed || few_rows || dnn__few_cols(g->n, g->k));
}

static inline void dnn__gemm_dots(const dnn_ctx *ctx, const dnn__gemm *g) {
    dnn__runs work = {.gemm = g, .compute = dnn__dot_run, .total = dnn__max(g->m, g->n)};
    work.length = 64 * DNN__DOT_MANY;
    dnn__in_runs(ctx, work, DNN__DOT_MANY);
}

/* ---- Choosing a path ------------------------------------------------------------------------- */

static inline void dnn__empty_rows(const dnn__gemm *g, size_t batch, size_t row, size_t rows) {
    dnn_block c = dnn__output_block(g, batch, row, 0, rows, g->n);
    dnn__scale_output(rows, g->n, g->beta, c.data, c.ld);
    dnn__epilogue_apply(g->epilogue, &c);
}

static inline bool dnn__is_small(const dnn_ctx *ctx, const dnn__gemm *g) {
    size_t floats = dnn__l1_bytes(ctx) / sizeof(float) * TUNE("small", 4) / 4;
    bool runs_along_n = g->panel_stride || g->b.col_stride == 1;
    size_t b_span = g->k * dnn__max(g->n, g->panel_stride ? 0 : g->b.row_stride);
    return runs_along_n && b_span <= floats &&
           (g->a.col_stride == 1 || g->k * g->a.col_stride <= floats);
}

static inline dnn_status dnn__gemm_run(const dnn_ctx *ctx, const dnn__gemm *g) {
    if (!g->batch || !g->m || !g->n)
        return DNN_OK;
    if (!dnn__depth(g) || g->alpha == 0) {
        dnn__runs work = {.gemm = g, .compute = dnn__empty_rows, .total = g->m, .length = 8};
        dnn__in_runs(ctx, work, 1);
    } else if (dnn__suits_dots(g)) {
        dnn__gemm_dots(ctx, g);
    } else if (dnn__is_small(ctx, g)) {
        dnn__gemm_small(ctx, g);
    } else {
        return dnn__gemm_blocked(ctx, g);
    }
    return DNN_OK;
}

/* ---- Checking arguments ---------------------------------------------------------------------- */

/* The elements from the first of a stored matrix to its last. */
DNN__INLINE size_t dnn__span(size_t rows, size_t cols, size_t ld) {
    return rows && cols ? dnn__size_add(dnn__size_mul(rows - 1, ld), cols) : 0;
}

/* The codes for what can be wrong with one matrix. */
typedef struct dnn__blame {
    dnn_status trans, ld, overflow;
} dnn__blame;

/* Finds the strides of op(X), which is rows x cols. A stride that is never used becomes 1, so that
 * a single row or column counts as running either way. */
DNN__INLINE dnn_status dnn__describe_operand(dnn__operand *x, dnn_trans trans, size_t rows,
                                             size_t cols, size_t ld, size_t batch,
                                             dnn__blame blame) {
    if (trans != DNN_NO_TRANS && trans != DNN_TRANS)
        return blame.trans;
    size_t lines = trans ? cols : rows, length = trans ? rows : cols;
    ld = dnn__or_default(ld, length);
    if (ld < length)
        return blame.ld;
    size_t span = dnn__span(lines, length, ld);
    if (!dnn__addressable(dnn__size_add(span, dnn__last_offset(batch, x->batch_stride)),
                          sizeof(float)))
        return blame.overflow;
    x->row_stride = trans || rows == 1 ? 1 : ld;
    x->col_stride = !trans || cols == 1 ? 1 : ld;
    return DNN_OK;
}

DNN__INLINE dnn_status dnn__describe_b(dnn__operand *b, const dnn_gemm_desc *desc, size_t batch) {
    const dnn__blame blame = {DNN_ERR_TRANS_B, DNN_ERR_LDB, DNN_ERR_OVERFLOW_B};
    return dnn__describe_operand(b, desc->trans_b, desc->k, desc->n, desc->ldb, batch, blame);
}

DNN__INLINE dnn_status dnn__describe_c(dnn__gemm *g, size_t ldc) {
    g->ldc = dnn__or_default(ldc, g->n);
    if (g->ldc < g->n)
        return DNN_ERR_LDC;
    size_t span = dnn__span(g->m, g->n, g->ldc), last = dnn__last_offset(g->batch, g->stride_c);
    if (!dnn__addressable(dnn__size_add(span, last), sizeof(float)))
        return DNN_ERR_OVERFLOW_C;
    bool side_by_side = g->stride_c >= g->n && last + g->n <= g->ldc;
    return g->batch < 2 || g->stride_c >= span || side_by_side ? DNN_OK : DNN_ERR_STRIDE_C;
}

/* Completes g, whose batch, terms and pointers are set, from desc; a packed B is described. */
DNN__INLINE dnn_status dnn__describe(dnn__gemm *g, const dnn_gemm_desc *desc) {
    const dnn__blame blame = {DNN_ERR_TRANS_A, DNN_ERR_LDA, DNN_ERR_OVERFLOW_A};
    if (!desc)
        return DNN_ERR_NULL_DESC;
    g->m = desc->m, g->n = desc->n, g->k = desc->k;
    DNN__TRY(dnn__describe_operand(&g->a, desc->trans_a, g->m, g->k, desc->lda, g->batch, blame));
    if (!g->packed)
        DNN__TRY(dnn__describe_b(&g->b, desc, g->batch));
    DNN__TRY(dnn__describe_c(g, desc->ldc));
    if (!dnn__addressable(dnn__size_mul(g->terms, g->k), 1))
        return DNN_ERR_OVERFLOW_A;
    g->epilogue.ops = desc->post_ops, g->epilogue.count = desc->post_op_count;
    return dnn__epilogue_check(g->epilogue, g->batch, g->m, g->n, g->c);
}

DNN__INLINE dnn_status dnn__check_pointers(const dnn__gemm *g) {
    if (!g->batch || !g->m || !g->n)
        return DNN_OK;
    for (size_t t = 0; t < g->terms && g->k && g->alpha != 0; t++) {
        if (!g->a.terms || !g->a.terms[t])
            return DNN_ERR_NULL_A;
        if (!g->b.terms || !g->b.terms[t])
            return DNN_ERR_NULL_B;
        if (g->a.terms[t] == g->c || g->b.terms[t] == g->c)
            return DNN_ERR_IN_PLACE;
    }
    return g->c ? DNN_OK : DNN_ERR_NULL_C;
}

/* One product of dense matrices, for the entry points to adjust. */
DNN__INLINE dnn__gemm dnn__gemm_of(float alpha, const float *const *a, const float *const *b,
                                   float beta, float *c) {
    dnn__gemm g = {.batch = 1, .terms = 1, .a = {a, 0, 0, 0}, .b = {b, 0, 0, 0}};
    g.alpha = alpha, g.beta = beta, g.c = c;
    return g;
}

DNN__NOINLINE dnn_status dnn__gemm_checked(const dnn_ctx *ctx, const dnn_gemm_desc *desc,
                                           dnn__gemm *g) {
    DNN__TRY(dnn__use_ctx(&ctx));
    DNN__TRY(dnn__describe(g, desc));
    DNN__TRY(dnn__check_pointers(g));
    return dnn__gemm_run(ctx, g);
}

/* ---- Entry points ---------------------------------------------------------------------------- */

DNN__API dnn_status dnn_gemm_f32(const dnn_ctx *ctx, const dnn_gemm_desc *desc, float alpha,
                                 const float *a, const float *b, float beta, float *c) {
    dnn__gemm g = dnn__gemm_of(alpha, &a, &b, beta, c);
    return dnn__gemm_checked(ctx, desc, &g);
}

DNN__API dnn_status dnn_sgemm(const dnn_ctx *ctx, dnn_trans trans_a, dnn_trans trans_b, size_t m,
                              size_t n, size_t k, float alpha, const float *a, size_t lda,
                              const float *b, size_t ldb, float beta, float *c, size_t ldc) {
    if (!lda && (trans_a ? m : k))
        return DNN_ERR_LDA;
    if (!ldb && (trans_b ? k : n))
        return DNN_ERR_LDB;
    if (!ldc && n)
        return DNN_ERR_LDC;
    dnn_gemm_desc desc = {trans_a, trans_b, m, n, k, lda, ldb, ldc, NULL, 0};
    return dnn_gemm_f32(ctx, &desc, alpha, a, b, beta, c);
}

DNN__API dnn_status dnn_gemm_batch_f32(const dnn_ctx *ctx, const dnn_gemm_desc *desc,
                                       const dnn_batch *batch, float alpha, const float *a,
                                       const float *b, float beta, float *c) {
    if (!batch)
        return DNN_ERR_NULL_BATCH;
    dnn__gemm g = dnn__gemm_of(alpha, &a, &b, beta, c);
    g.batch = batch->count;
    g.a.batch_stride = batch->stride_a, g.b.batch_stride = batch->stride_b;
    g.stride_c = batch->stride_c;
    return dnn__gemm_checked(ctx, desc, &g);
}

DNN__API dnn_status dnn_gemm_reduce_f32(const dnn_ctx *ctx, const dnn_gemm_desc *desc, size_t count,
                                        float alpha, const float *const *a, const float *const *b,
                                        float beta, float *c) {
    dnn__gemm g = dnn__gemm_of(alpha, a, b, beta, c);
    g.terms = count;
    return dnn__gemm_checked(ctx, desc, &g);
}

DNN__API dnn_status dnn_gemm_workspace_size_f32(const dnn_ctx *ctx, const dnn_gemm_desc *desc,
                                                size_t *size) {
    dnn__gemm g = dnn__gemm_of(1, NULL, NULL, 0, NULL);
    DNN__TRY(dnn__use_ctx(&ctx));
    DNN__TRY(dnn__describe(&g, desc));
    if (!size)
        return DNN_ERR_NULL_RESULT;
    size_t most = 0;
    for (unsigned form = 0; form < 6 && g.m && g.n && g.k;
         form++) { /* each with and without beta */
        bool packed = form / 2 == 1, reduce = form / 2 == 2;
        g.beta = (float)(form % 2), g.panel_stride = packed ? g.k * dnn__nr() : 0;
        g.terms = reduce ? 8 : 1;
        dnn__plan plan = dnn__plan_for_caches(ctx, &g);
        most = dnn__max(most, dnn__scratch_bytes(&plan));
    }
    *size = dnn__size_add(dnn__size_mul(most, dnn__max(ctx->threads, 1)), DNN__LINE_BYTES);
    return DNN_OK;
}

/* ---- Packed weights (docs/packed-format.md) -------------------------------------------------- */

#define DNN__PACKED_MAGIC 0x504E4E44U /* "DNNP" on a little-endian machine */
enum { DNN__PACKED_VERSION = 1, DNN__PACKED_MATRIX = 1 };

typedef struct dnn__header {
    uint32_t magic;
    uint16_t version;
    uint8_t kind, type;
    uint32_t panel, k_group;
    uint64_t n, k;
    uint64_t panel_bytes, data_offset, size;
    uint32_t data_checksum, checksum;
} dnn__header;

/* Each word has an odd weight of its own, so damage to any one always shows. */
static inline uint32_t dnn__checksum(const void *data, size_t bytes) {
    uint32_t sum = 0, weight = 0x9E3779B1U;
    for (size_t i = 0; i < bytes; i += sizeof sum, weight += 0x3C6EF362U) {
        uint32_t word;
        memcpy(&word, (const char *)data + i, sizeof word);
        sum += (word ^ word >> 15) * weight;
    }
    return sum;
}

static inline uint32_t dnn__header_checksum(const void *header) {
    return dnn__checksum(header, offsetof(dnn__header, checksum));
}

static inline uint32_t dnn__data_checksum(const void *blob, const dnn__header *header) {
    return dnn__checksum((const char *)blob + sizeof *header,
                         (size_t)header->size - sizeof *header);
}

DNN__API dnn_layout dnn_layout_native(dnn_type type) {
    dnn_layout layout = {(uint32_t)dnn__nr(), 1};
    (void)type;
    return layout;
}

DNN__API dnn_layout dnn_layout_portable(dnn_type type) {
    dnn_layout layout = {4, 1};
    (void)type;
    return layout;
}

/* The header, less its checksums, of k x n weights in exactly this layout. */
static inline dnn_status dnn__header_of(size_t n, size_t k, dnn_layout layout,
                                        dnn__header *header) {
    if (layout.panel - 1 >= 4096 || layout.k_group - 1 >= 64)
        return DNN_ERR_LAYOUT;
    size_t depth = dnn__size_mul(dnn__divide_up(k, layout.k_group), layout.k_group);
    size_t panel_bytes = dnn__size_mul(depth, layout.panel * sizeof(float));
    size_t data_bytes = dnn__size_mul(dnn__divide_up(n, layout.panel), panel_bytes);
    if (!dnn__addressable(dnn__size_add(data_bytes, 2 * sizeof *header), 1))
        return DNN_ERR_OVERFLOW_B;
    const dnn__header made = {.magic = DNN__PACKED_MAGIC,
                              .version = DNN__PACKED_VERSION,
                              .kind = DNN__PACKED_MATRIX,
                              .type = DNN_F32,
                              .panel = layout.panel,
                              .k_group = layout.k_group,
                              .n = n,
                              .k = k,
                              .panel_bytes = panel_bytes,
                              .data_offset = sizeof *header,
                              .size = sizeof *header + dnn__round_up(data_bytes, DNN__LINE_BYTES)};
    *header = made;
    return DNN_OK;
}

/* The header for a caller's choice of layout. This build keeps a few columns apart, in panels of
 * one, for the dot-product kernel. */
static inline dnn_status dnn__header_for(size_t n, size_t k, const dnn_layout *target,
                                         dnn__header *header) {
    dnn_layout native = dnn_layout_native(DNN_F32), layout = target ? *target : native;
    if (layout.panel == native.panel && layout.k_group == native.k_group && dnn__few_cols(n, k))
        layout.panel = 1;
    return dnn__header_of(n, k, layout, header);
}

static inline dnn_status dnn__check_blob_buffer(const void *packed, size_t size, uint64_t needed) {
    if (!packed)
        return DNN_ERR_NULL_PACKED;
    if ((uintptr_t)packed % sizeof(float))
        return DNN_ERR_PACKED_ALIGNMENT;
    return size < needed ? DNN_ERR_PACKED_SIZE : DNN_OK;
}

/* Trusts nothing in the header that could lead a kernel outside the blob. */
static inline dnn_status dnn__read_header(const void *packed, size_t size, dnn__header *header) {
    DNN__TRY(dnn__check_blob_buffer(packed, size, sizeof *header));
    memcpy(header, packed, sizeof *header);
    if (header->magic != DNN__PACKED_MAGIC)
        return DNN_ERR_PACKED_MAGIC;
    if (header->checksum != dnn__header_checksum(packed) || !header->version)
        return DNN_ERR_PACKED_HEADER;
    if (header->version > DNN__PACKED_VERSION)
        return DNN_ERR_PACKED_VERSION;
    if (header->kind != DNN__PACKED_MATRIX || header->type != DNN_F32)
        return DNN_ERR_PACKED_TYPE;
    dnn__header expected;
    dnn_layout layout = {header->panel, header->k_group};
    if (dnn__header_of((size_t)header->n, (size_t)header->k, layout, &expected) != DNN_OK ||
        memcmp(header, &expected, offsetof(dnn__header, data_checksum)) != 0)
        return DNN_ERR_PACKED_HEADER;
    return size < header->size ? DNN_ERR_PACKED_SIZE : DNN_OK;
}

static inline void dnn__seal(void *packed, dnn__header *header) {
    header->data_checksum = dnn__data_checksum(packed, header);
    header->checksum = dnn__header_checksum(header);
    memcpy(packed, header, sizeof *header);
}

/* Where weight (p, j) lies in a blob, in bytes. */
static inline size_t dnn__packed_offset(const dnn__header *header, size_t p, size_t j) {
    size_t panel = header->panel, group = header->k_group;
    size_t within = (p / group * panel + j % panel) * group + p % group;
    return sizeof *header + j / panel * (size_t)header->panel_bytes + within * sizeof(float);
}

typedef struct dnn__pack_job {
    dnn__header header;
    dnn__operand b;
    char *packed;
    size_t cols; /* in one piece: a whole number of panels */
} dnn__pack_job;

static inline void dnn__pack_piece(const void *arg, size_t thread, size_t piece) {
    const dnn__pack_job *job = (const dnn__pack_job *)arg;
    const dnn__header *header = &job->header;
    size_t k = (size_t)header->k, first = piece * job->cols;
    size_t cols = dnn__min(job->cols, (size_t)header->n - first);
    const float *b = job->b.terms[0] + first * job->b.col_stride;
    char *to = job->packed + dnn__packed_offset(header, 0, first);
    (void)thread;
    if (header->panel == dnn__nr() && header->k_group == 1) {
        dnn__pack_panels((float *)(void *)to, k * dnn__nr(), b, &job->b, k, cols);
        return;
    }
    memset(to, 0, dnn__divide_up(cols, header->panel) * (size_t)header->panel_bytes);
    for (size_t p = 0; p < k; p++)
        for (size_t j = 0; j < cols; j++)
            memcpy(job->packed + dnn__packed_offset(header, p, first + j),
                   b + p * job->b.row_stride + j * job->b.col_stride, sizeof(float));
}

static inline dnn_status dnn__describe_pack(const dnn_gemm_desc *desc, const dnn_layout *layout,
                                            dnn__pack_job *job) {
    memset(job, 0, sizeof *job);
    if (!desc)
        return DNN_ERR_NULL_DESC;
    DNN__TRY(dnn__describe_b(&job->b, desc, 1));
    return dnn__header_for(desc->n, desc->k, layout, &job->header);
}

DNN__API dnn_status dnn_gemm_pack_size_f32(const dnn_gemm_desc *desc, const dnn_layout *layout,
                                           size_t *size) {
    dnn__pack_job job;
    DNN__TRY(dnn__describe_pack(desc, layout, &job));
    if (!size)
        return DNN_ERR_NULL_RESULT;
    *size = (size_t)job.header.size;
    return DNN_OK;
}

DNN__API dnn_status dnn_gemm_pack_f32(const dnn_ctx *ctx, const dnn_gemm_desc *desc,
                                      const dnn_layout *layout, const float *b, void *packed,
                                      size_t packed_size) {
    dnn__pack_job job;
    DNN__TRY(dnn__use_ctx(&ctx));
    DNN__TRY(dnn__describe_pack(desc, layout, &job));
    DNN__TRY(dnn__check_blob_buffer(packed, packed_size, job.header.size));
    if (desc->n && desc->k) {
        if (!b)
            return DNN_ERR_NULL_B;
        if ((const void *)b == packed)
            return DNN_ERR_IN_PLACE;
        size_t size = (size_t)job.header.size;
        job.b.terms = &b, job.packed = (char *)packed;
        job.cols = dnn__round_up(128, job.header.panel);
        memset(job.packed + size - DNN__LINE_BYTES, 0, DNN__LINE_BYTES); /* the final padding */
        dnn__parallel(ctx, dnn__threads_for(ctx, size / DNN__VECTOR_BYTES),
                      dnn__divide_up(desc->n, job.cols), dnn__pack_piece, &job);
    }
    dnn__seal(packed, &job.header);
    return DNN_OK;
}

DNN__API dnn_status dnn_gemm_packed_f32(const dnn_ctx *ctx, const dnn_gemm_desc *desc, float alpha,
                                        const float *a, const void *packed, size_t packed_size,
                                        float beta, float *c) {
    dnn__header header;
    if (!desc)
        return DNN_ERR_NULL_DESC;
    DNN__TRY(dnn__read_header(packed, packed_size, &header));
    if (header.n != desc->n || header.k != desc->k)
        return DNN_ERR_PACKED_SHAPE;
    bool in_panels = header.panel == dnn__nr();
    if (header.k_group != 1 || !(in_panels || (header.panel == 1 && desc->n < dnn__lanes())))
        return DNN_ERR_PACKED_LAYOUT;
    if (packed == (const void *)c)
        return DNN_ERR_IN_PLACE;
    const float *b = (const float *)packed + sizeof header / sizeof(float);
    dnn__gemm g = dnn__gemm_of(alpha, &a, &b, beta, c);
    g.packed = true;
    g.panel_stride = in_panels ? desc->k * dnn__nr() : 0;
    g.b.row_stride = header.panel, g.b.col_stride = in_panels ? 1 : desc->k;
    return dnn__gemm_checked(ctx, desc, &g);
}

DNN__API dnn_status dnn_packed_check(const void *packed, size_t packed_size,
                                     dnn_packed_info *info) {
    dnn__header header;
    DNN__TRY(dnn__read_header(packed, packed_size, &header));
    if (header.data_checksum != dnn__data_checksum(packed, &header))
        return DNN_ERR_PACKED_DATA;
    if (info) {
        info->type = (dnn_type)header.type;
        info->layout.panel = header.panel, info->layout.k_group = header.k_group;
        info->n = (size_t)header.n, info->k = (size_t)header.k, info->size = (size_t)header.size;
    }
    return DNN_OK;
}

static inline dnn_status dnn__describe_repack(const void *source, size_t source_size,
                                              const dnn_layout *layout, dnn__header *from,
                                              dnn__header *to) {
    DNN__TRY(dnn__read_header(source, source_size, from));
    return dnn__header_for((size_t)from->n, (size_t)from->k, layout, to);
}

DNN__API dnn_status dnn_repack_size(const void *source, size_t source_size,
                                    const dnn_layout *layout, size_t *size) {
    dnn__header from, to;
    DNN__TRY(dnn__describe_repack(source, source_size, layout, &from, &to));
    if (!size)
        return DNN_ERR_NULL_RESULT;
    *size = (size_t)to.size;
    return DNN_OK;
}

DNN__API dnn_status dnn_repack(const void *source, size_t source_size, const dnn_layout *layout,
                               void *packed, size_t packed_size) {
    dnn__header from, to;
    DNN__TRY(dnn__describe_repack(source, source_size, layout, &from, &to));
    DNN__TRY(dnn__check_blob_buffer(packed, packed_size, to.size));
    if ((uintptr_t)packed - (uintptr_t)source < from.size ||
        (uintptr_t)source - (uintptr_t)packed < to.size)
        return DNN_ERR_IN_PLACE;
    DNN__TRY(dnn_packed_check(source, source_size, NULL));
    memset(packed, 0, (size_t)to.size);
    for (size_t j = 0; j < to.n && to.k; j++)
        for (size_t p = 0; p < to.k; p++)
            memcpy((char *)packed + dnn__packed_offset(&to, p, j),
                   (const char *)source + dnn__packed_offset(&from, p, j), sizeof(float));
    dnn__seal(packed, &to);
    return DNN_OK;
}

/* ---- Tiny GEMM ------------------------------------------------------------------------------- */

/* A tiny GEMM's run_ is one kernel where that is enough, or else one of the functions below. Its
 * grids come first, so they lead back to it. */
static inline const dnn_gemm_tiny *dnn__tiny_of(const dnn__grid *grids) {
    return (const dnn_gemm_tiny *)(const void *)grids;
}

static inline void dnn__tiny_grids(const dnn__grid *grids, const float *a, const float *b,
                                   float *c) {
    const dnn_gemm_tiny *tiny = dnn__tiny_of(grids);
    for (size_t i = 0; i < tiny->grid_count_; i++)
        tiny->kernels_[i](&grids[i], a, b, c);
}

static inline void dnn__tiny_with_epilogue(const dnn__grid *grids, const float *a, const float *b,
                                           float *c) {
    const dnn_gemm_desc *desc = &dnn__tiny_of(grids)->desc_;
    const dnn__epilogue epilogue = {desc->post_ops, desc->post_op_count};
    const dnn_block block = {c, grids->ldc, desc->m, desc->n, 0, 0, 0};
    dnn__tiny_grids(grids, a, b, c);
    dnn__epilogue_apply(epilogue, &block);
}

static inline void dnn__tiny_transposed(const dnn__grid *grids, const float *a, const float *b,
                                        float *c) {
    const dnn_gemm_desc *desc = &dnn__tiny_of(grids)->desc_;
    float turned[DNN__TINY_FLOATS];
    dnn__transpose(turned, desc->n, b, dnn__or_default(desc->ldb, desc->k), desc->n, desc->k);
    dnn__tiny_with_epilogue(grids, a, turned, c);
}

DNN__API void dnn_gemm_tiny_reduce_f32(const dnn_gemm_tiny *tiny, size_t count,
                                       const float *const *a, const float *const *b, float *c) {
    float workspace[DNN__TINY_FLOATS];
    const dnn_ctx ctx = {.workspace = workspace, .workspace_size = sizeof workspace};
    dnn__gemm g = dnn__gemm_of(tiny->alpha_, a, b, tiny->beta_, c);
    g.terms = count;
    if (dnn__describe(&g, &tiny->desc_) == DNN_OK)
        dnn__gemm_run(&ctx, &g);
}

static inline void dnn__tiny_general(const dnn__grid *grids, const float *a, const float *b,
                                     float *c) {
    dnn_gemm_tiny_reduce_f32(dnn__tiny_of(grids), 1, &a, &b, c);
}

static inline void dnn__tiny_resolve(dnn_gemm_tiny *tiny, const dnn__gemm *g) {
    bool turn = g->b.col_stride != 1;
    if (!g->m || !g->n || !g->k || g->alpha == 0 ||
        (turn && (g->n * g->k > DNN__TINY_FLOATS || dnn__suits_dots(g)))) {
        tiny->run_ = dnn__tiny_general;
        return;
    }
    dnn__cover cover = {g->m, g->n, false, 0, 0};
    dnn__grid grid = dnn__whole_grid(g);
    grid.ldb = turn ? g->n : grid.ldb;
    for (; dnn__next_grid(&cover, &grid); tiny->grid_count_++) {
        tiny->grids_[tiny->grid_count_] = grid;
        tiny->kernels_[tiny->grid_count_] =
            dnn__tiny_kernel(dnn__tile_index(cover.height, cover.vectors));
    }
    if (turn)
        tiny->run_ = dnn__tiny_transposed;
    else if (g->epilogue.count)
        tiny->run_ = dnn__tiny_with_epilogue;
    else
        tiny->run_ = tiny->grid_count_ > 1 ? dnn__tiny_grids : tiny->kernels_[0];
}

DNN__API dnn_status dnn_gemm_tiny_init_f32(dnn_gemm_tiny *tiny, const dnn_gemm_desc *desc,
                                           float alpha, float beta) {
    dnn__gemm g = dnn__gemm_of(alpha, NULL, NULL, beta, NULL);
    DNN__TRY(dnn__describe(&g, desc));
    if (!tiny)
        return DNN_ERR_NULL_RESULT;
    memset(tiny, 0, sizeof *tiny);
    tiny->desc_ = *desc, tiny->alpha_ = alpha, tiny->beta_ = beta;
    dnn__tiny_resolve(tiny, &g);
    return DNN_OK;
}

#endif /* DNN_IMPLEMENTATION */
