"""Sources that Intel's compilers accepted, and GCC by itself does not."""

import pytest

MARK = "__attribute__((target(mic)))"


def test_a_directive_may_have_openmps_default_clause(workshop):
    region = "#pragma offload target (mic) default(shared) in(x)\ny = x + 1, x = 0;"
    workshop.write("a.c", f"int main() {{ int x = 20, y;\n{region}\nreturn x + y; }}")
    workshop.cc("a.c")
    assert workshop.run("./a.out").returncode == 41


def test_a_method_may_hold_nothing_but_an_empty_region(workshop):
    workshop.write(
        "a.cpp",
        f"""
        {MARK} int n;
        {MARK} int read_back() {{ return n; }}
        struct Sender {{ void send(); }};
        void Sender::send() {{
            #pragma offload target(mic) in(n)
            {{
            }}
        }}
        int main() {{
            int seen;
            n = 9, Sender().send(), n = 1;
            #pragma offload target(mic)
            seen = read_back();
            return seen;
        }}""",
    )
    workshop.cc("a.cpp")
    assert workshop.run("./a.out").returncode == 9


def test_attributes_may_follow_an_initialiser(workshop):
    workshop.write(
        "a.cpp",
        f"""
        #include <stdio.h>
        int a = 1 {MARK};
        int b[2] = {{1, 20}} __attribute__((target(mic), aligned(4096))),
            c = 300 __declspec(align(64)) __declspec(target(mic));
        struct S {{ char first; int m = 4000 __attribute__((aligned(64))) {MARK}; }};
        {MARK} int sum() {{ return a + b[1] + c + S().m; }}
        int main() {{
            int total;
            a = b[1] = c = 0;
            #pragma offload target(mic)
            total = sum();
            printf("%d %d %d %d", total, (int)((long)b % 4096), (int)sizeof(S), __LINE__);
        }}""",
    )
    workshop.cc("a.cpp")
    assert workshop.output("./a.out") == "4321 0 128 13"


def test_a_jump_may_pass_an_initialiser(workshop):
    workshop.write(
        "a.cpp",
        f"""
        #include <stdio.h>
        struct Point {{ int x, y; }};
        int outer = 7;
        {MARK} int choose(int n) {{
            switch (n) {{
            case 0:
                int first = outer, outer = 2, none, *const at = &outer;
                const int size = 3, twice = 2 * n + 2;
                double row[size] = {{1, 2}};
                const char text[] = "abc", *word = "xyz";
                Point point = {{n + 1, 5}};
                auto half = 0.5 * first;
                long direct(4);
                return first + *at + twice + row[1] + row[2] + sizeof text + (word[1] == 'y') +
                       point.y + 2 * half + direct;
            case 1:
                first = 50;
                return first + size;
            default:
                if (n > 2) goto end;
                int late = 60;
                n = late;
            end:
                return n;
            }}
        }}
        int main() {{
            int on_device;
            #pragma offload target(mic)
            switch (outer) {{
            case 7: int local = choose(1); on_device = local; break;
            default: on_device = 0;
            }}
            printf("%d %d %d %d", choose(0), on_device, choose(2), choose(3));
        }}""",
    )
    workshop.cc("a.cpp")
    assert workshop.output("./a.out") == "34 53 60 3"


@pytest.mark.emulated
def test_a_jump_past_a_constructor_is_an_error(workshop):
    body = 'goto end;\nstd::string text = "a";\nend: return 0;'
    workshop.write("a.cpp", f"#include <string>\nint main() {{ {body} }}")
    assert "a.cpp:4:1: error: jump to label" in workshop.cc("a.cpp", fails=True)


@pytest.mark.emulated
def test_the_older_math_headers(workshop):
    workshop.write("a.cpp", "#include <cmath>\nint main() { return isnan(NAN) + 2 * isinf(1.0); }")
    workshop.write("b.c", "#include <mathimf.h>\nint main(int n, char **v) { return cbrt(8 * n); }")
    for source, status in (("a.cpp", 1), ("b.c", 2)):
        assert workshop.cc(source) == ""
        assert workshop.run("./a.out").returncode == status
