"""Writes a `Launch` as a CUDA kernel."""

from dataclasses import dataclass

from offload.compiler import algebra, teams
from offload.compiler.emit.printer import (
    Printer,
    arithmetic_for,
    dense_strides,
    header,
    literal,
    operation,
    strided_axes,
)
from offload.compiler.fuse import nest_of
from offload.compiler.ir import (
    Alias,
    Allocate,
    Assign,
    Body,
    For,
    Forever,
    If,
    Leave,
    Overlaps,
    Require,
    Statement,
    Store,
    Symbol,
    Tensor,
    Term,
    name_of,
    tensors_in,
    variables_in,
    walk,
)
from offload.compiler.schedule import Launch

MOST_PARTIALS = 2048  # A kernel that reduces has at most this many blocks.
_IDEMPOTENT = ("maximum", "minimum", "larger", "smaller")


@dataclass(frozen=True)
class Interface:
    """What a kernel takes: the frame, partial results, scratch, the team's size, and then these."""

    tensors: list[Tensor]
    by_value: list[Term]
    from_frame: list[Term]
    to_frame: list[Term]


def interface_of(launch: Launch, on_device: frozenset[Term]) -> Interface:
    """What a kernel shares with other code."""
    sizes = frozenset().union(*(nbytes.variables for _, nbytes in launch.temporaries))
    shared = (launch.mentions & launch.shared) | sizes
    variables = variables_in(shared)
    return Interface(
        tensors_in(shared),
        [each for each in variables if each not in on_device],
        [each for each in variables if each in on_device],
        [each for each in variables if each in launch.writes],
    )


def module_source(kernels: list[str]) -> str:
    """The CUDA source that holds some kernels."""
    code = "\n".join(kernels)
    return "#define OF_KERNELS\n" + arithmetic_for(code) + header("teams.cuh") + code


