/* dnn__rnn_forward.h: a private part of dnn_rnn.h, which includes it. The forward pass:
 *
 *     for each pass: one direction of one layer
 *       for each chunk of steps
 *         gates = bias + input * W               one product for the whole chunk
 *         for each step
 *           gates += h * U                       and the cell, a panel of hidden units at a time
 *           perhaps a second product             a GRU's candidate, or an LSTM's projection
 *
 * Offers: dnn__rnn_unpacked, dnn__rnn_packed, dnn__rnn_workspace.
 *
 * MIT licence; see LICENSE. */
#include "../dnn_gemm.h"

#if defined(DNN__RNN_IMPLEMENTED) && !defined(DNN__RNN_FORWARD_IMPLEMENTED)
#define DNN__RNN_FORWARD_IMPLEMENTED

/* ---- What the loops are given ---------------------------------------------------------------- */

/* The buffers of a call. One that packs for itself also has a blob, as the shared scratch. */
enum {
    DNN__RNN_GATES,     /* a row of slots for each row of the chunk; see dnn__rnn_slots */
    DNN__RNN_CONSTANTS, /* one such row of biases, with the peepholes as three more slots */
    DNN__RNN_H,         /* two of them, which the steps read and write in turn */
    DNN__RNN_C,
    DNN__RNN_INNER,    /* the rows of a step's second product: r * h, or an unprojected output */
    DNN__RNN_INPUTS,   /* the chunk's rows of the input, as f32 */
    DNN__RNN_NARROWED, /* the rows of any product, in its kernel's type */
    DNN__RNN_BETWEEN   /* the outputs of up to two layers, which the layers above them read */
};

/* How rows of slots lie in a buffer, in floats. A tile's own should lie together. So they are
 * [panel][row][slot][NR], or [row][slot][panel][NR] if a tile may have several panels. */
typedef struct dnn__rnn_slots {
    size_t panel_stride, row_stride, slot_stride;
} dnn__rnn_slots;

/* A checked call. */
typedef struct dnn__rnn_call {
    const dnn_ctx *ctx;
    dnn__rnn_shape shape;
    const dnn__rnn_method *method;
    const dnn_rnn_weights *weights;
    const dnn_rnn_io *io;
    float *saved;       /* NULL unless it trains */
    const void *packed; /* NULL if each pass is packed when its turn comes */
    dnn__blob blob;     /* the header of either */

    size_t nr, panels;
    size_t ld_state, ld_hidden;
    size_t spare_slots; /* that follow those of the gates, for the longest sums */
    bool is_near;       /* any one matrix stays in level 2 */
    dnn__rnn_slots gates, constants;
    dnn__schedule schedule; /* has one task, and one axis: the steps of a chunk */
} dnn__rnn_call;

typedef struct dnn__rnn_pass {
    const dnn__rnn_call *call;
    char *const *buffers;
    size_t index;
    const dnn_rnn_weights *weights;
    dnn__rnn_packed_matrix input, recurrent, projection;
    dnn__sequences x, y;
    float *saved;
    dnn__rnn_record record;
} dnn__rnn_pass;

/* Some steps of a pass, counted in the order that it takes them. */
typedef struct dnn__rnn_chunk {
    const dnn__rnn_pass *pass;
    size_t first_turn, turns;
} dnn__rnn_chunk;

typedef struct dnn__rnn_step {
    const dnn__rnn_pass *pass;
    size_t t;
    size_t first_row; /* of its gates, within the chunk */
    float *h, *next_h;
} dnn__rnn_step;

static inline float *dnn__rnn_buffer(const dnn__rnn_pass *pass, size_t buffer) {
    return (float *)(void *)pass->buffers[buffer];
}

static inline size_t dnn__rnn_chunk_steps(const dnn__rnn_call *call) {
    return call->schedule.axes[0].block;
}

/* The state that a pass has before its turn number `turn`. */
static inline float *dnn__rnn_state_at(const dnn__rnn_pass *pass, size_t turn) {
    const dnn__rnn_call *call = pass->call;
    return dnn__rnn_buffer(pass, DNN__RNN_H) + turn % 2 * call->shape.desc->batch * call->ld_state;
}

static inline float *dnn__rnn_saved_at(const dnn__rnn_pass *pass, size_t t, size_t sequence) {
    return pass->saved + (t * pass->call->shape.desc->batch + sequence) * pass->record.size;
}

static inline void dnn__rnn_pass_of(dnn__rnn_pass *pass, const dnn__rnn_call *call,
                                    const dnn__task *task, size_t index);
