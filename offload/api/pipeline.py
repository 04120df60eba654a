"""What a body with `split=` can ask about its piece."""

from offload.errors import ClauseError
from offload.runtime.context import Piece, running


def piece() -> Piece:
    """Inside a body with `split=`: the `start` and `stop` of its rows, halo included."""
    if running.piece is None:
        raise ClauseError("piece() is known only inside the body of a function with split=")
    return running.piece
