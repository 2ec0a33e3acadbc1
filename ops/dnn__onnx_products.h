/* dnn__onnx_products.h: convolutions, matrix products and recurrent layers, and quantisation. It is
 * a private part of dnn_onnx.h.
 *
 * Offers: dnn__onnx_quantize, dnn__onnx_dequantize, dnn__onnx_quantize_dynamic, dnn__onnx_conv,
 * dnn__onnx_conv_integer, dnn__onnx_qlinear_conv, dnn__onnx_matmul, dnn__onnx_matmul_integer,
 * dnn__onnx_qlinear_matmul, dnn__onnx_gemm, dnn__onnx_matmul_n_bits, dnn__onnx_stft, dnn__onnx_rnn.
 *
 * MIT licence; see LICENSE. */
#include "dnn__onnx_images.h"

#if defined(DNN__ONNX_IMPLEMENTED) && !defined(DNN__ONNX_PRODUCTS_IMPLEMENTED)
#define DNN__ONNX_PRODUCTS_IMPLEMENTED

/* ---- Quantisation ---------------------------------------------------------------------------- */

/* Fills in a scaling, if the scales and zero points are constants that one can hold. */
static inline bool dnn__onnx_scaling(const dnn__onnx_call *c, dnn_tensor *scales,
                                     dnn_tensor *zero_points, size_t length, dnn_scaling *scaling) {
    const size_t count = dnn__onnx_count(c, scales);
    if (!dnn__onnx_info(c, scales).constant || (count != 1 && count != length) ||
        (zero_points &&
         (!dnn__onnx_info(c, zero_points).constant || dnn__onnx_count(c, zero_points) != count)))
        return false;
    const dnn_type zero_type = dnn__onnx_type_of(c, zero_points);
    const float *values =
        (const float *)dnn_graph_value(c->graph, dnn_graph_convert(c->graph, DNN_F32, scales));
    const void *zeros = zero_points && !dnn__type_is_float(zero_type)
                            ? dnn_graph_value(c->graph, zero_points)
                            : NULL;
    bool zeros_differ = false;
    for (size_t i = 0; values && i < count; i++) {
        if (!dnn__is_normal_float(values[i]) || values[i] < 0)
            return false;
        zeros_differ = zeros_differ || (zeros && dnn__load_integer(zero_type, zeros, i) !=
                                                     dnn__load_integer(zero_type, zeros, 0));
    }
    if (!values || !count)
        return false;
    scaling->scale = count == 1 ? *values : 0;
    scaling->scales = count == 1 ? NULL : values;
    if (zeros_differ)
        scaling->zero_points = (const int32_t *)dnn_graph_value(
            c->graph, dnn_graph_convert(c->graph, DNN_S32, zero_points));
    else if (zeros)
        scaling->zero_point = (int32_t)dnn__load_integer(zero_type, zeros, 0);
    return true;
}

