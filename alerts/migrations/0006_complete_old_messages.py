"""Fills in what the messages and incidents of version 0.1.0 lack, so that all have one shape."""

from typing import Any
from urllib.parse import urlsplit

from django.db import migrations
from django.db.models import F


def complete(apps: Any, schema_editor: Any) -> None:
    apps.get_model("alerts", "Incident").objects.filter(latest="").update(latest=F("summary"))
    deliveries = apps.get_model("alerts", "Delivery").objects
    for pk, body in deliveries.exclude(body__has_key="dedup_key").values_list("id", "body"):
        host = urlsplit(body["url"]).hostname
        added: dict[str, Any] = {
            "agent": None,
            "title": body["rule"],
            "calls_url": None,
            "runbook_url": None,
            "acknowledge_url": None,
            "joined": [],
            "renews": False,
            "dedup_key": f"steadyline/{host}/{body['audience']}/{body['incident']}",
        }
        deliveries.filter(id=pk).update(body=added | body)


class Migration(migrations.Migration):
    dependencies = [("alerts", "0005_unconfirmed_deliveries")]
    operations = [migrations.RunPython(complete, migrations.RunPython.noop)]
