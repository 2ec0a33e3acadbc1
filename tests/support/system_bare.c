#include "support/expect.h"
#include "support/system.h"
#include <stdlib.h>

#pragma GCC diagnostic ignored "-Wunused-parameter"

/* Nothing faults here. A stray write is caught by the poison round a guarded buffer, and so is a
 * stray read whose value is used. */
enum { PAGE = 64 };

size_t page_bytes(void) { return PAGE; }

/* Newlib has no aligned_alloc. The byte before the pages records how far they were moved. */
unsigned char *map_pages(size_t bytes) {
    unsigned char *block = malloc(bytes + PAGE);
    EXPECT(block);
    size_t shift = PAGE - (uintptr_t)block % PAGE;
    block[shift - 1] = (unsigned char)shift;
    return block + shift;
}

void make_pages_read_only(unsigned char *pages, size_t bytes) {}

void make_pages_writable(unsigned char *pages, size_t bytes) {}

void unmap_pages(unsigned char *pages, size_t bytes) { free(pages - pages[-1]); }

static _Noreturn void skip(void) { cr_skip_test("needs an operating system"); }

void require_threads(void) { skip(); }
void run_on_threads(size_t count, size_t stack_bytes, void (*job)(void *, size_t), void *arg) {
    skip();
}
void yield_thread(void) { skip(); }
void refuse_thread_number(size_t number) { skip(); }
size_t threads_not_joined(void) { skip(); }
bool holds_in_child(bool (*check)(void *), void *arg) { skip(); }
double cpu_seconds_while_asleep(double seconds) { skip(); }
void run_pinned(void (*job)(void *), void *arg) { skip(); }
bool access_faults(void (*access)(void *), void *address) { skip(); }
size_t visit_paths(const char *pattern, void (*visit)(const char *, void *), void *arg) { skip(); }
