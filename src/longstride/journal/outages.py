"""Riding out the absence of a service, for a bounded time."""

import time
from collections.abc import Callable
from typing import TypeVar

from longstride.errors import Unreachable

T = TypeVar("T")


class Away(Exception):
    """One attempt did not reach the service. The text holds no secret."""


class Busy(Away):
    """The service itself said so, and hence is not misnamed."""


class Patience:
    """It is spent once an outage, and not once a call, so that the work that follows a failure does not wait too."""

    def __init__(self, service: str, seconds: float) -> None:
        self._service, self.seconds = service, seconds
        self._known = False
        self._since: float | None = None
        self._last = 0.0

    def reached(self) -> None:
        self._known, self._since = True, None

    def insist(self, attempt: Callable[[], T]) -> T:
        """A service that never answered is more likely misnamed than restarting, and is not waited for."""
        began, pause = time.monotonic(), 0.0
        while True:
            try:
                result = attempt()
            except Away as away:
                self._known |= isinstance(away, Busy)
                since = began if self._since is None or began - self._last > self.seconds + 1 else self._since
                self._since, self._last = since, time.monotonic()
                # The first failure may be that of a connection which an earlier outage left dead.
                if not self._known or ((pause or since < began) and self._last - since >= self.seconds):
                    waited = f" for {self._last - since:.0f} s" * self._known
                    raise Unreachable(
                        f"Cannot reach {self._service}{waited}: {str(away).rstrip('.')}. "
                        "Check that it runs, and try again; nothing that was recorded is lost."
                    ) from None
                time.sleep(pause)
                pause = min(pause * 2 or 0.05, 1)
            else:
                self.reached()
                return result
