"""What `fleet crawl` shows: a live bar on a terminal, a line now and then in a pipe."""

import time
from collections import deque
from typing import Self

from rich.console import Group
from rich.live import Live
from rich.progress_bar import ProgressBar
from rich.text import Text

from scrapy_fleet.cli.terminal import console, printable, warn
from scrapy_fleet.frontier.snapshot import Snapshot

PLAIN_INTERVAL = 5
RATE_SAMPLES = 20


class CrawlProgress:
    def __init__(self) -> None:
        screen = console(stderr=True)
        self._live = Live(console=screen, transient=True) if screen.is_terminal else None
        self._samples: deque[tuple[float, int]] = deque(maxlen=RATE_SAMPLES)
        self._printed_at = time.monotonic()

    def __enter__(self) -> Self:
        if self._live:
            self._live.start()
        return self

    def __exit__(self, *_: object) -> None:
        if self._live:
            self._live.stop()

    def show(self, crawl: Snapshot, unstored: int, note: str = "") -> None:
        now = time.monotonic()
        self._samples.append((now, crawl.done))
        then, done_then = self._samples[0]
        rate = (crawl.done - done_then) / (now - then) if now > then else 0
        left = crawl.pending + crawl.in_flight
        line = (
            f"{crawl.done:,} pages, {rate:,.0f} a second, {left:,} to go, {crawl.failed:,} failed; "
            f"{crawl.items:,} items, {unstored:,} to store"
        )
        note = printable(note or _obstacle(crawl))
        if self._live:
            bar = ProgressBar(total=max(1, crawl.done + left), completed=crawl.done, width=60)
            self._live.update(Group(bar, Text(f"\n{line}"), Text(note, style="yellow")))
        elif now - self._printed_at >= PLAIN_INTERVAL:
            self._printed_at = now
            warn(f"{line}. {note}".strip())


def _obstacle(crawl: Snapshot) -> str:
    for node in crawl.live_nodes:
        if note := node.get("note"):
            return f"Waiting: {note}"
    for host in crawl.troubled_hosts:
        return f"Backing off from {host['host']}: {host['trouble'] or host['state']}"
    return "" if crawl.live_nodes or crawl.state == "finished" else "Starting the nodes"
