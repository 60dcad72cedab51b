"""Mail as rows: each message once, with its label, in order of arrival."""

import base64
import calendar
import hashlib
import logging
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from email.errors import HeaderParseError
from email.header import decode_header, make_header
from email.message import Message as Headers
from email.utils import parsedate_tz
from pathlib import Path

import numpy as np
import orjson
import pyarrow as pa

from oddsmith.errors import UserError
from oddsmith.files import mailboxes
from oddsmith.files.opening import BLOCK, Input
from oddsmith.files.parts import TEXT, Part
from oddsmith.settings import Settings
from oddsmith_core.features.mail.carriers import AS_BASE64
from oddsmith_core.features.mail.mime import abridged
from oddsmith_core.features.mail.parts import MailTooLargeError
from oddsmith_core.features.mail.wrappers import unwrapped
from oddsmith_core.kernels.ragged import Ragged

_IDENTIFYING_HEADERS = ("Message-ID", "Date", "From", "To", "Subject", "Received")
_EXPORT_SECONDS = 600

log = logging.getLogger(__name__)


@dataclass(slots=True)
class _Message:
    stored: mailboxes.Stored
    label: str | None
    arrival: float
    digest: bytes | None
    """The same for every copy of one delivery. None if the message has no `Message-ID`."""


def read(
    paths: Mapping[str, Sequence[Path]],
    settings: Settings,
    stack: ExitStack,
    progress: Callable[[float], None],
) -> Iterator[Part]:
    """`paths` are by label."""
    stores = [(label, path) for label, each in paths.items() for path in each]
    messages = []
    for done, (label, path) in enumerate(stores, 1):
        if not (found := _labelled(mailboxes.messages_in(path, stack, label == "ham"), label)):
            raise UserError(
                f"--{label} {path} holds no mail, or only deleted mail. "
                "Give an mbox, a Maildir or a folder of messages. Convert Outlook's PST or MSG files first."
            )
        messages += found
        progress(done / len(stores) / 2)
    yield from _parts(_in_order(_once_each(messages)), settings, lambda share: progress(0.5 + share / 2))


def read_gmail_export(file: Input, settings: Settings) -> Iterator[Part]:
    """An mbox whose messages carry their own labels. Any other is refused."""
    messages = _labelled(mailboxes.messages_in_mbox(file), None)
    if not messages:
        raise UserError(f"{file.name} is a mailbox. Give it as --spam or --ham.")
    return _parts(_in_order(_once_each(messages)), settings, lambda share: None)


def _labelled(store: Iterable[mailboxes.Stored], label: str | None) -> list[_Message]:
    """Gmail's labels hold over `label`, but in a store of spam only if Gmail took some of it for spam."""
    messages, own_labels, dates, has_spam = [], [], [], False
    for stored in store:
        content = stored.load()
        headers = mailboxes.headers_of(content)
        messages.append(_Message(stored, label, np.nan, _digest(headers, content)))
        dates.append(_dates(headers))
        own_labels.append(_gmail_label(headers, label))
        has_spam |= _gmail_label(headers, None) == "spam"
    for message, arrival in zip(messages, _arrivals(np.reshape(dates, (-1, 3))).tolist(), strict=True):
        message.arrival = arrival
    if has_spam or label == "ham":
        for message, own in zip(messages, own_labels, strict=True):
            message.label = own
    return [each for each in messages if each.label]


def _gmail_label(headers: Headers, otherwise: str | None) -> str | None:
    """None for a message that was deleted, or that the user wrote."""
    if (written := headers.get("X-Gmail-Labels")) is None:
        return otherwise
    with suppress(HeaderParseError, LookupError, UnicodeError):
        written = str(make_header(decode_header(written)))
    names = {name.strip() for name in str(written).split(",")}
    if "Spam" in names:
        return "spam"
    outgoing = names & {"Sent", "Draft", "Drafts", "Chat"} and "Inbox" not in names
    return None if outgoing or "Trash" in names else "ham"


def _digest(headers: Headers, content: bytes) -> bytes | None:
    """Spam reuses ids, so more than the id counts. What a store adds, and its line ends, do not."""
    if "Message-ID" not in headers:
        return None
    values = [str(value).split() for name in _IDENTIFYING_HEADERS for value in headers.get_all(name, [])]
    body = content.replace(b"\r", b"").partition(b"\n\n")[2].rstrip()
    return hashlib.sha256(ascii(values).encode() + body).digest()


