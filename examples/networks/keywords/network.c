/* The network's layers on the microcontroller. The library's only memory is this workspace. */
#define DNN_STATIC
#define DNN_NO_THREADS
#define DNN_NO_MALLOC
#include "network.h"
#include "ops/dnn_pool.h"
#include "ops/dnn_softmax.h"

static unsigned char workspace[8192];

dnn_status run_layer(size_t layer, const int8_t *x, int8_t *y) {
    const dnn_ctx ctx = {.workspace = workspace, .workspace_size = sizeof workspace};
    const layer_weights *w = weights[layer];
    if (layer < POOL) {
        dnn_conv_desc conv;
        const dnn_status status = describe_convolution(layer, &conv);
        return status != DNN_OK
                   ? status
                   : dnn_conv_packed_s8(&ctx, &conv, &w->quant, x, w->packed, w->size, y);
    }
    if (layer == POOL) {
        const dnn_pool_desc pool = {.kind = DNN_POOL_AVERAGE_WITHOUT_PADDING,
                                    .batch = 1,
                                    .channels = CHANNELS,
                                    .in_size = {HEIGHT, WIDTH}};
        return dnn_pool_s8(&ctx, &pool, NULL, x, y);
    }
    if (layer == CLASSIFIER)
        return dnn_gemm_packed_s8(&ctx, &classifier, &w->quant, x, w->packed, w->size, y);
    const dnn_softmax_desc softmax = {.shape = {1, {KEYWORDS}}, .scale = softmax_beta};
    return dnn_softmax_s8(&ctx, &softmax, 0, logit_scale, x, y);
}
