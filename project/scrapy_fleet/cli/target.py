"""Which Redis and which database a command works on, and the options that choose them."""

import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated
from urllib.parse import quote

import typer

from fleet_consumer.errors import FleetError
from scrapy_fleet.cli.private_redis import private_redis

if TYPE_CHECKING:
    from fleet_consumer.redis_link import RedisAddress

STATE_FOLDER = Path(".fleet")
DEFAULT_REDIS_URL = "redis://localhost:6379"

SpiderArgument = Annotated[str, typer.Argument(metavar="SPIDER", help="The spider's name.")]
RedisOption = Annotated[
    str | None,
    typer.Option(
        "--redis",
        metavar="URL",
        help="Redis URL. Default: $REDIS_URL, else the server of ./.fleet, else localhost.",
    ),
]
DbOption = Annotated[
    str | None,
    typer.Option(
        "--db",
        metavar="URL",
        help="mysql://user:password@host/name or sqlite:///path. "
        "Default: $DATABASE_URL, else the file in ./.fleet.",
    ),
]
NamespaceOption = Annotated[
    str,
    typer.Option(
        "--namespace",
        metavar="NAME",
        envvar="FLEET_NAMESPACE",
        help="The FLEET_NAMESPACE of the spider's project.",
    ),
]


def state_folder() -> Path:
    """Make ./.fleet if need be, private to the user and hidden from git, and return it."""
    STATE_FOLDER.mkdir(mode=0o700, exist_ok=True)
    (STATE_FOLDER / ".gitignore").write_text("*\n")
    return STATE_FOLDER.absolute()


@contextmanager
def open_redis_url(url: str | None, *, create: bool = False) -> Iterator[str]:
    """Like `open_redis`, but gives the URL with its password, for a child's environment."""
    url = url or os.environ.get("REDIS_URL")
    with ExitStack() as stack:
        if not url and (create or (STATE_FOLDER / "redis").is_dir()):
            url = stack.enter_context(private_redis(state_folder() / "redis"))
        yield url or DEFAULT_REDIS_URL


@contextmanager
def open_redis(url: str | None, *, create: bool = False) -> Iterator["RedisAddress"]:
    """The given Redis, else REDIS_URL, else the private server of ./.fleet, else localhost.

    The private server runs for as long as the block. `create` makes it where there is none yet.
    """
    from fleet_consumer.redis_link import RedisAddress

    with open_redis_url(url, create=create) as chosen:
        yield RedisAddress(chosen)


def database_url(url: str | None, *, create: bool = False) -> str:
    """The given database, else DATABASE_URL, else the SQLite file of ./.fleet."""
    if url := url or os.environ.get("DATABASE_URL"):
        return url
    if not create and not STATE_FOLDER.is_dir():
        raise FleetError(
            "no database is given, and this folder has no .fleet: use --db or DATABASE_URL, "
            "such as mysql://user:password@host/name or sqlite:///items.db"
        )
    return "sqlite:///" + quote(str(state_folder() / "items.db"))
