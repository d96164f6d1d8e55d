"""The result of the latest check of Twilio's API."""

from django.db import models


class CarrierCheck(models.Model):
    """The table has one row at most."""

    checked_at = models.DateTimeField()
    failing_since = models.DateTimeField(null=True)  # Every check from this one on has failed.
    error = models.TextField()

    class Meta:
        default_permissions = ()

    def __str__(self) -> str:
        return self.error or "Twilio's API answers"
