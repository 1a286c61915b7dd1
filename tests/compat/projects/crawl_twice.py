"""A program with its own event loop, which runs a spider and later runs it again."""

import asyncio

from scrapy.crawler import AsyncCrawlerRunner
from scrapy.utils.log import configure_logging
from scrapy.utils.project import get_project_settings


async def main():
    settings = get_project_settings()
    settings["TWISTED_REACTOR_ENABLED"] = False
    configure_logging(settings)
    runner = AsyncCrawlerRunner(settings)
    for _ in range(2):
        await runner.crawl("priority")


asyncio.run(main())
