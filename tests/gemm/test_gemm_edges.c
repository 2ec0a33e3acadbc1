/* Every partial tile of every form, against guard pages. */
#include "support/contexts.h"
#include "support/expect.h"
#include "support/problem.h"
#include "tier/inline_gemm.h"

enum { K_UNROLL = 4, WIDE_KERNEL_ROWS = 3, WIDE_KERNEL_PANELS = 4 };

static void check_tile(rng *r, form f, unsigned transposes, size_t m, size_t n) {
    dnn_ctx ctx = plain_ctx();
    size_t k = 1 + random_below(r, 2 * K_UNROLL + 1);
    gemm_spec spec = varied_spec(r, f, transposes, m, n, k);
    add_random_steps(&spec, r, random_below(r, 3));
    /* Overruns at the end are the likelier fault, so every tile meets that guard. */
    bool also_at_start = spec.guard == GUARD_START;
    spec.guard = GUARD_END;
    check_gemm(&spec, &ctx);
    spec.guard = GUARD_START;
    if (also_at_start)
        check_gemm(&spec, &ctx);
}

/* Each remainder of rows and of columns, both alone and after a whole tile. */
static size_t widest_for(size_t m) {
    return (m <= WIDE_KERNEL_ROWS ? WIDE_KERNEL_PANELS + 1 : 2) * tile_cols() + 1;
}

static void sweep_tiles(form f) {
    const size_t tallest = (size_t)2 * MAX_TILE_ROWS;
    rng r = {f};
    for (unsigned transposes = 0; transposes < 4; transposes++) {
        for (size_t m = 1; m <= tallest; m++) {
            size_t widest = widest_for(m);
            size_t tries = full_or_short(widest, 3);
            for (size_t i = 0; i < tries; i++)
                check_tile(&r, f, transposes, m, 1 + full_or_short(i, random_below(&r, widest)));
        }
    }
}

Test(edges, sgemm) { sweep_tiles(FORM_SGEMM); }
Test(edges, gemm_with_epilogue) { sweep_tiles(FORM_GEMM); }
Test(edges, packed) { sweep_tiles(FORM_PACKED); }
Test(edges, batch) { sweep_tiles(FORM_BATCH); }
Test(edges, reduce) { sweep_tiles(FORM_REDUCE); }
Test(edges, tiny) { sweep_tiles(FORM_TINY); }
Test(edges, tiny_reduce) { sweep_tiles(FORM_TINY_REDUCE); }
Test(edges, inline_with_variable_sizes) { sweep_tiles(FORM_INLINE); }

Test(edges, inline_with_constant_sizes) {
    for (size_t i = 0; i < 2 * constant_gemm_count; i++) {
        const constant_gemm *g = &constant_gemms[i / 2];
        gemm_spec spec = plain_spec(FORM_INLINE, g->trans_a + 2 * g->trans_b, g->m, g->n, g->k);
        spec.alpha = g->alpha;
        spec.beta = g->beta;
        spec.guard = i % 2 ? GUARD_START : GUARD_END;
        problem p;
        problem_open(&p, &spec);
        g->run(p.a, p.b, p.c);
        problem_verify(&p);
        problem_close(&p);
    }
}

/* Dot-product kernels and transposing packers run their vectors along K, so K has edges too. */
Test(edges, every_remainder_of_k) {
    const size_t lanes = dnn_hardware_probe().vector_bytes / sizeof(float);
    const size_t deepest = K_UNROLL * lanes + lanes + 1;
    const size_t heights[] = {1, 2, 3, 4, 5, MAX_TILE_ROWS + 1};
    dnn_ctx ctx = plain_ctx();
    rng r = {1};
    for (form f = 0; f < FORMS; f++) {
        for (size_t i = 0; i < full_or_short(4 * deepest, 16); i++) {
            size_t k = 1 + full_or_short(i / 4, random_below(&r, deepest));
            size_t m = RANDOM_ITEM(&r, heights);
            gemm_spec narrow = varied_spec(&r, f, i % 4, m, 1 + random_below(&r, lanes), k);
            gemm_spec wide = varied_spec(&r, f, i % 4, m, tile_cols() + narrow.n, k);
            check_gemm(&narrow, &ctx);
            check_gemm(&wide, &ctx);
        }
    }
}

