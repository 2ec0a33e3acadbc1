/* dnn__onnx_file.h: turns a file into a checked list of nodes, whose names are resolved to values.
 * The numbers of fields are those of onnx.proto. It is a private part of dnn_onnx.h.
 *
 * Offers: dnn__onnx_value, dnn__onnx_call, dnn__onnx_operator, dnn__onnx_node, dnn__onnx_message,
 * dnn__onnx_writer, dnn__onnx_write_name, dnn__onnx_write_node, dnn__onnx_type_name,
 * dnn__onnx_type, dnn__onnx_attribute_of, dnn__onnx_read_model.
 *
 * MIT licence; see LICENSE. */
#include "dnn__graph_integers.h"
#include "dnn__onnx_wire.h"

#if defined(DNN__ONNX_IMPLEMENTED) && !defined(DNN__ONNX_FILE_IMPLEMENTED)
#define DNN__ONNX_FILE_IMPLEMENTED

/* ---- What a file becomes --------------------------------------------------------------------- */

/* A named tensor, or a file of external data. */
typedef struct dnn__onnx_value {
    dnn__onnx_bytes name;
    struct dnn__onnx_value *children[4]; /* in the tree that finds a name */
    struct dnn__onnx_value *latest;      /* with this name: two branches may each have one */
    size_t index;
    size_t last_use; /* the position of a node; 0 if nothing reads it */
    bool is_constant;
    int64_t onnx_type;
    dnn_array constant; /* with no type, if it has one that is not supported */
    size_t size;        /* of a file */
} dnn__onnx_value;

struct dnn__onnx_call;

typedef struct dnn__onnx_operator {
    const char *name;
    dnn_tensor *(*add)(struct dnn__onnx_call *c); /* returns its first output */
    size_t inputs;                                /* that it cannot do without */
    int variant;                                  /* tells apart those that share a function */
} dnn__onnx_operator;

/* An If is laid out as its test, one branch, a node that hands on that branch's results, the other
 * branch, and another such node. */
typedef struct dnn__onnx_node {
    const dnn__onnx_operator *op;
    dnn__onnx_bytes bytes, name;         /* the former holds its attributes */
    dnn__onnx_value **inputs, **outputs; /* one that is left out is NULL */
    size_t input_count, output_count;
    size_t position; /* from 1 */
    struct dnn__onnx_node *next;
    const struct dnn__onnx_node *skips_past; /* of an If's nodes: the end of a branch */
} dnn__onnx_node;

typedef struct dnn__onnx_ports {
    dnn_onnx_port *ports;
    dnn__onnx_value **values;
    size_t count;
} dnn__onnx_ports;

/* A text that is cut short if it has no room. ONNX's operators all fit. */
typedef struct dnn__onnx_message {
    size_t length;
    char text[4096];
} dnn__onnx_message;

struct dnn_onnx {
    dnn_graph *memory; /* a graph with no nodes, which owns all this */
    dnn_onnx_options options;
    dnn_model *model;
    int64_t opset;
    dnn__onnx_ports inputs, outputs;
    dnn__onnx_node *first, *last;
    size_t node_count, value_count;

    /* While reading. */
    const uint8_t *file;
    const dnn__onnx_operator *(*find_operator)(dnn__onnx_bytes domain, dnn__onnx_bytes name);
    dnn__onnx_value *names, *files, *missing_names;
    dnn__onnx_message missing;

    dnn_status status;
    dnn__onnx_message error;
};

/* ---- Errors ---------------------------------------------------------------------------------- */

static inline void dnn__onnx_append(void *user, const char *text, size_t length) {
    dnn__onnx_message *message = (dnn__onnx_message *)user;
    length = dnn__min(length, sizeof message->text - 1 - message->length);
    memcpy(message->text + message->length, text, length);
    message->text[message->length += length] = 0;
}

static inline dnn__writer dnn__onnx_writer(dnn__onnx_message *message) {
    const dnn__writer to = {dnn__onnx_append, message};
    return to;
}

/* A name from the file, cut short, and with nothing in it that a terminal would obey. */
static inline void dnn__onnx_write_plain(dnn__writer to, dnn__onnx_bytes name) {
    for (size_t i = 0; i < name.size && i < 100; i++)
        to.write(to.user,
                 name.data[i] < ' ' || name.data[i] == 0x7F ? "?" : (const char *)name.data + i, 1);
}

