/* Runs a product with the library, through the call that a user would pick for it. */
#include "../dnn_gemm.h"
#include "gemm.h"

#include <stdio.h>
#include <stdlib.h>

enum { MAX_STEPS = 1 + 2 * MAX_POST_OPS }; /* a bias, and linear takes two */

typedef struct gemm_state {
    const gemm_view *view;
    const dnn_ctx *ctx;
    dnn_gemm_desc desc;
    dnn_batch batch; /* the innermost batch dimension */
    dnn_post_op steps[MAX_STEPS];
    size_t step_args[MAX_STEPS]; /* the tensor that each step reads, or 0 */
    size_t packed_size;
    dnn_gemm_tiny tiny;
    inline_gemm_fn *inlined;
} gemm_state;

static const char *reason(dnn_status status) {
    return status == DNN_OK ? NULL : dnn_status_text(status);
}

/* ---- The epilogue ---------------------------------------------------------------------------- */

static size_t inner_batch_stride(const gemm_view *g, size_t arg) {
    return g->batch_rank ? g->matrices[arg].batch_strides[g->batch_rank - 1] : 0;
}

static void add_step(gemm_state *s, dnn_post_op step) { s->steps[s->desc.post_op_count++] = step; }

/* The operand itself is bound for each run, since a cold cache moves it. */
static void add_operand_step(gemm_state *s, post_kind kind, size_t arg) {
    size_t batch = inner_batch_stride(s->view, arg);
    size_t row = s->view->matrices[arg].row_stride, col = s->view->matrices[arg].col_stride;
    s->step_args[s->desc.post_op_count] = arg;
    if (kind == POST_MUL)
        add_step(s, dnn_post_mul(NULL, batch, row, col));
    else if (batch == 0 && row == 0 && col == 1)
        add_step(s, dnn_post_bias(NULL));
    else
        add_step(s, dnn_post_add(NULL, batch, row, col));
}

static void add_post_op(gemm_state *s, const post_op *op, size_t arg) {
    switch (op->kind) {
    case POST_SUM: break; /* it is beta */
    case POST_RELU:
        add_step(s, op->alpha == 0 ? dnn_post_relu() : dnn_post_leaky_relu(op->alpha));
        break;
    case POST_CLIP: add_step(s, dnn_post_clamp(op->alpha, op->beta)); break;
    case POST_LINEAR:
        add_step(s, dnn_post_scale(op->alpha));
        if (op->beta != 0)
            add_step(s, dnn_post_add(&op->beta, 0, 0, 0));
        break;
    case POST_LOGISTIC: add_step(s, dnn_post_sigmoid()); break;
    case POST_TANH: add_step(s, dnn_post_tanh()); break;
    case POST_SWISH: add_step(s, dnn_post_silu()); break;
    case POST_GELU_ERF: add_step(s, dnn_post_gelu_erf()); break;
    case POST_GELU_TANH: add_step(s, dnn_post_gelu_tanh()); break;
    case POST_ADD:
    case POST_MUL: add_operand_step(s, op->kind, arg); break;
    }
}

static float *locate(const gemm_state *s, void *const *args, size_t arg, size_t product) {
    return (float *)args[arg] + batch_offset(s->view, arg, product);
}

static void bind_operands(gemm_state *s, void *const *args, size_t product) {
    for (size_t i = 0; i < s->desc.post_op_count; i++)
        if (s->step_args[i])
            s->steps[i].operand = locate(s, args, s->step_args[i], product);
}

/* ---- The calls ------------------------------------------------------------------------------- */

static const char *run_sgemm(void *state, void *const *args, size_t calls) {
    const gemm_state *s = state;
    const dnn_gemm_desc d = s->desc;
    const float *a = args[s->view->a], *b = args[s->view->b], beta = s->view->beta;
    dnn_status status = DNN_OK;
    while (calls--)
        status = dnn_sgemm(s->ctx, d.trans_a, d.trans_b, d.m, d.n, d.k, 1, a, d.lda, b, d.ldb, beta,
                           args[ARG_DST], d.ldc);
    return reason(status);
}

/* The one call that covers s->batch.count products. */
static dnn_status multiply(const gemm_state *s, const float *a, const float *b, float *c) {
    float beta = s->view->beta;
    if (s->packed_size)
        return dnn_gemm_packed_f32(s->ctx, &s->desc, 1, a, b, s->packed_size, beta, c);
    if (s->view->batch_rank)
        return dnn_gemm_batch_f32(s->ctx, &s->desc, &s->batch, 1, a, b, beta, c);
    return dnn_gemm_f32(s->ctx, &s->desc, 1, a, b, beta, c);
}

static const char *run_single(void *state, void *const *args, size_t calls) {
    gemm_state *s = state;
    dnn_status status = DNN_OK;
    bind_operands(s, args, 0);
    while (calls--)
        status = multiply(s, args[s->view->a], args[s->view->b], args[ARG_DST]);
    return reason(status);
}

/* For batch dimensions that no single call covers. */
static const char *run_looped(void *state, void *const *args, size_t calls) {
    gemm_state *s = state;
    const gemm_view *g = s->view;
    dnn_status status = DNN_OK;
    while (calls--) {
        for (size_t i = 0; i < g->batch_count && status == DNN_OK; i += s->batch.count) {
            bind_operands(s, args, i);
            status = multiply(s, locate(s, args, g->a, i), locate(s, args, g->b, i),
                              locate(s, args, ARG_DST, i));
        }
    }
    return reason(status);
}

