"""A generated shop. A page depends only on its number and the shop's size."""

import random

FAN_OUT = 8
MENU_LINKS = 40
RELATED_LINKS = 8

_random = random.Random(1)
_WORDS = ["".join(_random.choices("aeioubdgklmnprst", k=2 + n % 8)) for n in range(3000)]
_WORDS += ["café", "größe", "價格", "&amp;"]


def _words(count):
    return " ".join(_random.choices(_WORDS, k=count))


_NAMES = [_words(3).title().replace("&Amp;", "and") for _ in range(997)]
_REVIEWS = [
    f'<article class="review"><h3 class="review-title">{_words(4)}</h3>'
    f'<span class="stars" data-rating="{n % 5 + 1}"></span><p>{_words(45)} <em>{_words(2)}</em> '
    f"{_words(20)}</p></article>\n"
    for n in range(211)
]
_STYLE = "".join(f".c{n}{{margin:{n}px;color:#{n:03x}}}" for n in range(60))
_SCRIPT = "".join(f'window.layer.push({{"event":"view","slot":{n}}});' for n in range(40))
_FACTS = "".join(f"<tr><th>{_words(1)}</th><td>{_words(2)}</td></tr>" for _ in range(15))
_MENU = [
    f'<li class="menu-entry"><a class="menu-link" href="/p/{n}.html">{_NAMES[n]}</a></li>'
    for n in range(MENU_LINKS)
]


def _children(number, size):
    return range(number * FAN_OUT + 1, min((number + 1) * FAN_OUT + 1, size))


def shop_page(number, size):
    """About 20 kB: a menu, product cards, a table, reviews, a style sheet and a script."""
    name = f"{_NAMES[number % len(_NAMES)]} {number}"
    related = [(number * 7919 + n * 104_729) % size for n in range(RELATED_LINKS)]
    cards = "".join(
        f'<div class="card"><a href="/p/{n}.html"><img src="/i/{n}.jpg" alt="">'
        f'{_NAMES[n % len(_NAMES)]}</a><span class="price">{n % 500}.99</span></div>\n'
        for n in (*_children(number, size), *related)
    )
    reviews = "".join(_REVIEWS[(number * 31 + n * 17) % len(_REVIEWS)] for n in range(18))
    return (
        f'<!doctype html><html lang="en"><head><meta charset="utf-8"><title>{name}</title>'
        f'<meta name="description" content="Buy {name} here"><style>{_STYLE}</style></head>'
        f"<body><nav><ul>{''.join(_MENU[:size])}</ul></nav><main><h1>{name}</h1>"
        f"<table>{_FACTS}</table>{reviews}<section>{cards}</section></main>"
        f"<script>{_SCRIPT}</script></body></html>"
    ).encode()


def tree_page(number, size):
    """A small page with one parent, so that one lost page hides a subtree."""
    links = "".join(f'<a href="/p/{n}.html">{n}</a>' for n in _children(number, size))
    return f"<html><head><title>{number}</title></head><body>{links}</body></html>".encode()


def entrance(*links):
    """A seed that no page links to: stock Scrapy would fetch a linked seed twice."""
    anchors = "".join(f'<a href="{link}">Enter</a>' for link in links)
    return f"<html><head><title>Entrance</title></head><body>{anchors}</body></html>".encode()