static inline void dnn__rnn_run_pass(const dnn__rnn_pass *pass);
static inline void dnn__rnn_set_constants(const dnn__rnn_pass *pass);
static inline void dnn__rnn_load_states(const dnn__rnn_pass *pass);
static inline void dnn__rnn_run_chunk(const dnn__rnn_chunk *chunk);
static inline void dnn__rnn_gather_task(const void *job, const dnn__task *task);
static inline void dnn__rnn_run_step(const dnn__rnn_chunk *chunk, size_t turn);
static inline void dnn__rnn_start_step(const dnn__rnn_step *step);
static inline void dnn__rnn_input_tile(const void *job, const dnn__rnn_tile *tile);
static inline void dnn__rnn_recurrent_tile(const void *job, const dnn__rnn_tile *tile);
static inline void dnn__rnn_candidate_tile(const void *job, const dnn__rnn_tile *tile);
static inline void dnn__rnn_projection_tile(const void *job, const dnn__rnn_tile *tile);

/* ---- The loops ------------------------------------------------------------------------------- */

/* The one task of a call. It runs on the caller's thread, and shares out each product. */
static inline void dnn__rnn_run_network(const void *job, const dnn__task *task) {
    const dnn__rnn_call *call = (const dnn__rnn_call *)job;
    const dnn__rnn_shape *s = &call->shape;
    for (size_t index = 0; index < s->passes; index++) {
        dnn__rnn_pass pass;
        if (!call->packed) {
            const dnn__rnn_packing packing = {s, call->method->codec, call->method->kernel->pack_b,
                                              call->weights, index};
            dnn__rnn_pack_pass(call->ctx, &packing, &call->blob, task->shared);
        }
        dnn__rnn_pass_of(&pass, call, task, index);
        dnn__rnn_run_pass(&pass);
    }
    const dnn__sequences y = dnn__rnn_callers_sequences(s, call->io->y, s->ldy);
    dnn__rnn_zero_past_lengths(s, &y, s->y_size);
}

static inline void dnn__rnn_run_pass(const dnn__rnn_pass *pass) {
    const dnn__rnn_shape *s = &pass->call->shape;
    const dnn_rnn_io *io = pass->call->io;
    const size_t most = dnn__rnn_chunk_steps(pass->call);
    dnn__rnn_set_constants(pass);
    dnn__rnn_load_states(pass);
    for (size_t turn = 0; turn < s->steps; turn += most) {
        const dnn__rnn_chunk chunk = {pass, turn, dnn__min(most, s->steps - turn)};
        dnn__rnn_run_chunk(&chunk);
    }
    dnn__rnn_store_state(s, pass->index, io->h_out, dnn__rnn_state_at(pass, s->steps), s->state);
    dnn__rnn_store_state(s, pass->index, io->c_out, dnn__rnn_buffer(pass, DNN__RNN_C), s->hidden);
}

static inline void dnn__rnn_run_chunk(const dnn__rnn_chunk *chunk) {
    const dnn__rnn_pass *pass = chunk->pass;
    const dnn_ctx *ctx = pass->call->ctx;
    const size_t rows = chunk->turns * pass->call->shape.desc->batch;
    const size_t vectors = rows * pass->input.part.inputs / dnn__lanes();
    const dnn__rnn_product product = {ctx,
                                      &pass->input,
                                      dnn__rnn_buffer(pass, DNN__RNN_INPUTS),
                                      rows,
                                      pass->buffers[DNN__RNN_NARROWED],
                                      chunk->first_turn % 2 == 1,
                                      dnn__rnn_input_tile,
                                      pass};
    dnn__rnn_for_rows(ctx, rows, vectors * DNN__TUNE_RNN_COST_OF_COPYING, dnn__rnn_gather_task,
                      chunk);
    dnn__rnn_run_product(&product);
    for (size_t turn = chunk->first_turn; turn < chunk->first_turn + chunk->turns; turn++)
        dnn__rnn_run_step(chunk, turn);
}

static inline void dnn__rnn_run_step(const dnn__rnn_chunk *chunk, size_t turn) {
    const dnn__rnn_pass *pass = chunk->pass;
    const dnn__rnn_shape *s = &pass->call->shape;
    const dnn__rnn_step step = {pass, dnn__rnn_step_at(s, pass->index, turn),
                                (turn - chunk->first_turn) * s->desc->batch,
                                dnn__rnn_state_at(pass, turn), dnn__rnn_state_at(pass, turn + 1)};
    dnn__rnn_product product = {pass->call->ctx,
                                &pass->recurrent,
                                step.h,
                                dnn__rnn_live(s, step.t),
                                pass->buffers[DNN__RNN_NARROWED],
                                turn % 2 == 1,
                                dnn__rnn_recurrent_tile,
                                &step};
    dnn__rnn_start_step(&step);
    dnn__rnn_run_product(&product);
    if (s->two_products) {
        product.a = dnn__rnn_buffer(pass, DNN__RNN_INNER);
        product.b = s->lstm ? &pass->projection : &pass->recurrent;
        product.run_tile = s->lstm ? dnn__rnn_projection_tile : dnn__rnn_candidate_tile;
        dnn__rnn_run_product(&product);
    }
}

