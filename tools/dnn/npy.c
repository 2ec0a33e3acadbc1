/* NumPy's .npy files, in versions 1 to 3, for a little-endian CPU. */
#include "command.h"

#include <float.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

static const char magic[6] = {(char)0x93, 'N', 'U', 'M', 'P', 'Y'};

enum { MOST_HEADER_BYTES = 10000 }; /* NumPy's own limit */

size_t element_count(const dnn_shape *shape) {
    size_t count = 1;
    for (size_t i = 0; i < shape->rank; i++) {
        if (shape->dims[i] && count > DNN_ONNX_MAX_ELEMENTS / shape->dims[i])
            fail("an array has more than %u elements", DNN_ONNX_MAX_ELEMENTS);
        count *= shape->dims[i];
    }
    return count;
}

/* ---- Reading --------------------------------------------------------------------------------- */

/* How each type is written. */
static const char *const types[] = {
    [DNN_F32] = "<f4", [DNN_BF16] = "<f4", [DNN_F16] = "<f2", [DNN_S32] = "<i4",
    [DNN_S8] = "|i1",  [DNN_U8] = "|u1",   [DNN_S64] = "<i8", [DNN_BOOL] = "|b1"};

typedef struct npy_file {
    const char *path;
    bool big_endian, fortran_order;
    char kind; /* f, i, u or b */
    size_t element_size;
    dnn_shape shape;
    const unsigned char *data;
} npy_file;

/* The header is a Python dictionary. This is the text from a key's value on. */
static const char *value_of(const npy_file *file, const char *header, const char *key) {
    const char *found = strstr(header, key);
    found = found ? strchr(found, ':') : NULL;
    if (!found)
        fail("%s: the header lacks %s", file->path, key);
    return found + 1 + strspn(found + 1, " ");
}

static void parse_type(npy_file *file, const char *text) {
    if (strlen(text) < 5 || !strchr("'\"", text[0]) || text[4] != text[0] ||
        !strchr("<>|=", text[1]) || !strchr("fiub", text[2]) ||
        !strchr(text[2] == 'f' ? "248" : "1248", text[3]))
        fail("%s: the elements are not plain floats, integers or booleans", file->path);
    file->big_endian = text[1] == '>';
    file->kind = text[2];
    file->element_size = (size_t)(text[3] - '0');
}

static void parse_shape(npy_file *file, const char *text) {
    if (*text++ != '(')
        fail("%s: the header's shape is damaged", file->path);
    while (*text != ')') {
        char *end;
        const unsigned long long size = strtoull(text, &end, 10);
        if (end == text || size > DNN_ONNX_MAX_ELEMENTS)
            fail("%s: the header's shape is damaged, or too large", file->path);
        if (file->shape.rank == DNN_MAX_RANK)
            fail("%s: the array has more than %d axes", file->path, DNN_MAX_RANK);
        file->shape.dims[file->shape.rank++] = (size_t)size;
        text = end + strspn(end, "L, "); /* Python 2 marks long integers */
    }
}

static npy_file open_npy(const char *path) {
    npy_file file = {.path = path};
    size_t size;
    const unsigned char *bytes = map_file(path, &size);
    if (size >= 2 && !memcmp(bytes, "PK", 2))
        fail("%s: this is a zip archive, such as .npz; save one array with numpy.save", path);
    if (size < 12 || memcmp(bytes, magic, sizeof magic) != 0)
        fail("%s: not a .npy file", path);
    if (bytes[6] < 1 || bytes[6] > 3)
        fail("%s: version %d of .npy is not supported", path, bytes[6]);
    const size_t start = bytes[6] == 1 ? 10 : 12;
    uint32_t length = 0;
    memcpy(&length, bytes + 8, start - 8);
    if (length > MOST_HEADER_BYTES || length > size - start)
        fail("%s: the header is cut short, or too long", path);
    char header[MOST_HEADER_BYTES + 1] = {0};
    memcpy(header, bytes + start, length);
    parse_type(&file, value_of(&file, header, "descr"));
    parse_shape(&file, value_of(&file, header, "shape"));
    file.fortran_order = *value_of(&file, header, "fortran_order") == 'T';
    file.data = bytes + start + length;
    const uint64_t needed = (uint64_t)element_count(&file.shape) * file.element_size;
    if (needed != size - start - length)
        fail("%s: the file %s", path,
             needed > size - start - length ? "is cut short" : "holds more than its one array");
    return file;
}

