"""Each benchmark measures its baseline in the same run. The ratios are printed at the end."""

import statistics
import time

import pytest

import offload

_lines = []


@pytest.fixture(autouse=True)
def gpu():
    if offload.devices()[0].backend != "cuda":
        pytest.skip("needs a GPU")
    offload.init()
    yield
    offload.shutdown()


@pytest.fixture
def timed(benchmark):
    """Benchmarks our side, after one warm-up, and gives the median in seconds."""

    def run(function, rounds=7, setup=None, warm_up=1):
        benchmark.pedantic(function, setup=setup, rounds=rounds, warmup_rounds=warm_up)
        return benchmark.stats.stats.median

    return run


@pytest.fixture
def baseline():
    """The same for the other side."""

    def run(function, rounds=3, warm_up=1):
        times = []
        for _ in range(warm_up + rounds):
            start = time.perf_counter()
            function()
            times.append(time.perf_counter() - start)
        return statistics.median(times[warm_up:])

    return run


@pytest.fixture
def in_turns(benchmark):
    """The median times of several short jobs. They take turns, so that noise falls on all alike."""

    def run(*jobs, turns=9, calls=200):
        times = [[] for _ in jobs]

        def turn():
            for job, its in zip(jobs, times, strict=True):
                for _ in range(5):
                    job()
                for _ in range(calls):
                    start = time.perf_counter()
                    job()
                    its.append(time.perf_counter() - start)

        benchmark.pedantic(turn, rounds=turns)
        return [statistics.median(its) for its in times]

    return run


@pytest.fixture
def report(request, benchmark):
    def add(text):
        benchmark.extra_info["result"] = text
        _lines.append(f"{request.node.name.removeprefix('test_')}: {text}")

    return add


def pytest_terminal_summary(terminalreporter):
    if _lines:
        terminalreporter.section(f"against the bars, on {offload.devices()[0].name}")
        for line in _lines:
            terminalreporter.write_line(line)
