class KernelArguments: pass
class KernelRegion: pass
class RegionKernels: pass
def load_kernels(*a): return {}
