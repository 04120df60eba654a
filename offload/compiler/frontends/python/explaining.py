"""What `explain` prints: the source of a body, with what the compiler made of each line."""

import linecache
from dataclasses import dataclass, field
from types import CodeType

from offload.backends.target import CodeTarget
from offload.compiler import passes
from offload.compiler.frontends.python.lowering import Lowered
from offload.compiler.frontends.python.rewriting import Rewriter
from offload.compiler.frontends.python.session import Session
from offload.compiler.frontends.python.source import FunctionSource
from offload.compiler.fuse import nest_of
from offload.compiler.ir import Body, For, Forever, LibraryCall, SourceLine, walk
from offload.compiler.schedule import Cheapest, HostLoop, Launch, Moved

_FUSED = "compiled"


class Explanation:
    """Gathers what the sites report during one call."""

    def __init__(self) -> None:
        self.sources: dict[CodeType, FunctionSource] = {}
        self.notes: dict[SourceLine, list[str]] = {}
        self.remarks: list[str] = []
        self._kernels = 0

    def rewriter(self, target: CodeTarget, checks_races: bool, is_eager: bool) -> Rewriter:
        """A rewriter whose sites are new, and report here."""
        return Rewriter(_ReportingSession(target, explanation=self))

    def note(self, line: SourceLine, text: str) -> None:
        """Adds a remark to a line, once."""
        if text not in self.notes.setdefault(line, []):
            self.notes[line].append(text)

    def describe(self, body: Body) -> None:
        """Notes what a schedule for a GPU does with some statements."""
        for each in body:
            if isinstance(each, Launch):
                self._describe_kernel(each)
            elif isinstance(each, Cheapest):
                self._describe_choice(each)
            elif isinstance(each, HostLoop | Moved):
                self.note(each.line, "native loop on the host")
            elif isinstance(each, LibraryCall):
                self.note(each.line, "library call")
            elif isinstance(each, For | Forever):
                self.note(each.line, "native loop that launches what is inside it")
                self.describe(each.body)
            elif any(isinstance(inner, LibraryCall) for b in each.bodies()[1:] for inner in b):
                self.describe(each.bodies()[1])  # The first body is the same call, for small sizes.
            else:
                for inner in each.bodies():
                    self.describe(inner)

    def _describe_kernel(self, launch: Launch) -> None:
        self._kernels += 1
        name, loop = f"kernel {self._kernels}", launch.body[launch.position]
        if launch.form == "parallel" and isinstance(loop, For):
            axes = len(nest_of(loop))
            kind = "a reduction" if loop.reductions else "parallel"
            self.note(launch.line, f"{name}: {kind} over {axes} {'axes' if axes > 1 else 'axis'}")
        else:
            self.note(
                launch.line, f"{name}: {'one thread' if launch.form == 'single' else 'in order'}"
            )
        for each in walk(launch.body):
            if each.line != launch.line and each.line[1]:
                self.note(each.line, f"in {name}")
        self._describe_obstacles(launch.body)

    def _describe_obstacles(self, body: Body) -> None:
        for each in walk(body):
            if isinstance(each, For) and each.obstacle:
                self.note(each.line, f"in order, because {each.obstacle}")

    def _describe_choice(self, choice: Cheapest) -> None:
        first = choice.options[0]
        if isinstance(first[0], Launch) and first[0].form == "parallel":
            self.describe(first)
            return
        ways = {Launch: "one kernel", Moved: "on the host"}
        names = [ways.get(type(each[0]), "native launches") for each in choice.options]
        self._describe_obstacles(first)
        self.note(choice.line, f"by size: {', '.join(names[:-1])} or {names[-1]}")
        for option in choice.options:
            if type(option[0]) not in ways:
                self.describe(option)
        lines = self.notes[choice.line]
        lines[:] = [each for each in lines if not each.startswith("native loop that")]

    def text(self) -> str:
        """The annotated source of each function that the call has reached."""
        parts = []
        for code, source in self.sources.items():
            file, node = code.co_filename, source.node
            numbers = range(node.lineno, (node.end_lineno or node.lineno) + 1)
            texts = [linecache.getline(file, number).rstrip() for number in numbers]
            width = min(max(map(len, texts)), 72)
            parts.append(f"{code.co_qualname}, in {file}")
            for number, text in zip(numbers, texts, strict=True):
                notes = self.notes.get((file, number), [])
                notes = [each for each in notes if each != _FUSED] or notes
                remark = f"  # {'; '.join(notes)}" if notes else ""
                parts.append(f"{number:5} {text.ljust(width)}{remark}".rstrip())
        return "\n".join([*parts, *self.remarks])


@dataclass(eq=False)
class _ReportingSession(Session):
    explanation: Explanation = field(default_factory=Explanation)

    def compiled(self, source: FunctionSource, lowered: Lowered) -> None:
        explanation = self.explanation
        for each in (source, *lowered.builder.inlined):
            explanation.sources.setdefault(each.code, each)
        for line in lowered.builder.lines:
            explanation.note(line, _FUSED)
        explanation.describe(
            passes.plan(lowered.procedure, lowered.builder.prover, True, None).body
        )

    def declined(
        self, source: FunctionSource, here: SourceLine, reason: str, line: SourceLine
    ) -> None:
        self.explanation.sources.setdefault(source.code, source)
        where = "" if line == here or not line[1] else f" (line {line[1]})"
        text = f"not compiled: {reason}{where}" if reason else "left to NumPy: nothing to fuse"
        is_loop = linecache.getline(*here).split()[:1] in (["for"], ["while"])
        if is_loop and not self.target.has_kernels:
            text += "; with small steps it may run in NumPy on the host"
        if not any(
            each.startswith(("not", "left")) for each in self.explanation.notes.get(here, ())
        ):
            self.explanation.note(here, text)

    def moved(self, here: SourceLine) -> None:
        self.explanation.note(here, "runs in NumPy on the host")

    def stayed(self, here: SourceLine, reason: str) -> None:
        self.explanation.note(here, f"crawls on the GPU, because {reason}")

    def unreadable(self, code: CodeType, reason: str) -> None:
        self.explanation.remarks.append(f"not compiled: {reason}")
