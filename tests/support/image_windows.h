/* Pooling and resampling in f64. Both make each output from a window that is the product of a run
 * of inputs along each axis. */
#ifndef SUPPORT_IMAGE_WINDOWS_H
#define SUPPORT_IMAGE_WINDOWS_H

#include "support/image_case.h"

typedef struct axis_window {
    size_t first, step, count; /* the inputs that it holds */
    size_t divisor;
    double first_weight, later_weight;
} axis_window;

typedef struct window_map {
    images x, y;
    axis_window (*window)(const void *desc, size_t axis, size_t output);
    const void *desc;
    bool maximum;   /* or else a weighted sum over the divisors */
    double padding; /* stands for each tap that the divisors count beyond the inputs */
} window_map;

/* `sources` may be NULL, or gets the pixel of each first maximum. Both are laid out as m->y. */
void map_windows(const window_map *m, const double *x, double *y, double *sources);

/* dx is the gradient of the sum of y * dy, and its gaps are unwritten. */
void expect_window_gradient(tensor_case *c, const window_map *m, operand *x, const operand *dy,
                            const operand *dx);

#endif
