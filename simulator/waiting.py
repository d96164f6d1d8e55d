"""Waits for a condition, with a deadline."""

import asyncio
import time
from collections.abc import Callable
from typing import TypeVar

T = TypeVar("T")

POLL_SECONDS = 0.02


async def until(
    condition: Callable[[], T | None], within_seconds: float = 10, what: str = "the condition"
) -> T:
    """Returns the first true value of `condition`, or raises TimeoutError."""
    deadline = time.monotonic() + within_seconds
    while not (value := condition()):
        if time.monotonic() > deadline:
            raise TimeoutError(f"Waited {within_seconds:g} s for {what}.")
        await asyncio.sleep(POLL_SECONDS)
    return value
