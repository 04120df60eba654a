def make_kernels(objects): return {}