/* Converts x to `type`, or if that is f32 from its own, by inputs `first` and `first + 1`. */
static inline dnn_tensor *dnn__onnx_rescaled(const dnn__onnx_call *c, dnn_tensor *x, size_t first,
                                             int64_t axis, dnn_type type) {
    dnn_tensor *scales = dnn__onnx_in(c, first);
    dnn_tensor *zero_points = dnn__onnx_in(c, first + 1);
    const dnn_shape shape = dnn__onnx_shape(c, x);
    const bool by_axis = dnn__onnx_count(c, scales) > 1;
    const size_t along = by_axis ? dnn__onnx_axis(c, axis, shape.rank) : 0;
    dnn_scaling scaling = {0, 0, NULL, NULL, (int)along};
    if (dnn__onnx_int(c, "block_size", 0) || (by_axis && dnn__onnx_shape(c, scales).rank > 1))
        return dnn__onnx_unsupported(c, "scales along more than one axis are not supported");
    if (dnn__onnx_scaling(c, scales, zero_points, shape.dims[along], &scaling))
        return type == DNN_F32 ? dnn_graph_dequantize(c->graph, &scaling, x)
                               : dnn_graph_quantize(c->graph, type, &scaling, x);
    dnn_tensor *terms[] = {scales, zero_points ? zero_points : dnn__onnx_number(c, 0, scales)};
    const dnn_shape scalar = {0, {0}};
    for (size_t i = 0; i < 2; i++) {
        terms[i] = dnn_graph_convert(c->graph, DNN_F32, terms[i]);
        terms[i] = by_axis ? dnn__onnx_along(c, terms[i], along, shape.rank)
                           : dnn__onnx_reshaped(c, scalar, terms[i]);
    }
    x = dnn_graph_convert(c->graph, DNN_F32, x);
    if (type == DNN_F32)
        return dnn__onnx_op(c, DNN_BINARY_MUL, dnn__onnx_op(c, DNN_BINARY_SUB, x, terms[1]),
                            terms[0]);
    x = dnn__onnx_map(c, dnn_post_round(), dnn__onnx_op(c, DNN_BINARY_DIV, x, terms[0]));
    return dnn_graph_cast(c->graph, type, dnn__onnx_op(c, DNN_BINARY_ADD, x, terms[1]));
}

/* To the type of the zero point, which is input `first + 1`. */
static inline dnn_tensor *dnn__onnx_quantized(const dnn__onnx_call *c, dnn_tensor *x,
                                              size_t first) {
    const dnn_tensor *zero_point = dnn__onnx_in(c, first + 1);
    const dnn_type type = zero_point ? dnn__onnx_type_of(c, zero_point)
                                     : dnn__onnx_type_named(c, "output_dtype", DNN_U8);
    if (!dnn__type_is_byte(type))
        return dnn__onnx_unsupported(c, "it quantises only to int8 and uint8");
    return dnn__onnx_rescaled(c, x, first, dnn__onnx_int(c, "axis", 1), type);
}

static inline dnn_tensor *dnn__onnx_quantize(dnn__onnx_call *c) {
    return dnn__onnx_quantized(c, dnn__onnx_in(c, 0), 1);
}

static inline dnn_tensor *dnn__onnx_dequantize(dnn__onnx_call *c) {
    const dnn_type type =
        dnn__onnx_type_named(c, "output_dtype", dnn__onnx_type_of(c, dnn__onnx_in(c, 1)));
    return dnn_graph_convert(
        c->graph, type,
        dnn__onnx_rescaled(c, dnn__onnx_in(c, 0), 1, dnn__onnx_int(c, "axis", 1), DNN_F32));
}

static inline dnn_tensor *dnn__onnx_quantize_dynamic(dnn__onnx_call *c) {
    dnn_tensor *scale;
    dnn_tensor *zero_point;
    dnn_tensor *y = dnn_graph_quantize_dynamic(c->graph, dnn__onnx_in(c, 0), &scale, &zero_point);
    dnn__onnx_out(c, 1, scale);
    dnn__onnx_out(c, 2, zero_point);
    return y;
}

/* The operands of a product of integers, as the graph takes them. */
typedef struct dnn__onnx_integers {
    dnn_tensor *weights, *x_zero_point, *weight_zero_points;
} dnn__onnx_integers;

/* Input i in s32, plus `shift`. Equal constants become one, which kernels subtract for less. */
static inline dnn_tensor *dnn__onnx_zero_points(const dnn__onnx_call *c, size_t i, int32_t shift) {
    const dnn_shape scalar = {0, {0}};
    dnn_tensor *given = dnn__onnx_in(c, i);
    const dnn_tensor_info info = dnn__onnx_info(c, given);
    const size_t count = dnn__onnx_count(c, given);
    const uint8_t *data = info.constant && count && dnn__type_is_byte(info.type)
                              ? (const uint8_t *)dnn_graph_value(c->graph, given)
                              : NULL;
    if (!given || (data && !memcmp(data, data + 1, count - 1))) {
        const int32_t value = shift + (data ? (int32_t)dnn__load_integer(info.type, data, 0) : 0);
        return dnn_graph_literal(c->graph, DNN_S32, scalar, &value);
    }
    if (i == 2) /* of x */
        return given;
    given = dnn_graph_convert(c->graph, DNN_S32, given);
    return shift ? dnn__onnx_op_number(c, DNN_BINARY_ADD, given, (float)shift) : given;
}

