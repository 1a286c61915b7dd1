"""Rows of cells to seeds: finds the header and the URL column, and makes meta of the rest."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import chain, islice
from typing import Any, NamedTuple

from scrapy_fleet.seeds.entry import Entries, Entry, Note, RowSeed, attempt
from scrapy_fleet.seeds.record import Seed, SeedError
from scrapy_fleet.seeds.url import is_url, seed_url

SAMPLE_ROWS = 200
HEADER_ROWS = 30

_URL_NAME = re.compile(
    r"((start|seed|page|product|target|web)[ _-]?)?(url|uri|link|href|loc|seed|address|site)s?"
    r"|(起始|页面|商品)?(网址|链接|地址)",
    re.IGNORECASE,
)
_PICTURE_NAME = re.compile(r"image|img|photo|picture|thumb|logo|icon|图", re.IGNORECASE)
_MISTYPED_URL = re.compile(r":/|//|^www\.|^\S+\.\S+/|^\w+:\S", re.IGNORECASE)
_ROW_NUMBER = re.compile(r"#\d*")
# Scrapy and the fleet act on these meta keys, so a column's text must not land in them.
_RESERVED_META = re.compile(
    r"depth|proxy|cookiejar|bindaddress|rule|link_text|max_retry_times|priority_adjust|"
    r"referrer_policy|is_start_request|allow_offsite|http_user|http_pass|http_auth_domain|"
    r"(_|dont_|download_|redirect_|retry_|handle_httpstatus_|autothrottle_|playwright|fleet_).*"
)


class Row(NamedTuple):
    number: int
    cells: Sequence[Any]  # Stripped text, or a spreadsheet's numbers; "" when empty.
    links: dict[int, str] | None = None  # Hyperlinks behind the cells, by column.
    fault: str = ""

    def address(self, column: int) -> str:
        text = str(self.cells[column]) if column < len(self.cells) else ""
        if self.links and not text.lower().startswith(("http://", "https://")):
            return self.links.get(column, text)
        return text

    def filled(self) -> int:
        return sum(cell != "" for cell in self.cells)


def names_url(name: object) -> bool:
    return bool(_URL_NAME.fullmatch(str(name).strip()))


def table_seeds(rows: Iterator[Row], wanted: str | None, *, unit: str, delimited: bool) -> Entries:
    """`unit` names a row in reports. `delimited` rows may have been split inside a URL."""
    rows = filter(_has_content, rows)
    sample = list(islice(rows, SAMPLE_ROWS))
    if not sample:
        return
    counts = Counter(
        column
        for row in sample
        for column, cell in enumerate(row.cells)
        if cell != "" and is_url(row.address(column))
    )
    start = _header_index(sample, counts)
    header = None if start is None else sample[start]
    body = sample if start is None else sample[start + 1 :]
    column = _url_column(header.cells if header else (), body, counts, wanted)
    names = _meta_names(header.cells if header else ())
    if header:
        for row in sample[:start]:
            yield Entry(f"{unit} {row.number}", Note("skipped as a title above the header"))
        yield from _header_notes(f"{unit} {header.number}", header, column)
    width = len(names) or Counter(len(row.cells) for row in body).most_common(1)[0][0]

    def make_seed(row: Row) -> Seed:
        if row.fault:
            raise SeedError(row.fault)
        if delimited and any(row.cells[width:]):
            raise SeedError(
                f"{len(row.cells)} cells where {width} are expected: "
                "put quotes around a value that holds the separator"
            )
        meta = {
            names[index] if index < len(names) else f"column_{index + 1}": cell
            for index, cell in enumerate(row.cells)
            if index != column and cell != ""
        }
        return RowSeed(seed_url(row.address(column)), meta=meta)

    for row in chain(body, rows):
        if header is None or row.cells != header.cells:  # Joined files repeat their header.
            yield attempt(f"{unit} {row.number}", make_seed, row)


def _has_content(row: Row) -> bool:
    filled = row.filled()
    if not filled:
        return bool(row.fault)
    first = str(row.cells[0])
    return not first.startswith("#") or (filled > 1 and bool(_ROW_NUMBER.fullmatch(first)))


def _header_index(sample: list[Row], counts: Counter[int]) -> int | None:
    """The row that names a URL column, else the fullest row above the first URL."""
    above_data: list[int] = []
    fullest_data = 0
    for index, row in enumerate(sample[:HEADER_ROWS]):
        addresses = [row.address(column) for column in counts]
        if row.fault:
            continue
        if any(is_url(text) or _MISTYPED_URL.search(text) for text in addresses):
            fullest_data = max(fullest_data, row.filled())
        elif any(map(names_url, addresses or row.cells)) and row.filled() > fullest_data:
            return index
        elif not fullest_data and (any(addresses) or row.filled() > 1):
            above_data.append(index)
    if not counts:
        return None
    return max(above_data, key=lambda index: sample[index].filled(), default=None)


def _url_column(
    names: Sequence[Any], body: list[Row], counts: Counter[int], wanted: str | None
) -> int:
    labels = {index: str(name) for index, name in enumerate(names)}
    if wanted is not None:
        for index, label in labels.items():
            if label.casefold() == wanted.strip().casefold():
                return index
        if wanted.isdecimal() and any(0 < int(wanted) <= len(row.cells) for row in body):
            return int(wanted) - 1
        known = ", ".join(map(repr, labels.values())) or "not named: give a number, from 1"
        raise SeedError(f"there is no column {wanted!r}; the columns are {known}")
    named = [index for index, label in labels.items() if names_url(label)]
    if not counts:
        return named[0] if named else 0
    most = max(counts.values())
    choices = [c for c in sorted(counts) if counts[c] * 2 > most or c in named]
    for prefer in (
        lambda c: labels.get(c, "").lower() == "url",
        lambda c: not _PICTURE_NAME.search(labels.get(c, "")),
        lambda c: c in named and labels[c].lower() != "site",
        lambda c: any("/" in row.address(c) for row in body),
    ):
        choices = list(filter(prefer, choices)) or choices
    if len(choices) > 1:
        listed = " and ".join(repr(labels.get(c) or c + 1) for c in choices[:5])
        raise SeedError(
            f"columns {listed} all hold URLs: head one 'url', or use fleet seed --column"
        )
    return choices[0]


def _meta_names(header: Sequence[Any]) -> list[str]:
    names: dict[str, None] = {}
    for number, cell in enumerate(header, 1):
        name = " ".join(str(cell).split()) or f"column_{number}"
        if _RESERVED_META.fullmatch(name):
            name = f"column_{name}"
        while name in names:
            name += f"_{number}"
        names[name] = None
    return list(names)


def _header_notes(place: str, header: Row, column: int) -> Entries:
    if not names_url(name := header.address(column)):
        yield Entry(place, Note(f"read as the header, with the URLs under {name[:60]!r}"))
    for name in map(str, header.cells):
        if _RESERVED_META.fullmatch(name):
            yield Entry(place, Note(f"{name!r} would steer Scrapy, so it is meta 'column_{name}'"))
