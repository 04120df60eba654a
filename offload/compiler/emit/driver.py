"""Writes the driver: the C function that tests the guards, runs the loops and launches the kernels.

It never calls Python. When it needs memory or a library it returns a request, and the next call
goes on from there. So an exception or a Ctrl-C in between is an ordinary one.
"""

import itertools
from typing import NamedTuple

from offload.compiler import algebra, teams
from offload.compiler.emit import kernels
from offload.compiler.emit.printer import (
    Printer,
    arithmetic_for,
    dense_strides,
    header,
    strided_axes,
)
from offload.compiler.emit.state import (
    FRAME,
    FRAME_HEADER,
    PARTIALS,
    SCRATCH,
    DriverRequest,
    StateLayout,
    Word,
    limit_of,
)
from offload.compiler.ir import (
    Alias,
    Allocate,
    Assign,
    Body,
    For,
    Forever,
    LibraryCall,
    Require,
    Statement,
    Store,
    Symbol,
    Tensor,
    Term,
    mentions_of,
    size_of,
    tensors_in,
    variables_in,
    walk,
)
from offload.compiler.schedule import Cheapest, Fetch, HostLoop, Launch, Moved, Schedule


class Sources(NamedTuple):
    """A schedule as text, with what the launcher must know to serve its driver."""

    host: str
    device: str
    kernel_names: list[str]
    layout: StateLayout
    calls: list[LibraryCall]  # A request's argument is a position in one of these two lists.
    moves: list[Moved]
    kernel_faults: list[int]  # These are the numbers of the faults that a kernel may report.
    written_inputs: list[Tensor]
    requests: set[DriverRequest]  # The driver may make these.


def _host_fault(number: int, detail: str, other: str) -> str:
    words = f"S[OF_ARGUMENT] = {number}, S[OF_DETAIL] = {detail}, S[OF_OTHER_DETAIL] = {other}"
    return f"return {words}, OF_FAULT;"


class _FunctionPrinter(Printer):
    """Writes a `HostLoop`."""

    def fault(self, number: int, detail: str, other: str) -> str:
        return _host_fault(number, detail, other)

    def counted_loop(self, loop: For) -> None:
        # This keeps the loops around from being vectorised. GCC 12 does that even if it changes
        # which store is the last, as with `k[i + j] = i`.
        self.write('__asm__ volatile("");')
        super().counted_loop(loop)

    def pragmas(self, loop: For) -> list[str]:
        plain = all(isinstance(each, Assign | Store) for each in loop.body)
        if not loop.parallel or not plain or any(getattr(s, "accumulates", 0) for s in loop.body):
            return []
        if not loop.reductions:
            return ["#pragma GCC ivdep"]
        if any(op != "add" or variable.dtype[0] != "f" for variable, op in loop.reductions):
            return []
        return [f"#pragma omp simd reduction(+: {', '.join(v.data for v, _ in loop.reductions)})"]


