"""Takes the README's picture: a week of made-up calls, and a few simulated live ones."""

import asyncio
from pathlib import Path

from benchmarks.rigs.bench import Bench, main
from tests.end_to_end.product import log_in
from tests.programs import browser_page


class Screenshot(Bench):
    async def run(self):
        await self.product.shell(
            "Agent.objects.update(name='Restaurant'); Destination.objects.create("
            f"name='Slack', kind='slack', audience='ops', url={self.receiver.url('ops')!r})"
        )
        await self.product.fill(140_000, 7)
        (_, session), *_ = await self.crowd(7)
        await session.close(1011)
        await asyncio.sleep(8)
        async with browser_page(viewport={"width": 1500, "height": 1130}) as page:
            await log_in(page, f"{self.product.url}/?range=7d")
            await page.get_by_text("Live, ").wait_for()
            await page.screenshot(path=Path(__file__).parents[1] / "docs/overview.png")


if __name__ == "__main__":
    main(Screenshot, __doc__)
