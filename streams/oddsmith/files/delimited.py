"""CSV and TSV. Every cell stays text, so that `02134` and `3e591234` are kept whole."""

import csv
import io
import logging
import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import chain, islice

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from oddsmith.errors import UserError
from oddsmith.files import columns, parts
from oddsmith.files.opening import BLOCK, Input, not_utf8
from oddsmith.settings import Settings

MAX_COLUMNS = 10_000
_SAMPLE_BYTES = 1 << 20
_SAMPLE_ROWS = 200
_COLUMN_BYTES = 32 << 10
_DELIMITERS = ",\t;|"
_PLAIN_NUMBER = r"[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?"
_GROUPED = r"(\p{Nd}{1,3}([,'\x{2019}\pZ]\p{Nd}{3})+|\p{Nd}+)([.,\x{ff0e}]\p{Nd}+)?|\d{1,3}(\.\d{3})+,\d+"
_FORMATTED_NUMBER = r"[-+(\x{2212}]?\p{Sc}?\pZ?-?(" + _GROUPED + r")\pZ?[\p{Sc}%)-]?"

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class _Layout:
    delimiter: str
    quoted: bool
    header: list[str]
    size: int
    """Bytes up to the end of the header."""
    fit: tuple[bool, bool, float, int]
    """The greatest is the likeliest reading."""


class _LongRowError(UserError):
    pass


def read(file: Input, settings: Settings, labelled: bool) -> Iterator[parts.Part]:
    layout = _find_layout(file, settings)
    if len(layout.header) > MAX_COLUMNS:
        raise UserError(f"{file.name} has {len(layout.header):,} columns. Keep at most {MAX_COLUMNS:,}.")
    if all(re.fullmatch(r"[-+\d.,:TZ ]*", cell) for cell in layout.header):
        raise UserError(
            f"{file.name} begins with values ({parts.listed(layout.header, 4)}). "
            "Add a row that names the columns."
        )
    names = columns.field_names(file.name, layout.header, settings, labelled)
    return columns.to_parts(_tables(file, layout, names), settings, checked=True)


def _find_layout(file: Input, settings: Settings) -> _Layout:
    head = file.head(_SAMPLE_BYTES)
    lines = list(islice(io.StringIO(head.decode(errors="surrogateescape"), newline=""), 50 * _SAMPLE_ROWS))
    csv.field_size_limit(max(csv.field_size_limit(), _SAMPLE_BYTES))
    layouts = [_layout(lines, delimiter, settings) for delimiter in _DELIMITERS]
    layout = max(filter(None, layouts), key=lambda each: each.fit, default=None)
    if layout is None:
        raise UserError(f"{file.name} has no rows. Give a file with a header and events below it.")
    if re.search("[\udc80-\udcff]", "".join(layout.header)):
        raise not_utf8(f"The header of {file.name}")
    return layout


def _layout(lines: list[str], delimiter: str, settings: Settings) -> _Layout | None:
    """How the first lines read with this delimiter. Titles and notes may stand above the header."""
    quoted = delimiter != "\t" or _quotes_pair_up(lines)
    reader = csv.reader(lines, delimiter=delimiter, quoting=csv.QUOTE_MINIMAL if quoted else csv.QUOTE_NONE)
    rows = [(row, reader.line_num) for row in islice(reader, _SAMPLE_ROWS) if "".join(row).strip()]
    if not rows:
        return None
    width, agreeing = Counter(len(row) for row, _ in reversed(rows)).most_common(1)[0]
    label = parts.loosely(settings.label_field)
    named = [each for each in rows[:20] if len(each[0]) > 1 and label in map(parts.loosely, each[0])]
    full = [each for each in rows if len(each[0]) == width and 2 * sum(map(bool, each[0])) > width]
    header, end = (named or full or rows)[0]
    size = len("".join(lines[:end]).encode(errors="surrogateescape"))
    return _Layout(delimiter, quoted, header, size, (bool(named), width > 1, agreeing / len(rows), width))


def _quotes_pair_up(lines: list[str]) -> bool:
    """Spreadsheets quote the cells of a TSV file. In most other programs' a quote is one more character."""
    reader = csv.reader(lines, delimiter="\t", strict=True)
    try:
        for _ in reader:
            pass
    except csv.Error:
        # The sample may end inside a cell; a whole file may not.
        cut = len(lines) == 50 * _SAMPLE_ROWS or sum(map(len, lines)) > _SAMPLE_BYTES // 4
        return cut and reader.line_num == len(lines)
    return True


def _tables(file: Input, layout: _Layout, names: list[str]) -> Iterator[dict[str, pa.Array]]:
    count, last_row, unnamed = 0, [b""], set()
    for batch in _batches(file, layout):
        batch = _without_filler(batch, layout.header)
        table = {}
        for index, (name, cells) in enumerate(zip(names, batch.columns, strict=True)):
            if name:
                table[name] = _as_text(cells, file.name, count, layout.delimiter)
            elif index not in unnamed and pc.max(pc.binary_length(cells)).as_py():
                unnamed.add(index)
                log.warning("Column %d of %s has no name, and is left out.", index + 1, file.name)
        if len(batch):
            if not count:
                _warn_of_formatted_numbers(table, file.name)
            count, last_row = count + len(batch), [cells[-1].as_py() for cells in batch.columns]
            yield table
    # Arrow lets a quote in the last column run to the end of the file, and every row after it would be lost.
    if b"\n" in last_row[-1] and not _ends_in_quote(file):
        raise UserError(
            f"Row {count:,} of {file.name} opens a quote that is never closed. Close or remove it."
        )
    if re.fullmatch(rb"(?i)\s*((grand )?totals?|sum):?\s*", last_row[0]):
        log.warning("The last row of %s looks like totals, and is read as an event. Remove it.", file.name)


