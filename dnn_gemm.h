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
 * layout, NULL means this build's best for the shape; pass another build's to pack on a desktop
 * for a different machine. */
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
    bool plain; /* alpha is 1 and beta 0 */
};

/* A resolved shape: a plain value that may be copied and needs no clean-up. */
typedef struct dnn_gemm_tiny {
    dnn__grid grids_[4];
    dnn__tiny_fn *run_, *multiply_, *kernels_[4];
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

/* dnn_sgemm compiled into the caller with the caller's ISA flags, which specialises it on sizes
 * that are constants there; others work, more slowly. It checks nothing and needs no
 * DNN_IMPLEMENTATION. */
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

/* A microcontroller's flash is worth more than the last few percent of speed. */
#if defined(__OPTIMIZE_SIZE__) && DNN__VECTOR_BYTES == 4
#define DNN__SAVE_FLASH 1
#else
#define DNN__SAVE_FLASH 0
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
    float **copy;         /* unless NULL, each row of B that it reads is also written here */
} dnn__tile;

DNN__INLINE dnn__vf *dnn__tile_at(dnn__tile tile, size_t i, size_t j) {
    return tile.sums[i * tile.vectors + j];
}

DNN__INLINE dnn__tile dnn__whole_vectors(dnn__tile tile) {
    tile.last_lanes = dnn__lanes();
    return tile;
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
    if (!DNN__IS_LITERAL(stride))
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
        if (tile.copy)
            dnn__vf_store(*tile.copy, *row[j]), *tile.copy += dnn__lanes();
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

/* Memory to pull towards the core while a kernel computes. Each round of the K loop asks for a line
 * in each of a few streams, `gap` bytes apart, and moves them on by `step` bytes. */
#define DNN__STREAMS ((size_t)(DNN__VECTOR_BYTES * DNN__PANEL_VECTORS > 128 ? 4 : 2))

typedef struct dnn__prefetch {
    uintptr_t address;
    size_t gap, step;
} dnn__prefetch;

/* tile += A * B, where a[i] points to the tile's row i of A. `ahead` may be a literal NULL. */
DNN__INLINE void dnn__tile_multiply_rows(dnn__tile tile, const dnn__grid *grid,
                                         const float *const *a, const float *b,
                                         const dnn__prefetch *ahead) {
    size_t p = 0, ldb = grid->ldb, panel_stride = grid->panel_stride;
    /* With masks a careful step is nearly as quick, so edge tiles can save the code. */
    bool careful = DNN__SAVE_FLASH || (DNN__MASKS && tile.vectors < DNN__PANEL_VECTORS);
    size_t k_fast = careful ? 0 : grid->k_fast;
    uintptr_t fetch = ahead ? ahead->address : 0;
    DNN__ROLLED
    for (; p < k_fast; p += DNN__K_UNROLL) {
        DNN__UNROLL
        for (size_t lane = 0; lane < DNN__K_UNROLL; lane++) {
            dnn__tile_step(tile, true, a, p, lane, b, panel_stride);
            b = dnn__own_register(b + ldb, ldb);
            if (ahead && lane < DNN__STREAMS) {
                DNN__PREFETCH(fetch);
                fetch += lane + 1 < DNN__STREAMS ? ahead->gap : ahead->step - lane * ahead->gap;
                fetch = (uintptr_t)dnn__own_register((const float *)fetch, ldb);
            }
        }
    }
    DNN__ROLLED
    for (size_t left = grid->k - p; left; left--, p += grid->a_step, b += ldb)
        dnn__tile_step(tile, false, a, p, 0, b, panel_stride);
}

/* The same for rows that lie grid->lda apart. */
DNN__INLINE void dnn__tile_multiply(dnn__tile tile, const dnn__grid *grid, const float *a,
                                    const float *b, const dnn__prefetch *ahead) {
    const float *rows[DNN__MAX_ROWS];
    DNN__UNROLL
    for (size_t i = 0; i < tile.rows; i++, a += grid->lda)
        rows[i] = dnn__own_register(a, grid->lda);
    dnn__tile_multiply_rows(tile, grid, rows, b, ahead);
}

/* C = alpha * tile + beta * C + bias */
DNN__INLINE void dnn__tile_finish(dnn__tile tile, const dnn__grid *grid, const float *bias,
                                  float *c) {
    size_t ldc = grid->ldc;
    if (!DNN__LIKELY(grid->alpha == 1))
        dnn__tile_scale(tile, grid->alpha);
    if (grid->beta != 0)
        dnn__tile_add(tile, grid->beta, c, ldc);
    if (bias)
        dnn__tile_add(tile, 1, bias, 0);
    dnn__tile_store(tile, c, ldc);
}

/* The kernel of tiny GEMM: a grid of tiles, and nothing that they can do without. */
DNN__INLINE void dnn__grid_kernel(size_t rows, size_t vectors, const dnn__grid *grid,
                                  const float *a, const float *b, float *c) {
    DNN__24_VECTORS(sums);

    const dnn__tile tile = {
        rows, vectors, vectors > DNN__PANEL_VECTORS ? dnn__lanes() : grid->last_lanes, sums, NULL};
    size_t row = grid->row;
    DNN__ROLLED
    do {
        size_t col = grid->col;
        DNN__ROLLED
        do {
            dnn__tile_zero(tile);
            dnn__tile_multiply(tile, grid, a + row * grid->lda, b + col, NULL);
            if (!DNN__MASKS && tile.last_lanes == dnn__lanes())
                dnn__tile_finish(dnn__whole_vectors(tile), grid, NULL, c + row * grid->ldc + col);
            else
                dnn__tile_finish(tile, grid, NULL, c + row * grid->ldc + col);
        } while ((col += vectors * dnn__lanes()) < grid->col_end);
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
        for (size_t i = 0; i < rows; i++) {
            DNN__ROLLED
            for (size_t j = 0; j < cols; j++)
                to[j * ld_to + i] = from[i * ld + j];
        }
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
    dnn__row_cut cut = {3, m - m % 3}; /* heights must be literals, even if m is not */
    size_t rest = 1;
    if (DNN__IS_LITERAL(m))
        cut = dnn__cut_rows(m, vectors), rest = cut.height - 1;
    grid->row = 0, grid->row_end = cut.split;
    if (cut.split)
        dnn__grid_kernel(cut.height, vectors, grid, a, b, c);
    grid->row = cut.split, grid->row_end = m;
    if (cut.split < m)
        dnn__grid_kernel(rest, vectors, grid, a, b, c);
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
    dnn__grid grid = {0, 0, 0, 0, 0, k, 0, a_row, a_step, ldb, dnn__nr(), ldc, alpha, beta, false};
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
#define DNN__WIDE_VECTORS ((size_t)2 * DNN__PANEL_VECTORS)
#define DNN__WIDE_ROWS                                                                             \
    (DNN__VECTOR_BYTES > 4 ? (DNN__ACCUMULATORS < 12 ? 2 : 4) / DNN__PANEL_VECTORS : 0)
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

/* One tile of blocked GEMM: C = alpha * (sums + A * B) + beta * C + bias. */
typedef struct dnn__call {
    dnn__grid grid;
    const float *a, *b, *bias;
    float *c;
    const float *sums; /* from the K blocks so far; NULL in the first */
    size_t ld_sums;
    size_t terms; /* above 1, a and b lie in a_terms[0] and b_terms[0], and the others are added */
    const float *const *a_terms, *const *b_terms;
    dnn__prefetch ahead;
    float *panel; /* for dnn__block_packing to fill */
} dnn__call;

/* Makes the compiler read a call's fields again when it needs them. It would rather keep them in
 * registers, and the K loop has none to spare. */
DNN__INLINE const dnn__call *dnn__read_again(const dnn__call *call) {
#ifdef __GNUC__
    __asm__ volatile("" : "+r"(call));
#endif
    return call;
}

/* Partial vectors of C take much code without masks, so there they are left to the caller. */
DNN__INLINE void dnn__tile_kernel(size_t rows, size_t vectors, const dnn__call *call,
                                  float **copy) {
    DNN__24_VECTORS(sums);

    const dnn__tile tile = {
        rows, vectors, copy || vectors > DNN__PANEL_VECTORS ? dnn__lanes() : call->grid.last_lanes,
        sums, copy};

    const dnn__tile of_c = DNN__MASKS ? tile : dnn__whole_vectors(tile);
    const float *a = call->a, *b = call->b;
    if (call->sums)
        dnn__tile_load(of_c, call->sums, call->ld_sums);
    else
        dnn__tile_zero(tile);
    DNN__ROLLED
    for (size_t t = 1; t != 0; t++) {
        dnn__tile_multiply(tile, &call->grid, a, b, &call->ahead);
        call = dnn__read_again(call);
        if (DNN__LIKELY(t >= call->terms))
            break;
        a = call->a_terms[t] + (call->a - call->a_terms[0]);
        b = call->b_terms[t] + (call->b - call->b_terms[0]);
    }
    dnn__tile_finish(of_c, &call->grid, call->bias, call->c);
}

typedef void dnn__block_fn(const dnn__call *call);

#define DNN__DEFINE_KERNELS(rows, vectors)                                                         \
    static inline void dnn__block_##rows##x##vectors(const dnn__call *call) {                      \
        if (DNN__TILE_EXISTS(rows, vectors))                                                       \
            dnn__tile_kernel(rows, vectors, call, NULL);                                           \
    }                                                                                              \
    static inline void dnn__tiny_##rows##x##vectors(const dnn__grid *grid, const float *a,         \
                                                    const float *b, float *c) {                    \
        if (DNN__TILE_EXISTS(rows, vectors))                                                       \
            dnn__grid_kernel(rows, vectors, grid, a, b, c);                                        \
    }
DNN__TILES(DNN__DEFINE_KERNELS)

/* The full tile, which also packs B as it goes: the stores hide behind the multiply-adds. */
static inline void dnn__block_packing(const dnn__call *call) {
    float *panel = call->panel;
    dnn__tile_kernel(dnn__mr(DNN__PANEL_VECTORS), DNN__PANEL_VECTORS, call, &panel);
}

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

/* ---- The two loops round the kernel ---------------------------------------------------------- */

/* The same sum on a whole block, one that the caches hold. */
typedef struct dnn__product {
    dnn__call call; /* for the current tile */
    size_t rows, cols;
    const float *a, *b, *sums, *bias;
    float *c;
    const float *unpacked; /* unless NULL, the first strip packs it into `panels`, where b points */
    size_t ld_unpacked;
    float *panels;
    size_t tiles_ahead; /* that are still to follow call.ahead; 0 for all */

    bool padded;           /* B's last panel is */
    bool fetch_a, fetch_c; /* they lie beyond level 2, so ask for each piece a little early */
} dnn__product;

/* Copies rows of `count` floats, each followed by zeros up to `padded`, a whole number of vectors.
 */
DNN__NOINLINE void dnn__copy_padded(float *to, const float *from, size_t ld, size_t rows,
                                    size_t count, size_t padded) {
    for (size_t i = 0; i < rows; i++, to += padded, from += ld) {
        DNN__ROLLED
        for (size_t j = 0; j < padded; j += dnn__lanes())
            dnn__vf_store(
                to + j, j < count ? dnn__vf_load_first(from + j, dnn__min(dnn__lanes(), count - j))
                                  : dnn__vf_set(0));
    }
}

#if !DNN__MASKS
/* Runs an edge tile on copies that are a whole number of vectors wide. */
DNN__NOINLINE void dnn__bounce_tile(dnn__block_fn *kernel, const dnn__call *edge, size_t rows,
                                    size_t cols) {
    dnn__call call = *edge;
    enum { most = DNN__ACCUMULATORS * (DNN__VECTOR_BYTES / sizeof(float)) };
    float out[most], sums[most], bias[most / 4], *c = call.c;
    size_t width = dnn__round_up(cols, dnn__lanes()), ldc = call.grid.ldc;
    if (call.sums)
        dnn__copy_padded(sums, call.sums, call.ld_sums, rows, cols, width), call.sums = sums;
    if (call.bias)
        dnn__copy_padded(bias, call.bias, 0, 1, cols, width), call.bias = bias;
    if (call.grid.beta != 0)
        dnn__copy_padded(out, c, ldc, rows, cols, width);
    call.c = out, call.grid.ldc = call.ld_sums = width;
    kernel(&call);

    for (size_t j = 0; j < cols; j += dnn__lanes()) {
        DNN__ROLLED
        for (size_t i = 0; i < rows; i++)
            dnn__vf_store_first(c + i * ldc + j, dnn__vf_load(out + i * width + j),
                                dnn__min(dnn__lanes(), cols - j));
    }
}
#endif

static inline void dnn__prefetch_tile(const float *matrix, size_t ld, size_t i, size_t j,
                                      size_t rows) {
    uintptr_t row = (uintptr_t)matrix + (i * ld + j) * sizeof(float);
    DNN__ROLLED
    for (; rows; rows--, row += ld * sizeof(float)) {
        for (size_t at = dnn__nr() * sizeof(float); at; at -= dnn__min(at, DNN__LINE_BYTES))
            DNN__PREFETCH(row + at - 1);
    }
}

/* While the tile at (i, j) runs, the next tile of C is on its way. The last tiles of a strip also
 * share the fetching of the next strip of A; the others fetch their own, which costs nothing. */
static inline void dnn__look_ahead(dnn__product *x, size_t i, size_t j, size_t height,
                                   size_t width) {
    bool last = j + width == x->cols;
    size_t next_i = last ? i + height : i, next_j = last ? 0 : j + width;
    if (x->fetch_c) {
        dnn__prefetch_tile(x->c, x->call.grid.ldc, next_i, next_j, height);
        if (x->sums && x->sums != x->c)
            dnn__prefetch_tile(x->sums, x->call.ld_sums, next_i, next_j, height);
    }
    if (x->fetch_a) {
        size_t share = (x->cols - j - 1) / dnn__nr() * DNN__STREAMS,
               gap = x->call.grid.lda * sizeof(float);
        dnn__prefetch ahead = {(uintptr_t)x->a + (share < height ? i + height + share : i) * gap,
                               gap, DNN__K_UNROLL * sizeof(float)};
        x->call.ahead = ahead;
    }
}

DNN__INLINE void dnn__multiply_tile(const dnn__call *call, size_t rows, size_t cols) {
    dnn__block_fn *kernel =
        dnn__block_kernel(dnn__tile_index(rows, dnn__divide_up(cols, dnn__lanes())));
#if !DNN__MASKS
    if (cols % dnn__lanes()) {
        dnn__bounce_tile(kernel, call, rows, cols);
        return;
    }
#endif
    kernel(call);
}

/* The first tile to use a panel, which it fills from B as it lies. */
static inline void dnn__multiply_and_pack(dnn__call *call, size_t rows, size_t cols, const float *b,
                                          size_t ldb) {
    if (!DNN__SAVE_FLASH && rows == dnn__mr(DNN__PANEL_VECTORS) && cols == dnn__nr()) {
        call->b = b, call->grid.ldb = ldb;
        dnn__block_packing(call);
        call->grid.ldb = dnn__nr();
    } else {
        dnn__copy_padded(call->panel, b, ldb, call->grid.k, cols, dnn__nr());
        dnn__multiply_tile(call, rows, cols);
    }
}

/* One strip of A, which stays in level 1, against each panel of B. */
static inline void dnn__multiply_strip(dnn__product *x, size_t i, size_t height) {
    const size_t nr = dnn__nr();
    dnn__call *call = &x->call;
    call->a = x->a + i * call->grid.lda;
    dnn__grid_set_cols(&call->grid, 0, nr, x->padded);
    for (size_t j = 0, width; j < x->cols; j += width) {
        size_t left = x->cols - j;
        width = height <= DNN__WIDE_ROWS && left >= 2 * nr && !x->unpacked ? 2 * nr
                                                                           : dnn__min(nr, left);
        if (width < nr)
            dnn__grid_set_cols(&call->grid, j, x->cols, x->padded);
        dnn__look_ahead(x, i, j, height, width);
        call->sums = x->sums ? x->sums + i * call->ld_sums + j : NULL;
        call->bias = x->bias ? x->bias + j : NULL;
        call->b = x->b + j / nr * call->grid.panel_stride;
        call->c = x->c + i * call->grid.ldc + j;
        if (x->unpacked) {
            call->panel = x->panels + j * call->grid.k;
            dnn__multiply_and_pack(call, height, width, x->unpacked + j, x->ld_unpacked);
        } else {
            dnn__multiply_tile(call, height, width);
        }
        call->ahead.address += call->ahead.step * (call->grid.k / DNN__K_UNROLL);
        if (--x->tiles_ahead == 0)
            call->ahead.step = 0;
    }
    x->unpacked = NULL;
}

/* The next tile's height. The last two share what is left, as a very low one would be slow. */
DNN__INLINE size_t dnn__next_height(size_t left, size_t most) {
    return left <= most ? left : dnn__min(most, (left + 1) / 2);
}

DNN__NOINLINE void dnn__multiply_block(dnn__product *x) {
    size_t most = x->cols >= dnn__nr() ? dnn__mr(DNN__PANEL_VECTORS)
                                       : dnn__mr(dnn__divide_up(x->cols, dnn__lanes()));
    for (size_t i = 0, height; i < x->rows; i += height) {
        height = dnn__next_height(x->rows - i, most);
        dnn__multiply_strip(x, i, height);
    }
}

/* Where a line of B feeds only a few multiply-adds, a core runs far enough ahead by itself. */
static inline bool dnn__needs_prefetch(size_t rows) {
    return rows * DNN__LINE_BYTES > 4 * dnn__lanes() * sizeof(float);
}

/* With few rows of A, packing B would cost more than using it. Here the roles turn: MR rows of B
 * are read in place, as MR long streams, and each piece of them waits in registers while the rows
 * of sums pass by. The chains are the micro-kernel's, and so are the bits.
 * Does C += A * B for grid.k == MR, and moves x past the whole panels that it did. */
DNN__NOINLINE void dnn__stream_rows_of_b(dnn__product *x) {
    DNN__24_VECTORS(held);
    DNN__8_VECTORS(row);
    const dnn__tile piece = {dnn__mr(DNN__PANEL_VECTORS), DNN__PANEL_VECTORS, dnn__lanes(), held,
                             NULL};
    const dnn__tile sum = {1, DNN__PANEL_VECTORS, dnn__lanes(), row, NULL};
    const size_t lda = x->call.grid.lda, a_step = x->call.grid.a_step, ldb = x->call.grid.ldb,
                 ldc = x->call.grid.ldc;
    const size_t rows = x->rows, full = x->cols - x->cols % dnn__nr();
    const bool fetch = dnn__needs_prefetch(rows);
    for (size_t j = 0; j < full; j += dnn__nr()) {
        const float *a = x->a;
        float *c = x->c + j;
        dnn__tile_load(piece, x->b + j, ldb);
        if (fetch)
            dnn__prefetch_tile(x->b, ldb, 0, j + 8 * DNN__LINE_BYTES / sizeof(float), piece.rows);

        DNN__ROLLED
        for (size_t i = 0; i < rows; i++, a += lda, c += ldc) {
            dnn__tile_load(sum, c, 0);
            DNN__UNROLL
            for (size_t p = 0; p < piece.rows; p++) {
                DNN__UNROLL
                for (size_t v = 0; v < piece.vectors; v++)
                    *row[v] = dnn__vf_accumulate(dnn__vf_set(a[p * a_step]),
                                                 *dnn__tile_at(piece, p, v), *row[v]);
            }
            dnn__tile_store(sum, c, 0);
        }
    }
    x->b += full, x->sums += full, x->c += full, x->cols -= full;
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
                                  size_t lines, size_t length) {
    dnn__transpose_inline(to, ld_to, from, ld, lines, length);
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
    const size_t band = 8;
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
    if (strides->col_stride != 1) {
        dnn__transpose(to, ld_to, a, strides->col_stride, depth, rows);
        return;
    }
    DNN__ROLLED
    for (size_t i = 0; i < rows; i++)
        memcpy(to + i * ld_to, a + i * strides->row_stride, depth * sizeof(float));
}

/* ---- Blocked GEMM -------------------------------------------------------------------------------
 *
 *     for each task: mt x nt of C                    any thread, in any order
 *       for p in K, kc at a time                     A(mt x kc) stays in level 2 or 3
 *         for j in nt, nc at a time                  B(kc x nc) is packed into level 2
 *           for i in mt, MR at a time                A(MR x kc) stays in level 1
 *             for j in nc, NR at a time              C(MR x NR) stays in registers
 *
 * Between blocks of K the sums wait in C, or in scratch when beta still needs what C holds. */
typedef struct dnn__plan {
    const dnn__gemm *gemm;
    size_t mt, nt, kc, nc;
    size_t row_tasks, col_tasks, threads;
    size_t strip; /* rows of C to finish at a time, so that post-ops find them in level 1 */
    bool pack_a, pack_b;
    bool pack_in_kernel; /* B is near, or fetched ahead, so it need not be read in long runs */
    bool fetch_a, fetch_b, fetch_c;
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
    float *sums, *a_scratch;
    size_t ld_sums;
    size_t p, depth; /* the current block of K */
    dnn__product x;
} dnn__task;

/* The current block of A, in place or packed. */
static inline const float *dnn__task_a(dnn__task *task, const dnn__plan *plan) {
    const dnn__gemm *g = task->gemm;
    size_t at = task->c.batch * g->a.batch_stride + task->c.row * g->a.row_stride;
    task->x.call.grid.lda = plan->pack_a ? dnn__packed_lda(plan->kc) : g->a.row_stride;
    task->x.call.grid.a_step = plan->pack_a ? 1 : g->a.col_stride;
    if (!plan->pack_a)
        return g->a.terms[0] + at + task->p * g->a.col_stride;
    for (size_t done = 0, run; done < task->depth; done += run) {
        size_t term = (task->p + done) / g->k, p = (task->p + done) % g->k;
        run = dnn__min(g->k - p, task->depth - done);
        dnn__pack_rows(task->a_scratch + done, task->x.call.grid.lda,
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
        task->x.call.grid.ldb = nr, task->x.call.grid.panel_stride = g->panel_stride;
        return g->b.terms[0] + col / nr * g->panel_stride + task->p * nr;
    }
    if (!plan->pack_b) {
        task->x.call.grid.ldb = g->b.row_stride, task->x.call.grid.panel_stride = nr;
        return g->b.terms[0] + at + task->p * g->b.row_stride;
    }
    task->x.call.grid.ldb = nr, task->x.call.grid.panel_stride = task->depth * nr;
    if (plan->pack_in_kernel) {
        task->x.unpacked = g->b.terms[0] + at + task->p * g->b.row_stride;
        task->x.ld_unpacked = g->b.row_stride;
        return task->x.panels;
    }

    for (size_t done = 0, run; done < task->depth; done += run) {
        size_t term = (task->p + done) / g->k, p = (task->p + done) % g->k;
        run = dnn__min(g->k - p, task->depth - done);
        dnn__pack_panels(task->x.panels + done * nr, task->x.call.grid.panel_stride,
                         g->b.terms[term] + at + p * g->b.row_stride, &g->b, run, cols);
    }
    return task->x.panels;
}

/* The tiles of one block share the fetching of the next block of B, which is further along the task
 * or, at its end, further down K. */
static inline void dnn__task_fetch_b(dnn__task *task, const dnn__plan *plan, size_t j) {
    const dnn__gemm *g = task->gemm;
    const size_t nr = dnn__nr();
    bool last = j + plan->nc >= task->c.cols;
    size_t p = task->p + (last ? task->depth : 0), col = task->c.col + (last ? 0 : j + plan->nc);
    dnn__prefetch *ahead = &task->x.call.ahead;
    ahead->address = (uintptr_t)(g->b.terms[0] + task->c.batch * g->b.batch_stride);
    if (g->panel_stride) { /* one run, cut into streams */
        size_t tiles = (task->c.rows - 1) / dnn__mr(DNN__PANEL_VECTORS) + 1;
        size_t row_bytes = nr * sizeof(float);
        ahead->address += col / nr * g->panel_stride * sizeof(float) + p * row_bytes;
        ahead->gap = task->depth * row_bytes / DNN__STREAMS;
        ahead->step = dnn__min(dnn__divide_up(DNN__K_UNROLL * row_bytes / DNN__STREAMS, tiles),
                               DNN__LINE_BYTES);
    } else { /* a row each round; a line that two blocks share has come with the first */
        ahead->address += (p * g->b.row_stride + col) * sizeof(float) + DNN__LINE_BYTES - 1;
        ahead->gap = DNN__LINE_BYTES, ahead->step = g->b.row_stride * sizeof(float);
        task->x.tiles_ahead = DNN__K_UNROLL;
    }
}

/* A block of K before the last only adds to the sums. */
static inline void dnn__task_accumulate(dnn__task *task, size_t j) {
    dnn__product *x = &task->x;
    x->call.grid.alpha = 1, x->call.grid.beta = 0, x->call.grid.ldc = task->ld_sums;
    x->c = task->sums + j, x->rows = task->c.rows, x->bias = NULL;
    if (!x->padded && x->sums && task->depth == dnn__mr(DNN__PANEL_VECTORS))
        dnn__stream_rows_of_b(x);
    if (x->cols)
        dnn__multiply_block(x);
}

/* The last block of K also finishes C. */
static inline void dnn__task_finish(dnn__task *task, const dnn__plan *plan, size_t j) {
    const dnn__gemm *g = task->gemm;
    dnn__product *x = &task->x;
    dnn__epilogue epilogue = g->epilogue;
    const float *bias = dnn__epilogue_take_bias(&epilogue, task->c.batch), *a = x->a;
    size_t strip = epilogue.count ? plan->strip : task->c.rows;
    x->bias = bias ? bias + task->c.col + j : NULL;
    x->call.grid.alpha = g->alpha, x->call.grid.beta = g->beta, x->call.grid.ldc = g->ldc;
    for (size_t i = 0; i < task->c.rows; i += strip) {
        dnn_block done = dnn__output_block(g, task->c.batch, task->c.row + i, task->c.col + j,
                                           dnn__min(strip, task->c.rows - i), x->cols);
        x->a = a + i * x->call.grid.lda, x->c = done.data, x->rows = done.rows;
        x->sums = task->p ? task->sums + i * task->ld_sums + j : NULL;
        dnn__multiply_block(x);
        dnn__epilogue_apply(epilogue, &done);
    }
}

/* The two outer loops of the figure. */
static inline void dnn__task_run(dnn__task *task, const dnn__plan *plan) {
    dnn__product *x = &task->x;
    size_t end = dnn__depth(task->gemm);
    for (task->p = 0; task->p < end; task->p += plan->kc) {
        x->call.grid.k = task->depth = dnn__min(plan->kc, end - task->p);
        const float *a = dnn__task_a(task, plan);
        for (size_t j = 0; j < task->c.cols; j += plan->nc) {
            x->cols = dnn__min(plan->nc, task->c.cols - j);
            x->a = a, x->b = dnn__task_b(task, plan, task->c.col + j, x->cols);
            x->sums = task->p ? task->sums + j : NULL;
            dnn__prefetch idle = {(uintptr_t)a, 0, 0};
            x->call.ahead = idle;
            if (plan->fetch_b)
                dnn__task_fetch_b(task, plan, j);

            if (task->p + task->depth < end)
                dnn__task_accumulate(task, j);
            else
                dnn__task_finish(task, plan, j);
        }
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
        task.x.panels = (float *)(void *)(plan->scratch + thread * dnn__scratch_bytes(plan));
        task.a_scratch = task.x.panels + dnn__b_floats(plan) + dnn__sum_floats(plan);
        if (dnn__sum_floats(plan))
            task.sums = task.x.panels + dnn__b_floats(plan), task.ld_sums = plan->nt;
    }
    task.x.call.ld_sums = task.ld_sums, task.x.padded = g->panel_stride || plan->pack_b;
    task.x.fetch_a = plan->fetch_a, task.x.fetch_c = plan->fetch_c;
    dnn__task_run(&task, plan);
}

/* ---- Choosing the blocks --------------------------------------------------------------------- */

/* The size of the fewest equal blocks that cover `total`: a multiple of `step`, and no more than
 * `limit` unless one step is. */
static inline size_t dnn__even_block(size_t total, size_t limit, size_t step) {
    size_t steps = dnn__divide_up(total, step), most = dnn__max(limit / step, 1);
    return step * (steps <= most ? steps : dnn__divide_up(steps, dnn__divide_up(steps, most)));
}

/* Rows a multiple of 4 KB apart all fall in the same sets of level 1. */
static inline bool dnn__aliases(size_t ld) { return ld * sizeof(float) % 4096 == 0; }

/* The usual plan: a strip of A fits level 1, and a block of B half of level 2. Each block of K is
 * one more pass over C, and each block of columns one more over A. C is read and written, a few
 * lines in each page, so it is far the dearer: blocks are up to eight times as deep as wide. */
static inline void dnn__plan_for_reuse(dnn__plan *plan, size_t l1, size_t l2) {
    const dnn__gemm *g = plan->gemm;
    size_t nr = dnn__nr(), mr = dnn__mr(DNN__PANEL_VECTORS), kc = l1 * 3 / 4 / mr;
    while (kc > DNN__K_UNROLL && kc / 8 > l2 / 2 / kc)
        kc -= kc / 4;
    plan->kc = dnn__even_block(dnn__depth(g), kc, DNN__K_UNROLL);
    plan->nc = dnn__even_block(g->n, l2 / 2 / plan->kc, nr);
    /* A strip that aliases would not stay in level 1, which matters if many panels use it. */
    if (dnn__aliases(g->a.row_stride) && plan->nc >= 4 * nr && g->n >= 8 * plan->nc)
        plan->pack_a = true;

    plan->mt = dnn__even_block(g->m, plan->pack_a ? 1024 : 4096, mr);
    plan->nt = dnn__even_block(g->n, plan->pack_a ? 4096 : plan->nc, plan->nc);
    plan->fetch_a = plan->fetch_c && (plan->pack_a || g->a.col_stride == 1);
}

/* A B from far away that few rows use cannot repay the wait for a whole block. Instead all of A
 * stays in level 2, and panels pass by, each arriving while the one before is at work. */
static inline void dnn__plan_for_panels(dnn__plan *plan, size_t l2) {
    const dnn__gemm *g = plan->gemm;
    size_t nr = dnn__nr(), kc = l2 / 2 / (g->m + 2 * nr);
    plan->fetch_b = dnn__needs_prefetch(g->m), plan->pack_in_kernel = plan->pack_b;
    if (plan->pack_b) { /* as wide as a round of the kernel fetches; each row is another page */
        plan->nc = dnn__round_up(DNN__STREAMS * DNN__LINE_BYTES / sizeof(float), nr);
        kc = dnn__min(kc, 256);
    } else { /* memory is fastest in long runs, and two at a time */
        plan->nc = plan->fetch_b ? nr : 2 * nr;
        kc = plan->fetch_b ? kc : l2 / 2 / g->m;
    }
    plan->kc = dnn__even_block(g->k, kc, DNN__K_UNROLL);
    plan->mt = g->m, plan->nt = dnn__even_block(g->n, 4096, plan->nc);
}

/* For dnn__stream_rows_of_b: rows of B as long as possible, while the sums stay in level 2. */
static inline void dnn__plan_for_rows_of_b(dnn__plan *plan, size_t l2) {
    const dnn__gemm *g = plan->gemm;
    plan->pack_a = plan->pack_b = plan->pack_in_kernel = plan->fetch_c = false;
    plan->kc = dnn__mr(DNN__PANEL_VECTORS), plan->mt = g->m;
    plan->nc = plan->nt = dnn__even_block(g->n, l2 / 4 / g->m, dnn__nr());
}

static inline dnn__plan dnn__plan_for_caches(const dnn_ctx *ctx, const dnn__gemm *g) {
    size_t l1 = dnn__l1_bytes(ctx) / sizeof(float), l2 = dnn__l2_bytes(ctx) / sizeof(float);
    size_t mr = dnn__mr(DNN__PANEL_VECTORS);
    float b_floats = (float)g->n * (float)dnn__depth(g);
    float floats = b_floats + (float)g->m * ((float)g->n + (float)dnn__depth(g));
    bool far = (float)g->batch * floats > (float)l2;
    bool plain_b = !g->panel_stride && g->terms == 1 && g->b.col_stride == 1;
    /* A transposed A needs the kernel's careful steps, which are quick with masks while it is near.
     */
    bool near_a = DNN__MASKS && g->a.col_stride <= l2 / 2 / g->k && !dnn__aliases(g->a.col_stride);
    dnn__plan plan = {.gemm = g,
                      .pack_a = g->terms > 1 || (g->a.col_stride != 1 && !near_a),
                      .pack_b = !g->panel_stride,
                      .pack_in_kernel = plain_b && b_floats <= (float)l2,
                      .fetch_c = far};
    if (plain_b && g->m <= (dnn__aliases(g->b.row_stride) ? 8 : 16))
        dnn__plan_for_rows_of_b(&plan, l2);
    else if (g->panel_stride ? g->m <= 256 : plain_b && far && g->m <= 192)
        dnn__plan_for_panels(&plan, l2);
    else
        dnn__plan_for_reuse(&plan, l1, l2);
    if (dnn__sum_floats(&plan) > l2) { /* sums of their own take no more than level 2 */
        plan.nt = dnn__even_block(g->n, dnn__max(plan.nc, 512), plan.nc);
        plan.mt = dnn__min(plan.mt, dnn__even_block(g->m, l2 / plan.nt, mr));
    }
    plan.strip = dnn__round_up(dnn__max(1, l1 / 2 / plan.nc), mr);
    return plan;
}

/* How long the threads would take on tasks of mt x nt, in multiply-adds for each step along K.
 * Beside its own work a task must bring in its parts of A and B, which favours few and square ones;
 * and cores differ in speed, so some of the last task is spent alone, which favours many. */
static inline float dnn__plan_time(const dnn__plan *plan, size_t mt, size_t nt) {
    const dnn__gemm *g = plan->gemm;
    size_t tasks = g->batch * dnn__divide_up(g->m, mt) * dnn__divide_up(g->n, nt);
    float rows = (float)mt, vectors = (float)dnn__divide_up(nt, dnn__lanes());
    float bring_a = (plan->pack_a ? 12.0F : 4.0F) / (float)dnn__lanes(),
          bring_b = plan->pack_b ? 8 : 2;
    float task = rows * vectors + rows * bring_a + vectors * bring_b;
    return task * ((float)dnn__divide_up(tasks, plan->threads) + 0.125F);
}

/* Tries cuts into about one, two, four and eight tasks a thread, or times what the caches ask. */
static inline void dnn__plan_for_threads(dnn__plan *plan) {
    const dnn__gemm *g = plan->gemm;
    size_t nr = dnn__nr(), least_down = dnn__divide_up(g->m, plan->mt), most_nt = plan->nt;
    size_t least = least_down * dnn__divide_up(g->n, plan->nt);
    size_t parts = dnn__divide_up(dnn__round_up(g->batch * least, plan->threads), g->batch);
    float best = dnn__plan_time(plan, plan->mt, plan->nt), before = FLT_MAX;
    for (int round = 0; round < 4 && (round < 2 || best < before); round++, parts *= 2) {
        before = best;
        for (size_t down = least_down; down <= dnn__min(parts, g->m); down += 1 + down / 8) {
            size_t mt = dnn__divide_up(g->m, down), across = dnn__divide_up(parts, down);
            size_t nt = dnn__min(most_nt, dnn__round_up(dnn__divide_up(g->n, across), nr));
            float time = dnn__plan_time(plan, mt, nt);
            if (time < best)
                best = time, plan->mt = mt, plan->nt = nt;
        }
    }
    plan->nc = dnn__even_block(plan->nt, plan->nc, nr);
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

static inline dnn_status dnn__blocked_within(const dnn_ctx *ctx, const dnn__gemm *g, size_t limit) {
    dnn__plan plan = dnn__plan_for_caches(ctx, g);
    plan.threads = dnn__gemm_threads(ctx, g);
    size_t least = dnn__min(dnn__scratch_bytes(&plan), DNN__LEAST_SCRATCH);
    if (least && plan.threads > 1)
        plan.threads = dnn__max(1, dnn__min(plan.threads, limit / least));
    if (plan.threads > 1)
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

#define DNN__STACK_SCRATCH ((size_t)32768 + DNN__LINE_BYTES)

DNN__NOINLINE dnn_status dnn__blocked_on_stack(const dnn_ctx *ctx, const dnn__gemm *g) {
    char workspace[DNN__STACK_SCRATCH];
    dnn_ctx own = *ctx;
    own.workspace = workspace, own.workspace_size = sizeof workspace;
    return dnn__blocked_within(&own, g, dnn__scratch_limit(&own));
}

/* Where every call pays for fresh pages, it takes only as many as its work can repay. */
static inline dnn_status dnn__gemm_blocked(const dnn_ctx *ctx, const dnn__gemm *g) {
    if (!dnn__scratch_is_dear(ctx))
        return dnn__blocked_within(ctx, g, dnn__scratch_limit(ctx));
    size_t sums = dnn__size_mul(dnn__size_mul(g->batch, g->m), dnn__divide_up(g->n, dnn__lanes()));
    size_t bytes = dnn__size_mul(sums, dnn__depth(g)) / 128;
    return bytes < 2 * DNN__STACK_SCRATCH ? dnn__blocked_on_stack(ctx, g)
                                          : dnn__blocked_within(ctx, g, bytes);
}

/* ---- Small GEMM: B fits level 1 as it is, so nothing is blocked or packed -------------------- */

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
    dnn__product x = {.call = {.grid = dnn__whole_grid(g),
                               .terms = g->terms,
                               .a_terms = g->a.terms,
                               .b_terms = g->b.terms,
                               .ahead = {(uintptr_t)c.data, 0, 0}},
                      .rows = rows,
                      .cols = g->n,
                      .a = g->a.terms[0] + batch * g->a.batch_stride + row * g->a.row_stride,
                      .b = g->b.terms[0] + batch * g->b.batch_stride,
                      .bias = dnn__epilogue_take_bias(&epilogue, batch),
                      .c = c.data,
                      .padded = g->panel_stride != 0};
    dnn__multiply_block(&x);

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
    dnn__tile tile = {few, DNN__DOT_MANY, dnn__lanes(), sums, NULL};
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
        /* Volatile, or -Ofast rounds this sum in more than one way. */
        volatile float old = g->beta != 0 ? g->beta * c[j * stride] : 0;
        c[j * stride] = g->alpha * sums[j] + old;
    }
}

/* The many are cut into DNN__DOT_MANY bands, and a tile takes one line from each. Where lines
 * follow one another in memory, each band is then one long stream. */
static inline void dnn__dot_lines(const dnn__gemm *g, dnn__lines few, dnn__lines many, float *c) {
    size_t passes = dnn__divide_up(few.count, DNN__DOT_FEW);
    size_t height = dnn__divide_up(few.count, passes),
           band = dnn__divide_up(many.count, DNN__DOT_MANY);
    dnn__dots dots = {.k = g->k, .ahead = {0, 0, dnn__lanes() * sizeof(float) / passes}};
    for (size_t j = 0; j < band; j++) {
        size_t width = 0;
        for (size_t line = 0; line < DNN__DOT_MANY; line++) { /* an edge repeats its last line */
            width += j + line * band < many.count;
            dots.many[line] = many.first + (j + (width - 1) * band) * many.stride;
        }
        /* Several passes over these lines share the fetching of the next; one keeps memory busy. */
        dots.ahead.address = passes > 1 ? many.stride * sizeof(float) : 0;
        for (size_t i = 0; i < few.count; i += height) {
            size_t rows = dnn__min(height, few.count - i);
            DNN__ROLLED
            for (size_t line = 0; line < rows; line++)
                dots.few[line] = few.first + (i + line) * few.stride;
            dnn__dot_tile(rows, &dots);
            DNN__ROLLED
            for (size_t line = 0; line < rows; line++)
                dnn__dot_finish(g, dots.results[line], width,
                                c + (i + line) * few.c_stride + j * many.c_stride,
                                band * many.c_stride);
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
    bool few_rows = g->m <= 24 && g->k >= 24 * g->m && g->b.col_stride != 1;
    return g->a.col_stride == 1 && g->b.row_stride == 1 &&
           (g->packed || few_rows || dnn__few_cols(g->n, g->k));
}

static inline void dnn__gemm_dots(const dnn_ctx *ctx, const dnn__gemm *g) {
    dnn__runs work = {.gemm = g, .compute = dnn__dot_run, .total = dnn__max(g->m, g->n)};
    work.length = 129 * DNN__DOT_MANY; /* odd, to keep the bands out of the same cache sets */
    dnn__in_runs(ctx, work, DNN__DOT_MANY);
}

/* ---- Choosing a path ------------------------------------------------------------------------- */

static inline void dnn__empty_rows(const dnn__gemm *g, size_t batch, size_t row, size_t rows) {
    dnn_block c = dnn__output_block(g, batch, row, 0, rows, g->n);
    dnn__scale_output(rows, g->n, g->beta, c.data, c.ld);
    dnn__epilogue_apply(g->epilogue, &c);
}

static inline bool dnn__is_small(const dnn_ctx *ctx, const dnn__gemm *g) {
    size_t floats = dnn__l1_bytes(ctx) / sizeof(float);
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

/* ---- The short way --------------------------------------------------------------------------- */

/* Describing a problem in full takes longer than the smallest products do. So one that is plainly
 * valid, within level 1 and too small for a second thread goes straight to the kernels. */
DNN__INLINE bool dnn__goes_straight(const dnn_ctx *ctx, const dnn_gemm_desc *d) {
    if (DNN__SAVE_FLASH || ((d->m - 1) | (d->n - 1) | (d->k - 1)) >= 64 ||
        (d->lda | d->ldb | d->ldc) >= 4096)
        return false;
    return d->trans_a == DNN_NO_TRANS && d->trans_b == DNN_NO_TRANS && d->n > 1 && d->lda >= d->k &&
           d->ldb >= d->n && d->ldc >= d->n && d->k * d->ldb <= 4096 &&
           dnn__use_ctx(&ctx) == DNN_OK &&
           dnn__threads_for(ctx, d->m * d->n * d->k / dnn__lanes()) == 1;
}

DNN__INLINE void dnn__multiply_straight(const dnn_gemm_desc *d, float alpha, const float *a,
                                        const float *b, float beta, float *c) {
    dnn__call call; /* set field by field: zeroing it all would double the time */
    call.grid.k = d->k, call.grid.lda = d->lda, call.grid.a_step = 1, call.grid.ldb = d->ldb;
    call.grid.ldc = d->ldc, call.grid.panel_stride = dnn__nr(), call.grid.alpha = alpha,
    call.grid.beta = beta;
    call.sums = call.bias = NULL, call.terms = call.ld_sums = 0;
    call.ahead.address = (uintptr_t)c, call.ahead.gap = call.ahead.step = 0;
    for (size_t j = 0; j < d->n; j += dnn__nr()) {
        size_t width = dnn__min(dnn__nr(), d->n - j);
        size_t most = width + dnn__lanes() > dnn__nr() ? dnn__mr(DNN__PANEL_VECTORS)
                                                       : dnn__mr(DNN__PANEL_VECTORS - 1);
        dnn__grid_set_cols(&call.grid, j, j + width, false);
        call.b = b + j;
        for (size_t i = 0, height; i < d->m; i += height) {
            height = dnn__next_height(d->m - i, most);
            call.a = a + i * d->lda, call.c = c + i * d->ldc + j;
            dnn__multiply_tile(&call, height, width);
        }
    }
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
    const dnn_gemm_desc shape = {trans_a, trans_b, m, n, k, lda, ldb, ldc, NULL, 0};
    if (a && b && c && a != c && b != c && alpha != 0 && dnn__goes_straight(ctx, &shape)) {
        dnn__multiply_straight(&shape, alpha, a, b, beta, c);
        return DNN_OK;
    }
    const dnn_gemm_desc desc = shape; /* a copy, so that the other can stay in registers */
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
    /* Plain, packed and reduced, each with and without beta. */
    for (unsigned form = 0; form < 6 && g.m && g.n && g.k; form++) {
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

/* The header for a caller's choice of layout. Left to itself, this build keeps a few columns apart,
 * in panels of one, for the dot-product kernel. */
static inline dnn_status dnn__header_for(size_t n, size_t k, const dnn_layout *target,
                                         dnn__header *header) {
    dnn_layout layout = target ? *target : dnn_layout_native(DNN_F32);
    if (!target && dnn__few_cols(n, k))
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

/* When K is no more than the registers, a column of B, one vector wide, can stay in them while the
 * rows of A pass. Each row is then straight-line code, with none of a tile's addresses to set up,
 * and the core overlaps the chains of several. */
DNN__INLINE void dnn__shallow_kernel(size_t k, const dnn__grid *grid, const float *a,
                                     const float *b, float *c) {
    DNN__24_VECTORS(held);
    dnn__vf sum;
    dnn__vf *const sums[] = {&sum};
    const dnn__tile column = {k, 1, grid->last_lanes, held, NULL};
    const dnn__tile row = {1, 1, grid->last_lanes, sums, NULL};
    const size_t lda = grid->lda, ldc = grid->ldc;
    const bool plain = grid->plain;
    dnn__tile_load(column, b, grid->ldb);
    DNN__ROLLED
    for (size_t left = grid->row_end; left; left--, a += lda, c += ldc) {
        dnn__tile_zero(row);
        DNN__UNROLL
        for (size_t p = 0; p < k; p++)
            sum = dnn__vf_fma_n(a[p], *held[p], sum);
        if (!DNN__LIKELY(plain)) {
            dnn__tile_scale(row, grid->alpha);
            if (grid->beta != 0)
                dnn__tile_add(row, grid->beta, c, 0);
        }
        dnn__tile_store(row, c, 0);
    }
}

/* clang-format off */
#define DNN__DEPTHS(X)                                                                             \
    X(1) X(2) X(3) X(4) X(5) X(6) X(7) X(8) X(9) X(10) X(11) X(12)                                 \
    X(13) X(14) X(15) X(16) X(17) X(18) X(19) X(20) X(21) X(22) X(23) X(24)
/* clang-format on */

#define DNN__DEFINE_SHALLOW(k)                                                                     \
    static inline void dnn__shallow_##k(const dnn__grid *grid, const float *a, const float *b,     \
                                        float *c) {                                                \
        if ((k) <= DNN__ACCUMULATORS)                                                              \
            dnn__shallow_kernel(k, grid, a, b, c);                                                 \
    }
#define DNN__SHALLOW_KERNEL(k) dnn__shallow_##k,
DNN__DEPTHS(DNN__DEFINE_SHALLOW)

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

static inline void dnn__tiny_columns(const dnn__grid *grids, const float *a, const float *b,
                                     float *c) {
    dnn__tiny_fn *kernel = dnn__tiny_of(grids)->kernels_[0];
    for (size_t j = 0; j < grids[0].col_end; j += dnn__lanes())
        kernel(&grids[0], a, b + j, c + j);
    kernel(&grids[1], a, b + grids[0].col_end, c + grids[0].col_end);
}

static inline void dnn__tiny_with_epilogue(const dnn__grid *grids, const float *a, const float *b,
                                           float *c) {
    const dnn_gemm_desc *desc = &dnn__tiny_of(grids)->desc_;
    const dnn__epilogue epilogue = {desc->post_ops, desc->post_op_count};
    const dnn_block block = {c, grids->ldc, desc->m, desc->n, 0, 0, 0};
    dnn__tiny_of(grids)->multiply_(grids, a, b, c);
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

/* Covers columns [col, col_end) with tiles `vectors` wide, in one height or two. */
static inline void dnn__tiny_cover(dnn_gemm_tiny *tiny, dnn__grid grid, size_t col, size_t col_end,
                                   size_t vectors) {
    size_t m = tiny->desc_.m;
    dnn__row_cut cut = {m, m};
    if (vectors <= DNN__PANEL_VECTORS)
        cut = dnn__cut_rows(m, vectors);
    dnn__grid_set_cols(&grid, col, col_end, false);
    for (grid.row_end = cut.split; grid.row < m; grid.row = grid.row_end, grid.row_end = m) {
        tiny->grids_[tiny->grid_count_] = grid;
        tiny->kernels_[tiny->grid_count_++] =
            dnn__tiny_kernel(dnn__tile_index(cut.height--, vectors));
    }
}

/* At most four grids: full tiles and the edge in two heights each or, for the lowest, in one. */
static inline dnn__tiny_fn *dnn__tiny_in_tiles(dnn_gemm_tiny *tiny, dnn__grid grid) {
    size_t n = tiny->desc_.n, full = n - n % dnn__nr();
    size_t wide = tiny->desc_.m <= DNN__WIDE_ROWS ? n - n % (2 * dnn__nr()) : 0;
    if (wide)
        dnn__tiny_cover(tiny, grid, 0, wide, DNN__WIDE_VECTORS);
    if (wide < full)
        dnn__tiny_cover(tiny, grid, wide, full, DNN__PANEL_VECTORS);
    if (full < n)
        dnn__tiny_cover(tiny, grid, full, n, dnn__divide_up(n - full, dnn__lanes()));
    return tiny->grid_count_ > 1 ? dnn__tiny_grids : tiny->kernels_[0];
}

/* The first grid serves each column of vectors but the last, if there are several. */
static inline dnn__tiny_fn *dnn__tiny_in_columns(dnn_gemm_tiny *tiny, dnn__grid grid) {
    static dnn__tiny_fn *const kernels[] = {DNN__DEPTHS(DNN__SHALLOW_KERNEL)};
    size_t last = (tiny->desc_.n - 1) / dnn__lanes() * dnn__lanes();
    grid.plain = grid.alpha == 1 && grid.beta == 0;
    grid.row_end = tiny->desc_.m, grid.col_end = last, grid.last_lanes = dnn__lanes();
    tiny->grids_[0] = grid;
    grid.last_lanes = tiny->desc_.n - last;
    tiny->grids_[last != 0] = grid;
    tiny->kernels_[0] = kernels[grid.k - 1];
    return last ? dnn__tiny_columns : tiny->kernels_[0];
}

static inline dnn__tiny_fn *dnn__tiny_resolve(dnn_gemm_tiny *tiny, const dnn__gemm *g) {
    bool turn = g->b.col_stride != 1;
    if (!g->m || !g->n || !g->k || g->alpha == 0 ||
        (turn && (g->n * g->k > DNN__TINY_FLOATS || dnn__suits_dots(g))))
        return dnn__tiny_general;
    dnn__grid grid = dnn__whole_grid(g);
    grid.ldb = turn ? g->n : grid.ldb;
    /* One multiply-add for each load of A is too few unless a vector is wide. */
    bool shallow = DNN__VECTOR_BYTES >= 32 && g->k <= DNN__ACCUMULATORS && grid.a_step == 1;
    tiny->multiply_ = shallow ? dnn__tiny_in_columns(tiny, grid) : dnn__tiny_in_tiles(tiny, grid);
    if (turn)
        return dnn__tiny_transposed;
    return g->epilogue.count ? dnn__tiny_with_epilogue : tiny->multiply_;
}

DNN__API dnn_status dnn_gemm_tiny_init_f32(dnn_gemm_tiny *tiny, const dnn_gemm_desc *desc,
                                           float alpha, float beta) {
    dnn__gemm g = dnn__gemm_of(alpha, NULL, NULL, beta, NULL);
    DNN__TRY(dnn__describe(&g, desc));
    if (!tiny)
        return DNN_ERR_NULL_RESULT;
    memset(tiny, 0, sizeof *tiny);
    tiny->desc_ = *desc, tiny->alpha_ = alpha, tiny->beta_ = beta;
    tiny->run_ = dnn__tiny_resolve(tiny, &g);
    return DNN_OK;
}

#endif /* DNN_IMPLEMENTATION */
