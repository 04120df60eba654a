# Written by `offload port` (checksum 396da3660062). Once edited, only --force replaces it.
"""The offload directives of triad.c, as functions.

The host program is yours to write. It makes these calls, listed in source order:

    main_25(a, next_a, b, next_b, c, n)
    main_27(a, b, n)
    main_30(a, b, c, n, s)
    main_37(next_a, next_b, n)
    main_40(c, n)
    main_51(a, next_a, b, next_b, c)
"""

from offload import ALLOC, FREE, REUSE, Var, c_function, offload, offload_transfer, offload_wait


def main_25(a, next_a, b, next_b, c, n):
    """triad.c:25: offload_transfer target(mic:0) nocopy(a, b, next_a, next_b, c : length(n)
        alloc_if(1) free_if(0))

    Takes double *a; double *next_a; double *b; double *next_b; double *c; int n.
    """
    offload_transfer(
        nocopy=[
            Var(a, ALLOC, length=n),
            Var(b, ALLOC, length=n),
            Var(next_a, ALLOC, length=n),
            Var(next_b, ALLOC, length=n),
            Var(c, ALLOC, length=n),
        ],
        target=0,
    )


def main_27(a, b, n):
    """triad.c:27: offload_transfer target(mic:0) in(a, b : length(n) alloc_if(0) free_if(0))
        signal(a)

    Takes double *a; double *b; int n.
    """
    return offload_transfer(
        in_=[Var(a, REUSE, length=n), Var(b, REUSE, length=n)], target=0, signal=a
    )


_main_30_kernel = c_function("""
void region(double *a, double *b, double *c, int n, double s)
{
    #pragma omp parallel for
    for (int i = 0; i < n; i++)
        c[i] = a[i] + s * b[i];
}
""")


@offload(in_="a, b, c : length(0) REUSE", target=0)
def _main_30(a, b, c, n, s):
    _main_30_kernel(a, b, c, n, s)


def main_30(a, b, c, n, s):
    """triad.c:30: offload target(mic:0) in(a, b, c : length(0) alloc_if(0) free_if(0)) wait(a)
        signal(c)

    Takes double *a; double *b; double *c; int n; double s.
    """
    offload_wait(a, target=0)
    return _main_30.options(signal=c)(a, b, c, n, s)


def main_37(next_a, next_b, n):
    """triad.c:37: offload_transfer target(mic:0) in(next_a, next_b : length(n) alloc_if(0)
        free_if(0)) signal(next_a)

    Takes double *next_a; double *next_b; int n.
    """
    return offload_transfer(
        in_=[Var(next_a, REUSE, length=n), Var(next_b, REUSE, length=n)], target=0, signal=next_a
    )


def main_40(c, n):
    """triad.c:40: offload_transfer target(mic:0) out(c : length(n) alloc_if(0) free_if(0)) wait(c)

    Takes double *c; int n.
    """
    offload_wait(c, target=0)
    offload_transfer(out=Var(c, REUSE, length=n), target=0)


def main_51(a, next_a, b, next_b, c):
    """triad.c:51: offload_transfer target(mic:0) nocopy(a, b, next_a, next_b, c : alloc_if(0)
        free_if(1))

    Takes double *a; double *next_a; double *b; double *next_b; double *c.
    """
    offload_transfer(
        nocopy=[
            Var(a, FREE, length=0),
            Var(b, FREE, length=0),
            Var(next_a, FREE, length=0),
            Var(next_b, FREE, length=0),
            Var(c, FREE, length=0),
        ],
        target=0,
    )
