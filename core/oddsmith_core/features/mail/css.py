"""As much of CSS as decides whether text can be seen. A whole CSS parser takes a millisecond a kilobyte."""

import re
from collections.abc import Iterator
from contextlib import suppress
from functools import lru_cache
from itertools import islice
from typing import Any, NamedTuple

from selectolax.lexbor import LexborHTMLParser, LexborNode, SelectolaxError
from tinycss2.color4 import Color, parse_color

from oddsmith_core.features.mail.markup import for_either_name

Colour = tuple[float, float, float]
TRANSPARENT = (-1.0, -1.0, -1.0)
CURRENT = "currentcolor"

_COMMENT = re.compile(r"/\*.*?(?:\*/|\Z)|<!--|-->", re.DOTALL)
_BLOCK_EDGE = re.compile(r"([^{}]*+)([{}]|\Z)")
_DECLARATION = re.compile(
    r";\s*+(display|(?:content-)?visibility|opacity|overflow(?:-[xy])?|(?:-webkit-text-fill-)?color|font(?:-size)?"
    r"|background(?:-color|-image)?|clip(?:-path)?|transform|scale|zoom|filter"
    r"|(?:max-|line-)?height|(?:max-)?width|(?:margin-)?(?:left|top)|right|bottom|text-indent)"
    r"\s*+:\s*+(?:calc\()?([^;!]{1,200}+)(!?)"
)
_ESCAPE = re.compile(r"\\(?:0{0,4}([2-7][\da-f]) ?|([^\da-f\n]))")
_FAR = r"-\d{4}|-[5-9]\d\d|-(?:[4-9]\d|\d{3})r?em"
_NOUGHT = r"(?:0++(?![.\d]*[1-9])|0?\.0)"
_CONCEALING = {
    "display": ("display", r"none"),
    "visibility": ("invisible", r"hidden|collapse"),
    "opacity": ("opacity", _NOUGHT),
    "filter": ("filter", rf"opacity\(\s*{_NOUGHT}"),
    "content-visibility": ("skipped", r"hidden"),
    **dict.fromkeys(("overflow", "overflow-x", "overflow-y"), ("overflow", r"hidden|clip")),
    "clip-path": ("clip", r"inset\(\s*(?:[5-9]\d|100)%\s*\)|(?:circle|ellipse)\(\s*0(?:px|%)?[\s)]"),
    "clip": ("clip", r"rect\(\s*[01](?:px)?(?:[\s,]+[01](?:px)?){3}"),
    "transform": ("transform", rf"scale[xy]?\(\s*{_NOUGHT}|translate[xy]?\(\s*(?:{_FAR})"),
    "scale": ("transform", _NOUGHT),
    "zoom": ("transform", r"0?\.0\d*[1-9]"),
    **dict.fromkeys(("font", "font-size"), ("tiny", rf"{_NOUGHT}|[012]?(?:\.\d+)?p[xt]|1?\d%|0?\.1\d*r?em")),
    **dict.fromkeys(
        ("height", "width", "max-height", "max-width", "line-height"), ("flat", rf"{_NOUGHT}|1px")
    ),
    **dict.fromkeys(("top", "margin-left", "margin-top", "text-indent"), ("off_screen", _FAR)),
    **dict.fromkeys(("left", "right", "bottom"), ("off_screen", rf"{_FAR}|[3-9]\d{{3}}|\d{{5}}")),
}
_TESTS = {name: (aspect, re.compile(values)) for name, (aspect, values) in _CONCEALING.items()}
_RELATIVE_SIZE = re.compile(r"[\d.]++(?:em|%)|inherit")
_COLOUR = re.compile(r"#?\w++(?:\([^)]*+\))?")
_IMAGE = re.compile(r"url\([^)]*+\)?")
"""Images are never fetched, so text is judged as a mail program shows it before they load."""
_BESIDE_COLOURS = re.compile(
    r"\d{1,4}(?:px|r?em|deg)?|none|transparent|no|repeat|[xy]|round|space|center|top|bottom|left|right|cover"
    r"|contain|auto|fixed|scroll|local|border|padding|content|box|text"
)
"""The other words of a background."""
_BARE_HEX = re.compile(r"[\da-f]{6}")
_OTHER_MEDIUM = re.compile(
    r"print|dark|max-(?:device-)?width\s*+:\s*+[1-7]?\d\d\D|min-(?:device-)?width\s*+:\s*+\d{4}"
)
_JOINED = re.compile(r" ?([>+~]) ?")
_SUPPORTED = re.compile(
    r"""(?:[\w.#*>+~ -]|\[[\w="'^$*.-]++\]|:(?:first|last|only)-(?:child|of-type)|:root"""
    r"|:(?:not|is|where)\([\w.#-]++\)|:nth-(?:last-)?(?:child|of-type)\([\w+-]++\))++"
)
_OVER_SIBLINGS = re.compile(r"~|:nth-|-of-type(?!\()")
"""For each of these in a selector, the library may walk over all of an element's siblings."""
_STYLE_CHARACTERS = 2000
_SELECTOR_CHARACTERS = 200
_MOST_BLOCKS = 4000
_MOST_SELECTORS = 2000
_MOST_STYLES = 2048
_MATCHING_STEPS = 300_000
"""A step is the library's test of one element, and our own handling of one costs `_OWN_STEPS`."""
_OWN_STEPS = 20


