"""How much one record may hold. `mail.limits` says the same of a message."""

# Past these, a record is refused.
RECORD_BYTES = 48 << 20
DEPTH = 64
VALUES = 10_000
"""Fields and list items together, those under an ignored field apart."""
NAME_BYTES = 4096

# Past these, the rest is left unread and the event is still scored.
FEATURES = 32_768
TEXT_FEATURES = 8192
"""From one text, repeats included."""
TOKEN_FEATURES = 2048
"""From one header, and from a message's links, markup or attachments."""
JSON_IN_STRINGS = 2
"""Levels of JSON inside a string."""
DERIVED = 4096
"""Derived values that an event always has room for."""
DERIVED_BYTES = 64 << 10
"""Of the text that is written for them."""
SOURCE_BYTES = 8192
SOURCE_NAME_BYTES = 160
"""Nothing is derived from a longer value, or from a field with a longer name."""
POSITIONS = 512
"""Of a vector."""

NAMES = 4096
"""Groups whose field's name is remembered."""
NAME_CHARACTERS = 200
