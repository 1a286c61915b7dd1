"""The sites of the comparison."""

import subprocess
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from benchmarks.harness.origin import Host, Origin
from benchmarks.harness.shop import MENU_LINKS, entrance, shop_page
from tests.support.servers import Nginx, find_program

MANUALS = {
    "postgresql": Path("/usr/share/doc/postgresql-doc-15/html"),
    "python": Path("/usr/share/doc/python3.11/html"),
}
TITLES = {
    "postgresql": "PostgreSQL 15 manual",
    "python": "Python 3.11 manual",
    "shop": "Shop",
    "shop-tls": "Shop over TLS",
    "shop-slow": "Shop on many hosts, 200 ms a page",
}
SLOW_HOSTS = 100


@dataclass(frozen=True)
class Site:
    origins: list[str]
    open_requests: int
    pages: int | None = None  # known only for a generated site

    @property
    def seeds(self):
        return [f"{origin}/start.html" for origin in self.origins]

    @property
    def empty_seeds(self):
        return [f"{self.origins[0]}/empty.html"]

    @property
    def follow(self):
        """The links that every contestant follows. The manuals also link to the internet."""
        port = self.origins[0].rpartition(":")[2]
        return rf"^https?://127\.0\.0\.\d+:{port}/[^?#]*\.html(#|$)"


class _TlsNginx(Nginx):
    def __init__(self, directory, root):
        super().__init__(directory, root)
        self.url = self.url.replace("http:", "https:")
        request = "req -x509 -newkey rsa:2048 -nodes -subj /CN=127.0.0.1 -keyout key -out cert"
        command = [find_program("openssl"), *request.split()]
        subprocess.run(command, cwd=self.directory, check=True, capture_output=True)
        config, listen = self.directory / "nginx.conf", f"listen 127.0.0.1:{self.port}"
        tls = "ssl; ssl_certificate cert; ssl_certificate_key key; ssl_protocols TLSv1.2 TLSv1.3"
        config.write_text(config.read_text().replace(listen, f"{listen} {tls}"))


@contextmanager
def serve(name, directory, shop_pages, open_requests):
    if name == "shop-slow":
        # A small shop has fewer hosts, so that each page still has its whole menu.
        count = max(1, min(SLOW_HOSTS, shop_pages // MENU_LINKS))
        hosts = [Host(shop_pages // count, delay=0.2)] * count
        with Origin(directory / "origin", hosts) as origin:
            yield Site(origin.urls, 1000, origin.pages + count)
        return
    root = directory / "root"
    root.mkdir()
    if name in MANUALS:
        if not (MANUALS[name] / "index.html").exists():
            raise SystemExit(f"{MANUALS[name]} is missing; ./run bench installs it on Debian")
        (root / "manual").symlink_to(MANUALS[name])
        first, pages = "/manual/index.html", None
    else:
        (root / "p").mkdir()
        for number in range(shop_pages):
            (root / "p" / f"{number}.html").write_bytes(shop_page(number, shop_pages))
        first, pages = "/p/0.html", shop_pages + 1
    (root / "start.html").write_bytes(entrance(first))
    (root / "empty.html").write_bytes(entrance())
    with (_TlsNginx if name == "shop-tls" else Nginx)(directory / "nginx", root) as nginx:
        yield Site([nginx.url], open_requests, pages)
