from datetime import datetime

from django import template
from django.utils.html import format_html

from alerts.core.evaluator import Tier
from alerts.models import Incident
from common.formatting import show
from dashboard.calls import transfers
from dashboard.calls.search import Search
from monitoring.figures.current import BYTES_PER_MB
from monitoring.models import Call

register = template.Library()


@register.filter
def clock(at: datetime) -> str:
    """The page's script rewrites it into the viewer's own time zone."""
    return format_html(
        '<time datetime="{}">{}</time>', at.isoformat(), f"{at:%Y-%m-%d %H:%M:%S %Z}"
    )


@register.filter
def age(at: datetime) -> str:
    """The page's script keeps it counting, so that the HTML need not change every second."""
    return format_html('<time datetime="{}" data-age></time>', at.isoformat())


@register.filter
def paged(incident: Incident) -> bool:
    return incident.deliveries.filter(audience=Tier.ONCALL).exists()


@register.filter
def transfer(call: Call) -> transfers.Transfer | None:
    return transfers.of(call)


@register.filter
def words(name: str) -> str:
    return name.replace("_", " ")


@register.filter
def minutes(seconds: float) -> str:
    """Such as 12:05."""
    return f"{int(seconds // 60)}:{int(seconds % 60):02}"


@register.filter
def into_call(seconds: float) -> str:
    return f"{minutes(seconds)}.{int(seconds * 10) % 10}"


@register.filter
def shown(value: float | None, unit: str) -> str:
    """It also takes bytes for MB, and seconds for ms."""
    factor = {"MB": 1 / BYTES_PER_MB, "ms": 1000}.get(unit, 1)
    return "" if value is None else show(value * factor, unit).strip()


@register.inclusion_tag("dashboard/time_input.html")
def time_input(search: Search, name: str) -> dict[str, object]:
    at = search.cleaned_data.get(name)
    value = f"{at.astimezone(search.zone):%Y-%m-%dT%H:%M:%S}" if at else ""
    return {"name": name, "value": value, "at": at}
