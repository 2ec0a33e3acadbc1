#include "post_ops.h"

#include <float.h>
#include <math.h>
#include <string.h>
#include <strings.h>

static const struct {
    const char *name;
    size_t parameters;
} kinds[] = {
    [POST_SUM] = {"sum", 1},
    [POST_RELU] = {"relu", 2},
    [POST_CLIP] = {"clip", 2},
    [POST_LINEAR] = {"linear", 2},
    [POST_LOGISTIC] = {"logistic", 2},
    [POST_TANH] = {"tanh", 2},
    [POST_SWISH] = {"swish", 2},
    [POST_GELU_ERF] = {"gelu_erf", 2},
    [POST_GELU_TANH] = {"gelu_tanh", 2},
    [POST_ADD] = {"add", 3},
    [POST_MUL] = {"mul", 3},
};

static const struct {
    const char *name;
    size_t mask;
} policies[] = {
    {"common", 0},     {"per_dim_0", 1}, {"per_dim_1", 2}, {"per_oc", 2},
    {"per_dim_01", 3}, {"per_dim_2", 4}, {"per_dim_3", 8}, {"per_tensor", SIZE_MAX},
};

static bool has_operand(post_kind kind) { return kind == POST_ADD || kind == POST_MUL; }

static bool parse_kind(const char *name, post_kind *kind, text *why) {
    for (size_t i = 0; i < COUNT_OF(kinds); i++) {
        if (strcasecmp(name, kinds[i].name) == 0) {
            *kind = (post_kind)i;
            return true;
        }
    }
    refuse(why, "unsupported post-op '%s'; the post-ops are", name);
    for (size_t i = 0; i < COUNT_OF(kinds); i++)
        append(why, " %s", kinds[i].name);
    return false;
}

static bool parse_mask(const char *string, size_t *mask, text *why) {
    for (size_t i = 0; i < COUNT_OF(policies); i++) {
        if (strcasecmp(string, policies[i].name) == 0) {
            *mask = policies[i].mask;
            return true;
        }
    }
    return parse_count(string, mask, why) ||
           refuse(why, "'%s' is neither a mask nor a policy such as per_oc", string);
}

/* TYPE[:MASK[:TAG]] */
static bool parse_operand(char **rest, operand_choice *operand, text *why) {
    if (!*rest)
        return refuse(why, "add and mul need a data type, as in add:f32");
    return parse_type(next_field(rest, ':'), &operand->type, why) &&
           (!*rest || parse_mask(next_field(rest, ':'), &operand->mask, why)) &&
           (!*rest || parse_tag(next_field(rest, ':'), &operand->tag, why));
}

/* [ALPHA[:BETA]], or [SCALE] for a sum */
static bool parse_parameters(char **rest, post_op *op, text *why) {
    op->alpha = op->kind == POST_SUM ? 1 : 0;
    if (*rest && !parse_real(next_field(rest, ':'), &op->alpha, why))
        return false;
    if (*rest && op->kind != POST_SUM && !parse_real(next_field(rest, ':'), &op->beta, why))
        return false;
    if (op->kind == POST_SWISH && op->alpha != 1)
        return refuse(why, "swish is supported only with alpha 1: write swish:1");
    if (op->kind == POST_CLIP && op->alpha > op->beta)
        return refuse(why, "the lower bound of clip is above its upper bound");
    return true;
}

bool parse_post_ops(char *string, post_op_chain *chain, text *why) {
    *chain = (post_op_chain){0};
    for (char *steps = *string ? string : NULL; steps; chain->count++) {
        if (chain->count == MAX_POST_OPS)
            return refuse(why, "more than %d post-ops", MAX_POST_OPS);
        post_op *op = &chain->ops[chain->count];
        char *rest = next_field(&steps, '+');
        if (!parse_kind(next_field(&rest, ':'), &op->kind, why))
            return false;
        if (op->kind == POST_SUM && chain->count > 0)
            return refuse(why, "sum is supported only as the first post-op");
        if (has_operand(op->kind) ? !parse_operand(&rest, &chain->operands[chain->count], why)
                                  : !parse_parameters(&rest, op, why))
            return false;
        if (rest)
            return refuse(why, "unsupported parameter '%s': %s takes at most %zu", rest,
                          kinds[op->kind].name, kinds[op->kind].parameters);
    }
    return true;
}

bool attach_post_ops(problem *p, const post_op_chain *chain, text *why) {
    p->post_op_count = chain->count;
    memcpy(p->post_ops, chain->ops, sizeof p->post_ops);
    for (size_t i = 0; i < chain->count; i++) {
        if (!has_operand(chain->ops[i].kind))
            continue;
        const operand_choice *choice = &chain->operands[i];
        tensor *operand = &p->tensors[ARG_OPERAND + i];
        *operand = masked_tensor(&p->tensors[ARG_DST], choice->mask, choice->type);
        if (!lay_out_by_tag(operand, &choice->tag, why))
            return false;
    }
    return true;
}

/* A step that magnifies the error so far by at most `slope`, and rounds terms of size `terms`. */
static expectation rounded(expectation x, double value, double slope, double terms) {
    return (expectation){value, x.tolerance * fabs(slope) + 2 * FLT_EPSILON * fabs(terms)};
}

/* None of the smooth activations is steeper than 1.13. */
static expectation approximated(expectation x, double value) {
    return (expectation){value, x.tolerance * 1.13 + 1e-5 * (1 + fabs(value))};
}

static double logistic(double x) { return 1 / (1 + exp(-x)); }

expectation expect_post_op(const post_op *op, expectation x, double operand) {
    const double root_two_over_pi = 0.7978845608028654;
    double v = x.value, alpha = op->alpha, beta = op->beta;
    switch (op->kind) {
    case POST_SUM: return rounded(x, v + alpha * operand, 1, fabs(v) + fabs(alpha * operand));
    case POST_RELU: return rounded(x, v < 0 ? v * alpha : v, fmax(1, fabs(alpha)), v * alpha);
    case POST_CLIP: return rounded(x, fmin(fmax(v, alpha), beta), 1, 0);
    case POST_LINEAR: return rounded(x, alpha * v + beta, alpha, fabs(alpha * v) + fabs(beta));
    case POST_LOGISTIC: return approximated(x, logistic(v));
    case POST_TANH: return approximated(x, tanh(v));
    case POST_SWISH: return approximated(x, v * logistic(v));
    case POST_GELU_ERF: return approximated(x, v * (1 + erf(v / sqrt(2))) / 2);
    case POST_GELU_TANH:
        return approximated(x, v * logistic(2 * root_two_over_pi * (v + 0.044715 * v * v * v)));
    case POST_ADD: return rounded(x, v + operand, 1, fabs(v) + fabs(operand));
    case POST_MUL: return rounded(x, v * operand, operand, v * operand);
    }
    return x;
}
