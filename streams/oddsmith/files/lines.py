"""JSON Lines, read by the service's own scanner.

A line stays as it was written, except that its label is blanked out and an id is added.
"""

import json
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress

import numpy as np
import orjson
import pyarrow as pa
import pyarrow.compute as pc

from oddsmith.errors import UserError
from oddsmith.files import parts
from oddsmith.files.opening import BLOCK, Input, not_utf8
from oddsmith.settings import Settings
from oddsmith_core.features.cells import NUMBER, STRING
from oddsmith_core.features.json_scanner import Scan, Scanner
from oddsmith_core.features.json_walker import MEMBER, MISSING, RAW_END, RAW_START, TEXT_END, TEXT_START, TYPE
from oddsmith_core.features.reader import REPORTER_FIELD
from oddsmith_core.features.roles import parent_fields
from oddsmith_core.kernels.jit import kernel
from oddsmith_core.kernels.ragged import Ragged

MAX_LINE = 256 << 20
_BLANK = " \t\r\n\v\f\x1a\0"
"""Old Windows programs end a file with Ctrl-Z, and a crash may leave it padded with zeros."""
_MOST_PASSES = 16
"""A pass takes one label out of each line, or opens one string of JSON around it."""
_COMMA, _SPACE = b", "


def read(file: Input, settings: Settings, first_row: int) -> Iterator[parts.Part]:
    return to_parts(_lines(file), file.name, settings, first_row)


def to_parts(
    batches: Iterable[tuple[pa.Array, np.ndarray]], name: str, settings: Settings, first_row: int
) -> Iterator[parts.Part]:
    """`batches` hold lines and their numbers in the file. Those with no id are numbered from `first_row`."""
    fields = parts.named_fields(settings)
    marked = [*fields, *(parent for field in fields for parent in parent_fields(field))]
    scanner = Scanner(marked, only_marks=True, any_case=parts.interpreted_fields(settings))
    present: dict[str, None] = {}
    for text, numbers in batches:
        first_names = _names(text[0].as_py())
        lines = parts.to_ragged(_respelled(text, first_names, fields))
        scan = scanner.scan(lines)
        _check(scan, lines, numbers, name)
        present |= dict.fromkeys(first_names)
        present |= {field: None for field in fields if scan.marks[scanner.slots[field], :, TYPE].any()}
        has_label = scan.marks[scanner.slots[settings.label_field], :, TYPE] != MISSING
        ids, times, labels, label_times, audits, reporters = [
            _values(scan, scanner.slots[field], field == settings.id_field)
            for field in parts.interpreted_fields(settings)
        ]
        nameless, every = parts.mask(ids.is_null()), np.ones(len(lines), np.bool_)
        unwanted = {
            settings.id_field: nameless,
            settings.label_field: every,
            settings.label_time_field: every,
            REPORTER_FIELD: every,
        }
        if (left := _remove(unwanted, lines, scanner, scan)).any():
            raise UserError(
                f"Line {numbers[left][0]:,} of {name} has its label or its id many times over, or in a "
                "list of strings. Give each line one."
            )
        ids = pc.coalesce(ids, parts.row_numbers(first_row, len(lines))) if nameless.any() else ids
        events = _with_ids(lines, ids, nameless, settings.id_field)
        yield parts.Part(
            events, ids, times, labels, label_times, audits, reporters, list(present), nameless, has_label
        )
        first_row += len(lines)


def _lines(file: Input) -> Iterator[tuple[pa.Array, np.ndarray]]:
    """Batches of the lines that hold something, with their numbers. `null` is a dumped tombstone."""
    first = 1
    for block in _blocks(file):
        values = np.frombuffer(block, np.uint8)
        lines = parts.to_text(Ragged(np.append(0, np.flatnonzero(values == ord("\n")) + 1), values))
        try:
            lines.validate(full=True)
        except pa.ArrowInvalid:
            valid = block.decode(errors="surrogateescape")
            row = re.split("[\udc80-\udcff]", valid, maxsplit=1)[0].count("\n")
            raise not_utf8(f"Line {first + row:,} of {file.name}") from None
        lines = pc.ascii_trim(lines, _BLANK)
        kept = np.flatnonzero(~parts.mask(pc.or_(pc.equal(lines, ""), pc.equal(lines, "null"))))
        if len(kept):
            yield lines if len(kept) == len(lines) else lines.take(kept), first + kept
        first += len(lines)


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


def _names(line: str) -> list[str]:
    """The dotted names in one line. None if it is no object."""

    def names_in(value: object) -> Iterator[str]:
        with suppress(ValueError):
            value = json.loads(value) if isinstance(value, str) else value
        for key, inner in value.items() if isinstance(value, dict) else ():
            yield from [f"{key}.{name}" for name in names_in(inner)] or [key]

    try:
        return list(names_in(line))
    except RecursionError:
        return []


