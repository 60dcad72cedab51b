"""The fields of a JSON event that carry a message."""

import numpy as np
import pybase64

from oddsmith_core.batches import Rejection
from oddsmith_core.features.cells import STRING
from oddsmith_core.features.mail.mime import Raw
from oddsmith_core.features.marks import present
from oddsmith_core.features.scan import END, START, TYPE, Scan

AS_TEXT, AS_BASE64 = CARRIERS = ("mail", "mail_base64")


def messages_in(scan: Scan, slots: dict[str, int]) -> tuple[dict[int, Raw], list[Rejection]]:
    """The raw message of each record that has one, by row. `slots` are those of the carriers."""
    messages, rejections = {}, []
    text = scan.text.data
    for name, slot in slots.items():
        marks = scan.marks[slot]
        if not np.count_nonzero(marks[:, TYPE]):
            continue
        rows = np.flatnonzero(present(marks) & (marks[:, TYPE] == STRING))
        for row, (start, end) in zip(rows.tolist(), marks[rows][:, [START, END]].tolist(), strict=True):
            try:
                messages[row] = text[start:end] if name == AS_TEXT else _decoded(text[start:end])
            except ValueError:
                detail = f"{AS_BASE64!r} is not Base64; a message as text belongs in {AS_TEXT!r}"
                rejections.append(Rejection(row, "bad_mail", detail))
    return messages, rejections


def _decoded(carried: memoryview) -> bytes:
    """Either alphabet, in one line or many, padded or not."""
    try:
        return pybase64.b64decode(carried, validate=True)
    except ValueError:
        bare = bytes(carried).translate(bytes.maketrans(b"-_", b"+/"), b"\r\n=")
        return pybase64.b64decode(bare + b"=" * (-len(bare) % 4), validate=True)
