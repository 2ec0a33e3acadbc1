/* dnn__onnx_einsum.h: Einsum, as transposes, sums and batched products, taken from left to right.
 * It is a private part of dnn_onnx.h.
 *
 * Offers: dnn__onnx_einsum.
 *
 * MIT licence; see LICENSE. */
#include "dnn__onnx_axes.h"

#if defined(DNN__ONNX_IMPLEMENTED) && !defined(DNN__ONNX_EINSUM_IMPLEMENTED)
#define DNN__ONNX_EINSUM_IMPLEMENTED

/* A label is a number: first the axes under an ellipsis, aligned to the right, and then the letters
 * in ASCII's order. That is also the order of an implicit result. A set has a bit for each. */
enum { DNN__EINSUM_LABELS = DNN_MAX_RANK + 52 };

/* A tensor, and the label of each of its axes. */
typedef struct dnn__einsum_term {
    dnn_tensor *x;
    dnn_shape labels;
    uint64_t set;
    uint64_t needed; /* by later operands, or by the result */
} dnn__einsum_term;

typedef struct dnn__einsum {
    dnn__onnx_call *call;
    dnn__onnx_bytes rest; /* of the equation */
    size_t sizes[DNN__EINSUM_LABELS];
    uint64_t seen, repeated;
} dnn__einsum;

static inline uint64_t dnn__einsum_bit(size_t label) { return (uint64_t)1 << label; }

static inline void dnn__einsum_add(const dnn__einsum *e, dnn__einsum_term *term, size_t label) {
    if (term->set & dnn__einsum_bit(label))
        dnn__onnx_unsupported(e->call, "a label may not be repeated within a term");
    term->set |= dnn__einsum_bit(label);
    dnn__onnx_add_dim(e->call, &term->labels, label);
}

/* Appends those labels of `from` that are in the set. */
static inline void dnn__einsum_append(const dnn__einsum *e, dnn__einsum_term *term,
                                      const dnn__einsum_term *from, uint64_t set) {
    for (size_t i = 0; i < from->labels.rank; i++)
        if (set & dnn__einsum_bit(from->labels.dims[i]))
            dnn__einsum_add(e, term, from->labels.dims[i]);
}

/* ---- The equation ---------------------------------------------------------------------------- */

/* Passes spaces, and then the word if it is next. */
static inline bool dnn__einsum_takes(dnn__einsum *e, const char *word, size_t length) {
    while (e->rest.size && *e->rest.data == ' ') {
        e->rest.data++;
        e->rest.size--;
    }
    if (e->rest.size < length || memcmp(e->rest.data, word, length) != 0)
        return false;
    e->rest.data += length;
    e->rest.size -= length;
    return true;
}

static inline void dnn__einsum_read_letters(dnn__einsum *e, dnn__einsum_term *term) {
    static const char letters[] = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz";
    size_t i = 0;
    while (letters[i] && dnn__onnx_is_well(e->call)) {
        const bool found = dnn__einsum_takes(e, letters + i, 1);
        if (found)
            dnn__einsum_add(e, term, DNN_MAX_RANK + i);
        i = found ? 0 : i + 1;
    }
}

/* An ellipsis stands for the axes that the letters leave of `rank`, but for at most `most`. */
static inline dnn__einsum_term dnn__einsum_read_term(dnn__einsum *e, size_t rank, size_t most) {
    dnn__einsum_term term = {NULL, {0, {0}}, 0, 0};
    dnn__einsum_term after = term;
    dnn__einsum_read_letters(e, &term);
    if (!dnn__einsum_takes(e, "...", 3))
        return term;
    dnn__einsum_read_letters(e, &after);
    const size_t unnamed = rank - dnn__min(rank, term.labels.rank + after.labels.rank);
    for (size_t label = DNN_MAX_RANK - dnn__min(unnamed, most); label < DNN_MAX_RANK; label++)
        dnn__einsum_add(e, &term, label);
    dnn__einsum_append(e, &term, &after, after.set);
    return term;
}

/* Axes of one element lose their labels, which makes them broadcast. */
static inline dnn__einsum_term dnn__einsum_read_operand(dnn__einsum *e, dnn_tensor *x) {
    const dnn_shape shape = dnn__onnx_shape(e->call, x);
    const dnn__einsum_term written = dnn__einsum_read_term(e, shape.rank, DNN_MAX_RANK);
    dnn__einsum_term term = {x, {0, {0}}, 0, 0};
    if (!x || written.labels.rank != shape.rank)
        dnn__onnx_invalid(e->call, "a term of the equation does not fit its input");
    e->repeated |= e->seen & written.set;
    e->seen |= written.set;
    for (size_t i = 0; i < written.labels.rank; i++) {
        const size_t label = written.labels.dims[i];
        if (shape.dims[i] == 1)
            continue;
        if (e->sizes[label] != 1 && e->sizes[label] != shape.dims[i])
            dnn__onnx_invalid(e->call, "a label stands for two sizes");
        e->sizes[label] = shape.dims[i];
        dnn__einsum_add(e, &term, label);
    }
    return term;
}

static inline dnn__einsum_term dnn__einsum_read_result(dnn__einsum *e) {
    dnn__einsum_term result = {NULL, {0, {0}}, 0, 0};
    for (size_t label = 0; label < DNN_MAX_RANK; label++)
        if (e->seen & dnn__einsum_bit(label))
            dnn__einsum_add(e, &result, label);
    if (dnn__einsum_takes(e, "->", 2))
        result = dnn__einsum_read_term(e, SIZE_MAX, result.labels.rank);
    else
        for (size_t label = DNN_MAX_RANK; label < DNN__EINSUM_LABELS; label++)
            if (e->seen & ~e->repeated & dnn__einsum_bit(label))
                dnn__einsum_add(e, &result, label);
    if (e->rest.size || (result.set & ~e->seen))
        dnn__onnx_invalid(e->call, "the equation does not fit the inputs");
    return result;
}

