/* One GEMM in any of its forms: seeded inputs in guarded read-only memory, a call through the
 * public interface, and a check against a plain f64 reference. */
#ifndef SUPPORT_PROBLEM_H
#define SUPPORT_PROBLEM_H

#include "support/guarded.h"
#include "support/post_steps.h"

typedef enum form {
    FORM_SGEMM,
    FORM_GEMM,
    FORM_PACKED,
    FORM_BATCH,
    FORM_REDUCE,
    CONTEXT_FORMS, /* those above take a context */
    FORM_TINY = CONTEXT_FORMS,
    FORM_TINY_REDUCE,
    FORM_INLINE,
    FORMS
} form;

enum { MAX_STEPS = 5, MAX_TILE_ROWS = 8 };

typedef struct gemm_spec {
    form form;
    dnn_trans trans_a, trans_b;
    size_t m, n, k;
    size_t count; /* products of a batch or a reduction; other forms ignore it */
    float alpha, beta;
    size_t lda, ldb, ldc; /* each is raised to a stored row's length, and then by `padding` */
    size_t padding;
    bool shared_a, shared_b, side_by_side; /* of a batch */
    step steps[MAX_STEPS];                 /* forms with no epilogue ignore them */
    size_t step_count;
    guard_side guard;
    uint32_t seed;
} gemm_spec;

typedef struct problem {
    gemm_spec spec;

    /* The arguments of the call, which a test may spoil. */
    dnn_gemm_desc desc;
    dnn_batch batch;
    dnn_post_op post_ops[MAX_STEPS];
    const float *a, *b, *const *a_terms, *const *b_terms;
    const void *packed;
    size_t packed_size;
    float *c;

    struct {
        guarded a, b, c, a_terms, b_terms, packed, operands[MAX_STEPS];
    } memory;
    float *initial_c; /* NaN if beta is 0, with a marker in the padding */
} problem;

/* The columns of the library's widest tile. */
size_t tile_cols(void);

/* alpha 1, beta 0, two products where the form has several, and the transposes in bits 0 and 1. */
gemm_spec plain_spec(form f, unsigned transposes, size_t m, size_t n, size_t k);

/* The same with every other field drawn at random, but no epilogue. */
gemm_spec varied_spec(rng *r, form f, unsigned transposes, size_t m, size_t n, size_t k);

/* A problem just large enough to be shared among this many threads. */
gemm_spec parallel_spec(form f, unsigned transposes, size_t threads);

void add_step(gemm_spec *spec, rng *r, step_kind kind);
void add_random_steps(gemm_spec *spec, rng *r, size_t count);

void problem_open(problem *p, const gemm_spec *spec);
void problem_close(problem *p);

/* Resets C and makes the call. It never asserts, so any thread may use it. */
dnn_status problem_call(problem *p, const dnn_ctx *ctx);

bool problem_is_untouched(const problem *p);
const char *problem_fault(const problem *p); /* NULL if C is right and its padding intact */
const char *problem_text(const problem *p);  /* both texts last until the next call */

void problem_verify(const problem *p);
void problem_solve(problem *p, const dnn_ctx *ctx);         /* call and verify */
void check_gemm(const gemm_spec *spec, const dnn_ctx *ctx); /* open, solve and close */

/* Whether a call on ctx succeeds and leaves these bits in C. Any thread may use it. */
bool problem_reproduces(problem *p, const dnn_ctx *ctx, const guarded *bits);

/* Solves p on one thread, and returns a copy of C for the caller to free. */
guarded problem_bits(problem *p);

/* A blob of p's weights, which the caller frees. */
guarded problem_pack(const problem *p, const dnn_ctx *ctx, const dnn_layout *layout);

#endif
