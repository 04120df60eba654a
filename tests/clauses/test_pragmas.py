from types import SimpleNamespace

import numpy as np
import pytest

from offload.clauses import ClauseSyntaxError, expression, parse_pragma, to_python
from offload.errors import ClauseError

SCOPE = {
    "n": 7,
    "k": 2,
    "v": np.arange(10),
    "m": np.arange(12).reshape(3, 4),
    "s": SimpleNamespace(count=5, v=np.arange(4), _n=1),
    "tags": [0, 0],
    "null": None,
}
C = "#pragma offload "
FORTRAN = "!DIR$ OFFLOAD "


def condition(prefix, text):
    return parse_pragma(f"{prefix}if({text})").if_


def tag(text):
    return parse_pragma(f"{C}signal({text})").signal


@pytest.mark.parametrize(
    "text",
    [
        "#pragma offload target(mic:1) in(a, b : length(n) alloc_if(1) free_if(0)) out(c)",
        "offload target(mic:1) in(a, b : length(n) ALLOC) out(c)",
        "  #  pragma offload in (a,b,:length(n),ALLOC,RETAIN,), target (MIC : 1), out(c:),",
        "#pragma offload target(mic:1) \\ \r\n in(a, b : length(n) ALLOC) \\\r\n out(c)\r\n",
        "#pragma offload target(mic:1) \\ // card\n in(a,b:length(n):ALLOC) out(c) // in(d)",
        "#pragma offload target(mic:1) in(a, /* x,\n */ b : len\\\ngth(n) ALLOC) out(c)",
        "#pragma offload target(mic:1) in(a,b:length(n) ALLOC) out(c) \\\n// in(d) \\\n in(e)",
        '_Pragma("offload target(mic:1) in(a, b : length(n) ALLOC) out(c)")',
        "__pragma(offload target(mic:1) in(a, b : length(n) ALLOC) out(c))",
        "!DIR$ OFFLOAD TARGET(MIC:1) IN(a, b : LENGTH(n) ALLOC_IF(.TRUE.) FREE_IF(.FALSE.)) OUT(c)",
        "  !dec$ omp offload target(mic:1) in(a, b : length(n), alloc) out(c) ! in(d), isn't",
        "!dir$ offload begin target(mic:1) &\n!dir$ in(a, b : length(n) ALLOC) &\n  out(c)",
        "!dir$ offload target(mic:1) & ! card\r\n!dir$& in(a, b : length(n) ALLOC)&\r\n & out(c)",
        "!dir$ offload target(mic:1) &\n! a note\n\n!DIR& in(a, b : len&\n&gth(n) ALLOC) out(c)",
        "!dir$ offload target(mic:1) in(a, b : length(n) ALLOC) out( &\nc )",
        "cdir$ offload target(mic:1)\nc a note\ncdir$1in(a, b : length(n) ALLOC)\n     + out(c)",
        "*DEC$ OFFLOAD target(mic:1)\n*DEC$x in(a, b : length(n) ALLOC)\n*DEC$ out(c)",
    ],
)
def test_spellings_of_one_directive(text):
    pragma = parse_pragma(text)
    assert pragma.kind == "offload"
    assert pragma.dialect == ("fortran" if "$" in text else "c")
    assert pragma.target.evaluate({}) == 1
    assert [(c.direction, c.ref.root) for c in pragma.clauses] == [
        ("in", "a"),
        ("in", "b"),
        ("out", "c"),
    ]
    b = pragma.clauses[1]
    assert [part.evaluate(SCOPE) for part in (b.length, b.alloc_if, b.free_if)] == [7, 1, 0]


def test_control_clauses():
    pragma = parse_pragma(
        "offload_transfer if(n) target(mic:k) optional status(s) stream(k) wait(n, k) wait(1)"
    )
    assert (pragma.kind, pragma.optional, pragma.mandatory) == ("offload_transfer", True, False)
    assert [wait.evaluate(SCOPE) for wait in pragma.wait] == [7, 2, 1]
    assert [e.evaluate(SCOPE) for e in (pragma.if_, pragma.target, pragma.stream)] == [7, 2, 2]
    assert pragma.status.evaluate(SCOPE) is SCOPE["s"]
    assert parse_pragma("OFFLOAD_WAIT WAIT(Sig)", "fortran").wait[0].names == {"Sig"}


@pytest.mark.parametrize("target", ["mic", "mic:-1", "mic:k - 3"])
def test_the_default_target(target):
    assert parse_pragma(f"{C}target({target})").target.evaluate(SCOPE) is None


