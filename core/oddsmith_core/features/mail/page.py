"""What an HTML part shows, what it hides, and where it links."""

import re
from itertools import islice
from typing import NamedTuple

from selectolax.lexbor import LexborHTMLParser, LexborNode

from oddsmith_core.features import limits

_BLOCK = re.compile(
    r"<(?=/?(?:p|br|t[dhr]|div|li|h[1-6r]|table|center|blockquote|d[dt]|[uo]l|pre|option)\b)",
    re.IGNORECASE | re.ASCII,
)
_FORMATTING = r"(?=(?ai:[abisu]|font|em|big|code|nobr|small|strike|strong|tt)[\s/>])"
_HIDING = re.compile(r"display\s*:\s*none|visibility\s*:\s*hidden|opacity\s*:\s*0(?![.\d]*[1-9])")
_TINY = re.compile(r"font-size\s*:\s*(?:0(?![.\d]*[1-9])|1p[xt])")
_NEVER_SHOWN = ("script", "style", "title")
_OF_INTEREST = f":is({','.join(_NEVER_SHOWN)},[href],[src],[action],[style],[hidden])"
_MOST_COPIED_BYTES = 5 << 20


class Page(NamedTuple):
    shown: str
    hidden: str
    links: list[str]


def read_page(html: str) -> Page:
    """Tags and comments inside a word do not part it, and the edge of a block does.

    >>> read_page('<p>Fr<!-- x --><b>ee</b><p hidden>hay<p><a href="//a.example">gift</a>').shown.split()
    ['Free', 'gift']
    """
    tree = LexborHTMLParser(_BLOCK.sub(" <", _bounded(html)))
    links, hidden = [], []
    # From the last to the first, so that what is inside an element is dealt with before the element.
    for node in reversed(tree.css(_OF_INTEREST)):
        attributes = node.attributes
        if link := attributes.get("href") or attributes.get("src") or attributes.get("action"):
            links.append(link)
        if node.tag in _NEVER_SHOWN:
            node.decompose(recursive=False)
        elif "style" in attributes or "hidden" in attributes:
            for each in _concealed(node, attributes):
                hidden.append(each.text())
                each.decompose(recursive=False)
    return Page(tree.text(), " ".join(hidden), links[::-1])


def _concealed(node: LexborNode, attributes: dict[str, str | None]) -> list[LexborNode]:
    style = (attributes.get("style") or "").lower()
    if "hidden" in attributes or _HIDING.search(style):
        return list(node.iter(include_text=True))
    if _TINY.search(style):  # the elements inside may set a size of their own
        return [child for child in node.iter(include_text=True) if child.is_text_node]
    return []


def _bounded(html: str) -> str:
    """The parser's work grows with the square of the tags, in the worst case."""
    tags = html.count("<")
    if tags > limits.HTML_TAGS:
        html = html[: next(islice(re.finditer("<", html), limits.HTML_TAGS, None)).start()]
    # Each block copies every formatting element that was left open. Under another name, it does not.
    if tags * len(html) > _MOST_COPIED_BYTES:
        for opener in ("<", "</"):
            html = re.sub(opener + _FORMATTING, f"{opener}x-", html)
    return html
