"""Generates the code that runs a source on a GPU."""

import ctypes
import itertools
import re
import warnings
from functools import cached_property

from offload.backends.target import KernelTarget
from offload.compiler.frontends.c.analysis.program import GLOBAL, INDIRECTION, LOOP
from offload.compiler.frontends.c.emit import driver, kernels
from offload.compiler.frontends.c.emit.headers import MARGIN
from offload.compiler.frontends.c.planning.plan import KernelPlan
from offload.compiler.frontends.c.reading.types import size_of
from offload.compiler.frontends.c.review import deep_recursion
from offload.compiler.frontends.c.running import building
from offload.compiler.frontends.c.running.gpu import GpuCode, GpuModule


class GpuBuild:
    """The host's driver and the CUDA source of one program. Only `load` needs a device."""

    def __init__(self, plan: KernelPlan) -> None:
        self.plan, self._notes = plan, plan.notes
        self._modules: dict[KernelTarget, GpuModule] = {}

    @cached_property
    def code(self) -> GpuCode:
        """This builds the driver, since only the host's compiler knows the kernels' types."""
        program = self.plan.program
        with deep_recursion():
            text = driver.driver_source(self.plan)
        signature = building.load(text, program.source).ofl_instance
        signature.restype = ctypes.c_char_p
        signatures = itertools.takewhile(bool, map(signature, itertools.count()))
        instances = [re.sub(r".*?Kernel = (.*)\]", r"\1", each.decode()) for each in signatures]
        with deep_recursion():
            cuda = kernels.cuda_source(self.plan, instances)
        return GpuCode(
            source=program.source,
            driver=text,
            cuda=cuda,
            kernels=[*kernels.HELPERS, *(f"ofl_kernel_{n}" for n in range(len(instances)))],
            parameter_sizes=[size_of(each.type) or 0 for each in program.entry.parameters],
            global_count=len(program.globals),
            keeps_pointers=program.keeps_pointers,
            margin=MARGIN,
        )

    def load(self, target: KernelTarget) -> GpuModule:
        """The build on one GPU. Call it inside a body."""
        if target not in self._modules:
            self.warn()
            self._modules.setdefault(target, GpuModule(self.code, target))
        return self._modules[target]

    def warn(self) -> None:
        """Gives each of the plan's notes as a warning, once."""
        notes, self._notes = self._notes, []
        for note in notes:
            name = self.plan.program.entry.name
            warnings.warn(f"In the C source of {name}(), {note}.", RuntimeWarning, stacklevel=5)

    @cached_property
    def is_quicker_on_copies(self) -> bool:
        """Whether the host build should run in the driver's place, on copies of the arrays.

        The driver translates each address in a loop that follows pointers kept in memory. That is
        needless if nothing runs on the GPU, and if no pointer and no global outlives the call.
        """
        plan, program = self.plan, self.plan.program
        features = program.features(program.entry.node)
        needs_device = plan.parallel_kernels or plan.uses_blas or program.keeps_pointers
        return {LOOP, INDIRECTION} <= features and not (needs_device or GLOBAL in features)
