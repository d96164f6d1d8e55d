"""What another node needs in order to go on with a call.

Nodes of different releases read each other's checkpoints during a deploy and a rollback. The first
release discards a checkpoint that has a field it does not know, so new fields go into `Additions`,
which is stored beside the rest, where that release does not look. Each needs a default. Any other
change needs a new format number. Keyed digits are masked here as in every record.
"""

from dataclasses import dataclass, field, replace
from enum import StrEnum
from typing import Any

import msgspec

from bridge.records import Activity, CallRecord, OutageRecord, Outcome, Result

FORMAT = 1


@dataclass(frozen=True, slots=True)
class SavedTurn:
    number: int
    speaker: str  # a `Speaker`, unless a newer release saved it
    text: str  # as far as it was heard
    cut: bool
    after_gap: bool


@dataclass(frozen=True, slots=True)
class SavedRun:
    number: int
    name: str
    key: str  # the same for every run of one request; empty for a read
    arguments: str
    started_at: float
    output: str | None  # None while it runs


@dataclass(frozen=True, slots=True)
class SavedDialogue:
    turns: tuple[SavedTurn, ...] = ()
    summary: str = ""
    summary_covers: int = 0
    runs: tuple[SavedRun, ...] = ()
    begun: bool = True
    answer_owed: bool = False
    answer_was_cut: bool = False
    ending: str = ""


@dataclass(frozen=True, slots=True)
class Additions:
    # Of the digits that were keyed (see `Keypad`). None if the node that saved it kept none.
    key_hashes: tuple[str, ...] | None = None
    # Of each write, by the run's number
    tool_results: dict[int, str] = field(default_factory=dict)
    tool_turns: dict[int, int] = field(default_factory=dict)


@dataclass(frozen=True, slots=True)
class Checkpoint:
    """With its defaults, it stands for a call of which nothing could be found."""

    dialogue: SavedDialogue = SavedDialogue()
    call: CallRecord | None = None
    outage: OutageRecord | None = None
    ran_required_tool: bool = False
    handed_over: bool = False
    # Set once the stream has ended. Without it, the stream was up when its node last spoke.
    stream_cause: str = ""
    stream_last_sign_at: float | None = None
    additions: Additions = field(default_factory=Additions)

    def erased(self) -> "Checkpoint":
        """Without the caller's number or a word of the conversation. The figures' part stays."""
        return replace(
            self,
            dialogue=SavedDialogue(ending=self.dialogue.ending),
            additions=Additions(),
            call=self.call and replace(self.call, caller=""),
            outage=self.outage and replace(self.outage, detail=""),
        )


@dataclass(frozen=True, slots=True)
class _Document:
    format: int
    checkpoint: dict[str, Any]
    additions: dict[str, Any] = field(default_factory=dict)


def encode(checkpoint: Checkpoint) -> str:
    fields = msgspec.to_builtins(checkpoint, str_keys=True)
    additions = fields.pop("additions")
    return msgspec.json.encode(_Document(FORMAT, fields, additions)).decode()


def decode(text: str) -> Checkpoint:
    """Ignores the fields and values that only a newer release knows. Raises ValueError for text
    that is no checkpoint of this format."""
    document = msgspec.json.decode(text, type=_Document)
    if document.format != FORMAT:
        raise ValueError(f"it has format {document.format}")
    fields = _known(document.checkpoint) | {"additions": document.additions}
    return msgspec.convert(fields, Checkpoint, str_keys=True)


def _known(fields: dict[str, Any]) -> dict[str, Any]:
    """Drops each choice that this release does not know, so that its field takes the default."""
    choices: dict[str, type[StrEnum]] = {"activity": Activity, "outcome": Outcome, "result": Result}
    return {
        name: _known(value) if isinstance(value, dict) else value
        for name, value in fields.items()
        if name not in choices or value in list(choices[name])
    }
