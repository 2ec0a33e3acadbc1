#include "support/onnx_case.h"
#include "support/expect.h"
#include "support/system.h"
#include <stdio.h>

#define DATA "/usr/share/libonnx-testdata/data"

/* Field numbers of onnx.proto. */
enum { MODEL_GRAPH = 7, MODEL_OPSET = 8, OPSET_VERSION = 2 };
enum { GRAPH_NODE = 1, GRAPH_INITIALIZER = 5 };
enum { NODE_INPUT = 1, NODE_OUTPUT = 2, NODE_OP_TYPE = 4, NODE_ATTRIBUTE = 5 };
enum { ATTRIBUTE_NAME = 1, ATTRIBUTE_FLOAT, ATTRIBUTE_INT, ATTRIBUTE_TEXT, ATTRIBUTE_INTS = 8 };
enum { TENSOR_DIMS = 1, TENSOR_TYPE = 2, TENSOR_NAME = 8, TENSOR_RAW_DATA = 9 };

enum { PATH_BYTES = 256 };

typedef struct field {
    uint64_t integer;
    wire bytes;
} field;

static size_t length_of(wire w) { return (size_t)(w.end - w.at); }

static bool same_text(wire x, wire y) {
    return x.at && y.at && length_of(x) == length_of(y) && same_bytes(x.at, y.at, length_of(x));
}

static wire text_of(const char *text) {
    return (wire){(const unsigned char *)text, (const unsigned char *)text + strlen(text)};
}

static uint64_t read_varint(wire *w) {
    uint64_t value = 0;
    for (unsigned shift = 0;; shift += 7) {
        EXPECT(w->at < w->end && shift < 64);
        value |= (uint64_t)(*w->at & 127) << shift;
        if (*w->at++ < 128)
            return value;
    }
}

/* Moves on past the next field with this number. */
static bool next_field(wire *message, uint64_t number, field *f) {
    enum { VARINT = 0, FIXED_64 = 1, DELIMITED = 2, FIXED_32 = 5 };
    while (message->at != message->end) {
        uint64_t key = read_varint(message);
        uint64_t form = key % 8;
        EXPECT(form <= DELIMITED || form == FIXED_32);
        f->integer = form == VARINT || form == DELIMITED ? read_varint(message) : 0;
        const uint64_t lengths[] = {[FIXED_64] = 8, [DELIMITED] = f->integer, [FIXED_32] = 4};
        EXPECT(lengths[form] <= length_of(*message));
        f->bytes = (wire){message->at, message->at + lengths[form]};
        message->at = f->bytes.end;
        if (key / 8 == number)
            return true;
    }
    return false;
}

/* All zero if there is none. */
static field first_field(wire message, uint64_t number) {
    field f;
    return next_field(&message, number, &f) ? f : (field){0};
}

static wire named_member(wire message, uint64_t list, uint64_t name_field, wire name) {
    for (field f; next_field(&message, list, &f);)
        if (same_text(first_field(f.bytes, name_field).bytes, name))
            return f.bytes;
    return (wire){0};
}

static size_t read_integers(wire message, uint64_t number, size_t *values, size_t capacity) {
    size_t count = 0;
    for (field f; next_field(&message, number, &f); count++) {
        EXPECT(count < capacity && length_of(f.bytes) == 0);
        values[count] = (size_t)f.integer;
    }
    return count;
}

static wire attribute(const onnx_case *c, const char *name) {
    return named_member(c->node, NODE_ATTRIBUTE, ATTRIBUTE_NAME, text_of(name));
}

size_t onnx_integers(const onnx_case *c, const char *name, size_t *values, size_t capacity) {
    size_t count = read_integers(attribute(c, name), ATTRIBUTE_INTS, values, capacity);
    return count ? count : read_integers(attribute(c, name), ATTRIBUTE_INT, values, capacity);
}

int onnx_integer(const onnx_case *c, const char *name, int otherwise) {
    size_t value = 0;
    return onnx_integers(c, name, &value, 1) ? (int)value : otherwise;
}

float onnx_float(const onnx_case *c, const char *name, float otherwise) {
    const wire bytes = first_field(attribute(c, name), ATTRIBUTE_FLOAT).bytes;
    float value = otherwise;
    if (bytes.at)
        memcpy(&value, bytes.at, sizeof value);
    return value;
}

