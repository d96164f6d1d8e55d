"""Tracks whether one provider can serve one model."""

from bridge.call.events import Failure, Remedy

DOWN_AFTER_FAILURES = 3
DOWN_AFTER_SECONDS = 10.0
FAILING_PROBE_SECONDS = 1.0
DOWN_PROBE_SECONDS = 5.0


class ProviderHealth:
    """A circuit breaker that all of a node's calls read, and that its pool of spares updates."""

    def __init__(self) -> None:
        self.down = False
        self.failure: Failure | None = None  # the latest failure, until a connection succeeds
        self.probe_at = 0.0  # when the pool may next try to connect
        self._failures = self._refusals = 0
        self.failing_since = 0.0

    @property
    def refuses(self) -> bool:
        """Whether the provider has refused us twice in a row. One stray 403 is not worth paging
        anyone for."""
        return self._refusals > 1

    def succeeded(self) -> None:
        self.down, self.failure, self.probe_at, self._failures = False, None, 0.0, 0
        self._refusals = 0

    def failed(self, failure: Failure, now: float) -> None:
        """Counts a failed connection. The provider is down only once the failures also span some
        time, because fifty calls can fail in the same instant."""
        if not self._failures:
            self.failing_since = now
        self._failures += 1
        self._refusals = self._refusals + 1 if failure.remedy is Remedy.GIVE_UP else 0
        self.failure = failure
        self.down = (
            self._failures >= DOWN_AFTER_FAILURES and now - self.failing_since >= DOWN_AFTER_SECONDS
        )
        self.probe_at = now + (DOWN_PROBE_SECONDS if self.down else FAILING_PROBE_SECONDS)
