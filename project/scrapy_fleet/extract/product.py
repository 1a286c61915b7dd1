"""Product data from JSON-LD, microdata, Open Graph or CSS selectors."""

import re
from collections.abc import Mapping
from decimal import Decimal
from functools import cached_property

from parsel import Selector
from price_parser import Price

from scrapy_fleet.extract.page import Page, squeeze
from scrapy_fleet.extract.schema_org import (
    Thing,
    as_json_ld,
    fields_of,
    is_product,
    load_json_ld,
    name_of,
    text_of,
    things_in,
    top_level,
    types_of,
)
from scrapy_fleet.extract.urls import join

FIELDS = ("name", "price", "currency", "sku", "availability", "brand", "image")

_OPEN_GRAPH = {
    "name": ("og:title",),
    "price": ("product:sale_price:amount", "product:price:amount", "og:price:amount"),
    "currency": ("product:price:currency", "og:price:currency"),
    "sku": ("product:retailer_item_id", "product:sku"),
    "availability": ("product:availability", "og:availability"),
    "brand": ("product:brand", "og:brand"),
    "image": ("og:image",),
}
_AVAILABILITY = {"oos": "OutOfStock"} | {
    name.lower(): name
    for name in ("InStock", "OutOfStock", "PreOrder", "BackOrder", "SoldOut", "Discontinued")
}
# Signs that several currencies share, such as $ and ¥, are kept as the page has them.
_CURRENCY_CODES = {"€": "EUR", "£": "GBP", "US$": "USD", "₹": "INR", "₩": "KRW", "zł": "PLN"}
_PLAIN_NUMBER = re.compile(r"[0-9]+(\.[0-9]+)?([eE][+-]?[0-9]{1,2})?")
_STRUCK_OUT = "ancestor::del or ancestor::s or ancestor::strike"
_CENTS = re.compile(r"\s*[0-9]{2}\s*").fullmatch


