/* dnn__graph_integers.h: element-wise nodes and reductions that are exact on integers of any width,
 * and conversions as C does them. It is a private part of dnn_graph.h.
 *
 * Offers: dnn__truncated, dnn__load_integer, dnn__is_index, dnn__store_integer,
 * dnn__integer_result, dnn__nest_job, dnn__run_on_nest, dnn__become_integer_binary,
 * dnn__become_integer_select, dnn__become_integer_reduce.
 *
 * Runs of elements are widened to s64, worked on, and narrowed again, so each function is written
 * once for all types.
 *
 * MIT licence; see LICENSE. */
#include "dnn__graph_views.h"

#if defined(DNN__GRAPH_IMPLEMENTED) && !defined(DNN__GRAPH_INTEGERS_IMPLEMENTED)
#define DNN__GRAPH_INTEGERS_IMPLEMENTED

/* ---- Elements -------------------------------------------------------------------------------- */

/* Towards 0. NaN gives 0, and what lies outside s64 its nearer end. A cast to s64 would bring
 * double arithmetic into a microcontroller's program. */
static inline int64_t dnn__truncated(float x) {
    const int32_t bits = dnn__word(&x);
    const int32_t exponent = (bits >> 23 & 0xFF) - 127;
    if (exponent < 0 || (bits & INT32_MAX) > 0x7F800000)
        return 0;
    if (exponent >= 63)
        return bits < 0 ? INT64_MIN : INT64_MAX;
    const int64_t significand = (bits & 0x7FFFFF) | 0x800000;
    const int64_t size =
        exponent < 23 ? significand >> (23 - exponent) : significand << (exponent - 23);
    return bits < 0 ? -size : size;
}

DNN__INLINE int64_t dnn__load_integer(dnn_type type, const void *x, size_t at) {
    switch (type) {
    case DNN_S64: return ((const int64_t *)x)[at];
    case DNN_S32: return ((const int32_t *)x)[at];
    case DNN_S8: return ((const int8_t *)x)[at];
    case DNN_F32: return dnn__truncated(((const float *)x)[at]);
    default: return ((const uint8_t *)x)[at];
    }
}

static inline bool dnn__is_index(const dnn_tensor *x) {
    return x->type == DNN_S32 || x->type == DNN_S64;
}

/* A narrower integer keeps the low bits. */
DNN__INLINE void dnn__store_integer(dnn_type type, void *y, size_t at, int64_t value) {
    switch (type) {
    case DNN_S64: ((int64_t *)y)[at] = value; break;
    case DNN_S32: ((uint32_t *)y)[at] = (uint32_t)value; break;
    case DNN_F32: ((float *)y)[at] = (float)value; break;
    case DNN_BOOL: ((uint8_t *)y)[at] = value != 0; break;
    default: ((uint8_t *)y)[at] = (uint8_t)value; break;
    }
}

/* Sums and products wrap. A division by 0 gives 0. */
DNN__INLINE int64_t dnn__integer_result(dnn_binary_op op, int64_t a, int64_t b) {
    switch (op) {
    case DNN_BINARY_ADD: return (int64_t)((uint64_t)a + (uint64_t)b);
    case DNN_BINARY_SUB: return (int64_t)((uint64_t)a - (uint64_t)b);
    case DNN_BINARY_MUL: return (int64_t)((uint64_t)a * (uint64_t)b);
    case DNN_BINARY_DIV: return b == -1 ? (int64_t)(0 - (uint64_t)a) : (b ? a / b : 0);
    case DNN_BINARY_MIN: return a < b ? a : b;
    case DNN_BINARY_MAX: return a < b ? b : a;
    case DNN_BINARY_PRELU: return a < 0 ? (int64_t)((uint64_t)a * (uint64_t)b) : a;
    case DNN_BINARY_EQUAL: return a == b;
    case DNN_BINARY_NOT_EQUAL: return a != b;
    case DNN_BINARY_LESS: return a < b;
    case DNN_BINARY_LESS_EQUAL: return a <= b;
    case DNN_BINARY_GREATER: return a > b;
    default: return a >= b;
    }
}

