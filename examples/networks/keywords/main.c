/* Keyword spotting in int8 on a Cortex-M4 with 32 KB of RAM, no system and no heap. Unless it is
 * given a .tflite file, the build seeds the weights at random, so the scores mean nothing.
 * docs/networks/keywords.md says more. */
#include "examples/cortex_m4/board.h"
#include "network.h"

/* Each layer reads one of these and writes the other. */
static int8_t tensors[2][LARGEST_TENSOR];

/* Gives KEYWORDS scores, each 256 * probability - 128, or NULL on an error. */
static const int8_t *spot_keyword(const int8_t *features) {
    const int8_t *x = features;
    for (size_t layer = 0; layer < LAYERS; layer++) {
        int8_t *y = tensors[layer % 2];
        const dnn_status status = run_layer(layer, x, y);
        if (status != DNN_OK) {
            board_print("error: dnn_status ");
            board_print_number((long)status, "\n");
            return NULL;
        }
        x = y;
    }
    return x;
}

int main(void) {
    for (size_t i = 0; i < input_count; i++) {
        const int8_t *scores = spot_keyword(inputs + i * FRAMES * FEATURES);
        if (!scores)
            return 1;
        board_print("scores ");
        for (size_t k = 0; k < KEYWORDS; k++)
            board_print_number(scores[k], k + 1 < KEYWORDS ? " " : "\n");
    }
    board_print("stack ");
    board_print_number((long)board_stack_used(), " bytes\n");
    return 0;
}
