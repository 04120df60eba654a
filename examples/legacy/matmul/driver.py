"""The host program of matmul.cpp."""

import matmul
import numpy as np


def run(instance, dtype, rows, inner, columns):
    a = (np.arange(rows * inner) % 9 - 4).astype(dtype)
    b = (np.arange(inner * columns) % 13 / 4).astype(dtype)
    c = np.empty(rows * columns, dtype)
    matmul.multiply_10(a, b, c, rows, inner, columns, instance)
    print(*c[::101], sep="\n")


run("float", np.float32, 40, 31, 50)
run("double", np.float64, 70, 64, 33)