/* A negative exponent gives the quotient, rounded towards 0. */
static inline int64_t dnn__integer_power(int64_t base, int64_t exponent) {
    if (exponent < 0 && base != 1 && base != -1)
        return 0;
    uint64_t result = 1;
    uint64_t square = (uint64_t)base;
    for (uint64_t bits = (uint64_t)exponent; bits; bits >>= 1) {
        result *= bits & 1 ? square : 1;
        square *= square;
    }
    return (int64_t)result;
}

/* A power, a shift or a remainder. */
static inline int64_t dnn__integer_math(dnn_math_op op, int64_t a, int64_t b) {
    const bool within = b >= 0 && b < 64;
    switch (op) {
    case DNN_MATH_POW: return dnn__integer_power(a, b);
    case DNN_MATH_SHIFT_LEFT: return within ? (int64_t)((uint64_t)a << b) : 0;
    case DNN_MATH_SHIFT_RIGHT: return a < 0 ? ~(~a >> (within ? b : 63)) : a >> (within ? b : 63);
    default: break;
    }
    const int64_t rest = b && b != -1 ? a % b : 0;
    return op == DNN_MATH_MOD && rest && (rest < 0) != (b < 0) ? rest + b : rest;
}

static inline float dnn__float_math(dnn_math_op op, float a, float b) {
    if (op == DNN_MATH_POW)
        return powf(a, b);
    const float rest = fmodf(a, b);
    return op == DNN_MATH_MOD && rest != 0 && (rest < 0) != (b < 0) ? rest + b : rest;
}

/* ---- Element by element ---------------------------------------------------------------------- */

#define DNN__INTEGER_RUN 64

typedef enum dnn__integer_task {
    DNN__INTEGER_CONVERT,
    DNN__INTEGER_BINARY,
    DNN__INTEGER_MATH,
    DNN__INTEGER_SELECT
} dnn__integer_task;

typedef struct dnn__integer_node {
    dnn__integer_task task;
    dnn_binary_op binary;
    dnn_math_op math;
    dnn_type y_type; /* of a conversion */
} dnn__integer_node;

/* The loops over a node's result, with the steps of up to three inputs that broadcast to it. */
static inline void dnn__nest_of_inputs(dnn__nest *nest, const dnn_tensor *node) {
    size_t strides[3][DNN_MAX_RANK] = {{0}};
    for (size_t t = 0; t < node->input_count; t++)
        dnn__stretched_strides(&node->inputs[t]->shape, node->shape.rank, strides[t]);
    dnn__nest_start(nest);
    for (size_t i = node->shape.rank; i--;) {
        const dnn__level level = {node->shape.dims[i],
                                  {strides[0][i], strides[1][i], strides[2][i], 0}};
        dnn__nest_wrap(nest, &level);
    }
}

typedef struct dnn__nest_job {
    const dnn__node_call *call;
    dnn__nest nest;
} dnn__nest_job;

/* Shares out the elements of a call's result, each of which costs as much as so many of a copy. */
static inline dnn_status dnn__run_on_nest(const dnn__node_call *call, dnn__run_fn *task,
                                          size_t cost) {
    const size_t elements = call->step->node->elements;
    dnn__nest_job job;
    if (!call->io)
        return DNN_OK;
    job.call = call;
    dnn__nest_of_inputs(&job.nest, call->step->node);
    const dnn__tensor_pass pass = {
        task, &job, elements, 1, dnn__pass_work(dnn__size_mul(elements, cost)), NULL};
    dnn__run_tensor_pass(call->ctx, pass);
    return DNN_OK;
}

/* The vector layer has no lanes of 64 bits. But compilers vectorise a loop of a literal length
 * whose type and operation are literals too, so a run goes in blocks of that. */
