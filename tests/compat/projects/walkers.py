"""Spiders that walk the shop, each under its own User-Agent and scheduler settings."""

import os

import scrapy
from scrapy.utils.request import fingerprint
from scrapy_redis.spiders import RedisSpider

SHOP = os.environ["SHOP"]


class Product(scrapy.Item):
    url = scrapy.Field()
    shelf = scrapy.Field()


class Walk:
    @classmethod
    def update_settings(cls, settings):
        super().update_settings(settings)
        settings.set("USER_AGENT", cls.name, "spider")

    def parse(self, response):
        yield from response.follow_all(css="a", callback=self.shelf)

    def shelf(self, response):
        yield response.follow("/shelf/0", self.shelf)
        for link in response.css("a[href*=product]"):
            meta = {"product": Product(shelf=response.url)}
            yield response.follow(link, self.product, meta=meta, priority=1)

    def product(self, response):
        yield Product(response.meta["product"], url=response.url)
        yield response.follow("/shelf/0", self.shelf)


class Priority(Walk, scrapy.Spider):
    name = "priority"
    start_urls = [f"{SHOP}/"]


class Fifo(Priority):
    name = "fifo"
    custom_settings = {"SCHEDULER_QUEUE_CLASS": "scrapy_redis.queue.FifoQueue"}


class Lifo(Priority):
    name = "lifo"
    custom_settings = {"SCHEDULER_QUEUE_CLASS": "scrapy_redis.queue.LifoQueue"}


class Seeded(Walk, RedisSpider):
    name = "seeded"
    max_idle_time = 1
    custom_settings = {"SCHEDULER_DUPEFILTER_KEY": "seen/%(spider)s", "FLEET_DUPEFILTER": "exact"}


class Fingerprinter:
    def fingerprint(self, request):
        return fingerprint(request, keep_fragments=True)


class Fingerprinted(Priority):
    name = "fingerprinted"
    custom_settings = {"REQUEST_FINGERPRINTER_CLASS": Fingerprinter}


class OldRelease(Priority):
    name = "old_release"
    custom_settings = {"DUPEFILTER_CLASS": "old_dupefilter.OldDupeFilter"}


class Persistent(Priority):
    name = "persistent"
    custom_settings = {"SCHEDULER_PERSIST": True}


class Flushing(Priority):
    name = "flushing"
    custom_settings = {"SCHEDULER_PERSIST": True, "SCHEDULER_FLUSH_ON_START": True}
