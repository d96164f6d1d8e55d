"""A node's dealings with whatever started it: the launcher, or else a service manager."""

import asyncio
import signal

from steadyline.launcher.link import REPLACED, NodeLink

KEEPALIVE_SECONDS = 0.5
REPLACEMENT_SECONDS = 30.0
REPLACEMENT_POLL_SECONDS = 0.1
# A node without a launcher exits with this status to have its service manager restart it.
RESTART_ME_STATUS = 75


class Supervision:
    """Decides when the node leaves, and with which exit status."""

    def __init__(self, launcher: NodeLink | None) -> None:
        self.exit_status = 0
        self.is_replaced = False  # The launcher has another node ready on this node's socket.
        self._launcher = launcher
        self._stopping = asyncio.Event()
        self._keepalives: asyncio.Task[None] | None = None

    @property
    def is_stopping(self) -> bool:
        return self._stopping.is_set()

    def take_signals(self) -> None:
        """Handles the stop signals here, because either server would drop every socket at once."""
        loop = asyncio.get_running_loop()
        for number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
            loop.add_signal_handler(number, self._stopping.set)
        loop.add_signal_handler(REPLACED, self._on_replaced)

    def start_keepalives(self) -> None:
        """Tells the launcher, until the process ends, that the event loop is running.

        The task is never cancelled, so that a slow exit is not mistaken for a freeze.
        """
        if self._launcher:
            self._keepalives = asyncio.create_task(_send_keepalives(self._launcher))

    def report_ready(self) -> None:
        if self._launcher:
            self._launcher.say_ready()

    def launcher_is_running(self) -> bool:
        return self._launcher is not None and self._launcher.is_open()

    def request_replacement(self) -> None:
        """Asks the launcher for a new node. Without a launcher, the node leaves to be restarted.

        Under a launcher it serves until the new node is ready, because a faulty node is better
        than none.
        """
        if self.is_stopping:
            return
        if not (self._launcher and self._launcher.ask_for_replacement()):
            self.exit_status = RESTART_ME_STATUS
            self._stopping.set()

    async def wait_for_stop(self) -> None:
        await self._stopping.wait()

    async def request_and_await_replacement(self) -> None:
        """Asks the launcher for a new node, and waits a limited time for it to be ready.

        It returns at once if there is no launcher, or if the launcher is itself stopping.
        """
        for _ in range(round(REPLACEMENT_SECONDS / REPLACEMENT_POLL_SECONDS)):
            if self.is_replaced or not (self._launcher and self._launcher.ask_for_replacement()):
                return
            await asyncio.sleep(REPLACEMENT_POLL_SECONDS)

    def _on_replaced(self) -> None:
        self.is_replaced = True
        self._stopping.set()


async def _send_keepalives(launcher: NodeLink) -> None:
    while True:
        launcher.say_alive()
        await asyncio.sleep(KEEPALIVE_SECONDS)
