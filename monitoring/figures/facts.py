"""What the records add up to, as SQL for rows of (at, agent, name, value).

Charts, long windows and Prometheus' counters are all sums of these. A name's parts are parted by
colons. Names are stored in `Period` and `Total`, so one must never change its meaning.
"""

# The upper bounds of a histogram's buckets, in seconds. A name holds the index of its bucket.
BOUNDS = (
    0.1,
    0.2,
    0.3,
    0.4,
    0.5,
    0.6,
    0.8,
    1,
    1.25,
    1.5,
    2,
    2.5,
    3,
    4,
    5,
    6,
    8,
    10,
    12,
    15,
    20,
    30,
)
# Of how long an outage had lasted when it ended.
WAITS = (1, 3, 5, 10)
# Facts whose name starts with this are the largest of their values, and not the sum.
LARGEST = "largest:"


def _bucket(seconds: str, bounds: tuple[float, ...]) -> str:
    """A value that equals a bound belongs below it."""
    return f"width_bucket({seconds} - 1e-9, ARRAY{list(bounds)}::float8[])"


def _between(column: str) -> str:
    return f"{column} >= %(since)s AND {column} < %(until)s"


ENDED = f"""
    SELECT c.ended_at AS at, c.agent_name AS agent, f.name, f.value
    FROM monitoring_call c, LATERAL (VALUES
        ('ended', 1.0::float8),
        ('ended_disrupted', EXISTS(SELECT FROM monitoring_outage WHERE call_id = c.id)::int),
        ('outcome:' || c.outcome, 1),
        ('cause:' || c.cause, (c.cause <> '')::int),
        ('missed_tool', c.missed_tool::int),
        ('tokens:input', c.input_tokens),
        ('tokens:output', c.output_tokens)
    ) f(name, value)
    WHERE {_between("c.ended_at")} AND f.value > 0
"""
_STARTED = f"""
    SELECT started_at, agent_name, 'started', 1 FROM monitoring_call WHERE {_between("started_at")}
    UNION ALL
    SELECT o.started_at, c.agent_name, 'disrupted', 1
    FROM monitoring_outage o JOIN monitoring_call c ON c.id = o.call_id
    WHERE {_between("o.started_at")} AND NOT EXISTS (
        SELECT FROM monitoring_outage earlier
        WHERE earlier.call_id = o.call_id
            AND (earlier.started_at, earlier.id) < (o.started_at, o.id)
    )
"""
_OUTAGES = f"""
    SELECT o.ended_at, c.agent_name, f.name, f.value
    FROM monitoring_outage o LEFT JOIN monitoring_call c ON c.id = o.call_id, LATERAL (VALUES
        ('outage:' || o.leg || ':' || o.result || ':' || o.cause, 1.0::float8),
        ('recovery:' || o.leg || ':' || {_bucket("o.recovery_seconds", BOUNDS)}, 1),
        ('recovery_seconds:' || o.leg, o.recovery_seconds),
        (
            'wait:' || o.result || ':'
                || {_bucket("date_part('epoch', o.ended_at - o.started_at)", WAITS)},
            (o.leg = 'model')::int
        )
    ) f(name, value)
    WHERE {_between("o.ended_at")} AND f.name IS NOT NULL AND f.value > 0
"""
_RESETS = f"""
    SELECT r.as_of, c.agent_name, CASE WHEN r.done THEN 'reset:done' ELSE 'reset:failed' END, 1
    FROM monitoring_reset r LEFT JOIN monitoring_call c ON c.id = r.call_id
    WHERE {_between("r.as_of")}
"""
_REPLIES = f"""
    SELECT m.as_of, c.agent_name, f.name, f.value
    FROM monitoring_moment m LEFT JOIN monitoring_call c ON c.id = m.call_id, LATERAL (VALUES
        ('reply:' || {_bucket("m.seconds", BOUNDS)}, 1.0::float8), ('reply_seconds', m.seconds)
    ) f(name, value)
    WHERE {_between("m.as_of")} AND m.kind = 'reply'
"""
NODES = f"""
    SELECT s.as_of AS at, NULL::text AS agent, f.name, f.value
    FROM monitoring_sample s, LATERAL (VALUES
        ('{LARGEST}heap_bytes', s.heap_bytes::float8), ('{LARGEST}lag_seconds', s.loop_lag_seconds)
    ) f(name, value)
    WHERE {_between("s.as_of")}
"""
ALL = " UNION ALL ".join([ENDED, _STARTED, _OUTAGES, _RESETS, _REPLIES, NODES])

COMBINED = f"CASE WHEN starts_with(name, '{LARGEST}') THEN max(value) ELSE sum(value) END"
