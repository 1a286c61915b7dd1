import gzip

import pytest

from scrapy_fleet.extract import sitemap
from scrapy_fleet.extract.sitemap import SitemapError, read_sitemap

XML = b"""<?xml version="1.0"?><urlset xmlns="http://www.sitemaps.org/schemas/sitemap/0.9">
<url><loc> http://a.test/?a=1&amp;b=2 </loc></url><url><loc/></url></urlset>"""


@pytest.mark.parametrize(
    "body", [XML, b"\xef\xbb\xbf\n" + XML, gzip.compress(XML), b"http://a.test/?a=1&b=2\r\n\r\n"]
)
def test_every_form_gives_the_same_urls(body):
    assert read_sitemap(body) == (False, ["http://a.test/?a=1&b=2"])


@pytest.mark.parametrize(
    ("body", "reason"),
    [
        (b"", "neither XML"),
        (b"Not found", "neither XML"),
        (b"<html><p>Not found", "root element is <html>"),
        (gzip.compress(XML)[:-20], "broken gzip"),
        (gzip.compress(b" " * 2000), "larger than 1000 bytes"),
    ],
)
def test_what_is_no_sitemap_is_refused_with_the_reason(body, reason, monkeypatch):
    monkeypatch.setattr(sitemap, "MAX_BYTES", 1000)
    with pytest.raises(SitemapError, match=reason):
        read_sitemap(body)
