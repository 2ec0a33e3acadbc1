/* What the library allocates, and what it does when it cannot. */
#include "support/contexts.h"
#include "support/expect.h"
#include "support/problem.h"
#include "support/system.h"
#include "support/typed_calls.h"

/* Returns the number of allocations that a call makes when none fails. */
static size_t fail_each_allocation(problem *p, size_t threads) {
    for (size_t refused = 1;; refused++) {
        dnn_ctx ctx = {0};
        backwards_pool pool;
        counting_allocator allocator;
        use_backwards_pool(&ctx, &pool, threads);
        use_counting_allocator(&ctx, &allocator);
        allocator.fail_at = refused;
        dnn_status status = problem_call(p, &ctx);
        EXPECT(allocator.live_blocks == 0);
        if (allocator.requests < refused) {
            EXPECT_OK(status);
            problem_verify(p);
            return allocator.requests;
        }
        EXPECT_STATUS(status, DNN_ERR_NO_MEMORY, "allocation failed");
        EXPECT(problem_is_untouched(p));
    }
}

Test(memory, each_allocation_of_a_gemm_fails_in_turn) {
    for (form f = 0; f < CONTEXT_FORMS; f++) {
        size_t allocations = 0;
        for (unsigned transposes = 0; transposes < 4; transposes += full_or_short(1, 3)) {
            gemm_spec spec = parallel_spec(f, transposes, full_or_short(30, 18));
            problem p;
            problem_open(&p, &spec);
            allocations += fail_each_allocation(&p, 1 + transposes);
            problem_close(&p);
        }
        /* Packed weights may need no scratch; for the rest, none would mean nothing was tested. */
        EXPECT(allocations > 0 || f == FORM_PACKED);
    }
}

/* A depth at which no product runs as a single block on the stack. */
enum { NEEDS_SCRATCH = 515 };

Test(narrow, each_allocation_fails_in_turn) {
    rng r = {1};
    for (size_t i = 0; i < NARROW_CONTEXT_VARIANTS; i += full_or_short(1, 5)) {
        gemm_spec spec = narrow_spec(&r, i, 5 + random_below(&r, 12), 19, NEEDS_SCRATCH);
        problem p;
        problem_open(&p, &spec);
        EXPECT(fail_each_allocation(&p, 1 + i % 3) > 0 || spec.form == FORM_PACKED);
        problem_close(&p);
    }
}

Test(memory, each_allocation_of_a_context_fails_in_turn) {
    size_t threads_before = threads_not_joined();
    size_t refused = 0;
    for (dnn_status status = DNN_ERR_NO_MEMORY; status != DNN_OK;) {
        dnn_ctx ctx = {.threads = 3};
        counting_allocator allocator;
        use_counting_allocator(&ctx, &allocator);
        allocator.fail_at = ++refused;
        dnn_ctx before = ctx;
        status = dnn_ctx_init(&ctx);
        if (allocator.requests >= refused) {
            EXPECT_STATUS(status, DNN_ERR_NO_MEMORY, "allocation failed");
            EXPECT(same_bytes(&ctx, &before, sizeof ctx));
        } else {
            EXPECT_OK(status);
            gemm_spec spec = parallel_spec(FORM_GEMM, 3, 3);
            allocator.fail_at = 0;
            check_gemm(&spec, &ctx);
        }
        dnn_ctx_destroy(&ctx);
        EXPECT(allocator.live_blocks == 0 && threads_not_joined() == threads_before);
    }
    EXPECT(refused > 1);
}

static size_t workspace_for(dnn_type type, const dnn_ctx *ctx, const dnn_gemm_desc *desc) {
    size_t size = SIZE_MAX;
    EXPECT_OK(typed_workspace_size(type, ctx, desc, &size));
    return size;
}

Test(memory, nothing_is_allocated_given_a_workspace) {
    for (unsigned i = 0; i < 4 * CONTEXT_FORMS; i += full_or_short(1, 3)) {
        dnn_ctx ctx = {0};
        backwards_pool pool;
        counting_allocator allocator;
        use_backwards_pool(&ctx, &pool, 1 + i % 3);
        use_counting_allocator(&ctx, &allocator);
        gemm_spec spec = parallel_spec((form)(i / 4), i % 4, full_or_short(7, 2));
        problem p;
        problem_open(&p, &spec);
        size_t size = workspace_for(spec.b_type, &ctx, &p.desc);
        guarded workspace = use_workspace(&ctx, size, i % 2 ? GUARD_START : GUARD_END);
        guarded blob = problem_pack(&p, &ctx, NULL);
        problem_solve(&p, &ctx);
        EXPECT(allocator.requests == 0);
        guarded_free(&blob);
        guarded_free(&workspace);
        problem_close(&p);
    }
}

/* Below the promised size a call may work or be refused, but must do one of them cleanly. */
static size_t count_refusals(const gemm_spec *spec, size_t promised, size_t stride) {
    size_t refusals = 0;
    problem p;
    problem_open(&p, spec);
    guarded bits = problem_bits(&p);
    for (size_t size = 1; size < promised; size += full_or_short(stride, size)) {
        dnn_ctx ctx = plain_ctx();
        guarded workspace = use_workspace(&ctx, size, GUARD_END);
        if (!problem_reproduces(&p, &ctx, &bits)) {
            EXPECT_STATUS(problem_call(&p, &ctx), DNN_ERR_WORKSPACE, "too small");
            EXPECT(problem_is_untouched(&p));
            refusals++;
        }
        guarded_free(&workspace);
    }
    guarded_free(&bits);
    problem_close(&p);
    return refusals;
}

