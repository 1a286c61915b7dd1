"""What an entry does to its row. Entries may come twice and in any order."""

from dataclasses import dataclass, replace
from typing import Any

from fleet_consumer.entry import Entry

# The columns of Row.times(), which the history table has too, and of Row.state().
TIME_COLUMNS = ("_key", "_first_seen", "_last_seen", "_last_changed", "_run", "_run_started")
STATE_COLUMNS = (*TIME_COLUMNS, "_digest", "_last_written")


@dataclass(slots=True)
class Row:
    key: bytes
    first_seen: str
    last_seen: str
    last_changed: str
    run: int | None
    run_started: str | None
    digest: bytes
    # When the values were fetched. An HTTP 304 moves last_seen, but not this.
    last_written: str
    # The values to write, and their entry; None while the stored ones stand.
    cells: list[Any] | None = None
    entry: Entry | None = None

    @classmethod
    def first(cls, entry: Entry, cells: list[Any]) -> "Row":
        at = entry.at
        return cls(
            entry.key, at, at, at, entry.run, entry.run_started, entry.digest, at, cells, entry
        )

    def times(self) -> tuple[Any, ...]:
        return self.state()[: len(TIME_COLUMNS)]

    def state(self) -> tuple[Any, ...]:
        return (
            self.key,
            self.first_seen,
            self.last_seen,
            self.last_changed,
            self.run,
            self.run_started,
            self.digest,
            self.last_written,
        )

    def merge(self, entry: Entry, cells: list[Any]) -> "Row | None":
        """Take in an entry. If that changed the row, return the row as it was."""
        earlier = None
        if not entry.unchanged and entry.at >= self.last_written:
            if entry.digest != self.digest:
                earlier = replace(self)
                self.digest, self.last_changed = entry.digest, entry.at
            self.cells, self.entry, self.last_written = cells, entry, entry.at
        self.first_seen = min(self.first_seen, entry.at)
        self.last_seen = max(self.last_seen, entry.at)
        # Run numbers start again after a reset, so runs are ordered by their start.
        if (entry.run_started or "") > (self.run_started or ""):
            self.run, self.run_started = entry.run, entry.run_started
        return earlier
