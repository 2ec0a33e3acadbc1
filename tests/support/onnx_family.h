/* Runs every ONNX case of a table of operators, checks its output, and reports what was left out.
 */
#ifndef SUPPORT_ONNX_FAMILY_H
#define SUPPORT_ONNX_FAMILY_H

#include "ops/dnn_tensor.h"
#include "support/onnx_case.h"

typedef struct onnx_operator {
    const char *op_type;
    void (*run)(onnx_case *c, int variant, void *y);
    int variant;
    bool keeps_types; /* otherwise the inputs and y are f32, whatever the case has */
} onnx_operator;

/* Cases are left out by name, before they run, so that none can be for failing. */
typedef struct onnx_omission {
    const char *part_of_name;
    const char *reason; /* NULL: it is large, and only a short run leaves it out */
} onnx_omission;

typedef struct onnx_family {
    const char *name, *pattern;
    size_t least;                   /* the cases in version 1.12, with those left out */
    const onnx_operator *operators; /* each list ends with an all-zero row */
    const onnx_omission *omissions;
} onnx_family;

void onnx_run_family(const onnx_family *family);

/* Floats are measured against the largest value; all else, NaN included, must be the same. */
void onnx_expect(const onnx_case *c, const onnx_tensor *expected, dnn_type type,
                 const void *actual);

dnn_shape onnx_shape(const onnx_tensor *t);

static inline void *onnx_input(const onnx_case *c, size_t i) { return c->inputs[i].values.data; }

#define ONNX_OK(c, call) expect_status(call, DNN_OK, "success", __LINE__, (c)->folder)

#endif