static inline void dnn__onnx_write_name(dnn__writer to, dnn__onnx_bytes name) {
    dnn__write_text(to, "\"");
    dnn__onnx_write_plain(to, name);
    dnn__write_text(to, "\"");
}

static inline void dnn__onnx_write_node(dnn__writer to, const dnn__onnx_node *node) {
    dnn__write_text(to, node->op->name);
    dnn__write_text(to, " ");
    dnn__onnx_write_name(to, node->name);
}

static inline const char *dnn__onnx_type_name(int64_t type) {
    static const char *const names[] = {
        "undefined",      "float",      "uint8",          "int8",       "uint16",   "int16",
        "int32",          "int64",      "string",         "bool",       "float16",  "double",
        "uint32",         "uint64",     "complex64",      "complex128", "bfloat16", "float8e4m3fn",
        "float8e4m3fnuz", "float8e5m2", "float8e5m2fnuz", "uint4",      "int4",     "float4e2m1"};
    return type >= 0 && (uint64_t)type < sizeof names / sizeof *names ? names[type] : "unknown";
}

/* DNN_TYPE_DEFAULT for one that is not supported. */
static inline dnn_type dnn__onnx_type(int64_t type) {
    switch (type) {
    case 1: return DNN_F32;
    case 2: return DNN_U8;
    case 3: return DNN_S8;
    case 6: return DNN_S32;
    case 7: return DNN_S64;
    case 9: return DNN_BOOL;
    case 10: return DNN_F16;
    case 16: return DNN_BF16;
    default: return DNN_TYPE_DEFAULT;
    }
}

/* Keeps the first error, which reads: "name" cause detail. Returns false. */
static inline bool dnn__onnx_refuse(dnn_onnx *onnx, dnn_status status, dnn__onnx_bytes name,
                                    const char *cause, const char *detail) {
    const dnn__writer to = dnn__onnx_writer(&onnx->error);
    if (onnx->status != DNN_OK)
        return false;
    onnx->status = status;
    if (name.data) {
        dnn__onnx_write_name(to, name);
        dnn__write_text(to, " ");
    }
    dnn__write_text(to, cause);
    dnn__write_text(to, detail);
    return false;
}

static inline bool dnn__onnx_malformed(dnn_onnx *onnx, dnn__onnx_bytes name, const char *cause) {
    return dnn__onnx_refuse(onnx, DNN_ERR_MODEL_FILE, name, cause, "");
}

static inline bool dnn__onnx_refuse_file(dnn_onnx *onnx, dnn_status status, const char *cause) {
    const dnn__onnx_bytes no_name = {NULL, 0};
    return dnn__onnx_refuse(onnx, status, no_name, cause, "");
}

/* Whether the fields of a message are whole. Each message is checked before it is read. */
static inline bool dnn__onnx_is_whole(dnn_onnx *onnx, dnn__onnx_bytes message) {
    dnn__wire wire = dnn__wire_over(message);
    while (dnn__wire_next(&wire))
        continue;
    if (wire.damaged && onnx->status == DNN_OK) {
        dnn__onnx_refuse_file(onnx, DNN_ERR_MODEL_FILE,
                              "the file is cut short, damaged or not ONNX");
        dnn__write_number(dnn__onnx_writer(&onnx->error), ": see the field at byte ",
                          (size_t)(wire.rest.data - onnx->file));
    }
    return onnx->status == DNN_OK;
}

static inline void *dnn__onnx_new(dnn_onnx *onnx, size_t count, size_t size) {
    void *memory = dnn_graph_memory(onnx->memory, count, size);
    if (!memory)
        dnn__onnx_refuse_file(onnx, DNN_ERR_NO_MEMORY, dnn_status_text(DNN_ERR_NO_MEMORY));
    return memory;
}

static inline const char *dnn__onnx_new_text(dnn_onnx *onnx, dnn__onnx_bytes bytes) {
    char *text = bytes.size ? (char *)dnn__onnx_new(onnx, bytes.size + 1, 1) : NULL;
    return text ? (const char *)memcpy(text, bytes.data, bytes.size) : "";
}

/* ---- Names ----------------------------------------------------------------------------------- */

