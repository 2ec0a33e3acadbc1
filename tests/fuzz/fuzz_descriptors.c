/* Any descriptor of any operator. One that is small enough runs, on two contexts. */
#include "operators.h"

static void try_an_operator(void) {
    static void (*const trials[])(void) = {try_gemm,
                                           try_gemm_batch,
                                           try_gemm_reduce,
                                           try_gemm_tiny,
                                           try_gemm_packed,
                                           try_gemm_grad,
                                           try_qgemm,
                                           try_multipliers,
                                           try_conv,
                                           try_conv_packed,
                                           try_conv_grad,
                                           try_fold_batch_norm,
                                           try_rnn,
                                           try_rnn_packed,
                                           try_rnn_grad,
                                           try_attention,
                                           try_attention_grad,
                                           try_rotary,
                                           try_eltwise,
                                           try_binary,
                                           try_binary_s8,
                                           try_select,
                                           try_sum,
                                           try_softmax,
                                           try_reduce,
                                           try_argmax,
                                           try_norm,
                                           try_lrn,
                                           try_reorder,
                                           try_concat,
                                           try_shuffle,
                                           try_pool,
                                           try_resample};
    TAKE_ITEM(trials)();
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    run_trial_twice(data, size, try_an_operator);
    return 0;
}
