"""Measuring the delay of frames."""

import asyncio
import time
from types import SimpleNamespace

import pytest

from simulator import FramesLost, Realtime, Twilio, delays, frame_delays, watermark
from tests.simulator.relay import ACCOUNT, KEY, TOKEN, Relay

SID = "CA" + "5a" * 16


async def test_frames_through_a_relay():
    async with (
        Realtime(KEY, keep_history=False) as realtime,
        Relay(realtime.url) as relay,
        Twilio(ACCOUNT, TOKEN, relay.url) as twilio,
    ):
        call = await twilio.call()
        session = await realtime.session_for(call)
        start = time.monotonic()
        measured, _ = await asyncio.gather(frame_delays(call, session, 0.5), call.say(0.1))
        assert 0 < min(measured) <= max(measured) < time.monotonic() - start

        session.freeze()
        with pytest.raises(FramesLost, match=r"(\d+) of \1 frames"):
            await frame_delays(call, session, 0.3, within_seconds=0.1)
        call.stop_frames()
        with pytest.raises(FramesLost, match="no frames"):
            await frame_delays(call, session, 0.1)


@pytest.mark.parametrize("dropped", [False, True])
async def test_each_frame_is_timed_by_itself(monkeypatch, dropped):
    clock = SimpleNamespace(now=0)
    monkeypatch.setattr(delays, "time", SimpleNamespace(monotonic=lambda: clock.now))
    call, session = SimpleNamespace(sid=SID, on_frame=None), SimpleNamespace(on_audio=None)
    measuring = asyncio.create_task(frame_delays(call, session, 0.1, within_seconds=0.1))
    await asyncio.sleep(0)
    silence, frames = watermark.silence_of(SID), []
    for clock.now in (1, 2, 3):
        frames.append(call.on_frame(silence))
    first, second, third = frames
    arrivals = {4: silence, 5: first, 8: b"" if dropped else second, 9: third[:9], 12: third[9:]}
    for clock.now, audio in arrivals.items():
        session.on_audio(audio)

    assert watermark.call_sid_in(first) == SID
    if dropped:
        with pytest.raises(FramesLost, match="1 of 3"):
            await measuring
    else:
        assert await measuring == [4, 6, 9]
    assert call.on_frame is session.on_audio is None
