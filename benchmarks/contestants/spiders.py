"""One ordinary spider, for plain Scrapy and for scrapy-redis."""

from scrapy.linkextractors import LinkExtractor
from scrapy.spiders import CrawlSpider, Rule
from scrapy_redis.spiders import RedisCrawlSpider

from benchmarks.contestants.job import JOB, page_fields


class Pages:
    rules = [Rule(LinkExtractor(allow=JOB.follow), "parse_page", follow=True)]

    def parse_page(self, response):
        yield page_fields(response.url, response.status, response.selector)

    parse_start_url = parse_page


class PlainSpider(Pages, CrawlSpider):
    name = "plain"
    start_urls = JOB.seeds


class RedisPagesSpider(Pages, RedisCrawlSpider):
    name = "pages"
