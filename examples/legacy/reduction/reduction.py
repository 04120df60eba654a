# Written by `offload port` (checksum 3aaa5b342c04). Once edited, only --force replaces it.
"""The offload directives of reduction.c, as functions.

The host program is yours to write. It makes these calls, listed in source order:

    above, sum, peak = main_15(x, n, above, limit, sum, peak)
"""

from offload import c_function, offload

_main_15_kernel = c_function("""
#include <math.h>

void region(double *x, int n, int &above, double limit, double &sum, double &peak)
{
    int i;
    #pragma omp parallel for reduction(+ : sum, above) reduction(max : peak)
    for (i = 0; i < n; i++) {
        sum += x[i] * x[i];
        peak = fmax(peak, x[i]);
        if (x[i] > limit)
            above++;
    }
}
""")


@offload(in_="x : length(n)")
def main_15(x, n, above, limit, sum, peak):
    """reduction.c:15: offload target(mic) in(x : length(n))

    Takes double *x; int n; int above; double limit; double sum; double peak.
    Returns above, sum, peak.
    """
    return _main_15_kernel(x, n, above, limit, sum, peak)
