"""The registry of causes, and its agreement with what a call does about each."""

import pytest

from bridge import causes
from bridge.call.events import Remedy
from bridge.realtime import errors


@pytest.mark.parametrize(
    "failure",
    [
        *(errors.from_error(code, "", "") for code in sorted(causes.FATAL_ERRORS)),
        *(errors.from_close(code, "") for code in (1000, 1011, 3000, 4000, 4004)),
        *(errors.from_handshake(status) for status in (301, 401, 408, 410, 429, 503)),
    ],
    ids=lambda failure: failure.cause,
)
def test_set_up_is_blamed_exactly_when_no_new_session_is_tried(failure):
    gives_up = failure.remedy is Remedy.GIVE_UP
    assert (causes.meaning(failure.cause).fault == causes.SET_UP) == gives_up


@pytest.mark.parametrize(
    ("code", "label"),
    [
        ("close_1011", "close"),
        ("http_503", "http"),
        ("connect_timeout", "connect"),
        ("connection_lost", "connection_lost"),
        ("never_reached_no_answer", "never_reached"),
        ("some_new_error", "other"),
    ],
)
def test_label_in_prometheus(code, label):
    assert causes.meaning(code).label == label


def test_error_that_has_no_entry_is_quoted():
    assert causes.meaning("odd_{0}").words == "the provider reported “odd_{0}”"
