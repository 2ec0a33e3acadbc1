/* dnn__rnn_products.h: a private part of dnn_rnn.h, which includes it. The products of the forward
 * pass, each of which multiplies some rows by one packed matrix:
 *
 *     narrow the rows, if the kernel does not read f32
 *     for each task: some rows by some panels          any thread, in any order
 *       for each tile: a panel of NR hidden units      the rows stay in level 2
 *         for each gate, and each chain along K        the next block of weights is on its way
 *           the block product
 *         the cell, on all the tile's gates
 *
 * Which gates are multiplied is for the caller to say, since each kind of cell has its own. In a
 * network whose weights stay in level 2, a tile has several panels, which makes fewer blocks.
 *
 * Offers: dnn__rnn_method, dnn__rnn_packed_matrix, dnn__rnn_tile, dnn__rnn_product, dnn__rnn_sums,
 * dnn__rnn_needs_spare, dnn__rnn_packed_matrix_of, dnn__rnn_run_product, dnn__rnn_multiply,
 * dnn__rnn_narrowed_bytes, dnn__rnn_method_f32, dnn__rnn_method_f16, dnn__rnn_method_s8,
 * dnn__rnn_method_bf16.
 *
 * MIT licence; see LICENSE. */
#include "../dnn_gemm.h"

#if defined(DNN__RNN_IMPLEMENTED) && !defined(DNN__RNN_PRODUCTS_IMPLEMENTED)
#define DNN__RNN_PRODUCTS_IMPLEMENTED

/* ---- What the loops are given ---------------------------------------------------------------- */

/* Writes a row of f32 as a kernel reads it, and returns what it must be multiplied by. */
typedef float dnn__rnn_narrow_fn(const dnn__kernel *kernel, char *to, const float *from,
                                 size_t size);

/* One way to multiply by one type of weights. */
typedef struct dnn__rnn_method {
    const dnn__codec *codec; /* of the weights */
    const dnn__kernel *kernel;
    dnn__rnn_narrow_fn *narrow; /* NULL if the kernel reads f32 */
} dnn__rnn_method;

/* One matrix of a pass. */
typedef struct dnn__rnn_packed_matrix {
    const dnn__rnn_method *method;
    dnn__rnn_part part;
    dnn__panels panels; /* from its first gate on */
    size_t depth;       /* its inputs, padded to the kernel's groups */
    dnn__sum_tree tree;
    bool is_near;                             /* it stays in level 2 */
    const float *scales[DNN__RNN_MOST_GATES]; /* for s8, of each gate's outputs; NULL: 1 */
} dnn__rnn_packed_matrix;

/* Some rows of a product, for some panels of its outputs. */
typedef struct dnn__rnn_tile {
    const dnn__rnn_packed_matrix *b;
    size_t row, rows, col, cols;
    size_t panel;            /* the first */
    dnn__rows a;             /* from `row` on */
    const float *row_scales; /* likewise, if the rows were narrowed */
} dnn__rnn_tile;

/* Calls dnn__rnn_multiply for the gates that it wants, and does whatever follows. */
typedef void dnn__rnn_tile_fn(const void *job, const dnn__rnn_tile *tile);

typedef struct dnn__rnn_product {
    const dnn_ctx *ctx;
    const dnn__rnn_packed_matrix *b;
    float *a; /* rows that lie dnn__rnn_ld apart, whose padding may be overwritten */
    size_t rows;
    char *narrowed; /* scratch of dnn__rnn_narrowed_bytes */
    bool odd_turn;
    dnn__rnn_tile_fn *run_tile;
    const void *job;
} dnn__rnn_product;

/* Where the sums of a tile's first gate go. */
typedef struct dnn__rnn_sums {
    size_t gate_stride; /* in floats from one gate to the next, in each of these matrices */
    dnn__matrix to;
    dnn__matrix addend; /* is added to the product; it may be absent, or `to` itself */
    bool addend_last;   /* it is a long sum itself, so the product's chain does not go on from it */
    dnn__matrix spare;  /* like `to`, if dnn__rnn_needs_spare */
} dnn__rnn_sums;