class DriverPrinter(Printer):
    """Writes a whole schedule. The driver's variables are words of its state."""

    def __init__(self, plan: Schedule) -> None:
        super().__init__()
        self._plan = plan
        self._layout = StateLayout(plan)
        self._functions: list[str] = []
        self._kernels: list[str] = []
        self._calls: list[LibraryCall] = []
        self._moves: list[Moved] = []
        self._points = 0
        self._requests: set[DriverRequest] = set()
        self._launches = [each for each in walk(plan.body) if isinstance(each, Launch)]
        checks = (each for each in walk(self._launches) if isinstance(each, Require))
        self._kernel_faults = sorted({each.fault for each in checks})
        self._kernels_fault = bool(self._kernel_faults)
        # The tensors that some body around the present one will release, or that are kept.
        self._held: set[Symbol] = {*plan.procedure.inputs, *plan.procedure.outputs}

    def sources(self) -> Sources:
        """The text for the host and for the device."""
        layout, procedure = self._layout, self._plan.procedure
        stored = {each.tensor for each in walk(procedure.body) if isinstance(each, Store)}
        changed = procedure.overlaps.widen(stored)
        written = [each for each in layout.input_tensors if each in changed]
        self._take_inputs(written)
        self._make_frame()
        self.body(self._plan.body)
        constants = {each.name: each.value for each in (*Word, *DriverRequest)}
        constants |= {"BASES": layout.bases, "CAPACITIES": layout.capacities}
        constants |= {"BLOCKS": layout.blocks, "FIRST_TEMPORARY": layout.first_temporary}
        constants["MOST_PARTIALS"] = kernels.MOST_PARTIALS
        resumes = "".join(f" case {n}: goto resume{n};" for n in range(1, self._points + 1))
        holders = "".join(f"{layout.words[each]}, " for each in layout.tensors)
        parts = [
            f"enum {{ {', '.join(f'OF_{name} = {n}' for name, n in constants.items())} }};",
            f"static const int of_holders[] = {{{holders}0}};",
            header("driver.h"),
            *self._functions,
            "int offload_run(i8 *S) {",
            f"  switch (S[OF_RESUME]) {{{resumes} }}",
            *self.lines,
            "  return OF_DONE;\n}\n",
        ]
        code = "\n".join(parts)
        return Sources(
            arithmetic_for(code) + code,
            kernels.module_source(self._kernels) if self._kernels else "",
            [f"kernel{number}" for number in range(len(self._kernels))],
            layout,
            self._calls,
            self._moves,
            self._kernel_faults,
            written,
            self._requests,
        )

    def _take_inputs(self, written: list[Tensor]) -> None:
        layout, procedure = self._layout, self._plan.procedure

        def described(tensor: Tensor) -> str:
            return f"S + {layout.given[tensor]}, {len(tensor.shape)}, {size_of(tensor.dtype)}"

        tests = []
        for block, tensor in enumerate(layout.input_tensors, 1):
            word, unit = layout.words[tensor], int(tensor.unit_stride)
            tests.append(f"of_bind(S, {word}, {block}, {described(tensor)}, {unit})")
            for axis, extent in enumerate(tensor.shape):
                self.write(f"{self.variable(extent)} = S[{layout.given[tensor] + 1 + axis}];")
        for each in variables_in(procedure.inputs):
            word, kind = layout.given[each], each.dtype[0]
            given = f"OF_AT({'f8' if kind in 'fc' else 'i8'}, {word})"
            if kind == "c":
                given = f"of_complex_f{size_of(each.dtype) // 2}({given}, OF_AT(f8, {word + 1}))"
            self.write(f"{self.variable(each)} = {given};")
        tests += [f"of_distinct({described(each)})" for each in written]
        for one, other in itertools.combinations(layout.input_tensors, 2):
            if (one in written or other in written) and other not in procedure.overlaps.of(one):
                tests.append(f"of_apart({described(one)}, {described(other)})")
        with self.braces():
            tests += self.values(procedure.guards)
            self.write(*(f"if (!{test}) return OF_MISS;" for test in tests))

    def _make_frame(self) -> None:
        loops = [each.body[each.position] for each in self._launches if each.form == "parallel"]
        sets = [len(each.reductions) for each in loops if isinstance(each, For)]
        sets += [1 for each in self._launches if each.form == "ordered"]
        partials = max(sets, default=0) * kernels.MOST_PARTIALS
        if partials or self._kernels_fault or self._layout.frame_words:
            self._take(FRAME, str(8 * self._layout.frame_size))
        if partials:
            self._take(PARTIALS, str(16 * partials))
        if partials or self._kernels_fault:
            cleared = f"of_clear(S, {self._address(FRAME)}, {8 * FRAME_HEADER})"
            self.write(f"if ({cleared}) return OF_REFUSED;")

    def variable(self, variable: Term) -> str:
        return f"OF_AT({variable.dtype}, {self._layout.words[variable]})"

    def _address(self, tensor: Tensor) -> str:
        return f"OF_ADDRESS({self._layout.words[tensor]})"

    def pointer(self, tensor: Tensor) -> str:
        return f"(({tensor.dtype} *){self._address(tensor)})"

    def stride(self, tensor: Tensor, axis: int) -> str:
        return f"S[{self._layout.words[tensor] + 2 + axis}]"

    def fault(self, number: int, detail: str, other: str) -> str:
        return _host_fault(number, detail, other)

    def _ask(self, request: DriverRequest, argument: object = 0, condition: str = "1") -> None:
        self._points += 1
        self._requests.add(request)
        self.write(f"if ({condition}) OF_ASK({self._points}, OF_{request.name}, {argument})")

    def _take(self, tensor: Tensor, nbytes: str) -> None:
        word = self._layout.words[tensor]
        self._ask(DriverRequest.ALLOCATE, f"S[{word}]", f"!of_take(S, {word}, {nbytes})")

    def _describe(self, tensor: Tensor, strides: tuple[Term, ...]) -> None:
        word = self._layout.words[tensor] + 2
        texts = self.values((*strides, *tensor.shape))
        self.write(*(f"S[{word + at}] = {text};" for at, text in enumerate(texts)))

    def body(self, body: Body) -> None:
        """A tensor gives up its block after the last statement that mentions it."""
        mine = {
            tensor
            for statement in body
            for tensor in tensors_in(statement.mentions - self._held)
            if tensor in self._layout.words
            and (not statement.bodies() or sum(tensor in each.mentions for each in body) > 1)
        }
        mine |= {t for each in body for t in _across_bodies(each) if t not in self._held}
        mine &= self._layout.words.keys()
        self._held |= mine
        for position, statement in enumerate(body):
            super().body((statement,))
            for tensor in tensors_in(
                (statement.mentions & mine) - mentions_of(body[position + 1 :])
            ):
                self.write(f"S[{self._layout.words[tensor]}] = 0;")
        self._held -= mine

    def statement(self, statement: Statement) -> None:
        words = self._layout.words
        if isinstance(statement, Allocate):
            tensor = statement.tensor
            self._describe(tensor, dense_strides(tensor.shape))
            nbytes = algebra.multiply(algebra.product(tensor.shape), size_of(tensor.dtype))
            self._take(tensor, self.values([nbytes])[0])
        elif isinstance(statement, Alias):
            word, base = words[statement.tensor], words[statement.base]
            (offset,) = self.values(
                [algebra.multiply(statement.offset, size_of(statement.base.dtype))]
            )
            self.write(f"S[{word}] = S[{base}], S[{word + 1}] = S[{base + 1}] + {offset};")
            self._describe(statement.tensor, statement.strides)
        elif isinstance(statement, LibraryCall):
            self._ask(DriverRequest.CALL, len(self._calls))
            self._calls.append(statement)
        elif isinstance(statement, Fetch):
            self._ask(DriverRequest.FETCH, condition="S[OF_STALE]")
            for each in statement.variables:
                word = self._layout.frame + self._layout.frame_words[each]
                self.write(f"{self.variable(each)} = OF_AT({each.dtype}, {word});")
        elif isinstance(statement, Moved):
            number = len(self._moves)
            self._moves.append(statement)
            self._ask(DriverRequest.MOVE, number)
            self.body(statement.body)
            self._ask(DriverRequest.RESTORE, number)
        elif isinstance(statement, Cheapest):
            self._cheapest(statement)
        elif isinstance(statement, Launch):
            self._launch(statement)
        elif isinstance(statement, HostLoop):
            self._host_loop(statement)
        else:
            super().statement(statement)

    def counted_loop(self, loop: For) -> None:
        counter, limit = self.variable(loop.variable), self.variable(limit_of(loop))
        self.write(f"{limit} = {self.values([loop.count])[0]};")
        with self.braces(f"for ({counter} = 0; {counter} < {limit}; {counter}++)"):
            self._ask(DriverRequest.PAUSE, condition="of_is_due(S)")
            self.body(loop.body)

    def endless_loop(self, loop: Forever) -> None:
        with self.braces("for (;;)"):
            self._ask(DriverRequest.PAUSE, condition="of_is_due(S)")
            self.body(loop.body)

    def _cheapest(self, choice: Cheapest) -> None:
        estimates, best = self.values(choice.estimates), self.fresh("best")
        self.write(f"const int {best} = OF_CHOOSE({len(estimates)}, {', '.join(estimates)});")
        for number, option in enumerate(choice.options):
            with self.braces(f"{'else ' * bool(number)}if ({best} == {number})"):
                self.body(option)

    def _launch(self, launch: Launch) -> None:
        layout, number = self._layout, len(self._kernels)
        interface = kernels.interface_of(launch, self._plan.on_device)
        printer = kernels.KernelPrinter(launch, self._plan.procedure.overlaps, self._kernels_fault)
        self._kernels.append(printer.source(f"kernel{number}", interface, layout.frame_words))
        if launch.temporaries:
            with self.braces():
                self._geometry(launch)
                teams_at_once = (
                    "at.blocks * at.threads / at.team" if launch.form == "parallel" else 1
                )
                self._take(SCRATCH, f"private_bytes * ({teams_at_once})")
        self._geometry(launch)  # A request has lost the local variables.
        words = [*map(self._address, (FRAME, PARTIALS, SCRATCH)), "at.team"]
        for tensor in interface.tensors:
            words += [
                self._address(tensor),
                *(self.stride(tensor, n) for n in strided_axes(tensor)),
            ]
        pointers = [f"words + {at}" for at in range(len(words))]
        pointers += [f"S + {layout.words[each]}" for each in interface.by_value]
        self.write(f"i8 words[] = {{{', '.join(words)}}};")
        self.write(f"void *arguments[] = {{{', '.join(pointers)}}};")
        call = f"of_launch(S, {number}, at, {int(launch.form == 'ordered')}, arguments)"
        self.write(f"if ({call}) return OF_REFUSED;", f"S[{layout.words[SCRATCH]}] = 0;")

    def _geometry(self, launch: Launch) -> None:
        private = algebra.ZERO
        for _, nbytes in launch.temporaries:
            private = algebra.add(private, nbytes)
        private_bytes, *sizes = self.values((private, *launch.geometry))
        self.write(f"const i8 private_bytes = {private_bytes};")
        loop = launch.body[launch.position]
        if launch.form == "parallel" and isinstance(loop, For):
            traits = f"{int(teams.runs_down_columns(loop))}, {int(bool(loop.reductions))}"
            self.write(f"Geometry at = of_spread(S, {', '.join(sizes)}, {traits}, private_bytes);")
        else:
            self.write(f"Geometry at = of_together({', '.join(sizes or '11')});")

    def _host_loop(self, loop: HostLoop) -> None:
        inner, shared = _FunctionPrinter(), loop.mentions & loop.shared
        for tensor in tensors_in(shared):
            inner.write(f"{tensor.dtype} *const {tensor.name} = {self.pointer(tensor)};")
            for axis in strided_axes(tensor):
                inner.write(f"const i8 {inner.stride(tensor, axis)} = {self.stride(tensor, axis)};")
        inner.write(*(f"{v.dtype} {v.data} = {self.variable(v)};" for v in variables_in(shared)))
        assigned = {each.target for each in walk(loop.body) if isinstance(each, Assign)}
        inner.write(*(f"{v.dtype} {v.data};" for v in variables_in(assigned - shared)))
        inner.body(loop.body)
        inner.write(
            *(f"{self.variable(v)} = {v.data};" for v in variables_in(shared & loop.writes))
        )
        name = f"loop{len(self._functions)}"
        lines = [f"static int {name}(i8 *S) {{", *inner.lines, "  return 0;\n}"]
        self._functions.append("\n".join(lines))
        self.write(f"if ({name}(S)) return OF_FAULT;")


def _across_bodies(statement: Statement) -> list[Tensor]:
    """The tensors that a statement mentions itself, or in more than one of its bodies."""
    seen: set[Symbol] = {*statement.own_reads(), *statement.own_writes()}
    again = set(seen)
    for body in statement.bodies():
        again |= seen & mentions_of(body)
        seen |= mentions_of(body)
    return tensors_in(again)
