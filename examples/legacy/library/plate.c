/* The steady temperature of a square plate with one hot edge. The region calls into a library. */
#include <math.h>
#include <stdio.h>

#include "grid.h"

int main(void)
{
    int n = 33, sweeps = 0;
    double *u = _mm_malloc(n * n * sizeof *u, 64), *v = _mm_malloc(n * n * sizeof *v, 64);

    u[0:n * n] = 0;
    u[0:n] = 100;
    v[0:n * n] = u[0:n * n];

    #pragma offload target(mic) inout(u : length(n * n)) in(v : length(n * n))
    for (double change = 1; change > 1e-7; sweeps += 2) {
        relax(n, u, v);
        change = relax(n, v, u);
    }

    /* By symmetry, each of the four edges gives the middle a quarter of its temperature. */
    double middle = u[n * n / 2];
    int is_right = fabs(middle - 25) < 1e-3;
    printf("%s: the middle is at %.3f after %d sweeps\n", is_right ? "ok" : "wrong", middle, sweeps);
    _mm_free(u);
    _mm_free(v);
    return !is_right;
}
