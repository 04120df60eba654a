import functools
import pickle
from types import SimpleNamespace

import numpy as np
import pytest

from offload.clauses import (
    ClauseSyntaxError,
    check_align,
    check_length,
    constant,
    expression,
    to_python,
)
from offload.errors import ClauseError

SCOPE = {
    "n": 7,
    "big": np.int64(2**62),
    "small": np.uint8(200),
    "a": np.arange(12).reshape(3, 4),
    "xs": [5, 6, 7],
    "d": {"x": 3, (1, 2): 4},
    "s": SimpleNamespace(size=9, _secret=1, library=np),
    "word": "up",
    "nothing": None,
    "g": (i for i in ()),
    "module": np,
}


def value(text):
    return expression(text, SCOPE, "length").evaluate(SCOPE)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("1 + 2 * n - 3", 12),
        ("n - (2 - 1)", 6),
        ("-n // 2", -4),
        ("-n % 3", 2),
        ("n / 2", 3.5),
        ("-2 ** 2", -4),
        ("2 ** 3 ** 2", 512),
        ("(2 ** 3) ** 2", 64),
        ("2 ** -1", 0.5),
        ("1 << n | 1 ^ 3 & ~1", 131),
        ("1_000 + 0x1e+1 + 0b11 + 1e1 + .5", 1044.5),
        ("0 < n < 5", False),
        ("(0 < n) < 5", True),
        ("not n == 3 and n", 7),
        ("0 or nothing or word", "up"),
        ("0 and 1 / 0", 0),
        ("1 if n > 9 else 2 if n > 8 else 3", 3),
        ("nothing is None and a is not None and a != None", True),
        ("word in ('up', \"down\") and n not in [1, 2]", True),
        ("a.shape[0] * a[1, -1]", 21),
        ("len(xs[1:]) + min(xs) + max(n, 2)", 14),
        ("d['x'] + d[1, 2] + s.size", 16),
        ("a.shape == (3, 4)", True),
        (r"'it\'s'", "it's"),
        ("big * 4", 2**64),
        ("small + small", 400),
        ("-small", -200),
        ("2 ** 127 - 1 + 2 ** 127", 2**128 - 1),
        ("1 ** 10 ** 30 + (0 << 10 ** 30)", 1),
        ("\n  n\n + 1", 8),
    ],
)
def test_text_means_what_it_means_in_python(text, expected):
    parsed = expression(text, SCOPE, "length")
    assert parsed.evaluate(SCOPE) == expected
    assert value(to_python(parsed.tree)) == expected


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "found the end"),
        ("n n", "Expected the end"),
        ("(n", "Expected '\\)'"),
        ("n && n", "Write 'and'"),
        ("'open", "not closed"),
        ("12abc", "not a number"),
        ("wrod", "Did you mean 'word'"),
        ("true", "Did you mean 'True'"),
        ("0 and zzz", "not a parameter"),
        ("len(a, a)", "one argument"),
        ("a.sum()", "Only len, min and max"),
        ("__import__('os')", "Only len, min and max"),
        ("lambda: 1", "Expected a name"),
        ("[i for i in xs]", "Expected"),
        ("s._secret", "private"),
        ("n.__class__", "private"),
        ("g.gi_frame.f_globals", "private"),
        ("1 / 0", "division by zero"),
        ("9 ** 9 ** 9", "128 bits"),
        ("2 ** 128", "128 bits"),
        ("1 << 10 ** 20", "128 bits"),
        ("'x' * 10 ** 9", "Expected a number"),
        ("[0] * 10 ** 9", "Expected a number"),
        ("'%999999999d' % 1", "Expected a number"),
        pytest.param("9" * 60_000, "128 bits", id="digits"),
        pytest.param("1" + " " * 65_536, "65,536", id="length"),
        pytest.param('"\\' * 32_000, "not closed", id="quotes"),
    ],
)
def test_what_the_text_shows_is_refused_at_once(text, message):
    with pytest.raises(ClauseError, match=message) as caught:
        expression(text, SCOPE, "length")
    assert str(caught.value).startswith("length: ")
    assert len(str(caught.value)) < 400


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("n // (n - 7)", "by zero"),
        ("xs[n]", "out of range"),
        ("d['y']", "no key 'y'"),
        ("s.missing", "no attribute"),
        ("xs * n", "Expected a number"),
        ("n * word", "Expected a number"),
        ("a + 1", "Expected a number"),
        ("a > 1", "whole array"),
        ("a and 1", "ambiguous"),
        ("big * big * big", "128 bits"),
        ("big ** big", "128 bits"),
        ("(-n) ** 0.5", "Cannot evaluate"),
        ("len(xs[: n / 2])", "Expected an integer"),
        ("s.library", "module"),
        ("module.pi", "module"),
    ],
)
def test_a_failure_at_the_call_is_a_clause_error(text, message):
    parsed = expression(text, SCOPE, "length")
    with pytest.raises(ClauseError, match=message):
        parsed.evaluate(SCOPE)


