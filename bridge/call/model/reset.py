"""Schedules a reset, which is the planned replacement of a session that has grown old."""

from dataclasses import dataclass

EXPIRY_MARGIN_SECONDS = 60.0
# How long a reset waits for a pause in the conversation, and how long if an operator ordered it.
LONGEST_WAIT_SECONDS = 90.0
ORDERED_WAIT_SECONDS = 10.0
RETRY_SECONDS = 5.0
# If a new session seems to expire sooner than this, its clock and ours disagree, so the expiry is
# ignored.
SHORTEST_LIFE_SECONDS = 2.0


@dataclass(frozen=True, slots=True)
class ResetPlan:
    due_at: float  # when to prepare the next session, and to switch as soon as nobody speaks
    forced_at: float  # when to switch even if somebody is speaking
    first_due_at: float  # `due_at` as it was before any retry postponed it

    @classmethod
    def for_session(cls, after_seconds: float, expires_at: float | None, now: float) -> "ResetPlan":
        """Plans a reset after `after_seconds`, or earlier if the session expires before then."""
        due_at = now + after_seconds
        if expires_at is None or expires_at - now < SHORTEST_LIFE_SECONDS:
            return cls(due_at, due_at + LONGEST_WAIT_SECONDS, due_at)
        margin = min(EXPIRY_MARGIN_SECONDS, (expires_at - now) / 2)
        due_at = min(due_at, expires_at - margin)
        return cls(due_at, min(due_at + LONGEST_WAIT_SECONDS, expires_at - margin / 6), due_at)

    def brought_forward(self, now: float) -> "ResetPlan":
        """Returns the plan for a reset that an operator has ordered. It waits only briefly for a
        pause, because the operator is watching and the conversation may never pause."""
        return ResetPlan(
            now, min(self.forced_at, now + ORDERED_WAIT_SECONDS), min(self.first_due_at, now)
        )

    def retried(self, now: float) -> "ResetPlan":
        """Returns the plan after a failed reset. The retry comes sooner if time is running out."""
        left_seconds = self.forced_at - now
        delay = (
            min(RETRY_SECONDS, max(1.0, left_seconds / 4)) if left_seconds > 0 else RETRY_SECONDS
        )
        return ResetPlan(now + delay, self.forced_at, self.first_due_at)
