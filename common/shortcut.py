"""An ASGI extension of our own: a server may hand a text message straight to its consumer.

Waking a task for each of a call's 50 frames a second costs more than handling the frames does.
"""

from collections.abc import Callable

EXTENSION = "steadyline.shortcut"


class Shortcut:
    """One WebSocket's direct path from the server to its consumer.

    The server calls `take` only while no earlier message is queued. If `take` returns False, the
    server queues the message for `receive` as usual.
    """

    def __init__(self) -> None:
        self.take: Callable[[str], bool] = _decline

    def open(self, take: Callable[[str], bool]) -> None:
        self.take = take

    def close(self) -> None:
        self.take = _decline


def _decline(text: str) -> bool:
    return False