/* Where a name is in a tree, or would be. The bits of its hash choose the way down. */
static inline dnn__onnx_value **dnn__onnx_place_of(dnn__onnx_value **tree, dnn__onnx_bytes name) {
    dnn__fingerprint hash = {{name.size, 0}};
    dnn__fingerprint_add(&hash, name.data, name.size);
    for (uint64_t bits = hash.halves[0]; *tree && !dnn__onnx_same_bytes((*tree)->name, name);
         bits >>= 2)
        tree = &(*tree)->children[bits & 3];
    return tree;
}

/* NULL after an error. */
static inline dnn__onnx_value *dnn__onnx_define(dnn_onnx *onnx, dnn__onnx_value **tree,
                                                dnn__onnx_bytes name) {
    if (onnx->value_count == DNN_ONNX_MAX_VALUES)
        dnn__onnx_refuse_file(onnx, DNN_ERR_GRAPH_LIMIT,
                              "the model has more than DNN_ONNX_MAX_VALUES tensors");
    dnn__onnx_value *value =
        onnx->status == DNN_OK ? (dnn__onnx_value *)dnn__onnx_new(onnx, 1, sizeof *value) : NULL;
    if (!value)
        return NULL;
    value->name = name;
    value->index = onnx->value_count++;
    dnn__onnx_value **place = dnn__onnx_place_of(tree, name);
    if (!*place)
        *place = value;
    return (*place)->latest = value;
}

static inline dnn__onnx_value *dnn__onnx_use(dnn_onnx *onnx, dnn__onnx_bytes name,
                                             size_t position) {
    const dnn__onnx_value *found = *dnn__onnx_place_of(&onnx->names, name);
    if (!found) {
        dnn__onnx_malformed(onnx, name, "is read, but nothing before that defines it");
        return NULL;
    }
    found->latest->last_use = position;
    return found->latest;
}

/* ---- Tensors --------------------------------------------------------------------------------- */

/* Whether a path stays within the folder that it starts from, on any system. */
static inline bool dnn__onnx_stays_inside(dnn__onnx_bytes path) {
    size_t dots = 0;   /* in the part in hand */
    size_t others = 0; /* likewise, but for spaces, which Windows drops */
    for (size_t i = 0; i <= path.size; i++) {
        const uint8_t letter = i < path.size ? path.data[i] : '/';
        const bool separates = letter == '/' || letter == '\\';
        if (letter < ' ' || letter == ':' || (separates && (!i || (dots > 1 && !others))))
            return false;
        dots = separates ? 0 : dots + (letter == '.');
        others = separates ? 0 : others + (letter != '.' && letter != ' ');
    }
    return true;
}

/* SIZE_MAX unless it is a number in decimal. */
static inline size_t dnn__onnx_decimal(dnn__onnx_bytes text) {
    size_t value = text.size ? 0 : SIZE_MAX;
    for (size_t i = 0; i < text.size; i++) {
        const size_t digit = (size_t)text.data[i] - '0';
        value = digit > 9 ? SIZE_MAX : dnn__size_add(dnn__size_mul(value, 10), digit);
    }
    return value;
}

static inline const dnn__onnx_value *dnn__onnx_external_file(dnn_onnx *onnx, dnn__onnx_bytes path) {
    dnn__onnx_value *file = *dnn__onnx_place_of(&onnx->files, path);
    if (!dnn__onnx_stays_inside(path)) {
        dnn__onnx_malformed(onnx, path, "is external data outside the model's folder");
    } else if (!onnx->options.external) {
        dnn__onnx_refuse(onnx, DNN_ERR_MODEL_UNSUPPORTED, path,
                         "is external data, and options.external is NULL", "");
    } else if (!file) {
        file = dnn__onnx_define(onnx, &onnx->files, path);
        if (file)
            file->constant.data = onnx->options.external(
                onnx->options.user, dnn__onnx_new_text(onnx, path), &file->size);
        if (file && !file->constant.data)
            dnn__onnx_malformed(onnx, path, "is external data that cannot be read");
    }
    return onnx->status == DNN_OK ? file : NULL;
}

