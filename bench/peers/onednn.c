/* oneDNN: dnnl_sgemm for a plain product, or else a primitive. Wherever the problem says `any` it
 * chooses the layout, and the tensor is reordered outside the timed calls. */
#include "blas.h"
#include "onednn_attention.h"
#include "onednn_operations.h"
#include "onednn_rnn.h"

#include <dnnl.h>
#include <dnnl_debug.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

typedef struct session {
    const problem *problem;
    device device;
    dnnl_primitive_desc_t desc;
    dnnl_primitive_t primitive;
    dnnl_memory_desc_t plain[ARG_COUNT];
    dnnl_memory_t memories[ARG_COUNT], scratchpad;
    void *bound[ARG_COUNT];
    dnnl_exec_arg_t exec_args[ARG_COUNT + 1];
    int exec_arg_count;
} session;

/* It cannot quantise activations on the fly, so there it may narrow them as it likes. */
static const dnnl_fpmath_mode_t math_modes[] = {
    [MATH_STRICT] = dnnl_fpmath_mode_strict, [MATH_BF16] = dnnl_fpmath_mode_bf16,
    [MATH_F16] = dnnl_fpmath_mode_f16,       [MATH_TF32] = dnnl_fpmath_mode_tf32,
    [MATH_ANY] = dnnl_fpmath_mode_any,       [MATH_S8] = dnnl_fpmath_mode_any,
};

static const int main_ids[MAIN_ARGS] = {[ARG_SRC] = DNNL_ARG_SRC,
                                        [ARG_WEI] = DNNL_ARG_WEIGHTS,
                                        [ARG_BIAS] = DNNL_ARG_BIAS,
                                        [ARG_DST] = DNNL_ARG_DST};

static const dnnl_alg_kind_t algorithms[] = {
    [POST_RELU] = dnnl_eltwise_relu,
    [POST_CLIP] = dnnl_eltwise_clip,
    [POST_LINEAR] = dnnl_eltwise_linear,
    [POST_LOGISTIC] = dnnl_eltwise_logistic,
    [POST_TANH] = dnnl_eltwise_tanh,
    [POST_SWISH] = dnnl_eltwise_swish,
    [POST_GELU_ERF] = dnnl_eltwise_gelu_erf,
    [POST_GELU_TANH] = dnnl_eltwise_gelu_tanh,
    [POST_ADD] = dnnl_binary_add,
    [POST_MUL] = dnnl_binary_mul,
};

static const char *run_sgemm(void *state, void *const *args, size_t calls) {
    const gemm_view *g = state;
    const blas_call s = blas_sizes(g);
    dnnl_status_t status = dnnl_success;
    while (calls--)
        status = dnnl_sgemm(g->trans_a ? 'T' : 'N', g->trans_b ? 'T' : 'N', s.m, s.n, s.k, 1,
                            args[g->a], s.lda, args[g->b], s.ldb, g->beta, args[ARG_DST], s.ldc);
    return reason(status);
}

static const char *run_primitive(void *state, void *const *args, size_t calls) {
    session *s = state;
    for (size_t arg = 0; arg < ARG_COUNT; arg++) {
        if (s->memories[arg] && s->bound[arg] != args[arg]) {
            s->bound[arg] = args[arg];
            note(&s->device, dnnl_memory_set_data_handle(s->memories[arg], args[arg]));
        }
    }
    while (calls--)
        note(&s->device, dnnl_primitive_execute(s->primitive, s->device.stream, s->exec_arg_count,
                                                s->exec_args));
    note(&s->device, dnnl_stream_wait(s->device.stream));
    return reason(s->device.status);
}

static int id_of(const problem *p, size_t arg) {
    static const int gradient_ids[MAIN_ARGS] = {[ARG_SRC] = DNNL_ARG_DIFF_SRC,
                                                [ARG_WEI] = DNNL_ARG_DIFF_WEIGHTS,
                                                [ARG_BIAS] = DNNL_ARG_DIFF_BIAS,
                                                [ARG_DST] = DNNL_ARG_DIFF_DST};
    if (arg >= ARG_OPERAND)
        return DNNL_ARG_ATTR_MULTIPLE_POST_OP((int)arg - ARG_OPERAND) | DNNL_ARG_SRC_1;
    if (arg >= ARG_ZERO_POINTS)
        return DNNL_ARG_ATTR_ZERO_POINTS | main_ids[arg - ARG_ZERO_POINTS];
    if (arg >= ARG_SCALES)
        return DNNL_ARG_ATTR_SCALES | main_ids[arg - ARG_SCALES];
    bool is_gradient = p->direction != FORWARD && (arg == ARG_DST || is_output(p, arg));
    return is_gradient ? gradient_ids[arg] : main_ids[arg];
}

