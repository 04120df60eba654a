"""Where everything is in a driver's state, which is an array of 64-bit words.

The state starts with a header and the inputs as the caller packs them. Then come the host's copy of
the frame, the host's own variables, the tensors, and a table of blocks of memory. A tensor is the
number of its block, an offset in bytes, its strides in elements, and its shape.
"""

from enum import IntEnum

from offload.compiler import algebra, costs
from offload.compiler.ir import (
    For,
    Statement,
    Symbol,
    Tensor,
    Term,
    tensors_in,
    variables_in,
)
from offload.compiler.schedule import HostLoop, Launch, Schedule

FRAME_HEADER = 6  # These words hold a fault, and the counters at which blocks meet.


class Word(IntEnum):
    """The header. The caller sets the last two at each call, just before the inputs."""

    RESUME = 0
    ARGUMENT = 1
    WANTED = 2
    STALE = 3  # It says whether a kernel has been launched since the frame was fetched.
    TICKS = 4
    CLOCK = 5
    DETAIL = 6
    OTHER_DETAIL = 7
    KERNEL_TABLE = 8
    LAUNCH = 9
    LAUNCH_TOGETHER = 10
    FILL = 11
    PROCESSORS = 12
    STREAM = 13
    MAY_WAIT = 14


class DriverRequest(IntEnum):
    """What a driver returns. The word `ARGUMENT` goes with it."""

    DONE = 0
    MISS = 1  # A guard has failed, and nothing has been done.
    ALLOCATE = 2
    CALL = 3
    FETCH = 4
    MOVE = 5
    RESTORE = 6
    PAUSE = 7
    FAULT = 8
    REFUSED = 9  # The GPU's driver gave an error.


FRAME = Tensor("frame", "u1", ())
# A number that a region hands back keeps the frame alive, so the blocks' results are apart from it.
PARTIALS = Tensor("partials", "u1", ())
SCRATCH = Tensor("scratch", "u1", ())


def packing_of(symbol: Symbol) -> str:
    """How the caller packs an input, in the letters of `struct`."""
    if isinstance(symbol, Tensor):
        return "q" * (1 + 2 * len(symbol.shape))
    return {"f": "d", "c": "dd", "u": "Q"}.get(symbol.dtype[0], "q")


class StateLayout:
    """The first word of each thing in the state."""

    def __init__(self, plan: Schedule) -> None:
        procedure = plan.procedure
        self.size = len(Word)
        self.given = {each: self._reserve(len(packing_of(each))) for each in procedure.inputs}
        symbols: set[Symbol] = {*procedure.given, *procedure.outputs}
        framed: set[Symbol] = set()
        for statement in plan.body:
            _gather(statement, symbols, framed)
        symbols -= {costs.PROCESSORS, costs.MAY_WAIT}
        framed |= symbols & plan.on_device

        self.frame = self._reserve(FRAME_HEADER)
        self.frame_words = {each: self._reserve(2) - self.frame for each in variables_in(framed)}
        self.frame_size = self.size - self.frame
        self.words: dict[Symbol, int] = {costs.PROCESSORS: Word.PROCESSORS.value}
        self.words[costs.MAY_WAIT] = Word.MAY_WAIT.value
        for each in variables_in(symbols):
            in_frame = each in plan.on_device
            self.words[each] = self.frame + self.frame_words[each] if in_frame else self._reserve(2)
        self.tensors = [*tensors_in(symbols), FRAME, PARTIALS, SCRATCH]
        for tensor in self.tensors:
            self.words[tensor] = self._reserve(2 + 2 * len(tensor.shape))

        # Block 0 stands for none, and each input tensor has one of the next.
        self.input_tensors = [each for each in procedure.inputs if isinstance(each, Tensor)]
        self.first_temporary = 1 + len(self.input_tensors)
        self.blocks = 1 + len(self.tensors)
        self.bases = self._reserve(self.blocks)
        self.capacities = self._reserve(self.blocks)

    def _reserve(self, words: int) -> int:
        self.size += words
        return self.size - words


def limit_of(loop: For) -> Term:
    """The variable in which the driver keeps the count of a loop that it runs itself."""
    return algebra.variable(f"{loop.variable.data}_limit", loop.count.dtype)


def _gather(statement: Statement, symbols: set[Symbol], framed: set[Symbol]) -> None:
    """Finds what the driver must keep, and the variables that kernels hand back."""
    if isinstance(statement, Launch | HostLoop):
        symbols |= statement.mentions & statement.shared
        if isinstance(statement, Launch):
            framed |= statement.writes & statement.shared
        return
    symbols.update(statement.own_reads(), statement.own_writes())
    symbols.update(*(each.variables | each.tensors for each in statement.terms()))
    if isinstance(statement, For):
        symbols.add(limit_of(statement))
    for body in statement.bodies():
        for inner in body:
            _gather(inner, symbols, framed)
