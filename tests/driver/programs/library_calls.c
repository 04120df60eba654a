// Regions that call clocks and BLAS's Fortran interface. Each must have kernels.
#include <sys/time.h>
#include <time.h>

#include "cases.h"

#pragma offload_attribute(push, target(mic))
#include <mkl.h>

static double now(void) {
    struct timeval time;
    gettimeofday(&time, NULL);
    return time.tv_sec + 1e-6 * time.tv_usec;
}

static void product(const char *transposed, int *n, double *a, double *c) {
    double one = 1, zero = 0;
    char plain[] = "n";
    DGEMM(plain, transposed, n, n, n, &one, a, n, a, n, &zero, c, n);
}
#pragma offload_attribute(pop)

CASE(clocks_are_the_hosts) {
    int n = 1 << 16;
    double *x = ramp(n), before = now(), early = dsecnd(), inside, middle;
    struct timespec first, seen, last;
    struct timeval unseen;
    struct timezone zone;
    clock_gettime(CLOCK_MONOTONIC, &first);
    #pragma offload target(mic) inout(x : length(n))
    {
        inside = now();
        #pragma omp parallel for
        for (int i = 0; i < n; i++) x[i] += 1;
        clock_gettime(CLOCK_MONOTONIC, &seen);
        gettimeofday(&unseen, &zone);
        middle = dsecnd();
    }
    clock_gettime(CLOCK_MONOTONIC, &last);
    CHECK(x[n - 1] == n && before <= inside && inside <= now() && early <= middle && middle <= dsecnd());
    CHECK(first.tv_sec <= seen.tv_sec && seen.tv_sec <= last.tv_sec && seen.tv_nsec < 1000000000);
    CHECK(inside <= unseen.tv_sec + 1e-6 * unseen.tv_usec && unseen.tv_sec <= now());
}

CASE(blas_takes_its_arguments_by_address) {
    int n = 2, step = 1, sizes[] = {4};
    double *a = ramp(4), b[4], c[4], y[2] = {1, 1}, half = 0.5, zero = 0, dot;
    char transposed = 'T';
    #pragma offload target(mic) in(a : length(4)) out(b, c)
    {
        double *copy = (double *)mkl_malloc(4 * sizeof *copy, 64);
        dcopy(sizes, a, &step, copy, &step);
        dgemm("No transpose", "N", &n, &n, &n, &half, a, &n, copy, &n, &zero, b, &n);
        product(&transposed, &n, a, c);
        dgemv("t", &n, &n, &half, a, &n, a + 2, &step, &half, y, &step);
        dscal(&n, &half, copy, &n);
        daxpy(&sizes[0], &half, a, &step, copy, &step);
        dot = ddot(sizes, a, &step, copy, &step);
        mkl_free(copy);
    }
    CHECK(b[0] == 1 && b[1] == 1.5 && b[2] == 3 && b[3] == 5.5);
    CHECK(c[0] == 4 && c[1] == 6 && c[2] == 6 && c[3] == 10);
    CHECK(y[0] == 2 && y[1] == 7 && dot == 19);
}

int main(int argc, char **argv) {
    RUN(clocks_are_the_hosts);
    RUN(blas_takes_its_arguments_by_address);
}
