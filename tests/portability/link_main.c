/* Hands one context to each copy of caller.c. */
#include "dnn.h"

bool from_c(const dnn_ctx *ctx), from_cxx(const dnn_ctx *ctx), from_private(const dnn_ctx *ctx);

int main(void) {
    dnn_ctx ctx = {.threads = 2};
    bool right =
        dnn_ctx_init(&ctx) == DNN_OK && from_c(&ctx) && from_cxx(&ctx) && from_private(&ctx);
    dnn_ctx_destroy(&ctx);
    return right ? 0 : 1;
}
