"""The tokeniser for what machines write: headers, links and markup.

A *token* is a run of letters and digits with the dots, hyphens and `@` inside it, so that a host or an
address stays whole. It also counts as each domain or network that it lies in.
"""

import numpy as np

from oddsmith_core.features.words import ITSELF, SHAPE, absorb, emit_word
from oddsmith_core.kernels.bytes import WIDTH, byte, first_of, helper, load, within

U = np.uint64
_DOT, _AT, _OPEN, _CLOSE, _QUOTE, _COLON, _W = b'.@<>":w'
_SCHEME_END, _WWW = (U(int.from_bytes(each, "little")) for each in (b"://", b"www."))
_LINK_BYTES = 200
_TAG_BYTES = 300
_LONGEST_NAME = 30
_CALENDAR = b"Mon Tue Wed Thu Fri Sat Sun Jan Feb Mar Apr May Jun Jul Aug Sep Oct Nov Dec"
_DAYS_AND_MONTHS = np.array([int.from_bytes(name, "little") for name in _CALENDAR.split()], U)

_DIGIT, _LETTER, _DOTTED, _JOINED = 1, 2, 4, 8
_CLASSES = np.zeros(256, np.uint8)
_CLASSES[ord("0") : ord("9") + 1] = _DIGIT
_CLASSES[ord("a") : ord("z") + 1] = _CLASSES[ord("A") : ord("Z") + 1] = _CLASSES[0x80:] = _LETTER
_CLASSES[list(b".@")], _CLASSES[list(b"-_+")] = _DOTTED, _JOINED
_LOWER_CASE = np.frombuffer(bytes(range(256)).lower(), np.uint8)


@helper
def _is_alphanumeric(text: np.ndarray, at: int) -> bool:
    return bool(_CLASSES[byte(text, at)] & (_DIGIT | _LETTER))


@helper
def cut_tokens(
    text: np.ndarray, at: int, end: int, field: np.uint64, keys: np.ndarray, spans: np.ndarray, count: int
) -> int:
    while at < end and count < len(keys):
        if not _is_alphanumeric(text, at):
            at += 1
            continue
        start = last = at
        classes = pending = digits = 0
        while at < end and _CLASSES[byte(text, at)]:
            char_class = _CLASSES[byte(text, at)]
            pending |= char_class
            digits += char_class == _DIGIT
            at += 1
            if char_class <= _LETTER:
                last, classes = at, pending
        if classes == _DIGIT | _DOTTED:
            count = _networks(text, start, last, field, keys, spans, count)
        elif _is_serial(classes, digits, last - start):  # only its length can come again
            count = emit_word(keys, spans, count, field, absorb(~field, last - start), start, last, SHAPE)
        elif last - start != 3 or not _is_day_or_month(text, start):
            count = _domains(text, start, last, field, keys, spans, count)
    return count


@helper
def _is_serial(classes: int, digits: int, length: int) -> bool:
    """A queue id, a signature or part of a date, as against a name such as 8bit or iso-8859-15."""
    most_digits = 1 if classes == _DIGIT else 6 if classes & _JOINED else 3
    return not classes & _DOTTED and (digits > most_digits or length > _LONGEST_NAME)


@helper
def _is_day_or_month(text: np.ndarray, at: int) -> bool:
    found = False
    for name in _DAYS_AND_MONTHS:
        found |= name == load(text, at) & U(0xFFFFFF)
    return found


@helper
def _networks(
    text: np.ndarray, start: int, end: int, field: np.uint64, keys: np.ndarray, spans: np.ndarray, count: int
) -> int:
    """10.1.2.3 is also 10.1.2 and 10.1. That suits a program's version too."""
    state, dots = field, 0
    for at in range(start, end):
        if byte(text, at) == _DOT:
            dots += 1
            if 2 <= dots <= 3:
                count = emit_word(keys, spans, count, field, state, start, at, ITSELF)
        state = absorb(state, byte(text, at))
    return emit_word(keys, spans, count, field, state, start, end, ITSELF)


@helper
def _domains(
    text: np.ndarray, start: int, end: int, field: np.uint64, keys: np.ndarray, spans: np.ndarray, count: int
) -> int:
    """jo@mx.shop.example is also mx.shop.example, shop.example and example."""
    state, dots = field, 0
    for at in range(end - 1, start - 1, -1):
        code = byte(text, at)
        if _CLASSES[code] == _DOTTED and dots < 4:
            dots += 4 if code == _AT else 1
            count = emit_word(keys, spans, count, field, state, at + 1, end, ITSELF)
        state = absorb(state, np.int64(_LOWER_CASE[code]))
    return emit_word(keys, spans, count, field, state, start, end, ITSELF)


@helper
def cut_links(
    text: np.ndarray, at: int, end: int, field: np.uint64, keys: np.ndarray, spans: np.ndarray, count: int
) -> int:
    """The tokens of the links that are written out in a text."""
    while at < end - 4:
        skipped = first_of(
            within(text, at, _COLON, _COLON) | within(text, at, _W, _W) & within(text, at + 3, _DOT, _DOT)
        )
        at += min(skipped, WIDTH)
        if skipped >= WIDTH or at >= end - 4:
            continue
        bits = load(text, at)
        if bits & U(0xFFFFFF) == _SCHEME_END or bits & U(0xFFFFFFFF) == _WWW:
            start = at
            while at < min(end, start + _LINK_BYTES) and byte(text, at) > _QUOTE and byte(text, at) != _CLOSE:
                at += 1
            count = cut_tokens(text, start, at, field, keys, spans, count)
        at += 1
    return count


@helper
def cut_tags(
    text: np.ndarray, at: int, end: int, field: np.uint64, keys: np.ndarray, spans: np.ndarray, count: int
) -> int:
    """The tokens between angle brackets, which show what wrote a page."""
    while at < end and count < len(keys):
        if byte(text, at) == _OPEN:
            start = at
            while at < min(end, start + _TAG_BYTES) and byte(text, at) != _CLOSE:
                at += 1
            count = cut_tokens(text, start, at, field, keys, spans, count)
        at += 1
    return count


@helper
def pattern_of(text: np.ndarray, at: int, end: int, field: np.uint64) -> np.uint64:
    """The hash of a text's punctuation, which shows the program that wrote a date or an id."""
    state, inside = ~field, False
    for i in range(at, end):
        if not (inside and _is_alphanumeric(text, i)):
            inside = _is_alphanumeric(text, i)
            state = absorb(state, 0 if inside else byte(text, i))
    return state
