"""Decides which statements may become kernels, and on which conditions."""
