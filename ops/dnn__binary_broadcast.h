/* dnn__binary_broadcast.h: a private part of dnn_binary.h, which includes it. The loops over
 * tensors that are broadcast together.
 *
 * Offers: DNN__IN_A, DNN__IN_B, DNN__IN_MASK, dnn__broadcast, dnn__broadcast_shapes,
 * dnn__broadcast_nest, dnn__lies_like_y, dnn__broadcast_check, dnn__broadcast_run,
 * dnn__view_of_patch, dnn__describe_binary.
 *
 * MIT licence; see LICENSE. */
#include <stddef.h>

#if defined(DNN__BINARY_IMPLEMENTED) && !defined(DNN__BINARY_BROADCAST_IMPLEMENTED)
#define DNN__BINARY_BROADCAST_IMPLEMENTED

enum { DNN__IN_A, DNN__IN_B, DNN__IN_MASK };

typedef struct dnn__broadcast dnn__broadcast;

/* Makes a patch of y, which starts at its element `at`. */
typedef void dnn__patch_fn(const dnn__broadcast *job, const dnn__nest_patch *patch, size_t at);

struct dnn__broadcast {
    size_t inputs, count; /* count is y's elements */
    dnn__input x[3];
    const dnn_shape *shapes[3];
    const size_t *strides[3];
    dnn_shape shape;
    dnn__output y;
    dnn__nest nest;
    bool in_runs; /* a patch must fit a stage */
    dnn__patch_fn *make;
    const void *more; /* for `make` */
};

static inline dnn_status dnn__broadcast_shapes(dnn__broadcast *job) {
    DNN__TRY(dnn_broadcast(job->shapes[DNN__IN_A], job->shapes[DNN__IN_B], &job->shape));
    if (job->inputs > DNN__IN_MASK)
        DNN__TRY(dnn_broadcast(&job->shape, job->shapes[DNN__IN_MASK], &job->shape));
    return dnn__count_elements(&job->shape, &job->count);
}

/* Builds the nest for a y that is not empty. */
static inline dnn_status dnn__broadcast_nest(dnn__broadcast *job) {
    size_t strides[3][DNN_MAX_RANK];
    for (size_t t = 0; t < job->inputs; t++)
        DNN__TRY(dnn__resolve_strides(job->shapes[t], job->strides[t], strides[t]));
    dnn__nest_start(&job->nest);
    for (size_t i = 0; i < job->shape.rank; i++) {
        dnn__level level = {dnn__dim_from_end(&job->shape, i), {0}};
        for (size_t t = 0; t < job->inputs; t++)
            if (dnn__dim_from_end(job->shapes[t], i) > 1)
                level.steps[t] = strides[t][job->shapes[t]->rank - 1 - i];
        dnn__nest_wrap(&job->nest, &level);
    }
    return DNN_OK;
}

/* Whether each element of an input lies where the same one of y does. */
static inline bool dnn__lies_like_y(const dnn__broadcast *job, size_t t) {
    size_t step = 1;
    for (size_t i = 0; i < job->nest.depth; i++) {
        if (job->nest.levels[i].steps[t] != step)
            return false;
        step *= job->nest.levels[i].size;
    }
    return true;
}

static inline void dnn__broadcast_task(const void *arg, const dnn__task *task) {
    const dnn__broadcast *job = (const dnn__broadcast *)arg;
    const size_t end = dnn__task_end(task);
    for (size_t at = task->first[0]; at < end;) {
        const size_t most = job->in_runs ? dnn__min(DNN__RUN, end - at) : end - at;
        const dnn__nest_patch patch = dnn__patch_at(&job->nest, at, most);
        job->make(job, &patch, at);
        at += patch.rows * patch.cols;
    }
}

/* Checks the tensors of a job whose shapes and types are sound. */
static inline dnn_status dnn__broadcast_check(dnn__broadcast *job) {
    static const dnn_status missing[] = {DNN_ERR_NULL_A, DNN_ERR_NULL_B, DNN_ERR_NULL_MASK};
    if (!job->count)
        return dnn__check_output(&job->y, 0);
    DNN__TRY(dnn__broadcast_nest(job));
    for (size_t t = 0; t < job->inputs; t++) {
        DNN__ASSUME(t <= DNN__IN_MASK);
        if (!job->x[t].data)
            return missing[t];
        if (job->x[t].data == job->y.data &&
            (job->x[t].codec != job->y.codec || !dnn__lies_like_y(job, t)))
            return DNN_ERR_IN_PLACE;
    }
    return dnn__check_output(&job->y, job->count);
}

static inline void dnn__broadcast_run(const dnn_ctx *ctx, const dnn__broadcast *job) {
    dnn__run_on_elements(ctx, dnn__broadcast_task, job, job->count);
}

/* What input t has for a patch. */
DNN__INLINE dnn__view dnn__view_of_patch(const dnn__broadcast *job, const dnn__nest_patch *patch,
                                         size_t t) {
    return dnn__view_of_input(job->x[t], patch->offsets[t], job->nest.levels[1].steps[t],
                              job->nest.levels[0].steps[t], patch->rows, patch->cols);
}

/* Takes the shapes from desc, once the job has its three codecs. */
static inline dnn_status dnn__describe_binary(dnn__broadcast *job, const dnn_binary_desc *desc,
                                              const dnn__codec *y_codec, void *y) {
    job->inputs = 2;
    job->in_runs = true;
    job->shapes[DNN__IN_A] = &desc->a_shape;
    job->strides[DNN__IN_A] = desc->a_strides;
    job->shapes[DNN__IN_B] = &desc->b_shape;
    job->strides[DNN__IN_B] = desc->b_strides;
    DNN__TRY(dnn__broadcast_shapes(job));
    dnn__output_init(&job->y, y, y_codec);
    dnn__add_post_ops(&job->y, &job->shape, desc->post_ops, desc->post_op_count);
    if (!job->x[DNN__IN_A].codec || !job->x[DNN__IN_B].codec)
        return DNN_ERR_TYPE;
    return y_codec ? DNN_OK : DNN_ERR_Y_TYPE;
}

#endif /* DNN_IMPLEMENTATION */
