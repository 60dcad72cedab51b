"""Mail as spam and ham: each an mbox, a Maildir or a folder of messages, merged in order of arrival."""

import base64
import calendar
import logging
import mailbox
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass
from email.parser import BytesHeaderParser
from email.utils import parsedate_tz
from functools import partial
from pathlib import Path

import numpy as np
import orjson
import pyarrow as pa

from oddsmith.errors import UserError
from oddsmith.files.opening import BLOCK, Input
from oddsmith.files.parts import TEXT, Part
from oddsmith.settings import Settings
from oddsmith_core.ragged import Ragged

_HEADER = re.compile(rb"\s*(?:From |[!-9;-~]+[ \t]*:)")
_HEAD_BYTES = 1 << 16

log = logging.getLogger(__name__)


@dataclass(frozen=True, slots=True)
class _Message:
    id: str
    label: str
    load: Callable[[], bytes]
    place: float
    """How far through its label's mail it lies, from 0 to 1."""


def read(
    paths: Mapping[str, Sequence[Path]],
    settings: Settings,
    stack: ExitStack,
    progress: Callable[[float], None],
) -> Iterator[Part]:
    """`paths` are by label."""
    messages = []
    for label, places in paths.items():
        found = [each for path in places for each in _messages(path, f"--{label}", stack)]
        messages += [
            _Message(name, label, load, (i + 0.5) / len(found)) for i, (name, load) in enumerate(found)
        ]
    # Dealt out in turn, so that mail with no dates does not come as all the spam and then all the ham.
    messages.sort(key=lambda message: message.place)
    arrivals = np.empty(len(messages))
    for index, message in enumerate(messages):
        arrivals[index] = _arrival(message.load())
        progress(index / len(messages) / 2)
    dated = np.maximum.accumulate(np.where(np.isnan(arrivals), 0, np.arange(len(messages))))
    order = np.argsort(np.nan_to_num(arrivals[dated], nan=-np.inf), kind="stable")

    events, first, size = [], 0, 0
    for done, index in enumerate(order, 1):
        content = base64.b64encode(_without_envelope(messages[index].load())).decode()
        events.append(orjson.dumps({settings.id_field: messages[index].id, "mail_base64": content}))
        size += len(content)
        if size >= BLOCK or done == len(order):
            chosen, nulls = order[first:done], pa.nulls(done - first, TEXT)
            yield Part(
                Ragged.from_bytes(events),
                ids=pa.array([messages[i].id for i in chosen], TEXT),
                times=pa.array(arrivals[chosen], from_pandas=True).cast(pa.int64()).cast(TEXT),
                labels=pa.array([messages[i].label for i in chosen], TEXT),
                label_times=nulls,
                audits=nulls,
            )
            events, first, size = [], done, 0
            progress(0.5 + done / len(order) / 2)


def _messages(path: Path, flag: str, stack: ExitStack) -> list[tuple[str, Callable[[], bytes]]]:
    if not path.is_dir():
        found = _in_file(path, stack, alone=True)
    else:
        found = [each for file in _files(path) for each in _in_file(file, stack, alone=False)]
    if not found:
        raise UserError(f"{flag} {path} holds no mail. Give an mbox, a Maildir or a folder of messages.")
    return found


def _files(folder: Path) -> Iterator[Path]:
    """Of a Maildir, only the delivered mail: its other folders (.Junk, .Trash) are of other kinds."""
    delivered = [folder / name for name in ("cur", "new") if (folder / name).is_dir()]
    entries = [entry for each in delivered or [folder] for entry in each.iterdir()]
    for entry in sorted(entries, key=lambda each: each.name):
        if entry.name.startswith("."):
            continue
        if entry.is_file():
            yield entry
        elif entry.is_dir() and not entry.is_symlink():
            yield from _files(entry)


def _in_file(path: Path, stack: ExitStack, alone: bool) -> list[tuple[str, Callable[[], bytes]]]:
    file = Input(path, stack)
    name = str(path).encode(errors="replace").decode()
    head = file.head(1000)
    if not _HEADER.match(head):
        if head and not alone:
            log.warning("%s is not mail, and is left out.", name)
        return []
    # In a folder, a message may begin like an mbox and have an unquoted "From " in its body.
    if head.startswith(b"From ") and (alone or "mbox" in path.name.lower().split(".")):
        box = stack.enter_context(closing(mailbox.mbox(file.unpacked(), create=False)))
        return [
            (f"{name}:{i}", partial(box.get_bytes, key, from_=True)) for i, key in enumerate(box.keys(), 1)
        ]
    return [(name, file.whole)]


def _without_envelope(message: bytes) -> bytes:
    """The line that an mbox adds would give away which of the two a message came from."""
    return message.partition(b"\n")[2] if message.startswith(b"From ") else message


def _arrival(message: bytes) -> float:
    """The last relay's date, else the mbox's, else the sender's, which spam often forges. NaN for none."""
    headers = BytesHeaderParser().parsebytes(re.split(rb"\n\r?\n", message[:_HEAD_BYTES], maxsplit=1)[0])
    relays = [str(each).rpartition(";")[2] for each in headers.get_all("Received", [])]
    envelope = (headers.get_unixfrom() or "").split(None, 2)[2:]
    for written in (*relays, *envelope, str(headers.get("Date", ""))):
        date = parsedate_tz(written)
        if date and 1980 <= date[0] < 2100 and max(map(abs, date[1:6])) < 62 and abs(date[9] or 0) < 86400:
            return calendar.timegm(date[:6]) - (date[9] or 0)
    return np.nan
