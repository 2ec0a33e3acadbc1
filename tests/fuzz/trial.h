/* The buffers and the context of the calls that one input leads to, and the verdict on each call.
 *
 * A buffer has exactly its size: it ends at an inaccessible page, and what precedes it is poisoned.
 * One that is too large to try is NULL, so that its call checks the descriptor and then refuses.
 * One whose size overflows is empty, so that only the library's own arithmetic can save the call.
 */
#ifndef FUZZ_TRIAL_H
#define FUZZ_TRIAL_H

#include "input.h"

/* Has the input's choice of threads, caches and memory. Its pool runs tasks backwards. */
extern dnn_ctx *const ctx;

void run_trial(const uint8_t *data, size_t size, void (*calls)(void));

/* The same, and once more on a plain context. Unless memory ran out, the bits must agree. */
void run_trial_twice(const uint8_t *data, size_t size, void (*calls)(void));

/* Returns whether the call succeeded. No call may change what it only reads, and a refused one may
 * change nothing. */
bool judge(dnn_status status);

#define REQUIRE(condition) require(condition, #condition)
void require(bool holds, const char *what);

/* If the next calls would take too many multiply-adds, their buffers count as too large. */
void expect_work(size_t multiply_adds);

/* What a size query gave, or UNKNOWN_SIZE. If ctx takes it, the next calls must find it enough. */
#define UNKNOWN_SIZE SIZE_MAX
void offer_workspace(size_t bytes);

/* Buffers of seeded values. Each is rarely NULL, or has one value that is out of range. */
void *reads(dnn_type type, size_t count);
float *reads_positive(size_t count);
int32_t *reads_ints(size_t count, int32_t least, int32_t most);
size_t *reads_sizes(size_t count, size_t most);
void *writes(dnn_type type, size_t count);
void *writes_over(void *input, dnn_type type, size_t count); /* that, or an input of its shape */
#define MAYBE(buffer) (take_bool() ? (buffer) : NULL)

/* For the trial itself to fill, and never NULL unless it is too large. */
void *blank(size_t bytes);
void *copy_of(const void *source, size_t bytes);
void accept_changes(void); /* once it has */

void *scratch(size_t bytes); /* that any call may change; NULL if it is too large */
void release_buffers(void);

#endif
