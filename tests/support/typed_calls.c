#include "support/typed_calls.h"

#define CALL_FOR(type, function, ...)                                                              \
    switch (type) {                                                                                \
    case DNN_BF16: return function##_bf16(__VA_ARGS__);                                            \
    case DNN_F16: return function##_f16(__VA_ARGS__);                                              \
    case DNN_S8: return function##_s8(__VA_ARGS__);                                                \
    default: return function##_f32(__VA_ARGS__);                                                   \
    }

dnn_status typed_workspace_size(dnn_type type, const dnn_ctx *ctx, const dnn_gemm_desc *desc,
                                size_t *size){
    CALL_FOR(type, dnn_gemm_workspace_size, ctx, desc, size)}

dnn_status typed_pack_size(dnn_type type, const dnn_gemm_desc *desc, const dnn_layout *layout,
                           size_t *size){CALL_FOR(type, dnn_gemm_pack_size, desc, layout, size)}

dnn_status typed_pack(dnn_type type, const dnn_ctx *ctx, const dnn_gemm_desc *desc,
                      const dnn_layout *layout, const void *b, void *packed, size_t packed_size) {
    CALL_FOR(type, dnn_gemm_pack, ctx, desc, layout, b, packed, packed_size)
}
