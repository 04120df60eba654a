"""Reads pragmas.

The source is given the meaning it has for a team of one thread, whose `for` loops may then be
spread over the GPU. So schedules, barriers and thread counts have no effect, and sections and tasks
run in the order written. A directive still says which variables are private, and what must be
atomic.
"""

import re
from dataclasses import dataclass, field

REDUCTIONS = {
    **{"+": "Add", "-": "Add", "*": "Multiply", "min": "Min", "max": "Max"},
    **{"&": "BitAnd", "|": "BitOr", "^": "BitXor", "&&": "And", "||": "Or"},
}

_HINTS = {
    "simd", "ivdep", "vector", "novector", "unroll", "nounroll", "unroll_and_jam",
    "nounroll_and_jam", "loop_count", "loop", "prefetch", "noprefetch", "inline", "noinline",
    "forceinline", "distribute_point", "nofusion", "block_loop", "noblock_loop", "parallel",
    "noparallel", "optimize", "optimization_level", "once", "warning", "message", "GCC", "clang",
    "intel", "offload_attribute", "code_align", "acc",
}  # fmt: skip
_STANDALONE = {"barrier", "flush", "taskwait", "taskyield", "declare", "end"}
_CONSTRUCTS = {
    "parallel", "for", "simd", "single", "master", "masked", "sections", "section", "critical",
    "atomic", "ordered", "task", "taskgroup",
}  # fmt: skip
_WITHOUT_EFFECT = {
    "shared", "default", "schedule", "num_threads", "nowait", "proc_bind", "if", "safelen",
    "simdlen", "aligned", "untied", "copyprivate", "depend", "final", "mergeable", "priority",
    "nontemporal", "order", "seq_cst", "relaxed", "hint",
}  # fmt: skip


@dataclass
class OmpDirective:
    """One OpenMP directive."""

    # The constructs, and the clauses that have no arguments.
    words: set[str] = field(default_factory=set)
    private: list[str] = field(default_factory=list)
    firstprivate: list[str] = field(default_factory=list)
    lastprivate: list[str] = field(default_factory=list)
    # The operation for each reduced variable.
    reductions: dict[str, str] = field(default_factory=dict)
    collapse: int = 1


def parse(pragma: str) -> OmpDirective | None:
    """Parses a pragma into a directive, or returns None if the pragma changes no result.

    Raises ValueError for a pragma that is not supported.
    """
    first, second, *_ = [*re.findall(r"\w+", pragma), "", ""]
    if first in _HINTS or (first == "omp" and second in _STANDALONE):
        return None
    if first != "omp" or second not in _CONSTRUCTS:
        raise ValueError(f"#pragma {first} {second} is not supported")
    directive = OmpDirective()
    for word, argument in _clauses(pragma.removeprefix("omp")):
        names = re.findall(r"\w+", re.sub(r"\[[^]]*\]", "", argument).rpartition(":")[2])
        if word in _CONSTRUCTS or word in ("read", "write", "update", "capture"):
            directive.words.add(word)
        elif word in ("private", "firstprivate", "lastprivate"):
            getattr(directive, word).extend(names)
        elif word == "reduction" and (sign := argument.partition(":")[0].strip()) in REDUCTIONS:
            directive.reductions.update(dict.fromkeys(names, REDUCTIONS[sign]))
        elif word == "collapse" and argument.strip("() ").isdigit():
            directive.collapse = int(argument.strip("() "))
        elif word not in _WITHOUT_EFFECT:
            raise ValueError(f"the OpenMP clause {word}({argument}) is not supported")
    return directive


def _clauses(text: str) -> list[tuple[str, str]]:
    clauses: list[tuple[str, str]] = []
    depth = start = 0
    for token in re.finditer(r"\w+|[()]", text):
        if token[0] == "(":
            start = start if depth else token.end()
            depth += 1
        elif token[0] == ")":
            depth -= 1
            if not depth:
                clauses[-1] = (clauses[-1][0], text[start : token.start()])
        elif not depth:
            clauses.append((token[0], ""))
    if depth:
        raise ValueError("the brackets of this pragma do not match")
    return clauses
