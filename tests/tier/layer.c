/* The vector layer under test, compiled once for each build. */
#define LAYER tier_layer
#include "tier/layer_instance.h"