/* The bits of element i in C's order. */
static uint64_t bits_at(const npy_file *file, size_t i) {
    size_t at = file->fortran_order ? 0 : i;
    for (size_t axis = file->shape.rank; file->fortran_order && axis--; i /= file->shape.dims[axis])
        at = at * file->shape.dims[axis] + i % file->shape.dims[axis];
    const unsigned char *element = file->data + at * file->element_size;
    uint64_t bits = 0;
    for (size_t j = 0; j < file->element_size; j++)
        bits = bits << 8 | element[file->big_endian ? j : file->element_size - 1 - j];
    return bits;
}

static int64_t integer_at(const npy_file *file, size_t i) {
    const uint64_t bits = bits_at(file, i);
    uint64_t sign = file->kind == 'i' ? 128 : 0;
    for (size_t j = 1; j < file->element_size; j++)
        sign <<= 8;
    if (!sign && bits > INT64_MAX)
        fail("%s: element %zu is too large for the model's input", file->path, i);
    return (int64_t)((bits ^ sign) - sign);
}

static float float_at(const npy_file *file, size_t i) {
    if (file->kind != 'f')
        return (float)integer_at(file, i);
    const uint64_t bits = bits_at(file, i);
    const dnn_f16 half = (dnn_f16)bits;
    float single;
    double wide;
    memcpy(&single, &bits, sizeof single);
    memcpy(&wide, &bits, sizeof wide);
    if (file->element_size == 2)
        dnn_f32_from_f16(&single, &half, 1);
    if (file->element_size < 8)
        return single;
    if (isfinite(wide) && fabs(wide) > (double)FLT_MAX)
        fail("%s: element %zu is too large for f32", file->path, i);
    return (float)wide;
}

static void convert_integer(const npy_file *file, size_t i, dnn_type type, char *to) {
    const int64_t value = integer_at(file, i);
    const size_t size = dnn_type_size(type);
    const bool is_signed = type != DNN_U8 && type != DNN_BOOL;
    const int64_t greatest =
        type == DNN_BOOL ? 1 : (int64_t)(UINT64_MAX >> (64 - 8 * size + is_signed));
    if (value > greatest || value < (is_signed ? -greatest - 1 : 0))
        fail("%s: element %zu, which is %lld, does not fit %s", file->path, i, (long long)value,
             dnn_type_name(type));
    memcpy(to + i * size, &value, size);
}

/* Whether the model can read the elements where they lie. Booleans are always checked. */
static bool is_ready(const npy_file *file, dnn_type type) {
    return type != DNN_BF16 && type != DNN_BOOL && file->kind == types[type][1] &&
           file->element_size == dnn_type_size(type) && !file->big_endian && !file->fortran_order &&
           (uintptr_t)file->data % file->element_size == 0;
}

dnn_array read_npy(const char *path, dnn_type type) {
    const npy_file file = open_npy(path);
    const size_t count = element_count(&file.shape);
    const bool is_float = type == DNN_F32 || type == DNN_F16 || type == DNN_BF16;
    if (file.kind == 'f' && !is_float)
        fail("%s: it holds floats, and the model's input is %s", path, dnn_type_name(type));
    if (is_ready(&file, type))
        return (dnn_array){type, file.shape, file.data};
    void *data = allocate(count, dnn_type_size(type));
    for (size_t i = 0; i < count; i++) {
        const float value = is_float ? float_at(&file, i) : 0;
        if (type == DNN_F32)
            ((float *)data)[i] = value;
        else if (is_float)
            (type == DNN_F16 ? dnn_f16_from_f32 : dnn_bf16_from_f32)((uint16_t *)data + i, &value,
                                                                     1);
        else
            convert_integer(&file, i, type, data);
    }
    return (dnn_array){type, file.shape, data};
}

/* ---- Writing --------------------------------------------------------------------------------- */

void write_npy(const char *path, const dnn_array *array) {
    const size_t count = element_count(&array->shape);
    char header[256]; /* with what comes before it, a multiple of 64 bytes */
    size_t length =
        (size_t)snprintf(header, sizeof header,
                         "{'descr': '%s', 'fortran_order': False, 'shape': (", types[array->type]);
    for (size_t i = 0; i < array->shape.rank; i++)
        length +=
            (size_t)snprintf(header + length, sizeof header - length, "%zu,", array->shape.dims[i]);
    const int padded = (int)sizeof header - 10;
    FILE *file = begin_file(path);
    fwrite(magic, 1, sizeof magic, file);
    fprintf(file, "%c%c%c%c%s%-*s\n", 1, 0, padded, 0, header, padded - 1 - (int)length, ")}");
    for (size_t i = 0; array->type == DNN_BF16 && i < count; i++) {
        float wide;
        dnn_f32_from_bf16(&wide, (const dnn_bf16 *)array->data + i, 1);
        fwrite(&wide, sizeof wide, 1, file);
    }
    if (array->type != DNN_BF16)
        fwrite(array->data, dnn_type_size(array->type), count, file);
    finish_file(file, path);
}
