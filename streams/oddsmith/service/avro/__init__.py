"""Records in a schema registry's wire format, turned into the JSON that the rest of the service reads.

Such a record is a zero byte, the id of its schema in four more, and the data. No JSON begins with a zero, so
a topic may hold both kinds.
"""
