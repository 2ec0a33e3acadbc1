/* The examples' model files: named arrays, one after another, used in place from a read-only
 * mapping. flat.py writes them too. Any fault ends the program with a message. */
#ifndef NETWORKS_FLAT_H
#define NETWORKS_FLAT_H

#include "program.h"

#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

/* Each array follows such a header, and is padded to 64 bytes. The last is named "end". */
typedef struct flat_array {
    char magic[8], name[96];
    uint32_t dims[4]; /* 0 for an axis that it lacks */
    uint64_t bytes;
} flat_array;

#define FLAT_MAGIC "dnnflat"

typedef struct flat_file {
    const char *path, *start;
    size_t size;
} flat_file;

static inline const void *flat_data(const flat_array *array) { return array + 1; }
static inline size_t flat_padded(uint64_t bytes) { return (size_t)(bytes + 63) / 64 * 64; }

/* The array after this one; after NULL, the first; after the last, NULL. */
static inline const flat_array *flat_next(const flat_file *file, const flat_array *array) {
    const char *at = array ? (const char *)(array + 1) + flat_padded(array->bytes) : file->start;
    const size_t left = file->size - (size_t)(at - file->start);
    if (memcmp(at, FLAT_MAGIC, left < 8 ? left : 8) != 0)
        fail("%s is not a flattened model, or is damaged", file->path);
    array = (const flat_array *)(const void *)at;
    if (left < sizeof *array || array->bytes > (left - sizeof *array) / 64 * 64)
        fail("%s is truncated", file->path);
    if (array->name[sizeof array->name - 1])
        fail("%s is damaged", file->path);
    return strcmp(array->name, "end") == 0 ? NULL : array;
}

static inline flat_file flat_open(const char *path) {
    struct stat status;
    const int descriptor = open(path, O_RDONLY);
    if (descriptor < 0 || fstat(descriptor, &status) != 0)
        fail("cannot open %s: %s", path, strerror(errno));
    if (!S_ISREG(status.st_mode) || !status.st_size)
        fail("%s is empty, or not a file", path);
    flat_file file = {path, NULL, (size_t)status.st_size};
    file.start = mmap(NULL, file.size, PROT_READ, MAP_SHARED, descriptor, 0);
    if (file.start == MAP_FAILED)
        fail("cannot map %s: %s", path, strerror(errno));
    close(descriptor);
    for (const flat_array *array = NULL; (array = flat_next(&file, array)) != NULL;) {
    }
    return file;
}

static inline void flat_close(flat_file *file) { munmap((void *)file->start, file->size); }

/* NULL if the file has none of that name. */
static inline const flat_array *flat_find(const flat_file *file, const char *name) {
    const flat_array *array = flat_next(file, NULL);
    while (array && strcmp(array->name, name) != 0)
        array = flat_next(file, array);
    return array;
}

static inline const flat_array *flat_need(const flat_file *file, const char *name) {
    const flat_array *array = flat_find(file, name);
    if (!array)
        fail("%s has no %s: it is another model, or not packed", file->path, name);
    return array;
}

/* The data of an array that must have this size. */
static inline const void *flat_get(const flat_file *file, const char *name, uint64_t bytes) {
    const flat_array *array = flat_need(file, name);
    if (array->bytes != bytes)
        fail("%s in %s has the wrong size", name, file->path);
    return flat_data(array);
}

#endif
