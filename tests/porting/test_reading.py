"""Finding directives: spellings, macros, `#if` arms, headers, encodings and limits."""

import codecs

import pytest

PLAIN = "offload_transfer target(mic) in(a : length(n))"
PROGRAM = f"/* caf\xe9 */\nvoid f(float *a, int n)\n{{\n#pragma {PLAIN}\n}}\n"


def in_function(text):
    """`text` starts at line 2."""
    return f"void f(float *a, int n) {{\n{text}\n}}\n".encode()


@pytest.mark.parametrize(
    "spelling",
    [
        f"#  pragma\t{PLAIN}",
        f"\t#pragma {PLAIN} // a comment",
        f"/* before */ #pragma {PLAIN} /* over\nlines */",
        "#pragma offload_transfer target(mic) \\  \n in(a : length(n))",
        "#pragma offload_transfer target(mic) \\ // why\n in(a : length(n))",
        "#pragma offload_tr\\\nansfer target(mic) in(a : length(n))",
        f'_Pragma("{PLAIN}")',
        f"__pragma({PLAIN})",
    ],
)
def test_spellings_in_c(folder, spelling):
    assert folder.directives(in_function(spelling)) == [(2, PLAIN)]


def test_text_that_only_looks_like_a_directive(folder):
    text = f"""
        // #pragma {PLAIN}
        /*
        #pragma {PLAIN}
        */
        // the next line is part of this comment \\
        #pragma {PLAIN}
        const char *s = "_Pragma(\\"offload\\")", *t = R"x(
        #pragma {PLAIN}
        )x";
        #pragma offload_attribute(push, target(mic))
        #error don't
        #pragma {PLAIN}
    """
    assert folder.directives(text, name="code.cpp") == [(12, PLAIN)]


@pytest.mark.parametrize(
    "data",
    [
        PROGRAM.replace("\n", "\r\n").encode(),
        PROGRAM.replace("\n", "\r").encode(),
        codecs.BOM_UTF8 + PROGRAM.encode(),
        PROGRAM.encode("latin-1"),
        PROGRAM.encode("utf-16"),
        PROGRAM.rstrip().encode() + b"\x1a",
    ],
    ids=["crlf", "cr", "bom", "latin-1", "utf-16", "dos"],
)
def test_files_as_people_saved_them(folder, data):
    assert folder.directives(data, name="CODE.CPP") == [(4, PLAIN)]


def test_macros_nest_take_arguments_and_supply_clauses(folder):
    text = """
        #define ALLOC alloc_if(1)
        #define KEEP free_if(0)
        #define NAME(x) buffer_ ## x
        #define SEND(p, ...) in(NAME(p) : length(__VA_ARGS__) ALLOC KEEP)
        #define WORDS(x) #x
        #define MOVE(p) _Pragma(WORDS(offload_transfer out(p)))
        #define ALIAS SEND
        void f(float *buffer_a, int n) {
        #pragma offload_transfer ALIAS(a,2 * n)
        #undef ALLOC
        #define ALLOC alloc_if(n)
        #pragma offload_transfer SEND(a,n)
            MOVE(buffer_a);
        }
    """
    assert folder.directives(text) == [
        (9, "offload_transfer in(buffer_a : length(2 * n) alloc_if(1) free_if(0))"),
        (12, "offload_transfer in(buffer_a : length(n) alloc_if(n) free_if(0))"),
        (13, "offload_transfer out(buffer_a)"),
    ]


def test_every_arm_is_read_with_its_own_macros(folder):
    text = """
        #if defined(BIG)
        #define N 1000
        #else
        #define N 10
        #endif
        #define SYNC _Pragma("offload_wait")
        void f(float *a) {
        #ifdef BIG
        #pragma offload_transfer in(a : length(N))
        #elif LEVEL > 2
        #pragma offload_transfer out(a : length(N))
        #if 0
            SYNC
        #endif
        #else
        #pragma offload_transfer inout(a : length(N))
        #endif
        }
    """
    assert folder.directives(text) == [
        (9, "offload_transfer in(a : length(1000))"),
        (11, "offload_transfer out(a : length(10))"),
        (13, "offload_wait"),
        (16, "offload_transfer inout(a : length(10))"),
    ]


def test_more_arms_than_readings_are_still_listed(folder):
    arms = "".join(f"#elif K == {k}\n#pragma offload_transfer signal({k})\n" for k in range(1, 41))
    found = folder.directives(in_function(f"#if K == 0\n{arms}#endif"))
    assert [text for _, text in found] == [f"offload_transfer signal({k})" for k in range(1, 41)]


def test_defines_and_include_folders(folder):
    folder.write("elsewhere/card.h", "#if WIDE\n#define N WIDE\n#endif")
    text = "#include <stdio.h>\n#include <card.h>\n#pragma offload_transfer in(a : length(N) ON(0))"
    options = "-I", "elsewhere", "-DWIDE=8", "-D", "ON(x)=free_if(x)"
    assert folder.directives(text, *options) == [
        (3, "offload_transfer in(a : length(8) free_if(0))")
    ]