#define DNN__INTEGER_BLOCK ((size_t)8)
/* NOLINTBEGIN(bugprone-macro-parentheses): they declare */
#define DNN__EACH_INTEGER(i, count, statement)                                                     \
    do {                                                                                           \
        size_t done = 0;                                                                           \
        for (; done + DNN__INTEGER_BLOCK <= (count); done += DNN__INTEGER_BLOCK)                   \
            for (size_t lane = 0; lane < DNN__INTEGER_BLOCK; lane++) {                             \
                const size_t i = done + lane;                                                      \
                statement;                                                                         \
            }                                                                                      \
        for (size_t i = done; i < (count); i++)                                                    \
            statement;                                                                             \
    } while (0)
/* NOLINTEND(bugprone-macro-parentheses) */

/* From element `at` on or, with a step of 0, that one again and again. */
DNN__NOINLINE void dnn__widen_integers(int64_t *__restrict to, dnn_type type,
                                       const void *__restrict x, size_t at, size_t step,
                                       size_t count) {
#define DNN__WIDEN(TYPE) DNN__EACH_INTEGER(i, count, to[i] = dnn__load_integer(TYPE, x, at + i))
    const int64_t first = dnn__load_integer(type, x, at);
    if (!step)
        DNN__EACH_INTEGER(i, count, to[i] = first);
    else if (type == DNN_S64)
        DNN__WIDEN(DNN_S64);
    else if (type == DNN_S32)
        DNN__WIDEN(DNN_S32);
    else if (type == DNN_S8)
        DNN__WIDEN(DNN_S8);
    else if (type == DNN_F32)
        DNN__WIDEN(DNN_F32);
    else
        DNN__WIDEN(DNN_U8);
#undef DNN__WIDEN
}

DNN__NOINLINE void dnn__narrow_integers(dnn_type type, void *__restrict y, size_t at,
                                        const int64_t *__restrict from, size_t count) {
#define DNN__NARROW(TYPE) DNN__EACH_INTEGER(i, count, dnn__store_integer(TYPE, y, at + i, from[i]))
    if (type == DNN_S64)
        DNN__NARROW(DNN_S64);
    else if (type == DNN_S32)
        DNN__NARROW(DNN_S32);
    else if (type == DNN_F32)
        DNN__NARROW(DNN_F32);
    else if (type == DNN_BOOL)
        DNN__NARROW(DNN_BOOL);
    else
        DNN__NARROW(DNN_U8);
#undef DNN__NARROW
}

/* a = a op b. No vector unit divides integers. */
DNN__NOINLINE void dnn__combine_integers(dnn_binary_op op, int64_t *__restrict a,
                                         const int64_t *__restrict b, size_t count) {
#define DNN__COMBINE(OP)                                                                           \
    case OP: DNN__EACH_INTEGER(i, count, a[i] = dnn__integer_result(OP, a[i], b[i])); return
    switch (op) {
        DNN__COMBINE(DNN_BINARY_ADD);
        DNN__COMBINE(DNN_BINARY_SUB);
        DNN__COMBINE(DNN_BINARY_MUL);
        DNN__COMBINE(DNN_BINARY_MIN);
        DNN__COMBINE(DNN_BINARY_MAX);
        DNN__COMBINE(DNN_BINARY_EQUAL);
        DNN__COMBINE(DNN_BINARY_NOT_EQUAL);
        DNN__COMBINE(DNN_BINARY_LESS);
        DNN__COMBINE(DNN_BINARY_LESS_EQUAL);
        DNN__COMBINE(DNN_BINARY_GREATER);
        DNN__COMBINE(DNN_BINARY_GREATER_EQUAL);
    default:
        for (size_t i = 0; i < count; i++)
            a[i] = dnn__integer_result(op, a[i], b[i]);
    }
#undef DNN__COMBINE
}

