"""Inaudible labels that survive any bridge which passes mu-law through unchanged.

A caller's silence spells out the CallSid in its sign bits: 0xFF and 0x7F are both zero.
Speech carries a serial number in the lowest bit of the first 64 samples of every frame.
Both start with a fixed pattern, so they are found wherever the audio was cut or joined.
"""

import itertools
import re
from collections.abc import Iterator

from simulator.ulaw import FRAME_BYTES

STAMP_BYTES = 64

_START = f"{0x1ACFFC1D:032b}".encode()
_CALL = re.compile(_START + b"([01]{128})")
_STAMP = re.compile(_START + b"([01]{32})")
_BITS_TO_ZEROS = bytes.maketrans(b"01", b"\xff\x7f")
# A stamp may have cleared the lowest bit.
_SIGNS = {0xFF: "0", 0xFE: "0", 0x7F: "1", 0x7E: "1"}
_ZEROS_TO_BITS = bytes(ord(_SIGNS.get(n, "-")) for n in range(256))
_LOWEST_BITS = b"01" * 128
_serials = itertools.count(1)


def silence_of(call_sid: str) -> bytes:
    """Returns one frame of perfect silence that carries the call's sid."""
    return (_START + f"{int(call_sid[2:], 16):0128b}".encode()).translate(_BITS_TO_ZEROS)


def call_sid_in(audio: bytes) -> str | None:
    match = _CALL.search(audio.translate(_ZEROS_TO_BITS))
    return f"CA{int(match[1], 2):032x}" if match else None


def next_serial() -> int:
    """Returns a number higher than that of any speech made so far in this process."""
    return next(_serials)


def stamp(audio: bytes, serial: int) -> bytes:
    """Writes `serial` into every frame of `audio`, which must be whole frames."""
    bits = bytes(bit & 1 for bit in _START + f"{serial:032b}".encode())
    frames = len(audio) // FRAME_BYTES
    keep = (b"\xfe" * STAMP_BYTES).ljust(FRAME_BYTES, b"\xff") * frames
    label = bits.ljust(FRAME_BYTES, b"\x00") * frames
    stamped = int.from_bytes(audio) & int.from_bytes(keep) | int.from_bytes(label)
    return stamped.to_bytes(len(audio))


def stamps_in(audio: bytes) -> Iterator[tuple[int, int]]:
    """Yields the offset and serial of each stamped frame."""
    for match in _STAMP.finditer(audio.translate(_LOWEST_BITS)):
        yield match.start(), int(match[1], 2)
