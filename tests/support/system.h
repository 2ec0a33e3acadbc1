/* Everything that the tests need from an operating system. system_posix.c provides it;
 * system_bare.c gives plain memory, and skips any test that asks for more. */
#ifndef SUPPORT_SYSTEM_H
#define SUPPORT_SYSTEM_H

#include <stdbool.h>
#include <stddef.h>

/* Whole pages between two that cannot be touched, where the system can enforce that. */
size_t page_bytes(void);
unsigned char *map_pages(size_t bytes);
void make_pages_read_only(unsigned char *pages, size_t bytes);
void make_pages_writable(unsigned char *pages, size_t bytes);
void unmap_pages(unsigned char *pages, size_t bytes);

/* Skips the test where there are no threads, and so no bundled pool either. */
void require_threads(void);

enum { SMALL_STACK = 64 << 10 }; /* that every operator must run on */

/* Runs job(arg, i) for i < count, each on its own new thread, with the system's usual stack if
 * stack_bytes is 0. Jobs cannot assert: only the test's own thread may end the test. */
void run_on_threads(size_t count, size_t stack_bytes, void (*job)(void *arg, size_t index),
                    void *arg);
void yield_thread(void);

/* The number of the next pthread_create to fail, counted from 1; 0 for none. */
void refuse_thread_number(size_t number);
size_t threads_not_joined(void);

/* Whether check(arg) returns true in a forked child, in good time. */
bool holds_in_child(bool (*check)(void *arg), void *arg);

/* The CPU time that all threads of the process use while this one sleeps. */
double cpu_seconds_while_asleep(double seconds);

/* Runs job(arg) with this thread pinned to the core it is on. */
void run_pinned(void (*job)(void *arg), void *arg);

/* Whether access(address) raises SIGSEGV, tried in a child. */
bool access_faults(void (*access)(void *address), void *address);

/* Visits each path that matches a shell pattern, and returns how many did. */
size_t visit_paths(const char *pattern, void (*visit)(const char *path, void *arg), void *arg);

#endif
