/* Intel's math library. What it had beyond the standard is in offload_imf.h. */
#include <math.h>
