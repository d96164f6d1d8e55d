"""Measures recovery, barge-in and resets at the simulator, against a real `steadyline up`.

    ./run dev python -m benchmarks recovery [--server uvicorn]

It takes about five minutes, and exits with 1 if a target is missed.
"""

import asyncio
import time
from itertools import pairwise

import aiohttp

from benchmarks.rigs.bench import CROWD, Bench, main, times_of
from simulator import Answer, until
from tests.end_to_end.product import API_KEY

REPEATS = 12


def longest_silence(call, start, end):
    """Returns the longest silence between two times on the monotonic clock."""
    began = time.monotonic() - call.seconds
    spells = [(began + spell.start_seconds, began + spell.end_seconds) for spell in call.playback]
    edges = [(start, start), *(s for s in spells if s[1] > start and s[0] < end), (end, end)]
    return max(max(after[0] - before[1] for before, after in pairwise(edges)), 0)


class Recovery(Bench):
    async def floors(self):
        """Measures how long a bare client waits to configure a session, and to connect as well."""
        update = {"type": "session.update", "session": {"type": "realtime"}}
        url = f"{self.realtime.url}?model=gpt-realtime-2.1"
        async with aiohttp.ClientSession(headers={"api-key": API_KEY}) as http:
            start = time.monotonic()
            async with http.ws_connect(url) as socket:
                await socket.receive(timeout=5)
                connected = time.monotonic()
                await socket.send_json(update)
                await socket.receive(timeout=5)
                return time.monotonic() - connected, time.monotonic() - start

    async def one_at_a_time(self, fault):
        seconds = []
        for call, session in await self.crowd(REPEATS):
            await self.settle()
            fault_at = time.monotonic()
            await session.close(1011) if fault == "close" else getattr(session, fault)()
            seconds.append(await self.restored_at(call) - fault_at)
            await call.hang_up()
        return seconds

    async def deaf(self):
        """Makes half of the sessions deaf in the middle of a turn, and the rest before it."""
        seconds = []
        for number, (call, session) in enumerate(await self.crowd(REPEATS)):
            await self.settle()
            asyncio.get_running_loop().call_later(0.4 * (number % 2), session.deafen)
            await call.say(0.8)
            said_at = time.monotonic()
            await call.wait_answers(2, 30)
            seconds.append(time.monotonic() - said_at)
            await call.hang_up()
        return seconds

    async def all_at_once(self):
        """Closes half of the sessions and aborts the rest, spares included.

        Every caller is waiting for an answer, so they notice any silence until it comes.
        """
        calls = [call for call, _ in await self.crowd(CROWD)]
        await self.settle()
        self.realtime.reply_seconds = 5
        await asyncio.gather(*(call.say() for call in calls))
        await asyncio.sleep(0.8)
        self.realtime.reply_seconds = 0.05
        sessions = self.realtime.open_sessions
        fault_at = time.monotonic()
        for session in sessions[::2]:
            session.abort()
        await asyncio.gather(*(session.close(1011) for session in sessions[1::2]))
        restored = await asyncio.gather(*map(self.restored_at, calls))
        await asyncio.gather(*(call.wait_answers(2, 20) for call in calls))
        silences = [longest_silence(call, fault_at, time.monotonic()) for call in calls]
        await asyncio.gather(*(call.hang_up() for call in calls))
        return [at - fault_at for at in restored], silences

    async def gap(self, refusals):
        """Drops the session in mid-answer, either with a spare ready or with a provider that
        refuses."""
        call, session = await self.greeted()
        await self.settle()
        session.script(Answer(10, pace=1.0))
        await call.say()
        await call.wait_answers(2)
        await asyncio.sleep(self.random.uniform(0.2, 1))
        self.realtime.refuse(503, times=refusals)
        fault_at = time.monotonic()
        for dropped in self.realtime.open_sessions if refusals else [session]:
            dropped.abort()
        await call.wait_answers(3, 30)
        silence = longest_silence(call, fault_at, time.monotonic())
        await call.hang_up()
        return silence

    async def barge_in(self, call, session):
        session.script(Answer(8))
        await call.say()
        await call.wait_answers(2)
        await asyncio.sleep(self.random.uniform(0.3, 4))
        await call.say()
        [truncate] = await until(lambda: session.received_of("conversation.item.truncate"))
        spoke_at = times_of(session.sent, session.sent_at, "input_audio_buffer.speech_started")[-1]
        clear = call.clears[-1]
        cleared_at = time.monotonic() - call.seconds + clear.at_seconds
        heard_ms = (clear.offset - call.answers_heard[1].offset) / 8
        await call.hang_up()
        return 1000 * (cleared_at - spoke_at), abs(truncate["audio_end_ms"] - heard_ms)

    async def talk_through_resets(self, call):
        """Returns the turns that no session heard whole, the answers that were not heard whole or
        were not asked for, and the resets."""
        spoken = []
        while call.seconds < 50:
            await asyncio.sleep(self.random.uniform(0, 2))
            spoken.append(await call.say(self.random.uniform(0.3, 1.5)))
            await call.wait_answers(len(spoken) + 1)
            await call.wait_quiet(for_seconds=0.1)
        await call.hang_up()
        sessions = [session for session in self.realtime.sessions if session.call_sid == call.sid]
        answers = [answer for session in sessions for answer in session.answers]
        lost = sum(not any(turn in session.audio for session in sessions) for turn in spoken)
        cut = sum(answer.audio not in call.heard for answer in answers)
        record = await self.product.api_until(f"/api/calls/{call.sid}", lambda c: c["ended_at"])
        assert record["outages"] == [], record
        return lost, cut + abs(len(answers) - len(spoken) - 1), record["session_resets"]

    async def run(self):
        configure, connect = await self.floors()
        print("| Measure | Runs | Median | Worst | Target | Median ÷ a bare client's wait |")
        print("|---|---|---|---|---|---|")
        for fault in ("close", "abort"):
            seconds = await self.one_at_a_time(fault)
            self.report(f"Restored after {fault}, with a spare", seconds, 0.5, floor=configure)
        seconds, silences = await self.all_at_once()
        self.report(f"Restored, {CROWD} calls and the spares at once", seconds, 2, floor=connect)
        self.report("Restored after a frozen socket", await self.one_at_a_time("freeze"), 3)
        self.report("Answered after a turn that a deaf session ignored", await self.deaf(), 5)
        silences += [await self.gap(refusals) for refusals in (0, 0, 0, 5, 5)]
        self.report("Longest silence, from a drop to the next answer", silences, 1)

        results = await asyncio.gather(*(self.barge_in(*each) for each in await self.crowd(CROWD)))
        clears, errors = zip(*results, strict=True)
        self.report("Barge-in: `speech_started` to `clear`", clears, 50, "ms")
        self.report("Barge-in: truncation against what was heard", errors, 100, "ms")

        await self.change_agent(reset_after_seconds=10)
        calls = [call for call, _ in await self.crowd(REPEATS * 2)]
        results = await asyncio.gather(*map(self.talk_through_resets, calls))
        lost, cut, resets = zip(*results, strict=True)
        assert min(resets) >= 2, resets
        self.report(f"Turns lost in a call, over {sum(resets)} resets", lost, 0, "")
        self.report("Answers cut or doubled in those calls", cut, 0, "")


if __name__ == "__main__":
    main(Recovery, __doc__)
