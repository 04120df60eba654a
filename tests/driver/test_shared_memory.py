"""`_Cilk_shared` and `_Cilk_offload`: what they mean, and what is refused."""

import re

import pytest

SIDE = "_Cilk_shared int side() {\n#ifdef __MIC__\nreturn 2;\n#endif\nreturn 1; }\n"


@pytest.mark.parametrize("sources", [["shared.c", "shared_callees.c"], ["shared.cpp"]], ids=min)
def test_every_case_holds(shared_workshop, sources):
    messages = shared_workshop.cc("-qopenmp", "-fno-builtin-y1", *sources)
    assert [row for row in messages.splitlines() if "this region runs on the CPU" not in row] == []
    cases = re.findall(r"(?m)^CASE\((\w+)\)", (shared_workshop.path / sources[0]).read_text())
    assert shared_workshop.output("./a.out").splitlines() == [f"{case} ok" for case in cases]


@pytest.mark.emulated
def test_the_host_runs_the_call_if_there_is_no_device(workshop):
    calls = "int x = _Cilk_offload side(); if (n > 1) _Cilk_offload_to(0) side(); return x;"
    workshop.write("a.c", f"{SIDE}int main(int n, char **words) {{ {calls} }}")
    workshop.cc("a.c")
    assert workshop.run("./a.out").returncode == 2
    done = workshop.run("./a.out", OFFLOAD_DEVICES="none")
    assert (done.returncode, done.stderr) == (1, "")
    assert "offload error: a.c:6" in workshop.run("./a.out", "to", OFFLOAD_DEVICES="none").stderr
    workshop.cc("-qoffload=none", "a.c")
    assert workshop.run("./a.out", "to").returncode == 1


@pytest.mark.emulated
@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("typedef int F(); F *_Cilk_shared pointer = side;", "side is reached through a pointer"),
        ("int (*_Cilk_shared pointer)() = side;", "side is reached through a pointer"),
        (
            "struct _Cilk_shared A { virtual int f() { return side(); } }; "
            "_Cilk_shared int g(A &a) { return a.f(); }",
            "f is reached through a pointer or as a virtual function",
        ),
        (
            "__declspec(target(mic)) int own; struct _Cilk_shared A { virtual ~A() { own++; } };",
            "A is reached through a pointer or as a virtual function",
        ),
        ("void f() { static _Cilk_shared int n; }", "a static local cannot be _Cilk_shared"),
        ("namespace { _Cilk_shared int n; }", "n is _Cilk_shared in a namespace with no name"),
        ("int n = 1; _Cilk_shared int m(n);", "this _Cilk_shared declaration cannot be read"),
        ("_Cilk_shared const int n = side();", "n is _Cilk_shared, and each side would call"),
        ("template <class T> struct _Cilk_shared A { static T n; };", "a template's static"),
        ("void f(int n) { _Cilk_offload n++; }", "_Cilk_offload must be followed by a call"),
        ("void f(int) { _Cilk_offload f(_Cilk_offload side()); }", "this _Cilk_offload holds"),
        (
            '_Cilk_shared int n; void f() { _Pragma("offload target(mic) out(n)") n++; }',
            "n is _Cilk_shared, so no clause can move it",
        ),
    ],
)
def test_what_could_go_wrong_is_refused(workshop, line, words):
    workshop.write("a.cpp", f"{SIDE}{line}\nint main() {{ return _Cilk_offload side(); }}")
    assert f"a.cpp:6: error: {words}" in workshop.cc("a.cpp", fails=True)
