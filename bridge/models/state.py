from django.db import models


class CallState(models.Model):
    """What nodes have to agree on about a call. `bridge.state_table` reads and writes it."""

    sid = models.TextField(primary_key=True)
    stream = models.IntegerField()  # the node with the highest number owns the call
    node_id = models.TextField()
    seen_at = models.DateTimeField(db_index=True)  # when that node last spoke for it
    checkpoint = models.TextField(blank=True)  # JSON; emptied when the call ends
    finish = models.TextField(blank=True)  # JSON; set when the call must not be resumed
    # What webhooks have told nodes that do not own the call
    hung_up = models.BooleanField(db_default=False)
    failed_stream = models.IntegerField(db_default=0)

    def __str__(self) -> str:
        return self.sid
