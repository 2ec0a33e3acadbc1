/* dnn__graph_bands.h: runs a chain of convolutions band by band, so that what lies between them
 * stays in level 2. It is a private part of dnn_graph.h.
 *
 * Offers: dnn__chain_in_bands.
 *
 * A depthwise layer does too little with each element to hide fetching it. So where the tensor
 * between it and a neighbour is large, a few lines at a time go through both. Each link keeps the
 * lines that the next band needs again, and only a thread's first band repeats any work. The links
 * are the steps as they were, with the same weights, and give the same bits.
 *
 * MIT licence; see LICENSE. */
#include "dnn__graph_products.h"

#if defined(DNN__GRAPH_IMPLEMENTED) && !defined(DNN__GRAPH_BANDS_IMPLEMENTED)
#define DNN__GRAPH_BANDS_IMPLEMENTED

#define DNN__MOST_LINKS 4

typedef struct dnn__chain_link {
    dnn__graph_step step;
    size_t offset; /* of its lines in a thread's scratch; the last writes the result instead */
} dnn__chain_link;

typedef struct dnn__chain_node {
    dnn__chain_link links[DNN__MOST_LINKS];
    size_t count;
    size_t band; /* lines of the result */
    size_t line_bytes,
        share_bytes; /* of a thread's scratch: its lines, and those and a workspace */
} dnn__chain_node;

/* Some lines of an image: positions along its outermost axis of pixels. */
typedef struct dnn__line_range {
    size_t first, end;
} dnn__line_range;

static inline const dnn_conv_desc *dnn__desc_of_link(const dnn__graph_step *link) {
    return &((const dnn__conv_node *)link->node->desc)->desc;
}

static inline size_t dnn__pixels_in_line(const dnn_tensor *image) {
    return dnn__dims_product(image->shape.dims, 2, image->shape.rank - 1);
}

static inline size_t dnn__line_bytes_of(const dnn__graph_step *link) {
    return dnn__pixels_in_line(link->node) * dnn__or_default(link->ldy, link->cols) *
           dnn__element_bytes(link->result->type);
}

/* The lines under the filters of so many lines of y, padding and all. */
static inline size_t dnn__lines_under(const dnn_conv_desc *desc, size_t lines) {
    return (lines - 1) * dnn__or_default(desc->stride[0], 1) +
           (desc->kernel[0] - 1) * dnn__or_default(desc->dilation[0], 1) + 1;
}

/* ---- Running --------------------------------------------------------------------------------- */

/* Narrows a link's convolution to some lines of y, and returns those of x that it then reads. */
static inline dnn__line_range dnn__narrow_to_lines(dnn_conv_desc *desc, dnn__line_range y) {
    const ptrdiff_t low =
        (ptrdiff_t)(y.first * dnn__or_default(desc->stride[0], 1)) - desc->pad_begin[0];
    const ptrdiff_t high = low + (ptrdiff_t)dnn__lines_under(desc, y.end - y.first);
    const dnn__line_range x = {low < 0 ? 0 : (size_t)low, dnn__min((size_t)high, desc->in_size[0])};
    desc->batch = 1;
    desc->in_size[0] = x.end - x.first;
    desc->pad_begin[0] = (ptrdiff_t)x.first - low;
    desc->pad_end[0] = high - (ptrdiff_t)x.end;
    return x;
}

/* One thread's way through the chain. */
typedef struct dnn__band_walk {
    const dnn__node_call *call;
    const dnn__chain_node *chain;
    dnn_ctx ctx;
    char *scratch;
    size_t image;
    dnn__line_range held[DNN__MOST_LINKS]; /* by each link but the last */
} dnn__band_walk;

/* Makes room for the lines that a link must hold next. Returns those that it has yet to compute. */
static inline dnn__line_range dnn__hold_lines(dnn__band_walk *walk, size_t i,
                                              dnn__line_range wanted) {
    const dnn__chain_link *link = &walk->chain->links[i];
    const size_t bytes = dnn__line_bytes_of(&link->step);
    const dnn__line_range held = walk->held[i];
    const dnn__line_range missing = {dnn__max(wanted.first, held.end), wanted.end};
    char *lines = walk->scratch + link->offset;
    if (wanted.first < held.end)
        memmove(lines, lines + (wanted.first - held.first) * bytes,
                (held.end - wanted.first) * bytes);
    walk->held[i] = wanted;
    return missing;
}

