"""Each diagnostic, and the working code nearest to it."""

import re
import sys
from pathlib import Path

import pytest

READERS = ("offload.porting.", "offload.compiler.frontends.c.reading.macros")
HEAD = """\
#define ALLOC alloc_if(1) free_if(0)
#define REUSE alloc_if(0) free_if(0)
#define FREE alloc_if(0) free_if(1)
#define MOVE offload_transfer target(mic:0)
float table[8];
void f(float *given, int n) {
    float *a = (float *)malloc(400), *b = malloc(400), x;
    int tag;
"""


def diagnose(folder, *lines):
    """Findings, by their place in `lines`. A line that starts with `#` is a pragma."""
    rows = (re.sub(r"^#(?!if|else|endif)", "#pragma ", line) for line in lines)
    found = folder.diagnostics(HEAD + "\n".join(rows) + "\n}\n")
    return [(line - 9, code, severity) for line, code, severity in found]


MAKE, USE, DROP = (f"#MOVE in(a : length(10) {flags})" for flags in ("ALLOC", "REUSE", "FREE"))
LATER = "#offload target(mic:0) out(a : length(9)) signal(&tag)", "a[0] = 1;"
WAIT = "#offload_wait target(mic:0) wait(&tag)"


@pytest.mark.parametrize(
    ("lines", "expected"),
    [
        (["#MOVE in(a : lenght(3))", "#MOVE in(b"], [(0, 101, "error"), (1, 101, "error")]),
        (["#if 0", "#MOVE in(a))", "#endif"], [(1, 101, "warning")]),
        (["#MOVE in(a : length(3) KEEP_IT)"], [(0, 102, "warning")]),
        (["#MOVE in(given : length(3) RETAIN)", "#MOVE out(given : FREE)"], [(0, 102, "warning")]),
        (["#offload target(mic)"], [(0, 103, "warning")]),
        (['puts("_Cilk_offload");', "x = _Cilk_offload g(n);"], [(1, 104, "warning")]),
        ([USE], [(0, 201, "error")]),
        (["#MOVE nocopy(a : FREE)"], [(0, 201, "error")]),
        (["#MOVE in(a : length(10))", USE], [(1, 201, "error")]),
        ([MAKE, DROP, DROP], [(2, 201, "error")]),
        ([MAKE, DROP, "if (n) {", USE, "}"], [(3, 201, "error")]),
        (["prepare(a);", USE], [(1, 201, "warning")]),
        (["#MOVE in(given : length(n) REUSE)"], [(0, 201, "warning")]),
        (["#offload target(mic) nocopy(a)", "a[0] = 1;"], [(0, 201, "warning")]),
        ([MAKE, "#MOVE in(a[5:10] : REUSE)", DROP], [(1, 202, "error")]),
        ([MAKE, "#MOVE in(a[10:10])", DROP], [(1, 202, "error")]),
        (["#MOVE in(a[0:n] : ALLOC)", "#MOVE out(a[n:n] : FREE)"], [(1, 202, "warning")]),
        ([MAKE, USE], [(0, 203, "warning")]),
        (
            [
                "#offload target(mic) nocopy(b)",
                "b = malloc(40);",
                "#MOVE in(a[0:9] : into(b[0:9]))",
            ],
            [(2, 204, "warning")],
        ),
        ([WAIT], [(0, 301, "error")]),
        ([WAIT, *LATER, WAIT], [(0, 301, "error")]),
        (["#offload_wait wait(given)"], [(0, 301, "warning")]),
        ([*LATER, "x = a[0];", WAIT], [(2, 302, "warning")]),
        ([*LATER, "show(a);", WAIT], [(2, 302, "warning")]),
        (["#offload signal(&tag)", "x = 1;", 'printf("%f", x);', WAIT], [(2, 302, "warning")]),
    ],
)
def test_mistakes(folder, lines, expected):
    assert diagnose(folder, *lines) == [(at, f"OFF{code}", how) for at, code, how in expected]


