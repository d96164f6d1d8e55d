"""`steadyline testcall`: places a test call from this process, and prints how it went."""

import asyncio
import logging
import sys
import time
from argparse import ArgumentParser
from dataclasses import asdict
from typing import Any

import orjson
from django.conf import settings
from django.core.management import BaseCommand
from django.utils import timezone

from bridge.models import Agent
from monitoring.models.testcalls import TestCall
from monitoring.testcalls import placing, queue
from monitoring.testcalls.steps import NotPlacedError, Status, Step
from steadyline.checks.result import Grade

WAIT_SECONDS = 0.5
NAMES_SHOWN = 20
_GRADES: dict[str, Grade] = {Status.PASSED: Grade.OK, Status.FAILED: Grade.FAIL}


class Command(BaseCommand):
    help = (
        "Places a test call through the public URL to the provider, which charges for it. It runs "
        "no tool that writes. The exit status is 1 unless the call passes."
    )
    requires_system_checks = []

    def add_arguments(self, parser: ArgumentParser) -> None:
        parser.add_argument(
            "--agent",
            metavar="NAME",
            help="the agent to call; by default the only one, or the one that answers any number",
        )
        parser.add_argument("--json", action="store_true", help="print the result as JSON")

    def handle(self, **options: Any) -> None:
        placing.logger.setLevel(logging.ERROR)  # The result is printed instead.
        self._as_json = options["json"]
        self._shown: list[Step] = []
        try:
            agent = _find_agent(options["agent"])
            call = queue.ask(agent, TestCall.Origin.COMMAND, "", timezone.now())
            self._say(f"Calling {agent} through {settings.CONFIG.public_url}")
            call = self._see_through(call)
        except NotPlacedError as reason:
            call = TestCall(result=TestCall.Result.SKIPPED, message=str(reason))
        self._show_result(call)
        if call.result != TestCall.Result.PASSED:
            sys.exit(1)

    def _see_through(self, call: TestCall) -> TestCall:
        """Places the call when its turn comes, or follows it if another process is placing it."""
        try:
            while call.ended_at is None:
                if taken := queue.take(call.sid, timezone.now()):
                    asyncio.run(placing.place(taken, settings.CONFIG.account, self._show_step))
                else:
                    time.sleep(WAIT_SECONDS)
                call.refresh_from_db()
                for step in call.steps_taken:
                    self._show_step(step)
        except TestCall.DoesNotExist:
            raise NotPlacedError("The agent was deleted during the test call.") from None
        except KeyboardInterrupt:
            if call.origin == TestCall.Origin.COMMAND and call.started_at is None:
                queue.finish(call, TestCall.Result.SKIPPED, queue.INTERRUPTED, timezone.now())
            raise
        return call

    def _show_step(self, step: Step) -> None:
        if step not in self._shown:
            self._shown.append(step)
            found = step.note if step.seconds is None else f"{step.seconds:.2f} s"
            self._say(f"{_GRADES.get(step.status, Grade.SKIP):<5} {step.name:<11}{found}".rstrip())

    def _show_result(self, call: TestCall) -> None:
        url = settings.CONFIG.public_url + call.get_absolute_url() if call.sid else None
        if not self._as_json:
            self._say("\n".join(filter(None, [call.message or "The test call passed.", url])))
            return
        report = {
            "passed": call.result == TestCall.Result.PASSED,
            "result": call.result,
            "agent": call.agent.name if call.sid else None,
            "sid": call.sid or None,
            "failed_step": call.failed_step.name if call.failed_step else None,
            "message": call.message,
            "steps": [asdict(step) for step in call.steps_taken],
            "url": url,
        }
        self.stdout.write(orjson.dumps(report, option=orjson.OPT_INDENT_2).decode())

    def _say(self, line: str) -> None:
        if not self._as_json:
            self.stdout.write(line)
            self.stdout.flush()


def _find_agent(name: str | None) -> Agent:
    """Returns the agent of this name, in any case of letters, or else the obvious one."""
    agents = list(Agent.objects.all())
    if not agents:
        raise NotPlacedError("There is no agent. Add one under Settings → Agents.")
    if name is None:
        found = agents if len(agents) == 1 else [each for each in agents if each.answers_any_number]
        problem = "Name an agent with --agent."
    else:
        alike = [each for each in agents if each.name.casefold() == name.strip().casefold()]
        found = [each for each in agents if each.name == name] or alike
        problem = f"No agent is called “{name}”."
    if len(found) == 1:
        return found[0]
    names = ", ".join(each.name for each in agents[:NAMES_SHOWN])
    more = f" and {len(agents) - NAMES_SHOWN} more" if agents[NAMES_SHOWN:] else ""
    raise NotPlacedError(f"{problem} The agents are {names}{more}.")
