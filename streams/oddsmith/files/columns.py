"""Columns become rows, packed or as JSON objects, with no Python for each cell."""

import base64
import binascii
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from oddsmith.errors import UserError
from oddsmith.files import lines, parts
from oddsmith.files.folders import Partition
from oddsmith.files.parts import TEXT, Part, joined, text
from oddsmith.settings import Settings
from oddsmith_core.features.packed import Header, pack
from oddsmith_core.features.reader import REPORTER_FIELD
from oddsmith_core.features.roles import parent_fields
from oddsmith_core.kernels.bytes import PADDING
from oddsmith_core.kernels.ragged import Ragged

_PADDING = " " * PADDING
_LISTS = (pa.MapType, pa.ListType, pa.LargeListType, pa.FixedSizeListType)


def field_names(name: str, header: Sequence[str], settings: Settings) -> list[str]:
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
    return names


def to_parts(
    tables: Iterable[dict[str, pa.Array]],
    name: str,
    settings: Settings,
    first_row: int,
    partition: Partition,
    checked: bool,
) -> Iterator[Part]:
    """Rows with no id are numbered from `first_row`. `checked` says that all text is known to be UTF-8."""
    done, header = 0, None
    for table in tables:
        count = len(next(iter(table.values()), ()))
        if not count:
            continue
        for field, value in partition.items():
            table.setdefault(field, pa.repeat(text(value), count))
        wanted = parts.interpreted_fields(settings)
        if any(field not in table and not table.keys().isdisjoint(parent_fields(field)) for field in wanted):
            # The label or the like lies inside a cell of JSON.
            batch = parts.to_text(_objects(table)), done + 1 + np.arange(count)
            yield from lines.to_parts([batch], name, settings, first_row + done)
            done += count
            continue
        ids, times, labels, label_times, audits, reporters = [
            parts.blank_to_null(_cells(table[field])[0]) if field in table else pa.nulls(count, TEXT)
            for field in wanted
        ]
        hidden = (settings.label_field, settings.label_time_field, REPORTER_FIELD)
        members = {field: column for field, column in table.items() if field not in hidden}
        nameless = parts.mask(ids.is_null())
        # Text is written as it was trimmed, since its label will name it so.
        if ids.null_count:
            ids = members[settings.id_field] = pc.coalesce(ids, parts.row_numbers(first_row + done, count))
        elif _cells(members[settings.id_field][:0])[1]:
            members[settings.id_field] = ids
        header = header or Header(list(members), nested=any(map(_is_nested, members.values())))
        header.readable = header.readable and (checked or all(map(_is_valid, members.values())))
        events, has_label = _packed(members.values()), parts.mask(labels.is_valid())
        yield Part(
            events,
            ids,
            times,
            labels,
            label_times,
            audits,
            reporters,
            list(table),
            nameless,
            has_label,
            header,
        )
        done += count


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
    if isinstance(kind, pa.UuidType):
        return _uuids(column.storage), True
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
        return _floats(column), False
    if pa.types.is_decimal(kind) and kind.scale > 0:
        # With ten places, Arrow writes 0 as 0E-10 and 7 as 7.0000000000.
        zeros = r"^(0)E-\d+$|^(-?\d+)\.0+$"
        return pc.replace_substring_regex(column.cast(TEXT), zeros, r"\1\2"), False
    if pa.types.is_timestamp(kind):
        column = column.cast(pa.timestamp(kind.unit))
    try:
        cells = column.cast(TEXT)
    except pa.ArrowInvalid:  # Bytes that are not text, such as a digest.
        cells = pa.array([cell and base64.b64encode(cell) for cell in column.to_pylist()], TEXT)
    return cells, not (pa.types.is_integer(kind) or pa.types.is_boolean(kind) or pa.types.is_decimal(kind))


def _floats(column: pa.Array) -> pa.Array:
    """Whole numbers have no exponent: they are often ids, which a null in their column made floats."""
    cells = pc.if_else(pc.is_finite(column), column.cast(TEXT), text(None))
    numbers = column.cast(pa.float64()).to_numpy(zero_copy_only=False)
    long = (np.abs(numbers) >= 1e9) & (np.abs(numbers) < 2**63) & (numbers == np.floor(numbers))
    if long.any():
        return pc.replace_with_mask(cells, long, pa.array(numbers[long].astype(np.int64)).cast(TEXT))
    return cells


def _uuids(column: pa.Array) -> pa.Array:
    content = parts.to_ragged(column.fill_null(bytes(16)).cast(pa.large_binary())).values
    digits = np.frombuffer(binascii.hexlify(content.data), np.uint8).reshape(-1, 32)
    written = np.insert(digits, [8, 12, 16, 20], ord("-"), axis=1)
    cells = parts.to_text(Ragged(36 * np.arange(len(column) + 1), written.ravel()))
    return pc.if_else(column.is_valid(), cells, text(None))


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
