/* A triad over many blocks, double buffered: one block is sent while another is worked on. */
#include <stdio.h>
#include <stdlib.h>

#define ALLOC alloc_if(1) free_if(0)
#define REUSE alloc_if(0) free_if(0)
#define FREE  alloc_if(0) free_if(1)

static void fill(double *a, double *b, int n, int block)
{
    for (int i = 0; i < n; i++) {
        a[i] = (i + block) % 7;
        b[i] = 0.5 * ((i + 3 * block) % 5);
    }
}

int main(void)
{
    int n = 100000, blocks = 6;
    double s = 1.75;
    double *a = malloc(n * sizeof(double)), *next_a = malloc(n * sizeof(double));
    double *b = malloc(n * sizeof(double)), *next_b = malloc(n * sizeof(double));
    double *c = malloc(n * sizeof(double));

    #pragma offload_transfer target(mic:0) nocopy(a, b, next_a, next_b, c : length(n) ALLOC)
    fill(a, b, n, 0);
    #pragma offload_transfer target(mic:0) in(a, b : length(n) REUSE) signal(a)

    for (int block = 0; block < blocks; block++) {
        #pragma offload target(mic:0) in(a, b, c : length(0) REUSE) wait(a) signal(c)
        #pragma omp parallel for
        for (int i = 0; i < n; i++)
            c[i] = a[i] + s * b[i];

        if (block + 1 < blocks) {
            fill(next_a, next_b, n, block + 1);
            #pragma offload_transfer target(mic:0) in(next_a, next_b : length(n) REUSE) \
                signal(next_a)
        }
        #pragma offload_transfer target(mic:0) out(c : length(n) REUSE) wait(c)

        double sum = 0;
        for (int i = 0; i < n; i++)
            sum += c[i] * (i % 3);
        printf("%.12g\n", sum);

        double *swap = a; a = next_a; next_a = swap;
        swap = b; b = next_b; next_b = swap;
    }

    #pragma offload_transfer target(mic:0) nocopy(a, b, next_a, next_b, c : FREE)
    return 0;
}