bool onnx_text_is(const onnx_case *c, const char *name, const char *text) {
    return same_text(first_field(attribute(c, name), ATTRIBUTE_TEXT).bytes, text_of(text));
}

/* By TensorProto.DataType. */
static const struct {
    dnn_type read_as;
    unsigned bytes;
} TYPES[] = {[1] = {DNN_F32, 4},  [2] = {DNN_U8, 1},   [3] = {DNN_S8, 1},   [4] = {DNN_S32, 2},
             [5] = {DNN_S32, 2},  [6] = {DNN_S32, 4},  [7] = {DNN_S32, 8},  [9] = {DNN_U8, 1},
             [10] = {DNN_F16, 2}, [11] = {DNN_F32, 8}, [12] = {DNN_S32, 4}, [13] = {DNN_S32, 8}};

static double foreign_value(uint64_t type, const unsigned char *bytes) {
    enum { UINT16 = 4, INT16 = 5, DOUBLE = 11 };
    union {
        uint16_t u16;
        int16_t s16;
        int64_t s64;
        double f64;
    } v = {.s64 = 0};
    memcpy(&v, bytes, TYPES[type].bytes);
    if (type == UINT16 || type == INT16)
        return type == UINT16 ? v.u16 : v.s16;
    return type == DOUBLE ? v.f64 : (double)v.s64;
}

static onnx_tensor read_tensor(wire message) {
    const uint64_t type = first_field(message, TENSOR_TYPE).integer;
    const wire raw = first_field(message, TENSOR_RAW_DATA).bytes;
    EXPECT(type < COUNT(TYPES) && TYPES[type].read_as && raw.at);
    onnx_tensor t = {.type = TYPES[type].read_as, .count = 1};
    const size_t bytes = TYPES[type].bytes;
    t.rank = read_integers(message, TENSOR_DIMS, t.dims, ONNX_MAX_RANK);
    for (size_t i = 0; i < t.rank; i++)
        t.count *= t.dims[i];
    EXPECT(length_of(raw) == t.count * bytes);
    t.values = guarded_new(t.count * element_bytes(t.type), GUARD_END);
    if (bytes == element_bytes(t.type))
        memcpy(t.values.data, raw.at, length_of(raw));
    else
        for (size_t i = 0; i < t.count; i++)
            element_set(t.type, t.values.data, i, foreign_value(type, raw.at + i * bytes));
    return t;
}

void onnx_convert(onnx_tensor *t, dnn_type type) {
    if (!t->values.data || t->type == type)
        return;
    guarded converted = guarded_new(t->count * element_bytes(type), GUARD_END);
    for (size_t i = 0; i < t->count; i++)
        element_set(type, converted.data, i, element_get(t->type, t->values.data, i));
    guarded_free(&t->values);
    t->values = converted;
    t->type = type;
}

static wire wire_of(const guarded *file) {
    return (wire){file->data, (const unsigned char *)file->data + file->bytes};
}

static guarded read_file(const char *path) {
    FILE *file = fopen(path, "rb");
    cr_assert(file && fseek(file, 0, SEEK_END) == 0, "cannot read %s", path);
    guarded contents = guarded_new((size_t)ftell(file), GUARD_END);
    EXPECT(fseek(file, 0, SEEK_SET) == 0);
    EXPECT(fread(contents.data, 1, contents.bytes, file) == contents.bytes);
    fclose(file);
    return contents;
}

static guarded read_tensor_file(const char *folder, const char *role, unsigned index) {
    char path[PATH_BYTES];
    snprintf(path, sizeof path, "%s/test_data_set_0/%s_%u.pb", folder, role, index);
    return read_file(path);
}

static onnx_tensor load_tensor(const char *folder, const char *role, unsigned index) {
    guarded file = read_tensor_file(folder, role, index);
    onnx_tensor t = read_tensor(wire_of(&file));
    guarded_free(&file);
    return t;
}

guarded onnx_read_model(const char *folder) {
    char path[PATH_BYTES];
    snprintf(path, sizeof path, "%s/model.onnx", folder);
    return read_file(path);
}

