"""`fleet dashboard`: the live page, the Prometheus metrics and the health check."""

import os
from typing import Annotated

import typer

from scrapy_fleet.cli.doctor import optional_database_url
from scrapy_fleet.cli.target import DbOption, NamespaceOption, RedisOption, open_redis


def dashboard(
    host: Annotated[
        str,
        typer.Option(
            metavar="ADDRESS", help="Where to listen. Beyond loopback, set FLEET_DASHBOARD_TOKEN."
        ),
    ] = "127.0.0.1",
    port: Annotated[
        int, typer.Option(min=0, max=65535, metavar="N", help="0 takes any free port.")
    ] = 8787,
    db: DbOption = None,
    redis: RedisOption = None,
    namespace: NamespaceOption = "",
) -> None:
    """Serve a live page of every spider, with /metrics and /healthz.

    The database is optional, and only shows recent items that have left Redis.

    Example: fleet dashboard --port 8787
    """
    from scrapy_fleet.dashboard.guard import Guard
    from scrapy_fleet.dashboard.monitor import Monitor
    from scrapy_fleet.dashboard.server import serve

    guard = Guard(host, os.environ.get("FLEET_DASHBOARD_TOKEN", ""))
    with open_redis(redis) as address, address.connect() as client:
        monitor = Monitor(client, namespace, optional_database_url(db))
        serve(monitor, guard, host, port, lambda url: print(f"Serving {url}", flush=True))
