/* The ONNX reader, on the cases of libonnx-testdata and on files that are bad. */
#include "ops/dnn_onnx.h"
#include "support/contexts.h"
#include "support/expect.h"
#include "support/graph_arrays.h"
#include "support/onnx_case.h"
#include <stdio.h>

/* ---- ONNX's own cases ------------------------------------------------------------------------ */

enum { MOST_INPUTS = 16 };

typedef struct tally {
    size_t seen, passed, every; /* a short run takes one in so many */
} tally;

static void check_output(const char *folder, const dnn_graph *run, unsigned index) {
    guarded values;
    const dnn_array expected = onnx_read_array(folder, "output", index, &values);
    const dnn_array actual = dnn_graph_result(run, index);
    cr_assert(actual.type == expected.type && actual.shape.rank == expected.shape.rank &&
                  same_bytes(actual.shape.dims, expected.shape.dims,
                             expected.shape.rank * sizeof(size_t)),
              "%s: output %u has another type or shape", folder, index);
    const double relative = expected.type == DNN_BF16 ? 8e-3 : 1e-3; /* the cases round bf16 down */
    for (size_t i = 0; i < count_of(&expected.shape); i++) {
        const double wanted = array_get(&expected, i);
        const double got = array_get(&actual, i);
        const double tolerance = is_float(expected.type) ? 1e-5 + relative * fabs(wanted) : 0;
        cr_assert(got == wanted || (isnan(got) && isnan(wanted)) ||
                      is_close(got, wanted, tolerance),
                  "%s: element %u of output %u is %g, expected %g", folder, (unsigned)i, index, got,
                  wanted);
    }
    guarded_free(&values);
}

/* A case either gives ONNX's values, or is refused as one that is not supported. */
static dnn_status run_case(const char *folder, const dnn_onnx *onnx) {
    const dnn_ctx ctx = plain_ctx();
    guarded values[MOST_INPUTS];
    dnn_array inputs[MOST_INPUTS];
    unsigned count = 0;
    for (; count < MOST_INPUTS && dnn_onnx_input(onnx, count); count++)
        inputs[count] = onnx_read_array(folder, "input", count, &values[count]);
    dnn_graph *run;
    const dnn_status status = dnn_model_run(&ctx, dnn_onnx_model(onnx), inputs, &run);
    cr_assert(status == DNN_OK || status == DNN_ERR_MODEL_UNSUPPORTED, "%s: %s", folder,
              dnn_graph_error(run));
    for (unsigned i = 0; status == DNN_OK && dnn_onnx_output(onnx, i); i++)
        check_output(folder, run, i);
    dnn_graph_destroy(run);
    while (count--)
        guarded_free(&values[count]);
    return status;
}

/* The first expects another generator's random numbers. The other's data is not of its model's
 * shape. */
static bool is_unusable(const char *folder) {
    return strstr(folder, "bernoulli") ||
           (strstr(folder, "castlike") && strstr(folder, "BFLOAT16"));
}

static void visit_case(const char *folder, void *arg) {
    const dnn_ctx ctx = plain_ctx();
    tally *cases = arg;
    if (cases->seen++ % cases->every || is_unusable(folder))
        return;
    guarded file = onnx_read_model(folder);
    dnn_onnx *onnx;
    guarded_make_read_only(&file);
    const dnn_status status = dnn_onnx_open(&ctx, file.data, file.bytes, NULL, &onnx);
    cr_assert(status == DNN_OK || status == DNN_ERR_MODEL_UNSUPPORTED, "%s: %s", folder,
              dnn_onnx_error(onnx));
    cases->passed += status == DNN_OK && run_case(folder, onnx) == DNN_OK;
    dnn_onnx_close(onnx);
    guarded_free(&file);
}

/* Some hold NaN and infinities. */
Test(nonfinite, onnx_node_cases_pass_or_are_refused_by_name) {
    tally cases = {.every = full_or_short(1, 5)};
    onnx_each_folder("node/test_*", visit_case, &cases);
    printf("ONNX's node cases: %u pass of %u\n", (unsigned)cases.passed,
           (unsigned)((cases.seen + cases.every - 1) / cases.every));
    EXPECT(cases.passed >= full_or_short(660, 120));
}

