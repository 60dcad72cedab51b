"""How much one message may hold."""

# Past these, a message is refused.
MAIL_BYTES = 32 << 20
MAIL_PARTS = 1000
PART_HEADER_BYTES = 160 << 10
"""The boundaries of its parts, and the headers that say how to read them."""
MAIL_BOUNDARIES = 50_000
"""Lines that begin with `--`, in a message that has parts."""

# Past these, the rest is left unread and the message is still scored.
HEADERS = 500
HEADER_BYTES = 128 << 10
HEADER_CHARACTERS = 1000
"""Of the headers of one name."""
PLAIN_BYTES = 128 << 10
RICH_BYTES = 320 << 10
"""Of HTML and enclosed messages. Both limits count bytes as they stand in the message."""
HTML_TAGS = 3000
"""Start tags, and as many end tags."""
HIDDEN_CHARACTERS = 200
ATTACHED_CHARACTERS = 2000
LABELLED_LINKS = 200
"""Links whose text is compared with their target."""

ABRIDGED_BYTES = HEADER_BYTES + PART_HEADER_BYTES + PLAIN_BYTES + RICH_BYTES
"""All that is read of a message. As Base64, it must fit a Kafka record of 1 MB."""
