"""The agent's recorded sentences."""

from dataclasses import dataclass
from functools import cache
from importlib.resources import files

from simulator import ulaw, watermark
from simulator.provider.behaviour import Answer

GREETING = ("greeting", "Hello, how can I help you?")
REPLIES = (
    ("people", "Certainly. For how many people?"),
    ("time", "What time would you like to come?"),
    ("table", "We have a table by the window."),
    ("name", "May I have your name, please?"),
    ("booked", "Thank you. Your table is booked."),
)


@dataclass(frozen=True)
class Spoken:
    """One answer in full, as mu-law. Its `serial` is stamped on every frame of it."""

    serial: int
    item_id: str
    transcript: str
    audio: bytes

    @property
    def ms(self) -> int:
        return len(self.audio) // ulaw.BYTES_PER_MS


@cache
def _recording(name: str) -> bytes:
    return (files("simulator") / "audio" / f"{name}.ulaw").read_bytes()


def speak(answer: Answer, sentence: tuple[str, str], item_id: str) -> Spoken:
    name, words = sentence
    audio = _recording(name)
    if answer.seconds is not None:
        audio = ulaw.repeat(audio, answer.seconds)
    serial = watermark.next_serial()
    transcript = words if answer.transcript is None else answer.transcript
    return Spoken(serial, item_id, transcript, watermark.stamp(audio, serial))
