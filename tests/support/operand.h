/* A tensor in guarded memory beside its values in f64, which are all that a reference sees. An
 * element that was never set is NaN in both. */
#ifndef SUPPORT_OPERAND_H
#define SUPPORT_OPERAND_H

#include "elements.h"
#include "guarded.h"
#include "sweep.h"

typedef struct operand {
    dnn_type type;
    size_t count;
    void *data; /* NULL in an all-zero operand, which stands for one that is left out */
    double *values;
    guarded memory, shadow;
} operand;

operand operand_new(dnn_type type, size_t count);
operand operand_random(rng *r, dnn_type type, size_t count, double scale);
operand operand_like(const operand *x); /* unset, and left out if x is */
void operand_set(operand *x, size_t index, double value);
void operand_seal(operand *x);  /* makes it read-only */
void operand_reset(operand *x); /* its memory, but not its values */
void operand_free(operand *x);

/* Memory agrees with the values, within tolerance * max(1, |value|), and is unwritten elsewhere. */
void expect_values(const operand *x, double tolerance, const char *name, const char *problem);

/* `grad` is the gradient of loss(arg) with respect to x's values: along a random direction, it
 * gives the slope that central differences do. Where x is unset it must be 0 or unwritten. */
void expect_gradient(rng *r, operand *x, const operand *grad, double (*loss)(void *arg), void *arg,
                     const char *name, const char *problem);

/* The sum of products over the elements that are set in `weights`. */
double operand_dot(const operand *x, const operand *weights);

/* A hash of the memory, continued from `hash`. */
uint32_t operand_bits(const operand *x, uint32_t hash);

#endif
