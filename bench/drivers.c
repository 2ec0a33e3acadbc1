/* The list of drivers, and the steps that they share. */
#include "driver.h"

#include <string.h>

const driver *const drivers[] = {&matmul_driver, &ip_driver, &threadpool_driver, NULL};

static bool lay_out(tensor *t, const layout_tag *tag, const shape *strides, text *why) {
    if (strides->rank == 0)
        return lay_out_by_tag(t, tag, why);
    if (tag->order[0])
        return refuse(why, "a tensor has both --strides and the tag '%s'", tag->order);
    return lay_out_by_strides(t, strides, why);
}

bool apply_settings(job *j, const layout_tag *tags, size_t bias_mask) {
    const settings *s = j->settings;
    tensor *tensors = j->problem.tensors;
    j->problem.math = s->math;
    if (s->bias)
        tensors[ARG_BIAS] = masked_tensor(&tensors[ARG_DST], bias_mask, s->types[ARG_BIAS]);
    bool valid = true;
    for (size_t arg = 0; valid && arg < MAIN_ARGS; arg++) {
        tensors[arg].type = s->types[arg];
        valid = lay_out(&tensors[arg], &tags[arg], &s->strides[arg], &j->why);
    }
    if (valid && attach_post_ops(&j->problem, &s->post_ops, &j->why))
        return true;
    j->verdict = INVALID_ARGUMENTS;
    return false;
}

bool take_name(const char *rest, job *j) {
    if (*rest == 'n')
        append(&j->name, "%s", rest + 1);
    return *rest == 'n' || !*rest;
}

void compare_element(comparison *c, size_t offset, expectation expected) {
    const tensor *dst = &c->problem->tensors[ARG_DST];
    double got = load_element(dst->type, c->output, offset);
    double low = round_to_type(dst->type, expected.value - expected.tolerance);
    double high = round_to_type(dst->type, expected.value + expected.tolerance);
    bool close = got >= low && got <= high; /* false for NaN */
    c->total++;
    if (!close && c->errors++ == 0)
        append(&c->first_error, "dst[%zu] is %.10g, not from %.10g to %.10g", offset, got, low,
               high);
    size_t bytes = element_bits(dst->type) / 8;
    memcpy((char *)c->output + offset * bytes, (char *)c->inputs[ARG_DST] + offset * bytes, bytes);
}
