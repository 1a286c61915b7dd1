"""Fits a project's unchanged spider to the fleet."""

from __future__ import annotations

import inspect
import logging
from contextlib import suppress
from typing import TYPE_CHECKING, Any
from weakref import WeakKeyDictionary

from scrapy import signals
from scrapy_redis.spiders import RedisMixin

from scrapy_fleet.frontier import entry

if TYPE_CHECKING:
    from collections.abc import AsyncIterator, Iterator

    from scrapy import Spider
    from scrapy.crawler import Crawler

logger = logging.getLogger(__name__)

_arguments: WeakKeyDictionary[Crawler, str] = WeakKeyDictionary()


def note_arguments(crawler: Crawler) -> None:
    """Call this while the add-ons load, which is inside `Crawler.crawl(*args, **kwargs)`.

    Scrapy keeps a spider's arguments nowhere else. Its attributes are no substitute: they also
    hold what differs on every node, such as a start time.
    """
    frame = inspect.currentframe()
    while frame := frame.f_back if frame else None:
        if frame.f_code.co_qualname in ("Crawler.crawl", "Crawler.crawl_async"):
            given = frame.f_locals
            # Scrapyd gives each process its own `_job`.
            named = sorted(item for item in given["kwargs"].items() if item[0] != "_job")
            _arguments[crawler] = ascii((given["args"], named))
            return


def start_name(crawler: Crawler, spider: Spider) -> bytes:
    """start() runs once a run for each set of spider arguments, on any node that has them."""
    urls = getattr(spider, "start_urls", None)
    listed = sorted(map(str, urls)) if isinstance(urls, list | tuple | set) else None
    name = ascii((_arguments.get(crawler), listed))
    return entry.START + entry.digest(name.encode()).hex().encode()


def disarm_redis_spider(crawler: Crawler, spider: Spider | None) -> None:
    """A RedisSpider pops seeds without a lease, so a crash or one bad seed would lose them."""
    if not isinstance(spider, RedisMixin):
        return
    spider.fetch_data = lambda *_: []
    kind = type(spider)
    if kind.spider_idle is not RedisMixin.spider_idle:
        # The override still runs. With this, the stock method that it calls holds no node open.
        spider.max_idle_time = -1
    elif spider.server is not None:
        crawler.signals.disconnect(spider.spider_idle, signals.spider_idle)
    for name in "next_requests", "schedule_next_requests", "pop_list_queue", "pop_priority_queue":
        if getattr(kind, name) is not getattr(RedisMixin, name):
            logger.warning(
                "%s overrides %s(), but seeds do not pass through it: the fleet leases them. "
                "Move that code to make_request_from_data()",
                kind.__name__,
                name,
            )


class _StockStartRequests:
    """What `super().start_requests()` used to give: the requests of Scrapy's own start()."""

    def start_requests(self: Any) -> Iterator[Any]:
        output = type(self).start(self)
        with suppress(StopAsyncIteration):
            while True:
                try:
                    anext(output).send(None)
                except StopIteration as produced:
                    yield produced.value
                else:
                    raise TypeError("start_requests() cannot call a start() that awaits")


def bridge_start_requests(spider: Any) -> None:
    """Scrapy no longer calls start_requests(), and says nothing."""
    kind = type(spider)
    for base in kind.__mro__:
        if "start" in vars(base):
            return
        if "start_requests" in vars(base) and base is not RedisMixin:
            break
    logger.warning(
        "%s defines start_requests(), which Scrapy no longer calls. The fleet calls it; "
        "rename it to `async def start()` for plain Scrapy",
        kind.__name__,
    )

    async def start() -> AsyncIterator[Any]:
        for produced in spider.start_requests() or ():
            yield produced

    bases = (kind, _StockStartRequests)
    spider.__class__ = type(kind.__name__, bases, {"__module__": kind.__module__})
    spider.start = start
