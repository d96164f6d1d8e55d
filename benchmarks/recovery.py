"""Measures recovery, barge-in and resets at the simulator, against a real `steadyline up`.

    ./run dev python -m benchmarks.recovery [--server uvicorn]

It takes about five minutes, and exits with 1 if a target is missed.
"""

import argparse
import asyncio
import os
import platform
import random
import statistics
import sys
import tempfile
import time
from itertools import pairwise
from pathlib import Path

import aiohttp

from simulator import Answer, Realtime, Twilio, until
from tests.end_to_end.product import ACCOUNT_SID, API_KEY, AUTH_TOKEN, Product

CONNECT_SECONDS, CONFIGURE_SECONDS = 1.0, 0.25
REPEATS = 12
CROWD = 50


def times_of(events, times, kind):
    return [at for event, at in zip(events, times, strict=True) if event["type"] == kind]


def longest_silence(call, start, end):
    """Between two monotonic times."""
    began = time.monotonic() - call.seconds
    spells = [(began + spell.start_seconds, began + spell.end_seconds) for spell in call.playback]
    edges = [(start, start), *(s for s in spells if s[1] > start and s[0] < end), (end, end)]
    return max(max(after[0] - before[1] for before, after in pairwise(edges)), 0)


class Bench:
    def __init__(self, product, realtime, twilio):
        self.product, self.realtime, self.twilio = product, realtime, twilio
        self.random = random.Random(1)
        self.missed = False

    def report(self, name, values, target, unit="s", floor=None):
        """The worst value is what is held against the target."""
        worst = max(values)
        self.missed |= worst > target
        ratio = f"{statistics.median(values) / floor:.2f}" if floor else ""
        figures = [f"{value:.3g} {unit}".strip() for value in (statistics.median(values), worst)]
        verdict = f"≤ {target:g} {unit}".strip() + ("" if worst <= target else " MISSED")
        print("|", " | ".join([name, str(len(values)), *figures, verdict, ratio]), "|", flush=True)

    async def greeted(self):
        call = await self.twilio.call()
        await call.wait_answers(1, 20)
        await call.wait_quiet()
        return call, await self.realtime.session_for(call)

    async def crowd(self, calls):
        async def arrives(number):
            await asyncio.sleep(number * 0.05)
            return await self.greeted()

        return await asyncio.gather(*map(arrives, range(calls)))

    async def settle(self):
        """Lets the spares be replaced, and puts the fault anywhere between two pings."""
        await asyncio.sleep(CONNECT_SECONDS + 0.5 + self.random.random())

    async def restored_at(self, call):
        """When the next session, its configuration confirmed, was given the call's context."""
        session = await self.realtime.session_for(call, 30)
        return times_of(session.received, session.received_at, "conversation.item.create")[0]

    async def floors(self):
        """What a bare client waits for this provider: to configure, and to connect as well."""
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

    async def all_at_once(self):
        """Half are closed and half aborted, and so are the spares. Every caller is waiting for an
        answer, so that any silence until it comes is one that they notice."""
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
        """The session drops in mid-answer, with a spare at hand or with a provider that refuses."""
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

    async def change_agent(self, **fields):
        code = f"from bridge.models import Agent; Agent.objects.update(**{fields!r})"
        assert await self.product.run("shell", "--no-imports", "-c", code) == (0, "")
        await asyncio.sleep(3)

    async def run(self):
        await self.change_agent(idle_after_seconds=600)
        configure, connect = await self.floors()
        print("| Measure | Runs | Median | Worst | Target | Median ÷ a bare client's wait |")
        print("|---|---|---|---|---|---|")
        for fault in ("close", "abort"):
            seconds = await self.one_at_a_time(fault)
            self.report(f"Restored after {fault}, with a spare", seconds, 0.5, floor=configure)
        seconds, silences = await self.all_at_once()
        self.report(f"Restored, {CROWD} calls and the spares at once", seconds, 2, floor=connect)
        self.report("Restored after a frozen socket", await self.one_at_a_time("freeze"), 3)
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


async def main(server):
    cores = f"{os.cpu_count()} {platform.machine()} cores"
    print(f"{server}, Python {platform.python_version()}, {cores}\n")
    provider = Realtime(API_KEY, CONNECT_SECONDS, CONFIGURE_SECONDS, default_answer=Answer(1))
    with tempfile.TemporaryDirectory() as folder:
        async with provider as realtime:
            product = Product(
                Path(folder),
                OPENAI_API_KEY=API_KEY,
                STEADYLINE_REALTIME_URL=realtime.url,
                TWILIO_AUTH_TOKEN=AUTH_TOKEN,
            )
            try:
                await product.start("up", f"--server={server}")
                async with Twilio(ACCOUNT_SID, AUTH_TOKEN, product.url) as twilio:
                    bench = Bench(product, realtime, twilio)
                    await bench.run()
            finally:
                await product.stop()
    return bench.missed


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--server", choices=["daphne", "uvicorn"], default="daphne")
    sys.exit(asyncio.run(main(parser.parse_args().server)))