Test(onnx, every_case_converted_from_pytorch_passes) {
    tally cases = {.every = full_or_short(1, 7)};
    onnx_each_folder("pytorch-converted/test_*", visit_case, &cases);
    EXPECT(cases.passed == (cases.seen + cases.every - 1) / cases.every);
}

/* ---- Damage ---------------------------------------------------------------------------------- */

/* Opens a copy that ends at a guard page, and plans it if its inputs have fixed shapes. */
static dnn_status try_file(const void *bytes, size_t size, const dnn_onnx_options *options,
                           const char *cause) {
    const dnn_ctx ctx = plain_ctx();
    guarded file = guarded_copy(bytes, size, GUARD_END);
    dnn_onnx *onnx;
    dnn_graph *plan = NULL;
    dnn_array inputs[MOST_INPUTS];
    dnn_status status = dnn_onnx_open(&ctx, file.data, size, options, &onnx);
    for (size_t i = 0; i < MOST_INPUTS && dnn_onnx_input(onnx, i); i++)
        inputs[i] =
            (dnn_array){dnn_onnx_input(onnx, i)->type, dnn_onnx_input(onnx, i)->shape, NULL};
    if (status == DNN_OK && !dnn_onnx_input(onnx, MOST_INPUTS))
        status = dnn_model_plan(&ctx, dnn_onnx_model(onnx), inputs, &plan);
    const char *error = plan ? dnn_graph_error(plan) : dnn_onnx_error(onnx);
    cr_assert(strstr(error, cause) && (status == DNN_OK) == !strcmp(error, "success"),
              "\"%s\" does not name \"%s\"", error, cause);
    dnn_graph_destroy(plan);
    dnn_onnx_close(onnx);
    guarded_free(&file);
    return status;
}

static void damage_case(const char *folder, void *arg) {
    rng *r = arg;
    guarded file = onnx_read_model(folder);
    unsigned char *bytes = file.data;
    for (size_t trial = 0; trial < full_or_short(12, 1); trial++) {
        const size_t at = random_below(r, file.bytes);
        const unsigned char flip = (unsigned char)(1U << random_below(r, 8));
        cr_assert(try_file(bytes, at, NULL, "") != DNN_OK, "%s opens when cut to %u bytes", folder,
                  (unsigned)at);
        bytes[at] ^= flip;
        try_file(bytes, file.bytes, NULL, "");
        bytes[at] ^= flip;
    }
    guarded_free(&file);
}

Test(onnx, files_that_are_cut_short_or_damaged) {
    rng r = {1};
    onnx_each_folder(short_sweeps ? "pytorch-converted/test_Conv*" : "[np]*/test_[B-Zcgir]*",
                     damage_case, &r);
}

/* ---- Files that are made here ---------------------------------------------------------------- */

typedef struct message {
    size_t size;
    unsigned char bytes[1500];
} message;

static void add_varint(message *m, uint64_t value) {
    for (; value > 127; value >>= 7)
        m->bytes[m->size++] = (unsigned char)(value | 128);
    m->bytes[m->size++] = (unsigned char)value;
}

static void add_integer(message *m, uint64_t field, uint64_t value) {
    add_varint(m, field * 8);
    add_varint(m, value);
}

static void add_bytes(message *m, uint64_t field, const void *bytes, size_t size) {
    EXPECT(m->size + size + 20 < sizeof m->bytes);
    add_varint(m, field * 8 + 2);
    add_varint(m, size);
    memcpy(m->bytes + m->size, bytes, size);
    m->size += size;
}

static void add_text(message *m, uint64_t field, const char *text) {
    add_bytes(m, field, text, strlen(text));
}

/* Moves `inner` into a field, and leaves it empty. */
static void add_message(message *m, uint64_t field, message *inner) {
    add_bytes(m, field, inner->bytes, inner->size);
    inner->size = 0;
}

static message graph, node, part;

