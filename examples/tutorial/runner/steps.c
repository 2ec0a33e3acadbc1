/* The table of steps, and the one copy of dnn.h that gives them threads. */
#define DNN_IMPLEMENTATION
#include "runner.h"

const step steps[STEP_COUNT] = {
    {"naive", gemm_naive},
    {"loop order", gemm_loop_order},
    {"register tile", gemm_register_tile},
    {"vectors", gemm_vectors},
    {"cache blocking", gemm_cache_blocking},
    {"packing", gemm_packing},
    {"threads", gemm_threads},
};
