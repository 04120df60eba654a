"""How the threads of a kernel share its loops.

A team is a group of threads that runs statements together: one thread, part of a warp, a block, or
the whole grid. Every member computes the scalars, and the members divide each parallel loop among
them. The size of a team is chosen at the launch, so one kernel serves every shape.
"""

from collections import Counter

from offload.compiler import algebra
from offload.compiler.dependence import touches
from offload.compiler.fuse import nest_of
from offload.compiler.ir import (
    Alias,
    Allocate,
    Body,
    For,
    LibraryCall,
    Statement,
    Symbol,
    Tensor,
    Term,
    size_of,
    varies,
    walk,
    writes_of,
)


def is_shared(statement: Statement) -> bool:
    """Whether a team divides a loop among its members. A loop with temporaries is not divided,
    because there is one copy of a temporary for each team."""
    return isinstance(statement, For) and statement.parallel and Allocate not in statement.kinds


def shared_loops(body: Body) -> list[For]:
    """The outermost loops among some statements that a team divides."""
    found: list[For] = []
    for statement in body:
        if isinstance(statement, For) and is_shared(statement):
            found.append(statement)
        else:
            found += [loop for inner in statement.bodies() for loop in shared_loops(inner)]
    return found


def runs_down_columns(loop: For) -> bool:
    """Whether neighbours in memory belong to neighbouring iterations of a nest, and not to one."""
    innermost = nest_of(loop)[-1]
    votes = 0
    for inner in shared_loops(innermost.body):
        across = nest_of(inner)[-1].variable
        for touch in touches((inner,)):
            if any(innermost.variable in each.variables for each in touch.place):
                last = touch.place[-1].variables
                votes += -1 if across in last else innermost.variable in last
    return votes > 0


def fits_in_kernel(body: Body, outside: frozenset[Symbol]) -> bool:
    """Whether statements need no library, and each tensor that they define has one lifetime."""
    definitions: Counter[Tensor] = Counter()
    for each in walk(body):
        if isinstance(each, LibraryCall) and not each.body:
            return False
        if isinstance(each, Allocate | Alias):
            definitions[each.tensor] += 1
    return all(count == 1 and tensor not in outside for tensor, count in definitions.items())


def temporaries_of(body: Body, hidden: set[Term]) -> tuple[tuple[Tensor, Term], ...] | None:
    """Each tensor that statements allocate, with the most bytes that it can take.

    A size uses nothing that the statements set or that is `hidden`. If one must, this is None.
    """
    counts = {each.variable: each.count for each in walk(body) if isinstance(each, For)}
    unknown = writes_of(body) | hidden

    def bound(value: Term, upper: bool) -> Term | None:
        parts, constant = algebra.as_sum(value)
        total = algebra.const(constant)
        for atom, factor in parts.items():
            if (found := bound_atom(atom, upper == (factor > 0))) is None:
                return None
            total = algebra.add(total, algebra.multiply(found, factor))
        return total

    def bound_atom(atom: Term, upper: bool) -> Term | None:
        if not varies(atom, unknown):
            return atom
        if atom in counts:
            return bound(algebra.subtract(counts[atom], 1), True) if upper else algebra.ZERO
        if atom.op == "floor_divide" and atom.args[1].op == "const" and atom.args[1].data > 0:
            inner = bound(atom.args[0], upper)
            return inner and algebra.apply(atom.op, inner, atom.args[1])
        if atom.op not in ("minimum", "maximum", "select"):
            return None
        bounds = [found for arg in atom.args[-2:] if (found := bound(arg, upper)) is not None]
        if atom.op == ("minimum" if upper else "maximum") and bounds:
            return algebra.apply(atom.op, bounds[0], bounds[-1])
        return algebra.apply("maximum" if upper else "minimum", *bounds) if bounds[1:] else None

    sizes = []
    for each in walk(body):
        if isinstance(each, Allocate):
            nbytes = algebra.const(size_of(each.tensor.dtype))
            for extent in each.tensor.shape:
                if (most := bound(extent, True)) is None:
                    return None
                nbytes = algebra.multiply(nbytes, algebra.apply("maximum", most, algebra.ZERO))
            blocks = algebra.apply("floor_divide", algebra.add(nbytes, 15), algebra.const(16))
            sizes.append((each.tensor, algebra.multiply(blocks, 16)))
    return tuple(sizes)
