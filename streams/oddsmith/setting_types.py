"""The kinds of value that settings take: how each is read from text, and written back."""

import codecs
import math
import re
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from ipaddress import IPv4Network, IPv6Network, ip_network
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import urlsplit

from oddsmith.errors import UserError

_SECONDS = {"w": 604800.0, "d": 86400.0, "h": 3600.0, "m": 60.0, "s": 1.0, "ms": 0.001}
_BYTES = {"T": 1 << 40, "G": 1 << 30, "M": 1 << 20, "K": 1 << 10, "": 1}
_SPAN = r"(\d+(?:\.\d+)?|\.\d+) *(ms|[wdhms]) *"
_KAFKA_PORT = 9092


@dataclass(frozen=True)
class Kind:
    metavar: str
    expected: str
    """Completes the sentence "Give ..."."""
    parse: Callable[[str], Any]
    """Raises `ValueError` for text that is not what is expected."""
    render: Callable[[Any], str] = str


class Address(NamedTuple):
    host: str
    port: int

    def __str__(self) -> str:
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"


Network = IPv4Network | IPv6Network


class WindowSize(NamedTuple):
    """One of the two is set."""

    examples: int | None
    seconds: float | None

    def __str__(self) -> str:
        return str(self.examples) if self.seconds is None else duration_text(self.seconds)


def duration_text(seconds: float) -> str:
    """A duration as a user would write it: `90.0` gives `90s`, and `604800.0` gives `7d`."""
    for unit in "dhms":
        if seconds >= _SECONDS[unit] and seconds % _SECONDS[unit] == 0:
            return f"{seconds // _SECONDS[unit]:.0f}{unit}"
    return f"{seconds * 1000:f}".rstrip("0").rstrip(".") + "ms"


def size_text(size: int) -> str:
    """A size as a user would write it: `64 << 20` gives `64MB`."""
    return next(f"{size // scale}{unit}B" for unit, scale in _BYTES.items() if size % scale == 0)


def _matched(pattern: str, text: str) -> re.Match[str]:
    if match := re.fullmatch(pattern, text):
        return match
    raise ValueError


def _within(value: Any, least: float, most: float = math.inf) -> Any:
    if not least <= value <= most:
        raise ValueError
    return value


def _duration(text: str) -> float:
    if text == "0":
        return 0.0
    _matched(f"(?:{_SPAN})+", text)
    seconds = sum(float(amount) * _SECONDS[unit] for amount, unit in re.findall(_SPAN, text))
    return _within(seconds, 0, 36500 * _SECONDS["d"])


def _size(text: str) -> int:
    amount, unit = _matched(r"(\d{1,15}(?:\.\d+)?) *([KMGT]?)I?B?", text.upper()).groups()
    return int(float(amount) * _BYTES[unit])


def _count(text: str) -> int:
    return int(_matched(r"\d{1,3}(,\d{3})+|[\d_]+", text)[0].replace(",", ""))


def _window(text: str) -> WindowSize:
    if text[-1:].isdigit():
        return WindowSize(_within(_count(text), 1, 2**31 - 1), None)
    return WindowSize(None, _within(_duration(text), 0.001))


def _address(text: str, host: str | None = None, port: int | None = None) -> Address:
    parts = urlsplit(f"//{text}")
    host, port = parts.hostname or host, port if parts.port is None else parts.port
    if host is None or port is None or parts.netloc != text or re.search(r"[@\s]", text):
        raise ValueError
    return Address(host, port)


def _names(text: str) -> tuple[str, ...]:
    return tuple(dict.fromkeys(filter(None, map(str.strip, text.split(",")))))


def _brokers(text: str) -> str:
    addresses = [_address(part, port=_KAFKA_PORT) for part in _names(text)]
    _within(len(addresses), 1)
    return ",".join(map(str, addresses))


def _classes(text: str) -> tuple[str, ...]:
    from oddsmith_core.data.labels import spelling  # Brings NumPy, which --help must not wait for.

    names = _names(text)
    # Labels such as `a` and `A`, or `1` and `1.0`, could not be told apart.
    _within(len(set(map(spelling, names))), max(2, len(names)), 2**15 - 1)
    return names


def _crosses(text: str) -> tuple[tuple[str, str], ...]:
    pairs = [_matched(r"([^*]+?) *\* *([^*]+)", name) for name in _names(text)]
    if any(pair[1] == pair[2] for pair in pairs):
        raise ValueError
    return tuple((pair[1], pair[2]) for pair in pairs)


