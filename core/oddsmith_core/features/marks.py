"""What the marked fields say: ids, weights and labels."""

from collections.abc import Callable

import mmh3
import numpy as np
import orjson

from oddsmith_core.features.cells import NUMBER, STRING
from oddsmith_core.features.json_walker import (
    RAW_END,
    RAW_START,
    TEXT_END,
    TEXT_START,
    TYPE,
)
from oddsmith_core.features.murmur import murmur
from oddsmith_core.features.numbers import POINT, ZERO, is_number, read_number, write_digits
from oddsmith_core.features.strings import QUOTE, plain_bytes
from oddsmith_core.kernels.bytes import WIDTH, byte, copy, helper, padded
from oddsmith_core.kernels.interning import clear, intern
from oddsmith_core.kernels.jit import kernel
from oddsmith_core.kernels.ragged import Ragged

U = np.uint64
_MOST_DIGITS = 20
_COLON = ord(":")


def present(marks: np.ndarray) -> np.ndarray:
    """Which marks, of shape (records, `MARK_COLUMNS`), hold something other than `null` or `""`."""
    return marks[:, TEXT_END] > marks[:, TEXT_START]


def ids(
    text: np.ndarray, marks: np.ndarray, keys: Ragged | None, origin: str, offsets: np.ndarray | None
) -> tuple[np.ndarray, Ragged | None]:
    """Every record's id. If any has none of its own, also the JSON of those that stand in."""
    own = np.empty(len(marks), U)
    if not _hash_marks(text, marks, own):
        return own, None
    missing = ~present(marks)
    others, quoted = stand_in_ids(
        missing, keys, origin, np.arange(len(marks)) if offsets is None else offsets
    )
    return np.where(missing, others, own), quoted


def stand_in_ids(
    wanted: np.ndarray, keys: Ragged | None, origin: str, offsets: np.ndarray
) -> tuple[np.ndarray, Ragged]:
    """For the records in the mask `wanted`: the id from the key or else the position, and its JSON."""
    count = len(wanted)
    keys = Ragged.blank(count, np.uint8) if keys is None else keys
    prefix = np.frombuffer(origin.encode(), np.uint8)
    text = padded(np.concatenate([keys.values, prefix]))
    bounds = np.append(keys.starts, len(keys.values) + len(prefix))
    places = np.array(offsets[:, None] if offsets.ndim == 1 else offsets, np.int64, order="C")
    written = np.empty(len(text) + count * (len(prefix) + 2) + places.size * (_MOST_DIGITS + 1), np.uint8)
    ids, starts, unescaped = np.zeros(count, U), np.zeros(count + 1, np.int64), np.zeros(count, np.bool_)
    _stand_in(wanted, text, bounds, places, ids, written, starts, unescaped)
    quoted = Ragged(starts, written[: starts[-1]])
    if unescaped.any():
        rows = quoted.to_bytes()
        for i in np.flatnonzero(unescaped).tolist():
            name = _id_text(rows[i][1:-1])
            ids[i], rows[i] = mmh3.hash64(name.encode(), signed=False)[0], orjson.dumps(name)
        quoted = Ragged.from_bytes(rows)
    return ids, quoted


def _id_text(key: bytes) -> str:
    """A binary key is written in hex, so that a label can name it."""
    try:
        return key.decode()
    except UnicodeDecodeError:
        return key.hex()


def numbers(text: np.ndarray, marks: np.ndarray) -> np.ndarray:
    """Each mark's number, in quotes or not. NaN where there is none."""
    values = np.empty(len(marks))
    _read_numbers(text, marks, values)
    return values


def raw(text: np.ndarray, mark: np.ndarray) -> bytes:
    return text[mark[RAW_START] : mark[RAW_END]].tobytes()


def choices(
    text: np.ndarray,
    marks: np.ndarray,
    parse: Callable[[object], int],
    otherwise: int,
    dtype: type = np.int16,
) -> tuple[np.ndarray, dict[int, str]]:
    """Parse each distinct value once. Returns the results, and by row the `ValueError` of each refusal."""
    firsts, codes = _distinct(text, marks)
    parsed, errors = [otherwise] * (1 + len(firsts)), {}
    for code, row in enumerate(firsts.tolist(), 1):
        try:
            parsed[code] = parse(orjson.loads(raw(text, marks[row])))
        except ValueError as error:
            errors[code] = str(error)
    refused = np.flatnonzero(np.isin(codes, list(errors))).tolist() if errors else ()
    return np.array(parsed, dtype).take(codes), {row: errors[codes[row]] for row in refused}


@helper
def _hash_mark(text: np.ndarray, marks: np.ndarray, i: int) -> np.uint64:
    start, end = marks[i, TEXT_START], marks[i, TEXT_END]
    if marks[i, TYPE] == NUMBER:  # 7.0 is how a table with gaps writes the id 7
        last = end - 1
        while last > start and byte(text, last) == ZERO:
            last -= 1
        end = last if byte(text, last) == POINT else end
    return murmur(text, start, end, U(0))


@kernel
def _hash_marks(text: np.ndarray, marks: np.ndarray, hashes: np.ndarray) -> int:
    """Returns how many marks hold nothing."""
    missing = 0
    for i in range(len(marks)):
        hashes[i] = _hash_mark(text, marks, i)
        missing += marks[i, TEXT_END] == marks[i, TEXT_START]
    return missing


@kernel
def _distinct(text: np.ndarray, marks: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The first row of each value, and each row's value, counted from 1. It is 0 where there is none."""
    firsts, codes = np.empty(len(marks), np.int64), np.zeros(len(marks), np.int64)
    hashes, places = np.empty(len(marks), U), np.empty(8 * len(marks) + 8, np.uint32)
    count, mask = 0, U(0)
    for i in range(len(marks)):
        if marks[i, TEXT_END] > marks[i, TEXT_START]:
            mask = mask or clear(places, len(marks))
            codes[i] = 1 + intern(places, mask, hashes, count, _hash_mark(text, marks, i) + U(marks[i, TYPE]))
            if codes[i] > count:
                firsts[count], count = i, count + 1
    return firsts[:count], codes


@kernel
def _read_numbers(text: np.ndarray, marks: np.ndarray, values: np.ndarray) -> None:
    for i in range(len(marks)):
        start, end = marks[i, TEXT_START], marks[i, TEXT_END]
        valid = start < end and is_number(text, start, end)
        values[i] = read_number(text, start, end, marks[i, TYPE] == STRING)[1] if valid else np.nan


@kernel
def _stand_in(
    wanted: np.ndarray,
    text: np.ndarray,
    bounds: np.ndarray,
    places: np.ndarray,
    ids: np.ndarray,
    written: np.ndarray,
    starts: np.ndarray,
    unescaped: np.ndarray,
) -> None:
    """The rows of `text` are the keys, and last the origin. An `unescaped` id is not plain ASCII."""
    at = 0
    for i in range(len(wanted)):
        if wanted[i]:
            written[at] = QUOTE
            first = at + 1
            row = i if bounds[i] < bounds[i + 1] else len(wanted)
            at = copy(text, bounds[row], bounds[row + 1], written, first)
            for j in range(0 if row == i else places.shape[1]):
                written[at] = _COLON
                at = write_digits(written, at + 1, places[i, j])
            written[at] = QUOTE
            ids[i] = murmur(written, first, at, U(0))
            for j in range(first, at, WIDTH):
                unescaped[i] |= plain_bytes(written, j) < min(WIDTH, at - j)
            at += 1
        starts[i + 1] = at