/* u8 weights become s8 ones, with zero points that are 128 less. */
static inline dnn__onnx_integers dnn__onnx_integers_of(const dnn__onnx_call *c,
                                                       dnn_tensor *weights) {
    const dnn_scaling less_128 = {1, -128, NULL, NULL, 0};
    const bool is_unsigned = dnn__onnx_type_of(c, weights) == DNN_U8;
    dnn__onnx_integers operands;
    operands.weights =
        is_unsigned ? dnn_graph_quantize(c->graph, DNN_S8, &less_128, weights) : weights;
    operands.x_zero_point = dnn__onnx_zero_points(c, 2, 0);
    operands.weight_zero_points = dnn__onnx_zero_points(c, 3, is_unsigned ? -128 : 0);
    return operands;
}

/* ---- Convolutions ---------------------------------------------------------------------------- */

static inline dnn_conv_desc dnn__onnx_conv_desc(const dnn__onnx_call *c, const dnn_tensor *weights,
                                                bool transposed) {
    const dnn__onnx_window window = dnn__onnx_window_of(c, weights, transposed);
    dnn_conv_desc desc;
    memset(&desc, 0, sizeof desc);
    desc.groups = dnn__onnx_size(c, dnn__onnx_int(c, "group", 1));
    desc.transposed = transposed;
    desc.x_format = desc.y_format = DNN_CHANNELS_FIRST;
    memcpy(desc.stride, window.stride, sizeof desc.stride);
    memcpy(desc.dilation, window.dilation, sizeof desc.dilation);
    memcpy(desc.output_padding, window.output_padding, sizeof desc.output_padding);
    memcpy(desc.pad_begin, window.begin, sizeof desc.pad_begin);
    memcpy(desc.pad_end, window.end, sizeof desc.pad_end);
    return desc;
}

/* The variant is 1 for ConvTranspose. */
static inline dnn_tensor *dnn__onnx_conv(dnn__onnx_call *c) {
    const dnn_conv_desc desc = dnn__onnx_conv_desc(c, dnn__onnx_in(c, 1), c->node->op->variant);
    return dnn_graph_conv(c->graph, &desc, dnn__onnx_in(c, 0), dnn__onnx_in(c, 1),
                          dnn__onnx_in(c, 2));
}

static inline dnn_tensor *dnn__onnx_conv_integer(dnn__onnx_call *c) {
    const dnn_conv_desc desc = dnn__onnx_conv_desc(c, dnn__onnx_in(c, 1), false);
    const dnn__onnx_integers operands = dnn__onnx_integers_of(c, dnn__onnx_in(c, 1));
    return dnn_graph_integer_conv(c->graph, &desc, dnn__onnx_in(c, 0), operands.x_zero_point,
                                  operands.weights, operands.weight_zero_points);
}

/* The graph turns this back into one call from bytes to bytes. */
static inline dnn_tensor *dnn__onnx_qlinear_conv(dnn__onnx_call *c) {
    const dnn_conv_desc desc = dnn__onnx_conv_desc(c, dnn__onnx_in(c, 3), false);
    dnn_tensor *x = dnn__onnx_rescaled(c, dnn__onnx_in(c, 0), 1, 1, DNN_F32);
    dnn_tensor *weights = dnn__onnx_rescaled(c, dnn__onnx_in(c, 3), 4, 0, DNN_F32);
    dnn_tensor *bias = dnn__onnx_in(c, 8);
    if (bias) {
        dnn_tensor *scales =
            dnn__onnx_op(c, DNN_BINARY_MUL, dnn__onnx_in(c, 1), dnn__onnx_in(c, 4));
        bias = dnn__onnx_op(c, DNN_BINARY_MUL, dnn_graph_convert(c->graph, DNN_F32, bias), scales);
    }
    return dnn__onnx_quantized(c, dnn_graph_conv(c->graph, &desc, x, weights, bias), 6);
}

