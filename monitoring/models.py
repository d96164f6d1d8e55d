"""One table for each kind of record, with the same field names.

Records arrive in any order, so the references between them are not database constraints. A new
column needs a `db_default`, because nodes of the last release go on writing during a deploy.
"""

from datetime import datetime, timedelta
from enum import StrEnum

from django.db import models

from bridge.call.records import Activity, Leg, Outcome, Result, Speaker, ToolResult

NODE_LIVE_FOR = timedelta(seconds=30)


def _choices(kinds: type[StrEnum]) -> list[tuple[str, str]]:
    return [(kind.value, kind.value.replace("_", " ")) for kind in kinds]


class Recorded(models.Model):
    id = models.TextField(primary_key=True)
    as_of = models.DateTimeField()

    class Meta:
        abstract = True

    def __str__(self) -> str:
        return self.id


class Node(Recorded):
    name = models.TextField()
    started_at = models.DateTimeField()
    stopped_at = models.DateTimeField(null=True)
    heap_bytes = models.BigIntegerField()
    records_dropped = models.BigIntegerField()
    provider_trouble = models.TextField(default="")
    ready = models.BooleanField(db_default=False)
    bad_caller_messages = models.BigIntegerField(db_default=0)
    bad_model_messages = models.BigIntegerField(db_default=0)
    ready_at = models.DateTimeField(null=True)
    signed_at = models.DateTimeField(null=True)
    conditions = models.JSONField(db_default=[])
    lost_at = models.DateTimeField(null=True)  # when it was judged to have vanished

    @classmethod
    def live(cls, now: datetime, within: timedelta = NODE_LIVE_FOR) -> models.QuerySet["Node"]:
        return cls.objects.filter(stopped_at=None, as_of__gte=now - within)


class Sample(Recorded):
    node = models.ForeignKey(Node, models.DO_NOTHING, db_constraint=False, related_name="samples")
    heap_bytes = models.BigIntegerField()
    rss_bytes = models.BigIntegerField()
    allocated_blocks = models.BigIntegerField()
    loop_lag_seconds = models.FloatField()
    calls = models.IntegerField()

    class Meta:
        indexes = [models.Index(fields=["as_of"])]


class Call(Recorded):
    node = models.ForeignKey(Node, models.DO_NOTHING, db_constraint=False, related_name="calls")
    agent_name = models.TextField()
    caller = models.TextField()
    called = models.TextField()
    started_at = models.DateTimeField(db_index=True)
    ended_at = models.DateTimeField(null=True, db_index=True)
    activity = models.TextField(choices=_choices(Activity))
    outcome = models.TextField(choices=_choices(Outcome))
    cause = models.TextField()
    caller_turns = models.IntegerField(default=0)
    required_tool = models.TextField(default="")
    missed_tool = models.BooleanField(default=False)
    input_tokens = models.BigIntegerField(default=0)
    cached_tokens = models.BigIntegerField(default=0)
    input_audio_tokens = models.BigIntegerField(default=0)
    output_tokens = models.BigIntegerField(default=0)
    output_audio_tokens = models.BigIntegerField(default=0)
    transcription_tokens = models.BigIntegerField(default=0)
    transcription_seconds = models.FloatField(default=0)
    bad_messages = models.BigIntegerField(db_default=0)
    stream = models.IntegerField(db_default=0)

    class Meta:
        permissions = [("view_transcript", "Can read transcripts and callers' full numbers")]

    @property
    def masked_caller(self) -> str:
        return f"…{self.caller[-4:]}" if self.caller[-4:].isdigit() else "withheld"


class Outage(Recorded):
    call = models.ForeignKey(Call, models.CASCADE, db_constraint=False, related_name="outages")
    leg = models.TextField(choices=_choices(Leg))
    cause = models.TextField()
    detail = models.TextField()
    started_at = models.DateTimeField(db_index=True)
    detected_at = models.DateTimeField()
    ended_at = models.DateTimeField(null=True, db_index=True)
    result = models.TextField(choices=_choices(Result))
    recovery_seconds = models.FloatField(null=True)
    stream = models.IntegerField(db_default=0)

    class Meta:
        ordering = ["started_at"]


class Reset(Recorded):
    call = models.ForeignKey(Call, models.CASCADE, db_constraint=False, related_name="resets")
    done = models.BooleanField()
    cause = models.TextField()

    class Meta:
        indexes = [models.Index(fields=["as_of"])]


class Turn(Recorded):
    call = models.ForeignKey(Call, models.CASCADE, db_constraint=False, related_name="turns")
    number = models.IntegerField()
    speaker = models.TextField(choices=_choices(Speaker))
    text = models.TextField()
    cut = models.BooleanField()
    started_at = models.DateTimeField()

    class Meta:
        ordering = ["number"]


class ToolRun(Recorded):
    call = models.ForeignKey(Call, models.CASCADE, db_constraint=False, related_name="tool_runs")
    name = models.TextField()
    result = models.TextField(choices=_choices(ToolResult))
    detail = models.TextField()
    started_at = models.DateTimeField()

    class Meta:
        ordering = ["started_at"]

    @property
    def seconds(self) -> float | None:
        running = self.result == ToolResult.RUNNING
        return None if running else (self.as_of - self.started_at).total_seconds()


class Routine(models.Model):
    """When a periodic task last ran, and since when it has run without a break."""

    LONGEST_GAP = timedelta(seconds=25)

    name = models.TextField(primary_key=True)
    ran_at = models.DateTimeField()
    unbroken_since = models.DateTimeField()

    def __str__(self) -> str:
        return self.name

    @classmethod
    def ran(cls, name: str, now: datetime) -> "Routine":
        steady = cls.objects.filter(name=name, ran_at__gte=now - cls.LONGEST_GAP).first()
        routine = cls(name, now, steady.unbroken_since if steady else now)
        Routine.objects.bulk_create(
            [routine],
            update_conflicts=True,
            unique_fields=["name"],
            update_fields=["ran_at", "unbroken_since"],
        )
        return routine
