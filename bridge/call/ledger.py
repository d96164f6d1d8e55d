"""Keeps a call's records up to date."""

from dataclasses import asdict, replace
from random import Random

from bridge.call.commands import Command
from bridge.call.events import Failure, Usage
from bridge.call.profile import Identity, Profile
from bridge.call.records import (
    Activity,
    CallRecord,
    Leg,
    OutageRecord,
    Outcome,
    ResetRecord,
    Result,
    Speaker,
    ToolRecord,
    ToolResult,
    TurnRecord,
)

# What becomes of an outage that is still open when its call ends.
_RESULTS = {
    Outcome.LOST: Result.FAILED,
    Outcome.ABANDONED: Result.ABANDONED,
    Outcome.CALLER_GONE: Result.CALLER_GONE,
}


class Ledger:
    def __init__(
        self, out: list[Command], identity: Identity, profile: Profile, node_id: str, random: Random
    ) -> None:
        self._out = out
        self._random = random
        self._outage: OutageRecord | None = None
        self._call = CallRecord(
            id=identity.sid,
            as_of=identity.started_at,
            node_id=node_id,
            agent_name=profile.name,
            caller=identity.caller,
            called=identity.called,
            started_at=identity.started_at,
            required_tool=profile.required_tool,
        )
        self._lacks_required_tool = bool(profile.required_tool)
        # Behind a load balancer the stream may go to another node than the webhook did. Until
        # one arrives here our records keep their first time, so that the other node's win.
        self._owner = False
        out.append(self._call)

    @property
    def outage_leg(self) -> Leg | None:
        return self._outage.leg if self._outage else None

    def claim(self, now: float) -> None:
        self._owner = True
        self._update(self._call, now)

    def show(self, activity: Activity, now: float) -> None:
        if activity is not self._call.activity:
            self._update(replace(self._call, activity=activity), now)

    def end(self, outcome: Outcome, cause: str, ended_at: float, now: float) -> None:
        self.close_outage(_RESULTS.get(outcome, Result.RECOVERED), now)
        ended = replace(
            self._call, activity=Activity.ENDED, outcome=outcome, cause=cause, ended_at=ended_at
        )
        missed_tool = outcome is Outcome.COMPLETED and self._lacks_required_tool
        self._update(replace(ended, missed_tool=missed_tool), now)

    def caller_took_turn(self) -> None:
        self._call = replace(self._call, caller_turns=self._call.caller_turns + 1)

    def spent(self, usage: Usage, now: float) -> None:
        totals = {name: getattr(self._call, name) + more for name, more in asdict(usage).items()}
        self._update(replace(self._call, **totals), now)

    def tool(
        self, number: int, name: str, result: ToolResult, detail: str, started_at: float, now: float
    ) -> None:
        if name == self._call.required_tool and result is ToolResult.DONE:
            self._lacks_required_tool = False
        sid = self._call.id
        self._out.append(ToolRecord(f"{sid}/{number}", now, sid, name, result, detail, started_at))

    def open_outage(self, leg: Leg, failure: Failure, since: float, detected_at: float) -> None:
        """Whatever else fails before the conversation can go on belongs to the same outage."""
        if self._outage is None:
            self._outage = OutageRecord(
                id=self._new_id(),
                as_of=detected_at,
                call_id=self._call.id,
                leg=leg,
                cause=failure.cause,
                detail=failure.detail,
                started_at=since,
                detected_at=detected_at,
            )
            self._out.append(self._outage)

    def close_outage(self, result: Result, now: float) -> None:
        if (outage := self._outage) is not None:
            seconds = now - outage.started_at if result is Result.RECOVERED else None
            self._out.append(
                replace(outage, as_of=now, ended_at=now, result=result, recovery_seconds=seconds)
            )
            self._outage = None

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

    def _new_id(self) -> str:
        return f"{self._random.getrandbits(128):032x}"
