/* A new kernel needs a descriptor and nothing else. The mocks of mocks.h go through GEMM's checks,
 * planner, loops, sink and blobs, and must agree with a reference, with the same bits on every
 * context. Unlike other tests, this one uses the library's private names. */
#define DNN_IMPLEMENTATION
#include "dnn_gemm.h"

#include "descriptors/mocks.h"
#include "support/contexts.h"
#include "support/elements.h"
#include "support/expect.h"

enum { MOST_TERMS = 70 };

/* Neither is an f32. */
static const double wide_factors[2][2] = {{1 + 0x1p-40, 0}, {-0.1, 0.3}};

typedef struct mock_case {
    const dnn__gemm_type *type;
    uint32_t seed;
    dnn_gemm_desc desc;
    size_t batch, terms;
    bool packed, has_beta;
    bool has_epilogue; /* for f64 a stage and a store, and otherwise a bias and a user's post-op */
    guarded a, b, bias, old_c, blob;
} mock_case;

/* ---- Problems -------------------------------------------------------------------------------- */

static const dnn__kernel *kernel_of(const dnn__gemm_type *type) {
    return type->choose_kernel(NULL);
}
static bool is_wide(const mock_case *x) { return x->type == &wide_type; }
static size_t bytes_of(dnn_type type) {
    return type == MOCK_F64 ? sizeof(double) : element_bytes(type);
}

static double value_at(dnn_type type, const void *data, size_t index) {
    return type == MOCK_F64 ? ((const double *)data)[index] : element_get(type, data, index);
}

static guarded random_values(rng *r, dnn_type type, size_t count) {
    guarded values = guarded_new(count * bytes_of(type), r->state % 2 ? GUARD_END : GUARD_START);
    for (size_t i = 0; i < count; i++) {
        if (type == MOCK_F64)
            ((double *)values.data)[i] = random_float(r) / 3.0;
        else
            element_set(type, values.data, i, random_float(r));
    }
    guarded_make_read_only(&values);
    return values;
}

/* The elements from one matrix to the next. */
static size_t a_stride(const dnn_gemm_desc *d) { return (d->trans_a ? d->k : d->m) * d->lda; }
static size_t b_stride(const dnn_gemm_desc *d) { return (d->trans_b ? d->n : d->k) * d->ldb; }
static size_t c_stride(const dnn_gemm_desc *d) { return d->m * d->ldc; }

/* B in the kernel's own panels. f64 has no dnn_type that a blob could store, so it gets no header.
 */
static guarded pack_weights(const mock_case *x) {
    const dnn__kernel *kernel = kernel_of(x->type);
    const dnn__codec *codec = x->type->codecs[0];
    const dnn_gemm_desc *d = &x->desc;
    const dnn_layout layout = {(uint32_t)kernel->nr, (uint32_t)kernel->k_group};
    size_t size = dnn__round_up(d->n, kernel->nr) * d->k * codec->bytes;
    if (!is_wide(x))
        EXPECT_OK(dnn__gemm_pack_size(codec, d, &layout, &size));
    guarded blob = guarded_new(size, GUARD_END);
    const dnn__view b = {codec,
                         x->b.data,
                         d->k,
                         d->n,
                         (d->trans_b ? 1 : d->ldb) * codec->bytes,
                         (d->trans_b ? d->ldb : 1) * codec->bytes};
    if (is_wide(x))
        kernel->pack_b(blob.data, kernel->nr * d->k * codec->bytes, &b);
    else
        EXPECT_OK(dnn__gemm_pack(NULL, codec, kernel->pack_b, d, &layout, b.data, blob.data, size));
    guarded_make_read_only(&blob);
    return blob;
}

/* Draws all but the sizes. */
static mock_case new_case(const dnn__gemm_type *type, uint32_t seed, size_t m, size_t n, size_t k,
                          size_t terms) {
    const dnn_type of_b = type->codecs[0]->type;
    rng r = {seed};
    mock_case x = {
        type, seed, {.m = m, .n = n, .k = k, .a_type = of_b, .c_type = of_b}, .terms = terms};
    dnn_gemm_desc *d = &x.desc;
    d->trans_a = random_below(&r, 2) ? DNN_TRANS : DNN_NO_TRANS;
    d->trans_b = random_below(&r, 2) ? DNN_TRANS : DNN_NO_TRANS;
    d->lda = (d->trans_a ? m : k) + random_below(&r, 3) / 2;
    d->ldb = (d->trans_b ? k : n) + random_below(&r, 3) / 2;
    d->ldc = n + random_below(&r, 2);
    if (of_b == DNN_BF16 && random_below(&r, 3))
        d->c_type = DNN_F32;
    x.packed = terms == 1 && random_below(&r, 3) == 0;
    x.batch = terms == 1 && !x.packed && random_below(&r, 4) == 0 ? 3 : 1;
    x.has_beta = random_below(&r, 2);
    x.has_epilogue = random_below(&r, 2);
    x.a = random_values(&r, of_b, x.batch * terms * a_stride(d));
    x.b = random_values(&r, of_b, x.batch * terms * b_stride(d));
    x.old_c = random_values(&r, d->c_type, x.batch * c_stride(d));
    x.bias = random_values(&r, DNN_F32, n);
    if (x.packed)
        x.blob = pack_weights(&x);
    return x;
}