/* ---- What each product does with a tile ------------------------------------------------------ */

/* A slot of a tile's gates. The tile's product starts at `first_row` of the chunk. */
static inline float *dnn__rnn_gates_at(const dnn__rnn_pass *pass, const dnn__rnn_tile *tile,
                                       size_t first_row, size_t slot) {
    const dnn__rnn_slots *at = &pass->call->gates;
    return dnn__rnn_buffer(pass, DNN__RNN_GATES) + tile->panel * at->panel_stride +
           (first_row + tile->row) * at->row_stride + slot * at->slot_stride;
}

static inline float *dnn__rnn_constants_at(const dnn__rnn_pass *pass, size_t panel, size_t slot) {
    const dnn__rnn_slots *at = &pass->call->constants;
    return dnn__rnn_buffer(pass, DNN__RNN_CONSTANTS) + panel * at->panel_stride +
           slot * at->slot_stride;
}

typedef enum dnn__rnn_addend {
    DNN__RNN_ADD_NOTHING,
    DNN__RNN_ADD_BIAS,
    DNN__RNN_ADD_INPUTS_SHARE /* which the slot holds */
} dnn__rnn_addend;

/* Where a tile's sums go, from `slot` on, and what is added to them. */
DNN__INLINE dnn__rnn_sums dnn__rnn_sums_of(const dnn__rnn_pass *pass, const dnn__rnn_tile *tile,
                                           size_t first_row, size_t slot, dnn__rnn_addend addend) {
    const dnn__rnn_call *call = pass->call;
    const dnn__matrix to = dnn__matrix_of(dnn__rnn_gates_at(pass, tile, first_row, slot),
                                          call->gates.row_stride * sizeof(float));
    const size_t stride = call->gates.slot_stride;
    dnn__rnn_sums sums = {stride, to, dnn__matrix_of(NULL, 0), false,
                          dnn__matrix_at(to, 0, call->spare_slots * stride * sizeof(float))};
    if (addend == DNN__RNN_ADD_BIAS)
        sums.addend = dnn__matrix_of(dnn__rnn_constants_at(pass, tile->panel, slot), 0);
    if (addend == DNN__RNN_ADD_INPUTS_SHARE) {
        sums.addend = to;
        sums.addend_last = pass->input.depth + tile->b->depth > call->method->kernel->chain;
    }
    return sums;
}

/* What a cell has completed when it returns, as bits. */
enum { DNN__RNN_ENDS_GATES = 1, DNN__RNN_ENDS_STEP = 2 };

static inline void dnn__rnn_run_cell(const dnn__rnn_step *step, const dnn__rnn_tile *tile,
                                     dnn__rnn_cell_fn *cell, unsigned ends);

static inline void dnn__rnn_input_tile(const void *job, const dnn__rnn_tile *tile) {
    const dnn__rnn_pass *pass = (const dnn__rnn_pass *)job;
    const dnn__rnn_sums sums = dnn__rnn_sums_of(pass, tile, 0, 0, DNN__RNN_ADD_BIAS);
    dnn__rnn_multiply(tile, 0, pass->call->shape.gates, &sums);
}

static inline void dnn__rnn_recurrent_tile(const void *job, const dnn__rnn_tile *tile) {
    const dnn__rnn_step *step = (const dnn__rnn_step *)job;
    const dnn__rnn_shape *s = &step->pass->call->shape;
    const unsigned ends_both = DNN__RNN_ENDS_GATES | DNN__RNN_ENDS_STEP;
    const dnn__rnn_sums sums =
        dnn__rnn_sums_of(step->pass, tile, step->first_row, 0, DNN__RNN_ADD_INPUTS_SHARE);
    dnn__rnn_multiply(tile, 0, s->gru ? 2 : s->gates, &sums); /* of a GRU, only u and r */
    if (s->lbr) {
        const dnn__rnn_sums apart = dnn__rnn_sums_of(step->pass, tile, step->first_row,
                                                     DNN__GATE_RECURRENT_N, DNN__RNN_ADD_BIAS);
        dnn__rnn_multiply(tile, DNN__GATE_N, 1, &apart);
        dnn__rnn_run_cell(step, tile, dnn__gru_cell, ends_both);
    } else if (s->gru) {
        dnn__rnn_run_cell(step, tile, dnn__gru_gates, 0);
    } else if (s->lstm) {
        dnn__rnn_run_cell(step, tile, dnn__lstm_cell,
                          s->two_products ? (unsigned)DNN__RNN_ENDS_GATES : ends_both);
    } else {
        dnn__rnn_run_cell(step, tile, dnn__rnn_plain_cell, ends_both);
    }
}

