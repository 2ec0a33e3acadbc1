/* dnn_conv_grad.h: gradients of convolution, deconvolution and inner product, for training. Needs
 * its parts, dnn__conv_grad_*.h, and dnn_conv.h and the headers under it in the folder above.
 *
 *     #define DNN_IMPLEMENTATION            // in one file of the program
 *     #include "ops/dnn_conv_grad.h"
 *
 *     dnn_conv_desc layer = {.batch = 64, .in_channels = 16, .out_channels = 32,
 *                            .in_size = {28, 28}, .kernel = {3, 3}};
 *     dnn_conv_f32(&ctx, &layer, x, w, y);
 *     ...                                   // dy is the gradient of the loss with respect to y
 *     dnn_conv_grad_x_f32(&ctx, &layer, dy, w, dx);
 *     dnn_conv_grad_weights_f32(&ctx, &layer, x, dy, 0, dw, dbias);
 *
 * Every call takes the descriptor of the forward call. A gradient has the layout and the type of
 * the tensor that it belongs to.
 *
 *   - Post-ops are not read: dy is the gradient before them, and the bias is taken as added.
 *   - beta == 0 never reads a result; 1 adds this batch to it. An empty batch adds zeros.
 *   - A pointer that is not followed may be NULL. A result must not overlap another argument.
 *   - Sums are f32, and a bf16 result is rounded once.
 *   - The bits of a result do not depend on threads, cache sizes or workspace.
 *
 * docs/gradients.md says more. MIT licence; see LICENSE. */
#ifndef DNN_CONV_GRAD_H
#define DNN_CONV_GRAD_H

#include "../dnn_conv.h"

#ifdef __cplusplus
extern "C" {
#endif

/* ---- Convolution and deconvolution ----------------------------------------------------------- */

/* The convolution that takes dy to dx with the same weights, for those who would pack them once.
 * Only DNN_WEIGHTS_PYTORCH describes both. `adjoint` may be `desc`. */
DNN__API dnn_status dnn_conv_adjoint(const dnn_conv_desc *desc, dnn_conv_desc *adjoint);

/* Runs that convolution, on weights in any order. It may choose Winograd if desc->path is
 * DNN_CONV_AUTO or names Winograd. As in dnn_conv_f32, a workspace must hold the packed weights. */
DNN__API dnn_status dnn_conv_grad_x_f32(const dnn_ctx *ctx, const dnn_conv_desc *desc,
                                        const float *dy, const float *weights, float *dx);

/* dweights = gradient + beta * dweights, and so for dbias. Either may be NULL, and is left out. */
DNN__API dnn_status dnn_conv_grad_weights_f32(const dnn_ctx *ctx, const dnn_conv_desc *desc,
                                              const float *x, const float *dy, float beta,
                                              float *dweights, float *dbias);

/* The ctx.workspace_size with which both run at full speed on ctx. A smaller one gives the same
 * bits. For dweights and dbias 4 KB is enough, or 16 KB with vectors beyond 512 bits. */
DNN__API dnn_status dnn_conv_grad_workspace_size_f32(const dnn_ctx *ctx, const dnn_conv_desc *desc,
                                                     size_t *size);

/* As their f32 namesakes. x and y are each f32 or bf16, as desc says, and so is dweights, where 0
 * means bf16. */
DNN__API dnn_status dnn_conv_grad_x_bf16(const dnn_ctx *ctx, const dnn_conv_desc *desc,
                                         const void *dy, const dnn_bf16 *weights, void *dx);
DNN__API dnn_status dnn_conv_grad_weights_bf16(const dnn_ctx *ctx, const dnn_conv_desc *desc,
                                               const void *x, const void *dy, float beta,
                                               dnn_type dweights_type, void *dweights,
                                               float *dbias);
DNN__API dnn_status dnn_conv_grad_workspace_size_bf16(const dnn_ctx *ctx, const dnn_conv_desc *desc,
                                                      size_t *size);

/* ---- Inner product --------------------------------------------------------------------------- */

/* The same for C = op(A) * op(B) + bias, where A is the data and B the weights. 4 KB of workspace
 * is enough for each, or 16 KB with vectors beyond 512 bits. */
DNN__API dnn_status dnn_gemm_grad_a_f32(const dnn_ctx *ctx, const dnn_gemm_desc *desc,
                                        const float *dc, const float *b, float *da);
DNN__API dnn_status dnn_gemm_grad_b_f32(const dnn_ctx *ctx, const dnn_gemm_desc *desc,
                                        const float *a, const float *dc, float beta, float *db,
                                        float *dbias);
DNN__API dnn_status dnn_gemm_grad_workspace_size_f32(const dnn_ctx *ctx, const dnn_gemm_desc *desc,
                                                     size_t *size);

DNN__API dnn_status dnn_gemm_grad_a_bf16(const dnn_ctx *ctx, const dnn_gemm_desc *desc,
                                         const void *dc, const dnn_bf16 *b, void *da);
DNN__API dnn_status dnn_gemm_grad_b_bf16(const dnn_ctx *ctx, const dnn_gemm_desc *desc,
                                         const void *a, const void *dc, float beta,
                                         dnn_type db_type, void *db, float *dbias);
DNN__API dnn_status dnn_gemm_grad_workspace_size_bf16(const dnn_ctx *ctx, const dnn_gemm_desc *desc,
                                                      size_t *size);

#ifdef __cplusplus
}
#endif

