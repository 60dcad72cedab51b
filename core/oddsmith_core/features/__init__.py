"""From a record's bytes to its keys, for `oddsmith_core.reading`.

JSON (`scan`) and mail (`mail`) are each first laid out as *cells*: spans of text, each with its field and
the way to cut it. `cells` then cuts and hashes them, and `rows` puts each event's keys in order.
"""
