"""Cuts text into words, and hashes each as it goes."""

import numpy as np

from oddsmith_core.features.alphabet import (
    CHARACTERS,
    DIGIT,
    INVISIBLE,
    SORT_SHIFT,
    SPACE,
    SYMBOL,
    UNSPACED,
)
from oddsmith_core.features.memory import byte, helper
from oddsmith_core.features.strings import character
from oddsmith_core.keys import WORD, make_key, mix

U = np.uint64
_ODD = U(0x9E3779B97F4A7C15)


@helper
def emit(keys: np.ndarray, spans: np.ndarray, count: int, key: np.uint64, start: int, end: int) -> int:
    """Add a key if there is room. `spans` is empty unless the text of each key is wanted."""
    if count == len(keys):
        return count
    keys[count] = key
    if len(spans):
        spans[count, 0], spans[count, 1] = start, end
    return count + 1


@helper
def absorb(state: np.uint64, code: int) -> np.uint64:
    state = (state ^ U(code)) * _ODD
    return state << U(23) | state >> U(41)


@helper
def word_key(field: np.uint64, state: np.uint64) -> np.uint64:
    return make_key(field, np.int64(WORD), mix(state))


@helper
def letter(text: np.ndarray, at: int, letters: np.ndarray) -> tuple[int, int, int]:
    """The sort, folded code point and width of the character at `at`."""
    code, width = byte(text, at), 1
    if code >= 0x80:
        code, width = character(text, at)
        if code >= CHARACTERS:
            return UNSPACED, code, width
    entry = letters[U(code)]
    return entry >> SORT_SHIFT, entry & (1 << SORT_SHIFT) - 1, max(width, 1)


@helper
def has_words(text: np.ndarray, at: int, end: int, letters: np.ndarray) -> bool:
    while at < end:
        if 0x20 < byte(text, at) < 0x7F:
            at += 1
            continue
        sort, _, width = letter(text, at, letters)
        if sort == SPACE or sort == UNSPACED:  # noqa: SIM109
            return True
        at += width
    return False


@helper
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
    while at < end and count < len(keys):
        start = at
        sort, code, width = letter(text, at, letters)
        at += width
        state = absorb(field, code)
        if sort >= DIGIT:
            while at < end:
                sort, code, width = letter(text, at, letters)
                if sort < INVISIBLE:
                    break
                at += width
                if sort != INVISIBLE:
                    state = absorb(state, code)
            count = emit(keys, spans, count, word_key(field, state), start, at)
        elif sort == UNSPACED:
            sort, code, width = letter(text, at, letters)
            if at < end and sort == UNSPACED:
                count = emit(keys, spans, count, word_key(field, absorb(state, code)), start, at + width)
            else:
                count = emit(keys, spans, count, word_key(field, state), start, at)
        elif sort == SYMBOL:
            count = emit(keys, spans, count, word_key(field, state), start, at)
    return count
