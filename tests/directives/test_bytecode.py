"""Reading a body's bytecode, which differs from one version of Python to the next."""

import pytest

from offload.runtime.call.bytecode import names_in


def names_of(text):
    scope = {}
    exec(f"def f(self, items, i):\n    {text}", scope)
    return names_in(scope["f"].__code__)


def test_a_list_that_is_only_added_to_is_not_read():
    for text, key in [
        ("self.log.append(g(self.u, i).copy())", "log"),
        ("self.log['u'].append(self.u)", "log[]"),
        ("log.extend([i, i + 1])", "log"),
        ("self.log[g(self.t).real] = self.u.copy()", "log"),
    ]:
        names = names_of(text)
        assert names.filled == {key} and "log" not in names.read, text


def test_any_other_use_is_a_read():
    for text in [
        "self.log.append(self.log[-1])",
        "self.log[i] += 1",
        "self.log[0][:] = 1",
        "items[g(i)] = self.log",
        "items[super().g(i)] = self.log",
        "items[self.log if i else 0] = 1",
        "(kept := self.log).append(1)",
        "return [x for x in self.log]",
    ]:
        assert "log" in names_of(text).read, text


def test_only_a_computed_name_can_lead_to_any_attribute():
    for text in ["getattr(self, 'u')", "getattr(self, 'u', None)", "getattr(self, 'u', i)"]:
        names = names_of(text)
        assert "u" in names.attributes and not names.reads_any, text
    for text in ["getattr(self, i)", "getattr(self, 'u' + i)", "vars(self)", "self.__dict__"]:
        assert names_of(text).reads_any, text


def test_assignments_are_told_from_updates_in_place():
    names = names_of("self.u += g(self.v).sum(); self.v = 1; del self.w; items[1:] = 0")
    assert (names.assigned, names.rebound) == ({"u", "v", "w"}, {"v", "w"})
    assert "items" in names.mutated and not names.restructured and not names.mutates_any
    assert names_of("for each in items: each.pop()").mutates_any


def test_globals_and_imports():
    names = names_of("global n, m; n += 1; m = k; import a.b; from ..c import d; lambda: i + z")
    assert (names.variables, names.stored) == ({"n", "m", "k", "z"}, {"n", "m"})
    assert names.imports == {("a.b", 0), ("c", 2)} and "n" not in names.read


@pytest.mark.parametrize(
    ("call", "needs_device"),
    [
        *((each, True) for each in ("x.get()", "x[0].get(out=y)", "x.set(y)", "x.data.ptr")),
        *((each, False) for each in ("x.get(y)", "x.get(y, 0)", "x.set(xlim=y)", "set(x)")),
    ],
)
def test_cupys_methods_are_told_from_a_dicts_and_a_plots(call, needs_device):
    assert names_in(eval(f"lambda x, y: 1 + {call}").__code__).needs_device == needs_device
