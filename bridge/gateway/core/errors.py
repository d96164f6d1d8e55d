"""Decides what becomes of a session's error. The client gets those that it has caused."""

import re

from bridge import causes
from bridge.call.events import Failure, Remedy, SessionError
from bridge.call.profile import BYTES_PER_MS
from bridge.gateway.core import requests
from bridge.gateway.core.client.outbox import Json
from bridge.gateway.core.conversation import Conversation
from bridge.gateway.core.replies import Replies
from bridge.gateway.core.requests import OURS, Request
from bridge.realtime.fields import text_at

# A session needs 100 ms of audio to commit a turn. If it refuses to commit this much, it has been
# ignoring the audio.
COMMITTABLE_BYTES = 200 * BYTES_PER_MS
# The provider's messages may name its organisation, project or key, none of which is the client's.
_ACCOUNT = re.compile(r"\b(?:org-|proj_|sk-)[\w*-]+")


def hide_account(error: object) -> None:
    if isinstance(error, dict) and (message := text_at(error, "message")):
        error["message"] = _ACCOUNT.sub("[hidden]", message)


class Errors:
    def __init__(self, conversation: Conversation) -> None:
        self._conversation = conversation

    def receive(self, reply: Replies, body: Json, event: SessionError, now: float) -> bool:
        """Returns whether the client is to have the error."""
        error, failure = body.get("error"), event.failure
        hide_account(error)
        is_providers = failure.remedy is Remedy.WAIT or not event.our_request
        request = self._request_for(reply, error, failure)
        if is_providers and request and request.is_for_reply:
            reply.retry(request, failure, now)
            return False
        if request is None:
            event_id = text_at(error, "event_id")
            if is_providers and not event_id:
                self._make_up_for(reply, failure, now)
            return not (event_id.startswith(OURS) or (is_providers and not event_id))
        if self._recovers_from(reply, request, failure, now):
            return False
        return not request.is_ours or self._revokes_item(request, error)

    def _request_for(self, reply: Replies, error: object, failure: Failure) -> Request | None:
        if failure.remedy is Remedy.WAIT and not text_at(error, "event_id"):
            return reply.session.take(requests.RESPOND, lambda request: request.is_for_reply)
        request = reply.session.take_refused(error)
        active = self._conversation.responses.get(reply.active_id)
        if request is None and active and failure.remedy is Remedy.ASK_AGAIN:
            return active.take_back_request()
        return request

    def _make_up_for(self, reply: Replies, failure: Failure, now: float) -> None:
        """Handles a provider's error that names no request, so that the client need not see it."""
        if failure.remedy is not Remedy.WAIT:
            reply.session.doubt_requests(now)
        elif reply.owed and not reply.active_id:
            reply.retry(requests.retry_of(None, 0), failure, now)

    def _recovers_from(
        self, reply: Replies, request: Request, failure: Failure, now: float
    ) -> bool:
        """Notes a refused request. Returns True if the refusal is not the client's doing."""
        conversation, kind = self._conversation, request.type
        if kind == requests.UPDATE and isinstance(update := request.event.get("session"), dict):
            conversation.settings.answered(update, accepted=False)
            conversation.replay_buffer.use_format(conversation.settings.input_format)
        elif kind == requests.RESPOND:
            if reply.is_recovering and failure.remedy is Remedy.ASK_AGAIN and not request.is_ours:
                reply.retry(request, failure, now)
                return True
            reply.stop_unless_owed()
        elif kind == requests.COMMIT and self._shows_deafness(request, failure):
            reply.session.unanswered.insert(0, request)
            reply.fail(Failure(causes.DEAF), request.sent_at)
            return True
        return kind == requests.CANCEL and reply.is_recovering

    def _shows_deafness(self, commit: Request, failure: Failure) -> bool:
        conversation = self._conversation
        is_empty = failure.cause == "input_audio_buffer_commit_empty"
        has_audio = commit.position - conversation.speech.uncommitted_from >= COMMITTABLE_BYTES
        is_manual = not conversation.settings.turn_detection
        return is_empty and has_audio and is_manual and not commit.is_ours

    def _revokes_item(self, request: Request, error: object) -> bool:
        """Returns whether a session has refused an item that we accepted for it during an outage.

        The item is then removed from the ledger, and the client has to be told.
        """
        entry = self._conversation.ledger.find(text_at(request.event, "item", "id"))
        if entry is None or entry.session or not isinstance(error, dict):
            return False
        self._conversation.ledger.delete(entry)
        error["event_id"] = None
        return True