#endif /* DNN_CONV_GRAD_H */

/* =================================================================================================
 * Implementation
 *
 * The gradient of a convolution's data is another convolution, and those of an inner product are
 * GEMMs. The gradients of a convolution's weights and of every bias have loops of their own:
 *
 *     dnn__conv_grad_loops.h      the outer loops, and the tree of sums; read this first
 *     dnn__conv_grad_staging.h    finding and converting the pixels that a kernel reads
 *     dnn__conv_grad_products.h   multiplying by block products
 *     dnn__conv_grad_lanes.h      or lane by lane, for depthwise layers
 *     dnn__conv_grad_plan.h       choosing between those, and sizing the blocks
 * ============================================================================================== */
#if defined(DNN_IMPLEMENTATION) && !defined(DNN__CONV_GRAD_IMPLEMENTED)
#define DNN__CONV_GRAD_IMPLEMENTED

#include "dnn__conv_grad_plan.h"

#if defined(__cplusplus) && defined(__GNUC__)
#pragma GCC system_header /* C's designated initialisers are an extension to C++ */
#endif

/* ---- Types ----------------------------------------------------------------------------------- */

/* With bf16 weights, a gradient may be the product of a bf16 and an f32 in either order. */
static inline const dnn__kernel *dnn__choose_widening(const dnn__gemm *g) {
    (void)g;
    return dnn__gemm_bf16.kernel_for_panels(DNN_F32, SIZE_MAX);
}

static const dnn__gemm_type dnn__gemm_bf16_on_f32 = {
    .codecs = {&dnn__f32_codec, &dnn__bf16_codec},
    .a_types = DNN__BIT(DNN_BF16) | DNN__BIT(DNN_F32),
    .c_types = DNN__BIT(DNN_BF16) | DNN__BIT(DNN_F32),
    .choose_kernel = dnn__choose_widening,
    .make_sink = dnn__float_sink};

static const dnn__grad_type dnn__grads_f32 = {&dnn__conv_f32, &dnn__gemm_f32, dnn__grad_lanes_f32};
static const dnn__grad_type dnn__grads_bf16 = {&dnn__conv_bf16, &dnn__gemm_bf16_on_f32,
                                               dnn__grad_lanes_bf16};

/* ---- The results of a call for the weights --------------------------------------------------- */

typedef struct dnn__grad_results {
    float beta;
    dnn_type dw_type; /* 0: that of the weights */
    void *dw;
    float *dbias;
} dnn__grad_results;

static inline dnn__grad_results dnn__grad_results_of(float beta, dnn_type dw_type, void *dw,
                                                     float *dbias) {
    dnn__grad_results results = {beta, dw_type, dw, NULL};
    results.dbias = dbias;
    return results;
}

/* NULL if the results ask for a type that dW cannot have. */
static inline const dnn__codec *dnn__codec_of_dw(const dnn__grad_type *type,
                                                 const dnn__grad_results *results) {
    return dnn__codec_among(type->conv->gemm, results->dw_type, type->conv->gemm->c_types);
}

