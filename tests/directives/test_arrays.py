"""Any array that a user has."""

import array
import ctypes
import mmap
import warnings

import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view
from numpy.testing import assert_array_equal as same

from offload import (
    ALLOC,
    FREE,
    ClauseError,
    Var,
    device_view,
    is_present,
    offload,
    offload_transfer,
    present,
    resident,
    stats,
)

VIEWS = {
    "whole": lambda a: a,
    "transposed": lambda a: a.transpose(2, 0, 1),
    "fortran": lambda a: a.T,
    "block": lambda a: a[1:3, 2:5, 1:-1],
    "column": lambda a: a[:, 2, 3],
    "stepped": lambda a: a[::2, 1::3, ::2],
    "reversed": lambda a: a[::-1, ::-1, ::-1],
    "mixed": lambda a: a[::-2, :, 5:1:-1].swapaxes(0, 1),
    "new axes": lambda a: a[None, 1, :, None, 2:3],
    "0-d": lambda a: a[1, 2, 3, ...],
    "empty": lambda a: a[:, 3:3],
    "diagonal": lambda a: np.einsum("iij->ij", a[:, :4]),
}


def add_one(a):
    a += a.dtype.type(1)


@offload(in_="a")
def copy_of(a):
    return a.copy()


def block(dtype=float):
    return np.arange(4 * 6 * 8).reshape(4, 6, 8).astype(dtype)


@pytest.mark.parametrize("dtype", ["f8", ">f8", "u1"])
def test_a_copy_touches_only_the_elements_of_the_view(dtype, moved):
    for name, view in VIEWS.items():
        for mode in ("temporary", "signalled", "kept", "inside"):
            a, expected = block(dtype), block(dtype)
            add_one(view(expected))
            if mode == "inside":
                offload_transfer(nocopy=Var(a, ALLOC))
            f = offload(inout="a : ALLOC" if mode == "kept" else "a")(add_one)
            if mode == "signalled":
                f.options(signal=True)(view(a)).wait()
            else:
                f(view(a))
            same(a, expected, f"{name}, {mode}")
            assert moved() == (view(a).nbytes,) * 2, (name, mode)


def test_every_numeric_dtype_in_both_byte_orders():
    for code in "?bBhHiIlLqQefdFD":
        for dtype in (np.dtype(code), np.dtype(code).newbyteorder()):
            a = (np.arange(10) * (1 + 2j if code in "FD" else 1)).astype(dtype)
            b = np.zeros_like(a)
            seen = offload(in_="a", out="b")(lambda a, b: np.copyto(b, a) or a)(a, b)
            same(b, a)
            same(seen, a)
            assert seen.dtype == np.dtype(code)


def test_the_same_bytes_cannot_be_shared_in_two_byte_orders():
    a = np.array([1 + 2j, 3], ">c16")
    both = offload(in_="x, y")(lambda x, y: (x + 0, y + 0))
    same(both(a, a.imag), [a, a.imag])
    with pytest.raises(ClauseError, match="byte order"):
        both(a, a.view("u1"))
    with resident(in_=a), pytest.raises(ClauseError, match="byte order"):
        copy_of(a.view("<c16"))


def test_arrays_that_can_only_be_read(moved):
    frozen = np.arange(6.0)
    frozen.flags.writeable = False
    for a, nbytes in [
        (frozen, 48),
        (np.frombuffer(frozen.tobytes()), 48),
        (np.broadcast_to(frozen, (1000, 6)), 48),
        (np.broadcast_to(frozen[::2, None], (3, 1000)), 24),
        (np.broadcast_to(3.0, (4, 5)), 8),
        (np.lib.stride_tricks.as_strided(np.arange(3.0), (5, 3), (0, 8)), 24),
    ]:
        for f in (copy_of, offload(lambda a: a.copy())):
            same(f(a), a)
            assert moved() == (nbytes, a.nbytes)
        for keyword in ("out", "inout"):
            with pytest.raises(ClauseError, match=r"read-only|broadcast"):
                offload(**{keyword: "a"})(add_one)(a)
            with pytest.raises(ClauseError, match=r"read-only|broadcast"):
                resident(**{keyword: a}).__enter__()
    assert present() == []


def test_windows_that_overlap_themselves():
    a = np.arange(20.0)
    for windows in (sliding_window_view(a, 4), sliding_window_view(a, 5)[::3, ::2]):
        same(copy_of(windows), windows)
        same(offload(lambda w, a: w + a[1])(windows, a), windows + 1)


def test_unaligned_arrays_and_fields_of_records():
    raw = np.zeros(81, np.uint8)
    odd = raw[1:].view(np.float64)
    odd[:] = np.arange(10)
    offload(add_one)(odd)
    with resident(inout=odd):
        offload(add_one)(odd)
    same(odd, np.arange(10) + 2)

    records = np.zeros(5, [("flag", "u1"), ("x", "f8"), ("name", "S3"), ("y", ">i4")])
    records["name"] = b"abc"
    offload(lambda x, y: add_one(x) or add_one(y))(records["x"], records["y"])
    with resident(inout=records["x"]):
        offload(add_one)(records["x"])
    assert records.tolist() == [(0, 2.0, b"abc", 1)] * 5


def test_memory_mapped_files(tmp_path):
    path = tmp_path / "grid.npy"
    np.save(path, block())
    offload(add_one)(np.load(path, mmap_mode="r+")[1:3])
    expected = block()
    expected[1:3] += 1
    same(np.load(path), expected)
    mapped = np.load(path, mmap_mode="r")
    same(offload(lambda a: a * 2)(mapped), expected * 2)
    offload_transfer(in_=Var(mapped, ALLOC))
    same(device_view(mapped[2]).read(), expected[2])


