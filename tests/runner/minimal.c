/* Runs the tests one after another in this process. docs/testing.md lists the options. */
#include "dnn.h"
#include "support/sweep.h"
#include <criterion/criterion.h>
#include <setjmp.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

typedef enum outcome { PASSED, FAILED, SKIPPED, OUTCOMES } outcome;

typedef struct options {
    const char *isa, *only, *except;
    unsigned long vector_bytes;
    bool cpu_lacks_isa, emulated, verbose;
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

static bool parse_option(options *o, const char *word) {
    if (after(word, "--isa="))
        o->isa = strchr(word, '=') + 1;
    else if (after(word, "--vector-bytes="))
        o->vector_bytes = strtoul(strchr(word, '=') + 1, NULL, 10);
    else if (after(word, "--only="))
        o->only = strchr(word, '=') + 1;
    else if (after(word, "--except="))
        o->except = strchr(word, '=') + 1;
    else if (strcmp(word, "--short") == 0)
        short_sweeps = true;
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

/* A run on another ISA or vector width than was meant would pass and prove nothing. */
static bool is_the_expected_build(const options *o) {
    if (!o->emulated && dnn_cpu_supported() == o->cpu_lacks_isa) {
        printf("FAIL dnn_cpu_supported() should be %s\n", o->cpu_lacks_isa ? "false" : "true");
        return false;
    }
    if (o->cpu_lacks_isa) {
        puts("SKIP every test: this CPU cannot run the build");
        return true;
    }
    unsigned long bytes = dnn_hardware_probe().vector_bytes;
    printf("ISA %s, %lu-byte vectors, %s sweeps\n", dnn_isa_name(), bytes,
           short_sweeps ? "short" : "full");
    if (after(dnn_isa_name(), o->isa) && bytes == o->vector_bytes)
        return true;
    printf("FAIL expected --isa=%s --vector-bytes=%lu\n", o->isa, o->vector_bytes);
    return false;
}

static void run_selected_tests(const options *o, int totals[OUTCOMES]) {
    for (const runner_test *test = first_test; test; test = test->next) {
        if (!after(test->name, o->only) || (o->except && after(test->name, o->except)))
            continue;
        if (o->verbose)
            puts(test->name);
        totals[o->cpu_lacks_isa ? SKIPPED : run_test(test)]++;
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
    if (is_the_expected_build(&o))
        run_selected_tests(&o, totals);
    else
        totals[FAILED]++;
    printf("%d passed, %d failed, %d skipped\n", totals[PASSED], totals[FAILED], totals[SKIPPED]);
    return totals[FAILED] ? EXIT_FAILURE : EXIT_SUCCESS;
}
