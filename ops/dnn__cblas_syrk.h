/* dnn__cblas_syrk.h: a private part of dnn_cblas.h. A matrix by its own transpose is GEMM's loops,
 * less the tiles that lie outside one triangle of C. Where the diagonal crosses a tile, that goes
 * to a stage, from which only its own side reaches C.
 *
 *     for each task: some rows of nc columns of C        the tallest columns first
 *       for each chain of K, kc at a time                B(kc x nc) is packed into level 2
 *         for each band of the rows                      a transposed A is packed
 *           rows that the diagonal does not cross        one block product
 *           the others, a few at a time                  one for each side of the diagonal
 *
 * The chains are GEMM's, so the triangle and the whole square give the same bits.
 *
 * Offers: dnn__cblas_syrk, dnn__cblas_syrk_work, dnn__cblas_run_syrk.
 *
 * MIT licence; see LICENSE. */
#ifndef DNN__CBLAS_SYRK_H
#define DNN__CBLAS_SYRK_H

#include "../dnn_gemm.h"

#endif /* DNN__CBLAS_SYRK_H */

#if defined(DNN_IMPLEMENTATION) && !defined(DNN__CBLAS_SYRK_IMPLEMENTED)
#define DNN__CBLAS_SYRK_IMPLEMENTED

#include "../dnn_gemm.h" /* again, in case DNN_IMPLEMENTATION was defined after the first time */

#if defined(__cplusplus) && defined(__GNUC__)
#pragma GCC system_header /* C's designated initialisers are an extension to C++ */
#endif

/* One triangle of C = alpha * A * transpose(A) + beta * C, checked already. */
typedef struct dnn__cblas_syrk {
    bool upper, transposed; /* transposed: A is stored k x n */
    size_t n, k, lda, ldc;
    const float *a;
    float *c;
    float alpha, beta;
} dnn__cblas_syrk;

/* The axes that the scheduler cuts, and the buffers that it gives each task. */
enum { DNN__SYRK_ROWS, DNN__SYRK_COLS, DNN__SYRK_KC, DNN__SYRK_AXES };
enum { DNN__SYRK_A, DNN__SYRK_B, DNN__SYRK_SUMS, DNN__SYRK_STAGE };

typedef struct dnn__syrk_plan {
    const dnn__cblas_syrk *job;
    const dnn__kernel *kernel;
    dnn__view a;
    bool pack_a;
    bool prefetches; /* A and C lie beyond level 2, and there is time to fetch them */
    dnn__sum_tree tree;
    dnn__sink inside, crossed; /* for tiles within the triangle, and for those on the diagonal */
    dnn__schedule schedule;
} dnn__syrk_plan;

/* One task's part of C, over one block of K. */
typedef struct dnn__syrk_step {
    const dnn__syrk_plan *plan;
    char *const *buffers;
    size_t row, row_end, col, col_end;
    size_t first, depth; /* along K */
    dnn__sum_place place;
    dnn__partial_sums sums; /* in scratch, since C's other triangle is not ours */
    dnn__panels b;
} dnn__syrk_step;

static inline size_t dnn__syrk_row_bytes(const dnn__kernel *kernel, size_t depth) {
    return dnn__packed_row_bytes(dnn__round_up(depth, kernel->k_group) * kernel->a_bytes);
}

static inline void dnn__syrk_multiply(const dnn__syrk_step *step);
static inline void dnn__syrk_rows(const dnn__syrk_step *step, size_t i, size_t end, bool crossed);
static inline void dnn__syrk_strip(const dnn__syrk_step *step, dnn__rows a, size_t i, size_t rows);
static inline void dnn__syrk_block(const dnn__syrk_step *step, dnn__rows a, size_t i, size_t rows,
                                   size_t j, size_t end, bool crossed);

/* ---- The loops ------------------------------------------------------------------------------- */

