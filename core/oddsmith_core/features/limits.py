"""How much one record may hold."""

# Past these, a record is refused.
RECORD_BYTES = 48 << 20
DEPTH = 64
VALUES = 10_000
"""Fields and list items together, those under an ignored field apart."""
NAME_BYTES = 4096
MAIL_BYTES = 32 << 20
MAIL_LINES = 1_000_000
MAIL_PARTS = 1000
MAIL_BOUNDARIES = 50_000
"""Lines that begin with `--`. They can be counted before the message is parsed."""

# Past these, the rest is left unread and the event is still scored.
FEATURES = 32_768
TEXT_FEATURES = 8192
"""From one text, repeats included."""
TOKEN_FEATURES = 2048
"""From one header, and from a message's links, markup or attachments."""
BODY_CHARACTERS = 256 << 10
HTML_TAGS = 5000
HEADERS = 500
HEADER_BYTES = 256 << 10
HEADER_CHARACTERS = 1000
"""Of the headers of one name."""

NAMES = 4096
"""Groups whose field's name is remembered."""
NAME_CHARACTERS = 200
