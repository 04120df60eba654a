"""Listing, starting and stopping the devices."""

from offload.backends.protocol import DeviceInfo
from offload.runtime import state
from offload.runtime.context import refuse_in_body
from offload.runtime.targets import parse_target


def devices() -> list[DeviceInfo]:
    """The devices that this process may use, each with `number`, `name`, `backend` and `memory`."""
    return list(state.current().platform.devices)


def init(target: int | str | None = None) -> None:
    """Starts every device, or one, so that no later directive pays for start-up."""
    runtime = state.current()
    chosen = parse_target(target)
    for number in range(len(runtime.platform.devices)) if chosen is None else [chosen]:
        runtime.device(number).start()


def shutdown() -> None:
    """Waits for all work, and releases everything. The next directive starts afresh.

    Settings are read again then. Pinned and managed arrays stay valid, and buffers do not.
    """
    refuse_in_body("shutdown")
    state.shutdown()


def set_default_target(target: int | str | None) -> None:
    """Sets the device for directives with no `target`, until `shutdown()`. None clears it."""
    state.current().set_default_target(parse_target(target))
