"""Keep parsing time linear in a page's size.

The HTML Standard's tree builder walks all open elements for most tags: 200 kB of `<div>` takes it
seconds. Like browsers, we stop nesting at some depth and keep the content.
"""

import re
from collections import Counter

import frostwork

MAX_DEPTH = 512
_MAX_DEPTH_OF_ONE_TAG = 128
# The tree builder copies these into every later paragraph for as long as they are open.
_FORMATTING = frozenset("b big code em font i nobr s small strike strong tt u".split())  # noqa: SIM905
_MAX_DEPTH_OF_FORMATTING = 4
_HARMLESS_UNCLOSED_FORMATTING = 32
_HARMLESS_TAG_COUNT = 16_000
_HARMLESS_WORK = 1_000_000  # Unclosed tags times all tags.

# These have no content or close themselves, so a missing end tag does not deepen the tree.
_SHALLOW = frozenset(
    "a area base body br caption col colgroup dd dt embed frame head hr html img input li link "  # noqa: SIM905
    "meta option p param source tbody td tfoot th thead tr track wbr".split()
)
_TOKEN = re.compile(
    r"""<!--.*?(?:-->|\Z)
    | <(script|style|textarea|title|iframe|xmp)(?=[\s/>]).*?(?:</\1|\Z)
    | <(/?)([a-z][^\s/>]*+) (?:=\s*+"[^"]*+"|=\s*+'[^']*+'|[^>])*+ >?""",
    re.IGNORECASE | re.DOTALL | re.VERBOSE,
)
_FORMATTING_TAG = re.compile(
    rf"<(/?)(?=[bcefinstuBCEFINSTU])(?i:{'|'.join(sorted(_FORMATTING))})[\s>]", re.ASCII
)
# frostwork builds no tree, so it finds deep text in one pass.
_DEEP_TEXT = frostwork.Page().field("found", " > ".join("*" * 60) + "::text")


def limit_nesting(html: str, blocks: frozenset[str]) -> str:
    """`html` without the tags that nest too deep. Those named in `blocks` leave a space."""
    if not _may_nest_deeply(html):
        return html
    kept: Counter[str] = Counter()
    dropped: Counter[str] = Counter()
    depth = 0

    def keep_or_drop(token: re.Match[str]) -> str:
        nonlocal depth
        name = (token[3] or "").lower()
        if not name or name in _SHALLOW or (kept["svg"] and token[0].endswith("/>")):
            return token[0]
        if token[2]:
            step = -1
            keep = not dropped[name]
            if keep and not kept[name]:
                return token[0]
        else:
            step = 1
            most = _MAX_DEPTH_OF_FORMATTING if name in _FORMATTING else _MAX_DEPTH_OF_ONE_TAG
            keep = depth < MAX_DEPTH and kept[name] < most
        if keep:
            kept[name] += step
            depth += step
            return token[0]
        dropped[name] += step
        return " " if name in blocks else ""

    return _TOKEN.sub(keep_or_drop, html)


def _may_nest_deeply(html: str) -> bool:
    tags = html.count("<")
    if tags <= _HARMLESS_TAG_COUNT and (tags - 2 * html.count("</")) * tags <= _HARMLESS_WORK:
        return False
    slashes = _FORMATTING_TAG.findall(html)
    if len(slashes) - 2 * slashes.count("/") > _HARMLESS_UNCLOSED_FORMATTING:
        return True
    # Every element is given text. Selecting the elements would copy each one's whole source.
    # And `<div/>` closes nothing in a browser, though it does for frostwork.
    probe = html.replace("/>", ">").replace(">", ">x")
    return bool(_DEEP_TEXT.extract(probe).to_dict()["found"])
