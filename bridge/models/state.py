from datetime import timedelta

from django.db import models
from django.db.models.functions import Now

from bridge.call.events import Order


class CallState(models.Model):
    """What nodes have to agree on about a call. `bridge.ownership.queries` reads and writes it."""

    sid = models.TextField(primary_key=True)
    stream = models.IntegerField()  # the node with the highest number owns the call
    node_id = models.TextField()
    seen_at = models.DateTimeField(db_index=True)  # when that node last spoke for it
    checkpoint = models.TextField(blank=True)  # JSON; emptied when the call ends
    finish = models.TextField(blank=True)  # JSON; set when the call must not be resumed
    # JSON: the agent's settings when the call began. Written once, and emptied with the checkpoint.
    profile = models.TextField(blank=True, db_default="")
    # The stream that a node has last set out to rescue the call from, and when by Postgres' clock
    claimed_stream = models.IntegerField(db_default=0)
    claimed_at = models.DateTimeField(null=True)
    # What webhooks have told nodes that do not own the call
    hung_up = models.BooleanField(db_default=False)
    failed_stream = models.IntegerField(db_default=0)
    # The caller's data was erased, so the checkpoint has no transcript or number.
    erased = models.BooleanField(db_default=False)

    def __str__(self) -> str:
        return self.sid


class CallOrder(models.Model):
    """What an operator has asked of a live call. The row stays, as the record of who did."""

    # By Postgres' clock. An order that no node has taken by then would only be a surprise.
    LIFE = timedelta(seconds=10)

    sid = models.TextField(db_index=True)
    order = models.TextField(choices=[(order.value, order.value) for order in Order])
    given_by = models.TextField()
    given_at = models.DateTimeField(db_default=Now(), db_index=True)
    taken_at = models.DateTimeField(null=True)

    class Meta:
        default_permissions = ("add",)

    def __str__(self) -> str:
        return f"{self.order} {self.sid}"
