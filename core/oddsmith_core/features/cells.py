"""Cells, and how each kind of cell becomes keys."""

from dataclasses import dataclass

import numpy as np

from oddsmith_core.data.feature_keys import SIZE, VALUE, make_key
from oddsmith_core.features import limits
from oddsmith_core.features.alphabet import alphabet
from oddsmith_core.features.murmur import murmur
from oddsmith_core.features.numbers import is_number, read_number, size_of
from oddsmith_core.features.tokens import cut_links, cut_tags, cut_tokens, pattern_of
from oddsmith_core.features.words import ITSELF, LENGTH, SHAPE, STEM, cut_words, emit, emit_word, has_words
from oddsmith_core.kernels.bytes import byte, helper
from oddsmith_core.kernels.jit import bare_kernel
from oddsmith_core.kernels.mixing import mix
from oddsmith_core.kernels.ragged import Ragged

U = np.uint64
FIELD, CUT, START, END = range(CELL_COLUMNS := 4)

STRING, NUMBER = range(1, 3)
"""Cuts for a JSON value."""
CATEGORY, QUANTITY, IGNORED = DERIVED_CUTS = range(3, 6)
"""Cuts for a derived value, which give only the value itself, only a number's size, and nothing."""
SKIPPED = 6
"""For a JSON value that gives nothing."""
WORDS, TOKENS, LINKS, TAGS, PATTERN, PHRASES = range(7, 13)
"""Cuts for the pieces of a message: see `words` and `tokens`. Phrases are lines, each kept whole."""
_NEWLINE = ord("\n")


@dataclass(frozen=True)
class Cells:
    """Event `i` has the rows `starts[i]:starts[i + 1]` of `table`, whose spans are of the padded `text`."""

    text: np.ndarray
    starts: np.ndarray
    table: np.ndarray
    """int64: the field's hash, the cut, and a span."""

    def keys(self) -> Ragged:
        """Each event's keys in the order of its cells, repeats included."""
        return self._cut(np.empty((0, 4), np.int64))

    def texts(self) -> dict[int, tuple[int, str]]:
        """For a single event: the cell and the text that each key was first cut from."""
        spans = np.zeros((limits.FEATURES, 4), np.int64)
        keys = self._cut(spans).values
        spans = spans[: len(keys)]
        spans[:, 2] = np.maximum.accumulate(spans[:, 2])  # a cell is noted at its first key
        text = self.text.data
        firsts = np.sort(np.unique(keys, return_index=True)[1])
        found = zip(keys[firsts].tolist(), spans[firsts].tolist(), strict=True)
        return {key: (cell, _worded(text[start:end], aspect)) for key, (start, end, cell, aspect) in found}

    def _cut(self, spans: np.ndarray) -> Ragged:
        starts = np.zeros(len(self.starts), np.int64)
        keys = np.empty(2 * self.starts[-1] + len(self.text) // 4 + limits.FEATURES, U)
        done = 0
        while True:
            done = _cut(self.text, self.starts, self.table, alphabet(), keys, spans, starts, done)
            if done == len(starts) - 1:
                return Ragged(starts, keys[: starts[-1]])
            keys = np.concatenate([keys, np.empty_like(keys)])


def _worded(span: memoryview, aspect: int) -> str:
    if aspect == LENGTH:
        return f"(about {len(span)} bytes long)"
    text = str(span, "utf-8", "replace")
    return f"(shaped like {text})" if aspect == SHAPE else f"{text}…" if aspect == STEM else text


@helper
def put_cell(table: np.ndarray, count: int, field: int, cut: int, start: int, end: int) -> int:
    row = U(count)
    table[row, FIELD], table[row, CUT], table[row, START], table[row, END] = field, cut, start, end
    return count + 1


@bare_kernel
def _cut(
    text: np.ndarray,
    cell_starts: np.ndarray,
    table: np.ndarray,
    letters: np.ndarray,
    keys: np.ndarray,
    spans: np.ndarray,
    starts: np.ndarray,
    event: int,
) -> int:
    """Cut events from `event` on while `keys` has room for one more. Returns the first that is left."""
    while event < len(starts) - 1 and starts[event] + limits.FEATURES <= len(keys):
        output = keys[starts[event] : starts[event] + limits.FEATURES]
        cells = table[cell_starts[event] : cell_starts[event + 1]]
        starts[event + 1] = starts[event] + cut_event(text, cells, letters, output, spans)
        event += 1
    return event


@bare_kernel
def cut_event(
    text: np.ndarray, cells: np.ndarray, letters: np.ndarray, keys: np.ndarray, spans: np.ndarray
) -> int:
    count = 0
    for i in range(len(cells)):
        field, cut, start, end = U(cells[i, FIELD]), cells[i, CUT], cells[i, START], cells[i, END]
        if count < len(spans):
            spans[count, 2] = i
        before = count
        if IGNORED <= cut <= SKIPPED:
            continue
        if cut > SKIPPED:
            output = keys[: _text_limit(len(keys), before, count, len(cells) - i)]
            count = _cut_piece(text, start, end, field, cut, letters, output, spans, count)
            continue
        numeric = cut == NUMBER or is_number(text, start, end)
        fingerprint, value = read_number(text, start, end, cut != NUMBER) if numeric else (U(0), np.nan)
        if cut != QUANTITY:
            hashed = mix(fingerprint ^ field) if fingerprint else murmur(text, start, end, field)
            count = emit(keys, spans, count, make_key(field, np.int64(VALUE), hashed), start, end)
        if cut == CATEGORY:
            continue
        if not np.isnan(value):
            count = emit(keys, spans, count, make_key(field, np.int64(SIZE), size_of(value)), start, end)
        elif cut != QUANTITY and has_words(text, start, end, letters):
            output = keys[: _text_limit(len(keys), before, count, len(cells) - i)]
            count = cut_words(text, start, end, field, letters, output, spans, count)
    return count


@helper
def _text_limit(keys: int, before: int, count: int, cells: int) -> int:
    """Where the keys of one text must end. Room is kept for the value and the size of each cell left."""
    return max(count, min(before + limits.TEXT_FEATURES, keys - 2 * cells))


@bare_kernel
def _cut_piece(
    text: np.ndarray,
    start: int,
    end: int,
    field: np.uint64,
    cut: int,
    letters: np.ndarray,
    keys: np.ndarray,
    spans: np.ndarray,
    count: int,
) -> int:
    if cut == WORDS:
        return cut_words(text, start, end, field, letters, keys, spans, count)
    keys = keys[: count + limits.TOKEN_FEATURES]
    if cut == TOKENS:
        return cut_tokens(text, start, end, field, keys, spans, count)
    if cut == LINKS:
        return cut_links(text, start, end, field, keys, spans, count)
    if cut == TAGS:
        return cut_tags(text, start, end, field, keys, spans, count)
    if cut == PATTERN:
        return emit_word(keys, spans, count, field, pattern_of(text, start, end, field), start, end, SHAPE)
    for at in range(start, end + 1):
        if at == end or byte(text, at) == _NEWLINE:
            count = emit_word(keys, spans, count, field, murmur(text, start, at, field), start, at, ITSELF)
            start = at + 1
    return count
