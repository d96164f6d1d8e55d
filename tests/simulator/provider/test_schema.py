"""The simulator's validator against the `openai` package's types."""

import copy

import pytest
from pydantic import ValidationError

from simulator.provider.events import Refused
from simulator.provider.schema import check_client_event
from tests.simulator.provider.openai_types import assert_client_event
from tests.simulator.relay import PCMU, configuration


def update(**session):
    return {"type": "session.update", "session": {"type": "realtime", **session}}


def create(**item):
    return {"type": "conversation.item.create", "item": item}


def message(role, kind, **more):
    return create(type="message", role=role, content=[{"type": kind, "text": "Hi"}], **more)


def truncate(end_ms, content_index=0):
    place = {"item_id": "item_1", "content_index": content_index}
    return {"type": "conversation.item.truncate", **place, "audio_end_ms": end_ms}


GOOD = [
    configuration(
        noise_reduction={"type": "near_field"},
        transcription={"model": "gpt-transcribe", "languages": ["ja"]},
        turn_detection={
            "type": "server_vad",
            "create_response": True,
            "threshold": 0.5,
            "prefix_padding_ms": 300,
            "idle_timeout_ms": 6000,
        },
    ),
    configuration(turn_detection={"type": "semantic_vad", "eagerness": "low"}),
    configuration(turn_detection=None, transcription=None),
    update(
        instructions="Be brief.",
        output_modalities=["audio"],
        reasoning={"effort": "low"},
        max_output_tokens="inf",
        audio={"output": {"voice": "marin", "speed": 1.1}},
        tools=[{"type": "function", "name": "book", "parameters": {"type": "object"}}],
        tool_choice={"type": "function", "name": "book"},
        truncation={"type": "retention_ratio", "retention_ratio": 0.8},
    ),
    {"type": "input_audio_buffer.append", "audio": "/w==", "event_id": "e1"},
    {"type": "input_audio_buffer.commit"},
    {"type": "input_audio_buffer.clear"},
    message("system", "input_text"),
    message("user", "input_text", id="i" * 32),
    message("assistant", "output_text"),
    create(type="function_call", call_id="c1", name="book", arguments="{}"),
    create(type="function_call_output", call_id="c1", output="done"),
    truncate(1500),
    {"type": "conversation.item.delete", "item_id": "item_1"},
    {"type": "conversation.item.retrieve", "item_id": "item_1"},
    {"type": "response.create"},
    {
        "type": "response.create",
        "response": {
            "conversation": "none",
            "output_modalities": ["text"],
            "tool_choice": "none",
            "metadata": {"purpose": "summary"},
            "input": [message("user", "input_text")["item"]],
        },
    },
    {"type": "response.cancel", "response_id": "resp_1"},
]
BAD = [
    {"type": "ping"},
    {},
    {"type": "session.update", "session": {"instructions": "No type."}},
    update(temperature=0.8),
    update(modalities=["audio"]),
    update(input_audio_format="g711_ulaw"),
    configuration(format={**PCMU, "rate": 8000}),
    configuration(format="g711_ulaw"),
    configuration(turn_detection={"type": "semantic_vad", "idle_timeout_ms": 6000}),
    configuration(turn_detection={"type": "server_vad", "create_response": 1}),
    {"type": "input_audio_buffer.append"},
    message("assistant", "text"),
    message("assistant", "input_text"),
    message("user", "output_text"),
    message("tool", "input_text"),
    create(type="function_call_output", call_id="c1", output={"ok": True}),
    truncate("1500"),
    truncate(1500.0),
    truncate(True),
    {"type": "response.create", "response": {"metadata": {"attempt": 1}}},
]
# The types let these through, and the service does not.
BAD_BEYOND_THE_TYPES = [
    truncate(-1),
    truncate(10, content_index=1),
    update(output_modalities=["text", "audio"]),
    update(audio={"output": {"voice": "nova"}}),
    message("user", "input_text", id="i" * 33),
    create(type="function_call_output", call_id="c" * 33, output=""),
    create(type="message", role="assistant", content=[{"type": "output_audio", "audio": "/w=="}]),
    {"type": "output_audio_buffer.clear"},
    {"type": "response.create", "response": {"metadata": {str(n): "" for n in range(17)}}},
]


def verdicts(event):
    """Whether the types accept it, and whether the simulator does."""
    accepted = []
    for check, refusal in ((assert_client_event, ValidationError), (check_client_event, Refused)):
        try:
            check(event)
        except refusal:
            accepted.append(False)
        else:
            accepted.append(True)
    return tuple(accepted)


def paths(value, path=()):
    yield path, value
    if isinstance(value, dict | list):
        for key, child in value.items() if isinstance(value, dict) else enumerate(value):
            yield from paths(child, (*path, key))


def mutations(event):
    """The event with each object given an unknown key, and each value of another type."""
    for path, value in paths(event):
        others = [7, 1.5, "x", True, [], {}, None]
        if isinstance(value, dict):
            others.append({**value, "surprise": 1})
            others.extend({k: v for k, v in value.items() if k != gone} for gone in value)
        for other in others:
            holder = parent = [copy.deepcopy(event)]
            *steps, last = (0, *path)
            for step in steps:
                parent = parent[step]
            parent[last] = other
            yield holder[0]


@pytest.mark.parametrize("event", GOOD)
def test_both_accept(event):
    assert verdicts(event) == (True, True)


@pytest.mark.parametrize("event", BAD)
def test_both_refuse(event):
    assert verdicts(event) == (False, False)


@pytest.mark.parametrize("event", BAD_BEYOND_THE_TYPES)
def test_only_the_simulator_refuses(event):
    assert verdicts(event) == (True, False)


def test_simulator_accepts_no_mutation_that_the_types_refuse():
    mutants = [mutant for event in GOOD for mutant in mutations(event)]

    assert len(mutants) > 1000
    assert [mutant for mutant in mutants if verdicts(mutant) == (False, True)] == []
