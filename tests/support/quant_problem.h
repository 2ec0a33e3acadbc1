/* A product with group-quantised weights, on seeded inputs, and its f64 reference. */
#ifndef SUPPORT_QUANT_PROBLEM_H
#define SUPPORT_QUANT_PROBLEM_H

#include "ops/dnn_quant.h"
#include "support/guarded.h"
#include "support/post_steps.h"

/* Two sizes of code, without and with zero points, in three sizes of group. */
enum { QUANT_FORMATS = 12 };

/* Every field of the format is explicit. */
dnn_qgemm_desc quant_desc(unsigned format, size_t m, size_t n, size_t k);

/* Columns in a panel of this build. */
size_t quant_panel(void);

typedef struct quant_spec {
    dnn_qgemm_desc desc; /* without post-ops */
    float alpha, beta;
    bool a_on_grid; /* each group of A is exact in 8 bits, so quantize_a has nothing to round */
    step steps[2];
    size_t step_count;
    uint32_t seed;
} quant_spec;

quant_spec plain_quant_spec(unsigned format, size_t m, size_t n, size_t k);

/* The inputs are read-only, and each touches a guard page. */
typedef struct quant_problem {
    quant_spec spec;
    size_t groups;
    guarded codes, scales, zero_points, packed, a, first_c, operands[2];
} quant_problem;

void quant_open(quant_problem *p, const quant_spec *spec);
void quant_close(quant_problem *p);

/* Weight (j, at) as the source arrays give it. */
double quant_weight(const quant_problem *p, size_t j, size_t at);

/* The caller frees each result. */
guarded quant_blob_buffer(const dnn_qgemm_desc *desc, const dnn_layout *layout);
guarded quant_pack(const quant_problem *p, const dnn_ctx *ctx, const dnn_layout *layout);
guarded quant_run(const quant_problem *p, const dnn_ctx *ctx);
guarded quant_all_rows(const guarded *packed);

/* Holds each element of C to the bounds of docs/quant.md, and its padding to what it was. */
void quant_expect_right(const quant_problem *p, const guarded *c);

/* Opens, runs, compares and closes. */
void check_quant(const quant_spec *spec, const dnn_ctx *ctx);

#endif
