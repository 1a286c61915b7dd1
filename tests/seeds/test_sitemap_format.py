import gzip
from io import BytesIO

import pytest

from scrapy_fleet.seeds import sitemap
from scrapy_fleet.seeds.sitemap import read_sitemap
from scrapy_fleet.seeds.url import SeedError

URL = "http://a.test/?a=1&b=2"
XML = b"""<?xml version="1.0"?><urlset xmlns="http://www.sitemaps.org/schemas/sitemap/0.9">
<url><loc> http://a.test/?a=1&amp;b=2 </loc></url></urlset>"""
FORMS = {
    "plain": XML,
    "padded": b"\xef\xbb\xbf\n" + XML,
    "gzip": gzip.compress(XML),
    "utf-16": XML.decode().encode("utf-16"),
    "text": URL.encode() + b"\r\n\r\n",
    "bare ampersand": XML.replace(b"&amp;", b"&"),
    "cdata": XML.replace(b"&amp;b", b"<![CDATA[&b]]>"),
}


def urls(body):
    return (location.text for location in read_sitemap(BytesIO(body)))


@pytest.mark.parametrize("form", FORMS)
def test_every_form_gives_the_same_urls(form):
    assert list(urls(FORMS[form])) == [URL]


def test_no_address_is_harmed_where_a_block_ends(monkeypatch):
    forms = (URL, URL.replace("&", "&amp;"), f"<![CDATA[{URL}]]>") * 5
    body = "<urlset>" + "".join(f"<url><loc>{form}</loc></url>" for form in forms) + "</urlset>"
    for size in range(64, 200):
        monkeypatch.setattr(sitemap, "_BLOCK", size)
        assert list(urls(body.encode())) == [URL] * 15


@pytest.mark.parametrize("slip", ["&nbsp;", "\x0b", "R&D", "<image:image/>"])
def test_a_slip_harms_no_address_and_a_fault_keeps_those_before_it(slip):
    entries = f"<url><loc>{URL}</loc><title>{slip}</title></url>" * 2000
    assert list(urls(f"<urlset>{entries}</urlset>".encode())) == [URL] * 2000
    found = []
    with pytest.raises(SeedError, match="not a valid XML sitemap"):
        found.extend(urls(f"<urlset>{entries}<url></b></urlset>".encode()))
    assert found == [URL] * 2000


@pytest.mark.parametrize(
    ("body", "reason"),
    [
        (b"", "neither XML"),
        (b"Not found", "neither XML"),
        (b"<html><p>Not found", "starts with <html>"),
        (XML[:-12], "not a valid XML"),
        (gzip.compress(XML)[:-20], "gzip file is damaged"),
        (gzip.compress(b" " * 2000), "larger than 1,000 bytes"),
    ],
    ids=["empty", "words", "html", "cut", "cut gzip", "large"],
)
def test_what_is_no_sitemap_is_refused_with_the_reason(body, reason, monkeypatch):
    monkeypatch.setattr(sitemap, "MAX_SITEMAP_BYTES", 1000)
    with pytest.raises(SeedError, match=reason):
        list(urls(body))
