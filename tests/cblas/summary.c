/* Ends a run with the line that tests/scripts/tally.sh reads. Tests that a filter leaves out are
 * not counted; none skips itself. */
#include <criterion/criterion.h>
#include <criterion/hooks.h>
#include <stdio.h>

ReportHook(POST_ALL)(struct criterion_global_stats *stats) {
    printf("%zu passed, %zu failed\n", stats->tests_passed, stats->tests_failed);
}
