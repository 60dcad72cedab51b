"""Where a piece of a message counts: in one of a fixed few fields under `mail`, and how it is cut."""

import struct
from dataclasses import dataclass

from oddsmith_core.data.feature_keys import field_hash

_TAG_BITS = (1 << 40) - 1
_RANGES = ["0", "1", *(f"{1 << bits} to {(2 << bits) - 1}" for bits in range(1, 40))]


@dataclass(frozen=True, slots=True)
class Place:
    """The same text under two tags gives two features of one field."""

    field: str
    tag: str
    cell: bytes
    """The first two columns of its cell."""


Piece = tuple[Place, str]


def place(field: str, tag: str, cut: int) -> Place:
    # The tag changes those bits of the field's hash that do not say the group.
    return Place(
        field, tag, struct.pack("=Qq", field_hash(f"mail.{field}") ^ field_hash(tag) & _TAG_BITS, cut)
    )


def about(count: int) -> str:
    return _RANGES[count.bit_length()]
