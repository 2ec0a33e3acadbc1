/* Small graphs of one result, for tests that state their own expected values. */
#ifndef SUPPORT_GRAPH_ARRAYS_H
#define SUPPORT_GRAPH_ARRAYS_H

#include "ops/dnn_graph.h"
#include "support/guarded.h"

#define SHAPE(rank, ...) ((dnn_shape){rank, {__VA_ARGS__}})

size_t count_of(const dnn_shape *shape);

/* As element_get and element_set, with s64 and booleans too. */
double array_get(const dnn_array *array, size_t index);
void array_set(dnn_type type, void *data, size_t index, double value);

/* An allocator's state. A graph holds more blocks than a counting_allocator can. */
typedef struct heap_tally {
    size_t fail_at, requests, live;
} heap_tally;

void *tally_allocate(void *user, size_t bytes);
void tally_release(void *user, void *block);

/* A graph, and guarded memory for its inputs and its result. */
typedef struct small_graph {
    dnn_graph *g;
    guarded inputs[4], output;
    size_t input_count;
    dnn_array result;
} small_graph;

small_graph small_graph_new(void);
dnn_tensor *small_input(small_graph *s, dnn_type type, dnn_shape shape, const double *values);

/* Makes y the output, compiles, and returns the status of a run. */
dnn_status small_run(small_graph *s, dnn_tensor *y, bool fused);

/* Runs, checks the result to within the tolerance, and frees the graph. Returns its steps. */
size_t small_check(small_graph *s, dnn_tensor *y, bool fused, dnn_shape shape,
                   const double *expected, double tolerance);
void small_graph_free(small_graph *s);

#endif
