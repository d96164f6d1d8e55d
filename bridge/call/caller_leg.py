"""What is known of the call's stream."""

from enum import Enum, auto

FIRST_STREAM_SECONDS = 30.0
# A closed socket does not say whether the call is over. Twilio gets this long to tell us.
PROVISIONAL_SECONDS = 10.0


class State(Enum):
    AWAITED = auto()
    UP = auto()
    CLOSED = auto()


class CallerLeg:
    def __init__(self, now: float) -> None:
        self.state = State.AWAITED
        self.deadline: float | None = now + FIRST_STREAM_SECONDS
        self.last_sign_at = self.closed_at = now
        self.failed = False

    def started(self, now: float) -> None:
        self.state, self.deadline, self.failed = State.UP, None, False
        self.last_sign_at = now

    def closed(self, now: float) -> None:
        self.state, self.deadline = State.CLOSED, now + PROVISIONAL_SECONDS
        self.closed_at = now
