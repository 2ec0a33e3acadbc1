/* Stands in for libFuzzer where there is none: feeds a target so many inputs of seeded noise. */
#include "input.h"

#include <stdio.h>
#include <stdlib.h>

int main(int argc, char **argv) {
    const unsigned long count = argc == 2 ? strtoul(argv[1], NULL, 10) : 0;
    if (!count) {
        fprintf(stderr, "usage: %s INPUTS\n", argv[0]);
        return 2;
    }
    rng r = {1};
    for (unsigned long i = 0; i < count; i++) {
        uint8_t input[400];
        for (size_t at = 0; at < sizeof input; at++)
            input[at] = (uint8_t)random_below(&r, 256);
        LLVMFuzzerTestOneInput(input, sizeof input);
    }
    puts("1 passed, 0 failed");
    return 0;
}
