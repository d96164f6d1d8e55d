"""Building blocks for checking JSON, which word their refusals as the Realtime API does."""

import math
from collections.abc import Callable, Mapping
from typing import Any

from simulator.provider.events import Refused

# Takes a value and its path in the event, and raises Refused if the value is wrong.
Check = Callable[[Any, str], None]


def _expect(value: Any, path: str, name: str, *types: type) -> None:
    # Not isinstance: a bool is no integer here.
    if type(value) not in types:
        raise Refused("invalid_type", f"Invalid type for '{path}': expected {name}.", path)


def _child(path: str, key: str) -> str:
    return f"{path}.{key}" if path else key


def _require(value: Mapping[str, Any], path: str, key: str) -> None:
    if key not in value:
        param = _child(path, key)
        message = f"Missing required parameter: '{param}'."
        raise Refused("missing_required_parameter", message, param)


def boolean(value: Any, path: str) -> None:
    _expect(value, path, "a boolean", bool)


def any_object(value: Any, path: str) -> None:
    _expect(value, path, "an object", dict)


def string(longest: float = math.inf) -> Check:
    def check(value: Any, path: str) -> None:
        _expect(value, path, "a string", str)
        if len(value) > longest:
            message = f"Invalid '{path}': string too long. The maximum length is {longest}."
            raise Refused("string_above_max_length", message, path)

    return check


def _ranged(name: str, types: tuple[type, ...], low: float, high: float) -> Check:
    def check(value: Any, path: str) -> None:
        _expect(value, path, f"a value of type {name}", *types)
        if value < low:
            raise Refused(f"{name}_below_min_value", f"Invalid '{path}': below {low}.", path)
        if value > high:
            raise Refused(f"{name}_above_max_value", f"Invalid '{path}': above {high}.", path)

    return check


def integer(low: float = 0, high: float = math.inf) -> Check:
    return _ranged("integer", (int,), low, high)


def decimal(low: float, high: float) -> Check:
    return _ranged("decimal", (int, float), low, high)


def one_of(*choices: object) -> Check:
    def check(value: Any, path: str) -> None:
        if value not in choices:
            supported = ", ".join(map(repr, choices))
            message = f"Invalid value: {value!r:.80}. Supported values are: {supported}."
            raise Refused("invalid_value", message, path)

    return check


def nullable(inner: Check) -> Check:
    return lambda value, path: None if value is None else inner(value, path)


def word_or(words: Check, other: Check) -> Check:
    """Builds a check for a field that takes either a keyword or a more detailed value."""
    return lambda value, path: (words if isinstance(value, str) else other)(value, path)


def array(element: Check) -> Check:
    def check(value: Any, path: str) -> None:
        _expect(value, path, "an array", list)
        for index, each in enumerate(value):
            element(each, f"{path}[{index}]")

    return check


def pairs(element: Check, most: float = math.inf, longest_key: float = math.inf) -> Check:
    def check(value: Any, path: str) -> None:
        any_object(value, path)
        if len(value) > most:
            message = f"Invalid '{path}': more than {most} properties."
            raise Refused("object_above_max_properties", message, path)
        for key, each in value.items():
            string(longest_key)(key, path)
            element(each, _child(path, key))

    return check


def fields(*required: str, **known: Check) -> Check:
    """Builds a check for an object that has the `required` keys, and only `known` ones."""

    def check(value: Any, path: str) -> None:
        any_object(value, path)
        for key, each in value.items():
            param = _child(path, key)
            if key not in known:
                raise Refused("unknown_parameter", f"Unknown parameter: '{param}'.", param)
            known[key](each, param)
        for key in required:
            _require(value, path, key)

    return check


def tagged(tag: str, variants: Mapping[str, Check]) -> Check:
    """Builds a check for an object whose `tag` says which of the `variants` it must fit."""
    known = one_of(*variants)

    def check(value: Any, path: str) -> None:
        any_object(value, path)
        _require(value, path, tag)
        known(value[tag], _child(path, tag))
        variants[value[tag]]({key: each for key, each in value.items() if key != tag}, path)

    return check