/* ---- Matrix products ------------------------------------------------------------------------- */

/* As NumPy's matmul: a vector is a matrix of one row, or one column, which the result lacks. */
static inline dnn_tensor *dnn__onnx_product(const dnn__onnx_call *c, dnn_tensor *a, dnn_tensor *b,
                                            const dnn__onnx_integers *integers) {
    const bool is_row = dnn__onnx_shape(c, a).rank == 1;
    const bool is_column = dnn__onnx_shape(c, b).rank == 1;
    const dnn_shape row = {2, {1, dnn__onnx_count(c, a)}};
    a = is_row ? dnn_graph_reshape(c->graph, row, a) : a;
    b = is_column ? dnn__onnx_along(c, b, 0, 2) : b;
    dnn_tensor *y = integers ? dnn_graph_integer_matmul(c->graph, NULL, a, integers->x_zero_point,
                                                        b, integers->weight_zero_points)
                             : dnn_graph_matmul(c->graph, NULL, a, b, NULL);
    const dnn_shape shape = dnn__onnx_shape(c, y);
    if (shape.rank < 2)
        return NULL;
    return dnn__onnx_reshaped(
        c, dnn__onnx_without_axes(&shape, (is_row + 2U * is_column) << (shape.rank - 2)), y);
}

static inline dnn_tensor *dnn__onnx_matmul(dnn__onnx_call *c) {
    return dnn__onnx_product(c, dnn__onnx_in(c, 0), dnn__onnx_in(c, 1), NULL);
}

static inline dnn_tensor *dnn__onnx_matmul_integer(dnn__onnx_call *c) {
    const dnn__onnx_integers operands = dnn__onnx_integers_of(c, dnn__onnx_in(c, 1));
    return dnn__onnx_product(c, dnn__onnx_in(c, 0), operands.weights, &operands);
}

static inline dnn_tensor *dnn__onnx_qlinear_matmul(dnn__onnx_call *c) {
    dnn_tensor *a = dnn__onnx_rescaled(c, dnn__onnx_in(c, 0), 1, -2, DNN_F32);
    dnn_tensor *b = dnn__onnx_rescaled(c, dnn__onnx_in(c, 3), 4, -1, DNN_F32);
    if (dnn__onnx_count(c, dnn__onnx_in(c, 6)) > 1)
        return dnn__onnx_unsupported(c, "its result must have one scale");
    return dnn__onnx_quantized(c, dnn__onnx_product(c, a, b, NULL), 6);
}

static inline dnn_tensor *dnn__onnx_gemm(dnn__onnx_call *c) {
    const float alpha = dnn__onnx_float(c, "alpha", 1);
    const float beta = dnn__onnx_float(c, "beta", 1);
    dnn_tensor *term = dnn__is_zero_float(beta) ? NULL : dnn__onnx_in(c, 2);
    dnn_gemm_desc desc;
    memset(&desc, 0, sizeof desc);
    desc.trans_a = dnn__onnx_int(c, "transA", 0) ? DNN_TRANS : DNN_NO_TRANS;
    desc.trans_b = dnn__onnx_int(c, "transB", 0) ? DNN_TRANS : DNN_NO_TRANS;
    dnn_tensor *y = dnn_graph_matmul(c->graph, &desc, dnn__onnx_in(c, 0), dnn__onnx_in(c, 1), NULL);
    y = alpha == 1 ? y : dnn__onnx_map(c, dnn_post_scale(alpha), y);
    if (!term)
        return y;
    return dnn__onnx_op(c, DNN_BINARY_ADD, y,
                        beta == 1 ? term : dnn__onnx_map(c, dnn_post_scale(beta), term));
}

