#include "support/graph_arrays.h"
#include "support/contexts.h"
#include "support/elements.h"
#include "support/expect.h"
#include <stdlib.h>

size_t count_of(const dnn_shape *shape) {
    size_t count = 1;
    for (size_t i = 0; i < shape->rank; i++)
        count *= shape->dims[i];
    return count;
}

double array_get(const dnn_array *array, size_t index) {
    if (array->type == DNN_S64)
        return (double)((const int64_t *)array->data)[index];
    return element_get(array->type == DNN_BOOL ? DNN_U8 : array->type, array->data, index);
}

void array_set(dnn_type type, void *data, size_t index, double value) {
    if (type == DNN_S64)
        ((int64_t *)data)[index] = (int64_t)value;
    else
        element_set(type == DNN_BOOL ? DNN_U8 : type, data, index, value);
}

void *tally_allocate(void *user, size_t bytes) {
    heap_tally *t = user;
    if (++t->requests == t->fail_at)
        return NULL;
    t->live++;
    return malloc(bytes);
}

void tally_release(void *user, void *block) {
    ((heap_tally *)user)->live--;
    free(block);
}

small_graph small_graph_new(void) {
    const dnn_ctx ctx = plain_ctx();
    small_graph s = {0};
    EXPECT_OK(dnn_graph_create(&ctx, &s.g));
    return s;
}

dnn_tensor *small_input(small_graph *s, dnn_type type, dnn_shape shape, const double *values) {
    EXPECT(s->input_count < COUNT(s->inputs));
    guarded *input = &s->inputs[s->input_count++];
    *input = guarded_new(count_of(&shape) * dnn_type_size(type), GUARD_END);
    for (size_t i = 0; i < count_of(&shape); i++)
        array_set(type, input->data, i, values[i]);
    guarded_make_read_only(input);
    return dnn_graph_input(s->g, type, shape);
}

dnn_status small_run(small_graph *s, dnn_tensor *y, bool fused) {
    dnn_graph_output(s->g, y);
    cr_assert(dnn_graph_compile(NULL, s->g, &(dnn_graph_options){.no_fusion = !fused}) == DNN_OK,
              "%s", dnn_graph_error(s->g));
    s->result = dnn_graph_result(s->g, 0);
    s->output = guarded_new(count_of(&s->result.shape) * dnn_type_size(s->result.type), GUARD_END);
    s->result.data = s->output.data;
    guarded arena = guarded_new(dnn_graph_arena_size(s->g), GUARD_END);
    const void *inputs[] = {s->inputs[0].data, s->inputs[1].data, s->inputs[2].data,
                            s->inputs[3].data};
    const dnn_graph_io io = {.inputs = inputs,
                             .outputs = &s->output.data,
                             .arena = arena.data,
                             .arena_size = arena.bytes};
    const dnn_status status = dnn_graph_run(NULL, s->g, &io);
    guarded_free(&arena);
    return status;
}

size_t small_check(small_graph *s, dnn_tensor *y, bool fused, dnn_shape shape,
                   const double *expected, double tolerance) {
    EXPECT_OK(small_run(s, y, fused));
    EXPECT(s->result.shape.rank == shape.rank &&
           same_bytes(s->result.shape.dims, shape.dims, shape.rank * sizeof(size_t)));
    for (size_t i = 0; i < count_of(&shape); i++)
        cr_assert(is_close(array_get(&s->result, i), expected[i], tolerance),
                  "element %u is %g, expected %g", (unsigned)i, array_get(&s->result, i),
                  expected[i]);
    const size_t steps = dnn_graph_step_count(s->g);
    small_graph_free(s);
    return steps;
}

void small_graph_free(small_graph *s) {
    for (size_t i = 0; i < s->input_count; i++)
        guarded_free(&s->inputs[i]);
    guarded_free(&s->output);
    dnn_graph_destroy(s->g);
}
