#include "support/sweep.h"

bool short_sweeps;

/* A counter through a multiply-and-shift mixer, so that neighbouring seeds are unrelated. */
uint32_t random_bits(rng *r) {
    r->state += 0x9E3779B9u;
    uint32_t x = r->state;
    x = (x ^ (x >> 16)) * 0x85EBCA6Bu;
    x = (x ^ (x >> 13)) * 0xC2B2AE35u;
    return x ^ (x >> 16);
}

size_t random_below(rng *r, size_t limit) { return random_bits(r) % limit; }

float random_float(rng *r) { return (float)(random_bits(r) >> 7) * 0x1p-24f - 1; }
