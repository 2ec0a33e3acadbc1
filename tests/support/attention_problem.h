/* One attention of any types: seeded inputs, a call through the public interface, and a plain f64
 * reference. Cache slots that the library promises not to read are NaN. */
#ifndef SUPPORT_ATTENTION_PROBLEM_H
#define SUPPORT_ATTENTION_PROBLEM_H

#include "operand.h"
#include "ops/dnn_attention.h"

typedef struct attention_problem {
    dnn_attention_desc desc;
    size_t lengths[3];
    operand q, k, v, mask, out;
    char text[200];
} attention_problem;

/* Dense, rows of all heads side by side, or either with gaps. */
dnn_head_strides random_head_strides(rng *r, size_t heads, size_t length, size_t size);
size_t head_offset(dnn_head_strides strides, size_t heads, size_t length, size_t size, size_t batch,
                   size_t head, size_t row);

/* A shape of about `work` products, with every option drawn at random. */
dnn_attention_desc random_attention(rng *r, dnn_type type, size_t work);

/* Draws the tensors; also the lengths if desc->kv_lengths is set, and a mask if it has a type. */
void attention_open(attention_problem *p, rng *r, dnn_type type, const dnn_attention_desc *desc);
dnn_status attention_call(attention_problem *p, const dnn_ctx *ctx);
void attention_reference(attention_problem *p); /* into out.values */
void attention_check(attention_problem *p, const dnn_ctx *ctx);
void attention_close(attention_problem *p);

#endif