static inline void dnn__syrk_task(const void *arg, const dnn__task *task) {
    const dnn__syrk_plan *plan = (const dnn__syrk_plan *)arg;
    const dnn__cblas_syrk *job = plan->job;
    const dnn__kernel *kernel = plan->kernel;
    const dnn__sum_tree tree = plan->tree;
    const size_t nc = plan->schedule.axes[DNN__SYRK_COLS].block;
    const size_t kc = plan->schedule.axes[DNN__SYRK_KC].block;
    const size_t last_col = (job->n - 1) / nc * nc;
    dnn__syrk_step step;
    step.plan = plan;
    step.buffers = task->buffers;
    step.col = job->upper ? last_col - task->first[DNN__SYRK_COLS] : task->first[DNN__SYRK_COLS];
    step.col_end = dnn__min(job->n, step.col + nc);
    step.row = dnn__max(task->first[DNN__SYRK_ROWS], job->upper ? 0 : step.col);
    step.row_end = dnn__min(task->first[DNN__SYRK_ROWS] + task->count[DNN__SYRK_ROWS],
                            job->upper ? step.col_end : job->n);
    if (step.row >= step.row_end)
        return;
    const size_t row_bytes = (step.col_end - step.col) * kernel->sum_bytes;
    step.sums =
        dnn__partial_sums_of(tree.chains, tree.group, kc < tree.chain, dnn__matrix_of(NULL, 0),
                             dnn__matrix_of(task->buffers[DNN__SYRK_SUMS], row_bytes),
                             (step.row_end - step.row) * row_bytes);
    const size_t k_bytes = dnn__kernel_nr(kernel) * kernel->b_bytes;
    for (size_t chain = 0; chain < tree.chains; chain++) {
        const size_t first = chain * tree.chain;
        const size_t end = dnn__min(job->k, first + tree.chain);
        for (size_t p = first; p < end; p += kc) {
            const size_t depth = dnn__min(kc, end - p);
            const dnn__sum_place place = {chain, tree.chains, tree.group, p == first,
                                          p + depth == end};
            const dnn__panels b = {task->buffers[DNN__SYRK_B], k_bytes,
                                   dnn__round_up(depth, kernel->k_group) * k_bytes, 0};
            step.first = p;
            step.depth = depth;
            step.place = place;
            step.b = b;
            dnn__syrk_multiply(&step);
        }
    }
}

/* Packs a block of B, and takes all the task's rows past it. */
static inline void dnn__syrk_multiply(const dnn__syrk_step *step) {
    const dnn__view b = dnn__view_transposed(&step->plan->a);
    const dnn__view part =
        dnn__view_part(&b, step->first, step->col, step->depth, step->col_end - step->col);
    step->plan->kernel->pack_b(step->buffers[DNN__SYRK_B], step->b.panel_bytes, &part);
    dnn__syrk_rows(step, step->row, dnn__min(step->row_end, step->col), false);
    dnn__syrk_rows(step, dnn__max(step->row, step->col), dnn__min(step->row_end, step->col_end),
                   true);
    dnn__syrk_rows(step, dnn__max(step->row, step->col_end), step->row_end, false);
}

/* The rows from i to `end`, which all lie beside the diagonal or are all crossed by it. */
static inline void dnn__syrk_rows(const dnn__syrk_step *step, size_t i, size_t end, bool crossed) {
    const dnn__syrk_plan *plan = step->plan;
    const dnn__kernel *kernel = plan->kernel;
    const size_t band = plan->pack_a ? DNN__TUNE_SYRK_PACKED_ROWS : end - i;
    for (size_t row = i; row < end; row += band) {
        const size_t rows = dnn__min(band, end - row);
        const dnn__view part = dnn__view_part(&plan->a, row, step->first, rows, step->depth);
        dnn__rows a = {part.data, part.row_bytes, part.col_bytes};
        if (plan->pack_a) {
            a.data = step->buffers[DNN__SYRK_A];
            a.row_bytes = dnn__syrk_row_bytes(kernel, step->depth);
            a.k_bytes = kernel->a_bytes;
            kernel->pack_a(step->buffers[DNN__SYRK_A], a.row_bytes, &part);
        }
        if (!crossed)
            dnn__syrk_block(step, a, row, rows, step->col, step->col_end, false);
        for (size_t done = 0; crossed && done < rows; done += DNN__TUNE_SYRK_DIAGONAL_ROWS) {
            const dnn__rows strip = {a.data + done * a.row_bytes, a.row_bytes, a.k_bytes};
            dnn__syrk_strip(step, strip, row + done,
                            dnn__min(DNN__TUNE_SYRK_DIAGONAL_ROWS, rows - done));
        }
    }
}

