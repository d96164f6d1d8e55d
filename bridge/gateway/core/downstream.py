"""Carries the events of the session in use to the client.

Each handler notes an event, may change it, and returns whether the client is to have it. An event
that nothing has changed goes on as the very bytes that came.
"""

from collections.abc import Callable

import orjson

from bridge import causes
from bridge.call import events
from bridge.call.events import Failure, Relayed
from bridge.call.profile import BYTES_PER_MS
from bridge.gateway.core import briefing, requests
from bridge.gateway.core.answers import Answers
from bridge.gateway.core.client import audio, settings, speech
from bridge.gateway.core.client.outbox import Json, item_id_of
from bridge.gateway.core.client.speech import SpokenTurn
from bridge.gateway.core.conversation import Conversation
from bridge.gateway.core.errors import Errors, hide_account
from bridge.gateway.core.replies import Replies
from bridge.gateway.core.requests import OURS, Request
from bridge.gateway.core.session import Session
from bridge.realtime.fields import count_at, list_at, text_at

_TRANSCRIPTION = "conversation.item.input_audio_transcription."


class Downstream:
    def __init__(self, conversation: Conversation) -> None:
        self._conversation = conversation
        self._ledger = conversation.ledger
        self._speech = conversation.speech
        self._transcript = conversation.transcript
        self._answers = Answers(conversation)
        self._errors = Errors(conversation)
        self._last_was_hidden_response = False

    def session_ended(self) -> None:
        self._answers.screen.session_ended()

    def receive(self, reply: Replies, relayed: Relayed, now: float) -> bool:
        """Passes a session's message on to the client, unless it is to be hidden.

        Returns True if it was only more of an answer, as most messages are. Such a message brings
        no deadline forward, so the core need not advance after it.
        """
        event, session, outbox = relayed.event, reply.session, self._conversation.outbox
        session.note_message()
        if type(event) is events.AnswerAudio or (
            type(event) is events.AnswerText and not event.whole
        ):
            if event.response_id not in session.hidden_responses:
                outbox.messages.append(relayed.message)
                self._answers.delta(reply, event, now)
            return True
        if isinstance(event, events.BadMessage):
            return False
        body: Json = orjson.loads(relayed.message)
        if self._is_about_summary(reply, body, event):
            return False
        for each, parsed in self._answers.screen.passes(relayed, body, item_id_of(body), now):
            if self._handle(reply, parsed, each.event, now):
                is_unchanged = parsed == orjson.loads(each.message)
                outbox.messages.append(each.message if is_unchanged else orjson.dumps(parsed))
        return False

    def _is_about_summary(self, reply: Replies, body: Json, event: events.SessionEvent) -> bool:
        hidden = reply.session.hidden_responses
        if isinstance(event, events.SummaryStarted):
            hidden.append(event.response_id)
        elif isinstance(event, events.SummaryDone):
            self._conversation.summariser.arrived(event.request, event.text)
        if body["type"] != "rate_limits.updated":
            response_id = text_at(body, "response_id") or text_at(body, "response", "id")
            self._last_was_hidden_response = response_id in hidden
        return self._last_was_hidden_response

    def _handle(self, reply: Replies, body: Json, event: events.SessionEvent, now: float) -> bool:
        kind = body["type"]
        if kind.startswith("response."):
            return self._answers.receive(reply, body, event, now)
        if kind.startswith(_TRANSCRIPTION):
            return self._transcribed(reply, body, event, now)
        if isinstance(event, events.SessionError):
            return self._errors.receive(reply, body, event, now)
        handler = _HANDLERS.get(kind)
        return handler is None or handler(self, reply, body, event, now)

    def _updated(self, reply: Replies, body: Json, _: events.SessionEvent, now: float) -> bool:
        conversation, session = self._conversation, reply.session
        if (request := session.take(requests.UPDATE)) and request.is_ours:
            return False
        if request and isinstance(update := request.event.get("session"), dict):
            conversation.settings.answered(update, accepted=True)
        if isinstance(echo := body.get("session"), dict):
            if self._hides_transcripts(reply) and settings.transcription_of(echo):
                body["session"] = echo = settings.with_transcription(echo, None)
            if session.is_successor and "id" in echo:
                echo["id"] = conversation.session_id
        return True

    def _hides_transcripts(self, reply: Replies) -> bool:
        is_wanted = settings.transcription_of(self._conversation.settings.confirmed)
        return reply.session.transcribes_for_us and not is_wanted

    # The caller's speech

    def _speech_started(
        self, reply: Replies, body: Json, _: events.SessionEvent, now: float
    ) -> bool:
        turn = self._speech.started(reply.session, body)
        reply.speech_started(speech.STARTED not in turn.told, now)
        self._transcript.speech_started(turn.id, turn.start, now)
        if is_new_to_client := self._is_new_to_client(reply, body, turn.id):
            self._conversation.wait.caller_interrupted(now)
        return is_new_to_client

    def _speech_stopped(
        self, reply: Replies, body: Json, _: events.SessionEvent, now: float
    ) -> bool:
        conversation, earlier_id = self._conversation, reply.session.clients_id(item_id_of(body))
        turn = self._speech.stopped(reply.session, body)
        if turn.id != earlier_id and (merged := self._transcript.find(earlier_id)):
            self._transcript.forget(merged)
            self._transcript.speech_started(turn.id, merged.audio_from or 0, now)
        reply.turn_ended(True, now)
        conversation.replay_buffer.examined_to(turn.end or 0)
        if is_new_to_client := self._is_new_to_client(reply, body, turn.id):
            conversation.wait.turn_ended(now)
        return is_new_to_client

    def _timed_out(self, reply: Replies, body: Json, _: events.SessionEvent, now: float) -> bool:
        self._speech.timed_out(body)
        return True

    def _committed(self, reply: Replies, body: Json, _: events.SessionEvent, now: float) -> bool:
        conversation, session = self._conversation, reply.session
        was_detected = self._speech.has_stopped(session.clients_id(item_id_of(body)))
        request = None if was_detected else session.take(requests.COMMIT)
        at, again = (request.position, request.turn_id) if request else (None, "")
        turn = self._speech.committed(session, body, at, again)
        reply.turn_ended(False, now)
        if not turn.is_silence:
            self._transcript.speech_started(turn.id, turn.start, now)
            if self._transcript.speech_committed(turn.id, now):
                conversation.tools.recovery.caller_spoke()
        conversation.move_on()
        content = [{"type": "input_audio", "transcript": None}]
        item = {"id": turn.id, "type": "message", "role": "user", "content": content}
        self._relink(reply, body, self._ledger.put(item, session.number).id)
        is_new_to_client = self._is_new_to_client(reply, body, turn.id)
        if is_new_to_client and request:
            conversation.wait.turn_ended(now)
            self._ask_what_was_heard(session, turn, now)
        return is_new_to_client

    def _cleared(self, reply: Replies, body: Json, _: events.SessionEvent, now: float) -> bool:
        if (request := reply.session.take(requests.CLEAR)) and not request.is_ours:
            self._speech.cleared(request.position)
            reply.turn_ended(False, now)
        return not (request and request.is_ours)

    def _transcribed(
        self, reply: Replies, body: Json, event: events.SessionEvent, now: float
    ) -> bool:
        item_id = reply.session.clients_id(item_id_of(body))
        if isinstance(event, events.SpeechTranscribed) and self._transcript.find(item_id):
            self._transcript.speech_transcribed(item_id, event.text, now)
        elif isinstance(event, events.TranscriptionFailed):
            self._transcript.transcription_failed(item_id, event.code, now)
            hide_account(body.get("error"))
        is_hidden = self._hides_transcripts(reply) or item_id in reply.session.restored
        return not is_hidden and self._is_new_to_client(reply, body, item_id)

    def _ask_what_was_heard(self, session: Session, turn: SpokenTurn, now: float) -> None:
        """Asks for the session's copy of a turn, to check that it heard the whole turn.

        Without turn detection, nothing else shows that a session went deaf partway through. The
        copy comes back before the answer does.
        """
        is_kept = turn.start >= self._conversation.replay_buffer.start
        if is_kept and not self._conversation.settings.turn_detection:
            session.send(requests.ours(requests.RETRIEVE, item_id=turn.id), now)

    def _check_what_was_heard(self, reply: Replies, item: object, asked_at: float) -> None:
        encoded_chars = sum(len(text_at(part, "audio")) for part in list_at(item, "content"))
        size = encoded_chars * 3 // 4 // audio.width(self._conversation.settings.input_format)
        if self._speech.was_heard_in_part(text_at(item, "id"), size):
            reply.fail(Failure(causes.DEAF), asked_at)

    def _is_new_to_client(self, reply: Replies, body: Json, item_id: str) -> bool:
        """Puts the client's id for the turn in an event, and returns whether the event is new to
        the client."""
        if "item_id" in body:
            body["item_id"] = item_id
        return self._speech.is_new_to_client(item_id, body["type"], reply.session)

    # Items

    def _item_announced(
        self, reply: Replies, body: Json, _: events.SessionEvent, now: float
    ) -> bool:
        session, item = reply.session, body.get("item")
        if not isinstance(item, dict) or not (own_id := text_at(item, "id")):
            return True
        item["id"] = item_id = session.clients_id(own_id)
        is_new = self._ledger.find(item_id) is None

        def is_its_request(request: Request) -> bool:
            asked = request.event.get("item")
            is_alike = all(text_at(asked, key) == text_at(item, key) for key in ("type", "role"))
            return text_at(asked, "id") == item_id if text_at(asked, "id") else is_new and is_alike

        is_added = body["type"].endswith("added")
        request = session.take(requests.CREATE, is_its_request) if is_added else None
        if item_id.startswith(OURS) or item_id in session.restored:
            return False
        if request:
            given = item | request.event["item"] | {"id": item_id}
            self._conversation.item_created(given, request, session.number, now)
        elif is_added or not is_new:
            self._ledger.put(dict(item), session.number)
        self._answers.note_announcement(body, item_id)
        self._relink(reply, body, item_id)
        return self._is_new_to_client(reply, body, item_id)

    def _relink(self, reply: Replies, body: Json, item_id: str) -> None:
        """Sets `previous_item_id` to the item that comes before this one as the client sees it."""
        if reply.session.is_successor and "previous_item_id" in body:
            entry = self._ledger.find(item_id)
            body["previous_item_id"] = self._ledger.previous_id(entry) if entry else None

    def _item_edited(self, reply: Replies, body: Json, _: events.SessionEvent, now: float) -> bool:
        session = reply.session
        item_id = session.clients_id(item_id_of(body))
        kind = body["type"].removesuffix("d")  # "….deleted" answers "….delete"
        request = session.take(kind, lambda each: text_at(each.event, "item_id") == item_id)
        if request and request.is_ours and kind == requests.RETRIEVE:
            self._check_what_was_heard(reply, body.get("item"), request.sent_at)
            return False
        if isinstance(body.get("item"), dict):
            body["item"]["id"] = item_id
        else:
            body["item_id"] = item_id
        if (entry := self._ledger.find(item_id)) and kind == requests.DELETE:
            briefing.delete(self._conversation, entry, now)
            session.restored.discard(item_id)
        elif entry and kind == requests.TRUNCATE and (turn := self._ledger.turn_of(entry)):
            self._transcript.truncated(turn, count_at(body, "audio_end_ms") * BYTES_PER_MS, now)
        return not item_id.startswith(OURS)


# A table of bound methods in each call would be a reference cycle, which keeps the call's audio.
_HANDLERS: dict[str, Callable[[Downstream, Replies, Json, events.SessionEvent, float], bool]] = {
    "session.updated": Downstream._updated,
    speech.STARTED: Downstream._speech_started,
    speech.STOPPED: Downstream._speech_stopped,
    speech.COMMITTED: Downstream._committed,
    "input_audio_buffer.cleared": Downstream._cleared,
    "conversation.item.added": Downstream._item_announced,
    "conversation.item.done": Downstream._item_announced,
    "conversation.item.retrieved": Downstream._item_edited,
    "conversation.item.truncated": Downstream._item_edited,
    "conversation.item.deleted": Downstream._item_edited,
    speech.TIMED_OUT: Downstream._timed_out,
}
