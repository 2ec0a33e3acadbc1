/* Errors, memory and files. */
#define _XOPEN_SOURCE 700
#include "command.h"

#include <errno.h>
#include <fcntl.h>
#include <libgen.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

/* The file that is being written, to remove after a failure. */
static char *unfinished;

_Noreturn void fail(const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    fputs("dnn: ", stderr);
    vfprintf(stderr, format, arguments);
    fputs("\n", stderr);
    va_end(arguments);
    if (unfinished)
        remove(unfinished);
    exit(1);
}

void *allocate(size_t count, size_t size) {
    void *memory = calloc(count ? count : 1, size);
    if (!memory)
        fail("out of memory");
    return memory;
}

char *formatted(const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    const size_t size = (size_t)vsnprintf(NULL, 0, format, arguments) + 1;
    va_end(arguments);
    char *text = allocate(size, 1);
    va_start(arguments, format);
    vsnprintf(text, size, format, arguments);
    va_end(arguments);
    return text;
}

const void *map_file(const char *path, size_t *size) {
    struct stat status;
    const int file = open(path, O_RDONLY | O_NONBLOCK); /* so that a pipe does not hold it up */
    if (file < 0 || fstat(file, &status) != 0)
        fail("%s: %s", path, strerror(errno));
    if (!S_ISREG(status.st_mode))
        fail("%s: not a regular file", path);
    if (!status.st_size)
        fail("%s: the file is empty", path);
    *size = (size_t)status.st_size;
    const void *data = mmap(NULL, *size, PROT_READ, MAP_PRIVATE, file, 0);
    if (data == MAP_FAILED)
        fail("%s: %s", path, strerror(errno));
    close(file);
    return data;
}

static char *resolved(const char *path) {
    char *real = realpath(path, NULL);
    if (!real)
        fail("%s: %s", path, strerror(errno));
    return real;
}

static bool is_within(const char *path, const char *folder) {
    const size_t length = strcmp(folder, "/") ? strlen(folder) : 0;
    return !strncmp(path, folder, length) && path[length] == '/';
}

/* A link may not lead out of the folder either. Where the model is itself a link, as in a download
 * cache, the folder that it really lies in counts too. */
const void *map_external_data(void *user, const char *path, size_t *size) {
    const char *folder = resolved(dirname(formatted("%s", (const char *)user)));
    const char *real = resolved(formatted("%s/%s", folder, path));
    if (!is_within(real, folder) && !is_within(real, dirname(resolved(user))))
        fail("%s: external data outside the model's folder", path);
    return map_file(real, size);
}

FILE *begin_file(const char *path) {
    char *temporary = formatted("%s.%ld.new", path, (long)getpid());
    FILE *file = fopen(temporary, "wbx");
    if (!file)
        fail("%s: %s", path, strerror(errno));
    unfinished = temporary;
    return file;
}

void finish_file(FILE *file, const char *path) {
    if (ferror(file) || fclose(file) != 0 || rename(unfinished, path) != 0)
        fail("%s: %s", path, strerror(errno));
    free(unfinished);
    unfinished = NULL;
}

void make_folders(const char *path) {
    for (size_t length = 1; length <= strlen(path); length++) {
        if (path[length] && path[length] != '/')
            continue;
        char *folder = formatted("%.*s", (int)length, path);
        if (mkdir(folder, 0777) != 0 && errno != EEXIST)
            fail("%s: %s", folder, strerror(errno));
        free(folder);
    }
}
