"""The host program of stencil.c."""

import numpy as np
import stencil

nx, ny, steps = 130, 96, 25
u, v = np.zeros((ny, nx)), np.zeros((ny, nx))
u[0] = v[0] = 100 + np.arange(nx)

stencil.main_15(u, v, nx, ny)
stencil.main_17(u, v, nx, ny, steps)
stencil.main_32(u, v, nx, ny)

for row in (v if steps % 2 else u)[:12]:
    print(row[1], row[nx // 2])
