/* dnn.h: what every kernel stands on. Status codes, element types, the hardware descriptor, the
 * context with its threads and memory, the choice of ISA, and the portable back end.
 *
 *     #define DNN_IMPLEMENTATION            // in one file of the program
 *     #include "dnn.h"
 *
 *     dnn_ctx ctx = {.threads = 4};         // 0: every usable core
 *     dnn_status status = dnn_ctx_init(&ctx);
 *     if (status != DNN_OK)
 *         puts(dnn_status_text(status));
 *     ...                                   // pass &ctx to operators, from any number of threads
 *     dnn_ctx_destroy(&ctx);
 *
 * Define any of these before the first dnn header:
 *
 *     DNN_IMPLEMENTATION  compile the library into this file
 *     DNN_STATIC          the same, but private to this file: unused code vanishes, and one
 *                         program can hold builds for several ISAs
 *     DNN_NO_THREADS      no pthreads and no atomics
 *     DNN_NO_MALLOC       no malloc: memory is the context's workspace or allocator
 *     DNN_NO_SIMD         the portable back end, whatever the compiler's flags allow
 *
 * The compiler's flags choose the ISA (-march=native, say). Link with -pthread -lm.
 * Names that start dnn__ or DNN__, and fields that end in an underscore, are private.
 *
 * MIT licence; see LICENSE. */
#ifndef DNN_H
#define DNN_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define DNN_VERSION_MAJOR 0
#define DNN_VERSION_MINOR 1
#define DNN_VERSION_PATCH 0
#define DNN_VERSION_STRING "0.1.0"

#if defined(DNN_STATIC) && !defined(DNN_IMPLEMENTATION)
#define DNN_IMPLEMENTATION
#endif

#ifdef DNN_STATIC
#define DNN__API static inline
#else
#define DNN__API extern
#endif

