/* Each operator's descriptor and calls, drawn from the input. */
#ifndef FUZZ_OPERATORS_H
#define FUZZ_OPERATORS_H

#include "ops/dnn_conv_grad.h"
#include "ops/dnn_graph.h"
#include "ops/dnn_quant.h"
#include "ops/dnn_rnn.h"
#include "support/typed_calls.h"
#include "trial.h"

/* ---- epilogue.c ------------------------------------------------------------------------------ */

dnn_post_op take_function(void); /* a post-op with no operand */
const dnn_post_op *take_post_ops(size_t batch, size_t rows, size_t cols, size_t *count);
const dnn_post_op *take_post_ops_for(const dnn_shape *y, size_t *count);
int32_t take_zero_point(dnn_type type);
const int32_t *take_clamp(dnn_type type);
const dnn_quant *take_quant(dnn_type a_type, dnn_type c_type, size_t cols, bool has_post_ops);

/* ---- Operators with weights ------------------------------------------------------------------
 *
 * take_X_weights gives the fields that a blob keeps, and run_packed_X draws the others. */

typedef struct blob {
    void *data; /* NULL if packing was refused */
    size_t size;
} blob;

const dnn_layout *take_layout(void);
blob blob_buffer(dnn_status query, const size_t *size);
blob blob_if(dnn_status packing, blob packed);

dnn_gemm_desc take_gemm_weights(void);
blob pack_gemm(dnn_type type, const dnn_gemm_desc *d);
void run_packed_gemm(dnn_type type, dnn_gemm_desc d, blob packed);

dnn_qgemm_desc take_qgemm_weights(void);
blob pack_qgemm(const dnn_qgemm_desc *d);
void run_packed_qgemm(dnn_qgemm_desc d, blob packed);
void run_lookup(size_t n, size_t k, blob packed);

dnn_conv_desc take_conv_weights(void);
void take_conv_geometry(dnn_conv_desc *d);
blob pack_conv(dnn_type type, const dnn_conv_desc *d);
void run_packed_conv(dnn_type type, dnn_conv_desc d, blob packed);

dnn_rnn_desc take_rnn_weights(void);
blob pack_rnn(dnn_type type, const dnn_rnn_desc *d);
void run_packed_rnn(dnn_type type, dnn_rnn_desc d, blob packed);

/* ---- What a graph shares with the operators -------------------------------------------------- */

/* Of an image that may be a slice of `ld` channels. */
size_t image_span(dnn_format format, size_t batch, const size_t size[3], size_t channels,
                  size_t ld);
size_t pixels_of(const size_t size[3]);
ptrdiff_t take_pad(void);

dnn_pool_desc take_pool_windows(size_t axes);
dnn_norm_desc take_norm(const dnn_shape *shape);
dnn_lrn_desc take_lrn(const dnn_shape *shape);
dnn_reduce_desc take_reduce(const dnn_shape *shape);
dnn_scaling take_scaling(dnn_type type, const dnn_shape *per_axis_of);
void take_order(size_t rank, size_t order[DNN_MAX_RANK]);

/* ---- Whole trials ---------------------------------------------------------------------------- */

void try_gemm(void), try_gemm_batch(void), try_gemm_reduce(void), try_gemm_tiny(void);
void try_gemm_packed(void), try_gemm_grad(void), try_qgemm(void), try_multipliers(void);
void try_conv(void), try_conv_packed(void), try_conv_grad(void), try_fold_batch_norm(void);
void try_rnn(void), try_rnn_packed(void), try_rnn_grad(void);
void try_attention(void), try_attention_grad(void), try_rotary(void);
void try_eltwise(void), try_binary(void), try_binary_s8(void), try_select(void), try_sum(void);
void try_softmax(void), try_reduce(void), try_argmax(void), try_norm(void), try_lrn(void);
void try_reorder(void), try_concat(void), try_shuffle(void), try_pool(void), try_resample(void);

#endif