/* Zero points of four bits lie two to a byte, and each row starts a new one. */
static inline dnn_tensor *dnn__onnx_unpacked_nibbles(const dnn__onnx_call *c, dnn_tensor *packed,
                                                     size_t rows, size_t groups) {
    const dnn_shape bytes = {3, {rows, dnn__divide_up(groups, 2), 1}};
    const dnn_shape nibbles = {2, {rows, 2 * bytes.dims[1]}};
    packed = dnn_graph_reshape(c->graph, bytes, packed);
    dnn_tensor *high =
        dnn_graph_math(c->graph, DNN_MATH_SHIFT_RIGHT, packed, dnn__onnx_number(c, 4, packed));
    dnn_tensor *const halves[] = {
        dnn_graph_math(c->graph, DNN_MATH_AND, packed, dnn__onnx_number(c, 15, packed)), high};
    return dnn_graph_slice(
        c->graph, 1, 0, groups, 1,
        dnn_graph_reshape(c->graph, nibbles, dnn_graph_concat(c->graph, 2, 2, halves)));
}

/* ONNX Runtime's product with weights of 4 or 8 bits. Its rows of codes are whole groups. */
static inline dnn_tensor *dnn__onnx_matmul_n_bits(dnn__onnx_call *c) {
    const int64_t bits = dnn__onnx_int(c, "bits", 4);
    const size_t n = dnn__onnx_size(c, dnn__onnx_int(c, "N", 0));
    const size_t k = dnn__onnx_size(c, dnn__onnx_int(c, "K", 0));
    dnn_tensor *zero_points = dnn__onnx_in(c, 3);
    dnn_qgemm_desc desc;
    memset(&desc, 0, sizeof desc);
    desc.group = dnn__onnx_size(c, dnn__onnx_int(c, "block_size", 0));
    desc.b_type = bits == 4 ? DNN_U4 : DNN_U8;
    if ((bits != 4 && bits != 8) || !desc.group ||
        (desc.group != 32 && desc.group != 64 && desc.group % 128) || dnn__onnx_in(c, 4) ||
        (zero_points && dnn__onnx_type_of(c, zero_points) != DNN_U8))
        return dnn__onnx_unsupported(
            c, "it takes 4 or 8 bits, blocks of 32 or more, integer zero points and no g_idx");
    const dnn_shape rows = {2, {n, DNN_GRAPH_INFER}};
    dnn_tensor *codes = dnn_graph_reshape(c->graph, rows, dnn__onnx_in(c, 1));
    if (k % desc.group)
        codes = dnn_graph_slice(c->graph, 1, 0, bits == 4 ? dnn__divide_up(k, 2) : k, 1, codes);
    if (zero_points && bits == 4)
        zero_points = dnn__onnx_unpacked_nibbles(c, zero_points, n, dnn__divide_up(k, desc.group));
    dnn_tensor *a = dnn_graph_convert(c->graph, DNN_F32, dnn__onnx_in(c, 0));
    dnn_tensor *scales = dnn__onnx_in(c, 2);
    if (dnn__onnx_type_of(c, scales) != DNN_F16)
        scales = dnn_graph_convert(c->graph, DNN_F32, scales);
    dnn_tensor *y = dnn_graph_qmatmul(c->graph, &desc, a, codes, scales, zero_points);
    y = dnn__onnx_in(c, 5) ? dnn__onnx_op(c, DNN_BINARY_ADD, y, dnn__onnx_in(c, 5)) : y;
    return dnn_graph_convert(c->graph, dnn__onnx_type_of(c, dnn__onnx_in(c, 0)), y);
}

/* ---- The short-time Fourier transform -------------------------------------------------------- */

/* [bins, 2, length]: the real and imaginary parts of e^(-2 pi i k n / length). Each is a sine,
 * whose phase is folded to within a quarter turn in whole numbers, so that zeros are exact. A
 * quarter turn is `length`. */
