"""Counts what has gone wrong with Twilio's requests to a node, for the node's heartbeat."""

import time
from collections import deque

from bridge.conditions import BAD_SIGNATURES_KEPT, Condition, Kind


class RequestStats:
    def __init__(self) -> None:
        self.bad_messages = 0  # The messages on streams that were malformed or out of place.
        self.signed_at: float | None = None  # When a webhook last had a good signature.
        self._badly_signed_at: deque[float] = deque(maxlen=BAD_SIGNATURES_KEPT)

    def note_bad_message(self) -> None:
        self.bad_messages += 1

    def note_good_signature(self) -> None:
        self.signed_at = time.time()

    def note_bad_signature(self) -> None:
        self._badly_signed_at.append(time.time())

    def conditions(self) -> list[Condition]:
        return [Condition(Kind.BAD_SIGNATURE, at) for at in self._badly_signed_at]
