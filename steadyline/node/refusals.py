"""At start-up, probes each agent that a provider has lately refused on any node.

Otherwise only a call would reveal a refused configuration, and a restart would look like a cure.
"""

from contextlib import suppress
from datetime import timedelta

from django.db import Error
from django.utils import timezone

from bridge.agents.cache import AgentCache
from bridge.conditions import Kind
from bridge.realtime.pool import Pool
from common.db import QueryThreads
from monitoring import heartbeat_queries

REPORTED_WITHIN = timedelta(hours=1)


async def recheck(agent_cache: AgentCache, pool: Pool) -> None:
    def refused_agents() -> set[str]:
        agent_cache.refreshed.wait()
        refusals = heartbeat_queries.conditions(Kind.REFUSED, timezone.now() - REPORTED_WITHIN)
        return {each.agent_name for each in refusals}

    with suppress(Error):
        refused = await QueryThreads("refusals").run(refused_agents)
        for name, profile in agent_cache.agents().items():
            if name in refused:
                for route in pool.routes(profile.model):
                    route.probe_agent(profile)