/* Without LBR, a GRU's n takes r * h, which is why it needs a product of its own. */
static inline void dnn__rnn_candidate_tile(const void *job, const dnn__rnn_tile *tile) {
    const dnn__rnn_step *step = (const dnn__rnn_step *)job;
    const dnn__rnn_sums sums =
        dnn__rnn_sums_of(step->pass, tile, step->first_row, DNN__GATE_N, DNN__RNN_ADD_INPUTS_SHARE);
    dnn__rnn_multiply(tile, DNN__GATE_N, 1, &sums);
    dnn__rnn_run_cell(step, tile, dnn__gru_cell, DNN__RNN_ENDS_GATES | DNN__RNN_ENDS_STEP);
}

/* The gates have been used by now, so the projection's sums take their first slot. */
static inline void dnn__rnn_projection_tile(const void *job, const dnn__rnn_tile *tile) {
    const dnn__rnn_step *step = (const dnn__rnn_step *)job;
    const dnn__rnn_sums sums =
        dnn__rnn_sums_of(step->pass, tile, step->first_row, 0, DNN__RNN_ADD_NOTHING);
    dnn__rnn_multiply(tile, 0, 1, &sums);
    dnn__rnn_run_cell(step, tile, dnn__rnn_projected_cell, DNN__RNN_ENDS_STEP);
}

/* ---- Running a cell -------------------------------------------------------------------------- */

static inline float dnn__rnn_attention(const dnn__rnn_step *step, size_t sequence) {
    const dnn__rnn_call *call = step->pass->call;
    const dnn_rnn_desc *d = call->shape.desc;
    if (!call->shape.augru)
        return 0;
    const size_t row =
        d->batch_major ? sequence * d->steps + step->t : step->t * d->batch + sequence;
    return call->io->attention[row];
}

/* Stores a tile's part of a new state in the layer's output. Where the directions are summed, the
 * reverse pass adds to what the forward one stored. */
static inline void dnn__rnn_emit(const dnn__rnn_step *step, const dnn__rnn_tile *tile,
                                 size_t sequence, const float *h) {
    const dnn__rnn_pass *pass = step->pass;
    const dnn_type type = pass->y.type;
    const size_t cols = tile->cols;
    const bool adds = pass->index % 2 && dnn__rnn_is_summed(&pass->call->shape, pass->index);
    char *y = dnn__sequence_at(&pass->y, step->t, sequence, tile->col);
    for (size_t j = 0; j < cols; j += dnn__lanes()) {
        const size_t count = dnn__min(dnn__lanes(), cols - j);
        char *to = y + j * dnn__type_bytes(type);
        dnn__vf value = dnn__vf_load(h + j);
        if (adds)
            value = dnn__vf_add(value, dnn__vf_load_as(type, to, count));
        dnn__vf_store_as(type, to, value, count);
    }
}

/* Runs a cell on each of the tile's sequences that has this step. Its output is the new state if it
 * ends the step, and otherwise goes to the rows of the second product. */
static inline void dnn__rnn_run_cell(const dnn__rnn_step *step, const dnn__rnn_tile *tile,
                                     dnn__rnn_cell_fn *cell, unsigned ends) {
    const dnn__rnn_pass *pass = step->pass;
    const dnn__rnn_call *call = pass->call;
    const dnn__rnn_shape *s = &call->shape;
    const bool ends_gates = ends & DNN__RNN_ENDS_GATES;
    const bool ends_step = ends & DNN__RNN_ENDS_STEP;
    const size_t bytes = tile->cols * sizeof(float);
    float *gates = dnn__rnn_gates_at(pass, tile, step->first_row, 0);
    dnn__rnn_units units;
    units.count = tile->cols;
    units.slot_stride = call->gates.slot_stride;
    units.peepholes =
        pass->weights->peephole ? dnn__rnn_constants_at(pass, tile->panel, s->slots) : NULL;
    for (size_t b = tile->row; b < tile->row + tile->rows; b++) {
        if (!dnn__rnn_has_step(s, b, step->t))
            continue;
        const size_t in_state = b * call->ld_state + tile->col;
        const size_t in_hidden = b * call->ld_hidden + tile->col;
        float *saved =
            pass->saved && ends_gates ? dnn__rnn_saved_at(pass, step->t, b) + tile->col : NULL;
        units.gates = gates + (b - tile->row) * call->gates.row_stride;
        units.h = step->h + in_state;
        units.c = s->lstm && ends_gates ? dnn__rnn_buffer(pass, DNN__RNN_C) + in_hidden : NULL;
        units.out =
            ends_step ? step->next_h + in_state : dnn__rnn_buffer(pass, DNN__RNN_INNER) + in_hidden;
        units.update_factor = 1 - dnn__rnn_attention(step, b);
        if (saved && units.c)
            memcpy(saved + pass->record.c, units.c, bytes);
        cell(s, &units);
        for (size_t slot = 0; saved && slot < s->slots; slot++)
            memcpy(saved + pass->record.gates + slot * s->hidden,
                   units.gates + slot * units.slot_stride, bytes);
        if (ends_step && pass->y.data)
            dnn__rnn_emit(step, tile, b, units.out);
    }
}