static inline dnn_status dnn__check_results(const dnn__grad_type *type, const void *x,
                                            const void *dy, const dnn__grad_results *results) {
    const void *dw = results->dw;
    const void *dbias = results->dbias;
    if (!dnn__codec_of_dw(type, results))
        return DNN_ERR_TYPE;
    if (dw && (dw == x || dw == dy || dw == dbias))
        return DNN_ERR_IN_PLACE;
    return dbias && (dbias == x || dbias == dy) ? DNN_ERR_IN_PLACE : DNN_OK;
}

/* ---- Inner product --------------------------------------------------------------------------- */

/* A factor or the result of a gradient. */
typedef struct dnn__stored_matrix {
    const void *data;
    dnn_type type;
    size_t ld;
    bool transposed;
} dnn__stored_matrix;

/* result (rows x cols) = left * right, over `depth`. */
typedef struct dnn__matrix_grad {
    dnn__stored_matrix left, right, result;
    size_t rows, cols, depth;
} dnn__matrix_grad;

static inline dnn__stored_matrix dnn__transpose_of(dnn__stored_matrix matrix) {
    matrix.transposed = !matrix.transposed;
    return matrix;
}

/* Checks the forward product, and gives da = dc * transpose(b) and db = transpose(a) * dc. */
DNN__NOINLINE dnn_status dnn__describe_gemm_grads(const dnn__grad_type *type,
                                                  const dnn_gemm_desc *desc, dnn__matrix_grad *da,
                                                  dnn__matrix_grad *db) {
    if (!desc)
        return DNN_ERR_NULL_DESC;
    const dnn__gemm_call call = dnn__gemm_call_of(1, NULL, NULL, 0, NULL);
    dnn_gemm_desc d = *desc;
    dnn__gemm g;
    d.post_op_count = 0;
    DNN__TRY(dnn__describe_gemm(&g, type->conv->gemm, &d, &call));
    const dnn__view *c = &g.sink.output;
    const dnn__stored_matrix a = {NULL, g.a.view.codec->type, d.lda, d.trans_a == DNN_TRANS};
    const dnn__stored_matrix b = {NULL, g.b.view.codec->type, d.ldb, d.trans_b == DNN_TRANS};
    const dnn__stored_matrix dc = {NULL, c->codec->type, c->row_bytes / c->col_bytes, false};
    const dnn__matrix_grad of_a = {dc, dnn__transpose_of(b), a, d.m, d.k, d.n};
    const dnn__matrix_grad of_b = {dnn__transpose_of(a), dc, b, d.k, d.n, d.m};
    *da = of_a;
    *db = of_b;
    return DNN_OK;
}

/* A transposed result is the product of the transposed factors in the other order. */
static inline dnn__matrix_grad dnn__with_plain_result(dnn__matrix_grad x) {
    const dnn__matrix_grad exchanged = {dnn__transpose_of(x.right),
                                        dnn__transpose_of(x.left),
                                        dnn__transpose_of(x.result),
                                        x.cols,
                                        x.rows,
                                        x.depth};
    return x.result.transposed ? exchanged : x;
}

/* The GEMM for a gradient whose result is not transposed, and its type. */
static inline dnn_gemm_desc dnn__desc_of_grad(const dnn__matrix_grad *x) {
    const dnn_gemm_desc desc = {.trans_a = x->left.transposed ? DNN_TRANS : DNN_NO_TRANS,
                                .trans_b = x->right.transposed ? DNN_TRANS : DNN_NO_TRANS,
                                .m = x->rows,
                                .n = x->cols,
                                .k = x->depth,
                                .lda = x->left.ld,
                                .ldb = x->right.ld,
                                .ldc = x->result.ld,
                                .a_type = x->left.type,
                                .c_type = x->result.type};
    return desc;
}

static inline const dnn__gemm_type *dnn__type_of_grad(const dnn__grad_type *type,
                                                      const dnn__matrix_grad *x) {
    return x->right.type == DNN_F32 ? type->gemm_on_f32 : type->conv->gemm;
}

