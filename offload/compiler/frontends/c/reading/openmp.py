"""The one reader of pragmas.

Each construct has a list of the clauses that it may carry here. Any other word is recorded as a
problem, which refuses the code that holds it. A clause is dropped only if it is in `_HINTS`.
"""

import re
from collections.abc import Callable, Iterator

from offload.compiler.frontends.c.reading.tree import OmpDirective, SyntaxNode

# Parses the text between two offsets of the file as an expression.
ExpressionReader = Callable[[int, int], SyntaxNode]

OPERATORS = ("+", "-", "*", "&", "|", "^", "&&", "||", "min", "max")
# These directives are statements in themselves.
STANDALONE = re.compile(
    r"omp\s+(?:barrier|flush|taskwait|taskyield)\b|offload_(?:transfer|wait)\b", re.IGNORECASE
)

# These pragmas only guide an optimiser or a compiler's messages.
_OPTIMISER_PRAGMAS = {
    "ivdep", "vector", "novector", "unroll", "nounroll", "unroll_and_jam", "nounroll_and_jam",
    "loop_count", "loop", "prefetch", "noprefetch", "inline", "noinline", "forceinline",
    "distribute_point", "nofusion", "block_loop", "noblock_loop", "parallel", "noparallel",
    "optimize", "optimization_level", "once", "warning", "message", "GCC", "clang", "intel",
    "offload_attribute", "code_align", "region", "endregion", "cilk", "acc",
}  # fmt: skip
_DECLARATIVE = re.compile(r"omp\s+(?:end\s+)?declare\s+(?:simd|target)\b")
_PRIVATES = "private firstprivate"
_CLAUSES = {
    "parallel": f"{_PRIVATES} shared default reduction if num_threads proc_bind",
    "for": f"{_PRIVATES} lastprivate linear reduction schedule collapse ordered nowait order",
    "simd": "private lastprivate linear reduction collapse if safelen simdlen aligned nontemporal",
    "sections": f"{_PRIVATES} lastprivate reduction nowait",
    "single": f"{_PRIVATES} nowait copyprivate",
    "task": f"{_PRIVATES} shared default if final untied mergeable depend priority",
    "atomic": "read write update capture seq_cst acq_rel acquire release relaxed hint",
    "critical": "hint",
    "ordered": "threads simd",
    **dict.fromkeys(["section", "master", "masked", "taskgroup"], ""),
    **dict.fromkeys(["barrier", "flush", "taskwait", "taskyield"], ""),
}
_COMBINED = {"parallel": ("for", "sections", "master", "masked"), "for": ("simd",)}
_INTEL_SIMD = (
    "firstprivate vectorlength vectorlengthfor assert noassert vecremainder novecremainder"
)
# These clauses only limit or guide how much runs at once, and tasks always run in order here.
_HINTS = {
    "proc_bind", "order", "safelen", "simdlen", "aligned", "nontemporal", "hint", "final", "untied",
    "mergeable", "depend", "priority", "threads", *_INTEL_SIMD.split()[1:],
}  # fmt: skip
_SCHEDULE = re.compile(
    r"\s*(?:(?:monotonic|nonmonotonic|simd)\s*[,:]\s*)*(static|dynamic|guided|auto|runtime)\s*(,|$)"
)
_MODIFIER = re.compile(r"\s*([\w\s,]+?|[-+*&|^]+)\s*:(?!:)")
_LISTED = re.compile(r"\s*([A-Za-z_]\w*)\s*((?:\[[^][]*\]\s*)*)(?:,|$)")


def read(text: str, start: int, expression: ExpressionReader) -> OmpDirective | None:
    """Reads the words after `#pragma`, which are at offset `start`. A mere hint gives None."""
    first = re.match(r"\w*", text)
    assert first is not None
    if not first[0] or first[0] in _OPTIMISER_PRAGMAS or _DECLARATIVE.match(text):
        return None
    directive = OmpDirective(text, start)
    if first[0] not in ("omp", "simd"):
        directive.words.add(first[0].lower())
        directive.problems.append(f"#pragma {first[0]} is not supported")
        return directive
    try:
        _DirectiveParser(directive, expression).read(first.end() if first[0] == "omp" else 0)
    except ValueError as error:
        directive.problems.append(str(error))
    return directive


