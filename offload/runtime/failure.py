"""An exception on its way from the operation that raised it to whoever waits."""

from typing import NoReturn

from offload.runtime.sites import Site


class Failure:
    """The operations that fail because of one exception share one of these."""

    def __init__(self, error: BaseException, site: Site, cause: "Failure | None" = None) -> None:
        self.error = error
        self.site = site
        self.cause = cause
        self.seen = False  # Failures that nobody has seen are printed at shutdown.
        self._traceback = error.__traceback__

    def mark_seen(self) -> None:
        """Notes that the program has been told of this failure in some other way."""
        self.seen = True

    def throw(self) -> NoReturn:
        """Raises the exception with the traceback that it first had."""
        self.seen = True
        if self.cause:
            self.cause.seen = True
        raise self.error.with_traceback(self._traceback)
