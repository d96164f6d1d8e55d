"""An ASGI extension of our own: a server may hand a text message straight to its consumer.

Waking a task for each of a call's 50 frames a second costs more than all that is done with them.
"""

from collections.abc import Callable

EXTENSION = "steadyline.shortcut"


class Shortcut:
    """The server calls `take` only while no earlier message waits. One that it does not take
    goes the usual way."""

    def __init__(self) -> None:
        self.take: Callable[[str], bool] = _nothing

    def close(self) -> None:
        self.take = _nothing


def _nothing(text: str) -> bool:
    return False
