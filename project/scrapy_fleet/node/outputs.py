"""Passes what a callback or start() yields to the scheduler and the item pipelines."""

from __future__ import annotations

import asyncio
from collections.abc import AsyncIterator, Iterable, Iterator
from time import monotonic
from typing import TYPE_CHECKING, Any

from scrapy import Request

from scrapy_fleet.download.errors import Refused
from scrapy_fleet.node.config import number
from scrapy_fleet.node.page import Kind, Page, item_ordinal

if TYPE_CHECKING:
    from scrapy.http import Response
    from scrapy.settings import BaseSettings
    from twisted.python.failure import Failure

    from scrapy_fleet.node.outbox import Outbox
    from scrapy_fleet.node.seam import Engine

OUTPUTS_BETWEEN_BREATHS = 500


def _is_stock(component: object) -> bool:
    return type(component).__module__.partition(".")[0] in ("scrapy", "scrapy_fleet")


class Outputs:
    def __init__(self, settings: BaseSettings, engine: Engine, outbox: Outbox) -> None:
        self._engine = engine
        self._outbox = outbox
        self._most = int(number(settings, "FLEET_MAX_PAGE_OUTPUTS", 1e6, 1, 1e13))
        self._concurrent_items = max(1, settings.getint("CONCURRENT_ITEMS"))
        # Our pipeline never waits, so alone it needs no task for each item.
        self._pipelines_wait = not all(
            type(pipeline).__module__.startswith("scrapy_fleet.") for pipeline in engine.pipelines
        )
        # A project's own middleware might turn a repeat into something new.
        self._drops_repeats_early = all(map(_is_stock, engine.spider_middlewares))

    def without_repeats(self, output: Any) -> Any:
        """Drops known requests before the spider middlewares spend time on them."""
        if not self._drops_repeats_early or isinstance(output, AsyncIterator):
            return output
        return self._skip_repeats(output)

    async def deliver(
        self, page: Page, output: AsyncIterator[Any], source: Response | Failure | None
    ) -> None:
        """Returns once every item has passed the pipelines, even if the output raises."""
        running: set[asyncio.Task[None]] = set()
        count = 0
        try:
            async for produced in output:
                if isinstance(produced, Request):
                    self._engine.schedule(produced)
                elif produced is not None:
                    item_ordinal.set(page.items)
                    page.items += 1
                    if self._pipelines_wait:
                        await self._process_in_task(page, produced, source, running)
                    else:
                        await self._engine.process_item(produced, source)
                count += 1
                if count % OUTPUTS_BETWEEN_BREATHS == 0:
                    await self._breathe(page, count)
        except asyncio.CancelledError:
            for task in running:
                task.cancel()
            raise
        finally:
            if running:
                await asyncio.gather(*running)

    def _skip_repeats(self, output: Iterable[Any]) -> Iterator[Any]:
        is_repeat, skipped = self._outbox.is_repeat, 0
        for produced in output:
            if not (isinstance(produced, Request) and is_repeat(produced)):
                yield produced
            elif (skipped := skipped + 1) > self._most:
                raise self._too_many()

    async def _process_in_task(
        self, page: Page, item: object, source: Any, running: set[asyncio.Task[None]]
    ) -> None:
        while len(running) >= self._concurrent_items:
            finished, _ = await asyncio.wait(running, return_when=asyncio.FIRST_COMPLETED)
            running -= finished
            page.progress_at = monotonic()
            for task in finished:
                task.result()
        running.add(asyncio.create_task(self._engine.process_item(item, source)))
        if page.kind is Kind.START:  # start() may now wait for a long time
            await asyncio.sleep(0)

    async def _breathe(self, page: Page, count: int) -> None:
        """Lets the node talk to Redis during a long output, and bounds its log."""
        if count > self._most and page.kind is not Kind.START:
            raise self._too_many()
        await asyncio.sleep(0)
        while page.log.full and page.log is self._outbox.log:
            page.progress_at = monotonic()
            await asyncio.sleep(0.02)
        page.progress_at = monotonic()

    def _too_many(self) -> Refused:
        return Refused("too much output", f"it passed FLEET_MAX_PAGE_OUTPUTS ({self._most:,})")
