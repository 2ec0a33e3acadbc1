/* What the command prints about a model, and its timing. */
#define _XOPEN_SOURCE 700
#include "command.h"

#include <stdlib.h>
#include <time.h>

dnn_graph *plan_model(const dnn_ctx *ctx, dnn_model *model, const dnn_array *inputs) {
    dnn_graph *plan;
    const dnn_status status = dnn_model_plan(ctx, model, inputs, &plan);
    if (status == DNN_OK)
        return plan;
    if (status != DNN_ERR_GRAPH_DATA)
        fail("%s", plan ? dnn_graph_error(plan) : dnn_status_text(status));
    dnn_graph_destroy(plan);
    return NULL;
}

dnn_graph *run_model(const dnn_ctx *ctx, dnn_model *model, const dnn_array *inputs) {
    dnn_graph *run;
    const dnn_status status = dnn_model_run(ctx, model, inputs, &run);
    if (status != DNN_OK)
        fail("%s", run ? dnn_graph_error(run) : dnn_status_text(status));
    return run;
}

/* ---- Listings -------------------------------------------------------------------------------- */

/* Text from the model, with nothing in it that a terminal would obey. */
static void print_plain(const char *text) {
    for (; *text; text++)
        putchar((unsigned char)*text < ' ' || *text == 0x7F ? '?' : *text);
}

/* `symbols` names the sizes that are open. */
static void print_shape(dnn_type type, const dnn_shape *shape, const char *const *symbols) {
    printf("%s[", dnn_type_name(type));
    for (size_t i = 0; i < shape->rank; i++) {
        printf("%s", i ? "," : "");
        if (symbols && shape->dims[i] == DNN_ONNX_ANY_SIZE)
            print_plain(*symbols[i] ? symbols[i] : "?");
        else
            printf("%zu", shape->dims[i]);
    }
    printf("]");
}

static void print_port(const char *side, size_t index, const dnn_onnx_port *port) {
    printf("%s %zu: ", side, index);
    print_plain(port->name);
    printf(" ");
    if (port->has_shape)
        print_shape(port->type, &port->shape, port->symbols);
    else
        printf("%s", port->type ? dnn_type_name(port->type) : "?");
    printf("\n");
}

void print_ports(const dnn_onnx *onnx) {
    for (size_t i = 0; dnn_onnx_input(onnx, i); i++)
        print_port("input", i, dnn_onnx_input(onnx, i));
    for (size_t i = 0; dnn_onnx_output(onnx, i); i++)
        print_port("output", i, dnn_onnx_output(onnx, i));
}

static void print_step(const dnn_graph *graph, size_t index) {
    dnn_step_info step;
    dnn_tensor_info result;
    dnn_graph_step_info(graph, index, &step);
    dnn_graph_tensor_info(graph, step.result, &result);
    printf("%4zu  %-16s %-4s  %s -> ", index, step.op, step.type ? dnn_type_name(step.type) : "",
           step.nodes);
    print_shape(result.type, &result.shape, NULL);
    printf("  ");
    print_plain(step.name);
    printf("\n");
}

void print_steps(const dnn_graph *graph, dnn_model *model) {
    printf("steps: %zu\n", dnn_graph_step_count(graph));
    for (size_t i = 0; i < dnn_graph_step_count(graph); i++)
        print_step(graph, i);
    printf("memory: %zu bytes of packed weights, and an arena of %zu\n",
           dnn_model_weight_size(model), dnn_graph_arena_size(graph));
}

static void write_to_file(void *file, const char *text, size_t length) {
    fwrite(text, 1, length, file);
}

void write_graphviz(const dnn_graph *graph, const char *path) {
    FILE *file = begin_file(path);
    dnn_graph_write_dot(graph, write_to_file, file);
    finish_file(file, path);
}

/* ---- Timing ---------------------------------------------------------------------------------- */

enum { LEAST_RUNS = 5, MOST_RUNS = 100000, STEPS_SHOWN = 12 };

static double milliseconds(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (double)now.tv_sec * 1e3 + (double)now.tv_nsec / 1e6;
}

static int ascending(const void *a, const void *b) {
    return (*(const double *)a > *(const double *)b) - (*(const double *)a < *(const double *)b);
}

static dnn_graph_io io_for(const dnn_graph *plan, const dnn_array *inputs, size_t input_count) {
    size_t output_count = 0;
    while (dnn_graph_result(plan, output_count).type)
        output_count++;
    const void **from = allocate(input_count, sizeof *from);
    void **to = allocate(output_count, sizeof *to);
    for (size_t i = 0; i < input_count; i++)
        from[i] = inputs[i].data;
    for (size_t i = 0; i < output_count; i++) {
        const dnn_array result = dnn_graph_result(plan, i);
        to[i] = allocate(element_count(&result.shape), dnn_type_size(result.type));
    }
    const size_t size = dnn_graph_arena_size(plan);
    return (dnn_graph_io){
        .inputs = from, .outputs = to, .arena = allocate(size, 1), .arena_size = size};
}

static void run_plan(const dnn_ctx *ctx, const dnn_graph *plan, const dnn_graph_io *io) {
    const dnn_status status = dnn_graph_run(ctx, plan, io);
    if (status != DNN_OK)
        fail("%s", dnn_status_text(status));
}

/* Uses the times up. */
static void print_costliest(const dnn_graph *graph, uint64_t *times) {
    const size_t count = dnn_graph_step_count(graph);
    double total = 0;
    for (size_t i = 0; i < count; i++)
        total += (double)times[i];
    for (size_t shown = 0; shown < STEPS_SHOWN && shown < count; shown++) {
        size_t most = 0;
        for (size_t i = 1; i < count; i++)
            most = times[i] > times[most] ? i : most;
        if (!times[most])
            return;
        printf("%9.3f ms %5.1f%% ", (double)times[most] / 1e6, (double)times[most] * 100 / total);
        print_step(graph, most);
        times[most] = 0;
    }
}

/* A model whose shapes depend on data is planned in every run, and that is timed with it. */
void benchmark(const dnn_ctx *ctx, dnn_model *model, const dnn_array *inputs, size_t input_count,
               double seconds) {
    dnn_graph *graph = run_model(ctx, model, inputs);
    const double before_planning = milliseconds();
    dnn_graph *plan = plan_model(ctx, model, inputs);
    if (plan)
        printf("planning: %.3f ms\n", milliseconds() - before_planning);
    dnn_graph_io io = plan ? io_for(plan, inputs, input_count) : (dnn_graph_io){0};
    static double runs[MOST_RUNS];
    size_t count = 0;
    for (const double end = milliseconds() + seconds * 1e3;
         count < LEAST_RUNS || (count < MOST_RUNS && milliseconds() < end);) {
        const double start = milliseconds();
        if (plan) {
            run_plan(ctx, plan, &io);
        } else {
            dnn_graph_destroy(graph);
            graph = run_model(ctx, model, inputs);
        }
        runs[count++] = milliseconds() - start;
    }
    io.step_times = allocate(dnn_graph_step_count(plan ? plan : graph), sizeof *io.step_times);
    if (plan)
        run_plan(ctx, plan, &io);
    dnn_step_info step;
    for (size_t i = 0; !plan && dnn_graph_step_info(graph, i, &step) == DNN_OK; i++)
        io.step_times[i] = step.time;
    print_costliest(plan ? plan : graph, io.step_times);
    qsort(runs, count, sizeof *runs, ascending);
    printf("median: %.4f ms\n", runs[count / 2]);
    free(io.step_times);
    dnn_graph_destroy(plan);
    dnn_graph_destroy(graph);
}
