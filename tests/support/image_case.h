/* What seeded cases of the operators on images add to tensor_case.h: formats, slices of wider
 * tensors, and workspaces. */
#ifndef SUPPORT_IMAGE_CASE_H
#define SUPPORT_IMAGE_CASE_H

#include "support/tensor_case.h"

typedef struct images {
    size_t batch, channels, axes, size[3]; /* sizes beyond the axes are 0 */
    size_t ld;                             /* 0: not a slice */
    dnn_format format;
} images;

images case_images(tensor_case *c, size_t least_axes);
void case_maybe_slice(tensor_case *c, images *t);

size_t images_pixels(const images *t);
size_t images_count(const images *t); /* from the first element to the last, with any gaps */
dnn_shape images_shape(const images *t);

typedef struct image_place {
    size_t image, pixel, channel;
    size_t number, at; /* in the order of post-ops, and in memory */
    size_t pixels;
} image_place;

#define FOR_EACH_PLACE(p, t)                                                                       \
    for (image_place p = {.pixels = images_pixels(t)}; (p).image < (t)->batch; next_place(t, &(p)))

void next_place(const images *t, image_place *p);

/* As case_input, with the gaps unset. */
operand *case_image_input(tensor_case *c, dnn_type type, const images *t);

/* For a gradient in place, so that finite differences still have the original. */
operand *case_copy(tensor_case *c, const operand *x);

/* Turns some of the case's additions into a user's own post-op that does the same. */
void case_use_own_post_ops(tensor_case *c);

/* Each element is its reference after the case's post-ops, and the gaps are unwritten. */
void case_expect_images(const tensor_case *c, const operand *y, const images *t,
                        const double *reference, double error);

typedef struct workspace_trial {
    size_t turn, size;
    guarded workspace;
    counting_allocator allocator;
} workspace_trial;

/* CASE_RUN, taking turns with no workspace, one of the size for the context, and one of the size
 * for NULL. With a workspace, nothing may be allocated. */
#define CASE_RUN_IN_WORKSPACES(c, query, desc, call)                                               \
    for (workspace_trial trial = {.turn = (c)->seed}; case_next_run(c); trial_end(c, &trial))      \
    trial_begin(c, &trial, query(trial.turn % 3 == 2 ? NULL : &(c)->ctx, desc, &trial.size)),      \
        case_expect_ok(c, call)

void trial_begin(tensor_case *c, workspace_trial *t, dnn_status queried);
void trial_end(tensor_case *c, workspace_trial *t);

/* run_cases_on_threads, where a full sweep must also have shared some work among tasks. */
void run_image_cases_on_threads(void (*check)(tensor_case *c), size_t full_count);

#endif
