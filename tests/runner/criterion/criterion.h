/* The part of Criterion's interface that the tests use, for places where Criterion cannot go:
 * it does not work under ThreadSanitizer, musl or bare metal, and its tests escape emulators. */
#ifndef RUNNER_CRITERION_H
#define RUNNER_CRITERION_H

typedef struct runner_test {
    const char *name;
    void (*run)(void);
    struct runner_test *next;
} runner_test;

void runner_add(runner_test *test);
_Noreturn void runner_skip(const char *reason);
_Noreturn void runner_fail(const char *file, int line, const char *format, ...)
    __attribute__((format(printf, 3, 4)));

#define Test(suite, name)                                                                          \
    static void suite##_##name(void);                                                              \
    __attribute__((constructor)) static void add_##suite##_##name(void) {                          \
        static runner_test test = {#suite "/" #name, suite##_##name, 0};                           \
        runner_add(&test);                                                                         \
    }                                                                                              \
    static void suite##_##name(void)

/* Unlike Criterion's, these always need a message. */
#define cr_assert_fail(...) runner_fail(__FILE__, __LINE__, __VA_ARGS__)
#define cr_assert(condition, ...) ((condition) ? (void)0 : cr_assert_fail(__VA_ARGS__))
#define cr_skip_test(reason) runner_skip(reason)

#endif
