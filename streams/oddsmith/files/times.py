"""Times as files write them: ISO 8601, epoch seconds to nanoseconds, and other spellings of dates."""

import re
from datetime import UTC, datetime

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from oddsmith.errors import UserError
from oddsmith.files.parts import blank_to_null, joined, mask

_NUMBER = r"^[-+]?\d+(\.\d*)?([eE][-+]?\d+)?$"
_COMPACT_DATE = r"(19|20)\d\d(0[1-9]|1[0-2])(0[1-9]|[12]\d|3[01])(([01]\d|2[0-3])[0-5]\d[0-5]\d)?"
_MISSING = r"^(?i:na|n/a|#n/a|nan|nat|null|none|\\N|-)$"
_CLOCK = r"^(?P<before>.*?\d):(?P<minutes>[0-5]\d)(?::(?P<seconds>[0-6]\d(?:[.,]\d+)?))?(?P<after>(?:\D.*)?)$"
_DAY_AND_MONTH = re.compile(r"(?<![\d:./-])(\d\d?)([-/.]) ?(\d\d?)\2 ?(\d{4}|\d\d)(?![\d/.-])")
_HOURS_EAST = {"UTC": 0, "GMT": 0, "Z": 0, "CET": 1, "CEST": 2, "JST": 9}
_HOURS_EAST |= {"EDT": -4, "EST": -5, "CDT": -5, "CST": -6, "MDT": -6, "MST": -7, "PDT": -7, "PST": -8}


class TimeReader:
    """Reads the times of one file, and remembers what its first rows showed about their spelling."""

    def __init__(self, name: str, date_order: str | None) -> None:
        self._name = name
        self._day_first = None if date_order is None else date_order == "day-first"
        self._compact: bool | None = None

    def read(self, cells: pa.Array, first_row: int, flag: str) -> np.ndarray:
        """Seconds since the epoch, NaN where a cell is null. A time with no zone is UTC."""
        seconds = np.full(len(cells), np.nan)
        rows = np.flatnonzero(mask(cells.is_valid()))
        if len(rows):
            try:
                seconds[rows] = self._seconds(cells.drop_null())
            except _Unreadable as error:
                row = first_row + pc.index(cells, error.cell).as_py()
                way_out = error.way_out or (
                    "which is not a time. Write it as 2024-01-31T10:15:00Z or as epoch seconds, or name "
                    f"another field with {flag}."
                )
                raise UserError(f"Row {row:,} of {self._name} has {error.cell!r:.60}, {way_out}") from None
        return seconds

    def _seconds(self, cells: pa.Array) -> np.ndarray:
        if self._compact is None:
            # 20240131 is a date, unless the column turns out to count seconds.
            self._compact = pc.all(pc.match_substring_regex(cells, f"^{_COMPACT_DATE}$")).as_py()
        if not self._compact:
            if re.match(_NUMBER, cells[0].as_py()):
                if pc.all(pc.match_substring_regex(cells, _NUMBER)).as_py():
                    return _epoch(cells)
            elif (seconds := _iso(cells)) is not None:
                return seconds
        seconds = np.full(len(cells), np.nan)
        numeric = mask(pc.match_substring_regex(cells, _NUMBER)) & (not self._compact)
        seconds[numeric] = _epoch(cells.filter(numeric))
        spelled = ~numeric & ~mask(pc.match_substring_regex(cells, _MISSING))
        if spelled.any():
            iso = _iso(cells.filter(spelled))
            seconds[spelled] = self._spelled(cells.filter(spelled)) if iso is None else iso
        return seconds

    def _spelled(self, cells: pa.Array) -> np.ndarray:
        """dateutil is slow, so it sees each distinct hour once, and minutes and seconds are added here."""
        spaced = pc.replace_substring_regex(cells, r"^(\d{8})T?(\d\d)(\d\d)(\d\d)", r"\1 \2:\3:\4")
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
            except (ValueError, OverflowError) as error:
                way_out = str(error) if isinstance(error, _Ambiguous) else None
                raise _Unreadable(cells[int(np.argmax(indices == index))].as_py(), way_out) from None
        within = [blank_to_null(pc.replace_substring(each, ",", ".")) for each in (minutes, seconds)]
        minutes, seconds = (each.cast(pa.float64()).fill_null(0).to_numpy() for each in within)
        return starts[indices] + 60 * minutes + seconds

    def _parse(self, written: str) -> float:
        from dateutil import parser

        day_first = False
        if date := _DAY_AND_MONTH.search(written):
            if self._day_first is None and int(date[1]) != int(date[3]):
                raise _Ambiguous("which may give the day or the month first. Say which with --date-order.")
            day_first = bool(self._day_first)
            if int(date[3 if day_first else 1]) > 12:
                order = "day" if day_first else "month"
                raise _Ambiguous(f"which is no date with the {order} first. Mend it, or set --date-order.")
        # dateutil reads GMT+2 as POSIX does, two hours west.
        written = re.sub(r"(?:UTC|GMT) ?(?=[-+]\d)", "", written)
        # What the text leaves out comes from the default, so two defaults agree only on a whole date.
        one, other = (
            parser.parse(written, default=default, dayfirst=day_first, tzinfos=_zone)
            for default in (datetime(2000, 1, 1), datetime(2004, 3, 3))
        )
        if one != other:
            raise ValueError
        return one.replace(tzinfo=one.tzinfo or UTC).timestamp()


class _Ambiguous(ValueError):
    pass


class _Unreadable(Exception):
    def __init__(self, cell: str, way_out: str | None = None) -> None:
        self.cell, self.way_out = cell, way_out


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
        raise _Ambiguous(f"whose zone {name} is not known. Write it as an offset, such as +02:00.")
    return 3600 * _HOURS_EAST[name]
