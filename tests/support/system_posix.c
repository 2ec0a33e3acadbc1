#define _GNU_SOURCE
#include "support/expect.h"
#include "support/system.h"
#include <errno.h>
#include <glob.h>
#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <stdatomic.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

enum { MAX_JOBS = 16, CHILD_SECONDS = 120, FAULT_EXIT = 3 };

size_t page_bytes(void) { return (size_t)sysconf(_SC_PAGESIZE); }

unsigned char *map_pages(size_t bytes) {
    size_t page = page_bytes();
    unsigned char *all =
        mmap(NULL, bytes + 2 * page, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    EXPECT(all != MAP_FAILED);
    make_pages_writable(all + page, bytes);
    return all + page;
}

void make_pages_read_only(unsigned char *pages, size_t bytes) {
    EXPECT(mprotect(pages, bytes, PROT_READ) == 0);
}

void make_pages_writable(unsigned char *pages, size_t bytes) {
    EXPECT(mprotect(pages, bytes, PROT_READ | PROT_WRITE) == 0);
}

void unmap_pages(unsigned char *pages, size_t bytes) {
    EXPECT(munmap(pages - page_bytes(), bytes + 2 * page_bytes()) == 0);
}

void require_threads(void) {}

typedef struct thread_job {
    void (*run)(void *arg, size_t index);
    void *arg;
    size_t index;
    pthread_t thread;
    unsigned char *own_stack;
} thread_job;

static void *start_job(void *arg) {
    const thread_job *job = arg;
    job->run(job->arg, job->index);
    return NULL;
}

static size_t least_stack(void) { return (size_t)sysconf(_SC_THREAD_STACK_MIN); }

/* AArch64 allows no stack below 128 KiB, so there the excess is made unusable. */
static void start_thread(thread_job *job, size_t stack_bytes) {
#ifdef __SANITIZE_ADDRESS__
    stack_bytes *= 2; /* for the red zone round each variable */
#endif
    pthread_attr_t attributes;
    EXPECT(pthread_attr_init(&attributes) == 0);
    if (stack_bytes >= least_stack()) {
        EXPECT(pthread_attr_setstacksize(&attributes, stack_bytes) == 0);
    } else if (stack_bytes) {
        job->own_stack = map_pages(least_stack());
        make_pages_read_only(job->own_stack, least_stack() - stack_bytes);
        EXPECT(pthread_attr_setstack(&attributes, job->own_stack, least_stack()) == 0);
    }
    EXPECT(pthread_create(&job->thread, &attributes, start_job, job) == 0);
    pthread_attr_destroy(&attributes);
}

void run_on_threads(size_t count, size_t stack_bytes, void (*job)(void *arg, size_t index),
                    void *arg) {
    thread_job jobs[MAX_JOBS];
    EXPECT(count <= MAX_JOBS);
    for (size_t i = 0; i < count; i++) {
        jobs[i] = (thread_job){.run = job, .arg = arg, .index = i};
        start_thread(&jobs[i], stack_bytes);
    }
    for (size_t i = 0; i < count; i++) {
        EXPECT(pthread_join(jobs[i].thread, NULL) == 0);
        if (jobs[i].own_stack)
            unmap_pages(jobs[i].own_stack, least_stack());
    }
}

void yield_thread(void) { sched_yield(); }

/* The linker's --wrap sends every pthread_create and pthread_join of the program through here. */
int __real_pthread_create(pthread_t *, const pthread_attr_t *, void *(*)(void *), void *);
int __real_pthread_join(pthread_t, void **);

static atomic_size_t creations_until_refusal, unjoined;

int __wrap_pthread_create(pthread_t *thread, const pthread_attr_t *attributes,
                          void *(*start)(void *), void *arg) {
    if (creations_until_refusal > 0 && --creations_until_refusal == 0)
        return EAGAIN;
    unjoined++;
    return __real_pthread_create(thread, attributes, start, arg);
}

int __wrap_pthread_join(pthread_t thread, void **result) {
    unjoined--;
    return __real_pthread_join(thread, result);
}

void refuse_thread_number(size_t number) { creations_until_refusal = number; }

size_t threads_not_joined(void) { return unjoined; }

static bool exits_with(pid_t child, int code) {
    int status = 0;
    return child > 0 && waitpid(child, &status, 0) == child && WIFEXITED(status) &&
           WEXITSTATUS(status) == code;
}

bool holds_in_child(bool (*check)(void *arg), void *arg) {
    pid_t child = fork();
    if (child == 0) {
        alarm(CHILD_SECONDS);
        _exit(check(arg) ? 0 : 1);
    }
    return exits_with(child, 0);
}

static void exit_on_fault(int signal_number) {
    (void)signal_number;
    _exit(FAULT_EXIT);
}

bool access_faults(void (*access)(void *address), void *address) {
    pid_t child = fork();
    if (child == 0) {
        signal(SIGSEGV, exit_on_fault);
        access(address);
        _exit(0);
    }
    return exits_with(child, FAULT_EXIT);
}

double cpu_seconds_while_asleep(double seconds) {
    struct timespec pause = {(time_t)seconds, (long)(fmod(seconds, 1) * 1e9)};
    clock_t before = clock();
    EXPECT(nanosleep(&pause, NULL) == 0);
    return (double)(clock() - before) / CLOCKS_PER_SEC;
}

void run_pinned(void (*job)(void *arg), void *arg) {
    cpu_set_t allowed, one;
    EXPECT(sched_getaffinity(0, sizeof allowed, &allowed) == 0);
    CPU_ZERO(&one);
    CPU_SET((size_t)sched_getcpu(), &one);
    EXPECT(sched_setaffinity(0, sizeof one, &one) == 0);
    job(arg);
    EXPECT(sched_setaffinity(0, sizeof allowed, &allowed) == 0);
}

size_t visit_paths(const char *pattern, void (*visit)(const char *path, void *arg), void *arg) {
    glob_t found = {0};
    int status = glob(pattern, 0, NULL, &found);
    EXPECT(status == 0 || status == GLOB_NOMATCH);
    const size_t count = found.gl_pathc;
    for (size_t i = 0; i < count; i++)
        visit(found.gl_pathv[i], arg);
    globfree(&found);
    return count;
}
