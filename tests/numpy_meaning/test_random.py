"""Random numbers: seeds, streams, replays, and the distributions themselves."""

import numpy as np
import pytest
from agreement import disagreement, outcome, run_text
from numpy.testing import assert_array_equal as same

from offload import offload, resident

MANY = 50_000
RNG = np.random.default_rng(0)


@pytest.mark.usefixtures("either")
@pytest.mark.parametrize("count", [8, MANY])
def test_a_seed_repeats_a_run_wherever_it_is_set(count):
    @offload
    def draw(generator, seed=None):
        if seed is not None:
            np.random.seed(seed)
        return np.stack([np.random.rand(count), generator.normal(size=count), RNG.random(count)])

    def run(in_body):
        np.random.seed(99 if in_body else 3)
        RNG.bit_generator.state = np.random.default_rng(4).bit_generator.state
        generator = np.random.default_rng(5)
        return np.stack([draw(generator, 3 if in_body else None), draw(generator)])

    first = run(False)
    same(run(False), first)
    same(run(True), first)
    assert len(np.unique(first)) == first.size


CALLS = [
    *("r.random(n)", "r.standard_normal((2, n))", "r.uniform(-1, 3, n)", "r.normal(x, 2)"),
    *("r.lognormal(0.5, 0.3, n)", "r.exponential(3, n)", "r.standard_exponential(n)"),
    *("r.gamma(0.3, 2, n)", "r.gamma(7, size=n)", "r.beta(0.5, 3, n)", "r.chisquare(4, n)"),
    *("r.poisson(3.5, n)", "r.poisson(x * 400)", "r.binomial(1, 0.3, n)", "r.binomial(900, x / 7)"),
    *("r.choice(5, n)", "r.choice(x.cumsum(), n)", "r.choice(3, n, p=[0.2, 0, 0.8])"),
    *("r.permutation(n)[: n // 4]", "y = x.cumsum(); r.shuffle(y); y[: n // 4]"),
]
NEWER = [
    "r.integers(-3, 9, n)",
    "r.integers(3, size=n, dtype='u1', endpoint=True)",
    "r.random(n, 'f4')",
]
OLDER = ["r.rand(n, 2)", "r.randn(n)", "r.randint(7, size=n)"]
ON_HOST = ["r.multivariate_normal([0, 1], np.eye(2), n)", "r.zipf(3, n)", "r.choice(x, 3, False)"]
SOURCES = {"np.random.default_rng(1)": CALLS + NEWER, "np.random.RandomState(1)": CALLS + OLDER}
EVERY = [(source, call) for source, calls in SOURCES.items() for call in calls]


def body_of(source, call):
    return lambda x: run_text(f"r = {source}; {call}", {"x": x, "n": len(x)})


@pytest.mark.usefixtures("library")
@pytest.mark.parametrize(("source", "call"), EVERY)
def test_the_device_draws_from_numpys_distribution(source, call):
    stats = pytest.importorskip("scipy.stats")
    want = body_of(source, call)(np.ones(MANY))
    got, warned = outcome(offload(body_of(source, call)), np.ones(MANY))
    assert (got.dtype, got.shape, warned) == (want.dtype, want.shape, [])
    assert not np.array_equal(got, want)
    assert stats.ks_2samp(got.ravel(), want.ravel()).pvalue > 1e-4
    assert abs(np.corrcoef(got.ravel()[1:], got.ravel()[:-1])[0, 1]) < 5 / got.size**0.5


@pytest.mark.usefixtures("library")
@pytest.mark.parametrize("source", SOURCES)
def test_offload_random_numpy_gives_numpys_own_numbers(source, monkeypatch):
    monkeypatch.setenv("OFFLOAD_RANDOM", "numpy")
    for call in SOURCES[source] + ON_HOST:
        assert disagreement(body_of(source, call), np.ones(5000)) is None, call


@pytest.mark.usefixtures("library")
@pytest.mark.parametrize(
    "call",
    [
        *("r.normal(0, -1, n)", "r.normal(0, -x)", "r.poisson(-x)", "r.integers(3, 3, n)"),
        *("r.random(-1)", "r.choice(2, n, p=[0.5, 0.6])", "r.normal(x, 1, 3)", "r.gamma(size=n)"),
        "r.binomial(3, 2 * x)",
    ],
)
def test_bad_parameters_raise(call):
    body = body_of("np.random.default_rng(1)", call)
    assert isinstance(outcome(body, np.ones(MANY))[0], Exception)
    assert disagreement(body, np.ones(MANY)) is None


@pytest.mark.usefixtures("either")
def test_streams_and_pieces_never_repeat_a_draw():
    draw = offload(lambda: np.random.rand(MANY))
    jobs = [draw.options(stream=label)() for label in "ab" * 3]
    pieces = np.zeros(8 * MANY)
    offload(lambda y: np.copyto(y, RNG.random(len(y))), out="y", split="y")(pieces)
    values = np.concatenate([pieces, *(job.result() for job in jobs)])
    assert len(np.unique(values)) == values.size


@pytest.mark.usefixtures("either")
@pytest.mark.filterwarnings("error")
def test_replays_draw_new_numbers_and_follow_the_seed():
    @offload(graph=True)
    def draw(a):
        a[:] = np.random.poisson(100.0, a.shape) + np.random.gamma(2.0, 1.0, a.shape)
        a += np.random.rand()

    def run():
        np.random.seed(1)
        return [draw(a) or offload(lambda a: a.sum())(a) for _ in range(4)]

    a = np.zeros(100)
    with resident(inout=a):
        first = run()
        assert len(set(first)) == 4 and run() == first


@pytest.mark.usefixtures("either")
@pytest.mark.filterwarnings("ignore:graph=True")
@pytest.mark.parametrize(
    "draw",
    [
        lambda: np.random.default_rng().random(4),
        lambda: np.random.zipf(1.1) + np.random.vonmises(0, 1),
    ],
)
def test_a_draw_that_a_graph_cannot_renew_is_not_captured(draw):
    replayed = offload(lambda: np.zeros(4) + draw(), graph=True)
    assert len({replayed().tobytes() for _ in range(4)}) == 4
