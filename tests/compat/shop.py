"""A small shop with one of everything that spiders meet, and helpers to compare crawls of it."""

import gzip
import json
import re
from collections import Counter

from tests.support.site import Reply, page, redirect

SHELVES, SHELF_SIZE = 4, 6
PRODUCTS = SHELVES * SHELF_SIZE
PAGES = 1 + SHELVES + PRODUCTS  # what links reach from /

SCRAPY_REDIS = {
    "SCHEDULER": "scrapy_redis.scheduler.Scheduler",
    "DUPEFILTER_CLASS": "scrapy_redis.dupefilter.RFPDupeFilter",
    "ITEM_PIPELINES": {"scrapy_redis.pipelines.RedisPipeline": 300},
}


def _sitemap(root, tag, urls):
    entries = "".join(f"<{tag}><loc>{url}</loc></{tag}>" for url in urls)
    return f'<{root} xmlns="http://www.sitemaps.org/schemas/sitemap/0.9">{entries}</{root}>'


def serve_shop(visit):
    origin = f"http://{visit.headers['Host']}"
    match visit.path.partition("?")[0].split("/")[1:]:
        case [""]:
            return page("Shop", *(f"/shelf/{n}" for n in range(SHELVES)))
        case ["shelf", n]:
            products = range(int(n) * SHELF_SIZE, (int(n) + 1) * SHELF_SIZE)
            return page(f"Shelf {n}", "/shelf/0", *(f"/product/{p}" for p in products))
        case ["product", n]:
            return page(f"茶 {n} 🍵", "/shelf/0", f"/product/{(int(n) + 1) % PRODUCTS}", delay=0.05)
        case ["robots.txt"]:
            text = f"User-agent: *\nAllow: /\nSitemap: {origin}/index.xml\n"
            return Reply(text, headers={"Content-Type": "text/plain"})
        case ["index.xml"]:
            index = _sitemap("sitemapindex", "sitemap", [f"{origin}/products.xml.gz"])
            return Reply(index, headers={"Content-Type": "application/xml"})
        case ["products.xml.gz"]:
            urls = _sitemap("urlset", "url", (f"{origin}/product/{n}" for n in range(PRODUCTS)))
            return Reply(gzip.compress(urls.encode()), headers={"Content-Type": "application/gzip"})
        case ["login"] if visit.method == "POST":
            return redirect("/echo/account", Set_Cookie="session=open; Path=/")
        case ["login"]:
            return Reply('<form method="post"><input name="token" value="t1"></form>')
        case ["echo", *_]:
            headers = {name.lower(): value for name, value in visit.headers.items()}
            shown = {name: headers.get(name) for name in ("cookie", "content-type", "x-mark")}
            echo = {"method": visit.method, "path": visit.path, "body": visit.body.decode()}
            return Reply(json.dumps(echo | shown), headers={"Content-Type": "application/json"})
        case ["moved"]:
            return redirect("/echo/arrived", 301)
        case ["refresh"]:
            return Reply('<html><meta http-equiv="refresh" content="0; url=/echo/refreshed">')
        case ["broken"]:
            return Reply("sorry", 500)
        case ["file", name]:
            return Reply(name.encode() * 100, headers={"Content-Type": "application/pdf"})
    return None


def bag(items):
    """Items as a multiset, so that a repeated item shows."""
    return Counter(json.dumps(item, sort_keys=True, ensure_ascii=False) for item in items)


def read_feeds(directory, pattern):
    paths = directory.glob(pattern)
    return [json.loads(line) for path in paths for line in path.read_text().splitlines()]


def remove_addon(fleet):
    """Makes the project what it was before the ADDONS line."""
    settings = fleet.directory / "shop" / "settings.py"
    settings.write_text(re.sub(r"(?m)^ADDONS = .*\n", "", settings.read_text()))


def assert_no_errors(*processes):
    for process in processes:
        assert not re.search(r"ERROR|CRITICAL|Traceback", process.log), process.log[-6000:]
