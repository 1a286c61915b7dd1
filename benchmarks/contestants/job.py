"""What the harness asks of a contestant, and the fields of a page for those that use parsel."""

import json
from pathlib import Path
from types import SimpleNamespace

from lxml.etree import XPath, strip_elements

JOB = SimpleNamespace(**json.loads(Path("job.json").read_text()))

# Compiled XPath on parsel's tree: quicker than a Selector for each piece of text.
_title = XPath("string(/html/head/title)")
_description = XPath("string(/html/head/meta[@name='description']/@content)")
_body_text = XPath("string(/html/body)")
_hidden = XPath("/html/body//*[@hidden or contains(@style, 'display: none')]")


def page_fields(url, status, selector):
    root = selector.root
    strip_elements(root, "script", "style", "noscript", with_tail=False)
    for element in _hidden(root):
        element.clear(keep_tail=True)
    return {
        "url": url.partition("#")[0],
        "status": status,
        "title": " ".join(_title(root).split()),
        "description": " ".join(_description(root).split()) or None,
        "text": " ".join(_body_text(root).split()),
        "language": root.get("lang"),
    }