class Style(NamedTuple):
    """What is declared of each aspect, if anything. A flag is true where the value would conceal text."""

    color: str | None = None
    background: str | None = None
    tiny: bool | None = None
    invisible: bool | None = None
    display: bool | None = None
    opacity: bool | None = None
    filter: bool | None = None
    skipped: bool | None = None
    clip: bool | None = None
    transform: bool | None = None
    off_screen: bool | None = None
    overflow: bool | None = None
    flat: bool | None = None
    important: frozenset[int] = frozenset()
    """The positions of the aspects that are `!important`."""

    @property
    def removes(self) -> bool:
        """Whether nothing inside the element can be seen, whatever its own style."""
        return bool(
            self.display
            or self.opacity
            or self.filter
            or self.skipped
            or self.clip
            or self.transform
            or self.off_screen
            or (self.overflow and self.flat)
        )


class _Rule(NamedTuple):
    specificity: tuple[int, int, int]
    order: int
    selector: str
    style: Style


def declared(text: str) -> Style | None:
    """
    >>> style = declared("Font-Size: 0; margin: 0; color: #FFF !important")
    >>> style.tiny, style.color, declared("margin: 0")
    (True, '#fff', None)
    """
    return _declared(text[:_STYLE_CHARACTERS])


@lru_cache(maxsize=_MOST_STYLES)
def _declared(text: str) -> Style | None:
    style, important = dict[str, Any](), set()
    text = _ESCAPE.sub(lambda each: each[2] or chr(int(each[1], 16)), _COMMENT.sub("", text).lower())
    found = _DECLARATION.findall(";" + _IMAGE.sub("none", text.lower()))
    for name, (value, is_important) in {each[0]: each[1:] for each in found}.items():
        if name in _TESTS:
            aspect, test = _TESTS[name]
            conceals = bool(test.match(value))
            if not conceals and aspect == "tiny" and _RELATIVE_SIZE.match(value):
                continue
            style[aspect] = conceals or style.get(aspect, False)
        elif name.startswith("background"):
            if not (paper := _last_colour(value)) and name == "background-image":
                continue
            style[aspect := "background"] = paper or "transparent"
        elif name.endswith("fill-color") and ("gradient(" in text or value.startswith(CURRENT)):
            continue  # The letters are cut out of the gradient, or keep their colour.
        elif colour := _COLOUR.match(value):
            style[aspect := "color"] = colour[0]
        else:
            continue
        if is_important:
            important.add(Style._fields.index(aspect))
    return Style(**style, important=frozenset(important)) if style else None


def _last_colour(background: str) -> str | None:
    """A gradient counts as the colour in which it ends.

    >>> _last_colour("navy none no-repeat 0 50%"), _last_colour("linear-gradient(to top, red, #00f 90%)")
    ('navy', '#00f')
    """
    words = _COLOUR.findall(background.rpartition("gradient(")[2])
    return next((word for word in reversed(words) if not _BESIDE_COLOURS.fullmatch(word)), None)


@lru_cache(maxsize=_MOST_STYLES)
def presented(colour: str | None, background: str | None, hidden: bool) -> Style:
    """From HTML's own attributes."""
    colour, background = (each.strip().lower() if each else None for each in (colour, background))
    return Style(colour, background, display=hidden or None)


@lru_cache(maxsize=_MOST_STYLES)
def overridden(earlier: Style, later: Style) -> Style:
    kept = earlier.important - later.important
    aspects: list[Any] = [
        earlier[at] if own is None or at in kept else own for at, own in enumerate(later[:-1])
    ]
    return Style._make([*aspects, earlier.important | later.important])