static inline dnn_status dnn__run_matrix_grad(const dnn_ctx *ctx, const dnn__grad_type *type,
                                              const dnn__matrix_grad *grad, float beta,
                                              void *result) {
    const dnn__matrix_grad x = dnn__with_plain_result(*grad);
    const dnn_gemm_desc desc = dnn__desc_of_grad(&x);
    const dnn__gemm_call call = dnn__gemm_call_of(1, &x.left.data, &x.right.data, beta, result);
    dnn__gemm g;
    DNN__TRY(dnn__use_ctx(&ctx));
    DNN__TRY(dnn__describe_gemm(&g, dnn__type_of_grad(type, &x), &desc, &call));
    return dnn__run_gemm(ctx, &g);
}

static inline dnn_status dnn__gemm_grad_a(const dnn_ctx *ctx, const dnn__grad_type *type,
                                          const dnn_gemm_desc *desc, const void *dc, const void *b,
                                          void *da) {
    dnn__matrix_grad of_a;
    dnn__matrix_grad of_b;
    DNN__TRY(dnn__describe_gemm_grads(type, desc, &of_a, &of_b));
    if (desc->m && desc->k && !da)
        return DNN_ERR_NULL_A;
    if (desc->m && desc->k && desc->n && (!dc || !b))
        return dc ? DNN_ERR_NULL_B : DNN_ERR_NULL_C;
    of_a.left.data = dc;
    of_a.right.data = b;
    return dnn__run_matrix_grad(ctx, type, &of_a, 0, da);
}

/* The rows of dc are the points of one line. */
static inline dnn__grad dnn__bias_grad_of_gemm(const dnn__grad_type *type,
                                               const dnn__matrix_grad *of_b, float beta,
                                               float *dbias) {
    const dnn__gemm_type *gemm = type->conv->gemm;
    const dnn__codec *codec = dnn__codec_among(gemm, of_b->right.type, gemm->c_types);
    DNN__ASSUME(codec);
    const size_t grid[DNN__AXES] = {of_b->depth != 0, 1, 1, dnn__max(of_b->depth, 1)};
    const dnn__tensor dc = {
        codec, (char *)of_b->right.data, {0, 0, 0, of_b->right.ld * codec->bytes}, codec->bytes};
    const dnn__factor dy = dnn__factor_on_grid(&dc, grid, of_b->cols);
    return dnn__bias_grad_of(type, &dy, beta, dbias);
}

/* The bias of a layer so small that a plan would take longer. Each column is one chain, as there.
 */
DNN__INLINE void dnn__sum_few_rows(dnn_type type, const dnn__matrix_grad *of_b, float beta,
                                   float *dbias) {
    const size_t bytes = dnn__type_bytes(type);
    DNN__EACH_VECTOR(j, n, of_b->cols, {
        const char *column = (const char *)of_b->right.data + j * bytes;
        dnn__vf sum = dnn__vf_set(0);
        for (size_t i = 0; i < of_b->depth; i++)
            sum = dnn__vf_add(sum, dnn__vf_load_as(type, column + i * of_b->right.ld * bytes, n));
        if (beta != 0)
            sum = dnn__vf_fma_n(beta, dnn__vf_load_part(dbias + j, n), sum);
        dnn__vf_store_first(dbias + j, sum, n);
    });
}

