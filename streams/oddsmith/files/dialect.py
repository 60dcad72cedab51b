"""How a CSV or TSV file is written: its delimiter, its quoting, and where its header is."""

import codecs
import csv
import io
import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial
from itertools import islice

from oddsmith.errors import UserError
from oddsmith.files import parts
from oddsmith.files.opening import Input, not_utf8
from oddsmith.settings import Settings

SAMPLE_BYTES = 1 << 20
SAMPLE_ROWS = 200
_DELIMITERS = ",\t;|\x01"
_MOST_TRIALS = 8
"""How many blocks are parsed to learn what a backslash before a quote means."""


@dataclass(frozen=True)
class Dialect:
    delimiter: str
    quoted: bool
    header: list[str]
    size: int
    """Bytes up to the end of the header."""
    rows: list[list[str]]
    """The first rows below it."""
    fit: tuple[bool, bool, float, int]
    """The greatest is the likeliest reading."""
    escaped: bool = False
    """A quote inside a cell has a backslash before it, as Spark and MySQL write it."""


def find_dialect(file: Input, settings: Settings) -> Dialect:
    """Also checks that the whole file is UTF-8."""
    head = file.head(SAMPLE_BYTES).decode(errors="surrogateescape")
    lines = list(islice(io.StringIO(head, newline=""), 50 * SAMPLE_ROWS))
    csv.field_size_limit(max(csv.field_size_limit(), SAMPLE_BYTES))
    readings = [_reading(lines, delimiter, settings) for delimiter in _DELIMITERS]
    dialect = max(filter(None, readings), key=lambda each: each.fit, default=None)
    if dialect is None:
        return Dialect(",", True, [], 0, [], (False, False, 0, 0))
    trials = difference = 0
    for block in _checked_blocks(file):
        if not difference and trials < _MOST_TRIALS and b"\\" in block and b'\\"' in block:
            trials, text = trials + 1, block.decode(errors="replace")
            difference = _misfits(text, dialect, None) - _misfits(text, dialect, "\\")
    if difference > 0:
        dialect = replace(dialect, quoted=True, escaped=True)
    if settings.columns:
        return _with_columns(dialect, settings.columns, file.name)
    if _header_holds_values(dialect, settings):
        example = [settings.label_field, *(f"c{number}" for number in range(2, len(dialect.header) + 1))]
        raise UserError(
            f"{file.name} begins with values ({parts.listed(dialect.header, 4)}), and no row names the "
            f"columns. Name all {len(example):,} with --columns, as in --columns {','.join(example[:50])}"
        )
    return dialect


def _reading(lines: list[str], delimiter: str, settings: Settings) -> Dialect | None:
    """How the first lines read with this delimiter. Titles and notes may stand above the header."""
    quoted = delimiter != "\t" or _quotes_pair_up(lines)
    reader = csv.reader(lines, delimiter=delimiter, quoting=csv.QUOTE_MINIMAL if quoted else csv.QUOTE_NONE)
    found = [(row, reader.line_num) for row in islice(reader, SAMPLE_ROWS) if "".join(row).strip()]
    if not found:
        return None
    rows = [row for row, _ in found]
    width, agreeing = Counter(map(len, reversed(rows))).most_common(1)[0]
    if settings.columns:
        first, expected = 0, width == len(settings.columns)
    else:
        full = [i for i, row in enumerate(rows) if len(row) == width and 2 * sum(map(bool, row)) > width]
        label, *others = map(parts.loosely, (settings.label_field, settings.id_field, settings.time_field))
        named = [
            i
            for i, row in enumerate(rows[:20])
            if len(row) > 1 and {*map(parts.loosely, row)} & {label, *(others if i in full else ())}
        ]
        first, expected = (named or full or [0])[0], bool(named)
    size = len("".join(lines[: found[first][1]]).encode(errors="surrogateescape"))
    fit = expected, width > 1, agreeing / len(rows), width
    return Dialect(delimiter, quoted, rows[first], size, rows[first + 1 :], fit)


def _quotes_pair_up(lines: list[str]) -> bool:
    """Spreadsheets quote the cells of a TSV file. In most other programs' a quote is one more character."""
    reader = csv.reader(lines, delimiter="\t", strict=True)
    try:
        for _ in reader:
            pass
    except csv.Error:
        # The sample may end inside a cell; a whole file may not.
        cut = len(lines) == 50 * SAMPLE_ROWS or sum(map(len, lines)) > SAMPLE_BYTES // 4
        return cut and reader.line_num == len(lines)
    return True


def _checked_blocks(file: Input) -> Iterator[bytes]:
    decoder = codecs.getincrementaldecoder("utf-8")()
    try:
        with file.open() as stream:
            for block in iter(partial(stream.read, SAMPLE_BYTES), b""):
                decoder.decode(block[:4] if block.isascii() else block)
                yield block
        decoder.decode(b"", final=True)
    except UnicodeDecodeError:
        lines = enumerate(file.lines(), 1)
        number = next(number for number, line in lines if line.decode(errors="replace").encode() != line)
        raise not_utf8(f"Line {number:,} of {file.name}") from None


def _misfits(text: str, dialect: Dialect, escape: str | None) -> int:
    """How many rows are ill-formed, or not as wide as the header, with this escape character."""
    lines, count = io.StringIO(text, newline=""), 0
    while True:
        try:
            for row in csv.reader(lines, delimiter=dialect.delimiter, escapechar=escape, strict=True):
                count += len(row) != len(dialect.header)
            return count
        except csv.Error:
            count += 1


def _with_columns(dialect: Dialect, columns: tuple[str, ...], name: str) -> Dialect:
    """The first row is data, unless it has most of these very names."""
    first = dialect.header
    if len(first) != len(columns):
        raise UserError(
            f"--columns names {len(columns):,} columns, and the first row of {name} has {len(first):,}: "
            f"{parts.listed(first, 4)}. Give a name for each."
        )
    same = [parts.loosely(a) == parts.loosely(b) for a, b in zip(first, columns, strict=True) if b]
    return replace(dialect, header=list(columns), size=dialect.size if 2 * sum(same) > len(same) else 0)


def _header_holds_values(dialect: Dialect, settings: Settings) -> bool:
    header = [cell.strip() for cell in dialect.header]
    if {*map(parts.loosely, header)} & {*map(parts.loosely, parts.named_fields(settings))}:
        return False
    numbers = [cell for cell in header if re.fullmatch(r"[-+.]?\d[-+\d.,:/TZ ]*", cell)]
    # A data frame may name its columns 0, 1, 2, or by years.
    if 2 < len(numbers) < len(header) and re.fullmatch(r"\d{1,4}", numbers[0]):
        numbers = [cell for index, cell in enumerate(numbers) if cell != str(int(numbers[0]) + index)]
    below = (row for row in dialect.rows if row != dialect.header)
    return bool(numbers) or any(a and a == b for row in below for a, b in zip(header, row, strict=False))
