"""Finds the stored calls whose callers gave up, as far as their records show that.

They show a wait for the greeting or for a tool. They do not show one for a reply, because the time
at which a caller's turn ended was not recorded.
"""

from django.db import migrations

# The agent said nothing at all, in a call that reached a stream and whose agent speaks first.
GREETING = """
    UPDATE monitoring_call c
    SET gave_up = true, waited_for = 'greeting',
        waited_seconds = date_part('epoch', ended_at - started_at)
    WHERE outcome = 'completed' AND cause = '' AND release = '' AND output_tokens = 0
        AND ended_at - started_at >= interval '2 s' AND NOT erased
        AND agent_name IN (SELECT name FROM bridge_agent WHERE speaks_first)
        AND EXISTS (SELECT FROM monitoring_moment WHERE call_id = c.id AND kind = 'stream')
        AND NOT EXISTS (SELECT FROM monitoring_turn WHERE call_id = c.id AND speaker = 'agent')
        AND NOT EXISTS (SELECT FROM monitoring_moment WHERE call_id = c.id AND kind = 'reply')
"""
# A tool had been running for 4 s when the caller hung up.
TOOL = """
    UPDATE monitoring_call c
    SET gave_up = true, waited_for = 'tool',
        waited_seconds = date_part('epoch', c.ended_at - run.started_at)
    FROM monitoring_toolrun run
    WHERE run.call_id = c.id AND c.outcome = 'completed' AND c.cause = '' AND c.release = ''
        AND run.as_of - run.started_at >= interval '4 s'
        AND run.as_of >= c.ended_at AND c.ended_at - run.started_at >= interval '4 s'
"""


class Migration(migrations.Migration):
    dependencies = [
        ("bridge", "0001_initial"),
        ("monitoring", "0011_unserved_indexes"),
    ]

    operations = [migrations.RunSQL([GREETING, TOOL], migrations.RunSQL.noop)]
