/* Holds a lane-wise primitive of the build under test to the portable back end's, and sweeps
 * the parts of a vector. */
#ifndef SUPPORT_LANEWISE_H
#define SUPPORT_LANEWISE_H

#include "support/guarded.h"
#include "support/sweep.h"
#include "tier/layer.h"

enum { MAX_LANES = 64 }; /* SVE at 2048 bits, or two RVV registers of 1024 */

/* Of the build under test. */
size_t lanes(void);

/* Each count of lanes, with the memory against a guard page at either end. */
void for_each_part(void (*check)(size_t count, guard_side side, rng *r));

/* One element, in the first bytes. A new element type adds a member. */
typedef union lane {
    float f32;
    int32_t s32;
    uint32_t bits;
    uint16_t half;
} lane;

/* Where an operand's values come from. */
typedef struct domain {
    size_t bytes; /* of one element */
    lane (*draw)(rng *r);
} domain;

typedef struct lanewise_case {
    const char *name;
    lanewise_fn *tested, *reference;
    const domain *operands[MAX_OPERANDS];
    size_t result_bytes; /* of one element; 0 for 4 */
    /* The freedom that the contract leaves. Without it, the bits must be the same. */
    bool (*also_right)(lane actual, lane expected, const lane in[MAX_OPERANDS]);
} lanewise_case;

#define PRIMITIVE(member)                                                                          \
    .name = #member, .tested = tier_layer.member, .reference = portable_layer.member

/* CHECK_LANEWISE(add, .operands = {&x, &y}) */
#define CHECK_LANEWISE(member, ...) check_lanewise(&(lanewise_case){PRIMITIVE(member), __VA_ARGS__})

void check_lanewise(const lanewise_case *c);

/* The portable back end's result for one lane. */
lane reference_lane(lanewise_fn *reference, const lane in[MAX_OPERANDS]);

#endif
