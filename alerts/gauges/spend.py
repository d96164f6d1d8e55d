"""The gauge `spend`: what the calls of the last hour have cost."""

from alerts import links
from alerts.gauges.scope import Finding, Scope
from common.formatting import duration, show
from monitoring import cost
from monitoring.cost import Cost

WINDOW_SECONDS = 3600


def read(scope: Scope) -> Finding | None:
    """Has no data if calls were made and none of their costs is known."""
    costs = scope.once(cost.of_calls_since, scope.window_start, scope.now)
    spent = costs.get(scope.agent_name, Cost())
    if spent.is_unknown:
        return None
    words = (
        f"{show(spent.priced_calls, 'calls')} cost {cost.show(spent.dollars)} "
        f"in {duration(scope.window_seconds)}"
    )
    if spent.unpriced_calls:
        words += f", and {spent.unpriced_words}"
    path = links.calls_path("", int(scope.window_start.timestamp()), scope.agent_name)
    return Finding(spent.dollars, words, calls_path=path)
