/* A network built twice over the same weights: as a graph, and as a list of calls fused by hand. */
#ifndef BENCH_GRAPH_NETWORK_H
#define BENCH_GRAPH_NETWORK_H

#include "ops/dnn_graph.h"

typedef enum call_kind { CONV, LINEAR, POOL, NORM, ATTENTION, SOFTMAX } call_kind;

typedef struct call {
    call_kind kind;
    union {
        dnn_conv_desc conv;
        dnn_gemm_desc linear;
        dnn_pool_desc pool;
        dnn_norm_desc norm;
        dnn_attention_desc attention;
        dnn_softmax_desc softmax;
    } desc;
    dnn_post_op post_ops[3];
    const float *x, *keys, *values;
    float *y;
    void *packed;
    size_t packed_size;
} call;

typedef struct network {
    dnn_ctx ctx; /* with a workspace for the calls */
    dnn_graph *graph;
    call calls[64];
    size_t call_count;
    const float *input, *output; /* the latter is where the calls leave theirs */
    size_t output_count;
    void *blocks[512];
    size_t block_count;
} network;

void build_resnet_50(network *n);
void build_transformer_block(network *n);
void build_tiny_network(network *n);

void run_by_hand(const network *n);

/* Aligned to a cache line, and freed with the network. */
void *network_memory(network *n, size_t bytes);
void network_free(network *n);

/* Ends the program unless all is well. */
void check(dnn_status status);

#endif
