"""How long a node may go without a heartbeat before each part of Steadyline gives up on it.

A rescue of its calls does not wait for any of these. `bridge.runtime.rescue` times that by leases.
"""

from datetime import timedelta

HEARTBEAT_SECONDS = 2.0
# The overview then shows the node as silent, and a leaving node stops counting on it.
SILENT_AFTER_SECONDS = 3 * HEARTBEAT_SECONDS
# After this, its heap, lag and conditions no longer count in figures, rules or Prometheus.
NODE_LIVE_FOR = timedelta(seconds=30)
# The worker then marks the node as lost and ends its calls, and the overview stops listing it.
DEAD_AFTER = timedelta(seconds=60)
