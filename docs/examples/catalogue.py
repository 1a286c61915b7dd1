from scrapy_redis.spiders import RedisCrawlSpider

from scrapy_fleet import LinkExtractor, Rule


class CatalogueSpider(RedisCrawlSpider):
    name = "catalogue"
    rules = (
        Rule(LinkExtractor(allow="/shelf/")),
        Rule(LinkExtractor(allow="/product/"), callback="product"),
    )

    def product(self, response):
        yield {"url": response.url, "name": response.css("title::text").get()}
