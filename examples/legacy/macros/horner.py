# Written by `offload port` (checksum 27d28698b137). Once edited, only --force replaces it.
"""The offload directives of horner.c, as functions.

The host program is yours to write. It makes these calls, listed in source order:

    main_16(x, n, card)
    main_19(weights, x, n, card)
    main_29(x, n, card)
"""

from offload import ALLOC, FREE, Var, c_function, offload, offload_transfer


def main_16(x, n, card):
    """horner.c:16: offload_transfer target(mic:card) in(x : length(n) alloc_if(1) free_if(0))

    Takes real *x; int n; int card.
    """
    offload_transfer(in_=Var(x, ALLOC, length=n), target=card)


_main_19_kernel = c_function("""
typedef double real;

void region(real *weights, real *x, int n)
{
    #pragma omp parallel for
    for (int i = 0; i < n; i++) {
        real y = 0;
        for (int k = 0; k <= 5; k++)
            y = y * x[i] + weights[k];
        x[i] = ((y) < (-0.5) ? (-0.5) : (y) > (0.75) ? (0.75) : (y));
    }
}
""")


@offload(in_=["x : length(0) REUSE", "weights"], target="card")
def main_19(weights, x, n, card):
    """horner.c:19: offload target(mic:card) in(x : length(0) alloc_if(0) free_if(0)) in(weights)

    Takes real weights[5 + 1]; real *x; int n; int card.
    """
    _main_19_kernel(weights, x, n)


def main_29(x, n, card):
    """horner.c:29: offload_transfer target(mic:card) out(x : length(n) alloc_if(0) free_if(1))

    Takes real *x; int n; int card.
    """
    offload_transfer(out=Var(x, FREE, length=n), target=card)
