/* Takes each job through the steps that its mode asks for. */
#ifndef BENCH_RUNNER_H
#define BENCH_RUNNER_H

#include "report.h"

/* Starts as zeros. */
typedef struct runner {
    report report;
    size_t next_index;
    dnn_ctx ctx, serial_ctx;
    size_t threads_asked;
    double memory_bandwidth; /* on ctx; 0 until it is measured */
    const peer *peers[RIVAL_COUNT];
} runner;

void run_job(runner *r, const job *j);
void free_runner(runner *r);

#endif
