/* dnn__cblas_gemv.h: a private part of dnn_cblas.h. A matrix by a vector is a GEMM with one column.
 * What BLAS adds is that both vectors may have any step, even a negative one.
 *
 * Offers: dnn__cblas_gemv, dnn__cblas_run_gemv.
 *
 * MIT licence; see LICENSE. */
#ifndef DNN__CBLAS_GEMV_H
#define DNN__CBLAS_GEMV_H

#include "../dnn_gemm.h"

#endif /* DNN__CBLAS_GEMV_H */

#if defined(DNN_IMPLEMENTATION) && !defined(DNN__CBLAS_GEMV_IMPLEMENTED)
#define DNN__CBLAS_GEMV_IMPLEMENTED

#include "../dnn_gemm.h" /* again, in case DNN_IMPLEMENTATION was defined after the first time */
#include "dnn__cblas_threads.h"

#if defined(__cplusplus) && defined(__GNUC__)
#pragma GCC system_header /* C's designated initialisers are an extension to C++ */
#endif

/* y = alpha * A * x + beta * y, checked already. If alpha is 0, A and x are not read. */
typedef struct dnn__cblas_gemv {
    dnn__gemv product; /* x and y point to element 0, which a negative step puts last in memory */
    float *y;
    ptrdiff_t y_step;
    float alpha, beta;
} dnn__cblas_gemv;

/* Takes the sums of some rows to y. */
DNN__INLINE void dnn__cblas_update_y(const dnn__cblas_gemv *job, const float *sums, size_t first,
                                     size_t count) {
    const ptrdiff_t step = job->y_step;
    if (step == 1) {
        dnn__update_run(job->y + first, sums, count, job->alpha, job->beta);
        return;
    }
    float gathered[DNN__GATHER_FLOATS];
    for (size_t done = 0; done < count; done += DNN__GATHER_FLOATS) {
        const ptrdiff_t run = (ptrdiff_t)dnn__min(DNN__GATHER_FLOATS, count - done);
        float *y = job->y + (ptrdiff_t)(first + done) * step;
        for (ptrdiff_t i = 0; job->beta != 0 && i < run; i++)
            gathered[i] = y[i * step];
        dnn__update_run(gathered, sums + done, (size_t)run, job->alpha, job->beta);
        for (ptrdiff_t i = 0; i < run; i++)
            y[i * step] = gathered[i];
    }
}

static inline void dnn__cblas_store_y(const dnn__sink *sink, const dnn_block *values) {
    dnn__cblas_update_y((const dnn__cblas_gemv *)sink->store_data, values->data, values->row,
                        values->rows);
}

/* The usual way is through GEMM's loops, with their tree of sums and their threads. A y that is not
 * dense is reached by way of a stage. */
static inline dnn_status dnn__cblas_gemv_as_gemm(const dnn_ctx *ctx, const void *arg) {
    const dnn__cblas_gemv *job = (const dnn__cblas_gemv *)arg;
    const bool staged = job->y_step != 1;
    dnn__gemm g;
    DNN__TRY(dnn__describe_gemv(&g, &job->product, staged ? 1 : job->alpha, staged ? 0 : job->beta,
                                job->y));
    if (staged) {
        g.sink.output.row_bytes = 0; /* GEMM's addresses in it stay within y */
        g.sink.store = dnn__cblas_store_y;
        g.sink.store_data = job;
    }
    return dnn__run_gemm(ctx, &g);
}

/* A small product, into a y that is not dense. */
DNN__NOINLINE void dnn__cblas_small_gemv(const dnn__cblas_gemv *job) {
    float sums[DNN__TUNE_GEMV_ROWS];
    dnn__run_small_gemv(&job->product, 1, 0, sums);
    dnn__cblas_update_y(job, sums, 0, job->product.rows);
}

DNN__NOINLINE void dnn__cblas_scale_y(const dnn__cblas_gemv *job) {
    const size_t rows = job->product.rows;
    const ptrdiff_t step = job->y_step;
    if (step == 1)
        dnn__scale_output(1, rows, job->beta, job->y, 0);
    for (ptrdiff_t i = 0; step != 1 && i < (ptrdiff_t)rows; i++)
        job->y[i * step] = job->beta != 0 ? job->beta * job->y[i * step] : 0;
}

DNN__INLINE void dnn__cblas_run_gemv(const dnn__cblas_gemv *job) {
    const dnn__gemv *v = &job->product;
    const bool along_k = v->a.k_bytes == sizeof(float);
    const size_t lines = along_k ? v->rows : v->depth;
    const size_t vectors = dnn__divide_up(along_k ? v->depth : v->rows, dnn__lanes());
    const size_t work = dnn__size_mul(lines, vectors * DNN__TUNE_COST_OF_STREAMING);
    if (job->alpha == 0)
        dnn__cblas_scale_y(job);
    else if (v->rows > DNN__TUNE_GEMV_ROWS || v->depth > DNN__TUNE_GEMV_CHAIN ||
             work >= 2 * DNN__TUNE_THREAD_WORK)
        dnn__cblas_run(dnn__cblas_gemv_as_gemm, job, work);
    else if (job->y_step == 1)
        dnn__run_small_gemv(v, job->alpha, job->beta, job->y);
    else
        dnn__cblas_small_gemv(job);
}

#endif /* DNN_IMPLEMENTATION */
