"""The host program of window.c."""

import numpy as np
import window as port

n, width = 4096, 512
samples = (np.arange(n) % 17 - 8).astype(np.float32)
result, window = np.empty(n, np.float32), np.empty(width, np.float32)

port.main_15(window, width)
for start in range(0, n, width):
    port.main_19(samples, window, width, start)
    port.main_25(window, width)
    port.main_31(result, window, width, start)
port.main_38(window)

print(*result[::131], sep="\n")
