/* Compiled once for each ISA, with its flags and -DBUILD_NAME=build_avx2, say. DNN_STATIC keeps
 * each copy of the library private, and leaves out whatever the table does not reach. */
#define DNN_STATIC
#include "build.h"

const build BUILD_NAME = {.cpu_supported = dnn_cpu_supported,
                          .isa_name = dnn_isa_name,
                          .ctx_init = dnn_ctx_init,
                          .ctx_destroy = dnn_ctx_destroy,
                          .gemm = dnn_gemm_f32};
