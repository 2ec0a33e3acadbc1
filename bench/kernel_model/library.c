/* Compiles the full tile of one kernel and nothing else: KERNEL is what precedes RxV in its name,
 * and KIND its dnn__kind. Include here each header that kernels.txt draws on. */
#define DNN_STATIC
#include "dnn_gemm.h"

#ifndef KERNEL
#define KERNEL dnn__block_
#define KIND DNN__BY_F32
#endif

#define IF_FULL(rows, vectors, prefix, kind)                                                       \
    (rows) == DNN__MR(DNN__ROOM(kind), DNN__PANEL_VECTORS) && (vectors) == DNN__PANEL_VECTORS      \
        ? prefix##rows##x##vectors                                                                 \
        :

dnn__block_fn *const full_tile = DNN__TILES(IF_FULL, KERNEL, KIND) NULL;
