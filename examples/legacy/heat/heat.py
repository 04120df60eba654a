# Written by `offload port` (checksum 755f13950ca4). Once edited, only --force replaces it.
"""The offload directives of heat.f90, as functions.

The host program is yours to write. It makes these calls, listed in source order:

    heat_12(u)
    total = heat_15(u, change, n, rate)  # not ported
    heat_25(u)
"""

from offload import ALLOC, FREE, Var, offload, offload_transfer


def heat_12(u):
    """heat.f90:12: OFFLOAD_TRANSFER TARGET(MIC:0) IN(u : ALLOC_IF(.TRUE.) FREE_IF(.FALSE.))

    Takes real(kind=8) u(0:n+1).
    """
    offload_transfer(in_=Var(u, ALLOC), target=0)


@offload(nocopy=["u : length(0) REUSE", "change : ALLOC FREE"], target=0)
def heat_15(u, change, n, rate):
    """heat.f90:15: OFFLOAD BEGIN TARGET(MIC:0) NOCOPY(u, change) IN(rate) OUT(total)

    Takes real(kind=8) u(0:n+1); real(kind=8) change(n); integer n; real(kind=8) rate.
    Returns total.
    """
    # The original:
    #   !DIR$ OFFLOAD BEGIN TARGET(MIC:0) NOCOPY(u, change) &
    #   !DIR$   IN(rate) OUT(total)
    #   do i = 1, n
    #     change(i) = rate * (u(i-1) - 2 * u(i) + u(i+1))
    #   end do
    #   u(1:n) = u(1:n) + change
    #   total = sum(u(1:n))
    #   !DIR$ END OFFLOAD
    raise NotImplementedError("heat.f90:15 is not ported (Fortran body): Fortran is not translated")


def heat_25(u):
    """heat.f90:25: OFFLOAD_TRANSFER TARGET(MIC:0) OUT(u(1:n) : ALLOC_IF(.FALSE.) FREE_IF(.TRUE.))

    Takes real(kind=8) u(0:n+1).
    """
    offload_transfer(out=Var(u[1:41], FREE), target=0)