class ShopPage:
    """Tells a product's own page from a list of products, and reads either."""

    def __init__(self, page: Page) -> None:
        self._page = page

    def product(self, selectors: Mapping[str, str], *, certain: bool = False) -> Thing | None:
        """The page's product, with every one of `FIELDS`, or None if it is not a product's page.

        Each field comes from the first source that has it. `certain` says that the page is known
        to be a product's, so a selector that matches several prices does not make it a list.
        """
        selected = self._select(selectors)
        found = {field: values[0] for field, values in selected.items() if values}
        declared = self._own_product(self._json_ld)
        if not all(found.get(field) or declared.get(field) for field in ("name", "price")):
            microdata = self._own_product(self._microdata)
            if "price" in microdata and (shown := self._shown_price(microdata["price"])):
                found = found if "price" in declared else {"price": shown} | found
            declared = microdata | declared
        open_graph = self._open_graph()
        if not (
            declared
            or "price" in open_graph
            or self._page.meta.get("og:type", "").lower() in ("product", "product.item")
            or (certain and found)
            or len(set(selected.get("price", ()))) == 1
        ):
            return None
        return self._normalise(open_graph | declared | found, price_is_data="price" not in found)

    def listed_urls(self) -> set[str]:
        """The pages that this one's structured data lists as products."""
        things = [*self._json_ld, *self._microdata]
        listed = [thing for thing in things if is_product(thing)]
        for thing in things:
            if "ItemList" in types_of(thing):
                for entry in things_in(thing.get("itemListElement")):
                    listed += things_in(entry.get("item")) or [entry]
        return {url for thing in listed if (url := self._url_of(thing))}

    @cached_property
    def _json_ld(self) -> list[Thing]:
        scripts = self._page.tree.css('script[type*="ld+json" i]')
        return [thing for script in scripts for thing in top_level(load_json_ld(script.text()))]

    @cached_property
    def _microdata(self) -> list[Thing]:
        if not self._page.tree.css_first('[itemtype*="Product"]'):
            return []
        from extruct import MicrodataExtractor  # Slow to import, and many shops never need it.

        try:
            items = MicrodataExtractor().extract_items(self._selector.root, self._page.base)
        except (ValueError, RecursionError):  # An address that is no URL, or endless nesting.
            return []
        return list(top_level(as_json_ld(items)))

    @cached_property
    def _selector(self) -> Selector:
        return Selector(text=self._page.html, type="html")

    def _own_product(self, things: list[Thing]) -> dict[str, str]:
        """The fields of the product that the page is about, leaving out those it only lists."""
        products = [thing for thing in things if is_product(thing)]
        if not products:
            return {}
        page = self._page
        heading = page.tree.css_first("h1")
        headline = squeeze(f"{heading.text() if heading else ''} {page.title or ''}").casefold()
        here = page.url.rstrip("/"), page.url.partition("?")[0].rstrip("/")
        own = [one for one in products if (self._url_of(one) or "").rstrip("/") in here]
        if not own:
            named = [one for one in products if (name_of(one) or "\0").casefold() in headline]
            own = sorted(named, key=lambda one: -len(name_of(one)))[:1]
            if own and len(products) > 1 and self._links_to(own[0]):
                return {}
        if not own and len(products) == 1 and not self._links_to(products[0]):
            own = products
        by_id = {thing["@id"]: thing for thing in things if isinstance(thing.get("@id"), str)}
        # A review widget often declares the product a second time, without its offer.
        fields: dict[str, str] = {}
        for product in own[:1] + products if own else ():
            if name_of(product) == name_of(own[0]):
                fields = fields_of(product, by_id) | fields
        return fields

    def _shown_price(self, value: str) -> str | None:
        """A microdata price as shoppers read it, unless an attribute gives it for programs."""
        for element in self._selector.css("[itemprop~=price], [itemprop~=lowPrice]"):
            text = element.xpath("string()").get("")
            if "content" not in element.attrib and "".join(text.split()) == value.replace(" ", ""):
                return _price_text(element)
        return None

    def _links_to(self, product: Thing) -> bool:
        """Whether the product is a card that leads to its own page."""
        name, url, base = name_of(product), self._url_of(product), self._page.base
        for link in self._page.tree.css("a[href]"):
            target = join(base, link.attrs["href"] or "") or self._page.url
            elsewhere = target.partition("#")[0] != self._page.url
            if elsewhere and (target == url or (name and squeeze(link.text()) == name)):
                return True
        return False

    def _url_of(self, thing: Thing) -> str | None:
        url = text_of(thing.get("url"))
        return join(self._page.base, url) if url else None

    def _open_graph(self) -> dict[str, str]:
        meta = self._page.meta
        return {
            field: meta[name]
            for field, names in _OPEN_GRAPH.items()
            for name in reversed(names)
            if meta.get(name)
        }

    def _select(self, selectors: Mapping[str, str]) -> dict[str, list[str]]:
        selected = {}
        for field, css in selectors.items():
            read = _price_text if field == "price" else _match_text
            selected[field] = [text for match in self._selector.css(css) if (text := read(match))]
        return selected

    def _normalise(self, raw: dict[str, str], *, price_is_data: bool) -> Thing:
        product: Thing = {field: raw.get(field) for field in FIELDS}
        sign = None
        if text := raw.get("price"):
            price = Price.fromstring(text)
            # In structured data a point is always the decimal point, even in "1.299".
            plain = price_is_data and _PLAIN_NUMBER.fullmatch(text)
            product["price"] = Decimal(text) if plain else price.amount
            sign = price.currency
        if currency := raw.get("currency") or sign:
            product["currency"] = _CURRENCY_CODES.get(currency, currency.upper())
        if text := raw.get("availability"):
            name = text.rpartition("/")[2] if "schema.org" in text else text
            product["availability"] = _AVAILABILITY.get(re.sub(r"[ _-]", "", name.lower()), name)
        if text := raw.get("image"):
            product["image"] = join(self._page.base, text)
        return product


def _price_text(match: Selector) -> str:
    """Leaves out a price that is struck out, and reads `19<sup>99</sup>` as 19.99."""
    if isinstance(match.root, str) or match.attrib.get("content"):
        return _match_text(match)
    text = ""
    for part in match.root.xpath(f".//text()[not({_STRUCK_OUT})]"):
        is_raised = part.is_text and part.getparent().tag == "sup"
        if is_raised and _CENTS(part) and text.rstrip()[-1:].isdigit():
            text = text.rstrip() + ("," if "." in text else ".") + part.strip()
        else:
            text += part
    return squeeze(text)


def _match_text(match: Selector) -> str:
    if isinstance(match.root, str):
        return squeeze(match.root)
    attributes = match.attrib
    return squeeze(
        attributes.get("content") or attributes.get("src") or match.xpath("string()").get("")
    )
