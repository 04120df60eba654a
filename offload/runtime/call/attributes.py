"""Reads and writes an object's `__dict__` and slots, bypassing its own attribute hooks."""

from collections import defaultdict
from contextlib import suppress
from types import (
    MemberDescriptorType,
)
from typing import Any

from offload.runtime.mapping.operands import per_type


def attributes_of(value: Any) -> dict[str, Any]:
    """A copy of an object's `__dict__`, with its slots."""
    cls = type(value)
    own = own_dict(value) if cls.__dictoffset__ else None
    found = {} if own is None or own is value else own.copy()
    for name, slot in _slots(cls).items():
        with suppress(AttributeError):
            found[name] = slot.__get__(value)
    return found


def own_dict(value: Any) -> Any:
    """An object's `__dict__`, or None."""
    try:
        return object.__getattribute__(value, "__dict__")
    except (AttributeError, TypeError):
        return None


def set_attribute(target: Any, name: str, value: Any) -> None:
    """Stores an attribute directly, because the object's own `__setattr__` has already run."""
    if slot := _slots(type(target)).get(name):
        slot.__set__(target, value)
    elif name == "__class__":
        object.__setattr__(target, name, value)
    else:
        own_dict(target)[name] = value


def delete_attribute(target: Any, name: str) -> None:
    """Removes an attribute, if it is there."""
    if slot := _slots(type(target)).get(name):
        with suppress(AttributeError):
            slot.__delete__(target)
    else:
        own_dict(target).pop(name, None)


def has_slots(cls: type) -> bool:
    """Whether instances keep attributes outside their `__dict__`."""
    return bool(_slots(cls))


@per_type
def _slots(cls: type) -> dict[str, Any]:
    return {
        name: member
        for base in reversed(cls.__mro__)
        if "__slots__" in vars(base) or base is defaultdict
        for name, member in vars(base).items()
        if isinstance(member, MemberDescriptorType)
    }