/* The bias has its memory before the product writes anything. In a workspace they take turns. */
static inline dnn_status dnn__gemm_grad_b(const dnn_ctx *ctx, const dnn__grad_type *type,
                                          const dnn_gemm_desc *desc, const void *a, const void *dc,
                                          const dnn__grad_results *results) {
    dnn__matrix_grad of_a;
    dnn__matrix_grad of_b;
    DNN__TRY(dnn__use_ctx(&ctx));
    DNN__TRY(dnn__describe_gemm_grads(type, desc, &of_a, &of_b));
    DNN__TRY(dnn__check_results(type, a, dc, results));
    const bool has_weights = results->dw && desc->n && desc->k;
    const bool has_bias = results->dbias && desc->n;
    if (desc->m && ((has_weights && !a) || ((has_weights || has_bias) && !dc)))
        return dc ? DNN_ERR_NULL_A : DNN_ERR_NULL_C;
    of_b.left.data = a;
    of_b.right.data = dc;
    of_b.result.type = dnn__codec_of_dw(type, results)->type;
    const bool is_small = desc->m - 1 < DNN__TUNE_FEW_BIAS_ROWS &&
                          desc->n / dnn__lanes() < DNN__TUNE_THREAD_WORK / desc->m;
    if (!has_bias || is_small) {
        if (has_weights)
            DNN__TRY(dnn__run_matrix_grad(ctx, type, &of_b, results->beta, results->dw));
        if (has_bias && of_b.right.type == DNN_BF16)
            dnn__sum_few_rows(DNN_BF16, &of_b, results->beta, results->dbias);
        else if (has_bias)
            dnn__sum_few_rows(DNN_F32, &of_b, results->beta, results->dbias);
        return DNN_OK;
    }
    const dnn__grad bias = dnn__bias_grad_of_gemm(type, &of_b, results->beta, results->dbias);
    dnn__grad_plan plan;
    dnn__plan_grad(&plan, ctx, &bias, dnn__scratch_limit(ctx));
    DNN__TRY(dnn__schedule_take(&plan.schedule, ctx));
    const dnn_status status =
        has_weights ? dnn__run_matrix_grad(ctx, type, &of_b, results->beta, results->dw) : DNN_OK;
    if (status == DNN_OK)
        dnn__run_grad(ctx, &plan);
    dnn__schedule_return(&plan.schedule, ctx);
    return status;
}

static inline dnn_status dnn__gemm_grad_workspace(const dnn_ctx *ctx, const dnn__grad_type *type,
                                                  const dnn_gemm_desc *desc, size_t *size) {
    dnn__matrix_grad grads[2];
    size_t most = DNN__LINE_BYTES;
    DNN__TRY(dnn__use_ctx(&ctx));
    DNN__TRY(dnn__describe_gemm_grads(type, desc, &grads[0], &grads[1]));
    if (!size)
        return DNN_ERR_NULL_RESULT;
    if (desc->n)
        most = dnn__max(most,
                        dnn__grad_workspace(ctx, dnn__bias_grad_of_gemm(type, &grads[1], 0, NULL)));
    for (size_t i = 0; i < 4; i++) { /* each product, with and without a beta */
        const dnn__matrix_grad x = dnn__with_plain_result(grads[i / 2]);
        const dnn_gemm_desc product = dnn__desc_of_grad(&x);
        const dnn__gemm_call call = dnn__gemm_call_of(1, NULL, NULL, (float)(i % 2), NULL);
        dnn__gemm g;
        DNN__TRY(dnn__describe_gemm(&g, dnn__type_of_grad(type, &x), &product, &call));
        if (g.m && g.n)
            most = dnn__max(most, dnn__gemm_workspace(ctx, &g));
    }
    *size = most;
    return DNN_OK;
}

/* ---- The data of a convolution --------------------------------------------------------------- */

static inline dnn_status dnn__describe_forward(dnn__conv *c, const dnn__grad_type *type,
                                               const dnn_conv_desc *desc) {
    if (!desc)
        return DNN_ERR_NULL_DESC;
    dnn_conv_desc bare = *desc;
    bare.post_op_count = 0;
    return dnn__describe_conv(c, type->conv, &bare, NULL, NULL, NULL);
}

/* Output padding gives back the inputs that a stride passed over at the end, or takes them away. */
static inline dnn_conv_desc dnn__adjoint_of(const dnn_conv_desc *desc,
                                            const dnn__window axes[DNN__AXES]) {
    const size_t rank = dnn__rank(desc);
    dnn_conv_desc d = *desc;
    d.in_channels = desc->out_channels;
    d.out_channels = desc->in_channels;
    d.x_format = desc->y_format;
    d.y_format = desc->x_format;
    d.x_type = desc->y_type;
    d.y_type = desc->x_type;
    d.ldx = desc->ldy;
    d.ldy = desc->ldx;
    d.transposed = !desc->transposed;
    d.post_ops = NULL;
    d.post_op_count = 0;
    if (d.path >= DNN_CONV_GEMM && d.path <= DNN_CONV_DEPTHWISE) /* may not take the adjoint */
        d.path = DNN_CONV_DIRECT;
    for (size_t i = 0; i < rank; i++) {
        const dnn__window *axis = &axes[DNN__AXES - rank + i];
        const size_t padded = axis->in + (size_t)(d.pad_begin[i] + d.pad_end[i]);
        d.in_size[i] = axis->out;
        d.pad_end[i] -= (ptrdiff_t)desc->output_padding[i];
        d.output_padding[i] =
            d.transposed ? (padded - dnn__reach(axis->taps, axis->dilation)) % axis->stride : 0;
    }
    return d;
}

