/* The reference for every other vector layer. */
#ifndef DNN_NO_SIMD
#define DNN_NO_SIMD
#endif
#define LAYER portable_layer
#include "tier/layer_instance.h"