static inline dnn__sum_tree dnn__rnn_tree_of(const dnn__kernel *kernel, size_t depth) {
    return dnn__sum_tree_of(depth, 1, kernel->chain ? kernel->chain : SIZE_MAX);
}

/* Sums wait in `to` between chains. Only a tree of several groups needs a second place. */
static inline bool dnn__rnn_needs_spare(const dnn__kernel *kernel, size_t inputs) {
    const dnn__sum_tree tree = dnn__rnn_tree_of(kernel, dnn__round_up(inputs, kernel->k_group));
    return dnn__sum_buffer_count(tree.chains, tree.group, false) > 1;
}

/* `panels` start at the first row of the pass, and `weights` are the pass's own. */
static inline void dnn__rnn_packed_matrix_of(dnn__rnn_packed_matrix *b, const dnn__rnn_shape *s,
                                             size_t pass, dnn__rnn_matrix matrix,
                                             const dnn__rnn_method *method, dnn__panels panels,
                                             const dnn_rnn_weights *weights, bool is_near) {
    const float *const scales[] = {weights->input_scales, weights->recurrent_scales,
                                   weights->projection_scales};
    b->is_near = is_near;
    b->method = method;
    b->part = dnn__rnn_part_of(s, pass, matrix);
    b->panels = dnn__panels_at(method->kernel, panels, b->part.first, 0);
    b->depth = dnn__round_up(b->part.inputs, method->kernel->k_group);
    b->tree = dnn__rnn_tree_of(method->kernel, b->depth);
    for (size_t gate = 0; gate < b->part.gates; gate++) {
        const size_t first = dnn__rnn_place_in(s, matrix, gate) * b->part.outputs;
        b->scales[gate] = s->type == DNN_S8 && scales[matrix] ? scales[matrix] + first : NULL;
    }
}

/* ---- Tasks and panels ------------------------------------------------------------------------ */

enum { DNN__RNN_COLS, DNN__RNN_ROWS, DNN__RNN_AXES };

/* A product whose rows are ready for its kernel. */
typedef struct dnn__rnn_ready_product {
    const dnn__rnn_product *product;
    dnn__rows a;
    float *row_scales;
} dnn__rnn_ready_product;

static inline dnn__rnn_ready_product dnn__rnn_prepare_rows(const dnn__rnn_product *product);

/* The panels in a tile of so many rows. A strip of it fits the stage through which integer sums go.
 * If there are several strips, one gate's weights also stay in level 1 for all of them. */
static inline size_t dnn__rnn_tile_panels(const dnn__rnn_packed_matrix *b, size_t rows) {
    const dnn__kernel *kernel = b->method->kernel;
    if (!b->is_near || b->part.outputs <= dnn__kernel_nr(kernel))
        return 1;
    size_t panels = DNN__TUNE_STACK_SUMS / (dnn__min(rows, kernel->mr) * dnn__kernel_nr(kernel));
    if (rows > kernel->mr)
        panels = dnn__min(panels, DNN__TUNE_BAND_BYTES / (b->depth * b->panels.k_bytes));
    return dnn__max(1, panels);
}

/* With few rows, fetching weights that do not fit level 2 sets the pace. Odd turns then take the
 * panels backwards, and so start with those that the turn before left in cache. */
