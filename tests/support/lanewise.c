#include "support/lanewise.h"
#include "support/expect.h"

/* Enough to meet every pair of twenty special values ten times over. */
enum { LEAST_LANES = 4096 };

size_t lanes(void) {
    EXPECT(tier_layer.lanes() <= MAX_LANES);
    return tier_layer.lanes();
}

void for_each_part(void (*check)(size_t count, guard_side side, rng *r)) {
    rng r = {1};
    for (size_t count = 1; count <= lanes(); count++) {
        check(count, GUARD_END, &r);
        check(count, GUARD_START, &r);
    }
}

lane reference_lane(lanewise_fn *reference, const lane in[MAX_OPERANDS]) {
    const void *const operands[MAX_OPERANDS] = {&in[0], &in[1], &in[2], &in[3]};
    lane result = {.bits = 0};
    reference(&result, operands, 0);
    return result;
}

static lane lane_at(const guarded *array, size_t count, size_t i) {
    size_t bytes = array->bytes / count;
    lane value = {.bits = 0};
    if (array->data)
        memcpy(&value, (const char *)array->data + i * bytes, bytes);
    return value;
}

static guarded draw_operand(const domain *from, size_t count, guard_side side, rng *r) {
    guarded array = guarded_new(count * from->bytes, side);
    for (size_t i = 0; i < count; i++) {
        lane value = from->draw(r);
        memcpy((char *)array.data + i * from->bytes, &value, from->bytes);
    }
    guarded_make_read_only(&array);
    return array;
}

static void check_lane(const lanewise_case *c, size_t i, lane actual, const lane in[MAX_OPERANDS]) {
    lane expected = reference_lane(c->reference, in);
    cr_assert(
        actual.bits == expected.bits || (c->also_right && c->also_right(actual, expected, in)),
        "%s(%08x, %08x, %08x, %08x) in lane %u is %08x, expected %08x", c->name,
        (unsigned)in[0].bits, (unsigned)in[1].bits, (unsigned)in[2].bits, (unsigned)in[3].bits,
        (unsigned)(i % tier_layer.lanes()), (unsigned)actual.bits, (unsigned)expected.bits);
}

static void check_against_guard(const lanewise_case *c, guard_side side) {
    const size_t count = (LEAST_LANES / 2 / lanes() + 1) * lanes();
    guarded in[MAX_OPERANDS] = {{0}};
    guarded out = guarded_new(count * (c->result_bytes ? c->result_bytes : sizeof(float)), side);
    const void *operands[MAX_OPERANDS] = {0};
    rng r = {side};
    for (size_t n = 0; n < MAX_OPERANDS && c->operands[n]; n++) {
        in[n] = draw_operand(c->operands[n], count, side, &r);
        operands[n] = in[n].data;
    }
    for (size_t at = 0; at < count; at += lanes())
        c->tested(out.data, operands, at);
    for (size_t i = 0; i < count; i++) {
        lane values[MAX_OPERANDS];
        for (size_t n = 0; n < MAX_OPERANDS; n++)
            values[n] = lane_at(&in[n], count, i);
        check_lane(c, i, lane_at(&out, count, i), values);
    }
    for (size_t n = 0; n < MAX_OPERANDS; n++)
        guarded_free(&in[n]);
    guarded_free(&out);
}

void check_lanewise(const lanewise_case *c) {
    check_against_guard(c, GUARD_END);
    check_against_guard(c, GUARD_START);
}
