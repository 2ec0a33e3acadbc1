/* dnn_tile.h: tiles, for writing fused kernels of your own on GEMM's micro-kernel. This is the
 * joint_matrix model of SYCL, in C11. Needs dnn_gemm.h, and dnn__tile_sheets.h beside it. See
 * docs/tile.md.
 *
 *     #define DNN_IMPLEMENTATION            // in one file of the program
 *     #include "ops/dnn_tile.h"
 *
 *     DNN_TILE(a, f32, 32, 64) a;           // 32 x 64 of the left operand
 *     DNN_TILE(b, f32, 64, 64) b;
 *     DNN_TILE(accumulator, f32, 32, 64) sum;
 *     dnn_tile_fill(&sum, 0);
 *     for (size_t p = 0; p < k; p += 64) {
 *         dnn_tile_load(&a, x + p, k, DNN_TILE_ROW_MAJOR);
 *         dnn_tile_load(&b, w + p * n, n, DNN_TILE_ROW_MAJOR);
 *         dnn_tile_mad(&sum, &a, &b, &sum);
 *     }
 *     dnn_tile_store(&sum, y, n, DNN_TILE_ROW_MAJOR);
 *
 * The operations are macros, since a tile's use, type and shape are part of its C type, where the
 * compiler checks them. Each takes pointers to tiles, and evaluates every argument once. They run
 * on the calling thread and allocate nothing.
 *
 * MIT licence; see LICENSE. */
#ifndef DNN_TILE_H
#define DNN_TILE_H

#include "../dnn_gemm.h"

/* The revision of this interface, for #if. It grows when operations are added. */
#ifdef DNN_TILE_API
#error "DNN_TILE_API is set by dnn_tile.h: test it, but do not define it"
#endif
#define DNN_TILE_API 1

