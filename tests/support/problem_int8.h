/* The integer side of a problem, for the other problem_*.c files. */
#ifndef SUPPORT_PROBLEM_INT8_H
#define SUPPORT_PROBLEM_INT8_H

#include "support/problem.h"

/* A value of an 8-bit type; if `extreme`, mostly one of its two ends. */
int32_t random_byte(rng *r, dnn_type type, bool extreme);

/* Fills p->quant with those options of the spec that its output allows. */
void open_quant(problem *p, rng *r);

/* One element before its post-ops, which has no error. */
double int8_product(const problem *p, size_t batch, size_t i, size_t j);

/* What an integer C holds for x. */
double int8_output(const problem *p, double x);

#endif
