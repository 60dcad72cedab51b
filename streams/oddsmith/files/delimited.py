"""CSV and TSV. Every cell stays text, so that `02134` and `3e591234` are kept whole."""

import logging
import re
from collections.abc import Iterator
from itertools import chain, islice

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from oddsmith.errors import UserError
from oddsmith.files import columns, parts
from oddsmith.files.dialect import SAMPLE_ROWS, Dialect, find_dialect
from oddsmith.files.folders import Partition
from oddsmith.files.opening import BLOCK, Input
from oddsmith.settings import Settings

MAX_COLUMNS = 10_000
_SMALL_BLOCK = 1 << 20
_COLUMN_BYTES = 32 << 10
_PLAIN_NUMBER = r"[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?"
_GROUPED = r"(\p{Nd}{1,3}([,'\x{2019}\pZ]\p{Nd}{3})+|\p{Nd}+)([.,\x{ff0e}]\p{Nd}+)?|\d{1,3}(\.\d{3})+,\d+"
_FORMATTED_NUMBER = r"[-+(\x{2212}]?\p{Sc}?\pZ?-?(" + _GROUPED + r")\pZ?[\p{Sc}%)-]?"

log = logging.getLogger(__name__)


class _LongRowError(UserError):
    pass


def read(file: Input, settings: Settings, first_row: int, partition: Partition) -> Iterator[parts.Part]:
    dialect = find_dialect(file, settings)
    if len(dialect.header) > MAX_COLUMNS:
        raise UserError(f"{file.name} has {len(dialect.header):,} columns. Keep at most {MAX_COLUMNS:,}.")
    if dialect.header:
        tables = _tables(file, dialect, columns.field_names(file.name, dialect.header, settings))
        yield from columns.to_parts(tables, file.name, settings, first_row, partition, checked=True)


def _tables(file: Input, dialect: Dialect, names: list[str]) -> Iterator[dict[str, pa.Array]]:
    count, last_row, unnamed = 0, [b""], set()
    for batch in _batches(file, dialect):
        batch = _without_filler(batch, dialect.header)
        table = {}
        for index, (name, cells) in enumerate(zip(names, batch.columns, strict=True)):
            if name:
                table[name] = _as_text(cells, dialect.delimiter)
            elif index not in unnamed and dialect.size and pc.max(pc.binary_length(cells)).as_py():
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
        cells = parts.blank_to_null(column[:SAMPLE_ROWS]).drop_null()
        odd = cells.filter(pc.invert(pc.match_substring_regex(cells, f"^{_PLAIN_NUMBER}$")))
        if len(odd) and re.search(r"\d", example := odd[0].as_py()):
            formatted = parts.mask(pc.match_substring_regex(odd, f"^{_FORMATTED_NUMBER}$"))
            if formatted.all():
                log.warning(
                    "In %s, %r has numbers such as %r, which count as text and not by their size. "
                    "Save them plain, as in -1234.5.",
                    *(name, field, example),
                )


def _batches(file: Input, dialect: Dialect) -> Iterator[pa.RecordBatch]:
    """Arrow holds dozens of blocks ahead, so they are small unless a row turns out to need more."""
    small = min(max(_SMALL_BLOCK, _COLUMN_BYTES * len(dialect.header)), BLOCK)
    batches, given = _parsed(file, dialect, small), 0
    try:
        # The first rows show how the file spells its dates, so there must be many of them.
        if first := list(islice(batches, -(-BLOCK // small))):
            for batch in chain([pa.concat_batches(first)], batches):
                given += len(batch)
                yield batch
    except _LongRowError:
        for batch in _parsed(file, dialect, BLOCK):
            if given < len(batch):
                yield batch[given:]
            given = max(given - len(batch), 0)


def _parsed(file: Input, dialect: Dialect, block: int) -> Iterator[pa.RecordBatch]:
    numbered = [str(index) for index in range(len(dialect.header))]
    misfits = []

    def on_misfit(row: pyarrow.csv.InvalidRow) -> str:
        if not row.text.strip(f" \t\x1a{dialect.delimiter}"):
            return "skip"
        misfits.append(row)
        return "error"

    with file.open(skip=dialect.size) as stream:
        try:
            yield from pyarrow.csv.open_csv(
                stream,
                pyarrow.csv.ReadOptions(column_names=numbered, block_size=block, use_threads=False),
                pyarrow.csv.ParseOptions(
                    delimiter=dialect.delimiter,
                    quote_char='"' if dialect.quoted else False,
                    escape_char="\\" if dialect.escaped else False,
                    newlines_in_values=dialect.quoted,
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
                    f"{dialect.delimiter!r} needs quotes."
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


def _as_text(cells: pa.Array, delimiter: str) -> pa.Array:
    # Spreadsheets separate cells by semicolons where the comma is the decimal mark.
    cells = cells.view(parts.TEXT)
    if delimiter == ";" and (np.frombuffer(cells.buffers()[2], np.uint8) == ord(",")).any():
        return pc.replace_substring_regex(cells, r"^( *[-+]?\d+),(\d+(?:[eE][-+]?\d+)? *)$", r"\1.\2")
    return cells


def _ends_in_quote(file: Input) -> bool:
    tail = b""
    with file.open() as stream:
        while block := stream.read(BLOCK):
            tail = block.rstrip(b" \r\n\t,;|") or tail
    return tail.endswith(b'"')
