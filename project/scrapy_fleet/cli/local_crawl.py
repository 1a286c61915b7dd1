"""One crawl on this machine, from its seeds to its summary."""

import hashlib
import os
import time
from collections.abc import Sequence
from dataclasses import dataclass

from redis import Redis, RedisError

from fleet_consumer.buffer import ItemBuffer
from fleet_consumer.errors import FleetError
from fleet_consumer.redis_link import is_outage
from fleet_consumer.rows import count_rows, describe_table
from scrapy_fleet.cli.crew import Member, stop_all
from scrapy_fleet.cli.progress import CrawlProgress
from scrapy_fleet.cli.seed import describe, push_seeds
from scrapy_fleet.cli.target import state_folder
from scrapy_fleet.cli.terminal import printable, warn
from scrapy_fleet.frontier.control import Control
from scrapy_fleet.frontier.keys import SPIDERS, Keys
from scrapy_fleet.frontier.snapshot import Snapshot, read_snapshot
from scrapy_fleet.seeds.load import SeedList

POLL = 0.2
CAUSES_SHOWN = 5


@dataclass
class LocalCrawl:
    client: Redis
    keys: Keys
    redis_url: str
    database: str

    def prepare(self, seeds: SeedList | None) -> None:
        """Resumes an unfinished run, or else starts the next, and pushes the seeds once."""
        client, keys = self.client, self.keys
        # The seed lists of a command that has not reached its summary.
        pushed = keys.own("pushed")
        before = read_snapshot(client, keys)
        client.hset(SPIDERS, keys.name, keys.to_json())
        interrupted = before.state == "finished" and client.exists(pushed)
        if before.state in ("running", "paused") or interrupted:
            warn(f"Resuming run {max(before.run, 1)}, with {before.done:,} pages done")
        else:
            client.delete(pushed)
            if seeds is not None or not self._needs_seeds:
                Control(client, keys).restart(forget=not self._rows_match_memos())
        client.set(keys.own("table"), self._table)
        if seeds is not None:
            name = hashlib.sha256()
            for seed in seeds:
                name.update(seed + b"\n")
            if not client.sismember(pushed, name.hexdigest()):
                push_seeds(seeds, client, keys)
                client.sadd(pushed, name.hexdigest())
                warn(f"Crawling from {describe(seeds)}")
        elif self._needs_seeds and before.state not in ("running", "paused") and not interrupted:
            raise FleetError(
                "there is no crawl to resume. Give a URL or a seed file, as in: "
                "fleet crawl https://example.com"
            )
        client.sadd(pushed, "")

    def run(self, nodes: int, node_options: Sequence[str], consumer_options: Sequence[str]) -> None:
        """Returns once the run is finished and stored. Leaves no process behind."""
        logs = state_folder() / "logs"
        logs.mkdir(exist_ok=True)
        env = os.environ | {"REDIS_URL": self.redis_url, "DATABASE_URL": self.database}
        spider, started = self.keys.spider, time.monotonic()
        consume = ["fleet", "consume", spider, "--namespace", self.keys.namespace]
        crew: list[Member] = []
        try:
            crew.append(Member(f"{spider}-consumer", [*consume, *consumer_options], env, logs))
            for number in range(1, nodes + 1):
                node = ["node", spider, *node_options]
                crew.append(Member(f"{spider}-node-{number}", node, env, logs))
            crawl = self._watch(crew[0], crew[1:])
        except KeyboardInterrupt:
            warn("Stopping. The same command resumes the crawl")
            raise
        finally:
            try:
                stop_all(crew[1:])
            finally:
                stop_all(crew[:1])
        if crawl.state == "idle":
            self.client.delete(self.keys.own("pushed"))
            raise FleetError(f"{spider} made no request. Give it a URL or a seed file")
        if crawl.state != "finished":
            raise FleetError(
                f"the spider closed ({crew[1].close_reason()}) with {crawl.pending:,} requests "
                f"left. Its items are in {self._table}; the same command resumes"
            )
        self.client.delete(self.keys.own("pushed"))
        self._summarise(crawl, time.monotonic() - started)

    @property
    def _table(self) -> str:
        return describe_table(self.database, self.keys.spider)

    @property
    def _needs_seeds(self) -> bool:
        return self.keys.spider in ("site", "product_spider")

    def _rows_match_memos(self) -> bool:
        """A 304 can only keep a row that is there."""
        same_table = self.client.get(self.keys.own("table")) in (None, self._table.encode())
        memos = self.client.hlen(self.keys.own("memos"))
        return same_table and count_rows(self.database, self.keys.spider) >= memos

    def _watch(self, consumer: Member, nodes: list[Member]) -> Snapshot:
        buffer = ItemBuffer(self.client, self.keys.items)
        crawl, unstored = read_snapshot(self.client, self.keys), 0
        with CrawlProgress() as progress:
            while True:
                if not consumer.check():
                    raise FleetError(f"the consumer was stopped (see {consumer.log})")
                running = [node for node in nodes if node.check()]
                try:
                    crawl, unstored = read_snapshot(self.client, self.keys), buffer.backlog()
                    errors = [one["last_error"] for one in buffer.consumers() if _waits(one)]
                except RedisError as error:
                    if not is_outage(error):
                        raise
                    progress.show(crawl, unstored, "Waiting for Redis")
                else:
                    progress.show(crawl, unstored, f"Waiting: {errors[0]}" if errors else "")
                    if not running and not unstored:
                        return crawl
                time.sleep(POLL)

    def _summarise(self, crawl: Snapshot, seconds: float) -> None:
        spider = self.keys.spider
        ranked = sorted(crawl.failed_causes.items(), key=lambda pair: -pair[1])[:CAUSES_SHOWN]
        causes = ", ".join(f"{cause} ({count:,})" for cause, count in ranked)
        if crawl.failed and not (crawl.done or crawl.items):
            first = next(Control(self.client, self.keys).failed())
            example = ": ".join(filter(None, (first["url"], first["detail"])))
            raise FleetError(f"nothing could be fetched: {causes}. {example}")
        print(f"Finished run {crawl.run} of {spider} in {seconds:,.1f} s")
        print(f"  pages   {crawl.done:,}")
        print(f"  items   {crawl.items:,}")
        if crawl.failed:
            print(
                printable(f"  failed  {crawl.failed:,}: {causes}. See: fleet failed list {spider}")
            )
        if refused := ItemBuffer(self.client, self.keys.items).refused_count():
            print(f"  refused {refused:,} items, by the database. See: fleet failed list {spider}")
        print(printable(f"  rows    {count_rows(self.database, spider):,} in {self._table}"))
        print(f"  export  fleet export {spider} -o {spider}.csv")


def _waits(consumer: dict[str, object]) -> bool:
    return consumer["state"] == "waiting for the database"