static inline const void *dnn__onnx_external_data(dnn_onnx *onnx, dnn__onnx_bytes tensor,
                                                  dnn__onnx_bytes name, size_t size) {
    dnn__onnx_bytes path = dnn__onnx_bytes_of_text("");
    size_t offset = 0;
    size_t length = size;
    for (dnn__wire entry = dnn__wire_over(tensor); dnn__wire_find(&entry, 13);) {
        const dnn__onnx_bytes key = dnn__wire_field(entry.bytes, 1).bytes;
        const dnn__wire value = dnn__wire_field(entry.bytes, 2);
        if (dnn__onnx_spells(key, "location") && value.number)
            path = value.bytes;
        if (dnn__onnx_spells(key, "offset"))
            offset = dnn__onnx_decimal(value.bytes);
        if (dnn__onnx_spells(key, "length"))
            length = dnn__onnx_decimal(value.bytes);
    }
    const dnn__onnx_value *file = dnn__onnx_external_file(onnx, path);
    if (file && length == size && offset <= file->size && size <= file->size - offset)
        return (const char *)file->constant.data + offset;
    dnn__onnx_malformed(onnx, name,
                        "does not lie within its external data, or has the wrong length");
    return NULL;
}

/* Elements that are stored as a repeated number. Each takes at least a byte of the file. */
static inline const void *dnn__onnx_listed_data(dnn_onnx *onnx, dnn__onnx_bytes message,
                                                unsigned field, dnn_type type, size_t count) {
    void *data = count <= message.size ? dnn__onnx_new(onnx, count, dnn_type_size(type)) : NULL;
    dnn__wire_list list = dnn__wire_list_of(message, field);
    for (size_t i = 0; data && i <= count; i++) {
        float real = 0;
        int64_t integer = 0;
        const bool found = type == DNN_F32 ? dnn__wire_next_float(&list, &real)
                                           : dnn__wire_next_integer(&list, &integer);
        if (!found || i == count)
            return !found && i == count ? data : NULL;
        if (type == DNN_F32)
            ((float *)data)[i] = real;
        else if (dnn__type_is_float(type))
            ((uint16_t *)data)[i] = (uint16_t)integer;
        else
            dnn__store_integer(type, data, i, integer);
    }
    return NULL;
}

static inline bool dnn__onnx_read_tensor(dnn_onnx *onnx, dnn__onnx_bytes tensor,
                                         dnn__onnx_value *value) {
    if (!value || !dnn__onnx_is_whole(onnx, tensor))
        return false;
    dnn_array *array = &value->constant;
    dnn__wire_list dims = dnn__wire_list_of(tensor, 1);
    size_t bound = 1;
    for (int64_t size; dnn__wire_next_integer(&dims, &size);) {
        if (array->shape.rank == DNN_MAX_RANK)
            return dnn__onnx_refuse(onnx, DNN_ERR_RANK, value->name,
                                    "has more than DNN_MAX_RANK axes", "");
        bound = (uint64_t)size > DNN_ONNX_MAX_ELEMENTS
                    ? SIZE_MAX
                    : dnn__size_mul(bound, dnn__max((size_t)size, 1));
        if (bound > DNN_ONNX_MAX_ELEMENTS)
            return dnn__onnx_malformed(onnx, value->name,
                                       "has a negative size, or more than DNN_ONNX_MAX_ELEMENTS");
        array->shape.dims[array->shape.rank++] = (size_t)size;
    }
    value->is_constant = true;
    value->onnx_type = dnn__wire_field(tensor, 2).integer;
    array->type = dnn__onnx_type(value->onnx_type);
    const size_t count = dnn__dims_product(array->shape.dims, 0, array->shape.rank);
    const size_t size = dnn__size_mul(count, dnn_type_size(array->type));
    if (!array->type || !count)
        return true;
    const unsigned list = array->type == DNN_F32 ? 4 : (array->type == DNN_S64 ? 7 : 5);
    dnn__wire data = dnn__wire_field(tensor, 9);
    if (!data.number && array->type == DNN_F32 && dnn__wire_count(tensor, list) == 1)
        data = dnn__wire_field(tensor, list); /* packed floats are the same bytes */
    if (dnn__wire_field(tensor, 14).integer == 1)
        array->data = dnn__onnx_external_data(onnx, tensor, value->name, size);
    else if (data.number)
        array->data = data.bytes.size == size ? data.bytes.data : NULL;
    else
        array->data = dnn__onnx_listed_data(onnx, tensor, list, array->type, count);
    return array->data ||
           dnn__onnx_malformed(onnx, value->name, "has more or less data than its shape needs");
}

/* ---- Nodes ----------------------------------------------------------------------------------- */

