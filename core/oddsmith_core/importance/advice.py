"""What to do about the fields."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from oddsmith_core.importance.table import UNIQUE, Column

AdviceKind = Literal["leak", "duplicate", "useless", "redundant"]
_MOST_NAMED = 40
"""In a message. `Advice.fields` has them all."""


@dataclass(frozen=True)
class Advice:
    kind: AdviceKind
    fields: tuple[str, ...]
    message: str


def on_leak(field: Column, share: float) -> Advice:
    return Advice(
        "leak",
        (field.name,),
        f"{field.name} gives the label away: alone, it removes {share:.0%} of the doubt about it. If it is "
        "filled in only once the outcome is known, leave it out with --ignore.",
    )


def on_duplicates(fields: Sequence[Column]) -> Advice:
    return _about(
        "duplicate", fields, "{} say the same thing. Keep one, and leave the rest out with --ignore."
    )


def on_useless(fields: Sequence[Column], labelled: int) -> list[Advice]:
    """`labelled` is the number of rows on which they failed to help with the label, or 0 without one."""
    ids = [field for field in fields if field.words is None and field.numbers is None and _is_id(field)]
    constants = [field for field in fields if field.constant and field not in ids]
    others = [field for field in fields if field not in ids and field not in constants]
    failure = (
        f"Nothing about the label was learned from {{}}, on {labelled:,} rows. "
        "A faint effect needs more rows to show, so compare a backtest with --ignore before you drop one."
        if labelled
        else "No link to any other field was found for {}."
    )
    groups = (
        (constants, "Every row has the same value of {}, which adds nothing."),
        (ids, "Every row has its own value of {}, which adds nothing. Leave ids out with --ignore."),
        (others, failure),
    )
    return [_about("useless", group, message) for group, message in groups if group]


def on_redundant(fields: Sequence[Column]) -> Advice:
    return _about(
        "redundant",
        fields,
        "The label is related to {}, but other fields seem to say as much. Compare a backtest with --ignore "
        "before you drop one.",
    )


def _is_id(field: Column) -> bool:
    return bool((field.codes == UNIQUE).all())


def _about(kind: AdviceKind, fields: Sequence[Column], message: str) -> Advice:
    names = tuple(field.name for field in fields)
    more = len(names) - _MOST_NAMED
    *firsts, last = (*names[:_MOST_NAMED], f"{more} more") if more > 1 else names
    return Advice(kind, names, message.format(f"{', '.join(firsts)} and {last}" if firsts else last))
