"""What an HTML part shows, what it hides, and where it links."""

import re
from typing import NamedTuple

from selectolax.lexbor import LexborNode

from oddsmith_core.features.mail import css, limits, markup
from oddsmith_core.features.mail.visibility import Visibility

_NEVER_SHOWN = ":is(script,style,title,iframe,noembed,noframes,datalist)"
_OF_INTEREST = ":is([href],[src],[action],[style],[hidden],[color],[bgcolor],body[text])"
_DOTTED = re.compile(r"\.\w")
_LINK_TEXT_CHARACTERS = 64 << 10
_COLOUR_CHARACTERS = 40


class Page(NamedTuple):
    shown: str
    hidden: str
    links: list[str]
    labels: list[tuple[str, str]]
    """The text and the target of each link whose text has a dot in it, as the name of a site does."""
    tags: int
    is_stripped: bool
    """Its tags had too many attributes, and were read without them."""


def read_page(html: str, tags: int = limits.HTML_TAGS) -> Page:
    """Tags and comments inside a word do not part it, and the edge of a block does.

    >>> read_page('<p>Fr<!-- x --><b>ee</b><p hidden>hay<p><a href="//a.example">gift</a>').shown.split()
    ['Free', 'gift']
    """
    tree, tags, is_stripped = markup.parsed(html, tags)
    styled, links, sheets, inline = {}, [], [], []
    for node in reversed(tree.css(_NEVER_SHOWN)):
        if node.tag == "style" and not css.is_for_other_media(node.attributes.get("media") or ""):
            sheets.append(node.text(deep=False))
        if source := node.attributes.get("src"):
            links.append((node, source, False))
        node.decompose(recursive=False)
    for node in tree.css(_OF_INTEREST):
        get = (attributes := node.attributes).get
        if link := get("href") or get("src") or get("action"):
            links.append((node, link, "href" in attributes))
        if style := _presented(get("color") or get("text"), get("bgcolor"), "hidden" in attributes):
            styled[node.mem_id] = node, style
        if (text := get("style")) and (style := css.declared(text)):
            inline.append((node, style))
    ruled = css.Matcher(tree, tags).styles("\n".join(reversed(sheets))) if sheets else []
    for node, style in ruled + inline:
        earlier = styled.get(node.mem_id)
        styled[node.mem_id] = node, css.overridden(earlier[1], style) if earlier else style

    visibility, hidden = Visibility(styled), []
    for node, takes_room in visibility.concealed():
        hidden.append(node.text_content or "")
        if takes_room:
            node.insert_before(" ")
        node.decompose(recursive=False)
    links = [
        (node, link, clicked) for node, link, clicked in links if not (clicked and visibility.is_gone(node))
    ]
    labels = _labels([(node, link) for node, link, clicked in links if clicked])
    return Page(tree.text(), " ".join(hidden), [link for _, link, _ in links], labels, tags, is_stripped)


def _presented(colour: str | None, background: str | None, hidden: bool) -> css.Style | None:
    """The style that an element's own attributes give it, which any CSS overrides."""
    if colour or background or hidden:
        return css.presented(
            colour and colour[:_COLOUR_CHARACTERS], background and background[:_COLOUR_CHARACTERS], hidden
        )
    return None


def _labels(anchors: list[tuple[LexborNode, str]]) -> list[tuple[str, str]]:
    labels, left = [], _LINK_TEXT_CHARACTERS
    for node, link in anchors[: limits.LABELLED_LINKS]:
        if _DOTTED.search(text := node.text()):
            labels.append((text, link))
        if (left := left - len(text)) < 0:
            break
    return labels