/* Its data is NULL if the node has no such attribute. */
static inline dnn__onnx_bytes dnn__onnx_attribute_of(dnn__onnx_bytes node, const char *name) {
    const dnn__onnx_bytes none = {NULL, 0};
    for (dnn__wire wire = dnn__wire_over(node); dnn__wire_find(&wire, 5);)
        if (dnn__onnx_spells(dnn__wire_field(wire.bytes, 1).bytes, name))
            return wire.bytes;
    return none;
}

/* A Constant is a value, and no node. */
static inline bool dnn__onnx_read_constant(dnn_onnx *onnx, dnn__onnx_bytes node) {
    static const struct {
        const char *name;
        unsigned field;
        dnn_type type;
        size_t rank;
    } forms[] = {{"value_float", 2, DNN_F32, 0},
                 {"value_floats", 7, DNN_F32, 1},
                 {"value_int", 3, DNN_S64, 0},
                 {"value_ints", 8, DNN_S64, 1}};
    dnn__onnx_value *value = dnn__onnx_define(onnx, &onnx->names, dnn__wire_field(node, 2).bytes);
    const dnn__onnx_bytes tensor = dnn__onnx_attribute_of(node, "value");
    if (!value || tensor.data)
        return dnn__onnx_read_tensor(onnx, dnn__wire_field(tensor, 5).bytes, value);
    for (size_t i = 0; i < sizeof forms / sizeof *forms; i++) {
        const dnn__onnx_bytes attribute = dnn__onnx_attribute_of(node, forms[i].name);
        dnn__wire_list list = dnn__wire_list_of(attribute, forms[i].field);
        float real;
        int64_t integer;
        size_t count = 0;
        if (!attribute.data)
            continue;
        while (forms[i].type == DNN_F32 ? dnn__wire_next_float(&list, &real)
                                        : dnn__wire_next_integer(&list, &integer))
            count++;
        const dnn_array array = {
            forms[i].type,
            {forms[i].rank, {count}},
            count ? dnn__onnx_listed_data(onnx, attribute, forms[i].field, forms[i].type, count)
                  : dnn__onnx_new(onnx, 1, sizeof integer)};
        value->constant = array;
        return value->is_constant = true;
    }
    return dnn__onnx_refuse(onnx, DNN_ERR_MODEL_UNSUPPORTED, value->name,
                            "is a constant that is sparse, or of strings", "");
}

/* Lists each kind once. */
static inline void dnn__onnx_note_missing(dnn_onnx *onnx, dnn__onnx_bytes domain,
                                          dnn__onnx_bytes name) {
    const dnn__writer to = dnn__onnx_writer(&onnx->missing);
    if (*dnn__onnx_place_of(&onnx->missing_names, name))
        return;
    dnn__onnx_define(onnx, &onnx->missing_names, name);
    dnn__write_text(to, onnx->missing.length ? ", " : ": ");
    dnn__onnx_write_plain(to, domain);
    dnn__write_text(to, domain.size ? "." : "");
    dnn__onnx_write_plain(to, name);
}

static inline dnn__onnx_node *dnn__onnx_new_node(dnn_onnx *onnx, dnn__onnx_bytes bytes,
                                                 size_t inputs, size_t outputs) {
    if (onnx->node_count == DNN_ONNX_MAX_NODES)
        dnn__onnx_refuse_file(onnx, DNN_ERR_GRAPH_LIMIT,
                              "the model has more than DNN_ONNX_MAX_NODES nodes");
    if (inputs + outputs > DNN_ONNX_MAX_VALUES)
        dnn__onnx_refuse_file(onnx, DNN_ERR_GRAPH_LIMIT,
                              "a node has more than DNN_ONNX_MAX_VALUES tensors");
    if (onnx->status != DNN_OK)
        return NULL;
    dnn__onnx_node *node = (dnn__onnx_node *)dnn__onnx_new(
        onnx, 1, sizeof *node + (inputs + outputs) * sizeof(void *));
    if (!node)
        return NULL;
    node->bytes = bytes;
    node->name = dnn__wire_field(bytes, 3).bytes;
    if (!node->name.size)
        node->name = dnn__wire_field(bytes, 2).bytes;
    node->inputs = (dnn__onnx_value **)(void *)(node + 1);
    node->outputs = node->inputs + inputs;
    node->input_count = inputs;
    node->output_count = outputs;
    node->position = ++onnx->node_count;
    *(onnx->last ? &onnx->last->next : &onnx->first) = node;
    return onnx->last = node;
}

