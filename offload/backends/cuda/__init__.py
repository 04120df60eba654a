"""The CUDA backend, and the only importer of CuPy. `copies` and `engine` work without it."""
