/* Makes a run under Criterion end with the same line as one under the minimal runner. */
#include "dnn.h"
#include <criterion/criterion.h>
#include <criterion/hooks.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static const char *kernels(void) {
    static char names[128];
    snprintf(names, sizeof names, "%s,%s,%s", dnn_kernel_name(DNN_BF16), dnn_kernel_name(DNN_F16),
             dnn_kernel_name(DNN_S8));
    return names;
}

/* In place of the minimal runner's --kernels. */
Test(runner, has_the_expected_kernels) {
    const char *expected = getenv("EXPECTED_KERNELS");
    if (!expected)
        cr_skip_test("EXPECTED_KERNELS is not set");
    cr_assert(strcmp(kernels(), expected) == 0, "%s, expected %s", kernels(), expected);
}

ReportHook(POST_ALL)(struct criterion_global_stats *stats) {
    printf("ISA %s, %zu-byte vectors, full sweeps\n", dnn_isa_name(),
           dnn_hardware_probe().vector_bytes);
    printf("kernels for bf16, f16 and s8: %s\n", kernels());
    printf("%zu passed, %zu failed, %zu skipped\n", stats->tests_passed, stats->tests_failed,
           stats->tests_skipped);
}
