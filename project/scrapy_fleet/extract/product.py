"""Product data from JSON-LD, microdata, Open Graph or CSS selectors."""

import html
import json
import re
from collections.abc import Iterator, Mapping
from decimal import Decimal
from functools import cached_property
from typing import Any

from parsel import Selector
from price_parser import Price

from scrapy_fleet.extract.page import Page, squeeze
from scrapy_fleet.extract.urls import join

FIELDS = ("name", "price", "currency", "sku", "availability", "brand", "image")

_Thing = dict[str, Any]  # A schema.org object, shaped as in JSON-LD.
_PRODUCTS = {"Product", "ProductGroup", "ProductModel", "IndividualProduct"}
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
_PLAIN_NUMBER = re.compile(r"[0-9]+(\.[0-9]+)?")


class ShopPage:
    """Tells a product's own page from a list of products, and reads either."""

    def __init__(self, page: Page) -> None:
        self._page = page

    def product(self, selectors: Mapping[str, str], *, certain: bool = False) -> _Thing | None:
        """The page's product, with every one of `FIELDS`, or None if it is not a product's page.

        Each field comes from the first source that has it. `certain` says that the page is known
        to be a product's, so a selector that matches several prices does not make it a list.
        """
        selected = self._select(selectors)
        found = {field: values[0] for field, values in selected.items() if values}
        declared = self._own_product(self._json_ld)
        if not all(found.get(field) or declared.get(field) for field in ("name", "price")):
            declared = self._own_product(self._microdata) | declared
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
        listed = [thing for thing in things if _types(thing) & _PRODUCTS]
        for thing in things:
            if "ItemList" in _types(thing):
                for entry in _things(thing.get("itemListElement")):
                    listed += _things(entry.get("item")) or [entry]
        return {url for thing in listed if (url := self._url_of(thing))}

    @cached_property
    def _json_ld(self) -> list[_Thing]:
        scripts = self._page.tree.css('script[type*="ld+json" i]')
        return [thing for script in scripts for thing in _top_level(_load_json(script.text()))]

    @cached_property
    def _microdata(self) -> list[_Thing]:
        if not self._page.tree.css_first('[itemtype*="Product"]'):
            return []
        from extruct import MicrodataExtractor  # Slow to import, and many shops never need it.

        try:
            items = MicrodataExtractor().extract_items(self._selector.root, self._page.base)
        except (ValueError, RecursionError):  # An address that is no URL, or endless nesting.
            return []
        return list(_top_level(_as_json_ld(items)))

    @cached_property
    def _selector(self) -> Selector:
        return Selector(text=self._page.html, type="html")

    def _own_product(self, things: list[_Thing]) -> dict[str, str]:
        """The fields of the product that the page is about, leaving out those it only lists."""
        products = [thing for thing in things if _types(thing) & _PRODUCTS]
        if not products:
            return {}
        page = self._page
        heading = page.tree.css_first("h1")
        headline = squeeze(f"{heading.text() if heading else ''} {page.title or ''}").casefold()
        here = page.url.rstrip("/"), page.url.partition("?")[0].rstrip("/")
        own = [one for one in products if (self._url_of(one) or "").rstrip("/") in here]
        if not own:
            named = [one for one in products if (_name(one) or "\0").casefold() in headline]
            own = sorted(named, key=lambda one: -len(_name(one)))[:1]
            if own and len(products) > 1 and self._links_to(own[0]):
                return {}
        if not own and len(products) == 1 and not self._links_to(products[0]):
            own = products
        by_id = {thing["@id"]: thing for thing in things if isinstance(thing.get("@id"), str)}
        # A review widget often declares the product a second time, without its offer.
        fields: dict[str, str] = {}
        for product in own[:1] + products if own else ():
            if _name(product) == _name(own[0]):
                fields = _fields(product, by_id) | fields
        return fields

    def _links_to(self, product: _Thing) -> bool:
        """Whether the product is a card that leads to its own page."""
        name, url, base = _name(product), self._url_of(product), self._page.base
        for link in self._page.tree.css("a[href]"):
            target = join(base, link.attrs["href"] or "") or self._page.url
            elsewhere = target.partition("#")[0] != self._page.url
            if elsewhere and (target == url or (name and squeeze(link.text()) == name)):
                return True
        return False

    def _url_of(self, thing: _Thing) -> str | None:
        url = _text(thing.get("url"))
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
        return {
            field: [text for match in self._selector.css(css) if (text := _match_text(match))]
            for field, css in selectors.items()
        }

    def _normalise(self, raw: dict[str, str], *, price_is_data: bool) -> _Thing:
        product: _Thing = {field: raw.get(field) for field in FIELDS}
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


