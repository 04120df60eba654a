"""Writes a schedule as C for the host, and as CUDA for its kernels."""