/* A few rows that the diagonal crosses. The tiles there reach to the nearest vector, or panel. */
static inline void dnn__syrk_strip(const dnn__syrk_step *step, dnn__rows a, size_t i, size_t rows) {
    const size_t nr = dnn__kernel_nr(step->plan->kernel);
    const bool upper = step->plan->job->upper;
    const size_t first = dnn__max(step->col, i - i % (upper ? dnn__min(dnn__lanes(), nr) : nr));
    const size_t end = dnn__min(step->col_end, dnn__round_up(i + rows, upper ? nr : dnn__lanes()));
    if (!upper && step->col < first)
        dnn__syrk_block(step, a, i, rows, step->col, first, false);
    for (size_t j = first; j < end; j += nr - j % nr)
        dnn__syrk_block(step, a, i, rows, j, dnn__min(end, j - j % nr + nr), true);
    if (upper && end < step->col_end)
        dnn__syrk_block(step, a, i, rows, end, step->col_end, false);
}

/* Some rows of C from i on, whose A this is, by the columns from j to `end`. Those start a panel,
 * or lie within one. If the diagonal crosses them, they fit the stage. */
static inline void dnn__syrk_block(const dnn__syrk_step *step, dnn__rows a, size_t i, size_t rows,
                                   size_t j, size_t end, bool crossed) {
    const dnn__syrk_plan *plan = step->plan;
    const dnn__kernel *kernel = plan->kernel;
    const size_t nr = dnn__kernel_nr(kernel);
    dnn__panels b = dnn__panels_at(kernel, step->b, 0, j - j % nr - step->col);
    b.data += j % nr * kernel->k_group * kernel->b_bytes;
    const dnn__matrix stage = dnn__matrix_of(step->buffers[DNN__SYRK_STAGE], nr * sizeof(float));
    dnn__block block = dnn__block_of(rows, end - j, step->depth, a, b,
                                     crossed ? stage : dnn__sink_target(&plan->inside, i, j));
    block.sink = crossed ? &plan->crossed : &plan->inside;
    block.row = i;
    block.col = j;
    block.prefetch_a = plan->prefetches && !plan->pack_a && !plan->job->transposed;
    block.prefetch_to = plan->prefetches && !crossed;
    dnn__route_sums(&block, &step->place, &step->sums, i - step->row,
                    (j - step->col) * kernel->sum_bytes);
    dnn__block_product(kernel, &block, NULL);
}

/* C = alpha * sums + beta * C, where the block meets the triangle. */
DNN__NOINLINE void dnn__update_triangle(const dnn__cblas_syrk *job, const dnn_block *sums) {
    for (size_t i = sums->row; i < sums->row + sums->rows; i++) {
        const size_t first = dnn__max(sums->col, job->upper ? i : 0);
        const size_t end = dnn__min(sums->col + sums->cols, job->upper ? job->n : i + 1);
        if (first < end)
            dnn__update_run(job->c + i * job->ldc + first,
                            sums->data + (i - sums->row) * sums->ld + (first - sums->col),
                            end - first, job->alpha, job->beta);
    }
}

static inline void dnn__store_triangle(const dnn__sink *sink, const dnn_block *sums) {
    dnn__update_triangle((const dnn__cblas_syrk *)sink->store_data, sums);
}

/* ---- Planning -------------------------------------------------------------------------------- */

static inline size_t dnn__cblas_syrk_work(const dnn__cblas_syrk *job) {
    const size_t rows = job->n / 2 + DNN__TUNE_COST_OF_READING_B;
    return dnn__size_mul(dnn__size_mul(rows, dnn__divide_up(job->n, dnn__lanes())),
                         job->k + DNN__TUNE_COST_OF_FINISHING);
}

static inline void dnn__measure_syrk(const void *arg, size_t bytes[DNN__BUFFERS]) {
    const dnn__syrk_plan *plan = (const dnn__syrk_plan *)arg;
    const dnn__kernel *kernel = plan->kernel;
    const size_t nr = dnn__kernel_nr(kernel);
    const size_t rows = plan->schedule.axes[DNN__SYRK_ROWS].block;
    const size_t nc = dnn__round_up(plan->schedule.axes[DNN__SYRK_COLS].block, nr);
    const size_t kc = plan->schedule.axes[DNN__SYRK_KC].block;
    const size_t sums =
        dnn__sum_buffer_count(plan->tree.chains, plan->tree.group, kc < plan->tree.chain);
    if (plan->pack_a)
        bytes[DNN__SYRK_A] =
            dnn__min(rows, DNN__TUNE_SYRK_PACKED_ROWS) * dnn__syrk_row_bytes(kernel, kc);
    bytes[DNN__SYRK_B] = nc * dnn__round_up(kc, kernel->k_group) * kernel->b_bytes;
    bytes[DNN__SYRK_SUMS] = sums * rows * nc * kernel->sum_bytes;
    bytes[DNN__SYRK_STAGE] = dnn__min(rows, DNN__TUNE_SYRK_DIAGONAL_ROWS) * nr * kernel->sum_bytes;
}

