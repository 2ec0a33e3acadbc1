/* dnn__onnx_wire.h: reads protobuf's encoding, and never outside the bytes that it is given. It is
 * a private part of dnn_onnx.h.
 *
 * Offers: dnn__onnx_bytes, dnn__wire, dnn__wire_over, dnn__onnx_bytes_of_text,
 * dnn__onnx_same_bytes, dnn__onnx_spells, dnn__wire_next, dnn__wire_find, dnn__wire_field,
 * dnn__wire_count, dnn__wire_list, dnn__wire_list_of, dnn__wire_next_integer, dnn__wire_next_float.
 *
 * MIT licence; see LICENSE. */
#include "dnn_tensor.h"

#if defined(DNN__ONNX_IMPLEMENTED) && !defined(DNN__ONNX_WIRE_IMPLEMENTED)
#define DNN__ONNX_WIRE_IMPLEMENTED

typedef struct dnn__onnx_bytes {
    const uint8_t *data;
    size_t size;
} dnn__onnx_bytes;

typedef enum dnn__wire_type {
    DNN__WIRE_VARINT = 0,
    DNN__WIRE_64_BITS = 1,
    DNN__WIRE_BYTES = 2,
    DNN__WIRE_32_BITS = 5
} dnn__wire_type;

/* Walks the fields of one message. */
typedef struct dnn__wire {
    dnn__onnx_bytes rest;
    bool damaged; /* at the start of the rest */

    /* The field in hand. A varint has no bytes, and any other type no integer. */
    uint64_t number;
    unsigned type;
    int64_t integer;
    dnn__onnx_bytes bytes;
} dnn__wire;

static inline dnn__wire dnn__wire_over(dnn__onnx_bytes message) {
    const dnn__wire wire = {message, false, 0, 0, 0, {NULL, 0}};
    return wire;
}

static inline dnn__onnx_bytes dnn__onnx_bytes_of_text(const char *text) {
    const dnn__onnx_bytes bytes = {(const uint8_t *)text, strlen(text)};
    return bytes;
}

static inline bool dnn__onnx_same_bytes(dnn__onnx_bytes a, dnn__onnx_bytes b) {
    return a.size == b.size && (!a.size || !memcmp(a.data, b.data, a.size));
}

static inline bool dnn__onnx_spells(dnn__onnx_bytes bytes, const char *text) {
    return dnn__onnx_same_bytes(bytes, dnn__onnx_bytes_of_text(text));
}

/* Seven bits to a byte, the lowest first. The top bit says that more follow. */
static inline bool dnn__take_varint(dnn__onnx_bytes *from, uint64_t *value) {
    *value = 0;
    for (size_t i = 0; i < from->size && i < 10; i++) {
        const uint8_t byte = from->data[i];
        *value |= (uint64_t)(byte & 0x7F) << (7 * i);
        if (byte < 0x80) {
            from->data += i + 1;
            from->size -= i + 1;
            return true;
        }
    }
    return false;
}

static inline bool dnn__take_field(dnn__wire *wire, dnn__onnx_bytes *rest) {
    uint64_t key;
    uint64_t value = 0;
    if (!dnn__take_varint(rest, &key) || key < 8)
        return false;
    wire->number = key >> 3;
    wire->type = key & 7;
    if (wire->type == DNN__WIRE_64_BITS || wire->type == DNN__WIRE_32_BITS)
        value = wire->type == DNN__WIRE_64_BITS ? 8 : 4;
    else if ((wire->type != DNN__WIRE_VARINT && wire->type != DNN__WIRE_BYTES) ||
             !dnn__take_varint(rest, &value))
        return false;
    const uint64_t size = wire->type == DNN__WIRE_VARINT ? 0 : value;
    if (size > rest->size)
        return false;
    wire->integer = wire->type == DNN__WIRE_VARINT ? (int64_t)value : 0;
    wire->bytes.data = rest->data;
    wire->bytes.size = (size_t)size;
    rest->data += size;
    rest->size -= (size_t)size;
    return true;
}

/* False at the end, and at a field that is damaged. */
static inline bool dnn__wire_next(dnn__wire *wire) {
    dnn__onnx_bytes rest = wire->rest;
    if (!rest.size)
        return false;
    wire->damaged = !dnn__take_field(wire, &rest);
    if (!wire->damaged)
        wire->rest = rest;
    return !wire->damaged;
}

/* Goes on to the next field with this number. */
static inline bool dnn__wire_find(dnn__wire *wire, unsigned number) {
    while (dnn__wire_next(wire))
        if (wire->number == number)
            return true;
    return false;
}

/* The first field with this number; all 0 if there is none. */
static inline dnn__wire dnn__wire_field(dnn__onnx_bytes message, unsigned number) {
    const dnn__onnx_bytes none = {NULL, 0};
    dnn__wire wire = dnn__wire_over(message);
    return dnn__wire_find(&wire, number) ? wire : dnn__wire_over(none);
}

static inline size_t dnn__wire_count(dnn__onnx_bytes message, unsigned number) {
    size_t count = 0;
    for (dnn__wire wire = dnn__wire_over(message); dnn__wire_find(&wire, number);)
        count++;
    return count;
}

/* Walks a repeated number, whose values may be fields of their own or be packed in some. */
typedef struct dnn__wire_list {
    dnn__wire wire;
    unsigned number;
    dnn__onnx_bytes packed;
} dnn__wire_list;

static inline dnn__wire_list dnn__wire_list_of(dnn__onnx_bytes message, unsigned number) {
    const dnn__wire_list list = {dnn__wire_over(message), number, {NULL, 0}};
    return list;
}

static inline bool dnn__wire_next_integer(dnn__wire_list *list, int64_t *value) {
    while (!list->packed.size) {
        if (!dnn__wire_find(&list->wire, list->number))
            return false;
        *value = list->wire.integer;
        if (list->wire.type == DNN__WIRE_VARINT)
            return true;
        list->packed = list->wire.bytes;
    }
    uint64_t bits;
    list->wire.damaged = !dnn__take_varint(&list->packed, &bits);
    *value = (int64_t)bits;
    return !list->wire.damaged;
}

static inline bool dnn__wire_next_float(dnn__wire_list *list, float *value) {
    while (list->packed.size < sizeof *value) {
        if (!dnn__wire_find(&list->wire, list->number))
            return false;
        list->packed = list->wire.bytes;
    }
    memcpy(value, list->packed.data, sizeof *value);
    list->packed.data += sizeof *value;
    list->packed.size -= sizeof *value;
    return true;
}

#endif
