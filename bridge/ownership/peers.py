"""What the nodes tell each other through Redis, twice a second.

Postgres alone cannot tell a dead node from one that only lacks Postgres. These announcements are
the second witness. Nothing depends on them: without Redis, a node goes by Postgres alone.
"""

import asyncio
import logging
import math
import time
from collections.abc import Callable
from dataclasses import dataclass, field

import msgspec
from django.utils.crypto import salted_hmac
from redis import RedisError
from redis.asyncio import Redis

logger = logging.getLogger(__name__)

ANNOUNCE_SECONDS = 0.5
FRESH_SECONDS = 2.5
RECONNECT_AFTER_SECONDS = 5.0
REMEMBERED_SECONDS = 300.0


@dataclass(frozen=True)
class Announcement:
    """What one node says of itself. Each map is from a call's sid to the number of its stream.

    Other releases read it, so a field that is added needs a default.
    """

    node_id: str
    ready: bool = False
    carried: dict[str, int] = field(default_factory=dict)
    arriving: dict[str, int] = field(default_factory=dict)  # whose checkpoints are being read
    ended: dict[str, int] = field(default_factory=dict)  # which Postgres has not yet been told
    has_room: bool = False  # it is ready, and carries fewer calls than it may

    def stream_of(self, sid: str) -> int:
        return max(each.get(sid, 0) for each in (self.carried, self.arriving, self.ended))


class Peers:
    def __init__(self, announcement: Callable[[], Announcement]) -> None:
        self.own_announcement = announcement
        self._latest: dict[str, tuple[Announcement, float]] = {}  # by node, with when it came
        self._ended: dict[str, tuple[int, float]] = {}
        self._heard_at = -math.inf

    @property
    def are_audible(self) -> bool:
        """Whether Redis works. Even a lone node can tell, because it hears itself."""
        return time.monotonic() < self._heard_at + FRESH_SECONDS

    def readiness(self) -> dict[str, bool]:
        """Whether each other node was ready, when Redis last worked."""
        return {each.node_id: each.ready for each in self._fresh_as_of(self._heard_at)}

    def any_has_room(self) -> bool:
        """Whether another node has just said that it can take a new call."""
        return any(each.has_room for each in self._fresh_as_of(time.monotonic()))

    def would_hear(self, node_id: str) -> bool:
        """Whether that node would be heard if it were running, so that its silence is evidence.

        A node of an earlier release, or one without REDIS_URL, never announces itself.
        """
        return self.are_audible and node_id in self._latest

    def stream_of(self, sid: str) -> int:
        """Returns the number of the call's latest stream that another node announces, or 0.

        An ending counts even after its node has gone. Postgres may never hear of it, and a caller
        who has been transferred must not be taken for one who needs a rescue.
        """
        ended, _ = self._ended.get(sid, (0, 0.0))
        return max([ended, *(each.stream_of(sid) for each in self._fresh_as_of(time.monotonic()))])

    async def run(self, redis_url: str, hear: Callable[[Announcement], None]) -> None:
        """Announces this node and passes on what the others announce, until it is cancelled."""
        warned_at = -math.inf
        while True:
            try:
                await self._exchange(redis_url, hear)
            except (RedisError, OSError) as error:
                if warned_at <= self._heard_at:
                    warned_at = time.monotonic()
                    logger.warning("Other nodes cannot be heard through Redis: %r", error)
            await asyncio.sleep(ANNOUNCE_SECONDS)

    def _fresh_as_of(self, now: float) -> list[Announcement]:
        return [each for each, came_at in self._latest.values() if now < came_at + FRESH_SECONDS]

    async def _exchange(self, redis_url: str, hear: Callable[[Announcement], None]) -> None:
        # A channel spans all of a server's databases, and another installation may use one of them.
        channel = f"steadyline:nodes:{salted_hmac('bridge.peers', '').hexdigest()[:16]}"
        async with Redis.from_url(redis_url) as client, client.pubsub() as subscription:
            async with asyncio.timeout(RECONNECT_AFTER_SECONDS):
                await subscription.subscribe(channel)
            subscribed_at = time.monotonic()
            while time.monotonic() < max(subscribed_at, self._heard_at) + RECONNECT_AFTER_SECONDS:
                own, next_at = self.own_announcement(), time.monotonic() + ANNOUNCE_SECONDS
                async with asyncio.timeout(RECONNECT_AFTER_SECONDS):
                    await client.publish(channel, msgspec.json.encode(own))
                    while (seconds := next_at - time.monotonic()) > 0:
                        message = await subscription.get_message(True, seconds)
                        if message and (other := self._note(message["data"], own.node_id)):
                            hear(other)

    def _note(self, data: bytes, own_id: str) -> Announcement | None:
        """Remembers an announcement, and returns it if it is another node's."""
        try:
            announcement = msgspec.json.decode(data, type=Announcement)
        except msgspec.DecodeError:
            return None
        now = self._heard_at = time.monotonic()
        if announcement.node_id != own_id:
            self._latest[announcement.node_id] = announcement, now
            self._ended |= {sid: (stream, now) for sid, stream in announcement.ended.items()}
            return announcement
        self._latest = {k: v for k, v in self._latest.items() if now < v[1] + REMEMBERED_SECONDS}
        self._ended = {k: v for k, v in self._ended.items() if now < v[1] + REMEMBERED_SECONDS}
        return None