/* A transposed A with few columns is multiplied the other way round, in pieces of 2048 results. */
Test(edges, blocks_of_a_transposed_product) {
    const form forms[] = {FORM_SGEMM, FORM_GEMM, FORM_BATCH};
    rng r = {4};
    for (size_t i = 0; i < full_or_short(48, 6); i++) {
        dnn_ctx ctx = plain_ctx();
        backwards_pool pool;
        if (i % 2)
            use_backwards_pool(&ctx, &pool, 3);
        const size_t n = 1 + i % 4;
        const size_t m = i % 6 == 5 ? 4200 / n : 65 + random_below(&r, 200);
        const unsigned transposes = 1 + 2 * (unsigned)random_below(&r, 2);
        gemm_spec spec = varied_spec(&r, forms[i % 3], transposes, m, n, 64 * n + i);
        add_random_steps(&spec, &r, i % 3);
        check_gemm(&spec, &ctx);
    }
}

/* Few rows read a plain B in place: deep blocks of it if it is narrow or near, or else a few rows.
 */
Test(edges, blocks_of_a_plain_b_under_few_rows) {
    rng r = {5};
    for (size_t i = 0; i < full_or_short(64, 8); i++) {
        dnn_ctx ctx = i % 4 ? tiny_cache_ctx() : plain_ctx();
        const size_t m = 1 + random_below(&r, 17);
        const size_t n = i % 2 ? 257 + i : 1 + random_below(&r, 90);
        gemm_spec spec = varied_spec(&r, FORM_GEMM, i / 2 % 2, m, n, 40 + random_below(&r, 90));
        check_gemm(&spec, &ctx);
    }
}

Test(edges, blocks_of_a_b_that_is_one_panel_as_it_lies) {
    dnn_ctx ctx = tiny_cache_ctx();
    rng r = {6};
    for (size_t i = 0; i < full_or_short(tile_cols(), 3); i++) {
        const size_t n = 1 + full_or_short(i, random_below(&r, tile_cols()));
        gemm_spec spec = plain_spec(FORM_GEMM, 0, 1 + random_below(&r, 30), n, 300 + i);
        spec.beta = (float)(i % 2);
        check_gemm(&spec, &ctx);
    }
}

/* Enough rows that B is packed, and so little room that M, N and K are all cut into blocks. */
static void sweep_blocks(const dnn_ctx *ctx) {
    rng r = {2};
    for (form f = 0; f < CONTEXT_FORMS; f++) {
        for (size_t i = 0; i < full_or_short(tile_cols() + MAX_TILE_ROWS, 4); i++) {
            size_t m = (size_t)4 * MAX_TILE_ROWS + random_below(&r, MAX_TILE_ROWS);
            size_t n = tile_cols() + 1 + full_or_short(i, random_below(&r, tile_cols()));
            size_t k = 20 + random_below(&r, 60);
            gemm_spec spec = varied_spec(&r, f, (i + i / 4) % 4, m, n, k);
            add_random_steps(&spec, &r, i % 3);
            check_gemm(&spec, ctx);
        }
    }
}

Test(edges, blocks_of_tiny_caches) {
    dnn_ctx ctx = tiny_cache_ctx();
    sweep_blocks(&ctx);
}

Test(edges, blocks_of_the_smallest_workspace) {
    dnn_ctx ctx = tiny_cache_ctx();
    guarded workspace = use_workspace(&ctx, smallest_workspace(), GUARD_END);
    sweep_blocks(&ctx);
    guarded_free(&workspace);
}

