"""What the readers of seed lists yield."""

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from scrapy_fleet.seeds.record import Seed, SeedError


class Note(str):
    """How a reader understood something that could be understood otherwise."""


class RowSeed(Seed):
    """A seed from a table. Its meta only describes the page, so the URL alone makes a repeat."""


class Entry(NamedTuple):
    place: str  # Such as "line 7".
    found: Seed | SeedError | Note


Entries = Iterator[Entry]


def attempt(place: str, make: Callable[..., Seed], *arguments: Any) -> Entry:
    try:
        return Entry(place, make(*arguments))
    except SeedError as error:
        return Entry(place, error)
