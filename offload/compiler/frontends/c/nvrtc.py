"""Compiles CUDA source with no GPU, to learn whether it would compile on one."""

import importlib
import shutil
import subprocess
import tempfile
from pathlib import Path

from offload.compiler.frontends.c.compiler import compile_error
from offload.compiler.frontends.c.running.gpu import OPTIONS
from offload.errors import OffloadError


def compile_to_ptx(cuda: str, source: str) -> str:
    """The PTX for `cuda`, which was made from `source`. Uses NVRTC, or failing that nvcc."""
    try:
        nvrtc = importlib.import_module("cuda.bindings.nvrtc")
        _, program = nvrtc.nvrtcCreateProgram(cuda.encode(), b"kernels.cu", 0, [], [])
    except (ImportError, RuntimeError):
        return _with_nvcc(cuda, source)
    try:
        options = [option.encode() for option in OPTIONS]
        (failed,) = nvrtc.nvrtcCompileProgram(program, len(options), options)
        what = "ProgramLog" if failed else "PTX"
        output = bytearray(getattr(nvrtc, f"nvrtcGet{what}Size")(program)[1])
        getattr(nvrtc, f"nvrtcGet{what}")(program, output)
    finally:
        nvrtc.nvrtcDestroyProgram(program)
    text = output.decode(errors="replace").rstrip("\0")
    if failed:
        raise compile_error("NVRTC", text, source)
    return text


def _with_nvcc(cuda: str, source: str) -> str:
    if not shutil.which("nvcc"):
        raise OffloadError(
            "Compiling for a GPU without one needs nvcc, or NVRTC: "
            "pip install cuda-bindings nvidia-cuda-nvrtc"
        )
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "kernels.cu").write_text(cuda, encoding="utf-8")
        command = ["nvcc", *OPTIONS, "-ptx", "kernels.cu"]
        done = subprocess.run(command, cwd=folder, capture_output=True, text=True)
        if done.returncode:
            raise compile_error("nvcc", done.stderr, source)
        return Path(folder, "kernels.ptx").read_text(encoding="utf-8")
