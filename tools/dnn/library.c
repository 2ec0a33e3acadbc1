/* The library itself, apart from the command, so that the latter sees only its public interface. */
#define DNN_IMPLEMENTATION
#include "ops/dnn_onnx.h"
