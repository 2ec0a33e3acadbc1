/* What the parts of the dnn command share. docs/models.md describes the command. */
#ifndef COMMAND_H
#define COMMAND_H

#include "ops/dnn_onnx.h"

#include <stdio.h>

/* ---- files.c --------------------------------------------------------------------------------- */

/* Prints "dnn: " and a line to stderr, and exits with 1. */
_Noreturn void fail(const char *format, ...) __attribute__((format(printf, 1, 2)));

/* These two fail where there is no memory. What they give lasts until the command ends. */
void *allocate(size_t count, size_t size);
char *formatted(const char *format, ...) __attribute__((format(printf, 1, 2)));

/* All of a file, read-only. */
const void *map_file(const char *path, size_t *size);

/* For dnn_onnx_options.external. `user` is the path of the model. */
const void *map_external_data(void *user, const char *path, size_t *size);

/* A file that takes the place of `path` only once all of it is written. */
FILE *begin_file(const char *path);
void finish_file(FILE *file, const char *path);

void make_folders(const char *path);

/* ---- npy.c ----------------------------------------------------------------------------------- */

size_t element_count(const dnn_shape *shape);

/* Converts the file's elements to `type`, where that loses nothing but the precision of floats. */
dnn_array read_npy(const char *path, dnn_type type);

/* NumPy has no bf16, so that is written as f32. */
void write_npy(const char *path, const dnn_array *array);

/* ---- inputs.c -------------------------------------------------------------------------------- */

/* An option that gives an input: NAME=FILE.npy, or NAME=1x128. */
typedef struct input_option {
    const char *text;
    bool is_shape;
} input_option;

/* An array for each input of the model. Those that no option gives have a type of 0. */
dnn_array *given_inputs(const dnn_onnx *onnx, const input_option *options, size_t count);

/* Gives the others the shapes that the file implies, and all seeded data where they lack any.
 * Returns the name of an input whose shape stays open, or NULL. */
const char *complete_inputs(const dnn_onnx *onnx, dnn_array *inputs);

/* ---- reports.c ------------------------------------------------------------------------------- */

void print_ports(const dnn_onnx *onnx);
void print_steps(const dnn_graph *graph, dnn_model *model);
void write_graphviz(const dnn_graph *graph, const char *path);

/* Runs the model for about so long, and prints its costliest steps and its median time. */
void benchmark(const dnn_ctx *ctx, dnn_model *model, const dnn_array *inputs, size_t input_count,
               double seconds);

/* Each fails with the model's error. The first gives NULL if shapes depend on data. */
dnn_graph *plan_model(const dnn_ctx *ctx, dnn_model *model, const dnn_array *inputs);
dnn_graph *run_model(const dnn_ctx *ctx, dnn_model *model, const dnn_array *inputs);

#endif