static void free_case(mock_case *x) {
    guarded_free(&x->a);
    guarded_free(&x->b);
    guarded_free(&x->bias);
    guarded_free(&x->old_c);
    guarded_free(&x->blob);
}

/* ---- Running --------------------------------------------------------------------------------- */

/* A user's post-op may run anything, so the unit must be off. Either epilogue negates its values.
 */
static void negate(const dnn_post_op *op, const dnn_block *block) {
    (void)op;
    require(!unit_is_on);
    for (size_t i = 0; i < block->rows; i++)
        for (size_t j = 0; j < block->cols; j++)
            block->data[i * block->ld + j] *= -1;
}

static const dnn_post_def negation = {.apply = negate};

static void store_negated(const dnn__sink *sink, const dnn_block *values) {
    const dnn__matrix from = dnn__matrix_of(values->data, values->ld * sizeof(float));
    const dnn__matrix to = dnn__sink_target(sink, values->row, values->col);
    for (size_t i = 0; i < values->rows; i++)
        for (size_t j = 0; j < values->cols; j++)
            *f64_at(to, i, j) = -*f64_at(from, i, j);
}

static double factor_of(const mock_case *x, size_t which) {
    const double factor = wide_factors[x->has_beta][which];
    return is_wide(x) ? factor : (float)factor;
}

/* Describes the problem as the entry points do, and hands it to `run`. */
typedef dnn_status runner(const dnn_ctx *ctx, dnn__gemm *g);

static guarded run_case(const mock_case *x, const dnn_ctx *ctx, runner *run) {
    const dnn_post_op post_ops[] = {dnn_post_bias(x->bias.data), {.def = &negation}};
    const size_t bytes = x->type->codecs[0]->bytes;
    guarded c = guarded_copy(x->old_c.data, x->old_c.bytes, GUARD_END);
    dnn_gemm_desc desc = x->desc;
    const void *a[MOST_TERMS];
    const void *b[MOST_TERMS];
    for (size_t t = 0; t < x->terms; t++) {
        a[t] = (const char *)x->a.data + t * a_stride(&desc) * bytes;
        b[t] = (const char *)x->b.data + t * b_stride(&desc) * bytes;
    }
    dnn__gemm_call call = dnn__gemm_call_of((float)factor_of(x, 0), a, x->packed ? NULL : b,
                                            (float)factor_of(x, 1), c.data);
    call.terms = x->terms;
    call.batch = (dnn_batch){x->batch, a_stride(&desc), b_stride(&desc), c_stride(&desc)};
    if (x->packed && is_wide(x))
        call.packed_b = (dnn__panels){x->blob.data, WIDE_NR * bytes, WIDE_NR * desc.k * bytes, 0};
    else if (x->packed)
        EXPECT_OK(dnn__use_blob(&call, x->type, &desc, x->blob.data, x->blob.bytes));
    desc.post_ops = post_ops;
    desc.post_op_count = x->has_epilogue && !is_wide(x) ? COUNT(post_ops) : 0;
    dnn__gemm g;
    EXPECT_OK(dnn__describe_gemm(&g, x->type, &desc, &call));
    g.sink.exact_factors = wide_factors[x->has_beta];
    if (x->has_epilogue && is_wide(x))
        g.sink.store = store_negated;
    const dnn_status status = run(ctx, &g);
    cr_assert(status == DNN_OK, "seed %u: %s", x->seed, dnn_status_text(status));
    cr_assert(breaches == 0 && begins == ends, "seed %u: a kernel's contract was broken", x->seed);
    return c;
}

/* ---- Checking -------------------------------------------------------------------------------- */

