/* The macOS branch of the probe, on a mock of sysctlbyname. */
#undef __linux__
#define __APPLE__ 1
#define DNN_STATIC
#define DNN_NO_SIMD
#include "dnn.h"

#include <stdio.h>

#define KB ((size_t)1024)

typedef struct setting {
    const char *name;
    uint64_t value;
    size_t size;
} setting;

static const setting *settings; /* ends with a NULL name */

int sysctlbyname(const char *name, void *value, size_t *size, void *new_value, size_t new_size) {
    for (const setting *s = settings; s->name && !new_value && !new_size; s++)
        if (strcmp(s->name, name) == 0 && *size >= s->size) {
            *size = s->size;
            memcpy(value, &s->value, s->size);
            return 0;
        }
    return -1;
}

static bool probes(const setting *machine, size_t l1, size_t l2, size_t l3) {
    settings = machine;
    dnn_hardware probed = dnn_hardware_probe();
    printf("read %zu, %zu, %zu; expected %zu, %zu, %zu\n", probed.l1_bytes, probed.l2_bytes,
           probed.l3_bytes, l1, l2, l3);
    return probed.l1_bytes == l1 && probed.l2_bytes == l2 && probed.l3_bytes == l3;
}

int main(void) {
    const setting two_kinds_of_core[] = {{"hw.l1dcachesize", 64 * KB, 8},
                                         {"hw.l2cachesize", 4096 * KB, 8},
                                         {"hw.perflevel0.l1dcachesize", 128 * KB, 4},
                                         {"hw.perflevel0.l2cachesize", 12288 * KB, 4},
                                         {"hw.perflevel0.cpusperl2", 4, 4},
                                         {NULL, 0, 0}};
    const setting one_kind[] = {{"hw.l1dcachesize", 32 * KB, 8},
                                {"hw.l2cachesize", 256 * KB, 8},
                                {"hw.l3cachesize", 8192 * KB, 8},
                                {NULL, 0, 0}};
    const setting silent[] = {{"hw.perflevel0.cpusperl2", 0, 4}, {NULL, 0, 0}};
    bool right = probes(two_kinds_of_core, 128 * KB, 3072 * KB, 12288 * KB) &&
                 probes(one_kind, 32 * KB, 256 * KB, 8192 * KB) &&
                 probes(silent, 16 * KB, 128 * KB, 128 * KB);
    return right ? 0 : 1;
}
