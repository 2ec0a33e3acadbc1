/* Buffers that expose an access outside them. One end touches an inaccessible page; the other has
 * poison, checked on release. The contents start as poison too, which is NaN as a float. */
#ifndef SUPPORT_GUARDED_H
#define SUPPORT_GUARDED_H

#include <stdbool.h>
#include <stddef.h>

/* GUARD_END also leaves the start as unaligned as the size is odd. */
typedef enum guard_side { GUARD_END, GUARD_START } guard_side;

typedef struct guarded {
    void *data;
    size_t bytes;
    unsigned char *pages;
    size_t mapped_bytes;
    bool read_only;
} guarded;

guarded guarded_new(size_t bytes, guard_side side);
guarded guarded_copy(const void *source, size_t bytes, guard_side side);
void guarded_make_read_only(guarded *buffer);
bool guarded_is_unwritten(const guarded *buffer);
bool guarded_margins_intact(const guarded *buffer);
void guarded_free(guarded *buffer);  /* accepts an all-zero one; its pages may be used again */
void guarded_unmap(guarded *buffer); /* frees it so that a later access faults */

#endif
