"""The parts of `joiner.Joiner`.

A record is written to the `tape`, and stays on the `agenda` until the clock passes it. The `rules` then put
an event in a `line` to wait, or give it a label, while `feed` judges whether silence can be believed.
"""
