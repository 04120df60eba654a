"""A solver written as a class. Its method runs on the device, and swaps its arrays as usual."""

import numpy as np

from offload import offload, resident


class Wave:
    """The 2-D wave equation on a membrane with fixed edges."""

    def __init__(self, previous, u, courant):
        self.previous, self.u, self.courant = previous, u, courant

    def laplacian(self):
        u = self.u
        return u[:-2, 1:-1] + u[2:, 1:-1] + u[1:-1, :-2] + u[1:-1, 2:] - 4 * u[1:-1, 1:-1]

    @offload
    def step(self):
        inner = np.s_[1:-1, 1:-1]
        self.previous[inner] = (
            2 * self.u[inner] - self.previous[inner] + self.courant**2 * self.laplacian()
        )
        self.previous, self.u = self.u, self.previous

    def run(self, steps):
        with resident(inout=[self.previous, self.u]):
            for _ in range(steps):
                self.step()


# A standing wave, for which the scheme has an exact solution.
n, courant, steps = 65, 0.5, 101
k = 3 * np.pi / (n - 1)
mode = np.outer(np.sin(k * np.arange(n)), np.sin(k * np.arange(n)))
omega = np.arccos(1 - 4 * courant**2 * np.sin(k / 2) ** 2)

wave = Wave(np.cos(omega) * mode, mode.copy(), courant)
wave.run(steps)

np.testing.assert_allclose(wave.u, np.cos(omega * steps) * mode, atol=1e-10)
print(f"ok: {steps} steps")
