/* pack MODEL: runs on the host. Packs a flattened DS-CNN for the portable back end, turns its
 * scales into integers, and prints it all as a C file. */
#define DNN_STATIC
#define DNN_NO_SIMD 1
#include "../flat.h"
#include "network.h"

static const void *part_of(const flat_file *model, size_t layer, const char *part, size_t bytes) {
    char name[32];
    snprintf(name, sizeof name, "%zu.%s", layer < POOL ? layer : layer - 1, part);
    return flat_get(model, name, bytes);
}

static void print_bytes(const int8_t *values, size_t count) {
    for (size_t i = 0; i < count; i++)
        printf("%s%d,", i % 16 ? " " : "\n    ", values[i]);
}

static void print_field(const char *name, const int32_t *values, size_t count) {
    printf("    .%s = (const int32_t[]){", name);
    for (size_t i = 0; i < count; i++)
        printf("%s%ld,", i % 8 ? " " : "\n        ", (long)values[i]);
    printf("},\n");
}

static void *pack_convolution(const flat_file *model, size_t layer, size_t *size) {
    const dnn_layout layout = dnn_layout_portable(DNN_S8);
    dnn_conv_desc conv;
    check(describe_convolution(layer, &conv));
    const size_t taps = conv.kernel[0] * conv.kernel[1];
    const size_t count = CHANNELS * taps * (conv.groups ? 1 : conv.in_channels);
    const int8_t *w = part_of(model, layer, "weights", count);
    check(dnn_conv_pack_size_s8(&conv, &layout, size));
    void *packed = allocate(*size);
    check(dnn_conv_pack_s8(NULL, &conv, &layout, w, packed, *size));
    return packed;
}

static void *pack_classifier(const flat_file *model, size_t *size) {
    const dnn_layout layout = dnn_layout_portable(DNN_S8);
    const int8_t *w = part_of(model, CLASSIFIER, "weights", classifier.n * classifier.k);
    check(dnn_gemm_pack_size_s8(&classifier, &layout, size));
    void *packed = allocate(*size);
    check(dnn_gemm_pack_s8(NULL, &classifier, &layout, w, packed, *size));
    return packed;
}

static void print_layer(const flat_file *model, size_t layer) {
    size_t size;
    void *packed =
        layer < POOL ? pack_convolution(model, layer, &size) : pack_classifier(model, &size);
    printf("\nstatic _Alignas(4) const int8_t packed_%zu[] = {", layer);
    print_bytes(packed, size);
    free(packed);

    const size_t count = layer < POOL ? CHANNELS : KEYWORDS;
    const float *scales = part_of(model, layer, "scales", 2 * sizeof(float));
    const float *weight_scales = part_of(model, layer, "weight_scales", count * sizeof(float));
    const int32_t *zero_points = part_of(model, layer, "zero_points", 2 * sizeof(int32_t));
    int32_t multipliers[CHANNELS], shifts[CHANNELS];
    check(dnn_multipliers_from_scales(multipliers, shifts, scales[0], weight_scales, scales[1],
                                      count));
    printf("};\nstatic const layer_weights layer_%zu = {packed_%zu, %zu, {\n", layer, layer, size);
    printf("    .a_zero_point = %ld, .c_zero_point = %ld, .per_column = true,\n",
           (long)zero_points[0], (long)zero_points[1]);
    if (layer == CLASSIFIER) /* as LiteRT's reference kernel does; see docs/precision.md */
        printf("    .rounding = DNN_ROUND_ONCE,\n");
    print_field("bias", part_of(model, layer, "bias", count * sizeof(int32_t)), count);
    print_field("multipliers", multipliers, count);
    print_field("shifts", shifts, count);
    print_field("clamp", part_of(model, layer, "clamp", 2 * sizeof(int32_t)), 2);
    printf("}};\n");
}

int main(int argc, char **argv) {
    if (argc != 2)
        fail("usage: pack MODEL >model.c");
    flat_file model = flat_open(argv[1]);
    printf("#include \"network.h\"\n");
    for (size_t layer = 0; layer < SOFTMAX; layer++)
        if (layer != POOL)
            print_layer(&model, layer);
    printf("\nconst layer_weights *const weights[LAYERS] = {\n");
    for (size_t layer = 0; layer < SOFTMAX; layer++)
        if (layer != POOL)
            printf("    [%zu] = &layer_%zu,\n", layer, layer);

    const float *scales = part_of(&model, CLASSIFIER, "scales", 2 * sizeof(float));
    const float *beta = flat_get(&model, "beta", sizeof(float));
    printf("};\nconst float logit_scale = %aF, softmax_beta = %aF;\n", scales[1], *beta);
    const flat_array *features = flat_need(&model, "inputs");
    printf("const size_t input_count = %zu;\n", (size_t)features->bytes / FRAMES / FEATURES);
    printf("const int8_t inputs[] = {");
    print_bytes(flat_data(features), (size_t)features->bytes);
    printf("};\n");
    flat_close(&model);
    if (fflush(stdout) != 0 || ferror(stdout))
        fail("cannot write the output");
    return EXIT_SUCCESS;
}
