"""What the marked fields say: ids, the start of the scored record, weights and labels."""

from collections.abc import Callable, Mapping, Sequence

import mmh3
import numpy as np
import orjson

from oddsmith_core.features.cells import NUMBER, STRING
from oddsmith_core.features.memory import PADDING, WIDTH, byte, copy, helper, padded
from oddsmith_core.features.murmur import murmur
from oddsmith_core.features.numbers import POINT, ZERO, is_number, read_number
from oddsmith_core.features.rows import clear, intern
from oddsmith_core.features.scan import CONTAINER, END, MISSING, RAW_END, RAW_START, START, TYPE, Scan
from oddsmith_core.features.strings import QUOTE, plain_bytes
from oddsmith_core.jit import kernel
from oddsmith_core.ragged import Ragged

U = np.uint64
_MOST_DIGITS = 20
_SPACE, _COLON = b" :"


def present(marks: np.ndarray) -> np.ndarray:
    """Which marks, of shape (records, 5), hold something other than `null` or `""`."""
    return marks[:, END] > marks[:, START]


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
    ids, starts, awkward = np.zeros(count, U), np.zeros(count + 1, np.int64), np.zeros(count, np.bool_)
    _stand_in(wanted, text, bounds, places, ids, written, starts, awkward)
    quoted = Ragged(starts, written[: starts[-1]])
    if awkward.any():
        rows = quoted.to_bytes()
        for i in np.flatnonzero(awkward).tolist():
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


class Heads:
    """Writes `{"id":…` and the passed fields. The first of `names` is the id."""

    def __init__(self, names: Sequence[str], slots: Mapping[str, int]) -> None:
        openers = Ragged.from_bytes([b'{"id":', *(b",%b:" % orjson.dumps(name) for name in names[1:])])
        self._layout = np.array([slots[name] for name in names]), padded(openers.values), openers.starts

    def write(self, scan: Scan, stand_ins: Ragged | None) -> Ragged:
        others = Ragged.blank(len(scan.keys), np.uint8) if stand_ins is None else stand_ins
        return Ragged(
            *_write_heads(scan.text, scan.marks, *self._layout, padded(others.values), others.starts)
        )


def numbers(text: np.ndarray, marks: np.ndarray) -> np.ndarray:
    """Each mark's number, in quotes or not. NaN where there is none."""
    values = np.empty(len(marks))
    _read_numbers(text, marks, values)
    return values


def raw(text: np.ndarray, mark: np.ndarray) -> bytes:
    return text[mark[RAW_START] : mark[RAW_END]].tobytes()


def choices(
    text: np.ndarray, marks: np.ndarray, parse: Callable[[object], int], otherwise: int
) -> tuple[np.ndarray, dict[int, str]]:
    """Parse each distinct value once. Returns int16 results, and by row the `ValueError` of each refusal."""
    firsts, kinds = _distinct(text, marks)
    parsed, errors = [otherwise] * (1 + len(firsts)), {}
    for kind, row in enumerate(firsts.tolist(), 1):
        try:
            parsed[kind] = parse(orjson.loads(raw(text, marks[row])))
        except ValueError as error:
            errors[kind] = str(error)
    refused = np.flatnonzero(np.isin(kinds, list(errors))).tolist() if errors else ()
    return np.array(parsed, np.int16).take(kinds), {row: errors[kinds[row]] for row in refused}


@helper
def _hash_mark(text: np.ndarray, marks: np.ndarray, i: int) -> np.uint64:
    start, end = marks[i, START], marks[i, END]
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
        missing += marks[i, END] == marks[i, START]
    return missing


@kernel
def _distinct(text: np.ndarray, marks: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The first row of each value, and each row's value, counted from 1. It is 0 where there is none."""
    firsts, kinds = np.empty(len(marks), np.int64), np.zeros(len(marks), np.int64)
    hashes, places = np.empty(len(marks), U), np.empty(8 * len(marks) + 8, np.uint32)
    count, mask = 0, U(0)
    for i in range(len(marks)):
        if marks[i, END] > marks[i, START]:
            mask = mask or clear(places, len(marks))
            kinds[i] = 1 + intern(places, mask, hashes, count, _hash_mark(text, marks, i) + U(marks[i, TYPE]))
            if kinds[i] > count:
                firsts[count], count = i, count + 1
    return firsts[:count], kinds


@kernel
def _read_numbers(text: np.ndarray, marks: np.ndarray, values: np.ndarray) -> None:
    for i in range(len(marks)):
        start, end = marks[i, START], marks[i, END]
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
    awkward: np.ndarray,
) -> None:
    """The rows of `text` are the keys, and last the origin. An id is `awkward` unless it is plain ASCII."""
    at = 0
    for i in range(len(wanted)):
        if wanted[i]:
            written[at] = QUOTE
            first = at + 1
            row = i if bounds[i] < bounds[i + 1] else len(wanted)
            at = copy(text, bounds[row], bounds[row + 1], written, first)
            for j in range(0 if row == i else places.shape[1]):
                written[at] = _COLON
                at = _write_digits(written, at + 1, places[i, j])
            written[at] = QUOTE
            ids[i] = murmur(written, first, at, U(0))
            for j in range(first, at, WIDTH):
                awkward[i] |= plain_bytes(written, j) < min(WIDTH, at - j)
            at += 1
        starts[i + 1] = at


@helper
def _write_digits(written: np.ndarray, at: int, number: int) -> int:
    count, rest = 1, U(number)
    while rest >= U(10):
        count, rest = count + 1, rest // U(10)
    rest = U(number)
    for i in range(count):
        written[at + count - 1 - i], rest = U(ZERO) + rest % U(10), rest // U(10)
    return at + count


@kernel
def _write_heads(
    text: np.ndarray,
    marks: np.ndarray,
    slots: np.ndarray,
    openers: np.ndarray,
    opener_starts: np.ndarray,
    stand_ins: np.ndarray,
    stand_in_starts: np.ndarray,
) -> tuple[np.ndarray, np.ndarray]:
    count = marks.shape[1]
    size = count * opener_starts[-1] + len(stand_ins) + PADDING
    for slot in slots:
        for i in range(count):
            size += marks[slot, i, RAW_END] - marks[slot, i, RAW_START]
    starts, written = np.zeros(count + 1, np.int64), np.empty(size, np.uint8)
    at = 0
    for i in range(count):
        for j in range(len(slots)):
            kind, first, after = (
                marks[slots[j], i, TYPE],
                marks[slots[j], i, RAW_START],
                marks[slots[j], i, RAW_END],
            )
            if j == 0 or kind != MISSING:
                at = copy(openers, opener_starts[j], opener_starts[j + 1], written, at)
            if j == 0 and stand_in_starts[i] < stand_in_starts[i + 1]:
                at = copy(stand_ins, stand_in_starts[i], stand_in_starts[i + 1], written, at)
                continue
            at = copy(text, first, after, written, at)
            for k in range(at - after + first, at if kind == CONTAINER else 0):
                written[k] = max(byte(written, k), _SPACE)  # a scored record is one line
        starts[i + 1] = at
    return starts, written[:at]
