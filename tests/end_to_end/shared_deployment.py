"""One running product for the tests marked `shared`, which saves each of them its start."""

import asyncio
import socket
from concurrent.futures import ThreadPoolExecutor
from contextlib import asynccontextmanager

from simulator import loopback
from tests.end_to_end.product import Product


class SharedDeployment:
    """Each test still has simulators of its own. They take turns on one listening socket."""

    def __init__(self, new_folder):
        self.product = None
        self._new_folder = new_folder
        self._settings = None
        self._listener = socket.create_server(("127.0.0.1", 0))

    def __enter__(self):
        return self

    def __exit__(self, *_):
        with self._listener, ThreadPoolExecutor(1) as thread:
            thread.submit(asyncio.run, self.stop()).result()  # in a loop that is not the tests'

    async def product_for(self, *settings):
        """Returns the running product if it has these settings, or else one yet to be started."""
        if settings != self._settings:
            await self.stop()
            self.product, self._settings = Product(self._new_folder("shared")), settings
        return self.product

    async def stop(self):
        if self.product:
            await self.product.stop()
        self.product = self._settings = None

    @asynccontextmanager
    async def serving(self, realtime, twilio):
        """Serves one test's simulators, and yields the variables that lead the product to them."""
        routes = [realtime.route(), twilio.route()]
        async with loopback.serve(routes, self._listener.dup()) as origin:
            yield {
                "STEADYLINE_REALTIME_URL": f"{origin.replace('http', 'ws')}/v1/realtime",
                "STEADYLINE_TWILIO_API_URL": origin,
                # A spare would be cut between two tests, and count against the provider.
                "STEADYLINE_SPARE_SESSIONS": "0",
            }
