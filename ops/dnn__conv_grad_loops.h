/* dnn__conv_grad_loops.h: the outer loops of the gradient of a convolution's weights, and how its
 * sums are added and stored. It is a private part of dnn_conv_grad.h.
 *
 * Offers: dnn__factor, dnn__grad_method, dnn__grad, DNN__GRAD_ROWS, DNN__GRAD_COLS,
 * DNN__GRAD_MATRICES, DNN__GRAD_BRANCHES, DNN__GRAD_POINTS, DNN__GRAD_AXES, DNN__GRAD_A,
 * DNN__GRAD_B, DNN__GRAD_SPREAD, DNN__GRAD_CHAIN, DNN__GRAD_BRANCH, DNN__GRAD_TOTAL,
 * dnn__grad_blocks, dnn__grad_plan, dnn__grad_piece, dnn__grad_sums, dnn__grad_chain,
 * DNN__CONTINUES_SUMS, DNN__ADDS_TO_SUMS, dnn__sums_start, dnn__run_grad, dnn__shift_along,
 * dnn__boxes_along, dnn__first_part, dnn__next_part, dnn__sums_bytes_of, dnn__factor_of_cols,
 * dnn__make_innermost.
 *
 * One of x and dy has a pixel at each point of a grid, and the taps slide over the other. With B
 * for the first (dy, unless the layer is transposed) and A for the second,
 *
 *     dW(tap, i, j) = the sum over the grid of A(point * stride - pad + tap * dilation, i)
 *                                              * B(point, j)
 *
 * So each tap is a matrix product whose K runs over the batch and the pixels. That is a long sum.
 * The grid is cut into boxes, each of which makes a chain, and some boxes in a row make a branch of
 * the tree of sums. The shape alone decides both.
 *
 *     1  for each task: some taps, rows and columns of dW     any thread, in any order
 *     2    for each branch                                    or these are tasks too
 *     3      for each box of points                           its A and B stay in level 2
 *     4        for each tap                                   over the points that it covers
 *
 * Loop 1 is the scheduler's. Loop 4 belongs to a method: block products, or lane by lane. Padding
 * is never stored or multiplied.
 *
 * MIT licence; see LICENSE. */
#include "../dnn_conv.h"

#if defined(DNN_IMPLEMENTATION) && !defined(DNN__CONV_GRAD_LOOPS_IMPLEMENTED)
#define DNN__CONV_GRAD_LOOPS_IMPLEMENTED

#if defined(__cplusplus) && defined(__GNUC__)
#pragma GCC system_header /* C's designated initialisers are an extension to C++ */
#endif

/* ---- A problem and its plan ------------------------------------------------------------------ */

/* A or B. Each window's outputs are the points of the grid, and it has no gaps. B's have one tap.
 */
typedef struct dnn__factor {
    dnn__tensor tensor;
    dnn__window axes[DNN__AXES];
    size_t channels;     /* of one group */
    size_t weight_bytes; /* how dW moves with a channel */
} dnn__factor;

typedef struct dnn__grad_method dnn__grad_method;
typedef struct dnn__grad_type dnn__grad_type;

typedef struct dnn__grad {
    const dnn__grad_type *type;
    dnn__factor a, b;
    size_t groups;

    /* Either result may be NULL. dbias is the sum of B. */
    const dnn__codec *dw_codec;
    char *dw;
    size_t group_bytes, tap_bytes; /* of dW */
    float *dbias;
    float beta;

    /* The sums of each tap are some matrices. Their columns are the channels of B, or else of A,
     * and their rows those of the other. There is a matrix for each group, or one whose columns go
     * through all the groups. */
    const dnn__grad_method *method;
    const dnn__kernel *kernel;
    size_t matrices, rows, cols;
    bool cols_of_a;

    /* The order of the sums. */
    size_t side[DNN__AXES]; /* of a box */
    size_t boxes, branch_boxes, branches;
    bool joins_taps[DNN__AXES]; /* see dnn__conv_grad_products.h */
    size_t fold;                /* see dnn__chain_at; DNN__AXES if there is none */
    size_t shift;               /* the first box along that axis lacks so many points */
} dnn__grad;