static const char *run_tiny(void *state, void *const *args, size_t calls) {
    gemm_state *s = state;
    const float *a = args[s->view->a], *b = args[s->view->b];
    float *c = args[ARG_DST];
    bind_operands(s, args, 0);
    while (calls--)
        dnn_gemm_tiny_f32(&s->tiny, a, b, c);
    return NULL;
}

static const char *run_inline(void *state, void *const *args, size_t calls) {
    inline_gemm_fn *inlined = ((const gemm_state *)state)->inlined;
    const float *a = args[ARG_SRC], *b = args[ARG_WEI];
    float *c = args[ARG_DST];
    while (calls--)
        inlined(a, b, c);
    return NULL;
}

static const char *pack_weights(void *state, size_t arg, void *plain, void *packed) {
    (void)arg;
    const gemm_state *s = state;
    return reason(dnn_gemm_pack_f32(s->ctx, &s->desc, NULL, plain, packed, s->packed_size));
}

/* ---- Choosing one ---------------------------------------------------------------------------- */

static void name_impl(kernel *out, const char *form) {
    snprintf(out->impl, sizeof out->impl, "%s:%s", form, dnn_isa_name());
}

static const char *choose_tiny(gemm_state *s, kernel *out) {
    static const float unbound = 0; /* the checks want operands before there are any */
    if (s->view->batch_rank)
        return "--call=tiny takes no batch";
    for (size_t i = 0; i < s->desc.post_op_count; i++)
        if (s->step_args[i])
            s->steps[i].operand = &unbound;
    name_impl(out, "tiny");
    out->run = run_tiny;
    return reason(dnn_gemm_tiny_init_f32(&s->tiny, &s->desc, 1, s->view->beta));
}

static const char *choose_inline(gemm_state *s, kernel *out) {
    const gemm_view *g = s->view;
    if (g->batch_rank || g->a != ARG_SRC || g->trans_a || g->trans_b || g->lda != g->k ||
        g->ldb != g->n || g->ldc != g->n || g->beta != 0 || s->desc.post_op_count)
        return "--call=inline takes dense row-major matrices, with no batch, bias or post-op";
    name_impl(out, "inline");
    out->run = run_inline;
    s->inlined = find_inline_gemm(g->m, g->n, g->k);
    return s->inlined ? NULL : "--call=inline has only the shapes of bench/shapes/tiny compiled in";
}

static const char *choose_packed(gemm_state *s, kernel *out) {
    dnn_status status = dnn_gemm_pack_size_f32(&s->desc, NULL, &s->packed_size);
    name_impl(out, "packed");
    s->batch.count = 1;
    out->run = s->view->batch_rank ? run_looped : run_single;
    out->pack = pack_weights;
    out->packed_bytes[ARG_WEI] = s->packed_size;
    return reason(status);
}

static void choose_unpacked(const gemm_state *s, kernel *out) {
    if (s->view->batch_rank) {
        name_impl(out, "batch");
        out->run = s->view->batch_rank > 1 ? run_looped : run_single;
    } else {
        name_impl(out, s->desc.post_op_count ? "gemm" : "sgemm");
        out->run = s->desc.post_op_count ? run_single : run_sgemm;
    }
}

/* The library packs one matrix, and only as B. */
static bool can_pack(const problem *p) {
    const gemm_view *g = &p->gemm;
    return p->tensors[ARG_WEI].any && g->b == ARG_WEI &&
           tensor_elements(&p->tensors[ARG_WEI]) == g->k * g->n;
}

const char *create_gemm(const problem *p, const dnn_ctx *ctx, kernel *out) {
    const gemm_view *g = &p->gemm;
    gemm_state *s = allocate_zeroed(sizeof *s);
    *out = (kernel){.state = s, .destroy = free};
    s->view = g;
    s->ctx = ctx;
    s->desc = (dnn_gemm_desc){.trans_a = g->trans_a ? DNN_TRANS : DNN_NO_TRANS,
                              .trans_b = g->trans_b ? DNN_TRANS : DNN_NO_TRANS,
                              .m = g->m,
                              .n = g->n,
                              .k = g->k,
                              .lda = g->lda,
                              .ldb = g->ldb,
                              .ldc = g->ldc,
                              .post_ops = s->steps};
    s->batch = (dnn_batch){g->batch_rank ? g->batch_dims[g->batch_rank - 1] : 1,
                           inner_batch_stride(g, g->a), inner_batch_stride(g, g->b),
                           inner_batch_stride(g, ARG_DST)};
    if (p->tensors[ARG_BIAS].rank)
        add_operand_step(s, POST_ADD, ARG_BIAS);
    for (size_t i = 0; i < p->post_op_count; i++)
        add_post_op(s, &p->post_ops[i], ARG_OPERAND + i);

    if (p->call == CALL_TINY)
        return choose_tiny(s, out);
    if (p->call == CALL_INLINE)
        return choose_inline(s, out);
    if (can_pack(p))
        return choose_packed(s, out);
    choose_unpacked(s, out);
    return NULL;
}
