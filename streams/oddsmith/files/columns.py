"""Columns become JSON objects, one a row, with no Python for each cell."""

import base64
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence

import numpy as np
import orjson
import pyarrow as pa
import pyarrow.compute as pc

from oddsmith.errors import UserError
from oddsmith.files import parts
from oddsmith.files.parts import TEXT, Part, joined, text
from oddsmith.settings import Settings
from oddsmith_core.jit import inline, kernel
from oddsmith_core.ragged import Ragged

_QUOTE, _BACKSLASH, _COMMA, _SPACE, _OPEN, _CLOSE, _U, _ZERO = b'"\\, {}u0'
_HEX = np.frombuffer(b"0123456789abcdef", np.uint8)
_LISTS = (pa.MapType, pa.ListType, pa.LargeListType, pa.FixedSizeListType)


def field_names(name: str, header: Sequence[str], settings: Settings, labelled: bool) -> list[str]:
    """The header, with `Label` respelled as the settings spell it, and so on. Refuses a faulty one."""
    names = [each.strip() for each in header]
    if twice := [each for each, count in Counter(filter(None, names)).items() if count > 1]:
        raise UserError(f"{name} has more than one column named {parts.listed(twice)}. Rename or remove one.")
    wanted = parts.named_fields(settings)
    for field in wanted:
        alike = [each for each in names if parts.loosely(each) == parts.loosely(field) and each not in wanted]
        if alike and field not in names:
            if len(alike) > 1:
                raise UserError(f"In {name}, any of {parts.listed(alike)} could be {field!r}. Rename one.")
            names[names.index(alike[0])] = field
    parts.check_fields(name, settings, list(filter(None, names)), labelled)
    return names


def to_parts(tables: Iterable[Mapping[str, pa.Array]], settings: Settings) -> Iterator[Part]:
    first = 1
    for table in tables:
        count = len(next(iter(table.values())))
        if not count:
            continue
        ids, *others = [
            parts.blank_to_null(_cells(table[field])[0]) if field in table else pa.nulls(count, TEXT)
            for field in parts.interpreted_fields(settings)
        ]
        hidden = (settings.label_field, settings.label_time_field)
        members = {field: column for field, column in table.items() if field not in hidden}
        # Text is written as it was trimmed, since its label will name it so.
        if ids.null_count or _cells(members[settings.id_field][:0])[1]:
            ids = members[settings.id_field] = pc.coalesce(ids, parts.row_numbers(first, count))
        yield Part(_objects(members), ids, *others)
        first += count


def _objects(columns: Mapping[str, pa.Array]) -> Ragged:
    cells, quoted = zip(*map(_cells, columns.values()), strict=True)
    flat = parts.to_ragged(pa.concat_arrays(cells))
    keys = Ragged.from_bytes([orjson.dumps(name) + b":" for name in columns])
    return Ragged(*_write_objects(flat.starts, flat.values, keys.starts, keys.values, np.array(quoted)))


def _cells(column: pa.Array) -> tuple[pa.Array, bool]:
    """A column as `TEXT`, and whether that is plain text that needs quotes or is JSON already."""
    kind = column.type
    if isinstance(kind, pa.BaseExtensionType):
        return _cells(column.storage)
    if pa.types.is_dictionary(kind):
        return _cells(column.dictionary_decode())
    if pa.types.is_struct(kind):
        members = dict(zip(kind.names, column.flatten(), strict=True))
        return parts.to_text(_objects(members)), False
    if isinstance(kind, _LISTS):
        return _collections(column), False
    if pa.types.is_floating(kind):
        return pc.if_else(pc.is_finite(column), column.cast(TEXT), text(None)), False
    if pa.types.is_timestamp(kind):
        column = column.cast(pa.timestamp(kind.unit))
    try:
        cells = column.cast(TEXT)
    except pa.ArrowInvalid:  # Bytes that are not text, such as a digest.
        cells = pa.array([cell and base64.b64encode(cell) for cell in column.to_pylist()], TEXT)
    return cells, not (pa.types.is_integer(kind) or pa.types.is_boolean(kind) or pa.types.is_decimal(kind))


def _collections(column: pa.Array) -> pa.Array:
    """Lists as JSON arrays, and maps as JSON objects."""
    is_map = pa.types.is_map(column.type)
    if is_map:
        column = column.cast(pa.list_(pa.struct([column.type.key_field, column.type.item_field])))
        keys, values = column.flatten().flatten()
        items = joined(_json(_cells(keys)[0]), ":", _json(values))
    else:
        items = _json(column.flatten())
    lengths = pc.list_value_length(column).fill_null(0).to_numpy()
    lists = pa.LargeListArray.from_arrays(np.append(0, np.cumsum(lengths)), items)
    opening, closing = "{}" if is_map else "[]"
    return joined(opening, pc.binary_join(lists, text(",")), closing)


def _json(values: pa.Array) -> pa.Array:
    inner = pc.utf8_slice_codeunits(parts.to_text(_objects({"": values})), len('{"":'), -1)
    return parts.blank_to_null(inner).fill_null('""')


@inline
def _needs_escape(byte: np.uint8) -> np.bool_:
    return (byte < _SPACE) | (byte == _QUOTE) | (byte == _BACKSLASH)


@kernel
def _write_objects(
    starts: np.ndarray, cells: np.ndarray, key_starts: np.ndarray, keys: np.ndarray, quoted: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """`cells` holds one column after another. Spaces around a cell go, and an empty cell is left out."""
    width = len(quoted)
    count = (len(starts) - 1) // width
    escapes = np.int64(0)
    for i in range(len(cells)):
        escapes += _needs_escape(cells[i])
    out = np.empty(len(cells) + 5 * escapes + count * (len(keys) + 3 * width + 2), np.uint8)
    ends = np.zeros(count + 1, np.int64)
    # Unsigned indices spare each access the test for a negative one.
    one = np.uint64(1)
    at = np.uint64(0)
    for row in range(count):
        opening = at
        for column in range(width):
            first, last = np.uint64(starts[column * count + row]), np.uint64(starts[column * count + row + 1])
            while first < last and cells[first] == _SPACE:
                first += one
            while first < last and cells[last - one] == _SPACE:
                last -= one
            if first == last:
                continue
            out[at] = _COMMA
            at += one
            source, stop = np.uint64(key_starts[column]), np.uint64(key_starts[column + 1])
            while source < stop:
                out[at] = keys[source]
                at += one
                source += one
            quote = quoted[column]
            out[at] = _QUOTE
            at += np.uint64(quote)
            while first < last:
                byte = cells[first]
                first += one
                if escapes and quote and _needs_escape(byte):
                    out[at] = _BACKSLASH
                    at += one
                    if byte < _SPACE:
                        for letter in (_U, _ZERO, _ZERO, np.int64(_HEX[byte >> 4])):
                            out[at] = letter
                            at += one
                        byte = _HEX[byte & 15]
                out[at] = byte
                at += one
            out[at] = _QUOTE
            at += np.uint64(quote)
        out[opening] = _OPEN
        at = max(at, opening + one)
        out[at] = _CLOSE
        at += one
        ends[row + 1] = at
    return ends, out[:at]
