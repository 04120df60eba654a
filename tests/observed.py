"""Small bodies for the tests of checks, reports and traces."""

from offload import offload


@offload(in_="a", out="c")
def double(a, c):
    c[:] = 2 * a


@offload
def increment(u):
    u += 1
