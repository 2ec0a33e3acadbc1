#include "support/tile_case.h"
#include "support/expect.h"

any_tile any_tile_new(size_t use, dnn_type type, size_t rows, size_t cols) {
    const size_t words = element_bytes(type) == 1 ? DNN__TILE_WORDS(use, int8_t, rows, cols)
                                                  : DNN__TILE_WORDS(use, float, rows, cols);
    any_tile tile = {dnn__form_of(use, type, rows, cols), NULL,
                     guarded_new(words * sizeof(float), GUARD_END)};
    tile.data = tile.memory.data;
    return tile;
}

void any_tile_free(any_tile *tile) { guarded_free(&tile->memory); }

static size_t group_of(const laid_matrix *matrix) {
    return matrix->layout == DNN_TILE_PACKED ? 4 / element_bytes(matrix->type) : 1;
}

laid_matrix laid_matrix_new(rng *r, dnn_type type, size_t rows, size_t cols) {
    laid_matrix matrix = {type, (dnn_tile_layout)random_below(r, 3), rows, cols, 0, {0}};
    const size_t group = group_of(&matrix);
    const bool by_columns = matrix.layout == DNN_TILE_COL_MAJOR;
    const size_t lines = by_columns ? cols : (rows + group - 1) / group;
    const size_t length = by_columns ? rows : cols * group;
    matrix.ld = length + (random_below(r, 2) ? 0 : random_below(r, 6));
    matrix.memory = guarded_new(((lines - 1) * matrix.ld + length) * element_bytes(type),
                                random_below(r, 4) ? GUARD_END : GUARD_START);
    return matrix;
}

void laid_matrix_free(laid_matrix *matrix) { guarded_free(&matrix->memory); }

size_t laid_index(const laid_matrix *matrix, size_t i, size_t j) {
    const size_t group = group_of(matrix);
    return matrix->layout == DNN_TILE_COL_MAJOR ? j * matrix->ld + i
                                                : i / group * matrix->ld + j * group + i % group;
}

double laid_get(const laid_matrix *matrix, size_t i, size_t j) {
    return element_get(matrix->type, matrix->memory.data, laid_index(matrix, i, j));
}

void laid_matrix_randomise(rng *r, laid_matrix *matrix) {
    const bool extreme = random_below(r, 3) == 0;
    for (size_t i = 0; i < matrix->rows; i++)
        for (size_t j = 0; j < matrix->cols; j++)
            element_set(matrix->type, matrix->memory.data, laid_index(matrix, i, j),
                        matrix->type == DNN_S32 ? (int32_t)random_bits(r) >> random_below(r, 32)
                                                : random_element(r, matrix->type, extreme));
}

void tile_load_at(any_tile *tile, const laid_matrix *from, size_t row, size_t col) {
    EXPECT_OK(dnn__tile_in(tile->data, tile->form, from->memory.data, from->ld, from->layout,
                           from->rows, from->cols, row, col));
}

void tile_store_at(const any_tile *tile, laid_matrix *to, size_t row, size_t col) {
    EXPECT_OK(dnn__tile_out(tile->data, tile->form, to->memory.data, to->ld, to->layout, to->rows,
                            to->cols, row, col));
}

laid_matrix tile_contents(rng *r, const any_tile *tile) {
    laid_matrix all =
        laid_matrix_new(r, (dnn_type)tile->form.type, tile->form.rows, tile->form.cols);
    tile_store_at(tile, &all, 0, 0);
    return all;
}
