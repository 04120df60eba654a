"""Builds the C parts. Without a compiler the install goes on, and the package is slower."""

from glob import glob

from setuptools import Extension, setup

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
        Extension("offload._fingerprint", sources=["offload/_fingerprint.c"], optional=True),
        Extension(
            "offload.backends.cuda.arrays._dispatch",
            sources=["offload/backends/cuda/arrays/_dispatch.c"],
            optional=True,
        ),
    ]
)
