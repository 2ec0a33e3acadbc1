/* Runs on the host: packs the weights for the portable back end, and prints them as a C file. The
 * host and the microcontroller must have the same byte order. */
#define DNN_STATIC
#include "dnn_gemm.h"
#include "model.h"

#include <stdio.h>
#include <stdlib.h>

static void print_as_c(const unsigned char *packed, size_t size) {
    printf("#include \"model.h\"\n\nconst size_t packed_weights_size = %zu;\n", size);
    printf("_Alignas(4) const unsigned char packed_weights[] = {");
    for (size_t i = 0; i < size; i++)
        printf("%s%d,", i % 16 ? " " : "\n    ", packed[i]);
    printf("\n};\n");
}

int main(void) {
    static float w[OUTPUTS * INPUTS];
    for (int i = 0; i < OUTPUTS * INPUTS; i++)
        w[i] = model_weight(i / INPUTS, i % INPUTS);

    dnn_gemm_desc layer = {.trans_b = DNN_TRANS, .n = OUTPUTS, .k = INPUTS};
    dnn_layout layout = dnn_layout_portable(DNN_F32);
    size_t size = 0;
    unsigned char *packed = NULL;
    dnn_status status = dnn_gemm_pack_size_f32(&layer, &layout, &size);
    if (status == DNN_OK) {
        packed = calloc(size, 1);
        status = dnn_gemm_pack_f32(NULL, &layer, &layout, w, packed, size);
    }
    if (status == DNN_OK)
        print_as_c(packed, size);
    else
        fprintf(stderr, "dnn: %s\n", dnn_status_text(status));
    free(packed);
    return status == DNN_OK ? EXIT_SUCCESS : EXIT_FAILURE;
}