/* ---- Before a step, a chunk and a pass ------------------------------------------------------- */

/* A sequence that does not have this step keeps its state. Training saves that of the others. */
static inline void dnn__rnn_start_step(const dnn__rnn_step *step) {
    const dnn__rnn_pass *pass = step->pass;
    const dnn__rnn_shape *s = &pass->call->shape;
    const size_t ld = pass->call->ld_state;
    if (!pass->saved && !s->desc->lengths)
        return;
    for (size_t b = 0; b < s->desc->batch; b++) {
        if (!dnn__rnn_has_step(s, b, step->t)) {
            memcpy(step->next_h + b * ld, step->h + b * ld, s->state * sizeof(float));
        } else if (pass->saved) {
            float *saved = dnn__rnn_saved_at(pass, step->t, b);
            memcpy(saved + pass->record.h, step->h + b * ld, s->state * sizeof(float));
            saved[pass->record.attention] = dnn__rnn_attention(step, b);
        }
    }
}

/* Copies one row of a pass's input as f32. Past a sequence's end, x is not read. */
static inline void dnn__rnn_gather_row(const dnn__rnn_pass *pass, size_t t, size_t sequence,
                                       float *to) {
    const size_t inputs = pass->input.part.inputs;
    if (!dnn__rnn_has_step(&pass->call->shape, sequence, t)) {
        memset(to, 0, inputs * sizeof(float));
        if (pass->saved)
            memset(dnn__rnn_saved_at(pass, t, sequence), 0, pass->record.size * sizeof(float));
        return;
    }
    const char *from = dnn__sequence_at(&pass->x, t, sequence, 0);
    if (pass->x.type == DNN_F32)
        dnn__copy_rows((char *)to, 0, from, 0, 1, inputs);
    else
        pass->call->method->codec->widen(to, from, inputs);
    if (pass->saved)
        memcpy(dnn__rnn_saved_at(pass, t, sequence), to, inputs * sizeof(float));
}

static inline void dnn__rnn_gather_task(const void *job, const dnn__task *task) {
    const dnn__rnn_chunk *chunk = (const dnn__rnn_chunk *)job;
    const dnn__rnn_pass *pass = chunk->pass;
    const dnn__rnn_shape *s = &pass->call->shape;
    const size_t ld = dnn__rnn_ld(pass->input.part.inputs);
    for (size_t row = task->first[0]; row < task->first[0] + task->count[0]; row++) {
        const size_t turn = chunk->first_turn + row / s->desc->batch;
        dnn__rnn_gather_row(pass, dnn__rnn_step_at(s, pass->index, turn), row % s->desc->batch,
                            dnn__rnn_buffer(pass, DNN__RNN_INPUTS) + row * ld);
    }
}

/* Adds the gate at `place` in one of the caller's vectors, if it is there, to a slot of constants.
 */
static inline void dnn__rnn_add_constant(const dnn__rnn_pass *pass, size_t slot,
                                         const float *vector, size_t place) {
    const size_t hidden = pass->call->shape.hidden;
    const size_t nr = pass->call->nr;
    for (size_t panel = 0; vector && panel * nr < hidden; panel++) {
        const float *from = vector + place * hidden + panel * nr;
        float *to = dnn__rnn_constants_at(pass, panel, slot);
        DNN__EACH_VECTOR(j, n, dnn__min(nr, hidden - panel * nr), {
            dnn__vf_store(to + j,
                          dnn__vf_add(dnn__vf_load(to + j), dnn__vf_load_first(from + j, n)));
        });
    }
}

static inline size_t dnn__rnn_constant_slots(const dnn__rnn_shape *s) {
    return s->slots + (s->lstm ? DNN__RNN_PEEPHOLES : 0);
}

static inline size_t dnn__rnn_constants_bytes(const dnn__rnn_call *call) {
    return dnn__rnn_bytes(dnn__rnn_constant_slots(&call->shape), call->panels * call->nr);
}

