/* A seeded call of any routine of dnn_cblas.h, and its check against f64. Every matrix touches a
 * guard page, and whatever a call may not read is NaN. */
#ifndef CBLAS_PRODUCT_H
#define CBLAS_PRODUCT_H

#include "ops/dnn_cblas.h"
#include "support/guarded.h"
#include "support/sweep.h"

typedef enum routine {
    SGEMM,
    FORTRAN_SGEMM,
    BATCH,
    SGEMV,
    SSYRK,
    COMPUTE,
    HGEMM,
    BF16_GEMM,
    DNNL_SGEMM,
    U8S8,
    S8S8,
    ROUTINE_COUNT
} routine;

/* op(X), or a batch of them. A vector is one column, and its ld is its increment. */
typedef struct matrix {
    guarded memory;
    dnn_type type;
    int rows, cols, ld, stride;
    ptrdiff_t first, row_step, col_step;
    guarded packed; /* if cblas_sgemm_compute takes this in its place */
} matrix;

typedef struct product {
    routine routine;
    uint32_t seed;
    CBLAS_LAYOUT layout;
    CBLAS_TRANSPOSE trans_a, trans_b;
    CBLAS_UPLO uplo;
    int m, n, k, count;
    float alpha, beta;
    matrix a, b, c;
    guarded old_c;
    char offsetc;
    int a_offset, b_offset;
    guarded c_offsets;
} product;

/* Draws all but the sizes. sgemv takes no n, and ssyrk no m. */
product new_product(routine r, uint32_t seed, int m, int n, int k);

/* Puts C back as it was, and makes the call. Any thread may do it. */
void run_product(const product *p);

void expect_right(const product *p);
void free_product(product *p);

/* All of those in turn. */
void check_product(routine r, uint32_t seed, int m, int n, int k);

#endif