DNN__NOINLINE void dnn__calculate_integers(dnn_math_op op, int64_t *__restrict a,
                                           const int64_t *__restrict b, size_t count) {
    if (op == DNN_MATH_AND)
        DNN__EACH_INTEGER(i, count, a[i] &= b[i]);
    else if (op == DNN_MATH_OR)
        DNN__EACH_INTEGER(i, count, a[i] |= b[i]);
    else if (op == DNN_MATH_XOR)
        DNN__EACH_INTEGER(i, count, a[i] ^= b[i]);
    else
        for (size_t i = 0; i < count; i++)
            a[i] = dnn__integer_math(op, a[i], b[i]);
}

/* `count` results from element `at` on, which lie in one turn of the innermost loop. */
static inline void dnn__integer_run(const dnn__nest_job *job, const size_t *offsets, size_t at,
                                    size_t count) {
    const dnn__node_call *call = job->call;
    const dnn_tensor *node = call->step->node;
    const dnn__integer_node *what = (const dnn__integer_node *)node->desc;
    const size_t *steps = job->nest.levels[0].steps;
    int64_t x[3][DNN__INTEGER_RUN] = {{0}};
    if (node->type == DNN_F32 && what->task == DNN__INTEGER_MATH) {
        const float *a = (const float *)call->x[0] + offsets[0];
        const float *b = (const float *)call->x[1] + offsets[1];
        for (size_t i = 0; i < count; i++)
            ((float *)call->y)[at + i] =
                dnn__float_math(what->math, a[i * steps[0]], b[i * steps[1]]);
        return;
    }
    for (size_t t = 0; t < node->input_count && t < 3; t++)
        dnn__widen_integers(x[t], node->inputs[t]->type, call->x[t], offsets[t], steps[t], count);
    if (what->task == DNN__INTEGER_BINARY)
        dnn__combine_integers(what->binary, x[0], x[1], count);
    if (what->task == DNN__INTEGER_MATH)
        dnn__calculate_integers(what->math, x[0], x[1], count);
    if (what->task == DNN__INTEGER_SELECT)
        DNN__EACH_INTEGER(i, count, x[0][i] = x[0][i] ? x[1][i] : x[2][i]);
    dnn__narrow_integers(node->type, call->y, at, x[0], count);
}

static inline void dnn__integer_task_run(const void *state, const dnn__task *task) {
    const dnn__nest_job *job = (const dnn__nest_job *)state;
    for (size_t at = task->first[0]; at < dnn__task_end(task);) {
        const size_t most = dnn__min(dnn__task_end(task) - at, DNN__INTEGER_RUN);
        const dnn__nest_patch patch = dnn__patch_at(&job->nest, at, most);
        dnn__integer_run(job, patch.offsets, at, patch.cols);
        at += patch.cols;
    }
}

static inline dnn_status dnn__integer_node_run(const dnn__node_call *call) {
    return dnn__run_on_nest(call, dnn__integer_task_run, dnn__lanes());
}

static inline dnn_status dnn__integer_node_infer(dnn_tensor *node) {
    const dnn__integer_node *what = (const dnn__integer_node *)node->desc;
    for (size_t i = 1; i < node->input_count; i++)
        DNN__TRY(dnn_broadcast(&node->shape, &node->inputs[i]->shape, &node->shape));
    if (what->task == DNN__INTEGER_CONVERT)
        node->type = what->y_type;
    if (what->task != DNN__INTEGER_MATH)
        return DNN_OK;
    if ((unsigned)what->math > DNN_MATH_SHIFT_RIGHT)
        return DNN_ERR_KIND;
    const bool takes_f32 = what->math <= DNN_MATH_MOD;
    if (node->inputs[1]->type != node->type ||
        (dnn__type_is_float(node->type) && (node->type != DNN_F32 || !takes_f32)))
        return dnn__node_misfit(node, "its inputs must be of one type, and one that it takes");
    return DNN_OK;
}

