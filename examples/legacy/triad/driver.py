"""The host program of triad.c."""

import numpy as np
import triad

n, blocks, s = 100_000, 6, 1.75
a, next_a, b, next_b, c = (np.empty(n) for _ in range(5))
index = np.arange(n)


def fill(a, b, block):
    a[:] = (index + block) % 7
    b[:] = 0.5 * ((index + 3 * block) % 5)


triad.main_25(a, next_a, b, next_b, c, n)
fill(a, b, 0)
triad.main_27(a, b, n)
for block in range(blocks):
    triad.main_30(a, b, c, n, s)
    if block + 1 < blocks:
        fill(next_a, next_b, block + 1)
        triad.main_37(next_a, next_b, n)
    triad.main_40(c, n)
    print(c @ (index % 3))
    a, next_a, b, next_b = next_a, a, next_b, b
triad.main_51(a, next_a, b, next_b, c)
