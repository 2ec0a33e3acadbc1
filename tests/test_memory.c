/* What the library allocates, and what it does when it cannot. */
#include "support/contexts.h"
#include "support/expect.h"
#include "support/problem.h"
#include "support/system.h"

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
            gemm_spec spec = parallel_spec(f, transposes, full_or_short(30, 2));
            problem p;
            problem_open(&p, &spec);
            allocations += fail_each_allocation(&p, 1 + transposes);
            problem_close(&p);
        }
        /* Packed weights may need no scratch; for the rest, none would mean nothing was tested. */
        EXPECT(allocations > 0 || f == FORM_PACKED);
    }
}

Test(memory, each_allocation_of_a_context_fails_in_turn) {
    size_t threads_before = threads_not_joined(), refused = 0;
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

static size_t workspace_for(const dnn_ctx *ctx, const dnn_gemm_desc *desc) {
    size_t size = SIZE_MAX;
    EXPECT_OK(dnn_gemm_workspace_size_f32(ctx, desc, &size));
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
        size_t size = workspace_for(&ctx, &p.desc);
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
Test(memory, a_small_workspace_works_or_is_refused) {
    size_t refusals = 0;
    for (form f = 0; f < CONTEXT_FORMS; f++) {
        gemm_spec spec = plain_spec(f, 3, 19, tile_cols() + 3, 41);
        spec.beta = 0.5f;
        problem p;
        problem_open(&p, &spec);
        guarded bits = problem_bits(&p);
        for (size_t size = 1; size < smallest_workspace(); size += full_or_short(13, size)) {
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
    }
    EXPECT(refusals > 0);
}

Test(memory, scratch_is_bounded_by_the_blocking) {
    const size_t huge = (size_t)1 << (4 * sizeof(size_t) - 3); /* its square is addressable */
    dnn_ctx ctx = {.hardware = {.l1_bytes = 32 << 10, .l2_bytes = 256 << 10, .l3_bytes = 1 << 20}};
    for (unsigned i = 0; i < 32; i++) {
        dnn_gemm_desc desc = {.trans_a = i & 1 ? DNN_TRANS : DNN_NO_TRANS,
                              .trans_b = i & 2 ? DNN_TRANS : DNN_NO_TRANS,
                              .m = i & 4 ? huge : 5,
                              .n = i & 8 ? huge : 5,
                              .k = i & 16 ? huge : 5};
        size_t size = workspace_for(&ctx, &desc);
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
        cr_assert(allocator.peak_bytes <= workspace_for(&ctx, &p.desc) + _Alignof(max_align_t),
                  "%s: allocated %lu bytes", problem_text(&p), (unsigned long)allocator.peak_bytes);
        problem_close(&p);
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
