"""Finds calls by their caller, however the caller's number or address was written."""

from django.db.models import Case, Q, TextField, Value, When
from django.db.models.functions import Concat, Left, Reverse

from bridge.twilio import parties
from monitoring.models import Call

# `Party.masked` for a caller with a number, and NULL for any other. It needs `Call.by_caller`.
MASKED = Case(
    When(
        Q(caller_key__regex=f"^[0-9]{{{parties.SHOWN_DIGITS}}}")
        & ~Q(caller_key__in=[digits[::-1] for digits in parties.WITHHELD_DIGITS]),
        then=Concat(
            Value(parties.MASK_MARK),
            Reverse(Left("caller_key", parties.SHOWN_DIGITS)),
            output_field=TextField(),
        ),
    )
)


def ending_in(digits: str) -> Q:
    """A filter for `Call.by_caller`: the callers whose number or extension ends so.

    For a frequent caller Postgres reads the calls by time and not by the index. The pattern is
    much cheaper than the key, and spares it working the key out for nearly all of them."""
    return Q(caller_key__startswith=digits[::-1], caller__regex=r"\D*".join(digits))


def same_as(caller: str) -> Q:
    """A filter for `Call.by_caller`: every stored form of this caller.

    The index narrows them down to a few, and `Party.same_as` decides."""
    party = parties.parse(caller)
    # The shortest number may have a trunk prefix, which its international form lacks.
    ending = party.digits[1 - parties.SHORTEST_NUMBER :]
    alike = ending_in(ending) if ending else Q(caller_key=f"@{party.name}")
    stored = Call.by_caller().filter(alike).values_list("caller", flat=True).distinct()
    return alike & Q(caller__in=[each for each in stored if party.same_as(parties.parse(each))])