/* The axes that the scheduler cuts. The first four are those of a piece's box of weights. */
enum {
    DNN__GRAD_ROWS,
    DNN__GRAD_COLS = DNN__AXES,
    DNN__GRAD_MATRICES,
    DNN__GRAD_BRANCHES,
    DNN__GRAD_POINTS, /* that are staged at a time */
    DNN__GRAD_AXES
};

/* Each task's buffers. */
enum {
    DNN__GRAD_A, /* staged */
    DNN__GRAD_B,
    DNN__GRAD_SPREAD, /* one of those, spread over the lanes */
    DNN__GRAD_CHAIN,  /* sums */
    DNN__GRAD_BRANCH,
    DNN__GRAD_TOTAL
};

/* What follows from the sizes of a plan's blocks. */
typedef struct dnn__grad_blocks {
    size_t weights[DNN__AXES], cols; /* of a task */
    size_t part[DNN__AXES];          /* the points that are staged at a time */
    bool stages_once;                /* they are a whole chain */
    bool in_one_pass;                /* a chain is one block product, so it needs no buffer */
    bool in_dw;                      /* nor does the total */
} dnn__grad_blocks;

typedef struct dnn__grad_plan {
    const dnn__grad *grad;
    bool stage_a, stage_b; /* the kernels do not read them where they lie */
    bool shares_branches;  /* they are tasks of their own, and leave their sums in shared scratch */
    bool streams_lines;    /* lane by lane: the factors come from memory */
    dnn__grad_blocks blocks;
    dnn__schedule schedule;
} dnn__grad_plan;

/* One task's share of one matrix. */
typedef struct dnn__grad_piece {
    const dnn__grad_plan *plan;
    dnn__box weights; /* its rows, in place of the batch's one tap, and its taps; may be empty */
    size_t matrix, col, cols;
    bool has_bias;
    char *const *buffers;
} dnn__grad_piece;

/* Where a piece's sums lie: its columns for each place in its box of weights, and for the bias. */
typedef struct dnn__grad_sums {
    char *data, *bias;
    size_t stride[DNN__AXES];
} dnn__grad_sums;

/* The points of one chain. */
typedef struct dnn__grad_chain {
    dnn__box points;
    size_t partner; /* unless 0, each is paired with the one so much further along the fold */
} dnn__grad_chain;

/* What a chain makes of the sums that are there. */
typedef enum dnn__sums_start {
    DNN__CONTINUES_SUMS, /* it starts from them */
    DNN__ADDS_TO_SUMS,   /* it starts from 0, and adds them at its end */
    DNN__REPLACES_SUMS
} dnn__sums_start;

/* What the outer loops need to know about a way to multiply. */
struct dnn__grad_method {
    void (*plan)(dnn__grad_plan *plan, size_t l2_bytes);
    void (*measure)(const dnn__grad_plan *plan, const dnn__grad_blocks *blocks,
                    size_t bytes[DNN__BUFFERS]);
    /* It always continues the sums, unless the plan is in one pass. */
    void (*multiply)(const dnn__grad_piece *piece, const dnn__grad_chain *chain,
                     const dnn__grad_sums *sums, dnn__sums_start start);
    bool has_one_pass;
};

/* ---- The outer loops ------------------------------------------------------------------------- */

static inline dnn__box dnn__box_of_points(const dnn__grad *g, size_t index);
static inline dnn__grad_chain dnn__chain_at(const dnn__grad *g, const dnn__box *box, size_t done);
static inline dnn__grad_sums dnn__sums_in_buffer(const dnn__grad_piece *piece, size_t buffer);
static inline dnn__grad_sums dnn__shared_sums(const dnn__grad_piece *piece, size_t branch);
static inline dnn__grad_sums dnn__sums_in_dw(const dnn__grad_piece *piece);
static inline void dnn__add_sums(const dnn__grad_piece *piece, const dnn__grad_sums *to,
                                 const dnn__grad_sums *from);
static inline void dnn__clear_sums(const dnn__grad_piece *piece, const dnn__grad_sums *sums);
static inline void dnn__store_sums(const dnn__grad_piece *piece, const dnn__grad_sums *sums);

