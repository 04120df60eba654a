"""Three places to call a C function, each with copies of the arrays in its own memory."""

from unittest import mock

import numpy as np

from offload import offload

RUNNING = "offload.compiler.frontends.c.running.gpu"
# The host's cost for one unit of work, under each rule for where a loop runs.
RULES = {"kernels": 1e12, "cost": None, "mixed": 40.0}


def is_array(value):
    return isinstance(value, np.ndarray) and value.ndim > 0


class Host:
    rules = ("cost",)

    def call(self, function, *arguments, rule="kernels"):
        """`rule` says where loops run. With "kernels", each one that can be a kernel is one."""
        if RULES[rule] is None:
            return self._call(function, arguments)
        with mock.patch(f"{RUNNING}.HOST_COST", RULES[rule]):
            return self._call(function, arguments)

    def _call(self, function, arguments):
        return function(*arguments)


class Gpu(Host):
    rules = tuple(RULES)

    def _call(self, function, arguments):
        return offload(lambda given: function(*given))(list(arguments))


class Lowered(Gpu):
    def __init__(self, gpu):
        self.gpu = gpu

    def inside_a_body(self):
        return mock.patch(f"{RUNNING}.current_gpu", lambda: self.gpu)

    def _call(self, function, arguments):
        arrays = {id(each): each for each in arguments if is_array(each)}
        copies = {key: self.gpu.asarray(each) for key, each in arrays.items()}
        with self.inside_a_body():
            result = function(*(copies.get(id(each), each) for each in arguments))
        for key, each in arrays.items():
            each[...] = copies[key]
        return tuple(map(fetch, result)) if isinstance(result, tuple) else fetch(result)


def fetch(value):
    return value.get()[()] if hasattr(value, "get") else value
