"""Takes a front end's procedure through every pass, to a schedule."""

from dataclasses import replace

from offload.compiler import simplify
from offload.compiler.dependence import Dependences
from offload.compiler.fuse import Fuser, in_memory_order
from offload.compiler.ir import Procedure
from offload.compiler.proofs import Prover
from offload.compiler.races import Reporter, with_race_checks
from offload.compiler.schedule import Schedule, schedule
from offload.compiler.verify import verify


def plan(procedure: Procedure, prover: Prover, for_gpu: bool, races: Reporter | None) -> Schedule:
    """`prover` knows the inputs at hand. With `races`, promised loops are checked, not trusted."""
    outputs, overlaps = procedure.outputs, procedure.overlaps
    body = simplify.prune(procedure.body, outputs)
    body = simplify.prune(simplify.forward(body, outputs, overlaps), outputs)
    if races is not None:
        body = with_race_checks(body, races)
    outside = procedure.given.union(outputs)
    body = Fuser(Dependences(prover, overlaps), for_gpu).optimise(body, outside)
    body = simplify.hoist(in_memory_order(body), prover.is_fixed)
    improved = replace(procedure, body=body, guards=tuple(prover.guards))
    verify(improved)
    return schedule(improved, for_gpu)
