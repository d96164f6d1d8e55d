"""Gathers key presses into entries, and keeps the digits out of what is stored."""

import hmac
from functools import lru_cache

from bridge.call.dialogue.keypad.spoken_digits import replace_numbers

PAUSE_SECONDS = 2.0
LONGEST_ENTRY = 32
MASK = "•"
# Hiding every "1" or "12" after a menu choice would leave nothing of the transcript.
SHORTEST_SECRET = 3
# Every checkpoint masks every turn and tool run again. This is room for all of them.
CACHED_TEXTS = 512


class Keypad:
    """It remembers each run of three digits as a keyed hash. Those can go into a checkpoint, where
    they let another node mask the digits, and tell nothing to a reader without the secret."""

    def __init__(self, secret: bytes) -> None:
        self.deadline: float | None = None
        self.hashes: set[str] = set()  # 1,000 at most
        self.masks_every_number = False  # digits were keyed, and their hashes are lost
        self._masked = lru_cache(CACHED_TEXTS)(lambda text: replace_numbers(text, self._mask_keyed))
        self._hash = lru_cache(None)(
            lambda run: hmac.digest(secret, run.encode(), "sha256")[:6].hex()
        )
        self._keys = ""
        self._last_digits = ""  # across entries, since a caller may pause in the middle of a number

    def remember(self, key: str) -> None:
        if key.isdecimal():
            self._last_digits = (self._last_digits + key)[-SHORTEST_SECRET:]
            if len(self._last_digits) == SHORTEST_SECRET:
                self.hashes.add(self._hash(self._last_digits))
                self._masked.cache_clear()

    def press(self, key: str, now: float) -> None:
        """Adds a key to the entry that the model is to be given."""
        self._keys = (self._keys + key)[: 4 * LONGEST_ENTRY]
        complete = key == "#" or len(self._keys) >= LONGEST_ENTRY
        self.deadline = now if complete else now + PAUSE_SECONDS

    def take_entry(self, now: float) -> str:
        if self.deadline is None or now < self.deadline:
            return ""
        entry, self._keys, self.deadline = self._keys, "", None
        return entry

    def mask(self, text: str) -> str:
        """An agent reads numbers back, whole or in part, as figures or as words."""
        if not (self.hashes or self.masks_every_number):
            return text
        return self._masked(text)

    def _mask_keyed(self, digits: str) -> str | None:
        starts = range(len(digits) - SHORTEST_SECRET + 1)
        runs = {digits[at : at + SHORTEST_SECRET] for at in starts}
        keyed = any(self.masks_every_number or self._hash(run) in self.hashes for run in runs)
        return MASK * len(digits) if keyed else None