/* Describes the adjoint of a checked forward problem, on the same weights. */
static inline dnn_status dnn__describe_adjoint(dnn__conv *adjoint, const dnn__conv *forward,
                                               const dnn_conv_desc *desc, const void *dy,
                                               const void *weights, void *dx) {
    const dnn_conv_desc backward = dnn__adjoint_of(desc, forward->axes);
    DNN__TRY(dnn__describe_conv(adjoint, forward->type, &backward, NULL, dy, dx));
    adjoint->w = forward->w;
    adjoint->w.data = (const char *)weights;
    adjoint->w.in_stride = forward->w.out_stride;
    adjoint->w.out_stride = forward->w.in_stride;
    return DNN_OK;
}

static inline dnn_status dnn__conv_grad_x(const dnn_ctx *ctx, const dnn__grad_type *type,
                                          const dnn_conv_desc *desc, const void *dy,
                                          const void *weights, void *dx) {
    dnn__conv forward;
    dnn__conv adjoint;
    DNN__TRY(dnn__use_ctx(&ctx));
    DNN__TRY(dnn__describe_forward(&forward, type, desc));
    if (desc->batch && (!dx || !dy))
        return dx ? DNN_ERR_NULL_Y : DNN_ERR_NULL_X;
    DNN__TRY(dnn__describe_adjoint(&adjoint, &forward, desc, dy, weights, dx));
    DNN__TRY(dnn__check_tensors(&adjoint, weights));
    return dnn__conv_unpacked(ctx, &adjoint);
}

/* ---- The weights of a convolution ------------------------------------------------------------ */

/* How the taps slide over x or, in a deconvolution, over y. */
static inline dnn__window dnn__window_of_taps(const dnn__window *axis, bool transposed) {
    dnn__window window = *axis;
    if (transposed) {
        window.in = axis->out;
        window.out = axis->in;
        window.stride = axis->up;
        window.up = 1;
        window.pad = (ptrdiff_t)((axis->taps - 1) * axis->dilation) - axis->pad;
        window.tap_step = 1;
        window.tap_gap = axis->dilation;
    }
    return window;
}

/* The two problems of a call: that of the weights, and one for the bias in case the first cannot
 * find that on the way. A problem that has no results is not to be run. */
static inline void dnn__describe_conv_grads(dnn__grad grads[2], const dnn__grad_type *type,
                                            const dnn__conv *c, const void *x, const void *dy,
                                            const dnn__grad_results *results) {
    const size_t in[DNN__AXES] = {c->axes[0].in, c->axes[1].in, c->axes[2].in, c->axes[3].in};
    const size_t out[DNN__AXES] = {c->axes[0].out, c->axes[1].out, c->axes[2].out, c->axes[3].out};
    const dnn__codec *codec = dnn__codec_of_dw(type, results);
    DNN__ASSUME(codec);
    dnn__factor of_x = dnn__factor_on_grid(&c->x, in, c->inputs);
    dnn__factor of_dy = dnn__factor_on_grid(&c->y, out, c->outputs);
    of_x.tensor.data = (char *)x;
    of_x.weight_bytes = c->w.in_stride * codec->bytes;
    of_dy.tensor.data = (char *)dy;
    of_dy.weight_bytes = c->w.out_stride * codec->bytes;
    dnn__grad g = {.type = type,
                   .a = c->transposed ? of_dy : of_x,
                   .b = c->transposed ? of_x : of_dy,
                   .groups = c->groups,
                   .dw_codec = codec,
                   .dw = (char *)results->dw,
                   .group_bytes = c->w.group_stride * codec->bytes,
                   .tap_bytes = c->w.tap_stride * codec->bytes,
                   .beta = results->beta};
    for (size_t a = 1; a < DNN__AXES; a++)
        g.a.axes[a] = dnn__window_of_taps(&c->axes[a], c->transposed);
    const bool sums_dy = dnn__choose_grad(&g) && !c->transposed;
    g.dbias = sums_dy ? results->dbias : NULL;
    of_dy.channels *= c->groups;
    grads[0] = g;
    grads[1] = dnn__bias_grad_of(type, &of_dy, results->beta, sums_dy ? NULL : results->dbias);
}