class _DirectiveParser:
    def __init__(self, directive: OmpDirective, expression: ExpressionReader) -> None:
        self.directive, self.text = directive, directive.text
        self._expression = expression

    def expression(self, start: int, end: int) -> SyntaxNode:
        return self._expression(self.directive.start + start, self.directive.start + end)

    def read(self, start: int) -> None:
        words, allowed = self.directive.words, set() if start else set(_INTEL_SIMD.split())
        following: tuple[str, ...] = tuple(_CLAUSES)
        for word, first, last in self._pieces(start):
            if word in following and (first == last or word in ("critical", "flush")):
                words.add(word)
                allowed.update(_CLAUSES[word].split())
                following = _COMBINED.get(word, ())
                continue
            if not words:
                raise ValueError(f"#pragma omp {word} is not supported")
            following = ()
            if word not in allowed or not self._clause(word, first, last):
                argument = f"({self.text[first:last]})" * (first < last)
                self.directive.problems.append(f"the clause {word}{argument} is not supported")
        if not words:
            raise ValueError("#pragma omp names no construct")

    def _pieces(self, start: int) -> Iterator[tuple[str, int, int]]:
        """Each word, with the span inside the brackets that follow it."""
        pieces: list[tuple[str, int, int]] = []
        depth = 0
        for token in re.compile(r"\w+|[^\s,]").finditer(self.text, start):
            depth -= token[0] == ")"
            if depth < 0 or (not depth and not token[0].isidentifier() and not pieces):
                break
            if not depth and token[0] == "(":
                start = token.end()
            elif not depth and token[0] == ")":
                pieces[-1] = pieces[-1][0], start, token.start()
            elif not depth:
                pieces.append((token[0], 0, 0))
            depth += token[0] == "("
        if depth:
            raise ValueError("the brackets of this pragma do not match")
        return iter(pieces)

    def _clause(self, word: str, first: int, last: int) -> bool:
        """Records a clause, and returns whether its form is one that is supported."""
        directive, argument = self.directive, self.text[first:last].strip()
        found = _MODIFIER.match(self.text, first, last)
        modifier, rest = (found[1], found.end()) if found else ("", first)
        if word in _HINTS:
            return True
        if word == "if":
            if "parallel" in directive.words and modifier != "simd":
                directive.values[word] = self.expression(rest, last)
            else:  # The condition changes nothing, but it may have side effects.
                directive.values["unused"] = self.expression(rest, last)
            return modifier in ("", *directive.words)
        if word in ("num_threads", "collapse"):
            directive.values[word] = self.expression(first, last)
            return directive.values[word].bare.kind != "comma_expression"
        if word == "schedule":
            if kind := _SCHEDULE.match(self.text, first, last):
                directive.words.add(kind[1])
                if kind[2]:
                    directive.values["chunk"] = self.expression(kind.end(), last)
            return bool(kind)
        if word == "default":
            directive.words.add(f"default {argument}")
            return argument in ("shared", "none")
        if word == "reduction":
            names = self._names(word, rest, last)
            directive.reductions.update(dict.fromkeys(names, modifier))
            return bool(names) and modifier in OPERATORS
        if word == "linear":
            return self._linear(first, last)
        if word == "lastprivate" and modifier == "conditional":
            return bool(self._names("conditional", rest, last))
        if word.endswith(("private", "shared")):
            return bool(self._names(word, first, last))
        directive.words.add(f"{word} clause" if word in _CLAUSES else word)
        return not argument

    def _linear(self, first: int, last: int) -> bool:
        """Reads `a, b : step`. In Intel's own pragma, each name has a step of its own."""
        is_intel = not self.text.startswith("omp")
        for item in re.compile("[^,]+" if is_intel else ".+").finditer(self.text, first, last):
            colon = self.text.find(":", *item.span())
            names = self._names("linear", item.start(), item.end() if colon < 0 else colon)
            step = None if colon < 0 else self.expression(colon + 1, item.end())
            self.directive.steps.update(dict.fromkeys(names, step))
            if not names:
                return False
        return first < last

    def _names(self, clause: str, first: int, last: int) -> list[SyntaxNode]:
        """Records a list of variables. Only a reduction may name a section of an array."""
        names = []
        while first < last:
            item = _LISTED.match(self.text, first, last)
            if not item or (item[2] and clause != "reduction"):
                return []
            names.append(self.expression(*item.span(1)).bare)
            first = item.end()
        self.directive.lists.setdefault(clause, []).extend(names)
        return names
