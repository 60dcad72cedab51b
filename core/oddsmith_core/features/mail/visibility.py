"""Which texts of a page a reader cannot see, given each element's style."""

from functools import lru_cache
from typing import NamedTuple

from selectolax.lexbor import LexborNode

from oddsmith_core.features.mail.css import CURRENT, TRANSPARENT, Colour, Style, colour_of

_WHITE, _BLACK = (1.0, 1.0, 1.0), (0.0, 0.0, 0.0)
_LEAST_CONTRAST = 0.12
"""In the channel that differs most. #eee on white has less, and #ddd has more."""
_MOST_COLOURS = 100
_LINKS = ("a", "x-a")
_OF_LINKS = (2.0, 2.0, 2.0)
"""Mail programs choose it, so it is like no other colour."""
_INHERITED = (None, "inherit", "unset", CURRENT)


class Look(NamedTuple):
    """What an element hands down. Its colour is None where it is unknown."""

    gone: bool = False
    tiny: bool = False
    invisible: bool = False
    colour: Colour | None = _BLACK
    background: Colour = _WHITE


class Visibility:
    """`styled` has the elements that have a style, by `mem_id`, with the cascade applied."""

    def __init__(self, styled: dict[int, tuple[LexborNode, Style]]) -> None:
        self._styled = styled
        self._styles = dict.fromkeys([style for _, style in styled.values()])
        self._inks = _palette([style.color for style in self._styles])
        self._papers = _palette([style.background for style in self._styles])
        self._looks: dict[int, Look] = {}
        self._restyled: dict[tuple[Look, Style], Look] = {}

    def is_gone(self, node: LexborNode) -> bool:
        """Known once `concealed` has been called."""
        look = self._looks.get(node.mem_id)
        return look is not None and (look.gone or look.invisible)

    def concealed(self) -> list[tuple[LexborNode, bool]]:
        """The text nodes, each with whether it still takes up room."""
        found, seen, waiting = [], set(), self._suspects()[::-1]
        while waiting:
            node = waiting.pop()
            if (identity := node.mem_id) in seen:
                continue
            seen.add(identity)
            look, elements = self._look_of(node), []
            flat = look.gone or look.tiny
            hidden = flat or look.invisible or _blends(look.colour, look.background)
            for child in node.iter(include_text=hidden):
                if child.is_text_node:
                    found.append((child, not flat))
                else:
                    elements.append(child)
            waiting += reversed(elements)
        return found

    def _suspects(self) -> list[LexborNode]:
        """The elements below which text may be concealed. Most pages have few, so the rest is not walked."""
        dark = {name for name, paper in self._papers.items() if _blends(_BLACK, paper)}
        papers = {_WHITE, *(paper for name, paper in self._papers.items() if name not in dark)}
        faint = {name for name, ink in self._inks.items() if any(_blends(ink, paper) for paper in papers)}
        suspect = {
            style
            for style in self._styles
            if style.color in faint
            or style.background in dark
            or style.background == CURRENT
            or style.tiny
            or style.invisible
            or style.removes
        }
        return [node for node, style in self._styled.values() if style in suspect] if suspect else []

    def _look_of(self, node: LexborNode) -> Look:
        unknown = []
        above: LexborNode | None = node
        while above is not None and above.mem_id not in self._looks:
            unknown.append(above)
            above = above.parent
        look = Look() if above is None else self._looks[above.mem_id]
        for each in reversed(unknown):
            if each.tag in _LINKS:
                look = Look(*look[:3], _OF_LINKS, look.background)
            if styled := self._styled.get(each.mem_id):
                change = look, styled[1]
                look = self._restyled.get(change) or self._restyled.setdefault(change, self._restyle(*change))
            self._looks[each.mem_id] = look
        return look

    def _restyle(self, look: Look, style: Style) -> Look:
        ink = look.colour if style.color in _INHERITED else self._inks.get(style.color)
        paper = ink if style.background == CURRENT else self._papers.get(style.background)
        return Look(
            look.gone or style.removes,
            look.tiny if style.tiny is None else style.tiny,
            look.invisible if style.invisible is None else style.invisible,
            ink,
            look.background if paper is None or paper == TRANSPARENT else paper,
        )


def _palette(names: list[str | None]) -> dict[str | None, Colour | None]:
    return {name: colour_of(name) for name in list(dict.fromkeys(names))[:_MOST_COLOURS] if name}


@lru_cache(maxsize=4096)
def _blends(ink: Colour | None, paper: Colour | None) -> bool:
    if ink is None or paper is None or ink == TRANSPARENT:
        return ink == TRANSPARENT
    return max(abs(ink[0] - paper[0]), abs(ink[1] - paper[1]), abs(ink[2] - paper[2])) < _LEAST_CONTRAST
