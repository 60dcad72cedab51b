"""What the marked fields say: ids, the start of the scored record, weights and labels."""

from collections.abc import Callable, Sequence

import mmh3
import numpy as np
import orjson

from oddsmith_core.features.cells import NUMBER, STRING
from oddsmith_core.features.memory import PADDING, byte, copy, helper, load, padded
from oddsmith_core.features.murmur import murmur
from oddsmith_core.features.numbers import POINT, ZERO, number_end, read_number
from oddsmith_core.features.scan import END, MISSING, RAW_END, RAW_START, START, TYPE
from oddsmith_core.features.strings import QUOTE, plain_bytes
from oddsmith_core.jit import kernel
from oddsmith_core.ragged import Ragged

U = np.uint64
_MOST_DIGITS = 20
_SPACE = ord(" ")


def present(marks: np.ndarray) -> np.ndarray:
    """Which marks, of shape (records, 5), hold something other than `null` or `""`."""
    return marks[:, END] > marks[:, START]


def own_ids(text: np.ndarray, marks: np.ndarray) -> np.ndarray:
    ids = np.empty(len(marks), U)
    _hash_marks(text, np.ascontiguousarray(marks), ids)
    return ids


def stand_in_ids(
    wanted: np.ndarray, keys: Ragged | None, origin: str, offsets: np.ndarray
) -> tuple[np.ndarray, Ragged]:
    """For the records in the mask `wanted`: the id from the key or else the position, and its JSON."""
    count = len(wanted)
    keys = Ragged.blank(count, np.uint8) if keys is None else keys
    prefix = np.frombuffer(f"{origin}:".encode(), np.uint8)
    text = padded(np.concatenate([keys.values, prefix]))
    bounds = np.append(keys.starts, len(keys.values) + len(prefix))
    written = np.empty(len(text) + count * (len(prefix) + _MOST_DIGITS + 2), np.uint8)
    ids, starts, awkward = np.zeros(count, U), np.zeros(count + 1, np.int64), np.zeros(count, np.bool_)
    _stand_in(wanted, text, bounds, np.array(offsets, np.int64), ids, written, starts, awkward)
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


def heads(text: np.ndarray, marks: np.ndarray, names: Sequence[str], stand_ins: Ragged) -> Ragged:
    """`{"id":…` and the passed fields. `marks` has shape (records, names, 5), and the id comes first."""
    openers = Ragged.from_bytes([b'{"id":', *(b",%b:" % orjson.dumps(name) for name in names[1:])])
    size = (marks[:, :, RAW_END] - marks[:, :, RAW_START]).sum() + len(marks) * len(openers.values)
    written = np.empty(size + len(stand_ins.values) + PADDING, np.uint8)
    starts = np.zeros(len(marks) + 1, np.int64)
    _write_heads(
        text,
        np.ascontiguousarray(marks),
        padded(openers.values),
        openers.starts,
        padded(stand_ins.values),
        stand_ins.starts,
        written,
        starts,
    )
    return Ragged(starts, written[: starts[-1]])


def numbers(text: np.ndarray, marks: np.ndarray) -> np.ndarray:
    """Each mark's number, in quotes or not. NaN where there is none."""
    values = np.empty(len(marks))
    _read_numbers(text, np.ascontiguousarray(marks), values)
    return values


def raw(text: np.ndarray, mark: np.ndarray) -> bytes:
    return text[mark[RAW_START] : mark[RAW_END]].tobytes()


def choices(
    text: np.ndarray, marks: np.ndarray, parse: Callable[[object], int], otherwise: int
) -> tuple[np.ndarray, dict[int, str]]:
    """Parse each distinct value once. Returns int16 results, and by row the `ValueError` of each refusal."""
    results = np.full(len(marks), otherwise, np.int16)
    rows = np.flatnonzero(present(marks))
    if not len(rows):
        return results, {}
    _, firsts, inverse = np.unique(own_ids(text, marks[rows]), return_index=True, return_inverse=True)
    parsed, errors = np.full(len(firsts), otherwise, np.int16), {}
    for i, row in enumerate(rows[firsts]):
        try:
            parsed[i] = parse(orjson.loads(raw(text, marks[row])))
        except ValueError as error:
            errors[i] = str(error)
    results[rows] = parsed[inverse]
    refused = np.flatnonzero(np.isin(inverse, list(errors))) if errors else ()
    return results, {int(rows[i]): errors[inverse[i]] for i in refused}


@kernel
def _hash_marks(text: np.ndarray, marks: np.ndarray, ids: np.ndarray) -> None:
    for i in range(len(marks)):
        start, end = marks[i, START], marks[i, END]
        if marks[i, TYPE] == NUMBER:  # 7.0 is how a table with gaps writes the id 7
            last = end - 1
            while last > start and byte(text, last) == ZERO:
                last -= 1
            end = last if byte(text, last) == POINT else end
        ids[i] = murmur(text, start, end, U(0))


@kernel
def _read_numbers(text: np.ndarray, marks: np.ndarray, values: np.ndarray) -> None:
    for i in range(len(marks)):
        start, end = marks[i, START], marks[i, END]
        valid = start < end and number_end(text, start, end) == end
        values[i] = read_number(text, start, end, marks[i, TYPE] == STRING)[1] if valid else np.nan


@kernel
def _stand_in(
    wanted: np.ndarray,
    text: np.ndarray,
    bounds: np.ndarray,
    offsets: np.ndarray,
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
            if row != i:
                at = _write_digits(written, at, offsets[i])
            written[at] = QUOTE
            ids[i] = murmur(written, first, at, U(0))
            for j in range(first, at, 8):
                awkward[i] |= plain_bytes(load(written, j)) < min(8, at - j)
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
    openers: np.ndarray,
    opener_starts: np.ndarray,
    stand_ins: np.ndarray,
    stand_in_starts: np.ndarray,
    written: np.ndarray,
    starts: np.ndarray,
) -> None:
    at = 0
    for i in range(len(marks)):
        for j in range(marks.shape[1]):
            if j == 0 or marks[i, j, TYPE] != MISSING:
                at = copy(openers, opener_starts[j], opener_starts[j + 1], written, at)
            if j == 0 and stand_in_starts[i] < stand_in_starts[i + 1]:
                at = copy(stand_ins, stand_in_starts[i], stand_in_starts[i + 1], written, at)
                continue
            for k in range(marks[i, j, RAW_START], marks[i, j, RAW_END]):
                written[at] = max(byte(text, k), _SPACE)  # a scored record is one line
                at += 1
        starts[i + 1] = at