/* The two take turns in one scratch, so neither starts unless both can run. */
static inline dnn_status dnn__run_conv_grads(const dnn_ctx *ctx, const dnn__grad grads[2]) {
    dnn__grad_plan plans[2];
    dnn__scratch scratch;
    size_t count = 0;
    size_t bytes = 0;
    for (size_t i = 0; i < 2; i++) {
        if (!grads[i].dw && !grads[i].dbias)
            continue;
        dnn__plan_grad(&plans[count], ctx, &grads[i], dnn__scratch_limit(ctx));
        bytes = dnn__max(bytes, dnn__schedule_bytes(&plans[count].schedule));
        count++;
    }
    DNN__TRY(dnn__scratch_take(ctx, bytes, &scratch));
    for (size_t i = 0; i < count; i++) {
        plans[i].schedule.scratch = scratch;
        dnn__run_grad(ctx, &plans[i]);
    }
    dnn__scratch_return(ctx, &scratch);
    return DNN_OK;
}

static inline dnn_status dnn__conv_grad_weights(const dnn_ctx *ctx, const dnn__grad_type *type,
                                                const dnn_conv_desc *desc, const void *x,
                                                const void *dy, const dnn__grad_results *results) {
    dnn__conv c;
    dnn__grad grads[2];
    DNN__TRY(dnn__use_ctx(&ctx));
    DNN__TRY(dnn__describe_forward(&c, type, desc));
    DNN__TRY(dnn__check_results(type, x, dy, results));
    if (desc->batch && ((results->dw && !x) || ((results->dw || results->dbias) && !dy)))
        return dy ? DNN_ERR_NULL_X : DNN_ERR_NULL_Y;
    dnn__describe_conv_grads(grads, type, &c, x, dy, results);
    return dnn__run_conv_grads(ctx, grads);
}

static inline dnn_status dnn__conv_grad_workspace(const dnn_ctx *ctx, const dnn__grad_type *type,
                                                  const dnn_conv_desc *desc, size_t *size) {
    float any_results[2] = {0}; /* only their addresses are read */
    const dnn__grad_results results = {0, DNN_F32, &any_results[0], &any_results[1]};
    dnn__conv forward;
    dnn__conv adjoint;
    dnn__grad grads[2];
    size_t for_x;
    DNN__TRY(dnn__use_ctx(&ctx));
    DNN__TRY(dnn__describe_forward(&forward, type, desc));
    DNN__TRY(dnn__describe_adjoint(&adjoint, &forward, desc, NULL, NULL, NULL));
    DNN__TRY(dnn__unpacked_conv_workspace(ctx, &adjoint, &for_x));
    if (!size)
        return DNN_ERR_NULL_RESULT;
    dnn__describe_conv_grads(grads, type, &forward, NULL, NULL, &results);
    *size = dnn__max(
        for_x, dnn__max(dnn__grad_workspace(ctx, grads[0]), dnn__grad_workspace(ctx, grads[1])));
    return DNN_OK;
}

/* ---- Entry points ---------------------------------------------------------------------------- */

DNN__API dnn_status dnn_conv_adjoint(const dnn_conv_desc *desc, dnn_conv_desc *adjoint) {
    dnn__conv c;
    DNN__TRY(dnn__describe_filter(&c, desc, false));
    if (desc->weight_order != DNN_WEIGHTS_PYTORCH)
        return DNN_ERR_WEIGHT_ORDER;
    if (!adjoint)
        return DNN_ERR_NULL_RESULT;
    *adjoint = dnn__adjoint_of(desc, c.axes);
    return DNN_OK;
}