static inline void dnn__rnn_set_constants(const dnn__rnn_pass *pass) {
    const dnn__rnn_call *call = pass->call;
    const dnn__rnn_shape *s = &call->shape;
    const dnn_rnn_weights *w = pass->weights;
    memset(pass->buffers[DNN__RNN_CONSTANTS], 0, dnn__rnn_constants_bytes(call));
    for (size_t gate = 0; gate < s->gates; gate++) {
        const size_t place = dnn__rnn_gate_place(s, gate);
        const size_t recurrent_slot = s->lbr && gate == DNN__GATE_N ? DNN__GATE_RECURRENT_N : gate;
        dnn__rnn_add_constant(pass, gate, w->bias, place);
        dnn__rnn_add_constant(pass, recurrent_slot, w->recurrent_bias, place);
        if (w->peephole && gate != DNN__GATE_G)
            dnn__rnn_add_constant(pass, s->slots + dnn__rnn_peephole_index(gate), w->peephole,
                                  dnn__rnn_peephole_place(s, gate));
    }
    if (s->lbr && s->desc->weight_order == DNN_RNN_ORDER_ONEDNN)
        dnn__rnn_add_constant(pass, DNN__GATE_RECURRENT_N, w->bias, DNN__GATE_RECURRENT_N);
}

static inline void dnn__rnn_load_states(const dnn__rnn_pass *pass) {
    const dnn__rnn_shape *s = &pass->call->shape;
    const dnn_rnn_io *io = pass->call->io;
    dnn__rnn_load_state(s, pass->index, dnn__rnn_state_at(pass, 0), io->h_in, s->state);
    if (s->lstm)
        dnn__rnn_load_state(s, pass->index, dnn__rnn_buffer(pass, DNN__RNN_C), io->c_in, s->hidden);
    /* A sequence that does not have a step leaves the padding of its next state unwritten, and its
     * whole row of the second product. Both are read all the same. */
    if (s->desc->lengths)
        dnn__rnn_load_state(s, pass->index, dnn__rnn_state_at(pass, 1), NULL, s->state);
    if (s->desc->lengths && s->two_products)
        dnn__rnn_load_state(s, pass->index, dnn__rnn_buffer(pass, DNN__RNN_INNER), NULL, s->hidden);
}

/* The bytes that a layer hands to the next, as a whole number of cache lines. */
static inline size_t dnn__rnn_between_bytes(const dnn__rnn_shape *s) {
    const size_t line = DNN__LINE_BYTES / dnn__type_bytes(s->data_type);
    const size_t values = dnn__size_mul(s->rows, dnn__rnn_between(s));
    return dnn__size_mul(dnn__size_add(values, line - 1) / line, DNN__LINE_BYTES);
}

/* Where a layer's output goes. Those below the last take two buffers in turn. */
static inline dnn__sequences dnn__rnn_output_of(const dnn__rnn_call *call, const dnn__task *task,
                                                size_t layer) {
    const dnn__rnn_shape *s = &call->shape;
    if (layer + 1 == s->layers)
        return dnn__rnn_callers_sequences(s, call->io->y, s->ldy);
    const char *buffer = task->buffers[DNN__RNN_BETWEEN] + layer % 2 * dnn__rnn_between_bytes(s);
    return dnn__rnn_own_sequences(s, buffer, dnn__rnn_between(s));
}

static inline void dnn__rnn_pass_of(dnn__rnn_pass *pass, const dnn__rnn_call *call,
                                    const dnn__task *task, size_t index) {
    static const dnn_rnn_weights no_vectors = {0};
    const dnn__rnn_shape *s = &call->shape;
    const dnn__rnn_method *method = call->method;
    const dnn_rnn_weights *weights = call->weights ? call->weights + index : &no_vectors;
    const size_t layer = index / s->directions;
    const dnn__sequences x = layer ? dnn__rnn_output_of(call, task, layer - 1)
                                   : dnn__rnn_callers_sequences(s, call->io->x, s->ldx);
    const dnn__panels all =
        dnn__blob_panels(&call->blob, call->packed ? call->packed : task->shared, 0, 0);
    const dnn__panels panels =
        dnn__panels_at(method->kernel, all, call->packed ? dnn__rnn_rows_before(s, index) : 0, 0);
    pass->call = call;
    pass->buffers = task->buffers;
    pass->index = index;
    pass->weights = weights;
    dnn__rnn_packed_matrix_of(&pass->input, s, index, DNN__RNN_INPUT, method, panels, weights,
                              call->is_near);
    dnn__rnn_packed_matrix_of(&pass->recurrent, s, index, DNN__RNN_RECURRENT, method, panels,
                              weights, call->is_near);
    if (s->desc->projection_size)
        dnn__rnn_packed_matrix_of(&pass->projection, s, index, DNN__RNN_PROJECTION, method, panels,
                                  weights, call->is_near);
    pass->x = dnn__rnn_source(s, index, x);
    pass->y = dnn__rnn_target(s, index, dnn__rnn_output_of(call, task, layer));
    pass->saved = call->saved ? call->saved + dnn__rnn_saved_before(s, index) : NULL;
    pass->record = dnn__rnn_record_of(s, index);
}

