"""The host program of nbody.c. An array of structs is a structured array."""

import nbody
import numpy as np

Body = np.dtype([(name, "f8") for name in ("x", "y", "z", "vx", "vy", "vz", "mass")], align=True)

n = 300
index = np.arange(n)
bodies = np.zeros(n, Body)
bodies["x"], bodies["y"], bodies["z"] = np.cos(index), np.sin(2 * index), index / n
bodies["mass"] = 1 + index % 3

for _ in range(5):
    nbody.main_22(bodies, n, dt=0.001)

for body in bodies[::37]:
    print(body["x"], body["vz"])
