"""A session that is being prepared, from its connection until it can be taken into use."""

from enum import Enum, auto

from bridge import causes
from bridge.call import events
from bridge.call.commands import Command, Configure
from bridge.call.events import Failure


class Stage(Enum):
    CONNECTING = auto()
    CONFIGURING = auto()
    READY = auto()
    RACING = auto()  # it has the call's context and audio, and `race` holds its events back


class Candidate:
    """Follows one session's handshake: it connects, is configured, and confirms its settings."""

    def __init__(
        self,
        out: list[Command],
        number: int,
        provider: int,
        connect_seconds: float,
        configure_seconds: float,
        now: float,
    ) -> None:
        self.number = number
        self.provider = provider
        self.stage = Stage.CONNECTING
        self.opened_at = now
        self.connected_at = 0.0
        self.deadline = now + connect_seconds  # for the present step of the handshake
        self.expires_at: float | None = None
        self.spare = False
        self._out = out
        self._configure_seconds = configure_seconds

    def receive(self, event: events.SessionEvent, now: float) -> Failure | None:
        """Moves the handshake on. Returns the failure if the event makes the session useless."""
        configuring = self.stage is Stage.CONFIGURING
        match event:
            case events.SessionCreated(expires_at, spare) if self.stage is Stage.CONNECTING:
                self.stage, self.deadline = Stage.CONFIGURING, now + self._configure_seconds
                self.expires_at, self.spare, self.connected_at = expires_at, spare, now
                self._out.append(Configure(self.number))
            case events.SessionConfigured(ulaw_both_ways=True) if configuring:
                self.stage = Stage.READY
            case _ if configuring and (refusal := events.refusal(event)):
                return refusal
        return events.fatal_to_session(event)

    def timeout(self, now: float) -> Failure | None:
        """Returns a failure if the present step of the handshake is overdue."""
        if self.stage is Stage.CONNECTING and now >= self.deadline:
            return Failure(causes.CONNECT_TIMEOUT)
        if self.stage is Stage.CONFIGURING and now >= self.deadline:
            return Failure(causes.CONFIGURATION_TIMEOUT)
        return None

    def start_racing(self) -> None:
        self.stage = Stage.RACING
