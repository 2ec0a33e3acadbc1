/* The layer that pack_weights.c exports on the host and main.c runs on the microcontroller. */
#ifndef MODEL_H
#define MODEL_H

#include <stddef.h>

enum { INPUTS = 200, OUTPUTS = 30 };

/* In the file that pack_weights writes. Constant, so they stay in flash. */
extern const unsigned char packed_weights[];
extern const size_t packed_weights_size;

/* Stand-ins for trained values: small integers, so that every sum is exact. */
static inline float model_weight(int output, int input) {
    return (float)((output * INPUTS + input) % 11 - 5);
}

static inline float model_bias(int output) { return (float)(output % 5 - 2); }

#endif
