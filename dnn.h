/* dnn.h: what every kernel stands on. Status codes, element types, the hardware descriptor, the
 * context with its threads and memory, post-ops, the choice of ISA, and the portable back end.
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
 *
 * What holds in every header:
 *
 *   - An operator is dnn_NAME_TYPE(ctx, desc, inputs, results). TYPE is that of the weights or, if
 *     it has none, of the data. A function without one serves every type.
 *   - Beside it stand, where it needs them, _workspace_size, _grad, and for weights that are used
 *     again _pack_size, _pack and _packed. A function named X_from_Y takes X first.
 *   - Write a descriptor with designated initialisers, since later versions add fields at its end.
 *     Zero means the default; an `axis` or GEMM's `beta`, where it is a value, is an argument.
 *   - Shapes and strides count elements, and the size of a blob or a buffer counts bytes.
 *   - Names that start dnn__ or DNN__, and fields that end in an underscore, are private. The rest
 *     stay as they are in every later version, though an enum may gain values.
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
    X(DNN_ERR_PACKED_LAYOUT, "packed is laid out for another build: convert it with dnn_repack")   \
    X(DNN_ERR_NULL_DATA, "the source or the destination is NULL")                                  \
    X(DNN_ERR_OVERFLOW_COUNT, "count overflows the address space")                                 \
    X(DNN_ERR_TYPE, "type is not one that this call takes")                                        \
    X(DNN_ERR_A_TYPE, "desc.a_type cannot be multiplied by weights of this type")                  \
    X(DNN_ERR_C_TYPE, "desc.c_type is not an output type for weights of this type")                \
    X(DNN_ERR_ZERO_POINT,                                                                          \
      "a zero point is outside its type's range, or set for a type without one")                   \
    X(DNN_ERR_CLAMP, "quant.clamp is not an ascending pair within an 8-bit c_type")                \
    X(DNN_ERR_SCALE, "a scale is not finite")                                                      \
    X(DNN_ERR_ROUNDING, "quant.rounding is neither DNN_ROUND_TWICE nor DNN_ROUND_ONCE")            \
    X(DNN_ERR_MULTIPLIER, "quant needs both multipliers, from 0 up, and shifts, from -31 to 30")   \
    X(DNN_ERR_MULTIPLIER_MIX, "quant.multipliers rule out scales, post-ops and f32 output")        \
    X(DNN_ERR_GROUP_SIZE, "group is not 32, 64 or 128, or for GGUF blocks not 32")                 \
    X(DNN_ERR_NULL_SCALES, "scales is NULL")                                                       \
    X(DNN_ERR_WEIGHT_RANGE, "a weight is not finite, or too large for an f16 scale")               \
    X(DNN_ERR_INDEX, "an index is beyond the last row")                                            \
    X(DNN_ERR_NULL_X, "x, or its gradient, is NULL")                                               \
    X(DNN_ERR_NULL_Y, "y, or its gradient, is NULL")                                               \
    X(DNN_ERR_NULL_WEIGHTS, "weights is NULL")                                                     \
    X(DNN_ERR_CHANNELS, "desc.in_channels or desc.out_channels is 0, or above 2^31 - 1")           \
    X(DNN_ERR_GROUPS, "desc.groups does not divide the channels")                                  \
    X(DNN_ERR_KERNEL, "desc.kernel is 0 on an axis that desc uses, or on all")                     \
    X(DNN_ERR_IN_SIZE, "desc.in_size is empty, or it and another array differ in their axes")      \
    X(DNN_ERR_AXIS_LIMIT, "an axis, with its padding, stride and dilation, is too long")           \
    X(DNN_ERR_NO_OUTPUT, "no output is left: check desc.in_size, kernel, dilation and padding")    \
    X(DNN_ERR_OUTPUT_PADDING, "desc.output_padding is set, but desc.transposed is not")            \
    X(DNN_ERR_FORMAT, "desc.format, x_format or y_format is not a dnn_format")                     \
    X(DNN_ERR_WEIGHT_ORDER, "desc.weight_order is not one that this call takes")                   \
    X(DNN_ERR_LDX, "desc.ldx is less than the channels of x, or than a row of it")                 \
    X(DNN_ERR_LDY, "desc.ldy is less than the channels of y, or than a row of it")                 \
    X(DNN_ERR_OVERFLOW_X, "the size of x overflows the address space")                             \
    X(DNN_ERR_OVERFLOW_Y, "the size of y overflows the address space")                             \
    X(DNN_ERR_OVERFLOW_WEIGHTS, "the size of the weights overflows the address space")             \
    X(DNN_ERR_X_TYPE, "desc.x_type is not an input type of this call")                             \
    X(DNN_ERR_Y_TYPE, "desc.y_type is not an output type of this call")                            \
    X(DNN_ERR_PATH, "desc.path is unknown, or cannot take this geometry or type")                  \
    X(DNN_ERR_PACKED_PATH, "packed is for a path that desc.path or the geometry rules out")        \
    X(DNN_ERR_BATCH_NORM, "norm lacks a mean or a variance, or variance + epsilon is not above 0") \
    X(DNN_ERR_HEADS, "desc.heads is 0, or kv_heads does not divide it")                            \
    X(DNN_ERR_HEAD_SIZE, "desc.head_size is 0, or it or v_size is above 65536")                    \
    X(DNN_ERR_LENGTH_LIMIT, "desc.q_length or desc.kv_length is above 2^30")                       \
    X(DNN_ERR_LENGTHS, "the length of a sequence is above desc.kv_length or desc.steps")           \
    X(DNN_ERR_CAUSAL, "desc.causal is not a dnn_causal")                                           \
    X(DNN_ERR_Q_TYPE, "desc.q_type is neither f32 nor the type of k and v")                        \
    X(DNN_ERR_OUT_TYPE, "desc.out_type is neither f32 nor the type of k and v")                    \
    X(DNN_ERR_MASK_TYPE, "desc.mask.type is not u8, f32, bf16 or f16")                             \
    X(DNN_ERR_NULL_QKV, "q, k or v is NULL")                                                       \
    X(DNN_ERR_NULL_OUT, "out, or its gradient, is NULL")                                           \
    X(DNN_ERR_STRIDES, "the strides of a result make its rows overlap")                            \
    X(DNN_ERR_OVERFLOW_TENSOR, "the size of a tensor overflows the address space")                 \
    X(DNN_ERR_ROTARY_SIZE, "rotary_size is 0, odd, or above head_size")                            \
    X(DNN_ERR_ROTARY_BASE, "base is not from 1 to 1e30")                                           \
    X(DNN_ERR_PAIRING, "desc.pairing is not a dnn_rotary_pairing")                                 \
    X(DNN_ERR_POSITION, "a position is not below desc.table_rows")                                 \
    X(DNN_ERR_NULL_TABLE, "table is NULL")                                                         \
    X(DNN_ERR_CELL, "desc.cell is not a dnn_rnn_cell")                                             \
    X(DNN_ERR_DIRECTION, "desc.direction is not a dnn_rnn_direction")                              \
    X(DNN_ERR_RNN_SIZE, "input_size or hidden_size is 0, or a size or layers is too large")        \
    X(DNN_ERR_DATA_TYPE, "desc.data_type is neither f32 nor the type of float weights")            \
    X(DNN_ERR_NOT_LSTM, "only an LSTM has a cell state, peepholes or a projection")                \
    X(DNN_ERR_PROJECTION, "weights has a projection, but desc.projection_size is 0")               \
    X(DNN_ERR_AUGRU, "an AUGRU needs io.attention, and no other cell takes it")                    \
    X(DNN_ERR_NULL_IO, "io is NULL")                                                               \
    X(DNN_ERR_SAVED, "saved is NULL, or smaller than dnn_rnn_saved_size_f32 gives")                \
    X(DNN_ERR_RANK, "a shape is NULL, or its rank is above DNN_MAX_RANK or too low")               \
    X(DNN_ERR_AXIS, "an axis is not one that the shape has")                                       \
    X(DNN_ERR_BROADCAST, "the shapes cannot be broadcast together")                                \
    X(DNN_ERR_KIND, "desc.op, kind, alignment or log is not one that this call takes")             \
    X(DNN_ERR_PARAMETER, "desc.scale, p, epsilon, least, size, alpha, beta or k is out of range")  \
    X(DNN_ERR_NO_POST_OPS, "this call takes no post-ops")                                          \
    X(DNN_ERR_NO_GRADIENT, "desc.post_ops is not one function whose gradient this call knows")     \
    X(DNN_ERR_SCALING, "a scale is not finite and above 0, or this call cannot take it")           \
    X(DNN_ERR_ORDER, "desc.order does not name each axis once")                                    \
    X(DNN_ERR_AXIS_LENGTH, "the axis, window or image is empty, or too long for this call")        \
    X(DNN_ERR_CONCAT_LENGTHS, "desc.lengths is NULL, or does not add up to the axis of y")         \
    X(DNN_ERR_STATISTICS,                                                                          \
      "a mean or a variance, given or saved, is NULL without the other, or needed")                \
    X(DNN_ERR_NULL_INDICES, "indices is NULL")                                                     \
    X(DNN_ERR_NULL_MASK, "mask is NULL")                                                           \
    X(DNN_ERR_DENSE, "this call takes no strides")                                                 \
    X(DNN_ERR_NULL_GRAPH, "graph is NULL")                                                         \
    X(DNN_ERR_GRAPH_STATE, "the graph is not yet compiled, or already is")                         \
    X(DNN_ERR_GRAPH_TENSOR, "a tensor is not one of this graph, or not one that can serve here")   \
    X(DNN_ERR_GRAPH_SHAPE, "the shapes or types of the inputs of a node do not suit it")           \
    X(DNN_ERR_GRAPH_CYCLE, "a node depends on its own result")                                     \
    X(DNN_ERR_GRAPH_UNBOUND, "a tensor of the graph has no producer or no data")                   \
    X(DNN_ERR_GRAPH_LIMIT, "the graph has too many nodes")                                         \
    X(DNN_ERR_ARENA, "arena is NULL, or smaller than the graph needs")                             \
    X(DNN_ERR_TILE_LAYOUT, "layout is not a dnn_tile_layout")                                      \
    X(DNN_ERR_TABLE, "a table needs an 8-bit result, and post-ops without operands")               \
    X(DNN_ERR_SOFT_CAP, "desc.soft_cap is negative or out of range, or is set for a gradient")     \
    X(DNN_ERR_ADAPTIVE, "desc.out_size has a window or padding, or is uneven for a gradient")      \
    X(DNN_ERR_NULL_MODEL, "model is NULL")                                                         \
    X(DNN_ERR_GRAPH_DATA, "a shape depends on the data of an input: use dnn_model_run")            \
    X(DNN_ERR_MODEL_FILE, "the model's file is damaged, or not of this format")                    \
    X(DNN_ERR_MODEL_UNSUPPORTED, "the model needs an operator, type or option that is missing")

#define DNN__STATUS_CODE(code, text) code,
typedef enum dnn_status { DNN__STATUSES(DNN__STATUS_CODE) } dnn_status;

/* A constant sentence that names the argument at fault. Never NULL. */
DNN__API const char *dnn_status_text(dnn_status status);

/* ---- Element types --------------------------------------------------------------------------- */

/* Packed weights store these values, so they never change. */
typedef enum dnn_type {
    DNN_TYPE_DEFAULT = 0, /* in a descriptor: the type in the name of the function */
    DNN_F32 = 1,
    DNN_BF16 = 2,
    DNN_F16 = 3,
    DNN_S32 = 4,
    DNN_S8 = 5,
    DNN_U8 = 6,
    DNN_U4 = 7,
    DNN_S64 = 8,  /* this and the next are for graphs alone */
    DNN_BOOL = 9, /* a byte that is 0 or 1 */
    DNN__S16 = 127
} dnn_type;

/* How images lie in memory. */
typedef enum dnn_format {
    DNN_CHANNELS_LAST = 0, /* [batch][pixels][channels]: NHWC */
    DNN_CHANNELS_FIRST = 1 /* [batch][channels][pixels]: NCHW */
} dnn_format;

/* The bits of a bfloat16 and of an IEEE half. */
typedef uint16_t dnn_bf16;
typedef uint16_t dnn_f16;

/* Convert `count` values, which must not overlap. Widening is exact. Narrowing rounds to nearest
 * even under the default rounding mode, overflows to infinity, and keeps subnormals and NaN. */
DNN__API dnn_status dnn_bf16_from_f32(dnn_bf16 *to, const float *from, size_t count);
DNN__API dnn_status dnn_f16_from_f32(dnn_f16 *to, const float *from, size_t count);
DNN__API dnn_status dnn_f32_from_bf16(float *to, const dnn_bf16 *from, size_t count);
DNN__API dnn_status dnn_f32_from_f16(float *to, const dnn_f16 *from, size_t count);

/* ---- Hardware -------------------------------------------------------------------------------- */

/* The ISA of this build: "avx512", "avx2", "sse2", "neon", "sve", "rvv" or "portable". Later
 * versions may append to these names, so compare the start. */
DNN__API const char *dnn_isa_name(void);

/* How this build multiplies matrices of a type, for logs and tests; docs/precision.md lists the
 * names. "none" for a type that it does not multiply. */
DNN__API const char *dnn_kernel_name(dnn_type type);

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

/* The first three fields report; the others may steer blocking and threading. They change speed and
 * scratch sizes, never a result. */
typedef struct dnn_hardware {
    const char *isa;     /* dnn_isa_name() */
    size_t vector_bytes; /* the width of one vector register in this build */
    uint64_t features;   /* DNN_CPU_* bits that this CPU has, used by this build or not */
    size_t l1_bytes;     /* level 1 data cache of one core */
    size_t l2_bytes;     /* level 2 cache of one core, or its share of one */
    size_t l3_bytes;     /* last-level cache, all of it */
    size_t cores;        /* usable by this thread, after affinity and cgroup quota */
} dnn_hardware;

/* Asks the system and the CPU. Where they do not tell, gives the ISA's usual values. A thread that
 * OpenMP has pinned to one of its places may use the cores of all of them. */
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
 * their own thread. Idle workers spin for a fraction of a millisecond, then sleep. They take no
 * signal but those of their own faults, and do not keep the process alive after pthread_exit in
 * main. A caller that is cancelled finishes its work on the pool first. */
DNN__API dnn_status dnn_ctx_init(dnn_ctx *ctx);

/* Stops the pool, frees what the context holds, and zeroes it. No call may be using it. */
DNN__API void dnn_ctx_destroy(dnn_ctx *ctx);

/* `for (i = 0; i < count; i++) task(arg, i);` on the context's threads, each of which takes the
 * caller's floating-point mode while it works. The exceptions that they raise, other than
 * FE_INEXACT, are raised in the caller. */
DNN__API dnn_status dnn_parallel_for(const dnn_ctx *ctx, size_t count, dnn_task_fn *task,
                                     void *arg);

/* ---- Post-ops -------------------------------------------------------------------------------- */

/* A piece of the output, still in cache, for a post-op to change in place. */
typedef struct dnn_block {
    float *data; /* element (i, j) of the block is data[i * ld + j] */
    size_t ld, rows, cols;
    size_t batch, row, col; /* where data[0] lies in the whole output */
} dnn_block;

typedef struct dnn_post_op dnn_post_op;

/* What a post-op does. To add your own, point a dnn_post_op at a constant {.apply = ...}. apply
 * sees each output element once, in blocks of any shape, on several threads at a time. */
typedef struct dnn_post_def {
    void (*apply)(const dnn_post_op *op, const dnn_block *block);
    bool has_operand; /* operators then check the operand and its strides */
    /* The library's own can also read the block from elsewhere, which spares a copy. */
    void (*apply_from_)(const dnn_post_op *op, const dnn_block *block, const float *from,
                        size_t ld);
    /* And a few have a role that lets the kernels do them in registers. */
    unsigned char role_;
    dnn_type operand_type_;
} dnn_post_def;

/* One step of an epilogue. Output element (batch, i, j) meets
 * operand[batch * batch_stride + i * row_stride + j * col_stride], so a stride of 0 broadcasts. */
struct dnn_post_op {
    const dnn_post_def *def;
    const void *operand;
    size_t batch_stride, row_stride, col_stride;
    float params[2];
};

/* Each gives a step that replaces x as shown, and passes NaN on. For errors, docs/operators.md. */
DNN__API dnn_post_op dnn_post_bias(const float *bias);      /* x + bias[j] */
DNN__API dnn_post_op dnn_post_scale(float scale);           /* x * scale */
DNN__API dnn_post_op dnn_post_relu(void);                   /* max(x, 0) */
DNN__API dnn_post_op dnn_post_leaky_relu(float slope);      /* x < 0 ? x * slope : x */
DNN__API dnn_post_op dnn_post_clamp(float low, float high); /* min(max(x, low), high) */
DNN__API dnn_post_op dnn_post_sigmoid(void);                /* 1 / (1 + exp(-x)) */
DNN__API dnn_post_op dnn_post_tanh(void);                   /* tanh(x) */
DNN__API dnn_post_op dnn_post_silu(void);                   /* x * sigmoid(x) */
DNN__API dnn_post_op dnn_post_gelu_erf(void);               /* x * (1 + erf(x / sqrt(2))) / 2 */
DNN__API dnn_post_op dnn_post_gelu_tanh(void);              /* its usual tanh approximation */

/* x + operand and x * operand, with the strides of dnn_post_op. To add C itself, use beta. */
DNN__API dnn_post_op dnn_post_add(const float *operand, size_t batch_stride, size_t row_stride,
                                  size_t col_stride);
DNN__API dnn_post_op dnn_post_mul(const float *operand, size_t batch_stride, size_t row_stride,
                                  size_t col_stride);

/* x + scale * (operand - zero_point), for an operand of f32, bf16, f16, s8 or u8. Any other type
 * gives a step with no definition. */
DNN__API dnn_post_op dnn_post_residual(dnn_type type, const void *operand, float scale,
                                       float zero_point, size_t batch_stride, size_t row_stride,
                                       size_t col_stride);

#ifdef __cplusplus
}
#endif

/* =================================================================================================
 * The rest of this file is private. Chapters 1 to 4 are seen by every file, for the kernels that
 * compile into the caller. The others are the implementation.
 *
 *      1  The vector layer        the contract that each ISA fulfils, and the portable back end
 *      2  Tiles of registers      a block of sums that the compiler keeps in vectors
 *      3  The tuning table        every number that was chosen by measuring
 *      4  Views and sums          a typed, strided matrix, and the tree of a long sum
 *      5  Basics                  statuses, sizes that cannot overflow, and conversions
 *      6  The system              usable CPUs, caches and memory
 *      7  The pool                the bundled threads
 *      8  Contexts                their scratch, and parallel loops on them
 *      9  The scheduler           cuts an operator into tasks, and gives each its buffers
 *     10  Vector maths            exp, activations, and fixed-point arithmetic
 *     11  Codecs                  converting and transposing views
 *     12  Blobs                   the stored form of packed weights
 *     13  Post-ops                the steps of an epilogue, as they work in memory
 *
 * Each chapter opens with the private names that it offers to other headers.
 * ============================================================================================== */

/* =================================================================================================
 * 1. The vector layer
 *
 * Offers: DNN__API, DNN__ASSUME, DNN__INLINE, DNN__UNROLL, DNN__ROLLED, DNN__NOINLINE,
 * DNN__COMPACT, DNN__LIKELY, DNN__IS_LITERAL, DNN__PREFETCH, DNN__PREFETCH_TO_L2, DNN__8_VECTORS,
 * DNN__24_VECTORS, DNN__MATH, dnn__word, dnn__byte_shuffle, DNN__HAS_BYTE_SHUFFLE,
 * dnn__isa_shuffle_runs, DNN__STORE_EXACT, DNN__STORE_NORMAL, DNN__STORE_STREAMS, DNN__EXTERN,
 * DNN__SIMD, DNN__VECTOR_BYTES, DNN__ACCUMULATORS, DNN__MASKS, DNN__PANEL_VECTORS, DNN__L2_BYTES,
 * DNN__SQUARE, dnn__vf, dnn__lanes, dnn__vf_*, dnn__transpose_square, DNN__INT_A, DNN__S16,
 * DNN__INT_GROUP, dnn__vi, dnn__vi_*, DNN__MOST_LANES, DNN__INT_ACCUMULATORS, dnn__shift_of,
 * dnn__type_is_float, dnn__type_is_byte, dnn__type_bytes, DNN__CODE_OFFSET, DNN__LINE_BYTES,
 * dnn__min, dnn__max, dnn__divide_up, dnn__round_up, dnn__even_block, DNN__BIT, DNN__SAVE_FLASH,
 * DNN__PREFETCHES, DNN__PAIRED, DNN__ALIGNED, dnn__any_less, dnn__add_four_sums, DNN__PAIRED_TYPES,
 * DNN__HAS_STREAMS, dnn__stream_fence, DNN__HAS_BF16_DOTS, dnn__int_a_type, dnn__own_register,
 * dnn__opaque, dnn__vector_starts_line, dnn__packed_row_bytes, dnn__next_height,
 * DNN__ASSUME_WRITTEN, dnn__ties, DNN__TWICE_UPWARDS, DNN__TWICE, DNN__ONCE, dnn__indexed,
 * DNN__LANE_GROUP, DNN__LANE_A, dnn__prefetch_bytes, DNN__HAS_BF16_ROWS, DNN__BF16_ACCUMULATORS,
 * DNN__HAS_PERMUTE.
 *
 * Kernels are written once against this contract; each dnn_isa_*.h implements it, and the portable
 * back end below is its reference. A dnn__vf may be sizeless (SVE, RVV): never put one in an array
 * or a struct, and never assume that dnn__lanes() is a constant or a power of two. Pointers need
 * only a float's alignment.
 *
 *   DNN__ISA_NAME                       what dnn_hardware reports
 *   DNN__VECTOR_BYTES                   the size of a dnn__vf; the least, if it is sizeless
 *   DNN__ACCUMULATORS                   vectors that a tile may hold: from 4 panels' worth to 24
 *   DNN__MAX_ROWS                       rows that a tile may have, at most 8
 *   DNN__MASKS                          1 if a partial vector costs no more than a whole one
 *   DNN__PANEL_VECTORS                  vectors across a panel of B: 2 or 4
 *   DNN__L1_BYTES, DNN__L2_BYTES        the usual caches, for when nothing better is known
 *   DNN__SQUARE                         the side of dnn__transpose_square
 *
 *   dnn__lanes()                        floats in a dnn__vf
 *   dnn__vf_set(x)                      x in every lane
 *   dnn__vf_load(p), _store(p, v)
 *   dnn__vf_load_first(p, count)        1 <= count <= lanes; reads only those, and the rest are 0
 *   dnn__vf_store_first(p, v, count)    likewise
 *   dnn__vf_add, _sub, _mul, _div, _abs, _sqrt
 *   dnn__vf_fma(a, b, c)                a * b + c: fused throughout a build, or nowhere in it
 *   dnn__vf_fma_n(a, b, c)              the same with a float for a
 *   dnn__vf_at_least(x, low), _at_most  x held to a bound; a NaN x stays NaN, and a NaN bound
 *                                       gives x or NaN
 *   dnn__vf_max(a, b), _min             NaN if either is, which costs more on some CPUs
 *   dnn__vf_if_less(a, b, then, else), _if_equal    by lane; NaN is neither
 *   dnn__vf_sum(v)                      of the lanes, always in the same order
 *   dnn__vf_greatest(v)                 of the lanes; if one is NaN, any of them or NaN
 *   dnn__transpose_square(to, ld_to, from, ld)      to(j, i) = from(i, j), bit for bit
 *
 * A dnn__vi has as many lanes, of s32 that wrap. Its loads and stores take a count of lanes, touch
 * only those, load 0 into the rest, and need no alignment beyond the element's; _load and _store,
 * which also move bytes four at a time, need none.
 *
 *   dnn__vi_set(x), _load(p, count), _store(p, v, count)
 *   dnn__vi_lane_numbers()              0, 1, 2, ...
 *   dnn__vi_load_u8, _load_s8, _load_u16    (p, count), widening
 *   dnn__vi_store_8, _store_16          (p, v, count), the low bits
 *   dnn__vi_add, _sub, _mul, _and, _or, _xor, _min, _max, _if_less, _sum
 *   dnn__vi_mul_high(a, b)              the upper half of the signed product
 *   dnn__vi_left(v, n), _right, _right_unsigned     shifts by a number from 0 to 31
 *   dnn__vi_left_each(v, n), _right_each            the same by a vector of them
 *   dnn__vi_bits(f), dnn__vf_from_bits(v)
 *   dnn__vf_from_int(v), dnn__vi_from_float(f)      to nearest even; f is within s32's range
 *
 * Integer kernels take A in 32-bit words, and B in groups along K, one group for each lane:
 *
 *   DNN__INT_KERNEL                     what dnn_kernel_name reports
 *   DNN__INT_A                          the type in a word of A: DNN_U8, DNN_S8 or DNN__S16
 *   DNN__INT_GROUP                      values of B in a group: as many as in a word, or else 8
 *   dnn__vi_load_weights(p)             a vector's worth of s8, in the form that _dot wants
 *   dnn__vi_dot(words, i, four, b, sum) sum + the dot product of words[i] with each lane's group.
 *                                       If `four`, i is a literal and words[0..3] can be read.
 *
 * A group of 8 is for instructions that multiply two rows by two columns. In place of _dot:
 *
 *   dnn__vi_load_rows(upper, lower)     two words of each row
 *   dnn__vi_dot_rows(rows, b, sum)      b and sum cover half as many columns as there are lanes
 *   dnn__vi_untangle(&left, &right)     two such sums become the upper row and the lower
 *   dnn__vi_store_zipped(p, x, y, count)    x[0], y[0], x[1], y[1], ...
 *
 *   dnn__fp_mode, _get(), _set(mode)    this thread's rounding and flushing
 *   dnn__spin_pause()                   one turn of a busy wait
 *   dnn__isa_identify(&features)        gives the CPU's DNN_CPU_* bits, and whether it can run this
 *                                       build
 *   DNN__ANY_CPU                        the attribute that keeps the build's flags out of that
 *
 * Optional, each announced by its macro:
 *   DNN__ISA_FUSES           dnn__vf_fma rounds once
 *   DNN__ISA_HAS_ACCUMULATE  dnn__vf_accumulate(a, b, sum): fma, as the body of a kernel wants it
 *   DNN__ISA_HAS_FMA_LANE    dnn__vf_fma_lane(four, i, b, c): fma_n of four[i], by one vector load
 *   DNN__F16_KERNEL          dnn__vf_load_f16(p, count), dnn__vf_store_f16(p, v, count), natively
 *   DNN__BF16_KERNEL         dnn__vf_dot_bf16(words, i, four, b, sum), as _dot, on pairs of bf16
 *   DNN__ISA_HAS_BF16_STORE  dnn__vf_store_normal_bf16(p, v, count), which may flush subnormals
 *   DNN__INT_ACCUMULATORS    for integer tiles, where they differ from DNN__ACCUMULATORS
 *   DNN__CODE_OFFSET         dnn__vi_dot_codes, below, natively
 *   DNN__ISA_HAS_FROM_F16    dnn__vf_from_f16, below, natively
 *   DNN__ISA_STREAMS         dnn__vf_stream(p, v): an aligned store that passes the caches by, and
 *                            that other threads see after dnn__stream_fence()
 *   DNN__ISA_KNOWS_CACHES    dnn__isa_caches(bytes): the sizes of levels 1 to 3, or 0
 *   DNN__ISA_LACKS_PREFETCH  DNN__PREFETCH compiles to nothing
 *   DNN__ISA_LACKS_INDEXED_OFFSETS  an address cannot add both a register and a constant
 *   DNN__ISA_HAS_ANY_LESS    dnn__any_less, below, natively
 *   DNN__ISA_HAS_FOUR_SUMS   dnn__add_four_sums, below, with shuffles that the four share
 *   DNN__ISA_HAS_TWO_SQUARES dnn__transpose_two_squares, below, in registers of twice the width
 *   DNN__ISA_HAS_LOAD_PART   dnn__vf_load_part, below, natively
 *   DNN__ISA_HAS_BF16_LOAD   dnn__vf_load_bf16, below, in fewer steps and one more register
 *   DNN__PAIRED_TYPES        the DNN__BIT()s of the 16-bit types that gain by being stored two
 *                            vectors at a time. dnn__vf_try_store_pair(type, how, p, a, b) does
 *                            that, and dnn__vf_try_store_bf16(p, v, count) stores one. Each may
 *                            decline rare values, and then stores nothing and returns false.
 *   DNN__ALIGNED             the attribute of an array of vectors on the stack
 *   DNN__PAIRED()            the pragma for a loop with more constants than registers
 *   DNN__REGISTER_BYTES      the width of a register, where that is not DNN__VECTOR_BYTES
 *   DNN__MOST_LANES          the most that dnn__lanes() can give, where vectors are sizeless
 *   DNN__ISA_HAS_LOAD_OR_NAN dnn__vf_load_first_or_nan(p, count): the rest are a quiet NaN
 *   DNN__ISA_HOLDS_CONSTANTS dnn__vf_constant(held, x): _set, kept in a register if `held`
 *   DNN__ISA_HAS_SCALE_DOWN  dnn__vi_scale_down, below, natively
 *   DNN__ISA_HAS_BYTES       a dnn__vi as four times as many bytes:
 *                            dnn__vi_pack_bytes(a, b, c, d, pairs): their lanes in order, plus the
 *                                s16 in each half of `pairs`, held from 0 to 255
 *                            dnn__vi_bound_bytes(v, low, high): as unsigned
 *                            dnn__vi_store_part(p, v, part, parts, bytes): the first bytes of one
 *                                of its 1, 2 or 4 equal parts
 *   DNN__ISA_HAS_BF16_ROWS   bf16 dot products on pairs of rows, with the bits of _dot_bf16:
 *                            dnn__vf_tangle(&upper, &lower) and dnn__vf_untangle take two rows'
 *                                sums to the order that the instruction has them in, and back
 *                            dnn__vf_step_on_rows(sums, rows, vectors, a, b, next): two words of
 *                                each row, by the vectors at b and `next` bytes on. An odd last row
 *                                has a partner, whose sums are never used
 *   DNN__BF16_ACCUMULATORS   for bf16 dot products, where that is not DNN__ACCUMULATORS
 *   DNN__HAS_PERMUTE         1, with dnn__vi_permute(v, places): lane i becomes lane places[i]
 *   DNN__ISA_HAS_HALVES      dnn__vi_add_halves, _sub_halves and _load_halves, below, natively
 *   DNN__ISA_HAS_LOOKUP      dnn__isa_look_up(to, from, count, table): dnn__look_up, below, for as
 *                            many of the first bytes as suits it, whose number it returns
 *   DNN__ISA_HAS_BYTE_SHUFFLE  dnn__isa_shuffle_runs(to, from, step, runs, &shuffle): shuffles runs
 *                            of 16 bytes that start `step` apart into consecutive ones
 *   DNN__LANE_GROUP          the values in a lane for dnn__vi_dot_lanes: 4 bytes, or 2 of s16
 *                            dnn__vi_dot_lanes(a, b, sum): sum + each lane's own dot product. The
 *                                values came from s8, or those of `a` from DNN__LANE_A
 *                            dnn__vi_interleave(words, rows, is_signed): from that many vectors of
 *                                bytes makes four, with a lane for each byte's place. The lane
 *                                holds the byte of each row in turn
 *   DNN__ISA_HAS_TILE_STEP   dnn__vi_tile_enter, _step and _leave: one step along K of a whole
 *                            integer tile, which may keep its sums in another order meanwhile
 * ============================================================================================== */

/* Tell the static analyser what it cannot work out from one function: that a condition holds, and
 * that as much of a buffer has been written as will be read. Compilers see neither. */
#ifdef __clang_analyzer__
void dnn__analyser_writes(void *buffer);
#define DNN__ASSUME(condition) ((condition) ? (void)0 : __builtin_unreachable())
#define DNN__ASSUME_WRITTEN(buffer) dnn__analyser_writes(buffer)
#else
#define DNN__ASSUME(condition) ((void)0)
#define DNN__ASSUME_WRITTEN(buffer) ((void)0)
#endif

/* DNN__UNROLL marks a loop whose count is a literal once inlined. Both make a kernel's vectors
 * registers, so they are forced; an unoptimised build would only gain huge stack frames. */
#if defined(__GNUC__) && defined(__OPTIMIZE__)
#define DNN__INLINE static inline __attribute__((always_inline))
#else
#define DNN__INLINE static inline
#endif

#if defined(__clang__) && defined(__OPTIMIZE__)
#define DNN__UNROLL _Pragma("clang loop unroll(full)")
#define DNN__ROLLED _Pragma("clang loop unroll(disable) vectorize(disable)")
#elif defined(__GNUC__) && __GNUC__ >= 8 && defined(__OPTIMIZE__)
#define DNN__UNROLL _Pragma("GCC unroll 24")
#define DNN__ROLLED _Pragma("GCC unroll 1")
#else
#define DNN__UNROLL
#define DNN__ROLLED
#endif

#ifdef __GNUC__
#define DNN__NOINLINE static __attribute__((noinline, unused))
#define DNN__COMPACT DNN__NOINLINE __attribute__((cold)) /* compiled for size, not for speed */
#define DNN__LIKELY(condition) __builtin_expect(!!(condition), 1)
#define DNN__IS_LITERAL(value) __builtin_constant_p(value)
#define DNN__PREFETCH(address) __builtin_prefetch((const void *)(address))
#define DNN__PREFETCH_TO_L2(address) __builtin_prefetch((const void *)(address), 0, 2)
#else
#define DNN__NOINLINE static
#define DNN__COMPACT static
#define DNN__LIKELY(condition) (condition)
#define DNN__IS_LITERAL(value) 0
#define DNN__PREFETCH(address) ((void)(address))
#define DNN__PREFETCH_TO_L2(address) ((void)(address))
#endif

