"""Whether a file has the fields that the settings name, and no time that they overlook."""

import json
import logging
import re
from collections.abc import Iterator, Sequence
from difflib import get_close_matches
from typing import Any

import numpy as np
import pyarrow as pa

from oddsmith.errors import UserError
from oddsmith.files import parts
from oddsmith.files.times import TimeReader
from oddsmith.settings import DECLARATIONS, Settings
from oddsmith_core.features.derived.fields import source_field
from oddsmith_core.features.mail.carriers import AS_BASE64, AS_TEXT
from oddsmith_core.features.packed import Header
from oddsmith_core.features.roles import parent_fields
from oddsmith_core.kernels.ragged import Ragged

_SAMPLED_ROWS = 50
_CLEAR_TREND = 0.8
_FEWEST_FOR_TREND = 10
_EVENT_TIME_NAME = re.compile(
    r"@?(?:event|log|request|impression|created|received|sent|row|unix|epoch)?"
    r"(?:timestamp|ts|time|datetime|date|dt|day|hour|at)(?:ms|utc)?|created"
)
_TIME_NAME = re.compile(r"time|date|stamp|(?:ts|at)$")
_PLAUSIBLE_SECONDS = 6e8, 4e9
"""From 1989 to 2096."""

log = logging.getLogger(__name__)


def has(present: Sequence[str], field: str) -> bool:
    return any(f"{each}.".startswith(f"{field}.") for each in present)


def require(name: str, settings: Settings, present: Sequence[str], attribute: str, way_out: str = "") -> None:
    """Refuse a file that lacks the field which this attribute of the settings names."""
    if not has(present, field := getattr(settings, attribute)):
        raise UserError(
            f"{name} has no field {field!r}. {_hint(field, present)} "
            f"Name it with {DECLARATIONS[attribute].flag}{way_out}."
        )


def check_events(
    name: str, settings: Settings, present: Sequence[str], labelled: bool, labels_apart: bool
) -> None:
    """Refuse events that lack a field which the user named, or the label where one is needed."""
    of_labels = () if labels_apart else ("label_field", "label_time_field")
    for attribute in (*of_labels, "id_field", "time_field", "weight_field"):
        is_label = attribute == "label_field"
        if getattr(settings, attribute) != DECLARATIONS[attribute].default or (is_label and labelled):
            way_out = ", or give a file of labels with --labels" if is_label else ""
            require(name, settings, present, attribute, way_out)


def warn_of_absent(name: str, settings: Settings, present: Sequence[str]) -> None:
    if AS_BASE64 in present:  # Its features are the fields under `mail`.
        present = [*present, AS_TEXT]
    crossed = tuple(dict.fromkeys(field for pair in settings.crosses for field in pair))
    for flag, fields in (("--ignore", settings.ignore), ("--pass", settings.pass_), ("--crosses", crossed)):
        for field in fields:
            if not has(present, source := source_field(field)) and not any(
                map(present.count, parent_fields(source))
            ):
                log.warning(
                    "%s names %r, which %s does not have. %s", flag, field, name, _hint(field, present)
                )


def check_untimed_events(name: str, part: parts.Part, settings: Settings) -> None:
    """Rows with no time are played as they lie. Refuse those that another field shows to be out of order."""
    found = []
    for field, times in time_like_fields(part, settings):
        if not np.ptp(times):
            continue
        # The correlation of ranks, since a log is seldom in perfect order.
        trend = np.corrcoef(np.unique(times, return_inverse=True)[1], np.arange(len(times)))[0, 1]
        is_event_time = bool(_EVENT_TIME_NAME.fullmatch(parts.loosely(field.rpartition(".")[2])))
        if trend > _CLEAR_TREND or (np.diff(times) >= 0).all():
            found.append((field, "oldest first"))
        elif trend < -_CLEAR_TREND and (is_event_time or len(times) >= _FEWEST_FOR_TREND):
            found.append((field, "newest first"))
        elif is_event_time:
            found.append((field, "out of order"))
    if not found:
        return
    field, order = min(found, key=lambda each: each[1] != "oldest first")
    problem = f"{name} has no field {settings.time_field!r}, and by {field!r} its rows are {order}."
    if order != "oldest first":
        raise UserError(
            f"{problem} Play them by it with --time-field {field}, or as they lie with --ignore {field}."
        )
    log.warning("%s They count as a second apart. For their own times, set --time-field %s.", problem, field)


def time_like_fields(part: parts.Part, settings: Settings) -> Iterator[tuple[str, np.ndarray]]:
    """Each field that reads as times in an even sample of the rows, with those times."""
    count = len(part.events)
    events = decoded(part.events[np.arange(0, count, max(1, count // _SAMPLED_ROWS))], part.header)
    for field in events[0]:
        cells = [str(event[field]) for event in events if event.get(field) is not None]
        named = _TIME_NAME.search(loose := parts.loosely(field)) or _EVENT_TIME_NAME.fullmatch(loose)
        if (
            cells
            and (named or re.match(r"\d{4}-\d\d-\d\d", cells[0]))
            and {field, *parent_fields(field)}.isdisjoint(settings.ignore)
        ):
            try:
                times = TimeReader(settings).read(pa.array(cells, parts.TEXT), "", 1)
            except (UserError, UnicodeError):
                continue
            if ((times > _PLAUSIBLE_SECONDS[0]) & (times < _PLAUSIBLE_SECONDS[1])).all():
                yield field, times


def decoded(events: Ragged, header: Header | None) -> list[dict[str, Any]]:
    """A few events' values by their dotted names. An unreadable one has none."""
    found = []
    for event in (header.to_json(events) if header else events).to_bytes():
        try:
            found.append(dict(_flattened(json.loads(event))))
        except (ValueError, RecursionError):
            found.append({})
    return found


def _flattened(event: dict[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for key, value in event.items():
        yield from (
            _flattened(value, f"{prefix}{key}.") if isinstance(value, dict) else [(prefix + key, value)]
        )


def _hint(field: str, present: Sequence[str]) -> str:
    close = get_close_matches(field, present, 1)
    return f"Did you mean {close[0]!r}?" if close else f"Its fields are {parts.listed(present)}."
