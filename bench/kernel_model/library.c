/* The library whose kernels are modelled. Include here each header that kernels.txt draws on. */
#define DNN_IMPLEMENTATION
#include "dnn_gemm.h"
