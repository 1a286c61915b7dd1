"""Reads schema.org objects, from JSON-LD or microdata, as loosely as shops write them."""

import html
import json
import re
from collections.abc import Iterator, Mapping
from typing import Any

from scrapy_fleet.extract.page import squeeze

Thing = dict[str, Any]  # A schema.org object, shaped as in JSON-LD.

_PRODUCTS = {"Product", "ProductGroup", "ProductModel", "IndividualProduct", "Vehicle", "Car"}
_FORMER_PRICE = re.compile("ListPrice|StrikethroughPrice|SRP")


def is_product(thing: Thing) -> bool:
    return bool(types_of(thing) & _PRODUCTS)


def fields_of(product: Thing, by_id: Mapping[str, Thing]) -> dict[str, str]:
    def children(thing: Thing, key: str) -> list[Thing]:
        return [by_id.get(str(one.get("@id")), {}) | one for one in things_in(thing.get(key))]

    def first(things: list[Thing], *keys: str) -> str:
        return next(filter(None, (text_of(thing.get(key)) for thing in things for key in keys)), "")

    products = [product, *children(product, "hasVariant")[:1]]
    offers = [offer for one in products for offer in children(one, "offers")]
    offers += [inner for offer in offers for inner in children(offer, "offers")]
    offers += [inner for offer in offers for inner in children(offer, "priceSpecification")]
    # The currency and the stock must be those of the offer that gave the price.
    offers = sorted(
        [*offers, product],
        key=lambda offer: (
            not first([offer], "price", "lowPrice"),
            bool(_FORMER_PRICE.search(first([offer], "priceType"))),
        ),
    )
    fields = {
        "name": name_of(product),
        "price": first(offers, "price", "lowPrice"),
        "currency": first(offers, "priceCurrency"),
        "sku": first(products + offers, "sku"),
        "availability": first(offers, "availability"),
        "brand": first(products, "brand") or first(children(product, "brand"), "name"),
        "image": first(products, "image") or first(children(product, "image"), "contentUrl", "url"),
    }
    return {field: value for field, value in fields.items() if value}


def load_json_ld(script: str) -> Any:
    """Numbers stay text, so that a price keeps its digits. A script beyond repair gives None."""
    script = script.rstrip().removesuffix(";")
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


def as_json_ld(value: Any) -> Any:
    if isinstance(value, list):
        return [as_json_ld(one) for one in value]
    if isinstance(value, dict):
        if "properties" not in value:
            return value.get("value")
        properties = {key: as_json_ld(one) for key, one in value["properties"].items()}
        return {"@type": value.get("type"), **properties}
    return value


def top_level(value: Any) -> Iterator[Thing]:
    for thing in things_in(value):
        yield thing
        yield from top_level(thing.get("@graph"))
        yield from top_level(thing.get("mainEntity"))


def _listed(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value]


def things_in(value: Any) -> list[Thing]:
    return [one for one in _listed(value) if isinstance(one, dict)]


def types_of(thing: Thing) -> set[str]:
    return {re.split("[/:]", str(name))[-1] for name in _listed(thing.get("@type"))}


def text_of(value: Any) -> str:
    """The first plain value, as text."""
    for one in _listed(value):
        plain = one.get("@value") if isinstance(one, dict) else one
        if isinstance(plain, str | int | float):
            # JSON can spell half a surrogate pair, which no database takes.
            return squeeze(str(plain).encode(errors="replace").decode())
    return ""


def name_of(product: Thing) -> str:
    return html.unescape(text_of(product.get("name")))