def _warn_of_formatted_numbers(table: dict[str, pa.Array], name: str) -> None:
    """They are not mended: `1,200` has several readings, and the service would take it as text too."""
    for field, column in table.items():
        cells = parts.blank_to_null(column[:_SAMPLE_ROWS]).drop_null()
        odd = cells.filter(pc.invert(pc.match_substring_regex(cells, f"^{_PLAIN_NUMBER}$")))
        if len(odd) and re.search(r"\d", example := odd[0].as_py()):
            formatted = parts.mask(pc.match_substring_regex(odd, f"^{_FORMATTED_NUMBER}$"))
            if formatted.all():
                log.warning(
                    "In %s, %r has numbers such as %r, which count as text and not by their size. "
                    "Save them plain, as in -1234.5.",
                    *(name, field, example),
                )


def _batches(file: Input, layout: _Layout) -> Iterator[pa.RecordBatch]:
    """Arrow holds dozens of blocks ahead, so they are small unless a row turns out to need more."""
    small = min(max(_SAMPLE_BYTES, _COLUMN_BYTES * len(layout.header)), BLOCK)
    batches, given = _parsed(file, layout, small), 0
    try:
        # The first rows show how the file spells its dates, so there must be many of them.
        if first := list(islice(batches, -(-BLOCK // small))):
            for batch in chain([pa.concat_batches(first)], batches):
                given += len(batch)
                yield batch
    except _LongRowError:
        for batch in _parsed(file, layout, BLOCK):
            if given < len(batch):
                yield batch[given:]
            given = max(given - len(batch), 0)


def _parsed(file: Input, layout: _Layout, block: int) -> Iterator[pa.RecordBatch]:
    numbered = [str(index) for index in range(len(layout.header))]
    misfits = []

    def on_misfit(row: pyarrow.csv.InvalidRow) -> str:
        if not row.text.strip(f" \t\x1a{layout.delimiter}"):
            return "skip"
        misfits.append(row)
        return "error"

    with file.open(skip=layout.size) as stream:
        try:
            yield from pyarrow.csv.open_csv(
                stream,
                pyarrow.csv.ReadOptions(column_names=numbered, block_size=block, use_threads=False),
                pyarrow.csv.ParseOptions(
                    delimiter=layout.delimiter,
                    quote_char='"' if layout.quoted else False,
                    newlines_in_values=layout.quoted,
                    invalid_row_handler=on_misfit,
                ),
                pyarrow.csv.ConvertOptions(column_types=dict.fromkeys(numbered, pa.large_binary())),
            )
        except pa.ArrowInvalid as error:
            if misfits:
                row = misfits[0]
                raise UserError(
                    f"Row {row.number:,} of {file.name} has {row.actual_columns} cells where the header has "
                    f"{row.expected_columns}: {row.text!r:.100}. Mend or remove it; a cell that holds "
                    f"{layout.delimiter!r} needs quotes."
                ) from None
            if "straddl" in str(error):
                raise _LongRowError(
                    f"{file.name} has a row of more than {BLOCK >> 20} MB, or a quote that is never closed. "
                    "Mend or remove it."
                ) from None
            if "Empty CSV" not in str(error):
                raise UserError(f"Cannot read {file.name} as CSV: {error!s:.200}") from None


def _without_filler(batch: pa.RecordBatch, header: list[str]) -> pa.RecordBatch:
    """Drop rows of empty cells, and the header again where files were joined end to end."""
    for filler in ([""] * len(header), header):
        suspects = np.arange(len(batch))
        for index in reversed(range(len(header))):
            cells = batch.column(index)
            cells = cells if len(suspects) == len(batch) else cells.take(suspects)
            spellings = [prefix + filler[index].encode() for prefix in (b"", b" ", "\ufeff".encode())]
            suspects = suspects[parts.mask(pc.is_in(cells, pa.array(spellings, cells.type)))]
            if not len(suspects):
                break
        else:
            batch = batch.take(np.delete(np.arange(len(batch)), suspects))
    return batch


def _as_text(cells: pa.Array, name: str, rows_before: int, delimiter: str) -> pa.Array:
    content = np.frombuffer(cells.buffers()[2], np.uint8)
    if content.max(initial=0) < 128:
        cells = cells.view(parts.TEXT)
    else:
        try:
            cells = cells.cast(parts.TEXT)
        except pa.ArrowInvalid:
            row = next(
                i
                for i, cell in enumerate(cells.to_pylist())
                if cell.decode(errors="replace").encode() != cell
            )
            raise not_utf8(f"Row {rows_before + row + 1:,} of {name}") from None
    # Spreadsheets separate cells by semicolons where the comma is the decimal mark.
    if delimiter == ";" and (content == ord(",")).any():
        return pc.replace_substring_regex(cells, r"^( *[-+]?\d+),(\d+(?:[eE][-+]?\d+)? *)$", r"\1.\2")
    return cells


def _ends_in_quote(file: Input) -> bool:
    tail = b""
    with file.open() as stream:
        while block := stream.read(BLOCK):
            tail = block.rstrip(b" \r\n\t,;|") or tail
    return tail.endswith(b'"')