static void expect_element(const mock_case *x, const void *c, size_t batch, size_t i, size_t j) {
    const dnn_gemm_desc *d = &x->desc;
    const size_t at = batch * c_stride(d) + i * d->ldc + j;
    const double old = value_at(d->c_type, x->old_c.data, at);
    double sum = 0;
    double size = 2; /* of the old value and the bias */
    for (size_t t = batch; j < d->n && t < batch + x->terms; t++) {
        for (size_t p = 0; p < d->k; p++) {
            const size_t in_a = t * a_stride(d) + (d->trans_a ? p * d->lda + i : i * d->lda + p);
            const size_t in_b = t * b_stride(d) + (d->trans_b ? j * d->ldb + p : p * d->ldb + j);
            const double product =
                value_at(d->a_type, x->a.data, in_a) * value_at(d->a_type, x->b.data, in_b);
            sum += product;
            size += fabs(product);
        }
    }
    double expected = factor_of(x, 0) * sum + factor_of(x, 1) * old;
    if (x->has_epilogue && j < d->n)
        expected = is_wide(x) ? -expected : -(expected + value_at(DNN_F32, x->bias.data, j));
    const double rounding = d->c_type == DNN_BF16 ? fabs(expected) / 256 : 0;
    const double tolerance = size * (is_wide(x) ? 4e-15 : 1e-6) + rounding;
    const double actual = value_at(d->c_type, c, at);
    cr_assert(j < d->n ? is_close(actual, expected, tolerance) : actual == old,
              "seed %u, %zu x %zu x %zu: element (%zu, %zu, %zu) is %.17g, expected %.17g", x->seed,
              d->m, d->n, d->k, batch, i, j, actual, expected);
}

static void expect_right(const mock_case *x, const guarded *c) {
    for (size_t batch = 0; batch < x->batch; batch++)
        for (size_t i = 0; i < x->desc.m; i++)
            for (size_t j = 0; j < x->desc.ldc; j++)
                expect_element(x, c->data, batch, i, j);
}

/* Against the reference, and then against itself on small caches, workspaces and threads. Returns
 * the most tasks that a job was cut into. */
static size_t check_case(mock_case x, const dnn_ctx *pooled) {
    dnn_ctx contexts[] = {plain_ctx(), tiny_cache_ctx(), plain_ctx(),
                          plain_ctx(), tiny_cache_ctx(), *pooled};
    backwards_pool many, few;
    guarded least = use_workspace(&contexts[2], 4096, GUARD_END);
    guarded small = use_workspace(&contexts[4], 40000, GUARD_START);
    use_backwards_pool(&contexts[3], &many, 64);
    use_backwards_pool(&contexts[4], &few, 3);
    guarded c = run_case(&x, &contexts[0], dnn__run_gemm);
    expect_right(&x, &c);
    for (size_t i = 1; i < COUNT(contexts); i++) {
        guarded again = run_case(&x, &contexts[i], dnn__run_gemm);
        cr_assert(same_bytes(again.data, c.data, c.bytes), "seed %u: other bits on context %zu",
                  x.seed, i);
        guarded_free(&again);
    }
    guarded_free(&c);
    guarded_free(&least);
    guarded_free(&small);
    free_case(&x);
    return many.most_tasks;
}

/* Edges of tiles and groups, blocks, sums of products, and every level of the tree. */
static void check_shapes(const dnn__gemm_type *type) {
    static const size_t edges[] = {1, 2, 3, 4, 5, 6, 7, 13, 31, 32, 33, 64, 65};
    /* m, n, k and terms. Threads must share each, and the first two only along K. */
    static const size_t large[][4] = {
        {1, 1, 70001, 1},  {1, 1, 1101, MOST_TERMS}, {3, 35, 70001, 1}, {9, 37, 30, MOST_TERMS},
        {33, 40, 2100, 1}, {270, 70, 90, 1},         {5, 700, 300, 1}};
    dnn_ctx pooled = plain_ctx();
    rng r = {1};
    start_pool(&pooled, 3);
    for (uint32_t seed = 1; seed <= full_or_short(400, 100); seed++) {
        const size_t m = RANDOM_ITEM(&r, edges);
        const size_t n = RANDOM_ITEM(&r, edges);
        const size_t k = seed % 40 ? RANDOM_ITEM(&r, edges) * (seed % 5 ? 1 : 4) : 0;
        check_case(new_case(type, seed, m, n, k, seed % 7 ? 1 : 3), &pooled);
    }
    for (uint32_t i = 0; i < full_or_short(8, 2) * COUNT(large); i++) {
        const size_t *size = large[i % COUNT(large)];
        const mock_case x = new_case(type, 1000 + i, size[0], size[1], size[2], size[3]);
        cr_assert(check_case(x, &pooled) > 1, "seed %u ran on one thread", x.seed);
    }
    dnn_ctx_destroy(&pooled);
    EXPECT((begins > 0) || !kernel_of(type)->begin);
}