/* Turns a node whose inputs have proved to be integers into one of these. Its descriptor has room.
 */
static inline dnn_status dnn__become_integer(dnn_tensor *node, dnn__integer_task task,
                                             dnn_binary_op op) {
    const dnn__integer_node what = {task, op, DNN_MATH_POW, node->type};
    node->def = dnn__define_node(dnn__integer_node_infer, dnn__integer_node_run);
    memcpy(node->desc, &what, sizeof what);
    return dnn__integer_node_infer(node);
}

static inline dnn_status dnn__become_integer_binary(dnn_tensor *node, dnn_binary_op op) {
    if ((unsigned)op > DNN_BINARY_GREATER_EQUAL)
        return DNN_ERR_KIND;
    return dnn__become_integer(node, DNN__INTEGER_BINARY, op);
}

static inline dnn_status dnn__become_integer_select(dnn_tensor *node) {
    if (dnn__type_is_float(node->inputs[0]->type))
        return dnn__node_misfit(node, "a choice among s64 needs a mask of integers");
    return dnn__become_integer(node, DNN__INTEGER_SELECT, DNN_BINARY_ADD);
}

static inline dnn_tensor *dnn__add_integer_node(dnn_graph *graph, const char *kind,
                                                const dnn__integer_node *what,
                                                dnn_tensor *const *inputs, size_t count) {
    const dnn__node_def def = dnn__define_node(dnn__integer_node_infer, dnn__integer_node_run);
    dnn_tensor *node = dnn__node_begin(graph, &def, kind, sizeof *what);
    if (node)
        *(dnn__integer_node *)node->desc = *what;
    return dnn__node_finish(node, inputs, count);
}

DNN__API dnn_tensor *dnn_graph_math(dnn_graph *graph, dnn_math_op op, dnn_tensor *a,
                                    dnn_tensor *b) {
    static const char *const kinds[] = {"pow", "fmod", "mod",        "and",
                                        "or",  "xor",  "shift_left", "shift_right"};
    const dnn__integer_node what = {DNN__INTEGER_MATH, DNN_BINARY_ADD, op, DNN_TYPE_DEFAULT};
    dnn_tensor *const inputs[] = {a, b};
    const char *kind = (size_t)op < sizeof kinds / sizeof *kinds ? kinds[op] : "math";
    return dnn__add_integer_node(graph, kind, &what, inputs, 2);
}

DNN__API dnn_tensor *dnn_graph_convert(dnn_graph *graph, dnn_type type, dnn_tensor *x) {
    static const float zero = 0;
    const dnn_shape scalar = {0, {0}};
    if (!dnn__is_ready(graph, x))
        return NULL;
    type = type ? type : DNN_F32;
    if (x->type == type)
        return x;
    if (dnn__type_is_float(type) && x->type != DNN_S64)
        return dnn_graph_cast(graph, type, x);
    const bool from_float = dnn__type_is_float(x->type);
    if (from_float && x->type != DNN_F32)
        x = dnn_graph_cast(graph, DNN_F32, x);
    if (from_float && type == DNN_BOOL) /* so that a fraction and NaN are true */
        x = dnn_graph_binary(graph, DNN_BINARY_NOT_EQUAL, x,
                             dnn_graph_literal(graph, DNN_F32, scalar, &zero));
    const dnn__integer_node what = {DNN__INTEGER_CONVERT, DNN_BINARY_ADD, DNN_MATH_POW,
                                    dnn__type_is_float(type) ? DNN_F32 : type};
    x = dnn__add_integer_node(graph, "convert", &what, &x, 1);
    return what.y_type == type ? x : dnn_graph_cast(graph, type, x);
}

/* ---- Reductions ------------------------------------------------------------------------------ */

