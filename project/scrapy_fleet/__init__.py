"""Distributed Scrapy on Redis. The public names are listed in docs/spiders.md."""

from importlib import import_module
from typing import Any

__all__ = ["Addon", "LinkExtractor", "UnusableResponse"]

_HOMES = {
    "Addon": "scrapy_fleet.addon",
    "LinkExtractor": "scrapy_fleet.spiders.link_extractor",
    "UnusableResponse": "scrapy_fleet.download.errors",
}


def __getattr__(name: str) -> Any:
    # Lazy, so that commands which need no Scrapy do not import it.
    if name in _HOMES:
        return getattr(import_module(_HOMES[name]), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
