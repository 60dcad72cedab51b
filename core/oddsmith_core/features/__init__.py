"""From a record's bytes to its keys, for `oddsmith_core.reading`.

JSON and `packed` rows (`scan`) and mail (`mail`) are each first laid out as *cells*: spans of text, each with
its field and the way to cut it. `cells` then cuts and hashes them, and `rows` puts the keys in order.
"""
