"""The one function of heat.py that `offload port` leaves to you, with its body in NumPy.

You would edit heat.py itself. This is a copy, so that both states can be seen.
"""

from offload import offload


@offload(nocopy=["u : length(0) REUSE", "change : ALLOC FREE"], target=0)
def heat_15(u, change, n, rate):
    """heat.f90:15. `u` counts from 0 in Fortran too, so u(1:n) is u[1 : n + 1]."""
    change[:] = rate * (u[:n] - 2 * u[1 : n + 1] + u[2:])
    u[1 : n + 1] += change
    return u[1 : n + 1].sum()