/* Moves the operands of the last link's post-ops to a line of an image. */
static inline void dnn__move_operands(dnn_post_op *ops, const dnn__band_walk *walk, size_t line) {
    const dnn__graph_step *step = &walk->chain->links[walk->chain->count - 1].step;
    for (size_t i = 0; i < step->tail_length; i++) {
        ops[i] = walk->call->post_ops[i];
        const size_t skipped = walk->image * ops[i].batch_stride +
                               line * dnn__pixels_in_line(step->node) * ops[i].row_stride;
        const dnn_type type = ops[i].def->operand_type_ ? ops[i].def->operand_type_ : DNN_F32;
        if (skipped)
            ops[i].operand = (const char *)ops[i].operand + skipped * dnn__type_bytes(type);
    }
}

/* Link i computes the lines y, from the lines x. */
static inline dnn_status dnn__run_link(const dnn__band_walk *walk, size_t i, dnn_conv_desc *desc,
                                       dnn__line_range x, dnn__line_range y) {
    const dnn__chain_link *link = &walk->chain->links[i];
    const dnn_tensor *node = link->step.node;
    dnn_post_op ops[DNN__TAIL_LENGTH];
    dnn__node_call call = {&walk->ctx, &link->step, walk->call->io, NULL, {NULL}, NULL};
    if (i == 0) {
        const size_t line = walk->image * dnn__desc_of_link(&link->step)->in_size[0] + x.first;
        const size_t pixel = line * dnn__pixels_in_line(node->inputs[0]);
        call.x[0] =
            (const char *)walk->call->x[0] + pixel * dnn__or_default(desc->ldx, desc->in_channels) *
                                                 dnn__element_bytes(desc->x_type);
    } else {
        call.x[0] = walk->scratch + link[-1].offset;
    }
    if (i + 1 < walk->chain->count) {
        call.y = walk->scratch + link->offset +
                 (y.first - walk->held[i].first) * dnn__line_bytes_of(&link->step);
    } else {
        call.y = (char *)walk->call->y +
                 (walk->image * node->shape.dims[1] + y.first) * dnn__line_bytes_of(&link->step);
        dnn__move_operands(ops, walk, y.first);
        desc->post_ops = ops;
    }
    DNN__ASSUME(link->step.type != DNN_S8 || link->step.quant); /* no link is of integers */
    return dnn__conv_step_call(&call, desc);
}

/* Finds what each link must compute, from the last back, and then runs them in order. */
static inline dnn_status dnn__run_band(dnn__band_walk *walk, dnn__line_range band) {
    const dnn__chain_node *chain = walk->chain;
    dnn_conv_desc descs[DNN__MOST_LINKS];
    dnn__line_range x[DNN__MOST_LINKS];
    dnn__line_range y[DNN__MOST_LINKS];
    size_t i = chain->count;
    for (dnn__line_range missing = band; i && missing.first < missing.end;) {
        i--;
        descs[i] = *dnn__desc_of_link(&chain->links[i].step);
        y[i] = missing;
        x[i] = dnn__narrow_to_lines(&descs[i], missing);
        if (i)
            missing = dnn__hold_lines(walk, i - 1, x[i]);
    }
    for (; i < chain->count; i++)
        DNN__TRY(dnn__run_link(walk, i, &descs[i], x[i], y[i]));
    return DNN_OK;
}

/* Each thread has a share of the workspace, which starts with its status. */
typedef struct dnn__chain_job {
    const dnn__node_call *call;
    size_t shares;
} dnn__chain_job;

static inline char *dnn__share_of_workspace(const dnn__chain_job *job, size_t share) {
    const dnn__chain_node *chain = (const dnn__chain_node *)job->call->step->node->desc;
    return (char *)job->call->ctx->workspace + share * chain->share_bytes;
}