static void begin_node(const char *op, const char *input) {
    add_text(&node, 1, input);
    add_text(&node, 2, "y");
    add_text(&node, 4, op);
}

/* Ends the tensor in `part`, as the f32 initialiser "w". */
static void add_weight(void) {
    add_integer(&part, 2, 1);
    add_text(&part, 8, "w");
    add_message(&graph, 5, &part);
}

static const void *four_floats(void *user, const char *path, size_t *size) {
    static const float floats[4];
    (void)user;
    *size = sizeof floats;
    return strcmp(path, "a/..b") ? NULL : floats;
}

/* The graph so far, with the output "y". */
static void expect_model(dnn_status status, const char *cause) {
    add_text(&part, 1, "y");
    add_message(&graph, 12, &part);
    add_message(&node, 7, &graph);
    add_integer(&part, 2, 17);
    add_message(&node, 8, &part);
    const size_t size = node.size;
    node.size = 0;
    EXPECT(try_file(node.bytes, size, &(dnn_onnx_options){.external = four_floats}, cause) ==
           status);
}

static void expect_identity(dnn_status status, const char *cause) {
    add_weight();
    begin_node("Identity", "w");
    add_message(&graph, 1, &node);
    expect_model(status, cause);
}

Test(onnx, one_error_lists_every_missing_operator) {
    static const char *const operators[] = {"Loop", "Relu", "Det", "Loop", "\033Odd"};
    add_bytes(&part, 9, "\0\0\0\0", 4);
    add_weight();
    for (size_t i = 0; i < COUNT(operators); i++) {
        begin_node(operators[i], "w");
        add_message(&graph, 1, &node);
    }
    expect_model(DNN_ERR_MODEL_UNSUPPORTED, "missing: Loop, Det, ?Odd");
}

Test(onnx, absurd_tensors_are_refused) {
    for (size_t i = 0; i <= DNN_MAX_RANK; i++)
        add_integer(&part, 1, 1);
    expect_identity(DNN_ERR_RANK, "\"w\" has more than DNN_MAX_RANK");
    add_integer(&part, 1, 1 << 20);
    add_integer(&part, 1, 1 << 20);
    expect_identity(DNN_ERR_MODEL_FILE, "DNN_ONNX_MAX_ELEMENTS");
    add_integer(&part, 1, 1 << 28);
    expect_identity(DNN_ERR_MODEL_FILE, "less data");
    begin_node("Relu", "nowhere");
    add_message(&graph, 1, &node);
    expect_model(DNN_ERR_MODEL_FILE, "\"nowhere\" is read");
}

Test(onnx, external_data_stays_inside_its_folder_and_its_file) {
    static const char *const cases[][3] = {{"a/..b", "12", "success"},
                                           {"a/..b", "13", "does not lie within"},
                                           {"a/..b", "-1", "does not lie within"},
                                           {"other", "0", "cannot be read"},
                                           {"../a", "0", "outside"},
                                           {"a/../../b", "0", "outside"},
                                           {"/a", "0", "outside"},
                                           {"..\\a", "0", "outside"},
                                           {"c:a", "0", "outside"},
                                           {"", "0", "outside"}};
    for (size_t i = 0; i < COUNT(cases); i++) {
        for (size_t j = 0; j < 2; j++) {
            add_text(&node, 1, j ? "offset" : "location");
            add_text(&node, 2, cases[i][j]);
            add_message(&part, 13, &node);
        }
        add_integer(&part, 14, 1);
        expect_identity(i ? DNN_ERR_MODEL_FILE : DNN_OK, cases[i][2]);
    }
}

Test(onnx, nesting_has_its_stated_limit) {
    for (size_t depth = 0; depth <= DNN_ONNX_MAX_NESTING; depth++) {
        add_text(&part, 1, "then_branch");
        add_message(&part, 6, &graph);
        begin_node("If", "w");
        add_message(&node, 5, &part);
        add_message(&graph, 1, &node);
    }
    add_bytes(&part, 9, "\0\0\0\0", 4);
    add_weight();
    expect_model(DNN_ERR_GRAPH_LIMIT, "DNN_ONNX_MAX_NESTING");
}