#ifdef __cplusplus
extern "C" {
#endif

/* ---- Status ---------------------------------------------------------------------------------- */

/* A call that returns anything but DNN_OK has written nothing. New codes go at the end. */
#define DNN__STATUSES(X)                                                                           \
    X(DNN_OK, "success")                                                                           \
    X(DNN_ERR_NO_MEMORY, "out of memory: an allocation failed")                                    \
    X(DNN_ERR_WORKSPACE, "ctx.workspace is missing or too small for this call")                    \
    X(DNN_ERR_NULL_CTX, "ctx is NULL")                                                             \
    X(DNN_ERR_CTX_THREADS, "ctx.threads is above DNN_MAX_THREADS")                                 \
    X(DNN_ERR_CTX_NOT_STARTED, "ctx.threads is above 1 with no pool: call dnn_ctx_init first")     \
    X(DNN_ERR_CTX_STARTED, "ctx is already initialised")                                           \
    X(DNN_ERR_CTX_ALLOCATOR, "ctx.allocator needs both allocate and release")                      \
    X(DNN_ERR_NULL_DESC, "desc is NULL")                                                           \
    X(DNN_ERR_NULL_RESULT, "the pointer that receives the result is NULL")                         \
    X(DNN_ERR_NULL_TASK, "task is NULL")                                                           \
    X(DNN_ERR_NULL_A, "a is NULL")                                                                 \
    X(DNN_ERR_NULL_B, "b is NULL")                                                                 \
    X(DNN_ERR_NULL_C, "c is NULL")                                                                 \
    X(DNN_ERR_NULL_BATCH, "batch is NULL")                                                         \
    X(DNN_ERR_NULL_PACKED, "packed is NULL")                                                       \
    X(DNN_ERR_TRANS_A, "trans_a is neither DNN_NO_TRANS nor DNN_TRANS")                            \
    X(DNN_ERR_TRANS_B, "trans_b is neither DNN_NO_TRANS nor DNN_TRANS")                            \
    X(DNN_ERR_LDA, "lda is shorter than a row of a")                                               \
    X(DNN_ERR_LDB, "ldb is shorter than a row of b")                                               \
    X(DNN_ERR_LDC, "ldc is shorter than a row of c")                                               \
    X(DNN_ERR_OVERFLOW_A, "the size of a overflows the address space")                             \
    X(DNN_ERR_OVERFLOW_B, "the size of b overflows the address space")                             \
    X(DNN_ERR_OVERFLOW_C, "the size of c overflows the address space")                             \
    X(DNN_ERR_STRIDE_C, "batch.stride_c makes the outputs overlap")                                \
    X(DNN_ERR_IN_PLACE, "the output is also an input")                                             \
    X(DNN_ERR_POST_OP, "post_ops is NULL, or holds a post-op with no definition")                  \
    X(DNN_ERR_POST_OP_OPERAND, "a post-op's operand is NULL")                                      \
    X(DNN_ERR_POST_OP_OVERFLOW, "the strides of a post-op's operand overflow the address space")   \
    X(DNN_ERR_LAYOUT, "layout has a panel or k_group that is 0 or too large")                      \
    X(DNN_ERR_PACKED_ALIGNMENT, "packed is not aligned to 4 bytes")                                \
    X(DNN_ERR_PACKED_SIZE, "packed_size is too small: the blob or its buffer is truncated")        \
    X(DNN_ERR_PACKED_MAGIC, "packed does not hold packed weights in this byte order")              \
    X(DNN_ERR_PACKED_VERSION, "packed was written by a newer version of the library")              \
    X(DNN_ERR_PACKED_HEADER, "the header of packed is damaged")                                    \
    X(DNN_ERR_PACKED_DATA, "the weights in packed are damaged")                                    \
    X(DNN_ERR_PACKED_TYPE, "packed holds weights of another type or operator")                     \
    X(DNN_ERR_PACKED_SHAPE, "packed holds weights of another shape than desc gives")               \
    X(DNN_ERR_PACKED_LAYOUT, "packed is laid out for another build: convert it with dnn_repack")

#define DNN__STATUS_CODE(code, text) code,
typedef enum dnn_status { DNN__STATUSES(DNN__STATUS_CODE) } dnn_status;

/* A constant sentence that names the argument at fault. Never NULL. */
DNN__API const char *dnn_status_text(dnn_status status);

/* ---- Element types --------------------------------------------------------------------------- */

/* Packed weights store these values, so they never change. */
typedef enum dnn_type { DNN_F32 = 0 } dnn_type;

/* ---- Hardware -------------------------------------------------------------------------------- */

/* The ISA of this build: "avx512", "avx2", "sse2", "neon", "sve", "rvv" or "portable". Later
 * versions may append to these names, so compare the start. */
DNN__API const char *dnn_isa_name(void);

/* Whether this CPU has every extension that the compiler's flags allowed this build to use. Safe
 * to call on a CPU that does not, from a file built with plain flags. */
DNN__API bool dnn_cpu_supported(void);

/* Bits of dnn_hardware.features. */
enum {
    DNN_CPU_SSE2 = 1 << 0,
    DNN_CPU_AVX2 = 1 << 1, /* with FMA */
    DNN_CPU_F16C = 1 << 2,
    DNN_CPU_AVX_VNNI = 1 << 3,
    DNN_CPU_AVX512 = 1 << 4, /* F, DQ, BW and VL */
    DNN_CPU_AVX512_VNNI = 1 << 5,
    DNN_CPU_AVX512_BF16 = 1 << 6,
    DNN_CPU_NEON = 1 << 7,
    DNN_CPU_ARM_DOTPROD = 1 << 8,
    DNN_CPU_ARM_I8MM = 1 << 9,
    DNN_CPU_ARM_BF16 = 1 << 10,
    DNN_CPU_SVE = 1 << 11,
    DNN_CPU_RVV = 1 << 12
};

/* The first three fields report; the others steer blocking and threading. They change speed and
 * scratch sizes, never a result. */
typedef struct dnn_hardware {
    const char *isa;     /* dnn_isa_name() */
    size_t vector_bytes; /* the width of one vector register in this build */
    uint64_t features;   /* DNN_CPU_* bits that this CPU has, used by this build or not */
    size_t l1_bytes;     /* level 1 data cache of one core */
    size_t l2_bytes;     /* level 2 cache of one core */
    size_t l3_bytes;     /* last-level cache, all of it */
    size_t cores;        /* usable by this thread, after affinity and cgroup quota */
} dnn_hardware;

/* Asks the CPU and the system. Where they do not tell, gives the ISA's usual values. */
DNN__API dnn_hardware dnn_hardware_probe(void);

/* ---- Context --------------------------------------------------------------------------------- */

#define DNN_MAX_THREADS 1024

typedef void dnn_task_fn(void *arg, size_t index);

/* Does `for (i = 0; i < count; i++) task(arg, i);` on any threads and in any order, and returns
 * when all are done. The library's tasks never wait on one another. */
typedef void dnn_parallel_for_fn(void *pool, size_t count, dnn_task_fn *task, void *arg);

/* Used in place of malloc and free, only on threads that call the library. Blocks must be aligned
 * as malloc's are. */
typedef struct dnn_allocator {
    void *(*allocate)(void *user, size_t bytes); /* NULL when there is no memory */
    void (*release)(void *user, void *block);
    void *user;
} dnn_allocator;

/* Threads and memory for operators. Zero means the default in every field, and a NULL context is
 * an all-zero one: the calling thread, malloc, and the ISA's usual cache sizes.
 *
 * dnn_ctx_init is needed only to probe the hardware or start the bundled pool. A copy of a context
 * shares its pool, so callers can each have their own workspace; destroy only the original. */
typedef struct dnn_ctx {
    size_t threads;                    /* the most that one call may use, the caller included */
    dnn_parallel_for_fn *parallel_for; /* your own pool, in place of the bundled one */
    void *pool;                        /* its first argument */
    dnn_allocator allocator;
    /* Given a workspace, operators allocate nothing, and shrink their blocks to fit it. It needs
     * no alignment and serves one call at a time. */
    void *workspace;
    size_t workspace_size;
    dnn_hardware hardware; /* set a field to override it */
    struct dnn__shared *shared_;
} dnn_ctx;

/* Fills the zero fields of ctx->hardware by probing, sets a zero ctx->threads to the usable cores
 * and, unless ctx->parallel_for is set, starts the bundled pool. If the system refuses a thread,
 * ctx->threads is lowered to those that run. It becomes 1 where there can be no pool: under
 * DNN_NO_THREADS, or DNN_NO_MALLOC without an allocator.
 *
 * The pool serves one call at a time; other calls, nested ones and those of a forked child run on
 * their own thread. Idle workers spin for a fraction of a millisecond, then sleep. */
DNN__API dnn_status dnn_ctx_init(dnn_ctx *ctx);

/* Stops the pool, frees what the context holds, and zeroes it. No call may be using it. */
DNN__API void dnn_ctx_destroy(dnn_ctx *ctx);

/* `for (i = 0; i < count; i++) task(arg, i);` on the context's threads, each of which takes the
 * caller's floating-point mode while it works. */
DNN__API dnn_status dnn_parallel_for(const dnn_ctx *ctx, size_t count, dnn_task_fn *task,
                                     void *arg);

#ifdef __cplusplus
}
#endif
#endif
