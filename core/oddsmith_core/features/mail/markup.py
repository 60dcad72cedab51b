"""HTML that the parser can read quickly. Its work grows with the square of the tags and the attributes."""

import re

import numpy as np
from selectolax.lexbor import LexborDocumentOptions, LexborHTMLParser

from oddsmith_core.kernels.jit import inline, kernel

_BLOCKS = "p br td th tr div li h1 h2 h3 h4 h5 h6 hr table center blockquote dd dt ul ol pre option"
_FORMATTING = "a b i s u font em big code nobr small strike strong tt"
_NAME_LETTERS = 7
_BLOCK_NAMES, _FORMATTING_NAMES, _ROOT_NAMES = (
    np.array([int.from_bytes(name[:_NAME_LETTERS].encode()) for name in names.split()])
    for names in (_BLOCKS, _FORMATTING, "body html")
)
_FORMATTING_SELECTOR = re.compile(rf"(?<![^>+])((?i:{_FORMATTING.replace(' ', '|')}))(?![\w-])")
_TAG_NAME = rb"(</?[A-Za-z][^\s/<>]*+)"
_ATTRIBUTES = re.compile(_TAG_NAME + rb"[^<>]{1500,}+"), re.compile(_TAG_NAME + rb"[^>]*+")
"""Those of the long tags, and those of all."""
_OPTIONS = LexborDocumentOptions.WO_EVENTS
"""With its events on, the parser goes over all of a <select> for each option."""
_MOST_COPIED_BYTES = 5 << 19
_MOST_ATTRIBUTES = 20_000
_MOST_IN_AN_ELEMENT = 1500
_MOST_COMPARISONS = 4_000_000
_OPEN, _CLOSE, _EQUALS, _SLASH, _DOUBLE, _SINGLE, _SPACE, _X, _HYPHEN = b"<>=/\"' x-"
_NONE = -(1 << 40)


def parsed(html: str, tags: int) -> tuple[LexborHTMLParser, int, bool]:
    """The tree of up to so many `tags`, their number, and whether they had too many attributes to keep."""
    (spaced, found), stripped = _rewritten(html.encode(), tags, rename=False), False
    for attributes in _ATTRIBUTES:
        if not _has_too_many_attributes(spaced):
            break
        spaced, stripped = attributes.sub(rb"\1", spaced), True
    # Each block copies every formatting element that was left open. Under another name, it does not.
    if found * len(spaced) <= _MOST_COPIED_BYTES:
        tree = LexborHTMLParser(spaced, options=_OPTIONS)
        if found * found <= 2 * tags or len(tree.css("*")) <= tags:
            return tree, found, stripped
    return LexborHTMLParser(_rewritten(spaced, tags, rename=True)[0], options=_OPTIONS), found, stripped


def for_either_name(selector: str) -> str:
    """A selector with no spaces that also finds the formatting elements that `parsed` has renamed.

    >>> for_either_name("p>font.b")
    'p>:is(font,x-font).b'
    """
    return _FORMATTING_SELECTOR.sub(r":is(\1,x-\1)", selector)


def _rewritten(html: bytes, tags: int, rename: bool) -> tuple[bytes, int]:
    out = np.empty(len(html) + 4 * tags, np.uint8)
    length, found = _rewrite(np.frombuffer(html, np.uint8), tags, rename, out)
    return out[:length].tobytes(), found


def _has_too_many_attributes(html: bytes) -> bool:
    total, longest, roots = _count_attributes(np.frombuffer(html, np.uint8))
    # The attributes of every <body> and <html> go to one element.
    in_one = longest * max(roots, 1)
    return total > _MOST_ATTRIBUTES or in_one > _MOST_IN_AN_ELEMENT or total * longest > _MOST_COMPARISONS


@inline
def _is_named(html: np.ndarray, at: int, names: np.ndarray) -> bool:
    name = 0
    for i in range(at, min(at + _NAME_LETTERS, len(html))):
        if html[i] <= _SPACE or html[i] == _SLASH or html[i] == _CLOSE:
            break
        name = name << 8 | html[i] | 0x20
    found = False
    for each in names:
        found |= each == name
    return found


@kernel
def _rewrite(html: np.ndarray, tags: int, rename: bool, out: np.ndarray) -> tuple[int, int]:
    """Copies up to so many start and end `tags`, and returns the length and the greater of their numbers.

    It renames the formatting elements, or else puts a space before the tags of blocks, which part words.
    """
    length = starts = ends = 0
    renamed_at = -1
    for at, code in enumerate(html):
        if at == renamed_at:
            out[length], out[length + 1], length = _X, _HYPHEN, length + 2
        if code == _OPEN:
            is_end = at + 1 < len(html) and html[at + 1] == _SLASH
            if (ends if is_end else starts) == tags:
                break
            starts, ends, name_at = starts + (not is_end), ends + is_end, at + 1 + is_end
            if rename and _is_named(html, name_at, _FORMATTING_NAMES):
                renamed_at = name_at
            elif not rename and _is_named(html, name_at, _BLOCK_NAMES):
                out[length], length = _SPACE, length + 1
        out[np.uint64(length)], length = code, length + 1
    return length, max(starts, ends)


@kernel
def _count_attributes(html: np.ndarray) -> tuple[int, int, int]:
    """Upper bounds on the attributes in all, on those of one tag, and on the <body> and <html> tags.

    Only the parser knows if a `<` opens a tag and a quote a value, so every reading is followed at once. Each
    of the four states holds the most attributes that a reading in that state has met in its tag.
    """
    in_tag = before_value = in_double = in_single = _NONE
    total = longest = roots = 0
    previous = 0
    for at, code in enumerate(html):
        if code > _CLOSE:
            previous, before_value = code, _NONE
            continue
        parts = (code <= _SPACE or code == _SLASH) and previous > _SPACE
        if code == _CLOSE:
            in_tag = _NONE
        elif code == _OPEN:
            in_tag = max(in_tag, 0)
            roots += _is_named(html, at + 1, _ROOT_NAMES)
        elif code == _DOUBLE:
            parts, in_tag, in_double = in_double >= 0, max(in_tag, in_double), before_value
        elif code == _SINGLE:
            parts, in_tag, in_single = in_single >= 0, max(in_tag, in_single), before_value
        if code > _SPACE:
            before_value = in_tag if code == _EQUALS else _NONE
        if parts and in_tag >= 0:
            in_tag, total = in_tag + 1, total + 1
            longest = max(longest, in_tag)
        previous = _SPACE if parts else code
    return total, longest, roots
