"""What a function's code does with each name, read from its bytecode.

The reader follows the stack through straight-line code, and understands only a few instructions. A
value that any other instruction consumes counts as read, so an unknown instruction can only cost
speed.

A *key* is the last name on the way to a value, with "[]" for each subscript after it. So the list
in `self.history["u"].append(x)` has the key `history[]`.
"""

import copy
import dis
from functools import lru_cache
from types import CodeType
from typing import Any

_APPENDERS = frozenset({"append", "appendleft", "extend"})
_MUTATORS = _APPENDERS | {"add", "clear", "discard", "extendleft", "insert", "pop", "popitem"}
_MUTATORS |= {"popleft", "remove", "reverse", "rotate", "setdefault", "sort", "update"}
_MUTATING_FUNCTIONS = frozenset({"heappop", "heappush", "heapify", "insort", "shuffle", "setitem"})
_READ_ANY_ATTRIBUTE = frozenset({"getattr", "vars", "eval", "exec", "__dict__", "__getattribute__"})
_READ_ANY_ATTRIBUTE |= {"attrgetter", "methodcaller", "asdict", "astuple", "deepcopy", "pickle"}
_SET_ANY_ATTRIBUTE = frozenset({"setattr", "delattr", "__setattr__", "vars", "__dict__"})
# A GPU's arrays have these attributes, or `np` has them on a GPU, where NumPy has no such thing.
_ONLY_ON_DEVICE = frozenset({"__cuda_array_interface__", "device", "ptr", "toDlpack", "asnumpy"})
_ONLY_ON_DEVICE |= {"cuda", "fuse", "get_array_module", "scatter_add", "scatter_max", "scatter_min"}
_ONLY_ON_DEVICE |= {"ElementwiseKernel", "ReductionKernel", "RawKernel", "RawModule"}
# Another thread would go on using the device's arrays, if a loop took copies of them to the host.
_STARTING_THREADS = frozenset({"Thread", "Timer", "ThreadPool", "ThreadPoolExecutor", "submit"})


class Names:
    """The names that some code uses, grouped by what the code does with them."""

    def __init__(self) -> None:
        self.variables: set[str] = set()  # Globals and closure variables, read or assigned.
        self.stored: set[str] = set()  # The `variables` that the code assigns.
        self.attributes: set[str] = set()  # Attributes that the code reads.
        self.assigned: set[str] = set()  # Attributes that the code assigns or deletes.
        self.updated: set[str] = set()  # Attributes assigned by `+=` or the like.
        self.rebound: set[str] = set()  # Attributes assigned in any other way, or deleted.
        self.read: set[str] = set()  # Names whose value the code uses, other than to add to it.
        self.appended: set[str] = set()  # Keys of lists that the code appends to.
        self.only_appended: set[str] = set()  # Keys that some function appends to and never reads.
        self.filled: set[str] = set()  # Keys that the code appends to, or assigns items of.
        self.overwritten: set[str] = set()  # Keys that the code assigns items of.
        self.mutated: set[str] = set()  # Keys that the code changes in any way.
        self.restructured: set[str] = set()  # Keys changed other than by a slice or a `+=`.
        self.imports: set[tuple[str, int]] = set()  # Each module, with its count of leading dots.
        self.reads_any = False  # The code looks up attributes by names that it computes.
        self.assigns_any = False  # The code assigns attributes by names that it computes.
        self.mutates_any = False  # The code changes a container that has no key.
        self.mutates_parameter = False
        self.needs_device = False  # The code's arrays must stay on the device.

    def update(self, other: "Names", is_constructor: bool = False) -> None:
        """Adds the names in `other` to this object.

        A constructor assigns to a new object, not to one of the caller's, so its `updated` and
        `rebound` attributes are left out.
        """
        mine = vars(self)
        for name, value in vars(other).items():
            if value and not (is_constructor and name in ("updated", "rebound")):
                mine[name] |= value


class _StackSlot:
    """What the reader knows about one slot of the stack."""

    def __init__(
        self,
        name: str = "",
        depth: int = 0,
        load: "_StackSlot | None" = None,
        is_slice: bool = False,
    ) -> None:
        self.name = name
        self.depth = depth
        self.load = load  # For an item, the named value that the subscripts started from.
        self.is_slice = is_slice
        self.owner = ""  # For an attribute, the name of its object.
        self.read = True
        self.updated = False  # True for the result of an operator such as `+=` on `load`.

    @property
    def key(self) -> str:
        return self.name + "[]" * self.depth


_UNKNOWN, _FRESH, _SLICE = _StackSlot(), _StackSlot(), _StackSlot(is_slice=True)


