"""Runs the tools that the model calls: each request once, and each call with one output."""

import hashlib
import json
from collections import deque
from dataclasses import dataclass, field
from typing import Any

from bridge.call import events
from bridge.call.commands import Command, RunTool, ToolOutput
from bridge.call.ledger import Ledger
from bridge.call.profile import Profile, ToolSpec
from bridge.call.records import ToolResult

MOST_RUNNING = 8
MOST_WRITES = 100
READS_KEPT = 5
ARGUMENTS_LIMIT_CHARS = 16_000


@dataclass(eq=False, slots=True)
class Run:
    number: int
    tool: ToolSpec
    arguments: str  # canonical JSON
    started_at: float
    output: str | None = None
    call_ids: list[str] = field(default_factory=list)  # this session's calls that wait for it
    told: bool = False


class Tools:
    def __init__(self, out: list[Command], call_sid: str, profile: Profile, ledger: Ledger) -> None:
        self.runs: list[Run] = []
        self._out = out
        self._call_sid = call_sid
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
        run = self._earlier_run(tool, arguments) or self._send(tool, arguments, now)
        if run.output is None:
            run.call_ids.append(call.call_id)
        else:
            run.told = True
        return run.output

    def finish(self, finished: events.ToolFinished, now: float) -> None:
        for run in self.runs:
            if run.number == finished.run and run.output is None:
                run.output = finished.output
                self._record(run, finished.result, finished.detail, now)

    def deliver(self, session: int) -> list[Run]:
        """Sends the outputs that this session waits for. Returns every run that has newly
        finished. One with no `call_ids` was begun by an earlier session, whose ids this one would
        refuse, so the caller has to pass its result on in words."""
        finished = [run for run in self.runs if run.output is not None and not run.told]
        for run in finished:
            run.told = True
            self._out += [ToolOutput(session, each, run.output or "") for each in run.call_ids]
        reads = [run for run in self.runs if run.tool.read_only and run.told]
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
        if self._earlier_run(tool, canonical) is None:
            if sum(not run.told for run in self.runs) >= MOST_RUNNING:
                raise ValueError("too many tools are running")
            if (
                not tool.read_only
                and sum(not run.tool.read_only for run in self.runs) >= MOST_WRITES
            ):
                raise ValueError("this call has used too many tools")
        return tool, canonical

    def _earlier_run(self, tool: ToolSpec, arguments: str) -> Run | None:
        same = (run for run in self.runs if run.tool is tool and run.arguments == arguments)
        return None if tool.read_only else next(same, None)

    def _send(self, tool: ToolSpec, arguments: str, now: float) -> Run:
        self._count += 1
        run = Run(self._count, tool, arguments, now)
        self.runs.append(run)
        # Nothing of the session goes into the key, so it is the same after a recovery.
        key = hashlib.sha256(f"{self._call_sid}\n{tool.name}\n{arguments}".encode()).hexdigest()
        self._out.append(RunTool(run.number, tool, arguments, "" if tool.read_only else key))
        self._record(run, ToolResult.RUNNING, "", now)
        return run

    def _record(self, run: Run, result: ToolResult, detail: str, now: float) -> None:
        self._ledger.tool(run.number, run.tool.name, result, detail, run.started_at, now)


def _number(text: str) -> Any:
    """A table for 2.0 is the same booking as a table for 2."""
    number = float(text)
    return int(number) if number.is_integer() else number