/* ---- Planning -------------------------------------------------------------------------------- */

static inline size_t dnn__rnn_most_inputs(const dnn__rnn_shape *s) {
    return dnn__max(s->desc->input_size, dnn__rnn_inputs(s, s->passes - 1));
}

/* The most terms in any product's sum. */
static inline size_t dnn__rnn_most_terms(const dnn__rnn_shape *s) {
    return dnn__max(dnn__rnn_most_inputs(s), dnn__max(s->hidden, s->state));
}

static inline void dnn__rnn_measure(const void *job, size_t bytes[DNN__BUFFERS]) {
    const dnn__rnn_call *call = (const dnn__rnn_call *)job;
    const dnn__rnn_shape *s = &call->shape;
    const size_t batch = s->desc->batch;
    const size_t rows = dnn__rnn_chunk_steps(call) * batch;
    bytes[DNN__RNN_GATES] =
        dnn__rnn_bytes(rows, dnn__rnn_ld((s->slots + call->spare_slots) * call->panels * call->nr));
    bytes[DNN__RNN_CONSTANTS] = dnn__rnn_constants_bytes(call);
    bytes[DNN__RNN_H] = dnn__rnn_bytes(batch, 2 * call->ld_state);
    if (s->lstm)
        bytes[DNN__RNN_C] = dnn__rnn_bytes(batch, call->ld_hidden);
    if (s->two_products)
        bytes[DNN__RNN_INNER] = dnn__rnn_bytes(batch, call->ld_hidden);
    bytes[DNN__RNN_INPUTS] = dnn__rnn_bytes(rows, dnn__rnn_ld(dnn__rnn_most_inputs(s)));
    if (call->method->narrow)
        bytes[DNN__RNN_NARROWED] =
            dnn__rnn_narrowed_bytes(call->method, rows, dnn__rnn_most_terms(s));
    if (s->layers > 1)
        bytes[DNN__RNN_BETWEEN] =
            dnn__size_mul(dnn__min(s->layers - 1, 2), dnn__rnn_between_bytes(s));
}

static inline dnn__rnn_slots dnn__rnn_slots_of(const dnn__rnn_call *call, size_t rows,
                                               size_t slots) {
    const size_t nr = call->nr;
    const dnn__rnn_slots by_panel = {rows * slots * nr, slots * nr, nr};
    const dnn__rnn_slots by_row = {nr, dnn__rnn_ld(slots * call->panels * nr), call->panels * nr};
    return call->is_near ? by_row : by_panel;
}

/* Completes a call whose shape and blob are known. To fit `limit` bytes, chunks take fewer steps.
 */
static inline void dnn__rnn_plan(dnn__rnn_call *call, bool packs, size_t limit) {
    const dnn__rnn_shape *s = &call->shape;
    const dnn__kernel *kernel = call->method->kernel;
    const size_t nr = dnn__kernel_nr(kernel);
    const size_t terms = dnn__rnn_most_terms(s);
    const size_t steps = DNN__TUNE_RNN_CHUNK_ROWS / dnn__max(s->desc->batch, 1);
    call->nr = nr;
    call->panels = dnn__divide_up(dnn__max(s->hidden, s->state), nr);
    call->spare_slots = dnn__rnn_needs_spare(kernel, terms) ? s->slots : 0;
    call->is_near = dnn__size_mul(s->gates * call->panels * nr, terms * kernel->b_bytes) <=
                    dnn__l2_bytes(call->ctx) / DNN__TUNE_RNN_NEAR_SHARE;
    call->ld_state = dnn__rnn_ld(s->state);
    call->ld_hidden = dnn__rnn_ld(s->hidden);
    dnn__schedule_init(&call->schedule, call, 1, dnn__rnn_measure);
    call->schedule.axes[0] = dnn__serial_axis_of(dnn__max(1, dnn__min(s->desc->steps, steps)), 1);
    call->schedule.shared_bytes = packs ? (size_t)call->blob.size : 0;
    dnn__schedule_plan(&call->schedule, call->ctx, limit);
    call->gates = dnn__rnn_slots_of(call, dnn__rnn_chunk_steps(call) * s->desc->batch,
                                    s->slots + call->spare_slots);
    call->constants = dnn__rnn_slots_of(call, 1, dnn__rnn_constant_slots(s));
}

