import gzip
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from threading import Thread

import pytest

from scrapy_fleet.seeds import sitemap
from scrapy_fleet.seeds.load import SeedList
from scrapy_fleet.seeds.record import SeedError


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.seen.append((self.path, self.headers["User-Agent"]))
        page = self.server.pages.get(self.path)
        self.send_response(404 if page is None else 302 if isinstance(page, str) else 200)
        if isinstance(page, str):
            self.send_header("Location", page)
        self.end_headers()
        self.wfile.write(page if isinstance(page, bytes) else b"")

    def log_message(self, *args):
        pass


@pytest.fixture
def site():
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.pages, server.seen = {}, []
        server.url = f"http://127.0.0.1:{server.server_port}"
        Thread(target=server.serve_forever, args=(0.01,)).start()
        yield server
        server.shutdown()


def xml(root, *locations):
    tag = "url" if root == "urlset" else "sitemap"
    picture = '<i:image xmlns:i="urn:image"><i:loc>https://example.com/a.png</i:loc></i:image>'
    entries = "".join(f"<{tag}>{picture}<loc> {url} </loc></{tag}>\n" for url in locations)
    namespace = "http://www.sitemaps.org/schemas/sitemap/0.9"
    return f'\n<?xml version="1.0"?><{root} xmlns="{namespace}">{entries}</{root}>'.encode()


def load(source, **options):
    reports = []
    with SeedList() as seeds:
        seeds.read([str(source)], reports.append, **options)
        return [raw.decode() for raw in seeds], reports


def test_an_index_is_followed_through_gzip_redirects_loops_and_missing_parts(site):
    parts = [f"{site.url}/{name}" for name in ("one.xml.gz", "gone", "moved", "sitemap.xml")]
    site.pages = {
        "/sitemap.xml": xml("sitemapindex", *parts),
        "/one.xml.gz": gzip.compress(xml("urlset", f"{site.url}/a?x=1&amp;y=2")),
        "/moved": "/two.xml",
        "/two.xml": xml("urlset", f"{site.url}/b"),
    }
    seeds, (report,) = load(f"{site.url}/sitemap.xml")
    assert seeds == [f"{site.url}/a?x=1&y=2", f"{site.url}/b"]
    assert "/gone" in report and "HTTP 404" in report
    assert len(site.seen) == 5
    assert all(agent.startswith("scrapy-fleet/") for _, agent in site.seen)


def test_another_name_is_a_page_unless_it_is_declared_a_sitemap(site):
    site.pages = {"/map": xml("urlset", f"{site.url}/a")}
    assert load(f"{site.url}/map") == ([f"{site.url}/map"], [])
    assert site.seen == []
    assert load(f"{site.url}/map", sitemap=True) == ([f"{site.url}/a"], [])


def test_a_downloaded_sitemap_speaks_only_for_its_own_site(site):
    elsewhere = f"http://localhost:{site.server_port}/elsewhere"
    site.pages = {
        "/sitemap.xml": xml("sitemapindex", elsewhere, f"{site.url}/moved", f"{site.url}/pages"),
        "/moved": elsewhere,
        "/pages": xml("urlset", elsewhere),
    }
    seeds, reports = load(f"{site.url}/sitemap.xml")
    assert seeds == []
    assert ["is outside 127.0.0.1" in report for report in reports] == [True] * 3
    assert "/elsewhere" not in dict(site.seen)


@pytest.mark.parametrize(
    ("page", "reason"),
    [
        ("/sitemap.xml", "redirects more than"),
        (gzip.compress(b"<urlset>" + b" " * 200_000), "larger than"),
        (b"<urlset><url>", "not a valid XML"),
        (b"<html></html>", "not a sitemap"),
    ],
    ids=["redirects", "size", "cut", "html"],
)
def test_limits_and_faults(site, monkeypatch, page, reason):
    monkeypatch.setattr(sitemap, "MAX_SITEMAP_BYTES", 100_000)
    site.pages = {"/sitemap.xml": page}
    with pytest.raises(SeedError, match=reason):
        load(f"{site.url}/sitemap.xml")


def test_entities_are_not_expanded(tmp_path):
    (tmp_path / "private").write_text("private")
    (tmp_path / "map.xml").write_text(
        f'<!DOCTYPE urlset [<!ENTITY e SYSTEM "{(tmp_path / "private").as_uri()}">]>'
        "<urlset><url><loc>https://example.com/&e;</loc></url></urlset>"
    )
    with pytest.raises(SeedError, match="entities"):
        load(tmp_path / "map.xml")
