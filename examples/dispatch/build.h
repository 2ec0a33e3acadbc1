/* What the program needs from one ISA's build of the library. */
#ifndef BUILD_H
#define BUILD_H

#include "dnn_gemm.h"

typedef struct build {
    bool (*cpu_supported)(void); /* call nothing else unless this returns true */
    const char *(*isa_name)(void);
    dnn_status (*ctx_init)(dnn_ctx *ctx);
    void (*ctx_destroy)(dnn_ctx *ctx);
    dnn_status (*gemm)(const dnn_ctx *ctx, const dnn_gemm_desc *desc, float alpha, const float *a,
                       const float *b, float beta, float *c);
} build;

extern const build build_avx512, build_avx2, build_sse2;

#endif