DNN__API dnn_status dnn_conv_grad_x_f32(const dnn_ctx *ctx, const dnn_conv_desc *desc,
                                        const float *dy, const float *weights, float *dx) {
    return dnn__conv_grad_x(ctx, &dnn__grads_f32, desc, dy, weights, dx);
}

DNN__API dnn_status dnn_conv_grad_weights_f32(const dnn_ctx *ctx, const dnn_conv_desc *desc,
                                              const float *x, const float *dy, float beta,
                                              float *dweights, float *dbias) {
    const dnn__grad_results results = dnn__grad_results_of(beta, DNN_F32, dweights, dbias);
    return dnn__conv_grad_weights(ctx, &dnn__grads_f32, desc, x, dy, &results);
}

DNN__API dnn_status dnn_conv_grad_workspace_size_f32(const dnn_ctx *ctx, const dnn_conv_desc *desc,
                                                     size_t *size) {
    return dnn__conv_grad_workspace(ctx, &dnn__grads_f32, desc, size);
}

DNN__API dnn_status dnn_conv_grad_x_bf16(const dnn_ctx *ctx, const dnn_conv_desc *desc,
                                         const void *dy, const dnn_bf16 *weights, void *dx) {
    return dnn__conv_grad_x(ctx, &dnn__grads_bf16, desc, dy, weights, dx);
}

DNN__API dnn_status dnn_conv_grad_weights_bf16(const dnn_ctx *ctx, const dnn_conv_desc *desc,
                                               const void *x, const void *dy, float beta,
                                               dnn_type dweights_type, void *dweights,
                                               float *dbias) {
    const dnn__grad_results results = dnn__grad_results_of(beta, dweights_type, dweights, dbias);
    return dnn__conv_grad_weights(ctx, &dnn__grads_bf16, desc, x, dy, &results);
}

DNN__API dnn_status dnn_conv_grad_workspace_size_bf16(const dnn_ctx *ctx, const dnn_conv_desc *desc,
                                                      size_t *size) {
    return dnn__conv_grad_workspace(ctx, &dnn__grads_bf16, desc, size);
}

DNN__API dnn_status dnn_gemm_grad_a_f32(const dnn_ctx *ctx, const dnn_gemm_desc *desc,
                                        const float *dc, const float *b, float *da) {
    return dnn__gemm_grad_a(ctx, &dnn__grads_f32, desc, dc, b, da);
}

DNN__API dnn_status dnn_gemm_grad_b_f32(const dnn_ctx *ctx, const dnn_gemm_desc *desc,
                                        const float *a, const float *dc, float beta, float *db,
                                        float *dbias) {
    const dnn__grad_results results = dnn__grad_results_of(beta, DNN_F32, db, dbias);
    return dnn__gemm_grad_b(ctx, &dnn__grads_f32, desc, a, dc, &results);
}

DNN__API dnn_status dnn_gemm_grad_workspace_size_f32(const dnn_ctx *ctx, const dnn_gemm_desc *desc,
                                                     size_t *size) {
    return dnn__gemm_grad_workspace(ctx, &dnn__grads_f32, desc, size);
}

DNN__API dnn_status dnn_gemm_grad_a_bf16(const dnn_ctx *ctx, const dnn_gemm_desc *desc,
                                         const void *dc, const dnn_bf16 *b, void *da) {
    return dnn__gemm_grad_a(ctx, &dnn__grads_bf16, desc, dc, b, da);
}

DNN__API dnn_status dnn_gemm_grad_b_bf16(const dnn_ctx *ctx, const dnn_gemm_desc *desc,
                                         const void *a, const void *dc, float beta,
                                         dnn_type db_type, void *db, float *dbias) {
    const dnn__grad_results results = dnn__grad_results_of(beta, db_type, db, dbias);
    return dnn__gemm_grad_b(ctx, &dnn__grads_bf16, desc, a, dc, &results);
}

DNN__API dnn_status dnn_gemm_grad_workspace_size_bf16(const dnn_ctx *ctx, const dnn_gemm_desc *desc,
                                                      size_t *size) {
    return dnn__gemm_grad_workspace(ctx, &dnn__grads_bf16, desc, size);
}

#endif /* DNN_IMPLEMENTATION */
