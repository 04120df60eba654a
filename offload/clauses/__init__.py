"""The one grammar for clause text and Intel's pragmas.

Text goes from `source` and `sentinels` through `tokens` and `grammar` to a `tree`, which
`closures` makes callable and `printing` writes as Python. `data_clauses` reads a data clause for
both `keywords` (the decorator) and `pragma_parser` (C and Fortran).
"""

from offload.clauses.c_types import dtype_of
from offload.clauses.checks import check_align, check_length
from offload.clauses.keywords import expression, parse_keyword, parse_ref
from offload.clauses.pragma_parser import parse_pragma
from offload.clauses.printing import to_python
from offload.clauses.source import ClauseSyntaxError
from offload.clauses.spec import Clause, Dialect, Direction, Expr, Kind, Pragma, Ref, Scope
from offload.clauses.tree import ExprNode
from offload.clauses.values import constant
from offload.clauses.var import ALLOC, FREE, RETAIN, REUSE, Var

__all__ = [
    "ALLOC",
    "FREE",
    "RETAIN",
    "REUSE",
    "Clause",
    "ClauseSyntaxError",
    "Dialect",
    "Direction",
    "Expr",
    "ExprNode",
    "Kind",
    "Pragma",
    "Ref",
    "Scope",
    "Var",
    "check_align",
    "check_length",
    "constant",
    "dtype_of",
    "expression",
    "parse_keyword",
    "parse_pragma",
    "parse_ref",
    "to_python",
]
