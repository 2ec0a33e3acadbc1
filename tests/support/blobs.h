/* Packed weights of any operator. */
#ifndef SUPPORT_BLOBS_H
#define SUPPORT_BLOBS_H

#include "dnn_gemm.h"
#include "support/guarded.h"

/* Skips a test of stored blobs where their byte order is foreign. */
void require_little_endian(void);

bool same_blob(const guarded *x, const guarded *y);
bool same_layout(dnn_layout x, dnn_layout y);

/* The caller frees the result. */
guarded repacked(const guarded *source, const dnn_layout *layout);

/* The status on which dnn_packed_check and dnn_repack agree, having written nothing. */
dnn_status refusal_to_load(const void *blob, size_t size, size_t target_size);

/* The checksum of docs/packed-format.md. */
uint32_t checksum_of(const uint32_t *words, size_t count);

#endif
