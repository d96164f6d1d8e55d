"""Splits what a call used into the amounts that a provider bills, and declares their facts.

The roll-ups hold amounts and never dollars, so a change of price applies to stored calls at once.
"""

from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from django.db.models import Case, Count, F, FloatField, Q, QuerySet, Sum, TextField, Value, When
from django.db.models.functions import Concat, Greatest

from monitoring.figures.definitions import CALLS
from monitoring.figures.facts import Fact
from monitoring.models import Call

MILLION = 1_000_000


class Meter(NamedTuple):
    """One amount that has a price: some columns of `Call`, less some others."""

    plus: tuple[str, ...]
    minus: tuple[str, ...] = ()
    priced_by: str = "model"  # the column that names the model whose price applies
    per: int = MILLION  # how much of the amount a price is for

    def of(self, call: Call) -> float:
        plus, minus = (sum(getattr(call, name) for name in each) for each in self[:2])
        return max(float(plus - minus), 0)

    @property
    def expression(self) -> Greatest:
        """The same as `of`, for the ORM."""
        terms: list[Any] = [*map(F, self.plus), *(-F(name) for name in self.minus)]
        return Greatest(sum(terms[1:], terms[0]), 0, output_field=FloatField())


# The provider's counts overlap: input includes cached and audio tokens, and so on. These do not.
# Each key is also a field of `Price`, and part of a fact's stored name.
METERS = {
    "text_input": Meter(
        ("input_tokens", "cached_audio_tokens"), ("input_audio_tokens", "cached_tokens")
    ),
    "cached_text": Meter(("cached_tokens",), ("cached_audio_tokens",)),
    "text_output": Meter(("output_tokens",), ("output_audio_tokens",)),
    "audio_input": Meter(("input_audio_tokens",), ("cached_audio_tokens",)),
    "cached_audio": Meter(("cached_audio_tokens",)),
    "audio_output": Meter(("output_audio_tokens",)),
    "transcription_tokens": Meter(("transcription_tokens",), priced_by="transcription_model"),
    "transcription_time": Meter(
        ("transcription_seconds",), priced_by="transcription_model", per=60
    ),
}
VOICE_METERS = [key for key, meter in METERS.items() if meter.priced_by == "model"]


class Usage(NamedTuple):
    """What some calls used. They have the same models, and all need the same prices."""

    model: str
    transcription_model: str
    amounts: dict[str, float]  # by the key of a meter
    calls: int = 1


def _letter_if(letter: str, *keys: str) -> Case:
    columns = sorted({name for key in keys for name in METERS[key].plus})
    is_used = Q(*((f"{name}__gt", 0) for name in columns), _connector=Q.OR)
    return Case(When(is_used, then=Value(letter)), default=Value(""))


# Calls are summed together only if they need the same prices. So a missing price makes a whole
# group unknown, and the cost of a sum is exactly the sum of its calls' costs.
_GROUP = {
    "needs": Concat(
        _letter_if("v", *VOICE_METERS),
        _letter_if("t", "transcription_tokens"),
        _letter_if("s", "transcription_time"),
        output_field=TextField(),
    ),
    "models": Concat("model", Value("\t"), "transcription_model", output_field=TextField()),
}
_CALLS = Fact("used_by", CALLS, by=_GROUP)
_AMOUNTS = {
    key: Fact(f"used_{key}", CALLS, value=meter.expression, by=_GROUP)
    for key, meter in METERS.items()
}
FACTS = (_CALLS, *_AMOUNTS.values())


def of_call(call: Call) -> Usage:
    amounts = {key: meter.of(call) for key, meter in METERS.items()}
    return Usage(call.model, call.transcription_model, amounts)


def by_agent(calls: QuerySet[Call]) -> Iterator[tuple[str, Usage]]:
    """Yields the usage of each group of some calls, with the name of its agent."""
    groups = calls.values_list("agent_name", "model", "transcription_model", _GROUP["needs"])
    sums = {f"sum_{key}": Sum(meter.expression) for key, meter in METERS.items()}
    for agent, model, transcriber, _, count, *amounts in groups.annotate(n=Count("*"), **sums):
        yield agent, Usage(model, transcriber, dict(zip(METERS, amounts, strict=True)), count)


def of_sums(sums: Mapping[str, float]) -> Iterator[Usage]:
    """Yields the usage of each group of calls, from the sums of `FACTS` by their stored names."""
    prefix = f"{_CALLS.name}:"
    for name, calls in sums.items():
        if calls and name.startswith(prefix):
            group = name.removeprefix(prefix)
            model, _, transcription_model = group.partition(":")[2].partition("\t")
            amounts = {key: sums.get(f"{fact.name}:{group}", 0) for key, fact in _AMOUNTS.items()}
            yield Usage(model, transcription_model, amounts, int(calls))
