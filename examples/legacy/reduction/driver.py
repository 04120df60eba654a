"""The host program of reduction.c."""

import numpy as np
import reduction

index = np.arange(200_000)
x = np.sin(0.001 * index) * (index % 11) / 10
above, total, peak = reduction.main_15(x, n=x.size, above=0, limit=0.25, sum=0.0, peak=-1.0)
print(total, peak, above)
