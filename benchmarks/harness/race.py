"""Runs one contestant over one site, and measures it from outside."""

import json
import os
import resource
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field
from hashlib import blake2b
from pathlib import Path

import psutil

from benchmarks.harness import peers
from benchmarks.harness.meters import durable_redis, redis_totals
from benchmarks.harness.report import require

FIELDS = ("status", "title", "description", "text", "language")
POLL = 0.05
STALL = 45

# Documented settings that make Scrapy quicker. Without them the ratios would flatter us.
_TUNED = {
    "SPIDER_MODULES": ["benchmarks.contestants.spiders"],
    "ASYNCIO_EVENT_LOOP": "uvloop.Loop",
    "CONCURRENT_ITEMS": 8,
    "COOKIES_ENABLED": False,
    "LOG_LEVEL": "INFO",
    "TELNETCONSOLE_ENABLED": False,
    "REMOTE_CONTROL_ENABLED": False,
}
_PLAIN = _TUNED | {"FEEDS": {"items.jsonl": {"format": "jsonlines"}}}
_STOCK = _TUNED | {
    "SCHEDULER": "scrapy_redis.scheduler.Scheduler",
    "SCHEDULER_QUEUE_CLASS": "scrapy_redis.queue.FifoQueue",
    "SCHEDULER_PERSIST": True,
    "DUPEFILTER_CLASS": "scrapy_redis.dupefilter.RFPDupeFilter",
    "ITEM_PIPELINES": {"scrapy_redis.pipelines.RedisPipeline": 300},
}
_ADDON = _STOCK | {"ADDONS": {"scrapy_fleet.Addon": 0}}
_FAST = _ADDON | {"SPIDER_MODULES": ["benchmarks.contestants.fast_spider"]}


@dataclass(frozen=True)
class Contestant:
    label: str
    ours: bool = False
    module: str = "scrapy"
    spider: str = ""
    settings: dict = field(default_factory=dict)

    @property
    def uses_redis(self):
        return self.ours or "SCHEDULER" in self.settings


CONTESTANTS = {
    "site": Contestant("`site` spider", ours=True, spider="site"),
    "addon": Contestant("scrapy-redis + `ADDONS`", ours=True, spider="pages", settings=_ADDON),
    "addon-links": Contestant(
        "the same + our `LinkExtractor`, `Rule`", ours=True, spider="pages", settings=_FAST
    ),
    "scrapy-redis": Contestant("scrapy-redis", spider="pages", settings=_STOCK),
    "scrapy": Contestant("Scrapy", spider="plain", settings=_PLAIN),
    "crawlee": Contestant("Crawlee", module="benchmarks.contestants.crawlee_crawler"),
    "bare": Contestant("bare loop", module="benchmarks.contestants.bare_loop"),
}


def race(contestant, site, seeds, pages, settings=(), profile=None):
    """Returns the figures and each page's fields. A Redis spider is stopped at `pages` items."""
    with ExitStack() as stack:
        directory = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        job = {"seeds": seeds, "follow": site.follow, "open_requests": site.open_requests}
        (directory / "job.json").write_text(json.dumps(job))
        command = _command(contestant, site, settings, profile)
        if not contestant.uses_redis:
            _write_settings(directory, contestant, site)
            figures = _watch(command, directory, lambda: 0, pages or 20_000)
            with (directory / "items.jsonl").open("rb") as lines:
                return figures, _read_pages(lines)
        server = stack.enter_context(durable_redis(directory / "redis"))
        _write_settings(directory, contestant, site, REDIS_URL=server.url)
        client, items = stack.enter_context(server.client()), f"{contestant.spider}:items"
        client.rpush(f"{contestant.spider}:start_urls", *(json.dumps({"url": s}) for s in seeds))
        cpu_before, replies_before = redis_totals(client)
        figures = _watch(command, directory, lambda: client.llen(items), pages, stop=True)
        cpu, replies = redis_totals(client)
        figures["redis_cpu"] = cpu - cpu_before
        figures["round_trips"] = replies - replies_before - figures["polls"] - 1
        batches = (client.lrange(items, n, n + 499) for n in range(0, client.llen(items), 500))
        return figures, _read_pages(entry for batch in batches for entry in batch)


def _write_settings(directory, contestant, site, **others):
    values = contestant.settings | others
    values["CONCURRENT_REQUESTS"] = values["CONCURRENT_REQUESTS_PER_DOMAIN"] = site.open_requests
    values["DOWNLOAD_DELAY"] = 0
    lines = ["from scrapy_fleet.settings import *"] if contestant.spider == "site" else []
    lines += [f"{name} = {value!r}" for name, value in values.items()]
    (directory / "job_settings.py").write_text("\n".join(lines))


def _command(contestant, site, settings, profile):
    python = [sys.executable if contestant.ours else peers.PYTHON]
    if profile and profile.suffix == ".prof":
        python += ["-m", "cProfile", "-o", profile]
    elif profile:
        spy = [peers.HOME / "bin" / "py-spy", "record", "--format=raw", "--rate=250"]
        python = [*spy, "--nonblocking", "--output", profile, "--", *python]
    command = [*python, "-m", contestant.module]
    if contestant.spider:
        command += ["crawl", contestant.spider, *(f"--set={k}={v}" for k, v in settings)]
    if contestant.spider == "site":
        command += ["-a", f"allow={site.follow}"]
    return command


def _watch(command, directory, count_items, pages, stop=False):
    env = {name: value for name, value in os.environ.items() if not name.lower().endswith("_proxy")}
    env |= {"PYTHONPATH": str(peers.ROOT), "SCRAPY_SETTINGS_MODULE": "job_settings"}
    log = directory / "log"
    cpu_before, started = _children_cpu(), time.monotonic()
    with log.open("wb") as output:
        process = subprocess.Popen(command, cwd=directory, env=env, stdout=output, stderr=output)
    probe = psutil.Process(process.pid)
    memory = polls = items = 0
    deadline = started + STALL + (0 if stop else pages / 5)
    try:
        while process.poll() is None and not (stop and items >= pages):
            require(time.monotonic() < deadline, f"stalled at {items} items:\n{_tail(log)}")
            with suppress(psutil.NoSuchProcess):
                memory = max(memory, probe.memory_info().rss)
            time.sleep(POLL)
            polls, before, items = polls + 1, items, count_items()
            if items > before:
                deadline = time.monotonic() + STALL
        wall = time.monotonic() - started
        profiled = Path(command[0]).name == "py-spy"
        if process.poll() is None:
            (probe.children()[0] if profiled else process).terminate()
        code = process.wait(STALL)
        # py-spy can report an error after it has written a good profile.
        require(code == 0 or profiled, f"exit code {code}:\n{_tail(log)}")
    finally:
        if process.poll() is None:
            for one in (*probe.children(), process):
                one.kill()
            process.wait()
    return {"cpu": _children_cpu() - cpu_before, "wall": wall, "memory": memory, "polls": polls}


def _children_cpu():
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def _tail(log):
    return log.read_text(errors="replace")[-3000:]


def _read_pages(entries):
    pages = {}
    for item in map(json.loads, entries):
        require(item["url"] not in pages, f"{item['url']} came twice")
        # Parsers differ in where they put spaces between elements.
        item["text"] = blake2b("".join(item["text"].split()).encode(), digest_size=8).hexdigest()
        pages[item["url"]] = {name: item[name] or None for name in FIELDS}
    return pages