def _fields(product: _Thing, by_id: Mapping[str, _Thing]) -> dict[str, str]:
    def children(thing: _Thing, key: str) -> list[_Thing]:
        return [by_id.get(str(one.get("@id")), {}) | one for one in _things(thing.get(key))]

    def first(things: list[_Thing], *keys: str) -> str:
        return next(filter(None, (_text(thing.get(key)) for thing in things for key in keys)), "")

    products = [product, *children(product, "hasVariant")[:1]]
    offers = [offer for one in products for offer in children(one, "offers")]
    offers += [inner for offer in offers for inner in children(offer, "offers")]
    offers += [inner for offer in offers for inner in children(offer, "priceSpecification")]
    # The currency and the stock must be those of the offer that gave the price.
    offers = sorted([*offers, product], key=lambda offer: not first([offer], "price", "lowPrice"))
    fields = {
        "name": _name(product),
        "price": first(offers, "price", "lowPrice"),
        "currency": first(offers, "priceCurrency"),
        "sku": first(products + offers, "sku"),
        "availability": first(offers, "availability"),
        "brand": first(products, "brand") or first(children(product, "brand"), "name"),
        "image": first(products, "image") or first(children(product, "image"), "contentUrl", "url"),
    }
    return {field: value for field, value in fields.items() if value}


def _load_json(script: str) -> Any:
    """Numbers stay text, so that a price keeps its digits. A script beyond repair gives None."""
    try:
        return json.loads(script, strict=False, parse_float=str, parse_int=str)
    except RecursionError:
        return None
    except ValueError:
        from extruct import JsonLdExtractor  # It forgives comments and trailing commas.

        try:
            return JsonLdExtractor().extract(
                f'<script type="application/ld+json">{script}</script>'
            )
        except (ValueError, RecursionError):
            return None


def _as_json_ld(value: Any) -> Any:
    if isinstance(value, list):
        return [_as_json_ld(one) for one in value]
    if isinstance(value, dict):
        if "properties" not in value:
            return value.get("value")
        properties = {key: _as_json_ld(one) for key, one in value["properties"].items()}
        return {"@type": value.get("type"), **properties}
    return value


def _top_level(value: Any) -> Iterator[_Thing]:
    for thing in _things(value):
        yield thing
        yield from _top_level(thing.get("@graph"))
        yield from _top_level(thing.get("mainEntity"))


def _listed(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value]


def _things(value: Any) -> list[_Thing]:
    return [one for one in _listed(value) if isinstance(one, dict)]


def _types(thing: _Thing) -> set[str]:
    return {re.split("[/:]", str(name))[-1] for name in _listed(thing.get("@type"))}


def _text(value: Any) -> str:
    """The first plain value, as text."""
    for one in _listed(value):
        plain = one.get("@value") if isinstance(one, dict) else one
        if isinstance(plain, str | int | float):
            # JSON can spell half a surrogate pair, which no database takes.
            return squeeze(str(plain).encode(errors="replace").decode())
    return ""


def _name(product: _Thing) -> str:
    return html.unescape(_text(product.get("name")))


def _match_text(match: Selector) -> str:
    if isinstance(match.root, str):
        return squeeze(match.root)
    attributes = match.attrib
    return squeeze(
        attributes.get("content") or attributes.get("src") or match.xpath("string()").get("")
    )
