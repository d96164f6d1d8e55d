"""Keeps the digits that the caller has keyed out of everything that is stored."""

import hmac
from collections.abc import Callable, Iterable
from functools import lru_cache, partial

from bridge.call.dialogue.keypad.spoken_digits import replace_numbers

MASK = "•"
# Shorter numbers stay, because masking every "1" or "12" after a menu choice would ruin the
# transcript.
SHORTEST_SECRET = 3
# Each checkpoint masks every turn and tool run again, so the cache has room for all of them.
CACHED_TEXTS = 512


class DigitMasker:
    """Masks each number in a text that contains three digits that were keyed in a row.

    It remembers each such sequence as an HMAC. The hashes can go into a checkpoint, where they let
    another node mask the same digits but reveal nothing to a reader who lacks the secret.
    """

    def __init__(self, secret: bytes) -> None:
        self.hashes: set[str] = set()  # 1,000 at most
        self._masks_every_number = False
        self._hash = lru_cache(None)(
            lambda digits: hmac.digest(secret, digits.encode(), "sha256")[:6].hex()
        )
        # It does not refer to `self`, so that the digits are freed as soon as the call has ended.
        self._masked = lru_cache(CACHED_TEXTS)(partial(_masked, self._hash, self.hashes))
        self._last_digits = ""  # across entries, since a caller may pause in the middle of a number

    def remember(self, key: str) -> bool:
        """Notes a key press, and returns whether it has made a new sequence to mask."""
        known = len(self.hashes)
        if key.isdecimal():
            self._last_digits = (self._last_digits + key)[-SHORTEST_SECRET:]
            if len(self._last_digits) == SHORTEST_SECRET:
                self.hashes.add(self._hash(self._last_digits))
                self._masked.cache_clear()
        return len(self.hashes) > known

    def mask(self, text: str) -> str:
        """Returns the text with the keyed numbers masked. An agent may read a number back whole or
        in part, and in figures or in words."""
        if not (self.hashes or self._masks_every_number):
            return text
        return self._masked(text, self._masks_every_number)

    def save(self) -> tuple[str, ...] | None:
        """Returns the hashes, or None if they are incomplete because an earlier node kept none."""
        return None if self._masks_every_number else tuple(sorted(self.hashes))

    def restore(self, hashes: Iterable[str] | None, may_have_keyed: bool) -> None:
        """Restores saved hashes. If there are none although the caller may have keyed digits, every
        number is masked from now on."""
        self.hashes.update(hashes or ())
        self._masked.cache_clear()
        self._masks_every_number = hashes is None and may_have_keyed


def _masked(hash_of: Callable[[str], str], hashes: set[str], text: str, masks_all: bool) -> str:
    def mask_keyed(digits: str) -> str | None:
        starts = range(len(digits) - SHORTEST_SECRET + 1)
        sequences = {digits[at : at + SHORTEST_SECRET] for at in starts}
        keyed = any(masks_all or hash_of(each) in hashes for each in sequences)
        return MASK * len(digits) if keyed else None

    return replace_numbers(text, mask_keyed)