static bool may_choose_layout(const problem *p, size_t arg) {
    return p->tensors[arg].any && (arg <= ARG_WEI || (arg == ARG_DST && convolves(p)));
}

static const_dnnl_memory_desc_t chosen_layout(const session *s, size_t arg) {
    if (!may_choose_layout(s->problem, arg))
        return s->plain[arg];
    return dnnl_primitive_desc_query_md(s->desc, dnnl_query_exec_arg_md, id_of(s->problem, arg));
}

static const char *pack(void *state, size_t arg, void *const *plain, void *packed) {
    session *s = state;
    return reorder(&s->device, s->plain[arg], plain[arg], chosen_layout(s, arg), packed);
}

static const char *unpack(void *state, size_t arg, void *packed, void *plain) {
    session *s = state;
    return reorder(&s->device, chosen_layout(s, arg), packed, s->plain[arg], plain);
}

static void destroy(void *state) {
    session *s = state;
    for (size_t arg = 0; arg < ARG_COUNT; arg++) {
        dnnl_memory_destroy(s->memories[arg]);
        dnnl_memory_desc_destroy(s->plain[arg]);
    }
    dnnl_memory_destroy(s->scratchpad);
    dnnl_primitive_destroy(s->primitive);
    dnnl_primitive_desc_destroy(s->desc);
    close_device(&s->device);
    free(s);
}

/* NULL for a tensor that the problem does not have, or that oneDNN does not take. */
static dnnl_memory_desc_t describe(session *s, size_t arg, bool any) {
    const problem *p = s->problem;
    const tensor *t = &p->tensors[arg];
    if (!t->rank || (arg == ARG_OPERAND && has_sum(p)))
        return NULL;
    const bool covers = arg >= ARG_SCALES && arg < ARG_OPERAND;
    size_t first = 0, end = t->rank;
    if (covers || (arg == ARG_BIAS && p->operation != OP_MATMUL)) { /* a vector, or one a group */
        end = p->operation == OP_MATMUL ? t->rank : 2;
        first = end - (covers && p->coverages[arg].policy == POLICY_PER_GROUP ? 2 : 1);
    }
    dnnl_dims_t dims = {0}, strides = {0};
    for (size_t d = first; d < end; d++) {
        dims[d - first] = (dnnl_dim_t)t->dims[d];
        strides[d - first] = (dnnl_dim_t)t->strides[d];
    }
    dnnl_memory_desc_t desc = NULL;
    int rank = (int)(end - first);
    if (any)
        note(&s->device, dnnl_memory_desc_create_with_tag(&desc, rank, dims, types[t->type],
                                                          dnnl_format_tag_any));
    else
        note(&s->device,
             dnnl_memory_desc_create_with_strides(&desc, rank, dims, types[t->type], strides));
    return desc;
}

static void set_coverage(session *s, dnnl_primitive_attr_t attributes, size_t arg) {
    const problem *p = s->problem;
    const coverage *c = &p->coverages[arg];
    const int outputs = p->conv.has_groups ? 3 : 1;
    const int column = p->operation == OP_MATMUL ? 1 << (p->tensors[ARG_WEI].rank - 1) : outputs;
    const int depth = p->operation == OP_MATMUL ? column / 2 : 2;
    const int masks[] = {
        [POLICY_COMMON] = 0, [POLICY_PER_COLUMN] = column, [POLICY_PER_GROUP] = column | depth};
    const dnnl_dims_t groups = {(dnnl_dim_t)c->group, 1};
    note(&s->device,
         (arg < ARG_ZERO_POINTS ? dnnl_primitive_attr_set_scales
                                : dnnl_primitive_attr_set_zero_points)(
             attributes, main_ids[arg % MAIN_ARGS], masks[c->policy],
             c->policy == POLICY_PER_GROUP ? 2 : 0, groups, types[p->tensors[arg].type]));
}

/* The scratchpad is ours, so that no call has to find or allocate one. */
static dnnl_primitive_attr_t make_attributes(session *s) {
    dnnl_post_ops_t chain = NULL;
    dnnl_primitive_attr_t attributes = NULL;
    note(&s->device, dnnl_post_ops_create(&chain));
    for (size_t i = 0; i < s->problem->post_op_count; i++) {
        const post_op *op = &s->problem->post_ops[i];
        const_dnnl_memory_desc_t operand = s->plain[ARG_OPERAND + i];
        if (op->kind == POST_SUM)
            note(&s->device, dnnl_post_ops_append_sum(chain, op->alpha, 0, dnnl_data_type_undef));
        else if (operand)
            note(&s->device, dnnl_post_ops_append_binary(chain, algorithms[op->kind], operand));
        else
            note(&s->device,
                 dnnl_post_ops_append_eltwise(chain, algorithms[op->kind], op->alpha, op->beta));
    }
    note(&s->device, dnnl_primitive_attr_create(&attributes));
    note(&s->device, dnnl_primitive_attr_set_post_ops(attributes, chain));
    note(&s->device,
         dnnl_primitive_attr_set_scratchpad_mode(attributes, dnnl_scratchpad_mode_user));
    note(&s->device,
         dnnl_primitive_attr_set_fpmath_mode_v2(attributes, math_modes[s->problem->math],
                                                decompresses_weights(s->problem)));
    for (size_t arg = ARG_SCALES; arg < ARG_OPERAND; arg++)
        if (s->plain[arg])
            set_coverage(s, attributes, arg);
    dnnl_post_ops_destroy(chain);
    return attributes;
}