/* What no elements reduce to. */
static inline int64_t dnn__integer_identity(dnn_reduce_op op, dnn_type type) {
    const bool is_signed = type == DNN_S8 || type == DNN_S32 || type == DNN_S64;
    const size_t bits = type == DNN_BOOL ? 1 : 8 * dnn__element_bytes(type) - is_signed;
    const int64_t greatest = (int64_t)(UINT64_MAX >> (64 - bits));
    if (op == DNN_REDUCE_MAX)
        return is_signed ? -greatest - 1 : 0;
    return op == DNN_REDUCE_MIN ? greatest : op == DNN_REDUCE_PRODUCT;
}

/* The loops over x: those that give a result each, and those within one. */
typedef struct dnn__integer_reduction {
    const dnn__node_call *call;
    dnn__nest kept, reduced;
    size_t terms;
} dnn__integer_reduction;

static inline void dnn__reduce_integers(const void *state, const dnn__task *task) {
    static const dnn_binary_op ops[] = {DNN_BINARY_ADD, DNN_BINARY_ADD, DNN_BINARY_MIN,
                                        DNN_BINARY_MAX, DNN_BINARY_MUL};
    const dnn__integer_reduction *job = (const dnn__integer_reduction *)state;
    const dnn_tensor *node = job->call->step->node;
    const dnn_reduce_op op = ((const dnn_reduce_desc *)node->desc)->op;
    const size_t step = job->reduced.levels[0].steps[0];
    for (size_t at = task->first[0]; at < dnn__task_end(task); at++) {
        const size_t first = dnn__patch_at(&job->kept, at, 1).offsets[0];
        int64_t result = dnn__integer_identity(op, node->type);
        for (size_t done = 0; done < job->terms;) {
            const dnn__nest_patch row = dnn__patch_at(&job->reduced, done, job->terms - done);
            for (size_t i = 0; i < row.cols; i++)
                result = dnn__integer_result(ops[op], result,
                                             dnn__load_integer(node->type, job->call->x[0],
                                                               first + row.offsets[0] + i * step));
            done += row.cols;
        }
        if (op == DNN_REDUCE_MEAN)
            result = dnn__integer_result(DNN_BINARY_DIV, result, (int64_t)job->terms);
        dnn__store_integer(node->type, job->call->y, at, result);
    }
}

static inline dnn_status dnn__integer_reduce_run(const dnn__node_call *call) {
    const dnn_tensor *node = call->step->node;
    const dnn__strided x = dnn__dense_source(node->inputs[0]);
    dnn__integer_reduction job;
    if (!call->io)
        return DNN_OK;
    job.call = call;
    job.terms = x.source->elements / node->elements;
    dnn__nest_start(&job.kept);
    dnn__nest_start(&job.reduced);
    for (size_t i = node->shape.rank; job.terms && i--;) {
        const dnn__level level = {x.source->shape.dims[i], {x.strides[i], 0, 0, 0}};
        dnn__nest_wrap(node->shape.dims[i] == 1 ? &job.reduced : &job.kept, &level);
    }
    const dnn__tensor_pass pass = {dnn__reduce_integers,
                                   &job,
                                   node->elements,
                                   job.terms,
                                   dnn__pass_work(dnn__size_mul(x.source->elements, dnn__lanes())),
                                   NULL};
    dnn__run_tensor_pass(call->ctx, pass);
    return DNN_OK;
}

static inline dnn_status dnn__become_integer_reduce(dnn_tensor *node) {
    const dnn_reduce_desc *desc = (const dnn_reduce_desc *)node->desc;
    if ((unsigned)desc->op > DNN_REDUCE_PRODUCT || (desc->y_type && desc->y_type != node->type))
        return dnn__node_misfit(
            node, "integers take only a sum, mean, min, max or product, to their own type");
    if (desc->axes >> node->shape.rank)
        return DNN_ERR_AXIS;
    node->def = dnn__define_node(NULL, dnn__integer_reduce_run);
    return desc->post_op_count ? DNN_ERR_NO_POST_OPS : DNN_OK;
}

#endif
