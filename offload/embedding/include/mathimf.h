/* Intel's math library had the standard functions, and more that are not here. */
#include <math.h>
