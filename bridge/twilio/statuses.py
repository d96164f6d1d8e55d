"""The statuses that Twilio reports for a call, and for the transfer of one."""

# The values of CallStatus for a call that has ended.
ENDED = frozenset({"completed", "busy", "failed", "no-answer", "canceled"})

# The values of DialCallStatus, by whether somebody took the transfer.
ANSWERED = ("completed", "answered")
UNANSWERED = ("busy", "no-answer", "failed", "canceled")
