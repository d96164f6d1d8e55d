"""Everything that happened in a call, over all its streams, sessions and nodes, in one order."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta

from bridge import causes
from bridge.causes import meaning
from bridge.models import CallOrder
from bridge.records import Leg, MomentKind, Outcome, Result, Speaker, ToolResult
from common.formatting import show
from dashboard.calls import transfers
from monitoring.models import Call, Moment, Node, Outage, ToolRun

_PROMPTS = {"apology": "Apology", "goodbye": "Told to call again", "transfer": "Told of a transfer"}

_IGNORED = {
    "reset": "the call had no session to reset",
    "transfer": "the call was already ending, or had begun before its agent had a transfer number",
    "end": "the call was already ending",
}


@dataclass(frozen=True)
class Bar:
    """A stretch of a drawing, in percent of its width."""

    name: str
    left: float
    width: float
    seconds: float


@dataclass(frozen=True)
class Entry:
    at: datetime
    kind: str
    title: str
    text: str = ""
    note: str = ""
    phases: Sequence[Bar] = ()


class Timeline:
    def __init__(self, call: Call, with_transcript: bool, now: datetime) -> None:
        self.outages: list[Outage] = list(call.outages.all())
        self.moments: list[Moment] = list(call.moments.all())
        self.runs: list[ToolRun] = list(call.tool_runs.all())
        self._call, self._now = call, now
        self._with_transcript = with_transcript
        self._end = max([call.ended_at or now, call.started_at + timedelta(seconds=1)])

    @property
    def seconds(self) -> float:
        return (self._end - self._call.started_at).total_seconds()

    def entries(self) -> list[tuple[float, Entry]]:
        """Each with its seconds into the call."""
        call = self._call
        found = [
            Entry(call.started_at, "line", "Call arrived"),
            *map(self._outage, self.outages),
            *self._moments(),
            *self._turns(),
            *map(_tool, self.runs),
            *(
                Entry(
                    reset.as_of,
                    "line" if reset.done else "fault",
                    "Reset" if reset.done else "Reset failed",
                    "" if reset.done else meaning(reset.cause).words,
                )
                for reset in call.resets.all()
            ),
            *map(self._order, CallOrder.objects.filter(sid=call.id)),
        ]
        if call.ended_at and call.outcome == Outcome.TRANSFERRED:
            found.append(Entry(call.ended_at, "line", "Transfer began", "Twilio was asked to dial"))
        elif call.ended_at:
            found.append(Entry(call.ended_at, "line", "Call ended", call.get_outcome_display()))
        found.sort(key=lambda entry: entry.at)
        return [(max((entry.at - call.started_at).total_seconds(), 0), entry) for entry in found]

    def lanes(self) -> dict[str, list[Bar]]:
        holds = [
            self._bar("hold", moment.as_of - timedelta(seconds=moment.seconds or 0), moment.as_of)
            for moment in self._of(MomentKind.HOLD)
        ]
        return {
            "Caller leg": self._lane(MomentKind.STREAM, Leg.CALLER),
            "Model leg": self._lane(MomentKind.SESSION, Leg.MODEL),
            **({"Hold music": holds} if holds else {}),
        }

    def _lane(self, kind: MomentKind, leg: Leg) -> list[Bar]:
        starts = [moment.as_of for moment in self._of(kind)]
        spans = zip(starts, [*starts[1:], self._end], strict=False)
        outages = (each for each in self.outages if each.leg == leg)
        return [
            *(self._bar("up", start, end) for start, end in spans),
            *(self._bar("outage", each.started_at, each.ended_at or self._end) for each in outages),
        ]

    def _bar(self, name: str, start: datetime, end: datetime) -> Bar:
        seconds, into = (
            (end - start).total_seconds(),
            (start - self._call.started_at).total_seconds(),
        )
        width = max(100 * seconds / self.seconds, 0.4)
        return Bar(name, min(max(100 * into / self.seconds, 0), 99.6), width, seconds)

    def _of(self, kind: MomentKind) -> list[Moment]:
        return [moment for moment in self.moments if moment.kind == kind]

    def _outage(self, outage: Outage) -> Entry:
        end = outage.ended_at or self._now
        marks = {"detection": outage.detected_at, "connection": end}
        for session in self._of(MomentKind.SESSION):
            if session.as_of == end and outage.result == Result.RECOVERED:
                # A replacement for a quiet session connects before that is known to be lost.
                connected = max(end - timedelta(seconds=session.seconds or 0), outage.detected_at)
                marks |= {"connection": connected, "restore": end}
        if outage.cause == causes.RATE_LIMITED and "restore" not in marks:
            marks = {}  # it was waited out, with nothing to detect or connect
        whole = max((end - outage.started_at).total_seconds(), 0.001)
        phases, start = [], outage.started_at
        for name, until in marks.items():
            seconds, left = (
                max((until - start).total_seconds(), 0),
                (start - outage.started_at).total_seconds(),
            )
            phases.append(Bar(name, 100 * left / whole, 100 * seconds / whole, seconds))
            start = until
        result = "still open" if outage.result == Result.OPEN else outage.get_result_display()
        words = f"{meaning(outage.cause).words}; {result} after {show(whole, 's')}"
        # The provider's own text may quote what was said.
        detail = outage.detail if self._with_transcript else ""
        return Entry(outage.started_at, "fault", f"Outage, {outage.leg} leg", words, detail, phases)

    def _moments(self) -> Iterator[Entry]:
        streams = self._of(MomentKind.STREAM)
        names = dict(
            Node.objects.filter(id__in=[s.detail for s in streams]).values_list("id", "name")
        )
        for number, stream in enumerate(streams, 1):
            node = names.get(stream.detail, stream.detail)
            yield Entry(stream.as_of, "line", f"Stream {number}", f"on node {node}")
        for number, session in enumerate(self._of(MomentKind.SESSION), 1):
            provider = "" if session.detail == "0" else "at the fallback provider"
            yield Entry(session.as_of, "line", f"Session {number}", provider)
        shown_elsewhere = (MomentKind.STREAM, MomentKind.SESSION, MomentKind.REPLY)
        yield from (self._moment(each) for each in self.moments if each.kind not in shown_elsewhere)

    def _moment(self, moment: Moment) -> Entry:
        """A newer release may have recorded kinds and details that this one has no words for."""
        at, detail, seconds = moment.as_of, moment.detail, moment.seconds or 0
        match moment.kind:
            case MomentKind.HANDOVER:
                return Entry(at, "line", "Handed over", "its node was leaving")
            case MomentKind.IGNORED:
                return Entry(at, "fault", "Order not carried out", _IGNORED.get(detail, detail))
            case MomentKind.PROMPT if detail in _PROMPTS:
                return Entry(at, "heard", _PROMPTS[detail])
            case MomentKind.PROMPT:
                return Entry(at, "heard", "Prompt", detail)
            case MomentKind.HOLD:
                start = at - timedelta(seconds=seconds)
                return Entry(start, "heard", "Hold music", f"for {seconds:.1f} s")
            case MomentKind.TRANSFER:
                transfer = transfers.meaning(detail)
                kind = "fault" if transfer.level == "ops" else "line"
                return Entry(at, kind, "Transfer ended", transfer.sentence)
            case MomentKind.UNTRANSCRIBED:
                text = "The provider could not transcribe the caller's turn."
                return Entry(at, "fault", "No transcript", text, detail)
            case MomentKind.FILTERED:
                return Entry(
                    at, "fault", "Filtered", "The provider's content filter stopped an answer."
                )
            case MomentKind.LONG_TURN:
                text = (
                    f"Steadyline ended the caller's turn after {seconds:.0f} s of unbroken sound."
                )
                return Entry(at, "heard", "Long turn", text)
            case MomentKind.SILENCE:
                return Entry(at, "line", "Silence", "The model chose not to answer.")
        # An unknown detail may hold what was said.
        title = moment.kind.replace("_", " ").capitalize()
        return Entry(at, "line", title, detail if self._with_transcript else "")

    def _turns(self) -> Iterator[Entry]:
        replies = self._of(MomentKind.REPLY)
        turns = list(self._call.turns.all())
        for turn, following in zip(turns, [*turns[1:], None], strict=False):
            until = following.started_at if following else self._end
            waits = [
                r.seconds
                for r in replies
                if r.seconds is not None and turn.started_at <= r.as_of < until
            ]
            notes = [f"after {waits[0]:.1f} s"] if waits and turn.speaker == "agent" else []
            notes += ["cut off"] * turn.cut
            text = turn.text if self._with_transcript else "…"
            kind = turn.speaker if turn.speaker in list(Speaker) else "line"
            yield Entry(turn.started_at, kind, turn.speaker.capitalize(), text, ", ".join(notes))

    def _order(self, order: CallOrder) -> Entry:
        lapsed = order.given_at < self._now - CallOrder.LIFE
        note = (
            ""
            if order.taken_at
            else "no node took it in time"
            if lapsed
            else "waiting for its node"
        )
        return Entry(
            order.given_at, "heard", "Operator", f"{order.given_by} asked to {order.order} it", note
        )


def _tool(run: ToolRun) -> Entry:
    if run.result == ToolResult.REPEATED:
        text = f"{run.name}: repeated, so it was not sent again and got the earlier result"
        return Entry(run.started_at, "tool", "Tool", text, run.detail)
    # A result that another node only presumes is dated at the run's start, and has no real length.
    took = f" after {run.seconds:.1f} s" if (run.seconds or 0) >= 0.05 else ""
    kind = "fault" if run.result in (ToolResult.FAILED, ToolResult.UNKNOWN) else "tool"
    return Entry(run.started_at, kind, "Tool", f"{run.name}: {run.result}{took}", run.detail)
