"""Measures how long a bridge takes to pass the caller's frames on."""

import asyncio
import time
from contextlib import suppress

from simulator import watermark
from simulator.phone.call import Call
from simulator.provider.session import Session
from simulator.waiting import until


class FramesLost(Exception):
    """Raised when frames left Twilio and never reached the session, or when none left at all."""


async def frame_delays(
    call: Call, session: Session, seconds: float, within_seconds: float = 5
) -> list[float]:
    """Returns the delay, in seconds, of each frame that `call` sends in the next `seconds`.

    Each frame is stamped with its own number, so none is mistaken for another. A frame that is
    still missing `within_seconds` after the end counts as lost.
    """
    if call.on_frame or session.on_audio:
        raise RuntimeError("This call or session is already being measured.")
    left_at: dict[int, float] = {}
    delays: dict[int, float] = {}
    tail = b""

    def leave(frame: bytes) -> bytes:
        serial = watermark.next_serial()
        frame = watermark.stamp(frame, serial)
        left_at[serial] = time.monotonic()
        return frame

    def arrive(audio: bytes) -> None:
        nonlocal tail
        now, audio = time.monotonic(), tail + audio
        for _, serial in watermark.stamps_in(audio):
            if serial in left_at:
                delays.setdefault(serial, now - left_at[serial])
        tail = audio[1 - watermark.STAMP_BYTES :]

    call.on_frame, session.on_audio = leave, arrive
    try:
        await asyncio.sleep(seconds)
        call.on_frame = None
        with suppress(TimeoutError):
            await until(lambda: len(delays) == len(left_at), within_seconds)
    finally:
        call.on_frame = session.on_audio = None
    if not left_at:
        raise FramesLost(f"Call {call.sid} sent no frames.")
    if lost := len(left_at) - len(delays):
        raise FramesLost(f"{lost} of {len(left_at)} frames never reached the session.")
    return [delays[serial] for serial in left_at]