def _share(text: str) -> float:
    return _within(float(text[:-1]) / 100 if text.endswith("%") else float(text), 1e-9, 1)


def _encoding(text: str) -> str:
    try:
        "".encode(text)
    except LookupError:
        raise ValueError from None
    return codecs.lookup(text).name


def _path(text: str) -> Path:
    try:
        return Path(TEXT.parse(text)).expanduser()
    except RuntimeError:  # No such user.
        raise ValueError from None


def epoch_seconds(text: str, flag: str) -> float:
    """The time that a command's flag gives. With no zone it is in UTC."""
    with suppress(ValueError):
        if math.isfinite(seconds := float(text)):
            return seconds
    try:
        time = datetime.fromisoformat(text)
    except ValueError:
        raise UserError(
            f"{flag} cannot be {text!r}. Give a time such as 2024-01-31T10:15, or epoch seconds."
        ) from None
    return time.replace(tzinfo=time.tzinfo or UTC).timestamp()


def count(least: int, most: int) -> Kind:
    return Kind(
        "N", f"a whole number from {least:,} to {most:,}", lambda text: _within(_count(text), least, most)
    )


def size(least: int, most: int) -> Kind:
    expected = f"a size from {size_text(least)} to {size_text(most)}, such as 64MB"
    return Kind("SIZE", expected, lambda text: _within(_size(text), least, most), size_text)


def choice(*words: str) -> Kind:
    folded = [word.casefold() for word in words]
    return Kind(
        "|".join(words), f"one of {', '.join(words)}", lambda text: words[folded.index(text.casefold())]
    )


def pattern(metavar: str, expected: str, regex: str) -> Kind:
    return Kind(metavar, expected, lambda text: _matched(regex, text)[0])


TEXT = pattern("TEXT", "some text", r"(?s).+")
FIELD = pattern("FIELD", "the name of a field", r".+")
NAME = pattern(
    "NAME", "up to 200 letters, digits, dots, dashes and underscores", r"(?a)(?!\.\.?$)[\w.-]{1,200}"
)
URL = pattern("URL", "an address that begins with http:// or https://", r"https?://\S+")
PATH = Kind("PATH", "a path", _path)
FIELDS = Kind("FIELD,...", "names of fields, separated by commas", _names, ",".join)
COLUMNS = Kind(
    "A,B,...", "a name for each column", lambda text: tuple(map(str.strip, text.split(","))), ",".join
)
TIME_FORMAT = pattern(
    "FORMAT", "a pattern such as %y%m%d%H, or epoch, or spreadsheet", r".*%.*|epoch|spreadsheet"
)
CLASSES = Kind("NAME,...", "two or more different names, separated by commas", _classes, ",".join)
CROSSES = Kind(
    "A*B,...",
    "pairs of different fields, such as site*slot,hour*city",
    _crosses,
    lambda pairs: ",".join(map("*".join, pairs)),
)
ENCODING = Kind("NAME", "the name of an encoding, such as utf-16 or cp1252", _encoding)
DURATION = Kind("DURATION", "a duration with its unit, such as 500ms, 30m or 7d", _duration, duration_text)
WINDOW = Kind("N|DURATION", "a number of examples, such as 1000000, or a duration, such as 7d", _window)
SHARE = Kind("SHARE", "a share above 0 and up to 1, such as 0.025 or 2.5%", _share)
RATE = Kind(
    "SHARE", "a share between 0 and 1, such as 0.001 or 0.1%", lambda text: _within(_share(text), 0, 1 - 1e-9)
)
LISTENER = Kind("HOST:PORT", "HOST:PORT, such as 127.0.0.1:6066", lambda text: _address(text, "127.0.0.1"))
NETWORKS = Kind(
    "NETWORK,...",
    "addresses or networks, separated by commas, such as 10.1.0.0/16,192.0.2.7",
    lambda text: tuple(map(ip_network, _names(text))),
    lambda networks: ",".join(map(str, networks)),
)
BROKERS = Kind("HOST:PORT,...", "HOST:PORT, or several separated by commas, with no scheme", _brokers)
SWITCH = Kind(
    "", "true or false", lambda text: bool(("false", "true").index(text.lower())), lambda on: str(on).lower()
)
