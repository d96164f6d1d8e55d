"""Formats figures, durations and times for people.

A unit is "%", "s", "MB", or the plural of whatever is counted. A rate is stored from 0 to 1, but
people read and type it as a percentage.
"""

from datetime import datetime

from django.utils import timezone


def scale(unit: str) -> int:
    """Returns the factor from a stored value to the value that people see."""
    return 100 if unit == "%" else 1


def show(value: float, unit: str) -> str:
    """Returns a value rounded and with its unit, such as "12.5%" or "1 call"."""
    if unit == "dollars":
        return f"${value:,.2f}"
    number = f"{round(value * scale(unit), {'%': 1, 's': 2}.get(unit, 0)):,.10g}"
    if unit == "%":
        return f"{number}%"
    return f"{number} {unit.removesuffix('s') if value == 1 and unit != 's' else unit}"


def duration(seconds: float) -> str:
    if seconds < 120:
        return f"{seconds:.0f} s"
    return f"{seconds / 60:.0f} min" if seconds < 7200 else f"{seconds / 3600:.0f} h"


def clock(at: datetime, now: datetime) -> str:
    """Returns a time in the deployment's time zone, with its date unless that is today."""
    local = timezone.localtime(at)
    day = "" if local.date() == timezone.localdate(now) else f"{local.day} {local:%b} "
    return f"{day}{local:%H:%M %Z}"


def list_names(names: list[str], most: int = 3) -> str:
    names = list(dict.fromkeys(names))
    return ", ".join(names[:most]) + (f" and {len(names) - most} more" if names[most:] else "")