static inline void dnn__rnn_product_task(const void *job, const dnn__task *task) {
    const dnn__rnn_ready_product *ready = (const dnn__rnn_ready_product *)job;
    const dnn__rnn_product *product = ready->product;
    const size_t nr = dnn__kernel_nr(product->b->method->kernel);
    const size_t first = task->first[DNN__RNN_COLS] / nr;
    const size_t end = task->first[DNN__RNN_COLS] + task->count[DNN__RNN_COLS];
    const size_t panels = dnn__divide_up(task->count[DNN__RNN_COLS], nr);
    const size_t tile_panels = dnn__rnn_tile_panels(product->b, task->count[DNN__RNN_ROWS]);
    const bool backwards =
        product->odd_turn && product->rows <= DNN__TUNE_RNN_FEW_ROWS && !product->b->is_near;
    dnn__rnn_tile tile;
    tile.b = product->b;
    tile.row = task->first[DNN__RNN_ROWS];
    tile.rows = task->count[DNN__RNN_ROWS];
    tile.a = ready->a;
    tile.a.data += tile.row * ready->a.row_bytes;
    tile.row_scales = ready->row_scales ? ready->row_scales + tile.row : NULL;
    for (size_t i = 0; i < panels; i += tile_panels) {
        tile.panel = first + (backwards ? panels - 1 - i : i);
        tile.col = tile.panel * nr;
        tile.cols = dnn__min(tile_panels * nr, end - tile.col);
        product->run_tile(product->job, &tile);
    }
}

/* A task's rows stay in half of level 2 while the weights stream past. With few rows each thread
 * gets one task, so that the same weights come to it in every step. */
static inline void dnn__rnn_plan_product(dnn__schedule *schedule,
                                         const dnn__rnn_ready_product *ready) {
    const dnn__rnn_product *product = ready->product;
    const dnn__rnn_part *part = &product->b->part;
    const dnn__kernel *kernel = product->b->method->kernel;
    const size_t half_of_l2 = dnn__l2_bytes(product->ctx) / 2;
    const size_t vectors = part->gates * part->inputs * dnn__divide_up(part->outputs, dnn__lanes());
    dnn__axis *cols = &schedule->axes[DNN__RNN_COLS];
    dnn__axis *rows = &schedule->axes[DNN__RNN_ROWS];
    dnn__schedule_init(schedule, ready, DNN__RNN_AXES, NULL);
    *cols = dnn__axis_of(part->outputs, dnn__kernel_nr(kernel));
    *rows = dnn__axis_of(product->rows, 1);
    if (product->rows * ready->a.row_bytes > half_of_l2) {
        const size_t most = dnn__max(DNN__TUNE_RNN_LEAST_ROWS, half_of_l2 / ready->a.row_bytes);
        rows->block = dnn__even_block(product->rows, most, 1);
    }
    cols->cost = DNN__TUNE_COST_OF_READING_A / (float)(part->gates * part->outputs);
    rows->cost = DNN__TUNE_COST_OF_FAR_B / (float)product->rows;
    schedule->work = dnn__size_mul(vectors, product->rows + DNN__TUNE_COST_OF_READING_B);
    schedule->one_round = product->rows <= DNN__TUNE_RNN_FEW_ROWS;
    schedule->begin = kernel->begin;
    schedule->end = kernel->end;
    dnn__schedule_plan(schedule, product->ctx, 0);
}

static inline void dnn__rnn_run_product(const dnn__rnn_product *product) {
    const dnn__rnn_ready_product ready = dnn__rnn_prepare_rows(product);
    dnn__schedule schedule;
    dnn__rnn_plan_product(&schedule, &ready);
    dnn__schedule_run(&schedule, product->ctx, dnn__rnn_product_task);
}

/* ---- Gates ----------------------------------------------------------------------------------- */

/* What one block product takes: one gate of a tile, or several gates of one panel. */
typedef struct dnn__rnn_gates {
    const dnn__rnn_tile *tile;
    size_t first, count;
    size_t cols; /* of all of them, in whole vectors, since that is how cells read them */
    dnn__rnn_sums sums;
} dnn__rnn_gates;

static inline void dnn__rnn_multiply_floats(const dnn__rnn_gates *gates);
static inline void dnn__rnn_multiply_ints(const dnn__rnn_gates *gates);

DNN__INLINE float *dnn__rnn_floats(dnn__matrix matrix, size_t row) {
    return (float *)(void *)(matrix.data + row * matrix.row_bytes);
}

