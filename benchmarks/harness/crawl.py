"""Real nodes on a generated site. They have started before the clock does."""

import tempfile
import time
from contextlib import ExitStack, contextmanager
from pathlib import Path

import orjson
import psutil

from benchmarks.harness.delay import DelayRelay
from benchmarks.harness.meters import durable_redis, redis_totals
from benchmarks.harness.origin import Origin
from benchmarks.harness.report import require
from tests.support.fleet import Fleet

POLL = 0.1
STALL = 60
MOST_BUFFERED = 20_000


class Crawl:
    def __init__(self, fleet, origin):
        self.fleet, self.origin = fleet, origin
        self._nodes = [psutil.Process(node.pid) for node in fleet.nodes]

    def run(self, seeds=None, pages=None):
        """Crawls until `pages` pages of the seeds' hosts are items, and checks those.

        `course` in the figures is the largest node's memory against the pages done.
        """
        seeds, pages = seeds or self.origin.seeds, pages or self.origin.pages
        sites = {_site_of(seed) for seed in seeds}
        client, urls, course = self.fleet.client, [], []
        items, wanted_by = self.fleet.keys.items, time.monotonic() + STALL
        cpu_before, (redis_before, _) = self._cpu(), redis_totals(client)
        started, done = time.time(), 0
        self.fleet.seed(*seeds)
        while len(urls) < pages:
            time.sleep(POLL)
            self._require_progress(wanted_by, done)
            cpu, (redis_cpu, _), buffered = self._cpu(), redis_totals(client), client.llen(items)
            if len(urls) + buffered > done:
                done, wanted_by = len(urls) + buffered, time.monotonic() + STALL
            course.append((done, max(node.memory_info().rss for node in self._nodes)))
            # Reading items takes a core from the nodes, so it waits for the end if it can.
            while buffered > 0 and (done >= pages or buffered > MOST_BUFFERED):
                batch = [orjson.loads(entry)["url"] for entry in client.lpop(items, 500)]
                urls += [url for url in batch if _site_of(url) in sites]
                buffered -= len(batch)
        require(len(urls) == len(set(urls)) == pages, f"{len(urls)} items for {pages} pages")
        require(not self.fleet.snapshot().failed, f"pages failed: {self.fleet.failed()[:3]}")
        counts = self.origin.counts()
        hosts = [h for u, h in zip(self.origin.urls, counts["hosts"], strict=True) if u in sites]
        require(sum(host["requests"] for host in hosts) == pages, "pages were fetched again")
        seconds = max(host["last"] for host in hosts) - started
        return {
            "seconds": seconds,
            "rate": pages / seconds,
            "cpu": (cpu - cpu_before) / pages,
            "redis_cpu": (redis_cpu - redis_before) / pages,
            "memory": max(memory for _, memory in course),
            "course": course,
            "host_peak_open": max(host["peak_open"] for host in hosts),
            **{name: counts[name] for name in ("peak_open", "connections", "peak_sockets")},
        }

    def _cpu(self):
        return sum(sum(node.cpu_times()[:2]) for node in self._nodes)

    def _require_progress(self, deadline, done):
        for node in self.fleet.nodes:
            if node.poll() is not None or time.monotonic() > deadline:
                require(False, f"the crawl stopped at {done} items:\n{node.log[-3000:]}")


def _site_of(url):
    return url.partition("/p/")[0]


def fleet_in(directory, redis_url, *arguments, **options):
    """A fleet that reaches loopback directly, whatever proxy the environment names."""
    fleet = Fleet(directory, redis_url, *arguments, **options)
    fleet.env = {k: v for k, v in fleet.env.items() if not k.lower().endswith("_proxy")}
    return fleet


@contextmanager
def crawl_of(hosts, options, nodes=1, redis_delay=None, **settings):
    """`site` nodes, waiting for seeds. `redis_delay` is added each way, in seconds."""
    with ExitStack() as stack:
        directory = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        origin = stack.enter_context(Origin(directory / "origin", hosts))
        redis = stack.enter_context(durable_redis(directory / "redis"))
        fleet = stack.enter_context(fleet_in(directory / "fleet", redis.url, settings=settings))
        if redis_delay is not None:
            relay = stack.enter_context(DelayRelay(directory / "relay", redis.port, redis_delay))
            fleet.env["REDIS_URL"] = relay.url
        fleet.start(nodes, **dict(options.settings))
        yield Crawl(fleet, origin)


def crawl_once(hosts, options, **arguments):
    with crawl_of(hosts, options, **arguments) as crawl:
        return crawl.run()
