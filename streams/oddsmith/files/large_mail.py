"""Events whose message would not fit a Kafka record lose the content that is never read."""

import base64
from contextlib import suppress

import numpy as np

from oddsmith.settings import Settings
from oddsmith_core.features.json_scanner import Scanner
from oddsmith_core.features.json_walker import MEMBER, RAW_END, TYPE
from oddsmith_core.features.mail import limits
from oddsmith_core.features.mail.carriers import AS_BASE64, CARRIERS, messages_in
from oddsmith_core.features.mail.mime import abridged
from oddsmith_core.features.mail.parts import MailTooLargeError
from oddsmith_core.kernels.ragged import Ragged


def with_mail_abridged(events: Ragged, settings: Settings) -> Ragged:
    """The same JSON events, with the same features. A message past the limits is left for the scorer."""
    large = np.flatnonzero(events.lengths > limits.ABRIDGED_BYTES)
    if not len(large) or {*CARRIERS} & {*settings.ignore, *settings.pass_}:
        return events
    scanner, rows = Scanner(CARRIERS, only_marks=True), events.to_bytes()
    for row in large.tolist():
        scan = scanner.scan(events[row : row + 1])
        messages, _ = messages_in(scan, {name: scanner.slots[name] for name in CARRIERS})
        marks = [mark for name in CARRIERS if (mark := scan.marks[scanner.slots[name], 0])[TYPE]]
        if messages and len(marks) == 1 and not scan.rejections:
            with suppress(MailTooLargeError):
                member = b'"%b":"%b"' % (AS_BASE64.encode(), base64.b64encode(abridged(bytes(messages[0]))))
                rows[row] = rows[row][: marks[0][MEMBER]] + member + rows[row][marks[0][RAW_END] :]
    return Ragged.from_bytes(rows)