@pytest.mark.parametrize(
    ("prefix", "text", "expected"),
    [
        (C, "(n + k - 1) / k * k", 8),
        (C, "n / 2.0f", 3.5),
        (C, "(double)n / k", 3.5),
        (C, "n > 3 && !(k == 1) || 0", True),
        (C, "2 * (n && k)", 2),
        (C, "3 > 2 > 1", False),
        (C, "k & 1 == 0", 0),
        (C, "n ? k ? 1 : 2 : 3", 1),
        (C, "s->count + s.v[1] + s::count + ::n", 18),
        (C, "(size_t)n * sizeof(unsigned long) + sizeof(float *)", 64),
        (C, "(n) - 1 + (k) * 2", 10),
        (C, "static_cast<std::size_t>(n) + long(k)", 9),
        (C, "10UL + 0x1Fu + 010 + 'a'", 146),
        (C, "std::min(n, k) + MAX(n, k)", 9),
        (C, "v != NULL && null == nullptr && true", True),
        (C, "m[1][k]", 6),
        (C, "k < n && n > (k)", True),
        (FORTRAN, "n.gt.1.AND..not.k.eq.3", True),
        (FORTRAN, "n /= 7 .or. .false.", False),
        (FORTRAN, "n > 1 .eqv. k > 5", False),
        (FORTRAN, "k ** 3 / 3 + mod(n, 4)", 5),
        (FORTRAN, "1.5d0 * 2_8 + real(n) / 2", 6.5),
        (FORTRAN, "SIZE(m) + size(m, 1) + size(m, dim=2) + size(v(2:4))", 22),
        (FORTRAN, "s%count + v(1) + m(2, 3) + Max(n, k)", 18),
    ],
)
def test_operators_and_their_translation(prefix, text, expected):
    parsed = condition(prefix, text)
    assert parsed.evaluate(SCOPE) == expected
    assert expression(to_python(parsed.tree), SCOPE, "if_").evaluate(SCOPE) == expected


@pytest.mark.parametrize(
    ("prefix", "text", "expected"),
    [
        (C, "-n / 2", -3),
        (C, "n / -2", -3),
        (C, "-n % 4", -3),
        (C, "(int)(n * 0.5)", 3),
        (FORTRAN, "k ** (-1)", 0),
        (FORTRAN, "mod(-n, 4)", -3),
    ],
)
def test_truncation_has_no_python_text(prefix, text, expected):
    parsed = condition(prefix, text)
    assert parsed.evaluate(SCOPE) == expected
    with pytest.raises(ClauseError, match="cannot be written"):
        to_python(parsed.tree)


def test_fortran_members_are_case_blind():
    assert condition(FORTRAN, "s%COUNT").evaluate(SCOPE) == 5


@pytest.mark.parametrize(
    ("prefix", "text"),
    [
        (C, "omp_get_thread_num() % 2"),
        (C, "n * sizeof(T)"),
        (C, "sizeof v / sizeof(v[0])"),
        (C, "v.size()"),
        (C, "*v"),
        (C, "n++"),
        (C, "(real_t)n"),
        (C, "s->_n"),
        (C, "ns::count<std::vector<int>>(v, 2)"),
        (C, "static_cast<Index<T>>(n)"),
        (FORTRAN, "allocated(v)"),
        (FORTRAN, "omp_get_thread_num()"),
    ],
)
def test_old_code_is_read_even_where_it_has_no_value(prefix, text):
    length = parse_pragma(f"{prefix}in(v : length({text}))").clauses[0].length
    assert length.text == text
    with pytest.raises(ClauseError, match=r"\^"):
        length.evaluate(SCOPE)
    with pytest.raises(ClauseError, match="cannot be written"):
        to_python(length.tree)


@pytest.mark.parametrize(
    ("text", "unsupported"),
    [
        ("p : length(n) targetptr preallocated", ("targetptr", "preallocated")),
        ("p[0:n] : extent(0:k)", ("extent",)),
        ("*p : length(n)", ("*p",)),
        ("p + k : length(n)", ("p + k",)),
        ("p.data()[0:n]", ("p.data()[0:n]",)),
        ("p->_data", ("p->_data",)),
        ("p : into((*q)[0:n])", ("(*q)[0:n]",)),
    ],
)
def test_what_the_runtime_must_refuse_is_recorded(text, unsupported):
    (clause,) = parse_pragma(f"{C}in({text})").clauses
    assert (clause.ref.root, clause.unsupported) == ("p", unsupported)


@pytest.mark.parametrize(
    ("prefix", "text", "steps", "python"),
    [
        (C, "p[k:n]", [(np.s_[2:9],)], "p[k:k + n]"),
        (C, "p[:]", [(np.s_[:],)], "p[:]"),
        (C, "p[1:3:k]", [(np.s_[1:6:2],)], "p[1:1 + 3 * k:k]"),
        (C, "p[k:0]", [(np.s_[2:2],)], "p[k:k]"),
        (C, "p[0:n][1:2]", [(np.s_[0:7],), (np.s_[1:3],)], "p[0:n, 1:3]"),
        (C, "s->p[k][:n]", ["p", (2,), (np.s_[0:7],)], "s.p[k][:n]"),
        (C, "p[k ? 1 : 0 : n]", [(np.s_[1:8],)], "p[(1 if k else 0):(1 if k else 0) + n]"),
        (FORTRAN, "A(1:n, k)", [np.s_[0:7, 1]], "A[0:n, k - 1]"),
        (FORTRAN, "a(k + 1:, :)", [np.s_[2:, :]], "a[k:, :]"),
        (FORTRAN, "a(1:10:4)", [(np.s_[0:9:4],)], "a[0:10:4]"),
        (FORTRAN, "a(1:0)", [(np.s_[0:0],)], "a[0:0]"),
        (FORTRAN, "s%size(:n)", ["size", (np.s_[0:7],)], "s.size[:n]"),
        (FORTRAN, "size(2:n)", [(np.s_[1:7],)], "size[1:n]"),
    ],
)
def test_sections(prefix, text, steps, python):
    ref = parse_pragma(f"{prefix}in({text} : align(8))").clauses[0].ref
    assert [s if isinstance(s, str) else s.evaluate(SCOPE) for s in ref.steps] == steps
    assert (ref.text, to_python(ref.tree)) == (text, python)


