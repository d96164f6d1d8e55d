"""Measures how long a caller waits for an answer after each fault of the model leg.

    ./run dev python -m benchmarks longest_wait [--server uvicorn]

Each fault is played on calls of its own, all at once, against a real `steadyline up`: first with a
spare for every call, and then with none. The wait runs from the last sound of the caller's turn to
the first sound of the answer, so it includes the 0.5 s of silence that ends a turn. If an answer
breaks off, it runs from there until the answer goes on, and for a greeting from the call's start.

It takes about two minutes, and exits with 1 if a target is missed.
"""

import asyncio
from urllib.parse import urlsplit

from benchmarks.rigs.bench import Bench, main
from simulator import Answer, Restaurant, ulaw, until

TARGET_SECONDS = 5
REPEATS = 2
TURN_SECONDS = 0.8
GIVE_UP_SECONDS = 30
SET_UP = """
tool = Tool.objects.create(name="book_table", parameters={{"type": "object"}}, url={url!r})
Agent.objects.get().tools.set([tool])
"""

NEVER = Answer(delay_seconds=3600)
EMPTY = Answer(empty=True)
BOOKS = Answer(tool="book_table", arguments={"people": 2})
# Faults of the socket, and when each is played, in seconds from the start of the caller's turn. A
# frozen session costs most if it is last heard from as the turn ends.
BREAKS = ("close", "abort", "expire", "freeze")
MOMENTS = {
    "before the turn": 0,
    "in mid-turn": TURN_SECONDS / 2,
    "after the turn": TURN_SECONDS + 0.6,
}
# What a session responds to the turn, and how many answers the caller begins to hear, if the last
# is the one that they are waiting for.
SCRIPTS = {
    "A response that never gives audio": ([NEVER], 1),
    "A preamble, and then nothing": ([Answer(preamble="Let me check."), NEVER], 2),
    "Nothing after a tool's result": ([BOOKS, NEVER], 1),
    "One failed response": ([Answer(status="failed")], 1),
    "Every response fails at once": ([Answer(status="failed")] * 9, 1),
    "Every response fails after 1 s": ([Answer(status="failed", delay_seconds=1)] * 9, 1),
    "Every response is only text": ([Answer(text_only=True)] * 9, 1),
    "Every response is empty": ([EMPTY] * 9, 1),
}
GREETINGS = {"A greeting that never comes": [NEVER], "An empty greeting": [EMPTY] * 2}


def heard_at(call, offset):
    """Returns when the byte at `offset` of what the caller heard was played, in the call's time."""
    spell = next(spell for spell in reversed(call.playback) if spell.offset <= offset)
    return spell.start_seconds + (offset - spell.offset) / ulaw.RATE


def answers_heard(call):
    """Leaves out single frames. If audio runs dry inside a frame's stamp, the sound that follows
    completes that stamp with a serial that no answer has."""
    return [heard for heard in call.answers_heard if heard.ms > ulaw.FRAME_MS]


async def play(fault, session):
    if ending := getattr(session, fault)():
        await ending


class LongestWait(Bench):
    async def answered_at(self, call, answers):
        """Returns when the caller began to hear that many answers, the greeting included. Then it
        checks that no other answer follows, and that no booking was made twice."""
        await until(lambda: len(answers_heard(call)) >= answers, GIVE_UP_SECONDS, "the answer")
        await asyncio.sleep(4)
        heard = answers_heard(call)
        self.extra_answers.append(len(heard) - answers)
        bookings = sum(each.call_sid == call.sid for each in self.restaurant.diary)
        self.extra_bookings.append(max(bookings - 1, 0))
        await call.hang_up()
        return heard_at(call, heard[answers - 1].offset)

    async def wait_after_turn(self, call, answers=1):
        await call.say(TURN_SECONDS)
        return await self.answered_at(call, 1 + answers) - call.turns[-1][1]

    async def at_a_moment(self, call, session, fault, seconds):
        session.script(Answer(1, delay_seconds=0.5))  # so that the fault comes before the answer
        waiting = asyncio.create_task(self.wait_after_turn(call))
        await asyncio.sleep(seconds)
        await play(fault, session)
        return await waiting

    async def scripted(self, call, session, script, answers):
        session.script(*script)
        return await self.wait_after_turn(call, answers)

    async def in_mid_answer(self, call, session, fault):
        session.script(Answer(8, pace=1.0, stall_after_seconds=None if fault else 1))
        await call.say(TURN_SECONDS)
        await until(lambda: len(call.answers_heard) == 2 and call.answers_heard[1].ms >= 600)
        if fault:
            await play(fault, session)
        went_on_at = await self.answered_at(call, 3)
        cut = answers_heard(call)[1]
        return went_on_at - heard_at(call, cut.offset) - cut.ms / 1000

    def cases(self):
        """Returns a fault for each call: its name, the method that plays it, and its arguments."""
        cases = [("Mute", self.at_a_moment, ("mute", 0))]
        cases += [(name, self.scripted, script) for name, script in SCRIPTS.items()]
        for moment, seconds in MOMENTS.items():
            faults = BREAKS + ("deafen",) * (seconds < TURN_SECONDS)
            cases += [(f"`{f}` {moment}", self.at_a_moment, (f, seconds)) for f in faults]
        cases += [(f"`{f}` in mid-answer", self.in_mid_answer, (f,)) for f in BREAKS]
        return [*cases, ("An answer that stalls", self.in_mid_answer, (None,))] * REPEATS

    async def measure(self, spares):
        """Returns the waits for each fault, from a deployment that keeps this many spares."""
        await self.product.stop()
        self.product.env["STEADYLINE_SPARE_SESSIONS"] = str(spares)
        port = urlsplit(self.product.url).port
        await self.product.start("up", f"--server={self.server}", port=port)
        await until(lambda: len(self.realtime.open_sessions) >= spares, 60, "the spares")

        waits = {}
        for name, script in GREETINGS.items():
            self.realtime.script(*script)
            waits[name] = [await self.answered_at(await self.twilio.call(), 1)]
        cases = self.cases()
        calls = await self.crowd(len(cases))
        await until(lambda: len(self.realtime.open_sessions) >= len(calls) + spares, 60)

        async def played(method, arguments, call, session):
            await asyncio.sleep(self.random.random())  # a random part of the time between two pings
            return await method(call, session, *arguments)

        plays = (played(*case[1:], *call) for case, call in zip(cases, calls, strict=True))
        for (name, *_), seconds in zip(cases, await asyncio.gather(*plays), strict=True):
            waits.setdefault(name, []).append(seconds)
        return waits

    async def run(self):
        self.extra_answers, self.extra_bookings = [], []
        async with Restaurant() as self.restaurant:
            await self.product.shell(SET_UP.format(url=self.restaurant.url))
            with_spare, without = await self.measure(len(self.cases())), await self.measure(0)
        print("| Fault | Worst wait with a spare | Without | Target |\n|---|---|---|---|")
        for name in with_spare:
            worst = max(with_spare[name]), max(without[name])
            missed = max(worst) > TARGET_SECONDS
            self.missed |= missed
            verdict = f"≤ {TARGET_SECONDS} s" + " MISSED" * missed
            print(f"| {name} | {worst[0]:.2f} s | {worst[1]:.2f} s | {verdict} |")
        print("\n| Measure | Runs | Median | Worst | Target | |\n|---|---|---|---|---|---|")
        self.report("Extra answers in a call", self.extra_answers, 0, "")
        self.report("Extra bookings in a call", self.extra_bookings, 0, "")


if __name__ == "__main__":
    main(LongestWait, __doc__)