/* Zeroes the vectors of so many gates that lie wholly past the tile's last column, up to `cols`. */
static inline void dnn__rnn_clear_padding(const dnn__rnn_tile *tile, size_t cols, size_t count,
                                          const dnn__rnn_sums *sums) {
    for (size_t j = dnn__round_up(tile->cols, dnn__lanes()); j < cols; j += dnn__lanes())
        for (size_t i = 0; i < tile->rows; i++)
            for (size_t gate = 0; gate < count; gate++)
                dnn__vf_store(dnn__rnn_floats(sums->to, i) + gate * sums->gate_stride + j,
                              dnn__vf_set(0));
}

/* sums = addend + the tile's rows * `count` gates of the matrix, from `gate` on.
 *
 * Several strips take one gate at a time, which stays in cache for all of them. A single strip
 * reads each weight only once. If its gates' sums lie a panel apart, it takes those gates as the
 * panels of one block, and so gets the widest tiles there are. To get those, a row or two of a
 * tiny network even multiply the padding of their panel. */
static inline void dnn__rnn_multiply(const dnn__rnn_tile *tile, size_t gate, size_t count,
                                     const dnn__rnn_sums *sums) {
    const dnn__kernel *kernel = tile->b->method->kernel;
    const size_t nr = dnn__kernel_nr(kernel);
    dnn__rnn_gates gates = {tile, gate, 1, dnn__round_up(tile->cols, dnn__lanes()), *sums};
    const bool may_join = count > 1 && tile->rows <= kernel->mr && sums->gate_stride == nr;
    if (may_join && tile->rows <= DNN__TUNE_WIDE_ROWS &&
        tile->b->depth <= DNN__TUNE_RNN_PADDED_DEPTH) {
        gates.cols = nr;
        if (sums->addend.data == sums->to.data)
            dnn__rnn_clear_padding(tile, gates.cols, count, sums);
    }
    if (may_join && gates.cols == nr) {
        gates.count = count;
        gates.cols = count * nr;
    }
    for (size_t done = 0; done < count; done += gates.count) {
        const size_t offset = done * sums->gate_stride * sizeof(float);
        gates.first = gate + done;
        gates.sums.to = dnn__matrix_at(sums->to, 0, offset);
        gates.sums.addend = dnn__matrix_at(sums->addend, 0, offset);
        gates.sums.spare = dnn__matrix_at(sums->spare, 0, offset);
        if (kernel->add_offsets)
            dnn__rnn_multiply_ints(&gates);
        else
            dnn__rnn_multiply_floats(&gates);
    }
}

/* Row p of a gate, in the tile's first panel. */
static inline const char *dnn__rnn_weights_at(const dnn__rnn_tile *tile, size_t gate, size_t p) {
    const dnn__rnn_packed_matrix *b = tile->b;
    return b->panels.data + tile->panel * b->panels.panel_bytes +
           (gate * b->part.pitch + p) * b->panels.k_bytes;
}

/* The block that multiplies `depth` inputs from p on. */
DNN__INLINE dnn__block dnn__rnn_block_of(const dnn__rnn_gates *gates, size_t p, size_t depth,
                                         dnn__matrix to) {
    const dnn__rnn_tile *tile = gates->tile;
    const size_t k_bytes = tile->b->panels.k_bytes;
    const dnn__rows a = {tile->a.data + p * tile->a.k_bytes, tile->a.row_bytes, tile->a.k_bytes};
    const size_t panel_bytes =
        gates->count > 1 ? tile->b->part.pitch * k_bytes : tile->b->panels.panel_bytes;
    const dnn__panels b = {dnn__rnn_weights_at(tile, gates->first, p), k_bytes, panel_bytes, 0};
    return dnn__block_of(tile->rows, gates->cols, depth, a, b, to);
}

/* The strips of a block share the fetching of the next. That follows it in memory, unless the
 * block is the last of its panel. */
