/* Built with -O2 -ffp-contract=fast whatever CFLAGS holds: the loops must be FMAs in registers. */
#include "machine.h"

#include "util.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

/* CHAINS covers the latency of every FMA pipe, and fits the register file. */
#if defined(__AVX512F__)
enum { VECTOR_BYTES = 64, CHAINS = 24 };
#elif defined(__AVX2__) && defined(__FMA__)
enum { VECTOR_BYTES = 32, CHAINS = 14 };
#elif defined(__aarch64__)
enum { VECTOR_BYTES = 16, CHAINS = 24 };
#else
enum { VECTOR_BYTES = 16, CHAINS = 14 };
#endif

enum { LANES = VECTOR_BYTES / sizeof(float), LINE = 64 / VECTOR_BYTES, STEPS = 50000 };

/* Tuned for Intel, clang would split each 512-bit vector in two, and spill. */
#ifdef __clang__
#define FULL_WIDTH __attribute__((min_vector_width(8 * VECTOR_BYTES)))
#else
#define FULL_WIDTH
#endif

typedef float floats __attribute__((vector_size(VECTOR_BYTES)));
typedef uint64_t words __attribute__((vector_size(VECTOR_BYTES)));

static double time_on_every_thread(const dnn_ctx *ctx, dnn_task_fn *task, void *arg) {
    double start = seconds_now();
    dnn_status status = dnn_parallel_for(ctx, ctx->threads, task, arg);
    if (status != DNN_OK)
        die("%s", dnn_status_text(status));
    return seconds_now() - start;
}

/* Each task times itself, so that a worker that is slow to wake does not lower the peak. */
FULL_WIDTH static void multiply_add(void *arg, size_t index) {
    double start = seconds_now();
    volatile floats opaque = (floats){0} + 1e-9f; /* so that nothing is folded or dropped */
    floats x = opaque, chains[CHAINS];
#pragma GCC unroll 24
    for (size_t i = 0; i < CHAINS; i++)
        chains[i] = opaque;
    for (size_t step = 0; step < STEPS; step++) {
#pragma GCC unroll 24
        for (size_t i = 0; i < CHAINS; i++) {
#ifdef __SSE2__ /* each form needs no register copy on its ISAs */
            chains[i] = chains[i] * x + x;
#else
            chains[i] += chains[i] * x;
#endif
        }
    }
#pragma GCC unroll 24
    for (size_t i = 0; i < CHAINS; i++)
        opaque = chains[i];
    ((double *)arg)[index] = seconds_now() - start;
}

double measure_peak(const dnn_ctx *ctx) {
    double seconds[DNN_MAX_THREADS], rates[7] = {0};
    for (size_t trial = 0; trial < COUNT_OF(rates); trial++) {
        time_on_every_thread(ctx, multiply_add, seconds);
        for (size_t i = 0; i < ctx->threads; i++)
            rates[trial] += (double)(2 * LANES * CHAINS * STEPS) / seconds[i];
    }
    size_t running = min_size(ctx->threads, ctx->hardware.cores);
    return median(rates, COUNT_OF(rates)) * (double)running / (double)ctx->threads;
}

size_t bytes_beyond_cache(const dnn_ctx *ctx) {
    return min_size(max_size(8 * ctx->hardware.l3_bytes, (size_t)128 << 20), (size_t)1 << 30);
}

typedef struct sweep {
    const words *data;
    size_t vectors_per_thread, streams, passes;
} sweep;

/* One core reads fastest from several places at once, each with a prefetcher of its own. */
FULL_WIDTH static void read_streams(void *arg, size_t index) {
    const sweep *s = arg;
    const words *share = s->data + index * s->vectors_per_thread;
    size_t length = s->vectors_per_thread / s->streams;
    words seen[2 * LINE] = {0};
    for (size_t pass = 0; pass < s->passes; pass++) {
        for (size_t at = 0; at < length; at += COUNT_OF(seen)) {
            for (size_t stream = 0; stream < s->streams; stream++) {
#pragma GCC unroll 8
                for (size_t i = 0; i < COUNT_OF(seen); i++)
                    seen[i] ^= share[stream * length + at + i];
            }
        }
    }
    volatile words kept = {0};
#pragma GCC unroll 8
    for (size_t i = 0; i < COUNT_OF(seen); i++)
        kept ^= seen[i];
    (void)kept;
}

double measure_bandwidth(const dnn_ctx *ctx, size_t bytes) {
    enum { MAX_STREAMS = 8, GRAIN = MAX_STREAMS * 128 };
    /* An odd number of grains keeps the streams out of one another's cache sets. */
    size_t share = (bytes / ctx->threads / GRAIN | 1) * GRAIN, total = share * ctx->threads;
    void *data = memset(allocate_buffer(total), 1, total);
    sweep s = {data, share / VECTOR_BYTES, 1, max_size(((size_t)16 << 20) / share, 1)};
    double best = INFINITY;
    for (int trial = 0; trial < 3; trial++)
        for (s.streams = 1; s.streams <= MAX_STREAMS; s.streams *= 2)
            best = fmin(best, time_on_every_thread(ctx, read_streams, &s));
    free(data);
    return (double)total * (double)s.passes / best;
}
