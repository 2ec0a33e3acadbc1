/* dnn__graph_custom.h: a node of the user's own. It is a private part of dnn_graph.h.
 *
 * MIT licence; see LICENSE. */
#include "dnn__graph_tails.h"

#if defined(DNN__GRAPH_IMPLEMENTED) && !defined(DNN__GRAPH_CUSTOM_IMPLEMENTED)
#define DNN__GRAPH_CUSTOM_IMPLEMENTED

static inline dnn_status dnn__custom_node_infer(dnn_tensor *node) {
    const dnn_custom_desc *desc = (const dnn_custom_desc *)node->desc;
    if (node->input_count > DNN_GRAPH_MAX_CUSTOM_INPUTS)
        return dnn__node_fails(node, DNN_ERR_GRAPH_LIMIT, "it has too many inputs");
    node->shape = desc->shape;
    node->type = desc->type ? desc->type : DNN_F32;
    return desc->run ? DNN_OK : dnn__node_fails(node, DNN_ERR_NULL_TASK, "desc.run is NULL");
}

static inline dnn_status dnn__custom_node_prepare(const dnn_ctx *ctx, dnn__graph_step *step) {
    (void)ctx;
    step->workspace_size = ((const dnn_custom_desc *)step->node->desc)->workspace_size;
    return DNN_OK;
}

static inline dnn_status dnn__custom_node_run(const dnn__node_call *call) {
    const dnn_tensor *node = call->step->node;
    const dnn_custom_desc *desc = (const dnn_custom_desc *)node->desc;
    dnn_array inputs[DNN_GRAPH_MAX_CUSTOM_INPUTS];
    if (!call->io)
        return DNN_OK;
    for (size_t i = 0; i < node->input_count; i++) {
        inputs[i].type = node->inputs[i]->type;
        inputs[i].shape = node->inputs[i]->shape;
        inputs[i].data = call->x[i];
    }
    return desc->run(call->ctx, desc, inputs, call->y);
}

DNN__API dnn_tensor *dnn_graph_custom(dnn_graph *graph, const dnn_custom_desc *desc, size_t count,
                                      dnn_tensor *const *x) {
    dnn__node_def def = dnn__define_node(dnn__custom_node_infer, dnn__custom_node_run);
    def.prepare = dnn__custom_node_prepare;
    dnn_tensor *node = dnn__node_begin(graph, &def, "custom", sizeof *desc);
    if (node && desc)
        *(dnn_custom_desc *)node->desc = *desc;
    return dnn__node_finish(node, x, count);
}

#endif