static inline dnn__prefetch dnn__rnn_next_block(const dnn__rnn_gates *gates,
                                                const dnn__block *block, bool ends_gate) {
    const dnn__rnn_tile *tile = gates->tile;
    const dnn__kernel *kernel = tile->b->method->kernel;
    const dnn__prefetch none = {0, 0, 0, 0, NULL};
    if (DNN__SAVE_FLASH || tile->rows <= kernel->mr || tile->b->is_near)
        return none;
    const size_t bytes = block->depth * block->b.k_bytes;
    uintptr_t next = (uintptr_t)block->b.data + bytes;
    if (ends_gate && gates->first + 1 == tile->b->part.gates)
        next = (uintptr_t)dnn__rnn_weights_at(tile, 0, 0) + tile->b->panels.panel_bytes;
    return dnn__prefetch_run(kernel, next, bytes, tile->rows, dnn__kernel_nr(kernel), block->depth);
}

/* Each chain of the tree is one block. The addend joins the first. */
static inline void dnn__rnn_multiply_floats(const dnn__rnn_gates *gates) {
    const dnn__rnn_packed_matrix *b = gates->tile->b;
    const dnn__rnn_sums *sums = &gates->sums;
    const dnn__sum_tree tree = b->tree;
    const dnn__partial_sums waiting =
        dnn__partial_sums_of(tree.chains, tree.group, false, sums->to, sums->spare, 0);
    for (size_t chain = 0; chain < tree.chains; chain++) {
        const size_t p = chain * tree.chain;
        const dnn__sum_place place = {chain, tree.chains, tree.group, true, true};
        dnn__block block =
            dnn__rnn_block_of(gates, p, dnn__min(tree.chain, b->depth - p), sums->to);
        dnn__prefetch prefetch = dnn__rnn_next_block(gates, &block, chain + 1 == tree.chains);
        if (chain == 0 && sums->addend_last)
            block.earlier[block.earlier_count++] = sums->addend;
        else if (chain == 0)
            block.start = sums->addend;
        dnn__route_sums(&block, &place, &waiting, 0, 0);
        dnn__block_product(b->method->kernel, &block, &prefetch);
    }
}

/* ---- Gates of s8 ----------------------------------------------------------------------------- */

/* to = addend + the exact sums * the scale of their column * that of their row. `ints` are the sums
 * of some rows, for one panel of one gate. That is panel number `panel` of the tile. */
DNN__INLINE void dnn__rnn_dequantize_panel(const dnn__rnn_gates *gates, size_t gate, size_t panel,
                                           dnn_block ints) {
    const dnn__rnn_tile *tile = gates->tile;
    const dnn__rnn_packed_matrix *b = tile->b;
    const size_t first = panel * dnn__kernel_nr(b->method->kernel);
    const float *scales = b->scales[gate] ? b->scales[gate] + tile->col + first : NULL;
    const float *row_scales = tile->row_scales + ints.row;
    const dnn__matrix to = dnn__matrix_at(gates->sums.to, ints.row, ints.col * sizeof(float));
    const dnn__matrix addend =
        dnn__matrix_at(gates->sums.addend, ints.row, ints.col * sizeof(float));
    /* Codes of u8 are 128 too high. Kernels that take them have groups of four, so the four rows of
     * a gate's sums lie in memory as one s32 for each column. */
    const bool is_u8 = b->method->kernel->a_type == DNN_U8;
    const char *column_sums = dnn__rnn_weights_at(tile, gate, b->part.pitch - DNN__RNN_SUM_ROWS) +
                              panel * b->panels.panel_bytes;
    DNN__EACH_VECTOR(j, n, dnn__min(ints.cols, tile->cols - first), {
        const dnn__vf scale = scales ? dnn__vf_load_first(scales + j, n) : dnn__vf_set(1);
        const dnn__vi excess =
            is_u8 ? dnn__vi_left(dnn__vi_load(column_sums + 4 * j, n), 7) : dnn__vi_set(0);
        for (size_t i = 0; i < ints.rows; i++) {
            const dnn__vi sum = dnn__vi_load(ints.data + i * ints.ld + j, dnn__lanes());
            const dnn__vf scaled = dnn__vf_mul(dnn__vf_from_int(dnn__vi_sub(sum, excess)), scale);
            const dnn__vf before =
                addend.data ? dnn__vf_load(dnn__rnn_floats(addend, i) + j) : dnn__vf_set(0);
            dnn__vf_store(dnn__rnn_floats(to, i) + j, dnn__vf_fma_n(row_scales[i], scaled, before));
        }
    });
}

