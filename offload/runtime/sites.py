"""Where in the user's program a directive was issued."""

import sys
from types import CodeType, FrameType

# A site is a code object and the offset of an instruction in it. The line number is looked up only
# when it is needed.
Site = tuple[CodeType, int]

_NOT_THE_USER = frozenset(
    {"offload", "offload.api", "offload.runtime", "offload.backends", "wrapt", "contextlib"}
    | {f"offload.runtime.{part}" for part in ("call", "directives", "pipeline", "scheduling")}
)


def caller(depth: int = 2) -> Site:
    """The site of `calling_frame`."""
    frame = user_frame_above(sys._getframe(depth))
    return frame.f_code, frame.f_lasti


def calling_frame(depth: int = 2) -> FrameType:
    """The innermost frame outside this package, looking from `depth` frames up."""
    return user_frame_above(sys._getframe(depth))


def user_frame_above(frame: FrameType) -> FrameType:
    """`frame`, or else the nearest of its callers that is outside this package."""
    while (
        frame.f_globals.get("__package__") or frame.f_globals.get("__name__")
    ) in _NOT_THE_USER and frame.f_back:
        frame = frame.f_back
    return frame


def file_and_line(site: Site) -> tuple[str, int]:
    """The site's file name and line number."""
    code, offset = site
    lines = (line for start, end, line in code.co_lines() if start <= offset < end)
    return code.co_filename, next(lines, None) or code.co_firstlineno


def format_site(site: Site) -> str:
    """As in `solver.py:41`."""
    return "{}:{}".format(*file_and_line(site))
