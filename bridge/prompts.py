"""What the server says by itself. `tools/render_audio.py` makes the audio from these words."""

from dataclasses import dataclass
from pathlib import Path

from bridge.call.profile import Prompts

AUDIO_FOLDER = Path(__file__).parent / "audio"


@dataclass(frozen=True)
class Wording:
    locale: str
    apology: str
    goodbye: str
    transfer: str


WORDINGS = {
    "en": Wording(
        locale="en-US",
        apology="Sorry about that. I'm back now.",
        goodbye="I'm sorry, we are having technical trouble. Please call again later. Goodbye.",
        transfer="I'm sorry, we are having technical trouble. Please hold while I transfer you.",
    ),
}


def wording(language: str) -> Wording:
    return WORDINGS.get(language, WORDINGS["en"])


def audio(language: str) -> Prompts:
    return _AUDIO.get(language, _AUDIO["en"])


def _read(language: str) -> Prompts:
    names = ("hold", f"{language}-apology", f"{language}-goodbye", f"{language}-transfer")
    return Prompts(*((AUDIO_FOLDER / f"{name}.ulaw").read_bytes() for name in names))


# Read at start-up, so that no call waits for a disk.
_AUDIO = {language: _read(language) for language in WORDINGS}
