/* dnn__conv_grad_lanes.h: the gradient of the weights of depthwise and narrowly grouped layers,
 * lane by lane. It is a private part of dnn_conv_grad.h.
 *
 * Offers: dnn__grad_lanes_f32, dnn__grad_lanes_bf16, dnn__grad_type, dnn__grad_by_lanes.
 *
 * The columns are the channels of all groups, and both factors have a value for each column:
 *
 *     sum(tap, j) += A(point + tap, j) * B(point, j)
 *
 * If a group has several channels, the columns are those of the factor that has more. Each row then
 * takes one channel of every group of the other factor, and spreads it over the group's columns:
 *
 *     a pixel    a0 a1 b0 b1     ->     row 0: a0 a0 b0 b0     row 1: a1 a1 b1 b1
 *
 * The kernel mirrors that of the forward pass. A few neighbouring points of B wait in registers,
 * beside the sums of two or three taps, and each pixel of A is loaded once for all the points that
 * it reaches through those. Both are read in their own types. Every sum takes its points in order,
 * so the size of a tile changes no bit.
 *
 * MIT licence; see LICENSE. */
#include "dnn__conv_grad_staging.h"

#if defined(DNN_IMPLEMENTATION) && !defined(DNN__CONV_GRAD_LANES_IMPLEMENTED)
#define DNN__CONV_GRAD_LANES_IMPLEMENTED

#if defined(__cplusplus) && defined(__GNUC__)
#pragma GCC system_header /* C's designated initialisers are an extension to C++ */
#endif

/* ---- The kernel ------------------------------------------------------------------------------ */

/* One line of points, and the taps along d and h that cover it. */
typedef struct dnn__grad_line {
    uintptr_t a;          /* where the first tap of the first point would read */
    size_t pixel, pixels; /* that pixel's number along w, which may wrap round, among so many */
    size_t stride, dilation;
    size_t taps[DNN__AXES], a_stride[DNN__AXES]; /* along w, the stride is that of the pixels */
    const char *b;
    dnn_type b_type;
    size_t b_bytes;
    dnn__grad_sums sums; /* from the first of those taps on; the bias may be NULL */
    /* Unless 0, the factors come from memory, and their next lines lie so many bytes on. */
    size_t next_a, next_b;
} dnn__grad_line;

/* Some taps of one row of the kernel, and the pixels under them. */
typedef struct dnn__grad_slide {
    uintptr_t a;
    size_t pixel, pixels, pixel_bytes;
    char *sums;
    size_t sum_bytes;
} dnn__grad_slide;

/* For literal taps, and a literal stride. One tap can take any stride, as `spacing`. The tile holds
 * B, with a row for each point. If `inside`, only the first and the last pixel may be padding. */
DNN__INLINE void dnn__slide_grad_taps(dnn_type type, dnn__tile b, size_t taps, size_t stride,
                                      size_t spacing, bool inside, dnn__grad_slide at) {
    DNN__8_VECTORS(dnn__vf, sums);
    const size_t pixels = (b.rows - 1) * stride + taps;
    const dnn__tile tile = dnn__tile_of(taps, b.vectors, b.last_lanes, sums);
    dnn__tile_load(tile, (const float *)(void *)at.sums, at.sum_bytes / sizeof(float));
    DNN__UNROLL
    for (size_t pixel = 0; pixel < pixels; pixel++) {
        if (b.vectors == 1 && inside)
            DNN__PREFETCH(at.a + DNN__TUNE_NARROW_GRAD_AHEAD);
        if ((inside && pixel > 0 && pixel + 1 < pixels) ||
            DNN__LIKELY(at.pixel + pixel * spacing < at.pixels)) {
            DNN__UNROLL
            for (size_t v = 0; v < b.vectors; v++) {
                const char *from = (const char *)at.a + v * dnn__lanes() * dnn__type_bytes(type);
                const dnn__vf a = dnn__vf_load_as(type, from, dnn__tile_lanes(b, v));
                DNN__UNROLL
                for (size_t tap = 0; tap < taps; tap++) {
                    const size_t i = (pixel - tap) / stride;
                    dnn__vf *sum = sums[tap * b.vectors + v];
                    if (pixel >= tap && (pixel - tap) % stride == 0 && i < b.rows)
                        *sum = dnn__vf_accumulate(a, *b.sums[i * b.vectors + v], *sum);
                }
            }
        }
        at.a = (uintptr_t)dnn__own_register((const char *)(at.a + spacing * at.pixel_bytes),
                                            at.pixel_bytes);
    }
    dnn__tile_store(tile, (float *)(void *)at.sums, at.sum_bytes / sizeof(float));
}

