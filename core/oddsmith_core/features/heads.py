"""The start of each scored record: its id and the passed fields, copied as the event wrote them."""

from collections.abc import Mapping, Sequence

import numpy as np
import orjson

from oddsmith_core.batches import Rejection
from oddsmith_core.features.cells import NUMBER
from oddsmith_core.features.json_scanner import Scan
from oddsmith_core.features.json_walker import (
    CONTAINER,
    MISSING,
    NULL,
    RAW_END,
    RAW_START,
    TYPE,
)
from oddsmith_core.features.numbers import LETTER_E
from oddsmith_core.kernels.bytes import PADDING, byte, copy, helper, padded, store
from oddsmith_core.kernels.jit import kernel
from oddsmith_core.kernels.ragged import Ragged

_SPACE = ord(" ")
_NULL = np.uint64(int.from_bytes(b"null", "little"))
_FLOAT_DIGITS = 308


class Heads:
    """Writes `{"id":…` and the passed fields. The first of `names` is the id."""

    def __init__(self, names: Sequence[str], slots: Mapping[str, int]) -> None:
        openers = Ragged.from_bytes([b'{"id":', *(b",%b:" % orjson.dumps(name) for name in names[1:])])
        self._layout = np.array([slots[name] for name in names]), padded(openers.values), openers.starts

    def write(self, scan: Scan, stand_ins: Ragged | None) -> tuple[Ragged, list[Rejection]]:
        """The heads, and the records whose head a strict reader of JSON would refuse."""
        others = Ragged.blank(len(scan.keys), np.uint8) if stand_ins is None else stand_ins
        unchecked = np.zeros(len(scan.keys), np.bool_)
        given = scan.text, scan.marks, *self._layout, padded(others.values), others.starts
        heads, rejections = Ragged(*_write_heads(*given, unchecked)), []
        for row in unchecked.nonzero()[0].tolist():
            try:
                orjson.loads(heads.row(row).tobytes() + b"}")
            except orjson.JSONDecodeError:
                detail = "the id or a field of --pass holds NaN, or a number too large for a float; quote it"
                rejections.append(Rejection(row, "bad_json", detail))
        return heads, rejections


@helper
def _may_be_huge(text: np.ndarray, start: int, end: int) -> bool:
    exponent = False
    for at in range(start, end):
        exponent |= byte(text, at) | 0x20 == LETTER_E
    return exponent or end - start > _FLOAT_DIGITS


@kernel
def _write_heads(
    text: np.ndarray,
    marks: np.ndarray,
    slots: np.ndarray,
    openers: np.ndarray,
    opener_starts: np.ndarray,
    stand_ins: np.ndarray,
    stand_in_starts: np.ndarray,
    unchecked: np.ndarray,
) -> tuple[np.ndarray, np.ndarray]:
    """`unchecked` flags the heads that may hold a number that is not finite."""
    count = marks.shape[1]
    size = count * (opener_starts[-1] + len(slots)) + len(stand_ins) + PADDING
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
            if kind == NULL:  # It may have been written as NaN.
                store(written, at, _NULL)
                at += 4
                continue
            at = copy(text, first, after, written, at)
            unchecked[i] |= kind == CONTAINER or (kind == NUMBER and _may_be_huge(text, first, after))
            for k in range(at - after + first, at if kind == CONTAINER else 0):
                written[k] = max(byte(written, k), _SPACE)  # a scored record is one line
        starts[i + 1] = at
    return starts, written[:at]