/* The blocks that suit the caches. The scheduler takes tasks to be equal, which these are not, so
 * they start small enough to even out. */
static inline void dnn__syrk_axes(dnn__axis *axes, const dnn__syrk_plan *plan, size_t l2_bytes,
                                  size_t threads) {
    const dnn__kernel *kernel = plan->kernel;
    const size_t n = plan->job->n;
    const size_t nr = dnn__kernel_nr(kernel);
    const size_t tasks = threads > 1 ? DNN__TUNE_SYRK_TASKS_FOR_A_THREAD * threads : 1;
    const size_t kc = dnn__even_block(plan->tree.chain, DNN__TUNE_SYRK_DEPTH, kernel->k_group);
    const size_t widest = dnn__max(nr, l2_bytes / 2 / (kc * kernel->b_bytes));
    const size_t blocks = dnn__round_up(dnn__divide_up(n, widest), tasks);
    const size_t nc = dnn__round_up(dnn__divide_up(n, blocks), nr);
    const size_t rows = dnn__divide_up(n, dnn__divide_up(tasks, dnn__divide_up(n, nc)));
    axes[DNN__SYRK_ROWS] = dnn__axis_of(n, 1);
    axes[DNN__SYRK_ROWS].block = dnn__min(rows, DNN__TUNE_TASK_SIDE);
    axes[DNN__SYRK_ROWS].cost = 2 * DNN__TUNE_COST_OF_PACKING_B / (float)n;
    axes[DNN__SYRK_COLS] = dnn__axis_of(n, nr);
    axes[DNN__SYRK_COLS].block = nc;
    axes[DNN__SYRK_COLS].cost =
        (plan->pack_a ? DNN__TUNE_COST_OF_PACKING_A : DNN__TUNE_COST_OF_READING_A) / (float)n;
    axes[DNN__SYRK_KC] = dnn__serial_axis_of(plan->tree.chain, kernel->k_group);
    axes[DNN__SYRK_KC].block = kc;
    axes[DNN__SYRK_KC].cost = DNN__TUNE_COST_OF_A_PASS / (float)plan->tree.chain;
}

static inline void dnn__syrk_sinks(dnn__syrk_plan *plan) {
    const dnn__cblas_syrk *job = plan->job;
    dnn__result result = {.output = {&dnn__f32_codec, (char *)job->c, job->n, job->n,
                                     job->ldc * sizeof(float), sizeof(float)},
                          .batches = 1,
                          .alpha = 1};
    dnn__float_sink(&plan->crossed, &result);
    plan->crossed.store = dnn__store_triangle;
    plan->crossed.store_data = job;
    result.alpha = job->alpha;
    result.beta = job->beta;
    dnn__float_sink(&plan->inside, &result);
}