/* Adds one chain to the sums of its branch, which the first chain replaces. */
static inline void dnn__sum_chain(const dnn__grad_piece *piece, const dnn__grad_chain *chain,
                                  const dnn__grad_sums *sums, bool is_first) {
    const dnn__grad_method *method = piece->plan->grad->method;
    if (piece->plan->blocks.in_one_pass) {
        method->multiply(piece, chain, sums, is_first ? DNN__REPLACES_SUMS : DNN__ADDS_TO_SUMS);
        return;
    }
    const dnn__grad_sums own = is_first ? *sums : dnn__sums_in_buffer(piece, DNN__GRAD_CHAIN);
    dnn__clear_sums(piece, &own);
    method->multiply(piece, chain, &own, DNN__CONTINUES_SUMS);
    if (!is_first)
        dnn__add_sums(piece, sums, &own);
}

/* Loop 3. A box is a single chain unless it is folded. */
static inline void dnn__sum_branch(const dnn__grad_piece *piece, size_t branch,
                                   const dnn__grad_sums *sums) {
    const dnn__grad *g = piece->plan->grad;
    const size_t first = branch * g->branch_boxes;
    const size_t end = dnn__min(g->boxes, first + g->branch_boxes);
    const size_t axis = g->fold % DNN__AXES;
    if (!g->boxes)
        dnn__clear_sums(piece, sums);
    for (size_t index = first; index < end; index++) {
        const dnn__box box = dnn__box_of_points(g, index);
        for (size_t done = 0; done < box.count[axis];) {
            const dnn__grad_chain chain = dnn__chain_at(g, &box, done);
            dnn__sum_chain(piece, &chain, sums, index == first && !done);
            done += chain.points.count[axis] + chain.partner;
        }
    }
}

/* Loop 2, where a task has all the branches. */
static inline void dnn__sum_piece(const dnn__grad_piece *piece) {
    const dnn__grad_sums total = piece->plan->blocks.in_dw
                                     ? dnn__sums_in_dw(piece)
                                     : dnn__sums_in_buffer(piece, DNN__GRAD_TOTAL);
    dnn__sum_branch(piece, 0, &total);
    for (size_t branch = 1; branch < piece->plan->grad->branches; branch++) {
        const dnn__grad_sums own = dnn__sums_in_buffer(piece, DNN__GRAD_BRANCH);
        dnn__sum_branch(piece, branch, &own);
        dnn__add_sums(piece, &total, &own);
    }
    dnn__store_sums(piece, &total);
}

/* A task's share of its matrix i. The piece that has the first tap and row also has the bias. */
static inline dnn__grad_piece dnn__piece_of_task(const dnn__grad_plan *plan, const dnn__task *task,
                                                 size_t i) {
    dnn__grad_piece piece;
    piece.plan = plan;
    piece.matrix = task->first[DNN__GRAD_MATRICES] + i;
    piece.col = task->first[DNN__GRAD_COLS];
    piece.cols = task->count[DNN__GRAD_COLS];
    piece.has_bias = plan->grad->dbias != NULL;
    piece.buffers = task->buffers;
    for (size_t a = 0; a < DNN__AXES; a++) {
        piece.weights.first[a] = task->first[a];
        piece.weights.count[a] = task->count[a];
        piece.has_bias = piece.has_bias && !task->first[a];
    }
    if (!plan->grad->dw)
        piece.weights.count[DNN__GRAD_ROWS] = 0;
    return piece;
}

/* One turn of loop 1. */
static inline void dnn__grad_task(const void *job, const dnn__task *task) {
    const dnn__grad_plan *plan = (const dnn__grad_plan *)job;
    for (size_t i = 0; i < task->count[DNN__GRAD_MATRICES]; i++) {
        const dnn__grad_piece piece = dnn__piece_of_task(plan, task, i);
        if (!plan->shares_branches) {
            dnn__sum_piece(&piece);
            continue;
        }
        for (size_t b = 0; b < task->count[DNN__GRAD_BRANCHES]; b++) {
            const size_t branch = task->first[DNN__GRAD_BRANCHES] + b;
            const dnn__grad_sums own = dnn__shared_sums(&piece, branch);
            dnn__sum_branch(&piece, branch, &own);
        }
    }
}

