"""Intel's command lines, in GCC's terms."""

import pytest

from offload.driver.flags import SourceFile, read
from offload.errors import OffloadError

pytestmark = pytest.mark.emulated


@pytest.mark.parametrize(
    "options",
    [
        "-vec-report6 -vec-report=3 -qopt-report -qopt-report-file=a.optrpt",
        "-opt-report-phase:offload -opt-report 3 -opt-streaming-stores always -fp-model precise",
        "-diag-disable 161,2423",
        "-align -align array64byte -ipo -ip -no-prec-div -ansi-alias -unroll4 -parallel -fno-alias",
        "-static-intel -traceback -debug all -wd981 -w2 -mP2OPT_hlo_x=F -limf -V -qoffload",
    ],
)
def test_options_that_only_tune_are_dropped(options):
    line = read([*options.split(), "a.c"], "c")
    assert (line.compiler, line.output, line.inputs) == ([], None, [SourceFile("a.c", "c")])


@pytest.mark.parametrize(
    ("option", "expected"),
    [
        ("-openmp", ["-fopenmp"]),
        ("-qopenmp", ["-fopenmp"]),
        ("-openmp-report=2", ["-fopenmp"]),
        ("-xHost", ["-march=native"]),
        ("-xMIC-AVX512", ["-march=native"]),
        ("-fast", ["-O3", "-march=native"]),
        ("-std=c++98", ["-std=gnu++11"]),
        ("-Wall", ["-Wall"]),
    ],
)
def test_other_options_are_translated_or_kept(option, expected):
    assert read([option], "c").compiler == expected


def test_the_language_goes_by_the_suffix_and_the_command():
    def languages(arguments, own):
        return [source.language for source in read(arguments.split(), own).sources]

    assert languages("a.c b.cc c.f90 d.o", "c") == ["c", "c++", "fortran"]
    assert languages("a.c", "c++") == languages("-x c++ a.c", "c") == ["c++"]


def test_the_link_keeps_its_order():
    line = read(["-L", "lib", "a.o", "-lm", "-mkl=sequential", "b.a", "-oprogram", "-lmkl_rt"], "c")
    assert (line.inputs, line.output) == (["-Llib", "a.o", "-lm", "b.a"], "program")
    assert line.uses_mkl


def test_macros_for_the_device_alone():
    line = read(["-offload-option,mic,compiler,-DWIDE=16 -fimf-precision=low", "-DN=1"], "c")
    assert (line.device, line.preprocessor) == (["-DWIDE=16"], ["-DN=1"])


def test_a_missing_value_is_an_error():
    with pytest.raises(OffloadError, match="-o needs a value"):
        read(["a.c", "-o"], "c")
