"""The items of the conversation that the client knows, in their order."""

from collections.abc import Iterator
from dataclasses import dataclass

import msgspec

from bridge.call.dialogue.model_messages import OLDER_RUN_CHARS
from bridge.call.dialogue.transcript import TURN_LIMIT_CHARS, Transcript, Turn
from bridge.gateway.core.client.outbox import Json
from bridge.realtime.fields import list_at, text_at
from bridge.records import Speaker

MOST_ITEMS = 400
MOST_BYTES = 4 * 1024 * 1024
LARGE_BYTES = MOST_BYTES // MOST_ITEMS
ROOT = "root"  # as a `previous_item_id`, the start of the conversation

NAME_CHARS = 128
_NAMES = ("id", "type", "role", "name", "call_id")
_SPEAKERS = {"user": Speaker.CALLER, "assistant": Speaker.AGENT}


@dataclass(eq=False, slots=True)
class Entry:
    """One item of the conversation, and what we know about where it came from."""

    id: str
    serial: int  # counts up in the order in which entries were added
    session: int  # the session that announced the item, or 0 if we did
    is_clients: bool = False  # the client created it
    # Set if a briefing cannot retell the item, which is then created again in each new session.
    is_lasting: bool = False
    is_system: bool = False
    call_id: str = ""  # only for a function call
    turn: Turn | None = None  # kept even after the transcript has dropped it
    encoded: bytes = b""  # msgspec writes this, because each of orjson's results takes up 4 KB.

    @property
    def body(self) -> Json:
        body: Json = msgspec.json.decode(self.encoded)
        return body


class Ledger:
    """Holds the items that the client knows, within a limit on their size and their number.

    Over `MOST_BYTES`, it drops the content of the oldest large items. Over `MOST_ITEMS`, it forgets
    the oldest items, and system messages last of all.
    """

    def __init__(self, transcript: Transcript) -> None:
        self.revision = 0  # goes up with each change that the client makes
        self.serial = 0
        self.answered_to = 0  # a finished response has read the entries up to this serial
        self._transcript = transcript
        self._entries: list[Entry] = []
        self._by_id: dict[str, Entry] = {}
        self._size_bytes = 0

    def __iter__(self) -> Iterator[Entry]:
        return iter(self._entries)

    def find(self, item_id: str) -> Entry | None:
        return self._by_id.get(item_id)

    def find_call(self, call_id: str) -> Entry | None:
        calls = (entry for entry in reversed(self._entries) if entry.call_id)
        return next((entry for entry in calls if entry.call_id == call_id), None)

    def previous_id(self, entry: Entry) -> str | None:
        index = self._entries.index(entry)
        return self._entries[index - 1].id if index else None

    def after(self, entry: Entry) -> list[Entry]:
        return self._entries[self._entries.index(entry) + 1 :]

    def turn_of(self, entry: Entry) -> Turn | None:
        return self._transcript.find(entry.id) or entry.turn

    def put(self, body: Json, session: int, previous_id: str = "") -> Entry:
        """Adds an item after `previous_id`, or else at the end. A known item is updated."""
        item_id = text_at(body, "id")
        if (entry := self._by_id.get(item_id)) is None:
            self.serial += 1
            entry = self._by_id[item_id] = Entry(item_id, self.serial, session)
            previous = self._by_id.get(previous_id)
            index = self._entries.index(previous) + 1 if previous else len(self._entries)
            self._entries.insert(0 if previous_id == ROOT else index, entry)
        entry.session, entry.turn = session, self.turn_of(entry)
        if not entry.is_clients:  # a provider's echo of the client's item may lack its media
            encoded = msgspec.json.encode(body)
            self._size_bytes += len(encoded) - len(entry.encoded)
            entry.encoded = encoded
            entry.call_id = text_at(body, "call_id") if body.get("type") == "function_call" else ""
            self._trim(entry)
        return entry

    def put_clients(self, body: Json, session: int, previous_id: str, now: float) -> Entry:
        """Adds an item that the client has created. Its words become a turn of the transcript."""
        entry = self.put(body, session, previous_id)
        entry.is_clients = True
        self.revision += 1
        if body.get("type") == "message":
            text, speaker = words_of(body), _SPEAKERS.get(text_at(body, "role"))
            is_text = all(text_at(part, "text") for part in list_at(body, "content"))
            is_history = not self._transcript.turns  # the client sent it before the first turn
            if speaker and is_text and len(text) <= TURN_LIMIT_CHARS and not is_history:
                entry.turn = self._transcript.inserted(entry.id, speaker, text, now)
            else:
                entry.is_lasting, entry.is_system = True, speaker is None
        else:
            entry.is_lasting = len(text_at(body, "output")) > OLDER_RUN_CHARS
        return entry

    def delete(self, entry: Entry) -> None:
        """Removes an item that the client has deleted, also from all later context."""
        self.revision += 1
        if turn := self.turn_of(entry):
            self._transcript.forget(turn)
        self._remove(entry)

    def note_answered(self, serial: int) -> None:
        self.answered_to = serial

    def session_ended(self) -> None:
        """Keeps each item's turn, because the transcript forgets the ids of a session that ends."""
        for entry in self._entries:
            entry.turn = self.turn_of(entry)

    def _trim(self, newest: Entry) -> None:
        if len(self._entries) <= MOST_ITEMS and self._size_bytes <= MOST_BYTES:
            return
        others = (entry for entry in self._entries if entry is not newest)
        ranked = sorted(others, key=lambda entry: (entry.is_system, entry.is_lasting))
        if len(self._entries) > MOST_ITEMS:
            self._remove(ranked.pop(0))
        for entry in ranked:
            if self._size_bytes > MOST_BYTES and len(entry.encoded) > LARGE_BYTES:
                self._empty(entry)

    def _empty(self, entry: Entry) -> None:
        """Drops an item's content, and keeps the fields needed to answer a request about it."""
        body, empty = entry.body, {"content": [], "arguments": "{}", "output": ""}
        names = {key: text_at(body, key)[:NAME_CHARS] for key in _NAMES if key in body}
        kept = names | {key: empty[key] for key in empty.keys() & body.keys()}
        encoded = msgspec.json.encode(kept)
        self._size_bytes += len(encoded) - len(entry.encoded)
        entry.encoded, entry.is_clients, entry.is_lasting = encoded, False, False

    def _remove(self, entry: Entry) -> None:
        self._entries.remove(entry)
        del self._by_id[entry.id]
        self._size_bytes -= len(entry.encoded)


def words_of(item: object) -> str:
    parts = list_at(item, "content")
    return " ".join(text_at(part, "text") or text_at(part, "transcript") for part in parts).strip()