/* Sizeless vectors cannot form an array, but pointers to them can, and once every index is a
 * literal the compiler sees through the pointers. */
#define DNN__EIGHT(prefix, name)                                                                   \
    prefix name##0, prefix name##1, prefix name##2, prefix name##3, prefix name##4,                \
        prefix name##5, prefix name##6, prefix name##7
/* NOLINTBEGIN(bugprone-macro-parentheses): they declare */
#define DNN__8_VECTORS(type, name)                                                                 \
    type DNN__EIGHT(, name);                                                                       \
    type *const name[] = {DNN__EIGHT(&, name)}
#define DNN__24_VECTORS(type, name)                                                                \
    type DNN__EIGHT(, name##0), DNN__EIGHT(, name##1), DNN__EIGHT(, name##2);                      \
    type *const name[] = {DNN__EIGHT(&, name##0), DNN__EIGHT(&, name##1), DNN__EIGHT(&, name##2)}
/* NOLINTEND(bugprone-macro-parentheses) */

#include <string.h>

/* A function of math.h, for code that every file sees. */
#ifdef __GNUC__ /* math.h would bring its macros into every file */
#define DNN__MATH(function) __builtin_##function
#else
#include <math.h>
#define DNN__MATH(function) function
#endif

/* Four bytes of any type, from any address. */
DNN__INLINE int32_t dnn__word(const void *p) {
    int32_t word;
    memcpy(&word, p, sizeof word);
    return word;
}

/* Byte i of 16 becomes byte places[i] of 16 others, or 0 if that is 0x80, and then has its bits in
 * flips[i] flipped. If asked, the flips are then subtracted, in s16: that extends a sign. */
typedef struct dnn__byte_shuffle {
    uint8_t places[16], flips[16];
    bool takes_flips_off;
} dnn__byte_shuffle;

/* Bits that say how vectors are stored: past the caches; and what is known of their values, which
 * is that none is subnormal, or that the stored type holds each exactly. */
enum { DNN__STORE_STREAMS = 1, DNN__STORE_NORMAL = 2, DNN__STORE_EXACT = 4 };

/* TFLite multiplies by a fraction of 31 bits and then shifts right. It rounds either once, with
 * ties upwards, or after each: first with ties upwards, and then with ties away from zero. If
 * negative results will be clamped away, the second ties may go upwards too, which is quicker. */
typedef enum dnn__ties { DNN__ONCE, DNN__TWICE_UPWARDS, DNN__TWICE } dnn__ties;

/* Starts the declaration of a function of the C library under a name of our own. That serves where
 * its header would bring macros into the user's file, or hides it from strict C. */
#ifdef __cplusplus
#define DNN__EXTERN extern "C"
#else
#define DNN__EXTERN extern
#endif

#ifndef DNN_NO_SIMD
#define DNN__SIMD /* tells the ISA's header to define the vector layer */
#endif

/* Even a build with no vector layer needs its ISA's check of the CPU, since the compiler still uses
 * the extensions that its flags allow. */
#ifdef __GNUC__
#if defined(__SSE2__) && (defined(__x86_64__) || defined(__i386__))
#include "dnn_isa_x86.h"
#elif defined(__ARM_NEON) && defined(__ARM_FP)
#include "dnn_isa_neon_sve.h"
#elif defined(__riscv_v) || (defined(__riscv) && defined(__linux__))
#include "dnn_isa_rvv.h"
#endif
#if defined(__FP_FAST_FMAF) || defined(__ARM_FEATURE_FMA) || defined(__FMA__)
#define DNN__SCALARS_FUSE /* the portable back end has an instruction for fmaf */
#endif
#endif

#ifndef DNN__ANY_CPU
#define DNN__ANY_CPU
static inline bool dnn__isa_identify(uint64_t *features) {
    *features = 0;
    return true;
}
#endif

#ifndef DNN__ISA_NAME
/* ---- The portable back end: a vector of one lane, and a tile of 4 x 4 floats ----------------- */
#define DNN__PORTABLE
#define DNN__ISA_NAME "portable"
#define DNN__VECTOR_BYTES 4
#define DNN__ACCUMULATORS 16
#define DNN__MAX_ROWS 4
#define DNN__MASKS 1
#define DNN__PANEL_VECTORS 4
#define DNN__L1_BYTES (16 * 1024)
#define DNN__L2_BYTES (128 * 1024)
#define DNN__SQUARE 1
typedef float dnn__vf;

DNN__INLINE size_t dnn__lanes(void) { return 1; }
DNN__INLINE dnn__vf dnn__vf_set(float x) { return x; }
DNN__INLINE dnn__vf dnn__vf_load(const float *p) { return *p; }
DNN__INLINE void dnn__vf_store(float *p, dnn__vf v) { *p = v; }
DNN__INLINE dnn__vf dnn__vf_add(dnn__vf a, dnn__vf b) { return a + b; }
DNN__INLINE dnn__vf dnn__vf_sub(dnn__vf a, dnn__vf b) { return a - b; }
DNN__INLINE dnn__vf dnn__vf_mul(dnn__vf a, dnn__vf b) { return a * b; }
DNN__INLINE dnn__vf dnn__vf_div(dnn__vf a, dnn__vf b) { return a / b; }
DNN__INLINE dnn__vf dnn__vf_abs(dnn__vf x) { return DNN__MATH(fabsf)(x); }
DNN__INLINE dnn__vf dnn__vf_at_least(dnn__vf x, dnn__vf low) { return low > x ? low : x; }
DNN__INLINE dnn__vf dnn__vf_at_most(dnn__vf x, dnn__vf high) { return high < x ? high : x; }
DNN__INLINE dnn__vf dnn__vf_max(dnn__vf a, dnn__vf b) { return a >= b || a != a ? a : b; }
DNN__INLINE dnn__vf dnn__vf_min(dnn__vf a, dnn__vf b) { return a <= b || a != a ? a : b; }
DNN__INLINE dnn__vf dnn__vf_sqrt(dnn__vf x) { return DNN__MATH(sqrtf)(x); }
DNN__INLINE float dnn__vf_sum(dnn__vf v) { return v; }
DNN__INLINE float dnn__vf_greatest(dnn__vf v) { return v; }

DNN__INLINE dnn__vf dnn__vf_load_first(const float *p, size_t count) {
    (void)count;
    return *p;
}

DNN__INLINE void dnn__vf_store_first(float *p, dnn__vf v, size_t count) {
    (void)count;
    *p = v;
}

/* Left alone, a compiler may fuse in one tile and not in another, and the bits would then depend on
 * how the work was divided. */
DNN__INLINE dnn__vf dnn__vf_fma(dnn__vf a, dnn__vf b, dnn__vf c) {
#ifdef DNN__SCALARS_FUSE
    return __builtin_fmaf(a, b, c);
#else
    return a * b + c;
#endif
}

DNN__INLINE dnn__vf dnn__vf_fma_n(float a, dnn__vf b, dnn__vf c) { return dnn__vf_fma(a, b, c); }

DNN__INLINE dnn__vf dnn__vf_if_less(dnn__vf a, dnn__vf b, dnn__vf then, dnn__vf otherwise) {
    return a < b ? then : otherwise;
}

DNN__INLINE dnn__vf dnn__vf_if_equal(dnn__vf a, dnn__vf b, dnn__vf then, dnn__vf otherwise) {
    return a == b ? then : otherwise;
}

DNN__INLINE void dnn__transpose_square(float *to, size_t ld_to, const float *from, size_t ld) {
    (void)ld_to;
    (void)ld;
    *to = *from;
}

#define DNN__INT_KERNEL "s16"
#define DNN__INT_A DNN__S16
#define DNN__INT_GROUP 2
typedef int32_t dnn__vi;

DNN__INLINE dnn__vi dnn__vi_set(int32_t x) { return x; }
DNN__INLINE dnn__vi dnn__vi_lane_numbers(void) { return 0; }
DNN__INLINE dnn__vi dnn__vi_add(dnn__vi a, dnn__vi b) {
    return (int32_t)((uint32_t)a + (uint32_t)b);
}
DNN__INLINE dnn__vi dnn__vi_sub(dnn__vi a, dnn__vi b) {
    return (int32_t)((uint32_t)a - (uint32_t)b);
}
DNN__INLINE dnn__vi dnn__vi_mul(dnn__vi a, dnn__vi b) {
    return (int32_t)((uint32_t)a * (uint32_t)b);
}
DNN__INLINE dnn__vi dnn__vi_mul_high(dnn__vi a, dnn__vi b) {
    return (int32_t)((int64_t)a * b >> 32);
}
DNN__INLINE dnn__vi dnn__vi_and(dnn__vi a, dnn__vi b) { return a & b; }
DNN__INLINE dnn__vi dnn__vi_or(dnn__vi a, dnn__vi b) { return a | b; }
DNN__INLINE dnn__vi dnn__vi_xor(dnn__vi a, dnn__vi b) { return a ^ b; }
DNN__INLINE dnn__vi dnn__vi_min(dnn__vi a, dnn__vi b) { return a < b ? a : b; }
DNN__INLINE dnn__vi dnn__vi_max(dnn__vi a, dnn__vi b) { return a > b ? a : b; }
DNN__INLINE dnn__vi dnn__vi_left(dnn__vi v, int n) { return (int32_t)((uint32_t)v << n); }
DNN__INLINE dnn__vi dnn__vi_right(dnn__vi v, int n) { return v >> n; }
DNN__INLINE dnn__vi dnn__vi_right_unsigned(dnn__vi v, int n) { return (int32_t)((uint32_t)v >> n); }
DNN__INLINE dnn__vi dnn__vi_left_each(dnn__vi v, dnn__vi n) { return dnn__vi_left(v, (int)n); }
DNN__INLINE dnn__vi dnn__vi_right_each(dnn__vi v, dnn__vi n) { return v >> n; }
DNN__INLINE int32_t dnn__vi_sum(dnn__vi v) { return v; }
DNN__INLINE dnn__vi dnn__vi_bits(dnn__vf f) { return dnn__word(&f); }
DNN__INLINE dnn__vf dnn__vf_from_int(dnn__vi v) { return (float)v; }

DNN__INLINE dnn__vi dnn__vi_if_less(dnn__vi a, dnn__vi b, dnn__vi then, dnn__vi otherwise) {
    return a < b ? then : otherwise;
}

DNN__INLINE dnn__vf dnn__vf_from_bits(dnn__vi v) {
    dnn__vf f;
    memcpy(&f, &v, sizeof f);
    return f;
}

/* From 2^23 up a float has no fraction, so adding that much rounds it away. */
static inline dnn__vi dnn__vi_from_float(dnn__vf f) {
    if (dnn__vf_abs(f) >= 8388608.0F)
        return (int32_t)f;
    int32_t size = dnn__vi_bits(dnn__vf_abs(f) + 8388608.0F) - dnn__vi_bits(8388608.0F);
    return f < 0 ? -size : size;
}

DNN__INLINE dnn__vi dnn__vi_load(const void *p, size_t count) {
    (void)count;
    return dnn__word(p);
}
DNN__INLINE dnn__vi dnn__vi_load_u8(const void *p, size_t count) {
    (void)count;
    return *(const uint8_t *)p;
}
DNN__INLINE dnn__vi dnn__vi_load_s8(const void *p, size_t count) {
    return (dnn__vi_load_u8(p, count) ^ 128) - 128;
}
DNN__INLINE dnn__vi dnn__vi_load_u16(const void *p, size_t count) {
    uint16_t half;
    (void)count;
    memcpy(&half, p, sizeof half);
    return half;
}

DNN__INLINE void dnn__vi_store(void *p, dnn__vi v, size_t count) {
    (void)count;
    memcpy(p, &v, sizeof v);
}
DNN__INLINE void dnn__vi_store_8(void *p, dnn__vi v, size_t count) {
    (void)count;
    *(uint8_t *)p = (uint8_t)v;
}
DNN__INLINE void dnn__vi_store_16(void *p, dnn__vi v, size_t count) {
    uint16_t half = (uint16_t)v;
    (void)count;
    memcpy(p, &half, sizeof half);
}

DNN__INLINE dnn__vi dnn__vi_load_weights(const void *p) {
    const int16_t pair[2] = {((const int8_t *)p)[0], ((const int8_t *)p)[1]};
    return dnn__word(pair);
}

/* sum + weight * the s16 at `value` */
DNN__INLINE dnn__vi dnn__add_product(dnn__vi sum, const char *value, int8_t weight) {
    int16_t own;
    memcpy(&own, value, sizeof own);
    sum = dnn__vi_add(sum, own * weight);
#if defined(__GNUC__) && defined(__OPTIMIZE_SIZE__)
    __asm__("" : "+r"(sum)); /* or it would add two products first, in one instruction more */
#endif
    return sum;
}

/* A whole step takes the weights from memory as they are, which spares pairing them in a word. */
#define DNN__ISA_HAS_TILE_STEP
DNN__INLINE void dnn__vi_tile_step(dnn__vi *const *sums, size_t rows, size_t vectors,
                                   const float *const *a, size_t word, bool four,
                                   const char *const *b) {
    (void)four;
    DNN__UNROLL
    for (size_t at = 0; at < rows * vectors; at++) {
        const int8_t *weights = (const int8_t *)b[at % vectors];
        const char *values = (const char *)(a[at / vectors] + word);
        *sums[at] = dnn__add_product(*sums[at], values, weights[0]);
        *sums[at] = dnn__add_product(*sums[at], values + sizeof(int16_t), weights[1]);
    }
}

DNN__INLINE dnn__vi dnn__vi_dot(const float *words, size_t i, bool four, dnn__vi b, dnn__vi sum) {
    int32_t a = dnn__word(words + i);
    (void)four;
    return dnn__vi_add(sum, (int16_t)a * (int16_t)b + (a >> 16) * (b >> 16));
}

DNN__INLINE void dnn__spin_pause(void) {}
#endif /* the portable back end */

#if (DNN__PANEL_VECTORS != 2 && DNN__PANEL_VECTORS != 4) ||                                        \
    DNN__ACCUMULATORS < 4 * DNN__PANEL_VECTORS || DNN__ACCUMULATORS > 24 || DNN__MAX_ROWS > 8
#error "this ISA's tile constants are outside the contract above"
#endif

#ifndef DNN__REGISTER_BYTES
#define DNN__REGISTER_BYTES DNN__VECTOR_BYTES
#endif

#ifndef DNN__MOST_LANES
#define DNN__MOST_LANES (DNN__VECTOR_BYTES / 4)
#endif

#ifndef DNN__ISA_HAS_ACCUMULATE
DNN__INLINE dnn__vf dnn__vf_accumulate(dnn__vf a, dnn__vf b, dnn__vf sum) {
    return dnn__vf_fma(a, b, sum);
}
#endif

DNN__INLINE dnn__vf dnn__vf_accumulate_n(float a, dnn__vf b, dnn__vf sum) {
#if defined(DNN__ISA_HAS_ACCUMULATE) &&                                                            \
    !defined(DNN__ISA_HAS_FMA_LANE) /* `a` is broadcast anyway */
    return dnn__vf_accumulate(dnn__vf_set(a), b, sum);
#else
    return dnn__vf_fma_n(a, b, sum);
#endif
}

#ifndef DNN__ISA_HAS_FMA_LANE
DNN__INLINE dnn__vf dnn__vf_fma_lane(const float *four, size_t i, dnn__vf b, dnn__vf c) {
    return dnn__vf_accumulate(dnn__vf_set(four[i]), b, c);
}
#endif

#ifndef DNN__INT_ACCUMULATORS
#define DNN__INT_ACCUMULATORS DNN__ACCUMULATORS
#endif

/* ---- Partial vectors, on top of the contract ------------------------------------------------- */

/* The first `count` lanes of v, and the rest of `rest`. */
DNN__INLINE dnn__vf dnn__vf_first(dnn__vf v, size_t count, dnn__vf rest) {
    if (count == dnn__lanes())
        return v;
    return dnn__vf_from_bits(dnn__vi_if_less(dnn__vi_lane_numbers(), dnn__vi_set((int32_t)count),
                                             dnn__vi_bits(v), dnn__vi_bits(rest)));
}

#ifndef DNN__ISA_HAS_LOAD_PART
/* Loads `count` floats, and repeats the first of them in the other lanes. Arithmetic on such
 * vectors raises only the floating-point exceptions that a real lane raises; zeros there would turn
 * an infinite factor into FE_INVALID. */
DNN__INLINE dnn__vf dnn__vf_load_part(const float *p, size_t count) {
    return dnn__vf_first(dnn__vf_load_first(p, count), count, dnn__vf_set(*p));
}
#endif

/* ---- Narrow types, on top of the contract ---------------------------------------------------- */

/* The shift to item i of `count` that are `bits` wide and were loaded or will be stored as one. */
DNN__INLINE int dnn__shift_of(size_t i, size_t count, size_t bits) {
#if defined(__BYTE_ORDER__) && __BYTE_ORDER__ == __ORDER_BIG_ENDIAN__
    i = count - 1 - i;
#endif
    (void)count;
    return (int)(i * bits);
}

DNN__INLINE dnn__vi dnn__vi_mask(dnn__vi v, int32_t mask) {
    return dnn__vi_and(v, dnn__vi_set(mask));
}
DNN__INLINE dnn__vi dnn__vi_plus(dnn__vi v, int32_t x) { return dnn__vi_add(v, dnn__vi_set(x)); }

/* v / 2^n, to nearest even. */
DNN__INLINE dnn__vi dnn__vi_round_off(dnn__vi v, int n) {
    dnn__vi odd = dnn__vi_mask(dnn__vi_right_unsigned(v, n), 1);
    return dnn__vi_right_unsigned(dnn__vi_add(dnn__vi_plus(v, (1 << (n - 1)) - 1), odd), n);
}

DNN__INLINE dnn__vi dnn__vi_if_nan(dnn__vi bits, dnn__vi then, dnn__vi otherwise) {
    return dnn__vi_if_less(dnn__vi_set(0x7F800000), dnn__vi_mask(bits, INT32_MAX), then, otherwise);
}

/* Value i of the pair of bf16 in each lane. */
DNN__INLINE dnn__vf dnn__vf_from_bf16_pair(dnn__vi pair, size_t i) {
    return dnn__vf_from_bits(dnn__shift_of(i, 2, 16) ? dnn__vi_mask(pair, -65536)
                                                     : dnn__vi_left(pair, 16));
}

/* Not with the instructions for it, since x86's flush subnormals. */
DNN__INLINE dnn__vi dnn__vi_bf16(dnn__vf f) {
    dnn__vi bits = dnn__vi_bits(f);
    dnn__vi odd = dnn__vi_mask(dnn__vi_right_unsigned(bits, 16), 1);
    dnn__vi rounded = dnn__vi_add(dnn__vi_plus(bits, 0x7FFF), odd);
    return dnn__vi_right_unsigned(
        dnn__vi_if_nan(bits, dnn__vi_or(bits, dnn__vi_set(0x400000)), rounded), 16);
}

#ifndef DNN__ISA_HAS_FROM_F16
/* The f16 in the low half of each lane. The two exponents' biases differ by 112. */
DNN__INLINE dnn__vf dnn__vf_from_f16(dnn__vi half) {
    dnn__vi size = dnn__vi_mask(half, 0x7FFF);
    dnn__vi sign = dnn__vi_left(dnn__vi_mask(half, 0x8000), 16);
    dnn__vi bits = dnn__vi_plus(dnn__vi_left(size, 13), 112 << 23);
    dnn__vf subnormal = dnn__vf_mul(dnn__vf_from_int(size), dnn__vf_set(1.0F / 16777216));
    bits = dnn__vi_if_less(size, dnn__vi_set(0x7C00), bits, dnn__vi_plus(bits, 112 << 23));
    bits = dnn__vi_if_less(size, dnn__vi_set(0x0400), dnn__vi_bits(subnormal), bits);
    return dnn__vf_from_bits(dnn__vi_or(bits, sign));
}
#endif

#ifndef DNN__F16_KERNEL
DNN__INLINE dnn__vf dnn__vf_load_f16(const void *p, size_t count) {
    return dnn__vf_from_f16(dnn__vi_load_u16(p, count));
}

/* The last place of 0.5 is 2^-24, as it is of a subnormal f16, so adding 0.5 rounds to one. */
DNN__INLINE void dnn__vf_store_f16(void *p, dnn__vf f, size_t count) {
    dnn__vi bits = dnn__vi_bits(f);
    dnn__vi size = dnn__vi_mask(bits, INT32_MAX);
    dnn__vi half = dnn__vi_round_off(dnn__vi_plus(size, -(112 << 23)), 13);
    dnn__vi subnormal = dnn__vi_bits(dnn__vf_add(dnn__vf_from_bits(size), dnn__vf_set(0.5F)));
    half = dnn__vi_if_less(size, dnn__vi_set(113 << 23), dnn__vi_plus(subnormal, -(126 << 23)),
                           dnn__vi_min(half, dnn__vi_set(0x7C00)));
    half = dnn__vi_if_nan(bits, dnn__vi_set(0x7E00), half);
    dnn__vi_store_16(p, dnn__vi_or(half, dnn__vi_mask(dnn__vi_right_unsigned(bits, 16), 0x8000)),
                     count);
}
#endif

/* f32, bf16 or f16. With a literal type, only that branch is compiled. */
DNN__INLINE dnn__vf dnn__vf_load_as(dnn_type type, const void *p, size_t count) {
    if (type == DNN_BF16)
        return dnn__vf_from_bits(dnn__vi_left(dnn__vi_load_u16(p, count), 16));
    return type == DNN_F16 ? dnn__vf_load_f16(p, count)
                           : dnn__vf_load_first((const float *)p, count);
}

DNN__INLINE void dnn__vf_store_as(dnn_type type, void *p, dnn__vf v, size_t count) {
    if (type == DNN_BF16)
        dnn__vi_store_16(p, dnn__vi_bf16(v), count);
    else if (type == DNN_F16)
        dnn__vf_store_f16(p, v, count);
    else
        dnn__vf_store_first((float *)p, v, count);
}

#ifndef DNN__ISA_HAS_BF16_STORE
DNN__INLINE void dnn__vf_store_normal_bf16(void *p, dnn__vf v, size_t count) {
    dnn__vf_store_as(DNN_BF16, p, v, count);
}
#endif

/* s8 or u8, widened. */
DNN__INLINE dnn__vi dnn__vi_load_bytes(dnn_type type, const void *p, size_t count) {
    return type == DNN_S8 ? dnn__vi_load_s8(p, count) : dnn__vi_load_u8(p, count);
}

DNN__INLINE bool dnn__type_is_float(dnn_type type) {
    return type == DNN_F32 || type == DNN_BF16 || type == DNN_F16;
}

DNN__INLINE bool dnn__type_is_byte(dnn_type type) { return type == DNN_S8 || type == DNN_U8; }

DNN__INLINE size_t dnn__type_bytes(dnn_type type) {
    if (type == DNN_F32 || type == DNN_S32)
        return 4;
    return dnn__type_is_byte(type) ? 1 : 2;
}

#ifndef DNN__CODE_OFFSET
/* sum + the dot product of the four s8 at `word`, none of them -128, with each lane's four unsigned
 * bytes. If `nibbles`, those are below 16; if not, DNN__CODE_OFFSET is taken off each. */
#define DNN__CODE_OFFSET 0
DNN__INLINE dnn__vi dnn__vi_dot_codes(const void *word, bool nibbles, dnn__vi codes, dnn__vi sum) {
    (void)nibbles;
    DNN__UNROLL
    for (size_t i = 0; i < 4; i++) {
        dnn__vi code = dnn__vi_mask(dnn__vi_right_unsigned(codes, dnn__shift_of(i, 4, 8)), 255);
        sum = dnn__vi_add(sum, dnn__vi_mul(code, dnn__vi_set(((const int8_t *)word)[i])));
    }
    return sum;
}
#endif

#define DNN__LINE_BYTES ((size_t)64)

DNN__INLINE size_t dnn__min(size_t a, size_t b) { return a < b ? a : b; }
DNN__INLINE size_t dnn__max(size_t a, size_t b) { return a > b ? a : b; }
/* NOLINTNEXTLINE(clang-analyzer-core.DivideZero): it cannot see that empty problems leave early */
DNN__INLINE size_t dnn__divide_up(size_t a, size_t b) { return a / b + (a % b != 0); }
DNN__INLINE size_t dnn__round_up(size_t a, size_t step) { return dnn__divide_up(a, step) * step; }

/* The size of the fewest equal blocks that cover `total`: a multiple of `step`, and no more than
 * `limit` unless one step is. */
DNN__NOINLINE size_t dnn__even_block(size_t total, size_t limit, size_t step) {
    const size_t steps = dnn__divide_up(total, step);
    const size_t most = dnn__max(limit / step, 1);
    return step * (steps <= most ? steps : dnn__divide_up(steps, dnn__divide_up(steps, most)));
}

/* The height of the next band of rows. The last two share what is left, since a very low one would
 * be slow. */
DNN__INLINE size_t dnn__next_height(size_t left, size_t most) {
    return left <= most ? left : dnn__min(most, (left + 1) / 2);
}

/* A packed row takes an odd number of cache lines, so that neighbours fall in different sets of the
 * cache. */
static inline size_t dnn__packed_row_bytes(size_t bytes) {
    if (bytes < 4 * DNN__LINE_BYTES)
        return bytes;
    return (dnn__divide_up(bytes, DNN__LINE_BYTES) | 1) * DNN__LINE_BYTES;
}

/* A set of types is an unsigned with one of these for each. */
#define DNN__BIT(type) (1U << (type))

/* ---- What a back end may leave out ----------------------------------------------------------- */

/* A microcontroller has no caches to fetch into, and its flash is worth more than unrolling. */
#if defined(__OPTIMIZE_SIZE__) && DNN__VECTOR_BYTES == 4
#define DNN__SAVE_FLASH 1
#else
#define DNN__SAVE_FLASH 0
#endif

/* Whether a kernel gains by working out what to prefetch. */
#if DNN__SAVE_FLASH || defined(DNN__ISA_LACKS_PREFETCH)
#define DNN__PREFETCHES 0
#else
#define DNN__PREFETCHES 1
#endif

DNN__INLINE dnn__vf dnn__vf_scale(dnn__vf x, float factor) {
    return dnn__vf_mul(x, dnn__vf_set(factor));
}

/* All ones in the lanes from `first` on, and zeros before. As a float, all ones is a quiet NaN. */
DNN__INLINE dnn__vi dnn__vi_lanes_from(size_t first) {
    return dnn__vi_if_less(dnn__vi_lane_numbers(), dnn__vi_set((int32_t)first), dnn__vi_set(0),
                           dnn__vi_set(-1));
}

#ifndef DNN__ISA_HAS_LOAD_OR_NAN
DNN__INLINE dnn__vf dnn__vf_load_first_or_nan(const float *p, size_t count) {
    if (DNN__VECTOR_BYTES == 4)
        return dnn__vf_load(p);
    return dnn__vf_from_bits(
        dnn__vi_or(dnn__vi_bits(dnn__vf_load_first(p, count)), dnn__vi_lanes_from(count)));
}
#endif

/* How a loop over vectors is unrolled: not at all, or as suits one with many constants. */
#define DNN__SINGLY() DNN__ROLLED
#ifndef DNN__PAIRED
#define DNN__PAIRED() DNN__ROLLED
#endif

#ifndef DNN__ISA_HOLDS_CONSTANTS
DNN__INLINE dnn__vf dnn__vf_constant(bool held, float value) {
    (void)held;
    return dnn__vf_set(value);
}
#endif

#ifndef DNN__ALIGNED
#define DNN__ALIGNED
#endif

#ifndef DNN__ISA_HAS_ANY_LESS
/* Whether any lane of a is less than that of b. */
DNN__INLINE bool dnn__any_less(dnn__vi a, dnn__vi b) {
    return dnn__vi_sum(dnn__vi_if_less(a, b, dnn__vi_set(1), dnn__vi_set(0))) != 0;
}
#endif

#ifndef DNN__ISA_HAS_FOUR_SUMS
/* to[i] += dnn__vf_sum(*v[i]), for i from 0 to 3. */
DNN__INLINE void dnn__add_four_sums(float *to, dnn__vf *const *v) {
    DNN__UNROLL
    for (size_t i = 0; i < 4; i++)
        to[i] += dnn__vf_sum(*v[i]);
}
#endif

#ifdef DNN__ISA_HAS_BYTE_SHUFFLE
#define DNN__HAS_BYTE_SHUFFLE 1
#else
#define DNN__HAS_BYTE_SHUFFLE 0
DNN__INLINE void dnn__isa_shuffle_runs(void *to, const char *from, size_t step, size_t runs,
                                       const dnn__byte_shuffle *shuffle) {
    (void)to;
    (void)from;
    (void)step;
    (void)runs;
    (void)shuffle;
}
#endif

#ifndef DNN__ISA_HAS_BF16_LOAD
DNN__INLINE dnn__vf dnn__vf_load_bf16(const void *p, size_t count) {
    return dnn__vf_load_as(DNN_BF16, p, count);
}
#endif

#ifndef DNN__PAIRED_TYPES
#define DNN__PAIRED_TYPES 0U
DNN__INLINE bool dnn__vf_try_store_pair(dnn_type type, unsigned how, void *p, dnn__vf a,
                                        dnn__vf b) {
    (void)type;
    (void)how;
    (void)p;
    (void)a;
    (void)b;
    return false;
}

DNN__INLINE bool dnn__vf_try_store_bf16(void *p, dnn__vf v, size_t count) {
    (void)p;
    (void)v;
    (void)count;
    return false;
}
#endif

#ifdef DNN__ISA_STREAMS
#define DNN__HAS_STREAMS 1
#else
#define DNN__HAS_STREAMS 0
DNN__INLINE void dnn__vf_stream(float *p, dnn__vf v) { dnn__vf_store(p, v); }
DNN__INLINE void dnn__stream_fence(void) {}
#endif

/* x / divisor, given 1 / divisor. With a fused multiply-add, one correction makes the product with
 * the reciprocal as good, at a third of the cost. */
DNN__INLINE dnn__vf dnn__vf_over(dnn__vf x, float divisor, float reciprocal) {
#ifdef DNN__ISA_FUSES
    const dnn__vf estimate = dnn__vf_scale(x, reciprocal);
    return dnn__vf_fma_n(reciprocal, dnn__vf_fma_n(-divisor, estimate, x), estimate);
#else
    (void)reciprocal;
    return dnn__vf_div(x, dnn__vf_set(divisor));
#endif
}

/* Any float type, s8 or u8, as f32. */
DNN__INLINE dnn__vf dnn__vf_load_number(dnn_type type, const char *from, size_t count) {
    if (dnn__type_is_byte(type))
        return dnn__vf_from_int(dnn__vi_load_bytes(type, from, count));
    return dnn__vf_load_as(type, from, count);
}

#ifdef DNN__BF16_KERNEL
#define DNN__HAS_BF16_DOTS 1
#else
#define DNN__HAS_BF16_DOTS 0
DNN__INLINE dnn__vf dnn__vf_dot_bf16(const float *words, size_t i, bool four, dnn__vi b,
                                     dnn__vf sum) {
    const dnn__vi a = dnn__vi_set(dnn__word(words + i));
    (void)four;
    sum = dnn__vf_fma(dnn__vf_from_bf16_pair(a, 0), dnn__vf_from_bf16_pair(b, 0), sum);
    return dnn__vf_fma(dnn__vf_from_bf16_pair(a, 1), dnn__vf_from_bf16_pair(b, 1), sum);
}
#endif

#ifdef DNN__ISA_HAS_BF16_ROWS
#define DNN__HAS_BF16_ROWS 1
#else /* these are then never called */
#define DNN__HAS_BF16_ROWS 0
#define dnn__vf_tangle(upper, lower) ((void)(upper), (void)(lower))
#define dnn__vf_untangle(left, right) ((void)(left), (void)(right))
#define dnn__vf_step_on_rows(sums, rows, vectors, a, b, next) ((void)(a), (void)(b), (void)(next))
#endif
#if DNN__INT_GROUP == 8 /* nor is this */
#define dnn__vi_dot(words, i, four, b, sum) ((void)(words), (void)(b), (sum))
#endif
#ifndef DNN__HAS_PERMUTE /* nor this */
#define DNN__HAS_PERMUTE 0
#define dnn__vi_permute(v, places) ((void)(places), (v))
#endif
#ifndef DNN__BF16_ACCUMULATORS
#define DNN__BF16_ACCUMULATORS DNN__ACCUMULATORS
#endif

/* DNN__INT_A as a value, which a compiler does not warn of comparing. */
DNN__INLINE dnn_type dnn__int_a_type(void) { return DNN__INT_A; }

#ifndef DNN__ISA_HAS_TILE_STEP
DNN__INLINE void dnn__vi_tile_step(dnn__vi *const *sums, size_t rows, size_t vectors,
                                   const float *const *a, size_t word, bool four,
                                   const char *const *b) {
    DNN__8_VECTORS(dnn__vi, columns);
    DNN__UNROLL
    for (size_t v = 0; v < vectors; v++)
        *columns[v] = dnn__vi_load_weights(b[v]);
    DNN__UNROLL
    for (size_t at = 0; at < rows * vectors; at++)
        *sums[at] = dnn__vi_dot(a[at / vectors], word, four, *columns[at % vectors], *sums[at]);
}
#endif

/* Each lane as two s16, which wrap. Their top bits are kept out of the way of carries. */
#ifndef DNN__ISA_HAS_HALVES
DNN__INLINE dnn__vi dnn__vi_add_halves(dnn__vi a, dnn__vi b) {
    const dnn__vi low = dnn__vi_add(dnn__vi_mask(a, 0x7FFF7FFF), dnn__vi_mask(b, 0x7FFF7FFF));
    return dnn__vi_xor(low, dnn__vi_mask(dnn__vi_xor(a, b), ~0x7FFF7FFF));
}

DNN__INLINE dnn__vi dnn__vi_sub_halves(dnn__vi a, dnn__vi b) { /* a - b is ~(~a + b) */
    const dnn__vi ones = dnn__vi_set(-1);
    return dnn__vi_xor(dnn__vi_add_halves(dnn__vi_xor(a, ones), b), ones);
}

/* From twice as many bytes as there are lanes, in order. */
DNN__INLINE dnn__vi dnn__vi_load_halves(const void *p, bool is_signed) {
    int16_t halves[2 * DNN__MOST_LANES];
    for (size_t i = 0; i < 2 * dnn__lanes(); i++)
        halves[i] = (int16_t)(is_signed ? ((const int8_t *)p)[i] : ((const uint8_t *)p)[i]);
    return dnn__vi_load(halves, dnn__lanes());
}
#endif

#ifndef DNN__LANE_GROUP /* a lane is then one widened value, and nothing is interleaved */
#define DNN__LANE_GROUP 1
#define DNN__LANE_A DNN_S8
DNN__INLINE dnn__vi dnn__vi_dot_lanes(dnn__vi a, dnn__vi b, dnn__vi sum) {
    return dnn__vi_add(sum, dnn__vi_mul(a, b));
}

DNN__INLINE void dnn__vi_interleave(dnn__vi *const *words, dnn__vi *const *rows, bool is_signed) {
    (void)is_signed;
    DNN__UNROLL
    for (size_t v = 0; v < 4; v++)
        *words[v] = *rows[0];
}
#endif

#if DNN__INT_GROUP != 8 /* only steps on pairs of rows rearrange the accumulators */
DNN__INLINE void dnn__vi_tile_enter(dnn__vi *const *sums, size_t rows, size_t vectors) {
    (void)sums;
    (void)rows;
    (void)vectors;
}

DNN__INLINE void dnn__vi_tile_leave(dnn__vi *const *sums, size_t rows, size_t vectors) {
    dnn__vi_tile_enter(sums, rows, vectors);
}
#endif

/* Stores x[0], y[0], x[1], y[1] and so on, for groups of eight bytes. */
DNN__INLINE void dnn__vi_store_pairs(void *to, dnn__vi x, dnn__vi y) {
#if DNN__INT_GROUP == 8
    dnn__vi_store_zipped(to, x, y, dnn__lanes());
#else /* nothing has such groups */
    (void)to;
    (void)x;
    (void)y;
#endif
}

#ifndef DNN__ISA_HAS_SCALE_DOWN
/* x * multiplier * 2^(shift - 31), for shifts below 0. */
DNN__INLINE dnn__vi dnn__vi_scale_down(dnn__vi x, dnn__vi multiplier, dnn__vi shift,
                                       dnn__ties ties) {
#if DNN__VECTOR_BYTES == 4 /* one lane can multiply into 64 bits */
    int32_t high = (int32_t)(((int64_t)x * multiplier + (ties == DNN__ONCE ? 0 : 1 << 30)) >> 31);
#else
    const dnn__vi low = dnn__vi_mul(x, multiplier);
    dnn__vi high = dnn__vi_or(dnn__vi_left(dnn__vi_mul_high(x, multiplier), 1),
                              dnn__vi_right_unsigned(low, 31));
    if (ties != DNN__ONCE)
        high = dnn__vi_add(high, dnn__vi_mask(dnn__vi_right_unsigned(low, 30), 1));
#endif
    if (ties == DNN__TWICE)
        high = dnn__vi_add(high, dnn__vi_right(high, 31));
    const dnn__vi doubled = dnn__vi_right_each(high, dnn__vi_xor(shift, dnn__vi_set(-1)));
    return dnn__vi_right(dnn__vi_plus(doubled, 1), 1);
}
#endif

/* ---- Hints to the compiler and the core ------------------------------------------------------ */

/* Hides how an address came about, unless its stride is a literal. A compiler that knows saves
 * registers by working it out again in the K loop, at the price of an addition for every load. */
DNN__INLINE const char *dnn__own_register(const char *address, size_t stride) {
#ifdef __GNUC__
    if (!DNN__IS_LITERAL(stride))
        __asm__("" : "+r"(address));
#endif
    (void)stride;
    return address;
}

/* base + index, where several vectors are to be loaded. Unless an address can add a constant to
 * both, the sum is made once, and neighbours may then be loaded in pairs. */
DNN__INLINE const char *dnn__indexed(const char *base, size_t index) {
#ifdef DNN__ISA_LACKS_INDEXED_OFFSETS
    return dnn__own_register(base + index, index);
#else
    return base + index;
#endif
}

/* The same pointer, of which the compiler has forgotten all that it read. */
DNN__INLINE const void *dnn__opaque(const void *pointer) {
#ifdef __GNUC__
    __asm__ volatile("" : "+r"(pointer));
#endif
    return pointer;
}

/* Asks for every line of a run. It takes an integer, since the run may lie outside any object. */
DNN__INLINE void dnn__prefetch_bytes(uintptr_t address, size_t bytes) {
    DNN__ROLLED
    for (size_t left = bytes; left; left -= dnn__min(left, DNN__LINE_BYTES))
        DNN__PREFETCH(address + left - 1);
}

/* Whether vector v of a row is the first to touch a cache line, at the narrowest vectors. */
DNN__INLINE bool dnn__vector_starts_line(size_t v) {
    return v * DNN__VECTOR_BYTES % DNN__LINE_BYTES == 0;
}

/* =================================================================================================
 * 2. Tiles of registers
 *
 * Offers: DNN__TALLEST_TILE, dnn__nr, DNN__MR, dnn__mr, dnn__tile, dnn__tile_of, dnn__edge_tile_of,
 * dnn__tile_col, dnn__tile_lanes, dnn__tile_read, dnn__tile_zero, dnn__tile_scale, dnn__tile_load,
 * dnn__tile_store, dnn__transpose_inline, dnn__byte_range, dnn__tile_store_bytes,
 * dnn__byte_range_of.
 *
 * `rows` and `vectors` must be literals where these functions are inlined. The loops over them then
 * unroll, and each vector becomes a register. They walk a tile in one loop, not two, since clang
 * does not see through a loop of a single row.
 * ============================================================================================== */

/* The most rows that any tile has, on any ISA. */
#define DNN__TALLEST_TILE ((size_t)12)

/* NR: the columns in a panel of B, and in a full tile. */
DNN__INLINE size_t dnn__nr(void) { return DNN__PANEL_VECTORS * dnn__lanes(); }

/* MR for tiles of this width. Narrow tiles are taller, to keep the multiply-add units busy; three
 * vectors do that already at the height of four. */
#define DNN__MR(accumulators, vectors)                                                             \
    ((accumulators) / ((vectors) + ((vectors) == 3)) < DNN__MAX_ROWS                               \
         ? (accumulators) / ((vectors) + ((vectors) == 3))                                         \
         : DNN__MAX_ROWS)
DNN__INLINE size_t dnn__mr(size_t vectors) {
    return vectors <= 1   ? DNN__MR(DNN__ACCUMULATORS, 1)
           : vectors == 2 ? DNN__MR(DNN__ACCUMULATORS, 2)
                          : DNN__MR(DNN__ACCUMULATORS, 4);
}

typedef struct dnn__tile {
    size_t rows, vectors;
    size_t last_col;      /* where a row's last vector starts */
    size_t last_lanes;    /* and how many of its lanes count */
    dnn__vf *const *sums; /* row by row */
    dnn__vi *const *ints; /* in their place, while they are integers */
} dnn__tile;

/* A tile whose last vector may be partial. */
DNN__INLINE dnn__tile dnn__tile_of(size_t rows, size_t vectors, size_t last_lanes,
                                   dnn__vf *const *sums) {
    const dnn__tile tile = {rows, vectors, (vectors - 1) * dnn__lanes(), last_lanes, sums, NULL};
    return tile;
}

/* A tile of `cols` columns whose last vector steps back to end with them, if there is room. */
DNN__INLINE dnn__tile dnn__edge_tile_of(size_t rows, size_t vectors, size_t cols,
                                        dnn__vf *const *sums, dnn__vi *const *ints) {
    dnn__tile tile = dnn__tile_of(rows, vectors, dnn__lanes(), sums);
    tile.ints = ints;
    if (DNN__VECTOR_BYTES == 4)
        return tile;
    if (vectors > 1)
        tile.last_col = cols - dnn__lanes();
    else
        tile.last_lanes = cols;
    return tile;
}

/* The first column of a row's vector v, and how many of its lanes count. */
DNN__INLINE size_t dnn__tile_col(dnn__tile tile, size_t v) {
    return v + 1 < tile.vectors ? v * dnn__lanes() : tile.last_col;
}

DNN__INLINE size_t dnn__tile_lanes(dnn__tile tile, size_t v) {
    return v + 1 < tile.vectors ? dnn__lanes() : tile.last_lanes;
}

/* Vector v of a row as wide as the tile. */
DNN__INLINE dnn__vf dnn__tile_read(dnn__tile tile, const float *row, size_t v) {
    return dnn__vf_load_as(DNN_F32, row + dnn__tile_col(tile, v), dnn__tile_lanes(tile, v));
}

DNN__INLINE void dnn__tile_zero(dnn__tile tile) {
    DNN__UNROLL
    for (size_t at = 0; at < tile.rows * tile.vectors; at++)
        *tile.sums[at] = dnn__vf_set(0);
}

DNN__INLINE void dnn__tile_scale(dnn__tile tile, float factor) {
    DNN__UNROLL
    for (size_t at = 0; at < tile.rows * tile.vectors; at++)
        *tile.sums[at] = dnn__vf_scale(*tile.sums[at], factor);
}

DNN__INLINE void dnn__tile_load(dnn__tile tile, const float *from, size_t ld) {
    DNN__ASSUME(tile.vectors > 0);
    DNN__UNROLL
    for (size_t at = 0; at < tile.rows * tile.vectors; at++)
        *tile.sums[at] = dnn__tile_read(tile, from + at / tile.vectors * ld, at % tile.vectors);
}

DNN__INLINE void dnn__tile_store(dnn__tile tile, float *to, size_t ld) {
    DNN__ASSUME(tile.vectors > 0);
    DNN__UNROLL
    for (size_t at = 0; at < tile.rows * tile.vectors; at++) {
        const size_t v = at % tile.vectors;
        dnn__vf_store_as(DNN_F32, to + at / tile.vectors * ld + dnn__tile_col(tile, v),
                         *tile.sums[at], dnn__tile_lanes(tile, v));
    }
}

/* How integers become s8 or u8: they are held from `low` to `high`, and the zero point is added. */
typedef struct dnn__byte_range {
    int32_t low, high, zero_point;
    /* The same for packed bytes, which are made as u8. Each fills a word. */
    int32_t offsets, lows, highs, signs;
    bool is_all_of_u8;
} dnn__byte_range;

static inline dnn__byte_range dnn__byte_range_of(dnn_type type, int32_t low, int32_t high,
                                                 int32_t zero_point) {
    const int32_t offset = zero_point + (type == DNN_S8 ? 128 : 0);
    const dnn__byte_range range = {low,
                                   high,
                                   zero_point,
                                   offset * 0x10001,
                                   (int32_t)((uint32_t)(low + offset) * 0x01010101U),
                                   (int32_t)((uint32_t)(high + offset) * 0x01010101U),
                                   type == DNN_S8 ? ~0x7F7F7F7F : 0,
                                   type == DNN_U8 && high - low == 255};
    return range;
}

DNN__INLINE dnn__vi dnn__vi_into_range(dnn__vi x, const dnn__byte_range *range) {
    x = dnn__vi_min(dnn__vi_max(x, dnn__vi_set(range->low)), dnn__vi_set(range->high));
    return dnn__vi_plus(x, range->zero_point);
}

#ifdef DNN__ISA_HAS_BYTES
/* Stores a tile's integers as bytes, with row i at rows[i]. Four accumulators pack into one vector:
 * a row, two rows of two vectors, or four rows of one. */
DNN__INLINE void dnn__tile_store_bytes(dnn__tile tile, char *const *rows,
                                       const dnn__byte_range *range) {
    DNN__8_VECTORS(dnn__vi, packed);
    DNN__ASSUME(tile.vectors > 0);
    const size_t count = tile.rows * tile.vectors;
    const size_t each = tile.vectors == 3 ? 3 : 4;
    const size_t packs = (count + each - 1) / each;
    DNN__UNROLL
    for (size_t p = 0; p < packs; p++) {
        const size_t last = dnn__min(count, (p + 1) * each) - 1;
        *packed[p] =
            dnn__vi_pack_bytes(*tile.ints[p * each], *tile.ints[dnn__min(p * each + 1, last)],
                               *tile.ints[dnn__min(p * each + 2, last)], *tile.ints[last],
                               dnn__vi_set(range->offsets));
    }
    if (!range->is_all_of_u8) {
        DNN__UNROLL
        for (size_t p = 0; p < packs; p++)
            *packed[p] = dnn__vi_xor(dnn__vi_bound_bytes(*packed[p], dnn__vi_set(range->lows),
                                                         dnn__vi_set(range->highs)),
                                     dnn__vi_set(range->signs));
    }
    const size_t width = tile.vectors * dnn__lanes();
    if (tile.vectors % 2 == 0 && tile.last_col + tile.last_lanes == width) {
        const size_t run = dnn__min(tile.vectors, 4); /* vectors that are stored together */
        DNN__UNROLL
        for (size_t at = 0; at < count; at += run)
            dnn__vi_store_part(rows[at / tile.vectors] + at % tile.vectors * dnn__lanes(),
                               *packed[at / 4], at % 4 / run, 4 / run, run * dnn__lanes());
        return;
    }
    DNN__UNROLL
    for (size_t at = 0; at < count; at++)
        dnn__vi_store_part(rows[at / tile.vectors] + dnn__tile_col(tile, at % tile.vectors),
                           *packed[at / each], at % each, 4,
                           dnn__tile_lanes(tile, at % tile.vectors));
}
#else
DNN__INLINE void dnn__tile_store_bytes(dnn__tile tile, char *const *rows,
                                       const dnn__byte_range *range) {
    const dnn__byte_range own = *range; /* which a store of bytes might change, for all C knows */
    DNN__ASSUME(tile.vectors > 0);
    DNN__UNROLL
    for (size_t at = 0; at < tile.rows * tile.vectors; at++) {
        const size_t v = at % tile.vectors;
        dnn__vi_store_8(rows[at / tile.vectors] + dnn__tile_col(tile, v),
                        dnn__vi_into_range(*tile.ints[at], &own), dnn__tile_lanes(tile, v));
    }
}
#endif

#ifndef DNN__ISA_HAS_TWO_SQUARES
/* Transposes a square and the one below it. */
DNN__INLINE void dnn__transpose_two_squares(float *to, size_t ld_to, const float *from, size_t ld) {
    dnn__transpose_square(to, ld_to, from, ld);
    dnn__transpose_square(to + DNN__SQUARE, ld_to, from + DNN__SQUARE * ld, ld);
}
#endif

/* Takes a literal number of squares at a time, 1 or 2. The last in each direction step back to end
 * at the edge. */
DNN__INLINE void dnn__transpose_by_squares(size_t squares, float *to, size_t ld_to,
                                           const float *from, size_t ld, size_t rows, size_t cols) {
    DNN__ROLLED
    for (size_t row = 0; row < rows; row += squares * DNN__SQUARE) {
        DNN__ROLLED
        for (size_t col = 0; col < cols; col += DNN__SQUARE) {
            const size_t i = dnn__min(row, rows - squares * DNN__SQUARE);
            const size_t j = dnn__min(col, cols - DNN__SQUARE);
            if (squares == 2)
                dnn__transpose_two_squares(to + j * ld_to + i, ld_to, from + i * ld + j, ld);
            else
                dnn__transpose_square(to + j * ld_to + i, ld_to, from + i * ld + j, ld);
        }
    }
}

/* to(j, i) = from(i, j). Squares go two by two if they can, which finishes the cache lines of both
 * sides before a stride that is a power of two can evict them. */
DNN__INLINE void dnn__transpose_inline(float *to, size_t ld_to, const float *from, size_t ld,
                                       size_t rows, size_t cols) {
    if (rows < DNN__SQUARE || cols < DNN__SQUARE) {
        DNN__ROLLED
        for (size_t i = 0; i < rows; i++) {
            DNN__ROLLED
            for (size_t j = 0; j < cols; j++)
                memcpy(to + j * ld_to + i, from + i * ld + j, sizeof(float));
        }
    } else if (DNN__SQUARE > 1 && rows / 2 >= DNN__SQUARE) {
        dnn__transpose_by_squares(2, to, ld_to, from, ld, rows, cols);
    } else {
        dnn__transpose_by_squares(1, to, ld_to, from, ld, rows, cols);
    }
}

/* =================================================================================================
 * 3. The tuning table
 *
 * Offers: DNN__HAS_LANES, DNN__INT_A_BYTES, DNN__HAS_S16_DOTS, DNN__TUNE_*,
 * DNN__CHUNK_ROWS, DNN__CHUNK_COLS, DNN__GATHER_FLOATS,
 * DNN__ROUND_BYTES, DNN__STREAMS, DNN__RUN.
 *
 * Every number that was chosen by measuring, with its unit and its reason. Only those under "The
 * order of sums" change a result. A "step" is the multiply-adds of one word of A.
 * ============================================================================================== */

/* Whether a vector has several lanes. Without them, buffers are sized for a microcontroller. */
#define DNN__HAS_LANES (DNN__VECTOR_BYTES > 4)
/* Whether the weight gradient of one channel fills its lanes with the pixels under a filter. */
#define DNN__TUNE_GRAD_ALONG_PIXELS DNN__HAS_LANES

/* NOLINTNEXTLINE(misc-redundant-expression): the two are the same on some ISAs */
enum { DNN__INT_A_BYTES = DNN__INT_A == DNN__S16 ? 2 : 1 };

/* Whether the vectors' integer multiply is 16 bits wide, so that B may as well be. */
#define DNN__HAS_S16_DOTS (DNN__HAS_LANES && DNN__INT_A_BYTES == 2)

/* -- The order of sums -- */

/* Terms in one f32 chain, which keeps a sum of equal terms within 2e-5. */
#define DNN__TUNE_CHAIN ((size_t)1024)
/* Chains that are added together before their sum joins the total. */
#define DNN__TUNE_GROUP ((size_t)64)
/* The same for a convolution's, which is whole taps. It lets 3 x 3 x 128 be one. */
#define DNN__TUNE_CHAIN_OF_TAPS ((size_t)1152)
/* Terms of which a chain is a multiple, so that it is whole rounds of the K loop in every type. */
#define DNN__TUNE_CHAIN_GRAIN ((size_t)32)
/* Terms in a chain of a dot product along K, where each lane has a chain of its own. */
#define DNN__TUNE_DOT_CHAIN (DNN__TUNE_CHAIN * DNN__VECTOR_BYTES / sizeof(float))
/* Multiply-adds that take as long as summing the lanes at the end of a dot product. */
#define DNN__TUNE_COST_OF_SUMMING_LANES 8
/* Rows up to which dot products beat transposing B, and the K that each needs to repay its sums. */
#define DNN__TUNE_DOT_ROWS ((size_t)24)
#define DNN__TUNE_DOT_DEPTH_FOR_A_ROW ((size_t)24)
/* Columns up to which the transposed product is a single strip. */
#define DNN__TUNE_TRANSPOSED_COLUMNS ((size_t)8)
/* Streams in which a matrix passes a vector, as the registers allow. */
#define DNN__TUNE_GEMV_BANDS ((size_t)(DNN__ACCUMULATORS >= 16 ? 8 : 4))
/* Terms in a chain of that product. At least four, a vector's lanes or the bands, are added to one
 * another before they join it. */
#define DNN__TUNE_GEMV_CHAIN (DNN__TUNE_CHAIN * (DNN__HAS_LANES ? 4 : 1))
/* Floats in a short line of a transposed matrix, and in a chain of such lines, which is enough to
 * repay finishing it. */
#define DNN__TUNE_GEMV_SHORT_LINE ((size_t)1024)
#define DNN__TUNE_GEMV_CHAIN_FLOATS ((size_t)131072)
/* Floats of a strided vector that are gathered at a time. */
#define DNN__TUNE_GEMV_GATHERED (DNN__TUNE_GEMV_CHAIN / 2)

/* -- The scheduler -- */

/* Vector operations that repay the cache misses of one more thread. */
#define DNN__TUNE_THREAD_WORK ((size_t)16384)
/* Vector operations that take as long as taking a task, starting it, and sharing lines with its
 * neighbours. */
#define DNN__TUNE_TASK_WORK 2048.0F
/* Tasks for each thread, beyond which they share out evenly anyway. */
#define DNN__TUNE_TASKS_FOR_A_THREAD ((size_t)8)
/* The share of a task by which threads end apart. */
#define DNN__TUNE_LAST_TASK_ALONE 0.125F
/* Threads up to which each has its own share of a loop. More would take long to search the others.
 */
#if defined(DNN_NO_THREADS) || DNN__SAVE_FLASH
#define DNN__TUNE_OWN_SHARES 1
#else
#define DNN__TUNE_OWN_SHARES 8
#endif
/* Bytes of scratch without which a thread is not worth having. */
#define DNN__TUNE_THREAD_SCRATCH ((size_t)16384)

/* -- Buffers on the stack -- */

/* A chunk that is transposed. Its rows are whole groups in every type, and its columns at least the
 * lanes. */
#define DNN__CHUNK_ROWS ((size_t)16)
#define DNN__CHUNK_COLS ((size_t)(DNN__HAS_LANES ? 64 : 8))
/* Elements of a strided operand that are gathered at a time. */
#define DNN__GATHER_FLOATS ((size_t)64)
/* Floats in a buffer of sums, which is a few tiles. */
#define DNN__TUNE_STACK_SUMS ((size_t)(DNN__HAS_LANES ? 2048 : 64))
/* Floats in an operand of a tiny product, which is a B of 64 x 64. */
#define DNN__TUNE_TINY_FLOATS ((size_t)(DNN__HAS_LANES ? 4096 : 1024))
/* Bytes for the packed operands and the stage of a product that runs as one block. */
#define DNN__TUNE_SMALL_SCRATCH ((size_t)(DNN__HAS_LANES ? 28672 : 512))
/* Terms of a batch-reduce in one block. */
#define DNN__TUNE_GEMM_TERMS ((size_t)(DNN__SAVE_FLASH ? 8 : 64))
/* Bytes that stand in for a malloc that keeps no pages, and the multiply-adds that repay a byte of
 * fresh page. */
#define DNN__TUNE_STACK_SCRATCH ((size_t)32768)
#define DNN__TUNE_WORK_FOR_A_FRESH_BYTE ((size_t)128)

/* -- The block product -- */

/* Bytes of each row of A in one round of the K loop, which is one NEON vector. */
#define DNN__ROUND_BYTES ((size_t)16)
/* Lines that the prefetch cursor asks for in a round, which is a row of a panel or more. */
#define DNN__STREAMS ((size_t)(DNN__VECTOR_BYTES * DNN__PANEL_VECTORS > 128 ? 4 : 2))
/* Runs in a prefetch queue: enough for a band of A and its results, or for attention's q and out of
 * eight heads and a block of k and v. */
#define DNN__TUNE_QUEUE ((size_t)(DNN__SAVE_FLASH ? 10 : 24))
/* Vectors in the narrowest tile that gains by an unrolled K loop. */
#define DNN__TUNE_UNROLLED_VECTORS (DNN__MASKS ? DNN__PANEL_VECTORS : 1)
/* Rows of a tile of dot products that is one vector wide, where there are registers for it. Those
 * take up to six cycles, and two can start in each. */
#define DNN__TUNE_NARROW_DOT_ROWS                                                                  \
    (DNN__ACCUMULATORS >= 24 && DNN__HAS_LANES && !DNN__HAS_BF16_ROWS && DNN__INT_GROUP <= 4       \
         ? DNN__TALLEST_TILE                                                                       \
         : 0)
/* Rows that are too few to give 8 chains in one panel, and so take two panels at once. */
#define DNN__TUNE_WIDE_ROWS                                                                        \
    (DNN__HAS_LANES ? (DNN__ACCUMULATORS < 12 ? 2 : 4) / DNN__PANEL_VECTORS : 0)
/* Steps from which they take an edge with a panel too, by way of a buffer. */
#define DNN__TUNE_WIDE_EDGE_DEPTH ((size_t)96)
/* Bytes of A or of results that stay in level 1 beside a panel of B. */
#define DNN__TUNE_BAND_BYTES ((size_t)DNN__L1_BYTES / 2)
/* Bytes in a row of A up to which a tile ends before a cache miss does, so prefetching is no use.
 */
#define DNN__TUNE_SHORT_K_BYTES ((size_t)1536 / DNN__ACCUMULATORS)
/* Bytes in a row of A up to which a tile's finishing matters more than evening out the heights. */
#define DNN__TUNE_TALL_TILE_BYTES ((size_t)1024)
/* Steps up to which testing for a sink's options is a noticeable share of a tile's time. */
#define DNN__TUNE_BARE_DEPTH ((size_t)1536 / DNN__ACCUMULATORS)
/* The rows of a tile, and the words of a term, from which bf16 gains by taking rows in pairs. */
#define DNN__TUNE_PAIRED_ROWS ((size_t)4)
#define DNN__TUNE_PAIRED_WORDS ((size_t)8)
/* Steps up to which the tile for a transposed A gains less than it loses by handing over its sums.
 */
#define DNN__TUNE_ACROSS_DEPTH ((size_t)32)
/* Lines along K that four others meet in a tile of dot products, as the registers allow. */
#define DNN__TUNE_DOT_LINES ((size_t)(DNN__ACCUMULATORS >= 16 ? 4 : 3))
/* Rows of C in a task of the transposed product, which reads 1 KB from each row of the stored A. */
#define DNN__TUNE_TRANSPOSED_ROWS ((size_t)256)
/* Rows of a matrix by a vector whose sums stay in level 1. */
#define DNN__TUNE_GEMV_ROWS DNN__TUNE_TINY_FLOATS
/* Rows or columns of int8 that are too few to repay packing the other operand, and the K that
 * repays setting each one up. */
#define DNN__TUNE_FEW_INT_LINES ((size_t)4)
#define DNN__TUNE_FEW_INT_LINES_DEPTH ((size_t)64)
/* The same for 16-bit floats: rows against unpacked weights, with their least K, and columns. */
#define DNN__TUNE_FEW_FLOAT_ROWS ((size_t)2)
#define DNN__TUNE_FEW_FLOAT_ROWS_DEPTH ((size_t)16)
#define DNN__TUNE_FEW_FLOAT_COLUMNS ((size_t)4)
/* Multiply-adds that take as long as one whose operand must first be widened. */
#define DNN__TUNE_COST_OF_WIDENING ((size_t)2)
/* The K up to which a column of B fits the registers. Narrow vectors need more reuse of A. */
#define DNN__TUNE_HELD_DEPTH (DNN__VECTOR_BYTES >= 32 ? DNN__ACCUMULATORS : 0)
/* The K up to which dnn_sgemm uses such kernels too. Each is some 500 bytes of every program. */
#define DNN__TUNE_UNRESOLVED_DEPTH ((size_t)12)
/* The side of a product that skips even the checks' general code, and of one that may be a single
 * block without a plan. Both are powers of two. */
#define DNN__TUNE_TINY_SIDE ((size_t)64)
#define DNN__TUNE_SMALL_SIDE ((size_t)(DNN__HAS_LANES ? 512 : 64))

/* -- Packing -- */

/* Rows of B at a time: few streams to read, and whole lines to write. */
#define DNN__TUNE_PACKED_ROWS ((size_t)8)
/* Elements in a row under which setting up a vector costs more than it saves. */
#define DNN__TUNE_SHORT_ROW ((size_t)8)
/* Columns in one task of packing a blob, so that it reads runs of a few lines. */
#define DNN__TUNE_PACKED_COLUMNS ((size_t)128)
/* Vector operations that take as long as packing one vector, memory included. */
#define DNN__TUNE_COST_OF_PACKING_A_VECTOR ((size_t)2)

/* -- GEMM's blocks -- */

/* Bytes in a way of level 1. Rows that lie a multiple of this apart evict one another. */
#define DNN__TUNE_ALIASING_BYTES ((size_t)4096)
/* Passes over A that cost as much as one over C, and so the depth of a block of B over its width.
 */
#define DNN__TUNE_DEPTH_OVER_WIDTH ((size_t)8)
/* Times the caches' own depth up to which a whole chain beats splitting it. */
#define DNN__TUNE_CHAIN_OVERSHOOT ((size_t)3)
/* Rows or columns in a task that make packing a negligible share of it. */
#define DNN__TUNE_TASK_SIDE ((size_t)4096)
/* Rows of a packed A in a task, which bounds the copy at 4 MB. */
#define DNN__TUNE_PACKED_ROWS_OF_A ((size_t)1024)
/* Columns of sums that wait in scratch, which makes them about square in level 2. */
#define DNN__TUNE_COLUMNS_OF_SUMS ((size_t)512)
/* Blocks of B that repay copying an A whose rows alias. */
#define DNN__TUNE_BLOCKS_TO_REPAY_A ((size_t)8)
/* Rows of A that are too few to repay packing a B that is in cache, in memory, or aliasing. */
#define DNN__TUNE_ROWS_ON_NEAR_B ((size_t)16)
#define DNN__TUNE_ROWS_ON_FAR_B ((size_t)(DNN__ACCUMULATORS >= 16 ? 16 : 8))
#define DNN__TUNE_ROWS_ON_ALIASING_B ((size_t)8)
/* Bytes ahead at which the rows of such a B are fetched. */
#define DNN__TUNE_STREAM_AHEAD ((size_t)512)
/* Columns up to which its rows are so short that they make one stream. */
#define DNN__TUNE_SHORT_ROWS_OF_B ((size_t)256)
/* Bytes up to which the rows of a transposed A and of B are so short that each is one stream. */
#define DNN__TUNE_NARROW_ROW_BYTES ((size_t)256)
/* The least rows of a near B that repay a pass over C, and the level 1 caches that more may span.
 */
#define DNN__TUNE_NEAR_ROWS ((size_t)32)
#define DNN__TUNE_NEAR_SPAN ((size_t)3)
/* Rows of A that are too few to repay waiting for a block of a packed B, and of a plain one. */
#define DNN__TUNE_ROWS_ON_PASSING_PANELS ((size_t)256)
#define DNN__TUNE_ROWS_ON_PASSING_B ((size_t)192)
/* Rows of that plain B in a block, each of which takes an entry in the TLB. */
#define DNN__TUNE_PAGES_OF_B ((size_t)256)
/* Multiply-adds for each line of B, up to which a core fetches it in time by itself. */
#define DNN__TUNE_UNAIDED_USES ((size_t)4)
/* Bytes by which a low tile of dot products fetches its own panel ahead. */
#define DNN__TUNE_PANEL_AHEAD ((size_t)4096)
/* Strips up to which widening a 16-bit B in each beats widening it once. */
#define DNN__TUNE_WIDENING_STRIPS ((size_t)3)
/* Terms of a batch-reduce to which the size query promises full speed. */
#define DNN__TUNE_QUERIED_TERMS ((size_t)8)

/* -- What sharing a GEMM among threads costs -- */

/* Columns whose multiply-adds take as long as bringing in A, and as packing it. */
#define DNN__TUNE_COST_OF_READING_A 4.0F
#define DNN__TUNE_COST_OF_PACKING_A 12.0F
/* Rows that take as long as bringing in B from level 2, from beyond it, and as packing it. */
#define DNN__TUNE_COST_OF_READING_B 2
#define DNN__TUNE_COST_OF_FAR_B 6
#define DNN__TUNE_COST_OF_PACKING_B 8
/* Steps that take as long as a tile's epilogue, and as storing its sums and loading them again. */
#define DNN__TUNE_COST_OF_FINISHING 4
#define DNN__TUNE_COST_OF_A_PASS 8.0F
/* Multiply-adds lost to a line of C that two cores write, and to each new row of a B in place. */
#define DNN__TUNE_COST_OF_SHARING_A_ROW 1024.0F
#define DNN__TUNE_COST_OF_A_NEW_STREAM 256.0F
/* Elements of C for each thread, under which the threads share K instead. */
#define DNN__TUNE_SMALL_C ((size_t)4096)
/* Bytes of partial sums that they may leave for that, so that these stay in cache. */
#define DNN__TUNE_BRANCH_BYTES ((size_t)1 << 20)

/* -- Convolution's blocks -- */

/* Terms in one block, whose list is on the stack. */
#define DNN__TUNE_CONV_TERMS ((size_t)(DNN__SAVE_FLASH ? 32 : 128))
/* Pixels under which a line is too short to repay a block product of its own, and the rows of the
 * table that then lists them, which make whole tiles of any height. */
#define DNN__TUNE_SHORT_LINE ((size_t)32)
#define DNN__TUNE_TABLE_ROWS ((size_t)(DNN__SAVE_FLASH ? 16 : 240))
/* Panels of far weights in a block that is only a part of K, each of which is a run to fetch. */
#define DNN__TUNE_CONV_PANELS ((size_t)4)
/* Pixels so few that their low tiles want that many panels, and hardly reuse them. */
#define DNN__TUNE_FEW_PIXELS ((size_t)16)
/* Pixels that repay bringing weights from beyond level 2. */
#define DNN__TUNE_PIXELS_ON_FAR_WEIGHTS ((size_t)128)
/* Pixels in a box that only streams, so that its halo and its setting up are negligible. */
#define DNN__TUNE_STREAMED_PIXELS ((size_t)2048)
/* Times its halo that a line along w should be, over what other axes should be. */
#define DNN__TUNE_LINE_OVER_HALO 8.0F
/* Times its share of level 2 that a box may stay, if halving it makes its halo so much larger. */
#define DNN__TUNE_OVERSIZE ((size_t)8)
#define DNN__TUNE_MORE_HALO 1.1F
/* Channels of narrow groups that one task takes, which is a few cache lines. */
#define DNN__TUNE_GROUPED_CHANNELS ((size_t)64)
/* Bytes of each pixel in a depthwise task that works in place, so that the lines under a filter
 * stay in level 1. A pixel of up to twice that is not worth cutting. */
#define DNN__TUNE_STREAMED_BYTES ((size_t)512)
/* Taps along w beyond which those lines are read so often that they must fit, in pixels of at least
 * so many bytes. */
#define DNN__TUNE_STREAMED_TAPS ((size_t)3)
#define DNN__TUNE_LEAST_STREAMED_BYTES ((size_t)128)
/* Channels in a depthwise task that stages, and that transposes. */
#define DNN__TUNE_STAGED_CHANNELS ((size_t)256)
#define DNN__TUNE_TRANSPOSED_CHANNELS ((size_t)32)
/* Words of weights that stay in level 1 in one that permutes. */
#define DNN__TUNE_PERMUTED_WEIGHTS ((size_t)4608)
/* Channels in one that interleaves bytes, and the share of level 2 that their stage takes. */
#define DNN__TUNE_INTERLEAVED_CHANNELS ((size_t)128)
#define DNN__TUNE_INTERLEAVED_SHARE ((size_t)2)
/* Taps of a filter for each that meets an input, up to which multiplying its padding is repaid. */
#define DNN__TUNE_PADDED_TAPS 4.0F
/* The same where the padding must be spread over several outputs too. */
#define DNN__TUNE_PADDED_SPREAD_TAPS 1.5F
/* Rows of the tiles that multiply groups of bytes. */
#define DNN__TUNE_GROUP_ROWS(vectors) ((size_t)DNN__MR(DNN__ACCUMULATORS, vectors))
/* The most pixels in a band of stacked lines, whose list is on the stack. */
#define DNN__TUNE_STACKED_PIXELS ((size_t)256)
/* Vectors that the pixels of a few channels fill when they are folded into one row. */
#define DNN__TUNE_FOLDED_VECTORS ((size_t)4)
/* The tile of the kernels that go lane by lane, which has 8 chains if there is flash for them. */
#define DNN__TUNE_LANE_ROWS (DNN__SAVE_FLASH ? 1 : DNN__HAS_LANES ? 4 : 2)
#define DNN__TUNE_LANE_VECTORS (DNN__HAS_LANES ? 2 : 4)
/* Rows of their sliding tiles, which have two vectors and share the registers with three taps. */
#define DNN__TUNE_SLIDING_ROWS (DNN__ACCUMULATORS >= 16 ? 7 : DNN__ACCUMULATORS >= 12 ? 4 : 2)
#define DNN__TUNE_MIDDLE_SLIDING_ROWS (DNN__ACCUMULATORS >= 16 ? 5 : 2)
#define DNN__TUNE_LOW_SLIDING_ROWS (DNN__ACCUMULATORS >= 16 ? 4 : 2)
/* Lines that a sliding strip goes down. */
#define DNN__TUNE_SLIDING_LINES ((size_t)64)
/* The size of a depthwise layer's x and y, in level 2 caches, up to which they are in level 3 if
 * that is as many times larger again; and from which they come from memory. */
#define DNN__TUNE_NEAR_LINES ((size_t)4)
#define DNN__TUNE_FAR_LINES ((size_t)10)
/* Pixels that repay setting up a depthwise task, however far its dilation makes it reach. */
#define DNN__TUNE_LEAST_DEPTHWISE_PIXELS ((size_t)256)
/* Channels first by the transposed product: the most post-ops, which are copied to the stack; the
 * pixels in a task; and how many times more lanes it may use than the general path. */
#define DNN__TUNE_PLANAR_POST_OPS ((size_t)8)
#define DNN__TUNE_PLANAR_PIXELS ((size_t)1024)
#define DNN__TUNE_PLANAR_WASTE 1.15F
/* Floats of a Winograd patch that stay in level 1. */
#define DNN__TUNE_PATCH_FLOATS ((size_t)4096)
/* Winograd's tiles that repay a pass over its weights; twice as many beyond so many bytes of them.
 */
#define DNN__TUNE_WINOGRAD_TILES ((size_t)32)
/* The same for integers, whose weights each box must map. */
#define DNN__TUNE_INT_WINOGRAD_TILES ((size_t)128)
#define DNN__TUNE_WEIGHTS_IN_CACHE ((size_t)16 << 20)
/* Its columns in a block, and the bytes of scratch without which a thread is not worth having. */
#define DNN__TUNE_WINOGRAD_COLUMNS ((size_t)64)
#define DNN__TUNE_WINOGRAD_SCRATCH ((size_t)256 << 10)
/* Bytes of scratch that one thread may take, whatever the image. */
#define DNN__TUNE_MOST_CONV_SCRATCH (DNN__SAVE_FLASH ? (size_t)48 << 10 : (size_t)6 << 20)
/* Weights that packing transposes at a time: 8 inputs of 3 x 3 taps, in a panel of 64. */
#define DNN__TUNE_TRANSPOSED_WEIGHTS ((size_t)(DNN__HAS_LANES ? 4608 : 288))
/* Pixels that take as long as starting another line. */
#define DNN__TUNE_COST_OF_A_LINE 2.0F
/* The share of a depthwise layer's time that is lost by cutting its pixels in two. */
#define DNN__TUNE_COST_OF_PART_PIXELS 0.1F
/* The same where two cores write them, and each one's prefetcher runs into the other's part. */
#define DNN__TUNE_COST_OF_SHARED_PIXELS 0.6F

/* -- Choosing convolution's path --
 *
 * These decide which blob is packed. Unless it says otherwise each counts vector multiply-adds, and
 * was fitted to random shapes. A "pair" is an output pixel and one of its taps. */

/* The general path: for each step beside its vectors, each pair, each vector of y and each pixel.
 */
#define DNN__TUNE_GENERAL_STEP 0.45F
#define DNN__TUNE_GENERAL_PAIR 1.5F
#define DNN__TUNE_GENERAL_VECTOR 3.0F
#define DNN__TUNE_GENERAL_PIXEL 26.0F
/* A step that must wait for the one before, and the steps in a tap from which that outweighs
 * setting up its region. */
#define DNN__TUNE_LONE_DEPTH 96.0F
#define DNN__TUNE_LONE_STEP 6.0F
/* Few outputs: for each step of a vector, each vector that it stores or adds, and each pixel. */
#define DNN__TUNE_FEW_OUTPUTS_STEP 1.1F
#define DNN__TUNE_FEW_OUTPUTS_VECTOR 7.0F
#define DNN__TUNE_FEW_OUTPUTS_PIXEL 20.0F
/* For each region of each group, on those two paths. */
#define DNN__TUNE_COST_OF_A_REGION 400.0F
/* Depthwise, for each vector of a pair and of y; and with spreading, also for each vector spread.
 */
#define DNN__TUNE_DEPTHWISE_PAIR 1.25F
#define DNN__TUNE_DEPTHWISE_OUTPUT 2.0F
#define DNN__TUNE_SPREAD_PAIR 3.5F
#define DNN__TUNE_SPREAD_OUTPUT 12.0F
#define DNN__TUNE_SPREAD_INPUT 7.0F
/* The same where it permutes: for each step of a vector, and each vector of y. */
#define DNN__TUNE_PERMUTED_STEP(lanes) ((lanes) > 8 ? 3.2F : 1.8F)
#define DNN__TUNE_PERMUTED_OUTPUT 10.0F
/* Such a step where a load broadcasts the word instead. */
#define DNN__TUNE_BROADCAST_STEP 1.6F
/* Winograd: for a vector at one position on the way in and on the way out, and for each patch. */
#define DNN__TUNE_COST_OF_MAPPING_INPUTS 8.0F
#define DNN__TUNE_COST_OF_MAPPING_PRODUCTS 18.0F
#define DNN__TUNE_COST_OF_A_PATCH 200.0F
/* The same for a vector of integer weights, which each box maps afresh. */
#define DNN__TUNE_COST_OF_MAPPING_WEIGHTS 4.0F
/* The estimated gain from which integers go by Winograd. Estimates run about that much too high. */
#define DNN__TUNE_LEAST_WINOGRAD_GAIN 1.05F
/* For fetching a vector of its weights, within so many bytes of them and beyond. The second stops
 * growing at 256 bits, since many cores multiply wider vectors at half the rate. */
#define DNN__TUNE_FAR_WEIGHT_BYTES 1e6F
#define DNN__TUNE_COST_OF_NEAR_WEIGHTS(lanes) ((float)(lanes)*3 / 16)
#define DNN__TUNE_COST_OF_FAR_WEIGHTS(lanes) ((float)dnn__min(lanes, 8) * 1.25F)
/* Bytes in a pixel up to which one tap is too short a term, and the uses that repay staging it. */
#define DNN__TUNE_FEW_INPUT_BYTES ((size_t)64)
#define DNN__TUNE_USES_TO_REPAY_STAGING ((size_t)6)
/* Pixels along an axis whose size the caller has not given. */
#define DNN__TUNE_HINTED_SIDE ((size_t)64)
/* -- Recurrent networks -- */

/* Rows of the input in one product, which repay reading its weights. */
#define DNN__TUNE_RNN_CHUNK_ROWS ((size_t)256)
/* Rows up to which reading the weights sets a step's pace. */
#define DNN__TUNE_RNN_FEW_ROWS ((size_t)8)
/* The share of level 2, as a divisor, up to which a matrix stays there beside the gates and rows.
 */
#define DNN__TUNE_RNN_NEAR_SHARE ((size_t)6)
/* Inputs up to which multiplying a panel's padding costs less than a block for each gate. */
#define DNN__TUNE_RNN_PADDED_DEPTH ((size_t)48)
/* Rows in a task that repay a pass over the weights, even if they do not fit level 2. */
#define DNN__TUNE_RNN_LEAST_ROWS ((size_t)48)
/* Floats from row to row, any multiple of which leaves a strip too few sets of level 1. */
#define DNN__TUNE_RNN_ALIASING_FLOATS ((size_t)128)
/* Vector operations that take as long as copying a vector of the input, and as taking one back
 * through a cell. */
#define DNN__TUNE_RNN_COST_OF_COPYING ((size_t)4)
#define DNN__TUNE_RNN_COST_OF_A_CELL ((size_t)64)

/* -- The gradient of a convolution's weights --
 *
 * The first ones decide the order of the sums. A "step" is one vector multiply-add. */

/* Points in a chain of block products. A strip of A takes a line of level 1 for each, and narrow
 * tiles pass over those more often. */
#define DNN__TUNE_GRAD_CHAIN ((size_t)(DNN__VECTOR_BYTES < 64 ? 128 : 256))
/* Floats of A and B together up to which such a chain grows longer than that. */
#define DNN__TUNE_GRAD_CHAIN_FLOATS ((size_t)32768)
/* Steps that a row loses in a last panel of one vector. */
#define DNN__TUNE_COST_OF_A_NARROW_PANEL 0.5F
/* Points that repay adding one more branch of the tree of sums. */
#define DNN__TUNE_BRANCH_POINTS ((size_t)1024)
/* Rows under which a block product is too low to repay setting it up, so that taps are joined. */
#define DNN__TUNE_GRAD_ROWS ((size_t)24)
/* Channels, such as an image's, that are staged together, since a part of them takes as long. */
#define DNN__TUNE_UNCUT_GRAD_ROWS ((size_t)4)
/* Steps that take as long as setting up such a product, and points that take as long as a pass over
 * the sums of joined taps. */
#define DNN__TUNE_COST_OF_A_GRAD_PRODUCT 600.0F
#define DNN__TUNE_COST_OF_JOINED_SUMS 16.0F
/* The time of dot products over that of f32, beyond which their staging is not repaid. */
#define DNN__TUNE_WORST_FOLD 0.8F
/* Points that take as long as transposing dW, and the slowing by a bias that is summed apart. */
#define DNN__TUNE_COST_OF_TRANSPOSING_DW 24.0F
#define DNN__TUNE_COST_OF_EXCHANGING 1.05F
/* Steps that a point of a block product takes however few it has, since each waits for the last. */
#define DNN__TUNE_LEAST_GRAD_STEPS ((size_t)8)
/* Steps that take as long as one lane by lane, and as spreading one value over a vector. */
#define DNN__TUNE_GRAD_LANE_STEP 1.3F
#define DNN__TUNE_GRAD_SPREADING 3.0F
/* The slowing of products that are one vector wide and a few rows high, by setting each one up. */
#define DNN__TUNE_COST_OF_NARROW_PRODUCTS 2.0F

/* Rows that repay making panels of a B that could be read in place. */
#define DNN__TUNE_ROWS_TO_REPAY_GRAD_PANELS ((size_t)(DNN__VECTOR_BYTES < 64 ? 48 : 256))
/* Bytes between points, any multiple of which leaves a strip of A too few sets of level 1; and the
 * panels that then repay staging it. */
#define DNN__TUNE_CROWDING_BYTES ((size_t)1024)
#define DNN__TUNE_PANELS_TO_REPAY_GRAD_A ((size_t)8)
/* Rows of an inner product up to which its bias is summed without a plan. */
#define DNN__TUNE_FEW_BIAS_ROWS ((size_t)32)
/* Bytes ahead at which a tile of one vector fetches both factors. It keeps too few loads in flight.
 */
#define DNN__TUNE_NARROW_GRAD_AHEAD ((size_t)2048)
/* Pixels of A that stay near while each channel of a narrow group takes its turn with them. */
#define DNN__TUNE_SPREAD_PIXELS ((size_t)256)
/* Sums that stay in level 1 while the pixels of a depthwise layer pass by. */
#define DNN__TUNE_GRAD_LANE_SUMS ((size_t)4096)
/* The stride up to which staging every pixel of a run beats picking out those that are read. */
#define DNN__TUNE_STRIDE_OF_A_RUN ((size_t)4)
/* Times the side of a box by which taps lie apart when they no longer share a stage. */
#define DNN__TUNE_TAPS_APART ((size_t)2)
/* Points that take as long as staging and starting one more part of a chain. */
#define DNN__TUNE_COST_OF_A_PART 32.0F
/* Steps that take as long as storing one weight by itself. */
#define DNN__TUNE_COST_OF_SCATTERING 32.0F
/* Steps that take as long as adding a vector of sums that another core has left. */
#define DNN__TUNE_COST_OF_JOINING_A_VECTOR ((size_t)8)
/* Bytes of level 2 that a plan assumes at least, for its scratch, and at most. */
#define DNN__TUNE_LEAST_GRAD_CACHE ((size_t)(DNN__HAS_LANES ? 1024 : 256) << 10)
#define DNN__TUNE_MOST_GRAD_CACHE ((size_t)2 << 20)

/* -- Weights that are quantised in groups -- */

/* Whether there are registers to take codes apart in, beside a full tile of integer sums, or for
 * one row to decode them with fewer shifts. */
#define DNN__TUNE_Q_ROOMY (DNN__ACCUMULATORS > 16)
/* Strips up to which decoding B in each beats decoding it once. */
#define DNN__TUNE_Q_DECODING_STRIPS ((size_t)4)
/* Bytes ahead at which a lone strip fetches its B: more than arrive during one wait for memory. */
#define DNN__TUNE_Q_LEAD_BYTES ((size_t)3072)
/* Lines that a round of the K loop asks for: those that hold eight codes of each column of a panel,
 * with their share of scales. */
#define DNN__TUNE_Q_REQUESTS(bits)                                                                 \
    (DNN__HAS_LANES ? dnn__divide_up(((bits) + 1) * DNN__PANEL_VECTORS * DNN__VECTOR_BYTES / 4,    \
                                     DNN__LINE_BYTES)                                              \
                    : 0)

/* -- Attention. The first six decide the order of its sums. -- */

/* Keys in a block, whose scores for a panel of queries stay in level 1. It divides a chain. */
#define DNN__TUNE_ATTENTION_KEYS ((size_t)(DNN__HAS_LANES ? 128 : 32))
/* Rows of queries up to which decoding's kernels beat the block product. */
#define DNN__TUNE_DECODED_ROWS ((size_t)8)
/* Rows up to which a KV head is too little to share among threads, so that its keys are split. */
#define DNN__TUNE_SPLIT_ROWS ((size_t)64)
/* Tasks that the splits make in all, which is enough for a large machine. */
#define DNN__TUNE_SPLIT_TASKS ((size_t)64)
/* Keys in a split that repay merging it, and the values in a key and its value past which half as
 * many do. */
#define DNN__TUNE_SPLIT_KEYS (4 * DNN__TUNE_ATTENTION_KEYS)
#define DNN__TUNE_LONG_HEADS ((size_t)256)
/* Rows in a tile of decoding, as the registers allow. */
#define DNN__TUNE_STREAMED_ROWS ((size_t)4)
/* Rows of queries that repay packing a block of keys. */
#define DNN__TUNE_ATTENTION_ROWS ((size_t)256)
/* Bytes of k and v that may still be in level 3. */
#define DNN__TUNE_NEAR_KEY_BYTES ((size_t)16 << 20)
/* Rows in the least task, whose tiles still keep the multiply-add units busy. Decoding is never
 * cut.
 */
#define DNN__TUNE_LEAST_TASK_ROWS dnn__max(DNN__TUNE_DECODED_ROWS, 2 * dnn__lanes())
/* Keys whose multiply-adds take as long as packing a query and storing its result. */
#define DNN__TUNE_COST_OF_A_QUERY ((size_t)8)
/* Parts into which threads may cut the gradients of one KV head, which is more than they need. */
#define DNN__TUNE_GRADIENT_PARTS ((size_t)1024)
/* Pairs that rotary embedding holds on the stack, which is a head of 128. */
#define DNN__TUNE_ROTARY_PAIRS ((size_t)64)

/* -- CBLAS -- */

/* The side up to which a triangle is no quicker than its whole square. */
#define DNN__TUNE_SYRK_SQUARE ((size_t)32)
/* Columns of a triangle for each thread, under which the threads share K of the square instead. */
#define DNN__TUNE_SYRK_COLUMNS_FOR_A_THREAD ((size_t)24)
/* Values along K in a block of it, so that a strip of A leaves most of level 1 to the panels. */
#define DNN__TUNE_SYRK_DEPTH ((size_t)512)
/* Rows that share a stage on the diagonal. Fewer waste less of it, but take more block products. */
#define DNN__TUNE_SYRK_DIAGONAL_ROWS ((size_t)16)
/* Rows of a transposed A that are packed at a time: whole cache lines, and whole strips. */
#define DNN__TUNE_SYRK_PACKED_ROWS ((size_t)48)
/* Tasks for each thread that let the tall parts of a triangle pair up with the short. */
#define DNN__TUNE_SYRK_TASKS_FOR_A_THREAD ((size_t)2)
/* Vector operations that take as long as loading a vector of a matrix that is used once. */
#define DNN__TUNE_COST_OF_STREAMING ((size_t)4)
/* Bytes of stack that stand in for the heap when that fails: the least that GEMM asks for. */
#define DNN__TUNE_CBLAS_STACK_BYTES ((size_t)(DNN__HAS_LANES ? 16384 : 4096))

/* -- Operators on whole tensors: the order of their sums -- */

/* Floats in a stage, of which a few fit level 1. It is also a chain along a line. */
#define DNN__RUN ((size_t)(DNN__SAVE_FLASH ? 64 : 1024))
/* Steps after which running sums are carried up a level. A step may be a few terms. */
#define DNN__TUNE_CARRY_STEPS ((size_t)256)
/* Rows that a reduction reads side by side when the last axis is kept. */
#define DNN__TUNE_FOLDED_ROWS ((size_t)16)
/* Terms along a row that it sums between two steps of its tree, in four chains for each lane. */
#define DNN__TUNE_FOLDED_RUN (4 * DNN__RUN)
/* Few results, or few statistics, are each made in parts that threads can share: at most so many,
 * each of so many elements or more. */
#define DNN__TUNE_MOST_PARTS ((size_t)64)
#define DNN__TUNE_PART_ELEMENTS ((size_t)16384)
/* Terms of one result in such a part of a reduction, which repay joining the parts. */
#define DNN__TUNE_PART_TERMS ((size_t)256)
/* Taps of pooling in one list, which is on the stack. */
#define DNN__TUNE_POOL_TAPS ((size_t)(DNN__SAVE_FLASH ? 16 : 64))
/* On pixels of so many channels each tap is a stream of its own. A core follows only so many, and a
 * window with more goes in short lists. */
#define DNN__TUNE_LONG_PIXEL ((size_t)512)
#define DNN__TUNE_FOLLOWED_TAPS ((size_t)16)
#define DNN__TUNE_SHORT_LIST ((size_t)8)
/* Pooling columns first costs so many taps more, and must leave at most this share of the taps. */
#define DNN__TUNE_COST_OF_TWO_STEPS 4.0F
#define DNN__TUNE_TWO_STEP_SHARE 0.75F
/* Rows whose columns a norm sums in registers. Rows longer than this would crowd level 1, and half
 * as many go together. */
#define DNN__TUNE_SUMMED_ROWS ((size_t)8)
#define DNN__TUNE_CROWDING_ROW ((size_t)512)
/* Rows that layer norm's gradient takes together, so as to load and store dgamma less often. */
#define DNN__TUNE_GRADIENT_ROWS ((size_t)4)
/* The least rows in a part of a norm, and with channels first the least pixels. */
#define DNN__TUNE_PART_ROWS ((size_t)16)
#define DNN__TUNE_PART_PIXELS ((size_t)2048)
/* Elements of one image that a norm with channels first takes together, so that they stream. */
#define DNN__TUNE_UNIT_ELEMENTS ((size_t)4096)
/* Channels up to which rows are joined in twos, until they are whole rounds of four vectors. */
#define DNN__TUNE_JOINED_CHANNELS ((size_t)128)

/* -- Operators on whole tensors: their speed -- */

/* Vector operations that take as long as a pass over one vector, memory included. */
#define DNN__TUNE_COST_OF_A_PASSING_VECTOR ((size_t)12)
/* Level 2 caches that tensors must fill to be worth prefetching. */
#define DNN__TUNE_FAR_TENSORS ((size_t)2)
/* A result is streamed past the caches beyond this share of the last one, since the inputs and
 * other cores use that too. The size of that cache if it is unknown, and the most that counts. */
#define DNN__TUNE_STREAMING_SHARE ((size_t)4)
#define DNN__TUNE_USUAL_L3_BYTES ((size_t)64 << 20)
#define DNN__TUNE_MOST_L3_BYTES ((size_t)128 << 20)
/* Elements in a run of f32 that is staged and then streamed. Memory idles while a longer one is
 * computed. A narrower type takes a whole stage, or the calls would take longer than its bytes. */
#define DNN__TUNE_STREAMED_RUN (DNN__RUN / 4)
/* Short lines that go through each pass of a softmax or a norm together, so that the sum of one
 * overlaps the start of the next. */
#define DNN__TUNE_LINES_TOGETHER ((size_t)16)
/* Floats of softmax's weights that wait on the stack. Any more are computed twice. */
#define DNN__TUNE_KEPT_WEIGHTS (4 * DNN__RUN)
/* Floats in a strip of lines that lie side by side, which stay in level 2; and the columns of which
 * it is a multiple, since a row of fewer wastes the prefetcher. */
#define DNN__TUNE_STRIP_FLOATS ((size_t)65536)
#define DNN__TUNE_STRIP_COLUMNS ((size_t)64)
/* Passes over a tensor that take as long as its softmax, and as its LRN. */
#define DNN__TUNE_COST_OF_SOFTMAX ((size_t)3)
#define DNN__TUNE_COST_OF_LRN ((size_t)6)
/* Columns of which a block of LRN is a multiple, so that its rows are a few cache lines. */
#define DNN__TUNE_LRN_COLUMNS ((size_t)32)
/* The side of a square tile of a transpose, which fills a stage, and the grain of any other side,
 * which is whole squares of the ISA's. */
#define DNN__TUNE_TRANSPOSED_SIDE ((size_t)(DNN__SAVE_FLASH ? 8 : 32))
#define DNN__TUNE_TRANSPOSED_GRAIN ((size_t)8)
/* Channels of which a task of pooling or resampling takes a multiple, which is a few cache lines.
 */
#define DNN__TUNE_IMAGE_CHANNELS ((size_t)64)
/* The share of their time that is lost by cutting each line in two, along it or across. */
#define DNN__TUNE_COST_OF_PART_LINES 0.03F
/* Floats of their result that wait in level 1 to be narrowed, or for the post-ops. */
#define DNN__TUNE_STRIP_STAGE (DNN__SAVE_FLASH ? DNN__RUN : 4 * DNN__RUN)
/* Channels that they transpose at a time, with channels first; and more, which still fit level 1,
 * if an image and its result have so few pixels. */
#define DNN__TUNE_SLAB_CHANNELS ((size_t)16)
#define DNN__TUNE_WIDE_SLAB_CHANNELS ((size_t)64)
#define DNN__TUNE_WIDE_SLAB_PIXELS ((size_t)128)
/* Taps, which mostly hit level 1, that take as long as bringing in or writing a pixel. */
#define DNN__TUNE_TAPS_FOR_A_PIXEL ((size_t)4)
/* Bytes ahead at which pooling fetches an x that is beyond level 2. */
#define DNN__TUNE_POOL_AHEAD ((size_t)4096)
/* Whether a partial vector is cheap enough to have four windows' worth of code. */
#define DNN__TUNE_PARTIAL_WINDOWS DNN__MASKS
/* Floats in the rows that layer norm takes together, which stay in level 1 for its second pass. */
#define DNN__TUNE_NORM_FLOATS (4 * DNN__RUN)
/* Rows that share one load of a norm's coefficients. */
#define DNN__TUNE_MAPPED_ROWS ((size_t)4)
/* Bytes ahead at which a norm's sums of columns fetch an x that is beyond level 2. */
#define DNN__TUNE_NORM_AHEAD ((size_t)8192)
/* Floats between long rows of its coefficients, which keeps them out of each other's cache sets. */
#define DNN__TUNE_COEFFICIENT_GAP ((size_t)80)
/* Vectors in a row that repay converting a partial one at its end. */
#define DNN__TUNE_OWN_TYPE_VECTORS ((size_t)(DNN__MASKS ? 1 : 2))
/* Results of a long activation that wait to be rounded to 16 bits. */
#define DNN__TUNE_UNROUNDED_RUN (DNN__RUN / 4)

/* -- The graph -- */

/* The part of level 2 for the lines within a chain of convolutions. A smaller tensor needs none. */
#define DNN__TUNE_CHAIN_SHARE ((size_t)2)
/* And the part for the weights of each, which pass again for every band. */
#define DNN__TUNE_LINK_SHARE ((size_t)8)

/* =================================================================================================
 * 4. Views and sums
 *
 * Offers: dnn__sum_tree, dnn__sum_tree_of, dnn__codec, dnn__view, dnn__view_at, dnn__view_part,
 * dnn__view_transposed, dnn__matrix, dnn__sum_place, dnn__partial_sums, dnn__matrix_of,
 * dnn__partial_sums_of, dnn__matrix_at, dnn__sum_buffer_count, dnn__scale_output.
 * ============================================================================================== */

/* ---- Views ----------------------------------------------------------------------------------- */

/* A row-major matrix of sums or results. */
typedef struct dnn__matrix {
    char *data; /* NULL: there is none */
    size_t row_bytes;
} dnn__matrix;

DNN__INLINE dnn__matrix dnn__matrix_of(void *data, size_t row_bytes) {
    const dnn__matrix matrix = {(char *)data, row_bytes};
    return matrix;
}

/* The part of a matrix that starts so many rows down and so many bytes along. */
DNN__INLINE dnn__matrix dnn__matrix_at(dnn__matrix matrix, size_t row, size_t bytes) {
    if (matrix.data)
        matrix.data += row * matrix.row_bytes + bytes;
    return matrix;
}

struct dnn__view;

/* How a type passes through lanes of 32 bits. A type that has 32 bits and keeps them has no
 * functions. */
typedef struct dnn__codec {
    dnn_type type;
    size_t bytes;
    void (*widen)(float *to, const void *from, size_t count);
    void (*narrow)(void *to, const float *from, size_t count);
    /* Widens a view whose rows are not runs. A program of f32 alone never links that code. */
    void (*gather)(float *to, size_t ld, const struct dnn__view *from);
} dnn__codec;

/* A matrix of any type and strides. Element (i, j) is at data + i * row_bytes + j * col_bytes. */
typedef struct dnn__view {
    const dnn__codec *codec;
    char *data;
    size_t rows, cols;
    size_t row_bytes, col_bytes;
} dnn__view;

DNN__INLINE char *dnn__view_at(const dnn__view *view, size_t i, size_t j) {
    return view->data + i * view->row_bytes + j * view->col_bytes;
}

DNN__INLINE dnn__view dnn__view_part(const dnn__view *view, size_t i, size_t j, size_t rows,
                                     size_t cols) {
    const dnn__view part = {view->codec, dnn__view_at(view, i, j), rows,
                            cols,        view->row_bytes,          view->col_bytes};
    return part;
}

DNN__INLINE dnn__view dnn__view_transposed(const dnn__view *view) {
    const dnn__view transposed = {view->codec, view->data,      view->cols,
                                  view->rows,  view->col_bytes, view->row_bytes};
    return transposed;
}

/* C = beta * C */
DNN__INLINE void dnn__scale_output(size_t m, size_t n, float beta, float *c, size_t ldc) {
    if (beta == 1)
        return;
    DNN__ROLLED
    for (size_t i = 0; i < m; i++) {
        DNN__ROLLED
        for (size_t j = 0; j < n; j += dnn__lanes()) {
            const size_t count = dnn__min(dnn__lanes(), n - j);
            float *p = c + i * ldc + j;
            const dnn__vf old = beta != 0 ? dnn__vf_load_first(p, count) : dnn__vf_set(0);
            dnn__vf_store_first(p, dnn__vf_mul(old, dnn__vf_set(beta)), count);
        }
    }
}

/* ---- The tree of a long sum ---------------------------------------------------------------------
 *
 * An f32 sum stops growing at 2^24 equal terms, and drifts long before. So a long one is cut into
 * chains. The chains of a group are added in order, and so are the groups. The tree depends on the
 * length alone. */
typedef struct dnn__sum_tree {
    size_t chain;  /* the terms of each chain but the last */
    size_t chains; /* at least 1 */
    size_t group;  /* the chains of each group but the last */
} dnn__sum_tree;

/* Chains have at most `most` terms and, if that leaves room, a multiple of `unit`. */
DNN__INLINE dnn__sum_tree dnn__sum_tree_of(size_t length, size_t unit, size_t most) {
    dnn__sum_tree tree = {dnn__max(length, 1), 1, DNN__TUNE_GROUP};
    if (length <= most)
        return tree;
    tree.chain =
        dnn__even_block(length, most, unit > 1 && unit <= most ? unit : DNN__TUNE_CHAIN_GRAIN);
    tree.chains = dnn__divide_up(length, tree.chain);
    tree.group = dnn__max(DNN__TUNE_GROUP, dnn__divide_up(tree.chains, DNN__TUNE_CHAIN));
    return tree;
}

/* Where a block, which is all or part of one chain, lies in that tree. */
typedef struct dnn__sum_place {
    size_t chain, chains; /* the number of its chain, and how many there are */
    size_t group;         /* the chains in a group */
    bool opens, closes;   /* it is the first block of its chain; the last */
} dnn__sum_place;

/* Where sums wait between blocks: the unfinished chain, the unfinished group, and the finished
 * groups. Those that are not needed are absent. */
typedef struct dnn__partial_sums {
    dnn__matrix chain, group, total;
} dnn__partial_sums;

/* How many buffers the sums wait in. `splits_chains` says whether a chain takes several blocks. */
static inline size_t dnn__sum_buffer_count(size_t chains, size_t group, bool splits_chains) {
    return (size_t)splits_chains + (chains > 1) + (chains > group);
}

/* Hands out those buffers. The outermost that is needed is `result`, unless that is absent. The
 * others lie in scratch, `bytes` apart. */
static inline dnn__partial_sums dnn__partial_sums_of(size_t chains, size_t group,
                                                     bool splits_chains, dnn__matrix result,
                                                     dnn__matrix scratch, size_t bytes) {
    dnn__partial_sums sums = {{NULL, 0}, {NULL, 0}, {NULL, 0}};
    dnn__matrix *const outermost_first[3] = {&sums.total, &sums.group, &sums.chain};
    const bool needed[3] = {chains > group, chains > 1, splits_chains};
    size_t taken = 0;
    for (size_t i = 0; i < 3; i++) {
        if (!needed[i])
            continue;
        *outermost_first[i] = result.data ? result : dnn__matrix_at(scratch, 0, bytes * taken++);
        result.data = NULL;
    }
    return sums;
}

#endif /* DNN_H */

/* =================================================================================================
 * 5. Basics
 *
 * Offers: DNN__TRY, DNN__EACH_VECTOR, DNN__EACH_VECTOR_AS, dnn__magnitude_bits, dnn__is_finite,
 * dnn__size_add, dnn__size_mul, DNN__LONGEST_AXIS, dnn__last_offset, dnn__addressable,
 * dnn__convert_run.
 * ============================================================================================== */
#if defined(DNN_IMPLEMENTATION) && !defined(DNN__IMPLEMENTED)
#define DNN__IMPLEMENTED

#if defined(__cplusplus) && defined(__GNUC__)
#pragma GCC system_header /* C's designated initialisers are an extension to C++ */
#endif

#include <float.h>
#ifndef DNN_NO_MALLOC
#include <stdlib.h>
#endif
#ifndef DNN_NO_THREADS
#include <errno.h>
#include <fenv.h>
#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <time.h>
#include <unistd.h>
#endif

/* The last of the portable back end, which is here to keep fenv.h out of the declarations. */
#ifdef DNN__PORTABLE
#ifdef DNN_NO_THREADS /* bare-metal C libraries often declare fenv.h and leave it out */
typedef int dnn__fp_mode;
DNN__INLINE dnn__fp_mode dnn__fp_mode_get(void) { return 0; }
DNN__INLINE void dnn__fp_mode_set(dnn__fp_mode mode) { (void)mode; }
#else
typedef fenv_t dnn__fp_mode;
DNN__INLINE void dnn__fp_mode_set(dnn__fp_mode mode) { fesetenv(&mode); }
DNN__INLINE dnn__fp_mode dnn__fp_mode_get(void) {
    dnn__fp_mode mode;
    memset(&mode, 0, sizeof mode);
    fegetenv(&mode);
    return mode;
}
#endif
#endif

/* Returns from the calling function unless the status is DNN_OK. */
#define DNN__TRY(expression)                                                                       \
    do {                                                                                           \
        dnn_status dnn__status = (expression);                                                     \
        if (dnn__status != DNN_OK)                                                                 \
            return dnn__status;                                                                    \
    } while (0)

#define DNN__STATUS_TEXT(code, text) text,
DNN__API const char *dnn_status_text(dnn_status status) {
    static const char *const texts[] = {DNN__STATUSES(DNN__STATUS_TEXT)};
    return (size_t)status < sizeof texts / sizeof *texts ? texts[status] : "unknown status";
}

/* Runs the statements for each vector along `length` elements. It starts at element j and has n
 * lanes; for whole vectors the compiler knows n, so only the last pays for being partial. */
/* NOLINTBEGIN(bugprone-macro-parentheses): it declares */
#define DNN__EACH_VECTOR(...) DNN__EACH_VECTOR_AS(DNN__SINGLY, __VA_ARGS__)
#define DNN__EACH_VECTOR_AS(unrolling, j, n, length, ...)                                          \
    do {                                                                                           \
        const size_t dnn__end = (length);                                                          \
        const size_t dnn__whole = dnn__end - dnn__end % dnn__lanes();                              \
        unrolling() for (size_t j = 0; j < dnn__whole; j += dnn__lanes()) {                        \
            const size_t n = dnn__lanes();                                                         \
            __VA_ARGS__;                                                                           \
        }                                                                                          \
        if (dnn__whole < dnn__end) {                                                               \
            const size_t j = dnn__whole;                                                           \
            const size_t n = dnn__end - j;                                                         \
            __VA_ARGS__;                                                                           \
        }                                                                                          \
    } while (0)
/* NOLINTEND(bugprone-macro-parentheses) */

/* The bits of |x|. As integers they are in the order of the magnitudes, with NaN above infinity.
 * Comparing them raises no exception, and -ffast-math cannot assume the answer, provided that clang
 * does not see that they came from a float. */
DNN__INLINE int32_t dnn__magnitude_bits(float x) {
    int32_t bits = dnn__word(&x);
#if defined(__clang__) && __FINITE_MATH_ONLY__
    __asm__("" : "+r"(bits));
#endif
    return bits & INT32_MAX;
}

static inline bool dnn__is_finite(float x) { return dnn__magnitude_bits(x) < 0x7F800000; }

/* ---- Size arithmetic that saturates, so that one check at the end finds any overflow --------- */

DNN__INLINE size_t dnn__size_add(size_t a, size_t b) { return a + b < a ? SIZE_MAX : a + b; }

static inline size_t dnn__size_mul(size_t a, size_t b) {
    bool both_small = (a | b) >> (sizeof(size_t) * 4) == 0; /* spares the division */
    /* NOLINTNEXTLINE(clang-analyzer-core.DivideZero): it forgets the test just before */
    return both_small || b == 0 || a <= SIZE_MAX / b ? a * b : SIZE_MAX;
}

/* Within this, no sum of a few lengths overflows. */
#define DNN__LONGEST_AXIS ((size_t)(PTRDIFF_MAX / 8 < INT32_MAX ? PTRDIFF_MAX / 8 : INT32_MAX))

/* The offset of the last of `count` items that lie `stride` apart. */
static inline size_t dnn__last_offset(size_t count, size_t stride) {
    return count ? dnn__size_mul(count - 1, stride) : 0;
}

DNN__INLINE bool dnn__addressable(size_t elements, size_t element_bytes) {
    return elements <= (size_t)PTRDIFF_MAX / element_bytes;
}

/* ---- Element types --------------------------------------------------------------------------- */

/* Between literal float types. */
DNN__INLINE void dnn__convert_run(dnn_type to_type, void *to, dnn_type from_type, const void *from,
                                  size_t count) {
    const size_t to_bytes = dnn__type_bytes(to_type);
    const size_t from_bytes = dnn__type_bytes(from_type);
    DNN__EACH_VECTOR(j, n, count, {
        dnn__vf v = dnn__vf_load_as(from_type, (const char *)from + j * from_bytes, n);
        dnn__vf_store_as(to_type, (char *)to + j * to_bytes, v, n);
    });
}

DNN__INLINE dnn_status dnn__convert(dnn_type to_type, void *to, dnn_type from_type,
                                    const void *from, size_t count) {
    if (count && (!to || !from))
        return DNN_ERR_NULL_DATA;
    if (!dnn__addressable(count, sizeof(float)))
        return DNN_ERR_OVERFLOW_COUNT;
    if (count && to == from)
        return DNN_ERR_IN_PLACE;
    dnn__convert_run(to_type, to, from_type, from, count);
    return DNN_OK;
}

DNN__API dnn_status dnn_bf16_from_f32(dnn_bf16 *to, const float *from, size_t count) {
    return dnn__convert(DNN_BF16, to, DNN_F32, from, count);
}

DNN__API dnn_status dnn_f16_from_f32(dnn_f16 *to, const float *from, size_t count) {
    return dnn__convert(DNN_F16, to, DNN_F32, from, count);
}

DNN__API dnn_status dnn_f32_from_bf16(float *to, const dnn_bf16 *from, size_t count) {
    return dnn__convert(DNN_F32, to, DNN_BF16, from, count);
}

DNN__API dnn_status dnn_f32_from_f16(float *to, const dnn_f16 *from, size_t count) {
    return dnn__convert(DNN_F32, to, DNN_F16, from, count);
}

DNN__API const char *dnn_kernel_name(dnn_type type) {
#ifdef DNN__BF16_KERNEL
    if (type == DNN_BF16)
        return DNN__BF16_KERNEL;
#endif
#ifdef DNN__F16_KERNEL
    if (type == DNN_F16)
        return DNN__F16_KERNEL;
#endif
    if (dnn__type_is_byte(type))
        return DNN__INT_KERNEL;
    if (type == DNN_BF16 || type == DNN_F16)
        return "widen";
    return type == DNN_F32 ? DNN__ISA_NAME : "none";
}

/* =================================================================================================
 * 6. The system
 *
 * Offers: dnn__put_off_cancellation, dnn__restore_cancellation, dnn__openmp, dnn__cpu_set,
 * dnn__get_cpus, dnn__set_cpus, dnn__cpu_count, dnn__linked_openmp, dnn__usable_cpus,
 * dnn__or_default, dnn__probe, dnn__l1_bytes, dnn__l2_bytes, dnn__has_heap, dnn__allocate,
 * dnn__release, dnn__align_to_line.
 * ============================================================================================== */

/* ---- Cancellation -------------------------------------------------------------------------------
 *
 * A thread that is cancelled ends inside whichever call blocks next: ours, or one in the user's
 * task, pool or allocator. So cancellation is put off while the library holds a file, memory or the
 * pool. The request is not lost, and takes effect afterwards. */
#if !defined(DNN_NO_THREADS) && defined(PTHREAD_CANCEL_DISABLE)
static inline int dnn__put_off_cancellation(void) {
    int before = PTHREAD_CANCEL_ENABLE;
    pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &before);
    return before;
}

static inline void dnn__restore_cancellation(int before) {
    int unused;
    pthread_setcancelstate(before, &unused);
}
#else /* Android has threads, but cannot cancel them. */
static inline int dnn__put_off_cancellation(void) { return 0; }
static inline void dnn__restore_cancellation(int before) { (void)before; }
#endif

/* ---- Which CPUs a thread may use ------------------------------------------------------------- */

/* What is asked of an OpenMP runtime. The library never links one, so each may be NULL. */
typedef struct dnn__openmp {
    int (*known_threads)(void *unused); /* only in LLVM's and Intel's */
    int (*cpu_count)(void);
    int (*place_count)(void);
    int (*place_size)(int place);
    void (*place_cpus)(int place, int *cpus);
} dnn__openmp;

#if defined(__linux__) && !defined(DNN_NO_THREADS)
#include <stdio.h>
#include <stdlib.h>

enum { DNN__MOST_CPUS = 8192, DNN__WORD_BITS = 8 * sizeof(unsigned long) };

typedef struct dnn__cpu_set {
    unsigned long words[DNN__MOST_CPUS / DNN__WORD_BITS];
} dnn__cpu_set;

DNN__EXTERN int dnn__get_affinity(int thread, size_t bytes,
                                  dnn__cpu_set *cpus) __asm__("sched_getaffinity");
DNN__EXTERN int dnn__set_affinity(int thread, size_t bytes,
                                  const dnn__cpu_set *cpus) __asm__("sched_setaffinity");

/* Thread 0 is this one, and the process's number is its main thread. Empty if the system refuses.
 */
static inline void dnn__get_cpus(int thread, dnn__cpu_set *cpus) {
    memset(cpus, 0, sizeof *cpus);
    dnn__get_affinity(thread, sizeof *cpus, cpus);
}

/* For this thread. The system leaves out CPUs that are offline, or outside the cgroup's cpuset. */
static inline void dnn__set_cpus(const dnn__cpu_set *cpus) {
    dnn__cpu_set now;
    dnn__get_cpus(0, &now);
    if (memcmp(&now, cpus, sizeof now) != 0)
        dnn__set_affinity(0, sizeof *cpus, cpus);
}

static inline bool dnn__has_cpu(const dnn__cpu_set *cpus, size_t cpu) {
    return cpus->words[cpu / DNN__WORD_BITS] >> cpu % DNN__WORD_BITS & 1;
}

static inline size_t dnn__cpu_count(const dnn__cpu_set *cpus) {
    size_t count = 0;
    for (size_t i = 0; i < DNN__MOST_CPUS / DNN__WORD_BITS; i++)
        for (unsigned long bits = cpus->words[i]; bits; bits &= bits - 1)
            count++;
    return count;
}

/* Their addresses are NULL unless the program is linked with an OpenMP runtime. */
static int dnn__omp_known_threads(void *unused)
    __attribute__((weakref("__kmpc_global_num_threads")));
static int dnn__omp_cpu_count(void) __attribute__((weakref("omp_get_num_procs")));
static int dnn__omp_place_count(void) __attribute__((weakref("omp_get_num_places")));
static int dnn__omp_place_size(int place) __attribute__((weakref("omp_get_place_num_procs")));
static void dnn__omp_place_cpus(int place, int *cpus)
    __attribute__((weakref("omp_get_place_proc_ids")));

static inline dnn__openmp dnn__linked_openmp(void) {
    const dnn__openmp openmp = {dnn__omp_known_threads, dnn__omp_cpu_count, dnn__omp_place_count,
                                dnn__omp_place_size, dnn__omp_place_cpus};
    return openmp;
}

static inline bool dnn__openmp_may_pin(const dnn__openmp *openmp) {
    if (!openmp->cpu_count || !openmp->place_count || !openmp->place_size || !openmp->place_cpus)
        return false;
    /* A question would start LLVM's runtime, which is the program's business. */
    if (openmp->known_threads && openmp->known_threads(NULL) == 0)
        return false;
    return getenv("OMP_PROC_BIND") || getenv("OMP_PLACES") || getenv("GOMP_CPU_AFFINITY") ||
           getenv("KMP_AFFINITY");
}

/* Gathers the CPUs of all OpenMP's places in `all`, and tells whether `cpus` is one of the places.
 */
static inline bool dnn__gather_places(const dnn__openmp *openmp, const dnn__cpu_set *cpus,
                                      dnn__cpu_set *all) {
    enum { largest_place = 1024 };
    const size_t count = dnn__cpu_count(cpus);
    bool is_a_place = false;
    memset(all, 0, sizeof *all);
    for (int place = 0; place < openmp->place_count(); place++) {
        int members[largest_place];
        const int size = openmp->place_size(place);
        size_t in_common = 0;
        if (size < 1 || size > largest_place)
            continue;
        openmp->place_cpus(place, members);
        for (int i = 0; i < size; i++) {
            const size_t cpu = (size_t)members[i] % DNN__MOST_CPUS;
            all->words[cpu / DNN__WORD_BITS] |= 1UL << cpu % DNN__WORD_BITS;
            in_common += dnn__has_cpu(cpus, cpu);
        }
        is_a_place = is_a_place || (in_common == count && in_common == (size_t)size);
    }
    return is_a_place;
}

/* OpenMP pins a thread to one place, and threads that it starts inherit that. The places together
 * are what the process was given, unless the user has listed more than that by hand. */
DNN__NOINLINE void dnn__undo_openmp_pinning(const dnn__openmp *openmp, dnn__cpu_set *cpus) {
    dnn__cpu_set own, all;
    dnn__get_cpus(0, &own);
    if (dnn__gather_places(openmp, cpus, &all)) {
        dnn__set_cpus(&all); /* for the system to leave out those that are not to be had */
        dnn__get_cpus(0, &all);
        if (dnn__cpu_count(&all) <= (size_t)openmp->cpu_count())
            *cpus = all;
    }
    dnn__set_cpus(&own);
}

/* The CPUs for a pool that serves a thread, numbered as for dnn__get_cpus. */
static inline void dnn__usable_cpus(int thread, dnn__openmp openmp, dnn__cpu_set *cpus) {
    dnn__get_cpus(thread, cpus);
    if (dnn__openmp_may_pin(&openmp))
        dnn__undo_openmp_pinning(&openmp, cpus);
}

#else
/* Other systems' affinities are left alone, so only the count is known. */
typedef struct dnn__cpu_set {
    long count;
} dnn__cpu_set;

static inline void dnn__get_cpus(int thread, dnn__cpu_set *cpus) {
    (void)thread;
#if !defined(DNN_NO_THREADS) && defined(_SC_NPROCESSORS_ONLN)
    cpus->count = sysconf(_SC_NPROCESSORS_ONLN);
#else
    cpus->count = 1;
#endif
}

static inline void dnn__set_cpus(const dnn__cpu_set *cpus) { (void)cpus; }

static inline size_t dnn__cpu_count(const dnn__cpu_set *cpus) {
    return cpus->count > 0 ? (size_t)cpus->count : 0;
}

static inline dnn__openmp dnn__linked_openmp(void) {
    const dnn__openmp none = {NULL, NULL, NULL, NULL, NULL};
    return none;
}

static inline void dnn__usable_cpus(int thread, dnn__openmp openmp, dnn__cpu_set *cpus) {
    (void)openmp;
    dnn__get_cpus(thread, cpus);
}
#endif

/* ---- Hardware -------------------------------------------------------------------------------- */

#if defined(__linux__) && !defined(DNN_NO_THREADS)
#define DNN__PATH_BYTES 4096 /* the longest path that Linux opens, or lists for a cgroup */

/* Reads the first line of a file, or gives an empty one. */
static inline char *dnn__read_line(const char *folder, const char *name, char line[64]) {
    char path[DNN__PATH_BYTES];
    FILE *file = snprintf(path, sizeof path, "%s/%s", folder, name) < (int)sizeof path
                     ? fopen(path, "re")
                     : NULL;
    if (!file || !fgets(line, 64, file))
        line[0] = '\0';
    if (file)
        fclose(file);
    return line;
}

/* The cores that one cgroup's quota pays for. Version 2 keeps "quota period" in one file, version 1
 * in two; no limit reads "max" or -1. */
static inline size_t dnn__quota_cores(const char *folder) {
    char line[64], *rest;
    long long quota = strtoll(dnn__read_line(folder, "cpu.max", line), &rest, 10);
    long long period = strtoll(rest, NULL, 10);
    if (!line[0]) {
        quota = strtoll(dnn__read_line(folder, "cpu.cfs_quota_us", line), NULL, 10);
        period = strtoll(dnn__read_line(folder, "cpu.cfs_period_us", line), NULL, 10);
    }
    return quota > 0 && period > 0 ? (size_t)((quota - 1) / period + 1) : SIZE_MAX;
}

/* The tightest quota on the cgroup root/mount/path, or on its parents. */
static inline size_t dnn__inherited_quota_cores(const char *root, const char *mount,
                                                const char *path) {
    char folder[DNN__PATH_BYTES];
    size_t cores = SIZE_MAX;
    if (snprintf(folder, sizeof folder, "%s/%s%s/", root, mount, path) < 0)
        return cores;
    for (char *end; (end = strrchr(folder + strlen(root), '/')) != NULL;) {
        *end = '\0';
        cores = dnn__min(cores, dnn__quota_cores(folder));
    }
    return cores;
}

/* Whether a list such as "cpuacct,cpu" names the controller that has the quota. */
static inline bool dnn__lists_cpu_controller(const char *list) {
    for (;; list++) {
        const size_t length = strcspn(list, ",");
        if (length == 3 && strncmp(list, "cpu", 3) == 0)
            return true;
        list += length;
        if (!*list)
            return false;
    }
}

/* The tightest quota on the cgroups that `listing` names, under `root`, or on their parents. */
static inline size_t dnn__cgroup_cores(const char *listing, const char *root) {
    size_t cores = SIZE_MAX;
    char line[DNN__PATH_BYTES + 256];
    FILE *file = fopen(listing, "re");
    if (!file)
        return cores;
    while (fgets(line, sizeof line, file)) { /* "0::/path", or "3:cpu,cpuacct:/path" */
        line[strcspn(line, "\n")] = '\0';
        char *controllers = strchr(line, ':');
        char *path = controllers ? strchr(++controllers, ':') : NULL;
        if (!path)
            continue;
        *path++ = '\0';
        /* Version 1 is mounted under the controllers' names, but not always as they are listed. */
        const char *const mounts[] = {controllers, "cpu", "cpu,cpuacct", "cpuacct,cpu"};
        const size_t tries = dnn__lists_cpu_controller(controllers) ? 4 : !*controllers;
        for (size_t i = 0; i < tries; i++)
            cores = dnn__min(cores, dnn__inherited_quota_cores(root, mounts[i], path));
    }
    fclose(file);
    return cores;
}

static inline size_t dnn__paid_cores(void) {
    return dnn__cgroup_cores("/proc/self/cgroup", "/sys/fs/cgroup");
}

/* The number of CPUs in a list such as "0-3,8", and at least 1. */
static inline size_t dnn__count_cpus(char *list) {
    size_t count = 0;
    for (; *list >= '0' && *list <= '9'; list += *list == ',') {
        size_t first = strtoul(list, &list, 10);
        size_t last = *list == '-' ? strtoul(list + 1, &list, 10) : first;
        count += dnn__max(first, last) - first + 1;
    }
    return dnn__max(count, 1);
}

/* Levels 1 to 3 as dnn_hardware counts them, from one CPU's cache folder in sysfs. The CPUs that
 * share a level 1 are the threads of one core; any others that share a level 2 are its cluster. */
static inline void dnn__sysfs_caches(const char *root, size_t bytes[3]) {
    size_t cpus[3] = {1, 1, 1};
    char folder[512], line[64], *unit;
    for (int i = 0; i < 8 && snprintf(folder, sizeof folder, "%s/index%d", root, i) > 0; i++) {
        size_t level = strtoul(dnn__read_line(folder, "level", line), NULL, 10);
        bool holds_data = strcmp(dnn__read_line(folder, "type", line), "Instruction\n") != 0;
        if (!holds_data || level < 1 || level > 3)
            continue;
        size_t size = strtoul(dnn__read_line(folder, "size", line), &unit, 10);
        bytes[level - 1] = *unit == 'K' ? size * 1024 : 0;
        cpus[level - 1] = dnn__count_cpus(dnn__read_line(folder, "shared_cpu_list", line));
    }
    bytes[2] = bytes[2] ? bytes[2] : bytes[1];
    bytes[1] /= dnn__max(cpus[1] / cpus[0], 1);
}

#else
static inline size_t dnn__paid_cores(void) { return SIZE_MAX; }
#endif

#if defined(__linux__) && !defined(DNN_NO_THREADS)
/* Where cores differ, these are the caches of the first that may be used. */
static inline void dnn__system_caches(const dnn__cpu_set *cpus, size_t bytes[3]) {
    char root[64];
    unsigned first = 0;
    while (first < DNN__MOST_CPUS && !dnn__has_cpu(cpus, first))
        first++;
    snprintf(root, sizeof root, "/sys/devices/system/cpu/cpu%u/cache", first % DNN__MOST_CPUS);
    dnn__sysfs_caches(root, bytes);
}

#elif defined(__APPLE__) && !defined(DNN_NO_THREADS)
/* Declared here, since its header does not compile under _POSIX_C_SOURCE. */
DNN__EXTERN int sysctlbyname(const char *name, void *value, size_t *size, void *new_value,
                             size_t new_size);

static inline size_t dnn__sysctl(const char *name, size_t fallback) {
    uint64_t value = 0; /* some have 32 bits, which fill its low half */
    size_t size = sizeof value;
    return sysctlbyname(name, &value, &size, NULL, 0) == 0 && value ? (size_t)value : fallback;
}

/* perflevel0 is the performance cores, each cluster of which shares a level 2. */
static inline void dnn__system_caches(const dnn__cpu_set *cpus, size_t bytes[3]) {
    (void)cpus;
    size_t l2 = dnn__sysctl("hw.perflevel0.l2cachesize", dnn__sysctl("hw.l2cachesize", 0));
    bytes[0] = dnn__sysctl("hw.perflevel0.l1dcachesize", dnn__sysctl("hw.l1dcachesize", 0));
    bytes[1] = l2 / dnn__sysctl("hw.perflevel0.cpusperl2", 1);
    bytes[2] = dnn__sysctl("hw.l3cachesize", l2);
}

#else
static inline void dnn__system_caches(const dnn__cpu_set *cpus, size_t bytes[3]) {
    (void)cpus;
    memset(bytes, 0, 3 * sizeof *bytes);
}
#endif

DNN__API const char *dnn_isa_name(void) { return DNN__ISA_NAME; }

#ifdef __GNUC__
__attribute__((noinline))
#endif
DNN__ANY_CPU static bool
dnn__cpu_supported(void) {
    uint64_t features;
    return dnn__isa_identify(&features);
}

/* Only a call, so that a caller that inlines it cannot compile the check with its own flags. */
DNN__ANY_CPU DNN__API bool dnn_cpu_supported(void) { return dnn__cpu_supported(); }

static inline size_t dnn__or_default(size_t value, size_t fallback) {
    return value ? value : fallback;
}

/* The system is asked for caches before the CPU, since it knows better which cores share them. */
DNN__NOINLINE dnn_hardware dnn__probe(const dnn__cpu_set *cpus) {
    const int cancellation = dnn__put_off_cancellation();
    size_t caches[3] = {0};
    dnn__system_caches(cpus, caches);
#ifdef DNN__ISA_KNOWS_CACHES
    if (!caches[0] || !caches[1])
        dnn__isa_caches(caches);
#endif
    dnn_hardware hardware = {.isa = DNN__ISA_NAME, .vector_bytes = DNN__REGISTER_BYTES};
    dnn__isa_identify(&hardware.features);
    hardware.l1_bytes = dnn__or_default(caches[0], (size_t)DNN__L1_BYTES);
    hardware.l2_bytes = dnn__or_default(caches[1], (size_t)DNN__L2_BYTES);
    hardware.l3_bytes = dnn__or_default(caches[2], hardware.l2_bytes);
    hardware.cores = dnn__min(dnn__max(dnn__cpu_count(cpus), 1), dnn__paid_cores());
    dnn__restore_cancellation(cancellation);
    return hardware;
}

DNN__API dnn_hardware dnn_hardware_probe(void) {
    dnn__cpu_set cpus;
    dnn__usable_cpus(0, dnn__linked_openmp(), &cpus);
    return dnn__probe(&cpus);
}

static inline size_t dnn__l1_bytes(const dnn_ctx *ctx) {
    return dnn__or_default(ctx->hardware.l1_bytes, (size_t)DNN__L1_BYTES);
}

static inline size_t dnn__l2_bytes(const dnn_ctx *ctx) {
    return dnn__or_default(ctx->hardware.l2_bytes, (size_t)DNN__L2_BYTES);
}

/* ---- Memory ---------------------------------------------------------------------------------- */

static inline bool dnn__has_heap(const dnn_allocator *allocator) {
#ifdef DNN_NO_MALLOC
    return allocator->allocate != NULL;
#else
    (void)allocator;
    return true;
#endif
}

static inline void *dnn__allocate(const dnn_allocator *allocator, size_t bytes) {
#ifndef DNN_NO_MALLOC
    if (!allocator->allocate)
        return malloc(bytes);
#endif
    const int cancellation = dnn__put_off_cancellation();
    void *block = allocator->allocate(allocator->user, bytes);
    dnn__restore_cancellation(cancellation);
    return block;
}

static inline void dnn__release(const dnn_allocator *allocator, void *block) {
    if (block && allocator->release) {
        const int cancellation = dnn__put_off_cancellation();
        allocator->release(allocator->user, block);
        dnn__restore_cancellation(cancellation);
        return;
    }
#ifndef DNN_NO_MALLOC
    free(block);
#endif
}

static inline char *dnn__align_to_line(void *address) {
    return (char *)address + (0 - (uintptr_t)address) % DNN__LINE_BYTES;
}

/* =================================================================================================
 * 7. The pool
 *
 * Offers: dnn__nanoseconds, dnn__pool_grow, dnn__pool_run, dnn__share.
 * ============================================================================================== */
#ifndef DNN_NO_THREADS

/* ---- What the pool needs of the system ------------------------------------------------------- */

/* The time of day. Strict C11 hides clock_gettime; gnu99, MinGW and older Android lack
 * timespec_get. */
static inline struct timespec dnn__time_of_day(void) {
    struct timespec now = {0, 0};
#ifdef CLOCK_REALTIME
    clock_gettime(CLOCK_REALTIME, &now);
#else
    timespec_get(&now, TIME_UTC);
#endif
    return now;
}

/* For measuring intervals. */
static inline uint64_t dnn__nanoseconds(void) {
#ifdef CLOCK_MONOTONIC
    struct timespec now = {0, 0};
    clock_gettime(CLOCK_MONOTONIC, &now);
#else
    const struct timespec now = dnn__time_of_day();
#endif
    return (uint64_t)now.tv_sec * 1000000000U + (uint64_t)now.tv_nsec;
}

/* False where the system cannot tell. Linux drops this link when the main thread ends. */
static inline bool dnn__main_thread_lives(void) {
#ifdef __linux__
    return access("/proc/self/root", F_OK) == 0;
#else
    return false;
#endif
}

#ifdef __linux__ /* whose C libraries hide all of this from strict C */
typedef struct dnn__signal_set {
    unsigned long words[128 / sizeof(unsigned long)];
} dnn__signal_set;

DNN__EXTERN int dnn__sigfillset(dnn__signal_set *set) __asm__("sigfillset");
DNN__EXTERN int dnn__sigdelset(dnn__signal_set *set, int number) __asm__("sigdelset");
DNN__EXTERN int dnn__sigmask(int how, const dnn__signal_set *set,
                             dnn__signal_set *before) __asm__("pthread_sigmask");

#if defined(__mips__) || defined(__alpha__)
#define DNN__SIG_SETMASK 3
#elif defined(__sparc__)
#define DNN__SIG_SETMASK 4
#else
#define DNN__SIG_SETMASK 2
#endif

#elif defined(SIG_SETMASK) && !defined(_WIN32)
typedef sigset_t dnn__signal_set;
#define dnn__sigfillset sigfillset
#define dnn__sigdelset sigdelset
#define dnn__sigmask pthread_sigmask
#define DNN__SIG_SETMASK SIG_SETMASK
#endif

#ifdef DNN__SIG_SETMASK
/* Blocks every signal in this thread but those that its own faults raise. If one of those were
 * blocked, it would end the process without running the program's handler. */
static inline void dnn__block_signals(dnn__signal_set *before) {
    static const int faults[] = {SIGSEGV, SIGBUS, SIGFPE, SIGILL, SIGTRAP, SIGSYS, SIGABRT};
    dnn__signal_set blocked;
    dnn__sigfillset(&blocked);
    for (size_t i = 0; i < sizeof faults / sizeof *faults; i++)
        dnn__sigdelset(&blocked, faults[i]);
    dnn__sigmask(DNN__SIG_SETMASK, &blocked, before);
}

static inline void dnn__restore_signals(const dnn__signal_set *before) {
    dnn__sigmask(DNN__SIG_SETMASK, before, NULL);
}
#else
typedef int dnn__signal_set;
static inline void dnn__block_signals(dnn__signal_set *before) { *before = 0; }
static inline void dnn__restore_signals(const dnn__signal_set *before) { (void)before; }
#endif

/* The floating-point exceptions that are carried from workers to the caller. FE_INEXACT is not:
 * nearly every task raises it, and clearing it each time would slow every call. */
#ifdef FE_INEXACT
#define DNN__FP_EXCEPTIONS (FE_ALL_EXCEPT & ~FE_INEXACT)
#else
#define DNN__FP_EXCEPTIONS FE_ALL_EXCEPT
#endif

/* Testing a flag is much quicker than raising it again. */
static inline void dnn__raise_exceptions(int raised) {
    const int fresh = raised ? raised & ~fetestexcept(raised) : 0;
    if (fresh)
        feraiseexcept(fresh);
}

/* ---- Workers ------------------------------------------------------------------------------------
 *
 * Each worker watches a mailbox of its own. The caller posts to the workers it wants and runs its
 * own task. It then takes back any post that nobody has started, so a worker that is asleep,
 * descheduled or lost in a fork delays nothing, and waits for the rest.
 *
 *     IDLE --caller posts--> POSTED --worker starts--> RUNNING --worker ends--> IDLE
 *                               '------caller takes it back------------------->
 *
 * After pthread_exit in main, a process lives until its last thread ends, and workers must not be
 * what keeps it. So the first worker wakes after each idle second, and unless it can see that the
 * main thread lives, it retires them all. The next call, if there is one, starts them again. */
enum { DNN__IDLE, DNN__POSTED, DNN__RUNNING, DNN__QUIT };

/* Long enough to bridge the gap between two layers of a network. */
#define DNN__SPIN_NANOSECONDS 200000
#define DNN__IDLE_SECONDS 1

typedef struct dnn__post {
    dnn_task_fn *task;
    void *arg;
    size_t first, step, count;
} dnn__post;

typedef struct __attribute__((aligned(128))) dnn__worker { /* lines are fetched in pairs */
    int state, sleepers;
    dnn__post post;
    dnn__fp_mode fp_mode; /* the caller's, which comes with the post */
    int raised;           /* the floating-point exceptions of the last post, which go back */
    pthread_mutex_t mutex;
    pthread_cond_t changed;
    pthread_t thread;
    struct dnn__shared *pool;
} dnn__worker;

/* What the copies of an initialised context have in common. */
struct dnn__shared {
    int busy;            /* whoever sets this may post to the workers, start them or retire them */
    bool retired;        /* the workers have been told to end */
    size_t worker_count; /* threads that have been started, and not yet joined */
    size_t wanted;       /* workers to start after they have retired */
    dnn__worker *workers;
    dnn_parallel_for_fn *run; /* dnn__pool_run, to tell it from a user's without linking it */
    size_t *spare_scratch;    /* see dnn__scratch_take */
    dnn_allocator allocator;
    pid_t process;
    dnn__cpu_set cpus; /* where workers start */
};

static inline bool dnn__pool_take(struct dnn__shared *pool) {
    return !__atomic_exchange_n(&pool->busy, 1, __ATOMIC_ACQUIRE);
}

static inline void dnn__pool_give_back(struct dnn__shared *pool) {
    __atomic_store_n(&pool->busy, 0, __ATOMIC_RELEASE);
}

/* A forked child has no workers, and its copies of their mutexes may be locked for good. */
static inline bool dnn__workers_exist(const struct dnn__shared *pool) {
    return pool->process == getpid();
}

static inline int dnn__state_of(const dnn__worker *worker) {
    return __atomic_load_n(&worker->state, __ATOMIC_SEQ_CST);
}

static inline bool dnn__change_state(dnn__worker *worker, int from, int to) {
    return __atomic_compare_exchange_n(&worker->state, &from, to, false, __ATOMIC_SEQ_CST,
                                       __ATOMIC_SEQ_CST);
}

static inline void dnn__announce(dnn__worker *worker, int state) {
    __atomic_store_n(&worker->state, state, __ATOMIC_SEQ_CST);
    if (__atomic_load_n(&worker->sleepers, __ATOMIC_SEQ_CST) && dnn__workers_exist(worker->pool)) {
        pthread_mutex_lock(&worker->mutex); /* a sleeper has now either seen the state or slept */
        pthread_mutex_unlock(&worker->mutex);
        pthread_cond_broadcast(&worker->changed);
    }
}

/* Spins for a bounded time; false if the state stayed. Yielding now and then lets the other side
 * run when there are more threads than cores. */
static inline bool dnn__spin_while(const dnn__worker *worker, int state) {
    for (uint64_t start = 0;;) {
        for (int turn = 0; turn < 256; turn++) {
            if (dnn__state_of(worker) != state)
                return true;
            dnn__spin_pause();
        }
        uint64_t now = dnn__nanoseconds();
        start = start ? start : now;
        if (now - start > DNN__SPIN_NANOSECONDS)
            return false;
        sched_yield();
    }
}

/* True when the state has changed, or may have. False when `seconds` have passed, unless it is 0.
 */
static inline bool dnn__sleep_while(dnn__worker *worker, int state, int seconds) {
    const int cancellation = dnn__put_off_cancellation();
    struct timespec deadline = dnn__time_of_day();
    int error = 0;
    deadline.tv_sec += seconds;
    pthread_mutex_lock(&worker->mutex);
    __atomic_add_fetch(&worker->sleepers, 1, __ATOMIC_SEQ_CST);
    if (dnn__state_of(worker) == state)
        error = seconds ? pthread_cond_timedwait(&worker->changed, &worker->mutex, &deadline)
                        : pthread_cond_wait(&worker->changed, &worker->mutex);
    __atomic_sub_fetch(&worker->sleepers, 1, __ATOMIC_SEQ_CST);
    pthread_mutex_unlock(&worker->mutex);
    dnn__restore_cancellation(cancellation);
    return error != ETIMEDOUT;
}

static inline void dnn__run_post(dnn__post post) {
    for (size_t i = post.first; i < post.count; i += post.step)
        post.task(post.arg, i);
}

static inline void dnn__retire_workers(struct dnn__shared *pool) {
    if (!dnn__pool_take(pool))
        return;
    dnn__get_cpus(0, &pool->cpus); /* someone may have moved the workers since they started */
    for (size_t i = 0; i < pool->worker_count; i++)
        dnn__announce(&pool->workers[i], DNN__QUIT);
    pool->retired = true;
    dnn__pool_give_back(pool);
}

/* Reading the floating-point state is slow, so the worker does what it can of that between posts.
 */
static inline void *dnn__worker_main(void *arg) {
    dnn__worker *self = (dnn__worker *)arg;
    const int patience = self == self->pool->workers ? DNN__IDLE_SECONDS : 0;
    feclearexcept(FE_ALL_EXCEPT); /* a thread starts with its creator's */
    while (dnn__state_of(self) != DNN__QUIT) {
        const dnn__fp_mode own_mode = dnn__fp_mode_get();
        if (!dnn__spin_while(self, DNN__IDLE))
            while (!dnn__sleep_while(self, DNN__IDLE, patience))
                if (!dnn__main_thread_lives())
                    dnn__retire_workers(self->pool);
        if (!dnn__change_state(self, DNN__POSTED, DNN__RUNNING))
            continue;
        if (memcmp(&own_mode, &self->fp_mode, sizeof own_mode) != 0)
            dnn__fp_mode_set(self->fp_mode);
        dnn__run_post(self->post);
        const int raised = fetestexcept(DNN__FP_EXCEPTIONS);
        self->raised = raised;
        dnn__announce(self, DNN__IDLE);
        if (raised)
            feclearexcept(raised);
    }
    return NULL;
}

static inline bool dnn__worker_start(struct dnn__shared *pool, dnn__worker *worker) {
    memset(worker, 0, sizeof *worker);
    worker->pool = pool;
    if (pthread_mutex_init(&worker->mutex, NULL) != 0)
        return false;
    if (pthread_cond_init(&worker->changed, NULL) == 0) {
        if (pthread_create(&worker->thread, NULL, dnn__worker_main, worker) == 0)
            return true;
        pthread_cond_destroy(&worker->changed);
    }
    pthread_mutex_destroy(&worker->mutex);
    return false;
}

/* The first worker is joined first, so it cannot be retiring the others while they are destroyed.
 */
static inline void dnn__stop_workers(struct dnn__shared *pool) {
    const int cancellation = dnn__put_off_cancellation();
    for (size_t i = 0; i < pool->worker_count; i++) {
        dnn__worker *worker = &pool->workers[i];
        dnn__announce(worker, DNN__QUIT);
        /* The last thread of a process runs the atexit handlers, and may be this worker. */
        if (!pthread_equal(worker->thread, pthread_self()))
            pthread_join(worker->thread, NULL);
        pthread_cond_destroy(&worker->changed);
        pthread_mutex_destroy(&worker->mutex);
    }
    pool->worker_count = 0;
    dnn__restore_cancellation(cancellation);
}

/* Starts as many of the wanted workers as the system allows. A thread inherits its signal mask and
 * its CPUs, so this one takes on the workers' meanwhile: they then never run with any others. */
DNN__NOINLINE void dnn__start_workers(struct dnn__shared *pool) {
    dnn__signal_set own_signals;
    dnn__cpu_set own_cpus;
    if (!dnn__workers_exist(pool))
        return;
    if (pool->retired)
        dnn__stop_workers(pool);
    dnn__block_signals(&own_signals);
    dnn__get_cpus(0, &own_cpus);
    dnn__set_cpus(&pool->cpus);
    while (pool->worker_count < pool->wanted &&
           dnn__worker_start(pool, &pool->workers[pool->worker_count]))
        pool->worker_count++;
    dnn__set_cpus(&own_cpus);
    dnn__restore_signals(&own_signals);
    pool->retired = pool->retired && pool->worker_count == 0; /* if so, the next call tries again */
}

/* Raises a pool to `threads`, the caller included, for which it must have room. Gives the threads
 * that it then has, or 0 if it was busy. */
static inline size_t dnn__pool_grow(struct dnn__shared *pool, size_t threads,
                                    const dnn__cpu_set *cpus) {
    if (!dnn__pool_take(pool))
        return 0;
    pool->cpus = *cpus;
    pool->wanted = threads - 1;
    dnn__start_workers(pool);
    pool->wanted = pool->worker_count;
    threads = pool->worker_count + 1;
    dnn__pool_give_back(pool);
    return threads;
}

/* The bundled dnn_parallel_for_fn. Workers take the caller's floating-point mode, and give it their
 * exceptions. */
static inline void dnn__pool_run(void *shared, size_t count, dnn_task_fn *task, void *arg) {
    struct dnn__shared *pool = (struct dnn__shared *)shared;
    dnn__post own = {.task = task, .arg = arg, .first = 0, .step = 1, .count = count};
    if (count < 2 || !dnn__pool_take(pool)) {
        dnn__run_post(own);
        return;
    }
    if (pool->retired)
        dnn__start_workers(pool);
    const size_t helpers = dnn__min(pool->worker_count, count - 1);
    const dnn__fp_mode fp_mode = dnn__fp_mode_get();
    own.step = helpers + 1;
    for (size_t i = 0; i < helpers; i++) {
        pool->workers[i].post = own;
        pool->workers[i].post.first = i + 1;
        pool->workers[i].fp_mode = fp_mode;
        pool->workers[i].raised = 0;
        dnn__announce(&pool->workers[i], DNN__POSTED);
    }
    const int cancellation = dnn__put_off_cancellation(); /* while the posts are on their way */
    dnn__run_post(own);
    for (size_t i = 0; i < helpers; i++)
        if (dnn__change_state(&pool->workers[i], DNN__POSTED, DNN__IDLE))
            dnn__run_post(pool->workers[i].post);
    dnn__restore_cancellation(cancellation); /* while the workers finish */
    int raised = 0;
    for (size_t i = 0; i < helpers; i++) {
        while (!dnn__spin_while(&pool->workers[i], DNN__RUNNING))
            dnn__sleep_while(&pool->workers[i], DNN__RUNNING, 0);
        raised |= pool->workers[i].raised;
    }
    dnn__pool_give_back(pool);
    dnn__raise_exceptions(raised);
}

/* The shared part of a context, with room for a pool of `threads` but no workers yet. NULL if there
 * is no memory. */
static inline struct dnn__shared *dnn__share(const dnn_allocator *allocator, size_t threads) {
    size_t bytes = sizeof(struct dnn__shared) + threads * sizeof(dnn__worker);
    struct dnn__shared *shared = (struct dnn__shared *)dnn__allocate(allocator, bytes);
    if (!shared)
        return NULL;
    memset(shared, 0, sizeof *shared);
    shared->allocator = *allocator;
    shared->run = dnn__pool_run;
    shared->process = getpid();
    /* The caller needs no mailbox, so the room for one pays for aligning the others. */
    size_t padding = (0 - (uintptr_t)(shared + 1)) % __alignof__(dnn__worker);
    shared->workers = (dnn__worker *)(void *)((char *)(shared + 1) + padding);
    return shared;
}

static inline void dnn__unshare(struct dnn__shared *shared) {
    dnn_allocator allocator = shared->allocator;
    if (dnn__workers_exist(shared))
        dnn__stop_workers(shared);
    dnn__release(&allocator, shared->spare_scratch);
    dnn__release(&allocator, shared);
}
#endif /* DNN_NO_THREADS */

/* =================================================================================================
 * 8. Contexts
 *
 * Offers: dnn__use_ctx, dnn__scratch, dnn__scratch_limit, dnn__scratch_is_costly,
 * dnn__scratch_take, dnn__scratch_return, dnn__threads_for, dnn__stragglers.
 * ============================================================================================== */

static inline dnn_status dnn__check_ctx_fields(const dnn_ctx *ctx) {
    if (ctx->threads > DNN_MAX_THREADS)
        return DNN_ERR_CTX_THREADS;
    if (!ctx->allocator.allocate != !ctx->allocator.release)
        return DNN_ERR_CTX_ALLOCATOR;
    return ctx->workspace_size && !ctx->workspace ? DNN_ERR_WORKSPACE : DNN_OK;
}

/* Every operator starts here; afterwards *ctx is not NULL. */
static inline dnn_status dnn__use_ctx(const dnn_ctx **ctx) {
    static const dnn_ctx defaults = {0};
    if (!*ctx) {
        *ctx = &defaults;
        return DNN_OK;
    }
    DNN__TRY(dnn__check_ctx_fields(*ctx));
    return (*ctx)->threads > 1 && !(*ctx)->parallel_for ? DNN_ERR_CTX_NOT_STARTED : DNN_OK;
}

static inline dnn_hardware dnn__probe_with_overrides(const dnn__cpu_set *cpus,
                                                     const dnn_hardware *overrides) {
    dnn_hardware hardware = dnn__probe(cpus);
    hardware.l1_bytes = dnn__or_default(overrides->l1_bytes, hardware.l1_bytes);
    hardware.l2_bytes = dnn__or_default(overrides->l2_bytes, hardware.l2_bytes);
    hardware.l3_bytes = dnn__or_default(overrides->l3_bytes, hardware.l3_bytes);
    hardware.cores = dnn__or_default(overrides->cores, hardware.cores);
    return hardware;
}

DNN__API dnn_status dnn_ctx_init(dnn_ctx *ctx) {
    if (!ctx)
        return DNN_ERR_NULL_CTX;
    if (ctx->shared_)
        return DNN_ERR_CTX_STARTED;
    DNN__TRY(dnn__check_ctx_fields(ctx));
    dnn_ctx ready = *ctx;
    dnn__cpu_set cpus;
    dnn__usable_cpus(0, dnn__linked_openmp(), &cpus);
    ready.hardware = dnn__probe_with_overrides(&cpus, &ctx->hardware);
    size_t threads = dnn__or_default(ctx->threads, dnn__min(ready.hardware.cores, DNN_MAX_THREADS));
    ready.threads = ctx->parallel_for ? threads : 1;
#ifndef DNN_NO_THREADS
    if (dnn__has_heap(&ctx->allocator)) {
        ready.shared_ = dnn__share(&ctx->allocator, ctx->parallel_for ? 1 : threads);
        if (!ready.shared_)
            return DNN_ERR_NO_MEMORY;
    }
    if (ready.shared_ && !ctx->parallel_for && threads > 1)
        ready.threads = dnn__pool_grow(ready.shared_, threads, &cpus);
    if (!ctx->parallel_for && ready.threads > 1) {
        ready.parallel_for = dnn__pool_run;
        ready.pool = ready.shared_;
    }
#endif
    *ctx = ready;
    return DNN_OK;
}

DNN__API void dnn_ctx_destroy(dnn_ctx *ctx) {
    if (!ctx)
        return;
#ifndef DNN_NO_THREADS
    if (ctx->shared_)
        dnn__unshare(ctx->shared_);
#endif
    memset(ctx, 0, sizeof *ctx);
}

/* ---- Scratch for one call -------------------------------------------------------------------- */

typedef struct dnn__scratch {
    char *data;       /* aligned to a cache line */
    size_t *block;    /* from the heap, starting with its own size; NULL for a workspace */
    int cancellation; /* is put off while there is a block */
} dnn__scratch;

/* The most scratch that a call on ctx can have. */
static inline size_t dnn__scratch_limit(const dnn_ctx *ctx) {
    if (ctx->workspace)
        return ctx->workspace_size - dnn__min(ctx->workspace_size, DNN__LINE_BYTES);
    return dnn__has_heap(&ctx->allocator) ? SIZE_MAX / 2 : 0;
}

/* Some mallocs (musl's) hand every large block back to the system, and faulting it in again costs
 * more than a mid-sized GEMM. So an initialised context keeps the last block that malloc gave it:
 * this leaves `block` there and returns what was. With nowhere to keep it, returns `block`. */
static inline size_t *dnn__swap_spare(const dnn_ctx *ctx, size_t *block) {
#ifndef DNN_NO_THREADS
    if (ctx->shared_ && !ctx->allocator.allocate && !ctx->shared_->allocator.allocate)
        return __atomic_exchange_n(&ctx->shared_->spare_scratch, block, __ATOMIC_ACQ_REL);
#endif
    (void)ctx;
    return block;
}

/* Whether a call on one thread would have such a malloc, and no context to keep the block in. */
static inline bool dnn__scratch_is_costly(const dnn_ctx *ctx) {
#if defined(__linux__) && !defined(__GLIBC__) && !defined(DNN_NO_MALLOC)
    return !ctx->shared_ && !ctx->workspace && !ctx->allocator.allocate && ctx->threads < 2;
#else
    (void)ctx;
    return false;
#endif
}

static inline dnn_status dnn__scratch_take(const dnn_ctx *ctx, size_t bytes, dnn__scratch *taken) {
    memset(taken, 0, sizeof *taken);
    if (bytes > dnn__scratch_limit(ctx))
        return DNN_ERR_WORKSPACE;
    if (bytes && ctx->workspace) {
        taken->data = dnn__align_to_line(ctx->workspace);
    } else if (bytes) {
        size_t *block = dnn__swap_spare(ctx, NULL);
        if (!block || *block < bytes) {
            dnn__release(&ctx->allocator, block);
            block = (size_t *)dnn__allocate(&ctx->allocator, bytes + DNN__LINE_BYTES);
            if (!block)
                return DNN_ERR_NO_MEMORY;
            *block = bytes;
        }
        taken->block = block;
        taken->cancellation = dnn__put_off_cancellation();
        taken->data = dnn__align_to_line(block + 1);
    }
    return DNN_OK;
}

static inline void dnn__scratch_return(const dnn_ctx *ctx, const dnn__scratch *taken) {
    if (!taken->block)
        return;
    dnn__release(&ctx->allocator, dnn__swap_spare(ctx, taken->block));
    dnn__restore_cancellation(taken->cancellation);
}

/* ---- Parallel loops -------------------------------------------------------------------------- */

/* No two calls with the same `thread` run at once, so it can index per-thread scratch. */
typedef void dnn__piece_fn(const void *job, size_t thread, size_t piece);

/* Some consecutive pieces, on a cache line of their own. */
typedef struct dnn__portion {
    size_t next, end; /* `next` is the first that nobody has taken */
    char padding[DNN__TUNE_OWN_SHARES > 1 ? DNN__LINE_BYTES - 2 * sizeof(size_t) : 1];
} dnn__portion;

/* A few threads each start on a share of their own. They then meet the same part of a tensor as in
 * the loop before, which is still in their caches. Otherwise there is one share, taken in order. */
typedef struct dnn__loop {
    dnn__piece_fn *run;
    const void *job;
    size_t threads, pieces, share_count;
    dnn__fp_mode fp_mode; /* for a user's pool: the caller's mode */
    int raised;           /* and the exceptions that go back to it */
    dnn__portion shares[DNN__TUNE_OWN_SHARES];
} dnn__loop;

static inline size_t dnn__first_piece(const dnn__loop *loop, size_t thread) {
    if (DNN__TUNE_OWN_SHARES == 1 || loop->share_count == 1)
        return thread;
    return thread * (loop->pieces / loop->threads) + dnn__min(thread, loop->pieces % loop->threads);
}

DNN__COMPACT void dnn__share_out(dnn__loop *loop, bool in_order) {
    const bool has_spare = loop->pieces > loop->threads;
    loop->share_count =
        has_spare && !in_order && loop->threads <= DNN__TUNE_OWN_SHARES ? loop->threads : 1;
    loop->shares[0].next = loop->threads;
    loop->shares[0].end = loop->pieces;
    for (size_t t = 0; DNN__TUNE_OWN_SHARES > 1 && loop->share_count > 1 && t < loop->threads;
         t++) {
        loop->shares[t].next = dnn__first_piece(loop, t) + 1;
        loop->shares[t].end = dnn__first_piece(loop, t + 1);
    }
}

/* Cores differ in speed, so a thread that has finished its share helps with the others. */
static inline void dnn__loop_task(void *arg, size_t thread) {
    dnn__loop *loop = (dnn__loop *)arg;
#ifdef DNN_NO_THREADS
    for (size_t piece = thread; piece < loop->pieces; piece += loop->threads)
        loop->run(loop->job, thread, piece);
#else
    loop->run(loop->job, thread, dnn__first_piece(loop, thread));
    for (size_t i = 0; loop->pieces > loop->threads && i < loop->share_count; i++) {
        dnn__portion *share = &loop->shares[(thread + i) % loop->share_count];
        while (!i || __atomic_load_n(&share->next, __ATOMIC_RELAXED) < share->end) {
            const size_t piece = __atomic_fetch_add(&share->next, 1, __ATOMIC_RELAXED);
            if (piece >= share->end)
                break;
            loop->run(loop->job, thread, piece);
        }
    }
#endif
}

#ifdef DNN_NO_THREADS /* bare-metal C libraries often have no exception flags */
static inline void dnn__loop_task_with_flags(dnn__loop *loop, size_t thread) {
    dnn__loop_task(loop, thread);
}
#else
/* Notes the exceptions that a task raises. Those that its thread had before are set aside. */
static inline void dnn__loop_task_with_flags(dnn__loop *loop, size_t thread) {
    const int own = fetestexcept(DNN__FP_EXCEPTIONS);
    fexcept_t own_flags;
    if (own) {
        fegetexceptflag(&own_flags, own);
        feclearexcept(own);
    }
    dnn__loop_task(loop, thread);
    const int raised = fetestexcept(DNN__FP_EXCEPTIONS);
    if (raised)
        __atomic_fetch_or(&loop->raised, raised, __ATOMIC_RELAXED);
    if (own)
        fesetexceptflag(&own_flags, own);
}
#endif

DNN__COMPACT void dnn__users_pool_task(void *arg, size_t thread) {
    dnn__loop *loop = (dnn__loop *)arg;
    dnn__fp_mode own = dnn__fp_mode_get();
    bool other_mode = memcmp(&own, &loop->fp_mode, sizeof own) != 0;
    if (other_mode)
        dnn__fp_mode_set(loop->fp_mode);
    dnn__loop_task_with_flags(loop, thread);
    if (other_mode)
        dnn__fp_mode_set(own);
}

/* The bundled pool sees to cancellation and the floating-point state by itself. For a user's pool
 * that is done here. */
static inline void dnn__run_loop(const dnn_ctx *ctx, dnn__loop *loop) {
#ifndef DNN_NO_THREADS
    if (ctx->shared_ && ctx->parallel_for == ctx->shared_->run) {
        ctx->parallel_for(ctx->pool, loop->threads, dnn__loop_task, loop);
        return;
    }
#endif
    const int cancellation = dnn__put_off_cancellation();
    loop->fp_mode = dnn__fp_mode_get();
    ctx->parallel_for(ctx->pool, loop->threads, dnn__users_pool_task, loop);
    dnn__restore_cancellation(cancellation);
#ifndef DNN_NO_THREADS
    dnn__raise_exceptions(loop->raised);
#endif
}

/* `for (piece = 0; piece < pieces; piece++) run(job, thread, piece);` with thread < threads.
 * If `in_order`, the pieces start in that order. */
static inline void dnn__parallel(const dnn_ctx *ctx, size_t threads, size_t pieces, bool in_order,
                                 dnn__piece_fn *run, const void *job) {
    threads = dnn__min(dnn__min(threads, ctx->threads), pieces);
    if (threads > 1 && ctx->parallel_for) {
        dnn__loop loop;
        loop.run = run;
        loop.job = job;
        loop.threads = threads;
        loop.pieces = pieces;
        loop.raised = 0;
        dnn__share_out(&loop, in_order);
        dnn__run_loop(ctx, &loop);
    } else {
        for (size_t piece = 0; piece < pieces; piece++)
            run(job, 0, piece);
    }
}

/* How many threads to give work of this many vector operations. A thread must get a few
 * microseconds' worth to repay the cache lines that travel to it and back. */
static inline size_t dnn__threads_for(const dnn_ctx *ctx, size_t vector_operations) {
    return dnn__max(1, dnn__min(ctx->threads, vector_operations / DNN__TUNE_THREAD_WORK));
}

/* Equal tasks run in rounds of one for each thread. These are the tasks of a last round that would
 * leave the threads idle for over a tenth of the whole time; 0 if there is no such round. */
static inline size_t dnn__stragglers(size_t tasks, size_t threads) {
    const size_t left = threads > 1 ? tasks % threads : 0;
    return 9 * (threads - left) > tasks ? left : 0;
}

typedef struct dnn__user_loop {
    dnn_task_fn *task;
    void *arg;
} dnn__user_loop;

static inline void dnn__user_piece(const void *job, size_t thread, size_t piece) {
    const dnn__user_loop *loop = (const dnn__user_loop *)job;
    (void)thread;
    loop->task(loop->arg, piece);
}

DNN__API dnn_status dnn_parallel_for(const dnn_ctx *ctx, size_t count, dnn_task_fn *task,
                                     void *arg) {
    DNN__TRY(dnn__use_ctx(&ctx));
    if (!task)
        return DNN_ERR_NULL_TASK;
    dnn__user_loop loop = {task, arg};
    dnn__parallel(ctx, ctx->threads, count, true, dnn__user_piece, &loop);
    return DNN_OK;
}

/* =================================================================================================
 * 9. The scheduler
 *
 * Offers: DNN__BUFFERS, dnn__axis, dnn__axis_of, dnn__serial_axis_of, dnn__task, dnn__run_fn,
 * dnn__measure_fn, dnn__schedule, dnn__schedule_init, dnn__task_bytes, dnn__schedule_plan,
 * dnn__schedule_bytes, dnn__schedule_workspace, DNN__LEAST_WORKSPACE, dnn__schedule_take,
 * dnn__schedule_return, dnn__schedule_shared, DNN__NOTE_COPY, dnn__schedule_run.
 *
 * An operator says what there is to cut, and starts each axis with the block that suits its caches.
 * The scheduler cuts further, for threads and to fit the workspace, and runs this:
 *
 *     for each task: one block along every axis that is not serial     any thread, in any order
 *         run(job, task)                                               with that thread's buffers
 *
 * The first axis changes fastest from task to task. An operator's bits must not depend on its
 * blocks.
 * ============================================================================================== */

enum { DNN__AXES_AT_MOST = 8, DNN__BUFFERS = 8 };

typedef struct dnn__axis {
    size_t extent; /* at least 1 */
    size_t grain;  /* blocks are multiples of this, unless they cover the extent */
    size_t block;
    /* The share of all the work that one more block along this axis would repeat. If it is repeated
     * for each block along other axes too, `cost_axes` has a bit for each of those. */
    float cost;
    unsigned cost_axes;
    bool serial; /* a task goes along all of it by itself, so its block decides only the scratch */
} dnn__axis;

/* An axis that starts as one block. */
DNN__INLINE dnn__axis dnn__axis_of(size_t extent, size_t grain) {
    const dnn__axis axis = {extent, grain, extent, 0, 0, false};
    return axis;
}

DNN__INLINE dnn__axis dnn__serial_axis_of(size_t extent, size_t grain) {
    const dnn__axis axis = {extent, grain, extent, 0, 0, true};
    return axis;
}

typedef struct dnn__task {
    size_t first[DNN__AXES_AT_MOST], count[DNN__AXES_AT_MOST];
    char *buffers[DNN__BUFFERS]; /* each aligned to a cache line; NULL if nothing has scratch */
    char *shared;
    size_t index;
} dnn__task;

typedef void dnn__run_fn(const void *job, const dnn__task *task);

/* Sets the bytes of each buffer that a task needs, with the blocks as they now stand in the
 * schedule. They start as zeros. */
typedef void dnn__measure_fn(const void *job, size_t bytes[DNN__BUFFERS]);

typedef struct dnn__schedule {
    /* What the operator gives. dnn__schedule_init sets all but the axes. */
    const void *job;
    size_t axis_count;
    dnn__axis axes[DNN__AXES_AT_MOST];
    dnn__measure_fn *measure; /* NULL if tasks need no scratch */
    size_t work;              /* in vector operations, which decides the threads */
    size_t shared_bytes;      /* of scratch that all tasks see */
    size_t least_bytes;       /* that make a thread worth having, if its task wants as many */
    size_t most_bytes;        /* for one thread */
    float last_task_alone;    /* the share of a task by which threads end apart; 1 if tasks vary */
    bool longest_first;       /* tasks get shorter, and so should start in order */
    bool one_round;           /* there are to be no more tasks than threads */
    void (*begin)(void), (*end)(void); /* unless NULL, called before and after each task */

    /* What dnn__schedule_plan finds, and dnn__schedule_take takes. */
    size_t threads, tasks;
    size_t starts[DNN__BUFFERS + 1]; /* of each buffer within a thread's scratch, and its end */
    dnn__scratch scratch;
} dnn__schedule;

DNN__INLINE void dnn__schedule_init(dnn__schedule *s, const void *job, size_t axis_count,
                                    dnn__measure_fn *measure) {
    s->job = job;
    s->axis_count = axis_count;
    s->measure = measure;
    s->work = 0;
    s->shared_bytes = 0;
    s->least_bytes = DNN__TUNE_THREAD_SCRATCH;
    s->most_bytes = SIZE_MAX;
    s->last_task_alone = DNN__TUNE_LAST_TASK_ALONE;
    s->longest_first = false;
    s->one_round = false;
    s->begin = NULL;
    s->end = NULL;
    s->scratch.data = NULL;
    s->scratch.block = NULL;
}

DNN__INLINE size_t dnn__blocks_along(const dnn__axis *axis) {
    return axis->block >= axis->extent ? 1 : dnn__divide_up(axis->extent, axis->block);
}

static inline size_t dnn__count_tasks(const dnn__schedule *s) {
    size_t tasks = 1;
    for (size_t a = 0; a < s->axis_count; a++)
        tasks *= s->axes[a].serial ? 1 : dnn__blocks_along(&s->axes[a]);
    return tasks;
}

/* Lays out one thread's buffers, and gives their bytes. */
static inline size_t dnn__task_bytes(dnn__schedule *s) {
    const size_t too_many = SIZE_MAX / 2 + 1; /* for any call to have, so the sum stops there */
    size_t bytes[DNN__BUFFERS] = {0};
    size_t end = 0;
    if (!s->measure) {
        memset(s->starts, 0, sizeof s->starts);
        return 0;
    }
    s->measure(s->job, bytes);
    for (size_t b = 0; b < DNN__BUFFERS; b++) {
        s->starts[b] = end;
        end += dnn__min(bytes[b], too_many - end) + DNN__LINE_BYTES - 1;
        end -= end % DNN__LINE_BYTES;
    }
    s->starts[DNN__BUFFERS] = end;
    return end;
}

/* The work that the cuts repeat, as a share of the work itself. */
static inline float dnn__cost_of_cuts(const dnn__schedule *s) {
    float blocks[DNN__AXES_AT_MOST] = {0};
    float tasks = 1;
    float cost = 0;
    for (size_t a = 0; a < s->axis_count; a++) {
        blocks[a] = (float)dnn__blocks_along(&s->axes[a]);
        tasks *= s->axes[a].serial ? 1 : blocks[a];
    }
    for (size_t a = 0; a < s->axis_count; a++) {
        float repeats = blocks[a];
        for (size_t other = 0; s->axes[a].cost_axes >> other; other++)
            repeats *= s->axes[a].cost_axes >> other & 1 ? blocks[other] : 1;
        cost += s->axes[a].cost * (repeats - 1);
    }
    return cost + (s->work ? tasks * DNN__TUNE_TASK_WORK / (float)s->work : 0);
}

/* How long the threads would take, as a share of the work. Equal tasks run in rounds. Cores differ
 * in speed, so some of the last task is spent alone, which favours many small ones. */
DNN__COMPACT float dnn__schedule_time(const dnn__schedule *s) {
    float task = 1 + dnn__cost_of_cuts(s);
    for (size_t a = 0; a < s->axis_count; a++) {
        const dnn__axis *axis = &s->axes[a];
        if (!axis->serial && axis->block < axis->extent)
            task *= (float)axis->block / (float)axis->extent;
    }
    return task * ((float)dnn__divide_up(dnn__count_tasks(s), s->threads) + s->last_task_alone);
}

/* The block that cuts an axis into at least so many, or as many as its grain allows. */
static inline size_t dnn__block_for(const dnn__axis *axis, size_t blocks) {
    const size_t block = dnn__round_up(dnn__divide_up(axis->extent, blocks), axis->grain);
    return block < axis->block
               ? block
               : dnn__max(dnn__round_up(axis->block, axis->grain), 2 * axis->grain) - axis->grain;
}

/* Makes the best next cut: along any one axis, towards the next whole round of tasks, but into no
 * more than twice as many. Returns the time that it gives, or 0 if there is none. */
static inline float dnn__cut_once(dnn__schedule *s) {
    const size_t tasks = dnn__count_tasks(s);
    const size_t wanted = dnn__round_up(tasks + 1, s->threads);
    size_t best_axis = 0;
    size_t best_block = s->axes[0].block;
    float best = 0;
    for (size_t a = 0; a < s->axis_count; a++) {
        dnn__axis *axis = &s->axes[a];
        const size_t block = axis->block;
        if (axis->serial || dnn__min(block, axis->extent) <= axis->grain)
            continue;
        const size_t blocks = dnn__blocks_along(axis);
        axis->block =
            dnn__block_for(axis, dnn__min(2 * blocks, dnn__divide_up(wanted, tasks / blocks)));
        const float time = dnn__schedule_time(s);
        if ((best == 0 || time < best) && !(s->one_round && dnn__count_tasks(s) > s->threads)) {
            best = time;
            best_axis = a;
            best_block = axis->block;
        }
        axis->block = block;
    }
    s->axes[best_axis].block = best_block;
    return best;
}

/* Cuts until two cuts in a row have gained nothing, and keeps the best. */
DNN__COMPACT void dnn__cut_for_threads(dnn__schedule *s) {
    size_t best_blocks[DNN__AXES_AT_MOST] = {0};
    float best = dnn__schedule_time(s);
    for (size_t a = 0; a < s->axis_count; a++)
        best_blocks[a] = s->axes[a].block;
    for (size_t in_vain = 0;
         in_vain < 2 && dnn__count_tasks(s) < DNN__TUNE_TASKS_FOR_A_THREAD * s->threads;) {
        const float time = dnn__cut_once(s);
        if (time == 0)
            break;
        in_vain = time < best ? 0 : in_vain + (dnn__count_tasks(s) > s->threads);
        for (size_t a = 0; time < best && a < s->axis_count; a++)
            best_blocks[a] = s->axes[a].block;
        best = time < best ? time : best;
    }
    for (size_t a = 0; a < s->axis_count; a++)
        s->axes[a].block = best_blocks[a];
}

/* The same in little code, for a microcontroller's few cores: the last axes first, into no more
 * tasks than threads. */
static inline void dnn__cut_simply(dnn__schedule *s) {
    for (size_t a = s->axis_count; a--;) {
        dnn__axis *axis = &s->axes[a];
        const size_t pieces = s->threads / dnn__count_tasks(s);
        if (!axis->serial && pieces > 1 && axis->block > axis->grain)
            axis->block = dnn__block_for(axis, pieces * dnn__blocks_along(axis));
    }
}

/* Halves the block that costs least to halve, of those that the scratch depends on or, failing
 * that, of all. False if each is down to its grain. */
DNN__COMPACT bool dnn__halve_once(dnn__schedule *s) {
    const size_t bytes = dnn__task_bytes(s);
    size_t best_axis = s->axis_count;
    size_t best_block = 0;
    bool best_matters = false;
    float best = 0;
    for (size_t a = 0; a < s->axis_count; a++) {
        dnn__axis *axis = &s->axes[a];
        const size_t block = axis->block;
        if (dnn__min(block, axis->extent) <= axis->grain)
            continue;
        axis->block = dnn__round_up(dnn__divide_up(dnn__min(block, axis->extent), 2), axis->grain);
        const bool matters = dnn__task_bytes(s) != bytes;
        const float cost = dnn__cost_of_cuts(s);
        if (best_axis == s->axis_count || matters > best_matters ||
            (matters == best_matters && cost < best)) {
            best_axis = a;
            best_block = axis->block;
            best_matters = matters;
            best = cost;
        }
        axis->block = block;
    }
    if (best_axis < s->axis_count)
        s->axes[best_axis].block = best_block;
    return best_axis < s->axis_count;
}

/* Chooses the threads and the blocks, for at most `limit` bytes of scratch if they can be made to
 * fit. */
static inline void dnn__schedule_plan(dnn__schedule *s, const dnn_ctx *ctx, size_t limit) {
    size_t bytes = dnn__task_bytes(s);
    limit -= dnn__min(limit, dnn__round_up(s->shared_bytes, DNN__LINE_BYTES));
    s->threads = dnn__threads_for(ctx, s->work);
    if (s->threads > 1) {
        s->least_bytes = dnn__min(bytes, s->least_bytes);
        if (s->least_bytes)
            s->threads = dnn__max(1, dnn__min(s->threads, limit / s->least_bytes));
    }
    if (s->threads > 1) {
        if (DNN__SAVE_FLASH)
            dnn__cut_simply(s);
        else
            dnn__cut_for_threads(s);
        s->threads = dnn__min(s->threads, dnn__count_tasks(s));
        DNN__ASSUME(s->threads > 0);
        limit /= s->threads;
        bytes = dnn__task_bytes(s);
    }
    while (bytes > dnn__min(limit, s->most_bytes)) {
        const bool halved = dnn__halve_once(s);
        bytes = dnn__task_bytes(s);
        if (!halved)
            break;
    }
    if (bytes > limit && s->threads > 1) /* the least blocks fit fewer threads */
        s->threads = dnn__max(1, limit * s->threads / bytes);
    s->tasks = dnn__count_tasks(s);
}

/* The scratch that a planned schedule takes. A workspace must be a cache line longer, to be
 * aligned. */
static inline size_t dnn__schedule_bytes(const dnn__schedule *s) {
    return dnn__size_add(dnn__size_mul(s->threads, s->starts[DNN__BUFFERS]),
                         dnn__round_up(s->shared_bytes, DNN__LINE_BYTES));
}

/* The workspace with which a schedule that was planned without a limit comes out the same. */
static inline size_t dnn__schedule_workspace(const dnn__schedule *s) {
    const size_t own = s->starts[DNN__BUFFERS];
    const size_t lacking = s->threads > 1 && own < s->least_bytes ? s->least_bytes - own : 0;
    return dnn__size_add(dnn__schedule_bytes(s), s->threads * lacking + DNN__LINE_BYTES);
}

/* The workspace in which every product, and every direct convolution, can run. */
#define DNN__LEAST_WORKSPACE ((size_t)(dnn__lanes() > 16 ? 16384 : 4096))

static inline dnn_status dnn__schedule_take(dnn__schedule *s, const dnn_ctx *ctx) {
    const size_t bytes = dnn__schedule_bytes(s);
    return bytes ? dnn__scratch_take(ctx, bytes, &s->scratch) : DNN_OK;
}

static inline void dnn__schedule_return(const dnn__schedule *s, const dnn_ctx *ctx) {
    dnn__scratch_return(ctx, &s->scratch);
}

static inline char *dnn__schedule_shared(const dnn__schedule *s) {
    return s->scratch.data ? s->scratch.data + s->threads * s->starts[DNN__BUFFERS] : NULL;
}

/* Task `index` of a schedule, with a thread's buffers. */
static inline void dnn__find_task(dnn__task *task, const dnn__schedule *s, size_t thread,
                                  size_t index) {
    char *scratch = s->scratch.data;
    task->index = index;
    task->shared = dnn__schedule_shared(s);
    for (size_t a = 0; a < s->axis_count; a++) {
        const dnn__axis *axis = &s->axes[a];
        task->first[a] = 0;
        task->count[a] = axis->extent;
        if (!axis->serial && axis->block < axis->extent) {
            const size_t blocks = dnn__blocks_along(axis);
            task->first[a] = index % blocks * axis->block;
            task->count[a] = dnn__min(axis->block, axis->extent - task->first[a]);
            index /= blocks;
        }
    }
    for (size_t b = 0; b < DNN__BUFFERS; b++)
        task->buffers[b] =
            scratch ? scratch + thread * s->starts[DNN__BUFFERS] + s->starts[b] : NULL;
}

typedef struct dnn__scheduled_run {
    const dnn__schedule *schedule;
    dnn__run_fn *run;
} dnn__scheduled_run;

static inline void dnn__run_scheduled(const void *arg, size_t thread, size_t index) {
    const dnn__scheduled_run *scheduled = (const dnn__scheduled_run *)arg;
    const dnn__schedule *s = scheduled->schedule;
    dnn__task task;
    dnn__find_task(&task, s, thread, index);
    if (s->begin)
        s->begin();
    scheduled->run(s->job, &task);
    if (s->end)
        s->end();
}

/* Marks each place that stages or packs operands. The programs that study plans define it. */
#ifndef DNN__NOTE_COPY
#define DNN__NOTE_COPY(elements) ((void)0)
#endif

/* Runs every task of a planned schedule, whose scratch has been taken. */
static inline void dnn__schedule_run(const dnn__schedule *s, const dnn_ctx *ctx, dnn__run_fn *run) {
    const dnn__scheduled_run scheduled = {s, run};
    dnn__parallel(ctx, s->threads, s->tasks, s->longest_first, dnn__run_scheduled, &scheduled);
}

/* =================================================================================================
 * 10. Vector maths
 *
 * Offers: dnn__vf_*, dnn__softmax_rate, dnn__softmax_rate_of, dnn__vi_*, dnn__least_of,
 * dnn__all_within, dnn__all_fit, dnn__is_positive, dnn__mantissa, dnn__fraction, dnn__fraction_of.
 * ============================================================================================== */

/* The polynomial with these coefficients, highest power first. Each list is a minimax fit. */
DNN__INLINE dnn__vf dnn__vf_polynomial(dnn__vf x, const float *coefficients, size_t count) {
    dnn__vf y = dnn__vf_set(coefficients[0]);
    DNN__UNROLL
    for (size_t i = 1; i < count; i++)
        y = dnn__vf_fma(y, x, dnn__vf_set(coefficients[i]));
    return y;
}

/* Rounds x * factor to an integer n, and returns -n. Adding `shift` does that, and leaves the
 * exponent of 2^n in the low bits of *biased. Taking it off as an integer is beyond -ffast-math to
 * cancel. */
DNN__INLINE dnn__vf dnn__vf_octaves(dnn__vf x, float factor, dnn__vi *biased) {
    dnn__vf shift = dnn__vf_set(0xC00000 + 127);
    *biased = dnn__vi_bits(dnn__vf_fma_n(factor, x, shift));
    return dnn__vf_from_int(dnn__vi_sub(dnn__vi_bits(shift), *biased));
}

/* 2^n for n up to 127, and 0 for -127. */
DNN__INLINE dnn__vf dnn__vf_power_of(dnn__vi biased) {
    return dnn__vf_from_bits(dnn__vi_left(biased, 23));
}

/* Splits exp(x) into 2^n * exp(r) with |r| <= ln(2) / 2, and returns r. x is from -88 up. */
DNN__INLINE dnn__vf dnn__vf_exp_split(dnn__vf x, dnn__vi *biased) {
    dnn__vf minus_n = dnn__vf_octaves(x, 1.44269504F, biased);
    dnn__vf r =
        dnn__vf_fma_n(0.693145752F, minus_n, x); /* ln(2) in two parts; the first is exact */
    return dnn__vf_fma_n(1.42860682e-6F, minus_n, r);
}

/* (exp(r) - 1) / r, for such an r. */
DNN__INLINE dnn__vf dnn__vf_exp_slope(dnn__vf r) {
    static const float terms[] = {0.00138146023F, 0.00836871564F, 0.041668389F,
                                  0.166665211F,   0.49999994F,    1};
    return dnn__vf_polynomial(r, terms, 6);
}

/* exp(x) for x <= 88; 0 from about -87.7 down. */
DNN__INLINE dnn__vf dnn__vf_exp_bounded(dnn__vf x) {
    dnn__vi n;
    dnn__vf r = dnn__vf_exp_split(dnn__vf_at_least(x, dnn__vf_set(-88)), &n);
    return dnn__vf_mul(dnn__vf_fma(dnn__vf_exp_slope(r), r, dnn__vf_set(1)), dnn__vf_power_of(n));
}

/* exp(x) - 1 for x from -88 to 0, as 2^n * (exp(r) - 1) + (2^n - 1), in which nothing cancels near
 * 0. */
DNN__INLINE dnn__vf dnn__vf_exp_less_one(dnn__vf x) {
    dnn__vi n;
    dnn__vf r = dnn__vf_exp_split(x, &n);
    dnn__vf power = dnn__vf_power_of(n);
    return dnn__vf_fma(dnn__vf_mul(r, dnn__vf_exp_slope(r)), power,
                       dnn__vf_sub(power, dnn__vf_set(1)));
}

/* What dnn__vf_softmax_weight needs of a scale. */
typedef struct dnn__softmax_rate {
    float octaves, least_gap;
} dnn__softmax_rate;

DNN__INLINE dnn__softmax_rate dnn__softmax_rate_of(float scale) {
    const dnn__softmax_rate rate = {1.44269504F * scale, -88 / scale};
    return rate;
}

/* exp(scale * gap) for gap <= 0, which is 0 from -88 down. It has fewer steps than the exp above,
 * as a small weight needs few digits. */
DNN__INLINE dnn__vf dnn__vf_softmax_weight_as(bool held, dnn__vf gap, dnn__softmax_rate rate) {
    static const float exp2_r[] = {0.00132647273F, 0.00967151299F, 0.0555073358F,
                                   0.240222424F,   0.693147004F,   1};
    dnn__vi n;
    gap = dnn__vf_at_least(gap, dnn__vf_set(rate.least_gap));
    dnn__vf r = dnn__vf_fma_n(rate.octaves, gap, dnn__vf_octaves(gap, rate.octaves, &n));
    dnn__vf y = dnn__vf_constant(held, exp2_r[0]);
    DNN__UNROLL
    for (size_t i = 1; i < 6; i++)
        y = dnn__vf_fma(y, r, dnn__vf_constant(held, exp2_r[i]));
    return dnn__vf_mul(y, dnn__vf_power_of(n));
}

DNN__INLINE dnn__vf dnn__vf_softmax_weight(dnn__vf gap, dnn__softmax_rate rate) {
    return dnn__vf_softmax_weight_as(false, gap, rate);
}

DNN__INLINE dnn__vf dnn__vf_sigmoid(dnn__vf x) {
    dnn__vf one = dnn__vf_set(1);
    dnn__vf e = dnn__vf_exp_bounded(dnn__vf_scale(dnn__vf_abs(x), -1));
    return dnn__vf_div(dnn__vf_if_less(x, dnn__vf_set(0), e, one), dnn__vf_add(one, e));
}

/* With e = exp(-2 |x|) - 1, its size is |e| / (e + 2). */
DNN__INLINE dnn__vf dnn__vf_tanh(dnn__vf x) {
    dnn__vf e =
        dnn__vf_exp_less_one(dnn__vf_scale(dnn__vf_at_most(dnn__vf_abs(x), dnn__vf_set(44)), -2));
    dnn__vi size = dnn__vi_bits(dnn__vf_abs(dnn__vf_div(e, dnn__vf_add(e, dnn__vf_set(2)))));
    return dnn__vf_from_bits(dnn__vi_or(size, dnn__vi_mask(dnn__vi_bits(x), INT32_MIN)));
}

/* x * gate, where the gate falls to 0 as x falls to minus infinity, and so must the product. */
DNN__INLINE dnn__vf dnn__vf_gated(dnn__vf x, dnn__vf gate) {
    return dnn__vf_mul(dnn__vf_at_least(x, dnn__vf_set(-FLT_MAX)), gate);
}

DNN__INLINE dnn__vf dnn__vf_silu(dnn__vf x) { return dnn__vf_gated(x, dnn__vf_sigmoid(x)); }

/* Both GELUs' gates are exactly 0 or 1 long before 20; the bound keeps powers of x finite. */
DNN__INLINE dnn__vf dnn__vf_within(dnn__vf x, float low, float high) {
    return dnn__vf_at_most(dnn__vf_at_least(x, dnn__vf_set(low)), dnn__vf_set(high));
}

/* (1 + tanh(u)) / 2 is sigmoid(2u). */
DNN__INLINE dnn__vf dnn__vf_gelu_tanh(dnn__vf x) {
    dnn__vf y = dnn__vf_within(x, -20, 20);
    dnn__vf slope = dnn__vf_fma_n(0.0713548163F, dnn__vf_mul(y, y), dnn__vf_set(1.59576912F));
    return dnn__vf_gated(x, dnn__vf_sigmoid(dnn__vf_mul(y, slope)));
}

/* The share of the normal distribution beyond a size from 0 to 20, from a fit of its logarithm. */
DNN__INLINE dnn__vf dnn__vf_normal_tail(dnn__vf size) {
    static const float octaves[] = {-1.11067061e-06F, 1.93463602e-05F, -9.45953871e-05F,
                                    -0.000347363239F, 0.00732028205F,  -0.0526574962F,
                                    -0.459162384F,    -1.15110934F,    -1};
    const dnn__softmax_rate base_2 = {1, -127};
    return dnn__vf_softmax_weight(dnn__vf_polynomial(size, octaves, 9), base_2);
}

DNN__INLINE dnn__vf dnn__vf_gelu_erf(dnn__vf x) {
    dnn__vf size = dnn__vf_at_most(dnn__vf_abs(x), dnn__vf_set(20));
    return dnn__vf_sub(dnn__vf_at_least(x, dnn__vf_set(0)),
                       dnn__vf_mul(size, dnn__vf_normal_tail(size)));
}

/* Both sides of a select are computed, so a select between x and a product would raise the
 * product's exceptions even where x is taken. Select between this and the factor instead. It is a 1
 * that clang cannot see, or it would turn that back into a select of products. */
DNN__INLINE dnn__vf dnn__vf_opaque_one(void) {
    int32_t bits = 0x3F800000;
#ifdef __clang__
    __asm__("" : "+r"(bits));
#endif
    return dnn__vf_from_bits(dnn__vi_set(bits));
}

DNN__INLINE dnn__vf dnn__vf_leaky_relu(dnn__vf x, float slope) {
    return dnn__vf_mul(
        x, dnn__vf_if_less(x, dnn__vf_set(0), dnn__vf_set(slope), dnn__vf_opaque_one()));
}

/* ---- Fixed-point arithmetic ------------------------------------------------------------------ */

/* x * multiplier / 2^(31 + right). Rounding twice takes ties upwards and then away from zero. */
DNN__INLINE dnn__vi dnn__vi_requantize(dnn__vi x, dnn__vi multiplier, dnn__vi right, bool once) {
    dnn__vi zero = dnn__vi_set(0);
    dnn__vi one = dnn__vi_set(1);
    dnn__vi low = dnn__vi_mul(x, multiplier);
    dnn__vi floor = dnn__vi_or(dnn__vi_left(dnn__vi_mul_high(x, multiplier), 1),
                               dnn__vi_right_unsigned(low, 31));
    dnn__vi rounded = dnn__vi_add(floor, dnn__vi_mask(dnn__vi_right_unsigned(low, 30), 1));
    dnn__vi rest = once ? floor : dnn__vi_add(rounded, dnn__vi_right(rounded, 31));
    dnn__vi doubled = dnn__vi_right_each(rest, dnn__vi_max(dnn__vi_sub(right, one), zero));
    return dnn__vi_if_less(zero, right, dnn__vi_right(dnn__vi_add(doubled, one), 1), rounded);
}

/* The nearest s32 to x, which is not NaN. */
DNN__INLINE dnn__vi dnn__vi_saturated(dnn__vf x) {
    const float top = 2147483520.0F; /* the last float below 2^31 */
    dnn__vi held = dnn__vi_from_float(dnn__vf_within(x, -2147483648.0F, top));
    return dnn__vi_if_less(dnn__vi_bits(dnn__vf_set(top)), dnn__vi_bits(x), dnn__vi_set(INT32_MAX),
                           held);
}

static inline int32_t dnn__least_of(dnn_type type) { return type == DNN_S8 ? -128 : 0; }

/* Whether each of `count` words, masked, lies in a range. */
DNN__NOINLINE bool dnn__all_within(const void *words, size_t count, int32_t mask, int32_t least,
                                   int32_t most) {
    dnn__vi one = dnn__vi_set(1);
    dnn__vi outside = dnn__vi_set(0);
    for (size_t i = 0; i < count; i += dnn__lanes()) {
        const size_t lanes = dnn__min(dnn__lanes(), count - i);
        dnn__vi v = dnn__vi_mask(dnn__vi_load((const char *)words + 4 * i, lanes), mask);
        if (lanes < dnn__lanes()) /* the unused ones hold 0, which may be outside */
            v = dnn__vi_or(v, dnn__vi_mask(dnn__vi_lanes_from(lanes), least));
        outside = dnn__vi_if_less(v, dnn__vi_set(least), one,
                                  dnn__vi_if_less(dnn__vi_set(most), v, one, outside));
    }
    return dnn__vi_sum(outside) == 0;
}

static inline bool dnn__all_fit(const int32_t *values, size_t count, dnn_type type) {
    int32_t least = dnn__least_of(type);
    if (count == 1)
        return *values >= least && *values <= least + 255;
    return dnn__all_within(values, count, -1, least, least + 255);
}

static inline bool dnn__is_positive(float x) { return dnn__is_finite(x) && x > 0; }

/* A positive, finite x is mantissa * 2^(*exponent - 23), where the mantissa has 24 bits. */
static inline uint32_t dnn__mantissa(float x, int *exponent) {
    const uint32_t bits = (uint32_t)dnn__word(&x);
    const uint32_t biased = bits >> 23;
    uint32_t mantissa = biased ? (bits & 0x7FFFFF) | 0x800000 : bits;
    *exponent = (biased ? (int)biased : 1) - 127;
    for (; mantissa && mantissa < 0x800000; mantissa *= 2)
        --*exponent;
    return mantissa;
}

/* The factor multiplier / 2^(31 + right). */
typedef struct dnn__fraction {
    int32_t multiplier, right;
} dnn__fraction;

/* a * b / c * 2^exponent, as TFLite rounds it: first to a double's 53 bits, and then to 31. */
static inline dnn__fraction dnn__fraction_of(float a, float b, float c, int exponent) {
    int of_a, of_b, of_c;
    uint64_t rest = (uint64_t)dnn__mantissa(a, &of_a) * dnn__mantissa(b, &of_b);
    uint64_t quotient = 0;
    const uint64_t below = (uint64_t)dnn__mantissa(c, &of_c) << 24;
    dnn__fraction fraction = {0, of_c - of_a - of_b - exponent - 56};
    while (!(quotient >> 53)) { /* long division, to 54 bits */
        quotient = 2 * quotient + (rest >= below);
        rest -= rest >= below ? below : 0;
        rest *= 2;
        fraction.right++;
    }
    quotient = (quotient + 1 + (1 << 22)) >> 23;
    if (quotient >> 31) {
        quotient /= 2;
        fraction.right--;
    }
    if (fraction.right > 31)
        fraction.right = 0;
    else
        fraction.multiplier = (int32_t)quotient;
    return fraction;
}

/* =================================================================================================
 * 11. Codecs
 *
 * Offers: dnn__vf_*, dnn__f32_codec, dnn__bf16_codec, dnn__f16_codec, dnn__s32_codec,
 * dnn__s8_codec, dnn__u8_codec, dnn__8_bits_codec, dnn__s8_bits_codec, dnn__16_bits_codec,
 * dnn__s32_bits_codec, dnn__bits_codec, dnn__matrix_extent, DNN__WEAVE, dnn__can_weave,
 * dnn__transpose, dnn__close_up, dnn__copy_rows, dnn__join_rows_of, dnn__read_view,
 * dnn__write_view, dnn__look_up.
 *
 * A codec takes a run of elements to or from lanes of 32 bits. Every operator converts, gathers and
 * transposes through these and a view.
 * ============================================================================================== */

DNN__INLINE dnn__vf dnn__vf_load_any(dnn_type type, const char *from, size_t count) {
    if (type == DNN_BF16)
        return dnn__vf_load_bf16(from, count);
    return type == DNN_S32 ? dnn__vf_from_int(dnn__vi_load(from, count))
                           : dnn__vf_load_number(type, from, count);
}

/* An integer type takes only what it can hold. */
DNN__INLINE void dnn__vf_store_any(dnn_type type, char *to, dnn__vf v, size_t count) {
    if (type == DNN_S32)
        dnn__vi_store(to, dnn__vi_from_float(v), count);
    else if (dnn__type_bytes(type) == 1)
        dnn__vi_store_8(to, dnn__vi_from_float(v), count);
    else
        dnn__vf_store_as(type, to, v, count);
}

/* Four vectors to an iteration, since the loop itself costs as much as widening one. */
DNN__INLINE void dnn__recode(dnn_type to_type, void *to, dnn_type from_type, const void *from,
                             size_t count) {
    const size_t lanes = dnn__lanes();
    const size_t fours = DNN__SAVE_FLASH ? 0 : count - count % (4 * lanes);
    const size_t to_bytes = dnn__type_bytes(to_type);
    const size_t from_bytes = dnn__type_bytes(from_type);
    char *out = (char *)to;
    const char *in = (const char *)from;
    for (size_t j = 0; j < fours; j += 4 * lanes) {
        DNN__UNROLL
        for (size_t i = 0; i < 4; i++)
            dnn__vf_store_any(to_type, out + i * lanes * to_bytes,
                              dnn__vf_load_any(from_type, in + i * lanes * from_bytes, lanes),
                              lanes);
        out += 4 * lanes * to_bytes;
        in += 4 * lanes * from_bytes;
    }
    DNN__EACH_VECTOR(j, n, count - fours,
                     dnn__vf_store_any(to_type, out + j * to_bytes,
                                       dnn__vf_load_any(from_type, in + j * from_bytes, n), n));
}

/* Pairs of vectors are quickest, until one is declined. Returns how many elements are done. */
DNN__INLINE size_t dnn__narrow_in_pairs(dnn_type type, void *to, const float *from, size_t count) {
    size_t done = 0;
    while (done + 2 * dnn__lanes() <= count &&
           dnn__vf_try_store_pair(type, 0, (uint16_t *)to + done, dnn__vf_load(from + done),
                                  dnn__vf_load(from + done + dnn__lanes())))
        done += 2 * dnn__lanes();
    while (type == DNN_BF16 && done < count) {
        const size_t n = dnn__min(dnn__lanes(), count - done);
        if (!dnn__vf_try_store_bf16((uint16_t *)to + done, dnn__vf_load_first(from + done, n), n))
            break;
        done += n;
    }
    return done;
}

/* The same where the ISA has no pairs. The CPU's own conversion may flush subnormals, so a run that
 * has one is done again. */
DNN__INLINE size_t dnn__narrow_natively(dnn_type type, void *to, const float *from, size_t count) {
    if (DNN__PAIRED_TYPES & DNN__BIT(type))
        return dnn__narrow_in_pairs(type, to, from, count);
#ifdef DNN__ISA_HAS_BF16_STORE
    const size_t whole = type == DNN_BF16 ? count - count % dnn__lanes() : 0;
    dnn__vi least = dnn__vi_set(0); /* of size - 1, as unsigned with its top bit flipped */
    for (size_t j = 0; j < whole; j += dnn__lanes()) {
        dnn__vf v = dnn__vf_load(from + j);
        dnn__vf_store_normal_bf16((dnn_bf16 *)to + j, v, dnn__lanes());
        least =
            dnn__vi_min(least, dnn__vi_plus(dnn__vi_mask(dnn__vi_bits(v), INT32_MAX), INT32_MAX));
    }
    least =
        dnn__vi_if_less(least, dnn__vi_set(INT32_MIN + 0x7FFFFF), dnn__vi_set(1), dnn__vi_set(0));
    return whole && !dnn__vi_sum(least) ? whole : 0;
#else
    return 0;
#endif
}

static void dnn__gather_narrow(float *to, size_t ld, const dnn__view *from);

#define DNN__CODEC(name, type, bytes)                                                              \
    static inline void name##_widen(float *to, const void *from, size_t count) {                   \
        dnn__recode(DNN_F32, to, type, from, count);                                               \
    }                                                                                              \
    static inline void name##_narrow(void *to, const float *from, size_t count) {                  \
        const size_t done = dnn__narrow_natively(type, to, from, count);                           \
        dnn__recode(type, (char *)to + done * (bytes), DNN_F32, from + done, count - done);        \
    }                                                                                              \
    static const dnn__codec name = {type, bytes, name##_widen, name##_narrow, dnn__gather_narrow}

static const dnn__codec dnn__f32_codec = {DNN_F32, 4, NULL, NULL, NULL};
DNN__CODEC(dnn__bf16_codec, DNN_BF16, 2);
DNN__CODEC(dnn__f16_codec, DNN_F16, 2);
DNN__CODEC(dnn__s32_codec, DNN_S32, 4);
DNN__CODEC(dnn__s8_codec, DNN_S8, 1);
DNN__CODEC(dnn__u8_codec, DNN_U8, 1);

/* These keep a type's bits, in the low end of each lane. */
#define DNN__BITS_CODEC(name, load, store, bytes)                                                  \
    static inline void name##_widen(float *to, const void *from, size_t count) {                   \
        DNN__EACH_VECTOR(j, n, count,                                                              \
                         dnn__vi_store(to + j, load((const char *)from + (bytes)*j, n), n));       \
    }                                                                                              \
    static inline void name##_narrow(void *to, const float *from, size_t count) {                  \
        DNN__EACH_VECTOR(j, n, count,                                                              \
                         store((char *)to + (bytes)*j, dnn__vi_load(from + j, n), n));             \
    }

