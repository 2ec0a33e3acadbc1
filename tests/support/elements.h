/* Elements of every type, read and written with no help from the library. */
#ifndef SUPPORT_ELEMENTS_H
#define SUPPORT_ELEMENTS_H

#include "dnn.h"
#include "support/sweep.h"

size_t element_bytes(dnn_type type);
const char *type_name(dnn_type type);

static inline bool is_half(dnn_type type) { return type == DNN_BF16 || type == DNN_F16; }
static inline bool is_float(dnn_type type) { return type == DNN_F32 || is_half(type); }

/* The range of an integer type. */
int32_t least_value(dnn_type type);
int32_t greatest_value(dnn_type type);

/* Between the bits of an f32 and those of a bf16 or f16. Narrowing is to nearest even. */
uint32_t widen_half(dnn_type type, uint16_t half);
uint16_t narrow_to_half(dnn_type type, uint32_t bits);

/* Storing rounds to a float type; for an integer type the value must be one of its own. */
double element_get(dnn_type type, const void *data, size_t index);
void element_set(dnn_type type, void *data, size_t index, double value);

/* A value of an 8-bit type; if `extreme`, mostly one of its two ends. */
int32_t random_byte(rng *r, dnn_type type, bool extreme);

/* That, or for a float type a value in [-1, 1). */
double random_element(rng *r, dnn_type type, bool extreme);

#endif
