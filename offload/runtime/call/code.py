"""The part of a walk that follows code: functions, their globals, modules and classes."""

import functools
import importlib.util
import inspect
import sys
from collections.abc import Iterable, Mapping
from contextlib import suppress
from types import CodeType, FunctionType, MethodType, ModuleType
from typing import Any, NamedTuple

from offload.runtime.call import containers, packages
from offload.runtime.call.bytecode import names_in
from offload.runtime.call.containers import ATOMS, CELL, INSTANCE, kind_of
from offload.runtime.call.graph import FUNCTION, Node, read
from offload.runtime.call.namespaces import MISSING, MODULE, NAMESPACE
from offload.runtime.call.overrides import CLASS, real_member
from offload.runtime.call.walk import BY_CODE, BaseWalk, Edge, Origin, is_code_type
from offload.runtime.mapping.operands import Rule, per_type

_CONSTRUCTORS = frozenset({"__init__", "__new__"})
_CONSTRUCTING = frozenset({"type", "__class__", "replace", "cls"})
_COMPARISONS = frozenset({"__eq__", "__ne__", "__hash__", "__lt__", "__le__", "__gt__", "__ge__"})
_NEVER_FOLLOWED = frozenset({"__repr__", "__str__", "__del__", "__init_subclass__", "__set_name__"})
_NEVER_FOLLOWED |= {"__dict__", "__doc__", "__module__", "__weakref__", "__annotations__"}
_NEVER_FOLLOWED |= {"__post_init__", "__class_getitem__", "__annotate_func__", "__replace__"}


class _Implicit(NamedTuple):
    """The facts that decide which members of a class are followed though no code names them."""

    first_round: bool
    constructs: bool  # True if code may make an instance of any class, as with `type(self)()`.
    reads_any: bool