static inline void dnn__onnx_define_outputs(dnn_onnx *onnx, dnn__onnx_node *node) {
    dnn__wire wire = dnn__wire_over(node->bytes);
    for (size_t i = 0; i < node->output_count && dnn__wire_find(&wire, 2); i++)
        if (wire.bytes.size)
            node->outputs[i] = dnn__onnx_define(onnx, &onnx->names, wire.bytes);
}

/* NULL for a Constant, and after an error. An If's outputs are defined by its branches. */
static inline dnn__onnx_node *dnn__onnx_read_node(dnn_onnx *onnx, dnn__onnx_bytes bytes) {
    if (!dnn__onnx_is_whole(onnx, bytes))
        return NULL;
    for (dnn__wire attribute = dnn__wire_over(bytes); dnn__wire_find(&attribute, 5);)
        dnn__onnx_is_whole(onnx, attribute.bytes);
    const dnn__onnx_bytes name = dnn__wire_field(bytes, 4).bytes;
    dnn__onnx_bytes domain = dnn__wire_field(bytes, 7).bytes;
    domain.size = dnn__onnx_spells(domain, "ai.onnx") ? 0 : domain.size;
    if (!domain.size && dnn__onnx_spells(name, "Constant")) {
        dnn__onnx_read_constant(onnx, bytes);
        return NULL;
    }
    const bool is_if = !domain.size && dnn__onnx_spells(name, "If");
    dnn__onnx_node *node = dnn__onnx_new_node(onnx, bytes, dnn__wire_count(bytes, 1),
                                              is_if ? 0 : dnn__wire_count(bytes, 2));
    if (!node)
        return NULL;
    node->op = onnx->find_operator(domain, name);
    if (!node->op)
        dnn__onnx_note_missing(onnx, domain, name);
    dnn__wire wire = dnn__wire_over(bytes);
    for (size_t i = 0; dnn__wire_find(&wire, 1); i++)
        if (wire.bytes.size)
            node->inputs[i] = dnn__onnx_use(onnx, wire.bytes, node->position);
    dnn__onnx_define_outputs(onnx, node);
    return is_if && onnx->status == DNN_OK ? node : NULL;
}

/* ---- Graphs ---------------------------------------------------------------------------------- */

/* A graph whose nodes are being read: the model's, or a branch of an If. */
typedef struct dnn__onnx_scope {
    dnn__onnx_bytes graph;
    dnn__wire nodes;
    dnn__onnx_node *test;      /* of its If */
    dnn__onnx_node *first_end; /* of the first branch, once that is read */
} dnn__onnx_scope;

static inline void dnn__onnx_enter(dnn_onnx *onnx, dnn__onnx_scope *scope, dnn__onnx_bytes graph) {
    scope->graph = graph;
    scope->nodes = dnn__wire_over(graph);
    if (!dnn__onnx_is_whole(onnx, graph))
        return;
    if (dnn__wire_field(graph, 15).number)
        dnn__onnx_refuse_file(onnx, DNN_ERR_MODEL_UNSUPPORTED,
                              "sparse initialisers are not supported");
    for (dnn__wire tensor = dnn__wire_over(graph);
         onnx->status == DNN_OK && dnn__wire_find(&tensor, 5);)
        dnn__onnx_read_tensor(
            onnx, tensor.bytes,
            dnn__onnx_define(onnx, &onnx->names, dnn__wire_field(tensor.bytes, 8).bytes));
}

static inline void dnn__onnx_enter_branch(dnn_onnx *onnx, dnn__onnx_scope *scope,
                                          const char *name) {
    dnn__onnx_enter(onnx, scope,
                    dnn__wire_field(dnn__onnx_attribute_of(scope->test->bytes, name), 6).bytes);
}

/* Adds the node that hands on a branch's results. Returns whether the If is then complete. */
static inline bool dnn__onnx_leave_branch(dnn_onnx *onnx, dnn__onnx_scope *scope) {
    const size_t count = dnn__wire_count(scope->test->bytes, 2);
    if (dnn__wire_count(scope->graph, 12) != count)
        return dnn__onnx_malformed(onnx, scope->test->name,
                                   "has a branch with the wrong number of outputs");
    dnn__onnx_node *end = dnn__onnx_new_node(onnx, scope->test->bytes, count, count);
    if (!end)
        return false;
    end->op = scope->test->op + 1;
    dnn__wire output = dnn__wire_over(scope->graph);
    for (size_t i = 0; dnn__wire_find(&output, 12); i++)
        end->inputs[i] = dnn__onnx_use(onnx, dnn__wire_field(output.bytes, 1).bytes, end->position);
    if (!scope->first_end) {
        scope->test->skips_past = scope->first_end = end;
        dnn__onnx_enter_branch(onnx, scope, "else_branch");
        return false;
    }
    dnn__onnx_define_outputs(onnx, end);
    scope->first_end->outputs = end->outputs;
    scope->first_end->skips_past = end;
    return true;
}

