"""The load balancer that stands between Twilio and several nodes of a bridge."""

import asyncio
import itertools

import aiohttp

POLL_SECONDS = 0.2
PROBE_SECONDS = 1


async def is_ready(http: aiohttp.ClientSession, node: str, within_seconds: float) -> bool:
    url, timeout = node.rstrip("/") + "/readyz", aiohttp.ClientTimeout(within_seconds)
    try:
        async with http.get(url, timeout=timeout, allow_redirects=False) as response:
            return response.status == 200
    except (aiohttp.ClientError, TimeoutError):
        return False


class Balancer:
    http: aiohttp.ClientSession

    def __init__(self) -> None:
        self.nodes: list[str] = []
        self.checks_readiness = True
        # The nodes whose last probe failed. One that was never probed counts as ready.
        self.unready_nodes: set[str] = set()
        self._turns = itertools.count()

    def _nodes_in_turn(self) -> list[str]:
        """Returns the nodes in the order in which one request tries them, unready ones last."""
        skipped = self.unready_nodes if self.checks_readiness else set()
        turn = next(self._turns)
        ready = [node for node in self.nodes if node not in skipped]
        unready = [node for node in self.nodes if node in skipped]
        return _rotate(ready, turn) + _rotate(unready, turn)

    async def _poll_nodes(self) -> None:
        """Polls each node's readiness in a task of its own, so that a frozen node delays no
        other."""
        probes: dict[str, asyncio.Task[None]] = {}
        async with asyncio.TaskGroup() as group:
            while True:
                watched = set(self.nodes if self.checks_readiness else ())
                self.unready_nodes &= watched
                probes = {node: probe for node, probe in probes.items() if not probe.done()}
                for node in watched - probes.keys():
                    probes[node] = group.create_task(self._probe(node))
                await asyncio.sleep(POLL_SECONDS)

    async def _probe(self, node: str) -> None:
        if await is_ready(self.http, node, PROBE_SECONDS):
            self.unready_nodes.discard(node)
        else:
            self.unready_nodes.add(node)


def _rotate(nodes: list[str], turn: int) -> list[str]:
    first = turn % len(nodes) if nodes else 0
    return nodes[first:] + nodes[:first]