@pytest.mark.parametrize(
    ("before", "after"),
    [("(", ")"), ("-", ""), ("not ", ""), ("1 ** ", ""), ("min(9, ", ")"), ("1 + 0 * (", ")")],
)
def test_fifty_levels_and_no_more(before, after):
    assert value(before * 50 + "1" + after * 50) == 1
    for levels in (51, 5000):
        with pytest.raises(ClauseError, match="50 levels"):
            value(before * levels + "1" + after * levels)


@pytest.mark.parametrize(
    "text",
    [
        "n or n and n < n | n ^ n & n << n + n * (" * 50 + "n" + ")" * 50,
        "(" * 50 + "n" + " * n + n << n & n ^ n | n < n and n or n)" * 50,
    ],
    ids=["right", "left"],
)
def test_mixed_operators_cannot_exhaust_the_stack(text):
    with pytest.raises(ClauseError, match="50 levels"):
        value(text)


def test_long_flat_chains_work():
    assert value("+".join(["n"] * 3000)) == 21_000
    assert value("n" + ".real" * 3000) == 7
    assert to_python(expression(" or ".join(["n"] * 3000), SCOPE, "if_").tree).count("or") == 2999


def test_an_error_points_at_the_column_and_pickles():
    with pytest.raises(ClauseSyntaxError) as caught:
        value("n + * 2")
    error = pickle.loads(pickle.dumps(caught.value))
    assert error.position == 4
    assert str(error).splitlines() == [error.reason, "  n + * 2", "      ^"]


def test_names_and_folding():
    assert expression("len(a) + s.size", SCOPE, "length").names == {"a", "s"}
    assert not expression("n", SCOPE, "length").constant
    for source in ("2 * 3", 6):
        folded = expression(source, SCOPE, "length")
        assert folded.constant
        assert folded.evaluate({}) == 6
    assert constant(SCOPE["a"]).evaluate({}) is SCOPE["a"]


@pytest.mark.parametrize(
    ("function", "names", "expected"),
    [
        (lambda n, xs: n + xs[0], {"n", "xs"}, 12),
        (lambda n, k=2: n * k, {"n"}, 14),
        (lambda k=2, n=0, /, *rest, word: (k, n, word), {"n", "word"}, (2, 7, "up")),
        (functools.partial(lambda k, n: k + n, 1), {"n"}, 8),
        (lambda **arguments: arguments["n"], set(SCOPE), 7),
    ],
)
def test_a_callable_gets_the_arguments_it_names(function, names, expected):
    parsed = expression(function, SCOPE, "length")
    assert parsed.names == names
    assert parsed.evaluate(SCOPE) == expected


def test_a_callable_without_parameters_is_not_folded():
    answers = iter([1, 2])
    parsed = expression(lambda: next(answers), SCOPE, "if_")
    assert not parsed.constant
    assert [parsed.evaluate({}), parsed.evaluate({})] == [1, 2]


def test_wrong_callables():
    with pytest.raises(ClauseError, match=r"if_.*Did you mean 'word'"):
        expression(lambda wrod: 1, SCOPE, "if_")
    with pytest.raises(ClauseError, match="ZeroDivisionError") as caught:
        expression(lambda n: n / 0, SCOPE, "if_").evaluate(SCOPE)
    assert isinstance(caught.value.__cause__, ZeroDivisionError)


@pytest.mark.parametrize("check", [check_length, check_align])
@pytest.mark.parametrize("four", [4, 4.0, np.int8(4), np.float32(4), np.array(4)])
def test_checks_give_plain_ints(check, four):
    assert check(four, "n") == 4
    assert type(check(four, "n")) is int


@pytest.mark.parametrize("check", [check_length, check_align])
@pytest.mark.parametrize("wrong", [-1, 2.5, np.nan, np.inf, "4", None, np.ones(2), 2**200])
def test_checks_refuse(check, wrong):
    with pytest.raises(ClauseError, match=r"\(n\)"):
        check(wrong, "n")