DNN__BITS_CODEC(dnn__8_bits, dnn__vi_load_u8, dnn__vi_store_8, 1)
DNN__BITS_CODEC(dnn__16_bits, dnn__vi_load_u16, dnn__vi_store_16, 2)
static const dnn__codec dnn__8_bits_codec = {DNN_U8, 1, dnn__8_bits_widen, dnn__8_bits_narrow,
                                             dnn__gather_narrow};
static const dnn__codec dnn__s8_bits_codec = {DNN_S8, 1, dnn__8_bits_widen, dnn__8_bits_narrow,
                                              dnn__gather_narrow};
static const dnn__codec dnn__16_bits_codec = {DNN__S16, 2, dnn__16_bits_widen, dnn__16_bits_narrow,
                                              dnn__gather_narrow};
static const dnn__codec dnn__s32_bits_codec = {DNN_S32, 4, NULL, NULL, NULL};

/* The codec that keeps the bits of elements of this size. */
static inline const dnn__codec *dnn__bits_codec(size_t bytes) {
    if (bytes == sizeof(float))
        return &dnn__f32_codec;
    return bytes == 2 ? &dnn__16_bits_codec : &dnn__8_bits_codec;
}

/* to[i] = table[from[i]]. `to` may be `from`. */
static inline void dnn__look_up(uint8_t *to, const uint8_t *from, size_t count,
                                const uint8_t table[256]) {
    size_t i = 0;
#ifdef DNN__ISA_HAS_LOOKUP
    i = dnn__isa_look_up(to, from, count, table);
#endif
    for (; i < count; i++)
        to[i] = table[from[i]];
}

