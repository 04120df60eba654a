"""What a program does about a mistake, and about devices that are missing or many."""

from pathlib import Path

import pytest

SOURCE = (Path(__file__).parent / "programs" / "misuse.c").read_text()


@pytest.fixture(scope="module")
def program(shared_workshop):
    shared_workshop.cc("-openmp", "-Dsize=2", "-Dnext=3", "misuse.c", "-o", "misuse")
    return lambda case, **settings: shared_workshop.run("./misuse", case, **settings)


def place(case, later=1):
    line = SOURCE.count("\n", 0, SOURCE.index(f'IS("{case}")')) + 1
    return f"offload error: misuse.c:{line + later}: "


@pytest.mark.parametrize(
    ("case", "later", "words"),
    [
        ("absent", 1, "cannot find data associated with pointer variable p"),
        ("grown", 2, "in(p) partially overlaps with existing allocation. It needs 64 bytes"),
        ("unsignalled", 1, "device 0 does not have a pending signal"),
        ("negative", 1, "in(p) has the negative length -1"),
        ("null", 1, "in(null) copies 64 bytes through a null pointer"),
        ("small", 1, "in(p) has 32 bytes, and into(p) only 16"),
        ("sent", 1, "in(p): preallocated with alloc_if(1) needs out or nocopy"),
        ("unallocated", 1, "nocopy(null) is preallocated, and its pointer is null on the device"),
    ],
)
def test_misuse_ends_the_program_at_its_line(program, case, later, words):
    done = program(case)
    assert done.stderr.startswith(place(case, later) + words)
    assert (done.returncode, done.stdout, done.stderr.count("\n")) == (1, "started\n", 1)


def test_checking_mode_finds_a_stale_copy(program):
    done = program("stale", OFFLOAD_CHECK="1")
    assert done.returncode == 1
    assert done.stderr.startswith(place("stale", 3)) and "an old device copy" in done.stderr


def test_a_mandatory_region_needs_a_device(program):
    done = program("mandatory", OFFLOAD_DEVICES="none")
    assert done.returncode == 1
    assert done.stderr.startswith(place("mandatory") + "there is no device")


@pytest.mark.parametrize(
    ("case", "settings", "expected"),
    [
        ("optional", {"OFFLOAD_DEVICES": "none"}, "here -1 result 2"),
        ("optional", {"OFFLOAD_MEMORY_LIMIT": "1M"}, "here -1 result 3"),
        ("status", {"OFFLOAD_DEVICES": "none"}, "here -2 result 2"),
    ],
)
def test_optional_and_status_soften_a_failure_of_the_device(program, case, settings, expected):
    assert program(case, **settings).stdout.splitlines() == ["started", expected]


@pytest.mark.emulated
def test_each_device_has_its_own_globals(program):
    lines = program("devices", OFFLOAD_EMULATED_DEVICES="2").stdout.splitlines()
    assert lines[1:4] == ["device 0 visit 1", "device 1 visit 1", "device 0 visit 2"]


def test_a_region_may_end_the_program(program):
    assert program("exit").returncode == 3


def test_python_forgets_a_thread_that_has_ended(program):
    assert program("threads").stdout.splitlines() == ["started", "here 0 result 1"]


def test_a_forked_child_is_told_that_it_cannot_offload(program):
    done = program("fork")
    assert done.returncode == 1 and "a child made by fork cannot offload" in done.stderr


def test_python_leaves_the_programs_input_alone(program, shared_workshop):
    printed = shared_workshop.output("sh", "-c", "echo ab | ./misuse input", PYTHONUNBUFFERED="1")
    assert f"here {ord('b')} " in printed


def test_a_missing_python_is_named(program):
    done = program("absent", OFFLOAD_PYTHON="/no/such/python")
    assert done.returncode == 1
    assert "/no/such/python" in done.stderr and "OFFLOAD_PYTHON" in done.stderr
