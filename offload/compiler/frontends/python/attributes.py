"""The attributes of the program's objects, which a region may read and assign.

An assigned attribute is one more variable, which is always live, and which passes into and out of
each inlined call. The object itself is changed only when the region ends.
"""

from types import FunctionType, MemberDescriptorType, SimpleNamespace, WrapperDescriptorType
from typing import Any

from offload.compiler.frontends.python.inputs import MISSING, Inputs
from offload.compiler.frontends.python.values import Held, describe
from offload.compiler.ir import NotCompilable
from offload.runtime.call.attributes import own_dict
from offload.runtime.call.containers import INSTANCE, kind_of
from offload.runtime.call.overrides import real_member

# Any other class that is written in C may pass a lookup on to another object, as a proxy does.
_LOOKING_UP_PLAINLY = (object, SimpleNamespace, tuple, list, dict, range, FunctionType)


def is_attribute(variable: str) -> bool:
    """Whether a variable's name is one that `Attributes` has made, such as `x3.speed`."""
    return "." in variable[1:]


def member_of(kind: type, name: str) -> Any:
    """What a class has under a name, found without running any descriptor."""
    return real_member(next((vars(x)[name] for x in kind.__mro__ if name in vars(x)), MISSING))


def is_plain_attribute(owner: Any, name: str) -> bool:
    """Whether an attribute is a method, or is simply stored in an object or in its class."""
    kind: Any = type(owner)
    if getattr(kind.__getattribute__, "__objclass__", None) not in _LOOKING_UP_PLAINLY:
        return False
    member = member_of(kind, name)
    if type(member) is MemberDescriptorType:
        return member.__name__ == name  # A slot may have a second name.
    if type(member) in (FunctionType, staticmethod):
        return True
    if member is MISSING:
        return not hasattr(kind, "__getattr__") or name in getattr(owner, "__dict__", ())
    return type(member).__name__ == "_tuplegetter" or not hasattr(type(member), "__get__")


def calls_setter(owner: Any, name: str) -> bool:
    """Whether assigning an attribute does nothing but call a property's function."""
    kind: Any = type(owner)
    return type(member_of(kind, name)) is property and _sets_plainly(kind)


def _sets_plainly(kind: Any) -> bool:
    return kind_of(kind) is INSTANCE and type(kind.__setattr__) is WrapperDescriptorType


def is_simply_stored(owner: Any, name: str) -> bool:
    """Whether assigning an attribute does nothing but store it."""
    kind: Any = type(owner)
    member = member_of(kind, name)
    if not _sets_plainly(kind):
        return False
    has_place = not hasattr(type(member), "__set__") and own_dict(owner) is not None
    return is_plain_attribute(owner, name) and (has_place or type(member) is MemberDescriptorType)


class Attributes:
    """Gives each attribute one variable, by whatever path its object is reached.

    It lasts as long as the `Inputs`, and so over every pass.
    """

    def __init__(self, inputs: Inputs) -> None:
        # By its variable, this has each assigned attribute, in the order of first assignment.
        self.assigned: dict[str, tuple[Held, str]] = {}
        self._inputs = inputs
        self._owners: dict[str, list[Held]] = {}  # The key is the name of an assigned attribute.

    def is_assigned(self, name: str) -> bool:
        """Whether the region is known to assign an attribute of this name, in any object."""
        return name in self._owners

    def variable(self, owner: Held, name: str) -> str:
        """The variable for an attribute whose name `is_assigned`."""
        known = self._owners[name]
        for other in known:
            if other is owner or self._inputs.expect(f"{other.slot} is {owner.slot}"):
                return f"{other.slot}.{name}"
            have_dicts = all(own_dict(each.sample) is not None for each in (owner, other))
            if have_dicts and self._inputs.expect(f"vars({other.slot}) is vars({owner.slot})"):
                raise NotCompilable(f"{describe(owner)} shares its attributes with another object")
        known.append(owner)
        return f"{owner.slot}.{name}"

    def assign(self, owner: Held, name: str) -> str:
        """Notes an assignment, and gives the variable."""
        self._owners.setdefault(name, [])
        self.assigned.setdefault(variable := self.variable(owner, name), (owner, name))
        return variable

    def require_no_other_way(self) -> None:
        """Makes sure that the region does not read an assigned object's `__dict__`."""
        dicts = [each for each in self._inputs.held if type(each.sample) is dict]
        for owner, _ in self.assigned.values():
            for each in dicts if own_dict(owner.sample) is not None else ():
                if self._inputs.expect(f"{each.slot} is vars({owner.slot})"):
                    raise NotCompilable(f"it reads the attributes of {describe(owner)} as a dict")
