#include <math.h>

#include "grid.h"

double relax(int n, const double *from, double *to)
{
    double most = 0;
    #pragma omp parallel for reduction(max : most)
    for (int i = 1; i < n - 1; i++)
        for (int j = 1; j < n - 1; j++) {
            int at = i * n + j;
            to[at] = (from[at - n] + from[at + n] + from[at - 1] + from[at + 1]) / 4;
            most = fmax(most, fabs(to[at] - from[at]));
        }
    return most;
}