class KernelPrinter(Printer):
    """Writes one kernel, and puts a barrier wherever a team's members could race."""

    def __init__(self, launch: Launch, overlaps: Overlaps, may_fault: bool) -> None:
        super().__init__()
        self._launch = launch
        self._overlaps = overlaps
        self._may_fault = may_fault
        # This is the name of the team that runs the present statement, if there is one.
        self._team = ""
        stores = (each.tensor for each in walk(launch.body) if isinstance(each, Store))
        self._changing = overlaps.widen(stores)
        # What the team has read and written since its last barrier.
        self._read: set[Symbol] = set()
        self._written: set[Symbol] = set()

    def source(self, name: str, interface: Interface, frame_words: dict[Term, int]) -> str:
        """The kernel's text."""
        launch = self._launch
        loop = launch.body[launch.position]
        self._declare(interface, frame_words)
        results = [
            f"*({v.dtype} *)(frame + {frame_words[v]}) = {v.data};" for v in interface.to_frame
        ]
        if launch.form == "parallel" and isinstance(loop, For):
            has_teams = bool(teams.shared_loops(nest_of(loop)[-1].body))
            threads, has_barriers = 512 if has_teams else 256, has_teams or bool(loop.reductions)
            self._parallel(loop, has_teams, results)
        elif launch.form == "ordered":
            threads, has_barriers = 1024, True
            self._ordered(results)
        else:
            threads, has_barriers = 1, False
            self.body(launch.body)
            self.write(*results)
        parameters = ["u8 *frame", "c16 *partials", "char *scratch", "i8 team_size"]
        for tensor in interface.tensors:
            is_alone = len(self._overlaps.of(tensor) & launch.mentions) == 1 and not has_barriers
            is_constant = tensor not in self._changing
            qualifier = "__restrict__ " if is_constant or is_alone else ""
            parameters.append(f"{'const ' * is_constant}{tensor.dtype} *{qualifier}{tensor.name}")
            parameters += [f"i8 {self.stride(tensor, axis)}" for axis in strided_axes(tensor)]
        parameters += [f"{each.dtype} {each.data}" for each in interface.by_value]
        head = f'extern "C" __global__ void __launch_bounds__({threads}) {name}'
        return "\n".join([f"{head}({', '.join(parameters)}) {{", *self.lines, "}"])

    def _declare(self, interface: Interface, frame_words: dict[Term, int]) -> None:
        launch = self._launch
        for each in interface.from_frame:
            self.write(
                f"{each.dtype} {each.data} = *({each.dtype} *)(frame + {frame_words[each]});"
            )
        assigned = {each.target for each in walk(launch.body) if isinstance(each, Assign)}
        self.write(*(f"{v.dtype} {v.data} = {{}};" for v in variables_in(assigned - launch.shared)))
        for tensor in tensors_in(launch.mentions - launch.shared):
            self.write(f"{tensor.dtype} *{tensor.name} = 0;")
            self.write(*(f"i8 {self.stride(tensor, axis)} = 0;" for axis in strided_axes(tensor)))
        self.write("const i8 thread = (i8)blockIdx.x * blockDim.x + threadIdx.x;")
        self.write("const i8 threads = (i8)gridDim.x * blockDim.x;")

    def _place_temporaries(self, team_number: str) -> None:
        offset = algebra.ZERO
        offsets = []
        for _, nbytes in self._launch.temporaries:
            offsets.append(offset)
            offset = algebra.add(offset, nbytes)
        *starts, whole = self.values([*offsets, offset])
        for (tensor, _), start in zip(self._launch.temporaries, starts, strict=True):
            at = f"scratch + {team_number} * {whole} + {start}"
            self.write(f"{tensor.name} = ({tensor.dtype} *)({at});")

    def _parallel(self, loop: For, has_teams: bool, results: list[str]) -> None:
        launch = self._launch
        self.body(launch.body[: launch.position])
        size = "team_size" if has_teams else ""
        # The size of a team is a power of two, so a shift divides by it.
        self.write(f"const int shift = {'__ffs((int)team_size) - 1' if has_teams else 0};")
        self._place_temporaries("(thread >> shift)")
        saved = self._begin_reductions(loop)
        self._divide(loop, "thread >> shift", "threads >> shift", size, "thread")
        for number, (variable, op) in enumerate(loop.reductions):
            at = f"partials + {number * MOST_PARTIALS}"
            self.write(f"of_post({at}, {variable.data}, {_combiner(op, variable.dtype)});")
        if loop.reductions:
            self.write("if (!of_is_last_block(frame)) return;")
        for number, (variable, op) in enumerate(loop.reductions):
            total = (
                f"of_gather(partials + {number * MOST_PARTIALS}, {_combiner(op, variable.dtype)})"
            )
            self._end_reduction(variable, op, saved, total)
        with self.braces(f"if ({'threadIdx.x' if loop.reductions else 'thread'} == 0)"):
            self.body(launch.body[launch.position + 1 :])
            self.write(*results)

    def _ordered(self, results: list[str]) -> None:
        self.write("const Team grid = {(int)thread, (int)threads};")
        self.write("Meeting meeting = {frame, partials, 0, 0};")
        self._place_temporaries("0")
        self._team = "grid"
        self.body(self._launch.body)
        with self.braces("if (of_is_last_block(frame) && threadIdx.x == 0)"):
            self.write(*results)

    def _begin_reductions(self, loop: For) -> dict[Term, str]:
        """An extreme starts from its present value. Any other is joined with that at the end."""
        saved = {}
        for variable, op in loop.reductions:
            if op not in _IDEMPOTENT:
                saved[variable] = self.fresh("before")
                start = algebra.identity(op, variable.dtype)
                self.write(f"const {variable.dtype} {saved[variable]} = {variable.data};")
                self.write(f"{variable.data} = {literal(start.data, start.dtype)};")
        return saved

    def _end_reduction(self, variable: Term, op: str, saved: dict[Term, str], total: str) -> None:
        before = saved.get(variable, variable.data)
        self.write(f"{variable.data} = {operation(op, variable.dtype, [before, total])};")

    def _divide(self, loop: For, first: str, step: str, size: str, lane: str) -> None:
        """Deals the iterations of a nest out to teams of `size`, or to single threads."""
        nest, total, position = nest_of(loop), self.fresh("total"), self.fresh("q")
        outer = self._team, self._read, self._written
        self._team, self._read, self._written = self.fresh("team") if size else "", set(), set()
        with self.braces():
            counts = [self.fresh("n") for _ in nest]
            for count, text in zip(counts, self.values(each.count for each in nest), strict=True):
                self.write(f"const i8 {count} = of_larger_i8({text}, 0);")
            self.write(f"const i8 {total} = {' * '.join(counts)};")
            if size == "subteam":
                self.write(f"const int subteam = of_subteam(grid, {total});")
            if size:
                self.write(
                    f"const Team {self._team} = {{(int)({lane} & ({size} - 1)), (int){size}}};"
                )
            self.write(*self.pragmas(nest[-1]) if not size else ())
            with self.braces(
                f"for (i8 {position} = {first}; {position} < {total}; {position} += {step})"
            ):
                self.write(f"i8 {name_of(loop.variable)} = {position};")
                for each, count in zip(nest[:0:-1], counts[:0:-1], strict=True):
                    split = f"of_split({name_of(loop.variable)}, {count}, {total} <= 0xffffffffll)"
                    self.write(f"const i8 {name_of(each.variable)} = {split};")
                self.body(nest[-1].body)
                if size and Allocate in loop.kinds:
                    self._barrier()
            for variable, op in loop.reductions if size else ():
                if op not in _IDEMPOTENT:  # Every member of a team has the team's share.
                    start = literal(algebra.identity(op, variable.dtype).data, variable.dtype)
                    self.write(f"if ({self._team}.lane) {variable.data} = {start};")
        self._team, self._read, self._written = outer

    def _members(self) -> str:
        return "grid, meeting" if self._team == "grid" else self._team

    def _barrier(self) -> None:
        if self._read or self._written:
            self.write(f"of_sync({self._members()});")
        self._read, self._written = set(), set()

    def _order(self, reads: frozenset[Symbol], writes: frozenset[Symbol], note: bool) -> None:
        """Adds a barrier if these accesses conflict with any since the last one."""
        read, written = (self._overlaps.widen(each) & self._changing for each in (reads, writes))
        if written & (self._read | self._written) or read & self._written:
            self._barrier()
        if note:
            self._read, self._written = self._read | read, self._written | written

    def statement(self, statement: Statement) -> None:
        if isinstance(statement, Allocate):
            tensor, axes = statement.tensor, strided_axes(statement.tensor)
            strides = self.values(dense_strides(tensor.shape))
            self.write(*(f"{self.stride(tensor, axis)} = {strides[axis]};" for axis in axes))
        elif not self._team or isinstance(statement, Alias):
            super().statement(statement)
        elif isinstance(statement, For) and teams.is_shared(statement):
            self._order(statement.reads, statement.writes, note=True)
            self._shared_loop(statement)
        elif isinstance(statement, Store):
            self._order(statement.reads, statement.writes, note=True)
            with self.braces(f"if ({self._team}.lane == 0)"):
                super().statement(statement)
        elif isinstance(statement, Leave):
            self._barrier()
            super().statement(statement)
        else:
            if isinstance(statement, For | Forever):
                self._order(statement.reads, statement.writes, note=False)
            loads = frozenset().union(*(each.tensors for each in statement.terms()))
            self._order(loads, frozenset(), note=True)
            self._together(statement)

    def _together(self, statement: Statement) -> None:
        """Writes control flow that all the members of the team follow alike."""
        read, written = self._read, self._written
        if isinstance(statement, If):
            with self.braces(f"if ({self.values([statement.condition])[0]})"):
                self.body(statement.then)
            taken = self._read, self._written
            self._read, self._written = read, written
            with self.braces("else"):
                self.body(statement.otherwise)
            read, written = taken
        elif isinstance(statement, For | Forever):
            super().statement(statement.with_bodies((*statement.body, _NextIteration(statement))))
        else:
            super().statement(statement)
            return
        self._read, self._written = self._read | read, self._written | written

    def body(self, body: Body) -> None:
        for statement in body:
            if isinstance(statement, _NextIteration):
                self._order(statement.loop.reads, statement.loop.writes, note=False)
            else:
                super().body((statement,))

    def _shared_loop(self, loop: For) -> None:
        team, nest = self._team, nest_of(loop)
        if team != "grid" and (nest[1:] or loop.reductions):
            with self.braces(f"if ({team}.size == 1)"):
                self._team = ""
                self.counted_loop(loop)
                self._team = team
            self.write("else")
        with self.braces():
            saved = self._begin_reductions(loop)
            if team == "grid" and teams.shared_loops(nest[-1].body):
                self._divide(
                    loop, "grid.lane / subteam", "grid.size / subteam", "subteam", "thread"
                )
            else:
                self._divide(loop, f"{team}.lane", f"{team}.size", "", "")
            for variable, op in loop.reductions:
                combiner = _combiner(op, variable.dtype)
                total = f"of_reduce({self._members()}, {variable.data}, {combiner})"
                self._end_reduction(variable, op, saved, total)

    def store(self, statement: Store, element: str, value: str) -> None:
        if statement.accumulates:
            self.write(f"of_accumulate(&{element}, {value});")
        else:
            super().store(statement, element, value)

    def fault(self, number: int, detail: str, other: str) -> str:
        return f"of_fault(frame, {number}, {detail}, {other});"

    def pragmas(self, loop: For) -> list[str]:
        """Unrolling lets a thread have several loads of a reduction in flight."""
        is_short = loop.kinds <= {For, Assign, Require, If} and len(loop.body) < 4
        is_innermost = not any(For in each.kinds for each in loop.body)
        return [f"#pragma unroll {4 if is_short and is_innermost else 1}"]

    def endless_loop(self, loop: Forever) -> None:
        """After a fault the values mean nothing, and a loop that tests them might never end."""
        if not self._may_fault:
            super().endless_loop(loop)
            return
        turn, failed = self.fresh("turn"), "(*(volatile u8 *)frame != 0)"
        if self._team:
            failed = f"of_reduce({self._members()}, {failed}, {_combiner('logical_or', 'b1')})"
        with self.braces(f"for (u4 {turn} = 1; {turn} % 256 || !{failed}; {turn}++)"):
            self.body(loop.body)


@dataclass(frozen=True, eq=False)
class _NextIteration(Statement):
    """Marks the end of a loop's body, where the team may have to meet before it goes round."""

    loop: Statement


def _combiner(op: str, dtype: str) -> str:
    """The arguments that tell a reduction its neutral value and its operation."""
    start = literal(algebra.identity(op, dtype).data, dtype)
    combined = operation(op, dtype, ["a", "b"])
    return f"({dtype}){start}, []({dtype} a, {dtype} b) {{ return {combined}; }}"
