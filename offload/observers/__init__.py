"""Reports, traces and checks: everything that only watches the runtime.

Each is imported when it is first asked for.
"""

from offload.runtime.core import Runtime
from offload.runtime.scheduling.observer import Observer


def from_settings(runtime: Runtime) -> list[Observer]:
    """The observers that the environment asks for.

    Later ones wrap earlier ones, so reports and traces never see the checks' own copies.
    """
    settings = runtime.settings
    observers: list[Observer] = []
    if settings.check:
        from offload.observers.check import Checker

        observers.append(Checker(runtime))
    if settings.report:
        from offload.observers.report import Report

        observers.append(Report(settings.report, settings.rank))
    if settings.trace:
        from offload.observers.trace import Trace

        observers.append(Trace(settings.trace, settings.rank))
    return observers