/* ---- Reading and writing views --------------------------------------------------------------- */

/* The elements from the first of a stored matrix to its last. */
static inline size_t dnn__matrix_extent(size_t rows, size_t cols, size_t ld) {
    return rows && cols ? dnn__size_add(dnn__size_mul(rows - 1, ld), cols) : 0;
}

/* Two or three planes, such as an image's colours, become dense pixels in runs of so many. The
 * vector layer has no shuffles, but compilers find them for a loop that has no remainder. */
#define DNN__WEAVE ((size_t)16)

DNN__INLINE bool dnn__can_weave(size_t ld_to, size_t rows, size_t cols) {
    return !DNN__SAVE_FLASH && (rows == 2 || rows == 3) && ld_to == rows && cols >= DNN__WEAVE;
}

DNN__INLINE void dnn__weave(size_t planes, float *__restrict to, const float *from, size_t ld,
                            size_t runs) {
    for (size_t p = 0; p < runs * DNN__WEAVE; p++) {
        DNN__UNROLL
        for (size_t plane = 0; plane < planes; plane++)
            memcpy(to + planes * p + plane, from + plane * ld + p, sizeof *to);
    }
}

DNN__NOINLINE void dnn__weave_2(float *__restrict to, const float *from, size_t ld, size_t runs) {
    dnn__weave(2, to, from, ld, runs);
}

