"""Keeps a call's records up to date."""

from dataclasses import replace
from random import Random

from bridge.call.commands import Command
from bridge.call.events import Failure
from bridge.call.profile import Identity
from bridge.call.records import (
    Activity,
    CallRecord,
    Leg,
    OutageRecord,
    Outcome,
    ResetRecord,
    Result,
    Speaker,
    TurnRecord,
)


class Ledger:
    def __init__(
        self, out: list[Command], identity: Identity, agent_name: str, node_id: str, random: Random
    ) -> None:
        self._out = out
        self._random = random
        self._outage: OutageRecord | None = None
        self._call = CallRecord(
            id=identity.sid,
            as_of=identity.started_at,
            node_id=node_id,
            agent_name=agent_name,
            caller=identity.caller,
            called=identity.called,
            started_at=identity.started_at,
        )
        # Behind a load balancer the stream may go to another node than the webhook did. Until
        # one arrives here our records keep their first time, so that the other node's win.
        self._owner = False
        out.append(self._call)

    @property
    def in_outage(self) -> bool:
        return self._outage is not None

    def claim(self, now: float) -> None:
        self._owner = True
        self._update(self._call, now)

    def show(self, activity: Activity, now: float) -> None:
        if activity is not self._call.activity:
            self._update(replace(self._call, activity=activity), now)

    def end(self, outcome: Outcome, cause: str, ended_at: float, now: float) -> None:
        ended = replace(
            self._call, activity=Activity.ENDED, outcome=outcome, cause=cause, ended_at=ended_at
        )
        self._update(ended, now)

    def open_outage(self, failure: Failure, since: float, now: float) -> None:
        """Starts a model-leg outage. Retries belong to the one that is already open."""
        if self._outage is None:
            self._outage = self._new_outage(Leg.MODEL, failure, since, now)
            self._out.append(self._outage)

    def close_outage(self, result: Result, now: float) -> None:
        if self._outage is not None:
            self._out.append(_closed(self._outage, result, now))
            self._outage = None

    def caller_outage(self, since: float, detected_at: float, result: Result, now: float) -> None:
        """A closed stream is only known to be an outage once it is over, so it is one record."""
        outage = self._new_outage(Leg.CALLER, Failure("stream_closed"), since, detected_at)
        self._out.append(_closed(outage, result, now))

    def reset(self, failure: Failure | None, now: float) -> None:
        cause = failure.cause if failure else ""
        self._out.append(ResetRecord(self._new_id(), now, self._call.id, failure is None, cause))

    def turn(
        self, number: int, speaker: Speaker, text: str, cut: bool, started_at: float, now: float
    ) -> None:
        sid = self._call.id
        self._out.append(
            TurnRecord(f"{sid}/{number}", now, sid, number, speaker, text, cut, started_at)
        )

    def _update(self, call: CallRecord, now: float) -> None:
        self._call = replace(call, as_of=now) if self._owner else call
        self._out.append(self._call)

    def _new_outage(self, leg: Leg, failure: Failure, since: float, now: float) -> OutageRecord:
        return OutageRecord(
            self._new_id(), now, self._call.id, leg, failure.cause, failure.detail, since, now
        )

    def _new_id(self) -> str:
        return f"{self._random.getrandbits(128):032x}"


def _closed(outage: OutageRecord, result: Result, now: float) -> OutageRecord:
    recovery_seconds = now - outage.started_at if result is Result.RECOVERED else None
    return replace(
        outage, as_of=now, ended_at=now, result=result, recovery_seconds=recovery_seconds
    )
