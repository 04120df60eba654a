"""What an open `resident` region will copy out, and the arrays that join it while it is open."""

import weakref
from typing import NamedTuple

from offload.layout import Array, Layout, layout_of
from offload.runtime.mapping.present_table import Entry


class Heirs:
    """The arrays that bodies have assigned in place of ones that a region found in an object.

    Each is new on the host, and has its values only on the device until the region ends. One that
    has been replaced in turn is garbage, and its entry goes with it.
    """

    def __init__(self, owners: dict[int, object]) -> None:
        self.open = True
        self.owners = owners  # the objects and containers that the region found, by id
        self.arrays: weakref.WeakValueDictionary[Entry, Array] = weakref.WeakValueDictionary()

    def add(self, entry: Entry, array: Array) -> None:
        """Makes the region hold an entry that is about to join the table."""
        layout = layout_of(array)
        entry.made_for = entry.held = (layout,)
        entry.exits = (Exit(layout, self),)
        self.arrays[entry] = array


class Exit(NamedTuple):
    """Elements that a region copies out when it ends."""

    layout: Layout
    heirs: Heirs | None  # None for an array that was given to the region by itself