DNN__NOINLINE void dnn__weave_3(float *__restrict to, const float *from, size_t ld, size_t runs) {
    dnn__weave(3, to, from, ld, runs);
}

/* to(j, i) = from(i, j), for words of 32 bits. */
DNN__NOINLINE void dnn__transpose(float *to, size_t ld_to, const float *from, size_t ld,
                                  size_t rows, size_t cols) {
    if (!dnn__can_weave(ld_to, rows, cols)) {
        dnn__transpose_inline(to, ld_to, from, ld, rows, cols);
        return;
    }
    const size_t last = cols - DNN__WEAVE;
    void (*const weave)(float *, const float *, size_t, size_t) =
        rows == 2 ? dnn__weave_2 : dnn__weave_3;
    weave(to, from, ld, cols / DNN__WEAVE);
    if (cols % DNN__WEAVE) /* one more run steps back to end at the edge */
        weave(to + last * rows, from + last, ld, 1);
}

/* Copies `count` elements that lie `step` bytes apart. */
DNN__INLINE const char *dnn__close_up(char *to, const char *from, size_t step, size_t count,
                                      size_t bytes) {
    DNN__ROLLED
    for (size_t j = 0; j < count; j++)
        memcpy(to + j * bytes, from + j * step, bytes);
    return to;
}

