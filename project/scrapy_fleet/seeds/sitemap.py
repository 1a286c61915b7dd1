"""Seeds from XML sitemaps and sitemap indexes, in a file or on the web."""

import gzip
import time
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from importlib.metadata import version
from io import BufferedIOBase
from tempfile import TemporaryFile
from typing import IO

import requests
from ada_url import join_url
from lxml import etree

from fleet_consumer.errors import redact
from scrapy_fleet.seeds.entry import Entries, Entry
from scrapy_fleet.seeds.record import Seed, SeedError
from scrapy_fleet.seeds.url import seed_url, site_of

MAX_SITEMAP_BYTES = 200 << 20  # Four times what the protocol allows.
MAX_SITEMAPS = 50_000
MAX_INDEX_DEPTH = 4
MAX_REDIRECTS = 10
DOWNLOAD_SECONDS = 180
_BLOCK = 1 << 16


class SitemapReader:
    """Reads one source. A downloaded sitemap speaks only for its own site, as the protocol says,
    so it cannot send this machine, or the nodes, to other people's or to private addresses.
    """

    def __init__(self) -> None:
        self._fetched: set[str] = set()
        self._session = requests.Session()
        self._session.headers["User-Agent"] = f"scrapy-fleet/{version('scrapy-fleet')}"

    def fetch(self, url: str, depth: int = 0) -> Entries:
        if url in self._fetched:
            return
        if len(self._fetched) >= MAX_SITEMAPS or depth > MAX_INDEX_DEPTH:
            raise SeedError(f"over {MAX_SITEMAPS:,} sitemaps, or {MAX_INDEX_DEPTH} index levels")
        self._fetched.add(url)
        with self._download(url) as file:
            yield from self.read(file, site_of(url), depth)

    def read(self, file: IO[bytes] | BufferedIOBase, site: str = "", depth: int = 0) -> Entries:
        for line, is_page, text in _locations(file):
            place = f"line {line}"
            try:
                url = _within(site, seed_url(text))
                if is_page:
                    yield Entry(place, Seed(url))
                    continue
                place = redact(url)
                for entry in self.fetch(url, depth + 1):
                    yield Entry(f"{place} {entry.place}", entry.found)
            except SeedError as error:
                yield Entry(place, error)

    @contextmanager
    def _download(self, url: str) -> Iterator[IO[bytes] | BufferedIOBase]:
        deadline = time.monotonic() + DOWNLOAD_SECONDS
        with TemporaryFile() as file:
            try:
                with self._get(url) as response:
                    for block in response.iter_content(_BLOCK):
                        file.write(block)
                        _check_size(file.tell())
                        if time.monotonic() > deadline:
                            raise requests.Timeout
            except requests.RequestException as error:
                raise SeedError(f"cannot fetch the sitemap: {type(error).__name__}") from None
            file.seek(0)
            yield (
                gzip.GzipFile(fileobj=file, mode="rb") if file.peek(2)[:2] == b"\x1f\x8b" else file
            )

    def _get(self, url: str) -> requests.Response:
        for _ in range(1 + MAX_REDIRECTS):
            # A hook takes the Location away, or requests would read a redirect's whole body.
            response = self._session.get(url, stream=True, timeout=30, hooks={"response": _hold})
            if response.status_code == 200:
                return response
            response.close()
            if (location := response.headers.get("Held-Location")) is None:
                raise SeedError(f"cannot fetch the sitemap: HTTP {response.status_code}")
            try:
                url = _within(site_of(url), seed_url(join_url(url, location)))
            except ValueError:
                raise SeedError("the sitemap redirects to an invalid URL") from None
        raise SeedError(f"the sitemap redirects more than {MAX_REDIRECTS} times")


def _hold(response: requests.Response, **_: object) -> None:
    if response.is_redirect:
        response.headers["Held-Location"] = response.headers.pop("Location")


def _within(site: str, url: str) -> str:
    if site and site_of(url) != site:
        raise SeedError(
            f"{redact(url)[:100]} is outside {site}; if you trust it, seed a saved copy"
        )
    return url


def _check_size(size: int) -> None:
    if size > MAX_SITEMAP_BYTES:
        raise SeedError(f"the sitemap is larger than {MAX_SITEMAP_BYTES:,} bytes")


def _locations(file: IO[bytes] | BufferedIOBase) -> Iterator[tuple[int, bool, str]]:
    """Line, whether it is a page (not a further sitemap), and the text of each <loc>."""
    parser = etree.XMLPullParser(
        ("start", "end"), resolve_entities=False, remove_comments=True, remove_pis=True
    )
    size = level = 0
    try:
        for block in iter(partial(file.read, _BLOCK), b""):
            # Templates often leave a blank line above the XML declaration.
            parser.feed(block if size else block.lstrip())
            _check_size(size := size + len(block))
            for event, element in parser.read_events():
                level += 1 if event == "start" else -1
                name = element.tag.rpartition("}")[2]
                if event == "start" and level == 1 and name not in ("urlset", "sitemapindex"):
                    raise SeedError(f"not a sitemap: it starts with <{name[:40]}>")
                if event == "end" and level == 1:
                    if name in ("url", "sitemap"):
                        loc = element.find(element.tag.removesuffix(name) + "loc")
                        text = "" if loc is None else "".join(loc.itertext())
                        if loc is not None and len(loc):
                            raise SeedError(f"line {loc.sourceline}: entities are not expanded")
                        yield element.sourceline, name == "url", text
                    element.clear()
                    while element.getprevious() is not None:
                        del element.getparent()[0]
        parser.close()
    except (etree.XMLSyntaxError, gzip.BadGzipFile, zlib.error, EOFError) as error:
        raise SeedError(f"not a valid XML sitemap: {error}") from None
