"""What Twilio's documentation leaves open, so that a bridge can be tried under each reading."""

from typing import Literal


class Interpretations:
    """Each is looked at when it matters, so it can change in mid-call."""

    # The `CallStatus` that `action` gets after the caller hangs up. None: it is not requested.
    action_after_hang_up: Literal["completed", "in-progress"] | None = "completed"
    # Otherwise a broken stream or a failed handshake leaves the call up, in silence.
    action_after_break: bool = True
    # The `action` of a `<Connect>` that was replaced over REST. Its answer is ignored.
    action_after_update: bool = False
    sends_stop: bool = True
    sends_status: bool = True
    sends_stream_status: bool = True
    # Whether a stream that the bridge closed is a `stream-error` or a `stream-stopped`.
    reports_our_close_as_error: bool = True
    # Every webhook goes twice, with one idempotency token. The second answer counts.
    repeats_webhooks: bool = False
    dial_status: Literal["completed", "no-answer", "busy", "failed"] = "completed"
    # How long a `<Dial>` lasts. A caller who hangs up meanwhile ends it.
    dial_seconds: float = 0.0
    # The `DialCallStatus` when the caller hangs up before anybody has answered.
    dial_status_after_hang_up: Literal["canceled", "no-answer"] = "canceled"
    # The account resource shows the primary token, whichever token fetched it.
    shows_primary_token: bool = True
    # A call's `Notifications` are deprecated. Without them, that resource gives 404.
    keeps_notifications: bool = True
