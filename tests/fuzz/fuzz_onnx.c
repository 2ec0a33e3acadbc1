/* The ONNX reader. The input is a file; one that opens is run on small inputs, with little memory.
 */
#include "ops/dnn_onnx.h"

#include <stdlib.h>

enum { MOST_INPUTS = 16, MOST_ELEMENTS = 4096, MOST_BLOCK = 1 << 20, MOST_BYTES = 32 << 20 };

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

static void *allocate(void *user, size_t bytes) {
    size_t *taken = user;
    if (bytes > MOST_BLOCK || *taken > MOST_BYTES)
        return NULL;
    *taken += bytes;
    return malloc(bytes);
}

static void release(void *user, void *block) {
    (void)user;
    free(block);
}

/* Integers are all 0 or all 1, and floats tiny. False if it would be too large. */
static bool make_input(const dnn_onnx_port *port, bool ones, dnn_array *input) {
    static int64_t values[2][MOST_ELEMENTS];
    size_t count = 1;
    *input = (dnn_array){port->type, port->shape, values[ones]};
    for (size_t i = 0; i < input->shape.rank; i++) {
        if (input->shape.dims[i] == DNN_ONNX_ANY_SIZE)
            input->shape.dims[i] = 2;
        count *= input->shape.dims[i];
        if (count > MOST_ELEMENTS)
            return false;
    }
    for (size_t i = 0; i < count; i++)
        values[ones][i] = ones;
    return true;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    size_t taken = 0;
    const dnn_ctx ctx = {.allocator = {allocate, release, &taken}};
    const dnn_onnx_options options = {.graph = {.no_fusion = size % 8 == 0}};
    dnn_onnx *onnx;
    dnn_array inputs[MOST_INPUTS];
    bool can_run = dnn_onnx_open(&ctx, data, size, &options, &onnx) == DNN_OK;
    for (size_t i = 0; can_run && dnn_onnx_input(onnx, i); i++)
        can_run = i < MOST_INPUTS && make_input(dnn_onnx_input(onnx, i), size % 2, &inputs[i]);
    if (can_run) {
        dnn_graph *run;
        dnn_model_run(&ctx, dnn_onnx_model(onnx), inputs, &run);
        dnn_graph_destroy(run);
    }
    dnn_onnx_close(onnx);
    return 0;
}
