"""The caller's ear: Twilio's queue of outbound audio, played by the clock."""

from collections import deque
from dataclasses import dataclass

from simulator import ulaw, watermark
from simulator.phone.problem import Problem

QUEUE_BYTES = 10 * 60 * ulaw.RATE
MARK_LIMIT = 30_000


@dataclass
class Spell:
    """An unbroken stretch of sound: `heard[offset : offset + length]`."""

    start_seconds: float
    offset: int
    length: int = 0

    @property
    def end_seconds(self) -> float:
        return self.start_seconds + self.length / ulaw.RATE


@dataclass(frozen=True)
class Clear:
    """A `clear` message, which came when the caller had heard `offset` bytes."""

    at_seconds: float
    offset: int
    dropped_ms: int


@dataclass
class Heard:
    """How much of a simulated answer was played, to the frame. It began at `heard[offset]`."""

    serial: int
    offset: int
    ms: int = 0


class Playback:
    """Twilio's queue of audio and marks for one call.

    Times are seconds since the call began. Call `advance` before any other method.
    """

    def __init__(self) -> None:
        self.heard = bytearray()
        self.spells: list[Spell] = []
        self.clears: list[Clear] = []
        self._now = 0.0
        self._queue = bytearray()
        self._marks: deque[tuple[int, str]] = deque()
        self._answers: list[Heard] = []
        self._scanned = 0
        self._cuts: list[int] = []  # offsets at which the queue was emptied

    @property
    def queued_ms(self) -> float:
        return len(self._queue) / ulaw.BYTES_PER_MS

    def advance(self, now: float) -> None:
        self._now = now
        if self._queue:
            spell = self.spells[-1]
            due = max(0, round((now - spell.start_seconds) * ulaw.RATE) - spell.length)
            played = self._queue[:due]
            del self._queue[:due]
            self.heard += played
            spell.length += len(played)

    def add(self, audio: bytes) -> None:
        if len(self._queue) + len(audio) > QUEUE_BYTES:
            raise Problem(31931, "More than 10 minutes of audio were queued")
        if audio and not self._queue:
            self.spells.append(Spell(self._now, len(self.heard)))
        self._queue += audio

    def mark(self, name: str) -> None:
        if len(self._marks) >= MARK_LIMIT:
            raise Problem(31931, "Too many marks were queued")
        self._marks.append((len(self.heard) + len(self._queue), name))

    def clear(self) -> None:
        self.clears.append(Clear(self._now, len(self.heard), round(self.queued_ms)))
        self.drop()

    def drop(self) -> None:
        """Empties the queue, which makes every waiting mark due."""
        if self._queue:
            self._cuts.append(len(self.heard))
        self._queue.clear()
        self._marks = deque((0, name) for _, name in self._marks)

    def take_due_marks(self) -> list[str]:
        names = []
        while self._marks and self._marks[0][0] <= len(self.heard):
            names.append(self._marks.popleft()[1])
        return names

    def answers(self) -> list[Heard]:
        start = self._scanned
        for offset, serial in watermark.stamps_in(bytes(self.heard[start:])):
            if any(0 < cut - start - offset < watermark.STAMP_BYTES for cut in self._cuts):
                continue  # the rest of this stamp was never played
            if not self._answers or self._answers[-1].serial != serial:
                self._answers.append(Heard(serial, start + offset))
            self._answers[-1].ms += ulaw.FRAME_MS
        # A stamp that is only partly played is looked at again.
        self._scanned = max(0, len(self.heard) - watermark.STAMP_BYTES + 1)
        return list(self._answers)

    def timeline(self, seconds: float) -> bytes:
        """Returns what was heard, with the silences put back."""
        audio = bytearray()
        for spell in self.spells:
            audio += ulaw.SILENCE * (round(spell.start_seconds * ulaw.RATE) - len(audio))
            audio += self.heard[spell.offset : spell.offset + spell.length]
        return bytes(audio.ljust(round(seconds * ulaw.RATE), ulaw.SILENCE))