/* One row or column, with the other side and K both short of and past their bands and blocks. */
Test(edges, a_matrix_by_a_vector) {
    static const size_t sides[][2] = {{1, 70}, {7, 9}, {13, 64}, {75, 91}, {4100, 5}, {9, 4100}};
    static const form forms[] = {FORM_SGEMM, FORM_GEMM, FORM_BATCH, FORM_TINY};
    dnn_ctx ctx = plain_ctx();
    rng r = {6};
    for (size_t i = 0; i < full_or_short(32, 8) * COUNT(sides); i++) {
        const size_t *side = sides[i % COUNT(sides)];
        const unsigned transposes = (unsigned)(i / COUNT(sides) % 4);
        const bool one_row = random_below(&r, 3) == 0;
        gemm_spec spec = varied_spec(&r, RANDOM_ITEM(&r, forms), transposes, one_row ? 1 : side[0],
                                     one_row ? side[0] : 1, side[1]);
        add_random_steps(&spec, &r, random_below(&r, 2));
        check_gemm(&spec, &ctx);
    }
}

/* ---- bf16, f16 and int8 ---------------------------------------------------------------------- */

/* The most values along K that one round of a kernel's loop takes. */
enum { NARROW_K_UNROLL = 4 * K_UNROLL };

/* Of the mixes from `first` on, one at random for each tile. The type of A and whether B is packed
 * choose the kernels, so each sweep holds both fixed. */
static void sweep_narrow_tiles(size_t first, size_t mixes) {
    const size_t unpacked[] = {0, (size_t)2 * NARROW_MIXES};
    dnn_ctx ctx = plain_ctx();
    rng r = {(uint32_t)first};
    for (size_t m = 1; m <= MAX_TILE_ROWS + 3; m++) {
        size_t widest = widest_for(m);
        for (size_t i = 0; i < 2 * full_or_short(widest, 1); i++) {
            size_t n = 1 + full_or_short(i / 2, random_below(&r, widest));
            size_t variant = first + random_below(&r, mixes);
            variant += i % 2 ? NARROW_MIXES : RANDOM_ITEM(&r, unpacked);
            size_t k = 1 + random_below(&r, NARROW_K_UNROLL + 4);
            gemm_spec spec = narrow_spec(&r, variant, m, n, k);
            spec.guard = random_below(&r, 4) ? GUARD_END : GUARD_START;
            check_gemm(&spec, &ctx);
        }
    }
}

Test(edges, narrow_bf16_by_bf16) { sweep_narrow_tiles(0, 2); }
Test(edges, narrow_f32_by_bf16) { sweep_narrow_tiles(2, 2); }
Test(edges, narrow_f16_or_f32_by_f16) { sweep_narrow_tiles(4, 4); }
Test(edges, narrow_u8_by_s8) { sweep_narrow_tiles(8, 4); }
Test(edges, narrow_s8_by_s8) { sweep_narrow_tiles(12, 4); }

/* Packing and summing run their vectors along K, in chunks of up to 64 values. */
Test(edges, narrow_every_remainder_of_k) {
    const size_t deepest = 64 + NARROW_K_UNROLL + 1;
    const size_t heights[] = {1, 2, 3, MAX_TILE_ROWS + 1};
    dnn_ctx ctx = plain_ctx();
    rng r = {3};
    for (size_t variant = 0; variant < NARROW_VARIANTS; variant++) {
        for (size_t i = 0; i < full_or_short(deepest, 1); i++) {
            size_t k = 1 + full_or_short(i, random_below(&r, deepest));
            size_t m = RANDOM_ITEM(&r, heights);
            size_t n = 1 + random_below(&r, tile_cols() + 3);
            gemm_spec spec = narrow_spec(&r, variant, m, n, k);
            check_gemm(&spec, &ctx);
        }
    }
}

/* A few lines of int8 are widened, and the others pass them in runs of up to 2048. */
Test(edges, narrow_int8_with_few_rows_or_columns) {
    static const size_t sides[][2] = {{5, 64}, {37, 131}, {70, 66}, {2051, 65}, {6, 2053}};
    dnn_ctx ctx = plain_ctx();
    rng r = {7};
    for (size_t i = 0; i < full_or_short(80, 6) * COUNT(sides); i++) {
        const size_t *side = sides[i % COUNT(sides)];
        const size_t few = 1 + random_below(&r, 2) * random_below(&r, 4);
        const size_t mix = 8 + random_below(&r, 8);
        const size_t variant = mix + random_below(&r, 2) * 2 * NARROW_MIXES; /* unpacked */
        gemm_spec spec = i % 2 ? narrow_spec(&r, variant, few, side[0], side[1])
                               : narrow_spec(&r, variant, side[0], few, side[1]);
        check_gemm(&spec, &ctx);
    }
}