/* The same place, so many taps further along the kernel. */
DNN__INLINE dnn__grad_slide dnn__grad_slide_on(dnn__grad_slide at, size_t taps, size_t dilation) {
    at.a += taps * dilation * at.pixel_bytes;
    at.pixel += taps * dilation;
    at.sums += taps * at.sum_bytes;
    return at;
}

/* One row of the kernel. A literal stride of 1 or 2 takes the taps in threes and then in twos. 0
 * stands for any other stride or a dilation, which take them one at a time. */
DNN__INLINE void dnn__slide_grad_row(dnn_type type, dnn__tile b, size_t stride,
                                     const dnn__grad_line *line, dnn__grad_slide at) {
    size_t left = line->taps[DNN__W];
    if (!stride) {
        DNN__ROLLED
        for (; left; left--) {
            dnn__slide_grad_taps(type, b, 1, 1, line->stride, false, at);
            at = dnn__grad_slide_on(at, 1, line->dilation);
        }
        return;
    }
    DNN__ROLLED
    for (; (left > 4) | (left == 3); left -= 3) {
        dnn__slide_grad_taps(type, b, 3, stride, 1, false, at);
        at = dnn__grad_slide_on(at, 3, 1);
    }
    DNN__ROLLED
    for (; left; left -= 2) {
        dnn__slide_grad_taps(type, b, 2, stride, 1, false, at);
        at = dnn__grad_slide_on(at, 2, 1);
    }
}

/* Three taps are the usual case, and are `inside` wherever they can be. */
DNN__INLINE void dnn__slide_grad_rows(dnn_type type, dnn__tile b, size_t stride,
                                      const dnn__grad_line *line, dnn__grad_slide first) {
    if (stride && line->taps[DNN__W] == 3 && line->taps[1] == 1 && first.pixel + 1 < first.pixels &&
        first.pixel + (b.rows - 1) * stride + 1 < first.pixels) {
        DNN__ROLLED
        for (size_t h = line->taps[2]; h; h--) {
            dnn__slide_grad_taps(type, b, 3, stride, 1, true, first);
            first.a += line->a_stride[2];
            first.sums += line->sums.stride[2];
        }
        return;
    }
    DNN__ROLLED
    for (size_t d = line->taps[1]; d; d--) {
        dnn__grad_slide at = first;
        DNN__ROLLED
        for (size_t h = line->taps[2]; h; h--) {
            dnn__slide_grad_row(type, b, stride, line, at);
            at.a += line->a_stride[2];
            at.sums += line->sums.stride[2];
        }
        first.a += line->a_stride[1];
        first.sums += line->sums.stride[1];
    }
}

/* Fills a tile from B, of a literal type. */
DNN__INLINE void dnn__load_points(dnn_type type, dnn__tile b, const dnn__grad_line *line,
                                  size_t point, size_t j) {
    const char *from = line->b + point * line->b_bytes + j * dnn__type_bytes(type);
    DNN__UNROLL
    for (size_t at = 0; at < b.rows * b.vectors; at++) {
        const size_t v = at % b.vectors;
        *b.sums[at] = dnn__vf_load_as(type, from + v * dnn__lanes() * dnn__type_bytes(type),
                                      dnn__tile_lanes(b, v));
        if (b.vectors == 1)
            DNN__PREFETCH((uintptr_t)from + DNN__TUNE_NARROW_GRAD_AHEAD);
        if (v + 1 == b.vectors)
            from = dnn__own_register(from + line->b_bytes, line->b_bytes);
    }
}

