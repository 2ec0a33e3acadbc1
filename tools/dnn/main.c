/* The dnn command: inspects, runs and times a model. */
#include "command.h"

#include <getopt.h>
#include <stdlib.h>
#include <string.h>

static const char usage[] =
    "usage: dnn inspect MODEL [--shape NAME=1x128]... [--dot FILE]\n"
    "       dnn run MODEL --input NAME=FILE.npy... --output-dir DIR\n"
    "       dnn bench MODEL [--input NAME=FILE.npy | --shape NAME=1x128]... [--seconds=S]\n"
    "\n"
    "MODEL is an ONNX file. run writes DIR/0.npy, 1.npy and so on, in the model's order.\n"
    "\n"
    "  --threads=N  the default is every usable core\n"
    "  --winograd   lets convolutions take Winograd's algorithm, with its larger error\n"
    "  --bf16       rounds the weights of convolutions and matrix products to bf16\n"
    "  --no-fusion  runs each node as a step of its own\n";

typedef struct settings {
    const char *action, *model, *output_dir, *dot;
    input_option *inputs;
    size_t input_count, threads;
    double seconds;
    dnn_graph_options graph;
} settings;

static double number_within(const char *option, const char *text, double least, double greatest) {
    char *end;
    const double value = strtod(text, &end);
    if (end == text || *end || !(value >= least && value <= greatest))
        fail("--%s takes a number from %g to %g", option, least, greatest);
    return value;
}

static settings parse_arguments(int count, char **arguments) {
    static const struct option options[] = {
        {"input", required_argument, NULL, 'i'},      {"shape", required_argument, NULL, 's'},
        {"output-dir", required_argument, NULL, 'o'}, {"dot", required_argument, NULL, 'd'},
        {"threads", required_argument, NULL, 't'},    {"seconds", required_argument, NULL, 'S'},
        {"winograd", no_argument, NULL, 'w'},         {"bf16", no_argument, NULL, 'b'},
        {"no-fusion", no_argument, NULL, 'n'},        {"help", no_argument, NULL, 'h'},
        {"version", no_argument, NULL, 'v'},          {NULL, 0, NULL, 0}};
    settings s = {.inputs = allocate((size_t)count, sizeof *s.inputs), .seconds = 1};
    for (int option; (option = getopt_long(count, arguments, "h", options, NULL)) != -1;) {
        switch (option) {
        case 'i':
        case 's': s.inputs[s.input_count++] = (input_option){optarg, option == 's'}; break;
        case 'o': s.output_dir = optarg; break;
        case 'd': s.dot = optarg; break;
        case 't': s.threads = (size_t)number_within("threads", optarg, 1, DNN_MAX_THREADS); break;
        case 'S': s.seconds = number_within("seconds", optarg, 0, 3600); break;
        case 'w': s.graph.winograd = true; break;
        case 'b': s.graph.bf16 = true; break;
        case 'n': s.graph.no_fusion = true; break;
        case 'h': fputs(usage, stdout); exit(0);
        case 'v': printf("dnn %s (%s)\n", DNN_VERSION_STRING, dnn_isa_name()); exit(0);
        default: fail("see dnn --help");
        }
    }
    if (count - optind != 2)
        fail("it needs an action and one model\n%s", usage);
    s.action = arguments[optind];
    s.model = arguments[optind + 1];
    return s;
}

/* Each action gets the inputs that were given. */
typedef void action_fn(const dnn_ctx *ctx, const settings *s, const dnn_onnx *onnx,
                       dnn_array *inputs);

static void inspect(const dnn_ctx *ctx, const settings *s, const dnn_onnx *onnx,
                    dnn_array *inputs) {
    dnn_model *model = dnn_onnx_model(onnx);
    print_ports(onnx);
    const char *open = complete_inputs(onnx, inputs);
    if (open && s->dot)
        fail("--dot needs the shape of input \"%s\": give --shape", open);
    if (open) {
        printf("For the steps and the memory, give the sizes that are open with --shape.\n");
        return;
    }
    dnn_graph *graph = plan_model(ctx, model, inputs);
    if (!graph) {
        printf("Shapes depend on data, so these are the steps of one run.\n");
        graph = run_model(ctx, model, inputs);
    }
    print_steps(graph, model);
    if (s->dot)
        write_graphviz(graph, s->dot);
    dnn_graph_destroy(graph);
}

static void run(const dnn_ctx *ctx, const settings *s, const dnn_onnx *onnx, dnn_array *inputs) {
    if (!s->output_dir || !*s->output_dir)
        fail("run needs --output-dir");
    for (size_t i = 0; dnn_onnx_input(onnx, i); i++)
        if (!inputs[i].data)
            fail("input \"%s\" is missing: give it with --input", dnn_onnx_input(onnx, i)->name);
    dnn_graph *graph = run_model(ctx, dnn_onnx_model(onnx), inputs);
    make_folders(s->output_dir);
    for (size_t i = 0; dnn_onnx_output(onnx, i); i++) {
        const dnn_array result = dnn_graph_result(graph, i);
        char *path = formatted("%s/%zu.npy", s->output_dir, i);
        write_npy(path, &result);
        free(path);
    }
    dnn_graph_destroy(graph);
}

static void bench(const dnn_ctx *ctx, const settings *s, const dnn_onnx *onnx, dnn_array *inputs) {
    const char *open = complete_inputs(onnx, inputs);
    if (open)
        fail("the shape of input \"%s\" is open: give it with --shape or --input", open);
    size_t count = 0;
    while (dnn_onnx_input(onnx, count))
        count++;
    benchmark(ctx, dnn_onnx_model(onnx), inputs, count, s->seconds);
}

static action_fn *action_named(const char *name) {
    if (!strcmp(name, "inspect"))
        return inspect;
    if (!strcmp(name, "run"))
        return run;
    if (strcmp(name, "bench") != 0)
        fail("%s: not an action\n%s", name, usage);
    return bench;
}

int main(int count, char **arguments) {
    if (!dnn_cpu_supported())
        fail("this CPU lacks instructions that the command was built for");
    const settings s = parse_arguments(count, arguments);
    action_fn *action = action_named(s.action);
    dnn_ctx ctx = {.threads = s.threads};
    const dnn_status status = dnn_ctx_init(&ctx);
    if (status != DNN_OK)
        fail("%s", dnn_status_text(status));
    size_t size;
    const void *file = map_file(s.model, &size);
    const dnn_onnx_options options = {s.graph, map_external_data, (void *)s.model};
    dnn_onnx *onnx;
    if (dnn_onnx_open(&ctx, file, size, &options, &onnx) != DNN_OK)
        fail("%s: %s", s.model, dnn_onnx_error(onnx));
    dnn_array *inputs = given_inputs(onnx, s.inputs, s.input_count);
    action(&ctx, &s, onnx, inputs);
    free(inputs);
    free(s.inputs);
    dnn_onnx_close(onnx);
    dnn_ctx_destroy(&ctx);
    if (fflush(stdout) != 0)
        fail("the output could not be written");
    return 0;
}
