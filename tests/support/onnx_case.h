/* The single-operator cases of Debian's libonnx-testdata, read straight from protobuf's wire
 * format. */
#ifndef SUPPORT_ONNX_CASE_H
#define SUPPORT_ONNX_CASE_H

#include "support/elements.h"
#include "support/guarded.h"

enum { ONNX_MAX_RANK = 6, ONNX_MAX_INPUTS = 9 };

/* Some of the bytes of a file. */
typedef struct wire {
    const unsigned char *at, *end;
} wire;

typedef struct onnx_tensor {
    dnn_type type;
    size_t rank, dims[ONNX_MAX_RANK], count;
    guarded values; /* all zero for an input that the case leaves out */
} onnx_tensor;

typedef struct onnx_case {
    const char *folder;
    onnx_tensor inputs[ONNX_MAX_INPUTS], output; /* in the operator's order */
    wire node;
} onnx_case;

/* Checks each case of this operator among the folders that match a shell pattern, and returns how
 * many there were. Skips the test where the package is missing. */
size_t onnx_each_case(const char *op_type, const char *pattern, void (*check)(const onnx_case *c));

/* Reads an attribute of one integer or several, and returns how many it has; 0 if it is absent. */
size_t onnx_integers(const onnx_case *c, const char *name, size_t *values, size_t capacity);

bool onnx_text_is(const onnx_case *c, const char *name, const char *text);

#endif