class CodeWalk(BaseWalk):
    """A walk that follows a member of a class or a module once some code that it found names it."""

    def __init__(self, covers: Mapping[int, list[Rule]]) -> None:
        super().__init__(covers)
        self.follows_code = True
        self.has_body = False  # Whether the decorated function is part of this graph.
        self.importing: set[int] = set()  # Namespaces whose functions have `import` statements.
        self.identifying: set[int] = set()  # Namespaces whose functions use the built-in `id`.
        self._root: Any = None
        self._own_classes: set[int] = set()  # The ids of the classes of `self`.
        self._written: set[str] = set()  # The variables that callbacks write to.
        self._codes: set[CodeType] = set()
        self._classes: list[Node] = []
        self._constructed: set[type] = set()  # The classes that code names, with their bases.
        self._modules: list[ModuleType] = []
        self._followed: set[str] = set()  # The names already looked up in classes and modules.
        self._progress = -1  # How many code objects were known when `_follow_names` last ran.
        self._implicit: _Implicit | None = None  # The `_Implicit` that `_follow_names` last used.

    def add_body(self, function: Any) -> None:
        """Adds the decorated function, whose parameters are the roots' names."""
        self._root, self.has_body = function, True
        self.add_value(function)

    def add_body_if_needed(self, function: Any) -> None:
        """Arranges to add the decorated function only if the data leads to other code.

        That code may share globals with the function.
        """
        self._root = function

    def is_assigned(self, edge: Edge) -> bool:
        """Whether the variable that an edge starts from is an output, and not only an input."""
        name = edge.origin.variable
        if name in self.names.stored or name in self._written:
            return True
        return "." in edge.name and name in self.names.assigned

    def _enter_function(self, edge: Edge, is_users: bool) -> None:
        """Adds a function, with its closure and, for the user's code, the globals that it names.

        A library's closure, such as `contextmanager` makes, is followed only into the cells that
        may hold the user's objects.
        """
        function = edge.value
        node = read(function, FUNCTION)
        self._register(edge, node)
        namespace, defaults, keyword_defaults, attributes, *cells = node.items
        code, title = function.__code__, function.__name__
        # A function is "named" if a variable or the class of `self` holds it, or if it is the body.
        # Any other function is a callback, which may write to the arrays that it names.
        is_named = bool(edge.origin.variable) or id(edge.holder) in self._own_classes
        is_named = is_named or self._is_body(function)
        for name, cell in zip(code.co_freevars, cells, strict=True):
            if name != "__class__" and (is_users or any(map(_may_be_users, CELL.items(cell)))):
                # The closure of a function that is part of the data is data too.
                origin = BY_CODE if edge.origin.owner else Origin(None, (), is_named, name)
                self.link(function, cell)
                self._code.append(Edge(cell, function, name, name, origin))
        if not is_users:
            return
        names = names_in(code)
        if code not in self._codes:
            self._codes.add(code)
            self.names.update(names, title == "__init__" and not self._first_round)
        self.names.mutates_any |= names.mutates_parameter and not self._is_body(function)
        if not is_named:
            self._written |= names.mutated
        for given in filter(None, (defaults, keyword_defaults)):
            values = given.values() if isinstance(given, dict) else given
            if not ATOMS.issuperset(map(type, values)):
                inner = Edge(given, function, f"{title}.__defaults__", "__defaults__", BY_CODE)
                # The body's own defaults can wait, because the call has already bound them.
                self._add(inner, later=self._is_body(function))
        if attributes and not all(name.startswith(("__", "_offload")) for name in attributes):
            self._add(Edge(attributes, function, f"{title}.__dict__", "", BY_CODE))
        variables = self._namespace(namespace)
        self.link(function, namespace)
        for name in [*_globals_in(code), *_looked_up(code, namespace)]:
            if name in namespace or name not in function.__builtins__ or name in names.stored:
                self._add_variable(variables, name, name, is_named)
                self.link(function, variables.attributes[name])
        if "id" in names.variables and "id" not in namespace:
            self.identifying.add(id(namespace))
        for module, level in names.imports:
            self._add_import(namespace, module, level)

    def _enter_class(self, cls: type) -> None:
        """Adds a class that code names, and may therefore instantiate."""
        self._add_class(cls)
        self._constructed.update(_users_bases(cls))
        self._progress = -1

    def _enter_module(self, edge: Edge) -> None:
        module = edge.value
        self._register(edge, read(module, MODULE))
        self.link(module, self._namespace(vars(module)).value)
        self._modules.append(module)
        self._add_module_attributes(module, self._followed)

    def _is_body(self, function: Any) -> bool:
        return function is self._root or (
            type(self._root) is FunctionType and function is inspect.unwrap(self._root)
        )

    def _namespace(self, namespace: dict[str, Any]) -> Node:
        if not self.has_body and self._root is not None:
            self.add_body(self._root)
        if id(namespace) not in self.nodes:
            self.nodes[id(namespace)] = Node(namespace, NAMESPACE, [], {})
        return self.nodes[id(namespace)]

    def _add_variable(self, variables: Node, name: str, shown: str, strict: bool = False) -> None:
        if name not in variables.attributes:
            value = variables.attributes[name] = variables.value.get(name, MISSING)
            if value is not MISSING:
                self._add(Edge(value, variables.value, shown, name, Origin(None, (), strict, name)))

    def _add_import(self, namespace: dict[str, Any], module: str, level: int) -> None:
        """Follows an `import` statement, if its module has been imported already.

        A module that has not been imported cannot hold an array that is on the device.
        """
        self.importing.add(id(namespace))
        with suppress(ImportError, ValueError):
            name = importlib.util.resolve_name("." * level + module, namespace.get("__package__"))
            package = name.partition(".")[0]
            self.packages.add(package)
            for each in dict.fromkeys((name, package)):
                if each in sys.modules:
                    self._add(Edge(sys.modules[each], namespace, each, "", BY_CODE))

    def _add_class(self, cls: type) -> None:
        for base in _users_bases(cls) if self.follows_code else ():
            if id(base) not in self.nodes:
                node = self.nodes[id(base)] = Node(base, CLASS, [], {})
                self._classes.append(node)
                self._add_members(node, self._followed, self._implicit_now())

    def _follow_names(self) -> None:
        """Looks up the names in newly found code, in the objects that were found before it."""
        if self._progress == len(self._codes):
            return
        self._progress = len(self._codes)
        names = self.names
        new = (names.attributes | names.assigned) - self._followed
        self._followed |= new
        named = self._waiting.keys() & (names.attributes if self._first_round else names.read)
        for name in sorted(self._waiting.keys() - {""} if names.reads_any else named):
            for edge in self._waiting.pop(name):
                self._add(edge)
        implicit = self._implicit_now()
        for node in self._classes:
            self._add_members(node, new, implicit if implicit != self._implicit else None)
        self._implicit = implicit
        for module in self._modules:
            self._add_module_attributes(module, new)

    def _implicit_now(self) -> _Implicit:
        constructs = not _CONSTRUCTING.isdisjoint(self.names.read)
        return _Implicit(self._first_round, constructs, self.names.reads_any)

    def _add_module_attributes(self, module: ModuleType, names: set[str]) -> None:
        variables = self.nodes[id(vars(module))]
        found = vars(module).keys() & names | (names & self.names.assigned)
        for name in sorted(found):
            self._add_variable(variables, name, f"{module.__name__}.{name}")

    def _add_members(self, node: Node, names: set[str], implicit: _Implicit | None) -> None:
        """Follows the members of a class that are in `names`.

        If `implicit` is given, the members that code can reach without naming them are followed
        too.
        """
        cls = node.value
        members = vars(cls)
        found = names.intersection(members) if len(names) > len(members) else members.keys() & names
        if implicit is not None:
            found |= _implicit_members(cls, tuple(members), implicit)
        if not self._first_round and cls in self._constructed:
            found |= members.keys() & _CONSTRUCTORS
        for name in sorted(found.difference(node.attributes)) if found else ():
            value = real_member(members.get(name))
            if not name.startswith("__") or _is_method(value):
                node.attributes[name] = value
                self._add(Edge(value, cls, f"{cls.__name__}.{name}", name, BY_CODE))


