/* Makes a run under Criterion end with the same line as one under the minimal runner. */
#include "dnn.h"
#include <criterion/criterion.h>
#include <criterion/hooks.h>
#include <stdio.h>

ReportHook(POST_ALL)(struct criterion_global_stats *stats) {
    printf("ISA %s, %zu-byte vectors, full sweeps\n", dnn_isa_name(),
           dnn_hardware_probe().vector_bytes);
    printf("kernels for bf16, f16 and s8: %s,%s,%s\n", dnn_kernel_name(DNN_BF16),
           dnn_kernel_name(DNN_F16), dnn_kernel_name(DNN_S8));
    printf("%zu passed, %zu failed, %zu skipped\n", stats->tests_passed, stats->tests_failed,
           stats->tests_skipped);
}
