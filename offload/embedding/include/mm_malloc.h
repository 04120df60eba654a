/* _mm_malloc is in offload_intel.h. Sources also rely on this header to include stdlib.h. */
#include <stdlib.h>