/* ---- Checking and running -------------------------------------------------------------------- */

static inline dnn_status dnn__rnn_check_io(const dnn__rnn_shape *s, const dnn_rnn_io *io,
                                           const float *saved) {
    if (!io)
        return DNN_ERR_NULL_IO;
    if (!s->lstm && (io->c_in || io->c_out))
        return DNN_ERR_NOT_LSTM;
    if (!s->rows)
        return DNN_OK;
    if (!io->x)
        return DNN_ERR_NULL_X;
    if (s->augru != (io->attention != NULL))
        return DNN_ERR_AUGRU;
    /* A state may go out where it came in, so each list leaves out one such pair. */
    const void *const with_h[] = {io->y, saved,         io->h_out, io->c_out,
                                  io->x, io->attention, io->c_in};
    const void *const with_c[] = {io->y, saved, io->c_out, io->x, io->attention, io->h_in};
    const bool shared = dnn__rnn_any_shared(with_h, 3, 7) || dnn__rnn_any_shared(with_c, 3, 6);
    return shared ? DNN_ERR_IN_PLACE : DNN_OK;
}

/* Checks the rest of a call whose shape and blob are known, and runs it. */
static inline dnn_status dnn__rnn_forward(dnn__rnn_call *call) {
    DNN__TRY(dnn__use_ctx(&call->ctx));
    DNN__TRY(dnn__rnn_check_weights(&call->shape, call->weights, !call->packed));
    DNN__TRY(dnn__rnn_check_lengths(&call->shape));
    DNN__TRY(dnn__rnn_check_io(&call->shape, call->io, call->saved));
    if (!call->shape.desc->batch)
        return DNN_OK;
    if (call->packed ? call->packed == call->io->y
                     : dnn__rnn_is_a_matrix(&call->shape, call->weights, call->io->y))
        return DNN_ERR_IN_PLACE;
    dnn__rnn_plan(call, !call->packed, dnn__scratch_limit(call->ctx));
    DNN__TRY(dnn__schedule_take(&call->schedule, call->ctx));
    dnn__schedule_run(&call->schedule, call->ctx, dnn__rnn_run_network);
    dnn__schedule_return(&call->schedule, call->ctx);
    return DNN_OK;
}

/* Starts a call, as far as its shape. */
static inline dnn_status dnn__rnn_start_call(dnn__rnn_call *call, const dnn_ctx *ctx,
                                             const dnn__rnn_method *method,
                                             const dnn_rnn_desc *desc,
                                             const dnn_rnn_weights *weights, const dnn_rnn_io *io) {
    call->ctx = ctx;
    call->method = method;
    call->weights = weights;
    call->io = io;
    call->saved = NULL;
    call->packed = NULL;
    return dnn__rnn_describe(&call->shape, desc, method->codec->type);
}

static inline dnn_status dnn__rnn_unpacked(const dnn_ctx *ctx, dnn__rnn_method method,
                                           const dnn_rnn_desc *desc, const dnn_rnn_weights *weights,
                                           const dnn_rnn_io *io, float *saved) {
    dnn__rnn_call call;
    DNN__TRY(dnn__rnn_start_call(&call, ctx, &method, desc, weights, io));
    DNN__TRY(dnn__rnn_pass_blob(&call.blob, &call.shape));
    call.saved = saved;
    return dnn__rnn_forward(&call);
}

static inline dnn_status dnn__rnn_packed(const dnn_ctx *ctx, dnn__rnn_method method,
                                         const dnn_rnn_desc *desc, const dnn_rnn_weights *weights,
                                         const void *packed, size_t packed_size,
                                         const dnn_rnn_io *io) {
    dnn__rnn_call call;
    DNN__TRY(dnn__rnn_start_call(&call, ctx, &method, desc, weights, io));
    DNN__TRY(dnn__rnn_open(&call.blob, &call.shape, packed, packed_size));
    call.packed = packed;
    return dnn__rnn_forward(&call);
}

/* `packs` is for a call that packs each pass itself. */
static inline dnn_status dnn__rnn_workspace(const dnn_ctx *ctx, dnn__rnn_method method,
                                            const dnn_rnn_desc *desc, bool packs, size_t *size) {
    dnn__rnn_call call;
    DNN__TRY(dnn__use_ctx(&ctx));
    DNN__TRY(dnn__rnn_start_call(&call, ctx, &method, desc, NULL, NULL));
    if (packs)
        DNN__TRY(dnn__rnn_pass_blob(&call.blob, &call.shape));
    if (!size)
        return DNN_ERR_NULL_RESULT;
    dnn__rnn_plan(&call, packs, SIZE_MAX / 2);
    *size = dnn__schedule_workspace(&call.schedule);
    return DNN_OK;
}

#endif
