"""Finds the Scrapy project of a spider: the one in this folder, or else the built-in one."""

import os
from collections.abc import Mapping
from types import SimpleNamespace
from typing import Any

from scrapy.settings import Settings
from scrapy.spiderloader import get_spider_loader
from scrapy.utils.project import get_project_settings, inside_project

from fleet_consumer.errors import FleetError
from scrapy_fleet.frontier.keys import Keys
from scrapy_fleet.node.config import read_keys

BUILT_IN = "scrapy_fleet.settings"
ADDON = "scrapy_fleet.Addon"


def project_settings(spider: str) -> Settings:
    """The settings of the project that has the spider, with the add-on switched on."""
    known: list[str] = []
    for built_in in (False, True) if inside_project() else (True,):
        if built_in:
            os.environ["SCRAPY_SETTINGS_MODULE"] = BUILT_IN
        try:
            settings = get_project_settings()
            names = get_spider_loader(settings).list()
        except Exception as error:
            problem = f"{type(error).__name__}: {error}"
            raise FleetError(f"this folder's Scrapy project cannot be loaded: {problem}") from None
        if spider in names:
            settings["ADDONS"].setdefault(ADDON, 0)
            return settings
        known += names
    raise FleetError(f"there is no spider {spider!r}. Known: {', '.join(sorted(set(known)))}")


def spider_keys(spider: str, overrides: Mapping[str, str], arguments: Mapping[str, str]) -> Keys:
    """The keys that the spider's nodes will use."""
    settings = project_settings(spider)
    settings.setdict(dict(overrides), "cmdline")
    kind = get_spider_loader(settings).load(spider)
    kind.update_settings(settings)
    seeds = arguments.get("redis_key") or getattr(kind, "redis_key", None)
    stand_in: Any = SimpleNamespace(name=spider, redis_key=seeds)
    return read_keys(settings, stand_in)