/* Adds the branches that threads have shared, in the same order as dnn__sum_piece. */
static inline void dnn__join_grad_task(const void *job, const dnn__task *task) {
    const dnn__grad_plan *plan = (const dnn__grad_plan *)job;
    for (size_t i = 0; i < task->count[DNN__GRAD_MATRICES]; i++) {
        const dnn__grad_piece piece = dnn__piece_of_task(plan, task, i);
        const dnn__grad_sums total = dnn__shared_sums(&piece, 0);
        for (size_t branch = 1; branch < plan->grad->branches; branch++) {
            const dnn__grad_sums own = dnn__shared_sums(&piece, branch);
            dnn__add_sums(&piece, &total, &own);
        }
        dnn__store_sums(&piece, &total);
    }
}

/* Runs a plan whose schedule has its scratch. */
static inline void dnn__run_grad(const dnn_ctx *ctx, const dnn__grad_plan *plan) {
    dnn__schedule_run(&plan->schedule, ctx, dnn__grad_task);
    if (!plan->shares_branches)
        return;
    dnn__schedule join;
    dnn__schedule_init(&join, plan, DNN__GRAD_BRANCHES, NULL);
    for (size_t a = 0; a < DNN__GRAD_BRANCHES; a++)
        join.axes[a] = dnn__axis_of(plan->schedule.axes[a].extent, plan->schedule.axes[a].grain);
    join.work = plan->schedule.shared_bytes / sizeof(float) / dnn__lanes() *
                DNN__TUNE_COST_OF_JOINING_A_VECTOR;
    dnn__schedule_plan(&join, ctx, 0);
    dnn__schedule_run(&join, ctx, dnn__join_grad_task);
}

/* ---- Cutting the grid ------------------------------------------------------------------------ */

/* The points that the first box along an axis lacks. */
static inline size_t dnn__shift_along(const dnn__grad *g, size_t a) {
    return a == g->fold ? g->shift : 0;
}

static inline size_t dnn__boxes_along(const dnn__grad *g, size_t a) {
    return dnn__divide_up(g->b.axes[a].out + dnn__shift_along(g, a), g->side[a]);
}

static inline dnn__box dnn__box_of_points(const dnn__grad *g, size_t index) {
    dnn__box box;
    for (size_t a = DNN__AXES; a--;) {
        const size_t boxes = dnn__boxes_along(g, a);
        const size_t end = (index % boxes + 1) * g->side[a] - dnn__shift_along(g, a);
        box.first[a] = end - dnn__min(end, g->side[a]);
        box.count[a] = dnn__min(end, g->b.axes[a].out) - box.first[a];
        index /= boxes;
    }
    return box;
}

/* The chain that starts so far into a box.
 *
 * A dot product multiplies two points at once, so each tap must cover both of them or neither. For
 * that a box is folded in two along one axis, and each point is paired with the one that it falls
 * on. The batch is the best axis, since all images have the same padding. Along any other, each
 * stretch that has the same taps is folded by itself. An odd slice is left to be a chain of its
 * own, whose points are paired with zeros in both A and B. */
static inline dnn__grad_chain dnn__chain_at(const dnn__grad *g, const dnn__box *box, size_t done) {
    dnn__grad_chain chain = {*box, 0};
    if (g->fold == DNN__AXES)
        return chain;
    const dnn__window *axis = &g->a.axes[g->fold];
    const size_t first = box->first[g->fold];
    const dnn__stretch stretch =
        dnn__stretch_from(axis, first + done, first + box->count[g->fold], 0, axis->taps);
    chain.partner = stretch.count / 2;
    chain.points.first[g->fold] = stretch.out;
    chain.points.count[g->fold] = dnn__max(chain.partner, 1);
    return chain;
}

/* The first of the parts, of at most these sides, that a box is cut into. */
static inline dnn__box dnn__first_part(const dnn__box *whole, const size_t side[DNN__AXES]) {
    dnn__box part = *whole;
    for (size_t a = 0; a < DNN__AXES; a++)
        part.count[a] = dnn__min(side[a], whole->count[a]);
    return part;
}

