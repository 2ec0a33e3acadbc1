/* All that follows a product, in the library's terms. oneDNN defines it as
 *
 *     dst = post_ops(src_scale * wei_scale * product + bias) / dst_scale + dst_zero_point */
#include "gemm_kernel.h"

static void add_step(gemm_state *s, dnn_post_op step) { s->steps[s->desc.post_op_count++] = step; }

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

static bool is_int8(const gemm_state *s) { return is_integer(s->problem->tensors[ARG_SRC].type); }

static bool is_per_column(const gemm_state *s, size_t arg) {
    return s->problem->coverages[arg].policy == POLICY_PER_COLUMN;
}

/* Whether a tensor holds one value for each column of C, the same for every product. */
static bool runs_along_columns(const gemm_state *s, size_t arg) {
    const size_t n = s->view->n;
    return tensor_elements(&s->problem->tensors[arg]) == n &&
           (n <= 1 || s->view->matrices[arg].col_stride == 1);
}

static void ask_to_convert(const gemm_state *s, size_t arg, kernel *out) {
    out->packed_bytes[arg] = tensor_elements(&s->problem->tensors[arg]) * sizeof(float);
}

void convert_constants(const gemm_state *s, size_t arg, const void *plain, void *converted) {
    const tensor *t = &s->problem->tensors[arg];
    double factor = arg == ARG_WEI_SCALES && s->quant.per_column ? s->alpha : 1;
    for (size_t i = 0, count = tensor_elements(t); i < count; i++)
        store_element(arg == ARG_WEI_ZERO_POINTS ? TYPE_S32 : TYPE_F32, converted, i,
                      factor * load_element(t->type, plain, i));
}

static const char *plan_zero_points(gemm_state *s, kernel *out) {
    const coverage *zero_points = s->problem->coverages + ARG_ZERO_POINTS;
    if (!is_int8(s))
        return has_zero_points(s->problem) ? "zero points need integer tensors" : NULL;
    s->quant.a_zero_point = (int32_t)zero_points[s->view->a].value;
    s->quant.b_zero_point = (int32_t)zero_points[s->view->b].value;
    s->quant.c_zero_point = (int32_t)zero_points[ARG_DST].value;
    if (!is_per_column(s, ARG_WEI_ZERO_POINTS))
        return NULL;
    ask_to_convert(s, ARG_WEI_ZERO_POINTS, out);
    return s->view->b == ARG_WEI ? NULL : "per_oc zero points need a row-major dst";
}

static const char *plan_weight_scales(gemm_state *s, kernel *out) {
    s->alpha *= s->problem->coverages[ARG_WEI_SCALES].value;
    if (!is_per_column(s, ARG_WEI_SCALES))
        return NULL;
    ask_to_convert(s, ARG_WEI_SCALES, out);
    s->quant.per_column = is_int8(s) && runs_along_columns(s, ARG_WEI_SCALES);
    if (!s->quant.per_column)
        add_operand_step(s, POST_MUL, ARG_WEI_SCALES);
    return s->view->beta == 0 ? NULL : "sum cannot follow per_oc scales, since it is beta";
}

static const char *plan_weights(gemm_state *s, kernel *out) {
    const coverage *coverages = s->problem->coverages;
    if (decompresses_weights(s->problem)) /* the rest is packed with the weights */
        return plan_weight_scales(s, out);
    if (coverages[ARG_WEI_SCALES].policy == POLICY_PER_GROUP ||
        coverages[ARG_WEI_ZERO_POINTS].policy == POLICY_PER_GROUP)
        return "per_ocic needs float activations and integer weights";
    const char *refusal = plan_zero_points(s, out);
    return refusal ? refusal : plan_weight_scales(s, out);
}

/* quant's bias comes before the scales, so it serves only where there are none. */
static void plan_bias(gemm_state *s, kernel *out) {
    const tensor *bias = &s->problem->tensors[ARG_BIAS];
    s->integer_bias = is_int8(s) && bias->type == TYPE_S32 && !has_scales(s->problem) &&
                      runs_along_columns(s, ARG_BIAS);
    if (s->integer_bias)
        return;
    if (bias->type != TYPE_F32)
        ask_to_convert(s, ARG_BIAS, out);
    add_operand_step(s, POST_ADD, ARG_BIAS);
}

const char *plan_epilogue(gemm_state *s, kernel *out) {
    const problem *p = s->problem;
    if (is_int8(s) && s->view->beta != 0)
        return "int8 has no sum, since it has no beta";
    s->alpha = p->coverages[ARG_SCALES + ARG_SRC].value;
    const char *refusal = plan_weights(s, out);
    if (refusal)
        return refusal;
    if (p->tensors[ARG_BIAS].rank)
        plan_bias(s, out);
    for (size_t i = 0; i < p->post_op_count; i++) {
        if (p->tensors[ARG_OPERAND + i].type != TYPE_F32)
            return "the operands of add and mul are f32";
        add_post_op(s, &p->post_ops[i], ARG_OPERAND + i);
    }
    float dst_scale = p->coverages[ARG_SCALES + ARG_DST].value;
    if (!p->tensors[ARG_BIAS].rank && !p->post_op_count)
        s->alpha /= dst_scale;
    else if (dst_scale != 1)
        add_step(s, dnn_post_scale(1 / dst_scale));
    s->quant.scales = s->alpha == 1 ? NULL : &s->alpha;
    return NULL;
}

void bind_operands(gemm_state *s, void *const *args, size_t product) {
    for (size_t i = 0; i < s->desc.post_op_count; i++) {
        size_t arg = s->step_args[i];
        if (arg)
            s->steps[i].operand = (const float *)args[arg] + batch_offset(s->view, arg, product);
    }
    if (s->quant.per_column)
        s->quant.scales = args[ARG_WEI_SCALES];
    if (s->integer_bias)
        s->quant.bias = args[ARG_BIAS];
    if (is_per_column(s, ARG_WEI_ZERO_POINTS))
        s->quant.b_zero_points = args[ARG_WEI_ZERO_POINTS];
}
