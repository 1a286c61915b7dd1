"""A node's ordered log: what it has to tell Redis, oldest first.

A page's requests and items come before its ack, and Redis applies the log in order, so an
acked page has lost nothing. `lua/lib/log.lua` applies these records:

    request          entry, digest?            queue it, unless seen or over a page cap
    seed             entry, digest, once, repeat id
                                               queue it, and count it as seen; if the digest
                                               `once` is known, under the repeat id
    start_request    entry, once, once in this start(), repeat id
                                               queue it, unless an earlier start() has
    converted        entry                     a scrapy-redis entry, now with a header
    redirect         entry, digest, source digest, permanent
    forced_redirect  the same, or entry alone  a hop that must be followed
    dropped_redirect source digest             a hop that the crawl's rules left out
    landed           digest                    a URL that has redirected was then parsed
    retry            entry, delay
    item             bytes
    fail             id, cause, record, what to queue on a retry
    fact             name, value               for every node's copy
    memo             id, bytes                 for a later run
    robots           host, crawl delay
    started          start                     the spider's start() has ended
    release          serial                    the lease goes back unhandled
    ack              serial, done              the lease is handled
"""

from __future__ import annotations

from collections import deque
from typing import Any

Record = tuple[Any, ...]

# A call must stay short, since Redis serves nobody else meanwhile.
CALL_RECORDS = 500
CALL_BYTES = 4 * 2**20
FULL_RECORDS = 20 * CALL_RECORDS
FULL_BYTES = 32 * 2**20


class Log:
    def __init__(self) -> None:
        self._groups: deque[tuple[list[Record], int]] = deque()
        self.records = 0
        self.size = 0

    def append(self, records: list[Record], size: int = 0) -> None:
        """Adds records that Redis will apply all together or not at all."""
        self._groups.append((records, size))
        self.records += len(records)
        self.size += size

    @property
    def fills_a_call(self) -> bool:
        return self.records >= CALL_RECORDS or self.size >= CALL_BYTES

    @property
    def full(self) -> bool:
        return self.records >= FULL_RECORDS or self.size >= FULL_BYTES

    def take(self) -> list[Record]:
        """Removes the oldest records, as many as suit one call."""
        taken: list[Record] = []
        total = 0
        while self._groups and len(taken) < CALL_RECORDS and total < CALL_BYTES:
            records, size = self._groups.popleft()
            taken += records
            total += size
        self.records -= len(taken)
        self.size -= total
        return taken
