-- Made-up calls, for history.py. Each table is one statement, so that a million take minutes.

SELECT setseed(0.1);

CREATE TEMPORARY TABLE made AS
WITH placed AS (
    SELECT n, random() AS luck, random() AS kind, random() AS fate, 40 + 260 * random() ^ 2 AS length,
        %(days)s * 86400.0 * (n - random()) / %(calls)s AS even
    FROM generate_series(1, %(calls)s) n
), timed AS (
    SELECT *, %(start)s::timestamptz
        + (even + 9000 * sin(2 * pi() * even / 86400)) * interval '1 s' - interval '5 min' AS started_at,
        mod((even / 1200)::int, 190) = 150 AS in_incident
    FROM placed
), judged AS (
    SELECT *, luck < CASE WHEN in_incident THEN 0.55 ELSE 0.04 END AS hit,
        fate < CASE WHEN in_incident THEN 0.25 ELSE 0.02 END AS failed
    FROM timed
)
SELECT 'CA' || md5(n::text) AS id, n, started_at, hit,
    started_at + length * interval '1 s' AS ended_at,
    (%(agents)s::text[])[1 + mod(n, 5) / 2] AS agent,
    CASE WHEN NOT (hit AND failed) THEN 'recovered' WHEN mod(n, 2) = 0 THEN 'failed' ELSE 'abandoned' END AS result,
    CASE WHEN in_incident OR kind < 0.5 THEN 'close_1011' WHEN kind < 0.7 THEN 'connection_lost'
        WHEN kind < 0.85 THEN 'frozen' WHEN kind < 0.96 OR failed THEN 'no_reply'
        ELSE 'stream_closed' END AS cause,
    CASE WHEN failed AND mod(n, 2) = 0 THEN 20 WHEN failed THEN 1 + 16 * random()
        WHEN in_incident THEN 1 + 6 * random() ELSE 0.25 + 3 * random() ^ 4 END AS repair
FROM judged;

INSERT INTO monitoring_call (
    id, as_of, node_id, agent_name, caller, called, started_at, ended_at, activity, outcome, cause,
    caller_turns, required_tool, missed_tool, input_tokens, cached_tokens, input_audio_tokens,
    output_tokens, output_audio_tokens, transcription_tokens, transcription_seconds, stream
)
SELECT id, ended_at, 'past', agent, '+1' || (201 + mod(n * 7, 700)) || '55501' || lpad(mod(n / 7, 100)::text, 2, '0'),
    '+12025550100', started_at, ended_at, 'ended',
    CASE result WHEN 'recovered' THEN 'completed' WHEN 'failed' THEN 'lost' ELSE result END,
    CASE WHEN result = 'failed' THEN 'http_503' WHEN result = 'recovered' AND mod(n, 3) = 0 THEN 'end_call' ELSE '' END,
    3, 'book_table', result = 'recovered' AND mod(n, 97) = 0, 4200, 2900, 1500, 900, 700, 0, 20, 1
FROM made;

INSERT INTO monitoring_outage (
    id, as_of, call_id, leg, cause, detail, started_at, detected_at, ended_at, result, recovery_seconds
)
SELECT id, until, id, CASE cause WHEN 'stream_closed' THEN 'caller' ELSE 'model' END, cause, '',
    until - repair * interval '1 s', until - repair * interval '0.8 s', until, result,
    CASE result WHEN 'recovered' THEN repair END
FROM made, LATERAL (
    SELECT CASE result WHEN 'recovered' THEN started_at + interval '25 s' ELSE ended_at END AS until
) u WHERE hit;

INSERT INTO monitoring_moment (id, as_of, call_id, kind, detail, seconds)
SELECT id || '/' || m.number, started_at + m.after * interval '1 s', id, m.kind, m.detail, m.seconds
FROM made, LATERAL (VALUES
    (1, 0.3, 'stream', 'past', NULL), (2, 0.55, 'session', '0', 0.25),
    (3, 11, 'reply', '', 0.45 + 1.6 * random() ^ 5 + 0 * n), (4, 34, 'reply', '', 0.45 + 1.6 * random() ^ 5)
) m(number, after, kind, detail, seconds)
UNION ALL
SELECT id || '/' || m.number, started_at + interval '25 s', id, m.kind, m.detail, m.seconds
FROM made, LATERAL (VALUES
    (5, 'session', '0', least(0.25, repair * 0.8)), (6, 'hold', '', repair * 0.8 - 0.7), (7, 'prompt', 'apology', NULL)
) m(number, kind, detail, seconds)
WHERE hit AND result = 'recovered' AND (m.number = 5 OR repair > 1);

INSERT INTO monitoring_turn (id, as_of, call_id, number, speaker, text, cut, started_at)
SELECT id || '/' || t.number, ended_at, id, t.number, t.speaker, t.text, t.number = 3 AND hit,
    started_at + t.after * interval '1 s'
FROM made, (VALUES
    (1, 1, 'agent', 'Hello, how can I help?'),
    (2, 6, 'caller', 'A table for two at seven tonight, please.'),
    (3, 11, 'agent', 'Certainly. What name shall I put it under?'),
    (4, 29, 'caller', 'The same as last time.'),
    (5, 34, 'agent', 'That is booked: two people at seven.')
) t(number, after, speaker, text)
WHERE n > %(calls)s - 100000;

INSERT INTO monitoring_toolrun (id, as_of, call_id, name, result, detail, started_at)
SELECT id, started_at + interval '33.4 s', id, 'book_table', 'done', '', started_at + interval '33 s'
FROM made WHERE result = 'recovered' AND mod(n, 97) > 0 AND n > %(calls)s - 100000;

INSERT INTO monitoring_reset (id, as_of, call_id, done, cause)
SELECT id, ended_at - interval '3 s', id, mod(n, 1550) > 0, CASE mod(n, 1550) WHEN 0 THEN 'http_429' ELSE '' END
FROM made WHERE mod(n, 31) = 0;

INSERT INTO monitoring_sample (id, as_of, node_id, heap_bytes, rss_bytes, allocated_blocks, loop_lag_seconds, calls)
SELECT 'past/' || s, %(start)s::timestamptz + s * interval '10 s', 'past',
    (115 + mod(s, 21000) / 700.0 + 9 * sin(s / 1375.0) + 2 * random()) * 2 ^ 20, 0, 0,
    0.001 + 0.003 * random() + 0.02 * random() * (random() < 0.002)::int, 0
FROM generate_series(0, %(days)s * 8640 - 1) s;

INSERT INTO monitoring_node (id, as_of, name, started_at, stopped_at, heap_bytes, records_dropped)
SELECT CASE s WHEN 0 THEN 'past' ELSE 'past' || s END, at, 'calls-1:' || 4100 + s / 21000, at, at, 0, 0
FROM generate_series(0, %(days)s * 8640 - 1, 21000) s, LATERAL (SELECT %(start)s::timestamptz + s * interval '10 s' AS at) t;

DROP TABLE made