@lru_cache(maxsize=1024)
def colour_of(text: str) -> Colour | None:
    """Red, green and blue from 0 to 1. None if it is no colour that we know."""
    colour = parse_color(f"#{text}" if _BARE_HEX.fullmatch(text) else text)
    if not isinstance(colour, Color) or colour.space not in ("srgb", "hsl", "hwb"):
        return None
    red, green, blue = (each or 0.0 for each in colour.to("srgb").coordinates)
    return TRANSPARENT if colour.alpha < 0.1 else (red, green, blue)


class Matcher:
    """Finds what style sheets say of a page's elements, until its allowance of work is spent."""

    def __init__(self, tree: LexborHTMLParser, elements: int) -> None:
        self._tree, self._elements, self._steps = tree, elements, _MATCHING_STEPS
        self._found: dict[str, dict[int, LexborNode]] = {}

    def styles(self, sheets: str) -> list[tuple[LexborNode, Style]]:
        """In the order of the cascade, so that a later style overrides an earlier one."""
        rules = list(_rules(sheets))
        # Rules that conceal go first, in case the allowance does not last.
        rules.sort(key=lambda rule: True not in rule.style)
        matched = [(rule, self._select(rule.selector)) for rule in rules]
        matched.sort(key=lambda each: each[0][:2])
        return [(node, rule.style) for rule, nodes in matched for node in nodes]

    def _select(self, selector: str) -> list[LexborNode]:
        """The library backtracks over descendant combinators, for exponential time. So they are done here."""
        *outer, last = selector.split()
        nodes = list(self._find(last).values())
        ancestors = [self._find(each) for each in outer] if nodes else []
        if not all(ancestors):
            return []
        selected = []
        for node in nodes:
            self._steps -= _OWN_STEPS
            wanted, above = len(ancestors), node
            while wanted and self._steps > 0 and (parent := above.parent) is not None:
                self._steps -= _OWN_STEPS // 4
                wanted, above = wanted - (parent.mem_id in ancestors[wanted - 1]), parent
            if self._steps <= 0:
                break
            if not wanted:
                selected.append(node)
        return selected

    def _find(self, selector: str) -> dict[int, LexborNode]:
        if self._steps <= 0:
            return {}
        if selector not in self._found:
            found = self._found[selector] = {}
            steps = self._elements ** (1 + len(_OVER_SIBLINGS.findall(selector))) * (1 + len(selector) // 32)
            if steps > max(self._steps, 8 * self._elements):
                return found
            with suppress(SelectolaxError):
                found.update((node.mem_id, node) for node in self._tree.css(for_either_name(selector)))
            self._steps -= steps + _OWN_STEPS * (10 + len(found))
        return self._found[selector]


def _rules(sheets: str) -> Iterator[_Rule]:
    """Those that hold on a light screen of ordinary width."""
    blocks: list[str] = []
    skipped, left = 0, _MOST_SELECTORS
    for order, edge in enumerate(islice(_BLOCK_EDGE.finditer(_COMMENT.sub("", sheets)), _MOST_BLOCKS)):
        if edge[2] == "{":
            blocks.append(edge[1].rpartition(";")[2].strip())
            skipped += _is_skipped(blocks[-1])
        elif blocks:
            if left and not skipped and (style := declared(edge[1])):
                for written in blocks[-1].split(",", left)[:left]:
                    selector, left = (
                        _JOINED.sub(r"\1", " ".join(written[:_SELECTOR_CHARACTERS].split())),
                        left - 1,
                    )
                    if _SUPPORTED.fullmatch(selector):
                        specificity = (
                            selector.count("#"),
                            sum(map(selector.count, ".[:")),
                            selector.count(" "),
                        )
                        yield _Rule(specificity, order, selector, style)
            skipped -= _is_skipped(blocks.pop())


def is_for_other_media(queries: str) -> bool:
    """
    >>> is_for_other_media("print"), is_for_other_media("print, screen"), is_for_other_media("not print")
    (True, False, False)
    """
    return all(_OTHER_MEDIUM.search(each) and "not " not in each for each in queries.lower().split(",", 20))


def _is_skipped(prelude: str) -> bool:
    if not prelude.startswith("@"):
        return False
    prelude = prelude.lower()
    return not prelude.startswith(("@media", "@supports", "@layer")) or is_for_other_media(prelude)
