/* What the pieces of the library's parallel loops hold, read from its own plans. */
#ifndef BALANCE_PIECES_H
#define BALANCE_PIECES_H

#include <stddef.h>

/* Times are in vector multiply-adds. Starts as zeros. */
typedef struct schedule {
    size_t loops;
    double work, span; /* of all pieces; and from the start of each loop to its end */
    double packed,
        packed_once; /* elements packed or staged by all pieces, and the least that would do */
} schedule;

/* A dnn_parallel_for_fn that runs nothing: it deals the pieces out to threads of equal speed, and
 * adds the outcome to the schedule at `pool`. */
void schedule_loop(void *pool, size_t threads, void (*task)(void *, size_t), void *loop);

#endif
