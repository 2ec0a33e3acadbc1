/* The geometry of a convolution, worked out with no help from the library, and drawn at random. */
#ifndef SUPPORT_CONV_GEOMETRY_H
#define SUPPORT_CONV_GEOMETRY_H

#include "dnn_conv.h"
#include "support/sweep.h"

enum { CONV_PATHS = DNN_CONV_WINOGRAD_4 + 1 };

static inline bool is_winograd(dnn_conv_path path) { return path >= DNN_CONV_WINOGRAD_2; }

/* A descriptor with its defaults filled in. Axes that it does not use have one pixel and tap. */
typedef struct conv_geometry {
    dnn_conv_desc desc;
    size_t axes, out_size[3]; /* 0 where no output is left */
    size_t in_pixels, out_pixels, taps;
    size_t group_inputs, group_outputs, weights;
} conv_geometry;

conv_geometry geometry_of(const dnn_conv_desc *desc);

/* Where an element lies. `input` counts within the group of `output`, which counts over all. */
size_t conv_x_index(const conv_geometry *g, size_t image, size_t pixel, size_t channel);
size_t conv_y_index(const conv_geometry *g, size_t image, size_t pixel, size_t channel);
size_t conv_weight_index(const conv_geometry *g, size_t output, size_t tap, size_t input);

/* The elements from the first of a tensor to its last. */
size_t conv_x_extent(const conv_geometry *g);
size_t conv_y_extent(const conv_geometry *g);

/* The input pixel that a tap joins to an output pixel, or NO_PIXEL for padding or a gap. */
#define NO_PIXEL SIZE_MAX
size_t conv_source(const conv_geometry *g, size_t out_pixel, size_t tap);

/* Whether the header says that desc->path takes this geometry. */
bool path_takes(const dnn_conv_desc *desc);

/* A descriptor for `path`, with no types or post-ops, of at most about `work` multiplications. */
dnn_conv_desc random_geometry(rng *r, dnn_conv_path path, size_t work);

/* Draws again all that packed weights do not keep: batch, size, padding, formats and slices. */
void redraw_image(rng *r, dnn_conv_desc *desc, size_t work);

const char *geometry_text(const dnn_conv_desc *desc); /* lasts until the next call */

#endif
