"""Whether one provider can serve one model. All of a node's calls share it."""

from bridge.call.events import Failure, Remedy

DOWN_AFTER_FAILURES = 3
DOWN_AFTER_SECONDS = 10.0
FAILING_PROBE_SECONDS = 1.0
DOWN_PROBE_SECONDS = 5.0


class ProviderHealth:
    def __init__(self) -> None:
        self.down = False
        self.failure: Failure | None = None  # the latest, until a connection succeeds
        self.probe_at = 0.0
        self._failures = self._refusals = 0
        self.failing_since = 0.0

    @property
    def refuses(self) -> bool:
        """One stray 403 is not worth waking anyone for, so the next probe has to agree."""
        return self._refusals > 1

    def succeeded(self) -> None:
        self.down, self.failure, self.probe_at, self._failures = False, None, 0.0, 0
        self._refusals = 0

    def failed(self, failure: Failure, now: float) -> None:
        """It takes time as well as a count, because fifty calls can fail in the same instant."""
        if not self._failures:
            self.failing_since = now
        self._failures += 1
        self._refusals = self._refusals + 1 if failure.remedy is Remedy.GIVE_UP else 0
        self.failure = failure
        self.down = (
            self._failures >= DOWN_AFTER_FAILURES and now - self.failing_since >= DOWN_AFTER_SECONDS
        )
        self.probe_at = now + (DOWN_PROBE_SECONDS if self.down else FAILING_PROBE_SECONDS)
