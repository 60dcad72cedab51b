"""What the settings say of a field, its *role*, in a table that kernels search by the field's hash."""

from collections.abc import Collection, Iterator, Mapping

import numpy as np

from oddsmith_core.data.feature_keys import field_hash
from oddsmith_core.kernels.bytes import helper

U = np.uint64

HIDDEN = 1
"""The field's own values are no features."""
HIDDEN_INSIDE = 2
"""Nor are those of the fields under it."""
HOLDER = 4
"""A field under it has a role, so a string of JSON here is read only as JSON."""
RESPELLED = 8
"""This is another spelling of the field with the role, and gives way to the exact one."""
SLOT_SHIFT = 4
"""Above these bits is the slot in which the field is marked, counted from 1."""

_ANY_CASE = ("id", "time", "label", "label_time", "audit", "reporter")
"""Names that always also count in capitals, as ksqlDB and Go write them."""


def role_table(
    slots: Mapping[str, int], hidden: Collection[str], opaque: Collection[str], any_case: Collection[str]
) -> np.ndarray:
    """A row of the fields' hashes in order, and a row of their roles. The last hash is above all."""
    roles = {}
    for name in {*slots, *hidden, *opaque}:
        roles[name] = (slots.get(name, -1) + 1) << SLOT_SHIFT
        roles[name] |= HIDDEN | HIDDEN_INSIDE if name in hidden else HIDDEN if name in opaque else 0
    for name in list(roles):
        for parent in parent_fields(name):
            roles[parent] = roles.get(parent, 0) | HOLDER
    # Single letters, such as t and T, name different things.
    for name in sorted(roles.keys() & {*_ANY_CASE, *(name for name in any_case if len(name) > 1)}):
        for spelling in (name.lower(), name.upper(), name.title(), name.capitalize()):
            roles.setdefault(spelling, roles[name] | RESPELLED)
    rows = sorted((U(field_hash(name)).view(np.int64), role) for name, role in roles.items())
    return np.array([*rows, (np.iinfo(np.int64).max, 0)], np.int64).T.copy()


def parent_fields(name: str) -> Iterator[str]:
    """The fields that a dotted name lies under.

    >>> list(parent_fields("payload.after.label"))
    ['payload', 'payload.after']
    """
    return (name[:at] for at, character in enumerate(name) if character == ".")


@helper
def role_of(roles: np.ndarray, field: int) -> int:
    place = np.searchsorted(roles[0], field)
    return roles[1, place] if roles[0, place] == field else 0


@helper
def role_inside(role: int) -> int:
    """What everything under a field inherits from it."""
    return HIDDEN | HIDDEN_INSIDE if role & HIDDEN_INSIDE else 0
