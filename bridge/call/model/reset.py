"""When a session is to be changed for a fresh one."""

from dataclasses import dataclass

EXPIRY_MARGIN_SECONDS = 60.0
LONGEST_WAIT_SECONDS = 90.0
ASKED_WAIT_SECONDS = 10.0
RETRY_SECONDS = 5.0
# An expiry that is closer than this at the very start means that the two clocks disagree.
SHORTEST_LIFE_SECONDS = 2.0


@dataclass(frozen=True, slots=True)
class ResetPlan:
    due_at: float  # prepare the next session, and switch once nobody speaks
    forced_at: float  # switch whoever speaks
    first_due_at: float

    @classmethod
    def for_session(cls, after_seconds: float, expires_at: float | None, now: float) -> "ResetPlan":
        due_at = now + after_seconds
        if expires_at is None or expires_at - now < SHORTEST_LIFE_SECONDS:
            return cls(due_at, due_at + LONGEST_WAIT_SECONDS, due_at)
        margin = min(EXPIRY_MARGIN_SECONDS, (expires_at - now) / 2)
        due_at = min(due_at, expires_at - margin)
        return cls(due_at, min(due_at + LONGEST_WAIT_SECONDS, expires_at - margin / 6), due_at)

    def brought_forward(self, now: float) -> "ResetPlan":
        """Whoever asks for this is watching, and the session may never come to a pause."""
        return ResetPlan(
            now, min(self.forced_at, now + ASKED_WAIT_SECONDS), min(self.first_due_at, now)
        )

    def retried(self, now: float) -> "ResetPlan":
        """Tries again sooner when the session is about to expire."""
        left_seconds = self.forced_at - now
        delay = (
            min(RETRY_SECONDS, max(1.0, left_seconds / 4)) if left_seconds > 0 else RETRY_SECONDS
        )
        return ResetPlan(now + delay, self.forced_at, self.first_due_at)
