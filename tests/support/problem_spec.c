/* Ways to describe a problem. */
#include "support/expect.h"
#include "support/problem.h"

size_t tile_cols(void) { return dnn_layout_native(DNN_F32).panel; }

gemm_spec plain_spec(form f, unsigned transposes, size_t m, size_t n, size_t k) {
    return (gemm_spec){.form = f,
                       .trans_a = transposes & 1 ? DNN_TRANS : DNN_NO_TRANS,
                       .trans_b = transposes & 2 ? DNN_TRANS : DNN_NO_TRANS,
                       .m = m,
                       .n = n,
                       .k = k,
                       .count = 2,
                       .alpha = 1};
}

gemm_spec varied_spec(rng *r, form f, unsigned transposes, size_t m, size_t n, size_t k) {
    const float alphas[] = {1, 1, -0.75f}, betas[] = {0, 0, 1, -1.5f};
    const size_t paddings[] = {0, 0, 1, 5};
    gemm_spec spec = plain_spec(f, transposes, m, n, k);
    spec.count = 1 + random_below(r, 3);
    spec.alpha = RANDOM_ITEM(r, alphas);
    spec.beta = RANDOM_ITEM(r, betas);
    spec.padding = RANDOM_ITEM(r, paddings);
    spec.shared_a = random_below(r, 4) == 0;
    spec.shared_b = random_below(r, 4) == 0;
    spec.side_by_side = random_below(r, 4) == 0;
    spec.guard = random_below(r, 2) ? GUARD_START : GUARD_END;
    spec.seed = random_bits(r);
    return spec;
}

void add_step(gemm_spec *spec, rng *r, step_kind kind) {
    EXPECT(spec->step_count < MAX_STEPS);
    spec->steps[spec->step_count++] = random_step(r, kind, spec->m, spec->n);
}

void add_random_steps(gemm_spec *spec, rng *r, size_t count) {
    for (size_t i = 0; i < count; i++)
        add_step(spec, r, (step_kind)random_below(r, STEP_KINDS));
}

/* The library gives a thread about 16384 vector operations at least. */
gemm_spec parallel_spec(form f, unsigned transposes, size_t threads) {
    const size_t lanes = dnn_hardware_probe().vector_bytes / sizeof(float), vectors = 13, m = 53;
    size_t k = 20000 * threads / (m * vectors) + 1;
    gemm_spec spec = plain_spec(f, transposes, m, vectors * lanes + 1, k);
    spec.alpha = 0.7f;
    spec.beta = 0.3f;
    return spec;
}