/* The sink's `store`. The panels of its block are those of one gate, or one each of several. */
static inline void dnn__rnn_dequantize(const dnn__sink *sink, const dnn_block *values) {
    const dnn__rnn_gates *gates = (const dnn__rnn_gates *)sink->store_data;
    const size_t nr = dnn__kernel_nr(gates->tile->b->method->kernel);
    for (size_t i = 0; i * nr < values->cols; i++) {
        const dnn_block ints = {values->data + i * nr, values->ld, values->rows, nr, 0,
                                values->row,           i * nr};
        const bool by_gates = gates->count > 1;
        dnn__rnn_dequantize_panel(gates, gates->first + (by_gates ? i : 0), by_gates ? 0 : i, ints);
    }
}

/* Integer sums are exact, so all of K is one block. They leave it by way of a stage. */
static inline void dnn__rnn_multiply_ints(const dnn__rnn_gates *gates) {
    const dnn__kernel *kernel = gates->tile->b->method->kernel;
    float stage[DNN__TUNE_STACK_SUMS];
    static const dnn__sink to_stage = {
        .type = DNN_S32, .keeps_sums = true, .store = dnn__rnn_dequantize};
    dnn__sink sink = to_stage;
    sink.store_data = gates;
    dnn__block block = dnn__rnn_block_of(gates, 0, gates->tile->b->depth,
                                         dnn__matrix_of(stage, gates->cols * sizeof(float)));
    dnn__prefetch prefetch = dnn__rnn_next_block(gates, &block, true);
    block.sink = &sink;
    block.stage_rows = block.rows;
    if (block.rows * block.cols > DNN__TUNE_STACK_SUMS) {
        const size_t room = DNN__TUNE_STACK_SUMS / block.cols;
        block.stage_rows = room < kernel->mr ? room : room - room % kernel->mr;
    }
    dnn__block_product(kernel, &block, &prefetch);
}

/* ---- Preparing the rows ---------------------------------------------------------------------- */

static inline size_t dnn__rnn_narrowed_row_bytes(const dnn__kernel *kernel, size_t inputs) {
    const size_t bytes = dnn__round_up(inputs, kernel->k_group) * kernel->a_bytes;
    return dnn__packed_row_bytes(dnn__round_up(bytes, DNN__LINE_BYTES));
}

/* The scratch for so many narrowed rows, and after them the scale of each. */
static inline size_t dnn__rnn_narrowed_bytes(const dnn__rnn_method *method, size_t rows,
                                             size_t inputs) {
    const size_t row_bytes = dnn__rnn_narrowed_row_bytes(method->kernel, inputs);
    return method->narrow ? dnn__size_mul(rows, row_bytes + sizeof(float)) : 0;
}

static inline void dnn__rnn_narrow_task(const void *job, const dnn__task *task) {
    const dnn__rnn_ready_product *ready = (const dnn__rnn_ready_product *)job;
    const dnn__rnn_packed_matrix *b = ready->product->b;
    const dnn__kernel *kernel = b->method->kernel;
    const size_t inputs = b->part.inputs;
    const size_t ld = dnn__rnn_ld(inputs);
    for (size_t i = task->first[0]; i < task->first[0] + task->count[0]; i++) {
        char *to = ready->product->narrowed + i * ready->a.row_bytes;
        ready->row_scales[i] = b->method->narrow(kernel, to, ready->product->a + i * ld, inputs);
        if (inputs < b->depth)
            memset(to + inputs * kernel->a_bytes, 0, (b->depth - inputs) * kernel->a_bytes);
    }
}