@pytest.mark.parametrize(
    "lines",
    [
        [MAKE, USE, "#MOVE out(a[2:8] : REUSE)", DROP],
        [MAKE, MAKE, DROP, DROP],
        [MAKE, "#MOVE in(a : length(4))", USE, DROP],
        ["if (n) {", MAKE, "}", "if (n) {", USE, DROP, "}"],
        [MAKE, "if (n) {", DROP, "} else {", DROP, "}"],
        [MAKE, "switch (n) { case 1:", DROP, "break; default:", DROP, "}"],
        ["for (int i = 0; i < n; i++) { if (i) {", DROP, "}", MAKE, "}"],
        ["while (n--) {", "#MOVE in(a : length(9) alloc_if(n == 5) free_if(!n))", "}"],
        ["goto start; again:", DROP, "return; start:", MAKE, "goto again;"],
        ["b = a;", MAKE, "#MOVE out(b : length(10) FREE)"],
        ["#ifdef EARLY", MAKE, "#else", MAKE, "#endif", DROP],
        [MAKE, "#MOVE if(n) in(a : length(10) FREE)", "#MOVE if(!n) in(a : length(10) FREE)"],
        ["#MOVE in(table : REUSE)"],
        ["#offload target(mic) nocopy(a : length(n) REUSE)", "{}"],
        ["#MOVE in(a : length(9) free_if(0)) out(a : length(9) free_if(0))", "#MOVE out(a : FREE)"],
        [*LATER, "x = b[0];", WAIT, "x = a[0];"],
        ["if (n) {", *LATER, "} else x = a[0];", "if (n) {", WAIT, "}"],
        [*LATER, "while (!_Offload_signaled(0, &tag));", "x = a[0];"],
        ["for (int i = 0; i < n; i++) { if (i) {", WAIT, "}", *LATER, "}", WAIT],
        ["int *p = &tag;", "#MOVE signal(p)", WAIT],
    ],
)
def test_working_code(folder, lines):
    assert diagnose(folder, *lines) == []


def test_what_another_function_may_have_done_is_no_error(folder):
    text = """
        static void hold(float *p) {
        #pragma offload_transfer in(p : length(9) free_if(0)) signal(p)
        }
        int main() {
            float *a = malloc(36);
            hold(a);
        #pragma offload_transfer out(a : length(9) alloc_if(0)) wait(a)
        }
    """
    assert folder.diagnostics(text) == []


def test_fortran(folder):
    text = """
        program p
          real, allocatable :: a(:), b(:)
          integer :: done, other
          allocate(a(9), b(9))
          !dir$ offload_transfer in(A : alloc_if(.false.))
          !dir$ offload_transfer out(b) signal(done)
          print *, B(1)
          !dir$ offload_wait wait(done)
          !dir$ offload_wait wait(other)
          !dir$ offload_transfer IN(a : LENGHT(3))
        end
    """
    expected = [(7, "OFF302", "warning"), (9, "OFF301", "warning"), (10, "OFF101", "error")]
    assert folder.diagnostics(text, name="a.f90") == expected
    mended = text.replace("!dir$ offload_transfer IN(a : LENGHT(3))", "")
    assert folder.diagnostics(mended, name="a.f90") == [(5, "OFF201", "error"), *expected[:2]]


def test_the_printed_form(folder):
    text = HEAD + "#pragma MOVE in(a : lenght(3))\n#pragma offload\nx = 1;\n}"
    status, printed = folder.run("check", folder.write("a.c", text))
    assert status == 1
    assert "a.c:9: error OFF101: malformed directive at `lenght(3))`" in printed
    assert "Did you mean 'length'?\n      9 | #pragma MOVE in(a : lenght(3))" in printed
    assert "1 of 2 directives port automatically" in printed
    assert "1  unread directive" in printed


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["absent.c"], "no such file"),
        (["notes.txt"], "cannot tell its language"),
        ([".", "-I", "absent"], "no such folder"),
        ([".", "-D", "1x"], "NAME=VALUE"),
    ],
)
def test_a_wrong_call(folder, arguments, words):
    folder.write("notes.txt", "")
    status, printed = folder.run("check", *arguments)
    assert status == 2
    assert words in printed


def test_a_missing_extra_says_what_to_install(folder, monkeypatch):
    for name in [name for name in sys.modules if name.startswith(READERS)]:
        monkeypatch.delitem(sys.modules, name)
    monkeypatch.setitem(sys.modules, "pcpp", None)
    status, printed = folder.run("check", ".")
    assert status == 2
    assert 'pip install ".[port]"' in printed


def test_each_code_is_explained():
    from offload.porting.codes import DiagnosticCode

    page = (Path(__file__).parents[2] / "docs" / "diagnostics.md").read_text()
    assert re.findall(r"^### (OFF\d+)", page, re.MULTILINE) == list(DiagnosticCode)
