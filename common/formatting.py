"""Figures are kept in their own units (rates are 0 to 1), and people read and type them in theirs.

A unit is "%", "s", "MB", or the plural of whatever is counted.
"""

from datetime import datetime

from django.utils import timezone


def scale(unit: str) -> int:
    return 100 if unit == "%" else 1


def show(value: float, unit: str) -> str:
    number = f"{round(value * scale(unit), {'%': 1, 's': 2}.get(unit, 0)):,.10g}"
    if unit == "%":
        return f"{number}%"
    return f"{number} {unit.removesuffix('s') if value == 1 and unit != 's' else unit}"


def duration(seconds: float) -> str:
    if seconds < 120:
        return f"{seconds:.0f} s"
    return f"{seconds / 60:.0f} min" if seconds < 7200 else f"{seconds / 3600:.0f} h"


def clock(at: datetime, now: datetime) -> str:
    """In the deployment's time zone, and with the date only if it is not today's."""
    local = timezone.localtime(at)
    day = "" if local.date() == timezone.localdate(now) else f"{local.day} {local:%b} "
    return f"{day}{local:%H:%M %Z}"
