/* What the fragments of the manual, and of the headers' examples, take as declared. A fragment may
 * declare any of these again. PAGE_ and the path of its file is defined. */
#include "dnn.h"
#include <stdio.h>
#include <stdlib.h>

extern dnn_ctx ctx;
extern size_t m, n, rows, cols, batch, inputs, outputs, channels, pixels, size, packed_size;
extern float *a, *b, *c, *dx, *dy, *dw, *dbias, *skip;
extern float *gamma, *beta, *dgamma, *dbeta, *mean, *variance;
extern void *packed;

/* Names whose type depends on the page. A void pointer serves a page with several element types. */
#if defined(PAGE_docs_conv_md) || defined(PAGE_docs_precision_md)
extern void *x, *bias;
#else
extern float *x, *bias;
#endif
extern float *y;

#ifdef PAGE_ops_dnn_attention_h
extern float *k, *v;
#else
extern size_t k;
#endif

#if defined(PAGE_docs_operators_md) || defined(PAGE_ops_dnn_binary_h) ||                           \
    defined(PAGE_ops_dnn_reduce_h) || defined(PAGE_ops_dnn_lrn_h)
extern size_t h, w;
#else
extern float *h, *w;
#endif

#ifdef PAGE_docs_rnn_md
extern dnn_rnn_weights weights;
#else
extern float *weights;
#endif

/* Names that few fragments use. */
extern size_t batches, classes, width, tokens, new_tokens, tokens_so_far, capacity;
extern float *q, *out, *logits, *probabilities, *image, *result, *frame;
extern float *w_ih, *w_hh, *b_ih, *b_hh, **xs, **dys;
extern float input_scale, output_scale, *weight_scales;
extern dnn_f16 *half_weights, *k_cache, *v_cache;
extern int32_t *multipliers, *shifts;
extern uint8_t *earlier;
extern uint64_t *times;
bool next_frame(float *samples);

#if defined(PAGE_docs_conv_md) || defined(PAGE_docs_gradients_md)
extern dnn_conv_desc layer;
#endif

#if defined(PAGE_README_md) || defined(PAGE_docs_models_md) || defined(PAGE_ops_dnn_onnx_h)
extern const void *file;
extern size_t file_size;
#endif

#ifdef PAGE_docs_graph_md
extern dnn_graph *g;
extern dnn_graph_io io;
#endif

#ifdef PAGE_docs_testing_md
#include "support/contexts.h"
#include "support/expect.h"
#include "support/lanewise.h"
#include "support/problem.h"
#define LAYER snippet_layer
#include "tier/layer_instance.h"
#define X(name, store, expression) LANEWISE_DEFINE(snippet_##name, store, expression)
extern const domain ordinary;
#endif
