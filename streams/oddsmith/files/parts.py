"""What each format's reader yields: events, and beside them the few fields that files interpret."""

import logging
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from difflib import get_close_matches

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from oddsmith.errors import UserError
from oddsmith.settings import DECLARATIONS, Settings
from oddsmith_core.classes import AUDIT_FIELD
from oddsmith_core.features.packed import Header
from oddsmith_core.ragged import Ragged

TEXT = pa.large_string()

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Part:
    """Consecutive rows. The arrays are `TEXT`, null where a row lacks the field."""

    events: Ragged
    ids: pa.Array
    times: pa.Array
    labels: pa.Array
    label_times: pa.Array
    audits: pa.Array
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
    )


def named_fields(settings: Settings) -> list[str]:
    """Every field that the settings speak of."""
    crossed = [name for pair in settings.crosses for name in pair]
    weight = [settings.weight_field] if settings.weight_field else []
    return list(
        dict.fromkeys([*interpreted_fields(settings), *weight, *settings.ignore, *settings.pass_, *crossed])
    )


def loosely(name: str) -> str:
    """A field's name, such that `Label Time`, `labelTime` and `label_time` are equal."""
    return re.sub(r"(?<=[^\W_])[\s_-]+(?=[^\W_])", "", name.strip().casefold())


def check_fields(name: str, settings: Settings, present: Sequence[str], labelled: bool) -> None:
    """Refuse a file that lacks a field which the user named, or the label where one is needed."""

    def lacks(field: str) -> bool:
        return not any(f"{each}.".startswith(f"{field}.") or field.startswith(f"{each}.") for each in present)

    def hint(field: str) -> str:
        close = get_close_matches(field, present, 1)
        return f"Did you mean {close[0]!r}?" if close else f"Its fields are {listed(present)}."

    for attribute in ("label_field", "id_field", "time_field", "label_time_field", "weight_field"):
        field, declaration = getattr(settings, attribute), DECLARATIONS[attribute]
        needed = labelled if attribute == "label_field" else False
        if field and (needed or field != declaration.default) and lacks(field):
            raise UserError(f"{name} has no field {field!r}. {hint(field)} Name it with {declaration.flag}.")
    crossed = tuple(dict.fromkeys(field for pair in settings.crosses for field in pair))
    for flag, fields in (("--ignore", settings.ignore), ("--pass", settings.pass_), ("--crosses", crossed)):
        for field in filter(lacks, fields):
            log.warning("%s names %r, which %s does not have. %s", flag, field, name, hint(field))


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