def _once_each(messages: list[_Message]) -> list[_Message]:
    """A message that is among both the spam and the ham is spam, since an export of all mail has both."""
    seen, kept = set(), []
    for message in sorted(messages, key=lambda each: each.label != "spam"):
        if message.digest is None or message.digest not in seen:
            seen.add(message.digest)
            kept.append(message)
    if copies := len(messages) - len(kept):
        log.info("Left out %s copies of other messages. One that is in both is spam.", f"{copies:,}")
    return kept


def _in_order(messages: list[_Message]) -> list[_Message]:
    """By arrival. Those with no date are dealt out in turn, not as all the spam and then all the ham."""
    is_spam = np.array([each.label == "spam" for each in messages])
    places = np.empty(len(messages))
    for chosen in (is_spam, ~is_spam):
        places[chosen] = (np.arange(chosen.sum()) + 0.5) / max(1, chosen.sum())
    dealt = np.argsort(places, kind="stable")
    arrivals = np.array([messages[index].arrival for index in dealt])
    last_dated = np.maximum.accumulate(np.where(np.isnan(arrivals), 0, np.arange(len(messages))))
    order = np.argsort(np.nan_to_num(arrivals[last_dated], nan=-np.inf), kind="stable")
    return [messages[index] for index in dealt[order]]


def _parts(messages: list[_Message], settings: Settings, progress: Callable[[float], None]) -> Iterator[Part]:
    loaded, size = [], 0
    for done, message in enumerate(messages, 1):
        try:
            # An mbox's envelope, or an earlier filter's report, would give away which store it came from.
            content = abridged(unwrapped(mailboxes.without_envelope(message.stored.load())))
        except MailTooLargeError as error:
            log.warning("%s is left out: %s.", message.stored.name, error)
        else:
            loaded.append((message, content))
            size += len(content)
        if loaded and (size >= BLOCK or done == len(messages)):
            yield _part(loaded, settings.id_field)
            loaded, size = [], 0
            progress(done / len(messages))


def _part(loaded: list[tuple[_Message, bytes]], id_field: str) -> Part:
    ids = [message.stored.name.encode(errors="replace").decode() for message, _ in loaded]
    events = [
        orjson.dumps({id_field: name, AS_BASE64: base64.b64encode(content).decode()})
        for name, (_, content) in zip(ids, loaded, strict=True)
    ]
    arrivals = pa.array([message.arrival for message, _ in loaded], pa.float64(), from_pandas=True)
    nulls = pa.nulls(len(ids), TEXT)
    return Part(
        Ragged.from_bytes(events),
        ids=pa.array(ids, TEXT),
        times=arrivals.cast(pa.int64()).cast(TEXT),
        labels=pa.array([message.label for message, _ in loaded], TEXT),
        label_times=nulls,
        audits=nulls,
        reporters=nulls,
        fields=None,
        nameless=np.zeros(len(ids), np.bool_),
        has_label=np.ones(len(ids), np.bool_),
    )


def _arrivals(dates: np.ndarray) -> np.ndarray:
    """From a store's `_dates`: the relay's, else the mbox's, else the sender's, which spam often forges."""
    relayed, stored, sent = dates.T
    known = stored[~np.isnan(stored)]
    # A program that exports an mbox may give every envelope the time of the export.
    if len(known) > 1 and np.ptp(known) < _EXPORT_SECONDS:
        stored, sent = sent, stored
    return np.where(np.isnan(relayed), np.where(np.isnan(stored), sent, stored), relayed)


def _dates(headers: Headers) -> tuple[float, float, float]:
    """The last relay's, the mbox's and the sender's. NaN for none."""
    relays = [str(each).rpartition(";")[2] for each in headers.get_all("Received", [])]
    # Gmail's envelope has the zone before the year.
    envelope = re.sub(r"^From \S+ (.*?)( [-+]\d{4})?( \d{4})\s*$", r"\1\3\2", headers.get_unixfrom() or "")
    return _first_date(relays), _first_date([envelope]), _first_date([str(headers.get("Date", ""))])


def _first_date(texts: Iterable[str]) -> float:
    for written in texts:
        date = parsedate_tz(written)
        if date and 1980 <= date[0] < 2100 and max(map(abs, date[1:6])) < 62 and abs(date[9] or 0) < 86400:
            return calendar.timegm(date[:6]) - (date[9] or 0)
    return np.nan
