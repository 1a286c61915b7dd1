"""Crawlee's ParselCrawler at its quickest: state in memory, no sessions, no slow start."""

import json
import re

import uvloop
from crawlee import ConcurrencySettings
from crawlee.crawlers import ParselCrawler
from crawlee.http_clients import ImpitHttpClient
from crawlee.storage_clients import MemoryStorageClient

from benchmarks.contestants.job import JOB, page_fields


async def crawl(output):
    width, follow = JOB.open_requests, [re.compile(JOB.follow)]
    crawler = ParselCrawler(
        storage_client=MemoryStorageClient(),
        http_client=ImpitHttpClient(verify=False),
        concurrency_settings=ConcurrencySettings(
            min_concurrency=width, desired_concurrency=width, max_concurrency=width
        ),
        use_session_pool=False,
        retry_on_blocked=False,
        ignore_http_error_status_codes=[404],
    )

    @crawler.router.default_handler
    async def handle(context):
        if (status := context.http_response.status_code) == 200:
            print(
                json.dumps(page_fields(context.request.url, status, context.selector)), file=output
            )
            await context.enqueue_links(include=follow)

    await crawler.run(JOB.seeds)


if __name__ == "__main__":
    with open("items.jsonl", "w") as items:
        uvloop.run(crawl(items))