/* A share is a run of the lines of all images. */
static inline void dnn__run_share_of_bands(void *state, size_t share) {
    const dnn__chain_job *job = (const dnn__chain_job *)state;
    const dnn_shape *y = &job->call->step->node->shape;
    const size_t each = dnn__divide_up(y->dims[0] * y->dims[1], job->shares);
    const size_t end = dnn__min(y->dims[0] * y->dims[1], (share + 1) * each);
    dnn_status status = DNN_OK;
    dnn__band_walk walk;
    memset(&walk, 0, sizeof walk);
    walk.call = job->call;
    walk.chain = (const dnn__chain_node *)job->call->step->node->desc;
    walk.scratch = dnn__share_of_workspace(job, share);
    walk.ctx = *job->call->ctx;
    walk.ctx.threads = 1;
    walk.ctx.workspace = walk.scratch + walk.chain->line_bytes;
    walk.ctx.workspace_size = walk.chain->share_bytes - walk.chain->line_bytes;
    for (size_t at = share * each; at < end && status == DNN_OK;) {
        const size_t first = at % y->dims[1];
        const size_t lines = dnn__min(walk.chain->band, dnn__min(end - at, y->dims[1] - first));
        const dnn__line_range band = {first, first + lines};
        if (!first)
            memset(walk.held, 0, sizeof walk.held);
        walk.image = at / y->dims[1];
        status = dnn__run_band(&walk, band);
        at += lines;
    }
    memcpy(walk.scratch, &status, sizeof status);
}

static inline dnn_status dnn__chain_node_run(const dnn__node_call *call) {
    const dnn__chain_node *chain = (const dnn__chain_node *)call->step->node->desc;
    if (!call->io)
        return DNN_OK;
    dnn__chain_job job = {call, dnn__min(dnn__max(call->ctx->threads, 1),
                                         call->ctx->workspace_size / chain->share_bytes)};
    dnn_status status = dnn_parallel_for(call->ctx, job.shares, dnn__run_share_of_bands, &job);
    for (size_t share = 0; share < job.shares && status == DNN_OK; share++)
        memcpy(&status, dnn__share_of_workspace(&job, share), sizeof status);
    return status;
}

/* ---- Planning -------------------------------------------------------------------------------- */

/* Places each link's lines for a band of this height, and returns where they end. */
static inline size_t dnn__place_lines(dnn__chain_node *chain, size_t lines) {
    size_t end = DNN__LINE_BYTES;
    for (size_t i = chain->count - 1; i > 0; i--) {
        const dnn_conv_desc *desc = dnn__desc_of_link(&chain->links[i].step);
        lines = dnn__min(dnn__lines_under(desc, lines), desc->in_size[0]);
        chain->links[i - 1].offset = end;
        end +=
            dnn__round_up(lines * dnn__line_bytes_of(&chain->links[i - 1].step), DNN__LINE_BYTES);
    }
    return end;
}

static inline dnn_status dnn__chain_node_prepare(const dnn_ctx *ctx, dnn__graph_step *step) {
    dnn__chain_node *chain = (dnn__chain_node *)step->node->desc;
    const size_t room = dnn__l2_bytes(ctx) / DNN__TUNE_CHAIN_SHARE;
    size_t workspace = 0;
    dnn_ctx alone = *ctx;
    alone.threads = 1;
    chain->links[0].step.ldx = step->ldx;
    chain->links[chain->count - 1].step.ldy = step->ldy;
    for (size_t i = 0; i < chain->count; i++) {
        dnn__graph_step *link = &chain->links[i].step;
        DNN__TRY(dnn__conv_node_prepare(&alone, link));
        DNN__TRY(dnn__step_rehearse(&alone, link));
        workspace = dnn__max(workspace, link->workspace_size);
    }
    chain->band = step->node->shape.dims[1];
    while (chain->band > 1 && dnn__place_lines(chain, chain->band) > room)
        chain->band -= dnn__divide_up(chain->band, 8);
    chain->line_bytes = dnn__place_lines(chain, chain->band);
    chain->share_bytes = chain->line_bytes + dnn__round_up(workspace, DNN__LINE_BYTES);
    step->workspace_size = dnn__size_mul(dnn__max(ctx->threads, 1), chain->share_bytes);
    return DNN_OK;
}

