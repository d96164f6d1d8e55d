"""Gathers key presses into entries, so that the model gets a whole number at once."""

PAUSE_SECONDS = 2.0
COMPLETE_AT_KEYS = 32
# A complete entry goes on growing while no session can take it, so it needs a limit.
MOST_KEYS = 128


class KeypadEntry:
    """The keys pressed so far. An entry is complete after a `#`, a pause or many keys."""

    def __init__(self) -> None:
        self.deadline: float | None = None  # when the entry is complete; None while it is empty
        self._keys = ""

    def press(self, key: str, now: float) -> None:
        self._keys = (self._keys + key)[:MOST_KEYS]
        complete = key == "#" or len(self._keys) >= COMPLETE_AT_KEYS
        self.deadline = now if complete else now + PAUSE_SECONDS

    def take(self, now: float) -> str:
        """Returns a complete entry and starts the next, or returns "" if none is complete."""
        if self.deadline is None or now < self.deadline:
            return ""
        entry, self._keys, self.deadline = self._keys, "", None
        return entry
