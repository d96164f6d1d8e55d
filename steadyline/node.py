"""The life of one web process."""

import asyncio
import logging
import signal
from collections.abc import Awaitable, Callable
from typing import Any

from bridge import outbound
from bridge.directory import Directory
from bridge.realtime.pool import Pool
from bridge.switchboard import Switchboard
from bridge.twilio.account import Account
from monitoring.sampler import Sampler
from monitoring.spool import Spool
from monitoring.writer import Writer
from steadyline.asgi import create_application
from steadyline.config import Config

logger = logging.getLogger(__name__)

FIRST_AGENTS_SECONDS = 3.0


async def run(config: Config, listen: Callable[[Any], Awaitable[None]]) -> None:
    """Returns when a signal has come, the calls are over and their records are safe. The signals
    are ours, because either server would drop every socket at once."""
    stopping = asyncio.Event()
    for number in (signal.SIGTERM, signal.SIGINT):
        asyncio.get_running_loop().add_signal_handler(number, stopping.set)

    writer = Writer(Spool(config.home.path / "spool"))
    directory = Directory(config.home.path / "agents.json")
    pool = Pool(outbound.client(), config.providers, config.spare_sessions)
    account = Account(config.public_url, config.twilio_auth_token)
    switchboard = Switchboard(account, pool, directory, writer.record)
    sampler = Sampler(switchboard.node_id, switchboard.lines, pool.trouble, writer)
    application = create_application(switchboard)

    writer.start()
    directory.start()
    sampling = asyncio.create_task(sampler.run())
    await asyncio.to_thread(directory.refreshed.wait, FIRST_AGENTS_SECONDS)
    tending = asyncio.create_task(pool.run(directory.models))
    await listen(application)
    logger.info("node=%s takes calls for %s", switchboard.node_id, config.public_url)

    await stopping.wait()
    logger.info("node=%s is stopping, with %d calls", switchboard.node_id, len(switchboard.lines))
    await switchboard.drain(config.drain_seconds)
    tending.cancel()
    sampling.cancel()
    sampler.sample(stopping=True)
    await asyncio.to_thread(writer.stop)
    await pool.closed()
