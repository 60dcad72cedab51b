"""What each format's reader yields: events, and beside them the few fields that files interpret."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from oddsmith.settings import Settings
from oddsmith_core.data.labels import AUDIT_FIELD
from oddsmith_core.features.derived.fields import source_field
from oddsmith_core.features.packed import Header
from oddsmith_core.features.reader import REPORTER_FIELD
from oddsmith_core.kernels.ragged import Ragged

TEXT = pa.large_string()


@dataclass(frozen=True)
class Part:
    """Consecutive rows. The arrays are `TEXT`, null where a row lacks the field."""

    events: Ragged
    ids: pa.Array
    times: pa.Array
    labels: pa.Array
    label_times: pa.Array
    audits: pa.Array
    reporters: pa.Array
    fields: Sequence[str] | None
    """The file's fields, as far as they are known by now. None for mail."""
    nameless: np.ndarray
    """The rows whose id is only their number."""
    has_label: np.ndarray
    """The rows that have a label field, be it JSON's `null`."""
    header: Header | None = None
    """With one, the events are a table's packed rows and not JSON."""


def interpreted_fields(settings: Settings) -> tuple[str, ...]:
    """The names behind the arrays of a `Part`, in its order."""
    return (
        settings.id_field,
        settings.time_field,
        settings.label_field,
        settings.label_time_field,
        AUDIT_FIELD,
        REPORTER_FIELD,
    )


def named_fields(settings: Settings) -> list[str]:
    """Every field that the settings speak of."""
    crossed = [name for pair in settings.crosses for name in pair]
    weight = [settings.weight_field] if settings.weight_field else []
    others = map(source_field, (*settings.ignore, *settings.pass_, *crossed))
    return list(dict.fromkeys([*interpreted_fields(settings), *weight, *others]))


def loosely(name: str) -> str:
    """A field's name, such that `Label Time`, `labelTime` and `label_time` are equal."""
    return re.sub(r"(?<=[^\W_])[\s_-]+(?=[^\W_])", "", name.strip().casefold())


def listed(names: Iterable[str], most: int = 12) -> str:
    shown = [f"{name!r:.40}" for name in names]
    return ", ".join(shown[:most]) + (f" and {len(shown) - most:,} more" if len(shown) > most else "")


def text(value: str | None) -> pa.Scalar:
    return pa.scalar(value, TEXT)


def joined(*pieces: pa.Array | str) -> pa.Array:
    """Arrays and constants, end to end in each row."""
    return pc.binary_join_element_wise(*[text(p) if isinstance(p, str) else p for p in pieces], text(""))


def blank_to_null(cells: pa.Array) -> pa.Array:
    trimmed = pc.utf8_trim_whitespace(cells)
    return pc.if_else(pc.equal(pc.binary_length(trimmed), 0), text(None), trimmed)


def row_numbers(first: int, count: int) -> pa.Array:
    return pa.array(np.arange(first, first + count)).cast(TEXT)


def mask(flags: pa.Array) -> np.ndarray:
    return flags.fill_null(False).to_numpy(zero_copy_only=False)


def to_ragged(cells: pa.Array) -> Ragged:
    """A writable copy of `TEXT`, with nulls empty."""
    cells = cells.fill_null("")
    _, offsets, values = cells.buffers()
    starts = np.frombuffer(offsets, np.int64, len(cells) + 1, 8 * cells.offset)
    return Ragged(starts - starts[0], np.frombuffer(values, np.uint8)[starts[0] : starts[-1]].copy())


def to_text(rows: Ragged) -> pa.Array:
    """A view, not checked to be UTF-8."""
    return pa.Array.from_buffers(
        TEXT, len(rows), [None, pa.py_buffer(rows.starts), pa.py_buffer(rows.values)]
    )
