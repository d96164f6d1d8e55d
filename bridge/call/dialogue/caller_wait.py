"""Measures how long the caller has waited for a reply, in case they hang up.

The wait outlives sessions. Hold music, a filler and an apology do not end it, and only an answer
does. The time in which the caller or the agent is speaking is left out.
"""

from bridge.call.profile import BYTES_PER_SECOND

# A shorter silence between two stretches of the caller's speech is a pause, and not a wait.
SHORTEST_WAIT_SECONDS = 1.0


class CallerWait:
    def __init__(self) -> None:
        self._since: float | None = None  # the start of the present silence, if a reply is owed
        self._earlier_seconds = 0.0  # the waits that a "hello?" or a preamble interrupted
        self._agent_stops_at = 0.0  # when all the model's audio so far will have played

    def begin(self, now: float) -> None:
        """Notes that the caller is owed a reply or a tool's result, unless that is known."""
        if self._since is None:
            self._since = max(now, self._agent_stops_at)

    def end(self) -> None:
        """Notes that the caller is owed nothing."""
        self._since, self._earlier_seconds = None, 0.0

    def caller_interrupted(self, now: float) -> None:
        if self._since is not None and now - self._since >= SHORTEST_WAIT_SECONDS:
            self._earlier_seconds += now - self._since
        self._since, self._agent_stops_at = None, now

    def agent_spoke(self, size_bytes: int, now: float) -> None:
        """Notes audio from the model. Unless `end` follows, the wait goes on once it has played."""
        self._agent_stops_at = max(now, self._agent_stops_at) + size_bytes / BYTES_PER_SECOND
        if self._since is not None:
            self._earlier_seconds += max(now - self._since, 0.0)
            self._since = self._agent_stops_at

    def seconds(self, answer_is_unfinished: bool, now: float) -> float:
        """Returns the wait so far. An answer that has stopped halfway is being waited for too."""
        since = self._since or (self._agent_stops_at if answer_is_unfinished else now)
        return self._earlier_seconds + max(now - since, 0.0)