/* Copies rows of words, at any alignment. A call of memcpy for each would be slow for short ones.
 */
static inline void dnn__copy_rows(char *to, size_t to_bytes, const char *from, size_t from_bytes,
                                  size_t rows, size_t cols) {
    for (size_t i = 0; i < rows; i++) {
        char *row = to + i * to_bytes;
        const char *source = from + i * from_bytes;
        if (DNN__SAVE_FLASH || cols > DNN__CHUNK_COLS)
            memcpy(row, source, cols * sizeof(float));
        else
            DNN__EACH_VECTOR(j, n, cols,
                             dnn__vi_store(row + 4 * j, dnn__vi_load(source + 4 * j, n), n));
    }
}

/* Rows that follow one another in both places are one run. */
DNN__INLINE dnn__view dnn__join_rows_of(dnn__view view, size_t ld) {
    if (ld == view.cols && view.row_bytes == view.cols * view.col_bytes) {
        view.cols *= view.rows;
        view.rows = 1;
    }
    return view;
}

static inline void dnn__read_rows(float *to, size_t ld, dnn__view from) {
    from = dnn__join_rows_of(from, ld);
    if (!from.codec->widen)
        dnn__copy_rows((char *)to, ld * sizeof(float), from.data, from.row_bytes, from.rows,
                       from.cols);
    for (size_t i = 0; from.codec->widen && i < from.rows; i++)
        from.codec->widen(to + i * ld, from.data + i * from.row_bytes, from.cols);
}

