"""JSON Lines. A line stays as it was written, except that its label is blanked out and an id is added."""

import json
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import numpy as np
import orjson
import pyarrow as pa
import pyarrow.compute as pc

from oddsmith.errors import UserError
from oddsmith.files import parts
from oddsmith.files.opening import BLOCK, Input, not_utf8
from oddsmith.settings import Settings
from oddsmith_core.features.memory import WIDTH, first_of, helper, within
from oddsmith_core.jit import inline, kernel
from oddsmith_core.ragged import Ragged

MAX_LINE = 256 << 20
_QUOTE, _BACKSLASH, _COMMA, _COLON, _DOT, _SPACE, _OPEN, _CLOSE, _OPEN_LIST, _CLOSE_LIST = b'"\\,:. {}[]'
_LOWER = np.frombuffer(bytes(range(256)).lower(), np.uint8)
_DEEPEST = 16
"""How deep in nested objects the id, the label and the like are looked for."""
_ID, _TIME, _LABEL, _LABEL_TIME, _AUDIT = range(5)
_KEY, _VALUE, _END = range(3)


def read(file: Input, settings: Settings, labelled: bool) -> Iterator[parts.Part]:
    fields = parts.named_fields(settings)
    # Many programs write a name that is not ASCII with escapes.
    spellings = [json.dumps(name, ensure_ascii=escaped)[1:-1] for escaped in (False, True) for name in fields]
    names = Ragged.from_bytes([each.encode() for each in spellings])
    present: dict[str, None] = {}
    first_line = first_row = 1
    for block in _blocks(file):
        lines = _split(block)
        filled = np.flatnonzero(pc.binary_length(pc.ascii_trim_whitespace(parts.to_text(lines))).to_numpy())
        numbers, first_line = first_line + filled, first_line + len(lines)
        if not len(filled):
            continue
        lines = lines if len(filled) == len(lines) else lines[filled]
        spans, broken = _find_members(lines.starts, lines.values, names.starts, names.values)
        _check(lines, broken, numbers, file.name)
        if first_row == 1:
            with suppress(ValueError, RecursionError):
                present |= dict.fromkeys(_paths(json.loads(lines.row(0).tobytes())))
        present |= {field: None for index, field in enumerate(fields) if spans[:, index, _END].any()}
        yield _part(lines, spans, first_row, settings.id_field)
        first_row += len(lines)
    if first_row > 1:
        parts.check_fields(file.name, settings, list(present), labelled)


def _blocks(file: Input) -> Iterator[bytes]:
    """Whole lines, each with its end."""
    pieces: list[bytes] = []
    with file.open() as stream:
        while block := stream.read(BLOCK):
            whole, newline, rest = block.rpartition(b"\n")
            if newline:
                yield b"".join([*pieces, whole, newline])
                pieces.clear()
            pieces.append(rest)
            if len(pieces) * BLOCK > MAX_LINE + BLOCK:
                raise UserError(
                    f"{file.name} has a line of more than {MAX_LINE >> 20} MB. Give one event a line."
                )
    yield b"".join([*pieces, b"\n"])


def _split(block: bytes) -> Ragged:
    values = np.frombuffer(bytearray(block), np.uint8)
    return Ragged(np.append(0, np.flatnonzero(values == ord("\n")) + 1), values)


def _check(lines: Ragged, broken: int, numbers: np.ndarray, name: str) -> None:
    try:
        parts.to_text(lines).validate(full=True)
    except pa.ArrowInvalid:
        row = next(
            i for i, line in enumerate(lines.to_bytes()) if line.decode(errors="replace").encode() != line
        )
        raise not_utf8(f"Line {numbers[row]:,} of {name}") from None
    if broken >= 0:
        raise UserError(
            f"Line {numbers[broken]:,} of {name} is not one whole JSON object: "
            f"{lines.row(broken).tobytes().decode().strip()!r:.100}. Mend or remove it. A JSON array or "
            "indented objects become lines with: jq -c 'if type == \"array\" then .[] else . end'"
        )


def _paths(event: dict[str, Any]) -> Iterator[str]:
    for key, value in event.items():
        yield from (f"{key}.{path}" for path in _paths(value)) if isinstance(value, dict) else [key]


def _part(lines: Ragged, spans: np.ndarray, first_row: int, id_field: str) -> parts.Part:
    ids, *others = [_values(lines.values, spans[:, index], index == _ID) for index in range(_AUDIT + 1)]
    nameless = parts.mask(ids.is_null())
    for hidden in (spans[:, _LABEL], spans[:, _LABEL_TIME], spans[nameless, _ID]):
        _blank_members(lines.values, np.ascontiguousarray(hidden))
    events = pc.ascii_trim_whitespace(parts.to_text(lines))
    if nameless.any():
        ids = pc.coalesce(ids, parts.row_numbers(first_row, len(lines)))
        rest = pc.ascii_ltrim(events, "{ \t\r")
        comma = pc.if_else(pc.starts_with(rest, "}"), parts.text('"'), parts.text('",'))
        named = parts.joined(f'{{{orjson.dumps(id_field).decode()}:"', ids, comma, rest)
        events = named if nameless.all() else pc.if_else(nameless, named, events)
    return parts.Part(parts.to_ragged(events), ids, *others)


