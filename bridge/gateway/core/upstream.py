"""Carries the client's events to the session in use, or holds them while there is none."""

import orjson

from bridge.gateway.core import requests
from bridge.gateway.core.client.outbox import Json
from bridge.gateway.core.conversation import Conversation
from bridge.gateway.core.items import Items
from bridge.gateway.core.requests import Request
from bridge.realtime.fields import text_at

APPEND = "input_audio_buffer.append"
# A client may be this far ahead of its session, in requests that are held or unanswered.
MOST_REQUESTS = 1000
MOST_REQUEST_BYTES = 6 * 1024 * 1024

_EDITS = (requests.TRUNCATE, requests.DELETE, requests.RETRIEVE)


class Upstream:
    def __init__(self, conversation: Conversation) -> None:
        self._conversation = conversation
        self._items = Items(conversation)
        self._count = 0

    @property
    def is_over_limit(self) -> bool:
        reply = self._conversation.reply
        kept = [*reply.session.unanswered, *reply.waiting] if reply else self._conversation.held
        sizes = [len(request.message) for request in kept if not request.is_ours]
        return len(sizes) > MOST_REQUESTS or sum(sizes) > MOST_REQUEST_BYTES

    def receive(self, message: bytes, now: float) -> None:
        """Handles any message from the client, except well-formed audio."""
        conversation = self._conversation
        if (event := self._parse(message)) is None:
            conversation.recorder.bad_message()
            return
        self._count += 1
        request = Request(event, message, conversation.replay_buffer.end, serial=self._count)
        if request.type == requests.UPDATE and isinstance(event.get("session"), dict):
            conversation.settings.requested(event["session"])
            conversation.replay_buffer.use_format(conversation.settings.input_format)
        elif request.is_for_reply:
            conversation.wait.begin(now)
        self.submit(request, now)

    def submit(self, request: Request, now: float, after_seconds: float = 0.0) -> None:
        """Sends, answers or holds a request. A request for a reply waits for `after_seconds`."""
        conversation, kind = self._conversation, request.type
        reply = conversation.reply
        if conversation.session_id is None:
            conversation.held.append(request)  # nothing may come before `session.created`
        elif kind == requests.CREATE:
            self._items.create(request, now)
        elif kind in _EDITS:
            self._items.edit(request, now)
            if kind == requests.TRUNCATE and not conversation.settings.responds_by_itself:
                self._leave_answer_unfinished(now)
        elif kind == requests.CANCEL:
            self._cancel(request, now)
        elif reply is None:
            if request.is_for_reply:
                self._drop_our_request()
            conversation.held.append(request)
        else:
            request.change(self._items.without_references(request, reply.session))
            if request.is_for_reply:
                reply.ask(request, now, after_seconds)
            else:
                reply.session.send(request, now)

    def _cancel(self, request: Request, now: float) -> None:
        """Passes a cancellation on, unless its response was one that we have had to close."""
        conversation, named = self._conversation, text_at(request.event, "response_id")
        reply = conversation.reply
        target = conversation.responses.get(named or (reply.active_id if reply else ""))
        if target:
            target.note_cancelled()
        elif reply is None:
            self._drop_our_request()
            if any(each.is_for_reply for each in conversation.held):
                conversation.held.append(request)
            return
        elif not named and any(not each.is_ours for each in reply.waiting):
            reply.send_waiting(now)  # the client expects its response to begin, and then to end
        elif reply.is_recovering and (named or not reply.asked):
            reply.drop_ours()
            reply.stop_unless_owed()
            return
        assert reply is not None
        reply.session.send(request, now)

    def _leave_answer_unfinished(self, now: float) -> None:
        """Withdraws our request to go on with an answer, because the caller has interrupted it."""
        reply = self._conversation.reply
        if reply is None:
            self._drop_our_request()
        elif any(request.is_ours for request in reply.waiting):
            reply.drop_ours()
            reply.stop_unless_owed()

    def _drop_our_request(self) -> None:
        held = self._conversation.held
        held[:] = [each for each in held if not (each.is_ours and each.is_for_reply)]

    def _parse(self, message: bytes) -> Json | None:
        """Returns the event, or sends the client an error and returns None.

        We refuse a malformed event ourselves, because a session's error would not say which event
        it was about.
        """
        refuse = self._conversation.outbox.refuse
        try:
            event = orjson.loads(message)
            # Orjson reads JSON that is nested more deeply than it can write, so this checks the
            # depth.
            orjson.dumps([[[event]]])
        except (ValueError, TypeError):
            refuse("invalid_json", "The event is not valid JSON, or is nested too deeply.")
            return None
        event_id = text_at(event, "event_id")
        if not text_at(event, "type"):
            refuse(
                "invalid_event", "The event must be a JSON object with a 'type'.", event_id, "type"
            )
        elif event["type"] == APPEND:
            refuse("invalid_value", "'audio' must be base64-encoded bytes.", event_id, "audio")
        else:
            return dict(event)
        return None