dnn_array onnx_read_array(const char *folder, const char *role, unsigned index, guarded *values) {
    static const dnn_type types[] = {
        [1] = DNN_F32, [2] = DNN_U8,  [3] = DNN_S8,   [4] = DNN_BF16, /* stored as uint16 */
        [6] = DNN_S32, [7] = DNN_S64, [9] = DNN_BOOL, [10] = DNN_F16};
    guarded file = read_tensor_file(folder, role, index);
    const uint64_t type = first_field(wire_of(&file), TENSOR_TYPE).integer;
    const wire raw = first_field(wire_of(&file), TENSOR_RAW_DATA).bytes;
    dnn_array array = {.type = type < COUNT(types) ? types[type] : DNN_TYPE_DEFAULT};
    array.shape.rank = read_integers(wire_of(&file), TENSOR_DIMS, array.shape.dims, DNN_MAX_RANK);
    *values = guarded_copy(raw.at ? raw.at : file.data, length_of(raw), GUARD_END);
    array.data = values->data;
    guarded_free(&file);
    return array;
}

/* An input is in the model, or else in the next file. */
static void load_inputs(onnx_case *c) {
    wire node = c->node;
    unsigned files = 0;
    for (field name; next_field(&node, NODE_INPUT, &name); c->input_count++) {
        EXPECT(c->input_count < ONNX_MAX_INPUTS);
        wire stored = named_member(c->graph, GRAPH_INITIALIZER, TENSOR_NAME, name.bytes);
        if (length_of(name.bytes))
            c->inputs[c->input_count] =
                stored.at ? read_tensor(stored) : load_tensor(c->folder, "input", files++);
    }
}

void onnx_load(onnx_case *c) {
    wire node = c->node;
    field name;
    load_inputs(c);
    for (unsigned i = 0; next_field(&node, NODE_OUTPUT, &name);) {
        if (!length_of(name.bytes)) /* one that is left out has no file */
            continue;
        EXPECT(i <= COUNT(c->later_outputs));
        *(i ? &c->later_outputs[i - 1] : &c->output) = load_tensor(c->folder, "output", i);
        i++;
    }
}

bool onnx_operator_is(const onnx_case *c, const char *op_type) {
    return same_text(first_field(c->node, NODE_OP_TYPE).bytes, text_of(op_type));
}

typedef struct visitor {
    void (*visit)(onnx_case *c, void *arg);
    void *arg;
} visitor;

static void visit_folder(const char *folder, void *arg) {
    const visitor *v = arg;
    if (strstr(folder, DATA "/real/")) /* these only say where a model can be had */
        return;
    guarded model = onnx_read_model(folder);
    const wire opset = first_field(wire_of(&model), MODEL_OPSET).bytes;
    onnx_case c = {.folder = folder,
                   .graph = first_field(wire_of(&model), MODEL_GRAPH).bytes,
                   .opset = (size_t)first_field(opset, OPSET_VERSION).integer};
    wire nodes = c.graph;
    field node;
    EXPECT(next_field(&nodes, GRAPH_NODE, &node));
    c.node = node.bytes;
    if (!next_field(&nodes, GRAPH_NODE, &node))
        v->visit(&c, v->arg);
    for (size_t i = 0; i < ONNX_MAX_INPUTS; i++)
        guarded_free(&c.inputs[i].values);
    for (size_t i = 0; i < COUNT(c.later_outputs); i++)
        guarded_free(&c.later_outputs[i].values);
    guarded_free(&c.output.values);
    guarded_free(&model);
}

void onnx_each_folder(const char *pattern, void (*visit)(const char *folder, void *arg),
                      void *arg) {
    char folders[PATH_BYTES];
    snprintf(folders, sizeof folders, DATA "/%s", pattern);
    if (visit_paths(folders, visit, arg) == 0)
        cr_skip_test("needs libonnx-testdata");
}

void onnx_each_model(const char *pattern, void (*visit)(onnx_case *c, void *arg), void *arg) {
    char folders[PATH_BYTES / 2];
    visitor v = {visit, arg};
    snprintf(folders, sizeof folders, "*/%s", pattern);
    onnx_each_folder(folders, visit_folder, &v);
}

typedef struct search {
    const char *op_type;
    void (*check)(const onnx_case *c);
    size_t found;
} search;

static void check_if_sought(onnx_case *c, void *arg) {
    search *s = arg;
    if (!onnx_operator_is(c, s->op_type))
        return;
    onnx_load(c);
    s->check(c);
    s->found++;
}

size_t onnx_each_case(const char *op_type, const char *pattern, void (*check)(const onnx_case *c)) {
    search s = {op_type, check, 0};
    onnx_each_model(pattern, check_if_sought, &s);
    return s.found;
}