Test(descriptors, f64) { check_shapes(&wide_type); }
Test(descriptors, a_matrix_unit) { check_shapes(&matrix_type); }
Test(descriptors, dot_products_along_k) { check_shapes(&dots_type); }

/* The problem as one block of any depth, which is how operators without a loop over K come in. */
static dnn_status run_whole(const dnn_ctx *ctx, dnn__gemm *g) {
    const dnn__kernel *kernel = kernel_of(g->type);
    const size_t row_bytes = dnn__round_up(g->k, kernel->k_group) * kernel->a_bytes;
    const dnn__view a = dnn__view_of_term(&g->a, 0, 0);
    guarded packed = guarded_new(g->m * row_bytes, GUARD_END);
    const dnn__rows rows = {packed.data, row_bytes, kernel->a_bytes};
    dnn__block block =
        dnn__block_of(g->m, g->n, g->k, rows, g->packed_b, dnn__sink_target(&g->sink, 0, 0));
    (void)ctx;
    block.sink = &g->sink;
    kernel->pack_a(packed.data, row_bytes, &a);
    begin_unit();
    dnn__whole_product(kernel, &block, NULL);
    end_unit();
    guarded_free(&packed);
    return DNN_OK;
}

Test(descriptors, a_whole_product_has_the_bits_of_gemm) {
    static const dnn__gemm_type *const types[] = {&wide_type, &matrix_type, &dots_type};
    const dnn_ctx ctx = plain_ctx();
    for (uint32_t seed = 0; seed < 12; seed++) {
        mock_case x = new_case(types[seed % 3], seed, 70, 37, 2500, 1);
        x.batch = 1;
        x.has_epilogue = false;
        if (!x.packed)
            x.blob = pack_weights(&x);
        x.packed = true;
        guarded blocked = run_case(&x, &ctx, dnn__run_gemm);
        guarded whole = run_case(&x, &ctx, run_whole);
        expect_right(&x, &whole);
        cr_assert(same_bytes(whole.data, blocked.data, whole.bytes), "seed %u", seed);
        guarded_free(&blocked);
        guarded_free(&whole);
        free_case(&x);
    }
}

/* An operator that sums by itself hands its sums to the sink from within a task. */
Test(descriptors, sums_in_memory_meet_a_post_op_with_the_unit_off) {
    const dnn_post_op post_op = {.def = &negation};
    float sums[] = {1, 2, 3};
    float c[COUNT(sums)];
    const dnn__result result = {
        .output = {&dnn__f32_codec, (char *)c, 1, COUNT(c), sizeof c, sizeof *c},
        .batches = 1,
        .alpha = 2,
        .epilogue = {&post_op, 1}};
    dnn__sink sink;
    EXPECT_OK(dnn__float_sink(&sink, &result));
    begin_unit();
    dnn__sink_sums(&matrix_kernel, &sink, dnn__matrix_of(sums, sizeof sums),
                   (dnn__span){0, 1, 0, COUNT(sums)});
    end_unit();
    EXPECT(breaches == 0 && same_bytes(c, (float[]){-2, -4, -6}, sizeof c));
}

Test(descriptors, a_blob_must_have_its_kernels_layout) {
    mock_case x = new_case(&matrix_type, 1, 1, 40, 40, 1);
    dnn__gemm_call call = dnn__gemm_call_of(1, NULL, NULL, 0, NULL);
    guarded blob = pack_weights(&x);
    size_t size;
    EXPECT_STATUS(dnn__use_blob(&call, &dnn__gemm_bf16, &x.desc, blob.data, blob.bytes),
                  DNN_ERR_PACKED_LAYOUT, "laid out");
    EXPECT_OK(dnn_repack_size(blob.data, blob.bytes, NULL, &size));
    guarded native = guarded_new(size, GUARD_END);
    EXPECT_OK(dnn_repack(blob.data, blob.bytes, NULL, native.data, size));
    EXPECT_STATUS(dnn__use_blob(&call, &matrix_type, &x.desc, native.data, size),
                  DNN_ERR_PACKED_LAYOUT, "laid out");
    guarded_free(&native);
    guarded_free(&blob);
    free_case(&x);
}
