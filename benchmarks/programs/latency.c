/* Prints the median microseconds of warm directives on resident data, and the start-up's seconds. */
#include <omp.h>
#include <stdio.h>
#include <stdlib.h>

#define CALLS 2000
#define REUSE alloc_if(0) free_if(0)

static double seconds[CALLS];

static int by_value(const void *a, const void *b) {
    return (*(const double *)a > *(const double *)b) - (*(const double *)a < *(const double *)b);
}

static void report(const char *name) {
    qsort(seconds, CALLS, sizeof *seconds, by_value);
    printf("%s %.1f\n", name, 1e6 * seconds[CALLS / 2]);
}

int main(void) {
    int n = 1024;
    double *x = calloc(n, sizeof *x), start = omp_get_wtime();
    #pragma offload_transfer target(mic:0) in(x : length(n) free_if(0))
    printf("start-up %.3f\n", omp_get_wtime() - start);

    for (int call = 0; call < CALLS; call++) {
        start = omp_get_wtime();
        #pragma offload_transfer target(mic:0) in(x : length(n) REUSE)
        seconds[call] = omp_get_wtime() - start;
    }
    report("transfer");

    for (int call = 0; call < CALLS; call++) {
        start = omp_get_wtime();
        #pragma offload target(mic:0) in(x : length(0) REUSE)
        #pragma omp parallel for
        for (int i = 0; i < n; i++) x[i] += 1;
        seconds[call] = omp_get_wtime() - start;
    }
    report("kernel");

    for (int call = 0; call < CALLS; call++) {
        start = omp_get_wtime();
        #pragma offload target(mic:0) nocopy(x)
        x[0] += 1;
        seconds[call] = omp_get_wtime() - start;
    }
    report("cpu-region");

    #pragma offload_transfer target(mic:0) out(x : length(n) alloc_if(0))
    return x[0] != 2 * CALLS || x[1] != CALLS;
}
