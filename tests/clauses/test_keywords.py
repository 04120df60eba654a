import numpy as np
import pytest

from offload.clauses import ALLOC, REUSE, Expr, Ref, Var, parse_keyword, parse_ref
from offload.errors import ClauseError

SCOPE = {"a": None, "b": None, "grid": None, "self": None, "n": 8, "i": np.int32(2)}


def one(value, direction="in"):
    (clause,) = parse_keyword(direction, value, SCOPE)
    return clause


def flags(clause):
    return tuple(flag and flag.evaluate(SCOPE) for flag in (clause.alloc_if, clause.free_if))


def steps(ref):
    return [step if isinstance(step, str) else step.evaluate(SCOPE) for step in ref.steps]


def test_modifiers_cover_every_ref():
    a, b = parse_keyword("out", "a, b : length(n), alloc_if(i == 0) free_if(0) align(64)", SCOPE)
    assert [a.ref.root, b.ref.root] == ["a", "b"]
    for clause in (a, b):
        assert clause.direction == "out"
        assert (clause.length.evaluate(SCOPE), clause.align.evaluate({})) == (8, 64)
        assert flags(clause) == (False, 0)
        assert clause.unsupported == ()


def test_lists_mix_text_and_vars():
    clauses = parse_keyword("in", ["a : ALLOC", Var("b, grid[1:]", REUSE), "self.u"], SCOPE)
    assert [(clause.ref.text, flags(clause)) for clause in clauses] == [
        ("a", (1, 0)),
        ("b", (0, 0)),
        ("grid[1:]", (0, 0)),
        ("self.u", (None, None)),
    ]
    assert parse_keyword("in", None, SCOPE) == parse_keyword("in", [], SCOPE) == ()


@pytest.mark.parametrize(
    ("value", "expected"),
    [
        ("a : ALLOC FREE", (1, 1)),
        ("a : FREE | ALLOC", (1, 1)),
        ("a : REUSE FREE", (0, 1)),
        ("a : RETAIN", (None, 0)),
        ("a : free_if(1) ALLOC", (1, 1)),
        (Var("a", ALLOC, alloc_if=lambda n: n == 0, free_if="n > 1"), (False, True)),
    ],
)
def test_flags(value, expected):
    assert flags(one(value)) == expected


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("a[i:n]", [(np.s_[2:8],)]),
        ("a[1:-1, ::2]", [np.s_[1:-1, ::2]]),
        ("a[..., None, :]", [np.s_[..., None, :]]),
        ("self.u.v", ["u", "v"]),
        ('a["x:y"]', [("x:y",)]),
        ("a[i][0:n] : length(3)", [(2,), (np.s_[0:8],)]),
        ("a[1 if n else 2 : n]", [(np.s_[1:8],)]),
    ],
)
def test_sections_have_pythons_meaning(text, expected):
    assert steps(one(text).ref) == expected


@pytest.mark.parametrize("value", ["a : into(dev[2:n])", Var("a", into="dev[2:n]")])
def test_into_may_name_a_buffer(value):
    into = one(value).into
    assert (into.root, steps(into)) == ("dev", [(np.s_[2:8],)])


def test_the_source_of_out_into_may_name_a_buffer():
    assert one("dev : into(a)", "out").ref.root == "dev"
    assert one("'halo 1' : into(a)", "out").ref.root == "halo 1"
    assert one(Var("halo 1", into="a"), "out").ref.root == "halo 1"


@pytest.mark.parametrize("name", ["halo 1", "u-old", "2x", "in", "mesh.old"])
def test_into_any_name(name):
    for value in (Var("a", into=name), f"a : into('{name}')"):
        into = one(value).into
        assert into.constant
        assert into.evaluate({}) == name


def test_into_and_alloc_take_objects():
    array = np.zeros(3)
    clause = one(Var("a", into=array, alloc=slice(1, 2)))
    assert clause.into.evaluate({}) is array
    assert clause.alloc.evaluate({}) == (slice(1, 2),)
    assert one(Var("a", into=lambda n: f"u{n}")).into.evaluate(SCOPE) == "u8"


@pytest.mark.parametrize("section", ["i:n", "[i:n]", "a[i:n]"])
def test_alloc(section):
    for value in (f"a : alloc({section})", Var("a", alloc=section)):
        alloc = one(value).alloc
        assert isinstance(alloc, Ref if section[0] == "a" else Expr)
        subscript = alloc.steps[0] if section[0] == "a" else alloc
        assert subscript.evaluate(SCOPE) == (slice(2, 8),)


@pytest.mark.parametrize(
    ("direction", "value", "message"),
    [
        ("in", "", "Expected a name"),
        ("in", "gird", "in_: .*Did you mean 'grid'"),
        ("in", "a[0:m]", "'m' is not a parameter"),
        ("in", "a b", "Expected ',' or ':'"),
        ("in", "a + b", "not data"),
        ("in", "a :", "Expected a modifier"),
        ("in", "a : lenght(n)", "Did you mean 'length'"),
        ("in", "a : alloc", "ALLOC"),
        ("in", "a : length(n), b", "before the colon"),
        ("in", "a : targetptr", "not a modifier"),
        ("in", "a : length(1) length(2)", "twice"),
        ("in", "a : FREE FREE", "twice"),
        ("in", Var("a : length(1)", length=2), "twice"),
        ("in", "a : ALLOC REUSE", "contradict"),
        ("in", "a : length(-1)", "not negative"),
        ("in", "a : length(5 / 2)", "//"),
        ("in", Var("a", length=2.5), "whole number"),
        ("in", "a : align(48)", "power of two"),
        ("in", Var("a", align=0), "power of two"),
        ("in", "a[0:n][1]", "follow a section"),
        ("in", "a[::0]", "step cannot be 0"),
        ("in", "self._u", "private"),
        ("in", "a : alloc(b[0:n])", "section of 'a'"),
        ("in", "a : into(b) alloc(a[0:n])", "section of 'b'"),
        ("in", "a : alloc([3])", "takes a section"),
        ("in", "a, b : into(grid)", "one source"),
        ("in", "dev : into(a)", "'dev' is not a parameter"),
        ("in", Var("a", into="b[0:"), "Expected"),
        ("out", "a : into(dev)", "'dev' is not a parameter"),
        ("out", Var("a", into="halo 1"), "needs an array"),
        ("inout", "a : into(b)", "not with inout"),
        ("nocopy", Var("a", into="b"), "not with nocopy"),
        ("in", np.zeros(3), "offload_transfer"),
        ("in", [Var(np.zeros(3))], "offload_transfer"),
    ],
)
def test_wrong_clauses(direction, value, message):
    with pytest.raises(ClauseError, match=message):
        parse_keyword(direction, value, SCOPE)


def test_parse_ref():
    assert [ref.text for ref in parse_ref("a, self.u,", SCOPE)] == ["a", "self.u"]
    assert parse_ref("other[k:]", None)[0].steps[0].names == {"k"}
    for text in ("other", "a : ALLOC"):
        with pytest.raises(ClauseError):
            parse_ref(text, SCOPE)
