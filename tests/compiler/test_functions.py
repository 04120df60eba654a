"""Each of these expressions is compiled, and gives NumPy's values, types and order in memory."""

import numpy as np
import pytest
from compiler import programs
from compiler.comparing import assert_agrees

pytestmark = pytest.mark.filterwarnings("error:jit:RuntimeWarning")

GROUPS = {
    "questions": """
        np.size(a); np.size(a, 1); np.ndim(a); np.ndim(2.0); np.isscalar(a); np.isscalar(v[0])
        np.finfo(a.dtype).eps; np.finfo(float).max * 1; v[1].item(); k[0].item(); (k[0] > 0).item()
        isinstance(a, np.ndarray); isinstance(v[0], float); isinstance(k[0], (int, float))
        isinstance([1], list); (len(a) > 1) is True; (len(a) > 9) is not False
    """,
    "shapes": """
        np.identity(3); np.indices((2, 3)); np.atleast_2d(v) * 1; np.atleast_1d(v) * 1
        np.flipud(a) * 1; np.fliplr(a) * 1; np.moveaxis(c, 0, -1) * 1; np.moveaxis(c, 2, 1) * 1
        np.column_stack((v, a.T.copy(), v)); np.dstack([a, a * 2]); np.tile(v, 2)
        np.tile(v, (2, 1))
        np.tile(a, (1, 2)); np.fft.fftshift(a); np.fft.ifftshift(a, axes=1); np.fft.ifftshift(v)
        np.linspace(0, 1, 5, endpoint=False); np.meshgrid(range(3), range(1, 5, 2))
    """,
    "lists": """
        a * [1, 2, 3]; (1.5, 2, 3) - a; a == [1, 0, 1]; np.sqrt([1, 4]); np.sum([v[0], 2])
        a[[2, 0]]
        np.dot(a, [1, 2, 3]); np.linalg.norm([3, v[1]]); c[:, :, [1, 0]] * 1; np.max((1, 2.5))
        np.maximum.reduce([v, v[::-1]]); np.add.reduce(a, axis=1); np.logical_or.reduce(a > 2)
        np.sum(np.sum(a)); np.max(2); np.prod(k[0]); np.any(v[0]); 1 / np.sum(v[0] * 0 * -1)
    """,
    "numbers": """
        np.nan_to_num(a / (a - 1)); np.angle(a + 1j); np.isclose(a, a.T.T + 1e-6)
        np.isclose(v[0], 0)
        np.allclose(a, a + 1); np.allclose(a / 0, a / 0); np.ptp(a); np.ptp(a, 0); np.average(a, 1)
        np.linalg.norm(v, 1); np.linalg.norm(a, np.inf, 1); np.linalg.norm(a, "fro")
        np.linalg.norm(c)
        np.gradient(a); np.gradient(v, 0.3); np.gradient(a, 2, v[2]); np.gradient(c, axis=1)
    """,
    "products": """
        np.inner(a, v); np.vdot(a * 1j, a); np.cross(a, v); np.cross(v, [0, 0, 1])
        np.cross(a, a[::-1])
        np.einsum("ij,ij->i", a, a); np.einsum("ij,j", a, v); np.einsum("i,i", v, v)
        np.einsum("ijk,ik->ij", c, c[:, 0]); np.einsum("ii", a[:3]); np.einsum("ij->j", a)
        np.einsum("ij,kj->ik", a, a).sum(0); np.einsum("i,ij,j->", a[:, 0], a, k[0] * v)
    """,
}
UPDATES = [
    "a[a[:, 0] > 0] = 7",
    "rows, cells = a[:, 1] < 2, c[:, :, 0] > 0",
    "a[rows, :] *= -1",
    "a[rows, 2] = -a[rows, 0]",
    "a[:, v > 0] += 0.5",
    "c[cells] = 2 * c[cells]",
    "a[1] = [1, 2.5, v[0]]",
    "k[:] = (1.7, 2)",
    "a[[0, 2], 1] = 4",
    "np.copyto(a, v)",
    "for n, w in zip(range(9), (0.5, 2)): a[n] *= w",
]


def arguments(dtype):
    values = (np.arange(24) * 7 % 11 - 4).astype(dtype)
    a, c = values[:12].reshape(4, 3).copy(), values.reshape(2, 4, 3).copy()
    return a, values[1:4].copy(), c, np.array([2, 0])


def program_of(*lines, result):
    body = "".join(f"        {line}\n" for line in lines)
    text = f"def program(a, v, c, k):\n    for _ in range(2):\n{body}    return {result}"
    return programs.function_from(text)


@pytest.mark.parametrize("group", GROUPS)
@pytest.mark.parametrize("dtype", ["f8", "f4"])
def test_a_function_gives_numpys_answer(group, dtype):
    expressions = GROUPS[group].strip().replace("\n", ";").split(";")
    orders = "[np.argsort(x.strides).tolist() for x in made if hasattr(x, 'ndim') and x.ndim > 1]"
    program = program_of(f"made = {', '.join(expressions)}", result=f"made, {orders}")
    assert assert_agrees(program, lambda: arguments(dtype)) == 1


def test_an_update_gives_numpys_answer(gpu):
    assert assert_agrees(program_of(*UPDATES, result="0"), lambda: arguments("f8")) == 1


@pytest.mark.parametrize(
    "expression",
    [
        "len(a[a[:, 0] > 0])",
        "a[a[:, 0] > 0].sum(axis=0)",
        "c[0, :, v > 0]",
        "np.einsum('ij->ji', a)",
        "np.einsum('ij,j->ji', a, v)",
        "a[[]]",
        "a[[True, False, True, False]].mean()",
        "a[(0, 1), (1, 2)]",
    ],
)
def test_a_form_that_is_easy_to_mistake_gives_numpys_answer(expression):
    assert_agrees(program_of(f"x = {expression}", result="x"), lambda: arguments("f8"))


def test_some_of_scipys_special_functions_are_fused(gpu):
    special = pytest.importorskip("scipy.special")

    def body(a):
        return special.expit(a * 300) + special.erf(a) * special.erfc(a / 3)

    assert assert_agrees(body, lambda: arguments("f8")[:1]) == 1
