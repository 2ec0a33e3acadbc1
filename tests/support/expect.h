/* Comparisons and assertions. Messages avoid %zu, which newlib's printf lacks. */
#ifndef SUPPORT_EXPECT_H
#define SUPPORT_EXPECT_H

#include "dnn.h"
#include <criterion/criterion.h>
#include <math.h>
#include <string.h>

/* False if any argument is NaN, or if either value is infinite. */
static inline bool is_close(double actual, double expected, double tolerance) {
    return isfinite(actual - expected) && fabs(actual - expected) <= tolerance;
}

static inline bool same_bytes(const void *x, const void *y, size_t bytes) {
    return memcmp(x, y, bytes) == 0;
}

static inline void fill_floats(float *values, size_t count, float value) {
    for (size_t i = 0; i < count; i++)
        values[i] = value;
}

static inline bool all_equal(const float *values, size_t count, float value) {
    for (size_t i = 0; i < count; i++)
        if (values[i] != value)
            return false;
    return true;
}

#define EXPECT(condition) cr_assert(condition, "%s", #condition)

/* The call returns `expected`, whose text holds `cause`. */
#define EXPECT_STATUS(call, expected, cause) expect_status(call, expected, cause, __LINE__, #call)
#define EXPECT_OK(call) EXPECT_STATUS(call, DNN_OK, "success")

static inline void expect_status(dnn_status actual, dnn_status expected, const char *cause,
                                 int line, const char *call) {
    const char *text = dnn_status_text(actual);
    cr_assert(actual == expected, "line %d: %s: \"%s\", expected \"%s\"", line, call, text,
              dnn_status_text(expected));
    cr_assert(strstr(text, cause), "line %d: \"%s\" does not name \"%s\"", line, text, cause);
}

#endif
