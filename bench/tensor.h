/* Element types, layout tags and the sizes of tensors. */
#ifndef BENCH_TENSOR_H
#define BENCH_TENSOR_H

#include "problem.h"
#include "util.h"

#include <stdint.h>

/* Dimensions from outermost to innermost, as letters from a. An x stands for those not named.
 * Empty means `any`. */
typedef struct layout_tag {
    char order[MAX_RANK + 1];
} layout_tag;

/* Dimensions or strides, as in 2x3x4. */
typedef struct shape {
    size_t rank, values[MAX_RANK];
} shape;

bool parse_type(const char *name, data_type *type, text *why);
bool parse_tag(const char *name, layout_tag *tag, text *why);

/* Reads a shape and moves *cursor past it. */
bool scan_shape(const char **cursor, shape *out);
void append_shape(text *to, const shape *s);

/* Give strides to a tensor that has its dimensions. Under `any` they are row-major. */
bool lay_out_by_tag(tensor *t, const layout_tag *tag, text *why);
bool lay_out_by_strides(tensor *t, const shape *strides, text *why);

/* The dimensions of `whole` whose bits are set in `mask`, with 1 for the others. */
tensor masked_tensor(const tensor *whole, size_t mask, data_type type);

size_t element_bytes(data_type type);
size_t tensor_elements(const tensor *t);
size_t tensor_bytes(const tensor *t); /* from its first element to its last, gaps included */

/* Dense values in [-1, 1), the same for the same seed. */
void fill_random(const tensor *t, void *data, uint64_t seed);
void fill_unwritten(const tensor *t, void *data); /* NaN */
double load_element(const tensor *t, const void *data, size_t offset);

#endif
