from datetime import datetime

from django import template
from django.utils.html import format_html

from alerts.core.evaluator import Tier
from alerts.models import Incident

register = template.Library()


@register.filter
def clock(at: datetime) -> str:
    """The page's script rewrites it into the viewer's own time zone."""
    return format_html(
        '<time datetime="{}">{}</time>', at.isoformat(), f"{at:%Y-%m-%d %H:%M:%S} UTC"
    )


@register.filter
def age(at: datetime) -> str:
    """The page's script keeps it counting, so that the HTML need not change every second."""
    return format_html('<time datetime="{}" data-age></time>', at.isoformat())


@register.filter
def paged(incident: Incident) -> bool:
    return incident.deliveries.filter(audience=Tier.ONCALL).exists()


@register.filter
def words(name: str) -> str:
    return name.replace("_", " ")
