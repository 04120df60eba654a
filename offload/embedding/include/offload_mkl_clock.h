/* MKL's clock has no fixed origin. OpenMP's is the same on the host and in every kind of region. */
#include <omp.h>
#define dsecnd omp_get_wtime
