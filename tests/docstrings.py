"""Runs the examples in the installed NumPy's docstrings, on the host and in a body."""

import ast
import contextlib
import doctest
import io
import re
import warnings
from typing import NamedTuple

import numpy as np
from agreement import difference

import offload

# Examples that draw, touch files or settings, or show an address or unwritten memory.
LEFT_OUT = re.compile(
    r"plt\b|matplotlib|np\.(info|test|show_|set_?printoptions|seterr|setbufsize)|tempfile|open\("
    r"|\bid\(|np\.empty|np\.ndarray\(|ctypes|__array_interface__|timeit|default_rng\(\)"
)


class Verdict(NamedTuple):
    source: str
    difference: str | None
    is_silent: bool


def documented():
    """Each docstring that has examples, by name."""
    homes = {"": np, "ndarray.": np.ndarray, "linalg.": np.linalg, "fft.": np.fft}
    found = {}
    for prefix, home in homes.items():
        for name in dir(home):
            value = None if name.startswith("_") else getattr(home, name)
            text = getattr(value, "__doc__", None) or ""
            if ">>>" in text and not isinstance(value, type(np)) and text not in found.values():
                found[prefix + name] = text
    return found


def sources_of(text):
    examples = doctest.DocTestParser().get_examples(text)
    sources = [each.source for each in examples if each.source.strip() != "import numpy as np"]
    # What follows an example that is left out may depend on it, unless that only draws.
    end = next((n for n, each in enumerate(sources) if LEFT_OUT.search(each)), len(sources))
    return sources[:end]


def snapshot(value):
    """A value as it is now, on the host."""
    if type(value) in (list, tuple) or hasattr(value, "_fields"):
        return [snapshot(item) for item in value]
    if isinstance(value, np.ndarray | np.generic):
        return value.copy() if type(value).__module__ != "cupy" else offload.to_host(value)
    if isinstance(value, int | float | complex | str | bytes | None):
        return value
    return re.sub("0x[0-9a-f]+", "", repr(value))


def run_examples(sources, results):
    """Appends what each example gives, prints or raises."""
    scope = {"np": np}
    np.random.seed(0)
    for source in sources:
        with contextlib.redirect_stdout(io.StringIO()) as printed:
            try:
                (*statements, last) = ast.parse(source).body or [ast.Pass()]
                if isinstance(last, ast.Expr) and not statements:
                    result = snapshot(eval(source, scope))
                else:
                    result = exec(source, scope)
            except Exception as error:
                result = error.with_traceback(None)
        results(result if isinstance(result, Exception) else [result, printed.getvalue()])


@contextlib.contextmanager
def plain_output():
    """A printed number shows no last digits."""
    with warnings.catch_warnings(), np.printoptions(precision=6, suppress=True):
        warnings.simplefilter("ignore")
        yield


def on_host(sources):
    results = []
    with plain_output():
        run_examples(sources, results.append)
    return results


def verdicts(text):
    """One for each example that runs on the host."""
    sources, got = sources_of(text), []
    wanted = on_host(sources)
    with plain_output():
        try:
            offload.offload(run_examples)(tuple(sources), got.append)
            has_raised = False
        except (offload.OffloadError, IndexError, ValueError):
            has_raised = True  # as the call ended
    found = []
    for source, want, result in zip(sources, wanted, got, strict=True):
        if isinstance(result, Exception) and not isinstance(want, Exception):
            has_raised = True  # what follows may differ for that reason alone
            found.append(Verdict(source, f"{result!r:.150}", False))
        elif not isinstance(want, Exception):
            text = difference(want, result, slack=100)
            found.append(Verdict(source, text, bool(text) and not has_raised))
    return found