/* ---- Its nodes ------------------------------------------------------------------------------- */

static inline dnn_shape dnn__einsum_shape(const dnn__einsum *e, const dnn__einsum_term *term) {
    dnn_shape shape = term->labels;
    for (size_t i = 0; i < shape.rank; i++)
        shape.dims[i] = e->sizes[term->labels.dims[i]];
    return shape;
}

/* The term's tensor, with its axes in the order of `to`. Those that `to` lacks are summed. */
static inline dnn_tensor *dnn__einsum_arranged(const dnn__einsum *e, const dnn__einsum_term *term,
                                               const dnn__einsum_term *to) {
    size_t order[DNN_MAX_RANK] = {0};
    size_t rank = 0;
    uint32_t summed = 0;
    for (size_t i = 0; i < term->labels.rank; i++)
        if (!(to->set & dnn__einsum_bit(term->labels.dims[i]))) {
            summed |= 1U << i;
            order[rank++] = i; /* it then has one element, and so may go anywhere */
        }
    for (size_t j = 0; j < to->labels.rank; j++)
        for (size_t i = 0; i < term->labels.rank; i++)
            if (term->labels.dims[i] == to->labels.dims[j] && rank < DNN_MAX_RANK)
                order[rank++] = i;
    dnn_tensor *x = dnn__onnx_reshaped(e->call, dnn__einsum_shape(e, term), term->x);
    x = dnn__onnx_reduced(e->call, DNN_REDUCE_SUM, summed, x);
    return rank > 1 ? dnn_graph_transpose(e->call->graph, rank, order, x) : x;
}

/* A batch of matrices, each of whose three axes merges a set of labels. Those of `first` keep its
 * order, so that both operands of a product agree. */
static inline dnn_tensor *dnn__einsum_matrices(const dnn__einsum *e, const dnn__einsum_term *term,
                                               const dnn__einsum_term *first,
                                               const uint64_t sets[3]) {
    dnn__einsum_term to = {NULL, {0, {0}}, 0, 0};
    dnn_shape merged = {0, {0}};
    for (size_t i = sets[0] ? 0 : 1; i < 3; i++) {
        const size_t start = to.labels.rank;
        dnn__einsum_append(e, &to, sets[i] & first->set ? first : term, sets[i]);
        const dnn_shape shape = dnn__einsum_shape(e, &to);
        merged.dims[merged.rank++] = dnn__dims_product(shape.dims, start, shape.rank);
    }
    return dnn__onnx_reshaped(e->call, merged, dnn__einsum_arranged(e, term, &to));
}

static inline dnn__einsum_term dnn__einsum_product(const dnn__einsum *e, const dnn__einsum_term *a,
                                                   const dnn__einsum_term *b) {
    const uint64_t batch = a->set & b->set & b->needed;
    const uint64_t depth = a->set & b->set & ~b->needed;
    const uint64_t rows = a->set & ~b->set & b->needed;
    const uint64_t columns = b->set & ~a->set & b->needed;
    const uint64_t of_a[] = {batch, rows, depth};
    const uint64_t of_b[] = {batch, depth, columns};
    dnn_tensor *left = dnn__einsum_matrices(e, a, a, of_a);
    dnn_tensor *right = dnn__einsum_matrices(e, b, a, of_b);
    dnn__einsum_term product = {NULL, {0, {0}}, 0, 0};
    product.x = dnn_graph_matmul(e->call->graph, NULL, left, right, NULL);
    dnn__einsum_append(e, &product, a, batch);
    dnn__einsum_append(e, &product, a, rows);
    dnn__einsum_append(e, &product, b, columns);
    return product;
}

static inline dnn_tensor *dnn__onnx_einsum(dnn__onnx_call *c) {
    dnn__einsum e = {c, dnn__wire_field(dnn__onnx_attribute(c, "equation"), 4).bytes, {0}, 0, 0};
    for (size_t label = 0; label < DNN__EINSUM_LABELS; label++)
        e.sizes[label] = 1;
    const size_t count = c->node->input_count;
    dnn__einsum_term *terms = (dnn__einsum_term *)dnn_graph_memory(c->graph, count, sizeof *terms);
    for (size_t i = 0; terms && i < count; i++) {
        if (i && !dnn__einsum_takes(&e, ",", 1))
            return dnn__onnx_invalid(c, "the equation has fewer terms than there are inputs");
        terms[i] = dnn__einsum_read_operand(&e, dnn__onnx_in(c, i));
    }
    const dnn__einsum_term result = dnn__einsum_read_result(&e);
    if (!terms || !dnn__onnx_is_well(c))
        return NULL;
    uint64_t needed = result.set;
    for (size_t i = count; i-- > 0;) {
        terms[i].needed = needed;
        needed |= terms[i].set;
    }
    dnn__einsum_term so_far = terms[0];
    for (size_t i = 1; i < count; i++)
        so_far = dnn__einsum_product(&e, &so_far, &terms[i]);
    return dnn__onnx_reshaped(c, dnn__einsum_shape(&e, &result),
                              dnn__einsum_arranged(&e, &so_far, &result));
}

#endif