Test(memory, a_small_workspace_works_or_is_refused) {
    size_t refusals = 0;
    for (form f = 0; f < CONTEXT_FORMS; f++) {
        gemm_spec spec = plain_spec(f, 3, 19, tile_cols() + 3, 41);
        spec.beta = 0.5f;
        refusals += count_refusals(&spec, smallest_workspace(), 13);
    }
    EXPECT(refusals > 0);
}

Test(narrow, a_small_workspace_works_or_is_refused) {
    rng r = {2};
    size_t refusals = 0;
    for (size_t i = 0; i < NARROW_CONTEXT_VARIANTS; i += full_or_short(1, 13)) {
        gemm_spec spec = narrow_spec(&r, i, i % 3 ? 3 : 9, tile_cols() + 3, NEEDS_SCRATCH);
        spec.trans_a = DNN_TRANS;
        spec.c_type = spec.b_type; /* either may need scratch */
        refusals += count_refusals(&spec, smallest_narrow_workspace(), 127);
    }
    EXPECT(refusals > 0);
}

Test(memory, scratch_is_bounded_by_the_blocking) {
    const size_t huge = (size_t)1 << (4 * sizeof(size_t) - 3); /* its square is addressable */
    dnn_ctx ctx = {.hardware = {.l1_bytes = 32 << 10, .l2_bytes = 256 << 10, .l3_bytes = 1 << 20}};
    const dnn_type types[] = {DNN_F32, DNN_BF16, DNN_F16, DNN_S8};
    for (unsigned i = 0; i < 32 * COUNT(types); i++) {
        dnn_gemm_desc desc = {.trans_a = i & 1 ? DNN_TRANS : DNN_NO_TRANS,
                              .trans_b = i & 2 ? DNN_TRANS : DNN_NO_TRANS,
                              .m = i & 4 ? huge : 5,
                              .n = i & 8 ? huge : 5,
                              .k = i & 16 ? huge : 5};
        size_t size = workspace_for(types[i / 32], &ctx, &desc);
        cr_assert(size <= 32 << 20, "shape %u wants %lu bytes", i, (unsigned long)size);
    }
}

Test(memory, a_call_allocates_no_more_than_the_size_query_says) {
    for (unsigned i = 0; i < 4 * CONTEXT_FORMS; i += full_or_short(1, 3)) {
        dnn_ctx ctx = i % 3 ? plain_ctx() : tiny_cache_ctx();
        counting_allocator allocator;
        use_counting_allocator(&ctx, &allocator);
        gemm_spec spec = parallel_spec((form)(i / 4), i % 4, full_or_short(7, 2));
        problem p;
        problem_open(&p, &spec);
        EXPECT_OK(problem_call(&p, &ctx));
        cr_assert(allocator.peak_bytes <=
                      workspace_for(spec.b_type, &ctx, &p.desc) + _Alignof(max_align_t),
                  "%s: allocated %lu bytes", problem_text(&p), (unsigned long)allocator.peak_bytes);
        problem_close(&p);
    }
}

/* A workspace that is too small would only shrink the blocks, so this also looks at what a call
 * takes from an allocator. A reduction may take more: the query does not know its count. */
static void check_size_query(const gemm_spec *spec, dnn_ctx ctx) {
    counting_allocator allocator;
    use_counting_allocator(&ctx, &allocator);
    problem p;
    problem_open(&p, spec);
    size_t size = workspace_for(spec->b_type, &ctx, &p.desc);
    EXPECT_OK(problem_call(&p, &ctx));
    cr_assert(allocator.peak_bytes <= size + _Alignof(max_align_t) || spec->form == FORM_REDUCE,
              "%s: took %lu bytes, asked for %lu", problem_text(&p),
              (unsigned long)allocator.peak_bytes, (unsigned long)size);
    guarded bits = guarded_copy(p.c, p.memory.c.bytes, GUARD_END);
    guarded workspace = use_workspace(&ctx, size, spec->guard);
    allocator.requests = 0;
    EXPECT(problem_reproduces(&p, &ctx, &bits) && allocator.requests == 0);
    guarded_free(&workspace);
    guarded_free(&bits);
    problem_close(&p);
}

Test(narrow, the_size_query_is_enough_and_then_nothing_is_allocated) {
    const size_t heights[] = {1, 9, 35, 300, 1100};
    const size_t widths[] = {3, 70, 200};
    const size_t depths[] = {4, 40, 97, 200};
    rng r = {3};
    for (size_t i = 0; i < full_or_short((size_t)4 * NARROW_CONTEXT_VARIANTS, 8); i++) {
        size_t m = heights[random_below(&r, full_or_short(COUNT(heights), 3))];
        size_t n = RANDOM_ITEM(&r, widths);
        size_t k = RANDOM_ITEM(&r, depths);
        gemm_spec spec = narrow_spec(&r, i * 9 % NARROW_CONTEXT_VARIANTS, m, n, k);
        dnn_ctx ctx = plain_ctx();
        backwards_pool pool;
        use_backwards_pool(&ctx, &pool, 1 + i % 3);
        ctx.hardware.l1_bytes = (size_t)512 << random_below(&r, 7);
        ctx.hardware.l2_bytes = ctx.hardware.l1_bytes << random_below(&r, 6);
        check_size_query(&spec, ctx);
    }
}

#ifdef DNN_NO_MALLOC
Test(memory, without_a_heap_a_workspace_is_asked_for) {
    gemm_spec spec = parallel_spec(FORM_SGEMM, 3, 2);
    problem p;
    problem_open(&p, &spec);
    EXPECT_STATUS(problem_call(&p, NULL), DNN_ERR_WORKSPACE, "ctx.workspace is missing");
    EXPECT(problem_is_untouched(&p));
    problem_close(&p);
}
#endif