/* Whether a step is a convolution that can run on any lines, and whose weights may pass for each.
 */
static inline bool dnn__can_be_link(const dnn__graph_step *step) {
    const dnn__conv_node *conv = (const dnn__conv_node *)step->node->desc;
    if (step->node->def.run != dnn__conv_node_run || !step->packs || conv->product.of_integers)
        return false;
    const dnn_conv_desc *desc = &conv->desc;
    /* Winograd's tiles would move with the bands, and so change bits. */
    dnn_conv_path path;
    if (desc->path > DNN_CONV_AUTO || dnn_conv_choose_path(desc, step->type, &path) != DNN_OK ||
        path >= DNN_CONV_WINOGRAD_2)
        return false;
    const size_t reach = dnn__lines_under(desc, 1);
    return !desc->transposed && desc->x_format == DNN_CHANNELS_LAST && !step->channels_first &&
           (size_t)desc->pad_begin[0] < reach && (size_t)desc->pad_end[0] < reach &&
           dnn__bytes_of(step->node->inputs[1]) <=
               dnn__l2_bytes(&step->node->graph->ctx) / DNN__TUNE_LINK_SHARE;
}

static inline bool dnn__is_depthwise_link(const dnn__graph_step *step) {
    const dnn_conv_desc *desc = dnn__desc_of_link(step);
    return desc->groups > 1 && desc->groups == desc->in_channels;
}

/* Whether its post-ops are the same for every pixel. */
static inline bool dnn__has_even_tail(const dnn__graph_step *step) {
    for (size_t i = 0; i < step->tail_length; i++)
        if (step->tail->ops[i].batch_stride || step->tail->ops[i].row_stride)
            return false;
    return !step->has_operands;
}

/* Adds a copy of a step and of its node, so that those are free to stand for the whole chain. */
static inline bool dnn__add_link(dnn__chain_node *chain, const dnn__graph_step *step) {
    dnn__graph_step *link = &chain->links[chain->count++].step;
    *link = *step;
    link->node = (dnn_tensor *)dnn__graph_new(step->node->graph, step->node, 1, sizeof *step->node);
    return link->node != NULL;
}

/* Has the step of a convolution take in the one before it, or the chain before it. */
static inline void dnn__chain_in_bands(dnn__graph_step *step) {
    dnn_tensor *node = step->node;
    dnn_graph *graph = node->graph;
    const dnn_tensor *x = node->inputs[0];
    const dnn__graph_step *before = x->step;
    if (!before || before->result != x || x->uses != 1 || node->ldx || !dnn__can_be_link(step) ||
        dnn__bytes_of(x) <= dnn__l2_bytes(&graph->ctx) / DNN__TUNE_CHAIN_SHARE)
        return;
    const bool extends = before->node->def.run == dnn__chain_node_run;
    const dnn__chain_node *earlier = extends ? (const dnn__chain_node *)before->node->desc : NULL;
    const dnn__graph_step *last = extends ? &earlier->links[earlier->count - 1].step : before;
    if (!dnn__can_be_link(last) || !dnn__has_even_tail(last) ||
        !dnn__same_dims(&last->node->shape, &x->shape) ||
        (extends && earlier->count == DNN__MOST_LINKS) ||
        !(dnn__is_depthwise_link(last) || dnn__is_depthwise_link(step)))
        return;
    dnn__chain_node *chain = (dnn__chain_node *)dnn__graph_new(graph, earlier, 1, sizeof *chain);
    dnn_tensor **inputs = (dnn_tensor **)dnn__graph_new(graph, NULL, 1, sizeof(void *));
    if (!chain || !inputs || (!extends && !dnn__add_link(chain, before)) ||
        !dnn__add_link(chain, step))
        return;
    inputs[0] = before->node->inputs[0];
    node->inputs = inputs;
    node->input_count = 1;
    node->input_offsets[0] = before->node->input_offsets[0];
    node->ldx = before->node->ldx;
    node->desc = chain;
    node->def.prepare = dnn__chain_node_prepare;
    node->def.run = dnn__chain_node_run;
    step->input_count = 1;
}

#endif
