/* The two roofs of the roofline: arithmetic and reading, measured on a context's threads. */
#ifndef BENCH_MACHINE_H
#define BENCH_MACHINE_H

#include "../dnn.h"

/* FLOP/s of multiply-adds in registers, at this build's vector width. Takes a few milliseconds. */
double measure_peak(const dnn_ctx *ctx);

/* A size that leaves nothing in the caches for the next pass over it. */
size_t bytes_beyond_cache(const dnn_ctx *ctx);

/* The best bytes/s at which `bytes` can be read again and again, from whichever level holds them.
 */
double measure_bandwidth(const dnn_ctx *ctx, size_t bytes);

#endif
