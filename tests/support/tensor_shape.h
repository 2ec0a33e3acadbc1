/* Shapes and strides, drawn at random and worked out without the library. */
#ifndef SUPPORT_TENSOR_SHAPE_H
#define SUPPORT_TENSOR_SHAPE_H

#include "ops/dnn_tensor.h"
#include "support/sweep.h"

size_t shape_count(const dnn_shape *shape);

/* From 1 to `most`, and often close to a number of vectors or to a staging run of 1024. */
size_t random_length(rng *r, size_t most);

/* Of up to `count` elements; or if `filled`, of that many to twice as many. */
dnn_shape random_shape(rng *r, size_t least_rank, size_t count, bool filled);

/* One that broadcasts to `shape`. */
dnn_shape random_part(rng *r, const dnn_shape *shape);

/* A shape as [outer][length][inner], and the axis as a caller might name it. */
typedef struct axis_split {
    size_t outer, length, inner, index;
    int axis;
} axis_split;

axis_split split_at(const dnn_shape *shape, size_t index);
axis_split random_axis(rng *r, const dnn_shape *shape);

/* Where line `line` of the outer * inner along the axis starts. */
static inline size_t line_start(const axis_split *s, size_t line) {
    return line / s->inner * s->length * s->inner + line % s->inner;
}

/* Where the elements of a shape lie, and how many places that spans. */
typedef struct placement {
    dnn_shape shape;
    size_t strides[DNN_MAX_RANK], span;
} placement;

placement dense_placement(const dnn_shape *shape);

/* With gaps, perhaps with the axes in another order, and if `may_repeat` with strides of 0. */
placement random_placement(rng *r, const dnn_shape *shape, bool may_repeat);

placement broadcast_placement(const placement *p, const dnn_shape *whole);

/* The place of the element that is number `index` in row-major order. */
size_t place_of(const placement *p, size_t index);

void random_order(rng *r, size_t count, size_t *order);

#endif
