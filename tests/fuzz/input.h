/* A fuzzer's bytes, read as arguments. Most bytes give a small and valid value, so that calls get
 * past their checks, and a few give one that is huge or wrong. Past the end, every byte is 0. */
#ifndef FUZZ_INPUT_H
#define FUZZ_INPUT_H

#include "ops/dnn_tensor.h"
#include "support/sweep.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

void open_input(const uint8_t *data, size_t size);
bool input_is_left(void);

size_t take_below(size_t limit); /* which is from 1 to 256 */
bool take_bool(void);
bool rarely(void);
#define TAKE_ITEM(array) ((array)[take_below(COUNT(array))])

/* These give what they say, but not always. */
size_t take_size(size_t most);                  /* from 1 up */
size_t take_optional(size_t most);              /* that, or as often 0 */
size_t take_stride(size_t least);               /* 0, or a little above `least` */
int take_enum(int count);                       /* from 0 up */
int take_axis(size_t rank);                     /* counted from either end */
int32_t take_int(int32_t least, int32_t most);  /* of a range of up to 256 */
float take_real(void);                          /* finite */
float take_positive(void);                      /* or 0, for a default */
dnn_type take_float_type(void);                 /* always f32, bf16 or f16 */
dnn_type take_weight_type(void);                /* always one of those or s8 */
dnn_type take_any_type(void);                   /* but u4 */
dnn_type take_input_type(dnn_type of_function); /* one that such a function takes */
dnn_type take_output_type(dnn_type of_function);
dnn_shape take_shape(size_t least_rank);
dnn_shape take_broadcast_to(const dnn_shape *whole);

/* Arithmetic on sizes, which sticks at SIZE_MAX. */
size_t times(size_t a, size_t b);
size_t plus(size_t a, size_t b);
size_t product(size_t count, const size_t *factors);
#define PRODUCT(...) product(COUNT(((size_t[]){__VA_ARGS__})), (size_t[]){__VA_ARGS__})

/* The elements from a tensor's first to its last. */
size_t span(size_t rank, const size_t *dims, const size_t *strides);

/* These bear any rank and axis; one that the shape lacks is 1 long. */
size_t rank_of(const dnn_shape *shape);
size_t length_of(const dnn_shape *shape, int axis);
size_t elements(const dnn_shape *shape);
size_t elements_without(const dnn_shape *shape, int axis);

static inline size_t or_default(size_t value, size_t usual) { return value ? value : usual; }
static inline dnn_type type_or(dnn_type given, dnn_type usual) { return given ? given : usual; }

#endif
