"""The host program of heat.f90."""

import finished
import heat
import numpy as np

n = 40
u, change = np.zeros(n + 2), np.empty(n)
u[0] = 100

heat.heat_12(u)
for _ in range(50):
    total = finished.heat_15(u, change, n, rate=0.4)
heat.heat_25(u)

print(total, *u[:13], sep="\n")