static inline void dnn__write_rows(dnn__view to, const float *from, size_t ld) {
    to = dnn__join_rows_of(to, ld);
    if (!to.codec->narrow)
        dnn__copy_rows(to.data, to.row_bytes, (const char *)from, ld * sizeof(float), to.rows,
                       to.cols);
    for (size_t i = 0; to.codec->narrow && i < to.rows; i++)
        to.codec->narrow(to.data + i * to.row_bytes, from + i * ld, to.cols);
}

/* A view that runs neither way is gathered, a few elements of a row at a time. */
static inline void dnn__read_scattered(float *to, size_t ld, const dnn__view *from) {
    const size_t bytes = from->codec->bytes;
    float gathered[DNN__GATHER_FLOATS];
    for (size_t i = 0; i < from->rows; i++) {
        for (size_t j = 0; j < from->cols; j += DNN__GATHER_FLOATS) {
            const size_t count = dnn__min(DNN__GATHER_FLOATS, from->cols - j);
            const char *first = dnn__view_at(from, i, j);
            if (bytes == 4)
                dnn__close_up((char *)gathered, first, from->col_bytes, count, 4);
            else if (bytes == 2)
                dnn__close_up((char *)gathered, first, from->col_bytes, count, 2);
            else
                dnn__close_up((char *)gathered, first, from->col_bytes, count, 1);
            from->codec->widen(to + i * ld + j, gathered, count);
        }
    }
}