def test_a_folder_finds_the_nearest_header(folder):
    for name, size in (("one", 1), ("two", 2)):
        folder.write(f"{name}/include/size.h", f"#pragma once\n#define N {size}")
        folder.write(f"{name}/src/a.c", '#include "size.h"\n#pragma offload_transfer in(a[0:N])')
    assert [text[-4:] for _, text in folder.directives()] == [":1])", ":2])"]


def test_a_macro_from_an_arm_not_taken_is_used_as_a_last_resort(folder):
    text = "#ifdef PHI\n#define CARD target(mic:1)\n#endif\n#pragma offload_transfer CARD"
    assert folder.directives(text) == [(4, "offload_transfer target(mic:1)")]


@pytest.mark.parametrize(
    ("name", "lines"),
    [
        ("a.f90", ["!dir$ offload_transfer target(mic) &", "!dir$ in(a)"]),
        ("a.F90", ["  !DEC$ OFFLOAD_TRANSFER TARGET(MIC) & ! why", "  ! note", " !DEC$& IN(A)"]),
        ("a.f90", ["!dir$ offload_transfer target(mic) &", "   in(a)"]),
        ("a.f90", ["!dir$ offload_transfer target(mic)", "!DIR& in(a)"]),
        ("a.f90", ["!dir$ offload_transfer target(mic) &", "#if 1", "!dir$ in(a)", "#endif"]),
        ("a.f", ["cdir$ offload_transfer target(mic)", "cdir$1 in(a)"]),
        ("A.FOR", ["CDEC$ OFFLOAD_TRANSFER TARGET(MIC)".ljust(72) + "ABC00030", "     & IN(A)"]),
        ("a.f", ["*dir$ offload_transfer target(mic)", "c     note", "*dir$+in(a)"]),
    ],
)
def test_spellings_in_fortran(folder, name, lines):
    text = "\n".join(["      subroutine s(a)", "      real a(4)", *lines, "      end", ""])
    ((line, words),) = folder.directives(text.encode(), name=name)
    assert (line, "".join(words.lower().split())) == (3, "offload_transfertarget(mic)in(a)")


def test_fortran_uses_the_preprocessor_and_skips_declarations(folder):
    text = """
        #define KEEP alloc_if(.true.) free_if(.false.)
        subroutine s(a)
        !dir$ attributes offload:mic :: s
        real :: a(4)
        #ifdef PHI
        !dir$ omp offload in(a : KEEP)
        #endif
        !$omp parallel
        a = 0
        !$omp end parallel
        end
    """
    expected = "omp offload in(a : alloc_if(.true.) free_if(.false.))"
    assert folder.directives(text, name="a.F90") == [(6, expected)]


BOMB = "#define A0 x x\n" + "".join(f"#define A{k + 1} A{k} A{k}\n" for k in range(40))
CHAIN = "".join(f"#define C{k} C{k + 1}\n" for k in range(2000))


@pytest.mark.parametrize(
    ("text", "line", "words"),
    [
        (BOMB + "#pragma offload A40", 42, "30,000 tokens"),
        (CHAIN + "int x = C0;", 2001, "100 levels"),
        ('int x;\n#include "code.c"', 2, "include depth limit of 64"),
        ('#include "h0.h"', 1, "20,000 includes"),
        ("int\0x;", 1, "NUL"),
    ],
    ids=["bomb", "chain", "cycle", "fan", "binary"],
)
def test_past_a_limit_the_file_is_refused_and_others_are_read(folder, text, line, words):
    for k in range(30):
        folder.write(f"h{k}.h", f'#include "h{k + 1}.h"\n' * 2)
    result = folder.check(text.encode(), folder.write("good.c", PROGRAM))
    (diagnostic,) = result["diagnostics"]
    assert (diagnostic["line"], diagnostic["code"]) == (line, "OFF100")
    assert words in diagnostic["message"]
    assert len(result["directives"]) == 1


def test_a_file_past_the_size_limit_is_refused(folder):
    with open(folder.path / "huge.c", "wb") as file:
        file.truncate((64 << 20) + 1)
    assert "64 MiB" in folder.check()["diagnostics"][0]["message"]


@pytest.mark.parametrize(
    "junk",
    [
        "#endif\n#else\n#if\n#if 1 / 0\n#if 1 << 99999999999\n#endif\n#endif\n#endif",
        "#define\n#define F(\n#define G(x) #\n#define H(x) x ##\nF(1) G(2) H(3) G(4, 5)",
        "#define SELF SELF + 1\n#define F(x) x\nint y = SELF + F(",
        '#include\n#include NOTHING\n#include "."\n#include "' + "x" * 5000 + '"',
        "}}} ((( 'a",
    ],
    ids=range(5),
)
def test_broken_surroundings_do_not_hide_a_directive(folder, junk):
    assert folder.directives(f"{junk}\n#pragma {PLAIN}".encode()) == [(junk.count("\n") + 2, PLAIN)]
