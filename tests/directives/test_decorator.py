"""A decorated function as a Python object: its looks, its options and its pickles."""

import copy
import functools
import inspect
import pickle
import sys
import typing

import numpy as np
import pytest
from numpy.testing import assert_array_equal as same
from support import run_python

from offload import Signal, device_number, offload

pytestmark = pytest.mark.emulated

LIBRARY = """
import numpy as np
from offload import Var, device_number, offload, pragma

OFFSET = np.ones(2)

@offload(in_=Var("a", length=lambda n: n))
def head(a, n=2):
    return device_number(), (a + OFFSET).tolist()

@pragma("#pragma offload target(mic) in(a:length(n))", n=2)
def legacy(a):
    return head(a)

def plain(a):
    return head(a[:2])

renamed = offload(in_="a")(plain)

@offload
def recursive(a, depth=2):
    return recursive(a, depth - 1) if depth else head(a[:2])

class Base:
    def work(self, a):
        return device_number(), (a[:2] + self.offset).tolist()

class Model(Base):
    def __init__(self):
        self.offset = np.ones(2)

    @offload(in_="a")
    def method(self, a):
        return super().work(a)

    @offload
    @staticmethod
    def static(a):
        return head(a[:2])

    @offload
    @classmethod
    def of_class(cls, a):
        return head(a[:2])

def local():
    offset = np.ones(2)
    return offload(in_="a[:2]")(lambda a: (device_number(), (a + offset).tolist()))

def named():
    model = Model()
    again = offload(in_="a")(model.work)
    return [head, legacy, renamed, recursive, model.method, again, Model.static, Model.of_class]
"""
CHECK = """
def check(function, options):
    expected = (1 if options else 0, [1.0, 2.0])
    result = function(np.arange(4.0))
    assert (result.result() if options else result) == expected, (function, result)

def variants(functions):
    for function in functions:
        yield function, False
        yield function.options(signal=True).options(target=1), True
"""
RECEIVER = f"""
import pickle, sys
import numpy as np
{CHECK}
pairs = pickle.load(open(sys.argv[1], "rb"))
for blob, options in pairs:
    function = pickle.loads(blob)
    check(function, options)
    if "cloudpickle" in sys.modules:
        check(pickle.loads(sys.modules["cloudpickle"].dumps(function)), options)
print(len(pairs))
"""


@pytest.fixture(autouse=True)
def two_devices(runtime, monkeypatch):
    monkeypatch.setenv("OFFLOAD_EMULATED_DEVICES", "2")


def scale(a: np.ndarray, /, factor: float = 2.0, *, shift: int = 0) -> int:
    """Scales in place."""
    a[:] = a * factor + shift
    return device_number()


def test_it_looks_like_the_function():
    for f in (offload(scale), offload()(scale), offload(inout="a")(scale).options(target=1)):
        assert (f.__name__, f.__doc__, f.__module__) == ("scale", "Scales in place.", __name__)
        assert inspect.signature(f) == inspect.signature(scale)
        assert typing.get_type_hints(f) == typing.get_type_hints(scale)
        assert inspect.isfunction(f) and f.__wrapped__ is scale
        assert copy.copy(f) is f and copy.deepcopy(f) is f


def test_arguments_bind_as_for_the_function():
    f, a = offload(inout="a")(scale), np.ones(2)
    f(a)
    f(a, 3)
    f(a, shift=1, factor=2)
    same(a, 13)
    for call in (lambda: f(), lambda: f(a, 1, 2), lambda: f(a=a), lambda: f(a, 1, factor=1)):
        with pytest.raises(TypeError, match="scale"):
            call()


def test_options_change_a_copy():
    f, a = offload(target=1, signal=True)(scale), np.ones(2)
    assert f.options(signal=None)(a) == 1
    assert f.options(signal=False).options(target=None)(a) == 0
    assert isinstance(f.options(signal=None, stream="s")(a), Signal)
    assert f(a).result() == 1
    same(a, 16)


def test_methods_of_every_kind():
    class Model:
        def __init__(self):
            self.u = np.ones(2)

        @offload
        def method(this, k):
            this.u *= k
            return device_number()

        @offload
        def __call__(self, k):
            return self.method(k)

        @offload
        @classmethod
        def of_class(cls, a):
            return cls, device_number()

        @staticmethod
        @offload
        def static(a):
            return device_number()

        @property
        @offload
        def total(self):
            return self.u.sum()

    class Derived(Model):
        pass

    model, a = Derived(), np.zeros(1)
    assert str(inspect.signature(model.method)) == "(k)"
    assert (model.method(2), Model.method(model, k=2), model(2)) == (0, 0, 0)
    assert model.method.options(target=1)(2) == 1
    assert model.total == 32
    assert (model.of_class(a), Model.of_class.options(target=1)(a)) == ((Derived, 0), (Model, 1))
    assert (model.static(a), Model.static.options(target=1)(a)) == (0, 1)
    model.callback = model.method
    twin = copy.deepcopy(model)
    twin.callback(0)
    assert (model.total, twin.total) == (32, 0)


def test_any_callable_pickles_if_it_does_itself():
    f = pickle.loads(pickle.dumps(offload(target=1)(functools.partial(np.sum, axis=0))))
    same(f(np.ones((2, 3))), [2, 2, 2])


def test_pickle_finds_a_modules_functions_by_name(tmp_path, monkeypatch):
    (tmp_path / "library.py").write_text(LIBRARY + CHECK)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.delitem(sys.modules, "library", raising=False)
    import library

    pairs = []
    for protocol in range(2, pickle.HIGHEST_PROTOCOL + 1):
        assert pickle.loads(pickle.dumps(library.head, protocol)) is library.head
        unbound = pickle.loads(pickle.dumps(library.Model.method, protocol))
        library.check(functools.partial(unbound, library.Model()), False)
        pairs += [(pickle.dumps(f, protocol), o) for f, o in library.variants(library.named())]
    with pytest.raises((pickle.PicklingError, AttributeError), match="local"):
        pickle.dumps(library.local())
    (tmp_path / "pairs").write_bytes(pickle.dumps(pairs))
    source = f"import sys; sys.path.append({str(tmp_path)!r})\n{RECEIVER}"
    done = run_python(source, str(tmp_path / "pairs"))
    assert done.stdout.split() == [str(len(pairs))], done.stderr


def test_pickle_finds_the_main_programs_functions_by_name():
    done = run_python(
        LIBRARY
        + CHECK
        + """
import pickle
for function, options in variants(named()):
    check(pickle.loads(pickle.dumps(function)), options)
print(pickle.loads(pickle.dumps(head)) is head)
"""
    )
    assert done.stdout.split() == ["True"], done.stderr


def test_cloudpickle_carries_the_main_programs_functions_and_local_ones(tmp_path):
    pytest.importorskip("cloudpickle")
    sender = """
import cloudpickle, functools, pickle, sys
pairs = [*variants([*named(), local()]), (functools.partial(Model.method, Model()), False)]
pairs.append((lambda a: legacy(a), False))
pickle.dump([(cloudpickle.dumps(f), options) for f, options in pairs], open(sys.argv[1], "wb"))
"""
    done = run_python(LIBRARY + CHECK + sender, str(tmp_path / "pairs"))
    assert done.returncode == 0, done.stderr
    done = run_python(RECEIVER, str(tmp_path / "pairs"))
    assert done.stdout.split() == ["20"], done.stderr
