"""`profile()`: where the time of a block goes."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

from offload.runtime import state
from offload.runtime.context import refuse_in_body

if TYPE_CHECKING:
    from offload.observers.profile import Profile


@contextmanager
def profile(*, repeats: bool = True) -> Iterator["Profile"]:
    """Records the directives that any thread issues during a `with` block.

    `print(p)` then gives a table with a row for each call site, and `p.save(path)` the timeline.
    A clean exit waits for the block's signalled work; its failures still go to its own waits.

    Args:
        repeats: Look for arrays that are uploaded again unchanged. That takes a checksum of every
            copy on the host, which shows as gaps in the timeline.
    """
    from offload.observers.profile import Profile, Profiler

    refuse_in_body("profile")
    runtime = state.current()
    scheduler, profiler = runtime.scheduler, Profiler(repeats, runtime.settings.check)
    scheduler.add_observer(profiler)
    try:
        yield Profile(profiler, runtime.settings.rank)
        profiler.close()
        for operation in list(profiler.running):
            scheduler.wait(operation)
    finally:
        scheduler.remove_observer(profiler)