/* Moves on to the next; false if there is none. */
static inline bool dnn__next_part(dnn__box *part, const dnn__box *whole,
                                  const size_t side[DNN__AXES]) {
    for (size_t a = DNN__AXES; a--;) {
        const size_t end = whole->first[a] + whole->count[a];
        const size_t next = part->first[a] + part->count[a];
        part->first[a] = next < end ? next : whole->first[a];
        part->count[a] = dnn__min(side[a], end - part->first[a]);
        if (next < end)
            return true;
    }
    return false;
}

/* ---- Where sums wait ------------------------------------------------------------------------- */

static inline size_t dnn__row_of_sums_bytes(size_t cols) {
    return dnn__packed_row_bytes(cols * sizeof(float));
}

/* The bytes of the sums of a box of weights, and of the bias that goes before them. */
static inline size_t dnn__sums_bytes_of(const size_t weights[DNN__AXES], size_t cols) {
    return dnn__size_mul(dnn__size_add(dnn__volume(weights), 1), dnn__row_of_sums_bytes(cols));
}

static inline dnn__grad_sums dnn__lay_out_sums(char *buffer, const size_t weights[DNN__AXES],
                                               size_t cols) {
    dnn__grad_sums sums;
    sums.bias = buffer;
    sums.data = buffer + dnn__row_of_sums_bytes(cols);
    dnn__dense_strides(sums.stride, weights, dnn__row_of_sums_bytes(cols));
    return sums;
}

static inline dnn__grad_sums dnn__sums_in_buffer(const dnn__grad_piece *piece, size_t buffer) {
    return dnn__lay_out_sums(piece->buffers[buffer], piece->weights.count,
                             piece->plan->blocks.cols);
}

/* The shared scratch has all the sums of each matrix, for each branch. */
static inline dnn__grad_sums dnn__shared_sums(const dnn__grad_piece *piece, size_t branch) {
    const dnn__schedule *schedule = &piece->plan->schedule;
    const dnn__grad *g = piece->plan->grad;
    size_t weights[DNN__AXES];
    for (size_t a = 0; a < DNN__AXES; a++)
        weights[a] = schedule->axes[a].extent;
    const size_t skipped =
        (branch * g->matrices + piece->matrix) * dnn__sums_bytes_of(weights, g->cols);
    dnn__grad_sums sums = dnn__lay_out_sums(
        dnn__schedule_shared(schedule) + skipped + piece->col * sizeof(float), weights, g->cols);
    sums.data += dnn__offset(piece->weights.first, sums.stride);
    return sums;
}

/* The factor whose channels the columns are. */
static inline const dnn__factor *dnn__factor_of_cols(const dnn__grad *g) {
    return g->cols_of_a ? &g->a : &g->b;
}

/* Where a piece's weights lie in dW, from its column j on. The bias is not set. */
static inline dnn__grad_sums dnn__place_in_dw(const dnn__grad_piece *piece, size_t j) {
    const dnn__grad *g = piece->plan->grad;
    const dnn__factor *of_cols = dnn__factor_of_cols(g);
    const size_t channel = piece->matrix * g->cols + piece->col + j;
    const size_t taps[DNN__AXES] = {1, g->a.axes[1].taps, g->a.axes[2].taps, g->a.axes[3].taps};
    dnn__grad_sums place;
    dnn__dense_strides(place.stride, taps, g->tap_bytes);
    place.stride[DNN__GRAD_ROWS] = g->cols_of_a ? g->b.weight_bytes : g->a.weight_bytes;
    place.data = g->dw + channel / of_cols->channels * g->group_bytes +
                 channel % of_cols->channels * of_cols->weight_bytes +
                 dnn__offset(piece->weights.first, place.stride);
    place.bias = NULL;
    return place;
}

static inline float *dnn__place_in_dbias(const dnn__grad_piece *piece) {
    const dnn__grad *g = piece->plan->grad;
    return g->dbias + piece->matrix * g->cols + piece->col;
}

static inline dnn__grad_sums dnn__sums_in_dw(const dnn__grad_piece *piece) {
    dnn__grad_sums sums = dnn__place_in_dw(piece, 0);
    if (piece->has_bias)
        sums.bias = (char *)dnn__place_in_dbias(piece);
    return sums;
}

