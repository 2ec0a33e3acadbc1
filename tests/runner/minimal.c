/* Runs the tests one after another in this process. docs/testing.md lists the options. */
#include "dnn.h"
#include "support/sweep.h"
#include <criterion/criterion.h>
#include <setjmp.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

typedef enum outcome { PASSED, FAILED, SKIPPED, OUTCOMES } outcome;

typedef struct options {
    const char *isa, *kernels, *only, *except, *full;
    unsigned long vector_bytes;
    bool short_sweeps, cpu_lacks_isa, must_refuse, emulated, verbose;
} options;

static runner_test *first_test, **end_of_tests = &first_test;
static const char *running;
static jmp_buf test_exit;

void runner_add(runner_test *test) {
    *end_of_tests = test;
    end_of_tests = &test->next;
}

void runner_skip(const char *reason) {
    printf("SKIP %s: %s\n", running, reason);
    longjmp(test_exit, SKIPPED);
}

void runner_fail(const char *file, int line, const char *format, ...) {
    printf("FAIL %s: %s:%d: ", running, file, line);
    va_list arguments;
    va_start(arguments, format);
    vprintf(format, arguments);
    va_end(arguments);
    putchar('\n');
    longjmp(test_exit, FAILED);
}

static outcome run_test(const runner_test *test) {
    running = test->name;
    switch (setjmp(test_exit)) {
    case 0: test->run(); return PASSED;
    case SKIPPED: return SKIPPED;
    default: return FAILED;
    }
}

/* What follows the prefix, or NULL if text does not start with it. */
static const char *after(const char *text, const char *prefix) {
    return strncmp(text, prefix, strlen(prefix)) == 0 ? text + strlen(prefix) : NULL;
}

/* Whether text starts with any of a comma-separated list, which may be NULL. */
static bool starts_with_any(const char *text, const char *list) {
    while (list) {
        size_t length = strcspn(list, ",");
        if (strncmp(text, list, length) == 0)
            return true;
        list = list[length] ? list + length + 1 : NULL;
    }
    return false;
}

static bool parse_option(options *o, const char *word) {
    if (after(word, "--isa="))
        o->isa = strchr(word, '=') + 1;
    else if (after(word, "--vector-bytes="))
        o->vector_bytes = strtoul(strchr(word, '=') + 1, NULL, 10);
    else if (after(word, "--kernels="))
        o->kernels = strchr(word, '=') + 1;
    else if (after(word, "--only="))
        o->only = strchr(word, '=') + 1;
    else if (after(word, "--except="))
        o->except = strchr(word, '=') + 1;
    else if (after(word, "--full="))
        o->full = strchr(word, '=') + 1;
    else if (strcmp(word, "--short") == 0)
        o->short_sweeps = true;
    else if (strcmp(word, "--must-refuse") == 0)
        o->must_refuse = o->cpu_lacks_isa = true;
    else if (strcmp(word, "--cpu-lacks-isa") == 0)
        o->cpu_lacks_isa = true;
    else if (strcmp(word, "--emulated") == 0)
        o->emulated = true;
    else if (strcmp(word, "--verbose") == 0)
        o->verbose = true;
    else
        return false;
    return true;
}

static bool has_the_expected_kernels(const options *o) {
    char kernels[128];
    snprintf(kernels, sizeof kernels, "%s,%s,%s", dnn_kernel_name(DNN_BF16),
             dnn_kernel_name(DNN_F16), dnn_kernel_name(DNN_S8));
    printf("kernels for bf16, f16 and s8: %s\n", kernels);
    if (!o->kernels || strcmp(kernels, o->kernels) == 0)
        return true;
    printf("FAIL expected --kernels=%s\n", o->kernels);
    return false;
}

/* A run on another ISA or vector width than was meant would pass and prove nothing. */
static bool is_the_expected_build(const options *o) {
    if (!o->emulated && dnn_cpu_supported() == o->cpu_lacks_isa) {
        printf("FAIL dnn_cpu_supported() should be %s\n", o->cpu_lacks_isa ? "false" : "true");
        return false;
    }
    if (o->cpu_lacks_isa) {
        printf("%sthis CPU cannot run the build, and dnn_cpu_supported() says so\n",
               o->must_refuse ? "" : "SKIP every test: ");
        return true;
    }
    unsigned long bytes = dnn_hardware_probe().vector_bytes;
    printf("ISA %s%s, %lu-byte vectors, %s sweeps%s%s\n", dnn_isa_name(),
           o->emulated ? " (emulated)" : "", bytes, o->short_sweeps ? "short" : "full",
           o->full ? ", full for " : "", o->full ? o->full : "");
    if (after(dnn_isa_name(), o->isa) && bytes == o->vector_bytes)
        return has_the_expected_kernels(o);
    printf("FAIL expected --isa=%s --vector-bytes=%lu\n", o->isa, o->vector_bytes);
    return false;
}

/* The name comes first, so that a crash shows which test it was in. */
static outcome run_verbosely(const runner_test *test) {
    puts(test->name);
    clock_t start = clock();
    outcome result = run_test(test);
    printf("    %.2f s of CPU\n", (double)(clock() - start) / CLOCKS_PER_SEC);
    return result;
}

static void run_selected_tests(const options *o, int totals[OUTCOMES]) {
    for (const runner_test *test = first_test; test; test = test->next) {
        if (!starts_with_any(test->name, o->only) || starts_with_any(test->name, o->except))
            continue;
        short_sweeps = o->short_sweeps && !starts_with_any(test->name, o->full);
        if (o->cpu_lacks_isa)
            totals[SKIPPED]++;
        else
            totals[o->verbose ? run_verbosely(test) : run_test(test)]++;
    }
    if (!o->cpu_lacks_isa && totals[PASSED] + totals[FAILED] == 0) {
        puts("FAIL no test ran");
        totals[FAILED]++;
    }
}

int main(int argc, char **argv) {
    options o = {.isa = "", .only = ""};
    setvbuf(stdout, NULL, _IOLBF, BUFSIZ); /* a crash must not take earlier lines with it */
    for (int i = 1; i < argc; i++) {
        if (!parse_option(&o, argv[i])) {
            printf("unknown option %s\n", argv[i]);
            return EXIT_FAILURE;
        }
    }
    int totals[OUTCOMES] = {0};
    if (!is_the_expected_build(&o))
        totals[FAILED]++;
    else if (o.must_refuse)
        totals[PASSED]++;
    else
        run_selected_tests(&o, totals);
    printf("%d passed, %d failed, %d skipped\n", totals[PASSED], totals[FAILED], totals[SKIPPED]);
    return totals[FAILED] ? EXIT_FAILURE : EXIT_SUCCESS;
}