/* As the gradient of a weight whose input is always 1. */
DNN__INLINE void dnn__add_points_to_bias(dnn__tile b, float *bias) {
    DNN__8_VECTORS(dnn__vf, sums);
    const dnn__tile row = dnn__tile_of(1, b.vectors, b.last_lanes, sums);
    dnn__tile_load(row, bias, 0);
    DNN__UNROLL
    for (size_t at = 0; at < b.rows * b.vectors; at++)
        *sums[at % b.vectors] =
            dnn__vf_accumulate(dnn__vf_set(1), *b.sums[at], *sums[at % b.vectors]);
    dnn__tile_store(row, bias, 0);
}

/* Asks for what the tile on the next line will be the first to read. This one starts at `a` and
 * `b`. */
DNN__INLINE void dnn__prefetch_next_points(dnn_type type, dnn__tile tile,
                                           const dnn__grad_line *line, uintptr_t a, uintptr_t b) {
    const size_t bytes = tile.vectors * dnn__lanes() * dnn__type_bytes(type);
    if (DNN__LIKELY(!line->next_b))
        return;
    dnn__prefetch_pixels(b + line->next_b, line->b_bytes, tile.rows, bytes);
    for (size_t left = dnn__min(line->stride, line->taps[2]); left; left--)
        dnn__prefetch_pixels(a + line->next_a + (line->taps[2] - left) * line->a_stride[2],
                             line->a_stride[DNN__W], tile.rows * line->stride, bytes);
}

/* Covers a span, whose rows are points, with tiles of one size. Only a span of a single vector may
 * have unused lanes, which are zeros in both factors. */
DNN__INLINE void dnn__run_grad_lanes(dnn_type type, size_t rows, size_t vectors,
                                     const dnn__grad_line *line, dnn__span span) {
    DNN__24_VECTORS(dnn__vf, points);
    const dnn__tile b = dnn__tile_of(rows, vectors, vectors > 1 ? dnn__lanes() : span.cols, points);
    const bool slides = !DNN__SAVE_FLASH && line->dilation == 1 && line->taps[DNN__W] > 1;
    const size_t stride = slides ? line->stride : 0;
    DNN__ROLLED
    for (size_t i = span.row; i < span.row + span.rows; i += rows) {
        DNN__ROLLED
        for (size_t j = span.col; j < span.col + span.cols; j += vectors * dnn__lanes()) {
            const dnn__grad_slide first = {line->a + i * line->stride * line->a_stride[DNN__W] +
                                               j * dnn__type_bytes(type),
                                           line->pixel + i * line->stride,
                                           line->pixels,
                                           line->a_stride[DNN__W],
                                           line->sums.data + j * sizeof(float),
                                           line->sums.stride[DNN__W]};
            if (vectors > 1)
                dnn__prefetch_next_points(type, b, line, first.a,
                                          (uintptr_t)line->b + i * line->b_bytes +
                                              j * dnn__type_bytes(line->b_type));
            if (line->b_type == DNN_F32)
                dnn__load_points(DNN_F32, b, line, i, j);
            else
                dnn__load_points(DNN_BF16, b, line, i, j);
            if (line->sums.bias)
                dnn__add_points_to_bias(b, (float *)(void *)line->sums.bias + j);
            if (stride == 1)
                dnn__slide_grad_rows(type, b, 1, line, first);
            else if (stride == 2)
                dnn__slide_grad_rows(type, b, 2, line, first);
            else
                dnn__slide_grad_rows(type, b, 0, line, first);
        }
    }
}

/* ---- The kernels for each type of A ---------------------------------------------------------- */

typedef void dnn__grad_lanes_fn(const dnn__grad_line *line, const dnn__span *span);

/* The tiles of one height, which are one vector wide and then two. */
typedef struct dnn__grad_lanes {
    size_t rows;
    dnn__grad_lanes_fn *tiles[2];
} dnn__grad_lanes;

/* As with GEMM's tiles, clang needs the second round of inlining. */
#define DNN__DEFINE_GRAD_LANES_FN(name, type, rows, vectors)                                       \
    DNN__INLINE void name##_body(const dnn__grad_line *line, const dnn__span *span) {              \
        dnn__run_grad_lanes(type, rows, vectors, line, *span);                                     \
    }                                                                                              \
    static inline void name(const dnn__grad_line *line, const dnn__span *span) {                   \
        name##_body(line, span);                                                                   \
    }