/* ---- Adding and storing them ----------------------------------------------------------------- */

/* The walk through a piece's weights in two places. */
static inline dnn__walk dnn__walk_of_sums(const dnn__grad_piece *piece, const dnn__grad_sums *to,
                                          const dnn__grad_sums *from) {
    dnn__walk walk;
    memcpy(walk.count, piece->weights.count, sizeof walk.count);
    memcpy(walk.to, to->stride, sizeof walk.to);
    memcpy(walk.from, from->stride, sizeof walk.from);
    dnn__join_axes(&walk);
    return walk;
}

/* to += from */
DNN__INLINE void dnn__add_row_of_sums(char *to, const char *from, size_t cols) {
    float *sums = (float *)(void *)to;
    const float *own = (const float *)(const void *)from;
    DNN__EACH_VECTOR(j, n, cols, {
        const dnn__vf sum = dnn__vf_add(dnn__vf_load_as(DNN_F32, own + j, n),
                                        dnn__vf_load_as(DNN_F32, sums + j, n));
        dnn__vf_store_as(DNN_F32, sums + j, sum, n);
    });
}

static inline void dnn__add_sums(const dnn__grad_piece *piece, const dnn__grad_sums *to,
                                 const dnn__grad_sums *from) {
    const dnn__walk walk = dnn__walk_of_sums(piece, to, from);
    size_t at[DNN__AXES] = {0};
    if (piece->has_bias)
        dnn__add_row_of_sums(to->bias, from->bias, piece->cols);
    for (bool more = dnn__volume(walk.count) != 0; more;
         more = dnn__advance(at, walk.count, DNN__W)) {
        char *first_to = to->data + dnn__offset(at, walk.to);
        const char *first_from = from->data + dnn__offset(at, walk.from);
        for (size_t i = 0; i < walk.count[DNN__W]; i++)
            dnn__add_row_of_sums(first_to + i * walk.to[DNN__W], first_from + i * walk.from[DNN__W],
                                 piece->cols);
    }
}

static inline void dnn__clear_sums(const dnn__grad_piece *piece, const dnn__grad_sums *sums) {
    const dnn__walk walk = dnn__walk_of_sums(piece, sums, sums);
    const size_t bytes = piece->cols * sizeof(float);
    const size_t run = walk.to[DNN__W] == bytes ? walk.count[DNN__W] : 1;
    size_t at[DNN__AXES] = {0};
    if (piece->has_bias)
        memset(sums->bias, 0, bytes);
    for (bool more = dnn__volume(walk.count) != 0; more;
         more = dnn__advance(at, walk.count, DNN__W))
        for (size_t i = 0; i < walk.count[DNN__W]; i += run)
            memset(sums->data + dnn__offset(at, walk.to) + i * walk.to[DNN__W], 0, run * bytes);
}

/* sums += beta * old, for a view of any size and type. */
static inline void dnn__add_old_values(float *sums, size_t ld, const dnn__view *old, float beta) {
    float chunk[DNN__CHUNK_ROWS * DNN__CHUNK_COLS];
    const size_t width = dnn__min(old->cols, DNN__CHUNK_COLS);
    const size_t height = DNN__CHUNK_ROWS * DNN__CHUNK_COLS / width;
    for (size_t row = 0; row < old->rows; row += height) {
        for (size_t col = 0; col < old->cols; col += width) {
            const dnn__view part = dnn__view_part(old, row, col, dnn__min(height, old->rows - row),
                                                  dnn__min(width, old->cols - col));
            dnn__read_view(chunk, width, &part);
            for (size_t i = 0; i < part.rows; i++) {
                float *own = sums + (row + i) * ld + col;
                for (size_t j = 0; j < part.cols; j += dnn__lanes()) {
                    const size_t n = dnn__min(dnn__lanes(), part.cols - j);
                    const dnn__vf value = dnn__vf_load_part(chunk + i * width + j, n);
                    dnn__vf_store_first(
                        own + j, dnn__vf_fma_n(beta, value, dnn__vf_load_first(own + j, n)), n);
                }
            }
        }
    }
}

