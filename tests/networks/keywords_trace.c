/* In place of the example's main.c: prints every layer's output, a tensor to a line, in hex. */
#include "examples/cortex_m4/board.h"
#include "examples/networks/keywords/network.h"

static int8_t tensors[2][LARGEST_TENSOR];

static void print_tensor(const int8_t *y, size_t count) {
    for (size_t first = 0; first < count; first += CHANNELS) {
        char text[2 * CHANNELS + 1] = {0};
        for (size_t i = 0; i < CHANNELS && first + i < count; i++) {
            text[2 * i] = "0123456789abcdef"[(uint8_t)y[first + i] / 16];
            text[2 * i + 1] = "0123456789abcdef"[(uint8_t)y[first + i] % 16];
        }
        board_print(text);
    }
    board_print("\n");
}

int main(void) {
    for (size_t i = 0; i < input_count; i++) {
        const int8_t *x = inputs + i * FRAMES * FEATURES;
        for (size_t layer = 0; layer < LAYERS; layer++) {
            int8_t *y = tensors[layer % 2];
            if (run_layer(layer, x, y) != DNN_OK)
                return 1;
            print_tensor(y, layer < POOL ? LARGEST_TENSOR : layer == POOL ? CHANNELS : KEYWORDS);
            x = y;
        }
    }
    return 0;
}
