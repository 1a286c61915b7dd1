"""Fetch and extract with nothing else: no retries, limits, shared queue or recovery."""

import asyncio
import re
from functools import cache

import aiohttp
import orjson
import uvloop
from ada_url import join_url
from selectolax.lexbor import LexborHTMLParser

from benchmarks.contestants.job import JOB

_is_followed = re.compile(JOB.follow).match


@cache
def resolve(directory, href):
    try:
        url = join_url(directory, href)
    except ValueError:
        return None
    return url if _is_followed(url) else None


def extract(url, body):
    tree, directory = LexborHTMLParser(body), url[: url.rindex("/") + 1]
    hrefs = {(link.attrs["href"] or "").partition("#")[0] for link in tree.css("a[href]")}
    title, description = tree.head.css_first("title"), tree.head.css_first("[name=description]")
    for unseen in tree.body.css("script, style, noscript, [hidden], [style*='display: none']"):
        unseen.decompose(recursive=False)
    item = {
        "url": url,
        "status": 200,
        "title": title and " ".join(title.text().split()),
        "description": description and " ".join(description.attrs["content"].split()),
        "text": " ".join(tree.body.text().split()),
        "language": tree.root.attrs.get("lang"),
    }
    return item, {resolve(directory, href) for href in hrefs}


async def crawl(output):
    queue, seen = asyncio.Queue(), {None, *JOB.seeds}
    for seed in JOB.seeds:
        queue.put_nowait(seed)

    async def work(session):
        while url := await queue.get():
            async with session.get(url, allow_redirects=False) as response:
                body = await response.read()
            if response.status == 200:
                item, links = extract(url, body)
                output.write(orjson.dumps(item, option=orjson.OPT_APPEND_NEWLINE))
                for link in links - seen:
                    seen.add(link)
                    queue.put_nowait(link)
            queue.task_done()

    connector = aiohttp.TCPConnector(limit=0, ssl=False)
    async with aiohttp.ClientSession(connector=connector) as session, asyncio.TaskGroup() as group:
        workers = [group.create_task(work(session)) for _ in range(JOB.open_requests)]
        await queue.join()
        for _ in workers:
            queue.put_nowait(None)


if __name__ == "__main__":
    with open("items.jsonl", "wb") as items:
        uvloop.run(crawl(items))
