"""Gathers key presses into entries, and keeps them out of what is stored."""

import re

PAUSE_SECONDS = 2.0
LONGEST_ENTRY = 32
REMEMBERED_DIGITS = 1000
MASK = "•"
# Hiding every "1" or "12" after a menu choice would leave nothing of the transcript.
SHORTEST_SECRET = 3

_WORDS = ("zero", "one", "two", "three", "four", "five", "six", "seven", "eight", "nine", "oh")
_DIGIT = re.compile(rf"\d|\b(?ai:{'|'.join(_WORDS)})\b")
_DIGITS = re.compile(rf"(?:{_DIGIT.pattern})(?:[\s,.、・\u2013\u2014-]*(?:{_DIGIT.pattern}))*")


class Keypad:
    def __init__(self) -> None:
        self.deadline: float | None = None
        self._keys = ""
        self._keyed = ""  # every digit so far, since a caller may pause in the middle of a number

    def press(self, key: str, now: float) -> None:
        self._keys = (self._keys + key)[: 4 * LONGEST_ENTRY]
        complete = key == "#" or len(self._keys) >= LONGEST_ENTRY
        self.deadline = now if complete else now + PAUSE_SECONDS

    def take_entry(self, now: float) -> str:
        if self.deadline is None or now < self.deadline:
            return ""
        entry, self._keys, self.deadline = self._keys, "", None
        self._keyed = (self._keyed + re.sub(r"\D", "", entry))[-REMEMBERED_DIGITS:]
        return entry

    def mask(self, text: str) -> str:
        """An agent reads numbers back, whole or in part, as figures or as words."""
        return _DIGITS.sub(self._mask_if_keyed, text) if self._keyed else text

    def _mask_if_keyed(self, found: re.Match[str]) -> str:
        digits = "".join(
            str(int(digit) if digit.isdecimal() else _WORDS.index(digit.casefold()) % 10)
            for digit in _DIGIT.findall(found[0])
        )
        pieces = (digits[at : at + SHORTEST_SECRET] for at in range(len(digits) - 2))
        keyed = any(piece in self._keyed for piece in pieces)
        return MASK * len(digits) if keyed else found[0]