def _respelled(lines: pa.Array, names: list[str], fields: Iterable[str]) -> pa.Array:
    """Where one of `names` is a wanted field in another letter case, that key is written as it is wanted."""
    spellings = {name.lower(): name for name in names}
    for field in set(fields) - set(names):
        if found := spellings.get(field.lower()):
            old, new = (orjson.dumps(name.rpartition(".")[2]).decode() for name in (found, field))
            lines = pc.replace_substring_regex(
                lines, re.escape(old) + r"(\s*:)", new.replace("\\", r"\\") + r"\1"
            )
            names[names.index(found)] = field
    return lines


def _check(scan: Scan, lines: Ragged, numbers: np.ndarray, name: str) -> None:
    """Refuse the file at a line that is not JSON. One that only passes a limit is left to the scorer."""
    for rejection in scan.rejections:
        if rejection.kind == "bad_json":
            line = lines.row(rejection.index).tobytes().decode()
            raise UserError(
                f"Line {numbers[rejection.index]:,} of {name} is not one whole JSON object "
                f"({rejection.detail}): {line!r:.100}. Mend or remove it. A JSON array or "
                "indented objects become lines with: jq -c 'if type == \"array\" then .[] else . end'"
            )


def _values(scan: Scan, slot: int, is_id: bool) -> pa.Array:
    """One field of each line as text: a string without its quotes, and anything else as written.

    An id comes out as the scorer reads it, or its label would not join: spaces stay, and `7.0` is `7`.
    """
    marks = scan.marks[slot]
    if not marks[:, TYPE].any():
        return pa.nulls(len(marks), parts.TEXT)
    spans = Ragged(marks[:, TEXT_START : TEXT_END + 1].flatten(), scan.text)
    values = parts.to_text(spans[np.arange(0, 2 * len(marks), 2)])
    if not is_id:
        return parts.blank_to_null(values)
    if (numeric := marks[:, TYPE] == NUMBER).any():
        values = pc.if_else(numeric, pc.replace_substring_regex(values, r"^(-?\d+)\.0+$", r"\1"), values)
    return pc.if_else(parts.blank_to_null(values).is_valid(), values, parts.text(None))


def _remove(unwanted: dict[str, np.ndarray], lines: Ragged, scanner: Scanner, scan: Scan) -> np.ndarray:
    """Blank out each field in the lines of its mask, in place. Returns the lines that still have one."""
    size = len(lines.values)
    for _ in range(_MOST_PASSES):
        left = np.zeros(len(lines), np.bool_)
        for field, rows in unwanted.items():
            marks = scan.marks[scanner.slots[field]]
            found = rows & (marks[:, TYPE] != MISSING)
            left |= found
            _blank_members(lines.values, marks[found & (marks[:, MEMBER] < size)])
            # Past the lines lies what was decoded from their strings.
            for parent in parent_fields(field):
                strings = scan.marks[scanner.slots[parent]][found & (marks[:, MEMBER] >= size)]
                strings = strings[(strings[:, TYPE] == STRING) & (strings[:, MEMBER] < size)]
                _unquote(lines.values, scan.text, strings)
        if not left.any():
            break
        scan = scanner.scan(lines)
    return left


def _with_ids(lines: Ragged, ids: pa.Array, nameless: np.ndarray, id_field: str) -> Ragged:
    if not nameless.any():
        return lines
    events = parts.to_text(lines)
    rest = pc.ascii_ltrim(events, "{ \t\r")
    comma = pc.if_else(pc.starts_with(rest, "}"), parts.text('"'), parts.text('",'))
    named = parts.joined(f'{{{orjson.dumps(id_field).decode()}:"', ids, comma, rest)
    return parts.to_ragged(named if nameless.all() else pc.if_else(nameless, named, events))


@kernel
def _blank_members(content: np.ndarray, marks: np.ndarray) -> None:
    """Overwrite members with spaces, and one comma beside each."""
    for row in range(len(marks)):
        first, last = marks[row, MEMBER], marks[row, RAW_END]
        before, after = first - 1, last
        while content[before] <= _SPACE:
            before -= 1
        while content[after] <= _SPACE:
            after += 1
        if content[after] == _COMMA:
            last = after + 1
        elif content[before] == _COMMA:
            first = before
        for at in range(first, last):
            content[at] = _SPACE


@kernel
def _unquote(content: np.ndarray, text: np.ndarray, marks: np.ndarray) -> None:
    """Overwrite strings with the JSON in them, which is shorter, and spaces."""
    for row in range(len(marks)):
        source = marks[row, TEXT_START]
        for at in range(marks[row, RAW_START], marks[row, RAW_END]):
            content[at] = max(text[source], _SPACE) if source < marks[row, TEXT_END] else _SPACE
            source += 1
