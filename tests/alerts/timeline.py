"""Helpers that evaluate the rules at chosen times, and read what came of it."""

from alerts.incidents.evaluate import evaluate_all
from alerts.models import Delivery, Destination, Incident, Rule
from tests.forms import admin_form
from tests.records import at


def evaluate(*times):
    """Evaluates at each time, and returns the tier of each open incident by its rule's key."""
    for seconds in times:
        assert evaluate_all(at(seconds))
        # As if every destination took its messages at once.
        Delivery.objects.filter(state="pending").update(state="sent", sent_at=at(seconds))
    return {i.rule.key: i.tier for i in Incident.objects.filter(resolved_at=None)}


def bodies(audience):
    found = Delivery.objects.filter(audience=audience, destination__from_environment=True)
    return list(found.values_list("body", flat=True))


def told(audience):
    return [(body["state"], body["tier"]) for body in bodies(audience)]


def reasons(name):
    return [d.body["reason"] for d in Delivery.objects.filter(destination_name__contains=name)]


def incident(key):
    return Incident.objects.filter(rule__key=key).first()


def add_destination(name, audience="oncall", kind="webhook", url="http://127.0.0.1:1/", **fields):
    return Destination.objects.create(name=name, audience=audience, kind=kind, url=url, **fields)


def rule_url(key):
    return f"/admin/alerts/rule/{Rule.objects.get(key=key, agent=None).pk}/change/"


def edit_rule(client, key, **fields):
    return client.post(rule_url(key), admin_form(client, rule_url(key)) | fields)