def _values(content: np.ndarray, spans: np.ndarray, is_id: bool) -> pa.Array:
    """One member of each line as text: a string without its quotes, and anything else as written.

    An id comes out as the scorer reads it, or its label would not join: spaces stay, and `7.0` is `7`.
    """
    if not spans[:, _END].any():
        return pa.nulls(len(spans), parts.TEXT)
    bounds = Ragged(spans[:, _VALUE:].flatten(), content)
    written = pc.ascii_trim_whitespace(parts.to_text(bounds[np.arange(0, 2 * len(spans), 2)]))
    if is_id and pc.any(pc.ends_with(written, "0")).as_py():
        written = pc.replace_substring_regex(written, r"^(-?\d+)\.0+$", r"\1")
    values = pc.if_else(pc.equal(written, "null"), parts.text(None), pc.ascii_trim(written, '"'))
    if (escaped := parts.mask(pc.match_substring(written, "\\"))).any():
        decoded = [_unescaped(each) for each in written.filter(escaped).to_pylist()]
        values = pc.replace_with_mask(values, escaped, pa.array(decoded, parts.TEXT))
    trimmed = parts.blank_to_null(values)
    return pc.if_else(trimmed.is_valid(), values, trimmed) if is_id else trimmed


def _unescaped(written: str) -> str:
    try:
        return str(orjson.loads(written))
    except orjson.JSONDecodeError:
        return written


@kernel
def _find_members(
    starts: np.ndarray, content: np.ndarray, name_starts: np.ndarray, names: np.ndarray
) -> tuple[np.ndarray, int]:
    """Where each line has each field, and the first line that is not one object with its brackets closed.

    `names` holds each field's dotted name in two spellings. A key that differs from one in letter case alone
    is respelled in place, unless the line has the exact key too.
    """
    count = (len(name_starts) - 1) // 2
    spans = np.zeros((len(starts) - 1, count, 3), np.int64)
    path = np.empty(len(names) + 1, np.uint8)
    prefixes = np.zeros(_DEEPEST + 1, np.int64)  # By depth: the length of the path that leads there.
    reading = np.full(_DEEPEST + 1, -1)  # By depth: the field whose value has begun.
    matched = np.empty(count, np.int64)  # By field: the spelling that a key matched loosely, or -1.
    key_ends = np.empty(count, np.int64)
    for line in range(len(spans)):
        at, stop = starts[line], starts[line + 1]
        while content[at] <= _SPACE:
            at += 1
        if content[at] != _OPEN:
            return spans, line
        depth = lists = key = key_end = length = 0
        matched[:] = -1
        while at < stop:
            byte = content[np.uint64(at)]
            if byte == _QUOTE:
                key = at
                at = key_end = _string_end(content, at + 1, stop)
            elif (byte == _OPEN_LIST) | (byte == _CLOSE_LIST):
                lists += 1 if byte == _OPEN_LIST else -1
            elif lists:
                pass
            elif byte == _OPEN:
                depth += 1
                if depth <= _DEEPEST:
                    prefixes[depth] = length + 1 if depth > 1 else 0
                    path[min(length, len(names))] = _DOT
            elif byte == _COLON and depth <= _DEEPEST and key_end > key:
                length = prefixes[depth] + key_end - key - 1
                for i in range(prefixes[depth], min(length, len(names))):
                    path[i] = content[key_end - length + i]
                for spelling in range(2 * count):
                    if name_starts[spelling + 1] - name_starts[spelling] != length:
                        continue
                    likeness, field = _likeness(path, names, name_starts[spelling], length), spelling % count
                    if likeness == 2 or (likeness == 1 and not spans[line, field, _KEY]):
                        if field == _LABEL and matched[field] < 0:  # The last of two labels holds.
                            _blank_members(content, spans[line, field : field + 1])
                        spans[line, field, _KEY], spans[line, field, _VALUE] = key, at + 1
                        reading[depth], key_ends[field] = field, key_end
                        matched[field] = spelling if likeness == 1 else -1
                        break
            elif (byte == _COMMA) | (byte == _CLOSE):
                if depth <= _DEEPEST and reading[depth] >= 0:
                    spans[line, reading[depth], _END] = at
                    reading[depth] = -1
                depth -= byte == _CLOSE
                if not depth:
                    break
            at += 1
        at += 1
        while at < stop and content[at] <= _SPACE:
            at += 1
        if depth or at != stop:
            return spans, line
        for field in range(count):
            if matched[field] >= 0:
                for back in range(1, key_ends[field] - spans[line, field, _KEY]):
                    content[key_ends[field] - back] = names[name_starts[matched[field] + 1] - back]
    return spans, -1


@helper
def _string_end(content: np.ndarray, at: int, stop: int) -> int:
    while at + WIDTH <= stop:
        plain = first_of(within(content, at, _QUOTE, _QUOTE) | within(content, at, _BACKSLASH, _BACKSLASH))
        at += min(plain, WIDTH)
        if plain < WIDTH:
            if content[np.uint64(at)] == _QUOTE:
                return at
            at += 2
    while at < stop and content[np.uint64(at)] != _QUOTE:
        at += 2 if content[np.uint64(at)] == _BACKSLASH else 1
    return at


@inline
def _likeness(path: np.ndarray, names: np.ndarray, start: int, length: int) -> int:
    """2 for the same name, 1 for the same in another letter case, else 0."""
    likeness = 2
    for i in range(length):
        if path[i] != names[start + i]:
            if _LOWER[path[i]] != _LOWER[names[start + i]]:
                return 0
            likeness = 1
    return likeness


@kernel
def _blank_members(content: np.ndarray, spans: np.ndarray) -> None:
    """Overwrite members with spaces, and one comma beside each."""
    for row in range(len(spans)):
        first, last = spans[row, _KEY], spans[row, _END]
        if not last:
            continue
        if content[last] == _COMMA:
            last += 1
        else:
            before = first - 1
            while content[before] <= _SPACE:
                before -= 1
            if content[before] == _COMMA:
                first = before
        for at in range(first, last):
            content[at] = _SPACE
