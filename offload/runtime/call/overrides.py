"""Gives a class's methods, properties and arrays another value for the thread that runs a body.

A stand-in has its original's own class, so that `type`, `isinstance`, `super()`, operators and
constructors all work. A subclass or a copy of the class would break some of those, and would run
the user's `__init_subclass__` and metaclass. So while any body needs a member overridden, a
descriptor takes the member's place in the class. The descriptor gives every other thread the real
member.
"""

import os
import threading
from typing import Any

from offload.runtime.call.containers import Kind

Member = tuple[type, str]


class _Class(Kind):
    """The kind of a class. A node holds the members that the body names, and is never copied."""

    is_data = False

    def attributes(self, value: Any) -> dict[str, Any]:
        members = vars(value).copy()
        if _installed:
            members.update((name, real_member(members.get(name))) for name in [*members])
        return members  # type: ignore[no-any-return]

    def put(self, target: Any, name: str, value: Any) -> None:
        type.__setattr__(target, name, value)

    def remove(self, target: Any, name: str) -> None:
        type.__delattr__(target, name)


class _Overriding(threading.local):
    def __init__(self) -> None:
        self.members: dict[Member, Any] = {}


CLASS = _Class()
overriding = _Overriding()
_lock = threading.RLock()
_installed: set["_Override"] = set()


class _Override:
    def __init__(self, member: Member, real: Any) -> None:
        self.member = member
        self.real = real
        self.users = 0

    def __get__(self, instance: Any, owner: type | None = None) -> Any:
        value = overriding.members.get(self.member, self.real)
        bind = getattr(type(value), "__get__", None)
        return value if bind is None else bind(value, instance, owner)

    def __call__(self, *arguments: Any) -> Any:
        """Calls the member, for the case where the overridden member is itself a `__get__`.

        Python calls the `__get__` of a descriptor's class as it finds it, without binding it.
        """
        return overriding.members.get(self.member, self.real)(*arguments)


class _DataOverride(_Override):
    def __set__(self, instance: Any, value: Any) -> None:
        overriding.members.get(self.member, self.real).__set__(instance, value)

    def __delete__(self, instance: Any) -> None:
        overriding.members.get(self.member, self.real).__delete__(instance)


def real_member(value: Any) -> Any:
    """The member that a class would hold in place of `value` if no body were running."""
    return value.real if issubclass(type(value), _Override) else value


class Overrides:
    """A context in which the calling thread sees other values for some members of classes."""

    def __init__(self, members: dict[Member, Any]) -> None:
        self._members = members
        self._installed: list[_Override] = []
        self._outer = overriding.members

    def __enter__(self) -> None:
        overriding.members = self._outer | self._members
        try:
            with _lock:
                for member in self._members:
                    self._install(member)
        except BaseException:
            self.__exit__()
            raise

    def __exit__(self, *exception: object) -> None:
        overriding.members = self._outer
        with _lock:
            while self._installed:
                override = self._installed.pop()
                override.users -= 1
                cls, name = override.member
                if not override.users:
                    if vars(cls).get(name) is override:
                        type.__setattr__(cls, name, override.real)
                    _installed.discard(override)

    def _install(self, member: Member) -> None:
        cls, name = member
        if name not in vars(cls):
            return
        override = vars(cls)[name]
        if not issubclass(type(override), _Override) or override.member != member:
            is_data = hasattr(type(override), "__set__") or hasattr(type(override), "__delete__")
            override = (_DataOverride if is_data else _Override)(member, override)
        override.users += 1
        _installed.add(override)
        self._installed.append(override)
        type.__setattr__(cls, name, override)


if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=_lock.acquire, after_in_parent=_lock.release, after_in_child=_lock.release
    )
