/* The f64 reference, and the comparison of a problem's output with it. */
#include "support/expect.h"
#include "support/problem.h"
#include <float.h>
#include <stdio.h>
#include <stdlib.h>

/* Adds row i of op(A) times column j of op(B) to *sum, and the terms' magnitudes to *size. */
static void add_dot(const problem *p, size_t item, size_t i, size_t j, double *sum, double *size) {
    const dnn_gemm_desc *d = &p->desc;
    const float *a = (const float *)p->memory.a.data + item * p->batch.stride_a;
    const float *b = (const float *)p->memory.b.data + item * p->batch.stride_b;
    for (size_t l = 0; l < d->k; l++) {
        double term = (double)a[d->trans_a ? l * d->lda + i : i * d->lda + l] *
                      b[d->trans_b ? j * d->ldb + l : l * d->ldb + j];
        *sum += term;
        *size += fabs(term);
    }
}

/* In any order of summation, each f32 rounding errs by half an ulp of at most `size`. */
static estimate product(const problem *p, size_t batch, size_t i, size_t j, double old_c) {
    const gemm_spec *s = &p->spec;
    size_t items = s->form == FORM_BATCH ? 1 : s->count;
    double sum = 0, size = 0;
    for (size_t item = batch; item < batch + items; item++)
        add_dot(p, item, i, j, &sum, &size);
    double kept = s->beta != 0 ? s->beta * old_c : 0;
    size = size * fabs((double)s->alpha) + fabs(kept);
    double roundings = (double)(items * s->k + 3);
    return (estimate){s->alpha * sum + kept, roundings * size * FLT_EPSILON / 2};
}

static estimate after_epilogue(const problem *p, size_t batch, size_t i, size_t j, estimate x) {
    for (size_t n = 0; n < p->spec.step_count; n++) {
        const step *s = &p->spec.steps[n];
        const float *operand = p->memory.operands[n].data;
        x = step_apply(s, x, operand ? operand[step_operand_index(s, batch, i, j)] : 0);
    }
    return x;
}

/* Puts the initial value back into each element of c that is right. */
static const char *find_wrong_element(const problem *p, size_t batch, float *c) {
    static char text[128];
    for (size_t i = 0; i < p->spec.m; i++) {
        for (size_t j = 0; j < p->spec.n; j++) {
            size_t at = batch * p->batch.stride_c + i * p->desc.ldc + j;
            estimate x = after_epilogue(p, batch, i, j, product(p, batch, i, j, p->initial_c[at]));
            if (!is_close(c[at], x.value, x.error)) {
                snprintf(text, sizeof text, "C[%u][%u][%u] is %.9g, expected %.9g within %.2g",
                         (unsigned)batch, (unsigned)i, (unsigned)j, c[at], x.value, x.error);
                return text;
            }
            c[at] = p->initial_c[at];
        }
    }
    return NULL;
}

const char *problem_fault(const problem *p) {
    size_t bytes = p->memory.c.bytes, outputs = p->spec.form == FORM_BATCH ? p->spec.count : 1;
    float *c = malloc(bytes + 1);
    EXPECT(c);
    memcpy(c, p->memory.c.data, bytes);
    const char *fault = NULL;
    for (size_t batch = 0; batch < outputs && !fault; batch++)
        fault = find_wrong_element(p, batch, c);
    if (!fault && !same_bytes(c, p->initial_c, bytes))
        fault = "the padding of C was written";
    free(c);
    return fault;
}

bool problem_is_untouched(const problem *p) {
    return same_bytes(p->memory.c.data, p->initial_c, p->memory.c.bytes);
}

const char *problem_text(const problem *p) {
    static const char *const names[FORMS] = {"sgemm",  "gemm", "packed",      "batch",
                                             "reduce", "tiny", "tiny reduce", "inline"};
    static char text[256];
    const gemm_spec *s = &p->spec;
    int length = snprintf(
        text, sizeof text, "%s %c%c %ux%ux%u count %u ld %u %u %u alpha %g beta %g seed %u steps",
        names[s->form], "NT"[s->trans_a], "NT"[s->trans_b], (unsigned)s -> m, (unsigned)s -> n,
        (unsigned)s -> k, (unsigned)s -> count, (unsigned)p -> desc.lda, (unsigned)p->desc.ldb,
        (unsigned)p->desc.ldc, s->alpha, s->beta, (unsigned)s->seed);
    for (size_t i = 0; i < s->step_count; i++)
        length += snprintf(text + length, sizeof text - (size_t)length, " %d", s->steps[i].kind);
    return text;
}

void problem_verify(const problem *p) {
    const char *fault = problem_fault(p);
    cr_assert(!fault, "%s: %s", problem_text(p), fault);
}
