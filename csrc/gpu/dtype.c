#include "gpu/dtype.h"

#define ROW(id, ...) {__VA_ARGS__},
const cm_dtype_info cm_dtypes[CM_DTYPE_COUNT] = {CM_DTYPES(ROW)};
