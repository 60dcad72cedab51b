"""Words that are disguised with letters of another script, which look the same (Unicode report 39)."""

import re

from oddsmith_core.features import limits

_LATIN_OF = {
    "CYRILLIC": ("асԁеһіјкӏморԛѕтԝхуАВСЕНІЈКМОРЅТХУ", "acdehijklmopqstwxyABCEHIJKMOPSTXY"),
    "GREEK": ("αϲεικνορτυχγΑΒΕΖΗΙΚΜΝΟΡΤΥΧ", "aceikvoptuxyABEZHIKMNOPTYX"),
}
_ALIKE, _PLAIN = ("".join(side) for side in zip(*_LATIN_OF.values(), strict=True))
_TO_LATIN, _TO_CYRILLIC = str.maketrans(_ALIKE, _PLAIN), str.maketrans(*_LATIN_OF["CYRILLIC"][::-1])
_OTHER = "\u0370-\u052f"
_INVISIBLE = "\u00ad\u200b-\u200d\u2060\ufeff"
_OTHER_LETTER, _LATIN_LETTER = re.compile(f"[{_OTHER}]"), re.compile("[A-Za-z]")
_MIXING = re.compile(f"[A-Za-z](?:(?<=[{_OTHER}].)|[{_INVISIBLE}]*+[{_OTHER}])")
_WORD = re.compile(rf"[\w{_INVISIBLE}]+")


def undisguised(text: str) -> tuple[str, bool]:
    r"""The text with each word in the one script that it seems to be in, and whether any was not.

    >>> undisguised("Fr\u0435e \u0441\u043e\u0440\u0443 today")
    ('Free copy today', True)
    """
    if text.isascii() or not (_OTHER_LETTER.search(text) and _MIXING.search(text)):
        return text, False
    opening = text[:2000].translate(_TO_LATIN)
    is_latin = len(_LATIN_LETTER.findall(opening)) > 10 * len(_OTHER_LETTER.findall(opening))

    def mended(match: re.Match[str]) -> str:
        if (word := match[0]).isascii():
            return word
        if not _OTHER_LETTER.search(latin := word.translate(_TO_LATIN)):
            # A short Russian word may consist of look-alikes alone.
            return latin if is_latin or _LATIN_LETTER.search(word) else word
        return word if _LATIN_LETTER.search(cyrillic := word.translate(_TO_CYRILLIC)) else cyrillic

    plain = _WORD.sub(mended, text, limits.TEXT_FEATURES)
    return plain, plain != text