DNN__NOINLINE dnn_status dnn__syrk_as_triangle(const dnn_ctx *ctx, const dnn__cblas_syrk *job) {
    const dnn__kernel *kernel = &dnn__kernel_f32;
    const size_t line_bytes = job->lda * sizeof(float);
    const size_t l2_bytes = dnn__l2_bytes(ctx);
    const dnn__view a = {&dnn__f32_codec,
                         (char *)job->a,
                         job->n,
                         job->k,
                         job->transposed ? sizeof(float) : line_bytes,
                         job->transposed ? line_bytes : sizeof(float)};
    dnn__syrk_plan plan;
    dnn__schedule *schedule = &plan.schedule;
    plan.job = job;
    plan.kernel = kernel;
    plan.a = a;
    plan.tree = dnn__sum_tree_of(job->k, 1, kernel->chain);
    /* As in GEMM, a transposed A is read in place while a block of it is near. */
    const bool a_is_near = line_bytes <= l2_bytes / 2 / dnn__min(job->k, DNN__TUNE_SYRK_DEPTH) &&
                           line_bytes % (DNN__TUNE_ALIASING_BYTES / 4) != 0;
    plan.pack_a = kernel->always_packs || kernel->k_group > 1 || (job->transposed && !a_is_near);
    plan.prefetches =
        job->n * (job->n / 2 + dnn__min(job->k, DNN__TUNE_SYRK_DEPTH)) > l2_bytes / sizeof(float) &&
        job->k * sizeof(float) > DNN__TUNE_SHORT_K_BYTES;
    dnn__syrk_sinks(&plan);
    dnn__schedule_init(schedule, &plan, DNN__SYRK_AXES, dnn__measure_syrk);
    schedule->longest_first = true;
    schedule->work = dnn__cblas_syrk_work(job);
    schedule->begin = kernel->begin;
    schedule->end = kernel->end;
    dnn__syrk_axes(schedule->axes, &plan, l2_bytes, dnn__threads_for(ctx, schedule->work));
    dnn__schedule_plan(schedule, ctx, dnn__scratch_limit(ctx));
    DNN__TRY(dnn__schedule_take(schedule, ctx));
    dnn__schedule_run(schedule, ctx, dnn__syrk_task);
    dnn__schedule_return(schedule, ctx);
    return DNN_OK;
}

/* ---- The whole square, by GEMM --------------------------------------------------------------- */

static inline dnn_gemm_desc dnn__square_of(const dnn__cblas_syrk *job) {
    const dnn_gemm_desc desc = {.trans_a = job->transposed ? DNN_TRANS : DNN_NO_TRANS,
                                .trans_b = job->transposed ? DNN_NO_TRANS : DNN_TRANS,
                                .m = job->n,
                                .n = job->n,
                                .k = job->k,
                                .lda = job->lda,
                                .ldb = job->lda,
                                .ldc = job->n};
    return desc;
}

/* A small one goes to the stack, which lets GEMM take its shortest ways. */
DNN__NOINLINE dnn_status dnn__syrk_on_stack(const dnn_ctx *ctx, const dnn__cblas_syrk *job) {
    float square[DNN__TUNE_SYRK_SQUARE * DNN__TUNE_SYRK_SQUARE];
    const dnn_block sums = {square, job->n, job->n, job->n, 0, 0, 0};
    const dnn_gemm_desc desc = dnn__square_of(job);
    DNN__TRY(dnn_gemm_f32(ctx, &desc, 1, job->a, job->a, 0, square));
    dnn__update_triangle(job, &sums);
    return DNN_OK;
}

/* Any other passes through a stage. */
DNN__NOINLINE dnn_status dnn__syrk_as_square(const dnn_ctx *ctx, const dnn__cblas_syrk *job) {
    const dnn_gemm_desc desc = dnn__square_of(job);
    const dnn__gemm_call call = dnn__gemm_call_of(1, &job->a, &job->a, 0, job->c);
    dnn__gemm g;
    DNN__TRY(dnn__describe_gemm(&g, &dnn__gemm_f32, &desc, &call));
    g.kernel = &dnn__kernel_f32; /* the triangle's, since threads decide between the two */
    g.sink.store = dnn__store_triangle;
    g.sink.store_data = job;
    return dnn__run_gemm(ctx, &g);
}

static inline dnn_status dnn__cblas_run_syrk(const dnn_ctx *ctx, const void *arg) {
    const dnn__cblas_syrk *job = (const dnn__cblas_syrk *)arg;
    if (!job->k || job->alpha == 0) {
        for (size_t i = 0; i < job->n; i++)
            dnn__scale_output(1, job->upper ? job->n - i : i + 1, job->beta,
                              job->c + i * job->ldc + (job->upper ? i : 0), 0);
        return DNN_OK;
    }
    if (job->n <= DNN__TUNE_SYRK_SQUARE)
        return dnn__syrk_on_stack(ctx, job);
    const size_t threads = dnn__threads_for(ctx, dnn__cblas_syrk_work(job));
    const bool too_narrow = job->n < threads * DNN__TUNE_SYRK_COLUMNS_FOR_A_THREAD;
    if (too_narrow && job->k > threads * DNN__TUNE_CHAIN)
        return dnn__syrk_as_square(ctx, job);
    return dnn__syrk_as_triangle(ctx, job);
}

#endif /* DNN_IMPLEMENTATION */
