"""Stand-ins for a module and for its globals.

A copy of a function shares its original's code. Its globals hold only the replaced and the assigned
names, and fall through to the real ones. So no module of the user's is changed, and other variables
are read as they are now. All the functions of one module share one such dict in a call.
"""

import builtins
from collections.abc import Callable
from types import ModuleType
from typing import Any

from offload.runtime.call.containers import Frozen, Kind

MISSING: Any = type("Missing", (), {})()
_INHERITED = ("__name__", "__package__", "__spec__", "__file__", "__builtins__")


class Globals(dict[str, Any]):
    """The globals of copied functions."""

    __slots__ = ("__missing__", "builtins", "real")

    def __init__(self, real: dict[str, Any]) -> None:
        self.real = real
        given = real.get("__builtins__", builtins)
        self.builtins: dict[str, Any] = given if isinstance(given, dict) else vars(given)
        self.__missing__ = real.__getitem__  # A method in Python would slow down every lookup.
        self.reset()

    def reset(self) -> None:
        """Makes every name mean what it means in the real module."""
        self.clear()
        self.update({name: self.real[name] for name in _INHERITED if name in self.real})

    def translate_imports(self, translate: Callable[[ModuleType], Any]) -> None:
        """Makes `import` statements pass the modules that they find through `translate`.

        Call this method before any function uses these globals.
        """
        find = self.builtins["__import__"]

        def translated(*arguments: Any, **keywords: Any) -> Any:
            return translate(find(*arguments, **keywords))

        self["__builtins__"] = self.builtins | {"__import__": translated}


class Overlay(ModuleType):
    """A module whose attributes are those in a `Globals`."""

    def __init__(self, module: ModuleType, namespace: dict[str, Any]) -> None:
        super().__init__(module.__name__)
        vars(self)["__overlaid__"] = module, namespace

    def __getattr__(self, name: str) -> Any:
        module, namespace = self.__overlaid__
        return namespace[name] if name in namespace else getattr(module, name)

    def __setattr__(self, name: str, value: Any) -> None:
        self.__overlaid__[1][name] = value

    def __delattr__(self, name: str) -> None:
        del self.__overlaid__[1][name]


class _GlobalsKind(Kind):
    """The kind of a module's globals.

    A node of this kind holds only the variables that the body names, and `StandIns` fills the copy.
    """

    is_data = False

    def attributes(self, value: Any) -> dict[str, Any]:
        return dict.copy(value)

    def put(self, target: Any, name: str, value: Any) -> None:
        target[name] = value

    def remove(self, target: Any, name: str) -> None:
        target.pop(name, None)


NAMESPACE = _GlobalsKind()
MODULE = Frozen(lambda module: [vars(module)], lambda module, items: Overlay(module, *items))
