"""Runs the tools that the model calls: each request once, and each call with one output."""

import hashlib
import json
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from bridge.call import events
from bridge.call.checkpoint import SavedRun
from bridge.call.commands import Command, RunTool, ToolOutput
from bridge.call.ledger import Ledger
from bridge.call.profile import Profile, ToolSpec
from bridge.call.records import ToolResult

MOST_RUNNING = 8
MOST_WRITES = 100
READS_KEPT = 5
ARGUMENTS_LIMIT_CHARS = 16_000
MAY_HAVE_RUN = (
    "It may have taken effect. Do not try again; tell the caller that you cannot confirm it."
)


@dataclass(eq=False, slots=True)
class Run:
    number: int
    name: str
    key: str  # empty if it may run again
    arguments: str  # as the model is reminded of them
    started_at: float
    output: str | None = None
    call_ids: list[str] = field(default_factory=list)  # this session's calls that wait for it
    told: bool = False


class Tools:
    def __init__(self, out: list[Command], profile: Profile, ledger: Ledger) -> None:
        self.runs: list[Run] = []
        self._out = out
        self._specs = {tool.name: tool for tool in profile.tools}
        self._ledger = ledger
        self._count = 0
        self._seen_call_ids: deque[str] = deque(maxlen=200)

    @property
    def running_since(self) -> float | None:
        return next((run.started_at for run in self.runs if run.output is None), None)

    def is_new(self, call: events.ToolCalled) -> bool:
        if call.call_id in self._seen_call_ids:
            return False
        self._seen_call_ids.append(call.call_id)
        return True

    def start(self, call: events.ToolCalled, now: float) -> str | None:
        """Returns the output if it is known at once."""
        try:
            tool, arguments = self._check(call)
        except ValueError as error:
            self._count += 1
            self._ledger.tool(self._count, call.name[:64], ToolResult.FAILED, str(error), now, now)
            return json.dumps({"error": f"Not run: {error}."})
        run = self._earlier_run(self._key(tool, arguments)) or self._send(tool, arguments, now)
        if run.output is None:
            run.call_ids.append(call.call_id)
        else:
            run.told = True
        return run.output

    def finish(self, finished: events.ToolFinished, now: float) -> None:
        for run in self.runs:
            if run.number == finished.run and run.output is None:
                run.output = finished.output
                if not finished.sent:
                    run.key = ""  # so that the model may try again
                self._record(run, finished.result, finished.detail, now)

    def deliver(self, session: int) -> list[Run]:
        """Sends the outputs that this session waits for. Returns every run that has newly
        finished. One with no `call_ids` was begun by an earlier session, whose ids this one would
        refuse, so the caller has to pass its result on in words."""
        finished = [run for run in self.runs if run.output is not None and not run.told]
        for run in finished:
            run.told = True
            self._out += [ToolOutput(session, each, run.output or "") for each in run.call_ids]
        reads = [run for run in self.runs if not run.key and run.told]
        for run in reads[:-READS_KEPT]:
            self.runs.remove(run)
        return finished

    def session_ended(self) -> None:
        self._seen_call_ids.clear()
        for run in self.runs:
            run.call_ids = []

    def call_ended(self, now: float) -> None:
        for run in self.runs:
            if run.output is None:
                self._record(run, ToolResult.UNKNOWN, "the call ended first", now)

    def save(self, mask: Callable[[str], str]) -> tuple[SavedRun, ...]:
        return tuple(
            SavedRun(
                run.number,
                run.name,
                run.key,
                mask(run.arguments),
                run.started_at,
                run.output and mask(run.output),
            )
            for run in self.runs
        )

    def restore(self, saved: tuple[SavedRun, ...], first_number: int, now: float) -> None:
        self._count = first_number
        for each in saved:
            run = Run(
                each.number, each.name, each.key, each.arguments, each.started_at, each.output
            )
            run.told = run.output is not None
            if not run.told:
                run.output = json.dumps({"error": "result unknown", "note": MAY_HAVE_RUN})
                self._record(run, ToolResult.UNKNOWN, "the call moved to another node", now)
            self.runs.append(run)

    def _check(self, call: events.ToolCalled) -> tuple[ToolSpec, str]:
        tool = self._specs.get(call.name)
        if tool is None:
            raise ValueError("there is no such tool")
        if len(call.arguments) > ARGUMENTS_LIMIT_CHARS:
            raise ValueError("the arguments are too long")
        try:
            arguments = json.loads(call.arguments or "{}", parse_float=_number)
            canonical = json.dumps(
                arguments, sort_keys=True, separators=(",", ":"), allow_nan=False
            )
        except (ValueError, RecursionError):
            arguments = canonical = ""
        if not isinstance(arguments, dict):
            raise ValueError("the arguments are not a JSON object")
        if missing := [
            name for name in tool.parameters.get("required", ()) if name not in arguments
        ]:
            raise ValueError(f"the arguments lack {', '.join(missing)}")
        if self._earlier_run(self._key(tool, canonical)) is None:
            if sum(not run.told for run in self.runs) >= MOST_RUNNING:
                raise ValueError("too many tools are running")
            if not tool.read_only and sum(bool(run.key) for run in self.runs) >= MOST_WRITES:
                raise ValueError("this call has used too many tools")
        return tool, canonical

    def _key(self, tool: ToolSpec, arguments: str) -> str:
        """Nothing of the session or the node goes into it, so it is the same after a recovery."""
        parts = f"{self._ledger.call.id}\n{tool.name}\n{arguments}"
        return "" if tool.read_only else hashlib.sha256(parts.encode()).hexdigest()

    def _earlier_run(self, key: str) -> Run | None:
        return next((run for run in self.runs if key and run.key == key), None)

    def _send(self, tool: ToolSpec, arguments: str, now: float) -> Run:
        self._count += 1
        readable = json.dumps(json.loads(arguments), ensure_ascii=False).encode(errors="replace")
        run = Run(self._count, tool.name, self._key(tool, arguments), readable.decode(), now)
        self.runs.append(run)
        self._out.append(RunTool(run.number, tool, arguments, run.key))
        self._record(run, ToolResult.RUNNING, "", now)
        return run

    def _record(self, run: Run, result: ToolResult, detail: str, now: float) -> None:
        self._ledger.tool(run.number, run.name, result, detail, run.started_at, now)


def _number(text: str) -> Any:
    """A table for 2.0 is the same booking as a table for 2."""
    number = float(text)
    return int(number) if number.is_integer() else number