@lru_cache(maxsize=4096)
def names_in(code: CodeType) -> Names:
    """The names in `code` and in the code nested in it. The result is shared: do not change it."""
    names = _Reader(code).names
    for inner in (constant for constant in code.co_consts if isinstance(constant, CodeType)):
        own = set(inner.co_freevars) - set(code.co_freevars) - names.variables
        names.update(nested := names_in(inner))
        names.mutates_any |= nested.mutates_parameter
        names.variables -= own
        names.stored -= own
    return names


class _Reader:
    def __init__(self, code: CodeType) -> None:
        self.names = names = Names()
        self._code = code
        count = code.co_argcount + code.co_kwonlyargcount + (code.co_flags & 12).bit_count()
        self._parameters = code.co_varnames[:count]
        self._stack: list[_StackSlot] = []
        self._loads: list[_StackSlot] = []
        self._appends: list[tuple[str, _StackSlot]] = []
        self._locals: dict[str, _StackSlot] = {}
        instructions = [i for i in dis.get_instructions(code) if i.opname != "NOP"]
        self._upcoming = [instruction.opname for instruction in reversed(instructions)]
        for position, instruction in enumerate(instructions):
            self._upcoming.pop()
            if instruction.opname == "IMPORT_NAME":
                before = [each for each in instructions[:position][-4:] if "LOAD" in each.opname]
                names.imports.add((instruction.argval, before[-2].argval))
            if instruction.opname in ("PRECALL", "CALL", "CALL_KW"):
                self._note_call(instruction, instructions[position - 1].opname == "KW_NAMES")
            if instruction.is_jump_target:
                self._stack.clear()
            self._step(instruction)
        names.read = {value.name for value in self._loads if value.read}
        reads = {(value.owner, value.name) for value in self._loads if value.read}
        names.only_appended = {key for key, x in self._appends if (x.owner, x.name) not in reads}
        names.reads_any |= not _READ_ANY_ATTRIBUTE.isdisjoint(names.read)
        names.assigns_any = not _SET_ANY_ATTRIBUTE.isdisjoint(names.read)
        names.mutates_any |= not _MUTATING_FUNCTIONS.isdisjoint(names.read)
        names.needs_device |= not _ONLY_ON_DEVICE.isdisjoint(names.attributes)
        names.needs_device |= not _STARTING_THREADS.isdisjoint(names.read)

    def _note_call(self, call: dis.Instruction, follows_keywords: bool) -> None:
        """Tells CuPy's `get` and `set` from a dict's and a plot's, by their arguments."""
        has_keywords = follows_keywords or call.opname == "CALL_KW"
        depth = call.argval + 1 + (call.opname == "CALL_KW")
        name = self._stack[-depth].name if depth <= len(self._stack) else ""
        if name == "get":
            self.names.needs_device |= has_keywords or not call.argval
        elif name == "set" and name in self.names.attributes:
            self.names.needs_device |= not has_keywords and call.argval == 1

    def _step(self, instruction: dis.Instruction) -> None:
        operation, argument, stack = instruction.opname, instruction.argval, self._stack
        words = operation.split("_")
        if "FAST" in words or "DEREF" in words:
            actions = [word for word in words if word in ("LOAD", "STORE", "DELETE")]
            variables = argument if isinstance(argument, tuple) else [argument]
            for action, name in zip(actions, variables, strict=False):
                self._variable(action, name, name in self._code.co_freevars)
        elif operation in ("LOAD_GLOBAL", "LOAD_NAME", "STORE_GLOBAL", "DELETE_GLOBAL"):
            self._variable(words[0], argument, True)
            self._make_room(instruction, pushed=1)
        elif operation in ("LOAD_ATTR", "LOAD_METHOD", "LOAD_SUPER_ATTR", "IMPORT_FROM"):
            self._attribute(argument, self._pop())
            self._make_room(instruction, pushed=0)
        elif operation in ("STORE_ATTR", "DELETE_ATTR"):
            self.names.assigned.add(argument)
            value = stack[-2] if len(stack) > 1 and operation == "STORE_ATTR" else _UNKNOWN
            in_place = value.updated and value.load is not None and value.load.name == argument
            (self.names.updated if in_place else self.names.rebound).add(argument)
            stack.clear()
        elif operation == "BINARY_SUBSCR" or instruction.argrepr == "[]":
            self._pop()
            whole = self._pop()
            stack.append(_StackSlot(whole.name, whole.depth + 1, whole.load or whole))
        elif operation in ("STORE_SUBSCR", "DELETE_SUBSCR", "STORE_SLICE"):
            self._store_item(operation)
        elif operation == "BINARY_OP" and instruction.argrepr.endswith("="):
            self._update()
        elif operation == "LOAD_CONST":
            self._constant(argument)
        elif operation in ("COPY", "SWAP"):
            stack[:0] = [_UNKNOWN] * (argument - len(stack))
            if operation == "SWAP":
                stack[-1], stack[-argument] = stack[-argument], stack[-1]
            else:
                # One of the two references is read, so a separate record counts as a read.
                self._loads.append(copy.copy(stack[-argument]))
                stack.append(stack[-argument])
        elif operation != "EXTENDED_ARG":
            self._other(instruction)

    def _pop(self) -> _StackSlot:
        return self._stack.pop() if self._stack else _UNKNOWN

    def _make_room(self, instruction: dis.Instruction, pushed: int) -> None:
        """Adjusts the stack for an instruction that does more than load one value.

        A load for a call pushes a second value, and a load through `super` pops two extra values.
        """
        if not instruction.opname.startswith(("STORE", "DELETE")):
            more = dis.stack_effect(instruction.opcode, instruction.arg) - pushed
            self._stack[min(more, 0) - 1 : -1] = [_UNKNOWN] * more

    def _load(self, name: str, depth: int = 0) -> None:
        self._loads.append(value := _StackSlot(name, depth))
        self._stack.append(value)

    def _variable(self, action: str, name: str, outer: bool) -> None:
        if outer:
            self.names.variables.add(name)
        if action == "LOAD":
            known = self._locals.get(name)
            if outer or (known is None and name in self._parameters):
                self._load(name)
            elif known is not None and known.name:
                self._load(known.name, known.depth)
            else:
                self._stack.append(known or _UNKNOWN)
            return
        value = self._pop() if action == "STORE" else _UNKNOWN
        if outer:
            self.names.stored.add(name)
            if value.updated and value.load is not None and value.load.name == name:
                value.load.read = False  # Updating a counter does not count as reading it.
        elif not value.updated:
            self._locals[name] = _UNKNOWN if name in self._locals else value

    def _attribute(self, name: str, owner: _StackSlot) -> None:
        self.names.attributes.add(name)
        if name in _MUTATORS:
            self._mutate(owner, surely_container=True)
        if name in _APPENDERS and owner.name:
            self.names.appended.add(owner.key)
            self.names.filled.add(owner.key)
            (owner.load or owner).read = False
            self._appends.append((owner.key, owner.load or owner))
        self._load(name)
        self._stack[-1].owner = owner.name

    def _store_item(self, operation: str) -> None:
        index = self._pop()
        if operation == "STORE_SLICE":
            index = _SLICE
            self._pop()
        owner = self._pop()
        self._mutate(owner, surely_container=not index.is_slice)
        if owner.name and not owner.depth and operation == "STORE_SUBSCR" and not index.is_slice:
            self.names.filled.add(owner.key)
            self.names.overwritten.add(owner.key)
            owner.read = False
        self._stack.clear()

    def _update(self) -> None:
        self._pop()
        target = self._pop()
        self._mutate(target, surely_container=False)
        result = _StackSlot(load=target)
        result.updated = True
        self._stack.append(result)

    def _mutate(self, owner: _StackSlot, surely_container: bool) -> None:
        """Records that the code changes `owner` in place.

        A slice assignment or a `+=` on a value with no name is assumed to act on an array, and is
        not recorded.
        """
        if owner.name:
            self.names.mutated.add(owner.key)
            if surely_container:
                self.names.restructured.add(owner.key)
                self.names.mutates_parameter |= owner.name in self._parameters
        elif surely_container and owner is not _FRESH:
            self.names.mutates_any = True

    def _constant(self, value: Any) -> None:
        stack = self._stack
        if isinstance(value, str) and len(stack) > 1 and stack[-2].name == "getattr":
            first, second, *_ = [*self._upcoming[:-3:-1], "", ""]
            has_default = first.startswith(("LOAD_CONST", "LOAD_FAST"))
            if (second if has_default else first).endswith("CALL"):
                stack[-2].read = False
                self.names.attributes.add(value)
                self._loads.append(_StackSlot(value))
        stack.append(_SLICE if isinstance(value, slice | tuple | type(...)) else _UNKNOWN)

    def _other(self, instruction: dis.Instruction) -> None:
        operation, stack = instruction.opname, self._stack
        self.names.reads_any |= operation == "MATCH_CLASS"
        size = max(1, len(stack) + dis.stack_effect(instruction.opcode, instruction.arg))
        del stack[size - 1 :]
        stack += [_UNKNOWN] * (size - 1 - len(stack))
        if operation in ("BUILD_SLICE", "BUILD_TUPLE"):
            stack.append(_SLICE)
        else:
            stack.append(_FRESH if operation in ("BUILD_LIST", "BUILD_MAP") else _UNKNOWN)
