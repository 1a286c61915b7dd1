"""Fits a project's unchanged spider to the fleet."""

from __future__ import annotations

import logging
import traceback
from contextlib import suppress
from typing import TYPE_CHECKING, Any
from weakref import WeakKeyDictionary

from scrapy import signals
from scrapy.commands import ScrapyCommand
from scrapy_redis.spiders import RedisMixin

from scrapy_fleet.frontier import entry

if TYPE_CHECKING:
    from collections.abc import AsyncIterator, Iterator

    from scrapy import Spider
    from scrapy.crawler import Crawler

logger = logging.getLogger(__name__)

_TRIAL_COMMANDS = {
    f"scrapy.commands.{name}" for name in ("check", "fetch", "parse", "shell", "view")
}

_arguments: WeakKeyDictionary[Crawler, str] = WeakKeyDictionary()


def is_trial() -> bool:
    """Whether a Scrapy command for trying things out is running. It must not take real work."""
    for frame, _ in traceback.walk_stack(None):
        if frame.f_code.co_name == "run":
            command = frame.f_locals.get("self")
            if isinstance(command, ScrapyCommand):
                return any(kind.__module__ in _TRIAL_COMMANDS for kind in type(command).__mro__)
    return False


def note_arguments(crawler: Crawler) -> None:
    """Call this while the add-ons load, which is inside `Crawler.crawl(*args, **kwargs)`.

    Scrapy keeps a spider's arguments nowhere else. Its attributes are no substitute: they also
    hold what differs on every node, such as a start time.
    """
    for frame, _ in traceback.walk_stack(None):
        if frame.f_code.co_qualname in ("Crawler.crawl", "Crawler.crawl_async"):
            given = frame.f_locals
            # Scrapyd gives each process its own `_job`.
            named = sorted(item for item in given["kwargs"].items() if item[0] != "_job")
            _arguments[crawler] = ascii((given["args"], named))
            return


def arguments_of(crawler: Crawler) -> str | None:
    return _arguments.get(crawler)


def start_name(crawler: Crawler, spider: Spider) -> bytes:
    """start() runs once a run for each set of spider arguments, on any node that has them."""
    urls = getattr(spider, "start_urls", None)
    listed = sorted(map(str, urls)) if isinstance(urls, list | tuple | set) else None
    name = ascii((arguments_of(crawler), listed))
    return entry.START + entry.digest(name.encode()).hex().encode()


def disarm_redis_spider(crawler: Crawler, spider: Spider | None) -> None:
    """A RedisSpider pops seeds without a lease, so a crash or one bad seed would lose them."""
    if not isinstance(spider, RedisMixin):
        return
    spider.fetch_data = lambda *_: []
    kind = type(spider)
    if spider.server is not None:  # else setup_redis() has not connected it
        crawler.signals.disconnect(spider.spider_idle, signals.spider_idle)
    for name in "next_requests", "schedule_next_requests", "pop_list_queue", "pop_priority_queue":
        if getattr(kind, name) is not getattr(RedisMixin, name):
            logger.warning(
                "%s overrides %s(), but seeds do not pass through it: the fleet leases them. "
                "Move that code to make_request_from_data()",
                kind.__name__,
                name,
            )


def has_own_idle_rule(spider: Spider) -> bool:
    """Whether a Redis spider overrides spider_idle(), and so decides itself when to close."""
    return isinstance(spider, RedisMixin) and type(spider).spider_idle is not RedisMixin.spider_idle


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
