/* --attr-post-ops: its syntax, and each step in f64 with a bound on the error of f32. */
#ifndef BENCH_POST_OPS_H
#define BENCH_POST_OPS_H

#include "tensor.h"

/* The operand of add or mul, before the shape of dst is known. */
typedef struct operand_choice {
    data_type type;
    size_t mask;
    layout_tag tag;
} operand_choice;

typedef struct post_op_chain {
    size_t count;
    post_op ops[MAX_POST_OPS];
    operand_choice operands[MAX_POST_OPS];
} post_op_chain;

/* An exact result, and how far from it a correct kernel may land. */
typedef struct expectation {
    double value, tolerance;
} expectation;

bool parse_post_ops(char *string, post_op_chain *chain, text *why);

/* Gives the chain and its operand tensors to a problem that has its dst. */
bool attach_post_ops(problem *p, const post_op_chain *chain, text *why);

/* `operand` is the other input of add or mul, or the old dst of a sum. */
expectation expect_post_op(const post_op *op, expectation x, double operand);

#endif
