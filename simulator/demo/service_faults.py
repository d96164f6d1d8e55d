"""Plays the faults that fail a caller although every connection stays up, on one call."""

import asyncio
from dataclasses import replace

from simulator.phone.call import Call
from simulator.provider.behaviour import Answer
from simulator.provider.events import Event
from simulator.provider.server import Realtime
from simulator.restaurant import Restaurant
from simulator.waiting import until

SLOW_SECONDS = 6.5
# This is sooner than the bridge gives a mute session up, unless its agent's timings are changed.
GIVE_UP_SECONDS = 5.5
NEVER = Answer(delay_seconds=3600)
BOOKS_WITHIN_SECONDS = 20.0
TRANSFER_TOOL = "transfer_call"

SERVICE_FAULTS = {
    "tool": "the booking service answers HTTP 500",
    "transfer": "the caller asks for a person, and nobody answers the transfer",
    "slow": f"every reply begins {SLOW_SECONDS:g} s late",
    "give_up": f"the agent goes mute, and the caller hangs up after {GIVE_UP_SECONDS:g} s",
}


class NotPlayed(Exception):
    """The call gave the fault no chance. The message says why, for the user."""


async def fail_booking(call: Call, restaurant: Restaurant | None) -> None:
    """Has the restaurant fail this call's booking, and returns once it has."""
    if restaurant is None:
        raise NotPlayed("there is no booking service")
    if restaurant.has_heard_from(call.sid):
        raise NotPlayed("the table was already booked")
    restaurant.status_for[call.sid] = 500
    try:
        await until(lambda: restaurant.has_heard_from(call.sid), BOOKS_WITHIN_SECONDS)
    except TimeoutError:
        raise NotPlayed("the agent never tried to book") from None
    finally:
        del restaurant.status_for[call.sid]


async def transfer_to_nobody(call: Call, realtime: Realtime, within_seconds: float) -> None:
    """Has the model transfer the caller at their next turn, to a phone that rings out."""
    session = await realtime.session_for(call, within_seconds)
    if not any(tool.get("name") == TRANSFER_TOOL for tool in session.config.get("tools", [])):
        raise NotPlayed("the agent has no transfer number")
    call.dial_status = "no-answer"
    session.script(Answer(transcript="I will put you through to a person.", tool=TRANSFER_TOOL))


def slow_down(call: Call, realtime: Realtime) -> None:
    """Delays the reply to each turn of this call, in any of its sessions. A reply that calls a tool
    is delayed only once, before that call."""

    def late(config: Event, items: list[Event]) -> Answer:
        usual = realtime.improvise(config, items) if realtime.improvise else None
        answer = usual or realtime.default_answer
        has_result = bool(items) and items[-1]["type"] == "function_call_output"
        return answer if has_result else replace(answer, delay_seconds=SLOW_SECONDS)

    realtime.improvise_for[call.sid] = late


async def give_up(call: Call, realtime: Realtime, within_seconds: float) -> None:
    """Mutes all of the call's sessions, and returns when the caller has waited in vain after their
    next turn."""
    (await realtime.session_for(call, within_seconds)).mute()
    realtime.improvise_for[call.sid] = lambda config, items: NEVER
    muted_at = call.seconds
    await until(lambda: call.turns and call.turns[-1][1] > muted_at, within_seconds)
    await asyncio.sleep(call.turns[-1][1] + GIVE_UP_SECONDS - call.seconds)
