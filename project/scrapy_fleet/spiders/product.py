"""`product_spider`: walks a shop's categories and yields one item a product page."""

import re
from collections.abc import Iterator
from datetime import UTC, datetime
from typing import Any

from scrapy.http import Response

from scrapy_fleet.extract.product import FIELDS, ShopPage
from scrapy_fleet.extract.urls import without_login
from scrapy_fleet.spiders import arguments
from scrapy_fleet.spiders.base import SeedSiteSpider

_PRODUCT_PRIORITY = 10
_USUAL_PRODUCT_URL = re.compile(r"/(?:products?|items?|goods|p|dp)[/-][^/?]|[?&]product_?id=", re.I)


class ProductSpider(SeedSiteSpider):
    name = "product_spider"

    def __init__(
        self, name: str | None = None, *, product: str | None = None, **others: Any
    ) -> None:
        self._product_url = arguments.pattern("product", product)
        self._selectors = {
            field: arguments.css(key, others.pop(key))
            for field in FIELDS
            if (key := f"{field}_css") in others
        }
        super().__init__(name, **others)

    def handle(self, response: Response) -> Iterator[Any]:
        page = self.read(response)
        if page is None:
            return
        shop_page, only = ShopPage(page), self._product_url
        url = self.item_url(response)
        may_be_product = only is None or only.search(url)
        product = shop_page.product(self._selectors, certain=bool(only)) if may_be_product else None
        listed = set() if only else set(map(self.resolver.clean, shop_page.listed_urls()))
        links = page.links(self.resolver)
        del page, shop_page  # Their trees are large, and many items may wait for a pipeline.
        if product:
            if product["image"]:
                product["image"] = without_login(product["image"])
            yield {"url": url, **product, "fetched_at": datetime.now(UTC)}
        for request in self.follow(response, links):
            if request.url in listed or (only or _USUAL_PRODUCT_URL).search(request.url):
                request.priority = _PRODUCT_PRIORITY
            yield request
