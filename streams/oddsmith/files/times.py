"""Times as files write them: ISO 8601, epoch seconds to nanoseconds, and other spellings of dates."""

import re
from datetime import UTC, datetime, tzinfo

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from oddsmith.errors import UserError
from oddsmith.files.parts import blank_to_null, joined, mask
from oddsmith.settings import Settings

_NUMBER = r"^[-+]?\d+(\.\d*)?([eE][-+]?\d+)?$"
_DIGITS = {"Y": r"(19|20)\d\d", "y": r"\d\d", "m": "(0[1-9]|1[0-2])", "d": r"(0[1-9]|[12]\d|3[01])"}
_DIGITS |= {"H": r"([01]\d|2[0-3])", "M": r"[0-5]\d", "S": r"[0-5]\d", "f": r"\d{3}"}
_PLAIN_DIGIT_PATTERNS = ("%Y%m%d", "%Y%m%d%H%M%S")
"""ISO 8601's basic forms, which are read unasked."""
_DIGIT_PATTERNS = (
    *_PLAIN_DIGIT_PATTERNS,
    *("%Y%m%d%H", "%Y%m%d%H%M", "%Y%m%d%H%M%S%f", "%y%m%d", "%y%m%d%H", "%y%m%d%H%M%S", "%Y%m"),
    *("%d%m%Y", "%m%d%Y", "%y%m%d%H%M"),
)
_COMPACT = "compact"
_SERIAL_DATE = r"^[345]\d{4}(\.\d*)?$"
"""Days since 1899-12-30, from 1982 to 2064."""
_SERIAL_EPOCH = 25569
_AFTER_OFFSET = r"(:\d\d(?:[.,]\d+)? ?(?:UTC|GMT)?(?:[-+]\d\d:?\d\d|Z))(?: [-+(A-Za-z]|\[).*$"
_ZONE_NAME = re.compile(r"[ \[]([A-Z][A-Za-z]+/[A-Z][\w/+-]+)\]?$")
_MISSING = r"^(?i:na|n/a|#n/a|nan|nat|null|none|\\N|-)$"
_CLOCK = r"^(?P<before>.*?\d):(?P<minutes>[0-5]\d)(?::(?P<seconds>[0-6]\d(?:[.,]\d+)?))?(?P<after>(?:\D.*)?)$"
_DAY_AND_MONTH = re.compile(r"(?<![\d:./-])(\d\d?)([-/.]) ?(\d\d?)\2 ?(\d{4}|\d\d)(?![\d/.-])")
_HOURS_EAST = {"UTC": 0, "GMT": 0, "Z": 0, "CET": 1, "CEST": 2, "JST": 9}
_HOURS_EAST |= {"EDT": -4, "EST": -5, "CDT": -5, "CST": -6, "MDT": -6, "MST": -7, "PDT": -7, "PST": -8}


