/* dnn_tensor.h: shapes and scalings, and the loops that the operators on whole tensors share. Those
 * operators' headers include it; it needs dnn_gemm.h and the headers under it in the folder above.
 *
 *     dnn_shape image = {4, {1, 224, 224, 3}};
 *
 * Every operator built on it keeps these rules:
 *
 *   - Tensors are dense and row-major unless a descriptor has strides, which count elements.
 *   - An `axis` counts from 0, or from the end if it is negative.
 *   - A tensor may be empty. A pointer that is not followed may be NULL.
 *   - In a function named _bf16 or _f16, each tensor is of that type, or f32 if its type in the
 *     descriptor says so. Arithmetic and post-ops are f32, and a 16-bit result is rounded once.
 *   - To post-ops, a column is the last axis of y, a row is the axis before it, and `batch` counts
 *     the rest. Operators on images number them as a convolution does: image, pixel and channel.
 *   - A result may take the place of an input only where that is stated, and only at the same type
 *     and shape. Otherwise they must not overlap.
 *   - A gradient takes the descriptor of its forward call, and does not read its post-ops.
 *   - The bits of a result do not depend on threads, cache sizes or workspace.
 *   - An operator with no _workspace_size function needs no memory beyond the stack.
 *
 * docs/operators.md says more. MIT licence; see LICENSE. */
#ifndef DNN_TENSOR_H
#define DNN_TENSOR_H

#include "../dnn_gemm.h"

#ifdef __cplusplus
extern "C" {
#endif

#define DNN_MAX_RANK 8

/* Outermost axis first. Rank 0 is one value. */
typedef struct dnn_shape {
    size_t rank;
    size_t dims[DNN_MAX_RANK];
} dnn_shape;

/* The shape to which NumPy broadcasts the two: last axes meet, and a size of 1 stretches. */
DNN__API dnn_status dnn_broadcast(const dnn_shape *a, const dnn_shape *b, dnn_shape *result);

/* A stored value q means scale * (q - zero_point). Scales are finite and above 0, and only s8, u8
 * and s32 have zero points, within their range. */
typedef struct dnn_scaling {
    float scale; /* 0: 1 */
    int32_t zero_point;
    /* For dnn_reorder alone, either may have a value for each index along an axis instead. */
    const float *scales;
    const int32_t *zero_points;
    int axis;
} dnn_scaling;

#ifdef __cplusplus
}
#endif

#endif /* DNN_TENSOR_H */
