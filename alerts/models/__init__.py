from alerts.models.destinations import Delivery, Destination
from alerts.models.incidents import Change, Incident
from alerts.models.rules import TIERS, Preview, Reading, Rule
from alerts.models.silences import Silence

__all__ = [
    "TIERS",
    "Change",
    "Delivery",
    "Destination",
    "Incident",
    "Preview",
    "Reading",
    "Rule",
    "Silence",
]
