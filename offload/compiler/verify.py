"""Checks that a procedure is well formed, so that a mistake in a pass is not run."""

from offload.compiler import algebra
from offload.compiler.ir import (
    BOOL,
    INDEX,
    TYPES,
    Alias,
    Allocate,
    Assign,
    Body,
    For,
    If,
    Labelled,
    Leave,
    Procedure,
    Require,
    Statement,
    Store,
    Symbol,
    Term,
    name_of,
    subterms,
    walk,
)


class MalformedIR(Exception):
    """A front end or a pass has broken a rule of the IR."""


def verify(procedure: Procedure) -> None:
    """Raises `MalformedIR` for a wrong type, a use before any definition, or a stray jump."""
    defined = set(procedure.given)
    for guard in procedure.guards:
        # Printing a term spells out each shared part again, so only a faulty guard is printed.
        if guard.dtype != BOOL or guard.tensors:
            raise MalformedIR(f"the guard {guard} is no condition")
        if not guard.variables <= defined:
            raise MalformedIR(f"the guard {guard} reads more than the inputs")
    terms = [value for each in walk(procedure.body) for value in each.terms()]
    for value in subterms([*terms, *procedure.guards]):
        _verify_term(value)
    _verify_body(procedure.body, defined, frozenset())
    for each in procedure.outputs:
        _expect(each in defined, f"the output {name_of(each)} is never set")


def _expect(condition: bool, complaint: str) -> None:
    if not condition:
        raise MalformedIR(complaint)


def _verify_term(value: Term) -> None:
    types = [arg.dtype for arg in value.args]
    if value.op == "load":
        right = types == [INDEX] * len(value.data.shape) and value.dtype == value.data.dtype
    elif value.op == "select":
        right = types == [BOOL, value.dtype, value.dtype]
    elif value.op == "cast":
        right = types[0][0] != "c" or value.dtype[0] in "cb"
    elif value.op in ("const", "var", "stride"):
        right = True
    else:
        right = len(set(types)) == 1 and value.dtype == algebra.result_type(value.op, types[0])
    if not right or value.dtype not in TYPES:
        raise MalformedIR(f"{value.op} of {types} cannot give {value.dtype}")


def _verify_body(body: Body, defined: set[Symbol], labels: frozenset[int]) -> None:
    for statement in body:
        used: set[Symbol] = set(statement.own_reads())
        used.update(*(each.variables | each.tensors for each in statement.terms()))
        if not isinstance(statement, Assign | For | Allocate | Alias):
            used.update(statement.own_writes())
        _expect(used <= defined, f"{sorted(map(name_of, used - defined))} are used and never set")
        _expect(_is_well_typed(statement), f"a {type(statement).__name__} has the wrong types")
        if isinstance(statement, Leave):
            _expect(statement.label in labels, f"no enclosing label is {statement.label}")
        defined.update(statement.own_writes())
        inner = labels | {statement.label} if isinstance(statement, Labelled) else labels
        for nested in statement.bodies():
            _verify_body(nested, defined, inner)
        if isinstance(statement, For):
            defined.discard(statement.variable)
            _expect(not (statement.parallel and statement.exits), "a parallel loop ends early")


def _is_well_typed(statement: Statement) -> bool:
    types = [each.dtype for each in statement.terms()]
    if isinstance(statement, Assign):
        return statement.target.op == "var" and types == [statement.target.dtype]
    if isinstance(statement, Store):
        return types == [INDEX] * len(statement.tensor.shape) + [statement.tensor.dtype]
    if isinstance(statement, If | Require):
        return types[0] == BOOL and set(types[1:]) <= {INDEX}
    if isinstance(statement, Alias):
        tensor = statement.tensor
        if tensor.dtype != statement.base.dtype or len(statement.strides) != len(tensor.shape):
            return False
    return not isinstance(statement, For | Allocate | Alias) or set(types) <= {INDEX}
