# Written by `offload port` (checksum 4ac206f4bf55). Once edited, only --force replaces it.
"""The offload directives of stencil.c, as functions.

The host program is yours to write. It makes these calls, listed in source order:

    main_15(u, v, nx, ny)
    main_17(u, v, nx, ny, steps)
    main_32(u, v, nx, ny)
"""

from offload import ALLOC, FREE, Var, c_function, offload, offload_transfer


def main_15(u, v, nx, ny):
    """stencil.c:15: offload_transfer target(mic:0) in(u, v : length(nx * ny) alloc_if(1)
        free_if(0))

    Takes double *u; double *v; int nx; int ny.
    """
    offload_transfer(in_=[Var(u, ALLOC, length=nx * ny), Var(v, ALLOC, length=nx * ny)], target=0)


_main_17_kernel = c_function("""
void region(double *u, double *v, int nx, int ny, int steps)
{
    double *from = u, *to = v;
    for (int step = 0; step < steps; step++) {
        #pragma omp parallel for
        for (int y = 1; y < ny - 1; y++)
            for (int x = 1; x < nx - 1; x++)
                to[(y) * nx + (x)] = 0.25 * (from[(y - 1) * nx + (x)] + from[(y + 1) * nx + (x)] +
                                       from[(y) * nx + (x - 1)] + from[(y) * nx + (x + 1)]);
        double *swap = from;
        from = to;
        to = swap;
    }
}
""")


@offload(nocopy="u, v : length(0) REUSE", target=0)
def main_17(u, v, nx, ny, steps):
    """stencil.c:17: offload target(mic:0) nocopy(u, v)

    Takes double *u; double *v; int nx; int ny; int steps.
    """
    _main_17_kernel(u, v, nx, ny, steps)


def main_32(u, v, nx, ny):
    """stencil.c:32: offload_transfer target(mic:0) out(u, v : length(nx * ny) alloc_if(0)
        free_if(1))

    Takes double *u; double *v; int nx; int ny.
    """
    offload_transfer(out=[Var(u, FREE, length=nx * ny), Var(v, FREE, length=nx * ny)], target=0)
