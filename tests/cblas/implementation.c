/* The library under the sanitizers, and under lint. */
#define DNN_STATIC
#define DNN__CBLAS_API extern
#include "ops/dnn_cblas.h"
