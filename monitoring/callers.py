"""Finds calls by their caller, however the caller's number or address was written."""

from django.db.models import Case, Q, TextField, Value, When
from django.db.models.functions import Concat, Left, Reverse, Right

from bridge.twilio import parties
from monitoring.models import Call

# `Party.masked` in SQL, for a caller who has a number. It is NULL for any other caller, and works
# only on `Call.by_caller`.
MASKED = Case(
    # Most callers are plain numbers. Masking those without computing `caller_key` halves the time
    # that an export takes.
    When(
        Q(caller__regex=rf"^\+[0-9]{{{parties.SHORTEST_NUMBER},15}}$")
        & ~Q(caller__in=[f"+{digits}" for digits in parties.WITHHELD_DIGITS]),
        then=Concat(
            Value(parties.MASK_MARK),
            Right("caller", parties.SHOWN_DIGITS),
            output_field=TextField(),
        ),
    ),
    When(
        Q(caller_key__regex=f"^[0-9]{{{parties.SHOWN_DIGITS}}}")
        & ~Q(caller_key__in=[digits[::-1] for digits in parties.WITHHELD_DIGITS]),
        then=Concat(
            Value(parties.MASK_MARK),
            Reverse(Left("caller_key", parties.SHOWN_DIGITS)),
            output_field=TextField(),
        ),
    ),
)


def ending_in(digits: str) -> Q:
    """Returns a filter on `Call.by_caller` for callers whose number or extension ends in `digits`.

    The regex adds no condition, and is there for speed. For a frequent caller, Postgres scans the
    calls by time instead of using the index. The cheap regex then rejects nearly every row before
    Postgres has to compute its `caller_key`.
    """
    return Q(caller_key__startswith=digits[::-1], caller__regex=r"\D*".join(digits))


def same_as(caller: str) -> Q:
    """Returns a filter on `Call.by_caller` for every stored form of this caller.

    The index narrows the stored callers down to a few, and `Party.same_as` decides among those.
    """
    party = parties.parse(caller)
    # One digit fewer than the shortest number is compared, because that number may begin with a
    # trunk prefix, which its international form lacks.
    ending = party.digits[1 - parties.SHORTEST_NUMBER :]
    alike = ending_in(ending) if ending else Q(caller_key=f"@{party.name}")
    stored = Call.by_caller().filter(alike).values_list("caller", flat=True).distinct()
    return alike & Q(caller__in=[each for each in stored if party.same_as(parties.parse(each))])
