/* Heat flow on a plate. The time loop runs on the card, and swaps two grids. */
#include <stdio.h>
#include <stdlib.h>

#define AT(grid, y, x) grid[(y) * nx + (x)]

int main(void)
{
    int nx = 130, ny = 96, steps = 25;
    double *u = calloc(nx * ny, sizeof(double)), *v = calloc(nx * ny, sizeof(double));

    for (int x = 0; x < nx; x++)
        AT(u, 0, x) = AT(v, 0, x) = 100 + x;

    #pragma offload_transfer target(mic:0) in(u, v : length(nx * ny) alloc_if(1) free_if(0))

    #pragma offload target(mic:0) nocopy(u, v)
    {
        double *from = u, *to = v;
        for (int step = 0; step < steps; step++) {
            #pragma omp parallel for
            for (int y = 1; y < ny - 1; y++)
                for (int x = 1; x < nx - 1; x++)
                    AT(to, y, x) = 0.25 * (AT(from, y - 1, x) + AT(from, y + 1, x) +
                                           AT(from, y, x - 1) + AT(from, y, x + 1));
            double *swap = from;
            from = to;
            to = swap;
        }
    }

    #pragma offload_transfer target(mic:0) out(u, v : length(nx * ny) alloc_if(0) free_if(1))

    double *last = steps % 2 ? v : u;
    for (int y = 0; y < 12; y++)
        printf("%.12g %.12g\n", AT(last, y, 1), AT(last, y, nx / 2));
    return 0;
}
