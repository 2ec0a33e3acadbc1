/* dnn__graph_conv.h: the calls that add a convolution, which may run alone or in a chain of bands.
 * It is a private part of dnn_graph.h.
 *
 * MIT licence; see LICENSE. */
#include "dnn__graph_bands.h"

#if defined(DNN__GRAPH_IMPLEMENTED) && !defined(DNN__GRAPH_CONV_IMPLEMENTED)
#define DNN__GRAPH_CONV_IMPLEMENTED

static inline dnn_tensor *dnn__conv_node_begin(dnn_graph *graph, const dnn_conv_desc *desc) {
    dnn__node_def def = dnn__define_node(dnn__conv_node_infer, dnn__conv_node_run);
    def.role = DNN__ROLE_CONV;
    def.tail = DNN__TAIL_OF_ITS_TYPE;
    def.recognise = dnn__conv_node_recognise;
    def.rewrite = dnn__conv_node_rewrite;
    def.start = dnn__conv_node_start;
    def.chain = dnn__chain_in_bands;
    def.prepare = dnn__conv_node_prepare;
    const char *kind = desc && desc->transposed ? "deconv" : "conv";
    dnn_tensor *node = dnn__node_begin(graph, &def, kind, sizeof(dnn__conv_node));
    if (node && desc)
        ((dnn__conv_node *)node->desc)->desc = *desc;
    return node;
}

DNN__API dnn_tensor *dnn_graph_conv(dnn_graph *graph, const dnn_conv_desc *desc, dnn_tensor *x,
                                    dnn_tensor *weights, dnn_tensor *bias) {
    return dnn__product_finish(dnn__conv_node_begin(graph, desc), x, weights, bias);
}

DNN__API dnn_tensor *dnn_graph_integer_conv(dnn_graph *graph, const dnn_conv_desc *desc,
                                            dnn_tensor *x, dnn_tensor *x_zero_point,
                                            dnn_tensor *weights, dnn_tensor *weight_zero_points) {
    dnn_tensor *const inputs[] = {x, weights, x_zero_point, weight_zero_points};
    return dnn__integer_product_finish(dnn__conv_node_begin(graph, desc), inputs);
}

#endif