/* to = sums + beta * to, which overwrites the sums. It goes a few rows at a time. But where a row
 * is not a run in memory, it takes a few columns, so that it writes only a few streams; and where a
 * column is none either, a single row. */
static inline void dnn__store_matrix(const dnn__view *to, float *sums, size_t ld, float beta) {
    const size_t bytes = to->codec->bytes;
    const bool has_rows = to->col_bytes == bytes;
    const size_t width = has_rows ? to->cols : DNN__CHUNK_ROWS;
    const size_t height = has_rows ? DNN__CHUNK_ROWS : to->row_bytes == bytes ? to->rows : 1;
    for (size_t j = 0; j < to->cols; j += width) {
        for (size_t i = 0; i < to->rows; i += height) {
            dnn__view part = dnn__view_part(to, i, j, dnn__min(height, to->rows - i),
                                            dnn__min(width, to->cols - j));
            part.row_bytes = has_rows ? part.row_bytes : bytes;
            if (beta != 0)
                dnn__add_old_values(sums + i * ld + j, ld, &part, beta);
            dnn__write_view(&part, sums + i * ld + j, ld);
        }
    }
}

/* Exchanges an axis of a walk with its last. */
static inline void dnn__make_innermost(dnn__walk *walk, size_t a) {
    const dnn__walk was = *walk;
    walk->count[a] = was.count[DNN__W];
    walk->from[a] = was.from[DNN__W];
    walk->to[a] = was.to[DNN__W];
    walk->count[DNN__W] = was.count[a];
    walk->from[DNN__W] = was.from[a];
    walk->to[DNN__W] = was.to[a];
}

/* Stores some columns of a piece's weights, which lie `col_bytes` apart in dW. The rows of each
 * matrix that it stores go along the axis on which dW moves least. */
static inline void dnn__store_columns(const dnn__grad_piece *piece, const dnn__grad_sums *sums,
                                      size_t j, size_t cols, size_t col_bytes) {
    const dnn__grad *g = piece->plan->grad;
    const dnn__grad_sums place = dnn__place_in_dw(piece, j);
    dnn__walk walk = dnn__walk_of_sums(piece, &place, sums);
    size_t at[DNN__AXES] = {0};
    for (size_t a = 0; a < DNN__W; a++)
        if (walk.count[a] > 1 && (walk.count[DNN__W] == 1 || walk.to[a] < walk.to[DNN__W]))
            dnn__make_innermost(&walk, a);
    do {
        const dnn__view to = {g->dw_codec,        place.data + dnn__offset(at, walk.to),
                              walk.count[DNN__W], cols,
                              walk.to[DNN__W],    col_bytes};
        float *first = (float *)(void *)(sums->data + dnn__offset(at, walk.from));
        dnn__store_matrix(&to, first + j, walk.from[DNN__W] / sizeof(float), g->beta);
    } while (dnn__advance(at, walk.count, DNN__W));
}

/* Takes a piece's complete sums to dW and dbias. */
static inline void dnn__store_sums(const dnn__grad_piece *piece, const dnn__grad_sums *sums) {
    const dnn__grad *g = piece->plan->grad;
    if (piece->plan->blocks.in_dw)
        return;
    if (piece->has_bias) {
        const dnn__view to = {
            &dnn__f32_codec, (char *)dnn__place_in_dbias(piece), 1, piece->cols, sizeof(float),
            sizeof(float)};
        dnn__store_matrix(&to, (float *)(void *)sums->bias, piece->cols, g->beta);
    }
    /* Columns that go through the groups may be evenly spaced in dW only within each group. */
    const size_t channels = dnn__factor_of_cols(g)->channels;
    const size_t col_bytes = channels > 1 ? dnn__factor_of_cols(g)->weight_bytes : g->group_bytes;
    const size_t run = channels * col_bytes == g->group_bytes ? g->cols : channels;
    DNN__ASSUME(run > 0);
    for (size_t j = 0; g->dw && j < piece->cols;) {
        const size_t cols = dnn__min(run - (piece->col + j) % run, piece->cols - j);
        dnn__store_columns(piece, sums, j, cols, col_bytes);
        j += cols;
    }
}

#endif /* DNN_IMPLEMENTATION */