static inline dnn_tensor *dnn__onnx_fourier_basis(const dnn__onnx_call *c, size_t bins,
                                                  size_t length) {
    const float quarter = (float)length;
    dnn_tensor *k = dnn__onnx_along(c, dnn__onnx_steps(c, bins, 0, 1), 0, 3);
    dnn_tensor *part = dnn__onnx_along(c, dnn__onnx_steps(c, 2, 0, (int64_t)length), 1, 3);
    dnn_tensor *phase = dnn__onnx_op(c, DNN_BINARY_MUL, k, dnn__onnx_steps(c, length, 0, 4));
    phase = dnn__onnx_op(c, DNN_BINARY_ADD, phase, part);
    phase = dnn_graph_math(c->graph, DNN_MATH_MOD, phase, dnn__onnx_number(c, 4 * quarter, phase));
    phase = dnn_graph_convert(c->graph, DNN_F32, phase);
    phase = dnn__onnx_map(c, dnn_post_abs(),
                          dnn__onnx_op_number(c, DNN_BINARY_SUB, phase, 2 * quarter));
    phase = dnn__onnx_op_number(c, DNN_BINARY_SUB, phase, quarter);
    return dnn__onnx_map(c, dnn_post_trigonometry(DNN_SIN),
                         dnn__onnx_map(c, dnn_post_scale(1.57079633F / quarter), phase));
}

/* A strided convolution, whose filters are that basis under the window. */
static inline dnn_tensor *dnn__onnx_stft(dnn__onnx_call *c) {
    const double step = dnn__onnx_scalar_in(c, 1, 0);
    const double frame = dnn__onnx_scalar_in(c, 3, (double)dnn__onnx_count(c, dnn__onnx_in(c, 2)));
    dnn_tensor *signal = dnn__onnx_in(c, 0);
    dnn_tensor *window = dnn__onnx_in(c, 2);
    const dnn_shape x = dnn__onnx_shape(c, signal);
    if (x.rank < 2 || x.rank > 3 || (x.rank == 3 && x.dims[2] != 1) ||
        !(frame >= 1 && frame <= DNN_ONNX_MAX_FRAME))
        return dnn__onnx_unsupported(
            c, "it takes a real signal, in frames of 1 to DNN_ONNX_MAX_FRAME");
    const size_t length = (size_t)frame;
    if (!(step >= 1 && step <= INT32_MAX) || (window && dnn__onnx_count(c, window) != length))
        return dnn__onnx_invalid(c, "it needs a positive step, and a window as long as a frame");
    const size_t bins = dnn__onnx_int(c, "onesided", 1) ? length / 2 + 1 : length;
    dnn_tensor *filters = dnn__onnx_fourier_basis(c, bins, length);
    if (window)
        filters =
            dnn__onnx_op(c, DNN_BINARY_MUL, filters,
                         dnn_graph_convert(c->graph, DNN_F32, dnn__onnx_along(c, window, 0, 1)));
    dnn_conv_desc desc;
    memset(&desc, 0, sizeof desc);
    desc.stride[0] = (size_t)step;
    const dnn_shape samples = {3, {x.dims[0], x.dims[1], 1}};
    const dnn_shape taps = {3, {2 * bins, 1, length}};
    dnn_tensor *wide = dnn_graph_convert(c->graph, DNN_F32, dnn__onnx_reshaped(c, samples, signal));
    dnn_tensor *y =
        dnn_graph_conv(c->graph, &desc, wide, dnn__onnx_reshaped(c, taps, filters), NULL);
    const dnn_shape spectra = {4, {x.dims[0], dnn__onnx_shape(c, y).dims[1], bins, 2}};
    return dnn_graph_convert(c->graph, dnn__onnx_type_of(c, signal),
                             dnn__onnx_reshaped(c, spectra, y));
}

/* ---- Recurrent layers. The variant is the cell ----------------------------------------------- */

/* Whether the activations are these, for each direction. A node that names none has `usual` ones.
 */
