/* The single-operator cases of Debian's libonnx-testdata, read straight from protobuf's wire
 * format. */
#ifndef SUPPORT_ONNX_CASE_H
#define SUPPORT_ONNX_CASE_H

#include "ops/dnn_graph.h"
#include "support/elements.h"
#include "support/guarded.h"

enum { ONNX_MAX_RANK = 6, ONNX_MAX_INPUTS = 9 };

/* Some of the bytes of a file. */
typedef struct wire {
    const unsigned char *at, *end;
} wire;

/* Of the types that the library lacks, f64 is read as f32, bool as u8, and other integers as s32.
 */
typedef struct onnx_tensor {
    dnn_type type;
    size_t rank, dims[ONNX_MAX_RANK], count;
    guarded values; /* all zero for an input that the case leaves out */
} onnx_tensor;

typedef struct onnx_case {
    const char *folder;
    onnx_tensor inputs[ONNX_MAX_INPUTS], output; /* in the operator's order */
    onnx_tensor later_outputs[2];
    size_t input_count, opset;
    wire node, graph;
} onnx_case;

/* Visits each model of one node among the folders that match a shell pattern, with no tensor loaded
 * yet. Skips the test where the package is missing. */
void onnx_each_model(const char *pattern, void (*visit)(onnx_case *c, void *arg), void *arg);
bool onnx_operator_is(const onnx_case *c, const char *op_type);
void onnx_load(onnx_case *c); /* the tensors are freed when the visit ends */
void onnx_convert(onnx_tensor *t, dnn_type type);

/* Loads and checks each of those that has this operator, and returns how many there were. */
size_t onnx_each_case(const char *op_type, const char *pattern, void (*check)(const onnx_case *c));

/* Reads an attribute of one integer or several, and returns how many it has; 0 if it is absent. */
size_t onnx_integers(const onnx_case *c, const char *name, size_t *values, size_t capacity);

/* An attribute's value, or `otherwise` if it is absent. */
int onnx_integer(const onnx_case *c, const char *name, int otherwise);
float onnx_float(const onnx_case *c, const char *name, float otherwise);

bool onnx_text_is(const onnx_case *c, const char *name, const char *text);

/* For cases of any number of nodes. The tensor keeps its own type, which is 0 if the library has no
 * such type; the caller frees its values. */
void onnx_each_folder(const char *pattern, void (*visit)(const char *folder, void *arg), void *arg);
guarded onnx_read_model(const char *folder);
dnn_array onnx_read_array(const char *folder, const char *role, unsigned index, guarded *values);

#endif
