"""Writes the series that every agent has, in Prometheus' text format.

With 400 agents these are 45,000 lines. prometheus_client makes objects for each line and escapes
its labels afresh, which takes most of a second. Here a line is joined from two ready-made parts.
"""

from collections.abc import Iterable, Mapping, Sequence
from functools import lru_cache
from typing import Literal

# A line's series without its agent: the ending of its name, and the result of `labels`.
Series = tuple[str, str]


@lru_cache(maxsize=4096)
def _quoted(value: str) -> str:
    return '"' + value.replace("\\", r"\\").replace("\n", r"\n").replace('"', r"\"") + '"'


def labels(values: Mapping[str, str]) -> str:
    """Returns the labels that follow `agent` on a line."""
    return "".join(f",{name}={_quoted(value)}" for name, value in values.items())


def family(
    name: str,
    kind: Literal["counter", "histogram"],
    meaning: str,
    agents: Iterable[tuple[str, Sequence[Series], Iterable[float]]],
) -> str:
    """Returns a family's text, from each agent's name, its series, and their values."""
    name = f"steadyline_{name}{'_total' if kind == 'counter' else ''}"
    lines = [f"# HELP {name} {meaning}\n# TYPE {name} {kind}\n"]
    for agent, series, values in agents:
        label = f"{{agent={_quoted(agent)}"
        lines += [
            f"{name}{ending}{label}{more}}} {value:.15g}\n"
            for (ending, more), value in zip(series, values, strict=True)
        ]
    return "".join(lines)
