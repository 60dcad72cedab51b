"""Each character's class for the tokeniser in `words`, and its folded form."""

import unicodedata
from functools import cache
from itertools import chain

import numpy as np

SPACE, PUNCTUATION, SYMBOL, UNSPACED, INVISIBLE, DIGIT, SMALL, CAPITAL = range(8)
"""Character classes. An `UNSPACED` character is from a script that does not part its words with spaces."""
CLASS_SHIFT = 24
CHARACTERS = 0x20000
"""Beyond the table lie rare ideographs."""

# Thai and Lao, Myanmar, Khmer, kana, ideographs, and Hangul (whose words carry their endings with them).
_UNSPACED = (
    (0x0E01, 0x0F00),
    (0x1000, 0x10A0),
    (0x1780, 0x1800),
    (0x3041, 0x3100),
    (0x3400, 0xA000),
    (0xAC00, 0xD7A4),
    (0xF900, 0xFB00),
)
_EMOJI = slice(0x1F000, 0x1FB00)
_CLASSES = {"Z": SPACE, "C": SPACE, "P": PUNCTUATION, "S": SYMBOL, "N": DIGIT, "Cf": INVISIBLE, "Lu": CAPITAL}


@cache
def alphabet() -> np.ndarray:
    """int32, by code point: the folded code point, with its class in the bits above.

    Folding removes letter case, and also the full-width, circled and mathematical disguises of a letter.
    """
    codes = np.arange(CHARACTERS, dtype=np.int32)
    classes = np.full(CHARACTERS, SMALL, np.int32)
    classes[_EMOJI] = SYMBOL
    for code in chain(range(0x3100), range(0xFB00, 0x10000), range(0x1D400, 0x1D800)):
        plain = unicodedata.normalize("NFKC", chr(code))
        plain = plain if len(plain) == 1 else chr(code)
        category = unicodedata.category(plain)
        classes[code] = _CLASSES.get(category, _CLASSES.get(category[0], SMALL))
        codes[code] = ord(plain.casefold() if len(plain.casefold()) == 1 else plain.lower()[0])
    for first, last in _UNSPACED:
        classes[(codes >= first) & (codes < last)] = UNSPACED
    classes[0xFE00:0xFE10] = INVISIBLE  # variation selectors
    return codes | classes << CLASS_SHIFT
