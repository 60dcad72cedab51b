"""The parts of `joiner.Joiner`, a stream-stream join with a watermark.

A record is written to the `event_log`, and stays in the `reorder_buffer` until the `watermark` passes it. The
`rules` then put an event in an `id_queue` to wait, or give it a label, while `label_outage` judges whether
silence can be believed. An event that `copies` a waiting one and adds a label is only that label.
"""
