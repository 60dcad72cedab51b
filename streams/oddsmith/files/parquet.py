"""Parquet. Numbers, lists, maps and nested records become their like in JSON."""

import base64
from collections.abc import Iterator

import pyarrow as pa
import pyarrow.parquet

from oddsmith.errors import UserError
from oddsmith.files import columns, parts
from oddsmith.files.folders import Partition
from oddsmith.files.opening import BLOCK, Input
from oddsmith.settings import Settings

_MOST_CELLS = 1 << 20


def read(file: Input, settings: Settings, first_row: int, partition: Partition) -> Iterator[parts.Part]:
    try:
        with file.open() as stream:
            reader = pyarrow.parquet.ParquetFile(
                stream, buffer_size=1 << 20, pre_buffer=False, arrow_extensions_enabled=True
            )
            header = _flattened(reader.schema_arrow.empty_table()).column_names
            names = columns.field_names(file.name, header, settings)
            batches = reader.iter_batches(_batch_rows(reader.metadata), use_threads=False)
            tables = (_table(batch, names) for batch in batches)
            yield from columns.to_parts(tables, file.name, settings, first_row, partition, checked=False)
    except (pa.ArrowException, OSError, UnicodeDecodeError) as error:
        if getattr(error, "errno", None):
            raise
        raise UserError(f"Cannot read {file.name} as Parquet: {error!s:.200}. Export it again.") from None


def _batch_rows(metadata: pyarrow.parquet.FileMetaData) -> int:
    size = sum(metadata.row_group(index).total_byte_size for index in range(metadata.num_row_groups))
    by_size = BLOCK * metadata.num_rows // max(1, size)
    return max(1, min(by_size, _MOST_CELLS // max(16, metadata.num_columns)))


def _flattened(table: pa.Table) -> pa.Table:
    """Nested records as dotted columns, so that the id or the label may lie inside one."""
    while any(pa.types.is_struct(kind) for kind in table.schema.types):
        table = table.flatten()
    return table


def _table(batch: pa.RecordBatch, names: list[str]) -> dict[str, pa.Array]:
    flat = _flattened(pa.Table.from_batches([batch]))
    table = {
        name: column.combine_chunks()
        for name, column in zip(names, flat.columns, strict=True)
        if name and not name.startswith("__index_level_")  # The row numbers that pandas adds.
    }
    if "mail" in table and table["mail"].type in (pa.binary(), pa.large_binary()):
        messages = table.pop("mail").to_pylist()
        table["mail_base64"] = pa.array([each and base64.b64encode(each) for each in messages], parts.TEXT)
    return table
