/* dnn__cblas_int8.h: a private part of dnn_cblas.h. oneDNN's int8 GEMM is the library's, with a
 * sink that applies alpha, beta and an offset in f64.
 *
 * Offers: dnn__cblas_ints, dnn__cblas_run_ints.
 *
 * MIT licence; see LICENSE. */
#ifndef DNN__CBLAS_INT8_H
#define DNN__CBLAS_INT8_H

#include "../dnn_gemm.h"

#endif /* DNN__CBLAS_INT8_H */

#if defined(DNN_IMPLEMENTATION) && !defined(DNN__CBLAS_INT8_IMPLEMENTED)
#define DNN__CBLAS_INT8_IMPLEMENTED

#include "../dnn_gemm.h" /* again, in case DNN_IMPLEMENTATION was defined after the first time */
#include <math.h>

#if defined(__cplusplus) && defined(__GNUC__)
#pragma GCC system_header /* C's designated initialisers are an extension to C++ */
#endif

/* C = alpha * (A - a_zero_point) * (B - b_zero_point) + beta * C + offsets, into s32. */
typedef struct dnn__cblas_ints {
    dnn_type a_type;
    int32_t a_zero_point, b_zero_point;
    float alpha, beta;
    const int32_t *offsets; /* element (i, j) of C gets offsets[i * row_step + j * col_step] */
    size_t row_step, col_step;
} dnn__cblas_ints;

/* To nearest even, and saturated. Adding 1.5 * 2^52 leaves the integer in the low bits, and the
 * bits rise with the value however large it is. */
DNN__INLINE int32_t dnn__cblas_round(double x) {
    const int64_t zero = 0x4338000000000000;
    int64_t bits;
#ifdef __FAST_MATH__ /* which could otherwise add the constant to one term of x */
    x = rint(x);
#endif
    x += 6755399441055744.0;
    memcpy(&bits, &x, sizeof bits);
    bits = bits < zero + INT32_MIN ? zero + INT32_MIN : bits;
    bits = bits > zero + INT32_MAX ? zero + INT32_MAX : bits;
    return (int32_t)(bits - zero);
}

/* An f32 cannot hold these integers, and the vector layer has no f64. But compilers vectorise a
 * loop of fixed length by themselves, so results are scaled in runs of this many. */
enum { DNN__CBLAS_RUN = 16 };

/* Up to one run of a row. `sums` are s32. */
DNN__INLINE void dnn__cblas_scale_run(const dnn__cblas_ints *how, int32_t *c, const void *sums,
                                      const int32_t *offsets, size_t count) {
    int32_t x[DNN__CBLAS_RUN] = {0};
    int32_t old[DNN__CBLAS_RUN] = {0};
    int32_t added[DNN__CBLAS_RUN];
    const double alpha = how->alpha;
    const double beta = how->beta;
    memcpy(x, sums, count * sizeof *x);
    if (beta != 0)
        memcpy(old, c, count * sizeof *c);
    for (size_t j = 0; j < DNN__CBLAS_RUN; j++)
        added[j] = *offsets;
    if (how->col_step)
        memcpy(added, offsets, count * sizeof *offsets);
    for (size_t j = 0; j < DNN__CBLAS_RUN; j++)
        x[j] = dnn__cblas_round(alpha * x[j] + (beta * old[j] + added[j]));
    memcpy(c, x, count * sizeof *c);
}

/* Up to one run down column j of a block, from its row i on. */
static inline void dnn__cblas_scale_column(dnn__cblas_ints how, dnn__matrix c,
                                           const dnn_block *sums, const int32_t *offsets, size_t i,
                                           size_t j) {
    const size_t count = dnn__min(DNN__CBLAS_RUN, sums->rows - i);
    char *first = dnn__matrix_at(c, i, j * sizeof(int32_t)).data;
    int32_t column[DNN__CBLAS_RUN];
    int32_t results[DNN__CBLAS_RUN];
    dnn__close_up((char *)column, (const char *)(sums->data + i * sums->ld + j),
                  sums->ld * sizeof(float), count, sizeof(int32_t));
    if (how.beta != 0)
        dnn__close_up((char *)results, first, c.row_bytes, count, sizeof(int32_t));
    offsets += i * how.row_step + j * how.col_step;
    how.col_step = how.row_step; /* the run goes down */
    dnn__cblas_scale_run(&how, results, column, offsets, count);
    for (size_t r = 0; r < count; r++)
        memcpy(first + r * c.row_bytes, &results[r], sizeof(int32_t));
}

/* Runs go along the rows, unless those would leave most of each empty. */
static inline void dnn__cblas_store_scaled(const dnn__sink *sink, const dnn_block *values) {
    const dnn__cblas_ints how = *(const dnn__cblas_ints *)sink->store_data;
    const dnn_block at = *values;
    const int32_t *offsets = how.offsets + at.row * how.row_step + at.col * how.col_step;
    const dnn__matrix c = dnn__sink_target(sink, at.row, at.col);
    if (at.cols < DNN__CBLAS_RUN / 2 && at.cols < at.rows) {
        for (size_t i = 0; i < at.rows; i += DNN__CBLAS_RUN)
            for (size_t j = 0; j < at.cols; j++)
                dnn__cblas_scale_column(how, c, &at, offsets, i, j);
        return;
    }
    for (size_t i = 0; i < at.rows; i++) {
        int32_t *row = (int32_t *)(void *)(c.data + i * c.row_bytes);
        const float *sums = at.data + i * at.ld;
        const int32_t *own = offsets + i * how.row_step;
        size_t j = 0;
        for (; j + DNN__CBLAS_RUN <= at.cols; j += DNN__CBLAS_RUN)
            dnn__cblas_scale_run(&how, row + j, sums + j, own + j * how.col_step, DNN__CBLAS_RUN);
        if (j < at.cols)
            dnn__cblas_scale_run(&how, row + j, sums + j, own + j * how.col_step, at.cols - j);
    }
}

/* Whether the library's own sink will do: it takes a bias for each column, and would wrap. */
static inline bool dnn__cblas_only_adds_bias(const dnn__cblas_ints *how, size_t n, size_t k) {
    if (how->alpha != 1 || how->beta != 0 || how->row_step || k > INT32_MAX / (255 * 255))
        return false;
    const int32_t room = INT32_MAX - (int32_t)k * 255 * 255;
    return how->col_step ? dnn__all_within(how->offsets, n, -1, -room, room) : !*how->offsets;
}

static inline dnn_status dnn__cblas_run_ints(const dnn_ctx *ctx, dnn_gemm_desc desc,
                                             const dnn__cblas_ints *how, const void *a,
                                             const void *b, void *c) {
    dnn_quant quant = {.a_zero_point = how->a_zero_point, .b_zero_point = how->b_zero_point};
    /* An alpha of 0 skips the product. */
    dnn__gemm_call call = dnn__gemm_call_of(how->alpha != 0 ? 1 : 0, &a, &b, 0, c);
    dnn__gemm g;
    call.quant = &quant;
    desc.a_type = how->a_type;
    desc.c_type = DNN_S32;
    DNN__TRY(dnn__describe_gemm(&g, &dnn__gemm_s8, &desc, &call));
    if (!g.m || !g.n)
        return DNN_OK;
    if (dnn__cblas_only_adds_bias(how, g.n, g.k)) {
        quant.bias = how->col_step ? how->offsets : NULL;
    } else {
        g.sink.store = dnn__cblas_store_scaled;
        g.sink.store_data = how;
    }
    return dnn__run_gemm(ctx, &g);
}

#endif /* DNN_IMPLEMENTATION */
