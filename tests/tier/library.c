/* The library under test, compiled once for each tier. */
#define DNN_IMPLEMENTATION
#include "dnn_conv.h"
#include "dnn_gemm.h"
#include "ops/dnn_attention.h"
#include "ops/dnn_conv_grad.h"
#include "ops/dnn_quant.h"
#include "ops/dnn_rnn.h"
#include "ops/dnn_tile.h"

#ifndef PRODUCTS_ONLY
#include "ops/dnn_onnx.h" /* and with it the graph, and every operator on whole tensors */
#endif
