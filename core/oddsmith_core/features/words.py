"""The tokeniser for prose: it splits text into words, and hashes each as it goes.

A text gives its length, its words and punctuation, and the shape of each word in capitals or with digits.
Its first `OPENING_WORDS` also give stems and bigrams.
"""

import numpy as np

from oddsmith_core.data.feature_keys import WORD, make_key
from oddsmith_core.features.alphabet import (
    CAPITAL,
    CHARACTERS,
    CLASS_SHIFT,
    DIGIT,
    INVISIBLE,
    SPACE,
    SYMBOL,
    UNSPACED,
)
from oddsmith_core.features.strings import character
from oddsmith_core.kernels.bytes import WIDTH, byte, first_of, helper, within
from oddsmith_core.kernels.jit import bare_kernel
from oddsmith_core.kernels.mixing import GOLDEN, mix

U = np.uint64
OPENING_WORDS = 48
_STEM_LETTERS = 4
_SHAPE_BYTES = 16

ITSELF, SHAPE, STEM, LENGTH = range(4)
"""Aspects: what a key says of its span."""


@helper
def emit(keys: np.ndarray, spans: np.ndarray, count: int, key: np.uint64, start: int, end: int) -> int:
    """Add a key if there is room. `spans` is empty unless the text of each key is wanted."""
    if count == len(keys):
        return count
    keys[U(count)] = key
    if len(spans):
        spans[count, 0], spans[count, 1] = start, end
    return count + 1


@helper
def absorb(state: np.uint64, code: int | np.int64) -> np.uint64:
    state = (state ^ U(code)) * GOLDEN
    return state << U(23) | state >> U(41)


@helper
def emit_word(
    keys: np.ndarray,
    spans: np.ndarray,
    count: int,
    field: np.uint64,
    state: np.uint64,
    start: int,
    end: int,
    aspect: int,
) -> int:
    if len(spans) and count < len(keys):
        spans[count, 3] = aspect
    return emit(keys, spans, count, make_key(field, np.int64(WORD), mix(state)), start, end)


@helper
def letter(text: np.ndarray, at: int, letters: np.ndarray) -> tuple[int, int, int]:
    """The class, folded code point and width of the character at `at`."""
    code, width = byte(text, at), 1
    if code >= 0x80:
        code, width = character(text, at)
        if code >= CHARACTERS:
            return UNSPACED, code, width
    entry = letters[U(code)]
    return entry >> CLASS_SHIFT, entry & (1 << CLASS_SHIFT) - 1, max(width, 1)


@helper
def has_words(text: np.ndarray, at: int, end: int, letters: np.ndarray) -> bool:
    while at < end:
        printable = first_of(~within(text, at, 0x21, 0x7E))
        at += printable
        if at >= end or printable == WIDTH:
            continue
        char_class, _, width = letter(text, at, letters)
        if char_class == SPACE or char_class == UNSPACED:  # noqa: SIM109
            return True
        at += width
    return False


@bare_kernel
def cut_words(
    text: np.ndarray,
    at: int,
    end: int,
    field: np.uint64,
    letters: np.ndarray,
    keys: np.ndarray,
    spans: np.ndarray,
    count: int,
) -> int:
    bits = np.float64(end - at).view(np.int64)  # two lengths for each doubling
    count = emit_word(keys, spans, count, field, absorb(~field, np.int64(bits >> 51)), at, end, LENGTH)
    words, before, earlier = 0, at, field
    while at < end and count < len(keys):
        start = at
        char_class, code, width = letter(text, at, letters)
        at += width
        if char_class <= SYMBOL:
            if char_class != SPACE:
                at, state = _read_punctuation(text, at, end, letters, absorb(field, code), code)
                count = emit_word(keys, spans, count, field, state, start, at, ITSELF)
        elif char_class >= DIGIT:
            at, state, classes = _read_word(text, at, end, letters, absorb(field, code), 1 << char_class)
            count = emit_word(keys, spans, count, field, state, start, at, ITSELF)
            if classes & 1 << DIGIT or (classes == 1 << CAPITAL and at - start > 2):
                shape = _shape(text, start, at, field, letters)
                count = emit_word(keys, spans, count, field, shape, start, at, SHAPE)
            if words < OPENING_WORDS:
                if words:
                    count = emit_word(keys, spans, count, field, mix(earlier) + state, before, at, ITSELF)
                stem_end, stem = _stem(text, start, at, field, letters)
                if stem_end < at:
                    count = emit_word(keys, spans, count, field, stem, start, stem_end, STEM)
                words, before, earlier = words + 1, start, state
        elif char_class == UNSPACED:
            state, last = absorb(field, code), at
            char_class, code, width = letter(text, at, letters)
            if at < end and char_class == UNSPACED:
                state, last = absorb(state, code), at + width
            count = emit_word(keys, spans, count, field, state, start, last, ITSELF)
    return count


@helper
def _read_word(
    text: np.ndarray, at: int, end: int, letters: np.ndarray, state: np.uint64, classes: int
) -> tuple[int, np.uint64, int]:
    """The end of a word, its hash, and a bit for each class of character in it."""
    while at < end:
        char_class, code, width = letter(text, at, letters)
        if char_class < INVISIBLE:
            break
        at += width
        classes |= 1 << char_class
        if char_class != INVISIBLE:
            state = absorb(state, code)
    return at, state, classes


@helper
def _read_punctuation(
    text: np.ndarray, at: int, end: int, letters: np.ndarray, state: np.uint64, mark: int
) -> tuple[int, np.uint64]:
    """The end and the hash of a punctuation mark or a run of it. `!!` is as `!!!`, but not as `!`."""
    single = state
    while at < end:
        _, code, width = letter(text, at, letters)
        if code != mark:
            break
        at, state = at + width, absorb(single, mark)
    return at, state


@helper
def _shape(text: np.ndarray, at: int, end: int, field: np.uint64, letters: np.ndarray) -> np.uint64:
    """Each digit as 9 and each run of letters as a or A, so that prices and telephone numbers look alike."""
    state, previous, end = ~field, -1, min(end, at + _SHAPE_BYTES)
    while at < end:
        char_class, _, width = letter(text, at, letters)
        if char_class == DIGIT or char_class != previous:
            state = absorb(state, char_class)
        at, previous = at + width, char_class
    return state


@helper
def _stem(
    text: np.ndarray, at: int, end: int, field: np.uint64, letters: np.ndarray
) -> tuple[int, np.uint64]:
    state, count = absorb(field, 0), 0
    while at < end and count < _STEM_LETTERS:
        char_class, code, width = letter(text, at, letters)
        at += width
        if char_class != INVISIBLE:
            state, count = absorb(state, code), count + 1
    return at, state
