/* What any of these programs needs: a way to give up, memory, a number and the time. */
#ifndef NETWORKS_PROGRAM_H
#define NETWORKS_PROGRAM_H

#include "dnn.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

__attribute__((format(printf, 1, 2))) static inline _Noreturn void fail(const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    fputs("error: ", stderr);
    vfprintf(stderr, format, arguments); /* NOLINT(clang-analyzer-valist.Uninitialized) */
    fputc('\n', stderr);
    va_end(arguments);
    exit(EXIT_FAILURE);
}

static inline void check(dnn_status status) {
    if (status != DNN_OK)
        fail("%s", dnn_status_text(status));
}

/* Aligned to a cache line, and not cleared. */
static inline void *allocate(size_t bytes) {
    void *block = aligned_alloc(64, bytes / 64 * 64 + 64);
    if (!block)
        fail("out of memory");
    return block;
}

static inline size_t number_in(const char *text, size_t least, size_t most) {
    char *end;
    const unsigned long number = strtoul(text, &end, 10);
    if (end == text || *end || number < least || number > most)
        fail("\"%s\" is not a number from %zu to %zu", text, least, most);
    return number;
}

static inline double seconds(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (double)now.tv_sec + (double)now.tv_nsec * 1e-9;
}

#endif