static inline void dnn__onnx_read_nodes(dnn_onnx *onnx,
                                        dnn__onnx_scope scopes[DNN_ONNX_MAX_NESTING + 1]) {
    for (size_t depth = 0; onnx->status == DNN_OK;) {
        if (!dnn__wire_find(&scopes[depth].nodes, 1)) {
            if (!depth)
                return;
            depth -= dnn__onnx_leave_branch(onnx, &scopes[depth]);
            continue;
        }
        dnn__onnx_node *test = dnn__onnx_read_node(onnx, scopes[depth].nodes.bytes);
        if (test && depth == DNN_ONNX_MAX_NESTING) {
            dnn__onnx_refuse(onnx, DNN_ERR_GRAPH_LIMIT, test->name,
                             "is nested deeper than DNN_ONNX_MAX_NESTING", "");
        } else if (test) {
            depth++;
            scopes[depth].test = test;
            scopes[depth].first_end = NULL;
            dnn__onnx_enter_branch(onnx, &scopes[depth], "then_branch");
        }
    }
}

/* A type that is not supported is left 0, so that missing operators are found and told first. */
static inline int64_t dnn__onnx_read_port(dnn_onnx *onnx, dnn__onnx_bytes info,
                                          dnn_onnx_port *port) {
    const dnn__onnx_bytes name = dnn__wire_field(info, 1).bytes;
    const dnn__onnx_bytes tensor = dnn__wire_field(dnn__wire_field(info, 2).bytes, 1).bytes;
    const dnn__wire shape = dnn__wire_field(tensor, 2);
    const int64_t type = dnn__wire_field(tensor, 1).integer;
    port->name = dnn__onnx_new_text(onnx, name);
    port->type = dnn__onnx_type(type);
    port->has_shape = shape.number != 0;
    for (size_t i = 0; i < DNN_MAX_RANK; i++)
        port->symbols[i] = "";
    for (dnn__wire dim = dnn__wire_over(shape.bytes); dnn__wire_find(&dim, 1);) {
        const dnn__wire size = dnn__wire_field(dim.bytes, 1);
        if (port->shape.rank == DNN_MAX_RANK) {
            dnn__onnx_refuse(onnx, DNN_ERR_RANK, name, "has more than DNN_MAX_RANK axes", "");
            break;
        }
        if (size.integer > (int64_t)DNN_ONNX_MAX_ELEMENTS)
            dnn__onnx_malformed(onnx, name, "has more than DNN_ONNX_MAX_ELEMENTS");
        port->symbols[port->shape.rank] =
            dnn__onnx_new_text(onnx, dnn__wire_field(dim.bytes, 2).bytes);
        port->shape.dims[port->shape.rank++] =
            size.number && size.integer >= 0 ? (size_t)size.integer : DNN_ONNX_ANY_SIZE;
    }
    return type;
}

static inline void dnn__onnx_read_ports(dnn_onnx *onnx, dnn__onnx_bytes graph,
                                        dnn__onnx_ports *ports) {
    const bool are_inputs = ports == &onnx->inputs;
    const unsigned field = are_inputs ? 11 : 12;
    const size_t most = dnn__wire_count(graph, field);
    if (most > DNN_ONNX_MAX_NODES)
        dnn__onnx_refuse_file(onnx, DNN_ERR_GRAPH_LIMIT,
                              "the model has more than DNN_ONNX_MAX_NODES inputs or outputs");
    if (onnx->status != DNN_OK)
        return;
    ports->ports = (dnn_onnx_port *)dnn__onnx_new(onnx, most, sizeof *ports->ports);
    ports->values = (dnn__onnx_value **)dnn__onnx_new(onnx, most, sizeof(void *));
    for (dnn__wire info = dnn__wire_over(graph);
         ports->ports && ports->values && dnn__wire_find(&info, field);) {
        const dnn__onnx_bytes name = dnn__wire_field(info.bytes, 1).bytes;
        const dnn__onnx_value *known = *dnn__onnx_place_of(&onnx->names, name);
        if (are_inputs && known && known->is_constant)
            continue;
        dnn__onnx_value *value = are_inputs ? dnn__onnx_define(onnx, &onnx->names, name)
                                            : dnn__onnx_use(onnx, name, SIZE_MAX);
        if (!value || !dnn__onnx_is_whole(onnx, info.bytes))
            return;
        const int64_t type = dnn__onnx_read_port(onnx, info.bytes, &ports->ports[ports->count]);
        value->onnx_type = value->is_constant ? value->onnx_type : type;
        ports->values[ports->count++] = value;
    }
}

