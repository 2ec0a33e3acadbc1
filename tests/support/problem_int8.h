/* The integer side of a problem, for the support files of GEMM and convolution. */
#ifndef SUPPORT_PROBLEM_INT8_H
#define SUPPORT_PROBLEM_INT8_H

#include "support/problem.h"

/* Those options of the spec that its output allows. The caller frees the arrays. */
dnn_quant random_quantisation(const gemm_spec *s, rng *r, guarded arrays[QUANT_ARRAYS]);

/* A sum of products in column j, with its bias and scaling, which have no error. */
double int8_scaled(const dnn_quant *q, int64_t products, size_t j, bool through_f32);

/* That, for one element of a GEMM. */
double int8_product(const problem *p, size_t batch, size_t i, size_t j);

/* What an integer output holds for x. */
double int8_output(dnn_type type, const dnn_quant *q, double x);

#endif