/* A codec's `gather`. A transposed view passes through the stack in chunks. */
DNN__NOINLINE void dnn__gather_narrow(float *to, size_t ld, const dnn__view *from) {
    if (from->row_bytes != from->codec->bytes || DNN__SAVE_FLASH) {
        dnn__read_scattered(to, ld, from);
        return;
    }
    float chunk[DNN__CHUNK_ROWS * DNN__CHUNK_COLS];
    const dnn__view stored = dnn__view_transposed(from);
    for (size_t j = 0; j < stored.rows; j += DNN__CHUNK_ROWS) {
        for (size_t i = 0; i < stored.cols; i += DNN__CHUNK_COLS) {
            const dnn__view part =
                dnn__view_part(&stored, j, i, dnn__min(DNN__CHUNK_ROWS, stored.rows - j),
                               dnn__min(DNN__CHUNK_COLS, stored.cols - i));
            dnn__read_rows(chunk, DNN__CHUNK_COLS, part);
            dnn__transpose(to + i * ld + j, ld, chunk, DNN__CHUNK_COLS, part.rows, part.cols);
        }
    }
}

/* to(i, j) = from(i, j), widened to 32 bits. */
DNN__NOINLINE void dnn__read_view(float *to, size_t ld, const dnn__view *from) {
    const size_t bytes = from->codec->bytes;
    if (from->col_bytes == bytes || from->cols == 1) {
        dnn__view rows = *from;
        rows.col_bytes = bytes;
        dnn__read_rows(to, ld, rows);
    } else if (from->codec->gather) {
        from->codec->gather(to, ld, from);
    } else if (from->row_bytes == bytes && !DNN__SAVE_FLASH) {
        dnn__transpose(to, ld, (const float *)(const void *)from->data,
                       from->col_bytes / sizeof(float), from->cols, from->rows);
    } else {
        for (size_t i = 0; i < from->rows; i++)
            dnn__close_up((char *)(to + i * ld), dnn__view_at(from, i, 0), from->col_bytes,
                          from->cols, sizeof(float));
    }
}

/* The reverse, for a view that runs one way or the other. */
DNN__NOINLINE void dnn__write_view(const dnn__view *to, const float *from, size_t ld) {
    if (to->col_bytes == to->codec->bytes) {
        dnn__write_rows(*to, from, ld);
    } else if (DNN__SAVE_FLASH) { /* an element at a time */
        for (size_t i = 0; i < to->rows; i++)
            for (size_t j = 0; j < to->cols; j++)
                dnn__write_rows(dnn__view_part(to, i, j, 1, 1), from + i * ld + j, 1);
    } else if (!to->codec->narrow) {
        dnn__transpose((float *)(void *)to->data, to->col_bytes / sizeof(float), from, ld, to->rows,
                       to->cols);
    } else {
        float chunk[DNN__CHUNK_ROWS * DNN__CHUNK_COLS];
        const dnn__view stored = dnn__view_transposed(to);
        for (size_t i = 0; i < stored.cols; i += DNN__CHUNK_COLS) {
            for (size_t j = 0; j < stored.rows; j += DNN__CHUNK_ROWS) {
                const dnn__view part =
                    dnn__view_part(&stored, j, i, dnn__min(DNN__CHUNK_ROWS, stored.rows - j),
                                   dnn__min(DNN__CHUNK_COLS, stored.cols - i));
                dnn__transpose(chunk, DNN__CHUNK_COLS, from + i * ld + j, ld, part.cols, part.rows);
                dnn__write_rows(part, chunk, DNN__CHUNK_COLS);
            }
        }
    }
}

/* =================================================================================================
 * 12. Blobs
 *
 * Offers: dnn__blob, dnn__blob_sums, dnn__blob_of, DNN__BLOB_STACK, dnn__blob_piece,
 * dnn__blob_offset, dnn__fill_fn, dnn__blob_pack, DNN__RNN_TAGS, dnn__blob_open,
 * dnn__check_blob_buffer, dnn__blob_seal, dnn__blob_column, DNN__BLOB_SLACK, dnn__is_grouped,
 * dnn__complete_blob, DNN__BLOB_MATRIX, dnn__data_checksum, dnn__sums_bytes, dnn__column,
 * DNN__BLOB_GROUPS, DNN__BLOB_GROUPS_ZEROS.
 *
 * A blob is packed weights that outlive a call, whatever operator they are for.
 * docs/packed-format.md gives the bytes, which never change. Every blob is a stack of matrices of
 * one shape, each of whose panels holds some segments of K. Only the kind DNN__BLOB_STACK stores
 * the second line of the header, which says how many; the others have one matrix of one segment.
 * ============================================================================================== */

#define DNN__BLOB_MAGIC 0x504E4E44U /* "DNNP" on a little-endian machine */
enum { DNN__BLOB_VERSION = 1 };

/* A matrix; the weights of ops/dnn_quant.h, without and with zero points; and a stack. */
enum { DNN__BLOB_MATRIX = 1, DNN__BLOB_GROUPS, DNN__BLOB_GROUPS_ZEROS, DNN__BLOB_STACK };

/* Tags below this are a dnn_conv_path. */
#define DNN__RNN_TAGS 32U

/* Follows a panel that may be narrower than a vector, so that its last row can be read as one. */
#define DNN__BLOB_SLACK ((size_t)512)

typedef struct dnn__blob {
    uint32_t magic;
    uint16_t version;
    uint8_t kind, type;
    uint32_t panel, k_group; /* for grouped weights, k_group is the size of a group */
    uint64_t n, k;
    uint64_t panel_bytes, data_offset, size;
    uint32_t data_checksum, checksum;

    uint64_t matrices, segments;
    uint32_t plain; /* 1: every build reads this layout, so it never changes */
    uint32_t tag;   /* the operator that made the stack, which says what the next field holds */
    union {
        struct {
            uint32_t transposed, groups, inputs, outputs, kernel[3];
        } conv;
        struct {
            uint32_t direction, layers, input_size, hidden_size, projection_size, later_inputs;
        } rnn;
        uint32_t words[7];
    } of;
    uint32_t unused[2], stack_checksum;
} dnn__blob;

#define DNN__BLOB_LINE offsetof(dnn__blob, matrices)

/* A blob of one matrix, less its layout and sizes. */
static inline dnn__blob dnn__blob_of(unsigned kind, dnn_type type, size_t n, size_t k) {
    dnn__blob blob;
    memset(&blob, 0, sizeof blob);
    blob.kind = (uint8_t)kind;
    blob.type = (uint8_t)type;
    blob.n = n;
    blob.k = k;
    blob.matrices = 1;
    blob.segments = 1;
    return blob;
}

/* ---- Where things lie ------------------------------------------------------------------------ */

static inline bool dnn__is_grouped(const dnn__blob *blob) {
    return blob->kind == DNN__BLOB_GROUPS || blob->kind == DNN__BLOB_GROUPS_ZEROS;
}

/* Whatever a blob holds, each column of a segment is `length` elements of so many bytes, and a
 * panel takes `group` of them from each column in turn. */
typedef struct dnn__column {
    size_t length, bytes, group;
} dnn__column;

/* A column of grouped weights is made of words: their codes and, for each two groups, one for the
 * scales and perhaps one for the zero points. */
static inline dnn__column dnn__blob_column(const dnn__blob *blob) {
    const size_t k = (size_t)blob->k;
    const dnn__column of_numbers = {k, dnn__type_bytes((dnn_type)blob->type), blob->k_group};
    if (!dnn__is_grouped(blob))
        return of_numbers;
    const size_t groups = dnn__divide_up(k, blob->k_group);
    const size_t codes = groups * (blob->k_group / (blob->type == DNN_U4 ? 8 : 4));
    const size_t others = dnn__divide_up(groups, 2) * (blob->kind == DNN__BLOB_GROUPS ? 1 : 2);
    const dnn__column of_words = {codes + others, sizeof(uint32_t), 1};
    return of_words;
}

static inline size_t dnn__matrix_bytes(const dnn__blob *blob) {
    return dnn__size_mul(dnn__divide_up((size_t)blob->n, blob->panel), (size_t)blob->panel_bytes);
}

static inline size_t dnn__segment_bytes(const dnn__blob *blob) {
    return blob->segments == 1 ? (size_t)blob->panel_bytes
                               : (size_t)blob->panel_bytes / (size_t)blob->segments;
}

/* Where element p of column j lies in a segment of a matrix, in bytes from the start of the blob.
 */
static inline size_t dnn__blob_offset(const dnn__blob *blob, size_t matrix, size_t segment,
                                      size_t p, size_t j) {
    const dnn__column column = dnn__blob_column(blob);
    size_t offset = (size_t)blob->data_offset;
    if (matrix)
        offset += matrix * dnn__matrix_bytes(blob);
    if (segment)
        offset += segment * dnn__segment_bytes(blob);
    if (j)
        offset += j / blob->panel * (size_t)blob->panel_bytes +
                  j % blob->panel * column.group * column.bytes;
    if (p)
        offset += (p / column.group * blob->panel * column.group + p % column.group) * column.bytes;
    return offset;
}

/* Weights of s8 end with the s32 sum of each column, for zero points. This is where a segment's
 * start. */
static inline size_t dnn__blob_sums(const dnn__blob *blob, size_t matrix, size_t segment) {
    const size_t panels =
        dnn__round_up((size_t)blob->matrices * dnn__matrix_bytes(blob), DNN__LINE_BYTES);
    const size_t before = (matrix * (size_t)blob->segments + segment) * (size_t)blob->n;
    return (size_t)blob->data_offset + panels + before * sizeof(int32_t);
}

static inline size_t dnn__sums_bytes(const dnn__blob *blob) {
    if (blob->type != DNN_S8 || blob->plain)
        return 0;
    const size_t segments = dnn__size_mul((size_t)blob->matrices, (size_t)blob->segments);
    return dnn__size_mul(dnn__size_mul(segments, (size_t)blob->n), sizeof(int32_t));
}

/* Completes a blob's header, less its checksums, from its kind, type, layout and shape. */
static inline dnn_status dnn__complete_blob(dnn__blob *blob) {
    const bool is_stack = blob->kind == DNN__BLOB_STACK;
    const size_t group = blob->k_group;
    if (dnn__is_grouped(blob) && group != 32 && group != 64 && group != 128)
        return DNN_ERR_GROUP_SIZE;
    if (blob->panel - 1 >= 4096 || (!dnn__is_grouped(blob) && group - 1 >= 64))
        return DNN_ERR_LAYOUT;
    blob->magic = DNN__BLOB_MAGIC;
    blob->version = DNN__BLOB_VERSION;
    const dnn__column column = dnn__blob_column(blob);
    const size_t depth = dnn__size_mul(dnn__divide_up(column.length, column.group), column.group);
    blob->panel_bytes =
        dnn__size_mul(dnn__size_mul(depth, blob->panel * column.bytes), (size_t)blob->segments);
    blob->data_offset = is_stack ? sizeof *blob : DNN__BLOB_LINE;
    const size_t data_bytes = dnn__size_mul((size_t)blob->matrices, dnn__matrix_bytes(blob));
    const size_t bytes =
        dnn__size_add(dnn__size_add(data_bytes, dnn__sums_bytes(blob)), 3 * DNN__BLOB_LINE);
    if ((is_stack && !data_bytes) || !dnn__addressable(bytes, is_stack ? 2 : 1))
        return DNN_ERR_OVERFLOW_B;
    blob->size = dnn__blob_sums(blob, 0, 0) + dnn__round_up(dnn__sums_bytes(blob), DNN__LINE_BYTES);
    if (is_stack && blob->n <= blob->panel && !blob->plain)
        blob->size += DNN__BLOB_SLACK;
    return DNN_OK;
}

/* ---- Opening --------------------------------------------------------------------------------- */

/* Each word has an odd weight of its own, so damage to any one always shows. */
static inline uint32_t dnn__checksum(const void *data, size_t bytes) {
    uint32_t sum = 0;
    uint32_t weight = 0x9E3779B1U;
    for (size_t i = 0; i < bytes; i += sizeof sum) {
        const uint32_t word = (uint32_t)dnn__word((const char *)data + i);
        sum += (word ^ word >> 15) * weight;
        weight += 0x3C6EF362U;
    }
    return sum;
}

static inline uint32_t dnn__stack_checksum(const dnn__blob *blob) {
    return dnn__checksum((const char *)blob + DNN__BLOB_LINE,
                         offsetof(dnn__blob, stack_checksum) - DNN__BLOB_LINE);
}

static inline uint32_t dnn__data_checksum(const dnn__blob *blob, const void *packed) {
    return dnn__checksum((const char *)packed + DNN__BLOB_LINE,
                         (size_t)blob->size - DNN__BLOB_LINE);
}

static inline dnn_status dnn__check_blob_buffer(const void *packed, size_t size, uint64_t needed) {
    if (!packed)
        return DNN_ERR_NULL_PACKED;
    if ((uintptr_t)packed % sizeof(float))
        return DNN_ERR_PACKED_ALIGNMENT;
    return size < needed ? DNN_ERR_PACKED_SIZE : DNN_OK;
}

static inline bool dnn__kind_can_hold(const dnn__blob *blob) {
    const unsigned numbers =
        DNN__BIT(DNN_F32) | DNN__BIT(DNN_BF16) | DNN__BIT(DNN_F16) | DNN__BIT(DNN_S8);
    const unsigned codes = DNN__BIT(DNN_U4) | DNN__BIT(DNN_U8);
    return blob->type <= DNN_U4 &&
           (DNN__BIT(blob->type) & (dnn__is_grouped(blob) ? codes : numbers));
}

/* Reads the header of a blob whose kind is among `kinds`, as DNN__BIT()s. It trusts nothing that
 * could lead a kernel outside the blob. */
static inline dnn_status dnn__blob_open(dnn__blob *blob, const void *packed, size_t size,
                                        unsigned kinds) {
    DNN__TRY(dnn__check_blob_buffer(packed, size, DNN__BLOB_LINE));
    if ((uint32_t)dnn__word(packed) != DNN__BLOB_MAGIC) /* what else it is may be shorter */
        return DNN_ERR_PACKED_MAGIC;
    memcpy(blob, packed, DNN__BLOB_LINE);
    memset((char *)blob + DNN__BLOB_LINE, 0, sizeof *blob - DNN__BLOB_LINE);
    blob->matrices = 1;
    blob->segments = 1;
    if (blob->checksum != dnn__checksum(packed, offsetof(dnn__blob, checksum)) || !blob->version)
        return DNN_ERR_PACKED_HEADER;
    if (blob->version > DNN__BLOB_VERSION)
        return DNN_ERR_PACKED_VERSION;
    if (blob->kind > DNN__BLOB_STACK || !(kinds & DNN__BIT(blob->kind)) ||
        !dnn__kind_can_hold(blob))
        return DNN_ERR_PACKED_TYPE;
    if (blob->kind == DNN__BLOB_STACK) {
        if (size < sizeof *blob)
            return DNN_ERR_PACKED_SIZE;
        memcpy(blob, packed, sizeof *blob);
        if (blob->stack_checksum != dnn__stack_checksum(blob))
            return DNN_ERR_PACKED_HEADER;
    }
    const uint64_t counts = blob->n | blob->k | blob->matrices | blob->segments;
    const uint64_t panel_bytes = blob->panel_bytes;
    const uint64_t data_offset = blob->data_offset;
    const uint64_t stored_size = blob->size;
    if (counts != (size_t)counts || dnn__complete_blob(blob) != DNN_OK ||
        blob->panel_bytes != panel_bytes || blob->data_offset != data_offset ||
        blob->size != stored_size)
        return DNN_ERR_PACKED_HEADER;
    return size < blob->size ? DNN_ERR_PACKED_SIZE : DNN_OK;
}

/* ---- Writing --------------------------------------------------------------------------------- */

/* Some whole panels of one matrix, for an operator to fill. Their padding and their sums are zeros.
 */
typedef struct dnn__blob_piece {
    const dnn__blob *blob;
    char *packed;
    size_t matrix, col, cols;
} dnn__blob_piece;

typedef void dnn__fill_fn(const void *weights, const dnn__blob_piece *piece);

typedef struct dnn__pack_job {
    const dnn__blob *blob;
    char *packed;
    dnn__fill_fn *fill;
    const void *weights;
} dnn__pack_job;

static inline void dnn__pack_task(const void *arg, const dnn__task *task) {
    const dnn__pack_job *job = (const dnn__pack_job *)arg;
    const dnn__blob *blob = job->blob;
    const dnn__column column = dnn__blob_column(blob);
    for (size_t i = 0; i < task->count[1]; i++) {
        const dnn__blob_piece piece = {blob, job->packed, task->first[1] + i, task->first[0],
                                       task->count[0]};
        const size_t panels = dnn__divide_up(piece.cols, blob->panel);
        const size_t full =
            dnn__is_grouped(blob) || column.length % column.group ? 0 : piece.cols / blob->panel;
        char *first = job->packed + dnn__blob_offset(blob, piece.matrix, 0, 0, piece.col);
        memset(first + full * (size_t)blob->panel_bytes, 0,
               (panels - full) * (size_t)blob->panel_bytes);
        job->fill(job->weights, &piece);
    }
}

/* Writes all of a blob but its header, by having `fill` do each piece on any of the threads. */
static inline void dnn__blob_pack(const dnn_ctx *ctx, const dnn__blob *blob, void *packed,
                                  dnn__fill_fn *fill, const void *weights) {
    const dnn__pack_job job = {blob, (char *)packed, fill, weights};
    const size_t panels_end =
        (size_t)blob->data_offset + (size_t)blob->matrices * dnn__matrix_bytes(blob);
    dnn__schedule schedule;
    memset(job.packed + panels_end, 0, (size_t)blob->size - panels_end);
    if (!blob->n || !blob->k)
        return;
    dnn__schedule_init(&schedule, &job, 2, NULL);
    schedule.axes[0] = dnn__axis_of((size_t)blob->n, blob->panel);
    schedule.axes[0].block =
        dnn__round_up(blob->plain ? (size_t)blob->n : DNN__TUNE_PACKED_COLUMNS, blob->panel);
    schedule.axes[1] = dnn__axis_of((size_t)blob->matrices, 1);
    schedule.work =
        (size_t)blob->size / sizeof(float) / dnn__lanes() * DNN__TUNE_COST_OF_PACKING_A_VECTOR;
    if (dnn__is_grouped(blob)) /* those are written a word at a time */
        schedule.work = (size_t)blob->size;
    dnn__schedule_plan(&schedule, ctx, 0);
    dnn__schedule_run(&schedule, ctx, dnn__pack_task);
}

/* Writes the header, with its checksums. */
static inline void dnn__blob_seal(dnn__blob *blob, void *packed) {
    blob->stack_checksum = blob->kind == DNN__BLOB_STACK ? dnn__stack_checksum(blob) : 0;
    memcpy(packed, blob, (size_t)blob->data_offset);
    blob->data_checksum = dnn__data_checksum(blob, packed);
    blob->checksum = dnn__checksum(blob, offsetof(dnn__blob, checksum));
    memcpy(packed, blob, DNN__BLOB_LINE);
}

/* =================================================================================================
 * 13. Post-ops
 *
 * Offers: DNN__POST_DEF, DNN__UNARY_MAP, DNN__UNARY_POST_DEF, DNN__BINARY_POST_DEF, dnn__unary,
 * dnn__epilogue, dnn__epilogue_apply, dnn__epilogue_check, DNN__ADDS,
 * DNN__ADDS_RESIDUAL, DNN__RECTIFIES, DNN__CLAMPS, dnn__update_run.
 *
 * Each works on a block of f32 in memory. GEMM's sink does a few of them in registers instead, and
 * knows those by their role.
 * ============================================================================================== */

enum { DNN__NO_ROLE, DNN__ADDS, DNN__ADDS_RESIDUAL, DNN__RECTIFIES, DNN__CLAMPS };

/* Defines the dnn_post_def `name` round the function name##_from. */
#define DNN__POST_DEF_WITH_ROLE(name, has_operand, role, type)                                     \
    static inline void name##_apply(const dnn_post_op *op, const dnn_block *block) {               \
        name##_from(op, block, block->data, block->ld);                                            \
    }                                                                                              \
    static const dnn_post_def name = {name##_apply, has_operand, name##_from, role, type}

#define DNN__POST_DEF(name, has_operand)                                                           \
    DNN__POST_DEF_WITH_ROLE(name, has_operand, DNN__NO_ROLE, DNN_F32)

/* Rows that follow one another, in the block and in a source of this stride, are one long row. */
DNN__INLINE dnn_block dnn__join_block_rows(dnn_block block, size_t ld) {
    if (!DNN__SAVE_FLASH && block.ld == block.cols && ld == block.cols && block.rows) {
        block.cols *= block.rows;
        block.rows = 1;
    }
    return block;
}

/* Defines a function that replaces each vector x by an expression in x and the post-op's params, p0
 * and p1. */
#define DNN__UNARY_MAP(name, expression)                                                           \
    DNN__NOINLINE void name(const dnn_post_op *op, const dnn_block *block, const float *from,      \
                            size_t ld) {                                                           \
        const float p0 = op->params[0];                                                            \
        const float p1 = op->params[1];                                                            \
        const dnn_block at = dnn__join_block_rows(*block, ld);                                     \
        (void)p0;                                                                                  \
        (void)p1;                                                                                  \
        for (size_t i = 0; i < at.rows; i++)                                                       \
            DNN__EACH_VECTOR_AS(DNN__PAIRED, j, n, at.cols, {                                      \
                dnn__vf x = dnn__vf_load_part(from + i * ld + j, n);                               \
                dnn__vf_store_first(at.data + i * at.ld + j, expression, n);                       \
            });                                                                                    \
    }

#define DNN__UNARY_POST_DEF(name, expression)                                                      \
    DNN__UNARY_MAP(name##_from, expression)                                                        \
    DNN__POST_DEF(name, false)

DNN__UNARY_MAP(dnn__relu_def_from, dnn__vf_at_least(x, dnn__vf_set(0)))
DNN__POST_DEF_WITH_ROLE(dnn__relu_def, false, DNN__RECTIFIES, DNN_F32);
DNN__UNARY_MAP(dnn__clamp_def_from, dnn__vf_within(x, p0, p1))
DNN__POST_DEF_WITH_ROLE(dnn__clamp_def, false, DNN__CLAMPS, DNN_F32);
DNN__UNARY_POST_DEF(dnn__scale_def, dnn__vf_scale(x, p0));
DNN__UNARY_POST_DEF(dnn__leaky_relu_def, dnn__vf_leaky_relu(x, p0));
DNN__UNARY_POST_DEF(dnn__sigmoid_def, dnn__vf_sigmoid(x));
DNN__UNARY_POST_DEF(dnn__tanh_def, dnn__vf_tanh(x));
DNN__UNARY_POST_DEF(dnn__silu_def, dnn__vf_silu(x));
DNN__UNARY_POST_DEF(dnn__gelu_erf_def, dnn__vf_gelu_erf(x));
DNN__UNARY_POST_DEF(dnn__gelu_tanh_def, dnn__vf_gelu_tanh(x));

/* Three matrices of one shape, for to = f(x, y). */
typedef struct dnn__pairs {
    float *to;
    const float *x, *y;
    size_t ld_to, ld_x, ld_y, rows, cols;
    bool y_repeats;      /* y has one value for each row */
    const float *params; /* the post-op's */
} dnn__pairs;

typedef void dnn__pairs_fn(const dnn__pairs *pairs);

/* Pairs a block with the post-op's operand. Unless that has rows of f32, it is read into the stack
 * a chunk at a time, and a chunk's longer side lies the way that the operand is stored. */
DNN__NOINLINE void dnn__combine(dnn__pairs_fn *kernel, const dnn__codec *codec,
                                const dnn_post_op *op, const dnn_block *block, const float *from,
                                size_t ld) {
    const size_t bytes = codec->bytes;
    const size_t first =
        block->batch * op->batch_stride + block->row * op->row_stride + block->col * op->col_stride;
    const dnn__view operand = {codec,
                               (char *)op->operand + first * bytes,
                               block->rows,
                               block->cols,
                               op->row_stride * bytes,
                               op->col_stride * bytes};
    dnn__pairs pairs = {block->data,    from,        NULL,        block->ld,       ld,
                        op->row_stride, block->rows, block->cols, !op->col_stride, op->params};
    if (codec->type == DNN_F32 && op->col_stride <= 1) {
        pairs.y = (const float *)(const void *)operand.data;
        kernel(&pairs);
        return;
    }
    float chunk[DNN__CHUNK_ROWS * DNN__CHUNK_COLS];
    const size_t height = op->row_stride == 1 ? DNN__CHUNK_COLS : DNN__CHUNK_ROWS;
    const size_t width = DNN__CHUNK_ROWS * DNN__CHUNK_COLS / height;
    pairs.y = chunk;
    pairs.ld_y = width;
    pairs.y_repeats = false;
    for (size_t i = 0; i < block->rows; i += height) {
        for (size_t j = 0; j < block->cols; j += width) {
            pairs.rows = dnn__min(height, block->rows - i);
            pairs.cols = dnn__min(width, block->cols - j);
            pairs.to = block->data + i * block->ld + j;
            pairs.x = from + i * ld + j;
            const dnn__view part = dnn__view_part(&operand, i, j, pairs.rows, pairs.cols);
            dnn__read_view(chunk, width, &part);
            kernel(&pairs);
        }
    }
}

/* Defines name##_pairs and name##_from, from an expression in x, y and the params p0 and p1. */
#define DNN__BINARY_MAP(name, expression)                                                          \
    DNN__INLINE void name##_rows(bool y_repeats, dnn__pairs at) {                                  \
        const float p0 = at.params[0];                                                             \
        const float p1 = at.params[1];                                                             \
        (void)p0;                                                                                  \
        (void)p1;                                                                                  \
        for (size_t i = 0; i < at.rows; i++) {                                                     \
            const float *own = at.x + i * at.ld_x;                                                 \
            const float *other = at.y + i * at.ld_y;                                               \
            const float one = *other;                                                              \
            DNN__EACH_VECTOR(j, n, at.cols, {                                                      \
                dnn__vf x = dnn__vf_load_part(own + j, n);                                         \
                dnn__vf y = y_repeats ? dnn__vf_set(one) : dnn__vf_load_part(other + j, n);        \
                dnn__vf_store_first(at.to + i * at.ld_to + j, expression, n);                      \
            });                                                                                    \
        }                                                                                          \
    }                                                                                              \
    static inline void name##_pairs(const dnn__pairs *at) {                                        \
        if (at->y_repeats || DNN__SAVE_FLASH)                                                      \
            name##_rows(at->y_repeats, *at);                                                       \
        else                                                                                       \
            name##_rows(false, *at);                                                               \
    }                                                                                              \
    static inline void name##_from(const dnn_post_op *op, const dnn_block *block,                  \
                                   const float *from, size_t ld) {                                 \
        dnn__combine(name##_pairs, &dnn__f32_codec, op, block, from, ld);                          \
    }

#define DNN__BINARY_POST_DEF(name, expression)                                                     \
    DNN__BINARY_MAP(name, expression)                                                              \
    DNN__POST_DEF(name, true)

DNN__BINARY_MAP(dnn__add_def, dnn__vf_add(x, y))
DNN__POST_DEF_WITH_ROLE(dnn__add_def, true, DNN__ADDS, DNN_F32);
DNN__BINARY_POST_DEF(dnn__mul_def, dnn__vf_mul(x, y));

/* The params are a scale and a zero point. */
DNN__BINARY_MAP(dnn__residual_f32, dnn__vf_fma_n(p0, dnn__vf_sub(y, dnn__vf_set(p1)), x))
DNN__POST_DEF_WITH_ROLE(dnn__residual_f32, true, DNN__ADDS_RESIDUAL, DNN_F32);

#define DNN__NARROW_RESIDUAL_DEF(name, type, codec)                                                \
    static inline void name##_from(const dnn_post_op *op, const dnn_block *block,                  \
                                   const float *from, size_t ld) {                                 \
        dnn__combine(dnn__residual_f32_pairs, &(codec), op, block, from, ld);                      \
    }                                                                                              \
    DNN__POST_DEF_WITH_ROLE(name, true, DNN__ADDS_RESIDUAL, type)

DNN__NARROW_RESIDUAL_DEF(dnn__residual_bf16, DNN_BF16, dnn__bf16_codec);
DNN__NARROW_RESIDUAL_DEF(dnn__residual_f16, DNN_F16, dnn__f16_codec);
DNN__NARROW_RESIDUAL_DEF(dnn__residual_s8, DNN_S8, dnn__s8_codec);
DNN__NARROW_RESIDUAL_DEF(dnn__residual_u8, DNN_U8, dnn__u8_codec);

DNN__API dnn_post_op dnn_post_residual(dnn_type type, const void *operand, float scale,
                                       float zero_point, size_t batch_stride, size_t row_stride,
                                       size_t col_stride) {
    dnn_post_op op = {NULL, operand, batch_stride, row_stride, col_stride, {scale, zero_point}};
    switch (type) {
    case DNN_F32: op.def = &dnn__residual_f32; break;
    case DNN_BF16: op.def = &dnn__residual_bf16; break;
    case DNN_F16: op.def = &dnn__residual_f16; break;
    case DNN_S8: op.def = &dnn__residual_s8; break;
    case DNN_U8: op.def = &dnn__residual_u8; break;
    default: break;
    }
    return op;
}

static inline dnn_post_op dnn__unary(const dnn_post_def *def, float p0, float p1) {
    dnn_post_op op = {def, NULL, 0, 0, 0, {p0, p1}};
    return op;
}

DNN__API dnn_post_op dnn_post_scale(float scale) { return dnn__unary(&dnn__scale_def, scale, 0); }
DNN__API dnn_post_op dnn_post_relu(void) { return dnn__unary(&dnn__relu_def, 0, 0); }
DNN__API dnn_post_op dnn_post_sigmoid(void) { return dnn__unary(&dnn__sigmoid_def, 0, 0); }
DNN__API dnn_post_op dnn_post_tanh(void) { return dnn__unary(&dnn__tanh_def, 0, 0); }
DNN__API dnn_post_op dnn_post_silu(void) { return dnn__unary(&dnn__silu_def, 0, 0); }
DNN__API dnn_post_op dnn_post_gelu_erf(void) { return dnn__unary(&dnn__gelu_erf_def, 0, 0); }
DNN__API dnn_post_op dnn_post_gelu_tanh(void) { return dnn__unary(&dnn__gelu_tanh_def, 0, 0); }

DNN__API dnn_post_op dnn_post_leaky_relu(float slope) {
    return dnn__unary(&dnn__leaky_relu_def, slope, 0);
}

DNN__API dnn_post_op dnn_post_clamp(float low, float high) {
    return dnn__unary(&dnn__clamp_def, low, high);
}

DNN__API dnn_post_op dnn_post_add(const float *operand, size_t batch_stride, size_t row_stride,
                                  size_t col_stride) {
    dnn_post_op op = {&dnn__add_def, operand, batch_stride, row_stride, col_stride, {0, 0}};
    return op;
}

DNN__API dnn_post_op dnn_post_mul(const float *operand, size_t batch_stride, size_t row_stride,
                                  size_t col_stride) {
    dnn_post_op op = {&dnn__mul_def, operand, batch_stride, row_stride, col_stride, {0, 0}};
    return op;
}

DNN__API dnn_post_op dnn_post_bias(const float *bias) { return dnn_post_add(bias, 0, 0, 1); }

/* y = alpha * sums + beta * y, rounded as a tile's epilogue does it. */
DNN__INLINE void dnn__update_run(float *y, const float *sums, size_t count, float alpha,
                                 float beta) {
    DNN__EACH_VECTOR(j, n, count, {
        dnn__vf v = dnn__vf_scale(dnn__vf_load_first(sums + j, n), alpha);
        if (beta != 0)
            v = dnn__vf_fma_n(beta, dnn__vf_load_first(y + j, n), v);
        dnn__vf_store_first(y + j, v, n);
    });
}

/* A list of post-ops. */
typedef struct dnn__epilogue {
    const dnn_post_op *ops;
    size_t count;
} dnn__epilogue;

static inline void dnn__epilogue_apply(dnn__epilogue epilogue, const dnn_block *block) {
    for (size_t i = 0; i < epilogue.count; i++)
        epilogue.ops[i].def->apply(&epilogue.ops[i], block);
}

/* `output` is NULL until it is known. */
static inline dnn_status dnn__epilogue_check(dnn__epilogue epilogue, size_t batch, size_t rows,
                                             size_t cols, const void *output) {
    for (size_t i = 0; i < epilogue.count; i++) {
        if (!epilogue.ops || !epilogue.ops[i].def || !epilogue.ops[i].def->apply)
            return DNN_ERR_POST_OP;
        const dnn_post_op *op = &epilogue.ops[i];
        if (!op->def->has_operand || !batch || !rows || !cols)
            continue;
        if (!op->operand)
            return DNN_ERR_POST_OP_OPERAND;
        if (op->operand == output)
            return DNN_ERR_IN_PLACE;
        size_t last = dnn__size_add(dnn__last_offset(rows, op->row_stride),
                                    dnn__last_offset(cols, op->col_stride));
        last = dnn__size_add(last, dnn__last_offset(batch, op->batch_stride));
        if (!dnn__addressable(last, sizeof(float)))
            return DNN_ERR_POST_OP_OVERFLOW;
    }
    return DNN_OK;
}

#endif /* DNN_IMPLEMENTATION */