/* An output may leave its type out. */
static inline void dnn__onnx_check_port_types(dnn_onnx *onnx, const dnn__onnx_ports *ports) {
    for (size_t i = 0; i < ports->count; i++) {
        const dnn__onnx_value *value = ports->values[i];
        if (!ports->ports[i].type && (value->onnx_type || ports == &onnx->inputs))
            dnn__onnx_refuse(
                onnx, DNN_ERR_MODEL_UNSUPPORTED, value->name, "has a type that is not supported: ",
                value->onnx_type ? dnn__onnx_type_name(value->onnx_type) : "it is no tensor");
    }
}

static inline void dnn__onnx_read_opset(dnn_onnx *onnx, dnn__onnx_bytes model) {
    for (dnn__wire set = dnn__wire_over(model); dnn__wire_find(&set, 8);) {
        const dnn__onnx_bytes domain = dnn__wire_field(set.bytes, 1).bytes;
        if (!domain.size || dnn__onnx_spells(domain, "ai.onnx"))
            onnx->opset = dnn__wire_field(set.bytes, 2).integer;
    }
    if (!dnn__wire_field(model, 7).number || !dnn__wire_field(model, 8).number)
        dnn__onnx_refuse_file(onnx, DNN_ERR_MODEL_FILE,
                              "the file is cut short or not ONNX: it lacks a graph or an opset");
}

static inline void dnn__onnx_read_model(dnn_onnx *onnx, const void *file, size_t size) {
    static const char pointer[] = "version https://git-lfs";
    const dnn__onnx_bytes model = {(const uint8_t *)file, file ? size : 0};
    const uint32_t one = 1;
    dnn__onnx_scope scopes[DNN_ONNX_MAX_NESTING + 1];
    onnx->file = model.data;
    if (*(const uint8_t *)&one != 1)
        dnn__onnx_refuse_file(onnx, DNN_ERR_MODEL_UNSUPPORTED, "big-endian CPUs are not supported");
    if (model.size > DNN_ONNX_MAX_FILE_SIZE)
        dnn__onnx_refuse_file(onnx, DNN_ERR_GRAPH_LIMIT,
                              "the file is larger than DNN_ONNX_MAX_FILE_SIZE");
    if (model.size >= sizeof pointer && !memcmp(model.data, pointer, sizeof pointer - 1))
        dnn__onnx_refuse_file(onnx, DNN_ERR_MODEL_FILE,
                              "the file is a Git LFS pointer, and not the model itself");
    if (onnx->status != DNN_OK || !dnn__onnx_is_whole(onnx, model))
        return;
    dnn__onnx_read_opset(onnx, model);
    dnn__onnx_enter(onnx, scopes, dnn__wire_field(model, 7).bytes);
    dnn__onnx_read_ports(onnx, scopes->graph, &onnx->inputs);
    dnn__onnx_read_nodes(onnx, scopes);
    dnn__onnx_read_ports(onnx, scopes->graph, &onnx->outputs);
    const dnn__onnx_bytes no_name = {NULL, 0};
    if (onnx->missing.length)
        dnn__onnx_refuse(onnx, DNN_ERR_MODEL_UNSUPPORTED, no_name,
                         "the model needs operators that are missing", onnx->missing.text);
    if (onnx->opset && onnx->opset < 6)
        dnn__onnx_refuse_file(onnx, DNN_ERR_MODEL_UNSUPPORTED, "opsets before 6 are not supported");
    dnn__onnx_check_port_types(onnx, &onnx->inputs);
    dnn__onnx_check_port_types(onnx, &onnx->outputs);
}

#endif
