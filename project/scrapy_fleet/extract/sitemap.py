"""Sitemaps and sitemap indexes: XML or plain text, gzipped or not."""

import gzip
import io
import zlib

from lxml.etree import XMLSyntaxError
from scrapy.utils.sitemap import Sitemap

MAX_BYTES = 100 * 1024 * 1024  # Twice what the sitemap protocol allows.


class SitemapError(ValueError):
    """The body is not a sitemap."""


def read_sitemap(body: bytes) -> tuple[bool, list[str]]:
    """Whether `body` is an index of other sitemaps, and the addresses it lists."""
    if body.startswith(b"\x1f\x8b"):
        try:
            body = gzip.GzipFile(fileobj=io.BytesIO(body)).read(MAX_BYTES + 1)
        except (OSError, EOFError, zlib.error) as error:
            raise SitemapError(f"broken gzip data: {error}") from None
    if len(body) > MAX_BYTES:
        raise SitemapError(f"larger than {MAX_BYTES} bytes")
    body = body.removeprefix(b"\xef\xbb\xbf").lstrip()
    if body.startswith(b"http"):
        lines = body.decode(errors="replace").splitlines()
        return False, [line for line in lines if line.lstrip().startswith("http")]
    try:
        sitemap = Sitemap(body)
        if sitemap.type not in ("urlset", "sitemapindex"):
            raise SitemapError(f"its root element is <{sitemap.type[:40]}>")
        return sitemap.type == "sitemapindex", [entry["loc"] for entry in sitemap if entry["loc"]]
    except (XMLSyntaxError, StopIteration):
        raise SitemapError("neither XML nor a list of URLs") from None
