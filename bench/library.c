/* The library, compiled apart so that no size in a benchmark is a constant to it. */
#define DNN_IMPLEMENTATION
#include "../ops/dnn_attention.h"
#include "../ops/dnn_conv_grad.h"
#include "../ops/dnn_quant.h"
#include "../ops/dnn_rnn.h"
