"""Stream a file that is larger than the device through a function, piece by piece."""

import os
import tempfile
from pathlib import Path

import numpy as np

from offload import offload, stats

os.environ["OFFLOAD_MEMORY_LIMIT"] = "16M"  # plays a small device; read at the first directive


@offload(in_="samples, gain", out="levels", split="samples, levels", reduce=np.maximum)
def calibrate(samples, gain, levels):
    levels[:] = np.sqrt(samples * gain)
    return levels.max()


rng = np.random.default_rng(0)
gain = rng.random(1024, dtype=np.float32)  # not split, so it goes whole, once

with tempfile.TemporaryDirectory() as folder:
    source, result = Path(folder, "samples.npy"), Path(folder, "levels.npy")
    np.save(source, rng.random((6000, 1024), dtype=np.float32))
    samples = np.load(source, mmap_mode="r")
    levels = np.lib.format.open_memmap(result, "w+", samples.dtype, samples.shape)

    peak = calibrate(samples, gain, levels)

    assert np.allclose(levels, np.sqrt(samples * gain))
    assert peak == levels.max()
    used = stats().peak_bytes_in_use
    assert used <= 16 << 20 < samples.nbytes
    print(f"ok: {samples.nbytes >> 20} MiB each way through {used >> 20} MiB of the device")
