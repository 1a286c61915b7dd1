"""The node's field in `crawler:stats`."""

from __future__ import annotations

import json
import os
import secrets
import socket
import sys
import time
from collections import deque
from datetime import UTC, datetime
from pathlib import Path
from typing import TYPE_CHECKING, Any

import psutil

if TYPE_CHECKING:
    from scrapy.statscollectors import StatsCollector

    from scrapy_fleet.frontier.keys import Keys

RATE_SAMPLES = 6  # one a second
LONGEST_START_UP = 30

_have_run: set[str] = set()


def _age_of(process: psutil.Process) -> float:
    if sys.platform == "linux":  # psutil adds a boot time that is cut to whole seconds
        since_boot = process.create_time() - psutil.boot_time()
        return time.clock_gettime(time.CLOCK_BOOTTIME) - since_boot
    return time.time() - process.create_time()


def _cpu_wait() -> float:
    """Seconds for which the main thread was ready and had no core. Only Linux tells."""
    try:
        return int(Path("/proc/self/schedstat").read_text().split()[1]) / 1e9
    except OSError:
        return 0


class NodeStats:
    def __init__(self, keys: Keys, stats: StatsCollector) -> None:
        self._keys = keys
        self._stats = stats
        self._host = socket.gethostname()
        self._process = psutil.Process()
        self._samples: deque[tuple[float, ...]] = deque(maxlen=RATE_SAMPLES)
        # Containers can share a host name and a process id.
        self.name = f"{keys.name}:{self._host}:{os.getpid()}:{secrets.token_hex(2)}"
        age = _age_of(self._process)
        # A program that starts crawls as it goes was not "starting up" all that time.
        starting = keys.name not in _have_run and age < LONGEST_START_UP
        self._born = time.monotonic() - (age if starting else 0)
        _have_run.add(keys.name)

    def process_age(self) -> float:
        """For how long this node has been starting up or running."""
        return time.monotonic() - self._born

    def to_json(self, now: int, pages: int, state: str, **fields: Any) -> str:
        self._samples.append((time.monotonic(), pages, time.process_time(), _cpu_wait()))
        seconds, handled, cpu, waited = (
            last - first for first, last in zip(self._samples[0], self._samples[-1], strict=True)
        )
        return json.dumps(
            {
                "spider": self._keys.name,
                "host": self._host,
                "state": state,  # roster.lua rewrites this field in place
                "heartbeat": datetime.fromtimestamp(now / 1e6, UTC).isoformat(timespec="seconds"),
                "pages": pages,
                "items": self._stats.get_value("item_scraped_count", 0),
                "errors": self._stats.get_value("fleet/failed", 0),
                "pages_per_second": round(handled / seconds, 1) if seconds else 0,
                **fields,
                "cpu_percent": round(100 * cpu / seconds) if seconds else 0,
                "cpu_wait_percent": round(100 * waited / seconds) if seconds else 0,
                "memory_mb": round(self._process.memory_info().rss / 2**20),
                "pid": os.getpid(),
            },
            separators=(",", ":"),
        )