/* The same for 16-bit floats, in every form. Their chains are 2048 long. */
Test(edges, narrow_floats_with_few_rows_or_columns) {
    static const size_t sides[][2] = {{5, 64}, {37, 131}, {70, 17}, {2051, 65}, {9, 4101}};
    rng r = {8};
    for (size_t i = 0; i < full_or_short(120, 6) * COUNT(sides); i++) {
        const size_t *side = sides[i % COUNT(sides)];
        const size_t few = 1 + random_below(&r, 2) * random_below(&r, 4);
        const size_t variant = random_below(&r, 8) + random_below(&r, 3) * NARROW_MIXES;
        const gemm_spec spec = i % 2 ? narrow_spec(&r, variant, few, side[0], side[1])
                                     : narrow_spec(&r, variant, side[0], few, side[1]);
        const dnn_ctx ctx = i % 3 ? plain_ctx() : tiny_cache_ctx();
        check_gemm(&spec, &ctx);
    }
}

/* One or two rows that are long enough to take a packed edge together with the panel before it. */
Test(edges, narrow_and_f32_rows_on_an_odd_panel_and_an_edge) {
    const dnn_ctx ctx = plain_ctx();
    rng r = {9};
    for (size_t i = 0; i < full_or_short(200, 16); i++) {
        const size_t m = 1 + i % 2;
        const size_t n =
            (1 + 2 * random_below(&r, 2)) * tile_cols() + 1 + random_below(&r, tile_cols());
        const size_t k = i % 8 < 6 ? 96 + random_below(&r, 40) : 1100;
        gemm_spec spec = random_below(&r, 2)
                             ? varied_spec(&r, FORM_PACKED, 0, m, n, k)
                             : narrow_spec(&r, NARROW_MIXES + random_below(&r, 8), m, n, k);
        check_gemm(&spec, &ctx);
    }
}

/* Dot products have taller tiles for one vector of columns. */
Test(edges, narrow_every_height_of_one_vector) {
    const dnn_ctx ctx = plain_ctx();
    rng r = {10};
    for (size_t i = 0; i < full_or_short(400, 40); i++) {
        const size_t variant = random_below(&r, 2) * NARROW_MIXES + (i % 3 ? 8 + i % 8 : i % 2);
        const gemm_spec spec =
            narrow_spec(&r, variant, 9 + i % 40, 1 + random_below(&r, vector_lanes()),
                        1 + random_below(&r, 40));
        check_gemm(&spec, &ctx);
    }
}

/* From few rows to many, and with so little room that M, N and K are all cut into blocks. */
static void sweep_narrow_blocks(const dnn_ctx *ctx, rng r) {
    for (size_t i = 0; i < full_or_short((size_t)4 * NARROW_CONTEXT_VARIANTS, 12); i++) {
        size_t m = 1 + random_below(&r, (size_t)9 * MAX_TILE_ROWS);
        size_t n = tile_cols() + 1 + random_below(&r, tile_cols());
        size_t k = 20 + random_below(&r, full_or_short(100, 40));
        size_t variant = full_or_short(i, random_bits(&r)) % NARROW_CONTEXT_VARIANTS;
        gemm_spec spec = narrow_spec(&r, variant, m, n, k);
        check_gemm(&spec, ctx);
    }
}

Test(edges, narrow_blocks_of_tiny_caches) {
    dnn_ctx ctx = tiny_cache_ctx();
    sweep_narrow_blocks(&ctx, (rng){4});
}

Test(edges, narrow_blocks_of_the_smallest_workspace) {
    dnn_ctx ctx = plain_ctx();
    guarded workspace = use_workspace(&ctx, smallest_narrow_workspace(), GUARD_END);
    sweep_narrow_blocks(&ctx, (rng){5});
    guarded_free(&workspace);
}
