"""The fields of a JSON event that carry a message."""

from contextlib import suppress

import numpy as np
import orjson
import pybase64

from oddsmith_core.batches import Rejection
from oddsmith_core.data.labels import reporter_hash
from oddsmith_core.features.cells import STRING
from oddsmith_core.features.json_scanner import Scan
from oddsmith_core.features.json_walker import TEXT_END, TEXT_START, TYPE
from oddsmith_core.features.mail.parts import Raw
from oddsmith_core.features.marks import present, raw

AS_TEXT, AS_BASE64 = CARRIERS = ("mail", "mail_base64")
RECIPIENTS = "mail_recipients"
"""Whom a message is delivered to, by the names under which they report. It is never a feature."""


def messages_in(scan: Scan, slots: dict[str, int]) -> tuple[dict[int, Raw], list[Rejection]]:
    """The raw message of each record that has one, by row. `slots` are those of the carriers."""
    messages, rejections = {}, []
    text = scan.text.data
    for name, slot in slots.items():
        marks = scan.marks[slot]
        if not np.count_nonzero(marks[:, TYPE]):
            continue
        rows = np.flatnonzero(present(marks) & (marks[:, TYPE] == STRING))
        for row, (start, end) in zip(
            rows.tolist(), marks[rows][:, [TEXT_START, TEXT_END]].tolist(), strict=True
        ):
            try:
                messages[row] = text[start:end] if name == AS_TEXT else _decoded(text[start:end])
            except ValueError:
                detail = f"{AS_BASE64!r} is not Base64; a message as text belongs in {AS_TEXT!r}"
                rejections.append(Rejection(row, "bad_mail", detail))
    return messages, rejections


def recipients_in(scan: Scan, slot: int, by_headers: dict[int, str]) -> np.ndarray:
    """`Events.recipients`. What an event lists under `RECIPIENTS` overrules its message's headers."""
    hashes, marks = np.zeros((len(scan.keys), 2), np.uint64), scan.marks[slot]
    listed = present(marks).tolist() if by_headers else []
    for row, name in by_headers.items():
        with suppress(orjson.JSONDecodeError):
            if listed[row] and (given := orjson.loads(raw(scan.text, marks[row]))):
                names = given if isinstance(given, list) else [given]
                name = str(names[0]) if len(names) == 1 else ""
        hashes[row] = reporter_hash(name), reporter_hash(name.partition("@")[0])
    return hashes


def _decoded(carried: memoryview) -> bytes:
    """Either alphabet, in one line or many, padded or not."""
    try:
        return pybase64.b64decode(carried, validate=True)
    except ValueError:
        bare = bytes(carried).translate(bytes.maketrans(b"-_", b"+/"), b"\r\n=")
        return pybase64.b64decode(bare + b"=" * (-len(bare) % 4), validate=True)
