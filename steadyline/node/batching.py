"""Has a busy call process handle its frames in batches, at most `BATCH_SECONDS` apart.

Going to sleep and being woken costs about as much as handling a frame. Left alone, the event loop
would do so for nearly every frame. A batch delays a frame by 1 ms on average, which is far less
than a phone network's jitter.
"""

import asyncio
import time
from collections.abc import Callable

BATCH_SECONDS = 0.002
# With fewer calls, a batch would hold under two frames, and save nothing.
FEWEST_CALLS = 20
CHECK_SECONDS = 1.0


async def run(count_calls: Callable[[], int]) -> None:
    """Blocks the loop between its turns, while there are enough calls. A late loop is not held."""
    while True:
        if count_calls() < FEWEST_CALLS:
            await asyncio.sleep(CHECK_SECONDS)
            continue
        for _ in range(round(CHECK_SECONDS / BATCH_SECONDS)):
            due_at = time.monotonic() + BATCH_SECONDS
            await asyncio.sleep(0)
            if (seconds := due_at - time.monotonic()) > 0:
                time.sleep(seconds)  # noqa: ASYNC251
