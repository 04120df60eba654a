"""Builds the C parts. Without a compiler the install goes on, and the package is slower."""

from glob import glob

from setuptools import Extension, setup

# Each of these is one file, and stands in front of Python code that does the same more slowly.
ACCELERATORS = (
    "offload._fingerprint",
    "offload.backends.cuda._stream",
    "offload.backends.cuda.arrays._dispatch",
    "offload.runtime.directives._replay",
)

setup(
    ext_modules=[
        Extension(
            "offload.backends.cuda._engine",
            sources=sorted(glob("offload/backends/cuda/native/*.c")),
            depends=sorted(glob("offload/backends/cuda/native/*.h")),
            extra_compile_args=["-std=gnu11", "-O3", "-pthread"],
            extra_link_args=["-pthread"],
            optional=True,
        ),
        *(Extension(name, [f"{name.replace('.', '/')}.c"], optional=True) for name in ACCELERATORS),
    ]
)