/* Rows in the kernel's type, padded with zeros to its groups. Those of f32 stay where they are. */
static inline dnn__rnn_ready_product dnn__rnn_prepare_rows(const dnn__rnn_product *product) {
    const dnn__rnn_packed_matrix *b = product->b;
    const size_t inputs = b->part.inputs;
    if (!b->method->narrow) {
        const size_t ld = dnn__rnn_ld(inputs);
        const dnn__rnn_ready_product in_place = {
            product, {(const char *)product->a, ld * sizeof(float), sizeof(float)}, NULL};
        for (size_t p = inputs; p < b->depth; p++)
            for (size_t i = 0; i < product->rows; i++)
                product->a[i * ld + p] = 0;
        return in_place;
    }
    const size_t row_bytes = dnn__rnn_narrowed_row_bytes(b->method->kernel, inputs);
    const dnn__rnn_ready_product narrowed = {
        product,
        {product->narrowed, row_bytes, b->method->kernel->a_bytes},
        (float *)(void *)(product->narrowed + product->rows * row_bytes)};
    dnn__rnn_for_rows(product->ctx, product->rows, product->rows * inputs / dnn__lanes(),
                      dnn__rnn_narrow_task, &narrowed);
    return narrowed;
}

static inline float dnn__rnn_round_to_bf16(const dnn__kernel *kernel, char *to, const float *from,
                                           size_t size) {
    (void)kernel;
    dnn__convert_run(DNN_BF16, to, DNN_F32, from, size);
    return 1;
}

/* A row that is not finite, or too small to invert, becomes zeros. Its scale passes a NaN on. */
static inline float dnn__rnn_quantize(const dnn__kernel *kernel, char *to, const float *from,
                                      size_t size) {
    const int32_t least = (127 - 119) << 23; /* 2^-119 */
    const int32_t greatest = dnn__greatest_magnitude(from, size);
    /* A compiler may divide before it makes the test below, so the divisor is never 0. */
    const float factor = 127 / dnn__float_of_bits(greatest > least ? greatest : least);
    if (greatest < least || greatest >= DNN__INFINITY_BITS)
        memset(to, kernel->a_type == DNN_U8 ? 128 : 0, size * kernel->a_bytes);
    else if (kernel->a_type == DNN_U8)
        dnn__round_to_int8(DNN_U8, to, from, size, factor);
    else if (kernel->a_type == DNN_S8)
        dnn__round_to_int8(DNN_S8, to, from, size, factor);
    else
        dnn__round_to_int8(DNN__S16, to, from, size, factor);
    return dnn__float_of_bits(greatest) / 127;
}

/* ---- The methods. A program links only those that it names ----------------------------------- */

/* A step has few rows, so its kernel is the one that reads the weights as they are stored. */
DNN__INLINE dnn__rnn_method dnn__rnn_method_of(const dnn__gemm_type *type, dnn_type a_type) {
    const dnn__rnn_method method = {type->codecs[0], type->kernel_for_panels(a_type, 1), NULL};
    return method;
}

DNN__INLINE dnn__rnn_method dnn__rnn_method_f32(void) {
    return dnn__rnn_method_of(&dnn__gemm_f32, DNN_F32);
}

DNN__INLINE dnn__rnn_method dnn__rnn_method_f16(void) {
    return dnn__rnn_method_of(&dnn__gemm_f16, DNN_F32);
}

DNN__INLINE dnn__rnn_method dnn__rnn_method_s8(void) {
    dnn__rnn_method method = dnn__rnn_method_of(&dnn__gemm_s8, DNN_S8);
    method.narrow = dnn__rnn_quantize;
    return method;
}

/* Dot products round the state to bf16, so they are only for a caller whose data is bf16 too. */
DNN__INLINE dnn__rnn_method dnn__rnn_method_bf16(const dnn_rnn_desc *desc) {
    if (!DNN__HAS_BF16_DOTS || !desc || desc->data_type == DNN_F32)
        return dnn__rnn_method_of(&dnn__gemm_bf16, DNN_F32);
    dnn__rnn_method method = dnn__rnn_method_of(&dnn__gemm_bf16, DNN_BF16);
    method.narrow = dnn__rnn_round_to_bf16;
    return method;
}

#endif
