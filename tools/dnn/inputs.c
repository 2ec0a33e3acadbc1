/* The model's inputs: from files, or made up from their shapes. */
#include "command.h"

#include <ctype.h>
#include <stdlib.h>
#include <string.h>

/* A name may itself hold "=", so the longest that fits is taken. */
static size_t input_named_in(const dnn_onnx *onnx, const char *option) {
    size_t found = SIZE_MAX;
    size_t longest = 0;
    for (size_t i = 0; dnn_onnx_input(onnx, i); i++) {
        const char *name = dnn_onnx_input(onnx, i)->name;
        const size_t length = strlen(name);
        if (length >= longest && !strncmp(option, name, length) && option[length] == '=') {
            found = i;
            longest = length;
        }
    }
    if (found == SIZE_MAX)
        fail("%s: it does not start with the name of an input and \"=\"; dnn inspect lists them",
             option);
    return found;
}

static dnn_shape parse_shape(const char *text) {
    dnn_shape shape = {0};
    for (const char *at = text; *at;) {
        char *end;
        const unsigned long long size = strtoull(at, &end, 10);
        if (!isdigit((unsigned char)*at) || size > DNN_ONNX_MAX_ELEMENTS ||
            shape.rank == DNN_MAX_RANK || (*end && (*end != 'x' || !end[1])))
            fail("%s: not a shape such as 1x128", text);
        shape.dims[shape.rank++] = (size_t)size;
        at = *end ? end + 1 : end;
    }
    return shape;
}

dnn_array *given_inputs(const dnn_onnx *onnx, const input_option *options, size_t count) {
    size_t input_count = 0;
    while (dnn_onnx_input(onnx, input_count))
        input_count++;
    dnn_array *inputs = allocate(input_count, sizeof *inputs);
    for (size_t i = 0; i < count; i++) {
        const size_t index = input_named_in(onnx, options[i].text);
        const dnn_onnx_port *port = dnn_onnx_input(onnx, index);
        const char *value = options[i].text + strlen(port->name) + 1;
        if (inputs[index].type)
            fail("%s: that input is given twice", options[i].text);
        inputs[index] = options[i].is_shape ? (dnn_array){port->type, parse_shape(value), NULL}
                                            : read_npy(value, port->type);
    }
    return inputs;
}

/* The size that a given input has for a symbol. Failing that, a batch is 1. */
static size_t implied_size(const dnn_onnx *onnx, const dnn_array *inputs, const char *symbol,
                           size_t axis) {
    for (size_t i = 0; *symbol && dnn_onnx_input(onnx, i); i++)
        for (size_t j = 0; inputs[i].type && j < inputs[i].shape.rank; j++)
            if (!strcmp(dnn_onnx_input(onnx, i)->symbols[j], symbol))
                return inputs[i].shape.dims[j];
    return axis ? DNN_ONNX_ANY_SIZE : 1;
}

/* Floats are from 0 to 1, and bytes random. Other integers are 1, which is a valid token, mask and
 * length. */
static const void *seeded_data(const dnn_array *array) {
    const size_t count = element_count(&array->shape);
    const size_t size = dnn_type_size(array->type);
    unsigned char *data = allocate(count, size);
    uint32_t state = 1;
    for (size_t i = 0; i < count; i++) {
        state = state * 1664525 + 1013904223;
        const float value = (float)(state >> 8) / 16777216;
        if (array->type == DNN_F32)
            memcpy(data + i * size, &value, size);
        else if (size == 2)
            (array->type == DNN_F16 ? dnn_f16_from_f32
                                    : dnn_bf16_from_f32)((uint16_t *)(void *)data + i, &value, 1);
        else
            data[i * size] =
                array->type == DNN_S8 || array->type == DNN_U8 ? (unsigned char)(state >> 24) : 1;
    }
    return data;
}

const char *complete_inputs(const dnn_onnx *onnx, dnn_array *inputs) {
    for (size_t i = 0; dnn_onnx_input(onnx, i); i++) {
        const dnn_onnx_port *port = dnn_onnx_input(onnx, i);
        if (!inputs[i].type) {
            dnn_shape shape = port->shape;
            bool open = !port->has_shape;
            for (size_t j = 0; j < shape.rank; j++) {
                if (shape.dims[j] == DNN_ONNX_ANY_SIZE)
                    shape.dims[j] = implied_size(onnx, inputs, port->symbols[j], j);
                open = open || shape.dims[j] == DNN_ONNX_ANY_SIZE;
            }
            if (open)
                return port->name;
            inputs[i] = (dnn_array){port->type, shape, NULL};
        }
        if (!inputs[i].data)
            inputs[i].data = seeded_data(&inputs[i]);
    }
    return NULL;
}
