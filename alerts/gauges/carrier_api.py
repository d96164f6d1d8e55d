"""The gauge of how long Twilio's API has refused us."""

from alerts.gauges.scope import Finding, Scope
from common.formatting import duration
from monitoring import carrier


def time_refused(scope: Scope) -> Finding | None:
    check = carrier.latest(scope.now)
    if check is None:
        return None
    if check.failing_since is None:
        return Finding(0, "its last check succeeded")
    seconds = (check.checked_at - check.failing_since).total_seconds()
    words = f"every request has failed for {duration(seconds)}, so calls cannot be rescued"
    return Finding(seconds, words, check.failing_since, proven=False, detail=check.error)
