"""The host program of horner.c."""

import horner
import numpy as np

n, card = 5000, 0
weights = np.array([0.1, -0.3, 0.2, 0.5, 0.9, 0.05])
x = 2.0 * np.arange(n) / n - 1

horner.main_16(x, n, card)
for _ in range(3):
    horner.main_19(weights, x, n, card)
horner.main_29(x, n, card)

print(*x[::250], sep="\n")
