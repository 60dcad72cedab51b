"""From a record's bytes to its keys, for `oddsmith_core.features.reader`.

JSON and `packed` rows (`json_scanner`) and mail (`mail`) are each first laid out as *cells*: spans of text,
each with its field and its *cut*, which says how it is tokenised into keys. `derived` adds cells, `cells`
tokenises and hashes them, and `rows` puts the keys in order. Fields that are no features, such as the id and
the label, are *marked*: the scanner notes their places, and `marks` reads them.
"""
