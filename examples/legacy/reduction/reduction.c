/* The sum, the largest value and the count above a limit, in one pass. */
#include <math.h>
#include <stdio.h>
#include <stdlib.h>

int main(void)
{
    int i, n = 200000, above = 0;
    double limit = 0.25, sum = 0, peak = -1;
    double *x = malloc(n * sizeof(double));

    for (i = 0; i < n; i++)
        x[i] = sin(0.001 * i) * (i % 11) / 10;

    #pragma offload target(mic) in(x : length(n))
    #pragma omp parallel for reduction(+ : sum, above) reduction(max : peak)
    for (i = 0; i < n; i++) {
        sum += x[i] * x[i];
        peak = fmax(peak, x[i]);
        if (x[i] > limit)
            above++;
    }

    printf("%.12g %.12g %d\n", sum, peak, above);
    free(x);
    return 0;
}