class TimeReader:
    """Reads columns of times, and remembers what their first rows showed about their spelling."""

    def __init__(self, settings: Settings) -> None:
        self._day_first = None if settings.date_order is None else settings.date_order == "day-first"
        self._format = settings.time_format
        self._formats: dict[tuple[str, str], str | None] = {}

    def read(self, cells: pa.Array, file: str, first_row: int, flag: str = "--time-field") -> np.ndarray:
        """Seconds since the epoch, NaN where a cell is null. A time with no zone is UTC."""
        seconds = np.full(len(cells), np.nan)
        rows = np.flatnonzero(mask(cells.is_valid()))
        if len(rows):
            written = cells.drop_null()
            try:
                if (file, flag) not in self._formats:
                    self._formats[file, flag] = self._format_of(written, flag)
                seconds[rows] = self._seconds(written, self._formats[file, flag])
            except _Unreadable as error:
                row = first_row + pc.index(cells, error.cell).as_py()
                way_out = error.way_out or (
                    "which is not a time. Give its pattern with --time-format, or name another field with "
                    f"{flag}."
                )
                raise UserError(f"Row {row:,} of {file} has {error.cell!r:.60}, {way_out}") from None
        return seconds

    def _format_of(self, cells: pa.Array, flag: str) -> str | None:
        """`--time-format` holds for the events' times, and for the labels' if these are written alike."""
        cells = cells.filter(pc.invert(pc.match_substring_regex(cells, _MISSING)))
        if not len(cells):
            return self._format
        if self._format:
            try:
                _formatted(cells[:1], self._format)
                return self._format
            except _Unreadable:
                if flag == "--time-field":
                    raise
        if not re.match(_NUMBER, cells[0].as_py()):
            return None
        if (pattern := _digit_pattern(cells)) in _PLAIN_DIGIT_PATTERNS:
            return _COMPACT
        if pattern:
            meaning = "a spreadsheet's serial date" if pattern == "spreadsheet" else "a date in digits"
            raise _Unreadable(
                cells[0].as_py(),
                f"which may be {meaning} or a count of seconds. Say which with --time-format {pattern} or "
                "--time-format epoch.",
            )
        return None

    def _seconds(self, cells: pa.Array, time_format: str | None) -> np.ndarray:
        if time_format is None:
            if re.match(_NUMBER, cells[0].as_py()):
                if pc.all(pc.ascii_is_decimal(cells)).as_py() or _all_match(cells, _NUMBER):
                    return _epoch(cells)
            elif (seconds := _iso(cells)) is not None:
                return seconds
        seconds = np.full(len(cells), np.nan)
        present = ~mask(pc.match_substring_regex(cells, _MISSING))
        if time_format not in (None, _COMPACT):
            seconds[present] = _formatted(cells.filter(present), time_format)
            return seconds
        numeric = mask(pc.match_substring_regex(cells, _NUMBER)) & (time_format is None)
        seconds[numeric] = _epoch(cells.filter(numeric))
        if (spelled := present & ~numeric).any():
            iso = _iso(cells.filter(spelled))
            seconds[spelled] = self._spelled(cells.filter(spelled)) if iso is None else iso
        return seconds

    def _spelled(self, cells: pa.Array) -> np.ndarray:
        """dateutil is slow, so it sees each distinct hour once, and minutes and seconds are added here."""
        # Go, Java and JavaScript name the zone after its offset.
        spaced = pc.replace_substring_regex(cells, _AFTER_OFFSET, r"\1")
        spaced = pc.replace_substring_regex(spaced, r"^(\d{8})T?(\d\d)(\d\d)(\d\d)", r"\1 \2:\3:\4")
        spaced = pc.replace_substring_regex(spaced, r"(/\d{4}):", r"\1 ")  # As in 31/Jan/2024:10:15:00.
        before, minutes, seconds, after = pc.extract_regex(spaced, _CLOCK).flatten()
        hours = pc.coalesce(joined(before, ":00:00", after), cells).dictionary_encode()
        written, indices = hours.dictionary.to_pylist(), hours.indices.to_numpy()
        if self._day_first is None:
            self._day_first = _shown_order(written)
        starts = np.empty(len(written))
        for index, each in enumerate(written):
            try:
                starts[index] = self._parse(each)
            except (ValueError, ArithmeticError) as error:
                way_out = str(error) if isinstance(error, _Ambiguous) else None
                raise _Unreadable(cells[int(np.argmax(indices == index))].as_py(), way_out) from None
        within = [blank_to_null(pc.replace_substring(each, ",", ".")) for each in (minutes, seconds)]
        minutes, seconds = (each.cast(pa.float64()).fill_null(0).to_numpy() for each in within)
        return starts[indices] + 60 * minutes + seconds

    def _parse(self, written: str) -> float:
        from dateutil import parser, tz

        day_first = False
        if date := _DAY_AND_MONTH.search(written):
            if self._day_first is None and int(date[1]) != int(date[3]):
                raise _Ambiguous("which may give the day or the month first. Say which with --date-order.")
            day_first = bool(self._day_first)
            if int(date[3 if day_first else 1]) > 12:
                order = "day" if day_first else "month"
                raise _Ambiguous(f"which is no date with the {order} first. Mend it, or set --date-order.")
        zone: tzinfo | None = None
        if named := _ZONE_NAME.search(written):
            written, zone = written[: named.start()], tz.gettz(named[1])
            if zone is None:
                raise _unknown_zone(named[1])
        # dateutil reads GMT+2 as POSIX does, two hours west.
        written = re.sub(r"(?:UTC|GMT) ?(?=[-+]\d)", "", written)
        # What the text leaves out comes from the default, so two defaults agree only on a whole date.
        one, other = (
            parser.parse(written, default=default, dayfirst=day_first, tzinfos=_zone)
            for default in (datetime(2000, 1, 1), datetime(2004, 3, 3))
        )
        if one != other:
            raise ValueError
        return one.replace(tzinfo=zone or one.tzinfo or UTC).timestamp()