static bool create_primitive(session *s) {
    const problem *p = s->problem;
    for (size_t arg = 0; arg < ARG_COUNT; arg++)
        s->plain[arg] = describe(s, arg, false);
    request r = {.problem = p, .engine = s->device.engine, .attributes = make_attributes(s)};
    for (size_t arg = 0; arg < MAIN_ARGS; arg++)
        r.layouts[arg] = describe(s, arg, may_choose_layout(p, arg));
    note(&s->device, describe_operation(&r, &s->desc));
    dnnl_primitive_attr_destroy(r.attributes);
    for (size_t arg = 0; arg < MAIN_ARGS; arg++)
        dnnl_memory_desc_destroy(r.layouts[arg]);
    return note(&s->device, dnnl_primitive_create(&s->primitive, s->desc));
}

static void create_memories(session *s, kernel *out) {
    for (size_t arg = 0; arg < ARG_COUNT; arg++) {
        if (!s->plain[arg])
            continue;
        const_dnnl_memory_desc_t layout = chosen_layout(s, arg);
        if (!dnnl_memory_desc_equal(layout, s->plain[arg]))
            out->packed_bytes[arg] = dnnl_memory_desc_get_size(layout);
        note(&s->device, dnnl_memory_create(&s->memories[arg], layout, s->device.engine, NULL));
        s->exec_args[s->exec_arg_count++] =
            (dnnl_exec_arg_t){id_of(s->problem, arg), s->memories[arg]};
    }
    const_dnnl_memory_desc_t scratch =
        dnnl_primitive_desc_query_md(s->desc, dnnl_query_scratchpad_md, 0);
    /* NOLINTNEXTLINE(performance-no-int-to-ptr): oneDNN's own constant */
    note(&s->device,
         dnnl_memory_create(&s->scratchpad, scratch, s->device.engine, DNNL_MEMORY_ALLOCATE));
    s->exec_args[s->exec_arg_count++] = (dnnl_exec_arg_t){DNNL_ARG_SCRATCHPAD, s->scratchpad};
}

static const char *inexactness(const problem *p) {
    dnnl_cpu_isa_t isa = dnnl_get_effective_cpu_isa();
    bool lacks_vnni = isa == dnnl_cpu_isa_sse41 || isa == dnnl_cpu_isa_avx ||
                      isa == dnnl_cpu_isa_avx2 || isa == dnnl_cpu_isa_avx512_core;
    if (is_integer(p->tensors[ARG_SRC].type))
        return lacks_vnni ? "without VNNI its int8 saturates at 16 bits, or halves the weights"
                          : NULL;
    return p->math == MATH_STRICT ? NULL : "--attr-fpmath lets it narrow its inputs";
}

static const char *create(const problem *p, int threads, kernel *out) {
    omp_set_num_threads(threads);
    if (p->operation == OP_RNN)
        return create_rnn(p, out);
    if (p->operation == OP_ATTENTION)
        return create_unfused_attention(p, out);
    if (p->operation == OP_MATMUL && !p->tensors[ARG_WEI].any && !beyond_gemm(p, TYPE_F32)) {
        *out = (kernel){.run = run_sgemm, .state = (void *)&p->gemm, .impl = "dnnl_sgemm"};
        return NULL;
    }
    session *s = calloc(1, sizeof *s);
    if (!s)
        return "out of memory";
    *out = (kernel){
        .run = run_primitive, .pack = pack, .unpack = unpack, .destroy = destroy, .state = s};
    s->problem = p;
    const char *impl = "";
    if (open_device(&s->device) && create_primitive(s)) {
        create_memories(s, out);
        note(&s->device,
             dnnl_primitive_desc_query(s->desc, dnnl_query_impl_info_str, 0, (void *)&impl));
    }
    snprintf(out->impl, sizeof out->impl, "%s", impl);
    out->inexact = inexactness(p);
    bool is_reference = strncmp(impl, "ref", 3) == 0 || strstr(impl, "+ref");
    return is_reference ? "it has only a reference loop for this" : reason(s->device.status);
}

const peer dnnbench_peer = {PEER_INTERFACE_SIZE, version, create};