@pytest.mark.parametrize(
    "text",
    [C + "in(p[-k:n])", C + "in(p[0:-k])", C + "in(p[0:n:-k])", FORTRAN + "in(a(k - 2:n))"],
)
def test_a_section_never_counts_from_the_end(text):
    (subscript,) = parse_pragma(text).clauses[0].ref.steps
    with pytest.raises(ClauseError, match=r"negative|positive|before the start"):
        subscript.evaluate(SCOPE)


def test_into_and_alloc():
    (clause,) = parse_pragma(C + "in(p[0:n] : into(q[k:n]) alloc(q[1:20]))").clauses
    assert [to_python(ref.tree) for ref in (clause.into, clause.alloc)] == [
        "q[k:k + n]",
        "q[1:21]",
    ]


def test_the_address_of_a_name_is_its_value_or_the_name():
    signal = tag("(void *)&x")
    assert (signal.names, signal.optional_names, signal.constant) == (set(), {"x"}, False)
    assert (signal.evaluate({"x": 0}), signal.evaluate({})) == (0, "x")
    assert tag("k ? &x : &y").evaluate(SCOPE) == "x"
    assert tag("x").names == {"x"}


@pytest.mark.parametrize(
    ("text", "view"),
    [
        ("&v[k]", SCOPE["v"][2:]),
        ("v + k + 1", SCOPE["v"][3:]),
        ("&m[1][k]", SCOPE["m"][1, 2:]),
        ("&(s->v[1])", SCOPE["s"].v[1:]),
    ],
)
def test_the_address_of_an_element_is_a_view(text, view):
    assert tag(text).evaluate(SCOPE).ctypes.data == view.ctypes.data


def test_the_address_of_other_elements_is_a_key():
    assert tag("&w[k]").evaluate(SCOPE) == ("w", 2)
    assert tag("&w[k]").names == {"k"}
    assert tag("&tags[1]").evaluate(SCOPE) == ("tags", 1)
    with pytest.raises(ClauseError, match="past the end"):
        tag("&v[10]").evaluate(SCOPE)


@pytest.mark.parametrize(
    ("marked", "reason"),
    [
        ("#pragma @omp parallel", "Expected offload"),
        ("#pragma @offload_attribute(pop)", "only marks"),
        ("!DIR$ @END OFFLOAD", "only marks"),
        (C + "in(a)@)", "Expected a clause"),
        (C + "in(a@", "Expected"),
        (C + "in(a : length(n)@", "Expected '\\)'"),
        (C + "\\\n in(a) /* x */ \\\n @singal(a)", "Did you mean 'signal'"),
        (C + "in(a : @KEEP)", "not a modifier"),
        (C + "in(@3)", "not data"),
        (C + "target(@phi)", "a target"),
        (C + "target(mic:@-2)", "-1 for any"),
        (C + "if(1) @if(0)", "twice"),
        (C + "optional @mandatory", "contradict"),
        (C + "inout(@a : into(b))", "not with inout"),
        (C + "in(a : align(@3))", "power of two"),
        (C + "if(a.@__class__)", "private"),
        (C + "if(@(char)300)", "does not fit"),
        ("offload_wait @in(a)", "moves no data"),
        ('_Pragma("offload signal(\\"x\\") @oops")', "not a clause"),
        (FORTRAN + "in(a) &\n!DIR$& out(b : length(n +@))", "Expected a name"),
    ],
)
def test_errors_give_the_place_in_the_original_text(marked, reason):
    with pytest.raises(ClauseSyntaxError, match=reason) as caught:
        parse_pragma(marked.replace("@", ""))
    assert caught.value.position == marked.index("@")


def test_the_tree_keeps_kinds_and_places():
    text = C + "\\\n if(f(n) + 1)"
    tree = parse_pragma(text).if_.tree
    assert " ".join(node.kind for node in tree.walk()) == "chain path name call name literal"
    assert all(text.startswith(node.text, node.position) for node in tree.walk())


def test_translation_cannot_grow_without_bound():
    ref = parse_pragma(C + "in(" + "a[" * 40 + "k" + ":n]" * 40 + ")").clauses[0].ref
    with pytest.raises(ClauseError, match="too long"):
        to_python(ref.tree)


def test_the_graphics_target_is_read_but_cannot_be_used():
    pragma = parse_pragma(C + "target(gfx) pin(a : length(n))")
    assert pragma.clauses[0].unsupported == ("pin",)
    with pytest.raises(ClauseError, match="processor graphics"):
        pragma.target.evaluate({})