#define DNN__DEFINE_GRAD_LANES_FNS(name, type, rows)                                               \
    DNN__DEFINE_GRAD_LANES_FN(name##_narrow, type, rows, 1)                                        \
    DNN__DEFINE_GRAD_LANES_FN(name##_wide, type, rows, 2)

/* Defines the array `name`, from the tallest tiles down to those of one row. */
#define DNN__GRAD_LANES(name, type)                                                                \
    DNN__DEFINE_GRAD_LANES_FNS(name##_tall, type, DNN__TUNE_SLIDING_ROWS)                          \
    DNN__DEFINE_GRAD_LANES_FNS(name##_middle, type, DNN__TUNE_SLIDING_ROWS / 2 + 1)                \
    DNN__DEFINE_GRAD_LANES_FNS(name##_low, type, 2)                                                \
    DNN__DEFINE_GRAD_LANES_FNS(name##_single, type, 1)                                             \
    static const dnn__grad_lanes name[] = {                                                        \
        {DNN__TUNE_SLIDING_ROWS, {name##_tall_narrow, name##_tall_wide}},                          \
        {DNN__TUNE_SLIDING_ROWS / 2 + 1, {name##_middle_narrow, name##_middle_wide}},              \
        {2, {name##_low_narrow, name##_low_wide}},                                                 \
        {1, {name##_single_narrow, name##_single_wide}}}

DNN__GRAD_LANES(dnn__grad_lanes_f32, DNN_F32);
DNN__GRAD_LANES(dnn__grad_lanes_bf16, DNN_BF16);

/* Everything about one type of weights. A program links only those that it names. */
struct dnn__grad_type {
    const dnn__conv_type *conv;
    const dnn__gemm_type *gemm_on_f32; /* for an inner product whose B is f32 */
    const dnn__grad_lanes *lanes;      /* for an A of this type */
};

/* ---- One channel --------------------------------------------------------------------------------
 *
 * It would fill a single lane. But its pixels are adjacent, so the vectors can run along those that
 * lie under a row of the filter. Each sum still takes its points in order. */

enum { DNN__FILTER_ROWS = 4 }; /* that go together, so as to have several sums in flight */

DNN__INLINE float dnn__point_of_line(const dnn__grad_line *line, size_t point) {
    float value;
    dnn__vf_store_first(&value, dnn__vf_load_as(line->b_type, line->b + point * line->b_bytes, 1),
                        1);
    return value;
}

/* Up to a vector of taps in some rows of the filter, over points at which none meets padding. */
DNN__INLINE void dnn__sum_along_pixels(dnn_type type, const dnn__grad_line *line, dnn__span points,
                                       dnn__grad_slide at, size_t rows, size_t taps) {
    DNN__8_VECTORS(dnn__vf, sums);
    float own[DNN__FILTER_ROWS][DNN__MOST_LANES] = {{0}};
    const dnn__tile tile = dnn__tile_of(DNN__FILTER_ROWS, 1, dnn__lanes(), sums);
    const dnn__vi unused = dnn__vi_lanes_from(taps); /* NaN, which raises nothing */
    for (size_t h = 0; h < rows; h++)
        dnn__close_up((char *)own[h], at.sums + h * line->sums.stride[2], at.sum_bytes, taps,
                      sizeof(float));
    dnn__tile_load(tile, own[0], DNN__MOST_LANES);
    for (size_t i = points.row; i < points.row + points.rows; i++) {
        const float b = dnn__point_of_line(line, i);
        DNN__UNROLL
        for (size_t h = 0; h < DNN__FILTER_ROWS; h++) {
            const uintptr_t a = at.a + dnn__min(h, rows - 1) * line->a_stride[2] +
                                i * line->stride * at.pixel_bytes;
            const dnn__vi pixels = dnn__vi_bits(dnn__vf_load_as(type, (const char *)a, taps));
            *sums[h] = dnn__vf_fma_n(b, dnn__vf_from_bits(dnn__vi_or(pixels, unused)), *sums[h]);
        }
    }
    dnn__tile_store(tile, own[0], DNN__MOST_LANES);
    for (size_t h = 0; h < rows; h++)
        for (size_t w = 0; w < taps; w++)
            memcpy(at.sums + h * line->sums.stride[2] + w * at.sum_bytes, &own[h][w],
                   sizeof(float));
}

/* All the taps, and the bias. */
DNN__NOINLINE void dnn__multiply_one_channel(const dnn__grad_line *line, dnn__span points) {
    const size_t bytes = line->a_stride[DNN__W];
    for (size_t d = 0; d < line->taps[1]; d++) {
        for (size_t h = 0; h < line->taps[2]; h += DNN__FILTER_ROWS) {
            for (size_t w = 0; w < line->taps[DNN__W]; w += dnn__lanes()) {
                const size_t tap[DNN__AXES] = {0, d, h, w};
                const dnn__grad_slide at = {.a = line->a + dnn__offset(tap, line->a_stride),
                                            .pixel_bytes = bytes,
                                            .sums = line->sums.data +
                                                    dnn__offset(tap, line->sums.stride),
                                            .sum_bytes = line->sums.stride[DNN__W]};
                const size_t rows = dnn__min(DNN__FILTER_ROWS, line->taps[2] - h);
                const size_t taps = dnn__min(dnn__lanes(), line->taps[DNN__W] - w);
                if (bytes == sizeof(float))
                    dnn__sum_along_pixels(DNN_F32, line, points, at, rows, taps);
                else
                    dnn__sum_along_pixels(DNN_BF16, line, points, at, rows, taps);
            }
        }
    }
    for (size_t i = points.row; line->sums.bias && i < points.row + points.rows; i++)
        *(float *)(void *)line->sums.bias += dnn__point_of_line(line, i);
}

/* ---- From a chain to its lines --------------------------------------------------------------- */

/* The points of a line from `first` to `points`. */
static inline void dnn__multiply_grad_line(const dnn__grad_lanes *kernels,
                                           const dnn__grad_line *line, size_t first, size_t points,
                                           size_t cols) {
    const size_t wide_cols = cols - cols % (2 * dnn__lanes());
    for (size_t done = first; done < points; kernels++) {
        dnn__span span = {done, 0, 0, wide_cols};
        while (span.rows + kernels->rows <= points - done)
            span.rows += kernels->rows;
        if (span.rows && wide_cols)
            kernels->tiles[1](line, &span);
        for (span.col = wide_cols; span.rows && span.col < cols; span.col += dnn__lanes()) {
            span.cols = dnn__min(dnn__lanes(), cols - span.col);
            kernels->tiles[0](line, &span);
        }
        done += span.rows;
    }
}

/* The same for a whole line of one channel, whose ends go lane by lane if they meet padding. */
static inline void dnn__multiply_line_of_one_channel(const dnn__grad_lanes *kernels,
                                                     const dnn__grad_line *line, size_t points) {
    const size_t before = (ptrdiff_t)line->pixel < 0 ? 0 - line->pixel : 0;
    const size_t first = dnn__min(points, dnn__divide_up(before, line->stride));
    const ptrdiff_t room = (ptrdiff_t)(line->pixels - line->taps[DNN__W] - line->pixel);
    const size_t end = room < 0 ? 0 : dnn__min(points, (size_t)room / line->stride + 1);
    const dnn__span inside = {first, dnn__max(first, end) - first, 0, 1};
    dnn__multiply_grad_line(kernels, line, 0, first, 1);
    if (inside.rows)
        dnn__multiply_one_channel(line, inside);
    dnn__multiply_grad_line(kernels, line, first + inside.rows, points, 1);
}

/* The line, narrowed to the taps along one more axis that cover a point. */
DNN__INLINE void dnn__enter_line(dnn__grad_line *line, const dnn__grad_line *outer,
                                 const dnn__grad_piece *piece, const dnn__pixel_box *a,
                                 const dnn__pixel_box *b, size_t axis, size_t point) {
    const size_t first = piece->weights.first[axis];
    const dnn__stretch stretch = dnn__stretch_from(&a->axes[axis], point, point + 1, first,
                                                   first + piece->weights.count[axis]);
    const size_t tap = stretch.taps ? stretch.tap : first;
    line->taps[axis] = outer->pixels ? stretch.taps : 0;
    line->a = outer->a + dnn__place_of_pixel(a, axis, point, tap) * a->tensor.stride[axis];
    line->b = outer->b + dnn__place_of_pixel(b, axis, point, 0) * b->tensor.stride[axis];
    line->sums.data = outer->sums.data + (tap - first) * outer->sums.stride[axis];
}

/* One row of a piece, over some points. */
static inline void dnn__multiply_grad_lines(const dnn__grad_piece *piece, const dnn__box *points,
                                            const dnn__pixel_box *a, const dnn__pixel_box *b,
                                            const dnn__grad_sums *sums) {
    const dnn__grad *g = piece->plan->grad;
    const dnn__grad_lanes *kernels =
        a->tensor.codec->type == DNN_F32 ? dnn__grad_lanes_f32 : g->type->lanes;
    const size_t pixel =
        dnn__place_of_pixel(a, DNN__W, points->first[DNN__W], piece->weights.first[DNN__W]);
    dnn__grad_line image = {
        .pixel = pixel,
        .pixels = g->dw ? a->box.count[DNN__W] : 0,
        .stride = a->step[DNN__W] == 1 ? a->axes[DNN__W].stride : 1,
        .dilation = a->axes[DNN__W].dilation,
        .taps = {1, 0, 0, piece->weights.count[DNN__W]},
        .a_stride = {0, dnn__tap_bytes(a, 1), dnn__tap_bytes(a, 2), a->tensor.stride[DNN__W]},
        .b_type = b->tensor.codec->type,
        .b_bytes = dnn__point_bytes(b, DNN__W),
        .sums = *sums,
        .next_a = dnn__point_bytes(a, 2),
        .next_b = piece->plan->streams_lines ? dnn__point_bytes(b, 2) : 0};
    const bool is_one_channel = DNN__TUNE_GRAD_ALONG_PIXELS && g->cols == 1 &&
                                image.dilation == 1 && image.taps[DNN__W] > 1 &&
                                a->tensor.stride[DNN__W] == a->tensor.codec->bytes;
    dnn__grad_line line = image;
    dnn__grad_line plane = image;
    for (size_t n = 0; n < points->count[0]; n++) {
        image.a =
            (uintptr_t)a->tensor.data + n * a->tensor.stride[0] + pixel * a->tensor.stride[DNN__W];
        image.b = b->tensor.data + n * b->tensor.stride[0];
        for (size_t d = 0; d < points->count[1]; d++) {
            dnn__enter_line(&plane, &image, piece, a, b, 1, points->first[1] + d);
            line.taps[1] = plane.taps[1];
            for (size_t h = 0; h < points->count[2]; h++) {
                dnn__enter_line(&line, &plane, piece, a, b, 2, points->first[2] + h);
                if (is_one_channel)
                    dnn__multiply_line_of_one_channel(kernels, &line, points->count[DNN__W]);
                else
                    dnn__multiply_grad_line(kernels, &line, 0, points->count[DNN__W], piece->cols);
            }
        }
    }
}

/* ---- Preparing the factors ------------------------------------------------------------------- */

/* How often each channel of a factor is repeated across the columns. */
static inline size_t dnn__repeat_of(const dnn__grad *g, const dnn__factor *f) {
    return f == dnn__factor_of_cols(g) ? 1 : dnn__factor_of_cols(g)->channels;
}

/* The channels of a factor that so many columns may meet. */
static inline size_t dnn__most_channels(const dnn__grad *g, const dnn__factor *f, size_t cols) {
    const size_t repeat = dnn__repeat_of(g, f);
    if (repeat == 1)
        return cols;
    return dnn__min(g->groups, dnn__divide_up(cols - 1, repeat) + 1) * f->channels;
}

/* The channels of a factor that a piece's columns meet: where they lie, or as f32 in a buffer. */
static inline dnn__pixel_box dnn__prepare_lanes(const dnn__grad_piece *piece, const dnn__factor *f,
                                                const dnn__grad_chain *part, size_t buffer,
                                                bool stages) {
    const dnn__grad *g = piece->plan->grad;
    const size_t repeat = dnn__repeat_of(g, f);
    const size_t members = repeat > 1 ? f->channels : 1;
    const size_t first = piece->col / repeat * members;
    const size_t channels = dnn__steps_in(piece->col + piece->cols, repeat) * members - first;
    const dnn__pixel_box pixels = dnn__find_pixels(g, f, part, &piece->weights, first, channels);
    if (!stages)
        return pixels;
    const dnn__stage stage = {.convert = dnn__stage_by_pixels,
                              .buffer = piece->buffers[buffer],
                              .pixel_bytes = dnn__plane_bytes(channels),
                              .channel_bytes = sizeof(float)};
    return dnn__stage_pixels(&pixels, stage);
}

/* The `convert` that spreads the channels of a line of f32. */
static inline void dnn__spread_line(char *to, const dnn__view *line, const dnn__stage *stage) {
    dnn__spread_plane(dnn__matrix_of(to, stage->pixel_bytes), line, stage->repeat, stage->skipped);
}

/* One channel of each group of a factor, spread over the piece's columns. */
static inline dnn__pixel_box dnn__spread_factor(const dnn__grad_piece *piece, dnn__pixel_box pixels,
                                                size_t row) {
    const dnn__grad *g = piece->plan->grad;
    const size_t repeat = dnn__factor_of_cols(g)->channels;
    const dnn__stage stage = {.convert = dnn__spread_line,
                              .buffer = piece->buffers[DNN__GRAD_SPREAD],
                              .pixel_bytes = dnn__plane_bytes(piece->cols),
                              .channel_bytes = sizeof(float),
                              .repeat = repeat,
                              .skipped = piece->col % repeat};
    pixels.tensor.data += row * sizeof(float);
    pixels.tensor.channel_bytes = g->rows * sizeof(float);
    pixels.channels = piece->cols;
    return dnn__stage_pixels(&pixels, stage);
}

static inline void dnn__multiply_part_by_lanes(const dnn__grad_piece *piece,
                                               const dnn__grad_chain *part,
                                               const dnn__grad_sums *sums) {
    const dnn__grad_plan *plan = piece->plan;
    const dnn__grad *g = plan->grad;
    const dnn__pixel_box b = dnn__prepare_lanes(piece, &g->b, part, DNN__GRAD_B, plan->stage_b);
    dnn__grad_sums own = *sums;
    own.bias = piece->has_bias ? sums->bias : NULL;
    if (!g->dw) { /* no tap will read A */
        dnn__multiply_grad_lines(piece, &part->points, &b, &b, &own);
        return;
    }
    const dnn__pixel_box a = dnn__prepare_lanes(piece, &g->a, part, DNN__GRAD_A, plan->stage_a);
    if (dnn__factor_of_cols(g)->channels == 1) {
        dnn__multiply_grad_lines(piece, &part->points, &a, &b, &own);
        return;
    }
    for (size_t i = 0; i < piece->weights.count[DNN__GRAD_ROWS]; i++) {
        const dnn__pixel_box spread = dnn__spread_factor(piece, g->cols_of_a ? b : a,
                                                         piece->weights.first[DNN__GRAD_ROWS] + i);
        own.data = sums->data + i * sums->stride[DNN__GRAD_ROWS];
        dnn__multiply_grad_lines(piece, &part->points, g->cols_of_a ? &a : &spread,
                                 g->cols_of_a ? &spread : &b, &own);
        own.bias = NULL;
    }
}

static inline void dnn__multiply_by_lanes(const dnn__grad_piece *piece,
                                          const dnn__grad_chain *chain, const dnn__grad_sums *sums,
                                          dnn__sums_start start) {
    const size_t *side = piece->plan->blocks.part;
    dnn__grad_chain part = {dnn__first_part(&chain->points, side), 0};
    (void)start;
    do
        dnn__multiply_part_by_lanes(piece, &part, sums);
    while (dnn__next_part(&part.points, &chain->points, side));
}

/* ---- Planning -------------------------------------------------------------------------------- */

/* A factor is staged if its channels are not adjacent, or if it is to be spread and is not f32. */
static inline bool dnn__lanes_need_stage(const dnn__grad *g, const dnn__factor *f) {
    return !dnn__has_adjacent_channels(&f->tensor) ||
           (dnn__repeat_of(g, f) > 1 && f->tensor.codec->type != DNN_F32);
}

/* The sums of one row should stay in level 1. Staged pixels must also stay in level 2. */
static inline void dnn__plan_grad_lanes(dnn__grad_plan *plan, size_t l2_bytes) {
    const dnn__grad *g = plan->grad;
    dnn__axis *axes = plan->schedule.axes;
    const size_t taps = axes[1].extent * axes[2].extent * axes[3].extent;
    const size_t grain = dnn__round_up(DNN__LINE_BYTES / sizeof(float), 2 * dnn__lanes());
    size_t cols = DNN__TUNE_GRAD_LANE_SUMS / taps;
    plan->stage_a = g->dw && dnn__lanes_need_stage(g, &g->a);
    plan->stage_b = dnn__lanes_need_stage(g, &g->b);
    const size_t half_bytes =
        g->b.axes[0].out * (g->a.tensor.stride[0] / 2 + g->b.tensor.stride[0] / 2);
    plan->streams_lines = !plan->stage_a && !plan->stage_b &&
                          dnn__factor_of_cols(g)->channels == 1 &&
                          half_bytes > DNN__TUNE_FAR_LINES * (l2_bytes / 2);
    if (dnn__factor_of_cols(g)->channels > 1)
        cols = dnn__min(cols, DNN__TUNE_GROUPED_CHANNELS);
    if (g->rows > 1) {
        const size_t skipped = dnn__size_mul(g->a.axes[2].stride, g->a.axes[DNN__W].stride);
        axes[DNN__GRAD_POINTS].block = dnn__min(axes[DNN__GRAD_POINTS].block,
                                                dnn__divide_up(DNN__TUNE_SPREAD_PIXELS, skipped));
    }
    if (!dnn__has_adjacent_channels(&g->a.tensor) || !dnn__has_adjacent_channels(&g->b.tensor))
        cols = dnn__min(cols, DNN__TUNE_TRANSPOSED_CHANNELS);
    axes[DNN__GRAD_COLS].grain = grain;
    axes[DNN__GRAD_COLS].block = dnn__even_block(g->cols, cols, grain);
    axes[DNN__GRAD_COLS].cost =
        DNN__TUNE_COST_OF_PART_PIXELS / (float)dnn__divide_up(g->cols, grain);
    axes[DNN__GRAD_ROWS].cost = DNN__TUNE_COST_OF_FAR_B / (float)(taps * g->rows);
}

static inline void dnn__measure_grad_lanes(const dnn__grad_plan *plan,
                                           const dnn__grad_blocks *blocks,
                                           size_t bytes[DNN__BUFFERS]) {
    const dnn__grad *g = plan->grad;
    const size_t of_a = dnn__most_pixels(&g->a, blocks->part, blocks->weights);
    const size_t of_b = dnn__most_pixels(&g->b, blocks->part, blocks->weights);
    if (plan->stage_a)
        bytes[DNN__GRAD_A] =
            dnn__size_mul(of_a, dnn__plane_bytes(dnn__most_channels(g, &g->a, blocks->cols)));
    if (plan->stage_b)
        bytes[DNN__GRAD_B] = of_b * dnn__plane_bytes(dnn__most_channels(g, &g->b, blocks->cols));
    if (g->dw && dnn__factor_of_cols(g)->channels > 1) /* the last pixel spills over by a vector */
        bytes[DNN__GRAD_SPREAD] =
            dnn__size_add(dnn__size_mul(g->cols_of_a ? of_b : of_a, dnn__plane_bytes(blocks->cols)),
                          dnn__plane_bytes(1));
}

static const dnn__grad_method dnn__grad_by_lanes = {dnn__plan_grad_lanes, dnn__measure_grad_lanes,
                                                    dnn__multiply_by_lanes, false};

#endif /* DNN_IMPLEMENTATION */
