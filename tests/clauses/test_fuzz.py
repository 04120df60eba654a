"""Whatever the text, only `ClauseError` escapes; and where Python has an answer, it is ours."""

import contextlib
from types import SimpleNamespace

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from offload.clauses import Expr, Ref, expression, parse_keyword, parse_pragma, to_python
from offload.errors import ClauseError

SCOPE = {"a": np.arange(6.0), "n": 3, "k": np.int8(-100), "s": SimpleNamespace(u=[1, "x"])}
WORDS = r"""
a n k s u len min size sizeof int double static_cast std 0 1 99 1e308 0x 1_ 2.5 'x' " ' ... None
( ) [ ] , : :: . -> % ? + - * / ** // << >> < > == = & && ! ~ ++ \ /* */ # é not in is if else
.and. .not. .true. length into alloc align ALLOC FREE targetptr extent
"""
FORMS = """
(@) [@] (@,) a[@] a[@:@] a[@:@:@] a(@) a(@:@,@) @.u @->u @%u -@ !@ &@ *@ ~@ @+@ @*@ @/@ @%@ @**@
@<<@ @<@ @==@ @&&@ @.or.@ @?@:@ (int)@ (float)@ (T*)@ sizeof(@) size(@,@) mod(@,@) min(@,@) len(@)
"""
seeded = settings(derandomize=True, database=None, deadline=None, max_examples=100)


def grown(leaves, forms):
    def grow(parts):
        return st.builds(
            lambda form, three: form.replace("@", "{}").format(*three),
            st.sampled_from(forms),
            st.tuples(parts, parts, parts),
        )

    return grow(grow(st.sampled_from(leaves)) | st.sampled_from(leaves))


soup = st.lists(st.sampled_from([*WORDS.split(), " ", "\n", "\r"]), max_size=10).map("".join)
formulas = grown(["a", "n", "k", "s", "0", "99", "1e308", "'x'", "None", "NULL"], FORMS.split())


def use(part):
    """Evaluates and prints everything in a parsed directive."""
    if isinstance(part, tuple):
        for item in part:
            use(item)
    elif isinstance(part, Expr | Ref):
        with contextlib.suppress(ClauseError):
            use(part.steps) if isinstance(part, Ref) else part.evaluate(SCOPE)
        with contextlib.suppress(ClauseError):
            assert part.tree is None or to_python(part.tree)
    elif hasattr(part, "__dataclass_fields__"):
        use(tuple(getattr(part, name) for name in part.__dataclass_fields__))


@seeded
@given(soup | formulas | st.text(max_size=12))
def test_only_clause_errors_escape(text):
    for place in ("{}", "a : {}", "a : length({})", "a : alloc({})", "a : into({})"):
        clause = place.format(text)
        with contextlib.suppress(ClauseError):
            use(parse_keyword("in", clause, SCOPE))
        for sentinel in ("#pragma", "!dir$"):
            with contextlib.suppress(ClauseError):
                use(parse_pragma(f"{sentinel} offload in({clause})"))
    for directive in (text, f"offload target(mic:{text})", f"cdir$ offload {text}"):
        with contextlib.suppress(ClauseError):
            use(parse_pragma(directive))


OPERATORS = ["+", "-", "*", "//", "%", "&", "|", "^", "<", "==", "and", "or"]
PYTHON_FORMS = ["(@)", "-@", "(not @)", "(@ if n else @)", *(f"@ {op} @" for op in OPERATORS)]


@seeded
@given(grown(["n", "1", "2", "17"], PYTHON_FORMS))
def test_arithmetic_agrees_with_python(text):
    try:
        expected = eval(text, {"n": 3})
    except ZeroDivisionError:
        expected = ClauseError
    try:
        parsed = expression(text, SCOPE, "length")
        actual = parsed.evaluate(SCOPE)
        assert eval(to_python(parsed.tree), {"n": 3}) == actual
    except ClauseError:
        actual = ClauseError
    assert actual == expected