static inline bool dnn__onnx_activations_are(const dnn__onnx_call *c, const char *const *names,
                                             size_t count, bool usual) {
    size_t i = 0;
    for (dnn__wire name = dnn__wire_over(dnn__onnx_attribute(c, "activations"));
         dnn__wire_find(&name, 9); i++)
        if (!dnn__onnx_spells(name.bytes, names[i % count]))
            return false;
    return i || usual;
}

/* 0 for one that dnn_rnn lacks. */
static inline int dnn__onnx_cell(const dnn__onnx_call *c) {
    static const char *const gates[] = {"Sigmoid", "Tanh", "Tanh"};
    static const char *const simple[] = {"Tanh", "Relu", "Sigmoid"};
    const int cell = c->node->op->variant;
    if (dnn__onnx_attribute(c, "clip").data || dnn__onnx_int(c, "input_forget", 0))
        return 0;
    for (int i = 0; cell == DNN_RNN_TANH && i < 3; i++)
        if (dnn__onnx_activations_are(c, simple + i, 1, !i))
            return DNN_RNN_TANH + i;
    if (cell == DNN_RNN_TANH ||
        !dnn__onnx_activations_are(c, gates, cell == DNN_RNN_LSTM ? 3 : 2, true))
        return 0;
    return cell == DNN_RNN_GRU && dnn__onnx_int(c, "linear_before_reset", 0) ? DNN_RNN_LBR_GRU
                                                                             : cell;
}

/* With the batch first, the states have it first too. */
static inline dnn_tensor *dnn__onnx_state(const dnn__onnx_call *c, bool batch_major,
                                          dnn_tensor *state) {
    static const size_t order[] = {1, 0, 2};
    return state && batch_major ? dnn_graph_transpose(c->graph, 3, order, state) : state;
}

static inline dnn_tensor *dnn__onnx_rnn(dnn__onnx_call *c) {
    static const char *const directions[] = {"forward", "reverse", "bidirectional", NULL};
    static const size_t directions_second[] = {0, 2, 1, 3};
    if (!dnn__onnx_cell(c))
        return dnn__onnx_unsupported(
            c, "clip, input_forget and other than the usual activations are not supported");
    dnn_rnn_desc desc;
    memset(&desc, 0, sizeof desc);
    desc.cell = (dnn_rnn_cell)dnn__onnx_cell(c);
    desc.direction = (dnn_rnn_direction)dnn__onnx_choice(c, "direction", directions);
    desc.batch_major = dnn__onnx_int(c, "layout", 0);
    desc.weight_order = DNN_RNN_ORDER_ONNX;
    dnn_rnn_tensors tensors = {dnn__onnx_in(c, 0),
                               dnn__onnx_in(c, 1),
                               dnn__onnx_in(c, 2),
                               dnn__onnx_in(c, 3),
                               dnn__onnx_in(c, 7),
                               NULL,
                               NULL,
                               dnn__onnx_in(c, 4)};
    tensors.h = dnn__onnx_state(c, desc.batch_major, dnn__onnx_in(c, 5));
    tensors.c = dnn__onnx_state(c, desc.batch_major, dnn__onnx_in(c, 6));
    dnn_tensor *h_out;
    dnn_tensor *c_out;
    dnn_tensor *y = dnn_graph_rnn(c->graph, &desc, &tensors, &h_out, &c_out);
    dnn__onnx_out(c, 1, dnn__onnx_state(c, desc.batch_major, h_out));
    dnn__onnx_out(c, 2, dnn__onnx_state(c, desc.batch_major, c_out));
    const dnn_shape joined = dnn__onnx_shape(c, y);
    const size_t count = desc.direction == DNN_RNN_BOTH_CONCAT ? 2 : 1;
    const dnn_shape split = {4, {joined.dims[0], joined.dims[1], count, joined.dims[2] / count}};
    y = dnn_graph_reshape(c->graph, split, y);
    return desc.batch_major ? y : dnn_graph_transpose(c->graph, 4, directions_second, y);
}

#endif
