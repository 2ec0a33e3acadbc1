/* The library names a function for each type of B. These take the type as an argument. */
#ifndef SUPPORT_TYPED_CALLS_H
#define SUPPORT_TYPED_CALLS_H

#include "dnn_gemm.h"

dnn_status typed_workspace_size(dnn_type type, const dnn_ctx *ctx, const dnn_gemm_desc *desc,
                                size_t *size);
dnn_status typed_pack_size(dnn_type type, const dnn_gemm_desc *desc, const dnn_layout *layout,
                           size_t *size);
dnn_status typed_pack(dnn_type type, const dnn_ctx *ctx, const dnn_gemm_desc *desc,
                      const dnn_layout *layout, const void *b, void *packed, size_t packed_size);

#endif