@pytest.mark.gpu
def test_an_array_over_4_gib(moved):
    @offload(inout="a")
    def mark(a):
        a[-3:] += a[:3]
        a[1 << 29] += 1

    a = np.zeros((1 << 29) + 1000)
    a[:3], a[-3:], a[1 << 29] = (1, 2, 3), (10, 20, 30), 5
    mark(a)
    same(a[-3:], [11, 22, 33])
    assert (a[1 << 29], a.sum()) == (6, 78)
    assert moved() == (a.nbytes, a.nbytes)


def test_offsets_past_4_gib(tmp_path):
    sparse = np.memmap(tmp_path / "holes", np.uint8, "w+", shape=(5, (1 << 30) + 7))
    sparse[:, -1] = range(5)
    offload(add_one)(sparse[::-1, -1])
    same(sparse[:, -2:], [[0, n + 1] for n in range(5)])


def test_what_the_device_cannot_hold_is_refused():
    for a, words in [
        (np.array([1, None]), "object"),
        (np.zeros(2, [("x", "f8"), ("o", "O")]), "object"),
        (np.ma.masked_array([1.0, 2.0], [0, 1]), "masked"),
        (np.eye(2).view(np.matrix), "asarray"),
        (np.array(["ab"]), "dtype"),
        (np.zeros(2, "M8[s]"), "int64"),
        (np.zeros(2, np.longdouble), "dtype"),
    ]:
        for directive in [
            copy_of,
            offload(add_one),
            lambda a: copy_of([a]),
            lambda a: offload_transfer(in_=Var(a, ALLOC)),
            lambda a: resident(in_=a).__enter__(),
        ]:
            with pytest.raises(ClauseError, match=words):
                directive(a)


def test_the_buffer_protocol():
    doubles = array.array("d", [1, 2, 3])
    offload(add_one)(doubles)
    offload(add_one)(memoryview(doubles)[::2])
    assert list(doubles) == [3, 3, 5]
    for data in (bytearray(4), mmap.mmap(-1, 4), (ctypes.c_int * 4)()):
        offload(inout="a")(add_one)(data)
        offload(inout="a[1:3]")(lambda a: add_one(a[1:]))(data)
        assert list(data[:]) == [1, 2, 2, 1]
        offload_transfer(in_=Var(data, ALLOC))
        assert is_present(data)
        offload_transfer(out=Var(data, FREE))
    same(copy_of(b"\1\2"), [1, 2])
    with pytest.raises(ClauseError, match="read-only"):
        offload(out="a")(add_one)(b"\1\2")


def test_an_object_that_gives_numpy_only_a_copy():
    class Lazy:
        def __array__(self, dtype=None, copy=None):
            return np.arange(3.0)

    same(copy_of(Lazy()), [0, 1, 2])
    with pytest.raises(ClauseError, match="copy"):
        offload(inout="a")(add_one)(Lazy())


def test_cpu_tensors():
    torch = pytest.importorskip("torch")
    tensor = torch.arange(6.0).reshape(2, 3)
    offload(add_one)(tensor.T[1:])
    with resident(inout=tensor):
        assert is_present(tensor.numpy())
        offload(inout="a")(add_one)(tensor)
    assert tensor.tolist() == [[1, 3, 4], [4, 6, 7]]
    with pytest.raises(ClauseError, match="detach"):
        copy_of(torch.ones(2, requires_grad=True))


def test_pandas_columns(moved):
    pandas = pytest.importorskip("pandas")
    frame = pandas.DataFrame({"x": [1.0, 2.0], "y": [3.0, 4.0], "label": ["a", "b"]})
    dot = offload(lambda x, y: x @ y)
    assert dot(frame["x"], frame["y"]) == 11
    with resident(in_=[frame["x"], frame["y"]]):
        moved()
        assert dot(frame["x"], frame["y"]) == 11
        assert moved()[0] == 0
    same(copy_of(frame[["x", "y"]]), [[1, 3], [2, 4]])
    with pytest.raises(ClauseError, match="dtype"):
        copy_of(frame["label"])
    first = offload(lambda columns: (columns["label"][0], columns["x"][0]))
    assert first(dict(frame.items())) == ("a", 1)


def test_an_array_changed_in_place_is_seen_as_it_is_now():
    @offload
    def describe(a):
        if a.shape == (6,):
            a.shape = 6, 1
        return a.shape, a.dtype.kind, a.sum()

    with warnings.catch_warnings():
        warnings.simplefilter("ignore", DeprecationWarning)  # NumPy 2.5 frowns on these
        a = np.ones(6)
        assert describe(a) == describe(a) == ((6, 1), "f", 6)
        a.shape = 2, 3
        assert describe(a) == ((2, 3), "f", 6)
        a.resize((50_000,), refcheck=False)
        a[-1] = 2
        assert describe(a) == ((50_000,), "f", 8)
        a[:] = 0
        a.dtype = np.int64
        assert describe(a) == ((50_000,), "i", 0)
    before = stats().bytes_to_host
    a.flags.writeable = False
    describe(a)
    assert stats().bytes_to_host - before < a.nbytes


def test_a_body_that_reshapes_its_argument_does_not_affect_the_next_call():
    @offload
    def fold(a):
        shape = a.shape
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", DeprecationWarning)
            a.shape = 2, 3
        return shape

    a = np.ones(6)
    with resident(in_=a):
        assert fold(a) == fold(a) == (6,)
