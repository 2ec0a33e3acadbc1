/* A linear layer on a Cortex-M4 with no system and no heap: the weights are read in place from
 * flash, and the library's only memory is a 4 KB workspace. ../examples.mk has the commands. */
#define DNN_STATIC
#define DNN_NO_THREADS
#define DNN_NO_MALLOC
#include "board.h"
#include "dnn_gemm.h"
#include "model.h"

enum { ROWS = 6 };

static unsigned char workspace[4096];
static float x[ROWS * INPUTS], bias[OUTPUTS], y[ROWS * OUTPUTS];

static dnn_status run_layer(void) {
    dnn_ctx ctx = {.workspace = workspace, .workspace_size = sizeof workspace};
    dnn_post_op post[] = {dnn_post_bias(bias), dnn_post_relu()};
    dnn_gemm_desc layer = {
        .m = ROWS, .n = OUTPUTS, .k = INPUTS, .post_ops = post, .post_op_count = 2};
    return dnn_gemm_packed_f32(&ctx, &layer, 1, x, packed_weights, packed_weights_size, 0, y);
}

static bool outputs_are_right(void) {
    for (int i = 0; i < ROWS; i++)
        for (int j = 0; j < OUTPUTS; j++) {
            float sum = model_bias(j);
            for (int p = 0; p < INPUTS; p++)
                sum += x[i * INPUTS + p] * model_weight(j, p);
            if (y[i * OUTPUTS + j] != (sum > 0 ? sum : 0))
                return false;
        }
    return true;
}

int main(void) {
    for (int i = 0; i < ROWS * INPUTS; i++)
        x[i] = (float)(i % 7 - 3);
    for (int j = 0; j < OUTPUTS; j++)
        bias[j] = model_bias(j);

    dnn_status status = dnn_packed_check(packed_weights, packed_weights_size, NULL);
    if (status == DNN_OK)
        status = run_layer();
    bool right = status == DNN_OK && outputs_are_right();

    board_print(dnn_isa_name());
    board_print(": ");
    board_print(dnn_status_text(status));
    board_print(right ? ", outputs right\n" : ", outputs wrong\n");
    return right ? 0 : 1;
}
