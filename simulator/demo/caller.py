"""A caller who takes turns with the agent while a fault is played."""

import asyncio
import math
from contextlib import suppress

from simulator import watermark
from simulator.demo import faults, service_faults
from simulator.demo.call_plan import Plan, Report
from simulator.phone.call import Call
from simulator.provider.server import Realtime
from simulator.restaurant import Restaurant
from simulator.waiting import until

# How long a caller waits for an answer before speaking again, and after one before replying.
REPEAT_SECONDS = 6.0
PAUSE_SECONDS = 0.8
BARGE_IN_SECONDS = 0.5
# About what an answer and the pause after it take.
ANSWER_SECONDS = 3.0


class Caller:
    def __init__(
        self, call: Call, realtime: Realtime, plan: Plan, restaurant: Restaurant | None = None
    ) -> None:
        self._call = call
        self._realtime = realtime
        self._plan = plan
        self._restaurant = restaurant
        self._notes: list[str] = []
        self._ending = ""
        # Answers with a higher serial show that the call went on.
        self._proof_serial = math.inf

    async def converse(self) -> Report:
        """Holds the conversation, hangs up, and reports how it went."""
        call = self._call
        try:
            async with asyncio.TaskGroup() as group:
                tasks = [group.create_task(self._play_fault()), group.create_task(self._talk())]
                with suppress(TimeoutError):
                    await until(lambda: call.ended or tasks[1].done(), self._plan.limit_seconds)
                for task in tasks:
                    task.cancel()
            if call.dialled and call.dial_status:
                self._ending = "nobody answered the transfer"
            if call.ended and not self._ending:
                self._notes.append("the call was ended from the other side")
        finally:
            self._realtime.improvise_for.pop(call.sid, None)
            with suppress(TimeoutError):
                await call.hang_up()
        notes = self._notes + [f"Twilio error {error}" for error in call.errors[:1]]
        silence = self._longest_silence()
        return Report(call.sid, self._plan.fault, self._went_on(), silence, notes, self._ending)

    def _went_on(self) -> bool:
        return any(heard.serial > self._proof_serial for heard in self._call.answers_heard)

    async def _talk(self) -> None:
        call, plan = self._call, self._plan
        last_turn_at = plan.seconds - plan.speech_seconds - ANSWER_SECONDS
        await self._listen(0, interrupt=False)
        while call.seconds < last_turn_at or not self._went_on():
            if plan.fault == "none" and not call.turns:
                self._proof_serial = watermark.next_serial()
            answers = len(call.answers_heard)
            await call.say(plan.speech_seconds, audio=plan.speech)
            await self._listen(answers, interrupt=plan.barge_in and len(call.turns) == 1)
        await asyncio.sleep(plan.seconds - call.seconds)

    async def _listen(self, answers_before: int, interrupt: bool) -> None:
        call = self._call
        # A caller who spoke again before a slow reply began would cancel it, every time.
        delay_seconds = service_faults.SLOW_SECONDS if self._plan.fault == "slow" else 0
        with suppress(TimeoutError):
            await call.wait_answers(answers_before + 1, REPEAT_SECONDS + delay_seconds)
        if interrupt:
            await asyncio.sleep(BARGE_IN_SECONDS)
            return
        with suppress(TimeoutError):
            await until(lambda: call.quiet_seconds >= PAUSE_SECONDS, self._plan.limit_seconds)

    async def _play_fault(self) -> None:
        call, plan = self._call, self._plan
        if plan.fault == "none":
            return
        await asyncio.sleep(plan.at_seconds - call.seconds)
        try:
            await self._play(plan.fault)
        except service_faults.NotPlayed as reason:
            self._notes.append(f"the fault was not played: {reason}")
        except (LookupError, TimeoutError):
            self._notes.append("the fault was not played: there was nothing to break")
            return
        self._proof_serial = watermark.next_serial()

    async def _play(self, fault: str) -> None:
        call, realtime, within_seconds = self._call, self._realtime, self._plan.limit_seconds
        match fault:
            case "tool":
                await service_faults.fail_booking(call, self._restaurant)
            case "slow":
                service_faults.slow_down(call, realtime)
            case "transfer":
                await service_faults.transfer_to_nobody(call, realtime, within_seconds)
                await call.wait_ended(within_seconds)
            case "give_up":
                await service_faults.give_up(call, realtime, within_seconds)
                self._ending = "the caller gave up"
                call.start_hanging_up()
            case _:
                await faults.play(fault, call, realtime, within_seconds, self._plan.close_code)

    def _longest_silence(self) -> float:
        call = self._call
        starts = [0.0, *(spell.end_seconds for spell in call.playback)]
        ends = [spell.start_seconds for spell in call.playback]
        if not self._went_on():
            # Otherwise the last silence is only the caller waiting to hang up.
            ends.append(call.seconds)

        def waited(start: float, end: float) -> float:
            spoken = sum(max(0, min(end, to) - max(start, since)) for since, to in call.turns)
            return end - start - spoken

        return max(map(waited, starts, ends))
