"""Files whose `__MIC__` arms have the intrinsics of Knights Corner."""

from pathlib import Path

import pytest

LINES = (Path(__file__).parent / "programs" / "card.c").read_text().splitlines()
ONLY_THE_CARD = "only the __MIC__ arm does this work"


@pytest.fixture(scope="module")
def messages(shared_workshop):
    return shared_workshop.cc("-w", "card.c", "-o", "card")


def test_a_stub_gives_way_to_an_arm_that_can_be_built(shared_workshop, messages):
    assert "this file's device code is built without __MIC__" in messages
    assert messages.count(ONLY_THE_CARD) == 4
    assert shared_workshop.output("./card", "sum") == f"{64 - 2 * sum(range(64))}\n"


@pytest.mark.parametrize("case", ["first", "loop", "bulk", "vector"])
def test_a_stub_never_stands_in_for_intrinsics(shared_workshop, messages, case):
    line = next(n for n, text in enumerate(LINES, 1) if text.endswith(f"// {case}"))
    assert f"card.c:{line}: warning: {ONLY_THE_CARD}" in messages
    done = shared_workshop.run("./card", case)
    assert (done.returncode, done.stdout) == (1, "")
    assert done.stderr.startswith(f"offload error: card.c:{line}: {ONLY_THE_CARD}")


def test_an_arm_that_needs_the_cards_declarations_ends_the_program(workshop):
    workshop.write(
        "a.cpp",
        """
        #ifdef __MIC__
        #include <omp.h>
        __attribute__((target(mic))) int scale = sizeof _mm512_undefined_swizzle();
        #endif
        int main() {
            int x = 0;
            #pragma offload target(mic)
            {
            #ifdef __MIC__
                x = omp_get_num_procs() > 0;
            #endif
            }
            __builtin_printf("%d", x);
            #pragma offload target(mic)
            {
            #ifdef __MIC__
                x = scale;
            #endif
            }
            return x;
        }
        """,
    )
    assert f"a.cpp:18: warning: {ONLY_THE_CARD}" in workshop.cc("a.cpp")
    done = workshop.run("./a.out")
    assert done.stdout == "1" and f"a.cpp:18: {ONLY_THE_CARD}" in done.stderr