#ifdef __cplusplus
extern "C" {
#endif

/* ---- Tiles ----------------------------------------------------------------------------------- */

#define DNN_TILE_MAX 1024

/* The type of a tile. Give it a name with typedef to pass tiles to your own functions.
 *
 *     use          a, b or accumulator
 *     type         f32, bf16, f16, s32, s8 or u8
 *     rows, cols   constants from 1 to DNN_TILE_MAX
 *
 * A tile is a plain value, aligned to 64 bytes, of about 4 bytes an element at most. It holds its
 * own copy of what was loaded, in an order that is private to the build. */
#define DNN_TILE(use, type, rows, cols)                                                            \
    DNN__TILE_TYPE(DNN__USE_##use, DNN__CODE_##type, DNN__ELEMENT_##type, rows, cols)

/* Where element (i, j) of a matrix in memory lies. */
typedef enum dnn_tile_layout {
    DNN_TILE_ROW_MAJOR = 0, /* data[i * ld + j] */
    DNN_TILE_COL_MAJOR = 1, /* data[j * ld + i] */
    DNN_TILE_PACKED = 2     /* data[i / g * ld + j * g + i % g], where g elements fill 4 bytes */
} dnn_tile_layout;

/* ---- Filling, loading and storing ------------------------------------------------------------ */

/* void: sets every element to `value`, as dnn_tile_copy would from an f32 or an s32. */
#define dnn_tile_fill(tile, value) dnn_tile_fill_checked(tile, value, SIZE_MAX, SIZE_MAX, 0, 0)

/* dnn_status: `data` points to the tile's corner, and to elements of its type. A load takes any ld,
 * and 0 repeats one row (or column); a store refuses one that makes them overlap. */
#define dnn_tile_load(tile, data, ld, layout)                                                      \
    dnn_tile_load_checked(tile, data, ld, layout, DNN__ROWS(tile), DNN__COLS(tile), 0, 0)
#define dnn_tile_store(tile, data, ld, layout)                                                     \
    dnn_tile_store_checked(tile, data, ld, layout, DNN__ROWS(tile), DNN__COLS(tile), 0, 0)

/* The same for the tile whose corner is at (row, col) of a matrix of rows x cols, which starts at
 * `data`. Whatever lies beyond the matrix is filled or loaded as 0, and is not stored. */
#define dnn_tile_fill_checked(tile, value, rows, cols, row, col)                                   \
    dnn__tile_set((tile)->data_, DNN__FORM(tile),                                                  \
                  DNN__IS_FLOAT(tile) ? dnn__float_bits((float)(value)) : (int32_t)(value), rows,  \
                  cols, row, col)
#define dnn_tile_load_checked(tile, data, ld, layout, rows, cols, row, col)                        \
    (DNN__POINTS_TO_ELEMENTS(tile, data),                                                          \
     dnn__tile_in((tile)->data_, DNN__FORM(tile), data, ld, layout, rows, cols, row, col))
#define dnn_tile_store_checked(tile, data, ld, layout, rows, cols, row, col)                       \
    (DNN__POINTS_TO_ELEMENTS(tile, data),                                                          \
     dnn__tile_out((tile)->data_, DNN__FORM(tile), data, ld, layout, rows, cols, row, col))

/* dnn_status: a checked load from the k x n matrix that dnn_gemm_pack_* packed for this build. */
#define dnn_tile_load_weights(tile, packed, packed_size, row, col)                                 \
    dnn__tile_in_from_blob((tile)->data_, DNN__FORM(tile), packed, packed_size, row, col)

typedef enum dnn_tile_cache { DNN_TILE_L1 = 0, DNN_TILE_L2 = 1 } dnn_tile_cache;

/* void: asks for what dnn_tile_load would read to be brought into a cache. The tile gives only the
 * type and shape. Any address is harmless, and an unknown layout fetches nothing. */
#define dnn_tile_prefetch(tile, data, ld, layout, cache)                                           \
    ((void)(tile), DNN__POINTS_TO_ELEMENTS(tile, data),                                            \
     dnn__tile_fetch(DNN__FORM(tile), data, ld, layout, cache))

/* ---- Computing ------------------------------------------------------------------------------- */

/* A statement: D = A * B + C, where d may be c. The types are one of dnn_tile_combinations. Each
 * sum goes on from C as one chain in ascending K, and for integers is exact modulo 2^32. */
#define dnn_tile_mad(d, a, b, c)                                                                   \
    do {                                                                                           \
        DNN__CHECK_MAD(d, a, b, c);                                                                \
        dnn__tile_mad_for(DNN__TYPE(b))((d)->data_, (a)->data_, (b)->data_, (c)->data_,            \
                                        DNN__FORM(a), DNN__FORM(b));                               \
    } while (0)

/* A statement: copies between tiles of one shape, and of any use and type. Values round to nearest
 * even; an integer type saturates, and takes NaN as 0. The destination comes first, as in memcpy,
 * which is the reverse of SYCL's joint_matrix_copy. */
#define dnn_tile_copy(to, from)                                                                    \
    do {                                                                                           \
        DNN__STATIC_ASSERT(DNN__SAME_SHAPE(to, from), "dnn_tile_copy: the shapes differ");         \
        dnn__tile_recast((to)->data_, DNN__FORM(to), (from)->data_, DNN__FORM(from));              \
    } while (0)

/* Gives the new value of element (row, col) of a tile, whose value is x. */
typedef float dnn_tile_f32_fn(void *user, float x, size_t row, size_t col);
typedef int32_t dnn_tile_s32_fn(void *user, int32_t x, size_t row, size_t col);

/* Statements: call `function` once for each element of a tile of floats, or of integers, and keep
 * its result as dnn_tile_copy would. Along a row the calls are in order. The loop compiles into the
 * caller, so that a static function can be inlined and vectorised. */
#define dnn_tile_apply_f32(tile, function, user)                                                   \
    do {                                                                                           \
        DNN__STATIC_ASSERT(DNN__IS_FLOAT(tile), "dnn_tile_apply_f32: the tile holds integers");    \
        dnn__tile_apply((tile)->data_, DNN__FORM(tile), function, NULL, user);                     \
    } while (0)
#define dnn_tile_apply_s32(tile, function, user)                                                   \
    do {                                                                                           \
        DNN__STATIC_ASSERT(!DNN__IS_FLOAT(tile), "dnn_tile_apply_s32: the tile holds floats");     \
        dnn__tile_apply((tile)->data_, DNN__FORM(tile), NULL, function, user);                     \
    } while (0)

/* dnn_status: applies post-ops to a tile of f32, at (row, col) of an output of rows x cols. What
 * lies beyond that is left as it is. */
#define dnn_tile_post_ops(tile, post_ops, count, rows, cols, row, col)                             \
    dnn__tile_epilogue((tile)->data_, DNN__FORM(tile), post_ops, count, rows, cols, row, col)

/* ---- What this build multiplies -------------------------------------------------------------- */

/* Types that dnn_tile_mad takes, for an a tile of m x k and a b tile of k x n. Every build takes
 * the same types and shapes; which are native differs. */
typedef struct dnn_tile_combination {
    dnn_type a_type, b_type, accumulator_type;
    bool native;                /* the CPU multiplies these types without widening them */
    size_t m, n, k;             /* the native shape: multiples of it run on full kernels alone */
    size_t max_m, max_n, max_k; /* any shape up to this one is supported */
} dnn_tile_combination;

/* Writes up to `capacity` of them, unless `combinations` is NULL, and returns how many exist. */
DNN__API size_t dnn_tile_combinations(dnn_tile_combination *combinations, size_t capacity);

/* =================================================================================================
 * What the macros are made of. Private.
 * ============================================================================================== */

#ifdef __cplusplus
#define DNN__STATIC_ASSERT static_assert
#define DNN__ALIGN_AS alignas
#else
#define DNN__STATIC_ASSERT _Static_assert
#define DNN__ALIGN_AS _Alignas
#endif

enum { DNN__USE_a = 1, DNN__USE_b, DNN__USE_accumulator };
enum {
    DNN__CODE_f32 = DNN_F32,
    DNN__CODE_bf16 = DNN_BF16,
    DNN__CODE_f16 = DNN_F16,
    DNN__CODE_s32 = DNN_S32,
    DNN__CODE_s8 = DNN_S8,
    DNN__CODE_u8 = DNN_U8
};
typedef float DNN__ELEMENT_f32;
typedef dnn_bf16 DNN__ELEMENT_bf16;
typedef dnn_f16 DNN__ELEMENT_f16;
typedef int32_t DNN__ELEMENT_s32;
typedef int8_t DNN__ELEMENT_s8;
typedef uint8_t DNN__ELEMENT_u8;

/* Room for the form of any build (dnn__sheet_of_tile). The kernels read whole vectors of a b tile,
 * so spare words follow it: enough for registers of 4096 bits. */
#define DNN__TILE_WORDS(use, element, rows, cols)                                                  \
    ((sizeof(element) > 1                                                                          \
          ? (rows) * (cols)                                                                        \
          : ((rows) + 7) / 8 * (((cols) + 7) / 8) * (16 << ((use) == DNN__USE_a))) +               \
     (size_t)128 * ((use) == DNN__USE_b))

/* Only data_ is ever touched. The other members carry constants, as the sizes they point to. */
/* NOLINTBEGIN(bugprone-macro-parentheses): it declares */
#define DNN__TILE_TYPE(use, type, element, rows, cols)                                             \
    union {                                                                                        \
        DNN__ALIGN_AS(64)                                                                          \
        float data_[DNN__TILE_WORDS(use, element, (size_t)(rows), (size_t)(cols))];                \
        element *element_;                                                                         \
        char (*use_)[use], (*type_)[type], (*rows_)[rows], (*cols_)[cols];                         \
        DNN__STATIC_ASSERT((size_t)(rows)-1 < DNN_TILE_MAX && (size_t)(cols)-1 < DNN_TILE_MAX,     \
                           "DNN_TILE: rows and cols are from 1 to DNN_TILE_MAX");                  \
    }
/* NOLINTEND(bugprone-macro-parentheses) */

#define DNN__USE(tile) sizeof(*(tile)->use_)
#define DNN__TYPE(tile) sizeof(*(tile)->type_)
#define DNN__ROWS(tile) sizeof(*(tile)->rows_)
#define DNN__COLS(tile) sizeof(*(tile)->cols_)
#define DNN__FORM(tile)                                                                            \
    dnn__form_of(DNN__USE(tile), DNN__TYPE(tile), DNN__ROWS(tile), DNN__COLS(tile))
#define DNN__IS_FLOAT(tile) (DNN__TYPE(tile) <= DNN_F16)
#define DNN__SAME_SHAPE(x, y) (DNN__ROWS(x) == DNN__ROWS(y) && DNN__COLS(x) == DNN__COLS(y))
#define DNN__POINTS_TO_ELEMENTS(tile, data) ((void)(0 && (tile)->element_ == (data)))

#define DNN__CHECK_MAD(d, a, b, c)                                                                 \
    DNN__STATIC_ASSERT(DNN__USE(d) == DNN__USE_accumulator && DNN__USE(a) == DNN__USE_a &&         \
                           DNN__USE(b) == DNN__USE_b && DNN__USE(c) == DNN__USE_accumulator,       \
                       "dnn_tile_mad: the uses must be accumulator, a, b, accumulator");           \
    DNN__STATIC_ASSERT(DNN__ROWS(a) == DNN__ROWS(d) && DNN__COLS(a) == DNN__ROWS(b) &&             \
                           DNN__COLS(b) == DNN__COLS(d) && DNN__SAME_SHAPE(c, d),                  \
                       "dnn_tile_mad: the shapes must be m x n, m x k, k x n, m x n");             \
    DNN__STATIC_ASSERT(                                                                            \
        DNN__TYPE(c) == DNN__TYPE(d) &&                                                            \
            (DNN__IS_FLOAT(a)                                                                      \
                 ? DNN__TYPE(b) == DNN__TYPE(a) && DNN__TYPE(d) == DNN_F32                         \
                 : DNN__TYPE(a) != DNN_S32 && DNN__TYPE(b) == DNN_S8 && DNN__TYPE(d) == DNN_S32),  \
        "dnn_tile_mad: the types must be two like floats into f32, or s8 or u8 by "                \
        "s8 into s32")

/* What a tile's C type says, small enough to pass in a register. */
typedef struct dnn__form {
    uint16_t use, type, rows, cols;
} dnn__form;

DNN__INLINE dnn__form dnn__form_of(size_t use, size_t type, size_t rows, size_t cols) {
    const dnn__form form = {(uint16_t)use, (uint16_t)type, (uint16_t)rows, (uint16_t)cols};
    return form;
}

DNN__INLINE int32_t dnn__float_bits(float x) { return dnn__word(&x); }

DNN__API void dnn__tile_set(float *tile, dnn__form form, int32_t bits, size_t rows, size_t cols,
                            size_t row, size_t col);
DNN__API dnn_status dnn__tile_in(float *tile, dnn__form form, const void *data, size_t ld,
                                 dnn_tile_layout layout, size_t rows, size_t cols, size_t row,
                                 size_t col);
DNN__API dnn_status dnn__tile_out(const float *tile, dnn__form form, void *data, size_t ld,
                                  dnn_tile_layout layout, size_t rows, size_t cols, size_t row,
                                  size_t col);
DNN__API dnn_status dnn__tile_in_from_blob(float *tile, dnn__form form, const void *packed,
                                           size_t packed_size, size_t row, size_t col);
DNN__API void dnn__tile_fetch(dnn__form form, const void *data, size_t ld, dnn_tile_layout layout,
                              dnn_tile_cache cache);
DNN__API void dnn__tile_recast(float *to, dnn__form to_form, const float *from, dnn__form form);
DNN__API dnn_status dnn__tile_epilogue(float *tile, dnn__form form, const dnn_post_op *post_ops,
                                       size_t count, size_t rows, size_t cols, size_t row,
                                       size_t col);

/* Reads or writes the part of a tile at (row, col), as a dense band of f32 or s32. */
DNN__API void dnn__tile_exchange(float *tile, dnn__form form, size_t row, size_t col, float *band,
                                 size_t rows, size_t cols, bool write);

/* One for each family of kernels, so that a program links only those it uses. */
typedef void dnn__mad_fn(float *d, const float *a, const float *b, const float *c, dnn__form a_form,
                         dnn__form b_form);
DNN__API dnn__mad_fn dnn__tile_mad_f32, dnn__tile_mad_bf16, dnn__tile_mad_s8;

DNN__INLINE dnn__mad_fn *dnn__tile_mad_for(size_t b_type) {
    if (b_type == DNN_S8)
        return dnn__tile_mad_s8;
    return b_type == DNN_BF16 ? dnn__tile_mad_bf16 : dnn__tile_mad_f32;
}

/* One of the functions is a literal NULL. The row is worked on in an array that nothing else can
 * point to, or the compiler would not dare to vectorise. */
DNN__INLINE void dnn__apply_to_row(float *lanes, size_t count, size_t row, size_t col,
                                   dnn_tile_f32_fn *on_float, dnn_tile_s32_fn *on_int, void *user) {
    float floats[64];
    int32_t ints[64];
    void *own = on_float ? (void *)floats : (void *)ints;
    memcpy(own, lanes, count * sizeof *lanes);
    for (size_t j = 0; j < count; j++) {
        if (on_float)
            floats[j] = on_float(user, floats[j], row, col + j);
        else
            ints[j] = on_int(user, ints[j], row, col + j);
    }
    memcpy(lanes, own, count * sizeof *lanes);
}

DNN__INLINE void dnn__apply_to_columns(float *tile, dnn__form form, size_t col, size_t cols,
                                       dnn_tile_f32_fn *on_float, dnn_tile_s32_fn *on_int,
                                       void *user) {
    DNN__ALIGN_AS(64) float band[8 * 64];
    for (size_t row = 0; row < form.rows; row += 8) {
        const size_t rows = dnn__min(8, form.rows - row);
        dnn__tile_exchange(tile, form, row, col, band, rows, cols, false);
        for (size_t i = 0; i < rows; i++)
            dnn__apply_to_row(band + i * cols, cols, row + i, col, on_float, on_int, user);
        dnn__tile_exchange(tile, form, row, col, band, rows, cols, true);
    }
}

/* In two parts, so that each has a literal width. */
DNN__INLINE void dnn__tile_apply(float *tile, dnn__form form, dnn_tile_f32_fn *on_float,
                                 dnn_tile_s32_fn *on_int, void *user) {
    const size_t rest = form.cols % 64U;
    const size_t whole = form.cols - rest;
    if (!on_float && !on_int)
        return;
    for (size_t col = 0; col < whole; col += 64)
        dnn__apply_to_columns(tile, form, col, 64, on_float, on_int, user);
    if (rest)
        dnn__apply_to_columns(tile, form, whole, rest, on_float, on_int, user);
}

#ifdef __cplusplus
}
#endif

#endif /* DNN_TILE_H */

/* =================================================================================================
 * Implementation
 * ============================================================================================== */
#if defined(DNN_IMPLEMENTATION) && !defined(DNN__TILE_IMPLEMENTED)
#define DNN__TILE_IMPLEMENTED

#include "../dnn_gemm.h" /* again, in case DNN_IMPLEMENTATION was defined after the first time */
#include "dnn__tile_sheets.h"

#if defined(__cplusplus) && defined(__GNUC__)
#pragma GCC system_header /* C's designated initialisers are an extension to C++ */
#endif

/* ---- How a tile is stored -------------------------------------------------------------------- */

/* What the kernel for a type wants of its operands. */
typedef struct dnn__tile_kernel {
    size_t mr, nr, k_group;
    dnn_type a_type;
    dnn__pack_fn *pack_a, *pack_b;
} dnn__tile_kernel;

/* With a literal descriptor this reads only constants, and so links none of its tiles. */
DNN__INLINE dnn__tile_kernel dnn__wants_of(const dnn__kernel *kernel) {
    const dnn__tile_kernel wants = {kernel->mr,     dnn__kernel_nr(kernel), kernel->k_group,
                                    kernel->a_type, kernel->pack_a,         kernel->pack_b};
    return wants;
}

/* A float type that the CPU cannot multiply is widened as it is loaded. */
DNN__INLINE dnn__tile_kernel dnn__tile_kernel_for(dnn_type type) {
    if (dnn__type_is_byte(type))
        return dnn__wants_of(dnn__gemm_s8.kernel_for_panels(DNN_S8, SIZE_MAX));
    if (DNN__HAS_BF16_DOTS && type == DNN_BF16)
        return dnn__wants_of(dnn__gemm_bf16.kernel_for_panels(DNN_BF16, SIZE_MAX));
    return dnn__wants_of(&dnn__kernel_f32);
}

/* An a tile is rows that end on a whole group, and a b tile is rows of groups. Dot products are
 * quickest with those in panels, which b has if they come out even. */
DNN__INLINE dnn__sheet dnn__sheet_of_tile(const float *tile, dnn__form form) {
    dnn__sheet sheet = dnn__plain_sheet(tile, (dnn_type)form.type, form.cols);
    if (form.use == DNN__USE_accumulator)
        return sheet;
    const dnn__tile_kernel kernel = dnn__tile_kernel_for(sheet.type);
    const size_t spare = kernel.k_group - 1;
    if (kernel.k_group == 1) {
        sheet.stored = dnn__lane_type(sheet.type);
    } else if (form.use == DNN__USE_a) {
        sheet.stored = kernel.a_type;
        sheet.ld = (form.cols + spare) & ~spare;
    } else if (form.cols % kernel.nr) {
        sheet.group = kernel.k_group;
        sheet.ld = sheet.group * dnn__round_up(form.cols, 2); /* rows start on a word */
    } else {
        sheet.group = kernel.k_group;
        sheet.panel = kernel.nr;
        sheet.ld = sheet.group * sheet.panel;
        sheet.panel_stride = sheet.panel * ((form.rows + spare) & ~spare);
    }
    return sheet;
}

/* ---- Filling, loading, storing and copying --------------------------------------------------- */

/* How much of a tile's side lies within a matrix's. */
static inline size_t dnn__side_within(size_t side, size_t length, size_t start) {
    return start < length ? dnn__min(side, length - start) : 0;
}

/* The sheet of a tile that is about to get its first rows x cols. The rest, and what pads its last
 * group, become 0. */
DNN__INLINE dnn__sheet dnn__open_tile(float *tile, dnn__form form, size_t rows, size_t cols) {
    const dnn__sheet sheet = dnn__sheet_of_tile(tile, form);
    const size_t depth = (form.rows + sheet.group - 1) & ~(sheet.group - 1);
    const size_t elements = depth * (sheet.panel ? form.cols : sheet.ld / sheet.group);
    if (rows * cols < elements)
        memset(tile, dnn__sheet_flip(&sheet), elements * dnn__type_bytes(sheet.stored));
    return sheet;
}

DNN__API void dnn__tile_set(float *tile, dnn__form form, int32_t bits, size_t rows, size_t cols,
                            size_t row, size_t col) {
    int32_t run[DNN__CHUNK_COLS];
    for (size_t j = 0; j < DNN__CHUNK_COLS; j++)
        run[j] = bits;
    rows = dnn__side_within(form.rows, rows, row);
    cols = dnn__side_within(form.cols, cols, col);
    const dnn__sheet from = dnn__plain_sheet(run, dnn__lane_type((dnn_type)form.type), 0);
    dnn__sheet to = dnn__open_tile(tile, form, bits ? rows : 0, cols);
    for (; bits && to.col < cols; to.col += DNN__CHUNK_COLS)
        dnn__move_sheet(&to, &from, rows, dnn__min(DNN__CHUNK_COLS, cols - to.col));
}

/* A user's matrix, and the lines of elements that it is stored in. */
typedef struct dnn__user_matrix {
    dnn__sheet sheet;
    size_t lines, length;
} dnn__user_matrix;

/* For a layout that is known. */
DNN__INLINE dnn__user_matrix dnn__user_matrix_of(const void *data, dnn_type type, size_t ld,
                                                 dnn_tile_layout layout, size_t rows, size_t cols) {
    dnn__user_matrix matrix = {dnn__plain_sheet(data, type, ld), rows, cols};
    if (layout == DNN_TILE_COL_MAJOR) {
        matrix.sheet.transposed = true;
        matrix.lines = cols;
        matrix.length = rows;
    } else if (layout == DNN_TILE_PACKED) {
        matrix.sheet.group = 4 / dnn__type_bytes(type);
        matrix.lines = dnn__divide_up(rows, matrix.sheet.group);
        matrix.length = dnn__size_mul(cols, matrix.sheet.group);
    }
    return matrix;
}

DNN__INLINE dnn_status dnn__check_user_matrix(const dnn__user_matrix *matrix,
                                              dnn_tile_layout layout) {
    const size_t end = dnn__matrix_extent(matrix->lines, matrix->length, matrix->sheet.ld);
    if ((unsigned)layout > DNN_TILE_PACKED)
        return DNN_ERR_TILE_LAYOUT;
    if (!matrix->lines || !matrix->length)
        return DNN_OK;
    if (!matrix->sheet.data)
        return DNN_ERR_NULL_DATA;
    return dnn__size_mul(end, dnn__type_bytes(matrix->sheet.type)) > PTRDIFF_MAX
               ? DNN_ERR_OVERFLOW_TENSOR
               : DNN_OK;
}

/* The kernel's packer for a tile that gets so many columns, or NULL. It pads with zero bits, which
 * must not land on elements whose zero is flipped. */
DNN__INLINE dnn__pack_fn *dnn__packer_of_tile(const dnn__sheet *sheet, dnn__form form,
                                              size_t cols) {
    const dnn__tile_kernel kernel = dnn__tile_kernel_for(sheet->type);
    if (sheet->panel)
        return kernel.pack_b;
    const bool pads = cols & (kernel.k_group - 1);
    if (form.use != DNN__USE_a || kernel.k_group == 1 ||
        (pads && dnn__sheet_flip(sheet) && cols < form.cols))
        return NULL;
    return kernel.pack_a;
}

/* Loads from a sheet of rows x cols, at the place that it names. */
static inline void dnn__load_sheet(float *tile, dnn__form form, const dnn__sheet *from, size_t rows,
                                   size_t cols) {
    rows = dnn__side_within(form.rows, rows, from->row);
    cols = dnn__side_within(form.cols, cols, from->col);
    dnn__sheet to = dnn__open_tile(tile, form, rows, cols);
    to.pack = dnn__packer_of_tile(&to, form, cols);
    dnn__move_sheet(&to, from, rows, cols);
}

DNN__API dnn_status dnn__tile_in(float *tile, dnn__form form, const void *data, size_t ld,
                                 dnn_tile_layout layout, size_t rows, size_t cols, size_t row,
                                 size_t col) {
    dnn__user_matrix from = dnn__user_matrix_of(data, (dnn_type)form.type, ld, layout, rows, cols);
    DNN__TRY(dnn__check_user_matrix(&from, layout));
    from.sheet.row = row;
    from.sheet.col = col;
    dnn__load_sheet(tile, form, &from.sheet, rows, cols);
    return DNN_OK;
}

DNN__API dnn_status dnn__tile_out(const float *tile, dnn__form form, void *data, size_t ld,
                                  dnn_tile_layout layout, size_t rows, size_t cols, size_t row,
                                  size_t col) {
    const dnn__sheet from = dnn__sheet_of_tile(tile, form);
    dnn__user_matrix to = dnn__user_matrix_of(data, from.type, ld, layout, rows, cols);
    DNN__TRY(dnn__check_user_matrix(&to, layout));
    if (to.lines > 1 && ld < to.length)
        return DNN_ERR_STRIDES;
    to.sheet.row = row;
    to.sheet.col = col;
    dnn__move_sheet(&to.sheet, &from, dnn__side_within(form.rows, rows, row),
                    dnn__side_within(form.cols, cols, col));
    return DNN_OK;
}

DNN__API dnn_status dnn__tile_in_from_blob(float *tile, dnn__form form, const void *packed,
                                           size_t packed_size, size_t row, size_t col) {
    dnn__blob blob;
    DNN__TRY(dnn__blob_open(&blob, packed, packed_size, DNN__BIT(DNN__BLOB_MATRIX)));
    if (blob.type != form.type)
        return DNN_ERR_PACKED_TYPE;
    dnn__sheet from = dnn__plain_sheet(dnn__blob_panels(&blob, packed, 0, 0).data,
                                       (dnn_type)form.type, (size_t)blob.k);
    if (dnn__blob_is_native(&blob)) {
        from.panel = blob.panel;
        from.group = blob.k_group;
        from.ld = from.panel * from.group;
        from.panel_stride = (size_t)blob.panel_bytes / dnn__type_bytes(from.type);
    } else if (dnn__blob_has_narrow_panel(&blob)) {
        from.transposed = true;
    } else {
        return DNN_ERR_PACKED_LAYOUT;
    }
    from.row = row;
    from.col = col;
    dnn__load_sheet(tile, form, &from, (size_t)blob.k, (size_t)blob.n);
    return DNN_OK;
}

DNN__API void dnn__tile_fetch(dnn__form form, const void *data, size_t ld, dnn_tile_layout layout,
                              dnn_tile_cache cache) {
    const dnn__user_matrix matrix =
        dnn__user_matrix_of(data, (dnn_type)form.type, ld, layout, form.rows, form.cols);
    const size_t bytes = dnn__type_bytes(matrix.sheet.type);
    if ((unsigned)layout > DNN_TILE_PACKED)
        return;
    for (size_t i = 0; i < matrix.lines; i++) {
        const uintptr_t line = (uintptr_t)data + i * ld * bytes;
        const uintptr_t skew = line % DNN__LINE_BYTES;
        for (size_t at = 0; at < skew + matrix.length * bytes; at += DNN__LINE_BYTES) {
            if (cache == DNN_TILE_L1)
                DNN__PREFETCH(line - skew + at);
            else
                DNN__PREFETCH_TO_L2(line - skew + at);
        }
    }
    dnn__opaque(data); /* or gcc finds that the function has no effect, and drops its calls */
}

DNN__API void dnn__tile_recast(float *to, dnn__form to_form, const float *from, dnn__form form) {
    const dnn__sheet source = dnn__sheet_of_tile(from, form);
    if (to != from)
        dnn__load_sheet(to, to_form, &source, form.rows, form.cols);
}

DNN__API void dnn__tile_exchange(float *tile, dnn__form form, size_t row, size_t col, float *band,
                                 size_t rows, size_t cols, bool write) {
    dnn__sheet whole = dnn__sheet_of_tile(tile, form);
    const dnn__sheet lanes = dnn__plain_sheet(band, dnn__lane_type(whole.type), cols);
    whole.row = row;
    whole.col = col;
    dnn__move_sheet(write ? &whole : &lanes, write ? &lanes : &whole, rows, cols);
}

DNN__API dnn_status dnn__tile_epilogue(float *tile, dnn__form form, const dnn_post_op *post_ops,
                                       size_t count, size_t rows, size_t cols, size_t row,
                                       size_t col) {
    const dnn__epilogue epilogue = {post_ops, count};
    dnn_block block = {NULL, form.cols, 0, 0, 0, row, col};
    if (form.type != DNN_F32)
        return DNN_ERR_TYPE;
    DNN__TRY(dnn__epilogue_check(epilogue, 1, rows, cols, tile));
    block.data = tile;
    block.rows = dnn__side_within(form.rows, rows, row);
    block.cols = dnn__side_within(form.cols, cols, col);
    if (block.rows && block.cols)
        dnn__epilogue_apply(epilogue, &block);
    return DNN_OK;
}

/* ---- Multiplying --------------------------------------------------------------------------------
 *
 * Three tiles are a block, whose chains start from c. */

DNN__INLINE dnn__block dnn__block_of_tiles(const dnn__kernel *kernel, float *d, const float *a,
                                           const float *b, const float *c, dnn__form a_form,
                                           dnn__form b_form) {
    const dnn__sheet left = dnn__sheet_of_tile(a, a_form);
    const dnn__sheet right = dnn__sheet_of_tile(b, b_form);
    const size_t row_bytes = b_form.cols * kernel->sum_bytes;
    const size_t panel_stride =
        right.panel ? right.panel_stride : dnn__kernel_nr(kernel) * kernel->k_group;
    const dnn__rows rows = {left.data, left.ld * kernel->a_bytes, kernel->a_bytes};
    const dnn__panels panels = {right.data, right.ld / kernel->k_group * kernel->b_bytes,
                                panel_stride * kernel->b_bytes, 0};
    dnn__block block = dnn__block_of(a_form.rows, b_form.cols, left.ld, rows, panels,
                                     dnn__matrix_of(d, row_bytes));
    block.start = dnn__matrix_of((void *)c, row_bytes);
    return block;
}

/* Tiles may be loaded and multiplied between any calls of the user's, so a unit that has state is
 * begun and ended for each product. */
DNN__INLINE void dnn__multiply_tiles(const dnn__kernel *kernel, dnn__block block,
                                     const dnn__zero_points *zero_points) {
    if (kernel->begin)
        kernel->begin();
    if (zero_points)
        kernel->add_offsets(&block, zero_points);
    dnn__block_product(kernel, &block, NULL);
    if (kernel->end)
        kernel->end();
}

DNN__API void dnn__tile_mad_f32(float *d, const float *a, const float *b, const float *c,
                                dnn__form a_form, dnn__form b_form) {
    a_form.type = DNN_F32; /* whatever they were loaded from */
    b_form.type = DNN_F32;
    const dnn__kernel *kernel = &dnn__kernel_f32;
    dnn__multiply_tiles(kernel, dnn__block_of_tiles(kernel, d, a, b, c, a_form, b_form), NULL);
}

DNN__API void dnn__tile_mad_bf16(float *d, const float *a, const float *b, const float *c,
                                 dnn__form a_form, dnn__form b_form) {
    if (!DNN__HAS_BF16_DOTS) {
        dnn__tile_mad_f32(d, a, b, c, a_form, b_form);
        return;
    }
    const dnn__kernel *kernel = dnn__gemm_bf16.kernel_for_panels(DNN_BF16, SIZE_MAX);
    dnn__multiply_tiles(kernel, dnn__block_of_tiles(kernel, d, a, b, c, a_form, b_form), NULL);
}

/* Where the signs of a are flipped, the kernel allows for that as it would for a zero point. */
DNN__API void dnn__tile_mad_s8(float *d, const float *a, const float *b, const float *c,
                               dnn__form a_form, dnn__form b_form) {
    static const dnn_quant no_zero_points = {0};
    int32_t offsets[2 * DNN_TILE_MAX];
    const dnn__zero_points zero_points = {
        &no_zero_points, (dnn_type)a_form.type, true, a_form.cols, NULL, (char *)offsets};
    const dnn__kernel *kernel = dnn__gemm_s8.kernel_for_panels(DNN_S8, SIZE_MAX);
    dnn__multiply_tiles(kernel, dnn__block_of_tiles(kernel, d, a, b, c, a_form, b_form),
                        &zero_points);
}

DNN__API size_t dnn_tile_combinations(dnn_tile_combination *combinations, size_t capacity) {
    static const dnn_type a_types[] = {DNN_F32, DNN_BF16, DNN_F16, DNN_S8, DNN_U8};
    const size_t count = sizeof a_types / sizeof *a_types;
    for (size_t i = 0; combinations && i < dnn__min(count, capacity); i++) {
        const dnn_type type = a_types[i];
        const dnn__tile_kernel kernel = dnn__tile_kernel_for(type);
        const dnn_tile_combination combination = {
            .a_type = type,
            .b_type = dnn__type_is_float(type) ? type : DNN_S8,
            .accumulator_type = dnn__lane_type(type),
            .native = dnn__type_bytes(kernel.a_type) == dnn__type_bytes(type),
            .m = kernel.mr,
            .n = kernel.nr,
            .k = dnn__max(kernel.k_group, DNN__ROUND_BYTES / dnn__type_bytes(kernel.a_type)),
            .max_m = DNN_TILE_MAX,
            .max_n = DNN_TILE_MAX,
            .max_k = DNN_TILE_MAX};
        combinations[i] = combination;
    }
    return count;
}

#endif /* DNN_IMPLEMENTATION */
