"""One HTML page, read as a browser reads it."""

import re

from selectolax.lexbor import LexborDocumentOptions, LexborHTMLParser, LexborNode
from w3lib.encoding import html_to_unicode

from scrapy_fleet.extract.nesting import limit_nesting
from scrapy_fleet.extract.urls import LinkResolver, join

_BLOCKS = """address article aside blockquote br caption center dd details dialog dir div dl dt
    fieldset figcaption figure footer form h1 h2 h3 h4 h5 h6 header hgroup hr legend li listing
    main menu nav ol optgroup option p plaintext pre search section summary table td th ul xmp"""
_UNSEEN = "audio canvas datalist desc noembed noframes rp script style textarea video"
_BLOCK_NAMES = frozenset(_BLOCKS.split())

_BLOCK, _LINK, _FRAME, _UNSEEN_TEXT, _NOSCRIPT, _META, _TITLE, _BASE = range(8)
_TAGS = {
    _BLOCK: _BLOCKS,
    _LINK: "a area",
    _FRAME: "frame iframe",
    _UNSEEN_TEXT: _UNSEEN,
    _NOSCRIPT: "noscript",
    _META: "meta",
    _TITLE: "title",
    _BASE: "base",
}
_ROLES = {
    LexborHTMLParser("").create_node(name).tag_id: role
    for role, names in _TAGS.items()
    for name in names.split()
}
_HIDING_STYLE = re.compile(r"(?:^|;)\s*(?:display\s*:\s*none|visibility\s*:\s*hidden)", re.I)
_XHTML_EMPTY_TAG = re.compile(r"<(script|style|title|textarea|iframe)\b([^<>]*)/>")


class Page:
    """Parses `body` at once. `meta` holds each `<meta>`'s content by its lower-case name."""

    def __init__(self, url: str, body: bytes, content_type: str = "") -> None:
        self.url = url
        self.encoding, html = html_to_unicode(content_type, body, url=url)
        if "xhtml" in content_type:
            html = _XHTML_EMPTY_TAG.sub(r"<\1\2></\1>", html)
        self.html = limit_nesting(html, _BLOCK_NAMES)
        self.tree = LexborHTMLParser(
            self.html, options=LexborDocumentOptions.WO_EVENTS, scripting=True
        )
        self.title: str | None = None
        self.meta: dict[str, str] = {}
        self._base_href: str | None = None
        self._hrefs: list[str] = []
        self._blocks: list[LexborNode] = []
        self._unseen: list[LexborNode] = []
        self._read_elements()

    @property
    def base(self) -> str:
        """The URL that relative links start from."""
        return join(self.url, self._base_href or "") or join(self.url, "") or self.url

    @property
    def description(self) -> str | None:
        return self.meta.get("description") or self.meta.get("og:description")

    @property
    def language(self) -> str | None:
        declared = self.tree.root.attributes if self.tree.root else {}
        language = declared.get("lang") or declared.get("xml:lang") or ""
        return language.strip() or self.meta.get("content-language")

    def links(self, resolver: LinkResolver) -> list[str]:
        """Where the page's links and frames lead, each once, hidden or not."""
        return resolver.resolve(self.base, self._hrefs, self.encoding)

    def take_text(self) -> str:
        """The visible text, with single spaces. Removes what is not visible from `tree`."""
        for block in self._blocks:
            block.insert_before(b" ")
            block.insert_after(b" ")
        for node in self.tree.css("[hidden], [style], dialog"):
            if _is_hidden(node):
                self._unseen.append(node)
        for node in self._unseen:
            node.decompose(recursive=False)
        self._blocks, self._unseen = [], []
        body = self.tree.body
        return squeeze(body.text()) if body else ""

    def _read_elements(self) -> None:
        # One walk costs less than a selector query for each kind of element.
        role_of, add_block, add_href = _ROLES.get, self._blocks.append, self._hrefs.append
        for node in self.tree.root.traverse() if self.tree.root else ():
            role = role_of(node.tag_id)
            if role is None:
                continue
            if role == _BLOCK:
                add_block(node)
            elif role == _LINK:
                if href := node.attrs.get("href"):
                    add_href(href)
            elif role == _META:
                self._read_meta(node.attributes)
            else:
                self._read_rare(role, node)

    def _read_meta(self, found: dict[str, str | None]) -> None:
        if content := found.get("content"):
            for name in found.get("name"), found.get("property"), found.get("http-equiv"):
                if name:
                    self.meta.setdefault(name.strip().lower(), squeeze(content))

    def _read_rare(self, role: int, node: LexborNode) -> None:
        self._unseen.append(node)
        if role == _FRAME:
            if source := node.attrs.get("src"):
                self._hrefs.append(source)
        elif role == _TITLE:
            if self.title is None and not _is_in_drawing(node):
                self.title = squeeze(node.text())
        elif role == _BASE:
            if self._base_href is None and "href" in node.attrs:
                self._base_href = node.attrs["href"] or ""
        elif role == _NOSCRIPT and "href" in (markup := node.text(deep=False)):
            # Not shown, but written for clients like us: it often holds the only plain links.
            links = LexborHTMLParser(markup).css("a[href]")
            self._hrefs += filter(None, (link.attrs["href"] for link in links))


def squeeze(text: str) -> str:
    """`text` with each run of white space as one space, and none at the ends."""
    return " ".join(text.split())


def _is_hidden(node: LexborNode) -> bool:
    found = node.attrs
    if node.tag in ("html", "body"):  # Hidden only until a script has loaded.
        return False
    if "hidden" in found or (node.tag == "dialog" and "open" not in found):
        return True
    return bool(_HIDING_STYLE.search(found.get("style") or ""))


def _is_in_drawing(node: LexborNode) -> bool:
    parent = node.parent
    while parent is not None and parent.tag != "svg":
        parent = parent.parent
    return parent is not None