class _Ambiguous(ValueError):
    pass


class _Unreadable(Exception):
    def __init__(self, cell: str, way_out: str | None = None) -> None:
        self.cell, self.way_out = cell, way_out


def _all_match(cells: pa.Array, regex: str) -> bool:
    return all(pc.all(pc.match_substring_regex(each, regex)).as_py() for each in (cells[:64], cells))


def _digit_pattern(cells: pa.Array) -> str | None:
    """The `--time-format` by which every one of these numbers is a date, if there is one."""
    if _all_match(cells, _SERIAL_DATE):
        return "spreadsheet"
    for pattern in _DIGIT_PATTERNS:
        if _all_match(cells, f"^{''.join(_DIGITS[letter] for letter in pattern[1::2])}$"):
            # One in 200 of today's epoch seconds fits the last pattern by chance, and so do its neighbours.
            by_chance = pattern == _DIGIT_PATTERNS[-1] and len(cells.unique()) <= 60
            return None if by_chance else pattern
    return None


def _formatted(cells: pa.Array, time_format: str) -> np.ndarray:
    if time_format in ("epoch", "%s", "spreadsheet"):
        if (odd := ~mask(pc.match_substring_regex(cells, _NUMBER))).any():
            way_out = f"which is no number, as --time-format {time_format} needs. Mend one or the other."
            raise _Unreadable(cells[int(odd.argmax())].as_py(), way_out)
        if time_format == "spreadsheet":
            return np.round((_epoch(cells) - _SERIAL_EPOCH) * 86400, 3)
        return _epoch(cells)
    distinct, seconds = cells.dictionary_encode(), []
    for written in distinct.dictionary.to_pylist():
        try:
            moment = datetime.strptime(written, time_format)
        except (ValueError, re.error) as error:
            raise _Unreadable(written, f"which --time-format cannot read: {error!s:.150}.") from None
        seconds.append(moment.replace(tzinfo=moment.tzinfo or UTC).timestamp())
    return np.array(seconds)[distinct.indices.to_numpy()]


def _epoch(cells: pa.Array) -> np.ndarray:
    """The unit is the one that puts a time before the year 5138."""
    numbers = cells.cast(pa.float64()).to_numpy()
    thousands = np.searchsorted([1e11, 1e14, 1e17, 1e20], np.abs(numbers), side="right")
    if (thousands > 3).any():
        raise _Unreadable(cells[int(np.argmax(thousands))].as_py())
    return numbers / 1000.0**thousands


def _iso(cells: pa.Array) -> np.ndarray | None:
    for zone in (None, "UTC"):
        kind = pa.timestamp("ns", zone)
        try:
            cells[:1].cast(kind)  # Arrow is slow to refuse a whole column.
            whole, nanoseconds = np.divmod(cells.cast(kind).cast(pa.int64()).to_numpy(), 10**9)
        except pa.ArrowInvalid:
            continue
        return whole + nanoseconds / 1e9
    return None


def _shown_order(written: list[str]) -> bool | None:
    """Whether the day comes first, if any of these dates can be read only one way."""
    for date in filter(None, map(_DAY_AND_MONTH.search, written)):
        if int(date[3]) > 12:
            return False
        if int(date[1]) > 12 or date[2] == ".":
            return True
    return None


def _zone(name: str | None, offset: int | None) -> int:
    if offset is not None or name is None:
        return offset or 0
    if name not in _HOURS_EAST:
        raise _unknown_zone(name)
    return 3600 * _HOURS_EAST[name]


def _unknown_zone(name: str) -> _Ambiguous:
    return _Ambiguous(f"whose zone {name} is not known. Write it as an offset, such as +02:00.")
