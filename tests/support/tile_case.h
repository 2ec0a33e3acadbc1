/* Tiles of shapes that are drawn at run time, and matrices in every layout, all between guards. The
 * public macros need constant shapes, so these call what the macros expand to. */
#ifndef SUPPORT_TILE_CASE_H
#define SUPPORT_TILE_CASE_H

#include "ops/dnn_tile.h"
#include "support/elements.h"
#include "support/guarded.h"

typedef struct any_tile {
    dnn__form form;
    float *data;
    guarded memory;
} any_tile;

/* Exactly as large as DNN_TILE would make it, and full of NaN. */
any_tile any_tile_new(size_t use, dnn_type type, size_t rows, size_t cols);
void any_tile_free(any_tile *tile);

typedef struct laid_matrix {
    dnn_type type;
    dnn_tile_layout layout;
    size_t rows, cols, ld;
    guarded memory;
} laid_matrix;

/* In a random layout with a random ld, and full of poison. */
laid_matrix laid_matrix_new(rng *r, dnn_type type, size_t rows, size_t cols);
void laid_matrix_free(laid_matrix *matrix);
size_t laid_index(const laid_matrix *matrix, size_t i, size_t j);
double laid_get(const laid_matrix *matrix, size_t i, size_t j);

/* Fills the elements, and leaves the gaps between them poisoned. */
void laid_matrix_randomise(rng *r, laid_matrix *matrix);

void tile_load_at(any_tile *tile, const laid_matrix *from, size_t row, size_t col);
void tile_store_at(const any_tile *tile, laid_matrix *to, size_t row, size_t col);

/* A tile's elements, by way of a store. */
laid_matrix tile_contents(rng *r, const any_tile *tile);

#endif
