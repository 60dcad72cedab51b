"""Columns become rows, packed or as JSON objects, with no Python for each cell."""

import base64
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from oddsmith.errors import UserError
from oddsmith.files import parts
from oddsmith.files.parts import TEXT, Part, joined, text
from oddsmith.settings import Settings
from oddsmith_core.features.memory import PADDING
from oddsmith_core.features.packed import Header, pack
from oddsmith_core.ragged import Ragged

_PADDING = " " * PADDING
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


def to_parts(tables: Iterable[Mapping[str, pa.Array]], settings: Settings, checked: bool) -> Iterator[Part]:
    """`checked` says that all text is known to be UTF-8."""
    first, header = 1, None
    for table in tables:
        count = len(next(iter(table.values())))
        if not count:
            continue
        ids, times, labels, label_times, audits = [
            parts.blank_to_null(_cells(table[field])[0]) if field in table else pa.nulls(count, TEXT)
            for field in parts.interpreted_fields(settings)
        ]
        hidden = (settings.label_field, settings.label_time_field)
        members = {field: column for field, column in table.items() if field not in hidden}
        # Text is written as it was trimmed, since its label will name it so.
        if ids.null_count or _cells(members[settings.id_field][:0])[1]:
            ids = members[settings.id_field] = pc.coalesce(ids, parts.row_numbers(first, count))
        header = header or Header(list(members), nested=any(map(_is_nested, members.values())))
        header.readable = header.readable and (checked or all(map(_is_valid, members.values())))
        yield Part(_packed(members.values()), ids, times, labels, label_times, audits, header)
        first += count


def _is_nested(column: pa.Array) -> bool:
    return pa.types.is_nested(getattr(column.type, "storage_type", column.type))


def _is_valid(column: pa.Array) -> bool:
    try:
        column.validate(full=True)
    except pa.ArrowInvalid:
        return False
    return True


def _packed(columns: Iterable[pa.Array]) -> Ragged:
    cells, quoted = zip(*map(_cells, columns), strict=True)
    flat = pa.concat_arrays([*cells, pa.array([_PADDING], TEXT)])
    # A null may have bytes behind it.
    _, starts, values = (flat.fill_null("") if flat.null_count else flat).buffers()
    return pack(
        Ragged(np.frombuffer(starts, np.int64, len(flat) + 1), np.frombuffer(values, np.uint8)), quoted
    )


def _objects(columns: Mapping[str, pa.Array]) -> Ragged:
    return Header(list(columns)).to_json(_packed(columns.values()))


def _cells(column: pa.Array) -> tuple[pa.Array, bool]:
    """A column as `TEXT`, and whether that is plain text that needs quotes or is JSON already."""
    kind = column.type
    if kind == TEXT:
        return column, True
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
