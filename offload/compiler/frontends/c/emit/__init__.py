"""Writes the host build, the GPU's driver and its kernels. The headers here start each one."""