def holds_users_code(function: Any) -> bool:
    """Whether a library's function wraps the user's code, or is a closure that SciPy made."""
    wrapped = vars(function).get("__wrapped__")
    if type(wrapped) is FunctionType:
        return packages.is_users(packages.package_of(wrapped))
    return "<locals>" in function.__qualname__ and packages.package_of(function) == "scipy"


@per_type
def is_scipy_object(cls: type) -> bool:
    is_scipys = packages.package_of_class(cls) == "scipy" and ".stats" not in cls.__module__
    return is_scipys and bool(cls.__dictoffset__) and containers.is_plain_class(cls)


def _may_be_users(value: Any) -> bool:
    """Whether a value in the closure of a library's function may lead to the user's objects."""
    cls = type(value)
    if cls is FunctionType:
        return packages.is_users(packages.package_of(value)) or holds_users_code(value)
    return cls in (MethodType, tuple) or kind_of(cls) is INSTANCE or is_scipy_object(cls)


@functools.lru_cache(maxsize=1024)
def _implicit_members(cls: Any, members: tuple[str, ...], implicit: _Implicit) -> frozenset[str]:
    """The members of `cls` that Python, a library's base class or a computed name may use."""
    found = {name for name in members if name.startswith("__")} - _NEVER_FOLLOWED
    if "__dataclass_fields__" in members:
        # A dataclass's comparisons name every field and no global, so they are not followed.
        found -= _COMPARISONS
    if implicit.first_round:
        found -= _CONSTRUCTORS | _COMPARISONS
    elif not implicit.constructs:
        found -= _CONSTRUCTORS
    if implicit.reads_any or (not implicit.first_round and _has_library_base(cls)):
        found.update(name for name in members if not name.startswith(("__", "_abc_")))
    return frozenset(found)


@functools.lru_cache(maxsize=4096)
def _globals_in(code: CodeType) -> list[str]:
    return sorted(names_in(code).variables.difference(code.co_freevars))


def _looked_up(code: CodeType, namespace: dict[str, Any]) -> list[str]:
    """The globals that code may reach through `globals()`, by a name that it has as a constant."""
    if "globals" not in names_in(code).variables:
        return []
    return [each for each in code.co_consts if type(each) is str and each in namespace]


def _is_method(member: Any) -> bool:
    cls = type(real_member(member))
    return is_code_type(cls) and not issubclass(cls, type)


@per_type
def _users_bases(cls: type) -> Iterable[type]:
    """The user's classes among `cls`, its bases, its metaclass and the metaclass's bases."""
    bases = (*cls.__mro__, *type(cls).__mro__)
    return [base for base in bases if packages.is_users_class(base)]


@per_type
def _has_library_base(cls: type) -> bool:
    bases = (base for base in cls.__mro__ if not packages.is_users_class(base))
    return any(
        packages.package_of_class(base) not in ("builtins", "abc", "typing") for base in bases
    )
