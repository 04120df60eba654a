"""What checking mode remembers of each entry, byte by byte. Layouts are offsets in the entry."""

import weakref
from collections.abc import Iterable

import numpy as np

from offload.errors import CheckError
from offload.layout import Array, Layout
from offload.observers.elements import bytes_of, elements_in, first_of, over
from offload.observers.naming import Use, finding
from offload.runtime.mapping.present_table import Entry
from offload.runtime.mapping.transfer_plan import Move
from offload.runtime.sites import Site, format_site

_REMEMBERED = 256


class _Sites:
    """The latest line to have touched each of some ranges."""

    def __init__(self, first: Site) -> None:
        self._first = first
        self._sites: dict[tuple[int, int], Site] = {}

    def note(self, layout: Layout, site: Site) -> None:
        self._sites.pop((layout.lo, layout.hi), None)
        self._sites[layout.lo, layout.hi] = site
        if len(self._sites) > _REMEMBERED:
            del self._sites[next(iter(self._sites))]

    def find(self, layout: Layout, marked: Array) -> Site:
        """The latest site to have touched the first marked element."""
        index = np.unravel_index(marked.argmax(), marked.shape)
        at = layout.take(tuple(map(int, index))).address
        sites = (site for (lo, hi), site in reversed(self._sites.items()) if lo <= at < hi)
        return next(sites, self._first)


class Shadow:
    """What checking mode remembers of one entry. Pages that are never touched cost nothing."""

    def __init__(self, entry: Entry, name: str) -> None:
        self._lo = entry.lo
        self._made = entry.site
        self._name = name
        # These are the bytes that the host held at the last upload or download.
        self._seen = np.empty(entry.nbytes, np.uint8)
        self._known = np.zeros(entry.nbytes, bool)  # This mask marks where `_seen` is valid.
        # This mask marks the bytes that have only been allocated. There, `_seen` has what the host
        # held at the allocation.
        self._blank = np.zeros(entry.nbytes, bool)
        self._uploaded = np.zeros(entry.nbytes, bool)
        # This mask marks the bytes that a body has changed and that nothing has read since.
        self._unread = np.zeros(entry.nbytes, bool)
        self._copies = _Sites(entry.site)
        self._bodies = _Sites(entry.site)

    def allocated(self, layout: Layout) -> None:
        """Notes that the device has room for these elements, and has been given no values."""
        over(self._seen, 0, layout)[...] = bytes_of(layout.moved(self._lo))
        over(self._blank, 0, layout)[...] = True

    def touched(self, layout: Layout) -> None:
        """Notes that a copy or a body has been issued for these elements."""
        over(self._blank, 0, layout)[...] = False

    def unsent(self, layout: Layout, use: Use) -> CheckError | None:
        """The finding if a body gets only blank elements, and the host has changed some since.

        It is a mistake only if the body then writes none of them.
        """
        if not over(self._blank, 0, layout).all():
            return None
        changed = elements_in(bytes_of(layout.moved(self._lo)) != over(self._seen, 0, layout))
        if not changed.any():
            return None
        return finding(
            f"{use} used a device copy that was never uploaded. The host has changed {use.name} "
            f"since it was allocated at {format_site(self._made)}: {first_of(changed)}.",
            "Upload it first with offload_transfer(in_=x).",
            self._made,
            use.site,
        )

    def in_step(self, layout: Layout, site: Site) -> None:
        """Notes that the host's present values are those that the device was given, or gave."""
        over(self._seen, 0, layout)[...] = bytes_of(layout.moved(self._lo))
        over(self._known, 0, layout)[...] = True
        self._copies.note(layout, site)

    def out_of_step(self, layout: Layout) -> None:
        """Notes that the device's values have nothing to do with the host's."""
        over(self._known, 0, layout)[...] = False

    def stale(self, layout: Layout, use: Use, uploads: Iterable[Layout]) -> CheckError | None:
        """The finding if the host has changed elements that a body is about to use.

        The elements in `uploads` are left out, because the body's own directive uploads them.
        """
        differs = bytes_of(layout.moved(self._lo)) != over(self._seen, 0, layout)
        if not differs.any():
            return None
        known = self._known.copy()
        for upload in uploads:
            over(known, 0, upload)[...] = False
        changed = elements_in(differs & over(known, 0, layout))
        if not changed.any():
            return None
        copied = self._copies.find(layout, changed)
        return finding(
            f"{use} would use an old device copy. The host has changed {use.name} since it was "
            f"copied at {format_site(copied)}: {first_of(changed)}.",
            "Upload it again with offload_transfer(in_=x), or change it inside "
            "`with host_access(x)`.",
            copied,
            use.site,
        )

    def overwritten(self, layout: Layout, use: Use) -> CheckError | None:
        """The finding if an upload to these elements overwrites a result that nothing has read."""
        unread = over(self._unread, 0, layout)
        if not unread.any():
            return None
        lost = elements_in(unread)
        written = self._bodies.find(layout, lost)
        return finding(
            f"{use} overwrites a result that nothing has read. The body at {format_site(written)} "
            f"changed the device's copy of {self._name}: {first_of(lost)}.",
            "Download it first with offload_transfer(out=x). If the device's values are the ones "
            "to use, name the operand in nocopy.",
            written,
            use.site,
        )

    def uploaded(self, layout: Layout) -> None:
        """Notes that an upload to these elements has finished."""
        over(self._uploaded, 0, layout)[...] = True
        self.read(layout)

    def never_uploaded(self, layout: Layout) -> Array:
        """A mask of the elements that no upload has reached."""
        return ~elements_in(over(self._uploaded, 0, layout))

    def read(self, layout: Layout) -> None:
        """Notes that a download or a body has had these elements."""
        over(self._unread, 0, layout)[...] = False

    def changed(self, layout: Layout, differs: Array, use: Use) -> None:
        """Notes that a body has changed the bytes that `differs` marks."""
        unread = over(self._unread, 0, layout)
        unread |= differs
        self._bodies.note(layout, use.site)


class Shadows:
    """The shadows of all entries. Each shadow lasts as long as its entry."""

    def __init__(self) -> None:
        self._shadows: weakref.WeakKeyDictionary[Entry, Shadow] = weakref.WeakKeyDictionary()
        self._names: weakref.WeakKeyDictionary[Entry, str] = weakref.WeakKeyDictionary()

    def made(self, entry: Entry, use: Use) -> None:
        """Notes which operand made an entry."""
        self._names[entry] = use.name

    def name_of(self, entry: Entry) -> str:
        """A buffer's name, or that of the operand that made the entry."""
        return entry.name or self._names.get(entry, "an array")

    def of(self, entry: Entry | None) -> Shadow | None:
        """An entry's shadow. Temporary operands, managed memory and foreign arrays give None."""
        if entry is None or not entry.nbytes:
            return None
        if entry not in self._shadows:
            self._shadows[entry] = Shadow(entry, self.name_of(entry))
        return self._shadows[entry]


def is_mirrored(move: Move) -> bool:
    """Whether a copy is between an entry and its own host array, and not `into` another place."""
    entry, layout = move.place
    if entry is None or entry.buffer is not None:
        return False
    return (move.host.address, move.host.strides) == (entry.lo + layout.address, layout.strides)
