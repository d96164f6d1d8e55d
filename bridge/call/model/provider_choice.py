"""Chooses the provider at which a call opens its next session.

Providers are numbered in order of preference: 0 is the first provider, and 1 is the fallback.
"""

from collections.abc import Sequence

from bridge import causes
from bridge.call.events import Failure
from bridge.call.model.provider_health import ProviderHealth

# After a call has hit a provider's rate limit, it avoids that provider for this long.
LIMITED_SECONDS = 60.0


class ProviderChoice:
    """Combines the node's view of each provider's health with what this one call has seen."""

    def __init__(self, providers: Sequence[ProviderHealth]) -> None:
        self._health = dict(enumerate(providers))  # of the providers that are not ruled out
        self._trusted: set[int] = set()  # providers whose next refusal is retried
        self._limited_until: dict[int, float] = {}

    @property
    def all_ruled_out(self) -> bool:
        return not self._health

    def down_failure(self) -> Failure | None:
        """Returns the failure for a new call if every provider is down, and otherwise None."""
        if not all(health.down for health in self._health.values()):
            return None
        failure = self._health[0].failure
        return Failure(causes.PROVIDER_DOWN, failure.cause if failure else "")

    def usable(self, now: float) -> list[int]:
        """Returns the providers that are neither ruled out, down nor rate limited."""
        return [
            number
            for number, health in self._health.items()
            if not health.down and now >= self._limited_until.get(number, 0.0)
        ]

    def choose(self, attempt: int, now: float) -> int:
        """Returns the provider for an attempt, counted from 0. Successive attempts rotate through
        the usable providers, or through all that are not ruled out if none is usable."""
        choices = self.usable(now) or list(self._health)
        return choices[attempt % len(choices)]

    def rule_out(self, provider: int) -> None:
        """Stops using a provider for the rest of the call."""
        self._health.pop(provider, None)

    def note_rate_limit(self, provider: int, now: float) -> None:
        self._limited_until[provider] = now + LIMITED_SECONDS

    def trust(self, provider: int) -> None:
        """Notes that a provider has served this call, which earns its next refusal one retry."""
        self._trusted.add(provider)

    def trust_all(self) -> None:
        self._trusted = set(self._health)

    def take_retry(self, provider: int, refusal: Failure) -> bool:
        """Returns whether a refusal may be transient, and uses up the provider's one retry if so.

        A bare HTTP status may come from any gateway on the way, so it is retried until the provider
        is down. An error event is retried once, and only if the call has already been served,
        because the key and the settings worked then.
        """
        if refusal.cause.startswith(causes.HTTP_PREFIX):
            health = self._health.get(provider)
            retry = health is not None and not health.down
        else:
            retry = provider in self._trusted
        if retry:
            self._trusted.discard(provider)
        return retry
