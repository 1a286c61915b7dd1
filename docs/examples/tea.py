import scrapy

from scrapy_fleet import UnusableResponse


class TeaSpider(scrapy.Spider):
    name = "tea"
    custom_settings = {"FLEET_ITEM_KEY": ["url"]}

    async def start(self):
        yield scrapy.Request(self.url)

    def parse(self, response):
        yield from response.follow_all(css="a[href*='/shelf/']")
        shelf = response.css("title::text").get()
        for link in response.css("a[href*='/product/']"):
            yield response.follow(link, self.product, cb_kwargs={"shelf": shelf}, priority=1)

    def product(self, response, shelf):
        name = response.css("title::text").get()
        if not name:
            raise UnusableResponse("the page has no product name")
        yield {"url": response.url, "name": name, "shelf": shelf}
