#define DNN_IMPLEMENTATION
#include "ops/dnn_graph.h"
