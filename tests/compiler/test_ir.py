"""The parts that know nothing of Python: the verifier, the prover and the dependence test."""

import itertools
import random

import pytest

from offload.compiler import algebra
from offload.compiler.algebra import add, const, load, multiply, variable
from offload.compiler.dependence import Dependences
from offload.compiler.ir import Assign, For, Leave, Overlaps, Procedure, Store, Tensor, term
from offload.compiler.proofs import Prover, range_facts
from offload.compiler.verify import MalformedIR, verify

N, I, J = (variable(name, "i8") for name in "nij")  # noqa: E741
A = Tensor("a", "f8", (N,))


@pytest.mark.parametrize(
    "statement",
    [
        Store(A, (N,), const(1)),
        Store(A, (I,), const(1, "f8")),
        Assign(variable("x", "f8"), term("add", "f8", (load(A, [N]), N))),
        Leave(3),
    ],
)
def test_the_verifier_refuses(statement):
    verify(Procedure((A,), (), (), Overlaps(), (Store(A, (N,), const(1, "f8")),)))
    with pytest.raises(MalformedIR):
        verify(Procedure((A,), (), (), Overlaps(), (statement,)))


def test_a_proof_leaves_a_guard_on_the_inputs():
    prover = Prover()
    prover.add_input(N, 10)
    with prover.assuming(range_facts(I, N)):
        assert prover.at_most(add(I, 2), 20) and not prover.at_most(add(I, 2), 10)
    (guard,) = prover.guards
    assert [algebra.evaluate(guard, {N: n}) for n in (19, 20)] == [True, False]


def test_the_dependence_test_against_enumeration():
    rng, proved = random.Random(0), 0
    for _ in range(400):
        write, read = ([rng.randint(-3, 3) for _ in range(4)] for _ in range(2))

        def index(factors):
            return add(sum_of(map(multiply, factors, (I, J, N))), factors[3])

        inner = For((Store(A, (index(write),), load(A, [index(read)])),), J, const(2))
        prover = Prover()
        prover.add_input(N, 4)
        if (
            Dependences(prover, Overlaps())
            .classify(For((inner,), I, N), frozenset({A, N}))
            .parallel
        ):
            proved += 1
            sizes = [n for n in range(9) if all(algebra.evaluate(g, {N: n}) for g in prover.guards)]
            assert 4 in sizes and not any(collides(write, read, n) for n in sizes)
    assert proved > 30


def sum_of(terms):
    total = const(0)
    for each in terms:
        total = add(total, each)
    return total


def collides(write, read, n):
    def places(factors, i):
        return {factors[0] * i + factors[1] * j + factors[2] * n + factors[3] for j in range(2)}

    pairs = itertools.permutations(range(n), 2)
    return any(places(write, i) & (places(write, k) | places(read, k)) for i, k in pairs)
